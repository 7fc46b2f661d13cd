/*
 * A step's journal: one record for each path that it touched, with what was there before and after.
 * The file is mapped shared, so a record costs no system call and yet outlives a SIGKILL. Beside it
 * in the step's folder lie the earlier versions of files, named by journal_version_name().
 */
#pragma once

#include "undo/state.h"

#include <stddef.h>

#define JOURNAL_FILE "journal"
#define JOURNAL_MAGIC "sbxundo1"
/* Undo's temporary file. It has one name, so that the next undo finds what a killed one left. */
#define UNDO_TEMP ".sbx-undo-draft"

enum {
    /* A folder's name is the step's id. A + follows it for the step's second journal. */
    STEP_ID_LENGTH = 32,
};

enum journal_flag {
    JOURNAL_SEALED = 1,     /* the step has ended, and each `after` is final */
    JOURNAL_HAS_GAPS = 2,   /* some write has no record */
    JOURNAL_IS_UNDO = 4,    /* the step is an `sbx undo` */
    JOURNAL_UNFINISHED = 8, /* that undo has not written all that it meant to */
    JOURNAL_WAS_BARE = 16,  /* that undo named no step, time or path */
};

struct undo_journal {
    char magic[8];
    uint64_t length; /* in use, with this header */
    uint64_t flags;
    uint64_t kept_bytes;
    int64_t began, ended;
    char owner[40]; /* an MCP server, or "" */
    char box[72];
    char command[256]; /* without secrets */
};

enum record_flag {
    RECORD_PENDING = 1, /* a write is under way, so `after` is not known */
    RECORD_FINAL = 2,   /* the step has no descriptor through which the file could still change */
    /* Of the first record of an inode: what has become of the content that it had. */
    RECORD_LINKED = 4,
    RECORD_COPIED = 8,
    RECORD_LOST = 16,
    RECORD_FREED = 32,      /* the inode's number may be another file's */
    RECORD_REWRITTEN = 64,  /* the content has changed, though its size and time have not */
    RECORD_CONTESTED = 128, /* between two of the step's writes, something else replaced the path */
};

struct undo_record {
    uint32_t length; /* a multiple of 8 */
    uint32_t flags;
    int64_t first, last; /* when the step touched the path */
    struct path_state before, after;
    char path[]; /* absolute; followed by the text of the link that was there, or "" */
};

#define journal_each(record, journal)                                           \
    for (struct undo_record * (record) = journal_next(journal, NULL); (record); \
         (record) = journal_next(journal, record))

/* The record after `previous`, or the first. NULL at the end, and at one that is damaged. */
struct undo_record *journal_next(struct undo_journal *journal, struct undo_record *previous);
const char *journal_link_text(const struct undo_record *record);

bool journal_record_is_change(const struct undo_record *record);

struct version_name {
    char text[40];
};

struct version_name journal_version_name(const struct path_state *state);

/*
 * Brings each `after` up to date with what the step has written through its descriptors. `folder`
 * is the step's. With `marks_final`, a file that has no writer is not looked at again.
 */
void journal_refresh(struct undo_journal *journal, int folder, bool marks_final);
/* The same for the last time, which seals it. Returns whether the step has changed anything. */
bool journal_seal(struct undo_journal *journal, int folder);

struct keep_request {
    const char *path;
    const struct path_state *first; /* as the step first saw the file */
    bool stays;                     /* the inode will still be in use, so a link would not do */
    bool is_build_output;
    uint64_t room; /* for a copy */
};

/*
 * Keeps the content that a file has now in a step's folder. Returns RECORD_LINKED or RECORD_COPIED
 * and the size on disk; or RECORD_LOST and errno.
 */
enum record_flag version_keep(int folder, const struct keep_request *request, uint64_t *bytes);
