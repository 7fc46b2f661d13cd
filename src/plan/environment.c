#include "plan/environment.h"

#include "plan/display.h"
#include "plan/real_paths.h"
#include "util/path.h"
#include "util/words.h"

#include <fnmatch.h>
#include <unistd.h>

const char **environment_find(const string_list *variables, const char *name)
{
    size_t length = strcspn(name, "=");

    list_each (variable, variables)
        if (strncmp(*variable, name, length) == 0 && (*variable)[length] == '=')
            return variable;
    return NULL;
}

void environment_set(string_list *variables, const char *assignment)
{
    const char **earlier = environment_find(variables, assignment);

    if (earlier)
        *earlier = assignment;
    else
        list_push(variables, assignment);
}

/* A wildcard never displaces one of sbx's own variables, but a rule that spells its name does. */
static void set_own(string_list *variables, const struct policy *policy, const char *assignment)
{
    const char *name = arena_slice(assignment, strcspn(assignment, "="));

    list_each (rule, &policy->env)
        if (strcmp(rule->name, name) == 0 &&
            (rule->kind == ENV_DROP ||
             (rule->kind == ENV_PASS && environment_find(variables, name))))
            return;
    environment_set(variables, assignment);
}

/* A socket is of no use without the variable that names it, which holds nothing else. */
static bool names_socket(const struct policy *policy, const char *value)
{
    value = after_prefix(value, "unix://") ?: after_prefix(value, "unix:path=") ?: value;
    list_each (rule, &policy->paths)
        if (rule->kind == PATH_SOCKET && *value == '/' &&
            strcmp(path_clean(value), path_clean(rule->path)) == 0)
            return true;
    return false;
}

/* sbx logs in to the caller's proxy itself, and a step has no way to it. */
static bool holds_proxy_login(const char *entry, const char *equals)
{
    return equals - entry >= 5 && strncasecmp(equals - 5, "proxy", 5) == 0 && strchr(equals, '@') &&
           strncasecmp(entry, "GOPROXY=", 8) != 0;
}

static bool is_named(const struct policy *policy, const char *name)
{
    list_each (rule, &policy->env)
        if (rule->kind == ENV_PASS && !rule->origin.is_default && fnmatch(rule->name, name, 0) == 0)
            return true;
    return false;
}

/* The default passes where the host's programs and data are, and an image has its own. */
static bool locates_host(const struct policy *policy, const char *name, const char *value)
{
    return (*value == '/' || strcmp(name, "PATH") == 0) && !is_named(policy, name);
}

/*
 * These tools write the path of an interpreter into what they make, such as a virtual environment.
 * By way of a $HOME in the private root, that would be of no use outside.
 */
static void name_installations(string_list *variables, const struct policy *policy,
                               const struct spec *spec)
{
    static const char *const places[][2] = {{"PYENV_ROOT", ".pyenv"},
                                            {"RBENV_ROOT", ".rbenv"},
                                            {"RUSTUP_HOME", ".rustup"},
                                            {"UV_PYTHON_INSTALL_DIR", ".local/share/uv/python"}};

    for (size_t i = 0; i < COUNT(places); i++) {
        const char *path = path_join(spec->real_home, places[i][1]);
        const struct mount *mount = spec_find(spec, path);
        if (mount->kind == MOUNT_READ && strcmp(mount->path, path) == 0 &&
            !environment_find(variables, places[i][0]))
            set_own(variables, policy, arena_format("%s=%s", places[i][0], path));
    }
}

/* sbx sets no ALL_PROXY, and many clients would prefer the image's to sbx's proxy. */
static bool takes_from_image(const struct policy *policy, const char *name)
{
    list_each (rule, &policy->env)
        if (rule->kind == ENV_DROP && !rule->origin.is_default && fnmatch(rule->name, name, 0) == 0)
            return false;
    return strcasecmp(name, "ALL_PROXY") != 0;
}

/* The image's beat those that the default passes, and yield to all others. */
static void add_image_variables(string_list *variables, const string_list *passed,
                                const struct policy *policy)
{
    list_each (entry, &policy->image.environment) {
        const char *name = arena_slice(*entry, strcspn(*entry, "="));
        const char **now = environment_find(variables, name),
                   **host = environment_find(passed, name);
        if (takes_from_image(policy, name) &&
            (!now || (host && *now == *host && !is_named(policy, name))))
            environment_set(variables, *entry);
    }
}

static void name_user(string_list *variables, const struct policy *policy, const char *user)
{
    each_word (name, "USER LOGNAME", " ")
        if (environment_find(variables, name) && !is_named(policy, name))
            environment_set(variables, arena_format("%s=%s", name, user));
}

char **environment_build(const struct policy *policy, const struct spec *spec,
                         const string_list *own, const placeholder_list *placeholders)
{
    const char *home = spec->account ? spec->account->home : spec->home;
    string_list variables = {0}, passed = {0};

    for (char **entry = environ; entry && *entry; entry++) {
        const char *equals = strchr(*entry, '=');
        if (!equals || holds_proxy_login(*entry, equals))
            continue;
        const char *name = arena_slice(*entry, equals - *entry);
        const bool is_socket = names_socket(policy, equals + 1);
        if (spec->image && !is_socket && locates_host(policy, name, equals + 1))
            continue;
        if (policy_passes_variable(policy, name) && !environment_find(&variables, name))
            list_push(&variables, arena_string(*entry));
        else if (is_socket && !policy_withholds_variable(policy, name))
            set_own(&variables, policy, arena_string(*entry));
    }
    if (spec->account)
        name_user(&variables, policy,
                  *spec->account->name ? spec->account->name
                                       : arena_format("%u", spec->account->uid));
    else if (spec->is_root)
        name_user(&variables, policy, "root");
    if (spec->image_id)
        list_append(&passed, &variables);
    /* As root, tar gives files to their old owners, and fails when it has no capability to. */
    if (spec->uid == 0 && !spec->is_root && !spec->account)
        set_own(&variables, policy, "TAR_OPTIONS=--no-same-owner");
    if (spec->is_root && !spec->separate_users)
        set_own(&variables, policy, "APT_CONFIG=" SANDBOX_APT_CONFIG);
    const char **path = environment_find(&policy->image.environment, "PATH");
    if (spec->image && !environment_find(&variables, "PATH"))
        set_own(&variables, policy,
                path ? *path : "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
    if (!environment_find(&variables, "PATH"))
        set_own(&variables, policy, "PATH=/usr/local/bin:/usr/bin:/bin");
    set_own(&variables, policy,
            arena_format("HOME=%s",
                         spec->private_root ? real_path_for_step(spec, spec->real_home) : home));
    if (spec->private_root)
        set_own(&variables, policy, arena_format("TMPDIR=%s", real_path_for_step(spec, "/tmp")));
    if (spec->private_root)
        name_installations(&variables, policy, spec);
    set_own(&variables, policy, arena_format("PWD=%s", spec->start));
    set_own(&variables, policy, "SBX=1");
    if (spec->summary_path)
        set_own(&variables, policy, arena_format("SBX_POLICY=%s", spec->summary_path));
    if (spec->has_display)
        environment_set(&variables, "DISPLAY=" DISPLAY_NAME);
    string_list places = spec->image ? (string_list){0} : downloaded_program_variables(policy);
    list_each (assignment, &places)
        set_own(&variables, policy, *assignment);
    list_each (assignment, own)
        set_own(&variables, policy, arena_string(*assignment));
    add_image_variables(&variables, &passed, policy);
    list_each (rule, &policy->env)
        if (rule->kind == ENV_SET)
            environment_set(&variables, arena_format("%s=%s", rule->name, rule->value));
    list_each (placeholder, placeholders)
        environment_set(&variables, arena_format("%s=%s", placeholder->name, placeholder->value));
    list_push(&variables, NULL);
    return (char **)variables.items;
}
