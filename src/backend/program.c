#include "backend/program.h"

#include "executor/program.h"
#include "util/fd.h"

#include <errno.h>
#include <sys/mman.h>

enum {
    EXECUTABLE_MEMFD = 0x10, /* MFD_EXEC, of Linux 6.3 */
};

int executor_program_open(void)
{
    OWNED_FD file = memfd_create("sbx", MFD_CLOEXEC | EXECUTABLE_MEMFD);

    if (file < 0 && errno == EINVAL)
        file = memfd_create("sbx", MFD_CLOEXEC);
    if (file < 0 || fd_write_all(file, executor_program, executor_program_size) < 0)
        return -1;
    return fd_take(&file);
}
