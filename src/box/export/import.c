#include "box/export/import.h"

#include "box/apply/guards.h"
#include "box/created.h"
#include "box/export/unpack.h"
#include "util/cleanup.h"
#include "util/digest.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/sorted.h"
#include "util/tree.h"
#include "util/written.h"

#include <errno.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

/* Not the name that it had: `sbx box images` would show a stranger's word for what it is. */
#define IMAGE_NAME "imported"

static const char *all_imports(void)
{
    return path_join(resolve_loosely(folder_state()), "imports/1");
}

/* Those that a power cut left. One that is under way is locked. */
static void sweep(void)
{
    OWNED_DIR all = dir_open(all_imports());

    dir_each (entry, all) {
        OWNED_FD lock = folder_lock(path_join(all_imports(), entry->d_name), LOCK_EX | LOCK_NB);
        if (lock >= 0)
            tree_remove(all->fd, entry->d_name);
    }
}

/* The box that is being imported counts too, once it has its name. */
static bool is_image_of_a_box(const char *id)
{
    const box_list boxes = box_all(NULL);

    list_each (box, &boxes) {
        const char *image = file_text(layers_metadata(box, "image"), 1 << 12);
        if (image && strcmp(image, id) == 0)
            return true;
    }
    return false;
}

static void clear_away(void *context)
{
    const struct import *self = context;
    /* The worker has the lock too, and may still be writing. */
    OWNED_FD lock = folder_lock(self->folder, LOCK_EX);
    struct error ignored;
    struct box box;

    if (lock >= 0)
        tree_remove(AT_FDCWD, self->folder);
    if (self->name) {
        const char *folder = box_folder(self->workspace, self->name);
        if (access(folder, F_OK) == 0 &&
            box_open_or_begin(self->workspace, self->name, &box, &ignored) == 0) {
            if (box_is_new(&box))
                box_remove(&box, &ignored);
            box_unlock(&box);
        }
        layers_collect(&(struct box){.folder = folder});
    }
    if (self->has_added_image && !is_image_of_a_box(self->image.id))
        image_remove(self->image.id, is_image_of_a_box, &ignored);
    else if (self->manifest.has_image && !self->image.id)
        image_collect(&ignored);
}

/* The helper sees `self` as it is at this call. */
static int watch(struct import *self, struct error *error)
{
    if (cleanup_set(CLEANUP_IMPORT, &(struct cleanup_entry){clear_away, .context = self}) < 0)
        return fail_errno(error, "cannot start a process");
    return 0;
}

static int begin(struct import *self, struct error *error)
{
    written_prepare();
    OWNED_FD turn = folder_make(all_imports()) < 0 ? -1 : folder_lock(all_imports(), LOCK_EX);

    if (turn < 0)
        return fail_errno(error, "cannot write in %s (set XDG_STATE_HOME to a folder of yours)",
                          folder_state());
    sweep();
    self->folder = path_join(all_imports(), random_digits(16));
    if (watch(self, error) < 0)
        return -1;
    if (mkdir(self->folder, 0700) < 0 || (self->lock = folder_lock(self->folder, LOCK_EX)) < 0)
        return fail_errno(error, "cannot make %s", self->folder);
    return 0;
}

/* The store takes the id from the bytes, which it verifies, and no tag comes to lead to it. */
static int add_image(struct import *self, struct error *error)
{
    const string_list before = image_all();
    BUFFER(id, 1 << 12);
    struct image image;

    if (watch(self, error) < 0)
        return -1;
    if (image_import(path_join(self->folder, "image"), IMAGE_NAME, &image, error) < 0)
        return fail_within(error, "its image: ");
    self->image = image;
    self->has_added_image = !sorted_strings_have(&before, image.id);
    buffer_add_string(&id, image.id);
    if (watch(self, error) < 0)
        return -1;
    for (size_t i = 0; i < self->manifest.ids.count; i++) {
        const struct box layer = unpacked_layer(self->folder, i, NULL);
        if (box_file_write(layers_metadata(&layer, "image"), &id, error) < 0)
            return -1;
    }
    return 0;
}

int import_unpack(struct import *self, const char *path, const struct workspace *workspace,
                  struct error *error)
{
    OWNED_FD file = open(path, READ_FLAGS | O_CLOEXEC);

    *self = (struct import){.lock = -1};
    if (file < 0)
        return fail_errno(error, "cannot open it");
    if (begin(self, error) < 0 ||
        box_unpack(file, self->folder, workspace, &self->manifest, error) < 0)
        return -1;
    return self->manifest.has_image ? add_image(self, error) : 0;
}

/* The guards that a step would have. It could not have written a hidden or read-only path either.
 */
static int add_guards(const struct box *box, const struct workspace *workspace,
                      const struct policy *policy, struct error *error)
{
    struct policy staging = *policy;
    struct spec spec;

    staging.workspace = WORKSPACE_STAGE;
    staging.isolation = ISOLATION_NAMESPACE;
    if (plan_build(&staging, workspace, &(struct plan_inputs){.staged = &(stage_list){0}}, &spec,
                   error) < 0)
        return -1;
    list_each (mount, &spec.mounts) {
        const char *rest = path_under(mount->path, workspace->path);
        if (rest && rest[0] &&
            (mount->kind == MOUNT_HIDDEN || (mount_is_by_rule(mount) && !mount_is_writable(mount))))
            list_push(&spec.guards, (struct guard_rule){mount->path, "", false});
    }
    /* Apply may bring the file's links there. */
    written_record(workspace->path);
    return guards_remember(box, &spec, error);
}

static json_t *record_of(const struct manifest *manifest, json_t *record)
{
    json_t *snapshots = json_array();

    list_each (snapshot, &manifest->snapshots) {
        json_t *each = json_pack("{ss sI}", "label", snapshot->label, "created", snapshot->created);
        stack_write(each, &snapshot->stack);
        json_array_append_new(snapshots, each);
    }
    json_object_set_new(record, "snapshots", snapshots);
    json_object_set_new(record, "top", json_string(manifest->ids.items[0]));
    stack_write(record, &manifest->stack);
    return record;
}

/* `box` is begun, and its folder changes places with the finished one. */
static int put_in_place(const struct import *self, const struct box *box, struct box *built,
                        struct error *error)
{
    const string_list *ids = &self->manifest.ids;

    built->name = box->name;
    built->staged = self->manifest.is_staged;
    built->record = record_of(&self->manifest, box->record);
    if (symlink(ids->items[0], path_join(stack_top(built), "id")) < 0 ||
        (rename(path_join(box->folder, BOX_PROFILE), path_join(built->folder, BOX_PROFILE)) < 0 &&
         errno != ENOENT))
        return fail_errno(error, "cannot write in %s", built->folder);
    OWNED_FD lock = box_save(built, error) < 0 ? -1 : stack_lock(box, error);
    if (lock < 0)
        return -1;
    for (size_t i = 1; i < ids->count; i++) {
        const struct box layer = unpacked_layer(self->folder, i, NULL);
        if (rename(stack_top(&layer), stack_layer(box, ids->items[i])) < 0)
            return fail_errno(error, "cannot make %s", stack_layer(box, ids->items[i]));
    }
    if (renameat2(AT_FDCWD, built->folder, AT_FDCWD, box->folder, RENAME_EXCHANGE) < 0 &&
        (errno != EINVAL || rename(built->folder, box->folder) < 0))
        return fail_errno(error, "cannot make %s", box->folder);
    return 0;
}

int import_finish(struct import *self, const char *name, const struct workspace *workspace,
                  const struct policy *policy, const char *record, struct error *error)
{
    struct box built = unpacked_layer(self->folder, 0, workspace->path), box;

    if (self->manifest.is_staged && add_guards(&built, workspace, policy, error) < 0)
        return -1;
    self->workspace = workspace->path;
    self->name = name;
    if (watch(self, error) < 0 || box_begin_new(workspace->path, name, record, &box, error) < 0)
        return -1;
    const int result = put_in_place(self, &box, &built, error);
    box_unlock(&box);
    return result;
}

void import_end(struct import *self)
{
    if (self->image.id)
        image_close(&self->image);
    if (self->lock >= 0)
        flock(self->lock, LOCK_UN);
    fd_close(&self->lock);
    if (!self->folder)
        return;
    clear_away(self);
    cleanup_withdraw(CLEANUP_IMPORT);
    cleanup_reap();
}
