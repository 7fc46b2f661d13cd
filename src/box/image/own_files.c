#include "box/image/own_files.h"

#include "backend/namespace/mount_points.h"
#include "backend/namespace/root.h"
#include "box/layers/layers.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/words.h"

#include <fnmatch.h>

/* For each file two fields: its kind and path, and its text. The name has the version. */
#define RECORD "own-files-1"
#define MOVED ".sbx-moved-"

enum {
    OWN_FOLDER = 'd',
    OWN_POINT = 'f',
    OWN_LINK = 'l',
    OWN_LINE = '+',
    MOST_BYTES = 8 << 20,
};

int own_files_load(const struct box *box, own_file_list *files, struct error *error)
{
    BUFFER(text, MOST_BYTES);
    const char *first = NULL;

    *files = (own_file_list){0};
    if (box_file_read(layers_metadata(box, RECORD), &text, error) < 0)
        return -1;
    buffer_each_field (field, &text) {
        if (first && first[0])
            list_push(files,
                      (struct own_file){first[0], arena_string(first + 1), arena_string(field)});
        first = first ? NULL : field;
    }
    return 0;
}

static bool has(const own_file_list *files, char kind, const char *path, const char *text)
{
    list_each (file, files)
        if (file->kind == kind && strcmp(file->path, path) == 0 && strcmp(file->text, text) == 0)
            return true;
    return false;
}

static void add(own_file_list *files, char kind, const char *path, const char *text)
{
    if (text && !has(files, kind, path, text))
        list_push(files, (struct own_file){kind, path, text});
}

int own_files_record(const struct box *box, const struct spec *spec, struct error *error)
{
    ARENA_SCOPE;
    struct root_layout layout = {.spec = spec};
    BUFFER(text, MOST_BYTES);
    own_file_list files;

    if (own_files_load(box, &files, error) < 0)
        return -1;
    const size_t before = files.count;
    root_look_up_account(&layout);
    add(&files, OWN_LINE, "/etc/passwd", layout.image_user);
    add(&files, OWN_LINE, "/etc/group", layout.image_group);
    list_each (mount, &spec->mounts) {
        if (!mount->parent || mount->parent->kind != MOUNT_IMAGE)
            continue;
        if (mount->kind == MOUNT_LINK)
            add(&files, OWN_LINK, mount->path, mount->source);
        else
            add(&files, S_ISDIR(mount->mode) ? OWN_FOLDER : OWN_POINT, mount->path, "");
        for (const char *above = path_parent(mount->path); above[1]; above = path_parent(above))
            add(&files, OWN_FOLDER, above, "");
    }
    for (const char *folder = spec->working_dir ?: "/"; folder[1]; folder = path_parent(folder))
        add(&files, OWN_FOLDER, folder, "");
    if (files.count == before)
        return 0;
    list_each (file, &files)
        buffer_format(&text, "%c%s%c%s%c", file->kind, file->path, 0, file->text, 0);
    return box_file_write(layers_metadata(box, RECORD), &text, error);
}

/* What the image had where a mount point was needed, such as a link at /etc/resolv.conf. */
static bool was_moved_aside(const own_file_list *files, const struct entry *entry)
{
    if (entry->host.st_mode || fnmatch("*" MOVED "1", entry->name, 0) != 0)
        return false;
    const char *path = arena_slice(entry->path, strlen(entry->path) - strlen(MOVED "1"));
    struct entry original = *entry_on_host(entry->parent, path_name(path));
    BUFFER(old, MOST_BYTES);
    BUFFER(new, MOST_BYTES);
    bool is_point = false;

    list_each (file, files)
        is_point |= strcmp(file->path, path) == 0;
    return is_point && original.host.st_mode == entry->staged.st_mode &&
           entry_read(&original, SIDE_HOST, &old) == 0 &&
           entry_read(entry, SIDE_STAGED, &new) == 0 &&
           old.length ==
               new.length &&memcmp(buffer_string(&old), buffer_string(&new), old.length) == 0;
}

bool own_files_explain(const own_file_list *files, const struct entry *entry)
{
    const mode_t old = entry->host.st_mode, new = entry->staged.st_mode;
    BUFFER(target, MOST_BYTES);

    if (S_ISDIR(new))
        return has(files, OWN_FOLDER, entry->path, "") && (!S_ISDIR(old) || new == (old | S_IRWXU));
    if (was_moved_aside(files, entry))
        return true;
    if (S_ISREG(new))
        return !S_ISREG(old) && (!entry->staged.st_size || entry->staged.st_mtime == SEED_TIME) &&
               has(files, OWN_POINT, entry->path, "");
    return S_ISLNK(new) && entry_read(entry, SIDE_STAGED, &target) == 0 &&
           has(files, OWN_LINK, entry->path, buffer_string(&target));
}

const char *own_files_strip(const own_file_list *files, const struct entry *entry, bool *is_same)
{
    BUFFER(old, MOST_BYTES);
    BUFFER(new, MOST_BYTES);
    bool has_stripped = false;

    if (!S_ISREG(entry->staged.st_mode) || !word_is_among(entry->path, "/etc/passwd /etc/group"))
        return NULL;
    /* As a start reads it: a link is resolved within the image, and then replaced. */
    OWNED_FD original = open_in_root(entry->root->host, entry->inner, READ_FLAGS);
    buffer_add_string(&old, "\n");
    buffer_add_string(&new, "\n");
    fd_read_regular(original, &old);
    char *text = entry_read(entry, SIDE_STAGED, &new) < 0 ? NULL : (char *)buffer_text(&new);
    list_each (file, files) {
        if (!text || file->kind != OWN_LINE || strcmp(file->path, entry->path) != 0)
            continue;
        const char *line = arena_format("\n%s", file->text);
        char *found = strstr(buffer_string(&old), line) ? NULL : strstr(text, line);
        if (found)
            memmove(found + 1, found + strlen(line), strlen(found + strlen(line)) + 1);
        has_stripped |= found != NULL;
    }
    if (!has_stripped)
        return NULL;
    *is_same = strcmp(text, buffer_string(&old)) == 0 && (entry->staged.st_mode & 0777) == 0644;
    return text + 1;
}
