/*
 * What sbx reports of a step: its first and last lines in the audit log, the JSON object of
 * --result, and notices on stderr. `unsafe` is always the folders that the step can write, in which
 * no link is followed, so that a step can neither forge nor redirect a report.
 */
#pragma once

#include "plan/spec.h"
#include "supervisor/outcome.h"
#include "supervisor/step.h"

struct result_file {
    int fd;           /* -1 if none was asked for */
    const char *path; /* resolved, if it is a regular file: the spec must guard it */
};

/* Opens and empties it before the step starts. */
int result_open(const char *name, const char *cwd, const string_list *unsafe,
                struct result_file *file, struct error *error);
int result_write(const struct result_file *file, const struct outcome *outcome,
                 struct error *error);

/*
 * Before the spec is built: readies the log, and adds its files to `hidden`. `unsafe` is folders
 * that the step can write. A log that was asked for by name must work; the default one gives way.
 */
int record_open(const struct policy *policy, const string_list *unsafe, const char *id,
                string_list *hidden, struct error *error);
/* Once, and best while the sandbox is being built. The request's policy may be NULL. */
int record_start(const struct step_request *request, struct error *error);
/* Fails if a log that was asked for by name has lost anything. */
int record_end(const struct step_request *request, const struct outcome *outcome,
               struct error *error);

/*
 * A build must not embed a masked value unnoticed. So this lists a file under a default mask in the
 * outcome, and says what is masked, once for each version of the file.
 */
void mask_notice_add(struct outcome *outcome, const struct workspace *workspace,
                     const struct masked_file *file);
/* Names the masked files and the cure, if the command failed. */
void mask_notice_at_end(const struct outcome *outcome, const struct workspace *workspace,
                        bool in_box);

/* Warns of what looks wrong though no rule forbade it. `deleted` is from deletions_find(). */
void alarms_sum_up(struct outcome *outcome, const char *deleted);

/* The member `published` of --result and `box ls`, from egress_list_published() or NULL. */
json_t *published_json(const char *ports);
