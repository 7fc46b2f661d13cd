/*
 * Writes a step's events to the audit log (audit/chain.h), with secrets redacted. Until
 * audit_open(), and with the log off, events go nowhere. No event grows the arena.
 */
#pragma once

#include "util/arena.h"
#include "util/loop.h"

#include <jansson.h>

enum {
    STEP_ID_SIZE = 33,
};

/* The first three have a budget each, so that a flood of one cannot crowd out another. */
enum audit_weight {
    AUDIT_ROUTINE, /* written within a moment */
    AUDIT_DENIAL,
    AUDIT_HELD,
    AUDIT_VITAL, /* a step cannot cause many */
    AUDIT_WEIGHTS,
};

/* In the state folder. */
const char *audit_default_path(void);
/* `path` is resolved and has passed chain_prepare(), or is NULL. It begins the budgets afresh. */
void audit_open(const char *path, const char *step);
/* NULL if the log is off. */
const char *audit_path(void);
const char *audit_step(void);
/* The loop whose timer writes routine events; NULL before it goes. It writes what is waiting. */
void audit_use_loop(struct loop *loop);

/* From now on, each text in an event passes `redact`, which changes it in place. */
void audit_redact_with(void (*redact)(char *text, size_t length));
/* A command's words with "***" for what looks secret. Call it before they are cut or hashed. */
string_list audit_redact_command(const string_list *words);

/* Whether an event of this weight would be written, for a caller to whom it costs something. */
bool audit_wants(enum audit_weight weight);
/* Takes over `members`, an object or NULL. Text from a step goes in through escape_json(). */
void audit_event(enum audit_weight weight, const char *event, json_t *members);
/* Writes what is waiting, and how many events were dropped. Returns 0, or the errno of any loss. */
int audit_flush(void);
/* In a child of fork(): drops the events that wait, which are the parent's to write. */
void audit_forget_parent(void);
