#include "supervisor/record.h"

#include "audit/chain.h"
#include "audit/log.h"
#include "policy/describe.h"
#include "supervisor/result.h"
#include "util/escape.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/say.h"
#include "util/written.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum {
    /* Escaped, these still fit one line. */
    MOST_WORD_BYTES = 4096,
    MOST_LIST_BYTES = 16384,
};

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
    size_t length = strlen(word), most = *room < MOST_WORD_BYTES ? *room : MOST_WORD_BYTES;

    if (!*room)
        return;
    json_array_append_new(
        list, escape_json(length < most ? word : arena_format("%.*s...", (int)most, word)));
    *room -= length + 1 < most ? length + 1 : most;
}

/* The hash is of every setting. Those of the default are not listed, nor any variable's value. */
static void add_policy(json_t *members, const struct policy *policy)
{
    void *mark = arena_mark();
    descriptions settings = describe_values(policy);
    json_t *rules = json_array();
    BUFFER(text, SIZE_MAX / 2);
    size_t room = MOST_LIST_BYTES;

    list_each (setting, &settings) {
        buffer_add(&text, setting->key->name, strlen(setting->key->name) + 1);
        buffer_add(&text, setting->value, strlen(setting->value) + 1);
        /* A command's arguments may hold a secret too. */
        int shown = (int)strcspn(setting->value, setting->key->type == KEY_ASSIGN ? "="
                                                 : setting->subject               ? " "
                                                                                  : "");
        const char *name = setting->subject
                               ? arena_format("secret %s %s", setting->subject, setting->key->name)
                               : setting->key->name;
        if (!setting->origin.is_default && room)
            add_word(rules, arena_format("%s = %.*s", name, shown, setting->value), &room);
    }
    json_object_set_new(members, "policy",
                        json_string(digest_hex(buffer_string(&text), text.length)));
    json_object_set_new(members, "rules", rules);
    arena_rewind(mark);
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
    (has_state && errno != EROFS && errno != EACCES && errno != EPERM ? say : say_detail)(
        "this step is not logged: %s: %s", path,
        errno == EINVAL   ? "it is not a log of sbx (move it away)"
        : errno == EPROTO ? "it was written by a newer sbx (use that one, or move it away)"
                          : strerror(errno));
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
        buffer_add(&words, *word, strlen(*word) + 1);
    }
    json_t *members =
        json_pack("{so so so so ss si}", "command", command, "workspace",
                  escape_json(workspace ? workspace->path : NULL), "cwd",
                  escape_json(workspace ? workspace->cwd : NULL), "box", escape_json(request->box),
                  "sbx", SBX_VERSION, "uid", (int)geteuid());
    json_object_set_new(members, "command_sha256",
                        json_string(digest_hex(buffer_string(&words), words.length)));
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
