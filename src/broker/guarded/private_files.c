/* The table of a step's private files: a tree by path, and a queue for each state. */
#include "broker/guarded/state.h"

#include "util/digest.h"
#include "util/fd.h"
#include "util/say.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* As in the arena: without memory the process ends, and the step with it. */
static void *needed(void *memory)
{
    if (memory)
        return memory;
    say_error("out of memory");
    say_flush();
    _exit(EXIT_ERROR);
}

char *text_replace(char **text, const char *new_text)
{
    char *copy = new_text ? needed(strdup(new_text)) : NULL;

    free(*text);
    return *text = copy;
}

static int compare_paths(const void *one, const void *other)
{
    return strcmp(*(char *const *)one, *(char *const *)other);
}

struct private_file *private_find(const struct guarded_writes *self, const char *host_path)
{
    struct private_file **found = tfind(&host_path, &self->by_path, compare_paths);

    return found ? *found : NULL;
}

void private_move(struct guarded_writes *self, struct private_file *file, const char *host_path,
                  const char *path)
{
    if (file->host_path)
        tdelete(file, &self->by_path, compare_paths);
    text_replace(&file->host_path, host_path);
    text_replace(&file->path, path);
    file->covered = host_status(file->host_path);
    needed(tsearch(file, &self->by_path, compare_paths));
}

struct private_file *private_new(struct guarded_writes *self, const char *host_path,
                                 const char *path, const struct original *original)
{
    struct private_file made = {.name = "guarded-", .renamed = -1};
    size_t prefix = strlen(made.name);

    random_hex(made.name + prefix, sizeof made.name - prefix);
    if (original && original_copy(self->spec, original, self->copies, made.name) < 0)
        return NULL;
    struct private_file *file = needed(malloc(sizeof *file));
    *file = made;
    TAILQ_INSERT_TAIL(&self->files[PRIVATE_NEW], file, link);
    private_move(self, file, host_path, path);
    return file;
}

struct private_file *private_take_over(struct guarded_writes *self, const struct write_target *old)
{
    ORIGINAL(original);

    if (original_open(self->spec, &original, old->folder, old->name) < 0)
        return NULL;
    bool has_writers = file_has_writers(original.content.fd);
    struct private_file *file = private_new(self, old->host_path, old->path, &original);
    if (file && has_writers)
        file->renamed = fd_take(&original.content.fd);
    return file;
}

void private_set_state(struct guarded_writes *self, struct private_file *file,
                       enum private_state state)
{
    TAILQ_REMOVE(&self->files[file->state], file, link);
    file->state = state;
    TAILQ_INSERT_TAIL(&self->files[state], file, link);
}

void private_free(struct guarded_writes *self, struct private_file *file)
{
    int problem = errno;

    private_unmount(self, file);
    unlinkat(self->copies, file->name, 0);
    tdelete(file, &self->by_path, compare_paths);
    TAILQ_REMOVE(&self->files[file->state], file, link);
    fd_close(&file->renamed);
    free(file->host_path);
    free(file->path);
    free(file->reason);
    free(file->inert_part);
    free(file);
    errno = problem;
}
