/*
 * An open of a FIFO for reading waits for a writer, and the broker must not. So it opens the FIFO
 * at once, which lets a writer's open succeed, and answers when one has come. The kernel reports no
 * writer that has yet to write, so a timer looks for it.
 */
#include "broker/paths/paths.h"
#include "util/fd.h"

#include <errno.h>
#include <unistd.h>

enum {
    FIRST_LOOK_MS = 1,
    LONGEST_LOOK_MS = 16,
};

struct reader {
    struct call call;
    int fifo;
};

static bool has_had_writer(int fifo)
{
    int ends[2];

    if (fd_is_ready(fifo, POLLIN, 0))
        return true;
    if (pipe2(ends, O_CLOEXEC) < 0)
        return false;
    /* It takes nothing out, and gives 0 only if there is neither a byte nor a writer. */
    const bool has_writer = tee(fifo, ends[1], 1, SPLICE_F_NONBLOCK) != 0;
    close(ends[0]);
    close(ends[1]);
    return has_writer;
}

/* Returns whether the reader is done with, and then has closed its FIFO. */
static bool settle(struct reader *reader)
{
    const struct call *call = &reader->call;

    if (has_had_writer(reader->fifo)) {
        call_return_descriptor(call, reader->fifo, call->flags & O_CLOEXEC);
        return true;
    }
    if (call_is_waiting(call) && !thread_has_signal(call->thread))
        return false;
    fd_close(&reader->fifo);
    call_finish(call, CALL_INTERRUPTED);
    return true;
}

static void look(struct timer *timer)
{
    struct translator *self = OWNER_OF(timer, struct translator, readers_timer);
    struct reader *readers = (void *)self->readers.data;
    size_t kept = 0;

    array_each (reader, readers, self->readers.length / sizeof *readers)
        if (!settle(reader))
            readers[kept++] = *reader;
    self->readers.length = kept * sizeof *readers;
    if (self->readers_ms < LONGEST_LOOK_MS)
        self->readers_ms *= 2;
    if (kept)
        loop_after(self->listener->loop, timer, self->readers_ms);
}

void fifo_await_writer(const struct call *call, int fifo)
{
    struct translator *self = call->listener->translator;
    struct reader reader = {*call, fifo};

    if (settle(&reader))
        return;
    if (self->readers.length / sizeof reader >= MOST_KEPT_DESCRIPTORS) {
        close(fifo);
        call_finish(call, ENFILE);
        return;
    }
    buffer_add(&self->readers, &reader, sizeof reader);
    self->readers_timer.expired = look;
    loop_after(self->listener->loop, &self->readers_timer, self->readers_ms = FIRST_LOOK_MS);
}

void fifos_close(struct translator *self)
{
    struct reader *readers = (void *)self->readers.data;

    array_each (reader, readers, self->readers.length / sizeof *readers)
        fd_close(&reader->fifo);
    buffer_free(&self->readers);
    loop_cancel(&self->readers_timer);
}
