#include "undo/store.h"

#include "undo/journal.h"
#include "util/date.h"
#include "util/digest.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/say.h"
#include "util/sorted.h"
#include "util/tree.h"
#include "util/words.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* Empty files. The first two say what they have to say by their time, the third by its size. */
#define UNCHECKED_FILE "unchecked"
#define PRUNED_FILE "pruned"
#define GROWTH_FILE "growth"
/* A link in a workspace's folder, whose text is the workspace. */
#define WORKSPACE_LINK "workspace"

#define MOST_BYTES (4ULL << 30)

enum {
    MOST_SECONDS = 7 * 24 * 3600,
    PRUNE_EVERY_SECONDS = 3600,
    LARGE_FILE = 1 << 20,
    LARGEST_JOURNAL = 1 << 30,
};

struct stored_step {
    const char *path;
    int64_t began;
    uint64_t bytes;
    bool is_running;
};

struct stored_file {
    struct version_name name;
    uint64_t bytes;
};

typedef LIST(struct stored_step) stored_step_list;

static const char *store_root(void)
{
    return path_join(folder_state(), "undo/1");
}

const char *undo_store_path(const char *workspace)
{
    return path_join(store_root(), digest_string(workspace));
}

int undo_store_add_step(const char *workspace, const char *id)
{
    const char *store = undo_store_path(workspace), *step = path_join(store, id);
    const char *unchecked = path_join(store, UNCHECKED_FILE);

    if (folder_make(step) < 0)
        return -1;
    if (mknod(unchecked, S_IFREG | 0600, 0) == 0) {
        utimensat(AT_FDCWD, unchecked, (struct timespec[2]){0}, 0);
        if (symlink(workspace, path_join(store, WORKSPACE_LINK)) < 0 && errno != EEXIST)
            return -1;
    }
    return open(step, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

bool undo_store_step_is_running(int journal)
{
    if (flock(journal, LOCK_SH | LOCK_NB) < 0)
        return errno == EWOULDBLOCK;
    flock(journal, LOCK_UN);
    return false;
}

/* Where the file is missing, no step has been recorded that this one could be confused with. */
void undo_store_note_unchecked(const char *workspace)
{
    struct timespec now = time_split(time_now());

    utimensat(AT_FDCWD, path_join(undo_store_path(workspace), UNCHECKED_FILE),
              (struct timespec[]){now, now}, 0);
}

int64_t undo_store_last_unchecked(const char *workspace)
{
    struct path_state state;

    state_at(AT_FDCWD, path_join(undo_store_path(workspace), UNCHECKED_FILE), &state);
    return state.modified;
}

uint64_t undo_store_limit(int folder)
{
    struct statvfs disk;

    if (fstatvfs(folder, &disk) < 0 || !disk.f_blocks)
        return MOST_BYTES;
    return MIN(disk.f_blocks / 4 * disk.f_frsize, MOST_BYTES);
}

bool undo_store_is_build_output(const char *path)
{
    for (const char *end; (end = strchr(path, '/')); path = end + 1) {
        ARENA_SCOPE;
        const char *name = arena_slice(path, end - path);
        if (strcmp(name, ".git") == 0)
            return false;
        if (word_is_among(name, "node_modules .venv venv __pycache__ target build dist out .next "
                                ".gradle .tox .cache"))
            return true;
    }
    return false;
}

/* Removes the step instead if it is too old. */
static void add_step(stored_step_list *steps, const char *path)
{
    OWNED_FD fd = open(path_join(path, JOURNAL_FILE), O_RDONLY | O_CLOEXEC);
    struct undo_journal journal = {0};
    struct stat status;

    if ((fd < 0 ? stat(path, &status) : fstat(fd, &status)) < 0)
        return;
    bool is_running = fd >= 0 && undo_store_step_is_running(fd);
    bool has_header = fd >= 0 && read(fd, &journal, sizeof journal) == sizeof journal;
    time_t ended = journal.ended ? time_split(journal.ended).tv_sec : status.st_mtime;
    if (!is_running && MIN(ended, status.st_mtime) < time(NULL) - MOST_SECONDS)
        tree_remove(AT_FDCWD, path);
    else if (has_header)
        list_push(steps, (struct stored_step){path, journal.began,
                                              journal.kept_bytes + status.st_size, is_running});
}

static int older_first(const void *a, const void *b)
{
    const struct stored_step *one = a, *other = b;

    return (one->began > other->began) - (one->began < other->began);
}

static int larger_first(const void *a, const void *b)
{
    const struct stored_file *one = a, *other = b;

    return (one->bytes < other->bytes) - (one->bytes > other->bytes);
}

/* Of a workspace with no step left. Its folder's time says when the last came or went. */
static void remove_if_unused(const struct dir *dir, const char *path)
{
    struct stat status;

    if (fstat(dir->fd, &status) < 0 || status.st_mtime >= time(NULL) - MOST_SECONDS)
        return;
    unlinkat(dir->fd, UNCHECKED_FILE, 0);
    unlinkat(dir->fd, WORKSPACE_LINK, 0);
    rmdir(path);
}

static stored_step_list find_steps(void)
{
    OWNED_DIR root = dir_open(store_root());
    stored_step_list steps = {0};

    dir_each (workspace, root) {
        const char *path = path_join(store_root(), workspace->d_name);
        OWNED_DIR dir = dir_open(path);
        size_t earlier = steps.count;
        dir_each (entry, dir)
            if (dir_entry_type(dir, entry) == DT_DIR)
                add_step(&steps, path_join(path, entry->d_name));
        if (dir && steps.count == earlier)
            remove_if_unused(dir, path);
    }
    list_sort(&steps, older_first);
    return steps;
}

enum drop_order {
    DROP_LARGE_OUTPUTS,
    DROP_OUTPUTS,
    DROP_ANY,
};

/* Drops a step's files, the largest first, until `excess` bytes are gone. Returns how many are. */
static uint64_t drop_files(struct stored_step *step, enum drop_order order, uint64_t excess)
{
    OWNED_FD folder = open(step->path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    OWNED_FD fd = openat(folder, JOURNAL_FILE, O_RDWR | O_CLOEXEC);
    BUFFER(bytes, LARGEST_JOURNAL);
    LIST(struct stored_file) files = {0};
    const char *workspace = link_read(folder, "../" WORKSPACE_LINK);
    uint64_t dropped = 0;
    struct stat status;

    if (fd < 0 || buffer_read(&bytes, fd) < 0 || bytes.length < sizeof(struct undo_journal))
        return 0;
    struct undo_journal *journal = (void *)bytes.data;
    if (journal->length > bytes.length || !workspace)
        return 0;
    journal_each (record, journal) {
        struct version_name name = journal_version_name(&record->before);
        bool is_output = undo_store_is_build_output(path_under(record->path, workspace) ?: "");
        if (!S_ISREG(record->before.mode) || (order != DROP_ANY && !is_output) ||
            (order == DROP_LARGE_OUTPUTS && record->before.size < LARGE_FILE))
            continue;
        if (fstatat(folder, name.text, &status, 0) == 0)
            list_push(&files, (struct stored_file){name, status.st_blocks * S_BLKSIZE});
    }
    list_sort(&files, larger_first);
    list_each (file, &files)
        if (dropped < excess && unlinkat(folder, file->name.text, 0) == 0)
            dropped += file->bytes;
    if (dropped > journal->kept_bytes)
        dropped = journal->kept_bytes;
    journal->kept_bytes -= dropped;
    step->bytes -= dropped;
    if (dropped && pwrite(fd, journal, sizeof *journal, 0) < 0)
        say_detail("cannot update %s", step->path);
    return dropped;
}

static void prune(int root, bool tells)
{
    stored_step_list steps = find_steps();
    int64_t excess = -(int64_t)undo_store_limit(root);

    list_each (step, &steps)
        excess += (int64_t)step->bytes;
    if (!steps.count || excess <= 0)
        return;
    struct stored_step *latest = &steps.items[steps.count - 1];
    uint64_t latest_bytes = latest->bytes;
    for (enum drop_order order = DROP_LARGE_OUTPUTS; order < DROP_ANY; order++)
        list_each (step, &steps)
            if (excess > 0 && !step->is_running)
                excess -= (int64_t)drop_files(step, order, excess);
    list_each (step, &steps) {
        if (excess <= 0 || step->is_running)
            continue;
        if (step == latest)
            drop_files(step, DROP_ANY, excess);
        else if (tree_remove(AT_FDCWD, step->path) == 0)
            excess -= (int64_t)step->bytes;
    }
    if (tells && latest->bytes < latest_bytes)
        say("step %.8s cannot be undone in full: its largest files do not fit the undo store",
            path_name(latest->path));
}

static void prune_once(int root, bool tells)
{
    OWNED_FD marker = openat(root, PRUNED_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

    if (marker >= 0 && flock(marker, LOCK_EX | LOCK_NB) < 0)
        return;
    futimens(marker, NULL);
    unlinkat(root, GROWTH_FILE, 0);
    ARENA_SCOPE;
    prune(root, tells);
}

void undo_store_prune(void)
{
    OWNED_FD root = open(store_root(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (root >= 0)
        prune_once(root, false);
}

/* Pruning reads every journal's header, which is too much to do after each step. */
void undo_store_grew(uint64_t bytes)
{
    OWNED_FD root = open(store_root(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    OWNED_FD growth = openat(root, GROWTH_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    struct stat status;

    if (root < 0)
        return;
    uint64_t kibibytes = bytes / 1024 + (fstat(growth, &status) == 0 ? status.st_size : 0);
    bool is_recent = fstatat(root, PRUNED_FILE, &status, 0) == 0 &&
                     labs(time(NULL) - status.st_mtime) < PRUNE_EVERY_SECONDS;
    bool is_little = kibibytes * 1024 < undo_store_limit(root) / 64;
    if (!is_recent || !is_little || ftruncate(growth, (off_t)kibibytes) < 0)
        prune_once(root, true);
}
