#include "util/confined_json.h"

#include "util/confined.h"
#include "util/pack.h"

#include <stdio.h>

enum {
    MOST_DEPTH = 2048, /* as in jansson's parser */
};

/* Each value is one of these, and then a string's text or its members, each after any key. */
struct node {
    int type;
    size_t count;
    json_int_t integer;
    double real;
};

static void pack_json(struct buffer *out, json_t *value)
{
    const struct node node = {json_typeof(value), json_array_size(value) + json_object_size(value),
                              json_integer_value(value), json_real_value(value)};

    pack_value(out, node);
    if (json_is_string(value))
        pack_string(out, json_string_value(value));
    for (size_t i = 0; i < json_array_size(value); i++)
        pack_json(out, json_array_get(value, i));
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at)) {
        pack_string(out, json_object_iter_key(at));
        pack_json(out, json_object_iter_value(at));
    }
}

static json_t *unpack_json(struct unpack *in, int depth)
{
    struct node node;

    unpack_value(in, node);
    if (in->is_short || depth > MOST_DEPTH)
        return NULL;
    switch (node.type) {
    case JSON_STRING:
        return json_string(unpack_string(in));
    case JSON_INTEGER:
        return json_integer(node.integer);
    case JSON_REAL:
        return json_real(node.real);
    case JSON_TRUE:
    case JSON_FALSE:
        return json_boolean(node.type == JSON_TRUE);
    case JSON_NULL:
        return json_null();
    }
    json_auto_t *whole = node.type == JSON_OBJECT ? json_object() : json_array();
    for (; node.count; node.count--) {
        const char *key = node.type == JSON_OBJECT ? unpack_string(in) : NULL;
        json_t *member = unpack_json(in, depth + 1);
        if (key ? json_object_set_new(whole, key, member) : json_array_append_new(whole, member))
            return NULL;
    }
    return json_incref(whole);
}

static bool parse(const void *input, struct buffer *answer)
{
    const struct unpack *text = input;
    json_error_t problem;
    json_t *value = json_loadb(text->at, text->left, JSON_REJECT_DUPLICATES, &problem);

    pack_value(answer, problem.line);
    pack_string(answer, value ? NULL : problem.text);
    if (value)
        pack_json(answer, value);
    return true;
}

json_t *confined_json_load(const char *text, size_t length, json_error_t *problem)
{
    const struct unpack input = {.at = text, .left = length};
    BUFFER(answer, PACK_LIMIT);

    /* A child that fails leaves the answer empty. */
    confined_run(&(struct confined){.work = parse, .input = &input}, &answer);
    struct unpack in = {.at = buffer_string(&answer), .left = answer.length};
    unpack_value(&in, problem->line);
    const char *reason = unpack_string(&in);
    snprintf(problem->text, sizeof problem->text, "%s", reason ?: "the parser failed");
    return reason ? NULL : unpack_json(&in, 0);
}
