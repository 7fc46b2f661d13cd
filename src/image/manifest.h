/* The JSON of the OCI image specification and of `docker save`. It is hostile. No I/O. */
#pragma once

#include "image/image.h"

/* As Go names it, with the variant that every such processor has. */
#if defined(__x86_64__)
#define ARCHITECTURE "amd64"
#define VARIANT "v1"
#elif defined(__aarch64__)
#define ARCHITECTURE "arm64"
#define VARIANT "v8"
#elif defined(__riscv)
#define ARCHITECTURE "riscv64"
#define VARIANT "rva20u64"
#elif defined(__powerpc64__)
#define ARCHITECTURE "ppc64le"
#define VARIANT "power8"
#elif defined(__s390x__)
#define ARCHITECTURE "s390x"
#define VARIANT ""
#elif defined(__arm__)
#define ARCHITECTURE "arm"
#define VARIANT "v7"
#else
#define ARCHITECTURE "386"
#define VARIANT ""
#endif

enum {
    MOST_LAYERS = 256,
};

/* A file of a layout or an archive. `docker save` gives no size, and not always a digest. */
struct descriptor {
    const char *path, *digest;
    int64_t size; /* or -1 */
};

struct manifest {
    struct descriptor config;
    LIST(struct descriptor) layers;
};

/* Picks the image called `name`, or with NULL the only one, and of that this machine's. */
int index_choose(const json_t *index, const char *name, struct descriptor *chosen,
                 struct error *error);
int manifest_parse(const json_t *document, struct manifest *manifest, struct error *error);
/* The same for the list in the manifest.json of `docker save`. */
int manifest_parse_docker(const json_t *list, const char *name, struct manifest *manifest,
                          struct error *error);
/* Fills in the image's `environment`, `layers`, `working_dir` and `user`. */
int config_parse(const json_t *config, struct image *image, struct error *error);
