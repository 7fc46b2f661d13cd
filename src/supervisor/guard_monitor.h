/*
 * Keeps a running sandbox's guards in force. The kernel drops a read-only or hiding mount when the
 * host replaces the file beneath it, so a timer mounts those again. A name that does not exist yet
 * can have no mount, so scans during and after the step hold what it has planted there. At the end
 * it also saves files that the step moved to a private folder (guard/moves.h).
 *
 * If sbx is killed, the cleanup helper does the last scan; if both are, the next run does.
 */
#pragma once

#include "backend/backend.h"
#include "supervisor/outcome.h"
#include "util/loop.h"

struct guard_monitor;

/* Before the sandbox is created. Sets its `cleanup`. Returns NULL on failure. */
struct guard_monitor *guard_monitor_new(struct sandbox *sandbox, struct error *error);
/* While init builds the sandbox. */
int guard_monitor_start(struct guard_monitor *monitor, pid_t init, struct error *error);
/* HANDLE_GIT_COPIES and HANDLE_PRIVATE_TMPFS must stay open until guard_monitor_end() returns. */
void guard_monitor_watch(struct guard_monitor *monitor, struct loop *loop,
                         const int handles[HANDLES]);
/* Once every process is gone. */
void guard_monitor_end(struct guard_monitor *monitor, struct outcome *outcome);

/* The rest is for a box, whose steps come and go. */

/* How many are running, and how many have left processes behind. */
void guard_monitor_count_steps(struct guard_monitor *monitor, size_t running, size_t lingering);
/* Hides or guards a host path that the spec does not, from the next guard_monitor_step_begins(). */
int guard_monitor_protect(struct guard_monitor *monitor, enum mount_kind kind, const char *path,
                          struct error *error);
/* The same for what the box's `hide` rules and default masks match now. */
int guard_monitor_hide(struct guard_monitor *monitor, const char *workspace, struct error *error);
/* Once the box has gained or lost paths. Both must last until the next call. */
int guard_monitor_change(struct guard_monitor *monitor, const struct policy *policy,
                         const struct spec *spec, const char *workspace, struct error *error);
const masked_file_list *guard_monitor_masked(const struct guard_monitor *monitor);
/* For a box with no mounts: what its steps are to see now. */
mount_list guard_monitor_mounts(const struct guard_monitor *monitor);
int guard_monitor_step_begins(struct guard_monitor *monitor, struct error *error);
/* Scans, and names what was held since the last step ended. */
void guard_monitor_step_ended(struct guard_monitor *monitor, bool has_failed,
                              void (*held)(const char *path));
