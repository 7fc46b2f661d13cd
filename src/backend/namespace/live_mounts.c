#include "backend/namespace/live_mounts.h"

#include "backend/landlock/stand_ins.h"
#include "backend/namespace/mount_api.h"
#include "backend/namespace/mount_points.h"
#include "backend/namespace/root.h"
#include "guard/baseline.h"
#include "plan/masks.h"
#include "util/fd.h"
#include "util/glob.h"
#include "util/path.h"
#include "util/replacement.h"
#include "util/resolve.h"
#include "util/strict_stat.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static bool protects(const struct mount *mount)
{
    /* restore_views() looks after default masks. */
    if (!mount->parent || !mount_is_host(mount->parent) || (mount->is_default_mask && mount->view))
        return false;
    return mount->kind == MOUNT_HIDDEN || mount->kind == MOUNT_TEXT ||
           (mount->parent->kind == MOUNT_WRITE &&
            (mount->kind == MOUNT_GUARD || mount->kind == MOUNT_READ));
}

/* Opens what is at the mount's path if that is the bare host file, and not a mount. Else -1. */
static int open_exposed(int root, const struct mount *mount, struct statx *status)
{
    OWNED_FD place = protects(mount) ? open_place(root, mount->path + 1) : -1;

    if (place < 0 || statx(place, "", AT_EMPTY_PATH, STATX_TYPE, status) < 0 ||
        status->stx_attributes & STATX_ATTR_MOUNT_ROOT)
        return -1;
    return fd_take(&place);
}

/* Older kernels copy only from an attached tree. It is sealed before the step could get at it. */
int live_stand_in(const struct mount *mount, bool is_folder)
{
    OWNED_FD tmpfs = tree_create("tmpfs", NULL, WRITABLE);
    bool has_text = (mount->kind == MOUNT_TEXT || mount->view) && !is_folder;
    const char *link = has_text && S_ISLNK(mount->mode) ? mount->source : NULL;
    char name[] = "it";

    if (tmpfs < 0 || make_node(tmpfs, name, is_folder ? S_IFDIR : has_text ? 0644 : 0, link) < 0)
        return -1;
    if (has_text && !link && file_fill(tmpfs, name, mount->view ?: mount->source, mount->size) < 0)
        return -1;
    if (tree_restrict(tmpfs, READ_ONLY) < 0 || tree_attach(tmpfs, AT_FDCWD, SANDBOX_LATE) < 0)
        return -1;
    OWNED_FD copy = tree_copy(tmpfs, name, READ_ONLY);
    return tree_detach(SANDBOX_LATE) < 0 ? -1 : fd_take(&copy);
}

static int remount_inside(const void *context, int root)
{
    const mount_list *mounts = context;
    struct statx status;

    list_each (mount, mounts) {
        OWNED_FD place = open_exposed(root, mount, &status);
        if (place < 0)
            continue;
        OWNED_FD tree = mount_is_host(mount) ? tree_copy(place, "", READ_ONLY)
                                             : live_stand_in(mount, S_ISDIR(status.stx_mode));
        /* ENOENT: the host has replaced it yet again, and the next round will put it right. */
        if ((tree < 0 || tree_attach(tree, place, "") < 0) && errno != ENOENT)
            return -1;
    }
    return 0;
}

static int mask_inside(const void *context, int root)
{
    const struct mount *mask = context;
    OWNED_FD place = open_place(root, mask->path + 1);
    OWNED_FD tree = place < 0 ? -1 : live_stand_in(mask, false);

    /* ENOENT: the host is replacing it, and the next round will put it right. */
    return (tree < 0 || tree_attach(tree, place, "") < 0) && errno != ENOENT ? -1 : 0;
}

static int unmask_inside(const void *context, int root)
{
    const char *path = context;

    for (;;) {
        OWNED_FD place = open_place(root, path + 1);
        struct statx status;
        if (place < 0 || statx(place, "", AT_EMPTY_PATH, STATX_TYPE, &status) < 0 ||
            !(status.stx_attributes & STATX_ATTR_MOUNT_ROOT) || !S_ISREG(status.stx_mode))
            return 0;
        /* No link is on the way, and the folders there are pinned. */
        if (tree_detach(path) < 0)
            return -1;
    }
}

/* Each has a place of its own, under an empty folder, so the host's removing one undoes no other.
 */
static int pin_inside(const void *context, int root)
{
    const string_list *folders = context;
    OWNED_FD tmpfs = tree_create("tmpfs", (const char *[]){"mode", "0", NULL}, WRITABLE);

    for (size_t i = 0; i <= folders->count; i++)
        if (tmpfs < 0 || mkdirat(tmpfs, i ? arena_format("%zu", i) : "lid", 0) < 0)
            return -1;
    if (tree_restrict(tmpfs, READ_ONLY) < 0 || tree_attach(tmpfs, AT_FDCWD, SANDBOX_LATE) < 0)
        return -1;
    for (size_t i = 0; i < folders->count; i++) {
        OWNED_FD folder = open_as_folder(root, folders->items[i] + 1);
        if (folder < 0)
            continue;
        OWNED_FD tree = tree_copy(folder, "", READ_ONLY);
        OWNED_FD lid = tree < 0 ? -1 : tree_copy(tmpfs, "lid", READ_ONLY);
        /* ENOENT: the host has just removed it. */
        if ((lid < 0 || tree_attach(tree, tmpfs, arena_format("%zu", i + 1)) < 0 ||
             tree_attach(lid, tree, "") < 0) &&
            errno != ENOENT)
            return -1;
    }
    return 0;
}

static ino_t folder_at(int dir, const char *path)
{
    OWNED_FD folder = open_as_folder(dir, path);
    struct stat status;

    return folder < 0 || fstat(folder, &status) < 0 ? 0 : status.st_ino;
}

/* Pins the folders between a mount and its parent. */
static int pin_way(struct live_mounts *self, const struct mount *mount)
{
    if (!mount->parent || mount->parent->kind != MOUNT_WRITE)
        return 0;
    for (const char *folder = path_parent(mount->path); strcmp(folder, mount->parent->path) != 0;
         folder = path_parent(folder)) {
        bool is_known = false;
        list_each (pin, &self->pins)
            is_known |= strcmp(pin->path, folder) == 0;
        if (is_known)
            continue;
        struct pin *pins = reallocarray(self->pins.items, self->pins.count + 1, sizeof *pins);
        if (!pins)
            return -1;
        self->pins.items = pins;
        pins[self->pins.count] = (struct pin){.path = strdup(folder)};
        if (!pins[self->pins.count].path)
            return -1;
        self->pins.count++;
    }
    return 0;
}

static int add_mount(struct live_mounts *self, struct mount mount)
{
    list_each (known, &self->added)
        if (known->kind == mount.kind && strcmp(known->path, mount.path) == 0) {
            if (!mount.view) {
                free((char *)known->view);
                known->view = NULL;
            }
            return 0;
        }
    struct mount *mounts = reallocarray(self->added.items, self->added.count + 1, sizeof *mounts);
    if (!mounts)
        return -1;
    self->added.items = mounts;
    if (pin_way(self, &mount) < 0 || !(mount.path = strdup(mount.path)))
        return -1;
    /* With no memory for its view, it is hidden. */
    mount.view = mount.view ? strdup(mount.view) : NULL;
    mounts[self->added.count++] = mount;
    return 0;
}

mount_list live_mounts_places(const struct spec *spec, const char *path)
{
    mount_list places = {0};

    list_each (parent, &spec->mounts) {
        const char *rest = mount_is_host(parent) ? path_under(path, parent->source) : NULL;
        if (!rest)
            continue;
        struct mount place = {.path = path_join(parent->path, rest), .parent = parent};
        const struct mount *found = spec_find(spec, place.path);
        /* A default mask can be lifted while the sandbox runs. */
        if ((found->is_default_mask && found->view ? found->parent : found) == parent)
            list_push(&places, place);
    }
    return places;
}

/* MOUNT_WRITE only pins the folders above the path. */
static int add_everywhere(struct live_mounts *self, enum mount_kind kind, const char *path,
                          const char *view)
{
    mount_list places = live_mounts_places(self->spec, path);

    list_each (place, &places) {
        if (strcmp(place->path, place->parent->path) == 0 ||
            (kind == MOUNT_GUARD && place->parent->kind != MOUNT_WRITE))
            continue;
        place->kind = kind;
        place->view = view;
        if (add_mount(self, *place) < 0)
            return -1;
    }
    return 0;
}

static bool is_hidden(const struct live_mounts *self, const char *path)
{
    list_each (mount, &self->added)
        if (mount->kind == MOUNT_HIDDEN &&
            path_under(path, mount_source_of(mount->parent, mount->path)))
            return true;
    return false;
}

int live_mounts_protect(struct live_mounts *self, enum mount_kind kind, const char *path)
{
    ARENA_SCOPE;

    return add_everywhere(self, kind, path, NULL);
}

void live_mounts_forget_removed(struct live_mounts *self)
{
    ARENA_SCOPE;

    list_each (mount, &self->added)
        if (mount->kind == MOUNT_GUARD &&
            resolve_is_missing(mount_source_of(mount->parent, mount->path))) {
            free((char *)mount->path);
            mount->path = NULL;
        }
    list_keep(mount, &self->added, mount->path);
}

/* Replaces `masked` by a copy of these files in one block, less any folder that is hidden whole. */
static int remember_masked(struct live_mounts *self, const masked_file_list *files)
{
    size_t size = files->count * sizeof *files->items + 1;

    list_each (file, files)
        if (file->view)
            size += strlen(file->path) + strlen(file->found_as) + strlen(file->view) +
                    strlen(file->what) + strlen(file->version) + strlen(file->digest) + 6;
    masked_file_list copies = {.items = malloc(size)};
    if (!copies.items)
        return -1;
    char *next = (char *)(copies.items + files->count);
    list_each (file, files) {
        struct masked_file copy = *file;
        const char **texts[] = {&copy.path, &copy.found_as, &copy.view,
                                &copy.what, &copy.version,  &copy.digest};
        if (!file->view)
            continue;
        for (size_t i = 0; i < COUNT(texts); i++) {
            *texts[i] = memcpy(next, *texts[i], strlen(*texts[i]) + 1);
            next += strlen(next) + 1;
        }
        copy.links = (string_list){0};
        copies.items[copies.count++] = copy;
    }
    free(self->masked.items);
    self->masked = copies;
    return 0;
}

int live_mounts_start(struct live_mounts *self)
{
    const struct spec *spec = self->spec;
    const string_list pins = root_pins(spec);

    list_each (folder, &pins)
        list_push(&self->first_pins, (struct pin){*folder, folder_at(AT_FDCWD, *folder)});
    /* The mask has taken the guard's place in the spec, and may not last as long. */
    list_each (file, &spec->masked)
        if (baseline_find(spec->baseline, BASELINE_PRESENT, file->path) &&
            add_everywhere(self, MOUNT_GUARD, file->path, NULL) < 0)
            return -1;
    return remember_masked(self, &spec->masked);
}

static const struct mount *same_mount(const struct spec *spec, const struct mount *mount)
{
    const struct mount *found = spec_find(spec, mount->path);

    return found->kind == mount->kind && strcmp(found->path, mount->path) == 0 ? found : NULL;
}

int live_mounts_change(struct live_mounts *self, const struct policy *policy,
                       const struct spec *spec)
{
    const struct spec *old = self->spec;

    self->policy = policy;
    self->spec = spec;
    list_each (mount, &self->added) {
        if ((mount->parent = same_mount(spec, mount->parent)))
            continue;
        free((char *)mount->path);
        free((char *)mount->view);
    }
    list_keep(mount, &self->added, mount->parent);
    list_each (mount, &spec->mounts)
        if (mount->parent && (!same_mount(old, mount) || !same_mount(old, mount->parent)) &&
            pin_way(self, mount) < 0)
            return -1;
    return 0;
}

struct matches {
    struct live_mounts *self;
    struct masks masks;
    bool has_failed;
};

static void note_match(void *context, const void *owner, const char *path)
{
    struct matches *matches = context;
    const struct path_rule *rule = owner;
    struct resolved found;

    if (policy_unhides(matches->self->policy, rule, path) || resolve(path, &found) < 0)
        return;
    if (rule->kind == PATH_MASK)
        list_push(&matches->masks.by_rule, (struct mount){.source = found.path});
    else
        matches->has_failed |= add_everywhere(matches->self, MOUNT_HIDDEN, found.path, NULL) < 0;
}

/* Applies the `hide` and `mask` rules, and returns the default masks that are due in `chosen`. */
static int apply_rules(struct live_mounts *self, const char *workspace, masked_file_list *chosen,
                       struct error *error)
{
    struct matches matches = {.self = self};
    LIST(struct glob) globs = {0};

    list_each (rule, &self->policy->paths) {
        if ((rule->kind != PATH_HIDE && rule->kind != PATH_MASK) || rule->origin.is_default)
            continue;
        if (rule->glob)
            list_push(&globs, path_rule_glob(rule, resolve_loosely(rule->path)));
        else
            note_match(&matches, rule, rule->path);
    }
    if (glob_walk(globs.items, globs.count, note_match, &matches, error) < 0)
        return -1;
    if (masks_make(self->policy, self->spec, workspace, &matches.masks, error) < 0)
        return -1;
    list_each (mask, &matches.masks.by_rule)
        matches.has_failed |= add_everywhere(self, MOUNT_HIDDEN, mask->source, mask->view) < 0;
    *chosen = matches.masks.by_default;
    return matches.has_failed ? fail(error, "out of memory") : strict_check(error);
}

static bool is_among(const masked_file_list *files, const char *path)
{
    list_each (file, files)
        if (strcmp(file->path, path) == 0)
            return true;
    return false;
}

static bool has_same_text(const masked_file_list *files, const struct masked_file *wanted)
{
    list_each (file, files)
        if (strcmp(file->path, wanted->path) == 0)
            return strcmp(file->digest, wanted->digest) == 0;
    return false;
}

static int protect_masked(struct live_mounts *self, const struct masked_file *file)
{
    list_each (link, &file->links)
        if (file->view && add_everywhere(self, MOUNT_GUARD, *link, NULL) < 0)
            return -1;
    return add_everywhere(self, file->view ? MOUNT_WRITE : MOUNT_HIDDEN, file->path, NULL);
}

static int unmask(const struct live_mounts *self, const char *path, struct error *error)
{
    const mount_list places = live_mounts_places(self->spec, path);

    list_each (place, &places)
        if (!self->spec->private_root &&
            tree_work_inside(self->namespace, unmask_inside, place->path, self->root) < 0)
            return fail_errno(error, "cannot take the mask off %s", place->path);
    return 0;
}

static bool is_same_for_git(const masked_file_list *one, const masked_file_list *other)
{
    for (size_t i = 0; i < one->count && i < other->count; i++)
        if (strcmp(one->items[i].path, other->items[i].path) != 0 ||
            one->items[i].is_uncommitted != other->items[i].is_uncommitted)
            return false;
    return one->count == other->count;
}

/* Steps can write that folder, so each file is replaced, and none is opened. */
static int tell_git(const struct live_mounts *self, const masked_file_list *masked)
{
    OWNED_FD folder = open_as_folder(self->root, &SANDBOX_GIT_COPIES[1]);

    list_each (patterns, &self->spec->git_patterns)
        if (file_put(folder, path_name(patterns->path), git_patterns_text(patterns, masked), 0644) <
            0)
            return -1;
    return 0;
}

int live_mounts_renew(struct live_mounts *self, const char *workspace, struct error *error)
{
    ARENA_SCOPE;
    masked_file_list masked;

    if (apply_rules(self, workspace, &masked, error) < 0)
        return -1;
    list_keep(file, &masked,
              !is_hidden(self, file->path) && live_mounts_places(self->spec, file->path).count);
    list_each (file, &masked)
        if (protect_masked(self, file) < 0)
            return fail_errno(error, "cannot mask %s", file->path);
    list_each (file, &self->masked) {
        if (is_among(&masked, file->path) || is_hidden(self, file->path))
            continue;
        if (mask_is_left_in_stage(self->spec, file->path))
            list_push(&masked, *file);
        else if (unmask(self, file->path, error) < 0)
            return -1;
    }
    list_each (file, &masked)
        if (self->spec->private_root && file->view && !has_same_text(&self->masked, file) &&
            stand_in_set_view(self->spec, file->path, file->view) < 0)
            return fail_errno(error, "cannot mask %s", file->path);
    if (!is_same_for_git(&self->masked, &masked) && tell_git(self, &masked) < 0)
        return fail_errno(error, "cannot tell git which files are masked");
    if (remember_masked(self, &masked) < 0)
        return fail_errno(error, "cannot mask the project's secrets");
    return 0;
}

static int restore_mounts(const struct live_mounts *self, const mount_list *mounts,
                          struct error *error)
{
    list_each (mount, mounts) {
        struct statx status;
        OWNED_FD place = open_exposed(self->root, mount, &status);
        if (place < 0)
            continue;
        if (tree_work_inside(self->namespace, remount_inside, mounts, self->root) == 0)
            return 0;
        return fail_errno(error, "the host replaced %s, and sbx cannot protect the new file",
                          mount->path);
    }
    return 0;
}

static bool leads_to_a_mount(const struct live_mounts *self, const char *folder)
{
    list_each (mount, &self->added)
        if (path_under(mount->path, folder))
            return true;
    return spec_leads_through(self->spec, folder);
}

static int restore_pins(struct live_mounts *self, struct error *error)
{
    string_list loose = {0};
    bool is_whole = true;

    /* The first pins rest on each other, so those above a folder that the host removes go too. */
    list_each (pin, &self->first_pins)
        is_whole &= folder_at(AT_FDCWD, pin->path) == pin->inode;
    for (size_t i = 0; !is_whole && i < self->spec->mounts.count; i++)
        if (pin_way(self, &self->spec->mounts.items[i]) < 0)
            return fail_errno(error, "cannot pin folders again");
    if (!is_whole)
        self->first_pins.count = 0;

    list_each (pin, &self->pins) {
        const ino_t now = folder_at(self->root, pin->path + 1);
        if (now != pin->inode && !leads_to_a_mount(self, pin->path)) {
            free((char *)pin->path);
            pin->path = NULL;
        } else if (now && now != pin->inode) {
            list_push(&loose, pin->path);
            pin->inode = now;
        }
    }
    list_keep(pin, &self->pins, pin->path);
    if (!loose.count || tree_work_inside(self->namespace, pin_inside, &loose, self->root) == 0)
        return 0;
    /* A box goes on after it has refused a step, and the next must not find these pinned. */
    list_each (pin, &self->pins)
        pin->inode = 0;
    return fail_errno(error, "cannot pin the folder %s", loose.items[0]);
}

/* A view may be padded with empty lines, to the size that git expects. */
static bool needs_view(int root, const char *path, const char *view)
{
    OWNED_FD file = open_place(root, path + 1);
    BUFFER(text, (size_t)17 * MASK_MOST_BYTES);
    size_t length = strlen(view);
    struct stat status;

    if (file < 0 || (fstat(file, &status) == 0 && S_ISDIR(status.st_mode)))
        return false;
    if (file_read(AT_FDCWD, fd_path(file).text, &text) < 0)
        return true;
    const char *read = buffer_string(&text);
    return strncmp(read, view, length) != 0 || length + strspn(read + length, "\n") < text.length;
}

static int restore_views(struct live_mounts *self, struct error *error)
{
    masked_file_list now = {0};

    list_append(&now, &self->masked);
    const int has_changed = masks_refresh(self->spec, &now, error);
    if (has_changed < 0)
        return -1;
    for (size_t i = 0; self->spec->private_root && i < now.count; i++)
        if (now.items[i].digest != self->masked.items[i].digest &&
            stand_in_set_view(self->spec, now.items[i].path, now.items[i].view ?: "") < 0)
            return fail_errno(error, "cannot mask %s", now.items[i].path);
    if (has_changed && remember_masked(self, &now) < 0)
        return fail_errno(error, "cannot mask the project's secrets");
    if (self->spec->private_root)
        return 0;
    list_each (file, &self->masked) {
        const mount_list places = live_mounts_places(self->spec, file->path);
        list_each (place, &places) {
            struct mount mask = {.kind = MOUNT_HIDDEN, .path = place->path, .view = file->view};
            if (needs_view(self->root, mask.path, mask.view) &&
                tree_work_inside(self->namespace, mask_inside, &mask, self->root) < 0)
                return fail_errno(error, "cannot mask %s", mask.path);
        }
    }
    return 0;
}

int live_mounts_restore(struct live_mounts *self, struct error *error)
{
    ARENA_SCOPE;

    /* The broker goes by paths, so nothing that the host does exposes a file. */
    if (self->spec->private_root)
        return restore_views(self, error);
    if (restore_mounts(self, &self->spec->mounts, error) < 0)
        return -1;
    if (restore_mounts(self, &self->added, error) < 0)
        return -1;
    return restore_pins(self, error) < 0 ? -1 : restore_views(self, error);
}
