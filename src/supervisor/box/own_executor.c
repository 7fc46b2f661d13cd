#include "supervisor/box/own_executor.h"

#include "broker/writes/broker.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The step's guards know only the folders that it could write when it joined. */
static void adopt_mounts(struct box_client *self)
{
    const struct spec joined = {.mounts = self->joined_mounts};

    list_each (mount, &self->shared.mounts) {
        const struct mount *had =
            mount->kind == MOUNT_WRITE && !mount->copy ? spec_find(&joined, mount->path) : NULL;
        if (had && (had->kind != MOUNT_WRITE || strcmp(had->path, mount->path) != 0))
            mount->kind = MOUNT_READ;
    }
    self->welcome.spec.mounts = self->shared.mounts;
}

int own_executor_read_mounts(struct box_client *self, int shared_state, struct error *error)
{
    self->joined_mounts = self->welcome.spec.mounts;
    if (shared_state_open(&self->shared, shared_state) < 0 || shared_state_read(&self->shared) < 0)
        return fail_errno(error, "cannot read the answer of box %s", self->box.name);
    adopt_mounts(self);
    return 0;
}

int own_executor_start(struct box_client *self, struct error *error)
{
    struct sandbox *sandbox = &self->own_sandbox;
    struct client_report report;

    *sandbox = (struct sandbox){.backend = backends[self->welcome.isolation],
                                .policy = self->policy,
                                .spec = &self->welcome.spec,
                                .limits.cgroup = -1,
                                .box_lock = -1,
                                .tripwires = -1,
                                .cleanup = -1,
                                .is_of_box_step = true};
    memcpy(sandbox->handles, self->handles, sizeof self->handles);
    if (sandbox->backend->start_step(sandbox, error) < 0)
        return -1;
    self->executor = sandbox->control;
    if (client_await(&self->executor, FRAME_READY, &report, NULL, CLIENT_PATIENCE_MS) < 0) {
        *error = report.error;
        return -1;
    }
    self->executor_process = (int)syscall(SYS_pidfd_open, self->executor.pid, 0);
    return box_client_name_executor(self, error);
}

static int catch_up(struct listener *listener)
{
    struct box_client *self = listener->follower.owner;
    const int has_changed = shared_state_read(&self->shared);

    if (has_changed <= 0)
        return has_changed;
    adopt_mounts(self);
    if (listener->broker)
        broker_renew_mounts(listener->broker);
    return 0;
}

/* The executor then kills all that it started, and the loop hears that it is gone. */
static void daemon_ended(struct watch *watch, uint32_t events)
{
    struct box_client *self = OWNER_OF(watch, struct box_client, daemon_end);

    (void)events;
    loop_close_watch(self->loop, watch);
    shutdown(self->executor.connection.watch.fd, SHUT_RDWR);
}

int own_executor_follow_box(struct box_client *self, struct listener *listener, struct error *error)
{
    listener->follower = (struct box_follower){catch_up, self, &self->shared.executors};
    self->loop = listener->loop;
    self->daemon_end = (struct watch){.fd = fcntl(self->daemon.watch.fd, F_DUPFD_CLOEXEC, 0),
                                      .ready = daemon_ended};
    if (self->daemon_end.fd < 0 || loop_watch(self->loop, &self->daemon_end, EPOLLRDHUP) < 0)
        return fail_errno(error, "cannot listen to box %s", self->box.name);
    return 0;
}

void own_executor_end(struct box_client *self)
{
    struct sandbox *sandbox = &self->own_sandbox;

    if (sandbox->process <= 0)
        return;
    connection_unwatch(&self->executor.connection);
    sandbox->control = self->executor;
    sandbox->backend->destroy(sandbox);
    self->executor = sandbox->control;
}
