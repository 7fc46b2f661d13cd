#include "policy/lexer.h"

#include "util/words.h"

#include <iconv.h>
#include <stdint.h>

/* Returns the end. What cannot be converted ends in a NUL, which makes its line an error. */
static char *from_utf16(char *out, size_t room, const char *bytes, size_t length)
{
    iconv_t converter = iconv_open("UTF-8", "UTF-16");

    if ((intptr_t)converter == -1)
        return out + 1;
    const bool is_whole = iconv(converter, (char **)&bytes, &length, &out, &room) != (size_t)-1;
    iconv_close(converter);
    return out + !is_whole;
}

void lexer_start(struct lexer *lexer, const char *bytes, size_t length)
{
    bool wide = length >= 2 && (!memcmp(bytes, "\xff\xfe", 2) || !memcmp(bytes, "\xfe\xff", 2));
    char *text = arena_alloc((wide ? 2 * length : length) + 1), *out = text;
    const char *end =
        wide ? from_utf16(text, 2 * length, bytes, length) : mempcpy(text, bytes, length);

    for (const char *in = text; in < end; in++)
        if (in[0] != '\r' || in[1] != '\n')
            *out++ = *in == '\r' ? '\n' : *in;
    *out = '\0';
    *lexer = (struct lexer){.at = text, .end = out};
}

size_t lexer_blank(const char *text)
{
    /* No-break, en, em, thin, zero-width, narrow and ideographic spaces; the byte order mark. */
    static const char *const wide[] = {"\u00a0", "\u2002", "\u2003", "\u2009",
                                       "\u200b", "\u202f", "\u3000", "\ufeff"};

    if ((unsigned char)*text < 0x80)
        return *text == ' ' || (*text >= '\t' && *text <= '\r');
    for (size_t i = 0; i < COUNT(wide); i++)
        if (after_prefix(text, wide[i]))
            return strlen(wide[i]);
    return 0;
}

bool lexer_starts_word(const char *value, const char *at)
{
    return at == value || strchr(" \t,=?>", at[-1]);
}

const char *lexer_quotation(const char *value, const char *at)
{
    if (*at == '\'' && lexer_starts_word(value, at))
        return strchr(at + 1, '\'');
    if (*at != '"')
        return NULL;
    for (at++; *at && *at != '"'; at++)
        at += at[0] == '\\' && at[1];
    return at;
}

char *lexer_skip_blanks(const char *text)
{
    for (size_t size; (size = lexer_blank(text));)
        text += size;
    return (char *)text;
}

const char *lexer_skip_piece(const char *value, const char *at)
{
    const char *close = lexer_quotation(value, at);

    return close ? close + (*close != '\0') : at + 1 + (at[0] == '\\' && at[1]);
}

/* Cuts the comment and the spaces off both ends. `text` follows a character that is no space. */
static char *trim(char *text)
{
    char *start = lexer_skip_blanks(text), *end = start;
    bool after_blank = start != text;

    for (char *at = start; *at && !(after_blank && (*at == '#' || *at == ';'));) {
        /* Most of a line is ASCII letters, which need none of the tests below. */
        if (*at >= 'a' && *at <= 'z') {
            after_blank = false;
            end = ++at;
            continue;
        }
        size_t blank = lexer_blank(at);
        after_blank = blank;
        if (blank) {
            at += blank;
            continue;
        }
        end = at = (char *)lexer_skip_piece(start, at);
    }
    *end = '\0';
    return start;
}

static int read_section(char *text, struct line *line, struct error *error)
{
    char *close = strchr(text, ']');

    if (!close)
        return fail(error, "%.60s lacks its closing ]", trim(text));
    *close = '\0';
    *line = (struct line){.kind = LINE_SECTION, .name = trim(text + 1), .value = ""};
    const char *rest = lexer_skip_blanks(close + 1);
    if (*rest && *rest != '#' && *rest != ';')
        return fail(error, "'%.60s' follows [%.60s]: put it on a line of its own", rest,
                    line->name);
    return 1;
}

static int read_setting(char *text, struct line *line, struct error *error)
{
    char *separator = text + strcspn(text, "=:#;");

    if (*separator != '=' && *separator != ':') {
        char *rest = text;
        while (*rest && !lexer_blank(rest))
            rest++;
        *line = (struct line){LINE_WORDS, arena_slice(text, rest - text), trim(rest)};
        return 1;
    }
    *separator = '\0';
    *line = (struct line){LINE_SETTING, trim(text), trim(separator + 1)};
    if (!*line->name)
        return fail(error, "a value with no key: write KEY = VALUE");
    if (line->value[0] == '=' || separator[1] == '>')
        return fail(error, "write %.60s = VALUE, with a single =", line->name);
    return 1;
}

int lexer_next(struct lexer *lexer, struct line *line, struct error *error)
{
    while (lexer->at < lexer->end) {
        char *text = lexer->at;
        char *end = memchr(text, '\n', lexer->end - text) ?: lexer->end;

        *end = '\0';
        lexer->at = end + 1;
        lexer->line++;
        if (text + strlen(text) != end) {
            lexer->at = lexer->end;
            return fail(error, "a NUL byte: this is not text; save the profile as UTF-8");
        }
        text = lexer_skip_blanks(text);
        if (*text && *text != '#' && *text != ';')
            return *text == '[' ? read_section(text, line, error) : read_setting(text, line, error);
    }
    return 0;
}
