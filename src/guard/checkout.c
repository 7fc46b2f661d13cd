#include "guard/checkout.h"

#include "git/files.h"
#include "git/index.h"
#include "guard/folder_tree.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/say.h"

enum {
    MOST_FILES = 1000,
};

struct listing {
    const string_list *guarded;
    LIST(struct index_entry) files;
};

void checkout_watch_start(const struct baseline *baseline, const char *workspace,
                          struct checkout_watch *watch)
{
    *watch = (struct checkout_watch){.workspace = workspace, .index = -1};
    list_each (item, &baseline->items) {
        const char *rest =
            item->kind == BASELINE_PRESENT ? path_under(item->path, watch->workspace) : NULL;
        if (rest && rest[0] && !path_under(rest, ".git"))
            list_push(&watch->guarded, rest);
    }
    if (watch->guarded.count)
        watch->folder = repository_folder(watch->workspace);
    checkout_watch_again(watch);
}

void checkout_watch_again(struct checkout_watch *watch)
{
    if (!watch->folder)
        return;
    ARENA_SCOPE;
    fd_close(&watch->index);
    watch->index = open_to_read(AT_FDCWD, path_join(watch->folder, "index"));
    watch->reflog = path_changed_at(path_join(watch->folder, "logs/HEAD"));
    watch->original_head = path_changed_at(path_join(watch->folder, "ORIG_HEAD"));
}

static void note_guarded(void *context, const struct index_entry *entry)
{
    struct listing *listing = context;
    struct index_entry file = *entry;

    if (listing->files.count == MOST_FILES || !path_under_any(entry->path, listing->guarded))
        return;
    file.path = arena_string(entry->path);
    list_push(&listing->files, file);
}

static const struct index_entry *find(const struct listing *listing, const char *path)
{
    list_each (file, &listing->files)
        if (strcmp(file->path, path) == 0)
            return file;
    return NULL;
}

static void explain_differences(const struct checkout_watch *watch, const struct listing *before,
                                const struct listing *now)
{
    list_each (file, &now->files) {
        const struct index_entry *old = find(before, file->path);
        struct stat status = {0};
        lstat(path_join(watch->workspace, file->path), &status);
        /* An entry that describes the file on disk came from `git add`. */
        if ((!old || memcmp(old->object, file->object, sizeof old->object) != 0) &&
            (!status.st_ino || (uint32_t)status.st_ino != file->inode ||
             (uint32_t)status.st_size != file->size))
            say("git could not update %s, which is guarded (check `git diff -R -- %s` and run `git "
                "restore %s` outside, or add --checked)",
                file->path, file->path, file->path);
    }
    list_each (file, &before->files)
        if (!find(now, file->path) && path_changed_at(path_join(watch->workspace, file->path)))
            say("git no longer tracks %s, which is guarded and so is still there (remove it "
                "outside, or add --checked)",
                file->path);
}

void checkout_watch_end(struct checkout_watch *watch)
{
    OWNED_FD old_index = fd_take(&watch->index);
    struct listing before = {.guarded = &watch->guarded}, now = before;
    struct stat status;

    if (old_index < 0 || fstat(old_index, &status) < 0)
        return;
    /* A merge notes where it began, and gives up before HEAD moves if it cannot write a file. */
    bool gave_up = watch->original_head != path_changed_at(path_join(watch->folder, "ORIG_HEAD")) &&
                   watch->reflog == path_changed_at(path_join(watch->folder, "logs/HEAD"));
    if (status.st_nlink && !gave_up)
        return;

    OWNED_FD index = open_to_read(AT_FDCWD, path_join(watch->folder, "index"));
    const size_t hash_size = git_hash_size_in(repository_common(watch->folder));
    if (!git_index_read(old_index, watch->folder, hash_size, note_guarded, &before) ||
        !git_index_read(index, watch->folder, hash_size, note_guarded, &now))
        return;
    explain_differences(watch, &before, &now);
    list_each (guarded, &watch->guarded) {
        bool tracked = false;
        list_each (file, &before.files)
            tracked |= path_under(file->path, *guarded) != NULL;
        if (gave_up && watch->failed && tracked)
            say("if git was unable to unlink %s: it is guarded, so no pull or merge can change it "
                "(run that outside, or add --checked)",
                *guarded);
    }
}
