#include "policy/registry/formats.h"

#include "secret/excerpt.h"
#include "util/buffer.h"

#include <ctype.h>
#include <string.h>

#define BLANKS " \t\r\n"

enum {
    MOST_NESTED_TABLES = 8,
    MOST_KEY_BYTES = 200,
    MOST_SETTINGS = 2000,
    MOST_VALUE_BYTES = 8192,
    MOST_EXCERPT_BYTES = 4 << 20,
};

static char *trimmed(const char *text, size_t length)
{
    for (; length && strchr(BLANKS, *text); length--)
        text++;
    while (length && strchr(BLANKS, text[length - 1]))
        length--;
    return arena_slice(text, length);
}

static bool starts(const char *text, const char *prefix)
{
    return strncasecmp(text, prefix, strlen(prefix)) == 0;
}

/* What is in quotes, or else what comes before a comment. */
static char *scalar(const char *text, const char *comments)
{
    size_t length = 0;

    text += strspn(text, BLANKS);
    if (*text == '"' || *text == '\'')
        return arena_slice(text + 1, strchrnul(text + 1, *text) - text - 1);
    while (text[length] && !(strchr(comments, text[length]) &&
                             (!length || isspace((unsigned char)text[length - 1]))))
        length++;
    return trimmed(text, length);
}

static char *dropping(const char *text, const char *unwanted)
{
    char *kept = arena_alloc(strlen(text) + 1), *out = kept;

    for (; *text; text++)
        if (!strchr(unwanted, *text))
            *out++ = *text;
    return kept;
}

static const char *past_byte_order_mark(const char *text)
{
    return starts(text, "\xef\xbb\xbf") ? text + 3 : text;
}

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

/* In these syntaxes a comment begins only after a blank. */
static char *without_comment(const char *line, const char *marks)
{
    const char *end = first_unquoted(line, marks);

    while (*end && end > line && !strchr(BLANKS, end[-1]))
        end = first_unquoted(end + 1, marks);
    return arena_format("%.*s%s", (int)strspn(line, BLANKS), line, trimmed(line, end - line));
}

/* npm and Go write KEY=VALUE, and Yarn 1 KEY VALUE. What follows a [section] is no setting. */
static void read_flat(statement_list *statements, const char *text)
{
    each_word (line, text, "\r\n") {
        const char *start = without_comment(past_blanks(line), "#;");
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
    char *out = arena_alloc(strlen(text) + 2);
    size_t margin = 0;

    each_word (line, text, "\r\n") {
        const char *kept = without_comment(line, "#");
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
            return trimmed(value, scanner->out - value);
        depth += *mark == '[' || *mark == '{';
        depth -= *mark == ']' || *mark == '}';
        *scanner->out++ = *scanner->at++;
    }
}

static void read_toml_pair(struct scanner *scanner, const char *table, int nesting)
{
    const char *equals = first_unquoted(scanner->at, "=\n");
    const char *key = arena_format("%.*s%s%s", MOST_KEY_BYTES, table, *table ? "." : "",
                                   trimmed(scanner->at, equals - scanner->at));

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

/* Keys come out dotted, so they need no header. Those of a [[list]] are [list.NUMBER.KEY. */
static void read_toml(struct scanner *scanner)
{
    const char *table = "";
    unsigned lists = 0;

    for (skip_comments(scanner); *scanner->at; skip_comments(scanner)) {
        if (*scanner->at != '[') {
            read_toml_pair(scanner, table, 0);
            continue;
        }
        const char *name = scanner->at + 1 + strspn(scanner->at + 1, " \t");
        const char *end = first_unquoted(name, "]\n");
        table = trimmed(name, end - name);
        if (*table == '[')
            table = arena_format("%s.%u", table, lists++);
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
        const char *key = trimmed(scanner->at, colon - scanner->at);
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

    text = past_byte_order_mark(text);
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

static struct tool_setting *find(const tool_settings *settings, const char *name)
{
    list_each (setting, settings)
        if (strcmp(setting->name, name) == 0)
            return setting;
    return NULL;
}

void settings_put(tool_settings *settings, const char *name, const char *value)
{
    struct tool_setting *earlier = find(settings, name);

    if (earlier)
        earlier->value = value;
    else if (settings->count < MOST_SETTINGS)
        list_push(settings, (struct tool_setting){name, value});
}

const char *settings_get(const tool_settings *settings, const char *name)
{
    const struct tool_setting *setting = find(settings, name);

    return setting && *setting->value ? setting->value : NULL;
}

static void append(tool_settings *settings, const char *name, const char *item)
{
    const char *earlier = settings_get(settings, name);

    if (!earlier || strlen(earlier) < MOST_VALUE_BYTES)
        settings_put(settings, name, earlier ? arena_format("%s %s", earlier, item) : item);
}

static const char *within(const char *section, const char *key)
{
    return *section ? arena_format("%.200s.%s", section, key) : key;
}

struct reader {
    tool_settings *settings;
    const char *section, *last;
};

static void read_ini_line(struct reader *reader, const char *line)
{
    size_t length = strcspn(line, "=:");

    if (isspace((unsigned char)*line) && reader->last) {
        append(reader->settings, reader->last, trimmed(line, strlen(line)));
    } else if (line[length]) {
        char *key = trimmed(line, length);
        for (char *at = key; *at; at++)
            *at = (char)(*at == '_' ? '-' : tolower((unsigned char)*at));
        reader->last = within(reader->section, key);
        settings_put(reader->settings, reader->last, scalar(line + length + 1, ""));
    }
}

static void read_yaml_line(struct reader *reader, const char *line)
{
    const char *text = past_blanks(line);
    size_t length = strcspn(text, ":");

    if (*text == '-') {
        append(reader->settings, reader->section, scalar(text + 1, "#"));
    } else if (text[length]) {
        const char *key = trimmed(text, length), *value = scalar(text + length + 1, "#");
        if (text == line)
            reader->section = key;
        settings_put(reader->settings, text == line ? key : within(reader->section, key),
                     *value == '[' || *value == '{' ? dropping(value, "[]{},\"'") : value);
    }
}

void settings_read(tool_settings *settings, enum tool_syntax syntax, const char *text)
{
    struct reader reader = {settings, "", NULL};

    if (syntax == SYNTAX_FLAT || syntax == SYNTAX_TOML) {
        const statement_list statements = statements_of(syntax, text);
        list_each (statement, &statements) {
            const char *equals = strchr(statement->text + strlen(statement->key), '=');
            if (equals)
                settings_put(settings, dropping(statement->key, BLANKS "[\"'"),
                             scalar(equals + 1, "#;"));
        }
        return;
    }
    each_word (line, past_byte_order_mark(text), "\r\n") {
        const char *start = past_blanks(line);
        if (strchr("#;", *start))
            continue;
        if (syntax == SYNTAX_YAML) {
            read_yaml_line(&reader, line);
        } else if (*start == '[') {
            reader.section = dropping(arena_slice(start, strcspn(start, "]")), BLANKS "[\"'");
            reader.last = NULL;
        } else {
            read_ini_line(&reader, line);
        }
    }
}

/* Whether what comes before the first slash is a name with a dot, and perhaps a port. */
static bool begins_with_host(const char *url)
{
    size_t name = strcspn(url, ":/@?" BLANKS), end = name;

    if (url[end] == ':')
        end += 1 + strspn(url + end + 1, "0123456789");
    return memchr(url, '.', name) && end != name + 1 && strchr("/?" BLANKS, url[end]);
}

/* A password may hold a slash that nobody escaped, and a path may hold /@scope or feed@view. */
static const char *past_login(const char *url, const char *end)
{
    bool is_host = begins_with_host(url);

    for (const char *at = url; at < end && !is_host; at++) {
        if (*at != '@')
            continue;
        is_host = begins_with_host(at + 1);
        if (is_host || at[-1] != '/')
            url = at + 1;
    }
    return url;
}

const char *without_logins(const char *text)
{
    char *kept = arena_alloc(strlen(text) + 1), *out = kept;

    for (const char *url; (url = strstr(text, "://"));) {
        out = mempcpy(out, text, url + 3 - text);
        url += 3;
        text = url + strcspn(url, BLANKS);
        for (url = past_login(url, text); url < text && *url != '?'; url++) {
            if (after_prefix(url, "/t/"))
                url += 2 + strcspn(url + 3, "/" BLANKS);
            else
                *out++ = *url;
        }
    }
    memcpy(out, text, strlen(text) + 1);
    return kept;
}

bool is_plain_text(const char *text)
{
    for (; *text; text++)
        if (!isalnum((unsigned char)*text) && !strchr("-._~:/@%+=,*!|[]", *text))
            return false;
    return true;
}

const char *url_authority(const char *url)
{
    if (starts(url, "sparse+"))
        url += strlen("sparse+");
    if (!starts(url, "http://") && !starts(url, "https://"))
        return NULL;
    url = strchr(url, ':') + 3;
    return arena_slice(url, strcspn(url, "/"));
}

static bool is_kept_element(const char *name)
{
    static const char names[] =
        "settings mirrors mirror mirrorOf blocked id url layout profiles profile activation "
        "activeByDefault activeProfiles activeProfile repositories repository pluginRepositories "
        "pluginRepository releases snapshots enabled updatePolicy checksumPolicy";

    return word_is_among(name, names);
}

/* Past the next `end`, or to the text's own. */
static const char *past(const char *text, const char *end)
{
    const char *found = strstr(text, end);

    return found ? found + strlen(end) : text + strlen(text);
}

const char *maven_excerpt(const char *text, string_list *urls, string_list *mirrored)
{
    BUFFER(out, MOST_EXCERPT_BYTES);
    size_t dropped = 0; /* the depth within an element that is left out */

    while ((text = strchr(text, '<'))) {
        if (text[1] == '!' || text[1] == '?') {
            text = past(text, starts(text, "<!--") ? "-->" : starts(text, "<![") ? "]]>" : ">");
            continue;
        }
        bool closes = text[1] == '/';
        const char *name = text + 1 + closes;
        name = arena_slice(name, strcspn(name, BLANKS "/>"));
        text = past(text, ">");
        if (text[-1] != '>' || text[-2] == '/')
            continue;
        if (dropped || !is_kept_element(name)) {
            dropped = !closes ? dropped + 1 : dropped ? dropped - 1 : 0;
            continue;
        }
        const char *value = past_blanks(text);
        bool is_data = starts(value, "<![CDATA[");
        value += is_data ? strlen("<![CDATA[") : 0;
        value = closes ? "" : without_logins(trimmed(value, strcspn(value, is_data ? "]<" : "<")));
        if (!closes && strcmp(name, "url") == 0) {
            list_push(urls, value);
            value = excerpt_without_path_tokens(value);
        }
        if (!closes && strcmp(name, "mirrorOf") == 0)
            list_push(mirrored, value);
        buffer_format(&out, closes ? "</%s>%s\n" : "<%s>%s", name, value);
    }
    return buffer_keep(&out);
}

void apt_sources_read(const char *text, bool is_deb822, string_list *uris)
{
    size_t stanza = uris->count;
    bool in_uris = false, is_enabled = true;

    for (char *rest = dropping(text, "\r"), *line; (line = strsep(&rest, "\n"));) {
        const char *start = past_blanks(line);
        if (*start == '#')
            continue;
        if (!*start) {
            stanza = uris->count;
            is_enabled = true;
        }
        if (start == line || !is_deb822)
            in_uris = starts(start, is_deb822 ? "URIs:" : "deb");
        if (is_deb822 && starts(line, "Enabled:") && !strcasestr(line, "yes")) {
            uris->count = stanza;
            is_enabled = false;
        }
        if (!in_uris || !is_enabled)
            continue;
        each_word (word, scalar(start + (starts(start, "URIs:") ? 5 : 0), "#"), BLANKS)
            if (strstr(word, ":/"))
                list_push(uris, word);
    }
}
