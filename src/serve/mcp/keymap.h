/*
 * For a character that has no key, xdotool lends it one for a moment, and a busy program that looks
 * the key up later reads another character or none. So each gets a place of its own beforehand.
 */
#pragma once

#include "util/error.h"

/* A keymap for xkbcomp that has all of a valid UTF-8 text; "" if it is ASCII; else NULL. */
const char *keymap_for(const char *text, struct error *error);
