/*
 * Adds an image to the store. All is made in a folder of work/, written to the disk, and then moved
 * into place: first the layers, and last the image. So whatever is in place is whole.
 */
#include "image/store.h"

#include "image/progress.h"
#include "image/root.h"
#include "image/skopeo.h"
#include "image/source.h"
#include "util/digest.h"
#include "util/dir.h"
#include "util/escape.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/sorted.h"
#include "util/tree.h"
#include "util/written.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

struct pull {
    int locks, work;
    const char *work_path;
    const struct pull_request *request;
    struct source *source;
    struct manifest manifest;
    struct image image; /* its `id`, `layers` and `config` */
    struct allowance allowance, left;
    string_list added; /* the layers that are new, each in the work folder under its digest */
    int folders[MOST_LAYERS]; /* of each layer */
    size_t folder_count;
};

/* Lends skopeo every blob of the store, so that it fetches only the others. */
static int fetch(struct pull *pull, const char *reference, struct error *error)
{
    const char *layout = path_join(pull->work_path, "layout");
    OWNED_FD blobs = folder_open(path_join(layout, "blobs/sha256"));
    OWNED_DIR layers = dir_open(store_path("layers", ""));

    if (blobs < 0 || (pull->source->folder = folder_open(layout)) < 0)
        return fail_errno(error, "cannot make %s", layout);
    pull->source->is_own = true;
    dir_each (entry, layers) {
        ARENA_SCOPE;
        struct image_blob blob;
        if (image_blob(arena_format("sha256:%s", entry->d_name), &blob, error) == 0)
            (void)!linkat(AT_FDCWD, blob.path, blobs, strchr(blob.digest, ':') + 1, 0);
    }
    return skopeo_fetch(reference, &pull->request->unsafe, pull->source->folder, error);
}

static int open_local(struct pull *pull, const char *path, struct error *error)
{
    struct resolved found;

    if (resolve(path, &found) < 0)
        return fail_errno(error, "%s", path);
    const char *link = written_link(&found, &pull->request->unsafe);
    if (link)
        return fail(error, "%s is a link that a step could have made (if you mean %s, name that)",
                    link, found.path);
    return source_open(pull->source, found.path, pull->work, error);
}

/* A blob counts once, however often the manifest lists it. */
static int set_allowance(struct pull *pull, struct error *error)
{
    string_list seen = {0};
    uint64_t size = 0;
    struct stat status;

    list_each (layer, &pull->manifest.layers) {
        OWNED_FD file = source_file(pull->source, layer, error);
        if (file < 0)
            return -1;
        if (fstat(file, &status) < 0)
            return fail_errno(error, "%.200s", layer->path);
        if ((uint64_t)status.st_size > allowance_for(UINT64_MAX).bytes)
            return fail_for_bytes(error);
        size += strings_have(&seen, layer->path) ? 0 : status.st_size;
        list_push(&seen, layer->path);
    }
    pull->allowance = pull->left = allowance_for(pull->source->archive_size ?: size);
    return 0;
}

/* Two pulls that lack the same layer take turns. They lock in the same order. */
static int lock_missing_layers(const struct pull *pull, struct error *error)
{
    string_list layers = {0};

    list_append(&layers, &pull->image.layers);
    strings_sort_unique(&layers);
    list_each (layer, &layers)
        if (access(store_path_of("layers", *layer), F_OK) < 0 &&
            store_lock(pull->locks, *layer, error) < 0)
            return -1;
    return 0;
}

/* A file of the user's is copied, so that what is verified is what is unpacked and kept. */
static int keep_blob(const struct pull *pull, int file, int folder)
{
    struct stat status;

    if (pull->source->is_own)
        return linkat(AT_FDCWD, fd_path(file).text, folder, "blob", AT_SYMLINK_FOLLOW);
    OWNED_FD copy = open_no_links(folder, "blob", O_WRONLY | O_CREAT | O_EXCL, 0600);
    return copy < 0 || fstat(file, &status) < 0 ? -1 : fd_copy_sparse(file, copy, status.st_size);
}

static int unpack(struct pull *pull, size_t index, int file, const char *path, struct error *error)
{
    OWNED_FD folder = folder_open(path);
    OWNED_FD blob =
        folder < 0 || keep_blob(pull, file, folder) < 0 ? -1 : open_to_read(folder, "blob");
    const char *digest = blob < 0 ? NULL : digest_of_file(blob);

    if (!digest)
        return fail_errno(error, "cannot copy it to the store");
    if (check_digest(&pull->manifest.layers.items[index], digest, error) < 0)
        return -1;
    return layer_unpack(folder, digest, pull->image.layers.items[index],
                        arena_format("layer %zu of %zu", index + 1, pull->image.layers.count),
                        &pull->left, error);
}

/*
 * To know a layer's digest is not to have it: another image may have brought it from a private
 * registry. So a blob that is not the stored one is unpacked even then, only to check it.
 */
static int check_against_store(struct pull *pull, size_t index, int file, struct error *error)
{
    const struct descriptor *descriptor = &pull->manifest.layers.items[index];
    struct image_blob blob;

    if (image_blob(pull->image.layers.items[index], &blob, error) < 0)
        return -1;
    OWNED_FD stored = open(blob.path, O_RDONLY | O_CLOEXEC);
    const char *digest = fds_have_same_file(file, stored) ? blob.digest : digest_of_file(file);
    if (!digest)
        return fail_errno(error, "%.200s", descriptor->path);
    if (strcmp(digest, blob.digest) == 0)
        return check_digest(descriptor, digest, error);
    const char *path = path_join(pull->work_path, "trial");
    if (unpack(pull, index, file, path, error) < 0)
        return -1;
    return tree_remove(AT_FDCWD, path) < 0 ? fail_errno(error, "cannot remove %s", path) : 0;
}

static int add_layer(struct pull *pull, size_t index, struct error *error)
{
    const char *layer = pull->image.layers.items[index], *path = store_path_of("layers", layer);
    const struct descriptor *descriptors = pull->manifest.layers.items;
    OWNED_FD file = source_file(pull->source, &descriptors[index], error);
    int result = 0;

    if (file < 0)
        return -1;
    progress_show("checking layer %zu of %zu", index + 1, pull->image.layers.count);
    if (strings_have(&pull->added, layer)) {
        path = path_join(pull->work_path, layer);
        const char *digest = digest_of_file(file);
        result = digest ? check_digest(&descriptors[index], digest, error)
                        : fail_errno(error, "%.200s", descriptors[index].path);
    } else if (access(path, F_OK) == 0) {
        result = check_against_store(pull, index, file, error);
    } else {
        path = path_join(pull->work_path, layer);
        result = unpack(pull, index, file, path, error);
        list_push(&pull->added, layer);
    }
    if (result < 0)
        return -1;
    if ((pull->folders[index] = open(path, O_PATH | O_CLOEXEC)) < 0)
        return fail_errno(error, "%s", path);
    pull->folder_count++;
    return 0;
}

static int make_root(struct pull *pull, int folder, struct error *error)
{
    ARENA_SCOPE;
    ROOT(root, ((struct allowance){pull->left.bytes, pull->allowance.entries}));
    size_t room = MOST_TABLE_BYTES;

    for (size_t i = 0; i < pull->folder_count; i++) {
        BUFFER(table, room);
        if (file_read(pull->folders[i], "entries", &table) < 0)
            return errno == EFBIG ? fail_for_entries(error)
                                  : fail_errno(error, "cannot read layer %zu", i + 1);
        room -= table.length;
        const char *kept =
            memcpy(arena_alloc(table.length + 1), buffer_string(&table), table.length);
        if (root_apply(&root, kept, table.length, error) < 0)
            return fail_within(error, "layer %zu: ", i + 1);
    }
    return root_write(&root, pull->folders, folder, &pull->image.size, error);
}

static int publish(struct pull *pull, const struct buffer *config, struct error *error)
{
    const char *path = path_join(pull->work_path, "image");
    OWNED_FD folder = folder_open(path);

    if (folder < 0)
        return fail_errno(error, "cannot make %s", path);
    if (make_root(pull, folder, error) < 0)
        return -1;
    json_auto_t *record = json_pack("{so sI sI sO}", "name", escape_json(pull->request->name),
                                    "size", (json_int_t)pull->image.size, "added",
                                    (json_int_t)time(NULL), "config", pull->image.config);
    char *text = json_dumps(record, JSON_COMPACT);
    const int written = text ? file_create(folder, "image.json", text, 0600) : -1;
    /* The record is one level deeper, and one that cannot be read would stop image_collect(). */
    json_auto_t *reread = text ? json_loads(text, 0, NULL) : NULL;
    free(text);
    if (written == 0 && !reread)
        return fail(error, "its configuration is nested too deeply");
    progress_show("writing the image to the disk");
    if (written < 0 || file_replace(folder, "config", config->data, config->length) < 0 ||
        syncfs(pull->locks) < 0)
        return fail_errno(error, "cannot write it to the store");
    list_each (layer, &pull->added)
        if (rename(path_join(pull->work_path, *layer), store_path_of("layers", *layer)) < 0)
            return fail_errno(error, "cannot add a layer to the store");
    /* Another reference may have brought the same image meanwhile. */
    if (rename(path, store_path_of("images", pull->image.id)) < 0 && errno != ENOTEMPTY &&
        errno != EEXIST)
        return fail_errno(error, "cannot add it to the store");
    return 0;
}

static int add_image(struct pull *pull, const struct reference *reference, struct error *error)
{
    BUFFER(config, 0);

    if (reference->kind == REFERENCE_FILE ? open_local(pull, reference->path, error) < 0
                                          : fetch(pull, reference->text, error) < 0)
        return -1;
    if (source_manifest(pull->source, reference->member, &pull->manifest, error) < 0)
        return -1;
    pull->image.config = source_json(pull->source, &pull->manifest.config, &config, error);
    if (!pull->image.config || config_parse(pull->image.config, &pull->image, error) < 0)
        return -1;
    pull->image.id = arena_format("sha256:%s", digest_hex(config.data, config.length));
    if (pull->image.layers.count != pull->manifest.layers.count)
        return fail(error, "its manifest lists %zu layers, and its configuration %zu",
                    pull->manifest.layers.count, pull->image.layers.count);
    if (set_allowance(pull, error) < 0 || lock_missing_layers(pull, error) < 0)
        return -1;
    for (size_t i = 0; i < pull->image.layers.count; i++)
        if (add_layer(pull, i, error) < 0)
            return fail_within(error, "layer %zu: ", i + 1);
    if (!pull->added.count && access(store_path_of("images", pull->image.id), F_OK) == 0)
        return 0;
    return publish(pull, &config, error);
}

int store_pull(int locks, const struct pull_request *request, struct image *image,
               struct error *error)
{
    const char *work = random_digits(16);
    SOURCE(source);
    struct pull pull = {locks, .work_path = store_path("work", work), .request = request,
                        .source = &source};

    store_sweep(locks);
    if (store_lock(locks, work, error) < 0)
        return -1;
    const mode_t mask = umask(077);
    pull.work = folder_open(pull.work_path);
    const int result = pull.work < 0 ? fail_errno(error, "cannot make %s", pull.work_path)
                                     : add_image(&pull, &request->reference, error);
    umask(mask);
    array_each (folder, pull.folders, pull.folder_count)
        fd_close(folder);
    fd_close(&pull.work);
    json_decref(pull.image.config);
    tree_remove(AT_FDCWD, pull.work_path);
    progress_clear();
    if (result < 0 && (error->code == ENOSPC || error->code == EDQUOT))
        error_append(error, " (make room on the disk of %s)", folder_state());
    return result < 0 ? -1 : image_open(pull.image.id, image, error);
}
