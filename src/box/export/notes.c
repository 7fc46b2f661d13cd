#include "box/export/notes.h"

#include "box/repository/ref_sides.h"
#include "box/stage/originals.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/words.h"

#include <stdlib.h>

enum {
    CARRIED_FLAGS = MERGE_BASE_UNKNOWN | MERGE_BASE_IN_LAYER,
    FLAG_DELETED = 1 << 16, /* the stage has nothing there */
    MOST_BYTES = 1 << 30,
};

static bool is_hex_digest(const char *text)
{
    return strlen(text) == DIGEST_HEX_SIZE - 1 && !text[strspn(text, "0123456789abcdef")];
}

bool is_plain_path(const char *path)
{
    return path[0] && path[0] != '/' && strcmp(path_clean(path_join("/", path)) + 1, path) == 0;
}

/* ---- Export ---- */

static void put_base(struct buffer *out, const char *path, unsigned flags, mode_t mode,
                     const char *digest)
{
    buffer_format(out, "%u %o %s %s%c",
                  (flags & (CARRIED_FLAGS | FLAG_DELETED)) |
                      (flags & MERGE_BASE_RACED ? MERGE_BASE_UNKNOWN : 0),
                  mode, is_hex_digest(digest) ? digest : MERGE_BASE_NONE, path, 0);
}

/*
 * Here a file's inode and time may stand for it, and what lies in a deleted folder has no base at
 * all. Elsewhere only its digest will do. `since` is when a step deleted the folder, or NULL.
 */
static int put_bases(const struct tree_export *tree, const struct entry *folder,
                     const struct timespec *since, struct buffer *out, struct error *error)
{
    ARENA_SCOPE;
    entry_list children;

    if (entry_children(folder, true, &children, error) < 0)
        return -1;
    list_each (each, &children) {
        const struct entry *entry = *each;
        const struct merge_base *base = merge_bases_find(tree->bases, entry->path);
        const bool is_folder = S_ISDIR(entry->staged.st_mode) || S_ISDIR(entry->host.st_mode);
        if (!is_folder && !tree_covers(tree->covered, entry->inner))
            continue;
        const unsigned deleted = entry->staged.st_mode ? 0 : FLAG_DELETED;
        if (base)
            put_base(out, entry->inner, base->flags | deleted, base->mode,
                     !is_hex_digest(base->digest) && merge_base_matches(base, entry, SIDE_HOST)
                         ? entry_digest(entry, SIDE_HOST)
                         : base->digest);
        else if (since && entry->host.st_mode && !file_time_is_after(entry->host.st_ctim, *since))
            put_base(out, entry->inner, deleted, entry_mode(&entry->host),
                     entry_digest(entry, SIDE_HOST));
        const struct timespec *below =
            base && base->flags & MERGE_BASE_HIDING ? &base->since : since;
        if (base && merge_base_was_replaced(base, &entry->host))
            below = NULL;
        if (S_ISDIR(entry->host.st_mode) && put_bases(tree, entry, below, out, error) < 0)
            return -1;
    }
    return 0;
}

/* These are deletions that have left no whiteout: see stage_children(). */
static void put_bases_in_no_layer(const struct tree_export *tree, const char *workspace,
                                  const string_list *layers, struct buffer *out)
{
    list_each (each, &tree->bases->all) {
        const struct merge_base *base = *each;
        const char *path = path_under(base->path, workspace);
        bool is_missing = path && base->flags & MERGE_BASE_IN_LAYER;
        list_each (layer, layers)
            is_missing = is_missing && lstat(path_join(*layer, path), &(struct stat){0}) < 0;
        if (is_missing)
            put_base(out, path, base->flags, base->mode, base->digest);
    }
}

static int add_text(struct tar *tar, const char *path, const struct buffer *text,
                    struct error *error)
{
    if (text->full)
        return fail(error, "the box has too many changes");
    return export_add_file(tar, path, buffer_string(text), text->length, error);
}

static int export_refs(struct tar *tar, const char *prefix, const char *workspace,
                       const char *layer, struct error *error)
{
    OWNED_DIR notes = dir_open(path_join(layer, "notes"));
    size_t count = 0;

    dir_each (entry, notes) {
        ARENA_SCOPE;
        BUFFER(out, MOST_BYTES);
        struct ref_base base = {0};
        if (!after_prefix(entry->d_name, REF_BASE_PREFIX) || strchr(entry->d_name, '.'))
            continue;
        if (ref_base_read(arena_format("%s/notes/%s", layer, entry->d_name), &base, error) < 0)
            return -1;
        const char *folder = base.folder ? path_under(base.folder, workspace) : NULL;
        if (!folder || !folder[0])
            continue;
        buffer_add_field(&out, folder);
        buffer_add_field(&out, ref_format_name(base.format));
        ref_base_put_refs(&base.refs, &out);
        if (add_text(tar, arena_format("%srefs/%zu", prefix, count++), &out, error) < 0)
            return -1;
    }
    return 0;
}

int notes_export(const struct tree_export *tree, const char *prefix, const char *workspace,
                 const char *layer, const string_list *layers, struct error *error)
{
    const struct entry *root = entry_open_root(workspace, layers, false, error);
    BUFFER(out, MOST_BYTES);

    if (!root)
        return -1;
    const int result = put_bases(tree, root, NULL, &out, error);
    entry_close_root(root);
    put_bases_in_no_layer(tree, workspace, layers, &out);
    if (result < 0 || add_text(tree->tar, arena_format("%sbases", prefix), &out, error) < 0)
        return -1;
    return export_refs(tree->tar, prefix, workspace, layer, error);
}

int notes_export_originals(const struct tree_export *tree, const char *prefix,
                           const char *workspace, const char *layer, struct error *error)
{
    json_auto_t *written = json_object();

    list_each (each, &tree->bases->all) {
        ARENA_SCOPE;
        BUFFER(text, MERGE_BASE_MOST_DIGESTED);
        const char *path = path_under((*each)->path, workspace), *digest = (*each)->digest;
        if (!path || !is_hex_digest(digest) || !json_object_get(tree->covered, path) ||
            json_object_get(written, digest) ||
            file_read(AT_FDCWD, arena_format("%s/" ORIGINALS "/1/%s", layer, digest), &text) < 0)
            continue;
        /* The step may have taken a secret out of the file. */
        if (screen_file(PART_FILES, path, &(struct stat){.st_size = (off_t)text.length},
                        buffer_text(&text))
                .why)
            continue;
        json_object_set_new(written, digest, json_true());
        if (add_text(tree->tar, arena_format("%s" ORIGINALS "/%s", prefix, digest), &text, error) <
            0)
            return -1;
    }
    return 0;
}

/* ---- Import ---- */

/* A clone that was made under another umask does not differ in a way that should keep a file. */
static mode_t mode_under_umask(const char *path, mode_t mode)
{
    struct stat host;

    if (lstat(path, &host) < 0 || (entry_mode(&host) ^ mode) & ~(S_IRWXG | S_IRWXO))
        return mode;
    return entry_mode(&host);
}

/* Each has the time 0, so that all which the host has and no base describes counts as new. */
static int import_bases(const struct box *box, const struct buffer *content, struct error *error)
{
    struct merge_bases bases = {0};
    json_auto_t *seen = json_object();

    buffer_each_field (field, content) {
        char *rest = arena_string(field);
        const char *flags = strsep(&rest, " "), *mode = strsep(&rest, " ");
        const char *digest = strsep(&rest, " ");
        if (!rest || !is_plain_path(rest) || json_object_get(seen, rest) ||
            !(is_hex_digest(digest) || strcmp(digest, MERGE_BASE_NONE) == 0))
            return fail(error, "'%.200s' is no merge base", field);
        json_object_set_new_nocheck(seen, rest, json_true());
        struct merge_base *base =
            merge_bases_add(&bases, path_join(box->workspace, rest), (struct timespec){0});
        base->flags = (unsigned)strtoul(flags, NULL, 10) & CARRIED_FLAGS;
        base->mode = entry_mode(&(struct stat){.st_mode = (mode_t)strtoul(mode, NULL, 8)});
        if (strtoul(flags, NULL, 10) & FLAG_DELETED)
            base->mode = mode_under_umask(base->path, base->mode);
        base->digest = digest;
    }
    return merge_bases_save(layers_metadata(box, MERGE_BASES), &bases, error);
}

static bool is_ref_value(const char *value)
{
    const char *target = value ? after_prefix(value, REF_SYMBOLIC) : NULL;

    return !value || (target ? ref_name_is_valid(target) : ref_id_size(value) > 0);
}

static int import_refs(const struct box *box, const struct buffer *content, struct error *error)
{
    const char *folder = buffer_string(content), *end = folder + content->length;
    const char *format = folder + strlen(folder) + 1, *previous = "";

    if (format >= end || !is_plain_path(folder))
        return fail(error, "'%.200s' is no git folder in the workspace", folder);
    struct ref_base base = {.folder = path_join(box->workspace, folder),
                            .format = strcmp(format, "reftable") == 0 ? REF_FORMAT_REFTABLE
                                                                      : REF_FORMAT_FILES,
                            .refs = ref_base_take_refs(format + strlen(format) + 1, end)};
    list_each (ref, &base.refs) {
        if (!ref_name_is_valid(ref->name) || strcmp(previous, ref->name) >= 0 ||
            !is_ref_value(ref->value) || !is_ref_value(ref->packed))
            return fail(error, "git would not accept the ref %.200s", ref->name);
        previous = ref->name;
    }
    return ref_base_save(box, &base, error);
}

int notes_import(const struct box *box, const char *name, const struct buffer *content,
                 struct error *error)
{
    const char *digest = after_prefix(name, ORIGINALS "/");

    if (strcmp(name, "bases") == 0)
        return import_bases(box, content, error);
    if (after_prefix(name, "refs/"))
        return import_refs(box, content, error);
    if (!digest || strcmp(digest, digest_hex(buffer_string(content), content->length)) != 0)
        return fail(error, "it has no place in a box");
    if (folder_make(originals_folder(box)) < 0)
        return fail_errno(error, "cannot make %s", originals_folder(box));
    return box_file_write(path_join(originals_folder(box), digest), content, error);
}
