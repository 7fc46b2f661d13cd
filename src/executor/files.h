/*
 * File operations that need no program in the sandbox. Each runs as a command does, as a fresh exec
 * of the static program, so a path means what it would to a command, writes are checked and can be
 * undone, and a step that inspects it finds nothing of sbx's memory. A PATH may start with ~.
 *
 *   read_file PATH OFFSET COUNT   prints the file's size, a newline and the bytes
 *   write_file PATH LENGTH        replaces it with the input, if that has LENGTH bytes
 *   append_file PATH              adds the input to it
 *   list_files PATH DEPTH         prints "DEPTH TYPE SIZE PATH" and a NUL for each entry, where
 *                                 TYPE is f, d, l or o. It enters no .git or node_modules.
 *   true                          does nothing, to show that a step can start
 *
 * write_file renames a complete draft over the old file, and writes in place only where it cannot.
 * The two that write make missing folders. Any says on standard error why it failed.
 */
#pragma once

/* Returns the exit code. */
int files_main(int argc, char **argv);
