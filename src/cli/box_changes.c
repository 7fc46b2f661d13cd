/* sbx box diff|apply|discard. */
#include "cli/box.h"

#include "box/apply/apply.h"
#include "box/diff/patch.h"
#include "cli/named_paths.h"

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

int box_verb_diff(const struct options *options, struct error *error)
{
    CHANGES(changes);
    string_list paths;
    struct box box;

    if (options->stat && options->json)
        return fail(error, "--stat and --json are two forms of the same list (choose one)");
    if (open_staged(options, &box, error) < 0 ||
        named_paths(options, box.workspace, &paths, error) < 0)
        return -1;
    entry_ignore_modes();
    if (changes_find(&box, &changes, error) < 0 || changes_choose(&changes, &paths, error) < 0)
        return -1;
    /* A pager may keep this waiting, and steps must not wait with it. */
    stage_unlock(&changes.stage);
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
        named_paths(options, box.workspace, &request.paths, error) < 0)
        return -1;
    return box_apply(&box, &request, error);
}

int box_verb_discard(const struct options *options, struct error *error)
{
    string_list paths;
    struct box box;

    if (open_staged(options, &box, error) < 0 ||
        named_paths(options, box.workspace, &paths, error) < 0)
        return -1;
    return box_discard(&box, &paths, options->force, error);
}
