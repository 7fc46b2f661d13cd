#include "audit/advice.h"

#include "util/folders.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/words.h"

#include <fnmatch.h>
#include <stdlib.h>

/* Separated by spaces. A relative one is in the home folder. */
static const char *const stores =
    ".ssh .gnupg .password-store .pki .local/share/keyrings .local/share/kwalletd .gnome2/keyrings "
    ".aws .azure .oci .kube .minikube .docker .boto .s3cfg .config/gcloud .config/doctl .fly "
    ".config/rclone .config/helm .config/containers/auth.json .config/sops .config/op .pulumi "
    ".terraform.d/credentials.tfrc.json .terraformrc .vault-token .databrickscfg .kaggle .netrc "
    ".git-credentials .config/git/credentials .config/gh .config/hub .config/glab-cli .npmrc "
    ".yarnrc .yarnrc.yml .pypirc .config/pip .pip .config/pypoetry/auth.toml .condarc "
    ".cargo/credentials .cargo/credentials.toml .gem/credentials .bundle/config .nuget/NuGet "
    ".m2/settings.xml .m2/settings-security.xml .gradle/gradle.properties .composer/auth.json "
    ".config/composer/auth.json .cache/huggingface/token .huggingface .subversion/auth .pgpass "
    ".my.cnf .mylogin.cnf .Xauthority .authinfo .msmtprc .claude.json .claude/.credentials.json "
    ".codex/auth.json .gemini/oauth_creds.json .config/github-copilot "
    ".local/share/opencode/auth.json .config/Code/User/globalStorage .mozilla .thunderbird "
    ".librewolf .config/mozilla .config/google-chrome .config/chromium .config/BraveSoftware "
    ".config/microsoft-edge .config/vivaldi .config/opera .config/Slack .config/Signal "
    ".config/discord .config/Bitwarden .config/1Password .1password .var/app snap/firefox "
    "snap/chromium .bitcoin .electrum .ethereum .bash_history .zsh_history "
    ".local/share/fish/fish_history .local/share/atuin /etc/shadow /etc/shadow- /etc/gshadow "
    "/etc/gshadow- /etc/ssl/private /etc/krb5.keytab /etc/kubernetes /etc/wireguard "
    "/etc/NetworkManager/system-connections /etc/letsencrypt /run/secrets /var/run/secrets "
    "/run/credentials /run/docker.sock /var/run/docker.sock /run/containerd /run/podman /run/dbus "
    "/var/run/dbus /tmp/.X11-unix";

/* Stores wherever they lie, and whoever's they are. */
static const char patterns[] =
    "*/.ssh */.aws */.gnupg */.netrc */.git-credentials */.env */.env.* */.*_history */id_rsa "
    "*/id_ecdsa */id_ed25519 *.key *.p12 *.pfx *.kdbx */docker.sock /tmp/ssh-* /tmp/krb5cc* "
    "/run/user/* /etc/ssh/ssh_host_*_key */credentials */.kube */.docker */S.gpg-agent */.pgpass "
    "*/.pypirc */.vault-token */.password-store";

static const char *const locators =
    "SSH_AUTH_SOCK GNUPGHOME KUBECONFIG DOCKER_CONFIG AWS_SHARED_CREDENTIALS_FILE "
    "GOOGLE_APPLICATION_CREDENTIALS XAUTHORITY HISTFILE NETRC PASSWORD_STORE_DIR";

/* A store may be a link into a folder of dotfiles, which is then as secret. */
static enum credentials relation_to(const char *store, const char *path)
{
    struct resolved found;
    bool exists = resolve(store, &found) == 0;

    if (path_under(path, store) || (exists && found.path[1] && path_under(path, found.path)))
        return CREDENTIALS_HERE;
    return exists && (path_under(store, path) || path_under(found.path, path)) ? CREDENTIALS_BENEATH
                                                                               : CREDENTIALS_NONE;
}

static string_list all_stores(void)
{
    const char *home = resolve_loosely(folder_home()), *config = getenv("XDG_CONFIG_HOME");
    string_list all = {0};

    each_word (store, stores, " ") {
        list_push(&all, path_join(home, store));
        if (config && config[0] == '/' && path_under(store, ".config"))
            list_push(&all, path_join(path_clean(config), path_under(store, ".config")));
    }
    each_word (name, locators, " ") {
        const char *value = getenv(name);
        if (value && value[0] == '/' && strcmp(value, "/dev/null") != 0)
            list_push(&all, path_clean(value));
    }
    return all;
}

bool advice_is_named_as_store(const char *path)
{
    return word_matches(path, patterns, FNM_LEADING_DIR);
}

enum credentials advice_credentials(const char *path)
{
    const char *real = resolve_loosely(path);
    enum credentials worst = CREDENTIALS_NONE;
    string_list all = all_stores();

    if (relation_to(folder_state(), real) == CREDENTIALS_HERE)
        return CREDENTIALS_OF_SBX;
    if (advice_is_named_as_store(path) || advice_is_named_as_store(real))
        return CREDENTIALS_HERE;
    list_each (store, &all) {
        enum credentials relation =
            path_under(path, *store) ? CREDENTIALS_HERE : relation_to(*store, real);
        worst = relation > worst ? relation : worst;
    }
    return worst;
}

const char *advice_quote(const char *word)
{
    return with_quotes(word, "/._-+@%:,=", "'\\''");
}

static const char *key_for(mode_t mode, enum wanted_access wanted)
{
    if (S_ISSOCK(mode))
        return "socket";
    if (S_ISCHR(mode) || S_ISBLK(mode))
        return "device";
    return wanted == WANT_WRITE ? "write" : "read";
}

/* No grant replaces the step's own /proc, /sys and /dev. */
static bool is_grantable(const char *path, mode_t mode)
{
    if (path_under(resolve_loosely(folder_home()), path) || path_under(path, "/proc") ||
        path_under(path, "/sys") || path_under(path, "/dev/pts"))
        return false;
    return strcmp(path, "/dev") != 0 && mode != 0;
}

struct advice advice_for(const char *path, enum wanted_access wanted, enum obstacle obstacle)
{
    struct advice advice = {0};
    const char *key = NULL;
    struct resolved found;
    bool exists = resolve(path, &found) == 0;
    const char *subject = exists || obstacle == OBSTACLE_GUARD ? path : found.reached;
    enum credentials credentials = advice_credentials(subject);

    if (credentials == CREDENTIALS_OF_SBX)
        return (struct advice){.credential = true, .warning = "no step may see sbx's own state"};
    if (obstacle == OBSTACLE_WORKSPACE_MODE) {
        const char *mode = wanted == WANT_WRITE ? "write" : "read";
        return (struct advice){.flag = arena_format("--workspace-mode %s", mode)};
    }
    if (obstacle == OBSTACLE_GUARD)
        key = "unguard";
    else if (is_grantable(found.reached, found.status.st_mode))
        key = key_for(found.status.st_mode, wanted);
    if (key)
        advice.flag = arena_format("--%s %s", key, advice_quote(subject));
    else
        credentials = advice_credentials(path);
    advice.credential = credentials != CREDENTIALS_NONE;
    if (advice.credential)
        advice.warning = credentials == CREDENTIALS_HERE
                             ? "WARNING: it is a credential store, which the step could then use"
                             : "WARNING: it holds credentials, which the step could then use";
    return advice;
}
