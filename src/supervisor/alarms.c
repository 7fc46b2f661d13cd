#include "supervisor/alarms.h"

#include "util/escape.h"
#include "util/say.h"

#include <string.h>

enum {
    MANY_HOSTS = 10,
    MUCH_UPLOAD = 1 << 20,
    UPLOAD_FACTOR = 10,
};

static void alarm_raise(struct outcome *outcome, const char *kind, const char *text)
{
    say("warning: %s", text);
    audit_event(AUDIT_VITAL, "alarm",
                json_pack("{ss so}", "kind", kind, "text", escape_json(text)));
    list_push(&outcome->alarms, (struct alarm){kind, text});
}

void alarms_sum_up(struct outcome *outcome, const char *deleted)
{
    size_t hosts = 0;

    list_each (denial, &outcome->denials.list)
        hosts += strcmp(denial->kind, "network") == 0;
    if (hosts >= MANY_HOSTS)
        alarm_raise(outcome, "denials",
                    arena_format("the step tried %s%zu hosts and ports that it may not reach (`sbx "
                                 "audit show` lists them)",
                                 outcome->denials.unlisted ? "over " : "", hosts));
    if (outcome->uploaded >= MUCH_UPLOAD &&
        outcome->uploaded / UPLOAD_FACTOR >= outcome->downloaded)
        alarm_raise(
            outcome, "upload",
            arena_format("the step sent %.1f MiB and received %.1f MiB%s%s (--upload sets a limit)",
                         (double)outcome->uploaded / (1 << 20),
                         (double)outcome->downloaded / (1 << 20),
                         outcome->top_upload_target ? "; the most went to " : "",
                         outcome->top_upload_target ?: ""));
    if (deleted)
        alarm_raise(outcome, "deletion", deleted);
}
