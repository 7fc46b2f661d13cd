/*
 * The file tools. Each is a step that runs one of the executor's file operations
 * (executor/files.h), so a path means what it would to a command, and the box needs no program.
 */
#include "serve/mcp/tools_run.h"

#include "util/digest.h"
#include "util/escape.h"
#include "util/sorted.h"
#include "util/words.h"

#include <nettle/base64.h>
#include <stdlib.h>

#define PATH_HELP "Absolute, from the project's root, or from ~."

enum {
    MOST_ENTRIES = 1000,
    USUAL_READ = 50000,
    MOST_PICTURE = 3750000, /* 5 MB as base64, the most that common models take */
};

static const char *const encodings[] = {"utf-8", "base64", NULL};

static struct job *start_operation(const struct call *call, const char *const *argv,
                                   struct error *error)
{
    const struct step_options step = {
        .box = call->box, .argv = argv, .is_file_operation = true, .time_ms = SHORT_STEP_MS};

    return scope_start_step(&step, error);
}

static bool wants_base64(const struct call *call)
{
    return strings_equal(call_text(call, "encoding"), "base64");
}

/* Whether a call is one to look at a picture, and not for some of its bytes. */
static bool wants_picture(const struct call *call)
{
    const char *dot = strrchr(call_text(call, "path"), '.');

    if (!dot || wants_base64(call) || call_number(call, "offset") ||
        call_number(call, "max_bytes") < USUAL_READ)
        return false;
    each_word (ending, ".png .jpg .jpeg .gif .webp", " ")
        if (strcasecmp(dot, ending) == 0)
            return true;
    return false;
}

/* By its first bytes, since a model's API refuses a picture of another type than is stated. */
static const char *picture_type(const char *bytes, size_t length)
{
    if (length < 12 || length > MOST_PICTURE)
        return NULL;
    if (after_prefix(bytes, "\x89PNG\r\n\x1a\n"))
        return "image/png";
    if (after_prefix(bytes, "\xff\xd8\xff"))
        return "image/jpeg";
    if (after_prefix(bytes, "GIF87a") || after_prefix(bytes, "GIF89a"))
        return "image/gif";
    return after_prefix(bytes, "RIFF") && after_prefix(bytes + 8, "WEBP") ? "image/webp" : NULL;
}

static void finish_read(struct call *call)
{
    const struct buffer *output = &call->job->streams[JOB_STDOUT].capture.head;
    json_int_t offset = call_number(call, "offset");
    char *bytes;
    json_int_t size = strtoll(buffer_string(output), &bytes, 10);

    if (!job_succeeded(call->job) || *bytes++ != '\n') {
        call_refuse_for_job(call);
        return;
    }
    /* One byte more than was wanted tells whether the file goes on, also where its size lies. */
    const size_t got = output->length - (bytes - output->data);
    size_t most = (size_t)call_number(call, "max_bytes");
    bool goes_on = got > most;
    size_t length = goes_on ? most : got;
    size_t whole = goes_on ? capture_whole_characters(bytes, length) : length;
    json_t *text =
        wants_base64(call) || memchr(bytes, 0, length) ? NULL : json_stringn(bytes, whole);

    offset += (json_int_t)(text ? whole : length);
    json_t *result = json_pack("{ss sI so so}", "encoding", encodings[!text], "size", size,
                               "next_offset", goes_on ? json_integer(offset) : json_null(),
                               "content", text ?: json_string(base64_text(bytes, length)));
    const char *media_type = !text && wants_picture(call) ? picture_type(bytes, got) : NULL;
    if (media_type)
        call_return_picture(call, result, media_type, bytes, got);
    else
        call_return(call, result, false);
}

static int start_read(struct call *call, struct error *error)
{
    const json_int_t most = wants_picture(call) ? MOST_PICTURE : call_number(call, "max_bytes");
    const char *argv[] = {"read_file", call_text(call, "path"), call_number_text(call, "offset"),
                          arena_format("%lld", most + 1), NULL};
    struct job *job = start_operation(call, argv, error);

    if (job)
        job->streams[JOB_STDOUT].capture.extra = MOST_PICTURE;
    return call_await(call, job, NULL, finish_read);
}

const struct tool tool_read_file = {
    "read_file",
    "Read a file",
    "Reads a file in the sandbox. If `next_offset` is not null, there is more: call again with "
    "that as `offset`. What is not UTF-8 text comes as base64. A PNG, JPEG, GIF or WebP file of "
    "up to 3.75 MB also comes whole, as an image. For a range of lines, use `run` with `sed -n`.",
    TOOL_READS_ONLY,
    (const struct field[]){
        {"path", FIELD_TEXT, PATH_HELP, .is_required = true},
        {"offset", FIELD_INTEGER, "The byte to start at. Default: 0.", .most = 1LL << 52},
        {"max_bytes", FIELD_INTEGER, "The most to read.", .least = 4, .most = 1000000,
         .usual = USUAL_READ},
        {"encoding", FIELD_TEXT, "With base64, text comes that way too.", .choices = encodings},
        {BOX_ARGUMENT},
        {0},
    },
    (const struct field[]){
        {"content", FIELD_TEXT, "The bytes that were read.", .is_required = true},
        {"encoding", FIELD_TEXT, "Of `content`.", .is_required = true, .choices = encodings},
        {"size", FIELD_INTEGER, "Of the whole file, in bytes.", .is_required = true},
        {"next_offset", FIELD_INTEGER, "Where the rest begins; null at the end.",
         .is_required = true, .may_be_null = true},
        {0},
    },
    start_read,
};

static void finish_write(struct call *call)
{
    json_int_t length = (json_int_t)json_string_length(json_object_get(call->arguments, "content"));

    call_answer(call, json_pack("{sI}", "bytes_written", length));
}

static int decode_base64(json_t *content, struct error *error)
{
    size_t length = json_string_length(content), decoded = BASE64_DECODE_LENGTH(length);
    uint8_t *bytes = arena_alloc(decoded + 1);
    struct base64_decode_ctx state;

    base64_decode_init(&state);
    if (!base64_decode_update(&state, &decoded, bytes, length, json_string_value(content)) ||
        !base64_decode_final(&state))
        return fail(error, "`content` is not valid base64");
    return json_string_setn_nocheck(content, (char *)bytes, decoded) < 0
               ? fail(error, "out of memory")
               : 0;
}

static int start_write(struct call *call, struct error *error)
{
    json_t *content = json_object_get(call->arguments, "content");

    if (wants_base64(call) && decode_base64(content, error) < 0)
        return -1;
    const bool appends = call_flag(call, "append");
    const char *argv[] = {appends ? "append_file" : "write_file", call_text(call, "path"),
                          appends ? NULL : arena_format("%zu", json_string_length(content)), NULL};
    return call_await(call, start_operation(call, argv, error), content, finish_write);
}

const struct tool tool_write_file = {
    "write_file",
    "Write a file",
    "Creates or replaces a file in the sandbox, or appends to it. Missing folders are made, and a "
    "file that exists keeps its permissions. Write more than 2 MB in parts, with `append`.",
    TOOL_DESTROYS,
    (const struct field[]){
        {"path", FIELD_TEXT, PATH_HELP, .is_required = true},
        {"content", FIELD_DATA, "Exactly what to write: no newline is added.", .is_required = true},
        {"encoding", FIELD_TEXT, "Of `content`. Default: utf-8.", .choices = encodings},
        {"append", FIELD_BOOLEAN, .description = "Add to the end of the file. Default: false."},
        {BOX_ARGUMENT},
        {0},
    },
    (const struct field[]){
        {"bytes_written", FIELD_INTEGER, "The length of the content.", .is_required = true},
        {MESSAGES_RESULT},
        {0},
    },
    start_write,
};

/* A record is "DEPTH TYPE SIZE PATH". */
struct listed {
    long depth;
    char type;
    json_int_t size;
    const char *path;
};

static int by_path(const void *a, const void *b)
{
    return strcmp(((const struct listed *)a)->path, ((const struct listed *)b)->path);
}

static int by_depth_then_path(const void *a, const void *b)
{
    const struct listed *one = a, *other = b;

    return one->depth == other->depth ? by_path(a, b) : one->depth < other->depth ? -1 : 1;
}

static bool parse_listed(const char *record, struct listed *listed)
{
    char *at;

    listed->depth = strtol(record, &at, 10);
    if (strlen(at) < 3)
        return false;
    listed->type = at[1];
    listed->size = strtoll(at + 2, &at, 10);
    listed->path = at + 1;
    return *at == ' ';
}

static json_t *listed_json(const struct listed *listed)
{
    const char *type = listed->type == 'f'   ? "file"
                       : listed->type == 'd' ? "folder"
                       : listed->type == 'l' ? "link"
                                             : "other";

    return json_pack("{so ss so*}", "path", escape_json(listed->path), "type", type, "size",
                     listed->type == 'f' ? json_integer(listed->size) : NULL);
}

static void finish_list(struct call *call)
{
    const struct capture *output = &call->job->streams[JOB_STDOUT].capture;
    const char *at = buffer_string(&output->head), *end = at + output->head.length;
    LIST(struct listed) all = {0};

    for (struct listed listed; at + strlen(at) < end; at += strlen(at) + 1)
        if (parse_listed(at, &listed))
            list_push(&all, listed);
    if (!all.count && !job_succeeded(call->job)) {
        call_refuse_for_job(call);
        return;
    }
    size_t shown = all.count < MOST_ENTRIES ? all.count : MOST_ENTRIES;
    json_t *entries = json_array();
    list_sort(&all, by_depth_then_path);
    array_sort(all.items, shown, sizeof *all.items, by_path);
    for (size_t i = 0; i < shown; i++)
        json_array_append_new(entries, listed_json(&all.items[i]));
    bool is_whole = shown == all.count && output->length <= CAPTURE_MAX && job_succeeded(call->job);
    call_return(call, json_pack("{sb so}", "complete", is_whole, "entries", entries), false);
}

static int start_list(struct call *call, struct error *error)
{
    const char *argv[] = {"list_files", call_text(call, "path") ?: "",
                          call_number_text(call, "depth"), NULL};

    return call_await(call, start_operation(call, argv, error), NULL, finish_list);
}

const struct tool tool_list_files = {
    "list_files",
    "List files",
    "Lists a folder in the sandbox, sorted, dot files included: at most 1000 entries, the deepest "
    "left out first. It does not descend into links, `.git` or `node_modules` unless `path` names "
    "one. To search by name or content, use `run` with `find` or `grep`.",
    TOOL_READS_ONLY,
    (const struct field[]){
        {"path", FIELD_TEXT, .description = PATH_HELP " Default: the project's root."},
        {"depth", FIELD_INTEGER, "How many levels to list.", .least = 1, .most = 32, .usual = 1},
        {BOX_ARGUMENT},
        {0},
    },
    (const struct field[]){
        {"entries", FIELD_OBJECTS,
         "Each has a `path` from the listed folder, a `type` (file, folder, link or other), and "
         "for a file its `size`.",
         .is_required = true},
        {"complete", FIELD_BOOLEAN, "False if there were too many, or a folder was unreadable.",
         .is_required = true},
        {0},
    },
    start_list,
};
