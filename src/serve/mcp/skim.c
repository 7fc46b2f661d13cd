#include "serve/mcp/skim.h"

static void keep(struct skim *skim, char byte)
{
    if (skim->length < sizeof skim->member)
        skim->member[skim->length++] = byte;
}

/* As an object of its own. One that was too long has lost its end, and does not parse. */
static void end_member(struct skim *skim)
{
    keep(skim, '}');
    json_auto_t *object = json_loadb(skim->member, skim->length, JSON_ALLOW_NUL, NULL);
    json_t *id = json_object_get(object, "id");

    skim->length = 1;
    if (id && skim->id) {
        json_decref(skim_finish(skim));
        skim->is_over = true;
    } else if (id) {
        skim->id = json_incref(id);
    }
}

static void take_byte(struct skim *skim, char byte)
{
    if (skim->in_string) {
        skim->in_string = skim->is_escaped || byte != '"';
        skim->is_escaped = !skim->is_escaped && byte == '\\';
    } else if (!skim->depth && byte != '{') {
        skim->is_over = byte != ' ' && byte != '\t' && byte != '\r';
        return;
    } else if (skim->depth == 1 && (byte == ',' || byte == '}')) {
        skim->is_over = byte == '}';
        end_member(skim);
        return;
    } else {
        skim->in_string = byte == '"';
        skim->depth += byte == '{' || byte == '[';
        skim->depth -= byte == '}' || byte == ']';
    }
    keep(skim, byte);
}

void skim_feed(struct skim *skim, const char *bytes, size_t length)
{
    for (size_t i = 0; i < length && !skim->is_over; i++)
        take_byte(skim, bytes[i]);
}

json_t *skim_finish(struct skim *skim)
{
    json_t *id = skim->id;

    *skim = (struct skim){0};
    return id;
}
