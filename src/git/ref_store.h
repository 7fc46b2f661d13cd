/*
 * The refs of one git folder on disk, as loose and packed files or as a reftable. Git itself is not
 * run, since a step may have written the folder. No link is followed, and packed-refs and the
 * tables are parsed in a confined child (util/confined.h).
 */
#pragma once

#include "git/reftable.h"

#include <sys/stat.h>

#define TABLES_LIST "reftable/tables.list"

enum ref_format {
    REF_FORMAT_NONE, /* it is no git folder */
    REF_FORMAT_FILES,
    REF_FORMAT_REFTABLE,
};

static inline const char *ref_format_name(enum ref_format format)
{
    return format == REF_FORMAT_REFTABLE ? "reftable" : "files";
}

struct ref_file {
    const char *name; /* from the git folder */
    struct stat status;
    const char *bytes; /* once it is read; a NUL follows them */
    size_t size;
};

typedef LIST(struct ref_file) ref_file_list;

struct ref_store {
    enum ref_format format;
    ref_file_list files; /* HEAD, packed-refs and the loose refs; or tables.list alone */
    /* The rest is filled in by ref_store_read(). */
    ref_list refs;
    ref_file_list tables;
    struct reftable_stack stack; /* without its records */
};

/* `git` is a descriptor of the folder, or -1. This only lists the files. */
int ref_store_list(int git, struct ref_store *store, struct error *error);
/* Lists and reads them. */
int ref_store_read(int git, struct ref_store *store, struct error *error);
/* The refs that some of a store's files and tables give. Each of those has been read. */
int ref_store_parse(struct ref_store *store, struct error *error);
/* Differs once git has written or removed one of the files. */
const char *ref_files_signature(const ref_file_list *files);

/* The files to lock, as git does, before making these updates. It makes their folders. */
string_list ref_store_locks(int git, const struct ref_store *store, const ref_update_list *updates);
/* Makes the updates in a store that has been read and locked. Git can use it at any point. */
int ref_store_write(int git, const struct ref_store *store, const ref_update_list *updates,
                    struct error *error);
/* Puts a file in place, whole or not at all, with the owner and permissions of its folder. */
int ref_store_put(int git, const char *name, const void *bytes, size_t size, struct error *error);
