/* One of a session's two sockets, with or without TLS. Nothing here blocks. */
#pragma once

#include "net/parse/host.h"
#include "net/tls/openssl.h"
#include "util/buffer.h"
#include "util/loop.h"

enum {
    WIRE_SIZE = 128 << 10,
};

struct wire {
    struct watch watch;
    SSL *tls;
    char *in; /* what has been read, decrypted, from `at` to `end` */
    size_t at, end;
    struct buffer out; /* what is to be sent, encrypted, from `sent` on */
    size_t sent;
    bool has_ended; /* nothing more will come */
    bool was_cut;   /* and that was by a reset, or with no word from TLS */
    bool was_reset; /* or failed otherwise; many servers merely close with no word from TLS */
    bool is_deaf;   /* what is written is dropped */
    bool is_dry;    /* a read would find nothing until the loop says so */
};

/* Before the worker is confined. */
int wires_prepare(struct error *error);
/* The slow part of that, which can wait until it is. */
void wires_trust(void);

/* Begin TLS as the target, or towards it. Each returns false on failure. */
bool wire_accept(struct wire *wire, const struct target *target);
bool wire_connect(struct wire *wire, const struct target *target);
/* 1 once the handshake is done, and a server verified. 0 until then. -1 with only the reason. */
int wire_shake(struct wire *wire, struct error *error);

static inline size_t wire_waiting(const struct wire *wire)
{
    return wire->end - wire->at;
}

/* Reads what there is room for. Returns whether anything came, or the end. */
bool wire_fill(struct wire *wire);
/* Takes all. So that little waits, write only while `out` is empty. */
void wire_write(struct wire *wire, const char *bytes, size_t length);
/* Returns whether `out` has become empty. */
bool wire_flush(struct wire *wire);
/* Tells a TLS peer that nothing was cut off. */
void wire_say_goodbye(struct wire *wire);
/* Gives back the buffers' memory, if they are empty. */
void wire_rest(struct wire *wire);
void wire_close(struct loop *loop, struct wire *wire);
