/*
 * What a box has written, as a stack of overlayfs layers. BOX/top takes the writes. The layers
 * below it are frozen, and shared between snapshots and forks. As overlayfs has it, a deletion is a
 * whiteout (a 0:0 character device), and a folder that hides those below has user.overlay.opaque.
 *
 * Saving box.json is the one moment at which the stack changes. The folders are moved afterwards,
 * so the next command can finish what a kill interrupted. Calls take a locked box, unless they say
 * otherwise.
 */
#pragma once

#include "box/store.h"

#include <sys/stat.h>

#define IMPORTED_NOTE "imported-1" /* empty. Files that are no newer came by `sbx box import`. */

struct stack {
    string_list ids;   /* of frozen layers, top-most first */
    size_t with_files; /* how many of the first still show their files/; a discard sets it to 0 */
};

/* From box.json, or from one of its "snapshots". */
struct stack stack_read(const json_t *holder);
void stack_write(json_t *holder, const struct stack *stack);

const char *stack_new_id(void);
/* The path of the frozen layer with this id, or for "" of the folder that has them all. */
const char *stack_layer(const struct box *box, const char *id);
const char *stack_top(const struct box *box);
/* Until it is closed, this descriptor keeps layers_collect() from layers that are being made. */
int stack_lock(const struct box *box, struct error *error);
/* Makes the folders agree with box.json. */
int stack_reconcile(struct box *box, struct error *error);
/*
 * Saves the box with this stack and a new, empty top layer. The old one is frozen if the stack
 * begins with the record's "top", and is otherwise dropped.
 */
int stack_switch(struct box *box, const struct stack *stack, struct error *error);

/* The host folders that it stages: the workspace, and a linked work tree's common git folder. */
string_list roots_list(const struct box *box);
/* A root's position is its number in a layer's files/, so the list is never rolled back. */
int roots_add(const struct box *box, const char *path, struct error *error);

struct staged_root {
    const char *path;
    string_list layers; /* top first; all exist */
};

typedef LIST(struct staged_root) staged_root_list;

/* None if the box is not staged. */
int layers_roots(struct box *box, staged_root_list *roots, struct error *error);
/* The same without the lock. It fails if `box->record` no longer describes the box. */
int layers_peek_roots(const struct box *box, staged_root_list *roots, struct error *error);
/* The layers of "home", or of "system", which has the changes to an image. */
int layers_of(struct box *box, const char *part, string_list *layers, struct error *error);
/* The same for reading. The top one may be missing. */
int layers_list(struct box *box, const char *part, string_list *layers, struct error *error);
/* Drops a part of the top layer of an idle box, atomically. */
int layers_drop_top(struct box *box, const char *part, struct error *error);

/*
 * A path in the top layer's notes/, whose files describe it and go with a snapshot or fork.
 * Layers share them by hard links, so replace one with file_replace(), and never write in place.
 */
const char *layers_metadata(const struct box *box, const char *name);
/* Gives a new layer those files and the git settings of another. Returns -1 and errno. */
int copy_layer_metadata(const char *from, const char *to);

/* Of an idle box: drops every staged file and git setting, atomically. Home and snapshots stay. */
int layers_drop_files(struct box *box, struct error *error);
/* The labels of the box's snapshots, oldest first. This needs no lock. */
string_list layers_snapshots(const struct box *box);
/* The ids of the frozen layers that it needs and no other box does. This needs no lock. */
string_list layers_held_alone(const struct box *box);
/* Removes the frozen layers that no box of this one's workspace needs. `box` may be removed. */
void layers_collect(const struct box *box);
