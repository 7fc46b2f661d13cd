#include "cli/options.h"

#include "policy/registry/registry.h"
#include "policy/spelling.h"
#include "setup/wiring.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/say.h"

#include <argp.h>
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* argp's codes for options with no letter. */
enum {
    CODE_RESET = 256,
    CODE_NO_PROJECT,
    CODE_RESULT,
    CODE_KEEP_FD,
    CODE_JSON,
    CODE_VERSION,
    CODE_STAGE,
    CODE_STAT,
    CODE_FORCE,
    CODE_GUARDED,
    CODE_ALL,
    CODE_STEP,
    CODE_SINCE,
    CODE_EVENT,
    CODE_DENIALS,
    CODE_FOLLOW,
    CODE_FULL,
    CODE_YES,
    CODE_DRY_RUN,
    CODE_UNDO,
    CODE_HOOK,
    CODE_LIST,
    CODE_DIFF,
    CODE_FORGET,
    CODE_FIRST_KEY,
};

static const struct general_option {
    int scope; /* 0: every verb */
    int code;
    const char *name, *argument, *help;
} general_options[] = {
    {OPTIONS_STEP, 'c', NULL, "STRING", "Run STRING with bash, else sh"},
    {OPTIONS_POLICY, 'p', "profile", "NAME|FILE", "Stack a profile; may be repeated"},
    {OPTIONS_POLICY, CODE_RESET, "reset", NULL, "Drop what config.ini and .sbx.ini grant"},
    {OPTIONS_POLICY, CODE_NO_PROJECT, "no-project", NULL, "Ignore the project's .sbx.ini"},
    {OPTIONS_WORKSPACE, 'C', "workspace", "DIR", "Use DIR as the workspace"},
    {OPTIONS_BOX, 'b', "box", "NAME", "Run in a box, which keeps files and background processes"},
    {OPTIONS_POLICY, CODE_STAGE, "stage", NULL, "Keep writes to the workspace in the box"},
    {OPTIONS_STEP, CODE_RESULT, "result", "FILE", "Write how the step ended, as JSON"},
    {OPTIONS_STEP, CODE_KEEP_FD, "keep-fd", "N", "Leave descriptor N open in the command"},
    {OPTIONS_OUTPUT, 'o', NULL, "FILE", "Write the learned profile to FILE"},
    {OPTIONS_JSON, CODE_JSON, "json", NULL, "Print JSON"},
    {OPTIONS_STAT, CODE_STAT, "stat", NULL, "Print a line for each changed file"},
    {OPTIONS_FORCE, CODE_FORCE, "force", NULL, "Go on, even if that loses a change or a file"},
    {OPTIONS_GUARDED, CODE_GUARDED, "guarded", NULL, "Also apply what the host would run or obey"},
    {OPTIONS_ALL, CODE_ALL, "all", NULL, "Every workspace's boxes, or all that is held"},
    {OPTIONS_LOG_STEP, CODE_STEP, "step", "ID", "The step whose id begins so, not the last"},
    {OPTIONS_LOG_FILTERS, CODE_ALL, "all", NULL, "Every step, not the last"},
    {OPTIONS_LOG_FILTERS, CODE_SINCE, "since", "TIME",
     "Every step since 10m ago, or 2026-01-31T12:00"},
    {OPTIONS_LOG_FILTERS, 'b', "box", "NAME", "Only steps in this box"},
    {OPTIONS_LOG_FILTERS, CODE_EVENT, "event", "NAME,...", "Only these events"},
    {OPTIONS_LOG_FILTERS, CODE_DENIALS, "denials", NULL, "Only denials, alarms and held files"},
    {OPTIONS_LOG_FILTERS, CODE_FULL, "full", NULL, "A line for each event, with nothing cut"},
    {OPTIONS_LOG_FILTERS, CODE_FOLLOW, "follow", NULL, "Wait for more"},
    {OPTIONS_SETUP, CODE_STAGE, "stage", NULL, "Keep its commands' writes in the box, for review"},
    {OPTIONS_SETUP, CODE_YES, "yes", NULL, "Do not ask"},
    {OPTIONS_SETUP, CODE_DRY_RUN, "dry-run", NULL, "Only show the change"},
    {OPTIONS_SETUP, CODE_UNDO, "undo", NULL, "Take the wiring out"},
    {OPTIONS_SETUP, CODE_HOOK, "hook", NULL, "Answer the agent's hook; the wiring calls this"},
    {OPTIONS_UNDO, CODE_LIST, "list", NULL, "List the steps that can be undone"},
    {OPTIONS_UNDO, CODE_DIFF, "diff", NULL, "Only show what undo would change"},
    {OPTIONS_UNDO, CODE_FORGET, "forget", NULL, "Erase the kept versions"},
    {OPTIONS_UNDO, CODE_SINCE, "since", "TIME", "Every step since 10m ago, or 2026-01-31T12:00"},
    {0, 'q', "quiet", NULL, "Print errors only, and no denials"},
    {0, 'v', "verbose", NULL, "Say more about what sbx does"},
    {0, 'h', "help", NULL, "Print this help"},
    {OPTIONS_STEP, CODE_VERSION, "version", NULL, "Print the version"},
};

struct parser {
    struct options *options;
    const struct argp_option *table;
    int scope;
    LIST(char *) words, tail;
    int word; /* the index of the word that argp is reading */
    struct error *error;
    bool failed; /* the first error is the one that is kept */
};

static int key_code(const struct key *key)
{
    return key->letter ?: CODE_FIRST_KEY + (int)(key - keys);
}

const struct argp_option *options_table(int scope)
{
    struct argp_option *table =
        arena_alloc((COUNT(general_options) + 2 * key_count + 1) * sizeof *table);
    struct argp_option *row = table;
    const char *section = "";

    for (size_t i = 0; i < COUNT(general_options); i++) {
        const struct general_option *option = &general_options[i];
        if ((option->scope & scope) == option->scope)
            *row++ = (struct argp_option){
                option->name, option->code, option->argument, 0, option->help, 0};
    }
    for (const struct key *key = keys; scope & OPTIONS_POLICY && key < keys + key_count; key++) {
        if (!key->flag)
            continue;
        if (strcmp(section, key->section) != 0)
            *row++ = (struct argp_option){.doc = arena_format("[%s]", section = key->section)};
        bool is_switch = key->choices == key_no_yes || key->choices == key_checked_modes;
        int flags = is_switch ? OPTION_ARG_OPTIONAL : 0;
        *row++ = (struct argp_option){key->flag, key_code(key), key->argument, flags, key->help, 0};
    }
    return table;
}

void options_print(FILE *stream, int scope)
{
    static char program[] = "sbx";
    const struct argp argp = {.options = options_table(scope)};

    argp_help(&argp, stream, ARGP_HELP_LONG, program);
}

/* `name` may go on with =VALUE. */
static const struct argp_option *find_long(const struct parser *parser, const char *name)
{
    size_t length = strcspn(name, "=");

    for (const struct argp_option *row = parser->table; row->doc; row++)
        if (row->name && strncmp(row->name, name, length) == 0 && !row->name[length])
            return row;
    return NULL;
}

static int refuse_long(const struct parser *parser, const char *word, struct error *error)
{
    const struct argp_option *known = find_long(parser, word + 2);
    struct spelling spelling = {.typed = arena_slice(word + 2, strcspn(word + 2, "="))};

    if (known && known->arg)
        return fail(error, "--%s needs a value: --%s %s", known->name, known->name, known->arg);
    if (known)
        return fail(error, "--%s takes no value", known->name);
    for (const struct argp_option *row = parser->table; row->doc; row++)
        if (row->name)
            spelling_offer(&spelling, row->name);
    return fail(error, "unknown option --%.60s%s", spelling.typed,
                spelling.nearest ? spelling_hint(&spelling, "--") : " (--help lists the options)");
}

/* Explains a word that argp would not take. */
static int refuse_word(const struct parser *parser, const char *word, struct error *error)
{
    if (word[1] == '-')
        return refuse_long(parser, word, error);
    for (const char *letter = word + 1; *letter; letter++) {
        const struct argp_option *row = parser->table;
        while (row->doc && row->key != *letter)
            row++;
        if (!row->doc)
            return fail(error, "unknown option -%c (--help lists the options)", *letter);
        if (row->arg)
            return fail(error, "-%c needs a value: -%c %s", *letter, *letter, row->arg);
    }
    return fail(error, "cannot read the option %.60s", word);
}

/* Refuses what argp would take: an abbreviation, -allow as -a llow, and an option as a value. */
static int check_word(const struct parser *parser, const char *word, const char *next,
                      const char *argument, struct error *error)
{
    if (word[1] == '-' && !find_long(parser, word + 2))
        return refuse_long(parser, word, error);
    if (word[1] != '-' && find_long(parser, word + 1))
        return fail(error, "unknown option %.60s (did you mean -%.60s?)", word, word);
    if (argument && argument == next && strncmp(next, "--", 2) == 0 &&
        (!next[2] || find_long(parser, next + 2)))
        return refuse_word(parser, word, error);
    return 0;
}

static int keep_fd(struct options *options, const char *argument, struct error *error)
{
    char *end;
    long fd = strtol(argument, &end, 10);

    if (!isdigit((unsigned char)*argument) || *end || fd > INT_MAX)
        return fail(error, "--keep-fd: '%.60s' is not a descriptor's number", argument);
    /* Checked before sbx opens anything that could take the number. */
    if (fcntl((int)fd, F_GETFD) < 0)
        return fail(error, "--keep-fd: descriptor %ld is not open", fd);
    if (fd > STDERR_FILENO)
        list_push(&options->kept_fds, (int)fd);
    return 0;
}

static void add_flag(struct options *options, int code, const char *argument)
{
    const struct key *key = keys;

    while (key_code(key) != code)
        key++;
    argument = argument ?: "yes";
    struct setting setting = {
        .key = key, .typed = argument, .origin.file = arena_format("--%s", key->flag)};
    if (key == key_of(KEY_NAMES, ENV_PASS) && strchr(argument, '='))
        setting.key = key_of(KEY_ASSIGN, ENV_SET);
    list_push(&options->stack.flags, setting);
}

static int take_path(const char **field, const char *flag, const char *argument,
                     struct error *error)
{
    if (!*argument)
        return fail(error, "%s: the value is empty: give a path", flag);
    /* Shells leave the ~ of --flag=~/path alone. */
    *field = strncmp(argument, "~/", 2) == 0 ? arena_format("%s%s", folder_home(), argument + 1)
                                             : argument;
    return 0;
}

/* The field that an option with no value sets, or NULL. */
static bool *switch_of(struct options *options, int code)
{
    const struct {
        int code;
        bool *field;
    } switches[] = {
        {CODE_RESET, &options->stack.reset}, {CODE_NO_PROJECT, &options->stack.no_project},
        {CODE_JSON, &options->json},         {CODE_STAT, &options->stat},
        {CODE_FORCE, &options->force},       {CODE_GUARDED, &options->guarded},
        {CODE_ALL, &options->all},           {CODE_DENIALS, &options->log.denials},
        {CODE_FULL, &options->log.full},     {CODE_FOLLOW, &options->log.follow},
        {CODE_YES, &options->yes},           {CODE_DRY_RUN, &options->dry_run},
        {CODE_UNDO, &options->undo},         {CODE_HOOK, &options->hook},
        {CODE_LIST, &options->list},         {CODE_DIFF, &options->diff},
        {CODE_FORGET, &options->forget},     {'h', &options->help},
        {CODE_VERSION, &options->version},
    };

    for (size_t i = 0; i < COUNT(switches); i++)
        if (switches[i].code == code)
            return switches[i].field;
    return NULL;
}

static int take_option(struct options *options, int code, const char *argument, struct error *error)
{
    switch (code) {
    case 'c':
        if (options->script)
            return fail(error, "-c is given twice: join the commands with && or ;");
        options->script = argument;
        return 0;
    case 'p':
        list_push(&options->stack.profiles, argument);
        return 0;
    case 'C':
        return take_path(&options->workspace, "--workspace", argument, error);
    case CODE_RESULT:
        return take_path(&options->result_path, "--result", argument, error);
    case 'o':
        return take_path(&options->output, "-o", argument, error);
    case CODE_KEEP_FD:
        return keep_fd(options, argument, error);
    case 'q':
    case 'v':
        say_set_verbosity(code == 'q' ? SAY_QUIET : SAY_VERBOSE);
        return 0;
    case 'b':
        options->box = argument;
        return 0;
    case CODE_STAGE:
        list_push(&options->stack.flags, (struct setting){.key = key_named("workspace"),
                                                          .typed = "stage",
                                                          .origin.file = "--stage"});
        return 0;
    case CODE_STEP:
        options->log.step = argument;
        return 0;
    case CODE_SINCE:
        options->log.since = argument;
        return 0;
    case CODE_EVENT:
        for (char *rest = arena_string(argument), *name; (name = strsep(&rest, ","));)
            list_push(&options->log.events, name);
        return 0;
    default:
        if (switch_of(options, code))
            *switch_of(options, code) = true;
        else
            add_flag(options, code, argument);
        return 0;
    }
}

static void keep_first(struct parser *parser, const struct error *error)
{
    if (!parser->failed)
        *parser->error = *error;
    parser->failed = true;
}

static void take_word(struct parser *parser, char *word, struct argp_state *state)
{
    if (state->quoted && parser->scope & OPTIONS_TAIL)
        list_push(&parser->tail, word);
    else
        list_push(&parser->words, word);
    while (!(parser->scope & OPTIONS_ANYWHERE) && state->next < state->argc)
        list_push(&parser->words, state->argv[state->next++]);
    parser->word = state->next;
}

static error_t on_option(int code, char *argument, struct argp_state *state)
{
    struct parser *parser = state->input;
    struct error error;

    if (code == ARGP_KEY_ARG) {
        take_word(parser, argument, state);
        return 0;
    }
    if (code >= CODE_FIRST_KEY + (int)key_count)
        return ARGP_ERR_UNKNOWN;

    char **word = &state->argv[parser->word];
    if (check_word(parser, word[0], word[1], argument, &error) < 0 ||
        take_option(parser->options, code, argument, &error) < 0)
        keep_first(parser, &error);
    parser->word = state->next;
    return 0;
}

static const char *variable(const char *name)
{
    const char *value = getenv(name);

    return value && *value ? value : NULL;
}

int options_parse(int argc, char **argv, int scope, struct options *options, struct error *error)
{
    const unsigned flags = ARGP_IN_ORDER | ARGP_SILENT;
    struct parser parser = {
        .options = options, .table = options_table(scope), .scope = scope, .error = error};
    const struct argp argp = {.options = parser.table, .parser = on_option};

    *options = (struct options){.words = argv + argc,
                                .workspace = variable("SBX_WORKSPACE"),
                                .box = scope & OPTIONS_WORKSPACE ? variable("SBX_BOX") : NULL};
    /* Reading goes on past a bad option, since a --result after it must still be written. */
    for (; argc > 1; argc -= parser.word, argv += parser.word) {
        struct error refusal;
        parser.word = 1;
        if (argp_parse(&argp, argc, argv, flags, NULL, &parser) == 0)
            break;
        if (parser.word >= argc)
            return fail(error, "cannot read the command line");
        refuse_word(&parser, argv[parser.word], &refusal);
        keep_first(&parser, &refusal);
    }
    list_push(&parser.words, NULL);
    list_push(&parser.tail, NULL);
    options->words = parser.words.items;
    if (parser.tail.count > 1 || (argc && strcmp(argv[argc - 1], "--") == 0))
        options->tail = parser.tail.items;
    return parser.failed ? -1 : 0;
}

/* The variable outlasts a cd, so its relative paths start at the workspace. */
static void add_ambient_profiles(const char *workspace, string_list *profiles)
{
    const char *value = variable("SBX_PROFILE");
    const char *separators = value && *value == '/' && access(value, F_OK) == 0 ? "" : ",";

    for (char *rest = value ? arena_string(value) : NULL, *word;
         (word = strsep(&rest, separators));) {
        word += strspn(word, " ");
        list_push(profiles,
                  source_is_path(word) && *word != '~' ? path_join(workspace, word) : word);
    }
}

struct profile_stack options_stack(const struct options *options, const char *workspace)
{
    struct profile_stack stack = options->stack;

    if (!stack.profiles.count)
        add_ambient_profiles(workspace, &stack.profiles);
    return stack;
}

int options_load(const struct options *options, struct workspace *workspace, struct policy *policy,
                 struct error *error)
{
    if (workspace_find(options->workspace, workspace, error) < 0)
        return -1;
    struct profile_places places = {workspace->path, workspace->cwd, !workspace->refused};
    struct profile_stack stack = options_stack(options, workspace->path);
    if (profile_load(&stack, &places, policy, error) < 0)
        return stack.profiles.count > options->stack.profiles.count
                   ? fail_within(error, "with SBX_PROFILE: ")
                   : -1;
    wiring_protect(workspace->path, workspace->path, policy);
    return registries_resolve(policy, workspace->refused ? NULL : workspace->path, error);
}
