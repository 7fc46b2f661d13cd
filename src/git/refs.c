#include "git/refs.h"

#include "util/sorted.h"
#include "util/words.h"

enum {
    MOST_TABLES = 10000,
};

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct ref *)a)->name, ((const struct ref *)b)->name);
}

static int by_new_name(const void *a, const void *b)
{
    return by_name(&((const struct ref_update *)a)->new, &((const struct ref_update *)b)->new);
}

void ref_updates_sort(ref_update_list *updates)
{
    list_sort(updates, by_new_name);
}

const struct ref *refs_find(const ref_list *refs, const char *name)
{
    static const struct ref missing = {.name = ""};

    return list_search(refs, &(struct ref){.name = name}, by_name) ?: &missing;
}

string_list refs_names(const ref_list *one, const ref_list *other)
{
    string_list names = {0};

    for (size_t i = 0, j = 0; i < one->count || j < other->count;) {
        int order = i == one->count ? 1 : -1;
        if (i < one->count && j < other->count)
            order = by_name(&one->items[i], &other->items[j]);
        list_push(&names, order <= 0 ? one->items[i].name : other->items[j].name);
        i += order <= 0;
        j += order >= 0;
    }
    return names;
}

bool refs_are_same(const ref_list *one, const ref_list *other)
{
    string_list names = refs_names(one, other);

    list_each (name, &names)
        if (!strings_equal(refs_find(one, *name)->value, refs_find(other, *name)->value))
            return false;
    return true;
}

bool ref_name_is_valid(const char *name)
{
    static const char *const forbidden[] = {"..", "/.", "//", ".lock/", "@{"};
    size_t length = strlen(name);

    if (!after_prefix(name, "refs/"))
        return length && strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_-") == length;
    for (size_t i = 0; i < length; i++)
        if ((unsigned char)name[i] <= ' ' || strchr("\x7f~^:?*[\\", name[i]))
            return false;
    for (size_t i = 0; i < COUNT(forbidden); i++)
        if (strstr(name, forbidden[i]))
            return false;
    return !strchr("./", name[length - 1]) && strcmp(name + length - 5, ".lock") != 0;
}

size_t ref_id_size(const char *value)
{
    size_t length = strspn(value, "0123456789abcdef");

    return !value[length] && (length == 40 || length == 64) ? length / 2 : 0;
}

reflog reflog_without(const reflog *log, const reflog *other)
{
    string_list keys = {0};
    reflog rest = {0};

    list_each (entry, other)
        list_push(&keys, entry->key);
    strings_sort(&keys);
    list_each (entry, log)
        if (!sorted_strings_have(&keys, entry->key))
            list_push(&rest, *entry);
    return rest;
}

size_t reflog_shared(const reflog *one, const reflog *other)
{
    size_t count = 0;

    while (count < one->count && count < other->count &&
           strcmp(one->items[count].key, other->items[count].key) == 0)
        count++;
    return count;
}

static bool is_same_log(const reflog *one, const reflog *other)
{
    return one->count == other->count && reflog_shared(one, other) == one->count;
}

/* Where both have changed it: the host's, less what the box dropped, and then what it added. */
static reflog merge_logs(const reflog *base, const reflog *box, const reflog *host)
{
    if (is_same_log(box, base))
        return *host;
    if (is_same_log(host, base))
        return *box;
    reflog dropped = reflog_without(base, box);
    reflog added = reflog_without(box, base);
    reflog missing = reflog_without(&added, host);
    reflog merged = reflog_without(host, &dropped);
    list_append(&merged, &missing);
    return merged;
}

static struct ref_update merge_one(const char *name, const struct ref *base, const struct ref *box,
                                   const struct ref *host)
{
    struct ref_update update = {host, *host, NULL};
    bool box_has_moved = !strings_equal(box->value, base->value);
    bool host_has_moved = !strings_equal(host->value, base->value);

    update.new.name = name;
    /* These only tell of the last command, and must not stop an apply. */
    if (host_has_moved && word_is_among(name, "ORIG_HEAD AUTO_MERGE"))
        return update;
    const bool differ = box_has_moved && host_has_moved && !strings_equal(box->value, host->value);
    if (differ && !host->value)
        update.conflict = "deleted on the host";
    else if (differ)
        update.conflict = base->value ? "changed on the host" : "made on the host";
    if (box_has_moved) {
        update.new.value = box->value;
        update.new.peeled = box->peeled;
    }
    bool is_deleted = !update.new.value && (base->value || host->value);
    if (!is_deleted)
        update.new.log = merge_logs(&base->log, &box->log, &host->log);
    else if (host->value)
        update.new.log = (reflog){0};
    return update;
}

static const struct ref_update *find_update(const ref_update_list *updates, const char *name)
{
    return list_search(updates, &(struct ref_update){.new.name = name}, by_new_name);
}

const struct ref *refs_find_above(const ref_list *refs, const char *name)
{
    ARENA_SCOPE;
    char *above = arena_string(name);

    for (char *slash; (slash = strrchr(above, '/'));) {
        *slash = '\0';
        const struct ref *ref = refs_find(refs, above);
        if (ref->value)
            return ref;
    }
    return NULL;
}

/* Git allows no ref beneath another. The host's gives way, as a conflict. */
static ref_update_list remove_clashes(const ref_list *host, const ref_update_list *updates)
{
    ref_list merged = refs_updated(host, updates);
    ref_update_list all = {0};
    string_list clashes = {0};

    list_each (ref, &merged) {
        const struct ref *above = ref->value ? refs_find_above(&merged, ref->name) : NULL;
        if (!above)
            continue;
        bool host_has_it = refs_find(host, ref->name)->value;
        bool host_has_above = refs_find(host, above->name)->value;
        if (!host_has_it || !host_has_above)
            list_push(&clashes, host_has_above ? above->name : ref->name);
    }
    if (!clashes.count)
        return *updates;
    strings_sort(&clashes);
    list_each (ref, &merged) {
        const struct ref_update *update = find_update(updates, ref->name);
        if (sorted_strings_have(&clashes, ref->name))
            list_push(&all, (struct ref_update){refs_find(host, ref->name),
                                                {.name = ref->name},
                                                "the box has a ref above or beneath this name"});
        else if (update)
            list_push(&all, *update);
    }
    return all;
}

ref_update_list refs_merge(const ref_list *base, const ref_list *box, const ref_list *host)
{
    string_list names = refs_names(base, box);
    ref_update_list updates = {0};

    list_each (name, &names) {
        struct ref_update update =
            merge_one(*name, refs_find(base, *name), refs_find(box, *name), refs_find(host, *name));
        if (!strings_equal(update.new.value, update.old->value) ||
            !is_same_log(&update.new.log, &update.old->log))
            list_push(&updates, update);
    }
    return updates.count ? remove_clashes(host, &updates) : updates;
}

ref_list refs_updated(const ref_list *refs, const ref_update_list *updates)
{
    ref_list updated = {0};

    list_each (ref, refs)
        if (!find_update(updates, ref->name))
            list_push(&updated, *ref);
    list_each (update, updates)
        list_push(&updated, update->new);
    list_sort(&updated, by_name);
    return updated;
}

/* The text files in which git keeps refs. */

const char *loose_ref_parse(const char *text)
{
    bool is_symbolic = after_prefix(text, "ref:");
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
    return (struct ref){.name = space && ref_id_size(id) ? space + 1 : "", .value = id};
}

bool packed_refs_parse(const char *text, ref_list *refs)
{
    *refs = (ref_list){0};
    /* A line with ^ has the object that the tag above it names. */
    for (const char *line = text; *line; line = next_line(line)) {
        if (*line == '^' || (line == text && *line == '#'))
            continue;
        struct ref ref = parse_line(line);
        if (!after_prefix(ref.name, "refs/"))
            return false;
        list_push(refs, ref);
    }
    list_sort(refs, by_name);
    for (size_t i = 1; i < refs->count; i++)
        if (by_name(&refs->items[i - 1], &refs->items[i]) == 0)
            return false;
    return true;
}

void packed_refs_remove(const char *text, const ref_list *removed, struct buffer *rest)
{
    bool is_removed = false;

    for (const char *line = text; *line; line = next_line(line)) {
        ARENA_SCOPE;
        if (*line != '^')
            is_removed = refs_find(removed, parse_line(line).name)->name[0];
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
