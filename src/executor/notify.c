#include "executor/notify.h"

#include "backend/namespace/init.h"
#include "seccomp/filters.h"
#include "util/arena.h"
#include "util/channel.h"
#include "util/fd.h"

#include <assert.h>
#include <errno.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    WAIT_KILLABLE_RECV = 1 << 5, /* Linux 5.19 */
    SET_DELEGATION = 1040,       /* the kernel's F_SETDELEG */
};

/* The kernel refuses these itself, unexplained, even if refusals are held. */
static const int unheld_refusals[] = {
    /* Libraries try them and fall back. */
    SYS_clone3,
    SYS_io_uring_setup,
    SYS_io_uring_enter,
    SYS_io_uring_register,
    /* No flag lifts the rules on these. */
    SYS_ioctl,
    SYS_prlimit64,
    /* sbx makes them between the two filters. */
    SYS_sendmsg,
    SYS_close,
    SYS_sched_setaffinity,
    SYS_rt_sigaction,
    SYS_rt_sigprocmask,
    SYS_prctl,
    SYS_seccomp,
};

typedef LIST(struct sock_filter) program;

#define LOAD(member) \
    (struct sock_filter) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, member))
#define JUMP(test, value, yes, no) \
    (struct sock_filter) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, (uint8_t)(yes), (uint8_t)(no))
#define ANSWER(action) (struct sock_filter) BPF_STMT(BPF_RET | BPF_K, action)

void notify_hold(struct notify *notify, struct held_call call)
{
    for (size_t i = 0; i < notify->count; i++)
        if (notify->calls[i].number == call.number) {
            if (call.bits != notify->calls[i].bits)
                notify->calls[i].bits = 0;
            return;
        }
    assert(notify->count < COUNT(notify->calls));
    notify->calls[notify->count++] = call;
}

void notify_pretend_missing(struct notify *notify, int number)
{
    assert(notify->missing_count < COUNT(notify->missing));
    notify->missing[notify->missing_count++] = number;
}

static void add_held(program *ops, const struct held_call *call)
{
    struct sock_filter argument = LOAD(args);

    list_push(ops, JUMP(BPF_JEQ, call->number, 0, call->bits ? 4 : 1));
    if (call->bits) {
        argument.k += call->argument * (uint32_t)sizeof(uint64_t);
        list_push(ops, argument);
        list_push(ops, call->if_equal ? JUMP(BPF_JEQ, call->bits, 0, 1)
                                      : JUMP(BPF_JSET, call->bits, !call->if_set, call->if_set));
    }
    list_push(ops, ANSWER(SECCOMP_RET_USER_NOTIF));
    if (call->bits)
        list_push(ops, LOAD(nr));
}

/* A call that only asks for a signal's action is not held. */
static void add_held_signals(program *ops, uint32_t unheld)
{
    struct sock_filter upper_half = LOAD(args[1]);
    int left = __builtin_popcount(unheld);

    upper_half.k += sizeof(uint32_t);
    list_push(ops, JUMP(BPF_JEQ, SYS_rt_sigaction, 0, left + 7));
    list_push(ops, LOAD(args[1]));
    list_push(ops, JUMP(BPF_JEQ, 0, 0, 2));
    list_push(ops, upper_half);
    list_push(ops, JUMP(BPF_JEQ, 0, left + 2, 0));
    list_push(ops, LOAD(args[0]));
    for (uint32_t signal = 0; left; signal++)
        if (unheld >> signal & 1)
            list_push(ops, JUMP(BPF_JEQ, signal, left--, 0));
    list_push(ops, ANSWER(SECCOMP_RET_USER_NOTIF));
    list_push(ops, ANSWER(SECCOMP_RET_ALLOW));
}

static void add_lease_rule(program *ops)
{
    list_push(ops, JUMP(BPF_JEQ, SYS_fcntl, 0, 7));
    list_push(ops, LOAD(args[1]));
    list_push(ops, JUMP(BPF_JEQ, SET_DELEGATION, 3, 0));
    list_push(ops, JUMP(BPF_JEQ, F_SETLEASE, 0, 3));
    list_push(ops, LOAD(args[2]));
    list_push(ops, JUMP(BPF_JEQ, F_WRLCK, 0, 1));
    list_push(ops, ANSWER(SECCOMP_RET_ERRNO | EINVAL));
    list_push(ops, LOAD(nr));
}

static struct sock_fprog holding_filter(const struct notify *notify, const struct sock_fprog *whole)
{
    program ops = {0};

    list_push(&ops, LOAD(arch));
    list_push(&ops, JUMP(BPF_JEQ, filter_architecture, 1, 0));
    list_push(&ops, ANSWER(SECCOMP_RET_KILL_PROCESS));
    list_push(&ops, LOAD(nr));
    for (size_t i = 0; i < notify->missing_count && i < COUNT(notify->missing); i++) {
        list_push(&ops, JUMP(BPF_JEQ, notify->missing[i], 0, 1));
        list_push(&ops, ANSWER(SECCOMP_RET_ERRNO | ENOSYS));
    }
    if (notify->bars_write_leases)
        add_lease_rule(&ops);
    if (notify->unheld_signals)
        add_held_signals(&ops, notify->unheld_signals);
    for (size_t i = 0; i < notify->count; i++)
        add_held(&ops, &notify->calls[i]);
    for (size_t i = 0; notify->holds_refusals && i < COUNT(unheld_refusals); i++) {
        list_push(&ops, JUMP(BPF_JEQ, unheld_refusals[i], 0, 1));
        list_push(&ops, ANSWER(SECCOMP_RET_ALLOW));
    }
    for (size_t i = 0; notify->holds_refusals && i < whole->len; i++) {
        struct sock_filter op = whole->filter[i];
        /* An errno of 0 is a pretended success. */
        bool refuses = op.code == (BPF_RET | BPF_K) &&
                       (op.k & SECCOMP_RET_ACTION_FULL) == SECCOMP_RET_ERRNO &&
                       op.k != SECCOMP_RET_ERRNO;
        list_push(&ops, refuses ? ANSWER(SECCOMP_RET_USER_NOTIF) : op);
    }
    if (!notify->holds_refusals)
        list_push(&ops, ANSWER(SECCOMP_RET_ALLOW));
    return (struct sock_fprog){(unsigned short)ops.count, ops.items};
}

static struct sock_fprog remaining_filter(const struct notify *notify,
                                          const struct sock_fprog *whole)
{
    program ops = {0};

    /*
     * The kernel says the same while our listener is open. Once it has closed, a listener of the
     * step's own could take the held calls, and let them through.
     */
    list_push(&ops, LOAD(nr));
    list_push(&ops, JUMP(BPF_JEQ, SYS_seccomp, 0, 3));
    list_push(&ops, LOAD(args[1]));
    list_push(&ops, JUMP(BPF_JSET, SECCOMP_FILTER_FLAG_NEW_LISTENER, 0, 1));
    list_push(&ops, ANSWER(SECCOMP_RET_ERRNO | EBUSY));
    list_push(&ops, LOAD(nr));
    for (size_t i = 0; notify->holds_refusals && i < COUNT(unheld_refusals); i++)
        list_push(&ops, JUMP(BPF_JEQ, unheld_refusals[i], COUNT(unheld_refusals) - i, 0));
    if (notify->holds_refusals)
        list_push(&ops, ANSWER(SECCOMP_RET_ALLOW));
    for (size_t i = 0; i < whole->len; i++)
        list_push(&ops, whole->filter[i]);
    return (struct sock_fprog){(unsigned short)ops.count, ops.items};
}

uint32_t notify_verdict(const struct sock_fprog *filter, int number, const uint64_t arguments[6])
{
    struct seccomp_data data = {.nr = number, .arch = filter_architecture};
    uint32_t value = 0;

    memcpy(data.args, arguments, sizeof data.args);
    for (size_t at = 0; at < filter->len; at++) {
        const struct sock_filter *op = &filter->filter[at];
        if (op->code == (BPF_LD | BPF_W | BPF_ABS) && op->k <= sizeof data - sizeof value)
            memcpy(&value, (char *)&data + op->k, sizeof value);
        else if (op->code == (BPF_ALU | BPF_AND | BPF_K))
            value &= op->k;
        else if (op->code == (BPF_JMP | BPF_JEQ | BPF_K))
            at += value == op->k ? op->jt : op->jf;
        else if (op->code == (BPF_JMP | BPF_JGE | BPF_K))
            at += value >= op->k ? op->jt : op->jf;
        else if (op->code == (BPF_JMP | BPF_JSET | BPF_K))
            at += value & op->k ? op->jt : op->jf;
        else
            return op->code == (BPF_RET | BPF_K) ? op->k : SECCOMP_RET_ERRNO | ENOSYS;
    }
    return SECCOMP_RET_ERRNO | ENOSYS;
}

/* In a box only the leader knows the whole of it. */
static int save_filter(const struct sock_fprog *filter)
{
    OWNED_FD file = memfd_create("filter", MFD_CLOEXEC);

    return file < 0 || fd_write_all(file, filter->filter, filter->len * sizeof *filter->filter) < 0
               ? -1
               : fd_take(&file);
}

static int open_listener(const struct notify *notify, const struct sock_fprog *whole)
{
    struct sock_fprog filter = holding_filter(notify, whole);
    const unsigned flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    /* Once the supervisor has taken a call, a signal that is handled no longer interrupts it. */
    long listener =
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags | WAIT_KILLABLE_RECV, &filter);

    if (listener < 0 && errno == EINVAL)
        listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &filter);
    return (int)listener;
}

bool notify_is_available(void)
{
    int status = -1;

    if (prctl(PR_GET_SECCOMP) == 0)
        return true;
    pid_t child = fork();
    if (child == 0)
        _exit(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
              open_listener(&(struct notify){0}, NULL) < 0);
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

static int add_handle(struct channel_fds *fds, int fd)
{
    if (fd >= 0)
        fds->items[fds->count++] = fd;
    return fd;
}

/* The listener comes last, since from then on calls are held. */
static int open_handles(const struct notify *notify, const struct sock_fprog *filter,
                        struct channel_fds *fds)
{
    if (notify->holds_refusals && add_handle(fds, save_filter(filter)) < 0)
        return -1;
    return add_handle(fds, open_listener(notify, filter));
}

int notify_install(const struct notify *notify, struct sock_fprog *filter, int channel,
                   struct error *error)
{
    if (!notify->count)
        return 0;
    /* While calls are held and nobody listens yet, malloc() must not be the one to make them. */
    struct sock_fprog remaining =
        notify->holds_refusals || notify->enforces ? remaining_filter(notify, filter) : *filter;
    __attribute__((cleanup(channel_close_fds))) struct channel_fds fds = {0};
    int listener = open_handles(notify, filter, &fds);
    struct init_report report = {.type = REPORT_LISTENER, .error.code = listener < 0 ? errno : 0};

    if (listener < 0)
        channel_close_fds(&fds);
    /* Another listener is around sbx, or the kernel has none. Anything else is a fault. */
    errno = report.error.code;
    if (listener < 0 && errno != EBUSY && errno != EINVAL)
        return fail_errno(error, "cannot make a seccomp listener");
    /* With a filter and no one listening, each of its calls would fail. */
    if (channel_send(channel, &report, sizeof report, &fds) < 0)
        return fail_errno(error, "cannot pass the seccomp listener to the supervisor");
    if (listener < 0)
        return notify->is_required ? fail(error, "there is no seccomp listener") : 0;
    *filter = remaining;
    return 1;
}
