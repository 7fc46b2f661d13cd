#include "box/layers.h"

#include "box/roots.h"
#include "box/stack.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"

#include <errno.h>
#include <limits.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

/* Links, since a path need not be valid UTF-8. */
static const char *root_link(const struct box *box, size_t number)
{
    return arena_format("%s/root-%zu", box->folder, number);
}

string_list roots_list(const struct box *box)
{
    string_list paths = {0};
    char path[PATH_MAX];

    list_push(&paths, box->workspace);
    for (ssize_t length; (length = readlink(root_link(box, paths.count), path, sizeof path)) > 0;)
        list_push(&paths, arena_slice(path, length));
    return paths;
}

int roots_add(const struct box *box, const char *path, struct error *error)
{
    string_list known = roots_list(box);

    list_each (root, &known)
        if (strcmp(*root, path) == 0)
            return 0;
    if (symlink(path, root_link(box, known.count)) < 0)
        return fail_errno(error, "cannot stage %s in %s", path, box->folder);
    return 0;
}

/* The overlay's root takes its mode and owner from the upper folder. */
static int make_upper(const char *path, const char *model)
{
    struct stat status;

    if (!model || lstat(model, &status) < 0)
        return folder_make(path);
    if (access(path, F_OK) == 0)
        return 0;
    if (folder_make(path) < 0 || (geteuid() == 0 && lchown(path, status.st_uid, status.st_gid) < 0))
        return -1;
    return chmod(path, status.st_mode & 07777);
}

/* The folder `part` of the top layer, and of the first `depth` frozen ones that have it. */
static int find_layers(const struct box *box, const char *part, size_t depth, const char *host,
                       string_list *layers, struct error *error)
{
    struct stack stack = stack_read(box->record);

    *layers = (string_list){0};
    list_push(layers, path_join(stack_top(box), part));
    for (size_t i = 0; i < stack.ids.count && i < depth; i++) {
        const char *layer = stack_layer(box, stack.ids.items[i]);
        if (access(path_join(layer, part), F_OK) == 0)
            list_push(layers, path_join(layer, part));
        else if (errno != ENOENT || access(layer, F_OK) < 0)
            return fail_errno(error, "box %s has lost its layer %s (roll it back, or remove it)",
                              box->name, layer);
    }
    if (make_upper(layers->items[0], layers->count > 1 ? layers->items[1] : host) < 0)
        return fail_errno(error, "cannot make %s", layers->items[0]);
    return 0;
}

static int find_roots(const struct box *box, staged_root_list *roots, struct error *error)
{
    string_list paths = box->staged ? roots_list(box) : (string_list){0};

    *roots = (staged_root_list){0};
    list_each (path, &paths) {
        struct staged_root root = {.path = *path};
        if (find_layers(box, arena_format("files/%zu", roots->count),
                        stack_read(box->record).with_files, *path, &root.layers, error) < 0)
            return -1;
        list_push(roots, root);
    }
    return 0;
}

int layers_roots(struct box *box, staged_root_list *roots, struct error *error)
{
    return stack_settle(box, error) < 0 ? -1 : find_roots(box, roots, error);
}

int layers_peek_roots(const struct box *box, staged_root_list *roots, struct error *error)
{
    char id[NAME_MAX] = "";

    if (readlink(path_join(stack_top(box), "id"), id, sizeof id - 1) < 0 && errno != ENOENT)
        return fail_errno(error, "cannot read box %s", box->name);
    if (strcmp(id, json_string_value(json_object_get(box->record, "top")) ?: "") != 0 || !*id)
        return fail(error, "box %s was removed, rolled back or given a snapshot meanwhile",
                    box->name);
    return find_roots(box, roots, error);
}

int layers_home(struct box *box, string_list *layers, struct error *error)
{
    return stack_settle(box, error) < 0 ? -1
                                        : find_layers(box, "home", SIZE_MAX, NULL, layers, error);
}

int layers_system(struct box *box, string_list *layers, struct error *error)
{
    return stack_settle(box, error) < 0 ? -1
                                        : find_layers(box, "system", SIZE_MAX, NULL, layers, error);
}

const char *layers_notes(const struct box *box)
{
    return path_join(stack_top(box), "notes");
}

int layers_drop_files(struct box *box, struct error *error)
{
    if (stack_settle(box, error) < 0)
        return -1;
    json_object_set_new(box->record, "with_files", json_integer(0));
    json_object_set_new(box->record, "dropping", json_true());
    if (box_save(box, error) < 0 || stack_settle(box, error) < 0)
        return -1;
    layers_collect(box);
    return 0;
}

string_list layers_snapshots(const struct box *box)
{
    const json_t *snapshots = json_object_get(box->record, "snapshots");
    string_list labels = {0};

    for (size_t i = 0; i < json_array_size(snapshots); i++)
        list_push(&labels,
                  json_string_value(json_object_get(json_array_get(snapshots, i), "label")) ?: "");
    return labels;
}
