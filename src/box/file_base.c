/*
 * A file is the version and then "SECONDS NANOSECONDS FLAGS MODE STAMP DIGEST PATH" for each path,
 * in the order of path_compare(), each ending with a NUL. A STAMP is "INODE:SIZE:MTIME/CTIME".
 * While a path is being applied, a description of the new file stands in the place of CTIME.
 */
#include "box/file_base.h"

#include "git/staging.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/loop.h"
#include "util/path.h"

#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define VERSION "1"

enum {
    MOST_BYTES = 1 << 30,
    MOST_DIGESTED = 16 << 20,
};

static bool parse(char *text, struct file_base *file_base)
{
    file_base->since.tv_sec = strtoll(text, &text, 10);
    file_base->since.tv_nsec = strtol(text, &text, 10);
    file_base->flags = (unsigned)strtoul(text, &text, 10);
    file_base->mode = (mode_t)strtoul(text, &text, 8);
    if (*text++ != ' ')
        return false;
    file_base->stamp = strsep(&text, " ");
    file_base->digest = strsep(&text, " ");
    file_base->path = text;
    return text && text[0] == '/';
}

bool file_bases_parse(const struct buffer *text, struct file_bases *file_bases)
{
    bool is_sound = strcmp(buffer_string(text), VERSION) == 0;

    for (size_t at = sizeof VERSION; is_sound && at < text->length;
         at += strlen(text->data + at) + 1) {
        struct file_base *file_base = arena_alloc(sizeof *file_base);
        is_sound = parse(arena_string(text->data + at), file_base);
        list_push(&file_bases->all, file_base);
    }
    file_bases->sorted = file_bases->all.count;
    return is_sound;
}

int file_bases_load(const char *file, struct file_bases *file_bases, struct error *error)
{
    BUFFER(text, MOST_BYTES);

    *file_bases = (struct file_bases){0};
    if (file_read(AT_FDCWD, file, &text) < 0)
        return errno == ENOENT ? 0 : fail_errno(error, "cannot read %s", file);
    if (!file_bases_parse(&text, file_bases))
        return fail(error,
                    "%s is damaged or from a newer sbx (remove it, and what the host has at any "
                    "staged path may count as a conflict)",
                    file);
    return 0;
}

static int by_path(const void *a, const void *b)
{
    return path_compare((*(struct file_base *const *)a)->path,
                        (*(struct file_base *const *)b)->path);
}

int file_bases_save(const char *file, struct file_bases *file_bases, struct error *error)
{
    BUFFER(text, MOST_BYTES);
    size_t kept = 0;

    list_each (each, &file_bases->all)
        if ((*each)->is_kept)
            file_bases->all.items[kept++] = *each;
    if (kept == file_bases->all.count && !file_bases->is_modified)
        return 0;
    if (kept)
        qsort(file_bases->all.items, kept, sizeof(struct file_base *), by_path);
    file_bases->sorted = file_bases->all.count = kept;
    file_bases->is_modified = false;

    buffer_add(&text, VERSION, sizeof VERSION);
    list_each (each, &file_bases->all) {
        const struct file_base *one = *each;
        buffer_format(&text, "%jd %ld %u %o %s %s %s%c", (intmax_t)one->since.tv_sec,
                      one->since.tv_nsec, one->flags, one->mode, one->stamp, one->digest, one->path,
                      '\0');
    }
    errno = EFBIG;
    if (text.full || file_replace(AT_FDCWD, file, text.data, text.length) < 0)
        return fail_errno(error, "cannot write %s", file);
    return 0;
}

size_t file_bases_first_from(const struct file_bases *file_bases, const char *path)
{
    size_t low = 0, high = file_bases->sorted;

    while (low < high) {
        size_t middle = (low + high) / 2;
        if (path_compare(file_bases->all.items[middle]->path, path) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct file_base *file_bases_find(const struct file_bases *file_bases, const char *path)
{
    size_t at = file_bases_first_from(file_bases, path);

    return at < file_bases->sorted && strcmp(file_bases->all.items[at]->path, path) == 0
               ? file_bases->all.items[at]
               : NULL;
}

struct file_base *file_bases_add(struct file_bases *file_bases, const char *path,
                                 struct timespec since)
{
    struct file_base *file_base = arena_alloc(sizeof *file_base);

    *file_base = (struct file_base){path, since, 0, 0, FILE_BASE_NONE, FILE_BASE_NONE, true};
    list_push(&file_bases->all, file_base);
    file_bases->is_modified = true;
    return file_base;
}

void file_bases_keep_beneath(struct file_bases *file_bases, const char *path)
{
    for (size_t at = file_bases_first_from(file_bases, path);
         at < file_bases->sorted && path_under(file_bases->all.items[at]->path, path); at++)
        file_bases->all.items[at]->is_kept = true;
}

const char *file_base_stamp(const struct stat *status)
{
    return arena_format("%ju:%jd:%jd.%ld/%jd.%ld", (uintmax_t)status->st_ino,
                        (intmax_t)status->st_size, (intmax_t)status->st_mtim.tv_sec,
                        status->st_mtim.tv_nsec, (intmax_t)status->st_ctim.tv_sec,
                        status->st_ctim.tv_nsec);
}

const char *file_base_size_and_time(const struct stat *status)
{
    return arena_format("%jd:%jd.%ld", (intmax_t)status->st_size, (intmax_t)status->st_mtim.tv_sec,
                        status->st_mtim.tv_nsec);
}

/* Removing one name of a file moves the ctime of its others. */
static bool is_same_but_for_ctime(const char *stamp, const char *other)
{
    return strncmp(stamp, other, strcspn(stamp, "/") + 1) == 0;
}

bool file_base_is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_mode == b->st_mode && a->st_ino == b->st_ino && a->st_size == b->st_size &&
           a->st_mtim.tv_sec == b->st_mtim.tv_sec && a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
}

/* By its path where that tells, so that the answer stays as the host gains or loses the folder. */
bool file_base_is_index(const struct entry *entry)
{
    return strcmp(entry->name, "index") == 0 &&
           (entry_is_in_dot_git(entry) || entry_has_on_host(entry->parent, "HEAD"));
}

static bool is_too_large(const struct entry *entry, enum side side)
{
    return entry_status(entry, side)->st_size > MOST_DIGESTED && !file_base_is_index(entry);
}

const char *file_base_digest(const struct entry *entry, enum side side)
{
    const struct stat *status = entry_status(entry, side);
    BUFFER(content, MOST_BYTES);

    if (!S_ISREG(status->st_mode) && !S_ISLNK(status->st_mode))
        return FILE_BASE_NONE;
    bool is_index = file_base_is_index(entry);
    if (is_too_large(entry, side))
        return file_base_size_and_time(status);
    if (entry_read(entry, side, &content) < 0)
        return FILE_BASE_NONE;

    struct stat after;
    OWNED_FD fd = entry_open(entry, side, O_PATH | O_NOFOLLOW);
    if (fd < 0 || fstat(fd, &after) < 0 || !file_base_is_same_file(status, &after))
        return FILE_BASE_NONE;
    return (is_index ? git_staging_digest : digest_hex)(buffer_string(&content), content.length);
}

/* A step may be writing the box's. But a large file is known by its time, which may differ. */
enum side file_base_side_to_read(const struct entry *entry)
{
    return is_too_large(entry, SIDE_STAGED) ? SIDE_STAGED : SIDE_HOST;
}

void file_base_agree(struct file_bases *file_bases, struct file_base *file_base,
                     const struct entry *entry, enum side side)
{
    file_base->mode = entry_mode(entry_status(entry, side));
    file_base->flags &= file_base->mode ? FILE_BASE_IN_LAYER : 0;
    file_base->flags |= FILE_BASE_APPLIED | (entry->hides_host ? FILE_BASE_HIDING : 0);
    file_base->stamp = FILE_BASE_NONE;
    file_base->digest = file_base_digest(entry, side);
    file_bases->is_modified = true;
}

static const char *as_applied(const struct stat *status)
{
    return arena_format("/%o:%s", entry_mode(status), file_base_size_and_time(status));
}

void file_base_expect(struct file_base *file_base, const struct entry *entry)
{
    file_base->flags |= FILE_BASE_APPLYING;
    if (S_ISREG(entry->staged.st_mode) || S_ISLNK(entry->staged.st_mode))
        file_base->stamp = arena_format("%.*s%s", (int)strcspn(file_base->stamp, "/"),
                                        file_base->stamp, as_applied(&entry->staged));
}

bool file_base_was_written(const struct file_base *file_base, const struct entry *entry)
{
    const char *expected = strchr(file_base->stamp, '/');

    return file_base->flags & FILE_BASE_APPLYING && expected &&
           strcmp(expected, as_applied(&entry->host)) == 0 &&
           !is_same_but_for_ctime(file_base_stamp(&entry->host), file_base->stamp);
}

void file_base_restamp(struct file_bases *file_bases, struct file_base *file_base,
                       const struct entry *entry)
{
    const char *stamp = S_ISREG(entry->host.st_mode) ? file_base_stamp(&entry->host) : NULL;

    /* An edit within the same tick of the clock could leave the stamp as it is. */
    if (stamp && strcmp(stamp, file_base->stamp) != 0 &&
        entry->host.st_ctim.tv_sec + 2 < time(NULL)) {
        file_base->stamp = stamp;
        file_bases->is_modified = true;
    }
}

static bool matches_stamp(const struct file_base *file_base, const struct stat *host)
{
    const char *stamp = file_base_stamp(host);

    return file_base->flags & FILE_BASE_APPLYING ? is_same_but_for_ctime(stamp, file_base->stamp)
                                                 : strcmp(stamp, file_base->stamp) == 0;
}

bool file_base_matches(const struct file_base *file_base, const struct entry *entry, enum side side)
{
    const struct stat *status = entry_status(entry, side);

    if (file_base->flags & FILE_BASE_UNKNOWN ||
        (file_base->flags & FILE_BASE_OVERTAKEN && side == SIDE_HOST))
        return false;
    /* A file cannot replace a folder in one move, nor the reverse. */
    if (side == SIDE_HOST && file_base->flags & FILE_BASE_APPLYING && !status->st_mode &&
        S_ISDIR(file_base->mode) != S_ISDIR(entry->staged.st_mode))
        return true;
    if (entry_mode(status) != file_base->mode && !file_base_is_index(entry))
        return false;
    if (!status->st_mode || S_ISDIR(status->st_mode))
        return entry_mode(status) == file_base->mode;
    if (side == SIDE_HOST && strcmp(file_base->stamp, FILE_BASE_NONE) != 0) {
        if (matches_stamp(file_base, status))
            return true;
        /* Its digest would say less than its stamp has. */
        if (is_too_large(entry, side))
            return false;
    }
    return strcmp(file_base->digest, FILE_BASE_NONE) != 0 &&
           strcmp(file_base->digest, file_base_digest(entry, side)) == 0;
}

bool file_base_is_after(struct timespec time, struct timespec since)
{
    return time.tv_nsec ? time_is_before(since, time) : time.tv_sec >= since.tv_sec;
}

bool file_base_was_replaced(const struct file_base *file_base, const struct stat *folder)
{
    return file_base->flags & FILE_BASE_HIDING && S_ISDIR(file_base->mode) &&
           S_ISDIR(folder->st_mode) && strcmp(file_base->stamp, FILE_BASE_NONE) != 0 &&
           strtoull(file_base->stamp, NULL, 10) != folder->st_ino;
}

bool file_base_was_moved(const struct stat *folder, struct timespec since)
{
    return S_ISDIR(folder->st_mode) && file_base_is_after(folder->st_ctim, since) &&
           !file_base_is_after(folder->st_mtim, since);
}
