/*
 * Runs code that parses what a step wrote, so that a flaw in the parser gains the step nothing but
 * the choice of the answer. The code runs in a forked child under a seccomp filter, which needs no
 * namespace and no Landlock. The child has a minute and 2 GB, and sees a copy of the parent's
 * memory, so its input needs no packing; an answer that a step gets to see can thus carry anything
 * in that memory. So the child first wipes the environment, into which no input may point, and code
 * that reads a variable with a secret must leave no copy behind. The answer comes back through a
 * pipe and is hostile: read it with util/pack.h, and check every value that could do harm.
 */
#pragma once

#include "util/buffer.h"

/* Appends to `answer`, which starts empty. Returns false to refuse its input. */
typedef bool confined_work(const void *input, struct buffer *answer);

struct confined {
    confined_work *work;
    const void *input;
    /* The only descriptors left open. The child can read, write, seek, stat and list them. */
    const int *fds;
    size_t fd_count;
    bool may_open; /* it can also open for reading whatever the parent can, though not by openat2 */
    bool (*keeps_variable)(const char *entry); /* is given NAME=VALUE; NULL keeps none */
};

/*
 * Replaces the content of `answer`, whose limit bounds it. Returns -1 and errno: EBADMSG if the
 * child refused its input or the answer is too long. Any other error says nothing about the input,
 * such as EIO for a child that died. A loop that reaps every child does no harm.
 */
int confined_run(const struct confined *job, struct buffer *answer);

/* The content of a file, and what a parser makes of it. */
struct confined_file {
    void (*parse)(const struct confined_file *file, struct buffer *out);
    const char *name, *text; /* with `text` NULL it is skipped */
    size_t length;
    const void *context;
    bool is_trusted;    /* no step can have written it, so it is parsed in this process */
    const char *result; /* in the arena, with a final NUL; NULL if skipped or over 16 MiB */
    size_t result_length;
    bool (*keeps_variable)(const char *entry); /* as above, for a file that is parsed alone */
};

/* Parses all the files in one child, and starts none if none needs it. Returns -1 and errno. */
int confined_parse(struct confined_file *files, size_t count);

/*
 * For a child of fork() that is not to be trusted. Unmaps the writable memory that it shares with
 * its parent, such as the journal of undo, which no filter would keep it from changing.
 */
int confine_memory(void);

/* For a child that is about to exec a program: it gets the rights of `may_open`, and exec. */
int confine_reader(void);
/*
 * For a child that turns one stream into another, for as long as that takes. It gets the rights of
 * confined_run()'s child, with no limit on time. The caller closes other descriptors first.
 */
int confine_stream(void);

/*
 * Confines the calling process for good, for a verb that reads a step's files from start to end. It
 * can no longer exec, make or connect a socket, reach into another process, or type at its
 * terminal. Where the kernel has Landlock it can also write, make and remove files only beneath the
 * `writable` folders, which must exist; Landlock does not cover chmod or a file's times. The list
 * ends with NULL, and may be NULL. Open descriptors keep their rights, and confined_run() works.
 */
int confine_self(const char *const *writable, struct error *error);
