#include "undo/held_marks.h"

#include "git/index.h"
#include "git/repository.h"
#include "guard/trust/held.h"
#include "util/fd.h"
#include "util/path.h"

#include <stdlib.h>
#include <string.h>

enum {
    LARGEST_INDEX = 1 << 30,
};

struct search {
    const struct classifier *classifier;
    const char *work_tree;
    held_list found;
};

static void add_if_markable(void *context, const struct index_entry *entry)
{
    struct search *search = context;
    void *mark = arena_mark();
    const char *path = path_join(search->work_tree, entry->path);

    if (entry->flags & INDEX_OVERLOOKED || classifier_has_guard(search->classifier, path))
        list_push(&search->found, (struct held_item){.path = path});
    else
        arena_rewind(mark);
}

static int by_path(const void *a, const void *b)
{
    return path_compare(((const struct held_item *)a)->path, ((const struct held_item *)b)->path);
}

static void clear_marks(const char *index, struct search *search)
{
    OWNED_FD fd = open_no_links(AT_FDCWD, index, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    BUFFER(bytes, LARGEST_INDEX);

    if (fd < 0 || buffer_read(&bytes, fd) < 0)
        return;
    /* An index does not say whether it has SHA-1 or SHA-256. */
    for (size_t hash_size = 20; hash_size <= 32; hash_size += 12) {
        search->found = (held_list){0};
        if (!index_parse((const unsigned char *)buffer_string(&bytes), bytes.length, hash_size,
                         add_if_markable, search))
            continue;
        if (search->found.count)
            qsort(search->found.items, search->found.count, sizeof(struct held_item), by_path);
        index_marks_clear(&search->found);
        return;
    }
}

/* NULL if it is neither beside the git folder nor the workspace. */
static const char *work_tree_for(const char *git, const char *workspace)
{
    if (strcmp(path_name(git), ".git") == 0)
        return path_parent(git);
    const char *own = repository_folder(workspace);
    return own && strcmp(own, git) == 0 ? workspace : NULL;
}

void undo_renew_held_marks(const struct undo_changes *changes, const struct classifier *classifier)
{
    const char *workspace = changes->history->workspace;
    bool has_index = false;

    list_each (change, &changes->list) {
        if (!undo_change_is_due(change) || !path_is_git_index(change->path))
            continue;
        struct search search = {
            classifier, work_tree_for(path_parent(change->path), workspace), {0}};
        if (search.work_tree)
            clear_marks(change->path, &search);
        has_index = true;
    }
    if (has_index)
        held_update_indexes(workspace);
}
