#include "box/export/oci.h"

#include "image/manifest.h"
#include "util/fd.h"
#include "util/sorted.h"
#include "util/words.h"

#include <ctype.h>
#include <stdlib.h>
#include <unistd.h>

#define MEDIA "application/vnd.oci.image."

enum {
    MOST_CONFIG_BYTES = 16 << 20,
};

struct layout {
    struct tar *tar;
    const char *prefix;
    json_t *layers;    /* their descriptors */
    json_t *added;     /* the digests of those that are new, uncompressed */
    string_list blobs; /* that are written: an image may have a layer twice */
    struct error *error;
};

static json_t *descriptor(const char *type, const char *digest, uint64_t size)
{
    return json_pack("{ss ss sI}", "mediaType", type, "digest", digest, "size", (json_int_t)size);
}

static int add_blob(struct layout *self, const char *digest, uint64_t size, const void *bytes,
                    int file)
{
    const struct tar_entry header = {
        .path = arena_format("%sblobs/sha256/%s", self->prefix, digest + strlen("sha256:")),
        .mode = S_IFREG | 0644,
        .size = size};

    if (strings_have(&self->blobs, digest))
        return 0;
    list_push(&self->blobs, digest);
    return tar_add(self->tar, &header, bytes, file, self->error);
}

/* Docker's names for the types do not belong in an OCI manifest, and its archives have none. */
static const char *layer_type(int file)
{
    char start[4] = "";

    if (pread(file, start, sizeof start, 0) == sizeof start &&
        !memcmp(start, "\x28\xb5\x2f\xfd", 4))
        return MEDIA "layer.v1.tar+zstd";
    return memcmp(start, "\x1f\x8b", 2) ? MEDIA "layer.v1.tar" : MEDIA "layer.v1.tar+gzip";
}

static int add_stored_layer(struct layout *self, const char *layer)
{
    struct image_blob blob;

    if (image_blob(layer, &blob, self->error) < 0)
        return -1;
    OWNED_FD file = open(blob.path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return fail_errno(self->error, "cannot read %s", blob.path);
    json_array_append_new(self->layers, descriptor(layer_type(file), blob.digest, blob.size));
    return add_blob(self, blob.digest, blob.size, NULL, file);
}

/* It is not compressed, so that one digest serves the manifest and the configuration. */
static int add_new_layer(struct layout *self, struct tree_export tree, const char *root,
                         const string_list *layers, int spare)
{
    OWNED_TAR tar = tar_write(spare, TAR_PLAIN, self->error);
    struct tar_sum sum;

    tree.tar = tar;
    tree.prefix = "";
    if (!tar || tree_export(&tree, entry_open_image(root, layers, self->error), self->error) < 0 ||
        tar_finish(tar, &sum, self->error) < 0)
        return -1;
    const char *digest = arena_format("sha256:%s", sum.hex);
    json_array_append_new(self->layers, descriptor(MEDIA "layer.v1.tar", digest, sum.size));
    json_array_append_new(self->added, json_string(digest));
    return add_blob(self, digest, sum.size, NULL, spare);
}

/* It takes the document. */
static const char *text_of(json_t *document)
{
    char *text = json_dumps(document, JSON_COMPACT);
    const char *kept = text ? arena_string(text) : "";

    free(text);
    json_decref(document);
    return kept;
}

static const char *config_text(const struct layout *self, const struct image *image)
{
    if (!json_array_size(self->added))
        return file_text(image->config_file, MOST_CONFIG_BYTES);
    json_t *config = image->id
                         ? json_deep_copy(image->config)
                         : json_pack("{ss ss s{} s{ss s[]}}", "architecture", ARCHITECTURE, "os",
                                     "linux", "config", "rootfs", "type", "layers", "diff_ids");
    json_t *history = json_object_get(config, "history");

    json_array_extend(json_object_get(json_object_get(config, "rootfs"), "diff_ids"), self->added);
    if (json_array_size(history))
        json_array_append_new(history, json_pack("{ss}", "created_by", "sbx box export"));
    return text_of(config);
}

static json_t *add_document(struct layout *self, const char *type, const char *text)
{
    const char *digest = arena_format("sha256:%s", digest_string(text));

    return add_blob(self, digest, strlen(text), text, -1) < 0
               ? NULL
               : descriptor(type, digest, strlen(text));
}

/* A box's name may have capitals, and runs of punctuation, which an image's may not. */
static const char *tag_of(const char *name)
{
    char *tag = arena_alloc(strlen(name) + 1), *end = tag;

    for (; *name; name++)
        if (isalnum((unsigned char)*name))
            *end++ = (char)tolower((unsigned char)*name);
        else if (isalnum((unsigned char)name[1]))
            *end++ = *name;
    return arena_format("localhost/%s:latest", tag);
}

static int add_index(struct layout *self, const char *config, const char *name)
{
    json_t *of_config = add_document(self, MEDIA "config.v1+json", config);

    if (!of_config)
        return -1;
    json_t *of_manifest = add_document(
        self, MEDIA "manifest.v1+json",
        text_of(json_pack("{si ss so sO}", "schemaVersion", 2, "mediaType",
                          MEDIA "manifest.v1+json", "config", of_config, "layers", self->layers)));
    if (!of_manifest)
        return -1;
    if (name)
        json_object_set_new(of_manifest, "annotations",
                            json_pack("{ss}", "org.opencontainers.image.ref.name", tag_of(name)));
    const char *const files[][2] = {{"index.json", text_of(json_pack("{si s[o]}", "schemaVersion",
                                                                     2, "manifests", of_manifest))},
                                    {"oci-layout", "{\"imageLayoutVersion\":\"1.0.0\"}"}};
    for (size_t i = 0; i < COUNT(files); i++)
        if (export_add_file(self->tar, arena_format("%s%s", self->prefix, files[i][0]), files[i][1],
                            strlen(files[i][1]), self->error) < 0)
            return -1;
    return 0;
}

int oci_write(struct tar *tar, const char *prefix, const struct oci_source *source,
              const struct tree_export *changes, const string_list *layers, const char *name,
              struct error *error)
{
    const struct image *image = &source->image;
    json_auto_t *descriptors = json_array(), *added = json_array(), *said = json_object();
    struct layout self = {tar, prefix, descriptors, added, .error = error};
    const struct tree_export whole = {.form = TREE_WHOLE, .part = PART_SYSTEM, .said = said};
    string_list folder = {0};

    list_push(&folder, image->root);
    list_each (layer, &image->layers)
        if (add_stored_layer(&self, *layer) < 0)
            return -1;
    if (!image->id && add_new_layer(&self, whole, image->root, &folder, source->spare_for_root) < 0)
        return -1;
    if (changes &&
        add_new_layer(&self, *changes, image->root, layers, source->spare_for_changes) < 0)
        return -1;
    const char *config = config_text(&self, image);
    return config ? add_index(&self, config, name)
                  : fail_errno(error, "cannot read %s", image->config_file);
}
