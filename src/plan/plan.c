/* Builds a spec: runs the parts of planning, merges their candidates, and checks the result. */
#include "plan/builder.h"

#include "plan/display.h"
#include "plan/image.h"
#include "util/account.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/glob.h"
#include "util/path.h"
#include "util/strict_stat.h"
#include "util/words.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/capability.h>
#include <unistd.h>

enum {
    NO_GROUP = 65534,
};

struct mount *builder_add(struct builder *builder, struct mount mount)
{
    list_push(&builder->candidates, (struct candidate){.mount = mount});
    if (mount.kind == MOUNT_LINK)
        list_push(&builder->links, mount);
    return &builder->candidates.items[builder->candidates.count - 1].mount;
}

struct mount *builder_add_text(struct builder *builder, enum mount_kind kind, const char *path,
                               const char *text)
{
    return builder_add(builder, (struct mount){kind, path, text, .mode = S_IFREG | 0644});
}

void builder_add_folder(struct builder *builder, enum mount_kind kind, const char *path,
                        mode_t mode)
{
    builder_add(builder, (struct mount){kind, path, .mode = S_IFDIR | mode});
}

struct mount *builder_add_link(struct builder *builder, const char *path, const char *target)
{
    return builder_add(builder, (struct mount){MOUNT_LINK, path, target, .mode = S_IFLNK});
}

void builder_add_links(struct builder *builder, const struct resolved *resolved)
{
    list_each (link, &resolved->links)
        builder_add_link(builder, link->path, link->text);
}

void builder_add_restriction(struct builder *builder, struct mount mount)
{
    list_push(&builder->candidates, (struct candidate){.mount = mount, .restricts = true});
}

void builder_add_everywhere(struct builder *builder, struct candidate candidate)
{
    candidate.restricts = true;
    candidate.mount.path = candidate.mount.source;
    list_push(&builder->candidates, candidate);
    list_each (bind, &builder->binds) {
        const char *rest = path_under(candidate.mount.source, bind->source);
        if (rest) {
            candidate.mount.path = path_join(bind->path, rest);
            list_push(&builder->candidates, candidate);
        }
    }
}

void builder_stage(struct builder *builder, const char *path)
{
    list_each (stage, &builder->spec->stages)
        if (strcmp(stage->path, path) == 0)
            return;
    list_push(&builder->spec->stages, (struct stage){.path = path});
}

/* Whether a candidate replaces `current`: the winner so far at its path, or the mount above. */
static bool takes_effect(const struct builder *builder, const struct candidate *candidate,
                         const struct mount *current)
{
    const struct mount *mount = &candidate->mount;

    if (!current)
        return !candidate->restricts;
    if (mount->kind == MOUNT_SEED)
        return (current->kind == MOUNT_PRIVATE || current->kind == MOUNT_EMPTY ||
                (current->kind == MOUNT_IMAGE && builder->spec->account)) &&
               strcmp(current->path, mount->path) != 0;
    if (mount->kind == MOUNT_TEXT && S_ISLNK(mount->mode))
        return current->kind == MOUNT_GUARD || current->kind == MOUNT_READ;
    if (mount->kind == MOUNT_TEXT && current->kind == MOUNT_HIDDEN)
        return false;
    if (mount->kind == MOUNT_TEXT && candidate->restricts)
        return current->kind != MOUNT_WRITE && mount_leads_to(current, mount->path, mount->path);
    if (mount->kind == MOUNT_LINK)
        return !mount_is_host(current) && current->kind != MOUNT_SYS &&
               strcmp(current->path, mount->path) != 0;
    /* Whatever their order, a hide beats a mask. */
    if (current->view && mount->kind == MOUNT_HIDDEN)
        return !mount->view && strcmp(current->path, mount->path) == 0;
    if (mount->is_decoy && current->kind == MOUNT_HIDDEN)
        return true;
    if (!candidate->restricts)
        return !mount->is_decoy || takes_decoy(builder, current, mount->path);
    if (candidate->stages)
        return current->kind == mount->kind && mount_leads_to(current, mount->path, mount->source);
    /* What sbx writes over a host's file may hold that file's text. */
    if (current->kind == MOUNT_TEXT && S_ISREG(current->mode))
        return mount->kind == MOUNT_HIDDEN;
    if (!mount_leads_to(current, mount->path, mount->source))
        return false;
    return mount->kind == MOUNT_HIDDEN ||
           current->kind == (mount->kind == MOUNT_GUARD ? MOUNT_WRITE : MOUNT_GUARD);
}

static int by_path_then_rank(const void *a, const void *b)
{
    const struct candidate *one = *(const struct candidate *const *)a,
                           *other = *(const struct candidate *const *)b;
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
    return mount_leads_to(parent, mount->path, mount->source);
}

static void merge(struct builder *builder)
{
    struct spec *spec = builder->spec;
    size_t count = builder->candidates.count;
    const struct candidate **sorted = arena_alloc(count * sizeof *sorted);
    const struct mount *parent = NULL;

    for (size_t i = 0; i < count; i++)
        sorted[i] = &builder->candidates.items[i];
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
            if (takes_effect(builder, sorted[i], winner))
                winner = &sorted[i]->mount;

        if (winner == parent || (parent && is_redundant(spec, winner, parent)))
            continue;
        struct mount *merged = &spec->mounts.items[spec->mounts.count++];
        *merged = *winner;
        merged->parent = parent;
        parent = merged;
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
static bool hide_private_ancestors(struct builder *builder)
{
    size_t before = builder->candidates.count;

    list_each (mount, &builder->spec->mounts) {
        if (!mount->parent || !mount_is_system_folder(builder->spec, mount->parent))
            continue;
        const char *folder = private_ancestor(mount);
        if (folder)
            builder_restrict(builder, MOUNT_HIDDEN, folder, (struct origin){0}, RANK_FORCED - 1);
    }
    return builder->candidates.count > before;
}

/* Another way to read a rule. */
struct reading {
    const struct path_rule *rule;
    const char *difference;
};

struct search {
    const struct spec *spec;
    LIST(struct glob) globs;
    const struct reading *missed;
    const char *exposed;
};

static void add_reading(struct search *search, const struct path_rule *rule, const char *base,
                        const char *pattern, const char *difference)
{
    struct reading *reading = arena_alloc(sizeof *reading);

    *reading = (struct reading){rule, difference};
    if (rule->glob)
        pattern = arena_format("%s/%s", pattern, rule->glob);
    list_push(&search->globs,
              (struct glob){base, pattern, reading, GLOB_FOLDS | GLOB_SPARES_DEPENDENCIES});
}

static const char *with_slashes(const char *path)
{
    char *copy = arena_string(path);

    for (char *at = copy; (at = strchr(at, '\\'));)
        *at = '/';
    return copy;
}

static void add_readings(struct search *search, const struct path_rule *rule,
                         const struct workspace *workspace)
{
    struct resolved found;
    bool is_missing = resolve(rule->path, &found) < 0 && errno == ENOENT && found.reached;

    if (is_missing)
        add_reading(search, rule, found.reached,
                    glob_escape(with_slashes(path_under(found.path, found.reached))),
                    "it differs in letter case, Unicode form or slashes");
    if (workspace->refused)
        return;
    if (is_missing && rule->is_bare_name && !rule->glob)
        add_reading(search, rule, workspace->path,
                    arena_format("**/%s", glob_escape(path_name(rule->path))),
                    "a plain name stands for one file, and **/NAME for that name in any folder");
    if (!path_under(rule->path, workspace->path) &&
        (is_missing || spec_find(search->spec, found.path)->kind == MOUNT_EMPTY))
        add_reading(search, rule, workspace->path, glob_escape(rule->path),
                    "a leading / is the machine's root, not the project's");
}

static void note_match(void *context, const void *reading, const char *path)
{
    struct search *search = context;
    const char *real = resolve_loosely(path);

    /* The walk also reports a folder that it cannot list. */
    if (search->missed || strict_access(real, R_OK) < 0)
        return;
    if (spec_shows(search->spec, real) || spec_find(search->spec, real)->is_default_mask) {
        search->missed = reading;
        search->exposed = path;
    }
}

/*
 * A `hide` or `mask` that is nearly right would leave its file exposed, in silence. So when a rule
 * names nothing, this looks for what its author may have meant, and refuses the step if that is in
 * view. It does not just hide that file: a step could then make the name that was typed, and so
 * expose the other to the next step.
 */
static int check_near_misses(const struct builder *builder, struct error *error)
{
    struct search search = {.spec = builder->spec};

    list_each (rule, &builder->policy->paths)
        if ((rule->kind == PATH_HIDE || rule->kind == PATH_MASK) && !rule->optional &&
            !rule->origin.is_default)
            add_readings(&search, rule, builder->workspace);
    if (glob_walk(search.globs.items, search.globs.count, note_match, &search, error) < 0)
        return -1;
    if (!search.missed)
        return 0;
    const struct path_rule *rule = search.missed->rule;
    return fail(error,
                "%s: %s does not cover %s: %s (name that file, or put ? before the path if you "
                "mean it as it is)",
                origin_text(&rule->origin),
                rule->glob ? path_join(rule->path, rule->glob) : rule->path, search.exposed,
                search.missed->difference);
}

/* Refuses a spec in which the display's folder would be the host's. */
static int check_display(const struct policy *policy, const struct spec *spec, struct error *error)
{
    if (!spec->has_display)
        return 0;
    const struct mount *folder = spec_find(spec, DISPLAY_FOLDER);
    const struct mount *clash = NULL;

    if (folder->kind != MOUNT_PRIVATE || strcmp(folder->path, DISPLAY_FOLDER) != 0)
        clash = folder;
    else if (mount_is_host(folder->parent))
        clash = folder->parent;
    list_each (mount, &spec->mounts)
        if (mount->parent == folder && !clash)
            clash = mount;
    if (!clash)
        return 0;
    return fail(error,
                "%s: a display needs a private " DISPLAY_FOLDER ", and the step would get the "
                "host's %s (drop that grant, or grant a folder beneath /tmp)",
                origin_text(&policy->display.origin), clash->path);
}

/* A client makes the server run xkbcomp, and in an image a step can put anything in its place. */
int display_check_step(const struct policy *policy, const struct spec *spec, bool is_box,
                       struct error *error)
{
    static const enum limit_kind kinds[] = {LIMIT_CPU,       LIMIT_PROCESSES, LIMIT_MEMORY,
                                            LIMIT_CORES,     LIMIT_DISK,      LIMIT_FILE_SIZE,
                                            LIMIT_OPEN_FILES};

    if (!spec->has_display || !spec->image)
        return 0;
    if (policy->programs.count)
        return fail(error, "display cannot be had with both rootfs and exec: a step could replace "
                           "the programs that the X server runs (drop one of the three)");
    for (size_t i = 0; is_box && i < COUNT(kinds); i++) {
        const struct limit *limit = &policy->limits[kinds[i]];
        if (limit->value && !limit->origin.is_default)
            return fail(error,
                        "%s: a box with both display and rootfs cannot hold this limit, since a "
                        "step could replace the programs that the X server runs (drop one of them)",
                        origin_text(&limit->origin));
    }
    return 0;
}

static bool shows_files(enum mount_kind kind)
{
    return kind == MOUNT_READ || kind == MOUNT_GUARD || kind == MOUNT_WRITE ||
           kind == MOUNT_SCRATCH;
}

/* Leads every mount of a staged folder through its stage. */
static void add_stages(struct builder *builder)
{
    static const enum mount_kind kinds[] = {MOUNT_READ, MOUNT_GUARD, MOUNT_WRITE};
    struct spec *spec = builder->spec;
    struct mount mount = {.mode = S_IFDIR, .origin = builder->policy->workspace_origin};

    if (!spec->stages.count)
        return;
    /* A grant of a folder above would otherwise show the host's own. */
    list_each (stage, &spec->stages) {
        mount.source = stage->path;
        for (size_t i = 0; i < COUNT(kinds) && !resolve_is_missing(stage->path); i++) {
            mount.kind = kinds[i];
            builder_add_everywhere(builder, (struct candidate){.mount = mount, .stages = true});
        }
    }
    builder_add_folder(builder, MOUNT_PERSISTENT, SANDBOX_STAGED_GIT_COPIES, 0700);
    list_each (candidate, &builder->candidates)
        if (shows_files(candidate->mount.kind))
            candidate->mount.stage = spec_stage_of(spec, candidate->mount.source);

    list_keep(folder, &spec->writable, !spec_stage_of(spec, *folder));
}

/* In a stage the guards are left to `sbx box apply`. */
static void finish_stages(struct builder *builder)
{
    struct spec *spec = builder->spec;
    struct baseline *baseline = spec->baseline;

    list_append(&spec->guards, &builder->guarded);
    /* With a writable folder above a stage there is a scan, and it must leave the project be. */
    list_keep(item, &baseline->items,
              item->kind != BASELINE_ABSENT || !spec_stage_of(spec, item->path));
    list_each (stage, &spec->stages)
        baseline_add(baseline, BASELINE_UNGUARD, stage->path, NULL);
    list_keep(folder, &baseline->racy_indexes, !spec_stage_of(spec, folder->path));
}

static int check_suspect_rules(const struct builder *builder, struct error *error)
{
    list_each (suspect, &builder->suspect) {
        if (spec_shows(builder->spec, suspect->target) &&
            (suspect->rule->kind != PATH_WRITE ||
             spec_find(builder->spec, suspect->target)->kind == MOUNT_WRITE))
            continue;
        return fail(error,
                    "%s: %s is a link that a step could have made, and it leads to %s, which is "
                    "not granted (if you mean that path, name it in the rule)",
                    origin_text(&suspect->rule->origin), suspect->link, suspect->target);
    }
    return 0;
}

static void make_folders_persistent(struct spec *spec)
{
    list_each (mount, &spec->mounts)
        if (mount->kind == MOUNT_PRIVATE && (strcmp(mount->path, spec->real_home) == 0 ||
                                             word_is_among(mount->path, "/tmp /var/tmp")))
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

    strict_result(own ? 0 : -1, "sbx's own capabilities");
    cap_get_flag(own, CAP_SETUID, CAP_EFFECTIVE, &uids);
    cap_get_flag(own, CAP_SETGID, CAP_EFFECTIVE, &gids);
    cap_free(own);
    /* The root of a namespace that an ordinary user made holds both, and has no one to become. */
    return uids && gids && *(file_text("/proc/self/setgroups", 16) ?: "") == 'a';
}

/* The step is its caller, but root runs it as the workspace's owner. */
static int choose_user(const struct builder *builder, struct error *error)
{
    const struct policy *policy = builder->policy;
    const struct workspace *workspace = builder->workspace;
    struct spec *spec = builder->spec;
    struct account owner;
    struct stat status;

    spec->uid = spec->caller = geteuid();
    spec->gid = getegid();
    spec->maps_everyone = spec->uid == 0 && may_become_anyone();
    if (spec->maps_everyone && !workspace->refused && strict_stat(workspace->path, &status) == 0 &&
        status.st_uid != 0) {
        spec->uid = status.st_uid;
        spec->gid = status.st_gid;
        if (!spec->gid)
            spec->gid = account_find(spec->uid, &owner) && owner.gid ? owner.gid : NO_GROUP;
    }
    /* /proc belongs to the kernel's uid 0, whatever number that has here. */
    spec->real_root = strict_stat("/proc", &status) < 0 || status.st_uid == spec->uid;
    if (strict_check(error) < 0)
        return -1;
    if (policy->user && !spec->image_id && !word_is_among(policy->user, "caller root"))
        return fail(error, "%s: '%.60s' is not one of caller, root (any other user takes --image)",
                    origin_text(&policy->user_origin), policy->user);
    if (spec->nested && spec->is_root)
        return fail(error,
                    "%s: user = root cannot go with nested, since its changes of identity are "
                    "only pretended (leave one of them out)",
                    origin_text(&policy->user_origin));
    if (spec->nested && spec->real_root)
        return fail(error,
                    "%s: a step that runs as root cannot be nested, since it would reach the "
                    "kernel's settings (run sbx as another user, or in a workspace that one owns)",
                    origin_text(&policy->nested_origin));
    return 0;
}

struct own_files plan_own_files(const struct policy *policy, const struct plan_inputs *inputs)
{
    struct own_files files = {0};

    list_append(&files.guarded, &policy->files);
    list_append(&files.guarded, &inputs->own_files.guarded);
    list_append(&files.hidden, &policy->secret_files);
    list_append(&files.hidden, &inputs->own_files.hidden);
    return files;
}

static int choose_stages(struct builder *builder, struct error *error)
{
    const struct workspace *workspace = builder->workspace;
    const stage_list *staged = builder->inputs->staged;

    if (staged)
        list_append(&builder->spec->stages, staged);
    if (builder->policy->workspace != WORKSPACE_STAGE && !builder->spec->stages.count)
        return 0;
    if (workspace->refused)
        return fail(error, "there is no workspace to stage: %s is %s (go to a project's folder)",
                    workspace->path, workspace->refused);
    builder_stage(builder, workspace->path);
    return 0;
}

static int add_candidates(struct builder *builder, struct error *error)
{
    if (plan_base(builder, error) < 0 || plan_grants(builder, error) < 0)
        return -1;
    if (plan_restrictions(builder, error) < 0)
        return -1;
    plan_repositories(builder);
    plan_deep_guards(builder);
    plan_toolchains(builder);
    if (plan_certificates(builder, error) < 0)
        return -1;
    add_stages(builder);
    return 0;
}

int plan_build(const struct policy *policy, const struct workspace *workspace,
               const struct plan_inputs *inputs, struct spec *spec, struct error *error)
{
    static const struct plan_inputs none;

    inputs = inputs ?: &none;
    if (policy->image.reference && !policy->image.id) {
        struct policy *opened = memcpy(arena_alloc(sizeof *opened), policy, sizeof *opened);
        if (plan_open_image(opened, workspace, error) < 0)
            return -1;
        policy = opened;
    }
    struct builder builder = {policy, workspace, inputs, spec,
                              .state = resolve_loosely(folder_state())};
    *spec = (struct spec){
        .own_files = plan_own_files(policy, inputs),
        .placeholders = inputs->placeholders,
        .baseline = arena_alloc(sizeof *spec->baseline),
        .summary_path = inputs->staged ? NULL : SANDBOX_OWN_FOLDER "/policy.json",
        .is_root = policy->as_root,
        .image_id = policy->image.id,
        .account = policy->image.account,
        .separate_users = policy->separate_users,
        .nested = policy->nested,
    };
    /* Whatever its mode now: a workspace also comes from strangers, by git clone. */
    if (!workspace->refused)
        list_push(&builder.unsafe, workspace->path);
    if (choose_user(&builder, error) < 0 || choose_stages(&builder, error) < 0)
        return -1;
    if (spec->separate_users && plan_separate_users(&builder, error) < 0)
        return -1;
    bool asks_checks = policy->checked == CHECKED_YES && policy->checked_origin.file;
    const bool has_mounts = policy->isolation != ISOLATION_LANDLOCK;
    spec->is_checked =
        !has_mounts || ((asks_checks || inputs->chose_checked) && may_write_host(policy, spec));

    if (add_candidates(&builder, error) < 0)
        return -1;
    merge(&builder);
    if (hide_private_ancestors(&builder))
        merge(&builder);
    if (check_display(policy, spec, error) < 0 || check_near_misses(&builder, error) < 0)
        return -1;
    if (spec->separate_users && plan_check_separate_mounts(&builder, error) < 0)
        return -1;

    plan_copies(&builder);
    if (!has_mounts && plan_real_paths(&builder, error) < 0)
        return -1;
    if (inputs->staged || spec->stages.count)
        make_folders_persistent(spec);
    plan_finish_restrictions(&builder);
    plan_finish_repositories(&builder);
    finish_stages(&builder);
    spec->has_overlay = spec->stages.count || spec->image;
    list_each (mount, &spec->mounts)
        spec->has_overlay |= has_mounts && mount->kind == MOUNT_SCRATCH && !mount->is_implicit;
    return strict_check(error) < 0 ? -1 : check_suspect_rules(&builder, error);
}
