/*
 * Joins the write broker (broker/writes/broker.h) to the step's listener. It gets each write that
 * no other service has answered, hands the step the files that the broker opened, and tries again
 * where an open has to wait.
 */
#pragma once

#include "broker/listener.h"
#include "broker/writes/broker.h"

/* Tells the filter what to hold. NULL unless the spec is checked. */
struct checked *checked_new(struct listener *listener);
/* Once the sandbox's handles are there. */
int checked_start(struct checked *self, struct error *error);
/* For a call that request_is_known(). */
void checked_take(struct checked *self, const struct call *call);
/* Has a call served anew in a while. No signal interrupts it, as none would a slow disk. */
void checked_postpone(struct checked *self, const struct call *call);
struct broker *checked_broker(const struct checked *self);
/* In a box: the command has ended, and has left processes. `self` may be NULL. */
void checked_command_ended(struct checked *self);
void checked_stop(struct checked *self, bool has_successor);
