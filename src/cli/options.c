#include "cli/options.h"

#include "box/created.h"
#include "box/grants.h"
#include "doctor/isolation.h"
#include "git/repository.h"
#include "policy/quantity.h"
#include "policy/spelling.h"
#include "setup/wiring.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/say.h"
#include "util/words.h"

#include <argp.h>
#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

enum option_action {
    /* These three store into a field of struct options. */
    SET_FLAG,
    SET_TEXT,
    SET_PATH,
    SET_SCRIPT,
    SET_WORKSPACE_MODE,
    SET_VERBOSITY,
    ADD_PROFILE,
    ADD_KEPT_FD,
    ADD_EVENTS,
};

#define FLAG(field) SET_FLAG, offsetof(struct options, field)
#define TEXT(field) SET_TEXT, offsetof(struct options, field)
#define PATH(field) SET_PATH, offsetof(struct options, field)

/* The options that are not keys of a profile, in the order of the help. */
static const struct general_option {
    int group; /* 0: every verb */
    char letter;
    const char *name;
    enum option_action action;
    size_t field;
    const char *argument, *help;
} general_options[] = {
    {OPTIONS_STEP, 'c', NULL, SET_SCRIPT, 0, "STRING", "Run STRING with bash, else sh"},
    {OPTIONS_POLICY, 'p', "profile", ADD_PROFILE, 0, "NAME|FILE",
     "Stack a profile; may be repeated"},
    {OPTIONS_POLICY, 0, "reset", FLAG(stack.reset), NULL,
     "Drop what config.ini and .sbx.ini grant"},
    {OPTIONS_POLICY, 0, "no-project", FLAG(stack.no_project), NULL,
     "Ignore the project's .sbx.ini"},
    {OPTIONS_WORKSPACE, 'C', "workspace", PATH(workspace), "DIR", "Use DIR as the workspace"},
    {OPTIONS_BOX, 'b', "box", TEXT(box), "NAME",
     "Run in a box, which keeps files and background processes"},
    {OPTIONS_POLICY, 0, "stage", SET_WORKSPACE_MODE, WORKSPACE_STAGE, NULL,
     "Keep writes to the workspace in the box"},
    {OPTIONS_POLICY, 0, "no-workspace", SET_WORKSPACE_MODE, WORKSPACE_NONE, NULL,
     "Show no workspace, as --workspace-mode none does"},
    {OPTIONS_STEP, 0, "result", PATH(result_path), "FILE", "Write how the step ended, as JSON"},
    {OPTIONS_STEP, 0, "keep-fd", ADD_KEPT_FD, 0, "N", "Leave descriptor N open in the command"},
    {OPTIONS_OUTPUT, 'o', NULL, PATH(output), "FILE", "Write the learned profile to FILE"},
    {OPTIONS_EXPORT, 'o', NULL, PATH(output), "FILE", "Export the box to FILE"},
    {OPTIONS_EXPORT, 0, "oci", FLAG(oci), NULL, "Export it as an image, for Podman or --image"},
    {OPTIONS_ALWAYS, 0, "always", FLAG(always), NULL,
     "Edit the wired agent's profile, for every session"},
    {OPTIONS_JSON, 0, "json", FLAG(json), NULL, "Print JSON"},
    {OPTIONS_STAT, 0, "stat", FLAG(stat), NULL, "Print a line for each changed file"},
    {OPTIONS_FORCE, 0, "force", FLAG(force), NULL, "Go on, even if that loses a change or a file"},
    {OPTIONS_GUARDED, 0, "guarded", FLAG(guarded), NULL,
     "Also apply what the host would run or obey"},
    {OPTIONS_FOLLOW, 'f', "follow", FLAG(log.follow), NULL, "Wait for more output"},
    {OPTIONS_PATCH, 'p', "patch", FLAG(patch), NULL, "Ask which hunks to apply"},
    {OPTIONS_ALL, 0, "all", FLAG(all), NULL, "All boxes, ignored files too, or all that is held"},
    {OPTIONS_LOG_STEP, 0, "step", TEXT(log.step), "ID",
     "The step whose id begins so, not the last"},
    {OPTIONS_LOG_FILTERS, 0, "all", FLAG(all), NULL, "Every step, not the last"},
    {OPTIONS_LOG_FILTERS, 0, "since", TEXT(log.since), "TIME",
     "Every step since 10m ago, or 2026-01-31T12:00"},
    {OPTIONS_LOG_FILTERS, 'b', "box", TEXT(box), "NAME", "Only steps in this box"},
    {OPTIONS_LOG_FILTERS, 0, "event", ADD_EVENTS, 0, "NAME,...", "Only these events"},
    {OPTIONS_LOG_FILTERS, 0, "denials", FLAG(log.denials), NULL,
     "Only denials, alarms and held files"},
    {OPTIONS_LOG_FILTERS, 0, "full", FLAG(log.full), NULL,
     "A line for each event, with nothing cut"},
    {OPTIONS_LOG_FILTERS, 0, "follow", FLAG(log.follow), NULL, "Wait for more"},
    {OPTIONS_SETUP, 0, "no-detect", FLAG(no_detect), NULL,
     "Propose no profile for the project's tools"},
    {OPTIONS_SETUP, 0, "yes", FLAG(yes), NULL, "Do not ask"},
    {OPTIONS_DRY_RUN, 0, "dry-run", FLAG(dry_run), NULL, "Only show the change"},
    {OPTIONS_SETUP, 0, "undo", FLAG(undo), NULL, "Take the wiring out"},
    {OPTIONS_SETUP, 0, "user", FLAG(user), NULL, "Wire the agent for all your projects"},
    {OPTIONS_SETUP, 0, "hook", FLAG(hook), NULL, "Answer the agent's hook; the wiring calls this"},
    {OPTIONS_UNDO, 0, "list", FLAG(list), NULL, "List the steps that can be undone"},
    {OPTIONS_UNDO, 0, "diff", FLAG(diff), NULL, "Only show what undo would change"},
    {OPTIONS_UNDO, 0, "forget", FLAG(forget), NULL, "Erase the kept versions"},
    {OPTIONS_UNDO, 0, "since", TEXT(log.since), "TIME",
     "Every step since 10m ago, or 2026-01-31T12:00"},
    {0, 'q', "quiet", SET_VERBOSITY, 0, NULL, "Print errors only, and no denials"},
    {0, 'v', "verbose", SET_VERBOSITY, 0, NULL, "Say more about what sbx does"},
    {0, 'h', "help", FLAG(help), NULL, "Print this help"},
    {OPTIONS_STEP, 0, "version", FLAG(version), NULL, "Print the version"},
};

/* argp's code for an option is its letter, or else a number from its place in its table. */
enum {
    CODE_FIRST_GENERAL = 256,
    CODE_FIRST_KEY = CODE_FIRST_GENERAL + COUNT(general_options),
};

struct parser {
    struct options *options;
    const struct argp_option *table;
    int groups;
    LIST(char *) words, tail;
    int word; /* the index of the word that argp is reading */
    struct error *error;
    bool failed; /* the first error is the one that is kept */
};

static int general_code(const struct general_option *option)
{
    return option->letter ?: CODE_FIRST_GENERAL + (int)(option - general_options);
}

static int key_code(const struct key *key)
{
    return key->letter ?: CODE_FIRST_KEY + (int)(key - keys);
}

const struct argp_option *options_table(int groups)
{
    struct argp_option *table =
        arena_alloc((COUNT(general_options) + 2 * key_count + 1) * sizeof *table);
    struct argp_option *row = table;
    const char *section = "";

    for (size_t i = 0; i < COUNT(general_options); i++) {
        const struct general_option *option = &general_options[i];
        if ((option->group & groups) == option->group)
            *row++ = (struct argp_option){
                option->name, general_code(option), option->argument, 0, option->help, 0};
    }
    for (const struct key *key = keys; groups & OPTIONS_POLICY && key < keys + key_count; key++) {
        /* `sbx setup` has a --user of its own. */
        if (!key->flag || (groups & OPTIONS_SETUP && strcmp(key->flag, "user") == 0))
            continue;
        if (strcmp(section, key->section) != 0)
            *row++ = (struct argp_option){.doc = arena_format("[%s]", section = key->section)};
        int flags = key_choices_are_switch(key->choices) ? OPTION_ARG_OPTIONAL : 0;
        *row++ = (struct argp_option){key->flag, key_code(key), key->argument, flags, key->help, 0};
    }
    return table;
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
    if (argument && argument == next && after_prefix(next, "--") &&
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
    struct setting setting = {key, argument, .origin.file = arena_format("--%s", key->flag)};
    if (key == key_of(KEY_NAMES, ENV_PASS) && strchr(argument, '='))
        setting.key = key_of(KEY_ASSIGN, ENV_SET);
    list_push(&options->stack.flags, setting);
}

static int take_option(struct options *options, int groups, int code, const char *argument,
                       struct error *error)
{
    const struct general_option *option = general_options;

    while (general_code(option) != code || (option->group & groups) != option->group) {
        if (++option == general_options + COUNT(general_options)) {
            add_flag(options, code, argument);
            return 0;
        }
    }
    void *field = (char *)options + option->field;
    switch (option->action) {
    case SET_FLAG:
        *(bool *)field = true;
        break;
    case SET_TEXT:
        *(const char **)field = argument;
        break;
    case SET_PATH:
        if (!*argument)
            return fail(error, "%s: the value is empty: give a path",
                        option->name ? arena_format("--%s", option->name) : "-o");
        /* Shells leave the ~ of --flag=~/path alone. */
        *(const char **)field = folder_expand_home(argument);
        break;
    case SET_SCRIPT:
        if (options->script)
            return fail(error, "-c is given twice: join the commands with && or ;");
        options->script = argument;
        break;
    case SET_WORKSPACE_MODE:
        list_push(&options->stack.flags,
                  (struct setting){key_named("workspace"),
                                   key_named("workspace")->choices[option->field],
                                   .origin.file = arena_format("--%s", option->name)});
        break;
    case SET_VERBOSITY:
        say_set_verbosity(code == 'q' ? SAY_QUIET : SAY_VERBOSE);
        break;
    case ADD_PROFILE:
        list_push(&options->stack.profiles, argument);
        break;
    case ADD_KEPT_FD:
        return keep_fd(options, argument, error);
    case ADD_EVENTS:
        for (char *rest = arena_string(argument), *name; (name = strsep(&rest, ","));)
            list_push(&options->log.events, name);
    }
    return 0;
}

static void keep_first(struct parser *parser, const struct error *error)
{
    if (!parser->failed)
        *parser->error = *error;
    parser->failed = true;
}

static void take_word(struct parser *parser, char *word, struct argp_state *state)
{
    if (state->quoted && parser->groups & OPTIONS_TAIL)
        list_push(&parser->tail, word);
    else
        list_push(&parser->words, word);
    while (!(parser->groups & OPTIONS_ANYWHERE) && state->next < state->argc)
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
        take_option(parser->options, parser->groups, code, argument, &error) < 0)
        keep_first(parser, &error);
    parser->word = state->next;
    return 0;
}

static const char *variable(const char *name)
{
    const char *value = getenv(name);

    return value && *value ? value : NULL;
}

int options_parse(int argc, char **argv, int groups, struct options *options, struct error *error)
{
    const unsigned flags = ARGP_IN_ORDER | ARGP_SILENT;
    struct parser parser = {
        .options = options, .table = options_table(groups), .groups = groups, .error = error};
    const struct argp argp = {.options = parser.table, .parser = on_option};

    *options = (struct options){.argv = argv,
                                .words = argv + argc,
                                .workspace = variable("SBX_WORKSPACE"),
                                .box = groups & OPTIONS_WORKSPACE ? variable("SBX_BOX") : NULL};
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

/* SBX_PROFILE stays set after a cd, so its relative paths start at the workspace. */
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

struct profile_places options_places(const struct workspace *workspace)
{
    return (struct profile_places){workspace->is_left_out ? NO_WORKSPACE_BASE : workspace->path,
                                   workspace->cwd, !workspace->refused};
}

static const char *grants_of(const char *box, const char *workspace, struct error *error)
{
    /* The step reports a bad name, once it can be logged. */
    if (box_check_name("box", box, error) < 0)
        return "";
    return box_grants_read(box_folder(workspace, box), error);
}

/* For a box that has no workspace. `here` is the one that the caller is in. */
static int check_left_out(const char *box, const struct workspace *here,
                          const struct policy *policy, struct error *error)
{
    if (policy->workspace != WORKSPACE_NONE)
        return fail(error,
                    "%s: box %s was created with no workspace (use `sbx box cp`, or another box)",
                    origin_text(&policy->workspace_origin), box);
    list_each (rule, &policy->paths)
        if (rule->kind >= PATH_READ && rule->kind <= PATH_SCRATCH &&
            after_prefix(rule->origin.file, "--") && !here->refused &&
            path_under(here->path, resolve_loosely(rule->path)) && repository_folder(here->path))
            return fail(error,
                        "%s: box %s has no workspace, so if it got the project %s, its guards and "
                        "masks would not hold (grant a folder in it, or use another box)",
                        rule->origin.file, box, here->path);
    return 0;
}

/* `box` is the one whose record is stacked, or NULL. */
static int load(const struct options *options, const char *box, bool is_step,
                struct workspace *workspace, struct policy *policy, struct error *error)
{
    const char *grants = NULL;
    struct record record = {0};

    if (workspace_find(options->workspace, workspace, error) < 0)
        return -1;
    const struct workspace found = *workspace;
    if (box && (box_locate(box, workspace, error) < 0 ||
                box_read_created(workspace->path, box, &record, error) < 0))
        return -1;
    /* Before the profiles, so that an edit by `--always` in between is noticed (box/grants.h). */
    if (is_step && box && !(grants = grants_of(box, workspace->path, error)))
        return -1;
    struct profile_places places = options_places(workspace);
    struct profile_stack stack =
        options_stack(options, workspace->is_left_out ? workspace->cwd : workspace->path);
    stack.record = record.text ? &record : NULL;
    if (profile_load(&stack, &places, policy, error) < 0)
        return stack.profiles.count > options->stack.profiles.count
                   ? fail_within(error, "with SBX_PROFILE: ")
                   : -1;
    if (workspace->is_left_out && check_left_out(box, &found, policy, error) < 0)
        return -1;
    if (is_step && !grants && policy->workspace == WORKSPACE_STAGE &&
        !(grants = grants_of(BOX_DEFAULT, workspace->path, error)))
        return -1;
    if (grants && profile_add_granted(grants, workspace->path, policy, error) < 0)
        return -1;
    isolation_choose(policy);
    wiring_protect(workspace->path, workspace->path, policy);
    return registries_resolve(policy, workspace->refused ? NULL : workspace->path, error);
}

int options_load(const struct options *options, struct workspace *workspace, struct policy *policy,
                 struct error *error)
{
    return load(options, NULL, false, workspace, policy, error);
}

int options_load_box(const struct options *options, const char *box, struct workspace *workspace,
                     struct policy *policy, struct error *error)
{
    return load(options, box, false, workspace, policy, error);
}

int options_load_step(const struct options *options, struct workspace *workspace,
                      struct policy *policy, struct error *error)
{
    return load(options, options->box, true, workspace, policy, error);
}

/* Only the way to the workspace is resolved. Within it, a link may be what is meant. */
static const char *place_in(const char *workspace, const char *path)
{
    for (const char *above = path; above[1] && !path_under(path, workspace);
         above = path_parent(above))
        if (strcmp(resolve_loosely(above), workspace) == 0)
            return path_join(workspace, path_under(path, above));
    return path;
}

int options_paths(const struct options *options, const char *workspace, string_list *paths,
                  struct error *error)
{
    char cwd[PATH_MAX];
    /* As for a step, a current folder outside a pinned workspace means its root. */
    const char *start = getcwd(cwd, sizeof cwd) && path_under(cwd, workspace) ? cwd : workspace;

    *paths = (string_list){0};
    if (options->tail && !options->tail[0])
        return fail(error, "no path follows -- (leave it out to mean everything)");
    for (char **word = options->tail; word && *word; word++) {
        if (!**word)
            return fail(error, "an empty path names nothing (leave out -- to mean everything)");
        list_push(paths, place_in(workspace, path_clean(path_join(start, *word))));
    }
    return 0;
}

static bool parse_date(const char *text, time_t *moment)
{
    const char *formats[] = {"%FT%T", "%F %T", "%FT%R", "%F %R", "%F"};

    for (size_t i = 0; i < COUNT(formats); i++) {
        struct tm parts = {.tm_isdst = -1};
        const char *rest = strptime(text, formats[i], &parts);
        if (rest && rest[0] == '.')
            rest += 1 + strspn(rest + 1, "0123456789");
        if (rest && (!*rest || strcmp(rest, "Z") == 0)) {
            *moment = *rest ? timegm(&parts) : mktime(&parts);
            return true;
        }
    }
    return false;
}

int options_parse_since(const char *text, struct timespec *moment, struct error *error)
{
    uint64_t ago_ms;

    if (quantity_parse(QUANTITY_TIME, text, &ago_ms, error) == 0 && ago_ms) {
        clock_gettime(CLOCK_REALTIME, moment);
        uint64_t now_ms = moment->tv_sec * 1000ULL + moment->tv_nsec / 1000000;
        uint64_t ms = ago_ms < now_ms ? now_ms - ago_ms : 0;
        *moment = (struct timespec){(time_t)(ms / 1000), (long)(ms % 1000 * 1000000)};
        return 0;
    }
    *moment = (struct timespec){0};
    if (parse_date(text, &moment->tv_sec))
        return 0;
    return fail(
        error, "--since: '%.60s' is neither a time such as 10m nor a date such as 2026-01-31T12:00",
        text);
}
