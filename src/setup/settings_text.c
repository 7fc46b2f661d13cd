/* npm and GitHub Actions. */
#include "setup/settings.h"

#include "setup/wiring.h"
#include "util/fd.h"
#include "util/path.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

static const char workflow_defaults[] =
    "defaults: # by `sbx setup github-actions`\n"
    "  run:\n"
    "    shell: env SBX_PROFILE=" GITHUB_PROFILE " SBX_BOX=ci sbx-sh -eo pipefail {0}\n";

/* The first line that begins with `key`, after any of `indent`, and then has `separator`. */
static const char *find_key(const char *text, const char *indent, const char *key, char separator)
{
    for (const char *line = text; line; line = strchr(line, '\n'), line += line != NULL) {
        const char *word = line + strspn(line, indent);
        if (strncmp(word, key, strlen(key)) == 0 &&
            word[strlen(key) + strspn(word + strlen(key), " \t")] == separator)
            return line;
    }
    return NULL;
}

static const char *splice_text(const char *text, const char *at, size_t removed, const char *added)
{
    return arena_format("%.*s%s%s", (int)(at - text), text, added, at + removed);
}

int wire_npm(struct setup *setup, struct error *error)
{
    const char *ours = setup->undo ? "" : arena_format("script-shell=%s\n", setup->launcher);
    struct edit edit;

    if (edit_open(path_join(setup->workspace, NPM_SETTINGS), &edit, error) < 0)
        return -1;
    const char *text = edit.old ?: "", *first = NULL;
    for (const char *line = text; (line = find_key(line, " \t", "script-shell", '='));) {
        size_t length = strcspn(line, "\n");
        if (!settings_name_launcher(arena_slice(line, length)) && !setup->undo)
            return fail(error, "%s already has `%.*s` (remove that first)", edit.path, (int)length,
                        line);
        if (!first && settings_name_launcher(arena_slice(line, length)))
            first = line;
        line += length;
    }
    if (!first && setup->undo)
        return 0;
    /* At the top, where it belongs to no [section]. */
    size_t length = first ? strcspn(first, "\n") : 0;
    edit.new = splice_text(text, first ?: text, length + (first && first[length]), ours);
    edit.new = *edit.new ? edit.new : NULL;
    edit_keep(&edit, &setup->edits);
    return 0;
}

const char *obstacle_npm(const struct setup *setup)
{
    const char *shell = getenv("npm_config_script_shell") ?: getenv("NPM_CONFIG_SCRIPT_SHELL");

    return shell && *shell && strcmp(shell, setup->launcher) != 0
               ? "the variable npm_config_script_shell overrides .npmrc (unset it)"
               : NULL;
}

static int read_workflows(const char *workspace, edit_list *workflows, struct error *error)
{
    const char *folder = path_join(workspace, ".github/workflows");
    struct dirent **entries;
    int count = scandir(folder, &entries, NULL, alphasort), result = 0;

    for (int i = 0; i < count; i++) {
        const char *suffix = strrchr(entries[i]->d_name, '.') ?: "";
        struct edit edit;
        if (result == 0 && (strcmp(suffix, ".yml") == 0 || strcmp(suffix, ".yaml") == 0) &&
            (result = edit_open(path_join(folder, entries[i]->d_name), &edit, error)) == 0 &&
            edit.old)
            list_push(workflows, edit);
        free(entries[i]);
    }
    if (count >= 0)
        free(entries);
    return result;
}

/* A workflow with `defaults` of its own, or a job on another system, is left to the user. */
static const char *place_for_defaults(const char *text)
{
    return find_key(text, "", "defaults", ':') || strstr(text, "windows-") || strstr(text, "macos-")
               ? NULL
               : find_key(text, "", "jobs", ':');
}

int wire_github(struct setup *setup, struct error *error)
{
    edit_list workflows = {0};

    if (read_workflows(setup->workspace, &workflows, error) < 0)
        return -1;
    list_each (edit, &workflows) {
        const char *at =
            setup->undo ? strstr(edit->old, workflow_defaults) : place_for_defaults(edit->old);
        if (!at)
            continue;
        size_t length = strlen(workflow_defaults);
        if (setup->undo && at[length] == ' ')
            return fail(error, "%s has more `defaults` than sbx wrote (remove its `shell` by hand)",
                        edit->path);
        edit->new = setup->undo ? splice_text(edit->old, at, length, "")
                                : splice_text(edit->old, at, 0, workflow_defaults);
        edit_keep(edit, &setup->edits);
    }
    return 0;
}

static bool uses_action(const char *text)
{
    for (const char *line = text; (line = find_key(line, " -", "uses", ':'));) {
        size_t length = strcspn(line, "\n");
        if (memmem(line, length, "sbx", 3))
            return true;
        line += length;
    }
    return false;
}

const char *obstacle_github(const struct setup *setup)
{
    edit_list workflows = {0};
    struct error error;

    if (read_workflows(setup->workspace, &workflows, &error) < 0)
        return arena_string(error.text);
    list_each (edit, &workflows) {
        if (!strstr(edit->old, "sbx-sh"))
            return arena_format("%s has `defaults` of its own, or jobs for other systems, and was "
                                "left alone (give its Linux jobs `%.*s`)",
                                path_name(edit->path),
                                (int)strcspn(strstr(workflow_defaults, "shell:"), "\n"),
                                strstr(workflow_defaults, "shell:"));
        if (!uses_action(edit->old))
            return arena_format(
                "%s does not install sbx, so its steps fail (after the checkout, add "
                "a step that `uses` sbx's repository)",
                path_name(edit->path));
    }
    return workflows.count ? NULL
                           : ".github/workflows has no workflow (write one, and run `sbx setup "
                             "github-actions` again)";
}
