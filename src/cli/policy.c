/* sbx policy: show, check, list and trust, and at the end the table of its sub-verbs. */
#include "cli/verbs.h"

#include "backend/backend.h"
#include "box/mounts.h"
#include "plan/image.h"
#include "plan/spec.h"
#include "policy/describe.h"
#include "policy/lexer.h"
#include "setup/wiring.h"
#include "util/escape.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/say.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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

/* The text is itself a profile, with the mounts in comments. */
static void show_text(const struct policy *policy, const struct workspace *workspace,
                      const struct spec *spec)
{
    descriptions settings = describe_policy(policy);

    if (workspace->is_left_out)
        verb_print("# No workspace: the box was created with none");
    else if (workspace->refused)
        verb_print("# No workspace: %s is %s", workspace->path, workspace->refused);
    else
        verb_print("# Workspace: %s", workspace->path);
    verb_print("# The command starts in %s", spec_start(spec, policy));
    if (policy->image.id)
        verb_print("# Image: %s", policy->image.name);
    if (policy->isolation_is_auto)
        verb_print("# isolation = auto has chosen %s: %s", backends[policy->isolation]->name,
                   policy->why_no_namespaces ?: "it is the strongest that may work here");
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

static int show_json(const struct policy *policy, const struct workspace *workspace,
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
    json_t *document = json_pack("{si so so so so so}", "version", 1, "workspace",
                                 escape_json(workspace->refused ? NULL : workspace->path), "start",
                                 escape_json(spec_start(spec, policy)), "files", files, "rules",
                                 rules, "mounts", mounts);
    if (result == 0)
        return verb_print_json(document, error);
    json_decref(document);
    return fail_errno(error, "cannot write the policy");
}

int policy_load_shown(const struct options *options, struct workspace *workspace,
                      struct policy *policy, struct error *error)
{
    struct box box;

    if (!options->box)
        return options_load(options, workspace, policy, error)
                   ?: plan_open_image(policy, workspace, error);
    if (options_load_step(options, workspace, policy, error) < 0)
        return -1;
    /* SBX_BOX may name the box that the next step will make. */
    if (box_open(workspace->path, options->box, &box, error) < 0)
        return options->box == getenv("SBX_BOX") ? 0 : -1;
    box_unlock(&box);
    if (box.staged && policy->workspace == WORKSPACE_WRITE)
        policy->workspace = WORKSPACE_STAGE;
    return box_recall_image(options->box, workspace, policy, error);
}

static int do_show(const struct options *options, struct error *error)
{
    struct workspace workspace;
    struct policy policy;
    struct spec spec;

    if (policy_load_shown(options, &workspace, &policy, error) < 0 ||
        plan_build(&policy, &workspace, NULL, &spec, error) < 0)
        return -1;
    if (options->json)
        return show_json(&policy, &workspace, &spec, error);
    show_text(&policy, &workspace, &spec);
    return 0;
}

static bool say_problems(const struct profile_review *review)
{
    list_each (problem, &review->problems)
        say_error("%s", *problem);
    return review->problems.count;
}

static int do_check(const struct options *options, struct error *error)
{
    struct workspace workspace;
    struct source source;
    struct profile_review review;
    struct spec spec = {0};

    if (workspace_find(options->workspace, &workspace, error) < 0)
        return -1;
    /* Here a bare word is a file if there is one, since a file is what the verb asks for. */
    const char *word = options->words[0];
    if (*word && !source_is_path(word) && access(word, F_OK) == 0)
        word = path_join(".", word);
    if (profile_open(word, workspace.cwd, &source, error) < 0) {
        if (error->code != EFBIG)
            return -1;
    } else {
        profile_review(&source, workspace.path, 0, &review);
        if (say_problems(&review))
            return EXIT_NO;
        if (plan_build(&review.policy, &workspace, NULL, &spec, error) == 0)
            return 0;
    }
    say_error("%s", error->text);
    return EXIT_NO;
}

/* The first sentence of the comment with which a profile begins. */
static const char *description_of(const char *name)
{
    const char *text = "";
    struct source source;

    if (source_look_up(name, NULL, 0, &source, &(struct error){0}) < 0)
        return text;
    char *rest = arena_slice(source.bytes, strnlen(source.bytes, 500));
    for (char *line; !strstr(text, ". ") && (line = strsep(&rest, "\n")) && *line == '#';) {
        line += strspn(line, "# ");
        text = arena_format("%s%.*s ", text, (int)strcspn(line, "\r"), line);
    }
    const char *end = strstr(text, ". ");
    return end ? arena_slice(text, end + 1 - text) : text;
}

static int do_list(const struct options *options, struct error *error)
{
    named_profiles profiles = source_list();

    (void)options;
    (void)error;
    list_each (profile, &profiles)
        verb_print("%-16s %s  %s", profile->name, profile->path ?: "(built in)",
                   description_of(profile->name));
    return 0;
}

/* Splits lines as the parser does, so that what is shown is what will be obeyed. */
static void print_file(const struct source *file)
{
    struct lexer lexer;

    lexer_start(&lexer, file->bytes, file->length);
    verb_print("%s:", file->path);
    for (char *at = lexer.at; at && at < lexer.end;) {
        char *line = strsep(&at, "\n");
        for (char *tab = line; (tab = strchr(tab, '\t'));)
            *tab = ' ';
        verb_print("%5u  %s", ++lexer.line, line);
    }
}

/* In words, since `from` may be left out, and its path may come from a variable. */
static void print_secret(const struct secret *secret)
{
    const char *hosts = "";

    list_each (host, &secret->hosts)
        hosts = arena_format("%s%s%s", hosts, *hosts ? ", " : "", host_pattern_text(host));
    const char *source = secret->source.words.items[0];
    verb_print("The secret %s reads your %s, and lets a step send it to %s.", secret->name,
               secret->source.kind == SECRET_FROM_ENV
                   ? arena_format("variable $%s", source)
                   : arena_format("file %s", resolve_loosely(source)),
               hosts);
}

static int do_trust(const struct options *options, struct error *error)
{
    struct workspace workspace;
    struct source source;
    struct profile_review review;

    if (workspace_find(options->workspace, &workspace, error) < 0)
        return -1;
    if (workspace.refused)
        return fail(error, "%s is %s, which has no project profile unless -C names it",
                    workspace.path, workspace.refused);
    const char *project = path_join(workspace.path, PROJECT_PROFILE);
    if (source_read(project, 0, &source, error) < 0)
        return -1;
    profile_review(&source, workspace.path, 0, &review);
    if (say_problems(&review))
        return fail(error, "%s was not trusted: mend it first", project);

    list_each (file, &review.files)
        print_file(file);
    list_each (secret, &review.policy.secrets)
        print_secret(secret);
    if (fflush(stdout) != 0 || ferror(stdout))
        return fail_errno(error, "cannot show %s, so it was not trusted", project);
    if (isatty(STDIN_FILENO) && !verb_confirm("trust this policy?")) {
        say("%s was not trusted", project);
        return EXIT_NO;
    }
    return trust_record(project, &review.files, error);
}

static int do_isolation(const struct options *options, struct error *error)
{
    const struct key *key = key_named("isolation");
    const int choice = setting_choice(options->words[0], key->choices, error);

    if (choice < 0)
        return -1;
    if (wiring_is_inside())
        return fail(error, "a step cannot choose the isolation (run this outside the sandbox)");
    if (remember_choice(key, key->choices[choice], error) < 0)
        return -1;
    say("%s now has isolation = %s", path_join(folder_config(), "config.ini"),
        key->choices[choice]);
    return 0;
}

static const struct verb sub_verbs[] = {
    {"show", do_show, OPTIONS_WORKSPACE | OPTIONS_POLICY | OPTIONS_BOX | OPTIONS_JSON, 0, 0,
     "[OPTION...]",
     .usage = "sbx policy show [--json] [OPTION...]  what a run with these options gets\n"},
    {"check", do_check, OPTIONS_WORKSPACE, 1, 1, "FILE",
     .usage = "sbx policy check [-C DIR] FILE        find the errors in a profile\n"},
    {"list", do_list, 0, 0, 0, "",
     .usage = "sbx policy list                       the profiles that -p can name\n"},
    {"trust", do_trust, OPTIONS_WORKSPACE, 0, 0, "",
     .usage = "sbx policy trust [-C DIR]             read and accept the .sbx.ini\n"},
    {"why", policy_why, OPTIONS_WORKSPACE | OPTIONS_POLICY | OPTIONS_BOX | OPTIONS_JSON, 1, 2,
     "[read|write] PATH, HOST[:PORT], or [METHOD] URL",
     .usage = "sbx policy why [--json] [OPTION...] [read|write] PATH\n"
              "sbx policy why [--json] [OPTION...] HOST[:PORT] | [METHOD] URL\n"
              "                                      allowed or denied, and by which rule\n"},
    {"learn", policy_learn,
     OPTIONS_WORKSPACE | OPTIONS_POLICY | OPTIONS_OUTPUT | OPTIONS_FORCE | OPTIONS_TAIL, 0, INT_MAX,
     "-o FILE -- COMMAND",
     .usage = "sbx policy learn -o FILE [--force] [OPTION...] -- COMMAND [ARG...]\n"
              "                                      write the profile that it needs\n"},
    {"allow", policy_allow, OPTIONS_WORKSPACE | OPTIONS_POLICY | OPTIONS_BOX | OPTIONS_ALWAYS, 0,
     INT_MAX, "[HOST[:PORT]...]",
     .usage = "sbx policy allow [--always] [-b NAME] [HOST[:PORT]...] [OPTION...]\n"
              "                                      grant it to an agent or box, at once\n"},
    {"revoke", policy_revoke, OPTIONS_WORKSPACE | OPTIONS_POLICY | OPTIONS_BOX | OPTIONS_ALWAYS, 0,
     INT_MAX, "[HOST[:PORT]...]",
     .usage = "sbx policy revoke [--always] [-b NAME] [HOST[:PORT]...] [OPTION...]\n"
              "                                      take it back\n"},
    {"isolation", do_isolation, 0, 1, 1, "namespace|auto|landlock|gvisor",
     .usage = "sbx policy isolation namespace|auto|landlock|gvisor\n"
              "                                      use that from now on, in all projects\n"},
    {0},
};

const struct verb verb_policy = {
    "policy",
    .options = OPTIONS_WORKSPACE | OPTIONS_POLICY | OPTIONS_JSON | OPTIONS_OUTPUT | OPTIONS_FORCE |
               OPTIONS_BOX | OPTIONS_ALWAYS,
    .sub_verbs = sub_verbs,
    .notes = "Exit status: 0; 1 if a profile is not valid, you declined it, the target is\n"
             "denied, or the command never passed; 125 on error.\n",
};
