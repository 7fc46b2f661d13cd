/*
 * The host's settings that can explain why a probe failed: its kernel, sysctls, AppArmor, and
 * whether it is a container.
 */
#pragma once

#include "util/arena.h"

#define LINUX(major, minor) ((major)*1000 + (minor))

enum container {
    CONTAINER_UNKNOWN, /* or none */
    CONTAINER_DOCKER,
    CONTAINER_PODMAN,
    CONTAINER_KUBERNETES,
};

/* With all but the first four fields zeroed, it describes a host that restricts nothing. */
struct host_info {
    const char *release; /* as uname -r prints it */
    int kernel;          /* LINUX(major, minor) */
    const char *program; /* the real path of this binary */
    const char *state_folder;
    enum container container;
    bool is_root, lacks_setfcap, in_step, in_chroot, under_seccomp;
    string_list zero_limits;      /* "user" if user.max_user_namespaces is 0, and so on */
    bool userns_clone_off;        /* kernel.unprivileged_userns_clone */
    bool apparmor_restricts;      /* kernel.apparmor_restrict_unprivileged_userns */
    const char *apparmor_profile; /* that is enforced on this process, or NULL */
    bool lacks_proc;
    const char *proc_mask; /* a mount that covers a part of /proc, or NULL */
};

/* Changes nothing and cannot fail: what cannot be read is taken to be no obstacle. */
void host_info_read(struct host_info *host);

/* These two are for every start under `isolation = auto`, so they read as little as they can. */
string_list host_zero_limits(void);
/* Whether there is a sign of anything else that forbids namespaces. Only a trial can tell more. */
bool host_may_forbid_namespaces(void);
