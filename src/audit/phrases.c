#include "audit/phrases.h"

#include "audit/advice.h"
#include "audit/lines.h"
#include "util/path.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

const char *event_text(const json_t *event, const char *member)
{
    return json_string_value(json_object_get(event, member)) ?: "";
}

uint64_t event_number(const json_t *event, const char *member)
{
    json_int_t number = json_integer_value(json_object_get(event, member));

    return number < 0 ? 0 : (uint64_t)number;
}

const char *phrase_path(const char *path, const char *workspace)
{
    const char *rest = workspace[0] == '/' && path[0] == '/' ? path_under(path, workspace) : NULL;

    return !rest ? path : *rest ? rest : ".";
}

void phrase_words(struct buffer *out, const json_t *words)
{
    void *mark = arena_mark();

    if (json_is_string(words))
        buffer_add_string(out, json_string_value(words));
    for (size_t i = 0; i < json_array_size(words); i++)
        buffer_format(out, "%s%s", i ? " " : "",
                      advice_quote(json_string_value(json_array_get(words, i)) ?: ""));
    arena_rewind(mark);
}

static void add_size(struct buffer *out, uint64_t bytes, const char *what)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double amount = (double)bytes;
    size_t unit = 0;

    for (; amount >= 1024 && unit + 1 < COUNT(units); unit++)
        amount /= 1024;
    buffer_format(out, ", %.*f %s %s", unit > 0, amount, units[unit], what);
}

void phrase_traffic(struct buffer *out, uint64_t uploaded, uint64_t downloaded)
{
    add_size(out, uploaded, "up");
    add_size(out, downloaded, "down");
}

static void add_if_any(struct buffer *out, const char *before, const char *text, const char *after)
{
    if (*text)
        buffer_format(out, "%s%s%s", before, text, after);
}

static void add_end(struct buffer *out, const json_t *event)
{
    uint64_t denials = event_number(event, "denials"), held = event_number(event, "held");
    uint64_t up = event_number(event, "uploaded"), down = event_number(event, "downloaded");

    if (*event_text(event, "stopped"))
        buffer_format(out, "stopped (%s)", event_text(event, "stopped"));
    else if (event_number(event, "signal"))
        buffer_format(out, "signal %" PRIu64, event_number(event, "signal"));
    else if (json_is_integer(json_object_get(event, "exit")))
        buffer_format(out, "exit %" PRIu64, event_number(event, "exit"));
    else
        buffer_add_string(out, "failed");
    buffer_format(out, " after %.2f s", (double)event_number(event, "wall_ms") / 1000);
    if (up || down)
        phrase_traffic(out, up, down);
    if (denials)
        buffer_format(out, ", %" PRIu64 " denied", denials);
    if (held)
        buffer_format(out, ", %" PRIu64 " held", held);
    add_if_any(out, ": ", event_text(event, "error"), "");
}

static void add_unknown(struct buffer *out, json_t *event)
{
    json_t *members = log_event_members(event), *value;
    const char *name, *gap = "";

    json_object_foreach(members, name, value)
    {
        char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
        buffer_format(out, "%s%s=%s", gap, name, text ?: "");
        free(text);
        gap = " ";
    }
    json_decref(members);
}

/* A phrase is its pieces whose member is there. */
static const struct form {
    const char *event;
    struct piece {
        const char *before, *member, *after;
    } pieces[4];
} forms[] = {
    {"connect", {{"", "target", ""}, {" (", "address", ")"}, {" via ", "upstream", ""}}},
    {"close", {{"", "target", ""}}},
    {"request", {{"", "method", " "}, {"", "target", ""}, {"", "path", ""}}},
    {"unreachable", {{"", "target", ""}, {": ", "why", ""}}},
    {"denied", {{"", "kind", " "}, {"", "target", ""}, {": ", "why", ""}, {" (add ", "fix", ")"}}},
    {"held", {{"", "path", ""}, {" as ", "as", ""}, {": ", "why", ""}}},
    {"limit", {{"", "text", ""}}},
    {"read", {{"", "path", ""}}},
    {"write", {{"", "path", ""}}},
    {"asked", {{"", "target", ""}, {": ", "answer", ""}}},
    {"alarm", {{"", "kind", ": "}, {"", "text", ""}}},
};

static bool add_form(struct buffer *out, const json_t *event, const char *workspace)
{
    for (const struct form *form = forms; form < forms + COUNT(forms); form++) {
        if (strcmp(form->event, event_text(event, "event")) != 0)
            continue;
        for (size_t i = 0; i < COUNT(form->pieces) && form->pieces[i].member; i++) {
            const struct piece *piece = &form->pieces[i];
            const char *text = event_text(event, piece->member);
            add_if_any(out, piece->before,
                       strcmp(piece->member, "path") == 0 ? phrase_path(text, workspace) : text,
                       piece->after);
        }
        return true;
    }
    return false;
}

/* A program chooses its own first word, so the path stands in its place. */
static void add_exec(struct buffer *out, const json_t *event, const char *workspace)
{
    json_t *command = json_object_get(event, "command"), *rest = json_copy(command);
    const char *path = phrase_path(event_text(event, "path"), workspace);

    if (*path)
        json_array_remove(rest, 0);
    buffer_format(out, "%s%s", path,
                  *path && (json_array_size(rest) || json_is_string(rest)) ? " " : "");
    phrase_words(out, rest);
    json_decref(rest);
}

static void add_request_outcome(struct buffer *out, const json_t *event)
{
    json_t *secrets = json_object_get(event, "secrets");

    if (event_number(event, "status"))
        buffer_format(out, ": %" PRIu64, event_number(event, "status"));
    if (json_array_size(secrets)) {
        buffer_add_string(out, ", with ");
        phrase_words(out, secrets);
    }
}

void phrase_event(struct buffer *out, json_t *event, const char *workspace)
{
    const char *name = event_text(event, "event");

    if (strcmp(name, "start") == 0)
        phrase_words(out, json_object_get(event, "command"));
    else if (strcmp(name, "exec") == 0)
        add_exec(out, event, workspace);
    else if (strcmp(name, "end") == 0)
        add_end(out, event);
    else if (strcmp(name, "dropped") == 0)
        buffer_format(out, "%" PRIu64 " events and %" PRIu64 " denials were over the log's budget",
                      event_number(event, "events"), event_number(event, "denials"));
    else if (!add_form(out, event, workspace))
        add_unknown(out, event);
    if (strcmp(name, "request") == 0)
        add_request_outcome(out, event);
    if (strcmp(name, "close") == 0)
        phrase_traffic(out, event_number(event, "uploaded"), event_number(event, "downloaded"));
    if (strcmp(name, "connect") == 0 && json_is_true(json_object_get(event, "published")))
        buffer_add_string(out, " (a client of the published port)");
}
