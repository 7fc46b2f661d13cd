/*
 * From each entry of the caller's PATH to the installation that it needs. Version managers are
 * known by where they live, other installations by what they hold, and of the rest only the
 * programs are shown. Of the download caches, only parts that can hold no credential are. Lists in
 * the tables are separated by spaces.
 */
#include "plan/draft.h"

#include "plan/offer.h"
#include "secret/excerpt.h"
#include "secret/secrets.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/strict_stat.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CONDA_SECRETS(in)                                                                 \
    in ".condarc " in "condarc " in "condarc.d " in ".mambarc " in "conda-meta/state " in \
       "conda-meta/history " in "pip.conf " in "etc/npmrc "
/* How a script, a Linux program and a portable executable begin. */
#define PROGRAM_MAGICS "#! \177ELF MZ"
/* Of the `secrets` below, these hold what the tool needs too, so they are masked, not hidden. */
#define MASKED_NAMES "npmrc pip.conf .condarc condarc .mambarc settings.xml direct_url.json"
/* Where pip and uv record the URL that a package was installed from. */
#define INSTALLED_URLS "site-packages/*.dist-info/direct_url.json"
#define USUAL_PARTS "bin lib lib64 libexec include share"
/* Programs keep their own files in ~/.local/lib too, beside these. */
#define LOCAL_LIBRARIES "python[23]* node_modules perl5 ruby *-linux-gnu* *.so *.so.[0-9]*"
#define KEY_NAMES "*.pem *.key *.p12 *.pfx id_rsa id_ecdsa id_ed25519"

enum {
    MAX_ENTRIES = 4096, /* that are looked at in one folder */
    MAX_DEPTH = 5,      /* from a link to a script to its interpreter, and so on */
};

/* `part` under $variable if that is set, else under `fallback`, which starts at the home folder. */
struct place {
    const char *variable, *fallback, *part;
};

static const struct manager {
    struct place root;
    const char *parts, *secrets;
} managers[] = {
    {{"NVM_DIR", ".nvm", ""}, "versions alias nvm.sh nvm-exec", "versions/node/*/etc/npmrc"},
    {{"FNM_DIR", ".local/share/fnm", ""}, ".", "node-versions/*/installation/etc/npmrc"},
    {{"VOLTA_HOME", ".volta", ""}, ".", "hooks.json log tools/image/node/*/etc/npmrc"},
    {{"PNPM_HOME", ".local/share/pnpm", ""}, ".", ""},
    {{"PYENV_ROOT", ".pyenv", ""}, ".", "versions/*/pip.conf versions/*/.condarc"},
    {{"RBENV_ROOT", ".rbenv", ""}, ".", "vars versions/*/etc/gemrc"},
    {{"CARGO_HOME", ".cargo", ""}, "bin", "credentials.toml credentials"},
    {{"SDKMAN_DIR", ".sdkman", ""},
     "candidates",
     "candidates/gradle/*/init.d candidates/maven/*/conf/settings.xml"},
    {{"ASDF_DATA_DIR", ".asdf", ""},
     ". ~/.tool-versions",
     "installs/*/*/etc/npmrc installs/*/*/pip.conf"},
    {{"MISE_DATA_DIR", ".local/share/mise", ""},
     "installs plugins shims ~/.tool-versions ~/.local/bin/mise "
     "~/.local/state/mise/trusted-configs",
     "installs/*/*/etc/npmrc installs/*/*/pip.conf"},
    {{"HOMEBREW_PREFIX", "/home/linuxbrew/.linuxbrew", ""},
     USUAL_PARTS " sbin opt etc Cellar Homebrew",
     "etc/npmrc etc/pip.conf etc/gitconfig etc/homebrew"},
    {{"GHCUP_HOME", ".ghcup", ""}, "bin ghc hls share", ""},
    {{"OPAMROOT", ".opam", ""}, ".", "log"},
    {{NULL, "/nix/store", ""}, ".", ""},
};

/* A folder with a bin/ in it is an installation if it also holds one of these. */
static const struct layout {
    const char *mark, *parts, *secrets;
    const char *downloads; /* a cache among the parts, or NULL */
} layouts[] = {
    {"pyvenv.cfg", USUAL_PARTS " pyvenv.cfg pip.conf", "pip.conf lib/*/" INSTALLED_URLS, NULL},
    {"conda-meta", ".", CONDA_SECRETS("") CONDA_SECRETS("envs/*/"), "pkgs"},
    {"lib/node_modules", USUAL_PARTS " etc/npmrc", "etc/npmrc", NULL},
    {"lib/jvm.cfg", USUAL_PARTS " conf jmods release", "conf/management/jmxremote.password", NULL},
    {"bin/m2.conf", "bin boot lib conf/logging", "", NULL},
    {"pkg/tool", "bin pkg src lib api misc go.env VERSION", "", NULL},
    {"bin/python3-config", USUAL_PARTS, "", NULL},
    {"lib/rustlib", USUAL_PARTS, "", NULL},
    {"lib/ruby", USUAL_PARTS, "", NULL},
    {"lib/gcc", USUAL_PARTS, "", NULL},
    {"lib/clang", USUAL_PARTS, "", NULL},
};

/* Shown if they exist, since the system's own programs use them too. */
static const struct place installations[] = {
    {"RUSTUP_HOME", ".rustup", ""},
    {"XDG_DATA_HOME", ".local/share", "uv/python"},
};

/*
 * A cache records the URLs that it was filled from, and a URL may hold a login or a token. So only
 * these parts are shown, as scratch: packages, and indexes that name no URL of the user's.
 *
 * The other tools have no such part that is of use alone. npm stores a registry's answers among the
 * packages. pnpm names index files after URLs. uv stores environments, with their direct_url.json,
 * among the wheels. Maven writes *.lastUpdated beside each package, and Gradle resource-at-url.bin
 * beside its index.
 */
static const struct cache {
    struct place root;
    const char *parts;
} caches[] = {
    /* The last is crates.io's own index in git, which cargo used before 1.70. */
    {{"CARGO_HOME", ".cargo", "registry"},
     "cache src index/*/.cache index/github.com-1ecc6299db9ec823"},
    {{NULL, ".m2", "wrapper"}, "dists"},
    {{"GRADLE_USER_HOME", ".gradle", "wrapper"}, "dists"},
    /* This one and the next are listed because they may lie in a folder that is shown. */
    {{"PNPM_HOME", ".local/share/pnpm", "store"}, ""},
    {{"GRADLE_USER_HOME", NULL, "caches"}, ""},
};

static const struct place cargo_git = {"CARGO_HOME", ".cargo", "git"};
static const struct place go_path_modules = {"GOPATH", "go", "pkg/mod"};

/* The package managers' files in the system folders, which every user can often read. */
static const char system_settings[] =
    "etc/npmrc usr/etc/npmrc usr/local/etc/npmrc etc/pip.conf etc/xdg/pip/pip.conf etc/uv/uv.toml "
    "etc/conda/.condarc etc/conda/condarc etc/gemrc etc/maven/settings.xml etc/apt/apt.conf "
    "etc/apt/sources.list etc/apt/sources.list.d/* etc/yum.repos.d/* etc/apk/repositories";
static const char system_logins[] = "/etc/apt/auth.conf /etc/apt/auth.conf.d/*";
/* The same in an installation that lies in a system folder, such as /opt/node. */
static const char installation_settings[] = "etc/npmrc pip.conf conf/settings.xml";

/* Files that say which version or mirror to use, next to tokens. */
static const struct {
    struct place place;
    const char *tables;
} excerpts[] = {
    {{"CARGO_HOME", ".cargo", "config.toml"}, EXCERPT_OF_CARGO},
    {{NULL, ".config", "mise/config.toml"}, "tools"},
};

/* Variables that name an installation, and those that name data which holds no secret. */
static const char prefix_variables[] =
    "VIRTUAL_ENV CONDA_PREFIX JAVA_HOME GOROOT MAVEN_HOME GRADLE_HOME CUDA_HOME";
static const char data_variables[] =
    "TZDIR LOCPATH LOCALE_ARCHIVE TERMINFO SSL_CERT_FILE SSL_CERT_DIR NIX_SSL_CERT_FILE "
    "CURL_CA_BUNDLE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO GIT_SSL_CAPATH "
    "PIP_CERT AWS_CA_BUNDLE CARGO_HTTP_CAINFO CONDA_SSL_VERIFY DENO_CERT NPM_CONFIG_CAFILE "
    "npm_config_cafile GRPC_DEFAULT_SSL_ROOTS_FILE_PATH";
/* On some systems these are links that lead out of the system folders. */
static const char *const system_links[] = {"/etc/localtime", "/etc/ssl/certs",
                                           "/etc/ssl/ca-bundle.pem"};

#define each_word(word, list, separator)                     \
    for (char *rest_of_##word = arena_string(list), *(word); \
         ((word) = strsep(&rest_of_##word, separator));)     \
        if (*(word))

struct search {
    struct offers offers;
    const char *roots[COUNT(managers)]; /* as the environment spells them */
    bool added[COUNT(managers)];
    int depth;
};

static void add_program(struct search *search, const char *path);

/* Only a variable that the step gets too: otherwise its tools look elsewhere. */
static const char *path_variable(const struct search *search, const char *name)
{
    const char *value = name ? getenv(name) : NULL;

    if (!value || value[0] != '/' || !policy_passes_variable(search->offers.draft->policy, name))
        return NULL;
    return path_clean(arena_slice(value, strcspn(value, ":")));
}

static const char *locate(const struct search *search, const struct place *place)
{
    const char *base = path_variable(search, place->variable);

    if (!base && place->fallback)
        base = path_join(search->offers.draft->spec->home, place->fallback);
    return base ? path_join(base, place->part) : "";
}

static bool holds(const char *folder, const char *name)
{
    return strict_access(path_join(folder, name), F_OK) == 0;
}

static void add_parts(struct search *search, const char *root, const char *parts,
                      const char *secrets)
{
    bool shown = false;

    each_word (part, parts, " ")
        shown |= offer(&search->offers, MOUNT_READ,
                       part[0] == '~' ? path_join(folder_home(), part + 2)
                                      : path_clean(path_join(root, part)));
    each_word (pattern, shown ? secrets : "", " ") {
        string_list paths = offer_expand(root, pattern);
        list_each (path, &paths) {
            if (strstr(" " MASKED_NAMES " ", arena_format(" %s ", path_name(*path))))
                offer_masked(&search->offers, *path);
            else
                offer_withhold(&search->offers, *path);
        }
    }
}

/* Reset is how a profile says that its step is a stranger's, who gets no private package either. */
static bool shows_caches(const struct search *search)
{
    const struct policy *policy = search->offers.draft->policy;

    return policy->toolchains && !policy->omits_caches;
}

static void add_cache(struct search *search, const char *root, const char *parts)
{
    struct offers *offers = &search->offers;
    struct resolved found;

    if (!shows_caches(search))
        parts = "";
    if (!offer_reach(offers, root, &found) || !S_ISDIR(found.status.st_mode))
        return;
    bool is_whole = strcmp(parts, ".") == 0;
    if (!is_whole && (parts[0] || offer_is_shown(offers, found.path)))
        offer_blank(offers, MOUNT_PRIVATE, found.path);
    each_word (pattern, parts, " ") {
        string_list paths = offer_expand(found.path, pattern);
        list_each (path, &paths)
            offer(offers, MOUNT_SCRATCH, *path);
    }
}

/* All of it is unpacked modules but cache/, where vcs/ holds git's records of URLs. */
static void add_go_modules(struct search *search)
{
    const char *root = path_variable(search, "GOMODCACHE") ?: locate(search, &go_path_modules);

    add_cache(search, root, ".");
    if (shows_caches(search))
        add_cache(search, path_join(root, "cache"), "download");
}

/* Each repository costs two mounts, so only a Rust project gets them. FETCH_HEAD has the URL. */
static void add_cargo_repositories(struct search *search)
{
    struct offers *offers = &search->offers;
    const struct workspace *workspace = offers->draft->workspace;
    const char *root = locate(search, &cargo_git);
    struct resolved found;

    if (!offer_reach(offers, root, &found))
        return;
    bool is_wanted = shows_caches(search) &&
                     (holds(workspace->path, "Cargo.toml") || holds(workspace->cwd, "Cargo.toml"));
    if (is_wanted || offer_is_shown(offers, found.path))
        offer_blank(offers, MOUNT_PRIVATE, found.path);
    if (!is_wanted)
        return;
    string_list repositories = offer_expand(found.path, "db/*");
    list_each (repository, &repositories) {
        if (!offer(offers, MOUNT_SCRATCH, path_join(*repository, "objects")))
            continue;
        offer(offers, MOUNT_SCRATCH, path_join(*repository, "refs"));
        offer_text(offers, path_join(*repository, "HEAD"), "ref: refs/heads/master\n");
        offer_text(offers, path_join(*repository, "config"), "[core]\n\tbare = true\n");
    }
}

/* Offline too, cargo wants each index's config.json, which names the URL of its downloads. */
static void add_cargo_index_settings(struct search *search)
{
    string_list paths = offer_expand(locate(search, &caches[0].root), "index/*/config.json");

    list_each (path, &paths) {
        BUFFER(text, 1 << 16);
        struct resolved found;
        if (!offer_reach(&search->offers, *path, &found) ||
            file_read(AT_FDCWD, found.path, &text) < 0)
            continue;
        const char *whole = arena_string(buffer_string(&text));
        offer_text(&search->offers, *path, excerpt_masked("config.json", whole) ?: whole);
    }
}

static void add_caches(struct search *search)
{
    for (size_t i = 0; i < COUNT(caches); i++)
        add_cache(search, locate(search, &caches[i].root), caches[i].parts);
    add_go_modules(search);
    add_cargo_repositories(search);
    if (shows_caches(search))
        add_cargo_index_settings(search);
}

static bool add_manager(struct search *search, const char *path)
{
    for (size_t i = 0; i < COUNT(managers); i++) {
        if (!path_under(path, search->roots[i]) || path_under(folder_home(), search->roots[i]))
            continue;
        if (!search->added[i])
            add_parts(search, search->roots[i], managers[i].parts, managers[i].secrets);
        search->added[i] = true;
        return true;
    }
    return false;
}

/* An environment that was made with --copies has no link to the Python that it came from. */
static void add_base_python(struct search *search, const char *prefix)
{
    BUFFER(text, 1 << 16);

    if (offer_is_doubted(&search->offers, prefix) ||
        file_read(AT_FDCWD, path_join(prefix, "pyvenv.cfg"), &text) < 0)
        return;
    each_word (line, buffer_string(&text), "\r\n")
        if (strncmp(line, "home = /", 8) == 0)
            add_program(search, path_join(line + 7, "python3"));
}

static void mask_settings(struct search *search, const char *root, const char *patterns)
{
    each_word (pattern, patterns, " ") {
        string_list paths = offer_expand(root, pattern);
        list_each (path, &paths)
            offer_masked(&search->offers, *path);
    }
}

static void add_local_libraries(struct search *search, const char *folder)
{
    OWNED_DIR dir = strict_opendir(folder);
    size_t seen = 0;

    for (const struct dirent *entry; dir && seen++ < MAX_ENTRIES && (entry = dir_next(dir));)
        each_word (pattern, LOCAL_LIBRARIES, " ")
            if (fnmatch(pattern, entry->d_name, FNM_PERIOD) == 0)
                offer(&search->offers, MOUNT_READ, path_join(folder, entry->d_name));
    if (dir)
        mask_settings(search, folder, "*python*/" INSTALLED_URLS);
}

/* `named`: by the user's own variable, so that no mark which a step planted decides it. */
static void add_installation(struct search *search, const char *prefix, bool named)
{
    struct offers *offers = &search->offers;

    if (strcmp(prefix, path_join(offers->home, ".local")) == 0 && offer_first_time(offers, prefix))
        add_local_libraries(search, path_join(prefix, "lib"));
    if (offer_is_too_wide(offers, prefix) || !offer_first_time(offers, prefix))
        return;
    if (!named && offer_is_doubted(offers, prefix))
        return;
    for (const struct layout *layout = layouts; layout < layouts + COUNT(layouts); layout++) {
        if (!holds(prefix, layout->mark) ||
            (!named && offer_is_doubted(offers, path_parent(path_join(prefix, layout->mark)))))
            continue;
        add_parts(search, prefix, layout->parts, layout->secrets);
        if (layout->downloads)
            add_cache(search, path_join(prefix, layout->downloads), "");
        if (layout == layouts)
            add_base_python(search, prefix);
        return;
    }
    /* An unpacked release has its version in its name, and a project does not. */
    if (named || (fnmatch("*[0-9].[0-9]*", path_name(prefix), 0) == 0 && !holds(prefix, ".git")))
        add_parts(search, prefix, USUAL_PARTS, "");
}

static bool is_for_programs(const char *folder)
{
    const char *name = path_name(folder);

    return strstr(" bin sbin .bin condabin shims ", arena_format(" %s ", name));
}

/* Adds the installation that a resolved folder is part of. */
static void add_surroundings(struct search *search, const char *folder)
{
    const char *modules = strstr(folder, "/lib/node_modules/");

    if (add_manager(search, folder))
        return;
    if (modules)
        add_installation(search, arena_slice(folder, modules - folder), false);
    else
        add_installation(search, is_for_programs(folder) ? path_parent(folder) : folder, false);
}

struct program {
    mode_t mode;
    char head[256];
};

/* The mode alone does not tell: after `chmod -R +x ~/bin`, notes and keys have it too. */
static bool read_program(int dir, const char *path, struct program *program)
{
    OWNED_FD file = open_no_links(dir, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    struct stat status;

    if (file < 0 || fstat(file, &status) < 0 || !S_ISREG(status.st_mode) ||
        !(status.st_mode & 0111))
        return false;
    *program = (struct program){.mode = status.st_mode};
    if (read(file, program->head, sizeof program->head - 1) < 0)
        return false;
    each_word (magic, PROGRAM_MAGICS, " ")
        if (strncmp(program->head, magic, strlen(magic)) == 0)
            return true;
    return false;
}

/* `folder` is where the program lies. */
static void add_interpreter(struct search *search, const char *folder,
                            const struct program *program)
{
    struct offers *offers = &search->offers;
    struct resolved found;

    if (strncmp(program->head, "#!", 2) != 0)
        return;
    const char *name = program->head + 2 + strspn(program->head + 2, " \t");
    const char *interpreter = arena_slice(name, strcspn(name, " \t\r\n"));
    if (interpreter[0] != '/' || path_under(interpreter, "/usr") || path_under(interpreter, "/bin"))
        return;
    if (!offer_first_time(offers, arena_format("%s #!%s", folder, interpreter)) ||
        offer_is_doubted(offers, folder))
        return;
    /* A virtual environment's python is a link, and the environment is where the link lies. */
    if (offer_reach(offers, path_parent(interpreter), &found))
        add_surroundings(search, found.path);
    add_program(search, interpreter);
}

static void add_program(struct search *search, const char *path)
{
    struct offers *offers = &search->offers;
    struct program program;
    struct resolved found;

    if (search->depth == MAX_DEPTH || !offer_first_time(offers, path) ||
        !offer_reach(offers, path, &found) || !S_ISREG(found.status.st_mode) ||
        path_under(found.path, "/usr") || !read_program(AT_FDCWD, found.path, &program))
        return;
    search->depth++;
    if (found.links.count)
        add_surroundings(search, path_parent(found.path));
    if (!offer_is_shown(offers, found.path))
        offer(offers, MOUNT_READ, found.path);
    add_interpreter(search, path_parent(found.path), &program);
    search->depth--;
}

/* The link itself shows nothing, and may lead to what the step sees anyway. */
static void add_link(struct search *search, const char *path)
{
    char text[PATH_MAX];
    ssize_t length = readlink(path, text, sizeof text);

    if (length > 0)
        offer_entry(&search->offers, path, S_IFLNK, arena_slice(text, length));
}

/*
 * Each program is mounted by itself. To mount the folder and hide the rest would show a file that
 * the user saves there while the step runs.
 */
static void add_programs(struct search *search, const char *folder)
{
    struct offers *offers = &search->offers;
    bool is_blank = is_for_programs(folder) && offer_blank(offers, MOUNT_EMPTY, folder);
    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, folder);
    size_t seen = 0;

    for (const struct dirent *entry; dir && seen++ < MAX_ENTRIES && (entry = dir_next(dir));) {
        const char *path = path_join(folder, entry->d_name);
        int type = entry->d_name[0] == '.' ? DT_UNKNOWN : dir_entry_type(dir, entry);
        struct program program;
        if (type == DT_LNK) {
            if (is_blank)
                add_link(search, path);
            add_program(search, path);
        } else if (type == DT_REG && read_program(dir->fd, entry->d_name, &program)) {
            if (is_blank)
                offer_entry(offers, path, program.mode, NULL);
            else
                offer(offers, MOUNT_READ, path);
            add_interpreter(search, folder, &program);
        }
    }
}

static bool is_named_like_secret(const char *name)
{
    each_word (pattern, strpbrk(name, "._") ? KEY_NAMES : "", " ")
        if (fnmatch(pattern, name, 0) == 0)
            return true;
    return secret_file_named(name);
}

/* An installation's programs need the files beside them, so there the names must decide. */
static void hide_secrets_among_programs(struct search *search, const char *folder)
{
    OWNED_DIR dir = offer_is_offered(&search->offers, folder) ? strict_opendir(folder) : NULL;
    struct program program;
    size_t seen = 0;

    for (const struct dirent *entry; dir && seen++ < MAX_ENTRIES && (entry = dir_next(dir));) {
        if (!is_named_like_secret(entry->d_name) || dir_entry_type(dir, entry) != DT_REG)
            continue;
        const char *path = path_join(folder, entry->d_name);
        if (offer_is_offered(&search->offers, path) &&
            !read_program(dir->fd, entry->d_name, &program))
            offer_withhold(&search->offers, path);
    }
}

static void mask_system_settings(struct search *search)
{
    mask_settings(search, "/", system_settings);
    each_word (pattern, system_logins, " ") {
        string_list paths = offer_expand("/", pattern);
        list_each (path, &paths)
            offer_withhold(&search->offers, *path);
    }
    /* Only these are read: the folder has a dozen others. */
    string_list apt_files = offer_expand("/etc/apt/apt.conf.d", "*");
    list_each (path, &apt_files)
        if (strcasestr(path_name(*path), "prox"))
            offer_masked(&search->offers, *path);

    each_word (entry, getenv("PATH") ?: "", ":") {
        const char *prefix = entry[0] == '/' ? path_parent(path_clean(entry)) : "/";
        if (!path_under("/usr/local", prefix) && offer_is_shown(&search->offers, prefix))
            mask_settings(search, prefix, installation_settings);
    }
}

static void add_entry(struct search *search, const char *entry)
{
    struct offers *offers = &search->offers;
    struct resolved found;

    /* Windows' folders under WSL are slow, and every file in them passes for a program. */
    if (!offer_first_time(offers, arena_format("%s/", entry)) || fnmatch("/mnt/?/*", entry, 0) == 0)
        return;
    bool managed = add_manager(search, entry);
    if (offer_is_shown(offers, entry)) {
        /* Shown as a system folder, but with a conda's secrets in it. */
        if (!managed && (strstr(entry, "conda") || strstr(entry, "forge")))
            add_surroundings(search, entry);
        hide_secrets_among_programs(search, entry);
        return;
    }
    if (!offer_reach(offers, entry, &found) || !S_ISDIR(found.status.st_mode))
        return;
    bool is_managed = add_manager(search, found.path);
    if (!is_managed)
        add_surroundings(search, found.path);
    if (offer_is_shown(offers, found.path))
        hide_secrets_among_programs(search, found.path);
    else if (!is_managed && offer_first_time(offers, path_join(found.path, ".")))
        add_programs(search, found.path);
}

static void add_data(struct search *search)
{
    struct offers *offers = &search->offers;

    for (size_t i = 0; i < COUNT(installations); i++)
        offer(offers, MOUNT_READ, locate(search, &installations[i]));
    for (size_t i = 0; i < COUNT(excerpts); i++) {
        const char *path = locate(search, &excerpts[i].place);
        struct resolved found;
        BUFFER(text, 1 << 20);
        if (offer_reach(offers, path, &found) && file_read(AT_FDCWD, found.path, &text) == 0)
            offer_text(offers, path, excerpt_tables(buffer_string(&text), excerpts[i].tables));
    }
    each_word (name, data_variables, " ")
        offer(offers, MOUNT_READ, path_variable(search, name) ?: "");
    for (size_t i = 0; i < COUNT(system_links); i++) {
        char text[8] = "";
        if (readlink(system_links[i], text, sizeof text - 1) > 0 && !strstr(text, "/usr/"))
            offer(offers, MOUNT_READ, system_links[i]);
    }
}

static void add_toolchains(struct search *search)
{
    for (size_t i = 0; i < COUNT(managers); i++)
        search->roots[i] = locate(search, &managers[i].root);
    each_word (name, prefix_variables, " ") {
        const char *prefix = path_variable(search, name);
        struct resolved found;
        if (prefix && !path_under(prefix, "/usr") && offer_reach(&search->offers, prefix, &found) &&
            !add_manager(search, found.path))
            add_installation(search, found.path, true);
    }
    each_word (entry, getenv("PATH") ?: "", ":")
        if (entry[0] == '/')
            add_entry(search, strstr(entry, "..") ? entry : path_clean(entry));
    add_data(search);
}

/* A file such as ~/.config/uv/uv.toml belongs where the step's links lead, or it would be lost. */
static void move_seeds_past_links(struct draft *draft)
{
    list_each (wish, &draft->wishes) {
        if (wish->mount.kind != MOUNT_SEED)
            continue;
        list_each (link, &draft->links) {
            const char *rest = path_under(wish->mount.path, link->path);
            if (rest)
                wish->mount.path = path_clean(path_join(resolve_loosely(link->path), rest));
        }
    }
}

void draft_toolchains(struct draft *draft)
{
    struct search search = {.offers = {.draft = draft, .home = draft->spec->real_home}};

    list_each (folder, &draft->spec->writable)
        list_push(&search.offers.unsafe, *folder);
    if (!draft->workspace->refused)
        list_push(&search.offers.unsafe, draft->workspace->path);
    if (!draft->spec->image) {
        mask_system_settings(&search);
        if (draft->policy->toolchains)
            add_toolchains(&search);
        add_caches(&search);
    }
    move_seeds_past_links(draft);
}
