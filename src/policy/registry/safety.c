/*
 * The package managers' supply-chain settings, such as npm's ignore-scripts, come into every step.
 * Those from the user's files stay in files and those from variables stay variables, so that a
 * project's own settings override just what they override outside.
 *
 * The user's files also hold tokens, so only the keys in these lists are copied. A key is compared
 * without its case and punctuation: minimumReleaseAge, minimum-release-age and MINIMUM_RELEASE_AGE
 * are one. The lists are patterns, separated by spaces.
 */
#include "policy/registry/discovery.h"
#include "secret/excerpt.h"
#include "secret/secrets.h"
#include "util/confined.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/words.h"
#include "util/written.h"

#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>
#include <unistd.h>

/*
 * npm, pnpm, Yarn 1 and Bun all read ~/.npmrc. Without its registry, a private scope's packages
 * would be fetched from whoever has registered that scope in public.
 */
#define NPM_KEYS                                                                                \
    "ignore-scripts allow-scripts* strict-allow-scripts dangerously-allow-all-* before "        \
    "min-release-age* allow-git allow-remote allow-file allow-directory git audit audit-level " \
    "save-exact save-prefix engine-strict yes @*:registry "                                     \
    "minimum-release-age* trust-policy* trust-lockfile block-exotic-subdeps resolution-mode "   \
    "ignore-dep-scripts strict-dep-builds allow-builds only-built-dependencies* "               \
    "never-built-dependencies ignored-built-dependencies enable-pre-post-scripts "              \
    "ignore-pnpmfile global-pnpmfile frozen-lockfile verify-deps-before-run "                   \
    "verify-store-integrity strict-store-pkg-content-check package-manager-strict* "            \
    "manage-package-manager-versions pm-on-fail"
#define YARN_KEYS                                                                           \
    "enable-scripts npm-minimal-age-gate npm-preapproved-packages enable-hardened-mode "    \
    "approved-git-repositories enable-immutable-* immutable-patterns checksum-behavior "    \
    "default-semver-range-prefix ignore-path *ignore-scripts *frozen-lockfile save-prefix " \
    "save-exact @*:registry"
#define BUN_KEYS                                                                   \
    "install.minimum-release-age* install.ignore-scripts install.frozen-lockfile " \
    "install.exact install.auto install.security.scanner"
#define UV_KEYS(table)                                                                            \
    table "exclude-newer* " table "no-build " table "no-build-package " table "no-binary* " table \
          "only-binary " table "require-hashes " table "verify-hashes " table "no-index " table   \
          "index-strategy " table "prerelease* "
#define PIP_KEYS                                                                                \
    "require-hashes only-binary no-binary prefer-binary uploaded-prior-to only-final no-index " \
    "no-deps require-virtualenv require-venv constraint build-constraint"

/* The step's copy goes there, since `registry` writes the newer file. */
#define OLDER_PIP_FILE ".pip/pip.conf"
#define CARGO_FILE ".cargo/config.toml"

static const char *moved_global_npmrc(const char *user_text);
static const char *older_pip_file(const char *user_text);

static const struct tool {
    const char *file;          /* under the home folder, for the user and for the step */
    const char *file_variable; /* that names another in its place, or NULL */
    enum tool_syntax syntax;
    const char *prefixes; /* of its variables */
    const char *keys;
    const char *(*earlier_file)(const char *text); /* one that `file` overrides, or NULL */
} tools[] = {
    {".npmrc", "NPM_CONFIG_USERCONFIG", SYNTAX_FLAT, "npm_config_", NPM_KEYS, moved_global_npmrc},
    {".config/pnpm/rc", NULL, SYNTAX_FLAT, "", NPM_KEYS, NULL},
    {".config/pnpm/config.yaml", NULL, SYNTAX_YAML, "pnpm_config_", NPM_KEYS, NULL},
    {".yarnrc", NULL, SYNTAX_FLAT, "", YARN_KEYS, NULL},
    {".yarnrc.yml", NULL, SYNTAX_YAML, "YARN_", YARN_KEYS, NULL},
    {".bunfig.toml", NULL, SYNTAX_TOML, "", BUN_KEYS, NULL},
    {".config/uv/uv.toml", "UV_CONFIG_FILE", SYNTAX_TOML, "UV_",
     UV_KEYS("") UV_KEYS("pip.") "python-downloads locked frozen constraint build-constraint "
                                 "malware-check* audit.malware-check* preview*",
     NULL},
    {".config/pip/pip.conf", "PIP_CONFIG_FILE", SYNTAX_INI, "PIP_", PIP_KEYS, older_pip_file},
    {".config/pypoetry/config.toml", NULL, SYNTAX_TOML, "POETRY_",
     "installer.only-binary installer.no-binary solver.min-release-age*", NULL},
    {".condarc", NULL, SYNTAX_YAML, "CONDA_ MAMBA_",
     "safety-checks extra-safety-checks channel-priority allowlist-channels denylist-channels "
     "disallowed-packages pinned-packages signing-metadata-url-base verify-artifacts",
     NULL},
    {".config/go/env", "GOENV", SYNTAX_FLAT, "GO",
     "GOSUMDB GONOSUMDB GOPRIVATE GONOPROXY GOVCS GOFLAGS GOTOOLCHAIN", NULL},
    {CARGO_FILE, NULL, SYNTAX_TOML, "CARGO_",
     "registry.global-min-publish-age resolver.incompatible-publish-age", NULL},
};

enum {
    MOST_FILE_BYTES = 1 << 20,
};

static char *bare(const char *key)
{
    char *letters = arena_string(key), *out = letters;

    for (; *key; key++)
        if (!strchr("-_.\"'[] \t", *key) || (*key == '[' && out == letters))
            *out++ = (char)tolower((unsigned char)*key);
    *out = '\0';
    return letters;
}

static bool is_safety_key(const struct tool *tool, const char *key)
{
    ARENA_SCOPE;
    const char *letters = bare(key);

    each_word (pattern, tool->keys, " ")
        if (fnmatch(bare(pattern), letters, 0) == 0)
            return true;
    return false;
}

/* KEY=VALUE as the step gets it. Go's other flags can name programs, or hold a linker's secrets. */
static const char *harmless(const char *setting)
{
    if (!after_prefix(setting, "GOFLAGS="))
        return excerpt_without_path_tokens(without_logins(setting));
    const char *mode = "";
    each_word (flag, strchr(setting, '=') + 1, " \t")
        if (after_prefix(flag + strspn(flag, "-"), "mod="))
            mode = flag;
    return arena_format("GOFLAGS=%s", mode);
}

static bool has_rule_for(const struct policy *policy, const char *name)
{
    list_each (rule, &policy->env)
        if (fnmatch(rule->name, name, 0) == 0)
            return true;
    return policy_withholds_variable(policy, name);
}

static void carry_variables(struct policy *policy, const struct tool *tool, const char *prefix)
{
    static const struct origin origin = {.file = "your variables", .is_default = true};
    size_t length = strlen(prefix);

    for (char **entry = environ; entry && *entry; entry++) {
        if (strncasecmp(*entry, prefix, length) != 0 || !strchr(*entry, '='))
            continue;
        const char *name = arena_slice(*entry, strcspn(*entry, "="));
        /* Go's keys include their prefix. */
        const char *key = prefix[length - 1] == '_' ? name + length : name;
        if (!is_safety_key(tool, key) || has_rule_for(policy, name))
            continue;
        const char *value = strchr(harmless(*entry), '=');
        if (value)
            list_push(&policy->env, (struct env_rule){ENV_SET, name, value + 1, origin});
    }
}

/* A file that the user cannot read is one that the tool does not obey outside either. */
static int read_file(const char *path, const char **text, struct error *error)
{
    BUFFER(content, MOST_FILE_BYTES);

    *text = "";
    if (file_read(AT_FDCWD, path, &content) == 0) {
        *text = buffer_keep(&content);
        return 0;
    }
    if (errno == ENOENT || errno == ENOTDIR || errno == EACCES || errno == EINVAL ||
        errno == EISDIR || errno == ELOOP || errno == ENXIO)
        return 0;
    return fail_errno(error, "cannot read %s, whose safety settings a step must obey", path);
}

/* The tools take their variables in either case. */
static const char *variable_in_any_case(const char *name)
{
    size_t length = strlen(name);

    for (char **entry = environ; entry && *entry; entry++)
        if (strncasecmp(*entry, name, length) == 0 && (*entry)[length] == '=' &&
            (*entry)[length + 1])
            return *entry + length + 1;
    return NULL;
}

/* The variable that moves a file's folder, or NULL. */
static const char *folder_variable(const char *file)
{
    if (strcmp(file, CARGO_FILE) == 0)
        return "CARGO_HOME";
    bool is_config = fnmatch(".config/*", file, 0) == 0 || strcmp(file, ".bunfig.toml") == 0;
    return is_config ? "XDG_CONFIG_HOME" : NULL;
}

static const char *usual_place(const char *file)
{
    const char *variable = folder_variable(file), *slash = strchr(file, '/');
    const char *folder = variable ? discovery_variable(variable) : NULL;

    if (!folder || folder[0] != '/')
        return path_join(folder_home(), file);
    return path_join(folder, slash ? slash + 1 : file);
}

/* The step's npm finds the global file of its own installation, but not one that the user moved. */
static const char *moved_global_npmrc(const char *user_text)
{
    tool_settings settings = {0};

    settings_read(&settings, SYNTAX_FLAT, user_text);
    const char *file =
        variable_in_any_case("npm_config_globalconfig") ?: settings_get(&settings, "globalconfig");
    const char *prefix =
        variable_in_any_case("npm_config_prefix") ?: settings_get(&settings, "prefix");
    if (!file && prefix)
        file = path_join(prefix, "etc/npmrc");
    return file ? folder_expand_home(discovery_expand(file, "${")) : NULL;
}

static const char *older_pip_file(const char *user_text)
{
    (void)user_text;
    return discovery_variable("PIP_CONFIG_FILE") ? NULL : usual_place(OLDER_PIP_FILE);
}

static void copy_statements(const struct tool *tool, const char *text, struct buffer *out)
{
    statement_list statements = statements_of(tool->syntax, text);

    list_each (statement, &statements)
        if (is_safety_key(tool, statement->key))
            buffer_format(out, "%s\n", harmless(discovery_expand(statement->text, "${")));
}

/* pip refuses a file that repeats a section or a key, so its files are merged by name. */
static void copy_sections(const struct tool *tool, const string_list *texts, struct buffer *out)
{
    tool_settings settings = {0};

    list_each (text, texts)
        settings_read(&settings, SYNTAX_INI, *text);
    each_word (section, "global install download wheel lock", " ") {
        const char *header = arena_format("[%s]\n", section);
        list_each (setting, &settings) {
            const char *key = strchr(setting->name, '.');
            if (!key++ || !after_prefix(setting->name, section) || !is_safety_key(tool, key))
                continue;
            buffer_format(out, "%s%s = %s\n", header, key, harmless(setting->value));
            header = "";
        }
    }
}

/* These go first, since in TOML a key after a header belongs to that table. */
static void provide(struct policy *policy, const char *path, const char *text, const char *source)
{
    list_each (file, &policy->provided) {
        if (strcmp(file->path, path) == 0) {
            file->text = arena_format("%s%s", text, file->text);
            return;
        }
    }
    list_push(&policy->provided, (struct provided_file){path, text, {.file = source}});
}

/* One tool's files. */
struct tool_files {
    const struct policy *policy;
    const struct tool *tool;
    string_list texts; /* the later one wins */
};

static void parse_earlier_name(const struct confined_file *file, struct buffer *out)
{
    const struct tool_files *files = file->context;

    buffer_add_string(out, files->tool->earlier_file(file->text) ?: "");
}

static void parse_settings(const struct confined_file *file, struct buffer *out)
{
    const struct tool_files *files = file->context;
    const struct tool *tool = files->tool;

    if (tool->syntax == SYNTAX_INI)
        copy_sections(tool, &files->texts, out);
    else
        list_each (text, &files->texts)
            copy_statements(tool, *text, out);
    /* This file takes the place of the one that the toolchains would give. */
    if (out->length && strcmp(tool->file, CARGO_FILE) == 0 &&
        !files->policy->registries[REGISTRY_CARGO].file)
        buffer_add_string(out, excerpt_tables(file->text, EXCERPT_OF_CARGO));
}

/* These files may refer to variables, and variables say where the tool's other files are. */
static bool is_harmless_variable(const char *entry)
{
    const char *equals = strchr(entry, '=');

    return equals && !looks_secret(arena_slice(entry, equals - entry), equals + 1);
}

/* A variable can name a project's file, which is then parsed in a confined child. */
static bool is_users_own(const char *path, const char *text, const string_list *unsafe)
{
    return !*text || (*path == '/' && !written_covers(resolve_loosely(path), unsafe));
}

static int carry_file(struct policy *policy, const struct tool *tool, const string_list *unsafe,
                      struct error *error)
{
    const char *named = tool->file_variable ? variable_in_any_case(tool->file_variable) : NULL;
    const char *path = named ? folder_expand_home(named) : usual_place(tool->file), *earlier = "";
    struct tool_files files = {.policy = policy, .tool = tool};
    struct confined_file file = {parse_earlier_name, path, .context = &files,
                                 .keeps_variable = is_harmless_variable};

    if (read_file(path, &file.text, error) < 0)
        return -1;
    file.is_trusted = is_users_own(path, file.text, unsafe);
    if (tool->earlier_file && confined_parse(&file, 1) < 0)
        return fail_errno(error, "cannot read the safety settings in %s", path);
    if (file.result_length && read_file(file.result, &earlier, error) < 0)
        return -1;
    if (!*earlier && !*file.text)
        return 0;
    list_push(&files.texts, earlier);
    list_push(&files.texts, file.text);
    file.is_trusted &= is_users_own(file.result, earlier, unsafe);
    file.parse = parse_settings;
    if (confined_parse(&file, 1) < 0)
        return fail_errno(error, "cannot read the safety settings in %s", path);
    const char *copy = file.result;
    if (!copy)
        return fail(error, "%s has too many safety settings to copy (shorten it)", path);
    if (!*copy)
        return 0;

    provide(policy, tool->syntax == SYNTAX_INI ? OLDER_PIP_FILE : tool->file, copy, path);
    /* A step that gets the variable looks where the user's tool does. */
    bool is_moved = path[0] == '/' && strcmp(path, path_join(folder_home(), tool->file)) != 0;
    if (is_moved && !path_under(path, "/etc") && !path_under(path, "/dev") &&
        policy_passes_variable(policy, named ? tool->file_variable : folder_variable(tool->file)))
        provide(policy, path_clean(path), copy, path);
    return 0;
}

int safety_settings_carry(struct policy *policy, const string_list *unsafe, struct error *error)
{
    array_each (tool, tools, COUNT(tools)) {
        each_word (prefix, tool->prefixes, " ")
            carry_variables(policy, tool, prefix);
        if (carry_file(policy, tool, unsafe, error) < 0)
            return -1;
    }
    return 0;
}
