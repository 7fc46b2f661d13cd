/*
 * A box's disk quota. A count takes time for each file (box/disk_use.h), so the pause after it is a
 * multiple of its cost, also from one daemon to the next. The pause is shorter once the whole disk
 * has grown by more than the box has left, which one statfs() tells. Nothing is counted while the
 * box's processes do nothing.
 *
 * A box that passes its quota is stopped. Later steps can delete but not write
 * (supervisor/enforcement.c), since each could otherwise add what fits between two counts.
 */
#include "supervisor/box/daemon_state.h"

#include "box/copy/cp.h"
#include "policy/quantity.h"
#include "supervisor/limits/usage.h"
#include "util/say.h"

#include <errno.h>
#include <sys/param.h>
#include <sys/statfs.h>

enum {
    /* The pauses, in multiples of what a count cost. */
    USUAL_REST = 50,
    SHORT_REST = 5,
    USUAL_PAUSE_MS = 1000, /* at least */
    CHEAP_MS = 20,         /* a step's end always waits for a count that takes no longer */
    SHORTEST_TICK_MS = 20,
    QUIET_TICK_MS = 100,
    LONGEST_TICK_MS = 500,
    BYTES_A_MS = 2 << 20, /* how fast one core fills a disk's cache */
    /* Over its quota, a box still grows by its log, and by the marks that deletions leave. */
    CLEANING_BYTES = 4 << 20,
    MOST_CLEANING_BYTES = 64 << 20,
};

static struct sandbox *const sandbox = &box_daemon.services.sandbox;
static struct box_usage *const usage = &box_daemon.usage;

static struct disk_count count;
static struct watch answer;
static struct timer tick;
static uint64_t ceiling;         /* the size at which the box is stopped */
static uint64_t use_before;      /* of the file system, when the count that is under way began */
static uint64_t activity;        /* a sum that changes when a process runs */
static uint64_t use_when_listed; /* of the file system, when that sum was taken */
static uint64_t quiet_until_ms;
static bool is_stale;    /* processes have run since the last count began */
static bool has_run_any; /* a step or a copy. Otherwise the box is as it was found. */

static uint64_t quota(void)
{
    return box_daemon.enforcement.limits.values[LIMIT_DISK];
}

static uint64_t wall_clock_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

static uint64_t file_system_use(void)
{
    struct statfs disk;

    if (statfs(box_daemon.box->folder, &disk) < 0)
        return 0;
    return (disk.f_blocks - disk.f_bfree) * disk.f_bsize +
           (disk.f_files - disk.f_ffree) * DISK_LEAST_BYTES;
}

/* What the box has left, if all that the disk has gained since the last count is the box's. */
static uint64_t room_left(void)
{
    const uint64_t now = file_system_use();

    usage->file_system_use = MIN(usage->file_system_use, now);
    const uint64_t at_most = usage->disk.bytes + now - usage->file_system_use;
    return ceiling > at_most ? ceiling - at_most : 0;
}

static bool is_due(void)
{
    /* It wraps to a large number if the clock was set back. */
    const uint64_t age_ms = wall_clock_ms() - usage->measured_ms, cost_ms = usage->disk.cost_ms;

    return age_ms >=
           (room_left() ? MAX(cost_ms * USUAL_REST, USUAL_PAUSE_MS) : cost_ms * SHORT_REST);
}

/* ---- Counting ---- */

static void lose_count(int problem)
{
    const char *why = arena_format("cannot measure the files of box %s: %s", box_daemon.box->name,
                                   strerror(problem));

    requests_answer_usage(why);
    if (!quota())
        return;
    say_error("the box ended: %s", why);
    daemon_stop(SIGKILL);
}

static void judge(void)
{
    const uint64_t bytes = usage->disk.bytes;

    if (bytes <= quota()) {
        usage->least_over = 0;
        ceiling = quota();
        return;
    }
    if (bytes > ceiling && has_run_any)
        daemon_stop_at_limit(LIMIT_DISK, "until it is back within that, a step can only read and "
                                         "delete; see `sbx box stats`");
    ceiling = has_run_any ? MIN(ceiling, bytes + CLEANING_BYTES) : bytes + CLEANING_BYTES;
    usage->least_over = MIN(usage->least_over ?: bytes, bytes);
}

/* Waits for the count that is under way, if there is one. */
static void finish_count(void)
{
    ARENA_SCOPE;

    if (!count.child)
        return;
    loop_watch(&box_daemon.loop, &answer, 0);
    if (disk_count_end(&count, &usage->disk) < 0) {
        lose_count(errno);
        return;
    }
    usage->measured_ms = wall_clock_ms();
    usage->file_system_use = use_before;
    if (quota())
        judge();
    box_usage_write(box_daemon.box, usage);
    requests_answer_usage(NULL);
}

static void answer_arrived(struct watch *watch, uint32_t events)
{
    (void)watch, (void)events;
    finish_count();
}

static void begin_count(void)
{
    const bool is_live = sandbox->handles[HANDLE_PROC] >= 0, is_apart = daemon_steps_are_apart();
    PROCESS_LIST(list);
    const struct live_files live = {&list, sandbox->handles[HANDLE_PROC],
                                    is_apart ? -1 : sandbox->handles[HANDLE_MOUNT_NAMESPACE],
                                    box_daemon.spec->private_root};
    ARENA_SCOPE;

    use_before = file_system_use();
    is_stale = false;
    if ((is_live && daemon_list_all(&list) < 0) ||
        disk_count_begin(&count, box_daemon.box, &usage->disk, is_live ? &live : NULL) < 0) {
        lose_count(errno);
        return;
    }
    answer = (struct watch){.fd = count.answer, .ready = answer_arrived};
    if (loop_watch(&box_daemon.loop, &answer, EPOLLIN) < 0)
        finish_count();
}

static void count_now(void)
{
    finish_count();
    begin_count();
    finish_count();
}

/* ---- When to count ---- */

/* Listing the processes has a cost too, so a box that was found idle is left alone for a while. */
static bool has_been_active(void)
{
    const uint64_t began_ms = clock_ms(), before = activity;
    PROCESS_LIST(list);

    if (is_stale || began_ms < quiet_until_ms)
        return is_stale;
    const uint64_t use = file_system_use();
    quiet_until_ms = began_ms + QUIET_TICK_MS;
    if (use && use == use_when_listed)
        return false;
    use_when_listed = use;
    if (daemon_list_all(&list) < 0)
        return true;
    activity = usage_disk_bytes(sandbox->handles[HANDLE_PROC], &list);
    list_each (process, &list)
        activity +=
            (uint64_t)process->pid + process->own_ms + process->children_ms + process->faults;
    quiet_until_ms = activity != before ? 0 : quiet_until_ms + (clock_ms() - began_ms) * USUAL_REST;
    return activity != before;
}

static void on_tick(struct timer *timer)
{
    if (!count.child && is_due() && has_been_active())
        begin_count();
    const uint64_t now = clock_ms();
    const uint64_t least_ms = quiet_until_ms > now ? quiet_until_ms - now : SHORTEST_TICK_MS;
    const uint64_t safe_ms = MIN(room_left() / BYTES_A_MS, LONGEST_TICK_MS);
    loop_after(&box_daemon.loop, timer, MAX(least_ms, safe_ms));
}

void quota_watch(void)
{
    ceiling = quota();
    tick.expired = on_tick;
}

int quota_admit(bool is_step, struct error *error)
{
    const char *name = box_daemon.box->name;

    if (!quota())
        return 0;
    /* A rollback, or another step, may have made room. */
    if (!usage->disk.bytes || usage->disk.bytes > quota())
        count_now();
    if (box_daemon.loop.done)
        return fail(error, "box %s has ended (run the command again)", name);
    /* Not every back end can keep a step from making empty files. */
    if (is_step && usage->least_over && usage->disk.bytes > usage->least_over + MOST_CLEANING_BYTES)
        return fail(error,
                    "box %s has kept growing past its disk limit of %s, and takes no more steps "
                    "(roll it back, or save what you need with `sbx box cp` and remove it)",
                    name, quantity_format(QUANTITY_SIZE, quota()));
    box_daemon.enforcement.is_over_quota = usage->least_over;
    has_run_any = true;
    quiet_until_ms = 0;
    loop_after(&box_daemon.loop, &tick, SHORTEST_TICK_MS);
    return 0;
}

void quota_count_for_caller(void)
{
    if (!count.child)
        begin_count();
}

void quota_step_ended(void)
{
    is_stale = true;
    if (quota() && usage->disk.cost_ms <= CHEAP_MS)
        count_now();
}

void quota_unwatch(void)
{
    loop_cancel(&tick);
    finish_count();
}

void quota_settle(void)
{
    if (!quota() || !has_run_any)
        return;
    /* What was written up to the kill is all part of one overrun. */
    if (ceiling == quota())
        usage->least_over = 0;
    if (usage->disk.cost_ms <= CHEAP_MS || usage->disk.bytes > quota() || is_due())
        count_now();
}
