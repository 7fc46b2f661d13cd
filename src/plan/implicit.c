#include "plan/implicit.h"

#include "util/dir.h"
#include "util/path.h"
#include "util/say.h"
#include "util/sorted.h"
#include "util/strict_stat.h"
#include "util/written.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <unistd.h>

/* Relative ones are under the home folder. Nothing at or beneath these is shown unasked. */
#define SECRET_FOLDERS                                                            \
    "/dev /proc /sys .aws .azure .config/gcloud .config/gh .docker .gnupg .kube " \
    ".local/share/keyrings .password-store .ssh"
/* Nothing at or above these is. */
#define SHARED_FOLDERS                                                                            \
    "/run/user /tmp /var/tmp .cache .cargo .config .gradle .local/share .local/state .m2 .netrc " \
    ".npmrc .pypirc .git-credentials"

static bool is_secret_folder(const struct builder *builder, const char *path)
{
    const char *in_home = path_under(path, builder->spec->real_home);
    ARENA_SCOPE;

    each_word (folder, SECRET_FOLDERS, " ")
        if (path_under(path, folder) || (in_home && path_under(in_home, folder)))
            return !path_under(path, "/dev/shm");
    return false;
}

bool implicit_is_too_wide(const struct builder *builder, const char *path)
{
    const char *in_home = path_under(path, builder->spec->real_home);
    ARENA_SCOPE;

    each_word (folder, SHARED_FOLDERS, " ")
        if (path_under(folder, path) || (in_home && in_home[1] && path_under(folder, in_home)))
            return true;
    return path_under(builder->spec->real_home, path) ||
           strcmp(path_parent(path), "/run/user") == 0 || strcmp(path, "/dev/shm") == 0;
}

/* Whether the workspace, a rule of the user's or a hide has decided on this path. */
static bool is_taken(const struct builder *builder, const char *path)
{
    const struct workspace *workspace = builder->workspace;

    list_each (candidate, &builder->candidates) {
        const struct mount *mount = &candidate->mount;
        bool is_grant = !candidate->restricts && mount_is_by_rule(mount);
        if ((is_grant || mount->kind == MOUNT_HIDDEN) && path_under(path, mount->path))
            return true;
    }
    return !workspace->refused && path_under(path, workspace->path);
}

bool builder_shows(const struct builder *builder, const char *path)
{
    list_each (candidate, &builder->candidates) {
        const struct mount *mount = &candidate->mount;
        /* The default's /bin is a link, and its links were followed when it was granted. */
        bool is_system_link = mount->kind == MOUNT_LINK && !strchr(mount->path + 1, '/') &&
                              after_prefix(mount->source, "usr/");
        bool is_implicit = mount->is_implicit && mount_is_host(mount);
        bool is_system = mount->kind == MOUNT_READ && mount->origin.is_default;
        if ((is_system_link || is_implicit || is_system) && path_under(path, mount->path))
            return true;
    }
    return false;
}

bool implicit_shows(const struct builder *builder, const char *path)
{
    list_each (candidate, &builder->candidates) {
        const struct mount *mount = &candidate->mount;
        if (mount->is_implicit && mount_is_host(mount) && path_under(path, mount->path))
            return !is_taken(builder, path);
    }
    return false;
}

bool step_could_write(const struct builder *builder, const char *folder)
{
    return written_covers(path_join(folder, "entry"), &builder->unsafe);
}

bool is_first_visit(struct builder *builder, const char *path)
{
    if (strings_have(&builder->visited, path))
        return false;
    list_push(&builder->visited, path);
    return true;
}

/* A bind may have put something beneath a link's name, which must then be a folder inside. */
static bool has_bind_beneath(const struct builder *builder, const char *path)
{
    list_each (bind, &builder->binds)
        if (path_under(bind->path, path))
            return true;
    return false;
}

bool implicit_resolve(struct builder *builder, const char *path, struct resolved *found)
{
    /* One call answers the usual case, that there is no such thing. */
    if (path[0] != '/' || is_secret_folder(builder, path) || strict_access(path, F_OK) < 0 ||
        resolve(path, found) < 0 || is_secret_folder(builder, found->path))
        return false;
    list_each (link, &found->links) {
        if (strchr(link->path + 1, '/') && step_could_write(builder, path_parent(link->path))) {
            say_detail("not following %s, a link that a step could have made", link->path);
            return false;
        }
    }
    list_each (link, &found->links)
        if (!builder_shows(builder, link->path) && !is_taken(builder, link->path) &&
            !has_bind_beneath(builder, link->path))
            builder_add_link(builder, link->path, link->text)->is_implicit = true;
    return true;
}

static bool must_yield(const struct builder *builder, const char *path)
{
    return implicit_is_too_wide(builder, path) || is_taken(builder, path) ||
           has_bind_beneath(builder, path);
}

void implicit_add(struct builder *builder, enum mount_kind kind, const char *path,
                  const char *source, mode_t mode)
{
    builder_add(builder,
                (struct mount){kind, path, source, .mode = mode,
                               .origin = builder->policy->toolchains_origin, .is_implicit = true});
}

bool implicit_mount(struct builder *builder, enum mount_kind kind, const char *path)
{
    struct resolved found;

    if (!implicit_resolve(builder, path, &found) || must_yield(builder, found.path))
        return false;
    mode_t mode = found.status.st_mode;
    if (!S_ISDIR(mode) && (!S_ISREG(mode) || kind == MOUNT_SCRATCH))
        return false;
    if (kind == MOUNT_SCRATCH || !builder_shows(builder, found.path))
        implicit_add(builder, kind, found.path, found.path, mode);
    return true;
}

void implicit_text(struct builder *builder, const char *path, const char *text)
{
    struct resolved folder;

    if (text[0] && implicit_resolve(builder, path_parent(path), &folder) &&
        !is_taken(builder, resolve_loosely(path)) &&
        !is_taken(builder, path = path_join(folder.path, path_name(path))))
        implicit_add(builder, MOUNT_SEED, path, text, S_IFREG | 0644);
}

bool implicit_blank(struct builder *builder, enum mount_kind kind, const char *folder)
{
    if (must_yield(builder, folder))
        return false;
    /* Not marked implicit: if it cannot be mounted, what it should cover would show. */
    builder_add_folder(builder, kind, folder, 0755);
    return true;
}

static void add_matches(string_list *matches, const char *folder, const char *pattern)
{
    const char *star = strchr(pattern, '*');

    if (!star) {
        list_push(matches, path_clean(path_join(folder, pattern)));
        return;
    }
    const char *path = path_join(folder, arena_slice(pattern, star - pattern));
    const char *name = arena_slice(star, strcspn(star, "/")), *rest = star + strlen(name);
    OWNED_DIR dir = strict_opendir(path);
    dir_each (entry, dir)
        if (fnmatch(name, entry->d_name, 0) == 0)
            add_matches(matches, path_join(path, entry->d_name), rest + (*rest == '/'));
}

string_list expand_patterns(const char *folder, const char *patterns)
{
    string_list matches = {0};

    each_word (pattern, patterns, " ")
        add_matches(&matches, folder, pattern);
    return matches;
}

void hide_if_there(struct builder *builder, const char *path)
{
    if (strict_access(path, F_OK) == 0)
        builder_restrict(builder, MOUNT_HIDDEN, path, (struct origin){0}, RANK_BUILT_IN + 1);
}

const char *path_variable(const struct builder *builder, const char *name)
{
    const char *value = name ? getenv(name) : NULL;

    if (!value || value[0] != '/' || !policy_passes_variable(builder->policy, name))
        return NULL;
    return path_clean(arena_slice(value, strcspn(value, ":")));
}

const char *place_path(const struct builder *builder, const struct place *place)
{
    const char *base = path_variable(builder, place->variable);

    if (!base && place->fallback)
        base = path_join(builder->spec->home, place->fallback);
    return base ? path_join(base, place->part) : "";
}

bool folder_holds(const char *folder, const char *name)
{
    return strict_access(path_join(folder, name), F_OK) == 0;
}
