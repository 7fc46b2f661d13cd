/* A client and the codec beneath it, with the test in the executor's place. */
#include "backend/client.h"
#include "unit.h"
#include "util/fd.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    STREAM = 1,
    LARGE = 4 << 20, /* more than a socket, two pipes and a stream's window hold together */
};

static struct loop loop;
static struct executor_client client;
static struct connection executor;
static struct streams executor_streams;
static struct client_report last;
static size_t last_fd_count;

static void heard(struct executor_client *self, const struct client_report *report,
                  struct channel_fds *fds)
{
    (void)self;
    last = *report;
    last_fd_count = fds->count;
}

static void executor_received(struct connection *connection, struct frame *frame)
{
    (void)connection;
    assert_true(frame && streams_take(&executor_streams, frame));
}

static void connect_ends(bool relays)
{
    int ends[2];

    assert_int_equal(loop_open(&loop, &(struct error){0}), 0);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    client = client_new(ends[0], relays);
    executor = connection_new(ends[1], EXECUTOR_PROTOCOL, PACK_LIMIT);
    client.streams = streams_new(STREAM + 1);
    executor_streams = streams_new(STREAM + 1);
    last = (struct client_report){0};
    assert_int_equal(client_watch(&client, &loop, heard), 0);
    assert_int_equal(connection_watch(&executor, &loop, executor_received), 0);
}

static int close_ends(void **state)
{
    (void)state;
    client_close(&client);
    streams_close(&executor_streams);
    connection_close(&executor);
    fd_close(&loop.epoll);
    arena_release();
    return 0;
}

static void end_loop(struct timer *timer)
{
    (void)timer;
    loop.done = true;
}

/* Runs the loop until nothing is ready. */
static void settle(void)
{
    struct timer end = {.expired = end_loop};

    while (fd_is_ready(loop.epoll, POLLIN, 0) || loop.timers.later != &loop.timers) {
        loop.done = false;
        loop_after(&loop, &end, 1);
        assert_int_equal(loop_run(&loop, &(struct error){0}), 0);
    }
}

static int report(enum executor_frame type, const struct channel_fds *fds)
{
    const struct executor_status status = {.number = 1};

    return connection_send(&executor, type, &status, sizeof status, fds);
}

static void send_data(size_t length)
{
    static uint32_t data[4096] = {STREAM};

    assert_int_equal(connection_send(&executor, FRAME_DATA, data, sizeof *data + length, NULL), 0);
}

/* Returns the end of a pipe from which what the client receives on the stream can be read. */
static int open_output(void)
{
    int ends[2];

    assert_int_equal(pipe2(ends, O_NONBLOCK), 0);
    assert_non_null(stream_open(&client.streams, STREAM, &client.connection, ends[1], false));
    return ends[0];
}

static char *pattern(void)
{
    char *bytes = arena_alloc(LARGE);

    for (size_t i = 0; i < LARGE; i++)
        bytes[i] = (char)(i % 251);
    return bytes;
}

TEST(a_large_frame_is_queued_and_arrives_whole_with_its_descriptors)
{
    const struct channel_fds fds = {{STDERR_FILENO}, 1};
    const char *bytes = pattern();
    struct frame frame;

    connect_ends(false);
    assert_int_equal(connection_send(&client.connection, FRAME_EXEC, bytes, LARGE, &fds), 0);
    assert_int_equal(connection_send(&client.connection, FRAME_EXEC, "", 1, &fds), -1);
    assert_int_equal(errno, EAGAIN);
    while (connection_wait(&executor, &frame, 0) < 0 && errno == ETIMEDOUT)
        connection_flush(&client.connection, 1);
    assert_int_equal(frame.fds.count, 1);
    assert_int_equal(frame.payload.left, LARGE);
    assert_int_equal(memcmp(frame.payload.at, bytes, LARGE), 0);
    channel_close_fds(&frame.fds);
}

TEST(a_stalled_reader_holds_up_its_stream_alone_and_loses_nothing)
{
    const char *bytes = pattern();
    char *received = arena_alloc(LARGE);
    size_t sent = 0, got = 0;
    int input[2];

    connect_ends(true);
    OWNED_FD output = open_output();
    assert_int_equal(pipe2(input, O_NONBLOCK), 0);
    assert_non_null(stream_open(&executor_streams, STREAM, &executor, input[0], true));
    for (ssize_t done; (done = write(input[1], bytes + sent, LARGE - sent)) > 0; settle())
        sent += done;
    assert_in_range(sent, 1, LARGE - 1);
    report(FRAME_USAGE, NULL);
    settle();
    assert_int_equal(last.type, FRAME_USAGE);

    /* The command's end is not told before its last output is written. */
    close(input[1]);
    streams_flush(&executor_streams);
    report(FRAME_EXITED, NULL);
    settle();
    assert_int_equal(last.type, FRAME_USAGE);
    for (ssize_t done; (done = read(output, received + got, LARGE - got)) > 0; settle())
        got += done;
    assert_int_equal(got, sent);
    assert_int_equal(memcmp(received, bytes, got), 0);
    assert_true(streams_are_written(&client.streams));
}

TEST(an_executor_that_ignores_the_window_is_cut_off)
{
    connect_ends(true);
    OWNED_FD output = open_output();
    connection_unwatch(&executor);
    for (size_t sent = 0; sent < LARGE && !client.is_over; sent += 8192, settle())
        send_data(8192);
    assert_true(fd_is_ready(output, POLLIN, 0));
    assert_int_equal(last.type, FRAME_LOST);
    assert_int_equal(last.error.code, EPROTO);
}

static ssize_t write_and_send_more(int fd, const void *bytes, size_t length)
{
    (void)fd, (void)bytes;
    send_data(1);
    return (ssize_t)length;
}

TEST(endless_output_does_not_prolong_a_wait)
{
    connect_ends(true);
    OWNED_FD output = open_output();
    client.streams.items[STREAM].write = write_and_send_more;
    send_data(1);
    assert_int_equal(client_await(&client, FRAME_EXITED, &last, NULL, 10), -1);
    assert_int_equal(last.error.code, ETIMEDOUT);
    assert_false(fd_is_ready(output, POLLIN, 0));
}

TEST(no_terminal_is_taken_from_another_kernel)
{
    for (int relays = 0; relays <= 1; relays++) {
        if (relays)
            close_ends(NULL);
        connect_ends(relays);
        report(FRAME_STARTED, &(struct channel_fds){{STDERR_FILENO, STDERR_FILENO}, PTY_ENDS});
        settle();
        assert_int_equal(last.type, FRAME_STARTED);
        assert_int_equal(last_fd_count, relays ? 0 : PTY_ENDS);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_large_frame_is_queued_and_arrives_whole_with_its_descriptors,
                                  close_ends),
        cmocka_unit_test_teardown(a_stalled_reader_holds_up_its_stream_alone_and_loses_nothing,
                                  close_ends),
        cmocka_unit_test_teardown(an_executor_that_ignores_the_window_is_cut_off, close_ends),
        cmocka_unit_test_teardown(endless_output_does_not_prolong_a_wait, close_ends),
        cmocka_unit_test_teardown(no_terminal_is_taken_from_another_kernel, close_ends),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
