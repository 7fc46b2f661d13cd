/* Where a step's private X display lives, and which policies cannot have one. */
#pragma once

#include "plan/spec.h"

/* X clients know only this folder, so the spec puts a private one there. */
#define DISPLAY_FOLDER "/tmp/.X11-unix"
/* Where the server compiles its keymaps, if it can write there. Else it takes /tmp. */
#define DISPLAY_KEYMAP_FOLDER "/var/lib/xkb"
#define DISPLAY_NAME ":0"
#define DISPLAY_PIXELS DISPLAY_FOLDER "/Xvfb_screen0" /* in a box: the screen, as an XWD file */

/* Refuses what a step could escape by way of the server. Also for one that joins a live box. */
int display_check_step(const struct policy *policy, const struct spec *spec, bool is_box,
                       struct error *error);
