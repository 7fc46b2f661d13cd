/* What a step or a visitor asks of a box as it enters: the pack of REQUEST_JOIN and REQUEST_VISIT.
 */
#pragma once

#include "plan/spec.h"
#include "util/pack.h"

/* The pointers of parsed ones lead into the pack. */
struct join_request {
    uint64_t limits[LIMIT_KINDS];
    bool asks, names_lifetime;
    const char *cwd, *step;
    const char *log;     /* or NULL */
    const void *network; /* from network_rules_pack() */
    size_t network_length;
    struct unpack protections; /* as join_request_pack_protection() wrote them */
};

/* `kind` is MOUNT_GUARD or MOUNT_HIDDEN. */
void join_request_pack_protection(struct buffer *out, enum mount_kind kind, const char *path);
void join_request_pack(const struct join_request *join, struct buffer *out);

/* Returns whether they are whole and sound. It allocates nothing, since a host lives long. */
bool join_request_parse(struct unpack in, struct join_request *join);
/* Returns the next path, or NULL. */
const char *join_request_next_protection(struct unpack *protections, enum mount_kind *kind);
