#include "net/dial/review.h"

#include "net/sockets.h"
#include "util/fd.h"

#include <poll.h>
#include <string.h>

enum {
    PATIENCE_MS = 5000,
};

static bool may_stay(const struct holding *holding, int socket, struct dialer *dialer,
                     const struct publisher *publisher)
{
    struct target target;
    struct error error;

    if (target_parse(holding->target, strnlen(holding->target, sizeof holding->target), 0, &target,
                     &error) < 0)
        return false;
    if (holding->type == HOLDING_INWARD)
        return publish_has(publisher, target.port);

    struct target named = {.port = target.port};
    memcpy(named.name, holding->named, sizeof named.name - 1);
    /* Such a socket leads to the TLS worker, which judges the address itself. */
    bool is_inspected = socket_is_unix(socket);
    if (!is_inspected && policy_has_request_rules(&dialer->rules->policy, &target))
        return false;
    return dialer_still_allows(dialer, &target,
                               is_inspected || holding->type == HOLDING_CHAINED ? -1 : socket) &&
           !dialer_denies_name(dialer, &named);
}

int review_connections(struct ipc *proxy, struct dialer *dialer, const struct publisher *publisher)
{
    uint64_t deadline = clock_ms() + PATIENCE_MS;
    struct holding holding;
    struct channel_fds fds;
    int ends[2];

    if (channel_open(ends) < 0)
        return -1;
    OWNED_FD channel = ends[0];
    /* Behind every socket that is still on its way there. */
    ipc_send(proxy, &(struct answer){.type = ANSWER_REVIEW}, sizeof(struct answer), ends[1]);
    ipc_flush(proxy, PATIENCE_MS);
    for (uint64_t now; (now = clock_ms()) < deadline;) {
        if (poll(&(struct pollfd){channel, POLLIN, 0}, 1, (int)(deadline - now)) <= 0)
            continue;
        if (channel_receive(channel, &holding, sizeof holding, &fds) <= 0)
            return -1;
        bool is_shown = fds.count == 1;
        bool is_settled = is_shown && (may_stay(&holding, fds.items[0], dialer, publisher) ||
                                       socket_sever(fds.items[0]) == 0);
        channel_close_fds(&fds);
        if (!is_settled)
            return holding.type == HOLDING_NO_MORE ? 0 : -1;
    }
    return -1;
}
