/* sbx box cp. */
#include "cli/box.h"

#include "box/copy/cp.h"
#include "cli/run.h"
#include "supervisor/box/file_access.h"
#include "util/path.h"
#include "util/resolve.h"

#include <string.h>

/* The PATH of NAME:PATH, or NULL for a host's file. */
static const char *path_in_box(const char *word)
{
    size_t length = strcspn(word, ":/");

    return word[length] == ':' ? word + length + 1 : NULL;
}

static const char *as_steps_see(const char *path, const char *workspace, const char *home)
{
    if (path[0] == '~' && (!path[1] || path[1] == '/'))
        return arena_format("%s%s", home, path + 1);
    return path_join(workspace, path);
}

/* Through a stage the copy is other files than it is on the host, and would go on for ever. */
static bool is_into_itself(const struct copy_request *order, const char *workspace)
{
    const char *to = resolve_loosely(order->to);
    const char *rest = path_under(to, path_clean(order->from));

    return !order->inward && path_under(to, workspace) && rest && rest[0];
}

int box_verb_cp(const struct options *options, struct error *error)
{
    struct copy_request order = {.inward = path_in_box(options->words[1])};
    const char *boxed = options->words[order.inward], *host = options->words[!order.inward];
    const char *inside = path_in_box(boxed);
    struct workspace workspace;
    struct policy policy;
    struct box_files files;

    if (!inside || path_in_box(host) || !host[0])
        return fail(error, "give one file of the host and one NAME:PATH in a box (write a host's "
                           "file that has a colon as ./FILE)");
    if (strcmp(host, "-") == 0)
        return fail(error, "`sbx box cp` takes no stream (use `sbx -b NAME cat` or `tar`)");
    const char *name = inside - 1 > boxed ? arena_slice(boxed, inside - 1 - boxed) : options->box ?: BOX_DEFAULT;
    if (options_load(options, &workspace, &policy, error) < 0 ||
        run_recall_image(name, &workspace, &policy, error) < 0 ||
        box_files_open(&policy, &workspace, name, &files, error) < 0)
        return -1;

    string_list unsafe = {0};
    if (!workspace.refused)
        list_push(&unsafe, workspace.path);
    inside = as_steps_see(inside, workspace.path, files.home);
    host = path_join(workspace.cwd, host);
    order.root = files.root;
    order.uid = files.uid;
    order.gid = files.gid;
    order.from = order.inward ? host : inside;
    order.to = order.inward ? inside : host;
    order.unsafe = &unsafe;
    int code = is_into_itself(&order, workspace.path)
                   ? fail(error, "cannot copy %s into itself (choose a place outside it)", inside)
                   : box_copy(&order, error);
    box_files_close(&files);
    return code;
}
