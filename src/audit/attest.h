/*
 * Attests a step: an in-toto statement of what the log says about it, in a DSSE envelope that is
 * signed with the user's Ed25519 key. sbx(1) gives its members.
 */
#pragma once

#include "audit/reader.h"

/* Signs only what a whole log says of a step that has ended. Returns as verify_log() does. */
int attest_step(const struct log_files *log, const char *step, json_t **envelope,
                struct error *error);
/* In PEM, in the arena, or NULL. */
const char *attest_public_key(struct error *error);
