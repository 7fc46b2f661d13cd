/* A look into a box's files as its steps see them, with no command. */
#pragma once

#include "supervisor/box/client.h"

struct box_files {
    int root; /* open it with RESOLVE_IN_ROOT */
    uid_t uid;
    gid_t gid;
    const char *home;
    struct box_client *client;
};

/* A box that is not live gets its mounts from `policy`, and is live until box_files_close(). */
int box_files_open(const struct policy *policy, const struct workspace *workspace, const char *name,
                   struct box_files *files, struct error *error);
void box_files_close(struct box_files *files);
