#include "net/proxy/pipes.h"

#include "util/arena.h"
#include "util/fd.h"

#include <unistd.h>

enum {
    SMALLEST_USEFUL = 65536,
};

static struct pipe pipes[4];
static bool over_quota;

static void close_pipe(struct pipe *pipe)
{
    fd_close(&pipe->out);
    fd_close(&pipe->in);
    pipe->is_open = false;
}

static bool open_pipe(struct pipe *pipe)
{
    int ends[2];

    if (over_quota || pipe2(ends, O_NONBLOCK | O_CLOEXEC) < 0)
        return false;
    *pipe = (struct pipe){.out = ends[0], .in = ends[1], .is_open = true};
    if (fcntl(pipe->in, F_SETPIPE_SZ, PIPE_SIZE) < 0 &&
        fcntl(pipe->in, F_GETPIPE_SZ) < SMALLEST_USEFUL) {
        over_quota = true;
        close_pipe(pipe);
    }
    return pipe->is_open;
}

struct pipe *pipe_borrow(void)
{
    for (struct pipe *pipe = pipes; pipe < pipes + COUNT(pipes); pipe++) {
        if (pipe->is_lent)
            continue;
        pipe->is_lent = pipe->is_open || open_pipe(pipe);
        return pipe->is_lent ? pipe : NULL;
    }
    return NULL;
}

void pipe_return(struct pipe *pipe, bool is_empty)
{
    pipe->is_lent = false;
    if (!is_empty)
        close_pipe(pipe);
}
