/* The payloads by which a step joins a live box (box/live.h has the other frames). No I/O. */
#pragma once

#include "audit/log.h"
#include "net/dial/netns_setup.h"
#include "plan/spec.h"
#include "supervisor/enforcement.h"
#include "util/pack.h"

/* Of REQUEST_JOIN and REQUEST_FILES. Once parsed, its strings point into the frame. */
struct join_request {
    uint64_t limits[LIMIT_KINDS];
    bool asks, names_lifetime;
    const char *cwd, *step;
    const char *log;     /* or NULL */
    const void *network; /* from network_rules_pack() */
    size_t network_length;
    struct own_files own_files; /* resolved. A box that is live already may not have met them. */
};

void join_request_pack(const struct join_request *join, struct buffer *out);
/* Returns whether it is whole and sound. */
bool join_request_parse(struct unpack in, struct join_request *join);

/*
 * Of NOTE_WELCOME, which carries the sandbox's handles, and for a step its executor's socket. A box
 * with no namespaces sends the file of supervisor/box/shared_state.h instead, to a verb too.
 */
struct welcome {
    /* Who the step is, its home and where it starts. If writes are checked, the mounts too. */
    struct spec spec;
    enum isolation isolation;      /* the box's, also for a step that names none */
    uint64_t cores;                /* the limit that it went live with */
    enum proxied_loopback proxied; /* by the box's network rules, which may not be the step's */
    syscall_rule_list syscalls;    /* those that the box went live with */
    program_rule_list programs;    /* the same */
    struct box_enforcement enforcement;
    const char *cgroup; /* the path of the box's, or NULL */
};

void welcome_pack(const struct welcome *welcome, struct buffer *out);
/* Copies it into the arena. Returns whether it is whole. */
bool welcome_parse(struct unpack in, struct welcome *welcome);

/* NOTE_PROCESSES has a list of these, and then what the executor answered to FRAME_COUNT. */
struct listed_step {
    int32_t session; /* the id of its executor */
    uint32_t is_background;
    char id[STEP_ID_SIZE];
};

typedef LIST(struct listed_step) listed_step_list;

/* Of REQUEST_PATHS: rules for which grant_is_path(). Once parsed, it points into the frame. */
struct path_request {
    bool allows;
    const char *file; /* the rules' origin. NULL revokes them whatever their origin. */
    LIST(struct path_rule) rules;
};

void path_request_pack(const struct path_request *request, struct buffer *out);
bool path_request_parse(struct unpack in, struct path_request *request);

/* Of REQUEST_LEAVE. */
struct leave_request {
    enum ending {
        ENDING_UNHEARD,    /* the executor did not report the end, so the rest must be killed */
        ENDING_WHOLE,      /* no process is left */
        ENDING_BACKGROUND, /* some are, and `sbx-background` keeps the connection for them */
    } ending;
    uint32_t has_failed;
    uint64_t cpu_ms; /* as the step's executor has counted it */
};

/* Of NOTE_USAGE. Time and traffic count from when the box went live. */
struct live_usage {
    struct box_enforcement enforcement; /* with the network's budgets among its limits */
    struct box_usage before;
    uint64_t processes, memory, cpu_ms, disk, uploaded, downloaded;
    bool is_paused;
};
