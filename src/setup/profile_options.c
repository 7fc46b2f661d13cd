#include "setup/profile_options.h"

#include "backend/features.h"
#include "policy/edit.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/words.h"

#include <ctype.h>
#include <sys/stat.h>

/* Whether a later line of this key replaces an earlier one. */
static bool has_one_value(const struct key *key)
{
    enum quantity quantity;

    return key->type == KEY_CHOICE || key->type == KEY_RESET || key->type == KEY_UPSTREAM ||
           key->type == KEY_LOG || key->type == KEY_DISPLAY || key->type == KEY_IMAGE ||
           key->type == KEY_USER || key->type == KEY_FOLDER || setting_is_limit(key, &quantity);
}

/* Makes a setting the last of its section, where it wins over the others. */
static void put(const char **text, const struct key *key, const char *subject, const char *value)
{
    const struct description new = {key, .typed = value, .subject = subject};
    const struct description old = {key, .typed = has_one_value(key) ? NULL : value,
                                    .subject = subject};

    *text = profile_with_line(profile_without_line(*text, &old), &new);
}

static const char *in_workspace(const struct profile_options *options, const char *path)
{
    return options->is_for_all ? NULL : path_under(path, options->workspace);
}

/* A flag's path starts at the current folder, and a profile's at the workspace. */
static const char *spell_path(const struct profile_options *options, const char *typed)
{
    const char *optional = *typed == '?' ? "?" : "", *path = after_blanks(typed + (*typed == '?'));
    const char *inside = *path == '/' ? in_workspace(options, path) : NULL;
    const char *folder = in_workspace(options, options->cwd) ?: options->cwd;

    if (inside)
        return arena_format("%s%s", optional, describe_quoted(arena_format("./%s", inside)));
    if (is_in(*path, "/~") || !*folder)
        return arena_format("%s%s", optional, describe_quoted(path));
    return arena_format("%s\"%s%s/%s\"", optional, *folder == '/' ? "" : "./",
                        with_backslashes(folder, "\"$\\*?["), with_backslashes(path, "\"$\\"));
}

static const char *spell_bind(const struct profile_options *options, const char *typed)
{
    const char *arrow = strstr(typed, " -> ") ?: strstr(typed, "->");
    const char *to = after_blanks(strchr(arrow, '>') + 1);

    while (arrow > typed && isblank((unsigned char)arrow[-1]))
        arrow--;
    return arena_format("%s -> %s", spell_path(options, arena_slice(typed, arrow - typed)),
                        spell_path(options, to));
}

/* A flag's value as a profile has to spell it. `alone` is a policy with only that flag in it. */
static const char *spell_value(const struct profile_options *options, const struct setting *flag,
                               const struct policy *alone)
{
    switch (flag->key->type) {
    case KEY_GLOB:
        if (options->is_for_all)
            return describe_quoted(flag->typed);
        /* A pattern such as *.pem is for the whole workspace, wherever in it sbx is run. */
        list_each (rule, &alone->paths)
            if (rule->is_bare_name && rule->glob && path_under(rule->path, options->workspace))
                return describe_quoted(flag->typed);
        return spell_path(options, flag->typed);
    case KEY_PATH:
    case KEY_PROGRAM:
        return spell_path(options, flag->typed);
    case KEY_BIND:
        return spell_bind(options, flag->typed);
    case KEY_LOG:
        return alone->log && *alone->log ? spell_path(options, flag->typed) : flag->typed;
    case KEY_IMAGE:
        if (alone->image.reference)
            return describe_quoted(alone->image.reference);
        return *alone->rootfs ? spell_path(options, flag->typed) : flag->typed;
    case KEY_ASSIGN:
        return describe_policy(alone).items[0].typed;
    default:
        return describe_quoted(flag->typed);
    }
}

static int refuse_control_characters(const char *text, struct error *error)
{
    for (; *text; text++)
        if (iscntrl((unsigned char)*text))
            return fail(error, "a profile cannot hold a line break or another control character");
    return 0;
}

/* Such a grant would make each command fail. */
static int refuse_missing_paths(const struct policy *alone, struct error *error)
{
    list_each (rule, &alone->paths)
        if ((rule->kind == PATH_READ || rule->kind == PATH_WRITE || rule->kind == PATH_SCRATCH ||
             rule->kind == PATH_DEVICE || rule->kind == PATH_SOCKET) &&
            !rule->optional && resolve_is_missing(rule->path))
            return fail(error, "there is no %s (make it, or put ? before the path to skip it)",
                        rule->path);
    return 0;
}

static int put_flag(const struct profile_options *options, const struct setting *flag,
                    const char **text, struct error *error)
{
    const struct key *key = flag->key;
    const char *after_at = strchr(flag->typed, '@');
    struct policy alone = {0};

    if (refuse_control_characters(flag->typed, error) < 0 ||
        setting_apply(flag, options->cwd, &alone, error) < 0)
        return -1;
    if (!options->is_for_other && refuse_missing_paths(&alone, error) < 0)
        return -1;
    if (key->type == KEY_UPSTREAM && after_at)
        return fail(error, "setup shows what it writes, so it takes no login (use HTTPS_PROXY)");
    if (key->type == KEY_SECRET)
        put(text, key, alone.secrets.items[0].name, describe_quoted(after_at + 1));
    else
        put(text, key, NULL, spell_value(options, flag, &alone));
    return 0;
}

/* An include's path starts at the profile's folder, which is one below the workspace if committed.
 */
static const char *spell_include(const struct profile_options *options, const char *path)
{
    const char *inside = options->is_for_other ? path_under(path, options->workspace) : NULL;

    return describe_quoted(inside ? path_join("..", inside) : path);
}

static int put_include(const struct profile_options *options, const char *word, const char **text,
                       struct error *error)
{
    struct profile_review review;
    struct source source;

    if (profile_open(word, options->cwd, &source, error) < 0)
        return -1;
    if (source.path && (!source.is_regular || path_under(source.path, "/dev")))
        return fail(error, "%s will be gone when a command runs (save it as a file)", word);
    if (refuse_control_characters(source.label, error) < 0)
        return -1;
    profile_review(&source, options->workspace, 0, &review);
    descriptions settings = describe_values(&review.policy);
    /* A profile's own lines come after its includes, and would override this one's. */
    list_each (setting, &settings)
        if (has_one_value(setting->key) && !setting->origin.is_default)
            *text = profile_without_line(*text, &(struct description){.key = setting->key});
    put(text, key_named("include"), NULL,
        source_is_path(word) ? spell_include(options, source.path) : describe_quoted(word));
    return 0;
}

int profile_options_check(const struct profile_options *options, const char *text,
                          struct policy *policy, struct error *error)
{
    struct stat status = {0};
    struct profile_review review;

    /* By these an include of the profile itself is found. */
    (void)stat(options->path, &status);
    const struct source source = {options->path, options->path, text, strlen(text),
                                  status.st_dev, status.st_ino, false};
    profile_review(&source, options->workspace, 0, &review);
    *policy = review.policy;
    if (review.problems.count)
        return fail(error, "%s", review.problems.items[0]);
    if (features_check(policy, policy->isolation, error) < 0)
        return -1;
    if (options->is_for_other)
        return 0;
    return registries_resolve(policy, options->is_for_all ? NULL : options->workspace, error);
}

int profile_options_write(const struct profile_options *options, const char **text,
                          struct error *error)
{
    const struct profile_stack *stack = &options->stack;

    if (stack->no_project)
        return fail(error, "a profile has no key for --no-project (--reset drops what the "
                           "project's profile grants)");
    if (!stack->reset && !stack->profiles.count && !stack->flags.count)
        return 0;
    if (stack->reset)
        put(text, key_named("reset"), NULL, "yes");
    list_each (word, &stack->profiles)
        if (put_include(options, *word, text, error) < 0)
            return -1;
    list_each (flag, &stack->flags)
        if (put_flag(options, flag, text, error) < 0)
            return fail_within(error, "%s: ", flag->origin.file);
    if (profile_options_check(options, *text, &(struct policy){0}, error) < 0)
        return fail_within(error, "no command could run with these options: ");
    return 0;
}
