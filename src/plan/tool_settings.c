/* Keeps logins and tokens in the package managers' settings files from a step that sees them. */
#include "plan/implicit.h"

#include "secret/excerpt.h"
#include "util/confined.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <stdlib.h>

/* These hold what the tool needs too, so they are masked, not hidden. */
#define MASKED_NAMES "npmrc pip.conf .condarc condarc .mambarc settings.xml direct_url.json"

enum {
    MOST_SETTINGS_BYTES = 1 << 20,
};

/* The package managers' files in the system folders, which every user can often read. */
static const char system_settings[] =
    "etc/npmrc usr/etc/npmrc usr/local/etc/npmrc etc/pip.conf etc/xdg/pip/pip.conf etc/uv/uv.toml "
    "etc/conda/.condarc etc/conda/condarc etc/gemrc etc/maven/settings.xml etc/apt/apt.conf "
    "etc/apt/sources.list etc/apt/sources.list.d/* etc/yum.repos.d/* etc/apk/repositories";
static const char system_logins[] = "/etc/apt/auth.conf /etc/apt/auth.conf.d/*";
/* The same in an installation that lies in a system folder, such as /opt/node. */
static const char installation_settings[] = "etc/npmrc pip.conf conf/settings.xml";

static bool is_granted_by_name(const struct builder *builder, const char *path)
{
    list_each (candidate, &builder->candidates)
        if (!candidate->restricts && !candidate->mount.is_implicit &&
            mount_is_host(&candidate->mount) && strcmp(candidate->mount.path, path) == 0)
            return true;
    return false;
}

/* `context` is the names of the TOML tables to keep, or NULL for all but the secret values. */
static void parse(const struct confined_file *file, struct buffer *out)
{
    if (file->context)
        buffer_add_string(out, excerpt_tables(file->text, file->context));
    else
        buffer_add_string(out, excerpt_masked(path_name(file->name), file->text) ?: file->text);
}

/* What a step may read of a file, or NULL. */
static const char *harmless_part(const struct builder *builder, const char *path, const char *text,
                                 const char *tables)
{
    struct confined_file file = {parse, path, text, .context = tables};

    file.is_trusted = path_under(path, "/etc") || path_under(path, "/usr") ||
                      !step_could_write(builder, path_parent(resolve_loosely(path)));
    return confined_parse(&file, 1) < 0 ? NULL : file.result;
}

static void mask_tool_file(struct builder *builder, const char *path)
{
    BUFFER(text, MOST_SETTINGS_BYTES);
    struct mount mount = {.kind = MOUNT_TEXT, .mode = S_IFREG | 0644, .rank = RANK_BUILT_IN + 1};

    if (file_read(AT_FDCWD, path, &text) == 0)
        mount.source = harmless_part(builder, path, buffer_string(&text), NULL);
    else if (errno != EFBIG)
        return;
    if (!mount.source) {
        hide_if_there(builder, path);
    } else if (strcmp(mount.source, buffer_string(&text)) != 0) {
        mount.path = resolve_loosely(path);
        if (!is_granted_by_name(builder, mount.path))
            builder_add_restriction(builder, mount);
    }
}

static void mask_settings(struct builder *builder, const char *root, const char *patterns)
{
    const string_list paths = expand_patterns(root, patterns);

    list_each (path, &paths)
        mask_tool_file(builder, *path);
}

void protect_tool_files(struct builder *builder, const char *root, const char *patterns)
{
    const string_list paths = expand_patterns(root, patterns);

    list_each (path, &paths)
        if (word_is_among(path_name(*path), MASKED_NAMES))
            mask_tool_file(builder, *path);
        else
            hide_if_there(builder, *path);
}

void copy_tool_files(struct builder *builder, const char *root, const char *patterns,
                     const char *tables)
{
    const string_list paths = expand_patterns(root, patterns);

    list_each (path, &paths) {
        struct resolved found;
        const char *text;
        if (implicit_resolve(builder, *path, &found) &&
            (text = file_text(found.path, MOST_SETTINGS_BYTES)))
            implicit_text(builder, *path, harmless_part(builder, *path, text, tables) ?: "");
    }
}

void mask_system_settings(struct builder *builder)
{
    mask_settings(builder, "/", system_settings);
    protect_tool_files(builder, "/", system_logins);
    /* Only these are read: the folder has a dozen others. */
    string_list apt_files = expand_patterns("/etc/apt/apt.conf.d", "*");
    list_each (path, &apt_files)
        if (strcasestr(path_name(*path), "prox"))
            mask_tool_file(builder, *path);

    each_word (entry, getenv("PATH"), ":") {
        const char *prefix = entry[0] == '/' ? path_parent(path_clean(entry)) : "/";
        if (!path_under("/usr/local", prefix) && builder_shows(builder, prefix))
            mask_settings(builder, prefix, installation_settings);
    }
}
