#include "broker/paths/redirect.h"

#include "backend/namespace/identity.h"
#include "seccomp/seccomp.h"

#include <errno.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __x86_64__

enum {
    PATIENCE_MS = 5000,
    CALL_INSTRUCTION_SIZE = 2,
    RED_ZONE = 128,      /* beneath the stack pointer, and still the program's */
    MOST_ON_STACK = 512, /* Go leaves little more room than this */
    MOST_ARGUMENTS = 1 << 18,
    FIRST_ERROR = -4095,
};

struct stopped {
    pid_t thread;
    struct user_regs_struct registers; /* as the trapped call returns */
    uint64_t signal_mask, end_ms;
    bool was_traced; /* by this process, for broker/restarts.c */
};

/*
 * It has only a few instructions to run. One left traced would stop later for good, so it dies. All
 * waits share one limit, since the step can change those instructions and cause stops without end.
 */
static int await_stop(const struct stopped *self, int *status)
{
    for (unsigned tries = 0;; tries++) {
        const uint64_t now_ms = clock_ms();
        const pid_t got = waitpid(self->thread, status, __WALL | WNOHANG);
        if (got < 0 || (got && !WIFSTOPPED(*status)))
            return -1;
        if (now_ms <= self->end_ms && got)
            return 0;
        if (now_ms > self->end_ms)
            syscall(SYS_tkill, self->thread, SIGKILL);
        if (got)
            ptrace(PTRACE_CONT, self->thread, 0, 0L);
        if (now_ms > self->end_ms + PATIENCE_MS)
            return -1;
        usleep(tries < 100 ? 10 : 1000);
    }
}

static int seize(const struct call *call, struct stopped *self)
{
    char status[THREAD_STATUS_SIZE];
    READING_STEP;

    self->was_traced = thread_read_status(call->thread, status) == 0 &&
                       thread_status_field(status, "\nTracerPid:", 10) == (uint64_t)getpid();
    return self->was_traced ? 0 : (int)ptrace(PTRACE_SEIZE, call->thread, 0, 0L);
}

/* Ends the call, and keeps the thread from seeing that. Until it is resumed it takes no signal. */
static int stop(const struct call *call, struct stopped *self)
{
    /* If the caller has died, its id may be another's. */
    const bool is_caller = call_is_waiting(call);
    const pid_t thread = self->thread = call->thread;
    int status;

    self->end_ms = clock_ms() + PATIENCE_MS;
    ptrace(PTRACE_INTERRUPT, thread, 0, 0L);
    call_finish(call, ENOENT);
    if (await_stop(self, &status) < 0)
        return -1;
    if (is_caller && status >> 16 == PTRACE_EVENT_STOP &&
        ptrace(PTRACE_GETREGS, thread, 0, &self->registers) == 0 &&
        ptrace(PTRACE_GETSIGMASK, thread, sizeof(uint64_t), &self->signal_mask) == 0)
        return (int)ptrace(PTRACE_SETSIGMASK, thread, sizeof(uint64_t), &(uint64_t){UINT64_MAX});
    ptrace(PTRACE_DETACH, thread, 0, status >> 16 ? 0L : (long)WSTOPSIG(status));
    return -1;
}

/* Runs to the next start or end of a call. SIGSTOP may come first, and takes hold again later. */
static int run_to_call(const struct stopped *self)
{
    for (long signal = 0;;) {
        int status;
        if (ptrace(PTRACE_SYSCALL, self->thread, 0, signal) < 0 || await_stop(self, &status) < 0)
            return -1;
        signal = status >> 16 ? 0 : WSTOPSIG(status);
        if (signal == SIGTRAP)
            return 0;
    }
}

static int begin_call(const struct stopped *self, int number, const uint64_t arguments[6])
{
    struct user_regs_struct r = self->registers;

    r.rip -= CALL_INSTRUCTION_SIZE;
    r.orig_rax = UINT64_MAX;
    r.rax = (uint64_t)number;
    r.rdi = arguments[0], r.rsi = arguments[1], r.rdx = arguments[2];
    r.r10 = arguments[3], r.r8 = arguments[4], r.r9 = arguments[5];
    return ptrace(PTRACE_SETREGS, self->thread, 0, &r) < 0 ? -1 : run_to_call(self);
}

/* Returns as the kernel does. A refusal may be trapped, and nobody would answer it. */
static long make_call(const struct call *call, const struct stopped *self, int number,
                      const uint64_t arguments[6])
{
    struct user_regs_struct r;

    if (seccomp_verdict(&call->listener->filter, number, arguments) != SECCOMP_RET_ALLOW)
        return -EPERM;
    if (begin_call(self, number, arguments) < 0 || run_to_call(self) < 0 ||
        ptrace(PTRACE_GETREGS, self->thread, 0, &r) < 0)
        return -ESRCH;
    return (long)r.rax;
}

static void resume(const struct stopped *self)
{
    ptrace(PTRACE_SETSIGMASK, self->thread, sizeof(uint64_t), &self->signal_mask);
    /* At that next stop the tracer learns whether the process is to be stopped. */
    if (self->was_traced)
        ptrace(PTRACE_INTERRUPT, self->thread, 0, 0L);
    if (ptrace(self->was_traced ? PTRACE_CONT : PTRACE_DETACH, self->thread, 0, 0L) == 0)
        return;
    /* It was killed, and its parent hears of that only after its tracer. */
    int status;
    while (await_stop(self, &status) == 0)
        ptrace(PTRACE_DETACH, self->thread, 0, 0L);
}

static void finish(struct stopped *self, long result)
{
    self->registers.rax = (uint64_t)result;
    ptrace(PTRACE_SETREGS, self->thread, 0, &self->registers);
    resume(self);
}

int redirect_chdir(const struct call *call, int folder)
{
    struct seccomp_notif_addfd addition = {
        .id = call->id, .srcfd = (unsigned)folder, .newfd_flags = O_CLOEXEC};
    struct stopped self;

    if (seize(call, &self) < 0)
        return -1;
    const int fd = (int)TEMP_FAILURE_RETRY(
        ioctl(call->listener->watch.fd, SECCOMP_IOCTL_NOTIF_ADDFD, &addition));
    long result = -errno;
    if (stop(call, &self) < 0)
        return 0;
    if (fd >= 0) {
        result = make_call(call, &self, SYS_fchdir, (uint64_t[6]){(uint64_t)fd});
        make_call(call, &self, SYS_close, (uint64_t[6]){(uint64_t)fd});
    }
    finish(&self, result);
    return 0;
}

/* What the new call needs in the thread's memory: a vector of arguments, and then the strings. */
struct image {
    const char *program;
    const string_list *words;
    LIST(uint64_t) kept; /* the caller's arguments after the first, and the NULL */
    size_t vector_size, size;
};

static int plan_image(const struct call *call, struct image *image)
{
    uint64_t address = 0;

    if (image->words->count && call->values[0] &&
        thread_read(call->thread, call->values[0], &address, sizeof address) < 0)
        return -1;
    while (address) {
        const uint64_t at = call->values[0] + (image->kept.count + 1) * sizeof address;
        errno = E2BIG;
        if (image->kept.count == MOST_ARGUMENTS ||
            thread_read(call->thread, at, &address, sizeof address) < 0)
            return -1;
        list_push(&image->kept, address);
    }
    image->vector_size = (image->words->count + image->kept.count + 1) * sizeof address;
    image->size = image->vector_size + strlen(image->program) + 1;
    list_each (word, image->words)
        image->size += strlen(*word) + 1;
    return 0;
}

static int write_image(pid_t thread, const struct image *image, uint64_t base)
{
    uint64_t *vector = arena_alloc(image->size), *next = vector;
    char *text = stpcpy((char *)vector + image->vector_size, image->program) + 1;

    list_each (word, image->words) {
        *next++ = base + (uint64_t)(text - (char *)vector);
        text = stpcpy(text, *word) + 1;
    }
    list_each (address, &image->kept)
        *next++ = *address;
    return thread_write(thread, base, vector, image->size);
}

/* Returns its address, or minus an errno value. After a vfork, a mapping stays in the parent. */
static long place_image(const struct call *call, const struct stopped *self,
                        const struct image *image)
{
    const uint64_t top = self->registers.rsp - RED_ZONE, arguments = call->values[0];
    /* For a script, the image of the call before may lie there. */
    const uint64_t used = top - arguments <= MOST_ON_STACK + 16 ? top - arguments : 0;
    const uint64_t on_stack = (top - used - image->size) & ~15ULL;
    const uint64_t mapping[6] = {0, image->size, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS, UINT64_MAX};

    if (used + image->size <= MOST_ON_STACK && write_image(self->thread, image, on_stack) == 0)
        return (long)on_stack;
    const long base = make_call(call, self, SYS_mmap, mapping);
    if (base < 0 && base >= FIRST_ERROR)
        return base;
    return write_image(self->thread, image, (uint64_t)base) < 0 ? -errno : base;
}

/* The new call is trapped too, so the thread is let go at its start. */
int redirect_exec(const struct call *call, const char *program, const string_list *words)
{
    struct image image = {.program = program, .words = words};
    struct stopped self;
    uint64_t arguments[6];

    if (plan_image(call, &image) < 0) {
        call_finish(call, errno);
        return 0;
    }
    if (seize(call, &self) < 0)
        return -1;
    if (stop(call, &self) < 0)
        return 0;
    const long base = place_image(call, &self, &image);
    if (base < 0) {
        finish(&self, base);
        return 0;
    }
    memcpy(arguments, call->arguments, sizeof arguments);
    uint64_t *path = arguments + (call->number == SYS_execveat);
    path[0] = (uint64_t)base + image.vector_size;
    if (words->count)
        path[1] = (uint64_t)base;
    begin_call(&self, call->number, arguments);
    resume(&self);
    return 0;
}

#else

int redirect_chdir(const struct call *call, int folder)
{
    (void)call, (void)folder;
    return -1;
}

int redirect_exec(const struct call *call, const char *program, const string_list *words)
{
    (void)call, (void)program, (void)words;
    return -1;
}

#endif
