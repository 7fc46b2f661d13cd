/*
 * Observers see trapped calls before any service does, and answer none: --explain and --watch. A
 * call that names a path reaches them as an access: what it means to do, and what is at that path
 * inside the sandbox. The step can change the path after it was read, so they enforce nothing.
 */
#pragma once

#include "broker/call.h"

enum access_kind {
    ACCESS_STAT = 1 << 0, /* also access() and O_PATH */
    ACCESS_CHDIR = 1 << 1,
    ACCESS_READ = 1 << 2,
    ACCESS_EXEC = 1 << 3,
    ACCESS_CONNECT = 1 << 4,
    ACCESS_MODIFY = 1 << 5,  /* what is there already */
    ACCESS_WRITE = 1 << 6,   /* the same, or makes it */
    ACCESS_CREATE = 1 << 7,  /* fails if it is there */
    ACCESS_REPLACE = 1 << 8, /* as a rename does to its second path */
    ACCESS_REMOVE = 1 << 9,
    ACCESS_WRITES = ACCESS_MODIFY | ACCESS_WRITE | ACCESS_CREATE | ACCESS_REPLACE | ACCESS_REMOVE,
    ACCESS_ANY = (1 << 10) - 1,
};

struct path_info {
    const char *path;    /* with its links resolved; where the file is or would be */
    const char *reached; /* the longest part of `path` that exists; the rest describes that */
    struct statx status;
    bool exists;
    bool is_direct; /* known to have no link on the way */
    bool is_read_only, is_mount;
    bool is_on_tmpfs; /* the sandbox's own: a private or empty folder, or a stand-in */
    bool is_stand_in; /* for something hidden */
};

struct path_access {
    const struct call *call;
    enum access_kind kind;
    const char *typed; /* as the caller spelled it */
    bool is_command;   /* the step's own, which sbx starts */
    struct path_info file;
};

/* All but the first two functions may be NULL. */
struct observer {
    const char *flag;  /* that asked for it: with no listener the step is refused */
    unsigned accesses; /* the kinds that it wants */
    void (*accessed)(struct observer *self, const struct path_access *event);
    /* After `accessed`, if that changes nothing: whether it can do without hearing of it again. */
    bool (*is_done_with)(const struct path_access *event);
    /* Under checked writes: the broker has changed something at this path. */
    void (*wrote)(struct observer *self, const char *path);
    /* The main seccomp filter refuses this call. */
    void (*refused)(struct observer *self, const struct call *call);
    /* The step calls connect(), with an address of any family. */
    void (*connecting)(struct observer *self, const struct call *call);
    /* Last, before the call goes on. Only this and the next may keep arena memory. */
    void (*flush)(struct observer *self);
    void (*command_ended)(struct observer *self, bool has_failed);
};

/* accesses.c */

/* Adds those that the policy asks for, and has the filter trap the calls that they want. */
int observers_add(struct listener *listener, struct error *error);
void observers_see_call(const struct call *call, bool is_refused);
/*
 * Describes an absolute path in the sandbox, in the arena. Returns -1 where there is nothing to
 * say: the path loops, leads through a file, or into /proc, whose links differ for each process.
 */
int path_info_find(const struct listener *listener, const char *path, bool follows,
                   struct path_info *info);
/* Whether all but the last name of the path is there. */
bool path_info_has_folder(const struct path_info *info);
/* Whether the step could do it, as far as the mounts decide. */
bool access_is_possible(const struct path_access *event);
/* The folders of the PATH with which the step began. */
string_list access_search_path(const struct listener *listener);
/* Whether one of those folders has that name inside the sandbox. */
bool access_search_finds(const struct listener *listener, const string_list *folders,
                         const char *name);
/* Never 0. It is keyed at random, so a step cannot choose a path that passes for another. */
uint64_t access_hash(const char *path, uint64_t salt);

/* explain.c */

struct observer *explain_new(const struct listener *listener);
/* These take note of what no trapped call showed. `is_error`: a message says that it failed. */
void explain_access(struct observer *explainer, const struct path_access *event, bool is_error);
void explain_port(struct observer *explainer, uint16_t port);

/* errors.c. Records denials for `explain = errors`, while the sandbox still stands. */
void errors_explain(struct listener *listener, const struct buffer *output, bool has_failed);

/* watch.c. NULL if the policy does not ask for it. */
struct observer *watch_new(const struct listener *listener);
