/*
 * The cache is listings/2/SHA-256-OF-THE-ROOT in the state folder, where 2 is the version. It holds
 * the patterns of ENTRY_SETTINGS and a NUL, and then the root as a record: a `struct stored`, the
 * name, the entries, and a record for each subfolder.
 */
#include "guard/folder_tree.h"

#include "secret/secrets.h"
#include "util/date.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/pack.h"
#include "util/sorted.h"
#include "util/strict_stat.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>

enum {
    MOST_BYTES = 1 << 30,
    MOST_DEPTH = PATH_MAX / 2,
    UNUSED_SECONDS = 600,
    /* The longest tick of a file system that keeps whole seconds. */
    COARSE_TICK_SECONDS = 2,
    /* In entries read. */
    COST_OF_A_FOLDER = 20,
    WORTH_CACHING = 160,
};

struct stored {
    uint64_t inode;
    int64_t changed;
    uint32_t folder_count, name_size, entries_size, is_reliable;
};

struct tree {
    struct tree *next;
    time_t used;
    struct tree_folder top; /* its name is the root's path */
};

static struct tree *trees;
static uint32_t pass = 1;
static size_t unsaved_cost;

static void clear(struct tree_folder *folder)
{
    tree_each_folder (child, folder) {
        clear(child);
        free(child->name);
    }
    free(folder->folders);
    free(folder->entries);
    *folder = (struct tree_folder){.name = folder->name};
}

static const char *cache_path(const char *root)
{
    return arena_format("%s/listings/2/%s", folder_state(), digest_string(root));
}

/* Copies the next `size` bytes, which must end with a NUL. Returns NULL if they do not. */
static char *take_text(struct unpack *in, size_t size)
{
    char *text = size && size <= in->left && !in->at[size - 1] ? calloc(1, size + 1) : NULL;

    if (text)
        unpack_into(in, text, size);
    return text;
}

static bool read_record(struct unpack *in, struct tree_folder *folder, int depth)
{
    struct stored stored;

    unpack_value(in, stored);
    free(folder->name);
    folder->name = take_text(in, stored.name_size);
    folder->entries = take_text(in, stored.entries_size);
    if (!folder->name || !folder->entries || stored.folder_count > in->left || depth > MOST_DEPTH)
        return false;
    if (stored.folder_count) {
        folder->folders = calloc(stored.folder_count, sizeof *folder->folders);
        if (!folder->folders)
            return false;
    }
    folder->folder_count = stored.folder_count;
    folder->inode = stored.inode;
    folder->changed = stored.changed;
    folder->is_reliable = stored.is_reliable;
    tree_each_folder (child, folder)
        if (!read_record(in, child, depth + 1))
            return false;
    return true;
}

static void read_cache(const char *root, struct tree_folder *top)
{
    BUFFER(content, MOST_BYTES);
    size_t at = strlen(secret_file_patterns()) + 1;

    if (file_read(AT_FDCWD, cache_path(root), &content) < 0 || content.length < at ||
        strcmp(buffer_string(&content), secret_file_patterns()) != 0)
        return;
    if (!read_record(&(struct unpack){content.data + at, content.length - at, false}, top, 0))
        clear(top);
    free(top->name);
}

struct tree_folder *folder_tree_of(const char *root)
{
    for (struct tree *tree = trees; tree; tree = tree->next) {
        if (strcmp(tree->top.name, root) == 0) {
            tree->used = time(NULL);
            return &tree->top;
        }
    }

    struct tree *tree = calloc(1, sizeof *tree + strlen(root) + 1);
    if (!tree)
        return arena_alloc(sizeof tree->top);
    read_cache(root, &tree->top);
    tree->top.name = strcpy((char *)(tree + 1), root);
    tree->used = time(NULL);
    tree->next = trees;
    trees = tree;
    return &tree->top;
}

static void write_record(struct buffer *content, const struct tree_folder *folder)
{
    const char *entries = folder->entries ?: "", *end = entries;

    while (*end)
        end += strlen(end) + 1;
    struct stored stored = {folder->inode,
                            folder->changed,
                            folder->folder_count,
                            (uint32_t)strlen(folder->name) + 1,
                            (uint32_t)(end - entries) + 1,
                            folder->is_reliable};
    buffer_add(content, &stored, sizeof stored);
    buffer_add(content, folder->name, stored.name_size);
    buffer_add(content, entries, stored.entries_size);
    tree_each_folder (child, folder)
        write_record(content, child);
}

void folder_tree_save(const char *root)
{
    if (unsaved_cost < WORTH_CACHING)
        return;
    unsaved_cost = 0;

    BUFFER(content, MOST_BYTES);
    buffer_add_field(&content, secret_file_patterns());
    write_record(&content, folder_tree_of(root));
    if (!content.full)
        state_file_put(cache_path(root), content.data, content.length);
}

/* A step can lead the scan to any number of roots, so those that have gone unused are dropped. */
void folder_tree_expire(void)
{
    pass++;
    for (struct tree **link = &trees, *tree; (tree = *link);) {
        if (tree->used + UNUSED_SECONDS > time(NULL)) {
            link = &tree->next;
            continue;
        }
        *link = tree->next;
        clear(&tree->top);
        free(tree);
    }
}

int64_t path_changed_at(const char *path)
{
    struct stat status;

    return lstat(path, &status) == 0 ? time_in_nanoseconds(status.st_ctim) : 0;
}

static bool is_reliable(const char *path, const struct stat *status)
{
    static dev_t device;
    static bool is_local;
    struct timespec now;

    /* On a share or a FUSE mount, a folder's times may not follow its entries. */
    if (status->st_dev != device)
        is_local = folder_is_local(path);
    device = status->st_dev;
    /* A change within the same tick of the clock would leave the ctime as it is. */
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    if (!status->st_ctim.tv_nsec)
        now.tv_sec -= COARSE_TICK_SECONDS;
    return is_local && time_in_nanoseconds(status->st_ctim) < time_in_nanoseconds(now);
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct tree_folder *)a)->name, ((const struct tree_folder *)b)->name);
}

/* Takes over what is known of the subfolders that are still there. Returns -1 and errno. */
static int adopt_folders(struct tree_folder *folder, const struct buffer *names, size_t count,
                         struct tree_folder *old)
{
    if (!count)
        return 0;
    folder->folders = calloc(count, sizeof *folder->folders);
    if (!folder->folders)
        return -1;
    for (char *name = names->data; folder->folder_count < count; name += strlen(name) + 1) {
        struct tree_folder *child = &folder->folders[folder->folder_count];
        struct tree_folder *known = array_search(&(struct tree_folder){.name = name}, old->folders,
                                                 old->folder_count, sizeof *known, by_name);
        if (known) {
            *child = *known;
            *known = (struct tree_folder){.name = known->name};
        }
        child->name = strdup(name);
        folder->folder_count++;
        if (!child->name)
            return -1;
    }
    qsort(folder->folders, count, sizeof *folder->folders, by_name);
    return 0;
}

static char kind_of(const char *name, int type)
{
    if (secret_file_named(name))
        return type == DT_LNK ? ENTRY_SETTINGS_LINK : ENTRY_SETTINGS;
    return type == DT_LNK ? ENTRY_LINK : ENTRY_FILE;
}

/* Returns how many entries it read, or -1 and errno. */
static ssize_t read_entries(struct tree_folder *folder, const char *path, struct tree_folder *old)
{
    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, path);
    BUFFER(entries, MOST_BYTES);
    BUFFER(names, MOST_BYTES);
    size_t folders = 0;
    ssize_t count = 0;

    if (!dir)
        return -1;
    errno = 0;
    for (const struct dirent *entry; (entry = dir_next(dir)); errno = 0, count++) {
        int type = dir_entry_type(dir, entry);
        if (type != DT_DIR)
            buffer_add(&entries, &(char){kind_of(entry->d_name, type)}, 1);
        buffer_add_field(type == DT_DIR ? &names : &entries, entry->d_name);
        folders += type == DT_DIR;
    }
    if (errno)
        return -1;
    buffer_add(&entries, "", 1);
    errno = ENOMEM;
    if (entries.full || names.full)
        return -1;
    folder->entries =
        take_text(&(struct unpack){entries.data, entries.length, false}, entries.length);
    if (!folder->entries || adopt_folders(folder, &names, folders, old) < 0)
        return -1;
    return count;
}

int folder_tree_list(struct tree_folder *folder, const char *path)
{
    struct stat status;

    if (folder->pass == pass)
        return 0;
    if (strict_lstat(path, &status) < 0)
        return -1;
    const int64_t changed = time_in_nanoseconds(status.st_ctim);
    if (folder->is_reliable && folder->inode == status.st_ino && folder->changed == changed) {
        folder->mode = status.st_mode;
        folder->pass = pass;
        return 0;
    }

    /* Before the entries are read, so that a change meanwhile is one that the ctime shows. */
    const bool reliable = is_reliable(path, &status);
    struct tree_folder old = *folder;
    *folder = (struct tree_folder){.name = old.name};
    ssize_t count = read_entries(folder, path, &old);
    int problem = errno;
    clear(&old);
    if (count < 0) {
        clear(folder);
        errno = problem;
        return strict_result(-1, path);
    }
    folder->mode = status.st_mode;
    folder->pass = pass;
    folder->inode = status.st_ino;
    folder->changed = changed;
    folder->is_reliable = reliable;
    unsaved_cost += reliable ? COST_OF_A_FOLDER + (size_t)count : 0;
    return 0;
}
