#include "net/proxy/direct.h"

#include "net/proxy/ask.h"
#include "net/proxy/dns_stub.h"
#include "net/proxy/relay.h"
#include "net/proxy/stream.h"
#include "net/proxy/tally.h"
#include "net/proxy/tunnel.h"
#include "util/arena.h"

#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

enum {
    ORIGINAL_DESTINATION =
        80, /* SO_ORIGINAL_DST, for both families; its header clashes with libc's */
};

struct arrival {
    struct asker asker;
    LIST_ENTRY(arrival) link;
    struct loop *loop;
    int client;
    bool is_inbound;
    struct target target;
};

static LIST_HEAD(, arrival) arrivals;

bool direct_has_bytes_waiting(void)
{
    for (struct arrival *arrival = LIST_FIRST(&arrivals); arrival;
         arrival = LIST_NEXT(arrival, link))
        if (!arrival->is_inbound && socket_has_unread(arrival->client))
            return true;
    return false;
}

static bool find_destination(int client, enum listener_role role, struct target *target)
{
    struct sockaddr_in four;
    struct sockaddr_in6 six;

    *target = (struct target){0};
    if (role == LISTENER_REDIRECT_6) {
        if (getsockopt(client, SOL_IPV6, ORIGINAL_DESTINATION, &six, &(socklen_t){sizeof six}) < 0)
            return false;
        memcpy(&target->address, &six.sin6_addr, sizeof target->address);
        target->port = ntohs(six.sin6_port);
        return true;
    }
    if (getsockopt(client, SOL_IP, ORIGINAL_DESTINATION, &four, &(socklen_t){sizeof four}) < 0)
        return false;
    target->address = address_from_v4(&four.sin_addr);
    target->port = ntohs(four.sin_port);
    return true;
}

static void on_answer(struct asker *asker, const struct answer *answer, int server)
{
    struct arrival *arrival = OWNER_OF(asker, struct arrival, asker);

    (void)answer;
    LIST_REMOVE(arrival, link);
    if (server >= 0 && arrival->is_inbound)
        tally_move(server, arrival->client);
    if (server < 0)
        stream_reset(arrival->client);
    else if (arrival->is_inbound)
        relay_start(arrival->loop, server, arrival->client);
    else
        tunnel_start(arrival->loop, arrival->client, server, &arrival->target);
    free(arrival);
}

void direct_open(struct loop *loop, int client, enum listener_role role,
                 const struct target *target)
{
    struct arrival *arrival = malloc(sizeof *arrival);
    bool is_redirected = role == LISTENER_REDIRECT || role == LISTENER_REDIRECT_6;

    if (arrival) {
        *arrival = (struct arrival){.asker.answered = on_answer,
                                    .loop = loop,
                                    .client = client,
                                    .is_inbound = role == LISTENER_PUBLISHED,
                                    .target = *target};
        bool known = !is_redirected || find_destination(client, role, &arrival->target);
        if (is_redirected)
            dns_stub_restore_name(&arrival->target);
        if (known &&
            ask_supervisor(&arrival->asker, arrival->is_inbound ? QUESTION_INBOUND : QUESTION_DIAL,
                           &arrival->target) == 0) {
            LIST_INSERT_HEAD(&arrivals, arrival, link);
            return;
        }
    }
    free(arrival);
    stream_reset(client);
}
