/*
 * The network of a step that has no network namespace. The broker makes each of the step's sockets,
 * hands it over and keeps a copy. It binds and connects that copy, to an address that it has read
 * once, so another thread gains nothing by changing the address or the descriptor meanwhile.
 *
 * A filter cannot see the address in a sendmsg(). So the step gets no socket that would obey one:
 * stream and seqpacket sockets ignore it, and a UDP socket is shut for sending. Every IP socket is
 * also tied to the loopback device, which only a capability undoes.
 *
 * This header is what the files of the folder share. Functions that serve a call return its errno
 * value, 0, or ANSWERED_LATER.
 */
#pragma once

#include "broker/paths/paths.h"
#include "net/parse/host.h"
#include "util/queue.h"

#include <netinet/in.h>
#include <sys/un.h>

enum {
    ANSWERED_LATER = -1, /* or answered already */
};

struct socket_name {
    union {
        struct sockaddr any;
        struct sockaddr_in four;
        struct sockaddr_in6 six;
        struct sockaddr_un local;
        struct sockaddr_storage storage;
    };
    socklen_t length;
};

/* The broker's copy of a socket, from socket() until it listens or is connected. */
struct socket_copy {
    LIST_ENTRY(socket_copy) link;
    int fd, family, type;
    ino_t inode;
    pid_t holder; /* a thread that was last seen to have it, as descriptor `number` */
    int number;
    bool is_bound, is_seen;
    bool is_file;       /* not a socket but its file, which is kept open for a moment */
    uint16_t port;      /* that the step asked for, if it has another on the host */
    uint64_t missed_ms; /* since when no process is seen to have it, or 0 */

    /* While it connects: */
    bool is_connecting, has_waiter;
    struct call waiter;
    uint64_t began_ms;
    struct target place, target; /* where it really goes, and where the step wants to go */
    uint64_t server;             /* the cookie of the step's own listener there; 0 for the proxy */
    bool is_handed_over;
};

/* A listener of the broker's, at which a connection on its way to the proxy is made. */
struct relay_port {
    struct watch watch;
    struct sockets *owner;
    uint16_t port;
};

enum socket_end {
    END_OWN,
    END_PEER,
    SOCKET_ENDS,
};

struct sockets {
    struct service service;
    struct listener *listener;
    const char *records; /* see net/dial/records.h */
    LIST_HEAD(, socket_copy) copies;
    struct socket_copy *in_use; /* by the call that is being served */
    size_t count, count_to_sweep;
    struct timer sweep, progress;
    struct relay_port ports[2]; /* IPv4 and IPv6, from their first use */
    struct names *names[SOCKET_ENDS];
    bool has_moved_server; /* one has listened on another port than it asked for */
};

/* copies.c */

/* Of a thread's descriptor. 0 and errno if that is no socket. */
ino_t socket_inode(pid_t thread, int number);
/* Closes one that the step has had, with no wait for it or for a socket in its queue to linger. */
void socket_close_shared(int *fd);
/* Whether another may be kept. It sweeps if there are many. */
bool copies_have_room(struct sockets *self);
/* Takes over `fd`. NULL if there is no memory. */
struct socket_copy *copies_add(struct sockets *self, int fd);
/* Of the descriptor in a call's first argument. NULL and errno: EISCONN if no copy is kept. */
struct socket_copy *copies_find(struct sockets *self, const struct call *call);
void copies_release(struct sockets *self, struct socket_copy *copy);
/* A copy would keep the name taken, so from now on it is closed soon after the step's. */
void copies_note_bound(struct sockets *self, struct socket_copy *copy);
/* Closes at once the bound ones that the step has closed. */
void copies_free_names(struct sockets *self);
/* connect() that never waits. Returns an errno value, or 0. */
int copy_connect(const struct socket_copy *copy, const struct socket_name *name);
bool copy_blocks(const struct socket_copy *copy);
/* For a connect() that waits: 0, or what it is to fail with for a signal or for SO_SNDTIMEO. */
int copy_why_stop_waiting(const struct socket_copy *copy, int timed_out);

/* inet.c */

void inet_prepare(struct sockets *self);
int inet_bind(struct sockets *self, struct socket_copy *copy, const struct socket_name *name);
int inet_listen(struct sockets *self, struct socket_copy *copy, int backlog);
int inet_connect(struct sockets *self, const struct call *call, struct socket_copy *copy,
                 const struct socket_name *name);
/* The own end of an accepted connection, with the port that its server asked for; or length 0. */
struct socket_name inet_accepted_name(const struct sockets *self, const char *path, ino_t inode);
void inet_stop(struct sockets *self);

/* unix.c */

int unix_bind(struct sockets *self, const struct call *call, struct socket_copy *copy,
              const struct socket_name *name);
int unix_connect(struct sockets *self, const struct call *call, struct socket_copy *copy,
                 const struct socket_name *name);

/* names.c: where the broker has used another address than the step's, it reports the step's. */

void names_add(struct sockets *self, enum socket_end end, ino_t inode,
               const struct socket_name *name);
/* Answers getsockname() or getpeername(). */
void names_serve(struct sockets *self, const struct call *call, enum socket_end end);
