/*
 * A process that does two things for an apply. It stays outside the user namespace of
 * entry_ignore_modes(), where no other user or group can be named. And it holds git's locks, which
 * it gives back even if the apply is killed.
 */
#pragma once

#include "util/error.h"

#include <sys/types.h>

struct deputy {
    pid_t pid;
    int channel;
};

#define DEPUTY(name) __attribute__((cleanup(deputy_stop))) struct deputy name = {.channel = -1}

/* It keeps `turn` open until it is done, so the next apply finds none of its locks. */
int deputy_start(struct deputy *deputy, int turn, struct error *error);
void deputy_stop(struct deputy *deputy);

/* These return -1 and errno. */
int deputy_copy_access(const struct deputy *deputy, int old, int temp);
/* Makes PATH.lock, as git does. */
int deputy_lock(const struct deputy *deputy, const char *path);
/* Gives back the locks beneath a folder. */
int deputy_unlock(const struct deputy *deputy, const char *folder);
