#include "box/copy/tree_walk.h"

#include <errno.h>
#include <stdint.h>
#include <stdlib.h>

static int move_to(struct tree_walk *walk, enum tree_side side, int folder, struct stat *status)
{
    fd_close(&walk->folders[side]);
    walk->folders[side] = folder;
    return folder < 0 ? -1 : fstat(folder, status);
}

int tree_walk_enter_source(struct tree_walk *walk, const char *name, struct dir *source)
{
    struct tree_level *level = malloc(sizeof *level);

    if (!level)
        return -1;
    *level = (struct tree_level){walk->level, name, .names.limit = SIZE_MAX / 2, .kept = -1};
    walk->level = level;
    for (const struct dirent *entry; errno = 0, (entry = dir_next(source));)
        buffer_add_field(&level->names, entry->d_name);
    errno = level->names.full ? ENOMEM : errno;
    if (errno)
        return -1;
    return move_to(walk, TREE_FROM, fcntl(source->fd, F_DUPFD_CLOEXEC, 0), level->status);
}

int tree_walk_enter_target(struct tree_walk *walk, int target)
{
    return move_to(walk, TREE_TO, target, &walk->level->status[TREE_TO]);
}

const char *tree_walk_next(struct tree_walk *walk)
{
    struct tree_level *level = walk->level;

    if (level->next == level->names.length)
        return NULL;
    const char *name = level->names.data + level->next;
    level->next += strlen(name) + 1;
    return name;
}

int tree_walk_climb(struct tree_walk *walk, enum tree_side side)
{
    const struct tree_level *above = walk->level->above;
    struct stat now;

    if (!above)
        return 0;
    int parent = open_no_links(walk->folders[side], "..", O_RDONLY | O_DIRECTORY, 0);
    if (move_to(walk, side, parent, &now) < 0)
        return -1;
    errno = ESTALE;
    const struct stat *before = &above->status[side];
    return now.st_dev == before->st_dev && now.st_ino == before->st_ino ? 0 : -1;
}

void tree_walk_pop(struct tree_walk *walk)
{
    struct tree_level *level = walk->level;

    walk->level = level->above;
    fd_close(&level->kept);
    buffer_free(&level->names);
    free(level);
}

void tree_walk_close(struct tree_walk *walk)
{
    while (walk->level)
        tree_walk_pop(walk);
    fd_close(&walk->folders[TREE_FROM]);
    fd_close(&walk->folders[TREE_TO]);
}
