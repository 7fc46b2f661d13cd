#include "supervisor/services.h"

#include "backend/namespace/tripwires.h"
#include "supervisor/explain.h"
#include "util/cleanup.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/say.h"
#include "util/workspaces.h"
#include "util/written.h"

#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static int make_cache(const struct spec *spec, const struct mount *mount)
{
    if (spec->private_root && spec->uid != spec->caller &&
        folder_make_in_spare(path_parent(mount->source)) < 0)
        return -1;
    if (folder_make(mount->source) < 0)
        return -1;
    return spec->uid == geteuid() ? 0 : lchown(mount->source, spec->uid, spec->gid);
}

int services_prepare_host(const struct policy *policy, const struct spec *spec,
                          const struct workspace *workspace, bool is_box, struct error *error)
{
    bool is_stored = is_box;

    list_each (mount, &spec->mounts)
        is_stored |= mount->kind == MOUNT_CACHE;
    if (is_stored)
        workspace_remember(workspace->path);
    list_each (mount, &spec->mounts)
        if (mount->kind == MOUNT_CACHE && make_cache(spec, mount) < 0)
            return fail_errno(
                error, "%s: cannot make a cache in %s (set XDG_STATE_HOME to a folder of yours)",
                origin_text(&mount->origin), folder_state());
    if (file_sync_seed(spec, error) < 0)
        return -1;
    list_each (folder, &spec->writable) {
        const bool is_new = written_record(*folder);
        if (strcmp(*folder, workspace->path) != 0)
            written_record_git(*folder);
        else if (is_new && !is_stored)
            workspace_remember(workspace->path);
    }
    if (workspace->refused && !workspace->is_left_out && policy->workspace != WORKSPACE_NONE)
        say("no workspace: %s is %s, so the command runs in %s (to grant it, add --workspace %s)",
            workspace->path, workspace->refused,
            spec->image_id ? "the image's WorkingDir" : "an empty read-only folder",
            workspace->path);
    list_each (mount, &spec->mounts)
        say_detail("%s %s", mount_name(mount), mount->path);
    return 0;
}

void services_check_tripwires(struct services *self)
{
    const char *path = tripwires_check(self->sandbox.spec, self->tripwires.fd);

    if (!path)
        return;
    loop_close_watch(self->loop, &self->tripwires);
    self->stop(self->owner, "tripwire", arena_format("the step opened the tripwire %s", path));
}

static void tripwire_touched(struct watch *watch, uint32_t events)
{
    (void)events;
    services_check_tripwires(OWNER_OF(watch, struct services, tripwires));
}

/* Another kernel has its file server make the steps' renames, which an overlay may refuse too. */
static int trap_file_server(struct services *self, struct error *error)
{
    self->renames = (struct listener){.spec = self->sandbox.spec,
                                      .loop = self->loop,
                                      .traps = &self->rename_traps,
                                      .renames_only = true};
    if (listener_open(&self->renames, error) < 0)
        return -1;
    self->sandbox.file_server_filter = traps_filter(&self->rename_traps, NULL);
    return 0;
}

int services_create(struct services *self, struct error *error)
{
    struct sandbox *sandbox = &self->sandbox;

    sandbox->control = client_new(-1, false);
    memset(sandbox->handles, -1, sizeof sandbox->handles);
    if (tripwires_open(sandbox->spec, &sandbox->tripwires, error) < 0)
        return -1;
    self->tripwires = (struct watch){.fd = sandbox->tripwires, .ready = tripwire_touched};
    if (sandbox->tripwires >= 0 && loop_watch(self->loop, &self->tripwires, EPOLLIN) < 0)
        return fail_errno(error, "cannot watch the tripwires");
    self->egress = egress_open(self->loop, sandbox->policy, sandbox->spec->private_root,
                               &self->outcome->denials, error);
    if (!self->egress)
        return -1;
    if (!(self->monitor = guard_monitor_new(sandbox, error)))
        return -1;
    if (sandbox->backend->has_own_kernel && trap_file_server(self, error) < 0)
        return -1;
    if (sandbox->backend->create(sandbox, error) == 0)
        return 0;
    sandbox->backend->destroy(sandbox);
    explain_start_failure(sandbox->policy, error);
    return -1;
}

int services_guard(struct services *self, struct error *error)
{
    return guard_monitor_start(self->monitor, self->sandbox.process, error);
}

int services_connect(struct services *self, struct error *error)
{
    struct sandbox *sandbox = &self->sandbox;
    const int *handles = sandbox->handles;

    if (self->is_connected)
        return 0;
    if (sandbox->backend->connect(sandbox, error) < 0) {
        if (sandbox->never_began)
            explain_start_failure(sandbox->policy, error);
        return -1;
    }
    self->is_connected = true;
    guard_monitor_watch(self->monitor, self->loop, handles);
    if (file_sync_start(&self->sync, self->loop, sandbox->spec, sandbox->process,
                        handles[HANDLE_ROOT], handles[HANDLE_MOUNT_NAMESPACE], error) < 0)
        return -1;
    if (sandbox->file_server_filter.len &&
        listener_start(&self->renames, sandbox->file_server_listener, handles, error) < 0)
        return -1;
    return !sandbox->network.count ? 0 : egress_start(self->egress, &sandbox->network, error);
}

void services_reap(struct services *self)
{
    if (self->sandbox.process > 0)
        waitpid(self->sandbox.process, NULL, 0);
    self->sandbox.process = 0;
    cleanup_reap();
}

void services_stop(struct services *self)
{
    struct sandbox *sandbox = &self->sandbox;

    sandbox->backend->destroy(sandbox);
    if (sandbox->backend->has_own_kernel)
        listener_stop(&self->renames, false);
    services_check_tripwires(self);
    loop_close_watch(self->loop, &self->tripwires);
    /* Whoever closes these last waits for the mounts to be torn down. Let that be the sandbox. */
    for (int handle = 0; handle < HANDLES; handle++)
        if (handle != HANDLE_GIT_COPIES && handle != HANDLE_PRIVATE_TMPFS)
            fd_close(&sandbox->handles[handle]);
    /* First, so that the guard monitor knows whether the granted files are saved. */
    file_sync_end(&self->sync, sandbox->spec, self->outcome);
    guard_monitor_end(self->monitor, self->outcome);
    for (int handle = 0; handle < HANDLES; handle++)
        fd_close(&sandbox->handles[handle]);
}
