#include "secret/masked_file.h"

#include "util/words.h"

#include <fnmatch.h>

#define BLANKS " \t"
#define DIGITS "0123456789"
#define LOWER "abcdefghijklmnopqrstuvwxyz"
#define UPPER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define NAME LOWER UPPER DIGITS "_.-"

enum {
    MOST_NAME = 200,
    MOST_DEPTH = 64,
};

enum format {
    DOTENV,
    INI,
    JSON,
    TOML,
    YAML
};

struct span {
    const char *start;
    size_t length;
};

struct masker {
    enum format format;
    const char *at, *filler;
    const placeholder_list *placeholders;
    struct buffer *out;
    struct span name;  /* of the value that comes next */
    bool in_pem_block; /* between the lines that begin and end a PEM block */
};

static bool ends_line(const char *at)
{
    return !*at || *at == '\n' || after_prefix(at, "\r\n");
}

static bool ends_word(const char *at)
{
    return ends_line(at) || is_in(*at, BLANKS);
}

static const char *line_end(const char *at)
{
    const char *end = strchrnul(at, '\n');

    return end > at && *end && end[-1] == '\r' ? end - 1 : end;
}

static void show(struct masker *self, size_t length)
{
    buffer_add(self->out, self->at, length);
    self->at += length;
}

static void show_any(struct masker *self, const char *set)
{
    show(self, strspn(self->at, set));
}

/* Keeps only the ends of lines, so that what follows stays on its line. */
static void drop_until(struct masker *self, const char *end)
{
    for (; self->at < end; self->at++)
        if (ends_line(self->at))
            buffer_add(self->out, self->at, 1);
}

/* Past the closing quote, or at the end of the text if there is none. */
static const char *string_end(const struct masker *self, const char *at)
{
    size_t width = at[1] == *at && at[2] == *at ? 3 : 1;
    const char *open = at;

    for (at += width; *at && strncmp(at, open, width) != 0; at++) {
        /* Loaders differ on a backslash in single quotes. At a line's end it is a path's. */
        bool escapes = *open == '"' || (self->format <= INI && at[1] && !ends_line(at + 2));
        at += *at == '\\' && at[1] && escapes;
    }
    return *at ? at + width : at;
}

static const char *placeholder_for(const struct masker *self)
{
    list_each (placeholder, self->placeholders)
        if (self->name.length && strlen(placeholder->name) == self->name.length &&
            memcmp(placeholder->name, self->name.start, self->name.length) == 0)
            return placeholder->value;
    return NULL;
}

/* One of the same type, for loaders that check. */
static const char *filler_for(const struct masker *self, const char *value, size_t length)
{
    size_t digits = strspn(value, DIGITS ".-+");

    if (!length)
        return "";
    if (digits >= length)
        return "0";
    if ((length == 4 && strncasecmp(value, "true", 4) == 0) ||
        (length == 5 && strncasecmp(value, "false", 5) == 0))
        return "false";
    return length == 4 && after_prefix(value, "null") ? "null" : self->filler;
}

static void mask_scalar(struct masker *self, const char *end)
{
    const char *placeholder = placeholder_for(self), *filler;
    char quote[2] = "";

    if (is_in(*self->at, "\"'`") && end > self->at) {
        quote[0] = *self->at;
        filler = end - self->at == 2 && end[-1] == *quote ? "" : self->filler;
    } else {
        filler = filler_for(self, self->at, end - self->at);
        if ((self->format == JSON || self->format == TOML) &&
            (placeholder || filler == self->filler))
            quote[0] = '"';
    }
    buffer_format(self->out, "%s%s%s", quote, placeholder ?: filler, quote);
    self->name.length = 0;
    drop_until(self, end);
}

static bool holds_any(const char *text, size_t length, const char *set)
{
    while (length--)
        if (is_in(*text++, set))
            return true;
    return false;
}

/* The last line of some base64 looks like a name that is given no value. */
static bool may_be_base64(const char *name, size_t length)
{
    if (name[length] != '=')
        return false;
    const char *value = name + length + 1;
    bool has_one_case = !holds_any(name, length, LOWER) || !holds_any(name, length, UPPER);
    bool has_words = holds_any(name, length, "_.") || !holds_any(name, length, DIGITS);

    return *value == '=' || (ends_word(value + is_in(*value, "\"'`,")) && length % 4 == 3 &&
                             !(has_one_case && has_words));
}

/* Of a quoted name. A URL there may hold a login. */
static size_t quoted_name_length(const char *at)
{
    size_t length = strcspn(at + 1, *at == '"' ? "\"\\\n" : "'\\\n");
    const char *login = memchr(at + 1, ':', length);

    return at[length + 1] != *at || (login && memchr(login, '@', at + 1 + length - login))
               ? 0
               : length + 2;
}

/* Of the name that starts here, if one of `signs` follows it. Else 0. */
static size_t name_length(const struct masker *self, const char *at, const char *signs)
{
    size_t length = strspn(at, NAME);

    if (is_in(*at, "\"'") && self->format >= JSON)
        length = quoted_name_length(at);
    else if ((*at == '@' || after_prefix(at, "//")) && self->format == INI) /* as npm's are */
        length = 1 + strspn(at + 1, NAME "/:");
    else if (length && after_prefix(at + length, "[]"))
        length += 2;
    const char *sign = after_blanks(at + length);
    if (length > MOST_NAME || !is_in(*sign, signs) || may_be_base64(at, length))
        return 0;
    /* Otherwise it may be a user and a password. */
    return *sign == ':' && !ends_word(sign + 1) && !is_in(*at, "\"'") ? 0 : length;
}

/* With its sign and the blanks after it. */
static bool show_name(struct masker *self, const char *signs)
{
    const char *name = self->at;

    if (self->format <= INI && after_prefix(name, "export") && is_in(name[6], BLANKS) &&
        name_length(self, after_blanks(name + 6), signs))
        name = after_blanks(name + 6);
    size_t length = name_length(self, name, signs), quotes = is_in(*name, "\"'");
    if (!length)
        return false;
    self->name = (struct span){name + quotes, length - 2 * quotes};
    show(self, after_blanks(after_blanks(name + length) + 1) - self->at);
    return true;
}

static bool starts_comment(const struct masker *self, const char *at)
{
    return *at == '#' || (*at == ';' && self->format == INI) ||
           (after_prefix(at, "//") && self->format == JSON);
}

/* People keep old values in comments, and notes on them. */
static void mask_comment(struct masker *self)
{
    const char *end = line_end(self->at);

    show(self, *self->at == '/' ? 2 : strspn(self->at, "#;"));
    show_any(self, BLANKS);
    if (self->at < end && !self->in_pem_block)
        show_name(self, "=");
    if (self->at < end)
        buffer_add_string(self->out, self->filler);
    self->name.length = 0;
    self->at = end;
}

/* Of an unquoted value, less any comment and the blanks before that. */
static const char *bare_end(const char *start, const char *stops)
{
    const char *end = start;

    for (const char *at = start; !ends_line(at) && !is_in(*at, stops); at++) {
        if (*at == '#' && at > end)
            break;
        if (*at == '\\' && at[1] && ends_line(at + 1))
            at += at[1] == '\r' ? 2 : 1;
        if (!is_in(*at, BLANKS))
            end = at + 1;
    }
    return end;
}

/* JSON, and what is written like it in YAML and TOML. It starts at a bracket. */
static void mask_nested(struct masker *self)
{
    bool is_map[MOST_DEPTH + 1] = {false}, wants_name = false;
    size_t depth = 0;

    do {
        const char *at = self->at;
        if (is_in(*at, BLANKS "\r\n")) {
            show(self, 1);
        } else if (is_in(*at, "{[") && depth == MOST_DEPTH) {
            self->at += strlen(at);
        } else if (is_in(*at, "{[]},")) {
            if (*at == '{' || *at == '[')
                is_map[++depth] = *at == '{';
            else
                depth -= *at != ',';
            wants_name = is_map[depth] && is_in(*at, "{,");
            self->name.length = 0;
            show(self, 1);
        } else if (starts_comment(self, at)) {
            mask_comment(self);
        } else if (after_prefix(at, "/*")) {
            const char *end = strstr(at + 2, "*/");
            drop_until(self, end ? end + 2 : at + strlen(at));
        } else {
            if (!wants_name || !show_name(self, ":="))
                mask_scalar(self, is_in(*at, "\"'") ? string_end(self, at) : bare_end(at, ",]}"));
            /* After a name that could not be shown. */
            if (wants_name && is_in(*after_blanks(self->at), ":=") && !self->name.length)
                show(self, after_blanks(self->at) + 1 - self->at);
            wants_name = false;
        }
    } while (depth && *self->at);
}

/* A shell joins strings that touch. */
static const char *value_end(const struct masker *self, const char *at)
{
    if (!is_in(*at, "\"'`"))
        return bare_end(at, "");
    while (!ends_word(at))
        at = is_in(*at, "\"'`") ? string_end(self, at) : at + 1 + (*at == '\\' && at[1]);
    return at;
}

/* Of the last line after `at` that is indented beyond `column`, with none between that is not. */
static const char *continued_end(const char *at, size_t column)
{
    const char *end = at;

    while ((at = strchr(at, '\n'))) {
        const char *text = after_blanks(++at);
        if (ends_line(text))
            continue;
        if ((size_t)(text - at) <= column)
            break;
        end = line_end(text);
    }
    return end;
}

static void mask_rest_of_line(struct masker *self)
{
    const char *rest = after_blanks(self->at);

    if (!starts_comment(self, rest)) {
        self->at = line_end(self->at);
        return;
    }
    show_any(self, BLANKS);
    mask_comment(self);
}

static void note_pem_lines(struct masker *self, const char *start, const char *end)
{
    for (const char *at = start; (at = memmem(at, end - at, "-----", 5)); at++)
        if (after_prefix(at + 5, "BEGIN ") || after_prefix(at + 5, "END "))
            self->in_pem_block = at[5] == 'B';
}

static void mask_value(struct masker *self, size_t column)
{
    /* YAML's anchors and tags. */
    while (self->format == YAML && is_in(*self->at, "&!"))
        self->at = after_blanks(self->at + strcspn(self->at, BLANKS "\r\n"));
    bool is_empty = ends_line(self->at) || (*self->at == '#' && is_in(self->at[-1], BLANKS));

    if (is_in(*self->at, "{[") && self->format >= JSON)
        mask_nested(self);
    else if (!is_empty || (self->format != YAML && ends_line(self->at)))
        mask_scalar(self, value_end(self, self->at));
    mask_rest_of_line(self);
    if (self->format == INI || (self->format == YAML && !is_empty))
        drop_until(self, continued_end(self->at, column));
}

static bool mask_section(struct masker *self)
{
    const char *start = self->at, *name = start + strspn(start, "[");
    const char *close = name + strspn(name, NAME " \"");

    if (name == start || self->format == YAML || self->format == JSON ||
        !is_in(*name, LOWER UPPER "_"))
        return false;
    if (*close == ']')
        show(self, close + strspn(close, "]") - start);
    else
        buffer_format(self->out, "[%s-%zu]", self->filler, self->out->length);
    mask_rest_of_line(self);
    return true;
}

static bool mask_yaml_line(struct masker *self, const char *line)
{
    const char *item = NULL;

    if (self->at == line && after_prefix(line, "---") && ends_line(after_blanks(line + 3))) {
        show(self, line_end(line) - line);
        return true;
    }
    while (*self->at == '-' && ends_word(self->at + 1)) {
        item = self->at;
        show(self, after_blanks(item + 1) - item);
    }
    const char *name = self->at;
    if (show_name(self, ":"))
        mask_value(self, name - line);
    else if (item)
        mask_value(self, item - line);
    return self->at > name || item;
}

static bool mask_known_line(struct masker *self, const char *line)
{
    size_t column = self->at - line;

    if (*self->at == '{' || (*self->at == '[' && self->format == JSON)) {
        mask_nested(self);
        mask_rest_of_line(self);
        return true;
    }
    if (self->format == YAML)
        return mask_yaml_line(self, line);
    if (self->format == JSON)
        return false;
    if (!show_name(self, self->format == TOML ? "=" : "=:"))
        return mask_section(self);
    mask_value(self, column);
    return true;
}

/* A string that it opens, or a block beneath it, goes with it. */
static void mask_unknown_line(struct masker *self, size_t column)
{
    const char *end = self->at;

    while (!ends_line(end))
        end = *end == '"' || (*end == '\'' && (end == self->at || is_in(end[-1], "=:" BLANKS)))
                  ? string_end(self, end)
                  : end + 1 + (*end == '\\' && end[1]);
    buffer_format(self->out, "# %s", self->filler);
    drop_until(self, self->format == DOTENV ? end : continued_end(end, column));
}

static void mask_lines(struct masker self)
{
    show(&self, after_prefix(self.at, "\xef\xbb\xbf") ? 3 : 0);
    while (*self.at) {
        const char *line = self.at;
        show_any(&self, BLANKS);
        self.name.length = 0;
        if (starts_comment(&self, self.at))
            mask_comment(&self);
        else if (!ends_line(self.at) && (self.in_pem_block || !mask_known_line(&self, line)))
            mask_unknown_line(&self, self.at - line);
        note_pem_lines(&self, line, self.at);
        show(&self, *self.at == '\r' ? 2 : *self.at == '\n');
    }
}

static enum format format_of(const char *file_name, const char *text)
{
    static const struct {
        const char *patterns;
        enum format format;
    } names[] = {
        {"*.json *.json[c5l.]*", JSON},
        {"*.toml", TOML},
        {"*.yml *.yaml", YAML},
        {"*.ini", INI},
        {"*.env* env* *.vars *.sh", DOTENV},
    };
    const char *first = text + strspn(text, BLANKS "\r\n");

    for (size_t i = 0; i < COUNT(names); i++)
        if (word_matches(file_name, names[i].patterns, FNM_CASEFOLD))
            return names[i].format;
    if (*first == '{')
        return JSON;
    /* Such as ~/.kube/config. */
    size_t length = strspn(first, NAME);
    return after_prefix(first, "---\n") ||
                   (length && first[length] == ':' && ends_word(first + length + 1))
               ? YAML
               : INI;
}

void mask_text(const char *file_name, const char *text, size_t length,
               const placeholder_list *placeholders, struct buffer *out)
{
    struct masker masker = {.format = format_of(file_name, text),
                            .at = memchr(text, '\0', length) ? "binary\n" : text,
                            .filler = "masked",
                            .placeholders = placeholders,
                            .out = out};
    BUFFER(terse, length);

    mask_lines(masker);
    if (out->length <= length)
        return;
    masker.filler = "x";
    masker.out = &terse;
    mask_lines(masker);
    if (terse.full)
        return;
    buffer_free(out);
    buffer_add(out, buffer_string(&terse), terse.length);
}
