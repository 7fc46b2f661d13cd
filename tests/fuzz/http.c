/* However a message is cut into packets, its head and its body must end at the same bytes. */
#include "net/parse/http.h"
#include "fuzz.h"
#include "net/parse/upstream.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_body(struct http_body whole, const char *bytes, size_t size)
{
    struct http_body part = whole;
    ssize_t length = http_body_scan(&whole, bytes, size), at = 0, took = 1;

    while ((size_t)at < size && (took = http_body_scan(&part, bytes + at, 1)) > 0)
        at++;
    require(part.state == whole.state && (length < 0 ? took < 0 : at == length));
}

/* What is passed on must frame its body as the original did. */
static void check_copy(const struct http_head *head)
{
    struct http_request copy;
    struct error error;
    BUFFER(out, 2 * head->length + 64);

    buffer_add_string(&out, "GET / HTTP/1.1\r\n");
    http_copy_fields(head, "", &out);
    buffer_add_string(&out, "\r\n");
    require(http_origin_request_parse(out.data, out.length, &copy, &error) == 1);
    require(copy.head.length == out.length && !copy.head.host.at &&
            copy.head.body.state == head->body.state && copy.head.body.left == head->body.left);
}

static void check_request(const char *bytes, size_t size)
{
    struct http_request whole, part;
    struct error error;

    http_request_parse(bytes, size, &whole, &error);
    if (http_origin_request_parse(bytes, size, &whole, &error) <= 0)
        return;
    size_t length = whole.head.length;
    require(length <= size && http_origin_request_parse(bytes, length / 2, &part, &error) == 0 &&
            http_origin_request_parse(bytes, length - 1, &part, &error) == 0 &&
            http_origin_request_parse(bytes, length, &part, &error) == 1 &&
            target_same_host(&whole.target, &part.target));
    require(http_guess(bytes, size) == HTTP_YES || whole.head.method.length > 16384);
    check_copy(&whole.head);
    check_body(whole.head.body, bytes + length, size - length);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *bytes = (const char *)data;
    struct http_head head;
    struct upstream upstream;
    struct error error;
    BUFFER(text, size);

    check_request(bytes, size);
    check_body((struct http_body){.state = BODY_CHUNK_START}, bytes, size);
    if (http_response_parse(bytes, size, false, &head, &error) > 0)
        check_body(head.body, bytes + head.length, size - head.length);
    enum http_guess early = http_guess(bytes, size / 2);
    require(early == HTTP_MAYBE || early == http_guess(bytes, size));
    buffer_add(&text, bytes, size);
    upstream_parse(buffer_string(&text), &upstream, &error);
    upstream_is_bypassed(buffer_string(&text), &(struct target){.name = "a.test", .port = 80});
    return 0;
}
