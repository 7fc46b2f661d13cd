#include "net/resolver/resolver.h"

#include "net/helper.h"
#include "util/channel.h"

#include <netdb.h>
#include <pthread.h>
#include <resolv.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_THREADS = 16,
};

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

static struct address address_of(const struct addrinfo *entry)
{
    const void *socket_address = entry->ai_addr;
    struct address address;

    if (entry->ai_family == AF_INET)
        return address_from_v4(&((const struct sockaddr_in *)socket_address)->sin_addr);
    memcpy(&address, &((const struct sockaddr_in6 *)socket_address)->sin6_addr, sizeof address);
    return address;
}

/* The two families take turns, so that a broken one costs a single attempt. */
static void interleave(const struct addrinfo *found, struct addresses *addresses)
{
    const struct addrinfo *next[2] = {next_of(found, AF_INET), next_of(found, AF_INET6)};

    for (int turn = found == next[1]; (next[0] || next[1]) && addresses->count < MAX_ADDRESSES;
         turn = !turn) {
        if (!next[turn])
            continue;
        addresses->items[addresses->count++] = address_of(next[turn]);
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

int resolver_main(void)
{
    if (helper_confine("sbx-resolver") == 0)
        serve(NULL);
    return EXIT_ERROR;
}
