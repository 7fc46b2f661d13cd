/*
 * Looks at paths that need not be looked into again: a compiler tries the same headers in the same
 * folders for each file. Others can change where a path leads, so nothing is kept for over a
 * second.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct repeats;

/* In the arena. */
struct repeats *repeats_new(void);
/* `manner` is whatever else tells one look at the path from another. */
uint64_t repeats_key(const struct repeats *repeats, const char *path, unsigned manner);
bool repeats_has(const struct repeats *repeats, uint64_t key);
/* It may push another out. */
void repeats_add(struct repeats *repeats, uint64_t key);
void repeats_forget(struct repeats *repeats);

/* Never 0. With a random seed, a step cannot choose a path that passes for another. */
uint64_t repeats_hash(uint64_t seed, const char *path);
uint64_t repeats_seed(void);
