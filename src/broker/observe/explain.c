/*
 * --explain: reports the paths and system calls that sbx has refused a step, as denials. Programs
 * try many paths that they do well without, so rules of thumb rate how much each was needed. A sure
 * finding is reported at once. A guess waits for the command's end, and mostly for its failure.
 */
#include "audit/advice.h"
#include "broker/observe/local_ports.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/remedy.h"
#include "util/resolve.h"
#include "util/say.h"
#include "util/words.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <unistd.h>

enum need {
    NEED_NONE,
    NEED_PERHAPS, /* worth saying only if the step fails */
    NEED_LIKELY,  /* unless the step goes on to make the path */
    NEED_SURE,
};

/* Each finding tells that a path exists on the host, so a step gets only so many. */
enum {
    MOST_SURE = 100,
    MOST_GUESSES = 64,
    MOST_GUESSES_SAID = 10,
};

/* Its strings are on the heap, since arena memory lasts only for one call. */
struct finding {
    struct refusal refusal;
    enum need need;
    bool was_missing;
    uint16_t port;       /* of localhost, if that is the target */
    unsigned unrecorded; /* how often it has happened since it was last passed on */
};

struct explainer {
    struct observer observer;
    const struct listener *listener;
    struct finding sure[MOST_SURE],
        guesses[MOST_GUESSES]; /* the guesses are the latest, in order */
    size_t sure_count, guess_count;
    bool is_full;
};

/* Patterns, between spaces, of paths or their folders that tools try on every start. */
static const char home_defaults[] =
    ".bashrc .bash_* .profile .zsh* .zprofile .zlogin .inputrc .terminfo .*_history .lesshst "
    ".gitconfig .config/git .netrc .curlrc .wgetrc .npmrc .npm .node_modules .node_libraries "
    ".yarnrc* .config/pnpm .config/pip .pip .pydistutils.cfg .local/lib/python* .condarc "
    ".config/uv .cargo .rustup .config/go .gemrc .gem .bundle .m2 .gradle .ccache .config/ccache "
    ".local/share/mime .config/fontconfig .fonts* .editorconfig";

/* Most of ~/.cache only saves time. These folders hold what a tool has installed, and needs. */
static const char installed_in_cache[] =
    ".cache/pre-commit .cache/ms-playwright* .cache/node/corepack .cache/puppeteer .cache/Cypress "
    ".cache/prisma .cache/electron .cache/node-gyp .cache/pypoetry/virtualenvs .cache/selenium "
    ".cache/huggingface .cache/torch";

static const char system_defaults[] =
    "*/__pycache__ /run/nscd /run/systemd /dev/log /var/cache /var/lib/sss /var/lib/locales "
    "/var/db /run/utmp /run/mount /var/log/?tmp /tmp/node-compile-cache /tmp/hsperfdata_* "
    "/tmp/v8-compile-cache-*";

/* What tools seek in each folder above the current one. */
static const char project_markers[] =
    ".* HEAD node_modules package.json package-lock.json pnpm-workspace.yaml yarn.lock "
    "[jt]sconfig.json Cargo.toml rust-toolchain* rustfmt.toml clippy.toml go.mod go.work "
    "pyproject.toml setup.cfg setup.py tox.ini pytest.ini conftest.py uv.toml Gemfile";

/* Writes that their programs can do without. */
static const char optional_writes[] = "*/.git/index.lock */.pytest_cache */.mypy_cache";

/* Newer ways to do what an older call does, and sockets that libraries try in passing. */
static const char optional_calls[] =
    "socket socketpair *xattrat file_?etattr statmount listmount open_tree* process_madvise "
    "process_mrelease memfd_secret *_pages set_mempolicy_home_node lsm_* userfaultfd";

static bool matches(const char *patterns, const char *text)
{
    each_word (pattern, patterns, " ")
        if (text && fnmatch(pattern, text, FNM_LEADING_DIR) == 0)
            return true;
    return false;
}

static bool is_name_byte(char byte)
{
    return isalnum((unsigned char)byte) || is_in(byte, "._-/");
}

enum mention {
    MENTION_NONE,
    MENTION_WITHIN, /* an argument, such as a script */
    MENTION_WHOLE,
};

static enum mention find_mention(const char *line, size_t size, const char *part)
{
    const char *end = line + size;
    size_t length = strlen(part);

    for (const char *at = line; (at = memmem(at, (size_t)(end - at), part, length)); at++)
        if (!is_name_byte(at[length]) && (at == line || !is_name_byte(at[-1])))
            return !at[length] && at > line && !at[-1] ? MENTION_WHOLE : MENTION_WITHIN;
    return MENTION_NONE;
}

/* What a process was told to use, it does not merely probe for. */
static enum mention mention_of(const struct path_access *event, const char *in_home)
{
    char line[16384] = "";

    if (event->is_command)
        return strchr(event->typed, '/') ? MENTION_WHOLE : MENTION_NONE;
    OWNED_FD fd = open(thread_path(event->call->thread, "cmdline").text, O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? -1 : read(fd, line, sizeof line - 1);
    if (size <= 0 || !event->typed[0])
        return MENTION_NONE;
    enum mention mention = find_mention(line, (size_t)size, event->typed);
    return mention || !in_home ? mention
                               : find_mention(line, (size_t)size, arena_format("~/%s", in_home));
}

static bool is_home_default(const char *in_home)
{
    return matches(home_defaults, in_home) ||
           (matches(".cache", in_home) && !matches(installed_in_cache, in_home));
}

static bool is_search(const struct path_access *event, const string_list *folders)
{
    if (event->is_command)
        return true;
    list_each (folder, folders)
        if (event->typed[0] == '/' && strcmp(path_clean(path_parent(event->typed)), *folder) == 0)
            return true;
    return false;
}

static enum need rate_access(const struct path_access *event)
{
    const struct listener *listener = event->call->listener;
    const struct path_info *file = &event->file;
    const char *home = resolve_loosely(listener->spec->home),
               *in_home = path_under(file->path, home);
    bool writes = event->kind & ACCESS_WRITES;
    string_list folders = access_search_path(listener);

    /* `mkdir -p` may start from either end, and goes on to make the folders above. */
    if (event->call->operation == OP_MKDIR && !file->is_read_only)
        return NEED_PERHAPS;
    enum mention mention = mention_of(event, in_home);
    if (mention && event->kind == ACCESS_STAT && !file->is_stand_in)
        return mention == MENTION_WHOLE ? NEED_LIKELY : NEED_PERHAPS;
    if (mention)
        return NEED_SURE;
    if (!writes && is_search(event, &folders))
        return access_search_finds(listener, &folders, path_name(event->typed)) ? NEED_NONE
                                                                                : NEED_PERHAPS;
    if (matches(system_defaults, file->path))
        return NEED_NONE;
    if (is_home_default(in_home))
        return writes && file->is_read_only ? NEED_PERHAPS : NEED_NONE;
    if (!writes && in_home && in_home[0] == '.')
        return event->kind != ACCESS_STAT && advice_credentials(file->path) == CREDENTIALS_HERE
                   ? NEED_SURE
                   : NEED_PERHAPS;
    if (!writes && !file->is_stand_in && path_under(listener->spec->start, file->reached) &&
        matches(project_markers, path_under(file->path, file->reached)))
        return NEED_NONE;
    if (event->kind == ACCESS_STAT || (in_home && in_home[0] == '.' && !file->is_read_only) ||
        matches(optional_writes, file->path) || !cause_is_only_sbx(event))
        return NEED_PERHAPS;
    return NEED_SURE;
}

static const char *copy_of(const char *text)
{
    return text ? strdup(text) : NULL;
}

static void forget(struct finding *finding)
{
    free((char *)finding->refusal.target);
    free((char *)finding->refusal.why);
    free((char *)finding->refusal.fix);
}

static struct finding *find(struct finding *findings, size_t count, const char *kind,
                            const char *target)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(findings[i].refusal.target, target) == 0 &&
            strcmp(findings[i].refusal.kind, kind) == 0)
            return &findings[i];
    return NULL;
}

/* Returns whether there is no more to do about it. */
static bool count_again(struct explainer *self, enum need need, const char *kind,
                        const char *target)
{
    struct finding *known = find(self->sure, self->sure_count, kind, target);
    struct finding *guess = find(self->guesses, self->guess_count, kind, target);

    if (known)
        known->unrecorded += need == NEED_SURE;
    if (guess && need > guess->need)
        guess->need = need;
    return known || need == NEED_NONE || self->is_full || (guess && need != NEED_SURE);
}

static void keep(struct explainer *self, enum need need, struct refusal refusal, bool was_missing,
                 uint16_t port)
{
    const char *box = self->listener->box;

    if (box && refusal.fix && !port && !remedy_profile())
        refusal.why = reasons_join(refusal.why, arena_format("first run `sbx box stop %s`", box));
    struct finding finding = {{refusal.kind, copy_of(refusal.target), copy_of(refusal.why),
                               copy_of(refusal.fix), refusal.credential},
                              need,
                              was_missing,
                              port,
                              1};

    /* A flag must not be said without its warning. */
    if (!finding.refusal.target || (refusal.why && !finding.refusal.why)) {
        forget(&finding);
    } else if (need != NEED_SURE) {
        if (self->guess_count == MOST_GUESSES) {
            forget(self->guesses);
            memmove(self->guesses, self->guesses + 1, --self->guess_count * sizeof finding);
        }
        self->guesses[self->guess_count++] = finding;
    } else if (self->sure_count < MOST_SURE) {
        self->sure[self->sure_count++] = finding;
    } else {
        forget(&finding);
        self->is_full = true;
    }
}

static void keep_access(struct explainer *self, enum need need, const struct path_access *event)
{
    if (!count_again(self, need, cause_denial_kind(event), event->file.path))
        keep(self, need, cause_of_access(event), !event->file.exists, 0);
}

static void consider(struct explainer *self, const struct path_access *event)
{
    if (!self->is_full && cause_is_sbx(event))
        keep_access(self, rate_access(event), event);
}

/* It is no sure finding, since a step may be waiting for a server of its own to start. */
void explain_port(struct observer *explainer, uint16_t port)
{
    struct explainer *self = OWNER_OF(explainer, struct explainer, observer);
    ARENA_SCOPE;

    if (!port || !local_port_is_missed(self->listener, port))
        return;
    const struct refusal refusal = local_port_refusal(self->listener, port);
    if (refusal.target && !count_again(self, NEED_LIKELY, refusal.kind, refusal.target))
        keep(self, NEED_LIKELY, refusal, false, port);
}

static void connecting(struct observer *observer, const struct call *call)
{
    explain_port(observer, local_port_of(call));
}

/* The kernel opens a script's interpreter by itself. Returns false if there is none to look at. */
static bool find_interpreter(const struct path_access *script, struct path_access *event)
{
    const struct listener *listener = script->call->listener;
    OWNED_FD fd = listener_open_path(listener, script->file.path, READ_FLAGS);
    char head[256] = "";

    if (fd < 0 || pread(fd, head, sizeof head - 1, 0) < 3 || !after_prefix(head, "#!"))
        return false;
    const char *name = head + 2 + strspn(head + 2, " \t");
    *event = (struct path_access){.call = script->call,
                                  .kind = ACCESS_EXEC,
                                  .typed = arena_slice(name, strcspn(name, " \t\n"))};
    return name[0] == '/' && path_info_find(listener, event->typed, true, &event->file) == 0;
}

static void accessed(struct observer *observer, const struct path_access *event)
{
    struct explainer *self = OWNER_OF(observer, struct explainer, observer);
    struct path_access interpreter;

    if (event->kind != ACCESS_EXEC || !access_is_possible(event))
        consider(self, event);
    else if (find_interpreter(event, &interpreter))
        consider(self, &interpreter);
}

void explain_access(struct observer *explainer, const struct path_access *event, bool is_error)
{
    struct explainer *self = OWNER_OF(explainer, struct explainer, observer);
    const char *path = event->file.path, *home = resolve_loosely(self->listener->spec->home);
    struct path_access script = *event, interpreter;

    if (!is_error && (matches(system_defaults, path) || is_home_default(path_under(path, home))))
        return;
    /* A shell that misses an interpreter names the script. */
    script.kind = ACCESS_EXEC;
    if (is_error && event->kind == ACCESS_READ && access_is_possible(&script) &&
        find_interpreter(&script, &interpreter))
        event = &interpreter;
    if (cause_is_sbx(event))
        keep_access(self, NEED_PERHAPS, event);
}

/* What a private folder has now may be gone soon, and then stand for a hidden path. */
static bool is_done_with(const struct path_access *event)
{
    return !event->file.is_on_tmpfs && !cause_is_sbx(event);
}

static void refused(struct observer *observer, const struct call *call)
{
    struct explainer *self = OWNER_OF(observer, struct explainer, observer);
    ARENA_SCOPE;
    struct refusal refusal = cause_of_call(call);
    enum need need = matches(optional_calls, refusal.target) ? NEED_PERHAPS : NEED_SURE;

    if (self->listener->policy->explain == EXPLAIN_ERRORS)
        need = need == NEED_SURE ? NEED_PERHAPS : NEED_NONE;
    if (refusal.target && !count_again(self, need, refusal.kind, refusal.target))
        keep(self, need, refusal, false, 0);
}

static void record(const struct explainer *self, struct finding *finding)
{
    const struct refusal *refusal = &finding->refusal;

    for (; finding->unrecorded; finding->unrecorded--)
        (refusal->credential ? denial_record_credential : denial_record)(
            self->listener->denials, refusal->kind, refusal->target, refusal->why, refusal->fix);
}

static void flush(struct observer *observer)
{
    struct explainer *self = OWNER_OF(observer, struct explainer, observer);

    for (size_t i = 0; i < self->sure_count; i++)
        record(self, &self->sure[i]);
    if (self->is_full && observer->accesses) {
        say("explained %d refusals, and will explain no more in this step", MOST_SURE);
        observer->accesses = 0;
    }
}

/* It may have been said since, or the step may have made the path. */
static bool still_matters(struct explainer *self, const struct finding *guess)
{
    const struct refusal *refusal = &guess->refusal;
    struct path_info now;

    if (guess->port)
        return local_port_is_missed(self->listener, guess->port);
    for (size_t i = 0; i < self->sure_count; i++)
        if (strcmp(self->sure[i].refusal.target, refusal->target) == 0)
            return false;
    return !guess->was_missing || path_info_find(self->listener, refusal->target, true, &now) < 0 ||
           !now.exists;
}

/* What came last is likeliest to be why the step failed. */
static void command_ended(struct observer *observer, bool has_failed)
{
    struct explainer *self = OWNER_OF(observer, struct explainer, observer);
    size_t first = self->guess_count;

    /* It is too late to stop the step, and a guess must not take the place of its own status. */
    if (self->listener->policy->on_deny == ON_DENY_KILL || self->is_full)
        return;
    for (size_t chosen = 0; first && chosen < MOST_GUESSES_SAID;) {
        struct finding *guess = &self->guesses[--first];
        chosen += guess->unrecorded =
            (has_failed || guess->need >= NEED_LIKELY) && still_matters(self, guess);
    }
    while (first < self->guess_count)
        record(self, &self->guesses[first++]);
}

struct observer *explain_new(const struct listener *listener)
{
    const bool traps_paths = listener->policy->explain == EXPLAIN_YES;
    struct explainer *self = arena_alloc(sizeof *self);

    self->observer = (struct observer){.flag = "--explain",
                                       .accesses = traps_paths ? ACCESS_ANY : 0,
                                       .accessed = accessed,
                                       .is_done_with = is_done_with,
                                       .refused = refused,
                                       .connecting = connecting,
                                       .flush = flush,
                                       .command_ended = command_ended};
    self->listener = listener;
    return &self->observer;
}
