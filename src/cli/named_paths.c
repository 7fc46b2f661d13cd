#include "cli/named_paths.h"

#include "util/path.h"
#include "util/resolve.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

/* Only the way to the workspace is resolved. Within it, a link may be what is meant. */
static const char *place_in(const char *workspace, const char *path)
{
    for (const char *above = path; above[1] && !path_under(path, workspace);
         above = path_parent(above))
        if (strcmp(resolve_loosely(above), workspace) == 0)
            return path_join(workspace, path_under(path, above));
    return path;
}

int named_paths(const struct options *options, const char *workspace, string_list *paths,
                struct error *error)
{
    char cwd[PATH_MAX];
    /* As for a step, a current folder outside a pinned workspace means its root. */
    const char *start = getcwd(cwd, sizeof cwd) && path_under(cwd, workspace) ? cwd : workspace;

    *paths = (string_list){0};
    if (options->tail && !options->tail[0])
        return fail(error, "no path follows -- (leave it out to mean everything)");
    for (char **word = options->tail; word && *word; word++) {
        if (!**word)
            return fail(error, "an empty path names nothing (leave out -- to mean everything)");
        list_push(paths, place_in(workspace, path_clean(path_join(start, *word))));
    }
    return 0;
}
