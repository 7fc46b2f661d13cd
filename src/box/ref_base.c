/*
 * A note is a run of fields, each ending with a NUL: the version, the folder, the stamp and the
 * format; then for each ref its name, value and packed value, the key of each entry in its log, and
 * an empty field.
 */
#include "box/ref_base.h"

#include "box/layers.h"
#include "util/digest.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#define VERSION "1"
#define PREFIX "refs-"

struct fields {
    const char *at, *end;
};

static const char *note_of(const struct box *box, const char *folder)
{
    return arena_format("%s/" PREFIX "%s", layers_notes(box), digest_hex(folder, strlen(folder)));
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
    base->stamp = take_field(in);
    const char *format = take_field(in);
    base->format = ref_value_is(format, "reftable") ? REF_FORMAT_REFTABLE : REF_FORMAT_FILES;
    return ref_value_is(version, VERSION) && base->folder && format;
}

int ref_base_load(const struct box *box, const char *folder, struct ref_base *base,
                  struct error *error)
{
    const char *note = note_of(box, folder);
    BUFFER(text, REFTABLE_MOST_BYTES);

    *base = (struct ref_base){.folder = folder};
    if (file_read(AT_FDCWD, note, &text) < 0)
        return errno == ENOENT ? 0 : fail_errno(error, "cannot read %s", note);
    struct fields in = {buffer_string(&text), buffer_string(&text) + text.length};
    if (!take_header(&in, base))
        return fail(error, "%s is damaged or from a newer sbx (remove it)", note);
    for (const char *name; (name = take_field(&in));) {
        struct ref ref = {.name = name};
        ref.value = take_field(&in);
        ref.packed = take_field(&in);
        for (const char *key; (key = take_field(&in));)
            list_push(&ref.log, (struct reflog_entry){.key = key});
        list_push(&base->refs, ref);
    }
    return 0;
}

static void put_field(struct buffer *text, const char *field)
{
    buffer_add(text, field ?: "", strlen(field ?: "") + 1);
}

int ref_base_save(const struct box *box, const struct ref_base *base, struct error *error)
{
    const char *note = note_of(box, base->folder);
    BUFFER(text, REFTABLE_MOST_BYTES);

    put_field(&text, VERSION);
    put_field(&text, base->folder);
    put_field(&text, base->stamp);
    put_field(&text, base->format == REF_FORMAT_REFTABLE ? "reftable" : "files");
    list_each (ref, &base->refs) {
        if (!ref->value && !ref->packed && !ref->log.count)
            continue;
        put_field(&text, ref->name);
        put_field(&text, ref->value);
        put_field(&text, ref->packed);
        list_each (entry, &ref->log)
            put_field(&text, entry->key);
        put_field(&text, NULL);
    }
    errno = EFBIG;
    if (text.full || file_replace(AT_FDCWD, note, text.data, text.length) < 0)
        return fail_errno(error, "cannot write %s", note);
    return 0;
}

bool ref_base_exists(const struct box *box, const char *folder)
{
    return access(note_of(box, folder), F_OK) == 0;
}

void ref_base_remove(const struct box *box, const char *folder)
{
    unlink(note_of(box, folder));
}

static bool read_header(const char *note, struct ref_base *base)
{
    OWNED_FD fd = open(note, O_RDONLY | O_CLOEXEC);
    char start[2 * PATH_MAX] = "";
    ssize_t length = fd < 0 ? -1 : read(fd, start, sizeof start - 1);

    return length > 0 && take_header(&(struct fields){start, start + length}, base);
}

bool ref_base_has_stamp(const struct box *box, const char *folder, const char *stamp)
{
    struct ref_base base;

    return read_header(note_of(box, folder), &base) && ref_value_is(base.stamp, stamp);
}

string_list ref_base_folders(const struct box *box)
{
    OWNED_DIR notes = dir_open(layers_notes(box));
    string_list folders = {0};
    struct ref_base base;

    for (const struct dirent *entry; notes && (entry = dir_next(notes));)
        if (strncmp(entry->d_name, PREFIX, strlen(PREFIX)) == 0 &&
            read_header(path_join(layers_notes(box), entry->d_name), &base))
            list_push(&folders, base.folder);
    return folders;
}
