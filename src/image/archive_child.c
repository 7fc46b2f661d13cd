#include "image/archive_child.h"

#include "util/fd.h"

#include <dlfcn.h>
#include <errno.h>
#include <nettle/base16.h>
#include <nettle/sha2.h>
#include <unistd.h>

/* The declarations are those of libarchive's headers, whose ABI the library's name fixes. */
enum {
    ARCHIVE_EOF = 1,
    ARCHIVE_WARN = -20, /* as for a name that is not ASCII, whose bytes are then kept */
};

/* clang-format off */
#define FUNCTIONS(F) \
    F(const char *, error_string, void *) F(int, errno, void *) F(int, filter_count, void *) \
    F(void *, read_new, void) F(int, read_open_fd, void *, int, size_t) \
    F(int, read_support_filter_gzip, void *) F(int, read_support_filter_zstd, void *) \
    F(int, read_support_filter_xz, void *) F(int, read_support_filter_bzip2, void *) \
    F(int, read_support_format_raw, void *) F(int, read_support_format_empty, void *) \
    F(int, read_support_format_tar, void *) F(int, read_next_header, void *, void **) \
    F(ssize_t, read_data, void *, void *, size_t) F(int64_t, filter_bytes, void *, int) \
    F(int, read_open, void *, void *, void *, ssize_t (*)(void *, void *, const void **), void *) \
    F(void *, write_new, void) F(int, write_open_fd, void *, int) F(int, write_close, void *) \
    F(int, write_add_filter_gzip, void *) F(int, write_add_filter_zstd, void *) \
    F(int, write_set_format_raw, void *) F(int, write_set_format_pax, void *) \
    F(int, write_set_options, void *, const char *) \
    F(int, write_set_bytes_in_last_block, void *, int) F(int, write_header, void *, void *) \
    F(ssize_t, write_data, void *, const void *, size_t) \
    F(void *, entry_new, void) F(void *, entry_clear, void *) \
    F(const char *, entry_pathname, void *) F(void, entry_copy_pathname, void *, const char *) \
    F(const char *, entry_symlink, void *) F(void, entry_copy_symlink, void *, const char *) \
    F(const char *, entry_hardlink, void *) F(void, entry_copy_hardlink, void *, const char *) \
    F(mode_t, entry_mode, void *) F(void, entry_set_mode, void *, mode_t) \
    F(int64_t, entry_uid, void *) F(void, entry_set_uid, void *, int64_t) \
    F(int64_t, entry_gid, void *) F(void, entry_set_gid, void *, int64_t) \
    F(int64_t, entry_size, void *) F(void, entry_set_size, void *, int64_t) \
    F(time_t, entry_mtime, void *) F(long, entry_mtime_nsec, void *) \
    F(void, entry_set_mtime, void *, time_t, long)
/* clang-format on */

#define DECLARE(type, name, ...) static type (*archive_##name)(__VA_ARGS__);
FUNCTIONS(DECLARE)

int libarchive_load(struct error *error)
{
    void *library = dlopen("libarchive.so.13", RTLD_NOW);
    bool has_all = library;

#define LOAD(type, name, ...) \
    has_all = has_all && (archive_##name = dlsym(library, "archive_" #name));
    FUNCTIONS(LOAD)
    if (!has_all)
        return fail(error, "images and archives need libarchive.so.13 (install libarchive13, or "
                           "libarchive)");
    return 0;
}

static char chunk[TAR_CHUNK];

int tar_receive(int fd, void *bytes, size_t size)
{
    for (char *at = bytes; size;) {
        const ssize_t got = TEMP_FAILURE_RETRY(read(fd, at, size));
        if (got == 0)
            errno = EPIPE;
        if (got <= 0)
            return -1;
        at += got;
        size -= got;
    }
    return 0;
}

int tar_send_entry(int fd, const struct tar_entry *entry)
{
    const size_t path = strlen(entry->path), link = strlen(entry->link ?: "");
    const struct tar_header header = {
        .size = entry->size,
        .seconds = entry->time.tv_sec,
        .nanoseconds = (uint32_t)entry->time.tv_nsec,
        .mode = entry->mode,
        .uid = entry->uid,
        .gid = entry->gid,
        .is_hard_link = entry->is_hard_link,
        .path_length = (uint16_t)path,
        .link_length = (uint16_t)link,
    };
    char message[sizeof header + TAR_NAME_SIZE + TAR_NAME_SIZE];

    if (path >= TAR_NAME_SIZE || link >= TAR_NAME_SIZE) {
        errno = ENAMETOOLONG;
        return -1;
    }
    char *end = mempcpy(message, &header, sizeof header);
    end = mempcpy(mempcpy(end, entry->path, path), entry->link ?: "", link);
    return fd_write_all(fd, message, end - message);
}

int tar_receive_entry(int fd, struct tar_entry *entry, char names[2][TAR_NAME_SIZE])
{
    struct tar_header header;

    if (tar_receive(fd, &header, sizeof header) < 0)
        return -1;
    if (header.path_length >= TAR_NAME_SIZE || header.link_length >= TAR_NAME_SIZE) {
        errno = EBADMSG;
        return -1;
    }
    if (tar_receive(fd, names[0], header.path_length) < 0 ||
        tar_receive(fd, names[1], header.link_length) < 0)
        return -1;
    names[0][header.path_length] = names[1][header.link_length] = '\0';
    *entry = (struct tar_entry){
        .path = names[0],
        .link = header.is_hard_link || S_ISLNK(header.mode) ? names[1] : NULL,
        .is_hard_link = header.is_hard_link,
        .mode = header.is_hard_link ? S_IFREG | (header.mode & 07777) : header.mode & 0177777,
        .uid = header.uid,
        .gid = header.gid,
        .size = S_ISREG(header.mode) && !header.is_hard_link ? header.size : 0,
        .time = {(time_t)header.seconds, header.nanoseconds < 1000000000 ? header.nanoseconds : 0},
    };
    return header.mode != 0;
}

static int fail_to_read(void *archive, struct tar_report *report)
{
    return fail(&report->error, "it is damaged, or no tar archive: %s",
                archive_error_string(archive) ?: "it ends early");
}

static int fail_to_write(void *archive, struct tar_report *report)
{
    const int code = archive_errno(archive);

    return fail_as(&report->error, code, "cannot write the archive: %s",
                   code > 0 ? strerror(code) : (archive_error_string(archive) ?: "unknown error"));
}

static int fail_to_pass(struct tar_report *report)
{
    return fail_errno(&report->error, "cannot copy the archive");
}

int tar_decompress(const struct tar_job *job, struct tar_report *report)
{
    void *archive = archive_read_new(), *entry;
    ssize_t got = 0;

    archive_read_support_filter_gzip(archive);
    archive_read_support_filter_zstd(archive);
    archive_read_support_filter_xz(archive);
    archive_read_support_filter_bzip2(archive);
    archive_read_support_format_raw(archive);
    archive_read_support_format_empty(archive);
    if (archive_read_open_fd(archive, job->in, TAR_CHUNK) < 0)
        return fail_to_read(archive, report);
    if (archive_filter_count(archive) > 2)
        return fail(&report->error, "it is compressed more than once");
    const int status = archive_read_next_header(archive, &entry);
    while (status == 0 && (got = archive_read_data(archive, chunk, sizeof chunk)) > 0)
        if (fd_write_all(job->out, chunk, got) < 0)
            return fail_to_pass(report);
    return status < 0 || got < 0 ? fail_to_read(archive, report) : 0;
}

int tar_sum(const struct tar_job *job, struct tar_report *report)
{
    struct sha256_ctx state;
    uint8_t digest[SHA256_DIGEST_SIZE];

    sha256_init(&state);
    for (ssize_t got; (got = read(job->in, chunk, sizeof chunk));) {
        if (got > 0 && (report->sum.size += got) > job->most_bytes)
            return fail_as(&report->error, EFBIG, "it unpacks to too many bytes");
        if (got < 0 || fd_write_all(job->out, chunk, got) < 0)
            return fail_to_pass(report);
        sha256_update(&state, got, (const uint8_t *)chunk);
    }
    sha256_digest(&state, sizeof digest, digest);
    base16_encode_update(report->sum.hex, sizeof digest, digest);
    return 0;
}

static int describe(void *from, struct tar_entry *entry, struct error *error)
{
    const char *shared = archive_entry_hardlink(from);
    const int64_t uid = archive_entry_uid(from), gid = archive_entry_gid(from);
    const mode_t mode = archive_entry_mode(from);

    *entry = (struct tar_entry){
        .path = archive_entry_pathname(from) ?: "",
        .link = shared ?: archive_entry_symlink(from),
        .is_hard_link = shared,
        .mode = shared ? S_IFREG | (mode & 07777) : mode,
        .uid = (uint32_t)uid,
        .gid = (uint32_t)gid,
        .size = S_ISREG(mode) && !shared ? archive_entry_size(from) : 0,
        .time = {archive_entry_mtime(from), archive_entry_mtime_nsec(from)},
    };
    if (strlen(entry->path) >= TAR_NAME_SIZE || strlen(entry->link ?: "") >= TAR_NAME_SIZE)
        return fail(error, "%.80s: a path or link passes the limit of %d bytes", entry->path,
                    TAR_NAME_SIZE - 1);
    if (entry->uid != uid || entry->gid != gid || !(entry->mode & S_IFMT))
        return fail(error, "%.200s has an impossible owner or type", entry->path);
    return 0;
}

static size_t chunk_of(uint64_t left)
{
    return left < TAR_CHUNK ? (size_t)left : TAR_CHUNK;
}

struct input {
    int fd;
    int64_t length;
    bool has_ended;
    char block[TAR_CHUNK];
};

static ssize_t read_input(void *archive, void *context, const void **bytes)
{
    struct input *input = context;
    const ssize_t got = read(input->fd, input->block, sizeof input->block);

    (void)archive;
    *bytes = input->block;
    input->length += got;
    input->has_ended = got == 0;
    return got;
}

int tar_parse(const struct tar_job *job, struct tar_report *report)
{
    void *archive = archive_read_new(), *header;
    struct input input = {.fd = job->in};
    uint64_t content_end = 0;
    struct tar_entry entry;

    archive_read_support_format_tar(archive);
    archive_read_support_format_empty(archive);
    if (archive_read_open(archive, &input, NULL, read_input, NULL) < 0)
        return fail_to_read(archive, report);
    for (int status; (status = archive_read_next_header(archive, &header)) != ARCHIVE_EOF;) {
        /* `umoci insert` ends a layer with its last file's last byte, and Podman takes that. */
        if (status < ARCHIVE_WARN && input.has_ended && (uint64_t)input.length == content_end)
            break;
        if (status != 0 && status != ARCHIVE_WARN)
            return fail_to_read(archive, report);
        if (describe(header, &entry, &report->error) < 0)
            return -1;
        content_end = (uint64_t)archive_filter_bytes(archive, 0) + entry.size;
        if (tar_send_entry(job->out, &entry) < 0)
            return fail_to_pass(report);
        for (ssize_t got; entry.size; entry.size -= got) {
            if ((got = archive_read_data(archive, chunk, chunk_of(entry.size))) < 0)
                return fail_to_read(archive, report);
            if (!got) /* a sparse file that ends in a hole */
                memset(chunk, 0, got = (ssize_t)chunk_of(entry.size));
            if (fd_write_all(job->out, chunk, got) < 0)
                return fail_to_pass(report);
        }
    }
    /* The padding counts toward the digest. */
    while (read(job->in, chunk, sizeof chunk) > 0)
        continue;
    return tar_send_entry(job->out, &(struct tar_entry){.path = ""}) < 0 ? fail_to_pass(report) : 0;
}

int tar_format(const struct tar_job *job, struct tar_report *report)
{
    void *archive = archive_write_new(), *header = archive_entry_new();
    char names[2][TAR_NAME_SIZE];
    struct tar_entry entry;
    int more;

    archive_write_set_format_pax(archive);
    archive_write_set_bytes_in_last_block(archive, 1);
    if (archive_write_open_fd(archive, job->out) < 0)
        return fail_to_write(archive, report);
    while ((more = tar_receive_entry(job->in, &entry, names)) > 0) {
        archive_entry_clear(header);
        archive_entry_copy_pathname(header, entry.path);
        archive_entry_set_mode(header, entry.mode);
        archive_entry_set_uid(header, entry.uid);
        archive_entry_set_gid(header, entry.gid);
        archive_entry_set_size(header, (int64_t)entry.size);
        archive_entry_set_mtime(header, entry.time.tv_sec, entry.time.tv_nsec);
        if (entry.link)
            (entry.is_hard_link ? archive_entry_copy_hardlink
                                : archive_entry_copy_symlink)(header, entry.link);
        if (archive_write_header(archive, header) < ARCHIVE_WARN)
            return fail_to_write(archive, report);
        for (size_t size; (size = chunk_of(entry.size)); entry.size -= size) {
            if (tar_receive(job->in, chunk, size) < 0)
                return fail_to_pass(report);
            if (archive_write_data(archive, chunk, size) != (ssize_t)size)
                return fail_to_write(archive, report);
        }
    }
    if (more < 0)
        return fail_to_pass(report);
    return archive_write_close(archive) < 0 ? fail_to_write(archive, report) : 0;
}

int tar_compress(const struct tar_job *job, struct tar_report *report)
{
    void *archive = archive_write_new(), *header = archive_entry_new();

    archive_write_set_format_raw(archive);
    archive_write_set_bytes_in_last_block(archive, 1);
    archive_entry_set_mode(header, S_IFREG);
    if ((job->compression == TAR_GZIP ? archive_write_add_filter_gzip
                                      : archive_write_add_filter_zstd)(archive) < 0)
        return fail_to_write(archive, report);
    /* So that the same content gives the same digest. */
    if (job->compression == TAR_GZIP)
        archive_write_set_options(archive, "gzip:!timestamp");
    if (archive_write_open_fd(archive, job->out) < 0 || archive_write_header(archive, header) < 0)
        return fail_to_write(archive, report);
    for (ssize_t got; (got = read(job->in, chunk, sizeof chunk));) {
        if (got < 0)
            return fail_to_pass(report);
        if (archive_write_data(archive, chunk, got) != got)
            return fail_to_write(archive, report);
    }
    return archive_write_close(archive) < 0 ? fail_to_write(archive, report) : 0;
}
