#include "supervisor/terminal/terminal.h"

#include "supervisor/limits/output.h"
#include "supervisor/limits/tail.h"
#include "supervisor/terminal/readers.h"
#include "util/fd.h"
#include "util/front.h"
#include "util/say.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    CHUNK = 4096,      /* a terminal's longest line, and its largest read */
    BATCH = 4 * CHUNK, /* of output, before any other event is served */
    MOST_BATCHES = 16, /* more than a PTY holds */
    SHORTEST_PAUSE_MS = 2,
    LONGEST_PAUSE_MS = 64,
    SUSPEND_KEY_MS = 2000,
    REDRAW_MS = 500, /* for a program to take the screen again, or to finish leaving it */
};

/*
 * While the caller's terminal is not raw, both terminals would edit, echo and end lines. The
 * functions down to drop_returns() undo for one what the other has done.
 */

static void add_echo(struct buffer *echo, unsigned char key, const struct termios *modes)
{
    if (!(modes->c_lflag & ECHO))
        return;
    if (key == '\n')
        buffer_add_string(echo, modes->c_oflag & OPOST && modes->c_oflag & ONLCR ? "\r\n" : "\n");
    else if ((key < ' ' || key == 0x7f) && key != '\t' && modes->c_lflag & ECHOCTL)
        buffer_format(echo, "^%c", key ^ 0x40);
    else
        buffer_add(echo, &key, 1);
}

static bool is_special(unsigned char key, const struct termios *modes)
{
    static const int special[] = {VINTR, VQUIT,   VSUSP,    VERASE, VKILL, VEOF,
                                  VSTOP, VWERASE, VREPRINT, VLNEXT, VSTART};

    for (size_t i = 0; i < COUNT(special); i++)
        if (key && key == modes->c_cc[special[i]])
            return true;
    return key == '\r';
}

/*
 * Appends to `keys` what makes a terminal in `modes` deliver this finished line, and to `echo` what
 * it will then print. A line without a newline was ended by Ctrl-D.
 */
static void retype(const char *line, size_t length, const struct termios *modes,
                   struct buffer *keys, struct buffer *echo)
{
    bool quotes = modes->c_lflag & ICANON && modes->c_lflag & IEXTEN && modes->c_cc[VLNEXT];

    for (size_t i = 0; i < length; i++) {
        if (quotes && is_special(line[i], modes)) {
            buffer_add(keys, &modes->c_cc[VLNEXT], 1);
            if (modes->c_lflag & ECHO && modes->c_lflag & ECHOCTL)
                buffer_add_string(echo, "^\b");
        }
        buffer_add(keys, &line[i], 1);
        add_echo(echo, line[i], modes);
    }
    if (!length || (line[length - 1] != '\n' && modes->c_lflag & ICANON))
        buffer_add(keys, &modes->c_cc[VEOF], 1);
}

static void cut(struct buffer *buffer, char *at, size_t length)
{
    buffer->length -= length;
    memmove(at, at + length, buffer->length + 1 - (size_t)(at - buffer->data));
}

/* Leaves in `echo` only what is still to come. */
static void drop_echo(struct buffer *output, struct buffer *echo)
{
    size_t length = MIN(echo->length, output->length);

    if (!length)
        return;
    char *found = memmem(output->data, output->length, echo->data, length);
    if (found)
        cut(output, found, length);
    /* A wrong guess shows the line twice, which is better than cutting later output. */
    buffer_consume(echo, found ? length : echo->length);
}

/* Those before a newline. */
static void drop_returns(struct buffer *output)
{
    size_t kept = 0;

    for (size_t i = 0; i < output->length; i++)
        if (output->data[i] != '\r' || output->data[i + 1] != '\n')
            output->data[kept++] = output->data[i];
    if (kept < output->length)
        cut(output, output->data + kept, output->length - kept);
}

/* Closing the master hangs up the step's side. SIGHUP is for the caller's shell to send. */
static void hang_up(struct terminal *self)
{
    if (!self->loop)
        return;
    loop_cancel(&self->tick);
    loop_watch(self->loop, &self->outer, 0);
    loop_close_watch(self->loop, &self->slave);
    loop_close_watch(self->loop, &self->master);
    buffer_free(&self->output);
    buffer_free(&self->keys);
    buffer_free(&self->echo);
    self->loop = NULL;
}

static void collect_output(struct terminal *self)
{
    char packet[1 + CHUNK];

    /* One read more if the batch would end between a return and its newline. */
    while (self->output.length < BATCH || (self->output.length < BATCH + CHUNK &&
                                           self->output.data[self->output.length - 1] == '\r')) {
        ssize_t got =
            read(self->master.fd, packet, self->output.length < BATCH ? sizeof packet : 2);
        if (got <= 0)
            break;
        tail_add(TAIL_TERMINAL, packet + 1, (size_t)got - 1);
        buffer_add(&self->output, packet + 1, output_admit((size_t)got - 1));
        if (output_is_over())
            break;
        /* A password prompt discards what was typed ahead, and that is still outside. */
        if (packet[0] & TIOCPKT_FLUSHREAD && !self->console.is_raw && self->console.readable &&
            console_in_foreground(&self->console))
            tcflush(self->console.fd, TCIFLUSH);
    }
    drop_echo(&self->output, &self->echo);
}

static void fit_output(struct terminal *self)
{
    struct termios outer;

    if (self->output.length && !self->console.is_raw && tcgetattr(self->console.fd, &outer) == 0 &&
        outer.c_oflag & OPOST && outer.c_oflag & ONLCR)
        drop_returns(&self->output);
}

static void send_some(int fd, struct buffer *bytes, struct screen *screen)
{
    if (!bytes->length || !fd_is_ready(fd, POLLOUT, 0))
        return;
    ssize_t sent = write(fd, bytes->data, bytes->length);
    if (sent > 0 && screen)
        screen_follow(screen, bytes->data, (size_t)sent);
    if (sent >= 0 || errno != EAGAIN)
        buffer_consume(bytes, sent < 0 ? bytes->length : (size_t)sent);
}

static bool has_finished_lines(const struct terminal *self)
{
    struct termios outer;

    return tcgetattr(self->console.fd, &outer) == 0 && outer.c_lflag & ICANON;
}

/* By the byte: lines that were typed while a shell's prompt was up come out of one read. */
static bool take_line(struct terminal *self)
{
    char line[CHUNK];
    size_t length = 0;
    ssize_t got;
    int waiting = 0;

    ioctl(self->console.fd, FIONREAD, &waiting);
    while ((got = read(self->console.fd, line + length, 1)) > 0)
        if (line[length++] == '\n' || length >= (size_t)waiting || length == sizeof line)
            break;
    if (length)
        retype(line, length, &self->modes, &self->keys, &self->echo);
    if (got == 0)
        retype(line, 0, &self->modes, &self->keys, &self->echo);
    return length || got == 0;
}

static bool take_keys(struct terminal *self)
{
    char typed[CHUNK];
    ssize_t got = read(self->console.fd, typed, sizeof typed);

    if (got <= 0)
        return false;
    buffer_add(&self->keys, typed, (size_t)got);
    if (memchr(typed, self->first_modes.c_cc[VSUSP], (size_t)got))
        self->suspend_key_ms = clock_ms();
    return true;
}

/* Returns whether there was any. */
static bool take_input(struct terminal *self)
{
    bool took = fd_is_ready(self->console.fd, POLLIN, 0) &&
                (has_finished_lines(self) ? take_line(self) : take_keys(self));

    send_some(self->master.fd, &self->keys, NULL);
    return took;
}

static void take_all_lines(struct terminal *self)
{
    for (int i = 0; i < CHUNK && self->keys.length < CHUNK; i++)
        if (!has_finished_lines(self) || !take_input(self))
            return;
}

static bool wants_raw(const struct terminal *self)
{
    return self->console.readable &&
           (self->has_job_control || !modes_equal(&self->modes, &self->first_modes));
}

static void copy_size(const struct terminal *self)
{
    struct winsize size;

    if (ioctl(self->console.fd, TIOCGWINSZ, &size) == 0)
        ioctl(self->master.fd, TIOCSWINSZ, &size);
}

/* The master numbers the foreground group as the host does, the executor's stat as the step does.
 */
static bool foreground_has_moved(const struct terminal *self)
{
    char executor[16], status[2048], *at;

    snprintf(executor, sizeof executor, "%d", self->step.executor);
    if (proc_read(self->step.proc, executor, "stat", status, sizeof status) < 0 ||
        !(at = strrchr(status, ')')))
        return false;
    for (int field = 2; at && field < 8; field++)
        at = strchr(at + 1, ' ');
    return at && strtol(at, NULL, 10) > self->command;
}

static void follow_modes(struct terminal *self)
{
    bool was_foreground = self->foreground;
    pid_t group = self->command ? tcgetpgrp(self->master.fd) : 0;

    tcgetattr(self->master.fd, &self->modes);
    if (!self->has_job_control && group != self->group)
        self->has_job_control =
            foreground_has_moved(self) && self->console.on_stream[0] && self->console.on_stream[1];
    self->group = group;
    self->foreground = console_in_foreground(&self->console);
    if (self->foreground && !was_foreground)
        copy_size(self);
    if (!self->foreground || !wants_raw(self)) {
        console_restore(&self->console);
        return;
    }
    /* Going raw would turn a waiting Ctrl-D into a NUL. */
    if (!self->console.is_raw)
        take_all_lines(self);
    /* Ctrl-C is for the caller's script too, unless a shell in the step has jobs of its own. */
    console_make_raw(&self->console, self->has_job_control ? NULL : &self->modes);
}

/*
 * A program that takes every key, Ctrl-C too, draws its own screen, which a line of sbx's would
 * spoil. The line editors of shells leave Ctrl-C to the terminal.
 */
static bool step_draws(const struct terminal *self)
{
    return self->console.is_raw && self->console.on_stream[STDERR_FILENO] &&
           !(self->modes.c_lflag & (ICANON | ISIG));
}

static void release_lines(struct terminal *self)
{
    if (self->drew_ms)
        say_defer(false);
    self->drew_ms = 0;
}

static void time_lines(struct terminal *self, bool drew)
{
    if (drew || step_draws(self)) {
        self->drew_ms = clock_ms();
        say_defer(true);
    } else if (self->drew_ms && clock_ms() - self->drew_ms >= REDRAW_MS) {
        release_lines(self);
    }
}

/* A program that only glances at its input cannot be seen to wait. A bare Enter gets through. */
static bool user_insists(struct terminal *self)
{
    int before = self->unclaimed_bytes;

    if (!self->console.on_stream[0] || !self->console.on_stream[1] || !has_finished_lines(self) ||
        ioctl(self->console.fd, FIONREAD, &self->unclaimed_bytes) < 0)
        return false;
    return self->unclaimed_bytes == before + 1;
}

/* The poll also makes the kernel deliver the last line, whose reader would still look blocked. */
static bool step_waits(const struct terminal *self)
{
    return !fd_is_ready(self->slave.fd, POLLIN, 0) &&
           (readers_blocked(self->slave.fd) || readers_polling(&self->step, self->master.fd));
}

static void offer_input(struct terminal *self)
{
    self->unclaimed = false;
    if (!self->foreground || !self->console.readable || self->keys.length)
        return;
    if (!fd_is_ready(self->console.fd, POLLIN, 0)) {
        self->unclaimed_bytes = 0;
        return;
    }
    /* Also after a line is taken: the next waits for a tick, by when the reader has left. */
    self->unclaimed = !self->console.is_raw;
    if (self->console.is_raw || step_waits(self))
        take_input(self);
    else if (user_insists(self))
        take_all_lines(self);
    else
        return;
    self->unclaimed_bytes = 0;
    self->pause_ms = SHORTEST_PAUSE_MS;
    loop_after(self->loop, &self->tick, self->pause_ms);
}

static void choose_events(struct terminal *self)
{
    bool listens =
        self->foreground && self->console.readable && !self->unclaimed && !self->keys.length;
    uint32_t to_outer = self->output.length ? EPOLLOUT : 0;
    uint32_t to_step = self->keys.length ? EPOLLOUT : 0;
    /* Nothing announces `fg`, a reader, that another sbx has let go, or that a line began a job. */
    bool must_poll = !self->foreground || self->unclaimed ||
                     (wants_raw(self) && !self->console.is_raw) ||
                     (self->drew_ms && !step_draws(self)) ||
                     (self->pause_ms < LONGEST_PAUSE_MS && !self->has_job_control);

    loop_watch(self->loop, &self->outer, EPOLLHUP | to_outer | (listens ? EPOLLIN : 0));
    loop_watch(self->loop, &self->master, to_step | (to_outer ? 0 : EPOLLIN));
    if (must_poll && !self->tick.later)
        loop_after(self->loop, &self->tick, self->pause_ms);
}

/* Output is read first and shown last, so that the modes are in place when a prompt appears. */
static void relay(struct terminal *self, bool checks_input)
{
    bool fresh = !self->output.length, drew = step_draws(self);

    if (self->recall)
        return;
    if (fresh)
        collect_output(self);
    follow_modes(self);
    time_lines(self, drew);
    if (fresh)
        fit_output(self);
    send_some(self->console.fd, &self->output, self->screen);
    send_some(self->master.fd, &self->keys, NULL);
    if (checks_input || (self->unclaimed && self->console.is_raw))
        offer_input(self);
    choose_events(self);
}

static void outer_ready(struct watch *watch, uint32_t events)
{
    struct terminal *self = OWNER_OF(watch, struct terminal, outer);

    if (events & (EPOLLHUP | EPOLLERR))
        hang_up(self);
    else
        relay(self, events & EPOLLIN);
}

static void master_ready(struct watch *watch, uint32_t events)
{
    (void)events;
    relay(OWNER_OF(watch, struct terminal, master), false);
}

static void slave_ready(struct watch *watch, uint32_t events)
{
    (void)events;
    relay(OWNER_OF(watch, struct terminal, slave), false);
}

/* Part of a job must not stop alone: its shell would see it running, and `fg` would not wake it. */
static bool is_whole_job(const struct terminal *self)
{
    return getpgrp() == front_pid() && self->console.on_stream[STDOUT_FILENO];
}

static void ticked(struct timer *timer)
{
    struct terminal *self = OWNER_OF(timer, struct terminal, tick);

    if (self->pause_ms < LONGEST_PAUSE_MS)
        self->pause_ms *= 2;
    relay(self, true);
    if (self->foreground || !is_whole_job(self))
        return;
    if (wants_raw(self))
        self->must_stop(self, SIGTTOU);
    else if (readers_blocked(self->slave.fd))
        self->must_stop(self, SIGTTIN);
}

void terminal_start(struct terminal *self, struct loop *loop, const struct termios *modes,
                    const int ends[PTY_ENDS], struct step_view step)
{
    self->loop = loop;
    self->step = step;
    self->first_modes = *modes;
    self->output.limit = self->keys.limit = self->echo.limit = (size_t)4 * BATCH;
    self->pause_ms = SHORTEST_PAUSE_MS;
    self->tick.expired = ticked;
    self->outer = (struct watch){.fd = self->console.fd, .ready = outer_ready};
    self->master = (struct watch){.fd = ends[PTY_MASTER], .ready = master_ready};
    self->slave = (struct watch){.fd = ends[PTY_SLAVE], .ready = slave_ready};
    /* A change of modes wakes a terminal's writers, and so shows as an edge. */
    loop_watch(loop, &self->slave, EPOLLOUT | EPOLLET);
    relay(self, false);
}

void terminal_refresh(struct terminal *self)
{
    if (!self->loop)
        return;
    copy_size(self);
    relay(self, true);
}

/* Returns whether output is left that the caller's terminal had no room for. */
static bool flush(struct terminal *self)
{
    for (int i = 0; i < MOST_BATCHES; i++) {
        if (!self->output.length) {
            collect_output(self);
            fit_output(self);
        }
        if (!self->output.length)
            return false;
        send_some(self->console.fd, &self->output, self->screen);
    }
    return true;
}

void terminal_let_go(struct terminal *self)
{
    if (!self->loop)
        return;
    if (self->recall)
        self->recall(self->borrower);
    flush(self);
    console_restore(&self->console);
    release_lines(self);
}

bool terminal_lend(struct terminal *self, void (*recall)(void *borrower), void *borrower)
{
    if (!self->loop || !self->console.readable || !console_in_foreground(&self->console) ||
        !fd_is_ready(self->console.fd, POLLOUT, 0) || !console_make_raw(&self->console, NULL))
        return false;
    self->recall = recall;
    self->borrower = borrower;
    loop_cancel(&self->tick);
    loop_watch(self->loop, &self->outer, 0);
    loop_watch(self->loop, &self->master, 0);
    return true;
}

void terminal_take_back(struct terminal *self)
{
    self->recall = NULL;
    relay(self, false);
}

bool terminal_saw_suspend_key(const struct terminal *self)
{
    return self->suspend_key_ms && clock_ms() - self->suspend_key_ms < SUSPEND_KEY_MS;
}

bool terminal_drain(struct terminal *self, int interrupt, int patience_ms)
{
    struct pollfd events[] = {{self->console.fd, POLLOUT, 0}, {interrupt, POLLIN, 0}};

    while (self->loop && flush(self) && poll(events, COUNT(events), patience_ms) > 0)
        if (events[1].revents)
            return false;
    return true;
}

void terminal_close(struct terminal *self)
{
    hang_up(self);
    console_close(&self->console);
}

void terminal_abandon(struct terminal *self)
{
    hang_up(self);
    fd_close(&self->console.fd);
    say_set_raw(false);
}
