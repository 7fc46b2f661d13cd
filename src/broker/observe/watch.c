/* --watch: logs each program that a step runs, and each file that it writes or reads, once. */
#include "audit/log.h"
#include "broker/observe/observe.h"
#include "broker/writes/broker.h"
#include "policy/keys.h"
#include "undo/table.h"
#include "util/escape.h"

#include <string.h>

/* Together the kinds leave a quarter of the log's routine budget to connections. */
enum {
    BYTES_A_KIND = 2 << 20,
    BYTES_A_LINE = 256, /* besides the path and the command */
    COMMAND_BYTES = 2048,
};

static const unsigned accesses_of[WATCH_KINDS] = {
    [WATCH_EXEC] = ACCESS_EXEC, [WATCH_WRITE] = ACCESS_WRITES, [WATCH_READ] = ACCESS_READ};

struct logged {
    struct table seen; /* the hashes of paths */
    size_t spent;
};

struct watcher {
    struct observer observer;
    struct logged kinds[WATCH_KINDS];
};

/* The words of a command that is being run, up to about COMMAND_BYTES. */
static string_list command_of(const struct path_access *event)
{
    const struct call *call = event->call;
    uint64_t vector = call->values[0], address;
    string_list words = {0};

    for (size_t i = 0, size = 0; size < COMMAND_BYTES; i++) {
        char read[PATH_MAX] = "";
        const char *word = read;
        if (event->is_command) {
            word = call->listener->argv[i];
        } else if (thread_read(call->thread, vector + i * sizeof address, &address,
                               sizeof address) < 0 ||
                   !address) {
            word = NULL;
        } else if (thread_read_path(call->thread, address, read) < 0) {
            read[PATH_MAX - 1] = '\0';
        }
        if (!word)
            break;
        list_push(&words, arena_slice(word, strnlen(word, COMMAND_BYTES - size)));
        size += strlen(word) + 3;
    }
    return words;
}

static json_t *members_of(const char *path, const struct path_access *event)
{
    json_t *members = json_pack("{so}", "path", escape_json(path));

    if (event && event->kind == ACCESS_EXEC) {
        string_list given = command_of(event);
        string_list words = audit_redact_command(&given);
        json_t *command = json_array();
        list_each (word, &words)
            json_array_append_new(command, escape_json(*word));
        json_object_set_new(members, "command", command);
    }
    return members;
}

static void log_once(struct watcher *self, enum watch_kind kind, const char *path,
                     const struct path_access *event)
{
    struct observer *observer = &self->observer;
    struct logged *logged = &self->kinds[kind];
    const uint64_t hash = access_hash(path, 0);

    if (logged->spent >= BYTES_A_KIND || table_next(&logged->seen, hash, &(size_t){0}))
        return;
    table_add(&logged->seen, hash, 1);
    json_t *members = members_of(path, event);
    logged->spent += BYTES_A_LINE + json_dumpb(members, NULL, 0, JSON_COMPACT | JSON_ENSURE_ASCII);
    audit_event(AUDIT_ROUTINE, key_watch_kinds[kind], members);
    if (logged->spent < BYTES_A_KIND)
        return;
    observer->accesses &= ~accesses_of[kind];
    audit_event(AUDIT_VITAL, "unwatched", json_pack("{ss}", "kind", key_watch_kinds[kind]));
}

static void wrote(struct observer *observer, const char *path)
{
    log_once(OWNER_OF(observer, struct watcher, observer), WATCH_WRITE, path, NULL);
}

/* The broker tells of these once it has made them, so that none is missed and none is imagined. */
static bool is_told_by_broker(const struct path_access *event)
{
    const struct broker *broker = event->call->listener->broker;

    return broker && (OPS_OF_WRITE_BROKER | 1U << OP_CHMOD) & 1U << event->call->operation &&
           broker_covers(broker, event->file.path);
}

static void accessed(struct observer *observer, const struct path_access *event)
{
    enum watch_kind kind = event->kind == ACCESS_EXEC   ? WATCH_EXEC
                           : event->kind == ACCESS_READ ? WATCH_READ
                                                        : WATCH_WRITE;

    if (!access_is_possible(event) || S_ISCHR(event->file.status.stx_mode))
        return;
    if (kind != WATCH_WRITE || !is_told_by_broker(event))
        log_once(OWNER_OF(observer, struct watcher, observer), kind, event->file.path, event);
}

/* Anywhere else the step can make the file, or put a link in its place. */
static bool is_done_with(const struct path_access *event)
{
    return event->file.is_read_only;
}

struct observer *watch_new(const struct listener *listener)
{
    const struct policy *policy = listener->policy;

    if (!policy_watches(policy))
        return NULL;
    struct watcher *self = arena_alloc(sizeof *self);
    self->observer =
        (struct observer){.flag = "--watch", .accessed = accessed, .is_done_with = is_done_with};
    self->observer.wrote = policy->watched[WATCH_WRITE].file ? wrote : NULL;
    for (enum watch_kind kind = 0; kind < WATCH_KINDS; kind++)
        if (policy->watched[kind].file)
            self->observer.accesses |= accesses_of[kind];
    return &self->observer;
}
