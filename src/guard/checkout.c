#include "guard/checkout.h"

#include "git/files.h"
#include "git/repository.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/say.h"

#include <string.h>

enum {
    MOST_FILES = 1000,
};

struct tracked {
    const char *path;
    unsigned char object[20];
    uint32_t inode, size;
};

struct listing {
    const string_list *guarded;
    LIST(struct tracked) files;
};

static struct stat status_of(const char *folder, const char *name)
{
    struct stat status = {0};

    lstat(path_join(folder, name), &status);
    return status;
}

static bool is_unchanged(struct stat before, struct stat now)
{
    return before.st_ino == now.st_ino && before.st_size == now.st_size &&
           before.st_ctim.tv_sec == now.st_ctim.tv_sec &&
           before.st_ctim.tv_nsec == now.st_ctim.tv_nsec;
}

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
    watch->index =
        open_no_links(AT_FDCWD, path_join(watch->folder, "index"), O_RDONLY | O_NONBLOCK, 0);
    watch->reflog = status_of(watch->folder, "logs/HEAD");
    watch->original_head = status_of(watch->folder, "ORIG_HEAD");
}

static void note_guarded(void *context, const struct index_entry *entry)
{
    struct listing *listing = context;
    struct tracked file = {.inode = entry->inode, .size = entry->size};

    if (listing->files.count == MOST_FILES || !path_under_any(entry->path, listing->guarded))
        return;
    file.path = arena_string(entry->path);
    memcpy(file.object, entry->object, sizeof file.object);
    list_push(&listing->files, file);
}

static const struct tracked *find(const struct listing *listing, const char *path)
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
        const struct tracked *old = find(before, file->path);
        struct stat status = status_of(watch->workspace, file->path);
        /* An entry that describes the file on disk came from `git add`. */
        if ((!old || memcmp(old->object, file->object, sizeof old->object) != 0) &&
            (!status.st_ino || (uint32_t)status.st_ino != file->inode ||
             (uint32_t)status.st_size != file->size))
            say("git could not update %s, which is guarded (check `git diff -R -- %s` and run `git "
                "restore %s` outside, or add --checked)",
                file->path, file->path, file->path);
    }
    list_each (file, &before->files)
        if (!find(now, file->path) && status_of(watch->workspace, file->path).st_ino)
            say("git no longer tracks %s, which is guarded and so is still there (remove it "
                "outside, or add --checked)",
                file->path);
}

void checkout_watch_end(struct checkout_watch *watch)
{
    OWNED_FD old_index = fd_take(&watch->index);
    struct listing before = {.guarded = &watch->guarded}, now = before;
    struct git_config config;
    struct stat status;

    if (old_index < 0 || fstat(old_index, &status) < 0)
        return;
    /* A merge notes where it began, and gives up before HEAD moves if it cannot write a file. */
    bool gave_up = !is_unchanged(watch->original_head, status_of(watch->folder, "ORIG_HEAD")) &&
                   is_unchanged(watch->reflog, status_of(watch->folder, "logs/HEAD"));
    if (status.st_nlink && !gave_up)
        return;

    OWNED_FD index =
        open_no_links(AT_FDCWD, path_join(watch->folder, "index"), O_RDONLY | O_NONBLOCK, 0);
    git_config_read(AT_FDCWD, path_join(repository_common(watch->folder), "config"), &config);
    if (!git_index_read(old_index, watch->folder, git_hash_size(&config), note_guarded, &before) ||
        !git_index_read(index, watch->folder, git_hash_size(&config), note_guarded, &now))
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
