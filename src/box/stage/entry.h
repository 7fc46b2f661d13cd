/*
 * A stage is what a box shows of a host folder: the host's files, under the box's layers. This
 * reads the stage and the host side by side, a folder at a time, straight from the layers. So it
 * needs no mount, and sees only the paths that steps changed. No link is followed on either side.
 * Calls that fail return -1 or NULL, and errno.
 */
#pragma once

#include "util/arena.h"
#include "util/buffer.h"

#include <sys/stat.h>

/* The name of a file while sbx is writing it. It is ignored on both sides. */
#define ENTRY_TEMP_NAME ".sbx-applying"

struct stage_root {
    const char *path;
    int host;
    LIST(int) layers; /* top first */
    bool is_git;      /* a git folder outside the workspace, whatever its name */
    bool is_image;
};

/* One path. A side that lacks it has the mode 0. */
struct entry {
    const struct stage_root *root;
    const struct entry *parent; /* NULL for the root */
    const char *path;           /* absolute */
    const char *name, *inner;   /* the ends of `path`; `inner` starts at the root */
    struct stat staged, host;
    LIST(size_t) layers; /* those that make it up, top first; none if only the host has it */
    bool hides_host;     /* nothing of the host's beneath it shows in the stage */
    bool covers_layer;   /* an older layer has the name too */
    bool is_special;     /* staged as a FIFO, socket or device, which counts as deleted */
    bool has_alias;      /* the host ignores case, and the step has respelt the name */
    bool is_too_deep;    /* a folder whose content has no path that the kernel would take */
};

typedef LIST(struct entry *) entry_list;

enum side {
    SIDE_HOST,
    SIDE_STAGED,
};

static inline const struct stat *entry_status(const struct entry *entry, enum side side)
{
    return side == SIDE_HOST ? &entry->host : &entry->staged;
}

/* The type and the permissions that apply carries: no setuid or setgid bit. */
mode_t entry_mode(const struct stat *status);

/* A layer that is missing is empty. A root that the host has lost is an error. */
struct entry *entry_open_root(const char *path, const string_list *layers, bool is_git,
                              struct error *error);
/* The same of an image, which stands for the host. Its paths start at "/". */
struct entry *entry_open_image(const char *image, const string_list *layers, struct error *error);
void entry_close_root(const struct entry *entry);
/* The staged names in a folder, sorted. With `deleted`, also the host's that the folder hides. */
int entry_children(const struct entry *folder, bool deleted, entry_list *children,
                   struct error *error);
/* For a name that no layer has. */
struct entry *entry_on_host(const struct entry *folder, const char *name);

int entry_open(const struct entry *entry, enum side side, int flags);
/* Appends a file's content or a link's target. Anything else is empty. */
int entry_read(const struct entry *entry, enum side side, struct buffer *content);

bool entry_has_on_host(const struct entry *folder, const char *name);
bool entry_is_in_dot_git(const struct entry *entry);
/* Whether overlayfs copied it from the host, as opposed to the step making it. */
bool entry_was_copied(const struct entry *entry);

/*
 * From here on, this process may read and write the caller's own files whatever their modes, since
 * a step can leave mode 000. Returns false if it already could, or cannot.
 */
bool entry_ignore_modes(void);
