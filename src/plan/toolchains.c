/*
 * From each entry of the caller's PATH to the installation that it needs. Version managers are
 * known by where they live, other installations by what they hold, and of the rest only the
 * programs are shown. Lists in the tables are separated by spaces.
 */
#include "plan/implicit.h"

#include "secret/excerpt.h"
#include "secret/secrets.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/strict_stat.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <unistd.h>

#define CONDA_SECRETS(in)                                                                 \
    in ".condarc " in "condarc " in "condarc.d " in ".mambarc " in "conda-meta/state " in \
       "conda-meta/history " in "pip.conf " in "etc/npmrc "
/* Where pip and uv record the URL that a package was installed from. */
#define INSTALLED_URLS "site-packages/*.dist-info/direct_url.json"
#define USUAL_PARTS "bin lib lib64 libexec include share"
/* Programs keep their own files in ~/.local/lib too, beside these. */
#define LOCAL_LIBRARIES "python[23]* node_modules perl5 ruby *-linux-gnu* *.so *.so.[0-9]*"
/* Other dot names in node_modules hold URLs, or copies of a project's code and variables. */
#define MODULES_PARTS ".bin .pnpm .store .bun .deno"
#define KEY_NAMES "*.pem *.key *.p12 *.pfx id_rsa id_ecdsa id_ed25519"

enum {
    MAX_ENTRIES = 4096, /* that are looked at in one folder */
    MAX_DEPTH = 5,      /* from a link to a script to its interpreter, and so on */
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

static const struct place cargo_home = {"CARGO_HOME", ".cargo", ""};

/* Variables that name an installation, and those that name data which holds no secret. */
static const char *const prefix_variables =
    "VIRTUAL_ENV CONDA_PREFIX JAVA_HOME GOROOT MAVEN_HOME GRADLE_HOME CUDA_HOME";
static const char *const data_variables =
    "TZDIR LOCPATH LOCALE_ARCHIVE TERMINFO SSL_CERT_FILE SSL_CERT_DIR NIX_SSL_CERT_FILE "
    "CURL_CA_BUNDLE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO GIT_SSL_CAPATH "
    "PIP_CERT AWS_CA_BUNDLE CARGO_HTTP_CAINFO CONDA_SSL_VERIFY DENO_CERT NPM_CONFIG_CAFILE "
    "npm_config_cafile GRPC_DEFAULT_SSL_ROOTS_FILE_PATH";
/* On some systems these are links that lead out of the system folders. */
#define SYSTEM_LINKS "/etc/localtime /etc/ssl/certs /etc/ssl/ca-bundle.pem"

static void add_program(struct builder *builder, const char *path);

static void add_parts(struct builder *builder, const char *root, const char *parts,
                      const char *secrets)
{
    bool shown = false;

    each_word (part, parts, " ")
        shown |= implicit_mount(builder, MOUNT_READ,
                                part[0] == '~' ? path_join(folder_home(), part + 2)
                                               : path_clean(path_join(root, part)));
    if (shown)
        protect_tool_files(builder, root, secrets);
}

static bool add_manager(struct builder *builder, const char *path)
{
    array_each (manager, managers, COUNT(managers)) {
        const char *root = builder->manager_roots.items[manager - managers];
        if (!path_under(path, root) || path_under(folder_home(), root))
            continue;
        if (is_first_visit(builder, arena_format("manager %s", root)))
            add_parts(builder, root, manager->parts, manager->secrets);
        return true;
    }
    return false;
}

/* An environment that was made with --copies has no link to the Python that it came from. */
static void add_base_python(struct builder *builder, const char *prefix)
{
    if (step_could_write(builder, prefix))
        return;
    each_word (line, file_text(path_join(prefix, "pyvenv.cfg"), 1 << 16), "\r\n")
        if (after_prefix(line, "home = /"))
            add_program(builder, path_join(line + 7, "python3"));
}

static void add_local_libraries(struct builder *builder, const char *folder)
{
    OWNED_DIR dir = strict_opendir(folder);
    size_t seen = 0;

    for (const struct dirent *entry; dir && seen++ < MAX_ENTRIES && (entry = dir_next(dir));)
        if (word_matches(entry->d_name, LOCAL_LIBRARIES, FNM_PERIOD))
            implicit_mount(builder, MOUNT_READ, path_join(folder, entry->d_name));
    if (dir)
        protect_tool_files(builder, folder, "*python*/" INSTALLED_URLS);
}

/* `named`: by the user's own variable, so that no mark which a step planted decides it. */
static void add_installation(struct builder *builder, const char *prefix, bool named)
{
    if (strcmp(prefix, path_join(builder->spec->real_home, ".local")) == 0 &&
        is_first_visit(builder, prefix))
        add_local_libraries(builder, path_join(prefix, "lib"));
    if (implicit_is_too_wide(builder, prefix) || !is_first_visit(builder, prefix))
        return;
    if (!named && step_could_write(builder, prefix))
        return;
    array_each (layout, layouts, COUNT(layouts)) {
        if (!folder_holds(prefix, layout->mark) ||
            (!named && step_could_write(builder, path_parent(path_join(prefix, layout->mark)))))
            continue;
        add_parts(builder, prefix, layout->parts, layout->secrets);
        if (layout->downloads)
            add_cache(builder, path_join(prefix, layout->downloads), "");
        if (layout == layouts)
            add_base_python(builder, prefix);
        return;
    }
    /* An unpacked release has its version in its name, and a project does not. */
    if (named ||
        (fnmatch("*[0-9].[0-9]*", path_name(prefix), 0) == 0 && !folder_holds(prefix, ".git")))
        add_parts(builder, prefix, USUAL_PARTS, "");
}

/* A program in node_modules needs the packages beside it, but not the project around them. */
static void add_modules(struct builder *builder, const char *project)
{
    const char *modules = arena_format("%s/node_modules", project);

    if (!is_first_visit(builder, modules) || !implicit_mount(builder, MOUNT_READ, modules))
        return;
    hide_if_there(builder, path_join(modules, ".pnpm/lock.yaml"));
    OWNED_DIR dir = strict_opendir(modules);
    dir_each (entry, dir)
        if (entry->d_name[0] == '.' && !word_is_among(entry->d_name, MODULES_PARTS))
            hide_if_there(builder, path_join(modules, entry->d_name));
}

static bool is_for_programs(const char *folder)
{
    return word_is_among(path_name(folder), "bin sbin .bin condabin shims");
}

/* Adds the installation that a resolved folder is part of. */
static void add_surroundings(struct builder *builder, const char *folder)
{
    const char *modules = strstr(folder, "/lib/node_modules/");
    const char *local_modules = strstr(folder, "/node_modules/");

    if (add_manager(builder, folder))
        return;
    if (modules)
        add_installation(builder, arena_slice(folder, modules - folder), false);
    else if (local_modules)
        add_modules(builder, arena_slice(folder, local_modules - folder));
    else
        add_installation(builder, is_for_programs(folder) ? path_parent(folder) : folder, false);
}

struct program {
    mode_t mode;
    char head[256];
};

/* The mode alone does not tell: after `chmod -R +x ~/bin`, notes and keys have it too. */
static bool read_program(int dir, const char *path, struct program *program)
{
    OWNED_FD file = open_to_read(dir, path);
    struct stat status;

    if (file < 0 || fstat(file, &status) < 0 || !S_ISREG(status.st_mode) ||
        !(status.st_mode & 0111))
        return false;
    *program = (struct program){.mode = status.st_mode};
    if (read(file, program->head, sizeof program->head - 1) < 0)
        return false;
    /* How a script, a Linux program and a portable executable begin. */
    return word_matches(program->head, "#!* \177ELF* MZ*", 0);
}

/* `folder` is where the program lies. */
static void add_interpreter(struct builder *builder, const char *folder,
                            const struct program *program)
{
    struct resolved found;

    if (!after_prefix(program->head, "#!"))
        return;
    const char *name = program->head + 2 + strspn(program->head + 2, " \t");
    const char *interpreter = arena_slice(name, strcspn(name, " \t\r\n"));
    if (interpreter[0] != '/' || path_under(interpreter, "/usr") || path_under(interpreter, "/bin"))
        return;
    if (!is_first_visit(builder, arena_format("%s #!%s", folder, interpreter)) ||
        step_could_write(builder, folder))
        return;
    /* A virtual environment's python is a link, and the environment is where the link lies. */
    if (implicit_resolve(builder, path_parent(interpreter), &found))
        add_surroundings(builder, found.path);
    add_program(builder, interpreter);
}

static void add_program(struct builder *builder, const char *path)
{
    struct program program;
    struct resolved found;

    if (builder->program_depth == MAX_DEPTH || !is_first_visit(builder, path))
        return;
    if (!implicit_resolve(builder, path, &found) || !S_ISREG(found.status.st_mode) ||
        path_under(found.path, "/usr") || !read_program(AT_FDCWD, found.path, &program))
        return;
    builder->program_depth++;
    if (found.links.count)
        add_surroundings(builder, path_parent(found.path));
    if (!builder_shows(builder, found.path))
        implicit_mount(builder, MOUNT_READ, found.path);
    add_interpreter(builder, path_parent(found.path), &program);
    builder->program_depth--;
}

/*
 * Each program is mounted by itself. To mount the folder and hide the rest would show a file that
 * the user saves there while the step runs.
 */
static void add_programs(struct builder *builder, const char *folder)
{
    bool is_blank = is_for_programs(folder) && implicit_blank(builder, MOUNT_EMPTY, folder);
    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, folder);
    size_t seen = 0;

    for (const struct dirent *entry; dir && seen++ < MAX_ENTRIES && (entry = dir_next(dir));) {
        const char *path = path_join(folder, entry->d_name);
        int type = entry->d_name[0] == '.' ? DT_UNKNOWN : dir_entry_type(dir, entry);
        struct program program;
        if (type == DT_LNK) {
            /* The link itself shows nothing, and may lead to what the step sees anyway. */
            const char *text = is_blank ? link_read(AT_FDCWD, path) : NULL;
            if (text)
                implicit_add(builder, MOUNT_LINK, path, text, S_IFLNK);
            add_program(builder, path);
        } else if (type == DT_REG && read_program(dir->fd, entry->d_name, &program)) {
            if (is_blank)
                implicit_add(builder, MOUNT_READ, path, path, program.mode);
            else
                implicit_mount(builder, MOUNT_READ, path);
            add_interpreter(builder, folder, &program);
        }
    }
}

static bool is_named_like_secret(const char *name)
{
    return (strpbrk(name, "._") && word_matches(name, KEY_NAMES, 0)) || secret_file_named(name);
}

/* An installation's programs need the files beside them, so there the names must decide. */
static void hide_secrets_among_programs(struct builder *builder, const char *folder)
{
    OWNED_DIR dir = implicit_shows(builder, folder) ? strict_opendir(folder) : NULL;
    struct program program;
    size_t seen = 0;

    for (const struct dirent *entry; dir && seen++ < MAX_ENTRIES && (entry = dir_next(dir));) {
        if (!is_named_like_secret(entry->d_name) || dir_entry_type(dir, entry) != DT_REG)
            continue;
        const char *path = path_join(folder, entry->d_name);
        if (implicit_shows(builder, path) && !read_program(dir->fd, entry->d_name, &program))
            hide_if_there(builder, path);
    }
}

static void add_entry(struct builder *builder, const char *entry)
{
    struct resolved found;

    /* Windows' folders under WSL are slow, and every file in them passes for a program. */
    if (!is_first_visit(builder, arena_format("%s/", entry)) || fnmatch("/mnt/?/*", entry, 0) == 0)
        return;
    bool managed = add_manager(builder, entry);
    if (builder_shows(builder, entry)) {
        /* Shown as a system folder, but with a conda's secrets in it. */
        if (!managed && (strstr(entry, "conda") || strstr(entry, "forge")))
            add_surroundings(builder, entry);
        hide_secrets_among_programs(builder, entry);
        return;
    }
    if (!implicit_resolve(builder, entry, &found) || !S_ISDIR(found.status.st_mode))
        return;
    bool is_managed = add_manager(builder, found.path);
    if (!is_managed)
        add_surroundings(builder, found.path);
    if (builder_shows(builder, found.path))
        hide_secrets_among_programs(builder, found.path);
    else if (!is_managed && is_first_visit(builder, path_join(found.path, ".")))
        add_programs(builder, found.path);
}

static void add_data(struct builder *builder)
{
    for (size_t i = 0; i < COUNT(installations); i++)
        implicit_mount(builder, MOUNT_READ, place_path(builder, &installations[i]));
    copy_tool_files(builder, place_path(builder, &cargo_home), "config.toml", EXCERPT_OF_CARGO);
    copy_tool_files(builder, builder->spec->home, ".config/mise/config.toml", "tools");
    each_word (name, data_variables, " ")
        implicit_mount(builder, MOUNT_READ, path_variable(builder, name) ?: "");
    each_word (link, SYSTEM_LINKS, " ") {
        char text[8] = "";
        if (readlink(link, text, sizeof text - 1) > 0 && !strstr(text, "/usr/"))
            implicit_mount(builder, MOUNT_READ, link);
    }
}

static void add_toolchains(struct builder *builder)
{
    array_each (manager, managers, COUNT(managers))
        list_push(&builder->manager_roots, place_path(builder, &manager->root));
    each_word (name, prefix_variables, " ") {
        const char *prefix = path_variable(builder, name);
        struct resolved found;
        if (prefix && !path_under(prefix, "/usr") && implicit_resolve(builder, prefix, &found) &&
            !add_manager(builder, found.path))
            add_installation(builder, found.path, true);
    }
    each_word (entry, getenv("PATH"), ":")
        if (entry[0] == '/')
            add_entry(builder, strstr(entry, "..") ? entry : path_clean(entry));
    add_data(builder);
}

/* A file such as ~/.config/uv/uv.toml belongs where the step's links lead, or it would be lost. */
static void move_seeds_past_links(struct builder *builder)
{
    list_each (candidate, &builder->candidates) {
        if (candidate->mount.kind != MOUNT_SEED)
            continue;
        list_each (link, &builder->links) {
            const char *rest = path_under(candidate->mount.path, link->path);
            if (rest)
                candidate->mount.path = path_clean(path_join(resolve_loosely(link->path), rest));
        }
    }
}

void plan_toolchains(struct builder *builder)
{
    builder->visited.count = 0;
    if (!builder->spec->image) {
        mask_system_settings(builder);
        if (builder->policy->toolchains)
            add_toolchains(builder);
        add_caches(builder);
    }
    move_seeds_past_links(builder);
}
