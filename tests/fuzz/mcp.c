/*
 * Any stream, however it is split, gives the same messages. Arguments that pass a tool's check have
 * what it requires, and any output makes a valid JSON string of a bounded length.
 */
#include "serve/mcp/capture.h"
#include "serve/mcp/message.h"
#include "serve/mcp/tool.h"
#include "util/arena.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static uint64_t heard;

static void check_call(const json_t *params)
{
    const struct tool *tool = tool_named(message_text(json_object_get(params, "name")) ?: "", true);
    json_t *arguments = json_object_get(params, "arguments");
    struct error error;

    if (!tool || !json_is_object(arguments) || schema_apply(tool->arguments, arguments, &error) < 0)
        return;
    for (const struct field *field = tool->arguments; field->name; field++) {
        const json_t *value = json_object_get(arguments, field->name);
        if (field->is_required && (field->type == FIELD_TEXT ? !message_text(value) : !value))
            abort();
    }
}

static void take(const struct message *message)
{
    heard = heard * 31 + message->kind + 1;
    heard = heard * 31 + (uint64_t)json_integer_value(message->id);
    if (message->kind == MESSAGE_BATCH) {
        for (size_t i = 0; i < json_array_size(message->params); i++)
            message_dispatch(json_array_get(message->params, i), take);
        return;
    }
    if (message->kind == MESSAGE_INVALID) {
        if (!message->code || !message->problem[0])
            abort();
        return;
    }
    if (!message->method || !message->id != (message->kind == MESSAGE_NOTIFICATION))
        abort();
    check_call(message->params);
}

static uint64_t read_in_pieces(const char *bytes, size_t size, size_t piece)
{
    struct message_reader reader = {.line.limit = 512, .take = take};

    heard = 0;
    for (size_t at = 0; at < size; at += piece)
        message_feed(&reader, bytes + at, size - at < piece ? size - at : piece);
    buffer_free(&reader.line);
    json_decref(reader.scanner.id);
    return heard;
}

static void check_capture(const char *bytes, size_t size, size_t most)
{
    struct capture capture = {0};
    uint64_t omitted = 0;

    capture_add(&capture, bytes, size);
    json_auto_t *text = capture_take(&capture, most, size % 2, &omitted);
    if (!text || json_string_length(text) > 4 * most + 64 || omitted + capture.length > size ||
        size - omitted - capture.length > most)
        abort();
    capture_free(&capture);

    capture_add(&capture, bytes, size);
    json_auto_t *lines = capture_take_lines(&capture, most, true);
    if (!lines || (capture.length < size && bytes[size - capture.length - 1] != '\n'))
        abort();
    capture_free(&capture);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *bytes = (const char *)data;

    if (read_in_pieces(bytes, size, size) != read_in_pieces(bytes, size, size % 7 + 1))
        abort();
    check_capture(bytes, size, size ? data[0] : 0);
    arena_release();
    return 0;
}
