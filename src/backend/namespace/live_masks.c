#include "backend/namespace/live_masks.h"

#include "backend/namespace/remount.h"
#include "guard/baseline.h"
#include "plan/masks.h"
#include "plan/project_folders.h"
#include "plan/stand_ins.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/replacement.h"
#include "util/resolve.h"
#include "util/strict_stat.h"

#include <stdlib.h>
#include <string.h>

static void forget_all(struct live_masks *self)
{
    list_each (file, &self->files) {
        free((char *)file->path);
        free((char *)file->found_as);
        free((char *)file->what);
        free((char *)file->version);
    }
    free(self->files.items);
    *self = (struct live_masks){0};
}

/* Leaves out a folder that is hidden whole. */
static int remember(struct live_masks *self, const masked_file_list *files)
{
    if (!files->count)
        return 0;
    if (!(self->files.items = calloc(files->count, sizeof *self->files.items)))
        return -1;
    list_each (file, files) {
        if (!file->view)
            continue;
        struct masked_file *copy = &self->files.items[self->files.count++];
        *copy = (struct masked_file){.path = strdup(file->path),
                                     .found_as = strdup(file->found_as),
                                     .what = strdup(file->what),
                                     .version = strdup(file->version),
                                     .is_uncommitted = file->is_uncommitted};
        if (!copy->path || !copy->found_as || !copy->what || !copy->version) {
            forget_all(self);
            return -1;
        }
    }
    return 0;
}

static bool is_guarded(const struct spec *spec, const char *path)
{
    return baseline_find(spec->baseline, BASELINE_PRESENT, path);
}

int live_masks_start(struct live_masks *self, const struct spec *spec, struct late *late)
{
    /* The mask has taken the guard's place in the spec, and may not last as long. */
    list_each (file, &spec->masked)
        if (is_guarded(spec, file->path) && late_add(late, spec, MOUNT_GUARD, file->path) < 0)
            return -1;
    return remember(self, &spec->masked);
}

static bool is_among(const masked_file_list *files, const char *path)
{
    list_each (file, files)
        if (strcmp(file->path, path) == 0)
            return true;
    return false;
}

static int protect(const struct masked_file *file, const struct spec *spec, struct late *late)
{
    if (!file->view)
        return late_add(late, spec, MOUNT_HIDDEN, file->path);
    list_each (link, &file->links)
        if (late_add(late, spec, MOUNT_GUARD, *link) < 0)
            return -1;
    return late_add(late, spec, MOUNT_WRITE, file->path);
}

static int lift(const struct masked_file *file, const struct running_sandbox *sandbox,
                struct error *error)
{
    mount_list places = late_places(sandbox->spec, file->path);

    list_each (place, &places)
        if (remount_uncover(place->path, sandbox->root, sandbox->namespace, error) < 0)
            return -1;
    return 0;
}

/* A stage may still have its copy of a file that the host has deleted. */
static bool is_left_in_stage(const struct spec *spec, const char *path)
{
    BUFFER(text, MASK_MOST_BYTES);

    return resolve_is_missing(path) && mask_read(spec, path, &text) == 0 && text.length;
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
static int tell_git(const struct running_sandbox *sandbox, const masked_file_list *masked)
{
    OWNED_FD folder = open_no_links(sandbox->root, &SANDBOX_GIT_COPIES[1], O_PATH | O_DIRECTORY, 0);

    list_each (patterns, &sandbox->spec->git_patterns) {
        const char *text = stand_ins_with_masks(patterns, masked);
        REPLACEMENT(file);
        if (replacement_begin(&file, folder, 0644) < 0 || fchmod(file.fd, 0644) < 0 ||
            fd_write_all(file.fd, text, strlen(text)) < 0)
            return -1;
        if (replacement_put(&file, path_name(patterns->path)) < 0)
            return -1;
    }
    return 0;
}

int live_masks_renew(struct live_masks *self, const struct running_sandbox *sandbox,
                     const char *workspace, struct late *late, struct error *error)
{
    const struct spec *spec = sandbox->spec;
    struct project_files project =
        project_files_find(workspace, sandbox->policy->mask_depth == MASK_ANY_DEPTH);
    masked_file_list chosen =
        default_masks_choose(sandbox->policy, spec, workspace, &project.settings);
    masked_file_list masked = {0};
    struct live_masks renewed = {0};

    if (strict_check(error) < 0)
        return -1;
    list_each (file, &chosen) {
        if (late_hides(late, file->path) || !late_places(spec, file->path).count)
            continue;
        if (protect(file, spec, late) < 0)
            return fail_errno(error, "cannot mask %s", file->path);
        list_push(&masked, *file);
    }
    list_each (file, &self->files) {
        if (is_among(&masked, file->path) || late_hides(late, file->path))
            continue;
        if (is_left_in_stage(spec, file->path)) {
            struct masked_file kept = *file;
            kept.view = default_mask_view(spec, file);
            list_push(&masked, kept);
        } else if (lift(file, sandbox, error) < 0) {
            return -1;
        }
    }
    if (!is_same_for_git(&self->files, &masked) && tell_git(sandbox, &masked) < 0)
        return fail_errno(error, "cannot tell git which files are masked");
    if (remember(&renewed, &masked) < 0)
        return fail_errno(error, "cannot mask the project's secrets");
    forget_all(self);
    *self = renewed;
    return 0;
}

/* A view may be padded with empty lines, to the size that git expects. */
static bool needs_view(int root, const char *path, const char *view)
{
    OWNED_FD file = open_no_links(root, path + 1, O_PATH | O_NOFOLLOW, 0);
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

int live_masks_follow(const struct live_masks *self, const struct running_sandbox *sandbox,
                      struct error *error)
{
    list_each (file, &self->files) {
        const char *view = default_mask_view(sandbox->spec, file);
        mount_list places = late_places(sandbox->spec, file->path);
        list_each (place, &places) {
            struct mount mask = {.kind = MOUNT_HIDDEN, .path = place->path, .view = view};
            if (needs_view(sandbox->root, mask.path, view) &&
                remount_cover(&mask, sandbox->root, sandbox->namespace, error) < 0)
                return -1;
        }
    }
    return 0;
}
