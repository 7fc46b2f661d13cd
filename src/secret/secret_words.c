/* What marks a single name, value or file name as a secret's. See secrets.h. */
#include "secret/secrets.h"

#include "util/words.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdint.h>

enum {
    LONGEST_NAME = 100, /* of a longer one, only the end counts */
    LONGEST_PLAIN = 256,
    SHORTEST_TOKEN = 16, /* after a known prefix */
    SHORTEST_RANDOM = 24,
    SHORTEST_HEXADECIMAL = 32,
    WALLET_KEY_DIGITS = 64,
};

enum character_class {
    DIGIT = 1,
    UPPER = 2,
    LOWER = 4,
};

/* Patterns for names are matched against _WORD_WORD_, so a word at either end is a word too. */
static const char secret_names[] =
    "*TOKEN_* *_TOKENS_* *SECRET* *PASSW* *PASSPHRASE* *PASS_* _?*_PWD_* *_PW_* *_PSW_* "
    "*TOKEN[0-9]* *_KEY[0-9]* *MNEMONIC* *_PAT_* *KEY_* *_KEYS_* *CREDENTIAL* *_CREDS_* *AUTH_* "
    "*AUTHORIZ* *COOKIE* *SESSION_ *SESSION_ID_ *_DSN_* *WEBHOOK* *_JWT_* *_OTP_* *_BEARER_* "
    "*_SALT_* *_PEPPER_* *_SIG_ *_SIGNATURE_ *_PIN_ *_SEED_PHRASE_* *_CONNECTION_STRING* "
    "*PASSCODE*";

/* No other word makes these ordinary. Whoever has a webhook's URL can use it. */
static const char sure_names[] = "*WEBHOOK*_UR[IL]_ *SECRET_ *PASSWORD_ *_API_KEY_";

/* A name that ends in one of these tells something about a secret, and is none. */
static const char attributes[] =
    "ALG ALGO ALGORITHM ARN AUDIENCE BACKEND BROKER CALLBACK DAYS DIGITS DIR DOMAIN DRIVER "
    "DURATION ENABLED ENDPOINT EXP EXPIRATION EXPIRE EXPIRES EXPIRY FACTOR FILE GUARD HELPER HOST "
    "HOURS IN ISSUER LENGTH LIFETIME LIMIT MECHANISM METHOD MINUTES MODE MODEL MS NAME PATH PORT "
    "PREFIX PROVIDER REDIRECT REGION RETRIES ROUNDS SAMESITE SCOPE SCOPES SECONDS SIZE SOURCE "
    "STDIN STRATEGY TIME TIMEOUT TTL TYPE URI URL USER USERNAME VALIDITY";

static const char ordinary_names[] =
    "*_MAX_* *MAX_TOKEN* _JOBSERVER_AUTH_ *_MIN_* *_PUBLIC_KEY_ *BYPASS_ _CACHE_KEY* *_CLIENT_ID_ "
    "*_COOKIE_AGE_ *_EXPIRES_AT_";

static const char public_names[] =
    "_VITE_* _NEXT_PUBLIC_* _NUXT_PUBLIC_* _EXPO_PUBLIC_* _PUBLIC_* _REACT_APP_* _VUE_APP_* "
    "_NG_APP_* _GATSBY_* _STORYBOOK_* *_PUBLISHABLE_* *_PUBLIC_KEY_";

static const char digest_names[] =
    "*_SHA* *COMMIT* *HASH* *DIGEST* *SUM_* *_MD5_* *_REV* *_REF_* *_HEAD_* *_ID_* *_UUID_* "
    "*_TAG_* *_VERSION_* *_RELEASE_* *_ADDRESS_*";

static const char *const token_prefixes =
    "ghp_ gho_ ghs_ ghu_ ghr_ github_pat_ glpat- sk- sk_live_ sk_test_ rk_live_ whsec_ xoxb- xoxp- "
    "xapp- AKIA ASIA AIza npm_ pypi- hf_ eyJ ya29. SG. dckr_pat_ AGE-SECRET-KEY- sb_secret_ sbp_";

static const char plain_values[] = "true false yes no on off 0 1 null none " SECRET_FILLER;

typedef char name_words[2 * LONGEST_NAME + 3];

/* Turns npmAuthToken or x-api-key into _NPM_AUTH_TOKEN_ or _X_API_KEY_. */
static void split_words(const char *name, size_t length, name_words words)
{
    size_t at = length > LONGEST_NAME ? length - LONGEST_NAME : 0;
    char *end = words;

    *end++ = '_';
    for (; at < length; at++) {
        unsigned char c = (unsigned char)name[at];
        bool begins_word = isupper(c) && at && islower((unsigned char)name[at - 1]);
        if ((begins_word || !isalnum(c)) && end[-1] != '_')
            *end++ = '_';
        if (isalnum(c))
            *end++ = (char)toupper(c);
    }
    if (end[-1] != '_')
        *end++ = '_';
    *end = '\0';
}

/* fnmatch() is slow, and nearly every name lacks the pattern's first three letters. */
static bool matches(const char *words, const char *pattern)
{
    char letters[4] = "";
    const char *at = pattern;

    while (*at == '*' || *at == '?' || *at == '_')
        at++;
    for (size_t i = 0; i + 1 < sizeof letters && at[i] >= 'A' && at[i] <= 'Z'; i++)
        letters[i] = at[i];
    return strstr(words, letters) && fnmatch(pattern, words, 0) == 0;
}

static bool matches_any(const char *words, const char *patterns)
{
    ARENA_SCOPE;

    each_word (pattern, patterns, " ")
        if (matches(words, pattern))
            return true;
    return false;
}

bool is_secret_name(const char *name, size_t length)
{
    name_words words;

    split_words(name, length, words);
    if (!matches_any(words, secret_names))
        return false;
    if (matches_any(words, sure_names))
        return true;
    if (matches_any(words, ordinary_names))
        return false;
    *strrchr(words, '_') = '\0';
    return !word_is_among(strrchr(words, '_') + 1, attributes);
}

bool is_public_name(const char *name, size_t length)
{
    name_words words;

    split_words(name, length, words);
    return matches_any(words, public_names);
}

bool is_digest_name(const char *name, size_t length)
{
    name_words words;

    split_words(name, length, words);
    return matches_any(words, digest_names);
}

static bool begins(const char *word, size_t length, const char *start)
{
    return length >= strlen(start) && memcmp(word, start, strlen(start)) == 0;
}

/* How many characters from the start are of these classes, or among `others`. */
static size_t span_of(const char *word, size_t length, int (*is_of_class)(int), const char *others)
{
    size_t at = 0;

    while (at < length && (is_of_class((unsigned char)word[at]) || strchr(others, word[at])))
        at++;
    return at;
}

/* As in Bun's $npm_token. Without the underscore it could be a password such as $ecret. */
static bool is_lowercase_variable(const char *name, size_t length)
{
    return span_of(name, length, islower, "_") == length && memchr(name, '_', length) &&
           is_secret_name(name, length);
}

/* $NAME, ${NAME}, ${NAME:-} or $(command). A password may begin with a dollar too. */
static bool is_reference(const char *value, size_t length)
{
    if (length < 2 || *value != '$')
        return false;
    if (value[1] == '(')
        return value[length - 1] == ')';
    if (is_lowercase_variable(value + 1, length - 1))
        return true;
    if (value[1] != '{')
        return !isdigit((unsigned char)value[1]) &&
               span_of(value + 1, length - 1, isupper, "_0123456789") == length - 1;
    size_t end = 2 + span_of(value + 2, length - 2, isalnum, "_");
    while (end < length && strchr(":-?", value[end]))
        end++;
    return end == length - 1 && value[end] == '}';
}

static bool ends(const char *word, size_t length, const char *end)
{
    return length >= strlen(end) && memcmp(word + length - strlen(end), end, strlen(end)) == 0;
}

static bool is_file_path(const char *value, size_t length)
{
    if (span_of(value, length, isalnum, "_-./~") < length)
        return false;
    if (ends(value, length, ".json") || ends(value, length, ".pem"))
        return true;
    /* Base64 may begin with a slash too, but holds no dot, and holds capitals. */
    if (begins(value, length, "/"))
        return memchr(value, '.', length) || (memchr(value + 1, '/', length - 1) &&
                                              span_of(value, length, islower, "_-/") == length);
    return begins(value, length, "./") || begins(value, length, "../") ||
           begins(value, length, "~/");
}

/* Such as ^9.0.0 or *, which .yarnrc.yml gives for packages such as jsonwebtoken and cookie. */
static bool is_version_range(const char *value, size_t length)
{
    size_t signs = span_of(value, length, isblank, "^~>=");

    if (length == 1)
        return *value == '*';
    return signs && memchr(value, '.', length) &&
           signs + span_of(value + signs, length - signs, isdigit, ".") == length;
}

bool is_plain_value(const char *value, size_t length)
{
    ARENA_SCOPE;

    if (length > LONGEST_PLAIN)
        return false;
    return !length || word_matches(arena_slice(value, length), plain_values, FNM_CASEFOLD) ||
           is_reference(value, length) || is_file_path(value, length) ||
           is_version_range(value, length);
}

static int class_of(char character)
{
    unsigned char c = (unsigned char)character;

    return isdigit(c) ? DIGIT : isupper(c) ? UPPER : islower(c) ? LOWER : 0;
}

/* Words in one case, as in npm_config_update_notifier, are no token. */
static bool goes_on_like_token(const char *rest, size_t length)
{
    int seen = 0;

    for (size_t i = 0; i < length; i++)
        seen |= class_of(rest[i]);
    bool is_mixed = seen & (seen - 1);
    return length >= SHORTEST_TOKEN &&
           (is_mixed || span_of(rest, length, isalnum, "") >= SHORTEST_TOKEN);
}

bool is_known_token(const char *word, size_t length)
{
    if (length <= SHORTEST_TOKEN)
        return false;
    ARENA_SCOPE;
    each_word (prefix, token_prefixes, " ")
        if (begins(word, length, prefix))
            return goes_on_like_token(word + strlen(prefix), length - strlen(prefix));
    return false;
}

/* Words change between cases and digits now and then, random text at every other character. */
bool is_random_text(const char *word, size_t length)
{
    size_t changes = 0;
    int seen = 0, last = 0;

    if (length < SHORTEST_RANDOM || *word == '/' || begins(word, length, "sha512-") ||
        span_of(word, length, isalnum, "_-+/") < length)
        return false;
    for (size_t i = 0; i < length; i++) {
        int class = class_of(word[i]) ?: last;
        changes += class != last;
        seen |= last = class;
    }
    return seen == (DIGIT | UPPER | LOWER) && changes * 5 >= length * 2;
}

bool is_long_hexadecimal(const char *word, size_t length)
{
    /* A wallet's private key. Its address, which is public, is shorter. */
    if (length == strlen("0x") + WALLET_KEY_DIGITS && begins(word, length, "0x"))
        return is_long_hexadecimal(word + strlen("0x"), WALLET_KEY_DIGITS);
    return length >= SHORTEST_HEXADECIMAL && span_of(word, length, isxdigit, "") == length;
}

/* A pattern is a name, or has one star, at either end. */
static const struct secret_file file_kinds[] = {
    {".env*", SYNTAX_DOTENV},          {"*.env", SYNTAX_DOTENV},
    {".dev.vars*", SYNTAX_DOTENV},     {".flaskenv", SYNTAX_DOTENV},
    {".secrets", SYNTAX_DOTENV},       {".npmrc", SYNTAX_SETTINGS},
    {".yarnrc", SYNTAX_SETTINGS},      {".yarnrc.yml", SYNTAX_SETTINGS},
    {"bunfig.toml", SYNTAX_SETTINGS},  {".pypirc", SYNTAX_SETTINGS},
    {"pip.conf", SYNTAX_SETTINGS},     {"uv.toml", SYNTAX_SETTINGS},
    {".condarc", SYNTAX_SETTINGS},     {"credentials.toml", SYNTAX_SETTINGS},
    {".sentryclirc", SYNTAX_SETTINGS}, {".terraformrc", SYNTAX_SETTINGS},
    {".dockercfg", SYNTAX_SETTINGS},   {".my.cnf", SYNTAX_SETTINGS},
    {".s3cfg", SYNTAX_SETTINGS},       {".git-credentials", SYNTAX_SETTINGS},
    {".netrc", SYNTAX_NETRC},
};

/* Examples, and programs such as .env.d.ts. */
static const char *const other_files[] = {
    "*example*", "*sample*", "*template*", "*.tmpl",      "*.tpl",
    "*.dist",    "*.schema", "*.[jt]s",    "*.[cm][jt]s", "*.py",
};

/* It is asked of every name in a project's folders, and fnmatch() is ten times as slow. */
static bool matches_file(const char *pattern, const char *name, size_t length)
{
    if (*pattern != '*' && *pattern != (*name | ' '))
        return false;
    size_t fixed = strlen(pattern) - 1;
    if (*pattern == '*')
        return length >= fixed && strcasecmp(name + length - fixed, pattern + 1) == 0;
    return strncasecmp(name, pattern, pattern[fixed] == '*' ? fixed : fixed + 2) == 0;
}

const struct secret_file *secret_file_named(const char *name)
{
    const struct secret_file *kind = file_kinds;
    size_t length = strlen(name);

    while (kind < file_kinds + COUNT(file_kinds) && !matches_file(kind->pattern, name, length))
        kind++;
    if (kind == file_kinds + COUNT(file_kinds))
        return NULL;
    for (size_t i = 0; i < COUNT(other_files); i++)
        if (fnmatch(other_files[i], name, FNM_CASEFOLD) == 0)
            return NULL;
    return kind;
}

const char *secret_file_patterns(void)
{
    BUFFER(text, SIZE_MAX / 2);

    for (size_t i = 0; i < COUNT(file_kinds); i++)
        buffer_add_string(&text, file_kinds[i].pattern);
    for (size_t i = 0; i < COUNT(other_files); i++)
        buffer_add_string(&text, other_files[i]);
    return buffer_keep(&text);
}
