#include "box/layers/snapshots.h"

#include "backend/namespace/overlays.h"
#include "box/apply/discard.h"
#include "box/apply/guards.h"
#include "box/created.h"
#include "box/image/image_changes.h"
#include "box/layers/flatten.h"
#include "box/layers/layers.h"
#include "box/live.h"
#include "box/repository/config.h"
#include "box/reserve.h"
#include "box/stage/entry.h"
#include "box/stage/originals.h"
#include "guard/moves.h"
#include "util/dir.h"
#include "util/escape.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/say.h"
#include "util/sorted.h"
#include "util/words.h"

#include <time.h>
#include <unistd.h>

static void add_layer(private_folder_list *folders, const char *layer)
{
    const char *home = resolve_loosely(folder_home());

    list_push(folders, (struct private_folder){path_join(layer, "home"), home, home, false});
    list_push(folders, (struct private_folder){path_join(layer, "system"), "/", NULL, true});
}

/* The newest first, since of two files at one path the first is kept. */
static private_folder_list layers_but(const struct box *box, const string_list *ids)
{
    struct stack stack = stack_read(box->record);
    private_folder_list folders = {0};

    add_layer(&folders, stack_top(box));
    list_each (id, &stack.ids)
        if (!strings_have(ids, *id))
            add_layer(&folders, stack_layer(box, *id));
    return folders;
}

/*
 * A file that a step moved from the workspace into one of these folders may have no other copy: at
 * once in a box that is not staged, and after an apply in one that is. See guard/moves.h.
 */
static int keep_moved(const struct box *box, const private_folder_list *folders, bool force,
                      struct error *error)
{
    /* The record has whole seconds. */
    struct statx_timestamp created = {
        .tv_sec = json_integer_value(json_object_get(box->record, "created")) + 1};
    struct leftovers leftovers = {.base = AT_FDCWD, .began = nanoseconds(created)};
    struct statx imported;

    entry_ignore_modes();
    leftovers_list(&leftovers, folders);
    /* Those came with their dates too, but from no workspace. */
    if (file_examine(AT_FDCWD, layers_metadata(box, IMPORTED_NOTE), &imported) == 0)
        list_keep(file, &leftovers.files,
                  !(*file)->born || (*file)->born > nanoseconds(imported.stx_mtime) ||
                      (*file)->modified > (*file)->born);
    if (moves_keep_from_box(&leftovers, box->workspace, error) == 0)
        return 0;
    if (force) {
        say_error("%s", error->text);
        return 0;
    }
    error_append(error, " (make room, or copy it out with `sbx box cp` and add --force)");
    return -1;
}

int moved_files_keep_all(const struct box *box, bool force, struct error *error)
{
    private_folder_list folders = layers_but(box, &(string_list){0});

    list_push(&folders,
              (struct private_folder){.stored = path_join(box->folder, "tmp"), .path = "/tmp"});
    list_push(&folders, (struct private_folder){.stored = path_join(box->folder, "var-tmp"),
                                                .path = "/var/tmp"});
    return keep_moved(box, &folders, force, error);
}

int moved_files_keep_from_image(const struct box *box, bool force, struct error *error)
{
    private_folder_list folders = layers_but(box, &(string_list){0});

    list_keep(folder, &folders, folder->is_layer);
    return keep_moved(box, &folders, force, error);
}

enum {
    MOST_SNAPSHOTS = 2000,
    /* Flattening is left to the next start, unless none comes. Each snapshot lists its layers. */
    MOST_UNMOUNTED_LAYERS = 100,
};

static const json_t *find(const struct box *box, const char *label)
{
    string_list labels = layers_snapshots(box);

    for (size_t i = 0; i < labels.count; i++)
        if (strcmp(labels.items[i], label) == 0)
            return json_array_get(json_object_get(box->record, "snapshots"), i);
    return NULL;
}

/* Returns a descriptor from stack_lock(). */
static int begin(struct box *box, struct error *error)
{
    if (stack_reconcile(box, error) < 0 ||
        (!box_is_live(box) && snapshots_flatten(box, MOST_UNMOUNTED_LAYERS, error) < 0))
        return -1;
    return stack_lock(box, error);
}

static struct stack stacked_on(const struct box *box, const char *id)
{
    struct stack below = stack_read(box->record), stack = {.with_files = below.with_files + 1};

    list_push(&stack.ids, id);
    list_append(&stack.ids, &below.ids);
    return stack;
}

/* Adds the merges of a layer's home and system into `to`, and with `with_files` of its files. */
static void add_parts(const struct box *box, const char *from, const char *to, bool with_files,
                      layer_merge_list *merges)
{
    size_t roots = with_files ? roots_list(box).count : 0;

    list_push(merges, (struct layer_merge){path_join(from, "home"), path_join(to, "home")});
    list_push(merges, (struct layer_merge){path_join(from, "system"), path_join(to, "system")});
    if (with_files)
        list_push(merges,
                  (struct layer_merge){path_join(from, ORIGINALS), path_join(to, ORIGINALS)});
    for (size_t i = 0; i < roots; i++)
        list_push(merges, (struct layer_merge){arena_format("%s/files/%zu", from, i),
                                               arena_format("%s/files/%zu", to, i)});
}

static int make_layer(const char *layer, const char *metadata_from, const layer_merge_list *merges,
                      enum flatten_method method, struct error *error)
{
    if (folder_make(path_join(layer, "files")) < 0 || copy_layer_metadata(metadata_from, layer) < 0)
        return fail_errno(error, "cannot make %s", layer);
    return flatten_layers(merges, method, error);
}

/* A mounted top layer cannot be frozen, so it is copied. */
static int copy_top(struct box *box, const char *id, struct error *error)
{
    OWNED_FD lock = -1;
    layer_merge_list merges = {0};

    add_parts(box, stack_top(box), stack_layer(box, id), true, &merges);
    if (box_freeze(box, &lock, error) < 0)
        return -1;
    return make_layer(stack_layer(box, id), stack_top(box), &merges, FLATTEN_COPY, error);
}

/* Whether the top layer is as it was made: no step has run on it, and no verb has written to it. */
static bool is_top_unused(const struct box *box, const struct stack *stack)
{
    OWNED_DIR top = stack->with_files ? dir_open(stack_top(box)) : NULL;
    OWNED_DIR notes = top ? dir_open(layers_metadata(box, "")) : NULL;
    OWNED_DIR frozen =
        notes ? dir_open(path_join(stack_layer(box, stack->ids.items[0]), "notes")) : NULL;
    struct stat own, shared;
    int surplus = 0;

    dir_each (entry, top)
        if (!word_is_among(entry->d_name, "id notes " CONFIGS_GIVEN " " CONFIGS_EDITED))
            return false;
    if (!frozen)
        return false;
    dir_each (entry, notes) {
        if (fstatat(notes->fd, entry->d_name, &own, 0) < 0 ||
            fstatat(frozen->fd, entry->d_name, &shared, 0) < 0 || own.st_ino != shared.st_ino)
            return false;
        surplus--;
    }
    while (dir_next(frozen))
        surplus++;
    return !surplus;
}

/* Gives the stack of frozen layers that shows what the box does now. `label` may be NULL. */
static int freeze(struct box *box, const char *label, struct stack *stack, struct error *error)
{
    bool is_live = box_is_live(box);
    const char *top = arena_string(member_text(box->record, "top"));

    *stack = stack_read(box->record);
    bool is_unused = !is_live && is_top_unused(box, stack);
    if (!is_unused)
        *stack = stacked_on(box, is_live ? stack_new_id() : top);
    if (is_live && copy_top(box, stack->ids.items[0], error) < 0)
        return -1;
    if (label) {
        json_t *snapshot = json_pack("{ss sI}", "label", label, "created", (json_int_t)time(NULL));
        stack_write(snapshot, stack);
        if (!json_is_array(json_object_get(box->record, "snapshots")))
            json_object_set_new(box->record, "snapshots", json_array());
        json_array_append_new(json_object_get(box->record, "snapshots"), snapshot);
    }
    if (is_unused && !label)
        return 0;
    return is_live || is_unused ? box_save(box, error) : stack_switch(box, stack, error);
}

/* Lets go of the layers, and does not leave a half-made one to fill the disk. */
static int finish(const struct box *box, int *lock, int result)
{
    fd_close(lock);
    if (result < 0)
        layers_collect(box);
    return result;
}

int snapshots_take(struct box *box, const char *label, struct error *error)
{
    struct stack stack;

    if (box_check_layered(box, error) < 0 || box_check_name("snapshot", label, error) < 0)
        return -1;
    if (find(box, label))
        return fail(error, "box %s has a snapshot %s already (choose another label)", box->name,
                    label);
    if (layers_snapshots(box).count >= MOST_SNAPSHOTS)
        return fail(error, "box %s has %d snapshots, which is the most (go on in a fork)",
                    box->name, MOST_SNAPSHOTS);
    int lock = begin(box, error);
    return lock < 0 ? -1 : finish(box, &lock, freeze(box, label, &stack, error));
}

static int freeze_idle(struct box *box, struct error *error)
{
    struct stack stack;
    int lock = begin(box, error);

    return lock < 0 ? -1 : finish(box, &lock, freeze(box, NULL, &stack, error));
}

/* Once, or else each fork would merge the same layers when it starts. */
static int flatten_for_forks(struct box *box, struct error *error)
{
    if (stack_read(box->record).ids.count < STAGE_MOST_FROZEN || box_is_live(box))
        return 0;
    return freeze_idle(box, error) < 0 ? -1 : snapshots_flatten(box, STAGE_MOST_FROZEN, error);
}

static int fork_locked(struct box *box, struct box *fork, struct error *error)
{
    string_list roots = roots_list(box);
    struct stack stack;

    list_each (root, &roots)
        if (roots_add(fork, *root, error) < 0)
            return -1;
    if ((box->staged && guards_inherit(box, fork, error) < 0) ||
        freeze(box, NULL, &stack, error) < 0)
        return -1;
    fork->staged = box->staged;
    return stack_switch(fork, &stack, error);
}

int snapshots_fork(struct box *box, const char *name, struct error *error)
{
    struct record record;
    struct box fork;

    if (box_check_name("box", name, error) < 0 || box_check_layered(box, error) < 0)
        return -1;
    if (box_read_created(box->workspace, box->name, &record, error) < 0 ||
        box_begin_new(box->workspace, name, record.text, &fork, error) < 0)
        return -1;
    int lock = flatten_for_forks(box, error) < 0 ? -1 : begin(box, error);
    if (lock < 0 || finish(box, &lock, fork_locked(box, &fork, error)) < 0) {
        struct error ignored;
        box_remove(&fork, &ignored);
        return -1;
    }
    return 0;
}

static int refuse_label(const struct box *box, const char *label, struct error *error)
{
    string_list labels = layers_snapshots(box);

    error_set(error, "box %s has no snapshot %.80s (it has", box->name, label);
    list_each (each, &labels)
        error_append(error, "%s %s", each == labels.items ? "" : ",", *each);
    error_append(error, "%s)", labels.count ? "" : " none; `sbx box snapshot` takes one");
    return -1;
}

int snapshots_roll_back(struct box *box, const char *label, bool force, struct error *error)
{
    if (box_check_layered(box, error) < 0)
        return -1;
    if (!find(box, label))
        return refuse_label(box, label, error);
    struct stack stack = stack_read(find(box, label));
    list_each (id, &stack.ids)
        if (access(stack_layer(box, *id), F_OK) < 0)
            return fail_errno(error, "snapshot %s has lost its layer %s", label,
                              stack_layer(box, *id));
    if ((!force && only_copy_check(box, &(string_list){0}, error) < 0) || box_stop(box, error) < 0)
        return -1;
    private_folder_list dropped = layers_but(box, &stack.ids);
    if (keep_moved(box, &dropped, force, error) < 0)
        return -1;
    reserve_spend();
    int result = stack_reconcile(box, error) < 0 ? -1 : stack_switch(box, &stack, error);
    layers_collect(box);
    reserve_fill();
    return result;
}

static int flatten_locked(struct box *box, const struct stack *stack, bool with_system,
                          struct error *error)
{
    struct stack flat = {.with_files = stack->with_files > 0};
    layer_merge_list merges = {0};

    list_push(&flat.ids, stack_new_id());
    const char *layer = stack_layer(box, flat.ids.items[0]);
    for (size_t i = stack->ids.count; i--;) {
        const char *from = stack_layer(box, stack->ids.items[i]);
        if (access(from, F_OK) < 0)
            return fail_errno(error, "box %s has lost its layer %s", box->name, from);
        add_parts(box, from, layer, i < stack->with_files, &merges);
    }
    list_keep(merge, &merges, with_system || strcmp(path_name(merge->to), "system") != 0);
    if (make_layer(layer, stack_layer(box, stack->ids.items[0]), &merges, FLATTEN_LINK, error) < 0)
        return -1;
    stack_write(box->record, &flat);
    return box_save(box, error);
}

static int flatten(struct box *box, bool with_system, struct error *error)
{
    struct stack stack = stack_read(box->record);
    int lock = stack_lock(box, error);
    int result = lock < 0 ? -1 : flatten_locked(box, &stack, with_system, error);

    fd_close(&lock);
    layers_collect(box);
    return result;
}

int snapshots_flatten(struct box *box, size_t most, struct error *error)
{
    return stack_read(box->record).ids.count <= most ? 0 : flatten(box, true, error);
}

/* The top layer is frozen first, so that one save of the record drops it all. */
int snapshots_drop_system(struct box *box, struct error *error)
{
    string_list layers;

    if (layers_list(box, "system", &layers, error) < 0)
        return -1;
    if (layers.count == 1)
        return layers_drop_top(box, "system", error);
    return freeze_idle(box, error) < 0 ? -1 : flatten(box, false, error);
}
