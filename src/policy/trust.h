/*
 * What the user has agreed that a project's profile may say. A record holds the hash of each file
 * that loading reads, in order, so each is checked before a byte of it is parsed.
 */
#pragma once

#include "policy/source.h"

typedef LIST(struct source) profile_files;

struct trust {
    const char *record; /* NULL if the project was never trusted */
    size_t matched;     /* how much of it the files read so far account for */
};

/* `project` is the path of the .sbx.ini in the resolved workspace. */
int trust_open(struct trust *trust, const char *project, struct error *error);
/* Whether this is the next file of the record, unchanged. */
bool trust_admits(struct trust *trust, const struct source *source);
/* Whether no file of the record is left over. */
bool trust_is_complete(const struct trust *trust);

/* Replaces the project's record, in one step. */
int trust_record(const char *project, const profile_files *files, struct error *error);
