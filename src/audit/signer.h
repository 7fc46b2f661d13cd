/* The user's Ed25519 key. It lies in the state folder, and is made when it is first wanted. */
#pragma once

#include "util/digest.h"
#include "util/error.h"

struct signature {
    const char *key_id; /* the SHA-256 of the public key in DER */
    const char *base64;
};

int signer_sign(const void *bytes, size_t length, struct signature *signature, struct error *error);
/* In PEM, in the arena, or NULL. */
const char *signer_public_key(struct error *error);
