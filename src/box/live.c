#include "box/live.h"

#include "util/fd.h"
#include "util/path.h"
#include "util/say.h"
#include "util/words.h"

#include <errno.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define LIVE "live" /* a file whose lock the daemon and the sandbox hold */
#define SOCKET "socket"
#define NOTICES "notices"

enum {
    BACKLOG = 128,
    ENDING_PAUSE_US = 1000,
    ENDING_PAUSES = 30000,
    MOST_NOTICE_BYTES = 1 << 20,
};

bool box_is_live(const struct box *box)
{
    OWNED_FD fd = open(path_join(box->folder, LIVE), O_RDONLY | O_CLOEXEC);

    return fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) < 0;
}

int box_claim(const struct box *box, struct error *error)
{
    OWNED_FD fd = open(path_join(box->folder, LIVE), O_RDONLY | O_CREAT | O_CLOEXEC, 0600);

    for (int pauses = 0; fd >= 0 && fchmod(fd, 0600) == 0 && pauses < ENDING_PAUSES; pauses++) {
        if (flock(fd, LOCK_EX | LOCK_NB) == 0)
            return fd_take(&fd);
        if (errno != EWOULDBLOCK)
            break;
        usleep(ENDING_PAUSE_US);
    }
    return errno == EWOULDBLOCK
               ? fail(error, "box %s does not answer, and does not end (kill its sbx-box process)",
                      box->name)
               : fail_errno(error, "cannot lock box %s in %s", box->name, box->folder);
}

/* By way of a descriptor, since a socket's path has room for only 107 bytes. */
static int with_socket(const struct box *box, bool listens)
{
    OWNED_FD folder = open(box->folder, O_PATH | O_CLOEXEC);
    OWNED_FD fd = folder < 0 ? -1 : socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const struct sockaddr *named = (struct sockaddr *)&address;

    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/" SOCKET, folder);
    if (fd < 0)
        return -1;
    if (!listens)
        return connect(fd, named, sizeof address) < 0 ? -1 : fd_take(&fd);
    unlinkat(folder, SOCKET, 0);
    if (bind(fd, named, sizeof address) < 0 || fchmodat(folder, SOCKET, 0600, 0) < 0)
        return -1;
    return listen(fd, BACKLOG) < 0 ? -1 : fd_take(&fd);
}

int box_listen(const struct box *box, struct error *error)
{
    int fd = with_socket(box, true);

    return fd < 0
               ? fail_errno(error, "cannot make a socket for box %s in %s", box->name, box->folder)
               : fd;
}

struct connection box_connection(int socket)
{
    return connection_new(socket, BOX_PROTOCOL, PACK_LIMIT);
}

int box_note_send(struct connection *connection, const struct box_note *note,
                  const struct channel_fds *fds)
{
    BUFFER(out, PACK_LIMIT);

    pack_value(&out, note->numbers);
    for (size_t i = 0; i < COUNT(note->texts); i++)
        pack_string(&out, note->texts[i]);
    return connection_send_pack(connection, note->type, &out, fds);
}

bool box_note_parse(const struct frame *frame, struct box_note *note)
{
    struct unpack in = frame->payload;

    note->type = frame->header.type;
    unpack_value(&in, note->numbers);
    for (size_t i = 0; i < COUNT(note->texts); i++)
        note->texts[i] = unpack_string(&in) ?: "";
    return frame->header.version == BOX_PROTOCOL && !in.is_short;
}

static int refuse_idle(const struct box *box, struct error *error)
{
    error_set(error, "box %s has no process", box->name);
    error->code = ESRCH;
    return -1;
}

int box_connect(const struct box *box, struct connection *connection, struct error *error)
{
    *connection = box_connection(with_socket(box, false));
    if (connection->watch.fd >= 0)
        return 0;
    if (errno == ENOENT || errno == ECONNREFUSED)
        return refuse_idle(box, error);
    return fail_errno(error, "cannot reach box %s", box->name);
}

/* Returns 0 for an answer, 1 for news that may come before it, and -1 for a refusal. */
static int judge(const struct box *box, const struct frame *frame, struct error *error)
{
    struct box_note note;

    if (frame->header.version == BOX_PROTOCOL && frame->header.type >= NOTE_PROCESSES &&
        frame->header.type <= NOTE_WELCOME)
        return 0;
    if (!box_note_parse(frame, &note))
        return fail(error, "another version of sbx started box %s (run `sbx box stop %s`)",
                    box->name, box->name);
    if (note.type == NOTE_REFUSED)
        return fail(error, "%s", note.texts[0]);
    if (note.type == NOTE_STOPPED)
        return fail(error, "box %s was stopped: %s", box->name, note.texts[1]);
    if (note.type == NOTE_SAY)
        say_at((enum verbosity)note.numbers[0], note.texts[0]);
    return note.type > NOTE_WELCOME;
}

int box_ask(struct connection *connection, const struct box *box, enum box_frame type,
            const struct buffer *payload, struct frame *answer, struct error *error)
{
    int verdict = 1;

    /* A daemon that has gone may have left word of why. */
    if (connection_send_pack(connection, type, payload ?: &(struct buffer){0}, NULL) < 0 &&
        errno != EPIPE && errno != ECONNRESET)
        return fail_errno(error, "cannot reach box %s", box->name);
    while (verdict > 0) {
        const int got = connection_wait(connection, answer, -1);
        if (got == 0)
            return refuse_idle(box, error);
        if (got < 0)
            return fail_errno(error, "cannot hear from box %s%s", box->name,
                              errno == EMFILE ? " (raise ulimit -n)" : "");
        /* Whatever its version, a daemon that answers this has obeyed it. */
        verdict = type == REQUEST_STOP ? 0 : judge(box, answer, error);
    }
    return verdict;
}

/* Returns the socket. */
static int connect_and_ask(const struct box *box, enum box_frame type, int64_t numbers[3],
                           struct error *error)
{
    __attribute__((cleanup(connection_close))) struct connection connection;
    struct frame answer;
    struct box_note note;

    if (box_connect(box, &connection, error) < 0 ||
        box_ask(&connection, box, type, NULL, &answer, error) < 0)
        return -1;
    box_note_parse(&answer, &note);
    if (numbers)
        memcpy(numbers, note.numbers, sizeof note.numbers);
    return fd_take(&connection.watch.fd);
}

int box_ask_once(const struct box *box, enum box_frame type, int64_t numbers[3],
                 struct error *error)
{
    OWNED_FD socket = connect_and_ask(box, type, numbers, error);

    return socket < 0 ? -1 : 0;
}

static int await_end(const struct box *box, struct error *error)
{
    OWNED_FD claim = box_claim(box, error);

    box_say_notices(box);
    return claim < 0 ? -1 : 0;
}

int box_stop(const struct box *box, struct error *error)
{
    if (!box_is_live(box))
        return 0;
    if (box_ask_once(box, REQUEST_STOP, NULL, error) < 0 && error->code != ESRCH)
        return -1;
    return await_end(box, error);
}

int box_freeze(const struct box *box, int *frozen, struct error *error)
{
    *frozen = -1;
    if (!box_is_live(box) || (*frozen = connect_and_ask(box, REQUEST_FREEZE, NULL, error)) >= 0)
        return 0;
    return error->code == ESRCH ? await_end(box, error) : -1;
}

int box_redirect_streams(const struct box *box)
{
    OWNED_FD null = open("/dev/null", O_RDWR | O_CLOEXEC);
    OWNED_FD notices =
        open(path_join(box->folder, NOTICES), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    const int streams[] = {null, null, notices < 0 || fchmod(notices, 0600) < 0 ? null : notices};

    for (int fd = 0; fd < (int)COUNT(streams); fd++)
        if (dup2(streams[fd], fd) < 0)
            return -1;
    return 0;
}

void box_say_notices(const struct box *box)
{
    OWNED_FD fd = open(path_join(box->folder, NOTICES), O_RDWR | O_CLOEXEC);
    BUFFER(text, MOST_NOTICE_BYTES);

    if (fd < 0 || say_is_quiet() || lseek(fd, 0, SEEK_END) <= 0 || flock(fd, LOCK_EX) < 0 ||
        lseek(fd, 0, SEEK_SET) < 0)
        return;
    buffer_read(&text, fd);
    if (ftruncate(fd, 0) < 0)
        return;
    for (char *rest = text.data, *line; (line = strsep(&rest, "\n"));)
        if (*line)
            say("box %s: %s", box->name, after_prefix(line, "sbx: ") ? line + 5 : line);
}
