#include "run/keeper.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/say.h"
#include "git/settle.h"
#include "guard/checkout.h"
#include "guard/journal.h"
#include "guard/moves.h"
#include "guard/root_watch.h"
#include "guard/settings.h"
#include "guard/trust/history.h"
#include "jail/late.h"
#include "jail/live_masks.h"
#include "jail/mend.h"
#include "jail/overlays.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    ROUND_MS = 100,
    ROUNDS_A_SCAN = 5,
    REST_FACTOR = 20, /* a slow round makes the next one later, so that they take 5% at most */
    SCAN_REST_FACTOR = 50,
};

struct keeper {
    const struct policy *policy;
    const struct plan *plan;
    struct scan scan;
    struct root_watch watch;
    struct journal journal;
    struct history_writer *history;
    struct checkout_watch checkout;
    pid_t deputy;    /* scans if the supervisor is killed */
    int channel;     /* to the deputy */
    int deputys_end; /* of that channel, until the deputy starts */
    struct move_sources sources;
    struct loop *loop;
    const int *handles;
    struct timer round;
    unsigned rounds;
    uint64_t next_scan_ms;
    size_t running; /* steps */
    struct late late;
    struct live_masks masks;
    pid_t init;
    const char *failure; /* for which the step was killed */
};

static bool writes_host(const struct keeper *keeper)
{
    return keeper->plan->writable.count;
}

/* Under checked writes the broker knows what the step changed, and all else is the user's. */
static bool needs_scan(const struct keeper *keeper)
{
    return writes_host(keeper) && !keeper->plan->is_checked;
}

static void finish_guards(struct keeper *keeper, int copies)
{
    if (needs_scan(keeper))
        scan_run(&keeper->scan, INVENTORY_AFTERWARDS);
    if (copies >= 0)
        settings_merge_copies(keeper->plan->survey, copies);
    journal_close(&keeper->journal);
}

static struct history_writer *begin_history(const struct plan *plan)
{
    const struct survey_item *workspace = survey_find(plan->survey, SURVEY_WORKSPACE, NULL);
    const char *own = workspace ? repository_folder(workspace->path) : NULL;
    string_list git_folders = {0};

    if (own)
        list_push(&git_folders, own);
    list_each (copy, &plan->survey->copies)
        if (!copy->is_log && (!own || strcmp(copy->folder, own) != 0))
            list_push(&git_folders, copy->folder);
    return history_writing_begins(&plan->writable, &git_folders);
}

/* The courier has saved these to the host. */
static void drop_granted_files(const struct plan *plan, struct leftovers *leftovers)
{
    char path[PATH_MAX];

    list_each (mount, &plan->mounts) {
        if (!mount->copy)
            continue;
        size_t count = 0;
        list_each (file, &leftovers->files) {
            bool is_granted = S_ISREG((*file)->mode) && leftover_path(*file, path) &&
                              strcmp(path, mount->path) == 0;
            if (!is_granted)
                leftovers->files.items[count++] = *file;
        }
        leftovers->files.count = count;
    }
}

/* Before the scan, whose own changes would look like the step's. */
static void keep_moved_files(struct keeper *keeper, int private_tmpfs, struct outcome *outcome)
{
    struct leftovers leftovers = root_leftovers(keeper->plan, private_tmpfs);
    struct error error;

    if (!outcome->error)
        drop_granted_files(keeper->plan, &leftovers);
    if (moves_keep(&leftovers, &keeper->sources, keeper->plan->real_home, &outcome->leftovers,
                   &error) == 0)
        return;
    outcome->error = arena_string(error.text);
    outcome->exit = outcome->exit ?: -1;
}

static void await_input(const struct keeper *keeper, int fd)
{
    const int timeout = keeper->journal.fd < 0 ? -1 : JOURNAL_TOUCH_MS;

    while (TEMP_FAILURE_RETRY(poll(&(struct pollfd){fd, POLLIN, 0}, 1, timeout)) == 0)
        journal_touch(&keeper->journal);
}

__attribute__((noreturn)) static void deputy_main(struct keeper *keeper, int channel, int init)
{
    struct channel_fds handles = {{-1, -1}, 0}, more;
    struct outcome outcome = {0};
    char message;

    fd_close_others(0, (int[]){STDERR_FILENO, channel, init, keeper->journal.fd}, 4);
    for (;;) {
        await_input(keeper, channel);
        if (channel_receive(channel, &message, sizeof message, &more) <= 0)
            break;
        if (more.count == 2)
            handles = more;
    }
    int copies = handles.items[0], private_tmpfs = handles.items[1];
    /* Init ends last of the step's processes. */
    await_input(keeper, init);
    if (private_tmpfs >= 0)
        keep_moved_files(keeper, private_tmpfs, &outcome);
    if (outcome.error)
        say_error("%s", outcome.error);
    journal_catch_up(&keeper->journal, keeper->plan->survey);
    if (writes_host(keeper))
        finish_guards(keeper, copies);
    /* Or the user's next commits would count as this step's. */
    if (keeper->history)
        history_writing_ended(begin_history(keeper->plan));
    say_flush();
    _exit(0);
}

static int start_deputy(struct keeper *keeper)
{
    OWNED_FD channel = fd_take(&keeper->deputys_end);
    OWNED_FD init = (int)syscall(SYS_pidfd_open, keeper->init, 0);

    if (init < 0)
        return -1;
    keeper->deputy = fork();
    if (keeper->deputy == 0) {
        prctl(PR_SET_NAME, "sbx-keeper", 0, 0, 0);
        deputy_main(keeper, channel, init);
    }
    /* Whoever times sbx out may kill its whole process group. */
    return keeper->deputy < 0 ? -1 : setpgid(keeper->deputy, keeper->deputy);
}

static struct move_sources find_move_sources(const struct policy *policy, const struct plan *plan)
{
    struct move_sources sources = {.disk_limit = policy->limits[LIMIT_DISK].value};

    list_each (mount, &plan->mounts) {
        bool is_writable = mount->kind == MOUNT_WRITE;
        if (is_writable && !mount->stage && S_ISDIR(mount->mode))
            list_push(&sources.folders, mount->source);
        else if (is_writable || mount->kind == MOUNT_KEPT)
            sources.has_others = true;
    }
    return sources;
}

struct keeper *keeper_new(struct init_job *job, struct error *error)
{
    const struct plan *plan = job->command.plan;
    struct keeper *keeper = arena_alloc(sizeof *keeper);
    int ends[2] = {-1, -1};

    *keeper = (struct keeper){.policy = job->policy,
                              .plan = plan,
                              .scan = scan_new(plan->survey),
                              .sources = find_move_sources(job->policy, plan),
                              .journal.fd = -1,
                              .checkout.index = -1,
                              .running = 1};
    bool needs_deputy = writes_host(keeper) || keeper->sources.has_others;
    if (needs_deputy && channel_open(ends) < 0) {
        error_set_errno(error, "cannot start the keeper of the guards");
        return NULL;
    }
    job->keeper = keeper->channel = ends[0];
    keeper->deputys_end = ends[1];
    return keeper;
}

static bool has_guards(const struct keeper *keeper)
{
    return keeper->deputy > 0 && writes_host(keeper);
}

static void survey_mount(struct survey *survey, const char *path)
{
    if (!survey_find(survey, SURVEY_MOUNTED, path))
        survey_add(survey, SURVEY_MOUNTED, path, inventory_identity(path) ?: "unknown");
}

static bool is_bound_writable(const struct plan *plan, const char *path)
{
    list_each (mount, &plan->mounts)
        if (mount->kind == MOUNT_WRITE && path_under(path, mount->source) &&
            strcmp(mount->path, mount->source) != 0)
            return true;
    return false;
}

/* What a mount keeps the step from, inside its writable folders, needs no scan while it lasts. */
static void survey_mounts(const struct plan *plan)
{
    const string_list present = survey_paths(plan->survey, SURVEY_PRESENT);

    list_each (path, &present) {
        if (!path_under_any(*path, &plan->writable))
            continue;
        if (plan_shows(plan, *path) && plan_find(plan, *path)->kind == MOUNT_WRITE)
            survey_add(plan->survey, SURVEY_MOUNTED, *path, "");
        else
            survey_mount(plan->survey, *path);
    }
    list_each (mount, &plan->mounts)
        if (mount->parent && mount->parent->kind == MOUNT_WRITE && mount->kind != MOUNT_WRITE &&
            S_ISDIR(mount->mode) && path_under_any(mount->path, &plan->writable) &&
            !is_bound_writable(plan, mount->path))
            survey_mount(plan->survey, mount->path);
}

int keeper_start(struct keeper *keeper, pid_t init, struct error *error)
{
    const struct plan *plan = keeper->plan;

    keeper->init = init;
    late_start(&keeper->late, plan);
    if (live_masks_start(&keeper->masks, plan, &keeper->late) < 0)
        return fail_errno(error, "cannot mask the project's secrets");
    if (writes_host(keeper))
        list_each (folder, &plan->survey->fresh_indexes)
            git_settle_index(folder);
    if (needs_scan(keeper)) {
        survey_mounts(plan);
        scan_begin(&keeper->scan);
        journal_open(plan->survey, &keeper->journal);
    }
    if (plan->writable.count)
        keeper->history = begin_history(plan);
    if (keeper->channel >= 0 && start_deputy(keeper) < 0) {
        error_set_errno(error, "cannot start the keeper of the guards");
        journal_close(&keeper->journal);
        return -1;
    }
    if (needs_scan(keeper))
        checkout_watch_start(plan->survey, keeper->scan.workspace, &keeper->checkout);
    return 0;
}

static struct running_sandbox sandbox_of(const struct keeper *keeper)
{
    return (struct running_sandbox){keeper->policy, keeper->plan, keeper->handles[HANDLE_ROOT],
                                    keeper->handles[HANDLE_MOUNT_NAMESPACE]};
}

static int mend(struct keeper *keeper, struct error *error)
{
    const struct running_sandbox sandbox = sandbox_of(keeper);

    if (mend_mounts(keeper->plan, sandbox.root, sandbox.namespace, error) < 0)
        return -1;
    if (late_mend(&keeper->late, keeper->plan, sandbox.root, sandbox.namespace, error) < 0)
        return -1;
    return live_masks_follow(&keeper->masks, &sandbox, error);
}

/* Returns -1 once it has ended the step. */
static int mend_or_end(struct keeper *keeper)
{
    static struct error error;

    if (keeper->failure)
        return -1;
    if (mend(keeper, &error) == 0)
        return 0;
    keeper->failure = error.text;
    kill(keeper->init, SIGKILL);
    return -1;
}

static int remount(struct root_watch *watch)
{
    return mend_or_end(OWNER_OF(watch, struct keeper, watch));
}

static void scan_meanwhile(struct keeper *keeper, enum inventory_scope scope)
{
    const size_t held = keeper->scan.held.count;
    void *mark = arena_mark();
    const string_list folders = scan_run(&keeper->scan, scope);

    root_watch_add(&keeper->watch, &folders);
    /* With no step to list them for, they are only said. */
    if (!keeper->running)
        keeper->scan.held = (string_list){0};
    if (!keeper->running || keeper->scan.held.count == held)
        arena_rewind(mark);
}

static void scan_roots(struct root_watch *watch)
{
    scan_meanwhile(OWNER_OF(watch, struct keeper, watch), INVENTORY_ROOTS);
}

static void make_round(struct timer *timer)
{
    struct keeper *keeper = OWNER_OF(timer, struct keeper, round);
    unsigned rounds = keeper->running ? 1 : ROUNDS_A_SCAN;
    uint64_t began = clock_ms();
    void *mark = arena_mark();
    int result = mend_or_end(keeper);

    arena_rewind(mark);
    if (result < 0)
        return;
    if (needs_scan(keeper) && (keeper->rounds += rounds) >= ROUNDS_A_SCAN) {
        keeper->rounds = 0;
        journal_touch(&keeper->journal);
        if (clock_ms() >= keeper->next_scan_ms) {
            scan_meanwhile(keeper, INVENTORY_MEANWHILE);
            keeper->next_scan_ms = clock_ms() + SCAN_REST_FACTOR * (clock_ms() - began);
            began = clock_ms();
        }
    }
    loop_after(keeper->loop, timer,
               (uint64_t)rounds * ROUND_MS + REST_FACTOR * (clock_ms() - began));
}

void keeper_watch(struct keeper *keeper, struct loop *loop, const int handles[HANDLES])
{
    keeper->loop = loop;
    keeper->handles = handles;
    keeper->round.expired = make_round;
    loop_after(loop, &keeper->round, ROUND_MS);
    if (!needs_scan(keeper))
        return;
    keeper->watch = (struct root_watch){.scan = &keeper->scan,
                                        .journal = &keeper->journal,
                                        .remount = remount,
                                        .scan_roots = scan_roots};
    root_watch_start(&keeper->watch, loop);
}

pid_t keeper_end(struct keeper *keeper, struct outcome *outcome)
{
    const int *handles = keeper->handles;

    loop_cancel(&keeper->round);
    history_writing_ended(keeper->history);
    keeper->history = NULL;
    root_watch_stop(&keeper->watch);
    if (keeper->failure)
        outcome->error = arena_format("%s, so it ended the step", keeper->failure);
    if (handles)
        keep_moved_files(keeper, handles[HANDLE_PRIVATE_TMPFS], outcome);
    if (keeper->deputy <= 0)
        return 0;
    if (poll(&(struct pollfd){.fd = keeper->channel}, 1, 0) > 0)
        say("the keeper of the guards was killed; they held, since sbx itself kept running");
    if (has_guards(keeper)) {
        finish_guards(keeper, handles ? handles[HANDLE_COPIES] : -1);
        keeper->checkout.failed = outcome->exit != 0;
        checkout_watch_end(&keeper->checkout);
        /* The broker may have listed some already. */
        list_each (path, &keeper->scan.held)
            list_push(&outcome->held, *path);
    }
    /* The command may have run though this process never got the handles. The deputy has them. */
    if (handles)
        kill(keeper->deputy, SIGKILL);
    else
        shutdown(keeper->channel, SHUT_WR);
    return keeper->deputy;
}

void keeper_count_steps(struct keeper *keeper, size_t running, size_t lingering)
{
    keeper->running = running;
    /* Background processes have no end that anyone waits for. */
    keeper->scan.holds_all_meanwhile = lingering;
}

int keeper_protect(struct keeper *keeper, enum mount_kind kind, const char *path,
                   struct error *error)
{
    void *mark = arena_mark();
    int result = late_add(&keeper->late, keeper->plan, kind, path);

    arena_rewind(mark);
    return result < 0 ? fail_errno(error, "cannot protect %s", path) : 0;
}

int keeper_hide(struct keeper *keeper, const char *workspace, struct error *error)
{
    const struct running_sandbox sandbox = sandbox_of(keeper);
    void *mark = arena_mark();
    int result = late_hide(&keeper->late, keeper->plan, keeper->policy, error);

    if (result == 0)
        result = live_masks_renew(&keeper->masks, &sandbox, workspace, &keeper->late, error);
    arena_rewind(mark);
    return result;
}

const masked_file_list *keeper_masked(const struct keeper *keeper)
{
    return &keeper->masks.files;
}

int keeper_step_begins(struct keeper *keeper, struct error *error)
{
    const int *handles = keeper->handles;

    if (has_guards(keeper)) {
        settings_refresh_copies(keeper->plan->survey, handles[HANDLE_COPIES]);
        if (!keeper->running)
            checkout_watch_again(&keeper->checkout);
    }
    void *mark = arena_mark();
    if (!keeper->running)
        late_forget_removed(&keeper->late);
    int result = overlays_refresh(keeper->plan, handles[HANDLE_ROOT],
                                  handles[HANDLE_MOUNT_NAMESPACE], error) < 0
                     ? -1
                     : mend(keeper, error);
    arena_rewind(mark);
    loop_after(keeper->loop, &keeper->round, ROUND_MS);
    return result;
}

void keeper_step_ended(struct keeper *keeper, bool has_failed, void (*held)(const char *path))
{
    if (!has_guards(keeper))
        return;
    void *mark = arena_mark();
    if (needs_scan(keeper))
        scan_run(&keeper->scan, INVENTORY_AFTERWARDS);
    keeper->checkout.failed = has_failed;
    checkout_watch_end(&keeper->checkout);
    list_each (path, &keeper->scan.held)
        held(*path);
    keeper->scan.held = (string_list){0};
    arena_rewind(mark);
    settings_refresh_copies(keeper->plan->survey, keeper->handles[HANDLE_COPIES]);
}
