/* What the rule in secrets.h knows about single names and values. No text needs a final NUL. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Such as DB_PASSWORD, apiKey or //registry/:_authToken, but not PASSWORD_MIN_LENGTH. */
bool is_secret_name(const char *name, size_t length);
/* A name whose value a bundler gives to every visitor of the site, such as VITE_API_KEY. */
bool is_public_name(const char *name, size_t length);
/* A name under which long hexadecimal text is ordinary, such as GIT_COMMIT. */
bool is_digest_name(const char *name, size_t length);

/* No secret under any name: nothing, a yes or no, a file's path, or a reference like ${TOKEN}. */
bool is_plain_value(const char *value, size_t length);
/* Whether it begins as the tokens of a well-known service do, and goes on like one. */
bool is_known_token(const char *word, size_t length);
/* Long base64 that reads like no words. */
bool is_random_text(const char *word, size_t length);
bool is_long_hexadecimal(const char *word, size_t length);
