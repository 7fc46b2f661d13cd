/* sbx box import: a box from a file (box/export/import.h), with the importer's options only. */
#include "cli/verbs.h"

#include "box/created.h"
#include "box/export/import.h"
#include "util/escape.h"
#include "util/path.h"
#include "util/say.h"
#include "util/words.h"

#include <ctype.h>
#include <unistd.h>

static void add_flag(struct profile_stack *stack, const char *name, const char *value)
{
    list_push(&stack->flags, (struct setting){key_named(name), value, .origin.file = "box import"});
}

static int check_no_image(const struct profile_stack *stack, struct error *error)
{
    list_each (flag, &stack->flags)
        if (flag->key->type == KEY_IMAGE)
            return fail(error, "it has an image of its own (leave out %s)", flag->origin.file);
    return 0;
}

/* Of the file's options it takes only that there is a stage, no workspace or separate users: each
 * grants less. */
static int finish(struct import *import, const struct options *options, const char *name,
                  struct workspace *workspace, struct error *error)
{
    const struct manifest *manifest = &import->manifest;
    const struct profile_stack *given = &options->stack;
    struct options own = *options;
    const char *record = NULL;
    struct policy policy;

    own.stack.flags.count = own.stack.flags.capacity = 0;
    own.stack.flags.items = NULL;
    if (manifest->is_staged || !manifest->has_workspace)
        add_flag(&own.stack, "workspace", manifest->is_staged ? "stage" : "none");
    if (manifest->has_users)
        add_flag(&own.stack, "separate-users", "yes");
    list_append(&own.stack.flags, &given->flags);
    if (manifest->has_image && check_no_image(given, error) < 0)
        return -1;
    if (manifest->has_image)
        add_flag(&own.stack, "image", import->image.id);
    if (options_load(&own, workspace, &policy, error) < 0)
        return -1;
    if (manifest->has_image && policy.separate_users != manifest->has_users)
        return fail(error, "%s: it was made %s separate-users, and stays so",
                    origin_text(&policy.separate_users_origin),
                    manifest->has_users ? "with" : "without");
    if ((manifest->is_created || !manifest->has_workspace || given->flags.count ||
         given->profiles.count || given->reset || given->no_project) &&
        box_make_record(&own, name, workspace, &record, error) < 0)
        return -1;
    return import_finish(import, name, workspace, &policy, record, error);
}

static bool is_flag(const struct manifest_option *option)
{
    if (option->is_key)
        return false;
    array_each (key, keys, key_count)
        if (strings_equal(key->flag, option->name))
            return key->type != KEY_IMAGE && option->value;
    return word_is_among(option->name, "reset no-project") && !option->value;
}

static bool is_taken(const struct manifest_option *option)
{
    return strcmp(option->name, "separate-users") == 0 ||
           (strcmp(option->name, "workspace-mode") == 0 &&
            word_is_among(option->value, "stage none"));
}

/* One word for any shell. In fish, a backslash means something between single quotes too. */
static const char *quoted(const char *value)
{
    const char *text = escape_text(value);
    char *word = arena_alloc(4 * strlen(text) + 3), *end = word;
    bool is_plain = *text;

    *end++ = '\'';
    for (const char *at = text; *at; at++) {
        is_plain &= isalnum((unsigned char)*at) || is_in(*at, "/._-+@:,=");
        end = is_in(*at, "'\\") ? stpcpy(end, arena_format("'\\%c'", *at)) : mempcpy(end, at, 1);
    }
    *end = '\'';
    return is_plain ? text : word;
}

static int print_options(const struct import *import, const struct options *options,
                         const struct workspace *workspace, struct error *error)
{
    string_list words = {0};
    BUFFER(line, SIZE_MAX / 2);

    list_each (option, &import->manifest.options) {
        const char *value = option->value;
        if (!is_flag(option)) {
            say("it had a setting that has no flag here: %.60s = %.300s", option->name,
                value ?: "");
        } else if (!is_taken(option)) {
            list_push(&words,
                      arena_format("--%s%s%s", option->name, value ? "=" : "", value ?: ""));
            buffer_format(&line, "%s--%s%s%s", line.length ? " " : "", option->name,
                          value ? "=" : "", value ? quoted(value) : "");
        }
    }
    if (options->json)
        return verb_print_json(
            json_pack("{si ss so ss? so}", "version", 1, "name", import->name, "workspace",
                      escape_json(workspace->refused ? NULL : workspace->path), "image",
                      import->image.id, "flags", escape_json_list(&words)),
            error);
    if (!line.length)
        return 0;
    say("box %s has not been given the options that it had. Read them, and add those that you want "
        "to its steps, or to `sbx box import`:",
        import->name);
    say_flush();
    puts(buffer_string(&line));
    return 0;
}

int box_import(const struct options *options, struct error *error)
{
    const char *path = options->words[0], *name = options->words[1];
    struct workspace workspace;
    struct import import;

    if (box_check_name("box", name, error) < 0 ||
        workspace_find(options->workspace, &workspace, error) < 0)
        return -1;
    /* To spare the wait. It is checked again under the lock. */
    if (access(path_join(box_folder(workspace.path, name), BOX_RECORD), F_OK) == 0)
        return fail(error, "there is a box %s already (choose another name, or `sbx box rm %s`)",
                    name, name);
    const int result = import_unpack(&import, path, &workspace, error)
                           ?: finish(&import, options, name, &workspace, error);
    import_end(&import);
    if (result < 0)
        return fail_within(error, "cannot import %s: ", path);
    return print_options(&import, options, &workspace, error);
}
