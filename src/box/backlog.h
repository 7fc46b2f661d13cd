/*
 * Notes on their way from a box's host to one caller. A socket holds only a few dozen, and a burst
 * of denials is far more, so the rest wait here.
 */
#pragma once

#include "box/protocol.h"
#include "util/buffer.h"

/* `waiting` starts zeroed. Past a megabyte, as for a step that is suspended, lines are dropped. */
void backlog_add(struct buffer *waiting, const struct box_note *note);
/* Sends what the socket takes within that time, and keeps the rest. */
void backlog_send(struct buffer *waiting, int socket, int patience_ms);
