/*
 * Syncs a coding agent's state folder with the host: seeds only go in, and logins go both ways.
 * Steps that share the folder may run meanwhile, and may have left anything in it. Its parent, the
 * store, is out of their sight: it is the lock, and holds a record of each file's agreed version.
 * In a conflict the step keeps its seed, and gets the host's login. A login with a `refresh` URL
 * only goes in too: the host's gets its new tokens from that server's answer, never from the copy.
 */
#include "supervisor/sync/pair.h"

#include "supervisor/sync/oauth.h"
#include "util/confined.h"
#include "util/digest.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/glob.h"
#include "util/path.h"
#include "util/say.h"
#include "util/tree.h"
#include "util/written.h"

#include <errno.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum {
    MOST_LOGIN_BYTES = 64 << 10,
    MOST_SEED_BYTES = 32 << 20,
    MOST_SEED_FILES = 5000, /* of one rule */
    MOST_DEPTH = 12,
};

#define HOST_CHANGED "the host's has changed meanwhile"
#define NOT_A_REFRESH                                                                          \
    "the step's has a token that is not from a refresh of the host's with all its scopes. It " \
    "stays in use in this workspace until the host's changes (sign in on the host to replace it)"

struct state_sync {
    const struct spec *spec;
    const struct state_file *file;
    int store;
    size_t seen;
    bool is_too_deep;
};

static const char *record_name(const char *name)
{
    return arena_format("agreed-%s", digest_string(name));
}

static const char *recall(const struct state_sync *self, const char *name)
{
    BUFFER(text, 1024);

    return file_read(self->store, record_name(name), &text) < 0
               ? version_digest(&(struct version){.state = VERSION_ABSENT})
               : buffer_keep(&text);
}

static int record(const struct state_sync *self, const char *name, const char *text)
{
    return file_replace(self->store, record_name(name), text, strlen(text));
}

static int give_to_step(const struct spec *spec, int fd)
{
    return spec->uid == geteuid() ? 0 : fchownat(fd, "", spec->uid, spec->gid, AT_EMPTY_PATH);
}

/* Opens the folder that holds a name of the state, and makes what is missing of it. */
static int open_parent(const struct state_sync *self, const char *name)
{
    OWNED_FD folder = open_no_links(self->store, STATE_FILES, O_PATH, 0);

    for (char *rest = arena_string(name), *part;
         folder >= 0 && (part = strsep(&rest, "/"), rest);) {
        bool is_new = mkdirat(folder, part, 0700) == 0;
        OWNED_FD above = fd_take(&folder);
        folder = open_as_folder(above, part);
        if (folder >= 0 && is_new && give_to_step(self->spec, folder) < 0)
            return -1;
    }
    return fd_take(&folder);
}

static int put_copy(const struct state_sync *self, const char *name, const struct buffer *content,
                    mode_t mode)
{
    OWNED_FD folder = open_parent(self, name);

    if (folder < 0)
        return -1;
    unlinkat(self->store, "draft", 0);
    OWNED_FD temporary = open_no_links(self->store, "draft", O_WRONLY | O_CREAT | O_EXCL, mode);
    if (temporary < 0 || fd_write_all(temporary, content->data, content->length) < 0 ||
        give_to_step(self->spec, temporary) < 0)
        return -1;
    const char *last = path_name(path_join("/", name));
    if (renameat(self->store, "draft", folder, last) == 0)
        return 0;
    if (errno != EISDIR || tree_remove(folder, last) < 0)
        return -1;
    return renameat(self->store, "draft", folder, last);
}

static int remove_copy(const struct state_sync *self, const char *name)
{
    const char *path = path_join("/" STATE_FILES, name);
    OWNED_FD folder = open_no_links(self->store, path_parent(path) + 1, O_PATH, 0);

    unlinkat(self->store, record_name(name), 0);
    return folder < 0 ? 0 : tree_remove(folder, path_name(path));
}

static bool covers_from(const char *base, const char *glob, const char *path)
{
    const char *rest = path_under(path, base);

    return rest && (!glob || glob_matches(glob, rest) || glob_matches(path_join(glob, "**"), rest));
}

/* As a mount would, it also covers what its own links lead to. The default's have none. */
static bool rule_covers(const struct path_rule *rule, const char *path)
{
    return covers_from(path_clean(rule->path), rule->glob, path) ||
           (!rule->origin.is_default && covers_from(resolve_loosely(rule->path), rule->glob, path));
}

/* No mount would hide a copy. A hide yields only to a later rule that is at least as specific. */
static bool is_hidden(const struct state_sync *self, const char *host, const char *name)
{
    const struct policy *policy = self->spec->states.policy;
    const struct state_file *file = self->file;
    const char *paths[] = {host, resolve_loosely(host),
                           arena_format("%s%s", file->inside, name + strlen(file->name))};

    for (size_t i = 0; i < COUNT(paths); i++) {
        if (path_under_any(paths[i], &self->spec->own_files.hidden))
            return true;
        list_each (rule, &policy->paths)
            if ((rule->kind == PATH_HIDE || rule->kind == PATH_MASK ||
                 rule->kind == PATH_TRIPWIRE) &&
                rule_covers(rule, paths[i]) && !policy_unhides(policy, rule, host) &&
                (rule > file->rule || rule->glob || !path_under(file->host, rule->path)))
                return true;
    }
    return false;
}

/* Dotfiles are often links, so those are followed that no step could have made. */
static bool is_safe_way(const struct state_sync *self, const struct resolved *found)
{
    string_list unsafe = {0};

    if (self->spec->states.workspace)
        list_push(&unsafe, self->spec->states.workspace);
    list_append(&unsafe, &self->spec->writable);
    return !written_link(found, &unsafe) &&
           !path_under(found->path, resolve_loosely(folder_state()));
}

/* JavaScript writes half of a cut emoji as such an escape, which jansson refuses. */
static void replace_surrogates(char *text)
{
    for (char *at = text; (at = strchr(at, '\\')) && at[1]; at += 2)
        if (strncasecmp(at + 1, "ud", 2) == 0 && at[3] >= '8' && strnlen(at, 6) == 6)
            mempcpy(at + 2, "fffd", 4);
}

struct seed {
    const struct buffer *content;
    const char *workspace;
};

/* ~/.claude.json keeps each project's prompts and servers under "projects", by its path. */
static bool answer_seed(const void *input, struct buffer *answer)
{
    const struct buffer *content = ((const struct seed *)input)->content;
    const char *workspace = ((const struct seed *)input)->workspace;
    json_auto_t *document = json_loadb(content->data, content->length, JSON_ALLOW_NUL, NULL);

    if (!document) {
        replace_surrogates(content->data);
        document = json_loadb(content->data, content->length, JSON_ALLOW_NUL, NULL);
    }
    json_t *projects = json_object_get(document, "projects"), *project;
    size_t before = json_object_size(projects);
    const char *path;
    void *next;

    json_object_foreach_safe(projects, next, path, project)
    {
        if (path[0] == '/' && !(workspace && path_under(path, workspace)))
            json_object_del(projects, path);
    }
    if (json_object_size(projects) == before) {
        buffer_add(answer, content->data, content->length);
        return document;
    }
    char *text = json_dumps(document, JSON_INDENT(2));
    buffer_add_string(answer, text ?: "{}");
    free(text);
    return true;
}

/* Returns -1 and errno: EBADMSG if it may list projects, and is not JSON. */
static int drop_other_projects(struct buffer *content, const char *workspace)
{
    if (buffer_string(content)[0] != '{' || !strstr(content->data, "\"projects\""))
        return 0;
    BUFFER(whole, 0);
    whole = *content;
    *content = (struct buffer){.limit = whole.limit};
    const struct seed seed = {&whole, workspace};
    return confined_run(&(struct confined){.work = answer_seed, .input = &seed}, content);
}

/* The record is the copy's digest and the host's stamp, so an unchanged seed is not even read. */
static int seed_file(const struct state_sync *self, const struct resolved *found, const char *name)
{
    const struct stat *status = &found->status;
    const char *agreed = recall(self, name);
    const char *stamp =
        arena_format(" %ju %jd %jd.%ld", (uintmax_t)status->st_ino, (intmax_t)status->st_size,
                     (intmax_t)status->st_ctim.tv_sec, status->st_ctim.tv_nsec);
    VERSION(host, MOST_SEED_BYTES);
    VERSION(copy, MOST_SEED_BYTES);

    if (strstr(agreed, stamp))
        return 0;
    version_read(&copy, self->store, path_join(STATE_FILES, name));
    const struct version last = {.digest = arena_slice(agreed, strcspn(agreed, " "))};
    if (copy.state != VERSION_ABSENT && !version_equal(&copy, &last))
        return 0;
    version_read(&host, AT_FDCWD, found->path);
    if (host.state != VERSION_PRESENT) {
        say("%s was left out of the agent's state: it is unreadable, or over 32 MiB", found->path);
        return 0;
    }
    if (drop_other_projects(&host.content, self->spec->states.workspace) < 0) {
        if (errno != EBADMSG)
            return -1;
        say("%s was left out of the agent's state: it lists projects, and is not valid JSON",
            found->path);
        return 0;
    }
    if (put_copy(self, name, &host.content, 0600 | (status->st_mode & S_IXUSR)) < 0)
        return errno == ELOOP || errno == ENOTDIR || errno == EACCES ? 0 : -1; /* a step's doing */
    return record(self, name, arena_format("%s%s", version_digest(&host), stamp));
}

static bool has_own_rule(const struct state_sync *self, const char *name)
{
    list_each (file, &self->spec->states.files)
        if (file != self->file && strcmp(file->store, self->file->store) == 0 &&
            strcmp(file->name, name) == 0)
            return true;
    return false;
}

static int seed(struct state_sync *self, const char *host, const char *name, int depth)
{
    struct resolved found;

    if (is_hidden(self, host, name))
        return remove_copy(self, name);
    if (resolve(host, &found) < 0 || has_own_rule(self, name))
        return 0;
    if (depth > MOST_DEPTH) {
        self->is_too_deep = true;
        return 0;
    }
    if (!is_safe_way(self, &found)) {
        say("%s was left out of the agent's state: a step could have made a link on the way", host);
        return 0;
    }
    if (!S_ISDIR(found.status.st_mode))
        return S_ISREG(found.status.st_mode) ? seed_file(self, &found, name) : 0;

    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, found.path);
    dir_each (entry, dir) {
        if (strcmp(entry->d_name, ".git") == 0)
            continue;
        if (++self->seen > MOST_SEED_FILES)
            return 0;
        if (seed(self, path_join(host, entry->d_name), path_join(name, entry->d_name), depth + 1) <
            0)
            return -1;
    }
    return 0;
}

/* The rule's last name is a pattern for the names in its folder. */
static int seed_matches(struct state_sync *self)
{
    const struct state_file *pattern = self->file;
    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, resolve_loosely(path_parent(pattern->host)));
    const size_t folder_length = strlen(pattern->name) - strlen(pattern->rule->glob);

    dir_each (entry, dir) {
        if (!glob_matches(pattern->rule->glob, entry->d_name) || ++self->seen > MOST_SEED_FILES)
            continue;
        const struct state_file file = {
            pattern->rule, path_join(path_parent(pattern->host), entry->d_name),
            path_join(path_parent(pattern->inside), entry->d_name), pattern->store,
            arena_format("%.*s%s", (int)folder_length, pattern->name, entry->d_name)};
        self->file = &file;
        int result = seed(self, file.host, file.name, 0);
        self->file = pattern;
        if (result < 0)
            return -1;
    }
    return 0;
}

/* Some formats of credentials can name a program that supplies the token. */
static bool names_program(json_t *value)
{
    static const char *const words[] = {"command", "executable", "helper", "credential_source"};
    const char *key;
    json_t *member;
    size_t index;

    json_object_foreach(value, key, member)
    {
        for (size_t i = 0; i < COUNT(words); i++)
            if (strcasestr(key, words[i]))
                return true;
        if (names_program(member))
            return true;
    }
    json_array_foreach(value, index, member)
    {
        if (names_program(member))
            return true;
    }
    return false;
}

static bool answer_login(const void *input, struct buffer *answer)
{
    const struct buffer *login = input;
    json_auto_t *document =
        json_loadb(buffer_string(login), login->length, JSON_REJECT_DUPLICATES, NULL);

    buffer_add_string(answer, names_program(document) ? "!" : "");
    return json_object_size(document);
}

/* Sets `why` if the copy must stay inside. Returns -1 and errno if that cannot be told. */
static int judge_login(const struct version *copy, const char **why)
{
    const struct confined job = {.work = answer_login, .input = &copy->content};
    BUFFER(answer, 1);

    if (copy->state != VERSION_PRESENT)
        *why = "the step's is not a plain file of at most 64 KiB";
    else if (confined_run(&job, &answer) == 0)
        *why = answer.length ? "the step's names a program to run" : NULL;
    else if (errno == EBADMSG)
        *why = "the step's is not a JSON object with a login in it";
    else
        return -1;
    return 0;
}

/* Returns why not, or NULL. */
static const char *write_back(const char *path, const struct version *agreed,
                              const struct buffer *login)
{
    const struct stat like = {.st_uid = (uid_t)-1, .st_gid = (gid_t)-1, .st_mode = 0600};

    folder_make(path_parent(path));
    if (pair_replace_host(path, login, &like, -1, agreed) == 0)
        return NULL;
    return errno == ESTALE ? HOST_CHANGED : strerror(errno);
}

static int take_login(const struct state_sync *self, const struct version *host)
{
    const char *name = self->file->name;

    if (host->state == VERSION_ABSENT)
        return remove_copy(self, name);
    if (put_copy(self, name, &host->content, 0600) < 0)
        return -1;
    return record(self, name, version_digest(host));
}

static const char *objection_of_host(const struct state_sync *self)
{
    const char *path = self->file->host;
    struct stat status;

    list_each (rule, &self->spec->states.policy->paths)
        if (rule->kind == PATH_GUARD && !rule->origin.is_default &&
            (rule_covers(rule, path) || rule_covers(rule, resolve_loosely(path))))
            return "it is guarded";
    return lstat(path, &status) == 0 && S_ISLNK(status.st_mode) ? "the host's is a link" : NULL;
}

static void read_host_login(const struct state_sync *self, struct resolved *found,
                            struct version *host)
{
    resolve(self->file->host, found);
    if (is_safe_way(self, found))
        version_read(host, AT_FDCWD, found->path);
}

/* Given the host's old access token, an agent that asks for fewer scopes would refresh for ever. */
static void keep_narrowed(struct state_sync self, const struct version *host,
                          const struct version *copy)
{
    OWNED_FD store = open(self.file->store, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    self.store = store;
    if (flock(store, LOCK_EX | LOCK_NB) == 0 &&
        put_copy(&self, self.file->name, &copy->content, 0600) == 0)
        record(&self, self.file->name, version_digest(host));
}

int state_file_refresh(const struct spec *spec, const struct state_file *file,
                       const struct refresh *refresh)
{
    const struct state_sync self = {.spec = spec, .file = file, .store = -1};
    struct resolved found;
    VERSION(host, MOST_LOGIN_BYTES);
    VERSION(new, MOST_LOGIN_BYTES);
    VERSION(copy, MOST_LOGIN_BYTES);

    if (is_hidden(&self, file->host, file->name))
        return 0;
    read_host_login(&self, &found, &host);
    if (host.state != VERSION_PRESENT)
        return 0;
    if (oauth_refresh(&host.content, refresh->request, refresh->response, &new.content,
                      &copy.content) < 0)
        return errno == EBADMSG ? 0 : -1;
    const char *why = objection_of_host(&self);
    if (why) {
        say("the refreshed login %s was not written back: %s", file->host, why);
        return 0;
    }
    if (write_back(found.path, &host, &new.content))
        return -1;
    new.state = copy.state = VERSION_PRESENT;
    if (!version_equal(&new, &copy))
        keep_narrowed(self, &new, &copy);
    return 0;
}

/* After a refresh the agent saves the same tokens as sbx did, in its own way. That is no news. */
static bool is_news(const struct state_file *file, enum moment moment, const struct version *host,
                    const struct version *copy)
{
    return !file->rule->refresh ||
           (moment == AFTER_STEP && !oauth_has_tokens_of(&host->content, &copy->content));
}

/* `why` is set if a change of the step's did not reach the host. */
static int sync_login(const struct state_sync *self, enum moment moment, const char **why)
{
    const struct state_file *file = self->file;
    struct resolved found;
    VERSION(host, MOST_LOGIN_BYTES);
    VERSION(copy, MOST_LOGIN_BYTES);

    if (is_hidden(self, file->host, file->name))
        return moment == BEFORE_STEP ? remove_copy(self, file->name) : 0;
    read_host_login(self, &found, &host);
    if (host.state == VERSION_UNREADABLE) {
        *why = "the host's is not a plain file of at most 64 KiB, or a step could have made a link "
               "on the way to it";
        return 0;
    }
    version_read(&copy, self->store, path_join(STATE_FILES, file->name));
    const struct version agreed = {.digest = recall(self, file->name)};
    const enum pair_state state = pair_compare(&host, &copy, &agreed);
    /* A step that removes its copy does not log the user out. */
    const bool has_copy = copy.state != VERSION_ABSENT;

    if (state == PAIR_ALIKE)
        return version_equal(&host, &agreed) ? 0 : record(self, file->name, version_digest(&host));
    if (state != PAIR_STEP_CHANGED) {
        *why = state == PAIR_CONFLICT && has_copy && is_news(file, moment, &host, &copy)
                   ? HOST_CHANGED
                   : NULL;
        return take_login(self, &host);
    }
    if (file->rule->refresh && moment == DURING_STEP)
        return 0;
    /* The copy may hold the only token that still works, so a failure leaves it as it is. */
    if (has_copy && judge_login(&copy, why) < 0)
        return -1;
    if (has_copy && !*why && file->rule->refresh) {
        *why = is_news(file, moment, &host, &copy) ? NOT_A_REFRESH : NULL;
        return 0;
    }
    if (has_copy && !*why) {
        *why = objection_of_host(self) ?: write_back(found.path, &agreed, &copy.content);
        return *why ? 0 : record(self, file->name, version_digest(&copy));
    }
    /* A step that runs may be halfway through saving it. */
    return moment == BEFORE_STEP ? take_login(self, &host) : 0;
}

int state_file_sync(const struct spec *spec, const struct state_file *file, enum moment moment)
{
    OWNED_FD store = open(file->store, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct state_sync self = {spec, file, store, 0, false};
    const char *why = NULL;

    /* With no folder, a later rule has taken the state's place. */
    if (store < 0)
        return errno == ENOENT ? 0 : -1;
    if (TEMP_FAILURE_RETRY(flock(store, moment == DURING_STEP ? LOCK_EX | LOCK_NB : LOCK_EX)) < 0)
        return -1;
    /* A step can close its folder, which would otherwise keep the next one from starting. */
    if (moment == BEFORE_STEP && fchmodat(store, STATE_FILES, 0700, 0) < 0)
        return -1;
    int result = file->rule->kind == PATH_LOGIN ? sync_login(&self, moment, &why)
                 : file->rule->glob             ? seed_matches(&self)
                                                : seed(&self, file->host, file->name, 0);
    if (self.seen > MOST_SEED_FILES)
        say("only %d files of %s were seeded (grant it with `read` instead)", MOST_SEED_FILES,
            file->host);
    if (self.is_too_deep)
        say("only %d levels of %s were seeded (grant it with `read` instead)", MOST_DEPTH,
            file->host);
    if (why && moment == AFTER_STEP)
        say("the login %s was not written back: %s", file->host, why);
    return result;
}
