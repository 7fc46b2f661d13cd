/* A session's requests: each is read, judged, given its secrets, and then sent. */
#include "net/tls/session.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    HEAD_MS = 10000,
};

static struct http_text path_of(const struct http_request *request)
{
    struct http_text path = request->target.port ? request->path : request->head.uri;
    bool is_whole_server =
        path.length == 1 && *path.at == '*' && http_method_is(&request->head, "OPTIONS");

    return path.length && !is_whole_server ? path : (struct http_text){"/", 1};
}

static void note_request(struct session *session, const struct http_request *request)
{
    const struct http_head *head = &request->head;
    struct turn_state *now = &session->now;
    struct http_text path = path_of(request);

    *now = (struct turn_state){.is_head = http_method_is(head, "HEAD"),
                               .is_old = head->is_old,
                               .closes = head->closes,
                               .is_unlogged = true,
                               .has_override = head_find_override(head) != NULL};
    session->uri.length = 0;
    buffer_add(&session->uri, path.at, path.length);
    snprintf(now->method, sizeof now->method, "%.*s", (int)head->method.length, head->method.at);
    snprintf(now->path, sizeof now->path, "%.*s", (int)path.length, path.at);
    now->path[strcspn(now->path, "?#")] = '\0';
}

static bool is_target(const struct session *session, const struct target *named)
{
    return target_same_host(named, &session->order.target) &&
           named->port == session->order.target.port;
}

static bool names_target(const struct session *session, const struct http_request *request)
{
    const struct http_text *host = &request->head.host;
    struct target named;
    struct error error;

    if (request->target.port && !is_target(session, &request->target))
        return false;
    return !host->length ||
           (target_parse(host->at, host->length, session->order.target.port, &named, &error) == 0 &&
            is_target(session, &named));
}

/* Returns false, having refused it, unless the request may pass. */
static bool judge(struct session *session, const struct http_request *request)
{
    const struct policy *policy = session->worker->policy;
    const struct http_head *head = &request->head;
    const struct target *target = &session->order.target;
    const char *override =
        policy_has_request_rules(policy, target) ? head_find_override(head) : NULL;
    struct http_text path = path_of(request);
    char why[sizeof(struct tls_report){0}.why];

    if (request->is_connect)
        return !session_deny(session, 403, session->name, "a CONNECT inside it is not passed on",
                             "");
    if (!names_target(session, request))
        return !session_deny(session, 403, session->name, "a request on it names another host", "");
    if (override) {
        snprintf(why, sizeof why, "the header %s could get round its request rules", override);
        return !session_deny(session, 403, session->name, why, "");
    }
    struct request_verdict verdict = policy_decide_request(
        policy, &(struct request){head->method.at, head->method.length, session->client.tls != NULL,
                                  target, path.at, path.length});
    if (!verdict.allowed)
        return !session_deny(session, 403, verdict.what, verdict.why, verdict.fix);
    if (session->order.is_forward && *session->order.login && http_method_is(head, "TRACE"))
        return !session_refuse(session, 405, "TRACE could echo the upstream proxy's password");
    return !*session->failure || !session_refuse(session, 502, session->failure);
}

bool session_request_stands(const struct session *session)
{
    const char *method = session->now.method;
    const struct request request = {method,
                                    strlen(method),
                                    session->client.tls != NULL,
                                    &session->order.target,
                                    session->uri.data,
                                    session->uri.length};

    return !session->now.has_override && !session->uri.full &&
           policy_decide_request(session->worker->policy, &request).allowed;
}

static uint64_t find_expired(const struct vault *vault)
{
    uint64_t expired = 0, now = vault_clock();

    for (size_t i = 0; i < vault->secret_count; i++)
        if (vault->secrets[i].expires_at && vault->secrets[i].expires_at <= now)
            expired |= UINT64_C(1) << i;
    return expired;
}

/* A server that expects no body may read it as a further request, which nothing has judged. */
static bool has_odd_body(const struct http_head *head)
{
    return head->body.state != BODY_DONE && !http_method_is(head, "POST") &&
           !http_method_is(head, "PUT") && !http_method_is(head, "PATCH");
}

static void send_head(struct session *session, const struct http_request *request)
{
    const struct vault *vault = session->worker->vault;
    const struct tls_order *order = &session->order;
    struct rewrite rewrite = {
        .secrets = session->worker->secrets,
        .served = session->served,
        .expired = find_expired(vault),
        .host = session->name,
        .login = order->is_forward && order->is_chained ? order->login : NULL,
        .closes = session->now.closes |= has_odd_body(&request->head),
        .basic = &session->basic,
    };
    BUFFER(out, (size_t)3 * INSPECTED_HEAD_MAX);

    if (request->head.upgrades &&
        getentropy(session->handshake.nonce, sizeof session->handshake.nonce) == 0)
        rewrite.handshake = &session->handshake;
    head_rewrite_request(request, &rewrite, &out);
    if (out.full || session->basic.full) {
        session_refuse(session, 503, "the TLS worker is out of memory");
        return;
    }
    wire_write(&session->server, out.data, out.length);
    explicit_bzero(out.data, out.length);

    size_t half = session->basic.length / 2;
    if (half)
        session->basic_mask = (struct mask){session->basic.data, session->basic.data + half, half};
    session->masks.count = half > 0;
    session->now.may_upgrade = rewrite.upgrades;
    session->now.secrets = rewrite.found & ~rewrite.expired;
    for (size_t i = 0; i < vault->secret_count; i++)
        if ((rewrite.found & rewrite.expired) >> i & 1)
            session_notice(session, "the secret %s has expired, and is not sent (raise `expires`)",
                           vault->secrets[i].name);
    if (*rewrite.passed_over)
        session_notice(session,
                       "a secret is not put into the header %s, which servers store, repeat or "
                       "route by (send it in Authorization, or the header that the API names)",
                       rewrite.passed_over);
    filter_begin(&session->request.filter, request->head.body, NULL);
    session->request.filter.is_request = true;
    session->request.state = MESSAGE_BODY;
    session->response.state = MESSAGE_HEAD;
}

static bool read_request(struct session *session)
{
    struct wire *client = &session->client;
    struct http_request request;
    struct error error;

    /* A client that sends requests and reads no response must not fill the memory. */
    if (client->out.length)
        return false;
    bool moved = wire_fill(client);
    session_skip_line_ends(client);
    size_t length =
        wire_waiting(client) < INSPECTED_HEAD_MAX ? wire_waiting(client) : INSPECTED_HEAD_MAX;
    int whole =
        length ? http_origin_request_parse(client->in + client->at, length, &request, &error) : 0;

    if (whole < 0)
        return session_deny(session, 400, session->name, error.text, "");
    if (!whole && length == INSPECTED_HEAD_MAX)
        return session_refuse(session, 431, "the request's head is longer than 64 KiB");
    if (!whole && client->has_ended)
        return session_close(session, true);
    if (!whole) {
        if (length && !session->timer.later)
            loop_after(&session->worker->loop, &session->timer, HEAD_MS);
        wire_rest(client);
        wire_rest(&session->server);
        return moved;
    }
    loop_cancel(&session->timer);
    client->at += request.head.length;
    note_request(session, &request);
    if (judge(session, &request))
        send_head(session, &request);
    return true;
}

/* A server must learn that its client has left, or it would work and stream for nobody. */
static bool notice_departure(struct session *session)
{
    bool moved = wire_fill(&session->client);

    if (!session->client.has_ended || wire_waiting(&session->client) ||
        session->server.out.length || session->has_shut_server)
        return moved;
    shutdown(session->server.watch.fd, SHUT_WR);
    return session->has_shut_server = true;
}

bool session_step_request(struct session *session)
{
    if (session->request.state == MESSAGE_HEAD)
        return read_request(session);
    if (session->request.state == MESSAGE_SENT)
        return notice_departure(session);

    int moved = session_carry(&session->request, &session->client, &session->server);
    return moved < 0 ? session_refuse(session, 400,
                                      "the request's body is cut short, is badly chunked, or has a "
                                      "trailer that frames or routes it")
                     : moved;
}
