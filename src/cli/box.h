/* The sub-verbs of `sbx box`. Each returns its exit code, or -1 with an error. */
#pragma once

#include "box/store.h"
#include "cli/options.h"

/* Opens and locks a box of the workspace that the options mean. NULL names the default one. */
int box_verb_open(const struct options *options, const char *name, struct box *box,
                  struct error *error);

int box_verb_ls(const struct options *options, struct error *error);
int box_verb_pause(const struct options *options, struct error *error);
int box_verb_resume(const struct options *options, struct error *error);
int box_verb_stop(const struct options *options, struct error *error);
int box_verb_rm(const struct options *options, struct error *error);

int box_verb_diff(const struct options *options, struct error *error);
int box_verb_apply(const struct options *options, struct error *error);
int box_verb_discard(const struct options *options, struct error *error);
int box_verb_cp(const struct options *options, struct error *error);
int box_verb_screenshot(const struct options *options, struct error *error);

int box_verb_snapshot(const struct options *options, struct error *error);
int box_verb_rollback(const struct options *options, struct error *error);
int box_verb_fork(const struct options *options, struct error *error);
