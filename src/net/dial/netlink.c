#include "net/dial/netlink.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

static void append(struct netlink_batch *batch, const void *bytes, size_t size)
{
    if (NLMSG_ALIGN(size) > sizeof batch->bytes - batch->length)
        abort();
    memset(batch->bytes + batch->length, 0, NLMSG_ALIGN(size));
    memcpy(batch->bytes + batch->length, bytes, size);
    batch->length += NLMSG_ALIGN(size);

    uint32_t length = (uint32_t)(batch->length - batch->message);
    memcpy(batch->bytes + batch->message, &length, sizeof length);
}

void netlink_begin(struct netlink_batch *batch, uint16_t type, uint16_t flags, const void *header,
                   size_t size)
{
    batch->message = batch->length;
    batch->acknowledgements += (flags & NLM_F_ACK) != 0;
    append(batch, &(struct nlmsghdr){.nlmsg_type = type, .nlmsg_flags = NLM_F_REQUEST | flags},
           sizeof(struct nlmsghdr));
    append(batch, header, size);
}

void netlink_put(struct netlink_batch *batch, uint16_t type, const void *value, size_t size)
{
    append(batch, &(struct nlattr){(uint16_t)(NLA_HDRLEN + size), type}, sizeof(struct nlattr));
    append(batch, value, size);
}

void netlink_put_string(struct netlink_batch *batch, uint16_t type, const char *text)
{
    netlink_put(batch, type, text, strlen(text) + 1);
}

void netlink_put_number(struct netlink_batch *batch, uint16_t type, uint32_t number)
{
    netlink_put(batch, type, &(uint32_t){htonl(number)}, sizeof number);
}

void netlink_put_address(struct netlink_batch *batch, uint16_t type, const struct address *address)
{
    size_t size = address_is_v4(address) ? 4 : 16;

    netlink_put(batch, type, address->bytes + 16 - size, size);
}

size_t netlink_nest(struct netlink_batch *batch, uint16_t type)
{
    netlink_put(batch, type | NLA_F_NESTED, "", 0);
    return batch->length - NLA_HDRLEN;
}

void netlink_close(struct netlink_batch *batch, size_t nest)
{
    uint16_t length = (uint16_t)(batch->length - nest);

    memcpy(batch->bytes + nest, &length, sizeof length);
}

int netlink_send(int socket, const struct netlink_batch *batch)
{
    struct {
        struct nlmsghdr header;
        int negative_errno;
    } reply;
    unsigned succeeded = 0;
    int problem = 0;

    if (send(socket, batch->bytes, batch->length, 0) < 0)
        return -1;
    /* The kernel answers within send(), each message in a packet of its own. */
    while (recv(socket, &reply, sizeof reply, MSG_DONTWAIT) == sizeof reply) {
        succeeded += reply.header.nlmsg_type == NLMSG_ERROR && !reply.negative_errno;
        if (!problem && reply.header.nlmsg_type == NLMSG_ERROR)
            problem = -reply.negative_errno;
    }
    errno = problem ? problem : EPROTO;
    return problem || succeeded < batch->acknowledgements ? -1 : 0;
}
