/* What every step gets, whatever its policy says: /dev, /proc, private folders, name lookup. */
#include "plan/draft.h"

#include "plan/display.h"
#include "util/account.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/strict_stat.h"

#include <grp.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

static const struct {
    enum mount_kind kind;
    mode_t mode;
    const char *path, *source;
} fixtures[] = {
    {MOUNT_EMPTY, S_IFDIR | 0755, "/", NULL},
    {MOUNT_EMPTY, S_IFDIR | 0755, "/dev", NULL},
    {MOUNT_PRIVATE, S_IFDIR | 0700, SANDBOX_GIT_COPIES, NULL},
    {MOUNT_EMPTY, S_IFDIR | 0755, SANDBOX_LATE, NULL},
    {MOUNT_EMPTY, S_IFDIR | 0755, SANDBOX_PINS, NULL},
    {MOUNT_DEVICE, S_IFCHR, "/dev/full", "/dev/full"},
    {MOUNT_DEVICE, S_IFCHR, "/dev/null", "/dev/null"},
    {MOUNT_DEVICE, S_IFCHR, "/dev/random", "/dev/random"},
    {MOUNT_DEVICE, S_IFCHR, "/dev/tty", "/dev/tty"},
    {MOUNT_DEVICE, S_IFCHR, "/dev/urandom", "/dev/urandom"},
    {MOUNT_DEVICE, S_IFCHR, "/dev/zero", "/dev/zero"},
    {MOUNT_LINK, S_IFLNK, "/dev/fd", "/proc/self/fd"},
    {MOUNT_LINK, S_IFLNK, "/dev/ptmx", "pts/ptmx"},
    {MOUNT_LINK, S_IFLNK, "/dev/stderr", "/proc/self/fd/2"},
    {MOUNT_LINK, S_IFLNK, "/dev/stdin", "/proc/self/fd/0"},
    {MOUNT_LINK, S_IFLNK, "/dev/stdout", "/proc/self/fd/1"},
    {MOUNT_PTYS, S_IFDIR, "/dev/pts", NULL},
    {MOUNT_PRIVATE, S_IFDIR | 01777, "/dev/shm", NULL},
    {MOUNT_PROC, S_IFDIR, "/proc", NULL},
    {MOUNT_PRIVATE, S_IFDIR | 0755, "/run", NULL},
    {MOUNT_SYS, S_IFDIR, "/sys", NULL},
    {MOUNT_PRIVATE, S_IFDIR | 01777, "/tmp", NULL},
    {MOUNT_LINK, S_IFLNK, "/var/run", "../run"},
    {MOUNT_PRIVATE, S_IFDIR | 01777, "/var/tmp", NULL},
};

static void add_home(struct draft *draft)
{
    struct resolved home;

    draft->spec->home = folder_home();
    resolve(draft->spec->home, &home);
    /* Containers give an unknown uid "/" for a home, and some accounts have /dev/null. */
    if (strcmp(home.path, "/") == 0 || !S_ISDIR(home.status.st_mode))
        home.path = draft->spec->home = "/tmp/home";
    draft->spec->real_home = home.path;
    draft_add_links(draft, &home);
    draft_add(draft,
              (struct mount){.kind = MOUNT_PRIVATE, .path = home.path, .mode = S_IFDIR | 0700});
}

static void add_display(struct draft *draft)
{
    draft->spec->has_display = draft->policy->display.width && !draft->inputs->omits_display;
    if (draft->spec->has_display)
        draft_add(
            draft,
            (struct mount){.kind = MOUNT_PRIVATE, .path = DISPLAY_FOLDER, .mode = S_IFDIR | 01777});
    /* The server has no broker, so it cannot write to a /tmp that has a host's tree in it. */
    if (draft->spec->has_display && draft->spec->is_checked)
        draft_add(draft, (struct mount){.kind = MOUNT_PRIVATE,
                                        .path = DISPLAY_KEYMAP_FOLDER,
                                        .mode = S_IFDIR | 0755});
}

static void replace_file(struct draft *draft, const char *path, const char *text)
{
    struct stat status;

    if (draft->spec->image || (strict_lstat(path, &status) == 0 && !S_ISDIR(status.st_mode)))
        draft_add(draft,
                  (struct mount){
                      .kind = MOUNT_TEXT, .path = path, .source = text, .mode = S_IFREG | 0644});
}

/* The host's files would name its neighbours, and lead to daemons that are not there. */
static void add_name_lookup(struct draft *draft)
{
    char name[HOST_NAME_MAX + 1] = "";

    gethostname(name, sizeof name - 1);
    replace_file(draft, "/etc/hosts",
                 arena_format("127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n"
                              "127.0.1.1 %s\n",
                              name));
    /* An image's is its packages' to edit, and falls back to these. */
    if (!draft->spec->image)
        replace_file(draft, "/etc/nsswitch.conf",
                     "passwd: files\ngroup: files\nhosts: files dns\nnetworks: files\n"
                     "protocols: files\nservices: files\n");
    replace_file(draft, "/etc/resolv.conf", "nameserver 127.0.0.53\noptions ndots:0\n");
}

static void extend_file(struct draft *draft, const char *path, const char *line)
{
    BUFFER(text, 16 << 20);

    if (file_read(AT_FDCWD, path, &text) == 0)
        replace_file(draft, path, arena_format("%s%s", line, buffer_string(&text)));
}

/* A directory service cannot be asked from inside, so its answer is written down. */
static void add_account(struct draft *draft)
{
    const struct spec *spec = draft->spec;
    struct account user;

    if (!account_find(spec->uid, &user) || user.is_local)
        return;
    extend_file(draft, "/etc/passwd",
                arena_format("%s:x:%u:%u::%s:%s\n", user.name, spec->uid, spec->gid, user.home,
                             user.shell));
    const struct group *group = getgrgid(spec->gid);
    if (group)
        extend_file(draft, "/etc/group", arena_format("%s:x:%u:\n", group->gr_name, spec->gid));
}

/* ssh refuses to include a file that is neither root's nor the user's, and root has no id here. */
static void adopt_ssh_includes(struct draft *draft)
{
    static const char folder[] = "/etc/ssh/ssh_config.d";
    OWNED_DIR dir = draft->spec->maps_everyone && !draft->spec->is_root && !draft->spec->real_root
                        ? NULL
                        : dir_open_no_links(AT_FDCWD, folder);

    for (const struct dirent *entry; dir && (entry = dir_next(dir));)
        extend_file(draft, path_join(folder, entry->d_name), "");
}

/* Before the toolchains' excerpts, since of two seeds the first stays. */
static void add_provided(struct draft *draft)
{
    list_each (file, &draft->policy->provided) {
        struct mount mount = {.kind = MOUNT_SEED,
                              .path = path_join(draft->spec->real_home, file->path),
                              .source = file->text,
                              .mode = S_IFREG | 0644,
                              .origin = file->origin};
        bool covers = path_under(mount.path, "/etc");
        if (covers) {
            mount.kind = MOUNT_TEXT;
            mount.path = resolve_loosely(mount.path);
        }
        list_push(&draft->wishes, (struct wish){.mount = mount, .restricts = covers});
    }
}

void draft_fixtures(struct draft *draft)
{
    for (size_t i = 0; i < COUNT(fixtures); i++)
        draft_add(draft, (struct mount){.kind = fixtures[i].kind,
                                        .path = fixtures[i].path,
                                        .source = fixtures[i].source,
                                        .mode = fixtures[i].mode});
    add_home(draft);
    add_display(draft);
    add_provided(draft);
    add_name_lookup(draft);
    /* apt checks that it has become _apt, and here no change of identity takes effect. */
    if (draft->spec->is_root)
        draft_add(draft, (struct mount){.kind = MOUNT_TEXT,
                                        .path = SANDBOX_APT_CONFIG,
                                        .source = "APT::Sandbox::User \"root\";\n",
                                        .mode = S_IFREG | 0644});
    if (draft->spec->image)
        return;
    add_account(draft);
    adopt_ssh_includes(draft);
}
