#include "image/store.h"

#include "image/layer.h"
#include "image/manifest.h"
#include "image/progress.h"
#include "util/digest.h"
#include "util/dir.h"
#include "util/escape.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/sorted.h"
#include "util/tree.h"
#include "util/words.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

const char *store_path(const char *folder, const char *name)
{
    return arena_format("%s/images/1/%s%s%s", folder_state(), folder, *name ? "/" : "", name);
}

const char *store_path_of(const char *folder, const char *digest)
{
    return store_path(folder, strchr(digest, ':') + 1);
}

static int lock_byte(int locks, int command, short type, off_t at)
{
    struct flock range = {.l_type = type, .l_start = at, .l_len = 1};

    return (int)TEMP_FAILURE_RETRY(fcntl(locks, command, &range));
}

static int wait_for_byte(int locks, short type, off_t at, struct error *error)
{
    if (lock_byte(locks, F_OFD_SETLK, type, at) == 0)
        return 0;
    progress_show("waiting for another sbx that is changing the images");
    const int result = lock_byte(locks, F_OFD_SETLKW, type, at);
    if (result < 0)
        error_set_errno(error, "cannot lock %s", store_path("locks", ""));
    progress_clear();
    return result;
}

static off_t byte_for(const char *name)
{
    return 1 + (off_t)strtoull(arena_slice(digest_string(name), 15), NULL, 16);
}

/* Makes the store, and returns `locks`. A pull shares the store; image_collect() has it alone. */
static int store_enter(bool is_alone, struct error *error)
{
    each_word (folder, "images layers references work", " ")
        if (folder_make(store_path(folder, "")) < 0)
            return fail_errno(error, "cannot make %s", store_path(folder, ""));
    OWNED_FD locks = state_file_open(store_path("locks", ""), O_RDWR | O_CREAT);
    if (locks < 0)
        return fail_errno(error, "cannot open %s", store_path("locks", ""));
    return wait_for_byte(locks, is_alone ? F_WRLCK : F_RDLCK, 0, error) < 0 ? -1 : fd_take(&locks);
}

int store_lock(int locks, const char *name, struct error *error)
{
    return wait_for_byte(locks, F_WRLCK, byte_for(name), error);
}

static string_list names_in(const char *folder)
{
    OWNED_DIR dir = dir_open(store_path(folder, ""));
    string_list names = {0};

    dir_names(dir, &names);
    strings_sort(&names);
    return names;
}

void store_sweep(int locks)
{
    const string_list names = names_in("work");

    list_each (name, &names)
        if (lock_byte(locks, F_OFD_SETLK, F_WRLCK, byte_for(*name)) == 0)
            tree_remove(AT_FDCWD, store_path("work", *name));
}

/* sbx wrote these files itself, from values that were parsed in a confined child. */
static json_t *load(const char *path)
{
    BUFFER(text, 64 << 20);

    if (file_read(AT_FDCWD, path, &text) < 0)
        return NULL;
    json_t *document = json_loadb(buffer_string(&text), text.length, 0, NULL);
    errno = EBADMSG;
    return document;
}

void image_close(struct image *image)
{
    fd_close(&image->lock);
    json_decref(image->config);
    image->config = NULL;
}

int image_open(const char *id, struct image *image, struct error *error)
{
    struct stat locked, named;

    *image = (struct image){.lock = -1};
    if (!is_digest(id))
        return fail_as(error, ENOENT, "%.100s is no image's id", id);
    const char *folder = store_path_of("images", id);
    OWNED_FD lock = folder_lock(folder, LOCK_SH);
    /* It may have been removed before the lock was had. */
    const bool is_there = lock >= 0 && fstat(lock, &locked) == 0 && stat(folder, &named) == 0;
    if (is_there ? locked.st_ino != named.st_ino : errno == ENOENT)
        return fail_as(error, ENOENT, "the store has no image %s", id);
    json_auto_t *record = is_there ? load(path_join(folder, "image.json")) : NULL;
    if (!record)
        return fail_errno(error, "cannot read the image in %s", folder);
    if (config_parse(json_object_get(record, "config"), image, error) < 0)
        return fail_within(error, "%s: ", folder);
    image->id = arena_string(id);
    image->name = arena_string(member_text(record, "name") ?: id);
    image->folder = folder;
    image->root = path_join(folder, "root");
    image->config_file = path_join(folder, "config");
    image->config = json_incref(json_object_get(record, "config"));
    image->size = json_integer_value(json_object_get(record, "size"));
    image->added = json_integer_value(json_object_get(record, "added"));
    image->lock = fd_take(&lock);
    return 0;
}

/* What changes when a local image does. Everything in a layout hangs from its index by digests. */
static const char *state_of(const struct reference *reference)
{
    struct stat status;

    if (reference->kind != REFERENCE_FILE)
        return "";
    if (stat(path_join(reference->path, "index.json"), &status) < 0 &&
        stat(path_join(reference->path, "manifest.json"), &status) < 0 &&
        stat(reference->path, &status) < 0)
        return "missing";
    return arena_format("%llu %lld %lld.%ld %lld.%ld", (unsigned long long)status.st_ino,
                        (long long)status.st_size, (long long)status.st_mtim.tv_sec,
                        status.st_mtim.tv_nsec, (long long)status.st_ctim.tv_sec,
                        status.st_ctim.tv_nsec);
}

static const char *record_path(const struct reference *reference)
{
    return store_path("references", digest_string(reference->text));
}

static bool open_known(const struct reference *reference, const char *state, struct image *image)
{
    json_auto_t *record = load(record_path(reference));
    struct error ignored;

    return strings_equal(member_text(record, "state"), state) &&
           image_open(member_text(record, "id") ?: "", image, &ignored) == 0;
}

static int remember(const struct reference *reference, const char *state, const char *id,
                    struct error *error)
{
    const char *shown = after_prefix(reference->text, "docker://") ?: reference->text;
    json_auto_t *record =
        json_pack("{so ss ss}", "reference", escape_json(shown), "state", state, "id", id);
    char *text = json_dumps(record, 0);
    const int result = text ? state_file_put(record_path(reference), text, strlen(text)) : -1;

    free(text);
    return result < 0 ? fail_errno(error, "cannot write %s", record_path(reference)) : 0;
}

static int pull(const struct pull_request *request, struct image *image, struct error *error)
{
    const struct reference *reference = &request->reference;
    OWNED_FD locks = store_enter(false, error);

    if (locks < 0 || store_lock(locks, reference->text, error) < 0)
        return -1;
    /* Before the file is read, so that a change meanwhile is seen the next time. */
    const char *state = state_of(reference);
    if (!request->is_forced && open_known(reference, state, image))
        return 0;
    if (store_pull(locks, request, image, error) < 0)
        return -1;
    if (remember(reference, state, image->id, error) == 0)
        return 0;
    image_close(image);
    return -1;
}

static int open_by_start_of_id(const char *start, struct image *image, struct error *error)
{
    string_list ids = image_all();

    list_keep(id, &ids, after_prefix(*id, start));
    if (!ids.count)
        return fail_as(error, ENOENT, "the store has no image %s (`sbx box images` lists them)",
                       start);
    if (ids.count > 1)
        return fail(error, "%zu images have an id that starts with %s (give all of it)", ids.count,
                    start);
    return image_open(ids.items[0], image, error);
}

static int find(const char *text, struct pull_request *request, struct image *image,
                struct error *error)
{
    struct reference *reference = &request->reference;

    *image = (struct image){.lock = -1};
    if (reference_parse(text, NULL, reference, error) < 0)
        return -1;
    if (reference->kind == REFERENCE_ID)
        return is_digest(reference->text) ? image_open(reference->text, image, error)
                                          : open_by_start_of_id(reference->text, image, error);
    request->name = arena_string(after_prefix(text, "docker://") ?: text);
    const bool is_known = !request->is_forced && open_known(reference, state_of(reference), image);
    if (!is_known && pull(request, image, error) < 0)
        return fail_within(error, "image %s: ", request->name);
    image->name = request->name;
    return 0;
}

int image_find(const char *reference, const char *workspace, struct image *image,
               struct error *error)
{
    struct pull_request request = {0};

    if (workspace)
        list_push(&request.unsafe, workspace);
    return find(reference, &request, image, error);
}

int image_refresh(const char *reference, struct image *image, struct error *error)
{
    return find(reference, &(struct pull_request){.is_forced = true}, image, error);
}

int image_import(const char *path, const char *name, struct image *image, struct error *error)
{
    const char *text = arena_format("oci:%s", with_backslashes(path, ":\\"));
    struct pull_request request = {.name = name};

    *image = (struct image){.lock = -1};
    if (reference_parse(text, NULL, &request.reference, error) < 0)
        return -1;
    OWNED_FD locks = store_enter(false, error);
    return locks < 0 ? -1 : store_pull(locks, &request, image, error);
}

string_list image_all(void)
{
    string_list ids = names_in("images");

    list_each (id, &ids)
        *id = arena_format("sha256:%s", *id);
    list_keep(id, &ids, is_digest(*id));
    return ids;
}

string_list image_references(const char *id)
{
    const string_list names = names_in("references");
    string_list references = {0};

    list_each (name, &names) {
        json_auto_t *record = **name == '.' ? NULL : load(store_path("references", *name));
        if (strings_equal(member_text(record, "id"), id))
            list_push(&references, arena_string(member_text(record, "reference") ?: ""));
    }
    strings_sort(&references);
    return references;
}

/* On a full disk a rename into another folder can fail, so what killed pulls left goes first. */
static int discard(const char *path, struct error *error)
{
    if (rename(path, store_path("work", random_digits(16))) < 0)
        return fail_errno(error, "cannot remove %s", path);
    return 0;
}

static int collect(int locks, struct error *error)
{
    const string_list ids = image_all(), references = names_in("references");
    string_list used = {0}, layers = names_in("layers");

    list_each (name, &references) {
        json_auto_t *record = **name == '.' ? NULL : load(store_path("references", *name));
        const char *id = member_text(record, "id");
        if (id ? !sorted_strings_have(&ids, id) : **name == '.')
            unlink(store_path("references", *name));
    }
    list_each (id, &ids) {
        struct image image;
        if (image_open(*id, &image, error) < 0)
            return -1;
        list_append(&used, &image.layers);
        image_close(&image);
    }
    strings_sort(&used);
    list_each (layer, &layers)
        if (!sorted_strings_have(&used, arena_format("sha256:%s", *layer)) &&
            discard(store_path("layers", *layer), error) < 0)
            return -1;
    store_sweep(locks);
    return 0;
}

int image_collect(struct error *error)
{
    ARENA_SCOPE;

    if (access(store_path("locks", ""), F_OK) < 0 && errno == ENOENT)
        return 0;
    OWNED_FD locks = store_enter(true, error);
    if (locks < 0)
        return -1;
    store_sweep(locks);
    return collect(locks, error);
}

string_list image_unneeded(const string_list *ids)
{
    const string_list all = image_all(), layers = names_in("layers"), work = names_in("work");
    OWNED_FD locks = open(store_path("locks", ""), O_RDWR | O_CLOEXEC);
    struct flock pulls = {.l_type = F_WRLCK, .l_len = 1};
    string_list used = {0}, folders = {0};
    struct image image;

    list_each (id, &all) {
        if (strings_have(ids, *id)) {
            list_push(&folders, store_path_of("images", *id));
        } else if (image_open(*id, &image, &(struct error){0}) == 0) {
            list_append(&used, &image.layers);
            image_close(&image);
        }
    }
    /* What a running pull has made so far belongs to no image either. */
    if (fcntl(locks, F_OFD_GETLK, &pulls) < 0 || pulls.l_type != F_UNLCK)
        return folders;
    strings_sort(&used);
    list_each (layer, &layers)
        if (!sorted_strings_have(&used, arena_format("sha256:%s", *layer)))
            list_push(&folders, store_path("layers", *layer));
    list_each (name, &work)
        list_push(&folders, store_path("work", *name));
    return folders;
}

int image_remove(const char *id, bool (*is_needed)(const char *id), struct error *error)
{
    ARENA_SCOPE;

    if (!is_digest(id) || access(store_path_of("images", id), F_OK) < 0)
        return fail_as(error, ENOENT, "the store has no image %.100s", id);
    OWNED_FD locks = store_enter(true, error);
    if (locks < 0)
        return -1;
    OWNED_FD lock = folder_lock(store_path_of("images", id), LOCK_EX | LOCK_NB);
    if (lock < 0)
        return errno == EWOULDBLOCK ? fail_as(error, EBUSY, "the image %s is in use", id)
                                    : fail_errno(error, "the image %s", id);
    if (is_needed(id))
        return fail_as(error, EBUSY, "the image %s is in use", id);
    store_sweep(locks);
    if (discard(store_path_of("images", id), error) < 0)
        return -1;
    fd_close(&lock);
    store_sweep(locks);
    return collect(locks, error);
}

int image_blob(const char *layer, struct image_blob *blob, struct error *error)
{
    const char *folder = store_path_of("layers", layer);
    json_auto_t *record = load(path_join(folder, "blob.json"));

    if (!is_digest(member_text(record, "digest")))
        return fail_errno(error, "cannot read the layer in %s", folder);
    *blob =
        (struct image_blob){path_join(folder, "blob"), arena_string(member_text(record, "digest")),
                            arena_string(member_text(record, "mediaType") ?: ""),
                            json_integer_value(json_object_get(record, "size"))};
    return 0;
}

int image_owners(const struct image *image, image_owner_list *owners, struct error *error)
{
    BUFFER(text, MOST_TABLE_BYTES);

    if (file_read(AT_FDCWD, path_join(image->folder, "owners"), &text) < 0)
        return fail_errno(error, "cannot read %s/owners", image->folder);
    *owners = (image_owner_list){0};
    buffer_each_field (field, &text) {
        struct image_owner owner;
        char *rest;
        owner.uid = (uint32_t)strtoul(field, &rest, 10);
        owner.gid = (uint32_t)strtoul(rest, &rest, 10);
        owner.mode = (mode_t)strtoul(rest, &rest, 8);
        owner.path = arena_string(rest + (*rest == ' '));
        list_push(owners, owner);
    }
    return 0;
}
