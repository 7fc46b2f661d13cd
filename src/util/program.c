#include "util/program.h"

#include "util/arena.h"
#include "util/executable.h"
#include "util/fd.h"

#include <sys/stat.h>
#include <unistd.h>

bool program_is_runnable(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

const char *program_interpreter(const char *path)
{
    OWNED_FD fd = open(path, READ_FLAGS | O_CLOEXEC);
    char head[EXECUTABLE_LINE];
    ssize_t length = fd < 0 ? -1 : read(fd, head, sizeof head);
    struct executable program;

    executable_parse(head, length < 0 ? 0 : length, &program);
    return arena_string(program.interpreter);
}
