/* The state and functions that this folder's files share. All that a step can grow is malloc'd. */
#pragma once

#include "broker/guarded/guarded_writes.h"
#include "guard/classifier/classifier.h"
#include "guard/trust/content.h"

#include <sys/queue.h>

enum {
    MOST_LIST_BYTES = 256 << 20,
};

enum private_state {
    PRIVATE_NEW,       /* being made */
    PRIVATE_OPEN,      /* to be judged when it has no writer */
    PRIVATE_HELD_SOON, /* untrusted, and to be held once the step has left it alone for a while */
    PRIVATE_HELD_LAST, /* untrusted, and to be held when the step ends */
    PRIVATE_HELD,
    PRIVATE_STATES,
};

/* What a step has written at a guarded name. It lies in SANDBOX_GIT_COPIES. */
struct private_file {
    char *host_path; /* first, as the key of `by_path` */
    char *path;      /* as the step sees it */
    char name[sizeof "guarded-0123456789abcdef"];
    struct stat covered; /* the host's file that it stands for; st_mode is 0 for none */
    int renamed;         /* a file that was renamed to this name while it had a writer, or -1 */
    bool is_mounted;     /* mounted at `path`, or shown there by guarded_writes_show() */
    struct stat beneath; /* in the second case, the host's entry that it is shown in place of */
    char *reason, *inert_part;
    uint64_t judged_ms;
    enum private_state state;
    TAILQ_ENTRY(private_file) link;
};

/* A guarded file that the step has removed. Git removes a file before it writes the new one. */
struct removed_file {
    char *host_path;
    int fd; /* O_PATH */
};

struct guarded_writes {
    const struct spec *spec;
    const char *workspace;
    struct classifier *classifier;
    int copies, root, mount_namespace;
    struct loop *loop;
    struct timer timer;

    void *by_path; /* of tsearch() */
    TAILQ_HEAD(, private_file) files[PRIVATE_STATES];
    struct removed_file removed[16];
    size_t removals, refusals, holds;
    struct buffer held; /* fields: paths for guarded_writes_command_ended() */

    struct buffer live; /* fields: the host's path and the step's of each file from live_add() */

    int journal;
    char journal_name[17];

    /* From guarded_writes_before() to guarded_writes_after(): */
    struct buffer moving; /* pointers to the private files beneath a folder that is renamed */
    char *new_repository;
    struct timespec judged_at;
};

/* copies.c. Those that return an int return -1 and errno. */

/* Files are read and made with the step's rights. This takes them until the end of its scope. */
#define AS_STEP(spec)                                                          \
    __attribute__((cleanup(step_rights_leave), unused)) bool has_step_rights = \
        step_rights_take(spec)

bool step_rights_take(const struct spec *spec);
void step_rights_leave(const bool *has_step_rights);

/* A file that is open for reading, or a link's text in the arena. */
struct original {
    struct guarded_content content;
    struct stat status;
};

#define ORIGINAL(name) \
    __attribute__((cleanup(original_close))) struct original name = {.content.fd = -1}

void original_close(struct original *original);

/* Of a name, or of `folder` itself if that is "". Anything but a file or a link is EPERM. */
int original_open(const struct spec *spec, struct original *original, int folder, const char *name);
/* Moves the bytes to memory that no step can reach, so that what is judged is what is used. */
int original_freeze(struct original *original);
bool originals_are_alike(const struct original *one, const struct original *other);
/* Makes a new name with its content, mode and times, and its group if the step may. */
int original_copy(const struct spec *spec, const struct original *original, int folder,
                  const char *name);

/* Whether any process has this file open for writing, or mapped so. `fd` is open for reading. */
bool file_has_writers(int fd);
bool name_has_writers(const struct spec *spec, int folder, const char *name);
/* Opens what an O_PATH descriptor names. */
int file_reopen(int place, int flags);

/* placeholders.c */

/* The host's tree, without its sockets: placeholders, and those that a step binds unchecked. */
extern const struct tree_view host_view;
/* As that view has it: st_mode is 0 if nothing is there. */
struct stat host_status(const char *host_path);
int host_open_parent(const char *host_path);
/* Whether a private file is mounted at a name. In a box it may be another step's. */
bool is_private_mount(int copies, int folder, const char *name);
/* Whether anything else is: a mask, a hidden file or a read-only one. */
bool is_fixed_mount(const struct guarded_writes *self, int folder, const char *name);
/* The same by a path inside. */
bool is_fixed_path(const struct guarded_writes *self, const char *path);
/* Mounts a private file in the sandbox. If that fails, the step sees what the host has. */
void private_mount(struct guarded_writes *self, struct private_file *file);
void private_unmount(const struct guarded_writes *self, struct private_file *file);
/* Before a placeholder is made or a file is written live, for which `name` is "". */
void placeholders_note(struct guarded_writes *self, const char *host_path, const char *path,
                       const char *name);
/* Tidies up after steps whose sbx was killed along with its cleanup helper. */
void placeholders_recover(const struct guarded_writes *self);
void placeholders_end(struct guarded_writes *self);

/* private_files.c */

struct private_file *private_find(const struct guarded_writes *self, const char *host_path);
/* With a copy of `original`. If that is NULL, the caller makes the file. Returns NULL and errno. */
struct private_file *private_new(struct guarded_writes *self, const char *host_path,
                                 const char *path, const struct original *original);
/* With a copy of a file that is about to be removed, whose writers it waits for. */
struct private_file *private_take_over(struct guarded_writes *self, const struct write_target *old);
/* Of one that is hidden. No other may have the new path. */
void private_move(struct guarded_writes *self, struct private_file *file, const char *host_path,
                  const char *path);
void private_set_state(struct guarded_writes *self, struct private_file *file,
                       enum private_state state);
/* Its content is gone, unless it was held. */
void private_free(struct guarded_writes *self, struct private_file *file);
char *text_replace(char **text, const char *new_text);

/* landing.c */

struct judgement original_judge(const struct guarded_writes *self, const char *host_path,
                                const struct original *original);
/* Lands a changed file, or has it wait for its writers or to be held. It may be freed. */
void private_submit(struct guarded_writes *self, struct private_file *file);
bool private_has_writers(const struct guarded_writes *self, const struct private_file *file);
/* Lands or holds it now, and frees it. */
void private_finish(struct guarded_writes *self, struct private_file *file);
void private_hold(struct guarded_writes *self, struct private_file *file);
/* Removes the host's file or placeholder in the step's name. Returns -1 and errno. */
int host_remove(const struct guarded_writes *self, const char *host_path);
/* Before a guarded file of the host's is changed, so that a step may bring its content back. */
void host_trust(const struct guarded_writes *self, const char *host_path);
/* The same before it is removed. It is put back if what takes its place is held. */
void host_remember(struct guarded_writes *self, const char *host_path);

/* Moves a file of the host's into a private one, for the caller to submit. Returns NULL and errno.
 */
struct private_file *host_make_private(struct guarded_writes *self, const char *host_path,
                                       const char *path);
/* For a file that was written live, where it cannot become a private one. */
void host_hold_if_untrusted(const struct guarded_writes *self, const char *host_path);

/*
 * Git's own working files, such as a submodule's packs, are too many and too large to be private
 * first. The few among them that would mislead git do no harm until the user runs it. So they are
 * written live, on the host, after this call, and judged soon after their last writer has gone.
 */
void live_add(struct guarded_writes *self, const struct write_target *target);
/* Judges the files that have no writer, or all. */
void live_check(struct guarded_writes *self, bool checks_all);

/* folders.c */

/* Returns an errno value, or 0. */
int folder_rename_before(struct guarded_writes *self, const struct write *write);
/* Submits the files that were beneath `from` at their places beneath `to`, perhaps the same. */
void folder_submit_moved(struct guarded_writes *self, const struct write_target *from,
                         const struct write_target *to);
/* `within` is any name beneath the folder, whose files were judged at the time `since`. */
void folder_became_repository(struct guarded_writes *self, const char *folder,
                              const char *within_host_path, const char *within_path,
                              struct timespec since);
/* Of a new or moved folder alone. Returns an errno value, or 0. */
int folder_judge(struct guarded_writes *self, const char *host_path, mode_t mode);
