/*
 * What the box daemon's files share. daemon.c is its life, daemon_requests.c serves its clients,
 * and daemon_stage.c brings its files up to date for a step.
 */
#pragma once

#include "box/live.h"
#include "supervisor/enforcement.h"
#include "supervisor/services.h"
#include "util/queue.h"

#include <sys/queue.h>

struct step_tree {
    struct step_executor executor, keeper;
};

/* A connection from a step or a verb. */
struct caller {
    LIST_ENTRY(caller) link;
    struct connection connection;
    enum caller_role {
        CALLER_PASSING,  /* the only kind that does not keep the box live */
        CALLER_ENTERING, /* has made the box live, or is being let in */
        CALLER_FREEZING,
        CALLER_WITH_FILES,
        CALLER_RUNNING,
        CALLER_BACKGROUND, /* looks after a step's background processes */
        CALLER_LEAVING,    /* waits for the guards' scan */
    } role;
    /* Of a step. */
    int32_t session; /* the id of its executor, or 0 once its processes are known to be gone */
    struct step_tree tree; /* of a step that has started its own executor, and named it */
    char step[STEP_ID_SIZE];
    struct traffic_share share;
    struct limit limits[LIMIT_KINDS]; /* only the values */
    uint64_t cpu_ms; /* with no namespaces: the most that its processes were seen to have used */
    bool asks;
    bool awaits_usage;
    char summary[40]; /* the name of its $SBX_POLICY in SANDBOX_OWN_FOLDER, or "" */
};

#define each_caller(caller) queue_each (caller, &box_daemon.callers)

/* There is one in a process, and say() reaches it with no context. */
extern struct box_daemon {
    const struct box *box;
    const struct workspace *workspace;
    const struct plan_inputs *inputs;
    /* The sandbox's own, until paths are granted or revoked. Then these say what it has now. */
    const struct policy *policy;
    const struct spec *spec;
    struct buffer hidden_files, guarded_files; /* the own files of later steps, as fields */
    struct services services;
    struct box_enforcement enforcement;
    struct cgroup cgroup;
    struct box_usage usage;
    struct loop loop;
    struct outcome outcome;
    struct watch listener, signals;
    struct timer lifetime, grace, next_check;
    uint64_t began_ms, lifetime_ms;
    LIST_HEAD(, caller) callers;
    unsigned freezes; /* calls of daemon_freeze() that no daemon_thaw() has followed */
    bool is_paused, is_stopping;
} box_daemon;

/* Stops every process in the box. Even after a failure, daemon_thaw() must follow. */
int daemon_freeze(struct error *error);
void daemon_thaw(void);
/* Ends the box, with a moment for its processes to wind down if `signal` is not SIGKILL. */
void daemon_stop(int signal);
/*
 * For an executor on a kernel of its own, which a step can stop: ends the box unless it answers
 * this request. Any other is not asked, and neither is a frozen one.
 */
int daemon_check_executor(enum executor_frame request);
/* From when the box went live. 0 is for ever. */
void daemon_set_lifetime(uint64_t ms);
/* Writes a step's $SBX_POLICY. Each step has its own, since its limits are. */
void daemon_write_summary(struct caller *caller);

/* Before a client enters: shows it the host's edits. `is_alone` if no step is running. */
int daemon_prepare_files(bool is_first, bool is_alone, struct error *error);

/* Whether the box has no namespaces, so that each step's processes are a tree of their own. */
bool daemon_steps_are_apart(void);
/* These are for such a box. First, once its sandbox is ready; last, before that is stopped. */
int apart_begin(struct error *error);
void apart_end(void);
/* Serves REQUEST_EXECUTOR. */
int apart_take_executor(struct caller *caller, struct unpack payload, struct error *error);
/* Puts the box's mounts and executors in force for every broker, or stops the box. */
int apart_publish(struct error *error);
int apart_shared_state(void);
/* Returns -1 and errno. */
int apart_list(struct process_list *list);
/* Whether any process has a connected UNIX socket, whose peer /proc does not name. */
bool apart_may_be_connected(void);
int apart_count(struct error *error);
void apart_describe(pid_t first, struct buffer *out);
/* It continues them too. */
void apart_signal(int signal);
int apart_freeze(struct error *error);
void apart_thaw(void);
int apart_kill(const struct step_tree *tree, struct error *error);

/* The box's own limits. First, once its sandbox is ready. */
int daemon_watch_limits(struct error *error);
/* When a step leaves, so that the verdict on a short one does not depend on the last poll. */
void daemon_check_limits(void);
/* If the kernel has killed the box's processes at its limit, it tells the steps. */
bool daemon_ran_out_of_memory(void);
/* Tells the steps, and ends the box. `cure` may be NULL. */
void daemon_stop_at_limit(enum limit_kind kind, const char *cure);
/* Once a step's processes are gone. `cpu_ms` is its own count, or 0. */
void daemon_count_departure(struct caller *caller, uint64_t cpu_ms);
/* With the first process and the executors, for their CPU time alone. Returns -1 and errno. */
int daemon_list_all(struct process_list *list);
int daemon_report_usage(struct caller *asker, struct error *error);
/* Before the sandbox is stopped; and once the network has been, to record what the box used. */
void daemon_unwatch_limits(void);
void daemon_settle_limits(void);

/* Its disk quota. The calls above make the first three. */
void quota_watch(void);
void quota_unwatch(void);
void quota_settle(void);
int quota_admit(bool is_step, struct error *error);
void quota_step_ended(void);
/* With or without a quota. requests_answer_usage() follows. */
void quota_count_for_caller(void);

/* Answers REQUEST_PROCESSES. */
int daemon_list_processes(struct caller *asker, struct unpack payload, struct error *error);

/* Serves REQUEST_PATHS, whole or not at all. */
int daemon_change_paths(struct unpack payload, struct error *error);
/* Revokes in the same way each path that was granted for the session. */
int daemon_drop_granted_paths(struct error *error);
/* Remembers them, so that no later grant shows them unprotected. */
int daemon_note_own_files(const struct own_files *files, struct error *error);

/* Single files that a live box is granted for writing. The first two take a frozen box. */
int daemon_begin_copy(const struct mount *mount, struct error *error);
/* Saves it once more, and takes it out of the box. */
int daemon_end_copy(const char *path, struct error *error);
bool daemon_has_copy(const char *path);
/* Once the box's processes are gone. */
void daemon_end_copies(void);

/* After each request: waits for the end of the sessions that the box's grants are for. */
void daemon_watch_grants(void);
void daemon_unwatch_grants(void);
/* Serves REQUEST_LAPSE. */
int daemon_drop_grants(struct error *error);
/* With a joining step's network_rules_pack(), to know which profiles the box's network follows. */
void daemon_note_profiles(const void *packed, size_t length, bool is_first);
/* These answer REQUEST_PROFILE_USE, and serve REQUEST_PROFILE_NETWORK. */
int daemon_report_profile(struct caller *asker, struct unpack payload, struct error *error);
int daemon_renew_profile(struct unpack payload, struct error *error);

/* Takes over `fd`. Its requests are read once the box is ready. Returns NULL on failure. */
struct caller *requests_add(int fd, enum caller_role role);
int requests_open(struct error *error);
/* To each step that is there to hear it. Returns whether there was one. */
bool requests_tell(const struct box_note *note);
void requests_tell_held(const char *path);
/* Tells a step what passed through the network since it joined. */
void requests_tell_traffic(struct caller *caller);
/* Answers each REQUEST_USAGE that waits, or refuses it if there is a `problem`. */
void requests_answer_usage(const char *problem);
void requests_refuse_all(const char *why);
void requests_renew_summaries(void);
