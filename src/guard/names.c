#include "guard/sweep.h"

#include "base/glob.h"
#include "base/listing.h"
#include "base/path.h"
#include "base/resolve.h"
#include "base/say.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#define WHY "it appeared during the step, and the host would run or obey it"

/* The path held no link when the step began, so a link on the way is the step's, and is enough. */
static void hold_if_there(struct sweep *sweep, const char *path)
{
    struct resolved found;

    if (resolve_is_missing(path))
        return;
    hold_unlock(&sweep->writable, path);
    bool exists = resolve(path, &found) == 0;
    if (found.links.count)
        hold(sweep, found.links.items[0].path, WHY);
    else if (exists)
        hold(sweep, path, WHY);
}

struct matches {
    const struct sweep *sweep;
    string_list before, new;
};

static int by_text(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* A match that is not sbx's to rename is cut off at a link that the step could have made. */
static const char *part_to_hold(const struct sweep *sweep, const struct resolved *way,
                                const char *place)
{
    if (path_under_any(place, &sweep->writable))
        return place;
    list_each (link, &way->links)
        if (path_under_any(link->path, &sweep->writable) &&
            !survey_find(sweep->survey, SURVEY_PRESENT, link->path))
            return link->path;
    return place;
}

static void note_match(void *context, const void *owner, const char *path)
{
    struct matches *matches = context;
    const string_list *before = &matches->before;
    struct resolved way;

    resolve_if_there(path_parent(path), &way);
    const char *place = path_join(way.path, path_name(path));
    if (fnmatch("*" HELD_SUFFIX, path_name(path), 0) != 0 &&
        !survey_is_lifted(matches->sweep->survey, owner, place) &&
        !(before->count && bsearch(&place, before->items, before->count, sizeof place, by_text)))
        list_push(&matches->new, part_to_hold(matches->sweep, &way, place));
}

static void sweep_globs(struct sweep *sweep, const struct listing *root)
{
    struct matches matches = {.sweep = sweep};
    LIST(struct glob) globs = {0};
    struct error error;

    list_each (item, &sweep->survey->items)
        if (item->kind == SURVEY_GLOB && !listing_lacks(root, item->path, item->detail))
            list_push(&globs, (struct glob){item->path, item->detail, item, GLOB_FOLDS});
    if (!globs.count)
        return;
    /* A folder that cannot be listed is held whole, and these cannot be. */
    list_each (folder, &sweep->writable)
        hold_unlock(&sweep->writable, *folder);
    matches.before = survey_paths(sweep->survey, SURVEY_PRESENT);
    if (matches.before.count)
        qsort(matches.before.items, matches.before.count, sizeof *matches.before.items, by_text);
    if (glob_walk(globs.items, globs.count, note_match, &matches, &error) < 0)
        say_error("not every guard could be checked: %s", error.text);
    list_each (path, &matches.new)
        hold(sweep, *path, WHY);
}

void sweep_names(struct sweep *sweep)
{
    struct listing root = listing_read(sweep->workspace);

    list_each (item, &sweep->survey->items)
        if (item->kind == SURVEY_ABSENT && !listing_lacks(&root, item->path, NULL))
            hold_if_there(sweep, item->path);
    sweep_globs(sweep, &root);
}
