#include "setup/wiring.h"

#include "git/repository.h"
#include "plan/spec.h"
#include "setup/agent_folder.h"
#include "setup/work_trees.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/written.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const struct {
    const char *agent, *folder, *files[2];
} settings[] = {
    {"claude", CLAUDE_FOLDER, {CLAUDE_SETTINGS}},
    {"codex", CODEX_FOLDER, {CODEX_HOOKS, CODEX_RULES}},
    {"gemini", GEMINI_FOLDER, {GEMINI_SETTINGS}},
    {"npm", NULL, {NPM_SETTINGS}},
};

static const char *wiring_folder(const char *workspace)
{
    char *name = arena_format("%.32s", path_name(workspace));

    for (char *letter = name; *letter; letter++)
        if (!isalnum((unsigned char)*letter))
            *letter = '_';
    return arena_format("%s/" WIRING_FOLDER "/%s-%.16s", folder_config(), name,
                        digest_hex(workspace, strlen(workspace)));
}

/* Not the bare name: Gemini CLI would take that for itself. */
const char *wiring_launcher(const char *workspace, const char *agent)
{
    return arena_format("%s/%s_shell", wiring_folder(workspace), agent);
}

const char *wiring_profile(const char *workspace, const char *agent)
{
    return arena_format("%s/%s.ini", wiring_folder(workspace), agent);
}

/* The wiring folder that an agent's settings name, or NULL. */
static const char *folder_named_in(const char *file)
{
    const char *root = path_join(folder_config(), WIRING_FOLDER "/");
    BUFFER(text, 4 << 20);

    file_read(AT_FDCWD, file, &text);
    const char *found = strstr(buffer_string(&text), root);
    return found ? arena_slice(found, strlen(root) + strcspn(found + strlen(root), "/")) : NULL;
}

const char *wiring_inherited_profile(const char *workspace, const char *agent)
{
    const char *git = repository_folder(workspace);

    for (size_t i = 0; i < COUNT(settings); i++) {
        if (strcmp(settings[i].agent, agent) != 0)
            continue;
        const char *folder = folder_named_in(path_join(workspace, settings[i].files[0]));
        if (folder)
            return arena_format("%s/%s.ini", folder, agent);
    }
    if (!git || repository_common(git) == git)
        return NULL;
    const char *project = path_parent(repository_common(git));
    return work_tree_is_linked(workspace, project) ? wiring_profile(project, agent) : NULL;
}

/* By the end of the path: the agent may have another configuration folder than `sbx setup` had. */
const char *wiring_calling_agent(const char *workspace)
{
    const char *profile = strstr(getenv("SBX_PROFILE") ?: "", "/sbx/" WIRING_FOLDER "/");

    for (size_t i = 0; profile && i < COUNT(settings); i++)
        if (strstr(wiring_profile(workspace, settings[i].agent), profile))
            return settings[i].agent;
    return NULL;
}

const char *wiring_agent_folder(const char *agent)
{
    for (size_t i = 0; i < COUNT(settings); i++)
        if (strcmp(settings[i].agent, agent) == 0)
            return settings[i].folder;
    return NULL;
}

void wiring_show(const char *program, struct policy *policy)
{
    struct resolved found;

    if (resolve(program, &found) == 0 && !written_link(&found, &(string_list){0}))
        list_push(&policy->paths, (struct path_rule){.kind = PATH_READ,
                                                     .path = program,
                                                     .optional = true,
                                                     .origin = {"sbx-sh", 0, .is_default = true}});
}

void wiring_protect(const char *project, const char *workspace, struct policy *policy)
{
    if (access(path_join(folder_config(), WIRING_FOLDER), F_OK) < 0)
        return;
    for (size_t i = 0; i < COUNT(settings); i++) {
        const char *launcher = wiring_launcher(project, settings[i].agent);
        if (access(launcher, F_OK) < 0)
            continue;
        for (size_t j = 0; j < COUNT(settings[i].files) && settings[i].files[j]; j++)
            list_push(&policy->files, path_join(workspace, settings[i].files[j]));
        if (settings[i].folder)
            agent_folders_guard(workspace, settings[i].folder, policy);
        wiring_show(launcher, policy);
    }
}

bool wiring_is_unguarded(const struct policy *policy, const char *folder)
{
    list_each (rule, &policy->paths)
        if (rule->kind == PATH_UNGUARD && !rule->glob && path_under(folder, path_clean(rule->path)))
            return true;
    return false;
}

void wiring_guard_search_path(const char *workspace, struct policy *policy)
{
    for (char *rest = arena_string(getenv("PATH") ?: ""), *entry; (entry = strsep(&rest, ":"));) {
        const char *folder = path_clean(path_join(workspace, entry));
        folder = path_under(folder, workspace) ? folder : resolve_loosely(folder);
        const char *name = path_under(folder, workspace);
        if (name && *name && !wiring_is_unguarded(policy, folder))
            list_push(&policy->paths, (struct path_rule){.kind = PATH_GUARD,
                                                         .path = folder,
                                                         .origin = {.file = "the agent's PATH"}});
    }
}

bool wiring_is_inside(void)
{
    return access(SANDBOX_OWN_FOLDER, F_OK) == 0;
}
