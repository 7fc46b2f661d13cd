/*
 * Words the cure at the end of a message for whoever reads it. A person who typed `sbx` can add a
 * flag or run a verb. The model of a wired agent can do neither, since its commands run inside, so
 * it is told what to ask the user for. Texts are in the arena.
 */
#pragma once

#include <stdbool.h>

/* Passes remedy_profile() to a helper that sbx runs afresh. */
#define REMEDY_VARIABLE "SBX_AGENT_PROFILE"

/* From now on a model reads the messages of this process and its forks. The string must last. */
void remedy_address_model(const char *profile);
/* The profile of that model's agent, or NULL if a person reads the messages. */
const char *remedy_profile(void);

/* "add --read /srv/data". `flag` includes its value, quoted for a shell. */
const char *remedy_flag(const char *flag);
/* The same for a key such as "read", and a path that is not quoted. */
const char *remedy_grant(const char *key, const char *path);
/* What to append to a line that names a verb or a flag and does not say who can use it; or "". */
const char *remedy_postscript(const char *line);
