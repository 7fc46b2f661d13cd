#include "policy/trust.h"

#include "util/digest.h"
#include "util/escape.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/replacement.h"
#include "util/words.h"

#include <errno.h>
#include <stdlib.h>

#define KIND "sbx trust "
#define HEADER KIND "1\n"

enum {
    LARGEST_RECORD = 32 << 20,
};

static const char *record_path(const char *project)
{
    /* A profile is read before it is known whether the step will need the spare folder. */
    folder_state_fall_back(false);
    return arena_format("%s/trust/%s", folder_state(), digest_string(project));
}

static const char *record_line(const struct source *source)
{
    return arena_format("%s %s\n", digest_hex(source->bytes, source->length),
                        escape_text(source->path));
}

static bool match(struct trust *trust, const char *text)
{
    if (!trust->record || !after_prefix(trust->record + trust->matched, text))
        return false;
    trust->matched += strlen(text);
    return true;
}

int trust_open(struct trust *trust, const char *project, struct error *error)
{
    const char *path = record_path(project);

    *trust = (struct trust){.record = file_text(path, LARGEST_RECORD)};
    if (!trust->record) {
        if (errno == ENOENT || errno == ENOTDIR)
            return 0;
        return fail_errno(error, "cannot tell whether %s is trusted (--no-project ignores it): %s",
                          project, path);
    }
    /* Taken for no record, it would drop the restrictions of an enclosing project. */
    if (strtoul(after_prefix(trust->record, KIND) ?: "", NULL, 10) > 1)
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

    OWNED_FD dir = folder_open(folder);
    REPLACEMENT(new);
    if (replacement_begin(&new, dir, 0600) < 0 ||
        replacement_save(&new, path_name(path), record.data) < 0)
        return fail_errno(error, "cannot write in %s (XDG_STATE_HOME chooses the place)", folder);
    return 0;
}
