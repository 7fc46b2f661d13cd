/*
 * Changes to folders that make ordinary files guarded ones: a rename, and the last name that a
 * repository needs. Each file that may not be live in its new role is taken off the host, and
 * treated as if the step had just written it. So `git mv` of a folder works, whatever is in it.
 */
#include "broker/guarded/state.h"

#include "util/path.h"
#include "util/remedy.h"
#include "util/say.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

enum {
    MOST_REFUSALS_SAID = 10,
};

static int refuse(struct guarded_writes *self, const char *host_path, const char *reason)
{
    if (self->refusals++ < MOST_REFUSALS_SAID)
        say("refused the folder %s: %s (%s)", path_under(host_path, self->workspace) ?: host_path,
            reason,
            remedy_profile() ? "ask the user to make it"
                             : "make it outside the sandbox, or add --unguard");
    return EACCES;
}

int folder_judge(struct guarded_writes *self, const char *host_path, mode_t mode)
{
    const struct proposed_change change = {host_path, S_IFDIR | (mode & 0777), .content = -1};

    clock_gettime(CLOCK_REALTIME_COARSE, &self->judged_at);
    struct judgement judgement = classifier_judge(self->classifier, &host_view, &change);
    if (judgement.verdict == CHANGE_HELD)
        return refuse(self, host_path, judgement.reason);
    text_replace(&self->new_repository, judgement.new_repository);
    return 0;
}

/* A walk that lists the files to take, by their paths beneath the folder `from`. */
struct search {
    struct guarded_writes *self;
    const char *from, *to;
    const struct tree_view *moved;
    struct timespec since;
    struct buffer *found;
    int problem;
};

static enum walk_choice visit_moving(void *context, const char *path, const struct stat *status)
{
    struct search *search = context;
    struct classifier *classifier = search->self->classifier;
    const char *new_path = path_join(search->to, path_under(path, search->from));
    mode_t type = status->st_mode & S_IFMT;
    enum sensitivity old = classifier_sensitivity(classifier, &host_view, path, type);

    search->problem = EBUSY;
    if (old == SENSITIVITY_PROTECTED)
        return WALK_STOP;
    search->problem = 0;
    if (old != SENSITIVITY_ORDINARY && type != S_IFDIR)
        host_trust(search->self, path);
    if (type == S_IFDIR || private_find(search->self, path))
        return WALK_ON;
    if (classifier_sensitivity(classifier, search->moved, new_path, type) == SENSITIVITY_ORDINARY)
        return WALK_ON;
    /* In this order: what has no writer now gets none before the rename. */
    if ((!classifier_has_guard(classifier, path) &&
         name_has_writers(search->self->spec, AT_FDCWD, path)) ||
        classifier_judge_path(classifier, search->moved, new_path).verdict == CHANGE_HELD)
        buffer_add_field(search->found, path_under(path, search->from));
    return WALK_ON;
}

static int find_moving(struct guarded_writes *self, const char *from, const char *to,
                       struct buffer *found)
{
    struct search search = {self, from, to, tree_view_moved(&host_view, from, to), .found = found};

    if (tree_view_walk(&host_view, from, visit_moving, &search) && !found->full)
        return 0;
    return search.problem ?: refuse(self, to, "sbx cannot check all that is in it");
}

static void add_moving(struct guarded_writes *self, struct private_file *file)
{
    buffer_add(&self->moving, &file, sizeof(struct private_file *));
}

static void add_private_files_beneath(struct guarded_writes *self, const char *folder)
{
    struct private_file *file;

    for (size_t state = 0; state < PRIVATE_STATES; state++)
        TAILQ_FOREACH (file, &self->files[state], link)
            if (path_under(file->host_path, folder))
                add_moving(self, file);
}

/* Neither side may bring anything that has to be taken: callers can do without an exchange. */
static int check_exchange(struct guarded_writes *self, const struct write *write)
{
    const struct write_target *sides[] = {&write->source, &write->target};
    BUFFER(found, MOST_LIST_BYTES);

    for (size_t i = 0; i < COUNT(sides); i++) {
        if (!S_ISDIR(sides[i]->before.st_mode))
            continue;
        int problem = find_moving(self, sides[i]->host_path, sides[!i]->host_path, &found);
        if (problem)
            return problem;
        add_private_files_beneath(self, sides[i]->host_path);
    }
    bool is_plain = !found.length && !self->moving.length;
    buffer_free(&self->moving);
    return is_plain ? 0 : EINVAL;
}

static int take_all(struct guarded_writes *self, const struct write_target *folder,
                    const struct buffer *found)
{
    struct private_file **files = (void *)self->moving.data;

    for (size_t i = 0; i < self->moving.length / sizeof(struct private_file *); i++) {
        host_remember(self, files[i]->host_path);
        if (host_remove(self, files[i]->host_path) < 0)
            return errno;
        files[i]->is_mounted = false;
    }
    buffer_each_field (rest, found) {
        const char *path = path_join(folder->path, rest);
        /* The host's file beneath a mask is not the step's to read. */
        if (is_fixed_path(self, path))
            return EBUSY;
        struct private_file *file =
            host_make_private(self, path_join(folder->host_path, rest), path);
        if (!file)
            return errno;
        add_moving(self, file);
    }
    return 0;
}

void folder_submit_moved(struct guarded_writes *self, const struct write_target *from,
                         const struct write_target *to)
{
    __attribute__((cleanup(buffer_free))) struct buffer moving = self->moving;
    struct private_file **files = (void *)moving.data;
    size_t count = moving.length / sizeof(struct private_file *);

    self->moving = (struct buffer){.limit = moving.limit};
    for (size_t i = 0; i < count; i++) {
        ARENA_SCOPE;
        const char *rest = path_under(files[i]->host_path, from->host_path);
        private_move(self, files[i], path_join(to->host_path, rest), path_join(to->path, rest));
        private_submit(self, files[i]);
    }
}

int folder_rename_before(struct guarded_writes *self, const struct write *write)
{
    const struct write_target *from = &write->source, *to = &write->target;
    BUFFER(found, MOST_LIST_BYTES);

    if (write->flags & RENAME_EXCHANGE)
        return check_exchange(self, write);
    /* The kernel refuses these, or has nothing to do. */
    if (path_under(to->host_path, from->host_path) ||
        (to->before.st_mode && write->flags & RENAME_NOREPLACE))
        return 0;
    int problem = find_moving(self, from->host_path, to->host_path, &found);
    if (!problem)
        problem = folder_judge(self, to->host_path, from->before.st_mode);
    if (problem)
        return problem;
    add_private_files_beneath(self, from->host_path);
    problem = take_all(self, from, &found);
    if (problem)
        folder_submit_moved(self, from, from);
    return problem;
}

/* The classifier has passed these files, but a step that had one open could change it since. */
static enum walk_choice visit_neighbour(void *context, const char *path, const struct stat *status)
{
    struct search *search = context;
    struct classifier *classifier = search->self->classifier;

    if (S_ISDIR(status->st_mode))
        return path_is_dependency_folder(path_name(path)) ? WALK_SKIP : WALK_ON;
    if (!S_ISREG(status->st_mode) || private_find(search->self, path))
        return WALK_ON;
    if (classifier_has_guard(classifier, path) ||
        classifier_sensitivity(classifier, &host_view, path, S_IFREG) == SENSITIVITY_ORDINARY)
        return WALK_ON;
    bool is_suspect = name_has_writers(search->self->spec, AT_FDCWD, path);
    if (!is_suspect && !time_is_before(host_status(path).st_ctim, search->since))
        is_suspect = classifier_judge_path(classifier, &host_view, path).verdict == CHANGE_HELD;
    if (is_suspect)
        buffer_add_field(search->found, path_under(path, search->from));
    return WALK_ON;
}

void folder_became_repository(struct guarded_writes *self, const char *folder,
                              const char *within_host_path, const char *within_path,
                              struct timespec since)
{
    size_t below = strlen(within_host_path) - strlen(folder);
    const char *inside = arena_slice(within_path, strlen(within_path) - below);
    BUFFER(found, MOST_LIST_BYTES);
    struct search search = {self, folder, .since = since, .found = &found};

    tree_view_walk(&host_view, folder, visit_neighbour, &search);
    buffer_each_field (rest, &found) {
        const char *path = path_join(inside, rest);
        if (is_fixed_path(self, path))
            continue;
        struct private_file *file = host_make_private(self, path_join(folder, rest), path);
        if (file)
            private_submit(self, file);
    }
}
