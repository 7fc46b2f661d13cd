#include "guard/deletions.h"

#include "git/files.h"
#include "git/index.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/loop.h"
#include "util/path.h"

#include <errno.h>
#include <sys/statfs.h>
#include <unistd.h>

#define LOOK_FIRST "--stage lets you look first"

enum {
    MANY = 100,
    MANY_OF_FEW = 10, /* if they are half of all */
    MOST_FOLDERS = 16,
    MOST_ENTRIES = 500,
    LARGE_INDEX_BYTES = 65536, /* of which fewer than MANY are never half */
    LONG_STEP_MS = 500,        /* beside which reading an index costs nothing */
    SKIP_WORKTREE = 0x4000 << 16,
};

static uint64_t count_free_files(const char *path)
{
    struct statfs system;

    return statfs(path, &system) < 0 ? 0 : system.f_ffree;
}

/* Adds the folders that it meets to `found`, unless that is NULL. */
static size_t count_entries(const char *path, size_t most, struct deletions *found)
{
    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, path);
    size_t count = 0;

    for (const struct dirent *entry; dir && count < most && (entry = dir_next(dir)); count++)
        if (found && entry->d_type == DT_DIR && found->folders.count < MOST_FOLDERS)
            list_push(&found->folders, (struct counted_folder){path_join(path, entry->d_name), 0});
    return count;
}

void deletions_begin(struct deletions *self, const char *workspace)
{
    size_t room = MOST_ENTRIES;

    self->workspace = workspace;
    self->git_folder = repository_folder(workspace);
    clock_gettime(CLOCK_REALTIME_COARSE, &self->began);
    if (self->git_folder) {
        self->free_files = count_free_files(workspace);
        return;
    }
    list_push(&self->folders, (struct counted_folder){workspace, 0});
    for (size_t i = 0; room && i < self->folders.count; i++) {
        size_t count = count_entries(self->folders.items[i].path, room, self);
        self->folders.items[i].entries = count;
        room -= count;
    }
}

static bool is_many(size_t gone, size_t all)
{
    return gone >= MANY || (gone >= MANY_OF_FEW && 2 * gone >= all);
}

static bool is_untouched(const struct deletions *self, const char *folder)
{
    struct stat status;

    return lstat(folder, &status) == 0 && time_is_before(status.st_ctim, self->began);
}

static const char *advice(const struct deletions *self, const char *without_undo)
{
    return self->is_recorded ? "`sbx undo` reverses the step" : without_undo;
}

static const char *find_in_folders(const struct deletions *self)
{
    size_t gone = 0, all = 0;

    list_each (folder, &self->folders) {
        all += folder->entries;
        if (folder->entries && !is_untouched(self, folder->path))
            gone += folder->entries - count_entries(folder->path, folder->entries, NULL);
    }
    return is_many(gone, all) ? arena_format("the step deleted at least %zu files and folders of "
                                             "the workspace (%s)",
                                             gone, advice(self, LOOK_FIRST))
                              : NULL;
}

struct sample {
    size_t all, gone; /* the result */
    size_t stride;
    const struct deletions *self;
};

/* One that was missing before the step has no folder above it that has changed since. */
static void sample_entry(void *context, const struct index_entry *entry)
{
    struct sample *sample = context;
    struct stat status;

    if (sample->all++ % sample->stride || sample->all > 2 * sample->stride * INDEX_MOST_SAMPLES ||
        entry->flags & SKIP_WORKTREE)
        return;
    ARENA_SCOPE;
    const char *path = arena_format("%s/%s", sample->self->workspace, entry->path);
    bool is_gone = false;
    for (; lstat(path, &status) < 0 && errno == ENOENT; path = path_parent(path))
        is_gone = true;
    sample->gone += is_gone && !is_untouched(sample->self, path) ? sample->stride : 0;
}

/* Other processes free files too. This tells from what the start has cached, and so with no fork.
 */
static bool has_touched_sample(const struct deletions *self, size_t hash_size)
{
    string_list folders = {0};
    struct stat status;

    git_sampled_folders(self->git_folder, hash_size, &folders);
    list_each (folder, &folders) {
        const char *path = arena_format("%s/%s", self->workspace, *folder);
        int result;
        while ((result = lstat(path, &status)) < 0 && errno == ENOENT)
            path = path_parent(path);
        if (result == 0 && !time_is_before(status.st_ctim, self->began))
            return true;
    }
    return false;
}

static const char *find_in_index(const struct deletions *self, uint64_t wall_ms)
{
    struct stat status;

    /* Some file systems keep no count. */
    bool is_quiet = wall_ms < LONG_STEP_MS && is_untouched(self, self->workspace);
    uint64_t free_files = count_free_files(self->workspace);
    if (is_quiet && free_files < self->free_files + MANY_OF_FEW)
        return NULL;
    OWNED_FD index = open_to_read(AT_FDCWD, path_join(self->git_folder, "index"));
    if (index < 0 || fstat(index, &status) < 0)
        return access(path_join(self->git_folder, "HEAD"), F_OK) < 0 && errno == ENOENT
                   ? arena_format("the step deleted the workspace's git repository (%s)",
                                  advice(self, LOOK_FIRST))
                   : NULL;
    if (is_quiet && status.st_size > LARGE_INDEX_BYTES && free_files < self->free_files + MANY)
        return NULL;

    struct sample sample = {0, 0, index_sample_stride(status.st_size), self};
    const size_t hash_size = git_hash_size_in(repository_common(self->git_folder));
    if (time_is_before(status.st_ctim, self->began) && !has_touched_sample(self, hash_size))
        return NULL;
    git_index_count(index, self->git_folder, hash_size, sample_entry, &sample,
                    offsetof(struct sample, stride));
    /* A few hits in a thin sample may be chance. */
    if (!is_many(sample.gone, sample.all) || sample.gone < sample.stride * MANY_OF_FEW / 2)
        return NULL;
    return arena_format("the step deleted %s%zu of %zu tracked files (%s)",
                        sample.stride > 1 ? "about " : "",
                        sample.gone < sample.all ? sample.gone : sample.all, sample.all,
                        advice(self, "`git status` lists them"));
}

const char *deletions_find(const struct deletions *self, uint64_t wall_ms)
{
    return self->git_folder ? find_in_index(self, wall_ms) : find_in_folders(self);
}
