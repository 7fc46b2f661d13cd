/* Git's configuration syntax, read as git reads it. Bytes in, entries out, in the arena. No I/O. */
#pragma once

#include "util/pack.h"

enum {
    GIT_CONFIG_MOST_BYTES = 4 << 20,
};

struct git_entry {
    const char *section, *name; /* in lower case */
    const char *subsection;     /* or NULL */
    const char *value;          /* NULL for a bare name, which means true */
    size_t start, end;          /* where it stands in the text, to the end of its last line */
    const char *file;           /* these two only in a struct git_settings */
    const struct git_config *included;
};

struct git_config {
    const char *text;
    LIST(struct git_entry) entries;
};

/* Returns false where git would refuse the text too. For a step's text, see git/files.h. */
bool git_config_parse(const char *text, size_t length, struct git_config *config);

/* The two ends of a confined parse. The first takes the text, and the second may give NULL. */
bool git_config_pack(const void *text, struct buffer *out);
const struct git_config *git_config_unpack(struct unpack *in);

/* The last value of a key, or NULL. */
const char *git_config_get(const struct git_config *config, const char *section,
                           const char *subsection, const char *name);

/*
 * Whether the key is one of a list such as "user.name branch.*.remote color.*". A star in the
 * middle is any subsection, and one at the end is the rest of the key.
 */
bool git_entry_is(const struct git_entry *entry, const char *keys);
bool git_entry_same_key(const struct git_entry *a, const struct git_entry *b);
/* "branch.main.remote" */
const char *git_entry_key(const struct git_entry *entry);

/* Appends "name = value" and a newline. */
void git_entry_write(struct buffer *out, const struct git_entry *entry);
/* The entries as a file, with no comments. */
const char *git_config_format(const struct git_config *config);
