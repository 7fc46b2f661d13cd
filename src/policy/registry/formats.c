#include "policy/registry/formats.h"

#include "secret/excerpt.h"
#include "util/buffer.h"

#include <ctype.h>
#include <string.h>

#define BLANKS " \t\r\n"

enum {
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
    unsigned tables; /* each [[table]] has a number */
};

static void read_toml_pair(struct reader *reader, const char *section, const char *pair,
                           bool is_top)
{
    size_t length = strcspn(pair, "=");

    if (!pair[length])
        return;
    const char *name = within(section, dropping(arena_slice(pair, length), BLANKS "\"'"));
    const char *value = pair + length + 1 + strspn(pair + length + 1, BLANKS);
    if (is_top && *value == '{') {
        string_list pairs = words_of(value, "{,}");
        list_each (inner, &pairs)
            read_toml_pair(reader, name, *inner, false);
    } else {
        settings_put(reader->settings, name, scalar(value, "#"));
    }
}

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
    const char *text = line + strspn(line, BLANKS);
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
    struct reader reader = {settings, "", NULL, 0};
    string_list lines = words_of(starts(text, "\xef\xbb\xbf") ? text + 3 : text, "\r\n");

    list_each (line, &lines) {
        const char *start = *line + strspn(*line, BLANKS);
        size_t key = strcspn(start, "=");
        if (strchr("#;", *start))
            continue;
        if (syntax == SYNTAX_YAML) {
            read_yaml_line(&reader, *line);
        } else if (*start == '[') {
            reader.section = dropping(arena_slice(start, strcspn(start, "]")), BLANKS "[\"'");
            if (start[1] == '[')
                reader.section = within(reader.section, arena_format("%u", reader.tables++));
            reader.last = NULL;
        } else if (syntax == SYNTAX_INI) {
            read_ini_line(&reader, *line);
        } else if (syntax == SYNTAX_TOML) {
            read_toml_pair(&reader, reader.section, start, true);
        } else if (start[key]) {
            settings_put(settings, within(reader.section, scalar(arena_slice(start, key), "")),
                         scalar(start + key + 1, "#;"));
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
            if (strncmp(url, "/t/", 3) == 0)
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
        " settings mirrors mirror mirrorOf blocked id url layout profiles profile activation "
        "activeByDefault activeProfiles activeProfile repositories repository pluginRepositories "
        "pluginRepository releases snapshots enabled updatePolicy checksumPolicy ";

    return strstr(names, arena_format(" %s ", name));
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
        const char *value = text + strspn(text, BLANKS);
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
    return arena_string(buffer_string(&out));
}

void apt_sources_read(const char *text, bool is_deb822, string_list *uris)
{
    size_t stanza = uris->count;
    bool in_uris = false, is_enabled = true;

    for (char *rest = dropping(text, "\r"), *line; (line = strsep(&rest, "\n"));) {
        const char *start = line + strspn(line, BLANKS);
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
        string_list words = words_of(scalar(start + (starts(start, "URIs:") ? 5 : 0), "#"), BLANKS);
        list_each (word, &words)
            if (strstr(*word, ":/"))
                list_push(uris, *word);
    }
}
