/*
 * The caller's terminal: finding it, making it raw, and restoring its modes however sbx ends. The
 * raw modes carry a mark, so that one sbx does not save another's as the ones to restore.
 */
#pragma once

#include "executor/pty.h"

struct console {
    int fd;           /* sbx's own, or -1 if there is no terminal */
    bool controlling; /* job control applies */
    bool readable;
    bool on_stream[3];
    bool is_raw; /* by this sbx */
    struct termios saved, raw;
    bool has_cleanup; /* the cleanup helper restores `saved` if this process is killed */
};

/* Looks among the command's descriptors, then at /dev/tty, and asks for a PTY to stand in. */
int console_find(struct console *console, struct exec_spec *exec, struct error *error);

bool console_in_foreground(const struct console *console);

/*
 * Makes it raw, except for its keys that send signals and do so in `keys` (or NULL) too. Fails
 * while another sbx has made it raw.
 */
bool console_make_raw(struct console *console, const struct termios *keys);
void console_restore(struct console *console);
void console_close(struct console *console);

bool modes_equal(const struct termios *one, const struct termios *other);
