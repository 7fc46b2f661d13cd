/* Does each kind of write at a guarded name on a private file, and gives the kernel's errors. */
#include "broker/guarded/state.h"

#include "guard/trust/held.h"
#include "util/fd.h"
#include "util/sorted.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    POLL_MS = 50,
    QUIET_MS = 2000, /* longer than most drafts last, which an editor then renames */
};

/* One name in a write. */
struct side {
    const struct write_target *target;
    struct private_file *file; /* or NULL */
    mode_t mode;               /* of what the step has there, or 0 */
    bool is_guarded, is_protected;
    bool is_live; /* written on the host at once, and judged afterwards: see live_add() */
};

/* A timer that is set stays, or a busy step would put it off for ever. */
static void wake_later(struct guarded_writes *self)
{
    if (self->timer.later && self->timer.due_ms <= clock_ms() + POLL_MS)
        return;
    if (!TAILQ_EMPTY(&self->files[PRIVATE_OPEN]))
        loop_after(self->loop, &self->timer, POLL_MS);
    else if (!self->timer.later &&
             (!TAILQ_EMPTY(&self->files[PRIVATE_HELD_SOON]) || self->live.length))
        loop_after(self->loop, &self->timer, QUIET_MS / 4);
}

/* No call tells of a close, and a process may make none for a long time. */
void guarded_writes_catch_up(struct guarded_writes *self)
{
    struct private_file *next = TAILQ_FIRST(&self->files[PRIVATE_OPEN]);

    for (struct private_file *file; (file = next);) {
        ARENA_SCOPE;
        next = TAILQ_NEXT(file, link);
        if (!private_has_writers(self, file))
            private_submit(self, file);
    }
}

static void timer_expired(struct timer *timer)
{
    struct guarded_writes *self = OWNER_OF(timer, struct guarded_writes, timer);
    const size_t holds = self->holds;
    struct private_file *file;
    ARENA_SCOPE;

    guarded_writes_catch_up(self);
    live_check(self, false);
    while ((file = TAILQ_FIRST(&self->files[PRIVATE_HELD_SOON])) &&
           clock_ms() - file->judged_ms >= QUIET_MS)
        private_hold(self, file);
    if (self->holds != holds)
        held_update_indexes_during_step(self->workspace);
    wake_later(self);
}

struct guarded_writes *guarded_writes_new(const struct listener *listener)
{
    const struct spec *spec = listener->spec;
    const struct baseline_item *workspace = baseline_find(spec->baseline, BASELINE_WORKSPACE, NULL);
    struct guarded_writes *self = arena_alloc(sizeof *self);

    *self = (struct guarded_writes){.spec = spec,
                                    .workspace = workspace ? workspace->path : "/",
                                    .classifier = classifier_from_baseline(spec->baseline),
                                    .copies = listener->handles[HANDLE_GIT_COPIES],
                                    .root = listener->handles[HANDLE_ROOT],
                                    .mount_namespace = listener->handles[HANDLE_MOUNT_NAMESPACE],
                                    .loop = listener->loop,
                                    .timer.expired = timer_expired,
                                    .held.limit = MOST_LIST_BYTES,
                                    .moving.limit = MOST_LIST_BYTES,
                                    .live.limit = MOST_LIST_BYTES,
                                    .journal = -1};
    for (size_t i = 0; i < PRIVATE_STATES; i++)
        TAILQ_INIT(&self->files[i]);
    for (size_t i = 0; i < COUNT(self->removed); i++)
        self->removed[i].fd = -1;
    placeholders_recover(self);
    return self;
}

/* `type` is what the write would put there, or 0 for a removal. */
static struct side side_of(struct guarded_writes *self, const struct write_target *target,
                           mode_t type)
{
    struct side side = {target, private_find(self, target->host_path),
                        .mode = target->before.st_mode};
    enum sensitivity sensitivity =
        classifier_sensitivity(self->classifier, &host_view, target->host_path, type & S_IFMT);
    struct stat status = {0};

    if (side.file)
        fstatat(self->copies, side.file->name, &status, AT_SYMLINK_NOFOLLOW);
    /* The host has replaced or removed the name, and that takes the mount away. */
    if (side.file && side.file->is_mounted &&
        (status.st_ino != target->before.st_ino || status.st_dev != target->before.st_dev)) {
        side.file->is_mounted = false;
        private_finish(self, side.file);
        side.file = NULL;
    }
    if (side.file)
        side.mode = status.st_mode;
    else if (side.mode == PLACEHOLDER_MODE)
        side.mode = 0;
    side.is_guarded = side.file || sensitivity != SENSITIVITY_ORDINARY;
    side.is_protected = sensitivity == SENSITIVITY_PROTECTED && side.mode && !side.file;
    side.is_live = sensitivity == SENSITIVITY_DEFERRED && !side.file &&
                   target->before.st_mode != PLACEHOLDER_MODE &&
                   !classifier_has_guard(self->classifier, target->host_path) &&
                   !is_private_mount(self->copies, target->folder, target->name);
    return side;
}

/* These return an errno value or 0, and those for a whole write also GUARDS_PASS. */

static int check_access(const struct guarded_writes *self, int folder, const char *name, int mode)
{
    AS_STEP(self->spec);

    return faccessat(folder, name, mode, AT_EACCESS | AT_SYMLINK_NOFOLLOW) < 0 ? errno : 0;
}

/* Whether the step may add, replace or remove the name. */
static int check_name(const struct guarded_writes *self, const struct side *side)
{
    const struct write_target *target = side->target;
    /* The target is then the private file itself, in a folder of sbx's. */
    const bool is_shown = side->file && self->spec->private_root;
    OWNED_FD hosts = is_shown ? host_open_parent(target->host_path) : -1;
    int problem = check_access(self, is_shown ? hosts : target->folder, ".", W_OK | X_OK);

    if (!problem && (side->is_protected || is_fixed_mount(self, target->folder, target->name)))
        return EBUSY;
    return problem;
}

/* Gives a name that exists its private file, with what the step has there. */
static int make_private(struct guarded_writes *self, struct side *side)
{
    const struct write_target *target = side->target;
    ORIGINAL(original);

    if (side->file)
        return 0;
    if (side->is_protected || is_fixed_mount(self, target->folder, target->name))
        return EROFS;
    if (original_open(self->spec, &original, target->folder, target->name) < 0)
        return errno;
    host_trust(self, target->host_path);
    side->file = private_new(self, target->host_path, target->path, &original);
    return side->file ? 0 : errno;
}

static int open_existing(struct guarded_writes *self, struct side *side, int flags, int *fd)
{
    const struct write_target *target = side->target;
    int needed = (flags & O_ACCMODE) == O_RDONLY ? R_OK : W_OK;
    struct stat status;

    if (!S_ISREG(side->mode))
        return S_ISDIR(side->mode) ? EISDIR : S_ISLNK(side->mode) ? ELOOP : EACCES;
    needed |= ((flags & O_ACCMODE) == O_RDWR ? R_OK : 0) | (flags & O_TRUNC ? W_OK : 0);
    int problem = side->file ? check_access(self, self->copies, side->file->name, needed)
                             : check_access(self, target->folder, target->name, needed);
    if (problem || (problem = make_private(self, side)))
        return problem;
    AS_STEP(self->spec);
    /* The step can reach the private folder, and could put a FIFO there. */
    OWNED_FD place = open_no_links(self->copies, side->file->name, O_PATH, 0);
    if (place < 0 || fstat(place, &status) < 0 || !S_ISREG(status.st_mode))
        return EIO;
    *fd = file_reopen(place, flags & ~(O_CREAT | O_EXCL | O_DIRECT));
    return *fd < 0 ? errno : 0;
}

static int open_new(struct guarded_writes *self, struct side *side, const struct write *write,
                    int *fd)
{
    const int flags = (write->flags & ~O_DIRECT) | O_CREAT | O_EXCL | O_CLOEXEC;
    int problem = check_name(self, side);

    if (problem)
        return problem;
    side->file = private_new(self, side->target->host_path, side->target->path, NULL);
    AS_STEP(self->spec);
    *fd = openat(self->copies, side->file->name, flags, 0600);
    return *fd < 0 || fchmod(*fd, write->mode & 0777) < 0 ? errno : 0;
}

/* After a write that may have made or changed the side's private file. */
static int conclude(struct guarded_writes *self, const struct side *side, int problem)
{
    if (side->file && !problem)
        private_submit(self, side->file);
    else if (side->file && side->file->state == PRIVATE_NEW)
        private_free(self, side->file);
    return problem;
}

static int write_open(struct guarded_writes *self, struct side *side, const struct write *write,
                      int *opened)
{
    OWNED_FD fd = -1;

    if (side->mode && write->flags & O_CREAT && write->flags & O_EXCL)
        return EEXIST;
    if (!side->mode && !(write->flags & O_CREAT))
        return ENOENT;
    int problem = side->mode ? open_existing(self, side, write->flags, &fd)
                             : open_new(self, side, write, &fd);
    if (!problem)
        *opened = fd_take(&fd);
    return conclude(self, side, problem);
}

static int write_truncate(struct guarded_writes *self, struct side *side, off_t length)
{
    OWNED_FD fd = -1;
    int problem = side->mode ? open_existing(self, side, O_WRONLY, &fd) : ENOENT;

    if (!problem && ftruncate(fd, length) < 0)
        problem = errno;
    fd_close(&fd);
    return conclude(self, side, problem);
}

static int write_chmod(struct guarded_writes *self, struct side *side, mode_t mode)
{
    if (side->is_protected)
        return EROFS;
    /* Only the right to run a file changes what the host makes of it. */
    if (!side->file && (!S_ISREG(side->mode) || !(mode & ~side->mode & 0111))) {
        if (S_ISREG(side->mode))
            host_trust(self, side->target->host_path);
        return side->mode ? GUARDS_PASS : ENOENT;
    }
    int problem = side->target->before.st_uid == self->spec->uid ? make_private(self, side) : EPERM;
    if (side->file && !problem &&
        fchmodat(self->copies, side->file->name, mode & 0777, AT_SYMLINK_NOFOLLOW) < 0)
        problem = errno;
    return conclude(self, side, problem);
}

/* A symlink, a hard link or a mknod. A hard link becomes a copy. */
static int write_new_name(struct guarded_writes *self, struct side *side, const struct write *write)
{
    const struct timespec now = {.tv_nsec = UTIME_NOW};
    ORIGINAL(original);
    int problem = side->mode ? EEXIST : check_name(self, side);

    if (problem)
        return problem;
    original.status = (struct stat){.st_gid = -1, .st_atim = now, .st_mtim = now};
    if (write->operation == OP_SYMLINK)
        original.content = (struct guarded_content){S_IFLNK | 0777, write->link_text, -1};
    else if (write->operation == OP_LINK)
        problem = original_open(self->spec, &original, write->source_file, "") < 0 ? errno : 0;
    else if (S_ISREG(write->mode) || !(write->mode & S_IFMT))
        original.content = (struct guarded_content){S_IFREG | (write->mode & 0777), "", -1};
    else
        problem = EPERM; /* through a FIFO, a step could feed the host whatever it likes */
    if (problem)
        return problem;
    side->file = private_new(self, side->target->host_path, side->target->path, &original);
    return conclude(self, side, side->file ? 0 : errno);
}

static int remove_name(struct guarded_writes *self, struct side *side)
{
    if (side->is_guarded)
        host_remember(self, side->target->host_path);
    return host_remove(self, side->target->host_path) < 0 ? errno : 0;
}

static int write_unlink(struct guarded_writes *self, struct side *side)
{
    if (S_ISDIR(side->mode))
        return GUARDS_PASS;
    int problem = side->mode ? check_name(self, side) : ENOENT;
    if (!problem)
        problem = remove_name(self, side);
    if (!problem && side->file)
        private_free(self, side->file);
    return problem;
}

static int check_rename(const struct guarded_writes *self, const struct side *from,
                        const struct side *to, int flags)
{
    if (!from->mode)
        return ENOENT;
    if (flags & ~RENAME_NOREPLACE)
        return EINVAL;
    if (to->mode && flags & RENAME_NOREPLACE)
        return EEXIST;
    if (S_ISDIR(to->mode))
        return EISDIR;
    return check_name(self, from) ?: check_name(self, to);
}

static int rename_file(struct guarded_writes *self, struct side *from, struct side *to, int flags)
{
    int problem = check_rename(self, from, to, flags);

    if (problem || strcmp(from->target->host_path, to->target->host_path) == 0)
        return problem;
    if (!to->is_guarded && !from->file &&
        !is_private_mount(self->copies, from->target->folder, from->target->name)) {
        host_remember(self, from->target->host_path);
        return GUARDS_PASS;
    }
    from->file = from->file ?: private_take_over(self, from->target);
    problem = from->file ? remove_name(self, from) : errno;
    if (problem)
        return conclude(self, from, problem);
    from->file->is_mounted = false;
    if (to->file)
        private_free(self, to->file);
    if (to->is_guarded)
        host_trust(self, to->target->host_path);
    private_move(self, from->file, to->target->host_path, to->target->path);
    return conclude(self, from, 0);
}

/* Whether a file can be renamed to such a name as it is. If so, it is judged again later. */
static bool may_arrive_live(struct guarded_writes *self, const struct side *to, int folder,
                            const char *name)
{
    ORIGINAL(original);

    if (!to->is_live || original_open(self->spec, &original, folder, name) < 0)
        return false;
    /* By its other name, the step could write it unseen. */
    if (original.status.st_nlink > 1)
        return false;
    if (original_judge(self, to->target->host_path, &original).verdict == CHANGE_HELD)
        return false;
    live_add(self, to->target);
    return true;
}

static int write_rename(struct guarded_writes *self, const struct write *write)
{
    bool is_exchange = write->flags & RENAME_EXCHANGE;
    struct side from =
        side_of(self, &write->source, is_exchange ? write->target.before.st_mode : 0);
    struct side to = side_of(self, &write->target, from.mode ?: S_IFREG);
    bool is_guarded = from.is_guarded || to.is_guarded;

    if (is_guarded && is_exchange)
        return EINVAL;
    if ((!from.is_guarded || from.is_live) &&
        may_arrive_live(self, &to, write->source.folder, write->source.name))
        return GUARDS_PASS;
    if (!S_ISDIR(from.mode) && !(is_exchange && S_ISDIR(to.mode)))
        return is_guarded ? rename_file(self, &from, &to, write->flags) : GUARDS_PASS;
    if (to.file)
        return write->flags & RENAME_NOREPLACE ? EEXIST : ENOTDIR;
    if (from.is_protected || to.is_protected)
        return EBUSY;
    return folder_rename_before(self, write) ?: GUARDS_PASS;
}

static int write_link(struct guarded_writes *self, const struct write *write)
{
    const struct write_target *source = &write->source;
    struct side to = side_of(self, &write->target, source->before.st_mode);
    struct side from =
        source->host_path ? side_of(self, source, source->before.st_mode) : (struct side){0};

    /* Through a second name, the step could write a guarded file unseen. */
    if (!from.is_guarded && !to.is_guarded)
        return GUARDS_PASS;
    /* Git stops if a link to an object turns out to be a copy, but makes one itself after this. */
    if (from.is_live || to.is_live)
        return EXDEV;
    return write_new_name(self, &to, write);
}

static int decide(struct guarded_writes *self, const struct write *write, int *opened)
{
    static const mode_t types[OP_CHMOD + 1] = {
        [OP_OPEN] = S_IFREG,  [OP_TRUNCATE] = S_IFREG, [OP_MKDIR] = S_IFDIR,
        [OP_MKNOD] = S_IFREG, [OP_SYMLINK] = S_IFLNK,  [OP_CHMOD] = S_IFREG};

    if (write->operation == OP_RENAME)
        return write_rename(self, write);
    if (write->operation == OP_LINK)
        return write_link(self, write);
    struct side side = side_of(self, &write->target, types[write->operation]);
    if (!side.is_guarded)
        return GUARDS_PASS;
    if (side.is_live && write->operation != OP_MKNOD && write->operation != OP_SYMLINK) {
        if (write->operation == OP_OPEN || write->operation == OP_TRUNCATE)
            live_add(self, &write->target);
        return GUARDS_PASS;
    }

    switch (write->operation) {
    case OP_OPEN:
        return write_open(self, &side, write, opened);
    case OP_TRUNCATE:
        return write_truncate(self, &side, write->length);
    case OP_CHMOD:
        return write_chmod(self, &side, write->mode);
    case OP_UNLINK:
        return write_unlink(self, &side);
    case OP_RMDIR:
        if (side.file)
            return ENOTDIR;
        return side.is_protected ? EBUSY : GUARDS_PASS;
    case OP_MKDIR:
        if (side.mode)
            return EEXIST;
        return check_name(self, &side) ?: folder_judge(self, write->target.host_path, write->mode) ?: GUARDS_PASS;
    default:
        return write_new_name(self, &side, write);
    }
}

int guarded_writes_before(struct guarded_writes *self, const struct write *write, int *opened)
{
    ARENA_SCOPE;

    text_replace(&self->new_repository, NULL);
    int answer = decide(self, write, opened);
    if (answer != GUARDS_PASS || self->live.length)
        wake_later(self);
    return answer;
}

void guarded_writes_after(struct guarded_writes *self, const struct write *write)
{
    const struct write_target *target = &write->target;

    if (write->operation != OP_RENAME && write->operation != OP_MKDIR)
        return;
    ARENA_SCOPE;
    folder_submit_moved(self, &write->source, write->problem ? &write->source : target);
    if (self->new_repository && !write->problem)
        folder_became_repository(self, self->new_repository, target->host_path, target->path,
                                 self->judged_at);
    if (self->holds && write->operation == OP_RENAME && strcmp(target->name, "index") == 0)
        held_update_indexes_during_step(self->workspace);
    wake_later(self);
}

static void finish_all(struct guarded_writes *self, enum private_state first)
{
    for (size_t state = first; state < PRIVATE_STATES; state++) {
        while (!TAILQ_EMPTY(&self->files[state])) {
            ARENA_SCOPE;
            private_finish(self, TAILQ_FIRST(&self->files[state]));
        }
    }
    if (self->holds)
        held_update_indexes(self->workspace);
}

void guarded_writes_command_ended(struct guarded_writes *self, string_list *held)
{
    string_list paths = {0};

    guarded_writes_catch_up(self);
    live_check(self, false);
    finish_all(self, PRIVATE_HELD_SOON);
    buffer_each_field (path, &self->held)
        list_push(&paths, arena_string(path));
    buffer_free(&self->held);
    self->held.limit = 0; /* nobody asks what background processes have had held */
    strings_sort_unique(&paths);
    list_append(held, &paths);
}

void guarded_writes_end(struct guarded_writes *self)
{
    live_check(self, true);
    finish_all(self, PRIVATE_OPEN);
    loop_cancel(&self->timer);
    placeholders_end(self);
    for (size_t i = 0; i < COUNT(self->removed); i++) {
        fd_close(&self->removed[i].fd);
        text_replace(&self->removed[i].host_path, NULL);
    }
    self->removals = 0;
    text_replace(&self->new_repository, NULL);
    buffer_free(&self->held);
    classifier_close(self->classifier);
}
