#include "broker/writes/broker.h"

#include "backend/features.h"
#include "backend/ruleset.h"
#include "broker/guarded/guarded_writes.h"
#include "broker/observe/observe.h"
#include "broker/paths/paths.h"
#include "broker/writes/trees.h"
#include "broker/writes/write_lock.h"
#include "plan/real_paths.h"
#include "undo/journal.h"
#include "undo/recorder.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

enum {
    MOST_TRIES = 16, /* at a name that keeps changing, before other calls get a turn */
    /* The kernel's ERESTARTSYS: it runs the handler, and then restarts the call or gives EINTR. */
    INTERRUPTED = 512,
};

struct broker {
    const struct listener *listener;
    program_rule_list programs; /* the step's `exec` lists, and its box's */
    struct trees trees;
    struct write_lock lock;
    bool landlock_covers_truncation, is_observed;
};

static bool forbids_reading_memory(void)
{
    BUFFER(scope, 16);

    return file_read(AT_FDCWD, "/proc/sys/kernel/yama/ptrace_scope", &scope) == 0 &&
           buffer_string(&scope)[0] == '3';
}

const char *broker_why_unavailable(const struct policy *policy)
{
    struct write_lock lock;
    struct error error;

    /* An empty policy, as doctor's is, names no back end. */
    if (policy->isolation_origin.file && features_why_not("checked", "yes", policy->isolation))
        return arena_format("%s (use --isolation namespace)",
                            features_why_not("checked", "yes", policy->isolation));
    if (policy->nested)
        return "they need Landlock, which would forbid the mounts of a nested sandbox (use "
               "--nested=no)";
    if (policy->as_root)
        return "sbx cannot write with the rights that user = root gives (use --user caller)";
    if (landlock_version() < 2)
        return "they need Landlock, of Linux 5.19 or later (`sbx doctor` says more)";
    if (forbids_reading_memory())
        return "kernel.yama.ptrace_scope is 3, so sbx cannot read the paths that a step names (set "
               "it to 2 or less at boot)";
    if (!traps_are_available())
        return "something around sbx, such as another sandbox or WSL's mirrored networking, holds "
               "the one seccomp listener (run sbx outside it)";
    if (write_lock_open(&lock, &(struct spec){0}, &error) < 0)
        return arena_string(error.text);
    fd_close(&lock.file);
    return NULL;
}

int broker_check_policy(const struct policy *policy, struct error *error)
{
    if (policy->checked != CHECKED_YES || !policy->checked_origin.file)
        return 0;
    const char *why = broker_why_unavailable(policy);
    if (!why)
        return 0;
    return fail(error, "%s: writes cannot be checked here: %s; --checked=no runs without",
                origin_text(&policy->checked_origin), why);
}

void broker_trap(struct traps *traps)
{
    operations_trap(traps, 1U << OP_OPEN, 'f',
                    (struct trapped_call){.bits = OPEN_WRITING_FLAGS, .if_set = true});
    operations_trap(traps, OPS_OF_WRITE_BROKER & ~(1U << OP_OPEN), 'f', (struct trapped_call){0});
    traps->is_required = traps->enforces = true;
    /* The broker would write for a program that believes it has confined itself. */
    traps_pretend_missing(traps, SYS_landlock_create_ruleset);
    /* With one, the guards and undo could not read a file, or the broker would have to wait. */
    traps->bars_write_leases = true;
    /* Its flags lie in memory, so a call that went on could turn into a truncation. */
    if (!landlock_covers_truncation())
        traps_pretend_missing(traps, SYS_openat2);
}

static struct timespec time_of(struct statx_timestamp time)
{
    return (struct timespec){time.tv_sec, time.tv_nsec};
}

static struct stat stat_of(const struct statx *status)
{
    if (!status->stx_mode)
        return (struct stat){0};
    return (struct stat){
        .st_dev = makedev(status->stx_dev_major, status->stx_dev_minor),
        .st_ino = status->stx_ino,
        .st_mode = status->stx_mode,
        .st_nlink = status->stx_nlink,
        .st_uid = status->stx_uid,
        .st_gid = status->stx_gid,
        .st_rdev = makedev(status->stx_rdev_major, status->stx_rdev_minor),
        .st_size = (off_t)status->stx_size,
        .st_blksize = status->stx_blksize,
        .st_blocks = (blkcnt_t)status->stx_blocks,
        .st_atim = time_of(status->stx_atime),
        .st_mtim = time_of(status->stx_mtime),
        .st_ctim = time_of(status->stx_ctime),
    };
}

/* Returns -1 and errno. What has no name, or lies in no tree of the host's, gets no host path. */
static int describe(const struct broker *self, const struct place *place,
                    struct write_target *target)
{
    const struct found *found = place->found;
    const bool is_hosts = place->tree.kind == TREE_OF_HOST;

    *target = (struct write_target){.folder = -1, .before = stat_of(&found->status)};
    if (found->folder < 0 || (!is_hosts && !self->is_observed))
        return 0;
    const char *folder = found->inside ?: lookup_path_of(found->folder);
    if (!folder)
        return -1;
    target->folder = found->folder;
    target->name = found->name;
    target->path = found->inside
                       ?: strcmp(found->name, ".") == 0 ? folder
                                                        : path_join(folder, found->name);
    if (!is_hosts)
        return 0;
    const struct mount *mount = place->tree.mount;
    const char *rest = path_under(target->path, mount->path);
    /* The host has moved the folder out of the tree. */
    errno = ENOENT;
    if (!rest)
        return -1;
    target->host_path = *rest ? path_join(mount->source, rest) : mount->source;
    return 0;
}

static bool may_make_file(const struct write_request *request, const struct found *target)
{
    if (request->operation == OP_OPEN)
        return request->flags & O_CREAT || request_is_tmpfile(request);
    return (request->operation == OP_MKDIR || request->operation == OP_MKNOD) &&
           !target->status.stx_mode;
}

static bool changes_named_file(const struct write_request *request, const struct found *target)
{
    return !request_is_tmpfile(request) &&
           !(request->operation == OP_OPEN && S_ISFIFO(target->status.stx_mode));
}

static void tell_observers(const struct broker *self, const char *path)
{
    list_each (observer, &self->listener->observers)
        if (path && (*observer)->wrote)
            (*observer)->wrote(*observer, path);
}

/* `sbx undo` judges a file under this name and then renames it, perhaps to a guarded one. */
static bool uses_draft_of_undo(const struct write *write)
{
    if (write->operation == OP_UNLINK || write->operation == OP_RMDIR)
        return false;
    if (write->source.name && strcmp(write->source.name, UNDO_TEMP) == 0)
        return true;
    return strcmp(write->target.name, UNDO_TEMP) == 0;
}

static enum undo_kind undo_kind_of(const struct write *write)
{
    if (write->operation == OP_OPEN || write->operation == OP_TRUNCATE)
        return UNDO_WRITE;
    if (write->operation == OP_UNLINK || write->operation == OP_RMDIR)
        return UNDO_REMOVE;
    if (write->operation == OP_RENAME)
        return write->flags & RENAME_EXCHANGE ? UNDO_EXCHANGE : UNDO_RENAME;
    return UNDO_NAME;
}

static int make_on_host(struct broker *self, struct write *write, int (*make)(void *context),
                        void *context, int *opened)
{
    const struct write_target *target = &write->target, *source = &write->source;
    const struct undo_place to = {target->host_path, &target->before, target->folder};
    const struct undo_place from = {source->host_path, &source->before, source->folder};

    if (uses_draft_of_undo(write))
        return EACCES;
    int answer = guarded_writes_before(self->listener->guards, write, opened);
    if (answer != GUARDS_PASS)
        return answer;
    undo_before(undo_kind_of(write), &to, from.path ? &from : NULL);
    write->problem = make(context);
    undo_after();
    guarded_writes_after(self->listener->guards, write);
    return write->problem;
}

/* Runs `make`, unless the guards answer in its place. Their answer to an open sets `*opened`. */
static int make_checked(struct broker *self, struct write *write, int (*make)(void *context),
                        void *context, int *opened)
{
    int problem =
        write->target.host_path ? make_on_host(self, write, make, context, opened) : make(context);

    if (!problem && write->operation == OP_RENAME)
        tell_observers(self, write->source.path);
    if (!problem)
        tell_observers(self, write->target.path);
    return problem;
}

/* Before Linux 6.2 Landlock lets anything be truncated, so such a call must never go on. */
static bool is_unconfined_truncation(const struct broker *self, const struct write_request *request)
{
    if (self->landlock_covers_truncation)
        return false;
    return request->operation == OP_TRUNCATE ||
           (request->operation == OP_OPEN && (request->flags & (O_ACCMODE | O_TRUNC)) == O_TRUNC);
}

static bool is_listed(const struct broker *self, unsigned list, const char *path)
{
    list_each (rule, &self->programs) {
        OWNED_FD listed =
            rule->list == list ? listener_open_path(self->listener, rule->path, O_PATH) : -1;
        const char *resolved = listed < 0 ? NULL : lookup_path_of(listed);
        if (resolved && path_under(path, resolved))
            return true;
    }
    return false;
}

/*
 * Landlock refuses, with EXDEV, to move or link a file to where it would gain a right. Under `exec`
 * that right is to be run, so the broker refuses the same.
 */
static bool would_become_runnable(const struct broker *self, const struct found *source,
                                  const struct found *target)
{
    const program_rule_list *rules = &self->programs;

    if (!rules->count || !source->status.stx_mode)
        return false;
    const char *from = lookup_path_of(source->file >= 0 ? source->file : source->folder);
    const char *to = lookup_path_of(target->folder);
    if (!from || !to)
        return true;
    if (source->file < 0)
        from = path_join(from, source->name);
    for (unsigned list = 0; list < program_lists(rules); list++)
        if (is_listed(self, list, to) && !is_listed(self, list, from))
            return true;
    return false;
}

static int serve_request(struct broker *self, const struct call *call,
                         const struct write_request *request, int *opened)
{
    const struct lookup lookup = {self->listener->spec, self->trees.root, call->thread,
                                  request->resolve, self->listener->translator};
    const enum operation operation = request->operation;
    FOUND(to);
    FOUND(from);
    struct place target = {.found = &to}, source = {.found = &from};
    struct write_job job = {call, request, &to, &from, 0, opened, NULL};

    if (lookup.translator && operation == OP_MKDIR &&
        translate_is_on_way_home(&lookup, request->target.from, request->target.text))
        return EEXIST;
    if (places_find(&self->trees, &lookup, request, &target, &source) < 0)
        return errno;
    /* The step's own Landlock rule against new files does not bind the broker. */
    if (self->listener->makes_no_files && target.tree.kind != TREE_OF_KERNEL &&
        may_make_file(request, &to) && (!to.status.stx_mode || request_is_tmpfile(request)))
        return EACCES;
    const int unready = lookup.translator ? places_copy_up(lookup.spec, request, &to, &from) : 0;
    if (unready)
        return unready;
    if (lookup.translator && operation == OP_OPEN && target.tree.kind == TREE_OF_KERNEL)
        return WRITE_LEFT_TO_KERNEL;
    if (lookup.translator && (errno = refusal_of_mounts(lookup.spec, request, &target, &source)))
        return errno;
    if (target.tree.kind == TREE_OF_KERNEL && !is_unconfined_truncation(self, request))
        return WRITE_LEFT_TO_KERNEL;
    if (target.tree.kind == TREE_OF_KERNEL && !target.tree.mount)
        return S_ISDIR(to.status.stx_mode) ? EISDIR : EACCES;
    const bool is_exchange = operation == OP_RENAME && request->flags & RENAME_EXCHANGE;
    if (would_become_runnable(self, &from, &to) ||
        (is_exchange && would_become_runnable(self, &to, &from)))
        return EXDEV;
    /* The kernel finds that out before it makes or empties a file. */
    if (operation == OP_OPEN && request->flags & (O_CREAT | O_TRUNC) &&
        thread_is_out_of_descriptors(call->thread))
        return EMFILE;
    if (may_make_file(request, &to) && thread_umask(call->thread, &job.umask) < 0)
        return errno;

    struct write write = {.operation = operation,
                          .source.folder = -1,
                          .source_file = operation == OP_LINK ? from.file : -1,
                          .flags = request->flags,
                          .mode = request->mode & ~job.umask,
                          .length = request->length,
                          .link_text = operation == OP_SYMLINK ? request->source.text : NULL};
    if (changes_named_file(request, &to) && describe(self, &target, &write.target) < 0)
        return errno;
    if (source.tree.mount && describe(self, &source, &write.source) < 0)
        return errno;
    if (lookup.translator && write.link_text && write.target.host_path)
        write.link_text = real_text_to_keep(lookup.spec, write.link_text);
    job.link_text = write.link_text;
    if (!call_is_waiting(call))
        return ESRCH;
    return make_checked(self, &write, request_perform, &job, opened);
}

static int serve_in_turn(struct broker *self, const struct call *call,
                         const struct write_request *request, int *opened)
{
    int result = WRITE_NAME_CHANGED;

    for (int tries = 0; result == WRITE_NAME_CHANGED && tries < MOST_TRIES; tries++) {
        ARENA_SCOPE;
        if ((result = write_lock_take(&self->lock)))
            break;
        result = serve_request(self, call, request, opened);
        write_lock_release(&self->lock);
    }
    return result;
}

void broker_serve(struct broker *self, const struct call *call)
{
    struct write_request request;
    int opened = -1;

    guarded_writes_catch_up(self->listener->guards);
    int result = request_read(call, &request) ?: serve_in_turn(self, call, &request, &opened);
    /* A call that has been received is deaf to signals, but a wait for a FIFO must not be. */
    if ((result == WRITE_WOULD_WAIT || result == WRITE_NAME_CHANGED) &&
        thread_has_signal(call->thread))
        result = INTERRUPTED;
    if (result == WRITE_LEFT_TO_KERNEL && self->listener->translator)
        opens_serve(call);
    else if (result == WRITE_LEFT_TO_KERNEL)
        call_leave_to_kernel(call);
    else if (result < 0)
        call_postpone(call);
    else if (opened >= 0)
        call_return_descriptor(call, opened, request.flags & O_CLOEXEC);
    else
        call_finish(call, result);
}

static int describe_open_file(const struct broker *self, pid_t thread, struct found *file,
                              struct write_target *target)
{
    const struct lookup lookup = listener_lookup(self->listener, thread);
    struct place place = {.found = file};
    struct statx named;

    /* Another step may have renamed it since it was looked up. */
    if (file->folder >= 0 && (lookup_status(file->folder, file->name, &named) < 0 ||
                              !is_same_inode(&named, &file->status)))
        fd_close(&file->folder);
    int result = place_find_tree(&self->trees, &lookup, &place);
    if (place.tree.is_in_doubt)
        return EACCES;
    if (result == 0 && place.tree.kind != TREE_OF_KERNEL)
        result = describe(self, &place, target);
    return result < 0 ? errno : 0;
}

int broker_change_mode(struct broker *self, const struct call *call, struct found *file,
                       mode_t mode, int (*change)(void *context), void *context)
{
    struct write write = {OP_CHMOD, .source.folder = -1, .source_file = -1, .mode = mode};
    int problem = write_lock_take(&self->lock);

    if (problem)
        return problem;
    problem = describe_open_file(self, call->thread, file, &write.target);
    if (!problem)
        problem = make_checked(self, &write, change, context, NULL);
    write_lock_release(&self->lock);
    return problem;
}

int broker_run_alone(struct broker *self, int (*work)(void *context), void *context)
{
    int problem = write_lock_take(&self->lock);

    if (problem)
        return problem;
    problem = work(context);
    write_lock_release(&self->lock);
    return problem;
}

void broker_renew_mounts(struct broker *self)
{
    trees_renew(&self->trees, self->listener->spec);
}

bool broker_covers(const struct broker *self, const char *path)
{
    return trees_at_path(&self->trees, path).kind != TREE_OF_KERNEL;
}

struct broker *broker_open(const struct listener *listener, struct error *error)
{
    const int *handles = listener->handles;
    struct broker *self = arena_alloc(sizeof *self);

    self->listener = listener;
    self->landlock_covers_truncation = landlock_covers_truncation();
    list_each (observer, &listener->observers)
        self->is_observed |= (*observer)->wrote != NULL;
    program_lists_add(&self->programs, &listener->box_programs);
    program_lists_add(&self->programs, &listener->policy->programs);
    if (write_lock_open(&self->lock, listener->spec, error) < 0)
        return NULL;
    if (trees_open(&self->trees, listener->spec, handles[HANDLE_ROOT],
                   handles[HANDLE_PRIVATE_TMPFS]) < 0) {
        error_set_errno(error, "cannot start to check the step's writes");
        return NULL;
    }
    return self;
}

void broker_close(struct broker *self)
{
    fd_close(&self->lock.file);
    trees_close(&self->trees);
}
