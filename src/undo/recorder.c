/*
 * The journal has a record for each path, made at its first write. Content is tracked by inode: the
 * first record to see an inode stands for its content, which is kept only when that inode is about
 * to be written or unlinked. So a new file costs one record, and a rename copies and links nothing.
 */
#include "undo/recorder.h"

#include "git/repository.h"
#include "secret/secrets.h"
#include "undo/journal.h"
#include "undo/store.h"
#include "undo/table.h"
#include "util/cleanup.h"
#include "util/date.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/say.h"
#include "util/tree.h"

#include <errno.h>
#include <linux/fs.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    FIRST_CAPACITY = 16 << 10,
    LARGEST_JOURNAL = 512 << 20,
    DYING_US = 20000, /* for a step's processes to follow a killed sbx */
};

static struct {
    char workspace[PATH_MAX], git_folder[PATH_MAX], id[40];
    bool is_on, knows_git_folder, has_failed;
    struct undo_journal header;

    int folder, fd;
    struct undo_journal *journal; /* NULL until the first write */
    size_t capacity;
    uint64_t limit;
    dev_t device;                   /* the workspace's */
    struct table by_path, by_inode; /* of offsets in the journal */

    /* Of the write under way. */
    struct buffer pending; /* offsets */
    int sole_folder;       /* that holds its only path, or -1 */
    size_t unlinking;      /* the first record of the inode that it unlinks, or 0 */

    char loss[PATH_MAX]; /* the first thing that could not be recorded */
} self;

static struct undo_record *record_at(size_t offset)
{
    return (void *)((char *)self.journal + offset);
}

static void note_loss(const char *path)
{
    if (!self.loss[0])
        snprintf(self.loss, sizeof self.loss, "%.2000s: %s",
                 path_under(path, self.workspace) ?: path, strerror(errno));
}

static void note_gap(const char *path)
{
    note_loss(path);
    self.journal->flags |= JOURNAL_HAS_GAPS;
}

void undo_set_owner(const char *owner)
{
    snprintf(self.header.owner, sizeof self.header.owner, "%s", owner);
}

void undo_begin(const char *workspace, const char *id, char *const *argv, const char *box)
{
    BUFFER(command, SIZE_MAX / 2);

    for (char *const *word = argv; *word && command.length < sizeof self.header.command; word++) {
        buffer_add(&command, " ", word != argv);
        secrets_replace_in_argument(word == argv ? "" : word[-1], *word, SECRET_FILLER, &command);
    }
    snprintf(self.header.command, sizeof self.header.command, "%s", buffer_string(&command));
    snprintf(self.header.box, sizeof self.header.box, "%s", box ?: "");
    snprintf(self.workspace, sizeof self.workspace, "%s", workspace);
    snprintf(self.id, sizeof self.id, "%s", id);
    memcpy(self.header.magic, JOURNAL_MAGIC, sizeof self.header.magic);
    self.header.length = sizeof self.header;
    self.header.began = time_now();
    self.pending.limit = LARGEST_JOURNAL;
    self.folder = self.fd = -1;
    self.is_on = true;
}

/*
 * In the cleanup helper, if sbx is killed: notes what the step left, so that later edits are
 * conflicts. The journal may have grown since the helper was forked.
 */
static void seal_after_kill(void *context)
{
    struct stat status;

    (void)context;
    if (self.journal->flags & JOURNAL_SEALED)
        return;
    if (!(self.journal->flags & JOURNAL_IS_UNDO))
        usleep(DYING_US);
    if (fstat(self.fd, &status) < 0)
        return;
    void *whole = mremap(self.journal, self.capacity, status.st_size, MREMAP_MAYMOVE);
    if (whole != MAP_FAILED)
        journal_seal(whole, self.folder);
}

static int open_journal(void)
{
    struct stat status;

    if (stat(self.workspace, &status) == 0)
        self.device = status.st_dev;
    self.folder = undo_store_add_step(self.workspace, self.id);
    if (self.folder < 0)
        return -1;
    self.fd = openat(self.folder, JOURNAL_FILE, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (self.fd < 0 || flock(self.fd, LOCK_EX) < 0)
        return -1;
    /* On a full disk, a write to a mapped page that has no room of its own would be a SIGBUS. */
    ioctl(self.fd, FS_IOC_SETFLAGS, &(long){FS_NOCOW_FL});
    if ((errno = posix_fallocate(self.fd, 0, FIRST_CAPACITY)))
        return -1;
    void *map = mmap(NULL, FIRST_CAPACITY, PROT_READ | PROT_WRITE, MAP_SHARED, self.fd, 0);
    if (map == MAP_FAILED)
        return -1;
    self.journal = map;
    self.capacity = FIRST_CAPACITY;
    *self.journal = self.header;
    self.limit = undo_store_limit(self.folder);
    /* If this fails, a killed step's last writes show as conflicts, and nothing is lost. */
    cleanup_set(CLEANUP_UNDO, &(struct cleanup_entry){.run = seal_after_kill,
                                                      .fds = {self.fd, self.folder},
                                                      .goes_with_step = true});
    return 0;
}

struct undo_journal *undo_own_journal(void)
{
    ARENA_SCOPE;

    if (self.journal || self.has_failed)
        return self.journal;
    self.has_failed = open_journal() < 0;
    if (self.has_failed) {
        int problem = errno;
        note_loss(path_parent(undo_store_path(self.workspace)));
        tree_remove(AT_FDCWD, path_join(undo_store_path(self.workspace), self.id));
        undo_store_note_unchecked(self.workspace);
        errno = problem;
    }
    return self.journal;
}

static int make_room(size_t length)
{
    size_t capacity = 2 * self.capacity;

    if (self.journal->length + length <= self.capacity)
        return 0;
    errno = capacity > LARGEST_JOURNAL
                ? EFBIG
                : posix_fallocate(self.fd, (off_t)self.capacity, (off_t)self.capacity);
    if (errno)
        return -1;
    void *map = mremap(self.journal, self.capacity, capacity, MREMAP_MAYMOVE);
    if (map == MAP_FAILED)
        return -1;
    self.journal = map;
    self.capacity = capacity;
    return 0;
}

static bool is_covered(const char *path)
{
    if (path_under(path, self.workspace))
        return true;
    if (!self.knows_git_folder) {
        ARENA_SCOPE;
        const char *folder = repository_folder(self.workspace);
        snprintf(self.git_folder, sizeof self.git_folder, "%s",
                 folder ? repository_common(folder) : "");
        self.knows_git_folder = true;
    }
    return self.git_folder[0] && path_under(path, self.git_folder);
}

static uint64_t inode_hash(const struct path_state *state)
{
    return table_hash(&state->inode, sizeof state->inode);
}

/* The record that stands for a file's content, or 0 for a file that the step has made. */
static size_t first_record_of(const struct path_state *state)
{
    size_t cursor = 0, offset;

    if (!S_ISREG(state->mode))
        return 0;
    while ((offset = table_next(&self.by_inode, inode_hash(state), &cursor)))
        if (record_at(offset)->before.inode == state->inode &&
            !(record_at(offset)->flags & RECORD_FREED))
            break;
    return offset;
}

static size_t add_record(const char *path, uint64_t hash, const struct path_state *now)
{
    size_t offset = self.journal->length, first = first_record_of(now);
    char text[PATH_MAX];
    ssize_t text_length = S_ISLNK(now->mode) ? readlink(path, text, sizeof text) : 0;
    size_t length = (sizeof(struct undo_record) + strlen(path) + text_length + 2 + 7) / 8 * 8;

    errno = text_length < 0 ? errno : ENAMETOOLONG;
    if (text_length < 0 || strlen(path) >= PATH_MAX || make_room(length) < 0)
        return 0;
    /* With no second link, this is another file: the host has freed the inode, or moved it. */
    if (first && record_at(first)->before.links == 1) {
        record_at(first)->flags |= RECORD_FREED;
        first = 0;
    }
    struct undo_record *record = record_at(offset);
    record->length = (uint32_t)length;
    record->first = time_now();
    /* Through another link, the step may have changed the file already. */
    record->before = first ? record_at(first)->before : *now;
    if (S_ISLNK(now->mode))
        record->before.digest = table_hash(text, text_length);
    record->after = record->before;
    memcpy(stpcpy(record->path, path) + 1, text, text_length);
    __atomic_store_n(&self.journal->length, offset + length, __ATOMIC_RELEASE);

    if (S_ISREG(now->mode) && !first && !table_add(&self.by_inode, inode_hash(now), offset))
        return 0;
    return table_add(&self.by_path, hash, offset) ? offset : 0;
}

/* Notes that the write under way may change a path. */
static void record_path(const char *path, const struct path_state *now)
{
    uint64_t hash = table_hash(path, strlen(path));
    size_t cursor = 0, offset;

    if (!is_covered(path))
        return;
    while ((offset = table_next(&self.by_path, hash, &cursor)))
        if (strcmp(record_at(offset)->path, path) == 0)
            break;
    if (!offset && !(offset = add_record(path, hash, now))) {
        note_gap(path);
        return;
    }
    struct undo_record *record = record_at(offset);
    bool is_as_left = now->mode ? state_same_inode(now, &record->after) : !record->after.mode;
    if (record->last && !(record->flags & RECORD_PENDING) && !is_as_left)
        record->flags |= RECORD_CONTESTED;
    record->flags = (record->flags | RECORD_PENDING) & ~RECORD_FINAL;
    record->last = time_now();
    buffer_add(&self.pending, &offset, sizeof offset);
}

/* Keeps a file's content, unless the step has made the file or it is kept already. */
static void keep(const char *path, const struct path_state *now, bool stays)
{
    size_t offset = first_record_of(now);
    struct undo_record *first = record_at(offset);
    uint64_t used = self.journal->kept_bytes, bytes = 0;

    if (!offset)
        return;
    if (!stays && now->links == 1)
        self.unlinking = offset;
    bool was_linked = first->flags & RECORD_LINKED;
    if (first->flags & (RECORD_COPIED | RECORD_LOST) || (was_linked && !stays))
        return;
    const struct keep_request request = {
        .path = path,
        .first = &first->before,
        .stays = stays,
        .is_build_output = undo_store_is_build_output(path_under(path, self.workspace) ?: ""),
        .room = used < self.limit ? self.limit - used : 0,
    };
    enum record_flag result = version_keep(self.folder, &request, &bytes);
    first->flags = (first->flags & ~RECORD_LINKED) | result;
    if (result == RECORD_LOST)
        note_loss(path);
    else if (!was_linked)
        self.journal->kept_bytes += bytes + 1;
}

struct walk {
    char from[PATH_MAX], to[PATH_MAX];
    void (*visit)(const struct walk *walk, const struct path_state *state);
};

static void visit_source(const struct walk *walk, const struct path_state *state)
{
    record_path(walk->from, state);
    if (!is_covered(walk->to))
        keep(walk->from, state, true);
}

static void visit_new_destination(const struct walk *walk, const struct path_state *state)
{
    (void)state;
    record_path(walk->to, &(struct path_state){0});
}

/* Where a folder is already: it may be exchanged, or be full, so that the rename will fail. */
static void visit_destination(const struct walk *walk, const struct path_state *state)
{
    struct path_state there;
    PATH_READER(reader);

    (void)state;
    if (path_reader_state(&reader, walk->to, &there) == 0)
        record_path(walk->to, &there);
    else
        note_gap(walk->to);
}

static void walk_beneath(struct walk *walk)
{
    size_t from_length = strlen(walk->from), to_length = strlen(walk->to);
    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, walk->from);
    struct path_state state;

    if (!dir)
        note_gap(walk->from);
    dir_each (entry, dir) {
        size_t longer = from_length > to_length ? from_length : to_length;
        errno = ENAMETOOLONG;
        if (longer + 1 + strlen(entry->d_name) >= PATH_MAX ||
            state_at(dir->fd, entry->d_name, &state) < 0) {
            note_gap(walk->from);
            continue;
        }
        stpcpy(stpcpy(walk->from + from_length, "/"), entry->d_name);
        stpcpy(stpcpy(walk->to + to_length, "/"), entry->d_name);
        walk->visit(walk, &state);
        if (S_ISDIR(state.mode))
            walk_beneath(walk);
        walk->from[from_length] = walk->to[to_length] = '\0';
    }
}

/* Visits what is about to move from one path to another, and all beneath it. */
static void walk_move(const struct undo_place *from, const char *to,
                      void (*visit)(const struct walk *, const struct path_state *))
{
    struct path_state state = state_from(from->status);
    struct walk walk;

    errno = ENAMETOOLONG;
    if (strlen(from->path) >= PATH_MAX || strlen(to) >= PATH_MAX) {
        note_gap(from->path);
        return;
    }
    stpcpy(walk.from, from->path);
    stpcpy(walk.to, to);
    walk.visit = visit;
    visit(&walk, &state);
    if (S_ISDIR(state.mode))
        walk_beneath(&walk);
}

static void record_write(enum undo_kind kind, const struct undo_place *target,
                         const struct undo_place *source)
{
    struct path_state old = state_from(target->status);

    if (kind == UNDO_EXCHANGE && source)
        walk_move(target, source->path, visit_source);
    else
        record_path(target->path, &old);
    if (kind == UNDO_WRITE || kind == UNDO_REMOVE || kind == UNDO_RENAME)
        keep(target->path, &old, kind == UNDO_WRITE);
    if (!source)
        return;
    if (kind == UNDO_NAME) {
        /* A write through the new link will change this path too. */
        struct path_state linked = state_from(source->status);
        record_path(source->path, &linked);
        return;
    }
    walk_move(source, target->path, visit_source);
    if (S_ISDIR(source->status->st_mode))
        walk_move(source, target->path,
                  S_ISDIR(old.mode) ? visit_destination : visit_new_destination);
    if (kind == UNDO_EXCHANGE && S_ISDIR(old.mode))
        walk_move(target, source->path, visit_destination);
}

static bool is_recorded(const char *path, const char *other)
{
    return self.is_on && (is_covered(path) || (other && is_covered(other))) && undo_own_journal();
}

/* The step may see a mask in place of the host's file, which is the one to record. */
static struct undo_place place_on_host(const struct undo_place *place, struct stat *status)
{
    if (!S_ISREG(place->status->st_mode) || place->status->st_dev == self.device)
        return *place;
    if (lstat(place->path, status) < 0 || status->st_dev == place->status->st_dev)
        return *place;
    self.sole_folder = -1;
    return (struct undo_place){place->path, status, -1};
}

void undo_before(enum undo_kind kind, const struct undo_place *target,
                 const struct undo_place *source)
{
    int problem = errno;

    self.sole_folder = source || self.pending.length ? -1 : target->folder;
    if (is_recorded(target->path, source ? source->path : NULL)) {
        struct stat target_status, source_status;
        struct undo_place to = place_on_host(target, &target_status), from;
        if (source)
            from = place_on_host(source, &source_status);
        record_write(kind, &to, source ? &from : NULL);
    }
    errno = problem;
}

/* After an unlink that failed, the store must not share the inode with the workspace. */
static void after_unlink(bool has_failed_unlink)
{
    struct undo_record *first = record_at(self.unlinking);

    if (!has_failed_unlink) {
        first->flags |= RECORD_FREED;
    } else if (first->flags & RECORD_LINKED) {
        unlinkat(self.folder, journal_version_name(&first->before).text, 0);
        first->flags &= ~RECORD_LINKED;
    }
    self.unlinking = 0;
}

void undo_after(void)
{
    const size_t *offsets = (const void *)self.pending.data;
    struct path_reader reader;
    bool has_failed_unlink = false;
    int problem = errno;

    reader.folder = -1;
    for (size_t i = 0; i < self.pending.length / sizeof *offsets; i++) {
        struct undo_record *record = record_at(offsets[i]);
        struct path_state now;
        int result = self.sole_folder >= 0
                         ? state_at(self.sole_folder, path_name(record->path), &now)
                         : path_reader_state(&reader, record->path, &now);
        if (result < 0)
            continue;
        record->after = now;
        record->flags &= ~RECORD_PENDING;
        has_failed_unlink |=
            self.unlinking && state_same_inode(&now, &record_at(self.unlinking)->before);
    }
    if (self.unlinking)
        after_unlink(has_failed_unlink);
    self.pending.length = 0;
    path_reader_close(&reader);
    errno = problem;
}

void undo_was_rewritten(const char *path, const struct path_state *old, const char *text)
{
    if (!is_recorded(path, NULL))
        return;
    self.sole_folder = -1;
    record_path(path, old);
    size_t offset = first_record_of(old);
    if (offset && !(record_at(offset)->flags & RECORD_COPIED)) {
        struct version_name name = journal_version_name(&record_at(offset)->before);
        if (file_replace(self.folder, name.text, text, strlen(text)) < 0)
            note_loss(path);
        record_at(offset)->flags |= RECORD_COPIED;
        self.journal->kept_bytes += strlen(text) + 1;
    }
    undo_after();
}

static void report_loss(void)
{
    if (self.loss[0])
        say("step %.8s cannot be undone%s: %s", self.id, self.journal ? " in full" : "", self.loss);
    self.loss[0] = '\0';
}

void undo_pause(void)
{
    if (self.journal)
        journal_refresh(self.journal, self.folder, true);
    report_loss();
}

static void close_journal(void)
{
    cleanup_withdraw(CLEANUP_UNDO);
    munmap(self.journal, self.capacity);
    self.journal = NULL;
    fd_close(&self.fd);
    fd_close(&self.folder);
    table_free(&self.by_path);
    table_free(&self.by_inode);
    buffer_free(&self.pending);
}

void undo_hand_over(void)
{
    if (self.journal)
        close_journal();
    self.id[STEP_ID_LENGTH] = '+';
}

void undo_end(void)
{
    report_loss();
    self.is_on = false;
    if (!self.journal)
        return;
    bool has_changed = journal_seal(self.journal, self.folder);
    uint64_t length = self.journal->length, bytes = length + self.journal->kept_bytes;
    if (!has_changed)
        tree_remove(AT_FDCWD, path_join(undo_store_path(self.workspace), self.id));
    else if (ftruncate(self.fd, (off_t)length) < 0)
        bytes += self.capacity - length;
    flock(self.fd, LOCK_UN);
    close_journal();
    if (has_changed)
        undo_store_grew(bytes);
}
