/* --result: one JSON object, in a file that the step cannot forge. */
#pragma once

#include "supervisor/outcome.h"

struct result_file {
    int fd;           /* -1 if none was asked for */
    const char *path; /* resolved, if it is a regular file: the spec must guard it */
};

/* Opens and empties it before the step starts. `unsafe` is folders that the step can write. */
int result_open(const char *name, const char *cwd, const string_list *unsafe,
                struct result_file *file, struct error *error);
json_t *result_json(const struct outcome *outcome);
int result_write(const struct result_file *file, const struct outcome *outcome,
                 struct error *error);
