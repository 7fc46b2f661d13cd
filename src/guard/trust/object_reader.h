/*
 * Reads git's objects, which a step may have written or replaced. A confined `git cat-file` unpacks
 * them. It runs in an empty repository that borrows the objects, so it sees none of the real one's
 * settings, grafts or replace refs. Nothing that it says is believed unless the hash is right.
 */
#pragma once

#include "util/buffer.h"

#include <stdio.h>

struct object_reader {
    FILE *answers;
    int requests;
    size_t id_size;
};

struct git_object {
    char type[8];
    struct buffer bytes;
};

#define GIT_OBJECT(name) \
    __attribute__((cleanup(git_object_free))) struct git_object name = {.bytes.limit = 64 << 20}

void git_object_free(struct git_object *object);

/*
 * Calls `work` in a child that can write no file and reach no process or network, and that has a
 * limit on its time and memory. Gives what it put in `answer`. Returns -1 if it did not finish.
 */
int object_reader_run(const char *git_folder, size_t id_size,
                      void (*work)(struct object_reader *, void *context, struct buffer *answer),
                      void *context, struct buffer *answer);

/* For `work`. Returns false if the object is missing or forged. If git fails, the child ends. */
bool object_read(struct object_reader *reader, const unsigned char *id, struct git_object *object);

/* Reads `size` bytes from hexadecimal text. */
bool object_id_parse(const char *hex, size_t size, unsigned char *id);
