#include "git/ref_store.h"

#include "util/confined.h"
#include "util/digest.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/pack.h"
#include "util/path.h"
#include "util/zlib.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <unistd.h>

/* In the git folder itself: `git fsck` would find fault with one that a kill left in refs/. */
#define TEMPORARY ".sbx-applying"

enum {
    MOST_READINGS = 5,
};

static bool stat_in(int git, const char *name, struct stat *status)
{
    OWNED_FD fd = open_place(git, name);

    return fd >= 0 && fstat(fd, status) == 0;
}

static bool add_file(int git, const char *name, ref_file_list *files)
{
    struct ref_file file = {.name = name};

    if (!stat_in(git, name, &file.status) || !S_ISREG(file.status.st_mode))
        return false;
    list_push(files, file);
    return true;
}

static int list_loose(int git, const char *folder, ref_file_list *files, struct error *error)
{
    OWNED_DIR dir = dir_open_no_links(git, folder);

    if (!dir)
        return errno == ENOENT ? 0 : fail_errno(error, "cannot read %s", folder);
    dir_each (entry, dir) {
        struct ref_file file = {.name = path_join(folder, entry->d_name)};
        if (entry->d_name[0] == '.' || fnmatch("*.lock", entry->d_name, 0) == 0 ||
            fstatat(dir->fd, entry->d_name, &file.status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        if (S_ISREG(file.status.st_mode))
            list_push(files, file);
        if (S_ISDIR(file.status.st_mode) && list_loose(git, file.name, files, error) < 0)
            return -1;
    }
    return 0;
}

/* .git/logs has a HEAD and a refs/ too. */
static bool is_git_folder(int git)
{
    struct stat status;

    return git >= 0 && stat_in(git, "HEAD", &status) &&
           (stat_in(git, "objects", &status) || stat_in(git, "commondir", &status));
}

int ref_store_list(int git, struct ref_store *store, struct error *error)
{
    *store = (struct ref_store){0};
    if (!is_git_folder(git))
        return 0;
    if (add_file(git, TABLES_LIST, &store->files)) {
        store->format = REF_FORMAT_REFTABLE;
        return 0;
    }
    store->format = REF_FORMAT_FILES;
    add_file(git, "HEAD", &store->files);
    /* In git's order, so that a ref that is being packed is seen in one place or the other. */
    if (list_loose(git, "refs", &store->files, error) < 0)
        return -1;
    add_file(git, "packed-refs", &store->files);
    return 0;
}

static int read_file(int git, struct ref_file *file, struct error *error)
{
    OWNED_FD fd = open_to_read(git, file->name);
    BUFFER(content, REF_FILE_MOST_BYTES);

    if (fd < 0 || fstat(fd, &file->status) < 0 || buffer_read(&content, fd) < 0)
        return fail_errno(error, "cannot read %s", file->name);
    file->size = content.length;
    file->bytes = arena_slice(buffer_string(&content), file->size);
    return 0;
}

static int read_files(int git, struct ref_store *store, struct error *error)
{
    string_list names = {0};

    list_each (file, &store->files)
        if (read_file(git, file, error) < 0)
            return -1;
    if (store->format == REF_FORMAT_REFTABLE &&
        !tables_list_parse(store->files.items[0].bytes, &names))
        return fail(error, TABLES_LIST " is damaged");
    list_each (name, &names) {
        struct ref_file table = {.name = path_join("reftable", *name)};
        if (read_file(git, &table, error) < 0)
            return -1;
        list_push(&store->tables, table);
    }
    return 0;
}

static void pack_refs(struct buffer *out, const ref_list *refs)
{
    list_each (ref, refs) {
        pack_string(out, ref->name);
        pack_string(out, ref->value);
        pack_string(out, ref->peeled);
        pack_value(out, (char){ref->is_written});
        pack_value(out, ref->log.count);
        list_each (entry, &ref->log) {
            pack_string(out, entry->key);
            pack_string(out, entry->id);
            pack_string(out, entry->message);
            pack_value(out, entry->update_index);
            pack_bytes(out, entry->bytes, entry->size);
        }
    }
}

static void unpack_log(struct unpack *in, reflog *log)
{
    size_t count;

    unpack_value(in, count);
    while (!in->is_short && log->count < count) {
        struct reflog_entry entry = {.key = unpack_string(in)};
        entry.id = unpack_string(in);
        entry.message = unpack_string(in);
        unpack_value(in, entry.update_index);
        entry.bytes = unpack_bytes(in, &entry.size);
        in->is_short |= !entry.key || !entry.id || !entry.message;
        list_push(log, entry);
    }
}

static bool unpack_refs(struct unpack *in, ref_list *refs)
{
    while (in->left && !in->is_short) {
        struct ref ref = {.name = unpack_string(in)};
        char is_written;
        ref.value = unpack_string(in);
        ref.peeled = unpack_string(in);
        unpack_value(in, is_written);
        ref.is_written = is_written;
        unpack_log(in, &ref.log);
        if (!ref.name || (refs->count && strcmp(refs->items[refs->count - 1].name, ref.name) >= 0))
            return false;
        list_push(refs, ref);
    }
    return !in->is_short;
}

/* What precedes the refs in a child's answer. */
struct parsed {
    size_t sound_tables, id_size, block_size;
    uint64_t last_update_index;
};

static bool answer_tables(const void *input, struct buffer *answer)
{
    const ref_file_list *tables = input;
    struct reftable_stack stack = {0};
    size_t sound = 0;

    while (sound < tables->count &&
           reftable_add(&stack, (const uint8_t *)tables->items[sound].bytes,
                        tables->items[sound].size))
        sound++;
    const struct parsed parsed = {sound, stack.id_size, stack.block_size, stack.last_update_index};
    const ref_list refs = reftable_refs(&stack);
    pack_value(answer, parsed);
    pack_refs(answer, &refs);
    return true;
}

static bool answer_packed(const void *input, struct buffer *answer)
{
    const struct ref_file *file = input;
    ref_list refs;

    if (strlen(file->bytes) != file->size || !packed_refs_parse(file->bytes, &refs))
        return false;
    pack_refs(answer, &refs);
    return true;
}

/* Runs a parser in a confined child. Its answer stays in the arena, for the refs to point into. */
static struct unpack parse_confined(confined_work *work, const void *input)
{
    BUFFER(answer, REFTABLE_MOST_BYTES);

    if (confined_run(&(struct confined){.work = work, .input = input}, &answer) < 0)
        return (struct unpack){.is_short = true};
    return (struct unpack){arena_slice(buffer_string(&answer), answer.length), answer.length,
                           false};
}

static int parse_tables(struct ref_store *store, struct error *error)
{
    struct parsed parsed;

    if (zlib_load("a reftable", error) < 0)
        return -1;
    struct unpack in = parse_confined(answer_tables, &store->tables);
    unpack_value(&in, parsed);
    const bool is_plausible =
        parsed.block_size < 1 << 24 && (parsed.id_size || !parsed.sound_tables);
    if (!unpack_refs(&in, &store->refs) || !is_plausible)
        return fail(error, "reftable cannot be read");
    if (parsed.sound_tables < store->tables.count)
        return fail(error, "%s is damaged, too large or in a newer format",
                    store->tables.items[parsed.sound_tables].name);
    store->stack = (struct reftable_stack){.id_size = parsed.id_size,
                                           .block_size = parsed.block_size,
                                           .last_update_index = parsed.last_update_index};
    return 0;
}

int ref_store_parse(struct ref_store *store, struct error *error)
{
    ref_update_list loose = {0};
    ref_list packed = {0};

    store->refs = (ref_list){0};
    if (store->format == REF_FORMAT_REFTABLE)
        return parse_tables(store, error);
    list_each (file, &store->files) {
        /* Like git, this takes a loose ref that it cannot read for a missing one. */
        if (strcmp(file->name, "packed-refs") != 0) {
            const struct ref ref = {
                .name = file->name, .value = loose_ref_parse(file->bytes), .is_written = true};
            list_push(&loose, (struct ref_update){.new = ref});
            continue;
        }
        struct unpack in = parse_confined(answer_packed, file);
        if (!unpack_refs(&in, &packed))
            return fail(error, "packed-refs is damaged");
    }
    list_each (ref, &packed)
        ref->packed = ref->value;
    list_each (update, &loose)
        update->new.packed = refs_find(&packed, update->new.name)->value;
    ref_updates_sort(&loose);
    store->refs = refs_updated(&packed, &loose);
    return 0;
}

int ref_store_read(int git, struct ref_store *store, struct error *error)
{
    /* Git may pack or compact meanwhile, and remove a file that was listed. */
    for (int reading = 1;; reading++) {
        if (ref_store_list(git, store, error) < 0)
            return -1;
        if (read_files(git, store, error) == 0)
            return ref_store_parse(store, error);
        if (error->code != ENOENT || reading == MOST_READINGS)
            return -1;
    }
}

const char *ref_files_signature(const ref_file_list *files)
{
    BUFFER(text, SIZE_MAX / 2);

    list_each (file, files)
        buffer_format(&text, "%s %ju %jd %jd.%ld\n", file->name, (uintmax_t)file->status.st_ino,
                      (intmax_t)file->status.st_size, (intmax_t)file->status.st_ctim.tv_sec,
                      file->status.st_ctim.tv_nsec);
    return digest_hex(buffer_string(&text), text.length);
}

/* The folder's permissions carry core.sharedRepository.  */
static int inherit(int fd, int folder, mode_t mask)
{
    struct stat status;

    if (fstat(folder, &status) < 0 || file_copy_owner(fd, "", &status) < 0)
        return -1;
    return fchmod(fd, status.st_mode & mask);
}

static int enter_folder(int parent, const char *name, bool makes)
{
    bool is_new = makes && mkdirat(parent, name, 0700) == 0;
    OWNED_FD fd = open_no_links(parent, name, O_RDONLY | O_DIRECTORY, 0);

    if (fd < 0 || (is_new && inherit(fd, parent, S_ISGID | 0777) < 0))
        return -1;
    return fd_take(&fd);
}

static int open_parent(int git, const char *name, bool makes)
{
    OWNED_FD folder = enter_folder(git, ".", false);

    for (const char *slash; folder >= 0 && (slash = strchr(name, '/')); name = slash + 1) {
        OWNED_FD parent = fd_take(&folder);
        folder = enter_folder(parent, arena_slice(name, slash - name), makes);
    }
    return fd_take(&folder);
}

/* Git leaves empty folders behind, which may stand where a ref is to go. */
static void remove_empty_folders(int parent, const char *name)
{
    OWNED_DIR dir = dir_open_no_links(parent, name);

    dir_each (entry, dir)
        remove_empty_folders(dir->fd, entry->d_name);
    if (dir)
        unlinkat(parent, name, AT_REMOVEDIR);
}

static int write_temporary(int git, int folder, const void *bytes, size_t size)
{
    unlinkat(git, TEMPORARY, 0);
    OWNED_FD fd = open_no_links(git, TEMPORARY, O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (fd < 0 || inherit(fd, folder, 0666) < 0 || fd_write_all(fd, bytes, size) < 0)
        return -1;
    return close(fd_take(&fd));
}

int ref_store_put(int git, const char *name, const void *bytes, size_t size, struct error *error)
{
    OWNED_FD folder = open_parent(git, name, true);

    if (folder < 0)
        return fail_errno(error, "cannot write %s", name);
    remove_empty_folders(folder, path_name(name));
    if (write_temporary(git, folder, bytes, size) == 0 &&
        renameat(git, TEMPORARY, folder, path_name(name)) == 0)
        return 0;
    file_abandon(git, TEMPORARY);
    return fail_errno(error, "cannot write %s", name);
}

static int write_table(int git, const struct ref_store *store, const ref_update_list *updates,
                       struct error *error)
{
    BUFFER(table, REFTABLE_MOST_BYTES);
    BUFFER(list, REF_FILE_MOST_BYTES);

    list_each (old, &store->tables)
        buffer_format(&list, "%s\n", path_name(old->name));
    if (updates->count) {
        const char *name = reftable_format(&store->stack, updates, &table);
        if (!name)
            return fail(error, "a ref or a reflog's entry does not fit in the reftable");
        if (ref_store_put(git, path_join("reftable", name), table.data, table.length, error) < 0)
            return -1;
        buffer_format(&list, "%s\n", name);
    }
    if (list.full)
        return fail(error, "no memory for " TABLES_LIST);
    return ref_store_put(git, TABLES_LIST, buffer_string(&list), list.length, error);
}

static ref_list find_updates(const ref_update_list *updates, bool with_value)
{
    ref_list found = {0};

    list_each (update, updates)
        if (path_under(update->new.name, "refs") && (update->new.value != NULL) == with_value)
            list_push(&found, update->new);
    return found;
}

string_list ref_store_locks(int git, const struct ref_store *store, const ref_update_list *updates)
{
    ref_list written = find_updates(updates, true);
    string_list names = {0};

    list_push(&names, store->format == REF_FORMAT_REFTABLE ? TABLES_LIST : "packed-refs");
    if (store->format == REF_FORMAT_REFTABLE)
        return names;
    list_each (update, updates) {
        /* A lock would keep the folder in which it lies, where a ref is to go. */
        if (refs_find_above(&written, update->new.name))
            continue;
        OWNED_FD folder = open_parent(git, update->new.name, true);
        if (folder >= 0)
            list_push(&names, update->new.name);
    }
    return names;
}

struct removal {
    const char *text;
    const ref_list *refs;
};

static bool answer_removal(const void *input, struct buffer *answer)
{
    const struct removal *removal = input;

    packed_refs_remove(removal->text, removal->refs, answer);
    return true;
}

/* The packed value goes first, or it would show again when the loose one is gone. */
static int delete_refs(int git, const struct ref_store *store, const ref_list *deleted,
                       struct error *error)
{
    list_each (file, &store->files) {
        if (!deleted->count || strcmp(file->name, "packed-refs") != 0)
            continue;
        const struct unpack rest =
            parse_confined(answer_removal, &(struct removal){file->bytes, deleted});
        if (rest.is_short)
            return fail(error, "cannot rewrite packed-refs");
        if (rest.left != file->size &&
            ref_store_put(git, file->name, rest.at, rest.left, error) < 0)
            return -1;
    }
    list_each (ref, deleted) {
        OWNED_FD folder = open_parent(git, ref->name, false);
        bool is_gone = folder >= 0 && unlinkat(folder, path_name(ref->name), 0) == 0;
        if (!is_gone && errno != ENOENT && errno != ENOTDIR && errno != EISDIR)
            return fail_errno(error, "cannot delete %s", ref->name);
    }
    return 0;
}

static int put_loose(int git, const struct ref *ref, struct error *error)
{
    const char *line = arena_format("%s\n", ref->value);

    return ref_store_put(git, ref->name, line, strlen(line), error);
}

/* Writing comes before deleting, but for a ref whose name a deleted one stands in the way of. */
static int write_loose(int git, const struct ref_store *store, const ref_update_list *updates,
                       struct error *error)
{
    ref_list written = find_updates(updates, true), deleted = find_updates(updates, false);
    ref_list blocked = {0};

    list_each (ref, &written) {
        if (put_loose(git, ref, error) == 0)
            continue;
        if (error->code != ENOTDIR && error->code != EISDIR)
            return -1;
        list_push(&blocked, *ref);
    }
    if (delete_refs(git, store, &deleted, error) < 0)
        return -1;
    list_each (ref, &blocked)
        if (put_loose(git, ref, error) < 0)
            return -1;
    return 0;
}

int ref_store_write(int git, const struct ref_store *store, const ref_update_list *updates,
                    struct error *error)
{
    return store->format == REF_FORMAT_REFTABLE ? write_table(git, store, updates, error)
                                                : write_loose(git, store, updates, error);
}
