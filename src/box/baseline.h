/* What the host had at each staged path when a step first touched it. Kept in the box's notes. */
#pragma once

#include "box/entry.h"

enum baseline_flag {
    BASELINE_UNKNOWN = 1,    /* the host changed it during that step */
    BASELINE_HIDING = 2,     /* the stage hides what the host has beneath it, from `since` on */
    BASELINE_APPLYING = 4,   /* an apply set out to write it, and may have been cut short */
    BASELINE_APPLIED = 8,    /* an apply has brought the two sides together */
    BASELINE_ONLY_COPY = 16, /* see only_copy.h */
    /* The stage took the host's edit, after a running step may have read the old version. */
    BASELINE_OVERTAKEN = 32,
    BASELINE_IN_LAYER = 64,    /* see touched_children() */
    BASELINE_HOLDS_REFS = 128, /* it and all beneath it are left to ref_sync.h */
};

struct baseline {
    const char *path;
    struct timespec since; /* when that step began */
    unsigned flags;
    mode_t mode;                /* 0 if the host had nothing */
    const char *stamp, *digest; /* each may be BASELINE_NONE */
    bool is_kept;               /* for whoever weeds the list */
};

#define BASELINE_NONE "-"

struct baselines {
    LIST(struct baseline *) all;
    size_t sorted; /* how many; later ones are not found until the list is saved */
    bool is_modified;
};

/* Adds those of a file's content, and returns whether it is sound. */
bool baselines_parse(const struct buffer *text, struct baselines *baselines);
/* A file that is missing is empty. */
int baselines_load(const char *file, struct baselines *baselines, struct error *error);
/* Writes those that are kept, whole or not at all. */
int baselines_save(const char *file, struct baselines *baselines, struct error *error);
struct baseline *baselines_find(const struct baselines *baselines, const char *path);
/* Adds one that is kept, and says that the host had nothing. */
struct baseline *baselines_add(struct baselines *baselines, const char *path,
                               struct timespec since);
/* The position in `all` of the first that is at or after a path. */
size_t baselines_first_from(const struct baselines *baselines, const char *path);
void baselines_keep_beneath(struct baselines *baselines, const char *path);

/* Differs once a file has been changed or replaced. */
const char *baseline_stamp(const struct stat *status);
/* What a copy-up, a move and an apply all keep. */
const char *baseline_size_and_time(const struct stat *status);
/* Whether two are of the same file with the same content, whatever happened to its other names. */
bool baseline_is_same_file(const struct stat *a, const struct stat *b);
/* Stands for the content. That of git's index is what it stages, and not its cache of times. */
const char *baseline_digest(const struct entry *entry, enum side side);
bool baseline_is_index(const struct entry *entry);

/* Of a path that is the same on both sides: the one whose digest stands for both. */
enum side baseline_side_to_read(const struct entry *entry);
/* Both sides now have what one had, so later edits count from there. */
void baseline_agree(struct baselines *baselines, struct baseline *baseline,
                    const struct entry *entry, enum side side);
/* Notes that an apply is about to write the staged version, so that it is known again. */
void baseline_expect(struct baseline *baseline, const struct entry *entry);
/* Whether the host has the file that an apply set out to write. */
bool baseline_was_written(const struct baseline *baseline, const struct entry *entry);
/* Of one that the host matches: spares the next comparison the reading of the file. */
void baseline_restamp(struct baselines *baselines, struct baseline *baseline,
                      const struct entry *entry);

bool baseline_matches(const struct baseline *baseline, const struct entry *entry, enum side side);
/* Whether a file's time is later than `since`, or on a coarse file system may be. */
bool baseline_is_after(struct timespec time, struct timespec since);
/* Whether the host's folder is another than the one that the stage hid. */
bool baseline_was_replaced(const struct baseline *baseline, const struct stat *folder);
/* Whether a folder itself was renamed or given another mode, and not just a name in it. */
bool baseline_was_moved(const struct stat *folder, struct timespec since);
