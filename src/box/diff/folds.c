#include "box/diff/folds.h"

#include "box/diff/history.h"
#include "git/files.h"
#include "git/ignore.h"
#include "git/index.h"
#include "git/user.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/sorted.h"
#include "util/words.h"

#include <unistd.h>

enum {
    MOST_RULE_BYTES = 1 << 20,
};

struct work_tree {
    const char *path, *git, *common;
    string_list ignored; /* from `path` */
    string_list tracked; /* what the index has at or beneath those */
};

/* A folder of the host, with its ignore files. */
struct scope {
    const char *path;
    struct scope *parent;
    struct work_tree *work_tree; /* or NULL */
    string_list texts;           /* the weakest first */
    /* Only the child sets these. */
    bool is_judged;
    ignore_rules rules;
    size_t ignored_length;
};

struct candidate {
    struct change *change;
    struct scope *scope;
};

struct search {
    const char *workspace;
    const char *image; /* or NULL. It stands for the host, and none of its links is followed. */
    LIST(struct candidate) candidates;
    LIST(struct work_tree *) work_trees;
};

static void add_text(struct scope *scope, int fd)
{
    OWNED_FD file = fd;
    const char *text = git_file_text(file, MOST_RULE_BYTES);

    if (text)
        list_push(&scope->texts, text);
}

static void add_users_rules(struct scope *scope, const char *common)
{
    struct git_settings settings = {0};

    git_settings_of_user(NULL, &settings);
    const char *named =
        git_config_get(git_config_for_key(common, "excludesfile"), "core", NULL, "excludesfile")
            ?: git_config_get(&settings.config, "core", NULL, "excludesfile");
    const char *file = named ? git_expand_path(git_path_in(named), scope->path)
                             : path_join(folder_from("XDG_CONFIG_HOME", ".config"), "git/ignore");
    if (file)
        add_text(scope, open(file, READ_FLAGS | O_CLOEXEC));
}

static void begin_work_tree(struct search *search, struct scope *scope, const char *git)
{
    const char *common = search->image ? git : repository_common(git);

    scope->work_tree = arena_alloc(sizeof *scope->work_tree);
    *scope->work_tree = (struct work_tree){scope->path, git, .common = common};
    list_push(&search->work_trees, scope->work_tree);

    if (!search->image)
        add_users_rules(scope, common);
    add_text(scope, open_to_read(AT_FDCWD, path_join(common, "info/exclude")));
}

static const char *stored_path(const struct search *search, const char *folder, const char *name)
{
    return arena_format("%s%s", search->image ?: "", path_join(folder, name));
}

/* NULL unless the folder is the top of a work tree. */
static const char *git_folder_of(const struct search *search, const char *folder)
{
    const char *git = stored_path(search, folder, ".git");

    if (search->image) {
        OWNED_FD found = open_as_folder(AT_FDCWD, git);
        return found < 0 ? NULL : git;
    }
    bool is_top = access(git, F_OK) == 0 && strings_equal(repository_enclosing(folder), folder);
    return is_top ? repository_folder(folder) : NULL;
}

/* `last` is the scope of the change before, whose folders are not read again. */
static struct scope *scope_of(struct search *search, const char *folder, struct scope *last)
{
    while (last && !path_under(folder, last->path))
        last = last->parent;
    if (last && strcmp(last->path, folder) == 0)
        return last;

    struct scope *scope = arena_alloc(sizeof *scope);
    scope->path = folder;
    scope->parent = folder[1] ? scope_of(search, path_parent(folder), last) : NULL;
    scope->work_tree = scope->parent ? scope->parent->work_tree : NULL;
    const char *git = git_folder_of(search, folder);
    if (git)
        begin_work_tree(search, scope, git);
    if (scope->work_tree)
        add_text(scope, open_to_read(AT_FDCWD, stored_path(search, folder, ".gitignore")));
    return scope;
}

/* The length of the first part of `path` that git ignores, or 0. `path` is directly in `scope`. */
static size_t ignored_length(const struct search *search, struct scope *scope, const char *path,
                             bool is_folder)
{
    if (!scope->is_judged) {
        scope->is_judged = true;
        list_each (text, &scope->texts)
            git_ignore_parse(*text, &scope->rules);
        size_t length = scope->parent && scope->parent->work_tree == scope->work_tree
                            ? ignored_length(search, scope->parent, scope->path, true)
                            : 0;
        /* An enclosing repository may ignore the whole workspace. */
        scope->ignored_length = length > strlen(search->workspace) ? length : 0;
    }
    if (scope->ignored_length)
        return scope->ignored_length;
    for (const struct scope *at = scope; at && at->work_tree == scope->work_tree; at = at->parent) {
        const struct ignore_rule *rule =
            git_ignore_match(&at->rules, path_under(path, at->path), is_folder);
        if (rule)
            return rule->is_negated ? 0 : strlen(path);
    }
    return 0;
}

static bool is_folder(const struct entry *entry)
{
    return S_ISDIR(entry->staged.st_mode ?: entry->host.st_mode);
}

/* Confined, since a step that was not staged may have written the host's files. */
static bool answer_lengths(const void *input, struct buffer *answer)
{
    const struct search *search = input;

    list_each (each, &search->candidates) {
        const struct entry *entry = each->change->entry;
        size_t length = ignored_length(search, each->scope, entry->path, is_folder(entry));
        pack_value(answer, length);
    }
    return true;
}

static void find_candidates(struct changes *changes, struct search *search)
{
    struct scope *scope = NULL;

    list_each (change, &changes->files) {
        if (!change_is_listed(changes, change) || change->is_sensitive || change->conflict ||
            change->is_merged || change->obstacle || change->context->dot_git)
            continue;
        scope = scope_of(search, change->entry->parent->path, scope);
        if (scope->work_tree)
            list_push(&search->candidates, (struct candidate){change, scope});
    }
}

/* The path at or above an entry's that has this length, or NULL. The root's does not count. */
static const char *path_of_length(const struct entry *entry, size_t length)
{
    while (entry->parent && strlen(entry->path) != length)
        entry = entry->parent;
    return entry->parent ? entry->path : NULL;
}

/* Whether it is ignored by its own name, in a folder that is not. */
static bool is_single(const struct change *change)
{
    return change->ignored == change->entry->path && !is_folder(change->entry);
}

static const char *folder_of(const struct change *change)
{
    return is_single(change) ? change->entry->parent->path : change->ignored;
}

static void mark(const struct candidate *candidate, size_t length, const string_list *paths)
{
    const char *ignored = path_of_length(candidate->change->entry, length);
    struct work_tree *tree = candidate->scope->work_tree;
    const char *inner = ignored ? path_under(ignored, tree->path) : NULL;

    if (!inner)
        return;
    candidate->change->ignored = ignored;
    list_each (path, paths)
        if (path_under(*path, ignored) || strcmp(*path, folder_of(candidate->change)) == 0) {
            candidate->change->ignored = NULL;
            return;
        }
    if (!tree->ignored.count || tree->ignored.items[tree->ignored.count - 1] != inner)
        list_push(&tree->ignored, inner);
}

static void note_tracked(void *work_tree, const struct index_entry *entry)
{
    struct work_tree *tree = work_tree;

    list_push(&tree->tracked, path_join(tree->path, entry->path));
}

void folds_find(struct changes *changes, const string_list *paths)
{
    struct search search = {.workspace = changes->image ? "/" : changes->stage.box->workspace,
                            .image = changes->image};
    BUFFER(answer, changes->files.count * sizeof(size_t));

    find_candidates(changes, &search);
    if (!search.candidates.count ||
        confined_run(&(struct confined){.work = answer_lengths, .input = &search}, &answer) < 0)
        return;
    struct unpack in = {answer.data, answer.length, false};
    list_each (each, &search.candidates) {
        size_t length;
        unpack_value(&in, length);
        mark(each, length, paths);
    }
    list_each (each, &search.work_trees) {
        struct work_tree *tree = *each;
        git_index_find(tree->git, git_hash_size_in(tree->common), "ignored", &tree->ignored,
                       note_tracked, tree);
        strings_sort(&tree->tracked);
    }
    list_each (each, &search.candidates)
        if (sorted_strings_have(&each->scope->work_tree->tracked, each->change->entry->path))
            each->change->ignored = NULL;
}

fold fold_from(const struct changes *changes, const struct change *first)
{
    const struct change *end = changes->files.items + changes->files.count;
    fold members = {0};

    if (!first->ignored)
        return members;
    for (const struct change *change = first;
         change < end && path_under(change->entry->path, folder_of(first)); change++)
        if (change->is_chosen && change->ignored && folder_of(change) == folder_of(first) &&
            is_single(change) == is_single(first))
            list_push(&members, change - changes->files.items);
    return members.count == 1 && is_single(first) ? (fold){0} : members;
}

const char *fold_describe(const struct changes *changes, const fold *members)
{
    static const char *const verbs[] = {"added", "changed", "deleted"};
    const struct change *first = &changes->files.items[members->items[0]];
    const char *folder = changes_shown(changes, folder_of(first)), *separator = "";
    size_t counts[COUNT(verbs)] = {0};
    BUFFER(line, SIZE_MAX / 2);

    list_each (at, members) {
        const struct entry *entry = changes->files.items[*at].entry;
        counts[!entry->host.st_mode ? 0 : entry->staged.st_mode ? 1 : 2]++;
    }
    buffer_format(&line, "%s/ |", folder[0] ? folder : ".");
    for (size_t i = 0; i < COUNT(verbs); i++) {
        if (!counts[i])
            continue;
        buffer_format(&line, "%s %zu %s", separator, counts[i], verbs[i]);
        separator = ",";
    }
    /* Among these are files such as .env, which a count would not bring to mind. */
    if (is_single(first))
        list_each (at, members)
            buffer_format(&line, "%s %s", at == members->items ? ":" : ",",
                          changes->files.items[*at].entry->name);
    return buffer_keep(&line);
}
