#include "cli/verbs.h"

#include "policy/spelling.h"
#include "util/escape.h"
#include "util/say.h"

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

static int run_sub_verb(const char *verb, const struct sub_verb *sub, int argc, char **argv,
                        struct error *error)
{
    struct options options;
    int count = 0;

    if (options_parse(argc, argv, sub->scope | OPTIONS_ANYWHERE, &options, error) < 0)
        return -1;
    if (options.help)
        return help_print(verb);
    while (options.words[count])
        count++;
    if (count < sub->least)
        return fail(error, "usage: sbx %s %s %s", verb, sub->name, sub->usage);
    if (count > sub->most)
        return fail(error, "`sbx %s %s` does not take '%.60s' (`sbx help %s` has the usage)", verb,
                    sub->name, options.words[sub->most], verb);
    int code = sub->main(&options, error);
    return code < 0 ? -1 : verb_finish(code);
}

int verb_dispatch(const struct sub_verb *verbs, size_t count, int argc, char **argv)
{
    struct spelling spelling = {.typed = argc > 1 ? argv[1] : ""};
    struct error error;

    if (strcmp(spelling.typed, "--help") == 0 || strcmp(spelling.typed, "-h") == 0)
        return help_print(argv[0]);
    for (const struct sub_verb *sub = verbs; sub < verbs + count; sub++) {
        if (strcmp(sub->name, spelling.typed) == 0) {
            int code = run_sub_verb(argv[0], sub, argc - 1, argv + 1, &error);
            return code < 0 ? verb_refuse(&error) : code;
        }
        spelling_offer(&spelling, sub->name);
    }
    error_set(&error, "usage: sbx %s ", argv[0]);
    for (size_t i = 0; i < count; i++)
        error_append(&error, "%s%s", i ? "|" : "", verbs[i].name);
    if (argc > 1)
        error_prefix(&error, "`sbx %s` has no '%.60s'%s; ", argv[0], argv[1],
                     spelling_hint(&spelling, ""));
    return verb_refuse(&error);
}
