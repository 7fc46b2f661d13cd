/*
 * An undo is recorded as a step is. It first keeps all that it will replace or remove, and only
 * then writes, so it can be killed at any point and then be run again or undone.
 */
#include "undo/restore.h"

#include "box/apply/locks.h"
#include "box/copy/access.h"
#include "guard/trust/held.h"
#include "undo/guards.h"
#include "undo/recorder.h"
#include "undo/store.h"
#include "undo/table.h"
#include "util/cleanup.h"
#include "util/date.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/words.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

enum {
    TEXT_PROBE_BYTES = 8000, /* git takes a file for binary if these hold a NUL */
};

struct restorer {
    struct restore_request *request;
    struct undo_changes *changes;
    const char *own_folder; /* in the store */
    struct path_reader reader;
    struct table linked; /* by earlier inode: changes with several links that are back, plus 1 */
    bool has_held;
};

bool restore_may_discard(const struct dir *dir, const struct dirent *entry)
{
    return dir_entry_type(dir, entry) == DT_SOCK || strcmp(entry->d_name, UNDO_TEMP) == 0;
}

static bool has_git_lock(const struct undo_changes *changes, const struct undo_change *change)
{
    const char *git = strstr(change->path, ".git/");
    bool is_locked = (git && strstr(git, "/refs/")) ||
                     word_is_among(path_name(change->path), GIT_LOCKED_NAMES " tables.list");

    if (!git || !is_locked || strstr(git, "/logs/") ||
        !(S_ISREG(change->earlier.mode) || S_ISREG(change->now.mode)))
        return false;
    /* The step's own git was killed, and left the lock. */
    const struct undo_change *lock = undo_change_at(changes, arena_format("%s.lock", change->path));
    return !lock || !lock->is_needed;
}

static int take_locks(struct restorer *self, struct error *error)
{
    list_each (change, &self->changes->list)
        if (undo_change_is_due(change) && has_git_lock(self->changes, change) &&
            path_reader_folder(&self->reader, change->path) >= 0 &&
            git_lock(change->path, error) < 0)
            return -1;
    return 0;
}

/* Fills `status` with what is at the path, and fails unless that is what was compared. */
static int check_unchanged(struct restorer *self, struct undo_change *change, struct stat *status,
                           struct error *error)
{
    int folder = path_reader_folder(&self->reader, change->path);

    if (folder < 0 || fstatat(folder, path_name(change->path), status, AT_SYMLINK_NOFOLLOW) < 0)
        *status = (struct stat){0};
    struct path_state now = state_from(status);
    if (S_ISREG(now.mode) && change->now.digest)
        now.digest = state_index_digest(folder, path_name(change->path));
    /* Writing through one hard link has changed the others. */
    if (state_same(&now, &change->now) || (now.links > 1 && state_same(&now, &change->earlier)))
        return 0;
    change->conflict = "it changed while undo ran";
    return fail_as(error, EBUSY, "%s changed while undo ran (run it again)", change->path);
}

/* Other links to the file changed with it, and only a write in place gives them back their text. */
static bool is_written_in_place(const struct undo_change *change)
{
    /* An undo in between may have given all the links a new inode. */
    const struct path_state *last = change->conflict ? &change->now : &change->expected;

    return S_ISREG(change->now.mode) && state_same_inode(last, &change->earlier) &&
           change->now.links > 1 && change->earlier.links > 1 && !change->source.is_in_workspace;
}

static bool changes_only_mode(const struct undo_change *change)
{
    if (S_ISDIR(change->now.mode))
        return S_ISDIR(change->earlier.mode);
    return S_ISREG(change->now.mode) && change->source.is_in_workspace &&
           strcmp(change->source.path, change->path) == 0;
}

static bool is_kept(const struct restorer *self, const struct stat *status)
{
    struct path_state state = state_from(status);

    return !S_ISREG(state.mode) ||
           access(path_join(self->own_folder, journal_version_name(&state).text), F_OK) == 0;
}

static int keep_present(struct restorer *self, struct error *error)
{
    const struct stat nothing = {0};
    const char *recorded = "";

    list_each (change, &self->changes->list) {
        struct stat status;
        if (!undo_change_is_due(change))
            continue;
        if (check_unchanged(self, change, &status, error) < 0)
            return -1;
        enum undo_kind kind = changes_only_mode(change)     ? UNDO_NAME
                              : is_written_in_place(change) ? UNDO_WRITE
                                                            : UNDO_REMOVE;
        undo_before(kind, &(struct undo_place){change->path, &status, -1}, NULL);
        if (kind != UNDO_NAME && change->conflict && !is_kept(self, &status))
            return fail(error,
                        "cannot keep the present %s in %s, so nothing was written (move it away)",
                        change->path, folder_state());
        const char *temporary = path_join(path_parent(change->path), UNDO_TEMP);
        if (change->earlier.mode && strcmp(temporary, recorded) != 0)
            undo_before(UNDO_NAME, &(struct undo_place){recorded = temporary, &nothing, -1}, NULL);
    }
    errno = ENOSPC;
    if (undo_own_journal()->flags & JOURNAL_HAS_GAPS && !self->request->force)
        return fail_errno(error, "cannot record the undo in %s (--force goes on without)",
                          self->own_folder);
    return 0;
}

/* A moved file's present path may be written before its earlier one, so the kept one is used. */
static int use_kept_sources(struct restorer *self, struct error *error)
{
    list_each (change, &self->changes->list) {
        struct version_source *source = &change->source;
        if (!undo_change_is_due(change) || !source->is_in_workspace || changes_only_mode(change))
            continue;
        const struct undo_change *holder = undo_change_at(self->changes, source->path);
        if (!holder || !undo_change_is_due(holder) || changes_only_mode(holder))
            continue;
        source->path = path_join(self->own_folder, journal_version_name(&source->state).text);
        source->is_in_workspace = false;
        if (access(source->path, F_OK) < 0)
            return fail(error, "there is no room in %s to move %s back, so nothing was written",
                        folder_state(), holder->path);
    }
    return 0;
}

static int remove_folder(int parent, const char *path)
{
    OWNED_DIR dir = dir_open_no_links(parent, path_name(path));

    if (strstr(path, ".git"))
        git_unlock_beneath(path);
    dir_each (entry, dir)
        if (restore_may_discard(dir, entry))
            unlinkat(dir->fd, entry->d_name, 0);
    return unlinkat(parent, path_name(path), AT_REMOVEDIR);
}

/* Where no user namespace lets this process ignore modes, it makes a folder writable for a moment.
 */
struct opened_up {
    int folder;
    mode_t mode;
};

static struct opened_up open_up(int folder)
{
    struct stat status;

    if (fstat(folder, &status) < 0 || status.st_mode & S_IWUSR ||
        faccessat(folder, ".", W_OK, AT_EACCESS) == 0 ||
        chmod(fd_path(folder).text, (status.st_mode & ALLPERMS) | S_IWUSR) < 0)
        return (struct opened_up){.folder = -1};
    return (struct opened_up){fcntl(folder, F_DUPFD_CLOEXEC, 0), status.st_mode & ALLPERMS};
}

static void close_again(struct opened_up *opened)
{
    if (opened->folder >= 0)
        chmod(fd_path(opened->folder).text, opened->mode);
    fd_close(&opened->folder);
}

#define OPENED_UP(folder) \
    __attribute__((cleanup(close_again), unused)) struct opened_up opened = open_up(folder)

/* Removes what a rename cannot replace. */
static int clear(struct restorer *self, struct undo_change *change, struct error *error)
{
    mode_t now = change->now.mode, earlier = change->earlier.mode;
    struct stat status;

    if (!now || (earlier && S_ISDIR(now) == S_ISDIR(earlier)))
        return 0;
    if (check_unchanged(self, change, &status, error) < 0)
        return -1;
    OPENED_UP(self->reader.folder);
    int result = S_ISDIR(now) ? remove_folder(self->reader.folder, change->path)
                              : unlinkat(self->reader.folder, path_name(change->path), 0);
    if (result < 0 && errno == ENOTEMPTY) {
        change->omission = "it holds files that are not the step's";
        return 0;
    }
    if (result < 0)
        return fail_errno(error, "cannot remove %s", change->path);
    change->now = (struct path_state){0};
    return 0;
}

static int set_mode(int folder, const char *name, mode_t mode)
{
    OWNED_FD fd = open_no_links(folder, name, O_PATH, 0);

    return fd < 0 ? -1 : chmod(fd_path(fd).text, mode & ALLPERMS);
}

/* Only root can give a file away, and a user may have left the group. */
static void try_owner(int folder, const char *name, const struct path_state *state)
{
    if (state->uid != geteuid() || state->gid != getegid())
        (void)!fchownat(folder, name, state->uid, state->gid, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH);
}

/*
 * A source file that replaces other content must look newer than what was built from that content.
 * An output keeps its time, or a stale one would look up to date. So do git's files, since git
 * tells by its index's time which entries to believe, and hard links, which share theirs with other
 * names.
 */
static bool gets_new_time(const struct restorer *self, const struct undo_change *change, int source)
{
    const char *name = path_under(change->path, self->changes->history->workspace);
    char start[TEXT_PROBE_BYTES];

    if (!S_ISREG(change->now.mode) || change->earlier.links > 1)
        return false;
    if (!name || strstr(change->path, ".git/") || undo_store_is_build_output(name))
        return false;
    ssize_t length = pread(source, start, sizeof start, 0);
    if (length < 0 || memchr(start, '\0', length))
        return false;
    return !version_source_is_at(&change->source, change->path);
}

static int fill(int fd, int source, const struct undo_change *change, bool keeps_time)
{
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, time_split(change->earlier.modified)};

    if (fd_copy_sparse(source, fd, (off_t)change->earlier.size) < 0)
        return -1;
    try_owner(fd, "", &change->earlier);
    if (fchmod(fd, change->earlier.mode & ALLPERMS) < 0)
        return -1;
    return keeps_time ? futimens(fd, times) : 0;
}

/* A file that the step moved goes back as the same inode, with nothing copied. */
static int link_moved_file(const struct restorer *self, int folder,
                           const struct undo_change *change)
{
    struct path_state kept;

    if (!path_under(change->source.path, self->own_folder) ||
        state_at(AT_FDCWD, change->source.path, &kept) < 0)
        return -1;
    if (!state_same_inode(&kept, &change->source.state) || !state_same(&kept, &change->earlier))
        return -1;
    return linkat(AT_FDCWD, change->source.path, folder, UNDO_TEMP, 0);
}

/* Files that were hard links of each other become so again. */
static int link_to_sibling(struct restorer *self, int folder, const struct undo_change *change)
{
    const struct path_state *earlier = &change->earlier;
    uint64_t hash = table_hash(&earlier->inode, sizeof earlier->inode);
    size_t cursor = 0, index;
    PATH_READER(reader);

    if (earlier->links < 2)
        return -1;
    while ((index = table_next(&self->linked, hash, &cursor))) {
        const struct undo_change *sibling = &self->changes->list.items[index - 1];
        if (state_same_inode(&sibling->earlier, earlier) && state_same(&sibling->earlier, earlier))
            return linkat(path_reader_folder(&reader, sibling->path), path_name(sibling->path),
                          folder, UNDO_TEMP, 0);
    }
    table_add(&self->linked, hash, change - self->changes->list.items + 1);
    return -1;
}

static int make_temporary(struct restorer *self, int folder, const struct undo_change *change,
                          int source, bool may_link)
{
    mode_t mode = change->earlier.mode;

    unlinkat(folder, UNDO_TEMP, 0);
    if (!S_ISREG(mode)) {
        if (S_ISLNK(mode) ? symlinkat(change->link_text, folder, UNDO_TEMP) < 0
                          : mknodat(folder, UNDO_TEMP, mode, 0) < 0)
            return -1;
        try_owner(folder, UNDO_TEMP, &change->earlier);
        return 0;
    }
    bool keeps_time = !gets_new_time(self, change, source);
    if (may_link && link_to_sibling(self, folder, change) == 0)
        return 0;
    if (may_link && keeps_time && link_moved_file(self, folder, change) == 0)
        return 0;
    OWNED_FD fd = openat(folder, UNDO_TEMP, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return -1;
    access_copy_attributes(source, fd);
    if (access_differs(source, fd))
        access_copy(source, fd);
    return fill(fd, source, change, keeps_time);
}

/*
 * The store may have content that no guard has judged: a file that another step had only just
 * written, or one that was harmless where there was no repository yet. Such content is held.
 */
static bool is_held(struct restorer *self, struct undo_change *change, int content)
{
    mode_t mode = change->earlier.mode;
    const char *link_text = S_ISLNK(mode) ? change->link_text : NULL;
    const struct guarded_content guarded = {mode, link_text, content};
    const struct proposed_change proposed = {
        .path = change->path, .mode = mode, .content = content, .link_text = link_text};
    struct classifier *classifier = self->request->classifier;
    struct judgement judgement = classifier_judge(classifier, &tree_before_change, &proposed);

    if (judgement.verdict != CHANGE_HELD ||
        undo_version_is_users_own(self->changes, classifier, change->path, &guarded))
        return false;
    const struct hold_request hold = {change->path, self->changes->history->workspace,
                                      judgement.reason, NULL};
    self->has_held |= held_keep_content(&hold, &guarded) > 0;
    change->omission = "it is guarded, and sbx cannot tell that its earlier version was yours";
    return true;
}

static int put_folder(int folder, const struct undo_change *change)
{
    const char *name = path_name(change->path);

    if (!change->now.mode) {
        if (mkdirat(folder, name, change->earlier.mode & ALLPERMS) < 0)
            return -1;
        try_owner(folder, name, &change->earlier);
    }
    return set_mode(folder, name, change->earlier.mode);
}

static int write_in_place(int folder, const struct undo_change *change, int source)
{
    OWNED_FD fd =
        open_no_links(folder, path_name(change->path), O_WRONLY | O_TRUNC | O_NONBLOCK, 0);

    return fd < 0 ? -1 : fill(fd, source, change, true);
}

/* Returns -1 and errno. */
static int put(struct restorer *self, int folder, struct undo_change *change)
{
    const char *name = path_name(change->path);
    mode_t type = change->earlier.mode & S_IFMT;
    bool is_ordinary = classifier_sensitivity(self->request->classifier, &tree_before_change,
                                              change->path, type) == SENSITIVITY_ORDINARY;
    OWNED_FD source = S_ISREG(type) ? version_source_open(&change->source) : -1;

    if (S_ISREG(type) && source < 0)
        return -1;
    if (S_ISDIR(type))
        return !is_ordinary && is_held(self, change, -1) ? 0 : put_folder(folder, change);
    if (changes_only_mode(change))
        return !is_ordinary && is_held(self, change, source)
                   ? 0
                   : set_mode(folder, name, change->earlier.mode);
    if (is_ordinary && is_written_in_place(change))
        return write_in_place(folder, change, source);
    if (make_temporary(self, folder, change, source, is_ordinary) < 0)
        return -1;
    if (!is_ordinary) {
        OWNED_FD temporary = S_ISREG(type) ? open_no_links(folder, UNDO_TEMP, O_RDONLY, 0) : -1;
        if (is_held(self, change, temporary))
            return unlinkat(folder, UNDO_TEMP, 0);
    }
    if (renameat(folder, UNDO_TEMP, folder, name) < 0)
        return -1;
    /* A rename onto another link of the same file does nothing. */
    if (change->now.links > 1)
        unlinkat(folder, UNDO_TEMP, 0);
    return 0;
}

static int restore_path(struct restorer *self, struct undo_change *change, struct error *error)
{
    struct stat status;

    if (check_unchanged(self, change, &status, error) < 0)
        return -1;
    /* `git gc` on the host removes the empty folders of loose objects. */
    if (self->reader.folder < 0 && change->is_object) {
        const char *parent = path_parent(change->path);
        mkdirat(path_reader_folder(&self->reader, parent), path_name(parent), 0755);
    }
    int folder = path_reader_folder(&self->reader, change->path);
    if (folder < 0) {
        change->omission = "its folder is gone";
        return 0;
    }
    OPENED_UP(folder);
    if (put(self, folder, change) == 0)
        return 0;
    file_abandon(folder, UNDO_TEMP);
    return fail_errno(error, "cannot put %s back", change->path);
}

static int restore(struct restorer *self, struct error *error)
{
    struct undo_changes *changes = self->changes;

    if (take_locks(self, error) < 0)
        return -1;
    if (!undo_own_journal())
        return fail_errno(error, "cannot record the undo in %s, so nothing was written",
                          folder_state());
    undo_own_journal()->flags |=
        JOURNAL_IS_UNDO | JOURNAL_UNFINISHED | (self->request->is_bare ? JOURNAL_WAS_BARE : 0);
    if (keep_present(self, error) < 0)
        return -1;
    if (use_kept_sources(self, error) < 0)
        return -1;
    for (size_t i = changes->list.count; i-- > 0;)
        if (undo_change_is_due(&changes->list.items[i]) &&
            clear(self, &changes->list.items[i], error) < 0)
            return -1;
    path_reader_close(&self->reader);
    list_each (change, &changes->list)
        if (undo_change_is_due(change) && change->earlier.mode &&
            restore_path(self, change, error) < 0)
            return -1;
    undo_own_journal()->flags &= ~JOURNAL_UNFINISHED;
    return 0;
}

int restore_changes(struct restore_request *request, struct error *error)
{
    const struct undo_history *history = request->changes->history;
    struct restorer self = {request, request->changes, .reader.folder = -1};

    if (git_locks_begin(request->host_lock, error) < 0)
        return -1;
    random_hex(request->id, sizeof request->id);
    self.own_folder = path_join(history->store, request->id);
    undo_begin(history->workspace, request->id, request->argv, NULL);
    mode_t mask = umask(0);
    int result = restore(&self, error);
    umask(mask);
    path_reader_close(&self.reader);
    table_free(&self.linked);
    git_locks_end();
    if (result == 0)
        undo_renew_held_marks(request->changes, request->classifier);
    undo_after();
    undo_end();
    cleanup_reap();
    if (self.has_held)
        held_update_indexes(history->workspace);
    return result;
}
