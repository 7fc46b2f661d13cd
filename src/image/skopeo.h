/* Fetches an image with the user's own skopeo, and so with their logins, mirrors and proxies. */
#pragma once

#include "util/arena.h"

/*
 * Copies this machine's image of a docker:// reference into `layout`, a folder that exists, as an
 * OCI layout. A blob that is already in its blobs/sha256/ is not fetched. It runs no program from
 * the `unsafe` folders, or from one that a step could write.
 */
int skopeo_fetch(const char *reference, const string_list *unsafe, int layout, struct error *error);
