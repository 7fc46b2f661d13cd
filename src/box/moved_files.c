/*
 * Finds a box's own folders on disk, for guard/moves.h. A move out of a plain workspace leaves the
 * only copy there at once, and a move out of a staged one does so when it is applied.
 */
#include "box/moved_files.h"

#include "box/entry.h"
#include "box/stack.h"
#include "guard/moves.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/say.h"

#include <fcntl.h>
#include <string.h>

static void add_layer(private_folder_list *folders, const char *layer)
{
    const char *home = resolve_loosely(folder_home());

    list_push(folders, (struct private_folder){path_join(layer, "home"), home, home, false});
    list_push(folders, (struct private_folder){path_join(layer, "system"), "/", NULL, true});
}

static bool is_listed(const string_list *ids, const char *id)
{
    list_each (each, ids)
        if (strcmp(*each, id) == 0)
            return true;
    return false;
}

/* The newest first, since of two files at one path the first is kept. */
static private_folder_list layers_but(const struct box *box, const string_list *ids)
{
    struct stack stack = stack_read(box->record);
    private_folder_list folders = {0};

    add_layer(&folders, stack_top(box));
    list_each (id, &stack.ids)
        if (!is_listed(ids, *id))
            add_layer(&folders, stack_layer(box, *id));
    return folders;
}

static int keep(const struct box *box, const private_folder_list *folders, bool force,
                struct error *error)
{
    /* The record has whole seconds. */
    struct statx_timestamp created = {
        .tv_sec = json_integer_value(json_object_get(box->record, "created")) + 1};
    struct leftovers leftovers = {.base = AT_FDCWD, .began = nanoseconds(created)};

    entry_ignore_modes();
    leftovers_list(&leftovers, folders);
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
    return keep(box, &folders, force, error);
}

int moved_files_keep_above(const struct box *box, const string_list *layer_ids, bool force,
                           struct error *error)
{
    private_folder_list folders = layers_but(box, layer_ids);

    return keep(box, &folders, force, error);
}
