/* The recorded steps of one workspace, and the choice among them. */
#pragma once

#include "undo/journal.h"
#include "util/arena.h"

/* One journal. A step that left processes in a box may have two, which are chosen together. */
struct recorded_step {
    const char *id, *folder;
    struct undo_journal header;   /* `ended` is INT64_MAX while it runs */
    struct undo_journal *journal; /* NULL until history_read() */
    bool is_running, is_chosen;
};

struct undo_history {
    const char *workspace, *store;
    LIST(struct recorded_step) steps; /* the oldest first */
};

/* With an `owner`, only that MCP server's steps can be chosen. */
struct undo_choice {
    const char *id; /* its beginning, or NULL */
    int64_t since;  /* or 0 */
    const char *owner;
};

int history_open(const char *workspace, struct undo_history *history, struct error *error);
/* Reads a step's records, as they stand now. */
int history_read(struct recorded_step *step, struct error *error);

/* Chooses the steps with the id of `step`, and no others. */
void history_choose_step(struct undo_history *history, const struct recorded_step *step);
/* With no id and no time: the latest that changed anything. The code is ENOENT if none may be. */
int history_choose(struct undo_history *history, const struct undo_choice *choice,
                   struct error *error);
/* Notes that the interrupted undos at the end of the history have nothing left to do. */
void history_finish_undos(const struct undo_history *history);
/* Erases the chosen steps. */
int history_forget(const struct undo_history *history, struct error *error);
