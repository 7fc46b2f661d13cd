/*
 * A stored base is a run of fields, each ending with a NUL: the version, the folder, the signature
 * and the format; then for each ref its name, value and packed value, the key of each entry in its
 * log, and an empty field.
 */
#include "box/repository/ref_sides.h"

#include "util/digest.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/loop.h"
#include "util/path.h"
#include "util/sorted.h"
#include "util/words.h"

#include <fnmatch.h>
#include <limits.h>
#include <unistd.h>

#define VERSION "1"

struct fields {
    const char *at, *end;
};

static const char *base_file(const struct box *box, const char *folder)
{
    return layers_metadata(box, arena_format(REF_BASE_PREFIX "%s", digest_string(folder)));
}

/* NULL for an empty one, and past the end. */
static const char *take_field(struct fields *in)
{
    const char *field = in->at;

    if (field >= in->end)
        return NULL;
    in->at += strlen(field) + 1;
    return *field ? arena_string(field) : NULL;
}

static bool take_header(struct fields *in, struct ref_base *base)
{
    const char *version = take_field(in);

    base->folder = take_field(in);
    base->signature = take_field(in);
    const char *format = take_field(in);
    base->format = strings_equal(format, "reftable") ? REF_FORMAT_REFTABLE : REF_FORMAT_FILES;
    return strings_equal(version, VERSION) && base->folder && format;
}

ref_list ref_base_take_refs(const char *fields, const char *end)
{
    struct fields in = {fields, end};
    ref_list refs = {0};

    for (const char *name; (name = take_field(&in));) {
        struct ref ref = {.name = name};
        ref.value = take_field(&in);
        ref.packed = take_field(&in);
        for (const char *key; (key = take_field(&in));)
            list_push(&ref.log, (struct reflog_entry){.key = key});
        list_push(&refs, ref);
    }
    return refs;
}

int ref_base_read(const char *file, struct ref_base *base, struct error *error)
{
    BUFFER(text, REFTABLE_MOST_BYTES);

    int found = box_file_read(file, &text, error);
    if (found <= 0)
        return found;
    struct fields in = {buffer_string(&text), buffer_string(&text) + text.length};
    if (!take_header(&in, base))
        return fail(error, "%s is damaged or from a newer sbx (remove it)", file);
    base->refs = ref_base_take_refs(in.at, in.end);
    return 0;
}

void ref_base_put_refs(const ref_list *refs, struct buffer *text)
{
    list_each (ref, refs) {
        if (!ref->value && !ref->packed && !ref->log.count)
            continue;
        buffer_add_field(text, ref->name);
        buffer_add_field(text, ref->value ?: "");
        buffer_add_field(text, ref->packed ?: "");
        list_each (entry, &ref->log)
            buffer_add_field(text, entry->key);
        buffer_add_field(text, "");
    }
}

int ref_base_save(const struct box *box, const struct ref_base *base, struct error *error)
{
    BUFFER(text, REFTABLE_MOST_BYTES);

    buffer_add_field(&text, VERSION);
    buffer_add_field(&text, base->folder);
    buffer_add_field(&text, base->signature ?: "");
    buffer_add_field(&text, ref_format_name(base->format));
    ref_base_put_refs(&base->refs, &text);
    return box_file_write(base_file(box, base->folder), &text, error);
}

bool ref_base_exists(const struct box *box, const char *folder)
{
    return access(base_file(box, folder), F_OK) == 0;
}

void ref_base_remove(const struct box *box, const char *folder)
{
    unlink(base_file(box, folder));
}

static bool read_header(const char *file, struct ref_base *base)
{
    OWNED_FD fd = open(file, O_RDONLY | O_CLOEXEC);
    char start[2 * PATH_MAX] = "";
    ssize_t length = fd < 0 ? -1 : read(fd, start, sizeof start - 1);

    return length > 0 && take_header(&(struct fields){start, start + length}, base);
}

bool ref_base_has_signature(const struct box *box, const char *folder, const char *signature)
{
    struct ref_base base;

    return read_header(base_file(box, folder), &base) && strings_equal(base.signature, signature);
}

string_list ref_base_folders(const struct box *box)
{
    OWNED_DIR metadata = dir_open(layers_metadata(box, ""));
    string_list folders = {0};
    struct ref_base base;

    dir_each (entry, metadata)
        if (after_prefix(entry->d_name, REF_BASE_PREFIX) &&
            read_header(layers_metadata(box, entry->d_name), &base))
            list_push(&folders, base.folder);
    return folders;
}

static const char *const storage[] = {"refs", "packed-refs", "reftable"};

bool ref_sides_is_storage(const char *name)
{
    for (size_t i = 0; i < COUNT(storage); i++)
        if (strcmp(name, storage[i]) == 0)
            return true;
    return false;
}

static bool is_overlooked(const struct entry *entry)
{
    return entry->name[0] == '.' || fnmatch("*.lock", entry->name, 0) == 0;
}

static int list_loose(const struct entry *git, const struct entry *entry,
                      struct staged_refs *staged, struct error *error)
{
    bool is_folder = S_ISDIR(entry->staged.st_mode), is_file = entry->staged.st_mode && !is_folder;
    entry_list children = {0};

    if (is_file)
        list_push(&staged->loose, entry);
    if (is_file ? S_ISDIR(entry->host.st_mode) : entry->hides_host)
        list_push(&staged->deleted, path_under(entry->path, git->path));
    if (is_folder && entry_children(entry, false, &children, error) < 0)
        return -1;
    list_each (child, &children)
        if (!is_overlooked(*child) && list_loose(git, *child, staged, error) < 0)
            return -1;
    return 0;
}

static int list_tables(const struct entry *folder, struct staged_refs *staged, struct error *error)
{
    entry_list children = {0};

    staged->has_deleted_tables = !S_ISDIR(folder->staged.st_mode);
    if (!staged->has_deleted_tables && entry_children(folder, false, &children, error) < 0)
        return -1;
    list_each (child, &children)
        if (strcmp((*child)->name, "tables.list") == 0)
            staged->tables_list = *child;
        else if (S_ISREG((*child)->staged.st_mode) && !is_overlooked(*child))
            list_push(&staged->tables, *child);
    return 0;
}

static const char *signature_of(const struct staged_refs *staged)
{
    const struct entry *lists[] = {staged->packed, staged->tables_list};
    ref_file_list files = {0};

    for (size_t i = 0; i < COUNT(lists); i++)
        if (lists[i])
            list_push(&files,
                      (struct ref_file){.name = lists[i]->path, .status = lists[i]->staged});
    list_each (entry, &staged->loose)
        list_push(&files, (struct ref_file){.name = (*entry)->path, .status = (*entry)->staged});
    list_each (name, &staged->deleted)
        list_push(&files, (struct ref_file){.name = *name});
    return ref_files_signature(&files);
}

int ref_sides_list_staged(const struct entry *git, struct staged_refs *staged, struct error *error)
{
    entry_list children = {0};

    *staged = (struct staged_refs){0};
    if (git && entry_children(git, false, &children, error) < 0)
        return -1;
    list_each (each, &children) {
        const struct entry *entry = *each;
        if (strcmp(entry->name, "packed-refs") == 0)
            staged->packed = entry;
        if (strcmp(entry->name, "refs") == 0 && list_loose(git, entry, staged, error) < 0)
            return -1;
        if (strcmp(entry->name, "reftable") == 0 && list_tables(entry, staged, error) < 0)
            return -1;
    }
    strings_sort(&staged->deleted);
    if (staged->tables_list)
        staged->format = REF_FORMAT_REFTABLE;
    else if (staged->packed || staged->loose.count || staged->deleted.count)
        staged->format = REF_FORMAT_FILES;
    staged->signature = signature_of(staged);
    return 0;
}

static const struct merge_base *base_in(const struct stage_state *stage, const char *folder,
                                        const char *name)
{
    return merge_bases_find(&stage->bases, path_join(folder, name));
}

int ref_sides_list(const struct stage_state *stage, const char *folder, const struct entry *git,
                   struct ref_sides *sides, struct error *error)
{
    OWNED_FD host = open_as_folder(AT_FDCWD, folder);
    bool has_time = false;

    *sides = (struct ref_sides){.folder = folder};
    for (size_t i = 0; i < COUNT(storage); i++) {
        const struct merge_base *base = base_in(stage, folder, storage[i]);
        if (base && (!has_time || time_is_before(base->since, sides->since)))
            sides->since = base->since;
        has_time |= base != NULL;
        sides->was_merged |= base && base->flags & MERGE_BASE_MERGED_REFS;
    }
    if (ref_sides_list_staged(git, &sides->staged, error) < 0)
        return -1;
    return ref_store_list(host, &sides->host, error);
}

bool ref_sides_are_loose(const struct ref_sides *sides)
{
    const struct staged_refs *staged = &sides->staged;

    if (sides->host.format != REF_FORMAT_FILES || staged->tables_list || staged->packed ||
        staged->deleted.count || (sides->was_merged && staged->format))
        return false;
    list_each (file, &sides->host.files)
        if (staged->loose.count && strcmp(file->name, "packed-refs") == 0)
            return !file_time_is_after(file->status.st_ctim, sides->since);
    return true;
}

bool ref_sides_box_has_migrated(const struct ref_sides *sides)
{
    if (sides->host.format == REF_FORMAT_REFTABLE)
        return sides->staged.has_deleted_tables;
    return sides->host.format == REF_FORMAT_FILES && sides->staged.tables_list &&
           sides->base.format == REF_FORMAT_FILES;
}

static int read_staged(const struct ref_sides *sides, const struct entry *entry,
                       ref_file_list *files, struct error *error)
{
    BUFFER(content, REF_FILE_MOST_BYTES);
    const char *name = path_under(entry->path, sides->folder);

    if (entry->staged.st_mode && !S_ISREG(entry->staged.st_mode))
        return fail(error, "the box's %s is no file", name);
    if (entry_read(entry, SIDE_STAGED, &content) < 0)
        return fail_errno(error, "cannot read the box's %s", name);
    const char *bytes = arena_slice(buffer_string(&content), content.length);
    list_push(files, (struct ref_file){name, entry->staged, bytes, content.length});
    return 0;
}

static int read_loose(const struct ref_sides *sides, ref_list *loose, struct error *error)
{
    struct ref_store store = {.format = REF_FORMAT_FILES};

    list_each (entry, &sides->staged.loose) {
        const char *name = path_under((*entry)->path, sides->folder);
        if ((*entry)->staged.st_size > PATH_MAX)
            return fail(error, "the box's %s is no ref", name);
        if (read_staged(sides, *entry, &store.files, error) < 0)
            return -1;
    }
    if (ref_store_parse(&store, error) < 0)
        return -1;
    list_each (ref, &store.refs)
        if (!ref->value)
            return fail(error, "the box's %s is no ref", ref->name);
    *loose = store.refs;
    return 0;
}

static int read_packed(const struct ref_sides *sides, ref_list *packed, struct error *error)
{
    struct ref_store store = {.format = REF_FORMAT_FILES};

    if (sides->staged.packed && read_staged(sides, sides->staged.packed, &store.files, error) < 0)
        return -1;
    if (ref_store_parse(&store, error) < 0)
        return fail_within(error, "the box's ");
    *packed = store.refs;
    return 0;
}

static bool is_deleted(const struct staged_refs *staged, const char *name)
{
    char *path = arena_string(name);

    for (char *end = path + strlen(path); end && staged->deleted.count; end = strrchr(path, '/')) {
        *end = '\0';
        if (sorted_strings_have(&staged->deleted, path))
            return true;
    }
    return false;
}

/* A packed value counts where the box has changed it, or has deleted the loose one that hid it. */
static int read_box_files(struct ref_sides *sides, struct error *error)
{
    const ref_list *base = &sides->base.refs;
    ref_update_list changed = {0}, written = {0};
    ref_list loose, packed;

    if (read_loose(sides, &loose, error) < 0 || read_packed(sides, &packed, error) < 0)
        return -1;
    string_list names = refs_names(base, &packed);
    list_each (name, &names) {
        struct ref ref = *refs_find(base, *name);
        const char *was = sides->base.format == REF_FORMAT_FILES ? ref.packed : ref.value;
        const char *is = sides->staged.packed ? refs_find(&packed, *name)->value : was;
        /* The box's file may be a copy of one that the host wrote later than the base. */
        bool is_changed = !strings_equal(is, was) &&
                          !strings_equal(is, refs_find(&sides->host.refs, *name)->packed);
        ref.name = *name;
        ref.value = is;
        if (path_under(*name, "refs") && (is_changed || is_deleted(&sides->staged, *name)))
            list_push(&changed, (struct ref_update){.new = ref});
    }
    list_each (ref, &loose)
        list_push(&written, (struct ref_update){.new = *ref});
    sides->box = refs_updated(base, &changed);
    sides->box = refs_updated(&sides->box, &written);
    return 0;
}

/* Where the host has compacted the tables beneath the box's own, the base stands for them. */
static ref_list lay_over_base(const ref_list *base, const ref_list *staged)
{
    ref_update_list updates = {0};

    list_each (ref, staged) {
        const struct ref *old = refs_find(base, ref->name);
        struct ref new = ref->is_written ? *ref : *old;
        reflog added = reflog_without(&ref->log, &old->log);
        new.name = ref->name;
        new.log = (reflog){0};
        list_append(&new.log, &old->log);
        list_append(&new.log, &added);
        list_push(&updates, (struct ref_update){.new = new});
    }
    return refs_updated(base, &updates);
}

/* Returns 1, or 0 if neither side has the table. */
static int add_table(const struct ref_sides *sides, const char *name, ref_file_list *tables,
                     struct error *error)
{
    list_each (entry, &sides->staged.tables)
        if (strcmp((*entry)->name, name) == 0)
            return read_staged(sides, *entry, tables, error) < 0 ? -1 : 1;
    list_each (table, &sides->host.tables) {
        if (strcmp(path_name(table->name), name) != 0)
            continue;
        list_push(tables, *table);
        return 1;
    }
    return 0;
}

static int read_box_tables(struct ref_sides *sides, struct error *error)
{
    struct ref_store store = {.format = REF_FORMAT_REFTABLE};
    bool is_whole = true;
    size_t total = 0;
    string_list names;

    if (read_staged(sides, sides->staged.tables_list, &store.files, error) < 0)
        return -1;
    if (!tables_list_parse(store.files.items[0].bytes, &names) || !names.count)
        return fail(error, "the box's " TABLES_LIST " is damaged");
    list_each (name, &names) {
        int found = add_table(sides, *name, &store.tables, error);
        if (found < 0)
            return -1;
        /* What came before a missing table may have been replaced in it. */
        if (!found)
            store.tables.count = 0;
        is_whole &= found;
        total += found ? store.tables.items[store.tables.count - 1].size : 0;
        if (total > REFTABLE_MOST_BYTES)
            return fail(error, "the box's reftable is too large");
    }
    if (ref_store_parse(&store, error) < 0)
        return fail_within(error, "the box's ");
    sides->box = is_whole ? store.refs : lay_over_base(&sides->base.refs, &store.refs);
    return 0;
}

static ref_file_list older_files(const ref_file_list *files, struct timespec since)
{
    ref_file_list older = {0};

    list_each (file, files)
        if (!file_time_is_after(file->status.st_ctim, since))
            list_push(&older, *file);
    return older;
}

/*
 * With none stored, the base is what the host has in files that are older than the step. A ref that
 * is missing from it for that reason is a conflict where the sides differ, and is never deleted.
 */
static int infer_base(const struct stage_state *stage, struct ref_sides *sides, struct error *error)
{
    const struct merge_base *tables = base_in(stage, sides->folder, "reftable");
    struct ref_store older = {.format = sides->host.format,
                              .files = older_files(&sides->host.files, sides->since),
                              .tables = older_files(&sides->host.tables, sides->since)};
    ref_list packed;

    if (ref_store_parse(&older, error) < 0 || read_packed(sides, &packed, error) < 0)
        return -1;
    /* Beneath a loose ref that the box saw, its packed value means nothing. */
    list_each (ref, &older.refs) {
        if (sides->staged.packed && ref->is_written)
            ref->packed = refs_find(&packed, ref->name)->value;
        ref->is_written = false;
    }
    sides->base.refs = older.refs;
    sides->base.format = tables && S_ISDIR(tables->mode) ? REF_FORMAT_REFTABLE : REF_FORMAT_FILES;
    return 0;
}

static int check_names(const ref_update_list *updates, struct error *error)
{
    list_each (update, updates) {
        const char *target = after_prefix(update->new.value ?: "", REF_SYMBOLIC);
        if (!ref_name_is_valid(update->new.name) || (target && !ref_name_is_valid(target)))
            return fail(error, "git would not accept the box's ref %.200s", update->new.name);
    }
    return 0;
}

int ref_sides_read(const struct stage_state *stage, struct ref_sides *sides, struct error *error)
{
    OWNED_FD host = open_as_folder(AT_FDCWD, sides->folder);

    if (ref_store_read(host, &sides->host, error) < 0)
        return fail_within(error, "on the host, ");
    if (!sides->staged.format) {
        sides->base = (struct ref_base){sides->folder, NULL, sides->host.format, sides->host.refs};
        sides->box = sides->merged = sides->host.refs;
        return 0;
    }
    sides->base = (struct ref_base){.folder = sides->folder};
    if (ref_base_read(base_file(stage->box, sides->folder), &sides->base, error) < 0)
        return -1;
    if (!sides->base.format && infer_base(stage, sides, error) < 0)
        return -1;
    if ((sides->staged.tables_list ? read_box_tables : read_box_files)(sides, error) < 0)
        return -1;
    sides->updates = refs_merge(&sides->base.refs, &sides->box, &sides->host.refs);
    sides->merged = refs_updated(&sides->host.refs, &sides->updates);
    return check_names(&sides->updates, error);
}
