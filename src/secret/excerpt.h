/* The harmless part of a tool's settings file that also holds secrets. No I/O. */
#pragma once

/* The tables of cargo's config.toml that a step gets. */
#define EXCERPT_OF_CARGO "source registries alias profile"

/* The text with a filler for each part of a URL's path that looks like a registry's token. */
const char *excerpt_without_path_tokens(const char *text);

/* A whole file with a filler for each secret, or NULL if it has none. Its name tells the format. */
const char *excerpt_masked(const char *name, const char *text);

/*
 * Keeps the tables whose name, up to its first dot, is among the space-separated `names`. A table
 * with anything that looks like a credential is left out whole. The result is in the arena.
 */
const char *excerpt_tables(const char *text, const char *names);
