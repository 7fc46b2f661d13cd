#include "supervisor/report.h"

#include "audit/advice.h"
#include "audit/chain.h"
#include "audit/log.h"
#include "plan/masks.h"
#include "policy/describe.h"
#include "supervisor/limits.h"
#include "util/escape.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/remedy.h"
#include "util/say.h"
#include "util/written.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    /* Of the log. Escaped, these still fit one line. */
    MOST_WORD_BYTES = 4096,
    MOST_LIST_BYTES = 16384,
    MOST_NAMED = 5, /* masked files in a notice */
    MANY_HOSTS = 10,
    MUCH_UPLOAD = 1 << 20,
    UPLOAD_FACTOR = 10,
};

/* The descriptor that a name such as /dev/fd/3 stands for, or -1. */
static int named_fd(const char *name)
{
    const char *number = path_under(name, "/dev/fd") ?: path_under(name, "/proc/self/fd");
    char *end;

    if (strcmp(name, "/dev/stdout") == 0)
        return STDOUT_FILENO;
    if (strcmp(name, "/dev/stderr") == 0)
        return STDERR_FILENO;
    long fd = number && number[0] ? strtol(number, &end, 10) : -1;
    return fd >= 0 && fd <= INT_MAX && !*end ? (int)fd : -1;
}

static int open_descriptor(int fd, struct result_file *file)
{
    struct stat status;

    if (fstat(fd, &status) < 0)
        return -1;
    if ((fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY) {
        errno = EBADF;
        return -1;
    }
    if (S_ISREG(status.st_mode))
        file->path = resolve_loosely(fd_path(fd).text);
    return fcntl(fd, F_DUPFD_CLOEXEC, 3);
}

/* What an earlier step left under the name, a link perhaps, is replaced, not opened. */
static int open_afresh(const char *path)
{
    OWNED_FD folder = open_as_folder(AT_FDCWD, path_parent(path));

    if (folder < 0 || (unlinkat(folder, path_name(path), 0) < 0 && errno != ENOENT))
        return -1;
    return open_no_links(folder, path_name(path), O_WRONLY | O_CREAT | O_EXCL, 0666);
}

static int open_path(const char *given, const string_list *unsafe, struct result_file *file,
                     struct error *error)
{
    struct resolved found;

    resolve(path_parent(given), &found);
    const char *link = written_link(&found, unsafe);
    const char *path = path_join(found.path, path_name(given));
    bool exposed = written_covers(path, unsafe);
    if (!link && !exposed) {
        resolve(path, &found);
        link = written_link(&found, unsafe);
        path = found.path;
    }
    if (link)
        return fail(error,
                    "--result %s goes through the link %s, which a step could have made (if you "
                    "mean its target, use --result %s)",
                    given, link, path);

    struct stat status = {.st_mode = S_IFREG};
    lstat(path, &status);
    if (exposed && (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode)))
        return fail(error,
                    "--result %s is a FIFO or socket that the step could write to (open it "
                    "yourself, and use --result /dev/fd/N)",
                    given);
    bool is_file = S_ISREG(status.st_mode) || S_ISLNK(status.st_mode);
    file->path = is_file ? path : NULL;
    file->fd = exposed && is_file
                   ? open_afresh(path)
                   : open_no_links(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC | O_NOCTTY, 0666);
    return 0;
}

int result_open(const char *name, const char *cwd, const string_list *unsafe,
                struct result_file *file, struct error *error)
{
    *file = (struct result_file){.fd = -1};
    if (!name)
        return 0;
    int named = named_fd(name);
    if (named >= 0)
        file->fd = open_descriptor(named, file);
    else if (open_path(path_join(cwd, name), unsafe, file, error) < 0)
        return -1;
    return file->fd < 0 ? fail_errno(error, "cannot write --result %s", name) : 0;
}

json_t *published_json(const char *ports)
{
    json_t *list = json_array();

    for (char *rest = arena_string(ports ?: ""); strchr(rest, ':');) {
        const json_int_t host = strtol(rest, &rest, 10), inside = strtol(rest + 1, &rest, 10);
        json_array_append_new(list, json_pack("{sI sI}", "port", inside, "host_port", host));
    }
    return list;
}

static json_t *result_json(const struct outcome *outcome)
{
    json_t *enforced = json_object(), *denials = json_array(), *alarms = json_array();

    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++)
        if (outcome->enforced[kind])
            json_object_set_new(enforced, limit_key(kind), json_string(outcome->enforced[kind]));
    list_each (denial, &outcome->denials.list)
        json_array_append_new(
            denials, json_pack("{ss so sI so sb}", "kind", denial->kind, "target",
                               escape_json(denial->target), "count", (json_int_t)denial->count,
                               "fix", escape_json(denial->fix), "credential", denial->credential));
    list_each (alarm, &outcome->alarms)
        json_array_append_new(
            alarms, json_pack("{ss so}", "kind", alarm->kind, "text", escape_json(alarm->text)));

    const struct {
        const char *key;
        json_t *value;
    } fields[] = {
        {"version", json_integer(1)},
        {"id", json_string(outcome->id)},
        {"exit", outcome->exit >= 0 ? json_integer(outcome->exit) : json_null()},
        {"signal", outcome->signal ? json_integer(outcome->signal) : json_null()},
        {"stopped", escape_json(outcome->stopped)},
        {"box_stopped", json_boolean(outcome->is_stopped_by_box)},
        {"error", escape_json(outcome->error)},
        {"wall_ms", json_integer((json_int_t)outcome->wall_ms)},
        {"cpu_ms", json_integer((json_int_t)outcome->cpu_ms)},
        {"memory_peak", json_integer((json_int_t)outcome->memory_peak)},
        {"uploaded", json_integer((json_int_t)outcome->uploaded)},
        {"downloaded", json_integer((json_int_t)outcome->downloaded)},
        {"enforced", enforced},
        {"denials", denials},
        {"held", escape_json_list(&outcome->held)},
        {"isolation", escape_json(outcome->isolation)},
        {"image", escape_json(outcome->image)},
        {"checked", json_boolean(outcome->is_checked)},
        {"why_unchecked", escape_json(outcome->why_unchecked)},
        {"masked", escape_json_list(&outcome->masked)},
        {"alarms", alarms},
    };
    json_t *object = json_object();
    for (size_t i = 0; i < COUNT(fields); i++)
        json_object_set_new(object, fields[i].key, fields[i].value);
    return object;
}

int result_write(const struct result_file *file, const struct outcome *outcome, struct error *error)
{
    if (file->fd < 0)
        return 0;
    json_t *object = result_json(outcome);
    json_object_set_new(object, "published", published_json(outcome->published));
    json_object_set_new(object, "kept", json_null());
    json_object_set_new(object, "discarded", json_null());
    json_object_update(object, outcome->leftovers);
    char *text = json_dumps(object, 0);
    const char *line = text ? arena_format("%s\n", text) : NULL;
    free(text);
    json_decref(object);
    if (!line || fd_write_all(file->fd, line, strlen(line)) < 0)
        return fail_errno(error, "cannot write --result");
    return 0;
}

static bool has_started;

static void hide_all(string_list *hidden, const char *path)
{
    list_push(hidden, path);
    for (int age = 1; age <= CHAIN_OLDER_FILES + 2; age++) {
        const char *older = chain_older_path(path, age);
        if (access(older, F_OK) == 0)
            list_push(hidden, older);
    }
}

static int refuse_log(const char *path, struct error *error)
{
    if (errno == EPROTO)
        return fail(error, "%s was written by a newer sbx (use that one, or name a new file)",
                    path);
    if (errno == EINVAL)
        return fail(error,
                    "%s is not an audit log of sbx, and stays as it is (name a new, plain file)",
                    path);
    return fail_errno(error, "cannot write the log %s", path);
}

static int open_named(const struct policy *policy, const string_list *unsafe, const char *id,
                      string_list *hidden, struct error *error)
{
    struct resolved found;

    resolve(policy->log, &found);
    const char *link = written_link(&found, unsafe);
    if (link)
        return fail(error,
                    "the log %s goes through the link %s, which a step could have made (if you "
                    "mean its target, use --audit %s)",
                    policy->log, link, found.path);
    if (folder_make(path_parent(audit_default_path())) < 0)
        return fail_errno(error, "cannot keep the log's head in %s (set XDG_STATE_HOME)",
                          folder_state());
    errno = EINVAL;
    if ((found.reached && strcmp(found.reached, found.path) == 0 &&
         !S_ISREG(found.status.st_mode)) ||
        chain_prepare(found.path) < 0)
        return refuse_log(policy->log, error);
    hide_all(hidden, found.path);
    audit_open(found.path, id);
    return 0;
}

int record_open(const struct policy *policy, const string_list *unsafe, const char *id,
                string_list *hidden, struct error *error)
{
    if (!policy->log) {
        audit_open(audit_default_path(), id);
        return 0;
    }
    return *policy->log && open_named(policy, unsafe, id, hidden, error) < 0
               ? fail_within(error, "%s: ", origin_text(&policy->log_origin))
               : 0;
}

/* `room` is what is left for the list. */
static void add_word(json_t *list, const char *word, size_t *room)
{
    size_t length = strlen(word), most = MIN(*room, MOST_WORD_BYTES);

    if (!*room)
        return;
    json_array_append_new(
        list, escape_json(length < most ? word : arena_format("%.*s...", (int)most, word)));
    *room -= MIN(length + 1, most);
}

/* The hash is of every setting. Those of the default are not listed, nor any variable's value. */
static void add_policy(json_t *members, const struct policy *policy)
{
    ARENA_SCOPE;
    descriptions settings = describe_values(policy);
    json_t *rules = json_array();
    BUFFER(text, SIZE_MAX / 2);
    size_t room = MOST_LIST_BYTES;

    list_each (setting, &settings) {
        buffer_add_field(&text, setting->key->name);
        buffer_add_field(&text, setting->value);
        /* A command's arguments may hold a secret too. */
        const char *end = setting->subject ? " " : "";
        int shown = (int)strcspn(setting->value, setting->key->type == KEY_ASSIGN ? "=" : end);
        const char *name = setting->subject
                               ? arena_format("secret %s %s", setting->subject, setting->key->name)
                               : setting->key->name;
        if (!setting->origin.is_default && room)
            add_word(rules, arena_format("%s = %.*s", name, shown, setting->value), &room);
    }
    json_object_set_new(members, "policy",
                        json_string(digest_hex(buffer_string(&text), text.length)));
    json_object_set_new(members, "rules", rules);
    if (policy->image.id) {
        json_object_set_new(members, "image", json_string(policy->image.id));
        json_object_set_new(members, "image_name",
                            escape_json(arena_format("%.512s", policy->image.name)));
    }
}

/* With no state folder a step runs unlogged and in silence, as in a container with no home. */
static void prepare_default(void)
{
    const char *path = audit_path();

    if (chain_prepare(path) == 0)
        return;
    bool has_state = errno != ENOENT || access(folder_state(), W_OK) == 0;
    if (errno == ENOENT && has_state && folder_make(path_parent(path)) == 0 &&
        chain_prepare(path) == 0)
        return;
    bool is_surprise = has_state && errno != EROFS && errno != EACCES && errno != EPERM;
    const char *why = strerror(errno);
    if (errno == EINVAL)
        why = "it is not a log of sbx (move it away)";
    else if (errno == EPROTO)
        why = "it was written by a newer sbx (use that one, or move it away)";
    (is_surprise ? say : say_detail)("this step is not logged: %s: %s", path, why);
    audit_open(NULL, "");
}

static int check_log(const struct step_request *request, struct error *error)
{
    int problem = audit_flush();

    if (!problem)
        return 0;
    errno = problem;
    error_set_errno(error, "cannot write the log %s", audit_path());
    if (request->policy && request->policy->log)
        return -1;
    say("%s", error->text);
    audit_open(NULL, "");
    return 0;
}

/* Otherwise jansson opens /dev/urandom for its hash tables. It still does if the seed is 0. */
static void seed_json(void)
{
    size_t seed = 0;

    if (getentropy(&seed, sizeof seed) == 0)
        json_object_seed(seed);
}

int record_start(const struct step_request *request, struct error *error)
{
    const struct workspace *workspace = request->workspace;
    BUFFER(words, SIZE_MAX / 2);
    size_t room = MOST_LIST_BYTES;

    if (has_started || !audit_path())
        return 0;
    has_started = true;
    seed_json();
    if (!request->policy || !request->policy->log)
        prepare_default();
    string_list given = {0};
    for (char *const *word = request->argv; word && *word; word++)
        list_push(&given, *word);
    string_list shown = audit_redact_command(&given);
    json_t *command = json_array();
    list_each (word, &shown) {
        add_word(command, *word, &room);
        buffer_add_field(&words, *word);
    }
    json_t *members =
        json_pack("{so so so so ss si}", "command", command, "workspace",
                  escape_json(workspace ? workspace->path : NULL), "cwd",
                  escape_json(workspace ? workspace->cwd : NULL), "box", escape_json(request->box),
                  "sbx", SBX_VERSION, "uid", (int)geteuid());
    json_object_set_new(members, "command_sha256",
                        json_string(digest_hex(buffer_string(&words), words.length)));
    if (request->typed) {
        given = (string_list){0};
        list_push(&given, *request->typed);
        json_t *typed = json_array();
        add_word(typed, audit_redact_command(&given).items[0], &(size_t){MOST_WORD_BYTES});
        json_object_set(members, "typed", json_array_get(typed, 0));
        json_decref(typed);
    }
    if (request->policy)
        add_policy(members, request->policy);
    audit_event(AUDIT_VITAL, "start", members);
    return check_log(request, error);
}

int record_end(const struct step_request *request, const struct outcome *outcome,
               struct error *error)
{
    uint64_t denials = outcome->denials.unlisted;

    if (record_start(request, error) < 0)
        return -1;
    if (!audit_path())
        return 0;
    json_t *members = result_json(outcome);
    list_each (denial, &outcome->denials.list)
        denials += denial->count;
    /* Each denial and held file has a line of its own. */
    json_object_del(members, "version");
    json_object_del(members, "id");
    json_object_set_new(members, "denials", json_integer((json_int_t)denials));
    json_object_set_new(members, "held", json_integer((json_int_t)outcome->held.count));
    json_object_set_new(members, "masked", json_integer((json_int_t)outcome->masked.count));
    audit_flush();
    audit_event(AUDIT_VITAL, "end", members);
    return check_log(request, error);
}

/* As a flag would have to name it. */
static const char *from_current_folder(const struct workspace *workspace, const char *path)
{
    return path_under(path, workspace->cwd) ?: path;
}

void mask_notice_add(struct outcome *outcome, const struct workspace *workspace,
                     const struct masked_file *file)
{
    const char *path = from_current_folder(workspace, file->path);

    list_push(&outcome->masked, path_under(file->path, workspace->path) ?: file->path);
    if (say_is_quiet() || !default_mask_is_news(workspace->path, file))
        return;
    if (remedy_profile())
        say("masked in %s: %s (commands read placeholders there)", path, file->what);
    else
        say("masked in %s: %s (to show the real file, add --unmask %s)", path, file->what,
            advice_quote(path));
}

void mask_notice_at_end(const struct outcome *outcome, const struct workspace *workspace,
                        bool in_box)
{
    const char *flags = "";

    if (!outcome->masked.count || !outcome->has_run || outcome->exit == 0 || outcome->stopped)
        return;
    if (remedy_profile()) {
        say("the command ran with secret values masked; if it needs the real ones, ask the user to "
            "run it outside the sandbox");
        return;
    }
    for (size_t i = 0; i < outcome->masked.count && i < MOST_NAMED; i++) {
        const char *path = path_join(workspace->path, outcome->masked.items[i]);
        flags = arena_format("%s --unmask %s", flags,
                             advice_quote(from_current_folder(workspace, path)));
    }
    say("the command ran with secret values masked; if it needs them, or must change or move their "
        "files, %sadd%s",
        in_box ? "stop the box and " : "",
        outcome->masked.count > MOST_NAMED ? " --unmask '**'" : flags);
}

static void alarm_raise(struct outcome *outcome, const char *kind, const char *text)
{
    say("warning: %s", text);
    audit_event(AUDIT_VITAL, "alarm",
                json_pack("{ss so}", "kind", kind, "text", escape_json(text)));
    list_push(&outcome->alarms, (struct alarm){kind, text});
}

void alarms_sum_up(struct outcome *outcome, const char *deleted)
{
    size_t hosts = 0;

    list_each (denial, &outcome->denials.list)
        hosts += strcmp(denial->kind, "network") == 0;
    if (hosts >= MANY_HOSTS)
        alarm_raise(outcome, "denials",
                    arena_format("the step tried %s%zu hosts and ports that it may not reach (`sbx "
                                 "audit show` lists them)",
                                 outcome->denials.unlisted ? "over " : "", hosts));
    if (outcome->uploaded >= MUCH_UPLOAD &&
        outcome->uploaded / UPLOAD_FACTOR >= outcome->downloaded)
        alarm_raise(
            outcome, "upload",
            arena_format("the step sent %.1f MiB and received %.1f MiB%s%s (--upload sets a limit)",
                         (double)outcome->uploaded / (1 << 20),
                         (double)outcome->downloaded / (1 << 20),
                         outcome->top_upload_target ? "; the most went to " : "",
                         outcome->top_upload_target ?: ""));
    if (deleted)
        alarm_raise(outcome, "deletion", deleted);
}
