#include "undo/undo.h"

#include "box/diff/patch.h"
#include "guard/baseline.h"
#include "secret/secrets.h"
#include "undo/restore.h"
#include "undo/store.h"
#include "util/confined.h"
#include "util/date.h"
#include "util/escape.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/words.h"

#include <errno.h>
#include <sys/file.h>
#include <unistd.h>

enum {
    REPORT_VERSION = 1,
    MOST_TEXT_BYTES = 16 << 20,
    SEALING_PAUSE_US = 10000,
    MOST_SEALING_PAUSES = 3000,
};

struct session {
    const struct undo_request *request;
    struct undo_history history;
    struct undo_changes changes;
    struct spec spec;
};

static json_t *step_json(const struct recorded_step *step)
{
    const char *began = arena_format("%sZ", date_in_utc(step->header.began / SECOND_NS).text);

    return json_pack("{ss ss so so sb sb}", "id", step->id, "time", began, "command",
                     escape_json(step->header.command), "box",
                     escape_json(step->header.box[0] ? step->header.box : NULL), "undo",
                     !!(step->header.flags & JOURNAL_IS_UNDO), "running", step->is_running);
}

static json_t *chosen_steps_json(const struct undo_history *history)
{
    json_t *steps = json_array();
    const char *previous = "";

    list_each (step, &history->steps) {
        if (step->is_chosen && strcmp(step->id, previous) != 0)
            json_array_append_new(steps, step_json(step));
        previous = step->id;
    }
    return steps;
}

static const char *action_of(const struct undo_change *change)
{
    return !change->earlier.mode ? "remove" : change->expected.mode ? "revert" : "restore";
}

static json_t *change_json(const struct undo_changes *changes, const struct undo_change *change)
{
    return json_pack("{so ss ss* so so}", "path", escape_json(undo_change_name(changes, change)),
                     "action", action_of(change), "type",
                     content_type(change->earlier.mode ?: change->expected.mode), "conflict",
                     escape_json(change->conflict), "omitted", escape_json(change->omission));
}

/* The spec knows only the host's files. A grant at or beneath what a rule hides beats the rule. */
bool spec_hides(const struct spec *spec, const struct policy *policy, const char *path, bool exists)
{
    if (!spec_shows(spec, path))
        return true;
    if (exists)
        return false;
    const char *grant = spec_find(spec, path)->path;
    list_each (rule, &policy->paths)
        if ((rule->kind == PATH_HIDE || rule->kind == PATH_MASK) &&
            baseline_rule_covers(rule, path) && !baseline_rule_covers(rule, grant) &&
            !policy_unhides(policy, rule, path))
            return true;
    return false;
}

static bool is_hidden(const struct session *self, const char *path)
{
    struct stat status;

    return spec_hides(&self->spec, self->request->policy, path, lstat(path, &status) == 0);
}

static bool touches_hidden(const struct session *self, const struct undo_change *change)
{
    return is_hidden(self, change->path) ||
           (change->source.path && change->source.is_in_workspace &&
            is_hidden(self, change->source.path));
}

/* If either end of a move is hidden, both stay as they are. Returns how many paths do. */
static size_t leave_out_hidden(struct session *self)
{
    size_t count = 0;

    list_each (change, &self->changes.list) {
        if (!change->is_needed || !touches_hidden(self, change))
            continue;
        struct undo_change *other_end =
            change->source.path ? undo_change_at(&self->changes, change->source.path) : NULL;
        if (other_end && other_end != change)
            other_end->omission = "it was moved from a hidden path";
        change->is_needed = false;
        count++;
    }
    return count;
}

static size_t count_conflicts(const struct undo_changes *changes)
{
    size_t count = 0;

    list_each (change, &changes->list)
        count += undo_change_is_due(change) && change->conflict;
    return count;
}

/* `detail` may add to each path's object, and may be NULL. */
static json_t *report_json(const struct session *self, size_t hidden,
                           void (*detail)(const struct session *, const struct undo_change *,
                                          json_t *))
{
    bool is_complete = !self->changes.has_gaps && !hidden;
    json_t *paths = json_array();

    list_each (change, &self->changes.list) {
        if (!change->is_needed)
            continue;
        json_t *object = change_json(&self->changes, change);
        if (detail)
            detail(self, change, object);
        json_array_append_new(paths, object);
        is_complete &= !change->omission;
    }
    return json_pack("{si so so sI sI sb sb}", "version", REPORT_VERSION, "steps",
                     chosen_steps_json(&self->history), "paths", paths, "conflicts",
                     (json_int_t)count_conflicts(&self->changes), "hidden", (json_int_t)hidden,
                     "unrecorded_writes", self->changes.has_gaps, "complete", is_complete);
}

static bool is_locked_by_mode(const struct path_state *state)
{
    mode_t needed = S_ISDIR(state->mode) ? S_IRWXU : S_IRUSR;

    return state->mode && (state->mode & needed) != needed;
}

/* A user namespace overrides the modes of the user's own files, but hides other users and groups.
 */
static bool must_ignore_modes(const struct undo_changes *changes)
{
    list_each (change, &changes->list) {
        if (is_locked_by_mode(&change->earlier) || is_locked_by_mode(&change->now) ||
            is_locked_by_mode(&change->source.state))
            return true;
        if (change->now.links > 1 && !(change->now.mode & S_IWUSR))
            return true;
        if (access(path_parent(change->path), W_OK) < 0 && errno == EACCES)
            return true;
    }
    return false;
}

static int find_changes(struct session *self, struct error *error)
{
    const struct undo_request *request = self->request;

    if (history_choose(&self->history, &request->choice, error) < 0)
        return -1;
    if (plan_build(request->policy, request->workspace, NULL, &self->spec, error) < 0) {
        error->code = 0;
        return -1;
    }
    int result = undo_changes_find(&self->history, &request->paths, &self->changes, error);
    bool lacks_permission = result < 0 ? error->code == EACCES : must_ignore_modes(&self->changes);
    if (lacks_permission && entry_ignore_modes())
        return undo_changes_find(&self->history, &request->paths, &self->changes, error);
    return result;
}

static bool has_running_undo(const struct undo_history *history)
{
    list_each (step, &history->steps)
        if (step->is_running && step->header.flags & JOURNAL_IS_UNDO)
            return true;
    return false;
}

/* One undo at a time. A killed one's journal is being sealed for a moment afterwards. */
static int wait_for_turn(struct session *self, int *turn, struct error *error)
{
    const char *workspace = self->request->workspace->path;

    *turn = folder_lock(undo_store_path(workspace), LOCK_EX);
    if (*turn < 0 && errno != ENOENT)
        return fail_errno(error, "cannot lock %s", undo_store_path(workspace));
    for (int pauses = 0; pauses < MOST_SEALING_PAUSES; pauses++) {
        if (history_open(workspace, &self->history, error) < 0)
            return -1;
        if (!has_running_undo(&self->history))
            return 0;
        usleep(SEALING_PAUSE_US);
    }
    return fail(error, "another `sbx undo` is still running here (let it finish)");
}

static bool has_work(const struct undo_changes *changes)
{
    list_each (change, &changes->list)
        if (undo_change_is_due(change))
            return true;
    return false;
}

int undo_run(const struct undo_request *request, json_t **report, struct error *error)
{
    struct session self = {.request = request};
    const struct undo_choice *choice = &request->choice;
    OWNED_FD turn = -1;

    if (wait_for_turn(&self, &turn, error) < 0)
        return -1;

    if (find_changes(&self, error) < 0)
        return -1;
    size_t hidden = choice->owner ? leave_out_hidden(&self) : 0;
    struct restore_request restore = {
        .changes = &self.changes,
        .host_lock = turn,
        .argv = request->argv,
        .is_bare = !choice->id && !choice->since && !request->paths.count,
        .force = request->force,
    };
    bool is_refused = count_conflicts(&self.changes) && !request->force;
    if (!is_refused && has_work(&self.changes)) {
        restore.classifier = classifier_from_baseline(self.spec.baseline);
        int result = restore_changes(&restore, error);
        classifier_close(restore.classifier);
        if (result < 0) {
            error->code = 0;
            return -1;
        }
    } else if (!is_refused) {
        history_finish_undos(&self.history);
    }
    *report = report_json(&self, hidden, NULL);
    json_object_set_new(*report, "written", json_boolean(!is_refused));
    json_object_set_new(*report, "id", escape_json(restore.id[0] ? restore.id : NULL));
    return !is_refused && json_is_true(json_object_get(*report, "complete")) ? 0 : EXIT_NO;
}

/* Appends a version's text, without its secrets. Returns false if it is no text. */
static bool read_masked(const char *path, int fd, struct buffer *masked)
{
    const struct secret_file *kind = secret_file_named(path_name(path));
    BUFFER(text, MOST_TEXT_BYTES);

    if (fd < 0 || buffer_read(&text, fd) < 0 || strlen(buffer_string(&text)) != text.length)
        return false;
    secrets_replace(buffer_string(&text), kind ? kind->syntax : SYNTAX_SETTINGS, SECRET_FILLER,
                    masked);
    return !masked->full;
}

static void compare_texts(const struct session *self, const struct undo_change *change,
                          struct content *content)
{
    content->old.limit = content->new.limit = 2 * MOST_TEXT_BYTES;
    /* What the policy hides may be secret through and through. */
    content->is_binary =
        !secret_file_named(path_name(change->path)) && touches_hidden(self, change);
    if (S_ISREG(change->now.mode)) {
        OWNED_FD fd = open_to_read(AT_FDCWD, change->path);
        content->is_binary |= !read_masked(change->path, fd, &content->old);
    }
    if (S_ISREG(change->earlier.mode)) {
        OWNED_FD fd = change->source.path ? version_source_open(&change->source) : -1;
        content->is_binary |= !read_masked(change->path, fd, &content->new);
    }
    if (S_ISLNK(change->now.mode))
        buffer_add_string(&content->old, link_read(AT_FDCWD, change->path) ?: "");
    if (S_ISLNK(change->earlier.mode))
        buffer_add_string(&content->new, change->link_text);
    if (!content->is_binary)
        content->diff = lines_compare(buffer_string(&content->old), content->old.length,
                                      buffer_string(&content->new), content->new.length);
}

static void print_versions(const struct session *self, const struct undo_change *change)
{
    ARENA_SCOPE;
    CONTENT(content);

    compare_texts(self, change, &content);
    patch_print_file(undo_change_name(&self->changes, change), change->now.mode,
                     change->earlier.mode, &content, strstr(change->path, "/.git/"));
}

static void print_patch(const struct session *self, const struct undo_change *change,
                        json_t *object)
{
    struct undo_change part = *change;

    (void)object;
    if (change->omission || change->is_object)
        return;
    /* To git, a change of type is a deletion and an addition. */
    if (change->now.mode && change->earlier.mode &&
        (change->now.mode ^ change->earlier.mode) & S_IFMT) {
        part.earlier.mode = 0;
        print_versions(self, &part);
        part = *change;
        part.now.mode = 0;
    }
    print_versions(self, &part);
}

static void add_patch(const struct session *self, const struct undo_change *change, json_t *object)
{
    ARENA_SCOPE;
    BUFFER(text, 8 * MOST_TEXT_BYTES);
    CONTENT(content);

    compare_texts(self, change, &content);
    lines_write_hunks(&content.diff, &text);
    json_object_set_new(object, "diff",
                        escape_json(content.is_binary ? NULL : buffer_string(&text)));
}

int undo_diff(const struct undo_request *request, bool prints, json_t **report, struct error *error)
{
    struct session self = {.request = request};

    if (history_open(request->workspace->path, &self.history, error) < 0)
        return -1;
    if (find_changes(&self, error) < 0)
        return -1;
    /* What is left compares a step's files, and needs only to read and print. */
    if (confine_self(NULL, error) < 0)
        return -1;
    *report = report_json(&self, 0, prints ? print_patch : add_patch);
    return 0;
}

static json_t *summary_json(const struct recorded_step *step, const struct undo_changes *changes)
{
    json_int_t created = 0, changed = 0, deleted = 0, lost = 0;
    json_t *object = step_json(step);

    list_each (change, &changes->list) {
        created += !change->earlier.mode;
        deleted += !change->expected.mode;
        changed += change->earlier.mode && change->expected.mode;
        lost += change->omission != NULL;
    }
    list_each (part, &changes->history->steps)
        if (part->is_chosen && part->is_running)
            json_object_set_new(object, "running", json_true());
    json_object_update_new(object, json_pack("{sI sI sI sb sb}", "created", created, "changed",
                                             changed, "deleted", deleted, "interrupted",
                                             !!(step->header.flags & JOURNAL_UNFINISHED),
                                             "complete", !lost && !changes->has_gaps));
    return object;
}

static bool changes_any(const struct undo_changes *changes, const string_list *paths)
{
    list_each (change, &changes->list)
        if (!paths->count || path_under_any(change->path, paths))
            return true;
    return changes->has_gaps;
}

int undo_list(const struct undo_request *request, json_t **report, struct error *error)
{
    const struct undo_choice *choice = &request->choice;
    struct undo_history history;
    const char *previous = "";

    if (history_open(request->workspace->path, &history, error) < 0)
        return -1;
    if (choice->id && history_choose(&history, choice, error) < 0)
        return -1;
    json_t *steps = json_array();
    *report = json_pack("{si so}", "version", REPORT_VERSION, "steps", steps);
    for (size_t i = history.steps.count; i-- > 0; previous = history.steps.items[i].id) {
        const struct recorded_step *step = &history.steps.items[i];
        struct undo_changes changes;
        if (strcmp(step->id, previous) == 0 || step->header.began < choice->since ||
            (choice->id && !after_prefix(step->id, choice->id)) ||
            (choice->owner && strcmp(step->header.owner, choice->owner) != 0))
            continue;
        ARENA_SCOPE;
        history_choose_step(&history, step);
        if (undo_changes_find(&history, NULL, &changes, error) < 0)
            return -1;
        if (changes_any(&changes, &request->paths))
            json_array_append_new(steps, summary_json(step, &changes));
        list_each (read, &history.steps)
            read->journal = NULL;
    }
    return 0;
}

int undo_forget(const struct undo_request *request, json_t **report, struct error *error)
{
    struct session self = {.request = request};
    OWNED_FD turn = -1;

    if (wait_for_turn(&self, &turn, error) < 0)
        return -1;
    list_each (step, &self.history.steps)
        step->is_chosen = step->header.began >= request->choice.since;
    if (request->choice.id && history_choose(&self.history, &request->choice, error) < 0)
        return -1;
    if (history_forget(&self.history, error) < 0)
        return -1;
    *report =
        json_pack("{si so}", "version", REPORT_VERSION, "steps", chosen_steps_json(&self.history));
    return 0;
}
