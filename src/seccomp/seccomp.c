/*
 * The allowlist by call number is compiled at build time. What depends on the policy or on an
 * argument is a short program in front of it.
 */
#include "seccomp/seccomp.h"

#include "seccomp/bpf.h"
#include "seccomp/socket_rules.h"
#include "util/landlock.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/netlink.h>
#include <linux/sockios.h>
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

/* Without namespaces these would reach the host. Programs do without them. */
static const int missing_shared_calls[] = {
    SYS_name_to_handle_at, SYS_mq_open, SYS_mq_unlink,
    /* The broker does not serve these, so `allow-syscall` must not let them reach any path. */
    463, /* setxattrat */
    464, /* getxattrat */
    465, /* listxattrat */
    466, /* removexattrat */
    469, /* file_setattr */
};

static const struct argument_rule shared_rules[] = {
    /* The broker could not read the memory of a process that is not dumpable. */
    {SYS_prctl, 0, 0, NOT, 0, VALUES(PR_SET_DUMPABLE)},
};

/* These name in memory whom a file is to signal, so only Landlock can check them. */
static const struct argument_rule unscoped_rules[] = {
    {SYS_fcntl, 0, 1, NOT, EPERM, VALUES(F_SETOWN_EX)},
    {SYS_ioctl, 0, 1, NOT, EPERM, VALUES(FIOSETOWN, SIOCSPGRP)},
};

/*
 * Many ioctls of file systems let an owner change a file that is open only for reading, and only a
 * read-only mount would refuse. These are their types: the common ones, ext4's, XFS's, btrfs's,
 * F2FS's, FAT's, bcachefs's, NILFS's, OCFS2's, Ceph's and SMB's.
 */
static const uint8_t file_request_types[] = {'f',  'v', 'X', 0x94, 0xF5, 'r',
                                             0xBC, 'n', 'o', 0x97, 0xCF};
/* They only read, or need a file that is open for writing. */
static const uint32_t harmless_file_requests[] = {
    FS_IOC_GETFLAGS, FS_IOC_GETVERSION, FS_IOC_FSGETXATTR, FS_IOC_FIEMAP, FICLONE, FICLONERANGE,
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

/* Refuses, or falls through to what follows. */
static void add_argument_rule(program *ops, const struct argument_rule *rule)
{
    unsigned check_length = rule->count + (rule->test == NOT_16 ? 3 : 2);

    load(ops, AT(nr));
    jump(ops, BPF_JEQ, rule->call, 0, check_length + (rule->when_first ? 2 : 0));
    if (rule->when_first) {
        load(ops, AT(args));
        jump(ops, BPF_JEQ, rule->when_first, 0, check_length);
    }
    load(ops, AT(args) + rule->argument * sizeof(uint64_t));
    if (rule->test == NOT_16)
        list_push(ops, {BPF_ALU | BPF_AND | BPF_K, 0, 0, UINT16_MAX});
    for (unsigned i = 0; i < rule->count; i++) {
        unsigned to_refusal = rule->count - 1 - i;
        if (rule->test == ONLY)
            jump(ops, BPF_JEQ, rule->values[i], to_refusal + 1, 0);
        else
            jump(ops, rule->test == NO_BITS ? BPF_JSET : BPF_JEQ, rule->values[i], to_refusal,
                 to_refusal == 0);
    }
    answer(ops, SECCOMP_RET_ERRNO | rule->refusal);
}

static void add_file_request_rule(program *ops)
{
    const size_t harmless = COUNT(harmless_file_requests), types = COUNT(file_request_types);

    load(ops, AT(nr));
    jump(ops, BPF_JEQ, SYS_ioctl, 0, harmless + types + 3);
    load(ops, AT(args[1]));
    for (size_t i = 0; i < harmless; i++)
        jump(ops, BPF_JEQ, harmless_file_requests[i], harmless - i + types + 1, 0);
    list_push(ops, {BPF_ALU | BPF_AND | BPF_K, 0, 0, _IOC_TYPEMASK << _IOC_TYPESHIFT});
    for (size_t i = 0; i < types; i++)
        jump(ops, BPF_JEQ, file_request_types[i] << _IOC_TYPESHIFT, types - 1 - i, i == types - 1);
    answer(ops, SECCOMP_RET_ERRNO | EOPNOTSUPP);
}

static void add_shared_rules(program *ops)
{
    const bool is_scoped = landlock_version() >= 6;

    socket_rules_add(ops);
    add_file_request_rule(ops);
    for (size_t i = 0; !is_scoped && i < COUNT(unscoped_rules); i++)
        add_argument_rule(ops, &unscoped_rules[i]);
    for (size_t i = 0; i < COUNT(shared_rules); i++)
        add_argument_rule(ops, &shared_rules[i]);
    load(ops, AT(nr));
    for (size_t i = 0; i < COUNT(missing_shared_calls); i++)
        answer_call(ops, missing_shared_calls[i], SECCOMP_RET_ERRNO | ENOSYS);
}

/* As with hosts, a deny beats an allow. */
static void add_policy_rules(program *ops, const struct filter_rules *rules, bool allow)
{
    bool seen[1024] = {0};

    list_each (rule, &rules->syscalls) {
        if (rule->allow != allow || seen[rule->number])
            continue;
        seen[rule->number] = true;
        answer_call(ops, rule->number,
                    allow ? SECCOMP_RET_ALLOW
                          : SECCOMP_RET_ERRNO | (rule->has_answer ? rule->answer : EPERM));
    }
}

struct sock_fprog seccomp_step_program(const struct filter_rules *rules)
{
    program ops = {0};

    ops.capacity = step_filter_length + 128;
    ops.items = arena_alloc(ops.capacity * sizeof *ops.items);

    check_architecture(&ops);
    for (size_t i = 0; i < COUNT(fixed_rules); i++)
        add_argument_rule(&ops, &fixed_rules[i]);
    if (rules->shares_namespaces)
        add_shared_rules(&ops);
    load(&ops, AT(nr));
    add_policy_rules(&ops, rules, false);
    add_policy_rules(&ops, rules, true);
    for (size_t i = 0; rules->as_root && i < COUNT(pretended_calls); i++)
        answer_call(&ops, pretended_calls[i], SECCOMP_RET_ERRNO);
    for (size_t i = 0; rules->nested && i < COUNT(nesting_calls); i++)
        answer_call(&ops, nesting_calls[i], SECCOMP_RET_ALLOW);
    for (size_t i = 0; !rules->nested && i < COUNT(unnested_rules); i++)
        add_argument_rule(&ops, &unnested_rules[i]);
    for (size_t i = 0; i < COUNT(default_rules); i++)
        add_argument_rule(&ops, &default_rules[i]);
    for (size_t i = 0; i < step_filter_length; i++)
        list_push(&ops, step_filter[i]);
    return finished(&ops);
}

int seccomp_install(const struct sock_fprog *filter, struct error *error)
{
    /* Before Linux 5.16 a filter also turns on a costly speculation barrier, unless told not to. */
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW, filter) < 0)
        return fail_errno(error, "cannot install the seccomp filter");
    return 0;
}

/* An open that makes no file need not pass a mode, and the register then holds anything. */
static void add_open_rule(program *ops, const struct argument_rule *rule)
{
    load(ops, AT(nr));
    jump(ops, BPF_JEQ, rule->call, 0, 3);
    load(ops, AT(args) + (rule->argument - 1) * sizeof(uint64_t));
    jump(ops, BPF_JSET, O_CREAT | (O_TMPFILE & ~O_DIRECTORY), 1, 0);
    answer(ops, SECCOMP_RET_ALLOW);
    add_argument_rule(ops, rule);
}

/* The main filter checks the architecture. */
struct sock_fprog seccomp_setid_program(bool chmod_is_trapped)
{
    program ops = {0};

    for (size_t i = 0; i < COUNT(setid_creation_rules); i++)
        add_argument_rule(&ops, &setid_creation_rules[i]);
    for (size_t i = 0; i < COUNT(setid_open_rules); i++)
        add_open_rule(&ops, &setid_open_rules[i]);
    for (size_t i = 0; !chmod_is_trapped && i < COUNT(setid_chmod_rules); i++)
        add_argument_rule(&ops, &setid_chmod_rules[i]);
    /* Its mode lies in memory, out of a filter's sight. Programs fall back to openat. */
    load(&ops, AT(nr));
    answer_call(&ops, SYS_openat2, SECCOMP_RET_ERRNO | ENOSYS);
    answer(&ops, SECCOMP_RET_ALLOW);
    return finished(&ops);
}
