#include "util/cleanup.h"

#include "util/arena.h"
#include "util/fd.h"
#include "util/say.h"

#include <errno.h>
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    WAKE_SIGNAL = SIGHUP,
    FIRST_TICK_MS = 50, /* by when most steps have ended */
    IDLE_MS = 3600 * 1000,
};

struct list {
    pid_t owner, helper;
    unsigned kinds; /* a bit for each entry that is on the list */
    struct cleanup_entry entries[CLEANUP_KINDS];
    /*
     * Shared memory: the helper's pid above `kinds`, in one store. Two helpers live for a moment
     * while one replaces the other, and only the one named here acts.
     */
    _Atomic uint64_t *published;
};

static struct list list;

static bool is_listed(const struct list *self, enum cleanup_kind kind)
{
    return self->kinds & 1U << kind;
}

/* `extra` may be -1. */
static void close_unlisted(const struct list *self, int extra)
{
    int kept[CLEANUP_KINDS * (COUNT(self->entries->fds) + 1) + 2] = {STDERR_FILENO, extra};
    size_t count = 2;

    for (enum cleanup_kind kind = 0; kind < CLEANUP_KINDS; kind++) {
        const struct cleanup_entry *entry = &self->entries[kind];
        if (!is_listed(self, kind))
            continue;
        kept[count++] = entry->sandbox ?: -1;
        for (size_t i = 0; i < COUNT(entry->fds); i++)
            kept[count++] = entry->fds[i] ?: -1;
    }
    fd_close_others(0, kept, count);
}

/* Returns the ms until the next tick is due. */
static int tick(const struct list *self)
{
    int pause_ms = IDLE_MS;

    for (enum cleanup_kind kind = 0; kind < CLEANUP_KINDS; kind++) {
        const struct cleanup_entry *entry = &self->entries[kind];
        int wanted_ms =
            is_listed(self, kind) && entry->tick ? entry->tick(entry->context) : IDLE_MS;
        pause_ms = wanted_ms < pause_ms ? wanted_ms : pause_ms;
    }
    return pause_ms;
}

/* Follows withdrawals. Returns whether this is the helper that is to act. */
static bool catch_up(struct list *self)
{
    const uint64_t published = *self->published;

    if ((pid_t)(published >> 32) != getpid())
        return false;
    if (self->kinds != (unsigned)published) {
        self->kinds = (unsigned)published;
        close_unlisted(self, -1);
    }
    return true;
}

static void await_owner(struct list *self)
{
    sigset_t wake;

    sigemptyset(&wake);
    sigaddset(&wake, WAKE_SIGNAL);
    prctl(PR_SET_PDEATHSIG, WAKE_SIGNAL);
    for (int ms = FIRST_TICK_MS; getppid() == self->owner; ms = tick(self)) {
        sigtimedwait(&wake, NULL, &(struct timespec){ms / 1000, ms % 1000 * 1000000L});
        catch_up(self);
    }
}

static void await_sandboxes(const struct list *self)
{
    for (enum cleanup_kind kind = 0; kind < CLEANUP_KINDS; kind++) {
        const int pidfd = is_listed(self, kind) ? self->entries[kind].sandbox : 0;
        while (pidfd && !fd_is_ready(pidfd, POLLIN, tick(self)))
            continue;
    }
}

static void run_entries(struct list *self)
{
    /* Or the first files that an entry opens would pass for stdin and stdout. */
    for (int fd = 0; fd >= 0 && fd < STDERR_FILENO;)
        fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    /* Lines that wait are the owner's to say. */
    say_divert(NULL);
    say_pause(false);
    say_set_raw(false);
    for (enum cleanup_kind kind = 0; kind < CLEANUP_KINDS; kind++) {
        if (kind == CLEANUP_PLACEHOLDERS)
            await_sandboxes(self);
        if (is_listed(self, kind) && self->entries[kind].run)
            self->entries[kind].run(self->entries[kind].context);
        self->kinds &= ~(1U << kind);
    }
    say_flush();
}

/* Closes `ready`, unless that is -1, once it has closed the descriptors that it has no use for. */
__attribute__((noreturn)) static void helper_main(struct list *self, int ready)
{
    sigset_t all;

    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    prctl(PR_SET_NAME, "sbx-cleanup", 0, 0, 0);
    close_unlisted(self, ready);
    if (ready >= 0) {
        setsid();
        close(ready);
    }
    await_owner(self);
    if (catch_up(self))
        run_entries(self);
    _exit(0);
}

static void publish(void)
{
    *list.published = (uint64_t)list.helper << 32 | list.kinds;
}

static void notice_death(void)
{
    if (!list.kinds || !list.helper || waitpid(list.helper, NULL, WNOHANG) == 0)
        return;
    list.helper = 0;
    say("the cleanup process was killed; nothing was lost, since sbx itself kept running");
}

/* Makes `next` the list, with a new helper. */
static int start_helper(struct list *next, bool waits)
{
    const pid_t old = list.helper;
    int ready[2] = {-1, -1};

    if (!next->published) {
        void *page = mmap(NULL, sizeof *next->published, PROT_READ | PROT_WRITE,
                          MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        if (page == MAP_FAILED)
            return -1;
        list.published = next->published = page;
    }
    if (waits && pipe2(ready, O_CLOEXEC) < 0)
        return -1;
    OWNED_FD readiness = ready[0];
    next->helper = fork();
    if (next->helper == 0)
        helper_main(next, ready[1]);
    fd_close(&ready[1]);
    if (next->helper < 0)
        return -1;
    /* Either way it has then left this process group, which whoever times sbx out may kill. */
    if (waits)
        fd_is_ready(readiness, POLLIN, -1);
    else
        setpgid(next->helper, next->helper);
    list = *next;
    publish();
    if (old && kill(old, SIGKILL) == 0)
        TEMP_FAILURE_RETRY(waitpid(old, NULL, 0));
    return 0;
}

static void forget_parents_list(void)
{
    const pid_t self = getpid();

    if (list.owner != self)
        list = (struct list){.owner = self};
}

int cleanup_set(enum cleanup_kind kind, const struct cleanup_entry *entry)
{
    forget_parents_list();
    notice_death();

    struct list next = list;
    next.entries[kind] = *entry;
    next.kinds |= 1U << kind;
    return start_helper(&next, !entry->skips_wait);
}

void cleanup_withdraw(enum cleanup_kind kind)
{
    if (!is_listed(&list, kind) || list.owner != getpid())
        return;
    notice_death();
    list.kinds &= ~(1U << kind);
    publish();
    if (list.helper)
        kill(list.helper, list.kinds ? WAKE_SIGNAL : SIGKILL);
}

void cleanup_reap(void)
{
    if (list.kinds || !list.helper)
        return;
    TEMP_FAILURE_RETRY(waitpid(list.helper, NULL, 0));
    list.helper = 0;
}

void cleanup_hand_over(void)
{
    for (enum cleanup_kind kind = 0; kind < CLEANUP_KINDS; kind++)
        if (list.entries[kind].goes_with_step)
            cleanup_withdraw(kind);
}

int cleanup_take_over(void)
{
    struct list next = list;

    /* The owner itself may be the one that goes on. */
    for (enum cleanup_kind kind = 0; kind < CLEANUP_KINDS; kind++)
        if (!next.entries[kind].goes_with_step)
            cleanup_withdraw(kind);
    forget_parents_list();
    next.owner = list.owner;
    next.published = NULL;
    for (enum cleanup_kind kind = 0; kind < CLEANUP_KINDS; kind++)
        if (!next.entries[kind].goes_with_step)
            next.kinds &= ~(1U << kind);
    return next.kinds ? start_helper(&next, true) : 0;
}
