/*
 * A policy's network rules and the caller's proxy variables, packed as bytes. They cross to a live
 * box's daemon and to the TLS worker. Unpacked, they are malloc'd and point at nothing else, so
 * they can outlive the request that brought them.
 */
#pragma once

#include "policy.h"
#include "util/buffer.h"

enum {
    NETWORK_RULES_MAX = 64 << 20, /* packed: 10,000 rules, each with a path as its origin */
};

/* Each has two spellings. The one in small letters comes first, and wins. */
enum proxy_variable {
    HTTP_PROXY = 0,
    HTTPS_PROXY = 2,
    ALL_PROXY = 4,
    NO_PROXY = 6,
    PROXY_VARIABLES = 8,
};

/* The front of the packed bytes: what a joining step says about the rules in force. */
struct network_update {
    bool names_network, names_upload, names_download;
    bool was_reset;
    bool is_amendment; /* not packed: it comes from `sbx policy allow`, and not from a step */
    const char *files; /* the profiles that it has read, each with its NUL; within the bytes */
    size_t files_length;
    uint64_t ambient;  /* the policy's `implicit_network` */
    const char *rules; /* within the packed bytes */
    size_t length;
};

struct network_rules {
    struct policy policy; /* only its [network] part */
    const char *variables[PROXY_VARIABLES];
    size_t length;
    char packed[];
};

/* Appends them, with the caller's proxy variables. Check `out->full`. */
void network_rules_pack(const struct policy *policy, struct buffer *out);

int network_update_read(const void *packed, size_t length, struct network_update *update,
                        struct error *error);
/* Returns NULL on failure. */
struct network_rules *network_rules_unpack(const struct network_update *update,
                                           struct error *error);
/*
 * The rules that follow `old`, which is itself returned if nothing changes; or NULL. The update's
 * replace the old ones if it names the network, and apart from those its grants for the session
 * replace the old grants. A published port stays until a step resets, has --publish, or no longer
 * finds it in the profile that gave it.
 */
struct network_rules *network_rules_merge(struct network_rules *old,
                                          const struct network_update *update, struct error *error);
void network_rules_free(struct network_rules *rules);

/* The value that the variable had for sbx's caller, and its spelling; or NULL if it was empty. */
const char *network_rules_variable(const struct network_rules *rules, enum proxy_variable variable,
                                   const char **name);
/* As fail_within(), with the place of a rule. */
int network_rule_failed(const struct origin *origin, struct error *error);
