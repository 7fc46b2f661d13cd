#include "box/created.h"

#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/words.h"

#include <errno.h>
#include <unistd.h>

static bool holds(const char *folder, const char *file)
{
    return access(path_join(folder, file), F_OK) == 0;
}

static bool is_valid(const char *name)
{
    return box_check_name("box", name, &(struct error){0}) == 0;
}

static int read_text(const char *folder, const char **text, struct error *error)
{
    BUFFER(bytes, RECORD_MOST_BYTES);
    const int found = box_file_read(path_join(folder, BOX_PROFILE), &bytes, error);

    /* Without box.json, it is being made, or is what a killed verb left. */
    *text = found > 0 && holds(folder, BOX_RECORD) ? buffer_keep(&bytes) : NULL;
    return found < 0 && error->code != ENOTDIR ? -1 : 0;
}

int box_read_created(const char *workspace, const char *name, struct record *record,
                     struct error *error)
{
    const char *text = NULL;

    *record = (struct record){0};
    if (is_valid(name) && read_text(box_folder(workspace, name), &text, error) < 0)
        return -1;
    if (text && record_parse(text, name, record, error) < 0)
        return fail_within(error, "cannot use what box %s recorded in %s: ", name,
                           path_join(box_folder(workspace, name), BOX_PROFILE));
    return 0;
}

bool box_has_no_workspace(const struct box *box)
{
    return strcmp(box->workspace, NO_WORKSPACE) == 0 && holds(box->folder, BOX_PROFILE);
}

box_list box_all_usable(const struct workspace *workspace)
{
    box_list boxes = box_all(workspace->path);

    if (workspace->pinned || strcmp(workspace->path, NO_WORKSPACE) == 0)
        return boxes;
    const box_list others = box_all(NO_WORKSPACE);
    list_each (box, &others)
        if (box_has_no_workspace(box))
            list_push(&boxes, *box);
    return boxes;
}

static bool exists_with_no_workspace(const char *name)
{
    const char *folder = box_folder(NO_WORKSPACE, name);

    return holds(folder, BOX_PROFILE) && holds(folder, BOX_RECORD);
}

void box_leave_workspace(struct workspace *workspace)
{
    *workspace = (struct workspace){.cwd = workspace->cwd,
                                    .path = NO_WORKSPACE,
                                    .refused = "a stand-in, since the box was created with none",
                                    .is_left_out = true};
}

int box_locate(const char *name, struct workspace *workspace, struct error *error)
{
    if (!is_valid(name) || !exists_with_no_workspace(name))
        return 0;
    if (strcmp(workspace->path, NO_WORKSPACE) != 0) {
        /* Two that were made at the same moment can share a name. */
        if (holds(box_folder(workspace->path, name), BOX_RECORD))
            return 0;
        if (workspace->pinned)
            return fail(error,
                        "box %s has no workspace, but -C or SBX_WORKSPACE names %s (leave that "
                        "out, or use another name for a box there)",
                        name, workspace->path);
    }
    box_leave_workspace(workspace);
    return 0;
}

static int refuse_taken(const char *name, const char *where, struct error *error)
{
    return fail_as(error, EEXIST,
                   "there is a box %s already%s (choose another name, or `sbx box rm %s`)", name,
                   where, name);
}

static int check_free(const char *workspace, const char *name, bool is_created, struct error *error)
{
    const char *own = box_folder(workspace, name), *all = path_parent(path_parent(own));

    if (holds(own, BOX_RECORD))
        return refuse_taken(name, "", error);
    if (exists_with_no_workspace(name))
        return refuse_taken(name, ", with no workspace", error);
    if (!is_created)
        return 0;
    /* Which of the two a step gets is known only once its policy is loaded. */
    if (word_is_among(name, BOX_DEFAULT " " BOX_OF_MCP))
        return fail(error, "sbx uses the name %s where no -b is given (choose another name)", name);
    OWNED_DIR dir = strcmp(workspace, NO_WORKSPACE) == 0 ? dir_open(all) : NULL;
    dir_each (entry, dir) {
        const char *other = arena_format("%s/%s/%s", all, entry->d_name, name);
        if (holds(other, BOX_RECORD))
            return refuse_taken(
                name, arena_format(", in %s", link_read(AT_FDCWD, path_join(other, "workspace"))),
                error);
    }
    return 0;
}

int box_begin_new(const char *workspace, const char *name, const char *text, struct box *box,
                  struct error *error)
{
    /* Before its lock is awaited, or two forks in opposite directions would wait for each other. */
    if (box_check_name("box", name, error) < 0 || check_free(workspace, name, text, error) < 0)
        return -1;
    if (box_open_or_begin(workspace, name, box, error) < 0)
        return -1;
    if (!box_is_new(box)) {
        box_unlock(box);
        return refuse_taken(name, "", error);
    }
    if (!text || file_replace(box->lock, BOX_PROFILE, text, strlen(text)) == 0)
        return 0;
    error_set_errno(error, "cannot save box %s in %s", name, box->folder);
    box_remove(box, &(struct error){0});
    return -1;
}

int box_check_created(const struct box *box, const struct policy *policy, struct error *error)
{
    const char *text;

    if (read_text(box->folder, &text, error) < 0)
        return -1;
    if (strings_equal(text, policy->recorded))
        return 0;
    return fail(error, "box %s has been %s since this sbx read its options (start sbx again)",
                box->name, text ? "created" : "removed");
}
