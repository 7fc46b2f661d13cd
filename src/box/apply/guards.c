/*
 * BOX/guards holds a file for each different set of guards, named by its hash. It starts with its
 * version and two NULs. A rule is the letter of its kind and a path, a NUL, a glob and a NUL.
 */
#include "box/apply/guards.h"

#include "guard/classifier/classifier.h"
#include "guard/classifier/names.h"
#include "guard/trust/history.h"
#include "guard/trust/trust.h"
#include "util/digest.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/sorted.h"

#include <errno.h>
#include <limits.h>
#include <unistd.h>

#define VERSION "2"

enum {
    MOST_RULE_BYTES = 64 << 20,
};

static const char *rules_folder(const struct box *box)
{
    return path_join(box->folder, "guards");
}

static int save_rules(const struct box *box, const struct buffer *text, struct error *error)
{
    const char *path = path_join(rules_folder(box), digest_hex(buffer_string(text), text->length));

    if (text->full)
        return fail(error, "box %s cannot remember so many guards", box->name);
    if (access(path, F_OK) == 0)
        return 0;
    if (folder_make(rules_folder(box)) < 0)
        return fail_errno(error, "cannot write %s", path);
    return box_file_write(path, text, error);
}

static void put_rule(struct buffer *text, enum rule_kind kind, const char *path, const char *glob)
{
    buffer_format(text, "%c%s%c%s%c", kind, path, 0, glob, 0);
}

/* The spec spells one of the default names as a glob for any depth. */
static const char *default_name(const struct spec *spec, const struct guard_rule *rule)
{
    const char *name = path_under(rule->glob, "**");

    list_each (item, &spec->baseline->items)
        if (name && !rule->lifts && item->kind == BASELINE_NAME && strcmp(item->detail, name) == 0)
            return name;
    return NULL;
}

int guards_remember(const struct box *box, const struct spec *spec, struct error *error)
{
    BUFFER(text, MOST_RULE_BYTES);

    buffer_format(&text, VERSION "%c%c", 0, 0);
    list_each (rule, &spec->guards) {
        const char *name = default_name(spec, rule);
        if (name)
            put_rule(&text, RULE_NAME, rule->path, name);
        else
            put_rule(&text, rule->lifts ? RULE_UNGUARD : RULE_GUARD, rule->path, rule->glob);
    }
    list_each (item, &spec->baseline->items)
        if (item->kind == BASELINE_PROTECTED && spec->stages.count)
            put_rule(&text, RULE_PROTECT, item->path, "");
    return save_rules(box, &text, error);
}

typedef LIST(struct buffer) set_list; /* whose bytes are in the arena */

static int read_sets(const struct box *box, set_list *sets, struct error *error)
{
    OWNED_DIR dir = dir_open(rules_folder(box));

    if (!dir)
        return fail_errno(error, "cannot read %s", rules_folder(box));
    dir_each (entry, dir) {
        BUFFER(text, MOST_RULE_BYTES);
        if (strchr(entry->d_name, '.'))
            continue;
        if (file_read(dir->fd, entry->d_name, &text) < 0)
            return fail_errno(error, "cannot read %s/%s", rules_folder(box), entry->d_name);
        list_push(sets, (struct buffer){.data = arena_slice(buffer_string(&text), text.length),
                                        .length = text.length});
    }
    return 0;
}

int guards_inherit(const struct box *from, const struct box *to, struct error *error)
{
    set_list sets = {0};

    if (read_sets(from, &sets, error) < 0)
        return -1;
    list_each (set, &sets)
        if (save_rules(to, set, error) < 0)
            return -1;
    return 0;
}

/*
 * A set with no version is 0.1.0's, which did not tell policy files and wiring from other
 * guards. So no content passes any of its guards, as none did then.
 */
static void add_set(struct classifier *classifier, const struct buffer *text)
{
    const char *end = buffer_string(text) + text->length;
    bool tells_kinds = strcmp(buffer_string(text), VERSION) == 0;

    classifier_begin_rules(classifier);
    for (const char *at = buffer_string(text); at < end;) {
        const char *rule = at, *glob = rule + strlen(rule) + 1;
        if (glob >= end)
            glob = "";
        at += strlen(rule) + strlen(glob) + 2;
        if (!rule[0] || rule[1] != '/')
            continue;
        bool is_known = rule[0] == RULE_UNGUARD ||
                        (tells_kinds && (rule[0] == RULE_GUARD || rule[0] == RULE_NAME));
        classifier_add_rule(classifier, is_known ? (enum rule_kind)rule[0] : RULE_PROTECT, rule + 1,
                            glob);
    }
}

/*
 * The classifier sees a stage as the list of changes over the host's tree. The list is searched by
 * folded names, since the host may ignore case where the box's layers do not.
 */

struct staged_path {
    const char *folded;
    const struct entry *entry;
};

struct stage_view {
    struct tree_view view;
    LIST(struct staged_path) paths; /* sorted */
};

static int by_folded_path(const void *a, const void *b)
{
    return strcmp(((const struct staged_path *)a)->folded, ((const struct staged_path *)b)->folded);
}

/* The index of the first path that does not come before `folded`. */
static size_t first_from(const struct stage_view *stage, const char *folded)
{
    return list_position(&stage->paths, &(struct staged_path){.folded = folded}, by_folded_path);
}

/* NULL where the host's file shows. */
static const struct entry *find_staged(const struct tree_view *view, const char *path)
{
    const struct stage_view *stage = OWNER_OF(view, struct stage_view, view);
    const char *folded = name_fold(path);
    const struct entry *alike = NULL;

    for (size_t i = first_from(stage, folded);
         i < stage->paths.count && strcmp(stage->paths.items[i].folded, folded) == 0; i++) {
        const struct entry *entry = stage->paths.items[i].entry;
        if (strcmp(entry->path, path) == 0)
            return entry;
        if (entry->staged.st_mode && !(alike && S_ISDIR(entry->staged.st_mode)))
            alike = entry;
    }
    return alike && !tree_view_type(view->base, path) ? alike : NULL;
}

static bool view_status(const struct tree_view *view, const char *path, struct stat *status)
{
    const struct entry *entry = find_staged(view, path);

    if (!entry)
        return view->base->status(view->base, path, status);
    *status = entry->staged;
    errno = ENOENT;
    return status->st_mode;
}

static int view_open(const struct tree_view *view, const char *path, int flags)
{
    const struct entry *entry = find_staged(view, path);

    if (!entry)
        return view->base->open(view->base, path, flags);
    errno = ENOENT;
    return entry->staged.st_mode ? entry_open(entry, SIDE_STAGED, flags) : -1;
}

/* It lists what the stage deletes too, and view_status() then finds nothing there. */
static bool view_list(const struct tree_view *view, const char *folder, string_list *names)
{
    const struct stage_view *stage = OWNER_OF(view, struct stage_view, view);
    const char *folded = name_fold(folder);

    if (S_ISDIR(tree_view_type(view->base, folder)) && !view->base->list(view->base, folder, names))
        return false;
    for (size_t i = first_from(stage, arena_format("%s/", folded));
         i < stage->paths.count && path_under(stage->paths.items[i].folded, folded); i++) {
        const struct entry *entry = stage->paths.items[i].entry;
        if (!entry->host.st_mode && strcmp(entry->parent->path, folder) == 0)
            list_push(names, entry->name);
    }
    return true;
}

static const struct tree_view *view_of(const struct changes *changes)
{
    struct stage_view *stage = arena_alloc(sizeof *stage);

    stage->view = (struct tree_view){view_status, view_open, view_list, &tree_before_change};
    list_each (change, &changes->files)
        list_push(&stage->paths,
                  (struct staged_path){name_fold(change->entry->path), change->entry});
    list_sort(&stage->paths, by_folded_path);
    return &stage->view;
}

int guarded_open(struct changes *changes, struct error *error)
{
    const struct box *box = changes->stage.box;
    set_list sets = {0};

    changes->view = view_of(changes);
    changes->classifier = classifier_new(box->workspace, &changes->stage.paths);
    if (read_sets(box, &sets, error) < 0)
        return -1;
    list_each (set, &sets)
        add_set(changes->classifier, set);
    return 0;
}

/* An empty .vscode or hooks folder would do no harm, but the user did not ask for one. */
static const char *reason_of_content(const struct changes *changes, const struct change *folder)
{
    const struct change *end = changes->files.items + folder->end;

    if (!S_ISDIR(folder->entry->staged.st_mode) || folder + 1 == end)
        return NULL;
    for (const struct change *below = folder + 1; below < end;
         below = changes->files.items + below->end)
        if (!below->guard)
            return NULL;
    return folder[1].guard;
}

/*
 * A staged step writes nothing on the host, so the user's commits are not yet on record as trusted.
 * `recorded` is the git folder that this last did so for.
 */
static void record_history(const struct entry *entry, struct buffer *recorded)
{
    const char *work_tree = entry_is_in_dot_git(entry) ? NULL : work_tree_of(entry->path);
    const char *git = work_tree ? repository_folder(work_tree) : NULL;
    string_list folders = {0};

    if (!git || strcmp(git, buffer_string(recorded)) == 0)
        return;
    list_push(&folders, git);
    history_writing_ended(history_writing_begins(&(string_list){0}, &folders));
    buffer_free(recorded);
    buffer_add_string(recorded, git);
}

static const char *reason_of(const struct changes *changes, struct change *change,
                             struct buffer *recorded)
{
    const struct entry *entry = change->entry;

    if (classifier_sensitivity(changes->classifier, changes->view, entry->path,
                               entry->staged.st_mode & S_IFMT) == SENSITIVITY_ORDINARY)
        return NULL;
    change->is_sensitive = true;
    record_history(entry, recorded);
    return classifier_judge_path(changes->classifier, changes->view, entry->path).reason
               ?: reason_of_content(changes, change);
}

static void judge(struct changes *changes, struct change *change, struct buffer *recorded)
{
    BUFFER(reason, SIZE_MAX / 2);

    {
        ARENA_SCOPE;
        change->guard = reason_of(changes, change, recorded);
        if (change->guard)
            buffer_add_string(&reason, change->guard);
    }
    if (change->guard)
        change->guard = buffer_keep(&reason);
}

int guarded_find(struct changes *changes, struct error *error)
{
    BUFFER(recorded, PATH_MAX);

    if (guarded_open(changes, error) < 0)
        return -1;
    /* Links first, since a trusted one puts its target under guard. */
    list_each (change, &changes->files)
        if (S_ISLNK(change->entry->staged.st_mode))
            judge(changes, change, &recorded);
    /* Backwards, so that a folder comes after its content. */
    for (size_t i = changes->files.count; i--;)
        if (!S_ISLNK(changes->files.items[i].entry->staged.st_mode))
            judge(changes, &changes->files.items[i], &recorded);
    return 0;
}

void guarded_remember_applied(const struct changes *changes)
{
    list_each (change, &changes->files) {
        const struct entry *entry = change->entry;
        mode_t mode = entry->staged.st_mode;
        if (!change->guard || !change_will_apply(change) || !(S_ISREG(mode) || S_ISLNK(mode)))
            continue;
        OWNED_FD content = S_ISREG(mode) ? entry_open(entry, SIDE_STAGED, O_RDONLY) : -1;
        const char *text = S_ISLNK(mode) ? tree_view_link(changes->view, entry->path) : NULL;
        trust_remember(entry->path, &(struct guarded_content){mode, text, content});
    }
}
