/*
 * A file is the version and then "SECONDS NANOSECONDS FLAGS MODE STAMP DIGEST PATH" for each path,
 * in the order of path_compare(), each ending with a NUL. A STAMP is "INODE:SIZE:MTIME/CTIME".
 * While a path is being applied, a description of the new file stands in the place of CTIME.
 */
#include "box/baseline.h"

#include "base/digest.h"
#include "base/fd.h"
#include "base/loop.h"
#include "base/path.h"
#include "git/staging.h"

#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define VERSION "1"

enum {
    MOST_BYTES = 1 << 30,
    MOST_DIGESTED = 16 << 20,
};

static bool parse(char *text, struct baseline *baseline)
{
    baseline->since.tv_sec = strtoll(text, &text, 10);
    baseline->since.tv_nsec = strtol(text, &text, 10);
    baseline->flags = (unsigned)strtoul(text, &text, 10);
    baseline->mode = (mode_t)strtoul(text, &text, 8);
    if (*text++ != ' ')
        return false;
    baseline->stamp = strsep(&text, " ");
    baseline->digest = strsep(&text, " ");
    baseline->path = text;
    return text && text[0] == '/';
}

bool baselines_parse(const struct buffer *text, struct baselines *baselines)
{
    bool is_sound = strcmp(buffer_string(text), VERSION) == 0;

    for (size_t at = sizeof VERSION; is_sound && at < text->length;
         at += strlen(text->data + at) + 1) {
        struct baseline *baseline = arena_alloc(sizeof *baseline);
        is_sound = parse(arena_string(text->data + at), baseline);
        list_push(&baselines->all, baseline);
    }
    baselines->sorted = baselines->all.count;
    return is_sound;
}

int baselines_load(const char *file, struct baselines *baselines, struct error *error)
{
    BUFFER(text, MOST_BYTES);

    *baselines = (struct baselines){0};
    if (file_read(AT_FDCWD, file, &text) < 0)
        return errno == ENOENT ? 0 : fail_errno(error, "cannot read %s", file);
    if (!baselines_parse(&text, baselines))
        return fail(error,
                    "%s is damaged or from a newer sbx (remove it, and what the host has at any "
                    "staged path may count as a conflict)",
                    file);
    return 0;
}

static int by_path(const void *a, const void *b)
{
    return path_compare((*(struct baseline *const *)a)->path, (*(struct baseline *const *)b)->path);
}

int baselines_save(const char *file, struct baselines *baselines, struct error *error)
{
    BUFFER(text, MOST_BYTES);
    size_t kept = 0;

    list_each (each, &baselines->all)
        if ((*each)->is_kept)
            baselines->all.items[kept++] = *each;
    if (kept == baselines->all.count && !baselines->is_modified)
        return 0;
    if (kept)
        qsort(baselines->all.items, kept, sizeof(struct baseline *), by_path);
    baselines->sorted = baselines->all.count = kept;
    baselines->is_modified = false;

    buffer_add(&text, VERSION, sizeof VERSION);
    list_each (each, &baselines->all) {
        const struct baseline *one = *each;
        buffer_format(&text, "%jd %ld %u %o %s %s %s%c", (intmax_t)one->since.tv_sec,
                      one->since.tv_nsec, one->flags, one->mode, one->stamp, one->digest, one->path,
                      '\0');
    }
    errno = EFBIG;
    if (text.full || file_replace(AT_FDCWD, file, text.data, text.length) < 0)
        return fail_errno(error, "cannot write %s", file);
    return 0;
}

size_t baselines_first_from(const struct baselines *baselines, const char *path)
{
    size_t low = 0, high = baselines->sorted;

    while (low < high) {
        size_t middle = (low + high) / 2;
        if (path_compare(baselines->all.items[middle]->path, path) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct baseline *baselines_find(const struct baselines *baselines, const char *path)
{
    size_t at = baselines_first_from(baselines, path);

    return at < baselines->sorted && strcmp(baselines->all.items[at]->path, path) == 0
               ? baselines->all.items[at]
               : NULL;
}

struct baseline *baselines_add(struct baselines *baselines, const char *path, struct timespec since)
{
    struct baseline *baseline = arena_alloc(sizeof *baseline);

    *baseline = (struct baseline){path, since, 0, 0, BASELINE_NONE, BASELINE_NONE, true};
    list_push(&baselines->all, baseline);
    baselines->is_modified = true;
    return baseline;
}

void baselines_keep_beneath(struct baselines *baselines, const char *path)
{
    for (size_t at = baselines_first_from(baselines, path);
         at < baselines->sorted && path_under(baselines->all.items[at]->path, path); at++)
        baselines->all.items[at]->is_kept = true;
}

const char *baseline_stamp(const struct stat *status)
{
    return arena_format("%ju:%jd:%jd.%ld/%jd.%ld", (uintmax_t)status->st_ino,
                        (intmax_t)status->st_size, (intmax_t)status->st_mtim.tv_sec,
                        status->st_mtim.tv_nsec, (intmax_t)status->st_ctim.tv_sec,
                        status->st_ctim.tv_nsec);
}

const char *baseline_size_and_time(const struct stat *status)
{
    return arena_format("%jd:%jd.%ld", (intmax_t)status->st_size, (intmax_t)status->st_mtim.tv_sec,
                        status->st_mtim.tv_nsec);
}

/* Removing one name of a file moves the ctime of its others. */
static bool is_same_but_for_ctime(const char *stamp, const char *other)
{
    return strncmp(stamp, other, strcspn(stamp, "/") + 1) == 0;
}

bool baseline_is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_mode == b->st_mode && a->st_ino == b->st_ino && a->st_size == b->st_size &&
           a->st_mtim.tv_sec == b->st_mtim.tv_sec && a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
}

/* By its path where that tells, so that the answer stays as the host gains or loses the folder. */
bool baseline_is_index(const struct entry *entry)
{
    return strcmp(entry->name, "index") == 0 &&
           (entry_is_in_dot_git(entry) || entry_has_on_host(entry->parent, "HEAD"));
}

static bool is_too_large(const struct entry *entry, enum side side)
{
    return entry_status(entry, side)->st_size > MOST_DIGESTED && !baseline_is_index(entry);
}

const char *baseline_digest(const struct entry *entry, enum side side)
{
    const struct stat *status = entry_status(entry, side);
    BUFFER(content, MOST_BYTES);

    if (!S_ISREG(status->st_mode) && !S_ISLNK(status->st_mode))
        return BASELINE_NONE;
    bool is_index = baseline_is_index(entry);
    if (is_too_large(entry, side))
        return baseline_size_and_time(status);
    if (entry_read(entry, side, &content) < 0)
        return BASELINE_NONE;

    struct stat after;
    OWNED_FD fd = entry_open(entry, side, O_PATH | O_NOFOLLOW);
    if (fd < 0 || fstat(fd, &after) < 0 || !baseline_is_same_file(status, &after))
        return BASELINE_NONE;
    return (is_index ? git_staging_digest : digest_hex)(buffer_string(&content), content.length);
}

/* A step may be writing the box's. But a large file is known by its time, which may differ. */
enum side baseline_side_to_read(const struct entry *entry)
{
    return is_too_large(entry, SIDE_STAGED) ? SIDE_STAGED : SIDE_HOST;
}

void baseline_agree(struct baselines *baselines, struct baseline *baseline,
                    const struct entry *entry, enum side side)
{
    baseline->mode = entry_mode(entry_status(entry, side));
    baseline->flags &= baseline->mode ? BASELINE_IN_LAYER : 0;
    baseline->flags |= BASELINE_APPLIED | (entry->hides_host ? BASELINE_HIDING : 0);
    baseline->stamp = BASELINE_NONE;
    baseline->digest = baseline_digest(entry, side);
    baselines->is_modified = true;
}

static const char *as_applied(const struct stat *status)
{
    return arena_format("/%o:%s", entry_mode(status), baseline_size_and_time(status));
}

void baseline_expect(struct baseline *baseline, const struct entry *entry)
{
    baseline->flags |= BASELINE_APPLYING;
    if (S_ISREG(entry->staged.st_mode) || S_ISLNK(entry->staged.st_mode))
        baseline->stamp = arena_format("%.*s%s", (int)strcspn(baseline->stamp, "/"),
                                       baseline->stamp, as_applied(&entry->staged));
}

bool baseline_was_written(const struct baseline *baseline, const struct entry *entry)
{
    const char *expected = strchr(baseline->stamp, '/');

    return baseline->flags & BASELINE_APPLYING && expected &&
           strcmp(expected, as_applied(&entry->host)) == 0 &&
           !is_same_but_for_ctime(baseline_stamp(&entry->host), baseline->stamp);
}

void baseline_restamp(struct baselines *baselines, struct baseline *baseline,
                      const struct entry *entry)
{
    const char *stamp = S_ISREG(entry->host.st_mode) ? baseline_stamp(&entry->host) : NULL;

    /* An edit within the same tick of the clock could leave the stamp as it is. */
    if (stamp && strcmp(stamp, baseline->stamp) != 0 &&
        entry->host.st_ctim.tv_sec + 2 < time(NULL)) {
        baseline->stamp = stamp;
        baselines->is_modified = true;
    }
}

static bool matches_stamp(const struct baseline *baseline, const struct stat *host)
{
    const char *stamp = baseline_stamp(host);

    return baseline->flags & BASELINE_APPLYING ? is_same_but_for_ctime(stamp, baseline->stamp)
                                               : strcmp(stamp, baseline->stamp) == 0;
}

bool baseline_matches(const struct baseline *baseline, const struct entry *entry, enum side side)
{
    const struct stat *status = entry_status(entry, side);

    if (baseline->flags & BASELINE_UNKNOWN ||
        (baseline->flags & BASELINE_OVERTAKEN && side == SIDE_HOST))
        return false;
    /* A file cannot replace a folder in one move, nor the reverse. */
    if (side == SIDE_HOST && baseline->flags & BASELINE_APPLYING && !status->st_mode &&
        S_ISDIR(baseline->mode) != S_ISDIR(entry->staged.st_mode))
        return true;
    if (entry_mode(status) != baseline->mode && !baseline_is_index(entry))
        return false;
    if (!status->st_mode || S_ISDIR(status->st_mode))
        return entry_mode(status) == baseline->mode;
    if (side == SIDE_HOST && strcmp(baseline->stamp, BASELINE_NONE) != 0) {
        if (matches_stamp(baseline, status))
            return true;
        /* Its digest would say less than its stamp has. */
        if (is_too_large(entry, side))
            return false;
    }
    return strcmp(baseline->digest, BASELINE_NONE) != 0 &&
           strcmp(baseline->digest, baseline_digest(entry, side)) == 0;
}

bool baseline_is_after(struct timespec time, struct timespec since)
{
    return time.tv_nsec ? time_is_before(since, time) : time.tv_sec >= since.tv_sec;
}

bool baseline_was_replaced(const struct baseline *baseline, const struct stat *folder)
{
    return baseline->flags & BASELINE_HIDING && S_ISDIR(baseline->mode) &&
           S_ISDIR(folder->st_mode) && strcmp(baseline->stamp, BASELINE_NONE) != 0 &&
           strtoull(baseline->stamp, NULL, 10) != folder->st_ino;
}

bool baseline_was_moved(const struct stat *folder, struct timespec since)
{
    return S_ISDIR(folder->st_mode) && baseline_is_after(folder->st_ctim, since) &&
           !baseline_is_after(folder->st_mtim, since);
}
