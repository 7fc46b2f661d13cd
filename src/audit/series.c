#include "audit/series.h"

#include "util/fd.h"
#include "util/path.h"
#include "util/resolve.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

static int add_part(struct log_series *series, const char *path, int age, struct error *error)
{
    OWNED_FD fd = open_no_links(AT_FDCWD, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    struct log_part *part = &series->parts[series->count];
    struct chain_link link;
    struct stat status;

    if (fd < 0 && age && errno == ENOENT)
        return 0;
    if (fd < 0 || fstat(fd, &status) < 0)
        return fail_errno(error, "cannot read the log %s", path);
    if (!S_ISREG(status.st_mode))
        return fail(error, "%s is not a plain file, as a log is", path);
    *part = (struct log_part){.path = path, .age = age, .size = status.st_size};
    if (chain_first_link(fd, &link)) {
        memcpy(part->id, link.id, sizeof link.id);
        part->has_head = chain_head_read(link.id, &part->head) == 0;
    } else if (chain_is_newer(fd)) {
        return fail(error, "%s was written by a newer sbx (use that one)", path);
    }
    part->fd = fd_take(&fd);
    series->count++;
    return 0;
}

int series_open(const char *name, struct log_series *series, struct error *error)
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
    series->path = path;
    if (lock < 0)
        return fail_errno(error,
                          name || errno != ENOENT ? "cannot read the log %s"
                                                  : "no step has been logged yet: %s",
                          path);
    if (!chain_id_at(path, series->expected_id))
        series->expected_id[0] = '\0';
    for (int age = CHAIN_OLDER_FILES + 2; age >= 0; age--)
        if (add_part(series, chain_older_path(path, age), age, error) < 0)
            return -1;
    return 0;
}

void series_close(struct log_series *series)
{
    while (series->count)
        fd_close(&series->parts[--series->count].fd);
}

int series_next(const struct log_part *part, struct log_lines *lines, struct error *error)
{
    if (log_lines_position(lines) >= part->size)
        return 0;
    int got = log_lines_next(lines);

    if (got < 0 && errno == EFBIG)
        return fail_errno(error, "%s has a line longer than any that sbx writes", part->path);
    if (got < 0)
        return fail_errno(error, "cannot read the log %s", part->path);
    return got;
}

static int find_by_prefix(const struct log_series *series, const char *prefix,
                          struct found_step *found, struct error *error)
{
    for (size_t i = 0; i < series->count; i++) {
        LOG_LINES(lines, series->parts[i].fd);
        int got;
        while ((got = series_next(&series->parts[i], &lines, error)) > 0) {
            if (!*lines.step || strncmp(lines.step, prefix, strlen(prefix)) != 0)
                continue;
            if (*found->id && strcmp(found->id, lines.step) != 0)
                return fail(error, "--step %s could be %s or %s (give more of the id)", prefix,
                            found->id, lines.step);
            if (!*found->id)
                found->part = i;
            memcpy(found->id, lines.step, sizeof found->id);
        }
        if (got < 0)
            return -1;
    }
    return *found->id
               ? 0
               : fail(error,
                      "%s has no step '%.60s' (`sbx audit show --all --event start` lists them)",
                      series->path, prefix);
}

int series_find_step(const struct log_series *series, const char *prefix, const char *box,
                     struct found_step *found, struct error *error)
{
    *found = (struct found_step){0};
    if (prefix)
        return find_by_prefix(series, prefix, found, error);
    for (found->part = series->count; found->part--;) {
        const struct log_part *part = &series->parts[found->part];
        LOG_LINES(lines, part->fd);
        int got;
        while ((got = series_next(part, &lines, error)) > 0)
            if (strcmp(lines.event, "start") == 0 && (!box || log_line_is_of_box(&lines, box)))
                memcpy(found->id, lines.step, sizeof found->id);
        if (got < 0 || *found->id)
            return got;
    }
    error_set(error, "%s holds no step%s%.60s", series->path, box ? " of the box " : "", box ?: "");
    error->code = ENOENT;
    return -1;
}
