/* The system calls that the proxy and the TLS worker may make. Any other kills them. */
#pragma once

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

/* Allowed to both while the given bits of one argument are clear. */
static const struct {
    const char *name;
    unsigned argument, bits;
} proxy_allowed_without[] = {
    /* MSG_FASTOPEN is connect() by another name. */
    {"sendmsg", 2, 0x20000000},
    {"sendto", 3, 0x20000000},
};
