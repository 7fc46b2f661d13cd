#include "setup/build_tools.h"

#include "setup/agents.h"
#include "setup/settings.h"
#include "setup/wiring.h"
#include "util/confined.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/sorted.h"
#include "util/words.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <unistd.h>

#define WORKFLOW_SHELL \
    "shell: env SBX_PROFILE=" GITHUB_PROFILE " SBX_BOX=ci sbx-sh -eo pipefail {0}"

static const char workflow_defaults[] =
    "defaults: # by `sbx setup github-actions`\n  run:\n    " WORKFLOW_SHELL "\n";

/* The first line that begins with `key`, after any of `indent`, and then has `separator`. */
static const char *find_key(const char *text, const char *indent, const char *key, char separator)
{
    for (const char *line = text; line; line = strchr(line, '\n'), line += line != NULL) {
        const char *rest = after_prefix(line + strspn(line, indent), key);
        if (rest && *after_blanks(rest) == separator)
            return line;
    }
    return NULL;
}

struct search {
    const char *(*find)(const char *text);
    const char *text;
};

static bool answer_search(const void *input, struct buffer *answer)
{
    const struct search *search = input;
    const char *found = search->find(search->text);
    const size_t offset = found ? found - search->text : 0;

    buffer_add(answer, &offset, found ? sizeof offset : 0);
    return true;
}

/* Runs `finder` on a file's old text in a confined child, since a step may have written it. */
static int search_file(const struct edit *edit, const char *(*finder)(const char *text),
                       const char **found, struct error *error)
{
    const struct search search = {finder, edit->old};
    size_t offset = 0;
    BUFFER(answer, sizeof offset);

    *found = NULL;
    if (!edit->old)
        return 0;
    if (confined_run(&(struct confined){.work = answer_search, .input = &search}, &answer) < 0)
        return fail_errno(error, "cannot parse %s", edit->path);
    memcpy(&offset, buffer_string(&answer), answer.length);
    *found = answer.length && offset < strlen(edit->old) ? edit->old + offset : NULL;
    return 0;
}

static const char *splice_text(const char *text, const char *at, size_t removed, const char *added)
{
    return arena_format("%.*s%s%s", (int)(at - text), text, added, at + removed);
}

static const char *find_shell(const char *text, bool is_ours)
{
    for (const char *line = text; (line = find_key(line, " \t", "script-shell", '='));) {
        size_t length = strcspn(line, "\n");
        if (settings_name_launcher(arena_slice(line, length)) == is_ours)
            return line;
        line += length;
    }
    return NULL;
}

static const char *find_our_shell(const char *text)
{
    return find_shell(text, true);
}

static const char *find_other_shell(const char *text)
{
    return find_shell(text, false);
}

int wire_npm(struct setup *setup, struct error *error)
{
    struct edit edit;

    if (settings_open(setup, NPM_SETTINGS, &edit, error) < 0)
        return -1;
    const char *text = edit.old ?: "", *first, *other = NULL;
    if (!setup->undo && search_file(&edit, find_other_shell, &other, error) < 0)
        return -1;
    /* The user's own shell stays for other projects. obstacle_npm() says what that leaves out. */
    if (other && setup->user && !settings_are_tracked(setup))
        return 0;
    if (other)
        return fail(error, "%s already has `%.*s` (remove that first)", edit.path,
                    (int)strcspn(other, "\n"), other);
    if (search_file(&edit, find_our_shell, &first, error) < 0)
        return -1;
    if (!first && setup->undo)
        return 0;
    /* Blanks around the sign record that the file was there, and empty. */
    const bool was_empty =
        first ? after_prefix(first, "script-shell = ") != NULL : edit.old && !*text;
    const char *ours =
        setup->undo ? ""
                    : arena_format("script-shell%s%s\n", was_empty ? " = " : "=", setup->launcher);
    /* At the top, where it belongs to no [section]. */
    size_t length = first ? strcspn(first, "\n") : 0;
    edit.new = splice_text(text, first ?: text, length + (first && first[length]), ours);
    edit.new = *edit.new || was_empty ? edit.new : NULL;
    edit_keep(&edit, &setup->edits);
    return 0;
}

const char *obstacle_npm(const struct setup *setup)
{
    const char *of_user = settings_of_user(NPM_SETTINGS);

    if (access(wiring_launcher(NULL, "npm"), F_OK) == 0 &&
        !settings_name_launcher(file_text(of_user, 4 << 20)))
        return arena_format("%s has a script-shell of its own, so npm is not wired in other work "
                            "trees (remove that, and run `sbx setup npm`)",
                            of_user);
    const char *shell = getenv("npm_config_script_shell") ?: getenv("NPM_CONFIG_SCRIPT_SHELL");

    return shell && *shell && strcmp(shell, setup->launcher) != 0
               ? "the variable npm_config_script_shell overrides .npmrc (unset it)"
               : NULL;
}

static int read_workflows(const char *workspace, edit_list *workflows, struct error *error)
{
    const char *folder = path_join(workspace, ".github/workflows");
    OWNED_DIR dir = dir_open(folder);
    string_list names = {0};

    dir_names(dir, &names);
    strings_sort(&names);
    list_keep(name, &names, word_matches(*name, "*.yml *.yaml", 0));
    list_each (name, &names) {
        struct edit edit;
        if (edit_open(path_join(folder, *name), &edit, error) < 0)
            return -1;
        if (edit.old)
            list_push(workflows, edit);
    }
    return 0;
}

/* Whether a line's words name a runner that is no Linux machine with user namespaces. */
static bool names_other_runner(const char *line, const char *patterns)
{
    string_list words = words_of(line, " \t\r,:[]{}()'\"");

    list_each (word, &words)
        if (word_matches(*word, patterns, FNM_CASEFOLD))
            return true;
    return false;
}

/* The first line that gives a job another system, or a container, where sbx cannot start. */
static const char *find_other_runner(const char *text)
{
    for (const char *start = text; *start; start += strcspn(start, "\n"), start += *start != '\0') {
        const char *line = arena_slice(start, strcspn(start, "#\n"));
        bool has_labels = find_key(line, " -", "runs-on", ':') ||
                          find_key(line, " -", "labels", ':') || find_key(line, " -", "os", ':') ||
                          !strchr(line, ':');
        if (find_key(line, " ", "container", ':') ||
            names_other_runner(line, "windows-* macos-* ubuntu-slim") ||
            (has_labels && names_other_runner(line, "windows macos")))
            return start;
    }
    return NULL;
}

/* A workflow with `defaults` of its own, or a job on another system, is left to the user. */
static const char *place_for_defaults(const char *text)
{
    return find_key(text, "", "defaults", ':') || find_other_runner(text)
               ? NULL
               : find_key(text, "", "jobs", ':');
}

int wire_github(struct setup *setup, struct error *error)
{
    edit_list workflows = {0};

    if (read_workflows(setup->workspace, &workflows, error) < 0)
        return -1;
    list_each (edit, &workflows) {
        const char *at = strstr(edit->old, workflow_defaults);
        if (!setup->undo && search_file(edit, place_for_defaults, &at, error) < 0)
            return -1;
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

static const char *find_action(const char *text)
{
    for (const char *line = text; (line = find_key(line, " -", "uses", ':'));) {
        size_t length = strcspn(line, "\n");
        if (memmem(line, length, "sbx", 3))
            return line;
        line += length;
    }
    return NULL;
}

const char *obstacle_github(const struct setup *setup)
{
    edit_list workflows = {0};
    struct error error;

    if (read_workflows(setup->workspace, &workflows, &error) < 0)
        return arena_string(error.text);
    list_each (edit, &workflows) {
        if (!strstr(edit->old, "sbx-sh"))
            return arena_format(
                "%s has `defaults` of its own, or jobs in containers or for other systems, and was "
                "left alone (give its Linux jobs `%s`)",
                path_name(edit->path), WORKFLOW_SHELL);
        const char *action, *runner = NULL;
        if (strstr(edit->old, workflow_defaults) &&
            search_file(edit, find_other_runner, &runner, &error) < 0)
            return arena_string(error.text);
        if (runner)
            return arena_format("%s has a job that cannot run sbx (move the `defaults` at its top "
                                "to its Linux jobs)",
                                path_name(edit->path));
        if (search_file(edit, find_action, &action, &error) < 0)
            return arena_string(error.text);
        if (!action)
            return arena_format(
                "%s does not install sbx, so its steps fail (after the checkout, add "
                "a step that `uses` sbx's repository)",
                path_name(edit->path));
    }
    return workflows.count ? NULL
                           : ".github/workflows has no workflow (write one, and run `sbx setup "
                             "github-actions` again)";
}
