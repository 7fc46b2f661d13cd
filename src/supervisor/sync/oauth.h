/* The OAuth tokens in a login file of JSON. Each call parses in a confined child. */
#pragma once

#include "util/buffer.h"

/*
 * Gives the login with the tokens of a server's `response` (RFC 6749, section 6). Returns -1 and
 * errno: EBADMSG unless `request` can only be read as a refresh of a token that the login has.
 * If it asks for less than the login can do, `for_host` takes only the refresh token.
 */
int oauth_refresh(const struct buffer *login, const char *request, const char *response,
                  struct buffer *for_host, struct buffer *for_step);

/* Whether `login` has each token and key that `other` has, in the same place. False if unknown. */
bool oauth_has_tokens_of(const struct buffer *login, const struct buffer *other);
