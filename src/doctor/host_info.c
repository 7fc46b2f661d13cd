#include "doctor/host_info.h"

#include "plan/spec.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/process_list.h"
#include "util/resolve.h"
#include "util/words.h"

#include <stdlib.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <sys/utsname.h>
#include <unistd.h>

#define APPARMOR_LABEL "/proc/self/attr/apparmor/current"
#define USERNS_CLONE "kernel/unprivileged_userns_clone"

static char *content_of(const char *path)
{
    return file_text(path, 8 << 20) ?: arena_string("");
}

static bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

/* Takes a line off a mountinfo file. Returns its mount point, or NULL at the end. */
static const char *next_mount(char **table, uint64_t *id)
{
    char *line = strsep(table, "\n");

    if (!line)
        return NULL;
    *id = strtoull(line, NULL, 10);
    for (int field = 0; field < 4; field++)
        strsep(&line, " ");
    return strsep(&line, " ");
}

static const char *find_proc_mask(void)
{
    char *table = content_of("/proc/self/mountinfo");
    uint64_t id;

    /* The kernel overlooks mounts on the folders that it keeps empty for them. */
    for (const char *point; (point = next_mount(&table, &id));)
        if (after_prefix(point, "/proc/") && strcmp(point, "/proc/sys/fs/binfmt_misc") != 0 &&
            strcmp(point, "/proc/fs/nfsd") != 0)
            return point;
    return NULL;
}

/* Our root is no mount's top, or is a mount that process 1 sees somewhere below its own root. */
static bool is_in_chroot(void)
{
    char *table = content_of("/proc/1/mountinfo");
    struct statx root;
    uint64_t id;

    if (statx(AT_FDCWD, "/", 0, STATX_MNT_ID, &root) < 0 || !(root.stx_mask & STATX_MNT_ID))
        return false;
    for (const char *point; (point = next_mount(&table, &id));)
        if (id == root.stx_mnt_id && strcmp(point, "/") != 0)
            return true;
    return !(root.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

static const char *enforced_profile(const char *label)
{
    const char *mode = strstr(label, " (enforce)");

    return mode ? arena_slice(label, mode - label) : NULL;
}

static enum container find_container(void)
{
    if (getenv("KUBERNETES_SERVICE_HOST"))
        return CONTAINER_KUBERNETES;
    if (exists("/run/.containerenv"))
        return CONTAINER_PODMAN;
    return exists("/.dockerenv") ? CONTAINER_DOCKER : CONTAINER_UNKNOWN;
}

static bool lacks_setfcap(void)
{
    cap_t own = cap_get_proc();
    cap_flag_value_t held = CAP_SET;

    cap_get_flag(own, CAP_SETFCAP, CAP_EFFECTIVE, &held);
    cap_free(own);
    return !held;
}

/* Its first character, or 0 if there is no such sysctl. */
static char sysctl_start(const char *name)
{
    char text[2];

    proc_read(AT_FDCWD, "/proc/sys", name, text, sizeof text);
    return *text;
}

static bool apparmor_restricts(void)
{
    const char start = sysctl_start("kernel/apparmor_restrict_unprivileged_userns");

    return start && start != '0';
}

string_list host_zero_limits(void)
{
    string_list names = {0};

    each_word (name, "user mnt pid net ipc uts cgroup", " ")
        if (sysctl_start(arena_format("user/max_%s_namespaces", name)) == '0')
            list_push(&names, name);
    return names;
}

bool host_may_forbid_namespaces(void)
{
    struct statx root;

    if (prctl(PR_GET_SECCOMP, 0, 0, 0, 0) > 0 || (geteuid() == 0 && lacks_setfcap()))
        return true;
    if (sysctl_start(USERNS_CLONE) == '0' || !exists("/proc/self/uid_map"))
        return true;
    /* A profile in the mode "unconfined", as sbx's own, is there to lift Ubuntu's rule. */
    const char *label = content_of(APPARMOR_LABEL);
    if (enforced_profile(label) || (apparmor_restricts() && !strstr(label, " (unconfined)")))
        return true;
    /* A chroot. To find one into a mount's top would take process 1's table of mounts too. */
    if (statx(AT_FDCWD, "/", 0, 0, &root) == 0 && !(root.stx_attributes & STATX_ATTR_MOUNT_ROOT))
        return true;
    return find_proc_mask();
}

void host_info_read(struct host_info *host)
{
    struct utsname system = {0};
    char *rest;

    uname(&system);
    long major = strtol(system.release, &rest, 10);
    *host = (struct host_info){
        .release = arena_string(system.release),
        .kernel = (int)LINUX(major, *rest == '.' ? strtol(rest + 1, NULL, 10) : 0),
        .program = resolve_loosely("/proc/self/exe"),
        .state_folder = folder_state(),
        .container = find_container(),
        .is_root = geteuid() == 0,
        .lacks_setfcap = lacks_setfcap(),
        .in_step = exists(SANDBOX_GIT_COPIES),
        .in_chroot = is_in_chroot(),
        .under_seccomp = prctl(PR_GET_SECCOMP, 0, 0, 0, 0) > 0,
        .zero_limits = host_zero_limits(),
        .userns_clone_off = sysctl_start(USERNS_CLONE) == '0',
        .apparmor_restricts = apparmor_restricts(),
        .apparmor_profile = enforced_profile(content_of(APPARMOR_LABEL)),
        .lacks_proc = !exists("/proc/self/status"),
        .proc_mask = find_proc_mask(),
    };
}
