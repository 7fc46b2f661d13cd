#include "net/tls/wire.h"

#include "net/tls/anchors.h"
#include "net/tls/authority.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

enum {
    RECORD_SIZE = 16384,
    READ_AHEAD = 64 << 10,
};

static const unsigned char protocols[] = "\x08http/1.1";
static SSL_CTX *as_server, *as_client;
static BIO_METHOD *collecting;

/* Records are collected, so that a write never waits, and many leave in one call. */
static int collect(BIO *sink, const char *bytes, int length)
{
    struct wire *wire = ssl.BIO_get_data(sink);

    if (!wire->is_deaf)
        buffer_add(&wire->out, bytes, length);
    return wire->out.full ? -1 : length;
}

static long control(BIO *sink, int command, long number, void *pointer)
{
    (void)sink, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static int choose_protocol(SSL *connection, const unsigned char **chosen, unsigned char *length,
                           const unsigned char *offered, unsigned offered_length, void *context)
{
    static const unsigned char known[] = "\x08http/1.1\x08http/1.0";

    (void)connection, (void)context;
    return ssl.SSL_select_next_proto((unsigned char **)chosen, length, known, sizeof known - 1,
                                     offered, offered_length) == OPENSSL_NPN_NEGOTIATED
               ? SSL_TLSEXT_ERR_OK
               : SSL_TLSEXT_ERR_ALERT_FATAL;
}

static SSL_CTX *new_context(void)
{
    SSL_CTX *context = ssl.SSL_CTX_new(ssl.TLS_method());

    if (!context ||
        !ssl.SSL_CTX_ctrl(context, SSL_CTRL_SET_MIN_PROTO_VERSION, TLS1_2_VERSION, NULL))
        return NULL;
    ssl.SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET |
                                         SSL_OP_CIPHER_SERVER_PREFERENCE |
                                         SSL_OP_PRIORITIZE_CHACHA);
    /* Whatever openssl.cnf says: a cut is no end, and MD5, SHA-1 and null ciphers prove nothing. */
    ssl.SSL_CTX_clear_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
    if (ssl.SSL_CTX_get_security_level(context) < 1)
        ssl.SSL_CTX_set_security_level(context, 1);
    ssl.SSL_CTX_ctrl(context, SSL_CTRL_SET_SESS_CACHE_MODE, SSL_SESS_CACHE_OFF, NULL);
    ssl.SSL_CTX_ctrl(context, SSL_CTRL_SET_READ_AHEAD, 1, NULL);
    ssl.SSL_CTX_set_default_read_buffer_len(context, READ_AHEAD);
    return context;
}

int wires_prepare(struct error *error)
{
    /* The step's side never leaves the machine, so it gets the fastest cipher. */
    if (!(as_server = new_context()) || !(as_client = new_context()) ||
        !ssl.SSL_CTX_set_ciphersuites(
            as_server,
            "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256") ||
        ssl.SSL_CTX_set_alpn_protos(as_client, protocols, sizeof protocols - 1) != 0 ||
        !(collecting = ssl.BIO_meth_new(BIO_TYPE_SOURCE_SINK, "collect")))
        return fail(error, "cannot set up TLS: %s", openssl_reason());
    ssl.BIO_meth_set_write(collecting, collect);
    ssl.BIO_meth_set_ctrl(collecting, control);
    ssl.SSL_CTX_set_num_tickets(as_server, 0);
    ssl.SSL_CTX_set_alpn_select_cb(as_server, choose_protocol, NULL);
    ssl.SSL_CTX_set_verify(as_client, SSL_VERIFY_PEER, NULL);
    return anchors_read(error);
}

void wires_trust(void)
{
    anchors_install(as_client);
}

static bool begin(struct wire *wire, SSL_CTX *context)
{
    BIO *source, *sink;

    if (!(wire->tls = ssl.SSL_new(context)) ||
        !(source = ssl.BIO_new_socket(wire->watch.fd, BIO_NOCLOSE)))
        return false;
    ssl.SSL_set0_rbio(wire->tls, source);
    if (!(sink = ssl.BIO_new(collecting)))
        return false;
    ssl.BIO_set_data(sink, wire);
    ssl.BIO_set_init(sink, 1);
    ssl.SSL_set0_wbio(wire->tls, sink);
    return true;
}

bool wire_accept(struct wire *wire, const struct target *target)
{
    if (!begin(wire, as_server))
        return false;
    ssl.SSL_set_accept_state(wire->tls);
    return authority_certify(wire->tls, target);
}

bool wire_connect(struct wire *wire, const struct target *target)
{
    size_t skipped = address_is_v4(&target->address) ? ADDRESS_V4_OFFSET / 8 : 0;

    if (!begin(wire, as_client))
        return false;
    ssl.SSL_set_connect_state(wire->tls);

    X509_VERIFY_PARAM *check = ssl.SSL_get0_param(wire->tls);
    /* As curl does: whatever the host's store holds is an anchor, self-signed or not. */
    ssl.X509_VERIFY_PARAM_set_flags(check, X509_V_FLAG_PARTIAL_CHAIN);
    ssl.X509_VERIFY_PARAM_set_hostflags(check, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    if (!*target->name)
        return ssl.X509_VERIFY_PARAM_set1_ip(check, target->address.bytes + skipped,
                                             sizeof target->address - skipped);
    return ssl.X509_VERIFY_PARAM_set1_host(check, target->name, 0) &&
           ssl.SSL_ctrl(wire->tls, SSL_CTRL_SET_TLSEXT_HOSTNAME, TLSEXT_NAMETYPE_host_name,
                        (void *)target->name);
}

static bool lacks_anchor(long verdict)
{
    return verdict == X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT ||
           verdict == X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY ||
           verdict == X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE ||
           verdict == X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT ||
           verdict == X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN;
}

int wire_shake(struct wire *wire, struct error *error)
{
    ssl.ERR_clear_error();
    int result = ssl.SSL_do_handshake(wire->tls);

    wire->is_dry = result != 1;
    /* OpenSSL verifies a certificate only if one came. */
    if (result == 1 && !ssl.SSL_is_server(wire->tls) && !ssl.SSL_get0_peer_certificate(wire->tls))
        return fail(error, "it shows no certificate");
    if (result == 1)
        return 1;
    if (ssl.SSL_get_error(wire->tls, result) == SSL_ERROR_WANT_READ)
        return 0;
    long verdict = ssl.SSL_get_verify_result(wire->tls);
    if (verdict != X509_V_OK)
        return fail(error, "its certificate is refused: %s%s",
                    ssl.X509_verify_cert_error_string(verdict),
                    lacks_anchor(verdict) ? " (SSL_CERT_FILE names the CAs to trust)" : "");
    return fail(error, "%s", openssl_reason());
}

static size_t read_some(struct wire *wire, char *into, size_t room)
{
    if (!wire->tls) {
        ssize_t got = recv(wire->watch.fd, into, room, 0);
        wire->is_dry = got < 0 && errno == EAGAIN;
        wire->has_ended = got <= 0 && !wire->is_dry;
        wire->was_reset |= got < 0 && !wire->is_dry;
        wire->was_cut = wire->has_ended && wire->was_reset;
        return got > 0 ? got : 0;
    }
    /* All connections share one queue, and another's error would pass for this one's. */
    ssl.ERR_clear_error();
    errno = 0;
    int got = ssl.SSL_read(wire->tls, into, (int)room);
    if (got > 0)
        return got;
    int why = ssl.SSL_get_error(wire->tls, got);
    wire->is_dry = why == SSL_ERROR_WANT_READ;
    wire->has_ended = !wire->is_dry;
    wire->was_cut = !wire->is_dry && why != SSL_ERROR_ZERO_RETURN;
    /* After TLS's own last word, a reset has cut nothing off. */
    if (wire->has_ended)
        wire->was_reset = wire->was_cut && (wire->was_reset || (errno && errno != EAGAIN));
    return 0;
}

bool wire_fill(struct wire *wire)
{
    size_t had = wire_waiting(wire);

    if (wire->is_dry || wire->has_ended || had > WIRE_SIZE - RECORD_SIZE)
        return false;
    if (!wire->in && !(wire->in = malloc(WIRE_SIZE)))
        return wire->has_ended = wire->was_cut = wire->was_reset = true;
    memmove(wire->in, wire->in + wire->at, had);
    wire->at = 0;
    wire->end = had;
    while (!wire->is_dry && !wire->has_ended && wire->end <= WIRE_SIZE - RECORD_SIZE)
        wire->end += read_some(wire, wire->in + wire->end, WIRE_SIZE - wire->end);
    return wire->end > had || wire->has_ended;
}

void wire_write(struct wire *wire, const char *bytes, size_t length)
{
    if (wire->is_deaf || !length)
        return;
    if (!wire->tls)
        buffer_add(&wire->out, bytes, length);
    else if (ssl.SSL_write(wire->tls, bytes, (int)length) <= 0) {
        wire->is_deaf = true;
        ssl.ERR_clear_error();
    }
    wire->is_deaf |= wire->out.full;
}

bool wire_flush(struct wire *wire)
{
    if (!wire->out.length)
        return false;
    ssize_t sent = send(wire->watch.fd, wire->out.data + wire->sent, wire->out.length - wire->sent,
                        MSG_NOSIGNAL);
    /* The kernel tells of a reset once, so the next read will look like a close. */
    wire->was_reset |= sent < 0 && errno == ECONNRESET;
    if (sent < 0 && errno != EAGAIN)
        wire->is_deaf = true;
    else if ((wire->sent += sent < 0 ? 0 : sent) < wire->out.length)
        return false;
    wire->out.length = wire->sent = 0;
    return true;
}

void wire_say_goodbye(struct wire *wire)
{
    if (wire->tls && !wire->was_cut && ssl.SSL_shutdown(wire->tls) < 0)
        ssl.ERR_clear_error();
}

void wire_rest(struct wire *wire)
{
    if (!wire->out.length)
        buffer_free(&wire->out);
    if (!wire_waiting(wire)) {
        free(wire->in);
        wire->in = NULL;
        wire->at = wire->end = 0;
    }
}

void wire_close(struct loop *loop, struct wire *wire)
{
    ssl.SSL_free(wire->tls);
    wire->tls = NULL;
    loop_close_watch(loop, &wire->watch);
    wire->out.length = wire->sent = wire->at = wire->end = 0;
    wire->has_ended = wire->is_deaf = true;
    wire_rest(wire);
}
