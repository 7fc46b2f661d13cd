/* Keeps hidden files from troubling git: an untracked one is ignored, and a tracked one unchanged.
 */
#pragma once

#include "git/repository.h"
#include "plan/spec.h"

/* Adds a likeness for each hidden file that the folder tracks, and a pattern for each hidden path.
 */
void stand_ins_for_git(struct spec *spec, const struct git_folder *folder, struct buffer *ignore);

/* Adds a line of attributes for each stand-in that can be read in the folder's work tree. */
void stand_ins_attributes(const struct spec *spec, const struct git_folder *folder,
                          struct buffer *attributes);
/* The whole text of an ignore or attributes file, with a line for each of these files. */
const char *stand_ins_with_masks(const struct git_patterns *patterns,
                                 const masked_file_list *masked);
/* Defines the filter that those lines name, by which git gets a masked file from its index. */
void stand_ins_add_filter(struct git_config *config, const char *attributes_path);
