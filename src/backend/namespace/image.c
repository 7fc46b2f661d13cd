#include "backend/namespace/image.h"

#include "backend/namespace/kept.h"
#include "backend/namespace/mount_api.h"
#include "backend/namespace/overlays.h"
#include "net/parse/certificates.h"
#include "plan/draft.h"
#include "plan/trust.h"
#include "util/account.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/written.h"

#include <errno.h>
#include <grp.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_FILE_BYTES = 8 << 20,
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

static void note_account(struct spec *spec)
{
    struct account user = {.name = "sbx"};
    const struct group *group = spec->is_root ? NULL : getgrgid(spec->gid);
    const char *group_name = group ? arena_string(group->gr_name) : "sbx";

    if (spec->is_root || spec->uid == 0) {
        spec->image_user = "root:x:0:0::/root:/bin/sh\n";
        spec->image_group = "root:x:0:\n";
        return;
    }
    account_find(spec->uid, &user);
    spec->image_user =
        arena_format("%s:x:%u:%u::%s:/bin/sh\n", user.name, spec->uid, spec->gid, folder_home());
    spec->image_group = arena_format("%s:x:%u:\n", group_name, spec->gid);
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
    note_account(draft->spec);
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

/* First, so that it beats the image's own for the same id. Root's is only added if it is missing.
 */
static int add_line(int root, const char *name, const char *line)
{
    const char *path = path_join("etc", name);
    bool is_root = strncmp(line, "root:", 5) == 0;
    BUFFER(text, MOST_FILE_BYTES);
    struct stat status;

    mkdirat(root, "etc", 0755);
    OWNED_FD old = open_in_root(root, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    buffer_add_string(&text, "\n");
    if (old >= 0 && fstat(old, &status) == 0 && S_ISREG(status.st_mode) &&
        buffer_read(&text, old) < 0)
        return -1;
    if (strstr(buffer_string(&text), is_root ? "\nroot:" : arena_format("\n%s", line)))
        return 0;
    OWNED_FD folder = open_in_root(root, "etc", O_PATH | O_DIRECTORY);
    if (folder < 0 || (unlinkat(folder, name, 0) < 0 && errno != ENOENT))
        return -1;
    OWNED_FD file = open_no_links(folder, name, O_WRONLY | O_CREAT | O_EXCL, 0644);
    return file < 0 || fd_write_all(file, line, strlen(line)) < 0
               ? -1
               : fd_write_all(file, text.data + 1, text.length - 1);
}

int image_mount(const struct spec *spec, int store, struct error *error)
{
    struct stage overlay = *spec->image;

    if (!overlay.layers.count) {
        list_push(&overlay.layers, STORE "/" IMAGE_UPPER);
        overlay.work = STORE "/image-work";
        if (mkdir(overlay.layers.items[0], 0755) < 0 || mkdir(overlay.work, 0700) < 0)
            return fail_errno(error, "cannot make a layer over the image %s", overlay.path);
    }
    if (overlay_mount(&overlay, store, error) < 0)
        return fail(error,
                    "cannot lay an overlay over the image %s (unmount what `findmnt` shows beneath "
                    "it; `sbx doctor` checks the kernel)",
                    overlay.path);
    OWNED_FD root = overlay_copy(store, &overlay, overlay.path, WRITABLE);
    if (root < 0 || add_line(root, "passwd", spec->image_user) < 0 ||
        add_line(root, "group", spec->image_group) < 0)
        return fail_errno(error, "cannot add the step's account to the image %s", overlay.path);
    return fd_take(&root);
}

static int cover_bundle(const char *authority, int store, int root, const char *path)
{
    OWNED_FD old = open_in_root(root, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    const char *name = arena_format("image-%s", path_name(path));
    BUFFER(text, MOST_FILE_BYTES);
    BUFFER(bundle, (size_t)2 * MOST_FILE_BYTES);
    struct stat status;

    /* Most are links to another of them, which has the authority by then. */
    if (old < 0 || fstat(old, &status) < 0 || !S_ISREG(status.st_mode) ||
        buffer_read(&text, old) < 0 || strstr(buffer_string(&text), authority))
        return 0;
    certificates_copy(buffer_string(&text), &bundle);
    buffer_add_string(&bundle, authority);
    OWNED_FD file = open_no_links(store, name, O_WRONLY | O_CREAT | O_EXCL, 0644);
    if (file < 0 || fd_write_all(file, bundle.data, bundle.length) < 0)
        return -1;
    fd_close(&file);
    OWNED_FD tree = tree_copy(store, name, READ_ONLY);
    return tree < 0 ? -1 : tree_attach(tree, old, "");
}

int image_trust(const struct spec *spec, int store, int root, struct error *error)
{
    for (size_t i = 0; spec->authority && i < trust_bundle_count; i++)
        if (cover_bundle(spec->authority, store, root, trust_bundles[i]) < 0)
            return fail_errno(error, "cannot add sbx's authority to the image's %s",
                              trust_bundles[i]);
    return 0;
}

int image_make(const struct spec *spec, int root, const struct mount *mount, mode_t mode)
{
    /* A link of the host's yields to what the image has there, unless $HOME leads through it. */
    OWNED_FD own = mount->kind == MOUNT_LINK && !path_under(spec->home, mount->path)
                       ? open_in_root(root, mount->path, O_PATH | O_NOFOLLOW)
                       : -1;

    return own >= 0 ? 0 : kept_make(root, mount, mode);
}
