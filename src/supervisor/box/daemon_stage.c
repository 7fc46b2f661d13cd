/*
 * Brings a live box's files up to date for a step. A conflict counts from a time at which the stage
 * showed all that the host had. So that time is taken first, and noted only once the stage is known
 * to show it. Otherwise the earlier one stays, by which more counts as a conflict, and never less.
 */
#include "supervisor/box/daemon_state.h"

#include "backend/namespace/overlays.h"
#include "box/layers/layers.h"
#include "box/repository/config.h"
#include "box/repository/ref_sync.h"
#include "box/reserve.h"
#include "box/stage/host_listing.h"
#include "box/stage/host_sync.h"
#include "box/stage/state.h"

#include <string.h>

enum {
    MOST_ROUNDS = 3,
    LISTING_PAUSE_MS = 2,
};

static struct host_listing_writer listing;
static struct timer listing_turn;

static const struct sandbox *const sandbox = &box_daemon.services.sandbox;
static bool has_frozen;

static int handle(int which)
{
    return sandbox->handles[which];
}

/* Until the files are ready. */
static int freeze(struct error *error)
{
    if (has_frozen)
        return 0;
    has_frozen = true;
    return daemon_freeze(error);
}

static string_list staged_folders_in_view(const struct spec *spec)
{
    string_list paths = {0};

    list_each (stage, &spec->stages) {
        const struct mount *mount = spec_find(spec, stage->path);
        if (mount->stage == stage && mount->kind != MOUNT_SCRATCH &&
            strcmp(mount->source, mount->path) == 0)
            list_push(&paths, stage->path);
    }
    return paths;
}

static int refresh(struct error *error)
{
    return guard_monitor_step_begins(box_daemon.services.monitor, error);
}

/* The refresh guards the host's new files, before any process goes on. */
static int drop_stale_guards(const struct spec *spec, struct error *error)
{
    string_list paths = overlays_stale_guards(spec, handle(HANDLE_ROOT));

    if (!paths.count)
        return 0;
    if (freeze(error) < 0)
        return -1;
    int result = overlays_unmount(&paths, handle(HANDLE_MOUNT_NAMESPACE), error);
    return refresh(error) < 0 ? -1 : result;
}

static string_list masked_paths(void)
{
    string_list paths = {0};

    list_each (file, guard_monitor_masked(box_daemon.services.monitor))
        list_push(&paths, arena_string(file->path));
    return paths;
}

/* Masks are chosen by what the stage has, so they are chosen again once it has the host's files. */
static int copy_host_changes(struct host_sync *sync, struct error *error)
{
    int followed = host_sync_run(sync, error);
    struct error later;

    if (followed < 0)
        error_append(error, " (run `sbx box stop %s` first)", box_daemon.box->name);
    int hidden = guard_monitor_hide(box_daemon.services.monitor, box_daemon.box->workspace,
                                    followed < 0 ? &later : error);
    if (followed == 0 && hidden == 0)
        return 0;
    refresh(&later);
    return -1;
}

/* Returns 1 if the stage now shows all that the host has, 0 if that is not certain, or -1. */
static int catch_up(bool is_alone, struct error *error)
{
    const struct spec *spec = sandbox->spec;
    struct host_sync sync = {
        .box = *box_daemon.box,
        .root = handle(HANDLE_ROOT),
        .roots = staged_folders_in_view(spec),
        /* Replacing one takes its mask off for a moment, in which no step may be starting. */
        .masked = is_alone ? masked_paths() : (string_list){0},
        .is_alone = is_alone,
    };

    if (drop_stale_guards(spec, error) < 0)
        return -1;
    if (configs_refresh(box_daemon.box, spec, error) < 0)
        return -1;
    for (int round = 0; round < MOST_ROUNDS; round++) {
        if (refresh(error) < 0)
            return -1;
        sync.in_use = in_use_find(handle(HANDLE_PROC), sandbox->backend->has_own_kernel);
        if (!host_sync_is_due(&sync))
            return !sync.in_use.is_partial;
        if (freeze(error) < 0)
            return -1;
        sync.in_use = in_use_find(handle(HANDLE_PROC), sandbox->backend->has_own_kernel);
        if (copy_host_changes(&sync, error) < 0)
            return -1;
    }
    return refresh(error);
}

static void continue_listing(struct timer *timer)
{
    if (host_listing_continue(&listing))
        loop_after(&box_daemon.loop, timer, LISTING_PAUSE_MS);
}

static int note_beginning(struct timespec now, struct error *error)
{
    int noted = box_step_begins(box_daemon.box, now, error);

    if (noted > 0) {
        string_list roots = roots_list(box_daemon.box);
        host_listing_begin(&listing, box_daemon.box, &roots, now);
        listing_turn.expired = continue_listing;
        continue_listing(&listing_turn);
    }
    return noted < 0 ? -1 : 0;
}

static int prepare_stage(bool is_first, bool is_alone, struct error *error)
{
    if (!is_first && daemon_check_executor(FRAME_RELEASE_FILES) < 0)
        return fail(error, "box %s has ended", box_daemon.box->name);
    /* A running process could let go of a stale name just while it is inspected. */
    if (is_alone && !is_first && freeze(error) < 0)
        return -1;
    struct timespec now = box_step_time(box_daemon.box);
    /* A new mount lacks only what the host has added to a folder that the box had made afresh. */
    bool is_fresh =
        is_first && !stage_has_flags(box_daemon.box, MERGE_BASE_APPLIED | MERGE_BASE_HIDING);
    int result = is_fresh ? 1 : catch_up(is_alone, error);
    if (result > 0 && is_alone)
        result = note_beginning(now, error);
    if (result >= 0)
        ref_sync_box(box_daemon.box, handle(HANDLE_ROOT), is_alone);
    return result < 0 ? -1 : 0;
}

int daemon_prepare_files(bool is_first, bool is_alone, struct error *error)
{
    int result = 0;

    if (box_daemon.box->staged)
        result = prepare_stage(is_first, is_alone, error);
    else if (!is_first)
        result = refresh(error);
    if (has_frozen)
        daemon_thaw();
    has_frozen = false;
    if (result == 0)
        reserve_fill();
    return result;
}
