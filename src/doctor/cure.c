#include "doctor/cure.h"

#include "util/buffer.h"
#include "util/digest.h"
#include "util/sorted.h"

#include <ctype.h>
#include <errno.h>

enum {
    OLDEST_KERNEL = LINUX(5, 15),
};

static const struct cure none;

static bool is_refusal(int code)
{
    return code == EPERM || code == EACCES;
}

static const char *set_sysctl(const char *name, int value)
{
    return arena_format("echo '%s = %d' | sudo tee -a /etc/sysctl.d/99-sbx.conf && "
                        "sudo sysctl -p /etc/sysctl.d/99-sbx.conf",
                        name, value);
}

/* A container's protections that stop sbx, in the order in which sbx meets them. */
enum barrier {
    BARRIER_SECCOMP,
    BARRIER_APPARMOR,
    BARRIER_PROC,
    BARRIERS,
};

#define DOCKER_OPTIONS(unmask)                                                   \
    " --security-opt seccomp=unconfined", " --security-opt apparmor=unconfined", \
        " --security-opt " unmask

/* Names the later barriers too, so that the container is made again only once. */
static const char *container_advice(enum barrier first, const struct host_info *host)
{
    static const struct {
        const char *start, *options[BARRIERS];
    } engines[] = {
        [CONTAINER_UNKNOWN] = {"Lift that in the container or service that sbx runs in; for Docker,"
                               " with",
                               {DOCKER_OPTIONS("systempaths=unconfined")}},
        [CONTAINER_DOCKER] = {"Add to `docker run`:", {DOCKER_OPTIONS("systempaths=unconfined")}},
        [CONTAINER_PODMAN] = {"Add to `podman run`:", {DOCKER_OPTIONS("unmask=ALL")}},
        [CONTAINER_KUBERNETES] = {"Set in the container's securityContext:",
                                  {" `seccompProfile: {type: Unconfined}`",
                                   " `appArmorProfile: {type: Unconfined}`",
                                   " `procMount: Unmasked`, with `hostUsers: false` in the pod"}},
    };
    const bool stands[BARRIERS] = {host->under_seccomp, host->apparmor_profile, host->proc_mask};
    const char *advice = engines[host->container].start;

    for (enum barrier barrier = first; barrier < BARRIERS; barrier++)
        if (stands[barrier])
            advice = arena_format("%s%s", advice, engines[host->container].options[barrier]);
    return advice;
}

/* AppArmor reads \xNN as that byte and nothing more, and it is inert in the shell's quotes too. */
static const char *apparmor_path(const char *path)
{
    BUFFER(quoted, SIZE_MAX / 2);

    for (const unsigned char *at = (const unsigned char *)path; *at; at++)
        buffer_format(&quoted, isalnum(*at) || strchr("/._-", *at) ? "%c" : "\\x%02x", *at);
    return buffer_keep(&quoted);
}

static struct cure old_kernel(const struct feature *feature, int since,
                              const struct host_info *host)
{
    const char *needed = arena_format("Linux %d.%d or later", since / 1000, since % 1000);
    struct cure cure = {"old-kernel",
                        arena_format("This takes %s, and the kernel is %s", needed, host->release),
                        arena_format("Boot %s", needed), NULL};

    if (feature->kind == FEATURE_PROCESS_LIMIT) {
        cure.advice = arena_format("Run sbx as an ordinary user, or boot %s", needed);
    } else if (strstr(host->release, "-microsoft")) {
        cure.advice = "To get WSL's newest kernel, run in Windows";
        cure.command = "wsl --update";
    }
    return cure;
}

static struct cure namespace_limit(const char *limit, const struct host_info *host)
{
    const char *name = arena_format("user.max_%s_namespaces", limit);

    if (strings_have(&host->zero_limits, limit))
        return (struct cure){"namespaces-off", arena_format("The sysctl %s is 0", name), "Run",
                             set_sysctl(name, 16384)};
    return (struct cure){
        "namespaces-used-up",
        arena_format("The sysctl %s is used up, here or outside this container", name),
        "End some sandboxes, or run on the host", set_sysctl(name, 1 << 20)};
}

static struct cure apparmor_restriction(const struct host_info *host)
{
    /* Named after the path, so that two copies of sbx do not replace each other's profile. */
    const char *name = arena_format("sbx-%.8s", digest_string(host->program));

    return (struct cure){
        "apparmor-userns",
        "AppArmor keeps user namespaces from programs that have no profile "
        "(kernel.apparmor_restrict_unprivileged_userns)",
        host->container ? "To give sbx one, run on the container's host" : "To give sbx one, run",
        arena_format("printf '%%s\\n' 'abi <abi/4.0>,' 'profile %s \"%s\" flags=(unconfined) {' "
                     "'  userns,' '}' | sudo tee /etc/apparmor.d/%s && "
                     "sudo apparmor_parser -r /etc/apparmor.d/%s",
                     name, apparmor_path(host->program), name, name)};
}

/* Features that fail for one reason only, or a system on which none can work. */
static struct cure certain_cause(enum feature_kind kind, const struct host_info *host)
{
    if (kind == FEATURE_STAGE_DISK)
        return (struct cure){
            "stage-disk",
            arena_format("%s is on overlayfs, NFS, FUSE or a file system without "
                         "user attributes",
                         host->state_folder),
            "Set XDG_STATE_HOME to a folder on a local disk; in a container, on a volume", NULL};
    if (kind == FEATURE_STATE)
        return (struct cure){"state-folder",
                             arena_format("You cannot write to %s", host->state_folder),
                             "Make it yours, or set XDG_STATE_HOME to a folder that is", NULL};
    if (kind == FEATURE_YAMA)
        return (struct cure){"yama", "Yama keeps a process from reading its children's memory",
                             "Run this, and reboot if the value was 3",
                             set_sysctl("kernel.yama.ptrace_scope", 1)};
    /* WSL 2 writes it with a small m. */
    if (strstr(host->release, "-Microsoft"))
        return (struct cure){"wsl-1", "This is WSL 1, which only imitates a Linux kernel",
                             "In Windows, find this distribution's NAME with `wsl --list` and run",
                             "wsl --set-version NAME 2"};
    if (kind == FEATURE_REDIRECT)
        return (struct cure){
            "no-nftables",
            "The kernel lacks nftables or its NAT, or a filter around sbx refuses it",
            "Load the modules, or use a kernel with CONFIG_NFT_REDIR",
            "sudo modprobe -a nf_tables nft_chain_nat nft_redir"};
    if (kind == FEATURE_CGROUP)
        return (struct cure){
            "no-cgroup", "This user has no cgroup v2 subtree with that controller",
            "A container needs a writable cgroup v2 of its own. Under systemd, with the unified "
            "hierarchy, run this and log in again",
            "printf '[Service]\\nDelegate=cpu memory pids\\n' | sudo install -D -m 644 /dev/stdin "
            "/etc/systemd/system/user@.service.d/delegate.conf && sudo systemctl daemon-reload"};
    return none;
}

static struct cure namespace_setting(const struct feature *feature, int code,
                                     const struct host_info *host)
{
    const bool lacks_user_namespace = feature->kind == FEATURE_USER_NAMESPACE && code == EPERM;
    const bool lacks_capabilities = feature->kind == FEATURE_CAPABILITIES;

    if (lacks_user_namespace && host->in_step)
        return (struct cure){
            "not-nested", "This is a step of another sbx, which forbids namespaces",
            host->is_root ? "Start the outer sbx as an ordinary user, with --nested"
                          : "Add --nested to the outer sbx",
            NULL};
    if (feature->limit && code == ENOSPC)
        return namespace_limit(feature->limit, host);
    if (lacks_user_namespace && host->userns_clone_off)
        return (struct cure){"userns-clone-off", "The sysctl kernel.unprivileged_userns_clone is 0",
                             "Run", set_sysctl("kernel.unprivileged_userns_clone", 1)};
    if (lacks_user_namespace && host->in_chroot)
        return (struct cure){"chroot", "This is a chroot, where the kernel makes no user namespace",
                             "Run sbx outside it, or enter the folder with pivot_root, as "
                             "systemd-nspawn and bwrap do",
                             NULL};
    if (lacks_capabilities && host->lacks_proc)
        return (struct cure){"no-proc", "/proc is not mounted", "Run",
                             "sudo mount -t proc proc /proc"};
    if (lacks_capabilities && host->is_root && host->lacks_setfcap)
        return (struct cure){"root-without-setfcap",
                             "Root cannot enter a user namespace without CAP_SETFCAP",
                             "Run sbx as an ordinary user, or start the container with "
                             "--cap-add SETFCAP",
                             NULL};
    if (feature->kind == FEATURE_PROC && code == EPERM && host->proc_mask)
        return (struct cure){
            "masked-proc",
            arena_format("A mount covers %s, and the kernel gives no new /proc while "
                         "a part of the old one is masked",
                         host->proc_mask),
            container_advice(BARRIER_PROC, host), NULL};
    return none;
}

static struct cure kernel_or_filter(const struct feature *feature, int code,
                                    const struct host_info *host)
{
    const enum feature_kind kind = feature->kind;
    const int since = feature->since ?: OLDEST_KERNEL;

    if (host->kernel < since && (kind != FEATURE_PROCESS_LIMIT || host->is_root))
        return old_kernel(feature, since, host);
    if (code == EACCES && host->apparmor_profile)
        return (struct cure){
            "apparmor-confined",
            arena_format("The AppArmor profile %s confines sbx", host->apparmor_profile),
            container_advice(BARRIER_APPARMOR, host), NULL};
    /* Ubuntu grants the namespace and withholds its capabilities, or refuses it outright. */
    if (host->apparmor_restricts && !host->apparmor_profile && is_refusal(code) &&
        kind <= FEATURE_CAPABILITIES &&
        !(kind == FEATURE_USER_NAMESPACE && code == EPERM && host->under_seccomp))
        return apparmor_restriction(host);
    if (kind == FEATURE_LANDLOCK && code == EOPNOTSUPP)
        return (struct cure){
            "landlock-off", "The kernel has Landlock, and it is switched off",
            "Boot with lsm=landlock, followed by the list in /sys/kernel/security/lsm", NULL};
    /* A seccomp filter cannot be read, so it is a late guess. */
    if (host->under_seccomp && (code == EPERM || code == ENOSYS))
        return (struct cure){"seccomp-filter", "A seccomp filter around sbx refuses this",
                             host->in_step ? "Start the outer sbx with --nested and no deny-syscall"
                                           : container_advice(BARRIER_SECCOMP, host),
                             NULL};
    if (feature->option && (code == EINVAL || code == ENOSYS || code == ENODEV))
        return (struct cure){"not-built", "The kernel lacks this feature",
                             arena_format("Boot a kernel built with %s=y", feature->option), NULL};
    if (is_refusal(code))
        return (struct cure){
            "refused",
            "No setting that sbx can read explains it, which leaves a security module "
            "such as SELinux, or an outer sandbox",
            "Look for a denial with", "sudo journalctl -b -g 'denied|DENIED'"};
    return none;
}

/* The first cause that fits wins, so the surer ones come first. */
struct cure cure_find(const struct feature *feature, int code, const struct host_info *host)
{
    if (feature->kind == FEATURE_STEP || feature->kind == FEATURE_GVISOR)
        return none;
    struct cure cure = certain_cause(feature->kind, host);
    if (!cure.id)
        cure = namespace_setting(feature, code, host);
    return cure.id ? cure : kernel_or_filter(feature, code, host);
}

const char *cure_text(const struct cure *cure)
{
    return cure->command ? arena_format("%s: %s", cure->advice, cure->command) : cure->advice;
}
