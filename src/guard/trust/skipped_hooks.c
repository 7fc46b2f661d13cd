#include "guard/trust/skipped_hooks.h"

#include "git/files.h"
#include "git/repository.h"
#include "guard/trust/held.h"
#include "util/date.h"
#include "util/path.h"
#include "util/remedy.h"
#include "util/say.h"
#include "util/words.h"

#include <unistd.h>

enum {
    CLOCK_TICK_MS = 10, /* by which a file's time may lag */
};

#define HUSKY_HOOKS ".husky/_"

static bool is_missing_hook(const struct held_item *item)
{
    return word_is_among(path_name(item->path), "pre-commit prepare-commit-msg commit-msg") &&
           access(item->path, X_OK) < 0;
}

void skipped_hooks_report(const char *workspace, int64_t wall_ms)
{
    ARENA_SCOPE;
    const char *folder = repository_folder(workspace);
    held_list items = {0};
    string_list cures = {0};
    struct timespec now;
    struct stat message;

    clock_gettime(CLOCK_REALTIME, &now);
    const int64_t start = time_in_nanoseconds(now) - (wall_ms + CLOCK_TICK_MS) * 1000000;
    if (!folder || lstat(path_join(folder, "COMMIT_EDITMSG"), &message) < 0 ||
        time_in_nanoseconds(message.st_ctim) < start)
        return;
    const char *common = repository_common(folder);
    held_store_list(&items);
    const char *husky = path_join(workspace, HUSKY_HOOKS);
    list_keep(
        item, &items,
        (path_under(item->path, husky) || path_under(item->path, path_join(common, "hooks"))) &&
            is_missing_hook(item));
    /* The step that installs them sees its own. */
    list_each (item, &items)
        if (time_in_nanoseconds(item->time) >= start + CLOCK_TICK_MS * 1000000LL)
            return;
    if (items.count)
        list_push(&cures, "`sbx audit held`, `sbx audit approve --all`");
    /* No step's change to this key is kept. */
    const bool has_husky = access(path_join(husky, "h"), F_OK) == 0 ||
                           (items.count && path_under(items.items[0].path, husky));
    if (has_husky &&
        !git_config_get(git_config_for_key(common, "hookspath"), "core", NULL, "hookspath"))
        list_push(&cures, "`git config core.hooksPath " HUSKY_HOOKS "`");
    if (cures.count)
        say_error(
            "git committed without the project's hooks, which a step has installed (%s %s%s%s "
            "outside, and then amend the commit)",
            remedy_profile() ? "ask the user to run" : "run", cures.items[0],
            cures.count > 1 ? " and " : "", cures.count > 1 ? cures.items[1] : "");
}
