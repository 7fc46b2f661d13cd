#include "backend/gvisor/streams.h"

#include "util/fd.h"

#include <sys/wait.h>
#include <unistd.h>

__attribute__((noreturn)) static void copy_to_file(const struct command *command, int from, int to)
{
    char bytes[1 << 16];
    ssize_t length;

    fd_close_others(0, (int[]){from, to}, 2);
    list_each (limit, &command->limits)
        if (limit->resource == RLIMIT_FSIZE)
            setrlimit(RLIMIT_FSIZE, &(struct rlimit){limit->value, limit->value});
    /* If the file takes no more, the step finds its pipe broken. */
    while ((length = read(from, bytes, sizeof bytes)) > 0 && fd_write_all(to, bytes, length) == 0)
        continue;
    _exit(0);
}

/* One pipe for each file, so that after 2>&1 the two streams keep their order. */
static int pipe_to(struct streams *self, const struct command *command, int fd,
                   const struct stat *file)
{
    int ends[2];

    list_each (copier, &self->copiers)
        if (copier->device == file->st_dev && copier->inode == file->st_ino)
            return fcntl(copier->end, F_DUPFD_CLOEXEC, 0);
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    OWNED_FD from = ends[0];
    OWNED_FD end = ends[1];
    pid_t pid = fork();
    if (pid == 0)
        copy_to_file(command, from, fd);
    if (pid < 0)
        return -1;
    list_push(&self->copiers, (struct stream_copier){pid, end, file->st_dev, file->st_ino});
    return fd_take(&end);
}

static int stand_in_for(struct streams *self, const struct command *command,
                        struct warrant_fd *entry)
{
    int fd = entry->number, flags = fcntl(fd, F_GETFL), access = flags & O_ACCMODE;
    struct stat status;

    if (flags < 0 || fstat(fd, &status) < 0)
        return -1;
    if (S_ISREG(status.st_mode) &&
        (access == O_WRONLY || (access == O_RDWR && fd > STDIN_FILENO && fd <= STDERR_FILENO)))
        return pipe_to(self, command, fd, &status);
    if (S_ISREG(status.st_mode))
        entry->offset = lseek(fd, 0, SEEK_CUR);
    if (S_ISFIFO(status.st_mode)) {
        int own = open(fd_path(fd).text, access | O_NONBLOCK | O_CLOEXEC);
        if (own >= 0 && fcntl(own, F_SETFL, flags) == 0)
            return own;
        fd_close(&own);
    }
    int kept = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (kept < 0)
        return -1;
    list_push(&self->loans, (struct stream_loan){kept, flags});
    return fcntl(fd, F_DUPFD_CLOEXEC, 0);
}

static bool is_terminal(const struct pty_request *pty, int fd)
{
    list_each (each, &pty->fds)
        if (*each == fd)
            return pty->wanted;
    return false;
}

int streams_prepare(struct streams *self, struct warrant *warrant, struct channel_fds *sent,
                    struct error *error)
{
    list_each (fd, &warrant->command.fds) {
        struct warrant_fd entry = {*fd, -1};
        if (is_terminal(&warrant->command.pty, *fd))
            continue;
        if (sent->count == CHANNEL_MAX_FDS)
            return fail(error, "too many descriptors for isolation = gvisor (drop a --keep-fd)");
        int stand_in = stand_in_for(self, &warrant->command, &entry);
        if (stand_in < 0)
            return fail_errno(error, "cannot hand descriptor %d to gVisor", *fd);
        sent->items[sent->count++] = stand_in;
        list_push(&warrant->fds, entry);
    }
    return 0;
}

bool streams_own(const struct streams *self, pid_t pid)
{
    list_each (copier, &self->copiers)
        if (copier->pid == pid)
            return true;
    return false;
}

void streams_finish(struct streams *self)
{
    list_each (copier, &self->copiers)
        waitpid(copier->pid, NULL, 0);
    list_each (loan, &self->loans)
        fcntl(loan->fd, F_SETFL, loan->flags);
}
