#include "supervisor/result.h"

#include "supervisor/limits.h"
#include "util/escape.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/written.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The descriptor that a name such as /dev/fd/3 stands for, or -1. */
static int named_fd(const char *name)
{
    const char *number = path_under(name, "/dev/fd");
    char *end;

    if (strcmp(name, "/dev/stdout") == 0 || strcmp(name, "/dev/stderr") == 0)
        return strcmp(name, "/dev/stdout") == 0 ? STDOUT_FILENO : STDERR_FILENO;
    if (!number)
        number = path_under(name, "/proc/self/fd");
    long fd = number && number[0] ? strtol(number, &end, 10) : -1;
    return fd >= 0 && fd <= INT_MAX && !*end ? (int)fd : -1;
}

static int open_descriptor(int fd, struct result_file *file)
{
    struct stat status;

    if (fstat(fd, &status) < 0)
        return -1;
    if ((fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY) {
        errno = EBADF;
        return -1;
    }
    if (S_ISREG(status.st_mode))
        file->path = resolve_loosely(fd_path(fd).text);
    return fcntl(fd, F_DUPFD_CLOEXEC, 3);
}

/* What an earlier step left under the name, a link perhaps, is replaced, not opened. */
static int open_afresh(const char *path)
{
    OWNED_FD folder = open_no_links(AT_FDCWD, path_parent(path), O_PATH | O_DIRECTORY, 0);

    if (folder < 0 || (unlinkat(folder, path_name(path), 0) < 0 && errno != ENOENT))
        return -1;
    return open_no_links(folder, path_name(path), O_WRONLY | O_CREAT | O_EXCL, 0666);
}

static int open_path(const char *given, const string_list *unsafe, struct result_file *file,
                     struct error *error)
{
    struct resolved found;

    resolve(path_parent(given), &found);
    const char *link = written_link(&found, unsafe);
    const char *path = path_join(found.path, path_name(given));
    bool exposed = written_covers(path, unsafe);
    if (!link && !exposed) {
        resolve(path, &found);
        link = written_link(&found, unsafe);
        path = found.path;
    }
    if (link)
        return fail(error,
                    "--result %s goes through the link %s, which a step could have made (if you "
                    "mean its target, use --result %s)",
                    given, link, path);

    struct stat status = {.st_mode = S_IFREG};
    lstat(path, &status);
    if (exposed && (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode)))
        return fail(error,
                    "--result %s is a FIFO or socket that the step could write to (open it "
                    "yourself, and use --result /dev/fd/N)",
                    given);
    bool is_file = S_ISREG(status.st_mode) || S_ISLNK(status.st_mode);
    file->path = is_file ? path : NULL;
    file->fd = exposed && is_file
                   ? open_afresh(path)
                   : open_no_links(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC | O_NOCTTY, 0666);
    return 0;
}

int result_open(const char *name, const char *cwd, const string_list *unsafe,
                struct result_file *file, struct error *error)
{
    *file = (struct result_file){.fd = -1};
    if (!name)
        return 0;
    int named = named_fd(name);
    if (named >= 0)
        file->fd = open_descriptor(named, file);
    else if (open_path(path_join(cwd, name), unsafe, file, error) < 0)
        return -1;
    return file->fd < 0 ? fail_errno(error, "cannot write --result %s", name) : 0;
}

static json_t *denials_json(const struct denials *denials)
{
    json_t *list = json_array();

    list_each (denial, &denials->list)
        json_array_append_new(
            list, json_pack("{ss so sI so sb}", "kind", denial->kind, "target",
                            escape_json(denial->target), "count", (json_int_t)denial->count, "fix",
                            escape_json(denial->fix), "credential", denial->credential));
    return list;
}

json_t *result_json(const struct outcome *outcome)
{
    json_t *object = json_object(), *enforced = json_object(), *held = json_array(),
           *alarms = json_array();

    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++)
        if (outcome->enforced[kind])
            json_object_set_new(enforced, limit_key(kind), json_string(outcome->enforced[kind]));

    json_t *masked = json_array();
    list_each (path, &outcome->masked)
        json_array_append_new(masked, escape_json(*path));
    list_each (path, &outcome->held)
        json_array_append_new(held, escape_json(*path));
    list_each (alarm, &outcome->alarms)
        json_array_append_new(
            alarms, json_pack("{ss so}", "kind", alarm->kind, "text", escape_json(alarm->text)));

    const struct {
        const char *key;
        json_t *value;
    } fields[] = {
        {"version", json_integer(1)},
        {"id", json_string(outcome->id)},
        {"exit", outcome->exit >= 0 ? json_integer(outcome->exit) : json_null()},
        {"signal", outcome->signal ? json_integer(outcome->signal) : json_null()},
        {"stopped", escape_json(outcome->stopped)},
        {"error", escape_json(outcome->error)},
        {"wall_ms", json_integer((json_int_t)outcome->wall_ms)},
        {"cpu_ms", json_integer((json_int_t)outcome->cpu_ms)},
        {"memory_peak", json_integer((json_int_t)outcome->memory_peak)},
        {"uploaded", json_integer((json_int_t)outcome->uploaded)},
        {"downloaded", json_integer((json_int_t)outcome->downloaded)},
        {"enforced", enforced},
        {"denials", denials_json(&outcome->denials)},
        {"held", held},
        {"checked", json_boolean(outcome->is_checked)},
        {"why_unchecked", escape_json(outcome->why_unchecked)},
        {"masked", masked},
        {"alarms", alarms},
    };
    for (size_t i = 0; i < COUNT(fields); i++)
        json_object_set_new(object, fields[i].key, fields[i].value);
    return object;
}

int result_write(const struct result_file *file, const struct outcome *outcome, struct error *error)
{
    if (file->fd < 0)
        return 0;
    json_t *object = result_json(outcome);
    json_object_set_new(object, "kept", json_null());
    json_object_set_new(object, "discarded", json_null());
    json_object_update(object, outcome->leftovers);
    char *text = json_dumps(object, 0);
    const char *line = text ? arena_format("%s\n", text) : NULL;

    free(text);
    json_decref(object);
    if (!line || fd_write_all(file->fd, line, strlen(line)) < 0)
        return fail_errno(error, "cannot write --result");
    return 0;
}
