#include "box/store.h"

#include "util/digest.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/say.h"
#include "util/sorted.h"
#include "util/tree.h"
#include "util/workspaces.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

enum {
    VERSION = 1,
    LONGEST_NAME = 64,
    MOST_RECORD_BYTES = 16 << 20,
};

static const char *all_boxes(void)
{
    return path_join(resolve_loosely(folder_state()), "boxes/1");
}

static const char *boxes_of(const char *workspace)
{
    return arena_format("%s/%.32s", all_boxes(), digest_string(workspace));
}

const char *box_folder(const char *workspace, const char *name)
{
    return path_join(boxes_of(workspace), name);
}

int box_check_name(const char *what, const char *name, struct error *error)
{
    size_t length = strlen(name);

    if (length > LONGEST_NAME || !strspn(name, LETTERS) || strspn(name, LETTERS "._-") != length)
        return fail(error,
                    "'%.80s' cannot name a %s: use up to %d letters, digits, '.', '_' and '-', "
                    "starting with a letter or digit",
                    name, what, LONGEST_NAME);
    return 0;
}

int box_file_read(const char *path, struct buffer *text, struct error *error)
{
    if (file_read(AT_FDCWD, path, text) < 0)
        return errno == ENOENT ? 0 : fail_errno(error, "cannot read %s", path);
    return 1;
}

int box_file_write(const char *path, const struct buffer *text, struct error *error)
{
    errno = EFBIG;
    if (text->full || file_replace(AT_FDCWD, path, buffer_string(text), text->length) < 0)
        return fail_errno(error, "cannot write %s", path);
    return 0;
}

/* Leaves `record` NULL if there is none. */
static int read_record(int folder, struct box *box, struct error *error)
{
    BUFFER(text, MOST_RECORD_BYTES);
    const char *path = path_join(box->folder, BOX_RECORD);

    if (file_read(folder, BOX_RECORD, &text) < 0)
        return errno == ENOENT ? 0 : fail_errno(error, "cannot read %s", path);
    json_t *record = json_loadb(buffer_string(&text), text.length, JSON_REJECT_DUPLICATES, NULL);
    json_int_t version = json_integer_value(json_object_get(record, "version"));
    if (version > VERSION)
        return fail(error, "box %s was made by a newer sbx (use that one)", box->name);
    if (version != VERSION || !json_is_boolean(json_object_get(record, "staged")) ||
        !json_is_integer(json_object_get(record, "created")))
        return fail(error, "%s is damaged (save what you need from its folder, and remove that)",
                    path);
    box->record = record;
    box->staged = json_is_true(json_object_get(record, "staged"));
    return 0;
}

static int refuse_missing(const struct box *box, struct error *error)
{
    return fail_as(error, ENOENT, "there is no box %s for %s (`sbx box ls` lists them)", box->name,
                   box->workspace);
}

/* The folder itself is the lock. It may be removed while this waits. */
static int lock(struct box *box, bool may_begin, struct error *error)
{
    for (;;) {
        struct stat locked, named;
        OWNED_FD folder = folder_lock(box->folder, LOCK_EX);
        if (folder < 0 && errno == ENOENT && !may_begin)
            return refuse_missing(box, error);
        if (folder < 0 && errno == ENOENT && folder_make(box->folder) == 0)
            continue;
        if (folder < 0 || fstat(folder, &locked) < 0)
            return fail_errno(error,
                              "cannot keep box %s in %s (set XDG_STATE_HOME to a folder of yours)",
                              box->name, folder_state());
        if (stat(box->folder, &named) == 0 && named.st_ino == locked.st_ino) {
            box->lock = fd_take(&folder);
            return 0;
        }
    }
}

static int open_box(const char *workspace, const char *name, bool may_begin, struct box *box,
                    struct error *error)
{
    *box = (struct box){
        .name = arena_string(name),
        .workspace = workspace,
        .folder = box_folder(workspace, name),
        .lock = -1,
    };
    if (box_check_name("box", name, error) < 0 || lock(box, may_begin, error) < 0)
        return -1;
    if (read_record(box->lock, box, error) < 0 ||
        (!box->record && !may_begin && refuse_missing(box, error) < 0)) {
        box_unlock(box);
        return -1;
    }
    if (box->record)
        return 0;
    box->record = json_pack("{si}", "version", VERSION);
    /* A create or a fork that was killed may have left it. */
    unlinkat(box->lock, BOX_PROFILE, 0);
    return 0;
}

int box_open(const char *workspace, const char *name, struct box *box, struct error *error)
{
    return open_box(workspace, name, false, box, error);
}

int box_open_or_begin(const char *workspace, const char *name, struct box *box, struct error *error)
{
    return open_box(workspace, name, true, box, error);
}

bool box_is_new(const struct box *box)
{
    return !json_object_get(box->record, "created");
}

void box_unlock(struct box *box)
{
    /* A child may hold a copy of the descriptor. */
    if (box->lock >= 0)
        flock(box->lock, LOCK_UN);
    fd_close(&box->lock);
}

int box_save(struct box *box, struct error *error)
{
    /* A link, since a path need not be valid UTF-8. */
    if (box_is_new(box)) {
        if (symlink(box->workspace, path_join(box->folder, "workspace")) < 0 && errno != EEXIST)
            return fail_errno(error, "cannot make box %s in %s", box->name, box->folder);
        workspace_remember(box->workspace);
        json_object_set_new(box->record, "created", json_integer(time(NULL)));
    }
    json_object_set_new(box->record, "staged", json_boolean(box->staged));

    char *text = json_dumps(box->record, 0);
    int saved =
        text ? file_replace(AT_FDCWD, path_join(box->folder, BOX_RECORD), text, strlen(text)) : -1;
    if (saved < 0)
        error_set_errno(error, "cannot save box %s in %s", box->name, box->folder);
    free(text);
    return saved;
}

int box_remove(struct box *box, struct error *error)
{
    const char *bin = path_join(path_parent(box->folder), ".removed");

    if (folder_make(bin) < 0 ||
        rename(box->folder,
               arena_format("%s/%s-%d-%jd", bin, box->name, getpid(), (intmax_t)time(NULL))) < 0)
        return fail_errno(error, "cannot remove box %s", box->name);
    box_unlock(box);

    /* With it goes what an earlier removal left. */
    OWNED_DIR dir = dir_open(bin);
    dir_each (entry, dir)
        if (tree_remove(dir->fd, entry->d_name) < 0)
            return fail_errno(error, "box %s is gone, but not all of its files in %s", box->name,
                              bin);
    return 0;
}

static void add_boxes(const char *parent, box_list *boxes)
{
    OWNED_DIR dir = dir_open(parent);

    dir_each (entry, dir) {
        struct box box = {.name = arena_string(entry->d_name),
                          .folder = path_join(parent, entry->d_name),
                          .lock = -1};
        OWNED_FD folder = box.name[0] == '.' ? -1 : open(box.folder, O_PATH | O_CLOEXEC);
        struct error error;

        box.workspace = folder < 0 ? NULL : link_read(folder, "workspace");
        if (!box.workspace)
            continue;
        if (read_record(folder, &box, &error) < 0)
            say_error("%s", error.text);
        else if (box.record)
            list_push(boxes, box);
    }
}

static int by_workspace_then_name(const void *a, const void *b)
{
    const struct box *one = a, *other = b;

    return strcmp(one->workspace, other->workspace) ?: strcmp(one->name, other->name);
}

box_list box_all(const char *workspace)
{
    OWNED_DIR dir = workspace ? NULL : dir_open(all_boxes());
    box_list boxes = {0};

    if (workspace)
        add_boxes(boxes_of(workspace), &boxes);
    dir_each (entry, dir)
        add_boxes(path_join(all_boxes(), entry->d_name), &boxes);
    list_sort(&boxes, by_workspace_then_name);
    return boxes;
}
