#include "seccomp/traps.h"

#include "seccomp/bpf.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    SET_DELEGATION = 1040, /* the kernel's F_SETDELEG */
};

/* The kernel refuses these itself, unexplained, even if refusals are trapped. */
static const int untrapped_refusals[] = {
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

void traps_add(struct traps *traps, struct trapped_call call)
{
    for (size_t i = 0; i < traps->count; i++)
        if (traps->calls[i].number == call.number) {
            if (call.bits != traps->calls[i].bits)
                traps->calls[i].bits = 0;
            return;
        }
    assert(traps->count < COUNT(traps->calls));
    traps->calls[traps->count++] = call;
}

void traps_pretend_missing(struct traps *traps, int number)
{
    assert(traps->missing_count < COUNT(traps->missing));
    traps->missing[traps->missing_count++] = number;
}

static void add_trapped(program *ops, const struct trapped_call *call)
{
    if (!call->bits) {
        answer_call(ops, call->number, SECCOMP_RET_USER_NOTIF);
        return;
    }
    bool if_true = call->if_equal || call->if_set;

    jump(ops, BPF_JEQ, call->number, 0, 4);
    load(ops, AT(args) + call->argument * sizeof(uint64_t));
    jump(ops, call->if_equal ? BPF_JEQ : BPF_JSET, call->bits, !if_true, if_true);
    answer(ops, SECCOMP_RET_USER_NOTIF);
    load(ops, AT(nr));
}

/* A call that only asks for a signal's action is not trapped. */
static void add_trapped_signals(program *ops, uint32_t untrapped)
{
    int left = __builtin_popcount(untrapped);

    jump(ops, BPF_JEQ, SYS_rt_sigaction, 0, left + 7);
    load(ops, AT(args[1]));
    jump(ops, BPF_JEQ, 0, 0, 2);
    load(ops, AT(args[1]) + sizeof(uint32_t)); /* its upper half */
    jump(ops, BPF_JEQ, 0, left + 2, 0);
    load(ops, AT(args[0]));
    for (uint32_t signal = 0; left; signal++)
        if (untrapped >> signal & 1)
            jump(ops, BPF_JEQ, signal, left--, 0);
    answer(ops, SECCOMP_RET_USER_NOTIF);
    answer(ops, SECCOMP_RET_ALLOW);
}

static void add_lease_rule(program *ops)
{
    jump(ops, BPF_JEQ, SYS_fcntl, 0, 7);
    load(ops, AT(args[1]));
    jump(ops, BPF_JEQ, SET_DELEGATION, 3, 0);
    jump(ops, BPF_JEQ, F_SETLEASE, 0, 3);
    load(ops, AT(args[2]));
    jump(ops, BPF_JEQ, F_WRLCK, 0, 1);
    answer(ops, SECCOMP_RET_ERRNO | EINVAL);
    load(ops, AT(nr));
}

struct sock_fprog traps_filter(const struct traps *traps, const struct sock_fprog *whole)
{
    program ops = {0};

    if (!traps->count)
        return (struct sock_fprog){0};
    check_architecture(&ops);
    load(&ops, AT(nr));
    for (size_t i = 0; i < traps->missing_count && i < COUNT(traps->missing); i++)
        answer_call(&ops, traps->missing[i], SECCOMP_RET_ERRNO | ENOSYS);
    if (traps->bars_write_leases)
        add_lease_rule(&ops);
    if (traps->untrapped_signals)
        add_trapped_signals(&ops, traps->untrapped_signals);
    for (size_t i = 0; i < traps->count; i++)
        add_trapped(&ops, &traps->calls[i]);
    for (size_t i = 0; traps->traps_refusals && i < COUNT(untrapped_refusals); i++)
        answer_call(&ops, untrapped_refusals[i], SECCOMP_RET_ALLOW);
    for (size_t i = 0; traps->traps_refusals && i < whole->len; i++) {
        struct sock_filter op = whole->filter[i];
        /* An errno of 0 is a pretended success. */
        bool refuses = op.code == (BPF_RET | BPF_K) &&
                       (op.k & SECCOMP_RET_ACTION_FULL) == SECCOMP_RET_ERRNO &&
                       op.k != SECCOMP_RET_ERRNO;
        op.k = refuses ? SECCOMP_RET_USER_NOTIF : op.k;
        list_push(&ops, op);
    }
    if (!traps->traps_refusals)
        answer(&ops, SECCOMP_RET_ALLOW);
    return finished(&ops);
}

struct sock_fprog traps_remaining_filter(const struct traps *traps, const struct sock_fprog *whole)
{
    program ops = {0};

    if (!traps->traps_refusals && !traps->enforces)
        return *whole;
    /*
     * The kernel says the same while our listener is open. Once it has closed, a listener of the
     * step's own could take the trapped calls, and let them through.
     */
    load(&ops, AT(nr));
    jump(&ops, BPF_JEQ, SYS_seccomp, 0, 3);
    load(&ops, AT(args[1]));
    jump(&ops, BPF_JSET, SECCOMP_FILTER_FLAG_NEW_LISTENER, 0, 1);
    answer(&ops, SECCOMP_RET_ERRNO | EBUSY);
    load(&ops, AT(nr));
    for (size_t i = 0; traps->traps_refusals && i < COUNT(untrapped_refusals); i++)
        jump(&ops, BPF_JEQ, untrapped_refusals[i], COUNT(untrapped_refusals) - i, 0);
    if (traps->traps_refusals)
        answer(&ops, SECCOMP_RET_ALLOW);
    for (size_t i = 0; i < whole->len; i++)
        list_push(&ops, whole->filter[i]);
    return finished(&ops);
}

uint32_t seccomp_verdict(const struct sock_fprog *filter, int number, const uint64_t arguments[6])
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

bool traps_are_available(void)
{
    struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    int status = -1;

    if (prctl(PR_GET_SECCOMP) == 0)
        return true;
    pid_t child = fork();
    if (child == 0)
        _exit(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
              syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER,
                      &(struct sock_fprog){1, &allow}) < 0);
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}
