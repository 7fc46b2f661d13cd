/*
 * The policy: what profiles and flags asked for, as plain data, and the pure decisions that follow
 * from it. A zeroed policy grants nothing. Nothing here does I/O.
 *
 * Only loading writes to it. What a start finds out later goes beside it, in `struct plan_inputs`.
 */
#pragma once

#include "net/parse/host.h"
#include "net/parse/request.h"
#include "util/glob.h"

#include <stdint.h>

/* Where a setting was written. */
struct origin {
    const char *file; /* a path, a built-in profile's name, or a flag such as "--read" */
    unsigned line;    /* 0 for a flag */
    bool is_default;  /* from the built-in default */
};

/* The `file` of a rule that `sbx policy allow` has made for a session. */
#define GRANTED_ORIGIN "sbx policy allow"

enum workspace_mode {
    WORKSPACE_NONE,
    WORKSPACE_READ,
    WORKSPACE_STAGE,
    WORKSPACE_WRITE,
};

/* Where default masks look for files. */
enum mask_depth {
    MASK_ANY_DEPTH,
    MASK_PACKAGES,
};

/* Whether the broker makes the step's writes to the host. The strictest comes first. */
enum checked_mode {
    CHECKED_YES,
    CHECKED_AUTO,
    CHECKED_NO,
};

enum path_kind {
    PATH_HIDE,
    PATH_MASK,
    PATH_UNHIDE,
    PATH_UNMASK,
    PATH_GUARD,
    PATH_UNGUARD,
    PATH_TRIPWIRE,
    PATH_READ,
    PATH_WRITE,
    PATH_SCRATCH,
    PATH_CACHE,
    PATH_DEVICE,
    PATH_SOCKET,
    PATH_STATE, /* for these three, `target` is optional */
    PATH_SEED,
    PATH_LOGIN,
};

struct path_rule {
    enum path_kind kind;
    /* Absolute and literal, with ~ and variables expanded. Links and ".." are still in it. */
    const char *path;
    /*
     * For hide, mask, unmask, guard and unguard: the components from the first that has a wildcard,
     * to be matched beneath `path`, in fnmatch(3) syntax plus "**". Otherwise NULL.
     */
    const char *glob;
    const char *target;  /* for bind and bind-write: the clean absolute path inside; else NULL */
    const char *refresh; /* for login: the URL at which its OAuth tokens are refreshed, or NULL */
    bool optional;       /* a leading ? */
    /* Of hide, mask and unmask: typed with no slash. A wildcard then matches at any depth. */
    bool is_bare_name;
    struct origin origin;
};

struct host_rule {
    bool allow;
    struct host_pattern pattern;
    struct origin origin;
    bool is_implied; /* by a request rule or a secret */
};

/* Its host is also among the host rules, as an `allow` with the same origin. */
struct request_rule {
    struct request_pattern pattern;
    /* After a reset: it allows no connection, but still limits the host until a newer rule does. */
    bool is_lapsed;
    struct origin origin;
};

struct secret_source {
    enum {
        SECRET_FROM_ENV,
        SECRET_FROM_FILE,
        SECRET_FROM_COMMAND,
    } kind;
    string_list words; /* the variable's name, the absolute path, or the command's arguments */
    struct origin origin;
};

struct secret {
    const char *name; /* of the variable that holds the placeholder */
    struct secret_source source;
    LIST(struct host_pattern) hosts; /* never empty; each is also among the host rules */
    uint64_t expires;                /* milliseconds from when the placeholder is made; 0: never */
    struct origin origin;
    bool is_project; /* the project's profile was the first to name it */
};

struct port_rule {
    uint16_t host, inside; /* `host` is 0 for any free port, and both are for auto */
    struct origin origin;
};

enum limit_kind {
    LIMIT_TIME, /* milliseconds */
    LIMIT_CPU,  /* milliseconds */
    LIMIT_PROCESSES,
    LIMIT_OPEN_FILES,
    LIMIT_FILE_SIZE, /* bytes */
    LIMIT_TMP,       /* bytes */
    LIMIT_MEMORY,    /* bytes */
    LIMIT_CORES,     /* thousandths */
    LIMIT_DISK,      /* bytes */
    LIMIT_OUTPUT,    /* bytes */
    LIMIT_LIFETIME,  /* milliseconds, of a live box */
    LIMIT_UPLOAD,    /* bytes */
    LIMIT_DOWNLOAD,  /* bytes */
    LIMIT_RATE,      /* connections and requests an hour */
    LIMIT_ASK,       /* milliseconds for an answer */
    LIMIT_KINDS,
};

/* From the strongest to the weakest: a project may only choose an earlier one than its user. */
enum isolation {
    ISOLATION_GVISOR,
    ISOLATION_NAMESPACE,
    ISOLATION_AUTO, /* no back end: doctor/isolation.h turns it into one of its neighbours */
    ISOLATION_LANDLOCK,
    ISOLATIONS,
};

enum enforce_mode {
    ENFORCE_HARD,
    ENFORCE_BEST,
};

enum on_deny {
    ON_DENY_KILL,
    ON_DENY_FAIL,
    ON_DENY_REPORT,
};

enum explain_mode {
    EXPLAIN_NO,
    EXPLAIN_ERRORS, /* from the command's output, with no open trapped */
    EXPLAIN_YES,
};

struct limit {
    uint64_t value; /* 0: no limit */
    struct origin origin;
};

struct env_rule {
    enum {
        ENV_DROP,
        ENV_PASS,
        ENV_SET,
    } kind;
    const char *name;  /* for pass and drop, * and ? are wildcards */
    const char *value; /* for set */
    struct origin origin;
};

struct syscall_rule {
    bool allow;
    const char *name;
    int number;
    struct origin origin;
    bool has_answer; /* of a denied call: an errno value or 0, in place of EPERM */
    int answer;
};

typedef LIST(struct syscall_rule) syscall_rule_list;

struct display {
    unsigned width, height; /* 0 for none */
    struct origin origin;
};

/* A program may start only if each list has it. An enclosing project and a box have their own. */
struct program_rule {
    const char *path; /* absolute, as the step sees it */
    bool optional;
    unsigned list;  /* from 0, with no gap */
    bool is_closed; /* no later setting adds to its list */
    struct origin origin;
};

typedef LIST(struct program_rule) program_rule_list;

enum watch_kind {
    WATCH_EXEC,
    WATCH_WRITE,
    WATCH_READ,
    WATCH_KINDS,
};

enum registry_kind {
    REGISTRY_APT,
    REGISTRY_CARGO,
    REGISTRY_CONDA,
    REGISTRY_GO,
    REGISTRY_MAVEN,
    REGISTRY_NPM,
    REGISTRY_PIP,
    REGISTRY_KINDS,
};

/* A tool's configuration as a step may see it. A relative path starts at the step's home. */
struct provided_file {
    const char *path, *text;
    struct origin origin;
};

/* One of an image's users. The texts are the image's, and so hostile. */
struct image_account {
    uint32_t uid, gid;
    LIST(uint32_t) groups;
    const char *name; /* "" if its passwd has no such entry */
    const char *home; /* absolute and clean */
};

/* The key `image`. All but `reference` is empty until plan_open_image(). */
struct policy_image {
    const char *reference; /* NULL for none */
    const char *id, *name, *working_dir;
    string_list environment;
    const struct image_account *account; /* of `user`; NULL if that is the caller */
};

/* Each list is in the order in which its rules were read. */
struct policy {
    enum workspace_mode workspace;
    struct origin workspace_origin;
    size_t workspace_position; /* how many path rules came before its mode was set */
    LIST(struct path_rule) paths;
    enum mask_depth mask_depth;
    struct origin mask_depth_origin;
    enum checked_mode checked;
    struct origin checked_origin; /* `file` is NULL if nothing set it, which counts as no */
    int toolchains;               /* whether what the caller's PATH reaches is shown */
    struct origin toolchains_origin;
    LIST(struct host_rule) hosts;
    LIST(struct host_rule) muted;             /* they decide nothing, and none has `allow` */
    struct origin registries[REGISTRY_KINDS]; /* `file` is NULL for one that is not named */
    LIST(struct provided_file) provided;      /* from `registry`, and the safety settings */
    LIST(struct request_rule) requests;
    LIST(struct secret) secrets; /* one for each name */
    LIST(struct port_rule) published;
    const char *upstream; /* a proxy's URL, with any password; "" for none; NULL for the caller's */
    struct origin upstream_origin;
    int ask; /* whether the user is asked about an unlisted host */
    struct origin ask_origin;
    /* Whether a flag or a -p profile sets such a key. If so, a live box takes the step's rules. */
    bool names_network, names_upload, names_download;
    /* The text of the box's grants for the session, as it was stacked; NULL if it was not read. */
    const char *granted;
    const char *recorded;      /* the text of what `sbx box create` recorded, if that was stacked */
    uint64_t implicit_network; /* network_digest() of config.ini and the project's profile alone */
    struct limit limits[LIMIT_KINDS];
    enum enforce_mode enforce;
    struct origin enforce_origin;
    LIST(struct env_rule) env;
    syscall_rule_list syscalls;
    int nested; /* whether the step may make user namespaces, and mount in them */
    struct origin nested_origin;
    struct display display;
    enum isolation isolation;
    struct origin isolation_origin;
    bool isolation_is_auto;        /* it was `auto`, and sbx has chosen */
    const char *why_no_namespaces; /* if that choice is landlock */
    program_rule_list programs;    /* none: any may start */
    const char *rootfs;            /* an absolute path; "" or NULL for the host's system */
    struct origin rootfs_origin;   /* or that of `image` */
    struct policy_image image;     /* once it is open, `rootfs` is its root */
    const char *user;              /* "caller", "root" or a user of the image; NULL if not set */
    struct origin user_origin;
    int as_root;        /* whether the step is uid 0 inside */
    int separate_users; /* whether the image's users have ids of their own outside */
    struct origin separate_users_origin;
    const char *cwd; /* as it was typed: a folder inside; or NULL */
    struct origin cwd_origin;
    const char *log; /* an absolute path; "" for none; NULL for the one in the state folder */
    struct origin log_origin;
    enum on_deny on_deny;
    struct origin on_deny_origin;
    enum explain_mode explain;
    struct origin explain_origin;
    struct origin watched[WATCH_KINDS]; /* `file` is NULL for a kind that is not */
    bool was_reset;           /* so it must get nothing that it does not name, in a live box too */
    bool omits_caches;        /* the host's download caches, since a profile has reset */
    string_list files;        /* absolute paths of the profile files that were read */
    string_list secret_files; /* those of them that hold a password, and the files of secrets */
};

/* What a server may take from its operator's policy, for one client or one call. */
struct narrowing {
    bool stages_writes; /* a writable workspace is staged */
    /* In a live box it gets no mount or host that another's step brought, and no fresh budget. */
    bool inherits_nothing;
    struct limit time; /* holds if it is set and is the shorter */
};

/* An address that a connection would be made to. */
struct destination {
    struct address address;
    bool is_own; /* it belongs to this machine */
};

struct verdict {
    bool allowed;
    const struct host_rule *rule;  /* that allowed or denied it; NULL if none did */
    char why[2 * HOST_TEXT_SIZE];  /* of a refusal; empty if there is just no rule */
    char fix[HOST_TEXT_SIZE + 16]; /* the flag that lifts it; empty if none would */
};

/* An HTTP request. The texts need no final NUL. */
struct request {
    const char *method;
    size_t method_length;
    bool is_tls;
    const struct target *target;
    const char *path; /* the request-target as it was sent, from its first slash, with any query */
    size_t path_length;
};

/* Printable whatever the request held. No text has the query, unless a rule must. */
struct request_verdict {
    bool allowed;
    const struct request_rule *rule;  /* that allowed it; NULL if the host has none */
    char what[REQUEST_TEXT_SIZE];     /* of a refusal: "POST https://example.com/path" */
    char why[2 * HOST_TEXT_SIZE];     /* of a refusal */
    char fix[REQUEST_TEXT_SIZE + 16]; /* "--request 'POST https://...'"; empty if none would do */
};

/* "FILE:LINE", or the flag. */
const char *origin_text(const struct origin *origin);
bool origin_is_granted(const struct origin *origin);
/* As a profile would spell it, in the arena. */
const char *host_pattern_text(const struct host_pattern *pattern);

/* A new policy in the arena, which allows nothing that the old one does not. */
const struct policy *policy_narrow(const struct policy *policy, struct narrowing narrowing);

/* Whether a later `unhide` or `unmask` takes this match from a wildcard `hide`, or a `mask`. */
bool policy_unhides(const struct policy *policy, const struct path_rule *rule, const char *match);

/* Whether a default mask is lifted: by `unmask`, or by a rule that grants this very file. */
bool policy_unmasks(const struct policy *policy, const char *path);

/* What to walk for a rule with a wildcard, from the resolved form of its path. */
struct glob path_rule_glob(const struct path_rule *rule, const char *base);

bool policy_watches(const struct policy *policy);
bool policy_has_image(const struct policy *policy);

unsigned program_lists(const program_rule_list *rules);
/* Adds lists that must allow a program too. */
void program_lists_add(program_rule_list *rules, const program_rule_list *more);

/* Whether a secret has this name, or is read from this variable. */
bool policy_withholds_variable(const struct policy *policy, const char *name);
/* Whether the caller's variable of this name reaches the step. */
bool policy_passes_variable(const struct policy *policy, const char *name);

/*
 * The one network decision. With `destination` NULL it says whether the target's name may be looked
 * up. It is then asked again for each address, and only an address that passes may be dialled.
 */
struct verdict policy_decide_network(const struct policy *policy, const struct target *target,
                                     const struct destination *destination);

/* Whether a refusal of this target is only logged. */
bool policy_mutes(const struct policy *policy, const struct target *target,
                  const struct verdict *refusal);

/* Whether a rule is narrow enough to open an address that only a rule of its own opens. */
bool policy_rule_singles_out(const struct host_rule *rule, const struct destination *destination);

/*
 * The decisions on requests and secrets allocate nothing, and read only `requests` and `secrets`.
 * They come on top of policy_decide_network(), which must allow the connection first, and which
 * refuses a host with request rules on a port that none of them names.
 */

/* Whether request rules limit this host. If they do, they do on every port. */
bool policy_has_request_rules(const struct policy *policy, const struct target *target);
/*
 * For plain requests as well as those inside TLS. A host with no request rule allows all. Forward
 * the path as it was sent. On a host with rules, the caller must refuse a Host that differs from
 * the target, and headers such as X-HTTP-Method-Override, which this cannot see.
 */
struct request_verdict policy_decide_request(const struct policy *policy,
                                             const struct request *request);
/* Whether the target is one of the secret's hosts. TLS and `expires` are the caller's to check. */
bool policy_secret_serves(const struct secret *secret, const struct target *target);
