/*
 * The MCP tools. Each is a `struct tool` in a tools_*.c file, and is listed in tool.c. One table of
 * fields gives both the JSON Schema that a client sees and the check that a call must pass. Names
 * and fields are a contract: add to them, and change none.
 */
#pragma once

#include "util/error.h"

#include <jansson.h>

struct call;

enum field_type {
    FIELD_TEXT, /* a string with no NUL */
    FIELD_DATA, /* any string */
    FIELD_INTEGER,
    FIELD_BOOLEAN,
    FIELD_TEXTS,
    FIELD_VARIABLES, /* an object of texts, under names that a shell can export */
    FIELD_OBJECTS,   /* these two only in results */
    FIELD_OBJECT,
};

/* A list of them ends with one that has no name. */
struct field {
    const char *name;
    enum field_type type;
    const char *description;
    bool is_required, may_be_null;
    json_int_t least, most, usual; /* of an integer; `usual` is its default, unless that is 0 */
    const char *const *choices;    /* of a text; it ends with NULL */
    const struct field *more;      /* in the last: a list that goes on from this one */
};

enum tool_hint {
    TOOL_READS_ONLY = 1,
    TOOL_DESTROYS = 2,
    TOOL_IS_IDEMPOTENT = 4,
    TOOL_REACHES_OUT = 8,
    TOOL_NEEDS_DISPLAY = 16,
};

struct tool {
    const char *name, *title, *description;
    int hints;
    const struct field *arguments, *results;
    /* With arguments that fit. Unless it fails, it answers the call, now or later. */
    int (*start)(struct call *call, struct error *error);
};

/* Fields that several tools have, to be written in braces. */
#define PATHS_ARGUMENT    \
    "paths", FIELD_TEXTS, \
        .description = "Only these files and folders, from the project's root. Default: all."
#define BOX_ARGUMENT \
    "box", FIELD_TEXT, .description = "A name that `fork` returned. Default: the main box."
#define OUTPUT_ARGUMENT                                                                        \
    "max_output_bytes", FIELD_INTEGER,                                                         \
        "Output beyond this is cut from the middle, so that its start and its end both show.", \
        .least = 100, .most = 1000000, .usual = 20000
#define OMITTED_RESULT \
    "omitted_bytes", FIELD_INTEGER, "How much output was cut.", .is_required = true
#define MESSAGES_RESULT \
    "messages", FIELD_TEXTS, "What the sandbox itself said: causes and cures.", .is_required = true

extern const struct tool tool_run, tool_read_file, tool_write_file, tool_list_files,
    tool_start_process, tool_read_process, tool_write_process, tool_stop_process,
    tool_list_processes, tool_diff, tool_snapshot, tool_rollback, tool_fork, tool_policy,
    tool_screenshot, tool_click, tool_type, tool_undo;

const struct tool *tool_named(const char *name, bool has_display);
/* As tools/list gives them. */
json_t *tools_json(bool has_display);

/* Refuses what does not fit, and fills in the defaults. */
int schema_apply(const struct field *fields, json_t *arguments, struct error *error);
