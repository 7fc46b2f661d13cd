/*
 * Which layers make up a box. Saving box.json is the one moment at which that changes; the folders
 * then follow, in moves that the next call can finish.
 */
#pragma once

#include "box/store.h"
#include "plan/spec.h"

#include <sys/stat.h>

struct stack {
    string_list ids;   /* of frozen layers, top-most first */
    size_t with_files; /* how many of the first have their files/ in view */
};

/* From box.json, or from one of its "snapshots". */
struct stack stack_read(const json_t *holder);
void stack_write(json_t *holder, const struct stack *stack);

const char *stack_new_id(void);
/* Of the frozen layer with this id, or of all for "". */
const char *stack_layer(const struct box *box, const char *id);
const char *stack_top(const struct box *box);
/* Keeps layers_collect() away, until it is closed, from layers that no record names yet. */
int stack_lock(const struct box *box, struct error *error);

/* Makes the folders agree with the record. */
int stack_reconcile(struct box *box, struct error *error);
/*
 * Saves the box with this stack and a new, empty top layer. The old one is frozen if the stack
 * begins with the record's "top", and is otherwise dropped.
 */
int stack_switch(struct box *box, const struct stack *stack, struct error *error);
/* Gives a new layer the notes and git settings of another. Returns -1 and errno. */
int copy_layer_metadata(const char *from, const char *to);

/*
 * What a box has written, as overlay layers: BOX/top takes the writes, and ../.layers/ID are frozen
 * and shared between forks. A layer holds home/, files/N/ (the upper folder of staged root N),
 * notes/, and the copies of git's configuration. A whiteout is a 0:0 character device, and an
 * opaque folder has user.overlay.opaque. Every call takes a locked box.
 * A live box sees the host's edits after overlays_refresh(), in backend/namespace/overlays.h.
 */

/* A host folder whose writes are staged. */
struct staged_root {
    const char *path;
    string_list layers; /* top first. The first exists, and so does each other that is listed. */
};

typedef LIST(struct staged_root) staged_root_list;

/*
 * 0 is the workspace, and the next a linked work tree's or submodule's common git folder. None if
 * the box is not staged. It first finishes what a killed snapshot or rollback left half done.
 */
int layers_roots(struct box *box, staged_root_list *roots, struct error *error);
/* The same without the lock. It fails if `box->record` no longer describes the box. */
int layers_peek_roots(const struct box *box, staged_root_list *roots, struct error *error);
/* The same for the box's home, staged or not. */
int layers_home(struct box *box, string_list *layers, struct error *error);
/* And for what its steps changed in their image, which a layer holds in system/. */
int layers_system(struct box *box, string_list *layers, struct error *error);

/*
 * A flat folder of files that follow snapshot, rollback and fork. It exists after layers_roots().
 * Snapshots share them by hard links: replace one with file_replace(), and never write in place.
 */
const char *layers_metadata(const struct box *box);

/*
 * Of a box that is not live: forgets every staged file and git setting, whole or not at all. Home,
 * notes and snapshots stay.
 */
int layers_drop_files(struct box *box, struct error *error);

/*
 * The `config` of a repository that the host has is not among the staged files, unless a step
 * unguarded it. A step edits a copy without the credentials, which is kept in the layer.
 */
struct staged_config {
    const char *folder; /* the host's git folder */
    const char *given;  /* git_merge()'s `base` */
    const char *text;   /* its `step`: hostile, and NULL if it is no longer a readable file */
};

typedef LIST(struct staged_config) staged_config_list;

/* Forgets the changes to one. The box is not live, or is held still. */
int configs_discard(const struct box *box, const char *folder, struct error *error);

/* The box's snapshots, oldest first. This needs no lock. */
string_list layers_snapshots(const struct box *box);
/* Removes the frozen layers that no box of this one's workspace needs. `box` may be removed. */
void layers_collect(const struct box *box);

/* What a staged box remembers of its steps' specs. None of it is ever rolled back. */

/* The host folders that it stages. The position of each is its number in a layer's files/. */
string_list roots_list(const struct box *box);
int roots_add(const struct box *box, const char *path, struct error *error);

/* For guards_load(). */
int guards_remember(const struct box *box, const struct spec *spec, struct error *error);
int guards_inherit(const struct box *from, const struct box *to, struct error *error);
