/*
 * A file is the version and then "SECONDS NANOSECONDS FLAGS MODE SIGNATURE DIGEST PATH" for each
 * path, in the order of path_compare(), each ending with a NUL. A SIGNATURE is
 * "INODE:SIZE:MTIME/CTIME". While a path is being applied, a description of the new file stands in
 * the place of CTIME. For a blend, "MODE:DIGEST" of the next merge base stands before the slash.
 */
#include "box/stage/merge_base.h"

#include "box/stage/originals.h"
#include "box/store.h"
#include "git/index.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/loop.h"
#include "util/path.h"
#include "util/sorted.h"

#include <stdlib.h>

#define VERSION "1"

enum {
    MOST_BYTES = 1 << 30,
};

static bool parse(char *text, struct merge_base *base)
{
    base->since.tv_sec = strtoll(text, &text, 10);
    base->since.tv_nsec = strtol(text, &text, 10);
    base->flags = (unsigned)strtoul(text, &text, 10);
    base->mode = (mode_t)strtoul(text, &text, 8);
    if (*text++ != ' ')
        return false;
    base->signature = strsep(&text, " ");
    base->digest = strsep(&text, " ");
    base->path = text;
    return text && text[0] == '/';
}

bool merge_bases_parse(const struct buffer *text, struct merge_bases *bases)
{
    bool is_sound = strcmp(buffer_string(text), VERSION) == 0;

    for (size_t at = sizeof VERSION; is_sound && at < text->length;
         at += strlen(text->data + at) + 1) {
        struct merge_base *base = arena_alloc(sizeof *base);
        is_sound = parse(arena_string(text->data + at), base);
        list_push(&bases->all, base);
    }
    bases->sorted = bases->all.count;
    return is_sound;
}

int merge_bases_load(const char *file, struct merge_bases *bases, struct error *error)
{
    BUFFER(text, MOST_BYTES);

    *bases = (struct merge_bases){0};
    int found = box_file_read(file, &text, error);
    if (found <= 0)
        return found;
    if (!merge_bases_parse(&text, bases))
        return fail(error,
                    "%s is damaged or from a newer sbx (remove it, and what the host has at any "
                    "staged path may count as a conflict)",
                    file);
    return 0;
}

static int by_path(const void *a, const void *b)
{
    return path_compare((*(struct merge_base *const *)a)->path,
                        (*(struct merge_base *const *)b)->path);
}

/* The digest in the signature of a base with MERGE_BASE_BLENDING. */
static const char *next_digest(const struct merge_base *base)
{
    const char *digest = base->signature + strcspn(base->signature, ":");

    digest += *digest == ':';
    return arena_slice(digest, strcspn(digest, "/"));
}

static void prune_originals(const struct merge_bases *bases)
{
    ARENA_SCOPE;
    string_list digests = {0};

    list_each (each, &bases->all) {
        list_push(&digests, (*each)->digest);
        if ((*each)->flags & MERGE_BASE_BLENDING)
            list_push(&digests, next_digest(*each));
    }
    originals_prune(bases->originals, &digests);
}

int merge_bases_save(const char *file, struct merge_bases *bases, struct error *error)
{
    BUFFER(text, MOST_BYTES);
    const size_t before = bases->all.count;

    list_keep(each, &bases->all, (*each)->is_kept);
    if (before == bases->all.count && !bases->is_modified)
        return 0;
    list_sort(&bases->all, by_path);
    bases->sorted = bases->all.count;
    bases->is_modified = false;

    buffer_add(&text, VERSION, sizeof VERSION);
    list_each (each, &bases->all) {
        const struct merge_base *one = *each;
        buffer_format(&text, "%jd %ld %u %o %s %s %s%c", (intmax_t)one->since.tv_sec,
                      one->since.tv_nsec, one->flags, one->mode, one->signature, one->digest,
                      one->path, '\0');
    }
    if (box_file_write(file, &text, error) < 0)
        return -1;
    if (bases->originals)
        prune_originals(bases);
    return 0;
}

size_t merge_bases_first_from(const struct merge_bases *bases, const char *path)
{
    const struct merge_base *key = &(struct merge_base){.path = path};

    return array_position(&key, bases->all.items, bases->sorted, sizeof(struct merge_base *),
                          by_path);
}

struct merge_base *merge_bases_find(const struct merge_bases *bases, const char *path)
{
    size_t at = merge_bases_first_from(bases, path);

    return at < bases->sorted && strcmp(bases->all.items[at]->path, path) == 0
               ? bases->all.items[at]
               : NULL;
}

struct merge_base *merge_bases_add(struct merge_bases *bases, const char *path,
                                   struct timespec since)
{
    struct merge_base *base = arena_alloc(sizeof *base);

    *base = (struct merge_base){path, since, 0, 0, MERGE_BASE_NONE, MERGE_BASE_NONE, true};
    list_push(&bases->all, base);
    bases->is_modified = true;
    return base;
}

void merge_bases_keep_beneath(struct merge_bases *bases, const char *path)
{
    for (size_t at = merge_bases_first_from(bases, path);
         at < bases->sorted && path_under(bases->all.items[at]->path, path); at++)
        bases->all.items[at]->is_kept = true;
}

const char *merge_base_signature(const struct stat *status)
{
    return arena_format("%ju:%jd:%jd.%ld/%jd.%ld", (uintmax_t)status->st_ino,
                        (intmax_t)status->st_size, (intmax_t)status->st_mtim.tv_sec,
                        status->st_mtim.tv_nsec, (intmax_t)status->st_ctim.tv_sec,
                        status->st_ctim.tv_nsec);
}

const char *file_size_and_time(const struct stat *status)
{
    return arena_format("%jd:%jd.%ld", (intmax_t)status->st_size, (intmax_t)status->st_mtim.tv_sec,
                        status->st_mtim.tv_nsec);
}

/* Removing one name of a file moves the ctime of its others. */
static bool is_same_but_for_ctime(const char *signature, const char *other)
{
    return strncmp(signature, other, strcspn(signature, "/") + 1) == 0;
}

bool file_is_unchanged(const struct stat *a, const struct stat *b)
{
    return a->st_mode == b->st_mode && a->st_ino == b->st_ino && a->st_size == b->st_size &&
           a->st_mtim.tv_sec == b->st_mtim.tv_sec && a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
}

/* By its path where that tells, so that the answer stays as the host gains or loses the folder. */
bool entry_is_git_index(const struct entry *entry)
{
    return strcmp(entry->name, "index") == 0 &&
           (entry_is_in_dot_git(entry) || entry_has_on_host(entry->parent, "HEAD"));
}

static bool is_too_large(const struct entry *entry, enum side side)
{
    return entry_status(entry, side)->st_size > MERGE_BASE_MOST_DIGESTED &&
           !entry_is_git_index(entry);
}

static const char *digest_of(const struct entry *entry, enum side side, const char *originals)
{
    const struct stat *status = entry_status(entry, side);
    BUFFER(content, MOST_BYTES);

    if (!S_ISREG(status->st_mode) && !S_ISLNK(status->st_mode))
        return MERGE_BASE_NONE;
    bool is_index = entry_is_git_index(entry);
    if (is_too_large(entry, side))
        return file_size_and_time(status);
    if (entry_read(entry, side, &content) < 0)
        return MERGE_BASE_NONE;

    struct stat after;
    OWNED_FD fd = entry_open(entry, side, O_PATH | O_NOFOLLOW);
    if (fd < 0 || fstat(fd, &after) < 0 || !file_is_unchanged(status, &after))
        return MERGE_BASE_NONE;
    const char *digest =
        (is_index ? git_staging_digest : digest_hex)(buffer_string(&content), content.length);
    if (originals && S_ISREG(status->st_mode))
        original_keep(originals, entry, digest, buffer_string(&content), content.length);
    return digest;
}

const char *entry_digest(const struct entry *entry, enum side side)
{
    return digest_of(entry, side, NULL);
}

const char *merge_base_digest(const struct merge_bases *bases, const struct entry *entry,
                              enum side side)
{
    return digest_of(entry, side, bases->originals);
}

/* A step may be writing the box's. But a large file is known by its time, which may differ. */
enum side entry_side_to_read(const struct entry *entry)
{
    return is_too_large(entry, SIDE_STAGED) ? SIDE_STAGED : SIDE_HOST;
}

static void agree_on(struct merge_bases *bases, struct merge_base *base, const struct entry *entry,
                     mode_t mode, const char *digest)
{
    base->mode = mode;
    base->flags &= base->mode ? MERGE_BASE_IN_LAYER : 0;
    base->flags |= MERGE_BASE_APPLIED | (entry->hides_host ? MERGE_BASE_HIDING : 0);
    base->signature = MERGE_BASE_NONE;
    base->digest = digest;
    bases->is_modified = true;
}

void merge_base_reset(struct merge_bases *bases, struct merge_base *base, const struct entry *entry,
                      enum side side)
{
    agree_on(bases, base, entry, entry_mode(entry_status(entry, side)),
             merge_base_digest(bases, entry, side));
}

void merge_base_settle(struct merge_bases *bases, struct merge_base *base,
                       const struct entry *entry)
{
    if (base->flags & MERGE_BASE_BLENDING)
        agree_on(bases, base, entry, (mode_t)strtoul(base->signature, NULL, 8), next_digest(base));
    else
        merge_base_reset(bases, base, entry, SIDE_HOST);
}

static const char *as_applied(const struct stat *status)
{
    return arena_format("/%o:%s", entry_mode(status), file_size_and_time(status));
}

void merge_base_expect(struct merge_base *base, const struct entry *entry)
{
    base->flags = (base->flags & ~MERGE_BASE_BLENDING) | MERGE_BASE_APPLYING;
    if (S_ISREG(entry->staged.st_mode) || S_ISLNK(entry->staged.st_mode))
        base->signature = arena_format("%.*s%s", (int)strcspn(base->signature, "/"),
                                       base->signature, as_applied(&entry->staged));
}

void merge_base_expect_blend(struct merge_base *base, const struct stat *blend, mode_t mode,
                             const char *digest)
{
    base->flags |= MERGE_BASE_APPLYING | MERGE_BASE_BLENDING;
    base->signature = arena_format("%o:%s%s", mode, digest, as_applied(blend));
}

bool merge_base_was_written(const struct merge_base *base, const struct entry *entry)
{
    const char *expected = strchr(base->signature, '/');

    return base->flags & MERGE_BASE_APPLYING && expected &&
           strcmp(expected, as_applied(&entry->host)) == 0 &&
           !is_same_but_for_ctime(merge_base_signature(&entry->host), base->signature);
}

void merge_base_renew_signature(struct merge_bases *bases, struct merge_base *base,
                                const struct entry *entry)
{
    const char *signature =
        S_ISREG(entry->host.st_mode) ? merge_base_signature(&entry->host) : NULL;

    /* An edit within the same tick of the clock could leave the signature as it is. */
    if (signature && strcmp(signature, base->signature) != 0 &&
        entry->host.st_ctim.tv_sec + 2 < time(NULL)) {
        base->signature = signature;
        bases->is_modified = true;
    }
}

static bool matches_signature(const struct merge_base *base, const struct stat *host)
{
    const char *signature = merge_base_signature(host);

    return base->flags & MERGE_BASE_APPLYING ? is_same_but_for_ctime(signature, base->signature)
                                             : strcmp(signature, base->signature) == 0;
}

bool merge_base_matches(const struct merge_base *base, const struct entry *entry, enum side side)
{
    const struct stat *status = entry_status(entry, side);

    if (base->flags & MERGE_BASE_UNKNOWN || (base->flags & MERGE_BASE_RACED && side == SIDE_HOST))
        return false;
    /* A file cannot replace a folder in one move, nor the reverse. */
    if (side == SIDE_HOST && base->flags & MERGE_BASE_APPLYING && !status->st_mode &&
        S_ISDIR(base->mode) != S_ISDIR(entry->staged.st_mode))
        return true;
    if (entry_mode(status) != base->mode && !entry_is_git_index(entry))
        return false;
    if (!status->st_mode || S_ISDIR(status->st_mode))
        return entry_mode(status) == base->mode;
    if (side == SIDE_HOST && strcmp(base->signature, MERGE_BASE_NONE) != 0) {
        if (matches_signature(base, status))
            return true;
        /* Its digest would say less than its signature has. */
        if (is_too_large(entry, side))
            return false;
    }
    return strcmp(base->digest, MERGE_BASE_NONE) != 0 &&
           strcmp(base->digest, entry_digest(entry, side)) == 0;
}

bool file_time_is_after(struct timespec time, struct timespec since)
{
    return time.tv_nsec ? time_is_before(since, time) : time.tv_sec >= since.tv_sec;
}

bool merge_base_was_replaced(const struct merge_base *base, const struct stat *folder)
{
    return base->flags & MERGE_BASE_HIDING && S_ISDIR(base->mode) && S_ISDIR(folder->st_mode) &&
           strcmp(base->signature, MERGE_BASE_NONE) != 0 &&
           strtoull(base->signature, NULL, 10) != folder->st_ino;
}

bool folder_was_moved(const struct stat *folder, struct timespec since)
{
    return S_ISDIR(folder->st_mode) && file_time_is_after(folder->st_ctim, since) &&
           !file_time_is_after(folder->st_mtim, since);
}
