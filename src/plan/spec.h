/*
 * The spec: what a step can see and write, and as whom, worked out from its policy and the host's
 * files before anything is mounted. It is plain data, the same for every back end, and constant
 * once built. Its core is a sorted tree of mounts, each saying what the step finds at one path; a
 * back end that cannot mount reads them as rules of access.
 */
#pragma once

#include "plan/workspace.h"
#include "policy.h"
#include "secret/masked_file.h"
#include "util/subids.h"

#include <sys/stat.h>
#include <sys/types.h>

/* sbx's own things inside. /dev is the one folder that no rule can replace. */
#define SANDBOX_OWN_FOLDER "/dev/.sbx"
#define SANDBOX_BUNDLES SANDBOX_OWN_FOLDER "/bundles" /* of certificates; see certificates.h */
#define SANDBOX_APT_CONFIG SANDBOX_OWN_FOLDER "/apt.conf"
#define SANDBOX_PINS SANDBOX_OWN_FOLDER "/pins" /* where a back end stacks pinned folders */
#define SANDBOX_LATE SANDBOX_OWN_FOLDER "/late" /* for what is mounted once the sandbox runs */
#define SANDBOX_SOCKETS SANDBOX_OWN_FOLDER "/sockets" /* those that a live box is granted */
#define SANDBOX_GIT_COPIES SANDBOX_OWN_FOLDER "/git"  /* private copies of git's configuration */
#define SANDBOX_STAGED_GIT_COPIES SANDBOX_OWN_FOLDER "/staged-git" /* that a staged box keeps */

enum mount_kind {
    MOUNT_HIDDEN,     /* an unreadable stand-in */
    MOUNT_READ,       /* a host path */
    MOUNT_GUARD,      /* a host path, read-only inside a writable one */
    MOUNT_WRITE,      /* a host path */
    MOUNT_DEVICE,     /* a host device */
    MOUNT_SOCKET,     /* a host socket */
    MOUNT_SCRATCH,    /* a host folder, under a private layer that takes the writes */
    MOUNT_CACHE,      /* a folder that sbx keeps for the workspace */
    MOUNT_PRIVATE,    /* empty, writable and discarded */
    MOUNT_PERSISTENT, /* what would be private, in a box: a folder that the box keeps */
    MOUNT_EMPTY,      /* empty and read-only */
    MOUNT_TEXT,       /* a read-only file that sbx writes, or a link, over what was there */
    MOUNT_SEED,       /* a file that sbx writes into a private folder; nothing is mounted */
    MOUNT_LINK,       /* a symbolic link; nothing is mounted */
    MOUNT_IMAGE,      /* the root, from `rootfs`: a folder under a layer that takes the writes */
    MOUNT_PROC,
    MOUNT_SYS,
    MOUNT_PTYS,
};

/* An overlay in a box. Whatever the step gets of `path` comes through it, at any place inside. */
struct stage {
    const char *path;   /* the host folder. For the box's home, an empty one. */
    string_list layers; /* top first. This and `work` are the box's to fill. */
    const char *work;
};

typedef LIST(struct stage) stage_list;

struct mount {
    enum mount_kind kind;
    const char *path;     /* inside; absolute, with no link in it */
    const char *source;   /* the host path, the link's target or the text; else NULL */
    size_t size;          /* of a text that may hold a NUL; else 0 */
    mode_t mode;          /* type and permissions */
    struct origin origin; /* `file` is NULL for what every step gets */
    size_t rank;          /* of two mounts on one path, the higher wins */
    const struct mount *parent;
    bool is_implicit;     /* no rule asked for it, so it must not make a run fail */
    bool is_decoy;        /* hidden, behind a tripwire */
    const char *view;     /* of a hidden file that is masked: what the step reads there */
    bool is_default_mask; /* the view has all but the secret values, and follows the host's edits */
    struct copy *copy;    /* of a single writable file, if the step gets that instead of a mount */
    const struct stage *stage; /* if it shows that, and not the host's `source` */
};

typedef LIST(struct mount) mount_list;

/*
 * A mount point cannot be renamed over, which is how careful programs save a file. So a single file
 * that is granted writable is a copy, in a folder that takes new names. The supervisor syncs it.
 */
struct copy {
    const char *content;
    struct stat status; /* of the host's file; the size is that of `content` */
};

/* What git's index records of a hidden file. A stand-in that matches is taken for unchanged. */
struct index_stat {
    const char *path;
    mode_t mode;
    off_t size;
    time_t modified;
};

/* Of `path`, or of what `glob` matches beneath it unless that is "". The last to match decides. */
struct guard_rule {
    const char *path, *glob;
    bool lifts;
};

typedef LIST(struct guard_rule) guard_rule_list;

/* A staged repository's configuration, for the box to point `mount` at its own copy. */
struct config_link {
    const char *folder, *text;
    struct mount *mount;
};

/* A file under a default mask (plan/masks.h). */
struct masked_file {
    const char *path;     /* on the host, resolved */
    const char *found_as; /* the same, unless links led to it */
    string_list links;
    const char *view;    /* what the step reads; NULL for a folder, which is hidden */
    const char *what;    /* for the user: "API_KEY, DB_PASSWORD" */
    const char *version; /* changes with each edit */
    const char *digest;  /* of the text that `view` was made from */
    bool is_uncommitted; /* git tracks it, and its index holds another text */
};

typedef LIST(struct masked_file) masked_file_list;

/* An ignore or attributes file of sbx's, by which git inside leaves masked files alone. */
struct git_patterns {
    const char *path; /* in SANDBOX_GIT_COPIES */
    const char *text; /* all but the lines for default masks, which change in a live box */
    string_list work_trees;
    bool is_attributes;
};

/* A read-only file in SANDBOX_OWN_FOLDER whose text depends on the finished spec. */
struct generated_file {
    const char *path, *text;
};

typedef LIST(struct generated_file) generated_file_list;

/* Host files that sbx itself relies on. No rule lets a step change them, or read the hidden. */
struct own_files {
    string_list guarded, hidden;
};

/* What a start knows besides its policy. Zeroed, it adds nothing. */
struct plan_inputs {
    struct own_files own_files;    /* besides the policy's: --result, and a log that was named */
    placeholder_list placeholders; /* that stand for the policy's secrets */
    const char *authority;         /* the certificate of sbx's CA, in PEM, if TLS is inspected */
    bool chose_checked;            /* `checked = auto` has come out as yes */
    bool omits_display;            /* whatever the policy says */
    const stage_list *staged; /* NULL, or for a box what it stages already; the spec may add one */
};

/* One `seed` or `login`. */
struct state_file {
    const struct path_rule *rule;
    const char *host;   /* as the rule spells it */
    const char *inside; /* likewise */
    const char *store;  /* the step sees its STATE_FILES, and nothing else of it */
    const char *name;   /* beneath STATE_FILES */
};

#define STATE_FILES "files"

/* A coding agent's state: folders that sbx keeps, and the host's files that go into them. */
struct states {
    const struct policy *policy;
    const char *workspace;         /* NULL if there is none */
    LIST(struct state_file) files; /* the last rule for each place */
};

struct spec {
    struct own_files own_files; /* those of the policy and of the inputs */
    placeholder_list placeholders;
    mount_list mounts; /* by path, parents first; the first is "/" */
    LIST(struct index_stat) index_stats;
    masked_file_list masked;
    LIST(struct git_patterns) git_patterns;
    struct baseline *baseline; /* what the guards compare with when the step ends */
    string_list writable;      /* host folders that the step can write */
    stage_list stages;         /* the first is the workspace's */
    guard_rule_list guards;    /* with stages, where they are enforced by `sbx box apply` */
    LIST(struct config_link) staged_configs;
    struct states states;
    string_list stale_copies; /* in a box: single files that an earlier step was granted */
    const char *home;         /* as the step's $HOME spells it */
    const char *real_home;    /* the same, resolved */
    const char *start;        /* the folder in which the command starts */
    const char *summary_path; /* $SBX_POLICY, in SANDBOX_OWN_FOLDER; NULL for none */
    struct stage *image;      /* the overlay of `rootfs`, or NULL. Only a box gives it layers. */
    const char *authority;    /* the CA that an image's bundles must have, or NULL */
    const char *private_root; /* NULL unless the back end cannot mount: see plan/real_paths.h */
    bool is_root;             /* `uid` and `gid` are both called 0 inside */
    const char *image_id;     /* NULL unless the image is one of the store */
    /* Who `uid` and `gid` are inside, if one of that image's users. Its home is the step's. */
    const struct image_account *account;
    const char *working_dir; /* the image's, if the command starts there; it may be missing */
    bool separate_users;     /* `uid` and `gid` are root, and subordinate ids are the others */
    struct subids subids;
    uid_t uid, caller;
    gid_t gid;
    bool maps_everyone; /* the caller is root enough to carry all its ids inside */
    bool real_root;     /* the step's uid is the kernel's 0, which owns /proc/sys and /sys */
    bool has_overlay;   /* a stage, or a scratch that a rule asked for */
    bool has_display;
    bool is_checked; /* the broker makes the writes to the host */
    bool nested;     /* the step may mount, in namespaces of its own */
};

/* `inputs` may be NULL. A box goes on to fill in its persistent mounts and its stages. */
int plan_build(const struct policy *policy, const struct workspace *workspace,
               const struct plan_inputs *inputs, struct spec *spec, struct error *error);
struct own_files plan_own_files(const struct policy *policy, const struct plan_inputs *inputs);

/* Where a state, seed or login rule puts its file or folder. */
const char *state_inside(const struct path_rule *rule);
/* The folder of a state rule, beneath sbx's resolved state folder. */
const char *state_store(const char *own_folder, const char *workspace,
                        const struct path_rule *rule);
/* Where the policy's `cwd` leads from `start`. */
const char *spec_start(const struct spec *spec, const struct policy *policy);
/* What `uid` and `gid` are called inside. */
uid_t spec_uid_inside(const struct spec *spec);
gid_t spec_gid_inside(const struct spec *spec);
/* The image's bash, or else /bin/sh. */
const char *image_shell(const char *image);

/* The deepest stage that holds a host path, or NULL. */
const struct stage *spec_stage_of(const struct spec *spec, const char *path);
/* The deepest mount that holds a resolved path. */
const struct mount *spec_find(const struct spec *spec, const char *path);
/* The first mount that is not before a path in their order. It may be past the last. */
const struct mount *spec_first_from(const struct spec *spec, const char *path);
/* Whether some mount lies at or beneath a path. */
bool spec_leads_through(const struct spec *spec, const char *path);
/* Whether the step sees the host's file at this resolved path. */
bool spec_shows(const struct spec *spec, const char *path);

/* Whether it is a folder that the default profile shows to a step that runs as the real root. */
bool mount_is_system_folder(const struct spec *spec, const struct mount *mount);
bool mount_has_children(const struct spec *spec, const struct mount *mount);
/* Whether the step, at `path` beneath this mount, sees the host's `source`. */
bool mount_leads_to(const struct mount *mount, const char *path, const char *source);
/* The host's path for a path beneath a mount that shows the host. */
const char *mount_source_of(const struct mount *mount, const char *path);
/* Whether a rule of the user's made it: not the default profile, and not sbx by itself. */
bool mount_is_by_rule(const struct mount *mount);
/* Whether the mount's source is a host path that the step sees. */
bool mount_is_host(const struct mount *mount);
/* Whether the step can write files there. */
bool mount_is_writable(const struct mount *mount);
/* Whether what it writes there changes the user's own files at once. */
bool mount_writes_host(const struct mount *mount);
/* Its path, or for a copy that of the folder, in which saving takes a temporary file. */
const char *mount_writable_path(const struct mount *mount);
/* One word for users: "read", "hidden", "private". */
const char *mount_kind_name(enum mount_kind kind);
/* The same, but "staged" where writes go to a stage. */
const char *mount_name(const struct mount *mount);
