#include "net/dial/lookup.h"

#include "net/dial/spawn.h"

#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    REMEMBER_MS = 5000,
    MAX_SEARCHED = 256, /* answers older than this many names are forgotten early */
};

struct name_entry {
    LIST_ENTRY(name_entry) link;
    struct name_query query;
    struct name_result result;
    uint64_t expires_ms; /* 0 until the answer comes */
    STAILQ_HEAD(, lookup) waiting;
};

_Static_assert(sizeof(struct name_result) <= IPC_MESSAGE_MAX, "a result must fit a message");

static void on_result(struct ipc *ipc, void *message, struct channel_fds *fds)
{
    struct lookups *lookups = OWNER_OF(ipc, struct lookups, ipc);
    struct name_result *result = message;
    struct name_entry *entry = LIST_FIRST(&lookups->names);

    (void)fds;
    while (entry && entry->query.id != result->id)
        entry = LIST_NEXT(entry, link);
    if (!entry)
        return;
    if (!result->failure && (!result->addresses.count || result->addresses.count > MAX_ADDRESSES))
        result->failure = EAI_FAIL;
    entry->result = *result;
    entry->expires_ms = clock_ms() + (result->failure ? 0 : REMEMBER_MS);
    for (struct lookup *lookup; (lookup = STAILQ_FIRST(&entry->waiting));) {
        STAILQ_REMOVE_HEAD(&entry->waiting, link);
        lookup->done(lookup, result);
    }
}

static void forget(struct name_entry *entry)
{
    LIST_REMOVE(entry, link);
    free(entry);
}

/* Drops stale entries on its way. */
static struct name_entry *find(struct lookups *lookups, const char *name)
{
    uint64_t now = clock_ms();
    size_t seen = 0;

    queue_each (entry, &lookups->names) {
        if (entry->expires_ms && (entry->expires_ms <= now || ++seen > MAX_SEARCHED))
            forget(entry);
        else if (strcmp(entry->query.name, name) == 0)
            return entry;
    }
    return NULL;
}

static int start_resolver(struct lookups *lookups)
{
    /* Those that the C library and NSS modules read. */
    static const char *const prefixes[] = {
        "HOSTALIASES=",     "LOCALDOMAIN=", "RES_OPTIONS=", "RESOLV_",
        "LD_LIBRARY_PATH=", "LD_PRELOAD=",  "NSS_",         "SYSTEMD_NSS_"};
    string_list environment = {0};

    for (size_t i = 0; i < COUNT(prefixes); i++)
        helper_pass_variables(&environment, prefixes[i]);
    int channel = helper_exec(RESOLVER_ROLE, environment, &lookups->pid);
    lookups->ipc.incoming_size = sizeof(struct name_result);
    lookups->ipc.received = on_result;
    if (channel >= 0 && ipc_open(&lookups->ipc, channel) == 0)
        return 0;
    helper_stop(&lookups->pid);
    return -1;
}

static struct name_entry *ask(struct lookups *lookups, const char *name)
{
    if (!lookups->pid && start_resolver(lookups) < 0)
        return NULL;

    struct name_entry *entry = calloc(1, sizeof *entry);
    if (!entry)
        return NULL;
    entry->query.id = ++lookups->last_id;
    snprintf(entry->query.name, sizeof entry->query.name, "%s", name);
    STAILQ_INIT(&entry->waiting);
    LIST_INSERT_HEAD(&lookups->names, entry, link);
    ipc_send(&lookups->ipc, &entry->query, sizeof entry->query, -1);
    return entry;
}

int lookup_start(struct lookups *lookups, struct lookup *lookup, const char *name)
{
    struct name_entry *entry = find(lookups, name) ?: ask(lookups, name);

    if (!entry)
        return -1;
    if (entry->expires_ms)
        lookup->done(lookup, &entry->result);
    else
        STAILQ_INSERT_TAIL(&entry->waiting, lookup, link);
    return 0;
}

int lookups_stop(struct lookups *lookups)
{
    ipc_close(&lookups->ipc);
    queue_each (entry, &lookups->names)
        forget(entry);
    return helper_stop(&lookups->pid);
}
