/*
 * Keeps a merge base for each staged path. Recording the whole workspace before a step would slow
 * its start, so only the time of the start is recorded. When the step ends, or at the next command
 * if sbx was killed, each newly staged path is looked up on the host. An older ctime means that the
 * host still has what the step was given, and that becomes the base.
 */
#pragma once

#include "box/layers/layers.h"
#include "box/stage/merge_base.h"

/* The time now, before the date of every later change to a file. */
struct timespec box_step_time(const struct box *box);
/*
 * Around each step, without the box's lock. The first is for a step that runs alone, and sees all
 * that the host had at `since`. It returns 1 if it records that time, and 0 if the earlier one
 * stays. The second is also called when a live box ends, and after a kill not at all.
 */
int box_step_begins(const struct box *box, struct timespec since, struct error *error);
void box_step_ended(const struct box *box);

/* The stage's roots, and a base for each staged path in a folder that the host has. */
struct stage_state {
    const struct box *box;
    entry_list roots;
    string_list paths; /* of the roots */
    struct merge_bases bases;
    struct timespec since; /* when the latest steps began */
    int lock;              /* on the metadata; whoever only reads from then on may close it */
};

#define STAGE_STATE(name) \
    __attribute__((cleanup(stage_close))) struct stage_state name = {.lock = -1}

/*
 * Of a locked box. Adds the bases of newly staged paths. With `prunes`, for an idle box,
 * it also drops the copies that change nothing and would cover a later version of the host's.
 */
int stage_open(struct box *box, bool prunes, struct stage_state *stage, struct error *error);
/* The same without the box's lock, and so without pruning. */
int stage_open_unlocked(const struct box *box, struct stage_state *stage, struct error *error);
/*
 * entry_children(), and the deletions that left no whiteout, as entries in no layer. Overlayfs
 * makes none in a folder that was in use before the host had it. So a path that both sides come to
 * have in a live box is marked MERGE_BASE_IN_LAYER, and counts as deleted if it leaves the layers.
 */
int stage_children(const struct stage_state *stage, const struct entry *folder, bool deleted,
                   entry_list *children, struct error *error);
/* The bases alone, as they were last saved. */
int stage_load_bases(const struct box *box, struct merge_bases *bases, struct error *error);
/* Whether one of those has all of these flags. False if they cannot be read. */
bool stage_has_flags(const struct box *box, unsigned flags);
/* An entry's base, to be changed. One that is missing is added, and found only once saved. */
struct merge_base *stage_edit_base(struct stage_state *stage, const struct entry *entry);
/* merge_base_reset() for that one. */
void stage_reset_base(struct stage_state *stage, const struct entry *entry, enum side side);
int stage_save(struct stage_state *stage, struct error *error);
void stage_close(struct stage_state *stage);

/* Runs a task in an arena scope, and after EACCES again in a child that ignores modes. */
int retry_ignoring_modes(int (*task)(void *context, struct error *error), void *context,
                         struct error *error);
