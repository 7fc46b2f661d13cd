#include "image/skopeo.h"

#include "image/layer.h"
#include "image/progress.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/program.h"
#include "util/words.h"
#include "util/written.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static bool could_be_planted(const char *path, const string_list *unsafe)
{
    struct resolved found;

    resolve(path, &found);
    return written_link(&found, unsafe) || written_covers(path_join(found.path, "entry"), unsafe);
}

/* skopeo runs credential helpers from its PATH, so that too has no folder that a step could write.
 */
static int find_skopeo(const string_list *unsafe, const char **program, const char **search,
                       struct error *error)
{
    const char *passed_over = NULL;

    *program = *search = NULL;
    each_word (folder, getenv("PATH") ?: "/usr/local/bin:/usr/bin:/bin", ":") {
        if (*folder != '/')
            continue;
        if (!could_be_planted(folder, unsafe))
            *search = *search ? arena_format("%s:%s", *search, folder) : folder;
        const char *path = path_join(folder, "skopeo");
        if (*program || !program_is_runnable(path))
            continue;
        *(could_be_planted(folder, unsafe) || could_be_planted(path, unsafe) ? &passed_over
                                                                             : program) = path;
    }
    if (*program)
        return 0;
    if (passed_over)
        return fail(error,
                    "a step could have written %s, so it was not run (install the package "
                    "skopeo)",
                    passed_over);
    return fail(error, "an image from a registry needs skopeo (install the package skopeo; the "
                       "path of a local image starts with / or ./)");
}

static _Noreturn void become_skopeo(const char *program, const char *search, const char *reference,
                                    int layout, int log)
{
    sigset_t none;

    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    /* The copy goes above the standard three, any of which the caller may have left closed. */
    log = fcntl(log, F_DUPFD, 3);
    if (fchdir(layout) < 0 || dup2(open("/dev/null", O_RDONLY), STDIN_FILENO) < 0 ||
        dup2(log, STDOUT_FILENO) < 0 || dup2(log, STDERR_FILENO) < 0)
        _exit(EXIT_NOT_EXECUTABLE);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || fd_close_others(3, NULL, 0) < 0 ||
        setenv("PATH", search ?: "/nonexistent", 1) < 0)
        _exit(EXIT_NOT_EXECUTABLE);
    /* A layout cannot hold signatures. skopeo still checks them, as the user's policy.json says. */
    execl(program, "skopeo", "copy", "--quiet", "--preserve-digests", "--remove-signatures", "--",
          reference, "oci:.:image", NULL);
    _exit(EXIT_NOT_EXECUTABLE);
}

/* Blobs that the store lent have a second name. */
static uint64_t bytes_fetched(int layout)
{
    uint64_t bytes = 0;
    struct stat status;

    ARENA_SCOPE;
    each_word (folder, ". blobs/sha256", " ") {
        OWNED_DIR dir = dir_open_at(layout, folder);
        dir_each (entry, dir)
            if (fstatat(dir->fd, entry->d_name, &status, 0) == 0 && S_ISREG(status.st_mode) &&
                status.st_nlink == 1)
                bytes += status.st_size;
    }
    return bytes;
}

static const char *cure_for(const char *reason, const char *reference)
{
    const char *name = after_prefix(reference, "docker://") ?: reference;
    const char *first = arena_slice(name, strcspn(name, "/"));
    const bool names_host =
        strchr(name, '/') && (strpbrk(first, ".:") || strcmp(first, "localhost") == 0);
    const char *host = names_host ? first : "docker.io";

    if (strstr(reason, "unauthorized") || strstr(reason, "denied:"))
        return arena_format(" (check the name, or run `skopeo login %s`)", host);
    if (strstr(reason, "manifest unknown") || strstr(reason, "name unknown"))
        return " (the registry has no such image: check the name and the tag)";
    if (strstr(reason, "HTTP response to HTTPS client"))
        return arena_format(" (to use it without TLS, give ~/.config/containers/registries.conf a "
                            "[[registry]] with location = \"%s\" and insecure = true)",
                            host);
    return "";
}

/* Its last line is as: time="..." level=fatal msg="REASON". */
static int fail_as_skopeo(int log, const char *reference, struct error *error)
{
    const off_t size = lseek(log, 0, SEEK_END);
    char text[1500] = "";
    ssize_t length = pread(log, text, sizeof text - 1,
                           size >= (off_t)sizeof text ? size + 1 - (off_t)sizeof text : 0);

    while (length > 0 && is_in(text[length - 1], "\"\n "))
        text[--length] = '\0';
    const char *line = strrchr(text, '\n') ? strrchr(text, '\n') + 1 : text;
    const char *reason = strstr(line, "msg=\"") ? strstr(line, "msg=\"") + 5 : line;
    /* The caller names the image, so the message need not do it again. */
    reason = after_prefix(reason, arena_format("initializing source %s: ", reference)) ?: reason;
    return fail(error, "skopeo failed: %s%s", *reason ? reason : "it gave no reason",
                cure_for(reason, reference));
}

int skopeo_fetch(const char *reference, const string_list *unsafe, int layout, struct error *error)
{
    const char *program, *search;
    int status = 0;

    if (find_skopeo(unsafe, &program, &search, error) < 0)
        return -1;
    OWNED_FD log = memfd_create("skopeo", MFD_CLOEXEC);
    const pid_t child = log < 0 ? -1 : fork();
    if (child < 0)
        return fail_errno(error, "cannot start skopeo");
    if (child == 0)
        become_skopeo(program, search, reference, layout, log);
    while (waitpid(child, &status, WNOHANG) == 0) {
        const uint64_t bytes = bytes_fetched(layout);
        progress_show("fetching %s: %llu MB", after_prefix(reference, "docker://"),
                      (unsigned long long)bytes / 1000000);
        if (bytes > allowance_for(UINT64_MAX).bytes) {
            kill(child, SIGKILL);
            waitpid(child, NULL, 0);
            return fail_for_bytes(error);
        }
        poll(NULL, 0, 25);
    }
    /* If the caller ignores SIGCHLD there is no status. skopeo writes the index last. */
    if (status != 0 || faccessat(layout, "index.json", F_OK, 0) < 0)
        return fail_as_skopeo(log, reference, error);
    return 0;
}
