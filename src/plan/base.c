/* What a step starts from, whatever it is granted: its root, /dev, private folders, name lookup. */
#include "plan/builder.h"

#include "plan/display.h"
#include "util/account.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/strict_stat.h"
#include "util/words.h"
#include "util/written.h"

#include <grp.h>
#include <limits.h>
#include <unistd.h>

enum {
    MOST_SAMPLED = 500,
};

/* Where distributions keep what is not root's. A walk would make each start slow. */
#define SAMPLED ". etc usr var var/cache var/cache/apt/archives var/lib/apt/lists var/log"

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

static int check_place(const struct builder *builder, const struct resolved *found,
                       struct error *error)
{
    const struct workspace *workspace = builder->workspace;
    const char *state = builder->state;
    const char *link = written_link(found, &builder->unsafe);

    if (link)
        return fail(error, "%s is a link that a step could have made (if you mean %s, name that)",
                    link, found->path);
    if (path_under(resolve_loosely(folder_home()), found->path) || path_under(state, found->path) ||
        (path_under(found->path, state) && !builder->spec->image_id))
        return fail(error, "%s overlaps your home folder or sbx's state (name an unpacked image)",
                    found->path);
    if (strcmp(found->path, "/usr") == 0)
        return fail(error, "%s is a system folder (name an unpacked image)", found->path);
    if (!workspace->refused && path_under(workspace->path, found->path))
        return fail(error,
                    "the workspace lies in the image %s, which must not change (work in "
                    "another folder)",
                    found->path);
    list_each (rule, &builder->policy->paths) {
        if (rule->origin.is_default || !path_under(resolve_loosely(rule->path), found->path))
            continue;
        if (rule->kind == PATH_WRITE || rule->kind == PATH_UNGUARD || rule->kind == PATH_HIDE ||
            rule->kind == PATH_MASK || rule->kind == PATH_TRIPWIRE)
            return fail(error, "%s cannot apply to %s, in the image (change the image itself)",
                        origin_text(&rule->origin), rule->path);
    }
    list_each (file, &builder->spec->own_files.hidden)
        if (path_under(resolve_loosely(*file), found->path))
            return fail(error, "%s holds a secret, and lies in the image (move it out)", *file);
    return 0;
}

/* The kernel copies a file before it is changed, and the step has one user and one group. */
static int check_owners(const struct spec *spec, int image, const char *path, struct error *error)
{
    each_word (folder, SAMPLED, " ") {
        OWNED_DIR dir = dir_open_no_links(image, folder);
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
                        path_clean(path_join(path_join(path, folder), name)), status.st_uid,
                        status.st_gid, spec->uid, spec->gid, spec->uid, spec->gid, path);
        }
    }
    return 0;
}

static int check_unpacked(const struct spec *spec, int image, const char *path, struct error *error)
{
    if (holds(image, "/bin/sh") || (holds(image, "/etc") && holds(image, "/usr")))
        return check_owners(spec, image, path, error);
    if (holds(image, "/oci-layout") || holds(image, "/manifest.json"))
        return fail(error, "%s holds an image that is not unpacked (use --image)", path);
    return fail(error,
                "%s is no image: it has neither bin/sh, nor etc and usr (name the top folder of "
                "what debootstrap or `docker export` gave)",
                path);
}

/* Where the image's links lead a home folder, which may be missing. */
static const char *home_in_image(int image, const char *image_path, const char *home)
{
    OWNED_FD found = open_in_root(image, home, O_PATH | O_DIRECTORY);
    const char *real = found < 0 ? NULL : link_read(AT_FDCWD, fd_path(found).text);

    if (found < 0 && home[1])
        return path_join(home_in_image(image, image_path, path_parent(home)), path_name(home));
    return path_join("/", path_under(real ?: image_path, image_path) ?: "");
}

bool plan_image_holds(const struct builder *builder, const char *path)
{
    OWNED_FD image =
        builder->spec->account ? open_as_folder(AT_FDCWD, builder->spec->image->path) : -1;

    return image >= 0 && holds(image, path);
}

/* So that a bind to /bin/tool lands in /usr/bin. No other link of the image chooses a place. */
static void add_merged_links(struct builder *builder, int image)
{
    each_word (name, "bin sbin lib lib64", " ") {
        const char *target = path_join("usr", name), *text = link_read(image, name);
        if (text && strcmp(text + (text[0] == '/'), target) == 0)
            builder_add_link(builder, path_join("/", name), target);
    }
}

static int add_image(struct builder *builder, struct error *error)
{
    const struct policy *policy = builder->policy;
    struct resolved found;

    if (policy->toolchains && !policy->toolchains_origin.is_default)
        return fail(error, "the host's toolchains cannot be shown in an image (leave out %s)",
                    origin_text(&policy->toolchains_origin));
    if (resolve(policy->rootfs, &found) < 0)
        return fail_errno(error, "%s", policy->rootfs);
    if (!S_ISDIR(found.status.st_mode))
        return fail(error,
                    "%s is not a folder (use --image for an OCI or Docker archive, and tar -x for "
                    "a plain one)",
                    found.path);
    if (check_place(builder, &found, error) < 0)
        return -1;
    OWNED_FD image = open_no_links(AT_FDCWD, found.path, O_RDONLY | O_DIRECTORY, 0);
    if (image < 0)
        return fail_errno(error, "%s", found.path);
    if (!builder->spec->image_id && check_unpacked(builder->spec, image, found.path, error) < 0)
        return -1;
    if (builder->spec->account)
        builder->step_home = home_in_image(image, found.path, builder->spec->account->home);

    builder->spec->image = arena_alloc(sizeof *builder->spec->image);
    builder->spec->image->path = found.path;
    builder->spec->authority = builder->inputs->authority;
    builder_add(builder, (struct mount){MOUNT_IMAGE, "/", found.path, .mode = S_IFDIR | 0755,
                                        .origin = policy->rootfs_origin, .rank = RANK_FORCED});
    builder_add_folder(builder, MOUNT_PRIVATE, "/run/lock", 01777);
    add_merged_links(builder, image);
    return 0;
}

/* It would cover the image's WorkingDir, so the folder that holds that stays the image's. */
static void add_temporary(struct builder *builder, const char *path, mode_t mode)
{
    const char *start = builder->policy->image.working_dir;
    const char *rest = start ? path_under(start, path) : NULL;
    OWNED_FD image = rest ? open_as_folder(AT_FDCWD, builder->spec->image->path) : -1;
    const bool starts_there =
        builder->workspace->refused || builder->policy->workspace == WORKSPACE_NONE;

    if (!rest || !(holds(image, path) || (*rest && starts_there)))
        builder_add_folder(builder, MOUNT_PRIVATE, path, mode);
}

static void add_fixed_mounts(struct builder *builder)
{
    each_word (path, "/ /dev " SANDBOX_LATE " " SANDBOX_PINS, " ")
        builder_add_folder(builder, MOUNT_EMPTY, path, 0755);
    if (builder->inputs->staged)
        builder_add_folder(builder, MOUNT_EMPTY, SANDBOX_SOCKETS, 0755);
    builder_add_folder(builder, MOUNT_PRIVATE, "/dev/shm", 01777);
    add_temporary(builder, "/tmp", 01777);
    add_temporary(builder, "/var/tmp", 01777);
    builder_add_folder(builder, MOUNT_PRIVATE, SANDBOX_GIT_COPIES,
                       builder->spec->separate_users ? 0755 : 0700);
    add_temporary(builder, "/run", 0755);
    builder_add_folder(builder, MOUNT_PTYS, "/dev/pts", 0);
    builder_add_folder(builder, MOUNT_PROC, "/proc", 0);
    builder_add_folder(builder, MOUNT_SYS, "/sys", 0);
    each_word (path, "/dev/full /dev/null /dev/random /dev/tty /dev/urandom /dev/zero", " ")
        builder_add(builder, (struct mount){MOUNT_DEVICE, path, path, .mode = S_IFCHR});
    builder_add_link(builder, "/dev/fd", "/proc/self/fd");
    builder_add_link(builder, "/dev/ptmx", "pts/ptmx");
    builder_add_link(builder, "/dev/stderr", "/proc/self/fd/2");
    builder_add_link(builder, "/dev/stdin", "/proc/self/fd/0");
    builder_add_link(builder, "/dev/stdout", "/proc/self/fd/1");
    builder_add_link(builder, "/var/run", "../run");
}

static void add_home(struct builder *builder)
{
    struct resolved home;

    builder->spec->home = folder_home();
    resolve(builder->spec->home, &home);
    /* Containers give an unknown uid "/" for a home, and some accounts have /dev/null. */
    if (strcmp(home.path, "/") == 0 || !S_ISDIR(home.status.st_mode))
        home.path = builder->spec->home = "/tmp/home";
    builder->spec->real_home = home.path;
    /* A user of the image has the image's own folder. */
    if (builder->step_home)
        return;
    builder->step_home = home.path;
    builder_add_links(builder, &home);
    builder_add_folder(builder, MOUNT_PRIVATE, home.path, 0700);
}

static void add_display(struct builder *builder)
{
    builder->spec->has_display = builder->policy->display.width && !builder->inputs->omits_display;
    if (builder->spec->has_display)
        builder_add_folder(builder, MOUNT_PRIVATE, DISPLAY_FOLDER, 01777);
    /* The server has no broker, so it cannot write to a /tmp that has a host's tree in it. */
    if (builder->spec->has_display && builder->spec->is_checked)
        builder_add_folder(builder, MOUNT_PRIVATE, DISPLAY_KEYMAP_FOLDER, 0755);
}

static void replace_file(struct builder *builder, const char *path, const char *text)
{
    struct stat status;

    if (builder->spec->image || (strict_lstat(path, &status) == 0 && !S_ISDIR(status.st_mode)))
        builder_add_text(builder, MOUNT_TEXT, path, text);
}

/* The host's files would name its neighbours, and lead to daemons that are not there. */
static void add_name_lookup(struct builder *builder)
{
    char name[HOST_NAME_MAX + 1] = "";

    gethostname(name, sizeof name - 1);
    replace_file(builder, "/etc/hosts",
                 arena_format("127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n"
                              "127.0.1.1 %s\n",
                              name));
    /* An image's is its packages' to edit, and falls back to these. */
    if (!builder->spec->image)
        replace_file(builder, "/etc/nsswitch.conf",
                     "passwd: files\ngroup: files\nhosts: files dns\nnetworks: files\n"
                     "protocols: files\nservices: files\n");
    /* With no network namespace there is no UDP, so names are looked up over TCP. */
    replace_file(builder, "/etc/resolv.conf",
                 builder->policy->isolation == ISOLATION_LANDLOCK
                     ? "nameserver 127.0.0.53\noptions ndots:0 use-vc\n"
                     : "nameserver 127.0.0.53\noptions ndots:0\n");
}

static void extend_file(struct builder *builder, const char *path, const char *line)
{
    const char *text = file_text(path, 16 << 20);

    if (text)
        replace_file(builder, path, arena_format("%s%s", line, text));
}

/* A directory service cannot be asked from inside, so its answer is written down. */
static void add_account(struct builder *builder)
{
    const struct spec *spec = builder->spec;
    struct account user;

    if (!account_find(spec->uid, &user) || user.is_local)
        return;
    extend_file(builder, "/etc/passwd",
                arena_format("%s:x:%u:%u::%s:%s\n", user.name, spec->uid, spec->gid, user.home,
                             user.shell));
    const struct group *group = getgrgid(spec->gid);
    if (group)
        extend_file(builder, "/etc/group", arena_format("%s:x:%u:\n", group->gr_name, spec->gid));
}

/* ssh refuses to include a file that is neither root's nor the user's, and root has no id here. */
static void adopt_ssh_includes(struct builder *builder)
{
    static const char folder[] = "/etc/ssh/ssh_config.d";
    OWNED_DIR dir =
        builder->spec->maps_everyone && !builder->spec->is_root && !builder->spec->real_root
            ? NULL
            : dir_open_no_links(AT_FDCWD, folder);

    dir_each (entry, dir)
        extend_file(builder, path_join(folder, entry->d_name), "");
}

/* Before the toolchains' excerpts, since of two seeds the first stays. */
static void add_provided(struct builder *builder)
{
    list_each (file, &builder->policy->provided) {
        struct mount mount = {MOUNT_SEED, path_join(builder->step_home, file->path), file->text,
                              .mode = S_IFREG | 0644, .origin = file->origin};
        bool covers = path_under(mount.path, "/etc");
        if (covers) {
            mount.kind = MOUNT_TEXT;
            mount.path = resolve_loosely(mount.path);
        }
        /* A seed would yield to the image's file, and the rule do nothing. */
        if (file->origin.file && !file->origin.is_default && plan_image_holds(builder, mount.path))
            mount.kind = MOUNT_TEXT;
        list_push(&builder->candidates, (struct candidate){.mount = mount, .restricts = covers});
    }
}

int plan_base(struct builder *builder, struct error *error)
{
    const struct policy *policy = builder->policy;

    list_each (rule, &policy->paths)
        if (policy_has_image(policy) && rule->kind >= PATH_READ && !rule->target &&
            strcmp(resolve_loosely(rule->path), "/") == 0)
            return fail(error, "%s: / is the image's (name folders beneath it, or use bind)",
                        origin_text(&rule->origin));
    if (policy_has_image(policy) && add_image(builder, error) < 0)
        return fail_within(error, "%s: ", origin_text(&policy->rootfs_origin));
    add_fixed_mounts(builder);
    add_home(builder);
    add_display(builder);
    add_provided(builder);
    add_name_lookup(builder);
    /* apt checks that it has become _apt, and here no change of identity takes effect. */
    if (builder->spec->is_root && !builder->spec->separate_users)
        builder_add_text(builder, MOUNT_TEXT, SANDBOX_APT_CONFIG, "APT::Sandbox::User \"root\";\n");
    if (!builder->spec->image) {
        add_account(builder);
        adopt_ssh_includes(builder);
    }
    return 0;
}
