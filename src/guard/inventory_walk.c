/*
 * The walk carries patterns down the tree: each folder's name uses up the first part of those that
 * it matches. The default names start anew in every folder, and git's in every git folder.
 */
#include "guard/inventory_walk.h"

#include "guard/folder_tree.h"
#include "guard/leftovers.h"
#include "guard/trust/held.h"
#include "util/date.h"
#include "util/path.h"
#include "util/sorted.h"
#include "util/words.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <unistd.h>

enum {
    LONGEST_FOLDER = PATH_MAX - NAME_MAX - 2, /* so that each of its entries has a path */
};

static bool is(const char *text, const char *word)
{
    return strcmp(text, word) == 0;
}

static const char *signature_of(const struct statx *status)
{
    return arena_format("%llu %llu %lld", status->stx_ino, status->stx_size,
                        (long long)nanoseconds(status->stx_ctime));
}

const char *inventory_identity(const char *path)
{
    struct statx status;

    if (file_examine(AT_FDCWD, path, &status) < 0)
        return NULL;
    /* Inode numbers are reused, and a file's other name is not behind the mount. */
    bool has_birth = status.stx_mask & STATX_BTIME;
    if (!S_ISDIR(status.stx_mode) && (!has_birth || status.stx_nlink > 1))
        return signature_of(&status);
    return arena_format("%llu born %lld", status.stx_ino, (long long)nanoseconds(status.stx_btime));
}

void inventory_unlock(struct inventory *inventory, const char *path, mode_t wanted)
{
    int old = geteuid() == 0 ? -1 : file_change_mode(AT_FDCWD, path, ALLPERMS, wanted);

    if (old >= 0)
        list_push(&inventory->unlocked, (struct unlocked_path){path, (mode_t)old});
}

void inventory_lock_again(struct inventory *inventory)
{
    while (inventory->unlocked.count) {
        const struct unlocked_path *last = &inventory->unlocked.items[--inventory->unlocked.count];
        file_change_mode(AT_FDCWD, last->path, 0, last->mode);
    }
}

static pattern_list patterns_beneath(const struct walk *walk, const struct position *at,
                                     const char *name)
{
    const char *plain = name_fold_lazily(name);
    pattern_list next = {0};

    list_each (pattern, &at->patterns)
        if (plain != name || pattern_may_match(pattern->rest, name))
            pattern_advance(*pattern, name, &next);
    if (at->has_no_names)
        return next;
    if (plain == name && !walk->starts_name[tolower(*name)] &&
        !walk->ends_name[tolower(name[strlen(name) - 1])])
        return next;
    if (walk->scope != INVENTORY_ROOTS || at->is_root)
        list_each (pattern, &walk->names)
            if (plain != name || pattern_may_match(pattern->rest, name))
                pattern_advance((struct pattern){pattern->rest, INVENTORY_NAME, at->is_root}, name,
                                &next);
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

void walk_add_item(struct walk *walk, const struct position *at, const char *path,
                   struct pattern pattern)
{
    struct statx status;

    if (walk->scope == INVENTORY_DEEP_NAMES || sorted_strings_have(&walk->mounted, path) ||
        file_examine(AT_FDCWD, path, &status) < 0)
        return;
    if (at->only_changed && nanoseconds(status.stx_ctime) < walk->began)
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
    if (!match && (name_is(name, ".git") || (entry_is_link(entry) && at->is_in_git)))
        match = &gits;
    /* It may be a .git file in all but name. */
    if (!match && at->is_in_modules && !at->is_in_git)
        match = &gits;
    /* A link on the way puts other files at a guarded name. "**" follows none. */
    list_each (pattern, &patterns)
        if (!match && entry_is_link(entry) && !after_prefix(pattern->rest, "**"))
            match = pattern;
    if (match)
        walk_add_item(walk, at, path_join(at->path, name), *match);
}

/* Returns the entry's own spelling, or NULL. */
static const char *find_file(const struct tree_folder *folder, const char *name)
{
    tree_each_entry (entry, folder)
        if ((!isascii(entry[1]) || entry[1] == '.' || strchr("cghoCGHO", entry[1])) &&
            name_is(entry + 1, name))
            return entry + 1;
    return NULL;
}

static const char *find_entry(const struct tree_folder *folder, const char *name)
{
    tree_each_folder (child, folder)
        if (name_is(child->name, name))
            return child->name;
    return find_file(folder, name);
}

/* Returns whether git could take the folder for its own. */
static bool note_git_folder(struct walk *walk, const struct tree_folder *folder,
                            struct position *at)
{
    const struct pattern marker = {"", INVENTORY_MARKER, true};

    if (!name_is(path_name(at->path), ".git")) {
        const char *head = find_file(folder, "HEAD");
        const char *objects = head ? find_entry(folder, "objects") : NULL;
        if (!objects && !(head && find_entry(folder, "commondir")))
            return false;
        walk_add_item(walk, at, path_join(at->path, head), marker);
        if (objects)
            walk_add_item(walk, at, path_join(at->path, objects), marker);
    }
    for (const struct git_name *name = git_names; name->path; name++) {
        const int kind = name->role == ROLE_CONFIG ? INVENTORY_CONFIG : INVENTORY_GIT;
        if (name->role != ROLE_GITDIR)
            list_push(&at->patterns,
                      (struct pattern){name->path, kind, role_is_immediate(name->role)});
    }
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

bool walk_is_large(const struct position *at, bool is_git_folder, const char *name)
{
    if (is_git_folder && !at->is_in_modules && word_is_among(name, "objects lfs annex"))
        return true;
    return path_is_dependency_folder(name) && !is(name, ".git");
}

static bool leads_to_immediate(const struct position *at, const struct position *next)
{
    list_each (pattern, &next->patterns)
        if (pattern->is_immediate)
            return true;
    return at->is_root && name_is(path_name(next->path), ".git");
}

/* Returns false if the walk does not go there. */
static bool step_down(struct walk *walk, const struct position *at, bool is_git_folder,
                      struct position *next)
{
    const char *name = path_name(next->path);
    const bool is_modules = is_git_folder && name_is(name, "modules");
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
    next->only_changed = at->only_changed || (walk_is_large(at, is_git_folder, name) &&
                                              !next->patterns.count && !walk->enters_everything);
    if (!next->only_changed)
        return true;
    walk->has_skipped_dependency |= !is_git_folder;
    return walk->scope > INVENTORY_BASELINE &&
           (next->patterns.count || path_changed_at(next->path) >= walk->began);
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

void walk_tree(struct walk *walk, struct position at)
{
    visit(walk, folder_tree_of(at.path), at);
}
