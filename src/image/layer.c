#include "image/layer.h"

#include "image/archive.h"
#include "image/progress.h"
#include "util/fd.h"

#include <errno.h>
#include <nettle/base16.h>
#include <nettle/sha2.h>
#include <stdio.h>
#include <unistd.h>

#define GIB ((uint64_t)1 << 30)

/* Debian's root unpacks to three times its size, with an entry for every 5,000 bytes. */
struct allowance allowance_for(uint64_t size)
{
    const uint64_t bytes = size < 256 * GIB ? GIB + 200 * size : UINT64_MAX;
    const uint64_t entries = 100000 + size / 64;

    return (struct allowance){bytes < 256 * GIB ? bytes : 256 * GIB,
                              entries < 4000000 ? entries : 4000000};
}

int fail_for_bytes(struct error *error)
{
    return fail(error, "it unpacks to more than the limit: 1 GiB and 200 times the image's own "
                       "size, up to 256 GiB");
}

int fail_for_entries(struct error *error)
{
    return fail(error, "it has more entries than the limit: 100,000 and one for every 64 bytes of "
                       "the image, up to 4 million");
}

const char *digest_of_file(int fd)
{
    struct sha256_ctx state;
    uint8_t bytes[1 << 16];
    char hex[DIGEST_HEX_SIZE] = "";
    off_t at = 0;

    sha256_init(&state);
    for (ssize_t got; (got = pread(fd, bytes, sizeof bytes, at)); at += got) {
        if (got < 0)
            return NULL;
        sha256_update(&state, got, bytes);
    }
    sha256_digest(&state, SHA256_DIGEST_SIZE, bytes);
    base16_encode_update(hex, SHA256_DIGEST_SIZE, bytes);
    return arena_format("sha256:%s", hex);
}

static int store_content(struct tar *tar, const struct tar_entry *entry, int files, size_t number,
                         struct error *error)
{
    char name[24];

    snprintf(name, sizeof name, "%zu", number);
    OWNED_FD file = openat(files, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0)
        return fail_errno(error, "cannot make a file");
    if (tar_extract(tar, file, error) < 0)
        return -1;
    if (fchmod(file, entry->mode & 0777) < 0 ||
        futimens(file, (struct timespec[]){entry->time, entry->time}) < 0)
        return fail_errno(error, "cannot set a file's mode and time");
    return 0;
}

static void add_record(struct buffer *table, const struct tar_entry *entry)
{
    const struct layer_record record = {
        .size = entry->size,
        .seconds = entry->time.tv_sec,
        .nanoseconds = (uint32_t)entry->time.tv_nsec,
        .mode = entry->mode,
        .uid = entry->uid,
        .gid = entry->gid,
        .is_hard_link = entry->is_hard_link,
        .names_size = (uint32_t)(strlen(entry->path) + strlen(entry->link ?: "") + 2),
    };

    buffer_add(table, &record, sizeof record);
    buffer_add_field(table, entry->path);
    buffer_add_field(table, entry->link ?: "");
}

static int describe_blob(int folder, int blob, const char *digest, off_t size)
{
    char magic[4] = "";

    if (pread(blob, magic, sizeof magic, 0) < 0)
        return -1;
    const char *suffix = memcmp(magic, "\x1f\x8b", 2) == 0           ? "+gzip"
                         : memcmp(magic, "\x28\xb5\x2f\xfd", 4) == 0 ? "+zstd"
                                                                     : "";
    return file_create(folder, "blob.json",
                       arena_format("{\"mediaType\": \"application/vnd.oci.image.layer.v1.tar%s\", "
                                    "\"digest\": \"%s\", \"size\": %lld}\n",
                                    suffix, digest, (long long)size),
                       0600);
}

int layer_unpack(int folder, const char *digest, const char *layer, const char *label,
                 struct allowance *left, struct error *error)
{
    OWNED_FD blob = open_to_read(folder, "blob");
    OWNED_FD files = mkdirat(folder, "files", 0700) < 0 ? -1 : open_as_folder(folder, "files");
    BUFFER(table, MOST_TABLE_BYTES);
    struct stat status;
    struct tar_entry entry;
    struct tar_sum sum;
    uint64_t content = 0;
    int more;

    if (blob < 0 || files < 0 || fstat(blob, &status) < 0)
        return fail_errno(error, "cannot make its folder");
    OWNED_TAR tar = tar_read(blob, left->bytes, error);
    if (!tar)
        return -1;
    for (size_t number = 0; (more = tar_next(tar, &entry, error)) > 0; number++) {
        add_record(&table, &entry);
        if (!left->entries-- || table.full)
            return fail_for_entries(error);
        content += entry.size;
        /* The child that reads the blob shares its position. */
        progress_show("unpacking %s: %d%%", label,
                      (int)(lseek(blob, 0, SEEK_CUR) * 100 / (status.st_size ?: 1)));
        if (S_ISREG(entry.mode) && !entry.is_hard_link &&
            (more = store_content(tar, &entry, files, number, error)) < 0)
            break;
    }
    if (more < 0 || tar_finish(tar, &sum, error) < 0)
        return error->code == EFBIG ? fail_for_bytes(error) : -1;
    if (strcmp(sum.hex, strchr(layer, ':') + 1) != 0)
        return fail(error, "its content is sha256:%s, and the configuration says %s", sum.hex,
                    layer);
    left->bytes -= content > sum.size ? content : sum.size;
    if (file_replace(folder, "entries", buffer_string(&table), table.length) < 0 ||
        describe_blob(folder, blob, digest, status.st_size) < 0)
        return fail_errno(error, "cannot write its list of entries");
    return 0;
}
