/*
 * Reflogs and FETCH_HEAD, where `git pull URL` leaves the URL's login. Git must go on writing them,
 * so a step gets a copy without the logins, and what it adds to the copy is added to the real file.
 */
#pragma once

#include "git/config.h"

/* Where a box names a copy by its git folder, that of a log is named by this and its path. */
#define GIT_LOG_PREFIX "log:"

struct git_log {
    const char *path;
    const char *view; /* its text, without logins */
};

typedef LIST(struct git_log) git_log_list;

/*
 * Those of a git folder that hold a login. A pull writes the log of HEAD along with a branch's, so
 * the logs of the refs, which may be thousands, are read only if that one holds a login.
 */
git_log_list git_logs_with_logins(const char *folder, const char *common);

/* The view of the file as it is now, or NULL if it cannot be read. */
const char *git_log_view(const char *path);

/*
 * A log's text with the edit from `given`, an earlier view of it, to `edited`. A reflog takes only
 * the lines that were added. No I/O.
 */
const char *git_log_merge(const char *path, const char *text, const char *given,
                          const char *edited);
/* The same, of the file. Returns -1 and errno. */
int git_log_update(const char *path, const char *given, const char *edited);

bool git_log_is_reflog(const char *path);
/*
 * Git reads and appends through a link, but leaves it out when it lists the reflogs. So it would
 * prune the commits that only this one holds, and a migration of the refs would stop half done.
 * This adds the settings that prevent both.
 */
void git_log_add_safeguards(struct git_config *config);
