/* Adds to the user's config.ini. */
#pragma once

#include "util/error.h"

/*
 * Appends `allow = RULE`, whole or not at all. Every other byte stays, as do the file's mode and
 * any link that leads to it.
 */
int remember_host(const char *rule, struct error *error);
