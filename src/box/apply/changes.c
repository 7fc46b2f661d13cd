#include "box/apply/changes.h"

#include "box/apply/blend.h"
#include "box/apply/guards.h"
#include "box/repository/config.h"
#include "box/repository/ref_changes.h"
#include "guard/classifier/classifier.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/words.h"

#include <fnmatch.h>

enum comparison {
    COMPARED_SAME,
    COMPARED_HOST_ONLY, /* they differ, and only the host has changed it */
    COMPARED_CHANGED,
    COMPARED_CONFLICT,
};

struct search {
    struct changes *changes;
    bool stops_early;
    struct error *error;
};

/* What a path with no merge base of its own takes from the folders above it. */
struct inherited {
    struct timespec since;
    bool was_moved, was_applied;
};

static bool has_same_bytes(const struct entry *entry)
{
    OWNED_FD host = entry_open(entry, SIDE_HOST, O_RDONLY);
    OWNED_FD staged = entry_open(entry, SIDE_STAGED, O_RDONLY);

    return files_have_same_bytes(host, staged);
}

bool entry_is_same(const struct entry *entry)
{
    mode_t mode = entry_mode(&entry->staged);
    bool is_index = S_ISREG(mode) && S_ISREG(entry->host.st_mode) && entry_is_git_index(entry);

    if (mode != entry_mode(&entry->host) && !is_index)
        return false;
    if (S_ISLNK(mode) || is_index) {
        const char *digest = entry_digest(entry, SIDE_HOST);
        return strcmp(digest, MERGE_BASE_NONE) != 0 &&
               strcmp(digest, entry_digest(entry, SIDE_STAGED)) == 0;
    }
    return !S_ISREG(mode) ||
           (entry->staged.st_size == entry->host.st_size && has_same_bytes(entry));
}

/* A path from its git folder. The context has one. */
static const char *path_in_git(const struct git_context *context, const struct entry *entry)
{
    return path_under(entry->path, context->dot_git->folder->path);
}

/*
 * An object's name fixes its content, so the host's is never replaced. Nor is it pruned, since what
 * the host has committed meanwhile may need it. A lock is a killed git's on the box's side, and
 * may be a running one's on the host's.
 */
static bool is_left_to_host(const struct git_context *context, const struct entry *entry)
{
    if (!context->dot_git)
        return false;
    if (fnmatch("*.lock", entry->name, 0) == 0 && S_ISDIR(context->folder->staged.st_mode) &&
        S_ISREG(entry->host.st_mode ?: entry->staged.st_mode))
        return true;
    if (!entry->host.st_mode)
        return false;
    const char *rest = path_in_git(context, entry);
    if (fnmatch("objects/[0-9a-f]?", rest, FNM_PATHNAME) == 0 || strcmp(rest, "objects/pack") == 0)
        return !entry->staged.st_mode && !context->folder->hides_host;
    return (fnmatch("objects/[0-9a-f]?/*", rest, FNM_PATHNAME) == 0 ||
            fnmatch("objects/pack/pack-*", rest, FNM_PATHNAME) == 0) &&
           (S_ISREG(entry->staged.st_mode) || !context->parent->folder->hides_host);
}

/* Git's records of its last command, and caches. A background fetch must not stop an apply. */
#define TRANSIENT                                                                  \
    "FETCH_HEAD ORIG_HEAD COMMIT_EDITMSG AUTO_MERGE info/refs objects/info/packs " \
    "objects/info/commit-graph"

static enum comparison compare(const struct entry *entry, const struct merge_base *base,
                               const struct inherited *inherited)
{
    if (entry_is_same(entry))
        return COMPARED_SAME;
    if (base && merge_base_matches(base, entry, SIDE_HOST))
        return COMPARED_CHANGED;
    if (base)
        return merge_base_matches(base, entry, SIDE_STAGED) ? COMPARED_HOST_ONLY
                                                            : COMPARED_CONFLICT;
    if (!entry->host.st_mode)
        return COMPARED_CHANGED;
    if (inherited->was_applied && !entry->staged.st_mode)
        return COMPARED_HOST_ONLY;
    return inherited->was_moved || file_time_is_after(entry->host.st_ctim, inherited->since)
               ? COMPARED_CONFLICT
               : COMPARED_CHANGED;
}

static enum comparison judge(const struct git_context *context, const struct entry *entry,
                             const struct merge_base *base, const struct inherited *inherited)
{
    /* A chmod or a touch copies up the host's FIFO or socket. */
    if (is_left_to_host(context, entry) ||
        (entry->is_special && (S_ISFIFO(entry->host.st_mode) || S_ISSOCK(entry->host.st_mode))))
        return COMPARED_HOST_ONLY;
    enum comparison result = compare(entry, base, inherited);
    /* It would go with its folder. */
    if (result == COMPARED_HOST_ONLY && !S_ISDIR(context->folder->staged.st_mode))
        return COMPARED_CONFLICT;
    if (result != COMPARED_CONFLICT || !context->dot_git ||
        !S_ISDIR(context->folder->staged.st_mode))
        return result;
    /* Git removes its folders when they are empty. */
    if (S_ISDIR(entry->staged.st_mode) && !entry->host.st_mode &&
        S_ISDIR(context->folder->host.st_mode))
        return COMPARED_CHANGED;
    return word_is_among(path_in_git(context, entry), TRANSIENT) ? COMPARED_HOST_ONLY : result;
}

static const char *conflict_of(const struct entry *entry, const struct merge_base *base)
{
    return !entry->host.st_mode ? "deleted on the host"
           : !base              ? "made or changed on the host"
           : !base->mode        ? "made on the host"
                                : "changed on the host";
}

/* A bind mount has the device of its source. */
static bool is_mount_point(const struct entry *entry)
{
    struct statx status;

    return entry->host.st_dev != entry->parent->host.st_dev ||
           (statx(entry->root->host, entry->inner, AT_SYMLINK_NOFOLLOW, 0, &status) == 0 &&
            status.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

static const char *obstacle_of(const struct entry *entry)
{
    if (entry->is_too_deep)
        return "it is nested too deeply";
    if (entry->hides_host && S_ISDIR(entry->host.st_mode) && is_mount_point(entry))
        return "the host has mounted something there, or has a subvolume";
    return NULL;
}

static bool has_name(const struct entry *folder, const entry_list *children, const char *name)
{
    list_each (entry, children)
        if ((*entry)->staged.st_mode && strcmp((*entry)->name, name) == 0)
            return true;
    return entry_has_on_host(folder, name);
}

/* `children` are the folder's staged names. */
static const struct git_context *find_context(const struct entry *folder,
                                              const entry_list *children,
                                              const struct git_context *parent)
{
    struct git_context *context = arena_alloc(sizeof *context);
    bool is_top = parent ? strcmp(folder->name, ".git") == 0 : folder->root->is_git;

    *context = (struct git_context){folder, parent, is_top, false, parent ? parent->dot_git : NULL};
    if (entry_has_on_host(folder, "HEAD"))
        context->was_git =
            entry_has_on_host(folder, "objects") || entry_has_on_host(folder, "commondir");
    if (!is_top && has_name(folder, children, "HEAD"))
        context->is_git =
            has_name(folder, children, "objects") || has_name(folder, children, "commondir");
    /* Only there are changes summed up, or a step could hide its work in a mock git folder. */
    if (is_top || (context->is_git && context->dot_git))
        context->dot_git = context;
    return context;
}

static int search_folder(struct search *search, const struct entry *folder,
                         const struct git_context *parent, struct inherited inherited);

static int search_entry(struct search *search, const struct git_context *context,
                        struct entry *entry, const struct inherited *inherited)
{
    struct changes *changes = search->changes;
    struct merge_base *base = merge_bases_find(&changes->stage.bases, entry->path);
    enum comparison result = judge(context, entry, base, inherited);
    struct change change = {entry, context, base, .obstacle = obstacle_of(entry)};
    bool is_folder = S_ISDIR(entry->staged.st_mode);
    /* The host has removed the folder, which matters only if something in it has to be applied. */
    bool is_maybe = result == COMPARED_HOST_ONLY && is_folder && !S_ISDIR(entry->host.st_mode);
    bool is_listed = result >= COMPARED_CHANGED || is_maybe;
    size_t at = changes->files.count;

    if (entry->is_special)
        list_push(&changes->specials, entry);
    if (!entry->host.st_mode != !entry->staged.st_mode &&
        S_ISDIR(context->folder->staged.st_mode) && is_left_to_host(context, entry))
        list_push(&changes->left_to_host, entry);
    if (result == COMPARED_SAME)
        list_push(&changes->identical, entry);
    if (result == COMPARED_CONFLICT || (is_maybe && (entry->host.st_mode || !context->dot_git)))
        change.conflict = conflict_of(entry, base);
    if (is_listed || change.obstacle)
        list_push(&changes->files, change);

    struct inherited below = *inherited;
    if (base)
        below = (struct inherited){base->since, merge_base_was_replaced(base, &entry->host),
                                   base->flags & MERGE_BASE_APPLIED};
    /* The host's files in it stayed in view until a folder above was deleted. */
    if (base && !(base->flags & MERGE_BASE_HIDING) && entry->parent->hides_host)
        below.since = inherited->since;
    below.was_applied &= is_folder;
    below.was_moved |= !below.was_applied && folder_was_moved(&entry->host, below.since);
    if (!change.obstacle && (is_folder || (is_listed && S_ISDIR(entry->host.st_mode))) &&
        search_folder(search, entry, context, below) < 0)
        return -1;
    if (is_maybe && changes->files.count == at + 1)
        changes->files.count = at;
    else if (is_listed || change.obstacle)
        changes->files.items[at].end = changes->files.count;
    return 0;
}

static int search_folder(struct search *search, const struct entry *folder,
                         const struct git_context *parent, struct inherited inherited)
{
    size_t before = search->changes->files.count;
    entry_list children;

    if (stage_children(&search->changes->stage, folder, true, &children, search->error) < 0)
        return -1;
    const struct git_context *context = find_context(folder, &children, parent);
    ref_changes_find(search->changes, context, &children);
    list_each (entry, &children) {
        if (search->stops_early && search->changes->files.count > before)
            break;
        if (search_entry(search, context, *entry, &inherited) < 0)
            return -1;
    }
    return 0;
}

static int search_roots(struct box *box, struct search *search)
{
    struct stage_state *stage = &search->changes->stage;
    struct error ignored;

    if (stage_open(box, false, stage, search->error) < 0)
        return -1;
    /* With a full disk it is only worked out again. */
    stage_save(stage, &ignored);
    list_each (root, &stage->roots)
        if (search_folder(search, *root, NULL, (struct inherited){.since = stage->since}) < 0)
            return -1;
    return 0;
}

int changes_find(struct box *box, struct changes *changes, struct error *error)
{
    if (search_roots(box, &(struct search){changes, false, error}) < 0 ||
        guarded_find(changes, error) < 0)
        return -1;
    blend_conflicts(changes);
    ref_changes_judge(changes);
    settings_find(changes);
    return 0;
}

void changes_close(struct changes *changes)
{
    if (changes->classifier)
        classifier_close(changes->classifier);
    stage_close(&changes->stage);
}

static int fail_if_changed(void *box, struct error *error)
{
    CHANGES(changes);

    if (search_roots(box, &(struct search){&changes, true, error}) < 0 ||
        guarded_open(&changes, error) < 0)
        return -1;
    settings_find(&changes);
    bool has_any = changes.files.count || changes.settings.count || changes.refs.count;
    return has_any ? fail(error, "it has changes") : 0;
}

bool box_has_changes(struct box *box)
{
    struct error error;

    return box->staged && retry_ignoring_modes(fail_if_changed, box, &error) < 0;
}

static bool choose(struct changes *changes, const char *path)
{
    bool is_any = ref_changes_choose(changes, path);

    list_each (change, &changes->files)
        if (path_under(change->entry->path, path))
            change->is_chosen = is_any = true;
    list_each (setting, &changes->settings)
        if (path_under(setting->path, path))
            setting->is_chosen = is_any = true;
    return is_any;
}

static bool is_unchanged_path(const struct changes *changes, const char *path)
{
    list_each (entry, &changes->identical)
        if (path_under((*entry)->path, path))
            return true;
    return lstat(path, &(struct stat){0}) == 0;
}

int changes_choose(struct changes *changes, const string_list *paths, struct error *error)
{
    if (!paths->count)
        choose(changes, "/");
    list_each (path, paths) {
        if (!path_under_any(*path, &changes->stage.paths))
            return fail(error, "%s is outside the workspace (paths start at the current folder)",
                        *path);
        if (!choose(changes, *path) && !is_unchanged_path(changes, *path))
            return fail(error, "box %s has no change to %s (`sbx box diff --stat` lists them)",
                        changes->stage.box->name, changes_shown(changes, *path));
    }
    /* What is added needs its folder. */
    list_each (change, &changes->files) {
        if (!S_ISDIR(change->entry->staged.st_mode) || S_ISDIR(change->entry->host.st_mode))
            continue;
        for (const struct change *below = change + 1;
             !change->is_chosen && below < changes->files.items + change->end; below++)
            change->is_chosen = below->is_chosen;
    }
    return 0;
}

const char *changes_shown(const struct changes *changes, const char *path)
{
    return changes->image ? path : path_under(path, changes->stage.box->workspace) ?: path;
}
