/*
 * The classifier sees a stage as the list of changes over the host's tree. The list is searched by
 * folded names, since the host may ignore case where the box's layers do not.
 */
#include "box/guarded.h"

#include "guard/classifier/names.h"
#include "guard/trust/history.h"
#include "guard/trust/trust.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

struct staged_path {
    const char *folded;
    const struct entry *entry;
};

struct stage_view {
    struct tree_view view;
    LIST(struct staged_path) paths; /* sorted */
};

static int by_folded_path(const void *a, const void *b)
{
    return strcmp(((const struct staged_path *)a)->folded, ((const struct staged_path *)b)->folded);
}

/* The index of the first path that does not come before `folded`. */
static size_t first_from(const struct stage_view *stage, const char *folded)
{
    size_t low = 0, high = stage->paths.count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(stage->paths.items[middle].folded, folded) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* NULL where the host's file shows. */
static const struct entry *find_staged(const struct tree_view *view, const char *path)
{
    const struct stage_view *stage = OWNER_OF(view, struct stage_view, view);
    const char *folded = name_fold(path);
    const struct entry *alike = NULL;

    for (size_t i = first_from(stage, folded);
         i < stage->paths.count && strcmp(stage->paths.items[i].folded, folded) == 0; i++) {
        const struct entry *entry = stage->paths.items[i].entry;
        if (strcmp(entry->path, path) == 0)
            return entry;
        if (entry->staged.st_mode && !(alike && S_ISDIR(entry->staged.st_mode)))
            alike = entry;
    }
    return alike && !tree_view_type(view->base, path) ? alike : NULL;
}

static bool stage_status(const struct tree_view *view, const char *path, struct stat *status)
{
    const struct entry *entry = find_staged(view, path);

    if (!entry)
        return view->base->status(view->base, path, status);
    *status = entry->staged;
    errno = ENOENT;
    return status->st_mode;
}

static int stage_open(const struct tree_view *view, const char *path, int flags)
{
    const struct entry *entry = find_staged(view, path);

    if (!entry)
        return view->base->open(view->base, path, flags);
    errno = ENOENT;
    return entry->staged.st_mode ? entry_open(entry, SIDE_STAGED, flags) : -1;
}

/* It lists what the stage deletes too, and stage_status() then finds nothing there. */
static bool stage_list(const struct tree_view *view, const char *folder, string_list *names)
{
    const struct stage_view *stage = OWNER_OF(view, struct stage_view, view);
    const char *folded = name_fold(folder);

    if (S_ISDIR(tree_view_type(view->base, folder)) && !view->base->list(view->base, folder, names))
        return false;
    for (size_t i = first_from(stage, arena_format("%s/", folded));
         i < stage->paths.count && path_under(stage->paths.items[i].folded, folded); i++) {
        const struct entry *entry = stage->paths.items[i].entry;
        if (!entry->host.st_mode && strcmp(entry->parent->path, folder) == 0)
            list_push(names, entry->name);
    }
    return true;
}

static const struct tree_view *view_of(const struct changes *changes)
{
    struct stage_view *stage = arena_alloc(sizeof *stage);

    stage->view = (struct tree_view){stage_status, stage_open, stage_list, &tree_before_change};
    list_each (change, &changes->files)
        list_push(&stage->paths,
                  (struct staged_path){name_fold(change->entry->path), change->entry});
    if (stage->paths.count)
        qsort(stage->paths.items, stage->paths.count, sizeof *stage->paths.items, by_folded_path);
    return &stage->view;
}

int guarded_open(struct changes *changes, struct error *error)
{
    const struct box *box = changes->touched.box;
    string_list roots = {0};

    list_each (root, &changes->touched.roots)
        list_push(&roots, (*root)->path);
    changes->view = view_of(changes);
    changes->classifier = classifier_new(box->workspace, &roots);
    return layers_guards(box, changes->classifier, error);
}

void guarded_close(struct changes *changes)
{
    if (changes->classifier)
        classifier_close(changes->classifier);
}

static bool is_sensitive(const struct changes *changes, const struct entry *entry)
{
    return classifier_sensitivity(changes->classifier, changes->view, entry->path,
                                  entry->staged.st_mode & S_IFMT) != SENSITIVITY_ORDINARY;
}

/* An empty .vscode or hooks folder would do no harm, but the user did not ask for one. */
static const char *reason_of_content(const struct changes *changes, const struct change *folder)
{
    const struct change *end = changes->files.items + folder->end;

    if (!S_ISDIR(folder->entry->staged.st_mode) || folder + 1 == end)
        return NULL;
    for (const struct change *below = folder + 1; below < end;
         below = changes->files.items + below->end)
        if (!below->guard)
            return NULL;
    return folder[1].guard;
}

/*
 * A staged step writes nothing on the host, so nobody has told trust of the user's commits. `noted`
 * is the git folder that this last did so for.
 */
static void note_history(const struct entry *entry, struct buffer *noted)
{
    const char *work_tree = entry_is_in_dot_git(entry) ? NULL : work_tree_of(entry->path);
    const char *git = work_tree ? repository_folder(work_tree) : NULL;
    string_list folders = {0};

    if (!git || strcmp(git, buffer_string(noted)) == 0)
        return;
    list_push(&folders, git);
    history_writing_ended(history_writing_begins(&(string_list){0}, &folders));
    buffer_free(noted);
    buffer_add_string(noted, git);
}

static const char *reason_of(const struct changes *changes, const struct change *change,
                             struct buffer *noted)
{
    const struct entry *entry = change->entry;
    mode_t mode = entry->staged.st_mode;

    if (!is_sensitive(changes, entry))
        return NULL;
    note_history(entry, noted);
    OWNED_FD content = S_ISREG(mode) ? entry_open(entry, SIDE_STAGED, O_RDONLY) : -1;
    struct proposed_change proposed = {
        .path = entry->path,
        .mode = mode,
        .content = content,
        .link_text = S_ISLNK(mode) ? tree_view_link(changes->view, entry->path) : NULL,
    };
    return classifier_judge(changes->classifier, changes->view, &proposed).reason
               ?: reason_of_content(changes, change);
}

static void judge(struct changes *changes, struct change *change, struct buffer *noted)
{
    void *mark = arena_mark();

    change->guard = reason_of(changes, change, noted);
    if (!change->guard)
        arena_rewind(mark);
}

int guarded_find(struct changes *changes, struct error *error)
{
    BUFFER(noted, PATH_MAX);

    if (guarded_open(changes, error) < 0)
        return -1;
    /* Links first, since a trusted one puts its target under guard. */
    list_each (change, &changes->files)
        if (S_ISLNK(change->entry->staged.st_mode))
            judge(changes, change, &noted);
    /* Backwards, so that a folder comes after its content. */
    for (size_t i = changes->files.count; i--;)
        if (!S_ISLNK(changes->files.items[i].entry->staged.st_mode))
            judge(changes, &changes->files.items[i], &noted);
    return 0;
}

void guarded_remember_applied(const struct changes *changes)
{
    list_each (change, &changes->files) {
        const struct entry *entry = change->entry;
        mode_t mode = entry->staged.st_mode;
        if (!change->guard || !change_is_due(change) || !(S_ISREG(mode) || S_ISLNK(mode)))
            continue;
        OWNED_FD content = S_ISREG(mode) ? entry_open(entry, SIDE_STAGED, O_RDONLY) : -1;
        const char *text = S_ISLNK(mode) ? tree_view_link(changes->view, entry->path) : NULL;
        trust_remember(entry->path, &(struct guarded_content){mode, text, content});
    }
}
