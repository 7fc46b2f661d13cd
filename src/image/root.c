#include "image/root.h"

#include "image/progress.h"
#include "util/fd.h"
#include "util/words.h"

#include <errno.h>
#include <limits.h>
#include <search.h>
#include <stdio.h>
#include <unistd.h>

#define WHITEOUT ".wh."
#define OPAQUE ".wh..wh..opq"

enum {
    MOST_LINKS = 40, /* on the way to one entry, as in the kernel */
    STEPS_AN_ENTRY = 64,
};

/* What hard links share. */
struct content {
    struct layer_record record; /* a mode of 0 means that it was removed */
    const char *link;
    unsigned layer, number;
};

struct node {
    uint64_t folder_id; /* with `name`, its key in the index */
    const char *name;
    uint64_t id; /* a new one whenever it is replaced, which drops what it held from the index */
    struct node *parent, *first, *next;
    unsigned depth, path_length;
    unsigned touched; /* the latest layer that wrote it, or anything beneath it */
    struct content content;
};

static const struct content implied_folder = {.record.mode = S_IFDIR | 0755};

static mode_t mode_of(const struct node *node)
{
    return node ? node->content.record.mode : 0;
}

struct root root_new(struct allowance allowance)
{
    struct node *top = arena_alloc(sizeof *top);

    *top = (struct node){.name = "", .content = implied_folder};
    return (struct root){top, .left = allowance, .steps_left = allowance.entries * STEPS_AN_ENTRY};
}

static void leave_to_arena(void *node)
{
    (void)node;
}

void root_free(struct root *root)
{
    tdestroy(root->index, leave_to_arena);
}

static int compare_nodes(const void *one, const void *other)
{
    const struct node *a = one, *b = other;

    if (a->folder_id != b->folder_id)
        return a->folder_id < b->folder_id ? -1 : 1;
    return strcmp(a->name, b->name);
}

static struct node *find(const struct root *root, const struct node *folder, const char *name)
{
    struct node **found =
        tfind(&(struct node){folder->id, .name = name}, &root->index, compare_nodes);

    return found ? *found : NULL;
}

/* Links and whiteouts can make a few entries cost much, so the work has a limit of its own. */
static int take_step(struct root *root, struct error *error)
{
    if (!root->steps_left)
        return fail(error, "its paths, links and whiteouts pass the limit of %d look-ups an entry",
                    STEPS_AN_ENTRY);
    root->steps_left--;
    return 0;
}

/* A folder over a folder keeps what that holds. Anything else replaces what was there. */
static struct node *put(struct root *root, struct node *folder, const char *name,
                        const struct content *content, struct error *error)
{
    struct node *node = find(root, folder, name);

    if (!node) {
        const unsigned length = folder->path_length + 1 + (unsigned)strlen(name);
        if (folder->depth >= MOST_DEPTH || length >= PATH_MAX) {
            error_set(error, "it passes the limit of %d levels and %d bytes in a path", MOST_DEPTH,
                      PATH_MAX - 1);
            return NULL;
        }
        node = arena_alloc(sizeof *node);
        *node = (struct node){folder->id,
                              arena_string(name),
                              .parent = folder,
                              .next = folder->first,
                              .depth = folder->depth + 1,
                              .path_length = length};
        if (!tsearch(node, &root->index, compare_nodes)) {
            error_set(error, "out of memory");
            return NULL;
        }
        folder->first = node;
    }
    if (!S_ISDIR(mode_of(node)) || !S_ISDIR(content->record.mode)) {
        node->id = ++root->last_id;
        node->first = NULL;
    }
    node->content = *content;
    for (struct node *at = node; at && at->touched != root->layer_count; at = at->parent)
        at->touched = root->layer_count;
    return node;
}

/* Takes the next name off a path. Returns 0 at its end. */
static int next_name(const char **path, const char *end, char name[NAME_MAX + 1],
                     struct error *error)
{
    if (*path >= end)
        return 0;
    const size_t length = strcspn(*path, "/");
    if (length > NAME_MAX)
        return fail(error, "a name passes the limit of %d bytes", NAME_MAX);
    *(char *)mempcpy(name, *path, length) = '\0';
    *path += length + 1;
    return 1;
}

struct walk {
    enum {
        TO_ADD,
        TO_REMOVE,
        TO_FIND
    } purpose;
    int links;
    struct node *at; /* NULL if there is no such folder, which TO_ADD makes */
};

static int walk_to(struct root *root, struct walk *walk, const char *path, const char *end,
                   struct error *error)
{
    char name[NAME_MAX + 1];
    int more = 0;

    while (walk->at && (more = next_name(&path, end, name, error)) > 0) {
        if (take_step(root, error) < 0)
            return -1;
        if (!*name || strcmp(name, ".") == 0)
            continue;
        struct node *node =
            strcmp(name, "..") == 0 ? (walk->at->parent ?: root->top) : find(root, walk->at, name);
        /* A layer that turns a folder into a link may still list whiteouts for what that held. */
        if (S_ISLNK(mode_of(node)) &&
            (walk->purpose != TO_REMOVE || node->touched != root->layer_count)) {
            const char *text = node->content.link;
            if (++walk->links > MOST_LINKS)
                return fail(error, "it lies behind a loop of links");
            if (*text == '/')
                walk->at = root->top;
            if (walk_to(root, walk, text, text + strlen(text), error) < 0)
                return -1;
        } else if (S_ISDIR(mode_of(node)) || walk->purpose != TO_ADD) {
            walk->at = S_ISDIR(mode_of(node)) ? node : NULL;
        } else if (mode_of(node)) {
            return fail(error, "%s is not a folder", name);
        } else if (!root->left.entries--) {
            return fail_for_entries(error);
        } else if (!(walk->at = put(root, walk->at, name, &implied_folder, error))) {
            return -1;
        }
    }
    return more < 0 ? -1 : 0;
}

/* An entry's path: where its folder's part ends, and its last name, which is "" for the root. */
struct place {
    const char *path, *end;
    char name[NAME_MAX + 1];
    bool is_in_whiteout; /* as the files are that aufs kept for itself */
};

static int parse_place(const char *path, struct place *place, struct error *error)
{
    const char *end = path + strlen(path);
    char name[NAME_MAX + 1];
    int more;

    *place = (struct place){path, path, "", false};
    for (const char *start = path; (more = next_name(&path, end, name, error)) > 0; start = path) {
        if (strcmp(name, "..") == 0)
            return fail(error, "a path with .. in it is not allowed");
        if (!*name || strcmp(name, ".") == 0)
            continue;
        place->is_in_whiteout |= after_prefix(place->name, WHITEOUT) != NULL;
        place->end = start;
        memcpy(place->name, name, strlen(name) + 1);
    }
    return more;
}

/* Removes what lower layers put there. This layer's own entries stay, whichever came first. */
static int hide(struct root *root, struct node *node, bool keeps_it, struct error *error)
{
    if (take_step(root, error) < 0)
        return -1;
    if (!keeps_it && node->touched != root->layer_count)
        node->content.record.mode = 0;
    for (struct node *child = node->first; child && S_ISDIR(mode_of(node)); child = child->next)
        if (hide(root, child, false, error) < 0)
            return -1;
    return 0;
}

static int apply_whiteout(struct root *root, const struct place *place, struct error *error)
{
    const char *name = place->name + strlen(WHITEOUT);
    struct walk walk = {TO_REMOVE, .at = root->top};

    if (!*name || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return fail(error, "it is a whiteout of no name");
    if (walk_to(root, &walk, place->path, place->end, error) < 0)
        return -1;
    const bool is_opaque = strcmp(place->name, OPAQUE) == 0;
    struct node *node = is_opaque || !walk.at ? walk.at : find(root, walk.at, name);
    return node ? hide(root, node, is_opaque, error) : 0;
}

static int find_shared(struct root *root, struct content *content, struct error *error)
{
    struct walk walk = {TO_FIND, .at = root->top};
    struct place place;

    if (parse_place(content->link, &place, error) < 0 ||
        walk_to(root, &walk, place.path, place.end, error) < 0)
        return -1;
    const struct node *node = walk.at ? find(root, walk.at, place.name) : NULL;
    if (!mode_of(node) || S_ISDIR(mode_of(node)))
        return fail(error, "it is a hard link to %.200s, which is no file of the image",
                    content->link);
    *content = node->content;
    return 0;
}

static int apply_entry(struct root *root, const char *path, struct content content,
                       struct error *error)
{
    struct walk walk = {TO_ADD, .at = root->top};
    struct place place;

    if (!root->left.entries--)
        return fail_for_entries(error);
    if (parse_place(path, &place, error) < 0)
        return -1;
    if (!*place.name)
        return S_ISDIR(content.record.mode) ? 0 : fail(error, "the root must be a folder");
    if (place.is_in_whiteout)
        return 0;
    if (after_prefix(place.name, WHITEOUT))
        return apply_whiteout(root, &place, error);
    if (content.record.is_hard_link && find_shared(root, &content, error) < 0)
        return -1;
    if (S_ISLNK(content.record.mode) && !*content.link)
        return fail(error, "it is a link with no text");
    if (walk_to(root, &walk, place.path, place.end, error) < 0)
        return -1;
    return put(root, walk.at, place.name, &content, error) ? 0 : -1;
}

int root_apply(struct root *root, const char *table, size_t length, struct error *error)
{
    struct content content = {.layer = root->layer_count++};

    for (const char *end = table + length; table < end; content.number++) {
        if ((size_t)(end - table) < sizeof content.record)
            return fail(error, "its list of entries is damaged");
        memcpy(&content.record, table, sizeof content.record);
        const char *path = table + sizeof content.record;
        const size_t size = content.record.names_size;
        if (size < 2 || size > (size_t)(end - path) || path[size - 1] || strlen(path) == size - 1)
            return fail(error, "its list of entries is damaged");
        content.link = path + strlen(path) + 1;
        if (apply_entry(root, path, content, error) < 0)
            return fail_within(error, "%.200s: ", path);
        table = path + size;
    }
    return 0;
}

struct writer {
    struct root *root;
    const int *layers;
    struct buffer *owners;
    uint64_t size, count;
    char path[PATH_MAX];
};

static int write_file(struct writer *writer, const struct node *node, int folder)
{
    const struct content *content = &node->content;
    const int layer = writer->layers[content->layer];
    char source[32];

    snprintf(source, sizeof source, "files/%u", content->number);
    writer->size += content->record.size;
    if (linkat(layer, source, folder, node->name, 0) == 0)
        return 0;
    /* A file can have only so many names: 65,000 on ext4. */
    if (errno != EMLINK || content->record.size > writer->root->left.bytes)
        return -1;
    writer->root->left.bytes -= content->record.size;
    OWNED_FD from = open_to_read(layer, source);
    OWNED_FD to = openat(folder, node->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return from < 0 || to < 0 || fd_copy_sparse(from, to, (off_t)content->record.size) < 0 ? -1 : 1;
}

static int write_node(struct writer *writer, const struct node *node, int folder);

static int write_folder(struct writer *writer, const struct node *node, int parent,
                        const char *name)
{
    OWNED_FD folder = mkdirat(parent, name, 0700) < 0 ? -1 : open_as_folder(parent, name);

    if (folder < 0)
        return -1;
    for (const struct node *child = node->first; child; child = child->next)
        if (write_node(writer, child, folder) < 0)
            return -1;
    return 1;
}

static int write_node(struct writer *writer, const struct node *node, int folder)
{
    const struct layer_record *record = &node->content.record;
    const struct timespec time = {(time_t)record->seconds, record->nanoseconds};
    const mode_t mode = record->mode;
    char *end = writer->path + node->parent->path_length;
    int made; /* 1 if it still needs its mode and time */

    /* No device is made. To overlayfs, one of them would be a whiteout. */
    if (!S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode) && !S_ISFIFO(mode))
        return 0;
    *end = '/';
    memcpy(end + 1, node->name, strlen(node->name) + 1);
    if (record->uid || record->gid || mode & (S_ISUID | S_ISGID)) {
        buffer_format(writer->owners, "%u %u %o ", record->uid, record->gid, mode);
        buffer_add_field(writer->owners, writer->path + 1);
    }
    progress_show("linking the image's files: %llu", (unsigned long long)++writer->count);
    if (S_ISREG(mode))
        made = write_file(writer, node, folder);
    else if (S_ISDIR(mode))
        made = write_folder(writer, node, folder, node->name);
    else if (S_ISLNK(mode))
        made = symlinkat(node->content.link, folder, node->name) ?: 1;
    else
        made = mkfifoat(folder, node->name, 0600) ?: 1;
    if (made <= 0)
        return made;
    if (!S_ISLNK(mode) &&
        fchmodat(folder, node->name, mode & (S_ISDIR(mode) ? 01777 : 0777), 0) < 0)
        return -1;
    return utimensat(folder, node->name, (struct timespec[]){time, time}, AT_SYMLINK_NOFOLLOW);
}

int root_write(struct root *root, const int *layers, int folder, uint64_t *size,
               struct error *error)
{
    BUFFER(owners, MOST_TABLE_BYTES);
    struct writer writer = {root, layers, .owners = &owners, .path = "/"};

    if (write_folder(&writer, root->top, folder, "root") < 0 ||
        fchmodat(folder, "root", 0755, 0) < 0)
        return fail_errno(error, "cannot make %.200s", writer.path);
    if (owners.full)
        return fail_for_entries(error);
    if (file_replace(folder, "owners", buffer_string(&owners), owners.length) < 0)
        return fail_errno(error, "cannot record the owners of its files");
    *size = writer.size;
    return 0;
}
