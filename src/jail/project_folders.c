/*
 * The cache is listings/1/SHA-256-OF-THE-ROOT in the state folder. It holds strings that each end
 * with a NUL: the patterns that were looked for, then for each folder its path, its stamp, its
 * entries, and an empty string.
 */
#include "jail/project_folders.h"

#include "base/digest.h"
#include "base/fd.h"
#include "base/folders.h"
#include "base/look.h"
#include "base/path.h"
#include "base/replacement.h"
#include "proto/secret_files.h"

#include <errno.h>
#include <linux/magic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statfs.h>
#include <time.h>

enum {
    ALWAYS_DEPTH = 2,
    MOST_DEPTH = 4,
    MOST_CACHE_BYTES = 256 << 20,
    /* A change within one tick of the file system's clock would leave a stamp as it is. */
    SETTLED_SECONDS = 2,
    /* In entries read. */
    COST_OF_A_FOLDER = 20,
    WORTH_CACHING = 200,
};

/* The first character of an entry, which its name follows. */
enum {
    ENTRY_FOLDER = 'd',
    ENTRY_SETTINGS = 's',
    ENTRY_GIT = 'g',
    ENTRY_MOSTLY_FOLDERS = 'm', /* says that of the folder itself, and has no name */
};

struct folder_listing {
    const char *path, *stamp;
    string_list entries;
};

typedef LIST(struct folder_listing) listing_list;

struct search {
    const char *root;
    bool any_depth;
    dev_t device; /* of the root */
    listing_list cached, seen;
    size_t cost; /* of the listings that the cache lacked, and could hold */
    struct project_files found;
};

static int by_path(const void *a, const void *b)
{
    return strcmp(((const struct folder_listing *)a)->path,
                  ((const struct folder_listing *)b)->path);
}

static const char *cache_path(const char *root)
{
    return arena_format("%s/listings/1/%s", folder_state(), digest_hex(root, strlen(root)));
}

static listing_list read_cache(const char *root)
{
    BUFFER(content, MOST_CACHE_BYTES);
    listing_list listings = {0};
    string_list strings = {0};

    if (file_read(AT_FDCWD, cache_path(root), &content) < 0 ||
        strcmp(buffer_string(&content), secret_file_patterns()) != 0)
        return listings;
    const char *text = memcpy(arena_alloc(content.length + 1), content.data, content.length);
    for (size_t at = strlen(text) + 1; at < content.length; at += strlen(text + at) + 1) {
        if (text[at]) {
            list_push(&strings, text + at);
            continue;
        }
        if (strings.count >= 2)
            list_push(&listings,
                      (struct folder_listing){strings.items[0],
                                              strings.items[1],
                                              {strings.items + 2, strings.count - 2, 0}});
        strings = (string_list){0};
    }
    if (listings.count)
        qsort(listings.items, listings.count, sizeof *listings.items, by_path);
    return listings;
}

static void add_string(struct buffer *content, const char *text)
{
    buffer_add(content, text, strlen(text) + 1);
}

/* On a share or a FUSE mount, a folder's times may not follow its entries. */
static bool keeps_folder_times(const char *root)
{
    static const long types[] = {
        EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,     F2FS_SUPER_MAGIC,
        TMPFS_MAGIC,      0x2fc12fc1,      OVERLAYFS_SUPER_MAGIC, /* the number is ZFS's */
    };
    struct statfs system = {0};

    statfs(root, &system);
    for (size_t i = 0; i < COUNT(types); i++)
        if (system.f_type == types[i])
            return true;
    return false;
}

static void write_cache(const char *root, const listing_list *listings)
{
    const char *path = cache_path(root);
    BUFFER(content, MOST_CACHE_BYTES);

    if (!keeps_folder_times(root) || folder_make(path_parent(path)) < 0)
        return;
    add_string(&content, secret_file_patterns());
    list_each (listing, listings) {
        add_string(&content, listing->path);
        add_string(&content, listing->stamp);
        list_each (entry, &listing->entries)
            add_string(&content, *entry);
        add_string(&content, "");
    }
    OWNED_FD folder = open(path_parent(path), O_PATH | O_DIRECTORY | O_CLOEXEC);
    REPLACEMENT(file);
    if (folder >= 0 && !content.full && replacement_begin(&file, folder, 0600) == 0 &&
        fd_write_all(file.fd, content.data, content.length) == 0)
        replacement_put(&file, path_name(path));
}

/* Cookiecutter Django's dotenv files have names such as .envs/.production/.postgres. */
static bool is_settings_file(const char *folder, const char *name)
{
    return secret_file_named(name) ||
           (*name == '.' && strcmp(path_name(path_parent(folder)), ".envs") == 0);
}

/* Returns what that cost, or 0 if the folder cannot be listed. */
static size_t list_folder(struct folder_listing *listing)
{
    OWNED_DIR dir = look_opendir(listing->path);
    size_t folders = 0, files = 0;

    if (!dir)
        return 0;
    errno = 0;
    for (const struct dirent *entry; (entry = dir_next(dir)); errno = 0) {
        const char *name = entry->d_name;
        bool is_folder = dir_entry_type(dir, entry) == DT_DIR;
        char kind = 0;
        if (strcmp(name, ".git") == 0)
            kind = ENTRY_GIT;
        else if (is_folder && !path_is_dependency_folder(name))
            kind = ENTRY_FOLDER;
        else if (!is_folder && is_settings_file(listing->path, name))
            kind = ENTRY_SETTINGS;
        if (kind)
            list_push(&listing->entries, arena_format("%c%s", kind, name));
        folders += is_folder;
        files += !is_folder && *name != '.';
    }
    if (look_noted(errno ? -1 : 0, listing->path) < 0)
        return 0;
    if (folders >= files)
        list_push(&listing->entries, arena_format("%c", ENTRY_MOSTLY_FOLDERS));
    return COST_OF_A_FOLDER + folders + files;
}

static string_list entries_of(struct search *search, const char *path)
{
    struct folder_listing listing = {.path = path};
    struct stat status;

    if (look_lstat(path, &status) < 0 || !S_ISDIR(status.st_mode))
        return listing.entries;
    search->device = search->device ?: status.st_dev;
    listing.stamp = arena_format("%ju %jd.%ld", (uintmax_t)status.st_ino,
                                 (intmax_t)status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
    const struct folder_listing *cached =
        search->cached.count
            ? bsearch(&listing, search->cached.items, search->cached.count, sizeof listing, by_path)
            : NULL;
    if (cached && strcmp(cached->stamp, listing.stamp) == 0) {
        list_push(&search->seen, *cached);
        return cached->entries;
    }
    bool is_settled = status.st_ctime + SETTLED_SECONDS < time(NULL);
    size_t cost = list_folder(&listing);
    if (cost && is_settled && status.st_dev == search->device) {
        search->cost += cost;
        list_push(&search->seen, listing);
    }
    return listing.entries;
}

/* Folders in which a package keeps its dotenv files. */
static bool is_settings_folder(const char *name)
{
    static const char *const names[] = {".envs", "config", "docker", "env", "prisma"};

    for (size_t i = 0; i < COUNT(names); i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return false;
}

/* Agents keep linked work trees in these, each with a copy of the project's dotenv files. */
static bool holds_work_trees(const struct search *search, const char *folder)
{
    const char *name = path_under(folder, search->root);

    return strcmp(name, ".worktrees") == 0 || strcmp(name, "worktrees") == 0 ||
           strcmp(name, ".claude/worktrees") == 0;
}

/* `depth` counts from the root, or from that of a linked work tree. */
static void visit(struct search *search, const char *folder, unsigned depth)
{
    string_list entries = entries_of(search, folder);
    bool is_mostly_folders =
        entries.count && *entries.items[entries.count - 1] == ENTRY_MOSTLY_FOLDERS;
    bool descends =
        search->any_depth || depth < ALWAYS_DEPTH || (depth < MOST_DEPTH && is_mostly_folders);
    bool has_work_trees = holds_work_trees(search, folder);

    list_each (entry, &entries) {
        const char *name = *entry + 1;
        if (**entry == ENTRY_SETTINGS)
            list_push(&search->found.settings, path_join(folder, name));
        else if (**entry == ENTRY_GIT && folder != search->root)
            list_push(&search->found.repositories, folder);
        else if (**entry == ENTRY_FOLDER && has_work_trees)
            visit(search, path_join(folder, name), 0);
        else if (**entry == ENTRY_FOLDER &&
                 (descends || (depth <= MOST_DEPTH && is_settings_folder(name))))
            visit(search, path_join(folder, name), depth + 1);
    }
}

struct project_files project_files_find(const char *root, bool any_depth)
{
    struct search search = {.root = root, .any_depth = any_depth, .cached = read_cache(root)};

    visit(&search, root, 0);
    if (search.cost >= WORTH_CACHING)
        write_cache(root, &search.seen);
    return search.found;
}
