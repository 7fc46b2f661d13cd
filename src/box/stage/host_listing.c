/*
 * The file is a series of 64-bit hashes: of the version and the step's time, of each path, and of
 * "FOLDER/" after the last name of each folder that counts. What is missing is unknown.
 */
#include "box/stage/host_listing.h"

#include "box/stage/merge_base.h"
#include "util/digest.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MOST_BYTES = 256 << 20,
    NAMES_A_TURN = 2000,
    NAMES_A_FOLDER = 20, /* what opening one costs */
};

static uint64_t hash_of(const char *text)
{
    return fnv_add(FNV_START, text, strlen(text));
}

static uint64_t header_of(struct timespec since)
{
    return hash_of(arena_format("1 %jd %ld", (intmax_t)since.tv_sec, since.tv_nsec));
}

static void add_hash(struct buffer *out, uint64_t hash)
{
    buffer_add(out, &hash, sizeof hash);
}

static void stop(struct host_listing_writer *writer)
{
    if (writer->folders.limit)
        fd_close(&writer->file);
    buffer_free(&writer->folders);
    writer->next = 0;
}

void host_listing_begin(struct host_listing_writer *writer, const struct box *box,
                        const string_list *roots, struct timespec since)
{
    ARENA_SCOPE;
    uint64_t header = header_of(since);

    stop(writer);
    /* A snapshot may share the old file. */
    unlink(layers_metadata(box, "listing"));
    *writer = (struct host_listing_writer){
        .file =
            open(layers_metadata(box, "listing"), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600),
        .since = since,
        .folders.limit = MOST_BYTES,
    };
    if (writer->file < 0 || fd_write_all(writer->file, &header, sizeof header) < 0)
        return;
    list_each (root, roots)
        buffer_add_field(&writer->folders, *root);
}

static void read_folder(struct host_listing_writer *writer, const char *folder, struct buffer *out)
{
    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, folder);
    struct stat status;

    if (!dir)
        return;
    errno = 0;
    for (const struct dirent *entry; (entry = dir_next(dir)); errno = 0) {
        const char *path = path_join(folder, entry->d_name);
        add_hash(out, hash_of(path));
        if (dir_entry_type(dir, entry) == DT_DIR)
            buffer_add_field(&writer->folders, path);
    }
    if (!errno && fstat(dir->fd, &status) == 0 &&
        !file_time_is_after(status.st_ctim, writer->since))
        add_hash(out, hash_of(arena_format("%s/", folder)));
}

bool host_listing_continue(struct host_listing_writer *writer)
{
    BUFFER(out, MOST_BYTES);
    ARENA_SCOPE;

    for (size_t folders = 0;
         writer->next < writer->folders.length &&
         folders * NAMES_A_FOLDER + out.length / sizeof(uint64_t) < NAMES_A_TURN;
         folders++) {
        const char *folder = arena_string(writer->folders.data + writer->next);
        writer->next += strlen(folder) + 1;
        read_folder(writer, folder, &out);
    }
    if (!out.full && fd_write_all(writer->file, buffer_string(&out), out.length) == 0 &&
        writer->next < writer->folders.length)
        return true;
    stop(writer);
    return false;
}

static int by_bytes(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(uint64_t));
}

static void read_hashes(struct host_listing *listing)
{
    struct buffer *hashes = &listing->hashes;
    uint64_t header = header_of(listing->since);

    listing->is_read = true;
    hashes->limit = MOST_BYTES;
    file_read(AT_FDCWD, layers_metadata(listing->box, "listing"), hashes);
    if (hashes->length < sizeof header || by_bytes(hashes->data, &header) != 0)
        buffer_free(hashes);
    else
        qsort(hashes->data, hashes->length / sizeof header, sizeof header, by_bytes);
}

static bool has(const struct host_listing *listing, const char *text)
{
    uint64_t hash = hash_of(text);

    return bsearch(&hash, buffer_string(&listing->hashes), listing->hashes.length / sizeof hash,
                   sizeof hash, by_bytes);
}

bool host_listing_may_have(struct host_listing *listing, const char *root, const char *path)
{
    if (!listing->is_read)
        read_hashes(listing);
    for (; strcmp(path, root) != 0; path = path_parent(path))
        if (has(listing, arena_format("%s/", path_parent(path))))
            return has(listing, path);
    return true;
}
