#include "util/landlock.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    QUERY_VERSION = 1,
    RULE_PATH_BENEATH = 1,
    BIND_AND_CONNECT_TCP = 3,
};

int landlock_version(void)
{
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, QUERY_VERSION);

    /* EPERM is how a container's filter refuses a call that it does not know. */
    if (version < 0 && (errno == ENOSYS || errno == EOPNOTSUPP || errno == EPERM))
        return 0;
    return (int)version;
}

int landlock_create_offline(int version, uint64_t handled, uint64_t scopes)
{
    const struct {
        uint64_t files, network, scopes;
    } attributes = {handled, version >= 4 ? BIND_AND_CONNECT_TCP : 0, scopes};

    return (int)syscall(SYS_landlock_create_ruleset, &attributes, sizeof attributes, 0);
}

int landlock_create(uint64_t handled, uint64_t scopes)
{
    return landlock_create_offline(0, handled, scopes);
}

int landlock_allow(int ruleset, int beneath, uint64_t rights)
{
    const struct __attribute__((packed)) {
        uint64_t allowed;
        int32_t fd;
    } rule = {rights, beneath};

    return (int)syscall(SYS_landlock_add_rule, ruleset, RULE_PATH_BENEATH, &rule, 0);
}

int landlock_enter(int ruleset)
{
    return (int)syscall(SYS_landlock_restrict_self, ruleset, 0);
}
