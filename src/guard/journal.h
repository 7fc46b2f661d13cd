/*
 * A journal is a running step's baseline, saved in the state folder. If sbx is killed before it has
 * scanned the step's writes, the next run finds the journal unlocked and does that scan.
 */
#pragma once

#include "guard/baseline.h"

enum {
    JOURNAL_TOUCH_MS = 400,
};

struct journal {
    int fd; /* it is locked while some process will still scan */
    const char *path;
};

/* Leaves `fd` at -1 where the state folder cannot be written. */
void journal_open(const struct baseline *baseline, struct journal *journal);
/* Says that the step still runs. Call it each JOURNAL_TOUCH_MS. */
void journal_touch(const struct journal *journal);
/* Records an item that has changed. */
void journal_add(const struct journal *journal, const struct baseline_item *item);
/* Gives a baseline the changes that another process has recorded. */
void journal_catch_up(const struct journal *journal, struct baseline *baseline);
void journal_close(struct journal *journal);

/* The items up to the first that is damaged. */
struct baseline journal_parse(const struct buffer *bytes);
/* Scans after each step whose journal nobody has locked. */
void journal_recover(void);
