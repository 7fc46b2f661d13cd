/*
 * A journal is steps/1/NAME, where 1 is the version. For each item of the baseline it holds the
 * kind's letter, the path, a NUL, the detail and a NUL. The workspace comes last, so a journal that
 * was cut short, before its step began, has none. Items after it replace earlier ones. With an item
 * BASELINE_VERSION of "2", it also has an inventory, and its mtime is when the step last ran.
 */
#include "guard/journal.h"

#include "git/user.h"
#include "guard/scan.h"
#include "util/date.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/loop.h"
#include "util/path.h"

#include <inttypes.h>
#include <sys/file.h>
#include <unistd.h>

enum {
    MOST_BYTES = 256 << 20,
    ABANDONED_S = 60,
    UNSEEN_S = 1,    /* for which a step may have run after the last touch */
    RECENT_S = 3600, /* after that, the user may have come to rely on a file */
};

static const char *journal_folder(void)
{
    return path_join(folder_state(), "steps/1");
}

static void add_item(struct buffer *bytes, const struct baseline_item *item)
{
    buffer_add(bytes, &(char){(char)item->kind}, 1);
    buffer_add_field(bytes, item->path);
    buffer_add_field(bytes, item->detail);
}

static int start_file(int fd, const struct buffer *bytes)
{
    if (fchmod(fd, 0600) < 0 || flock(fd, LOCK_EX) < 0)
        return -1;
    return fd_write_all(fd, bytes->data, bytes->length);
}

void journal_open(const struct baseline *baseline, struct journal *journal)
{
    BUFFER(bytes, MOST_BYTES);

    add_item(&bytes, &(struct baseline_item){.kind = BASELINE_VERSION, .path = "/", .detail = "2"});
    list_each (item, &baseline->items)
        if (item->kind != BASELINE_WORKSPACE)
            add_item(&bytes, item);
    add_item(&bytes, baseline_find(baseline, BASELINE_WORKSPACE, NULL));
    journal->path = arena_format("%s/%" PRIu64 "-%d", journal_folder(), clock_ms(), getpid());
    journal->fd = state_file_open(journal->path, O_RDWR | O_APPEND | O_CREAT | O_EXCL);
    if (journal->fd >= 0 && (bytes.full || start_file(journal->fd, &bytes) < 0))
        journal_close(journal);
}

void journal_touch(const struct journal *journal)
{
    if (journal->fd >= 0)
        futimens(journal->fd, NULL);
}

void journal_add(const struct journal *journal, const struct baseline_item *item)
{
    BUFFER(bytes, MOST_BYTES);

    add_item(&bytes, item);
    if (journal->fd >= 0 && !bytes.full)
        fd_write_all(journal->fd, bytes.data, bytes.length);
}

/* Gives `baseline` the items that follow the workspace in `recorded`. */
static void apply_changes(const struct baseline *recorded, struct baseline *baseline)
{
    const struct baseline_item *workspace = baseline_find(recorded, BASELINE_WORKSPACE, NULL);

    list_each (item, &recorded->items)
        if (workspace && item > workspace)
            baseline_replace(baseline, item->kind, item->path, item->detail);
}

void journal_catch_up(const struct journal *journal, struct baseline *baseline)
{
    BUFFER(bytes, MOST_BYTES);

    if (lseek(journal->fd, 0, SEEK_SET) < 0 || buffer_read(&bytes, journal->fd) < 0)
        return;
    const struct baseline recorded = journal_parse(&bytes);
    apply_changes(&recorded, baseline);
}

void journal_close(struct journal *journal)
{
    if (journal->fd >= 0)
        unlink(journal->path);
    fd_close(&journal->fd);
}

struct baseline journal_parse(const struct buffer *bytes)
{
    struct baseline baseline = {0};

    for (size_t at = 0; at + 1 < bytes->length;) {
        const char *path = bytes->data + at + 1;
        size_t detail = at + strlen(path) + 2;
        if (detail >= bytes->length || path[0] != '/')
            break;
        baseline_add(&baseline, (unsigned char)bytes->data[at], arena_string(path),
                     arena_string(bytes->data + detail));
        at = detail + strlen(bytes->data + detail) + 1;
    }
    return baseline;
}

static void scan_after_kill(const struct baseline *recorded, struct timespec last_ran)
{
    const struct baseline_item *workspace = baseline_find(recorded, BASELINE_WORKSPACE, NULL);
    struct baseline baseline = *recorded;
    struct git_settings user;

    if (!workspace)
        return;
    baseline.items.count = baseline.items.capacity = (size_t)(workspace - baseline.items.items) + 1;
    apply_changes(recorded, &baseline);
    git_settings_of_user(NULL, &user);
    baseline.user = user.possible;

    struct scan scan = scan_new(&baseline);
    /* An older journal does not say when its step died, nor what was the user's. */
    const bool is_old_format = !baseline_find(&baseline, BASELINE_VERSION, NULL);
    last_ran.tv_sec += UNSEEN_S;
    scan.died = is_old_format ? INT64_MAX : time_in_nanoseconds(last_ran);
    scan.only_warns = is_old_format || time(NULL) > last_ran.tv_sec + RECENT_S;
    scan_run(&scan, INVENTORY_AFTERWARDS);
}

static void recover(int folder, const char *name)
{
    OWNED_FD fd = open_to_read(folder, name);
    BUFFER(bytes, MOST_BYTES);
    struct stat status;

    if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0 || fstat(fd, &status) < 0)
        return;
    /* An empty one is about to be locked, and one with no name has just been closed. */
    const bool is_new = !status.st_size && status.st_mtime + ABANDONED_S > time(NULL);
    if (is_new || !status.st_nlink || status.st_uid != geteuid() || buffer_read(&bytes, fd) < 0)
        return;
    const struct baseline recorded = journal_parse(&bytes);
    scan_after_kill(&recorded, status.st_mtim);
    unlinkat(folder, name, 0);
}

void journal_recover(void)
{
    OWNED_DIR dir = dir_open(journal_folder());

    dir_each (entry, dir)
        recover(dir->fd, entry->d_name);
}
