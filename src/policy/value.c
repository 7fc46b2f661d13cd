#include "policy/value.h"

#include "policy/lexer.h"
#include "util/arena.h"
#include "util/buffer.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum {
    LONGEST_VALUE = 2 << 20,
};

struct reader {
    const char *typed, *at;
    const char *close; /* the end of the open quotation, or NULL */
    enum value_syntax syntax;
    struct buffer *text, *marks;
};

size_t variable_name_length(const char *text)
{
    size_t length = 0;

    while (isalpha((unsigned char)text[length]) || text[length] == '_' ||
           (length && isdigit((unsigned char)text[length])))
        length++;
    return length;
}

static void put(struct reader *reader, const char *text, size_t length, char mark)
{
    struct buffer *marks = reader->marks;

    buffer_add(reader->text, text, length);
    /* The text only makes the room. */
    buffer_add(marks, text, length);
    if (!marks->full)
        memset(marks->data + marks->length - length, mark, length);
}

static int read_variable(struct reader *reader, struct error *error)
{
    bool braces = reader->at[1] == '{';
    const char *start = reader->at + 1 + braces;
    size_t length = variable_name_length(start);

    if (*start == '(' || (braces && (!length || start[length] != '}')))
        return fail(error,
                    "cannot expand '%.40s': write $NAME or ${NAME}, or \\$ for a dollar sign",
                    reader->at);
    if (!length) {
        put(reader, reader->at++, 1, MARK_LITERAL);
        return 0;
    }
    const char *content = getenv(arena_slice(start, length));
    if (content && (*content || reader->syntax == VALUE_TEXT))
        put(reader, content, strlen(content), MARK_LITERAL);
    else
        put(reader, reader->at, length + 1 + 2 * braces, MARK_UNSET);
    reader->at = start + length + braces;
    return 0;
}

static int read_backslash(struct reader *reader, struct error *error)
{
    const char *escapable = reader->close                  ? "\"$\\*?[~"
                            : reader->syntax == VALUE_TEXT ? "\"$\\ #;',~"
                                                           : "\"$\\ #;',*?[]{}()~&";
    char next = reader->at[1];

    if (next && strchr(escapable, next))
        reader->at++;
    else if (!next)
        return fail(error, "a value cannot go on in the next line: repeat the key there");
    else if (!reader->close && reader->syntax != VALUE_TEXT)
        return fail(error,
                    "a backslash in '%.200s': folders are separated by /; write \\\\ if the "
                    "name holds one",
                    reader->typed);
    put(reader, reader->at++, 1, MARK_LITERAL);
    return 0;
}

static bool is_curly_quote(const char *text)
{
    return strncmp(text, "\xe2\x80", 2) == 0 && text[2] && strchr("\x98\x99\x9c\x9d\x9e", text[2]);
}

static int read_next(struct reader *reader, struct error *error)
{
    const char *at = reader->at;

    if (at == reader->close) {
        reader->close = NULL;
        reader->at++;
        return 0;
    }
    if (!reader->close) {
        if (is_curly_quote(at) && lexer_starts_word(reader->typed, at))
            return fail(error, "curly quotes in %.200s: use straight ones (\")", reader->typed);
        reader->close = lexer_quotation(reader->typed, at);
        if (reader->close) {
            reader->at++;
            return *reader->close ? 0 : fail(error, "%.200s lacks its closing quote", at);
        }
    }
    if (!reader->close || *reader->close == '"') {
        if (*at == '\\')
            return read_backslash(reader, error);
        if (*at == '$' && reader->syntax != VALUE_PLAIN)
            return read_variable(reader, error);
    }
    size_t length = 1 + strcspn(at + 1, "\"'\\$\xe2");
    put(reader, at, length, reader->close ? MARK_QUOTED : MARK_BARE);
    reader->at += length;
    return 0;
}

int value_read(const char *typed, enum value_syntax syntax, struct value *value,
               struct error *error)
{
    BUFFER(text, LONGEST_VALUE);
    BUFFER(marks, LONGEST_VALUE);
    struct reader reader = {typed, typed, NULL, syntax, &text, &marks};

    if (syntax == VALUE_FLAG)
        put(&reader, typed, strlen(typed), MARK_BARE);
    while (syntax != VALUE_FLAG && *reader.at && !text.full)
        if (read_next(&reader, error) < 0)
            return -1;
    if (text.full || marks.full)
        return fail(error, "the value is longer than 2 MiB");
    *value = (struct value){buffer_keep(&text), buffer_keep(&marks), text.length};
    return 0;
}

struct value value_slice(struct value value, size_t from, size_t to)
{
    return (struct value){value.text + from, value.marks + from, to - from};
}

static size_t blank_at(struct value value, size_t at)
{
    size_t size = value.marks[at] == MARK_BARE ? lexer_blank(value.text + at) : 0;

    return size <= value.length - at ? size : 0;
}

static size_t separator_at(struct value value, size_t at)
{
    return value.text[at] == ',' && value.marks[at] == MARK_BARE ? 1 : blank_at(value, at);
}

struct value value_trim(struct value value)
{
    size_t from = 0, to = 0;

    for (size_t at = 0; at < value.length;) {
        size_t blank = blank_at(value, at);
        if (!blank && !to)
            from = at;
        at += blank ?: 1;
        if (!blank)
            to = at;
    }
    return value_slice(value, from, to);
}

struct value value_unquoted(struct value value)
{
    char *marks = arena_slice(value.marks, value.length);

    for (char *mark = marks; (mark = strchr(mark, MARK_QUOTED));)
        *mark = MARK_BARE;
    return (struct value){value.text, marks, value.length};
}

bool value_next_word(struct value *rest, struct value *word)
{
    size_t from = 0, to;

    while (from < rest->length && separator_at(*rest, from))
        from += separator_at(*rest, from);
    for (to = from; to < rest->length && !separator_at(*rest, to);)
        to++;
    *word = value_slice(*rest, from, to);
    *rest = value_slice(*rest, to, rest->length);
    return word->length;
}

size_t value_find(struct value value, const char *part)
{
    size_t length = strlen(part);

    for (size_t at = 0; at + length <= value.length; at++)
        if (value.marks[at] == MARK_BARE && memcmp(value.text + at, part, length) == 0)
            return at;
    return value.length;
}

bool value_typed(struct value value, size_t at, const char *bytes)
{
    return at < value.length && strchr(bytes, value.text[at]) &&
           (value.marks[at] == MARK_BARE || value.marks[at] == MARK_QUOTED);
}

int value_require_variables(struct value value, struct error *error)
{
    const char *mark = memchr(value.marks, MARK_UNSET, value.length);

    if (!mark)
        return 0;
    size_t from = mark - value.marks, to = from + 1;
    while (to < value.length && value.marks[to] == MARK_UNSET && value.text[to] != '$')
        to++;
    return fail(error, "%.100s is not set", value_string(value_slice(value, from, to)));
}

char *value_string(struct value value)
{
    return arena_slice(value.text, value.length);
}

bool is_variable_name(const char *name)
{
    return *name && !name[variable_name_length(name)];
}
