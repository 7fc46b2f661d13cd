/*
 * Walks through a text word by word. After a secret's name it takes the whole value, as far as a
 * loader might. Every other value is searched like the rest of the text.
 */
#include "secret/secrets.h"

#include "util/words.h"

#include <ctype.h>

#define BLANKS " \t"
#define LINE_ENDS "\r\n"
#define LABEL "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789 " /* of a PEM block */
#define QUOTES "\"'`"
/* What ends a URL, or a piece of random text. */
#define URL_ENDS BLANKS LINE_ENDS QUOTES "<>"
#define FIELD_ENDS URL_ENDS "=:,;&|()[]{}#?\\"

enum {
    SHORTEST_LOGIN_TOKEN = 16, /* a user's name in a URL that is this long may be a token */
    LONGEST_LOGIN = 4096,
    CASE_BIT = 'a' - 'A',
};

struct scanner {
    const char *text, *at;
    enum secret_syntax syntax;
    char open_quote;     /* that the text at `at` lies within, or 0 */
    bool quotes_script;  /* that quote follows -c or eval, so it holds several words */
    bool is_in_comment;  /* of a file */
    const char *url_end; /* of the last URL */
    const char *name;    /* the line's first, in a shell's text the word's; or NULL */
    size_t name_length;
    void (*found)(void *context, const struct found_secret *secret);
    void *context;
};

static bool begins(const char *text, const char *start)
{
    /* This is asked at nearly every character, and the first one mostly decides. */
    if (*start && (*text | CASE_BIT) != (*start | CASE_BIT))
        return false;
    return strncasecmp(text, start, strlen(start)) == 0;
}

static const char *line_end(const char *at)
{
    return at + strcspn(at, LINE_ENDS);
}

static bool is_word_character(char c)
{
    return isalnum((unsigned char)c) || is_in(c, "_.-");
}

static const char *word_end(const char *at)
{
    while (is_word_character(*at))
        at++;
    return at;
}

static bool is_word(const char *start, const char *end, const char *word)
{
    return (size_t)(end - start) == strlen(word) && begins(start, word);
}

/* Returns whether it was a secret. If so, the scan goes on after it. */
static bool report(struct scanner *self, const char *start, const char *end)
{
    if (is_plain_value(start, end - start))
        return false;
    self->found(self->context, &(struct found_secret){start, end, self->name, self->name_length});
    self->at = end;
    return true;
}

/* The closing quote, else the end of the text. Loaders differ on a backslash before it. */
static const char *closing_quote(const char *open)
{
    const char *at = open + 1;

    for (; *at && *at != *open; at++)
        at += *at == '\\' && at[1] && (*open == '"' || !is_in(at[2], LINE_ENDS));
    return at;
}

/* A shell joins strings that touch. */
static const char *shell_word_end(const struct scanner *self, const char *at)
{
    const char *start = at;

    while (*at && !is_in(*at, BLANKS LINE_ENDS ";&|")) {
        if (begins(at, "$("))
            at += strcspn(at, ")" LINE_ENDS);
        if (!*at)
            break;
        if (*at == self->open_quote && at > start && !is_in(at[1], QUOTES "\\"))
            break;
        if (*at == '\\' && at[1] == '"' && self->open_quote)
            at = strchrnul(at + 2, '"');
        else if (is_in(*at, QUOTES))
            at = closing_quote(at);
        else if (*at == '\\')
            at++;
        at += *at != '\0';
    }
    return at;
}

/* Lines that are indented beyond the name's own go on with a value in INI and YAML. */
static const char *continued_end(const struct scanner *self, const char *end)
{
    const char *line = self->name;

    while (line > self->text && is_in(line[-1], BLANKS))
        line--;
    if (line > self->text && !is_in(line[-1], LINE_ENDS))
        return end;
    for (const char *next; *(next = end + strspn(end, LINE_ENDS)); end = line_end(next))
        if (after_blanks(next) - next <= self->name - line)
            break;
    return end;
}

static const char *bare_value_end(const struct scanner *self, const char *at)
{
    const char *end = at;

    for (; *at && !is_in(*at, LINE_ENDS) && *at != self->open_quote; at++) {
        if (*at == '#' && is_in(at[-1], BLANKS) && self->syntax == SYNTAX_DOTENV)
            return end;
        if (*at == '\\' && at[1])
            at += begins(at + 1, "\r\n") ? 2 : 1;
        if (!is_in(*at, BLANKS))
            end = at + 1;
    }
    if (self->syntax != SYNTAX_SETTINGS || self->open_quote)
        return end;
    const char *continued = continued_end(self, at);
    return continued > at ? continued : end;
}

static const char *quoted_value_end(const struct scanner *self, const char *at)
{
    const char *end = closing_quote(at);

    if (at[1] == *at && at[2] == *at) {
        const char three[] = {*at, *at, *at, '\0'};
        end = strstr(at + 3, three);
        return end ? end + 3 : at + strlen(at);
    }
    if (!*end)
        return end;
    const char *rest = after_blanks(++end);
    if (!*rest || is_in(*rest, LINE_ENDS "#;,}]"))
        return end;
    return bare_value_end(self, end);
}

/* `is_quoted`: the name lies in a quoted argument, as in -H 'Cookie: a b', or in JSON. */
static const char *value_end(const struct scanner *self, const char *value, bool is_quoted)
{
    if (self->syntax == SYNTAX_SHELL && !is_quoted)
        return shell_word_end(self, value);
    if (is_in(*value, QUOTES) && *value != self->open_quote)
        return quoted_value_end(self, value);
    return bare_value_end(self, value);
}

/* Takes off the quotes of a value that is one string. */
static void unquote(const char **start, const char **end)
{
    if (*end - *start >= 2 && is_in(**start, QUOTES) && closing_quote(*start) == *end - 1) {
        ++*start;
        --*end;
    }
}

/* Of the part of a URL between :// and the path. */
static bool is_loopback(const char *authority)
{
    static const char *const hosts[] = {"localhost", "127.0.0.1", "[::1]", "0.0.0.0"};
    size_t length = strcspn(authority, URL_ENDS "/?#");
    const char *login_end = memrchr(authority, '@', length);
    const char *host = login_end ? login_end + 1 : authority;

    for (size_t i = 0; i < COUNT(hosts); i++) {
        if (!begins(host, hosts[i]))
            continue;
        const char *port = host + strlen(hosts[i]);
        return port + strspn(port, ":0123456789") == authority + length;
    }
    return false;
}

static bool is_loopback_url(const char *start, const char *end)
{
    const char *at = start;

    /* The scheme may be one like jdbc:postgresql or mysql+pymysql. */
    while (at < end && !begins(at, "://") && (isalnum((unsigned char)*at) || is_in(*at, ":+")))
        at++;
    return begins(at, "://") && at + strcspn(at, URL_ENDS) >= end && is_loopback(at + 3);
}

/* Passes over a dotenv file's value that is let be. Returns whether it did. */
static bool skip_public_value(struct scanner *self, const char *value)
{
    if (line_end(value)[-1] == '\\')
        return false;
    const char *start = value, *end = value_end(self, value, false), *after = end;
    unquote(&start, &end);
    /* A quote that is never closed must not take the rest of the file with it. */
    bool is_one_value = start > value || line_end(value) >= end;
    if (!is_one_value ||
        (!is_public_name(self->name, self->name_length) && !is_loopback_url(start, end)))
        return false;
    self->at = after;
    return true;
}

static const char *after_scheme(const char *value)
{
    static const char *const schemes[] = {"Bearer ", "Basic ", "token "};

    for (size_t i = 0; i < COUNT(schemes); i++)
        if (begins(value, schemes[i]))
            return after_blanks(value + strlen(schemes[i]));
    return value;
}

static bool take_value(struct scanner *self, const char *value, bool is_quoted)
{
    /* In a query the next setting follows at once. */
    bool is_in_query = value < self->url_end && !is_in(*value, QUOTES);
    const char *after =
        is_in_query ? value + strcspn(value, URL_ENDS "&") : value_end(self, value, is_quoted);
    const char *start = value, *end = after;

    unquote(&start, &end);
    if (!report(self, start, end))
        return false;
    self->at = after;
    return true;
}

/* Where the value starts if the word is a name, as in NAME=, "name": and Name: . Else NULL. */
static const char *value_after(const struct scanner *self, const char *start, const char *end)
{
    const char *quote = end + (*end == '\\');
    bool is_quoted = is_in(*quote, QUOTES) &&
                     (*quote == self->open_quote || (start > self->text && *quote == start[-1]));
    const char *sign = is_quoted ? quote + 1 : end;

    if (self->syntax != SYNTAX_SHELL)
        sign = after_blanks(sign);
    /* A Makefile that includes the file may use := and ?=, and a shell ${NAME:=value}. */
    if (is_in(*sign, ":?+") && sign[1] == '=')
        sign++;
    /* Yarn 1 writes "name" "value". */
    if (self->syntax == SYNTAX_SETTINGS && *sign == '"' && is_in(sign[-1], BLANKS))
        return sign;
    if (*sign == '=')
        return self->syntax == SYNTAX_SHELL ? sign + 1 : after_blanks(sign + 1);
    /* A script called auth:test is no setting, but the header X-Api-Key:abc is one. */
    bool is_header = begins(start, "X-") || is_word(start, end, "Authorization") ||
                     is_word(start, end, "Cookie") || is_word(start, end, "Private-Token") ||
                     is_word(start, end, "apikey") || is_word(start, end, "api-key");
    if (*sign == ':' && (is_quoted || is_header || is_in(sign[1], BLANKS)))
        return after_blanks(sign + 1);
    return NULL;
}

/* PWD is a shell's current folder, and the password in a connection string. */
static bool names_secret(const struct scanner *self, const char *start, const char *end)
{
    if (is_word(start, end, "pwd"))
        return start > self->text && start[-1] == ';';
    return is_secret_name(start, end - start);
}

/* As in `# Get your API key: https://...` or `# Make a secret: openssl rand`. */
static bool is_advice(const struct scanner *self, const char *start, const char *end,
                      const char *value)
{
    if (!self->is_in_comment || *end != ':')
        return false;
    bool is_credential = is_word(start, end, "key") || is_word(start, end, "keys") ||
                         is_word(start, end, "token") || is_word(start, end, "secret");
    /* After other names, such as `webhook`, the URL itself may be the secret. */
    return (is_credential && begins(value, "https://")) ||
           begins(value + (*value == '`'), "openssl ");
}

/* Such as Symfony's MAILER_DSN=null://null. It is searched as any URL is. */
static bool is_dsn_without_login(const char *start, const char *end, const char *value)
{
    const char *url = value + is_in(*value, QUOTES);

    if (end - start < 3 || !is_word(end - 3, end, "DSN") || !begins(word_end(url), "://"))
        return false;
    return url[strcspn(url, BLANKS LINE_ENDS "@=")] != '@';
}

static bool take_assignment(struct scanner *self, const char *start, const char *end)
{
    const char *value = value_after(self, start, end);

    if (!value)
        return false;
    bool is_first = !self->name;
    bool is_secret = names_secret(self, start, end) && !is_advice(self, start, end, value) &&
                     !is_dsn_without_login(start, end, value);
    bool opens_quote = start > self->text && start[-1] == self->open_quote;
    /* That quote was the name's own. */
    if (*end == self->open_quote) {
        self->open_quote = 0;
        opens_quote = false;
    }
    if (is_first) {
        self->name = start;
        self->name_length = end - start;
    }
    self->at = value;
    if (is_first && self->syntax == SYNTAX_DOTENV && skip_public_value(self, value))
        return true;
    const char *bare = value + is_in(*value, QUOTES);
    bool is_json = *end == '"' || *end == '\\';
    if (is_secret)
        take_value(self, after_scheme(value), is_json || (opens_quote && !self->quotes_script));
    else if (is_long_hexadecimal(bare, word_end(bare) - bare) &&
             !is_digest_name(start, end - start) && !begins(start, "sha"))
        report(self, bare, word_end(bare));
    return true;
}

/* Such as curl's -u or -sSu, which may be followed by USER:PASSWORD. */
static bool is_login_option(const char *start, const char *end)
{
    if (end - start >= 2 && *start == '-' && start[1] != '-')
        return end[-1] == 'u' || is_word(start, end, "-U");
    return is_word(start, end, "--user") || is_word(start, end, "--proxy-user");
}

/* A user and a group, as in docker's -u 1000:1000, are no login. */
static const char *password_in_login(const char *login)
{
    const char *colon = login + strcspn(login, BLANKS LINE_ENDS ":");

    return *colon == ':' && colon[1] != '/' && !isdigit((unsigned char)*login) ? colon + 1 : NULL;
}

/* Go's programs write a long option with one dash. */
static bool is_secret_option(const char *start, const char *end)
{
    return *start == '-' && !begins(start, "--no-") && is_secret_name(start, end - start);
}

/* A secret that follows a word after a blank, or after the = of a login option. */
static bool take_next_word(struct scanner *self, const char *start, const char *end)
{
    const char *next = *end == '=' ? end + 1 : after_blanks(end);

    if (self->syntax == SYNTAX_NETRC && is_word(start, end, "password")) {
        next += strspn(next, BLANKS LINE_ENDS);
        return report(self, next,
                      *next == '"' ? quoted_value_end(self, next)
                                   : next + strcspn(next, BLANKS LINE_ENDS));
    }
    if (next == end || *next == '-')
        return false;
    if (after_prefix(start, "Bearer "))
        return report(self, next, next + strcspn(next, URL_ENDS));
    if (is_login_option(start, end) && password_in_login(next)) {
        const char *login_end = shell_word_end(self, next), *password = password_in_login(next);
        unquote(&next, &login_end);
        return password < login_end && report(self, password, login_end);
    }
    if (!is_secret_option(start, end))
        return false;
    const char *value = next, *after = shell_word_end(self, next);
    unquote(&value, &after);
    return report(self, value, after);
}

/* The @ that ends a URL's login, or NULL. People leave a / or # in a password unescaped. */
static const char *login_end(const struct scanner *self, const char *authority)
{
    /* A password may hold an apostrophe, which URL encoders leave as it is. */
    size_t length =
        strcspn(authority, self->open_quote == '\'' ? URL_ENDS "/?#" : BLANKS LINE_ENDS "\"`/?#");
    size_t rest = self->url_end - authority;
    const char *at = memrchr(authority, '@', length), *colon = memchr(authority, ':', length);

    if (at || !colon || *authority == '[' || colon[1] == '$' ||
        colon + 1 + strspn(colon + 1, "0123456789") == authority + length)
        return at;
    at = memrchr(authority, '@', rest < LONGEST_LOGIN ? rest : LONGEST_LOGIN);
    return at && at > colon ? at : NULL;
}

static void take_url(struct scanner *self)
{
    const char *user = self->at + strlen("://");

    if (user > self->url_end)
        self->url_end = user + strcspn(user, URL_ENDS);
    self->at = user;
    const char *end = login_end(self, user);
    if (!end)
        return;
    if (end > self->url_end)
        self->url_end = end + strcspn(end, URL_ENDS);
    const char *colon = memchr(user, ':', end - user) ?: end;
    if (colon - user >= SHORTEST_LOGIN_TOKEN && *user != '$')
        report(self, user, colon);
    if (colon < end)
        report(self, colon + 1, end);
    self->at = end;
}

/* From -----BEGIN to the end of the line that closes the block. */
static bool take_pem_block(struct scanner *self)
{
    const char *label = self->at + strlen("-----BEGIN ");
    size_t length = strspn(label, LABEL);
    const char *body = label + length + strspn(label + length, "-");
    const char *end = strstr(body, "-----") ?: body + strlen(body);
    bool is_closed = begins(end, "-----END ");

    if (is_closed) {
        end += strlen("-----") + strspn(end + strlen("-----"), LABEL);
        end += strspn(end, "-");
    }
    if (memmem(label, length, "PRIVATE KEY", strlen("PRIVATE KEY")))
        return report(self, self->at, end);
    /* A certificate is random text too, and public. */
    if (is_closed)
        self->at = end;
    return is_closed;
}

static bool take_random_text(struct scanner *self)
{
    const char *start = self->at;
    bool is_in_url = start < self->url_end;

    if (start > self->text && !is_in(start[-1], is_in_url ? FIELD_ENDS "/" : FIELD_ENDS))
        return false;
    const char *end = start + strcspn(start, is_in_url ? FIELD_ENDS "/" : FIELD_ENDS);
    const char *padded = end + strspn(end, "=");
    /* Base64 may end in =, and a name is followed by one. */
    return (padded == end || !is_word_character(*padded)) && is_random_text(start, end - start) &&
           report(self, start, padded);
}

/* Go's drivers write USER:PASSWORD@tcp(HOST). */
static bool take_go_login(struct scanner *self, const char *end)
{
    const char *at = *end == ':' ? end + 1 + strcspn(end + 1, URL_ENDS ":@") : end;

    return at > end && begins(at, "@tcp(") && report(self, end + 1, at);
}

static void take_word(struct scanner *self)
{
    const char *start = self->at, *end = word_end(start);

    if (take_random_text(self))
        return;
    if (*end != '=' && is_known_token(start, end - start) && report(self, start, end))
        return;
    if (*end == '=' && is_login_option(start, end) && take_next_word(self, start, end))
        return;
    if (take_go_login(self, end) || take_assignment(self, start, end))
        return;
    if (!take_next_word(self, start, end))
        self->at = end;
}

/* Whether a shell runs what follows this word: -c, -lc or eval. */
static bool precedes_script(const char *start, const char *end)
{
    return is_word(start, end, "eval") ||
           (end - start >= 2 && *start == '-' && start[1] != '-' && end[-1] == 'c');
}

static void note_quote(struct scanner *self)
{
    const char *end = self->at - (self->at > self->text), *start = end;

    if (self->open_quote) {
        if (self->open_quote == *self->at)
            self->open_quote = 0;
        return;
    }
    /* An apostrophe in a word opens nothing. */
    if (self->at > self->text && isalnum((unsigned char)self->at[-1]))
        return;
    while (start > self->text && is_word_character(start[-1]))
        start--;
    self->open_quote = *self->at;
    self->quotes_script = precedes_script(start, end);
}

static void take_punctuation(struct scanner *self)
{
    if (is_in(*self->at, QUOTES))
        note_quote(self);
    if (*self->at == '#' && !self->name && self->syntax != SYNTAX_SHELL)
        self->is_in_comment = true;
    if (is_in(*self->at, LINE_ENDS)) {
        self->open_quote = 0;
        self->is_in_comment = false;
    }
    if (is_in(*self->at, self->syntax == SYNTAX_SHELL ? BLANKS LINE_ENDS : LINE_ENDS))
        self->name = NULL;
    self->at += *self->at == '\\' && is_in(self->at[1], QUOTES) ? 2 : 1;
}

void secrets_find(const char *text, enum secret_syntax syntax,
                  void (*found)(void *context, const struct found_secret *secret), void *context)
{
    struct scanner self = {
        text, text, .url_end = text, .syntax = syntax, .found = found, .context = context};

    while (*self.at) {
        if (begins(self.at, "-----BEGIN ") && take_pem_block(&self))
            continue;
        if (begins(self.at, "://"))
            take_url(&self);
        else if (is_word_character(*self.at))
            take_word(&self);
        else
            take_punctuation(&self);
    }
}

struct rewriting {
    const char *copied;
    secret_writer *write;
    void *context;
    struct buffer *out;
};

static void rewrite_one(void *context, const struct found_secret *secret)
{
    struct rewriting *self = context;

    buffer_add(self->out, self->copied, secret->start - self->copied);
    self->write(self->context, secret, self->out);
    self->copied = secret->end;
}

void secrets_rewrite(const char *text, enum secret_syntax syntax, secret_writer *write,
                     void *context, struct buffer *out)
{
    struct rewriting self = {text, write, context, out};

    secrets_find(text, syntax, rewrite_one, &self);
    buffer_add_string(out, self.copied);
}

static void write_filler(void *filler, const struct found_secret *secret, struct buffer *out)
{
    (void)secret;
    buffer_add_string(out, filler);
}

void secrets_replace(const char *text, enum secret_syntax syntax, const char *filler,
                     struct buffer *out)
{
    secrets_rewrite(text, syntax, write_filler, (void *)filler, out);
}

void secrets_replace_in_argument(const char *previous, const char *argument, const char *filler,
                                 struct buffer *out)
{
    const char *end = previous + strlen(previous);
    const char *password = is_login_option(previous, end) ? password_in_login(argument) : NULL;

    if (is_secret_option(previous, end) && word_end(previous) == end && *argument != '-')
        password = argument;
    if (password && !is_plain_value(password, strlen(password))) {
        buffer_add(out, argument, password - argument);
        buffer_add_string(out, filler);
        return;
    }
    /* In env's NAME=a b, or curl's -H 'Name: a b', the value is the rest of the argument. */
    bool is_setting = is_in(*word_end(argument), "=:") && !precedes_script(previous, end);
    secrets_replace(argument, is_setting ? SYNTAX_SETTINGS : SYNTAX_SHELL, filler, out);
}

static void note_found(void *has_found, const struct found_secret *secret)
{
    (void)secret;
    *(bool *)has_found = true;
}

bool looks_secret(const char *name, const char *value)
{
    size_t name_length = strlen(name), length = strlen(value);
    bool has_found = false;

    if (is_secret_name(name, name_length) && !is_plain_value(value, length))
        return true;
    if (is_long_hexadecimal(value, length))
        return !is_digest_name(name, name_length);
    secrets_find(value, SYNTAX_SHELL, note_found, &has_found);
    return has_found;
}
