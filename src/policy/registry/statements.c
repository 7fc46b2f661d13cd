/* One small scanner for each syntax. Each knows only where a statement begins and ends. */
#include "policy/registry/statements.h"

#include <string.h>

#define BLANKS " \t\r\n"

enum {
    MOST_NESTED_TABLES = 8,
    MOST_KEY_BYTES = 200,
};

static const char *past_blanks(const char *text)
{
    return text + strspn(text, BLANKS);
}

/* `text` is at an opening quote, or at three. */
static const char *past_string(const char *text)
{
    size_t quotes = text[1] == *text && text[2] == *text ? 3 : 1;
    const char *at = text + quotes;

    for (; *at && (quotes == 3 || *at != '\n'); at++) {
        if (strncmp(at, text, quotes) == 0)
            return at + quotes;
        if (*at == '\\' && *text == '"' && at[1])
            at++;
    }
    return at;
}

/* Where one of `stops` first stands outside quotes, or the end. */
static const char *first_unquoted(const char *text, const char *stops)
{
    while (*text && !strchr(stops, *text))
        text = *text == '"' || *text == '\'' ? past_string(text) : text + 1;
    return text;
}

static char *without_final_blanks(const char *start, const char *end)
{
    while (end > start && strchr(BLANKS, end[-1]))
        end--;
    return arena_slice(start, end - start);
}

/* In these syntaxes a comment begins only after a blank. */
static char *without_comment(const char *line, const char *marks)
{
    const char *end = first_unquoted(line, marks);

    while (*end && end > line && !strchr(BLANKS, end[-1]))
        end = first_unquoted(end + 1, marks);
    return without_final_blanks(line, end);
}

/* npm and Go write KEY=VALUE, and Yarn 1 KEY VALUE. What follows a [section] is no setting. */
static void read_flat(statement_list *statements, const char *text)
{
    string_list lines = words_of(text, "\r\n");

    list_each (line, &lines) {
        const char *start = without_comment(past_blanks(*line), "#;");
        if (*start == '[')
            return;
        if (*start)
            list_push(statements,
                      (struct statement){arena_slice(start, strcspn(start, "=" BLANKS)), start});
    }
}

/* A key's value goes on over the lines that are indented further, and over a list's items. */
static void read_yaml(statement_list *statements, const char *text)
{
    string_list lines = words_of(text, "\r\n");
    char *out = arena_alloc(strlen(text) + 2);
    size_t margin = 0;

    list_each (line, &lines) {
        const char *kept = without_comment(*line, "#");
        size_t indent = strspn(kept, BLANKS);
        if (!kept[indent] || strcmp(kept, "---") == 0)
            continue;
        if (!statements->count)
            margin = indent;
        kept += indent < margin ? indent : margin;
        if (!statements->count || !strchr("-]}" BLANKS, *kept)) {
            out++;
            list_push(statements, (struct statement){arena_slice(kept, strcspn(kept, ":")), out});
        } else {
            *out++ = '\n';
        }
        out = stpcpy(out, kept);
    }
}

struct scanner {
    statement_list *statements;
    const char *at;
    char *out; /* room for the values, which are no longer than the text */
};

static void skip_comments(struct scanner *scanner)
{
    while (*(scanner->at = past_blanks(scanner->at)) == '#')
        scanner->at += strcspn(scanner->at, "\n");
}

static const char *read_toml_value(struct scanner *scanner)
{
    char *value = scanner->out;

    for (size_t depth = 0;;) {
        const char *mark = first_unquoted(scanner->at, "[]{},#\n");
        scanner->out = mempcpy(scanner->out, scanner->at, mark - scanner->at);
        scanner->at = mark;
        if (*mark == '#') {
            scanner->at += strcspn(mark, "\n");
            continue;
        }
        if (!*mark || (!depth && !strchr("[{", *mark)))
            return without_final_blanks(value, scanner->out);
        depth += *mark == '[' || *mark == '{';
        depth -= *mark == ']' || *mark == '}';
        *scanner->out++ = *scanner->at++;
    }
}

static void read_toml_pair(struct scanner *scanner, const char *table, int nesting)
{
    const char *equals = first_unquoted(scanner->at, "=\n");
    const char *key = arena_format("%.*s%s%s", MOST_KEY_BYTES, table, *table ? "." : "",
                                   without_final_blanks(scanner->at, equals));

    scanner->at = equals;
    if (*equals != '=')
        return;
    scanner->at += 1 + strspn(equals + 1, " \t");
    if (*scanner->at != '{' || nesting == MOST_NESTED_TABLES) {
        const char *value = read_toml_value(scanner);
        list_push(scanner->statements,
                  (struct statement){key, arena_format("%s = %s", key, value)});
        return;
    }
    /* An inline table may hold a token beside a setting, so it is taken apart. */
    scanner->at++;
    for (skip_comments(scanner); *scanner->at && *scanner->at != '}'; skip_comments(scanner)) {
        if (*scanner->at == ',')
            scanner->at++;
        else
            read_toml_pair(scanner, key, nesting + 1);
    }
    scanner->at += *scanner->at == '}';
}

/* Keys come out dotted, so they need no header. Those of a [[list]] begin with a bracket. */
static void read_toml(struct scanner *scanner)
{
    const char *table = "";

    for (skip_comments(scanner); *scanner->at; skip_comments(scanner)) {
        if (*scanner->at != '[') {
            read_toml_pair(scanner, table, 0);
            continue;
        }
        const char *name = scanner->at + 1 + strspn(scanner->at + 1, " \t");
        const char *end = first_unquoted(name, "]\n");
        table = without_final_blanks(name, end);
        scanner->at = end + strcspn(end, "\n");
    }
}

/* YAML that is written as JSON is, within braces. Its values end as TOML's do. */
static void read_braced_yaml(struct scanner *scanner)
{
    do {
        scanner->at++;
        skip_comments(scanner);
        const char *colon = first_unquoted(scanner->at, ":}");
        const char *key = without_final_blanks(scanner->at, colon);
        if (*colon != ':')
            return;
        scanner->at = past_blanks(colon + 1);
        char *text = arena_format("%s: %s", key, read_toml_value(scanner));
        for (char *end = text; (end = strpbrk(end, "\r\n"));)
            *end = ' ';
        list_push(scanner->statements, (struct statement){key, text});
        skip_comments(scanner);
    } while (*scanner->at == ',');
}

statement_list statements_of(enum tool_syntax syntax, const char *text)
{
    statement_list statements = {0};

    if (strncmp(text, "\xef\xbb\xbf", 3) == 0)
        text += 3;
    struct scanner scanner = {&statements, text, arena_alloc(strlen(text) + 1)};
    skip_comments(&scanner);
    if (syntax == SYNTAX_TOML)
        read_toml(&scanner);
    else if (syntax == SYNTAX_YAML && *scanner.at == '{')
        read_braced_yaml(&scanner);
    else if (syntax == SYNTAX_YAML)
        read_yaml(&statements, text);
    else
        read_flat(&statements, text);
    return statements;
}
