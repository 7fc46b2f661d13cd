/*
 * Keeps git from taking a hold for the user's change to a tracked file. Only the entries' flags and
 * cached file status are changed, under git's lock, so what is staged stays as it is.
 *
 * The entry of a file that is missing gets the assume-unchanged bit. That bit would make a later
 * checkout refuse a file that kept its old content. So there the entry gets the old file's status
 * instead: git then takes the file to be up to date, until the user edits it.
 */
#include "guard/trust/held.h"

#include "git/files.h"
#include "git/repository.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/say.h"
#include "util/sorted.h"

#include <endian.h>
#include <errno.h>
#include <limits.h>
#include <nettle/sha1.h>
#include <nettle/sha2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_INDEX_BYTES = 1 << 30,
    LOCK_TRIES = 20,
    LOCK_PAUSE_US = 10000,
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

/* The newest item at a path, or NULL. */
static const struct held_item *item_at(const held_list *items, const char *path)
{
    size_t low = 0, high = items->count;

    while (low < high) {
        size_t middle = (low + high) / 2;
        if (path_compare(items->items[middle].path, path) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low && strcmp(items->items[low - 1].path, path) == 0 ? &items->items[low - 1] : NULL;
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
    char *id = edit->bytes->data + ((const char *)entry->object - edit->bytes->data);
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
        new.device = *flags &ASSUME_UNCHANGED ? htobe32(OWN_MARK) : old.device;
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

static void renew_checksum(struct buffer *bytes, size_t id_size)
{
    size_t length = bytes->length - id_size;
    uint8_t *data = (uint8_t *)bytes->data;
    struct sha256_ctx sha256;
    struct sha1_ctx sha1;

    if (id_size == SHA256_DIGEST_SIZE) {
        sha256_init(&sha256);
        sha256_update(&sha256, length, data);
        sha256_digest(&sha256, id_size, data + length);
    } else {
        sha1_init(&sha1);
        sha1_update(&sha1, length, data);
        sha1_digest(&sha1, id_size, data + length);
    }
}

/* Reads the index and edits it in memory. Returns whether that changed it. */
static bool edit_in_memory(int git, struct index_edit *edit, struct stat *status)
{
    OWNED_FD fd = open_no_links(git, "index", O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);

    buffer_free(edit->bytes);
    edit->is_changed = false;
    if (git_file_read(fd, edit->bytes) < 0 || fstat(fd, status) < 0)
        return false;
    bool is_index = index_parse((const unsigned char *)buffer_string(edit->bytes),
                                edit->bytes->length, edit->id_size, edit_entry, edit);
    return is_index && edit->is_changed;
}

static int lock_index(int git)
{
    for (int tries = 1;; tries++) {
        int fd = open_no_links(git, "index.lock", O_WRONLY | O_CREAT | O_EXCL, 0600);
        if (fd >= 0 || errno != EEXIST || tries == LOCK_TRIES)
            return fd;
        usleep(LOCK_PAUSE_US);
    }
}

/* It keeps its date, by which git tells the entries that are too new for it to believe. */
static int write_index(int lock, struct index_edit *edit, const struct stat *status)
{
    renew_checksum(edit->bytes, edit->id_size);
    if (fd_write_all(lock, edit->bytes->data, edit->bytes->length) < 0)
        return -1;
    if (geteuid() == 0 && fchown(lock, status->st_uid, status->st_gid) < 0)
        return -1;
    if (fchmod(lock, status->st_mode & 0666) < 0)
        return -1;
    return futimens(lock, (struct timespec[]){status->st_atim, status->st_mtim});
}

static int edit_index(const char *work_tree, const held_list *items, bool clears,
                      const char *running_step)
{
    const char *folder = repository_folder(work_tree);
    BUFFER(bytes, MOST_INDEX_BYTES);
    struct git_config config;
    struct stat status;

    if (!folder)
        return 0;
    git_config_read(AT_FDCWD, path_join(repository_common(folder), "config"), &config);
    struct index_edit edit = {work_tree, items, clears,      git_hash_size(&config),
                              &bytes,    false, running_step};
    OWNED_FD git = open_no_links(AT_FDCWD, folder, O_PATH | O_DIRECTORY, 0);
    /* Most held files are not tracked, and need no lock. */
    if (git < 0 || !edit_in_memory(git, &edit, &status))
        return 0;

    OWNED_FD lock = lock_index(git);
    /* A running step's git has the lock, and its new index will be marked in turn. */
    if (lock < 0)
        return running_step && errno == EEXIST ? 0 : -1;
    bool is_changed = edit_in_memory(git, &edit, &status);
    if (is_changed && write_index(lock, &edit, &status) == 0)
        return renameat(git, "index.lock", git, "index");
    int problem = errno;
    unlinkat(git, "index.lock", 0);
    errno = problem;
    return is_changed ? -1 : 0;
}

static void edit_indexes(const held_list *items, bool clears, const char *running_step)
{
    string_list work_trees = {0};
    const char *last = "";

    list_each (item, items) {
        const char *work_tree = work_tree_of(item->path);
        if (work_tree)
            list_push(&work_trees, work_tree);
    }
    strings_sort(&work_trees);
    list_each (work_tree, &work_trees) {
        if (strcmp(*work_tree, last) != 0 &&
            edit_index(*work_tree, items, clears, running_step) < 0)
            say_error("cannot update git's index in %s (%s), so check `git status` and `git "
                      "ls-files -v` before you commit",
                      *work_tree, errno == EEXIST ? "it is locked" : strerror(errno));
        last = *work_tree;
    }
}

void index_marks_set(const held_list *items, const char *running_step)
{
    edit_indexes(items, false, running_step);
}

void index_marks_clear(const held_list *items)
{
    edit_indexes(items, true, NULL);
}
