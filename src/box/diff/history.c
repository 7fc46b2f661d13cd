#include "box/diff/history.h"

#include "util/path.h"
#include "util/words.h"

#include <fnmatch.h>

enum {
    MOST_LOG_BYTES = 64 << 20,
};

static bool history_covers(const struct change *change)
{
    return (change->context->dot_git ||
            (change_is_of_folders(change) && strcmp(change->entry->name, ".git") == 0)) &&
           !change->conflict && !change->guard && !change->obstacle;
}

/* A folder gets no line of its own if what is in it does. */
bool change_is_listed(const struct changes *changes, const struct change *change)
{
    const struct entry *entry = change->entry;

    if (!change->is_chosen || history_covers(change))
        return false;
    return !change_is_of_folders(change) || change->conflict ||
           changes->files.items + change->end == change + 1 ||
           (entry->host.st_mode && entry->staged.st_mode);
}

/* Of "ACTION: SUBJECT". The others only move to a commit that was there. */
static bool makes_commit(const char *message)
{
    static const char *const patterns[] = {"commit*",       "cherry-pick*",     "revert*",
                                           "am:*",          "*(pick):*",        "*(reword):*",
                                           "*(squash):*",   "*(fixup):*",       "*(edit):*",
                                           "*(continue):*", "*: Merge made by*"};

    for (size_t i = 0; i < COUNT(patterns); i++)
        if (fnmatch(patterns[i], message, 0) == 0)
            return true;
    return false;
}

static void add_commit(struct history *history, const char *id, const char *message)
{
    const char *subject = strstr(message, ": ");

    if (subject && makes_commit(message))
        list_push(&history->commits, (struct commit){id, arena_string(subject + 2)});
}

/* A line is "OLD NEW WHO WHEN", a tab and the message. The host's lines come first. */
static void read_commits(const struct entry *log, struct history *history)
{
    BUFFER(host, MOST_LOG_BYTES);
    BUFFER(staged, MOST_LOG_BYTES);
    size_t shared = 0;

    entry_read(log, SIDE_HOST, &host);
    if (entry_read(log, SIDE_STAGED, &staged) < 0 || !staged.data)
        return;
    for (size_t at = 0; at < host.length && at < staged.length && host.data[at] == staged.data[at];)
        if (staged.data[at++] == '\n')
            shared = at;
    for (char *rest = staged.data + shared, *line; (line = strsep(&rest, "\n"));) {
        const char *id = strchr(line, ' '), *message = strchr(line, '\t');
        if (id && message)
            add_commit(history, arena_slice(id + 1, strspn(id + 1, "0123456789abcdef")),
                       message + 1);
    }
}

static struct history *history_of(history_list *all, const struct entry *folder)
{
    for (size_t i = all->count; i--;)
        if (all->items[i].folder == folder)
            return &all->items[i];
    list_push(all, (struct history){.folder = folder});
    return &all->items[all->count - 1];
}

/* A reftable has the log of HEAD beside the refs. */
static void add_ref(const struct ref_change *change, struct history *history)
{
    const struct ref_update *update = change->update;
    const char *name = update->new.name;

    /* As a file, ORIG_HEAD is not counted among the refs either. */
    if (!strings_equal(update->new.value, update->old->value) &&
        (path_under(name, "refs") || strcmp(name, "HEAD") == 0))
        list_push(update->new.value ? &history->refs : &history->deleted_refs, name);
    if (strcmp(name, "HEAD") != 0)
        return;
    reflog added = reflog_without(&update->new.log, &update->old->log);
    list_each (entry, &added)
        if (entry->message)
            add_commit(history, entry->id,
                       arena_slice(entry->message, strcspn(entry->message, "\n")));
}

history_list history_find(const struct changes *changes)
{
    history_list all = {0};

    list_each (change, &changes->files) {
        const struct entry *entry = change->entry;
        if (!change->is_chosen || !change->context->dot_git || change_is_of_folders(change))
            continue;
        struct history *history = history_of(&all, change->context->dot_git->folder);
        const char *rest = path_under(entry->path, history->folder->path);
        history->files++;
        history->deleted_files += !entry->staged.st_mode;
        history->has_new_index |= strcmp(rest, "index") == 0;
        if (path_under(rest, "refs") || word_is_among(rest, "HEAD packed-refs"))
            list_push(entry->staged.st_mode ? &history->refs : &history->deleted_refs, rest);
        if (strcmp(rest, "logs/HEAD") == 0)
            read_commits(entry, history);
    }
    list_each (change, &changes->refs)
        if (change->is_chosen && change->update)
            add_ref(change, history_of(&all, change->git));
    return all;
}
