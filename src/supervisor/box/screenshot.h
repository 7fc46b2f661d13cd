/* A picture of a box's display. It runs nothing in the box, so a paused one has its picture too. */
#pragma once

#include "supervisor/box/client.h"
#include "util/buffer.h"

/* Fills `png`. A picture that would pass its limit gets fewer colours, and that is said. */
int screenshot_take(const struct box_client *client, struct buffer *png, struct error *error);
