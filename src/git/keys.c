#include "git/keys.h"

#include "util/words.h"

enum {
    MOST_NAMES_SHOWN = 10,
};

/* None of these runs a program, names a file or a host, or can hold a token. */
static const char preferences[] =
    "user.name user.email user.useconfigonly author.name author.email committer.name "
    "committer.email init.defaultbranch init.defaultobjectformat init.defaultrefformat "
    "worktree.userelativepaths core.autocrlf core.eol core.safecrlf core.quotepath "
    "core.whitespace core.abbrev core.commentchar core.filemode core.ignorecase core.symlinks "
    "pull.rebase pull.ff push.default push.autosetupremote push.followtags fetch.prune "
    "branch.autosetupmerge branch.autosetuprebase branch.sort tag.sort merge.ff "
    "merge.conflictstyle rebase.autosquash rebase.autostash rebase.updaterefs rerere.enabled "
    "diff.algorithm diff.renames diff.colormoved log.date commit.verbose gc.auto advice.* color.*";

/* The keys in `secrets` are those of the git-secrets hooks. */
static const char safety[] =
    "core.hookspath init.templatedir hook.*.event hook.*.enabled hook.*.parallel hook.*.jobs "
    "hook.jobs filter.*.required merge.*.name merge.*.recursive core.attributesfile attr.tree "
    "core.excludesfile secrets.patterns secrets.allowed secrets.providers "
    "fsck.* transfer.fsckobjects fetch.fsckobjects receive.fsckobjects transfer.credentialsinurl "
    "protocol.allow protocol.*.allow safe.barerepository core.protecthfs core.protectntfs "
    "core.usereplacerefs merge.verifysignatures gpg.mintrustlevel "
    "receive.denydeletes receive.denynonfastforwards receive.denycurrentbranch "
    "push.useforceifincludes push.recursesubmodules rebase.missingcommitscheck apply.whitespace "
    "clean.requireforce core.sharedrepository core.logallrefupdates core.fsync core.fsyncmethod "
    "core.fsyncobjectfiles gc.pruneexpire gc.worktreepruneexpire gc.reflogexpire gc.*.reflogexpire "
    "gc.reflogexpireunreachable gc.*.reflogexpireunreachable gc.rerereresolved "
    "gc.rerereunresolved maintenance.auto";

/* What init, clone and submodule write besides. No value of these runs or redirects anything. */
static const char structure[] =
    "core.bare core.logallrefupdates core.precomposeunicode core.sharedrepository "
    "receive.denynonfastforwards commit.gpgsign tag.gpgsign branch.*.merge branch.*.rebase "
    "branch.*.description remote.*.fetch remote.*.tagopt remote.*.mirror remote.*.prune "
    "submodule.active submodule.*.active submodule.*.branch lfs.repositoryformatversion";

#define BOOLEANS "true false yes no on off 1 0"

/* How the repository's files are laid out. Any other value could name a path or a program. */
static const struct {
    const char *keys, *values;
} formats[] = {
    {"core.repositoryformatversion", "0 1"},
    {"extensions.objectformat", "sha1 sha256"},
    {"extensions.refstorage", "files reftable"},
    {"extensions.worktreeconfig extensions.relativeworktrees extensions.preciousobjects "
     "extensions.submodulepathconfig core.sparsecheckout core.sparsecheckoutcone index.sparse",
     BOOLEANS},
    {"submodule.*.update", "checkout rebase merge none"},
};

static const char secrets[] = "credential.* http.extraheader http.*.extraheader http.cookiefile "
                              "sendemail.smtppass sendemail.*.smtppass imap.pass github.token "
                              "github.oauth-token gitlab.token";

bool git_entry_is_preference(const struct git_entry *entry)
{
    /* An alias that is a shell command may well hold a token. */
    if (git_entry_is(entry, "alias.*"))
        return entry->value && entry->value[0] != '!' && !strpbrk(entry->value, "@") &&
               !strstr(entry->value, "-c ");
    return git_entry_is(entry, preferences) || git_entry_is(entry, "core.editor safe.directory");
}

bool git_entry_is_safety(const struct git_entry *entry)
{
    /* Hook scripts keep their switches here, and their tokens too. */
    if (git_entry_is(entry, "hooks.*"))
        return word_is_among(entry->value ?: "true", BOOLEANS);
    if (entry->subsection && strcmp(entry->subsection, "fsck") == 0)
        return git_entry_is(entry, "fetch.* receive.*");
    return git_entry_is(entry, GIT_COMMAND_KEYS) || git_entry_is(entry, safety);
}

/* Over HTTP even a bare user name is often a token. Over ssh it is needed, and is no secret. */
const char *git_without_logins(const char *text)
{
    const char *rest = text;
    char *clean = NULL, *end = NULL;

    for (const char *host = text; host && (host = strstr(host, "://"));) {
        bool is_ssh = host - text >= 3 && after_prefix(host - 3, "ssh");
        host += strlen("://");
        const char *at = memrchr(host, '@', strcspn(host, "/ \t\n"));
        if (!at || (is_ssh && !memchr(host, ':', at - host)))
            continue;
        if (!clean)
            clean = end = arena_alloc(strlen(text) + 1);
        end = mempcpy(end, rest, host - rest);
        rest = host = at + 1;
    }
    if (!clean)
        return text;
    memcpy(end, rest, strlen(rest) + 1);
    return clean;
}

static bool is_credential(const struct git_entry *entry)
{
    /* A proxy may be given as USER:PASSWORD@HOST, with no scheme. */
    if (git_entry_is(entry, "http.proxy http.*.proxy remote.*.proxy"))
        return entry->value && strchr(entry->value, '@') && !strstr(entry->value, "://");
    return git_entry_is(entry, secrets);
}

struct git_config git_config_without_secrets(const struct git_config *config)
{
    struct git_config clean = {0};

    list_each (entry, &config->entries) {
        struct git_entry copy = *entry;
        copy.subsection = git_without_logins(entry->subsection);
        copy.value = git_without_logins(entry->value);
        if (!is_credential(entry))
            list_push(&clean.entries, copy);
    }
    return clean;
}

bool git_entry_has_secret(const struct git_entry *entry)
{
    /* A helper's name, or a switch, is left out of a copy but is no reason to make one. */
    const char *value = entry->value ?: "true";
    bool is_plain =
        word_is_among(value, BOOLEANS) ||
        (git_entry_is(entry, "credential.helper credential.*.helper") && !strpbrk(value, " \t"));

    return (is_credential(entry) && !is_plain) ||
           git_without_logins(entry->value) != entry->value ||
           git_without_logins(entry->subsection) != entry->subsection;
}

bool git_config_has_secrets(const struct git_config *config)
{
    list_each (entry, &config->entries)
        if (git_entry_has_secret(entry))
            return true;
    return false;
}

/* USER@HOST:PORT, none of which ssh could take for an option or a shell for a command. */
static bool is_plain_host(const char *host, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (host[i] == '-' && (i == 0 || host[i - 1] == '@' || host[i - 1] == '['))
            return false;
    return length && strspn(host, GIT_NAME_CHARACTERS "@:[]") >= length;
}

bool git_url_is_ordinary(const char *url, const struct path_judge *judge)
{
    static const char *const schemes[] = {"https://", "http://", "ssh://", "git://"};

    if (!url)
        return false;
    for (const char *at = url; *at; at++)
        if ((unsigned char)*at < ' ')
            return false;
    if (!url[0] || url[0] == '-' || url[0] == '~')
        return false;
    for (size_t i = 0; i < COUNT(schemes); i++) {
        const char *host = after_prefix(url, schemes[i]);
        if (host)
            return is_plain_host(host, strcspn(host, "/"));
    }
    if (after_prefix(url, "file:///"))
        return !strchr(url, '%') && judge->is_safe(judge, url + 7);

    size_t length = strcspn(url, ":/");
    if (url[length] != ':')
        return judge->is_safe(judge, url);
    /* HOST:PATH. With "::" or "://" it would name a helper program. */
    return is_plain_host(url, length) && !strchr(":-", url[length + 1]) &&
           !after_prefix(url + length, "://");
}

bool git_has_remote(const struct git_config *config, const char *name)
{
    return name && git_config_get(config, "remote", name, "url");
}

bool git_value_is_true(const char *value)
{
    return value && value[0] && strcmp(value, "0") != 0 && strcasecmp(value, "false") != 0 &&
           strcasecmp(value, "no") != 0 && strcasecmp(value, "off") != 0;
}

/* Git takes the name of a remote that it does not know for a URL or a path. */
static bool names_remote(const char *name, const struct git_config *config,
                         const struct path_judge *judge)
{
    return git_has_remote(config, name) ||
           (name && strchr(name, ':') && git_url_is_ordinary(name, judge));
}

/* One folder in modules/, or the one that git would use without the key. */
static bool is_module_folder(const char *path, const char *module)
{
    const char *name = after_prefix(path, ".git/modules/");

    return name && !strstr(path, "..") && name[0] && name[0] != '.' &&
           (!strchr(name, '/') || strcmp(name, module) == 0);
}

bool git_entry_is_format(const struct git_entry *entry, const struct git_config *config,
                         const struct path_judge *judge)
{
    const char *value = entry->value ?: "true";

    for (size_t i = 0; i < COUNT(formats); i++)
        if (git_entry_is(entry, formats[i].keys))
            return word_is_among(value, formats[i].values);
    if (git_entry_is(entry, "extensions.partialclone"))
        return names_remote(entry->value, config, judge);
    if (git_entry_is(entry, "remote.*.promisor"))
        return word_is_among(value, BOOLEANS) && names_remote(entry->subsection, config, judge);
    if (git_entry_is(entry, "remote.*.partialclonefilter"))
        return !value[strspn(value, GIT_NAME_CHARACTERS ":=+%/")] &&
               names_remote(entry->subsection, config, judge);
    return git_entry_is(entry, "submodule.*.gitdir") && is_module_folder(value, entry->subsection);
}

bool git_entry_suits_work_tree(const struct git_entry *entry)
{
    return git_entry_is(entry, "user.name user.email core.bare core.worktree core.sparsecheckout "
                               "core.sparsecheckoutcone index.sparse");
}

bool git_entry_is_inert(const struct git_entry *entry, const struct git_config *config,
                        const struct path_judge *judge)
{
    if (git_entry_is(entry, "remote.*.url submodule.*.url"))
        return git_url_is_ordinary(entry->value, judge);
    /* Git takes the name of a remote that it does not know for a path. */
    if (git_entry_is(entry, "branch.*.remote"))
        return entry->value &&
               (strcmp(entry->value, ".") == 0 || git_has_remote(config, entry->value));
    return git_entry_is(entry, preferences) || git_entry_is(entry, structure) ||
           git_entry_is_format(entry, config, judge);
}

const char *git_names_text(const string_list *names)
{
    BUFFER(text, 4096);

    for (size_t i = 0; i < names->count && i < MOST_NAMES_SHOWN; i++)
        buffer_format(&text, "%s%.200s", i ? ", " : "", names->items[i]);
    if (names->count > MOST_NAMES_SHOWN)
        buffer_format(&text, " and %zu more", names->count - MOST_NAMES_SHOWN);
    return buffer_keep(&text);
}
