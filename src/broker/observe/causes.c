#include "broker/observe/causes.h"

#include "audit/advice.h"
#include "backend/ruleset.h"
#include "broker/lookup.h"
#include "guard/baseline.h"
#include "seccomp/seccomp.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/remedy.h"
#include "util/resolve.h"
#include "util/syscall_names.h"
#include "util/words.h"

#include <fnmatch.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    LANDLOCK_WITH_SOCKETS = 9,
};

/* These need a capability on the host, so that letting them through would change nothing. */
static const int privileged_calls[] = {
    SYS_acct,       SYS_clock_settime,     SYS_delete_module, SYS_finit_module, SYS_init_module,
    SYS_kexec_load, SYS_open_by_handle_at, SYS_reboot,        SYS_settimeofday, SYS_swapoff,
    SYS_swapon,     SYS_vhangup,
};

static bool is_the_hosts(const struct path_info *file)
{
    struct statx host;

    return lookup_status(AT_FDCWD, file->reached, &host) == 0 &&
           is_same_inode(&host, &file->status);
}

/* Landlock lets a step reach only sockets that it bound or was granted, whatever it can see. */
static bool is_foreign_socket(const struct path_access *event)
{
    const struct path_info *file = &event->file;
    BUFFER(bound, 1 << 20);

    if (!S_ISSOCK(file->status.stx_mode) || file->is_mount || !is_the_hosts(file))
        return false;
    if (event->call->listener->spec->nested || landlock_version() < LANDLOCK_WITH_SOCKETS)
        return false;
    return file_read(AT_FDCWD, thread_path(event->call->thread, "net/unix").text, &bound) == 0 &&
           !strstr(buffer_string(&bound), arena_format("%s\n", path_name(file->path)));
}

static bool host_has_folder_for(const struct path_access *event)
{
    struct stat host;

    return event->kind & (ACCESS_WRITE | ACCESS_CREATE | ACCESS_REPLACE) &&
           stat(path_parent(event->file.path), &host) == 0 && S_ISDIR(host.st_mode);
}

/* In a box a folder can differ from the host's because a step has changed it. */
static bool lacks_for_want_of_a_grant(const struct path_access *event)
{
    const struct path_info *file = &event->file;
    const struct listener *listener = event->call->listener;

    if (file->is_on_tmpfs)
        return true;
    return listener->box && !path_under(file->reached, listener->workspace->path) &&
           !file->is_read_only &&
           (path_under(file->reached, resolve_loosely(listener->spec->home)) ||
            path_under(file->reached, "/tmp") || path_under(file->reached, "/var/tmp"));
}

bool cause_is_sbx(const struct path_access *event)
{
    const struct path_info *file = &event->file;
    bool is_missing = !file->exists || file->is_stand_in;

    if (path_under(file->path, "/sys") || path_under(file->path, "/dev/pts"))
        return false;
    if (event->kind == ACCESS_CONNECT && !is_missing)
        return is_foreign_socket(event);
    if (access_is_possible(event) || (file->exists && event->kind & (ACCESS_STAT | ACCESS_CREATE)))
        return false;
    if (event->kind & ACCESS_WRITES && file->is_read_only && !file->is_stand_in &&
        (file->exists ||
         (path_info_has_folder(file) && !(event->kind & (ACCESS_MODIFY | ACCESS_REMOVE)))))
        return true;
    if (!is_missing || !lacks_for_want_of_a_grant(event))
        return false;
    if (access(file->path, event->kind == ACCESS_CONNECT ? W_OK : R_OK) < 0 &&
        !host_has_folder_for(event))
        return false;
    /* A link on the host may lead to where no step may learn anything. */
    const char *real = resolve_loosely(file->path);
    return !path_under(real, "/proc") && !path_under(real, resolve_loosely(folder_state()));
}

/* A tool needs the files beside the one that it missed first. Returns their folder, or NULL. */
static const char *installation_of(const struct path_access *event)
{
    const char *path = event->file.path, *packages = strstr(path, "/node_modules/");
    const char *home = resolve_loosely(event->call->listener->spec->home);
    const char *cached = path_under(path, path_join(home, ".cache"));

    if (event->kind & ACCESS_WRITES || event->kind == ACCESS_CONNECT)
        return NULL;
    if (access(path_join(path_parent(path_parent(path)), "pyvenv.cfg"), F_OK) == 0)
        return path_parent(path_parent(path));
    if (cached)
        return arena_slice(path, (size_t)(strchrnul(cached, '/') - path));
    return packages ? arena_slice(path, (size_t)(strchr(packages + 1, '/') - path)) : NULL;
}

/* To make, remove or replace a name is to write its folder. */
static const char *subject_of(const struct path_access *event)
{
    const char *path = event->file.path;
    bool is_new = event->kind == ACCESS_WRITE && access(path, F_OK) < 0;

    if (!is_new && !(event->kind & (ACCESS_CREATE | ACCESS_REPLACE | ACCESS_REMOVE)))
        return path;
    /* The host has a folder there, which the step does not see. */
    if (event->kind != ACCESS_REMOVE && !event->file.exists &&
        access(path_join(path, "."), F_OK) == 0)
        return path;
    return path_parent(path);
}

bool cause_is_only_sbx(const struct path_access *event)
{
    return !(event->kind & ACCESS_WRITES) || access(subject_of(event), W_OK) == 0;
}

const char *cause_denial_kind(const struct path_access *event)
{
    return event->kind & ACCESS_WRITES     ? "write"
           : event->kind == ACCESS_CONNECT ? "socket"
                                           : "read";
}

static struct path_info mount_of(const struct path_access *event)
{
    struct path_info at = event->file;

    while (!at.is_mount && at.reached[1] &&
           path_info_find(event->call->listener, path_parent(at.reached), false, &at) == 0)
        continue;
    return at;
}

static bool is_guard(const struct listener *listener, const char *mount)
{
    const struct policy *policy = listener->policy;
    struct path_info above;

    if (listener->spec->mounts.count)
        return spec_find(listener->spec, mount)->kind == MOUNT_GUARD;
    if (policy->workspace <= WORKSPACE_READ && strcmp(mount, listener->workspace->path) == 0)
        return false;
    list_each (rule, &policy->paths)
        if (rule->kind == PATH_READ && strcmp(resolve_loosely(rule->path), mount) == 0)
            return false;
    return path_info_find(listener, path_parent(mount), false, &above) == 0 &&
           !above.is_read_only &&
           (is_the_hosts(&above) || path_under(mount, listener->workspace->path));
}

static bool is_among(const string_list *files, const char *path)
{
    list_each (file, files)
        if (strcmp(resolve_loosely(*file), path) == 0)
            return true;
    return false;
}

static bool is_masked(const struct policy *policy, const char *path)
{
    list_each (rule, &policy->paths)
        if (rule->kind == PATH_MASK && baseline_rule_covers(rule, path))
            return true;
    return false;
}

static bool is_under_default_mask(const struct path_access *event)
{
    const struct listener *listener = event->call->listener;

    list_each (path, listener->masked)
        if (strcmp(path_join(listener->workspace->path, *path), event->file.path) == 0)
            return true;
    return false;
}

/* Why no flag would do, or NULL. */
static const char *fixed_cause(const struct path_access *event)
{
    const struct policy *policy = event->call->listener->policy;
    const struct spec *spec = event->call->listener->spec;
    const char *path = event->file.path;
    bool writes = event->kind & ACCESS_WRITES;

    if (is_among(&spec->own_files.hidden, path) ||
        (writes && is_among(&spec->own_files.guarded, path)))
        return "it is one of sbx's own files";
    if (writes && path_under(path, resolve_loosely(folder_config())))
        return "no step may change sbx's configuration";
    list_each (rule, &policy->paths)
        if (writes && rule->target && rule->kind == PATH_READ && path_under(path, rule->target))
            return "it is bound read-only, so use --bind-write in place of --bind";
    if (event->file.is_on_tmpfs && event->file.exists && !event->file.is_stand_in &&
        !S_ISDIR(event->file.status.stx_mode))
        return is_masked(policy, path) ? "it is masked" : "sbx generates it";
    if (writes && path_under(path, SANDBOX_OWN_FOLDER))
        return "sbx keeps that folder read-only";
    return cause_is_only_sbx(event) ? NULL : "you cannot write there outside sbx either";
}

/* Checked writes refuse a change to git's own files and to sbx's too. */
static bool checking_would_help(const struct listener *listener, const char *mount)
{
    const struct spec *spec = listener->spec;

    return spec->baseline && !spec->is_checked && !strstr(arena_format("%s/", mount), "/.git/") &&
           !baseline_find(spec->baseline, BASELINE_PROTECTED, mount);
}

static struct advice advise(const struct path_access *event, const char **why)
{
    const struct listener *listener = event->call->listener;
    const struct path_info *file = &event->file;
    const char *mount = mount_of(event).reached, *workspace = listener->workspace->path;
    enum wanted_access wanted = event->kind & ACCESS_WRITES     ? WANT_WRITE
                                : event->kind == ACCESS_CONNECT ? WANT_CONNECT
                                                                : WANT_READ;

    if (file->is_stand_in) {
        *why = "a rule hides it";
        /* A grant of the folder above would leave it hidden. */
        return advice_for(file->exists ? file->path : subject_of(event), wanted, OBSTACLE_HIDE);
    }
    if (wanted == WANT_WRITE && is_guard(listener, mount)) {
        *why = remedy_profile() ? "it is guarded, so it is safest if the user makes the change"
               : checking_would_help(listener, mount)
                   ? "it is guarded, and --checked would hold the change for review"
                   : "it is guarded";
        return advice_for(mount, wanted, OBSTACLE_GUARD);
    }
    if (wanted != WANT_CONNECT && !listener->workspace->refused &&
        path_under(file->path, workspace) && path_under(workspace, mount))
        return advice_for(file->path, wanted, OBSTACLE_WORKSPACE_MODE);
    /* A rule for the folder would lose to the one that shows this very path. */
    if (file->exists && file->is_mount)
        return advice_for(file->path, wanted, OBSTACLE_ABSENT);
    const char *folder = installation_of(event);
    const bool is_harmless = folder && advice_credentials(folder) == CREDENTIALS_NONE;
    return advice_for(is_harmless ? folder : subject_of(event), wanted, OBSTACLE_ABSENT);
}

const char *reasons_join(const char *first, const char *second)
{
    return first && second ? arena_format("%s; %s", first, second) : first ?: second;
}

static bool is_secret(const char *store)
{
    struct stat status;

    return !word_matches(store, "*/.ssh/known_hosts* */.ssh/config *.pub", 0) &&
           !(stat(store, &status) == 0 && S_ISSOCK(status.st_mode));
}

/* A model would pass any advice on, and what a command reads goes to the model's service. */
static struct refusal without_exposure(struct refusal refusal)
{
    const char *agent = getenv("SSH_AUTH_SOCK");
    const char *instead =
        arena_format("ask the user to run this outside the sandbox, or to give it a `mask` or a "
                     "`[secret]` in %s",
                     remedy_profile());

    refusal.fix = NULL;
    if (word_matches(refusal.target, "*/.ssh", FNM_LEADING_DIR)) {
        instead = "ask the user to run this outside the sandbox, or to start the agent with an "
                  "ssh-agent";
        if (agent && *agent == '/') {
            instead = "WARNING: ssh-agent's socket shows no key, but lets a command log in";
            refusal.fix = arena_format("--socket %s", advice_quote(agent));
        }
    }
    refusal.why = reasons_join("it holds credentials, which no command should read", instead);
    return refusal;
}

/* These caches also hold a browser's cookies, and other projects' unstaged changes. */
static const char *profile_for_cache(const char *path)
{
    if (word_matches(path, "*/.cache/ms-playwright*", 0))
        return "playwright";
    return word_matches(path, "*/.cache/pre-commit", FNM_LEADING_DIR) ? "pre-commit" : NULL;
}

struct refusal cause_of_access(const struct path_access *event)
{
    struct refusal refusal = {cause_denial_kind(event), event->file.path, fixed_cause(event), NULL,
                              false};

    if (is_under_default_mask(event)) {
        refusal.why = "its secret values are masked";
        if (remedy_profile())
            refusal.why = reasons_join(refusal.why, "ask the user to make the change");
        else
            refusal.fix = arena_format("--unmask %s", advice_quote(event->file.path));
        return refusal;
    }
    if (refusal.why)
        return refusal;
    const char *profile = profile_for_cache(event->file.path);
    if (profile && remedy_profile()) {
        const char *file = path_name(remedy_profile()); /* AGENT.ini */
        refusal.why = arena_format("ask the user to run `sbx setup %.*s -p %s` outside the sandbox",
                                   (int)strcspn(file, "."), file, profile);
        return refusal;
    }
    struct advice advice = advise(event, &refusal.why);
    if (profile)
        refusal.why = reasons_join(refusal.why, arena_format("-p %s would show less", profile));
    refusal.fix = advice.flag;
    refusal.credential = advice.credential;
    if (advice.flag && advice.credential && remedy_profile() && is_secret(event->file.path))
        return without_exposure(refusal);
    if (!advice.flag)
        refusal.why = reasons_join(refusal.why, "no narrow grant would allow it");
    refusal.why = reasons_join(refusal.why, advice.warning);
    return refusal;
}

static bool is_allowed_by(const struct filter_rules *rules, const struct call *call)
{
    struct sock_fprog program = seccomp_step_program(rules);

    return seccomp_verdict(&program, call->number, call->arguments) == SECCOMP_RET_ALLOW;
}

struct refusal cause_of_call(const struct call *call)
{
    const struct listener *listener = call->listener;
    struct refusal refusal = {.kind = "syscall"};
    struct filter_rules trial = {0};

    for (size_t i = 0; i < syscall_name_count; i++)
        if (syscall_names[i].number == call->number)
            refusal.target = syscall_names[i].name;
    if (!refusal.target)
        return refusal;
    list_each (rule, &listener->policy->syscalls)
        if (!rule->allow && rule->number == call->number)
            refusal.why = arena_format("%s denies it", origin_text(&rule->origin));
    const struct filter_rules shared = {.shares_namespaces = listener->spec->private_root};
    if (!refusal.why && is_allowed_by(&trial, call))
        refusal.why = is_allowed_by(&shared, call)
                          ? "the box denies it"
                          : "with isolation = landlock it would reach the host";
    for (size_t i = 0; !refusal.why && i < COUNT(privileged_calls); i++)
        if (privileged_calls[i] == call->number)
            refusal.why = "it needs a privilege that no step has";
    if (refusal.why)
        return refusal;

    trial.nested = true;
    if (is_allowed_by(&trial, call)) {
        refusal.why = listener->spec->private_root ? "isolation = landlock cannot be nested"
                      : listener->spec->real_root  ? "a step that runs as root cannot be nested"
                                                   : NULL;
        refusal.fix = refusal.why ? NULL : "--nested";
        return refusal;
    }
    list_push(&trial.syscalls, (struct syscall_rule){.allow = true, .number = call->number});
    if (is_allowed_by(&trial, call))
        refusal.fix = arena_format("--allow-syscall %s", refusal.target);
    return refusal;
}
