/* Where TLS is inspected, makes the programs inside trust sbx's CA besides all that they did. */
#pragma once

#include "plan/spec.h"

/*
 * Points the variables that name a bundle at one that also holds the authority, if there is any.
 * `root` is that of a live box, and such bundles are written there. With -1 they join `files`.
 */
int certificates_point_variables(char ***environment, const struct spec *spec, int root,
                                 generated_file_list *files, struct error *error);

/* Where distributions keep the system's bundle. */
extern const char *const system_bundles[];
extern const size_t system_bundle_count;
