#include "guard/trust/child_filter.h"

#include "util/arena.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <linux/audit.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    MOST_SECONDS = 60,
    LOW_HALF = BYTE_ORDER == LITTLE_ENDIAN ? 0 : 4,
};

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define LOAD_ARGUMENT(n) \
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[n]) + LOW_HALF)
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define IF_EQUAL(value, skipped_otherwise) \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, skipped_otherwise)

/*
 * Git will not start unless it can open /dev/null for writing, which it only does to fill closed
 * standard descriptors. So such an open is not made, and returns descriptor 0.
 */
#define ALLOW_OPEN(call, flags)                                                                    \
    IF_EQUAL(SYS_##call, 7), LOAD_ARGUMENT(flags),                                                 \
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, O_ACCMODE | O_CREAT | O_TRUNC), IF_EQUAL(O_RDONLY, 1), \
        RETURN(SECCOMP_RET_ALLOW), IF_EQUAL(O_RDWR, 1), RETURN(SECCOMP_RET_ERRNO | 0),             \
        RETURN(SECCOMP_RET_ERRNO | EACCES)
/* Later commands take locks and aim signals. */
#define ALLOW_FCNTL(call)                                                                          \
    IF_EQUAL(SYS_##call, 4), LOAD_ARGUMENT(1), BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, F_GETFL, 1, 0), \
        RETURN(SECCOMP_RET_ALLOW), RETURN(SECCOMP_RET_ERRNO | EINVAL)

/* The program's own ELF header, which the linker provides. */
extern const ElfW(Ehdr) own_header __asm__("__ehdr_start") __attribute__((visibility("hidden")));

static unsigned own_architecture(void)
{
    return own_header.e_machine |
           (own_header.e_ident[EI_CLASS] == ELFCLASS64 ? __AUDIT_ARCH_64BIT : 0) |
           (own_header.e_ident[EI_DATA] == ELFDATA2LSB ? __AUDIT_ARCH_LE : 0);
}

int child_filter_install(const struct sock_filter *rules, size_t count)
{
    const struct sock_filter start[] = {
        LOAD(arch),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, own_architecture(), 1, 0),
        RETURN(SECCOMP_RET_KILL_PROCESS),
        LOAD(nr),
    };
    LIST(struct sock_filter) filter = {0};
    sigset_t all_but_alarm;

    for (size_t i = 0; i < COUNT(start) + count; i++)
        list_push(&filter, i < COUNT(start) ? start[i] : rules[i - COUNT(start)]);
    list_push(&filter, (struct sock_filter)RETURN(SECCOMP_RET_ERRNO | ENOSYS));

    sigfillset(&all_but_alarm);
    sigdelset(&all_but_alarm, SIGALRM);
    sigprocmask(SIG_SETMASK, &all_but_alarm, NULL);
    signal(SIGALRM, SIG_DFL);
    alarm(MOST_SECONDS);
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return -1;
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
                 &(struct sock_fprog){(unsigned short)filter.count, filter.items});
}

int child_filter_install_read_only(void)
{
    /* clang-format off */
    static const struct sock_filter rules[] = {
        ALLOW(read), ALLOW(write), ALLOW(pread64), ALLOW(lseek), ALLOW(close), ALLOW(dup),
        ALLOW(fstat), ALLOW(statx), ALLOW(faccessat), ALLOW(readlinkat), ALLOW(getdents64),
        ALLOW(getcwd), ALLOW(chdir), ALLOW(brk), ALLOW(mremap), ALLOW(munmap), ALLOW(mprotect),
        ALLOW(futex), ALLOW(getrandom), ALLOW(getpid), ALLOW(getuid), ALLOW(geteuid),
        ALLOW(set_tid_address), ALLOW(rt_sigreturn), ALLOW(execve), ALLOW(exit_group),
        ALLOW_OPEN(openat, 2),
        ALLOW_FCNTL(fcntl),
#ifdef SYS_open
        ALLOW_OPEN(open, 1), ALLOW(stat), ALLOW(lstat), ALLOW(access), ALLOW(readlink),
#endif
#ifdef SYS_mmap2
        ALLOW(mmap2), ALLOW(_llseek), ALLOW(fstatat64), ALLOW_FCNTL(fcntl64),
#else
        ALLOW(mmap), ALLOW(newfstatat),
#endif
#ifdef SYS_arch_prctl
        ALLOW(arch_prctl),
#endif
    };
    /* clang-format on */

#ifndef __SANITIZE_ADDRESS__
    /* It fails only where the limit is lower already. */
    setrlimit(RLIMIT_DATA, &(struct rlimit){2U << 30, 2U << 30});
#endif
    return child_filter_install(rules, COUNT(rules));
}
