#include "image/archive.h"

#include "image/archive_child.h"
#include "util/arena.h"
#include "util/confined.h"
#include "util/fd.h"
#include "util/title.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    PIPE_SIZE = 1 << 18,
    SLOWEST_BYTES_A_SECOND = 8 << 20, /* of processor time; bzip2 is three times as fast */
};

struct tar {
    int stream; /* of entries, from or to a child */
    bool is_written;
    struct child {
        tar_work *work;
        pid_t pid;
        int report;
    } children[3];
    size_t child_count;
    uint64_t bytes_left;   /* of `most_bytes` */
    uint64_t content_left; /* of the current entry */
    char names[2][TAR_NAME_SIZE], chunk[TAR_CHUNK];
};

static _Noreturn void run_child(tar_work *work, const struct tar_job *job, int out)
{
    const rlim_t seconds = job->most_bytes / SLOWEST_BYTES_A_SECOND + 10;
    struct tar_report report = {0};

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (job->most_bytes < UINT64_MAX)
        setrlimit(RLIMIT_CPU, &(struct rlimit){seconds, seconds});
    if (work == tar_sum || libarchive_load(&report.error) == 0) {
        title_wipe_variables(NULL);
        if (fd_close_others(0, (int[]){job->in, job->out, out}, 3) < 0 || confine_stream() < 0)
            error_set_errno(&report.error, "cannot confine the process that handles an archive");
        else
            report.is_done = work(job, &report) == 0;
    }
    fd_write_all(out, &report, sizeof report);
    _exit(0);
}

static int start_child(struct tar *tar, tar_work *work, const struct tar_job *job)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    OWNED_FD in = ends[0];
    OWNED_FD out = ends[1];
    const pid_t pid = fork();
    if (pid < 0)
        return -1;
    if (pid == 0)
        run_child(work, job, out);
    tar->children[tar->child_count++] = (struct child){work, pid, fd_take(&in)};
    return 0;
}

/* `works` starts at the file's end, whichever way the bytes flow. */
static int start_children(struct tar *tar, int fd, tar_work *const *works, struct tar_job job)
{
    for (int ends[2]; *works; works++, fd = tar->stream) {
        if (pipe2(ends, O_CLOEXEC) < 0)
            return -1;
        fcntl(ends[0], F_SETPIPE_SZ, PIPE_SIZE);
        OWNED_FD childs = ends[!tar->is_written];
        OWNED_FD next = ends[tar->is_written];
        job.in = tar->is_written ? childs : fd;
        job.out = tar->is_written ? fd : childs;
        if (start_child(tar, *works, &job) < 0)
            return -1;
        fd_close(&tar->stream);
        tar->stream = fd_take(&next);
    }
    return 0;
}

static struct tar *start(int fd, bool is_written, tar_work *const *works, struct tar_job job,
                         struct error *error)
{
    struct tar *tar = calloc(1, sizeof *tar);

    if (tar) {
        tar->stream = -1;
        tar->is_written = is_written;
        tar->bytes_left = job.most_bytes;
    }
    if (!tar || start_children(tar, fd, works, job) < 0) {
        error_set_errno(error, "cannot start the processes that handle an archive");
        tar_close(&tar);
    }
    return tar;
}

void tar_close(struct tar **tar)
{
    if (!*tar)
        return;
    const int problem = errno;
    fd_close(&(*tar)->stream);
    array_each (child, (*tar)->children, (*tar)->child_count) {
        /* One that has ended may have been reaped by another loop, and its id given out again. */
        if (waitpid(child->pid, NULL, WNOHANG) == 0 && kill(child->pid, SIGKILL) == 0)
            TEMP_FAILURE_RETRY(waitpid(child->pid, NULL, 0));
        fd_close(&child->report);
    }
    free(*tar);
    *tar = NULL;
    errno = problem;
}

int tar_finish(struct tar *tar, struct tar_sum *sum, struct error *error)
{
    int result = 0;

    if (tar->is_written && tar->stream >= 0)
        tar_send_entry(tar->stream, &(struct tar_entry){.path = ""});
    fd_close(&tar->stream);
    /* A child that fails makes those further from the file fail, and the others see EPIPE. */
    array_each (child, tar->children, tar->child_count) {
        struct tar_report report;
        if (tar_receive(child->report, &report, sizeof report) < 0)
            return fail(error, "the process that handled the archive crashed, or took too long");
        if (report.is_done && child->work == tar_sum && sum)
            *sum = report.sum;
        if (report.is_done)
            continue;
        *error = report.error;
        error->text[sizeof error->text - 1] = '\0';
        result = -1;
        if (error->code != EPIPE)
            break;
    }
    return result;
}

/* After the stream has broken. */
static int explain(struct tar *tar, struct error *error)
{
    fd_close(&tar->stream);
    return tar_finish(tar, NULL, error) < 0 ? -1 : fail(error, "the archive ends early");
}

struct tar *tar_read(int fd, uint64_t most_bytes, struct error *error)
{
    return start(fd, false, (tar_work *[]){tar_decompress, tar_sum, tar_parse, NULL},
                 (struct tar_job){.most_bytes = most_bytes}, error);
}

ssize_t tar_content(struct tar *tar, void *bytes, size_t size, struct error *error)
{
    if (size > tar->content_left)
        size = (size_t)tar->content_left;
    if (tar_receive(tar->stream, bytes, size) < 0)
        return explain(tar, error);
    tar->content_left -= size;
    return (ssize_t)size;
}

int tar_next(struct tar *tar, struct tar_entry *entry, struct error *error)
{
    while (tar->content_left)
        if (tar_content(tar, tar->chunk, sizeof tar->chunk, error) < 0)
            return -1;
    const int more = tar_receive_entry(tar->stream, entry, tar->names);
    if (more < 0)
        return explain(tar, error);
    if (entry->size > tar->bytes_left)
        return fail_as(error, EFBIG, "it unpacks to too many bytes");
    tar->bytes_left -= tar->content_left = entry->size;
    return more;
}

int tar_extract(struct tar *tar, int file, struct error *error)
{
    for (off_t end = 0; tar->content_left;) {
        const ssize_t got = tar_content(tar, tar->chunk, sizeof tar->chunk, error);
        if (got < 0)
            return -1;
        end += got;
        /* The last piece is always written, which gives the file its size. */
        const bool is_hole =
            tar->content_left && !*tar->chunk && memcmp(tar->chunk, tar->chunk + 1, got - 1) == 0;
        if (is_hole ? lseek(file, end, SEEK_SET) < 0 : fd_write_all(file, tar->chunk, got) < 0)
            return fail_errno(error, "cannot write a file");
    }
    return 0;
}

struct tar *tar_write(int fd, enum tar_compression compression, struct error *error)
{
    tar_work *const works[] = {tar_compress, tar_sum, tar_format, NULL};

    /* A child that fails, as on a full disk, closes the pipe, and has a reason to give. */
    signal(SIGPIPE, SIG_IGN);
    return start(fd, true, works + (compression == TAR_PLAIN),
                 (struct tar_job){.most_bytes = UINT64_MAX, .compression = compression}, error);
}

int tar_add(struct tar *tar, const struct tar_entry *entry, const void *bytes, int file,
            struct error *error)
{
    const uint64_t size = S_ISREG(entry->mode) && !entry->is_hard_link ? entry->size : 0;

    if (!(entry->mode & S_IFMT))
        return fail(error, "%s has no type", entry->path);
    if (tar_send_entry(tar->stream, entry) < 0)
        return errno == EPIPE ? explain(tar, error) : fail_errno(error, "%.200s", entry->path);
    if (bytes)
        return fd_write_all(tar->stream, bytes, size) < 0 ? explain(tar, error) : 0;
    for (uint64_t at = 0; at < size;) {
        const ssize_t got =
            pread(file, tar->chunk, size - at < TAR_CHUNK ? size - at : TAR_CHUNK, (off_t)at);
        if (got <= 0)
            return got ? fail_errno(error, "cannot read %s", entry->path)
                       : fail(error, "%s shrank while it was read", entry->path);
        if (fd_write_all(tar->stream, tar->chunk, got) < 0)
            return explain(tar, error);
        at += got;
    }
    return 0;
}
