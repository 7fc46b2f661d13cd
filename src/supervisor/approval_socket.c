#include "supervisor/approval_socket.h"

#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/process_list.h"
#include "util/say.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    REQUEST_MS = 1000,
    REPLY_MS = 3000,
    BACKLOG = 16,
    STALE_SECONDS = 60, /* a younger socket may be about to listen */
};

/* The number is the version of the messages. */
static const char *sockets_folder(void)
{
    return path_join(folder_state(), "pending/1");
}

/* By way of a descriptor, since a socket's path has room for only 107 bytes. */
static int socket_at(int folder, const char *name, int (*act)(int, __CONST_SOCKADDR_ARG, socklen_t))
{
    OWNED_FD fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    snprintf(address.sun_path, sizeof address.sun_path, "%s/%.64s", fd_path(folder).text, name);
    return fd < 0 || act(fd, (struct sockaddr *)&address, sizeof address) < 0 ? -1 : fd_take(&fd);
}

/* How many PID namespaces a process is in, or 0 if that is not known. */
static size_t depth_of(const char *process)
{
    char status[16384];
    const char *at = proc_read(AT_FDCWD, process, "status", status, sizeof status) < 0
                         ? NULL
                         : strstr(status, "\nNSpid:");
    size_t depth = 0;

    while (at && *++at && *at != '\n')
        depth += *at == '\t';
    return depth;
}

/* A step that was started with another state folder could have been granted this one. */
static bool is_the_user(int client)
{
    struct ucred peer;
    ARENA_SCOPE;

    if (getsockopt(client, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) < 0 ||
        peer.uid != geteuid())
        return false;
    size_t depth = depth_of(arena_format("/proc/%d", peer.pid));
    return depth && depth == depth_of("/proc/self");
}

static bool receive_within(int fd, void *message, size_t size, int ms)
{
    return fd_is_ready(fd, POLLIN, ms) && channel_receive(fd, message, size, NULL) > 0;
}

static void on_connection(struct watch *watch, uint32_t events)
{
    struct approval_socket *server = OWNER_OF(watch, struct approval_socket, listener);
    OWNED_FD client = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    struct pending_request request;
    struct pending_reply reply = {0};

    (void)events;
    if (client < 0 || !is_the_user(client) ||
        !receive_within(client, &request, sizeof request, REQUEST_MS))
        return;
    /* One that has given up waiting was told that its answer did not count. */
    if (fd_is_ready(client, POLLRDHUP, 0))
        return;
    request.id[sizeof request.id - 1] = '\0';
    server->serve(server, &request, &reply);
    channel_send(client, &reply, sizeof reply, NULL);
}

int approval_socket_open(struct approval_socket *server, const char *step, struct error *error)
{
    if (server->path)
        return 0;

    const char *path = sockets_folder();
    OWNED_FD folder = folder_make(path) < 0 ? -1 : open(path, O_PATH | O_CLOEXEC);
    server->listener = (struct watch){.fd = folder < 0 ? -1 : socket_at(folder, step, bind),
                                      .ready = on_connection};
    if (server->listener.fd >= 0)
        server->path = path_join(path, step);
    if (server->path && chmod(server->path, 0600) == 0 &&
        listen(server->listener.fd, BACKLOG) == 0 &&
        loop_watch(server->loop, &server->listener, EPOLLIN) == 0)
        return 0;
    error_set_errno(error, "cannot make a socket in %s", path);
    approval_socket_close(server);
    return -1;
}

void approval_socket_close(struct approval_socket *server)
{
    if (!server->path)
        return;
    unlink(server->path);
    loop_close_watch(server->loop, &server->listener);
    server->path = NULL;
}

static void ask_one(int folder, const char *name, const struct pending_request *request,
                    pending_replies *replies)
{
    OWNED_FD fd = socket_at(folder, name, connect);
    struct pending_reply reply;
    struct stat status;

    if (fd < 0 && (errno == ECONNREFUSED || errno == ENOENT)) {
        if (fstatat(folder, name, &status, 0) == 0 && time(NULL) - status.st_mtime > STALE_SECONDS)
            unlinkat(folder, name, 0);
    } else if (fd >= 0 && channel_send(fd, request, sizeof *request, NULL) == 0 &&
               receive_within(fd, &reply, sizeof reply, REPLY_MS) &&
               reply.count <= COUNT(reply.questions)) {
        list_push(replies, reply);
    } else {
        say("step %s does not reply: it is stopped, or this is a sandbox or another container",
            name);
    }
}

int approval_sockets_ask(const struct pending_request *request, pending_replies *replies,
                         struct error *error)
{
    OWNED_DIR folder = dir_open(sockets_folder());

    if (!folder)
        return errno == ENOENT ? 0 : fail_errno(error, "cannot read %s", sockets_folder());
    for (struct dirent *entry; (entry = dir_next(folder));)
        ask_one(folder->fd, entry->d_name, request, replies);
    return 0;
}
