/*
 * The evidence that a login was refreshed: a request that went whole to its `refresh` URL over
 * verified TLS, and that server's whole answer. The worker only copies the two bodies.
 */
#include "net/tls/session.h"

#include <sys/param.h>

/* Those reported and not yet saved, oldest first, in case the supervisor is killed meanwhile. */
static struct buffer unsaved = {.limit = (size_t)8 * REFRESH_MAX};

/* Each is three strings. */
static size_t length_of(const char *refresh)
{
    size_t length = 0;

    for (int i = 0; i < 3; i++)
        length += strlen(refresh + length) + 1;
    return length;
}

static void report(const struct worker *worker, const char *refresh)
{
    const size_t length = length_of(refresh);

    for (size_t at = 0; at < length; at += REFRESH_PIECE) {
        struct tls_report piece = {
            .type = TLS_REFRESH, .piece_at = (uint32_t)at, .whole_length = (uint32_t)length};
        memcpy(piece.what, refresh + at, MIN(length - at, REFRESH_PIECE));
        worker->report(&piece);
    }
}

void refresh_note_saved(void)
{
    if (unsaved.length)
        buffer_consume(&unsaved, length_of(unsaved.data));
    unsaved.full = false;
}

void refresh_repeat(const struct worker *worker)
{
    for (size_t at = 0; at < unsaved.length; at += length_of(unsaved.data + at))
        report(worker, unsaved.data + at);
}

void refresh_forget(struct session *session)
{
    session->refresh = NULL;
    for (enum direction direction = 0; direction < DIRECTIONS; direction++) {
        session->filters[direction].copy = NULL;
        buffer_free(&session->refresh_bodies[direction]);
        session->refresh_bodies[direction].limit = REFRESH_BODY_MAX;
    }
}

/* The path must be spelled the same, with no query, in which a server could find another token. */
static bool is_addressed(const struct session *session, struct vault_host host)
{
    return !session->uri.full &&
           policy_secret_serves(&(struct secret){.hosts = {&host.pattern, 1, 1}},
                                &session->order.target) &&
           strcmp(strchrnul(host.refresh + strlen("https://"), '/'),
                  buffer_string(&session->uri)) == 0;
}

void refresh_note_request(struct session *session, const struct http_head *head)
{
    const struct vault *vault = session->worker->vault;

    refresh_forget(session);
    if (!session->server.tls || session->override || !http_method_is(head, "POST") ||
        !head_is_json_or_form(head))
        return;
    for (size_t i = 0; i < vault->host_count; i++)
        if (*vault->hosts[i].refresh && is_addressed(session, vault->hosts[i]))
            session->refresh = vault->hosts[i].refresh;
    if (session->refresh)
        session->filters[UPLOAD].copy = &session->refresh_bodies[UPLOAD];
}

void refresh_note_response(struct session *session, const struct http_head *head)
{
    if (session->refresh && head->status == 200 && session->filters[UPLOAD].body.state == BODY_DONE)
        session->filters[DOWNLOAD].copy = &session->refresh_bodies[DOWNLOAD];
    else
        refresh_forget(session);
}

void refresh_report_if_whole(struct session *session)
{
    const struct filter *filter = &session->filters[DOWNLOAD];
    BUFFER(whole, REFRESH_MAX);

    if (!filter->copy || filter->body.state != BODY_DONE)
        return;
    buffer_add_field(&whole, session->refresh);
    for (enum direction direction = 0; direction < DIRECTIONS; direction++) {
        const struct buffer *body = &session->refresh_bodies[direction];
        buffer_add_field(&whole, buffer_string(body));
        whole.full |= body->full || strlen(buffer_string(body)) != body->length;
    }
    if (whole.full) {
        session_notice(session,
                       "cannot read the answer of %s, which is compressed or over 64 KiB, so the "
                       "host's login lacks its tokens (you may have to sign in there again)",
                       session->name);
    } else {
        buffer_add(&unsaved, whole.data, whole.length);
        report(session->worker, whole.data);
    }
    refresh_forget(session);
}
