/*
 * Path translation, for a sandbox that cannot mount. The step's filter traps each call that names a
 * file, and the broker finds what the spec's mounts would put at that path: a host's file, one in
 * the private root, or a stand-in (plan/real_paths.h). It then makes the call there.
 *
 * A path is resolved as text, a link at a time, and the result is opened by a path with no link in
 * it. So no descriptor or current folder that the step holds can lead past a mount. The step cannot
 * move a file into view meanwhile, since the same thread makes all of its writes.
 */
#pragma once

#include "broker/call.h"
#include "broker/lookup.h"

enum {
    MOST_KEPT_DESCRIPTORS = 256, /* in each of a translator's lists */
    /* The kernel's ERESTARTSYS: it runs the handler, and then restarts the call or gives EINTR. */
    CALL_INTERRUPTED = 512,
};

struct translator {
    const struct listener *listener;
    int host_root;
    struct buffer terminals; /* terminals.c */
    struct buffer readers;   /* fifos.c, as are the next two */
    struct timer readers_timer;
    uint64_t readers_ms;
    struct buffer instances; /* inotify.c, as is the next */
    long instances_made;
    size_t command_tries; /* programs.c, as is the next */
    bool has_told_of_paths;
    struct buffer hidden; /* renamed.c, as is the next */
    struct timer hidden_timer;
};

/* Returns NULL and errno. */
struct translator *translator_open(const struct listener *listener);
void translator_close(struct translator *self);

/* translate.c. These stand in for lookup_path() and lookup_descriptor(), and set `found->mount`. */
int translate_path(const struct lookup *lookup, int from, const char *path, enum last_link last,
                   struct found *found);
int translate_descriptor(const struct lookup *lookup, int fd, struct found *found);
/* Whether the step may change a file's mode, times or attributes. */
bool found_is_changeable(const struct found *found);

/* renamed.c */
void renamed_open(struct translator *self);
/* Hides what was found if the host has moved it there from a hidden path. Returns -1 and errno. */
int renamed_hide(const struct translator *self, struct found *found);
void renamed_close(struct translator *self);

/*
 * Whether a bare name leads from the thread's real folder towards the private root. `mkdir -p
 * $HOME/x` makes and enters one such folder after another, though no mount shows them.
 */
bool translate_is_on_way_home(const struct lookup *lookup, int from, const char *name);

/* spellings.c. These give the spec's own spelling of whatever leads to a mount. */
const char *spelling_of_name(const struct spec *spec, const char *at, const char *name);
const char *spelling_of_path(const struct spec *spec, const char *path);

/* proc.c. `inside` lies in /proc. */
bool proc_is_shown(const struct lookup *lookup, const char *inside);
/* The text of /proc/self or /proc/thread-self for the lookup's thread, or NULL for any other. */
const char *proc_own_link(const struct lookup *lookup, const char *inside);
/* Whether it lies in a process's folder, where a link leads to an open file whatever its text. */
bool proc_is_of_process(const char *inside);
bool proc_is_writable(const struct spec *spec, const char *inside);
/* Takes an open file. Returns it, or for a table a copy of the step's lines; or -1 and errno. */
int proc_filter_table(const struct listener *listener, const char *inside, int opened);
bool sys_is_shown(const struct spec *spec, const struct mount *mount, const char *inside);

struct open_file {
    pid_t process;
    int fd;
    const char *rest; /* of its link's text */
};

typedef LIST(struct open_file) open_file_list;

/* The descriptors of the sandbox's processes whose links in /proc begin with `prefix`. */
open_file_list proc_open_files(const struct listener *listener, const char *prefix);

/* terminals.c. `terminal` is O_PATH, of a node in /dev/pts. The opens return -1 and errno. */
bool terminal_is_own(const struct lookup *lookup, int terminal);
int terminal_open_controlling(const struct call *call, int flags);
int terminal_make(struct translator *translator, int flags);
void terminals_close(struct translator *translator);

/* fifos.c. Takes a FIFO that is open for reading, and answers with it once a writer has come. */
void fifo_await_writer(const struct call *call, int fifo);
void fifos_close(struct translator *self);

/* inotify.c */
void inotify_serve_init(const struct call *call);
/* Makes an inotify_add_watch() on a file that was judged. Returns its result, or -1 and errno. */
long inotify_add(const struct call *call, int file);
void inotify_close(struct translator *self);

/* opens.c. Answers an open that changes nothing in a writable tree. */
void opens_serve(const struct call *trapped);
/* The errno value with which the mounts would refuse such an open, or 0. */
int opens_check(const struct listener *listener, const struct found *found, int flags);
/* For a folder that is to be listed or watched: swaps in one of sbx's, if the step sees less. */
int opens_prepare_listing(const struct lookup *lookup, struct found *found);
/* Whether the kernel, given the caller's path, would find the same file. */
bool opens_is_in_place(const struct call *call, const char *path, const struct found *found);

/* The services, or NULL where the sandbox has mounts. */
struct service *opens_new(struct listener *listener);
struct service *programs_new(struct listener *listener);
struct service *status_new(struct listener *listener);
