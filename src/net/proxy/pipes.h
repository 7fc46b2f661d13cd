/*
 * The few pipes that all tunnels share for splice(). Pipes count against a quota of the user's, and
 * past it every other program of theirs gets tiny ones.
 */
#pragma once

#include <stdbool.h>

enum {
    PIPE_SIZE = 1 << 20,
};

struct pipe {
    int out, in;
    bool is_open, is_lent;
};

/* An empty pipe, or NULL if none is to be had. */
struct pipe *pipe_borrow(void);
void pipe_return(struct pipe *pipe, bool is_empty);
