/*
 * Keeps git from taking a hold for the user's change to a tracked file. Only the entries' flags and
 * cached file status are changed, under git's lock, so what is staged stays as it is.
 *
 * The entry of a file that is missing gets the assume-unchanged bit. That bit would make a later
 * checkout refuse a file that kept its old content. So there the entry gets the old file's status
 * instead: git then takes the file to be up to date, until the user edits it.
 */
#include "guard/trust/held.h"

#include "audit/log.h"
#include "git/files.h"
#include "git/index.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/say.h"
#include "util/sorted.h"

#include <endian.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>

enum {
    LOCK_WAIT_MS = 200,
    ASSUME_UNCHANGED = 0x80, /* in the first byte of an entry's flags */
    MERGE_STAGE = 0x3000,
    /* In the device number, which git does not compare. It tells sbx's bit from the user's own. */
    OWN_MARK = 0x73627868,
};

/* What precedes an entry's object id, in network byte order. */
struct cached_status {
    uint32_t changed, changed_ns, modified, modified_ns, device, inode, mode, uid, gid, size;
};

struct index_edit {
    const char *work_tree;
    const held_list *items;
    bool clears;
    size_t id_size;
    struct buffer *bytes;
    bool is_changed;
    const char *running_step;
};

/* It sorts after every item at its path. */
static int by_path_then_last(const void *path, const void *item)
{
    return path_compare(path, ((const struct held_item *)item)->path) ?: 1;
}

/* The newest item at a path, or NULL. */
static const struct held_item *item_at(const held_list *items, const char *path)
{
    size_t end = list_position(items, path, by_path_then_last);

    return end && strcmp(items->items[end - 1].path, path) == 0 ? &items->items[end - 1] : NULL;
}

/* Whether git would have written this entry's content, and the old content is there instead. */
static bool has_old_content(const struct held_item *item, const struct index_entry *entry,
                            size_t id_size)
{
    LOADED_CONTENT(held);
    LOADED_CONTENT(host);

    if (held_item_load(item, NULL, &held) < 0)
        return false;
    struct blob_ids blobs = loaded_content_blob_ids(&held, id_size);
    if (!blob_ids_have(&blobs, entry->object))
        return false;
    if (guarded_content_load_at(AT_FDCWD, item->path, &host) < 0)
        return false;
    return strcmp(loaded_content_digest(&host), item->host_digest) == 0;
}

static struct cached_status cached_status_of(const struct stat *file, uint32_t mode)
{
    return (struct cached_status){
        .changed = htobe32((uint32_t)file->st_ctim.tv_sec),
        .changed_ns = htobe32((uint32_t)file->st_ctim.tv_nsec),
        .modified = htobe32((uint32_t)file->st_mtim.tv_sec),
        .modified_ns = htobe32((uint32_t)file->st_mtim.tv_nsec),
        .device = htobe32((uint32_t)file->st_dev),
        .inode = htobe32((uint32_t)file->st_ino),
        .mode = htobe32(mode),
        .uid = htobe32(file->st_uid),
        .gid = htobe32(file->st_gid),
        .size = htobe32((uint32_t)file->st_size),
    };
}

static void edit_entry(void *context, const struct index_entry *entry)
{
    struct index_edit *edit = context;
    struct cached_status old, new;
    char path[PATH_MAX];
    struct stat file;

    if (snprintf(path, sizeof path, "%s/%s", edit->work_tree, entry->path) >= PATH_MAX)
        return;
    const struct held_item *item = item_at(edit->items, path);
    if (!item || entry->flags & MERGE_STAGE)
        return;
    if (entry->object_at < sizeof old ||
        (uint64_t)entry->object_at + edit->id_size >= edit->bytes->length)
        return;
    char *id = edit->bytes->data + entry->object_at;
    unsigned char *flags = (unsigned char *)id + edit->id_size, old_flags = *flags;
    memcpy(&old, id - sizeof old, sizeof old);
    if (entry->flags & INDEX_OVERLOOKED && old.device != htobe32(OWN_MARK))
        return;

    new = (struct cached_status){.mode = old.mode};
    *flags &= (unsigned char)~ASSUME_UNCHANGED;
    if (edit->running_step && strcmp(item->step, edit->running_step) == 0) {
        if (has_old_content(item, entry, edit->id_size))
            *flags |= ASSUME_UNCHANGED;
        new = old;
        if (*flags & ASSUME_UNCHANGED)
            new.device = htobe32(OWN_MARK);
    } else if (!edit->clears && lstat(path, &file) < 0) {
        new.device = htobe32(OWN_MARK);
        *flags |= ASSUME_UNCHANGED;
    } else if (!edit->clears) {
        new = has_old_content(item, entry, edit->id_size) ? cached_status_of(&file, entry->mode)
                                                          : old;
    }
    memcpy(id - sizeof new, &new, sizeof new);
    edit->is_changed |= *flags != old_flags || memcmp(&old, &new, sizeof old) != 0;
}

/* Reads the index and edits it in memory. Returns whether that changed it. */
static bool edit_in_memory(int git, struct index_edit *edit, struct stat *status)
{
    OWNED_FD fd = open_to_read(git, "index");

    buffer_free(edit->bytes);
    edit->is_changed = false;
    if (git_file_read(fd, edit->bytes) < 0 || fstat(fd, status) < 0)
        return false;
    bool is_index = index_parse((const unsigned char *)buffer_string(edit->bytes),
                                edit->bytes->length, edit->id_size, edit_entry, edit);
    return is_index && edit->is_changed;
}

/* It keeps its date, by which git tells the entries that are too new for it to believe. */
static int write_index(int lock, struct index_edit *edit, const struct stat *status)
{
    unsigned char *bytes = (unsigned char *)edit->bytes->data;
    const size_t checksum_at = edit->bytes->length - edit->id_size;

    git_hash(NULL, bytes, checksum_at, edit->id_size, bytes + checksum_at);
    if (fd_write_all(lock, edit->bytes->data, edit->bytes->length) < 0)
        return -1;
    if (file_copy_owner(lock, "", status) < 0 || fchmod(lock, status->st_mode & 0666) < 0)
        return -1;
    return futimens(lock, (struct timespec[]){status->st_atim, status->st_mtim});
}

static int edit_index(const char *work_tree, const held_list *items, bool clears,
                      const char *running_step)
{
    const char *folder = repository_folder(work_tree);
    BUFFER(bytes, INDEX_MOST_BYTES);
    struct stat status;

    if (!folder)
        return 0;
    const size_t id_size = git_hash_size_in(repository_common(folder));
    struct index_edit edit = {work_tree, items, clears, id_size, &bytes, false, running_step};
    OWNED_FD git = open_as_folder(AT_FDCWD, folder);
    /* Most held files are not tracked, and need no lock. */
    if (git < 0 || !edit_in_memory(git, &edit, &status))
        return 0;

    LOCK_FILE(lock, git, "index", LOCK_WAIT_MS);
    /* A running step's git has the lock, and its new index will be marked in turn. */
    if (lock.fd < 0)
        return running_step && errno == EEXIST ? 0 : -1;
    if (!edit_in_memory(git, &edit, &status))
        return 0;
    if (write_index(lock.fd, &edit, &status) < 0 || renameat(git, lock.name, git, "index") < 0)
        return -1;
    fd_close(&lock.fd);
    return 0;
}

static void edit_indexes(const held_list *items, bool clears, const char *running_step)
{
    string_list work_trees = {0};

    list_each (item, items) {
        const char *work_tree = work_tree_of(item->path);
        if (work_tree)
            list_push(&work_trees, work_tree);
    }
    strings_sort_unique(&work_trees);
    list_each (work_tree, &work_trees)
        if (edit_index(*work_tree, items, clears, running_step) < 0)
            say_error("cannot update git's index in %s (%s), so check `git status` and `git "
                      "ls-files -v` before you commit",
                      *work_tree, errno == EEXIST ? "it is locked" : strerror(errno));
}

void index_marks_clear(const held_list *items)
{
    edit_indexes(items, true, NULL);
}

static void update_indexes(const char *workspace, const char *running_step)
{
    ARENA_SCOPE;
    held_list items = {0};

    held_store_list(&items);
    list_keep(item, &items,
              path_under(item->path, workspace) || strcmp(item->workspace, workspace) == 0);
    edit_indexes(&items, false, running_step);
}

void held_update_indexes(const char *workspace)
{
    update_indexes(workspace, NULL);
}

void held_update_indexes_during_step(const char *workspace)
{
    update_indexes(workspace, audit_step());
}
