/*
 * Both ends of bench/proxy. A client goes through $https_proxy if that is set.
 *
 *   tunnel-load ADDRESS PORT serve
 *   tunnel-load ADDRESS PORT fetch BYTES CONNECTIONS    prints the mean nanoseconds of one
 *   tunnel-load ADDRESS PORT hold CONNECTIONS           prints a line once all are idle, and waits
 */
#include "util/fd.h"

#include <arpa/inet.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

/* Asks the server for one byte, and to leave the connection open. */
#define HOLD 0

static char block[1 << 20];
static const char *server_address, *server_port;

static uint64_t number(const char *text)
{
    return strtoull(text, NULL, 10);
}

/* `act` is bind or connect. */
static int open_socket(__typeof__(connect) *act, const char *host, const char *port)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET,
        .sin_port = htons((uint16_t)number(port)),
        .sin_addr.s_addr = inet_addr(host),
    };
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    if (act == bind)
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (fd < 0 || act(fd, (struct sockaddr *)&address, sizeof address) < 0)
        err(1, "port %s", port);
    return fd;
}

static void serve(void)
{
    int listener = open_socket(bind, server_address, server_port);

    while (listen(listener, 128) == 0) {
        OWNED_FD client = accept(listener, NULL, NULL);
        uint64_t left;
        if (recv(client, &left, sizeof left, MSG_WAITALL) != sizeof left)
            continue;
        if (left == HOLD)
            send(fd_take(&client), block, 1, MSG_NOSIGNAL);
        for (ssize_t sent = 0; left && sent >= 0; left -= sent)
            sent = send(client, block, left < sizeof block ? left : sizeof block, MSG_NOSIGNAL);
    }
    err(1, "listen");
}

static void ask_for_tunnel(int proxy)
{
    char head[1024] = "";

    dprintf(proxy, "CONNECT %s:%s HTTP/1.1\r\n\r\n", server_address, server_port);
    for (size_t length = 0; !strstr(head, "\r\n\r\n");) {
        ssize_t got = read(proxy, head + length, sizeof head - 1 - length);
        if (got <= 0)
            errx(1, "the proxy hung up");
        length += got;
    }
    if (!strstr(head, " 200 "))
        errx(1, "%s", head);
}

/* Returns the connection. */
static int fetch(uint64_t bytes)
{
    const char *proxy = getenv("https_proxy"), *colon = proxy ? strrchr(proxy, ':') : NULL;
    int fd = colon ? open_socket(connect, "127.0.0.1", colon + 1)
                   : open_socket(connect, server_address, server_port);

    if (colon)
        ask_for_tunnel(fd);
    if (fd_write_all(fd, &bytes, sizeof bytes) < 0)
        err(1, "write");
    bytes += bytes == HOLD;
    for (ssize_t got; bytes; bytes -= got) {
        got = read(fd, block, sizeof block);
        if (got <= 0)
            errx(1, "the stream ended early");
    }
    return fd;
}

static uint64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

static void time_fetches(uint64_t bytes, uint64_t connections)
{
    /* Not timed: sbx starts its proxy now, and the others have theirs running. */
    close(fetch(1));
    uint64_t start = now_ns();
    for (uint64_t i = 0; i < connections; i++)
        close(fetch(bytes));
    printf("%llu\n", (unsigned long long)((now_ns() - start) / (connections ?: 1)));
}

static void hold(uint64_t connections)
{
    while (connections--)
        fetch(HOLD);
    dprintf(STDOUT_FILENO, "idle\n");
    pause();
}

int main(int argc, char **argv)
{
    const char *action = argc > 3 ? argv[3] : "";

    if (*action) {
        server_address = argv[1];
        server_port = argv[2];
    }
    if (argc == 4 && strcmp(action, "serve") == 0)
        serve();
    else if (argc == 6 && strcmp(action, "fetch") == 0)
        time_fetches(number(argv[4]), number(argv[5]));
    else if (argc == 5 && strcmp(action, "hold") == 0)
        hold(number(argv[4]));
    else
        errx(1, "usage: tunnel-load ADDRESS PORT serve | fetch BYTES COUNT | hold COUNT");
    return 0;
}
