/*
 * The one table of keys. It drives the parser, the flags, --help, `policy show` and the test of the
 * man pages. docs/architecture.md lists what a new key needs besides its row in keys.c.
 */
#pragma once

#include "util/error.h"

/* After each type, what `variant` holds. */
enum key_type {
    KEY_INCLUDE,
    KEY_RESET,
    KEY_VERSION,
    KEY_CHOICE, /* the offset in struct policy of an enum or an int that indexes `choices` */
    KEY_PATH,   /* enum path_kind */
    KEY_GLOB,   /* enum path_kind */
    KEY_BIND,   /* enum path_kind */
    KEY_HOSTS,  /* whether it allows */
    KEY_REGISTRY,
    KEY_MUTE,
    KEY_REQUEST,
    KEY_REFRESH,
    KEY_SECRET, /* enum secret_key */
    KEY_PORTS,
    KEY_UPSTREAM,
    KEY_LOG,
    KEY_WATCH,
    KEY_DISPLAY,
    KEY_PROGRAM,
    KEY_IMAGE, /* whether it names one by a reference, and not a folder */
    KEY_USER,
    KEY_FOLDER,
    KEY_TIME,    /* enum limit_kind. These five are in the order of enum quantity */
    KEY_SIZE,    /* enum limit_kind */
    KEY_COUNT,   /* enum limit_kind */
    KEY_RATE,    /* enum limit_kind */
    KEY_CORES,   /* enum limit_kind */
    KEY_NAMES,   /* ENV_PASS or ENV_DROP */
    KEY_ASSIGN,  /* ENV_SET */
    KEY_SYSCALL, /* whether it allows */
};

enum secret_key {
    SECRET_KEY_FROM,
    SECRET_KEY_HOST,
    SECRET_KEY_EXPIRES,
};

struct key {
    const char *section; /* "" for the top of the file */
    const char *name;
    const char *flag; /* the long option, or NULL */
    char letter;      /* the short option, or 0 */
    enum key_type type;
    size_t variant;
    const char *argument, *help;
    /* For KEY_CHOICE: */
    const char *const *choices; /* from the narrowest to the widest, then NULL */
    size_t origin_offset;
};

extern const struct key keys[];
extern const size_t key_count;

/* The choices of a key that is on or off. */
extern const char *const key_no_yes[];
/* Whether these choices have a yes and a no, so that the bare flag means yes. */
bool key_choices_are_switch(const char *const *choices);
/* By the kind of a secret_source, then NULL. */
extern const char *const secret_source_kinds[];
/* By enum registry_kind, then NULL. */
extern const char *const key_registry_kinds[];
/* By enum watch_kind. */
extern const char *const key_watch_kinds[];

/* The key of this name, in any section and any accepted spelling, or NULL. */
const struct key *key_named(const char *typed);
const struct key *key_of(enum key_type type, size_t variant);
/* As key_named(), for a key that must belong to `section`. Errors give the likely spelling. */
int key_find(const char *section, const char *typed, const struct key **key, struct error *error);
/* `subject` is the NAME of [secret NAME], and NULL for any other section. */
int key_find_section(const char *typed, const char **section, const char **subject,
                     struct error *error);
