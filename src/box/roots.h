/* What a staged box remembers of its steps' specs. None of it is ever rolled back. */
#pragma once

#include "box/store.h"
#include "plan/spec.h"

/* The host folders that it stages. The position of each is its number in a layer's files/. */
string_list roots_list(const struct box *box);
int roots_add(const struct box *box, const char *path, struct error *error);

/* For layers_guards(). */
int guards_remember(const struct box *box, const struct spec *spec, struct error *error);
int guards_inherit(const struct box *from, const struct box *to, struct error *error);
