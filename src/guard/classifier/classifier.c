/*
 * A path has any number of roles: a guard rule may cover it, and each repository above it may give
 * it a meaning. A change is inert if it is harmless in every role. If it is not, trusted content
 * passes, except where the harm lies in the place and not in the bytes.
 */
#include "guard/classifier/state.h"

#include "git/files.h"
#include "git/obeyed.h"
#include "guard/trust/history.h"
#include "guard/trust/trust.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/sorted.h"
#include "util/words.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <unistd.h>

#define OBEYED "the host would run or obey it"
#define UNCHECKED "it leads git to a folder that sbx cannot check"
#define TOO_LARGE "sbx cannot check all that is in the folder"

bool classifier_has_guard(const struct classifier *classifier, const char *path)
{
    return name_rules_match(&classifier->rules, path).is_guarded;
}

/* All that is known of a path without its content. */
struct path_facts {
    struct name_match name;
    role_list roles;
};

static bool is_users_control(const struct question *question, const struct role *role)
{
    bool is_control = role->kind == ROLE_HOOK || role->kind == ROLE_REMOTE ||
                      role->kind == ROLE_CONFIG || role->kind == ROLE_COMMONDIR;
    const char *name = arena_slice(role->rest, strcspn(role->rest, "/"));

    return is_control &&
           sorted_strings_have(&question->classifier->present, path_join(role->folder, name));
}

static struct path_facts find_facts(const struct question *question)
{
    struct classifier *classifier = question->classifier;
    const struct proposed_change *change = question->change;
    struct path_facts facts = {name_rules_match(&classifier->rules, change->path), {0}};
    struct name_match *name = &facts.name;

    if (name->is_unguarded)
        return (struct path_facts){0};
    facts.roles = repositories_roles(question);
    list_each (role, &facts.roles)
        name->is_protected |= is_users_control(question, role);
    if ((S_ISLNK(change->mode) && name->leads_to_guard) ||
        aliases_cover(classifier, question->view, change->path)) {
        name->is_guarded = true;
        name->levels_up = 0;
    }
    return facts;
}

static bool is_at_work_tree_root(const struct question *question, size_t levels_up)
{
    const char *folder = question->change->path;

    for (size_t i = 0; i < levels_up; i++)
        folder = path_parent(folder);
    return !levels_up || repositories_is_work_tree(question, folder);
}

static enum sensitivity sensitivity_of(const struct question *question)
{
    struct path_facts facts = find_facts(question);

    if (facts.name.is_protected)
        return SENSITIVITY_PROTECTED;
    list_each (role, &facts.roles)
        if (role_is_immediate(role->kind))
            return SENSITIVITY_IMMEDIATE;
    if (facts.name.is_guarded && is_at_work_tree_root(question, facts.name.levels_up))
        return SENSITIVITY_IMMEDIATE;
    return facts.name.is_guarded || facts.roles.count ? SENSITIVITY_DEFERRED : SENSITIVITY_ORDINARY;
}

enum sensitivity classifier_sensitivity(struct classifier *classifier, const struct tree_view *view,
                                        const char *path, mode_t type)
{
    ARENA_SCOPE;
    struct proposed_change change = {.path = path, .mode = type, .content = -1};

    return sensitivity_of(&(struct question){classifier, view, &change, 0});
}

/* Returns the descriptor of its content, which the caller closes; or -1. */
static int describe(const struct tree_view *view, const char *path, struct proposed_change *change)
{
    struct stat status;

    *change = (struct proposed_change){.path = path, .content = -1};
    if (!view->status(view, path, &status))
        return -1;
    change->mode = status.st_mode;
    if (S_ISLNK(status.st_mode))
        change->link_text = tree_view_link(view, path);
    if (S_ISREG(status.st_mode))
        change->content = view->open(view, path, O_RDONLY);
    return change->content;
}

/* Through a second name, a later step could change it. An apply makes a copy. */
static bool has_other_name(const struct question *question)
{
    struct stat status;

    return !tree_view_is_stage(question->view) && fstat(question->change->content, &status) == 0 &&
           status.st_nlink > 1;
}

static enum walk_choice stop_at_untrusted(void *view, const char *path, const struct stat *status)
{
    struct proposed_change change;

    if (S_ISDIR(status->st_mode))
        return WALK_ON;
    OWNED_FD content = describe(view, path, &change);
    struct guarded_content found = {change.mode, change.link_text, content};
    return content >= 0 && trust_has_content(path, &found) ? WALK_ON : WALK_STOP;
}

static bool is_trusted_tree(const struct tree_view *view, const char *path)
{
    struct stat status;

    if (view->base && !is_trusted_tree(view->base, path))
        return false;
    if (!view->status(view, path, &status))
        return true;
    if (S_ISDIR(status.st_mode))
        return tree_view_walk(view, path, stop_at_untrusted, (void *)view);
    return stop_at_untrusted((void *)view, path, &status) == WALK_ON;
}

static bool has_link_above(const struct question *question, const char *path)
{
    for (path = path_parent(path); path[1]; path = path_parent(path))
        if (S_ISLNK(tree_view_type(question->view, path)))
            return path_under_any(path, &question->classifier->roots);
    return false;
}

/* A trusted link is as good as what it leads to, which is guarded from then on. */
static bool leads_to_trusted(const struct question *question)
{
    struct classifier *classifier = question->classifier;
    const struct proposed_change *change = question->change;
    const char *target = content_plain_path(path_parent(change->path), change->link_text);

    if (!target || has_link_above(question, target))
        return false;
    if (!path_under_any(target, &classifier->roots)) {
        /* From outside, another link may lead back in. */
        const char *end = repository_follow(target);
        return end && !path_under_any(end, &classifier->roots);
    }
    if (classifier_has_guard(classifier, target))
        return true;
    return is_trusted_tree(question->view, target) && aliases_add(classifier, target);
}

/* A checkout of another branch deletes it, and another checkout would bring it back. */
static bool is_in_history(const char *path)
{
    LOADED_CONTENT(old);

    if (guarded_content_load_at(AT_FDCWD, path, &old) < 0)
        return false;
    return (S_ISREG(old.mode) || S_ISLNK(old.mode)) && history_has_content(path, &old);
}

/*
 * Whether a path needs trust only because of where its work tree lies. In a work tree at .claude,
 * an ordinary settings.json of the user's history would become an agent's settings.
 */
static bool is_guarded_from_above(const struct question *question)
{
    const struct classifier *classifier = question->classifier;
    const char *path = question->change->path, *work_tree = work_tree_of(path);
    const char *place = work_tree ? path_under(work_tree, classifier->workspace) : NULL;

    if (!place || !place[0])
        return false;
    role_list roles = repositories_roles(question);
    list_each (role, &roles)
        if (role->kind == ROLE_OBEYED && !path_under(role->folder, work_tree))
            return true;
    const char *elsewhere =
        arena_format("%s/any folder/%s", classifier->workspace, path_under(path, work_tree));
    return classifier_has_guard(classifier, path) && !classifier_has_guard(classifier, elsewhere);
}

static bool is_users_content(const struct question *question)
{
    const struct proposed_change *change = question->change;
    struct guarded_content content = {change->mode, change->link_text, change->content};

    return is_guarded_from_above(question) ? trust_remembers_content(change->path, &content)
                                           : trust_has_content(change->path, &content);
}

static bool is_trusted(const struct question *question)
{
    const struct proposed_change *change = question->change;

    if (!change->mode)
        return is_in_history(change->path);
    if (S_ISLNK(change->mode))
        return change->link_text && is_users_content(question) && leads_to_trusted(question);
    return S_ISREG(change->mode) && !has_other_name(question) && is_users_content(question);
}

/* Whether the change is harmless at a name whose content would be obeyed. */
static bool brings_no_content(const struct question *question)
{
    mode_t mode = question->change->mode, old = question->replaces;

    /* An apply keeps no copy of what it deletes. */
    if (!mode)
        return !question->view->base || S_ISDIR(old);
    return S_ISDIR(mode) && (!old || (S_ISDIR(old) && !question->view->base));
}

/* As `git init` or `clone` leaves it. */
static bool is_harmless_hook(const struct question *question, const struct role *role)
{
    const struct proposed_change *change = question->change;
    const struct tree_view *base = question->view->base;

    if (fnmatch("hooks/*.sample", role->rest, FNM_PATHNAME) == 0)
        return true;
    if (question->replaces || fnmatch("hooks/*", role->rest, FNM_PATHNAME) != 0)
        return false;
    if (base && tree_view_type(base, path_join(role->folder, "HEAD")))
        return false;
    return lseek(change->content, 0, SEEK_SET) == 0 && !has_other_name(question) &&
           git_is_template_hook(path_name(change->path), change->content);
}

static bool names_own_repository(const struct question *question, const char *git)
{
    const char *target = content_pointer(question->change->content, git, "");
    const char *nest = path_parent(git);

    return target && strcmp(path_name(nest), "worktrees") == 0 &&
           strcmp(target, path_parent(nest)) == 0 &&
           repositories_is_git_folder(question->view, target);
}

/*
 * What lies in a git folder is judged in its turn, and no link is let into one. But a step could
 * put a link in the place of the git folder itself, unless that is the user's or above the pointer.
 */
static bool points_into_git(const struct question *question, const char *work_tree)
{
    const struct classifier *classifier = question->classifier;
    const char *target = content_pointer(question->change->content, work_tree, "gitdir: ");

    if (!target || has_other_name(question))
        return false;
    if (strcmp(repositories_earlier_pointer(classifier, work_tree) ?: "", target) == 0)
        return true;
    for (const char *nest = path_parent(target); nest[1]; nest = path_parent(nest)) {
        const char *git = path_parent(nest), *name = path_name(nest);
        if (!word_is_among(name, "modules worktrees"))
            continue;
        if (!path_under_any(git, &classifier->roots) ||
            !repositories_is_git_folder(question->view, git))
            continue;
        const char *owner = strcmp(path_name(git), ".git") == 0 ? path_parent(git) : git;
        const char *inside = path_under(work_tree, owner);
        bool is_fixed = repositories_is_in_baseline(classifier, git) ||
                        !path_under_any(path_parent(git), &classifier->roots);
        if ((inside && inside[0]) || (is_fixed && strcmp(work_tree, classifier->workspace) != 0))
            return true;
    }
    return false;
}

/* If `git init` cannot make this link, it sets core.symlinks to false. Git never opens it. */
static bool is_probe_of_init(const struct proposed_change *change, const struct role *role)
{
    return fnmatch("t??????", role->rest, FNM_PATHNAME) == 0 && change->link_text &&
           strcmp(change->link_text, "testing") == 0;
}

static bool is_pointer(int content)
{
    char start[sizeof "gitdir:" - 1] = "";

    return pread(content, start, sizeof start, 0) < 0 || !memcmp(start, "gitdir:", sizeof start);
}

/* Git runs a merge strategy as git-merge-NAME, and with a slash that is a path in the work tree. */
static bool names_path(int content)
{
    return strchr(git_file_text(content, GIT_CONFIG_MOST_BYTES) ?: "/", '/');
}

struct objection {
    const char *reason, *inert_part;
    bool yields_to_trust;
};

static const char *reason_beside(const struct question *question, const struct role *role);

static struct objection objection_to_config(const struct question *question,
                                            const struct role *role)
{
    struct objection objection = {0};
    mode_t mode = question->change->mode;

    if (!mode)
        objection.reason = question->view->base ? "it holds git's settings" : NULL;
    else if (!S_ISREG(mode) || strchr(role->rest, '/'))
        objection.reason = UNKNOWN_EFFECT;
    else if (has_other_name(question))
        objection.reason = "it holds git's settings, and a step could change it by another name";
    else
        objection.reason = config_reason(question, &objection.inert_part);
    return objection;
}

static struct objection objection_if(bool applies, const char *reason)
{
    return (struct objection){.reason = applies ? reason : NULL};
}

static struct objection objection_to_program(const struct question *question, const char *reason)
{
    return (struct objection){brings_no_content(question) ? NULL : reason, NULL, true};
}

static struct objection objection_in_role(const struct question *question, const struct role *role)
{
    const struct proposed_change *change = question->change;
    bool is_removal = !change->mode && !question->view->base;

    switch (role->kind) {
    case ROLE_LINK:
        return objection_if(!is_probe_of_init(change, role),
                            "git on the host would write through this link");
    case ROLE_HOOK:
        if (is_harmless_hook(question, role))
            break;
        return objection_to_program(question, "git on the host would run it");
    case ROLE_OBEYED:
        return objection_to_program(question, "git on the host would run or obey it");
    case ROLE_REMOTE:
        return objection_if(!brings_no_content(question), "git would take it for a remote");
    case ROLE_TODO:
        return objection_if(
            change->mode && (has_other_name(question) || content_lists_commands(change->content)),
            "`git rebase --continue` on the host would run its commands");
    case ROLE_STRATEGY:
        return objection_if(change->mode &&
                                (has_other_name(question) || names_path(change->content)),
                            "git on the host would run the merge strategy that it names");
    case ROLE_CONFIG:
        return objection_to_config(question, role);
    case ROLE_COMMONDIR:
        return objection_if(!is_removal && (has_other_name(question) ||
                                            !names_own_repository(question, role->folder)),
                            "it would make git take its settings and hooks from elsewhere");
    case ROLE_GITDIR:
        return objection_if(question->view->base && question->replaces,
                            "it tells git where a work tree is");
    case ROLE_MODULE:
    case ROLE_INNER_MODULE:
        return objection_if(is_pointer(change->content), UNCHECKED);
    case ROLE_POINTER:
        return objection_if(!points_into_git(question, role->folder), UNCHECKED);
    case ROLE_GIT_FOLDER:
    case ROLE_WORK_TREE:
        return objection_if(true, reason_beside(question, role));
    }
    return (struct objection){0};
}

/* The files that a new repository gives a meaning to, and that no other question is about. */
struct neighbours {
    const struct question *question;
    const struct role *role;
    const struct tree_view *view;
    string_list obeyed;
    bool is_stopped;
};

static bool is_harmless_neighbour(const struct neighbours *neighbours, const char *path,
                                  mode_t type)
{
    struct proposed_change change = {.path = path, .mode = type, .content = -1};
    struct question question = {neighbours->question->classifier, neighbours->view, &change, 0};
    role_list roles = {0};

    if (neighbours->role->kind == ROLE_GIT_FOLDER)
        repositories_roles_in(&question, neighbours->role->folder, &roles);
    if (obeyed_cover(&neighbours->obeyed, path, S_ISLNK(type)))
        list_push(&roles, (struct role){ROLE_OBEYED, neighbours->role->folder, ""});
    if (!roles.count || name_rules_match(&question.classifier->rules, path).is_unguarded)
        return true;

    OWNED_FD content = describe(neighbours->view, path, &change);
    (void)content;
    list_each (role, &roles) {
        struct objection objection = objection_in_role(&question, role);
        if (objection.reason && !(objection.yields_to_trust && is_trusted(&question)))
            return false;
    }
    return true;
}

static enum walk_choice visit_neighbour(void *context, const char *path, const struct stat *status)
{
    struct neighbours *neighbours = context;
    const struct question *question = neighbours->question;

    if (strcmp(path, question->change->path) == 0)
        return WALK_SKIP;
    if (neighbours->role->kind == ROLE_WORK_TREE && !obeyed_cover(&neighbours->obeyed, path, true))
        return WALK_SKIP;
    /* The scan comes to a new file in its turn, and to hold that is enough. */
    if (question->view == &tree_after_change && repositories_is_new(question->classifier, path))
        return WALK_ON;
    neighbours->is_stopped = !is_harmless_neighbour(neighbours, path, status->st_mode);
    return neighbours->is_stopped ? WALK_STOP : WALK_ON;
}

/* An earlier step may have put them there, when the folder was nothing to git. */
static const char *reason_beside(const struct question *question, const struct role *role)
{
    const struct proposed_change *change = question->change;
    struct neighbours neighbours = {
        question, role, question->view->base ?: question->view, {0}, false};

    if (!S_ISDIR(tree_view_type(neighbours.view, role->folder)))
        return NULL;
    if (role->kind == ROLE_WORK_TREE) {
        const char *git = content_pointer(change->content, role->folder, "gitdir: ");
        neighbours.obeyed = obeyed_paths(question->classifier, question->view,
                                         git ?: change->from ?: change->path, role->folder);
    }
    if (tree_view_walk(neighbours.view, role->folder, visit_neighbour, &neighbours))
        return NULL;
    if (!neighbours.is_stopped)
        return TOO_LARGE;
    return role->kind == ROLE_WORK_TREE ? "it would make git run the hooks beside it"
                                        : "it would make git obey the settings and hooks beside it";
}

static struct judgement held(const char *reason)
{
    return (struct judgement){.verdict = CHANGE_HELD, .reason = reason};
}

static struct judgement judge_alone(const struct question *question)
{
    struct path_facts facts = find_facts(question);
    struct judgement judgement = {.verdict = CHANGE_INERT};
    const char *unless_trusted = NULL;
    struct objection in_part = {0};

    list_each (role, &facts.roles) {
        struct objection objection = objection_in_role(question, role);
        if (role->kind == ROLE_GIT_FOLDER || role->kind == ROLE_WORK_TREE)
            judgement.new_repository = role->folder;
        if (objection.inert_part && !in_part.reason) {
            in_part = objection;
            continue;
        }
        if (objection.reason && !objection.yields_to_trust)
            return held(objection.reason);
        unless_trusted = unless_trusted ?: objection.reason;
    }
    if (in_part.reason) {
        judgement = held(in_part.reason);
        judgement.inert_part = unless_trusted ? NULL : in_part.inert_part;
        return judgement;
    }
    if (question->change->earlier_settings && facts.roles.count && !unless_trusted)
        return judgement;
    if (facts.name.is_protected)
        return held(unless_trusted ?: OBEYED);
    if (facts.name.is_guarded && !brings_no_content(question))
        unless_trusted = unless_trusted ?: OBEYED;
    if (unless_trusted && !is_trusted(question))
        return held(unless_trusted);
    judgement.verdict = unless_trusted ? CHANGE_TRUSTED : CHANGE_INERT;
    return judgement;
}

struct folder_content {
    struct classifier *classifier;
    const struct tree_view *view;
    struct judgement judgement;
    char reason[4096]; /* outlasts a visit */
};

static enum walk_choice visit_content(void *context, const char *path, const struct stat *status)
{
    struct folder_content *folder = context;
    struct judgement judgement = classifier_judge_path(folder->classifier, folder->view, path);

    (void)status;
    if (judgement.verdict == CHANGE_TRUSTED)
        folder->judgement.verdict = CHANGE_TRUSTED;
    if (judgement.verdict != CHANGE_HELD)
        return WALK_ON;
    snprintf(folder->reason, sizeof folder->reason, "of %s in it, %s", path_name(path),
             judgement.reason);
    return WALK_STOP;
}

struct judgement classifier_judge(struct classifier *classifier, const struct tree_view *view,
                                  const struct proposed_change *change)
{
    const struct tree_view *live = view->base ?: view;
    struct proposed_change own = *change;
    struct question question = {classifier, view, &own, 0};
    struct stat old;

    if (!S_ISREG(own.mode))
        own.content = -1;
    if (view != &tree_after_change && live->status(live, own.path, &old))
        question.replaces = old.st_mode;
    struct folder_content folder = {classifier, view, judge_alone(&question), ""};
    if (!S_ISDIR(own.mode) || !own.from || folder.judgement.verdict == CHANGE_HELD)
        return folder.judgement;

    if (strcmp(own.from, own.path) != 0)
        folder.view = tree_view_moved(view, own.from, own.path);
    if (tree_view_walk(folder.view, own.path, visit_content, &folder))
        return folder.judgement;
    return held(folder.reason[0] ? arena_string(folder.reason) : TOO_LARGE);
}

struct judgement classifier_judge_path(struct classifier *classifier, const struct tree_view *view,
                                       const char *path)
{
    struct proposed_change change;

    errno = ENOENT;
    mode_t type = tree_view_type(view, path);
    if (!type && errno != ENOENT && errno != ENOTDIR)
        return held("sbx cannot tell what it is");
    if (classifier_sensitivity(classifier, view, path, type) == SENSITIVITY_ORDINARY)
        return (struct judgement){.verdict = CHANGE_INERT};
    OWNED_FD content = describe(view, path, &change);
    (void)content;
    return classifier_judge(classifier, view, &change);
}
