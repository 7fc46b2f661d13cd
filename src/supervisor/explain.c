#include "supervisor/explain.h"

#include "broker/observe/observe.h"
#include "doctor/isolation.h"
#include "doctor/probes.h"
#include "secret/secrets.h"
#include "supervisor/limits/tail.h"
#include "supervisor/supervisor.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/program.h"
#include "util/remedy.h"
#include "util/resolve.h"
#include "util/words.h"

#include <errno.h>

enum {
    READER_PATIENCE_MS = 1000,
};

void explain_start_failure(const struct policy *policy, struct error *error)
{
    if (error->code == EFBIG || error->code == EMFILE) {
        error_append(error, " (raise ulimit %s)", error->code == EFBIG ? "-f" : "-n");
        return;
    }
    if (policy->isolation == ISOLATION_LANDLOCK)
        return;
    /* One errno has many causes. Trying each feature alone tells the host's fault from a rule's. */
    struct cure cure = probes_find_obstacle();
    if (!cure.id)
        return;
    const char *offer = isolation_offer(policy);
    if (offer)
        error_append(error, ". %s", offer);
    error_append(error, ". %s. %s", cure.cause, cure_text(&cure));
}

/* Where the host would find the program, or NULL. */
static const char *find_on_host(const struct exec_spec *command)
{
    const char *name = command->argv[0];
    char *folders = NULL;
    struct stat status;

    if (strchr(name, '/'))
        folders = arena_string(".");
    for (char **entry = command->environment; !folders && *entry; entry++)
        if (after_prefix(*entry, "PATH="))
            folders = arena_string(*entry + 5);
    for (const char *folder; name[0] && (folder = strsep(&folders, ":"));) {
        const char *path = path_join(path_join(command->folder, folder), name);
        if (stat(path, &status) == 0 && (strchr(name, '/') || !S_ISDIR(status.st_mode)))
            return path;
    }
    return NULL;
}

/* Whether a path exists on the host and the step cannot get to it. */
static bool is_hidden(const struct step *step, const char *path)
{
    const struct spec *spec = step->spec;
    struct resolved found;

    if (resolve(path, &found) < 0)
        return false;
    if (step->box && !spec->private_root) {
        OWNED_FD inside = open_in_root(step->box->handles[HANDLE_ROOT], path, O_PATH);
        return inside < 0 && !path_under(found.path, step->box->box.workspace);
    }
    list_each (link, &found.links)
        if (!spec_shows(spec, link->path) && spec_find(spec, link->path)->kind != MOUNT_LINK)
            return true;
    return !spec_shows(spec, found.path);
}

static const char *hint_for(const char *name)
{
    size_t word = strcspn(name, "=/ \t\n|&;<>");

    if (word && name[word] == '=' && !strpbrk(name, " \t\n"))
        return " (to set a variable, put --env before it)";
    return strpbrk(name, " \t\n|&;<>") ? " (to run a line of shell, put -c before it)" : "";
}

/* What stands in a command's place by mistake may be a variable, or a whole line of shell. */
static const char *without_secrets(const char *name)
{
    BUFFER(text, SIZE_MAX / 2);

    secrets_replace(name, SYNTAX_SHELL, "***", &text);
    return buffer_keep(&text);
}

int explain_exec_failure(const struct step *step, struct error *error)
{
    const struct exec_spec *command = &step->exec;
    const char *name = command->argv[0], *path = step->spec->image ? NULL : find_on_host(command);
    const char *interpreter = path ? program_interpreter(path) : "";
    /* execvp() says EACCES also when it only met a folder in PATH that it may not search. */
    bool missing = error->code == ENOENT || error->code == ENOTDIR ||
                   (error->code == EACCES && !path && !strchr(name, '/'));

    /* With no mounts the kernel finds a hidden interpreter, and Landlock refuses it. */
    if (error->code == EACCES && step->spec->private_root && path)
        missing = *interpreter == '/' && is_hidden(step, interpreter);

    /* It is not on a list of `exec`, and the error says so. */
    if (error->code == EPERM)
        return EXIT_NOT_EXECUTABLE;
    if (step->spec->image && error->code != ENOENT)
        return EXIT_NOT_EXECUTABLE;
    if (step->spec->image)
        error_set(error, "%s: command not found in the image (or its interpreter is not)",
                  without_secrets(name));
    else if (path && step->box && !remedy_profile() && is_hidden(step, path))
        error_set(error,
                  "%s: it exists on the host, but box %s does not show it (run `sbx box stop %s`, "
                  "and start it with this PATH or with --read %s)",
                  name, step->box->box.name, step->box->box.name, path_clean(path));
    else if (path && is_hidden(step, path))
        error_set(error, "%s: it exists on the host but is hidden from the step (%s)", name,
                  remedy_grant("read", path_clean(path)));
    else if (*interpreter == '/' && is_hidden(step, interpreter))
        error_set(error, "%s: its interpreter exists on the host but is hidden (%s)", name,
                  remedy_grant("read", interpreter));
    else if (missing && path)
        error_set(error, "%s: its interpreter %s was not found", name,
                  *interpreter == '/' ? interpreter : "or loader");
    else if (missing)
        error_set(error, "%s: command not found%s", without_secrets(name), hint_for(name));
    return missing ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE;
}

int explain_keep_output(const struct policy *policy, struct error *error)
{
    if (policy->explain != EXPLAIN_ERRORS)
        return 0;
    output_require_pipes();
    return tail_begin() < 0 ? fail_errno(error, "cannot keep the step's output to explain it") : 0;
}

void explain_output(struct listener *listener, struct output *output, struct terminal *terminal,
                    int interrupt, bool has_failed)
{
    BUFFER(text, SIZE_MAX / 2);

    /* The last lines may still be on their way. A reader who stalls costs them, and no more. */
    output_let_go(output);
    terminal_drain(terminal, interrupt, READER_PATIENCE_MS);
    output_drain(output, interrupt, READER_PATIENCE_MS);
    tail_read(&text);
    errors_explain(listener, &text, has_failed);
}
