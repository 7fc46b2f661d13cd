/* Settles a draft: the more specific path wins, and on the same path the later rule. */
#include "plan/draft.h"

#include "plan/display.h"
#include "util/account.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/strict_stat.h"

#include <stdlib.h>
#include <string.h>
#include <sys/capability.h>
#include <unistd.h>

enum {
    NO_GROUP = 65534,
};

const char *mount_kind_name(enum mount_kind kind)
{
    static const char *const names[] = {
        [MOUNT_HIDDEN] = "hidden",  [MOUNT_READ] = "read",       [MOUNT_GUARD] = "guard",
        [MOUNT_WRITE] = "write",    [MOUNT_DEVICE] = "device",   [MOUNT_PRIVATE] = "private",
        [MOUNT_EMPTY] = "empty",    [MOUNT_TEXT] = "generated",  [MOUNT_LINK] = "link",
        [MOUNT_SEED] = "seeded",    [MOUNT_PROC] = "proc",       [MOUNT_SYS] = "sysfs",
        [MOUNT_PTYS] = "terminals", [MOUNT_SOCKET] = "socket",   [MOUNT_SCRATCH] = "scratch",
        [MOUNT_CACHE] = "cache",    [MOUNT_PERSISTENT] = "kept", [MOUNT_IMAGE] = "image",
    };

    return names[kind];
}

const char *mount_name(const struct mount *mount)
{
    if (mount->is_decoy)
        return "tripwire";
    if (mount->view)
        return "masked";
    return mount->kind == MOUNT_WRITE && mount->stage ? "staged" : mount_kind_name(mount->kind);
}

bool mount_is_system_folder(const struct spec *spec, const struct mount *mount)
{
    return spec->real_root && mount->kind == MOUNT_READ && mount->origin.is_default &&
           !mount->is_implicit && !mount->stage && S_ISDIR(mount->mode);
}

bool mount_has_children(const struct spec *spec, const struct mount *mount)
{
    return mount + 1 < spec->mounts.items + spec->mounts.count && mount[1].parent == mount;
}

bool mount_is_host(const struct mount *mount)
{
    return mount->kind == MOUNT_READ || mount->kind == MOUNT_GUARD || mount->kind == MOUNT_WRITE ||
           mount->kind == MOUNT_DEVICE || mount->kind == MOUNT_SOCKET ||
           mount->kind == MOUNT_SCRATCH || mount->kind == MOUNT_CACHE;
}

bool mount_is_writable(const struct mount *mount)
{
    return mount->kind == MOUNT_WRITE || mount->kind == MOUNT_SCRATCH ||
           mount->kind == MOUNT_CACHE || mount->kind == MOUNT_PRIVATE ||
           mount->kind == MOUNT_PERSISTENT || mount->kind == MOUNT_IMAGE;
}

bool mount_writes_host(const struct mount *mount)
{
    return mount->kind == MOUNT_WRITE && !mount->stage && !mount->copy &&
           (S_ISDIR(mount->mode) || S_ISREG(mount->mode));
}

const char *mount_writable_path(const struct mount *mount)
{
    return mount->copy ? path_parent(mount->path) : mount->path;
}

void draft_add(struct draft *draft, struct mount mount)
{
    list_push(&draft->wishes, (struct wish){.mount = mount});
    if (mount.kind == MOUNT_LINK)
        list_push(&draft->links, mount);
}

void draft_add_links(struct draft *draft, const struct resolved *resolved)
{
    list_each (link, &resolved->links)
        draft_add(draft, (struct mount){.kind = MOUNT_LINK,
                                        .path = link->path,
                                        .source = link->text,
                                        .mode = S_IFLNK});
}

/* Whether the step, at `path` beneath this mount, sees the host's `source`. */
static bool leads_to(const struct mount *mount, const char *path, const char *source)
{
    if (mount->kind == MOUNT_PROC || mount->kind == MOUNT_SYS)
        return strcmp(path, source) == 0;
    const char *rest = mount_is_host(mount) ? path_under(source, mount->source) : NULL;
    return rest && strcmp(rest, path_under(path, mount->path)) == 0;
}

static bool takes_effect(const struct draft *draft, const struct wish *wish,
                         const struct mount *current)
{
    const struct mount *mount = &wish->mount;

    if (!current)
        return !wish->restricts;
    if (mount->kind == MOUNT_SEED)
        return (current->kind == MOUNT_PRIVATE || current->kind == MOUNT_EMPTY) &&
               strcmp(current->path, mount->path) != 0;
    if (mount->kind == MOUNT_TEXT && S_ISLNK(mount->mode))
        return current->kind == MOUNT_GUARD || current->kind == MOUNT_READ;
    if (mount->kind == MOUNT_TEXT && current->kind == MOUNT_HIDDEN)
        return false;
    if (mount->kind == MOUNT_TEXT && wish->restricts)
        return current->kind != MOUNT_WRITE && leads_to(current, mount->path, mount->path);
    if (mount->kind == MOUNT_LINK)
        return !mount_is_host(current) && current->kind != MOUNT_SYS &&
               strcmp(current->path, mount->path) != 0;
    /* Whatever their order, a hide beats a mask. */
    if (current->view && mount->kind == MOUNT_HIDDEN)
        return !mount->view && strcmp(current->path, mount->path) == 0;
    if (mount->is_decoy && current->kind == MOUNT_HIDDEN)
        return true;
    if (!wish->restricts)
        return !mount->is_decoy || draft_takes_decoy(draft, current, mount->path);
    if (wish->stages)
        return current->kind == mount->kind && leads_to(current, mount->path, mount->source);
    /* What sbx writes over a host's file may hold that file's text. */
    if (current->kind == MOUNT_TEXT && S_ISREG(current->mode))
        return mount->kind == MOUNT_HIDDEN;
    if (!leads_to(current, mount->path, mount->source))
        return false;
    return mount->kind == MOUNT_HIDDEN ||
           current->kind == (mount->kind == MOUNT_GUARD ? MOUNT_WRITE : MOUNT_GUARD);
}

static int by_path_then_rank(const void *a, const void *b)
{
    const struct wish *one = *(const struct wish *const *)a,
                      *other = *(const struct wish *const *)b;
    int by_path = path_compare(one->mount.path, other->mount.path);

    if (by_path)
        return by_path;
    if (one->mount.rank != other->mount.rank)
        return one->mount.rank < other->mount.rank ? -1 : 1;
    return one < other ? -1 : 1;
}

/* Whether a mount would show nothing but what its parent shows there. */
static bool is_redundant(const struct spec *spec, const struct mount *mount,
                         const struct mount *parent)
{
    if (mount->kind != parent->kind || mount->stage != parent->stage || !mount_is_host(mount))
        return false;
    /* What root grants by name is readable whole, and a system folder is not. */
    if (!mount->is_implicit &&
        mount_is_system_folder(spec, mount) != mount_is_system_folder(spec, parent))
        return false;
    return leads_to(parent, mount->path, mount->source);
}

static void settle(struct draft *draft)
{
    struct spec *spec = draft->spec;
    size_t count = draft->wishes.count;
    const struct wish **sorted = arena_alloc(count * sizeof *sorted);
    const struct mount *parent = NULL;

    for (size_t i = 0; i < count; i++)
        sorted[i] = &draft->wishes.items[i];
    qsort(sorted, count, sizeof *sorted, by_path_then_rank);
    /* Room for all, so that `parent` pointers stay good. */
    spec->mounts.items = arena_alloc(count * sizeof *spec->mounts.items);
    spec->mounts.capacity = count;
    spec->mounts.count = 0;

    for (size_t i = 0; i < count;) {
        const char *path = sorted[i]->mount.path;
        while (parent && !path_under(path, parent->path))
            parent = parent->parent;
        const struct mount *winner = parent;
        for (; i < count && strcmp(sorted[i]->mount.path, path) == 0; i++)
            if (takes_effect(draft, sorted[i], winner))
                winner = &sorted[i]->mount;

        if (winner == parent || (parent && is_redundant(spec, winner, parent)))
            continue;
        struct mount *settled = &spec->mounts.items[spec->mounts.count++];
        *settled = *winner;
        settled->parent = parent;
        parent = settled;
    }
}

/* The first entry on the way from a system folder to a mount that others cannot enter, or NULL. */
static const char *private_ancestor(const struct mount *mount)
{
    const char *found = NULL;
    struct stat status;

    for (const char *folder = path_parent(mount->path); strcmp(folder, mount->parent->path) != 0;
         folder = path_parent(folder))
        if (strict_lstat(folder, &status) == 0 && !(status.st_mode & S_IXOTH))
            found = folder;
    return found;
}

/*
 * Neither init nor the step can pass through root's private folders in a system folder. A hidden
 * folder leads to what is granted beneath it, and to nothing else. Returns whether it hid any.
 */
static bool hide_private_ancestors(struct draft *draft)
{
    size_t before = draft->wishes.count;

    list_each (mount, &draft->spec->mounts) {
        if (!mount->parent || !mount_is_system_folder(draft->spec, mount->parent))
            continue;
        const char *folder = private_ancestor(mount);
        if (folder)
            draft_restrict(draft, MOUNT_HIDDEN, folder, (struct origin){0}, RANK_FORCED - 1);
    }
    return draft->wishes.count > before;
}

/* The index of the first mount that does not sort before a path. */
static size_t position_of(const struct spec *spec, const char *path)
{
    size_t low = 0, high = spec->mounts.count;

    while (low < high) {
        size_t middle = (low + high) / 2;
        if (path_compare(spec->mounts.items[middle].path, path) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const struct mount *spec_find(const struct spec *spec, const char *path)
{
    size_t at = position_of(spec, path);

    if (at == spec->mounts.count || strcmp(spec->mounts.items[at].path, path) != 0)
        at--;
    const struct mount *mount = &spec->mounts.items[at];
    while (!path_under(path, mount->path))
        mount = mount->parent;
    return mount;
}

bool spec_leads_through(const struct spec *spec, const char *path)
{
    size_t at = position_of(spec, path);

    return at < spec->mounts.count && path_under(spec->mounts.items[at].path, path);
}

bool spec_shows(const struct spec *spec, const char *path)
{
    return leads_to(spec_find(spec, path), path, path);
}

static int check_doubted(const struct draft *draft, struct error *error)
{
    list_each (doubted, &draft->doubted) {
        if (spec_shows(draft->spec, doubted->target) &&
            (doubted->rule->kind != PATH_WRITE ||
             spec_find(draft->spec, doubted->target)->kind == MOUNT_WRITE))
            continue;
        return fail(error,
                    "%s: %s is a link that a step could have made, and it leads to %s, which is "
                    "not granted (if you mean that path, name it in the rule)",
                    origin_text(&doubted->rule->origin), doubted->link, doubted->target);
    }
    return 0;
}

static void keep_private_folders(struct spec *spec)
{
    list_each (mount, &spec->mounts)
        if (mount->kind == MOUNT_PRIVATE &&
            (strcmp(mount->path, spec->real_home) == 0 || strcmp(mount->path, "/tmp") == 0 ||
             strcmp(mount->path, "/var/tmp") == 0))
            mount->kind = MOUNT_PERSISTENT;
}

/* A stage needs no broker, but a path that is granted beside it does. */
static bool may_write_host(const struct policy *policy, const struct spec *spec)
{
    if (!spec->stages.count)
        return true;
    list_each (rule, &policy->paths)
        if (rule->kind == PATH_WRITE && !spec_stage_of(spec, resolve_loosely(rule->path)))
            return true;
    return false;
}

static bool may_become_anyone(void)
{
    cap_t own = cap_get_proc();
    cap_flag_value_t uids = CAP_CLEAR, gids = CAP_CLEAR;
    BUFFER(groups, 16);

    strict_result(own ? 0 : -1, "sbx's own capabilities");
    cap_get_flag(own, CAP_SETUID, CAP_EFFECTIVE, &uids);
    cap_get_flag(own, CAP_SETGID, CAP_EFFECTIVE, &gids);
    cap_free(own);
    /* The root of a namespace that an ordinary user made holds both, and has no one to become. */
    return uids && gids && file_read(AT_FDCWD, "/proc/self/setgroups", &groups) == 0 &&
           buffer_string(&groups)[0] == 'a';
}

static void choose_user(const struct workspace *workspace, struct spec *spec)
{
    struct account owner;
    struct stat status;

    spec->uid = geteuid();
    spec->gid = getegid();
    spec->maps_everyone = spec->uid == 0 && may_become_anyone();
    if (spec->maps_everyone && !workspace->refused && strict_stat(workspace->path, &status) == 0 &&
        status.st_uid != 0) {
        spec->uid = status.st_uid;
        spec->gid = status.st_gid                                  ? status.st_gid
                    : account_find(spec->uid, &owner) && owner.gid ? owner.gid
                                                                   : NO_GROUP;
    }
    /* /proc belongs to the kernel's uid 0, whatever number that has here. */
    spec->real_root = strict_stat("/proc", &status) < 0 || status.st_uid == spec->uid;
}

struct own_files plan_own_files(const struct policy *policy, const struct plan_inputs *inputs)
{
    struct own_files files = {0};

    list_each (file, &policy->files)
        list_push(&files.guarded, *file);
    list_each (file, &inputs->own_files.guarded)
        list_push(&files.guarded, *file);
    list_each (file, &policy->secret_files)
        list_push(&files.hidden, *file);
    list_each (file, &inputs->own_files.hidden)
        list_push(&files.hidden, *file);
    return files;
}

int plan_build(const struct policy *policy, const struct workspace *workspace,
               const struct plan_inputs *inputs, struct spec *spec, struct error *error)
{
    static const struct plan_inputs none;

    inputs = inputs ?: &none;
    const stage_list *staged = inputs->staged;
    struct draft draft = {
        .policy = policy, .workspace = workspace, .inputs = inputs, .spec = spec, .is_box = staged};

    *spec =
        (struct spec){.nested = policy->nested, .baseline = arena_alloc(sizeof *spec->baseline)};
    spec->own_files = plan_own_files(policy, inputs);
    spec->summary_path = staged ? NULL : SANDBOX_OWN_FOLDER "/policy.json";
    spec->placeholders = inputs->placeholders;
    choose_user(workspace, spec);
    if (strict_check(error) < 0)
        return -1;
    spec->is_root = policy->as_root;
    if (spec->nested && spec->is_root)
        return fail(error,
                    "%s: user = root cannot go with nested, since its changes of identity are "
                    "only pretended (leave one of them out)",
                    origin_text(&policy->as_root_origin));
    if (spec->nested && spec->real_root)
        return fail(error,
                    "%s: a step that runs as root cannot be nested, since it would reach the "
                    "kernel's settings (run sbx as another user, or in a workspace that one owns)",
                    origin_text(&policy->nested_origin));
    for (size_t i = 0; staged && i < staged->count; i++)
        list_push(&spec->stages, staged->items[i]);
    if (policy->workspace == WORKSPACE_STAGE || spec->stages.count) {
        if (workspace->refused)
            return fail(error,
                        "there is no workspace to stage: %s is %s (go to a project's folder)",
                        workspace->path, workspace->refused);
        draft_stage(&draft, workspace->path);
    }
    spec->is_checked = (inputs->chose_checked ||
                        (policy->checked == CHECKED_YES && policy->checked_origin.file)) &&
                       may_write_host(policy, spec);
    if (draft_image(&draft, error) < 0)
        return -1;
    draft_fixtures(&draft);
    if (draft_grants(&draft, error) < 0 || draft_restrictions(&draft, error) < 0 ||
        draft_tripwires(&draft, error) < 0 || draft_states(&draft, error) < 0)
        return -1;
    draft_repositories(&draft);
    draft_deep_guards(&draft);
    draft_toolchains(&draft);
    draft_trust(&draft);
    draft_stages(&draft);
    settle(&draft);
    if (hide_private_ancestors(&draft))
        settle(&draft);
    if (display_check_spec(policy, spec, error) < 0 || draft_check_near_misses(&draft, error) < 0)
        return -1;
    draft_copies(&draft);
    if (staged || spec->stages.count)
        keep_private_folders(spec);
    draft_finish_masks(&draft);
    draft_finish_repositories(&draft);
    draft_finish_baseline(&draft);
    draft_finish_stages(&draft);
    draft_finish_tripwires(&draft);
    spec->has_overlay = spec->stages.count || spec->image;
    list_each (mount, &spec->mounts)
        spec->has_overlay |= mount->kind == MOUNT_SCRATCH && !mount->is_implicit;
    return strict_check(error) < 0 ? -1 : check_doubted(&draft, error);
}
