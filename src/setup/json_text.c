/*
 * Nothing records which empty objects and lists the user had before an addition. The layout tells:
 * what is added to an empty one directly follows its bracket, and one that is added whole has white
 * space there. An object that is added to a text without one follows a newline, and ends the text.
 */
#include "setup/json_text.h"

#include "util/words.h"

#include <stdlib.h>

#define SPACE " \t\r\n"

enum {
    LINE_COMMENT = '\r', /* stands for each byte of one in the bare text */
};

struct editor {
    const char *text, *bare;
    const char *line_end, *indent; /* as the text has them; `indent` is one level */
    struct buffer *out;
};

/* A member of an object or a list, as offsets. */
struct item {
    size_t lead; /* after the bracket or comma before it */
    size_t start, value, end;
    size_t next; /* the comma or bracket after it */
    json_t *old, *new;
};

typedef LIST(struct item) item_list;

static size_t string_end(const char *text, size_t at)
{
    for (at++; text[at] && text[at] != '"'; at++)
        at += text[at] == '\\' && text[at + 1];
    return at + (text[at] != '\0');
}

const char *json_text_bare(const char *text)
{
    char *bare = arena_string(text);

    if (after_prefix(bare, BYTE_ORDER_MARK))
        memset(bare, ' ', strlen(BYTE_ORDER_MARK));
    for (size_t at = 0; bare[at += strcspn(bare + at, "\"/")];) {
        if (bare[at] == '"') {
            at = string_end(bare, at);
        } else if (bare[at + 1] == '/') {
            memset(bare + at, LINE_COMMENT, strcspn(bare + at, "\n"));
        } else {
            const char *end = bare[at + 1] == '*' ? strstr(bare + at + 2, "*/") : NULL;
            if (!end)
                break;
            for (; bare + at < end + 2; at++)
                bare[at] = bare[at] == '\n' ? '\n' : ' ';
        }
    }
    return bare;
}

static size_t skip_space(const struct editor *self, size_t at)
{
    return at + strspn(self->bare + at, SPACE);
}

static size_t value_end(const char *bare, size_t at)
{
    size_t depth = 0;

    if (!is_in(bare[at], "\"{["))
        return at + strcspn(bare + at, SPACE ",]}");
    do {
        depth += is_in(bare[at], "{[");
        depth -= is_in(bare[at], "]}");
        at = bare[at] == '"' ? string_end(bare, at) : at + 1;
    } while (depth);
    return at;
}

/* jansson keeps an object's keys in the order of the text. */
static item_list items_of(const struct editor *self, size_t open, json_t *old)
{
    item_list items = {0};
    void *member = json_object_iter(old);
    size_t next = open;

    while (member || items.count < json_array_size(old)) {
        struct item item = {.lead = next + 1, .start = skip_space(self, next + 1)};
        item.value = item.start;
        if (member)
            item.value = skip_space(self, skip_space(self, string_end(self->bare, item.start)) + 1);
        item.end = value_end(self->bare, item.value);
        item.next = next = skip_space(self, item.end);
        item.old = member ? json_object_iter_value(member) : json_array_get(old, items.count);
        list_push(&items, item);
        member = json_object_iter_next(old, member);
    }
    return items;
}

static bool is_container(const json_t *value)
{
    return json_is_object(value) || json_is_array(value);
}

/* Whether an object or list has a comment, or was there before its content or holds such a one. */
static bool is_worth_keeping(const struct editor *self, size_t open, json_t *value)
{
    if (!is_container(value))
        return false;
    if (!is_in(self->text[open + 1], SPACE) ||
        memcmp(self->text + open, self->bare + open, value_end(self->bare, open) - open) != 0)
        return true;
    item_list items = json_is_object(value) ? items_of(self, open, value) : (item_list){0};
    list_each (item, &items)
        if (is_worth_keeping(self, item->value, item->old))
            return true;
    return false;
}

static void copy(const struct editor *self, size_t from, size_t to)
{
    buffer_add(self->out, self->text + from, to - from);
}

/* Where the white space begins that ends a stretch. */
static size_t trimmed(const struct editor *self, size_t from, size_t to)
{
    while (to > from && is_in(self->text[to - 1], SPACE))
        to--;
    return to;
}

static const char *margin_at(const struct editor *self, size_t at)
{
    while (at && self->text[at - 1] != '\n')
        at--;
    return arena_slice(self->text + at, strspn(self->text + at, " \t"));
}

/* With no margin, all goes on one line. */
static void new_line(const struct editor *self, const char *margin, size_t depth)
{
    buffer_format(self->out, "%s%s", margin ? self->line_end : " ", margin ?: "");
    for (; margin && depth; depth--)
        buffer_add_string(self->out, self->indent);
}

static void write_value(const struct editor *self, const json_t *value, const char *margin)
{
    char *text = json_dumps(value, JSON_INDENT(1) | JSON_ENCODE_ANY), *rest = text;

    self->out->full |= !text;
    for (const char *line; (line = strsep(&rest, "\n"));) {
        buffer_add_string(self->out, after_blanks(line));
        if (rest)
            new_line(self, margin, strspn(rest, " "));
    }
    free(text);
}

/* Sets each item's `new`, unless it goes. Returns the members that are left to add. */
static json_t *pair_members(const struct editor *self, item_list *items, json_t *old, json_t *new,
                            json_t *owner)
{
    json_t *added = json_copy(new);
    void *member = json_object_iter(old);

    list_each (item, items) {
        const char *key = json_object_iter_key(member);
        item->new = json_object_get(new, key);
        if (!item->new &&is_worth_keeping(self, item->value, item->old)) {
            item->new = json_is_array(item->old) ? json_array() : json_object();
            json_array_append_new(owner, item->new);
        }
        json_object_del(added, key);
        member = json_object_iter_next(old, member);
    }
    return added;
}

static json_t *pair_elements(item_list *items, json_t *new)
{
    json_t *added = json_copy(new);

    list_each (item, items) {
        json_t *first = json_array_get(added, 0);
        const struct item *same = item, *end = items->items + items->count;
        while (same < end && !json_equal(same->old, first))
            same++;
        if (first && (same == item || same == end)) {
            item->new = first;
            json_array_remove(added, 0);
        }
    }
    return added;
}

/* Leaves the comments around it. */
static void remove_item(const struct editor *self, const struct item *item, bool has_comma)
{
    size_t kept = trimmed(self, item->lead, item->start);
    bool ends_line =
        is_in(*after_blanks(self->text + (has_comma ? item->next + 1 : item->end)), "\r\n");
    bool needs_line_end = self->bare[kept - 1] == LINE_COMMENT && !ends_line;

    copy(self, item->lead, needs_line_end ? item->start : kept);
    if (has_comma)
        copy(self, item->end, item->next);
}

static void add_items(const struct editor *self, json_t *added, const char *margin,
                      bool follows_bracket)
{
    void *member = json_object_iter(added);

    for (size_t i = 0; member || i < json_array_size(added); i++) {
        buffer_add_string(self->out, i ? "," : "");
        if (i || !follows_bracket)
            new_line(self, margin, 0);
        if (member) {
            json_auto_t *key = json_string(json_object_iter_key(member));
            write_value(self, key, NULL);
            buffer_add_string(self->out, ": ");
        }
        write_value(self, member ? json_object_iter_value(member) : json_array_get(added, i),
                    margin);
        member = json_object_iter_next(added, member);
    }
}

static void change_value(const struct editor *self, size_t at, json_t *old, json_t *new);

static void change_container(const struct editor *self, size_t open, json_t *old, json_t *new)
{
    item_list items = items_of(self, open, old);
    json_auto_t *emptied = json_array();
    json_auto_t *added = json_is_object(old) ? pair_members(self, &items, old, new, emptied)
                                             : pair_elements(&items, new);
    size_t end = value_end(self->bare, open), tail = open + 1;
    size_t added_count = json_object_size(added) + json_array_size(added), left = added_count;
    const char *margin = margin_at(self, open);

    list_each (item, &items)
        left += item->new != NULL;
    copy(self, open, tail);
    list_each (item, &items) {
        bool has_comma = self->bare[item->next] == ',';
        if (item->new) {
            copy(self, item->lead, item->value);
            change_value(self, item->value, item->old, item->new);
            copy(self, item->end, has_comma ? item->next : item->end);
            buffer_add_string(self->out, --left ? "," : "");
        } else {
            remove_item(self, item, has_comma);
        }
        tail = item->end;
    }
    if (items.count)
        margin = memchr(self->text + open, '\n', end - open)
                     ? margin_at(self, items.items[items.count - 1].start)
                     : NULL;
    /* A comment after the last member stays with it. */
    size_t place = items.count ? trimmed(self, tail, end - 1) : tail;
    copy(self, tail, place);
    add_items(self, added, margin, !items.count);
    copy(self, place, end);
}

static void change_value(const struct editor *self, size_t at, json_t *old, json_t *new)
{
    if (json_equal(old, new))
        copy(self, at, value_end(self->bare, at));
    else if (is_container(old) && json_typeof(old) == json_typeof(new))
        change_container(self, at, old, new);
    else
        write_value(self, new, margin_at(self, at));
}

bool json_text_change(const char *text, json_t *wanted, struct buffer *out)
{
    const bool is_new = !text;

    text = text ?: "";
    struct editor self = {text, json_text_bare(text), strstr(text, "\r\n") ? "\r\n" : "\n", "  ",
                          out};
    size_t start = skip_space(&self, 0);

    if (!text[start]) {
        buffer_format(out, "%s%s", text, is_new ? "" : "\n");
        write_value(&self, wanted, "");
        buffer_add_string(out, is_new ? "\n" : "");
        return true;
    }
    json_auto_t *old = json_loads(self.bare, JSON_REJECT_DUPLICATES, NULL);
    if (!old)
        return false;
    if (json_is_object(wanted) && !json_object_size(wanted) &&
        !is_worth_keeping(&self, start, old)) {
        const bool was_added =
            start && text[start - 1] == '\n' && !text[value_end(self.bare, start)];
        if (was_added)
            copy(&self, 0, start - 1);
        if (was_added || strcmp(text, self.bare) == 0)
            return true;
    }
    const char *margin = margin_at(&self, skip_space(&self, start + 1));
    self.indent = *margin ? margin : self.indent;
    copy(&self, 0, start);
    change_value(&self, start, old, wanted);
    buffer_add_string(out, text + value_end(self.bare, start));
    return true;
}
