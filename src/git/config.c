#include "git/config.h"

#include "util/words.h"

#include <ctype.h>

struct reader {
    const char *text;
    size_t at, length;
    bool ended;
    char *scratch; /* as long as the text */
};

/* The end of the text reads as newlines. */
static char next(struct reader *reader)
{
    if (reader->at == reader->length) {
        reader->ended = true;
        return '\n';
    }
    char c = reader->text[reader->at++];
    if (c == '\r' && reader->at < reader->length && reader->text[reader->at] == '\n')
        return reader->text[reader->at++];
    return c;
}

static bool is_space(char c)
{
    return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

static bool is_key_character(char c)
{
    return isalnum((unsigned char)c) || c == '-';
}

static bool read_subsection(struct reader *reader, char c, char **end)
{
    for (; is_space(c); c = next(reader))
        if (c == '\n')
            return false;
    if (c != '"')
        return false;
    *(*end)++ = '.';
    while ((c = next(reader)) != '"') {
        if (c == '\\')
            c = next(reader);
        if (c == '\n')
            return false;
        *(*end)++ = c;
    }
    return next(reader) == ']';
}

static bool read_header(struct reader *reader, struct git_entry *entry)
{
    char *end = reader->scratch, c;

    while (is_key_character(c = next(reader)) || c == '.')
        *end++ = (char)tolower(c);
    if (end == reader->scratch || reader->scratch[0] == '.' ||
        (c != ']' && !read_subsection(reader, c, &end)))
        return false;

    char *section = arena_slice(reader->scratch, end - reader->scratch);
    char *dot = strchr(section, '.');
    if (dot)
        *dot = '\0';
    entry->section = section;
    entry->subsection = dot ? dot + 1 : NULL;
    return true;
}

static bool read_value(struct reader *reader, struct git_entry *entry)
{
    static const char escapes[] = "tbn\\\"", meanings[] = "\t\b\n\\\"";
    size_t length = 0, kept = 0;
    bool quoted = false, comment = false;

    for (char c; (c = next(reader)) != '\n';) {
        comment |= !quoted && (c == '#' || c == ';');
        if (comment)
            continue;
        if (!quoted && is_space(c)) {
            if (length)
                reader->scratch[length++] = ' ';
            continue;
        }
        if (c == '"') {
            quoted = !quoted;
        } else if (c != '\\') {
            reader->scratch[length++] = c;
        } else if ((c = next(reader)) != '\n') {
            const char *escape = strchr(escapes, c);
            if (!escape)
                return false;
            reader->scratch[length++] = meanings[escape - escapes];
        }
        kept = length;
    }
    entry->value = arena_slice(reader->scratch, kept);
    return !quoted;
}

static bool read_entry(struct reader *reader, char c, struct git_entry *entry)
{
    size_t length = 0;

    entry->start = reader->at - 1;
    for (; is_key_character(c); c = next(reader))
        reader->scratch[length++] = (char)tolower(c);
    entry->name = arena_slice(reader->scratch, length);
    entry->value = NULL;
    while (c == ' ' || c == '\t')
        c = next(reader);
    if (c != '\n' && (c != '=' || !read_value(reader, entry)))
        return false;
    entry->end = reader->at;
    return true;
}

bool git_config_parse(const char *text, size_t length, struct git_config *config)
{
    struct reader reader = {text, 0, length, false, arena_alloc(length + 2)};
    struct git_entry entry = {0};

    *config = (struct git_config){.text = arena_slice(text, length)};
    if (memchr(text, '\0', length))
        return false;
    if (strncmp(config->text, "\xef\xbb\xbf", 3) == 0)
        reader.at = 3;
    while (!reader.ended) {
        char c = next(&reader);
        if (c == '#' || c == ';') {
            while (next(&reader) != '\n')
                continue;
        } else if (c == '[') {
            if (!read_header(&reader, &entry))
                return false;
        } else if (!is_space(c)) {
            if (!isalpha((unsigned char)c) || !entry.section || !read_entry(&reader, c, &entry))
                return false;
            list_push(&config->entries, entry);
        }
    }
    return true;
}

bool git_config_pack(const void *text, struct buffer *out)
{
    struct git_config config;

    if (!git_config_parse(text, strlen(text), &config))
        return false;
    list_each (entry, &config.entries) {
        pack_string(out, entry->section);
        pack_string(out, entry->subsection);
        pack_string(out, entry->name);
        pack_string(out, entry->value);
    }
    return true;
}

static bool is_name(const char *name)
{
    return name && *name && !name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-")];
}

const struct git_config *git_config_unpack(struct unpack *in)
{
    struct git_config *config = arena_alloc(sizeof *config);

    in->at = arena_slice(in->at ?: "", in->left);
    while (in->left) {
        struct git_entry entry = {.section = unpack_string(in)};
        entry.subsection = unpack_string(in);
        entry.name = unpack_string(in);
        entry.value = unpack_string(in);
        /* Only what the parser can yield, or it would be judged as one key and written as another.
         */
        if (in->is_short || !is_name(entry.section) || !is_name(entry.name) ||
            !isalpha((unsigned char)*entry.name) || strchr(entry.subsection ?: "", '\n'))
            return NULL;
        list_push(&config->entries, entry);
    }
    return config;
}

static bool same_section(const struct git_entry *a, const struct git_entry *b)
{
    return strcmp(a->section, b->section) == 0 && strings_equal(a->subsection, b->subsection);
}

bool git_entry_same_key(const struct git_entry *a, const struct git_entry *b)
{
    return strcmp(a->name, b->name) == 0 && same_section(a, b);
}

const char *git_config_get(const struct git_config *config, const char *section,
                           const char *subsection, const char *name)
{
    struct git_entry wanted = {.section = section, .subsection = subsection, .name = name};
    const char *value = NULL;

    list_each (entry, &config->entries)
        if (git_entry_same_key(entry, &wanted))
            value = entry->value ? entry->value : "true";
    return value;
}

/* Takes `word` off the front of `*at`, if it stands there. */
static bool take(const char **at, const char *word)
{
    size_t length = 0;

    for (; word[length]; length++)
        if ((*at)[length] != word[length])
            return false;
    *at += length;
    return true;
}

bool git_entry_is(const struct git_entry *entry, const char *keys)
{
    for (; *keys; keys += strcspn(keys, " "), keys += strspn(keys, " ")) {
        const char *at = keys;
        if (!take(&at, entry->section) || !take(&at, "."))
            continue;
        if (take(&at, "*.") ? entry->subsection && take(&at, entry->name)
                            : take(&at, "*") || (!entry->subsection && take(&at, entry->name)))
            if (*at == ' ' || *at == '\0')
                return true;
    }
    return false;
}

const char *git_entry_key(const struct git_entry *entry)
{
    return entry->subsection
               ? arena_format("%s.%s.%s", entry->section, entry->subsection, entry->name)
               : arena_format("%s.%s", entry->section, entry->name);
}

static void write_escaped(struct buffer *out, const char *text)
{
    for (; *text; text++) {
        if (strchr("\"\\\n", *text))
            buffer_add_string(out, "\\");
        buffer_add(out, *text == '\n' ? "n" : text, 1);
    }
}

void git_entry_write(struct buffer *out, const struct git_entry *entry)
{
    buffer_add_string(out, entry->name);
    if (entry->value) {
        const char *quote = strpbrk(entry->value, " \t\r#;") ? "\"" : "";
        buffer_format(out, " = %s", quote);
        write_escaped(out, entry->value);
        buffer_add_string(out, quote);
    }
    buffer_add_string(out, "\n");
}

const char *git_config_format(const struct git_config *config)
{
    BUFFER(out, (size_t)8 * GIT_CONFIG_MOST_BYTES);

    list_each (entry, &config->entries) {
        if (entry == config->entries.items || !same_section(entry, entry - 1)) {
            buffer_format(&out, "[%s%s", entry->section, entry->subsection ? " \"" : "");
            write_escaped(&out, entry->subsection ? entry->subsection : "");
            buffer_add_string(&out, entry->subsection ? "\"]\n" : "]\n");
        }
        buffer_add_string(&out, "\t");
        git_entry_write(&out, entry);
    }
    return buffer_keep(&out);
}
