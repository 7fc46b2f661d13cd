/* Shows the package managers' download caches as scratch, so that a step can install offline. */
#include "plan/implicit.h"

#include "plan/environment.h"
#include "util/dir.h"
#include "util/path.h"
#include "util/strict_stat.h"

#include <stdlib.h>
#include <unistd.h>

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

/* A profile that resets is for untrusted code, which gets no private package either. */
static bool shows_caches(const struct builder *builder)
{
    const struct policy *policy = builder->policy;

    return policy->toolchains && !policy->omits_caches;
}

void add_cache(struct builder *builder, const char *root, const char *parts)
{
    struct resolved found;

    if (!shows_caches(builder))
        parts = "";
    if (!implicit_resolve(builder, root, &found) || !S_ISDIR(found.status.st_mode))
        return;
    bool is_whole = strcmp(parts, ".") == 0;
    if (!is_whole && (parts[0] || builder_shows(builder, found.path)))
        implicit_blank(builder, MOUNT_PRIVATE, found.path);
    string_list paths = expand_patterns(found.path, parts);
    list_each (path, &paths)
        implicit_mount(builder, MOUNT_SCRATCH, *path);
}

/* All of it is unpacked modules but cache/, where vcs/ holds git's records of URLs. */
static void add_go_modules(struct builder *builder)
{
    const char *root =
        path_variable(builder, "GOMODCACHE") ?: place_path(builder, &go_path_modules);

    add_cache(builder, root, ".");
    if (shows_caches(builder))
        add_cache(builder, path_join(root, "cache"), "download");
}

/* Each repository costs two mounts, so only a Rust project gets them. FETCH_HEAD has the URL. */
static void add_cargo_repositories(struct builder *builder)
{
    const struct workspace *workspace = builder->workspace;
    const char *root = place_path(builder, &cargo_git);
    struct resolved found;

    if (!implicit_resolve(builder, root, &found))
        return;
    bool is_wanted = shows_caches(builder) && (folder_holds(workspace->path, "Cargo.toml") ||
                                               folder_holds(workspace->cwd, "Cargo.toml"));
    if (is_wanted || builder_shows(builder, found.path))
        implicit_blank(builder, MOUNT_PRIVATE, found.path);
    if (!is_wanted)
        return;
    string_list repositories = expand_patterns(found.path, "db/*");
    list_each (repository, &repositories) {
        if (!implicit_mount(builder, MOUNT_SCRATCH, path_join(*repository, "objects")))
            continue;
        implicit_mount(builder, MOUNT_SCRATCH, path_join(*repository, "refs"));
        implicit_text(builder, path_join(*repository, "HEAD"), "ref: refs/heads/master\n");
        implicit_text(builder, path_join(*repository, "config"), "[core]\n\tbare = true\n");
    }
}

/* Beside the browsers lie the user folders of Playwright's MCP server, with their cookies. */
static void add_browsers(struct builder *builder, const char *root)
{
    OWNED_DIR dir = strict_opendir(root);

    dir_each (entry, dir)
        if (word_matches(entry->d_name,
                         "chromium*-[0-9]* firefox*-[0-9]* webkit*-[0-9]* ffmpeg*-[0-9]*", 0))
            implicit_mount(builder, MOUNT_READ, path_join(root, entry->d_name));
}

/* The folder may be one that holds other things too, so only what corepack has marked is shown. */
static void add_package_managers(struct builder *builder, const char *root)
{
    struct resolved found;

    if (!implicit_resolve(builder, root, &found) || !S_ISDIR(found.status.st_mode))
        return;
    /* corepack downloads further versions beside them. */
    if (!builder_shows(builder, found.path))
        implicit_blank(builder, MOUNT_PRIVATE, found.path);
    else if (folder_holds(found.path, "v1"))
        implicit_blank(builder, MOUNT_PRIVATE, path_join(found.path, "v1"));
    string_list marks = expand_patterns(found.path, "v1/*/*/.corepack");
    list_each (mark, &marks) {
        const char *version = path_parent(*mark);
        /* One that came from a URL is named after it, with any login. */
        if (word_matches(path_name(version), "[0-9]*", 0) && strict_access(*mark, F_OK) == 0)
            implicit_mount(builder, MOUNT_SCRATCH, version);
    }
    copy_tool_files(builder, found.path, "lastKnownGood.json", NULL);
}

/* A profile asks for these by passing the tool's variable, so that other starts need not look. */
static const struct download {
    const char *variable, *in_cache;
    void (*add)(struct builder *builder, const char *root);
} downloads[] = {
    {"COREPACK_HOME", "node/corepack", add_package_managers},
    {"PLAYWRIGHT_BROWSERS_PATH", "ms-playwright", add_browsers},
};

/* The tool's folder if XDG_CACHE_HOME decides where it is, and it exists. Otherwise NULL. */
static const char *moved_folder(const struct download *download)
{
    const char *cache = getenv("XDG_CACHE_HOME");

    if (getenv(download->variable) || !cache || cache[0] != '/')
        return NULL;
    const char *folder = path_clean(path_join(cache, download->in_cache));
    return access(folder, F_OK) == 0 ? folder : NULL;
}

static void add_downloaded_programs(struct builder *builder)
{
    array_each (download, downloads, COUNT(downloads)) {
        if (!policy_passes_variable(builder->policy, download->variable))
            continue;
        const char *root = path_variable(builder, download->variable) ?: moved_folder(download);
        download->add(
            builder, root ?: arena_format("%s/.cache/%s", builder->spec->home, download->in_cache));
    }
}

string_list downloaded_program_variables(const struct policy *policy)
{
    string_list assignments = {0};

    array_each (download, downloads, COUNT(downloads)) {
        const char *folder =
            policy->toolchains && policy_passes_variable(policy, download->variable)
                ? moved_folder(download)
                : NULL;
        if (folder)
            list_push(&assignments, arena_format("%s=%s", download->variable, folder));
    }
    return assignments;
}

void add_caches(struct builder *builder)
{
    for (size_t i = 0; i < COUNT(caches); i++)
        add_cache(builder, place_path(builder, &caches[i].root), caches[i].parts);
    add_go_modules(builder);
    add_cargo_repositories(builder);
    if (builder->policy->toolchains)
        add_downloaded_programs(builder);
    /* Offline too, cargo wants each index's config.json, which names the URL of its downloads. */
    if (shows_caches(builder))
        copy_tool_files(builder, place_path(builder, &caches[0].root), "index/*/config.json", NULL);
}
