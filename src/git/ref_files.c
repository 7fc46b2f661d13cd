#include "git/ref_files.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_TABLES = 10000,
};

const char *loose_ref_parse(const char *text)
{
    bool is_symbolic = strncmp(text, "ref:", 4) == 0;
    const char *start = is_symbolic ? text + 4 + strspn(text + 4, " \t") : text;
    const char *word = arena_slice(start, strcspn(start, " \t\r\n"));

    if (is_symbolic)
        return arena_format(REF_SYMBOLIC "%s", word);
    return ref_id_size(word) ? word : NULL;
}

static const char *next_line(const char *line)
{
    const char *end = strchrnul(line, '\n');

    return *end ? end + 1 : end;
}

/* Of a line "ID NAME". The name is empty if the line is any other. */
static struct ref parse_line(const char *line)
{
    char *id = arena_slice(line, strcspn(line, "\n")), *space = strchr(id, ' ');

    if (space)
        *space = '\0';
    return (struct ref){
        .name = space && ref_id_size(id) ? space + 1 : "", .value = id, .packed = id};
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct ref *)a)->name, ((const struct ref *)b)->name);
}

bool packed_refs_parse(const char *text, ref_list *refs)
{
    *refs = (ref_list){0};
    /* A line with ^ has the object that the tag above it names. */
    for (const char *line = text; *line; line = next_line(line)) {
        if (*line == '^' || (line == text && *line == '#'))
            continue;
        struct ref ref = parse_line(line);
        if (strncmp(ref.name, "refs/", 5) != 0)
            return false;
        list_push(refs, ref);
    }
    if (refs->count)
        qsort(refs->items, refs->count, sizeof *refs->items, by_name);
    for (size_t i = 1; i < refs->count; i++)
        if (by_name(&refs->items[i - 1], &refs->items[i]) == 0)
            return false;
    return true;
}

void packed_refs_remove(const char *text, const ref_list *removed, struct buffer *rest)
{
    bool is_removed = false;

    for (const char *line = text; *line; line = next_line(line)) {
        void *mark = arena_mark();
        if (*line != '^')
            is_removed = refs_find(removed, parse_line(line).name)->name[0];
        arena_rewind(mark);
        if (!is_removed)
            buffer_add(rest, line, next_line(line) - line);
    }
}

bool tables_list_parse(const char *text, string_list *names)
{
    *names = (string_list){0};
    for (const char *line = text; *line; line = next_line(line)) {
        if (*line == '\n')
            continue;
        const char *name = arena_slice(line, strcspn(line, "\n"));
        if (name[0] == '.' || strchr(name, '/') || names->count == MOST_TABLES)
            return false;
        list_push(names, name);
    }
    return true;
}
