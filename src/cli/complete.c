/*
 * `sbx help --complete WORD...`: what the last word could be, from the tables that parse it. The
 * scripts in packaging/ only pass the answer to their shell. Its first line is one of
 *
 *     words 0       nothing but the lines below
 *     files N       also file names, after the first N characters of the word
 *     folders N     the same, with folders only
 *     command N     also whatever completes the command that begins at word N, counted from 1
 *
 * and each further line is a whole word, a tab and a description.
 *
 * It reads no profile, so a project that is not trusted has no say.
 */
#include "box/created.h"
#include "cli/verbs.h"
#include "policy/source.h"
#include "util/folders.h"
#include "util/say.h"
#include "util/syscall_names.h"
#include "util/words.h"

#include <argp.h>
#include <ctype.h>
#include <stdlib.h>
#include <unistd.h>

struct completion {
    const char *typed;
    int kept; /* characters of it that stand before the value, as --profile= does */
    const char *workspace;
    const char *kind;
    int number;
    string_list lines;
};

static bool is(const char *text, const char *other)
{
    return text && strcmp(text, other) == 0;
}

static void offer(struct completion *self, const char *word, const char *description)
{
    const char *begun = self->typed + self->kept;

    for (const char *at = word; *at; at++)
        if (iscntrl((unsigned char)*at))
            return;
    if (after_prefix(word, begun))
        list_push(&self->lines,
                  arena_format("%.*s%s\t%s", self->kept, self->typed, word, description));
}

static void leave_to_shell(struct completion *self, const char *kind, int number)
{
    self->kind = kind;
    self->number = number;
}

static void offer_boxes(struct completion *self)
{
    const char *pinned = self->workspace && *self->workspace ? self->workspace : NULL;
    struct workspace workspace;
    struct error ignored;

    if (workspace_find(pinned ? folder_expand_home(pinned) : NULL, &workspace, &ignored) < 0)
        return;
    box_list boxes = box_all_usable(&workspace);
    list_each (box, &boxes)
        offer(self, box->name, box->staged ? "staged box" : "box");
}

static void offer_profiles(struct completion *self)
{
    named_profiles profiles = source_list();

    list_each (profile, &profiles)
        offer(self, profile->name, profile->path ? "profile" : "built-in profile");
    if (!self->lines.count)
        leave_to_shell(self, "files", self->kept);
}

/* A word of a usage line: capitals stand for something, and once|step spells the choices out. */
static void offer_placeholder(struct completion *self, const char *placeholder)
{
    bool has_choices = strpbrk(placeholder, "|,");

    each_word (part, placeholder, "[]|,")
        if (has_choices && islower((unsigned char)*part))
            offer(self, part, "");
    if (word_matches(placeholder, "*FILE* *PATH* *GLOB* *FROM*", 0))
        leave_to_shell(self, "files", self->kept);
    if (strstr(placeholder, "DIR"))
        leave_to_shell(self, "folders", self->kept);
}

static void offer_value(struct completion *self, const struct argp_option *option)
{
    const struct key *key = keys;

    while (key < keys + key_count && !(key->flag && is(option->name, key->flag)))
        key++;
    enum key_type type = key < keys + key_count ? key->type : KEY_INCLUDE;

    if (is(option->name, "profile")) {
        offer_profiles(self);
    } else if (is(option->name, "box")) {
        offer_boxes(self);
    } else if (type == KEY_CHOICE) {
        for (const char *const *choice = key->choices; *choice; choice++)
            offer(self, *choice, "");
    } else if (type == KEY_SYSCALL) {
        for (size_t i = 0; i < syscall_name_count; i++)
            offer(self, syscall_names[i].name, "");
    } else if (type == KEY_NAMES) {
        for (char **entry = environ; *entry; entry++)
            offer(self, arena_slice(*entry, strcspn(*entry, "=")), "");
    } else if (option->arg) {
        offer_placeholder(self, option->arg);
    }
}

/* The option of this word that takes a value, or NULL. `*value` is NULL if the next word is it. */
static const struct argp_option *option_with_value(const struct argp_option *table,
                                                   const char *word, const char **value)
{
    const struct argp_option *row;

    if (word[1] == '-') {
        size_t length = strcspn(word, "=");
        *value = word[length] ? word + length + 1 : NULL;
        for (row = table; row->doc; row++)
            if (row->arg && is(row->name, arena_slice(word + 2, length - 2)))
                return *value || !(row->flags & OPTION_ARG_OPTIONAL) ? row : NULL;
        return NULL;
    }
    for (const char *letter = word + 1; *letter; letter++) {
        *value = letter[1] ? letter + 1 : NULL;
        for (row = table; row->doc; row++)
            if (row->arg && row->key == *letter)
                return row;
    }
    return NULL;
}

static void offer_option(struct completion *self, const struct argp_option *table)
{
    const char *value;
    const struct argp_option *option = option_with_value(table, self->typed, &value);

    if (option && value) {
        self->kept = (int)(value - self->typed);
        offer_value(self, option);
        return;
    }
    for (const struct argp_option *row = table; row->doc; row++) {
        if (row->name)
            offer(self, arena_format("--%s", row->name), row->doc);
        if (row->key > 0 && row->key < 128)
            offer(self, arena_format("-%c", row->key), row->doc);
    }
}

static void offer_verbs(struct completion *self)
{
    for (const struct verb *const *verb = verbs; *verb; verb++)
        offer(self, (*verb)->name, "verb");
}

static void offer_operand(struct completion *self, const struct verb *verb, int position)
{
    const string_list operands = words_of(verb->operands, " ");

    if (position >= verb->most || position >= (int)operands.count)
        return;
    const char *placeholder = operands.items[position];
    if (word_is_among(placeholder, "NAME [NAME]"))
        offer_boxes(self);
    else
        offer_placeholder(self, placeholder);
}

/* Reads words[next] to words[last - 1] as the parser would, to know what words[last] is. */
static void complete_arguments(struct completion *self, const struct verb *verb, char **words,
                               int next, int last)
{
    const struct argp_option *table = options_table(verb->options);
    bool runs = verb == &verb_run, ended = false;
    int position = 0;

    for (; next < last && !ended; next++) {
        const char *word = words[next], *value;
        const struct argp_option *option;
        if (is(word, "--")) {
            ended = true;
        } else if (word[0] != '-' || !word[1]) {
            if (runs)
                break;
            position++;
        } else if ((option = option_with_value(table, word, &value))) {
            if (!value && ++next == last) {
                offer_value(self, option);
                return;
            }
            if (option->key == 'C')
                self->workspace = value ?: words[next];
        }
    }
    if (!ended && next == last && self->typed[0] == '-')
        offer_option(self, table);
    else if (runs || (ended && strstr(verb->operands, "-- COMMAND")))
        leave_to_shell(self, "command", next + 1);
    else if (ended)
        leave_to_shell(self, "files", 0);
    else
        offer_operand(self, verb, position);
}

static void complete_line(struct completion *self, char **words, int last)
{
    const struct verb *verb = last ? verb_named(words[0]) : NULL;

    if (last == 0 || (last == 1 && verb == &verb_help))
        offer_verbs(self);
    if (!verb) {
        complete_arguments(self, &verb_run, words, 0, last);
        return;
    }
    if (!verb->sub_verbs && verb != &verb_help)
        complete_arguments(self, verb, words, 1, last);
    for (const struct verb *sub = verb->sub_verbs; sub && sub->name; sub++) {
        if (last == 1)
            offer(self, sub->name, sub->operands);
        else if (is(words[1], sub->name))
            complete_arguments(self, sub, words, 2, last);
    }
}

int complete_main(int count, char **words)
{
    if (count < 1) {
        say_error("usage: sbx help --complete WORD... (the last may be empty)");
        return EXIT_ERROR;
    }
    struct completion self = {
        .typed = words[count - 1], .workspace = getenv("SBX_WORKSPACE"), .kind = "words"};

    complete_line(&self, words, count - 1);
    printf("%s %d\n", self.kind, self.number);
    list_each (line, &self.lines)
        puts(*line);
    return verb_finish(0);
}
