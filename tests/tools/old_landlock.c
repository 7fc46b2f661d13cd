/* For LD_PRELOAD: has sbx take the kernel's Landlock for that of Linux 5.19. */
#include <dlfcn.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    ARGUMENTS = 6,
    QUERY_VERSION = 1,
    OLD_VERSION = 2,
};

static long (*real)(long number, ...);

__attribute__((constructor)) static void find_real(void)
{
    *(void **)&real = dlsym(RTLD_NEXT, "syscall");
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved */
__attribute__((visibility("default"))) long syscall(long number, ...)
{
    long given[ARGUMENTS];
    va_list list;

    va_start(list, number);
    for (int i = 0; i < ARGUMENTS; i++)
        given[i] = va_arg(list, long);
    va_end(list);
    if (!real)
        find_real();
    const long result = real(number, given[0], given[1], given[2], given[3], given[4], given[5]);
    if (number == SYS_landlock_create_ruleset && (int)given[2] == QUERY_VERSION && result > 0)
        return OLD_VERSION;
    return result;
}
