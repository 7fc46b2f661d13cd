/*
 * Splits sbx in two, so that the half that does the work can outlast the command that its caller
 * waits for. The process that the caller started becomes the front: it passes its signals on, stops
 * when it is told to, and ends as it is told to. Its child goes on with the work, and is killed if
 * the front is.
 *
 * A process needs this if it must stay the ancestor of others. Under Yama's ptrace_scope 1, only an
 * ancestor may read a process's memory.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* As fork(). The caller has blocked every signal. Returns -1 and errno. */
pid_t front_fork(void);
/* In the front. `signals` is a signalfd. Returns the wait status to end with. */
int front_serve(int signals);

/* The rest is for the child. */

bool front_exists(void);
/* Reads as the front's signalfd would. The caller closes it. */
int front_take_signals(void);
/* The pid by which sbx's caller knows this process: its own, unless it is the front's child. */
pid_t front_pid(void);
/* Stops the front by a signal, and returns once that goes on. */
void front_stop(int signal);
/* Has the front end with a wait status, and exits. */
__attribute__((noreturn)) void front_end(int status);
/* As fork(). The new process takes this one's place behind the front, and this one is free. */
pid_t front_hand_over(void);
