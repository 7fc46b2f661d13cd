/*
 * Records what a checked step changes in its workspace and its git folder, for `sbx undo`.
 *
 * A process runs one step, so it has one recorder, which one thread uses. A child that takes the
 * step over after a fork just goes on with it. Before undo_begin() the calls do nothing. None fails
 * or changes errno: a write that cannot be recorded goes on, and undo_end() says what is missing.
 * The supervisor begins, pauses and ends the recording. The broker only reports the writes.
 */
#pragma once

#include "undo/state.h"

enum undo_kind {
    UNDO_NAME,     /* no content is lost: mkdir, symlink, mknod, chmod, and link, with its source */
    UNDO_WRITE,    /* an open for writing, which may make the file, or truncate */
    UNDO_REMOVE,   /* unlink, rmdir, or a replacement of the whole file */
    UNDO_RENAME,   /* from `source` to `target` */
    UNDO_EXCHANGE, /* of `source` and `target` */
};

struct undo_place {
    const char *path;          /* on the host, absolute, with no link before its last name */
    const struct stat *status; /* as lstat() has it now; st_mode is 0 if nothing is there */
    int folder;                /* the parent, in any mount; or -1, which is slower */
};

/* Touches no file, so a step that writes nothing costs nothing. `box` may be NULL. */
void undo_begin(const char *workspace, const char *id, char *const *argv, const char *box);

/*
 * Around each write, whether it succeeds or not. `source` may be NULL. Paths outside the workspace
 * are passed over. The places must last until undo_after().
 */
void undo_before(enum undo_kind kind, const struct undo_place *target,
                 const struct undo_place *source);
void undo_after(void);

/* For a file that has been changed already, with the state and the text that it had. */
void undo_was_rewritten(const char *path, const struct path_state *old, const char *text);

/* The command has ended and left processes. Call it before the fork of the one that serves them. */
void undo_pause(void);
/* In the parent, after that fork. What it records from now on goes to a second journal. */
void undo_hand_over(void);
/* The last of the step's processes has ended, and all that sbx writes for it is written. */
void undo_end(void);

/* Names the MCP server that this process's steps belong to. */
void undo_set_owner(const char *owner);

/* For `sbx undo`, which is recorded as a step is. */
struct undo_journal;
/* Makes the journal at once. Returns NULL and errno. It moves when a path is added. */
struct undo_journal *undo_own_journal(void);
