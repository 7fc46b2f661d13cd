/* Fetches a secret's value on the host. Nothing here keeps a copy, and no error shows it. */
#pragma once

#include "net/vault.h"

enum {
    SECRET_COMMAND_MS = 60000,
};

/*
 * Fills `value` with a string and returns its length, or wipes it and returns -1. One final newline
 * is trimmed; a value that is empty, too long or holds a control byte is refused.
 *
 * A command runs with no shell, in /, with the caller's stderr and no stdin, and is waited for:
 * call this before anything that reaps children. Neither it nor a link on the way to a file may lie
 * where a step can write or once could. `workspace` is NULL if there is none.
 */
int secret_fetch_within(const struct secret *secret, const struct policy *policy,
                        const char *workspace, int most_ms, char value[SECRET_SIZE],
                        struct error *error);

/* Runs any command of the user's in the same way, and fills `output` with all that it printed. */
int host_command_read(const string_list *words, const string_list *unsafe, char output[SECRET_SIZE],
                      struct error *error);
