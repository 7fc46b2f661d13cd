/*
 * Stands in for the PID and IPC namespaces, where a sandbox has none: a call that names a process,
 * a group or a System V object reaches only the step's own. Each function here answers its call.
 */
#pragma once

#include "broker/call.h"

/* NULL for a sandbox that has those namespaces. */
struct service *processes_new(struct listener *listener);

/* The process that a thread belongs to, or 0. */
pid_t thread_process(pid_t thread);
/* These return 0 if the step may reach it, and else an errno value. */
int processes_check(const struct listener *listener, pid_t process);
int processes_check_group(const struct listener *listener, pid_t group, pid_t *member);

/* Lists all processes, and marks those that the step may reach. Returns -1 and errno. */
int processes_list(const struct listener *listener, struct process_list *all);
/* Whether the pid is still that of the listed process. */
bool processes_is_same(const struct listener *listener, const struct process *listed);

/* kill() and rt_sigqueueinfo() */
void signals_serve_kill(const struct call *call);
/* tkill(), tgkill() and rt_tgsigqueueinfo() */
void signals_serve_thread(const struct call *call);
void signals_serve_pidfd(const struct call *call);
/* fcntl(F_SETOWN) */
void signals_serve_owner(const struct call *call);

/* shmget(), semget() and msgget() */
void ipc_serve_get(const struct call *call);
/* shmat(), semop(), semtimedop(), msgsnd() and msgrcv() */
void ipc_serve_use(const struct call *call);
/* shmctl(), semctl() and msgctl() */
void ipc_serve_control(const struct call *call);
