/*
 * Reads the audit log. `struct log_lines` reads one file line by line, in constant memory, and
 * parses JSON only on request. `struct log_files` is a log with its rotated files, as they all were
 * at one moment, though steps may write on meanwhile.
 */
#pragma once

#include "audit/chain.h"
#include "audit/log.h"

#include <sys/types.h>

struct log_lines {
    int fd;
    char *storage;
    size_t start, end;
    off_t offset; /* in the file, of what has been read */

    /* The current line. Its newline follows it. */
    const char *text;
    size_t length;
    bool is_link; /* otherwise the rest is empty */
    struct chain_link link;
    char step[STEP_ID_SIZE], event[32];
};

#define LOG_LINES(name, file) \
    __attribute__((cleanup(log_lines_free))) struct log_lines name = {.fd = (file)}

/*
 * Returns 1, or 0 at the end, or -1 and errno: EFBIG for a line longer than any of sbx's. What has
 * no newline yet is left for a later call.
 */
int log_lines_next(struct log_lines *lines);
/* In the file, of the end of the current line. */
uint64_t log_lines_position(const struct log_lines *lines);
void log_lines_rewind(struct log_lines *lines);
void log_lines_free(struct log_lines *lines);

/* A denial, an alarm or a held file: what must outlast a flood. */
bool log_line_is_denial(const struct log_lines *lines);
/* Of a `start`. */
bool log_line_is_of_box(const struct log_lines *lines, const char *box);

/* NULL unless it is an object. */
json_t *log_line_json(const struct log_lines *lines);
/* A new object with an event's own members, less those that every line has. */
json_t *log_event_members(json_t *event);

struct log_file {
    const char *path;
    int fd;
    int age; /* 0 for the newest. Beyond CHAIN_OLDER_FILES it holds kept denials, and is no chain */
    uint64_t size;
    char id[CHAIN_ID_SIZE]; /* empty if the file does not begin as a log does */
    bool has_head;
    struct chain_head head;
};

struct log_files {
    const char *path;                /* resolved */
    char expected_id[CHAIN_ID_SIZE]; /* of the file that sbx last began there, or empty */
    struct log_file files[CHAIN_OLDER_FILES + 3]; /* oldest first */
    size_t count;
};

#define LOG_FILES(name) __attribute__((cleanup(log_files_close))) struct log_files name = {0}

/* `name` is as the user typed it, or NULL for the default log. A missing one is ENOENT. */
int log_files_open(const char *name, struct log_files *log, struct error *error);
void log_files_close(struct log_files *log);

/* As log_lines_next(), but it ends where the file did. `lines` is on the file's descriptor. */
int log_files_next(const struct log_file *file, struct log_lines *lines, struct error *error);

struct found_step {
    char id[STEP_ID_SIZE];
    size_t file; /* the first that holds any of it */
};

/* The one step whose id begins with `prefix`; with NULL, the last to start, in `box` if given. */
int log_files_find_step(const struct log_files *log, const char *prefix, const char *box,
                        struct found_step *found, struct error *error);
