/*
 * Shows a question of --ask on the caller's terminal, from which the step is cut off meanwhile. A
 * yes must repeat a random number that the page shows. So nothing counts that was typed ahead,
 * typed at a page of the step's making, or sent by the terminal in reply to a query.
 */
#pragma once

#include "net/dial/approval.h"
#include "supervisor/terminal/screen.h"
#include "supervisor/terminal/terminal.h"

/* The owner fills in the first three, zeroes the rest, and calls prompt_open(). */
struct prompt {
    struct terminal *terminal;
    /* The page is gone by the time of either. */
    void (*answered)(struct prompt *prompt, enum decision decision);
    void (*withdrawn)(struct prompt *prompt); /* the terminal is needed for something else */

    struct screen screen;
    bool is_shown, is_frozen;
    struct watch keys;
    struct timer redraw;
    char code[5], line[16];
    size_t length;
    enum {
        KEYS_PLAIN,
        KEYS_AFTER_ESCAPE,
        KEYS_IN_SEQUENCE
    } state;
    unsigned misses;
};

/* Before the step's first output. */
void prompt_open(struct prompt *self);
/* Returns false if there is no terminal to be had now. `patience` is a time, or NULL. */
bool prompt_show(struct prompt *self, const struct approval_request *request, const char *command,
                 const char *patience);
/* Harmless if nothing is shown. */
void prompt_hide(struct prompt *self);
void prompt_close(struct prompt *self);
