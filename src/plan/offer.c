#include "plan/offer.h"

#include "secret/excerpt.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/say.h"
#include "util/strict_stat.h"
#include "util/written.h"

#include <errno.h>
#include <fnmatch.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_SETTINGS_BYTES = 1 << 20,
};

/* Relative ones are under the home folder. Nothing at or beneath these is offered. */
static const char *const sealed[] = {
    "/dev",
    "/proc",
    "/sys",
    ".aws",
    ".azure",
    ".config/gcloud",
    ".config/gh",
    ".docker",
    ".gnupg",
    ".kube",
    ".local/share/keyrings",
    ".password-store",
    ".ssh",
};

/* Nothing at or above these is. */
static const char *const shared[] = {
    "/run/user",    "/tmp",         "/var/tmp", ".cache", ".cargo", ".config", ".gradle",
    ".local/share", ".local/state", ".m2",      ".netrc", ".npmrc", ".pypirc", ".git-credentials",
};

static bool is_sealed(const struct offers *offers, const char *path)
{
    const char *in_home = path_under(path, offers->home);

    for (size_t i = 0; i < COUNT(sealed); i++)
        if (path_under(path, sealed[i]) || (in_home && path_under(in_home, sealed[i])))
            return !path_under(path, "/dev/shm");
    return false;
}

bool offer_is_too_wide(const struct offers *offers, const char *path)
{
    const char *in_home = path_under(path, offers->home);

    if (path_under(offers->home, path) || strcmp(path_parent(path), "/run/user") == 0 ||
        strcmp(path, "/dev/shm") == 0)
        return true;
    for (size_t i = 0; i < COUNT(shared); i++)
        if (path_under(shared[i], path) ||
            (in_home && in_home[1] && path_under(shared[i], in_home)))
            return true;
    return false;
}

/* Whether the workspace, a rule of the user's or a hide has spoken for this path. */
static bool is_taken(const struct offers *offers, const char *path)
{
    const struct workspace *workspace = offers->draft->workspace;

    list_each (wish, &offers->draft->wishes) {
        const struct mount *mount = &wish->mount;
        bool is_grant = !wish->restricts && mount->origin.file && !mount->origin.is_default &&
                        !mount->is_implicit;
        if ((is_grant || mount->kind == MOUNT_HIDDEN) && path_under(path, mount->path))
            return true;
    }
    return !workspace->refused && path_under(path, workspace->path);
}

bool offer_is_shown(const struct offers *offers, const char *path)
{
    list_each (wish, &offers->draft->wishes) {
        const struct mount *mount = &wish->mount;
        /* The default's /bin is a link, and its links were followed when it was granted. */
        bool is_system_link = mount->kind == MOUNT_LINK && !strchr(mount->path + 1, '/') &&
                              strncmp(mount->source, "usr/", 4) == 0;
        bool is_offer = mount->is_implicit && mount_is_host(mount);
        bool is_system = mount->kind == MOUNT_READ && mount->origin.is_default;
        if ((is_system_link || is_offer || is_system) && path_under(path, mount->path))
            return true;
    }
    return false;
}

bool offer_is_offered(const struct offers *offers, const char *path)
{
    list_each (wish, &offers->draft->wishes) {
        const struct mount *mount = &wish->mount;
        if (mount->is_implicit && mount_is_host(mount) && path_under(path, mount->path))
            return !is_taken(offers, path);
    }
    return false;
}

bool offer_is_doubted(const struct offers *offers, const char *folder)
{
    return written_covers(path_join(folder, "entry"), &offers->unsafe);
}

bool offer_first_time(struct offers *offers, const char *path)
{
    list_each (earlier, &offers->visited)
        if (strcmp(*earlier, path) == 0)
            return false;
    list_push(&offers->visited, path);
    return true;
}

/* A bind may have put something beneath a link's name, which must then be a folder inside. */
static bool has_bind_beneath(const struct offers *offers, const char *path)
{
    list_each (bind, &offers->draft->binds)
        if (path_under(bind->path, path))
            return true;
    return false;
}

bool offer_reach(struct offers *offers, const char *path, struct resolved *found)
{
    /* One call settles the usual case, that there is no such thing. */
    if (path[0] != '/' || is_sealed(offers, path) || strict_access(path, F_OK) < 0 ||
        resolve(path, found) < 0 || is_sealed(offers, found->path))
        return false;
    list_each (link, &found->links) {
        if (strchr(link->path + 1, '/') && offer_is_doubted(offers, path_parent(link->path))) {
            say_detail("not following %s, a link that a step could have made", link->path);
            return false;
        }
    }
    list_each (link, &found->links)
        if (!offer_is_shown(offers, link->path) && !is_taken(offers, link->path) &&
            !has_bind_beneath(offers, link->path))
            draft_add(offers->draft, (struct mount){.kind = MOUNT_LINK,
                                                    .path = link->path,
                                                    .source = link->text,
                                                    .mode = S_IFLNK,
                                                    .is_implicit = true});
    return true;
}

static void add(struct offers *offers, struct mount mount)
{
    mount.origin = offers->draft->policy->toolchains_origin;
    mount.is_implicit = true;
    draft_add(offers->draft, mount);
}

bool offer(struct offers *offers, enum mount_kind kind, const char *path)
{
    struct resolved found;

    if (!offer_reach(offers, path, &found) || offer_is_too_wide(offers, found.path) ||
        is_taken(offers, found.path) || has_bind_beneath(offers, found.path))
        return false;
    mode_t mode = found.status.st_mode;
    if (!S_ISDIR(mode) && (!S_ISREG(mode) || kind == MOUNT_SCRATCH))
        return false;
    if (kind == MOUNT_SCRATCH || !offer_is_shown(offers, found.path))
        add(offers,
            (struct mount){.kind = kind, .path = found.path, .source = found.path, .mode = mode});
    return true;
}

void offer_text(struct offers *offers, const char *path, const char *text)
{
    struct resolved folder;

    if (text[0] && offer_reach(offers, path_parent(path), &folder) &&
        !is_taken(offers, resolve_loosely(path)) &&
        !is_taken(offers, path = path_join(folder.path, path_name(path))))
        add(offers, (struct mount){
                        .kind = MOUNT_SEED, .path = path, .source = text, .mode = S_IFREG | 0644});
}

bool offer_blank(struct offers *offers, enum mount_kind kind, const char *folder)
{
    if (offer_is_too_wide(offers, folder) || is_taken(offers, folder) ||
        has_bind_beneath(offers, folder))
        return false;
    /* Not automatic: if it cannot be mounted, what it should cover would show. */
    draft_add(offers->draft, (struct mount){.kind = kind, .path = folder, .mode = S_IFDIR | 0755});
    return true;
}

void offer_entry(struct offers *offers, const char *path, mode_t mode, const char *link)
{
    add(offers, (struct mount){.kind = link ? MOUNT_LINK : MOUNT_READ,
                               .path = path,
                               .source = link ?: path,
                               .mode = mode});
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
    for (const struct dirent *entry; dir && (entry = dir_next(dir));)
        if (fnmatch(name, entry->d_name, 0) == 0)
            add_matches(matches, path_join(path, entry->d_name), rest + (*rest == '/'));
}

string_list offer_expand(const char *folder, const char *pattern)
{
    string_list matches = {0};

    add_matches(&matches, folder, pattern);
    return matches;
}

static bool is_granted_by_name(const struct offers *offers, const char *path)
{
    list_each (wish, &offers->draft->wishes)
        if (!wish->restricts && !wish->mount.is_implicit && mount_is_host(&wish->mount) &&
            strcmp(wish->mount.path, path) == 0)
            return true;
    return false;
}

void offer_masked(struct offers *offers, const char *path)
{
    BUFFER(text, MOST_SETTINGS_BYTES);

    if (file_read(AT_FDCWD, path, &text) < 0) {
        if (errno == EFBIG)
            offer_withhold(offers, path);
        return;
    }
    void *mark = arena_mark();
    const char *masked = excerpt_masked(path_name(path), buffer_string(&text));
    if (!masked) {
        arena_rewind(mark);
        return;
    }
    struct mount mount = {.kind = MOUNT_TEXT,
                          .path = resolve_loosely(path),
                          .source = masked,
                          .mode = S_IFREG | 0644,
                          .rank = RANK_BUILT_IN + 1};
    if (!is_granted_by_name(offers, mount.path))
        list_push(&offers->draft->wishes, (struct wish){.mount = mount, .restricts = true});
}

void offer_withhold(struct offers *offers, const char *path)
{
    if (strict_access(path, F_OK) == 0)
        draft_restrict(offers->draft, MOUNT_HIDDEN, path, (struct origin){0}, RANK_BUILT_IN + 1);
}
