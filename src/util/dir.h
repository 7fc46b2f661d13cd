/*
 * Reads folders with getdents64(2). libc's DIR costs up to three system calls and 32 KiB of fresh
 * pages for each folder, and a start reads some twenty folders, or hundreds for root.
 */
#pragma once

#include <dirent.h>
#include <stddef.h>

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
void dir_rewind(struct dir *dir);
/* The entry's DT_ value, also where the file system does not give one. */
int dir_entry_type(const struct dir *dir, const struct dirent *entry);
