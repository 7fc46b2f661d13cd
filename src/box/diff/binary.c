#include "box/diff/binary.h"

#include "box/apply/blend.h"
#include "git/files.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/zlib.h"

#include <errno.h>
#include <stdio.h>

enum {
    LINE_BYTES = 52,
    SHA1_BYTES = 20,
    MOST_ID_BYTES = 32,
};

/* Git checks both versions by their ids, in the hash of the repository that it runs in. */
static size_t id_size_for(const struct changes *changes)
{
    for (const char *folder = changes->patch_folder;; folder = path_parent(folder)) {
        const char *git = arena_format("%s%s", changes->image, path_join(folder, ".git"));
        OWNED_FD found = open_as_folder(AT_FDCWD, git);
        if (found >= 0)
            return git_hash_size_in(git);
        if (!folder[1])
            return SHA1_BYTES;
    }
}

static void print_id(const struct buffer *content, bool exists, size_t size)
{
    unsigned char id[MOST_ID_BYTES] = {0};

    if (exists)
        git_hash("blob", buffer_string(content), content->length, size, id);
    for (size_t i = 0; i < size; i++)
        printf("%02x", id[i]);
}

/* A letter for the length, and five digits for every four bytes. */
static void print_line(const uint8_t *bytes, size_t length)
{
    static const char digits[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
                                 "!#$%&()*+-;<=>?@^_`{|}~";
    char line[1 + LINE_BYTES / 4 * 5 + 1] = {
        (char)(length > 26 ? 'a' + length - 27 : 'A' + length - 1)};

    for (size_t at = 0; at < length; at += 4) {
        uint32_t group = 0;
        for (size_t i = at; i < at + 4; i++)
            group = group << 8 | (i < length ? bytes[i] : 0);
        for (size_t i = 5; i; i--, group /= 85)
            line[at / 4 * 5 + i] = digits[group % 85];
    }
    puts(line);
}

int binary_patch_print(const struct changes *changes, const struct entry *entry,
                       const struct blend *blend, struct error *error)
{
    ARENA_SCOPE;
    BUFFER(old, BINARY_MOST_BYTES);
    BUFFER(new, BINARY_MOST_BYTES);

    if (!zlib.compress && zlib_load("a patch with a binary file", error) < 0)
        return -1;
    if (blend)
        buffer_add(&new, blend->text.bytes, blend->text.length);
    /* In a live box it may have gone since it was listed. */
    if (entry_read(entry, SIDE_HOST, &old) < 0 ||
        (!blend && entry_read(entry, SIDE_STAGED, &new) < 0 && errno != ENOENT))
        return fail_errno(error, "cannot read %s", entry->path);
    unsigned long size = new.length + new.length / 1000 + 64;
    uint8_t *packed = arena_alloc(size);
    if (zlib.compress(packed, &size, (const uint8_t *)buffer_string(&new), new.length) != 0)
        return fail(error, "cannot compress %s", entry->path);

    const size_t id_size = id_size_for(changes);
    printf("index ");
    print_id(&old, entry->host.st_mode, id_size);
    printf("..");
    print_id(&new, entry->staged.st_mode, id_size);
    printf("\nGIT binary patch\nliteral %zu\n", new.length);
    for (size_t at = 0; at < size; at += LINE_BYTES)
        print_line(packed + at, size - at < LINE_BYTES ? size - at : LINE_BYTES);
    putchar('\n');
    return 0;
}
