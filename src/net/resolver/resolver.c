#include "net/resolver/resolver.h"

#include "net/helper.h"
#include "net/sockets.h"
#include "seccomp/seccomp.h"
#include "util/channel.h"
#include "util/fd.h"
#include "util/landlock.h"
#include "util/words.h"

#include <limits.h>
#include <netdb.h>
#include <pthread.h>
#include <resolv.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MAX_THREADS = 16,
};

/* clang-format off */
static const char *const lookup_paths[] = {
    /* Settings, NSS modules and their libraries. */
    "/etc", "/usr", "/lib", "/lib64", "/opt", "/nix/store", "/gnu/store", "/dev/urandom",
    "/proc/net", "/proc/sys/net", "/proc/sys/kernel",
    /* Where a link at /etc/resolv.conf may come to lead. */
    "/run/NetworkManager", "/run/resolvconf", "/run/connman", "/run/netconfig", "/mnt/wsl",
    /* The sockets and data of name services. */
    "/run/systemd/resolve", "/run/systemd/machines", "/run/dbus", "/run/avahi-daemon", "/run/nscd",
    "/run/nslcd", "/run/samba", "/var/run/nscd", "/var/lib/sss", "/var/lib/samba", "/var/lib/misc",
    "/var/lib/libvirt/dnsmasq", "/var/db", "/var/yp",
};
/* clang-format on */

static atomic_int threads = 1, idle = 1;

/*
 * Rules are about the name as written, so no search domain may be appended to one that has a dot.
 * A final dot would say so too, but then /etc/hosts would not match. The state is this thread's.
 */
static void choose_search(const char *name)
{
    res_init();
    if (strchr(name, '.'))
        _res.options &= ~(unsigned long)RES_DNSRCH;
    else
        _res.options |= RES_DNSRCH;
}

static const struct addrinfo *next_of(const struct addrinfo *entry, int family)
{
    while (entry && entry->ai_family != family)
        entry = entry->ai_next;
    return entry;
}

/* The two families take turns, so that a broken one costs a single attempt. */
static void interleave(const struct addrinfo *found, struct addresses *addresses)
{
    const struct addrinfo *next[2] = {next_of(found, AF_INET), next_of(found, AF_INET6)};

    for (int turn = found == next[1]; (next[0] || next[1]) && addresses->count < MAX_ADDRESSES;
         turn = !turn) {
        if (!next[turn])
            continue;
        addresses->items[addresses->count++] = target_from_sockaddr(next[turn]->ai_addr).address;
        next[turn] = next_of(next[turn]->ai_next, next[turn]->ai_family);
    }
}

static void answer(const struct name_query *query)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
    struct name_result result = {.id = query->id};

    choose_search(query->name);
    result.failure = getaddrinfo(query->name, NULL, &hints, &found);
    if (!result.failure) {
        interleave(found, &result.addresses);
        freeaddrinfo(found);
    }
    channel_send(HELPER_CHANNEL, &result, sizeof result, NULL);
}

/* All threads read the one channel. The last idle one starts another before it gets busy. */
static void *serve(void *unused)
{
    struct name_query query;
    pthread_t thread;

    (void)unused;
    while (channel_receive(HELPER_CHANNEL, &query, sizeof query, NULL) > 0) {
        if (--idle == 0 && threads < MAX_THREADS && threads++ < MAX_THREADS) {
            idle++;
            if (pthread_create(&thread, NULL, serve, NULL) != 0) {
                idle--;
                threads--;
            }
        }
        answer(&query);
        idle++;
    }
    _exit(0);
}

/* What is missing or cannot be granted stays closed. `path` may be NULL. */
static void allow(int ruleset, const char *path, uint64_t rights)
{
    OWNED_FD fd = path ? open(path, O_PATH | O_CLOEXEC) : -1;
    struct stat status;

    if (fd >= 0 && fstat(fd, &status) == 0)
        landlock_allow(ruleset, fd, S_ISDIR(status.st_mode) ? rights : LANDLOCK_READ_FILE);
}

/*
 * A file in /etc may be a link to anywhere, and a daemon replaces its target by renaming. So the
 * target's folder is readable too, if it is a daemon's: one beneath /run or /var/lib.
 */
static void allow_link_target(int ruleset, const char *path)
{
    char target[PATH_MAX];

    allow(ruleset, path, LANDLOCK_READ_FILE);
    if (!realpath(path, target) ||
        (!after_prefix(target, "/run/") && !after_prefix(target, "/var/lib/")))
        return;
    *strrchr(target, '/') = '\0';
    if (strcmp(target, "/run") != 0 && strcmp(target, "/var/lib") != 0)
        allow(ruleset, target, LANDLOCK_READ_FILE);
}

static int confine_files(void)
{
    static const char *const settings[] = {"/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf",
                                           "/etc/gai.conf", "/etc/host.conf"};
    static const char *const variables[] = {"HOSTALIASES", "RESOLV_HOST_CONF", "NSS_WRAPPER_HOSTS"};
    const int version = landlock_version();

    if (version <= 0)
        return version;
    const uint64_t sockets = version >= 9 ? LANDLOCK_RESOLVE_UNIX : 0;
    const uint64_t scopes = version >= 6 ? LANDLOCK_OWN_ABSTRACT_SOCKETS | LANDLOCK_OWN_SIGNALS : 0;
    OWNED_FD ruleset = landlock_create((LANDLOCK_UP_TO_REFER & ~LANDLOCK_REFER) | sockets, scopes);

    for (size_t i = 0; i < COUNT(lookup_paths); i++)
        allow(ruleset, lookup_paths[i], LANDLOCK_READ_FILE | LANDLOCK_READ_DIR | sockets);
    for (size_t i = 0; i < COUNT(settings); i++)
        allow_link_target(ruleset, settings[i]);
    for (size_t i = 0; i < COUNT(variables); i++)
        allow(ruleset, getenv(variables[i]), LANDLOCK_READ_FILE);
    return landlock_enter(ruleset);
}

int resolver_confine(void)
{
    struct error error;

    if (helper_confine("sbx-resolver") < 0 || confine_files() < 0)
        return -1;
    return seccomp_install(HELPER_FILTER(resolver), &error);
}

int resolver_main(void)
{
    if (resolver_confine() == 0)
        serve(NULL);
    return EXIT_ERROR;
}
