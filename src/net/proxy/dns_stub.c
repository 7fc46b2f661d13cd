/*
 * The step's name server. It forwards nothing, so a lookup carries no data out: every name gets an
 * address from a pool that exists only in the step's namespace, and a connection to that address
 * gives the name back.
 */
#include "net/layout.h"
#include "net/parse/dns.h"
#include "net/proxy/proxy.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_NAMES = 8192, /* the oldest is then forgotten, and its address leads nowhere */
    BUCKETS = 1024,
    BATCH = 64,
    LENGTH_SIZE = 2, /* in front of each message over TCP */
};

_Static_assert(POOL_SIZE % MOST_NAMES == 0, "an address must keep its slot when the pool wraps");

struct name {
    struct name *next; /* in its bucket */
    uint32_t number;   /* its address's place in the pool */
    char text[];
};

/* A query that waits for the supervisor to make the address lead here. */
struct pending {
    struct asker asker;
    int socket;
    bool is_stream;
    struct sockaddr_in client;
    struct address address;
    struct dns_query query;
};

static struct name *slots[MOST_NAMES], *buckets[BUCKETS];
static uint32_t last_number;
static bool all_routed;

static struct name **link_to(const char *text)
{
    uint32_t hash = 0;

    for (const char *at = text; *at; at++)
        hash = hash * 31 + (unsigned char)*at;
    struct name **link = &buckets[hash % BUCKETS];
    while (*link && strcmp((*link)->text, text) != 0)
        link = &(*link)->next;
    return link;
}

static const struct name *find_or_add(const char *text)
{
    struct name *name = *link_to(text);

    if (name || !(name = malloc(sizeof *name + strlen(text) + 1)))
        return name;
    /* Some programs refuse an address that ends in 0 or 255, and the first is the step's own. */
    do
        last_number = (last_number + 1) % POOL_SIZE;
    while (last_number % 256 < 2 || last_number % 256 == 255);

    struct name **slot = &slots[last_number % MOST_NAMES];
    if (*slot) {
        *link_to((*slot)->text) = (*slot)->next;
        free(*slot);
    }
    *name = (struct name){.number = last_number};
    memcpy(name->text, text, strlen(text) + 1);
    return *slot = *link_to(text) = name;
}

void dns_stub_restore_name(struct target *target)
{
    uint32_t address;

    memcpy(&address, target->address.bytes + 12, sizeof address);
    uint32_t number = ntohl(address) - POOL_FIRST;
    const struct name *name = slots[number % MOST_NAMES];
    if (!address_is_v4(&target->address) || !name || name->number != number)
        return;
    memcpy(target->name, name->text, strlen(name->text) + 1);
    target->address = (struct address){0};
}

static void reply(const struct pending *pending, int code, const struct address *address)
{
    uint8_t framed[LENGTH_SIZE + DNS_PACKET_MAX], *packet = framed + LENGTH_SIZE;
    const size_t length = dns_answer_format(&pending->query, code, address, packet);

    framed[0] = (uint8_t)(length >> 8);
    framed[1] = (uint8_t)length;
    if (!pending->is_stream)
        sendto(pending->socket, packet, length, 0, (const struct sockaddr *)&pending->client,
               sizeof pending->client);
    else if (send(pending->socket, framed, LENGTH_SIZE + length, MSG_NOSIGNAL) !=
             (ssize_t)(LENGTH_SIZE + length))
        shutdown(pending->socket, SHUT_RDWR);
}

static void on_routed(struct asker *asker, const struct answer *answer, int fd)
{
    struct pending *pending = OWNER_OF(asker, struct pending, asker);

    (void)fd;
    all_routed |= answer->type == ANSWER_ALL_ROUTED;
    reply(pending, DNS_NO_ERROR, &pending->address);
    free(pending);
}

static void reply_once_routed(const struct pending *request)
{
    struct pending *pending = malloc(sizeof *pending);
    struct target target = {.address = request->address, .port = 1};

    memcpy(target.name, request->query.name, sizeof target.name);
    if (pending) {
        *pending = *request;
        if (ask_supervisor(&pending->asker, QUESTION_ROUTE, &target) == 0)
            return;
    }
    free(pending);
    reply(request, DNS_FAILURE, NULL);
}

static void answer_query(struct pending *request)
{
    const struct dns_query *query = &request->query;
    const struct name *name;

    /*
     * Reverse lookups end at once, and programs rely on .invalid to be missing. Other names under
     * .arpa exist for every type: musl drops an address if the AAAA question finds no such name.
     */
    if (!query->name[0] || host_is_in_domain(query->name, "invalid") ||
        (host_is_in_domain(query->name, "arpa") && query->type == DNS_TYPE_PTR)) {
        reply(request, DNS_NO_SUCH_NAME, NULL);
    } else if (query->type != DNS_TYPE_A) {
        reply(request, DNS_NO_ERROR, NULL);
    } else if (host_is_in_domain(query->name, "localhost")) {
        reply(request, DNS_NO_ERROR, &LOOPBACK_4);
    } else if (!(name = find_or_add(query->name))) {
        reply(request, DNS_FAILURE, NULL);
    } else {
        request->address = address_of_number(POOL_FIRST + name->number);
        if (all_routed || request->is_stream)
            reply(request, DNS_NO_ERROR, &request->address);
        else
            reply_once_routed(request);
    }
}

void dns_stub_serve(int socket)
{
    for (int i = 0; i < BATCH; i++) {
        struct pending request = {.asker.answered = on_routed, .socket = socket};
        uint8_t packet[DNS_PACKET_MAX];
        ssize_t length =
            recvfrom(socket, packet, sizeof packet, 0, (struct sockaddr *)&request.client,
                     &(socklen_t){sizeof request.client});
        if (length < 0)
            return;
        if (dns_query_parse(packet, length, &request.query))
            answer_query(&request);
    }
}

struct stream {
    struct watch watch;
    size_t length;
    uint8_t bytes[LENGTH_SIZE + DNS_PACKET_MAX];
};

/* Returns false if the connection is to end. */
static bool read_queries(struct stream *stream)
{
    const ssize_t got = recv(stream->watch.fd, stream->bytes + stream->length,
                             sizeof stream->bytes - stream->length, 0);

    if (got <= 0)
        return got < 0 && errno == EAGAIN;
    for (stream->length += got; stream->length >= LENGTH_SIZE;) {
        struct pending request = {.socket = stream->watch.fd, .is_stream = true};
        const size_t size = (size_t)stream->bytes[0] << 8 | stream->bytes[1];
        if (stream->length < LENGTH_SIZE + size)
            return size <= DNS_PACKET_MAX;
        if (!dns_query_parse(stream->bytes + LENGTH_SIZE, size, &request.query))
            return false;
        answer_query(&request);
        stream->length -= LENGTH_SIZE + size;
        memmove(stream->bytes, stream->bytes + LENGTH_SIZE + size, stream->length);
    }
    return true;
}

static void on_stream_ready(struct watch *watch, uint32_t events)
{
    struct stream *stream = OWNER_OF(watch, struct stream, watch);

    (void)events;
    if (read_queries(stream))
        return;
    loop_close_watch(&proxy_loop, watch);
    free(stream);
}

void dns_stub_serve_stream(int client)
{
    struct stream *stream = malloc(sizeof *stream);

    socket_nodelay(client);
    if (stream) {
        *stream = (struct stream){.watch = {.fd = client, .ready = on_stream_ready}};
        if (loop_watch(&proxy_loop, &stream->watch, EPOLLIN) == 0)
            return;
    }
    free(stream);
    fd_close(&client);
}
