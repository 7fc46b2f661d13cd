/*
 * The CA by which the TLS worker stands in for servers. Each step or box has its own, with name
 * constraints for just its hosts, and the key exists only in the worker's memory.
 */
#pragma once

#include "net/tls/openssl.h"
#include "net/vault.h"
#include "util/buffer.h"

/* Makes it, for the vault's hosts alone, and appends its certificate as PEM. */
int authority_make(const struct vault *vault, struct buffer *pem, struct error *error);
/* Gives a connection a certificate and key for the target's host. */
bool authority_certify(SSL *connection, const struct target *target);
