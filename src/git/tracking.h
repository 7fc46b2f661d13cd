/* Whether git tracks a file, read from the index of the repository that holds it. */
#pragma once

#include "util/arena.h"

enum tracking {
    UNTRACKED, /* or git was told to overlook its changes, so they are never committed */
    TRACKED,
    TRACKED_AS_IT_IS, /* the index holds these very bytes */
};

struct tracked_file {
    const char *path;    /* resolved */
    const char *content; /* NULL if it is not known */
    size_t size;
    enum tracking tracking;
};

typedef LIST(struct tracked_file) tracked_file_list;

/* Fills in each file's `tracking`. It reads each repository's index once. */
void git_find_tracking(tracked_file_list *files);
