#include "box/image/image_changes.h"

#include "box/apply/blend.h"
#include "box/image/own_files.h"
#include "box/layers/snapshots.h"
#include "box/live.h"
#include "box/mounts.h"
#include "box/reserve.h"
#include "box/stage/revert.h"
#include "util/path.h"
#include "util/say.h"
#include "util/sorted.h"

int box_check_layered(struct box *box, struct error *error)
{
    const char *image = NULL;

    if (!box->staged && box_image_root(box, &image, error) < 0)
        return -1;
    if (box->staged || image)
        return 0;
    return fail(error,
                "box %s is not staged and has no image, so what it wrote is in the project itself "
                "(start a box with --stage)",
                box->name);
}

int box_parts_choose(struct box *box, const string_list *words, const string_list *paths,
                     struct box_parts *parts, struct error *error)
{
    const string_list roots = box->staged ? roots_list(box) : (string_list){0};
    const char *image;

    *parts = (struct box_parts){0};
    if (box_check_layered(box, error) < 0 || box_image_root(box, &image, error) < 0)
        return -1;
    for (size_t i = 0; i < paths->count; i++) {
        const char *word = words->items[i];
        if (image && word[0] == '/' && !path_under_any(paths->items[i], &roots))
            list_push(&parts->in_image, path_clean(word));
        else if (box->staged)
            list_push(&parts->staged, paths->items[i]);
        else
            return fail(error,
                        "box %s is not staged, so only its image has changes (give %s as a path "
                        "that starts with /)",
                        box->name, word);
    }
    parts->has_stage = box->staged && (!paths->count || parts->staged.count);
    parts->has_image = image && (!paths->count || parts->in_image.count);
    return 0;
}

struct search {
    struct changes *changes;
    string_list paths;
    own_file_list own;
    struct error *error;
};

static bool leads_to_any(const char *folder, const string_list *paths)
{
    list_each (path, paths)
        if (path_under(*path, folder))
            return true;
    return false;
}

static const struct git_context *context_of(const struct entry *folder,
                                            const struct git_context *parent)
{
    struct git_context *context = arena_alloc(sizeof *context);

    *context = (struct git_context){folder, parent, .dot_git = parent ? parent->dot_git : NULL};
    if (parent && !context->dot_git && strcmp(folder->name, ".git") == 0)
        context->dot_git = context;
    return context;
}

/* Also gives a file that has the step's account a blend without it. */
static bool differs(const struct search *search, struct change *change)
{
    const struct entry *entry = change->entry;
    bool is_same = false;
    const char *text = own_files_strip(&search->own, entry, &is_same);

    if (text) {
        change->blend = arena_alloc(sizeof *change->blend);
        *change->blend = (struct blend){{text, strlen(text)}, .status = entry->staged};
        return !is_same;
    }
    /* A touch copies up a FIFO. */
    if (entry->is_special && (S_ISFIFO(entry->host.st_mode) || S_ISSOCK(entry->host.st_mode)))
        return false;
    return !entry_is_same(entry) && !own_files_explain(&search->own, entry);
}

static int search_folder(struct search *search, const struct git_context *context)
{
    struct changes *changes = search->changes;
    entry_list children;

    if (entry_children(context->folder, true, &children, search->error) < 0)
        return -1;
    list_each (each, &children) {
        struct entry *entry = *each;
        struct change change = {entry, context,
                                .obstacle = entry->is_too_deep ? "it is nested too deeply" : NULL,
                                .is_chosen = path_under_any(entry->path, &search->paths)};
        const size_t at = changes->files.count;
        if (!change.is_chosen && !leads_to_any(entry->path, &search->paths))
            continue;
        bool is_changed = differs(search, &change) || change.obstacle;
        if (is_changed)
            list_push(&changes->files, change);
        else if (leads_to_any(entry->path, &search->paths))
            list_push(&changes->identical, entry);
        if ((S_ISDIR(entry->staged.st_mode) || (is_changed && S_ISDIR(entry->host.st_mode))) &&
            search_folder(search, context_of(entry, context)) < 0)
            return -1;
        if (is_changed)
            changes->files.items[at].end = changes->files.count;
    }
    return 0;
}

/* The entry of a path that the search was led to. */
static const struct entry *find_entry(const struct changes *changes, const char *path)
{
    if (!path[1])
        return changes->stage.roots.items[0];
    list_each (change, &changes->files)
        if (strcmp(change->entry->path, path) == 0)
            return change->entry;
    list_each (entry, &changes->identical)
        if (strcmp((*entry)->path, path) == 0)
            return *entry;
    struct entry *entry = entry_on_host(find_entry(changes, path_parent(path)), path_name(path));
    entry->staged = entry->host;
    return entry;
}

/* An empty diff for a misspelt path, or for a link to the folder that was meant, would mislead. */
static int check_path(const struct changes *changes, const struct entry *entry, struct error *error)
{
    const char *name = changes->stage.box->name;
    bool is_missing = !entry->host.st_mode && !entry->staged.st_mode && !entry->is_special;

    for (const struct entry *at = entry; at && (at == entry || is_missing); at = at->parent) {
        bool is_changed = false;
        list_each (change, &changes->files)
            is_changed |= change->entry == at;
        if (S_ISLNK(at->staged.st_mode) && (at != entry || !is_changed))
            return fail(error, "%s is a link in box %s (name what it leads to)", at->path, name);
    }
    return is_missing ? fail(error,
                             "neither box %s nor its image has %s (`sbx box diff %s --stat` "
                             "lists the changes)",
                             name, entry->path, name)
                      : 0;
}

static int find_patch_folder(struct changes *changes, const string_list *paths, struct error *error)
{
    list_each (path, paths) {
        const struct entry *entry = find_entry(changes, *path);
        if (check_path(changes, entry, error) < 0)
            return -1;
        if (!changes->patch_folder)
            changes->patch_folder = *path;
        const char *folder =
            S_ISDIR(entry->host.st_mode ?: entry->staged.st_mode) ? *path : path_parent(*path);
        while (!path_under(folder, changes->patch_folder))
            changes->patch_folder = path_parent(changes->patch_folder);
    }
    return 0;
}

int image_changes_find(struct box *box, const string_list *paths, struct changes *changes,
                       struct error *error)
{
    struct search search = {changes, *paths, .error = error};
    string_list layers;

    changes->stage.box = box;
    if (!paths->count)
        list_push(&search.paths, "/");
    if (box_image_root(box, &changes->image, error) < 0 ||
        own_files_load(box, &search.own, error) < 0 ||
        layers_list(box, "system", &layers, error) < 0)
        return -1;
    struct entry *root = entry_open_image(changes->image, &layers, error);
    if (!root)
        return fail_within(error, "the image of box %s: ", box->name);
    list_push(&changes->stage.roots, root);
    if (search_folder(&search, context_of(root, NULL)) < 0)
        return -1;
    return find_patch_folder(changes, &search.paths, error);
}

static int revert_paths(struct box *box, const string_list *paths, struct error *error)
{
    CHANGES(changes);
    string_list layers;

    /* It makes the top one, if that is missing. */
    if (layers_of(box, "system", &layers, error) < 0 ||
        image_changes_find(box, paths, &changes, error) < 0)
        return -1;
    for (size_t at = 0; at < changes.files.count; at++) {
        const struct change *change = &changes.files.items[at];
        int reverted = change->is_chosen ? revert_entry(change->entry) : 0;
        if (reverted < 0)
            return fail_errno(error, "cannot discard %s", change->entry->path);
        if (reverted)
            at = change->end - 1;
    }
    return 0;
}

/* Before anything is stopped or dropped. */
static int check_paths(struct box *box, const string_list *paths, struct error *error)
{
    CHANGES(changes);

    if (image_changes_find(box, paths, &changes, error) < 0)
        return -1;
    list_each (change, &changes.files) {
        const mode_t mode = change->entry->staged.st_mode;
        if (!change->is_chosen && mode && !S_ISDIR(mode))
            return fail(error, "%s is no longer a folder in the box (discard all of it)",
                        change->entry->path);
    }
    return 0;
}

int image_changes_discard(struct box *box, const string_list *paths, bool force,
                          struct error *error)
{
    const bool is_all = !paths->count || strings_have(paths, "/"), was_live = box_is_live(box);

    if (!is_all && box_has_separate_users(box))
        return fail(
            error,
            "box %s has separate users, and a discard of some paths would lose their owners "
            "(discard all, or roll back to a snapshot)",
            box->name);
    entry_ignore_modes();
    if ((!is_all && check_paths(box, paths, error) < 0) || box_stop(box, error) < 0)
        return -1;
    if (was_live)
        say("stopped the processes of box %s, since they use its files", box->name);
    if (moved_files_keep_from_image(box, force, error) < 0)
        return -1;
    reserve_spend();
    int result = is_all ? snapshots_drop_system(box, error) : revert_paths(box, paths, error);
    reserve_fill();
    return result;
}
