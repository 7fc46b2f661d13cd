/* The CAs that the host trusts, by which the TLS worker judges servers. */
#pragma once

#include "net/tls/openssl.h"

/* Reads SSL_CERT_FILE and SSL_CERT_DIR, or OpenSSL's own, before a step can change any of it. */
int anchors_read(struct error *error);
/* Parses what was read. That is slow, so it comes later, and needs no file. */
void anchors_install(SSL_CTX *context);
