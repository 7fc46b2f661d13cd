/* The system calls that name a path, and what a held one means to do there. */
#pragma once

#include "broker/listener.h"
#include "broker/sight.h"

enum touch_kind {
    TOUCH_LOOK = 1 << 0, /* stat, access */
    TOUCH_ENTER = 1 << 1,
    TOUCH_READ = 1 << 2,
    TOUCH_RUN = 1 << 3,
    TOUCH_CONNECT = 1 << 4,
    TOUCH_CHANGE = 1 << 5,  /* what is there already */
    TOUCH_WRITE = 1 << 6,   /* the same, or makes it */
    TOUCH_CREATE = 1 << 7,  /* fails if it is there */
    TOUCH_REPLACE = 1 << 8, /* as a rename does to its second path */
    TOUCH_REMOVE = 1 << 9,
    TOUCH_WRITES = TOUCH_CHANGE | TOUCH_WRITE | TOUCH_CREATE | TOUCH_REPLACE | TOUCH_REMOVE,
    TOUCH_ANY = (1 << 10) - 1,
};

struct touch {
    const struct call *call;
    enum touch_kind kind;
    const char *typed; /* as the caller spelled it */
    bool makes_folder;
    bool is_command; /* the step's own, which sbx starts */
    struct sight sight;
};

/* Has the filter hold the calls that can make touches of these kinds. */
void touches_hold(unsigned kinds, struct notify *notify);
/* Gives each of a call's touches to the observers that want it. */
void touches_announce(struct listener *listener, const struct call *call);

/* The words of a TOUCH_RUN's command, in the arena, up to about `most` bytes. */
string_list touch_command(const struct touch *touch, size_t most);
/* Whether the step could do it, as far as the mounts decide. */
bool touch_is_possible(const struct touch *touch);
/* The folders of the PATH with which the step began. */
string_list touch_search_path(const struct listener *listener);
