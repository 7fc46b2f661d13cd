#include "supervisor/sync/sync.h"

#include "backend/landlock/private_root.h"
#include "box/copy/access.h"
#include "supervisor/sync/pair.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/replacement.h"
#include "util/say.h"
#include "util/words.h"

#include <errno.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    LOGIN_ROUND_MS = 1000,
    MOST_UNSAVED = 1 << 20,
};

void version_free(struct version *version)
{
    buffer_free(&version->content);
}

int version_open(struct version *version, int dir, const char *path, int flags)
{
    OWNED_FD file = open_no_links(dir, path, flags | O_NONBLOCK | O_NOCTTY, 0);

    version->state = file < 0 && errno == ENOENT ? VERSION_ABSENT : VERSION_UNREADABLE;
    if (file < 0 || fstat(file, &version->status) < 0)
        return -1;
    errno = EINVAL;
    return S_ISREG(version->status.st_mode) ? fd_take(&file) : -1;
}

int version_load(struct version *version, int fd)
{
    errno = EFBIG;
    if ((size_t)version->status.st_size > version->content.limit ||
        buffer_read(&version->content, fd) < 0)
        return -1;
    version->state = VERSION_PRESENT;
    return 0;
}

void version_read(struct version *version, int dir, const char *path)
{
    OWNED_FD file = version_open(version, dir, path, O_RDONLY);

    if (file >= 0)
        version_load(version, file);
}

const char *version_digest(const struct version *version)
{
    if (version->digest)
        return version->digest;
    if (version->state != VERSION_PRESENT)
        return version->state == VERSION_ABSENT ? "absent" : "unreadable";
    return digest_hex(buffer_string(&version->content), version->content.length);
}

bool version_equal(const struct version *one, const struct version *other)
{
    const struct buffer *a = &one->content, *b = &other->content;

    if (one->state != VERSION_PRESENT || other->state != VERSION_PRESENT)
        return strcmp(version_digest(one), version_digest(other)) == 0;
    return a->length == b->length && memcmp(buffer_string(a), buffer_string(b), a->length) == 0;
}

enum pair_state pair_compare(const struct version *host, const struct version *copy,
                             const struct version *agreed)
{
    if (version_equal(host, copy))
        return PAIR_ALIKE;
    if (version_equal(host, agreed))
        return PAIR_STEP_CHANGED;
    return version_equal(copy, agreed) ? PAIR_HOST_CHANGED : PAIR_CONFLICT;
}

int pair_replace_host(const char *path, const struct buffer *content, const struct stat *like,
                      int old, const struct version *agreed)
{
    OWNED_FD folder = open_as_folder(AT_FDCWD, path_parent(path));
    REPLACEMENT(new);

    if (folder < 0 || replacement_begin(&new, folder, 0600) < 0)
        return -1;
    if (old >= 0)
        access_copy_attributes(old, new.fd);
    if (fd_write_all(new.fd, content->data, content->length) < 0 ||
        fchown(new.fd, like->st_uid, like->st_gid) < 0)
        return -1;
    /* A login or a rescued version may exist nowhere else, and so goes to the disk at once. */
    if ((old >= 0 ? access_copy(old, new.fd) : fsync(new.fd)) < 0 ||
        fchmod(new.fd, like->st_mode & ACCESSPERMS) < 0)
        return -1;
    if (agreed) {
        /* Last, since programs on the host take no lock of sbx's. */
        VERSION(now, content->limit);
        version_read(&now, folder, path_name(path));
        errno = ESTALE;
        if (!version_equal(&now, agreed))
            return -1;
    }
    return replacement_put(&new, path_name(path));
}

int file_sync_seed(const struct spec *spec, struct error *error)
{
    list_each (file, &spec->states.files)
        if (state_file_sync(spec, file, BEFORE_STEP) < 0)
            return fail_errno(error, "%s: cannot copy %s (to start afresh, remove %s)",
                              origin_text(&file->rule->origin), file->host, file->store);
    return 0;
}

/* In order, since each spends the token of the one before. Returns the login that failed, and
 * errno. */
static const struct state_file *save_refreshes(struct file_sync *self)
{
    while (self->refreshes.length) {
        struct refresh refresh = {.url = self->refreshes.data};
        refresh.request = strchr(refresh.url, 0) + 1;
        refresh.response = strchr(refresh.request, 0) + 1;
        list_each (file, &self->spec->states.files)
            if (strings_equal(file->rule->refresh, refresh.url) &&
                state_file_refresh(self->spec, file, &refresh) < 0)
                return file;
        buffer_consume(&self->refreshes, strchr(refresh.response, 0) + 1 - refresh.url);
    }
    buffer_free(&self->refreshes);
    return NULL;
}

/* This can also come after file_sync_end(), while the network drains. */
static void take_refresh(void *owner, const struct refresh *refresh)
{
    struct file_sync *self = owner;
    ARENA_SCOPE;
    const char *all =
        arena_format("%s%c%s%c%s", refresh->url, 0, refresh->request, 0, refresh->response);

    buffer_add(&self->refreshes, all,
               strlen(refresh->url) + strlen(refresh->request) + strlen(refresh->response) + 3);
    const struct state_file *failed = save_refreshes(self);
    if (failed)
        say_error("cannot save a refreshed token in %s: %s (sbx tries again while the step runs)",
                  failed->host, strerror(errno));
}

/* Not only at the end, since a step that refreshes a token spends the one that the host has. */
static void logins_are_due(struct timer *timer)
{
    struct file_sync *self = OWNER_OF(timer, struct file_sync, logins);
    ARENA_SCOPE;

    save_refreshes(self);
    list_each (file, &self->spec->states.files)
        if (file->rule->kind == PATH_LOGIN)
            state_file_sync(self->spec, file, DURING_STEP);
    loop_after(self->loop, timer, LOGIN_ROUND_MS);
}

/* Either init has ended already, or what the step saved from now on would vanish. */
static void process_ended(struct watch *watch, uint32_t events)
{
    struct file_sync *self = OWNER_OF(watch, struct file_sync, process_end);

    (void)events;
    loop_close_watch(self->loop, watch);
    kill(self->init, SIGKILL);
}

/*
 * Granted files have a process of their own. So a kill of sbx cannot leave one half written or lose
 * the last save, and copying a large one does not delay the supervisor's limits.
 */
static int start_process(struct file_sync *self, int root, int mount_namespace)
{
    OWNED_FD init = (int)syscall(SYS_pidfd_open, self->init, 0);
    OWNED_FD hold = self->spec->private_root ? private_root_hold(self->spec) : -1;

    if (self->spec->private_root && (mount_namespace = hold) < 0)
        return -1;
    if (init < 0 || (self->process = fork()) < 0)
        return -1;
    if (self->process == 0) {
        setsid();
        prctl(PR_SET_NAME, "sbx-sync", 0, 0, 0);
        signal(SIGIO, SIG_IGN); /* from a lease */
        /* The sandbox's mounts last as long as their namespace is open, and so does a locked root.
         */
        fd_close_others(0, (int[]){STDERR_FILENO, init, root, mount_namespace}, 4);
        bool is_saved = granted_files_sync(self->spec, root, init);
        say_flush();
        _exit(!is_saved);
    }
    self->process_end.fd = (int)syscall(SYS_pidfd_open, self->process, 0);
    return self->process_end.fd < 0 ? -1 : loop_watch(self->loop, &self->process_end, EPOLLIN);
}

int file_sync_start(struct file_sync *self, struct loop *loop, const struct spec *spec, pid_t init,
                    int root, int mount_namespace, struct error *error)
{
    *self = (struct file_sync){spec,
                               loop,
                               init,
                               .process_end = {.fd = -1, .ready = process_ended},
                               .logins.expired = logins_are_due,
                               .refreshes.limit = MOST_UNSAVED};
    inspector_on_refresh(take_refresh, self);
    list_each (file, &spec->states.files)
        if (file->rule->kind == PATH_LOGIN)
            loop_after(loop, &self->logins, LOGIN_ROUND_MS);
    list_each (mount, &spec->mounts)
        if (mount->copy && !self->process && start_process(self, root, mount_namespace) < 0)
            return fail_errno(error, "cannot start the process that saves granted files");
    return 0;
}

void file_sync_end(struct file_sync *self, const struct spec *spec, struct outcome *outcome)
{
    int status = 0;

    loop_cancel(&self->logins);
    save_refreshes(self);
    list_each (file, &spec->states.files)
        if (file->rule->kind == PATH_LOGIN && state_file_sync(spec, file, AFTER_STEP) < 0)
            say("cannot carry the login %s: %s", file->host, strerror(errno));
    if (self->process <= 0)
        return;
    loop_close_watch(self->loop, &self->process_end);
    waitpid(self->process, &status, 0);
    if (!status)
        return;
    outcome->error = WIFSIGNALED(status)
                         ? "the process that saves granted files was killed, so the step was "
                           "ended, and its last changes to them may be lost"
                         : "not all of the step's changes to granted files were saved";
    outcome->exit = outcome->exit ?: -1;
}
