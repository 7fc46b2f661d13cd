#include "policy/load.h"

#include "policy/lexer.h"
#include "util/buffer.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/say.h"
#include "util/sorted.h"
#include "util/words.h"
#include "util/written.h"

#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MOST_LEVELS = 16,
    MOST_RULES = 10000,
    MOST_INCLUDED_BYTES = 16 << 20,
    MOST_INCLUDES = 1000, /* files that include each other twice double at each level */
    MOST_PROBLEMS = 20,
};

struct loader {
    struct policy *policy;
    struct policy defaults; /* the built-in default alone */
    const char *workspace;
    enum source_flags flags;
    size_t rules, includes, included_bytes;
    bool in_default, has_project;
    bool in_project;               /* or in what it includes */
    bool in_named;                 /* past the profiles that apply unasked */
    bool gave_up;                  /* the error is final, and names its own place */
    struct trust *trust;           /* while the project's profile is read */
    struct profile_review *review; /* or NULL */
    const char *skipped_login;     /* see struct setting */
    struct recording *recording;   /* or NULL */
    const struct record *record;   /* until that is stacked; or NULL */
    struct policy *newer;          /* what has been restricted since the record was made */
};

/* A profile that is being read, and the one that included it. */
struct frame {
    const struct source *source;
    const struct frame *parent;
    int level;
};

typedef LIST(struct setting) setting_list;

static int load_source(struct loader *loader, const struct source *source,
                       const struct frame *parent, struct error *error);

/* Puts the place in front of an error. In a review, notes it and returns 0 so as to go on. */
static int report(struct loader *loader, const struct origin *origin, struct error *error)
{
    if (loader->gave_up)
        return -1;
    error_prefix(error, "%s: ", origin_text(origin));
    if (loader->review && loader->review->problems.count + 1 < MOST_PROBLEMS &&
        loader->rules <= MOST_RULES && loader->includes <= MOST_INCLUDES &&
        loader->included_bytes <= MOST_INCLUDED_BYTES) {
        list_push(&loader->review->problems, arena_string(error->text));
        return 0;
    }
    loader->gave_up = true;
    return -1;
}

static size_t count_rules(const struct policy *policy)
{
    return policy->paths.count + policy->hosts.count + policy->published.count + policy->env.count +
           policy->syscalls.count + policy->programs.count + policy->secrets.count;
}

static void note_named(struct policy *policy, const struct key *key)
{
    /* Asking belongs to the step, and leaves a live box's rules alone. */
    policy->names_network |= key->type == KEY_SECRET || (strcmp(key->section, "network") == 0 &&
                                                         !after_prefix(key->name, "ask"));
    policy->names_upload |= key->type == KEY_SIZE && key->variant == LIMIT_UPLOAD;
    policy->names_download |= key->type == KEY_SIZE && key->variant == LIMIT_DOWNLOAD;
}

/* For a setting that has been applied. The policy had so many path rules before. */
static int record(struct loader *loader, const struct setting *setting, const char *base,
                  size_t paths, struct error *error)
{
    struct policy added = {0};

    if (loader->record && record_yields_to(loader->record, setting))
        return setting_apply(setting, base, loader->newer, error);
    if (loader->recording && !loader->in_named)
        recording_note(loader->recording, setting);
    if (!loader->recording || !loader->in_named)
        return 0;
    for (; paths < loader->policy->paths.count; paths++)
        list_push(&added.paths, loader->policy->paths.items[paths]);
    return recording_add(loader->recording, setting, base, &added, loader->workspace, error);
}

static int apply(struct loader *loader, const struct setting *setting, const char *base,
                 struct error *error)
{
    size_t before = count_rules(loader->policy);
    const size_t paths = loader->policy->paths.count;
    const bool is_skipped = setting->key->type == KEY_REFRESH && loader->skipped_login;
    struct setting noted = *setting;

    noted.skipped_login = &loader->skipped_login;
    int result = setting_apply(&noted, base, loader->policy, error);

    /* A flag's *.pem is for the whole workspace too, wherever in it sbx is run. */
    for (size_t i = paths; i < loader->policy->paths.count; i++) {
        struct path_rule *rule = &loader->policy->paths.items[i];
        if (rule->is_bare_name && rule->glob && path_under(rule->path, loader->workspace))
            rule->path = loader->workspace;
    }
    if (setting->key->type == KEY_CHOICE &&
        setting->key->variant == offsetof(struct policy, workspace))
        loader->policy->workspace_position = loader->policy->paths.count;
    if (loader->in_named)
        note_named(loader->policy, setting->key);
    if (!loader->in_default)
        loader->rules += count_rules(loader->policy) - before;
    if (loader->rules > MOST_RULES)
        return fail(error, "more than 10,000 rules, the limit: a folder, a glob or a *.domain "
                           "can stand for many");
    if (result < 0 || loader->in_default || is_skipped)
        return result;
    return record(loader, setting, base, paths, error);
}

static void reset(struct loader *loader)
{
    loader->policy->names_network |= loader->in_named;
    policy_reset(loader->policy);
    policy_reset_values(loader->policy, &loader->defaults);
    if (loader->recording && loader->in_named)
        recording_add_reset(loader->recording);
}

static int open_included(const struct loader *loader, const struct source *asking,
                         struct value word, struct source *source, struct error *error)
{
    int flags = (int)loader->flags;
    const char *path = value_string(word);

    /* A step could create the file that was skipped, and so write the next run's policy. */
    if (value_typed(word, 0, "?"))
        return fail(error, "an include cannot be optional: leave out the ?");
    if (value_require_variables(word, error) < 0)
        return -1;
    if (!source_is_path(path))
        return source_look_up(path, asking, flags, source, error);
    if (!asking->path || flags & SOURCE_BUILTIN)
        return fail(error, "a built-in profile cannot include the file %s", path);
    if (paths_absolute(word, path_parent(asking->path), &path, error) < 0)
        return -1;
    return source_read(path, flags, source, error);
}

static int include_one(struct loader *loader, const struct frame *frame, struct value word,
                       struct error *error)
{
    struct source source;

    if (++loader->includes > MOST_INCLUDES)
        return fail(error, "more than 1,000 includes, the limit: include shared profiles once");
    if (open_included(loader, frame->source, word, &source, error) < 0)
        return -1;
    if ((loader->included_bytes += source.length) > MOST_INCLUDED_BYTES)
        return fail(error, "more than 16 MiB of includes, the limit: include shared profiles once");
    for (const struct frame *outer = frame; outer; outer = outer->parent)
        if (source_same(outer->source, &source))
            return fail(error, "an include cycle: %s is already being read", source.label);
    if (frame->level == MOST_LEVELS)
        return fail(error, "more than %d levels of include, the limit", MOST_LEVELS);
    return load_source(loader, &source, frame, error);
}

static int include(struct loader *loader, const struct frame *frame, const char *typed,
                   struct error *error)
{
    struct value rest, word;

    if (value_read(typed, VALUE_PATHS, &rest, error) < 0)
        return -1;
    if (!value_next_word(&rest, &word))
        return fail(error, "the value is empty: give a profile's name or path");
    do {
        if (include_one(loader, frame, word, error) < 0)
            return -1;
    } while (value_next_word(&rest, &word));
    return 0;
}

/* `section` is NULL under an unknown one, whose keys would only repeat the error. */
static int read_line(const struct line *line, const char **section, const char **subject,
                     const struct key **key, struct error *error)
{
    *key = NULL;
    if (line->kind == LINE_SECTION) {
        if (key_find_section(line->name, section, subject, error) < 0) {
            *section = NULL;
            return -1;
        }
        /* A secret exists from its heading on, so that one with no keys is noticed. */
        *key = *subject ? key_of(KEY_SECRET, SECRET_KEY_HOST) : NULL;
        return 0;
    }
    if (!*section)
        return 0;
    if (line->kind == LINE_SETTING) {
        if (key_find(*section, line->name, key, error) < 0)
            return -1;
        if ((*key)->type == KEY_VERSION &&
            setting_choice(line->value, (const char *[]){"1", NULL}, error) < 0)
            return fail(error,
                        "this sbx reads profiles of version 1 (for '%.20s', get a newer sbx)",
                        line->value);
        return 0;
    }
    if (key_named(line->name))
        return fail(error, "the = is missing: write %s = %.200s", key_named(line->name)->name,
                    *line->value ? line->value : "VALUE");
    return fail(error,
                "'%.60s' is not KEY = VALUE, a [section] or a # comment; to go on with a "
                "list, repeat its key",
                line->name);
}

static int read_settings(struct loader *loader, const struct source *source, setting_list *settings,
                         struct error *error)
{
    const char *section = "", *subject = NULL;
    struct lexer lexer;
    struct line line;

    lexer_start(&lexer, source->bytes, source->length);
    for (int got; (got = lexer_next(&lexer, &line, error));) {
        struct origin origin = {source->label, lexer.line, loader->in_default};
        const struct key *key = NULL;
        if (got < 0 || read_line(&line, &section, &subject, &key, error) < 0) {
            if (report(loader, &origin, error) < 0)
                return -1;
        } else if (key && key->type != KEY_VERSION) {
            list_push(settings,
                      (struct setting){key, line.kind == LINE_SECTION ? NULL : line.value, origin,
                                       subject, .is_project = loader->in_project});
        }
    }
    return 0;
}

static int refuse_project(struct loader *loader, const char *changed, struct error *error)
{
    const char *project = path_join(loader->workspace, PROJECT_PROFILE);
    const char *state = !loader->trust->record ? "is not trusted yet"
                        : strcmp(changed, project) == 0
                            ? "has changed since it was trusted"
                            : arena_format("is no longer trusted, since %s has changed", changed);

    loader->gave_up = true;
    return fail(error,
                "%s %s: add --no-project to run without it, or read and accept it with "
                "`sbx policy trust` in that folder",
                project, state);
}

/* Errors quote a profile's lines, so one that leads to a secret would give it away. */
static int refuse_planted_link(struct loader *loader, const char *path, struct error *error)
{
    string_list unsafe = {0};
    struct resolved found;

    /* sbx's own folder is always guarded, and often a link into someone's dotfiles. */
    if (path_under(path, folder_config()) || loader->flags & SOURCE_BUILTIN)
        return 0;
    /* A project's files were shown to the user, and their hashes have just been checked. */
    if (loader->trust || loader->review)
        return 0;
    if (loader->has_project)
        list_push(&unsafe, loader->workspace);
    resolve(path, &found);
    const char *link = written_link(&found, &unsafe);
    if (!link)
        return 0;
    loader->gave_up = true;
    return fail(error,
                "the profile %s goes through the link %s, which a step could have made (if "
                "you mean %s, name that)",
                path, link, found.path);
}

/* Checks a file against the project's record, and lists it for the spec to guard. */
static int check_source(struct loader *loader, const struct source *source, struct error *error)
{
    if (loader->trust && !trust_admits(loader->trust, source))
        return refuse_project(loader, source->path, error);
    if (loader->review)
        list_push(&loader->review->files, *source);
    say_detail("reading the profile %s", source->path);
    if (!source->is_regular)
        return 0;

    const char *path = source->path;
    if (refuse_planted_link(loader, path, error) < 0)
        return -1;
    /* /dev/stdin and /dev/fd/N mean other files to the step. */
    if (path_under(path, "/dev") || path_under(path, "/proc")) {
        if (!(path = realpath(path, arena_alloc(PATH_MAX))))
            return 0;
    }
    if (!strings_have(&loader->policy->files, path))
        list_push(&loader->policy->files, path);
    return 0;
}

/* A reset comes before the profile's own includes, wherever at its top it stands. */
static int apply_reset(struct loader *loader, const setting_list *settings, struct error *error)
{
    int wanted = 0;

    list_each (setting, settings) {
        if (setting->key->type != KEY_RESET)
            continue;
        wanted = setting_choice(setting->typed, key_no_yes, error);
        if (wanted < 0 && report(loader, &setting->origin, error) < 0)
            return -1;
    }
    if (wanted > 0)
        reset(loader);
    return 0;
}

static int load_source(struct loader *loader, const struct source *source,
                       const struct frame *parent, struct error *error)
{
    struct frame frame = {source, parent, parent ? parent->level + 1 : 0};
    setting_list settings = {0};

    /* The default lies under everything already. */
    if (!source->path && !loader->in_default && strcmp(source->label, "default") == 0)
        return 0;
    if (source->path && check_source(loader, source, error) < 0)
        return -1;
    if (read_settings(loader, source, &settings, error) < 0 ||
        apply_reset(loader, &settings, error) < 0)
        return -1;
    list_each (setting, &settings) {
        enum key_type type = setting->key->type;
        if (type == KEY_RESET)
            continue;
        int result = type == KEY_INCLUDE ? include(loader, &frame, setting->typed, error)
                                         : apply(loader, setting, loader->workspace, error);
        if (result < 0 && report(loader, &setting->origin, error) < 0)
            return -1;
        if (type == KEY_UPSTREAM && source->is_regular && strchr(setting->typed, '@'))
            list_push(&loader->policy->secret_files, source->path);
    }
    return 0;
}

static int load_default(struct loader *loader, struct error *error)
{
    struct source source;

    *loader->policy = (struct policy){0};
    loader->in_default = true;
    if (source_look_up("default", NULL, SOURCE_BUILTIN, &source, error) < 0 ||
        load_source(loader, &source, NULL, error) < 0)
        return -1;
    loader->in_default = false;
    loader->policy->workspace_position = loader->policy->paths.count;
    loader->defaults = *loader->policy;
    return 0;
}

static int load_config(struct loader *loader, struct error *error)
{
    struct source source;
    int found =
        source_read(path_join(folder_config(), "config.ini"), SOURCE_OPTIONAL, &source, error);

    return found <= 0 ? found : load_source(loader, &source, NULL, error);
}

static int load_project(struct loader *loader, const profile_files *named, struct error *error)
{
    const char *path = path_join(loader->workspace, PROJECT_PROFILE);
    struct source source;
    struct trust trust;
    int found = source_read(path, SOURCE_OPTIONAL, &source, error);

    if (found < 0)
        error_append(error, " (--no-project ignores it)");
    if (found <= 0)
        return found;
    /* Named with -p, it is trusted by being named, and takes that place in the stack. */
    list_each (other, named)
        if (source_same(other, &source))
            return 0;
    if (trust_open(&trust, path, error) < 0)
        return -1;
    loader->trust = &trust;
    loader->in_project = true;
    int result = load_source(loader, &source, NULL, error);
    if (result == 0 && !trust_is_complete(&trust))
        result = refuse_project(loader, "a file that it included", error);
    loader->trust = NULL;
    loader->in_project = false;
    return result;
}

/*
 * A step can make a subfolder look like a repository, and so the workspace of the next run there.
 * A trusted project further up therefore keeps its restrictions, though not its grants.
 */
static int load_enclosing(struct loader *loader, struct error *error)
{
    for (const char *folder = loader->workspace; folder[1];) {
        folder = path_parent(folder);
        const char *path = path_join(folder, PROJECT_PROFILE);
        struct policy outer;
        struct loader reader = {.policy = &outer,
                                .workspace = folder,
                                .recording = loader->recording,
                                .record = loader->record,
                                .newer = loader->newer};
        struct trust trust;

        if (access(path, F_OK) < 0)
            continue;
        if (trust_open(&trust, path, error) < 0)
            return -1;
        if (!trust.record)
            continue;
        if (load_default(&reader, error) < 0 ||
            load_project(&reader, &(profile_files){0}, error) < 0)
            return -1;
        policy_add_restrictions(loader->policy, &outer);
    }
    return 0;
}

static int check_secrets(struct loader *loader, struct error *error)
{
    struct origin origin;

    return secrets_check(loader->policy, &origin, error) < 0 ? report(loader, &origin, error) : 0;
}

int profile_open(const char *word, const char *cwd, struct source *source, struct error *error)
{
    struct value value;
    const char *path;

    if (!source_is_path(word))
        return source_look_up(word, NULL, 0, source, error);
    if (value_read(word, VALUE_FLAG, &value, error) < 0 ||
        paths_absolute(value, cwd, &path, error) < 0)
        return -1;
    return source_read(path, SOURCE_PIPE, source, error);
}

/* It lifts only the restrictions that were there when it was made. */
static int load_record(struct loader *loader, struct error *error)
{
    const struct record *stored = loader->record;

    loader->record = NULL;
    list_each (setting, &stored->settings) {
        if (setting->key->type == KEY_RESET)
            reset(loader);
        else if (apply(loader, setting, loader->workspace, error) < 0)
            return report(loader, &setting->origin, error);
    }
    policy_add_newer_restrictions(loader->policy, loader->newer);
    loader->policy->recorded = stored->text;
    /* So that one step's flags do not stay in a live box. Its budgets go on counting. */
    loader->policy->names_network = true;
    return 0;
}

int profile_load(const struct profile_stack *stack, const struct profile_places *places,
                 struct policy *policy, struct error *error)
{
    const bool no_project = stack->no_project || (stack->record && stack->record->no_project);
    struct loader loader = {.policy = policy,
                            .workspace = places->workspace,
                            .has_project = places->has_project,
                            .recording = stack->recording,
                            .record = stack->record,
                            .newer = stack->record ? arena_alloc(sizeof *policy) : NULL};
    profile_files named = {0};

    list_each (word, &stack->profiles) {
        struct source source;
        if (profile_open(*word, places->cwd, &source, error) < 0)
            return -1;
        list_push(&named, source);
    }
    if (load_default(&loader, error) < 0 || load_config(&loader, error) < 0)
        return -1;
    if (places->has_project && !no_project &&
        (load_enclosing(&loader, error) < 0 || load_project(&loader, &named, error) < 0))
        return -1;
    policy->implicit_network = network_digest(policy);
    if (stack->record && load_record(&loader, error) < 0)
        return -1;
    loader.in_named = true;
    if (stack->reset)
        reset(&loader);
    list_each (source, &named)
        if (load_source(&loader, source, NULL, error) < 0)
            return -1;
    list_each (flag, &stack->flags)
        if (apply(&loader, flag, places->cwd, error) < 0)
            return report(&loader, &flag->origin, error);
    if (strcmp(places->workspace, NO_WORKSPACE_BASE) == 0)
        policy_spread_patterns(policy);
    policy_drop_yielding_requests(policy);
    return check_secrets(&loader, error);
}

int profile_add_granted(const char *text, const char *workspace, struct policy *policy,
                        struct error *error)
{
    const struct source source = {GRANTED_ORIGIN, .bytes = text, .length = strlen(text)};
    struct loader loader = {.policy = policy, .workspace = workspace};

    policy->granted = text;
    if (load_source(&loader, &source, NULL, error) < 0)
        return -1;
    policy_drop_yielding_requests(policy);
    return check_secrets(&loader, error);
}

void profile_review(const struct source *source, const char *workspace, enum source_flags flags,
                    struct profile_review *review)
{
    struct loader loader = {
        .policy = &review->policy, .workspace = workspace, .flags = flags, .review = review};
    struct error error;

    *review = (struct profile_review){0};
    loader.in_project = source->path && strcmp(path_name(source->path), PROJECT_PROFILE) == 0;
    int result = load_default(&loader, &error) ?: load_source(&loader, source, NULL, &error);
    if (result < 0 || (!review->problems.count && check_secrets(&loader, &error) < 0))
        list_push(&review->problems, arena_string(error.text));
    policy_drop_yielding_requests(&review->policy);
}
