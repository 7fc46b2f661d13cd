#include "policy/edit.h"

#include "policy/lexer.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/words.h"

/* Goes through a text line by line. A line that is not valid counts as a comment. */
struct reader {
    const char *start, *end; /* of the line, with its newline */
    const char *section, *subject;
    bool is_heading;
    const struct key *key; /* NULL unless it is a setting */
    const char *value;
};

static bool read_line(struct reader *self)
{
    struct error ignored;
    struct lexer lexer;
    struct line line;

    self->start = self->end;
    self->end += strcspn(self->end, "\r\n");
    self->end += after_prefix(self->end, "\r\n") ? 2 : *self->end != '\0';
    self->is_heading = false;
    self->key = NULL;
    self->value = "";
    lexer_start(&lexer, self->start, self->end - self->start);
    if (lexer_next(&lexer, &line, &ignored) <= 0)
        return *self->start;
    self->value = line.value;
    self->is_heading = line.kind == LINE_SECTION;
    if (self->is_heading)
        key_find_section(line.name, &self->section, &self->subject, &ignored);
    else if (line.kind == LINE_SETTING)
        self->key = key_named(line.name);
    return true;
}

static bool is_in_section_of(const struct reader *reader, const struct description *rule)
{
    return strings_equal(reader->section ?: "", rule->key->section) &&
           strings_equal(reader->subject, rule->subject);
}

int rules_of_setting(const struct setting *setting, const char *base, descriptions *rules,
                     struct error *error)
{
    struct policy *alone = arena_alloc(sizeof *alone);

    if (setting_apply(setting, base, alone, error) < 0)
        return -1;
    list_each (rule, &alone->paths)
        if (strcmp(resolve_loosely(path_clean(rule->path)), resolve_loosely(rule->path)) == 0)
            rule->path = path_clean(rule->path);
    descriptions all = describe_policy(alone);
    list_each (rule, &all)
        if (rule->key == setting->key)
            list_push(rules, *rule);
    return 0;
}

static bool paths_are_same(const struct path_rule *one, const struct path_rule *other)
{
    return one->kind == other->kind && strings_equal(one->glob, other->glob) &&
           strings_equal(one->target, other->target) &&
           strcmp(resolve_loosely(one->path), resolve_loosely(other->path)) == 0;
}

bool origin_is_in(const struct origin *origin, const char *file)
{
    if (!origin->file || *origin->file != '/' || *file != '/')
        return strings_equal(origin->file, file);
    return strcmp(resolve_loosely(origin->file), resolve_loosely(file)) == 0;
}

void policy_drop_path(struct policy *policy, const struct path_rule *rule, const char *file)
{
    const struct policy old = *policy;

    memset(&policy->paths, 0, sizeof policy->paths);
    list_each (own, &old.paths) {
        if (own->origin.is_default || !paths_are_same(own, rule) ||
            (file && !origin_is_in(&own->origin, file)))
            list_push(&policy->paths, *own);
        else if (own < old.paths.items + old.workspace_position)
            policy->workspace_position--;
    }
}

bool rules_are_same(const struct description *one, const struct description *other)
{
    if (one->key != other->key || !strings_equal(one->subject, other->subject))
        return false;
    return one->path ? paths_are_same(one->path, other->path)
                     : strcmp(one->value, other->value) == 0;
}

/* Returns whether the line has the rule. `others` gets the rest of its list. */
static bool has_rule(const struct reader *reader, const char *base, const struct description *rule,
                     descriptions *others)
{
    const struct setting setting = {
        reader->key, reader->value, {"", 1, false}, .subject = reader->subject};

    if (!reader->key || reader->key != rule->key || !is_in_section_of(reader, rule) ||
        rules_of_setting(&setting, base, others, &(struct error){0}) < 0)
        return false;
    const size_t count = others->count;
    list_keep(other, others, !rules_are_same(other, rule));
    return others->count < count;
}

/* The line with another list, and its own indent, key and comment. */
static const char *with_list(const struct reader *reader, const descriptions *rules)
{
    const char *line = arena_slice(reader->start, reader->end - reader->start);
    const char *value = lexer_skip_blanks(line + strcspn(line, "=:") + 1);
    const char *text = arena_slice(line, value - line);

    list_each (rule, rules)
        text = arena_format("%s%s%s", text, rule == rules->items ? "" : ", ", rule->typed);
    return arena_format("%s%s", text, value + strlen(reader->value));
}

static const char *spliced(const char *text, const char *from, const char *to, const char *new)
{
    return arena_format("%.*s%s%s", (int)(from - text), text, new, to);
}

/* The heading alone would be a secret with no host, which is an error. */
static const char *without_empty_secret(const char *text, const struct description *rule)
{
    struct reader reader = {.end = text}, heading = {0};

    while (read_line(&reader)) {
        if (reader.key && is_in_section_of(&reader, rule))
            return text;
        if (reader.is_heading && is_in_section_of(&reader, rule))
            heading = reader;
    }
    return heading.start ? spliced(text, heading.start, heading.end, "") : text;
}

const char *profile_without_rule(const char *text, const char *base, const struct description *rule)
{
    for (struct reader reader = {.end = text}; read_line(&reader);) {
        descriptions others = {0};
        if (!has_rule(&reader, base, rule, &others))
            continue;
        text = spliced(text, reader.start, reader.end,
                       others.count ? with_list(&reader, &others) : "");
        text = profile_without_rule(text, base, rule);
        return rule->subject ? without_empty_secret(text, rule) : text;
    }
    return text;
}

const char *profile_without_line(const char *text, const struct description *rule)
{
    for (struct reader reader = {.end = text}; read_line(&reader);)
        if (is_in_section_of(&reader, rule) && reader.key == rule->key &&
            (!rule->typed || strcmp(reader.value, rule->typed) == 0))
            return profile_without_line(spliced(text, reader.start, reader.end, ""), rule);
    return text;
}

const char *profile_with_line(const char *text, const struct description *rule)
{
    const char *newline = strstr(text, "\r\n") ? "\r\n" : "\n";
    const char *line = arena_format("%s = %s%s", rule->key->name, rule->typed, newline);
    const char *whole = *text && !is_in(text[strlen(text) - 1], "\r\n")
                            ? arena_format("%s%s", text, newline)
                            : text;
    const char *place = *rule->key->section ? NULL : whole;

    for (struct reader reader = {.end = whole}; read_line(&reader);)
        /* A comment after an empty line belongs to what follows it. */
        if (is_in_section_of(&reader, rule) &&
            (reader.is_heading || reader.key ||
             (place == reader.start && is_in(*after_blanks(reader.start), "#;"))))
            place = reader.end;
    if (place)
        return spliced(whole, place, place, line);
    return arena_format("%s%s[%s%s%s]%s%s", whole, *whole ? newline : "", rule->key->section,
                        rule->subject ? " " : "", rule->subject ?: "", newline, line);
}

const char *profile_with_rule(const char *text, const char *base, const struct description *rule)
{
    const bool is_single = rule->limit || rule->key->choices || rule->key->type == KEY_DISPLAY;
    bool is_there = false;

    for (struct reader reader = {.end = text}; read_line(&reader);)
        if (is_in_section_of(&reader, rule) && reader.key == rule->key)
            is_there =
                has_rule(&reader, base, rule, &(descriptions){0}) || (is_there && !is_single);
    return is_there ? text : profile_with_line(text, rule);
}

bool profile_has_key(const char *text, bool (*is_wanted)(const struct key *key))
{
    for (struct reader reader = {.end = text}; read_line(&reader);)
        if (reader.key && is_wanted(reader.key))
            return true;
    return false;
}

bool profile_includes(const char *text, const char *name)
{
    for (struct reader reader = {.end = text}; read_line(&reader);)
        each_word (word, reader.key == key_named("include") ? reader.value : NULL, ", \t\"'")
            if (strcmp(word, name) == 0)
                return true;
    return false;
}
