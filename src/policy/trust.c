#include "policy/trust.h"

#include "util/digest.h"
#include "util/escape.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/replacement.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KIND "sbx trust "
#define HEADER KIND "1\n"

enum {
    LARGEST_RECORD = 32 << 20,
};

static const char *record_path(const char *project)
{
    return arena_format("%s/trust/%s", folder_state(), digest_hex(project, strlen(project)));
}

static const char *record_line(const struct source *source)
{
    BUFFER(path, 4 * PATH_MAX);

    escape_into(&path, source->path, strlen(source->path));
    return arena_format("%s %s\n", digest_hex(source->bytes, source->length), buffer_string(&path));
}

static bool match(struct trust *trust, const char *text)
{
    if (!trust->record || strncmp(trust->record + trust->matched, text, strlen(text)) != 0)
        return false;
    trust->matched += strlen(text);
    return true;
}

int trust_open(struct trust *trust, const char *project, struct error *error)
{
    const char *path = record_path(project);
    BUFFER(content, LARGEST_RECORD);

    *trust = (struct trust){0};
    if (file_read(AT_FDCWD, path, &content) < 0) {
        if (errno == ENOENT || errno == ENOTDIR)
            return 0;
        return fail_errno(error, "cannot tell whether %s is trusted (--no-project ignores it): %s",
                          project, path);
    }
    trust->record = arena_string(buffer_string(&content));
    /* Taken for no record, it would drop the restrictions of an enclosing project. */
    if (strncmp(trust->record, KIND, strlen(KIND)) == 0 &&
        strtoul(trust->record + strlen(KIND), NULL, 10) > 1)
        return fail(
            error,
            "%s was trusted with a newer sbx (use that one, or run `sbx policy trust` there "
            "again)",
            project);
    /* A damaged record vouches for nothing. */
    if (!match(trust, HEADER))
        trust->record = NULL;
    return 0;
}

bool trust_admits(struct trust *trust, const struct source *source)
{
    return match(trust, record_line(source));
}

bool trust_is_complete(const struct trust *trust)
{
    return trust->record && !trust->record[trust->matched];
}

int trust_record(const char *project, const profile_files *files, struct error *error)
{
    const char *path = record_path(project), *folder = path_parent(path);
    BUFFER(record, LARGEST_RECORD);

    buffer_add_string(&record, HEADER);
    list_each (file, files)
        buffer_add_string(&record, record_line(file));
    if (record.full)
        return fail(error, "%s includes too many files to record", project);

    OWNED_FD dir = folder_make(folder) < 0 ? -1 : open(folder, O_PATH | O_CLOEXEC);
    REPLACEMENT(new);
    if (dir < 0 || replacement_begin(&new, dir, 0600) < 0 ||
        fd_write_all(new.fd, record.data, record.length) < 0 || fsync(new.fd) < 0 ||
        replacement_put(&new, path_name(path)) < 0)
        return fail_errno(error, "cannot write in %s (XDG_STATE_HOME chooses the place)", folder);
    return 0;
}
