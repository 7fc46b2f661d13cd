#include "setup/edits.h"

#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/replacement.h"
#include "util/resolve.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    LARGEST_FILE = 4 << 20,
};

static bool is_same_text(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

int edit_open(const char *path, struct edit *edit, struct error *error)
{
    BUFFER(text, LARGEST_FILE);
    struct resolved found;
    bool exists = resolve(path, &found) == 0;

    *edit = (struct edit){.path = path, .mode = 0644};
    if (!exists && errno != ENOENT)
        return fail_errno(error, "cannot read %s", path);
    /* A cloned repository could aim it at any file of the user's. */
    if (found.links.count)
        return fail(error, "%s is a link, and setup writes through none (put a copy in its place)",
                    found.links.items[0].path);
    if (!exists)
        return 0;
    if (file_read(AT_FDCWD, path, &text) < 0)
        return fail_errno(error, "cannot read %s", path);
    if (strlen(buffer_string(&text)) != text.length)
        return fail(error, "%s is not UTF-8 text", path);
    edit->old = edit->new = arena_string(buffer_string(&text));
    edit->mode = found.status.st_mode & 0777;
    edit->owner = found.status.st_uid;
    edit->group = found.status.st_gid;
    return 0;
}

void edit_keep(const struct edit *edit, edit_list *edits)
{
    if (!is_same_text(edit->old, edit->new))
        list_push(edits, *edit);
}

json_t *edit_read_json(const struct edit *edit, struct error *error)
{
    json_error_t problem;

    if (!edit->old || !edit->old[strspn(edit->old, " \t\r\n")])
        return json_object();
    json_t *document = json_loads(edit->old, JSON_REJECT_DUPLICATES, &problem);
    if (json_is_object(document))
        return document;
    if (document)
        error_set(error, "%s holds no JSON object", edit->path);
    else
        error_set(error, "%s:%d: %s (setup edits only plain JSON, with no comments)", edit->path,
                  problem.line, problem.text);
    json_decref(document);
    return NULL;
}

int edit_write_json(struct edit *edit, const json_t *document, struct error *error)
{
    json_auto_t *before = edit_read_json(edit, error);

    if (json_equal(before, document))
        return 0;
    /* With more digits, a setting of 0.7 would become 0.69999999999999996. */
    char *text = json_dumps(document, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    json_auto_t *reread = json_loads(text, 0, NULL);
    if (!json_equal(reread, document)) {
        free(text);
        text = json_dumps(document, JSON_INDENT(2));
    }
    if (!text)
        return fail(error, "out of memory for %s", edit->path);
    edit->new = json_object_size(document) ? arena_format("%s\n", text) : NULL;
    free(text);
    return 0;
}

static int replace(const struct edit *edit, int folder)
{
    REPLACEMENT(new);

    if (replacement_begin(&new, folder, edit->mode) < 0)
        return -1;
    /* Under sudo, or the user could no longer read a private file. */
    if (edit->old && ((geteuid() == 0 && fchown(new.fd, edit->owner, edit->group) < 0) ||
                      fchmod(new.fd, edit->mode) < 0))
        return -1;
    if (fd_write_all(new.fd, edit->new, strlen(edit->new)) < 0)
        return -1;
    return replacement_put(&new, path_name(edit->path));
}

int edit_apply(const struct edit *edit, const char *workspace, struct error *error)
{
    const char *parent = path_parent(edit->path);
    struct edit now;

    if (edit_open(edit->path, &now, error) < 0)
        return -1;
    if (!is_same_text(now.old, edit->old))
        return fail(error, "%s has changed since it was shown (run setup again)", edit->path);
    OWNED_FD folder =
        folder_make(parent) < 0 ? -1 : open_no_links(AT_FDCWD, parent, O_PATH | O_DIRECTORY, 0);
    if (folder < 0 ||
        (edit->new ? replace(edit, folder) : unlinkat(folder, path_name(edit->path), 0)) < 0)
        return fail_errno(error, "cannot change %s", edit->path);
    while (!edit->new && !path_under(workspace, parent) && rmdir(parent) == 0)
        parent = path_parent(parent);
    return 0;
}
