#include "backend/namespace/identity.h"

#include "util/fd.h"
#include "util/path.h"
#include "util/say.h"

#include <errno.h>
#include <grp.h>
#include <linux/securebits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/capability.h>
#include <sys/fsuid.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <unistd.h>

enum {
    /* The first two keep an execve from giving uid 0 its capabilities back. */
    LOCKED_BITS = SECBIT_NOROOT | SECBIT_NOROOT_LOCKED | SECBIT_NO_CAP_AMBIENT_RAISE |
                  SECBIT_NO_CAP_AMBIENT_RAISE_LOCKED,
};

static void add_range(struct buffer *map, unsigned long first, unsigned long end)
{
    if (first < end)
        buffer_format(map, "%lu %lu %lu\n", first, first, end - first);
}

/* Every id stays itself, but that `one` and `other` change places. */
static int copy_map(const char *name, unsigned long one, unsigned long other, struct buffer *map)
{
    const unsigned long swapped[] = {MIN(one, other), MAX(one, other)};
    char *at = file_text(path_join("/proc/self", name), 1 << 16);

    if (!at)
        return -1;
    if (one != other)
        buffer_format(map, "%lu %lu 1\n%lu %lu 1\n", one, other, other, one);
    for (;;) {
        unsigned long first = strtoul(at, &at, 10);
        strtoul(at, &at, 10);
        unsigned long end = first + strtoul(at, &at, 10);
        if (end == first)
            return 0;
        for (size_t i = 0; one != other && i < COUNT(swapped); i++) {
            if (first <= swapped[i] && swapped[i] < end) {
                add_range(map, first, swapped[i]);
                first = swapped[i] + 1;
            }
        }
        add_range(map, first, end);
    }
}

static int write_map(const struct spec *spec, pid_t init, const char *name, unsigned id,
                     unsigned inside)
{
    BUFFER(map, 1 << 16);

    /* See identity_settle(). In another's workspace, init needs root's folders and the owner's. */
    if (spec->is_root && spec->uid == 0) {
        buffer_format(&map, "%u %u 1\n", inside, id);
        add_range(&map, IDENTITY_NOBODY, IDENTITY_NOBODY + spec->real_root);
    } else if (copy_map(name, id, inside, &map) < 0) {
        return -1;
    }
    return file_write(AT_FDCWD, arena_format("/proc/%d/%s", init, name), buffer_string(&map));
}

int identity_map_everyone(const struct spec *spec, pid_t init, struct error *error)
{
    if (spec->separate_users)
        return subids_map_sandbox(&spec->subids, init, error);
    if (write_map(spec, init, "uid_map", spec->uid, spec_uid_inside(spec)) < 0 ||
        write_map(spec, init, "gid_map", spec->gid, spec_gid_inside(spec)) < 0)
        return fail_errno(error, "cannot map user ids into the sandbox");
    return 0;
}

static int map_self(const struct spec *spec, uid_t uid, gid_t gid)
{
    OWNED_FD self = open("/proc/self", O_PATH | O_CLOEXEC);

    if (self < 0 || file_write(self, "setgroups", "deny") < 0 ||
        file_write(self, "uid_map", arena_format("%u %u 1", uid, spec->uid)) < 0)
        return -1;
    return file_write(self, "gid_map", arena_format("%u %u 1", gid, spec->gid));
}

static int become(uid_t uid, gid_t gid)
{
    if (prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP, 0, 0, 0) < 0 || setgroups(0, NULL) < 0)
        return -1;
    return setresgid(gid, gid, gid) < 0 ? -1 : setresuid(uid, uid, uid);
}

int identity_assume(const struct spec *spec, struct error *error)
{
    uid_t uid = spec_uid_inside(spec);
    gid_t gid = spec_gid_inside(spec);

    if (!spec->maps_everyone && !spec->separate_users)
        return map_self(spec, uid, gid) < 0
                   ? fail_errno(error, "cannot map the user id into the sandbox")
                   : 0;
    if (become(uid, gid) < 0)
        return fail_errno(error, "cannot become user %u, who owns the workspace", spec->uid);
    return 0;
}

static int set_capabilities(const char *text)
{
    cap_t wanted = cap_from_text(text);
    int result = wanted ? cap_set_proc(wanted) : -1;

    cap_free(wanted);
    return result;
}

/* Until the kernel knows no more: libcap's count comes from probes that take any error for that. */
static int drop_bounding_set(uint32_t kept)
{
    for (cap_value_t capability = 0;; capability++)
        if (!(capability < 32 && kept >> capability & 1) && cap_drop_bound(capability) < 0)
            return errno == EINVAL && capability > CAP_AUDIT_READ ? 0 : -1;
}

static int keep_nothing(void)
{
    if (prctl(PR_SET_SECUREBITS, LOCKED_BITS, 0, 0, 0) < 0 || drop_bounding_set(0) < 0)
        return -1;
    return set_capabilities("=") < 0 ? -1 : prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
}

int identity_drop_capabilities(struct error *error)
{
    return keep_nothing() < 0 ? fail_errno(error, "cannot drop capabilities") : 0;
}

static bool has_capability(cap_value_t capability)
{
    cap_t own = cap_get_proc();
    cap_flag_value_t value = CAP_CLEAR;

    cap_get_flag(own, capability, CAP_EFFECTIVE, &value);
    cap_free(own);
    return value;
}

int identity_settle_outside(const struct spec *spec, struct error *error)
{
    const bool may_lock = spec->caller == 0 && has_capability(CAP_SETPCAP);

    if (may_lock &&
        (prctl(PR_SET_SECUREBITS, LOCKED_BITS, 0, 0, 0) < 0 || drop_bounding_set(0) < 0))
        return fail_errno(error, "cannot drop capabilities");
    if (spec->maps_everyone &&
        (setgroups(0, NULL) < 0 || setresgid(spec->gid, spec->gid, spec->gid) < 0 ||
         setresuid(spec->uid, spec->uid, spec->uid) < 0))
        return fail_errno(error, "cannot become user %u, who owns the workspace", spec->uid);
    if (set_capabilities("=") < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return fail_errno(error, "cannot drop capabilities");
    return 0;
}

/* dpkg opens files of mode 0440 for writing, as root may. Mounts and Landlock still decide. */
static int keep_only_override(void)
{
    if (set_capabilities("cap_setpcap=ep cap_dac_override=eip") < 0)
        return -1;
    if (cap_set_ambient(CAP_DAC_OVERRIDE, CAP_SET) < 0)
        return -1;
    if (prctl(PR_SET_SECUREBITS, LOCKED_BITS, 0, 0, 0) < 0)
        return -1;
    if (drop_bounding_set(1U << CAP_DAC_OVERRIDE) < 0 ||
        set_capabilities("cap_dac_override=eip") < 0)
        return -1;
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
}

/*
 * Root among separate users, with those of Docker's capabilities that concern users and their
 * files. With no securebit set, a process loses them all as it becomes another user.
 */
static int keep_power_over_users(void)
{
    static const cap_value_t kept[] = {CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_FOWNER, CAP_FSETID,
                                       CAP_KILL,  CAP_SETGID,       CAP_SETUID};
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    uint32_t bits = 0;

    array_each (capability, kept, COUNT(kept))
        bits |= 1U << *capability;
    if (prctl(PR_SET_SECUREBITS, 0, 0, 0, 0) < 0 || drop_bounding_set(bits) < 0 ||
        capset(&header, (struct __user_cap_data_struct[2]){{bits, bits, 0}}) < 0)
        return -1;
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
}

int identity_settle(const struct spec *spec, struct error *error)
{
    if (spec->separate_users)
        return keep_power_over_users() < 0 ? fail_errno(error, "cannot drop capabilities") : 0;
    /* The capability acts on the files of every id that is mapped, so only where one is. */
    if (!spec->is_root || (spec->maps_everyone && spec->uid != 0))
        return identity_drop_capabilities(error);
    return keep_only_override() < 0 ? fail_errno(error, "cannot drop capabilities") : 0;
}

static struct __user_cap_header_struct own_process = {_LINUX_CAPABILITY_VERSION_3, 0};

/* Leaves the permitted capabilities as they are, so that they can be taken up again. */
static int use_capabilities(uint64_t wanted)
{
    struct __user_cap_data_struct sets[2];

    if (capget(&own_process, sets) < 0)
        return -1;
    sets[0].effective = sets[0].permitted & (uint32_t)wanted;
    sets[1].effective = sets[1].permitted & (uint32_t)(wanted >> 32);
    return capset(&own_process, sets);
}

/* The caller's supplementary groups, while it acts without them. */
static struct {
    gid_t *ids;
    int count;
} saved_groups;

static int drop_groups(void)
{
    int count = getgroups(0, NULL);

    if (count <= 0)
        return count;
    gid_t *ids = arena_alloc(count * sizeof *ids);
    if (getgroups(count, ids) < 0 || setgroups(0, NULL) < 0)
        return -1;
    saved_groups.ids = ids;
    saved_groups.count = count;
    return 0;
}

static bool is_acting;

/* Set if the step's processes can be read only by one that has their ids. */
static struct {
    const struct spec *spec;
    uid_t own_uid;
    gid_t own_gid;
} borrowed;

/* Set if this process has no capability, and enters no namespace that could give it one. */
static bool stays_ordinary;

static bool is_ordinary_user(const struct spec *spec)
{
    struct __user_cap_data_struct sets[2];

    return spec->uid != 0 && !spec->maps_everyone &&
           (stays_ordinary ||
            (capget(&own_process, sets) == 0 && !sets[0].permitted && !sets[1].permitted));
}

void identity_prepare_reading(const struct spec *spec)
{
    stays_ordinary = spec->private_root && is_ordinary_user(spec);
    if (!spec->private_root || spec->uid == spec->caller || has_capability(CAP_SYS_PTRACE))
        return;
    borrowed.spec = spec;
    borrowed.own_uid = getuid();
    borrowed.own_gid = getgid();
}

/* The kernel judges process_vm_readv and prlimit by the real ids, and /proc by those for files. */
static int set_real_ids(uid_t uid, gid_t gid)
{
    if (!borrowed.spec)
        return 0;
    return setresgid(gid, (gid_t)-1, (gid_t)-1) < 0 ? -1 : setresuid(uid, (uid_t)-1, (uid_t)-1);
}

static int act_as(uid_t uid, gid_t gid, uint64_t capabilities)
{
    is_acting = true;
    const bool has_real_ids = set_real_ids(uid, gid) == 0;
    setfsgid(gid);
    setfsuid(uid);
    /* These report no failure, but return the id that was in force. */
    bool has_changed = (gid_t)setfsgid(gid) == gid && (uid_t)setfsuid(uid) == uid;
    errno = EPERM;
    if (has_real_ids && has_changed && use_capabilities(capabilities) == 0)
        return 0;
    identity_act_as_self();
    return -1;
}

int identity_act_as_step(const struct spec *spec)
{
    /* An ordinary user has the step's rights already. */
    if (is_ordinary_user(spec))
        return 0;
    /* As in identity_assume(). With root's group, a chmod could make a file setgid root. */
    if (spec->maps_everyone && drop_groups() < 0)
        return -1;
    return act_as(spec->uid, spec->gid, 0);
}

/* The caller's effective ids, while it has the step's. */
static struct {
    bool is_saved;
    uid_t uid;
    gid_t gid;
} effective;

static int set_effective_ids(uid_t uid, gid_t gid)
{
    if (use_capabilities(UINT64_MAX) < 0 || setresgid((gid_t)-1, gid, (gid_t)-1) < 0)
        return -1;
    return setresuid((uid_t)-1, uid, (uid_t)-1);
}

int identity_appear_as_step(const struct spec *spec)
{
    if (identity_act_as_step(spec) < 0)
        return -1;
    if (!spec->maps_everyone)
        return 0;
    effective.is_saved = true;
    effective.uid = geteuid();
    effective.gid = getegid();
    if (set_effective_ids(spec->uid, spec->gid) == 0 && use_capabilities(0) == 0)
        return 0;
    identity_act_as_self();
    return -1;
}

int identity_act_as_nobody(void)
{
    return act_as(IDENTITY_NOBODY, IDENTITY_NOBODY, 1 << CAP_SYS_ADMIN);
}

void identity_act_as_self(void)
{
    int problem = errno;

    if (!is_acting)
        return;
    is_acting = false;
    if (effective.is_saved)
        set_effective_ids(effective.uid, effective.gid);
    effective.is_saved = false;
    setfsuid(geteuid());
    setfsgid(getegid());
    use_capabilities(UINT64_MAX);
    set_real_ids(borrowed.own_uid, borrowed.own_gid);
    if (saved_groups.count)
        setgroups(saved_groups.count, saved_groups.ids);
    saved_groups.count = 0;
    errno = problem;
}

bool identity_begin_as_owner(const struct spec *spec)
{
    if (spec->uid == spec->caller || is_acting)
        return false;
    if (identity_act_as_step(spec) == 0)
        return true;
    say_error("cannot take the rights of user %u: %s", spec->uid, strerror(errno));
    say_flush();
    _exit(EXIT_ERROR);
}

bool identity_begin_reading(void)
{
    return borrowed.spec && identity_begin_as_owner(borrowed.spec);
}

void identity_end(const bool *has_begun)
{
    if (*has_begun)
        identity_act_as_self();
}
