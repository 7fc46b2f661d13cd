/* Puts held content in its place when the user approves it. It follows no link. */
#include "guard/trust/held.h"

#include "git/files.h"
#include "git/merge.h"
#include "guard/trust/trust.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

bool held_path_has_changed(const struct held_item *item)
{
    LOADED_CONTENT(host);

    if (guarded_content_load_at(AT_FDCWD, item->path, &host) < 0)
        return true;
    const char *digest = loaded_content_digest(&host);
    return strcmp(digest, item->host_digest) != 0 && strcmp(digest, item->digest) != 0;
}

/* Makes the folders that are missing, as those of a held folder are. */
static int open_folder(const char *path)
{
    int fd = open_as_folder(AT_FDCWD, path);

    if (fd >= 0 || errno != ENOENT)
        return fd;
    OWNED_FD parent = open_folder(path_parent(path));
    if (parent < 0)
        return -1;
    if (loaded_content_create(&(struct loaded_content){.mode = S_IFDIR | 0777}, parent,
                              path_name(path)) < 0)
        return -1;
    return open_as_folder(parent, path_name(path));
}

static enum approval conflict(struct error *error)
{
    error_set(error, "it has changed since it was held");
    return APPROVAL_CONFLICT;
}

/* The temporary file has a name that no tool obeys. */
static enum approval replace(const struct held_item *item, const struct loaded_content *content,
                             int folder, struct error *error)
{
    enum approval result = APPROVAL_DONE;
    const char *temporary = arena_format(".sbx-%s", random_digits(16));

    if (loaded_content_create(content, folder, temporary) < 0)
        return fail_errno(error, "cannot write it");
    if (held_path_has_changed(item))
        result = conflict(error);
    else if (renameat(folder, temporary, folder, path_name(item->path)) < 0)
        result = fail_errno(error, "cannot put it in place");
    if (result != APPROVAL_DONE)
        unlinkat(folder, temporary, 0);
    return result;
}

static enum approval put_content(const struct held_item *item, const struct loaded_content *content,
                                 struct error *error)
{
    if (held_path_has_changed(item))
        return conflict(error);
    OWNED_FD folder = open_folder(path_parent(item->path));
    if (folder < 0)
        return fail_errno(error, "cannot open its folder");
    /* First, or the scan of a step that is running would hold it again. */
    trust_remember_loaded(item->path, content);
    if (loaded_content_create(content, folder, path_name(item->path)) == 0)
        return APPROVAL_DONE;
    if (errno != EEXIST)
        return fail_errno(error, "cannot write it");
    return S_ISDIR(content->mode) ? APPROVAL_DONE : replace(item, content, folder, error);
}

static bool is_any_path_safe(const struct path_judge *judge, const char *path)
{
    (void)judge, (void)path;
    return true;
}

static enum approval merge_settings(const struct held_item *item, const struct git_config *base,
                                    const struct git_config *held, bool yields, struct error *error)
{
    OWNED_FD folder = open_as_folder(AT_FDCWD, path_parent(item->path));
    struct git_config host;
    struct merge merge = {
        .base = base,
        .step = held,
        .host = &host,
        .user = &(struct git_config){0},
        .judge = &(struct path_judge){is_any_path_safe},
        .work_tree_is_sound = true,
        .takes_any_key = true,
    };

    if (folder < 0)
        return conflict(error);
    LOCK_FILE(lock, folder, path_name(item->path), 0);
    if (lock.fd < 0)
        return fail_errno(error, "cannot make %s (remove it if no git is running)", lock.name);
    if (!git_config_read(folder, path_name(item->path), &host))
        return conflict(error);
    git_merge(&merge);
    if (merge.contested.count && !yields) {
        error_set(error, "%s has changed since it was held", git_names_text(&merge.contested));
        return APPROVAL_CONFLICT;
    }
    if (!merge.text)
        return APPROVAL_DONE;
    trust_remember(item->path, &(struct guarded_content){S_IFREG, merge.text, -1});
    if (git_config_overwrite(folder, path_name(item->path), merge.text) < 0)
        return fail_errno(error, "cannot write it");
    return APPROVAL_DONE;
}

enum approval held_approve(const struct held_item *item, bool yields, struct error *error)
{
    LOADED_CONTENT(content);
    const char *base_text;
    struct stat status;

    if (held_item_load(item, &base_text, &content) < 0)
        return fail_errno(error, "cannot read %s", item->file);
    const char *text = item->is_git_settings ? buffer_text(&content.bytes) : NULL;
    if (!text || lstat(item->path, &status) < 0)
        return put_content(item, &content, error);
    const struct git_config *base = git_config_parse_confined(base_text);
    const struct git_config *held = base ? git_config_parse_confined(text) : NULL;
    if (!held && errno != EBADMSG)
        return fail_errno(error, "cannot parse %s", item->file);
    if (!held)
        return put_content(item, &content, error);
    return merge_settings(item, base, held, yields, error);
}
