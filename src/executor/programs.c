#include "executor/programs.h"

#include "util/executable.h"
#include "util/fd.h"
#include "util/landlock.h"
#include "util/path.h"
#include "util/program.h"
#include "util/resolve.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_INTERPRETERS = 5, /* as in the kernel */
};

/* As execvp() would, but for permissions. Returns NULL if there is none. */
static const char *find_program(const char *name)
{
    const char *here = resolve_loosely("/proc/self/cwd");
    char *folders = arena_string(strchr(name, '/') ? "" : getenv("PATH") ?: "/bin:/usr/bin");

    for (const char *folder; (folder = strsep(&folders, ":"));) {
        const char *path = path_join(path_join(here, folder), name);
        if (program_is_runnable(path))
            return resolve_loosely(path);
    }
    return NULL;
}

/* Adds a program and all that must be started for it to run, resolved. */
static void add_chain(string_list *chain, const char *name, int depth)
{
    const char *path = name[0] && depth <= MOST_INTERPRETERS ? find_program(name) : NULL;
    OWNED_FD file = path ? open(path, READ_FLAGS | O_CLOEXEC) : -1;
    char head[EXECUTABLE_HEAD], loader[PATH_MAX] = "";
    ssize_t length = file < 0 ? 0 : read(file, head, sizeof head);
    struct executable found;

    if (!path)
        return;
    list_push(chain, path);
    executable_parse(head, length < 0 ? 0 : (size_t)length, &found);
    if (found.loader_size && found.loader_size < sizeof loader &&
        pread(file, loader, found.loader_size, (off_t)found.loader_at) > 0)
        add_chain(chain, loader, MOST_INTERPRETERS);
    add_chain(chain, found.interpreter, depth + 1);
    add_chain(chain, found.through_env, depth + 1);
}

/* A folder's programs are not read, so they get the loader that the system's shell has. */
static void add_system_loader(string_list *allowed)
{
    string_list chain = {0};

    add_chain(&chain, "/bin/sh", 0);
    if (chain.count == 2)
        list_push(allowed, chain.items[1]);
}

static int find_allowed(const struct exec_spec *exec, unsigned list, string_list *allowed,
                        struct error *error)
{
    list_each (rule, &exec->programs) {
        struct resolved found;
        if (rule->list != list)
            continue;
        if (resolve(rule->path, &found) < 0) {
            if (rule->is_optional)
                continue;
            error_set_errno(error, "exec = %s", rule->path);
            error_append(error, " (give the whole path of a program that the step sees, or put ? "
                                "before it to skip it)");
            return -1;
        }
        list_push(allowed, found.path);
        if (S_ISDIR(found.status.st_mode) || access(found.path, R_OK) < 0)
            add_system_loader(allowed);
        else
            add_chain(allowed, found.path, 0);
    }
    return 0;
}

/* Returns any entry of a list, or NULL if there is no such list. */
static const struct exec_program *entry_of(const struct exec_spec *exec, unsigned list)
{
    list_each (rule, &exec->programs)
        if (rule->list == list)
            return rule;
    return NULL;
}

static int add_layer(const string_list *allowed, struct error *error)
{
    /* A layer that said nothing of this would forbid every rename across folders. */
    OWNED_FD ruleset = landlock_create(LANDLOCK_EXECUTE | LANDLOCK_REFER, 0);
    OWNED_FD root = ruleset < 0 ? -1 : open("/", O_PATH | O_CLOEXEC);

    if (root < 0 || landlock_allow(ruleset, root, LANDLOCK_REFER) < 0)
        return fail_errno(error, "cannot make a Landlock ruleset for exec");
    list_each (path, allowed) {
        OWNED_FD place = open_no_links(AT_FDCWD, *path, O_PATH, 0);
        if (place < 0 || landlock_allow(ruleset, place, LANDLOCK_EXECUTE) < 0)
            return fail_errno(error, "cannot add a Landlock rule for exec = %s", *path);
    }
    if (landlock_enter(ruleset) < 0)
        return fail_errno(error, "cannot enter the Landlock ruleset for exec");
    return 0;
}

int programs_confine(const struct exec_spec *exec, struct error *error)
{
    for (unsigned list = 0; entry_of(exec, list); list++) {
        string_list allowed = {0};
        if (find_allowed(exec, list, &allowed, error) < 0 || add_layer(&allowed, error) < 0)
            return -1;
    }
    return 0;
}

static const char *cure_for(const struct exec_spec *exec, unsigned list, const char *path)
{
    if (entry_of(exec, list)->owner == LIST_OF_BOX)
        return arena_format("stop the box, and add --exec %s", path);
    if (entry_of(exec, list)->owner == LIST_OF_PROJECT)
        return arena_format("add exec = %s to the enclosing project's .sbx.ini", path);
    return arena_format("add --exec %s", path);
}

void programs_explain(const struct exec_spec *exec, struct error *error)
{
    const char *name = exec->argv[0];
    string_list chain = {0};

    if (!exec->programs.count || error->code != EACCES)
        return;
    add_chain(&chain, name, 0);
    for (unsigned list = 0; entry_of(exec, list); list++) {
        string_list allowed = {0};
        find_allowed(exec, list, &allowed, &(struct error){0});
        list_each (path, &chain) {
            if (path_under_any(*path, &allowed))
                continue;
            error_set(error, "%s: %s not among the programs that the step may start (%s)", name,
                      path == chain.items ? "it is" : "its interpreter or loader is",
                      cure_for(exec, list, *path));
            error->code = EPERM;
            return;
        }
    }
}
