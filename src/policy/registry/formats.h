/* As much of the package managers' formats as says where packages come from. No I/O. */
#pragma once

#include "util/words.h"

/* `name` is SECTION.KEY, or a bare KEY. A list is one value, with spaces between its items. */
struct tool_setting {
    const char *name, *value;
};

typedef LIST(struct tool_setting) tool_settings;

enum tool_syntax {
    SYNTAX_FLAT, /* KEY=VALUE: npm and Go */
    SYNTAX_INI,  /* pip: also KEY: VALUE, and indented lines go on */
    SYNTAX_TOML,
    SYNTAX_YAML, /* a map of scalars, lists and maps of scalars */
};

/* Each of these replaces an earlier setting of the same name. */
void settings_read(tool_settings *settings, enum tool_syntax syntax, const char *text);
void settings_put(tool_settings *settings, const char *name, const char *value);
/* NULL if it is missing or empty. */
const char *settings_get(const tool_settings *settings, const char *name);

/* The text with each URL's user, password, query and conda token taken out. */
const char *without_logins(const char *text);
/* Whether text needs no quoting in any of these formats. */
bool is_plain_text(const char *text);
/* The HOST[:PORT] of an http or https URL with no login, or NULL. */
const char *url_authority(const char *url);

/* Of a settings.xml, only the mirrors and repositories. Lists their URLs, and each mirrorOf. */
const char *maven_excerpt(const char *text, string_list *urls, string_list *mirrored);
/* The URIs of apt's sources, in either of its formats. */
void apt_sources_read(const char *text, bool is_deb822, string_list *uris);

/*
 * A settings file cut into statements that can each be copied alone. Values stay as they were
 * written, so the tool reads a copy just as it reads the original. Comments are left out.
 */
struct statement {
    const char *key;  /* in TOML, with the names of its tables before it */
    const char *text; /* the key and its value, on one line or more, with no final newline */
};

typedef LIST(struct statement) statement_list;

/* SYNTAX_FLAT, SYNTAX_TOML or SYNTAX_YAML. */
statement_list statements_of(enum tool_syntax syntax, const char *text);
