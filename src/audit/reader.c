#include "audit/reader.h"

#include "util/escape.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/words.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    STORAGE = 2 * CHAIN_LONGEST_LINE,
    STAMP_BYTES = 128, /* the time, the step and the event, which sbx writes first */
};

static void take_member(const char *at, size_t length, const char *opening, char *out, size_t size)
{
    const char *found = memmem(at, length, opening, strlen(opening));
    const char *value = found ? found + strlen(opening) : NULL;
    const char *stop = value ? memchr(value, '"', at + length - value) : NULL;

    if (stop && (size_t)(stop - value) < size)
        *(char *)mempcpy(out, value, stop - value) = '\0';
}

static void read_stamp(struct log_lines *lines)
{
    lines->step[0] = lines->event[0] = '\0';
    lines->is_link = chain_link_parse(lines->text, lines->length, &lines->link);
    if (!lines->is_link)
        return;
    const char *at = lines->text + lines->link.length;
    size_t rest = lines->length - lines->link.length;
    rest = rest < STAMP_BYTES ? rest : STAMP_BYTES;
    take_member(at, rest, "\"step\":\"", lines->step, sizeof lines->step);
    take_member(at, rest, "\"event\":\"", lines->event, sizeof lines->event);
}

int log_lines_next(struct log_lines *lines)
{
    if (!lines->storage && !(lines->storage = malloc(STORAGE)))
        return -1;
    for (;;) {
        char *at = lines->storage + lines->start;
        size_t waiting = lines->end - lines->start;
        const char *stop = memchr(at, '\n', waiting);
        if (stop) {
            lines->text = at;
            lines->length = stop - at;
            lines->start += lines->length + 1;
            read_stamp(lines);
            return 1;
        }
        errno = EFBIG;
        if (waiting > CHAIN_LONGEST_LINE)
            return -1;
        /* Read again from the line's start: a writer may have cut off what was torn. */
        lines->offset -= (off_t)waiting;
        ssize_t got = pread(lines->fd, lines->storage, STORAGE, lines->offset);
        lines->start = 0;
        lines->end = got < 0 ? 0 : (size_t)got;
        lines->offset += (off_t)lines->end;
        if (got < 0 ||
            (lines->end <= CHAIN_LONGEST_LINE && !memchr(lines->storage, '\n', lines->end)))
            return got < 0 ? -1 : 0;
    }
}

uint64_t log_lines_position(const struct log_lines *lines)
{
    return (uint64_t)lines->offset - (lines->end - lines->start);
}

void log_lines_rewind(struct log_lines *lines)
{
    lines->start = lines->end = 0;
    lines->offset = 0;
}

void log_lines_free(struct log_lines *lines)
{
    free(lines->storage);
    lines->storage = NULL;
}

bool log_line_is_denial(const struct log_lines *lines)
{
    return word_is_among(lines->event, "denied alarm held");
}

bool log_line_is_of_box(const struct log_lines *lines, const char *box)
{
    json_auto_t *start = log_line_json(lines);

    return strings_equal(member_text(start, "box"), box);
}

json_t *log_line_json(const struct log_lines *lines)
{
    return lines->is_link ? json_loadb(lines->text, lines->length, 0, NULL) : NULL;
}

json_t *log_event_members(json_t *event)
{
    json_t *members = json_copy(event);
    ARENA_SCOPE;

    each_word (key, "version log seq prev time step event", " ")
        json_object_del(members, key);
    return members;
}

static int add_file(struct log_files *log, const char *path, int age, struct error *error)
{
    OWNED_FD fd = open_to_read(AT_FDCWD, path);
    struct log_file *file = &log->files[log->count];
    struct chain_link link;
    struct stat status;

    if (fd < 0 && age && errno == ENOENT)
        return 0;
    if (fd < 0 || fstat(fd, &status) < 0)
        return fail_errno(error, "cannot read the log %s", path);
    if (!S_ISREG(status.st_mode))
        return fail(error, "%s is not a plain file, as a log is", path);
    *file = (struct log_file){.path = path, .age = age, .size = status.st_size};
    if (chain_first_link(fd, &link)) {
        memcpy(file->id, link.id, sizeof link.id);
        file->has_head = chain_head_read(link.id, &file->head) == 0;
    } else if (chain_is_newer(fd)) {
        return fail(error, "%s was written by a newer sbx (use that one)", path);
    }
    file->fd = fd_take(&fd);
    log->count++;
    return 0;
}

int log_files_open(const char *name, struct log_files *log, struct error *error)
{
    char cwd[PATH_MAX] = "/";

    if (name && name[0] != '/' && !getcwd(cwd, sizeof cwd))
        return fail_errno(error, "cannot find the current folder");
    const char *path = name ? resolve_loosely(path_join(cwd, name)) : audit_default_path();
    /* Held only while sizes and heads are noted, since every step's start waits for it. */
    OWNED_FD lock = chain_lock(path, O_RDONLY);

    /* In the middle of a rotation the name is free for a moment. */
    if (lock < 0 && errno == ENOENT && access(chain_older_path(path, 1), F_OK) == 0 &&
        usleep(100000) == 0)
        lock = chain_lock(path, O_RDONLY);
    log->path = path;
    if (lock < 0)
        return fail_errno(error,
                          name || errno != ENOENT ? "cannot read the log %s"
                                                  : "no step has been logged yet: %s",
                          path);
    if (!chain_id_at(path, log->expected_id))
        log->expected_id[0] = '\0';
    for (int age = CHAIN_OLDER_FILES + 2; age >= 0; age--)
        if (add_file(log, chain_older_path(path, age), age, error) < 0)
            return -1;
    return 0;
}

void log_files_close(struct log_files *log)
{
    while (log->count)
        fd_close(&log->files[--log->count].fd);
}

int log_files_next(const struct log_file *file, struct log_lines *lines, struct error *error)
{
    if (log_lines_position(lines) >= file->size)
        return 0;
    int got = log_lines_next(lines);

    if (got < 0 && errno == EFBIG)
        return fail_errno(error, "%s has a line longer than any that sbx writes", file->path);
    if (got < 0)
        return fail_errno(error, "cannot read the log %s", file->path);
    return got;
}

static int find_by_prefix(const struct log_files *log, const char *prefix, struct found_step *found,
                          struct error *error)
{
    for (size_t i = 0; i < log->count; i++) {
        LOG_LINES(lines, log->files[i].fd);
        int got;
        while ((got = log_files_next(&log->files[i], &lines, error)) > 0) {
            if (!*lines.step || !after_prefix(lines.step, prefix))
                continue;
            if (*found->id && strcmp(found->id, lines.step) != 0)
                return fail(error, "--step %s could be %s or %s (give more of the id)", prefix,
                            found->id, lines.step);
            if (!*found->id)
                found->file = i;
            memcpy(found->id, lines.step, sizeof found->id);
        }
        if (got < 0)
            return -1;
    }
    return *found->id
               ? 0
               : fail(error,
                      "%s has no step '%.60s' (`sbx audit show --all --event start` lists them)",
                      log->path, prefix);
}

int log_files_find_step(const struct log_files *log, const char *prefix, const char *box,
                        struct found_step *found, struct error *error)
{
    *found = (struct found_step){0};
    if (prefix)
        return find_by_prefix(log, prefix, found, error);
    for (found->file = log->count; found->file--;) {
        const struct log_file *file = &log->files[found->file];
        LOG_LINES(lines, file->fd);
        int got;
        while ((got = log_files_next(file, &lines, error)) > 0)
            if (strcmp(lines.event, "start") == 0 && (!box || log_line_is_of_box(&lines, box)))
                memcpy(found->id, lines.step, sizeof found->id);
        if (got < 0 || *found->id)
            return got;
    }
    return fail_as(error, ENOENT, "%s holds no step%s%.60s", log->path, box ? " of the box " : "",
                   box ?: "");
}
