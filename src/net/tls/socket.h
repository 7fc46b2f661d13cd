/* A non-blocking socket with buffers for input and output, and with TLS once that is begun. */
#pragma once

#include "net/parse/host.h"
#include "net/tls/openssl.h"
#include "util/buffer.h"
#include "util/loop.h"

enum {
    TLS_SOCKET_BUFFER = 128 << 10,
};

struct tls_socket {
    struct watch watch;
    struct session *session; /* its owner */
    SSL *tls;
    char *in; /* what has been read, decrypted, from `at` to `end` */
    size_t at, end;
    struct buffer out; /* what is to be sent, encrypted, from `sent` on */
    size_t sent;
    bool has_ended;     /* nothing more will come */
    bool was_cut;       /* and that was by a reset, or with no word from TLS */
    bool was_reset;     /* or failed otherwise; many servers merely close with no word from TLS */
    bool is_unwritable; /* what is written is dropped */
    bool would_block;   /* a read would find nothing until the loop says so */
};

/* Before the worker is confined. */
int tls_socket_init(struct error *error);
/* The slow part of that, which can wait until it is. */
void tls_socket_load_anchors(void);

/* Begin TLS as the target, or towards it. Each returns false on failure. */
bool tls_socket_accept(struct tls_socket *self, const struct target *target);
bool tls_socket_connect(struct tls_socket *self, const struct target *target);
/* 1 once the handshake is done, and a server verified. 0 until then. -1 with only the reason. */
int tls_socket_handshake(struct tls_socket *self, struct error *error);

static inline size_t tls_socket_waiting(const struct tls_socket *self)
{
    return self->end - self->at;
}

/* Reads what there is room for. Returns whether anything came, or the end. */
bool tls_socket_fill(struct tls_socket *self);
/* Takes all. So that little waits, write only while `out` is empty. */
void tls_socket_write(struct tls_socket *self, const char *bytes, size_t length);
/* Returns whether `out` has become empty. */
bool tls_socket_flush(struct tls_socket *self);
/* Tells a TLS peer that nothing was cut off. */
void tls_socket_send_close_notify(struct tls_socket *self);
/* Gives back the buffers' memory, if they are empty. */
void tls_socket_trim(struct tls_socket *self);
void tls_socket_close(struct loop *loop, struct tls_socket *self);
