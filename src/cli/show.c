#include "cli/show.h"

#include "cli/verbs.h"
#include "policy/describe.h"
#include "util/escape.h"

#include <stdio.h>
#include <string.h>

enum {
    ORIGIN_COLUMN = 52,
};

static void print_with_origin(const char *text, const struct origin *origin)
{
    if (origin->file)
        verb_print("%-*s # %s", ORIGIN_COLUMN, text, origin_text(origin));
    else
        verb_print("%s", text);
}

static void print_section(const descriptions *settings, const char *section)
{
    const char *opened = NULL;

    list_each (setting, settings) {
        if (strcmp(setting->key->section, section) != 0)
            continue;
        const char *heading =
            setting->subject ? arena_format("%s %s", section, setting->subject) : section;
        if (!opened || strcmp(opened, heading) != 0)
            printf("\n[%s]\n", heading);
        opened = heading;
        print_with_origin(arena_format("%s%s = %s",
                                       setting->is_lapsed ? "# reset, and now only a limit: " : "",
                                       setting->key->name, setting->typed),
                          &setting->origin);
    }
}

/* The host's path or the link's target. */
static const char *source_of(const struct mount *mount)
{
    return mount->kind == MOUNT_TEXT ? NULL : mount->source;
}

void show_text(const struct policy *policy, const struct workspace *workspace,
               const struct spec *spec)
{
    descriptions settings = describe_policy(policy);

    if (workspace->refused)
        verb_print("# No workspace: %s is %s", workspace->path, workspace->refused);
    else
        verb_print("# Workspace: %s", workspace->path);
    verb_print("# The command starts in %s", spec->start);
    for (size_t i = 1; i < key_count; i++)
        if (strcmp(keys[i].section, keys[i - 1].section) != 0)
            print_section(&settings, keys[i].section);

    puts("\n# Mounts: all that the command can see");
    list_each (mount, &spec->mounts) {
        const char *text = arena_format("#   %-9s %s", mount_name(mount), mount->path);
        const char *source = source_of(mount);
        if (source && strcmp(source, mount->path) != 0)
            text =
                arena_format("%s %s %s", text, mount->kind == MOUNT_LINK ? "->" : "from", source);
        print_with_origin(text, &mount->origin);
    }
}

static json_t *origin_json(const struct origin *origin)
{
    return escape_json(origin->file ? origin_text(origin) : NULL);
}

static json_t *setting_json(const struct description *setting)
{
    const struct path_rule *rule = setting->path;
    json_t *object =
        json_pack("{ss ss so so}", "section", setting->key->section, "key", setting->key->name,
                  "value", escape_json(setting->value), "origin", origin_json(&setting->origin));

    if (rule) {
        json_object_set_new(object, "path", escape_json(rule->path));
        json_object_set_new(object, "glob", escape_json(rule->glob));
        json_object_set_new(object, "target", escape_json(rule->target));
        json_object_set_new(object, "optional", json_boolean(rule->optional));
    }
    if (setting->subject)
        json_object_set_new(object, "name", json_string(setting->subject));
    if (setting->key->type == KEY_REQUEST)
        json_object_set_new(object, "lapsed", json_boolean(setting->is_lapsed));
    if (setting->limit) {
        uint64_t amount = setting->limit->value;
        json_object_set_new(object, "amount",
                            amount ? json_integer((json_int_t)amount) : json_null());
    }
    return object;
}

static json_t *mount_json(const struct mount *mount)
{
    return json_pack("{ss so so so}", "kind", mount_name(mount), "path", escape_json(mount->path),
                     "source", escape_json(source_of(mount)), "origin",
                     origin_json(&mount->origin));
}

int show_json(const struct policy *policy, const struct workspace *workspace,
              const struct spec *spec, struct error *error)
{
    descriptions settings = describe_policy(policy);
    json_t *files = json_array(), *rules = json_array(), *mounts = json_array();
    int result = 0;

    list_each (file, &policy->files)
        result |= json_array_append_new(files, escape_json(*file));
    list_each (setting, &settings)
        result |= json_array_append_new(rules, setting_json(setting));
    list_each (mount, &spec->mounts)
        result |= json_array_append_new(mounts, mount_json(mount));
    json_t *document =
        json_pack("{si so so so so so}", "version", 1, "workspace",
                  escape_json(workspace->refused ? NULL : workspace->path), "start",
                  escape_json(spec->start), "files", files, "rules", rules, "mounts", mounts);
    if (result == 0)
        return verb_print_json(document, error);
    json_decref(document);
    return fail_errno(error, "cannot write the policy");
}
