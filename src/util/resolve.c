#include "util/resolve.h"

#include "util/fd.h"
#include "util/path.h"
#include "util/strict_stat.h"

#include <errno.h>
#include <limits.h>
#include <string.h>

enum {
    MAX_LINKS = 40,
};

struct walk {
    char at[PATH_MAX]; /* "" is the root */
    size_t length;
    const char *rest;
};

static void step_up(struct walk *walk)
{
    while (walk->length && walk->at[--walk->length] != '/')
        continue;
    walk->at[walk->length] = '\0';
}

static int follow(struct walk *walk, size_t name_length, struct resolved *result)
{
    const char *text = link_read(AT_FDCWD, walk->at);

    if (!text)
        return strict_result(-1, walk->at);
    if (result->links.count == MAX_LINKS) {
        errno = ELOOP;
        return -1;
    }
    list_push(&result->links, (struct crossed_link){arena_string(walk->at), text});
    walk->rest = arena_format("%s%s", text, walk->rest + name_length);
    if (text[0] == '/')
        walk->length = 0;
    step_up(walk);
    return 0;
}

/* Takes one component, or leaves the walk where it was. */
static int step_down(struct walk *walk, size_t length, struct resolved *result)
{
    if (walk->length + length + 2 > sizeof walk->at) {
        errno = ENAMETOOLONG;
        return -1;
    }
    walk->at[walk->length++] = '/';
    memcpy(walk->at + walk->length, walk->rest, length);
    walk->length += length;
    walk->at[walk->length] = '\0';

    if (strict_lstat(walk->at, &result->status) == 0) {
        if (!S_ISLNK(result->status.st_mode)) {
            walk->rest += length;
            return 0;
        }
        if (follow(walk, length, result) == 0)
            return 0;
    }
    step_up(walk);
    return -1;
}

static int open_plainly(const char *path)
{
    errno = ELOOP;
    return strstr(path, "/..") ? -1 : open_no_links(AT_FDCWD, path, O_PATH, 0);
}

bool resolve_is_missing(const char *path)
{
    OWNED_FD fd = open_plainly(path);

    return fd < 0 && errno == ENOENT;
}

/* Most paths hold no link, and the kernel can say so in one call. */
static bool resolve_plainly(const char *path, struct resolved *result)
{
    OWNED_FD fd = open_plainly(path);

    if (fd < 0 || fstat(fd, &result->status) < 0)
        return false;
    result->path = result->reached = path_clean(path);
    return true;
}

static int resolve_by_walking(const char *path, struct resolved *result)
{
    struct walk walk;
    bool status_is_current = false;
    int problem = 0;

    walk.at[walk.length = 0] = '\0';
    walk.rest = path;
    while (!problem && *(walk.rest += strspn(walk.rest, "/"))) {
        size_t length = strcspn(walk.rest, "/");
        if (length <= 2 && strncmp(walk.rest, "..", length) == 0) {
            if (length == 2)
                step_up(&walk);
            walk.rest += length;
            status_is_current = false;
        } else {
            problem = step_down(&walk, length, result) < 0 ? errno : 0;
            status_is_current = !problem && !S_ISLNK(result->status.st_mode);
        }
    }
    result->path = result->reached = walk.length ? arena_string(walk.at) : "/";
    if (problem)
        result->path = path_clean(path_join(result->reached, walk.rest));
    if (!status_is_current && strict_lstat(result->reached, &result->status) < 0 && !problem)
        problem = errno;
    errno = problem;
    return problem ? -1 : 0;
}

int resolve(const char *path, struct resolved *result)
{
    *result = (struct resolved){0};
    /* A name in the root takes a single step. */
    if (strchr(path + 1, '/') && resolve_plainly(path, result))
        return 0;
    return resolve_by_walking(path, result);
}

int resolve_if_there(const char *path, struct resolved *result)
{
    *result = (struct resolved){0};
    if (resolve_plainly(path, result))
        return 0;
    if (errno != ENOENT)
        return resolve_by_walking(path, result);
    result->path = path_clean(path);
    errno = ENOENT;
    return -1;
}

const char *resolve_loosely(const char *path)
{
    OWNED_FD fd = open_plainly(path);
    struct resolved result = {0};

    if (fd >= 0 || errno == ENOENT)
        return path_clean(path);
    resolve_by_walking(path, &result);
    return result.path;
}
