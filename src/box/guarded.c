#include "box/guarded.h"

#include "base/dir.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/resolve.h"
#include "box/settings.h"
#include "git/files.h"
#include "git/obeyed.h"

#include <ctype.h>
#include <fnmatch.h>
#include <limits.h>
#include <string.h>

#define OBEYED "the host would run or obey it"

enum {
    MOST_TODO_BYTES = 16 << 20,
};

/* Spellings that some file system takes for plain letters, or for nothing. */
static const struct {
    const char *text, *folded;
} spellings[] = {
    {"\u017f", "s"},   {"\u212a", "k"},  {"\u00df", "ss"},  {"\u1e9e", "ss"},  {"\ufb00", "ff"},
    {"\ufb01", "fi"},  {"\ufb02", "fl"}, {"\ufb03", "ffi"}, {"\ufb04", "ffl"}, {"\ufb05", "st"},
    {"\ufb06", "st"},  {"\u00ad", ""},   {"\u200b", ""},    {"\u200c", ""},    {"\u200d", ""},
    {"\u200e", ""},    {"\u200f", ""},   {"\u2060", ""},    {"\ufeff", ""},    {"GIT~1", ".git"},
    {"git~1", ".git"},
};

/* A relative path as a file system that ignores case might read it. Never longer than it was. */
static const char *fold(const char *path)
{
    char *folded = arena_alloc(strlen(path) + 1), *end = folded;

    while (*path) {
        size_t i = *path & 0x80 || tolower(*path) == 'g' ? 0 : COUNT(spellings);
        while (i < COUNT(spellings) &&
               strncmp(path, spellings[i].text, strlen(spellings[i].text)) != 0)
            i++;
        if (i < COUNT(spellings)) {
            end = stpcpy(end, spellings[i].folded);
            path += strlen(spellings[i].text);
        } else {
            *end++ = (char)tolower((unsigned char)*path++);
        }
        while ((!*path || *path == '/') && end > folded + 1 && end[-2] != '/' &&
               (end[-1] == '.' || end[-1] == ' '))
            *--end = '\0';
    }
    return folded;
}

static bool is_one_of(const char *name, size_t length, const char *words)
{
    for (size_t size; *words; words += size + (words[size] == ' ')) {
        size = strcspn(words, " ");
        if (size == length && memcmp(words, name, size) == 0)
            return true;
    }
    return false;
}

static bool has_staged(const entry_list *children, const char *names)
{
    list_each (entry, children) {
        const char *name = (*entry)->staged.st_mode ? fold((*entry)->name) : "";
        if (is_one_of(name, strlen(name), names))
            return true;
    }
    return false;
}

static void add_hooks(const char *hooks, string_list *obeyed)
{
    OWNED_DIR dir = dir_open(hooks);

    for (const struct dirent *entry; dir && (entry = dir_next(dir));)
        if (dir_entry_type(dir, entry) == DT_LNK)
            list_push(obeyed, resolve_loosely(path_join(hooks, entry->d_name)));
}

/* The path that a one-line file names, if no link could give it another meaning. */
static const char *read_pointer(const struct entry *entry, const char *prefix)
{
    BUFFER(text, PATH_MAX);

    if (!S_ISREG(entry->staged.st_mode) || entry_read(entry, SIDE_STAGED, &text) < 0 ||
        strlen(buffer_string(&text)) != text.length ||
        strncmp(buffer_string(&text), prefix, strlen(prefix)) != 0)
        return NULL;
    while (text.length && strchr("\r\n", text.data[text.length - 1]))
        text.data[--text.length] = '\0';
    return settings_plain_path(entry->parent->path, buffer_string(&text) + strlen(prefix));
}

/* `from` is where git runs. Returns the files that the settings come from. */
static string_list add_programs(const char *git, const char *from, string_list *obeyed)
{
    const char *nest = path_parent(git);
    struct git_folder folder = {.path = git, .common = repository_common(git)};
    struct git_settings settings;
    string_list named = {0};

    /* A linked work tree's folder that is only staged. */
    if (strcmp(folder.common, git) == 0 && strcmp(path_name(nest), "worktrees") == 0)
        folder.common = path_parent(nest);
    git_config_read(AT_FDCWD, path_join(folder.common, "config"), &folder.config);
    git_settings_of_user(&folder, &settings);
    git_settings_add_folder(&folder, &settings);
    add_hooks(path_join(folder.common, "hooks"), obeyed);
    list_each (key, &settings.possible.entries)
        git_obeyed_by_entry(key, from, &named);
    list_each (path, &named)
        list_push(obeyed, resolve_loosely(*path));
    return settings.files;
}

/* A step's plan knows neither every nested repository, nor what the host has configured since. */
static void add_obeyed(const struct entry *work_tree, const entry_list *children,
                       string_list *obeyed)
{
    const char *path =
        entry_has_on_host(work_tree, ".git") ? repository_folder(work_tree->path) : NULL;
    string_list files =
        add_programs(path ?: path_join(work_tree->path, ".git"), work_tree->path, obeyed);

    list_each (file, &files)
        list_push(obeyed, resolve_loosely(*file));
    list_each (entry, children)
        if (strcmp(fold((*entry)->name), ".git") == 0 && (path = read_pointer(*entry, "gitdir: ")))
            add_programs(path, work_tree->path, obeyed);
}

const struct place *guarded_place(const struct entry *folder, const entry_list *children,
                                  const struct place *parent)
{
    struct place *place = arena_alloc(sizeof *place);
    bool is_common = !parent && folder->root->is_git;
    bool had_head = entry_has_on_host(folder, "HEAD");
    bool has_head = had_head || has_staged(children, "head");
    bool had_store = has_head && (entry_has_on_host(folder, "objects") ||
                                  entry_has_on_host(folder, "commondir"));

    *place = (struct place){folder, parent, .dot_git = parent ? parent->dot_git : NULL};
    place->was_git = had_head && had_store;
    place->is_git = is_common || had_store || strcmp(fold(folder->name), ".git") == 0 ||
                    (has_head && has_staged(children, "objects commondir"));
    /* Only there are changes summed up, or a step could hide its work in a mock git folder. */
    if (is_common || (parent && strcmp(folder->name, ".git") == 0) ||
        (place->is_git && place->dot_git))
        place->dot_git = place;
    if (entry_has_on_host(folder, ".git") || has_staged(children, ".git"))
        add_obeyed(folder, children, &place->obeyed);
    /* A fetch in a submodule runs in its git folder. */
    if (place->is_git)
        add_programs(folder->path, folder->path, &place->obeyed);
    return place;
}

/* What lies in a git folder is judged in its turn, and no link is let into one. */
static bool points_into_git(const struct changes *changes, const struct entry *entry)
{
    const char *target = read_pointer(entry, "gitdir: ");

    for (const struct entry *above = entry->parent->parent; target && above; above = above->parent)
        if (path_under(target, path_join(above->path, ".git/modules")) ||
            path_under(target, path_join(above->path, ".git/worktrees")))
            return true;
    for (size_t i = 1; target && entry->parent->parent && i < changes->touched.roots.count; i++)
        if (path_under(target, changes->touched.roots.items[i]->path))
            return true;
    return false;
}

static bool names_own_repository(const struct place *git, const struct entry *commondir)
{
    const char *target = read_pointer(commondir, "");
    const struct place *common = git->parent ? git->parent->parent : NULL;

    return target && common && common->is_git && !git->was_git &&
           (common->was_git || common->dot_git == common) &&
           strcmp(git->parent->folder->name, "worktrees") == 0 &&
           strcmp(target, common->folder->path) == 0;
}

/* An earlier apply may have brought them, when the folder was nothing to git. */
static bool host_has_controls(const struct entry *folder)
{
    static const char *const names[] = {"config", "config.worktree", "commondir",
                                        "hooks",  "remotes",         "branches"};

    for (size_t i = 0; i < COUNT(names); i++) {
        if (!entry_has_on_host(folder, names[i]))
            continue;
        OWNED_DIR dir = dir_open_no_links(folder->root->host, path_join(folder->inner, names[i]));
        if (!dir || dir_next(dir))
            return true;
    }
    return false;
}

/* The same of what a relative core.hooksPath names. */
static bool host_has_obeyed(const struct place *place)
{
    list_each (path, &place->obeyed) {
        const char *rest = path_under(*path, place->folder->path);
        if (rest && *rest && !path_under(rest, ".git") && entry_has_on_host(place->folder, rest))
            return true;
    }
    return false;
}

static bool makes_work_tree(const struct place *place, const struct entry *entry)
{
    return entry->staged.st_mode &&
           path_under(fold(path_under(entry->path, place->folder->path)), ".git") &&
           (!entry_has_on_host(place->folder, ".git") || entry->parent == place->folder);
}

/* A rebase's list may have `exec` lines, or `x` for short. No other command starts so. */
static bool lists_commands(const struct entry *todo)
{
    BUFFER(text, MOST_TODO_BYTES);

    if (entry_read(todo, SIDE_STAGED, &text) < 0 || strlen(buffer_string(&text)) != text.length)
        return true;
    for (const char *line = buffer_string(&text); *line; line += strcspn(line, "\n")) {
        line += strspn(line, " \t\r\n");
        if (line[0] == 'x' || strncmp(line, "ex", 2) == 0)
            return true;
    }
    return false;
}

/* As `git init` or `clone` leaves it in a new repository. */
static bool is_from_template(const struct place *git, const struct entry *hook)
{
    if (git->was_git || hook->host.st_mode || !S_ISREG(hook->staged.st_mode) ||
        hook->parent->parent != git->folder)
        return false;
    OWNED_FD fd = entry_open(hook, SIDE_STAGED, O_RDONLY);
    return git_is_template_hook(hook->name, fd);
}

static const char *reason_in_git(const struct changes *changes, const struct change *change,
                                 const struct place *git)
{
    const struct entry *entry = change->entry;
    const char *rest = fold(path_under(entry->path, git->folder->path));
    size_t length = strcspn(rest, "/");
    bool is_deeper = rest[length];

    if (!S_ISDIR(git->folder->staged.st_mode))
        return NULL;
    if (S_ISLNK(entry->staged.st_mode))
        return "git on the host would write through this link";
    if (is_one_of(rest, length, "hooks") && is_deeper)
        return fnmatch("hooks/*.sample", rest, FNM_PATHNAME) == 0 || is_from_template(git, entry)
                   ? NULL
                   : "git on the host would run it";
    if (is_one_of(rest, length, "remotes branches") && is_deeper)
        return "git would take it for a remote";
    if (strcmp(rest, "rebase-merge/git-rebase-todo") == 0 && lists_commands(entry))
        return "`git rebase --continue` on the host would run its commands";
    if (is_one_of(rest, length, "config config.worktree"))
        return is_deeper ? OBEYED : settings_reason(changes, change);
    if (is_one_of(rest, length, "commondir") && !names_own_repository(git, entry))
        return "it would make git take its settings and hooks from elsewhere";
    if (is_one_of(rest, length, "gitdir") && entry->host.st_mode)
        return "it tells git where a work tree is";
    if (is_one_of(rest, length, "head objects commondir") && !git->was_git &&
        (host_has_controls(git->folder) || host_has_obeyed(git)))
        return "it would make git obey the settings and hooks beside it";
    return NULL;
}

static bool is_obeyed(const struct place *work_tree, const struct entry *entry)
{
    list_each (path, &work_tree->obeyed)
        if (path_under(entry->path, *path) ||
            (S_ISLNK(entry->staged.st_mode) && path_under(*path, entry->path)))
            return true;
    return false;
}

static bool is_guarded_name(const struct changes *changes, const struct entry *entry)
{
    const char *folded = path_join(entry->root->path, fold(entry->inner));
    const char *paths[] = {entry->path, strcmp(folded, entry->path) == 0 ? NULL : folded};

    for (size_t i = 0; i < COUNT(paths) && paths[i]; i++)
        if (layers_is_guarded(changes->guards, paths[i]) ||
            (S_ISLNK(entry->staged.st_mode) && layers_leads_to_guard(changes->guards, paths[i])))
            return true;
    return false;
}

const char *guarded_reason(const struct changes *changes, const struct change *change)
{
    const struct entry *entry = change->entry;
    const char *reason = NULL;

    for (const struct place *git = change->place; git && !reason; git = git->parent) {
        if (git->is_git)
            reason = reason_in_git(changes, change, git);
        if (!reason && S_ISDIR(git->folder->staged.st_mode) && is_obeyed(git, entry))
            reason = "git on the host would run or obey it";
        if (!reason && git->obeyed.count && makes_work_tree(git, entry) && host_has_obeyed(git))
            reason = "it would make git run the hooks beside it";
    }
    if (!reason && entry->staged.st_mode && !S_ISDIR(entry->staged.st_mode) &&
        strcmp(fold(entry->name), ".git") == 0 && !points_into_git(changes, entry))
        reason = "it leads git to a folder that sbx cannot check";
    if (reason)
        return layers_is_unguarded(changes->guards, entry->path) ? NULL : reason;
    return is_guarded_name(changes, entry) ? OBEYED : NULL;
}
