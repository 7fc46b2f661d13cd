#include "supervisor/auto_checked.h"

#include "broker/writes/broker.h"
#include "guard/inventory.h"
#include "util/digest.h"
#include "util/folders.h"
#include "util/glob.h"
#include "util/path.h"
#include "util/say.h"
#include "util/words.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#define WORD_ENDS " \t\r\n;&|()<>`\"'"

static const char always[] = "git npx pnpx bunx yarn";
static const char managers[] = "npm pnpm bun deno pip pip3 uv poetry pdm pipenv composer bundle "
                               "mise pre-commit prek lefthook hk husky";
static const char verbs[] = "install i ci add sync update up upgrade rebuild require "
                            "init create create-project dlx exec use prepare";

/*
 * Git, and package managers when they install or scaffold, change guarded files in their everyday
 * work. A wrong yes costs only time, so any word of a shell's script counts, wherever it stands.
 */
static bool runs_git_or_installer(char *const *argv)
{
    bool has_manager = false;
    ARENA_SCOPE;

    for (; *argv; argv++) {
        each_word (word, *argv, WORD_ENDS) {
            const char *slash = strrchr(word, '/'), *name = slash ? slash + 1 : word;
            if (word_is_among(name, always) || (has_manager && word_is_among(word, verbs)))
                return true;
            has_manager |= word_is_among(name, managers);
        }
    }
    return false;
}

/* Only a coding agent's profile has a `state` rule. */
static bool runs_agent(const struct policy *policy)
{
    list_each (rule, &policy->paths)
        if (rule->kind == PATH_STATE)
            return true;
    return false;
}

static void note_match(void *has_match, const void *rule, const char *path)
{
    (void)rule, (void)path;
    *(bool *)has_match = true;
}

/* Git's own hooks and settings do not count: every repository has them. */
static bool has_guarded_files(const struct policy *policy, const struct workspace *workspace)
{
    LIST(struct glob) globs = {0};
    bool has_match = false;
    struct stat status;
    struct error error;
    struct baseline names = {0};

    list_each (rule, &policy->paths) {
        const char *name = path_under(rule->path, workspace->path);
        if (rule->kind != PATH_GUARD || !name)
            continue;
        if (rule->origin.is_default)
            baseline_add_name(&names, workspace->path, name, rule->glob);
        if (rule->glob)
            list_push(&globs, path_rule_glob(rule, rule->path));
        else if (lstat(rule->path, &status) == 0)
            return true;
    }
    glob_walk(globs.items, globs.count, note_match, &has_match, &error);
    return has_match || inventory_take(&names, workspace->path, INVENTORY_DEEP_NAMES).names.count;
}

bool auto_checked_is_wanted(const struct policy *policy, const struct workspace *workspace,
                            char *const *argv)
{
    if (policy->checked != CHECKED_AUTO || policy->workspace != WORKSPACE_WRITE ||
        workspace->refused)
        return false;
    return runs_agent(policy) ||
           (runs_git_or_installer(argv) && has_guarded_files(policy, workspace));
}

bool auto_checked_is_possible(const struct policy *policy)
{
    return policy->checked == CHECKED_AUTO && !broker_why_unavailable(policy);
}

/* An empty file, notices/1/SHA-256-OF-THE-WORKSPACE-AND-THE-TEXT, records that it was said. */
static bool is_news(const char *workspace, const char *text)
{
    const char *both = arena_format("%s\n%s", workspace, text);
    const char *folder = path_join(folder_state(), "notices/1");
    const char *record = path_join(folder, digest_string(both));

    return folder_make(folder) < 0 || mknod(record, S_IFREG | 0600, 0) == 0 || errno != EEXIST;
}

const char *auto_checked_explain(const struct policy *policy, const struct workspace *workspace)
{
    const char *why = policy->checked == CHECKED_AUTO ? broker_why_unavailable(policy) : NULL;

    if (why && !say_is_quiet() && is_news(workspace->path, why))
        say("writes are direct here, so guards act after the fact and nothing can be undone. They "
            "cannot be checked: %s",
            why);
    return why;
}
