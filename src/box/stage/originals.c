#include "box/stage/originals.h"

#include "box/layers/layers.h"
#include "util/digest.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/sorted.h"
#include "util/words.h"

#include <sys/statvfs.h>
#include <unistd.h>

/* What must stay free, so that these copies never take the room that an apply needs. */
enum {
    SPARE_BYTES = 64 << 20,
    SPARE_INODES = 1024,
};

static const char *folder_in(const char *layer)
{
    return path_join(layer, ORIGINALS "/1");
}

const char *originals_folder(const struct box *box)
{
    return folder_in(stack_top(box));
}

static bool has_room(const char *layer)
{
    struct statvfs disk;

    return statvfs(layer, &disk) == 0 && (uint64_t)disk.f_bavail * disk.f_frsize > SPARE_BYTES &&
           (!disk.f_files || disk.f_favail > SPARE_INODES);
}

void original_keep(const char *folder, const struct entry *entry, const char *digest,
                   const char *bytes, size_t length)
{
    ARENA_SCOPE;

    each_word (name, entry->inner, "/")
        if (path_is_dependency_folder(name))
            return;
    if (entry->root->is_git || memchr(bytes, '\0', length) ||
        !has_room(path_parent(path_parent(folder))))
        return;
    OWNED_FD dir = folder_open(folder);
    OWNED_FD file = dir < 0 ? -1 : open_no_links(dir, digest, O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (file >= 0 && fd_write_all(file, bytes, length) < 0)
        file_abandon(dir, digest);
}

static bool read_from(const char *layer, const char *digest, struct buffer *text)
{
    buffer_free(text);
    return file_read(AT_FDCWD, path_join(folder_in(layer), digest), text) == 0 &&
           strcmp(digest_hex(buffer_string(text), text->length), digest) == 0;
}

bool original_read(const struct box *box, const char *digest, struct buffer *text)
{
    ARENA_SCOPE;
    struct stack stack = stack_read(box->record);

    list_each (id, &stack.ids)
        if (read_from(stack_layer(box, *id), digest, text))
            return true;
    return read_from(stack_top(box), digest, text);
}

void originals_prune(const char *folder, string_list *digests)
{
    OWNED_DIR dir = dir_open(folder);

    if (dir)
        strings_sort(digests);
    dir_each (entry, dir)
        if (!sorted_strings_have(digests, entry->d_name))
            unlinkat(dir->fd, entry->d_name, 0);
}
