/*
 * Reads git's index, which lists the tracked files. A step can write it, and it is a binary format,
 * so it is parsed in a confined child (util/confined.h). What a start needs from it is cached in
 * the state folder by the file's inode, size and ctime, so that an unchanged index costs no child.
 */
#pragma once

#include "git/repository.h"

#include <stdint.h>
#include <time.h>

enum {
    INDEX_MOST_BYTES = 1 << 30,
    INDEX_MOST_SAMPLES = 512,      /* roughly */
    INDEX_OVERLOOKED = 0x40008000, /* the flags assume-unchanged and skip-worktree */
};

struct index_entry {
    const char *path; /* "" in a split index, for an entry that replaces a shared one */
    uint32_t mode, size, inode, modified, modified_ns;
    uint32_t flags;     /* the merge stage, assume-unchanged, skip-worktree and intent-to-add */
    uint32_t object_at; /* where the id is in the file. A hostile child can make it anything */
    unsigned char object[32]; /* the id. A shorter one ends in zeros */
};

static inline bool index_entry_is_gitlink(const struct index_entry *entry)
{
    return (entry->mode & 0170000) == 0160000;
}

typedef void index_visitor(void *context, const struct index_entry *entry);

/* Visits every entry that git could read, some perhaps twice. Returns false if it is no index. */
bool index_parse(const unsigned char *bytes, size_t length, size_t hash_size, index_visitor *visit,
                 void *context);
/* The parser itself, for the child and the fuzzer. It may make some visits before it fails. */
bool index_parse_unconfined(const unsigned char *bytes, size_t length, size_t hash_size,
                            index_visitor *visit, void *context);
/* Visits the index open on `fd`, and the shared part of a split one in the git folder `folder`. */
bool git_index_read(int fd, const char *folder, size_t hash_size, index_visitor *visit,
                    void *context);
/* The same, but the child makes the visits. Only the first bytes of `context` come back from it. */
bool git_index_count(int fd, const char *folder, size_t hash_size, index_visitor *visit,
                     void *context, size_t result_size);
/*
 * Visits only the entries at or beneath `paths`, which it sorts; "" stands for all. The cache keeps
 * the last answer for each git folder and `purpose`.
 */
void git_index_find(const char *folder, size_t hash_size, const char *purpose, string_list *paths,
                    index_visitor *visit, void *context);

/*
 * Adds the paths of a git folder's gitlinks. Returns false if its index is there and unreadable. An
 * index that has changed since `distrust_from`, unless that is NULL, is read even if it is cached:
 * a process that has it mapped can change it further, and leave its times as they are.
 */
bool git_gitlinks(const char *folder, size_t hash_size, const struct timespec *distrust_from,
                  string_list *paths);

/* A sample of an index of `length` bytes takes one entry in this many, from the first. */
size_t index_sample_stride(size_t length);
/* Adds the folders of that sample, "" for the top. They are cached along with the gitlinks. */
bool git_sampled_folders(const char *folder, size_t hash_size, string_list *paths);

/*
 * A digest of what an index stages, without the times that any `git status` refreshes. Of bytes
 * that are no index, or only part of a split one, it is the plain digest.
 */
const char *git_staging_digest(const void *bytes, size_t length);
/* The same of a host file, or NULL if that is unreadable. */
const char *git_staging_digest_of(const char *index);

enum tracking {
    UNTRACKED, /* or git was told to overlook its changes, so they are never committed */
    TRACKED,
    TRACKED_AS_IT_IS, /* the index holds these very bytes */
};

struct tracked_file {
    const char *path;    /* resolved */
    const char *content; /* NULL if it is not known */
    size_t size;
    enum tracking tracking;
};

typedef LIST(struct tracked_file) tracked_file_list;

/* Fills in each file's `tracking`, from the index of the repository that holds it. */
void git_find_tracking(tracked_file_list *files);

/*
 * Git does not trust the index's record of a file that is as new as the index, to the second ("racy
 * git"), and reads the file, which it cannot do with a hidden one. This waits for that second to
 * end, makes sure that no such file has changed unseen, and dates the index anew.
 */
void git_refresh_racy_index(const struct git_folder *folder);
