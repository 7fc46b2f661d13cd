#include "net/dial/allowance.h"

#include "net/proxy/messages.h"
#include "util/fd.h"

#include <errno.h>
#include <sys/socket.h>

int allowance_draft(const struct budget_terms *terms, int ends[2], struct error *error)
{
    if (channel_open(ends) == 0 && channel_send(ends[0], terms, sizeof *terms, NULL) == 0)
        return 0;
    fd_close(&ends[0]);
    fd_close(&ends[1]);
    return fail_errno(error, "cannot set up the network's limits");
}

enum limit_kind allowance_spent(struct allowance *allowance)
{
    enum direction direction;

    if (allowance->channel.fd >= 0) {
        ssize_t got = recv(allowance->channel.fd, &direction, sizeof direction, MSG_DONTWAIT);
        if (got >= 0 || errno != EAGAIN)
            loop_close_watch(allowance->loop, &allowance->channel);
        if (got == sizeof direction) {
            allowance->is_spent = true;
            allowance->spent = direction == UPLOAD ? LIMIT_UPLOAD : LIMIT_DOWNLOAD;
        }
    }
    return allowance->is_spent ? allowance->spent : LIMIT_KINDS;
}

static void on_word(struct watch *watch, uint32_t events)
{
    struct allowance *allowance = OWNER_OF(watch, struct allowance, channel);
    enum limit_kind kind = allowance_spent(allowance);

    (void)events;
    if (kind != LIMIT_KINDS && allowance->on_spent)
        allowance->on_spent(allowance->context, kind);
}

int allowance_adopt(struct allowance *allowance, int ends[2])
{
    loop_close_watch(allowance->loop, &allowance->channel);
    fd_close(&allowance->proxy_end);
    allowance->is_spent = false;
    allowance->proxy_end = fd_take(&ends[1]);
    allowance->channel = (struct watch){.fd = fd_take(&ends[0]), .ready = on_word};
    return loop_watch(allowance->loop, &allowance->channel, EPOLLIN);
}

void allowance_deliver(struct allowance *allowance, struct ipc *proxy)
{
    if (allowance->proxy_end >= 0)
        ipc_send(proxy, &(struct answer){.type = ANSWER_BUDGET}, sizeof(struct answer),
                 fd_take(&allowance->proxy_end));
}
