/* Lays overlay layers on each other, so that one folder shows what they showed together. */
#pragma once

#include "util/arena.h"

/* `from` may be missing, and so may `to`. Nothing may write to either meanwhile. */
struct pile {
    const char *from, *to;
};

typedef LIST(struct pile) pile_list;

enum pile_method {
    PILE_LINK, /* for files that never change again */
    PILE_COPY,
};

/* In order, so the lowest layer comes first. Any depth, and any modes. */
int pile_up(const pile_list *piles, enum pile_method method, struct error *error);
