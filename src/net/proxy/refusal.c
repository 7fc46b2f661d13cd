#include "net/proxy/refusal.h"

#include "util/arena.h"
#include "util/escape.h"
#include "util/fd.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#define ALL_BUT_TRACE "Allow: GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS\r\n"

enum {
    TEXT_MAX = 16384,
};

/* The text is also the reason phrase, which is all that many clients show of a failed CONNECT. */
void refusal_format(struct buffer *response, bool is_head, int status, const char *text)
{
    BUFFER(line, TEXT_MAX);

    buffer_add_string(&line, "sbx: ");
    escape_into(&line, text, strlen(text));
    buffer_format(response,
                  "HTTP/1.1 %d %s\r\nContent-Type: text/plain; charset=utf-8\r\n"
                  "Content-Length: %zu\r\n%sConnection: close\r\n\r\n",
                  status, buffer_string(&line), line.length + 1,
                  status == 405 ? ALL_BUT_TRACE : "");
    if (!is_head)
        buffer_format(response, "%s\n", buffer_string(&line));
}

void refusal_send(struct loop *loop, int client, bool is_head, int status, const char *text)
{
    BUFFER(response, TEXT_MAX);

    refusal_format(&response, is_head, status, text);
    send(client, buffer_string(&response), response.length, MSG_NOSIGNAL);
    socket_linger(loop, client);
}

void refusal_explain(struct loop *loop, int client, bool is_head, const struct answer *answer)
{
    if (answer->type == ANSWER_CONNECTED)
        refusal_send(loop, client, is_head, 503, OUT_OF_DESCRIPTORS);
    else if (answer->type == ANSWER_DENIED)
        refusal_send(loop, client, is_head, 403, answer->text);
    else
        refusal_send(loop, client, is_head, answer->type == ANSWER_TIMED_OUT ? 504 : 502,
                     answer->text);
}
