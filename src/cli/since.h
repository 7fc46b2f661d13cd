/* The value of --since: a time ago, or a date. */
#pragma once

#include "util/error.h"

#include <time.h>

int since_parse(const char *text, struct timespec *moment, struct error *error);
