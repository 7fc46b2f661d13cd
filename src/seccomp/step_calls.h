/* The system calls that a step may make. Any other answers ENOSYS, as on an older kernel. */
#pragma once

/* Names, separated by spaces. One that the architecture lacks is passed over. */
static const char *const step_allowed[] = {
    /* Files. */
    "access chdir chmod chown close close_range copy_file_range creat dup dup2 dup3 faccessat",
    "faccessat2 fadvise64 fallocate fchdir fchmod fchmodat fchmodat2 fchown fchownat fcntl",
    "fdatasync flock fstat fstatfs fsync ftruncate futimesat getcwd getdents getdents64 ioctl",
    "lchown link linkat lseek lstat mkdir mkdirat mknod mknodat name_to_handle_at newfstatat open",
    "openat openat2 pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2 read readahead",
    "readlink readlinkat readv rename renameat renameat2 rmdir sendfile splice stat statfs statx",
    "symlink symlinkat sync sync_file_range syncfs tee truncate umask unlink unlinkat utime",
    "utimensat utimes vmsplice write writev cachestat",
    "fgetxattr flistxattr fremovexattr fsetxattr getxattr lgetxattr listxattr llistxattr",
    "lremovexattr lsetxattr removexattr setxattr",
    /* Waiting. */
    "epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2",
    "futex futex_requeue futex_wait futex_waitv futex_wake inotify_add_watch inotify_init",
    "inotify_init1 inotify_rm_watch io_cancel io_destroy io_getevents io_pgetevents io_setup",
    "io_submit pause poll ppoll pselect6 select",
    /* Memory. */
    "brk get_mempolicy madvise map_shadow_stack mbind membarrier memfd_create mincore mlock mlock2",
    "mlockall mmap mprotect mremap mseal msync munlock munlockall munmap pkey_alloc pkey_free",
    "pkey_mprotect remap_file_pages set_mempolicy",
    /* Processes. Tracing reaches only the step's own. */
    "arch_prctl clone execve execveat exit exit_group fork get_robust_list getcpu getpgid getpgrp",
    "getpid getppid getpriority getrandom getrlimit getrusage getsid gettid ioprio_get ioprio_set",
    "kcmp personality pidfd_getfd pidfd_open pidfd_send_signal prctl prlimit64 process_vm_readv",
    "process_vm_writev ptrace restart_syscall rseq set_robust_list set_tid_address setpgid",
    "setpriority setrlimit setsid sysinfo uname unshare vfork wait4 waitid",
    "sched_get_priority_max sched_get_priority_min sched_getaffinity sched_getattr sched_getparam",
    "sched_getscheduler sched_rr_get_interval sched_setaffinity sched_setattr sched_setparam",
    "sched_setscheduler sched_yield",
    /* Identity, which can only narrow. */
    "capget capset getegid geteuid getgid getgroups getresgid getresuid getuid setfsgid setfsuid",
    "setgid setgroups setregid setresgid setresuid setreuid setuid",
    "landlock_add_rule landlock_create_ruleset landlock_restrict_self seccomp",
    /* Signals and time. */
    "alarm kill rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigreturn",
    "rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo sigaltstack signalfd signalfd4 tgkill tkill",
    "adjtimex clock_adjtime clock_getres clock_gettime clock_nanosleep getitimer gettimeofday",
    "nanosleep setitimer time timer_create timer_delete timer_getoverrun timer_gettime",
    "timer_settime timerfd_create timerfd_gettime timerfd_settime times",
    /* Sockets and IPC, all within the step's own namespaces. */
    "accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg",
    "recvmsg sendmmsg sendmsg sendto setsockopt shutdown socket socketpair",
    "mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink msgctl msgget msgrcv",
    "msgsnd semctl semget semop semtimedop shmat shmctl shmdt shmget",
};

/* Calls that an unprivileged program expects to answer EPERM. */
static const char *const step_refused[] = {
    "acct bpf chroot clock_settime delete_module fanotify_init finit_module init_module ioperm "
    "iopl",
    "kexec_file_load kexec_load mount open_by_handle_at perf_event_open pivot_root quotactl reboot",
    "setdomainname sethostname setns settimeofday swapoff swapon syslog umount2 userfaultfd "
    "vhangup",
};
