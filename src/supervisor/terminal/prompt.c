#include "supervisor/terminal/prompt.h"

#include "util/digest.h"
#include "util/escape.h"
#include "util/say.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    PAGE_MAX = 8192,
    WRITE_MS = 500,
    REDRAW_MS = 100,
    MOST_MISSES = 3,
    COMMAND_SHOWN = 60,
};

/* Limits must still fire, so a terminal that takes nothing is not waited for long. */
static bool put(const struct prompt *self, const char *bytes, size_t length)
{
    struct pollfd console = {self->terminal->console.fd, POLLOUT, 0};
    uint64_t due_ms = clock_ms() + WRITE_MS;

    while (length && clock_ms() < due_ms && poll(&console, 1, WRITE_MS) > 0) {
        ssize_t sent = write(console.fd, bytes, length);
        if (sent < 0 && errno != EAGAIN)
            break;
        bytes += sent < 0 ? 0 : sent;
        length -= sent < 0 ? 0 : (size_t)sent;
    }
    return !length;
}

static void echo(const struct prompt *self, const char *text)
{
    if (!self->is_frozen)
        put(self, text, strlen(text));
}

static void on_redraw(struct timer *timer)
{
    terminal_refresh(OWNER_OF(timer, struct prompt, redraw)->terminal);
}

/* Programs draw again only for a size that is new, so they get a wrong one for a moment. */
static void ask_for_redraw(struct prompt *self)
{
    struct winsize size;

    if (ioctl(self->terminal->master.fd, TIOCGWINSZ, &size) < 0 || size.ws_col < 2)
        return;
    size.ws_col--;
    ioctl(self->terminal->master.fd, TIOCSWINSZ, &size);
    loop_after(self->terminal->loop, &self->redraw, REDRAW_MS);
}

void prompt_hide(struct prompt *self)
{
    struct terminal *terminal = self->terminal;
    BUFFER(out, PAGE_MAX);

    if (!self->is_shown)
        return;
    self->is_shown = false;
    loop_watch(terminal->loop, &self->keys, 0);
    screen_leave(&self->screen, self->is_frozen, &out);
    if (self->is_frozen)
        tcflow(terminal->console.fd, TCOON);
    put(self, out.data, out.length);
    tcflush(terminal->console.fd, TCIFLUSH);
    if (self->screen.is_alternate)
        ask_for_redraw(self);
    say_pause(false);
    terminal_take_back(terminal);
}

static void withdraw(void *context)
{
    struct prompt *self = context;

    prompt_hide(self);
    self->withdrawn(self);
}

static void answer(struct prompt *self, enum decision decision)
{
    prompt_hide(self);
    self->answered(self, decision);
}

static void take_line(struct prompt *self)
{
    static const char letters[] = "osa";
    static const enum decision rulings[] = {DECISION_ONCE, DECISION_STEP, DECISION_ALWAYS};

    self->line[self->length] = '\0';
    self->length = 0;
    const char *letter = strchr(letters, *self->line);
    if (!*self->line)
        return;
    if (letter && strcmp(self->line + 1, self->code) == 0)
        answer(self, rulings[letter - letters]);
    else if (!strcmp(self->line, "n") || !strcmp(self->line, "no") || ++self->misses == MOST_MISSES)
        answer(self, DECISION_NO);
    else
        echo(self, "\r\nThat is none of the four.\r\n> ");
}

static void take_key(struct prompt *self, char key)
{
    if (key == CTRL('c')) {
        answer(self, DECISION_ENOUGH);
    } else if (key == '\r' || key == '\n') {
        self->state = KEYS_PLAIN;
        take_line(self);
    } else if (key == '\033') {
        self->state = KEYS_AFTER_ESCAPE;
    } else if (self->state == KEYS_AFTER_ESCAPE && (key == '[' || key == 'O')) {
        self->state = KEYS_IN_SEQUENCE;
    } else if (self->state == KEYS_IN_SEQUENCE) {
        /* Arrows, and reports of the mouse and the focus. */
        self->state = key >= '@' ? KEYS_PLAIN : KEYS_IN_SEQUENCE;
    } else if (key == '\177' || key == '\b' || key == CTRL('u')) {
        for (size_t count = key == CTRL('u') ? self->length : !!self->length; count--;
             self->length--)
            echo(self, "\b \b");
    } else if (key > ' ' && key < '\177' && self->length < sizeof self->line - 1) {
        self->state = KEYS_PLAIN;
        self->line[self->length++] = key;
        echo(self, (char[]){key, '\0'});
    }
}

static void on_keys(struct watch *watch, uint32_t events)
{
    struct prompt *self = OWNER_OF(watch, struct prompt, keys);
    char key;

    if (events & (EPOLLHUP | EPOLLERR) || !console_in_foreground(&self->terminal->console))
        withdraw(self);
    else if (read(watch->fd, &key, 1) == 1)
        take_key(self, key);
}

static void write_page(const struct prompt *self, const struct approval_request *request,
                       const char *command, const char *patience, struct buffer *page)
{
    /* Output that was stopped comes before sbx can leave a page, and would be lost with it. */
    screen_enter(&self->screen, self->is_frozen, page);
    buffer_add_string(page, "sbx: allow a connection to ");
    escape_into(page, request->target, strlen(request->target));
    buffer_add_string(page, "?\r\nstep: ");
    escape_into(page, command, strnlen(command, COMMAND_SHOWN));
    buffer_format(page, "\r\n\r\n  o%s  once\r\n  s%s  for this step\r\n  a%s  always (allow = ",
                  self->code, self->code, self->code);
    escape_into(page, request->rule, strlen(request->rule));
    buffer_add_string(page,
                      " in your config.ini)\r\n  n      no (Ctrl-C: to all further ones too)");
    buffer_format(page, "\r\n\r\nType one and press Enter%s.",
                  self->is_frozen ? " (it is not shown)" : "");
    if (patience)
        buffer_format(page, " No answer in %s is a no.", patience);
    buffer_add_string(page, self->is_frozen ? "\033[m\r\n\033[J" : "\r\n> ");
}

bool prompt_show(struct prompt *self, const struct approval_request *request, const char *command,
                 const char *patience)
{
    struct terminal *terminal = self->terminal;
    const bool *on_stream = terminal->console.on_stream;
    BUFFER(page, PAGE_MAX);
    char random[9];

    /* A terminal that is on no stream is some other program's, an agent's for one. */
    if (!(on_stream[0] || on_stream[1] || on_stream[2]) || !terminal_lend(terminal, withdraw, self))
        return false;
    random_hex(random, sizeof random);
    snprintf(self->code, sizeof self->code, "%04lu", strtoul(random, NULL, 16) % 10000);
    self->length = self->misses = 0;
    self->state = KEYS_PLAIN;
    self->keys = (struct watch){.fd = terminal->console.fd, .ready = on_keys};
    self->is_shown = true;
    /* Piped output can reach the terminal through a program that sbx cannot pause. */
    self->is_frozen = !on_stream[1] || !on_stream[2];
    say_pause(true);
    write_page(self, request, command, patience, &page);
    tcflush(self->keys.fd, TCIFLUSH);
    if (!put(self, page.data, page.length) ||
        (self->is_frozen && tcflow(self->keys.fd, TCOOFF) < 0) ||
        loop_watch(terminal->loop, &self->keys, EPOLLIN) < 0)
        prompt_hide(self);
    return self->is_shown;
}

void prompt_open(struct prompt *self)
{
    self->redraw.expired = on_redraw;
    self->terminal->screen = &self->screen;
}

void prompt_close(struct prompt *self)
{
    prompt_hide(self);
    loop_cancel(&self->redraw);
}
