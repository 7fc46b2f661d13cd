#include "box/layers/layers.h"

#include "box/repository/config.h"
#include "box/stage/originals.h"
#include "util/digest.h"
#include "util/dir.h"
#include "util/escape.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/say.h"
#include "util/sorted.h"
#include "util/tree.h"

#include <errno.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

enum {
    ID_LENGTH = 16,
    MOST_RECORD_BYTES = 16 << 20,
};

static bool is_id(const char *text)
{
    return text && strlen(text) == ID_LENGTH && strspn(text, "0123456789abcdef") == ID_LENGTH;
}

struct stack stack_read(const json_t *holder)
{
    const json_t *ids = json_object_get(holder, "layers");
    struct stack stack = {.with_files = json_integer_value(json_object_get(holder, "with_files"))};

    /* A damaged one then names a layer that is missing, which is an error. */
    for (size_t i = 0; i < json_array_size(ids); i++) {
        const char *id = json_string_value(json_array_get(ids, i));
        list_push(&stack.ids, is_id(id) ? arena_string(id) : "damaged");
    }
    if (stack.with_files > stack.ids.count)
        stack.with_files = stack.ids.count;
    return stack;
}

void stack_write(json_t *holder, const struct stack *stack)
{
    json_t *ids = json_array();

    list_each (id, &stack->ids)
        json_array_append_new(ids, json_string(*id));
    json_object_set_new(holder, "layers", ids);
    json_object_set_new(holder, "with_files", json_integer((json_int_t)stack->with_files));
}

const char *stack_new_id(void)
{
    return random_digits(ID_LENGTH);
}

const char *stack_layer(const struct box *box, const char *id)
{
    return arena_format("%s/.layers/%s", path_parent(box->folder), id);
}

const char *stack_top(const struct box *box)
{
    return path_join(box->folder, "top");
}

int stack_lock(const struct box *box, struct error *error)
{
    const char *path = stack_layer(box, "");
    int lock = folder_make(path) < 0 ? -1 : folder_lock(path, LOCK_SH);

    return lock < 0 ? fail_errno(error, "cannot keep snapshots in %s", path) : lock;
}

int copy_layer_metadata(const char *from, const char *to)
{
    const char *metadata = path_join(to, "notes");
    OWNED_DIR dir = from ? dir_open(path_join(from, "notes")) : NULL;

    if (mkdir(metadata, 0700) < 0 || (from && !dir))
        return -1;
    /* A .new would be written in place, by the next file_replace(). */
    dir_each (entry, dir)
        if (strcmp(strrchr(entry->d_name, '.') ?: "", ".new") != 0 &&
            linkat(dir->fd, entry->d_name, AT_FDCWD, path_join(metadata, entry->d_name), 0) < 0)
            return -1;
    return from ? configs_copy(from, to) : 0;
}

static int make_top(const struct box *box, const struct stack *stack, const char *id)
{
    const char *new = path_join(box->folder, "top.new");
    const char *below = stack->ids.count ? stack_layer(box, stack->ids.items[0]) : NULL;

    if (tree_remove(AT_FDCWD, new) < 0 || mkdir(new, 0700) < 0)
        return -1;
    if (copy_layer_metadata(below, new) < 0 || symlink(id, path_join(new, "id")) < 0)
        return -1;
    return rename(new, stack_top(box));
}

/* Moves a folder among the frozen layers, where it is collected unless a record names it. */
static int retire(const struct box *box, const char *path, const char *id)
{
    if (rename(path, stack_layer(box, id)) == 0)
        return 0;
    if (errno != ENOENT || folder_make(stack_layer(box, "")) < 0)
        return -1;
    return rename(path, stack_layer(box, id)) < 0 && errno != ENOENT ? -1 : 0;
}

static int finish_dropping(struct box *box, struct error *error)
{
    static const char *const parts[] = {"files", ORIGINALS, CONFIGS_GIVEN, CONFIGS_EDITED};

    for (size_t i = 0; i < COUNT(parts); i++)
        if (retire(box, path_join(stack_top(box), parts[i]), stack_new_id()) < 0)
            return fail_errno(error, "cannot drop the files of box %s", box->name);
    json_object_del(box->record, "dropping");
    return box_save(box, error);
}

int stack_reconcile(struct box *box, struct error *error)
{
    const char *found = link_read(AT_FDCWD, path_join(stack_top(box), "id"));

    if (!found && errno != ENOENT && errno != EINVAL && errno != ENOTDIR)
        return fail_errno(error, "cannot read box %s in %s", box->name, box->folder);
    struct stack stack = stack_read(box->record);
    /* Until the box is saved, any top layer is as good as another. */
    if (!json_object_get(box->record, "top"))
        json_object_set_new(box->record, "top", json_string(found ?: stack_new_id()));
    const char *wanted = member_text(box->record, "top");
    if (!is_id(wanted) || (found && !is_id(found)))
        return fail(error, "box %s is damaged (save what you need from %s, and remove the box)",
                    box->name, box->folder);
    if (strcmp(found ?: "", wanted) != 0 &&
        ((found && retire(box, stack_top(box), found) < 0) || make_top(box, &stack, wanted) < 0))
        return fail_errno(error, "cannot make a layer for box %s in %s", box->name, box->folder);
    return json_object_get(box->record, "dropping") ? finish_dropping(box, error) : 0;
}

int stack_switch(struct box *box, const struct stack *stack, struct error *error)
{
    stack_write(box->record, stack);
    json_object_set_new(box->record, "top", json_string(stack_new_id()));
    return box_save(box, error) < 0 ? -1 : stack_reconcile(box, error);
}

static void add_needed(const json_t *holder, json_t *needed)
{
    struct stack stack = stack_read(holder);

    list_each (id, &stack.ids)
        json_object_set_new(needed, *id, json_true());
}

/* False if the box has a record that cannot be read, and so might need any layer. */
static bool add_needed_by_box(int boxes, const char *name, json_t *needed)
{
    BUFFER(text, MOST_RECORD_BYTES);

    if (file_read(boxes, path_join(name, "box.json"), &text) < 0)
        return errno == ENOENT || errno == ENOTDIR;
    json_t *record = json_loadb(buffer_string(&text), text.length, 0, NULL);
    const json_t *snapshots = json_object_get(record, "snapshots");
    bool readable = json_is_object(record);

    add_needed(record, needed);
    for (size_t i = 0; i < json_array_size(snapshots); i++)
        add_needed(json_array_get(snapshots, i), needed);
    json_decref(record);
    return readable;
}

string_list layers_held_alone(const struct box *box)
{
    OWNED_DIR boxes = dir_open(path_parent(box->folder));
    json_t *own = json_object(), *others = json_object();
    string_list ids = {0};

    if (boxes)
        add_needed_by_box(boxes->fd, box->name, own);
    if (json_object_size(own))
        dir_each (entry, boxes)
            if (entry->d_name[0] != '.' && strcmp(entry->d_name, box->name) != 0)
                add_needed_by_box(boxes->fd, entry->d_name, others);
    for (void *at = json_object_iter(own); at; at = json_object_iter_next(own, at))
        if (!json_object_get(others, json_object_iter_key(at)))
            list_push(&ids, arena_string(json_object_iter_key(at)));
    json_decref(own);
    json_decref(others);
    return ids;
}

/* A layer that is not needed now never will be, so it can be removed without the lock. */
static string_list find_unneeded(const struct box *box, struct dir *layers)
{
    OWNED_DIR boxes = dir_open(path_parent(box->folder));
    string_list found = {0};
    json_t *needed = json_object();
    bool is_known = boxes && TEMP_FAILURE_RETRY(flock(layers->fd, LOCK_EX)) == 0;

    /* Listed first: a layer is frozen only after a record names it. */
    dir_names(layers, &found);
    for (const struct dirent *entry; is_known && (entry = dir_next(boxes));)
        is_known = entry->d_name[0] == '.' || add_needed_by_box(boxes->fd, entry->d_name, needed);
    flock(layers->fd, LOCK_UN);
    list_keep(id, &found, is_known && !json_object_get(needed, *id));
    json_decref(needed);
    return found;
}

void layers_collect(const struct box *box)
{
    OWNED_DIR layers = dir_open(stack_layer(box, ""));
    string_list unneeded = layers ? find_unneeded(box, layers) : (string_list){0};

    list_each (id, &unneeded)
        if (tree_remove(layers->fd, *id) < 0)
            say("cannot remove %s, which no box needs: %s", stack_layer(box, *id), strerror(errno));
}

/* Links, since a path need not be valid UTF-8. */
static const char *root_link(const struct box *box, size_t number)
{
    return arena_format("%s/root-%zu", box->folder, number);
}

string_list roots_list(const struct box *box)
{
    string_list paths = {0};

    for (const char *path = box->workspace; path;
         path = link_read(AT_FDCWD, root_link(box, paths.count)))
        list_push(&paths, path);
    return paths;
}

int roots_add(const struct box *box, const char *path, struct error *error)
{
    string_list known = roots_list(box);

    if (!strings_have(&known, path) && symlink(path, root_link(box, known.count)) < 0)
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
    if (folder_make(path) < 0 || file_copy_owner(AT_FDCWD, path, &status) < 0)
        return -1;
    return chmod(path, status.st_mode & 07777);
}

/* The folder `part` of the top layer, and of the first `depth` frozen ones that have it. */
static int list_layers(const struct box *box, const char *part, size_t depth, string_list *layers,
                       struct error *error)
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
    return 0;
}

/* The same, and it makes the top one. */
static int find_layers(const struct box *box, const char *part, size_t depth, const char *host,
                       string_list *layers, struct error *error)
{
    if (list_layers(box, part, depth, layers, error) < 0)
        return -1;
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
    return stack_reconcile(box, error) < 0 ? -1 : find_roots(box, roots, error);
}

int layers_peek_roots(const struct box *box, staged_root_list *roots, struct error *error)
{
    const char *id = link_read(AT_FDCWD, path_join(stack_top(box), "id"));

    if (!id && errno != ENOENT)
        return fail_errno(error, "cannot read box %s", box->name);
    if (!id || strcmp(id, member_text(box->record, "top") ?: "") != 0)
        return fail(error, "box %s was removed, rolled back or given a snapshot meanwhile",
                    box->name);
    return find_roots(box, roots, error);
}

int layers_of(struct box *box, const char *part, string_list *layers, struct error *error)
{
    if (stack_reconcile(box, error) < 0)
        return -1;
    return find_layers(box, part, SIZE_MAX, NULL, layers, error);
}

int layers_list(struct box *box, const char *part, string_list *layers, struct error *error)
{
    return stack_reconcile(box, error) < 0 ? -1 : list_layers(box, part, SIZE_MAX, layers, error);
}

int layers_drop_top(struct box *box, const char *part, struct error *error)
{
    if (retire(box, path_join(stack_top(box), part), stack_new_id()) < 0)
        return fail_errno(error, "cannot drop the files of box %s", box->name);
    layers_collect(box);
    return 0;
}

const char *layers_metadata(const struct box *box, const char *name)
{
    return path_join(path_join(stack_top(box), "notes"), name);
}

int layers_drop_files(struct box *box, struct error *error)
{
    if (stack_reconcile(box, error) < 0)
        return -1;
    json_object_set_new(box->record, "with_files", json_integer(0));
    json_object_set_new(box->record, "dropping", json_true());
    if (box_save(box, error) < 0 || stack_reconcile(box, error) < 0)
        return -1;
    layers_collect(box);
    return 0;
}

string_list layers_snapshots(const struct box *box)
{
    const json_t *snapshots = json_object_get(box->record, "snapshots");
    string_list labels = {0};

    for (size_t i = 0; i < json_array_size(snapshots); i++)
        list_push(&labels, member_text(json_array_get(snapshots, i), "label") ?: "");
    return labels;
}
