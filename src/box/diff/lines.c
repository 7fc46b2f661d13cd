/* Myers's greedy search. It goes a bounded way ahead, keeps its best path and restarts there. */
#include "box/diff/lines.h"

#include <stdint.h>

enum {
    MOST_EDITS = 512,        /* in one search */
    MOST_EFFORT = 100000000, /* comparisons, for one pair of texts */
};

struct text {
    struct line *lines;
    uint64_t *hashes;
    int count, done;
};

struct search {
    struct text old, new;
    long effort;
    /* reach[d][k], for k from -d to d: how far into `old` d edits get on the diagonal k. */
    int *reach[MOST_EDITS + 1];
};

static struct text split(const char *bytes, size_t length)
{
    struct text text = {0};
    size_t most = 1;

    for (size_t at = 0; at < length; at++)
        most += bytes[at] == '\n';
    text.lines = arena_alloc(most * sizeof *text.lines);
    text.hashes = arena_alloc(most * sizeof *text.hashes);
    for (size_t at = 0; at < length; text.count++) {
        size_t start = at;
        uint64_t hash = 0;
        do
            hash = (hash ^ (unsigned char)bytes[at]) * 0x100000001b3;
        while (bytes[at++] != '\n' && at < length);
        text.lines[text.count] = (struct line){bytes + start, at - start, ' '};
        text.hashes[text.count] = hash;
    }
    return text;
}

static bool is_equal(struct search *search, int x, int y)
{
    const struct text *old = &search->old, *new = &search->new;

    x += old->done;
    y += new->done;
    search->effort++;
    return x < old->count && y < new->count && old->hashes[x] == new->hashes[y] &&
           old->lines[x].length ==
               new->lines[y].length &&memcmp(old->lines[x].text, new->lines[y].text,
                                             old->lines[x].length) == 0;
}

static bool comes_by_insertion(const struct search *search, int d, int k)
{
    return k == -d || (k != d && search->reach[d - 1][k - 1] < search->reach[d - 1][k + 1]);
}

/* Marks the edits of the path that ends at reach[d][k]. Those past a text's end are no lines. */
static void mark_path(struct search *search, int d, int k)
{
    struct text *old = &search->old, *new = &search->new;
    int end_x = search->reach[d][k], end_y = end_x - k;

    for (; d > 0; d--) {
        bool is_insertion = comes_by_insertion(search, d, k);
        k += is_insertion ? 1 : -1;
        struct text *text = is_insertion ? new : old;
        int at = text->done + search->reach[d - 1][k] - (is_insertion ? k : 0);
        if (at < text->count)
            text->lines[at].sign = is_insertion ? '+' : '-';
    }
    old->done += end_x;
    new->done += end_y;
}

static void advance(struct search *search)
{
    int width = search->old.count - search->old.done, height = search->new.count - search->new.done;

    for (int d = 0;; d++) {
        int best = -d, best_progress = -1;
        if (!search->reach[d])
            search->reach[d] = (int *)arena_alloc((2 * (size_t)d + 1) * sizeof(int)) + d;
        for (int k = -d; k <= d; k += 2) {
            int x = !d                                 ? 0
                    : comes_by_insertion(search, d, k) ? search->reach[d - 1][k + 1]
                                                       : search->reach[d - 1][k - 1] + 1;
            while (is_equal(search, x, x - k))
                x++;
            search->reach[d][k] = x;
            int progress = (x < width ? x : width) + (x - k < height ? x - k : height);
            /* Of equals, the one nearest the middle, so that both texts move on. */
            if (progress > best_progress || (progress == best_progress && k <= 0))
                best = k, best_progress = progress;
        }
        if (best_progress == width + height || d == MOST_EDITS || search->effort > MOST_EFFORT) {
            mark_path(search, d, best);
            return;
        }
    }
}

struct line_diff lines_compare(const char *old, size_t old_length, const char *new,
                               size_t new_length)
{
    struct search search = {.old = split(old, old_length), .new = split(new, new_length)};
    struct text *from = &search.old, *to = &search.new;
    size_t most = (size_t)from->count + to->count + 1;
    struct line_diff diff = {.lines = {arena_alloc(most * sizeof(struct line)), 0, most}};

    while (from->done < from->count && to->done < to->count && search.effort <= MOST_EFFORT)
        advance(&search);
    for (; from->done < from->count; from->done++)
        from->lines[from->done].sign = '-';
    for (; to->done < to->count; to->done++)
        to->lines[to->done].sign = '+';

    for (int x = 0, y = 0; x < from->count || y < to->count;) {
        if (x < from->count && from->lines[x].sign == '-') {
            list_push(&diff.lines, from->lines[x++]);
            diff.deletions++;
            continue;
        }
        diff.insertions += to->lines[y].sign == '+';
        x += to->lines[y].sign == ' ';
        list_push(&diff.lines, to->lines[y++]);
    }
    return diff;
}

int lines_next_hunk(const struct line_diff *diff, struct hunk *hunk)
{
    const struct line *lines = diff->lines.items;
    size_t count = diff->lines.count, change = hunk->end;

    while (change < count && lines[change].sign == ' ')
        change++;
    if (change == count)
        return 0;
    size_t first = change - hunk->end > LINES_CONTEXT ? change - LINES_CONTEXT : hunk->end;
    for (size_t at = change; at < count && at - change <= 2 * LINES_CONTEXT + 1; at++)
        if (lines[at].sign != ' ')
            change = at;
    *hunk = (struct hunk){
        .first = first,
        .end = count - change > LINES_CONTEXT ? change + LINES_CONTEXT + 1 : count,
        .old_start = hunk->old_start + hunk->old_count + first - hunk->end,
        .new_start = hunk->new_start + hunk->new_count + first - hunk->end,
    };
    for (size_t at = first; at < hunk->end; at++) {
        hunk->old_count += lines[at].sign != '+';
        hunk->new_count += lines[at].sign != '-';
    }
    return 1;
}

struct hunk lines_hunk_around(const struct line_diff *diff, size_t first, size_t end)
{
    const struct line *lines = diff->lines.items;
    struct hunk hunk = {.first = first, .end = end};

    for (int i = 0; i < LINES_CONTEXT; i++) {
        hunk.first -= hunk.first && lines[hunk.first - 1].sign == ' ';
        hunk.end += hunk.end < diff->lines.count && lines[hunk.end].sign == ' ';
    }
    for (size_t at = 0; at < hunk.end; at++) {
        *(at < hunk.first ? &hunk.old_start : &hunk.old_count) += lines[at].sign != '+';
        *(at < hunk.first ? &hunk.new_start : &hunk.new_count) += lines[at].sign != '-';
    }
    return hunk;
}

void lines_write_hunks(const struct line_diff *diff, struct buffer *out)
{
    for (struct hunk hunk = {0}; lines_next_hunk(diff, &hunk);) {
        buffer_format(out, "@@ -%zu,%zu +%zu,%zu @@\n", hunk.old_start + !!hunk.old_count,
                      hunk.old_count, hunk.new_start + !!hunk.new_count, hunk.new_count);
        for (size_t i = hunk.first; i < hunk.end; i++) {
            const struct line *line = &diff->lines.items[i];
            buffer_add(out, &line->sign, 1);
            buffer_add(out, line->text, line->length);
            if (line->text[line->length - 1] != '\n')
                buffer_add_string(out, "\n\\ No newline at end of file\n");
        }
    }
}
