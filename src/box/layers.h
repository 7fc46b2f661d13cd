/*
 * What a box has written, as overlay layers: BOX/top takes the writes, and ../.layers/ID are frozen
 * and shared between forks. A layer holds home/, files/N/ (the upper folder of staged root N),
 * notes/, and the copies of git's configuration. A whiteout is a 0:0 character device, and an
 * opaque folder has user.overlay.opaque. Every call takes a locked box.
 * A live box sees the host's edits after overlays_refresh(), in backend/namespace/overlays.h.
 */
#pragma once

#include "box/store.h"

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
const char *layers_notes(const struct box *box);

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

/* Those that a step has changed. After layers_roots(). */
staged_config_list layers_configs(const struct box *box);
/* Forgets the changes to one. The box is not live, or is held still. */
int layers_drop_config(const struct box *box, const char *folder, struct error *error);
/* Leaves the copy as it is, and counts its changes from `given`. The same holds of the box. */
int layers_settle_config(const struct box *box, const char *folder, const char *given,
                         struct error *error);

struct classifier;

/* Adds the guards and unguards of every step that the box has had, those found from git included.
 */
int layers_guards(const struct box *box, struct classifier *classifier, struct error *error);

/* The box's snapshots, oldest first. This needs no lock. */
string_list layers_snapshots(const struct box *box);
/* Removes the frozen layers that no box of this one's workspace needs. `box` may be removed. */
void layers_collect(const struct box *box);
