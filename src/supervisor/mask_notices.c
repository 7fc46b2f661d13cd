#include "supervisor/mask_notices.h"

#include "audit/advice.h"
#include "plan/default_masks.h"
#include "util/path.h"
#include "util/say.h"

enum {
    MOST_NAMED = 5,
};

/* As a flag would have to name it. */
static const char *from_current_folder(const struct workspace *workspace, const char *path)
{
    return path_under(path, workspace->cwd) ?: path;
}

void mask_notice_add(struct outcome *outcome, const struct workspace *workspace,
                     const struct masked_file *file)
{
    const char *path = from_current_folder(workspace, file->path);

    list_push(&outcome->masked, path_under(file->path, workspace->path) ?: file->path);
    if (!say_is_quiet() && default_mask_is_news(workspace->path, file))
        say("masked in %s: %s (to show the real file, add --unmask %s)", path, file->what,
            advice_quote(path));
}

void mask_notice_at_end(const struct outcome *outcome, const struct workspace *workspace,
                        bool in_box)
{
    const char *flags = "";

    if (!outcome->masked.count || !outcome->has_run || outcome->exit == 0)
        return;
    for (size_t i = 0; i < outcome->masked.count && i < MOST_NAMED; i++) {
        const char *path = path_join(workspace->path, outcome->masked.items[i]);
        flags = arena_format("%s --unmask %s", flags,
                             advice_quote(from_current_folder(workspace, path)));
    }
    say("the command ran with secret values masked; if it needs them, or must change or move their "
        "files, %sadd%s",
        in_box ? "stop the box and " : "",
        outcome->masked.count > MOST_NAMED ? " --unmask '**'" : flags);
}
