/*
 * A step in a box with no namespaces. Its broker has no capability, and under Yama it may read the
 * memory only of its descendants. So the supervisor forks the step's executor itself, and stays
 * its ancestor for as long as the step has processes, behind a front (util/front.h):
 *
 *   front, which the caller waits for
 *    `- supervisor, and later `sbx-background`
 *        |- keeper
 *        |   `- executor
 *        |       `- the command, and what it leaves behind
 *        `- a fork that reports the step's end, if processes stay
 */
#pragma once

#include "supervisor/box/client.h"

/* Before anything reads the welcome's mounts: makes them whole. */
int own_executor_read_mounts(struct box_client *self, int shared_state, struct error *error);
/* Starts it, and names it to the daemon. */
int own_executor_start(struct box_client *self, struct error *error);
/* Has the broker follow the box's changes. The step is killed if the daemon is. */
int own_executor_follow_box(struct box_client *self, struct listener *listener,
                            struct error *error);
/* Returns once no process of the step is left. Harmless if there is no such executor. */
void own_executor_end(struct box_client *self);
