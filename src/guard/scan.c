#include "guard/scan.h"

#include "git/files.h"
#include "guard/classifier/classifier.h"
#include "guard/folder_tree.h"
#include "guard/trust/held.h"
#include "util/date.h"
#include "util/fd.h"
#include "util/loop.h"
#include "util/path.h"
#include "util/say.h"
#include "util/sorted.h"
#include "util/words.h"

#include <search.h>
#include <stdlib.h>

enum {
    /* Git writes a repository's files one by one, and they make sense only together. */
    QUIET_NS = 50000000,
    LONGEST_WAIT_MS = 200,
    MOST_PASSED = 100000,
};

struct run {
    struct scan *scan;
    enum inventory_scope scope;
    struct inventory inventory;
    struct classifier *classifier; /* NULL until something has changed */
    size_t held_before;
    bool waits;
};

struct scan scan_new(struct baseline *baseline)
{
    const struct baseline_item *workspace = baseline_find(baseline, BASELINE_WORKSPACE, NULL);

    return (struct scan){.baseline = baseline, .workspace = workspace ? workspace->path : NULL};
}

/* "" for what cannot be read, and for a file that a step could change by another name. */
static const char *digest_of(const char *path)
{
    LOADED_CONTENT(content);
    struct stat status;

    if (lstat(path, &status) < 0 || status.st_nlink > 1 ||
        guarded_content_load_at(AT_FDCWD, path, &content) < 0)
        return "";
    return loaded_content_digest(&content);
}

static const char *settings_of(const char *path)
{
    return git_config_text(AT_FDCWD, path) ?: "";
}

static const char *host_settings(const struct baseline *baseline, const char *path)
{
    list_each (copy, &baseline->copies)
        if (!copy->is_log && strcmp(path_join(copy->folder, copy->file), path) == 0)
            return copy->host_text;
    return settings_of(path);
}

static bool is_mounted_config(const struct baseline_item *item)
{
    const char *name = path_name(item->path);

    return item->kind == BASELINE_MOUNTED &&
           (strcmp(name, "config") == 0 || strcmp(name, "config.worktree") == 0);
}

void scan_begin(struct scan *scan)
{
    struct baseline *baseline = scan->baseline;

    for (size_t i = 0, count = baseline->items.count; i < count; i++) {
        const struct baseline_item item = baseline->items.items[i];
        if (is_mounted_config(&item))
            baseline_add(baseline, BASELINE_CONFIG, item.path, host_settings(baseline, item.path));
    }
    struct inventory inventory = inventory_take(baseline, scan->workspace, INVENTORY_BASELINE);
    list_each (item, &inventory.items) {
        baseline_add(baseline, BASELINE_SCANNED, item->path,
                     arena_format("%s/%s", item->signature, digest_of(item->path)));
        if (item->kind == INVENTORY_CONFIG)
            baseline_add(baseline, BASELINE_CONFIG, item->path, settings_of(item->path));
    }
    inventory_lock_again(&inventory);
    list_each (item, &baseline->items)
        if (item->kind == BASELINE_WRITABLE)
            folder_tree_save(item->path);
}

int scan_find_writer(const char *path)
{
    OWNED_FD fd = open_to_read(AT_FDCWD, path);

    return file_find_writer(fd);
}

typedef LIST(const struct baseline_item *) item_list;

static int by_path(const void *a, const void *b)
{
    return strcmp((*(const struct baseline_item *const *)a)->path,
                  (*(const struct baseline_item *const *)b)->path);
}

static item_list sorted_scanned(const struct baseline *baseline)
{
    item_list seen = {0};

    list_each (item, &baseline->items)
        if (item->kind == BASELINE_SCANNED)
            list_push(&seen, item);
    list_sort(&seen, by_path);
    return seen;
}

static bool is_unchanged(const item_list *seen, const struct inventory_item *item)
{
    const struct baseline_item *key = &(struct baseline_item){.path = item->path};
    const struct baseline_item **found = list_search(seen, &key, by_path);
    const char *slash = found ? strchr((*found)->detail, '/') : NULL;

    if (!slash)
        return false;
    if (after_prefix((*found)->detail, item->signature) == slash)
        return true;
    return slash[1] && strcmp(slash + 1, digest_of(item->path)) == 0;
}

static const char *passed_key(const struct inventory_item *item)
{
    return arena_format("%s%s", item->signature, item->path);
}

static void forget_passed(struct scan *scan)
{
    tdestroy(scan->passed, free);
    scan->passed = NULL;
    scan->passed_count = 0;
}

/* Only to save work meanwhile: through a mapping, a file can change and keep its signature. */
static void note_passed(struct scan *scan, const struct inventory_item *item)
{
    if (++scan->passed_count > MOST_PASSED)
        forget_passed(scan);
    char *key = strdup(passed_key(item));
    char **stored = key ? tsearch(key, &scan->passed, (comparison_fn_t)strcmp) : NULL;
    if (!stored || *stored != key)
        free(key);
}

/* Renaming a folder changes its own ctime and none beneath it, so the parents count too. */
static bool is_by_killed_step(const struct scan *scan, const char *path)
{
    const int64_t began = time_in_nanoseconds(baseline_began(scan->baseline));

    for (; path[1] && !baseline_find(scan->baseline, BASELINE_WRITABLE, path);
         path = path_parent(path)) {
        const int64_t changed = path_changed_at(path);
        if (changed >= began)
            return changed <= scan->died;
    }
    return false;
}

/* Whether to look again shortly, since the item may be half written. */
static bool waits_for(struct run *run, const struct inventory_item *item, const struct stat *judged)
{
    const uint64_t since = run->scan->waits_since_ms;
    struct stat status;

    if (run->scope == INVENTORY_AFTERWARDS || lstat(item->path, &status) < 0)
        return false;
    const bool is_open = S_ISREG(status.st_mode) && scan_find_writer(item->path) > 0;
    if (is_open && !status.st_size)
        return true;
    if (since && clock_ms() - since > LONGEST_WAIT_MS)
        return false;
    /* Its writer has finished meanwhile, so the judgement was of a part. */
    if (status.st_size != judged->st_size || time_is_before(judged->st_ctim, status.st_ctim))
        return true;
    return is_open || (run->scope == INVENTORY_MEANWHILE &&
                       time_now() - time_in_nanoseconds(status.st_ctim) < QUIET_NS);
}

/* What the writer adds from now on would be lost with the file's name. */
static void keep_open_file(struct scan *scan, const char *path, const char *why)
{
    struct stat status;

    OWNED_FD fd = scan->open_count < SCAN_MOST_OPEN_FILES ? open_to_read(AT_FDCWD, path) : -1;
    if (file_find_writer(fd) > 0 && fstat(fd, &status) == 0)
        scan->open_files[scan->open_count++] =
            (struct open_file){strdup(path), strdup(why), fd_take(&fd), status.st_mtim};
}

static void hold_open_files_again(struct scan *scan)
{
    while (scan->open_count) {
        struct open_file *file = &scan->open_files[--scan->open_count];
        const struct hold_request request = {file->path, scan->workspace, file->why, NULL};
        struct stat status;
        if (file->path && file->why && fstat(file->fd, &status) == 0 &&
            time_is_before(file->changed, status.st_mtim))
            held_keep_content(&request, &(struct guarded_content){status.st_mode, NULL, file->fd});
        free(file->path);
        free(file->why);
        fd_close(&file->fd);
    }
}

static void hold(struct run *run, const char *path, const struct judgement *judgement)
{
    struct scan *scan = run->scan;
    const char *shown = baseline_shown(scan->baseline, path);
    const struct guarded_content inert = {S_IFREG | 0644, judgement->inert_part, -1};
    const struct hold_request request = {path, scan->workspace, judgement->reason, inert.text};

    if (scan->only_warns) {
        say("%s changed after a step began that sbx did not see end, and %s (check it)", shown,
            judgement->reason);
        return;
    }
    if (run->scope != INVENTORY_AFTERWARDS && !inert.text)
        keep_open_file(scan, path, judgement->reason);
    if (held_take(&request, inert.text ? &inert : NULL) <= 0)
        return;
    scan->has_held = true;
    /* An earlier scan of this step may have held the same path. */
    for (size_t i = 0; i < run->held_before; i++)
        if (strcmp(scan->held.items[i], shown) == 0)
            return;
    list_push(&scan->held, shown);
}

static struct judgement judge(struct run *run, const struct inventory_item *item)
{
    struct baseline *baseline = run->scan->baseline;
    const struct baseline_item *earlier = baseline_find(baseline, BASELINE_CONFIG, item->path);
    struct stat status;

    if (item->kind == INVENTORY_UNCHECKED)
        return (struct judgement){.verdict = CHANGE_HELD,
                                  .reason = "it lies too deep for sbx to check what is in it"};
    if (!run->classifier)
        run->classifier = classifier_from_baseline(baseline);
    if (run->scope == INVENTORY_AFTERWARDS)
        inventory_unlock(&run->inventory, item->path, S_IRUSR);
    OWNED_FD fd = earlier ? open_to_read(AT_FDCWD, item->path) : -1;
    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
        return classifier_judge_path(run->classifier, &tree_after_change, item->path);
    return classifier_judge(run->classifier, &tree_after_change,
                            &(struct proposed_change){.path = item->path,
                                                      .mode = status.st_mode,
                                                      .content = fd,
                                                      .earlier_settings = earlier->detail});
}

static void change_item(struct scan *scan, enum baseline_kind kind, const char *path,
                        const char *detail)
{
    const struct baseline_item *item = baseline_replace(scan->baseline, kind, path, detail);

    if (item)
        journal_add(scan->watcher->journal, item);
}

/* From now on, the file that has this identity is the user's. */
static void adopt(struct scan *scan, const char *path, const char *identity)
{
    change_item(scan, BASELINE_MOUNTED, path, identity);
    if (baseline_find(scan->baseline, BASELINE_CONFIG, path))
        change_item(scan, BASELINE_CONFIG, path, settings_of(path));
}

/* A mount goes along when the host renames a folder above it, and so still keeps the step out. */
static bool has_moved_with_mount(const struct baseline *baseline, const char *path)
{
    for (; path[1] && !baseline_find(baseline, BASELINE_WRITABLE, path); path = path_parent(path)) {
        const char *identity = inventory_identity(path);
        list_each (item, &baseline->items)
            if (identity && item->kind == BASELINE_MOUNTED && strcmp(item->detail, identity) == 0)
                return true;
    }
    return false;
}

static void check(struct run *run, const struct inventory_item *item)
{
    struct scan *scan = run->scan;
    enum replacement_origin origin = REPLACED_AND_OPEN;
    const char *identity = NULL;

    if (scan->watcher && baseline_find(scan->baseline, BASELINE_MOUNTED, item->path)) {
        identity = inventory_identity(item->path);
        origin = identity ? scan->watcher->origin_of(scan->watcher, item->path) : origin;
    }
    if (origin == REPLACED_BY_HOST) {
        adopt(scan, item->path, identity);
        return;
    }
    if (origin == REPLACED_AND_OPEN &&
        tfind(passed_key(item), &scan->passed, (comparison_fn_t)strcmp))
        return;
    if (has_moved_with_mount(scan->baseline, item->path))
        return;

    struct stat judged = {0};
    lstat(item->path, &judged);
    const struct judgement judgement = judge(run, item);
    if (judgement.verdict != CHANGE_HELD && origin == REPLACED_AND_REMOUNTED)
        adopt(scan, item->path, identity);
    else if (judgement.verdict != CHANGE_HELD)
        note_passed(scan, item);
    else if (waits_for(run, item, &judged))
        run->waits = true;
    else
        hold(run, item->path, &judgement);
}

/* Where one file gives many others a meaning, to hold that one is enough. */
static bool comes_first(const struct inventory_item *item)
{
    return item->kind == INVENTORY_MARKER || strcmp(path_name(item->path), ".git") == 0;
}

static bool is_due(const struct run *run, const struct inventory_item *item)
{
    if (run->scan->died && !is_by_killed_step(run->scan, item->path))
        return false;
    if (run->scope == INVENTORY_AFTERWARDS || item->is_immediate)
        return true;
    return run->scope == INVENTORY_MEANWHILE && run->scan->holds_all_meanwhile &&
           item->kind == INVENTORY_NAME;
}

static void check_changes(struct run *run)
{
    const item_list seen = sorted_scanned(run->scan->baseline);

    list_each (item, &run->inventory.items)
        if (comes_first(item) && !is_unchanged(&seen, item) && is_due(run, item))
            check(run, item);
    list_each (item, &run->inventory.items)
        if (!comes_first(item) && !is_unchanged(&seen, item) && is_due(run, item))
            check(run, item);
}

string_list scan_run(struct scan *scan, enum inventory_scope scope)
{
    struct run run = {.scan = scan,
                      .scope = scope,
                      .inventory = inventory_take(scan->baseline, scan->workspace, scope),
                      .held_before = scan->held.count};

    if (scope == INVENTORY_AFTERWARDS) {
        forget_passed(scan);
        hold_open_files_again(scan);
    }
    check_changes(&run);
    if (run.classifier)
        classifier_close(run.classifier);
    inventory_lock_again(&run.inventory);

    scan->must_repeat = run.waits;
    scan->waits_since_ms = run.waits ? scan->waits_since_ms ?: clock_ms() : 0;
    /* While the step runs, its git may have the index's lock, or replace the index. */
    if (scope == INVENTORY_AFTERWARDS
            ? scan->has_held
            : scan->holds_all_meanwhile && scan->held.count > run.held_before)
        held_update_indexes(scan->workspace);
    if (scope == INVENTORY_AFTERWARDS && scan->has_held && !scan->has_advised) {
        say("if that change was your own, use --checked, which tells your writes from the step's");
        scan->has_advised = true;
    }
    return run.inventory.folders;
}
