/* sbx policy: its table, and show, check, list and trust. */
#include "cli/policy.h"
#include "cli/show.h"

#include "policy/lexer.h"
#include "policy/spelling.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/say.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

static int show(const struct options *options, struct error *error)
{
    struct workspace workspace;
    struct policy policy;
    struct spec spec = {0};

    if (options_load(options, &workspace, &policy, error) < 0 ||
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

static int check(const struct options *options, struct error *error)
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

static int list(const struct options *options, struct error *error)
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
    for (char *at = lexer.at; at < lexer.end;) {
        char *line = strsep(&at, "\n");
        for (char *tab = line; (tab = strchr(tab, '\t'));)
            *tab = ' ';
        verb_print("%5u  %s", ++lexer.line, line);
        if (!at)
            break;
    }
}

bool policy_user_agrees(const char *question)
{
    char answer[256] = "";

    say_flush();
    fprintf(stderr, "sbx: %s [y/N] ", question);
    if (!fgets(answer, sizeof answer, stdin))
        fputc('\n', stderr);
    answer[strcspn(answer, " \r\n")] = '\0';
    return spelling_same(answer, "y") || spelling_same(answer, "yes");
}

/* In words, since `from` may be left out, and its path may come from a variable. */
static void print_secret(const struct secret *secret)
{
    const char *hosts = NULL;

    list_each (host, &secret->hosts) {
        char text[HOST_TEXT_SIZE];
        host_pattern_format(host, text);
        hosts = hosts ? arena_format("%s, %s", hosts, text) : arena_string(text);
    }
    const char *source = secret->source.words.items[0];
    verb_print("The secret %s reads your %s, and lets a step send it to %s.", secret->name,
               secret->source.kind == SECRET_FROM_ENV
                   ? arena_format("variable $%s", source)
                   : arena_format("file %s", resolve_loosely(source)),
               hosts);
}

static int trust(const struct options *options, struct error *error)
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
    if (isatty(STDIN_FILENO) && !policy_user_agrees("trust this policy?")) {
        say("%s was not trusted", project);
        return EXIT_NO;
    }
    return trust_record(project, &review.files, error);
}

static const struct sub_verb sub_verbs[] = {
    {"show", show, OPTIONS_WORKSPACE | OPTIONS_POLICY | OPTIONS_JSON, 0, 0, "[OPTION...]"},
    {"check", check, OPTIONS_WORKSPACE, 1, 1, "FILE"},
    {"list", list, 0, 0, 0, ""},
    {"trust", trust, OPTIONS_WORKSPACE, 0, 0, ""},
    {"why", policy_verb_why, OPTIONS_WORKSPACE | OPTIONS_POLICY | OPTIONS_JSON, 1, 2,
     "[read|write] PATH, HOST[:PORT], or [METHOD] URL"},
    {"learn", policy_verb_learn,
     OPTIONS_WORKSPACE | OPTIONS_POLICY | OPTIONS_OUTPUT | OPTIONS_FORCE | OPTIONS_TAIL, 0, INT_MAX,
     "-o FILE -- COMMAND"},
};

const struct sub_verbs policy_verbs = {sub_verbs, COUNT(sub_verbs)};

int verb_policy(int argc, char **argv)
{
    return verb_dispatch(sub_verbs, COUNT(sub_verbs), argc, argv);
}
