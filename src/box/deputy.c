#include "box/deputy.h"

#include "box/copy/access.h"
#include "box/stage/merge_base.h"
#include "util/channel.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

struct errand {
    enum {
        ERRAND_ACCESS,
        ERRAND_LOCK,
        ERRAND_UNLOCK,
    } type;
    char path[PATH_MAX];
};

struct lock {
    const char *path; /* NULL once it is given back */
    struct stat status;
};

typedef LIST(struct lock) lock_list;

static int take(lock_list *locks, const char *file)
{
    struct lock lock = {.path = arena_format("%s.lock", file)};
    OWNED_FD fd = open_no_links(AT_FDCWD, lock.path, O_WRONLY | O_CREAT | O_EXCL, 0666);

    if (fd < 0 || fstat(fd, &lock.status) < 0)
        return -1;
    list_push(locks, lock);
    return 0;
}

/* The user may have removed one, and git made another. */
static void give_back(lock_list *locks, const char *folder)
{
    list_each (lock, locks) {
        if (!lock->path || !path_under(lock->path, folder))
            continue;
        OWNED_FD dir = open_no_links(AT_FDCWD, path_parent(lock->path), O_PATH | O_DIRECTORY, 0);
        struct stat now;
        if (fstatat(dir, path_name(lock->path), &now, AT_SYMLINK_NOFOLLOW) == 0 &&
            file_is_unchanged(&now, &lock->status))
            unlinkat(dir, path_name(lock->path), 0);
        lock->path = NULL;
    }
}

static int run(const struct errand *errand, const struct channel_fds *fds, lock_list *locks)
{
    if (errand->type == ERRAND_LOCK)
        return take(locks, errand->path);
    if (errand->type == ERRAND_UNLOCK) {
        give_back(locks, errand->path);
        return 0;
    }
    errno = EMFILE;
    return fds->count == 2 ? access_copy(fds->items[0], fds->items[1]) : -1;
}

static void serve(int channel, int turn)
{
    lock_list locks = {0};
    struct channel_fds fds;
    struct errand errand;
    sigset_t all;

    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    setsid();
    prctl(PR_SET_NAME, "sbx-deputy", 0, 0, 0);
    if (fd_close_others(0, (int[]){channel, turn}, 2) < 0)
        return;
    while (channel_receive(channel, &errand, sizeof errand, &fds) > 0) {
        int problem = run(&errand, &fds, &locks) < 0 ? errno : 0;
        channel_close_fds(&fds);
        channel_send(channel, &problem, sizeof problem, NULL);
    }
    give_back(&locks, "/");
}

int deputy_start(struct deputy *deputy, int turn, struct error *error)
{
    int ends[2];

    if (channel_open(ends) == 0) {
        OWNED_FD theirs = ends[1];
        *deputy = (struct deputy){fork(), ends[0]};
        if (deputy->pid == 0) {
            serve(theirs, turn);
            _exit(0);
        }
    }
    return deputy->pid > 0 ? 0 : fail_errno(error, "cannot start the process that locks for git");
}

void deputy_stop(struct deputy *deputy)
{
    fd_close(&deputy->channel);
    if (deputy->pid > 0)
        TEMP_FAILURE_RETRY(waitpid(deputy->pid, NULL, 0));
    deputy->pid = 0;
}

static int send_on(const struct deputy *deputy, struct errand *errand, const char *path,
                   const struct channel_fds *fds)
{
    int problem = ENAMETOOLONG;

    if (snprintf(errand->path, sizeof errand->path, "%s", path) < PATH_MAX &&
        (channel_send(deputy->channel, errand, sizeof *errand, fds) < 0 ||
         channel_receive(deputy->channel, &problem, sizeof problem, NULL) <= 0))
        problem = EPIPE;
    errno = problem;
    return problem ? -1 : 0;
}

int deputy_copy_access(const struct deputy *deputy, int old, int temp)
{
    return send_on(deputy, &(struct errand){.type = ERRAND_ACCESS}, "",
                   &(struct channel_fds){{old, temp}, 2});
}

int deputy_lock(const struct deputy *deputy, const char *path)
{
    return send_on(deputy, &(struct errand){.type = ERRAND_LOCK}, path, NULL);
}

int deputy_unlock(const struct deputy *deputy, const char *folder)
{
    return send_on(deputy, &(struct errand){.type = ERRAND_UNLOCK}, folder, NULL);
}
