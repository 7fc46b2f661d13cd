#include "box/export/unpack.h"

#include "box/export/notes.h"
#include "box/export/worker.h"
#include "box/mounts.h"
#include "image/layer.h"
#include "image/reference.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/words.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/xattr.h>
#include <unistd.h>

enum {
    MOST_NOTE_BYTES = 256 << 20,
};

struct unpacker {
    int file, root;
    const char *folder;
    const struct workspace *workspace;
    struct stat owner; /* the workspace, or zeroed. Root's steps run as its owner. */
    struct allowance allowance;
    struct tar *tar;
    const struct manifest *manifest; /* NULL until it is read */
    struct subids ids;
    /* "MODE SECONDS NANOSECONDS PATH" for each. They are set when nothing more is made in it. */
    struct buffer folders;
    struct error *error;
};

struct box unpacked_layer(const char *folder, size_t number, const char *workspace)
{
    return (struct box){.name = "import",
                        .workspace = workspace,
                        .folder = arena_format("%s/%zu", folder, number),
                        .lock = -1};
}

static int read_content(const struct unpacker *self, const struct tar_entry *entry,
                        struct buffer *content)
{
    char bytes[1 << 16];
    ssize_t got;

    if (!S_ISREG(entry->mode) || entry->is_hard_link)
        return fail(self->error, "it is no regular file");
    while ((got = tar_content(self->tar, bytes, sizeof bytes, self->error)) > 0 && !content->full)
        buffer_add(content, bytes, (size_t)got);
    return content->full ? fail(self->error, "it is too large") : (int)got;
}

static int copy_manifest(struct unpacker *self)
{
    BUFFER(text, MANIFEST_MOST_BYTES);
    struct tar_entry entry;
    const int found = tar_next(self->tar, &entry, self->error);

    if (found < 0)
        return fail_within(self->error, "it is no file that `sbx box export` wrote: ");
    if (!found || strcmp(entry.path, MANIFEST) != 0)
        return fail(self->error, "it is no file that `sbx box export` wrote (for an image, or what "
                                 "--oci wrote, use `sbx box create NAME --image FILE`)");
    return read_content(self, &entry, &text)
               ?: box_file_write(path_join(self->folder, MANIFEST), &text, self->error);
}

static int give_to_owner(const struct unpacker *self, int folder, const char *name)
{
    return self->owner.st_mode ? file_copy_owner(folder, name, &self->owner) : 0;
}

static int give_to_user(const struct subids *ids, int folder, const char *name,
                        const struct tar_entry *entry)
{
    errno = EOVERFLOW;
    if (entry->uid > ids->count || entry->gid > ids->count)
        return -1;
    return fchownat(folder, name, entry->uid ? ids->first_uid + entry->uid - 1 : geteuid(),
                    entry->gid ? ids->first_gid + entry->gid - 1 : getegid(), AT_SYMLINK_NOFOLLOW);
}

static int make_file(const struct unpacker *self, int folder, const char *name,
                     const struct tar_entry *entry)
{
    OWNED_FD file = open_no_links(folder, name, O_WRONLY | O_CREAT | O_EXCL, 0600);

    if (file < 0)
        return fail_errno(self->error, "cannot make it");
    if (tar_extract(self->tar, file, self->error) < 0)
        return -1;
    return fchmod(file, entry->mode & 0777) < 0 ? fail_errno(self->error, "cannot set its mode")
                                                : 0;
}

static int set_overlay_mark(int folder, const char *name, const char *mark, const char *value)
{
    OWNED_FD fd = open_no_links(folder, name, O_RDONLY | O_DIRECTORY, 0);

    return fd < 0 ? -1 : fsetxattr(fd, mark, value, strlen(value), 0);
}

static int make_folder(struct unpacker *self, int folder, const char *path,
                       const struct tar_entry *entry)
{
    const char *name = path_name(path);
    struct stat status;
    const bool hides =
        fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISCHR(status.st_mode);

    if ((hides && unlinkat(folder, name, 0) < 0) || mkdirat(folder, name, 0700) < 0)
        return -1;
    buffer_add_field(&self->folders,
                     arena_format("%o %jd %ld %s", entry->mode & 01777,
                                  (intmax_t)entry->time.tv_sec, entry->time.tv_nsec, path));
    return hides ? set_overlay_mark(folder, name, "user.overlay.opaque", "y") : 0;
}

/* Without the attribute, a folder that no other layer has would list its whiteouts. */
static int make_whiteout(int folder, const char *name)
{
    return mknodat(folder, name, S_IFCHR, 0)
               ?: set_overlay_mark(folder, ".", "user.overlay.origin", "");
}

/* `target` is relative to `top`, so a file of the home cannot also be one of the stage. */
static int make_hard_link(int top, const char *target, int folder, const char *name)
{
    errno = EXDEV;
    if (!target || !is_plain_path(target))
        return -1;
    target = arena_format("./%s", target);
    OWNED_FD from = open_as_folder(top, path_parent(target));
    return from < 0 ? -1 : linkat(from, path_name(target), folder, name, 0);
}

/* `top` is the part's folder, `prefix` its name in the archive, and `rest` the entry's path in it.
 */
static int make_entry(struct unpacker *self, const char *top, const char *prefix, const char *rest,
                      const struct tar_entry *entry)
{
    OWNED_FD part = open_as_folder(self->root, top);
    OWNED_FD folder = open_as_folder(part, path_parent(arena_format("./%s", rest)));
    const char *path = path_join(top, rest), *name = path_name(path);
    const struct timespec times[] = {entry->time, entry->time};
    int result;

    if (folder < 0)
        return fail_errno(self->error, "it lies in no folder of the box");
    if (entry->is_hard_link)
        result = make_hard_link(part, after_prefix(entry->link ?: "", prefix), folder, name);
    else if (S_ISDIR(entry->mode))
        result = make_folder(self, folder, path, entry);
    else if (S_ISCHR(entry->mode))
        result = make_whiteout(folder, name);
    else if (S_ISLNK(entry->mode))
        result = symlinkat(entry->link ?: "", folder, name);
    else if (!S_ISREG(entry->mode))
        return fail(self->error, "it is no file, folder or link");
    else if ((result = make_file(self, folder, name, entry)) < 0)
        return -1;
    if (result < 0 || utimensat(folder, name, times, AT_SYMLINK_NOFOLLOW) < 0)
        return fail_errno(self->error, "cannot make it");
    if ((self->manifest->has_users && strcmp(path_name(top), "system") == 0
             ? give_to_user(&self->ids, folder, name, entry)
             : give_to_owner(self, folder, name)) < 0)
        return fail_errno(self->error, "cannot give it to its owner");
    return 0;
}

/* An overlay's root has the mode of its upper folder. */
static int make_part(const struct unpacker *self, const char *top, mode_t mode)
{
    if (faccessat(self->root, top, F_OK, 0) == 0)
        return 0;
    if (folder_make(path_join(self->folder, top)) < 0 || give_to_owner(self, self->root, top) < 0 ||
        fchmodat(self->root, top, mode, 0) < 0)
        return fail_errno(self->error, "cannot write in %s", self->folder);
    return 0;
}

static int take_from_layer(struct unpacker *self, const char *path, const struct tar_entry *entry)
{
    const struct manifest *manifest = self->manifest;
    const struct {
        const char *name, *stored;
        bool is_there;
        mode_t mode;
    } parts[] = {
        {"home/", "home", true, 0700},
        {"system/", "system", manifest->has_image, 0755},
        {"files/", "files/0", manifest->is_staged, (self->owner.st_mode & 07777) | S_IRWXU}};
    const char *digits = path + strlen("layers/");
    char *name;
    const size_t number = strtoul(digits, &name, 10);

    if (!is_in(*digits, "0123456789") || *name++ != '/' || number >= manifest->ids.count)
        return fail(self->error, "it lies in no layer of the box");
    array_each (part, parts, COUNT(parts)) {
        const char *rest = part->is_there ? after_prefix(name, part->name) : NULL;
        if (!rest)
            continue;
        const char *top = arena_format("%zu/top/%s", number, part->stored);
        return make_part(self, top, part->mode)
                   ?: make_entry(self, top, arena_slice(path, rest - path), rest, entry);
    }
    BUFFER(content, MOST_NOTE_BYTES);
    const struct box layer = unpacked_layer(self->folder, number, self->workspace->path);
    if (!manifest->is_staged)
        return fail(self->error, "it has no place in a box");
    return read_content(self, entry, &content) ?: notes_import(&layer, name, &content, self->error);
}

static int take_from_image(struct unpacker *self, const char *path, const struct tar_entry *entry)
{
    const char *hex = after_prefix(path, "image/blobs/sha256/");
    struct tar_entry plain = *entry;

    if (!self->manifest->has_image || !S_ISREG(entry->mode) || entry->is_hard_link ||
        !(hex ? is_digest(arena_format("sha256:%s", hex))
              : word_is_among(path, "image/index.json image/oci-layout")))
        return fail(self->error, "it has no place in a box");
    if (folder_make(path_join(self->folder, "image/blobs/sha256")) < 0)
        return fail_errno(self->error, "cannot write in %s", self->folder);
    plain.mode = 0600;
    return make_file(self, self->root, path, &plain);
}

static int take(struct unpacker *self, const struct tar_entry *entry)
{
    ARENA_SCOPE;
    size_t length = strlen(entry->path);
    const char *path = arena_slice(
        entry->path, length - (S_ISDIR(entry->mode) && length && entry->path[length - 1] == '/'));
    int result;

    if (!is_plain_path(path))
        result = fail(self->error, "it is no plain path");
    else if (after_prefix(path, "layers/"))
        result = take_from_layer(self, path, entry);
    else
        result = take_from_image(self, path, entry);
    return result < 0 ? fail_within(self->error, "%.300s: ", path) : 0;
}

/* Inner ones first, since a mode may close the way to them. */
static int finish_folders(const struct unpacker *self)
{
    string_list records = {0};

    if (self->folders.full)
        return fail(self->error, "it has too many folders");
    buffer_each_field (record, &self->folders)
        list_push(&records, record);
    while (records.count--) {
        char *at;
        const mode_t mode = (mode_t)strtoul(records.items[records.count], &at, 8);
        struct timespec times[2] = {{.tv_nsec = UTIME_OMIT}};
        times[1].tv_sec = strtoll(at, &at, 10);
        times[1].tv_nsec = strtol(at, &at, 10);
        OWNED_FD folder = open_no_links(self->root, at + 1, O_RDONLY | O_DIRECTORY, 0);
        if (folder < 0 || futimens(folder, times) < 0 || fchmod(folder, mode) < 0)
            return fail_errno(self->error, "cannot set the mode of %.300s", at + 1);
    }
    return 0;
}

static int take_all(struct unpacker *self)
{
    struct tar_entry entry;
    int found;

    if (tar_next(self->tar, &entry, self->error) < 0)
        return -1;
    for (size_t count = 0; (found = tar_next(self->tar, &entry, self->error)) > 0; count++) {
        if (strcmp(entry.path, MANIFEST_END) == 0)
            return finish_folders(self);
        if (count == self->allowance.entries)
            return fail_for_entries(self->error);
        if (take(self, &entry) < 0)
            return -1;
    }
    return found < 0 ? -1 : fail(self->error, "it is cut short (copy it again)");
}

static int unpack(void *context, struct error *error)
{
    struct unpacker *self = context;
    OWNED_FD root = open_as_folder(AT_FDCWD, self->folder);
    OWNED_TAR tar = root < 0 ? NULL : tar_read(self->file, self->allowance.bytes, error);

    if (root < 0)
        return fail_errno(error, "cannot open %s", self->folder);
    self->root = root;
    self->tar = tar;
    if (tar && (self->manifest ? take_all : copy_manifest)(self) == 0)
        return 0;
    return error->code == EFBIG ? fail_for_bytes(error) : -1;
}

static int prepare_users(struct unpacker *self, struct buffer *note, struct error *error)
{
    if (subids_find(&self->ids, error) < 0)
        return fail_within(error, "it has separate users, and ");
    buffer_format(note, "%u %u", self->ids.first_uid, self->ids.first_gid);
    return subids_note_use() < 0 ? fail_errno(error, "cannot write in %s", folder_state()) : 0;
}

static int prepare(struct unpacker *self, struct error *error)
{
    const struct workspace *workspace = self->workspace;
    const struct manifest *manifest = self->manifest;
    BUFFER(users, 64);

    if (manifest->is_staged && workspace->refused)
        return fail(error, "it has a stage, but %s is %s (go to the project's folder)",
                    workspace->path, workspace->refused);
    if (manifest->has_workspace && !workspace->refused && stat(workspace->path, &self->owner) < 0)
        return fail_errno(error, "cannot read %s", workspace->path);
    if ((manifest->is_staged || manifest->has_image) && box_check_disk(self->folder, error) < 0)
        return -1;
    if (manifest->has_users && prepare_users(self, &users, error) < 0)
        return -1;
    for (size_t i = 0; i < manifest->ids.count; i++) {
        const struct box layer = unpacked_layer(self->folder, i, NULL);
        if (folder_make(layers_metadata(&layer, "")) < 0)
            return fail_errno(error, "cannot write in %s", self->folder);
        if (users.length &&
            box_file_write(layers_metadata(&layer, "separate-users"), &users, error) < 0)
            return -1;
    }
    return lseek(self->file, 0, SEEK_SET) < 0 ? fail_errno(error, "cannot read it") : 0;
}

int box_unpack(int file, const char *folder, const struct workspace *workspace,
               struct manifest *manifest, struct error *error)
{
    struct unpacker self = {.file = file,
                            .folder = folder,
                            .workspace = workspace,
                            .folders.limit = MOST_NOTE_BYTES,
                            .error = error};
    BUFFER(text, MANIFEST_MOST_BYTES);
    struct stat status;

    if (fstat(file, &status) < 0 || !S_ISREG(status.st_mode))
        return fail(error, "it is no regular file");
    self.allowance = allowance_for((uint64_t)status.st_size);
    if (worker_run(unpack, &self, folder, error) < 0 ||
        box_file_read(path_join(folder, MANIFEST), &text, error) < 0)
        return -1;
    if (box_manifest_parse(&text, manifest, error) < 0)
        return -1;
    self.manifest = manifest;
    if (prepare(&self, error) < 0 || worker_run(unpack, &self, folder, error) < 0)
        return -1;
    for (size_t i = 0; i < manifest->ids.count; i++) {
        const struct box layer = unpacked_layer(folder, i, NULL);
        if (box_file_write(layers_metadata(&layer, IMPORTED_NOTE), &(struct buffer){0}, error) < 0)
            return -1;
    }
    return 0;
}
