#include "audit/chain.h"

#include "audit/reader.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/words.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/param.h>
#include <unistd.h>

#define OPENING "{\"version\":1,\"log\":\"" /* of every line */
#define NO_HASH "0000000000000000000000000000000000000000000000000000000000000000"

enum {
    LINK_BYTES = 160,
    HEAD_BYTES = 4 * 21 + DIGEST_HEX_SIZE,
    LOCK_PAUSE_US = 100,
    LOCK_PAUSES = 10000, /* its holder may have been stopped */
};

static bool take_text(const char **at, const char *end, const char *text)
{
    size_t length = strlen(text);

    if ((size_t)(end - *at) < length || memcmp(*at, text, length) != 0)
        return false;
    *at += length;
    return true;
}

static bool take_hex(const char **at, const char *end, char *out, size_t size)
{
    for (size_t i = 0; i + 1 < size; i++, ++*at) {
        if (*at == end || !is_in(**at, "0123456789abcdef"))
            return false;
        out[i] = **at;
    }
    out[size - 1] = '\0';
    return true;
}

static bool take_number(const char **at, const char *end, uint64_t *number)
{
    const char *start = *at;

    for (*number = 0; *at < end && *at - start < 19 && **at >= '0' && **at <= '9'; ++*at)
        *number = *number * 10 + (uint64_t)(**at - '0');
    return *at > start;
}

bool chain_link_parse(const char *line, size_t length, struct chain_link *link)
{
    const char *at = line, *end = line + length;
    bool is_link = take_text(&at, end, OPENING) && take_hex(&at, end, link->id, sizeof link->id) &&
                   take_text(&at, end, "\",\"seq\":") && take_number(&at, end, &link->seq) &&
                   take_text(&at, end, ",\"prev\":\"") &&
                   take_hex(&at, end, link->previous, sizeof link->previous) &&
                   take_text(&at, end, "\",");

    link->length = at - line;
    return is_link;
}

const char *chain_older_path(const char *path, int age)
{
    if (age > CHAIN_OLDER_FILES)
        return arena_format("%s" CHAIN_KEPT_SUFFIX "%s", path,
                            age > CHAIN_OLDER_FILES + 1 ? ".1" : "");
    return age ? arena_format("%s.%d", path, age) : path;
}

static const char *head_path(const char *id)
{
    return arena_format("%s/audit/heads/1/%s", folder_state(), id);
}

static int read_head(int fd, struct chain_head *head)
{
    char text[HEAD_BYTES];
    const char *at = text, *end = text + sizeof text;

    errno = EINVAL;
    if (pread(fd, text, sizeof text, 0) != sizeof text)
        return -1;
    uint64_t *numbers[] = {&head->first, &head->last, &head->size, &head->reserved};
    array_each (number, numbers, COUNT(numbers))
        if (!take_text(&at, end, "0") || !take_number(&at, end, *number) ||
            !take_text(&at, end, " "))
            return -1;
    return take_hex(&at, end, head->hash, sizeof head->hash) ? 0 : -1;
}

int chain_head_read(const char *id, struct chain_head *head)
{
    OWNED_FD fd = open(head_path(id), O_RDONLY | O_CLOEXEC);

    return fd < 0 ? -1 : read_head(fd, head);
}

static const char *name_record(const char *path)
{
    return head_path(arena_format("at-%s", digest_string(path)));
}

bool chain_id_at(const char *path, char id[CHAIN_ID_SIZE])
{
    const char *at = file_text(name_record(path), CHAIN_ID_SIZE);

    return at && take_hex(&at, at + strlen(at), id, CHAIN_ID_SIZE);
}

/* In place and of one size, so that it is a single write that needs no more room. */
static int write_head(int fd, const struct chain_head *head)
{
    char text[HEAD_BYTES + 1];

    snprintf(text, sizeof text, "%020" PRIu64 " %020" PRIu64 " %020" PRIu64 " %020" PRIu64 " %s\n",
             head->first, head->last, head->size, head->reserved, head->hash);
    return pwrite(fd, text, HEAD_BYTES, 0) == HEAD_BYTES ? 0 : -1;
}

static int open_head(const char *id)
{
    const char *path = head_path(id);
    OWNED_FD fd = open(path, O_RDWR | O_CLOEXEC);

    if (fd >= 0 || errno != ENOENT || folder_make(path_parent(path)) < 0)
        return fd_take(&fd);
    fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    return fd < 0 || fchmod(fd, 0600) < 0 ? -1 : fd_take(&fd);
}

int chain_lock(const char *path, int flags)
{
    for (int pauses = 0; pauses < LOCK_PAUSES; pauses++) {
        OWNED_FD fd = open_no_links(AT_FDCWD, path, flags | O_NONBLOCK | O_NOCTTY, 0600);
        struct stat locked, named;
        if (fd < 0)
            return -1;
        bool is_busy = flock(fd, LOCK_EX | LOCK_NB) < 0;
        if (is_busy && errno != EWOULDBLOCK)
            return -1;
        if (is_busy)
            usleep(LOCK_PAUSE_US);
        else if (fstat(fd, &locked) == 0 && lstat(path, &named) == 0 &&
                 locked.st_ino == named.st_ino)
            return fd_take(&fd);
    }
    errno = EWOULDBLOCK;
    return -1;
}

struct chain {
    int file, head_file;
    char id[CHAIN_ID_SIZE];
    struct chain_head head;
    uint64_t size;
};

static void chain_close(struct chain *chain)
{
    fd_close(&chain->head_file);
    fd_close(&chain->file);
}

#define CHAIN(name) \
    __attribute__((cleanup(chain_close))) struct chain name = {.file = -1, .head_file = -1}

bool chain_first_link(int file, struct chain_link *link)
{
    char text[LINK_BYTES];
    ssize_t got = pread(file, text, sizeof text, 0);

    return got > 0 && chain_link_parse(text, got, link);
}

bool chain_is_newer(int file)
{
    char text[LINK_BYTES];
    ssize_t got = pread(file, text, sizeof text, 0);
    const char *at = text, *end = text + (got > 0 ? got : 0);
    uint64_t version;

    return take_text(&at, end, "{\"version\":") && take_number(&at, end, &version) &&
           take_text(&at, end, ",\"log\":") && version > 1;
}

/* A file goes on from the one that was rotated before it. */
static void begin(struct chain *chain, const char *path)
{
    OWNED_FD older = open_to_read(AT_FDCWD, chain_older_path(path, 1));
    struct chain_link link;

    if (!chain_first_link(older, &link) || chain_head_read(link.id, &chain->head) < 0)
        chain->head = (struct chain_head){.hash = NO_HASH};
    chain->head.first = chain->head.last + 1;
    chain->head.size = chain->head.reserved = 0;
    random_hex(chain->id, sizeof chain->id);
}

/*
 * Recovers after a writer that died before it updated the head: adopts its whole lines within the
 * size that it had reserved, and cuts off a torn one. Anything else stays, and the chain goes on
 * from the head, so that `verify` finds it.
 */
static int recover(struct chain *chain, bool has_head)
{
    struct chain_head *head = &chain->head;
    BUFFER(tail, (size_t)4 * CHAIN_ROTATE_BYTES);
    struct chain_link link;
    bool is_ours = !has_head || (head->size < chain->size && chain->size <= head->reserved);
    uint64_t from = is_ours ? head->size : chain->size - 1;

    if (lseek(chain->file, (off_t)from, SEEK_SET) < 0 || buffer_read(&tail, chain->file) < 0 ||
        !tail.length)
        return -1;
    const char *at = tail.data, *end = at + tail.length;
    for (const char *stop; (stop = memchr(at, '\n', end - at)); at = stop + 1) {
        if (!chain_link_parse(at, stop - at, &link) ||
            (has_head && (link.seq != head->last + 1 || strcmp(link.previous, head->hash) != 0)))
            continue;
        head->last = link.seq;
        digest_hex_into(at, stop - at, head->hash);
    }
    if (at == end)
        return 0;
    if (is_ours)
        return ftruncate(chain->file, (off_t)(chain->size = from + (at - tail.data)));
    return pwrite(chain->file, "\n", 1, (off_t)chain->size++) == 1 ? 0 : -1;
}

static bool is_torn_beginning(int file, uint64_t size)
{
    char text[LINK_BYTES];
    ssize_t got = size < sizeof text ? pread(file, text, sizeof text, 0) : -1;

    return got > 0 && !memchr(text, '\n', got) &&
           memcmp(text, OPENING, MIN((size_t)got, strlen(OPENING))) == 0;
}

static int chain_open(const char *path, struct chain *chain)
{
    struct chain_link link;
    struct stat status;

    if ((chain->file = chain_lock(path, O_RDWR | O_CREAT)) < 0 || fstat(chain->file, &status) < 0)
        return -1;
    chain->size = status.st_size;
    errno = EINVAL;
    /* A second name would be a step's way in. */
    if (!S_ISREG(status.st_mode) || status.st_nlink != 1)
        return -1;
    if (is_torn_beginning(chain->file, chain->size) && ftruncate(chain->file, 0) == 0)
        chain->size = 0;
    if (chain->size && !chain_first_link(chain->file, &link)) {
        errno = chain_is_newer(chain->file) ? EPROTO : EINVAL;
        return -1;
    }
    if (chain->size)
        memcpy(chain->id, link.id, sizeof link.id);
    return (status.st_mode & 0777) == 0600 ? 0 : fchmod(chain->file, 0600);
}

/* A step's start comes before its denials, so this takes two passes. */
static void collect(struct log_lines *lines, struct buffer *kept)
{
    json_auto_t *steps = json_object();

    while (log_lines_next(lines) > 0)
        if (log_line_is_denial(lines))
            json_object_set_new_nocheck(steps, lines->step, json_true());
    log_lines_rewind(lines);
    while (log_lines_next(lines) > 0)
        if (log_line_is_denial(lines) ||
            (strcmp(lines->event, "start") == 0 && json_object_get(steps, lines->step)))
            buffer_add(kept, lines->text, lines->length + 1);
}

/* Appends the denials of a file that is about to be deleted to those that the log keeps. */
static int rotation_keep_denials(int oldest, const char *path)
{
    const char *name = chain_older_path(path, CHAIN_OLDER_FILES + 1);
    BUFFER(kept, (size_t)4 * CHAIN_ROTATE_BYTES);
    LOG_LINES(lines, oldest);
    struct stat status;

    collect(&lines, &kept);
    if (!kept.length)
        return 0;
    if (lstat(name, &status) == 0 && status.st_size >= CHAIN_ROTATE_BYTES &&
        rename(name, chain_older_path(path, CHAIN_OLDER_FILES + 2)) < 0)
        return -1;
    OWNED_FD fd = open_no_links(AT_FDCWD, name, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK, 0600);
    if (fd < 0 || fstat(fd, &status) < 0)
        return -1;
    errno = EINVAL;
    return S_ISREG(status.st_mode) && status.st_nlink == 1
               ? fd_write_all(fd, kept.data, kept.length)
               : -1;
}

/* The first N with no PATH.N, or 0. A crash in the middle of a shift leaves such a gap. */
static int rotation_room(const char *path)
{
    struct stat status;

    for (int age = 1; age <= CHAIN_OLDER_FILES; age++)
        if (lstat(chain_older_path(path, age), &status) < 0)
            return age;
    return 0;
}

static int rotate(const char *path)
{
    const char *name = chain_older_path(path, CHAIN_OLDER_FILES);
    OWNED_FD oldest = open_to_read(AT_FDCWD, name);
    struct chain_link link;
    int room = rotation_room(path);
    bool loses_oldest = !room && chain_first_link(oldest, &link);

    if (loses_oldest && rotation_keep_denials(oldest, path) < 0)
        return -1;
    /* PATH becomes PATH.1, and so on, up to the gap or else over the oldest. */
    for (int age = room ?: CHAIN_OLDER_FILES; age > 0; age--)
        if (rename(chain_older_path(path, age - 1), chain_older_path(path, age)) < 0)
            return -1;
    if (loses_oldest)
        unlink(head_path(link.id));
    return 0;
}

int chain_prepare(const char *path)
{
    CHAIN(chain);

    if (chain_open(path, &chain) < 0)
        return -1;
    if (chain.size < CHAIN_ROTATE_BYTES)
        return 0;
    /* The next file goes on from this one's head, which must be level with it first. */
    chain_close(&chain);
    if (chain_append(path, &(struct buffer){0}) < 0 || chain_open(path, &chain) < 0)
        return -1;
    if (chain.size >= CHAIN_ROTATE_BYTES && rotate(path) < 0)
        return -1;
    chain_close(&chain);
    return chain_open(path, &chain);
}

static void add_lines(struct chain *chain, const struct buffer *events, struct buffer *lines)
{
    struct chain_head *head = &chain->head;
    const char *at = buffer_string(events), *end = at + events->length;

    for (const char *stop; (stop = memchr(at, '\n', end - at)); at = stop + 1) {
        size_t start = lines->length;
        buffer_format(lines, OPENING "%s\",\"seq\":%" PRIu64 ",\"prev\":\"%s\",", chain->id,
                      ++head->last, head->hash);
        buffer_add(lines, at, stop - at + 1);
        if (!lines->full)
            digest_hex_into(lines->data + start, lines->length - start - 1, head->hash);
    }
}

static int reserve_and_write(const struct chain *chain, const struct chain_head *reservation,
                             const struct buffer *lines)
{
    if (write_head(chain->head_file, reservation) < 0)
        return -1;
    if (lseek(chain->file, (off_t)chain->size, SEEK_SET) < 0)
        return -1;
    return fd_write_all(chain->file, lines->data, lines->length);
}

int chain_append(const char *path, const struct buffer *events)
{
    BUFFER(lines, CHAIN_ROTATE_BYTES);
    CHAIN(chain);

    if (chain_open(path, &chain) < 0)
        return -1;
    bool is_new = !chain.size;
    if (is_new)
        begin(&chain, path);
    if ((chain.head_file = open_head(chain.id)) < 0)
        return -1;
    if (is_new && write_head(chain.head_file, &chain.head) < 0)
        return -1;
    if (is_new && file_replace(AT_FDCWD, name_record(path), chain.id, strlen(chain.id)) < 0)
        return -1;
    bool has_head = is_new || read_head(chain.head_file, &chain.head) == 0;
    if (!has_head)
        chain.head = (struct chain_head){.hash = NO_HASH};
    if (chain.head.size != chain.size && recover(&chain, has_head) < 0)
        return -1;
    /* A log from elsewhere can be carried on, but the head answers only for what follows. */
    if (!has_head)
        chain.head.first = chain.head.last + 1;

    struct chain_head before = chain.head;
    add_lines(&chain, events, &lines);
    before.size = chain.size;
    before.reserved = chain.size + lines.length;
    errno = ENOMEM;
    if (lines.full || reserve_and_write(&chain, &before, &lines) < 0) {
        int problem = errno;
        before.reserved = before.size;
        if (ftruncate(chain.file, (off_t)chain.size) == 0 &&
            write_head(chain.head_file, &before) == 0)
            errno = problem;
        return -1;
    }
    chain.head.size = chain.head.reserved = before.reserved;
    return write_head(chain.head_file, &chain.head);
}
