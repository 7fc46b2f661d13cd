#include "setup/exports.h"

#include "secret/secrets.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

/* They name places and services of the host, which a step does not have. */
static const char *const host_names[] = {
    "SBX*",   "XDG_*", "TMPDIR",  "TMP",       "TEMP",      "DISPLAY", "WAYLAND_DISPLAY",
    "DBUS_*", "SSH_*", "*_PROXY", "*_NOPROXY", "ACTIONS_*", "OLDPWD",
};

/* Git refuses to start with only some of these, and its KEY_n looks secret. */
static const char *const git_names[] = {"GIT_CONFIG_COUNT", "GIT_CONFIG_VALUE_*"};

/* All that a policy which resets gets unasked. */
static const char *const tool_names[] = {"MAKE*", "MFLAGS", "npm_*", "INIT_CWD", "NODE"};

static bool matches_any(const char *name, const char *const *patterns, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (fnmatch(patterns[i], name, FNM_CASEFOLD) == 0)
            return true;
    return false;
}

/* Of NAME=VALUE. make also writes NAME:=VALUE. */
static bool is_secret_assignment(const char *assignment)
{
    const char *sign = strchr(assignment, '=');

    return looks_secret(arena_slice(assignment, strcspn(assignment, ":+?=")), sign ? sign + 1 : "");
}

static bool is_kept_back(const char *assignment, const struct policy *policy)
{
    const char *name = arena_slice(assignment, strcspn(assignment, ":+?="));

    /* make exports only what a shell could name, and exports_pass() has seen only those. */
    return is_secret_assignment(assignment) ||
           (policy && getenv(name) && !policy_passes_variable(policy, name));
}

const char *exports_clean_make_flags(const char *flags, const struct policy *policy)
{
    char *clean = arena_alloc(strlen(flags) + 1), *end = clean;

    while (*flags) {
        size_t blanks = strspn(flags, " "), length = blanks;
        while (flags[length] && flags[length] != ' ')
            length += flags[length] == '\\' && flags[length + 1] ? 2 : 1;
        const char *word = arena_slice(flags + blanks, length - blanks);
        if (*word == '-' || !strchr(word, '=') || !is_kept_back(word, policy))
            end = mempcpy(end, flags, length);
        flags += length;
    }
    return clean;
}

void exports_pass(char *const *environment, struct policy *policy)
{
    for (; *environment; environment++) {
        const char *name = arena_slice(*environment, strcspn(*environment, "="));
        if (!(isalpha((unsigned char)*name) || *name == '_') || strpbrk(name, "*?[\\") ||
            matches_any(name, host_names, COUNT(host_names)) ||
            matches_any(name, git_names, COUNT(git_names)) ||
            (policy->was_reset && !matches_any(name, tool_names, COUNT(tool_names))) ||
            is_secret_assignment(*environment))
            continue;
        /* As a wildcard, since an exact name would beat a `drop`. */
        list_push(&policy->env,
                  (struct env_rule){
                      ENV_PASS, arena_format("[%c]%s", *name, name + 1), NULL, {.file = "sbx-sh"}});
    }
}
