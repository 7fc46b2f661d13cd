/*
 * The one rule for what looks like a secret. It decides what default masks cover, which exported
 * variables sbx-sh withholds, and what the audit log leaves out. A value is secret by its name
 * (DB_PASSWORD), its place (a URL's login, a bearer header) or its form (ghp_..., a private key,
 * random text). No I/O, and the time grows with the length of the text.
 */
#pragma once

#include "util/buffer.h"

/* What a masked file holds in place of a secret. It does not look like one itself. */
#define SECRET_FILLER "masked"

/* The kinds of text differ in where a value without quotes ends. */
enum secret_syntax {
    SYNTAX_SHELL,    /* at a blank */
    SYNTAX_SETTINGS, /* with its line, as in INI, TOML, YAML and JSON */
    SYNTAX_NETRC,    /* the same, and the word after `password` is one */
    SYNTAX_DOTENV,   /* before a comment. Loopback URLs and public names (VITE_*) are let be. */
};

struct found_secret {
    const char *start, *end;
    const char *name; /* of the setting or variable, or NULL */
    size_t name_length;
};

/* Calls `found` for each secret, from the first to the last. They do not overlap. */
void secrets_find(const char *text, enum secret_syntax syntax,
                  void (*found)(void *context, const struct found_secret *secret), void *context);

/* Appends the text, with what `write` appends in place of each secret. */
typedef void secret_writer(void *context, const struct found_secret *secret, struct buffer *out);
void secrets_rewrite(const char *text, enum secret_syntax syntax, secret_writer *write,
                     void *context, struct buffer *out);
/* The same with one filler. */
void secrets_replace(const char *text, enum secret_syntax syntax, const char *filler,
                     struct buffer *out);

/* The same for one argument of a command. `previous` is the one before it, or "". */
void secrets_replace_in_argument(const char *previous, const char *argument, const char *filler,
                                 struct buffer *out);

/* Whether a variable's value is or holds a secret. */
bool looks_secret(const char *name, const char *value);

struct secret_file {
    const char *pattern;
    enum secret_syntax syntax;
};

/* The kind of file that a name stands for. NULL for any other, and for an example (.env.sample). */
const struct secret_file *secret_file_named(const char *name);
/* A text that changes whenever the answers of secret_file_named() do, for a cache of them. */
const char *secret_file_patterns(void);

/* What the rule knows about single names and values. These texts need no final NUL. */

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
