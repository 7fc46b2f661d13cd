/* Lists of trusted certificates: PEM bundles and Java's key stores. No I/O. */
#pragma once

#include "util/buffer.h"

/* Appends the certificates of a PEM text, and nothing else that it holds, such as a key. */
void certificates_copy(const char *pem, struct buffer *out);

/*
 * Fills an empty buffer with a Java key store that trusts what `store` does, and those in `pem`.
 * `store` is JKS, or PKCS #12 with no password. If it yields nothing, `fallback` stands in for it.
 */
void certificates_for_java(const void *store, size_t length, const char *fallback, const char *pem,
                           struct buffer *out);
