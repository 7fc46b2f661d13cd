#include "cli/hook.h"

#include "cli/run.h"
#include "cli/verbs.h"

#include "box/session.h"
#include "setup/agents.h"
#include "setup/briefing.h"
#include "setup/file_tools.h"
#include "setup/grant_question.h"
#include "setup/wiring.h"
#include "util/confined_json.h"
#include "util/digest.h"
#include "util/escape.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/words.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    LARGEST_EVENT = 64 << 20,
};

/* What the agent's next command would get. */
struct sandbox {
    struct workspace workspace;
    struct policy policy;
    struct spec spec;
    const char *box;
};

static int load_sandbox(struct sandbox *self, struct error *error)
{
    if (shell_load(&self->workspace, &self->policy, &self->box, error) < 0)
        return -1;
    return plan_build(&self->policy, &self->workspace, NULL, &self->spec, error);
}

/* Takes `output`. */
static int answer(const json_t *event, json_t *output, struct error *error)
{
    json_object_set(output, "hookEventName", json_object_get(event, "hook_event_name"));
    return verb_print_json(json_pack("{so}", "hookSpecificOutput", output), error);
}

static int add_context(const json_t *event, const char *text, struct error *error)
{
    return answer(event, json_pack("{so}", "additionalContext", escape_json(text)), error);
}

static int tell_model(const struct agent *agent, const json_t *event, struct error *error)
{
    struct sandbox sandbox;
    const char *text =
        load_sandbox(&sandbox, error) < 0
            ? arena_format("Your shell commands are set to run in an sbx sandbox, and will fail "
                           "until the user mends this: %s",
                           escape_text(error->text))
            : briefing_text(&sandbox.policy, &sandbox.spec, sandbox.workspace.path,
                            grant_question_tool(agent->name));

    return add_context(event, text, error);
}

/* Claude Code then asks for permission as for any file outside the project. */
static int redirect(const json_t *event, const struct file_use *use, const char *file,
                    struct error *error)
{
    json_t *input = json_deep_copy(json_object_get(event, "tool_input"));
    const char *note = arena_format("A command wrote %s in the sandbox. To your file tools it is "
                                    "%s, so edit it by that path.",
                                    use->path, file);

    json_object_set_new(input, use->member, escape_json(file));
    return answer(
        event, json_pack("{so so}", "updatedInput", input, "additionalContext", escape_json(note)),
        error);
}

/* The tool does not run, and the model reads the reason. */
static int refuse(const struct agent *agent, const json_t *event, const char *text,
                  struct error *error)
{
    json_t *reason = escape_json(text);

    if (strcmp(agent->name, "gemini") == 0)
        return verb_print_json(json_pack("{ss so}", "decision", "deny", "reason", reason), error);
    return answer(
        event,
        json_pack("{ss so}", "permissionDecision", "deny", "permissionDecisionReason", reason),
        error);
}

/* Runs a step as a part of the agent's session. Returns whether it succeeded. */
static bool run_in_box(const struct sandbox *sandbox, const char *script, const char *name,
                       int input)
{
    const char *argv[] = {"/bin/sh", "-c", script, name, NULL};
    const struct step_request request = {&sandbox->policy, &sandbox->workspace,
                                         .argv = (char *const *)argv, .box = sandbox->box,
                                         .session = session_of_caller("/sbx/" WIRING_FOLDER "/")};
    const pid_t child = fork();
    int status;

    if (child == 0)
        exit(dup2(input, STDIN_FILENO) < 0 ? EXIT_FAILURE : step_run(&request));
    return child > 0 && waitpid(child, &status, 0) > 0 && status == 0;
}

/* By a step, so that no link which a command left in the box leads the write elsewhere. */
static int copy_into_box(const struct sandbox *sandbox, const struct file_use *use,
                         struct error *error)
{
    const bool is_given = use->kind == FILE_WRITE;
    OWNED_FD text = is_given ? memfd_create("file", MFD_CLOEXEC)
                             : open_to_read(AT_FDCWD, use->copy ?: use->path);

    if (text < 0 || (is_given && (fd_write_all(text, use->content, strlen(use->content)) < 0 ||
                                  lseek(text, 0, SEEK_SET) < 0)))
        return fail_errno(error, "cannot copy %s into the sandbox", use->path);
    if (!run_in_box(sandbox, "mkdir -p \"${0%/*}\" && cat >\"$0\"", use->path, text))
        return fail(error, "cannot copy %s into the sandbox, so commands do not see it", use->path);
    return 0;
}

/* NULL if the box has no such file, or is yet to be made. */
static const char *find_in_box(const struct sandbox *sandbox, const char *path)
{
    struct error missing;
    struct box box;

    if (box_open(sandbox->workspace.path, sandbox->box, &box, &missing) < 0)
        return NULL;
    box_unlock(&box);
    return file_in_box(&box, &sandbox->spec, path);
}

/*
 * An empty file, edits/1/SHA-256 in the box's folder, records that the box had every byte of the
 * host's file before a tool edited it. A command could otherwise get a host's file by its name.
 */
static const char *edit_record(const struct sandbox *sandbox, const char *path)
{
    return arena_format("%s/edits/1/%s", box_folder(sandbox->workspace.path, sandbox->box),
                        digest_string(path));
}

static const char *copy_for_tool(const struct sandbox *sandbox, const char *path)
{
    return file_copy_path(box_folder(sandbox->workspace.path, sandbox->box), path);
}

static int after_tool(const struct sandbox *sandbox, struct file_use *use, struct error *error)
{
    const char *copy = copy_for_tool(sandbox, use->path);

    /* An agent may report the path that the model gave, and not the one that the tool got. */
    if (use->kind == FILE_EDIT && unlink(edit_record(sandbox, copy)) == 0)
        use->copy = copy;
    const bool is_shared = use->copy || (find_in_box(sandbox, use->path) &&
                                         access(edit_record(sandbox, use->path), F_OK) == 0);
    if (use->kind == FILE_WRITE || (use->kind == FILE_EDIT && is_shared))
        return copy_into_box(sandbox, use, error);
    return 0;
}

static int send_to_shell(const struct agent *agent, const json_t *event, const struct file_use *use,
                         struct error *error)
{
    return refuse(agent, event,
                  arena_format("%s is in the sandbox, where this tool cannot reach it. "
                               "Use a shell command%s.",
                               use->path, use->member ? "" : ", such as apply_patch <<'EOF'"),
                  error);
}

/* Returns 1 if it has answered the event. */
static int before_tool(const struct agent *agent, const json_t *event,
                       const struct sandbox *sandbox, const struct file_use *use,
                       struct error *error)
{
    const char *file = find_in_box(sandbox, use->path), *copy = copy_for_tool(sandbox, use->path);
    const char *record = edit_record(sandbox, use->path);

    unlink(edit_record(sandbox, copy));
    if (!file) {
        unlink(record);
        unlink(copy);
    }
    if (!file || use->kind == FILE_WRITE)
        return 0;
    const enum newest newest = use->copy ? NEWEST_BOX : file_newest(use->path, file);
    if (newest == NEWEST_BOX && word_is_among(agent->name, "claude opencode") &&
        file_copy_out(file, copy) == 0) {
        if (use->kind == FILE_EDIT && state_file_put(edit_record(sandbox, copy), "", 0) < 0)
            return fail_errno(error, "cannot record the edit of %s", copy);
        return use->copy ? 0 : redirect(event, use, copy, error) ?: 1;
    }
    if (newest == NEWEST_BOX || use->kind == FILE_REMOVE ||
        (newest == NEWEST_HOST && use->kind == FILE_EDIT))
        return send_to_shell(agent, event, use, error) ?: 1;
    if (use->kind == FILE_EDIT && state_file_put(record, "", 0) < 0)
        return fail_errno(error, "cannot record the edit in %s", record);
    return 0;
}

static int share_files(const struct agent *agent, const json_t *event, bool is_done,
                       struct error *error)
{
    file_uses uses = file_uses_of(event);
    struct sandbox sandbox;

    if (!uses.count)
        return 0;
    if (load_sandbox(&sandbox, error) < 0)
        return -1;
    list_keep(use, &uses,
              sandbox.box && file_is_boxed(&sandbox.spec, use->path) &&
                  (!use->copy || strcmp(use->copy, copy_for_tool(&sandbox, use->path)) == 0));
    list_each (use, &uses) {
        const int result = is_done ? after_tool(&sandbox, use, error)
                                   : before_tool(agent, event, &sandbox, use, error);
        if (result)
            return result < 0 ? -1 : 0;
    }
    return 0;
}

/*
 * An empty file, questions/1/SHA-256 in the state folder, records that this call's question was
 * sbx's own and came with no answer. A call that no hook has checked thus grants nothing.
 */
static const char *question_record(const json_t *event, const string_list *words)
{
    const char *call = arena_format("%s %s", member_text(event, "session_id") ?: "",
                                    member_text(event, "tool_use_id") ?: "");

    list_each (word, words)
        call = arena_format("%s %s", call, *word);
    return arena_format("%s/questions/1/%s", folder_state(), digest_string(call));
}

static int put_question(const struct agent *agent, const json_t *event, struct error *error)
{
    const json_t *input = json_object_get(event, "tool_input");
    string_list words;
    const int found = grant_question_parse(input, &words, error);

    if (!found)
        return 0;
    if (found < 0)
        return refuse(agent, event, arena_string(error->text), error);
    if (!grant_question_tool(agent->name))
        return refuse(agent, event, "Here the user has to run that command in a terminal.", error);
    if (json_object_get(input, "answers"))
        return refuse(agent, event, "Leave the answers to the user.", error);
    if (state_file_put(question_record(event, &words), "", 0) < 0)
        return fail_errno(error, "cannot record the question in %s", folder_state());
    return answer(event,
                  json_pack("{s{so}}", agent->uses_hook ? "tool_input" : "updatedInput",
                            "questions", grant_question_make(&words, agent->name)),
                  error);
}

/* Returns all that `sbx policy allow` has printed. */
static const char *run_allow(const struct sandbox *sandbox, const string_list *words)
{
    OWNED_FD output = memfd_create("output", MFD_CLOEXEC);
    string_list argv = {0};

    strings_push(&argv, "policy", "allow", "-C", sandbox->workspace.path, "-b", sandbox->box);
    list_append(&argv, words);
    list_push(&argv, NULL);
    const pid_t child = output < 0 ? -1 : fork();
    if (child == 0) {
        dup2(output, STDOUT_FILENO);
        dup2(output, STDERR_FILENO);
        exit(verb_call(&verb_policy, (int)argv.count - 1, (char **)argv.items));
    }
    if (child < 0 || waitpid(child, NULL, 0) < 0)
        return arena_format("sbx could not grant it: %m");
    return file_text(fd_path(output).text, 1 << 20) ?: "";
}

static int take_answer(const struct agent *agent, const json_t *event, struct error *error)
{
    struct sandbox sandbox;
    string_list words;

    if (grant_question_parse(json_object_get(event, "tool_input"), &words, error) <= 0 ||
        unlink(question_record(event, &words)) < 0)
        return 0;
    if (!grant_question_is_granted(event, &words, agent->name))
        return add_context(event, "sbx has granted nothing.", error);
    if (load_sandbox(&sandbox, error) < 0)
        return -1;
    /* A box that has yet to see this session would keep the grant for the next one. */
    if (!run_in_box(&sandbox, ":", "sh", STDIN_FILENO))
        return add_context(event, "sbx has granted nothing, since no command can start.", error);
    return add_context(event, run_allow(&sandbox, &words), error);
}

int hook_main(const struct setup *setup, struct error *error)
{
    const struct agent *agent = setup->agent;
    BUFFER(text, LARGEST_EVENT);
    json_error_t problem;

    if (!agent->uses_hook && !agent->folder)
        return fail(error, "--hook is for a coding agent");
    if (buffer_read(&text, STDIN_FILENO) < 0)
        return fail_errno(error, "cannot read the hook's event");
    json_auto_t *event = confined_json_load(buffer_string(&text), text.length, &problem);
    if (!event)
        return fail(error, "cannot read the hook's event: %s", problem.text);
    const char *name = member_text(event, "hook_event_name") ?: "";
    const char *tool = member_text(event, "tool_name") ?: "";
    const bool is_done = word_is_among(name, "PostToolUse AfterTool");
    if (strcmp(name, "SessionStart") == 0)
        return tell_model(agent, event, error);
    if (is_question_tool(tool))
        return (is_done ? take_answer : put_question)(agent, event, error);
    if (is_done || !agent->uses_hook || is_file_tool(tool))
        return share_files(agent, event, is_done, error);
    json_t *rewritten = hook_answer(agent->name, setup->workspace, event, error);
    return rewritten ? verb_print_json(rewritten, error) : -1;
}
