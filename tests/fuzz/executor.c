/* What a client and an executor send each other. The first byte says which end reads the rest. */
#include "backend/client.h"
#include "fuzz.h"
#include "util/fd.h"

#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* An exec spec that is accepted means the same after another crossing. */
static void read_exec_spec(struct unpack in)
{
    struct exec_spec first, second;
    BUFFER(again, PACK_LIMIT);

    if (!exec_spec_parse(in, &first))
        return;
    require(first.trapped.main.len || first.untrapped.main.len);
    exec_spec_pack(&first, &again);
    require(again.length <= in.left && exec_spec_parse(reader_of(&again), &second));
    require(strcmp(first.argv[0], second.argv[0]) == 0 && strcmp(first.folder, second.folder) == 0);
    require(first.descriptors.count == second.descriptors.count &&
            first.programs.count == second.programs.count && !first.caller == !second.caller);
}

struct transcript {
    struct loop loop;
    uint64_t digest;
    unsigned starts;
    bool has_ended;
};

static void heard(struct executor_client *client, const struct client_report *report,
                  struct channel_fds *fds)
{
    struct transcript *transcript = client->owner;
    const int32_t number = report->status.number;

    require(!transcript->has_ended && !fds->count && number >= 0);
    require(strnlen(report->error.text, sizeof report->error.text) < sizeof report->error.text);
    require((transcript->starts += report->type == FRAME_STARTED) <= 1);
    /* A command that has started is never said not to have. */
    require(report->type != FRAME_FAILED || !transcript->starts || number == FAILED_RUNNING);
    transcript->digest = transcript->digest * 31 + report->type + ((uint64_t)number << 8);
    transcript->has_ended = client->is_over;
}

/* Hands a client a hostile executor's bytes, so many at a time. Returns a digest of the reports. */
static uint64_t feed_client(struct unpack in, size_t piece)
{
    struct transcript transcript = {0};
    int ends[2];

    require(loop_open(&transcript.loop, &(struct error){0}) == 0);
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    struct executor_client client = client_new(ends[0], true);
    struct connection *connection = &client.connection;
    OWNED_FD executor = ends[1];
    client.owner = &transcript;
    client.streams = streams_new(3);
    require(client_watch(&client, &transcript.loop, heard) == 0);
    struct stream *output =
        stream_open(&client.streams, 1, connection, open("/dev/null", O_WRONLY | O_CLOEXEC), false);
    output->room = 100;

    while (in.left && !client.is_over) {
        const size_t length = MIN(piece, in.left);
        require(fd_write_all(executor, in.at, length) == 0);
        in.at += length;
        in.left -= length;
        do {
            loop_cancel(&connection->next_frame);
            connection->watch.ready(&connection->watch, EPOLLIN);
        } while (connection->next_frame.later);
    }
    require(output->room <= 100);
    client_close(&client);
    fd_close(&transcript.loop.epoll);
    return transcript.digest;
}

/* How the bytes are cut up makes no difference. */
static void read_reports(struct unpack in)
{
    require(feed_client(in, 4096) == feed_client(in, 7 + in.left / 16));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size && size <= 16 << 10)
        (data[0] == 'e' ? read_exec_spec : read_reports)(
            (struct unpack){.at = (const char *)data + 1, .left = size - 1});
    arena_release();
    return 0;
}
