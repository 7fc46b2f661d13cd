/*
 * Git's own working files, such as a submodule's packs, are too many and too large to be private
 * first. The few among them that would mislead git do no harm until the user runs it. So they are
 * written live, and judged soon after their last writer has gone.
 */
#include "broker/guarded/state.h"

#include <string.h>

void watched_add(struct guarded_writes *self, const struct write_target *target)
{
    if (self->watched.length > self->watched.limit / 2)
        watched_check(self, true);
    placeholders_note(self, target->host_path, target->path, "");
    buffer_add(&self->watched, target->host_path, strlen(target->host_path) + 1);
    buffer_add(&self->watched, target->path, strlen(target->path) + 1);
}

static void check(struct guarded_writes *self, const char *host_path, const char *path)
{
    if (private_find(self, host_path) || !host_status(host_path).st_mode)
        return;
    if (classifier_judge_path(self->classifier, &host_view, host_path).verdict != CHANGE_HELD)
        return;
    struct private_file *file = host_take(self, host_path, path);
    if (file)
        private_offer(self, file);
    else
        host_hold_if_untrusted(self, host_path);
}

void watched_check(struct guarded_writes *self, bool checks_all)
{
    __attribute__((cleanup(buffer_free))) struct buffer list = self->watched;

    self->watched = (struct buffer){.limit = list.limit};
    for (size_t at = 0, length; at < list.length; at += length) {
        const char *host_path = list.data + at, *path = host_path + strlen(host_path) + 1;
        void *mark = arena_mark();
        length = strlen(host_path) + strlen(path) + 2;
        if (!checks_all && host_file_has_writers(self, host_path))
            buffer_add(&self->watched, host_path, length);
        else
            check(self, host_path, path);
        arena_rewind(mark);
    }
}
