#include "supervisor/sync/oauth.h"

#include "util/confined.h"
#include "util/date.h"
#include "util/words.h"

#include <ctype.h>
#include <fnmatch.h>
#include <jansson.h>
#include <stdlib.h>

/* The members of a server's answer, and their names in the agents' files. */
static const struct member {
    const char *name, *saved_as;
    bool is_lifetime; /* in seconds. It is saved as the time of its end, in milliseconds */
} members[] = {
    {"access_token", "access_token accessToken", false},
    {"refresh_token", "refresh_token refreshToken", false},
    {"id_token", "id_token idToken", false},
    {"expires_in", "expiry_date expiresAt", true},
    {"refresh_token_expires_in", "refreshTokenExpiresAt", true},
};

struct input {
    const struct buffer *login, *other;
    const char *request, *response;
    time_t now;
    bool is_for_step;
};

static json_t *parse(const char *text, size_t length)
{
    return json_loadb(text, length, JSON_REJECT_DUPLICATES, NULL);
}

/* NULL if it is malformed. */
static json_t *form_value(const char *text)
{
    char *value = arena_string(text), *out = value;

    for (; *text; text++) {
        if (*text != '%') {
            *out++ = (char)(*text == '+' ? ' ' : *text);
            continue;
        }
        if (!isxdigit((unsigned char)text[1]) || !isxdigit((unsigned char)text[2]))
            return NULL;
        *out++ = (char)strtol(arena_slice(text + 1, 2), NULL, 16);
        text += 2;
    }
    return json_stringn(value, out - value);
}

static json_t *parse_form(const char *text)
{
    json_auto_t *fields = json_object();

    each_word (field, text, "&") {
        char *value = field;
        const char *name = strsep(&value, "=");
        if (!value || json_object_get(fields, name) ||
            json_object_set_new(fields, name, form_value(value)) < 0)
            return NULL;
    }
    return json_incref(fields);
}

/*
 * A step could show sbx the host's token and the server another account's. So nothing passes that
 * servers read in different ways: a name that is there twice, or has capitals or signs; JSON that
 * holds a form; a form with the other separator. Returns the fields of a refresh, or NULL.
 */
static json_t *parse_refresh(const char *request)
{
    const bool is_json = *request == '{';
    const char *name;
    json_t *value;

    if (strpbrk(request, is_json ? "&;" : "; \t\r\n"))
        return NULL;
    json_auto_t *fields = is_json ? parse(request, strlen(request)) : parse_form(request);
    json_object_foreach(fields, name, value)
    {
        if (!islower((unsigned char)*name) || name[strspn(name, "abcdefghijklmnopqrstuvwxyz_")])
            return NULL;
    }
    json_auto_t *grant = json_string("refresh_token");
    value = json_object_get(fields, "refresh_token");
    return json_equal(json_object_get(fields, "grant_type"), grant) && json_string_length(value)
               ? json_incref(fields)
               : NULL;
}

/* The object that has this as its refresh token, or NULL. */
static json_t *find_owner(json_t *object, const json_t *token)
{
    const char *name;
    json_t *value, *found;

    json_object_foreach(object, name, value)
    {
        if (word_is_among(name, "refresh_token refreshToken") && json_equal(value, token))
            return object;
        if ((found = find_owner(value, token)))
            return found;
    }
    return NULL;
}

/* Only members that the file has are set, so it keeps the shape that its agent gave it. */
static void put_member(json_t *owner, const struct member *member, json_t *given, time_t now)
{
    const double seconds = json_number_value(given);

    if (member->is_lifetime ? seconds <= 0 || seconds > 1e10 : !json_string_length(given))
        return;
    each_word (name, member->saved_as, " ")
        if (json_object_get(owner, name))
            json_object_set_new(owner, name,
                                member->is_lifetime
                                    ? json_integer((now + (json_int_t)seconds) * 1000)
                                    : json_incref(given));
}

/*
 * Whether the request may have got an access token that can do less than the login's. A login that
 * does not list its scopes could have any.
 */
static bool is_narrowed(const json_t *owner, const json_t *request, const json_t *response)
{
    const json_t *asked = json_object_get(request, "scope");
    json_t *listed = json_object_get(owner, "scopes"), *scope;
    const char *spelled = json_string_value(json_object_get(owner, "scope")) ?: "";
    const char *granted = json_string_value(json_object_get(response, "scope") ?: asked);
    size_t index;

    if (json_object_get(request, "resource") || json_object_get(request, "audience"))
        return true;
    if (!asked)
        return false;
    if (!granted || (!json_array_size(listed) && !*spelled))
        return true;
    json_array_foreach(listed, index, scope)
    {
        if (!word_is_among(json_string_value(scope) ?: "", granted))
            return true;
    }
    each_word (word, spelled, " ")
        if (!word_is_among(word, granted))
            return true;
    return false;
}

static bool answer_refresh(const void *context, struct buffer *answer)
{
    const struct input *input = context;
    json_auto_t *login = parse(buffer_string(input->login), input->login->length);
    json_auto_t *response = parse(input->response, strlen(input->response));
    json_auto_t *request = parse_refresh(input->request);
    json_t *owner = find_owner(login, json_object_get(request, "refresh_token"));

    if (!owner || !json_string_length(json_object_get(response, "access_token")))
        return false;
    /* A new refresh token has the old one's scope, whatever was asked (RFC 6749, section 6). */
    const bool is_whole = input->is_for_step || !is_narrowed(owner, request, response);
    array_each (member, members, COUNT(members))
        if (is_whole || after_prefix(member->name, "refresh_token"))
            put_member(owner, member, json_object_get(response, member->name), input->now);
    /* Codex goes by this. */
    if (is_whole && json_object_get(login, "last_refresh"))
        json_object_set_new(login, "last_refresh",
                            json_sprintf("%sZ", date_in_utc(input->now).text));

    char *text = json_dumps(login, JSON_INDENT(2));
    if (!text)
        abort(); /* a refusal would drop the tokens */
    buffer_format(answer, "%s\n", text);
    free(text);
    return true;
}

int oauth_refresh(const struct buffer *login, const char *request, const char *response,
                  struct buffer *for_host, struct buffer *for_step)
{
    struct input input = {login, NULL, request, response, time(NULL), false};
    const struct confined job = {.work = answer_refresh, .input = &input};

    if (confined_run(&job, for_host) < 0)
        return -1;
    input.is_for_step = true;
    return confined_run(&job, for_step);
}

static bool has_tokens_of(const json_t *login, json_t *other)
{
    const char *name;
    json_t *value;

    json_object_foreach(other, name, value)
    {
        const json_t *own = json_object_get(login, name);
        const bool is_token =
            json_string_length(value) && word_matches(name, "*token *key", FNM_CASEFOLD);
        if (is_token ? !json_equal(own, value) : !has_tokens_of(own, value))
            return false;
    }
    return true;
}

static bool answer_comparison(const void *context, struct buffer *answer)
{
    const struct input *input = context;
    json_auto_t *login = parse(buffer_string(input->login), input->login->length);
    json_auto_t *other = parse(buffer_string(input->other), input->other->length);

    (void)answer;
    return other && has_tokens_of(login, other);
}

bool oauth_has_tokens_of(const struct buffer *login, const struct buffer *other)
{
    const struct input input = {.login = login, .other = other};
    BUFFER(answer, 1);

    return confined_run(&(struct confined){.work = answer_comparison, .input = &input}, &answer) ==
           0;
}
