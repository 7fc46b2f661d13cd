#include "util/program.h"

#include "util/arena.h"
#include "util/fd.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool program_is_runnable(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

const char *program_interpreter(const char *path)
{
    OWNED_FD fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    char head[257] = "";

    if (fd < 0 || read(fd, head, sizeof head - 1) < 2 || strncmp(head, "#!", 2) != 0)
        return "";
    const char *name = head + 2 + strspn(head + 2, " \t");
    return arena_slice(name, strcspn(name, " \t\n"));
}
