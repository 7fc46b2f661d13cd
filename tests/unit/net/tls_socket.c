/* How a plain socket's peer ended, whichever call finds it out. */
#include "net/sockets.h"
#include "net/tls/socket.h"
#include "unit.h"
#include "util/fd.h"

#include <netinet/in.h>
#include <poll.h>
#include <unistd.h>

static bool seems_reset(bool resets, bool writes_first)
{
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    OWNED_FD listener = socket(AF_INET, SOCK_STREAM, 0);
    OWNED_FD ours = socket(AF_INET, SOCK_STREAM, 0);
    struct tls_socket self = {.watch.fd = ours, .out.limit = TLS_SOCKET_BUFFER};

    assert_int_equal(bind(listener, (struct sockaddr *)&address, sizeof address), 0);
    assert_int_equal(listen(listener, 1), 0);
    getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    assert_int_equal(connect(ours, (struct sockaddr *)&address, sizeof address), 0);
    int theirs = accept(listener, NULL, NULL);
    assert_int_equal(write(theirs, "part", 4), 4);
    if (resets)
        socket_abort_on_close(theirs);
    close(theirs);
    assert_int_equal(poll(&(struct pollfd){ours, POLLRDHUP, 0}, 1, 10000), 1);

    if (writes_first) {
        tls_socket_write(&self, "more", 4);
        tls_socket_flush(&self);
    }
    tls_socket_fill(&self);
    assert_true(self.has_ended);
    assert_int_equal(tls_socket_waiting(&self), 4);
    self.at = self.end;
    tls_socket_trim(&self);
    return self.was_reset;
}

TEST(a_reset_is_told_from_a_close_by_a_read_or_a_write)
{
    assert_false(seems_reset(false, false));
    assert_false(seems_reset(false, true));
    assert_true(seems_reset(true, false));
    assert_true(seems_reset(true, true));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reset_is_told_from_a_close_by_a_read_or_a_write),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
