#include "image/manifest.h"

#include "image/reference.h"
#include "util/escape.h"
#include "util/path.h"
#include "util/words.h"

#define MANIFEST_TYPES                                                                    \
    "application/vnd.oci.image.manifest.v1+json application/vnd.oci.image.index.v1+json " \
    "application/vnd.docker.distribution.manifest.v2+json "                               \
    "application/vnd.docker.distribution.manifest.list.v2+json"
#define CONFIG_TYPES \
    "application/vnd.oci.image.config.v1+json application/vnd.docker.container.image.v1+json"
#define LAYER_TYPES \
    "application/vnd.*.tar application/vnd.*.tar[+.]gzip application/vnd.*.tar[+.]zstd"

/* NOLINTBEGIN(bugprone-macro-parentheses): item is a name being declared. */
#define each_item(item, array) \
    for (size_t i_##item = 0; (item = json_array_get(array, i_##item)); i_##item++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* An empty string counts as none. */
static const char *text_or(const json_t *object, const char *key, const char *fallback)
{
    const char *text = member_text(object, key);

    return text && *text ? text : fallback;
}

static bool is_for_this_machine(const json_t *platform)
{
    return strcmp(text_or(platform, "os", "linux"), "linux") == 0 &&
           strcmp(text_or(platform, "architecture", ARCHITECTURE), ARCHITECTURE) == 0;
}

static int parse_descriptor(const json_t *from, const char *types, struct descriptor *descriptor,
                            struct error *error)
{
    const char *digest = member_text(from, "digest"), *type = member_text(from, "mediaType");
    const json_t *size = json_object_get(from, "size");

    if (!is_digest(digest))
        return fail(error, "\"%.150s\" is no SHA-256 digest", digest ?: "");
    if (!json_is_integer(size) || json_integer_value(size) < 0)
        return fail(error, "%s is given no size", digest);
    if (type && !word_matches(type, types, 0))
        return fail(error, "%s has the type %.100s, which sbx cannot run", digest, type);
    *descriptor = (struct descriptor){path_join("blobs/sha256", strchr(digest, ':') + 1),
                                      arena_string(digest), json_integer_value(size)};
    return 0;
}

/* Podman and Docker write a name in full, where the user gave a short one. */
static bool is_called(const char *full, const char *name)
{
    if (!full || strcmp(full, name) == 0)
        return full;
    ARENA_SCOPE;
    each_word (prefix, "docker.io/library/ docker.io/ localhost/", " ")
        full = after_prefix(full, prefix) ?: full;
    const char *rest = after_prefix(full, name);
    return rest && (!*rest || strcmp(rest, ":latest") == 0);
}

static void add_name(struct buffer *names, const char *name)
{
    buffer_format(names, "%s%.100s", names->length ? ", " : "", name ?: "one with no name");
}

static int fail_to_choose(const char *name, const struct buffer *names, struct error *error)
{
    if (!names->length)
        return fail(error, "it holds no image");
    if (name)
        return fail(error, "it holds no image called %s, only %s", name, names->data);
    return fail(error, "it holds several images: %s (name one, as PATH:NAME)", names->data);
}

int index_choose(const json_t *index, const char *name, struct descriptor *chosen,
                 struct error *error)
{
    const json_t *item, *best = NULL;
    const char *first_name = NULL;
    bool is_found = false, is_ambiguous = false, is_best_plain = false;
    BUFFER(names, 1000);

    each_item(item, json_object_get(index, "manifests"))
    {
        const json_t *notes = json_object_get(item, "annotations");
        const json_t *platform = json_object_get(item, "platform");
        const char *tag = member_text(notes, "org.opencontainers.image.ref.name");
        const char *full = member_text(notes, "io.containerd.image.name");
        const char *type = member_text(item, "mediaType");
        if (type && !word_is_among(type, MANIFEST_TYPES))
            continue;
        add_name(&names, full ?: tag);
        if (name && !is_called(tag, name) && !is_called(full, name))
            continue;
        is_found = true;
        if (!is_for_this_machine(platform))
            continue;
        if (!best)
            first_name = full ?: tag;
        else if (!strings_equal(first_name, full ?: tag) &&
                 !json_equal(json_object_get(best, "digest"), json_object_get(item, "digest")))
            is_ambiguous = true;
        const bool is_plain = strcmp(text_or(platform, "variant", VARIANT), VARIANT) == 0;
        if (!best || (is_plain && !is_best_plain)) {
            best = item;
            is_best_plain = is_plain;
        }
    }
    if (!is_found || is_ambiguous)
        return fail_to_choose(is_found ? NULL : name, &names, error);
    if (!best)
        return fail(error, "it holds no image for linux/" ARCHITECTURE);
    return parse_descriptor(best, MANIFEST_TYPES, chosen, error);
}

static int check_layer_count(const json_t *layers, struct error *error)
{
    if (json_array_size(layers) > MOST_LAYERS)
        return fail(error, "it passes the limit of %d layers", MOST_LAYERS);
    return 0;
}

int manifest_parse(const json_t *document, struct manifest *manifest, struct error *error)
{
    const json_t *item, *layers = json_object_get(document, "layers");
    const json_t *config = json_object_get(document, "config");

    *manifest = (struct manifest){0};
    if (json_integer_value(json_object_get(document, "schemaVersion")) != 2 || !config)
        return fail(error, "its manifest is not one of an image, in version 2");
    if (parse_descriptor(config, CONFIG_TYPES, &manifest->config, error) < 0 ||
        check_layer_count(layers, error) < 0)
        return -1;
    each_item(item, layers)
    {
        struct descriptor layer;
        if (parse_descriptor(item, LAYER_TYPES, &layer, error) < 0)
            return -1;
        list_push(&manifest->layers, layer);
    }
    return 0;
}

/* A file's name is its digest in blobs/sha256/, and for a configuration also elsewhere. */
static struct descriptor describe_file(const char *path, bool is_config)
{
    const char *name = is_config ? (after_prefix(path, "sha256:") ?: path) : "";
    const char *digest = arena_format("sha256:%.64s", after_prefix(path, "blobs/sha256/") ?: name);

    return (struct descriptor){arena_string(path), is_digest(digest) ? digest : NULL, -1};
}

int manifest_parse_docker(const json_t *list, const char *name, struct manifest *manifest,
                          struct error *error)
{
    const json_t *item, *tag,
        *chosen = !name && json_array_size(list) == 1 ? json_array_get(list, 0) : NULL;
    BUFFER(names, 1000);

    each_item(item, list)
    {
        const json_t *tags = json_object_get(item, "RepoTags");
        add_name(&names, json_string_value(json_array_get(tags, 0)));
        each_item(tag, tags) if (name && !chosen && is_called(json_string_value(tag), name))
            chosen = item;
    }
    if (!chosen)
        return fail_to_choose(name, &names, error);
    const json_t *layers = json_object_get(chosen, "Layers");
    if (check_layer_count(layers, error) < 0)
        return -1;
    *manifest = (struct manifest){.config = describe_file(text_or(chosen, "Config", ""), true)};
    each_item(item, layers)
        list_push(&manifest->layers, describe_file(json_string_value(item) ?: "", false));
    return 0;
}

int config_parse(const json_t *config, struct image *image, struct error *error)
{
    const json_t *item, *process = json_object_get(config, "config");
    const json_t *rootfs = json_object_get(config, "rootfs");
    const char *folder = text_or(process, "WorkingDir", NULL);
    const char *user = text_or(process, "User", NULL);

    if (!is_for_this_machine(config))
        return fail(error, "it is for %.20s/%.20s, and this machine is linux/" ARCHITECTURE,
                    text_or(config, "os", "linux"), text_or(config, "architecture", ARCHITECTURE));
    if (!strings_equal(member_text(rootfs, "type"), "layers"))
        return fail(error, "its configuration lists no layers");
    image->layers = image->environment = (string_list){0};
    each_item(item, json_object_get(rootfs, "diff_ids"))
    {
        if (!is_digest(json_string_value(item)))
            return fail(error, "its configuration names a layer by no SHA-256 digest");
        list_push(&image->layers, arena_string(json_string_value(item)));
    }
    each_item(item, json_object_get(process, "Env"))
    {
        const char *entry = json_string_value(item);
        if (entry && *entry != '=' && strchr(entry, '='))
            list_push(&image->environment, arena_string(entry));
    }
    image->working_dir = folder ? path_clean(path_join("/", folder)) : NULL;
    image->user = user ? arena_string(user) : NULL;
    return 0;
}
