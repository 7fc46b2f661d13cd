/*
 * The child answers with offsets alone, and they are checked against the texts. So it can choose
 * between correct comparisons, and can put no byte of its own into the result.
 */
#include "box/diff/three_way.h"

#include "box/diff/lines.h"
#include "util/confined.h"

#include <stdint.h>

/* The base's bytes from `start` to `end` become the other text's from `new_start` to `new_end`. */
struct edit {
    size_t start, end, new_start, new_end;
};

/* One side's edits, in order. A last, empty one stands at the end of both texts. */
struct edits {
    const struct buffer *base, *text;
    LIST(struct edit) all;
    size_t next;
};

static struct span span_of(const struct buffer *text, size_t start, size_t end)
{
    return (struct span){buffer_string(text) + start, end - start};
}

static bool spans_equal(struct span a, struct span b)
{
    return a.length == b.length && memcmp(a.bytes, b.bytes, a.length) == 0;
}

static bool answer_edits(const void *input, struct buffer *answer)
{
    const struct edits *side = input;
    struct line_diff diff = lines_compare(buffer_string(side->base), side->base->length,
                                          buffer_string(side->text), side->text->length);
    struct edit edit = {0};

    list_each (line, &diff.lines) {
        edit.end += line->sign == '+' ? 0 : line->length;
        edit.new_end += line->sign == '-' ? 0 : line->length;
        if (line->sign == ' ')
            edit = (struct edit){edit.end, edit.end, edit.new_end, edit.new_end};
        else if (line + 1 == diff.lines.items + diff.lines.count || line[1].sign == ' ')
            buffer_add(answer, &edit, sizeof edit);
    }
    return true;
}

static bool find_edits(struct edits *side)
{
    const size_t length = side->base->length, new_length = side->text->length;
    BUFFER(answer, (length + 1) * sizeof(struct edit));
    struct edit last = {0};

    if (!spans_equal(span_of(side->base, 0, length), span_of(side->text, 0, new_length)) &&
        confined_run(&(struct confined){.work = answer_edits, .input = side}, &answer) < 0)
        return false;
    array_each (edit, (const struct edit *)answer.data, answer.length / sizeof *edit)
        list_push(&side->all, *edit);
    list_push(&side->all, (struct edit){length, length, new_length, new_length});
    list_each (edit, &side->all) {
        if (edit->start < last.end || edit->end < edit->start || edit->end > length ||
            edit->new_start < last.new_end || edit->new_end < edit->new_start ||
            edit->new_end > new_length)
            return false;
        if (!spans_equal(span_of(side->base, last.end, edit->start),
                         span_of(side->text, last.new_end, edit->new_start)))
            return false;
        last = *edit;
    }
    return true;
}

static const struct edit *next_edit(const struct edits *side)
{
    return side->next + 1 < side->all.count ? &side->all.items[side->next] : NULL;
}

static struct span new_lines(const struct edits *side)
{
    return span_of(side->text, next_edit(side)->new_start, next_edit(side)->new_end);
}

/*
 * The part of the base where the next edit may have been made. Among lines that repeat, an
 * insertion or a deletion gives the same text at several places, and the other side's edit must be
 * clear of them all.
 */
static struct edit reach_of(const struct edits *side)
{
    const struct edit *edit = next_edit(side);
    const char *base = buffer_string(side->base);
    struct span old = span_of(side->base, edit->start, edit->end), new = new_lines(side);
    struct span moved = old.length ? old : new;
    struct edit reach = *edit;

    if (!old.length == !new.length)
        return reach;
    for (size_t at = edit->end;
         at < edit[1].start && base[at] == moved.bytes[(at - edit->end) % moved.length]; at++)
        if (base[at] == '\n')
            reach.end = at + 1;
    for (size_t at = edit->start;
         at > (side->next ? edit[-1].end : 0) &&
         base[at - 1] == moved.bytes[moved.length - 1 - (edit->start - at) % moved.length];
         at--)
        if (at == 1 || base[at - 2] == '\n')
            reach.start = at - 1;
    return reach;
}

static bool have_same_edit(const struct edits *host, const struct edits *box)
{
    const struct edit *one = next_edit(host), *other = next_edit(box);

    return one && other && one->start == other->start && one->end == other->end &&
           spans_equal(new_lines(host), new_lines(box));
}

static void add_unchanged(piece_list *pieces, struct span lines)
{
    if (lines.length)
        list_push(pieces, (struct piece){.base = lines, .host = lines, .box = lines});
}

bool three_way_split(const struct buffer *base, const struct buffer *host, const struct buffer *box,
                     piece_list *pieces)
{
    const struct edit none = {.start = SIZE_MAX, .end = SIZE_MAX};
    struct edits of_host = {base, .text = host}, of_box = {base, .text = box};
    struct edit by_host = none, by_box = none;
    bool takes_host = true, takes_box = true;
    size_t done = 0;

    if (!find_edits(&of_host) || !find_edits(&of_box))
        return false;
    while (next_edit(&of_host) || next_edit(&of_box)) {
        if (takes_host)
            by_host = next_edit(&of_host) ? reach_of(&of_host) : none;
        if (takes_box)
            by_box = next_edit(&of_box) ? reach_of(&of_box) : none;
        bool is_same = have_same_edit(&of_host, &of_box);
        takes_host = is_same || by_host.end < by_box.start;
        takes_box = is_same || by_box.end < by_host.start;
        if (!takes_host && !takes_box)
            return false;

        const struct edit *edit = next_edit(takes_host ? &of_host : &of_box);
        struct span old = span_of(base, edit->start, edit->end);
        add_unchanged(pieces, span_of(base, done, edit->start));
        list_push(pieces,
                  (struct piece){old, takes_host ? new_lines(&of_host) : old,
                                 takes_box ? new_lines(&of_box) : old, .is_offered = !takes_host});
        done = edit->end;
        of_host.next += takes_host;
        of_box.next += takes_box;
    }
    add_unchanged(pieces, span_of(base, done, base->length));
    return true;
}

static struct span join(const piece_list *pieces, struct span (*part)(const struct piece *))
{
    size_t length = 0;

    list_each (piece, pieces)
        length += part(piece).length;
    char *bytes = arena_alloc(length + 1), *end = bytes;
    list_each (piece, pieces)
        end = mempcpy(end, part(piece).bytes, part(piece).length);
    return (struct span){bytes, length};
}

static struct span part_of_result(const struct piece *piece)
{
    return piece->is_offered && !piece->is_left ? piece->box : piece->host;
}

static struct span part_of_next_base(const struct piece *piece)
{
    return piece->is_left ? piece->base : piece->box;
}

struct span three_way_result(const piece_list *pieces)
{
    return join(pieces, part_of_result);
}

struct span three_way_next_base(const piece_list *pieces)
{
    return join(pieces, part_of_next_base);
}
