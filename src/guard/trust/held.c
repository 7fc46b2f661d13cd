#include "guard/trust/held.h"

#include "audit/log.h"
#include "util/digest.h"
#include "util/dir.h"
#include "util/escape.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/say.h"
#include "util/tree.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

enum {
    MOST_DEPTH = 64,
};

/* One hold. A folder gives an item for each file in it. */
struct holding {
    const struct hold_request *request;
    struct held_store store;
    held_list items;
};

static void end_holding(struct holding *holding)
{
    fd_close(&holding->store.fd);
}

static const char *shown_path(const struct hold_request *request, const char *path)
{
    const char *rest = request->workspace ? path_under(path, request->workspace) : NULL;

    return rest && rest[0] ? rest : path;
}

static void log_hold(const struct hold_request *request, const char *kept_as)
{
    audit_event(AUDIT_HELD, "held",
                json_pack("{so so so}", "path", escape_json(shown_path(request, request->path)),
                          "as", escape_json(kept_as), "why", escape_json(request->why)));
}

static int report_stored(const struct holding *holding)
{
    const struct hold_request *request = holding->request;

    list_each (item, &holding->items)
        held_store_drop_superseded(&holding->store, item);
    log_hold(request, holding->items.items[0].id);
    say("held %s: %s (see `sbx audit held`, then `sbx audit approve` or `sbx audit reject`)",
        shown_path(request, request->path), request->why);
    return 1;
}

static int report_overflow(const struct hold_request *request, const char *kept_as, int problem)
{
    kept_as = shown_path(request, kept_as);
    log_hold(request, kept_as);
    say("held %s as %s: %s (`sbx audit held` cannot keep it: %s. Read it, and move it back if you "
        "want it)",
        shown_path(request, request->path), kept_as, request->why,
        problem == EDQUOT ? "too much is waiting there" : strerror(problem));
    return 1;
}

static int report_failure(const struct hold_request *request, const char *consequence)
{
    int problem = errno;

    log_hold(request, NULL);
    say_error("cannot hold %s (%s), so %s: %s", shown_path(request, request->path),
              strerror(problem), consequence, request->why);
    return -1;
}

/* What cannot be read matches nothing, so approval will not replace it. */
static const char *host_digest(const char *path)
{
    LOADED_CONTENT(host);

    if (guarded_content_load_at(AT_FDCWD, path, &host) < 0)
        host.mode = 0;
    return loaded_content_digest(&host);
}

static int add_item(struct holding *holding, const char *path, const struct loaded_content *content)
{
    const struct hold_request *request = holding->request;
    bool is_settings = S_ISREG(content->mode) && strcmp(path, request->path) == 0;
    struct held_item item = {
        .path = path,
        .workspace = request->workspace ?: path_parent(request->path),
        .why = request->why,
        .step = audit_step() ?: "",
        .host_digest = host_digest(path),
    };

    if (held_store_add(&holding->store, &item, is_settings ? request->git_settings_base : NULL,
                       content) < 0)
        return -1;
    list_push(&holding->items, item);
    return 0;
}

/* Stores what is at `name`, which belongs at `path`. A FIFO or a socket becomes an empty file. */
static int add_tree(struct holding *holding, int parent, const char *name, const char *path,
                    int depth)
{
    size_t count = holding->items.count;
    LOADED_CONTENT(content);

    file_change_mode(parent, name, ALLPERMS, S_IRUSR);
    if (guarded_content_load_at(parent, name, &content) < 0)
        return -1;
    if (!S_ISDIR(content.mode)) {
        if (!S_ISLNK(content.mode))
            content.mode = S_IFREG | (content.mode & 0777);
        return add_item(holding, path, &content);
    }
    errno = ENAMETOOLONG;
    OWNED_DIR dir = depth < MOST_DEPTH ? dir_open_no_links(parent, name) : NULL;
    if (!dir)
        return -1;
    dir_each (entry, dir)
        if (add_tree(holding, dir->fd, entry->d_name, path_join(path, entry->d_name), depth + 1) <
            0)
            return -1;
    return holding->items.count == count ? add_item(holding, path, &content) : 0;
}

/* A step can take any name that it can guess. */
static const char *harmless_name(const char *path)
{
    return arena_format("%.200s.%s.sbx-held", path_name(path), random_digits(8));
}

static const char *overflow_folder(const struct hold_request *request)
{
    bool is_inside = request->workspace && path_under(request->path, request->workspace);

    return path_join(is_inside ? request->workspace : path_parent(request->path),
                     HELD_OVERFLOW_FOLDER);
}

static int open_overflow_folder(const struct hold_request *request)
{
    const char *path = overflow_folder(request);
    OWNED_FD parent = open_as_folder(AT_FDCWD, path_parent(path));

    if (parent < 0)
        return -1;
    mkdirat(parent, HELD_OVERFLOW_FOLDER, 0700);
    OWNED_FD folder = open_as_folder(parent, HELD_OVERFLOW_FOLDER);
    if (folder < 0)
        return -1;
    unlinkat(folder, ".gitignore", 0);
    OWNED_FD ignore = open_no_links(folder, ".gitignore", O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (ignore >= 0)
        fd_write_all(ignore, "*\n", 2);
    return fd_take(&folder);
}

/* By its descriptor, since it may be too large to load. */
static int copy_file(int from, int folder, const char *name)
{
    OWNED_FD to = open_no_links(folder, name, O_WRONLY | O_CREAT | O_EXCL, 0600);
    struct stat status;

    if (to < 0 || fstat(from, &status) < 0)
        return -1;
    return fd_copy_sparse(from, to, status.st_size);
}

int held_keep_content(const struct hold_request *request, const struct guarded_content *content)
{
    ARENA_SCOPE;
    __attribute__((cleanup(end_holding))) struct holding holding = {request, .store.fd = -1};
    LOADED_CONTENT(loaded);

    int result = guarded_content_load(content, &loaded);
    if (result == 0)
        result = held_store_open(&holding.store);
    if (result == 0)
        result = add_item(&holding, request->path, &loaded);
    if (result == 0)
        return report_stored(&holding);

    int problem = errno;
    const char *name = harmless_name(request->path);
    OWNED_FD folder = open_overflow_folder(request);
    if (folder >= 0 && S_ISREG(content->mode) && !content->text)
        result = copy_file(content->fd, folder, name);
    else if (folder >= 0)
        result = loaded_content_create(&loaded, folder, name);
    if (result < 0)
        return report_failure(request, "it was not written");
    return report_overflow(request, path_join(overflow_folder(request), name), problem);
}

static void put_replacement(const struct hold_request *request, int folder,
                            const struct guarded_content *replacement)
{
    LOADED_CONTENT(loaded);

    int result = guarded_content_load(replacement, &loaded);
    if (result == 0)
        result = loaded_content_create(&loaded, folder, path_name(request->path));
    if (result < 0)
        say_error("cannot write %s: %s", shown_path(request, request->path), strerror(errno));
}

/* A rename needs no room, so if all else fails it stays beside its old name. */
static int move_to_overflow(const struct hold_request *request, int folder, const char *name)
{
    int problem = errno;
    OWNED_FD overflow = open_overflow_folder(request);
    bool is_moved = overflow >= 0 && renameat(folder, name, overflow, name) == 0;
    const char *place = is_moved ? overflow_folder(request) : path_parent(request->path);

    return report_overflow(request, path_join(place, name), problem);
}

int held_take(const struct hold_request *request, const struct guarded_content *replacement)
{
    ARENA_SCOPE;
    const char *parent = path_parent(request->path), *aside = harmless_name(request->path);
    __attribute__((cleanup(end_holding))) struct holding holding = {request, .store.fd = -1};

    file_change_mode(AT_FDCWD, parent, ALLPERMS, S_IRUSR | S_IWUSR);
    OWNED_FD folder = open_as_folder(AT_FDCWD, parent);
    /* First, so that it is not live while it is copied. Another scan may have been faster. */
    if (folder < 0 || renameat(folder, path_name(request->path), folder, aside) < 0)
        return errno == ENOENT ? 0 : report_failure(request, "it is live on the host");
    if (replacement)
        put_replacement(request, folder, replacement);

    if (held_store_open(&holding.store) == 0 &&
        add_tree(&holding, folder, aside, request->path, 0) == 0) {
        if (tree_remove(folder, aside) < 0)
            say_error("cannot remove %s: %s", shown_path(request, path_join(parent, aside)),
                      strerror(errno));
        return report_stored(&holding);
    }
    int problem = errno;
    list_each (item, &holding.items)
        held_item_remove(item);
    errno = problem;
    return move_to_overflow(request, folder, aside);
}
