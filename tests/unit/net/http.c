#include "net/parse/http.h"
#include "net/parse/upstream.h"
#include "unit.h"
#include "util/arena.h"

#include <stdlib.h>
#include <string.h>

static struct http_request request;

static int parse(const char *text, size_t length)
{
    struct error error;

    return http_request_parse(text, length, &request, &error);
}

TEST(a_head_is_whole_at_its_blank_line_and_no_sooner)
{
    static const char *const heads[] = {
        "CONNECT Example.com:443 HTTP/1.1\r\nHost: other.test\r\nEmpty:\r\n\r\n",
        "CONNECT example.com:443 HTTP/1.0\n\n",
    };

    for (size_t i = 0; i < COUNT(heads); i++) {
        size_t length = strlen(heads[i]);
        for (size_t part = 0; part < length; part++)
            assert_int_equal(parse(heads[i], part), 0);
        assert_int_equal(parse(arena_format("%s\x16\x03", heads[i]), length + 2), 1);
        assert_int_equal(request.head.length, length);
        assert_true(request.is_connect);
        assert_string_equal(request.target.name, "example.com");
        assert_int_equal(request.target.port, 443);
    }
}

TEST(a_plain_request_gives_the_host_of_its_url)
{
    static const char *const cases[][2] = {
        {"http://a.test", "a.test:80"},
        {"HTTPS://a.test/x@b.test", "a.test:443"},
        {"http://b.test:1@a.test:81?q", "a.test:81"},
        {"http://[::1]/", "[::1]:80"},
    };
    char text[HOST_TEXT_SIZE];

    for (size_t i = 0; i < COUNT(cases); i++) {
        const char *head = arena_format("GET %s HTTP/1.1\r\n\r\n", cases[i][0]);
        assert_int_equal(parse(head, strlen(head)), 1);
        assert_false(request.is_connect);
        target_format(&request.target, text);
        assert_string_equal(text, cases[i][1]);
    }
}

TEST(what_could_be_read_in_two_ways_is_refused)
{
    static const char *const heads[] = {
        "\x16\x03\x01",
        "\x05\x01",
        "\r\n",
        "GET / HTTP/1.1\r\n",
        "PRI * HTTP/2.0\r\n",
        "CONNECT a.test HTTP/1.1\r\n",
        "CONNECT  a.test:1 HTTP/1.1\r\n",
        "CONNECT a.test:1\r\n",
        "CONNECT a.test:1 b.test:1 HTTP/1.1\r\n",
        "connect a.test:1 HTTP/1.1\r\n",
        "CONNECT a.test:1 HTTP/1.1\rA: b\r\n",
        "CONNECT a.test:1 HTTP/1.1\r\nA : b\r\n",
        "CONNECT a.test:1 HTTP/1.1\r\nA: b\r\n folded\r\n",
        "GET http://a.test/ HTTP/1.1\r\nHost: a.test\r\nHost: a.test\r\n",
        "GET http://a.test/ HTTP/1.1\r\nHost: a.test:81\r\n\r\n",
        "PUT http://a.test/ HTTP/1.1\r\nContent-Length: +1\r\n",
        "PUT http://a.test/ HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 1\r\n",
        "PUT http://a.test/ HTTP/1.1\r\nTransfer-Encoding: chunked, identity\r\n",
        "PUT http://a.test/ HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n",
    };

    for (size_t i = 0; i < COUNT(heads); i++)
        if (parse(heads[i], strlen(heads[i])) != -1)
            fail_msg("not refused: %s\n", heads[i]);
}

static size_t below(unsigned *seed, size_t limit)
{
    return rand_r(seed) % limit;
}

static ssize_t scan_in_pieces(const struct buffer *bytes, unsigned *seed, struct http_body *body)
{
    size_t at = 0;

    while (at < bytes->length && body->state != BODY_DONE) {
        size_t piece = 1 + below(seed, bytes->length - at) / (1 + below(seed, 50));
        ssize_t took = http_body_scan(body, bytes->data + at, piece);
        if (took < 0)
            return -1;
        at += took;
    }
    return (ssize_t)at;
}

TEST(chunks_end_at_the_same_byte_however_they_are_cut)
{
    for (unsigned round = 0; round < 5000; round++) {
        struct http_body whole = {.state = BODY_CHUNK_START}, cut = whole;
        unsigned seed = round;
        BUFFER(bytes, 4096);

        for (size_t left = below(&seed, 5); left; left--) {
            int size = 1 + (int)below(&seed, 300);
            buffer_format(&bytes, "%x%s\r\n%0*d\r\n", size, size % 3 ? "" : ";a=b", size, 0);
        }
        buffer_format(&bytes, "0\r\n%s\r\n", round % 3 ? "" : "Sum: 1\r\n");
        size_t length = bytes.length;
        buffer_add_string(&bytes, "GET");
        if (round % 2)
            bytes.data[below(&seed, length)] = "\r\n0f; x"[below(&seed, 7)];

        ssize_t found = http_body_scan(&whole, bytes.data, bytes.length);
        assert_int_equal(scan_in_pieces(&bytes, &seed, &cut), found);
        assert_int_equal(cut.state, whole.state);
        assert_true(round % 2 || ((size_t)found == length && whole.state == BODY_DONE));
    }
}

TEST(chunks_that_servers_read_differently_are_refused)
{
    static const char *const bodies[] = {"1\na",
                                         "0x1\r\n",
                                         "\r\n",
                                         "1 1\r\n",
                                         "1;a\nb",
                                         "1\r\nab",
                                         "10000000000000001\r\n",
                                         "0\r\n\n",
                                         "0\r\nGET /",
                                         "0\r\nA\r",
                                         "0\r\n:"};

    for (size_t i = 0; i < COUNT(bodies); i++) {
        struct http_body body = {.state = BODY_CHUNK_START};
        assert_int_equal(http_body_scan(&body, bodies[i], strlen(bodies[i])), -1);
    }
}

TEST(only_a_request_line_is_taken_for_http)
{
    static const struct {
        const char *bytes;
        enum http_guess guess;
    } cases[] = {
        {"GET / HTTP/1.1\r\n", HTTP_YES},
        {"\r\nget  /\thttp/1.1 \n", HTTP_YES},
        {"GET http://a.test/\n", HTTP_YES},
        {"GET / HTTP/1.1\r", HTTP_MAYBE},
        {"GET key\r\n", HTTP_NO},
        {"SSH-2.0-OpenSSH_9 Debian\r\n", HTTP_NO},
        {"PRI * HTTP/2.0\r\n", HTTP_NO},
        {"*1\r\n", HTTP_NO},
        {"GET x://a.test/\n", HTTP_YES},
        {"get http://key\r\n", HTTP_NO},
        {"GET * HTTP/2.0\r\n", HTTP_YES},
        {"GET\v/ HTTP/1.1\n", HTTP_YES},
        {"PING\r\n", HTTP_NO},
    };

    for (size_t i = 0; i < COUNT(cases); i++)
        assert_int_equal(http_guess(cases[i].bytes, strlen(cases[i].bytes)), cases[i].guess);
}

TEST(an_upstream_login_is_decoded_then_encoded)
{
    static const char *const cases[][2] = {{"http://p.test:1/", ""},
                                           {"a:b@p.test:1", "YTpi"},
                                           {"http://a@p.test:1", "YTo="},
                                           {"http://a:%40@@p.test:1", "YTpAQA=="}};
    struct upstream upstream;
    struct error error;

    for (size_t i = 0; i < COUNT(cases); i++) {
        assert_int_equal(upstream_parse(cases[i][0], &upstream, &error), 0);
        assert_string_equal(upstream.login, cases[i][1]);
        assert_string_equal(upstream.target.name, "p.test");
    }
}

TEST(no_proxy_covers_whole_labels_ports_and_blocks)
{
    static const char *const cases[][3] = {
        {"x.test, b.test", "a.b.test:1", "ab.test:1"},
        {"*.b.test:1", "b.test:1", "b.test:2"},
        {"198.51.100.0/24", "198.51.100.7:1", "203.0.113.7:1"},
        {"2001:db8::1", "[2001:db8::1]:1", "[2001:db8::2]:1"},
        {"2001:db8::/64", "[2001:db8::1]:1", "[2001:db8:1::1]:1"},
        {"[2001:db8::]/64", "[2001:db8::1]:1", "[2001:db8:1::1]:1"},
        {"198.51.100.1/24", "198.51.100.7:1", "203.0.113.7:1"},
        {"::/129 ::/ ::/1x 198.51.100.0/33 a.test", "a.test:1", "[::1]:1"},
    };
    struct target target;
    struct error error;

    for (size_t i = 0; i < COUNT(cases); i++) {
        for (size_t j = 1; j < 3; j++) {
            assert_int_equal(target_parse(cases[i][j], strlen(cases[i][j]), 0, &target, &error), 0);
            assert_int_equal(upstream_is_bypassed(cases[i][0], &target), j == 1);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_head_is_whole_at_its_blank_line_and_no_sooner),
        cmocka_unit_test(a_plain_request_gives_the_host_of_its_url),
        cmocka_unit_test(what_could_be_read_in_two_ways_is_refused),
        cmocka_unit_test(chunks_end_at_the_same_byte_however_they_are_cut),
        cmocka_unit_test(chunks_that_servers_read_differently_are_refused),
        cmocka_unit_test(only_a_request_line_is_taken_for_http),
        cmocka_unit_test(an_upstream_login_is_decoded_then_encoded),
        cmocka_unit_test(no_proxy_covers_whole_labels_ports_and_blocks),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
