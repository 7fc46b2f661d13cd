/*
 * Makes init the step's user. A new user namespace starts with no ids mapped and with every
 * capability, so the maps are written first, and the capabilities go once the root is built. The
 * spec says who that user is.
 */
#pragma once

#include "plan/spec.h"

enum {
    IDENTITY_NOBODY = 65535, /* no account has it: it was -1 when ids had 16 bits */
};

/* In the supervisor, if the spec maps everyone or has separate users. Init must wait for it. */
int identity_map_everyone(const struct spec *spec, pid_t init, struct error *error);
/* In init: becomes the step's user, keeping the capabilities that build the root. */
int identity_assume(const struct spec *spec, struct error *error);
/* Gives up every capability, for good. */
int identity_drop_capabilities(struct error *error);
/* Outside a user namespace: becomes the step's user, with no capability and no way to gain one. */
int identity_settle_outside(const struct spec *spec, struct error *error);
/* As identity_drop_capabilities(), but that `user = root` keeps CAP_DAC_OVERRIDE, over the step's
 * own user's files. */
int identity_settle(const struct spec *spec, struct error *error);

/*
 * For the supervisor: uses only the step's ids and groups on files, and no capability, until
 * identity_act_as_self(), which must come before the arena scope ends. Returns -1 and errno.
 */
int identity_act_as_step(const struct spec *spec);
/* The same, with the step's effective ids too: those are what the peer of a UNIX socket learns. */
int identity_appear_as_step(const struct spec *spec);
/* For root's init: acts with the rights of a user who owns nothing, but may mount. */
int identity_act_as_nobody(void);
void identity_act_as_self(void);

/*
 * Where root runs the step as the workspace's owner, AS_OWNER acts as the step until its block
 * ends, unless sbx does so already. Nothing in that block may call identity_act_as_step().
 */
bool identity_begin_as_owner(const struct spec *spec);
void identity_end(const bool *has_begun);
#define AS_OWNER(spec)                                                   \
    __attribute__((cleanup(identity_end), unused)) const bool is_owner = \
        identity_begin_as_owner(spec)

/*
 * A container's root lacks CAP_SYS_PTRACE. With no user namespace either, only the step's own user
 * can read its memory and its links in /proc. READING_STEP is AS_OWNER there, and else nothing.
 */
void identity_prepare_reading(const struct spec *spec);
bool identity_begin_reading(void);
#define READING_STEP \
    __attribute__((cleanup(identity_end), unused)) const bool is_reading = identity_begin_reading()
