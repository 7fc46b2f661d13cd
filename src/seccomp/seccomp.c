/*
 * The allowlist by call number is compiled at build time. What depends on the policy or on an
 * argument is a short program in front of it.
 */
#include "seccomp/seccomp.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "an argument's low half comes first");

/* Only an argument's low 32 bits are read, as the kernel does for these. */
struct argument_rule {
    int call;
    uint32_t when_first; /* applies only if the first argument is this; 0: always */
    unsigned argument;
    enum {
        ONLY,
        NOT,
        NOT_16, /* the same, of the low 16 bits */
        NO_BITS,
    } test;
    int refusal;
    uint8_t count;
    uint32_t values[10];
};

#define VALUES(...)                     \
    COUNT(((uint32_t[]){__VA_ARGS__})), \
    {                                   \
        __VA_ARGS__                     \
    }
#define IP_PROTOCOLS VALUES(0, IPPROTO_TCP, IPPROTO_UDP, IPPROTO_ICMP, IPPROTO_ICMPV6)
/* The types past SOCK_RAW. With protocol 0 they choose SCTP, DCCP or a packet socket. */
#define RARE_TYPE_BITS VALUES(0xC)

/*
 * The ioctls of btrfs and bcachefs that make, snapshot or remove a subvolume, by type and number.
 * They change a folder unseen by Landlock, and a snapshot shows the files that mounts hide.
 */
#define SUBVOLUME_REQUESTS \
    VALUES(0x9401, 0x940E, 0x940F, 0x9417, 0x9418, 0x943F, 0xBC10, 0xBC11, 0xBC1D, 0xBC1E)

/* No profile lifts these. A vsock, for one, belongs to no network namespace. */
static const struct argument_rule fixed_rules[] = {
    {SYS_ioctl, 0, 1, NOT, EPERM, VALUES(TIOCSTI, TIOCLINUX)},
    {SYS_ioctl, 0, 1, NOT_16, EOPNOTSUPP, SUBVOLUME_REQUESTS},
    {SYS_socket, 0, 0, NOT, EAFNOSUPPORT, VALUES(AF_VSOCK)},
    /* Limits are the one thing that an equal uid could still change in init. */
    {SYS_prlimit64, 0, 0, NOT, EPERM, VALUES(1)},
};

static const struct argument_rule unnested_rules[] = {
    {SYS_clone, 0, 0, NO_BITS, EPERM, VALUES(CLONE_NEWUSER)},
    {SYS_unshare, 0, 0, NO_BITS, EPERM, VALUES(CLONE_NEWUSER)},
};

/* Each needs a capability, which a step has only over namespaces that it made itself. */
static const int nesting_calls[] = {
    SYS_chroot,        SYS_fsconfig,      SYS_fsmount,    SYS_fsopen,    SYS_fspick,
    SYS_mount,         SYS_mount_setattr, SYS_move_mount, SYS_open_tree, SYS_pivot_root,
    SYS_setdomainname, SYS_sethostname,   SYS_setns,      SYS_umount2,
};

/* With `user = root` these succeed and do nothing: there is only one user to be. */
static const int pretended_calls[] = {
#ifdef SYS_chown
    SYS_chown,     SYS_lchown,
#endif
    SYS_fchown,    SYS_fchownat,  SYS_setgid,   SYS_setgroups, SYS_setregid,
    SYS_setresgid, SYS_setresuid, SYS_setreuid, SYS_setuid,
};

static const struct argument_rule default_rules[] = {
    {SYS_socketpair, 0, 0, ONLY, EOPNOTSUPP, VALUES(AF_UNIX)},
    {SYS_socket, 0, 0, ONLY, EAFNOSUPPORT, VALUES(AF_UNIX, AF_INET, AF_INET6, AF_NETLINK)},
    {SYS_socket, AF_INET, 2, ONLY, EPROTONOSUPPORT, IP_PROTOCOLS},
    {SYS_socket, AF_INET6, 2, ONLY, EPROTONOSUPPORT, IP_PROTOCOLS},
    {SYS_socket, AF_INET, 1, NO_BITS, ESOCKTNOSUPPORT, RARE_TYPE_BITS},
    {SYS_socket, AF_INET6, 1, NO_BITS, ESOCKTNOSUPPORT, RARE_TYPE_BITS},
    {SYS_socket, AF_NETLINK, 2, ONLY, EPROTONOSUPPORT,
     VALUES(NETLINK_ROUTE, NETLINK_SOCK_DIAG, NETLINK_KOBJECT_UEVENT)},
};

#define SETID_BITS VALUES(S_ISUID | S_ISGID)

static const struct argument_rule setid_creation_rules[] = {
#ifdef SYS_creat
    {SYS_creat, 0, 1, NO_BITS, EPERM, SETID_BITS},
    {SYS_mknod, 0, 1, NO_BITS, EPERM, SETID_BITS},
#endif
    {SYS_mknodat, 0, 2, NO_BITS, EPERM, SETID_BITS},
};

/* In these the flags come just before the mode. */
static const struct argument_rule setid_open_rules[] = {
#ifdef SYS_open
    {SYS_open, 0, 2, NO_BITS, EPERM, SETID_BITS},
#endif
    {SYS_openat, 0, 3, NO_BITS, EPERM, SETID_BITS},
};

static const struct argument_rule setid_chmod_rules[] = {
#ifdef SYS_chmod
    {SYS_chmod, 0, 1, NO_BITS, EPERM, SETID_BITS},
#endif
    {SYS_fchmod, 0, 1, NO_BITS, EPERM, SETID_BITS},
    {SYS_fchmodat, 0, 2, NO_BITS, EPERM, SETID_BITS},
    {SYS_fchmodat2, 0, 2, NO_BITS, EPERM, SETID_BITS},
};

struct program {
    LIST(struct sock_filter) ops;
};

static void load(struct program *program, size_t offset)
{
    list_push(&program->ops,
              (struct sock_filter){BPF_LD | BPF_W | BPF_ABS, 0, 0, (uint32_t)offset});
}

static void jump(struct program *program, uint16_t test, uint32_t value, unsigned yes, unsigned no)
{
    list_push(&program->ops,
              (struct sock_filter){BPF_JMP | test | BPF_K, (uint8_t)yes, (uint8_t)no, value});
}

static void answer(struct program *program, uint32_t action)
{
    list_push(&program->ops, (struct sock_filter){BPF_RET | BPF_K, 0, 0, action});
}

/* Refuses, or falls through to what follows. */
static void add_argument_rule(struct program *program, const struct argument_rule *rule)
{
    unsigned check_length = rule->count + (rule->test == NOT_16 ? 3 : 2);

    load(program, offsetof(struct seccomp_data, nr));
    jump(program, BPF_JEQ, rule->call, 0, check_length + (rule->when_first ? 2 : 0));
    if (rule->when_first) {
        load(program, offsetof(struct seccomp_data, args));
        jump(program, BPF_JEQ, rule->when_first, 0, check_length);
    }
    load(program, offsetof(struct seccomp_data, args) + rule->argument * sizeof(uint64_t));
    if (rule->test == NOT_16)
        list_push(&program->ops, (struct sock_filter){BPF_ALU | BPF_AND | BPF_K, 0, 0, UINT16_MAX});
    for (unsigned i = 0; i < rule->count; i++) {
        unsigned to_refusal = rule->count - 1 - i;
        if (rule->test == ONLY)
            jump(program, BPF_JEQ, rule->values[i], to_refusal + 1, 0);
        else
            jump(program, rule->test == NO_BITS ? BPF_JSET : BPF_JEQ, rule->values[i], to_refusal,
                 to_refusal == 0);
    }
    answer(program, SECCOMP_RET_ERRNO | rule->refusal);
}

/* As with hosts, a deny beats an allow. */
static void add_policy_rules(struct program *program, const struct filter_rules *rules, bool allow)
{
    bool seen[1024] = {0};

    list_each (rule, &rules->syscalls) {
        if (rule->allow != allow || seen[rule->number])
            continue;
        seen[rule->number] = true;
        jump(program, BPF_JEQ, rule->number, 0, 1);
        answer(program, allow ? SECCOMP_RET_ALLOW
                              : SECCOMP_RET_ERRNO | (rule->has_answer ? rule->answer : EPERM));
    }
}

struct sock_fprog seccomp_step_program(const struct filter_rules *rules)
{
    struct program program = {0};

    program.ops.capacity = step_filter_length + 128;
    program.ops.items = arena_alloc(program.ops.capacity * sizeof *program.ops.items);

    load(&program, offsetof(struct seccomp_data, arch));
    jump(&program, BPF_JEQ, filter_architecture, 1, 0);
    answer(&program, SECCOMP_RET_KILL_PROCESS);
    for (size_t i = 0; i < COUNT(fixed_rules); i++)
        add_argument_rule(&program, &fixed_rules[i]);
    load(&program, offsetof(struct seccomp_data, nr));
    add_policy_rules(&program, rules, false);
    add_policy_rules(&program, rules, true);
    for (size_t i = 0; rules->as_root && i < COUNT(pretended_calls); i++) {
        jump(&program, BPF_JEQ, pretended_calls[i], 0, 1);
        answer(&program, SECCOMP_RET_ERRNO);
    }
    for (size_t i = 0; rules->nested && i < COUNT(nesting_calls); i++) {
        jump(&program, BPF_JEQ, nesting_calls[i], 0, 1);
        answer(&program, SECCOMP_RET_ALLOW);
    }
    for (size_t i = 0; !rules->nested && i < COUNT(unnested_rules); i++)
        add_argument_rule(&program, &unnested_rules[i]);
    for (size_t i = 0; i < COUNT(default_rules); i++)
        add_argument_rule(&program, &default_rules[i]);
    for (size_t i = 0; i < step_filter_length; i++)
        list_push(&program.ops, step_filter[i]);
    return (struct sock_fprog){(unsigned short)program.ops.count, program.ops.items};
}

int seccomp_install(const struct sock_fprog *program, struct error *error)
{
    /* Before Linux 5.16 a filter also turns on a costly speculation barrier, unless told not to. */
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW, program) < 0)
        return fail_errno(error, "cannot install the seccomp filter");
    return 0;
}

/* An open that makes no file need not pass a mode, and the register then holds anything. */
static void add_open_rule(struct program *program, const struct argument_rule *rule)
{
    load(program, offsetof(struct seccomp_data, nr));
    jump(program, BPF_JEQ, rule->call, 0, 3);
    load(program, offsetof(struct seccomp_data, args) + (rule->argument - 1) * sizeof(uint64_t));
    jump(program, BPF_JSET, O_CREAT | (O_TMPFILE & ~O_DIRECTORY), 1, 0);
    answer(program, SECCOMP_RET_ALLOW);
    add_argument_rule(program, rule);
}

/* The main filter checks the architecture. */
struct sock_fprog seccomp_setid_program(bool chmod_is_trapped)
{
    struct program program = {0};

    for (size_t i = 0; i < COUNT(setid_creation_rules); i++)
        add_argument_rule(&program, &setid_creation_rules[i]);
    for (size_t i = 0; i < COUNT(setid_open_rules); i++)
        add_open_rule(&program, &setid_open_rules[i]);
    for (size_t i = 0; !chmod_is_trapped && i < COUNT(setid_chmod_rules); i++)
        add_argument_rule(&program, &setid_chmod_rules[i]);
    /* Its mode lies in memory, out of a filter's sight. Programs fall back to openat. */
    load(&program, offsetof(struct seccomp_data, nr));
    jump(&program, BPF_JEQ, SYS_openat2, 0, 1);
    answer(&program, SECCOMP_RET_ERRNO | ENOSYS);
    answer(&program, SECCOMP_RET_ALLOW);
    return (struct sock_fprog){(unsigned short)program.ops.count, program.ops.items};
}
