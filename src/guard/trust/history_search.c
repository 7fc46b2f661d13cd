/*
 * A commit's rank is the place in the log of the first tip that leads to it, and it belongs to
 * whoever made that tip. Content is the user's if the lowest rank that has it is the user's. So a
 * step's content stays the step's when the user commits on top of it, or rebases it.
 *
 * As in git, the walk takes the newest commits first, so that it soon has only the history from
 * before any step left. A forged date can make it longer, but changes no rank.
 *
 * If part of a step's history cannot be read, any commit that the user took in afterwards could be
 * from that part. Of those, only the tips themselves then count, up to the point where the loss was
 * first noticed. Git's own pruning of a step's old commits thus does no lasting harm.
 *
 * A step may have written or replaced any object. So a confined `git cat-file` unpacks them, a
 * confined child walks them, and no object is believed unless its hash is right.
 */
#include "guard/trust/history.h"

#include "git/files.h"
#include "git/repository.h"
#include "guard/trust/history_log.h"
#include "util/confined.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/words.h"

#include <errno.h>
#include <nettle/base16.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    /* Beyond the tips. New content that a step has staged costs a search of all these old ones. */
    MOST_LATER_COMMITS = 20000,
    MOST_OLD_COMMITS = 2000,
    MOST_CACHED_DEPTH = 16,
    MOST_OBJECT_BYTES = 64 << 20,
    GIT_TREE = 0040000,
};

/* A commit, or a tag, whose parent is what it names. */
struct node {
    unsigned char id[32];
    size_t rank;
    int64_t date;
    LIST(const unsigned char *) parents;
    bool is_missing, is_queued, is_tip, has_content;
};

struct cached_tree {
    unsigned char id[32];
    bool has_content;
};

struct search {
    const struct history_log *log;
    size_t first_tips; /* the ranks below this one are from before any step */
    size_t staged_at;  /* the ranks from this one on came after a step had staged the content */
    const char *path;  /* from the work tree */
    mode_t mode;
    struct blob_ids blobs;

    int channel; /* to git */
    FILE *answers;
    void *by_id;
    LIST(struct node *) nodes, queue; /* the queue is a heap, the newest first */
    size_t queued_later;              /* how many in the queue are not from before any step */
    bool is_in_first_history;
    struct cached_tree last_trees[MOST_CACHED_DEPTH];
};

/*
 * Returns the object's type, or NULL if it is missing or forged. If git fails, the child ends. Git
 * answers "ID missing", or "ID TYPE SIZE" and then the bytes and a newline.
 */
static const char *object_read(const struct search *search, const unsigned char *id,
                               struct buffer *bytes)
{
    char line[128], block[1 << 14];
    const size_t id_size = search->blobs.id_size;
    unsigned char real_id[32];

    base16_encode_update(line, id_size, id);
    line[2 * id_size] = '\n';
    if (fd_write_all(search->channel, line, 2 * id_size + 1) < 0)
        _exit(EXIT_ERROR);
    if (!fgets(line, sizeof line, search->answers))
        _exit(EXIT_ERROR);
    char *rest = line;
    strsep(&rest, " ");
    const char *type = strsep(&rest, " ");
    if (!rest)
        return NULL;
    buffer_free(bytes);
    for (size_t left = strtoul(rest, NULL, 10); left;) {
        size_t count = fread(block, 1, left < sizeof block ? left : sizeof block, search->answers);
        if (!count)
            _exit(EXIT_ERROR);
        buffer_add(bytes, block, count);
        left -= count;
    }
    if (getc(search->answers) != '\n')
        _exit(EXIT_ERROR);
    git_hash(type, buffer_string(bytes), bytes->length, id_size, real_id);
    return memcmp(real_id, id, id_size) == 0 ? arena_string(type) : NULL;
}

static bool suits_mode(mode_t wanted, unsigned long mode)
{
    if ((mode & S_IFMT) != (wanted & S_IFMT))
        return false;
    return S_ISLNK(wanted) || !(wanted & 0111) || mode & S_IXUSR;
}

/* An entry is "MODE NAME", a NUL and an id. Returns the id, or NULL. */
static const unsigned char *find_entry(const struct buffer *tree, const char *name, size_t length,
                                       size_t id_size, unsigned long *mode)
{
    for (size_t at = 0; at < tree->length;) {
        const char *entry = tree->data + at;
        char *space;
        size_t id_at = at + strlen(entry) + 1;
        *mode = strtoul(entry, &space, 8);
        if (*space != ' ' || id_at + id_size > tree->length)
            return NULL;
        if (strlen(space + 1) == length && memcmp(space + 1, name, length) == 0)
            return (const unsigned char *)tree->data + id_at;
        at = id_at + id_size;
    }
    return NULL;
}

/* Returns 1 or 0, or -1 if a tree cannot be read. */
static int tree_has_content(struct search *search, const unsigned char *id, const char *path,
                            size_t depth)
{
    struct cached_tree *last = depth < MOST_CACHED_DEPTH ? &search->last_trees[depth] : NULL;
    size_t length = strcspn(path, "/"), id_size = search->blobs.id_size;
    BUFFER(tree, MOST_OBJECT_BYTES);
    unsigned long mode;
    int result = 0;

    if (last && memcmp(last->id, id, id_size) == 0)
        return last->has_content;
    if (strcmp(object_read(search, id, &tree) ?: "", "tree") != 0)
        return -1;
    const unsigned char *entry = find_entry(&tree, path, length, id_size, &mode);
    if (entry && !path[length])
        result = suits_mode(search->mode, mode) && blob_ids_have(&search->blobs, entry);
    else if (entry && (mode & S_IFMT) == GIT_TREE)
        result = tree_has_content(search, entry, path + length + 1, depth + 1);
    if (last && result >= 0) {
        memcpy(last->id, id, id_size);
        last->has_content = result;
    }
    return result;
}

/* Reads a line "LABEL ID" and moves past it. Returns the id, or NULL if the line is another. */
static const unsigned char *take_id(const char **at, const char *label, size_t id_size)
{
    const char *hex = after_prefix(*at, label);

    if (!hex)
        return NULL;
    unsigned char *id = arena_alloc(sizeof((struct node *)0)->id);
    if (!git_id_parse(hex, id_size, id) || hex[2 * id_size] != '\n')
        return NULL;
    *at = hex + 2 * id_size + 1;
    return id;
}

static int64_t commit_date(const char *headers)
{
    const char *line = strstr(headers, "\ncommitter ");
    const char *email_end = line ? strchr(line, '>') : NULL;

    return email_end ? strtoll(email_end + 1, NULL, 10) : 0;
}

static void load_node(struct search *search, struct node *node)
{
    size_t id_size = search->blobs.id_size;
    BUFFER(object, MOST_OBJECT_BYTES);
    const char *type = object_read(search, node->id, &object);

    node->is_missing = !type;
    if (node->is_missing)
        return;
    const char *at = buffer_string(&object);
    bool is_tag = strcmp(type, "tag") == 0;
    if (!is_tag && strcmp(type, "commit") != 0)
        return;
    node->date = is_tag ? INT64_MAX : commit_date(at);
    const unsigned char *tree = is_tag ? NULL : take_id(&at, "tree ", id_size);
    for (const unsigned char *id; (id = take_id(&at, is_tag ? "object " : "parent ", id_size));)
        list_push(&node->parents, id);
    int found = tree ? tree_has_content(search, tree, search->path, 0) : 0;
    node->has_content = found > 0;
    node->is_missing = found < 0;
}

static void queue_push(struct search *search, struct node *node)
{
    size_t at = search->queue.count;

    list_push(&search->queue, node);
    struct node **heap = search->queue.items;
    for (; at && heap[(at - 1) / 2]->date < node->date; at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = node;
    node->is_queued = true;
}

static struct node *queue_pop(struct search *search)
{
    struct node **heap = search->queue.items, *newest = heap[0];
    size_t count = --search->queue.count, at = 0;
    struct node *moved = heap[count];

    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && heap[child + 1]->date > heap[child]->date;
        if (heap[child]->date <= moved->date)
            break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
    newest->is_queued = false;
    return newest;
}

static int by_id(const void *a, const void *b)
{
    return memcmp(a, b, sizeof((struct node *)0)->id);
}

static bool is_later(const struct search *search, const struct node *node)
{
    return node->rank >= search->first_tips;
}

static struct node *reach(struct search *search, const unsigned char *id, size_t rank)
{
    struct node **found = tfind(id, &search->by_id, by_id), *node = found ? *found : NULL;

    if (node && node->rank <= rank)
        return node;
    if (!node) {
        node = arena_alloc(sizeof *node);
        memcpy(node->id, id, sizeof node->id);
        load_node(search, node);
        tsearch(node, &search->by_id, by_id);
        list_push(&search->nodes, node);
    }
    search->queued_later -= node->is_queued && is_later(search, node);
    node->rank = rank < search->first_tips ? 0 : rank;
    if (!node->is_queued)
        queue_push(search, node);
    search->queued_later += is_later(search, node);
    search->is_in_first_history |= node->has_content && !is_later(search, node);
    return node;
}

/* With `whole`, it goes on into the history from before any step. */
static void walk(struct search *search, bool whole)
{
    size_t most = search->nodes.count + (whole ? MOST_OLD_COMMITS : MOST_LATER_COMMITS);

    while (!search->is_in_first_history && search->nodes.count < most) {
        if (!(whole ? search->queue.count : search->queued_later))
            return;
        struct node *node = queue_pop(search);
        search->queued_later -= is_later(search, node);
        list_each (parent, &node->parents)
            reach(search, *parent, node->rank);
    }
}

/* Where the log says that a tip's loss was noticed, or its end. */
static size_t noticed_at(const struct history_log *log, size_t rank)
{
    const struct tip *tips = log->tips.items;
    size_t at = rank + 1;

    while (at < log->tips.count && (tips[at].kind != TIP_LOST || by_id(tips[at].id, tips[rank].id)))
        at++;
    return at;
}

/* Gives the ranks that are in doubt, and adds the losses that the log lacks to `answer`. */
static const bool *find_doubts(const struct search *search, struct buffer *answer)
{
    const struct history_log *log = search->log;
    bool *is_incomplete = arena_alloc(log->tips.count), *is_doubted = arena_alloc(log->tips.count);
    size_t doubted_until = 0;

    list_each (node, &search->nodes)
        is_incomplete[(*node)->rank] |= (*node)->is_missing || (*node)->is_queued;
    for (size_t rank = 0; rank < log->tips.count; rank++) {
        struct tip tip = log->tips.items[rank];
        is_doubted[rank] = rank < doubted_until;
        if (tip.kind != TIP_STEP || !is_incomplete[rank])
            continue;
        size_t noticed = noticed_at(log, rank);
        doubted_until = noticed > doubted_until ? noticed : doubted_until;
        if (noticed == log->tips.count)
            buffer_add(answer, &tip, sizeof tip);
    }
    return is_doubted;
}

static bool user_had_it_first(const struct search *search, const bool *is_doubted)
{
    size_t by_step = search->staged_at, by_user = SIZE_MAX;

    list_each (each, &search->nodes) {
        const struct node *node = *each;
        bool is_users = search->log->tips.items[node->rank].kind == TIP_USER;
        size_t *lowest = is_users ? &by_user : &by_step;
        if (!node->has_content || (is_users && is_doubted[node->rank] && !node->is_tip))
            continue;
        *lowest = node->rank < *lowest ? node->rank : *lowest;
    }
    return by_user < by_step;
}

static bool has_any_blob(const struct search *search)
{
    BUFFER(blob, MOST_OBJECT_BYTES);

    for (size_t i = 0; i < search->blobs.count; i++)
        if (object_read(search, search->blobs.ids[i], &blob))
            return true;
    return false;
}

/* Confined. The answer is the tips that are newly lost, and then "y" if the content is trusted. */
static bool run_search(const void *input, struct buffer *answer)
{
    struct search copy = *(const struct search *)input, *search = &copy;
    const struct history_log *log = search->log;

    search->answers = fdopen(search->channel, "r");
    if (!search->answers || !has_any_blob(search))
        return true;
    for (size_t rank = 0; rank < log->tips.count && !search->is_in_first_history; rank++)
        if (log->tips.items[rank].kind != TIP_LOST)
            reach(search, log->tips.items[rank].id, rank)->is_tip = true;
    walk(search, false);
    bool is_trusted = search->is_in_first_history;
    if (!is_trusted)
        is_trusted = user_had_it_first(search, find_doubts(search, answer));
    if (!is_trusted)
        walk(search, true);
    buffer_add(answer, "y", is_trusted || search->is_in_first_history);
    return true;
}

/* Git runs there and borrows the objects, so it sees no settings, grafts or replace refs. */
static const char *empty_repository(size_t id_size)
{
    const char *head = "ref: refs/heads/main\n";
    const char *format = id_size == 32 ? "sha256" : "sha1";
    const char *path = arena_format("%s/history/1/empty-%s.git", folder_state(), format);
    const char *config = arena_format(
        "[core]\nrepositoryformatversion = 1\nbare = true\n[extensions]\nobjectformat = %s\n",
        format);

    if (access(path_join(path, "HEAD"), F_OK) == 0)
        return path;
    if (folder_make(path_join(path, "refs")) < 0)
        return NULL;
    if (state_file_put(path_join(path, "config"), config, strlen(config)) < 0)
        return NULL;
    return state_file_put(path_join(path, "HEAD"), head, strlen(head)) < 0 ? NULL : path;
}

/* The system's git comes first, since a step may be able to write to a folder on PATH. */
__attribute__((noreturn)) static void run_git(const char *repository, const char *git_folder,
                                              int channel)
{
    const char *arguments[] = {"git", "cat-file", "--batch", NULL};
    const char *environment[] = {
        arena_format("PATH=/usr/bin:/bin:%s", getenv("PATH") ?: "/usr/local/bin"),
        arena_format("GIT_DIR=%s", repository),
        arena_format("GIT_OBJECT_DIRECTORY=%s/objects", git_folder),
        "GIT_CONFIG_NOSYSTEM=1",
        NULL,
    };

    if (dup2(channel, STDIN_FILENO) < 0 || dup2(channel, STDOUT_FILENO) < 0)
        _exit(EXIT_ERROR);
    if (fd_close_others(STDERR_FILENO, NULL, 0) < 0 || open("/dev/null", O_WRONLY) < 0)
        _exit(EXIT_ERROR);
    environ = (char **)environment;
    if (confine_reader() == 0)
        execvp(arguments[0], (char **)arguments);
    _exit(EXIT_ERROR);
}

static int run_with_git(const char *git_folder, struct search *search, struct buffer *answer)
{
    const char *repository = empty_repository(search->blobs.id_size);
    int ends[2];

    if (!repository || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return -1;
    OWNED_FD channel = ends[0];
    OWNED_FD gits_end = ends[1];
    const pid_t git = fork();
    if (git < 0)
        return -1;
    if (git == 0)
        run_git(repository, git_folder, fcntl(gits_end, F_DUPFD, STDERR_FILENO + 1));
    fd_close(&gits_end);

    search->channel = channel;
    const int result =
        confined_run(&(struct confined){run_search, search, &channel, 1, .may_open = true}, answer);
    fd_close(&channel);
    TEMP_FAILURE_RETRY(waitpid(git, NULL, 0));
    return result;
}

/* An entry of a split index may have no path. */
static size_t first_staged(const struct search *search)
{
    const uint32_t modes[] = {search->mode, search->mode | S_IXUSR};
    const char *const paths[] = {search->path, ""};
    LIST(uint64_t) fingerprints = {0};

    for (size_t blob = 0; blob < search->blobs.count; blob++)
        for (size_t mode = 0; mode < COUNT(modes); mode++)
            for (size_t path = 0; path < COUNT(paths); path++)
                list_push(&fingerprints,
                          staged_fingerprint(paths[path], modes[mode], search->blobs.ids[blob],
                                             search->blobs.id_size));
    return history_log_first_staged(search->log, fingerprints.items, fingerprints.count);
}

static void note_losses(const char *common, struct buffer *answer)
{
    struct tip *lost = (struct tip *)answer->data;
    size_t count = answer->length / sizeof *lost;
    HISTORY_LOG(log);

    for (size_t i = 0; i < count; i++)
        lost[i].kind = TIP_LOST;
    if (history_log_open(&log, common, false) == 0 && history_log_read_tips(&log) == 0)
        history_log_append(&log, lost, count);
}

bool history_has_content(const char *path, const struct loaded_content *content)
{
    const char *work_tree = work_tree_of(path);
    const char *folder = work_tree ? repository_folder(work_tree) : NULL;
    const char *common = folder ? repository_common(folder) : NULL;
    BUFFER(answer, 64 << 20);
    HISTORY_LOG(log);

    if (!common || strstr(path + strlen(work_tree), "/.git/"))
        return false;
    if (history_log_open(&log, common, false) < 0)
        return false;
    if (history_log_read_tips(&log) < 0 || !log.tips.count)
        return false;
    struct search search = {
        .log = &log,
        .path = path_under(path, work_tree),
        .mode = content->mode,
        .blobs = loaded_content_blob_ids(content, git_hash_size_in(common)),
    };
    search.staged_at = first_staged(&search);
    search.first_tips = history_log_first_tips(&log);
    /* A step that staged the content and made no commit left no tip. */
    if (search.first_tips > search.staged_at)
        search.first_tips = search.staged_at;
    history_log_close(&log);

    if (run_with_git(common, &search, &answer) < 0)
        return false;
    if (answer.length >= sizeof(struct tip))
        note_losses(common, &answer);
    return answer.length % sizeof(struct tip) == 1;
}
