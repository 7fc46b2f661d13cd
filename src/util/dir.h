/*
 * Reads folders with getdents64(2). libc's DIR costs up to three system calls and 32 KiB of fresh
 * pages for each folder, and a start reads some twenty folders, or hundreds for root.
 */
#pragma once

#include "util/arena.h"

#include <dirent.h>

struct dir {
    int fd;
    size_t at, end;
    _Alignas(struct dirent) char entries[4000];
};

/* `OWNED_DIR dir = dir_open(...)` is closed at the end of its scope. */
#define OWNED_DIR __attribute__((cleanup(dir_close))) struct dir *

/* These return NULL and errno. */
struct dir *dir_open(const char *path);
struct dir *dir_open_at(int parent, const char *path);
struct dir *dir_open_no_links(int parent, const char *path);
/* Closes *dir if it is open, sets it to NULL and keeps errno. */
void dir_close(struct dir **dir);

/* The next entry other than "." and "..", which lasts until the next call. */
struct dirent *dir_next(struct dir *dir);
/* `dir` may be NULL. */
#define dir_each(entry, dir) for (const struct dirent *(entry); (dir) && ((entry) = dir_next(dir));)
/* Adds the names that are left. Returns -1 and errno, also if `dir` is NULL. */
int dir_names(struct dir *dir, string_list *names);
void dir_rewind(struct dir *dir);
/* The entry's DT_ value, also where the file system does not give one. */
int dir_entry_type(const struct dir *dir, const struct dirent *entry);
