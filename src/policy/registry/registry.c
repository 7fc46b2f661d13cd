/*
 * A function for each tool. Files are read on every run, which costs less than checking a cache of
 * them would. A tool is run only for what no file says. What the step gets is written afresh from
 * the settings that are known, so nothing else in the user's files can reach it.
 */
#include "policy/load.h"

#include "policy/keys.h"
#include "policy/registry/discovery.h"
#include "secret/excerpt.h"
#include "util/buffer.h"
#include "util/dir.h"
#include "util/folders.h"
#include "util/pack.h"
#include "util/path.h"
#include "util/resolve.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_TEXT_BYTES = 16 << 20,
};

static const char *in_home(const char *name)
{
    return path_join(folder_home(), name);
}

static const char *in_config(const char *name)
{
    return path_join(folder_from("XDG_CONFIG_HOME", ".config"), name);
}

static bool matches(const char *pattern, const char *name)
{
    return fnmatch(pattern, name, 0) == 0 && is_plain_text(name);
}

static void provide(struct discovery *discovery, const char *path, const struct buffer *text)
{
    discovery_provide(discovery, path, buffer_keep(text));
}

/* Variables such as PIP_INDEX_URL become settings such as `index-url`, after `before`. */
static void read_variables(tool_settings *settings, const char *prefix, const char *before)
{
    for (char **entry = environ; entry && *entry; entry++) {
        const char *equals = strchr(*entry, '=');
        if (!equals || !equals[1] || strncasecmp(*entry, prefix, strlen(prefix)) != 0)
            continue;
        char *name = arena_slice(*entry + strlen(prefix), equals - *entry - strlen(prefix));
        for (char *at = name; *at && *name != '@'; at++)
            *at = (char)(*at == '_' ? '-' : tolower((unsigned char)*at));
        settings_put(settings, arena_format("%s%s", before, name), equals + 1);
    }
}

static void find_npm(struct discovery *discovery)
{
    tool_settings variables = {0}, settings = {0};
    struct error why = {.text = "there is no npm in your PATH"};
    BUFFER(out, MOST_TEXT_BYTES);

    /* Under a package's script, these hold what the project's own .npmrc says. */
    if (!getenv("npm_execpath"))
        read_variables(&variables, "npm_config_", "");
    const char *user =
        discovery_read(discovery, settings_get(&variables, "userconfig") ?: in_home(".npmrc"));
    const char *npm = discovery_find_tool("npm");
    const char *basis = arena_format("%s %s %s", settings_get(&variables, "prefix") ?: "",
                                     discovery_variable("PREFIX") ?: "", user);
    const char *global = settings_get(&variables, "globalconfig");
    if (!global && npm &&
        (global = discovery_ask(discovery, npm, "-g --no-update-notifier config get globalconfig",
                                basis, &why)))
        global = arena_slice(global, strcspn(global, "\n"));
    discovery_settings(discovery, &settings, SYNTAX_FLAT, discovery_read(discovery, global));
    discovery_settings(discovery, &settings, SYNTAX_FLAT, user);
    list_each (variable, &variables)
        settings_put(&settings, variable->name, variable->value);

    if (!settings_get(&settings, "registry")) {
        const char *url =
            npm && global
                ? discovery_ask(
                      discovery, npm,
                      "-g --no-update-notifier --userconfig=/nonexistent config get registry", "",
                      &why)
                : NULL;
        if (!url) {
            error_set(discovery->error, "%s (or set registry= in ~/.npmrc)", why.text);
            discovery->has_failed = true;
            return;
        }
        settings_put(&settings, "registry", arena_slice(url, strcspn(url, "\n")));
    }
    list_each (setting, &settings)
        if (matches("registry", setting->name) || matches("@*:registry", setting->name))
            buffer_format(&out, "%s=%s\n", setting->name,
                          discovery_allow(discovery, discovery_expand(setting->value, "${")));
    provide(discovery, ".npmrc", &out);
}

static void allow_index(struct discovery *discovery, const char *urls)
{
    if (urls && (strstr(urls, "//pypi.org/") || strstr(urls, "//pypi.python.org/")))
        discovery_allow_all(discovery, "https://pypi.org https://files.pythonhosted.org");
    if (urls && strstr(urls, "//test.pypi.org/"))
        discovery_allow(discovery, "https://test-files.pythonhosted.org");
}

static void add_uv_index(struct discovery *discovery, struct buffer *out, const char *urls,
                         bool is_default)
{
    each_word (word, urls, " \t\n") {
        /* In a variable, it may be NAME=URL. */
        const char *url =
            word + (strcspn(word, "=") < strcspn(word, ":") ? strcspn(word, "=") + 1 : 0);
        allow_index(discovery, url);
        buffer_format(out, "[[index]]\nurl = \"%s\"\n%s", discovery_allow(discovery, url),
                      is_default ? "default = true\n" : "");
    }
}

/* Without these, an index that is meant for a few named packages could supply any. */
static void add_uv_index_limits(struct buffer *out, const tool_settings *settings,
                                const char *table)
{
    each_word (name, "name explicit exclude-newer", " ") {
        const char *value = settings_get(settings, arena_format("%s%s", table, name));
        if (!value || strpbrk(value, "\"\\"))
            continue;
        bool is_flag = strcmp(value, "true") == 0 || strcmp(value, "false") == 0;
        buffer_format(out, is_flag ? "%s = %s\n" : "%s = \"%s\"\n", name, value);
    }
}

/* uv reads none of pip's settings, but would be denied any other index than pip's or its own. */
static void find_uv(struct discovery *discovery, const char *pips)
{
    const char *index =
        discovery_variable("UV_DEFAULT_INDEX") ?: discovery_variable("UV_INDEX_URL");
    bool has_default = false;
    tool_settings settings = {0};
    BUFFER(out, MOST_TEXT_BYTES);

    discovery_settings(discovery, &settings, SYNTAX_TOML,
                       discovery_read(discovery, in_config("uv/uv.toml")));
    add_uv_index(discovery, &out, discovery_variable("UV_INDEX") ?: getenv("UV_EXTRA_INDEX_URL"),
                 false);
    list_each (setting, &settings) {
        if (!matches("index.*.url", setting->name))
            continue;
        const char *table = arena_slice(setting->name, strlen(setting->name) - strlen("url"));
        const char *flag = settings_get(&settings, arena_format("%sdefault", table));
        bool is_default = flag && strcmp(flag, "true") == 0;
        if (is_default && (index || has_default))
            continue;
        add_uv_index(discovery, &out, setting->value, is_default);
        add_uv_index_limits(&out, &settings, table);
        has_default |= is_default;
    }
    if (!has_default)
        add_uv_index(discovery, &out, index ?: settings_get(&settings, "index-url") ?: pips, true);
    provide(discovery, ".config/uv/uv.toml", &out);
}

static void find_pip(struct discovery *discovery)
{
    static const char *const names[] = {"index-url", "extra-index-url", "find-links",
                                        "trusted-host"};
    const char *named = discovery_variable("PIP_CONFIG_FILE"), *index = NULL;
    const char *files[] = {"/etc/xdg/pip/pip.conf", "/etc/pip.conf",
                           named ? NULL : in_home(".pip/pip.conf"),
                           named ?: in_config("pip/pip.conf")};
    tool_settings settings = {0};
    BUFFER(out, MOST_TEXT_BYTES);

    settings_put(&settings, "global.index-url", "https://pypi.org/simple");
    for (size_t i = 0; i < COUNT(files); i++)
        discovery_settings(discovery, &settings, SYNTAX_INI, discovery_read(discovery, files[i]));
    read_variables(&settings, "PIP_", "install.");
    for (size_t i = 0; i < COUNT(names); i++) {
        const char *value = settings_get(&settings, arena_format("install.%s", names[i]))
                                ?: settings_get(&settings, arena_format("global.%s", names[i]));
        if (!value)
            continue;
        allow_index(discovery, value = discovery_allow_all(discovery, value));
        buffer_format(&out, "%s = %s\n", names[i], value);
        index = i ? index : value;
    }
    /* Both, or an [install] in /etc/pip.conf would win. */
    discovery_provide(
        discovery, ".config/pip/pip.conf",
        arena_format("[global]\n%s[install]\n%s", buffer_string(&out), buffer_string(&out)));
    find_uv(discovery, index);
}

/* An index names its download host in a config.json, which cargo keeps once it has used it. */
static void allow_crate_downloads(struct discovery *discovery, const char *home, const char *index)
{
    const char *folder = path_join(home, "registry/index"), *host = url_authority(index);
    OWNED_DIR dir = host ? dir_open(folder) : NULL;

    dir_each (entry, dir) {
        if (!matches(arena_format("%.*s-*", (int)strcspn(host, ":"), host), entry->d_name))
            continue;
        string_list words = words_of(
            discovery_read(discovery, arena_format("%s/%s/config.json", folder, entry->d_name)),
            "\"{ \t\r\n");
        for (size_t i = 0; i + 2 < words.count; i++)
            if (strcmp(words.items[i], "dl") == 0 && url_authority(words.items[i + 2]))
                discovery_allow(discovery, words.items[i + 2]);
    }
}

static void parse_cargo_tables(const struct confined_file *file, struct buffer *out)
{
    pack_string(out, excerpt_tables(file->text, "alias profile"));
}

static void find_cargo(struct discovery *discovery)
{
    const char *home = folder_from("CARGO_HOME", ".cargo");
    const char *text = discovery_read(discovery, path_join(home, "config"));
    tool_settings settings = {0}, variables = {0};
    BUFFER(out, MOST_TEXT_BYTES);

    text = *text ? text : discovery_read(discovery, path_join(home, "config.toml"));
    discovery_settings(discovery, &settings, SYNTAX_TOML, text);
    read_variables(&variables, "CARGO_REGISTRIES_", "registries.");
    list_each (variable, &variables)
        if (matches("*-index", variable->name))
            settings_put(&settings,
                         arena_format("%.*s.index",
                                      (int)(strlen(variable->name) - strlen("-index")),
                                      variable->name),
                         variable->value);
    if (!settings_get(&settings, "source.crates-io.replace-with"))
        discovery_allow_all(discovery, "https://index.crates.io https://static.crates.io");
    list_each (setting, &settings) {
        const char *name = setting->name, *value = setting->value;
        if (matches("source.*.registry", name) || matches("registries.*.index", name))
            allow_crate_downloads(discovery, home, value = discovery_allow(discovery, value));
        else if (!matches("source.*.replace-with", name) && !matches("source.*.directory", name) &&
                 !matches("source.*.local-registry", name) && !matches("registry.default", name) &&
                 !matches("registries.*.min-publish-age", name))
            continue;
        buffer_format(&out, "%s = \"%s\"\n", name, value);
    }
    const string_list tables =
        discovery_parse(discovery, (struct confined_file){parse_cargo_tables, .text = text});
    buffer_add_string(&out, tables.count ? tables.items[0] : "");
    provide(discovery, ".cargo/config.toml", &out);
    if (strcmp(home, in_home(".cargo")) != 0)
        provide(discovery, path_join(home, "config.toml"), &out);
}

static void find_go(struct discovery *discovery)
{
    static const struct tool_setting defaults[] = {
        {"GOPROXY", "https://proxy.golang.org,direct"},
        {"GOSUMDB", "sum.golang.org"},
        {"GOPRIVATE", NULL},
        {"GONOPROXY", NULL},
        {"GONOSUMDB", NULL},
        {"GOINSECURE", NULL},
    };
    tool_settings settings = {0};
    BUFFER(out, MOST_TEXT_BYTES);

    discovery_settings(
        discovery, &settings, SYNTAX_FLAT,
        discovery_read(discovery, discovery_variable("GOENV") ?: in_config("go/env")));
    array_each (each, defaults, COUNT(defaults)) {
        const char *value = discovery_variable(each->name) ?: settings_get(&settings, each->name) ?: each->value;
        if (!value)
            continue;
        /* The checksum database is NAME[+KEY] [URL]. */
        if (strcmp(each->name, "GOSUMDB") == 0 && strcmp(value, "off") != 0 && !strchr(value, ' '))
            discovery_allow(discovery,
                            arena_format("https://%.*s", (int)strcspn(value, "+"), value));
        buffer_format(&out, "%s=", each->name);
        while (*value) {
            size_t length = strcspn(value, ",| ");
            const char *item = arena_slice(value, length);
            if (each == defaults && strpbrk(item, ".:/") && *item != '/' && !strstr(item, ":/"))
                item = arena_format("https://%s", item);
            buffer_format(&out, "%s%.1s",
                          strstr(item, ":/") ? discovery_allow(discovery, item) : item,
                          value + length);
            value += length + (value[length] != '\0');
        }
        buffer_add_string(&out, "\n");
    }
    provide(discovery, ".config/go/env", &out);
}

static bool mirrors_central(const string_list *mirrored)
{
    list_each (list, mirrored)
        each_word (name, strstr(*list, "!central") ? "" : *list, ", ")
            if (word_is_among(name, "* central external:*"))
                return true;
    return false;
}

/* Gives the excerpt, then "central" if that has a mirror, then the URLs. */
static void parse_maven(const struct confined_file *file, struct buffer *out)
{
    string_list urls = {0}, mirrored = {0};

    maven_excerpt(file->context, &urls, &mirrored);
    pack_string(out, maven_excerpt(file->text, &urls, &mirrored));
    pack_string(out, mirrors_central(&mirrored) ? "central" : "");
    list_each (url, &urls)
        pack_string(out, *url);
}

static void find_maven(struct discovery *discovery)
{
    const char *maven = discovery_find_tool("mvn");
    const char *global = discovery_read(
        discovery,
        maven ? path_join(path_parent(resolve_loosely(maven)), "../conf/settings.xml") : NULL);
    const char *user = discovery_read(discovery, in_home(".m2/settings.xml"));
    const string_list found = discovery_parse(
        discovery, (struct confined_file){parse_maven, .text = discovery_expand(user, "${env."),
                                          .context = global});

    if (found.count < 2)
        return;
    discovery_provide(discovery, ".m2/settings.xml", found.items[0]);
    /* Maven's own settings block plain HTTP with a mirror at 0.0.0.0. */
    for (size_t i = 2; i < found.count; i++)
        if (!strstr(found.items[i], "//0.0.0.0"))
            discovery_allow(discovery, found.items[i]);
    if (!*found.items[1])
        discovery_allow_all(discovery, "https://repo.maven.apache.org https://repo1.maven.org");
}

/* NULL, and `why`, if the tool would read a file of the step's. */
static const char *conda_basis(struct discovery *discovery, const char *tool, struct error *why)
{
    enum {
        FIXED_ROOTS = 5
    }; /* the others come from PATH and variables, which are filtered */
    const char *roots[] = {"/etc/conda",
                           folder_home(),
                           in_home(".conda"),
                           in_config("conda"),
                           in_config("mamba"),
                           path_parent(path_parent(tool)),
                           discovery_variable("MAMBA_ROOT_PREFIX") ?: in_home("micromamba"),
                           discovery_variable("CONDA_PREFIX") ?: "/var/lib/conda"};
    static const char *const names[] = {".condarc", "condarc", ".mambarc"};
    BUFFER(basis, MOST_TEXT_BYTES);

    for (size_t i = 0; i < COUNT(roots) * COUNT(names); i++) {
        const char *path = path_join(roots[i / COUNT(names)], names[i % COUNT(names)]);
        if (i / COUNT(names) < FIXED_ROOTS && access(path, F_OK) == 0 &&
            discovery_is_writable(discovery, path)) {
            error_set(why, "a step can write %s (use --allow)", path);
            return NULL;
        }
        buffer_add_string(&basis, discovery_read(discovery, path));
    }
    buffer_add_string(&basis, discovery_read(discovery, getenv("CONDARC")));
    buffer_add_string(&basis, discovery_read(discovery, getenv("MAMBARC")));
    for (char **entry = environ; entry && *entry; entry++)
        if (fnmatch("[CM][OA][NM][DB]A_*CHANNEL*=*", *entry, 0) == 0)
            buffer_add_string(&basis, *entry);
    return buffer_keep(&basis);
}

static void add_channels(struct discovery *discovery, struct buffer *out, const char *key,
                         const char *channels)
{
    string_list words = words_of(channels, " ");

    if (words.count)
        buffer_format(out, "%s:\n", key);
    list_each (word, &words)
        buffer_format(out, "  - %s\n", discovery_allow(discovery, *word));
}

static void find_conda(struct discovery *discovery)
{
    const char *tool = discovery_find_tool("conda mamba micromamba"), *answer = NULL;
    tool_settings settings = {0};
    struct error why = {.text = "there is no conda, mamba or micromamba in your PATH"};
    BUFFER(out, MOST_TEXT_BYTES);

    const char *basis = tool ? conda_basis(discovery, tool, &why) : NULL;
    if (basis)
        answer = discovery_ask(
            discovery, tool,
            arena_format("config %s channels channel_alias default_channels custom_channels",
                         strcmp(path_name(tool), "conda") == 0 ? "--show" : "list"),
            basis, &why);
    if (!answer) {
        *discovery->error = why;
        discovery->has_failed = true;
        return;
    }
    discovery_settings(discovery, &settings, SYNTAX_YAML, answer);
    const char *channels = settings_get(&settings, "channels");
    const char *alias = settings_get(&settings, "channel_alias");
    add_channels(discovery, &out, "channels", channels);
    if (channels && strstr(arena_format(" %s ", channels), " defaults "))
        add_channels(discovery, &out, "default_channels",
                     settings_get(&settings, "default_channels"));
    if (alias)
        buffer_format(&out, "channel_alias: %s\n", discovery_allow(discovery, alias));
    const char *heading = "custom_channels:\n";
    list_each (setting, &settings) {
        /* conda always lists channels of its vendor's, under pkgs/. */
        if (!matches("custom_channels.*", setting->name) || strstr(setting->name, ".pkgs/"))
            continue;
        buffer_format(&out, "%s  %s: %s\n", heading, strchr(setting->name, '.') + 1,
                      discovery_allow(discovery, setting->value));
        heading = "";
    }
    provide(discovery, ".condarc", &out);
}

/* The step reads apt's files itself, so one with a login is covered by one without. */
static const char *read_apt_file(struct discovery *discovery, const char *path)
{
    const char *text = discovery_read(discovery, path),
               *shown = excerpt_without_path_tokens(without_logins(text));

    if (strcmp(text, shown) != 0)
        discovery_provide(discovery, path, shown);
    return shown;
}

static void find_apt(struct discovery *discovery)
{
    static const char folder[] = "/etc/apt/sources.list.d";
    OWNED_DIR dir = dir_open(folder);
    string_list uris = {0};

    apt_sources_read(read_apt_file(discovery, "/etc/apt/sources.list"), false, &uris);
    dir_each (entry, dir) {
        bool is_deb822 = matches("*.sources", entry->d_name);
        if (is_deb822 || matches("*.list", entry->d_name))
            apt_sources_read(read_apt_file(discovery, path_join(folder, entry->d_name)), is_deb822,
                             &uris);
    }
    list_each (uri, &uris) {
        const char *list =
            fnmatch("mirror+file:/*", *uri, 0) == 0 ? path_clean(strchr(*uri, '/')) : NULL;
        each_word (url, list ? read_apt_file(discovery, list) : *uri, "\r\n")
            if (url_authority(url))
                discovery_allow(discovery, arena_format("http://%s", url_authority(url)));
    }
    if (!uris.count && !discovery->has_failed) {
        error_set(discovery->error, "/etc/apt names no source");
        discovery->has_failed = true;
    }
}

int registries_resolve(struct policy *policy, const char *workspace, struct error *error)
{
    static void (*const find[REGISTRY_KINDS])(struct discovery *) = {
        [REGISTRY_APT] = find_apt, [REGISTRY_CARGO] = find_cargo, [REGISTRY_CONDA] = find_conda,
        [REGISTRY_GO] = find_go,   [REGISTRY_MAVEN] = find_maven, [REGISTRY_NPM] = find_npm,
        [REGISTRY_PIP] = find_pip,
    };
    string_list unsafe = {0};

    if (workspace)
        list_push(&unsafe, workspace);
    list_each (rule, &policy->paths)
        if (rule->kind == PATH_WRITE)
            list_push(&unsafe, resolve_loosely(rule->path));
    for (enum registry_kind kind = 0; kind < REGISTRY_KINDS; kind++) {
        struct discovery discovery = {policy, policy->registries[kind], unsafe, .error = error};
        if (!discovery.origin.file)
            continue;
        find[kind](&discovery);
        if (discovery.has_failed)
            return fail_within(error, "%s: cannot tell which registry %s uses: ",
                               origin_text(&discovery.origin), key_registry_kinds[kind]);
    }
    return safety_settings_carry(policy, &unsafe, error);
}
