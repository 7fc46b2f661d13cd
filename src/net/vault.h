/*
 * The secrets of a step or box, and the hosts of its CA, in a sealed memfd. Only the TLS worker
 * keeps it mapped. The supervisor, which makes it, maps it for a moment at a time and with
 * MADV_DONTFORK, so that no child, init above all, gets a copy of a value.
 */
#pragma once

#include "net/parse/mask.h"
#include "policy.h"
#include "util/digest.h"

enum {
    MOST_SECRETS = 64,
    SECRET_SIZE = 8192, /* with the final NUL */
    SECRET_NAME_SIZE = 256,
    REFRESH_URL_SIZE = 256,
};

struct vault {
    size_t size;
    size_t secret_count, host_count;
    struct kept_secret {
        char name[SECRET_NAME_SIZE];
        char terms[DIGEST_HEX_SIZE]; /* a digest of its section */
        uint64_t expires_at;         /* by vault_clock(); 0: never */
        size_t length;               /* of each of these two */
        char value[SECRET_SIZE], placeholder[SECRET_SIZE];
    } secrets[MOST_SECRETS];
    struct vault_host {
        struct host_pattern pattern;
        int secret; /* its position, or -1 for the host of a request rule or of a login */
        char refresh[REFRESH_URL_SIZE]; /* for the latter, its `refresh`; else "" */
    } hosts[];
};

#define MAPPED_VAULT __attribute__((cleanup(vault_unmap))) const struct vault *

/* Read-only, and left out of forks and core dumps. Returns NULL and errno, or for `fd` -1. */
const struct vault *vault_map(int fd);
struct vault *vault_map_as(int fd, size_t size, int access);
void vault_unmap(const struct vault **vault);

/* In milliseconds. It goes on while the machine sleeps. */
uint64_t vault_clock(void);
struct mask vault_mask(const struct kept_secret *secret);
/* A bit for each secret that may go to the target. */
uint64_t vault_serves(const struct vault *vault, const struct target *target);
