#include "guard/trust/object_reader.h"

#include "guard/trust/content.h"
#include "util/arena.h"
#include "util/confined.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/replacement.h"

#include <errno.h>
#include <nettle/base16.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

void git_object_free(struct git_object *object)
{
    buffer_free(&object->bytes);
}

bool object_id_parse(const char *hex, size_t size, unsigned char *id)
{
    struct base16_decode_ctx state;
    size_t length = size;

    if (strnlen(hex, 2 * size) < 2 * size)
        return false;
    base16_decode_init(&state);
    return base16_decode_update(&state, &length, id, 2 * size, hex) && length == size;
}

/* An answer is "ID missing", or "ID TYPE SIZE" and then the bytes and a newline. */
bool object_read(struct object_reader *reader, const unsigned char *id, struct git_object *object)
{
    char line[128], block[1 << 14];
    unsigned char real_id[32];

    base16_encode_update(line, reader->id_size, id);
    line[2 * reader->id_size] = '\n';
    if (fd_write_all(reader->requests, line, 2 * reader->id_size + 1) < 0)
        _exit(EXIT_ERROR);
    if (!fgets(line, sizeof line, reader->answers))
        _exit(EXIT_ERROR);
    char *rest = line;
    strsep(&rest, " ");
    const char *type = strsep(&rest, " ");
    if (!rest)
        return false;
    snprintf(object->type, sizeof object->type, "%.7s", type);

    buffer_free(&object->bytes);
    for (size_t left = strtoul(rest, NULL, 10); left;) {
        size_t count = fread(block, 1, left < sizeof block ? left : sizeof block, reader->answers);
        if (!count)
            _exit(EXIT_ERROR);
        buffer_add(&object->bytes, block, count);
        left -= count;
    }
    if (getc(reader->answers) != '\n')
        _exit(EXIT_ERROR);
    git_object_id(object->type, buffer_string(&object->bytes), object->bytes.length,
                  reader->id_size, real_id);
    return memcmp(real_id, id, reader->id_size) == 0;
}

static int put_file(int folder, const char *name, const char *text)
{
    REPLACEMENT(file);

    if (replacement_begin(&file, folder, 0600) < 0)
        return -1;
    return fd_write_all(file.fd, text, strlen(text)) < 0 ? -1 : replacement_put(&file, name);
}

static const char *empty_repository(size_t id_size)
{
    const char *format = id_size == 32 ? "sha256" : "sha1";
    const char *path = arena_format("%s/history/1/empty-%s.git", folder_state(), format);
    const char *config = arena_format(
        "[core]\nrepositoryformatversion = 1\nbare = true\n[extensions]\nobjectformat = %s\n",
        format);

    if (access(path_join(path, "HEAD"), F_OK) == 0)
        return path;
    if (folder_make(path_join(path, "refs")) < 0)
        return NULL;
    OWNED_FD folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (put_file(folder, "config", config) < 0)
        return NULL;
    return put_file(folder, "HEAD", "ref: refs/heads/main\n") < 0 ? NULL : path;
}

/* The system's git comes first, since a step may be able to write to a folder on PATH. */
__attribute__((noreturn)) static void run_git(const char *repository, const char *git_folder,
                                              int channel)
{
    const char *arguments[] = {"git", "cat-file", "--batch", NULL};
    const char *environment[] = {
        arena_format("PATH=/usr/bin:/bin:%s", getenv("PATH") ?: "/usr/local/bin"),
        arena_format("GIT_DIR=%s", repository),
        arena_format("GIT_OBJECT_DIRECTORY=%s/objects", git_folder),
        "GIT_CONFIG_NOSYSTEM=1",
        NULL,
    };

    if (dup2(channel, STDIN_FILENO) < 0 || dup2(channel, STDOUT_FILENO) < 0)
        _exit(EXIT_ERROR);
    if (fd_close_others(STDERR_FILENO, NULL, 0) < 0 || open("/dev/null", O_WRONLY) < 0)
        _exit(EXIT_ERROR);
    environ = (char **)environment;
    if (confine_reader() == 0)
        execvp(arguments[0], (char **)arguments);
    _exit(EXIT_ERROR);
}

struct job {
    struct object_reader reader;
    void (*work)(struct object_reader *, void *context, struct buffer *answer);
    void *context;
};

static bool run_job(const void *input, struct buffer *answer)
{
    struct job job = *(const struct job *)input;

    job.reader.answers = fdopen(job.reader.requests, "r");
    if (job.reader.answers)
        job.work(&job.reader, job.context, answer);
    return job.reader.answers;
}

int object_reader_run(const char *git_folder, size_t id_size,
                      void (*work)(struct object_reader *, void *context, struct buffer *answer),
                      void *context, struct buffer *answer)
{
    const char *repository = empty_repository(id_size);
    int ends[2];

    if (!repository || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return -1;
    OWNED_FD channel = ends[0];
    OWNED_FD gits_end = ends[1];
    const pid_t git = fork();
    if (git < 0)
        return -1;
    if (git == 0)
        run_git(repository, git_folder, fcntl(gits_end, F_DUPFD, STDERR_FILENO + 1));
    fd_close(&gits_end);

    const struct job job = {{.requests = channel, .id_size = id_size}, work, context};
    const int result = confined_run(&(struct confined){run_job, &job, &channel, 1, true}, answer);
    fd_close(&channel);
    TEMP_FAILURE_RETRY(waitpid(git, NULL, 0));
    return result;
}
