#include "box/export/credentials.h"

#include "backend/namespace/mount_points.h"
#include "secret/excerpt.h"
#include "secret/secrets.h"
#include "util/path.h"
#include "util/words.h"

#include <fnmatch.h>

/* From a home folder. Whatever these hold, it need not look like a secret. */
#define LOGINS                                                                                   \
    ".ssh/id_* .gnupg/private-keys* .gnupg/secring.gpg .password-store/* .pki/nssdb/key* "       \
    ".local/share/keyrings/* .local/share/python_keyring/* .git-credentials .netrc .pgpass "     \
    ".config/git/credentials .mylogin.cnf .vault-token .aws/credentials .aws/sso/* .aws/cli/* "  \
    ".azure/* .config/gcloud/* .kube/config .docker/config.json .config/containers/auth.json "   \
    ".config/gh/hosts.yml .config/hub .config/rclone/* .cargo/credentials* .gem/credentials "    \
    ".local/share/gem/credentials .local/share/uv/credentials/* .huggingface/token "             \
    ".cache/huggingface/token .cache/huggingface/stored_tokens .claude/.credentials.json "       \
    ".claude.json* .claude/.claude.json* .codex/auth.json .gemini/oauth_creds.json .Xauthority " \
    ".config/*/Cookies* .config/*/Login?Data* .mozilla/*/cookies.sqlite* .mozilla/*/key4.db "    \
    ".mozilla/*/logins.json"
/* Commands that were typed, tokens and all, and what agents were told. */
#define LOGS                                                                                \
    ".npm/_logs/* .local/share/fish/fish_history .claude/projects/* .claude/history.jsonl " \
    ".claude/shell-snapshots/* .codex/sessions/* .codex/history.jsonl .codex/log/* .gemini/tmp/*"
#define SYSTEM_LOGINS "etc/apt/auth.conf* etc/krb5.keytab"
/* Where a value under a secret name is a login, and not a line of somebody's program. */
#define HOME_SETTINGS \
    ".* .*/* .config/*/* .config/*/*/* .local/share/*/* .local/state/*/* .nuget/*/* .sbt/*/*"
#define SYSTEM_SETTINGS                                                           \
    "etc/environment etc/npmrc usr/etc/npmrc usr/local/etc/npmrc etc/apt/*.list " \
    "etc/apt/*.sources etc/apt/apt.conf* etc/yum.repos.d/* etc/apk/repositories etc/profile.d/*"
#define PROGRAMS                                                                              \
    "*.[ch] *.[ch]pp *.cc *.[jt]s *.[cm][jt]s *.py *.rb *.go *.rs *.java *.p[lm] *.lua *.el " \
    "*.vim *.sh *.md *.rst *.html"
/* Packages come with keys for their tests. */
#define PACKAGES "usr/* opt/* var/lib/* nix/*"
#define HOME_PACKAGES ".cargo/registry/* .rustup/* go/pkg/* .pyenv/* .nvm/versions/* .cache/uv/*"
#define GIT_SETTINGS                                                                         \
    "*.git/config *.git/modules/*/config *.git/*config.worktree */.gitconfig */.gitmodules " \
    "*/.config/git/config /etc/gitconfig"
/* They have the names and logins of URLs, and would be conflicts in any other clone. */
#define GIT_LOGS                                                               \
    "*/.git/logs/* */.git/modules/*/logs/HEAD */.git/modules/*/logs/refs/* "   \
    "*/.git/worktrees/*/logs/* */.git/FETCH_HEAD */.git/modules/*/FETCH_HEAD " \
    "*/.git/worktrees/*/FETCH_HEAD"
#define SEEDS "* */* */*/* */*/*/*"

static bool is_among(const char *path, const char *patterns)
{
    return path && word_matches(path, patterns, 0);
}

/* An image's user may have its home anywhere, so elsewhere a name with a dot begins one. */
static const char *from_home(enum layer_part part, const char *path)
{
    const char *rest = after_prefix(path, "home/");

    if (part != PART_SYSTEM)
        return part == PART_HOME ? path : NULL;
    if (rest && strchr(rest, '/'))
        return strchr(rest, '/') + 1;
    if ((rest = after_prefix(path, "root/")))
        return rest;
    rest = strstr(path, "/.");
    return path[0] == '.' ? path : rest ? rest + 1 : NULL;
}

/* In an image a home may also be /home itself, or lie deeper in it, as /home/team/name does. */
static bool is_in_any_home(enum layer_part part, const char *path, const char *patterns)
{
    const char *dotted = part == PART_SYSTEM ? strstr(path, "/.") : NULL;

    return is_among(from_home(part, path), patterns) || (dotted && is_among(dotted + 1, patterns));
}

static bool is_in_dependency(const char *path)
{
    each_word (name, path, "/")
        if (path_is_dependency_folder(name))
            return true;
    return false;
}

static bool is_git_settings(const char *path)
{
    return is_among(path_join("/", path), GIT_SETTINGS);
}

bool screen_reads(const char *path)
{
    return is_git_settings(path) || !is_in_dependency(path);
}

/* A token may stand as the user of a URL too. */
static const char *without_url_login(const char *line)
{
    const char *url = strcasestr(line, "http"), *start = url ? strstr(url, "://") : NULL;

    if (!start)
        return line;
    start += strlen("://");
    const char *at = memrchr(start, '@', strcspn(start, "/ \t\""));
    return arena_format("%.*s%s", (int)(start - line), line, at ? at + 1 : start);
}

/* A repository cannot do without the file, so only the logins go. */
static struct screening screen_git_settings(const char *text)
{
    BUFFER(kept, 2 * CREDENTIALS_MOST_BYTES);
    bool differs = false;

    if (!text)
        return (struct screening){.why = "git's settings, which cannot be checked for logins"};
    each_word (line, text, "\n") {
        const char *plain = without_url_login(line), *start = after_blanks(plain);
        const bool is_secret = excerpt_masked("config", plain);
        differs |= is_secret || strcmp(plain, line) != 0;
        /* Or its keys would fall to the section above. */
        if (is_secret && *start == '[')
            buffer_add_string(&kept, "[masked]\n");
        else if (!is_secret)
            buffer_format(&kept, "%s\n", plain);
    }
    return differs ? (struct screening){"the logins in it", buffer_keep(&kept), false}
                   : (struct screening){0};
}

struct finds {
    bool has_any, has_token;
};

static void note_secret(void *context, const struct found_secret *secret)
{
    struct finds *finds = context;

    finds->has_any = true;
    finds->has_token |= is_known_token(secret->start, secret->end - secret->start);
}

static struct finds find_secrets(const char *text, enum secret_syntax syntax)
{
    struct finds finds = {0};

    secrets_find(text, syntax, note_secret, &finds);
    return finds;
}

/* With its lines, or in one string of JSON, as Google's accounts have it. */
static bool has_private_key(const char *text)
{
    const char *const end = "PRIVATE KEY-----";

    for (const char *at = text; (at = strstr(at, end)); at++) {
        const char *body = at + strlen(end);
        body += after_prefix(body, "\\n") ? 2 : strspn(body, "\r\n");
        if (after_prefix(body, "Proc-Type:") || strcspn(body, " \r\n\\.\"'-") >= 40)
            return true;
    }
    return false;
}

static bool holds_secret(enum layer_part part, const char *path, const char *home,
                         const struct stat *status, const char *text)
{
    const char *name = path_name(path_join("/", path));
    const struct secret_file *kind = secret_file_named(name);
    const bool is_system = part == PART_SYSTEM;

    if (kind)
        return text ? find_secrets(text, kind->syntax).has_any ||
                          (kind->syntax != SYNTAX_DOTENV && excerpt_masked(name, text))
                    : status->st_size > 0;
    if (!text)
        return false;
    if (is_system && is_among(path, SYSTEM_SETTINGS))
        return excerpt_masked(name, text);
    if (is_among(name, PROGRAMS) || is_among(home, HOME_PACKAGES) ||
        (is_system && is_among(path, PACKAGES)))
        return false;
    if (has_private_key(text))
        return true;
    if (!home)
        return false;
    /* A repository in an image has folders such as .github, whose files only name secrets. */
    const bool is_certain = !is_system || is_among(path, "root/* home/*");
    if (is_certain && !(status->st_mode & S_IXUSR) &&
        word_matches(home, HOME_SETTINGS, FNM_PATHNAME))
        return excerpt_masked(name, text);
    return find_secrets(text, SYNTAX_SHELL).has_token;
}

struct screening screen_file(enum layer_part part, const char *path, const struct stat *status,
                             const char *text)
{
    const char *home = from_home(part, path);

    if (home && status->st_mtime == SEED_TIME && !status->st_mtim.tv_nsec &&
        word_matches(home, SEEDS, FNM_PATHNAME))
        return (struct screening){.why = "sbx gave it to the box", .is_routine = true};
    /* That log is the list of stashes. */
    if (is_among(path_join("/", path), GIT_LOGS) && !is_among(path, "*/logs/refs/stash"))
        return (struct screening){.why = "a log of git's", .is_routine = true};
    if (is_git_settings(path))
        return screen_git_settings(text);
    if (is_in_any_home(part, path, LOGINS) ||
        (part == PART_SYSTEM && is_among(path, SYSTEM_LOGINS)))
        return (struct screening){.why = "a login"};
    if (is_in_any_home(part, path, LOGS) || (home && word_matches(home, ".*history", FNM_PATHNAME)))
        return (struct screening){.why = "a log"};
    if (screen_reads(path) && holds_secret(part, path, home, status, text))
        return (struct screening){.why = "it holds what looks like a secret"};
    return (struct screening){0};
}
