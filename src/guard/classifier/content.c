#include "guard/classifier/content.h"

#include "git/files.h"
#include "util/confined.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MOST_TODO_BYTES = 16 << 20,
};

static bool read_whole(int fd, struct buffer *text)
{
    return lseek(fd, 0, SEEK_SET) == 0 && git_file_read(fd, text) == 0;
}

bool content_pack_config(const void *text_buffer, struct buffer *out)
{
    const struct buffer *text = text_buffer;
    struct git_config config;

    if (!git_config_parse(buffer_string(text), text->length, &config))
        return false;
    pack_value(out, config.entries.count);
    list_each (entry, &config.entries) {
        pack_string(out, entry->section);
        pack_string(out, entry->subsection);
        pack_string(out, entry->name);
        pack_string(out, entry->value);
    }
    return true;
}

static const char *take_string(struct unpack *in)
{
    const char *text = unpack_string(in);

    return text ? arena_string(text) : NULL;
}

const struct git_config *content_unpack_config(struct unpack *in)
{
    struct git_config *config = arena_alloc(sizeof *config);
    size_t count;

    unpack_value(in, count);
    while (!in->is_short && config->entries.count < count) {
        struct git_entry entry = {0};
        entry.section = take_string(in);
        entry.subsection = take_string(in);
        entry.name = take_string(in);
        entry.value = take_string(in);
        if (!entry.section || !entry.name)
            return NULL;
        list_push(&config->entries, entry);
    }
    return in->is_short || in->left ? NULL : config;
}

static const struct git_config *parse_config(const struct buffer *text)
{
    BUFFER(answer, PACK_LIMIT);

    if (!text->length)
        return arena_alloc(sizeof(struct git_config));
    if (confined_run(&(struct confined){.work = content_pack_config, .input = text}, &answer) < 0)
        return NULL;
    return content_unpack_config(&(struct unpack){.at = answer.data, .left = answer.length});
}

const struct git_config *content_config(int fd)
{
    BUFFER(text, GIT_CONFIG_MOST_BYTES);

    return read_whole(fd, &text) ? parse_config(&text) : NULL;
}

const struct git_config *content_config_of_text(const char *text)
{
    BUFFER(copy, GIT_CONFIG_MOST_BYTES);

    buffer_add_string(&copy, text);
    return copy.full ? NULL : parse_config(&copy);
}

/* A list may have `exec` lines, or `x` for short. No other command starts so. */
static bool accept_todo(const void *input, struct buffer *out)
{
    const char *text = input;

    (void)out;
    for (const char *line = text; *line; line += strcspn(line, "\n")) {
        line += strspn(line, " \t\r\n");
        if (line[0] == 'x' || strncmp(line, "ex", 2) == 0)
            return false;
    }
    return true;
}

bool content_lists_commands(int fd)
{
    BUFFER(text, MOST_TODO_BYTES);
    BUFFER(answer, 1);

    if (!read_whole(fd, &text) || strlen(buffer_string(&text)) != text.length)
        return true;
    return text.length &&
           confined_run(&(struct confined){.work = accept_todo, .input = text.data}, &answer) < 0;
}

bool content_names_path(int fd)
{
    BUFFER(text, GIT_CONFIG_MOST_BYTES);

    return !read_whole(fd, &text) || memchr(buffer_string(&text), '/', text.length);
}

const char *content_plain_path(const char *folder, const char *text)
{
    const char *rest = text;

    while (strncmp(rest, "../", 3) == 0 && rest[3])
        rest += 3;
    if (strcmp(rest, "..") == 0 || strcmp(rest, "../") == 0)
        rest = "";
    if (!text[0] || strstr(arena_format("/%s/", rest), "/../"))
        return NULL;
    return path_clean(path_join(folder, text));
}

/* This only compares a prefix and drops the line's end, so it needs no child. */
const char *content_pointer(int fd, const char *folder, const char *prefix)
{
    BUFFER(text, PATH_MAX);

    if (!read_whole(fd, &text) || strlen(buffer_string(&text)) != text.length)
        return NULL;
    if (strncmp(buffer_string(&text), prefix, strlen(prefix)) != 0)
        return NULL;
    while (text.length && strchr("\r\n", text.data[text.length - 1]))
        text.data[--text.length] = '\0';
    return content_plain_path(folder, buffer_string(&text) + strlen(prefix));
}
