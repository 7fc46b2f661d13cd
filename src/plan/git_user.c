/*
 * The user's git settings inside a step. Preferences go to ~/.gitconfig. Safety settings (hooks,
 * filters, attributes, checks) go to a file that it includes, so that they follow the host's even
 * in a box whose ~/.gitconfig a step has changed. Keys that are on neither list stay outside.
 *
 * Git skips a hook that is not there, so each hook or program that a setting names is either shown
 * read-only, or replaced by a script that fails and names the cure. Only the user's own settings
 * may show a file: a repository's may have come with a download.
 */
#include "plan/git.h"

#include "audit/advice.h"
#include "git/keys.h"
#include "git/obeyed.h"
#include "plan/implicit.h"
#include "secret/secrets.h"
#include "util/digest.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/glob.h"
#include "util/path.h"
#include "util/program.h"
#include "util/remedy.h"
#include "util/say.h"
#include "util/sorted.h"
#include "util/strict_stat.h"
#include "util/written.h"

#include <fnmatch.h>
#include <unistd.h>

enum {
    MOST_ENTRIES = 500, /* in a folder that is shown, since each is read at every start */
    MOST_TEXT_BYTES = 1 << 20,
};

/* Otherwise git runs no hook, and none is shown. */
static bool can_commit(const struct builder *builder)
{
    return builder->policy->workspace >= WORKSPACE_STAGE;
}

/* A shell command that prints the reason, names `path` as the one to grant, and fails. */
static const char *failing_script(const char *reason, const char *path)
{
    const char *line = arena_format("sbx: %s (%s)", reason, remedy_grant("read", path));

    return arena_format("echo %s >&2; exit 1", advice_quote(line));
}

/* Whether the step is sure to see the host's file at a resolved path. */
static bool step_sees(const struct builder *builder, const char *path)
{
    /* An image has system folders of its own, which nothing may replace. */
    if (builder->spec->image && !path_under(path, builder->spec->real_home))
        return true;
    return path_under_any(path, &builder->unsafe) || builder_shows(builder, path);
}

/* Puts a text where the host has a file. A link takes effect only where the host's is not shown. */
static void replace_file(struct builder *builder, const struct resolved *file, const char *text)
{
    const char *place = arena_format(SANDBOX_OWN_FOLDER "/git-missing/%.32s", digest_string(text));

    builder_add_text(builder, MOUNT_TEXT, place, text)->mode |= 0111;
    builder_add_links(builder, file);
    builder_add_link(builder, file->path, place)->rank = RANK_FORCED;
}

static void replace_program(struct builder *builder, const struct resolved *program,
                            const char *reason, const char *cure)
{
    replace_file(builder, program, arena_format("#!/bin/sh\n%s\n", failing_script(reason, cure)));
}

static const char *unseen(const char *path)
{
    return arena_format("git must run %s, which the step cannot see", path);
}

static bool find_file(const char *path, struct resolved *found)
{
    return path && resolve_if_there(path, found) == 0 && S_ISREG(found->status.st_mode);
}

/* False if there is no such file, or the step sees it. */
static bool find_unseen(struct builder *builder, const char *path, struct resolved *found)
{
    return find_file(path, found) && !step_sees(builder, found->path);
}

/* The same, but the links to a program that the step sees are made to exist inside. */
static bool find_unseen_program(struct builder *builder, const char *path, struct resolved *found)
{
    if (!find_file(path, found))
        return false;
    if (!step_sees(builder, found->path))
        return true;
    builder_add_links(builder, found);
    return false;
}

void git_need_program(struct builder *builder, const char *path)
{
    struct resolved found;

    if (find_unseen_program(builder, path, &found) && program_is_runnable(found.path))
        replace_program(builder, &found, unseen(found.path), found.path);
}

/* By the names in githooks(5). A cloned link can make any folder that of the hooks. */
static bool is_hook_name(const char *name)
{
    return !strchr(name, '.') &&
           word_matches(name,
                        "pre-* post-* p4-* *-msg update reference-transaction proc-receive "
                        "push-to-checkout sendemail-validate fsmonitor-*",
                        0);
}

/* `reason` is why the folder is not shown, or NULL. */
static void replace_hooks(struct builder *builder, const char *hooks, const char *reason,
                          const char *cure)
{
    OWNED_DIR dir = strict_opendir(hooks);
    size_t seen = 0;

    for (const struct dirent *entry; dir && seen < MOST_ENTRIES && (entry = dir_next(dir));) {
        const char *path = path_join(hooks, entry->d_name);
        struct resolved hook;
        if (!is_hook_name(entry->d_name) || !program_is_runnable(path) ||
            !find_unseen_program(builder, path, &hook))
            continue;
        seen++;
        bool is_inside = path_under(hook.path, cure);
        replace_program(builder, &hook, is_inside && reason ? reason : unseen(hook.path),
                        is_inside ? cure : hook.path);
    }
}

void git_need_hooks(struct builder *builder, const char *hooks)
{
    replace_hooks(builder, hooks, NULL, resolve_loosely(hooks));
}

/* Many hooks search for secrets, so a pattern, or a word as in "password: found", is none. */
static void note_credential(void *has_found, const struct found_secret *secret)
{
    const char *value = arena_slice(secret->start, secret->end - secret->start);
    bool is_pattern = value[0] != '-' && strpbrk(value, "[{|\\*");
    bool is_prose = secret->name && secret->start[-1] == ' ' &&
                    !value[strspn(value, "abcdefghijklmnopqrstuvwxyz.,!")];

    *(bool *)has_found |= !is_pattern && !is_prose;
}

static bool script_has_credential(const char *text)
{
    bool has_found = false;

    secrets_find(text, SYNTAX_SHELL, note_credential, &has_found);
    return has_found;
}

/* A compiled program passes. Any other file that is no text may be a key. */
static bool may_hold_credential(const char *path)
{
    OWNED_FD fd = open_to_read(AT_FDCWD, path);
    BUFFER(text, MOST_TEXT_BYTES);
    char head[4] = "";

    if (fd < 0 || (pread(fd, head, sizeof head, 0) > 0 && memcmp(head, "\177ELF", 4) == 0))
        return false;
    return buffer_read(&text, fd) < 0 || strlen(buffer_string(&text)) != text.length ||
           script_has_credential(buffer_string(&text));
}

static const char *with_credential(const char *path)
{
    return arena_format("git needs %s, which stays outside since it may hold a credential", path);
}

static void need_interpreter(struct builder *builder, const char *script)
{
    const char *interpreter = program_interpreter(script);

    if (*interpreter == '/')
        git_need_program(builder, interpreter);
}

static void show_program(struct builder *builder, const char *path)
{
    struct resolved found;

    if (!is_first_visit(builder, path) || !find_unseen_program(builder, path, &found))
        return;
    if (can_commit(builder) && may_hold_credential(found.path))
        replace_program(builder, &found, with_credential(found.path), found.path);
    else if (!can_commit(builder) || !implicit_mount(builder, MOUNT_READ, path))
        replace_program(builder, &found, unseen(found.path), found.path);
    else
        need_interpreter(builder, found.path);
}

struct contents {
    string_list scripts, links, hidden;
    const char *objection; /* to showing the folder */
    size_t count;
};

static void inspect(const char *folder, struct contents *contents)
{
    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, folder);

    for (const struct dirent *entry; dir && !contents->objection && (entry = dir_next(dir));) {
        const char *path = path_join(folder, entry->d_name);
        int type = dir_entry_type(dir, entry);
        if (++contents->count > MOST_ENTRIES)
            contents->objection =
                "git's hooks are in a folder that is too large to check for credentials";
        else if (type == DT_LNK)
            list_push(&contents->links, path);
        else if (type == DT_DIR && entry->d_name[0] != '.' &&
                 strcmp(entry->d_name, "__pycache__") != 0)
            inspect(path, contents);
        else if (type != DT_REG)
            list_push(&contents->hidden, path);
        /* Git's samples hold no credential, but are long. */
        else if (fnmatch("*.sample", entry->d_name, 0) != 0 && may_hold_credential(path))
            contents->objection = with_credential(path);
        else if (!strchr(entry->d_name, '.'))
            list_push(&contents->scripts, path);
    }
}

/* Shows all of `folder`, which is or holds `hooks`, since a hook often uses what lies beside it. */
static void show_hooks(struct builder *builder, const char *folder, const char *hooks)
{
    struct contents contents = {0};
    struct resolved found;

    if (!is_first_visit(builder, folder) || resolve(folder, &found) < 0 ||
        !S_ISDIR(found.status.st_mode))
        return;
    if (step_sees(builder, found.path)) {
        builder_add_links(builder, &found);
    } else if (can_commit(builder) && !implicit_is_too_wide(builder, found.path)) {
        inspect(found.path, &contents);
        if (!contents.objection && implicit_mount(builder, MOUNT_READ, folder)) {
            list_each (path, &contents.hidden)
                builder_restrict(builder, MOUNT_HIDDEN, *path, (struct origin){0},
                                 RANK_BUILT_IN + 1);
            list_each (path, &contents.links) {
                show_program(builder, *path);
                show_hooks(builder, path_join(*path, "."), *path);
            }
            list_each (path, &contents.scripts)
                need_interpreter(builder, *path);
        }
    }
    replace_hooks(builder, hooks, contents.objection, found.path);
}

/* The same subject has the same name at each start, since a box's ~/.gitconfig may outlast one. */
static const char *seed_for(struct builder *builder, const char *subject, const char *text)
{
    const char *path = arena_format(SANDBOX_GIT_COPIES "/user-%.16s", digest_string(subject));

    builder_add_text(builder, MOUNT_SEED, path, text);
    return path;
}

void git_setting_add(struct git_config *config, const char *section, const char *subsection,
                     const char *name, const char *value)
{
    list_push(&config->entries,
              (struct git_entry){
                  .section = section, .subsection = subsection, .name = name, .value = value});
}

/* In a filter's or a merge driver's command, git gives a meaning to %. */
static const char *failing_command(const struct git_entry *entry, const char *reason,
                                   const char *path)
{
    const char *command = failing_script(reason, path);
    char *escaped = arena_alloc(2 * strlen(command) + 1), *end = escaped;

    if (!git_entry_is(entry, "filter.*.clean filter.*.smudge merge.*.driver"))
        return command;
    for (; *command; command++) {
        if (*command == '%')
            *end++ = '%';
        *end++ = *command;
    }
    return escaped;
}

/* Attributes that make git refuse to store any file, since it cannot know which need a filter. */
static const char *failing_attributes(struct builder *builder, const char *path)
{
    struct git_entry filter = {
        .section = "filter",
        .subsection = arena_format("sbx-missing-%.16s", digest_string(path)),
        .name = "clean",
    };

    filter.value = failing_command(
        &filter, arena_format("git must read %s, which the step cannot see", path), path);
    list_push(&builder->git->filters.entries, filter);
    git_setting_add(&builder->git->filters, "filter", filter.subsection, "required", "true");
    return arena_format("* filter=%s\n", filter.subsection);
}

/* Where the step cannot see it, git fails or the user is told. */
static void need_file(struct builder *builder, const struct git_entry *entry)
{
    struct resolved found;

    if (!find_unseen(builder, git_absolute_path(entry->value), &found))
        return;
    if (git_entry_is(entry, "core.attributesfile"))
        replace_file(builder, &found, failing_attributes(builder, found.path));
    if (git_entry_is(entry, "core.excludesfile"))
        list_push(&builder->git->ignore_files, found.path);
}

/* Returns the value that names the step's copy. */
static const char *copy_file(struct builder *builder, const struct git_entry *entry)
{
    const char *path = git_absolute_path(entry->value), *text;
    struct resolved found;

    if (!path || resolve(path, &found) < 0)
        return entry->value;
    if (!written_link(&found, &builder->unsafe) && (text = file_text(found.path, MOST_TEXT_BYTES)))
        return seed_for(builder, path, arena_format("%s\n", text));
    need_file(builder, entry);
    return entry->value;
}

static bool names_file(const struct git_entry *entry)
{
    return git_entry_is(entry, "core.excludesfile core.attributesfile") ||
           strcmp(entry->name, "skiplist") == 0;
}

/* Makes what a safety setting names exist inside. Returns its value there. */
static const char *show_named(struct builder *builder, const struct git_entry *entry)
{
    const char *path = git_absolute_path(entry->value);

    if (names_file(entry))
        return copy_file(builder, entry);
    if (path && git_entry_is(entry, "core.hookspath"))
        show_hooks(builder, path, path);
    if (path && git_entry_is(entry, "init.templatedir"))
        show_hooks(builder, path, path_join(path, "hooks"));
    if (git_entry_is(entry, GIT_COMMAND_KEYS)) {
        string_list programs = git_command_programs(entry->value, NULL);
        list_each (program, &programs)
            show_program(builder, *program);
    }
    return entry->value;
}

/* Takes the credential out of a safety setting. Returns false if the setting must go with it. */
static bool withhold_credential(struct git_entry *entry)
{
    if (!entry->value || !git_entry_is(entry, GIT_COMMAND_KEYS " secrets.*") ||
        !script_has_credential(entry->value))
        return true;
    const char *key = git_entry_key(entry);
    if (git_entry_is(entry, "secrets.patterns secrets.providers"))
        say("git inside lacks a value of %s, which looks like a credential (%s)", key,
            remedy_profile() ? "ask the user to run git where that matters"
                             : remedy_grant("read", entry->file));
    if (git_entry_is(entry, "secrets.*"))
        return false;
    entry->value = failing_command(
        entry, arena_format("%s stays outside, since it may hold a credential", key), entry->file);
    return true;
}

const char *git_condition_inside(const struct builder *builder, const char *condition)
{
    const char *colon = condition ? strchr(condition, ':') : NULL;

    if (builder->policy->isolation != ISOLATION_LANDLOCK || !colon || !after_prefix(colon, ":~/") ||
        (!after_prefix(condition, "gitdir") && !after_prefix(condition, "worktree")))
        return condition;
    return arena_format("%s:%s%s", arena_slice(condition, colon - condition),
                        glob_escape(builder->spec->real_home), colon + 2);
}

/* The user's preferences, or safety settings. Git inside tests the conditions of includes. */
static struct git_config select_entries(struct builder *builder, const struct git_config *config,
                                        bool safety)
{
    const char *workspace = builder->workspace->path;
    struct git_config kept = {0};

    list_each (each, &config->entries) {
        struct git_entry entry = *each;
        if (entry.included) {
            if (!git_condition_may_hold(entry.subsection, workspace) ||
                looks_secret("", entry.subsection))
                continue;
            struct git_config inner = select_entries(builder, entry.included, safety);
            if (!inner.entries.count)
                continue;
            entry.value = seed_for(builder, arena_format("%d %s", safety, entry.value),
                                   git_config_format(&inner));
            entry.subsection = git_condition_inside(builder, entry.subsection);
        } else if (safety ? !git_entry_is_safety(&entry) || !withhold_credential(&entry)
                          : !git_entry_is_preference(&entry)) {
            continue;
        } else if (safety && entry.value && entry.value == each->value) {
            entry.value = show_named(builder, &entry);
        }
        list_push(&kept.entries, entry);
    }
    return kept;
}

/* Git passes a file on unfiltered when a filter that is not `required` fails. */
static void require_filters(struct builder *builder, const struct git_config *config)
{
    list_each (entry, &config->entries) {
        const char *name = entry->subsection;
        if (!git_entry_is(entry, "filter.*.clean filter.*.process") || !entry->value ||
            !entry->value[0] ||
            git_config_get(&builder->git->filters, "filter", name, "required") ||
            git_value_is_true(git_config_get(config, "filter", name, "required")))
            continue;
        git_setting_add(&builder->git->filters, "filter", name, "required", "true");
        /* A required filter needs both. These yield to the real ones, and change nothing. */
        git_setting_add(&builder->git->filters, "filter", name, "clean", "cat");
        git_setting_add(&builder->git->filters, "filter", name, "smudge", "cat");
    }
}

static void add_default_file(struct git_config *config, const char *key, const char *name)
{
    const char *path = path_join(folder_from("XDG_CONFIG_HOME", ".config"), name);

    if (strict_access(path, F_OK) == 0)
        git_setting_add(config, "core", NULL, key, path);
}

void git_user_begin(struct builder *builder, const struct git_settings *settings)
{
    struct git_config all = {0};

    add_default_file(&all, "excludesfile", "git/ignore");
    add_default_file(&all, "attributesfile", "git/attributes");
    list_each (entry, &settings->config.entries)
        if (!git_entry_is(entry, "filter.*.required") || git_value_is_true(entry->value ?: "true"))
            list_push(&all.entries, *entry);
    builder->git->preferences = select_entries(builder, &all, false);
    builder->git->safety = select_entries(builder, &all, true);
    require_filters(builder, &settings->possible);
}

/*
 * The includes that the project's own files choose, by a link or by an include of theirs, and so a
 * clone or a step may have chosen.
 */
static string_list untrusted_includes(const struct builder *builder, const struct git_settings *own)
{
    const string_list *writable = &builder->unsafe;
    string_list untrusted = {0}, in_project = {0};

    list_each (entry, &own->possible.entries) {
        if (!entry->value || !git_entry_is(entry, "include.path includeif.*.path"))
            continue;
        const char *path = git_expand_path(entry->value, path_parent(entry->file));
        struct resolved found;
        if (!strings_have(&own->files, path) || strings_have(&untrusted, path) ||
            resolve(path, &found) < 0)
            continue;
        if (strings_have(&untrusted, entry->file) || strings_have(&in_project, entry->file) ||
            written_link(&found, writable))
            list_push(&untrusted, path);
        else if (path_under_any(found.path, writable) && !strings_have(&in_project, path))
            list_push(&in_project, path);
    }
    return untrusted;
}

/* Nothing of the file is shown. It may set a filter, so git refuses to store any file. */
static void withhold_include(struct builder *builder, const char *path)
{
    struct git_config config = {0};
    struct resolved found;

    if (!find_unseen(builder, path, &found))
        return;
    const char *subject = arena_format("withheld %s", found.path);
    git_setting_add(&config, "core", NULL, "attributesfile",
                    seed_for(builder, subject, failing_attributes(builder, found.path)));
    replace_file(builder, &found, git_config_format(&config));
}

/* Git skips an include that is not there, and with it the hooks and filters that it sets. */
static void need_include(struct builder *builder, const char *path)
{
    BUFFER(text, GIT_CONFIG_MOST_BYTES);
    struct git_config config, kept = {0};
    struct resolved found;

    if (!find_unseen(builder, path, &found) || file_read(AT_FDCWD, found.path, &text) < 0 ||
        !git_config_parse(buffer_string(&text), text.length, &config))
        return;
    config = git_config_without_secrets(&config);
    list_each (entry, &config.entries) {
        entry->file = found.path;
        if (git_entry_is(entry, "include.path includeif.*.path") ||
            git_entry_is_preference(entry) ||
            (git_entry_is_safety(entry) && withhold_credential(entry)))
            list_push(&kept.entries, *entry);
    }
    replace_file(builder, &found, git_config_format(&kept));
}

void git_user_add_repository(struct builder *builder, const struct git_folder *folder,
                             const struct git_settings *own)
{
    const string_list untrusted = untrusted_includes(builder, own);

    list_each (file, &own->files) {
        if (strings_have(&untrusted, *file))
            withhold_include(builder, *file);
        else
            need_include(builder, *file);
    }
    list_each (entry, &own->possible.entries) {
        if (entry->value && names_file(entry))
            need_file(builder, entry);
        if (entry->value && git_entry_is(entry, "core.hookspath") && entry->value[0])
            git_need_hooks(builder, git_expand_path(git_path_in(entry->value),
                                                    folder->work_tree ?: folder->path));
    }
    require_filters(builder, &own->possible);
}

void git_user_write(struct builder *builder, const char *ignore)
{
    const char *safety =
        arena_format("%s%s%s", git_config_format(&builder->git->filters),
                     git_config_format(&builder->git->safety),
                     ignore ? arena_format("[core]\n\texcludesfile = %s\n", ignore) : "");

    if (safety[0])
        builder_add_text(builder, MOUNT_SEED, SANDBOX_GIT_COPIES "/safety", safety);
    if (!safety[0] && !builder->git->preferences.entries.count)
        return;
    /* First, so that `git config --global` in a step has the last word. */
    const char *text = arena_format("[include]\n\tpath = " SANDBOX_GIT_COPIES "/safety\n%s",
                                    git_config_format(&builder->git->preferences));
    const char *path = path_join(builder->step_home, ".gitconfig");
    /* Git reads both, so an image keeps its own. */
    if (plan_image_holds(builder, path))
        path = path_join(builder->step_home, ".config/git/config");
    builder_add_text(builder, MOUNT_SEED, path, text);
}

const char *git_user_patterns(const struct builder *builder, const struct git_folder *folder,
                              const char *name)
{
    const struct spec *spec = builder->spec;
    struct git_settings own = {0};
    BUFFER(text, MOST_TEXT_BYTES);

    if (folder)
        git_settings_add_folder(folder, &own);
    const char *value = git_config_get(&own.config, "core", NULL, name)
                            ?: git_config_get(&builder->git->safety, "core", NULL, name);
    if (!value)
        return "";
    const char *path = git_expand_path(git_path_in(value),
                                       folder ? folder->work_tree ?: folder->path : folder_home());
    if (!path_under(path, SANDBOX_GIT_COPIES))
        path = resolve_loosely(path);
    const struct mount *mount = spec_find(spec, path);
    if (mount->kind == MOUNT_LINK && path_under(mount->source, SANDBOX_OWN_FOLDER))
        mount = spec_find(spec, mount->source);
    if (path_under(mount->path, SANDBOX_OWN_FOLDER) &&
        (mount->kind == MOUNT_SEED || mount->kind == MOUNT_TEXT))
        return mount->source;
    if (spec_shows(spec, path))
        file_read(AT_FDCWD, path, &text);
    return arena_format("%s\n", buffer_string(&text));
}
