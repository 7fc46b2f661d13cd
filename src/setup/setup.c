#include "setup/setup.h"

#include "plan/spec.h"
#include "policy/edit.h"
#include "policy/load.h"
#include "setup/agents.h"
#include "setup/invocation.h"
#include "setup/json_text.h"
#include "setup/settings.h"
#include "setup/wiring.h"
#include "setup/work_trees.h"
#include "util/confined.h"
#include "util/confined_json.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/replacement.h"
#include "util/resolve.h"
#include "util/sorted.h"
#include "util/words.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    LARGEST_FILE = 4 << 20,
};

int edit_open(const char *path, struct edit *edit, struct error *error)
{
    BUFFER(text, LARGEST_FILE);
    struct resolved found;
    bool exists = resolve(path, &found) == 0;

    *edit = (struct edit){.path = path, .mode = 0644};
    if (!exists && errno != ENOENT)
        return fail_errno(error, "cannot read %s", path);
    /* A cloned repository could aim it at any file of the user's. */
    if (found.links.count)
        return fail(error, "%s is a link, and setup writes through none (put a copy in its place)",
                    found.links.items[0].path);
    if (!exists)
        return 0;
    if (file_read(AT_FDCWD, path, &text) < 0)
        return fail_errno(error, "cannot read %s", path);
    if (!(edit->old = edit->new = buffer_text(&text)))
        return fail(error, "%s is not UTF-8 text", path);
    edit->mode = found.status.st_mode & 0777;
    edit->owner = found.status.st_uid;
    edit->group = found.status.st_gid;
    return 0;
}

void edit_keep(const struct edit *edit, edit_list *edits)
{
    if (!strings_equal(edit->old, edit->new))
        list_push(edits, *edit);
}

static bool answer_bare_text(const void *text, struct buffer *answer)
{
    buffer_add_string(answer, json_text_bare(text));
    return true;
}

static json_t *load_settings(const struct edit *edit, const char *text, struct error *error)
{
    BUFFER(bare, 2 * LARGEST_FILE);
    json_error_t problem;

    if (confined_run(&(struct confined){.work = answer_bare_text, .input = text}, &bare) < 0) {
        error_set_errno(error, "%s: the parser failed", edit->path);
        return NULL;
    }
    /* An agent passes over a file with what it cannot read, and so over the wiring in it. */
    if (edit->may_have_byte_order_mark)
        text = after_prefix(text, BYTE_ORDER_MARK) ?: text;
    text = edit->may_have_comments ? buffer_string(&bare) : text;
    if (!text[strspn(text, " \t\r\n")])
        return json_object();
    json_t *document = confined_json_load(text, strlen(text), &problem);
    if (json_is_object(document))
        return document;
    if (document)
        error_set(error, "%s holds no JSON object", edit->path);
    else
        error_set(error, "%s:%d: %s (correct that%s)", edit->path, problem.line, problem.text,
                  edit->may_have_comments ? ""
                                          : "; the agent reads only plain JSON, with no comments");
    json_decref(document);
    return NULL;
}

json_t *edit_read_json(const struct edit *edit, struct error *error)
{
    return edit->old ? load_settings(edit, edit->old, error) : json_object();
}

struct change {
    const char *text;
    json_t *wanted;
};

static bool answer_changed_text(const void *input, struct buffer *answer)
{
    const struct change *change = input;

    return json_text_change(change->text, change->wanted, answer);
}

int edit_write_json(struct edit *edit, const json_t *document, struct error *error)
{
    json_auto_t *before = edit_read_json(edit, error), *wanted = json_deep_copy(document);
    const struct change change = {edit->old, wanted};
    BUFFER(text, 2 * LARGEST_FILE);

    if (json_equal(before, document))
        return 0;
    if (confined_run(&(struct confined){.work = answer_changed_text, .input = &change}, &text) < 0)
        return fail_errno(error, "cannot change %s: the parser failed", edit->path);
    /* A file that setup made starts with its brace. */
    edit->new = text.length || after_prefix(edit->old ?: "", "\n") ? buffer_keep(&text) : NULL;
    json_auto_t *after = edit->new ? load_settings(edit, edit->new, error) : json_object();
    return after ? 0 : fail_within(error, "the change would spoil ");
}

static int replace(const struct edit *edit, int folder)
{
    REPLACEMENT(new);

    if (replacement_begin(&new, folder, edit->mode) < 0)
        return -1;
    /* Under sudo, or the user could no longer read a private file. */
    if (edit->old && ((geteuid() == 0 && fchown(new.fd, edit->owner, edit->group) < 0) ||
                      fchmod(new.fd, edit->mode) < 0))
        return -1;
    if (fd_write_all(new.fd, edit->new, strlen(edit->new)) < 0)
        return -1;
    return replacement_put(&new, path_name(edit->path));
}

int edit_apply(const struct edit *edit, const char *workspace, struct error *error)
{
    const char *parent = path_parent(edit->path);
    struct edit now;

    if (edit_open(edit->path, &now, error) < 0)
        return -1;
    if (!strings_equal(now.old, edit->old))
        return fail(error, "%s has changed since it was shown (run setup again)", edit->path);
    OWNED_FD folder = folder_make(parent) < 0 ? -1 : open_as_folder(AT_FDCWD, parent);
    if (folder < 0 ||
        (edit->new ? replace(edit, folder) : unlinkat(folder, path_name(edit->path), 0)) < 0)
        return fail_errno(error, "cannot change %s", edit->path);
    while (!edit->new && !path_under(workspace, parent) && rmdir(parent) == 0)
        parent = path_parent(parent);
    return 0;
}

static const char *first_profile(const struct setup *setup)
{
    return arena_format("# For the commands of %s. It is yours to edit: `sbx setup` keeps it.\n"
                        "%s\n"
                        "[files]\n"
                        "mask-depth = any\n"
                        "%s\n"
                        "[network]\n"
                        "# allow = example.org\n\n"
                        "[limits]\n"
                        "time = 10m\n"
                        "memory = 50%%\n\n"
                        "[audit]\n"
                        "explain = errors\n",
                        setup->agent->name, setup->agent->outside ? "" : "include = ci\n",
                        setup->agent->guards);
}

/*
 * The profile under which this agent has run here so far, or NULL. It may hide files. Unless it is
 * the one for all projects, it counts as the project's own.
 */
static const char *inherited_profile(struct setup *setup)
{
    const char *path = setup->agent->outside && !setup->user
                           ? wiring_inherited_profile(setup->workspace, setup->agent)
                           : NULL;
    const char *text = path ? file_text(path, LARGEST_FILE) : NULL;

    setup->has_profile = text && strcmp(path, wiring_profile(NULL, setup->agent->name)) != 0;
    return text;
}

static const char *with_proposed(const struct setup *setup, const char *text)
{
    list_each (name, &setup->proposed)
        text = profile_with_line(text, &(struct description){key_named("include"), .typed = *name});
    return text;
}

/* A profile that the user has edited outlasts --undo, under a name that nothing loads. */
static int plan_backup(struct setup *setup, const struct edit *profile, struct error *error)
{
    struct edit backup;

    if (!profile->old || strcmp(profile->old, with_proposed(setup, first_profile(setup))) == 0)
        return 0;
    for (unsigned number = 1;; number++) {
        if (edit_open(arena_format("%s.~%u~", profile->path, number), &backup, error) < 0)
            return -1;
        if (!backup.old || strcmp(backup.old, profile->old) == 0)
            break;
    }
    backup.new = profile->old;
    backup.mode = profile->mode;
    edit_keep(&backup, &setup->edits);
    return 0;
}

static struct profile_options options_of(const struct setup *setup)
{
    return (struct profile_options){setup->stack,
                                    setup->workspace,
                                    setup->cwd,
                                    setup->profile,
                                    .is_for_other = !setup->agent->outside,
                                    .is_for_all = setup->user};
}

int setup_try_profile(const struct setup *setup, const char *name, struct error *error)
{
    const struct profile_options options = options_of(setup);

    return profile_options_check(&options, arena_format("include = %s\n", name),
                                 &(struct policy){0}, error);
}

string_list setup_hosts(const struct setup *setup)
{
    const struct profile_options options = options_of(setup);
    string_list hosts = {0};
    struct policy policy;

    if (profile_options_check(&options, setup->profile_text, &policy, &(struct error){0}) < 0)
        return hosts;
    const descriptions settings = describe_values(&policy);
    list_each (setting, &settings)
        if (word_is_among(setting->key->name, "allow request host") &&
            !strings_have(&hosts, setting->value))
            list_push(&hosts, setting->value);
    return hosts;
}

static int plan_profile(struct setup *setup, struct error *error)
{
    const struct profile_options options = options_of(setup);
    struct edit edit;

    if (edit_open(setup->agent->outside ? resolve_loosely(setup->profile) : setup->profile, &edit,
                  error) < 0)
        return -1;
    if (setup->undo && plan_backup(setup, &edit, error) < 0)
        return -1;
    setup->has_profile = edit.old && !setup->undo;
    edit.new = setup->undo ? NULL
                           : edit.old ?: with_proposed(setup, inherited_profile(setup) ?: first_profile(setup));
    if (edit.new &&profile_options_write(&options, &edit.new, error) < 0)
        return -1;
    setup->profile_text = edit.new;
    edit_keep(&edit, &setup->edits);
    return 0;
}

static const char *find_program(const char *workspace, struct error *error)
{
    const char *program = resolve_loosely("/proc/self/exe");

    if (access(arena_format("%s-sh", program), X_OK) < 0)
        error_set(error, "%s-sh is missing (run `ln -s %s %s-sh`)", program, path_name(program),
                  program);
    else if (workspace && path_under(program, workspace))
        error_set(error,
                  "%s is in the workspace, where a step could replace it (install sbx first)",
                  program);
    else
        return program;
    return NULL;
}

/* The hook tells the user's launcher the workspace. With no hook, sbx-sh finds it. */
static const char *export_workspace(const struct setup *setup)
{
    if (setup->user && strcmp(setup->agent->name, "codex") == 0)
        return "unset SBX_WORKSPACE\nexport ${3:+\"SBX_WORKSPACE=$3\"} " WIRING_TICKET "=\"$4\"";
    return setup->user
               ? "unset SBX_WORKSPACE\nexport ${3:+\"SBX_WORKSPACE=$3\"}"
               : arena_format("export SBX_WORKSPACE=%s", invocation_quote(setup->workspace));
}

/*
 * Without sbx, the launcher refuses where a mark (setup/settings.c) names a folder above, or the
 * main work tree of one, or where a moved project has its note. PATH has the project's programs, so
 * this uses only what the shell has built in.
 */
#define NPM_WITHOUT_SBX                                                                           \
    "if [ ! -x \"$sbx\" ]; then\n"                                                                \
    "    refuse() {\n"                                                                            \
    "        echo \"sbx: this project is wired, but $sbx is missing (install sbx)\" >&2\n"        \
    "        exit 125\n"                                                                          \
    "    }\n"                                                                                     \
    "    folder=$(cd -P " NPM_PROJECT " && pwd) || exit\n"                                        \
    "    while [ \"$folder\" ]; do\n"                                                             \
    "        git=$folder/.git\n"                                                                  \
    "        [ -f \"$git\" ] && read -r _ git <\"$git\"\n"                                        \
    "        case $git in /*) ;; *) git=$folder/$git ;; esac\n"                                   \
    "        [ -e \"$git/sbx-npm\" ] && refuse\n"                                                 \
    "        for mark in %s/*/npm_shell.user-hook; do\n"                                          \
    "            [ -f \"$mark\" ] && { read -r _; IFS= read -r wired; } <\"$mark\" || continue\n" \
    "            [ \"$wired\" -ef \"$folder\" ] && refuse\n"                                      \
    "            [ \"$wired/.git\" -ef \"${git%%/worktrees/*}\" ] && refuse\n"                    \
    "        done\n"                                                                              \
    "        folder=${folder%%/*}\n"                                                              \
    "    done\n"                                                                                  \
    "    exec sh \"$@\"\n"                                                                        \
    "fi\n"
#define NPM_PROJECT "\"${npm_config_local_prefix:-${INIT_CWD:-.}}\""

/*
 * npm has no hook, so the user's launcher is the shell of all projects. It asks for the launcher of
 * the project at hand, and is plain sh where there is none.
 */
static const char *npm_dispatch(const struct setup *setup)
{
    return arena_format("[ \"$npm_config_global\" = true ] && exec sh \"$@\"\n" NPM_WITHOUT_SBX
                        "launcher=$(cd " NPM_PROJECT " &&\n"
                        "    unset SBX_WORKSPACE &&\n"
                        "    SBX_PROFILE=%s \"$sbx\" setup npm --hook </dev/null) || exit\n"
                        "exec \"${launcher:-sh}\" \"$@\"\n",
                        invocation_quote(path_join(folder_config(), WIRING_FOLDER)),
                        invocation_quote(setup->profile));
}

/* A launcher works without the lines for setup/side_hooks.h. */
static const char *without_hooks(const char *launcher)
{
    const char *rest = "";

    each_word (line, launcher, "\n")
        if (!after_prefix(after_blanks(line), "[ \"$1\" = --hook ]"))
            rest = arena_format("%s%s\n", rest, line);
    return rest;
}

int setup_plan_launcher(struct setup *setup, struct error *error)
{
    const struct agent *agent = setup->agent;
    const char *program =
        setup->undo ? "" : find_program(setup->user ? NULL : setup->workspace, error);
    struct edit edit;

    if (!program || edit_open(resolve_loosely(setup->launcher), &edit, error) < 0)
        return -1;
    /* Agents expand variables in their settings, and split them at " -". */
    if (strpbrk(setup->launcher, "\"'\\$#;`\r\n") || strstr(setup->launcher, " -"))
        return fail(error,
                    "settings cannot name a file in %s (set XDG_CONFIG_HOME to a plainer path)",
                    folder_config());
    edit.mode = 0755;
    const char *outside =
        setup->user && strcmp(agent->name, "npm") == 0
            ? npm_dispatch(setup)
            : arena_format("%s SBX_BOX=%s\nexport SBX_PROFILE=%s\n%s", export_workspace(setup),
                           agent->name, invocation_quote(setup->profile), agent->outside);
    edit.new = arena_format("#!/bin/sh\n"
                            "# By `sbx setup %s`, which rewrites it.\n"
                            "if [ -d " SANDBOX_OWN_FOLDER " ]; then # in a sandbox already\n"
                            "    shell=$(command -v bash || echo sh)\n"
                            "    %s\n"
                            "fi\n"
                            "sbx=%s\n"
                            "%s",
                            agent->name, agent->inside, invocation_quote(program), outside);
    if (edit.old && access(edit.path, X_OK) < 0 && !setup->undo)
        return fail(error, "%s cannot be run (run `chmod +x` on it)", edit.path);
    if (setup->only_checks && !agent->uses_hook && strings_equal(edit.old, without_hooks(edit.new)))
        edit.new = edit.old;
    edit.new = setup->undo ? NULL : edit.new;
    edit_keep(&edit, &setup->edits);
    return 0;
}

static void locate(struct setup *setup)
{
    const char *project = setup->user ? NULL : setup->workspace;

    setup->launcher = wiring_launcher(project, setup->agent->name);
    setup->profile = setup->agent->outside ? wiring_profile(project, setup->agent->name)
                                           : path_join(setup->workspace, GITHUB_PROFILE);
}

int setup_plan(struct setup *setup, struct error *error)
{
    locate(setup);
    setup->edits = (edit_list){0};
    /* In an order in which settings never name a launcher that is missing. */
    if (setup->undo && settings_plan(setup, error) < 0)
        return -1;
    if (plan_profile(setup, error) < 0)
        return -1;
    if (setup->agent->outside && !setup->user && setup_plan_launcher(setup, error) < 0)
        return -1;
    return setup->undo ? 0 : settings_plan(setup, error);
}

/* `tree` is the workspace, or a linked work tree that has its wiring. */
static const char *find_problem(struct setup *setup, const char *tree)
{
    struct profile_places places = {setup->workspace, setup->workspace, true};
    struct profile_stack stack = {0};
    struct policy policy;
    struct error error;

    if (setup_plan(setup, &error) < 0)
        return arena_string(error.text);
    if (setup->edits.count)
        return arena_format("%s is %s (run `sbx setup %s%s`)", setup->edits.items[0].path,
                            setup->edits.items[0].old ? "not as setup would leave it" : "missing",
                            setup->user ? "--user " : "", setup->agent->name);
    list_push(&stack.profiles, setup->profile);
    if (profile_load(&stack, &places, &policy, &error) < 0)
        return arena_string(error.text);
    if (setup->agent->user_hook)
        setup->workspace = tree;
    return setup->agent->obstacle ? setup->agent->obstacle(setup) : NULL;
}

wiring_states setup_inspect(const char *workspace)
{
    wiring_states states = {0};

    array_each (agent, agents, agent_count) {
        struct setup setup = {agent, workspace, .undo = true, .only_checks = true};
        struct error ignored;
        const char *main_tree = work_tree_main(workspace);
        if (main_tree && settings_of_user(agent->settings[0]) &&
            strings_equal(wiring_find_project(workspace, agent->name), main_tree)) {
            setup = (struct setup){agent, .workspace = main_tree};
            list_push(&states, (struct wiring_state){agent->name, find_problem(&setup, workspace)});
            continue;
        }
        /* It has been set up if there is anything to undo. */
        setup_plan(&setup, &ignored);
        setup.user = !setup.edits.count && access(setup.profile, F_OK) < 0;
        if (setup.user && access(wiring_profile(NULL, agent->name), F_OK) < 0)
            continue;
        setup.undo = false;
        list_push(&states, (struct wiring_state){agent->name, find_problem(&setup, workspace)});
    }
    return states;
}
