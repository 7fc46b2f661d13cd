/*
 * Since when each staged path has been the box's own, which is what tells a conflict. When a step
 * ends, or at the next command if sbx was killed, each newly staged path gets a base: what the
 * host has there, unless its ctime is later than the step's start.
 */
#pragma once

#include "box/file_base.h"
#include "box/layers.h"

/* The time now, before the date of every later change to a file. */
struct timespec box_step_time(const struct box *box);
/*
 * Around each step, without the box's lock. The first is for a step that runs alone, and sees all
 * that the host had at `since`. It returns 1 if that is noted, and 0 if the earlier time stays. The
 * second is also called when a live box ends, and may never be called at all.
 */
int box_step_begins(const struct box *box, struct timespec since, struct error *error);
void box_step_ended(const struct box *box);

/* The stage's roots, and a base for each staged path in a folder that the host has. */
struct touched {
    const struct box *box;
    entry_list roots;
    struct file_bases file_bases;
    struct timespec since; /* when the latest steps began */
    int lock;
};

#define TOUCHED(name) __attribute__((cleanup(touched_close))) struct touched name = {.lock = -1}

/*
 * Of a locked box. Catches up with what steps have staged. With `tidy`, for a box that is not live,
 * it also drops the copies that change nothing and would cover a later version of the host's.
 */
int touched_open(struct box *box, bool tidy, struct touched *touched, struct error *error);
/* The same without the box's lock, and so without tidying. */
int touched_peek(const struct box *box, struct touched *touched, struct error *error);
/*
 * entry_children(), and the deletions that left no whiteout, as entries in no layer. Overlayfs
 * makes none in a folder that was in use before the host had it. So a path that both sides come to
 * have in a live box is marked FILE_BASE_IN_LAYER, and counts as deleted if it leaves the layers.
 */
int touched_children(const struct touched *touched, const struct entry *folder, bool deleted,
                     entry_list *children, struct error *error);
/* The bases alone, as they were last saved. */
int touched_load(const struct box *box, struct file_bases *file_bases, struct error *error);
/* Whether one of those has all of these flags. False if they cannot be read. */
bool touched_has_flags(const struct box *box, unsigned flags);
/* An entry's base, to be changed. One that is missing is added, and found only once saved. */
struct file_base *touched_file_base(struct touched *touched, const struct entry *entry);
/* file_base_agree() for that one. */
void touched_agree(struct touched *touched, const struct entry *entry, enum side side);
int touched_save(struct touched *touched, struct error *error);
/* After this it is only read. */
void touched_unlock(struct touched *touched);
void touched_close(struct touched *touched);

/* Runs a task, and if a mode stood in its way, again in a child that ignores modes. */
int touched_insist(int (*task)(struct box *box, struct error *error), struct box *box,
                   struct error *error);
