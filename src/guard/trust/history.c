#include "guard/trust/history.h"

#include "git/files.h"
#include "git/index.h"
#include "git/ref_store.h"
#include "git/refs.h"
#include "guard/folder_tree.h"
#include "guard/trust/history_log.h"
#include "util/date.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/sorted.h"
#include "util/words.h"

#include <errno.h>
#include <stdlib.h>

enum {
    CLOCK_TICK_NS = 20000000, /* by which a file's time may lag */
    MOST_MARKERS = 16,        /* each takes a descriptor */
};

/* Outside the arena, since it outlives a box daemon's request. */
struct history_writer {
    struct buffer repositories; /* their common git folders, each ending with a NUL */
    size_t count;
    int markers[MOST_MARKERS];
};

typedef LIST(struct tip) tip_list;

static bool saw_step_change;

/* The user's next commit or merge can take these in, though no ref points to them. */
static const char *const pending_heads[] = {"MERGE_HEAD", "FETCH_HEAD"};

static struct timespec noted_time(const struct history_log *log)
{
    return (struct timespec){(time_t)log->header.seconds, (long)log->header.nanoseconds};
}

static bool is_at_or_after(int64_t file_time, struct timespec time)
{
    return file_time && file_time + CLOCK_TICK_NS >= time_in_nanoseconds(time);
}

static bool has_changed_since(const char *path, struct timespec time)
{
    return is_at_or_after(path_changed_at(path), time);
}

/* The common folder, and those of its linked work trees, which have refs and an index each. */
static int list_folders(const char *common, string_list *folders)
{
    const char *parent = path_join(common, "worktrees");
    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, parent);

    if (!dir && errno != ENOENT)
        return -1;
    list_push(folders, common);
    dir_each (entry, dir)
        list_push(folders, path_join(parent, entry->d_name));
    return 0;
}

static int add_signed_files(const char *folder, ref_file_list *files)
{
    OWNED_FD git = open_as_folder(AT_FDCWD, folder);
    const char *const others[] = {pending_heads[0], pending_heads[1], "index"};
    struct ref_store store;
    struct error ignored;

    if (ref_store_list(git, &store, &ignored) < 0)
        return -1;
    list_append(files, &store.files);
    for (size_t i = 0; i < COUNT(others); i++) {
        struct ref_file file = {.name = others[i]};
        if (fstatat(git, file.name, &file.status, 0) == 0)
            list_push(files, file);
    }
    return 0;
}

/* "" if a file is so new that it could change again and keep its time. */
static const char *signature_of(const string_list *folders, struct timespec now)
{
    ref_file_list files = {0};

    list_each (folder, folders)
        if (add_signed_files(*folder, &files) < 0)
            return "";
    list_each (file, &files)
        if (is_at_or_after(time_in_nanoseconds(file->status.st_ctim), now))
            return "";
    return ref_files_signature(&files);
}

static void add_tip(const char *hex, tip_list *tips)
{
    struct tip tip = {0};
    size_t size = strspn(hex, "0123456789abcdefABCDEF") / 2;

    if ((size == 20 || size == 32) && git_id_parse(hex, size, tip.id))
        list_push(tips, tip);
}

static int add_pending_heads(int git, const char *name, tip_list *tips)
{
    BUFFER(text, REF_FILE_MOST_BYTES);

    if (git_file_load(git, name, &text) < 0)
        return errno == ENOENT ? 0 : -1;
    for (size_t at = 0; at < text.length; at += strcspn(text.data + at, "\n") + 1) {
        /* Git would take a line that is no id for the name of a commit. */
        size_t count = tips->count;
        add_tip(text.data + at, tips);
        if (tips->count == count)
            return -1;
    }
    return 0;
}

/* Fails if git could find a commit there that this does not. */
static int add_tips(const char *folder, bool is_common, tip_list *tips)
{
    OWNED_FD git = open_as_folder(AT_FDCWD, folder);
    struct ref_store store;
    struct error ignored;

    if (ref_store_read(git, &store, &ignored) < 0)
        return -1;
    if (store.format == REF_FORMAT_NONE)
        return is_common ? -1 : 0;
    list_each (ref, &store.refs) {
        if (!ref->value)
            continue;
        if (!after_prefix(ref->value, REF_SYMBOLIC))
            add_tip(ref->value, tips);
        else if (!after_prefix(ref->value, REF_SYMBOLIC "refs/"))
            return -1;
    }
    for (size_t i = 0; i < COUNT(pending_heads); i++)
        if (add_pending_heads(git, pending_heads[i], tips) < 0)
            return -1;
    return 0;
}

static int by_id(const void *a, const void *b)
{
    return memcmp(((const struct tip *)a)->id, ((const struct tip *)b)->id, sizeof(struct tip) - 1);
}

static int append_new_tips(struct history_log *log, tip_list *tips, enum tip_kind kind)
{
    tip_list known = {0}, new = {0};

    list_append(&known, &log->tips);
    list_sort(&known, by_id);
    list_sort(tips, by_id);
    list_each (tip, tips) {
        bool is_repeated = tip > tips->items && by_id(tip - 1, tip) == 0;
        tip->kind = (unsigned char)kind;
        if (!is_repeated && !list_search(&known, tip, by_id))
            list_push(&new, *tip);
    }
    return history_log_append(log, new.items, new.count);
}

struct staged_entries {
    size_t id_size;
    LIST(uint64_t) fingerprints;
};

static void add_staged_entry(void *context, const struct index_entry *entry)
{
    struct staged_entries *staged = context;

    list_push(&staged->fingerprints,
              staged_fingerprint(entry->path, entry->mode, entry->object, staged->id_size));
}

/* What a step leaves staged is the step's, though the user's next commit records it. */
static int note_staged(const struct history_log *log, const string_list *folders,
                       struct timespec since)
{
    struct staged_entries staged = {0};

    list_each (folder, folders) {
        const char *path = path_join(*folder, "index");
        if (!has_changed_since(path, since))
            continue;
        staged.id_size = git_hash_size_in(folders->items[0]);
        OWNED_FD index = open_to_read(AT_FDCWD, path);
        if (!git_index_read(index, *folder, staged.id_size, add_staged_entry, &staged))
            return -1;
    }
    if (!staged.fingerprints.count)
        return 0;
    return history_log_add_staged(log, staged.fingerprints.items, staged.fingerprints.count);
}

static int note_changes(struct history_log *log, const string_list *folders, bool is_after_step)
{
    struct timespec since = noted_time(log);
    tip_list tips = {0};
    bool is_whole = true;

    list_each (folder, folders)
        is_whole &= add_tips(*folder, folder == folders->items, &tips) == 0;
    /* After the refs were read, so that a step that has changed them meanwhile is seen. */
    bool is_by_step = is_after_step || writers_seen_since(folders->items[0], since);
    if (history_log_read_tips(log) < 0)
        return -1;
    int is_trimmed = is_by_step ? history_log_trim(log) : 0;
    if (is_trimmed < 0)
        return -1;
    if (append_new_tips(log, &tips, is_by_step ? TIP_STEP : TIP_USER) < 0)
        return -1;
    if (is_by_step && note_staged(log, folders, is_trimmed ? (struct timespec){0} : since) < 0)
        return -1;
    return is_whole ? 0 : -1;
}

/* After any failure the noted time stays, so what is found next counts as a step's too. */
static void note_repository(struct history_log *log, const char *common, bool is_after_step)
{
    string_list folders = {0};
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    if (list_folders(common, &folders) < 0)
        return;
    if (log->is_new && history_log_write_header(log) < 0)
        return;
    const char *signature = signature_of(&folders, now);
    bool is_same = signature[0] && strcmp(signature, log->header.signature) == 0;
    saw_step_change |= is_after_step && !is_same;
    if (!is_same && note_changes(log, &folders, is_after_step) < 0)
        return;
    log->header = (struct history_header){.seconds = now.tv_sec, .nanoseconds = now.tv_nsec};
    memcpy(log->header.signature, signature, strlen(signature));
    history_log_write_header(log);
}

/*
 * A commit, a checkout, a fetch or a push by the user's git touches one of these. A change that
 * this misses is found when the step ends, and counts as the step's.
 */
static bool user_may_have_moved_refs(const char *folder, const char *common, struct timespec since)
{
    return has_changed_since(folder, since) ||
           has_changed_since(path_join(folder, "FETCH_HEAD"), since) ||
           has_changed_since(path_join(common, "refs/heads"), since);
}

static void note_before_step(const char *folder, const char *common)
{
    HISTORY_LOG(log);

    if (history_log_open(&log, common, true) < 0)
        return;
    if (log.is_new)
        history_logs_drop_unused(&log);
    if (log.is_new || user_may_have_moved_refs(folder, common, noted_time(&log)))
        note_repository(&log, common, false);
}

/* Past the limit, a common parent stands for the rest. That can only make more be held. */
static string_list folders_to_mark(const string_list *writable)
{
    string_list marked = {0};

    list_each (folder, writable) {
        if (marked.count < MOST_MARKERS) {
            list_push(&marked, *folder);
            continue;
        }
        const char **last = &marked.items[marked.count - 1];
        while (!path_under(*folder, *last))
            *last = path_parent(*last);
    }
    return marked;
}

struct history_writer *history_writing_begins(const string_list *writable,
                                              const string_list *git_folders)
{
    struct history_writer *writer = calloc(1, sizeof *writer);
    ARENA_SCOPE;

    if (!writer)
        return NULL;
    writer->repositories.limit = SIZE_MAX / 2;
    string_list commons = {0};
    list_each (folder, git_folders) {
        const char *common = repository_common(*folder);
        note_before_step(*folder, common);
        if (!strings_have(&commons, common))
            buffer_add_field(&writer->repositories, common);
        list_push(&commons, common);
    }
    string_list marked = folders_to_mark(writable);
    list_each (folder, &marked) {
        int marker = writers_enter(*folder);
        if (marker >= 0)
            writer->markers[writer->count++] = marker;
    }
    return writer;
}

void history_writing_ended(struct history_writer *writer)
{
    if (!writer)
        return;
    for (size_t i = 0; i < writer->count; i++)
        writers_leave(writer->markers[i]);
    buffer_each_field (common, &writer->repositories) {
        ARENA_SCOPE;
        HISTORY_LOG(log);
        if (history_log_open(&log, common, true) == 0)
            note_repository(&log, common, true);
    }
    buffer_free(&writer->repositories);
    free(writer);
}

bool history_saw_step_change(void)
{
    return saw_step_change;
}
