/* Saves a choice of the user's in their config.ini, such as "always" for a host. */
#include "policy/load.h"

#include "policy/edit.h"
#include "policy/lexer.h"
#include "policy/spelling.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/replacement.h"
#include "util/resolve.h"
#include "util/written.h"

#include <errno.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    PROFILE_MAX = 1 << 20,
    LOCK_PAUSE_US = 10000,
    LOCK_PAUSES = 100,
};

/* A step that sees the folder can take this lock too, so the wait is bounded. */
static int lock(int folder)
{
    for (int pauses = 0; flock(folder, LOCK_EX | LOCK_NB) < 0; pauses++)
        if (errno != EWOULDBLOCK || pauses == LOCK_PAUSES || usleep(LOCK_PAUSE_US) < 0)
            return -1;
    return 0;
}

static void append_rule(struct buffer *text, const struct description *rule)
{
    const char *end = strstr(buffer_string(text), "\r\n") ? "\r\n" : "\n";
    bool in_network = false;
    struct lexer lexer;
    struct line line;
    struct error ignored;

    lexer_start(&lexer, buffer_string(text), text->length);
    for (int got; (got = lexer_next(&lexer, &line, &ignored));)
        if (got > 0 && line.kind == LINE_SECTION)
            in_network = spelling_same(line.name, "network");
    if (text->length && text->data[text->length - 1] != '\n')
        buffer_add_string(text, end);
    if (!in_network)
        buffer_format(text, "%s[network]%s", text->length ? end : "", end);
    buffer_format(text, "allow = %s%s", rule->typed, end);
}

static void put_choice(struct buffer *text, const struct description *rule)
{
    const struct description any = {.key = rule->key};
    const char *edited =
        profile_with_line(profile_without_line(arena_string(buffer_string(text)), &any), rule);

    text->length = 0;
    buffer_add_string(text, edited);
}

static int replace(const char *path, const struct buffer *text)
{
    struct stat old;
    bool existed = stat(path, &old) == 0;
    OWNED_FD folder = open(path_parent(path), O_PATH | O_CLOEXEC);
    REPLACEMENT(new);

    if ((existed && access(path, W_OK) < 0) || replacement_begin(&new, folder, 0600) < 0)
        return -1;
    if (existed && ((old.st_uid != geteuid() && fchown(new.fd, old.st_uid, old.st_gid) < 0) ||
                    fchmod(new.fd, old.st_mode & ACCESSPERMS) < 0))
        return -1;
    return replacement_save(&new, path_name(path), text->data);
}

static int edit_config(void (*edit)(struct buffer *, const struct description *),
                       const struct description *rule, struct error *error)
{
    const char *own = resolve_loosely(folder_config());
    const char *path = resolve_loosely(path_join(own, "config.ini"));
    BUFFER(text, PROFILE_MAX);

    /* There only the file is guarded: a step could change the new one before its rename. */
    if (!path_under(path, own) && written_covers(path, &(string_list){0}))
        return fail(
            error,
            "config.ini leads to %s, in a folder that steps write (add the rule there yourself)",
            path);

    OWNED_FD folder = folder_open(own);
    if (folder < 0 || lock(folder) < 0 || (file_read(AT_FDCWD, path, &text) < 0 && errno != ENOENT))
        return fail_errno(error, "cannot add to %s", path);
    if (strlen(buffer_string(&text)) != text.length)
        return fail(error, "cannot add to %s (save it as UTF-8)", path);
    edit(&text, rule);
    if (text.full)
        return fail(error, "cannot add to %s, which would pass 1 MiB", path);
    return replace(path, &text) < 0 ? fail_errno(error, "cannot write %s", path) : 0;
}

int remember_host(const char *rule, struct error *error)
{
    return edit_config(append_rule, &(struct description){.typed = rule}, error);
}

int remember_choice(const struct key *key, const char *value, struct error *error)
{
    return edit_config(put_choice, &(struct description){.key = key, .typed = value}, error);
}
