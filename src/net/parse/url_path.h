/* A request's path and query, in the one spelling in which they are compared. No I/O. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
    URL_PATH_SIZE = 16384,
    URL_PATTERN_SIZE = 1024,
};

/*
 * The request goes on as it was sent, and not every server resolves dots and doubled slashes. So
 * there are two readings, and a rule must match both.
 */
struct url_path {
    char literal[URL_PATH_SIZE];  /* escapes made canonical; with any query */
    char resolved[URL_PATH_SIZE]; /* and without ".", ".." and "//" */
};

/* These return NULL, or what is wrong with the path: servers would disagree on its meaning. */
const char *url_path_normalise(const char *text, size_t length, struct url_path *path);
/* The same, but * stays a wildcard. */
const char *url_path_normalise_pattern(const char *text, size_t length, struct url_path *path);

/*
 * Both are canonical. A * stays within one name of the path, or one parameter of the query; ** does
 * not, and nor does a * that ends the path. A pattern with no ? takes any query.
 */
bool url_path_matches(const char *pattern, const char *path);
/* Whether it holds an encoded /, ? or #, which no wildcard matches. */
bool url_path_hides_delimiter(const char *path);
/* Whether a normalised path's query has a parameter that frameworks take for the method. */
bool url_path_names_method(const char *path);
