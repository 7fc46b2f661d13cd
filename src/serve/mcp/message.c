#include "serve/mcp/message.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char *message_text(const json_t *value)
{
    const char *text = json_string_value(value);

    return text && strlen(text) == json_string_length(value) ? text : NULL;
}

json_t *message_meta(const struct message *message, const char *key)
{
    return json_object_get(json_object_get(message->params, "_meta"), key);
}

bool message_is_id(const json_t *value)
{
    return json_is_string(value) || json_is_integer(value);
}

PRINTF_LIKE(3)
static void reject(struct message *message, enum rpc_error code, const char *format, ...)
{
    va_list arguments;

    message->kind = MESSAGE_INVALID;
    message->code = code;
    va_start(arguments, format);
    vsnprintf(message->problem, sizeof message->problem, format, arguments);
    va_end(arguments);
}

static bool is_response(const json_t *root)
{
    return !json_object_get(root, "method") &&
           (json_object_get(root, "result") || json_object_get(root, "error"));
}

static json_t *valid_id(json_t *id)
{
    return message_is_id(id) ? id : NULL;
}

void message_dispatch(json_t *root, void (*take)(const struct message *message))
{
    const char *version = message_text(json_object_get(root, "jsonrpc"));
    json_t *id = json_object_get(root, "id"), *params = json_object_get(root, "params");
    struct message message = {
        .kind = id ? MESSAGE_REQUEST : MESSAGE_NOTIFICATION,
        .id = valid_id(id),
        .method = message_text(json_object_get(root, "method")),
        .params = json_is_object(params) ? params : NULL,
    };

    if (is_response(root))
        return;
    if (!json_is_object(root))
        reject(&message, RPC_INVALID_REQUEST, "a message must be an object");
    else if (!version || strcmp(version, "2.0") != 0)
        reject(&message, RPC_INVALID_REQUEST, "`jsonrpc` must be \"2.0\"");
    else if (id && !message.id)
        reject(&message, RPC_INVALID_REQUEST, "`id` must be a string or an integer");
    else if (!message.method)
        reject(&message, RPC_INVALID_REQUEST, "`method` must be a string");
    /* A notification is never answered. Some clients write null for what they leave out. */
    else if (id && params && !message.params && !json_is_null(params))
        reject(&message, RPC_INVALID_REQUEST, "`params` must be an object");
    take(&message);
}

static void keep(struct id_scanner *scanner, char byte)
{
    if (scanner->length < sizeof scanner->member)
        scanner->member[scanner->length++] = byte;
}

/* As an object of its own. One that was too long has lost its end, and does not parse. */
static void end_member(struct id_scanner *scanner)
{
    keep(scanner, '}');
    json_auto_t *object = json_loadb(scanner->member, scanner->length, JSON_ALLOW_NUL, NULL);
    json_t *id = json_object_get(object, "id");

    scanner->length = 1;
    if (id && scanner->id) {
        json_decref(scanner->id);
        *scanner = (struct id_scanner){.is_over = true};
    } else if (id) {
        scanner->id = json_incref(id);
    }
}

static void take_byte(struct id_scanner *scanner, char byte)
{
    if (scanner->in_string) {
        scanner->in_string = scanner->is_escaped || byte != '"';
        scanner->is_escaped = !scanner->is_escaped && byte == '\\';
    } else if (!scanner->depth && byte != '{') {
        scanner->is_over = byte != ' ' && byte != '\t' && byte != '\r';
        return;
    } else if (scanner->depth == 1 && (byte == ',' || byte == '}')) {
        scanner->is_over = byte == '}';
        end_member(scanner);
        return;
    } else {
        scanner->in_string = byte == '"';
        scanner->depth += byte == '{' || byte == '[';
        scanner->depth -= byte == '}' || byte == ']';
    }
    keep(scanner, byte);
}

static void scan_for_id(struct id_scanner *scanner, const char *bytes, size_t length)
{
    for (size_t i = 0; i < length && !scanner->is_over; i++)
        take_byte(scanner, bytes[i]);
}

/* Each value or key but the first follows one of four signs, so this is never too few. */
static size_t count_values(const struct buffer *line)
{
    size_t count = 1;
    bool in_string = false;

    for (size_t i = 0; i < line->length; i++) {
        const char byte = line->data[i];
        if (byte == '"')
            in_string = !in_string;
        else if (in_string)
            i += byte == '\\';
        else
            count += byte == '{' || byte == '[' || byte == ',' || byte == ':';
    }
    return count;
}

/* `error` is NULL for a line that is too large. A full one has been scanned as it arrived. */
static void refuse_line(struct message_reader *reader, const json_error_t *error)
{
    const struct buffer *line = &reader->line;

    if (!line->full)
        scan_for_id(&reader->scanner, line->data, line->length);
    json_auto_t *id = reader->scanner.id;
    struct message message = {.id = valid_id(id)};

    reader->scanner = (struct id_scanner){0};
    if (error)
        reject(&message, RPC_PARSE_ERROR, "not valid JSON at byte %d: %s", error->position,
               error->text);
    else if (!line->full)
        reject(&message, RPC_INVALID_REQUEST,
               "a message can have at most %d values and keys (send a long list in parts)",
               MESSAGE_MOST_VALUES);
    else
        reject(&message, RPC_INVALID_REQUEST,
               "a message can have at most %zu bytes (send long content in parts)", line->limit);
    reader->take(&message);
}

static void end_line(struct message_reader *reader)
{
    /* Whoever approved a call may have read the other of two keys that are the same. */
    const int how = JSON_REJECT_DUPLICATES | JSON_DECODE_ANY | JSON_ALLOW_NUL;
    const struct buffer *line = &reader->line;
    json_error_t error;
    json_auto_t *root = NULL;

    if (line->full || count_values(line) > MESSAGE_MOST_VALUES)
        refuse_line(reader, NULL);
    else if (strspn(buffer_string(line), " \t\r") == line->length)
        return;
    else if (!(root = json_loadb(line->data, line->length, how, &error)))
        refuse_line(reader, &error);
    else if (json_array_size(root))
        reader->take(&(struct message){.kind = MESSAGE_BATCH, .params = root});
    else
        message_dispatch(root, reader->take);
}

static void add_to_line(struct message_reader *reader, const char *bytes, size_t length)
{
    struct buffer *line = &reader->line;

    if (!line->full) {
        buffer_add(line, bytes, length);
        if (!line->full)
            return;
        scan_for_id(&reader->scanner, line->data, line->length);
    }
    scan_for_id(&reader->scanner, bytes, length);
}

void message_feed(struct message_reader *reader, const char *bytes, size_t length)
{
    for (const char *newline; (newline = memchr(bytes, '\n', length)); bytes = newline + 1) {
        add_to_line(reader, bytes, newline - bytes);
        length -= newline + 1 - bytes;
        end_line(reader);
        buffer_free(&reader->line);
    }
    add_to_line(reader, bytes, length);
}
