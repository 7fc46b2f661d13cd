/*
 * The system's bundles and Java's stores are covered where they lie, since many programs look
 * nowhere else. A bundle that a variable names may be the project's own file, so it is copied.
 */
#include "plan/certificates.h"

#include "net/parse/certificates.h"
#include "plan/draft.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/strict_stat.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define AUTHORITY SANDBOX_OWN_FOLDER "/authority.pem"

enum {
    MOST_BUNDLE_BYTES = 8 << 20,
};

/* Most are links to another of them. */
const char *const system_bundles[] = {
    "/etc/ssl/certs/ca-certificates.crt",                      /* Debian, Arch, Alpine */
    "/etc/pki/tls/certs/ca-bundle.crt",                        /* Fedora */
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",       /* Fedora */
    "/etc/ssl/ca-bundle.pem",                                  /* SUSE */
    "/etc/ssl/cert.pem",                                       /* Alpine, Arch */
    "/etc/pki/ca-trust/extracted/openssl/ca-bundle.trust.crt", /* Fedora */
};

const size_t system_bundle_count = COUNT(system_bundles);

/* Conda's and Homebrew's own, from their bin folders. */
static const char *const toolchain_bundles[] = {"../ssl/cacert.pem",
                                                "../etc/ca-certificates/cert.pem"};

static const char *const java_homes[] = {"/usr/lib/jvm/*", "/usr/lib64/jvm/*", "/usr/java/*"};
static const char *const java_stores[] = {"lib/security/cacerts", "lib/security/jssecacerts",
                                          "jre/lib/security/cacerts",
                                          "lib/jvm/lib/security/cacerts"};

static const struct variable {
    const char *name;
    enum {
        IF_SET,   /* unset, its readers find another bundle, or have a setting that it would beat */
        REPLACES, /* what its readers came with, so it defaults to the system's bundle */
        ADDS,
    } kind;
    const char *fallback; /* an earlier one, which its readers take if it is unset */
} variables[] = {
    {"SSL_CERT_FILE", REPLACES, NULL},
    {"CURL_CA_BUNDLE", IF_SET, NULL},
    {"REQUESTS_CA_BUNDLE", REPLACES, "CURL_CA_BUNDLE"},
    {"HTTPLIB2_CA_CERTS", REPLACES, NULL},
    {"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", REPLACES, NULL},
    {"NODE_EXTRA_CA_CERTS", ADDS, NULL},
    {"DENO_CERT", ADDS, NULL},
    {"AWS_CA_BUNDLE", IF_SET, NULL},
    {"CARGO_HTTP_CAINFO", IF_SET, NULL},
    {"CONDA_SSL_VERIFY", IF_SET, NULL},
    {"GIT_SSL_CAINFO", IF_SET, NULL},
    {"NIX_SSL_CERT_FILE", IF_SET, NULL},
    {"NPM_CONFIG_CAFILE", IF_SET, NULL},
    {"npm_config_cafile", IF_SET, NULL},
    {"PIP_CERT", IF_SET, NULL},
};

/* Reads the file that a path leads to, unless it was met before. Returns where that lies. */
static const char *read_once(string_list *met, const char *path, struct buffer *content)
{
    struct resolved found;

    if (strict_access(path, R_OK) < 0 || resolve(path, &found) < 0 ||
        path_under_any(found.path, met))
        return NULL;
    list_push(met, found.path);
    return file_read(AT_FDCWD, found.path, content) < 0 ? NULL : found.path;
}

static const char *cover(struct draft *draft, const char *path, const struct buffer *content)
{
    const struct mount mount = {
        .kind = MOUNT_TEXT,
        .path = path,
        .source = memcpy(arena_alloc(content->length + 1), buffer_string(content), content->length),
        .size = content->length,
        .mode = S_IFREG | 0644,
        .rank = RANK_FORCED,
    };

    if (!content->full)
        list_push(&draft->wishes, (struct wish){.mount = mount, .restricts = true});
    return mount.source;
}

/* Returns the new text, or NULL if there is no such bundle. */
static const char *cover_bundle(struct draft *draft, string_list *met, const char *name)
{
    BUFFER(text, MOST_BUNDLE_BYTES);
    BUFFER(bundle, MOST_BUNDLE_BYTES);
    const char *path = read_once(met, name, &text);

    certificates_copy(buffer_string(&text), &bundle);
    if (!path || !bundle.length)
        return NULL;
    buffer_add_string(&bundle, draft->inputs->authority);
    return cover(draft, path, &bundle);
}

static void add_matches(string_list *paths, const char *pattern)
{
    glob_t found = {0};

    if (glob(pattern, GLOB_NOSORT, NULL, &found) == 0)
        for (size_t i = 0; i < found.gl_pathc; i++)
            list_push(paths, arena_string(found.gl_pathv[i]));
    globfree(&found);
}

static string_list path_entries(void)
{
    string_list entries = {0};

    for (char *rest = arena_string(getenv("PATH") ?: ""), *entry; (entry = strsep(&rest, ":"));)
        if (entry[0] == '/')
            list_push(&entries, entry);
    return entries;
}

static string_list find_java_homes(void)
{
    const char *named = getenv("JAVA_HOME");
    string_list homes = {0}, entries = path_entries();

    for (size_t i = 0; i < COUNT(java_homes); i++)
        add_matches(&homes, java_homes[i]);
    if (named && named[0] == '/')
        list_push(&homes, named);
    list_each (entry, &entries) {
        const char *java = path_join(*entry, "java");
        if (strict_access(java, X_OK) == 0)
            list_push(&homes, path_parent(path_parent(resolve_loosely(java))));
    }
    return homes;
}

static void cover_java_stores(struct draft *draft, string_list *met, const char *system)
{
    string_list homes = find_java_homes();

    list_each (home, &homes)
        for (size_t i = 0; i < COUNT(java_stores); i++) {
            BUFFER(store, MOST_BUNDLE_BYTES);
            BUFFER(extended, MOST_BUNDLE_BYTES);
            const char *path = read_once(met, path_join(*home, java_stores[i]), &store);
            /* A step may have planted a link to any file. */
            if (!path || !strstr(path_name(path), "cacerts"))
                continue;
            certificates_for_java(buffer_string(&store), store.length, system,
                                  draft->inputs->authority, &extended);
            cover(draft, path, &extended);
        }
}

void draft_trust(struct draft *draft)
{
    const char *authority = draft->inputs->authority, *system = NULL;
    string_list met = {0};

    if (!authority)
        return;
    draft_add(draft, (struct mount){.kind = MOUNT_TEXT,
                                    .path = AUTHORITY,
                                    .source = authority,
                                    .mode = S_IFREG | 0644});
    draft_add(draft, (struct mount){
                         .kind = MOUNT_PRIVATE, .path = SANDBOX_BUNDLES, .mode = S_IFDIR | 0755});
    for (size_t i = 0; i < system_bundle_count; i++) {
        const char *text = cover_bundle(draft, &met, system_bundles[i]);
        system = system ?: text;
    }
    string_list entries = path_entries();
    list_each (entry, &entries)
        for (size_t i = 0; i < COUNT(toolchain_bundles); i++)
            cover_bundle(draft, &met, path_join(*entry, toolchain_bundles[i]));
    cover_java_stores(draft, &met, system ?: "");
}

struct scene {
    const struct spec *spec;
    generated_file_list *files;
    int root;
    const char *authority;
    string_list environment;
};

/* The certificates in a file as the step sees it. Returns whether there are any. */
static bool read_inside(const struct scene *scene, const char *path, struct buffer *certificates)
{
    OWNED_FD file = -1;
    BUFFER(text, MOST_BUNDLE_BYTES);
    struct stat status;

    if (scene->root >= 0) {
        file = open_in_root(scene->root, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    } else if (spec_find(scene->spec, path_clean(path))->kind == MOUNT_IMAGE) {
        OWNED_FD image = open_no_links(AT_FDCWD, scene->spec->image->path, O_PATH, 0);
        file = open_in_root(image, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    } else {
        path = resolve_loosely(path);
        const struct mount *mount = spec_find(scene->spec, path);
        if (mount->kind == MOUNT_TEXT)
            certificates_copy(mount->source, certificates);
        else if (mount_is_host(mount))
            file = open_no_links(
                AT_FDCWD, path_clean(path_join(mount->source, path_under(path, mount->path))),
                O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    }
    if (file >= 0 && fstat(file, &status) == 0 && S_ISREG(status.st_mode) &&
        buffer_read(&text, file) == 0)
        certificates_copy(buffer_string(&text), certificates);
    return certificates->length;
}

/* Whole or not at all, since another step may be joining with the same bundle. */
static int write_in_box(int root, const char *name, const struct buffer *text)
{
    OWNED_FD folder = open_no_links(root, &SANDBOX_BUNDLES[1], O_PATH | O_DIRECTORY, 0);
    char draft[17];

    random_hex(draft, sizeof draft);
    OWNED_FD file =
        folder < 0 ? -1 : open_no_links(folder, draft, O_WRONLY | O_CREAT | O_EXCL, 0444);
    if (file < 0 || fchmod(file, 0444) < 0 || fd_write_all(file, text->data, text->length) < 0)
        return -1;
    return renameat(folder, draft, folder, name);
}

/* Sets `*path` to a bundle of its certificates and the authority, or to NULL if it has none. */
static int extend(struct scene *scene, const char **path, struct error *error)
{
    BUFFER(bundle, (size_t)2 * MOST_BUNDLE_BYTES);

    if (!*path || !read_inside(scene, path_join(scene->spec->start, *path), &bundle)) {
        *path = NULL;
        return 0;
    }
    if (strstr(bundle.data, scene->authority))
        return 0;
    buffer_add_string(&bundle, scene->authority);
    const char *name = arena_format("%.16s.pem", digest_hex(bundle.data, bundle.length));
    if (scene->root < 0)
        list_push(scene->files, (struct generated_file){path_join(SANDBOX_BUNDLES, name),
                                                        arena_string(bundle.data)});
    else if (write_in_box(scene->root, name, &bundle) < 0)
        return fail_errno(error, "cannot add sbx's authority to %s in the box", *path);
    *path = path_join(SANDBOX_BUNDLES, name);
    return 0;
}

static const char **find(const struct scene *scene, const char *name)
{
    size_t length = strlen(name);

    list_each (entry, &scene->environment)
        if (strncmp(*entry, name, length) == 0 && (*entry)[length] == '=')
            return entry;
    return NULL;
}

static const char *value_of(const struct scene *scene, const char *name)
{
    const char **entry = name ? find(scene, name) : NULL;

    return entry ? strchr(*entry, '=') + 1 : NULL;
}

static int point(struct scene *scene, const struct variable *variable, const char *system,
                 struct error *error)
{
    const char *path = value_of(scene, variable->name) ?: value_of(scene, variable->fallback);

    if (extend(scene, &path, error) < 0)
        return -1;
    if (!path && variable->kind == IF_SET)
        return 0;
    const char **entry = find(scene, variable->name);
    const char *assignment = arena_format("%s=%s", variable->name,
                                          path
                                              ?: variable->kind == REPLACES && system ? system
                                                                                      : AUTHORITY);
    if (entry)
        *entry = assignment;
    else
        list_push(&scene->environment, assignment);
    return 0;
}

int certificates_point_variables(char ***environment, const struct spec *spec, int root,
                                 generated_file_list *files, struct error *error)
{
    struct scene scene = {.spec = spec, .files = files, .root = root};
    BUFFER(authority, MOST_BUNDLE_BYTES);
    const char *system = NULL;

    if ((root < 0 && spec_find(spec, AUTHORITY)->kind != MOUNT_TEXT) ||
        !read_inside(&scene, AUTHORITY, &authority))
        return 0;
    scene.authority = authority.data;
    for (char **entry = *environment; *entry; entry++)
        list_push(&scene.environment, *entry);
    for (size_t i = 0; !system && i < system_bundle_count; i++) {
        system = system_bundles[i];
        if (extend(&scene, &system, error) < 0)
            return -1;
    }
    for (size_t i = 0; i < COUNT(variables); i++)
        if (point(&scene, &variables[i], system, error) < 0)
            return -1;
    list_push(&scene.environment, NULL);
    *environment = (char **)scene.environment.items;
    return 0;
}
