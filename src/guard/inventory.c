/*
 * The walk carries patterns down the tree: each folder's name uses up the first part of those that
 * it matches. The default names start anew in every folder, and git's in every git folder.
 */
#include "guard/inventory.h"

#include "git/files.h"
#include "git/obeyed.h"
#include "guard/classifier/names.h"
#include "guard/folder_tree.h"
#include "guard/trust/held.h"
#include "util/fd.h"
#include "util/glob.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/sorted.h"

#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <unistd.h>

enum {
    LONGEST_FOLDER = PATH_MAX - NAME_MAX - 2, /* so that each of its entries has a path */
};

struct pattern {
    const char *rest; /* "" once it has matched: all that lies beneath is covered */
    enum inventory_kind kind;
    bool is_immediate;
};

typedef LIST(struct pattern) pattern_list;

struct position {
    const char *path;
    pattern_list patterns;
    bool is_root;
    bool has_no_names;  /* the default names mean nothing here */
    bool only_changed;  /* only what has changed since the step began is looked at */
    bool is_in_git;     /* git writes through a link here */
    bool is_in_modules; /* a submodule's name can lead to any folder or file here */
};

struct walk {
    struct baseline *baseline;
    const char *workspace;
    enum inventory_scope scope;
    int64_t began;
    string_list roots, mounted; /* sorted */
    string_list exposed;        /* guarded paths that have lost their mounts */
    pattern_list names;
    /* A name can match one of `names` only if it has one of these first or last characters. */
    bool starts_name[UCHAR_MAX + 1], ends_name[UCHAR_MAX + 1];
    string_list work_trees, git_folders;
    string_list fully_walked; /* those of the two where `only_changed` did not apply */
    bool has_skipped_dependency, enters_everything;
    struct inventory found;
};

static const struct pattern git_patterns[] = {
    {"config", INVENTORY_CONFIG, true},
    {"config.worktree", INVENTORY_CONFIG, true},
    {"commondir", INVENTORY_GIT, true},
    {"hooks", INVENTORY_GIT, true},
    {"remotes", INVENTORY_GIT, true},
    {"branches", INVENTORY_GIT, true},
    {"rebase-merge/git-rebase-todo", INVENTORY_GIT, false},
    {"rebase-merge/strategy", INVENTORY_GIT, false},
    {"sequencer/opts", INVENTORY_GIT, false},
};

static bool is(const char *text, const char *word)
{
    return strcmp(text, word) == 0;
}

static int64_t nanoseconds_of(struct statx_timestamp time)
{
    return time_in_nanoseconds((struct timespec){time.tv_sec, time.tv_nsec});
}

static int examine(const char *path, struct statx *status)
{
    return statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS | STATX_BTIME, status);
}

static const char *signature_of(const struct statx *status)
{
    return arena_format("%llu %llu %lld", status->stx_ino, status->stx_size,
                        (long long)nanoseconds_of(status->stx_ctime));
}

const char *inventory_identity(const char *path)
{
    struct statx status;

    if (examine(path, &status) < 0)
        return NULL;
    /* Inode numbers are reused, and a file's other name is not behind the mount. */
    bool has_birth = status.stx_mask & STATX_BTIME;
    if (!S_ISDIR(status.stx_mode) && (!has_birth || status.stx_nlink > 1))
        return signature_of(&status);
    return arena_format("%llu born %lld", status.stx_ino,
                        has_birth ? (long long)nanoseconds_of(status.stx_btime) : 0);
}

/* Returns the mode that it had, or -1 if it changed nothing. */
static int change_mode(const char *path, mode_t kept, mode_t added)
{
    OWNED_FD fd = open_no_links(AT_FDCWD, path, O_PATH, 0);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return -1;
    mode_t old = status.st_mode & ALLPERMS, new = (old & kept) | added;
    if (new == old || chmod(fd_path(fd).text, new) < 0)
        return -1;
    return (int)old;
}

void inventory_unlock(struct inventory *inventory, const char *path, mode_t wanted)
{
    int old = geteuid() == 0 ? -1 : change_mode(path, ALLPERMS, wanted);

    if (old >= 0)
        list_push(&inventory->unlocked, (struct unlocked_path){path, (mode_t)old});
}

void inventory_lock_again(struct inventory *inventory)
{
    while (inventory->unlocked.count) {
        const struct unlocked_path *last = &inventory->unlocked.items[--inventory->unlocked.count];
        change_mode(last->path, 0, last->mode);
    }
}

/* The name as a file system that folds names may read it, but for the case of ASCII letters. */
static const char *folded(const char *name)
{
    const char *at = name;

    while (*at && isascii(*at) && *at != '~')
        at++;
    return *at || at[-1] == '.' || at[-1] == ' ' ? name_fold(name) : name;
}

static bool is_named(const char *name, const char *word)
{
    return strcasecmp(folded(name), word) == 0;
}

static bool part_matches(const char *pattern, size_t length, const char *name)
{
    char part[2 * NAME_MAX + 1];

    if (length >= sizeof part)
        return false;
    *(char *)mempcpy(part, pattern, length) = '\0';
    if (fnmatch(part, name, FNM_CASEFOLD) == 0)
        return true;
    /* Folding can take a match away from a set such as [!a]. */
    if (strchr(part, '[') && fnmatch(part, name, 0) == 0)
        return true;
    return folded(name) != name && fnmatch(name_fold(part), folded(name), 0) == 0;
}

static void add_pattern(pattern_list *patterns, struct pattern pattern)
{
    list_each (known, patterns)
        if (known->rest == pattern.rest && known->is_immediate == pattern.is_immediate)
            return;
    list_push(patterns, pattern);
}

/* Adds to `next` what is left of a pattern beneath an entry. */
static void advance(struct pattern pattern, const char *name, pattern_list *next)
{
    const size_t length = strcspn(pattern.rest, "/");
    const char *after = pattern.rest + length + (pattern.rest[length] == '/');

    if (!length) {
        add_pattern(next, pattern);
    } else if (length == 2 && strncmp(pattern.rest, "**", 2) == 0) {
        add_pattern(next, (struct pattern){pattern.rest, pattern.kind, false});
        pattern.rest = after;
        advance(pattern, name, next);
    } else if (part_matches(pattern.rest, length, name)) {
        pattern.rest = after;
        add_pattern(next, pattern);
    }
}

static bool is_plain_character(char character)
{
    return character && isascii(character) && character != '*' && character != '?' &&
           character != '[' && character != '\\';
}

/* Nearly every pattern fails on one of a name's first two characters. ASCII's case is one bit. */
static bool may_match(const char *pattern, const char *name)
{
    for (int i = 0; i < 2 && is_plain_character(pattern[i]) && pattern[i] != '/'; i++)
        if (!name[i] || (pattern[i] | 0x20) != (name[i] | 0x20))
            return false;
    return true;
}

static pattern_list patterns_beneath(const struct walk *walk, const struct position *at,
                                     const char *name)
{
    const char *plain = folded(name);
    pattern_list next = {0};

    list_each (pattern, &at->patterns)
        if (plain != name || may_match(pattern->rest, name))
            advance(*pattern, name, &next);
    if (at->has_no_names)
        return next;
    if (plain == name && !walk->starts_name[tolower(*name)] &&
        !walk->ends_name[tolower(name[strlen(name) - 1])])
        return next;
    if (walk->scope != INVENTORY_ROOTS || at->is_root)
        list_each (pattern, &walk->names)
            if (plain != name || may_match(pattern->rest, name))
                advance((struct pattern){pattern->rest, INVENTORY_NAME, at->is_root}, name, &next);
    return next;
}

/* Of the patterns that have matched in full, git's own count first. Returns NULL if none has. */
static const struct pattern *full_match(const pattern_list *patterns)
{
    const struct pattern *best = NULL;

    list_each (pattern, patterns) {
        if (pattern->rest[0])
            continue;
        if (!best || pattern->kind > best->kind ||
            (pattern->kind == best->kind && pattern->is_immediate))
            best = pattern;
    }
    return best;
}

static void add_item(struct walk *walk, const struct position *at, const char *path,
                     struct pattern pattern)
{
    struct statx status;

    if (walk->scope == INVENTORY_DEEP_NAMES || sorted_strings_have(&walk->mounted, path) ||
        examine(path, &status) < 0)
        return;
    if (at->only_changed && nanoseconds_of(status.stx_ctime) < walk->began)
        return;
    const char *signature = pattern.kind == INVENTORY_MARKER ? "there" : signature_of(&status);
    list_push(&walk->found.items,
              (struct inventory_item){path, signature, pattern.kind, pattern.is_immediate});
}

static bool is_sample_hook(const struct position *at, const char *name)
{
    return is(path_name(at->path), "hooks") && fnmatch("*.sample", name, 0) == 0;
}

static bool is_in_guarded_folder(const struct position *at)
{
    const struct pattern *match = full_match(&at->patterns);

    return match && match->kind == INVENTORY_NAME;
}

static void note_deep_file(struct walk *walk, const struct position *at, const char *entry,
                           const pattern_list *patterns)
{
    const char *path = path_join(at->path, entry + 1);
    const struct pattern *match = full_match(patterns);
    string_list *hooks = &walk->found.hooks;

    if (is_in_guarded_folder(at)) {
        if (entry_is_link(entry))
            list_push(&walk->found.links, (struct inventory_link){path, ""});
        return;
    }
    if (sorted_strings_have(&walk->mounted, path))
        return;
    if (match && match->kind == INVENTORY_NAME)
        list_push(&walk->found.names, path);
    if (match && match->kind == INVENTORY_GIT && is(path_name(at->path), "hooks") &&
        (!hooks->count || hooks->items[hooks->count - 1] != at->path))
        list_push(hooks, at->path);
    list_each (pattern, patterns)
        if (!match && entry_is_link(entry) && pattern->kind == INVENTORY_NAME)
            list_push(&walk->found.links, (struct inventory_link){path, pattern->rest});
}

static void visit_file(struct walk *walk, const struct position *at, const char *entry)
{
    const char *name = entry + 1;
    const pattern_list patterns = patterns_beneath(walk, at, name);
    const struct pattern *match = full_match(&patterns);
    const struct pattern gits = {"", INVENTORY_GIT, true};

    if (match && match->kind == INVENTORY_GIT && !entry_is_link(entry) && is_sample_hook(at, name))
        return;
    if (walk->scope == INVENTORY_DEEP_NAMES) {
        if (patterns.count)
            note_deep_file(walk, at, entry, &patterns);
        return;
    }
    if (!match && (is_named(name, ".git") || (entry_is_link(entry) && at->is_in_git)))
        match = &gits;
    /* It may be a .git file in all but name. */
    if (!match && at->is_in_modules && !at->is_in_git)
        match = &gits;
    /* A link on the way puts other files at a guarded name. "**" follows none. */
    list_each (pattern, &patterns)
        if (!match && entry_is_link(entry) && strncmp(pattern->rest, "**", 2) != 0)
            match = pattern;
    if (match)
        add_item(walk, at, path_join(at->path, name), *match);
}

/* Returns the entry's own spelling, or NULL. */
static const char *find_file(const struct tree_folder *folder, const char *name)
{
    tree_each_entry (entry, folder)
        if ((!isascii(entry[1]) || entry[1] == '.' || strchr("cghoCGHO", entry[1])) &&
            is_named(entry + 1, name))
            return entry + 1;
    return NULL;
}

static const char *find_entry(const struct tree_folder *folder, const char *name)
{
    tree_each_folder (child, folder)
        if (is_named(child->name, name))
            return child->name;
    return find_file(folder, name);
}

/* Returns whether git could take the folder for its own. */
static bool note_git_folder(struct walk *walk, const struct tree_folder *folder,
                            struct position *at)
{
    const struct pattern marker = {"", INVENTORY_MARKER, true};

    if (!is_named(path_name(at->path), ".git")) {
        const char *head = find_file(folder, "HEAD");
        const char *objects = head ? find_entry(folder, "objects") : NULL;
        if (!objects && !(head && find_entry(folder, "commondir")))
            return false;
        add_item(walk, at, path_join(at->path, head), marker);
        if (objects)
            add_item(walk, at, path_join(at->path, objects), marker);
    }
    for (size_t i = 0; i < COUNT(git_patterns); i++)
        list_push(&at->patterns, git_patterns[i]);
    at->is_in_git = true;
    list_push(&walk->git_folders, at->path);
    return true;
}

/* Without the permission to search a folder, a step has to change its mode to get at anything. */
static bool may_have_entered(const struct walk *walk, const char *path)
{
    struct stat status;

    if (lstat(path, &status) < 0)
        return false;
    return status.st_mode & S_IXUSR || (walk->scope == INVENTORY_AFTERWARDS &&
                                        time_in_nanoseconds(status.st_ctim) >= walk->began);
}

static int list_folder(struct walk *walk, struct tree_folder *folder, const char *path)
{
    const mode_t needed = S_IRUSR | S_IXUSR;
    int result = folder_tree_list(folder, path);
    bool is_locked = result < 0 ? errno == EACCES : (folder->mode & needed) != needed;

    if (!is_locked || walk->scope == INVENTORY_DEEP_NAMES || !may_have_entered(walk, path))
        return result;
    inventory_unlock(&walk->found, path, needed);
    return folder_tree_list(folder, path);
}

static bool has_changed(const struct walk *walk, const char *path)
{
    struct stat status;

    return lstat(path, &status) == 0 && time_in_nanoseconds(status.st_ctim) >= walk->began;
}

static bool is_large(const struct position *at, bool is_git_folder, const char *name)
{
    if (is_git_folder && !at->is_in_modules &&
        (is(name, "objects") || is(name, "lfs") || is(name, "annex")))
        return true;
    return path_is_dependency_folder(name) && !is(name, ".git");
}

static bool leads_to_immediate(const struct position *at, const struct position *next)
{
    list_each (pattern, &next->patterns)
        if (pattern->is_immediate)
            return true;
    return at->is_root && is_named(path_name(next->path), ".git");
}

/* Returns false if the walk does not go there. */
static bool step_down(struct walk *walk, const struct position *at, bool is_git_folder,
                      struct position *next)
{
    const char *name = path_name(next->path);
    const bool is_modules = is_git_folder && is_named(name, "modules");
    const bool is_mounted = sorted_strings_have(&walk->mounted, next->path);

    next->patterns = patterns_beneath(walk, at, name);
    /* A guarded folder is entered for its links. */
    if (walk->scope == INVENTORY_DEEP_NAMES && is_in_guarded_folder(next)) {
        if (!is_mounted && !is_in_guarded_folder(at))
            list_push(&walk->found.names, next->path);
        return !path_is_dependency_folder(name);
    }
    if (is_mounted || sorted_strings_have(&walk->roots, next->path))
        return false;
    next->has_no_names = (at->has_no_names && !is(next->path, walk->workspace)) ||
                         path_is_dependency_folder(name) || is(name, HELD_OVERFLOW_FOLDER);
    next->is_root = is(next->path, walk->workspace);
    next->is_in_modules = at->is_in_modules || is_modules;
    next->is_in_git = at->is_in_git && !is_modules;
    if (walk->scope == INVENTORY_ROOTS)
        return leads_to_immediate(at, next);

    /* The rest of a git folder can wait for the baseline, which is off the critical path. */
    if (walk->scope == INVENTORY_DEEP_NAMES && is_git_folder && !full_match(&next->patterns))
        return false;
    next->only_changed = at->only_changed || (is_large(at, is_git_folder, name) &&
                                              !next->patterns.count && !walk->enters_everything);
    if (!next->only_changed)
        return true;
    walk->has_skipped_dependency |= !is_git_folder;
    return walk->scope > INVENTORY_BASELINE &&
           (next->patterns.count || has_changed(walk, next->path));
}

static void visit(struct walk *walk, struct tree_folder *folder, struct position at)
{
    if (strlen(at.path) > LONGEST_FOLDER) {
        if (walk->scope != INVENTORY_DEEP_NAMES)
            list_push(&walk->found.items,
                      (struct inventory_item){at.path, "deep", INVENTORY_UNCHECKED, false});
        return;
    }
    if (list_folder(walk, folder, at.path) < 0)
        return;
    if (walk->scope == INVENTORY_ROOTS)
        list_push(&walk->found.folders, at.path);
    const bool is_git_folder = note_git_folder(walk, folder, &at);
    const bool is_work_tree = find_entry(folder, ".git");
    if (is_work_tree)
        list_push(&walk->work_trees, at.path);
    if ((is_git_folder || is_work_tree) && !at.only_changed)
        list_push(&walk->fully_walked, at.path);

    tree_each_entry (entry, folder)
        visit_file(walk, &at, entry);
    tree_each_folder (child, folder) {
        struct position next = {.path = path_join(at.path, child->name)};
        if (step_down(walk, &at, is_git_folder, &next))
            visit(walk, child, next);
    }
}

/* Adds what is left, beneath `root`, of a glob under `base`. */
static void add_guard(pattern_list *patterns, const char *root, const char *base, const char *glob)
{
    const char *inside = path_under(base, root), *way = path_under(root, base);
    pattern_list above = {0};

    if (inside && inside[0]) {
        const char *text = strpbrk(inside, "*?[\\") ? glob_escape(inside) : inside;
        list_push(patterns,
                  (struct pattern){glob[0] ? path_join(text, glob) : text, INVENTORY_NAME, true});
        return;
    }
    if (!way || !glob[0])
        return;
    list_push(&above, (struct pattern){glob, INVENTORY_NAME, true});
    for (char *rest = arena_string(way), *name; way[0] && (name = strsep(&rest, "/"));) {
        pattern_list next = {0};
        list_each (pattern, &above)
            advance(*pattern, name, &next);
        above = next;
    }
    list_each (pattern, &above)
        list_push(patterns, *pattern);
}

static void visit_root(struct walk *walk, const char *root)
{
    struct position at = {
        .path = root, .is_root = true, .has_no_names = !path_under(root, walk->workspace)};

    if (walk->scope != INVENTORY_DEEP_NAMES)
        list_each (item, &walk->baseline->items)
            if (item->kind == BASELINE_ABSENT || item->kind == BASELINE_GLOB)
                add_guard(&at.patterns, root, item->path, item->detail);
    list_each (path, &walk->exposed)
        add_guard(&at.patterns, root, *path, "");
    visit(walk, folder_tree_of(root), at);
}

static bool is_writable(const struct walk *walk, const char *path)
{
    for (; path[1] && !sorted_strings_have(&walk->mounted, path); path = path_parent(path))
        if (sorted_strings_have(&walk->roots, path))
            return true;
    return !path[1] && sorted_strings_have(&walk->roots, path);
}

static bool is_listed(const string_list *paths, const char *path)
{
    list_each (listed, paths)
        if (is(*listed, path))
            return true;
    return false;
}

/*
 * For a resolved folder that git may be led to from a work tree. A work tree that was not fully
 * walked is not in the baseline, so what is old there may be the user's. Then only what has changed
 * is listed in the folder that it leads to.
 */
static void visit_if_missed(struct walk *walk, const char *work_tree, const char *path)
{
    bool is_missed = false;

    if (!path || !is_writable(walk, path))
        return;
    for (const char *part = path; !sorted_strings_have(&walk->roots, part);
         part = path_parent(part))
        is_missed |= is_large(&(struct position){0}, true, path_name(part));
    if (!is_missed || is_listed(&walk->fully_walked, path))
        return;
    const struct position at = {.path = path,
                                .has_no_names = true,
                                .only_changed = !is_listed(&walk->fully_walked, work_tree)};
    if (at.only_changed &&
        (is_listed(&walk->work_trees, path) || is_listed(&walk->git_folders, path)))
        return;
    visit(walk, folder_tree_of(path), at);
}

/* A repository's configuration as the step found it. Empty for one that the step made. */
static struct git_config earlier_config(const struct walk *walk, const char *common)
{
    const char *path = path_join(common, "config");
    const struct baseline_item *earlier = baseline_find(walk->baseline, BASELINE_CONFIG, path);
    struct git_config config = {0};

    if (earlier)
        git_config_parse(earlier->detail, strlen(earlier->detail), &config);
    else if (walk->scope == INVENTORY_BASELINE)
        git_config_read(AT_FDCWD, path, &config);
    return config;
}

/* Returns false if the index cannot be read. */
static bool follow_gitlinks(struct walk *walk, const char *work_tree, const char *git)
{
    const struct timespec began = baseline_began(walk->baseline);
    const struct timespec *distrust_from = walk->scope == INVENTORY_AFTERWARDS ? &began : NULL;
    string_list gitlinks = {0};
    struct git_config config;

    git_config_read(AT_FDCWD, path_join(repository_common(git), "config"), &config);
    bool is_whole = git_gitlinks(git, git_hash_size(&config), distrust_from, &gitlinks);
    list_each (gitlink, &gitlinks)
        visit_if_missed(walk, work_tree, repository_follow(path_join(work_tree, *gitlink)));
    return is_whole;
}

static void visit_obeyed_path(struct walk *walk, const char *path)
{
    const struct pattern gits = {"", INVENTORY_GIT, true};
    struct position at = {.has_no_names = true};
    struct resolved way;
    bool exists = resolve(path, &way) == 0;

    list_each (link, &way.links)
        if (is_writable(walk, link->path))
            add_item(walk, &at, link->path, gits);
    if (!exists || !is_writable(walk, way.path))
        return;
    at.path = way.path;
    list_push(&at.patterns, gits);
    if (S_ISDIR(way.status.st_mode))
        visit(walk, folder_tree_of(at.path), at);
    else
        add_item(walk, &at, at.path, gits);
}

/* The hooks, programs and included files that settings name, for a git that runs in `from`. */
static void visit_obeyed(struct walk *walk, const char *git, const char *from)
{
    /* The spec has seen to these. */
    if ((from == git || is(from, walk->workspace)) &&
        baseline_find(walk->baseline, BASELINE_PRESENT, path_join(git, "config")))
        return;

    struct git_folder folder = {.path = git, .common = repository_common(git)};
    struct git_settings own = {0};
    folder.config = earlier_config(walk, folder.common);
    if (folder.config.entries.count)
        git_settings_add_folder(&folder, &own);
    string_list paths = own.files;
    list_each (entry, &own.possible.entries)
        git_obeyed_by_entry(entry, from, &paths);
    list_each (entry, &walk->baseline->user.entries)
        if (entry->value && !git_absolute_path(entry->value))
            git_obeyed_by_entry(entry, from, &paths);
    list_each (path, &paths)
        visit_obeyed_path(walk, *path);
}

/* Returns false if git could be led anywhere. Both lists grow meanwhile. */
static bool follow_repositories(struct walk *walk)
{
    bool is_whole = true;

    for (size_t trees = 0, gits = 0;
         trees < walk->work_trees.count || gits < walk->git_folders.count;) {
        if (gits < walk->git_folders.count) {
            const char *git = walk->git_folders.items[gits++];
            visit_obeyed(walk, git, git);
            continue;
        }
        const char *work_tree = walk->work_trees.items[trees++];
        const char *git = repository_folder(work_tree);
        if (!git)
            continue;
        visit_if_missed(walk, work_tree, git);
        visit_obeyed(walk, git, work_tree);
        if (walk->scope != INVENTORY_BASELINE || walk->has_skipped_dependency)
            is_whole &= follow_gitlinks(walk, work_tree, git);
    }
    return is_whole;
}

static void add_name(struct walk *walk, const char *pattern)
{
    const unsigned char first = (unsigned char)pattern[0];
    const unsigned char last = (unsigned char)pattern[strcspn(pattern, "/") - 1];

    list_push(&walk->names, (struct pattern){pattern, INVENTORY_NAME, false});
    if (!strchr("*?[\\", first))
        walk->starts_name[tolower(first)] = true;
    else if (!strchr("*?]", last))
        walk->ends_name[tolower(last)] = true;
    else
        memset(walk->starts_name, true, sizeof walk->starts_name);
}

/* A mount protects a path until the host removes it, or renames another file onto it. */
static void note_mount(struct walk *walk, const struct baseline_item *item)
{
    bool is_intact = !item->detail[0] || walk->scope == INVENTORY_BASELINE ||
                     is(item->detail, inventory_identity(item->path) ?: "");

    if (is_intact)
        list_push(&walk->mounted, item->path);
    else if (baseline_find(walk->baseline, BASELINE_PRESENT, item->path))
        list_push(&walk->exposed, item->path);
}

static void visit_all(struct walk *walk)
{
    walk->work_trees = walk->git_folders = walk->fully_walked = (string_list){0};
    walk->found.items.count = 0;
    list_each (root, &walk->roots)
        if (root == walk->roots.items || !is(root[-1], *root))
            visit_root(walk, *root);
}

struct inventory inventory_take(struct baseline *baseline, const char *workspace,
                                enum inventory_scope scope)
{
    struct walk walk = {.baseline = baseline,
                        .workspace = workspace,
                        .scope = scope,
                        .began = time_in_nanoseconds(baseline_began(baseline))};

    list_each (item, &baseline->items) {
        if (item->kind == BASELINE_NAME && item->detail[0] && item->detail[0] != '/')
            add_name(&walk, item->detail);
        else if (item->kind == BASELINE_MOUNTED)
            note_mount(&walk, item);
        else if (item->kind == BASELINE_WRITABLE)
            list_push(&walk.roots, item->path);
        else if (item->kind == BASELINE_PRESENT && scope == INVENTORY_DEEP_NAMES)
            list_push(&walk.mounted, item->path);
    }
    if (scope == INVENTORY_DEEP_NAMES)
        list_push(&walk.roots, workspace);
    strings_sort(&walk.roots);
    strings_sort(&walk.mounted);
    if (scope > INVENTORY_BASELINE)
        folder_tree_expire();
    visit_all(&walk);
    if (scope == INVENTORY_DEEP_NAMES || scope == INVENTORY_ROOTS || follow_repositories(&walk))
        return walk.found;
    walk.enters_everything = true;
    visit_all(&walk);
    follow_repositories(&walk);
    return walk.found;
}
