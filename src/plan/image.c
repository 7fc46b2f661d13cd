/* Checks the image that `rootfs` names, and makes it the root of the spec. */
#include "plan/draft.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/written.h"

#include <string.h>
#include <unistd.h>

enum {
    MOST_SAMPLED = 500,
};

/* Where distributions keep what is not root's. A walk would make each start slow. */
static const char *const sampled[] = {
    ".", "etc", "usr", "var", "var/cache", "var/cache/apt/archives", "var/lib/apt/lists", "var/log",
};

static const char *const merged_folders[] = {"bin", "sbin", "lib", "lib64"};

static bool holds(int image, const char *path)
{
    OWNED_FD found = open_in_root(image, path, O_PATH);

    return found >= 0;
}

const char *image_shell(const char *image)
{
    OWNED_FD root = open(image, O_PATH | O_CLOEXEC);

    return holds(root, "/bin/bash") ? "/bin/bash" : "/bin/sh";
}

static int check_place(const struct draft *draft, const struct resolved *found, struct error *error)
{
    const struct workspace *workspace = draft->workspace;
    const char *state = resolve_loosely(folder_state());
    string_list unsafe = {0};

    if (!workspace->refused)
        list_push(&unsafe, workspace->path);
    const char *link = written_link(found, &unsafe);
    if (link)
        return fail(error, "%s is a link that a step could have made (if you mean %s, name that)",
                    link, found->path);
    if (path_under(resolve_loosely(folder_home()), found->path) || path_under(state, found->path) ||
        path_under(found->path, state))
        return fail(error, "%s overlaps your home folder or sbx's state (name an unpacked image)",
                    found->path);
    if (strcmp(found->path, "/usr") == 0)
        return fail(error, "%s is a system folder (name an unpacked image)", found->path);
    if (!workspace->refused && path_under(workspace->path, found->path))
        return fail(error,
                    "the workspace lies in the image %s, which must not change (work in "
                    "another folder)",
                    found->path);
    list_each (rule, &draft->policy->paths) {
        if (rule->origin.is_default || !path_under(resolve_loosely(rule->path), found->path))
            continue;
        if (rule->kind == PATH_WRITE || rule->kind == PATH_UNGUARD || rule->kind == PATH_HIDE ||
            rule->kind == PATH_MASK || rule->kind == PATH_TRIPWIRE)
            return fail(error, "%s cannot apply to %s, in the image (change the image itself)",
                        origin_text(&rule->origin), rule->path);
    }
    list_each (file, &draft->spec->own_files.hidden)
        if (path_under(resolve_loosely(*file), found->path))
            return fail(error, "%s holds a secret, and lies in the image (move it out)", *file);
    return 0;
}

/* The kernel copies a file before it is changed, and the step has one user and one group. */
static int check_owners(const struct spec *spec, int image, const char *path, struct error *error)
{
    for (size_t i = 0; i < COUNT(sampled); i++) {
        OWNED_DIR dir = dir_open_no_links(image, sampled[i]);
        const struct dirent *entry = NULL;
        struct stat status;
        for (size_t seen = 0; dir && seen < MOST_SAMPLED; seen++) {
            if (seen && !(entry = dir_next(dir)))
                break;
            const char *name = seen ? entry->d_name : ".";
            if (fstatat(dir->fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
                (status.st_uid == spec->uid && status.st_gid == spec->gid))
                continue;
            return fail(error,
                        "%s belongs to %u:%u, and all of an image must belong to the step's user, "
                        "%u:%u (unpack it as that user, or `sudo chown -hR %u:%u %s`)",
                        path_clean(path_join(path_join(path, sampled[i]), name)), status.st_uid,
                        status.st_gid, spec->uid, spec->gid, spec->uid, spec->gid, path);
        }
    }
    return 0;
}

/* So that a bind to /bin/tool lands in /usr/bin. No other link of the image chooses a place. */
static void add_merged_links(struct draft *draft, int image)
{
    for (size_t i = 0; i < COUNT(merged_folders); i++) {
        const char *target = path_join("usr", merged_folders[i]);
        char text[16] = "";
        if (readlinkat(image, merged_folders[i], text, sizeof text - 1) > 0 &&
            strcmp(text + (text[0] == '/'), target) == 0)
            draft_add(draft, (struct mount){.kind = MOUNT_LINK,
                                            .path = path_join("/", merged_folders[i]),
                                            .source = target,
                                            .mode = S_IFLNK});
    }
}

static int add_image(struct draft *draft, struct error *error)
{
    const struct policy *policy = draft->policy;
    struct resolved found;

    if (policy->toolchains && !policy->toolchains_origin.is_default)
        return fail(error, "the host's toolchains cannot be shown in an image (leave out %s)",
                    origin_text(&policy->toolchains_origin));
    if (resolve(policy->rootfs, &found) < 0)
        return fail_errno(error, "%s", policy->rootfs);
    if (!S_ISDIR(found.status.st_mode))
        return fail(error, "%s is not a folder (unpack the image, as with tar -x)", found.path);
    if (check_place(draft, &found, error) < 0)
        return -1;
    OWNED_FD image = open_no_links(AT_FDCWD, found.path, O_RDONLY | O_DIRECTORY, 0);
    if (image < 0)
        return fail_errno(error, "%s", found.path);
    if (!holds(image, "/bin/sh") && !(holds(image, "/etc") && holds(image, "/usr")))
        return fail(
            error,
            "%s is no image: it has neither bin/sh, nor etc and usr (name the top folder of "
            "what debootstrap or `docker export` gave)",
            found.path);
    if (check_owners(draft->spec, image, found.path, error) < 0)
        return -1;

    struct stage *overlay = arena_alloc(sizeof *overlay);
    overlay->path = found.path;
    draft->spec->image = overlay;
    draft->spec->authority = draft->inputs->authority;
    draft_add(draft, (struct mount){.kind = MOUNT_IMAGE,
                                    .path = "/",
                                    .source = found.path,
                                    .mode = S_IFDIR | 0755,
                                    .origin = policy->rootfs_origin,
                                    .rank = RANK_FORCED});
    draft_add(draft,
              (struct mount){.kind = MOUNT_PRIVATE, .path = "/run/lock", .mode = S_IFDIR | 01777});
    add_merged_links(draft, image);
    return 0;
}

int draft_image(struct draft *draft, struct error *error)
{
    const struct policy *policy = draft->policy;

    if (!policy_has_image(policy))
        return 0;
    list_each (rule, &policy->paths)
        if (rule->kind >= PATH_READ && !rule->target &&
            strcmp(resolve_loosely(rule->path), "/") == 0)
            return fail(error, "%s: / is the image's (name folders beneath it, or use bind)",
                        origin_text(&rule->origin));
    return add_image(draft, error) < 0
               ? fail_within(error, "%s: ", origin_text(&policy->rootfs_origin))
               : 0;
}
