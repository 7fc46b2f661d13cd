/*
 * Each masked file has a record, masks/1/SHA-256-OF-THE-WORKSPACE/SHA-256-OF-ITS-PATH in the state
 * folder: the version that the user was last told of, a newline, and the path.
 */
#include "plan/masks.h"

#include "git/index.h"
#include "secret/secrets.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/replacement.h"
#include "util/resolve.h"
#include "util/strict_stat.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WHOLE_FILE "# " SECRET_FILLER "\n"

enum {
    MOST_NAMES = 8, /* that are listed for one file */
    LONGEST_NAME = 60,
};

struct candidate {
    const char *path;
    bool is_remembered;
};

typedef LIST(struct candidate) candidate_list;

static const char *records_of(const char *workspace)
{
    return arena_format("%s/masks/1/%s", folder_state(), digest_hex(workspace, strlen(workspace)));
}

static const char *record_of(const char *workspace, const char *path)
{
    return path_join(records_of(workspace), digest_hex(path, strlen(path)));
}

static void write_record(const char *workspace, const char *path, const char *version)
{
    const char *text = arena_format("%s\n%s", version, path), *records = records_of(workspace);
    OWNED_FD folder = folder_make(records) < 0 ? -1 : open(records, O_PATH | O_CLOEXEC);
    REPLACEMENT(record);

    if (folder >= 0 && replacement_begin(&record, folder, 0600) == 0 &&
        fd_write_all(record.fd, text, strlen(text)) == 0)
        replacement_put(&record, path_name(record_of(workspace, path)));
}

bool default_mask_is_news(const char *workspace, const struct masked_file *file)
{
    const char *told = arena_format("%s\n%s", file->version, file->found_as);
    BUFFER(record, (size_t)2 * PATH_MAX);

    file_read(AT_FDCWD, record_of(workspace, file->found_as), &record);
    if (strcmp(buffer_string(&record), told) == 0)
        return false;
    write_record(workspace, file->found_as, file->version);
    return true;
}

static void add_remembered(const char *workspace, candidate_list *candidates)
{
    OWNED_DIR dir = strict_opendir(records_of(workspace));

    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        BUFFER(record, (size_t)2 * PATH_MAX);
        strict_result(file_read(dir->fd, entry->d_name, &record), workspace);
        const char *path = strstr(buffer_string(&record), "\n/");
        if (path)
            list_push(candidates, (struct candidate){arena_string(path + 1), true});
    }
}

static int by_path_remembered_first(const void *a, const void *b)
{
    const struct candidate *one = a, *other = b;

    return path_compare(one->path, other->path) ?: other->is_remembered - one->is_remembered;
}

static candidate_list list_candidates(const char *workspace, const string_list *settings)
{
    candidate_list all = {0}, distinct = {0};

    add_remembered(workspace, &all);
    list_each (path, settings)
        list_push(&all, (struct candidate){*path, false});
    if (all.count)
        qsort(all.items, all.count, sizeof *all.items, by_path_remembered_first);
    list_each (each, &all)
        if (each == all.items || strcmp(each[-1].path, each->path) != 0)
            list_push(&distinct, *each);
    return distinct;
}

static enum secret_syntax syntax_of(const char *path)
{
    const struct secret_file *kind = secret_file_named(path_name(path));

    return kind ? kind->syntax : SYNTAX_DOTENV;
}

struct masking {
    const placeholder_list *placeholders;
    const char *copied; /* up to here in the file's text */
    struct buffer *view;
    string_list names;
    bool has_secret;
};

static void note_name(string_list *names, const char *name)
{
    if (names->count > MOST_NAMES ||
        (names->count && !strcmp(names->items[names->count - 1], name)))
        return;
    list_push(names, names->count == MOST_NAMES ? "..." : name);
}

static void mask_secret(void *context, const struct found_secret *secret)
{
    struct masking *masking = context;
    const char *filler = SECRET_FILLER;

    if (secret->name && secret->name_length <= LONGEST_NAME) {
        const char *name = arena_slice(secret->name, secret->name_length);
        note_name(&masking->names, name);
        list_each (lent, masking->placeholders)
            if (strcmp(lent->name, name) == 0)
                filler = lent->value;
    }
    buffer_add(masking->view, masking->copied, secret->start - masking->copied);
    buffer_add_string(masking->view, filler);
    masking->copied = secret->end;
    masking->has_secret = true;
}

static const char *joined(const string_list *names)
{
    const char *text = names->count ? "" : "secret values";

    list_each (name, names)
        text = arena_format("%s%s%s", text, *text ? ", " : "", *name);
    return text;
}

/* Sets the view, and `what` if anything is masked. Returns the file's text, or NULL. */
static const char *examine(const struct spec *spec, struct masked_file *file)
{
    BUFFER(text, MASK_MOST_BYTES);
    BUFFER(view, (size_t)16 * MASK_MOST_BYTES);
    struct masking masking = {.placeholders = &spec->placeholders, .view = &view};

    file->view = WHOLE_FILE;
    if (strict_result(mask_read(spec, file->path, &text), file->path) < 0) {
        file->what = errno == EFBIG    ? "everything, since it is over 1 MiB"
                     : errno == EINVAL ? "everything, since it is no plain file"
                                       : "everything, since it cannot be read";
        return NULL;
    }
    masking.copied = buffer_string(&text);
    if (strlen(masking.copied) < text.length) {
        file->what = "everything, since it is not UTF-8 text";
        return NULL;
    }
    secrets_find(masking.copied, syntax_of(file->found_as), mask_secret, &masking);
    buffer_add_string(&view, masking.copied);
    file->what = masking.has_secret ? joined(&masking.names) : NULL;
    if (!view.full)
        file->view = arena_string(buffer_string(&view));
    return arena_string(buffer_string(&text));
}

const char *default_mask_view(const struct spec *spec, const struct masked_file *file)
{
    struct masked_file now = *file;

    examine(spec, &now);
    return now.view;
}

/*
 * A link that a step made must not get sbx to show a file that the step would not otherwise see, or
 * would see as sbx's own copy.
 */
static bool may_follow(const char *target, const char *workspace)
{
    return path_under(target, workspace) && !strstr(target + strlen(workspace), "/.git/");
}

/* Fills in where the file really is. Returns false if there is nothing to mask. */
static bool locate(const struct candidate *candidate, const char *workspace,
                   struct masked_file *file)
{
    struct resolved found;
    int problem = resolve(candidate->path, &found) < 0 ? errno : 0;
    const struct stat *status = &found.status;

    if (problem == ENOENT && candidate->is_remembered)
        unlink(record_of(workspace, candidate->path));
    if (!found.reached || !may_follow(found.reached, workspace))
        return false;
    *file = (struct masked_file){
        .path = found.reached,
        .found_as = candidate->path,
        .version =
            arena_format("%ju %jd %jd.%ld", (uintmax_t)status->st_ino, (intmax_t)status->st_size,
                         (intmax_t)status->st_mtim.tv_sec, status->st_mtim.tv_nsec),
    };
    list_each (link, &found.links)
        list_push(&file->links, link->path);
    /* A step can close a folder in one run and open it in the next, so the folder is hidden. */
    if (problem == EACCES && candidate->is_remembered)
        file->what = "everything, since the folder cannot be searched";
    return file->what || (!problem && (S_ISREG(status->st_mode) || S_ISFIFO(status->st_mode)));
}

static bool stays_masked(const struct candidate *candidate, enum tracking tracking)
{
    if (syntax_of(candidate->path) != SYNTAX_DOTENV)
        return true;
    return tracking == UNTRACKED || (tracking == TRACKED && candidate->is_remembered);
}

masked_file_list default_masks_choose(const struct policy *policy, const struct spec *spec,
                                      const char *workspace, const string_list *settings)
{
    candidate_list candidates = list_candidates(workspace, settings), with_secrets = {0};
    masked_file_list files = {0}, chosen = {0};
    tracked_file_list tracked = {0};

    list_each (candidate, &candidates) {
        struct masked_file file;
        if (!locate(candidate, workspace, &file) || mask_is_needless(spec, file.path))
            continue;
        const char *text = file.what ? NULL : examine(spec, &file);
        if (!file.what)
            continue;
        list_push(&with_secrets, *candidate);
        list_push(&files, file);
        list_push(&tracked, (struct tracked_file){file.path, text, strlen(text ?: ""), 0});
    }
    git_find_tracking(&tracked);

    for (size_t i = 0; i < files.count; i++) {
        const struct candidate *candidate = &with_secrets.items[i];
        struct masked_file *file = &files.items[i];
        file->is_uncommitted = tracked.items[i].tracking == TRACKED;
        if (!stays_masked(candidate, tracked.items[i].tracking)) {
            unlink(record_of(workspace, candidate->path));
            continue;
        }
        if (!candidate->is_remembered)
            write_record(workspace, candidate->path, "");
        if (!policy_unmasks(policy, file->path) && !policy_unmasks(policy, file->found_as))
            list_push(&chosen, *file);
    }
    return chosen;
}
