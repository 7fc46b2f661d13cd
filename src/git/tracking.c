#include "git/index.h"

#include "git/files.h"
#include "git/repository.h"
#include "util/fd.h"
#include "util/path.h"

#include <nettle/nettle-meta.h>
#include <nettle/sha2.h>
#include <stdlib.h>
#include <string.h>

struct wanted {
    const char *work_tree, *name; /* the name is the one that the index would have */
    struct tracked_file *file;
};

struct lookup {
    const struct wanted *wanted; /* of one work tree, by name */
    size_t count;
    const struct nettle_hash *hash;
};

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct wanted *)a)->name, ((const struct wanted *)b)->name);
}

static int by_work_tree_then_name(const void *a, const void *b)
{
    const struct wanted *one = a, *other = b;

    return strcmp(one->work_tree, other->work_tree) ?: by_name(a, b);
}

static bool is_blob_of(const struct nettle_hash *hash, const unsigned char *object,
                       const struct tracked_file *file)
{
    const char *header = arena_format("blob %zu", file->size);
    void *context = arena_alloc(hash->context_size);
    uint8_t digest[SHA256_DIGEST_SIZE];

    hash->init(context);
    hash->update(context, strlen(header) + 1, (const uint8_t *)header);
    hash->update(context, file->size, (const uint8_t *)file->content);
    hash->digest(context, hash->digest_size, digest);
    return memcmp(digest, object, hash->digest_size) == 0;
}

static void note_entry(void *context, const struct index_entry *entry)
{
    const struct lookup *lookup = context;
    const struct wanted *found = bsearch(&(struct wanted){.name = entry->path}, lookup->wanted,
                                         lookup->count, sizeof *found, by_name);

    if (!found)
        return;
    if (found->file->content && is_blob_of(lookup->hash, entry->object, found->file))
        found->file->tracking = TRACKED_AS_IT_IS;
    else if (!(entry->flags & INDEX_OVERLOOKED) && found->file->tracking == UNTRACKED)
        found->file->tracking = TRACKED;
}

static void look_up(const struct wanted *wanted, size_t count)
{
    const char *folder = repository_folder(wanted->work_tree);
    struct git_config config;

    if (!folder)
        return;
    git_config_read(AT_FDCWD, path_join(repository_common(folder), "config"), &config);
    size_t hash_size = git_hash_size(&config);
    struct lookup lookup = {wanted, count,
                            hash_size == SHA256_DIGEST_SIZE ? &nettle_sha256 : &nettle_sha1};
    OWNED_FD index = open_no_links(AT_FDCWD, path_join(folder, "index"), O_RDONLY | O_NONBLOCK, 0);
    git_index_read(index, folder, hash_size, note_entry, &lookup);
}

void git_find_tracking(tracked_file_list *files)
{
    LIST(struct wanted) wanted = {0};

    list_each (file, files) {
        const char *work_tree = repository_enclosing(path_parent(file->path));
        file->tracking = UNTRACKED;
        if (work_tree)
            list_push(&wanted, (struct wanted){work_tree, path_under(file->path, work_tree), file});
    }
    if (wanted.count)
        qsort(wanted.items, wanted.count, sizeof *wanted.items, by_work_tree_then_name);
    for (size_t first = 0, end; first < wanted.count; first = end) {
        const char *work_tree = wanted.items[first].work_tree;
        for (end = first; end < wanted.count; end++)
            if (strcmp(wanted.items[end].work_tree, work_tree) != 0)
                break;
        look_up(&wanted.items[first], end - first);
    }
}
