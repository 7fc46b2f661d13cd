/* sbx box create: records the options (box/created.h), and tries them in a first, empty step. */
#include "cli/run.h"
#include "cli/verbs.h"

#include "box/created.h"
#include "box/layers/layers.h"
#include "box/live.h"
#include "box/mounts.h"
#include "guard/journal.h"
#include "policy/describe.h"
#include "setup/wiring.h"
#include "util/escape.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/say.h"
#include "util/words.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static bool is_named(const struct record *record, const struct key *key)
{
    list_each (setting, &record->settings)
        if (setting->key == key)
            return true;
    return false;
}

static bool is_recorded(const struct record *record, const struct origin *origin)
{
    list_each (setting, &record->settings)
        if (strings_equal(record_source(&setting->origin), escape_text(origin->file)))
            return true;
    return false;
}

static bool protects(const struct path_rule *rule, const struct path_rule *grant,
                     const char *granted)
{
    if (rule->kind != PATH_HIDE && rule->kind != PATH_MASK &&
        (rule->kind != PATH_GUARD || grant->kind != PATH_WRITE))
        return false;
    /* No wildcard of the default profile leads into a folder. */
    return path_under(rule->path, granted) ||
           (path_under(granted, rule->path) && !(rule->glob && rule->origin.is_default));
}

/* Guards, default masks and relative rules follow the workspace, so a box with none lacks them. */
static int check_nothing_is_bared(const struct record *named, const struct policy *policy,
                                  const struct workspace *workspace, struct error *error)
{
    struct spec spec = {0};

    list_each (grant, &policy->paths) {
        if ((grant->kind != PATH_READ && grant->kind != PATH_WRITE &&
             grant->kind != PATH_SCRATCH) ||
            !is_recorded(named, &grant->origin))
            continue;
        const char *granted = resolve_loosely(grant->path), *bared = NULL;
        if (!path_under(granted, workspace->path) && !path_under(workspace->path, granted))
            continue;
        if (!spec.mounts.count && plan_build(policy, workspace, NULL, &spec, error) < 0)
            return -1;
        list_each (file, &spec.masked)
            if (path_under(file->path, granted))
                bared = arena_format("the mask on %s", file->path);
        list_each (rule, &policy->paths)
            if (!bared && path_under(rule->path, workspace->path) &&
                !(after_prefix(rule->origin.file, folder_config()) &&
                  rule_is_for_any_depth(rule, workspace->path)) &&
                protects(rule, grant, granted) && !is_recorded(named, &rule->origin))
                bared = arena_format("the rule at %s", origin_text(&rule->origin));
        if (bared)
            return fail(
                error,
                "%s: a box with no workspace would get %s without %s (add -C %s to make it a box "
                "of that workspace, or create it from another folder if you mean that)",
                origin_text(&grant->origin), granted, bared, workspace->path);
    }
    return 0;
}

static bool leaves_workspace(const struct policy *policy, const struct workspace *workspace)
{
    return workspace->refused || (policy->workspace == WORKSPACE_NONE && !workspace->pinned);
}

/* What makes it the box that it is must not follow config.ini. */
static int add_identity(struct recording *recording, const char *name, const struct policy *policy,
                        const struct workspace *workspace, struct error *error)
{
    const descriptions all = describe_policy(policy);
    struct setting own = {key_named("workspace"), .origin.file = "box create"};
    const bool has_workspace = !workspace->refused && policy->workspace != WORKSPACE_NONE;
    struct record named;

    if (record_parse(buffer_keep(&recording->text), name, &named, error) < 0)
        return -1;
    if (workspace->refused && policy->workspace != WORKSPACE_NONE && is_named(&named, own.key))
        return fail(error, "%s: %s is %s, so it is no workspace (name one with -C DIR)",
                    origin_text(&policy->workspace_origin), workspace->path, workspace->refused);
    if (!workspace->refused && leaves_workspace(policy, workspace) &&
        check_nothing_is_bared(&named, policy, workspace, error) < 0)
        return -1;
    if (workspace->refused)
        recording_put(recording, &own, "none", error);
    list_each (setting, &all) {
        const struct setting fixed = {setting->key, .origin = setting->origin};
        if (word_is_among(fixed.key->name, "isolation rootfs image") &&
            recording_put(recording, &fixed, setting->typed, error) < 0)
            return -1;
    }
    /* A step starts in the caller's folder, and the next caller's may be another. */
    own.key = key_named("cwd");
    if (is_named(&named, own.key) && policy->cwd && !is_in(*policy->cwd, "/~") && has_workspace) {
        const char *start =
            path_under(workspace->cwd, workspace->path) ? workspace->cwd : workspace->path;
        if (recording_put(recording, &own,
                          describe_quoted(path_clean(path_join(start, policy->cwd))), error) < 0)
            return -1;
    }
    own.key = key_named("image");
    if (!policy_has_image(policy))
        recording_put(recording, &own, "none", error);
    return recording->text.full ? fail(error, "the options take more than 16 MiB, the limit") : 0;
}

int box_make_record(const struct options *options, const char *name, struct workspace *workspace,
                    const char **text, struct error *error)
{
    struct recording recording = {.text.limit = RECORD_MOST_BYTES};
    struct options recorded = *options;
    struct policy policy;

    recorded.stack.recording = &recording;
    recording_begin(&recording, options->stack.no_project);
    journal_recover();
    const int result = options_load(&recorded, workspace, &policy, error)
                           ?: box_recall_image(NULL, workspace, &policy, error)
                           ?: add_identity(&recording, name, &policy, workspace, error);
    *text = buffer_keep(&recording.text);
    buffer_free(&recording.text);
    if (result < 0)
        return -1;
    if (policy.isolation == ISOLATION_LANDLOCK)
        folder_state_fall_back(true);
    if (!leaves_workspace(&policy, workspace))
        return 0;
    box_leave_workspace(workspace);
    array_each (agent, agents, agent_count)
        if (strcmp(agent->name, name) == 0)
            return fail(error, "a wired agent's box has the name %s (choose another name)", name);
    return 0;
}

/* The trial's ports close with it, and the next step gets others. */
static bool is_news_of_port(enum verbosity level, const char *line)
{
    (void)level;
    return after_prefix(line, "published port ");
}

/* As any later step would run, with nothing but the name. The step says why it fails. */
static int first_step(const struct options *options, const char *name)
{
    const struct options later = {.workspace = options->workspace, .box = name};
    const char *const argv[] = {"true", NULL};
    struct workspace workspace;
    struct policy policy;
    struct error error;
    const struct step_request request = {.policy = &policy,
                                         .workspace = &workspace,
                                         .argv = (char *const *)argv,
                                         .box = name,
                                         .is_file_operation = true,
                                         .is_unattended = true};
    OWNED_FD null = open("/dev/null", O_RDWR | O_CLOEXEC);

    unsetenv("SBX_PROFILE");
    if (null < 0 || dup2(null, STDIN_FILENO) < 0 || dup2(null, STDOUT_FILENO) < 0) {
        error_set_errno(&error, "cannot open /dev/null");
        return verb_refuse(&error);
    }
    if (run_load(&later, &workspace, &policy, &error) < 0 ||
        box_recall_image(name, &workspace, &policy, &error) < 0)
        return verb_refuse(&error);
    /* On a busy machine, a short one could pass. */
    policy.limits[LIMIT_TIME].value = 0;
    say_divert(is_news_of_port);
    return step_run(&request);
}

/* A step's process ends with it, so it gets one of its own. */
static int try_options(const struct options *options, const char *name, const sigset_t *mask,
                       struct error *error)
{
    int status;

    say_flush();
    const pid_t child = fork();
    if (child < 0)
        return fail_errno(error, "cannot try the options of box %s", name);
    if (child == 0) {
        sigprocmask(SIG_SETMASK, mask, NULL);
        const int code = first_step(options, name);
        say_flush();
        exit(code);
    }
    while (waitpid(child, &status, 0) < 0)
        if (errno != EINTR)
            return fail_errno(error, "cannot try the options of box %s", name);
    return status ? fail(error, "box %s was not created", name) : 0;
}

static void take_back(const char *workspace, const char *name)
{
    struct error error;
    struct box box;

    if (box_open(workspace, name, &box, &error) < 0 || box_stop(&box, &error) < 0 ||
        box_remove(&box, &error) < 0)
        say_error("%s", error.text);
}

/* A signal that would end sbx waits until the box has passed its trial, or is gone. */
static int make_box(const struct options *options, const char *workspace, const char *name,
                    const char *text, struct error *error)
{
    sigset_t endings, before;
    struct box box;

    sigemptyset(&endings);
    sigaddset(&endings, SIGINT);
    sigaddset(&endings, SIGTERM);
    sigaddset(&endings, SIGHUP);
    if (box_begin_new(workspace, name, text, &box, error) < 0)
        return -1;
    sigprocmask(SIG_BLOCK, &endings, &before);
    int result = box_save(&box, error);
    if (result < 0) {
        box_remove(&box, &(struct error){0});
    } else {
        box_unlock(&box);
        if ((result = try_options(options, name, &before, error)) < 0)
            take_back(workspace, name);
    }
    sigprocmask(SIG_SETMASK, &before, NULL);
    return result;
}

int box_create(const struct options *options, struct error *error)
{
    const char *name = options->words[0], *text;
    struct workspace workspace;

    if (box_check_name("box", name, error) < 0 ||
        box_make_record(options, name, &workspace, &text, error) < 0 ||
        make_box(options, workspace.path, name, text, error) < 0)
        return -1;
    if (!options->json)
        return 0;
    return verb_print_json(json_pack("{si ss so}", "version", 1, "name", name, "workspace",
                                     escape_json(workspace.refused ? NULL : workspace.path)),
                           error);
}
