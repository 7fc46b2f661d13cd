/*
 * Copies of single files and links. Content reaches a guarded name only as a new copy, since a step
 * may still have the original open, mapped, or linked under another name. All return -1 and errno.
 */
#pragma once

#include "guard/trust/content.h"
#include "plan/spec.h"

/* Files are read and made with the step's rights. This takes them until the end of its scope. */
#define AS_STEP(spec)                                                          \
    __attribute__((cleanup(step_rights_leave), unused)) bool has_step_rights = \
        step_rights_take(spec)

bool step_rights_take(const struct spec *spec);
void step_rights_leave(const bool *has_step_rights);

/* A file that is open for reading, or a link's text in the arena. */
struct original {
    struct guarded_content content;
    struct stat status;
};

#define ORIGINAL(name) \
    __attribute__((cleanup(original_close))) struct original name = {.content.fd = -1}

void original_close(struct original *original);

/* Of a name, or of `folder` itself if that is "". Anything but a file or a link is EPERM. */
int original_open(const struct spec *spec, struct original *original, int folder, const char *name);
/* Moves the bytes to memory that no step can reach, so that what is judged is what is used. */
int original_freeze(struct original *original);
bool originals_are_alike(const struct original *one, const struct original *other);
/* Makes a new name with its content, mode and times, and its group if the step may. */
int original_copy(const struct spec *spec, const struct original *original, int folder,
                  const char *name);

/* Whether any process has this file open for writing, or mapped so. `fd` is open for reading. */
bool file_has_writers(int fd);
/* Opens what an O_PATH descriptor names. */
int file_reopen(int place, int flags);
