#include "cli/verbs.h"

#include "policy/spelling.h"
#include "util/escape.h"
#include "util/folders.h"
#include "util/say.h"

#include <argp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool lost_line;

void verb_print(const char *format, ...)
{
    BUFFER(escaped, SIZE_MAX / 2);
    va_list arguments;
    char *line;

    va_start(arguments, format);
    int length = vasprintf(&line, format, arguments);
    va_end(arguments);
    if (length >= 0) {
        escape_into(&escaped, line, length);
        free(line);
    }
    lost_line |= length < 0 || escaped.full;
    puts(buffer_string(&escaped));
}

/* As ASCII, it holds nothing that a terminal would obey. */
int verb_print_json(json_t *document, struct error *error)
{
    int result = json_dumpf(document, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);

    json_decref(document);
    return result < 0 || putchar('\n') < 0 ? fail_errno(error, "cannot write the JSON") : 0;
}

bool verb_confirm(const char *question)
{
    char answer[256] = "";

    say_flush();
    fprintf(stderr, "sbx: %s [y/N] ", question);
    if (!fgets(answer, sizeof answer, stdin))
        fputc('\n', stderr);
    answer[strcspn(answer, " \r\n")] = '\0';
    return spelling_same(answer, "y") || spelling_same(answer, "yes");
}

int verb_refuse(const struct error *error)
{
    say_error("%s", error->text);
    return EXIT_ERROR;
}

int verb_finish(int code)
{
    struct error error;

    if (fflush(stdout) == 0 && !ferror(stdout) && !lost_line)
        return code;
    error_set_errno(&error, "cannot write to standard output");
    return verb_refuse(&error);
}

const struct verb *verb_named(const char *word)
{
    const struct verb *const *verb = verbs;

    while (*verb && strcmp((*verb)->name, word) != 0)
        verb++;
    return *verb;
}

/* What follows a verb's name in a summary: its operands, or its sub-verbs as a|b|c. */
static const char *synopsis(const struct verb *verb)
{
    const char *text = verb->operands;

    for (const struct verb *sub = verb->sub_verbs; sub && sub->name; sub++)
        text = text ? arena_format("%s|%s", text, sub->name) : sub->name;
    return text;
}

static void print_usage(const char *lines, const char **margin)
{
    for (const char *end; lines && (end = strchr(lines, '\n')); lines = end + 1) {
        printf("%-7s%.*s\n", *margin, (int)(end - lines), lines);
        *margin = "";
    }
}

int verb_print_help(const struct verb *verb)
{
    const char *margin = "Usage:";

    print_usage(verb->usage, &margin);
    for (const struct verb *sub = verb->sub_verbs; sub && sub->name; sub++)
        print_usage(sub->usage, &margin);
    for (const struct verb *const *each = verbs; verb == &verb_run && *each; each++)
        print_usage(arena_format("sbx %s %s\n", (*each)->name, synopsis(*each)), &margin);
    putchar('\n');
    if (verb->about)
        puts(verb->about);
    if (verb->options) {
        argp_help(&(struct argp){.options = options_table(verb->options)}, stdout, ARGP_HELP_LONG,
                  arena_string("sbx"));
        putchar('\n');
    }
    fputs(verb->notes, stdout);
    return verb_finish(0);
}

static int help_main(int argc, char **argv)
{
    struct spelling spelling = {.typed = argc > 1 && argv[1][0] != '-' ? argv[1] : "run"};
    const struct verb *subject = verb_named(spelling.typed);

    if (argc > 1 && strcmp(argv[1], "--complete") == 0)
        return complete_main(argc - 2, argv + 2);
    if (subject)
        return verb_print_help(subject == &verb_help ? &verb_run : subject);
    if (strcmp(spelling.typed, shell_help.name) == 0)
        return verb_print_help(&shell_help);
    for (const struct verb *const *verb = verbs; *verb; verb++)
        spelling_offer(&spelling, (*verb)->name);
    spelling_offer(&spelling, shell_help.name);
    say_error("this version has no verb '%.60s'%s: `sbx help` lists them", spelling.typed,
              spelling_hint(&spelling, ""));
    return EXIT_ERROR;
}

const struct verb verb_help = {"help", .operands = "[VERB]", .raw_main = help_main};

/* `leaf` is `verb` itself, or one of its sub-verbs. */
static int parse_and_run(const struct verb *verb, const struct verb *leaf, int argc, char **argv,
                         struct error *error)
{
    const int groups = leaf->options | (leaf == verb ? 0 : OPTIONS_ANYWHERE);
    const char *name = leaf == verb ? verb->name : arena_format("%s %s", verb->name, leaf->name);
    struct options options;
    int count = 0;

    if (options_parse(argc, argv, groups, &options, error) < 0)
        return -1;
    if (options.help)
        return verb_print_help(verb);
    while (options.words[count])
        count++;
    if (count < leaf->least)
        return fail(error, "usage: sbx %s %s", name, leaf->operands);
    if (count > leaf->most && leaf->options & OPTIONS_TAIL &&
        strchr(options.words[leaf->most], '/'))
        return fail(error, "`sbx %s` does not take '%.60s' there (put -- before a path)", name,
                    options.words[leaf->most]);
    if (count > leaf->most)
        return fail(error, "`sbx %s` does not take '%.60s' (`sbx help %s` has the usage)", name,
                    options.words[leaf->most], verb->name);
    folder_state_fall_back(false);
    int code = leaf->main(&options, error);
    return code < 0 ? -1 : verb_finish(code);
}

static int run_sub_verb(const struct verb *verb, int argc, char **argv, struct error *error)
{
    struct spelling spelling = {.typed = argc > 1 ? argv[1] : ""};

    if (strcmp(spelling.typed, "--help") == 0 || strcmp(spelling.typed, "-h") == 0)
        return verb_print_help(verb);
    for (const struct verb *sub = verb->sub_verbs; sub->name; sub++) {
        if (strcmp(sub->name, spelling.typed) == 0)
            return parse_and_run(verb, sub, argc - 1, argv + 1, error);
        spelling_offer(&spelling, sub->name);
    }
    error_set(error, "usage: sbx %s %s", verb->name, synopsis(verb));
    if (argc > 1)
        error_prefix(error, "`sbx %s` has no '%.60s'%s; ", verb->name, argv[1],
                     spelling_hint(&spelling, ""));
    return -1;
}

int verb_call(const struct verb *verb, int argc, char **argv)
{
    struct error error;

    if (verb->raw_main)
        return verb->raw_main(argc, argv);
    int code = verb->sub_verbs ? run_sub_verb(verb, argc, argv, &error)
                               : parse_and_run(verb, verb, argc, argv, &error);
    return code < 0 ? verb_refuse(&error) : code;
}
