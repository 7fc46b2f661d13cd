/*
 * Keeps the guards: checks them while a sandbox runs, and scans when it ends. It then also saves
 * moved files (guard/moves.h). A second process does both if its starter is killed, and the next
 * run scans if that one is too.
 */
#pragma once

#include "base/loop.h"
#include "jail/init.h"
#include "run/outcome.h"

struct keeper;

/* Before init starts. Sets the job's `keeper`. Returns NULL on failure. */
struct keeper *keeper_new(struct init_job *job, struct error *error);
/* While init builds the sandbox. */
int keeper_start(struct keeper *keeper, pid_t init, struct error *error);
/* HANDLE_COPIES and HANDLE_PRIVATE_TMPFS must stay open until keeper_end() returns. */
void keeper_watch(struct keeper *keeper, struct loop *loop, const int handles[HANDLES]);
/* Once every process is gone. Returns a child for the caller to reap, or 0. */
pid_t keeper_end(struct keeper *keeper, struct outcome *outcome);

/* The rest is for a box, whose steps come and go. */

/* How many are running, and how many have left processes behind. */
void keeper_count_steps(struct keeper *keeper, size_t running, size_t lingering);
/* Hides or guards a host path that the plan does not, from the next keeper_step_begins(). */
int keeper_protect(struct keeper *keeper, enum mount_kind kind, const char *path,
                   struct error *error);
/* The same for what the box's `hide` rules and default masks match now. */
int keeper_hide(struct keeper *keeper, const char *workspace, struct error *error);
const masked_file_list *keeper_masked(const struct keeper *keeper);
int keeper_step_begins(struct keeper *keeper, struct error *error);
/* Scans, and names what was held since the last step ended. */
void keeper_step_ended(struct keeper *keeper, bool has_failed, void (*held)(const char *path));
