/*
 * An image's reference, its JSON and its layers' entries. A text that starts as JSON does is given
 * to each parser of that. Any other is a reference, and also lines of "KIND PATH [LINK]", where an
 * empty line ends a layer.
 */
#include "fuzz.h"
#include "image/manifest.h"
#include "image/reference.h"
#include "image/root.h"
#include "util/words.h"

#include <sys/stat.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void try_json(const json_t *document, const char *name)
{
    struct descriptor chosen;
    struct manifest manifest;
    struct image image;
    struct error error;

    if (index_choose(document, name, &chosen, &error) == 0)
        require(is_digest(chosen.digest) && chosen.size >= 0 && !strchr(chosen.path, '.'));
    if (manifest_parse(document, &manifest, &error) == 0)
        list_each (layer, &manifest.layers)
            require(is_digest(layer->digest) && layer->size >= 0);
    if (manifest_parse_docker(document, name, &manifest, &error) == 0)
        require(manifest.layers.count <= MOST_LAYERS);
    if (config_parse(document, &image, &error) == 0)
        require(!image.working_dir ||
                (*image.working_dir == '/' && !strstr(image.working_dir, "/../")));
}

static void try_reference(const char *text)
{
    struct reference first, second;
    struct error error;

    if (reference_parse(text, "/a:b", &first, &error) < 0)
        return;
    if (first.kind == REFERENCE_REGISTRY)
        require(after_prefix(first.text, "docker://") && !strpbrk(first.text, " \n;$\\"));
    /* Its own spelling means the same anywhere. A tag that was added can make it too long. */
    if (reference_parse(first.text, "/elsewhere", &second, &error) < 0)
        require(strlen(first.text) > 500);
    else
        require(first.kind == second.kind && strings_equal(first.text, second.text) &&
                strings_equal(first.path, second.path));
}

static void try_layers(char *text, size_t size)
{
    static const mode_t types[] = {S_IFDIR, S_IFLNK, S_IFREG, S_IFREG, S_IFCHR};
    ROOT(root, ((struct allowance){1000, 1000}));
    BUFFER(table, 1 << 20);
    struct error error;

    /* As a list of entries that was damaged on disk. */
    root_apply(&root, memcpy(arena_alloc(size + 1), text, size), size, &error);
    for (char *line; (line = strsep(&text, "\n"));) {
        const char *kind = strsep(&line, " "), *path = strsep(&line, " ") ?: "";
        if (!*kind) {
            const char *kept =
                memcpy(arena_alloc(table.length + 1), buffer_string(&table), table.length);
            if (table.full || root_apply(&root, kept, table.length, &error) < 0)
                return;
            buffer_free(&table);
            continue;
        }
        const struct layer_record record = {
            .mode = types[strcspn("dlhf", (char[]){*kind, '\0'})],
            .is_hard_link = *kind == 'h',
            .names_size = (uint32_t)(strlen(path) + strlen(line ?: "") + 2),
        };
        buffer_add(&table, &record, sizeof record);
        buffer_add_field(&table, path);
        buffer_add_field(&table, line ?: "");
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = arena_slice((const char *)data, size);
    json_t *document = json_loadb(text, size, 0, NULL);

    if (document) {
        try_json(document, NULL);
        try_json(document, "app");
        json_decref(document);
    } else {
        try_reference(text);
        try_layers(text, size);
    }
    arena_release();
    return 0;
}
