#include "doctor/cure.h"

#include "util/buffer.h"
#include "util/digest.h"

#include <ctype.h>
#include <errno.h>
#include <stdint.h>
#include <string.h>

enum {
    OLDEST_KERNEL = LINUX(5, 15),
};

struct symptom {
    const struct feature *feature;
    enum feature_kind kind;
    int code;
    const struct host_info *host;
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

static struct cure state_folder(const struct symptom *symptom)
{
    if (symptom->kind == FEATURE_STAGE_DISK)
        return (struct cure){
            "stage-disk",
            arena_format("%s is on overlayfs, NFS, FUSE or a file system without "
                         "user attributes",
                         symptom->host->state_folder),
            "Set XDG_STATE_HOME to a folder on a local disk; in a container, on a volume", NULL};
    if (symptom->kind != FEATURE_STATE)
        return none;
    return (struct cure){"state-folder",
                         arena_format("You cannot write to %s", symptom->host->state_folder),
                         "Make it yours, or set XDG_STATE_HOME to a folder that is", NULL};
}

static struct cure wsl_1(const struct symptom *symptom)
{
    /* WSL 2 writes it with a small m. */
    if (!strstr(symptom->host->release, "-Microsoft"))
        return none;
    return (struct cure){"wsl-1", "This is WSL 1, which only imitates a Linux kernel",
                         "In Windows, find this distribution's NAME with `wsl --list` and run",
                         "wsl --set-version NAME 2"};
}

static struct cure old_kernel(const struct symptom *symptom)
{
    const struct host_info *host = symptom->host;
    int since = symptom->feature->since ? symptom->feature->since : OLDEST_KERNEL;

    if (host->kernel >= since || (symptom->kind == FEATURE_PROCESS_LIMIT && !host->is_root))
        return none;
    const char *needed = arena_format("Linux %d.%d or later", since / 1000, since % 1000);
    struct cure cure = {"old-kernel",
                        arena_format("This takes %s, and the kernel is %s", needed, host->release),
                        arena_format("Boot %s", needed), NULL};
    if (symptom->kind == FEATURE_PROCESS_LIMIT) {
        cure.advice = arena_format("Run sbx as an ordinary user, or boot %s", needed);
    } else if (strstr(host->release, "-microsoft")) {
        cure.advice = "To get WSL's newest kernel, run in Windows";
        cure.command = "wsl --update";
    }
    return cure;
}

static struct cure inside_a_step(const struct symptom *symptom)
{
    if (!symptom->host->in_step || symptom->kind != FEATURE_USER_NAMESPACE ||
        symptom->code != EPERM)
        return none;
    return (struct cure){"not-nested", "This is a step of another sbx, which forbids namespaces",
                         symptom->host->is_root
                             ? "Start the outer sbx as an ordinary user, with --nested"
                             : "Add --nested to the outer sbx",
                         NULL};
}

static struct cure namespace_limit(const struct symptom *symptom)
{
    const char *limit = symptom->feature->limit;

    if (!limit || symptom->code != ENOSPC)
        return none;
    const char *name = arena_format("user.max_%s_namespaces", limit);
    list_each (zero, &symptom->host->zero_limits)
        if (strcmp(*zero, limit) == 0)
            return (struct cure){"namespaces-off", arena_format("The sysctl %s is 0", name), "Run",
                                 set_sysctl(name, 16384)};
    return (struct cure){
        "namespaces-used-up",
        arena_format("The sysctl %s is used up, here or outside this container", name),
        "End some sandboxes, or run on the host", set_sysctl(name, 1 << 20)};
}

static struct cure userns_clone(const struct symptom *symptom)
{
    if (symptom->kind != FEATURE_USER_NAMESPACE || symptom->code != EPERM ||
        !symptom->host->userns_clone_off)
        return none;
    return (struct cure){"userns-clone-off", "The sysctl kernel.unprivileged_userns_clone is 0",
                         "Run", set_sysctl("kernel.unprivileged_userns_clone", 1)};
}

static struct cure in_chroot(const struct symptom *symptom)
{
    if (symptom->kind != FEATURE_USER_NAMESPACE || symptom->code != EPERM ||
        !symptom->host->in_chroot)
        return none;
    return (struct cure){"chroot", "This is a chroot, where the kernel makes no user namespace",
                         "Run sbx outside it, or enter the folder with pivot_root, as "
                         "systemd-nspawn and bwrap do",
                         NULL};
}

static struct cure no_proc(const struct symptom *symptom)
{
    if (!symptom->host->lacks_proc || symptom->kind != FEATURE_CAPABILITIES)
        return none;
    return (struct cure){"no-proc", "/proc is not mounted", "Run", "sudo mount -t proc proc /proc"};
}

static struct cure powerless_root(const struct symptom *symptom)
{
    if (symptom->kind != FEATURE_CAPABILITIES || !symptom->host->is_root ||
        !symptom->host->lacks_setfcap)
        return none;
    return (struct cure){"root-without-setfcap",
                         "Root cannot enter a user namespace without CAP_SETFCAP",
                         "Run sbx as an ordinary user, or start the container with "
                         "--cap-add SETFCAP",
                         NULL};
}

/* A container's protections that stop sbx, in the order in which sbx meets them. */
enum barrier {
    BARRIER_SECCOMP,
    BARRIER_APPARMOR,
    BARRIER_PROC,
    BARRIERS,
};

#define DOCKER_OPTIONS(unmask)                                                       \
    {                                                                                \
        " --security-opt seccomp=unconfined", " --security-opt apparmor=unconfined", \
            " --security-opt " unmask                                                \
    }

/* Names the later barriers too, so that the container is made again only once. */
static const char *container_advice(enum barrier first, const struct host_info *host)
{
    static const struct {
        const char *start, *options[BARRIERS];
    } engines[] = {
        [CONTAINER_UNKNOWN] = {"Lift that in the container or service that sbx runs in; for Docker,"
                               " with",
                               DOCKER_OPTIONS("systempaths=unconfined")},
        [CONTAINER_DOCKER] = {"Add to `docker run`:", DOCKER_OPTIONS("systempaths=unconfined")},
        [CONTAINER_PODMAN] = {"Add to `podman run`:", DOCKER_OPTIONS("unmask=ALL")},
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

static struct cure masked_proc(const struct symptom *symptom)
{
    const struct host_info *host = symptom->host;

    if (symptom->kind != FEATURE_PROC || symptom->code != EPERM || !host->proc_mask)
        return none;
    return (struct cure){"masked-proc",
                         arena_format("A mount covers %s, and the kernel gives no new /proc while "
                                      "a part of the old one is masked",
                                      host->proc_mask),
                         container_advice(BARRIER_PROC, host), NULL};
}

static struct cure apparmor_confinement(const struct symptom *symptom)
{
    const struct host_info *host = symptom->host;

    if (symptom->code != EACCES || !host->apparmor_profile)
        return none;
    return (struct cure){
        "apparmor-confined",
        arena_format("The AppArmor profile %s confines sbx", host->apparmor_profile),
        container_advice(BARRIER_APPARMOR, host), NULL};
}

/* AppArmor reads \xNN as that byte and nothing more, and it is inert in the shell's quotes too. */
static const char *apparmor_path(const char *path)
{
    BUFFER(quoted, SIZE_MAX / 2);

    for (const unsigned char *at = (const unsigned char *)path; *at; at++)
        buffer_format(&quoted, isalnum(*at) || strchr("/._-", *at) ? "%c" : "\\x%02x", *at);
    return arena_string(buffer_string(&quoted));
}

static struct cure apparmor_restriction(const struct symptom *symptom)
{
    const struct host_info *host = symptom->host;

    /* Ubuntu grants the namespace and withholds its capabilities, or refuses it outright. */
    if (!host->apparmor_restricts || host->apparmor_profile || !is_refusal(symptom->code) ||
        symptom->kind > FEATURE_CAPABILITIES ||
        (symptom->kind == FEATURE_USER_NAMESPACE && symptom->code == EPERM && host->under_seccomp))
        return none;
    /* Named after the path, so that two copies of sbx do not replace each other's profile. */
    const char *name = arena_format("sbx-%.8s", digest_hex(host->program, strlen(host->program)));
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

static struct cure landlock_off(const struct symptom *symptom)
{
    if (symptom->kind != FEATURE_LANDLOCK || symptom->code != EOPNOTSUPP)
        return none;
    return (struct cure){"landlock-off", "The kernel has Landlock, and it is switched off",
                         "Boot with lsm=landlock, followed by the list in /sys/kernel/security/lsm",
                         NULL};
}

static struct cure no_cgroup(const struct symptom *symptom)
{
    if (symptom->kind != FEATURE_CGROUP)
        return none;
    return (struct cure){
        "no-cgroup", "This user has no cgroup v2 subtree with that controller",
        "A container needs a writable cgroup v2 of its own. Under systemd, with the unified "
        "hierarchy, run this and log in again",
        "printf '[Service]\\nDelegate=cpu memory pids\\n' | sudo install -D -m 644 /dev/stdin "
        "/etc/systemd/system/user@.service.d/delegate.conf && sudo systemctl daemon-reload"};
}

static struct cure no_nftables(const struct symptom *symptom)
{
    if (symptom->kind != FEATURE_REDIRECT)
        return none;
    return (struct cure){"no-nftables",
                         "The kernel lacks nftables or its NAT, or a filter around sbx refuses it",
                         "Load the modules, or use a kernel with CONFIG_NFT_REDIR",
                         "sudo modprobe -a nf_tables nft_chain_nat nft_redir"};
}

static struct cure seccomp_filter(const struct symptom *symptom)
{
    const struct host_info *host = symptom->host;

    if (!host->under_seccomp || (symptom->code != EPERM && symptom->code != ENOSYS))
        return none;
    return (struct cure){"seccomp-filter", "A seccomp filter around sbx refuses this",
                         host->in_step ? "Start the outer sbx with --nested and no deny-syscall"
                                       : container_advice(BARRIER_SECCOMP, host),
                         NULL};
}

static struct cure not_built(const struct symptom *symptom)
{
    const char *option = symptom->feature->option;

    if (!option || (symptom->code != EINVAL && symptom->code != ENOSYS && symptom->code != ENODEV))
        return none;
    return (struct cure){"not-built", "The kernel lacks this feature",
                         arena_format("Boot a kernel built with %s=y", option), NULL};
}

static struct cure unexplained(const struct symptom *symptom)
{
    if (!is_refusal(symptom->code))
        return none;
    return (struct cure){"refused",
                         "No setting that sbx can read explains it, which leaves a security module "
                         "such as SELinux, or an outer sandbox",
                         "Look for a denial with", "sudo journalctl -b -g 'denied|DENIED'"};
}

struct cure cure_find(const struct feature *feature, int code, const struct host_info *host)
{
    /* The surer a cause, the earlier. A seccomp filter cannot be read, so it is a late guess. */
    static struct cure (*const causes[])(const struct symptom *) = {
        state_folder,
        wsl_1,
        no_nftables,
        no_cgroup,
        inside_a_step,
        namespace_limit,
        userns_clone,
        in_chroot,
        no_proc,
        powerless_root,
        masked_proc,
        old_kernel,
        apparmor_confinement,
        apparmor_restriction,
        landlock_off,
        seccomp_filter,
        not_built,
        unexplained,
    };
    const struct symptom symptom = {feature, feature->kind, code, host};
    struct cure cure = none;

    if (feature->kind == FEATURE_STEP || feature->kind == FEATURE_GVISOR)
        return none;
    for (size_t i = 0; !cure.id && i < COUNT(causes); i++)
        cure = causes[i](&symptom);
    return cure;
}

const char *cure_text(const struct cure *cure)
{
    return cure->command ? arena_format("%s: %s", cure->advice, cure->command) : cure->advice;
}
