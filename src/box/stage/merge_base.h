/*
 * The merge base of a staged path is what the host had there when a step first changed it. As in a
 * three-way merge, comparing both sides with it tells who changed the path, and both is a conflict.
 * It has the file's status and a digest. The content of a text file is kept by originals.h.
 */
#pragma once

#include "box/stage/entry.h"

#define MERGE_BASES "baselines" /* their file, among a layer's notes */

enum merge_base_flag {
    MERGE_BASE_UNKNOWN = 1,    /* the host changed it during that step */
    MERGE_BASE_HIDING = 2,     /* the stage hides what the host has beneath it, from `since` on */
    MERGE_BASE_APPLYING = 4,   /* an apply set out to write it, and may have been cut short */
    MERGE_BASE_APPLIED = 8,    /* an apply has brought the two sides together */
    MERGE_BASE_ONLY_COPY = 16, /* see only_copy_mark() */
    /* The stage took the host's edit, after a running step may have read the old version. */
    MERGE_BASE_RACED = 32,
    MERGE_BASE_IN_LAYER = 64,     /* see stage_children() */
    MERGE_BASE_MERGED_REFS = 128, /* it and all beneath it are left to ref_sync.h */
    MERGE_BASE_BLENDING = 256,    /* see merge_base_expect_blend() */
};

enum {
    MERGE_BASE_MOST_DIGESTED = 16 << 20,
};

struct merge_base {
    const char *path;
    struct timespec since; /* when that step began */
    unsigned flags;
    mode_t mode;                    /* 0 if the host had nothing */
    const char *signature, *digest; /* of status and content; each may be MERGE_BASE_NONE */
    bool is_kept;                   /* if not, the next save drops it */
};

#define MERGE_BASE_NONE "-"

struct merge_bases {
    LIST(struct merge_base *) all;
    size_t sorted; /* how many; later ones are not found until the list is saved */
    bool is_modified;
    const char *originals; /* the folder for their texts, or NULL */
};

/* Adds those of a file's content, and returns whether it is sound. */
bool merge_bases_parse(const struct buffer *text, struct merge_bases *bases);
/* A file that is missing is empty. */
int merge_bases_load(const char *file, struct merge_bases *bases, struct error *error);
/* Writes those that are kept, whole or not at all. */
int merge_bases_save(const char *file, struct merge_bases *bases, struct error *error);
struct merge_base *merge_bases_find(const struct merge_bases *bases, const char *path);
/* Adds one that is kept, and says that the host had nothing. */
struct merge_base *merge_bases_add(struct merge_bases *bases, const char *path,
                                   struct timespec since);
/* The position in `all` of the first that is at or after a path. */
size_t merge_bases_first_from(const struct merge_bases *bases, const char *path);
void merge_bases_keep_beneath(struct merge_bases *bases, const char *path);

/* Differs once a file has been changed or replaced. */
const char *merge_base_signature(const struct stat *status);
/* What a copy-up, a move and an apply all keep. */
const char *file_size_and_time(const struct stat *status);
/* Whether two are of the same file with the same content, whatever happened to its other names. */
bool file_is_unchanged(const struct stat *a, const struct stat *b);
/* Stands for the content. That of git's index is what it stages, and not its cache of times. */
const char *entry_digest(const struct entry *entry, enum side side);
/* The same for a merge base: it also keeps a file's text. */
const char *merge_base_digest(const struct merge_bases *bases, const struct entry *entry,
                              enum side side);
bool entry_is_git_index(const struct entry *entry);

/* Of a path that is the same on both sides: the one whose digest stands for both. */
enum side entry_side_to_read(const struct entry *entry);
/* Both sides now have what one had, so later edits count from there. */
void merge_base_reset(struct merge_bases *bases, struct merge_base *base, const struct entry *entry,
                      enum side side);
/* Records that an apply is about to write the staged version, so that it is known again. */
void merge_base_expect(struct merge_base *base, const struct entry *entry);
/* The same for a blend (apply/blend.h). Once that is written, the base has this mode and digest. */
void merge_base_expect_blend(struct merge_base *base, const struct stat *blend, mode_t mode,
                             const char *digest);
/* The host has what an apply set out to write, so later edits count from there. */
void merge_base_settle(struct merge_bases *bases, struct merge_base *base,
                       const struct entry *entry);
/* Whether the host has the file that an apply set out to write. */
bool merge_base_was_written(const struct merge_base *base, const struct entry *entry);
/* Of one that the host matches: spares the next comparison the reading of the file. */
void merge_base_renew_signature(struct merge_bases *bases, struct merge_base *base,
                                const struct entry *entry);

bool merge_base_matches(const struct merge_base *base, const struct entry *entry, enum side side);
/* Whether a file's time is later than `since`, or on a coarse file system may be. */
bool file_time_is_after(struct timespec time, struct timespec since);
/* Whether the host's folder is another than the one that the stage hid. */
bool merge_base_was_replaced(const struct merge_base *base, const struct stat *folder);
/* Whether a folder itself was renamed or given another mode, and not just a name in it. */
bool folder_was_moved(const struct stat *folder, struct timespec since);
