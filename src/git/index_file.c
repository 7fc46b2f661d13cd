/*
 * The caches are named by the SHA-256 of a path, and each holds the signature of the index:
 *   gitlinks/1/  the signature and then paths, each after a GITLINK or FOLDER and before a NUL;
 *   entries/1/   the signature, a NUL, and the entries as the child packs them;
 *   indexes/1/   a link whose text is the staging digest and then the signature.
 * A step can make any number of indexes, so each cache is emptied when it has too many files.
 */
#include "git/index.h"

#include "git/files.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/loop.h"
#include "util/path.h"
#include "util/sorted.h"
#include "util/strict_stat.h"
#include "util/words.h"

#include <errno.h>
#include <unistd.h>

enum {
    MOST_ANSWER_BYTES = 64 << 20,
    MOST_CACHED_BYTES = 256 << 10,
    MOST_CACHED_FILES = 1000,
    USUAL_ENTRY_BYTES = 80,
    GITLINK = 'g',
    FOLDER = 'f',
    DIGEST_LENGTH = DIGEST_HEX_SIZE - 1,
    PACKED_SIZE = offsetof(struct index_entry, object) + 32 - offsetof(struct index_entry, mode),
};

/* What a child is asked. With neither `paths` nor `only_gitlinks`, it answers with every entry. */
struct query {
    const unsigned char *bytes;
    size_t length, hash_size;
    const string_list *paths; /* sorted */
    bool only_gitlinks;       /* and an entry for each sampled folder */
    size_t count;
    const char *last_folder;
    struct buffer *answer;
    /* With a `result_size`, the child makes the visits and answers with the start of `context`. */
    index_visitor *visit;
    void *context;
    size_t result_size;
};

static bool is_wanted(const struct query *query, const struct index_entry *entry)
{
    ARENA_SCOPE;

    if (!query->paths)
        return !query->only_gitlinks || index_entry_is_gitlink(entry);
    char *path = arena_string(entry->path);
    while (path[0] && !sorted_strings_have(query->paths, path))
        *(strrchr(path, '/') ?: path) = '\0';
    return sorted_strings_have(query->paths, path);
}

static void pack_entry(void *context, const struct index_entry *entry)
{
    const struct query *query = context;

    buffer_add(query->answer, (const char *)entry + offsetof(struct index_entry, mode),
               PACKED_SIZE);
    pack_string(query->answer, entry->path);
}

size_t index_sample_stride(size_t length)
{
    return 1 + length / USUAL_ENTRY_BYTES / INDEX_MOST_SAMPLES;
}

static void pack_if_wanted(void *context, const struct index_entry *entry)
{
    struct query *query = context;

    if (is_wanted(query, entry))
        pack_entry(query, entry);
    if (!query->only_gitlinks || query->count++ % index_sample_stride(query->length))
        return;
    const char *folder =
        arena_slice(entry->path, (strrchr(entry->path, '/') ?: entry->path) - entry->path);
    if (!query->last_folder || strcmp(folder, query->last_folder) != 0)
        pack_entry(query, &(struct index_entry){.path = folder, .mode = S_IFDIR});
    query->last_folder = folder;
}

static bool visit_packed(struct unpack in, index_visitor *visit, void *context)
{
    for (struct index_entry entry; in.left;) {
        unpack_into(&in, (char *)&entry + offsetof(struct index_entry, mode), PACKED_SIZE);
        entry.path = unpack_string(&in);
        if (!entry.path)
            return false;
        visit(context, &entry);
    }
    return true;
}

static bool answer_query(const void *input, struct buffer *answer)
{
    struct query query = *(const struct query *)input;

    query.answer = answer;
    if (!index_parse_unconfined(query.bytes, query.length, query.hash_size,
                                query.visit ?: pack_if_wanted, query.context ?: &query))
        return false;
    buffer_add(answer, query.context, query.result_size);
    return true;
}

static bool ask(const struct query *query, index_visitor *visit, void *context)
{
    BUFFER(answer, INDEX_MOST_BYTES);

    if (git_parse_confined(answer_query, query, &answer) < 0)
        return false;
    struct unpack in = {answer.data, answer.length, false};
    if (!query->result_size)
        return visit_packed(in, visit, context);
    unpack_into(&in, context, query->result_size);
    return !in.is_short;
}

bool index_parse(const unsigned char *bytes, size_t length, size_t hash_size, index_visitor *visit,
                 void *context)
{
    return ask(&(struct query){.bytes = bytes, .length = length, .hash_size = hash_size}, visit,
               context);
}

static bool ask_of_file(int fd, struct query query, index_visitor *visit, void *context,
                        bool *is_split)
{
    BUFFER(bytes, INDEX_MOST_BYTES);

    if (git_file_read(fd, &bytes) < 0 || !bytes.data)
        return false;
    /* The extension's name. A path that holds it only costs a listing of the folder. */
    *is_split = memmem(bytes.data, bytes.length, "link", 4);
    query.bytes = (const unsigned char *)bytes.data;
    query.length = bytes.length;
    return ask(&query, visit, context);
}

/* Returns how many files it read, or 0 if one is no index. A visit may change the query. */
static int ask_of_files(int fd, const char *folder, const struct query *query, index_visitor *visit,
                        void *context)
{
    bool is_split;
    int files = 1;

    if (!ask_of_file(fd, *query, visit, context, &is_split))
        return 0;
    if (!is_split)
        return files;
    OWNED_DIR dir = strict_opendir(folder);
    dir_each (entry, dir) {
        if (!after_prefix(entry->d_name, "sharedindex."))
            continue;
        OWNED_FD shared = open_to_read(dir->fd, entry->d_name);
        if (!ask_of_file(shared, *query, visit, context, &is_split))
            return 0;
        files++;
    }
    return dir ? files : 0;
}

bool git_index_read(int fd, const char *folder, size_t hash_size, index_visitor *visit,
                    void *context)
{
    return ask_of_files(fd, folder, &(struct query){.hash_size = hash_size}, visit, context);
}

bool git_index_count(int fd, const char *folder, size_t hash_size, index_visitor *visit,
                     void *context, size_t result_size)
{
    const struct query query = {
        .hash_size = hash_size, .visit = visit, .context = context, .result_size = result_size};

    return ask_of_files(fd, folder, &query, visit, context);
}

static const char *cache_path(const char *kind, const char *key)
{
    return arena_format("%s/%s/1/%s", folder_state(), kind, digest_string(key));
}

/* Call it before a file is added to a cache. */
static void make_room(const char *cache)
{
    struct stat status;
    OWNED_DIR dir = lstat(cache, &status) == 0 ? NULL : dir_open(path_parent(cache));
    size_t count = 0;

    while (dir && dir_next(dir))
        count++;
    if (count < MOST_CACHED_FILES)
        return;
    dir_rewind(dir);
    dir_each (entry, dir)
        unlinkat(dir->fd, entry->d_name, 0);
}

static const char *signature_of(const struct stat *index)
{
    return arena_format("%ju %jd %jd.%ld", (uintmax_t)index->st_ino, (intmax_t)index->st_size,
                        (intmax_t)index->st_ctim.tv_sec, index->st_ctim.tv_nsec);
}

/* Call it before reading. A change within the same tick of the clock would keep the signature. */
static bool may_cache(const struct stat *index)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    now.tv_sec -= index->st_ctim.tv_nsec ? 0 : 2;
    return time_is_before(index->st_ctim, now) && access(folder_state(), F_OK) == 0;
}

/*
 * Fills `query->answer` from a cache, or else with what `collect` makes of the entries. It starts
 * with a key that must match: the signature of `status`, and `detail`. Returns the rest.
 */
static struct unpack ask_cached(const char *folder, const struct stat *status, const char *cache,
                                const char *detail, struct query *query, index_visitor *collect)
{
    const char *key = arena_format("%s %zu%s", signature_of(status), query->hash_size, detail);
    const size_t skipped = strlen(key) + 1;
    struct buffer *content = query->answer;
    struct stat opened;

    if (file_read(AT_FDCWD, cache, content) < 0 || content->length < skipped ||
        strcmp(content->data, key) != 0) {
        const bool is_cacheable = may_cache(status);
        OWNED_FD fd = open(path_join(folder, "index"), READ_FLAGS | O_CLOEXEC);
        buffer_free(content);
        buffer_add(content, key, skipped);
        const int files = ask_of_files(fd, folder, query, collect, query);
        if (!files || content->full)
            return (struct unpack){.is_short = true};
        /* The shared part of a split index could change behind the same signature. */
        if (is_cacheable && files == 1 && content->length <= MOST_CACHED_BYTES &&
            fstat(fd, &opened) == 0 && strcmp(signature_of(&opened), signature_of(status)) == 0) {
            make_room(cache);
            state_file_put(cache, content->data, content->length);
        }
    }
    return (struct unpack){content->data + skipped, content->length - skipped, false};
}

static void collect_path(void *context, const struct index_entry *entry)
{
    struct query *query = context;
    const char kind = query->only_gitlinks && !index_entry_is_gitlink(entry) ? FOLDER : GITLINK;

    /* A gitlink with no path replaces some shared entry, so all of those count. */
    if (kind == GITLINK && !entry->path[0]) {
        query->only_gitlinks = false;
        return;
    }
    buffer_add(query->answer, &kind, 1);
    buffer_add(query->answer, entry->path, strlen(entry->path) + 1);
}

static bool list_paths(const char *folder, size_t hash_size, const struct timespec *distrust_from,
                       char kind, string_list *paths)
{
    const char *cache = cache_path("gitlinks", folder);
    BUFFER(content, MOST_ANSWER_BYTES);
    struct query query = {.hash_size = hash_size, .only_gitlinks = true, .answer = &content};
    struct stat status;

    if (stat(path_join(folder, "index"), &status) < 0)
        return errno == ENOENT;
    if (distrust_from && !time_is_before(status.st_ctim, *distrust_from))
        unlink(cache);
    const struct unpack found = ask_cached(folder, &status, cache, " kinds", &query, collect_path);
    for (size_t at = 0; at < found.left; at += strlen(found.at + at) + 1)
        if (found.at[at] == kind)
            list_push(paths, arena_string(found.at + at + 1));
    return !found.is_short;
}

bool git_gitlinks(const char *folder, size_t hash_size, const struct timespec *distrust_from,
                  string_list *paths)
{
    return list_paths(folder, hash_size, distrust_from, GITLINK, paths);
}

bool git_sampled_folders(const char *folder, size_t hash_size, string_list *paths)
{
    return list_paths(folder, hash_size, NULL, FOLDER, paths);
}

void git_index_find(const char *folder, size_t hash_size, const char *purpose, string_list *paths,
                    index_visitor *visit, void *context)
{
    const char *cache = cache_path("entries", path_join(folder, purpose));
    BUFFER(content, MOST_ANSWER_BYTES);
    struct query query = {.hash_size = hash_size, .paths = paths, .answer = &content};
    struct stat status;

    if (!paths->count || lstat(path_join(folder, "index"), &status) < 0 || !S_ISREG(status.st_mode))
        return;
    strings_sort(paths);
    list_each (path, paths)
        buffer_add(&content, *path, strlen(*path) + 1);
    const char *detail = arena_format(" %s", digest_hex(buffer_string(&content), content.length));
    buffer_free(&content);
    visit_packed(ask_cached(folder, &status, cache, detail, &query, pack_entry), visit, context);
}

struct staging {
    struct buffer *text;
    size_t hash_size, last_at;
};

static void add_staged(void *context, const struct index_entry *entry)
{
    struct staging *staging = context;
    const uint32_t fields[] = {entry->mode, entry->flags};

    buffer_add(staging->text, fields, sizeof fields);
    buffer_add(staging->text, entry->object, staging->hash_size);
    buffer_add(staging->text, entry->path, strlen(entry->path) + 1);
    staging->last_at = entry->object_at;
}

/* An index does not say which hash it has. */
static bool answer_digest(const void *input, struct buffer *answer)
{
    const struct query *index = input;

    for (size_t hash_size = 20; hash_size <= 32; hash_size += 12) {
        BUFFER(text, INDEX_MOST_BYTES);
        struct staging staging = {&text, hash_size, 0};
        if (!index_parse_unconfined(index->bytes, index->length, hash_size, add_staged, &staging))
            continue;
        if (text.full ||
            memmem(index->bytes + staging.last_at, index->length - staging.last_at, "link\0\0", 6))
            continue;
        buffer_add_string(answer, digest_hex(buffer_string(&text), text.length));
        return true;
    }
    return false;
}

/* NULL if the child failed. */
static const char *staging_digest(const void *bytes, size_t length)
{
    const struct query index = {.bytes = bytes, .length = length};
    BUFFER(answer, DIGEST_LENGTH);

    if (git_parse_confined(answer_digest, &index, &answer) < 0)
        return errno == EBADMSG ? digest_hex(bytes, length) : NULL;
    return strspn(buffer_string(&answer), "0123456789abcdef") == DIGEST_LENGTH
               ? arena_string(answer.data)
               : NULL;
}

const char *git_staging_digest(const void *bytes, size_t length)
{
    return staging_digest(bytes, length) ?: digest_hex(bytes, length);
}

const char *git_staging_digest_of(const char *index)
{
    OWNED_FD fd = open_to_read(AT_FDCWD, index);
    const char *cache = cache_path("indexes", index);
    BUFFER(bytes, INDEX_MOST_BYTES);
    struct stat status;
    char known[256] = "";

    if (fd < 0 || fstat(fd, &status) < 0)
        return NULL;
    const char *key = arena_format(" %s", signature_of(&status));
    if (readlink(cache, known, sizeof known - 1) > DIGEST_LENGTH &&
        strcmp(known + DIGEST_LENGTH, key) == 0)
        return arena_slice(known, DIGEST_LENGTH);

    const bool is_cacheable = may_cache(&status);
    if (git_file_read(fd, &bytes) < 0)
        return NULL;
    const char *digest = staging_digest(buffer_string(&bytes), bytes.length);
    if (!digest)
        return digest_hex(buffer_string(&bytes), bytes.length);
    if (is_cacheable && folder_make(path_parent(cache)) == 0) {
        make_room(cache);
        unlink(cache);
        (void)!symlink(arena_format("%s%s", digest, key), cache);
    }
    return digest;
}

/* The files of one work tree. */
struct lookup {
    const char *work_tree;
    size_t hash_size;
    string_list names; /* as the index would have them */
    LIST(struct tracked_file *) files;
};

static void note_tracked(void *context, const struct index_entry *entry)
{
    const struct lookup *lookup = context;
    unsigned char id[sizeof entry->object] = {0};

    list_each (each, &lookup->files) {
        struct tracked_file *file = *each;
        if (strcmp(path_under(file->path, lookup->work_tree), entry->path) != 0)
            continue;
        if (file->content)
            git_hash("blob", file->content, file->size, lookup->hash_size, id);
        if (file->content && memcmp(id, entry->object, sizeof id) == 0)
            file->tracking = TRACKED_AS_IT_IS;
        else if (!(entry->flags & INDEX_OVERLOOKED) && file->tracking == UNTRACKED)
            file->tracking = TRACKED;
    }
}

void git_find_tracking(tracked_file_list *files)
{
    LIST(struct lookup) lookups = {0};

    list_each (file, files) {
        const char *work_tree = repository_enclosing(path_parent(file->path));
        size_t i = 0;
        file->tracking = UNTRACKED;
        if (!work_tree)
            continue;
        while (i < lookups.count && strcmp(lookups.items[i].work_tree, work_tree) != 0)
            i++;
        if (i == lookups.count)
            list_push(&lookups, (struct lookup){.work_tree = work_tree});
        list_push(&lookups.items[i].names, path_under(file->path, work_tree));
        list_push(&lookups.items[i].files, file);
    }
    list_each (lookup, &lookups) {
        const char *folder = repository_folder(lookup->work_tree);
        if (!folder)
            continue;
        lookup->hash_size = git_hash_size_in(repository_common(folder));
        git_index_find(folder, lookup->hash_size, "tracked", &lookup->names, note_tracked, lookup);
    }
}

struct check {
    int work_tree;
    time_t second;
    bool missed_change;
};

static void check_entry(void *context, const struct index_entry *entry)
{
    struct check *check = context;
    struct stat status;

    if (entry->modified >= check->second && !index_entry_is_gitlink(entry) &&
        fstatat(check->work_tree, entry->path, &status, AT_SYMLINK_NOFOLLOW) == 0)
        check->missed_change |= status.st_mtime == entry->modified &&
                                (uint32_t)status.st_size == entry->size &&
                                status.st_mtim.tv_nsec != entry->modified_ns;
}

void git_refresh_racy_index(const struct git_folder *folder)
{
    OWNED_FD index = open_to_read(AT_FDCWD, path_join(folder->path, "index"));
    OWNED_FD work_tree = open_no_links(AT_FDCWD, folder->work_tree, O_PATH, 0);
    struct stat status;

    if (index < 0 || work_tree < 0 || fstat(index, &status) < 0 || status.st_mtime > time(NULL) + 1)
        return;
    /* File times come from a clock that may lag by a tick. */
    clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME,
                    &(struct timespec){status.st_mtime + 1, 12000000}, NULL);

    struct check check = {work_tree, status.st_mtime, false};
    if (git_index_read(index, folder->path, git_hash_size(&folder->config), check_entry, &check) &&
        !check.missed_change)
        futimens(index, NULL);
}
