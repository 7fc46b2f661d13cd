/*
 * The relay between the caller's terminal and the step's pseudo-terminal. A step never gets the
 * caller's own, into which it could type commands (TIOCSTI). The relay leaves the caller's modes as
 * they are until the step changes its own, and takes a line only when the step waits for one, so
 * that what is typed ahead stays for the caller's shell. docs/programs.md has the consequences.
 */
#pragma once

#include "supervisor/terminal/console.h"
#include "supervisor/terminal/screen.h"
#include "util/buffer.h"
#include "util/loop.h"
#include "util/process_list.h"

struct terminal {
    struct console console;
    /* The step needs the terminal, and sbx is a background job: SIGTTIN or SIGTTOU. */
    void (*must_stop)(struct terminal *terminal, int signal);

    struct loop *loop; /* NULL until it starts, and once it has hung up */
    struct step_view step;
    pid_t command; /* as the step numbers it; 0 until the supervisor knows */
    struct watch outer, master, slave;
    struct timer tick;
    uint64_t pause_ms;
    struct termios first_modes, modes; /* the step's */
    struct buffer output, keys, echo;
    pid_t group; /* in its foreground */
    bool foreground;
    bool unclaimed;       /* there is input that the step has not asked for */
    int unclaimed_bytes;  /* at the last check */
    bool has_job_control; /* a shell in the step moves the foreground */
    uint64_t suspend_key_ms;
    uint64_t drew_ms;      /* when the step last drew; 0 unless sbx's lines wait for that */
    struct screen *screen; /* follows the output, or NULL */
    void (*recall)(void *borrower); /* set while it is lent */
    void *borrower;
};

/* The calls below do nothing unless this one was made. It takes the ends. */
void terminal_start(struct terminal *self, struct loop *loop, const struct termios *modes,
                    const int ends[PTY_ENDS], struct step_view step);
/* After a resize, or when sbx is continued. */
void terminal_refresh(struct terminal *self);
/* Passes on the output that fits, and restores the modes: before sbx stops, and at the end. */
void terminal_let_go(struct terminal *self);
/*
 * Makes the caller's terminal raw, and relays nothing either way until terminal_take_back(), which
 * `recall` must call. Returns false if it is not this job's to read.
 */
bool terminal_lend(struct terminal *self, void (*recall)(void *borrower), void *borrower);
void terminal_take_back(struct terminal *self);
/* Whether the step has just been sent Ctrl-Z as a plain key, as an editor is. */
bool terminal_saw_suspend_key(const struct terminal *self);
/* Waits to pass on the last output. Returns false early if `interrupt` can be read. */
bool terminal_drain(struct terminal *self, int interrupt, int patience_ms);
void terminal_close(struct terminal *self);
/* In a child: closes its copies of the descriptors, and changes nothing. */
void terminal_abandon(struct terminal *self);
