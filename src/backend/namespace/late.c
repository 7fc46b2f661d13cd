#include "backend/namespace/late.h"

#include "backend/namespace/remount.h"
#include "backend/namespace/root.h"
#include "plan/masks.h"
#include "util/fd.h"
#include "util/glob.h"
#include "util/path.h"
#include "util/resolve.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A pin keeps its folder's inode in use, so no other can have the number. */
static ino_t folder_at(int dir, const char *path)
{
    OWNED_FD folder = open_no_links(dir, path, O_PATH | O_DIRECTORY, 0);
    struct stat status;

    return folder < 0 || fstat(folder, &status) < 0 ? 0 : status.st_ino;
}

void late_start(struct late *late, const struct spec *spec)
{
    late->first_pins = root_pins(spec);
    late->spec_pins = arena_alloc((late->first_pins.count + 1) * sizeof *late->spec_pins);
    for (size_t i = 0; i < late->first_pins.count; i++)
        late->spec_pins[i] = folder_at(AT_FDCWD, late->first_pins.items[i]);
}

static int add_pin(struct late *late, const char *folder)
{
    list_each (pin, &late->pins)
        if (strcmp(pin->path, folder) == 0)
            return 0;
    struct late_pin *pins = reallocarray(late->pins.items, late->pins.count + 1, sizeof *pins);
    if (!pins)
        return -1;
    late->pins.items = pins;
    pins[late->pins.count] = (struct late_pin){.path = strdup(folder)};
    if (!pins[late->pins.count].path)
        return -1;
    late->pins.count++;
    return 0;
}

static int pin_way(struct late *late, const struct mount *mount)
{
    if (!mount->parent || mount->parent->kind != MOUNT_WRITE)
        return 0;
    for (const char *folder = path_parent(mount->path); strcmp(folder, mount->parent->path) != 0;
         folder = path_parent(folder))
        if (add_pin(late, folder) < 0)
            return -1;
    return 0;
}

static const char *host_path_of(const struct mount *added)
{
    return path_join(added->parent->source, path_under(added->path, added->parent->path));
}

static int add_mount(struct late *late, struct mount mount)
{
    list_each (known, &late->added.mounts)
        if (known->kind == mount.kind && strcmp(known->path, mount.path) == 0) {
            if (!mount.view) {
                free((char *)known->view);
                known->view = NULL;
            }
            return 0;
        }
    struct mount *mounts =
        reallocarray(late->added.mounts.items, late->added.mounts.count + 1, sizeof *mounts);
    if (!mounts)
        return -1;
    late->added.mounts.items = mounts;
    if (pin_way(late, &mount) < 0 || !(mount.path = strdup(mount.path)))
        return -1;
    /* With no memory for its view, it is hidden. */
    mount.view = mount.view ? strdup(mount.view) : NULL;
    mounts[late->added.mounts.count++] = mount;
    return 0;
}

mount_list late_places(const struct spec *spec, const char *path)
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

static int add_everywhere(struct late *late, const struct spec *spec, enum mount_kind kind,
                          const char *path, const char *view)
{
    mount_list places = late_places(spec, path);

    list_each (place, &places) {
        if (strcmp(place->path, place->parent->path) == 0 ||
            (kind == MOUNT_GUARD && place->parent->kind != MOUNT_WRITE))
            continue;
        place->kind = kind;
        place->view = view;
        if (add_mount(late, *place) < 0)
            return -1;
    }
    return 0;
}

bool late_hides(const struct late *late, const char *path)
{
    list_each (mount, &late->added.mounts)
        if (mount->kind == MOUNT_HIDDEN && path_under(path, host_path_of(mount)))
            return true;
    return false;
}

int late_add(struct late *late, const struct spec *spec, enum mount_kind kind, const char *path)
{
    return add_everywhere(late, spec, kind, path, NULL);
}

struct hiding {
    const struct policy *policy;
    struct late *late;
    const struct spec *spec;
    bool has_failed;
};

static void hide_match(void *context, const void *rule, const char *path)
{
    struct hiding *hiding = context;
    struct resolved found;

    if (policy_unhides(hiding->policy, rule, path) || resolve(path, &found) < 0)
        return;
    const char *view = ((const struct path_rule *)rule)->kind == PATH_MASK
                           ? mask_view(hiding->spec, found.path)
                           : NULL;
    hiding->has_failed |=
        add_everywhere(hiding->late, hiding->spec, MOUNT_HIDDEN, found.path, view) < 0;
}

int late_hide(struct late *late, const struct spec *spec, const struct policy *policy,
              struct error *error)
{
    struct hiding hiding = {policy, late, spec, false};
    LIST(struct glob) globs = {0};

    list_each (rule, &policy->paths) {
        if ((rule->kind != PATH_HIDE && rule->kind != PATH_MASK) || rule->origin.is_default)
            continue;
        if (rule->glob)
            list_push(&globs, path_rule_glob(rule, resolve_loosely(rule->path)));
        else
            hide_match(&hiding, rule, rule->path);
    }
    if (glob_walk(globs.items, globs.count, hide_match, &hiding, error) < 0)
        return -1;
    return hiding.has_failed ? fail(error, "out of memory") : 0;
}

void late_forget_removed(struct late *late)
{
    size_t kept = 0;

    list_each (mount, &late->added.mounts) {
        if (mount->kind == MOUNT_GUARD && resolve_is_missing(host_path_of(mount)))
            free((char *)mount->path);
        else
            late->added.mounts.items[kept++] = *mount;
    }
    late->added.mounts.count = kept;
}

static bool leads_to_a_mount(const struct late *late, const struct spec *spec, const char *folder)
{
    list_each (mount, &late->added.mounts)
        if (path_under(mount->path, folder))
            return true;
    return spec_leads_through(spec, folder);
}

/* The spec's pins rest on each other, so those above a folder that the host removes go with it. */
static int take_over_pins(struct late *late, const struct spec *spec)
{
    bool is_whole = true;

    for (size_t i = 0; late->spec_pins && i < late->first_pins.count; i++)
        is_whole &= folder_at(AT_FDCWD, late->first_pins.items[i]) == late->spec_pins[i];
    if (is_whole)
        return 0;
    list_each (mount, &spec->mounts)
        if (pin_way(late, mount) < 0)
            return -1;
    late->spec_pins = NULL;
    return 0;
}

int late_remount(struct late *late, const struct spec *spec, int root, int namespace,
                 struct error *error)
{
    string_list loose = {0};
    size_t kept = 0;

    if (remount_all(&late->added, root, namespace, error) < 0)
        return -1;
    if (take_over_pins(late, spec) < 0)
        return fail_errno(error, "cannot pin folders again");
    list_each (pin, &late->pins) {
        ino_t now = folder_at(root, pin->path + 1);
        if (now != pin->pinned && !leads_to_a_mount(late, spec, pin->path)) {
            free(pin->path);
            continue;
        }
        if (now && now != pin->pinned)
            list_push(&loose, pin->path);
        pin->pinned = now ?: pin->pinned;
        late->pins.items[kept++] = *pin;
    }
    late->pins.count = kept;
    return loose.count ? remount_pin(&loose, root, namespace, error) : 0;
}
