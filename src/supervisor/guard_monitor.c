#include "supervisor/guard_monitor.h"

#include "audit/log.h"
#include "backend/landlock/private_root.h"
#include "backend/namespace/live_mounts.h"
#include "backend/namespace/overlays.h"
#include "git/index.h"
#include "guard/checkout.h"
#include "guard/journal.h"
#include "guard/moves.h"
#include "guard/root_watch.h"
#include "guard/settings.h"
#include "guard/trust/history.h"
#include "util/cleanup.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/say.h"

#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    ROUND_MS = 100,
    ROUNDS_A_SCAN = 5,
    REST_FACTOR = 20, /* a slow round makes the next one later, so that they take 5% at most */
    SCAN_REST_FACTOR = 50,
};

struct guard_monitor {
    const struct spec *spec;
    struct scan scan;
    string_list held; /* the scan's list between two scans, from malloc() */
    struct root_watch watch;
    struct journal journal;
    struct history_writer *history;
    struct checkout_watch checkout;
    int spare_handles; /* a channel on which init has left a copy of two handles, or -1 */
    int box_lock;      /* of a box with a private root, whose next start would use that; or -1 */
    int init_pidfd;    /* 0 until the cleanup helper has an entry */
    struct move_sources sources;
    struct loop *loop;
    int git_copies, private_tmpfs; /* the sandbox's handles, or -1 */
    struct timer round;
    unsigned rounds;
    uint64_t next_scan_ms;
    size_t running; /* steps */
    struct live_mounts mounts;
    pid_t init;
    const char *failure; /* for which the step was killed */
};

static bool writes_host(const struct guard_monitor *monitor)
{
    return monitor->spec->writable.count;
}

/* Under checked writes the broker knows what the step changed, and all else is the user's. */
static bool needs_scan(const struct guard_monitor *monitor)
{
    return writes_host(monitor) && !monitor->spec->is_checked;
}

static void finish_guards(struct guard_monitor *monitor)
{
    if (needs_scan(monitor))
        scan_run(&monitor->scan, INVENTORY_AFTERWARDS);
    if (monitor->git_copies >= 0)
        settings_merge_copies(monitor->spec->baseline, monitor->git_copies);
    journal_close(&monitor->journal);
}

static struct history_writer *begin_history(const struct spec *spec)
{
    const struct baseline_item *workspace = baseline_find(spec->baseline, BASELINE_WORKSPACE, NULL);
    const char *own = workspace ? repository_folder(workspace->path) : NULL;
    string_list git_folders = {0};

    if (own)
        list_push(&git_folders, own);
    list_each (copy, &spec->baseline->copies)
        if (!copy->is_log && (!own || strcmp(copy->folder, own) != 0))
            list_push(&git_folders, copy->folder);
    return history_writing_begins(&spec->writable, &git_folders);
}

/* The file sync has saved these to the host. */
static void drop_granted_files(const struct spec *spec, struct leftovers *leftovers)
{
    char path[PATH_MAX];

    list_each (mount, &spec->mounts)
        if (mount->copy)
            list_keep(file, &leftovers->files,
                      !S_ISREG((*file)->mode) || !leftover_path(*file, path) ||
                          strcmp(path, mount->path) != 0);
}

/* Before the scan, whose own changes would look like the step's. */
static void keep_moved_files(struct guard_monitor *monitor, struct outcome *outcome)
{
    struct error error;

    /* Separate users can move nothing from the host, and their folders may be closed to sbx. */
    if (monitor->private_tmpfs < 0 || monitor->spec->separate_users)
        return;
    struct leftovers leftovers =
        (monitor->spec->private_root ? private_root_leftovers
                                     : root_leftovers)(monitor->spec, monitor->private_tmpfs);
    if (!outcome->error)
        drop_granted_files(monitor->spec, &leftovers);
    if (moves_keep(&leftovers, &monitor->sources, monitor->spec->real_home, &outcome->leftovers,
                   &error) == 0)
        return;
    outcome->error = arena_string(error.text);
    outcome->exit = outcome->exit ?: -1;
}

/* For the cleanup helper, and for a supervisor that never got the handles from init's report. */
static void take_spare_handles(struct guard_monitor *monitor)
{
    struct channel_fds fds = {0};

    if (fd_is_ready(monitor->spare_handles, POLLIN, 0))
        channel_receive(monitor->spare_handles, &(char){0}, 1, &fds);
    monitor->git_copies = fds.count == 2 ? fds.items[0] : -1;
    monitor->private_tmpfs = fds.count == 2 ? fds.items[1] : -1;
}

static int touch_journal(void *context)
{
    journal_touch(&((const struct guard_monitor *)context)->journal);
    return JOURNAL_TOUCH_MS;
}

static void finish_after_kill(void *context)
{
    struct guard_monitor *monitor = context;
    struct outcome outcome = {0};

    audit_forget_parent();
    take_spare_handles(monitor);
    keep_moved_files(monitor, &outcome);
    if (outcome.error)
        say_error("%s", outcome.error);
    journal_catch_up(&monitor->journal, monitor->spec->baseline);
    if (writes_host(monitor))
        finish_guards(monitor);
    /* Or the user's next commits would count as this step's. */
    if (monitor->history)
        history_writing_ended(begin_history(monitor->spec));
    private_root_remove(monitor->spec);
    audit_flush();
}

static int add_cleanup(struct guard_monitor *monitor)
{
    OWNED_FD init = (int)syscall(SYS_pidfd_open, monitor->init, 0);
    const struct cleanup_entry entry = {
        .run = finish_after_kill,
        .tick = monitor->journal.fd >= 0 ? touch_journal : NULL,
        .context = monitor,
        .fds = {monitor->spare_handles, monitor->journal.fd, monitor->box_lock},
        .sandbox = init,
        .skips_wait = true,
    };

    if (init < 0 || cleanup_set(CLEANUP_GUARDS, &entry) < 0)
        return -1;
    monitor->init_pidfd = fd_take(&init);
    return 0;
}

static struct move_sources find_move_sources(const struct policy *policy, const struct spec *spec)
{
    struct move_sources sources = {.disk_limit = policy->limits[LIMIT_DISK].value};

    list_each (mount, &spec->mounts) {
        bool is_writable = mount->kind == MOUNT_WRITE;
        if (is_writable && !mount->stage && S_ISDIR(mount->mode))
            list_push(&sources.folders, mount->source);
        else if (is_writable || mount->kind == MOUNT_PERSISTENT)
            sources.has_others = true;
    }
    return sources;
}

struct guard_monitor *guard_monitor_new(struct sandbox *sandbox, struct error *error)
{
    const struct spec *spec = sandbox->spec;
    struct guard_monitor *monitor = arena_alloc(sizeof *monitor);
    int ends[2] = {-1, -1};

    *monitor = (struct guard_monitor){.mounts = {.policy = sandbox->policy, .spec = spec},
                                      .box_lock = spec->private_root ? sandbox->box_lock : -1,
                                      .git_copies = -1,
                                      .private_tmpfs = -1,
                                      .spec = spec,
                                      .scan = scan_new(spec->baseline),
                                      .sources = find_move_sources(sandbox->policy, spec),
                                      .journal.fd = -1,
                                      .checkout.index = -1,
                                      .running = 1};
    bool needs_cleanup = writes_host(monitor) || monitor->sources.has_others || spec->private_root;
    if (needs_cleanup && channel_open(ends) < 0) {
        error_set_errno(error, "cannot start the cleanup process");
        return NULL;
    }
    sandbox->cleanup = ends[0];
    monitor->spare_handles = ends[1];
    return monitor;
}

static bool has_guards(const struct guard_monitor *monitor)
{
    return monitor->init_pidfd && writes_host(monitor);
}

static void baseline_mount(struct baseline *baseline, const char *path)
{
    if (!baseline_find(baseline, BASELINE_MOUNTED, path))
        baseline_add(baseline, BASELINE_MOUNTED, path, inventory_identity(path) ?: "unknown");
}

static bool is_bound_writable(const struct spec *spec, const char *path)
{
    list_each (mount, &spec->mounts)
        if (mount->kind == MOUNT_WRITE && path_under(path, mount->source) &&
            strcmp(mount->path, mount->source) != 0)
            return true;
    return false;
}

/* What a mount keeps the step from, inside its writable folders, needs no scan while it lasts. */
static void baseline_mounts(const struct spec *spec)
{
    const string_list present = baseline_paths(spec->baseline, BASELINE_PRESENT);

    list_each (path, &present) {
        if (!path_under_any(*path, &spec->writable))
            continue;
        if (spec_shows(spec, *path) && spec_find(spec, *path)->kind == MOUNT_WRITE)
            baseline_add(spec->baseline, BASELINE_MOUNTED, *path, "");
        else
            baseline_mount(spec->baseline, *path);
    }
    list_each (mount, &spec->mounts)
        if (mount->parent && mount->parent->kind == MOUNT_WRITE && mount->kind != MOUNT_WRITE &&
            S_ISDIR(mount->mode) && path_under_any(mount->path, &spec->writable) &&
            !is_bound_writable(spec, mount->path))
            baseline_mount(spec->baseline, mount->path);
}

int guard_monitor_start(struct guard_monitor *monitor, pid_t init, struct error *error)
{
    const struct spec *spec = monitor->spec;

    monitor->init = init;
    if (live_mounts_start(&monitor->mounts) < 0)
        return fail_errno(error, "cannot mask the project's secrets");
    if (writes_host(monitor))
        list_each (folder, &spec->baseline->racy_indexes)
            git_refresh_racy_index(folder);
    if (needs_scan(monitor)) {
        baseline_mounts(spec);
        scan_begin(&monitor->scan);
        journal_open(spec->baseline, &monitor->journal);
    }
    if (writes_host(monitor))
        monitor->history = begin_history(spec);
    if (monitor->spare_handles >= 0 && add_cleanup(monitor) < 0) {
        error_set_errno(error, "cannot start the cleanup process");
        journal_close(&monitor->journal);
        return -1;
    }
    if (needs_scan(monitor))
        checkout_watch_start(spec->baseline, monitor->scan.workspace, &monitor->checkout);
    return 0;
}

/* Returns -1 once it has ended the step. */
static int remount_or_end(struct guard_monitor *monitor)
{
    static struct error error;

    if (monitor->failure)
        return -1;
    if (live_mounts_restore(&monitor->mounts, &error) == 0)
        return 0;
    monitor->failure = error.text;
    kill(monitor->init, SIGKILL);
    return -1;
}

static int remount(struct root_watch *watch)
{
    return remount_or_end(OWNER_OF(watch, struct guard_monitor, watch));
}

static void forget_held(struct guard_monitor *monitor)
{
    while (monitor->held.count)
        free((char *)monitor->held.items[--monitor->held.count]);
    monitor->scan.held = (string_list){0};
}

/* Moves the scan's list out of the arena. With no memory, a path is only said and logged. */
static void keep_held(struct guard_monitor *monitor)
{
    const string_list found = monitor->scan.held;
    string_list *held = &monitor->held;

    if (found.count == held->count)
        return;
    const char **larger = reallocarray(held->items, found.count, sizeof *larger);
    held->items = larger ?: held->items;
    while (larger && held->count < found.count &&
           (larger[held->count] = strdup(found.items[held->count])))
        held->count++;
    monitor->scan.held = (string_list){held->items, held->count, held->count};
}

static void scan_meanwhile(struct guard_monitor *monitor, enum inventory_scope scope)
{
    ARENA_SCOPE;
    const string_list folders = scan_run(&monitor->scan, scope);

    root_watch_add(&monitor->watch, &folders);
    /* With no step to list them for, they are only said. */
    (monitor->running ? keep_held : forget_held)(monitor);
}

static void scan_roots(struct root_watch *watch)
{
    scan_meanwhile(OWNER_OF(watch, struct guard_monitor, watch), INVENTORY_ROOTS);
}

static void make_round(struct timer *timer)
{
    struct guard_monitor *monitor = OWNER_OF(timer, struct guard_monitor, round);
    unsigned rounds = monitor->running ? 1 : ROUNDS_A_SCAN;
    uint64_t began = clock_ms();

    if (remount_or_end(monitor) < 0)
        return;
    if (needs_scan(monitor) && (monitor->rounds += rounds) >= ROUNDS_A_SCAN) {
        monitor->rounds = 0;
        journal_touch(&monitor->journal);
        if (clock_ms() >= monitor->next_scan_ms) {
            scan_meanwhile(monitor, INVENTORY_MEANWHILE);
            monitor->next_scan_ms = clock_ms() + SCAN_REST_FACTOR * (clock_ms() - began);
            began = clock_ms();
        }
    }
    loop_after(monitor->loop, timer,
               (uint64_t)rounds * ROUND_MS + REST_FACTOR * (clock_ms() - began));
}

void guard_monitor_watch(struct guard_monitor *monitor, struct loop *loop,
                         const int handles[HANDLES])
{
    monitor->loop = loop;
    monitor->git_copies = handles[HANDLE_GIT_COPIES];
    monitor->private_tmpfs = handles[HANDLE_PRIVATE_TMPFS];
    monitor->mounts.root = handles[HANDLE_ROOT];
    monitor->mounts.namespace = handles[HANDLE_MOUNT_NAMESPACE];
    monitor->round.expired = make_round;
    if (!monitor->spec->private_root || monitor->spec->masked.count || monitor->box_lock >= 0)
        loop_after(loop, &monitor->round, ROUND_MS);
    if (!needs_scan(monitor))
        return;
    monitor->watch = (struct root_watch){.scan = &monitor->scan,
                                         .journal = &monitor->journal,
                                         .remount = remount,
                                         .scan_roots = scan_roots};
    root_watch_start(&monitor->watch, loop);
}

void guard_monitor_end(struct guard_monitor *monitor, struct outcome *outcome)
{
    loop_cancel(&monitor->round);
    history_writing_ended(monitor->history);
    monitor->history = NULL;
    root_watch_stop(&monitor->watch);
    if (monitor->failure)
        outcome->error = arena_format("%s, so it ended the step", monitor->failure);
    if (!monitor->loop)
        take_spare_handles(monitor);
    keep_moved_files(monitor, outcome);
    if (has_guards(monitor)) {
        finish_guards(monitor);
        monitor->checkout.failed = outcome->exit != 0;
        checkout_watch_end(&monitor->checkout);
        /* The broker may have listed some already. */
        list_append(&outcome->held, &monitor->scan.held);
    }
    private_root_remove(monitor->spec);
    cleanup_withdraw(CLEANUP_GUARDS);
    fd_close(&monitor->spare_handles);
}

void guard_monitor_count_steps(struct guard_monitor *monitor, size_t running, size_t lingering)
{
    monitor->running = running;
    /* Background processes have no end that anyone waits for. */
    monitor->scan.holds_all_meanwhile = lingering;
}

int guard_monitor_protect(struct guard_monitor *monitor, enum mount_kind kind, const char *path,
                          struct error *error)
{
    if (live_mounts_protect(&monitor->mounts, kind, path) < 0)
        return fail_errno(error, "cannot protect %s", path);
    return 0;
}

int guard_monitor_hide(struct guard_monitor *monitor, const char *workspace, struct error *error)
{
    return live_mounts_renew(&monitor->mounts, workspace, error);
}

int guard_monitor_change(struct guard_monitor *monitor, const struct policy *policy,
                         const struct spec *spec, const char *workspace, struct error *error)
{
    /* The new one first, so that no folder counts as out of the steps' reach in between. */
    if (spec->writable.count) {
        struct history_writer *old = monitor->history;
        monitor->history = begin_history(spec);
        history_writing_ended(old);
    }
    if (live_mounts_change(&monitor->mounts, policy, spec) < 0)
        return fail_errno(error, "cannot pin the new folders");
    if (live_mounts_renew(&monitor->mounts, workspace, error) < 0)
        return -1;
    return live_mounts_restore(&monitor->mounts, error);
}

const masked_file_list *guard_monitor_masked(const struct guard_monitor *monitor)
{
    return &monitor->mounts.masked;
}

mount_list guard_monitor_mounts(const struct guard_monitor *monitor)
{
    return live_mounts_now(&monitor->mounts);
}

int guard_monitor_step_begins(struct guard_monitor *monitor, struct error *error)
{
    ARENA_SCOPE;

    if (has_guards(monitor)) {
        settings_refresh_copies(monitor->spec->baseline, monitor->git_copies);
        if (!monitor->running)
            checkout_watch_again(&monitor->checkout);
    }
    if (!monitor->running)
        live_mounts_forget_removed(&monitor->mounts);
    loop_after(monitor->loop, &monitor->round, ROUND_MS);
    if (overlays_refresh(monitor->spec, monitor->mounts.root, monitor->mounts.namespace, error) < 0)
        return -1;
    return live_mounts_restore(&monitor->mounts, error);
}

void guard_monitor_step_ended(struct guard_monitor *monitor, bool has_failed,
                              void (*held)(const char *path))
{
    if (!has_guards(monitor))
        return;
    ARENA_SCOPE;
    if (needs_scan(monitor))
        scan_run(&monitor->scan, INVENTORY_AFTERWARDS);
    monitor->checkout.failed = has_failed;
    checkout_watch_end(&monitor->checkout);
    list_each (path, &monitor->scan.held)
        held(*path);
    forget_held(monitor);
    settings_refresh_copies(monitor->spec->baseline, monitor->git_copies);
}
