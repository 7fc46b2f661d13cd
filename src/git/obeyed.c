#include "git/obeyed.h"

#include "git/files.h"
#include "git/keys.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/program.h"
#include "util/strict_stat.h"
#include "util/words.h"

#include <fnmatch.h>

enum {
    MOST_COMMAND_BYTES = 4096,
    MOST_HOOK_BYTES = 1 << 20,
};

#define BLANKS " \t"
#define SEPARATORS ";&|()\n"

enum expected {
    EXPECT_PROGRAM,
    EXPECT_SCRIPT,
    EXPECT_ARGUMENT,
};

/* Takes one word off the front, without its quotes. */
static const char *take_word(const char **text)
{
    char *word = arena_alloc(strlen(*text) + 1), *end = word, quote = 0;
    const char *at = *text;

    for (; *at && (quote || !strchr(BLANKS SEPARATORS, *at)); at++) {
        if (*at == quote)
            quote = 0;
        else if (!quote && (*at == '"' || *at == '\''))
            quote = *at;
        else if (*at == '\\' && quote != '\'' && at[1])
            *end++ = *++at;
        else
            *end++ = *at;
    }
    *text = at;
    return word;
}

static bool is_interpreter(const char *name)
{
    return word_is_among(name, "sh bash dash zsh python node perl ruby") ||
           fnmatch("python[0-9]*", name, 0) == 0;
}

static void add_path(string_list *programs, const char *word, const char *from)
{
    if (after_prefix(word, "$HOME/") || after_prefix(word, "${HOME}/"))
        word = arena_format("~%s", strchr(word, '/'));
    if (!word[0] || strpbrk(word, "$`*?<>") || strstr(word, "%f"))
        return;
    const char *path = git_expand_path(word, from ?: ".");
    if (path[0] == '/')
        list_push(programs, path);
}

string_list git_command_programs(const char *command, const char *from)
{
    enum expected expected = EXPECT_PROGRAM;
    string_list programs = {0};

    if (strlen(command) > MOST_COMMAND_BYTES)
        return programs;
    while (*(command += strspn(command, BLANKS))) {
        if (strchr(SEPARATORS, *command)) {
            /* What follows $(...) is the rest of a word. */
            expected = *command++ == ')' ? EXPECT_ARGUMENT : EXPECT_PROGRAM;
            continue;
        }
        const char *word = take_word(&command);
        if (expected == EXPECT_PROGRAM && (word_is_among(word, "exec env if then else ! {") ||
                                           fnmatch("[A-Za-z_]*=*", word, 0) == 0))
            continue;
        if (expected == EXPECT_PROGRAM ? strchr(word, '/') != NULL
                                       : expected == EXPECT_SCRIPT && word[0] != '-')
            add_path(&programs, word, from);
        bool takes_script = expected == EXPECT_PROGRAM && is_interpreter(path_name(word));
        expected = takes_script ? EXPECT_SCRIPT : EXPECT_ARGUMENT;
    }
    return programs;
}

void git_obeyed_hooks(const char *hooks, string_list *paths)
{
    OWNED_DIR dir = strict_opendir(hooks);

    list_push(paths, hooks);
    dir_each (entry, dir)
        if (entry->d_type == DT_LNK || entry->d_type == DT_UNKNOWN)
            list_push(paths, path_join(hooks, entry->d_name));
}

bool git_is_installed_package(const char *program)
{
    return strstr(program, "/node_modules/") || strstr(program, "venv/");
}

static void add_command(const char *command, const char *from, string_list *paths)
{
    string_list programs = git_command_programs(command, from);

    list_each (program, &programs)
        if (!git_is_installed_package(*program))
            list_push(paths, *program);
}

void git_obeyed_by_entry(const struct git_entry *entry, const char *from, string_list *paths)
{
    const char *value = entry->value;

    if (!value || !value[0])
        return;
    if (git_entry_is(entry, "core.hookspath")) {
        git_obeyed_hooks(git_expand_path(git_path_in(value), from), paths);
        /* To a git before 2.52, ":(optional)" is part of the name. */
        if (git_path_in(value) != value)
            git_obeyed_hooks(path_join(from, value), paths);
    } else if (git_entry_is(entry, "init.templatedir") && git_absolute_path(value)) {
        list_push(paths, git_absolute_path(value));
    } else if (git_entry_is(entry, "core.fsmonitor")) {
        add_command(git_path_in(value), from, paths);
    } else if (git_entry_is(entry, GIT_COMMAND_KEYS " core.sshcommand diff.external "
                                                    "diff.*.command diff.*.textconv")) {
        add_command(value, from, paths);
    }
}

string_list git_obeyed(const struct git_settings *own, const struct git_config *user,
                       const char *from)
{
    string_list paths = own->files;

    list_each (entry, &own->possible.entries)
        git_obeyed_by_entry(entry, from, &paths);
    list_each (entry, &user->entries)
        git_obeyed_by_entry(entry, from, &paths);
    return paths;
}

void git_obeyed_by_settings(const struct git_folder *folder, const struct git_settings *settings,
                            string_list *paths)
{
    list_each (entry, &settings->possible.entries) {
        git_obeyed_by_entry(entry, folder->work_tree ?: folder->path, paths);
        /* A fetch in a submodule runs in its git folder. */
        if (folder->work_tree && entry->value && !git_absolute_path(entry->value))
            git_obeyed_by_entry(entry, folder->path, paths);
    }
}

string_list git_obeyed_in(const char *work_tree, struct git_settings *settings)
{
    struct git_folder folder = {.path = repository_folder(work_tree), .work_tree = work_tree};
    struct git_settings own = {0};

    if (!folder.path) {
        git_settings_of_user(NULL, settings);
        return own.files;
    }
    folder.common = repository_common(folder.path);
    git_config_read(AT_FDCWD, path_join(folder.common, "config"), &folder.config);
    git_settings_of_user(&folder, settings);
    git_settings_add_folder(&folder, &own);

    string_list paths = own.files;
    git_obeyed_by_settings(&folder, settings, &paths);
    git_obeyed_by_settings(&folder, &own, &paths);
    git_obeyed_hooks(path_join(folder.common, "hooks"), &paths);
    return paths;
}

bool git_is_template_hook(const char *name, int fd)
{
    BUFFER(text, MOST_HOOK_BYTES);
    struct git_settings user;
    struct stat status;

    /* Through a second name, a later step could change it. */
    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || status.st_nlink > 1 ||
        buffer_read(&text, fd) < 0)
        return false;
    git_settings_of_user(NULL, &user);
    list_each (entry, &user.possible.entries) {
        const char *folder = git_entry_is(entry, "init.templatedir") && entry->value
                                 ? git_absolute_path(entry->value)
                                 : NULL;
        if (!folder)
            continue;
        const char *path = arena_format("%s/hooks/%s", folder, name);
        BUFFER(original, MOST_HOOK_BYTES);
        if (file_read(AT_FDCWD, path, &original) == 0 && original.length == text.length &&
            memcmp(buffer_string(&original), buffer_string(&text), text.length) == 0 &&
            (!(status.st_mode & 0111) || program_is_runnable(path)))
            return true;
    }
    return false;
}
