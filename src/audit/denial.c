#include "audit/denial.h"

#include "audit/log.h"
#include "util/escape.h"
#include "util/remedy.h"
#include "util/say.h"

#include <string.h>

/* A step chooses its targets, so it must not choose how much memory they take. */
enum {
    MAX_TARGETS = 1000,
};

static void log_denial(enum audit_weight weight, const char *kind, const char *target,
                       const char *why, const char *fix)
{
    if (audit_wants(weight))
        audit_event(weight, "denied",
                    json_pack("{ss so so so}", "kind", kind, "target", escape_json(target), "why",
                              escape_json(why), "fix", escape_json(fix)));
}

static void record(struct denials *denials, const char *kind, const char *target, const char *why,
                   const char *fix, bool credential)
{
    if (denials->forward) {
        denials->forward(denials, kind, target, why, fix);
        return;
    }
    list_each (denial, &denials->list) {
        if (strcmp(denial->target, target) == 0 && strcmp(denial->kind, kind) == 0) {
            denial->count++;
            log_denial(AUDIT_ROUTINE, kind, target, why, fix);
            return;
        }
    }
    /* --explain bounds its own, and a flood of hosts must not hide the read of a key. */
    bool can_flood = strcmp(kind, "network") == 0 || strcmp(kind, "request") == 0;
    log_denial(can_flood ? AUDIT_DENIAL : AUDIT_VITAL, kind, target, why, fix);
    if (can_flood && denials->list.count >= MAX_TARGETS) {
        if (denials->unlisted++ == 0)
            say("denied more than %d targets; further ones are refused and not listed",
                MAX_TARGETS);
        return;
    }
    list_push(&denials->list, (struct denial){arena_string(kind), arena_string(target),
                                              fix ? arena_string(fix) : NULL, 1, credential});
    say("denied %s %s%s%s%s", kind, target, why ? ": " : "", why ? why : "",
        fix ? arena_format(" (%s)", remedy_flag(fix)) : "");
    if (denials->heard)
        denials->heard(denials->context, &denials->list.items[denials->list.count - 1]);
}

void denial_record(struct denials *denials, const char *kind, const char *target, const char *why,
                   const char *fix)
{
    record(denials, kind, target, why, fix, false);
}

void denial_record_credential(struct denials *denials, const char *kind, const char *target,
                              const char *why, const char *fix)
{
    record(denials, kind, target, why, fix, true);
}

void denial_log_muted(const char *kind, const char *target, const char *fix)
{
    log_denial(AUDIT_ROUTINE, kind, target, "muted", fix);
    say_detail("denied %s %s: muted", kind, target);
}
