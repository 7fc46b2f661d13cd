#include "box/export/manifest.h"

#include "secret/excerpt.h"
#include "secret/secrets.h"
#include "util/confined_json.h"
#include "util/escape.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/say.h"
#include "util/words.h"

#include <stdlib.h>

enum {
    VERSION = 1,
    MOST_LAYERS = 10000,
    MOST_SNAPSHOTS = 2000,
    MOST_OPTIONS = 20000,
};

/* ---- Export ---- */

static const char *portable(const char *value, const char *workspace)
{
    const int mark = value[0] == '?';
    const char *path = value + mark, *rest;
    const char *arrow = strstr(value, " -> /");

    if (arrow)
        return arena_format("%s -> %s", portable(arena_slice(value, arrow - value), workspace),
                            portable(arrow + strlen(" -> "), workspace));
    if (path[0] != '/')
        return value;
    if (workspace[1] && (rest = path_under(path, workspace)))
        return arena_format("%.*s./%s", mark, value, rest);
    if ((rest =
             path_under(path, resolve_loosely(folder_home())) ?: path_under(path, folder_home())))
        return arena_format("%.*s~/%s", mark, value, rest);
    return value;
}

static struct manifest_option variable_option(const char *assignment)
{
    const char *name = arena_slice(assignment, strcspn(assignment, "="));
    const char *value = assignment + strlen(name);

    if (!*value || !(looks_secret(name, value + 1) || excerpt_masked("", assignment)))
        return (struct manifest_option){"env", assignment, false};
    say("left out the value of %s: it looks like a secret", name);
    return (struct manifest_option){"env", name, false};
}

/* It has no name if it is left out. */
static struct manifest_option option_of(const struct setting *setting, const char *workspace)
{
    const struct key *key = setting->key;
    struct value read;

    if (key->type == KEY_RESET)
        return (struct manifest_option){.name = "reset"};
    if (!setting->typed || key->type == KEY_IMAGE)
        return (struct manifest_option){0};
    const char *value = value_read(setting->typed, VALUE_PLAIN, &read, &(struct error){0}) < 0
                            ? setting->typed
                            : value_string(read);
    if (key->type == KEY_ASSIGN)
        return variable_option(value);
    if (key->type == KEY_SECRET && key->variant == SECRET_KEY_HOST)
        return (struct manifest_option){"secret", arena_format("%s@%s", setting->subject, value),
                                        false};
    if (key->type == KEY_SECRET || (strstr(value, "://") && excerpt_masked("", value))) {
        say("left out the box's `%s`%s%s: it may tell a secret", key->name,
            setting->subject ? " of " : "", setting->subject ?: "");
        return (struct manifest_option){0};
    }
    return (struct manifest_option){key->flag ?: key->name, portable(value, workspace), !key->flag};
}

manifest_option_list box_manifest_options(const struct record *record, const char *workspace)
{
    manifest_option_list options = {0};

    if (record->no_project)
        list_push(&options, (struct manifest_option){.name = "no-project"});
    list_each (setting, &record->settings)
        list_push(&options, option_of(setting, workspace));
    list_keep(option, &options, option->name);
    return options;
}

static json_t *stack_json(const json_t *numbers, const struct stack *stack)
{
    json_t *layers = json_array();

    list_each (id, &stack->ids)
        json_array_append(layers, json_object_get(numbers, *id));
    return json_pack("{so sI}", "layers", layers, "with_files", (json_int_t)stack->with_files);
}

void box_manifest_format(const struct manifest *manifest, struct buffer *text)
{
    json_auto_t *numbers = json_object();
    json_t *snapshots = json_array(), *options = json_array();

    list_each (id, &manifest->ids)
        json_object_set_new(numbers, *id, json_integer(id - manifest->ids.items));
    list_each (snapshot, &manifest->snapshots)
        json_array_append_new(snapshots, json_pack("{ss sI so}", "label", snapshot->label,
                                                   "created", snapshot->created, "stack",
                                                   stack_json(numbers, &snapshot->stack)));
    list_each (option, &manifest->options)
        json_array_append_new(options,
                              json_pack("{ss so}", option->is_key ? "key" : "flag", option->name,
                                        "value", escape_json(option->value)));
    json_auto_t *document = json_pack(
        "{si sb sb sb sb sb sI so so so}", "version", VERSION, "staged", manifest->is_staged,
        "image", manifest->has_image, "workspace", manifest->has_workspace, "created",
        manifest->is_created, "users", manifest->has_users, "layers",
        (json_int_t)manifest->ids.count, "stack", stack_json(numbers, &manifest->stack),
        "snapshots", snapshots, "options", options);
    char *dumped = json_dumps(document, JSON_COMPACT);
    buffer_format(text, "%s\n", dumped ?: "");
    text->full |= !dumped;
    free(dumped);
}

/* ---- Import ---- */

static bool parse_stack(const json_t *holder, const string_list *ids, struct stack *stack)
{
    const json_t *layers = json_object_get(holder, "layers");
    const json_int_t with_files = json_integer_value(json_object_get(holder, "with_files"));
    bool is_used[MOST_LAYERS] = {0};

    *stack = (struct stack){.with_files = (size_t)with_files};
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const json_int_t number = json_integer_value(json_array_get(layers, i));
        if (number < 1 || number >= (json_int_t)ids->count || is_used[number])
            return false;
        is_used[number] = true;
        list_push(&stack->ids, ids->items[number]);
    }
    return json_is_array(layers) && with_files >= 0 && with_files <= (json_int_t)stack->ids.count;
}

static int parse_snapshots(const json_t *snapshots, struct manifest *manifest, struct error *error)
{
    json_auto_t *labels = json_object();

    if (json_array_size(snapshots) > MOST_SNAPSHOTS)
        return fail(error, "it has over %d snapshots, the limit", MOST_SNAPSHOTS);
    for (size_t i = 0; i < json_array_size(snapshots); i++) {
        const json_t *each = json_array_get(snapshots, i);
        struct manifest_snapshot snapshot = {
            .label = arena_string(member_text(each, "label") ?: ""),
            .created = json_integer_value(json_object_get(each, "created"))};
        if (box_check_name("snapshot", snapshot.label, error) < 0)
            return -1;
        if (json_object_get(labels, snapshot.label) ||
            !parse_stack(json_object_get(each, "stack"), &manifest->ids, &snapshot.stack) ||
            !snapshot.stack.ids.count)
            return fail(error, "its snapshot %s is damaged", snapshot.label);
        json_object_set_new(labels, snapshot.label, json_true());
        list_push(&manifest->snapshots, snapshot);
    }
    return 0;
}

static int parse_options(const json_t *options, struct manifest *manifest, struct error *error)
{
    for (size_t i = 0; i < json_array_size(options); i++) {
        const json_t *each = json_array_get(options, i);
        const char *key = member_text(each, "key"), *name = key ?: member_text(each, "flag");
        const char *value = member_text(each, "value");
        if (!name || i == MOST_OPTIONS)
            return fail(error, "its options are damaged");
        list_push(
            &manifest->options,
            (struct manifest_option){arena_string(name), value ? arena_string(value) : NULL, key});
    }
    return 0;
}

int box_manifest_parse(const struct buffer *text, struct manifest *manifest, struct error *error)
{
    json_error_t problem;
    json_auto_t *document = confined_json_load(buffer_string(text), text->length, &problem);
    const json_int_t version = json_integer_value(json_object_get(document, "version"));
    const json_int_t layers = json_integer_value(json_object_get(document, "layers"));

    if (!document)
        return fail(error, "its " MANIFEST " is damaged: %s", problem.text);
    if (version > VERSION)
        return fail(error, "a newer sbx exported it (use that one)");
    *manifest = (struct manifest){
        .is_staged = json_is_true(json_object_get(document, "staged")),
        .has_image = json_is_true(json_object_get(document, "image")),
        .has_workspace = json_is_true(json_object_get(document, "workspace")),
        .has_users = json_is_true(json_object_get(document, "users")),
        .is_created = json_is_true(json_object_get(document, "created")),
    };
    const bool may_freeze = manifest->is_staged || manifest->has_image;
    if (version != VERSION || layers < 1 || layers > (may_freeze ? MOST_LAYERS : 1) ||
        (manifest->is_staged && !manifest->has_workspace) ||
        (manifest->has_users && !manifest->has_image))
        return fail(error, "its " MANIFEST " is damaged");
    while (manifest->ids.count < (size_t)layers)
        list_push(&manifest->ids, stack_new_id());
    if (!parse_stack(json_object_get(document, "stack"), &manifest->ids, &manifest->stack))
        return fail(error, "its list of layers is damaged");
    return parse_snapshots(json_object_get(document, "snapshots"), manifest, error)
               ?: parse_options(json_object_get(document, "options"), manifest, error);
}
