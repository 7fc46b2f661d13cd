/*
 * sbx policy learn: runs a command again and again, granting what it was denied, until it passes.
 * Then it drops each grant that the command can do without, and writes the rest as a profile.
 */
#include "cli/verbs.h"

#include "backend/backend.h"
#include "learn/grants.h"
#include "learn/trial_run.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/say.h"
#include "util/words.h"

#include <unistd.h>

enum {
    MOST_ROUNDS = 20,
    MOST_GRANTS = 64, /* each costs one more run */
};

struct learner {
    struct starting_point start;
    struct trial trial;
    bool asks;
    grant_list grants, declined;
    unsigned runs;
};

static int attempt_with(struct learner *self, const grant_list *grants, struct attempt *attempt,
                        struct error *error)
{
    grant_list safe = {0};

    if (grants_use_scratch(grants, self->trial.copies, &safe, error) < 0)
        return -1;
    const char *profile = grants_profile(&self->start, &safe, self->trial.command, error);
    if (!profile || trial_run(&self->trial, profile, attempt, error) < 0)
        return -1;
    say_detail("run %u %s", ++self->runs, attempt->ending);
    return 0;
}

static bool was_declined(const struct learner *self, const struct grant *grant)
{
    list_each (declined, &self->declined)
        if (declined->key == grant->key && strcmp(declined->value, grant->value) == 0)
            return true;
    return false;
}

/* Returns whether it was granted now. */
static bool consider(struct learner *self, const struct grant *grant)
{
    if (trial_is_interrupted() || grants_cover(&self->grants, grant) || was_declined(self, grant))
        return false;
    const char *objection = grant_objection(&self->start, grant), *flag = grant_flag(grant);
    if (grant->is_real)
        objection = arena_format("%s%sits writes cannot be held back, so they would be real",
                                 objection ?: "", objection ? "; " : "");
    bool is_granted = !objection;

    if (self->asks) {
        say_error("the command %s", grant->comment);
        if (objection)
            say_error("%s", objection);
        is_granted = verb_confirm(arena_format("grant %s?", flag));
    } else if (objection) {
        say("not granted: %s: %s", flag, objection);
    } else {
        say("trying %s", flag);
    }
    if (is_granted)
        grants_add(&self->grants, *grant);
    else
        list_push(&self->declined, *grant);
    return is_granted;
}

/* Returns whether another run could go further. */
static bool grant_refused(struct learner *self, const struct attempt *attempt)
{
    bool has_grown = false;

    list_each (denial, &attempt->denials.list) {
        struct grant grant, folder;
        if (self->grants.count > MOST_GRANTS ||
            !grant_from_denial(denial->target, denial->fix, &grant) || !consider(self, &grant))
            continue;
        has_grown = true;
        if (grants_suggest_folder(&self->start, &self->grants, &grant, &folder))
            consider(self, &folder);
    }
    return has_grown;
}

/* Learning refuses the flag for the workspace's mode. */
static const char *usable_fix(const char *fix)
{
    const char *mode = after_prefix(fix, "--workspace-mode ");

    return mode ? arena_format("workspace = %s, in a profile", mode) : fix;
}

static int give_up(const struct learner *self, const struct attempt *last, const char *bound)
{
    each_word (line, last->output, "\n")
        say_error("| %s", line);
    if (bound) {
        say_error("the command still %s after %s (grant whole folders with --read or --write)",
                  last->ending, bound);
    } else if (last->was_stopped && !last->denials.list.count) {
        say_error("the command %s, which no grant would change", last->ending);
    } else if (!last->denials.list.count) {
        say_error("the command %s, and sbx refused it nothing%s: it fails for reasons of its own, "
                  "or lacks a variable (add --env NAME)",
                  last->ending, self->grants.count ? " more" : "");
    } else {
        list_each (denial, &last->denials.list)
            say_error("still denied %s %s%s%s", denial->kind, denial->target,
                      denial->fix ? arena_format(" (%s)", usable_fix(denial->fix)) : "",
                      denial->credential ? ": WARNING: that would hand it credentials" : "");
        say_error("the command %s, and nothing more can be granted: if it needs one of those, give "
                  "that flag; if not, it fails for reasons of its own",
                  last->ending);
    }
    say_error("no profile was written");
    return EXIT_NO;
}

static int widen(struct learner *self, struct error *error)
{
    for (unsigned round = 1;; round++) {
        struct attempt attempt;
        if (attempt_with(self, &self->grants, &attempt, error) < 0)
            return -1;
        if (attempt.passed)
            return 0;
        if (round == MOST_ROUNDS)
            return give_up(self, &attempt, arena_format("%d rounds", MOST_ROUNDS));
        bool has_grown = grant_refused(self, &attempt);
        if (trial_is_interrupted())
            return -1;
        if (self->grants.count > MOST_GRANTS)
            return give_up(self, &attempt, arena_format("%d grants", MOST_GRANTS));
        if (!has_grown)
            return give_up(self, &attempt, NULL);
    }
}

/* What remains has passed as it stands. */
static int narrow(struct learner *self, struct error *error)
{
    for (size_t i = 0; i < self->grants.count;) {
        grant_list rest = {0};
        struct attempt attempt;
        list_each (grant, &self->grants)
            if (grant != &self->grants.items[i])
                list_push(&rest, *grant);
        if (attempt_with(self, &rest, &attempt, error) < 0)
            return -1;
        if (!attempt.passed) {
            i++;
            continue;
        }
        say("it passes without %s", grant_flag(&self->grants.items[i]));
        self->grants = rest;
    }
    return 0;
}

static int check_output(const char *path, bool force, struct error *error)
{
    struct stat status;
    bool exists = lstat(path, &status) == 0;

    if (exists && !S_ISREG(status.st_mode))
        return fail(error, "-o %s is not a regular file (name another)", path);
    if (exists && !force)
        return fail(error, "%s exists (add --force to replace it)", path);
    return access(arena_format("%s/.", path_parent(path)), W_OK) < 0
               ? fail_errno(error, "cannot write %s", path)
               : 0;
}

/* The name may have been taken meanwhile, by a link too. */
static int save(const char *path, const char *text, bool force, struct error *error)
{
    bool replaces = force && access(path, F_OK) == 0;
    const char *made = replaces ? arena_format("%s.%s", path, random_digits(8)) : path;
    OWNED_FD file = open(made, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (file < 0 || fd_write_all(file, text, strlen(text)) < 0 || rename(made, path) < 0) {
        if (file >= 0)
            file_abandon(AT_FDCWD, made);
        return fail_errno(error, "cannot write %s", path);
    }
    say("%s %s: read it, then run with -p %s", replaces ? "replaced" : "wrote", path, path);
    return 0;
}

static int load_start(const struct options *options, struct starting_point *start,
                      struct error *error)
{
    struct options from_default = *options;

    from_default.stack.reset = true;
    if (options_load(&from_default, &start->workspace, &start->policy, error) < 0)
        return -1;
    start->given = options_stack(options, start->workspace.path);
    if (start->workspace.refused)
        return fail(error, "there is no workspace to learn in: %s is %s (go to a project's folder)",
                    start->workspace.path, start->workspace.refused);
    if (backends[start->policy.isolation]->has_own_kernel)
        return fail(error,
                    "%s: learning needs --explain, which does not work with isolation = %s (learn "
                    "with --isolation namespace, if you trust the command that far)",
                    origin_text(&start->policy.isolation_origin),
                    backends[start->policy.isolation]->name);
    return plan_build(&start->policy, &start->workspace, NULL, &start->spec, error);
}

/* A stage opens the whole workspace, so it is only for one that has writes to hold back. */
static bool can_write_workspace(const struct starting_point *start)
{
    const char *workspace = start->workspace.path;

    if (start->policy.workspace >= WORKSPACE_STAGE)
        return true;
    list_each (rule, &start->policy.paths) {
        if (rule->kind != PATH_WRITE)
            continue;
        const char *path = resolve_loosely(rule->path);
        if (path_under(path, workspace) || path_under(workspace, path))
            return true;
    }
    return false;
}

int policy_learn(const struct options *options, struct error *error)
{
    struct learner self = {.asks = isatty(STDIN_FILENO) && isatty(STDERR_FILENO)};
    struct starting_point *start = &self.start;

    if (!options->output || !options->tail || !*options->tail || *options->words)
        return fail(error, "usage: sbx policy learn -o FILE [OPTION...] -- COMMAND [ARG...]");
    if (load_start(options, start, error) < 0)
        return -1;
    const char *path = path_join(start->workspace.cwd, options->output);
    if (check_output(path, options->force, error) < 0 ||
        !grants_profile(start, &self.grants, options->tail, error))
        return -1;
    if (!self.asks)
        say_error("WARNING: learning without a terminal is for trusted commands: it grants the "
                  "hosts and the ordinary paths that the command asks for");
    say("the command will run several times: its writes are held back, but what it sends to a host "
        "is real");

    self.trial = (struct trial){.workspace = &start->workspace,
                                .command = options->tail,
                                .no_project = options->stack.no_project,
                                .stages = can_write_workspace(start)};
    if (trial_begin(&self.trial, error) < 0)
        return -1;
    int code = widen(&self, error) ?: narrow(&self, error);
    trial_end(&self.trial);
    if (code != 0)
        return code;
    const char *text = grants_profile(start, &self.grants, options->tail, error);
    return text ? save(path, text, options->force, error) : -1;
}
