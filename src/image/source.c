#include "image/source.h"

#include "image/archive.h"
#include "image/layer.h"
#include "image/progress.h"
#include "util/confined_json.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <unistd.h>

enum {
    MOST_JSON_BYTES = 4 << 20, /* what the specification asks registries to accept */
    MOST_MEMBERS = 10000,
    MOST_HOPS = 8, /* through links in an archive, and through nested indexes */
};

void source_close(struct source *source)
{
    fd_close(&source->folder);
    json_decref(source->members);
}

static const char *member_key(const char *path)
{
    return path_clean(path_join("/", path));
}

static int add_member(struct source *source, struct tar *tar, const struct tar_entry *entry,
                      int number, struct error *error)
{
    ARENA_SCOPE;
    const char *key = member_key(entry->path);

    if (entry->link) {
        const char *from = entry->is_hard_link ? "/" : path_parent(key);
        json_object_set_new(source->members, key,
                            json_string(member_key(path_join(from, entry->link))));
        return 0;
    }
    if (!S_ISREG(entry->mode))
        return 0;
    json_object_set_new(source->members, key, json_integer(number));
    OWNED_FD file = open_no_links(source->folder, arena_format("%d", number),
                                  O_WRONLY | O_CREAT | O_EXCL, 0600);
    return file < 0 ? fail_errno(error, "cannot make a file") : tar_extract(tar, file, error);
}

static int open_archive(struct source *source, int file, int work, struct error *error)
{
    struct tar_entry entry;
    int more;

    source->members = json_object();
    source->is_own = true;
    if (mkdirat(work, "archive", 0700) < 0 ||
        (source->folder = open_as_folder(work, "archive")) < 0)
        return fail_errno(error, "cannot make a folder in the store");
    OWNED_TAR tar = tar_read(file, allowance_for(source->archive_size).bytes, error);
    if (!tar)
        return -1;
    for (int number = 0; (more = tar_next(tar, &entry, error)) > 0; number++) {
        if (number == MOST_MEMBERS)
            return fail(error,
                        "it passes the limit of %d files in an image's archive (if it is a "
                        "root file system, unpack it and use --rootfs)",
                        MOST_MEMBERS);
        progress_show("reading the archive: %d%%",
                      (int)(lseek(file, 0, SEEK_CUR) * 100 / (off_t)(source->archive_size ?: 1)));
        if ((more = add_member(source, tar, &entry, number, error)) < 0)
            break;
    }
    if (more < 0 || tar_finish(tar, NULL, error) < 0)
        return error->code == EFBIG ? fail_for_bytes(error) : -1;
    return 0;
}

int source_open(struct source *source, const char *path, int work, struct error *error)
{
    OWNED_FD file = open_to_read(AT_FDCWD, path);
    struct stat status;

    if (file < 0 || fstat(file, &status) < 0)
        return fail_errno(error, "cannot open it");
    if (S_ISDIR(status.st_mode)) {
        source->folder = fd_take(&file);
        return 0;
    }
    if (!S_ISREG(status.st_mode))
        return fail(error, "it is neither a folder nor a regular file");
    source->archive_size = status.st_size;
    return open_archive(source, file, work, error);
}

static int open_member(const struct source *source, const char *path)
{
    if (!source->members)
        return open_in_root(source->folder, path, READ_FLAGS);
    const json_t *member = json_object_get(source->members, member_key(path));
    for (int hops = 0; json_is_string(member) && hops < MOST_HOPS; hops++)
        member = json_object_get(source->members, json_string_value(member));
    errno = ENOENT;
    if (!json_is_integer(member))
        return -1;
    return open_to_read(source->folder, arena_format("%d", (int)json_integer_value(member)));
}

static bool has(const struct source *source, const char *path)
{
    OWNED_FD file = open_member(source, path);

    return file >= 0 || errno != ENOENT;
}

int source_file(const struct source *source, const struct descriptor *descriptor,
                struct error *error)
{
    OWNED_FD file = open_member(source, descriptor->path);
    struct stat status;

    if (file < 0 || fstat(file, &status) < 0)
        return fail_errno(error, "%.200s", descriptor->path);
    if (!S_ISREG(status.st_mode))
        return fail(error, "%.200s is not a regular file", descriptor->path);
    if (descriptor->size >= 0 && status.st_size != descriptor->size)
        return fail(error, "%s has %lld bytes, and should have %lld", descriptor->path,
                    (long long)status.st_size, (long long)descriptor->size);
    return fd_take(&file);
}

int check_digest(const struct descriptor *descriptor, const char *actual, struct error *error)
{
    if (descriptor->digest && strcmp(descriptor->digest, actual) != 0)
        return fail(error, "%.200s is damaged: its digest is %s", descriptor->path, actual);
    return 0;
}

static int read_verified(const struct source *source, const struct descriptor *descriptor,
                         struct buffer *text, struct error *error)
{
    OWNED_FD file = source_file(source, descriptor, error);

    buffer_free(text);
    text->limit = MOST_JSON_BYTES;
    if (file < 0)
        return -1;
    if (buffer_read(text, file) < 0)
        return errno == EFBIG ? fail(error, "%.200s passes the limit of 4 MiB", descriptor->path)
                              : fail_errno(error, "%.200s", descriptor->path);
    return check_digest(descriptor,
                        arena_format("sha256:%s", digest_hex(buffer_string(text), text->length)),
                        error);
}

json_t *source_json(const struct source *source, const struct descriptor *descriptor,
                    struct buffer *text, struct error *error)
{
    json_error_t problem;

    if (read_verified(source, descriptor, text, error) < 0)
        return NULL;
    json_t *document = confined_json_load(buffer_string(text), text->length, &problem);
    if (!document)
        error_set(error, "%.200s is not JSON: %s", descriptor->path, problem.text);
    return document;
}

int source_manifest(const struct source *source, const char *name, struct manifest *manifest,
                    struct error *error)
{
    /* `docker save` writes both, and only its own list is sure to name what the archive holds. */
    const bool has_index = has(source, "index.json");
    const bool is_docker = (source->members || !has_index) && has(source, "manifest.json");
    struct descriptor next = {is_docker ? "manifest.json" : "index.json", NULL, -1};
    BUFFER(text, 0);

    if (!has_index && !is_docker && has(source, "sbx-box.json"))
        return fail(error, "it is an exported box (use `sbx box import FILE NAME`, or export it "
                           "with --oci)");
    if (!has_index && !is_docker)
        return fail(error, "it has neither index.json nor manifest.json (for a root file system, "
                           "use --rootfs on its folder)");
    for (int hops = 0; hops < MOST_HOPS; hops++, name = NULL) {
        json_auto_t *document = source_json(source, &next, &text, error);
        if (!document)
            return -1;
        if (is_docker)
            return manifest_parse_docker(document, name, manifest, error);
        if (hops && !json_object_get(document, "manifests"))
            return manifest_parse(document, manifest, error);
        if (index_choose(document, name, &next, error) < 0)
            return -1;
    }
    return fail(error, "its indexes pass the limit of %d levels", MOST_HOPS - 1);
}
