#include "policy/keys.h"

#include "policy.h"
#include "policy/lexer.h"
#include "policy/spelling.h"
#include "policy/value.h"

#include <string.h>

const char *const key_no_yes[] = {"no", "yes", NULL};
const char *const key_watch_kinds[] = {
    [WATCH_EXEC] = "exec", [WATCH_WRITE] = "write", [WATCH_READ] = "read"};

const char *const key_registry_kinds[] = {[REGISTRY_APT] = "apt",     [REGISTRY_CARGO] = "cargo",
                                          [REGISTRY_CONDA] = "conda", [REGISTRY_GO] = "go",
                                          [REGISTRY_MAVEN] = "maven", [REGISTRY_NPM] = "npm",
                                          [REGISTRY_PIP] = "pip",     NULL};

const char *const secret_source_kinds[] = {[SECRET_FROM_ENV] = "env",
                                           [SECRET_FROM_FILE] = "file",
                                           [SECRET_FROM_COMMAND] = "command",
                                           NULL};

static const char *const workspace_modes[] = {[WORKSPACE_NONE] = "none",
                                              [WORKSPACE_READ] = "read",
                                              [WORKSPACE_STAGE] = "stage",
                                              [WORKSPACE_WRITE] = "write",
                                              NULL};

static const char *const mask_depths[] = {
    [MASK_ANY_DEPTH] = "any", [MASK_PACKAGES] = "packages", NULL};

static const char *const checked_modes[] = {
    [CHECKED_YES] = "yes", [CHECKED_AUTO] = "auto", [CHECKED_NO] = "no", NULL};

static const char *const explain_modes[] = {
    [EXPLAIN_NO] = "no", [EXPLAIN_ERRORS] = "errors", [EXPLAIN_YES] = "yes", NULL};

bool key_choices_are_switch(const char *const *choices)
{
    return choices == key_no_yes || choices == checked_modes || choices == explain_modes;
}

static const char *const enforce_modes[] = {[ENFORCE_HARD] = "hard", [ENFORCE_BEST] = "best", NULL};

static const char *const isolations[] = {[ISOLATION_GVISOR] = "gvisor",
                                         [ISOLATION_NAMESPACE] = "namespace",
                                         [ISOLATION_AUTO] = "auto",
                                         [ISOLATION_LANDLOCK] = "landlock",
                                         NULL};

static const char *const deny_modes[] = {
    [ON_DENY_KILL] = "kill", [ON_DENY_FAIL] = "fail", [ON_DENY_REPORT] = "report", NULL};

#define KEY(section, name, flag, letter, type, variant, argument, help)     \
    {                                                                       \
        section, name, flag, letter, type, variant, argument, help, NULL, 0 \
    }
/* The policy holds the choice in `field` and where it was made in `field_origin`. */
#define CHOICE(section, name, flag, field, choices, argument, help)                         \
    {                                                                                       \
        section, name, flag, 0, KEY_CHOICE, offsetof(struct policy, field), argument, help, \
            choices, offsetof(struct policy, field##_origin)                                \
    }

/* The rows of a section stand together. */
const struct key keys[] = {
    KEY("", "include", NULL, 0, KEY_INCLUDE, 0, "NAME|FILE", NULL),
    KEY("", "reset", NULL, 0, KEY_RESET, 0, "yes|no", NULL),
    KEY("", "version", NULL, 0, KEY_VERSION, 0, "1", NULL),

    CHOICE("files", "workspace", "workspace-mode", workspace, workspace_modes, "MODE",
           "Access to the workspace: write, stage, read or none"),
    KEY("files", "read", "read", 'r', KEY_PATH, PATH_READ, "PATH", "Show a path, read-only"),
    KEY("files", "write", "write", 'w', KEY_PATH, PATH_WRITE, "PATH", "Show a path, writable"),
    KEY("files", "bind", "bind", 0, KEY_BIND, PATH_READ, "FROM->TO",
        "Show a path at another place, read-only"),
    KEY("files", "bind-write", "bind-write", 0, KEY_BIND, PATH_WRITE, "FROM->TO",
        "Show a path at another place, writable"),
    KEY("files", "hide", "hide", 0, KEY_GLOB, PATH_HIDE, "GLOB", "Make paths unreadable"),
    KEY("files", "mask", "mask", 0, KEY_GLOB, PATH_MASK, "GLOB", "Show files without their values"),
    KEY("files", "unmask", "unmask", 0, KEY_GLOB, PATH_UNMASK, "GLOB",
        "Show the real values of masked files"),
    CHOICE("files", "mask-depth", "mask-depth", mask_depth, mask_depths, "packages|any",
           "Where secrets in .env files and their like are masked"),
    KEY("files", "unhide", "unhide", 0, KEY_PATH, PATH_UNHIDE, "PATH",
        "Except a path from earlier hide globs"),
    KEY("files", "guard", "guard", 0, KEY_GLOB, PATH_GUARD, "GLOB",
        "Keep paths read-only inside a writable tree"),
    KEY("files", "unguard", "unguard", 0, KEY_GLOB, PATH_UNGUARD, "GLOB", "Lift a guard"),
    CHOICE("files", "checked", "checked", checked, checked_modes, "yes|no|auto",
           "Check each write to the host before it is made"),
    KEY("files", "scratch", "scratch", 0, KEY_PATH, PATH_SCRATCH, "PATH",
        "Show a folder, and discard what is written to it"),
    KEY("files", "cache", "cache", 0, KEY_PATH, PATH_CACHE, "PATH",
        "Keep a folder there for this workspace"),
    KEY("files", "state", NULL, 0, KEY_PATH, PATH_STATE, "PATH", NULL),
    KEY("files", "seed", NULL, 0, KEY_PATH, PATH_SEED, "PATH", NULL),
    KEY("files", "login", NULL, 0, KEY_PATH, PATH_LOGIN, "PATH", NULL),
    KEY("files", "refresh", NULL, 0, KEY_REFRESH, 0, "URL", NULL),
    KEY("files", "device", "device", 0, KEY_PATH, PATH_DEVICE, "PATH",
        "Grant a device, or a folder of them"),
    KEY("files", "socket", "socket", 0, KEY_PATH, PATH_SOCKET, "PATH",
        "Grant one of the host's UNIX sockets"),
    CHOICE("files", "toolchains", "toolchains", toolchains, key_no_yes, "yes|no",
           "Show what PATH reaches, and dependency caches"),

    KEY("network", "allow", "allow", 'a', KEY_HOSTS, true, "HOST[:PORT]",
        "Allow connections to a host"),
    KEY("network", "deny", "deny", 0, KEY_HOSTS, false, "HOST[:PORT]",
        "Refuse a host, whatever allows it"),
    KEY("network", "mute", "mute", 0, KEY_MUTE, 0, "HOST[:PORT]",
        "If a host is refused, only log it"),
    KEY("network", "registry", "registry", 0, KEY_REGISTRY, 0, "TOOL",
        "Allow the registry that your npm, pip, cargo... uses"),
    KEY("network", "request", "request", 0, KEY_REQUEST, 0, "'METHODS URL'",
        "Allow a host, for such requests only"),
    CHOICE("network", "ask", "ask", ask, key_no_yes, "yes|no", "Ask you about each unlisted host"),
    KEY("network", "ask-time", "ask-time", 0, KEY_TIME, LIMIT_ASK, "TIME",
        "How long a question waits; 60s by default"),
    KEY("network", "upstream", "upstream", 0, KEY_UPSTREAM, 0, "URL|none",
        "Go through this proxy, not the one in HTTPS_PROXY"),
    KEY("network", "publish", "publish", 0, KEY_PORTS, 0, "[HOST:]PORT",
        "Show a port of the command on localhost; or auto"),
    KEY("network", "rate", "rate", 0, KEY_RATE, LIMIT_RATE, "N/s",
        "Slow new connections to this many"),
    KEY("network", "upload", "upload", 0, KEY_SIZE, LIMIT_UPLOAD, "SIZE",
        "Stop the command if it sends more"),
    KEY("network", "download", "download", 0, KEY_SIZE, LIMIT_DOWNLOAD, "SIZE",
        "Stop the command if it receives more"),

    KEY("limits", "time", "time", 't', KEY_TIME, LIMIT_TIME, "TIME",
        "Wall-clock time, such as 90s or 1h30m"),
    KEY("limits", "cpu", "cpu", 0, KEY_TIME, LIMIT_CPU, "TIME", "CPU time of all processes"),
    KEY("limits", "processes", "processes", 0, KEY_COUNT, LIMIT_PROCESSES, "N",
        "Processes and threads at once"),
    KEY("limits", "open-files", "open-files", 0, KEY_COUNT, LIMIT_OPEN_FILES, "N",
        "Open files of each process"),
    KEY("limits", "file-size", "file-size", 0, KEY_SIZE, LIMIT_FILE_SIZE, "SIZE",
        "Size of any one file, such as 512M"),
    KEY("limits", "tmp", "tmp", 0, KEY_SIZE, LIMIT_TMP, "SIZE",
        "Space in /tmp, the home folder and /dev/shm"),
    KEY("limits", "memory", "memory", 'm', KEY_SIZE, LIMIT_MEMORY, "SIZE",
        "Memory of all processes, such as 2G or 50%"),
    KEY("limits", "cores", "cores", 0, KEY_CORES, LIMIT_CORES, "N",
        "CPU cores in use at once, such as 1.5"),
    KEY("limits", "disk", "disk", 0, KEY_SIZE, LIMIT_DISK, "SIZE", "Bytes written to real disks"),
    KEY("limits", "output", "output", 0, KEY_SIZE, LIMIT_OUTPUT, "SIZE",
        "Bytes of standard output and error"),
    KEY("limits", "lifetime", "lifetime", 0, KEY_TIME, LIMIT_LIFETIME, "TIME",
        "How long a box may stay live"),
    CHOICE("limits", "enforce", "enforce", enforce, enforce_modes, "best|hard",
           "With hard, refuse to run if a limit could only be polled"),

    KEY("env", "pass", "env", 'e', KEY_NAMES, ENV_PASS, "NAME[=VALUE]",
        "Pass a variable on, or set it"),
    KEY("env", "set", NULL, 0, KEY_ASSIGN, ENV_SET, "NAME=VALUE", NULL),
    KEY("env", "drop", "drop-env", 0, KEY_NAMES, ENV_DROP, "NAME",
        "Withhold variables that a wildcard passes"),

    KEY("process", "deny-syscall", "deny-syscall", 0, KEY_SYSCALL, false, "NAME",
        "Refuse a system call"),
    KEY("process", "allow-syscall", "allow-syscall", 0, KEY_SYSCALL, true, "NAME",
        "Allow a system call that the default refuses"),
    CHOICE("process", "nested", "nested", nested, key_no_yes, "yes|no",
           "Let the command build sandboxes of its own"),
    KEY("process", "display", "display", 0, KEY_DISPLAY, 0, "WxH|none",
        "Give the command a private X display, such as 1280x800"),
    CHOICE("process", "isolation", "isolation", isolation, isolations,
           "namespace|auto|landlock|gvisor",
           "How to isolate; auto also works with no user namespaces"),
    KEY("process", "exec", "exec", 0, KEY_PROGRAM, 0, "PATH",
        "Let the command start only the programs listed"),
    KEY("process", "image", "image", 0, KEY_IMAGE, true, "REF|none",
        "Run on an OCI image: in a registry, a layout or an archive"),
    KEY("process", "rootfs", "rootfs", 0, KEY_IMAGE, false, "DIR|none",
        "Run on an unpacked image, not the host's system folders"),
    KEY("process", "user", "user", 0, KEY_USER, 0, "caller|root|NAME",
        "Be root, or a user of the image, and gain nothing outside"),
    CHOICE("process", "separate-users", "separate-users", separate_users, key_no_yes, "yes|no",
           "Make the image's users real, with your subordinate ids"),
    KEY("process", "cwd", "cwd", 0, KEY_FOLDER, 0, "DIR",
        "Start the command in this folder inside"),

    KEY("audit", "log", "audit", 0, KEY_LOG, 0, "FILE|off",
        "Keep the audit log in a file, or keep none"),
    CHOICE("audit", "on-deny", "on-deny", on_deny, deny_modes, "MODE",
           "At a denial: report, fail (exit 123) or kill"),
    KEY("audit", "tripwire", "tripwire", 0, KEY_PATH, PATH_TRIPWIRE, "PATH",
        "Put a decoy there, and stop the command if it is opened"),
    KEY("audit", "watch", "watch", 0, KEY_WATCH, 0, "exec,write,read",
        "Log programs run, and files written and read"),
    CHOICE("audit", "explain", "explain", explain, explain_modes, "yes|errors|no",
           "Report refused paths and system calls, and the flags that allow them"),

    KEY("secret", "from", NULL, 0, KEY_SECRET, SECRET_KEY_FROM, "SOURCE", NULL),
    KEY("secret", "host", "secret", 0, KEY_SECRET, SECRET_KEY_HOST, "NAME@HOST[:PORT]",
        "Let the command use $NAME on a host, and never see it"),
    KEY("secret", "expires", NULL, 0, KEY_SECRET, SECRET_KEY_EXPIRES, "TIME", NULL),
};

const size_t key_count = COUNT(keys);

/* What other tools call a key, where spelling alone would not find it. */
static const struct {
    const char *foreign, *name;
} synonyms[] = {
    {"ro", "read"},        {"rw", "write"},          {"writable", "write"},  {"mount", "bind"},
    {"exclude", "hide"},   {"blacklist", "hide"},    {"protect", "guard"},   {"hosts", "allow"},
    {"domains", "allow"},  {"whitelist", "allow"},   {"block", "deny"},      {"nproc", "processes"},
    {"pids", "processes"}, {"nofile", "open-files"}, {"fsize", "file-size"}, {"unset", "drop"},
    {"ram", "memory"},     {"mem", "memory"},        {"cpus", "cores"},      {"extends", "include"},
    {"import", "include"},
};

const struct key *key_named(const char *typed)
{
    array_each (key, keys, key_count)
        if (spelling_same(typed, key->name))
            return key;
    return NULL;
}

const struct key *key_of(enum key_type type, size_t variant)
{
    array_each (key, keys, key_count)
        if (key->type == type && key->variant == variant)
            return key;
    return NULL;
}

static const struct key *likely_key(const char *typed)
{
    struct spelling spelling = {.typed = typed + strspn(typed, "-")};

    array_each (synonym, synonyms, COUNT(synonyms))
        if (spelling_same(typed, synonym->foreign))
            return key_named(synonym->name);
    array_each (key, keys, key_count) {
        if (key->flag && spelling_same(spelling.typed, key->flag))
            return key;
        spelling_offer(&spelling, key->name);
    }
    return spelling.nearest ? key_named(spelling.nearest) : NULL;
}

static const char *place_of(const struct key *key)
{
    if (key->type == KEY_SECRET)
        return "under [secret NAME]";
    return *key->section ? arena_format("under [%s]", key->section)
                         : "at the top, before any section";
}

int key_find(const char *section, const char *typed, const struct key **key, struct error *error)
{
    *key = key_named(typed);
    if (*key && strcmp((*key)->section, section) == 0)
        return 0;
    if (*key == key_of(KEY_SECRET, SECRET_KEY_HOST) && strcmp(section, "network") == 0)
        return fail(error, "unknown key '%s' (did you mean allow?)", typed);
    if (*key)
        return fail(error, "'%s' belongs %s", (*key)->name, place_of(*key));

    const struct key *likely = likely_key(typed);
    error_set(error, "unknown key '%.60s'", typed);
    if (likely && strcmp(likely->section, section) == 0) {
        error_append(error, " (did you mean %s?)", likely->name);
    } else if (likely) {
        error_append(error, " (did you mean %s, %s?)", likely->name, place_of(likely));
    } else {
        const char *separator = "; the keys here are ";
        array_each (other, keys, key_count) {
            if (strcmp(other->section, section) == 0) {
                error_append(error, "%s%s", separator, other->name);
                separator = ", ";
            }
        }
        if (strcmp(section, "env") == 0)
            error_append(error, " (to set a variable: set = %.60s=VALUE)", typed);
    }
    return -1;
}

int key_find_section(const char *typed, const char **section, const char **subject,
                     struct error *error)
{
    size_t length = 0;

    while (typed[length] && !lexer_blank(typed + length))
        length++;
    struct spelling spelling = {.typed = arena_slice(typed, length)};

    *subject = NULL;
    *section = "secret";
    if (spelling_same(spelling.typed, *section)) {
        *subject = lexer_skip_blanks(typed + length);
        if (!is_variable_name(*subject))
            return fail(
                error,
                "write [secret NAME], where NAME is a variable's name, such as GITHUB_TOKEN");
        return 0;
    }
    array_each (key, keys, key_count) {
        *section = key->section;
        if (**section && spelling_same(typed, *section))
            return 0;
    }
    error_set(error, "unknown section [%.60s]; the sections are", typed);
    for (size_t i = 1; i < key_count; i++) {
        if (strcmp(keys[i].section, keys[i - 1].section) != 0) {
            error_append(error, " [%s]", keys[i].section);
            spelling_offer(&spelling, keys[i].section);
        }
    }
    if (spelling.nearest)
        error_set(error, "unknown section [%.60s] (did you mean [%s]?)", typed, spelling.nearest);
    return -1;
}
