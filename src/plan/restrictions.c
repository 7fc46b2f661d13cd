/* What a policy takes back from its grants: hide, mask, guard, and what sbx always protects. */
#include "plan/draft.h"

#include "plan/masks.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/glob.h"
#include "util/listing.h"
#include "util/path.h"
#include "util/strict_stat.h"
#include "util/written.h"

#include <errno.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

void draft_add_everywhere(struct draft *draft, struct wish wish)
{
    wish.restricts = true;
    wish.mount.path = wish.mount.source;
    list_push(&draft->wishes, wish);
    list_each (bind, &draft->binds) {
        const char *rest = path_under(wish.mount.source, bind->source);
        if (rest) {
            wish.mount.path = path_join(bind->path, rest);
            list_push(&draft->wishes, wish);
        }
    }
}

/* So that `git checkout` works, apply or the broker enforces a default guard where it can. */
static bool needs_mount(const struct draft *draft, const struct mount *mount)
{
    if (mount->kind != MOUNT_GUARD || !mount->origin.is_default)
        return true;
    if (spec_stage_of(draft->spec, mount->source))
        return false;
    const char *rest = path_under(mount->source, draft->workspace->path);
    /* No checkout writes in git's own folder. */
    return !draft->spec->is_checked || !rest || strstr(arena_format("/%s/", rest), "/.git/");
}

static void add_restriction(struct draft *draft, struct mount mount)
{
    if (needs_mount(draft, &mount))
        draft_add_everywhere(draft, (struct wish){.mount = mount});
}

/* Then hiding it would cost each start a mount, for nothing. */
static bool is_out_of_reach(const struct resolved *found)
{
    mode_t mode = found->status.st_mode;
    /* Not even root or an ACL lets a file be run that has no such bit. */
    bool may_execute = S_ISDIR(mode) || mode & (S_IXUSR | S_IXGRP | S_IXOTH);

    if (found->status.st_uid == geteuid() || strict_access(found->reached, R_OK) == 0)
        return false;
    return !may_execute || strict_access(found->reached, X_OK) < 0;
}

/* A link on the way could be replaced, and the rule would then miss. */
static void restrict_links(struct draft *draft, const struct resolved *found, struct mount mount)
{
    mount.kind = mount.kind == MOUNT_WRITE ? MOUNT_WRITE : MOUNT_GUARD;
    mount.mode = S_IFLNK;
    list_each (link, &found->links) {
        mount.source = link->path;
        add_restriction(draft, mount);
    }
}

/* Where a path's last name lies, whatever that name is or leads to. */
static const char *place_of(const char *path)
{
    return path_clean(path_join(resolve_loosely(path_parent(path)), path_name(path)));
}

static bool is_lifted(const struct draft *draft, const char *path, size_t rank)
{
    list_each (lift, &draft->lifts)
        if (lift->rank > rank && baseline_glob_covers(lift->base, lift->pattern, path))
            return true;
    return false;
}

static void baseline_path(struct draft *draft, enum baseline_kind kind, const char *path)
{
    baseline_add(draft->spec->baseline, kind, path, NULL);
    if (spec_stage_of(draft->spec, path))
        list_push(&draft->guarded, (struct guard_rule){path, "", false});
}

static void baseline_guard(struct draft *draft, const struct resolved *found, bool exists)
{
    list_each (link, &found->links)
        baseline_path(draft, BASELINE_PRESENT, link->path);
    baseline_path(draft, exists ? BASELINE_PRESENT : BASELINE_ABSENT, found->path);
}

static void restrict_path(struct draft *draft, enum mount_kind kind, const char *path,
                          struct origin origin, size_t rank, bool masks)
{
    struct resolved found;
    int problem = resolve_if_there(path, &found) < 0 ? errno : 0;
    bool exists = found.reached && !problem;
    /* A step can close a folder in one run and open it in the next, so the folder stands in. */
    bool closed = found.reached && problem == EACCES && kind != MOUNT_WRITE;
    struct mount mount = {.kind = kind, .origin = origin, .rank = rank};

    if (kind == MOUNT_GUARD &&
        is_lifted(draft, found.links.count ? place_of(path) : found.path, rank))
        return;
    if (kind == MOUNT_GUARD || rank == RANK_FORCED)
        baseline_guard(draft, &found, exists || closed);
    if (rank == RANK_FORCED)
        baseline_add(draft->spec->baseline, BASELINE_PROTECTED, found.path, NULL);
    restrict_links(draft, &found, mount);
    /* Otherwise a planted link would carry an unguard to whatever it points at. */
    if (kind == MOUNT_WRITE && written_link(&found, &draft->spec->writable))
        return;
    if ((!exists && !closed) ||
        ((closed || (origin.is_default && kind == MOUNT_HIDDEN)) && is_out_of_reach(&found)))
        return;
    mount.source = found.reached;
    mount.mode = found.status.st_mode;
    if (masks && S_ISREG(mount.mode))
        mount.view = mask_view(draft->spec, mount.source);
    add_restriction(draft, mount);
}

void draft_restrict(struct draft *draft, enum mount_kind kind, const char *path,
                    struct origin origin, size_t rank)
{
    restrict_path(draft, kind, path, origin, rank, false);
}

static const enum mount_kind kinds[] = {
    [PATH_HIDE] = MOUNT_HIDDEN,
    [PATH_MASK] = MOUNT_HIDDEN,
    [PATH_GUARD] = MOUNT_GUARD,
    [PATH_UNGUARD] = MOUNT_WRITE,
};

static void apply_to_staged(struct draft *draft, const struct path_rule *rule, const char *path,
                            mode_t mode)
{
    struct mount mount = {.kind = kinds[rule->kind],
                          .source = path,
                          .mode = mode,
                          .origin = rule->origin,
                          .rank = draft_rank(draft, rule)};

    if (policy_unhides(draft->policy, rule, path))
        return;
    if (rule->kind == PATH_MASK)
        mount.view = mask_view(draft->spec, path);
    if (mount.kind != MOUNT_GUARD || !is_lifted(draft, path, mount.rank))
        add_restriction(draft, mount);
}

static void apply_rule(void *context, const void *owner, const char *path)
{
    const struct path_rule *rule = owner;

    if (policy_unhides(((struct draft *)context)->policy, rule, path))
        return;
    restrict_path(context, kinds[rule->kind], path, rule->origin, draft_rank(context, rule),
                  rule->kind == PATH_MASK);
}

string_list draft_host_spellings(const struct draft *draft, const char *path)
{
    string_list paths = {.items = arena_alloc(sizeof *paths.items), .capacity = 1};

    list_push(&paths, path);
    list_each (bind, &draft->binds) {
        const char *rest = path_under(path, bind->path);
        if (rest)
            list_push(&paths, path_join(bind->source, rest));
    }
    return paths;
}

static void find_lifts(struct draft *draft)
{
    list_each (rule, &draft->policy->paths) {
        if (rule->kind != PATH_UNGUARD)
            continue;
        string_list paths = draft_host_spellings(draft, rule->path);
        list_each (path, &paths) {
            struct resolved way;
            resolve(rule->glob ? *path : path_parent(*path), &way);
            if (!written_link(&way, &draft->spec->writable))
                list_push(&draft->lifts,
                          (struct lift){rule->glob ? way.path : place_of(*path),
                                        rule->glob ? rule->glob : "", draft_rank(draft, rule)});
        }
    }
}

/* If not, a walk through a home folder that is no workspace would be for nothing. */
static bool grants_beneath(const struct policy *policy, const char *folder)
{
    list_each (rule, &policy->paths) {
        const char *path =
            rule->kind < PATH_READ || rule->origin.is_default ? NULL : resolve_loosely(rule->path);
        if (path && (path_under(path, folder) || path_under(folder, path)))
            return true;
    }
    return false;
}

static void baseline_glob(struct draft *draft, const char *base, const char *glob)
{
    baseline_add(draft->spec->baseline, BASELINE_GLOB, base, glob);
    if (draft->spec->stages.count)
        list_push(&draft->spec->guards, (struct guard_rule){base, glob, false});
}

/* With nothing to mount, a guard is left to the sweep. */
static void guard_missing(struct draft *draft, const struct path_rule *rule, const char *path)
{
    if (rule->glob)
        baseline_glob(draft, path, rule->glob);
    else if (!is_lifted(draft, path, draft_rank(draft, rule)))
        baseline_path(draft, BASELINE_ABSENT, path);
}

/* Returns the resolved base, or NULL if the glob is not to be matched. */
static const char *prepare_glob(struct draft *draft, const struct path_rule *rule, const char *path)
{
    struct resolved base;

    resolve(path, &base);
    if (rule->is_bare_name && draft->workspace->refused &&
        !grants_beneath(draft->policy, base.path))
        return NULL;
    if (rule->kind == PATH_UNGUARD)
        return written_link(&base, &draft->spec->writable) ? NULL : base.path;
    restrict_links(draft, &base,
                   (struct mount){.origin = rule->origin, .rank = draft_rank(draft, rule)});
    if (rule->kind == PATH_GUARD)
        baseline_glob(draft, base.path, rule->glob);
    return base.path;
}

/* Whatever has a list of changes can afford the default names at any depth. */
static void guard_at_any_depth(struct draft *draft, const struct path_rule *rule)
{
    const char *workspace = draft->workspace->path, *name = path_under(rule->path, workspace);

    if (rule->kind != PATH_GUARD || !rule->origin.is_default || !name)
        return;
    name = baseline_add_name(draft->spec->baseline, workspace, name, rule->glob);
    if (draft->spec->stages.count)
        list_push(&draft->spec->guards,
                  (struct guard_rule){workspace, path_join("**", name), false});
}

static void record_lift(struct draft *draft, const struct lift *lift)
{
    baseline_add(draft->spec->baseline, BASELINE_UNGUARD, lift->base, lift->pattern);
    if (draft->spec->stages.count)
        list_push(&draft->spec->guards, (struct guard_rule){lift->base, lift->pattern, true});
}

static int apply_rules(struct draft *draft, struct error *error)
{
    LIST(struct glob) globs = {0};
    struct listing root = listing_read(draft->workspace->path);
    size_t lifts_seen = 0;

    find_lifts(draft);
    list_each (rule, &draft->policy->paths) {
        if (rule->kind != PATH_HIDE && rule->kind != PATH_MASK && rule->kind != PATH_GUARD &&
            rule->kind != PATH_UNGUARD)
            continue;
        for (; lifts_seen < draft->lifts.count &&
               draft->lifts.items[lifts_seen].rank == draft_rank(draft, rule);
             lifts_seen++)
            record_lift(draft, &draft->lifts.items[lifts_seen]);
        guard_at_any_depth(draft, rule);
        if (draft_match_staged(draft, rule, apply_to_staged, error) < 0)
            return -1;

        string_list paths = draft_host_spellings(draft, rule->path);
        list_each (path, &paths) {
            if (rule->kind == PATH_GUARD && listing_lacks(&root, *path, rule->glob)) {
                guard_missing(draft, rule, *path);
                continue;
            }
            const char *base = rule->glob ? prepare_glob(draft, rule, *path) : NULL;
            if (base)
                list_push(&globs, path_rule_glob(rule, base));
            else if (!rule->glob)
                apply_rule(draft, rule, *path);
        }
    }
    return glob_walk(globs.items, globs.count, apply_rule, draft, error);
}

/* Root needs no capability to read its own files, so no list of names would be enough. */
static void hide_unshared(struct draft *draft, int parent, const char *folder, bool descend)
{
    OWNED_DIR dir = dir_open_no_links(parent, parent == AT_FDCWD ? folder : path_name(folder));

    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        struct stat status;
        if (entry->d_type == DT_LNK || (entry->d_type == DT_DIR && !descend) ||
            strict_result(fstatat(dir->fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW), folder) <
                0)
            continue;
        /* An empty file on a disk, such as a lock, holds no secret. */
        if (descend && S_ISREG(status.st_mode) && status.st_size == 0)
            continue;
        if (!(status.st_mode & (S_ISDIR(status.st_mode) ? S_IXOTH : S_IROTH)))
            draft_restrict(draft, MOUNT_HIDDEN, path_join(folder, entry->d_name),
                           (struct origin){0}, RANK_BUILT_IN);
        else if (S_ISDIR(status.st_mode) && descend)
            hide_unshared(draft, dir->fd, path_join(folder, entry->d_name), true);
    }
}

static bool names_device_or_sys(const struct draft *draft)
{
    list_each (wish, &draft->wishes)
        if (wish->mount.origin.file &&
            (wish->mount.kind == MOUNT_DEVICE || path_under(wish->mount.path, "/sys")))
            return true;
    return false;
}

/* Drivers look all over /sys. Otherwise backend/namespace/system_folders.h shows too little to need
 * this. */
static void hide_kernel_secrets(struct draft *draft)
{
    static const char *const folders[] = {"/sys/devices/virtual/dmi", "/sys/firmware",
                                          "/sys/kernel/slab", "/sys/module"};
    const bool shows_sys = names_device_or_sys(draft);

    hide_unshared(draft, AT_FDCWD, "/proc", false);
    for (size_t i = 0; shows_sys && i < COUNT(folders); i++)
        draft_restrict(draft, MOUNT_HIDDEN, folders[i], (struct origin){0}, RANK_BUILT_IN);
}

/* After every rule, so that a `hide` or a `mask` of the same file comes first, and stays. */
static void add_default_masks(struct draft *draft)
{
    const struct origin origin = {.file = "a default mask"};
    const char *workspace = draft->workspace->path;
    struct spec *spec = draft->spec;

    if (draft->workspace->refused)
        return;
    draft->project = project_files_find(workspace, draft->policy->mask_depth == MASK_ANY_DEPTH);
    spec->masked = default_masks_choose(draft->policy, spec, workspace, &draft->project.settings);
    list_each (file, &spec->masked) {
        struct mount mount = {.kind = MOUNT_HIDDEN,
                              .source = file->path,
                              .mode = file->view ? S_IFREG : S_IFDIR,
                              .origin = origin,
                              .rank = RANK_FORCED - 1,
                              .view = file->view,
                              .is_default_mask = true};
        add_restriction(draft, mount);
        /* Without the link, the next step's search would miss its target. */
        list_each (link, &file->links)
            add_restriction(draft, (struct mount){.kind = MOUNT_GUARD,
                                                  .source = *link,
                                                  .mode = S_IFLNK,
                                                  .origin = origin,
                                                  .rank = mount.rank});
    }
}

/* Keeps those that took effect: the step may not see the file, or a rule may cover it. */
void draft_finish_masks(struct draft *draft)
{
    struct spec *spec = draft->spec;
    size_t kept = 0;

    list_each (file, &spec->masked) {
        bool is_mounted = false;
        list_each (mount, &spec->mounts)
            is_mounted |= mount->is_default_mask && mount->source == file->path;
        if (is_mounted)
            spec->masked.items[kept++] = *file;
    }
    spec->masked.count = kept;
}

/* A rule of the user's shows its folder whole, where backend/namespace/system_folders.h would not.
 */
static bool grants_in_etc(const struct draft *draft)
{
    list_each (wish, &draft->wishes) {
        const struct mount *mount = &wish->mount;
        if (wish->restricts || !mount_is_host(mount) || !S_ISDIR(mount->mode) ||
            mount_is_system_folder(draft->spec, mount))
            continue;
        if (path_under(mount->source, "/etc") || path_under("/etc", mount->source))
            return true;
    }
    return false;
}

int draft_restrictions(struct draft *draft, struct error *error)
{
    const struct origin none = {0};

    if (apply_rules(draft, error) < 0)
        return -1;
    add_default_masks(draft);
    if (draft->spec->real_root ? grants_in_etc(draft) : geteuid() == 0)
        hide_unshared(draft, AT_FDCWD, "/etc", true);
    if (draft->spec->real_root)
        hide_kernel_secrets(draft);

    list_each (file, &draft->spec->own_files.guarded)
        draft_restrict(draft, MOUNT_GUARD, *file, none, RANK_FORCED);
    list_each (file, &draft->spec->own_files.hidden)
        draft_restrict(draft, MOUNT_HIDDEN, *file, none, RANK_FORCED);
    if (draft->spec->image)
        draft_restrict(draft, MOUNT_GUARD, draft->spec->image->path, none, RANK_FORCED);
    draft_restrict(draft, MOUNT_GUARD, folder_config(), none, RANK_FORCED);
    draft_restrict(draft, MOUNT_HIDDEN, folder_state(), none, RANK_FORCED);
    return 0;
}

static bool can_be_made(const struct spec *spec, const char *path)
{
    if (!path_under_any(path, &spec->writable))
        return false;
    enum mount_kind kind = spec_find(spec, path)->kind;
    return kind == MOUNT_WRITE || (kind != MOUNT_HIDDEN && !spec_shows(spec, path));
}

void draft_finish_baseline(struct draft *draft)
{
    struct baseline *baseline = draft->spec->baseline;
    const struct spec *spec = draft->spec;
    struct timespec now;
    size_t kept = 0;

    /* A name that the step cannot make needs no watching, and what appears there is the host's. */
    list_each (item, &baseline->items)
        if (item->kind != BASELINE_ABSENT || can_be_made(spec, item->path))
            baseline->items.items[kept++] = *item;
    baseline->items.count = kept;

    list_each (folder, &spec->writable)
        baseline_add(baseline, BASELINE_WRITABLE, *folder, NULL);
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    baseline_add(baseline, BASELINE_WORKSPACE, draft->workspace->path,
                 arena_format("%jd.%ld", (intmax_t)now.tv_sec, now.tv_nsec));
}
