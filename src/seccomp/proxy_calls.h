/* The system calls that the network's helper processes may make. */
#pragma once

#include <fcntl.h>
#include <linux/sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

/* Allows a call whose argument, masked, has this value. A list ends with a NULL name. */
struct call_rule {
    const char *name;
    unsigned argument, mask, value;
};

/* Any other call kills these three. */
static const char *const proxy_allowed[] = {
    "accept4 close epoll_ctl epoll_pwait epoll_wait fcntl getsockopt pipe2 read recvfrom recvmsg",
    "setsockopt shutdown splice write",
    "brk madvise mmap mremap munmap",
    "clock_gettime exit exit_group getrandom restart_syscall rt_sigreturn",
};

static const char *const tls_allowed[] = {
    "close epoll_ctl epoll_pwait epoll_wait fcntl lseek read recvfrom recvmsg setsockopt shutdown",
    "brk madvise mmap mremap munmap",
    "clock_gettime exit exit_group getrandom restart_syscall rt_sigreturn",
    "futex getpid getsockopt gettimeofday sysinfo time", /* for OpenSSL */
};

static const char *const netns_allowed[] = {"close exit exit_group recvmsg sigaltstack socket"};

/* MSG_FASTOPEN is connect() by another name. */
static const struct call_rule sending_rules[] = {
    {"sendmsg", 2, MSG_FASTOPEN, 0},
    {"sendto", 3, MSG_FASTOPEN, 0},
    {0},
};

/*
 * What getaddrinfo() and NSS modules need. Modules differ between machines, so any other call fails
 * with ENOSYS. That also makes the C library fall back from clone3, whose flags a filter cannot
 * see.
 */
static const char *const resolver_allowed[] = {
    "access close faccessat faccessat2 fcntl fstat fstatfs getcwd getdents64 lseek lstat",
    "newfstatat pread64 read readlink readlinkat readv stat statfs statx write writev",
    "bind connect getpeername getsockname getsockopt recvfrom recvmmsg recvmsg sendmmsg sendmsg",
    "sendto setsockopt shutdown poll ppoll pselect6 select",
    "brk madvise mmap mprotect mremap munmap",
    "exit exit_group futex restart_syscall rseq sched_getaffinity sched_yield set_robust_list",
    "rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack",
    "clock_getres clock_gettime clock_nanosleep gettimeofday nanosleep time",
    "getegid geteuid getgid getpid getrandom getresgid getresuid gettid getuid sysinfo uname",
};

static const struct call_rule resolver_rules[] = {
    {"open", 1, O_ACCMODE | O_CREAT | O_TRUNC, O_RDONLY},
    {"openat", 2, O_ACCMODE | O_CREAT | O_TRUNC, O_RDONLY},
    {"clone", 0, CLONE_THREAD, CLONE_THREAD},
    {"prlimit64", 0, ~0U, 0},
    {"socket", 0, ~0U, AF_INET},
    {"socket", 0, ~0U, AF_INET6},
    {"socket", 0, ~0U, AF_UNIX},    /* to nscd, sssd, systemd-resolved and Avahi */
    {"socket", 0, ~0U, AF_NETLINK}, /* for this machine's addresses, by which answers are sorted */
    {"ioctl", 1, ~0U, FIONREAD},
    {"ioctl", 1, ~0U, SIOCGIFINDEX}, /* for a name server with a link-local address */
    {"ioctl", 1, ~0U, SIOCGIFNAME},
    {0},
};
