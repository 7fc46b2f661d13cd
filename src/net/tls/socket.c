#include "net/tls/socket.h"

#include "net/tls/authority.h"
#include "util/dir.h"
#include "util/fd.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

enum {
    RECORD_SIZE = 16384,
    READ_AHEAD = 64 << 10,
    ANCHORS_MAX = 64 << 20,
    HASH_DIGITS = 8,
};

static const unsigned char protocols[] = "\x08http/1.1";
static SSL_CTX *as_server, *as_client;
static BIO_METHOD *collecting;
static struct buffer anchors = {.limit = ANCHORS_MAX}; /* the CAs that the host trusts, as PEM */

/* As `openssl rehash` names them. OpenSSL trusts no other file of a folder. */
static bool is_hashed(const char *name)
{
    const char *rest = name + strspn(name, "0123456789abcdef");

    return rest == name + HASH_DIGITS && *rest++ == '.' && *rest &&
           !rest[strspn(rest, "0123456789")];
}

static void read_folder(const char *path)
{
    OWNED_DIR dir = dir_open(path);

    dir_each (entry, dir) {
        BUFFER(one, ANCHORS_MAX);
        /* Most are in the bundle too. */
        if (is_hashed(entry->d_name) && file_read(dir->fd, entry->d_name, &one) == 0 &&
            !strstr(buffer_string(&anchors), buffer_string(&one)))
            buffer_format(&anchors, "\n%s", buffer_string(&one));
    }
}

/* Reads SSL_CERT_FILE and SSL_CERT_DIR, or OpenSSL's own, before a step can change any of it. */
static int read_anchors(struct error *error)
{
    const char *file = getenv("SSL_CERT_FILE"), *folders = getenv("SSL_CERT_DIR");
    char *rest = arena_string(folders ?: ssl.X509_get_default_cert_dir());

    if (file_read(AT_FDCWD, file ?: ssl.X509_get_default_cert_file(), &anchors) < 0 && file)
        return fail_errno(error, "cannot read %s, which SSL_CERT_FILE names", file);
    for (const char *folder; (folder = strsep(&rest, ":"));)
        read_folder(folder);
    if (!memmem(buffer_string(&anchors), anchors.length, "CERTIFICATE-----", 16))
        return fail(error, "this machine trusts no CA, so no server could be verified (install "
                           "ca-certificates, or set SSL_CERT_FILE)");
    return 0;
}

/* Records are collected, so that a write never waits, and many leave in one call. */
static int collect(BIO *sink, const char *bytes, int length)
{
    struct tls_socket *self = ssl.BIO_get_data(sink);

    if (!self->is_unwritable)
        buffer_add(&self->out, bytes, length);
    return self->out.full ? -1 : length;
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

int tls_socket_init(struct error *error)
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
    return read_anchors(error);
}

void tls_socket_load_anchors(void)
{
    const char *at = buffer_string(&anchors), *end = at + anchors.length;

    /* One at a time, so that a bad one costs no other. */
    for (const char *next; at < end; at = next) {
        next = memmem(at + 1, end - at - 1, "-----BEGIN ", 11) ?: end;
        BIO *source = ssl.BIO_new_mem_buf(at, (int)(next - at));
        X509 *anchor = source ? ssl.PEM_read_bio_X509_AUX(source, NULL, NULL, (char[]){""}) : NULL;
        if (anchor)
            ssl.X509_STORE_add_cert(ssl.SSL_CTX_get_cert_store(as_client), anchor);
        ssl.X509_free(anchor);
        ssl.BIO_free(source);
    }
    ssl.ERR_clear_error();
    buffer_free(&anchors);
}

static bool begin(struct tls_socket *self, SSL_CTX *context)
{
    BIO *source, *sink;

    if (!(self->tls = ssl.SSL_new(context)) ||
        !(source = ssl.BIO_new_socket(self->watch.fd, BIO_NOCLOSE)))
        return false;
    ssl.SSL_set0_rbio(self->tls, source);
    if (!(sink = ssl.BIO_new(collecting)))
        return false;
    ssl.BIO_set_data(sink, self);
    ssl.BIO_set_init(sink, 1);
    ssl.SSL_set0_wbio(self->tls, sink);
    return true;
}

bool tls_socket_accept(struct tls_socket *self, const struct target *target)
{
    if (!begin(self, as_server))
        return false;
    ssl.SSL_set_accept_state(self->tls);
    return authority_certify(self->tls, target);
}

bool tls_socket_connect(struct tls_socket *self, const struct target *target)
{
    size_t skipped = address_is_v4(&target->address) ? ADDRESS_V4_OFFSET / 8 : 0;

    if (!begin(self, as_client))
        return false;
    ssl.SSL_set_connect_state(self->tls);

    X509_VERIFY_PARAM *check = ssl.SSL_get0_param(self->tls);
    /* As curl does: whatever the host's store holds is an anchor, self-signed or not. */
    ssl.X509_VERIFY_PARAM_set_flags(check, X509_V_FLAG_PARTIAL_CHAIN);
    ssl.X509_VERIFY_PARAM_set_hostflags(check, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    if (!*target->name)
        return ssl.X509_VERIFY_PARAM_set1_ip(check, target->address.bytes + skipped,
                                             sizeof target->address - skipped);
    return ssl.X509_VERIFY_PARAM_set1_host(check, target->name, 0) &&
           ssl.SSL_ctrl(self->tls, SSL_CTRL_SET_TLSEXT_HOSTNAME, TLSEXT_NAMETYPE_host_name,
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

int tls_socket_handshake(struct tls_socket *self, struct error *error)
{
    ssl.ERR_clear_error();
    int result = ssl.SSL_do_handshake(self->tls);

    self->would_block = result != 1;
    /* OpenSSL verifies a certificate only if one came. */
    if (result == 1 && !ssl.SSL_is_server(self->tls) && !ssl.SSL_get0_peer_certificate(self->tls))
        return fail(error, "it shows no certificate");
    if (result == 1)
        return 1;
    if (ssl.SSL_get_error(self->tls, result) == SSL_ERROR_WANT_READ)
        return 0;
    long verdict = ssl.SSL_get_verify_result(self->tls);
    if (verdict != X509_V_OK)
        return fail(error, "its certificate is refused: %s%s",
                    ssl.X509_verify_cert_error_string(verdict),
                    lacks_anchor(verdict) ? " (SSL_CERT_FILE names the CAs to trust)" : "");
    return fail(error, "%s", openssl_reason());
}

static size_t read_some(struct tls_socket *self, char *into, size_t room)
{
    if (!self->tls) {
        ssize_t got = recv(self->watch.fd, into, room, 0);
        self->would_block = got < 0 && errno == EAGAIN;
        self->has_ended = got <= 0 && !self->would_block;
        self->was_reset |= got < 0 && !self->would_block;
        self->was_cut = self->has_ended && self->was_reset;
        return got > 0 ? got : 0;
    }
    /* All connections share one queue, and another's error would pass for this one's. */
    ssl.ERR_clear_error();
    errno = 0;
    int got = ssl.SSL_read(self->tls, into, (int)room);
    if (got > 0)
        return got;
    int why = ssl.SSL_get_error(self->tls, got);
    self->would_block = why == SSL_ERROR_WANT_READ;
    self->has_ended = !self->would_block;
    self->was_cut = !self->would_block && why != SSL_ERROR_ZERO_RETURN;
    /* After TLS's own last word, a reset has cut nothing off. */
    if (self->has_ended)
        self->was_reset = self->was_cut && (self->was_reset || (errno && errno != EAGAIN));
    return 0;
}

bool tls_socket_fill(struct tls_socket *self)
{
    size_t had = tls_socket_waiting(self);

    if (self->would_block || self->has_ended || had > TLS_SOCKET_BUFFER - RECORD_SIZE)
        return false;
    if (!self->in && !(self->in = malloc(TLS_SOCKET_BUFFER)))
        return self->has_ended = self->was_cut = self->was_reset = true;
    memmove(self->in, self->in + self->at, had);
    self->at = 0;
    self->end = had;
    while (!self->would_block && !self->has_ended && self->end <= TLS_SOCKET_BUFFER - RECORD_SIZE)
        self->end += read_some(self, self->in + self->end, TLS_SOCKET_BUFFER - self->end);
    return self->end > had || self->has_ended;
}

void tls_socket_write(struct tls_socket *self, const char *bytes, size_t length)
{
    if (self->is_unwritable || !length)
        return;
    if (!self->tls)
        buffer_add(&self->out, bytes, length);
    else if (ssl.SSL_write(self->tls, bytes, (int)length) <= 0) {
        self->is_unwritable = true;
        ssl.ERR_clear_error();
    }
    self->is_unwritable |= self->out.full;
}

bool tls_socket_flush(struct tls_socket *self)
{
    if (!self->out.length)
        return false;
    ssize_t sent = send(self->watch.fd, self->out.data + self->sent, self->out.length - self->sent,
                        MSG_NOSIGNAL);
    /* The kernel tells of a reset once, so the next read will look like a close. */
    self->was_reset |= sent < 0 && errno == ECONNRESET;
    if (sent < 0 && errno != EAGAIN)
        self->is_unwritable = true;
    else if ((self->sent += sent < 0 ? 0 : sent) < self->out.length)
        return false;
    self->out.length = self->sent = 0;
    return true;
}

void tls_socket_send_close_notify(struct tls_socket *self)
{
    if (self->tls && !self->was_cut && ssl.SSL_shutdown(self->tls) < 0)
        ssl.ERR_clear_error();
}

void tls_socket_trim(struct tls_socket *self)
{
    if (!self->out.length)
        buffer_free(&self->out);
    if (!tls_socket_waiting(self)) {
        free(self->in);
        self->in = NULL;
        self->at = self->end = 0;
    }
}

void tls_socket_close(struct loop *loop, struct tls_socket *self)
{
    ssl.SSL_free(self->tls);
    self->tls = NULL;
    loop_close_watch(loop, &self->watch);
    self->out.length = self->sent = self->at = self->end = 0;
    self->has_ended = self->is_unwritable = true;
    tls_socket_trim(self);
}
