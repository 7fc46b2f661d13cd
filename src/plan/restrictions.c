/* What is taken back from the grants: hide, mask, guard, tripwire, and what sbx always protects. */
#include "plan/builder.h"

#include "git/obeyed.h"
#include "guard/inventory.h"
#include "plan/masks.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/glob.h"
#include "util/listing.h"
#include "util/path.h"
#include "util/say.h"
#include "util/sorted.h"
#include "util/strict_stat.h"
#include "util/words.h"
#include "util/written.h"

#include <errno.h>
#include <time.h>
#include <unistd.h>

enum {
    MOST_DEEP_GUARDS = 256, /* each slows every start. The scan sees to the others */
};

/* So that `git checkout` works, apply or the broker enforces a default guard where it can. */
static bool needs_mount(const struct builder *builder, const struct mount *mount)
{
    if (mount->kind != MOUNT_GUARD || !mount->origin.is_default)
        return true;
    if (spec_stage_of(builder->spec, mount->source))
        return false;
    const char *rest = path_under(mount->source, builder->workspace->path);
    /* No checkout writes in git's own folder. */
    return !builder->spec->is_checked || !rest || strstr(arena_format("/%s/", rest), "/.git/");
}

static void add_restriction(struct builder *builder, struct mount mount)
{
    if (needs_mount(builder, &mount))
        builder_add_everywhere(builder, (struct candidate){.mount = mount});
}

/* Whether permissions keep the caller out, so that hiding it would be a mount for nothing. */
static bool is_out_of_reach(const struct spec *spec, const struct resolved *found)
{
    mode_t mode = found->status.st_mode;
    /* Not even root or an ACL lets a file be run that has no such bit. */
    bool may_execute = S_ISDIR(mode) || mode & (S_IXUSR | S_IXGRP | S_IXOTH);

    if (found->status.st_uid == spec->caller || strict_access(found->reached, R_OK) == 0)
        return false;
    return !may_execute || strict_access(found->reached, X_OK) < 0;
}

/* A link on the way could be replaced, and the rule would then miss. */
static void restrict_links(struct builder *builder, const struct resolved *found,
                           struct mount mount)
{
    mount.kind = mount.kind == MOUNT_WRITE ? MOUNT_WRITE : MOUNT_GUARD;
    mount.mode = S_IFLNK;
    list_each (link, &found->links) {
        mount.source = link->path;
        add_restriction(builder, mount);
    }
}

/* Where a path's last name lies, whatever that name is or leads to. */
static const char *place_of(const char *path)
{
    return path_clean(path_join(resolve_loosely(path_parent(path)), path_name(path)));
}

static bool is_unguarded(const struct builder *builder, const char *path, size_t rank)
{
    list_each (unguard, &builder->unguards)
        if (unguard->rank > rank && baseline_glob_covers(unguard->base, unguard->pattern, path))
            return true;
    return false;
}

static void baseline_path(struct builder *builder, enum baseline_kind kind, const char *path)
{
    baseline_add(builder->spec->baseline, kind, path, NULL);
    if (spec_stage_of(builder->spec, path))
        list_push(&builder->guarded, (struct guard_rule){path, "", false});
}

static void baseline_guard(struct builder *builder, const struct resolved *found, bool exists)
{
    list_each (link, &found->links)
        baseline_path(builder, BASELINE_PRESENT, link->path);
    baseline_path(builder, exists ? BASELINE_PRESENT : BASELINE_ABSENT, found->path);
}

static void restrict_path(struct builder *builder, enum mount_kind kind, const char *path,
                          struct origin origin, size_t rank, bool masks)
{
    struct resolved found;
    int problem = resolve_if_there(path, &found) < 0 ? errno : 0;
    bool exists = found.reached && !problem;
    /* A step can close a folder in one run and open it in the next, so the folder stands in. */
    bool closed = found.reached && problem == EACCES && kind != MOUNT_WRITE;
    struct mount mount = {.kind = kind, .origin = origin, .rank = rank};

    if (kind == MOUNT_GUARD &&
        is_unguarded(builder, found.links.count ? place_of(path) : found.path, rank))
        return;
    if (kind == MOUNT_GUARD || rank == RANK_FORCED)
        baseline_guard(builder, &found, exists || closed);
    if (rank == RANK_FORCED)
        baseline_add(builder->spec->baseline, BASELINE_PROTECTED, found.path, NULL);
    restrict_links(builder, &found, mount);
    /* Otherwise a planted link would carry an unguard to whatever it points at. */
    if (kind == MOUNT_WRITE && written_link(&found, &builder->spec->writable))
        return;
    if ((!exists && !closed) || ((closed || (origin.is_default && kind == MOUNT_HIDDEN)) &&
                                 is_out_of_reach(builder->spec, &found)))
        return;
    mount.source = found.reached;
    mount.mode = found.status.st_mode;
    if (masks && S_ISREG(mount.mode))
        list_push(&builder->rule_masks, mount);
    else
        add_restriction(builder, mount);
}

void builder_restrict(struct builder *builder, enum mount_kind kind, const char *path,
                      struct origin origin, size_t rank)
{
    restrict_path(builder, kind, path, origin, rank, false);
}

static const enum mount_kind kinds[] = {
    [PATH_HIDE] = MOUNT_HIDDEN,
    [PATH_MASK] = MOUNT_HIDDEN,
    [PATH_GUARD] = MOUNT_GUARD,
    [PATH_UNGUARD] = MOUNT_WRITE,
};

struct layer_search {
    struct builder *builder;
    const char *layer, *staged; /* a layer's folder, and the host folder that it lies over */
};

static void apply_in_layer(void *context, const void *owner, const char *in_layer)
{
    const struct layer_search *search = context;
    const struct path_rule *rule = owner;
    struct builder *builder = search->builder;
    const char *rest = path_under(path_clean(in_layer), search->layer);
    OWNED_FD file = open_place(AT_FDCWD, in_layer);
    struct stat status;

    /* A character device is overlayfs's mark for a deleted file. */
    if (!rest || file < 0 || fstat(file, &status) < 0 || S_ISCHR(status.st_mode))
        return;
    struct mount mount = {kinds[rule->kind], .source = path_join(search->staged, rest),
                          .mode = status.st_mode, .origin = rule->origin,
                          .rank = builder_rank(builder, rule)};
    if (policy_unhides(builder->policy, rule, mount.source))
        return;
    if (rule->kind == PATH_MASK)
        list_push(&builder->rule_masks, mount);
    else if (mount.kind != MOUNT_GUARD || !is_unguarded(builder, mount.source, mount.rank))
        add_restriction(builder, mount);
}

/* A rule also covers the files that only a staged box has. */
static int apply_to_layers(struct builder *builder, const struct path_rule *rule,
                           struct error *error)
{
    if (!builder->spec->stages.count || rule->origin.is_default)
        return 0;
    const char *path = resolve_loosely(rule->path);
    const struct stage *stage = spec_stage_of(builder->spec, path);

    for (size_t i = 0; stage && i < stage->layers.count; i++) {
        struct layer_search search = {builder, stage->layers.items[i], stage->path};
        struct glob glob =
            path_rule_glob(rule, path_join(search.layer, path_under(path, stage->path)));
        if (!rule->glob)
            apply_in_layer(&search, rule, glob.base);
        else if (strcmp(resolve_loosely(glob.base), glob.base) == 0 &&
                 glob_walk(&glob, 1, apply_in_layer, &search, error) < 0)
            return -1;
    }
    return 0;
}

static void apply_rule(void *context, const void *owner, const char *path)
{
    const struct path_rule *rule = owner;

    if (policy_unhides(((struct builder *)context)->policy, rule, path))
        return;
    restrict_path(context, kinds[rule->kind], path, rule->origin, builder_rank(context, rule),
                  rule->kind == PATH_MASK);
}

/* A rule may name a path as the step sees it through a bind. The path itself comes first. */
static string_list host_spellings(const struct builder *builder, const char *path)
{
    string_list paths = {.items = arena_alloc(sizeof *paths.items), .capacity = 1};

    list_push(&paths, path);
    list_each (bind, &builder->binds) {
        const char *rest = path_under(path, bind->path);
        if (rest)
            list_push(&paths, path_join(bind->source, rest));
    }
    return paths;
}

static void find_unguards(struct builder *builder)
{
    list_each (rule, &builder->policy->paths) {
        if (rule->kind != PATH_UNGUARD)
            continue;
        string_list paths = host_spellings(builder, rule->path);
        list_each (path, &paths) {
            struct resolved way;
            resolve(rule->glob ? *path : path_parent(*path), &way);
            if (!written_link(&way, &builder->spec->writable))
                list_push(&builder->unguards,
                          (struct unguard){rule->glob ? way.path : place_of(*path),
                                           rule->glob ? rule->glob : "",
                                           builder_rank(builder, rule)});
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

static void guard_in_stage(struct builder *builder, const char *path, const char *glob, bool lifts)
{
    if (builder->spec->stages.count)
        list_push(&builder->spec->guards, (struct guard_rule){path, glob, lifts});
}

static void baseline_glob(struct builder *builder, const char *base, const char *glob)
{
    baseline_add(builder->spec->baseline, BASELINE_GLOB, base, glob);
    guard_in_stage(builder, base, glob, false);
}

/* With nothing to mount, a guard is left to the scan. */
static void guard_missing(struct builder *builder, const struct path_rule *rule, const char *path)
{
    if (rule->glob)
        baseline_glob(builder, path, rule->glob);
    else if (!is_unguarded(builder, path, builder_rank(builder, rule)))
        baseline_path(builder, BASELINE_ABSENT, path);
}

/* Returns the resolved base, or NULL if the glob is not to be matched. */
static const char *prepare_glob(struct builder *builder, const struct path_rule *rule,
                                const char *path)
{
    struct resolved base;

    resolve(path, &base);
    if (rule->is_bare_name && builder->workspace->refused &&
        !grants_beneath(builder->policy, base.path))
        return NULL;
    if (rule->kind == PATH_UNGUARD)
        return written_link(&base, &builder->spec->writable) ? NULL : base.path;
    restrict_links(builder, &base,
                   (struct mount){.origin = rule->origin, .rank = builder_rank(builder, rule)});
    if (rule->kind == PATH_GUARD)
        baseline_glob(builder, base.path, rule->glob);
    return base.path;
}

/* The scan, the broker and apply all check the default guards' names at any depth. */
static void guard_at_any_depth(struct builder *builder, const struct path_rule *rule)
{
    const char *workspace = builder->workspace->path, *name = path_under(rule->path, workspace);

    if (rule->kind != PATH_GUARD || !rule->origin.is_default || !name)
        return;
    name = baseline_add_name(builder->spec->baseline, workspace, name, rule->glob);
    guard_in_stage(builder, workspace, path_join("**", name), false);
}

static void record_unguard(struct builder *builder, const struct unguard *unguard)
{
    baseline_add(builder->spec->baseline, BASELINE_UNGUARD, unguard->base, unguard->pattern);
    guard_in_stage(builder, unguard->base, unguard->pattern, true);
}

static int apply_rules(struct builder *builder, struct error *error)
{
    LIST(struct glob) globs = {0};
    struct listing root = listing_read(builder->workspace->path);

    find_unguards(builder);
    list_each (rule, &builder->policy->paths) {
        if (rule->kind != PATH_HIDE && rule->kind != PATH_MASK && rule->kind != PATH_GUARD &&
            rule->kind != PATH_UNGUARD)
            continue;
        list_each (unguard, &builder->unguards)
            if (unguard->rank == builder_rank(builder, rule))
                record_unguard(builder, unguard);
        guard_at_any_depth(builder, rule);
        if (apply_to_layers(builder, rule, error) < 0)
            return -1;

        string_list paths = host_spellings(builder, rule->path);
        list_each (path, &paths) {
            if (rule->kind == PATH_GUARD && listing_lacks(&root, *path, rule->glob)) {
                guard_missing(builder, rule, *path);
                continue;
            }
            const char *base = rule->glob ? prepare_glob(builder, rule, *path) : NULL;
            if (base)
                list_push(&globs, path_rule_glob(rule, base));
            else if (!rule->glob)
                apply_rule(builder, rule, *path);
        }
    }
    return glob_walk(globs.items, globs.count, apply_rule, builder, error);
}

/* Root needs no capability to read its own files, so no list of names would be enough. */
static void hide_unshared(struct builder *builder, int parent, const char *folder, bool descend)
{
    OWNED_DIR dir = dir_open_no_links(parent, parent == AT_FDCWD ? folder : path_name(folder));

    dir_each (entry, dir) {
        struct stat status;
        if (entry->d_type == DT_LNK || (entry->d_type == DT_DIR && !descend) ||
            strict_result(fstatat(dir->fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW), folder) <
                0)
            continue;
        /* An empty file on a disk, such as a lock, holds no secret. */
        if (descend && S_ISREG(status.st_mode) && status.st_size == 0)
            continue;
        if (!(status.st_mode & (S_ISDIR(status.st_mode) ? S_IXOTH : S_IROTH)))
            builder_restrict(builder, MOUNT_HIDDEN, path_join(folder, entry->d_name),
                             (struct origin){0}, RANK_BUILT_IN);
        else if (S_ISDIR(status.st_mode) && descend)
            hide_unshared(builder, dir->fd, path_join(folder, entry->d_name), true);
    }
}

static bool names_device_or_sys(const struct builder *builder)
{
    list_each (candidate, &builder->candidates)
        if (candidate->mount.origin.file &&
            (candidate->mount.kind == MOUNT_DEVICE || path_under(candidate->mount.path, "/sys")))
            return true;
    return false;
}

/* Real root sees only a few folders of /sys, unless a rule names a device or a part of it. */
static void hide_kernel_secrets(struct builder *builder)
{
    hide_unshared(builder, AT_FDCWD, "/proc", false);
    if (names_device_or_sys(builder))
        each_word (folder, "/sys/devices/virtual/dmi /sys/firmware /sys/kernel/slab /sys/module",
                   " ")
            builder_restrict(builder, MOUNT_HIDDEN, folder, (struct origin){0}, RANK_BUILT_IN);
}

/* A default mask ranks above every rule, but a `hide` or a `mask` of the same file stays. */
static int add_masks(struct builder *builder, struct error *error)
{
    const struct origin origin = {.file = "a default mask"};
    const char *workspace = builder->workspace->refused ? NULL : builder->workspace->path;
    struct spec *spec = builder->spec;
    struct masks masks = {.by_rule = builder->rule_masks};

    if (masks_make(builder->policy, spec, workspace, &masks, error) < 0)
        return -1;
    list_each (mount, &masks.by_rule)
        add_restriction(builder, *mount);
    builder->nested_repositories = masks.repositories;
    spec->masked = masks.by_default;
    list_each (file, &spec->masked) {
        struct mount mount = {
            MOUNT_HIDDEN,           .source = file->path,    .mode = file->view ? S_IFREG : S_IFDIR,
            .origin = origin,       .rank = RANK_FORCED - 1, .view = file->view,
            .is_default_mask = true};
        add_restriction(builder, mount);
        /* Without the link, the next step's search would miss its target. */
        list_each (link, &file->links)
            add_restriction(builder, (struct mount){MOUNT_GUARD, .source = *link, .mode = S_IFLNK,
                                                    .origin = origin, .rank = mount.rank});
    }
    return 0;
}

/* A rule of the user's shows root its folder whole, where a system folder shows what is public. */
static bool grants_in_etc(const struct builder *builder)
{
    list_each (candidate, &builder->candidates) {
        const struct mount *mount = &candidate->mount;
        if (candidate->restricts || !mount_is_host(mount) || !S_ISDIR(mount->mode) ||
            mount_is_system_folder(builder->spec, mount))
            continue;
        if (path_under(mount->source, "/etc") || path_under("/etc", mount->source))
            return true;
    }
    return false;
}

static int add_decoy(struct builder *builder, const struct path_rule *rule, const char *path,
                     bool is_as_named, struct error *error)
{
    struct resolved found;
    bool exists = resolve(path, &found) == 0;
    struct mount decoy = {MOUNT_HIDDEN,
                          found.path,
                          exists ? found.path : NULL,
                          .mode = S_IFREG,
                          .origin = rule->origin,
                          .rank = RANK_FORCED + 1,
                          .is_decoy = true};

    if (exists && !S_ISREG(found.status.st_mode))
        return fail(error, "%s: a tripwire is a file, and %s is none (name a file in it)",
                    origin_text(&rule->origin), found.path);
    builder_restrict(builder, MOUNT_HIDDEN, path, rule->origin, builder_rank(builder, rule));
    if (is_as_named) {
        builder_add_links(builder, &found);
        builder_add(builder, decoy);
    }
    if (exists)
        builder_add_everywhere(builder, (struct candidate){.mount = decoy});
    return 0;
}

/* Whether the spare folder is in use or could be, and a rule shows the folder that holds it. */
static bool must_hide_spare(const struct builder *builder)
{
    list_each (rule, &builder->policy->paths)
        if (rule->kind >= PATH_READ && path_under(SPARE_PARENT, rule->path))
            return folder_spare_is_own() || folder_state_is_impossible() ||
                   (builder->policy->isolation == ISOLATION_LANDLOCK &&
                    builder->spec->uid != builder->spec->caller);
    return false;
}

int plan_restrictions(struct builder *builder, struct error *error)
{
    const struct origin none = {0};

    if (apply_rules(builder, error) < 0 || add_masks(builder, error) < 0)
        return -1;
    if (builder->spec->real_root ? grants_in_etc(builder) : builder->spec->caller == 0)
        hide_unshared(builder, AT_FDCWD, "/etc", true);
    if (builder->spec->real_root)
        hide_kernel_secrets(builder);

    list_each (file, &builder->spec->own_files.guarded)
        builder_restrict(builder, MOUNT_GUARD, *file, none, RANK_FORCED);
    list_each (file, &builder->spec->own_files.hidden)
        builder_restrict(builder, MOUNT_HIDDEN, *file, none, RANK_FORCED);
    if (builder->spec->image)
        builder_restrict(builder, MOUNT_GUARD, builder->spec->image->path, none, RANK_FORCED);
    builder_restrict(builder, MOUNT_GUARD, folder_config(), none, RANK_FORCED);
    builder_restrict(builder, MOUNT_HIDDEN, folder_state(), none, RANK_FORCED);
    if (must_hide_spare(builder))
        builder_restrict(builder, MOUNT_HIDDEN, folder_spare(), none, RANK_FORCED);

    list_each (rule, &builder->policy->paths) {
        if (rule->kind != PATH_TRIPWIRE)
            continue;
        string_list paths = host_spellings(builder, rule->path);
        list_each (path, &paths)
            if (add_decoy(builder, rule, *path, path == paths.items, error) < 0)
                return -1;
    }
    return 0;
}

static size_t depth_of(const char *path)
{
    size_t depth = 0;

    for (; *path; path++)
        depth += *path == '/';
    return depth;
}

static int shallowest_first(const void *a, const void *b)
{
    const char *one = *(const char *const *)a, *other = *(const char *const *)b;

    return (int)depth_of(one) - (int)depth_of(other) ?: strcmp(one, other);
}

/* A package manager replaces its files, and a link to the root would guard the whole project. */
static bool can_follow(const struct inventory_link *link, const char *workspace)
{
    if (link->rest[0])
        return !strpbrk(link->rest, "*?[");
    const char *target = resolve_loosely(link->path);
    return !path_under(workspace, target) && !git_is_installed_package(target);
}

/*
 * Under direct writes only a mount keeps a step from changing a file. The rules cover the names at
 * the workspace's root. This covers the same names in its folders, what the links in guarded
 * folders lead to, and nested repositories' hooks.
 */
void plan_deep_guards(struct builder *builder)
{
    const struct origin origin = {.file = "a default guard", .is_default = true};
    const char *workspace = builder->workspace->path;
    struct spec *spec = builder->spec;

    if (spec->is_checked || spec->stages.count || !path_under_any(workspace, &spec->writable))
        return;
    struct inventory found = inventory_take(spec->baseline, workspace, INVENTORY_DEEP_NAMES);
    string_list paths = found.names;
    /* A repository with no hook gets no mount, so that a step can remove what it has cloned. */
    list_append(&paths, &found.hooks);
    list_each (link, &found.links)
        if (can_follow(link, workspace))
            list_push(&paths, link->rest[0] ? path_join(link->path, link->rest) : link->path);
    if (paths.count > MOST_DEEP_GUARDS) {
        list_sort(&paths, shallowest_first);
        paths.count = MOST_DEEP_GUARDS;
    }
    list_each (path, &paths)
        builder_restrict(builder, MOUNT_GUARD, *path, origin, RANK_BUILT_IN);
}

static bool can_be_made(const struct spec *spec, const char *path)
{
    if (!path_under_any(path, &spec->writable))
        return false;
    enum mount_kind kind = spec_find(spec, path)->kind;
    return kind == MOUNT_WRITE || (kind != MOUNT_HIDDEN && !spec_shows(spec, path));
}

/* The step may not see the file, or a rule may cover it. */
static bool took_effect(const struct spec *spec, const struct masked_file *file)
{
    list_each (mount, &spec->mounts)
        if (mount->is_default_mask && mount->source == file->path)
            return true;
    return false;
}

void plan_finish_restrictions(struct builder *builder)
{
    struct spec *spec = builder->spec;
    struct baseline *baseline = spec->baseline;
    struct timespec now;

    list_keep(file, &spec->masked, took_effect(spec, file));
    /* A name that the step cannot make needs no watching, and what appears there is the host's. */
    list_keep(item, &baseline->items,
              item->kind != BASELINE_ABSENT || can_be_made(spec, item->path));
    list_each (folder, &spec->writable)
        baseline_add(baseline, BASELINE_WRITABLE, *folder, NULL);
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    baseline_add(baseline, BASELINE_WORKSPACE, builder->workspace->path,
                 arena_format("%jd.%ld", (intmax_t)now.tv_sec, now.tv_nsec));

    list_each (rule, &builder->policy->paths) {
        const char *path = rule->kind == PATH_TRIPWIRE ? resolve_loosely(rule->path) : NULL;
        if (path && !spec_find(builder->spec, path)->is_decoy)
            say_error("%s: there is no tripwire at %s, since sbx makes no file in a folder of the "
                      "host's (make an empty one there)",
                      origin_text(&rule->origin), path);
    }
}
