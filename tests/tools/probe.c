/*
 * Makes system calls for the shell tests.
 *
 *   probe CALL [NUMBER...]          makes the call and prints "ok" or the errno's name
 *   probe i386 | x32                calls getpid through that ABI
 *   probe type                      pushes a character into the terminal on standard input
 *   probe fork COUNT                prints how many of COUNT children could live at once
 *   probe without CALL COMMAND...   runs a command on a kernel that seems to lack the call
 *   probe filtered COMMAND...       runs a command under a filter that forbids user namespaces
 *   probe no-nftables COMMAND...    or under one that allows them, and still refuses nftables
 */
#include "seccomp/seccomp.h"
#include "util/arena.h"
#include "util/syscall_names.h"

#include <errno.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
/* The leak check traces its own process, and the environment that turns it off stays outside. */
const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
    return "detect_leaks=0";
}
#endif

static int call_number(const char *name)
{
    for (size_t i = 0; i < syscall_name_count; i++)
        if (strcmp(syscall_names[i].name, name) == 0)
            return syscall_names[i].number;
    return (int)strtol(name, NULL, 0);
}

static int report(long result)
{
    puts(result < 0 ? strerrorname_np(errno) : "ok");
    return 0;
}

static int count_forks(long most)
{
    long count = 0;

    for (; count < most && count < 1000; count++) {
        pid_t pid = fork();
        if (pid < 0)
            break;
        if (pid == 0) {
            sleep(10);
            _exit(0);
        }
    }
    printf("%ld\n", count);
    return 0;
}

static int run_under(struct sock_fprog filter, char **command)
{
    struct error error;

    if (seccomp_install(&filter, &error) == 0)
        execvp(command[0], command);
    perror("probe");
    return 1;
}

static int run_without(const char *name, char **command)
{
    struct sock_filter ops[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call_number(name), 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };

    return run_under((struct sock_fprog){COUNT(ops), ops}, command);
}

static long getpid_i386(void)
{
    long result = -1;

#ifdef __x86_64__
    __asm__ volatile("int $0x80" : "=a"(result) : "a"(20) : "memory", "r8", "r9", "r10", "r11");
#endif
    return result;
}

int main(int argc, char **argv)
{
    unsigned long numbers[6] = {0};

    if (argc < 2)
        return 2;
    if (strcmp(argv[1], "without") == 0 && argc > 3)
        return run_without(argv[2], argv + 3);
    if (strcmp(argv[1], "filtered") == 0 && argc > 2)
        return run_under(seccomp_step_program(&(struct filter_rules){0}), argv + 2);
    if (strcmp(argv[1], "no-nftables") == 0 && argc > 2)
        return run_under(seccomp_step_program(&(struct filter_rules){.nested = true}), argv + 2);
    if (strcmp(argv[1], "i386") == 0)
        return report(getpid_i386());
    if (strcmp(argv[1], "x32") == 0)
        return report(syscall(0x40000000 | SYS_getpid));
    for (int i = 2; i < argc && i < 8; i++)
        numbers[i - 2] = strtoul(argv[i], NULL, 0);
    if (strcmp(argv[1], "type") == 0)
        return report(syscall(SYS_ioctl, 0, numbers[0] | TIOCSTI, " "));
    if (strcmp(argv[1], "fork") == 0)
        return count_forks((long)numbers[0]);

    pid_t self = getpid();
    long result = syscall(call_number(argv[1]), numbers[0], numbers[1], numbers[2], numbers[3],
                          numbers[4], numbers[5]);
    if (getpid() != self)
        _exit(0);
    return report(result);
}
