#include "broker/watching.h"

#include "audit/log.h"
#include "broker/changes.h"
#include "broker/checked.h"
#include "broker/repeats.h"
#include "broker/touches.h"
#include "policy/keys.h"
#include "util/escape.h"

/* Together the kinds leave a quarter of the log's routine budget to connections. */
enum {
    BYTES_A_KIND = 2 << 20,
    BYTES_A_LINE = 256, /* besides the path and the command */
    SLOTS = 2 * BYTES_A_KIND / BYTES_A_LINE,
    COMMAND_BYTES = 2048,
};

static const unsigned touches_of[WATCH_KINDS] = {
    [WATCH_EXEC] = TOUCH_RUN, [WATCH_WRITE] = TOUCH_WRITES, [WATCH_READ] = TOUCH_READ};

struct logged {
    uint64_t *seen; /* an open hash table, never half full; 0 is a free slot */
    size_t spent;
};

struct watching {
    struct call_observer observer;
    uint64_t seed;
    struct logged kinds[WATCH_KINDS];
};

static bool is_new(const struct watching *self, struct logged *logged, const char *path)
{
    uint64_t hash = repeats_hash(self->seed, path);
    size_t slot = hash % SLOTS;
    while (logged->seen[slot] && logged->seen[slot] != hash)
        slot = (slot + 1) % SLOTS;
    bool is_free = !logged->seen[slot];
    logged->seen[slot] = hash;
    return is_free;
}

static json_t *members_of(const char *path, const struct touch *touch)
{
    json_t *members = json_pack("{so}", "path", escape_json(path));

    if (touch && touch->kind == TOUCH_RUN) {
        string_list given = touch_command(touch, COMMAND_BYTES);
        string_list words = audit_redact_command(&given);
        json_t *command = json_array();
        list_each (word, &words)
            json_array_append_new(command, escape_json(*word));
        json_object_set_new(members, "command", command);
    }
    return members;
}

static void log_once(struct watching *self, enum watch_kind kind, const char *path,
                     const struct touch *touch)
{
    struct call_observer *observer = &self->observer;
    struct logged *logged = &self->kinds[kind];

    if (logged->spent >= BYTES_A_KIND || !is_new(self, logged, path))
        return;
    json_t *members = members_of(path, touch);
    logged->spent += BYTES_A_LINE + json_dumpb(members, NULL, 0, JSON_COMPACT | JSON_ENSURE_ASCII);
    audit_event(AUDIT_ROUTINE, key_watch_kinds[kind], members);
    if (logged->spent < BYTES_A_KIND)
        return;
    observer->touches &= ~touches_of[kind];
    audit_event(AUDIT_VITAL, "unwatched", json_pack("{ss}", "kind", key_watch_kinds[kind]));
}

static void wrote(struct call_observer *observer, const char *path)
{
    log_once(OWNER_OF(observer, struct watching, observer), WATCH_WRITE, path, NULL);
}

/* The broker tells of these once it has made them, so that none is missed and none is imagined. */
static bool is_told_by_broker(const struct touch *touch)
{
    const struct checked *checked = touch->call->listener->checked;
    const int number = touch->call->number;

    return checked && (request_is_known(number) || change_is_of_mode(number)) &&
           broker_covers(checked_broker(checked), touch->sight.path);
}

static void touched(struct call_observer *observer, const struct touch *touch)
{
    enum watch_kind kind = touch->kind == TOUCH_RUN    ? WATCH_EXEC
                           : touch->kind == TOUCH_READ ? WATCH_READ
                                                       : WATCH_WRITE;

    if (!touch_is_possible(touch) || S_ISCHR(touch->sight.status.st_mode))
        return;
    if (kind != WATCH_WRITE || !is_told_by_broker(touch))
        log_once(OWNER_OF(observer, struct watching, observer), kind, touch->sight.path, touch);
}

/* Anywhere else the step can make the file, or put a link in its place. */
static bool is_done_with(const struct touch *touch)
{
    return touch->sight.is_read_only;
}

struct call_observer *watching_new(const struct listener *listener)
{
    const struct policy *policy = listener->policy;

    if (!policy_watches(policy))
        return NULL;
    struct watching *self = arena_alloc(sizeof *self);
    self->observer =
        (struct call_observer){.flag = "--watch", .touched = touched, .is_done_with = is_done_with};
    self->observer.wrote = policy->watched[WATCH_WRITE].file ? wrote : NULL;
    self->seed = repeats_seed();
    for (enum watch_kind kind = 0; kind < WATCH_KINDS; kind++) {
        if (!policy->watched[kind].file)
            continue;
        self->observer.touches |= touches_of[kind];
        self->kinds[kind].seen = arena_alloc(SLOTS * sizeof(uint64_t));
    }
    return &self->observer;
}
