#include "learn/grants.h"

#include "audit/advice.h"
#include "guard/baseline.h"
#include "net/dial/route.h"
#include "plan/access.h"
#include "policy/describe.h"
#include "util/dir.h"
#include "util/escape.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/words.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

enum {
    MOST_COPY_BYTES = 64 << 20,
    MOST_ENTRIES = 200000, /* that are searched for credentials */
    LINK_COST = 10,        /* in entries: a link is compared with every known store */
    MOST_DEPTH = 64,
    READS_FOR_A_FOLDER = 3,
    COMMENT_COLUMN = 40,
    MOST_COMMENT_BYTES = 200,
};

static bool can_use_scratch(const char *path)
{
    struct stat status;

    if (stat(path, &status) < 0)
        return false;
    /* An overlay cannot copy up what has an owner that the step's namespace does not map. */
    if (S_ISDIR(status.st_mode))
        return geteuid() == 0 || (status.st_uid == geteuid() && status.st_gid == getegid());
    return S_ISREG(status.st_mode) && status.st_size < MOST_COPY_BYTES && access(path, R_OK) == 0;
}

static int copy_file(const char *from, const struct stat *status, const char *to)
{
    BUFFER(content, MOST_COPY_BYTES);

    if (file_read(AT_FDCWD, from, &content) < 0 ||
        file_replace(AT_FDCWD, to, buffer_string(&content), content.length) < 0)
        return -1;
    if (file_copy_owner(AT_FDCWD, to, status) < 0)
        return -1;
    return chmod(to, (status->st_mode & ACCESSPERMS) | S_IWUSR);
}

int grants_use_scratch(const grant_list *grants, const char *copies, grant_list *out,
                       struct error *error)
{
    list_each (grant, grants) {
        struct grant safe = *grant;
        struct stat status;
        if (grant->key != key_named("write") || grant->is_real) {
            list_push(out, safe);
            continue;
        }
        if (stat(grant->value, &status) < 0)
            return fail_errno(error, "cannot try out a write to %s", grant->value);
        if (S_ISDIR(status.st_mode))
            safe.key = key_named("scratch");
        else if (copy_file(grant->value, &status,
                           safe.copy = arena_format("%s/%zu", copies, out->count)) < 0)
            return fail_errno(error, "cannot copy %s to %s", grant->value, copies);
        list_push(out, safe);
    }
    return 0;
}

struct search {
    const char *skipped;
    size_t spent;
    char objection[PATH_MAX + 64];
};

/* Returns whether there is an objection. */
static bool search_folder(struct search *search, const char *folder, int depth)
{
    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, folder);

    /* A step could still open the names that it guesses there. */
    if (!dir && access(path_join(folder, "."), X_OK) == 0)
        snprintf(search->objection, sizeof search->objection,
                 "%s cannot be searched for credentials", folder);
    for (const struct dirent *entry; dir && !*search->objection && (entry = dir_next(dir));) {
        ARENA_SCOPE;
        const char *path = path_join(folder, entry->d_name);
        int type = dir_entry_type(dir, entry);
        search->spent += type == DT_LNK ? LINK_COST : 1;
        if (search->spent > MOST_ENTRIES || depth > MOST_DEPTH)
            strcpy(search->objection, "it is too large to search for credentials");
        else if (type == DT_LNK ? advice_credentials(path) != CREDENTIALS_NONE
                                : advice_is_named_as_store(path))
            snprintf(search->objection, sizeof search->objection,
                     "WARNING: it holds credentials, such as %s", path);
        else if (type == DT_DIR && strcmp(path, search->skipped) != 0)
            search_folder(search, path, depth + 1);
    }
    return *search->objection;
}

/* Why a folder is not to be granted whole and unasked, or NULL. `skipped` is not searched. */
static const char *object_to_contents(const char *folder, const char *skipped)
{
    struct search search = {.skipped = skipped};

    return search_folder(&search, resolve_loosely(folder), 0) ? arena_string(search.objection)
                                                              : NULL;
}

static bool has_dot_file(const char *folder)
{
    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, resolve_loosely(folder));

    dir_each (entry, dir)
        if (entry->d_name[0] == '.')
            return true;
    return false;
}

static bool is_path(const struct grant *grant)
{
    return grant->key->type == KEY_PATH || grant->key->type == KEY_GLOB;
}

static bool is(const struct grant *grant, enum path_kind kind)
{
    return is_path(grant) && grant->key->variant == kind;
}

/* Undoes advice_quote(). */
static const char *unquoted(const char *word)
{
    char *plain = arena_alloc(strlen(word) + 1), *end = plain;

    for (bool in_quotes = false; *word; word++) {
        if (*word == '\'')
            in_quotes = !in_quotes;
        else
            *end++ = *word == '\\' && !in_quotes && word[1] ? *++word : *word;
    }
    return plain;
}

static const char *with_tilde(const char *path)
{
    const char *home = folder_home(), *rest = home[1] ? path_under(path, home) : NULL;

    return rest ? path_join("~", rest) : path;
}

bool grant_from_denial(const char *target, const char *fix, struct grant *grant)
{
    static const struct {
        const char *key, *verb;
    } learnable[] = {
        {"allow", "connects to"},   {"read", "reads"},         {"write", "writes"},
        {"unguard", "writes"},      {"socket", "connects to"}, {"device", "opens"},
        {"allow-syscall", "calls"},
    };
    struct stat status;

    for (size_t i = 0; fix && i < COUNT(learnable); i++) {
        const char *value = after_prefix(fix, arena_format("--%s ", learnable[i].key));
        if (!value)
            continue;
        const char *comment =
            arena_format("%s %s", learnable[i].verb, *target == '/' ? with_tilde(target) : target);
        *grant = (struct grant){key_named(learnable[i].key), unquoted(value), .comment = comment};
        /* The step chose this text, and it must stay one value on one line. */
        if (strcmp(escape_text(grant->value), grant->value) != 0)
            return false;
        if (!is_path(grant))
            return !strpbrk(grant->value, " ,*/$#;\"");
        grant->is_real = is(grant, PATH_WRITE) && !can_use_scratch(grant->value);
        return *grant->value == '/' &&
               (is(grant, PATH_UNGUARD) || stat(grant->value, &status) == 0);
    }
    return false;
}

const char *grant_flag(const struct grant *grant)
{
    return arena_format("--%s %s", grant->key->flag, advice_quote(grant->value));
}

/* A dot in the name of the home folder, or of one above it, says nothing of what lies in it. */
static bool is_dot_path(const char *path)
{
    const char *rest =
        path_under(path, folder_home()) ?: path_under(path, resolve_loosely(folder_home()));

    return strstr(rest ? arena_format("/%s", rest) : path, "/.");
}

/* Such a rule leaves no mount where nothing is granted yet, and a later grant would beat it. */
static bool is_restricted(const struct policy *policy, const struct grant *grant)
{
    const char *path = resolve_loosely(grant->value);

    list_each (rule, &policy->paths)
        if ((rule->kind == PATH_HIDE || rule->kind == PATH_MASK ||
             (rule->kind == PATH_GUARD && is(grant, PATH_WRITE))) &&
            baseline_rule_covers(rule, path))
            return true;
    return false;
}

static const char *object_to_path(const struct starting_point *start, const struct grant *grant)
{
    struct advice advice = advice_for(grant->value, WANT_READ, OBSTACLE_ABSENT);
    struct path_access reach;

    if (advice.credential)
        return advice.warning;
    if (!is(grant, PATH_READ) && !is(grant, PATH_WRITE))
        return is(grant, PATH_UNGUARD) ? "it is guarded" : "it is no ordinary file";
    if (is_dot_path(grant->value) || is_dot_path(resolve_loosely(grant->value)))
        return "it is a dot path";
    if (!advice.flag ||
        path_access_of(&start->policy, &start->workspace, &start->spec,
                       resolve_loosely(grant->value), &reach, &(struct error){0}) < 0)
        return "it is no ordinary path";
    const struct mount *mount = reach.mount;
    if (mount->kind == MOUNT_PRIVATE && strcmp(mount->path, reach.path) == 0)
        return "the step has its own";
    if (mount->kind == MOUNT_HIDDEN || mount->kind == MOUNT_GUARD ||
        is_restricted(&start->policy, grant) || mount_is_by_rule(mount))
        return "a rule restricts it";
    return object_to_contents(grant->value, start->workspace.path);
}

/* The advice for a name that leads to this machine, or to a metadata service, is that address. */
static const char *object_to_host(const char *host)
{
    OWNED_FD netlink = -1;
    struct target target;

    if (target_parse(host, strlen(host), 443, &target, &(struct error){0}) < 0)
        return "it is not one host";
    if (*target.name)
        return NULL;
    struct address_class class = address_classify(&target.address);
    if (class.reach == REACH_GUARDED)
        return arena_format("it is %s", class.name);
    return route_is_local(&netlink, &target.address) ? "it is an address of this machine" : NULL;
}

const char *grant_objection(const struct starting_point *start, const struct grant *grant)
{
    if (is_path(grant))
        return object_to_path(start, grant);
    return grant->key->type == KEY_HOSTS ? object_to_host(grant->value)
                                         : "it opens more of the kernel";
}

static bool covers(const struct grant *wide, const struct grant *narrow)
{
    if (wide->key == narrow->key && strcmp(wide->value, narrow->value) == 0)
        return true;
    /* A link beneath a granted folder may lead out of it. */
    return (is(narrow, PATH_READ) || is(narrow, PATH_WRITE)) &&
           (is(wide, PATH_WRITE) || wide->key == narrow->key) &&
           path_under(narrow->value, wide->value) &&
           path_under(resolve_loosely(narrow->value), resolve_loosely(wide->value));
}

bool grants_cover(const grant_list *grants, const struct grant *grant)
{
    list_each (had, grants)
        if (covers(had, grant))
            return true;
    return false;
}

void grants_add(grant_list *grants, struct grant grant)
{
    list_keep(had, grants, !covers(&grant, had));
    list_push(grants, grant);
}

bool grants_suggest_folder(const struct starting_point *start, const grant_list *grants,
                           const struct grant *grant, struct grant *folder)
{
    size_t reads = 0;

    if (!is(grant, PATH_READ))
        return false;
    const char *parent = path_parent(grant->value);
    list_each (had, grants)
        reads += is(had, PATH_READ) && strcmp(path_parent(had->value), parent) == 0;
    const char *comment = arena_format("reads %s and others here", path_name(grant->value));
    *folder = (struct grant){grant->key, parent, .comment = comment};
    /* The command did not ask for the rest of the folder, so that must look harmless. */
    return reads >= READS_FOR_A_FOLDER && !path_under(start->workspace.path, parent) &&
           !has_dot_file(parent) && !grant_objection(start, folder);
}

struct line {
    const struct key *key;
    const char *value, *comment;
};

typedef LIST(struct line) line_list;

/* So that the profile serves another user, or this one on another machine. */
static const char *portable(const struct description *setting)
{
    const char *home = folder_home(), *typed = setting->typed;
    int before = (int)strspn(typed, "?\"");

    return setting->path && home[1] && path_under(typed + before, home) &&
                   typed[before + strlen(home)]
               ? arena_format("%.*s~%s", before, typed, typed + before + strlen(home))
               : typed;
}

static void add_lines(const struct policy *policy, const char *comment, line_list *lines)
{
    descriptions settings = describe_policy(policy);

    list_each (setting, &settings)
        list_push(lines, (struct line){setting->key, portable(setting), comment});
}

static int add_given(const struct starting_point *start, line_list *lines, struct error *error)
{
    static const char comment[] = "given on the command line";
    const char *cwd = start->workspace.cwd;
    struct policy flags = {0};

    list_each (word, &start->given.profiles) {
        const char *name = source_is_path(*word) ? path_clean(path_join(cwd, *word)) : *word;
        list_push(lines, (struct line){key_named("include"), describe_quoted(name), comment});
    }
    list_each (flag, &start->given.flags)
        if (setting_apply(flag, cwd, &flags, error) < 0)
            return fail_within(error, "%s: ", flag->origin.file);
    if (flags.workspace_origin.file)
        return fail(error,
                    "learning stages the workspace, unless a profile restricts it: leave out %s",
                    flags.workspace_origin.file);
    if (flags.upstream && strchr(flags.upstream, '@'))
        return fail(error, "--upstream would put a password in the profile (set HTTPS_PROXY)");
    if (flags.secrets.count)
        return fail(error, "learning writes no secret: put it in a profile, and name that with -p");
    add_lines(&flags, comment, lines);
    return 0;
}

static void add_grant(const struct grant *grant, line_list *lines)
{
    struct policy one = {0};

    if (!is_path(grant)) {
        list_push(lines, (struct line){grant->key, grant->value, grant->comment});
        return;
    }
    list_push(&one.paths,
              (struct path_rule){(enum path_kind)grant->key->variant, grant->copy ?: grant->value,
                                 .target = grant->copy ? grant->value : NULL});
    add_lines(&one, grant->comment, lines);
}

static const char *as_comment(const char *text)
{
    return escape_text(strlen(text) > MOST_COMMENT_BYTES
                           ? arena_format("%.*s...", MOST_COMMENT_BYTES, text)
                           : text);
}

static void write_section(const line_list *lines, const char *section, struct buffer *out)
{
    bool is_open = false;

    list_each (line, lines) {
        if (strcmp(line->key->section, section) != 0)
            continue;
        if (!is_open)
            buffer_add_string(out, *section ? arena_format("\n[%s]\n", section) : "\n");
        is_open = true;
        buffer_format(out, "%-*s # %s\n", COMMENT_COLUMN,
                      arena_format("%s = %s", line->key->name, line->value),
                      as_comment(line->comment));
    }
}

const char *grants_profile(const struct starting_point *start, const grant_list *grants,
                           char *const *command, struct error *error)
{
    const char *typed = "";
    line_list lines = {0};
    BUFFER(out, SIZE_MAX / 2);

    if (add_given(start, &lines, error) < 0)
        return NULL;
    list_each (grant, grants)
        add_grant(grant, &lines);
    for (; *command && strlen(typed) <= MOST_COMMENT_BYTES; command++)
        typed = arena_format("%s %s", typed, advice_quote(*command));
    buffer_format(&out, "# Learned by `sbx policy learn` from:%s\n", as_comment(typed));
    if (!lines.count)
        buffer_add_string(&out, "# It passes under the default, and needs nothing more.\n");
    for (size_t i = 0; i < key_count; i++)
        if (i == 0 || strcmp(keys[i].section, keys[i - 1].section) != 0)
            write_section(&lines, keys[i].section, &out);
    if (!out.full)
        return buffer_keep(&out);
    error_set(error, "out of memory for the profile");
    return NULL;
}
