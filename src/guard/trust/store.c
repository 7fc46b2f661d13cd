/*
 * A record is held/1/KEY-ID-SIZE, where 1 is the version and KEY is a digest of the path. So one
 * reading of the folder gives the store's size and a path's records. The file has the fields below,
 * each ending with a NUL, then the base text of git's settings, then the content. The content is
 * always a copy, which no descriptor or hard link of a step's can change after the user has read
 * it. A record that the user has been shown is read-only.
 */
#include "guard/trust/held.h"

#include "util/digest.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/loop.h"
#include "util/path.h"
#include "util/sorted.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

enum field {
    FIELD_PATH,
    FIELD_WORKSPACE,
    FIELD_WHY,
    FIELD_STEP,
    FIELD_DIGEST,
    FIELD_HOST_DIGEST,
    FIELD_MODE,      /* octal */
    FIELD_BASE_SIZE, /* empty unless it is git's settings */
    FIELDS,
};

enum {
    KEY_LENGTH = 16,
    SIZE_AT = KEY_LENGTH + 1 + HELD_ID_LENGTH + 1,
    MOST_WHY = 1000,
    MOST_HEADER = 2 * PATH_MAX + MOST_WHY + 512,
    MOST_ITEMS = 4096,
    MOST_STORE_BYTES = 512 << 20,
    ORPHAN_SECONDS = 30 * 24 * 3600,
};

static const char *store_folder(void)
{
    return path_join(folder_state(), "held/1");
}

static bool is_record(const char *name)
{
    return strlen(name) > SIZE_AT && name[KEY_LENGTH] == '-';
}

static bool read_item(const char *name, struct held_item *item)
{
    const char *file = path_join(store_folder(), name), *fields[FIELDS];
    OWNED_FD fd = open(file, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    char header[MOST_HEADER];
    struct stat status;
    size_t at = 0;

    if (fd < 0 || fstat(fd, &status) < 0)
        return false;
    ssize_t length = read(fd, header, sizeof header);
    for (size_t i = 0; i < FIELDS; i++) {
        if (length < 0 || !memchr(header + at, '\0', length - at))
            return false;
        fields[i] = arena_string(header + at);
        at += strlen(fields[i]) + 1;
    }
    *item = (struct held_item){
        .path = fields[FIELD_PATH],
        .workspace = fields[FIELD_WORKSPACE],
        .why = fields[FIELD_WHY],
        .step = fields[FIELD_STEP],
        .digest = fields[FIELD_DIGEST],
        .host_digest = fields[FIELD_HOST_DIGEST],
        .mode = (mode_t)strtoul(fields[FIELD_MODE], NULL, 8),
        .is_git_settings = fields[FIELD_BASE_SIZE][0],
        .id = arena_slice(name + KEY_LENGTH + 1, HELD_ID_LENGTH),
        .file = file,
        .time = status.st_mtim,
        .was_shown = !(status.st_mode & S_IWUSR),
        .base_at = at,
        .base_size = strtoul(fields[FIELD_BASE_SIZE], NULL, 10),
    };
    return item->path[0] == '/';
}

/* Nobody will ask for what was held long ago in a workspace that is gone. */
static bool drop_if_orphan(const char *name)
{
    struct held_item item;

    if (!read_item(name, &item) || item.time.tv_sec + ORPHAN_SECONDS > time(NULL))
        return false;
    if (access(item.workspace, F_OK) == 0 || errno != ENOENT)
        return false;
    return held_item_remove(&item) == 0;
}

static int count_records(struct held_store *store, bool drops_orphans)
{
    OWNED_DIR dir = dir_open_no_links(store->fd, ".");

    store->names.count = store->bytes = 0;
    dir_each (entry, dir) {
        /* Under the lock, any other name is a temporary file of a process that was killed. */
        if (!is_record(entry->d_name)) {
            unlinkat(store->fd, entry->d_name, 0);
        } else if (!drops_orphans || !drop_if_orphan(entry->d_name)) {
            list_push(&store->names, arena_string(entry->d_name));
            store->bytes += strtoul(entry->d_name + SIZE_AT, NULL, 10);
        }
    }
    return dir ? 0 : -1;
}

int held_store_open(struct held_store *store)
{
    if (folder_make(store_folder()) < 0)
        return -1;
    store->fd = folder_lock(store_folder(), LOCK_EX);
    if (store->fd < 0 || count_records(store, false) < 0)
        return -1;
    bool is_half_full = store->names.count > MOST_ITEMS / 2 || store->bytes > MOST_STORE_BYTES / 2;
    return is_half_full ? count_records(store, true) : 0;
}

static void format_header(const struct held_item *item, const char *base, struct buffer *header)
{
    const char *fields[FIELDS] = {
        [FIELD_PATH] = item->path,
        [FIELD_WORKSPACE] = item->workspace,
        [FIELD_WHY] = arena_format("%.*s", MOST_WHY, item->why),
        [FIELD_STEP] = item->step,
        [FIELD_DIGEST] = item->digest,
        [FIELD_HOST_DIGEST] = item->host_digest,
        [FIELD_MODE] = arena_format("%o", item->mode),
        [FIELD_BASE_SIZE] = base ? arena_format("%zu", strlen(base)) : "",
    };

    for (size_t i = 0; i < FIELDS; i++)
        buffer_add_field(header, fields[i]);
}

int held_store_add(struct held_store *store, struct held_item *item, const char *base,
                   const struct loaded_content *content)
{
    BUFFER(record, MOST_HEADER);
    struct timespec now;

    item->mode = content->mode;
    item->digest = loaded_content_digest(content);
    item->is_git_settings = base;
    format_header(item, base, &record);
    errno = ENAMETOOLONG;
    if (record.full)
        return -1;
    record.limit = MOST_STORE_BYTES;
    buffer_add_string(&record, base ?: "");
    buffer_add(&record, content->bytes.data, content->bytes.length);
    errno = EDQUOT;
    if (record.full || store->names.count >= MOST_ITEMS ||
        store->bytes + record.length > MOST_STORE_BYTES)
        return -1;

    item->id = random_digits(HELD_ID_LENGTH);
    const char *key = digest_string(item->path);
    const char *name = arena_format("%.*s-%s-%zu", KEY_LENGTH, key, item->id, record.length);
    item->file = path_join(store_folder(), name);
    if (state_file_put(item->file, record.data, record.length) < 0)
        return -1;
    /* The file system's own clock is too coarse to put two records in order. */
    clock_gettime(CLOCK_REALTIME, &now);
    utimensat(store->fd, name, (struct timespec[]){now, now}, 0);
    list_push(&store->names, name);
    store->bytes += record.length;
    return 0;
}

void held_store_drop_superseded(const struct held_store *store, const struct held_item *item)
{
    const char *own = path_name(item->file);
    struct held_item old;

    list_each (name, &store->names) {
        if (strncmp(*name, own, KEY_LENGTH) != 0 || strcmp(*name, own) == 0)
            continue;
        if (!read_item(*name, &old) || strcmp(old.path, item->path) != 0)
            continue;
        bool is_same = strcmp(old.digest, item->digest) == 0;
        /* Each change to git's settings may hold other keys. */
        bool is_earlier_version =
            old.step[0] && strcmp(old.step, item->step) == 0 && !old.is_git_settings;
        if (is_same && old.was_shown)
            held_item_mark_shown(item);
        if (is_same || (is_earlier_version && !old.was_shown))
            held_item_remove(&old);
    }
}

static int by_path_then_time(const void *a, const void *b)
{
    const struct held_item *one = a, *other = b;

    return path_compare(one->path, other->path)
               ?: time_is_before(other->time, one->time) - time_is_before(one->time, other->time);
}

int held_store_list(held_list *items)
{
    OWNED_DIR dir = dir_open(store_folder());
    struct held_item item;

    if (!dir)
        return errno == ENOENT ? 0 : -1;
    dir_each (entry, dir)
        if (is_record(entry->d_name) && read_item(entry->d_name, &item))
            list_push(items, item);
    list_sort(items, by_path_then_time);
    return 0;
}

int held_item_load(const struct held_item *item, const char **base, struct loaded_content *content)
{
    OWNED_FD fd = open(item->file, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);

    if (fd < 0 || lseek(fd, (off_t)(item->base_at + item->base_size), SEEK_SET) < 0)
        return -1;
    content->mode = item->mode;
    if (buffer_read(&content->bytes, fd) < 0)
        return -1;
    errno = EBADMSG;
    if (item->base_size > GUARDED_MOST_BYTES)
        return -1;
    if (strcmp(loaded_content_digest(content), item->digest) != 0)
        return -1;
    if (!base)
        return 0;
    char *text = arena_alloc(item->base_size + 1);
    *base = text;
    return pread(fd, text, item->base_size, (off_t)item->base_at) < 0 ? -1 : 0;
}

void held_item_mark_shown(const struct held_item *item)
{
    chmod(item->file, 0400);
}

int held_item_remove(const struct held_item *item)
{
    return unlink(item->file) < 0 && errno != ENOENT ? -1 : 0;
}
