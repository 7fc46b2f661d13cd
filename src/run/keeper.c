#include "run/keeper.h"

#include "base/fd.h"
#include "base/say.h"
#include "git/settle.h"
#include "guard/checkout.h"
#include "guard/journal.h"
#include "guard/moves.h"
#include "guard/sweep.h"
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
    ROUNDS_A_SWEEP = 5,
    REST_FACTOR = 20, /* a slow round makes the next one later, so that they take 5% at most */
};

struct keeper {
    const struct policy *policy;
    const struct plan *plan;
    struct sweep sweep;
    struct journal journal;
    struct checkout_watch checkout;
    pid_t deputy;    /* sweeps if the supervisor is killed */
    int channel;     /* to the deputy */
    int deputys_end; /* of that channel, until the deputy starts */
    struct move_sources sources;
    struct loop *loop;
    const int *handles;
    struct timer round;
    unsigned rounds;
    size_t running, lingering; /* steps */
    struct late late;
    struct live_masks masks;
    pid_t init;
    const char *failure; /* for which the step was killed */
};

static void sweep_all(struct keeper *keeper, int copies)
{
    keeper->sweep.step_is_running = false;
    if (!keeper->plan->is_checked) {
        sweep_names(&keeper->sweep);
        sweep_repositories(&keeper->sweep);
    }
    if (copies >= 0)
        sweep_copies(&keeper->sweep, copies);
    journal_close(&keeper->journal);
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

/* Before the sweep, whose own changes would look like the step's. */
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

__attribute__((noreturn)) static void deputy_main(struct keeper *keeper, int channel, int init)
{
    struct channel_fds handles = {{-1, -1}, 0}, more;
    struct outcome outcome = {0};
    char message;

    fd_close_others(0, (int[]){STDERR_FILENO, channel, init, keeper->journal.fd}, 4);
    while (channel_receive(channel, &message, sizeof message, &more) > 0)
        if (more.count == 2)
            handles = more;
    int copies = handles.items[0], private_tmpfs = handles.items[1];
    /* Init ends last of the step's processes. */
    TEMP_FAILURE_RETRY(poll(&(struct pollfd){init, POLLIN, 0}, 1, -1));
    if (private_tmpfs >= 0)
        keep_moved_files(keeper, private_tmpfs, &outcome);
    if (outcome.error)
        say_error("%s", outcome.error);
    if (keeper->sweep.writable.count)
        sweep_all(keeper, copies);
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
                              .sweep = sweep_new(plan->survey),
                              .sources = find_move_sources(job->policy, plan),
                              .journal.fd = -1,
                              .checkout.index = -1,
                              .running = 1};
    bool needs_deputy = keeper->sweep.writable.count || keeper->sources.has_others;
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
    return keeper->deputy > 0 && keeper->sweep.writable.count;
}

int keeper_start(struct keeper *keeper, pid_t init, struct error *error)
{
    const struct plan *plan = keeper->plan;

    keeper->init = init;
    late_start(&keeper->late, plan);
    if (live_masks_start(&keeper->masks, plan, &keeper->late) < 0)
        return fail_errno(error, "cannot mask the project's secrets");
    if (keeper->sweep.writable.count) {
        list_each (folder, &plan->survey->fresh_indexes)
            git_settle_index(folder);
        if (!plan->is_checked)
            journal_open(plan->survey, &keeper->journal);
    }
    if (keeper->channel >= 0 && start_deputy(keeper) < 0) {
        error_set_errno(error, "cannot start the keeper of the guards");
        journal_close(&keeper->journal);
        return -1;
    }
    if (has_guards(keeper) && !plan->is_checked)
        checkout_watch_start(&keeper->sweep, &keeper->checkout);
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

/* Background processes have no end that anyone waits for, so all is checked while they run. */
static void sweep_meanwhile(struct keeper *keeper)
{
    keeper->sweep.step_is_running = true;
    if (keeper->lingering)
        sweep_names(&keeper->sweep);
    sweep_repositories(&keeper->sweep);
}

static void make_round(struct timer *timer)
{
    struct keeper *keeper = OWNER_OF(timer, struct keeper, round);
    unsigned rounds = keeper->running ? 1 : ROUNDS_A_SWEEP;
    size_t held = keeper->sweep.held.count;
    uint64_t began = clock_ms();
    void *mark = arena_mark();
    struct error error;

    if (mend(keeper, &error) < 0) {
        keeper->failure = arena_format("%s, so it ended the step", error.text);
        kill(keeper->init, SIGKILL);
        return;
    }
    if (has_guards(keeper) && !keeper->plan->is_checked &&
        (keeper->rounds += rounds) >= ROUNDS_A_SWEEP) {
        keeper->rounds = 0;
        sweep_meanwhile(keeper);
    }
    /* With no step to list them for, they are only said. */
    if (!keeper->running)
        keeper->sweep.held = (string_list){0};
    if (!keeper->running || keeper->sweep.held.count == held)
        arena_rewind(mark);
    loop_after(keeper->loop, timer,
               (uint64_t)rounds * ROUND_MS + REST_FACTOR * (clock_ms() - began));
}

void keeper_watch(struct keeper *keeper, struct loop *loop, const int handles[HANDLES])
{
    keeper->loop = loop;
    keeper->handles = handles;
    keeper->round.expired = make_round;
    loop_after(loop, &keeper->round, ROUND_MS);
}

pid_t keeper_end(struct keeper *keeper, struct outcome *outcome)
{
    const int *handles = keeper->handles;

    loop_cancel(&keeper->round);
    if (keeper->failure)
        outcome->error = keeper->failure;
    if (handles)
        keep_moved_files(keeper, handles[HANDLE_PRIVATE_TMPFS], outcome);
    if (keeper->deputy <= 0)
        return 0;
    if (poll(&(struct pollfd){.fd = keeper->channel}, 1, 0) > 0)
        say("the keeper of the guards was killed; they held, since sbx itself kept running");
    if (has_guards(keeper)) {
        keeper->sweep.advice = NULL;
        sweep_all(keeper, handles ? handles[HANDLE_COPIES] : -1);
        keeper->checkout.failed = outcome->exit != 0;
        checkout_watch_end(&keeper->sweep, &keeper->checkout);
        outcome->held = keeper->sweep.held;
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
    keeper->lingering = lingering;
    keeper->sweep.advice = lingering ? "run `sbx box stop`, and " : NULL;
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
        sweep_refresh_copies(&keeper->sweep, handles[HANDLE_COPIES]);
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
    keeper->sweep.step_is_running = false;
    if (!keeper->plan->is_checked) {
        sweep_names(&keeper->sweep);
        sweep_repositories(&keeper->sweep);
    }
    keeper->checkout.failed = has_failed;
    checkout_watch_end(&keeper->sweep, &keeper->checkout);
    list_each (path, &keeper->sweep.held)
        held(*path);
    keeper->sweep.held = (string_list){0};
    arena_rewind(mark);
    sweep_refresh_copies(&keeper->sweep, keeper->handles[HANDLE_COPIES]);
}
