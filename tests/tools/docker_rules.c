/*
 * docker-rules COMMAND...: runs a command beneath the rules of Docker's default seccomp profile.
 * Root keeps no more than Docker's default capabilities, and any other user none.
 *
 * Through a link named sbx or sbx-sh it runs the build's program of that name. So a test can still
 * make namespaces for its own servers and mounts.
 *
 * Docker lists what it allows. This lists the rest.
 */
#include "util/syscall_names.h"

#include <err.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static const char refused[] =
    /* for want of CAP_SYS_ADMIN */
    " bpf fanotify_init fsconfig fsmount fsopen fspick lookup_dcookie mount mount_setattr"
    " move_mount open_tree perf_event_open quotactl quotactl_fd setdomainname sethostname setns"
    " syslog umount2 unshare"
    /* of CAP_SYS_PTRACE */
    " kcmp pidfd_getfd process_madvise"
    /* of another capability */
    " acct clock_settime delete_module finit_module get_mempolicy init_module ioperm iopl mbind"
    " open_by_handle_at reboot set_mempolicy set_mempolicy_home_node settimeofday vhangup"
    /* always */
    " add_key io_uring_enter io_uring_register io_uring_setup kexec_file_load kexec_load keyctl"
    " migrate_pages move_pages pivot_root request_key swapoff swapon sysfs uselib userfaultfd"
    " ustat ";

static const cap_value_t kept[] = {
    CAP_AUDIT_WRITE, CAP_CHOWN,   CAP_DAC_OVERRIDE,     CAP_FOWNER,     CAP_FSETID,
    CAP_KILL,        CAP_MKNOD,   CAP_NET_BIND_SERVICE, CAP_NET_RAW,    CAP_SETFCAP,
    CAP_SETGID,      CAP_SETPCAP, CAP_SETUID,           CAP_SYS_CHROOT,
};

enum {
    LAST_KNOWN_CALL = 466, /* removexattrat. The runtime answers later ones with ENOSYS. */
    NAMESPACES = CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER |
                 CLONE_NEWPID | CLONE_NEWNET,
};

static struct sock_filter code[512];
static unsigned short length;

static void add(unsigned short operation, unsigned value, unsigned char if_so, unsigned char if_not)
{
    code[length++] = (struct sock_filter){operation, if_so, if_not, value};
}

static void answer_if(unsigned short test, unsigned value, unsigned answer)
{
    add(BPF_JMP | test, value, 0, 1);
    add(BPF_RET, answer, 0, 0);
}

/* For this call, goes on to `tests` uses of answer_if() on its first argument, and one answer. */
static void look_at_argument(unsigned call, unsigned char tests)
{
    add(BPF_JMP | BPF_JEQ, call, 0, (unsigned char)(2 * tests + 2));
    add(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args), 0, 0);
}

static void write_filter(void)
{
    const unsigned allow = SECCOMP_RET_ALLOW, deny = SECCOMP_RET_ERRNO | EPERM;
    const unsigned personas[] = {0, 8, 0x20000, 0x20008, UINT_MAX};
    char word[sizeof syscall_names->name + 2];

    add(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr), 0, 0);
    answer_if(BPF_JGT, LAST_KNOWN_CALL, SECCOMP_RET_ERRNO | ENOSYS);
    answer_if(BPF_JEQ, SYS_clone3, SECCOMP_RET_ERRNO | ENOSYS);
    for (size_t i = 0; i < syscall_name_count; i++) {
        snprintf(word, sizeof word, " %s ", syscall_names[i].name);
        if (strstr(refused, word))
            answer_if(BPF_JEQ, (unsigned)syscall_names[i].number, deny);
    }
    look_at_argument(SYS_clone, 1);
    answer_if(BPF_JSET, NAMESPACES, deny);
    add(BPF_RET, allow, 0, 0);
    look_at_argument(SYS_socket, 2);
    answer_if(BPF_JEQ, AF_ALG, deny);
    answer_if(BPF_JEQ, AF_VSOCK, deny);
    add(BPF_RET, allow, 0, 0);
    look_at_argument(SYS_personality, 5);
    for (size_t i = 0; i < 5; i++)
        answer_if(BPF_JEQ, personas[i], allow);
    add(BPF_RET, deny, 0, 0);
    add(BPF_RET, allow, 0, 0);
}

static void install_filter(void)
{
    const struct sock_fprog filter = {length, code};

    /* Docker does not set no-new-privileges, but without CAP_SYS_ADMIN a filter takes it. */
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) < 0 &&
        (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) < 0))
        err(99, "cannot install the filter");
}

/* What root has after an execve is its bounding set. */
static void limit_capabilities(void)
{
    unsigned long long wanted = 0;

    for (size_t i = 0; i < sizeof kept / sizeof *kept; i++)
        wanted |= 1ULL << kept[i];
    for (cap_value_t each = 0; geteuid() == 0 && cap_get_bound(each) >= 0; each++)
        if (!(wanted >> each & 1) && cap_get_bound(each) && cap_drop_bound(each) < 0)
            err(99, "cannot drop capability %d", each);
    if (cap_reset_ambient() < 0)
        err(99, "cannot drop the ambient capabilities");
}

int main(int argc, char **argv)
{
    const char *name = program_invocation_short_name;
    char own[PATH_MAX], program[PATH_MAX + NAME_MAX];

    write_filter();
    install_filter();
    limit_capabilities();
    if (strncmp(name, "sbx", 3) == 0) {
        if (!realpath("/proc/self/exe", own))
            err(99, "cannot find the build");
        snprintf(program, sizeof program, "%s/%s", dirname(dirname(dirname(own))), name);
        execv(program, argv);
        err(99, "%s", program);
    }
    if (argc < 2)
        errx(99, "usage: docker-rules COMMAND...");
    execvp(argv[1], argv + 1);
    err(99, "%s", argv[1]);
}
