/*
 * Checks that a log is as sbx wrote it: the whole hash chain, across its files, against the heads.
 */
#pragma once

#include "audit/reader.h"

struct chain_walk {
    uint64_t first, last; /* seq */
    size_t files;
    char id[CHAIN_ID_SIZE], hash[DIGEST_HEX_SIZE]; /* of the last line */
    /* If set, it sees each line that follows from those before. `hash` is then that line's. */
    void (*visit)(struct chain_walk *walk, const struct log_lines *line);
};

/* Returns 0; or EXIT_NO, with the first fault in `error`; or -1 if it cannot be read. */
int verify_log(const struct log_files *log, struct chain_walk *walk, struct error *error);
