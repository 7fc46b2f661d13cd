/*
 * What names an image. The spelling alone decides the kind, so that a file which a step made cannot
 * take the place of a registry's image:
 *
 *   [sha256:]HEX               an image in the store, by the first 12 to 64 digits of its id
 *   PATH[:NAME]                a layout or an archive, if PATH starts with / . ~/ oci: oci-archive:
 *                              or docker-archive:, or ends as .tar, .tgz or .tar.* do
 *   [docker://]NAME[:TAG][@DIGEST]   in a registry
 */
#pragma once

#include "util/error.h"

struct reference {
    enum {
        REFERENCE_ID,
        REFERENCE_FILE,
        REFERENCE_REGISTRY,
    } kind;
    const char *text;   /* a spelling that means the same in any working folder */
    const char *path;   /* of a file: absolute. It may cross links. */
    const char *member; /* which of a file's images, or NULL */
};

/* A relative path is taken from `base`, or with NULL from the working folder. Reads no file. */
int reference_parse(const char *text, const char *base, struct reference *reference,
                    struct error *error);

/* Whether it is sha256: and 64 hexadecimal digits in lower case. It may be NULL. */
bool is_digest(const char *text);
