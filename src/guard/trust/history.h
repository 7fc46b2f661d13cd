/*
 * Tells the history that steps wrote from the user's. A step can forge dates, reflogs and whatever
 * else is in a git folder. So sbx notes where the refs point before and after each step, and new
 * commits are the user's only if no step could write to the repository while they appeared. That
 * makes a commit the step's if the user makes it while a step runs, or after one was killed.
 */
#pragma once

#include "guard/trust/content.h"
#include "util/arena.h"

struct history_writer;

/*
 * Call it before anything that a step wrote can reach these resolved folders. `git_folders` are
 * those of the repositories there. One that is left out is safe, but the user's commits since its
 * last step count as this step's. Neither call grows the arena.
 */
struct history_writer *history_writing_begins(const string_list *writable,
                                              const string_list *git_folders);
/* Once no process of the step is left. It frees the writer, which may be NULL. */
void history_writing_ended(struct history_writer *writer);
/* Whether that call, in this process, has found that refs or an index may have changed. */
bool history_saw_step_change(void);

/* Whether content first appeared at its path in history that no step wrote. It runs git. */
bool history_has_content(const char *path, const struct loaded_content *content);
