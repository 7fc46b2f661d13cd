/* What the verbs that remove boxes, images and stored state share. */
#pragma once

#include "box/store.h"
#include "cli/options.h"

#include <jansson.h>
#include <stdint.h>

/* What `sbx box prune` has removed and kept, or with --dry-run would have. */
struct pruning {
    const struct options *options;
    json_t *removed, *kept;
    uint64_t freed;
    /* For --dry-run: the folders and image ids that would be gone, and as for tree_room(). */
    string_list gone;
    json_t *links;
    bool has_failed;
};

struct pruning pruning_begin(const struct options *options);
/* Prints the total or the JSON, and frees the report. */
int pruning_end(struct pruning *self, struct error *error);
/* `name` and `workspace` may be NULL. */
void pruning_removed(struct pruning *self, const char *kind, const char *name,
                     const char *workspace, uint64_t bytes);
void pruning_failed(struct pruning *self, const struct error *error);
void prune_images(struct pruning *self);

/* Of a folder's entries. */
string_list paths_in(const char *folder);
/*
 * What removing a tree would free. A file counts once all its names are seen, in this tree or in
 * earlier ones with the same `links`. That starts as an empty object, or is NULL.
 */
uint64_t tree_room(const char *path, json_t *links);
const char *room_text(uint64_t bytes);

/* `sbx box rm` of a locked box. Returns 0, -1, or EXIT_NO once it has said why the box stays. */
int box_delete(const struct options *options, struct box *box, struct error *error);
/* The same for each of some boxes that are not locked. Returns the verb's exit code. */
int box_delete_each(const struct options *options, const box_list *boxes, struct error *error);
