/*
 * The daemon's part in a box with no namespaces. There a step's executor descends from the step's
 * supervisor, and not from the daemon (supervisor/box/own_executor.c). So the box's processes are
 * the descendants of the executors that steps have named, among all the host's.
 */
#include "supervisor/box/daemon_state.h"

#include "backend/landlock/kept_folders.h"
#include "executor/processes.h"
#include "supervisor/box/shared_state.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/say.h"
#include "util/sorted.h"
#include "util/words.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    ROUND_MS = 250, /* for the host's edits to masked files, and a timer that ends a freeze */
    SETTLE_PATIENCE_MS = 5000,
    SETTLE_PAUSE_US = 500,
    /* After these, one that waits in the kernel counts as still: its signal is pending. */
    PATIENT_ROUNDS = 10,
    LEAVE_PATIENCE_MS = 2000,
};

static struct services *const services = &box_daemon.services;
static struct shared_state shared = {.fd = -1};
static struct process_list before_freeze;
static struct timer next_round;
static bool is_frozen;

bool daemon_steps_are_apart(void)
{
    return box_daemon.spec->private_root;
}

static int proc(void)
{
    return services->sandbox.handles[HANDLE_PROC];
}

static executor_list all_executors(void)
{
    executor_list executors = {0};

    each_caller (caller)
        if (caller->session && caller->tree.executor.pid)
            list_push(&executors, caller->tree.executor);
    return executors;
}

/* As a box's own /proc would list them: an executor's parent is 1. */
static int list_of(const executor_list *executors, struct process_list *list)
{
    list->count = 0;
    if (executors->count && process_list_read(proc(), list) < 0)
        return -1;
    list_each (process, list) {
        process->is_marked = process->is_executor = executors_have(executors, process);
        process->parent = process->is_executor ? 1 : process->parent;
    }
    process_list_spread_marks(list);
    list_keep(process, list, process->is_marked);
    return 0;
}

int apart_list(struct process_list *list)
{
    const executor_list executors = all_executors();

    return list_of(&executors, list);
}

/* Its number may have gone to another process since it was listed. */
static void signal_process(const struct process *process, int signal)
{
    OWNED_FD pidfd = (int)syscall(SYS_pidfd_open, process->pid, 0);
    struct process now;

    if (pidfd >= 0 && process_read(proc(), process->pid, &now) > 0 &&
        now.started == process->started)
        syscall(SYS_pidfd_send_signal, pidfd, signal, NULL, 0);
}

/* Until a listing finds no new process and none at work. */
static int stop_all(const executor_list *executors)
{
    const uint64_t due_ms = clock_ms() + SETTLE_PATIENCE_MS;
    PROCESS_LIST(earlier);
    PROCESS_LIST(now);

    for (int round = 0; clock_ms() < due_ms && list_of(executors, &now) == 0; round++) {
        bool is_settled = true;
        list_each (process, &now) {
            if (!process_is_of_a_step(process) || strchr("Tt", process->state))
                continue;
            signal_process(process, SIGSTOP);
            is_settled &= round >= PATIENT_ROUNDS && process->state != 'R' &&
                          process_list_find_same(&earlier, process);
        }
        if (is_settled)
            return 0;
        const struct process_list spare = earlier;
        earlier = now;
        now = spare;
        usleep(SETTLE_PAUSE_US);
    }
    return -1;
}

void apart_signal(int signal)
{
    PROCESS_LIST(list);

    apart_list(&list);
    list_each (process, &list)
        if (process_is_of_a_step(process)) {
            signal_process(process, signal);
            signal_process(process, SIGCONT);
        }
}

int apart_freeze(struct error *error)
{
    const executor_list executors = all_executors();

    is_frozen = true;
    if (list_of(&executors, &before_freeze) < 0 || stop_all(&executors) < 0)
        return fail(error, "its processes could not all be stopped");
    return 0;
}

void apart_thaw(void)
{
    PROCESS_LIST(now);

    is_frozen = false;
    apart_list(&now);
    /* Children first, or a shell would take its job for suspended. */
    for (size_t i = now.count; i--;) {
        const struct process *earlier = process_list_find_same(&before_freeze, &now.items[i]);
        if (!earlier || earlier->state != 'T')
            signal_process(&now.items[i], SIGCONT);
    }
    process_list_free(&before_freeze);
}

static bool is_alive(struct step_executor process)
{
    struct process now;

    return process_read(proc(), process.pid, &now) > 0 && now.started == process.started &&
           now.state != 'Z';
}

/* Each of the two kills the step's processes when the other dies, and then ends. */
static void begin_kill(const struct step_tree *tree)
{
    if (is_alive(tree->keeper))
        signal_process(&(struct process){tree->executor.pid, .started = tree->executor.started},
                       SIGKILL);
}

int apart_kill(const struct step_tree *tree, struct error *error)
{
    const uint64_t due_ms = clock_ms() + SETTLE_PATIENCE_MS;

    if (!tree->executor.pid)
        return 0;
    for (begin_kill(tree); is_alive(tree->keeper) || is_alive(tree->executor);
         usleep(SETTLE_PAUSE_US))
        if (clock_ms() > due_ms)
            return fail(error, "some are still running");
    return 0;
}

bool apart_may_be_connected(void)
{
    const unsigned long connected = 3;
    string_list links = {0};
    PROCESS_LIST(list);
    BUFFER(table, PACK_LIMIT);

    if (apart_list(&list) < 0 || file_read(proc(), "self/net/unix", &table) < 0)
        return true;
    list_each (process, &list) {
        if (!process_is_of_a_step(process))
            continue;
        OWNED_DIR descriptors = dir_open_at(proc(), path_join(process->folder, "fd"));
        dir_each (entry, descriptors)
            list_push(&links, link_read(descriptors->fd, entry->d_name) ?: "");
    }
    each_word (line, strchrnul(buffer_string(&table), '\n'), "\n") {
        char *rest = strchrnul(line, ' ');
        unsigned long state = 0;
        /* References, protocol, flags, type and state; then the inode. */
        for (int field = 0; field < 5; field++)
            state = strtoul(rest, &rest, 16);
        if (state == connected &&
            strings_have(&links, arena_format("socket:[%lu]", strtoul(rest, NULL, 10))))
            return true;
    }
    return false;
}

int apart_count(struct error *error)
{
    PROCESS_LIST(list);
    int count = 0;

    if (apart_list(&list) < 0)
        return fail_errno(error, "cannot list its processes");
    list_each (process, &list)
        count += process_is_of_a_step(process);
    return count;
}

void apart_describe(pid_t first, struct buffer *out)
{
    struct processes own = {0};
    PROCESS_LIST(list);

    each_caller (caller)
        if (caller->session && caller->tree.executor.pid)
            list_push(&own.own, (struct own_child){caller->tree.executor.pid, caller->session});
    apart_list(&list);
    processes_describe_list(&own, &list, first, out);
}

/* ---- What the brokers share ---- */

int apart_publish(struct error *error)
{
    ARENA_SCOPE;
    const mount_list mounts = guard_monitor_mounts(services->monitor);
    const executor_list executors = all_executors();

    if (shared_state_write(&shared, &mounts, &executors) == 0)
        return 0;
    error_set_errno(error, "box %s cannot tell its steps what they may see, and was stopped",
                    box_daemon.box->name);
    daemon_stop(SIGKILL);
    return -1;
}

int apart_shared_state(void)
{
    return shared.fd;
}

int apart_take_executor(struct caller *caller, struct unpack payload, struct error *error)
{
    struct process process, keeper;
    int32_t pid;

    unpack_value(&payload, pid);
    if (!daemon_steps_are_apart() || caller->role != CALLER_RUNNING || caller->tree.executor.pid)
        return fail(error, "the box got a request out of turn");
    if (box_daemon.is_stopping || process_read(proc(), pid, &process) <= 0 ||
        process_read(proc(), process.parent, &keeper) <= 0)
        return fail(error, "box %s ended before the command started", box_daemon.box->name);
    caller->tree.executor = (struct step_executor){pid, .started = process.started};
    caller->tree.keeper = (struct step_executor){keeper.pid, .started = keeper.started};
    return apart_publish(error);
}

static void make_round(struct timer *timer)
{
    struct error error;
    ARENA_SCOPE;

    if (is_frozen) {
        const executor_list executors = all_executors();
        stop_all(&executors);
    }
    if (apart_publish(&error) < 0)
        say_error("%s", error.text);
    loop_after(&box_daemon.loop, timer, ROUND_MS);
}

int apart_begin(struct error *error)
{
    if (shared_state_create(&shared) < 0)
        return fail_errno(error, "cannot start box %s", box_daemon.box->name);
    next_round.expired = make_round;
    loop_after(&box_daemon.loop, &next_round, ROUND_MS);
    return 0;
}

void apart_end(void)
{
    const uint64_t due_ms = clock_ms() + LEAVE_PATIENCE_MS;
    struct error error;

    loop_cancel(&next_round);
    each_caller (caller)
        if (caller->session && caller->tree.executor.pid)
            begin_kill(&caller->tree);
    each_caller (caller)
        if (caller->session && apart_kill(&caller->tree, &error) < 0)
            say_error("the processes of box %s could not all be killed", box_daemon.box->name);
    /* Until it leaves, a broker may be saving what its step left in the private root. */
    each_caller (caller) {
        const uint64_t now = clock_ms();
        if (caller->session && caller->role != CALLER_LEAVING && now < due_ms)
            fd_is_ready(caller->connection.watch.fd, POLLIN, (int)(due_ms - now));
    }
    if (kept_folders_restore(box_daemon.box->folder, &error) < 0)
        say_error("%s", error.text);
}
