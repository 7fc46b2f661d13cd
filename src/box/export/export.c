#include "box/export/export.h"

#include "backend/landlock/kept_folders.h"
#include "box/created.h"
#include "box/export/manifest.h"
#include "box/export/notes.h"
#include "box/export/oci.h"
#include "box/export/worker.h"
#include "box/live.h"
#include "box/mounts.h"
#include "box/stage/state.h"
#include "image/reference.h"
#include "util/dir.h"
#include "util/escape.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/replacement.h"
#include "util/say.h"
#include "util/sorted.h"
#include "util/words.h"
#include "util/written.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

enum {
    MOST_NOTE_BYTES = 1 << 20,
};

struct layer {
    const char *path;
    bool shows_files;         /* in some stack; if in none, they were discarded */
    const struct stack *head; /* what lies beneath it, if the box or a snapshot begins with it */
};

struct export
{
    struct box *box;
    bool as_image;
    int file;
    struct manifest manifest;
    LIST(struct layer)
    layers; /* as the manifest numbers them. But for the top, lower ones first. */
    struct oci_source source;
    string_list system; /* with `as_image`, the layers of its changes */
    struct tree_export trees[PARTS];
};

/* ---- What there is ---- */

static size_t number_of(struct export *self, const char *id)
{
    string_list *ids = &self->manifest.ids;
    size_t number = 1;

    while (number < ids->count && strcmp(ids->items[number], id) != 0)
        number++;
    if (number == ids->count) {
        list_push(ids, id);
        list_push(&self->layers, (struct layer){.path = stack_layer(self->box, id)});
    }
    return number;
}

/* Returns the number of its first layer. */
static size_t add_stack(struct export *self, const struct stack *stack)
{
    size_t number = 0;

    for (size_t i = stack->ids.count; i--;) {
        number = number_of(self, stack->ids.items[i]);
        self->layers.items[number].shows_files |= self->box->staged && i < stack->with_files;
    }
    return number;
}

static void find_layers(struct export *self)
{
    const json_t *snapshots =
        self->as_image ? NULL : json_object_get(self->box->record, "snapshots");
    struct manifest *manifest = &self->manifest;

    manifest->stack = stack_read(self->box->record);
    list_push(&manifest->ids, "top");
    list_push(&self->layers,
              (struct layer){stack_top(self->box), self->box->staged, &manifest->stack});
    for (size_t i = 0; i < json_array_size(snapshots); i++) {
        const json_t *each = json_array_get(snapshots, i);
        const struct stack stack = stack_read(each);
        struct stack *beneath = arena_alloc(sizeof *beneath);
        const size_t head = add_stack(self, &stack);
        if (stack.with_files)
            *beneath =
                (struct stack){{stack.ids.items + 1, stack.ids.count - 1, 0}, stack.with_files - 1};
        if (head)
            self->layers.items[head].head = beneath;
        list_push(&manifest->snapshots,
                  (struct manifest_snapshot){member_text(each, "label") ?: "",
                                             json_integer_value(json_object_get(each, "created")),
                                             stack});
    }
    add_stack(self, &manifest->stack);
}

static void add_granted(struct export *self, const struct buffer *paths)
{
    const char *home = resolve_loosely(folder_home());

    buffer_each_field (path, paths) {
        const char *rest = path_under(path, home);
        if (rest && !strings_have(&self->trees[PART_HOME].granted, rest))
            list_push(&self->trees[PART_HOME].granted, arena_string(rest));
    }
}

static int read_notes(struct export *self, const char **image, struct error *error)
{
    list_each (layer, &self->layers) {
        BUFFER(name, PATH_MAX);
        BUFFER(granted, MOST_NOTE_BYTES);
        if (access(layer->path, F_OK) < 0)
            return fail_errno(error, "it has lost its layer %s", layer->path);
        if (box_file_read(path_join(layer->path, "notes/image"), &name, error) < 0 ||
            box_file_read(path_join(layer->path, "notes/granted-files"), &granted, error) < 0)
            return -1;
        add_granted(self, &granted);
        if (name.length && *image && strcmp(*image, name.data) != 0)
            return fail(error, "a snapshot has another image than the box (export a fork, which "
                               "has no snapshot)");
        if (name.length)
            *image = buffer_keep(&name);
    }
    return 0;
}

static int find_users(struct export *self, struct error *error)
{
    struct subids *ids = &self->trees[PART_SYSTEM].ids;

    if (subids_find(ids, error) < 0)
        return -1;
    if (!strings_equal(file_text(layers_metadata(self->box, "separate-users"), MOST_NOTE_BYTES),
                       arena_format("%u %u", ids->first_uid, ids->first_gid)))
        return fail(error, "your subordinate ids have changed since it was made (put /etc/subuid "
                           "and /etc/subgid back)");
    return 0;
}

static int find_image(struct export *self, struct error *error)
{
    struct image *image = &self->source.image;
    const char *name = NULL;

    if (read_notes(self, &name, error) < 0)
        return -1;
    self->manifest.has_image = name;
    if (!name)
        return self->as_image
                   ? fail(error, "it has no image, and the host's system is not sbx's to "
                                 "copy (leave out --oci)")
                   : 0;
    image->root = name;
    if (is_digest(name) && image_open(name, image, error) < 0)
        return -1;
    if (self->as_image && layers_list(self->box, "system", &self->system, error) < 0)
        return -1;
    self->manifest.has_users = box_has_separate_users(self->box);
    if (self->manifest.has_users && find_users(self, error) < 0)
        return -1;
    return own_files_load(self->box, &self->trees[PART_SYSTEM].own, error);
}

static int find_options(struct export *self, struct error *error)
{
    struct manifest *manifest = &self->manifest;
    struct record record;

    if (box_read_created(self->box->workspace, self->box->name, &record, error) < 0)
        return -1;
    manifest->is_staged = self->box->staged;
    manifest->is_created = record.text;
    manifest->has_workspace = true;
    /* The folder becomes an image, on which a step would otherwise be root. */
    if (manifest->has_image && !self->source.image.id)
        list_push(&manifest->options, (struct manifest_option){"user", "caller", false});
    const manifest_option_list options = box_manifest_options(&record, self->box->workspace);
    list_append(&manifest->options, &options);
    list_each (setting, &record.settings)
        if (setting->key == key_named("workspace"))
            manifest->has_workspace = self->box->staged || !strings_equal(setting->typed, "none");
    return 0;
}

/* ---- Writing, in the worker ---- */

static const char *const part_names[] = {
    [PART_HOME] = "home", [PART_SYSTEM] = "system", [PART_FILES] = "files"};

static int write_part(struct export *self, const char *prefix, enum layer_part part,
                      const char *folder, struct error *error)
{
    struct tree_export *tree = &self->trees[part];
    string_list layers = {0};

    if (access(folder, F_OK) < 0)
        return errno == ENOENT ? 0 : fail_errno(error, "cannot read %s", folder);
    list_push(&layers, folder);
    tree->prefix = arena_format("%s%s/", prefix, part_names[part]);
    if (part == PART_SYSTEM)
        return tree_export(tree, entry_open_image(self->source.image.root, &layers, error), error);
    return tree_export(
        tree,
        entry_open_root(part == PART_FILES ? self->box->workspace : folder, &layers, false, error),
        error);
}

static int write_stage(struct export *self, const char *prefix, const struct layer *layer,
                       struct error *error)
{
    struct tree_export *tree = &self->trees[PART_FILES];
    struct merge_bases *bases = arena_alloc(sizeof *bases);
    const char *workspace = self->box->workspace;
    string_list stack = {0};

    list_push(&stack, path_join(layer->path, "files/0"));
    tree->bases = bases;
    if (merge_bases_load(path_join(layer->path, "notes/" MERGE_BASES), bases, error) < 0 ||
        write_part(self, prefix, PART_FILES, stack.items[0], error) < 0 ||
        notes_export_originals(tree, prefix, workspace, layer->path, error) < 0)
        return -1;
    if (!layer->head)
        return 0;
    for (size_t i = 0; i < layer->head->with_files; i++)
        list_push(&stack, path_join(stack_layer(self->box, layer->head->ids.items[i]), "files/0"));
    return notes_export(tree, prefix, workspace, layer->path, &stack, error);
}

static int write_layer(struct export *self, size_t number, struct error *error)
{
    ARENA_SCOPE;
    const struct layer *layer = &self->layers.items[number];
    const char *prefix = arena_format("layers/%zu/", number);

    if (write_part(self, prefix, PART_HOME, path_join(layer->path, "home"), error) < 0)
        return -1;
    if (self->manifest.has_image &&
        write_part(self, prefix, PART_SYSTEM, path_join(layer->path, "system"), error) < 0)
        return -1;
    return layer->shows_files ? write_stage(self, prefix, layer, error) : 0;
}

static int write_box(struct export *self, struct tar *tar, struct error *error)
{
    BUFFER(text, MANIFEST_MOST_BYTES);

    box_manifest_format(&self->manifest, &text);
    if (text.full)
        return fail(error, "it has too many snapshots (export a fork, which has none)");
    if (export_add_file(tar, MANIFEST, text.data, text.length, error) < 0)
        return -1;
    for (size_t i = 1; i <= self->layers.count; i++)
        if (write_layer(self, i % self->layers.count, error) < 0)
            return -1;
    if (self->manifest.has_image &&
        oci_write(tar, "image/", &self->source, NULL, NULL, NULL, error) < 0)
        return -1;
    return export_add_file(tar, MANIFEST_END, "", 0, error);
}

static int write_image(struct export *self, struct tar *tar, struct error *error)
{
    struct tree_export *changes = &self->trees[PART_SYSTEM];

    changes->form = TREE_OF_IMAGE;
    if (self->source.image.id && image_owners(&self->source.image, &changes->owners, error) < 0)
        return -1;
    return oci_write(tar, "", &self->source, changes, &self->system, self->box->name, error);
}

static int write_all(void *context, struct error *error)
{
    struct export *self = context;
    OWNED_TAR tar = tar_write(self->file, TAR_PLAIN, error);
    json_auto_t *said = json_object(), *covered = json_object();

    for (enum layer_part part = 0; part < PARTS; part++) {
        self->trees[part].tar = tar;
        self->trees[part].part = part;
        self->trees[part].said = said;
    }
    self->trees[PART_FILES].covered = covered;
    if (!tar || (self->as_image ? write_image : write_box)(self, tar, error) < 0)
        return -1;
    return tar_finish(tar, NULL, error);
}

/* ---- The file ---- */

static int open_folder(const struct box *box, const char *path, struct error *error)
{
    string_list unsafe = {0};
    struct resolved folder;
    struct stat status;

    if (box->workspace[1])
        list_push(&unsafe, box->workspace);
    if (resolve(path_parent(path), &folder) < 0)
        return fail_errno(error, "cannot write in %s", path_parent(path));
    const char *link = written_link(&folder, &unsafe);
    if (link)
        return fail(error, "%s is a link that a step could have made (if you mean %s, name that)",
                    link, folder.path);
    if (lstat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return fail(error, "%s is there, and is no regular file (name another)", path);
    const int fd = open_as_folder(AT_FDCWD, folder.path);
    return fd < 0 ? fail_errno(error, "cannot write in %s", folder.path) : fd;
}

/* A file with no name leaves nothing after a kill. Not every file system has them. */
static int open_unnamed(int folder)
{
    return openat(folder, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
}

static int open_spare(int folder)
{
    const char *name = arena_format(".sbx-%s", random_digits(16));
    int fd = open_unnamed(folder);

    if (fd < 0 && (fd = open_no_links(folder, name, O_RDWR | O_CREAT | O_EXCL, 0600)) >= 0)
        unlinkat(folder, name, 0);
    return fd;
}

static int give_name(int file, int folder, const char *name)
{
    const char *temporary = arena_format(".sbx-%s", random_digits(16));

    if (linkat(AT_FDCWD, fd_path(file).text, folder, temporary, AT_SYMLINK_FOLLOW) < 0)
        return -1;
    return renameat(folder, temporary, folder, name) < 0 ? file_abandon(folder, temporary) : 0;
}

static int write_file(struct export *self, int folder, const char *path, int *frozen,
                      struct error *error)
{
    OWNED_FD unnamed = open_unnamed(folder);
    OWNED_FD for_root = open_spare(folder);
    OWNED_FD for_changes = open_spare(folder);
    REPLACEMENT(named);

    if (for_root < 0 || for_changes < 0 ||
        (unnamed < 0 && replacement_begin(&named, folder, 0600) < 0))
        return fail_errno(error, "cannot write %s", path);
    self->file = unnamed < 0 ? named.fd : unnamed;
    self->source.spare_for_root = for_root;
    self->source.spare_for_changes = for_changes;
    if (worker_run(write_all, self, NULL, error) < 0)
        return -1;
    fd_close(frozen);
    if (fsync(self->file) < 0 || (unnamed < 0 ? replacement_put(&named, path_name(path))
                                              : give_name(unnamed, folder, path_name(path))) < 0)
        return fail_errno(error, "cannot write %s", path);
    return 0;
}

/* A step that is running, or was killed, has not had its paths looked up. */
static int update_bases(void *box, struct error *error)
{
    STAGE_STATE(stage);

    return stage_open(box, false, &stage, error) < 0 ? -1 : stage_save(&stage, error);
}

static void say_rest(const struct export *self)
{
    const string_list roots = roots_list(self->box);
    const char *tmp = path_under(self->source.image.working_dir ?: "/", "/tmp") ? "" : "/tmp, ";

    if (self->as_image) {
        say("left out the box's snapshots, %slogs and options, and what sbx gave it%s", tmp,
            self->box->staged ? "; and its stage, which is no part of the image" : "");
        return;
    }
    say("left out the box's %slogs, agents' logins, lent secrets and seeded files%s", tmp,
        self->box->staged ? ", and git's settings and reflogs" : "");
    for (size_t i = 1; i < roots.count; i++)
        say("left out its commits and other changes in %s, outside the workspace", roots.items[i]);
}

/* See backend/landlock/kept_folders.h. Only a live box has any. */
static void find_stand_ins(struct export *self)
{
    OWNED_DIR covered = dir_open(path_join(self->box->folder, "covered/1"));

    dir_each (entry, covered) {
        const char *suffix = strstr(entry->d_name, ".path");
        const char *stored = suffix ? link_read(covered->fd, entry->d_name) : NULL;
        const char *path = stored ? after_prefix(stored, "/top/home/") : NULL;
        if (!path)
            continue;
        list_push(&self->trees[PART_HOME].stand_ins, path);
        if (faccessat(covered->fd, arena_slice(entry->d_name, suffix - entry->d_name), F_OK,
                      AT_SYMLINK_NOFOLLOW) == 0)
            say("left out ~/%s: a grant covers it until the box stops", path);
    }
}

static int export_locked(struct export *self, const char *path, struct error *error)
{
    struct box *box = self->box;
    OWNED_FD folder = open_folder(box, path, error);
    OWNED_FD frozen = -1;

    if (folder < 0 || stack_reconcile(box, error) < 0)
        return -1;
    find_layers(self);
    if (find_image(self, error) < 0 || (!self->as_image && find_options(self, error) < 0))
        return -1;
    if (box_freeze(box, &frozen, error) < 0 ||
        (frozen < 0 && kept_folders_restore(box->folder, error) < 0))
        return -1;
    find_stand_ins(self);
    if (box->staged && !self->as_image && retry_ignoring_modes(update_bases, box, error) < 0)
        return -1;
    return write_file(self, folder, path, &frozen, error);
}

int box_export(struct box *box, const char *path, bool as_image, struct error *error)
{
    struct export self = {.box = box, .as_image = as_image};
    const int result = export_locked(&self, path, error);

    if (result == 0)
        say_rest(&self);
    if (self.source.image.id)
        image_close(&self.source.image);
    return result < 0 ? fail_within(error, "cannot export box %s: ", box->name) : 0;
}
