#include "backend/namespace/tripwires.h"

#include <errno.h>
#include <sys/inotify.h>
#include <unistd.h>

int tripwires_open(const struct spec *spec, int *fd, struct error *error)
{
    *fd = -1;
    list_each (mount, &spec->mounts)
        if (mount->is_decoy && *fd < 0 && (*fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) < 0)
            return fail_errno(error,
                              "cannot watch the tripwires (see fs.inotify.max_user_instances)");
    return 0;
}

/* Watches are numbered from 1, in the order in which they are made. */
int tripwires_arm(const struct spec *spec, int fd, struct error *error)
{
    list_each (mount, &spec->mounts)
        if (mount->is_decoy && inotify_add_watch(fd, mount->path, IN_OPEN | IN_DONT_FOLLOW) < 0)
            return errno == ENOENT && spec_stage_of(spec, mount->path)
                       ? fail(error,
                              "cannot lay the tripwire %s, which the box has deleted (bring it "
                              "back with `sbx box discard -- PATH`)",
                              mount->path)
                       : fail_errno(error, "cannot watch the tripwire %s", mount->path);
    if (fd >= 0)
        close(fd);
    return 0;
}

const char *tripwires_check(const struct spec *spec, int fd)
{
    struct inotify_event event;

    while (fd >= 0 && read(fd, &event, sizeof event) == sizeof event) {
        int number = 0;
        list_each (mount, &spec->mounts)
            if (mount->is_decoy && ++number == event.wd && event.mask & IN_OPEN)
                return mount->path;
    }
    return NULL;
}
