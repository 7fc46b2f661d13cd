/* What is made ready outside, for a step's sandbox and for a box's alike. */
#pragma once

#include "box/store.h"
#include "plan/spec.h"

/* Makes the spec's caches, remembers what it lets a step write, and says what there is to say. */
int site_prepare(const struct spec *spec, const struct workspace *workspace, struct error *error);
/* Once no more children are to inherit the caller's limit: makes room for many connections. */
void site_raise_open_files(void);
/* For a process that outlasts its caller: its lines go to the box's notices. -1 and errno. */
int site_give_up_streams(const struct box *box);
