/* A session's responses. From a secret's host, no byte reaches the step but through the masks. */
#include "net/tls/session.h"

enum {
    PAUSE_MS = 200, /* longer than the gaps in a download, whose places a step could foresee */
};

/* Why the step must not get a response, or NULL. */
static const char *find_fault(const struct session *session, const struct http_head *head,
                              bool has_body)
{
    if (head->status == 101 && !session->now.may_upgrade)
        return "switched to a protocol that nobody asked for";
    if (head->status == 101 && !head_accepts(head, &session->handshake))
        return "switched protocols without the answer to the WebSocket's key";
    if (session->now.secrets && has_body && head_is_encoded(head))
        return "compressed its response unasked, so a secret in it could not be masked";
    if (session->now.secrets && has_body && head->status == 206)
        return "sent a part of its response, so a secret in it could not be masked";
    return NULL;
}

static bool refuse_response(struct session *session, const char *fault, const char *detail)
{
    BUFFER(text, INSPECTED_HEAD_MAX);

    buffer_format(&text, "%s %s%s", session->name, fault, detail);
    session_notice(session, "%s", buffer_string(&text));
    return session_refuse(session, 502, buffer_string(&text));
}

static bool begin_response(struct session *session, const struct http_head *head)
{
    const struct masks *masks = session->served ? &session->masks : NULL;
    struct turn_state *now = &session->now;
    bool switches = head->status == 101, is_final = head->status >= 200 || switches;
    bool has_body = head->body.state != BODY_DONE;
    /* No reset crosses the socket to the proxy. A plain client can miss a last chunk instead. */
    bool chunks = head->body.state == BODY_UNTIL_CLOSE && !session->client.tls && !now->is_old;
    const char *fault = find_fault(session, head, has_body);
    BUFFER(out, (size_t)2 * INSPECTED_HEAD_MAX);

    if (fault)
        return refuse_response(session, fault, "");
    /* A server that refuses early may take the rest of the body for the next request. */
    if (head->status >= 300 && session->request.filter.body.state != BODY_DONE)
        now->closes = session->server.is_deaf = true;
    now->closes |= is_final && (head->closes || head->body.state == BODY_UNTIL_CLOSE);
    size_t version = strlen("HTTP/1.1");
    buffer_format(&out, "HTTP/1.%d%.*s\r\n", chunks || !head->is_old,
                  (int)(head->line.length - version), head->line.at + version);
    head_copy_response_fields(head, now->secrets != 0, &out);
    if (chunks)
        buffer_add_string(&out, "Transfer-Encoding: chunked\r\n");
    head_end(&out, switches, now->closes && is_final);
    if (out.full)
        return session_close(session, false);
    if (switches)
        mask_replace(
            &(struct mask){session->handshake.expected, session->handshake.shown, ACCEPT_LENGTH},
            out.data, out.length, out.length);
    masks_apply(masks, out.data, out.length, true);
    if (is_final || !now->is_old)
        wire_write(&session->client, out.data, out.length);
    if (!is_final)
        return true;

    now->is_final = true;
    session_log(session, head->status);
    session->response.state = MESSAGE_BODY;
    if (chunks)
        filter_begin_chunking(&session->response.filter, masks);
    else
        filter_begin(&session->response.filter, head->body, masks);
    if (switches) {
        filter_begin_frames(&session->response.filter, masks);
        filter_begin(&session->request.filter, (struct http_body){.state = BODY_UNTIL_CLOSE}, NULL);
        session->request.state = MESSAGE_BODY;
        now->closes = true;
    }
    return true;
}

static bool read_response(struct session *session)
{
    struct wire *server = &session->server;
    struct http_head head;
    struct error error;

    if (session->client.out.length)
        return false;
    bool moved = wire_fill(server);
    session_skip_line_ends(server);
    size_t length =
        wire_waiting(server) < INSPECTED_HEAD_MAX ? wire_waiting(server) : INSPECTED_HEAD_MAX;
    int whole = length ? http_response_parse(server->in + server->at, length, session->now.is_head,
                                             &head, &error)
                       : 0;

    if (whole > 0) {
        server->at += head.length;
        return begin_response(session, &head);
    }
    if (whole < 0 || length == INSPECTED_HEAD_MAX)
        return refuse_response(session, "sent a malformed response: ",
                               whole ? error.text : "its head is longer than 64 KiB");
    if (!server->has_ended)
        return moved;
    /* Clients know this race with an idle server, and whether their request can be repeated. */
    if (session->is_reused || session->client.has_ended)
        return session_close(session, true);
    return session_refuse(session, 502, "the server closed the connection without a response");
}

/* Between responses, whatever a server does means that it is leaving. */
static bool watch_idle_server(struct session *session)
{
    wire_fill(&session->server);
    session_skip_line_ends(&session->server);
    if (*session->failure || (!wire_waiting(&session->server) && !session->server.has_ended))
        return false;
    return session_close(session, true);
}

static bool end_turn(struct session *session)
{
    bool is_sent = session->request.state == MESSAGE_SENT && !session->server.out.length;

    if (session->now.closes && (is_sent || session->server.is_deaf || session->server.has_ended))
        return session_close(session, !session->server.was_cut);
    if (!is_sent)
        return false;
    if (session->server.is_deaf)
        return session_close(session, true);
    session->is_reused = true;
    session->now = (struct turn_state){0};
    session->request.state = MESSAGE_HEAD;
    session->response.state = MESSAGE_IDLE;
    /* Before a pipelined request leaves, or what is left over would pass for its response. */
    watch_idle_server(session);
    return true;
}

/* Many clients take a bare close for a body's end. None takes an alert that is not encrypted. */
static bool cut_body(struct session *session)
{
    static const char internal_error[] = {21, 3, 3, 0, 2, 2, 80};
    const struct filter *filter = &session->response.filter;

    if (session->client.tls && filter->body.state == BODY_UNTIL_CLOSE && !filter->is_frames)
        buffer_add(&session->client.out, internal_error, sizeof internal_error);
    return session_close(session, false);
}

/* Times how long the server has left the client with nothing to read but a word that is held. */
static bool carry_body(struct session *session)
{
    int moved = session_carry(&session->response, &session->server, &session->client);

    if (moved < 0)
        return cut_body(session);
    if (session->client.out.length || !session->response.filter.held.length)
        loop_cancel(&session->pause);
    else if (!moved && !session->pause.later)
        loop_after(&session->worker->loop, &session->pause, PAUSE_MS);
    return moved;
}

bool session_step_response(struct session *session)
{
    if (session->response.state == MESSAGE_IDLE)
        return watch_idle_server(session);
    if (session->client.is_deaf && session->request.state == MESSAGE_SENT &&
        !session->server.out.length)
        return session_close(session, false);
    if (session->response.state == MESSAGE_HEAD)
        return read_response(session);
    if (session->response.state == MESSAGE_SENT)
        return end_turn(session);
    return carry_body(session);
}
