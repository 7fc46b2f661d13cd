/*
 * Single files that a live box is granted for writing. As at a start, each is a copy that a process
 * keeps in step with the host's file (supervisor/sync/sync.h). Here each has a process of its own,
 * so that it can be revoked alone.
 */
#include "supervisor/box/daemon_state.h"

#include "backend/namespace/mount_points.h"
#include "plan/real_paths.h"
#include "supervisor/sync/pair.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/say.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

struct live_copy {
    LIST_ENTRY(live_copy) link;
    pid_t process;
    struct watch socket; /* to the process. Either side learns by it that the other has ended. */
    char path[];
};

static LIST_HEAD(, live_copy) copies;
static struct sandbox *const sandbox = &box_daemon.services.sandbox;

static struct live_copy *find(const char *path)
{
    queue_each (copy, &copies)
        if (strcmp(copy->path, path) == 0)
            return copy;
    return NULL;
}

bool daemon_has_copy(const char *path)
{
    return find(path);
}

/* What the box's processes saved from now on would vanish. */
static void process_ended(struct watch *watch, uint32_t events)
{
    (void)events;
    loop_close_watch(&box_daemon.loop, watch);
    say_error("the box ended, since the process that saves %s did",
              OWNER_OF(watch, struct live_copy, socket)->path);
    daemon_stop(SIGKILL);
}

/* A box with no mounts has the copy in a folder of the host's, and so the host's root serves. */
static int open_root(void)
{
    return daemon_steps_are_apart() ? open("/", O_PATH | O_CLOEXEC)
                                    : fcntl(sandbox->handles[HANDLE_ROOT], F_DUPFD_CLOEXEC, 0);
}

/* For `path` at or beneath the kept folder that holds `file`, which may still be another mount. */
static const char *from_root(const char *file, const char *path)
{
    const struct spec *spec = box_daemon.spec;

    return spec->private_root ? real_path(spec, spec_find(spec, path_parent(file)), path) : path;
}

__attribute__((noreturn)) static void sync_main(const struct spec *spec, int root, int socket)
{
    setsid();
    prctl(PR_SET_NAME, "sbx-sync", 0, 0, 0);
    signal(SIGIO, SIG_IGN); /* from a lease */
    say_divert(NULL);
    /* The sandbox's mounts last as long as their namespace is open. */
    fd_close_others(
        0, (int[]){STDERR_FILENO, socket, root, sandbox->handles[HANDLE_MOUNT_NAMESPACE]}, 4);
    const bool is_saved = granted_files_sync(spec, root, socket);
    say_flush();
    _exit(!is_saved);
}

int daemon_begin_copy(const struct mount *mount, struct error *error)
{
    OWNED_FD root = open_root();
    struct mount alone = *mount, parent = *mount->parent;
    const struct spec spec = {.mounts = {.items = &alone, .count = 1}};
    int socket;

    alone.path = from_root(mount->path, mount->path);
    parent.path = from_root(mount->path, parent.path);
    alone.parent = &parent;
    if (persistent_make(root, &alone, S_IFREG) < 0)
        return fail_errno(error, "cannot make %s in the box", mount->path);
    if (copies_place(&spec, root, -1, error) < 0)
        return -1;
    struct live_copy *copy = calloc(1, sizeof *copy + strlen(mount->path) + 1);
    const pid_t process = copy ? channel_fork(&socket) : -1;
    if (process == 0)
        sync_main(&spec, root, socket);
    if (process > 0) {
        *copy = (struct live_copy){.process = process,
                                   .socket = {.fd = socket, .ready = process_ended}};
        memcpy(copy->path, mount->path, strlen(mount->path) + 1);
        LIST_INSERT_HEAD(&copies, copy, link);
    } else {
        free(copy);
    }
    if (process < 0 || loop_watch(&box_daemon.loop, &LIST_FIRST(&copies)->socket, EPOLLIN) < 0)
        return fail_errno(error, "cannot start the process that saves %s", mount->path);
    return 0;
}

/* Returns whether every change is saved. */
static bool finish(struct live_copy *copy)
{
    int status = -1;

    shutdown(copy->socket.fd, SHUT_WR);
    TEMP_FAILURE_RETRY(waitpid(copy->process, &status, 0));
    loop_close_watch(&box_daemon.loop, &copy->socket);
    LIST_REMOVE(copy, link);
    free(copy);
    return status == 0;
}

int daemon_end_copy(const char *path, struct error *error)
{
    if (!finish(find(path)))
        return fail(error, "not all of its changes to %s were saved", path);
    OWNED_FD root = open_root();
    OWNED_FD folder = open_as_folder(root, arena_format(".%s", path_parent(from_root(path, path))));
    /* What stays is the box's own file, which no longer reaches the host. */
    unlinkat(folder, path_name(path), 0);
    return 0;
}

void daemon_end_copies(void)
{
    queue_each (copy, &copies)
        if (!finish(copy))
            box_daemon.outcome.error = "not all of the box's changes to granted files were saved";
}
