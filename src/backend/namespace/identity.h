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

/* In the supervisor, if the spec maps everyone. Init must wait for it. */
int identity_map_everyone(const struct spec *spec, pid_t init, struct error *error);
/* What the spec's uid or gid is called inside. */
uid_t identity_inside(const struct spec *spec, uid_t id);
/* In init: becomes the step's user, keeping the capabilities that build the root. */
int identity_assume(const struct spec *spec, struct error *error);
/* Gives up every capability, for good. */
int identity_drop_capabilities(struct error *error);
/* The same outside a user namespace, where only no-new-privileges keeps them from coming back. */
int identity_drop_own_capabilities(struct error *error);
/* As the first, but that `user = root` keeps CAP_DAC_OVERRIDE, over the step's own user's files. */
int identity_settle(const struct spec *spec, struct error *error);

/*
 * For the supervisor: uses only the step's ids and groups on files, and no capability, until
 * identity_act_as_self(), which must come before the arena scope ends. Returns -1 and errno.
 */
int identity_act_as_step(const struct spec *spec);
/* The same for root's init, with the rights of a user who owns nothing, but may mount. */
int identity_act_as_nobody(void);
void identity_act_as_self(void);
