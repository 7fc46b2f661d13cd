/* What the host had at each staged path when a step first touched it. Kept in the box's notes. */
#pragma once

#include "box/entry.h"

enum file_base_flag {
    FILE_BASE_UNKNOWN = 1,    /* the host changed it during that step */
    FILE_BASE_HIDING = 2,     /* the stage hides what the host has beneath it, from `since` on */
    FILE_BASE_APPLYING = 4,   /* an apply set out to write it, and may have been cut short */
    FILE_BASE_APPLIED = 8,    /* an apply has brought the two sides together */
    FILE_BASE_ONLY_COPY = 16, /* see only_copy.h */
    /* The stage took the host's edit, after a running step may have read the old version. */
    FILE_BASE_OVERTAKEN = 32,
    FILE_BASE_IN_LAYER = 64,    /* see touched_children() */
    FILE_BASE_HOLDS_REFS = 128, /* it and all beneath it are left to ref_sync.h */
};

struct file_base {
    const char *path;
    struct timespec since; /* when that step began */
    unsigned flags;
    mode_t mode;                /* 0 if the host had nothing */
    const char *stamp, *digest; /* each may be FILE_BASE_NONE */
    bool is_kept;               /* for whoever weeds the list */
};

#define FILE_BASE_NONE "-"

struct file_bases {
    LIST(struct file_base *) all;
    size_t sorted; /* how many; later ones are not found until the list is saved */
    bool is_modified;
};

/* Adds those of a file's content, and returns whether it is sound. */
bool file_bases_parse(const struct buffer *text, struct file_bases *file_bases);
/* A file that is missing is empty. */
int file_bases_load(const char *file, struct file_bases *file_bases, struct error *error);
/* Writes those that are kept, whole or not at all. */
int file_bases_save(const char *file, struct file_bases *file_bases, struct error *error);
struct file_base *file_bases_find(const struct file_bases *file_bases, const char *path);
/* Adds one that is kept, and says that the host had nothing. */
struct file_base *file_bases_add(struct file_bases *file_bases, const char *path,
                                 struct timespec since);
/* The position in `all` of the first that is at or after a path. */
size_t file_bases_first_from(const struct file_bases *file_bases, const char *path);
void file_bases_keep_beneath(struct file_bases *file_bases, const char *path);

/* Differs once a file has been changed or replaced. */
const char *file_base_stamp(const struct stat *status);
/* What a copy-up, a move and an apply all keep. */
const char *file_base_size_and_time(const struct stat *status);
/* Whether two are of the same file with the same content, whatever happened to its other names. */
bool file_base_is_same_file(const struct stat *a, const struct stat *b);
/* Stands for the content. That of git's index is what it stages, and not its cache of times. */
const char *file_base_digest(const struct entry *entry, enum side side);
bool file_base_is_index(const struct entry *entry);

/* Of a path that is the same on both sides: the one whose digest stands for both. */
enum side file_base_side_to_read(const struct entry *entry);
/* Both sides now have what one had, so later edits count from there. */
void file_base_agree(struct file_bases *file_bases, struct file_base *file_base,
                     const struct entry *entry, enum side side);
/* Notes that an apply is about to write the staged version, so that it is known again. */
void file_base_expect(struct file_base *file_base, const struct entry *entry);
/* Whether the host has the file that an apply set out to write. */
bool file_base_was_written(const struct file_base *file_base, const struct entry *entry);
/* Of one that the host matches: spares the next comparison the reading of the file. */
void file_base_restamp(struct file_bases *file_bases, struct file_base *file_base,
                       const struct entry *entry);

bool file_base_matches(const struct file_base *file_base, const struct entry *entry,
                       enum side side);
/* Whether a file's time is later than `since`, or on a coarse file system may be. */
bool file_base_is_after(struct timespec time, struct timespec since);
/* Whether the host's folder is another than the one that the stage hid. */
bool file_base_was_replaced(const struct file_base *file_base, const struct stat *folder);
/* Whether a folder itself was renamed or given another mode, and not just a name in it. */
bool file_base_was_moved(const struct stat *folder, struct timespec since);
