/*
 * The options that `sbx box create` was given, as the text of a profile that needs no other file
 * and no current folder. Its settings are in the order in which they were read. Three kinds of
 * comment mean something:
 *
 *   # from FILE:LINE, or # from --FLAG   where the next setting was written
 *   # no-project                         --no-project was given
 *   # over DIGEST                        a setting that config.ini or .sbx.ini had at the time
 *
 * Paths are absolute. Of a secret it has the source, and a profile's `set` keeps its $NAMEs.
 */
#pragma once

#include "policy/setting.h"
#include "util/buffer.h"

/* Where a profile's relative paths start in a box that has no workspace. Nothing is there. */
#define NO_WORKSPACE_BASE "/no-workspace"

enum {
    RECORD_MOST_BYTES = 16 << 20,
};

struct record {
    const char *text; /* NULL if the box has no record */
    /* An origin reads "box NAME: --flag" or "box NAME: FILE". `typed` is as in a profile. */
    LIST(struct setting) settings;
    string_list over;
    bool no_project;
};

/* No I/O, and it checks no value. `box` is the name for the origins. */
int record_parse(const char *text, const char *box, struct record *record, struct error *error);

/* The profile or flag of an origin, without the box that may have recorded it. */
const char *record_source(const struct origin *origin);
/* Whether a setting of config.ini or .sbx.ini restricts something, and is newer than the record. */
bool record_yields_to(const struct record *record, const struct setting *setting);
/* Whether a rule is a pattern for any depth of this workspace, as `hide = *.pem` is. */
bool rule_is_for_any_depth(const struct path_rule *rule, const char *workspace);
/* With no workspace, each such pattern is for the granted folders instead. */
void policy_spread_patterns(struct policy *policy);

/* A record that is being written. Zeroed, with a limit in `text`, it is empty. */
struct recording {
    struct buffer text;
    const char *heading; /* of the open section, or NULL */
};

void recording_begin(struct recording *self, bool no_project);
/* Notes a setting of config.ini or .sbx.ini. */
void recording_note(struct recording *self, const struct setting *setting);
void recording_add_reset(struct recording *self);
/*
 * Adds a setting that has been applied. `added` has the path rules that it gave, and `base` is
 * where its relative paths start.
 */
int recording_add(struct recording *self, const struct setting *setting, const char *base,
                  const struct policy *added, const char *workspace, struct error *error);
/* Adds a line. `typed` is as a profile would spell it. */
int recording_put(struct recording *self, const struct setting *setting, const char *typed,
                  struct error *error);
