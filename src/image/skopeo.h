/* Fetches an image with the user's own skopeo, and so with their logins, mirrors and proxies. */
#pragma once

#include "util/error.h"

/*
 * Copies this machine's image of a docker:// reference into `layout`, a folder that exists, as an
 * OCI layout. A blob that is already in its blobs/sha256/ is not fetched.
 */
int skopeo_fetch(const char *reference, int layout, struct error *error);
