#include "setup/agent_shell.h"

#include "secret/secrets.h"
#include "setup/callers.h"
#include "setup/invocation.h"
#include "setup/wiring.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/words.h"
#include "util/written.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    LARGEST_TEXT = 16 << 20,
};

/* They keep programs from waiting for a person, and tell them that an agent calls. */
static const char usual_names[] =
    "GIT_EDITOR GIT_PAGER GH_PAGER GIT_TERMINAL_PROMPT "
    "GH_PROMPT_DISABLED GCM_INTERACTIVE COREPACK_ENABLE_AUTO_PIN "
    "AI_AGENT CLAUDECODE CODEX_CI CODEX_APPLY_PATCH_* GEMINI_CLI OPENCODE";

/* The agent's own business: its service, its login and its sockets. */
static const char own_names[] = "ANTHROPIC_* CLAUDE_* OPENAI_* CODEX_* OTEL_* AWS_* PWD SHLVL _";

static bool has_field(const char *fields, size_t length, const char *text)
{
    for (const char *field = fields; field < fields + length; field += strlen(field) + 1)
        if (strcmp(field, text) == 0)
            return true;
    return false;
}

/* Returns the length, or 0 if the file cannot be read whole. */
static size_t read_variables(int fd, char *into)
{
    size_t length = 0;
    ssize_t got;

    while ((got = read(fd, into + length, LARGEST_TEXT - length)) > 0)
        length += got;
    return got < 0 || length == LARGEST_TEXT ? 0 : length;
}

void agent_pass_variables(pid_t agent, struct policy *policy)
{
    OWNED_FD fd = agent ? open(arena_format("/proc/%d/environ", agent), O_RDONLY | O_CLOEXEC) : -1;
    /* It has the agent's login. On the heap, a copy would be left for a parser's child to find. */
    char *first = fd < 0 ? MAP_FAILED
                         : mmap(NULL, LARGEST_TEXT, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const size_t length = first == MAP_FAILED ? 0 : read_variables(fd, first);
    string_list chosen = {0};

    for (char **entry = environ; *entry; entry++) {
        const char *name = arena_slice(*entry, strcspn(*entry, "="));
        if (word_matches(name, usual_names, 0) ||
            (length && !has_field(first, length, *entry) && !word_matches(name, own_names, 0)))
            list_push(&chosen, *entry);
    }
    if (first != MAP_FAILED)
        munmap(first, LARGEST_TEXT);
    list_push(&chosen, NULL);
    caller_pass_variables((char *const *)chosen.items, policy);
}

const char *agent_program(const char *name, pid_t agent)
{
    const char *program = agent ? link_read(AT_FDCWD, arena_format("/proc/%d/exe", agent)) : NULL;

    /* Claude Code names its own process, whose file may be named for its version. */
    if (!program || strcmp(name, "claude") == 0)
        return program;
    return strcmp(name, "codex") == 0 && after_prefix(path_name(program), name) ? program : NULL;
}

void agent_offer_program(const char *name, const char *program, struct policy *policy)
{
    wiring_show(program, policy);
    if (strcmp(name, "codex") != 0)
        return;
    const char *body =
        arena_format("() { (exec -a apply_patch %s \"$@\"); }", invocation_quote(program));
    each_word (variable, "BASH_FUNC_apply_patch%% BASH_FUNC_applypatch%%", " ")
        list_push(&policy->env,
                  (struct env_rule){ENV_SET, variable, body, {"sbx-sh", 0, .is_default = true}});
}

void agent_show_task_output(struct policy *policy)
{
    const char *file = link_read(AT_FDCWD, fd_path(STDOUT_FILENO).text);

    if (!file || fnmatch("/*/claude-*/*/*/tasks/*.output", file, 0) != 0)
        return;
    const char *folder = path_parent(file);
    list_each (rule, &policy->paths)
        if (rule->kind == PATH_HIDE && !rule->glob && path_under(folder, rule->path))
            return;
    wiring_show(folder, policy);
}

int agent_open_snapshot(const char *path, const char **digest)
{
    BUFFER(text, LARGEST_TEXT);
    BUFFER(masked, 2 * LARGEST_TEXT);
    struct resolved found;

    if (resolve(path, &found) < 0)
        return -1;
    errno = ELOOP;
    if (written_link(&found, &(string_list){0}) || file_read(AT_FDCWD, found.path, &text) < 0)
        return -1;
    /* The user's aliases and functions come first, and may hold a secret in any form. */
    const char *start = strstr(buffer_string(&text), "\n# Check for rg availability\n");
    secrets_replace(start ?: "", SYNTAX_SHELL, SECRET_FILLER, &masked);
    *digest = digest_hex(buffer_string(&masked), masked.length);
    OWNED_FD copy = memfd_create("snapshot", MFD_CLOEXEC);
    if (copy < 0 || fd_write_all(copy, buffer_string(&masked), masked.length) < 0 ||
        lseek(copy, 0, SEEK_SET) < 0)
        return -1;
    return fd_take(&copy);
}

const char *agent_typed_command(const char *string)
{
    const char *at = after_prefix(string, "eval ") ?: strstr(string, " && eval ");
    char *typed = arena_alloc(strlen(string) + 1), *end = typed;

    if (!at)
        return NULL;
    at = after_prefix(at, " && eval ") ?: at;
    while (*at && *at != ' ') {
        const char *quoted = after_prefix(at, "\"'\"") ?: after_prefix(at, "\\'");
        const char *close = *at == '\'' ? strchr(at + 1, '\'') : NULL;
        if (quoted)
            *end++ = '\'';
        else if (close)
            end = mempcpy(end, at + 1, close - at - 1);
        else if (is_in(*at, "\"'\\$`;&|<>()\t\n"))
            return NULL;
        else
            *end++ = *at;
        at = quoted ?: close ? close + 1 : at + 1;
    }
    /* With anything else after it, this would not be all that the model ran. */
    return !*at || strcmp(at, " < /dev/null") == 0 ? typed : NULL;
}
