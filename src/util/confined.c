#include "util/confined.h"

#include "util/arena.h"
#include "util/fd.h"
#include "util/landlock.h"
#include "util/pack.h"
#include "util/title.h"

#include <endian.h>
#include <errno.h>
#include <link.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MOST_SECONDS = 60,
    LOW_HALF = BYTE_ORDER == LITTLE_ENDIAN ? 0 : 4,
    X32_CALLS = 1 << 30, /* x86-64 has a second number for each call, from here up */
};

#define REFUSED SIZE_MAX /* in place of an answer's length */

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define LOAD_ARGUMENT(n) \
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[n]) + LOW_HALF)
#define IF(test, value, skipped_otherwise) \
    BPF_JUMP(BPF_JMP | BPF_##test | BPF_K, value, 0, skipped_otherwise)
#define PERMIT BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define REFUSE(code) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (code))
#define ALLOW(call) IF(JEQ, SYS_##call, 1), PERMIT
#define DENY(call) IF(JEQ, SYS_##call, 1), REFUSE(EPERM)
/* The limit on memory does not count these two kinds. */
#define ALLOW_MMAP(call)                                                               \
    IF(JEQ, SYS_##call, 4), LOAD_ARGUMENT(3), IF(JSET, MAP_SHARED | MAP_GROWSDOWN, 1), \
        REFUSE(EPERM), PERMIT
/* Later commands take locks and aim signals. */
#define ALLOW_FCNTL(call) \
    IF(JEQ, SYS_##call, 4), LOAD_ARGUMENT(1), IF(JGT, F_GETFL, 1), REFUSE(EINVAL), PERMIT
/*
 * Git will not start unless it can open /dev/null for writing, which it only does to fill closed
 * standard descriptors. So such an open is not made, and returns descriptor 0.
 */
#define ALLOW_OPEN(call, flags)                                                                   \
    IF(JEQ, SYS_##call, 7), LOAD_ARGUMENT(flags),                                                 \
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, O_ACCMODE | O_CREAT | O_TRUNC), IF(JEQ, O_RDONLY, 1), \
        PERMIT, IF(JEQ, O_RDWR, 1), REFUSE(0), REFUSE(EACCES)

/* clang-format off */
static const struct sock_filter computing[] = {
    ALLOW(read), ALLOW(write), ALLOW(pread64), ALLOW(lseek), ALLOW(close), ALLOW(fstat),
    ALLOW(getdents64), ALLOW(brk), ALLOW(mremap), ALLOW(munmap), ALLOW(exit_group),
    /* The C library makes fstat() with these, so the status of any path can be read. */
    ALLOW(statx),
#ifdef SYS_mmap2
    ALLOW(fstatat64), ALLOW_MMAP(mmap2), ALLOW(_llseek),
#else
    ALLOW(newfstatat), ALLOW_MMAP(mmap),
#endif
};

static const struct sock_filter opening[] = {
    ALLOW_OPEN(openat, 2), ALLOW_FCNTL(fcntl), ALLOW(dup), ALLOW(faccessat), ALLOW(readlinkat),
    ALLOW(getcwd), ALLOW(chdir), ALLOW(mprotect), ALLOW(futex), ALLOW(getrandom), ALLOW(getpid),
    ALLOW(getuid), ALLOW(geteuid), ALLOW(set_tid_address), ALLOW(rt_sigreturn), ALLOW(execve),
#ifdef SYS_open
    ALLOW_OPEN(open, 1), ALLOW(stat), ALLOW(lstat), ALLOW(access), ALLOW(readlink),
#endif
#ifdef SYS_fcntl64
    ALLOW_FCNTL(fcntl64),
#endif
#ifdef SYS_arch_prctl
    ALLOW(arch_prctl),
#endif
};

static const struct sock_filter of_verbs[] = {
    IF(JGE, X32_CALLS, 1), REFUSE(ENOSYS),
    DENY(execve), DENY(execveat), DENY(socket), DENY(connect), DENY(socketpair),
    DENY(io_uring_setup), DENY(ptrace), DENY(process_vm_readv), DENY(process_vm_writev),
    DENY(pidfd_getfd), DENY(add_key), DENY(keyctl), DENY(request_key),
#ifdef SYS_socketcall
    DENY(socketcall),
#endif
    IF(JEQ, SYS_ioctl, 5), LOAD_ARGUMENT(1),
    IF(JEQ, TIOCSTI, 1), REFUSE(EPERM), IF(JEQ, TIOCLINUX, 1), REFUSE(EPERM),
    PERMIT,
};
/* clang-format on */

/* The program's own ELF header, which the linker provides. */
extern const ElfW(Ehdr) own_header __asm__("__ehdr_start") __attribute__((visibility("hidden")));

/* The rules start with the call's number loaded. A call that they do not decide gives ENOSYS. */
static int install(const struct sock_filter *rules, size_t size, bool may_open)
{
    const unsigned architecture =
        own_header.e_machine |
        (own_header.e_ident[EI_CLASS] == ELFCLASS64 ? __AUDIT_ARCH_64BIT : 0) |
        (own_header.e_ident[EI_DATA] == ELFDATA2LSB ? __AUDIT_ARCH_LE : 0);
    const struct sock_filter start[] = {
        LOAD(arch),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, architecture, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        LOAD(nr),
    };
    const struct sock_filter end = REFUSE(ENOSYS);
    BUFFER(filter, BPF_MAXINSNS * sizeof end);

    buffer_add(&filter, start, sizeof start);
    buffer_add(&filter, rules, size);
    buffer_add(&filter, opening, may_open ? sizeof opening : 0);
    buffer_add(&filter, &end, sizeof end);
    if (filter.full || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return -1;
    return prctl(
        PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
        &(struct sock_fprog){(unsigned short)(filter.length / sizeof end), (void *)filter.data});
}

static void limit_child(unsigned seconds)
{
    sigset_t all_but_alarm;

    sigfillset(&all_but_alarm);
    sigdelset(&all_but_alarm, SIGALRM);
    sigprocmask(SIG_SETMASK, &all_but_alarm, NULL);
    signal(SIGALRM, SIG_DFL);
    alarm(seconds);
    /* A crash must not write the parent's memory to a file. */
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
#if !defined(__SANITIZE_ADDRESS__) && !defined(FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
    /* A sanitizer maps terabytes. This fails only where the limit is lower already. */
    setrlimit(RLIMIT_DATA, &(struct rlimit){2U << 30, 2U << 30});
#endif
}

static int confine_child(bool may_open)
{
    limit_child(MOST_SECONDS);
    return install(computing, sizeof computing, may_open);
}

int confine_stream(void)
{
    /* The C library calls futex() when it first converts a name's character set. */
    const struct sock_filter waking[] = {ALLOW(futex)};
    struct sock_filter rules[COUNT(computing) + COUNT(waking)];

    memcpy(mempcpy(rules, computing, sizeof computing), waking, sizeof waking);
    limit_child(0);
    return confine_memory() < 0 ? -1 : install(rules, sizeof rules, false);
}

int confine_reader(void)
{
    return confine_child(true);
}

int confine_memory(void)
{
    BUFFER(maps, PACK_LIMIT);

    if (file_read(AT_FDCWD, "/proc/self/maps", &maps) < 0)
        return -1;
    /* A line begins "START-END MODE". */
    for (char *rest = maps.data, *line; (line = strsep(&rest, "\n")) && *line;) {
        const uintptr_t start = strtoul(line, &line, 16), end = strtoul(line + 1, &line, 16);
        if (line[2] == 'w' && line[4] == 's' && syscall(SYS_munmap, start, end - start) < 0)
            return -1;
    }
    return 0;
}

static void run_child(const struct confined *job, int out, struct buffer *answer)
{
    int *kept = arena_alloc((job->fd_count + 1) * sizeof *kept);

    for (size_t i = 0; i < job->fd_count; i++)
        kept[i] = job->fds[i];
    kept[job->fd_count] = out;
    title_wipe_variables(job->keeps_variable);
    if (fd_close_others(0, kept, job->fd_count + 1) < 0)
        return;
    if (confine_memory() < 0 || confine_child(job->may_open) < 0)
        return;
    if (!job->work(job->input, answer) || answer->full) {
        fd_write_all(out, &(size_t){REFUSED}, sizeof(size_t));
        return;
    }
    /* The length comes last, and shows that the answer is whole: others may reap the child. */
    const size_t length = answer->length;
    answer->limit += sizeof length;
    buffer_add(answer, &length, sizeof length);
    if (!answer->full)
        fd_write_all(out, answer->data, answer->length);
}

int confined_run(const struct confined *job, struct buffer *answer)
{
    size_t length = 0;
    int ends[2];

    buffer_free(answer);
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    OWNED_FD in = ends[0];
    OWNED_FD out = ends[1];
    const pid_t child = fork();
    if (child < 0)
        return -1;
    if (child == 0) {
        run_child(job, out, answer);
        _exit(0);
    }
    fd_close(&out);
    answer->limit += sizeof length;
    const bool is_read = buffer_read(answer, in) == 0 && answer->length >= sizeof length;
    answer->limit -= sizeof length;
    fd_close(&in);
    TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    if (is_read) {
        answer->length -= sizeof length;
        memcpy(&length, answer->data + answer->length, sizeof length);
        answer->data[answer->length] = '\0';
        if (length == answer->length)
            return 0;
    }
    const bool has_refused = length == REFUSED && !answer->length;
    buffer_free(answer);
    errno = has_refused ? EBADMSG : EIO;
    return -1;
}

struct batch {
    const struct confined_file *files;
    size_t count;
    bool is_trusted; /* which of the files to take */
};

static bool parse_batch(const void *input, struct buffer *answer)
{
    const struct batch *batch = input;

    for (const struct confined_file *file = batch->files; file < batch->files + batch->count;
         file++) {
        if (!file->text || file->is_trusted != batch->is_trusted)
            continue;
        ARENA_SCOPE;
        BUFFER(out, 16 << 20);
        file->parse(file, &out);
        /* With its NUL, so that an empty result differs from none. */
        pack_bytes(answer, buffer_string(&out), out.full ? 0 : out.length + 1);
    }
    return true;
}

int confined_parse(struct confined_file *files, size_t count)
{
    const struct batch trusted = {files, count, true}, others = {files, count, false};
    BUFFER(own, 1 << 30);
    BUFFER(childs, 1 << 30);
    bool needs_child = false;

    for (size_t i = 0; i < count; i++)
        needs_child |= files[i].text && !files[i].is_trusted;
    const struct confined job = {parse_batch, &others,
                                 .keeps_variable = count == 1 ? files->keeps_variable : NULL};
    if (needs_child && confined_run(&job, &childs) < 0)
        return -1;
    parse_batch(&trusted, &own);

    struct unpack answers[] = {{childs.data, childs.length, false}, {own.data, own.length, false}};
    for (struct confined_file *file = files; file < files + count; file++) {
        size_t size = 0;
        const char *bytes = file->text ? unpack_bytes(&answers[file->is_trusted], &size) : NULL;
        file->result_length = size ? size - 1 : 0;
        file->result = size ? memcpy(arena_alloc(size), bytes, size - 1) : NULL;
    }
    errno = EBADMSG;
    return answers[0].is_short || answers[1].is_short ? -1 : 0;
}

static int limit_writes(const char *const *writable)
{
    const int version = landlock_version();
    const uint64_t harmless = LANDLOCK_EXECUTE | LANDLOCK_READ_FILE | LANDLOCK_READ_DIR;
    const uint64_t writes =
        (LANDLOCK_UP_TO_REFER & ~harmless) | (version >= 3 ? LANDLOCK_TRUNCATE : 0);

    if (version < 2)
        return version < 0 ? -1 : 0;
    OWNED_FD ruleset = landlock_create(writes, version >= 6 ? LANDLOCK_OWN_SIGNALS : 0);
    if (ruleset < 0)
        return -1;
    for (; writable && *writable; writable++) {
        OWNED_FD folder = open(*writable, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (folder < 0 || landlock_allow(ruleset, folder, writes) < 0)
            return -1;
    }
    return landlock_enter(ruleset);
}

int confine_self(const char *const *writable, struct error *error)
{
    if (install(of_verbs, sizeof of_verbs, false) < 0 || limit_writes(writable) < 0)
        return fail_errno(error, "cannot give up the rights that this command does not need");
    return 0;
}
