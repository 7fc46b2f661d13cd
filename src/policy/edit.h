/* Adds a rule to a profile's text, or takes one out. Every other line stays as it is. */
#pragma once

#include "policy/describe.h"
#include "policy/setting.h"

/* The rules that one setting gives, each in its canonical spelling. Paths start at `base`. */
int rules_of_setting(const struct setting *setting, const char *base, descriptions *rules,
                     struct error *error);
bool rules_are_same(const struct description *one, const struct description *other);

/* `file` is the path of a profile, or GRANTED_ORIGIN. */
bool origin_is_in(const struct origin *origin, const char *file);
/*
 * Takes out each rule like this one, or with `file` only those that come from there. It makes a new
 * list, so `policy` may be a shallow copy.
 */
void policy_drop_path(struct policy *policy, const struct path_rule *rule, const char *file);

/* The rule goes at the end of its section, unless the text has it. The result is in the arena. */
const char *profile_with_rule(const char *text, const char *base, const struct description *rule);
/* Returns `text` itself if no line has the rule. */
const char *profile_without_rule(const char *text, const char *base,
                                 const struct description *rule);

/* These go by spelling alone, and read only the rule's `key`, `subject` and `typed`. */
const char *profile_with_line(const char *text, const struct description *rule);
/* With no `typed`, it takes out each line of the key. */
const char *profile_without_line(const char *text, const struct description *rule);

bool profile_has_key(const char *text, bool (*is_wanted)(const struct key *key));
bool profile_includes(const char *text, const char *name);
