#include "broker/observe/clues.h"

#include "util/words.h"

#include <ctype.h>
#include <limits.h>

/* Phrases between bars, without a first letter whose case varies. */
#define MISSING                                                                            \
    "annot execute|"                                                                       \
    "o such file or directory|ENOENT|not found|ermission denied|EACCES|irectory nonexist|" \
    "does not exist|doesn't exist|annot open|can't open"
#define READ_ONLY "ead-only file system|EROFS|esource busy|EBUSY"
#define NO_MODULE "annot find module|annot find package"
#define REFUSED "onnection refused|ECONNREFUSED|ailed to connect|ould not connect"

/* Each has a space or punctuation that keeps it from matching within a path. */
#define WRITING "cannot create|cannot touch|ould not create|nable to create|for writing|tee: "
#define REMOVING "cannot remove|cannot move|to unlink|, unlink '|, rename '"

#define QUOTES "'\"`"
#define CURLY_QUOTE "\xe2\x80" /* and one more byte */

struct line {
    const char *text, *start, *end;
    struct buffer *clues;
};

/* Where the first of the phrases that occurs does so, or NULL. */
static const char *find_phrase(const char *start, const char *end, const char *phrases)
{
    for (size_t length; *phrases; phrases += length + (phrases[length] == '|')) {
        length = strcspn(phrases, "|");
        const char *found = memmem(start, (size_t)(end - start), phrases, length);
        if (found)
            return found;
    }
    return NULL;
}

static const char *line_has(const struct line *line, const char *phrases)
{
    return find_phrase(line->start, line->end, phrases);
}

bool clues_have_error(const char *text, size_t length)
{
    return find_phrase(text, text + length, MISSING "|" READ_ONLY "|" NO_MODULE "|" REFUSED);
}

bool clues_tell_of_writing(const char *text, size_t length)
{
    return find_phrase(text, text + length, "write|Write|\"w\"|'w'|\"wb\"|'wb'|\"a\"|'a'");
}

static void add(const struct line *line, enum clue_kind kind, const char *start, const char *end)
{
    const struct clue clue = {kind, (uint32_t)(start - line->text), (uint32_t)(end - start)};

    if (end <= start || end - start >= PATH_MAX)
        return;
    if (line->clues->length == MOST_CLUES * sizeof clue)
        buffer_consume(line->clues, sizeof clue);
    buffer_add(line->clues, &clue, sizeof clue);
}

static bool starts_with(const struct line *line, const char *at, const char *prefix)
{
    return (size_t)(line->end - at) >= strlen(prefix) && memcmp(at, prefix, strlen(prefix)) == 0;
}

/* The length of a quotation mark there, or 0. */
static size_t quote_at(const struct line *line, const char *at)
{
    return line->end - at >= 3 && starts_with(line, at, CURLY_QUOTE) ? 3 : is_in(*at, QUOTES);
}

static bool ends_word(const struct line *line, const char *at)
{
    return (unsigned char)*at <= ' ' || is_in(*at, ":;,=()[]<>|&") || quote_at(line, at);
}

/* Past a sequence that sets a colour, if one starts there. */
static const char *after_colour(const struct line *line, const char *at)
{
    if (!starts_with(line, at, "\033["))
        return at;
    for (at += 2; at < line->end && !isalpha((unsigned char)*at);)
        at++;
    return at + (at < line->end);
}

/* "localhost:80", "[::1]:80", "localhost port 80", and psql's "(127.0.0.1), port 80". */
static void find_ports(const struct line *line)
{
    const char *const hosts[] = {"localhost", "127.0.0.1", "::1"};
    const char *const links[] = {":", "]:", " port ", "), port ", "', port="};

    array_each (host, hosts, COUNT(hosts)) {
        for (const char *at = line->start; (at = find_phrase(at, line->end, *host));) {
            at += strlen(*host);
            array_each (link, links, COUNT(links)) {
                if (!starts_with(line, at, *link))
                    continue;
                const char *digits = at + strlen(*link), *end = digits;
                while (end < line->end && isdigit((unsigned char)*end))
                    end++;
                add(line, line_has(line, REFUSED) ? CLUE_REFUSED : CLUE_PORT, digits, end);
            }
        }
    }
}

/* Of an error message: what stands in quotes, which may have spaces. Returns whether any did. */
static bool find_quoted(const struct line *line, enum clue_kind kind)
{
    const char *opened = NULL;
    bool has_any = false;

    for (const char *at = line->start; at < line->end; at++) {
        const size_t mark = quote_at(line, at);
        /* An apostrophe follows a letter. */
        if (!mark || (!opened && at > line->start && isalpha((unsigned char)at[-1])))
            continue;
        if (opened)
            add(line, kind, opened, at);
        has_any |= opened != NULL;
        opened = opened ? NULL : at + mark;
        at += mark - 1;
    }
    return has_any;
}

/* As in "sh: 1: NAME: not found" and "spawn NAME ENOENT". */
static void find_word_before(const struct line *line, const char *phrase, enum clue_kind kind)
{
    const char *end = phrase, *start;

    while (end > line->start && end[-1] != ':')
        end--;
    end = starts_with(line, phrase, "ENOENT") ? phrase : end;
    end -= end > line->start;
    for (start = end; start > line->start && !ends_word(line, start - 1);)
        start--;
    add(line, kind, start, end);
}

/* Words that start with "/" or "~/". A path in a variable's value is merely shown. */
static void find_absolute(const struct line *line, enum clue_kind kind)
{
    for (const char *at = line->start, *end; at < line->end; at = end) {
        if ((end = after_colour(line, at)) > at)
            continue;
        if (ends_word(line, at)) {
            end = at + (quote_at(line, at) ?: 1);
            continue;
        }
        while (end < line->end && !ends_word(line, end))
            end++;
        const bool is_url = starts_with(line, at, "///");
        if (!is_url && kind == CLUE_PATH && at > line->start && is_in(at[-1], "=:"))
            continue;
        if (is_url || (*at == '/' && !starts_with(line, at, "//")) || starts_with(line, at, "~/"))
            add(line, kind, at, end - (end[-1] == '.'));
    }
}

static void read_line(const struct line *line)
{
    const char *read_only = line_has(line, READ_ONLY);
    const char *phrase = read_only ?: line_has(line, MISSING);
    enum clue_kind kind = CLUE_PATH;

    if (phrase && line_has(line, REMOVING))
        kind = CLUE_REMOVE;
    else if (phrase)
        kind = read_only || line_has(line, WRITING) ? CLUE_WRITE : CLUE_READ;
    if (line_has(line, NO_MODULE))
        find_quoted(line, CLUE_MODULE);
    else if (phrase && !find_quoted(line, kind))
        find_word_before(line, phrase, kind);
    find_absolute(line, kind);
    find_ports(line);
}

void clues_find(const char *text, size_t length, struct buffer *clues)
{
    struct line line = {.text = text, .clues = clues};

    for (size_t at = 0; at < length; at = (size_t)(line.end - text) + 1) {
        line.start = text + at;
        line.end = memchr(line.start, '\n', length - at) ?: text + length;
        read_line(&line);
    }
}
