#include "box/live.h"

#include "util/fd.h"
#include "util/path.h"
#include "util/say.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define LIVE "live" /* a file whose lock the host and init hold */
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
    return bind(fd, named, sizeof address) < 0 || fchmodat(folder, SOCKET, 0600, 0) < 0 ||
                   listen(fd, BACKLOG) < 0
               ? -1
               : fd_take(&fd);
}

int box_listen(const struct box *box, struct error *error)
{
    int fd = with_socket(box, true);

    return fd < 0
               ? fail_errno(error, "cannot make a socket for box %s in %s", box->name, box->folder)
               : fd;
}

static int refuse_idle(const struct box *box, struct error *error)
{
    error_set(error, "box %s has no process", box->name);
    error->code = ESRCH;
    return -1;
}

/* A step that waits to be let in also hears the box's news. */
static bool is_news(const struct box_note *note)
{
    return note->type == NOTE_SAY || note->type == NOTE_DENIAL || note->type == NOTE_HELD;
}

int box_ask_on(int connection, const struct box *box, enum box_request_type type,
               const struct channel_fds *fds, struct box_note *note, struct channel_fds *received,
               struct error *error)
{
    struct box_request request = {.protocol = BOX_PROTOCOL, .type = type};
    int got;

    /* A host that has gone may have left word of why. */
    if (channel_send(connection, &request, sizeof request, fds) < 0 && errno != EPIPE &&
        errno != ECONNRESET)
        return fail_errno(error, "cannot reach box %s", box->name);
    while ((got = channel_receive(connection, note, sizeof *note, received)) > 0 && is_news(note))
        if (note->type == NOTE_SAY)
            say_at((enum verbosity)note->numbers[0], box_note_text(note, 0));
    if (got == 0 || (got < 0 && errno == ECONNRESET))
        return refuse_idle(box, error);
    if (got < 0)
        return fail_errno(error, "cannot hear from box %s", box->name);
    if (note->type == NOTE_STOPPED)
        return fail(error, "box %s was stopped: %s", box->name, box_note_text(note, 1));
    return note->type == NOTE_REFUSED ? fail(error, "%s", box_note_text(note, 0)) : 0;
}

int box_ask(const struct box *box, enum box_request_type type, const struct channel_fds *fds,
            struct box_note *note, struct channel_fds *received, struct error *error)
{
    OWNED_FD connection = with_socket(box, false);

    if (connection < 0)
        return errno == ENOENT || errno == ECONNREFUSED
                   ? refuse_idle(box, error)
                   : fail_errno(error, "cannot reach box %s", box->name);
    return box_ask_on(connection, box, type, fds, note, received, error) < 0 ? -1
                                                                             : fd_take(&connection);
}

static int await_end(const struct box *box, struct error *error)
{
    OWNED_FD claim = box_claim(box, error);

    box_say_notices(box);
    return claim < 0 ? -1 : 0;
}

int box_stop(const struct box *box, struct error *error)
{
    struct box_note note;

    if (!box_is_live(box))
        return 0;
    OWNED_FD connection = box_ask(box, REQUEST_STOP, NULL, &note, NULL, error);
    return connection < 0 && error->code != ESRCH ? -1 : await_end(box, error);
}

int box_hold_still(const struct box *box, int *hold, struct error *error)
{
    struct box_note note;

    *hold = -1;
    if (!box_is_live(box) || (*hold = box_ask(box, REQUEST_HOLD, NULL, &note, NULL, error)) >= 0)
        return 0;
    return error->code == ESRCH ? await_end(box, error) : -1;
}

int box_open_notices(const struct box *box)
{
    OWNED_FD fd =
        open(path_join(box->folder, NOTICES), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);

    return fd < 0 || fchmod(fd, 0600) < 0 ? -1 : fd_take(&fd);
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
            say("box %s: %s", box->name, strncmp(line, "sbx: ", 5) == 0 ? line + 5 : line);
}
