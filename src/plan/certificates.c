/*
 * The system's bundles and Java's stores are replaced where they lie, since many programs look
 * nowhere else. A bundle that a variable names may be the project's own file, so it is copied.
 * A step may have written any of them, so they are parsed in a confined child.
 */
#include "plan/certificates.h"

#include "net/parse/certificates.h"
#include "plan/environment.h"
#include "plan/implicit.h"
#include "util/confined.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/replacement.h"
#include "util/strict_stat.h"

#include <stdlib.h>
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
#define TOOLCHAIN_BUNDLES "../ssl/cacert.pem ../etc/ca-certificates/cert.pem"
#define JAVA_HOMES "usr/lib/jvm/* usr/lib64/jvm/* usr/java/*"
#define JAVA_STORES                                                           \
    "lib/security/cacerts lib/security/jssecacerts jre/lib/security/cacerts " \
    "lib/jvm/lib/security/cacerts"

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

typedef LIST(struct confined_file) file_list;

static void parse_bundle(const struct confined_file *file, struct buffer *out)
{
    certificates_copy(file->text, out);
}

struct java_context {
    const char *system_bundle, *authority;
};

static void parse_java_store(const struct confined_file *file, struct buffer *out)
{
    const struct java_context *java = file->context;

    certificates_for_java(file->text, file->length, java->system_bundle, java->authority, out);
}

/* Lists the file that a path leads to, unless it is listed. With `java` NULL it is a bundle. */
static void add_file(file_list *files, const char *path, const struct java_context *java)
{
    BUFFER(text, MOST_BUNDLE_BYTES);
    struct resolved found;

    if (strict_access(path, R_OK) < 0 || resolve(path, &found) < 0)
        return;
    list_each (file, files)
        if (strcmp(file->name, found.path) == 0)
            return;
    /* A step may have planted a link to any file. */
    if ((java && !strstr(path_name(found.path), "cacerts")) ||
        file_read(AT_FDCWD, found.path, &text) < 0)
        return;
    list_push(files, (struct confined_file){java ? parse_java_store : parse_bundle, found.path,
                                            buffer_keep(&text), text.length, .context = java});
}

int plan_certificates(struct builder *builder, struct error *error)
{
    const char *authority = builder->inputs->authority, *named = getenv("JAVA_HOME");
    file_list files = {0};

    if (!authority)
        return 0;
    builder_add_text(builder, MOUNT_TEXT, AUTHORITY, authority);
    builder_add_folder(builder, MOUNT_PRIVATE, SANDBOX_BUNDLES, 0755);
    for (size_t i = 0; i < system_bundle_count; i++)
        add_file(&files, system_bundles[i], NULL);
    const struct java_context java = {files.count ? files.items[0].text : "", authority};
    string_list homes = expand_patterns("/", JAVA_HOMES);
    if (named && named[0] == '/')
        list_push(&homes, named);
    each_word (entry, getenv("PATH"), ":") {
        each_word (bundle, *entry == '/' ? TOOLCHAIN_BUNDLES : "", " ")
            add_file(&files, path_join(entry, bundle), NULL);
        if (*entry == '/' && strict_access(path_join(entry, "java"), X_OK) == 0)
            list_push(&homes, path_parent(path_parent(resolve_loosely(path_join(entry, "java")))));
    }
    list_each (home, &homes)
        each_word (store, JAVA_STORES, " ")
            add_file(&files, path_join(*home, store), &java);

    if (confined_parse(files.items, files.count) < 0)
        return fail_errno(error, "cannot read the system's certificates");
    list_each (file, &files) {
        struct mount mount = {MOUNT_TEXT, file->name, .mode = S_IFREG | 0644, .rank = RANK_FORCED};
        if (!file->result_length)
            continue;
        mount.source = file->context ? file->result : arena_format("%s%s", file->result, authority);
        mount.size = file->context ? file->result_length : 0;
        builder_add_restriction(builder, mount);
    }
    return 0;
}

/* A bundle as the step sees it. `root` is that of a live box, or -1. `name` may be NULL. */
static struct confined_file read_inside(const struct spec *spec, int root, const char *name)
{
    struct confined_file bundle = {.parse = parse_bundle, .name = name};
    OWNED_FD file = -1;
    BUFFER(text, MOST_BUNDLE_BYTES);

    if (!name)
        return bundle;
    const char *path = path_join(spec->start, name);
    if (root >= 0 && !spec->private_root) {
        file = open_in_root(root, path, READ_FLAGS);
    } else if (spec_find(spec, path_clean(path))->kind == MOUNT_IMAGE) {
        OWNED_FD image = open_no_links(AT_FDCWD, spec->image->path, O_PATH, 0);
        file = open_in_root(image, path, READ_FLAGS);
    } else {
        path = resolve_loosely(path);
        const struct mount *mount = spec_find(spec, path);
        if (mount->kind == MOUNT_TEXT)
            bundle.text = mount->source;
        else if (mount_is_host(mount) || (root >= 0 && mount->kind == MOUNT_PERSISTENT))
            file = open_to_read(AT_FDCWD, mount_source_of(mount, path));
    }
    if (fd_read_regular(file, &text) == 0)
        bundle.text = buffer_keep(&text);
    return bundle;
}

/* Whole or not at all, since another step may be joining with the same bundle. */
static int write_in_box(int root, const char *path, const char *text)
{
    OWNED_FD folder = open_as_folder(root, &SANDBOX_BUNDLES[1]);

    return file_put(folder, path_name(path), text, 0444);
}

/* Makes `name` that of a bundle with its certificates and the authority, or NULL if it has none. */
static int extend(struct confined_file *bundle, const char *authority, int root,
                  generated_file_list *files, struct error *error)
{
    if (!bundle->result_length)
        bundle->name = NULL;
    if (!bundle->name || strstr(bundle->result, authority))
        return 0;
    const char *text = arena_format("%s%s", bundle->result, authority);
    const char *path = arena_format(SANDBOX_BUNDLES "/%.16s.pem", digest_string(text));
    if (root < 0)
        list_push(files, (struct generated_file){path, text});
    else if (write_in_box(root, path, text) < 0)
        return fail_errno(error, "cannot add sbx's authority to %s in the box", bundle->name);
    bundle->name = path;
    return 0;
}

static const char *value_of(const string_list *environment, const char *name)
{
    const char **entry = name ? environment_find(environment, name) : NULL;

    return entry ? strchr(*entry, '=') + 1 : NULL;
}

int certificates_point_variables(char ***environment, const struct spec *spec, int root,
                                 generated_file_list *files, struct error *error)
{
    enum {
        SYSTEM = COUNT(variables)
    };
    struct confined_file bundles[SYSTEM + 1] = {0}; /* each variable's, and then the system's */
    string_list entries = {0};

    if (root < 0 && spec_find(spec, AUTHORITY)->kind != MOUNT_TEXT)
        return 0;
    const char *authority = read_inside(spec, root, AUTHORITY).text;
    if (!authority)
        return 0;
    strings_add(&entries, (const char *const *)*environment);
    for (size_t i = 0; i < SYSTEM; i++)
        bundles[i] = read_inside(spec, root,
                                 value_of(&entries, variables[i].name)
                                     ?: value_of(&entries, variables[i].fallback));
    for (size_t i = 0; i < system_bundle_count && !*(bundles[SYSTEM].text ?: ""); i++)
        bundles[SYSTEM] = read_inside(spec, root, system_bundles[i]);
    if (confined_parse(bundles, COUNT(bundles)) < 0)
        return fail_errno(error, "cannot read the certificates that the step trusts");
    for (size_t i = 0; i < COUNT(bundles); i++)
        if (extend(&bundles[i], authority, root, files, error) < 0)
            return -1;

    for (size_t i = 0; i < SYSTEM; i++) {
        const char *path = bundles[i].name;
        if (!path && variables[i].kind == REPLACES)
            path = bundles[SYSTEM].name;
        if (path || variables[i].kind != IF_SET)
            environment_set(&entries, arena_format("%s=%s", variables[i].name, path ?: AUTHORITY));
    }
    list_push(&entries, NULL);
    *environment = (char **)entries.items;
    return 0;
}
