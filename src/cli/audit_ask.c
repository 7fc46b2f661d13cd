#include "cli/audit_ask.h"

#include "cli/verbs.h"
#include "supervisor/desk.h"
#include "util/escape.h"
#include "util/say.h"

#include <string.h>

static json_t *question_json(const struct desk_reply *step, const struct desk_question *question)
{
    uint64_t now = clock_ms();
    json_int_t left_ms = question->due_ms > now ? (json_int_t)(question->due_ms - now) : 0;

    return json_pack("{ss so so ss so so so}", "id", question->id, "target",
                     escape_json(question->request.target), "rule",
                     escape_json(question->request.rule), "step", step->step, "command",
                     escape_json(step->command), "workspace", escape_json(step->workspace),
                     "left_ms", question->due_ms ? json_integer(left_ms) : json_null());
}

int audit_pending(const struct options *options, struct error *error)
{
    desk_replies steps = {0};

    if (desk_visit_all(&(struct desk_request){0}, &steps, error) < 0)
        return -1;

    json_t *list = options->json ? json_array() : NULL;
    list_each (step, &steps) {
        for (const struct desk_question *each = step->questions;
             each < step->questions + step->count; each++) {
            if (options->json)
                json_array_append_new(list, question_json(step, each));
            else
                verb_print("%s  %s  in %s: %s", each->id, each->request.target, step->workspace,
                           step->command);
        }
    }
    return options->json
               ? verb_print_json(json_pack("{si so}", "version", 1, "pending", list), error)
               : 0;
}

bool audit_names_question(const struct options *options)
{
    const char *id = options->words[0];

    if (options->all || !id)
        return false;
    return strlen(id) == QUESTION_ID_SIZE - 1 && !id[strspn(id, "0123456789abcdef")];
}

static int answer(const char *id, enum decision ruling, struct error *error)
{
    struct desk_request request = {.ruling = ruling};
    desk_replies steps = {0};

    memcpy(request.id, id, sizeof request.id);
    if (desk_visit_all(&request, &steps, error) < 0)
        return -1;
    list_each (step, &steps)
        if (step->result != DESK_LISTED)
            return step->result == DESK_FAILED ? fail(error, "%s", step->error.text) : 0;
    say_error("no question %s is open (`sbx audit pending` lists those that are)", id);
    return EXIT_NO;
}

int audit_approve_question(const struct options *options, struct error *error)
{
    static const char *const spans[] = {
        [DECISION_ONCE] = "once", [DECISION_STEP] = "step", [DECISION_ALWAYS] = "always"};
    const char *span = options->words[1] ?: "once";

    for (enum decision ruling = DECISION_ONCE; ruling <= DECISION_ALWAYS; ruling++)
        if (strcmp(span, spans[ruling]) == 0)
            return answer(options->words[0], ruling, error);
    return fail(error, "approve once, step or always, and not '%.60s'", span);
}

int audit_reject_question(const struct options *options, struct error *error)
{
    return answer(options->words[0], DECISION_NO, error);
}
