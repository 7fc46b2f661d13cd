#include "serve/mcp/tool.h"

#include "policy/value.h"
#include "serve/mcp/message.h"
#include "util/arena.h"

#include <string.h>

static const struct {
    const char *name, *items, *wanted;
} types[] = {
    [FIELD_TEXT] = {"string", NULL, "a string with no NUL"},
    [FIELD_DATA] = {"string", NULL, "a string"},
    [FIELD_INTEGER] = {"integer", NULL, "a whole number"},
    [FIELD_BOOLEAN] = {"boolean", NULL, "true or false"},
    [FIELD_TEXTS] = {"array", "string", "a list of strings with no NUL"},
    [FIELD_VARIABLES] = {"object", NULL,
                         "an object of strings with no NUL, whose names have only letters, digits "
                         "and _, and begin with no digit"},
    [FIELD_OBJECTS] = {"array", "object", "a list of objects"},
    [FIELD_OBJECT] = {"object", NULL, "an object"},
};

/* The field itself, or at a list's end the first of the next list, or NULL. */
static const struct field *from(const struct field *field)
{
    while (field && !field->name)
        field = field->more;
    return field;
}

static json_t *field_json(const struct field *field)
{
    const char *type = types[field->type].name, *items = types[field->type].items;
    json_t *schema = json_pack(
        "{so ss}", "type", field->may_be_null ? json_pack("[ss]", type, "null") : json_string(type),
        "description", field->description);

    if (items)
        json_object_set_new(schema, "items", json_pack("{ss}", "type", items));
    if (field->type == FIELD_VARIABLES)
        json_object_set_new(schema, "additionalProperties", json_pack("{ss}", "type", "string"));
    if (field->most) {
        json_object_set_new(schema, "minimum", json_integer(field->least));
        json_object_set_new(schema, "maximum", json_integer(field->most));
    }
    if (field->usual)
        json_object_set_new(schema, "default", json_integer(field->usual));
    if (field->choices)
        json_object_set_new(schema, "enum", json_array());
    for (const char *const *choice = field->choices; choice && *choice; choice++)
        json_array_append_new(json_object_get(schema, "enum"), json_string(*choice));
    return schema;
}

static json_t *schema_json(const struct field *fields, bool is_closed)
{
    json_t *properties = json_object();
    json_auto_t *required = json_array();

    for (const struct field *field = from(fields); field; field = from(field + 1)) {
        json_object_set_new(properties, field->name, field_json(field));
        if (field->is_required)
            json_array_append_new(required, json_string(field->name));
    }
    json_t *schema = json_pack("{ss so}", "type", "object", "properties", properties);
    if (json_array_size(required))
        json_object_set(schema, "required", required);
    if (is_closed)
        json_object_set_new(schema, "additionalProperties", json_false());
    return schema;
}

static bool is_variables(const json_t *object)
{
    const char *name;
    json_t *value;

    json_object_foreach((json_t *)object, name, value)
    {
        if (!*name || name[variable_name_length(name)] || !message_text(value))
            return false;
    }
    return json_is_object(object);
}

static bool has_type(const json_t *value, enum field_type type)
{
    switch (type) {
    case FIELD_TEXT:
        return message_text(value);
    case FIELD_DATA:
        return json_is_string(value);
    case FIELD_INTEGER:
        return json_is_number(value);
    case FIELD_BOOLEAN:
        return json_is_boolean(value);
    case FIELD_TEXTS:
        for (size_t i = 0; i < json_array_size(value); i++)
            if (!message_text(json_array_get(value, i)))
                return false;
        return json_is_array(value);
    case FIELD_VARIABLES:
        return is_variables(value);
    default:
        return false;
    }
}

static int check_value(const struct field *field, const json_t *value, struct error *error)
{
    /* To JSON Schema, 5.0 is an integer too. */
    double number = json_number_value(value);

    if (!has_type(value, field->type))
        return fail(error, "`%s` must be %s", field->name, types[field->type].wanted);
    if (field->type == FIELD_INTEGER &&
        (number < (double)field->least || number > (double)field->most ||
         number != (double)(json_int_t)number))
        return fail(error, "`%s` must be a whole number from %lld to %lld", field->name,
                    field->least, field->most);
    if (!field->choices)
        return 0;
    error_set(error, "`%s` must be one of:", field->name);
    for (const char *const *choice = field->choices; *choice; choice++) {
        if (strcmp(*choice, json_string_value(value)) == 0)
            return 0;
        error_append(error, " %s", *choice);
    }
    return -1;
}

static int check_known(const struct field *fields, const char *name, struct error *error)
{
    error_set(error, "there is no argument `%.60s`. This tool takes:%s", name,
              from(fields) ? "" : " none");
    for (const struct field *field = from(fields); field; field = from(field + 1)) {
        if (strcmp(field->name, name) == 0)
            return 0;
        error_append(error, " %s", field->name);
    }
    return -1;
}

int schema_apply(const struct field *fields, json_t *arguments, struct error *error)
{
    for (void *at = json_object_iter(arguments); at; at = json_object_iter_next(arguments, at))
        if (check_known(fields, json_object_iter_key(at), error) < 0)
            return -1;
    for (const struct field *field = from(fields); field; field = from(field + 1)) {
        const json_t *value = json_object_get(arguments, field->name);
        /* Some models must give every argument, and give null for one that they leave out. */
        if (value && !json_is_null(value)) {
            if (check_value(field, value, error) < 0)
                return -1;
        } else if (field->is_required) {
            return fail(error, "`%s` is missing", field->name);
        } else if (field->usual) {
            json_object_set_new(arguments, field->name, json_integer(field->usual));
        }
    }
    return 0;
}

/* Nothing here applies a stage, answers a question or grants anything: those are the user's. */
static const struct tool *const tools[] = {
    &tool_run,           &tool_read_file,     &tool_write_file,
    &tool_list_files,    &tool_start_process, &tool_read_process,
    &tool_write_process, &tool_stop_process,  &tool_list_processes,
    &tool_diff,          &tool_snapshot,      &tool_rollback,
    &tool_fork,          &tool_undo,          &tool_policy,
    &tool_screenshot,    &tool_click,         &tool_type,
};

static bool is_offered(const struct tool *tool, bool has_display)
{
    return has_display || !(tool->hints & TOOL_NEEDS_DISPLAY);
}

const struct tool *tool_named(const char *name, bool has_display)
{
    for (size_t i = 0; i < COUNT(tools); i++)
        if (strcmp(tools[i]->name, name) == 0 && is_offered(tools[i], has_display))
            return tools[i];
    return NULL;
}

static json_t *tool_json(const struct tool *tool)
{
    json_t *hints = json_pack("{sb sb sb sb}", "readOnlyHint", tool->hints & TOOL_READS_ONLY,
                              "destructiveHint", tool->hints & TOOL_DESTROYS, "idempotentHint",
                              tool->hints & (TOOL_IS_IDEMPOTENT | TOOL_READS_ONLY), "openWorldHint",
                              tool->hints & TOOL_REACHES_OUT);

    return json_pack("{ss ss ss so so so}", "name", tool->name, "title", tool->title, "description",
                     tool->description, "inputSchema", schema_json(tool->arguments, true),
                     "outputSchema", schema_json(tool->results, false), "annotations", hints);
}

json_t *tools_json(bool has_display)
{
    json_t *list = json_array();

    for (size_t i = 0; i < COUNT(tools); i++)
        if (is_offered(tools[i], has_display))
            json_array_append_new(list, tool_json(tools[i]));
    return list;
}
