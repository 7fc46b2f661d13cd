/* sbx box diff|apply|discard. */
#include "cmd/box.h"

#include "base/path.h"
#include "base/resolve.h"
#include "box/apply.h"
#include "box/patch.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

static int open_staged(const struct options *options, struct box *box, struct error *error)
{
    if (box_verb_open(options, options->words[0], box, error) < 0)
        return -1;
    if (!box->staged)
        return fail(error,
                    "box %s is not staged: its steps write straight to the workspace (make one "
                    "with --stage)",
                    box->name);
    return 0;
}

/* Only the way to the workspace is resolved. Within it, a link may be what is to be applied. */
static const char *place_in(const char *workspace, const char *path)
{
    for (const char *above = path; above[1] && !path_under(path, workspace);
         above = path_parent(above))
        if (strcmp(resolve_loosely(above), workspace) == 0)
            return path_join(workspace, path_under(path, above));
    return path;
}

static int named_paths(const struct options *options, const struct box *box, string_list *paths,
                       struct error *error)
{
    char cwd[PATH_MAX];
    /* As for a step, a current folder outside a pinned workspace means its root. */
    const char *start =
        getcwd(cwd, sizeof cwd) && path_under(cwd, box->workspace) ? cwd : box->workspace;

    *paths = (string_list){0};
    if (options->tail && !options->tail[0])
        return fail(error, "no path follows -- (leave it out to mean everything)");
    for (char **word = options->tail; word && *word; word++) {
        if (!**word)
            return fail(error, "an empty path names nothing (leave out -- to mean everything)");
        list_push(paths, place_in(box->workspace, path_clean(path_join(start, *word))));
    }
    return 0;
}

int box_verb_diff(const struct options *options, struct error *error)
{
    CHANGES(changes);
    string_list paths;
    struct box box;

    if (options->stat && options->json)
        return fail(error, "--stat and --json are two forms of the same list (choose one)");
    if (open_staged(options, &box, error) < 0 || named_paths(options, &box, &paths, error) < 0)
        return -1;
    entry_ignore_modes();
    if (changes_find(&box, &changes, error) < 0 || changes_choose(&changes, &paths, error) < 0)
        return -1;
    /* A pager may keep this waiting, and steps must not wait with it. */
    touched_unlock(&changes.touched);
    box_unlock(&box);
    return (options->json   ? patch_print_json
            : options->stat ? patch_print_stat
                            : patch_print)(&changes, error);
}

int box_verb_apply(const struct options *options, struct error *error)
{
    struct apply_request request = {.force = options->force, .guarded = options->guarded};
    struct box box;

    if (open_staged(options, &box, error) < 0 ||
        named_paths(options, &box, &request.paths, error) < 0)
        return -1;
    return box_apply(&box, &request, error);
}

int box_verb_discard(const struct options *options, struct error *error)
{
    string_list paths;
    struct box box;

    if (open_staged(options, &box, error) < 0 || named_paths(options, &box, &paths, error) < 0)
        return -1;
    return box_discard(&box, &paths, options->force, error);
}
