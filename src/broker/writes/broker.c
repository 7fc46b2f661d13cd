#include "broker/writes/broker.h"

#include "broker/guarded/guarded_writes.h"
#include "broker/writes/perform.h"
#include "broker/writes/program_lists.h"
#include "broker/writes/thread.h"
#include "broker/writes/trees.h"
#include "broker/writes/write_lock.h"
#include "executor/landlock.h"
#include "guard/trust/content.h"
#include "undo/journal.h"
#include "undo/recorder.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>

enum {
    MOST_TRIES = 16, /* at a name that keeps changing, before other calls get a turn */
};

struct broker {
    struct broker_setup setup;
    struct trees trees;
    struct write_lock lock;
    struct guarded_writes *guards;
    bool landlock_covers_truncation;
    struct undo_place undo_places[2];
};

/* One of a call's names, and the tree that it lies in. */
struct place {
    struct found found;
    struct tree tree;
};

#define PLACE(variable)                                             \
    __attribute__((cleanup(place_close))) struct place variable = { \
        .found = {.folder = -1, .file = -1}}

static const struct broker_answer left_to_kernel = {BROKER_LEAVES_IT, 0, -1, false};

static struct broker_answer made(int problem)
{
    return (struct broker_answer){BROKER_MADE_IT, problem, -1, false};
}

static void place_close(struct place *place)
{
    found_close(&place->found);
}

static void record_before(struct broker *self, const struct write *write)
{
    struct undo_place *places = self->undo_places;
    const struct write_target *target = &write->target, *source = &write->source;
    enum undo_kind kind = UNDO_NAME;

    if (write->kind == WRITE_OPEN || write->kind == WRITE_TRUNCATE)
        kind = UNDO_WRITE;
    else if (write->kind == WRITE_UNLINK || write->kind == WRITE_RMDIR)
        kind = UNDO_REMOVE;
    else if (write->kind == WRITE_RENAME)
        kind = write->flags & RENAME_EXCHANGE ? UNDO_EXCHANGE : UNDO_RENAME;
    places[0] = (struct undo_place){target->host_path, &target->before, target->folder};
    places[1] = (struct undo_place){source->host_path, &source->before, source->folder};
    undo_before(kind, &places[0], source->host_path ? &places[1] : NULL);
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
    const struct found *found = &place->found;
    const bool is_hosts = place->tree.kind == TREE_OF_HOST;

    *target = (struct write_target){.folder = -1, .before = stat_of(&found->status)};
    if (found->folder < 0 || (!is_hosts && !self->setup.wrote))
        return 0;
    const char *folder = lookup_path_of(found->folder);
    if (!folder)
        return -1;
    target->folder = found->folder;
    target->name = found->name;
    target->path = strcmp(found->name, ".") == 0 ? folder : path_join(folder, found->name);
    target->host_path = is_hosts ? tree_host_path(&place->tree, target->path) : NULL;
    /* The host has moved the folder out of the tree. */
    errno = ENOENT;
    return is_hosts && !target->host_path ? -1 : 0;
}

static int find_tree_of_folder(const struct broker *self, struct place *place)
{
    struct statx folder;

    if (lookup_status(place->found.folder, "", &folder) < 0)
        return -1;
    place->tree = trees_find(&self->trees, place->found.folder, "", &folder);
    errno = ENOENT;
    return place->tree.kind == TREE_OF_HOST && !folder.stx_nlink ? -1 : 0;
}

/* For a call on a name in a folder. The kernel refuses any such call on "." or "..". */
static int find_entry(const struct broker *self, const struct lookup *lookup,
                      const struct request_path *path, struct place *place)
{
    if (lookup_path(lookup, path->from, path->text, LAST_LINK_KEPT, &place->found) < 0)
        return -1;
    return place->found.folder < 0 ? 0 : find_tree_of_folder(self, place);
}

/* For a call on the file itself, which may be a mount of its own, or have lost its name. */
static int find_tree_of_file(const struct broker *self, const struct lookup *lookup,
                             struct place *place)
{
    struct found *found = &place->found;

    if (found->folder < 0 && found_name(lookup, found) < 0) {
        int problem = errno;
        place->tree = trees_find(&self->trees, found->file, "", &found->status);
        errno = problem;
        return problem != ENOENT && place->tree.kind == TREE_OF_HOST ? -1 : 0;
    }
    if (!found->status.stx_mode || !(found->status.stx_attributes & STATX_ATTR_MOUNT_ROOT))
        return find_tree_of_folder(self, place);
    struct tree own = trees_find(&self->trees, found->folder, found->name, &found->status);
    /* The guards mount private files over the host's, and must see what is written to them. */
    if (own.kind == TREE_PRIVATE && own.mount && mount_writes_host(own.mount))
        own.kind = TREE_OF_HOST;
    place->tree = own;
    return 0;
}

/* The guards and undo could not be told those names. */
static bool has_only_other_names(const struct place *place)
{
    return place->tree.kind == TREE_OF_HOST && place->found.folder < 0 &&
           place->found.status.stx_nlink;
}

static bool makes_nameless_file(const struct write_request *request)
{
    return request->kind == WRITE_OPEN && (request->flags & O_TMPFILE) == O_TMPFILE;
}

/* A device is never the broker's to open: /dev/tty, for one, would be sbx's own terminal. */
static bool is_beyond_broker(const struct write_request *request, const struct found *found)
{
    const mode_t mode = found->status.stx_mode;
    const bool only_reads = !(request->flags & (O_ACCMODE | O_TRUNC));

    if (makes_nameless_file(request))
        return !S_ISDIR(mode);
    if (found->has_final_slash || (mode && only_reads && request->kind == WRITE_OPEN))
        return true;
    return mode && !S_ISREG(mode) && !S_ISFIFO(mode) && mode != PLACEHOLDER_MODE;
}

static int find_content(const struct broker *self, const struct lookup *lookup,
                        const struct write_request *request, struct place *place)
{
    const int flags = request->flags;
    const char *path = request->target.text;
    enum last_link last = LAST_LINK_FOLLOWED;
    struct found *found = &place->found;

    if (flags & O_NOFOLLOW || (flags & O_CREAT && flags & O_EXCL))
        last = LAST_LINK_KEPT_IF_BARE;
    /* No file can be made there, whatever the name leads to. */
    if (flags & O_CREAT && *path && path[strlen(path) - 1] == '/')
        last = LAST_LINK_KEPT;
    if (lookup_path(lookup, request->target.from, path, last, found) < 0)
        return -1;
    /* No hook sees a FIFO's open, so it must be that very FIFO which is opened. */
    bool needs_file = request->kind == WRITE_TRUNCATE || S_ISFIFO(found->status.stx_mode);
    if (needs_file && !found->has_final_slash && found_open(lookup, found) < 0)
        return -1;
    if (is_beyond_broker(request, found))
        return 0;
    if (find_tree_of_file(self, lookup, place) < 0)
        return -1;
    errno = EACCES;
    return has_only_other_names(place) ? -1 : 0;
}

static int find_linked_file(const struct broker *self, const struct lookup *lookup,
                            const struct write_request *request, struct place *place)
{
    const struct request_path *path = &request->source;
    enum last_link last =
        request->flags & AT_SYMLINK_FOLLOW ? LAST_LINK_FOLLOWED : LAST_LINK_KEPT_IF_BARE;
    int result = !path->text[0] && request->flags & AT_EMPTY_PATH
                     ? lookup_descriptor(lookup, path->from, &place->found)
                     : lookup_path(lookup, path->from, path->text, last, &place->found);

    if (result < 0 || found_open(lookup, &place->found) < 0)
        return -1;
    if (find_tree_of_file(self, lookup, place) < 0)
        return -1;
    /* Its name was removed. What keeps it alive may be undo's own link, which must not change. */
    errno = ENOENT;
    return has_only_other_names(place) ? -1 : 0;
}

static int find_places(const struct broker *self, const struct lookup *lookup,
                       const struct write_request *request, struct place *target,
                       struct place *source)
{
    if (request->kind == WRITE_OPEN || request->kind == WRITE_TRUNCATE)
        return find_content(self, lookup, request, target);
    if (request->kind == WRITE_LINK && find_linked_file(self, lookup, request, source) < 0)
        return -1;
    if (request->kind == WRITE_RENAME && find_entry(self, lookup, &request->source, source) < 0)
        return -1;
    if (find_entry(self, lookup, &request->target, target) < 0)
        return -1;
    /* The kernel refuses to join two mounts before it asks Landlock. */
    bool has_source = request->kind == WRITE_LINK || request->kind == WRITE_RENAME;
    if (has_source &&
        (source->tree.mount != target->tree.mount || source->tree.kind != target->tree.kind))
        target->tree.kind = TREE_OF_KERNEL;
    return 0;
}

static bool may_make_file(const struct write_request *request, const struct found *target)
{
    if (request->kind == WRITE_OPEN)
        return request->flags & O_CREAT || makes_nameless_file(request);
    return (request->kind == WRITE_MKDIR || request->kind == WRITE_MKNOD) &&
           !target->status.stx_mode;
}

static bool changes_named_file(const struct write_request *request, const struct found *target)
{
    return !makes_nameless_file(request) &&
           !(request->kind == WRITE_OPEN && S_ISFIFO(target->status.stx_mode));
}

static void announce(const struct broker *self, const struct write *write)
{
    if (!self->setup.wrote)
        return;
    if (write->kind == WRITE_RENAME && write->source.path)
        self->setup.wrote(self->setup.context, write->source.path);
    if (write->target.path)
        self->setup.wrote(self->setup.context, write->target.path);
}

/* `sbx undo` judges a file under this name and then renames it, perhaps to a guarded one. */
static bool uses_draft_of_undo(const struct write *write)
{
    if (write->kind == WRITE_UNLINK || write->kind == WRITE_RMDIR)
        return false;
    if (write->source.name && strcmp(write->source.name, UNDO_DRAFT) == 0)
        return true;
    return strcmp(write->target.name, UNDO_DRAFT) == 0;
}

/* Runs `make` between the hooks, unless the guards settle the write. Fills in its result. */
static void make_checked(struct broker *self, struct write *write,
                         int (*make)(void *context, int *opened), void *context)
{
    const bool is_hosts = write->target.host_path;
    struct write_answer answer = {0};

    if (is_hosts && uses_draft_of_undo(write))
        answer = (struct write_answer){.is_settled = true, .error = EACCES, .fd = -1};
    else if (is_hosts)
        answer = guarded_writes_before(self->guards, write);
    if (answer.is_settled) {
        write->problem = answer.error;
        write->opened = answer.fd;
    } else {
        if (is_hosts)
            record_before(self, write);
        write->problem = make(context, &write->opened);
        if (is_hosts) {
            undo_after();
            guarded_writes_after(self->guards, write);
        }
    }
    if (!write->problem)
        announce(self, write);
}

static int perform(void *job, int *opened)
{
    return perform_write(job, opened);
}

static bool is_still_waiting(const struct trapped_call *call)
{
    return ioctl(call->listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &call->id) == 0;
}

/* Before Linux 6.2 Landlock lets anything be truncated, so such a call must never go on. */
static bool is_unconfined_truncation(const struct broker *self, const struct write_request *request)
{
    if (self->landlock_covers_truncation)
        return false;
    return request->kind == WRITE_TRUNCATE ||
           (request->kind == WRITE_OPEN && (request->flags & (O_ACCMODE | O_TRUNC)) == O_TRUNC);
}

static bool would_become_runnable(const struct broker *self, const struct write_request *request,
                                  const struct found *source, const struct found *target)
{
    const program_rule_list *rules = &self->setup.programs;

    if (request->kind == WRITE_RENAME && request->flags & RENAME_EXCHANGE &&
        program_lists_would_gain(rules, self->trees.root, target, source))
        return true;
    return program_lists_would_gain(rules, self->trees.root, source, target);
}

static struct broker_answer serve_request(struct broker *self, const struct trapped_call *call,
                                          const struct write_request *request)
{
    const struct lookup lookup = {self->setup.spec, self->trees.root, call->thread,
                                  request->resolve};
    PLACE(target);
    PLACE(source);

    if (find_places(self, &lookup, request, &target, &source) < 0)
        return made(errno);
    if (target.tree.kind == TREE_OF_KERNEL && !is_unconfined_truncation(self, request))
        return left_to_kernel;
    if (target.tree.kind == TREE_OF_KERNEL && !target.tree.mount)
        return made(S_ISDIR(target.found.status.stx_mode) ? EISDIR : EACCES);
    if (would_become_runnable(self, request, &source.found, &target.found))
        return made(EXDEV);
    /* The kernel finds that out before it makes or empties a file. */
    if (request->kind == WRITE_OPEN && request->flags & (O_CREAT | O_TRUNC) &&
        thread_is_out_of_descriptors(call->thread))
        return made(EMFILE);

    struct write write = {.kind = request->kind,
                          .source.folder = -1,
                          .source_file = request->kind == WRITE_LINK ? source.found.file : -1,
                          .flags = request->flags,
                          .length = request->length,
                          .link_text = request->kind == WRITE_SYMLINK ? request->source.text : NULL,
                          .thread = call->thread,
                          .opened = -1};
    if (may_make_file(request, &target.found) && thread_umask(call->thread, &write.umask) < 0)
        return made(errno);
    write.mode = request->mode & ~write.umask;
    if (changes_named_file(request, &target.found) && describe(self, &target, &write.target) < 0)
        return made(errno);
    if (source.tree.mount && describe(self, &source, &write.source) < 0)
        return made(errno);
    /* Otherwise `thread` may have been another's number by the time that it was read. */
    if (!is_still_waiting(call))
        return made(ESRCH);

    struct performance job = {&lookup,       self->setup.sandbox->mount_namespace,
                              request,       &target.found,
                              &source.found, write.umask};
    make_checked(self, &write, perform, &job);
    return (struct broker_answer){BROKER_MADE_IT, write.problem, write.opened,
                                  request->flags & O_CLOEXEC};
}

void broker_catch_up(struct broker *self)
{
    guarded_writes_catch_up(self->guards);
}

struct broker_answer broker_serve(struct broker *self, const struct trapped_call *call)
{
    struct broker_answer answer = made(PERFORM_NAME_CHANGED);
    struct write_request request;

    broker_catch_up(self);
    int writes = request_read(call, &request);
    if (writes <= 0)
        return writes < 0 ? made(errno) : left_to_kernel;
    for (int tries = 0; answer.problem == PERFORM_NAME_CHANGED && tries < MOST_TRIES; tries++) {
        if (!write_lock_take(&self->lock))
            return (struct broker_answer){BROKER_IS_LOCKED_OUT, 0, -1, false};
        void *mark = arena_mark();
        answer = serve_request(self, call, &request);
        write_lock_release(&self->lock);
        arena_rewind(mark);
    }
    if (answer.problem < 0)
        answer.kind = BROKER_MUST_WAIT;
    return answer;
}

struct mode_change {
    int (*change)(void *context);
    void *context;
};

static int change_mode(void *context, int *opened)
{
    const struct mode_change *asked = context;

    *opened = -1;
    return asked->change(asked->context);
}

static int check_and_change_mode(struct broker *self, pid_t thread, struct found *file, mode_t mode,
                                 int (*change)(void *context), void *context)
{
    const struct lookup lookup = {self->setup.spec, self->trees.root, thread, 0};
    struct write write = {.kind = WRITE_CHMOD,
                          .source.folder = -1,
                          .source_file = -1,
                          .mode = mode,
                          .thread = thread};
    struct place place = {*file, {0}};
    int result = find_tree_of_file(self, &lookup, &place);

    *file = place.found;
    if (place.tree.is_in_doubt)
        return EACCES;
    if (result < 0 ||
        (place.tree.kind != TREE_OF_KERNEL && describe(self, &place, &write.target) < 0))
        return errno;
    make_checked(self, &write, change_mode, &(struct mode_change){change, context});
    return write.problem;
}

int broker_change_mode(struct broker *self, pid_t thread, struct found *file, mode_t mode,
                       int (*change)(void *context), void *context)
{
    struct statx named;

    if (!write_lock_take(&self->lock))
        return -1;
    /* Another step may have renamed it since it was looked up. */
    if (file->folder >= 0 && (lookup_status(file->folder, file->name, &named) < 0 ||
                              !is_same_inode(&named, &file->status)))
        fd_close(&file->folder);
    int problem = check_and_change_mode(self, thread, file, mode, change, context);
    write_lock_release(&self->lock);
    return problem;
}

bool broker_covers(const struct broker *self, const char *path)
{
    return trees_at_path(&self->trees, path).kind != TREE_OF_KERNEL;
}

struct broker *broker_open(const struct broker_setup *setup)
{
    struct broker *self = arena_alloc(sizeof *self);

    self->setup = *setup;
    self->landlock_covers_truncation = landlock_covers_truncation();
    if (trees_open(&self->trees, setup->spec, setup->sandbox->root, setup->sandbox->private_tmpfs) <
        0)
        return NULL;
    self->lock = write_lock_open(setup->workspace);
    self->guards = guarded_writes_new(setup->spec, setup->sandbox, setup->loop);
    return self;
}

static void add_held(void *held, const char *path)
{
    list_push((string_list *)held, arena_string(path));
}

void broker_step_ended(struct broker *self, string_list *held)
{
    guarded_writes_step_ended(self->guards, add_held, held);
}

void broker_close(struct broker *self, bool has_successor)
{
    if (!has_successor)
        guarded_writes_end(self->guards);
    fd_close(&self->lock.file);
    trees_close(&self->trees);
}
