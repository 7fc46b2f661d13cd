/* sbx box SUB-VERB. */
#include "cli/box.h"

#include "cli/verbs.h"
#include "util/path.h"
#include "util/resolve.h"

#include <errno.h>

int box_verb_open(const struct options *options, const char *name, struct box *box,
                  struct error *error)
{
    struct workspace workspace;

    /* A box outlives its workspace, and must still be removable. */
    if (workspace_find(options->workspace, &workspace, error) < 0) {
        if (error->code != ENOENT)
            return -1;
        workspace.path = resolve_loosely(path_join(workspace.cwd, options->workspace));
    }
    return box_open(workspace.path, name ?: options->box ?: BOX_DEFAULT, box, error);
}

static const struct sub_verb sub_verbs[] = {
    {"ls", box_verb_ls, OPTIONS_WORKSPACE | OPTIONS_JSON | OPTIONS_ALL, 0, 0, "[--all] [--json]"},
    {"diff", box_verb_diff, OPTIONS_WORKSPACE | OPTIONS_STAT | OPTIONS_JSON | OPTIONS_TAIL, 0, 1,
     "[NAME] [--stat | --json] [-- PATH...]"},
    {"apply", box_verb_apply, OPTIONS_WORKSPACE | OPTIONS_FORCE | OPTIONS_GUARDED | OPTIONS_TAIL, 0,
     1, "[NAME] [--force] [--guarded] [-- PATH...]"},
    {"discard", box_verb_discard, OPTIONS_WORKSPACE | OPTIONS_FORCE | OPTIONS_TAIL, 0, 1,
     "[NAME] [--force] [-- PATH...]"},
    {"snapshot", box_verb_snapshot, OPTIONS_WORKSPACE, 2, 2, "NAME LABEL"},
    {"rollback", box_verb_rollback, OPTIONS_WORKSPACE | OPTIONS_FORCE, 2, 2,
     "NAME LABEL [--force]"},
    {"fork", box_verb_fork, OPTIONS_WORKSPACE, 2, 2, "NAME NEW"},
    {"cp", box_verb_cp, OPTIONS_WORKSPACE | OPTIONS_POLICY, 2, 2, "FILE NAME:PATH, or the reverse"},
    {"screenshot", box_verb_screenshot, OPTIONS_WORKSPACE | OPTIONS_POLICY, 2, 2, "NAME FILE"},
    {"pause", box_verb_pause, OPTIONS_WORKSPACE, 0, 1, "[NAME]"},
    {"resume", box_verb_resume, OPTIONS_WORKSPACE, 0, 1, "[NAME]"},
    {"stop", box_verb_stop, OPTIONS_WORKSPACE, 0, 1, "[NAME]"},
    {"rm", box_verb_rm, OPTIONS_WORKSPACE | OPTIONS_FORCE, 1, 1, "NAME [--force]"},
};

const struct sub_verbs box_verbs = {sub_verbs, COUNT(sub_verbs)};

int verb_box(int argc, char **argv)
{
    return verb_dispatch(sub_verbs, COUNT(sub_verbs), argc, argv);
}
