#include "serve/mcp/scope.h"

#include "box/mounts.h"
#include "guard/journal.h"
#include "supervisor/step.h"
#include "undo/recorder.h"
#include "util/digest.h"

#include <errno.h>
#include <string.h>

static struct scope fixed;

int scope_set(const struct scope *given, struct error *error)
{
    struct box box;

    fixed = *given;
    fixed.forks = json_array();
    random_hex(fixed.owner, sizeof fixed.owner);
    undo_set_owner(fixed.owner);
    if (box_open(fixed.workspace.path, fixed.box, &box, error) < 0 && error->code != ENOENT)
        return -1;
    if (box_check_name("box", fixed.box, error) < 0)
        return -1;
    box_unlock(&box);
    /* Or a call would write to the project itself, once the user had removed the box or a fork. */
    fixed.policy = policy_narrow(
        given->policy, (struct narrowing){.stages_writes = box.staged, .inherits_nothing = true});
    fixed.workspace.cwd = fixed.workspace.path;
    return 0;
}

const struct scope *scope(void)
{
    return &fixed;
}

const char *scope_box(const char *name, struct error *error)
{
    if (!name || strcmp(name, fixed.box) == 0)
        return fixed.box;
    error_set(error, "'%.80s' is not a box that you can use. Yours: %s", name, fixed.box);
    for (size_t i = 0; i < json_array_size(fixed.forks); i++) {
        const char *fork = json_string_value(json_array_get(fixed.forks, i));
        if (strcmp(name, fork) == 0)
            return fork;
        error_append(error, ", %s", fork);
    }
    return NULL;
}

static int run_step(const void *context, const struct job_ends *ends, struct error *error)
{
    const struct step_options *options = context;
    /* The user's box may have become a staged one since the server started. */
    const struct narrowing narrowing = {.stages_writes = options->box != fixed.box,
                                        .time = {options->time_ms, {.file = "timeout_seconds"}}};
    struct policy policy = *policy_narrow(fixed.policy, narrowing);
    const struct step_request request = {
        .policy = &policy,
        .workspace = &fixed.workspace,
        .argv = (char *const *)options->argv,
        .box = options->box,
        .result_path = arena_format("/dev/fd/%d", ends->result),
        .tether = ends->tether,
        .is_file_operation = options->is_file_operation,
        .is_unattended = true,
    };

    journal_recover();
    /* It may also have gained an image, which has a shell of its own. */
    if (box_recall_image(options->box, &fixed.workspace, &policy, error) < 0)
        return step_refuse(&request, error);
    for (const char **word = (const char **)options->argv; *word; word++)
        if (*word == fixed.shell && policy_has_image(&policy))
            *word = image_shell(policy.rootfs);
    return step_run(&request);
}

struct job *scope_start_step(const struct step_options *options, struct error *error)
{
    struct job_options job = options->streams;

    job.work = run_step;
    job.context = options;
    return job_start(&job, error);
}
