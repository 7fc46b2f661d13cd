/*
 * From each entry of the caller's PATH to the installation that it needs. Version managers are
 * known by where they live, other installations by what they hold, and of the rest only the
 * programs are shown. Lists in the tables are separated by spaces.
 */
#include "jail/draft.h"

#include "base/dir.h"
#include "base/fd.h"
#include "base/folders.h"
#include "base/look.h"
#include "base/path.h"
#include "jail/excerpt.h"
#include "jail/offer.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CONDA_SECRETS(in)                                                                 \
    in ".condarc " in "condarc " in "condarc.d " in ".mambarc " in "conda-meta/state " in \
       "conda-meta/history " in "pip.conf " in "etc/npmrc "
#define USUAL_PARTS "bin lib lib64 libexec include share"

enum {
    MAX_PROGRAMS = 1000, /* that are looked at in one folder */
    MAX_LOOSE_PROGRAMS = 64,
    MAX_DEPTH = 5, /* from a link to a script to its interpreter, and so on */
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
    {{"SDKMAN_DIR", ".sdkman", ""}, "candidates", "candidates/gradle/*/init.d"},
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
} layouts[] = {
    {"pyvenv.cfg", USUAL_PARTS " pyvenv.cfg", ""},
    {"conda-meta", ".",
     CONDA_SECRETS("") CONDA_SECRETS("envs/*/") "pkgs/urls pkgs/urls.txt pkgs/cache"},
    {"lib/node_modules", USUAL_PARTS, ""},
    {"lib/jvm.cfg", USUAL_PARTS " conf jmods release", "conf/management/jmxremote.password"},
    {"bin/m2.conf", "bin boot lib conf/logging", ""},
    {"pkg/tool", "bin pkg src lib api misc go.env VERSION", ""},
    {"bin/python3-config", USUAL_PARTS, ""},
    {"lib/rustlib", USUAL_PARTS, ""},
    {"lib/ruby", USUAL_PARTS, ""},
    {"lib/gcc", USUAL_PARTS, ""},
    {"lib/clang", USUAL_PARTS, ""},
};

/* Shown if they exist, since the system's own programs use them too. */
static const struct {
    enum mount_kind kind;
    struct place place;
} stores[] = {
    {MOUNT_READ, {"RUSTUP_HOME", ".rustup", ""}},
    {MOUNT_READ, {"XDG_DATA_HOME", ".local/share", "uv/python"}},
    {MOUNT_SCRATCH, {"CARGO_HOME", ".cargo", "registry"}},
    {MOUNT_SCRATCH, {"CARGO_HOME", ".cargo", "git"}},
    {MOUNT_SCRATCH, {"GOPATH", "go", "pkg/mod"}},
    {MOUNT_SCRATCH, {"GOMODCACHE", NULL, ""}},
    {MOUNT_SCRATCH, {NULL, ".m2", "repository"}},
    {MOUNT_SCRATCH, {NULL, ".m2", "wrapper"}},
    {MOUNT_SCRATCH, {"GRADLE_USER_HOME", ".gradle", "caches/modules-2"}},
    {MOUNT_SCRATCH, {"GRADLE_USER_HOME", ".gradle", "wrapper"}},
    {MOUNT_SCRATCH, {NULL, ".npm", "_cacache"}},
    {MOUNT_SCRATCH, {NULL, ".cache", "uv"}},
    {MOUNT_SCRATCH, {"PNPM_HOME", ".local/share/pnpm", "store"}},
};

/* Files that say which version or mirror to use, next to tokens. */
static const struct {
    struct place place;
    const char *tables;
} excerpts[] = {
    {{"CARGO_HOME", ".cargo", "config.toml"}, "source registries alias profile"},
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
        base = path_join(search->offers.draft->plan->home, place->fallback);
    return base ? path_join(base, place->part) : "";
}

static bool holds(const char *folder, const char *name)
{
    return look_access(path_join(folder, name), F_OK) == 0;
}

static void add_parts(struct search *search, const char *root, const char *parts,
                      const char *secrets)
{
    bool shown = false;

    each_word (part, parts, " ")
        shown |= offer(&search->offers, MOUNT_READ,
                       part[0] == '~' ? path_join(folder_home(), part + 2)
                                      : path_clean(path_join(root, part)));
    each_word (secret, shown ? secrets : "", " ")
        offer_withhold(&search->offers, root, secret);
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

/* `named`: by the user's own variable, so that no mark which a step planted decides it. */
static void add_installation(struct search *search, const char *prefix, bool named)
{
    struct offers *offers = &search->offers;

    if (strcmp(prefix, path_join(offers->home, ".local")) == 0 && offer_first_time(offers, prefix))
        add_parts(search, prefix, "lib", "");
    if (offer_is_too_wide(offers, prefix) || !offer_first_time(offers, prefix))
        return;
    if (!named && offer_is_doubted(offers, prefix))
        return;
    for (const struct layout *layout = layouts; layout < layouts + COUNT(layouts); layout++) {
        if (!holds(prefix, layout->mark) ||
            (!named && offer_is_doubted(offers, path_parent(path_join(prefix, layout->mark)))))
            continue;
        add_parts(search, prefix, layout->parts, layout->secrets);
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

static void add_interpreter(struct search *search, const char *script)
{
    OWNED_FD file = open_no_links(AT_FDCWD, script, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    struct resolved folder;
    char head[256] = "";

    if (file < 0 || read(file, head, sizeof head - 1) < 3 || strncmp(head, "#!", 2) != 0)
        return;
    const char *name = head + 2 + strspn(head + 2, " \t");
    const char *interpreter = arena_slice(name, strcspn(name, " \t\r\n"));
    if (interpreter[0] != '/' || path_under(interpreter, "/usr") ||
        path_under(interpreter, "/bin") || offer_is_doubted(&search->offers, path_parent(script)))
        return;
    /* A virtual environment's python is a link, and the environment is where the link lies. */
    if (offer_reach(&search->offers, path_parent(interpreter), &folder))
        add_surroundings(search, folder.path);
    add_program(search, interpreter);
}

static void add_program(struct search *search, const char *path)
{
    struct offers *offers = &search->offers;
    struct resolved found;

    if (search->depth == MAX_DEPTH || !offer_first_time(offers, path) ||
        !offer_reach(offers, path, &found) || !S_ISREG(found.status.st_mode) ||
        !(found.status.st_mode & 0111) || path_under(found.path, "/usr"))
        return;
    search->depth++;
    if (found.links.count)
        add_surroundings(search, path_parent(found.path));
    if (!offer_is_shown(offers, found.path))
        offer(offers, MOUNT_READ, found.path);
    add_interpreter(search, found.path);
    search->depth--;
}

static void add_programs(struct search *search, const char *folder, bool shown)
{
    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, folder);
    size_t seen = 0, loose = 0;

    for (const struct dirent *entry; dir && seen++ < MAX_PROGRAMS && (entry = dir_next(dir));) {
        if (entry->d_name[0] == '.' || entry->d_type == DT_DIR)
            continue;
        const char *path = path_join(folder, entry->d_name);
        if (shown && entry->d_type == DT_REG)
            add_interpreter(search, path);
        else if (shown ||
                 (faccessat(dir->fd, entry->d_name, X_OK, 0) == 0 && loose++ < MAX_LOOSE_PROGRAMS))
            add_program(search, path);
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
        return;
    }
    if (!offer_reach(offers, entry, &found) || !S_ISDIR(found.status.st_mode) ||
        add_manager(search, found.path))
        return;
    add_surroundings(search, found.path);
    if (offer_is_shown(offers, found.path))
        return;
    add_programs(search, found.path,
                 is_for_programs(found.path) && offer(offers, MOUNT_READ, found.path));
}

static void add_data(struct search *search)
{
    struct offers *offers = &search->offers;

    for (size_t i = 0; i < COUNT(stores); i++)
        offer(offers, stores[i].kind, locate(search, &stores[i].place));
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

void draft_toolchains(struct draft *draft)
{
    struct search search = {.offers = {.draft = draft, .home = draft->plan->real_home}};

    if (!draft->policy->toolchains || draft->plan->image)
        return;
    list_each (folder, &draft->plan->writable)
        list_push(&search.offers.unsafe, *folder);
    if (!draft->workspace->refused)
        list_push(&search.offers.unsafe, draft->workspace->path);
    for (size_t i = 0; i < COUNT(managers); i++)
        search.roots[i] = locate(&search, &managers[i].root);

    each_word (name, prefix_variables, " ") {
        const char *prefix = path_variable(&search, name);
        struct resolved found;
        if (prefix && !path_under(prefix, "/usr") && offer_reach(&search.offers, prefix, &found) &&
            !add_manager(&search, found.path))
            add_installation(&search, found.path, true);
    }
    each_word (entry, getenv("PATH") ?: "", ":")
        if (entry[0] == '/')
            add_entry(&search, strstr(entry, "..") ? entry : path_clean(entry));
    add_data(&search);
}
