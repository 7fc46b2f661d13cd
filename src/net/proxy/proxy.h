/*
 * What the files of the proxy process share. netproxy.c accepts clients. http.c and socks.c read
 * where a client wants to go, ask.c gets a socket for that from the supervisor, tunnel.c checks the
 * first bytes on it, and relay.c carries the rest. Nothing blocks, and a call that is given a
 * socket takes it over.
 */
#pragma once

#include "net/proxy/messages.h"
#include "net/sockets.h"
#include "util/arena.h"
#include "util/fd.h"
#include "util/queue.h"

#define OUT_OF_DESCRIPTORS "the proxy is out of descriptors; raise the hard limit (ulimit -Hn)"
#define TOO_MANY_QUESTIONS "too many connections are being made at once"

extern struct loop proxy_loop;

/* ask.c: questions to the supervisor. */

/* Embedded in its owner, which must live until it is answered. */
struct asker {
    /* Takes over `server`, which is -1 unless connected, or if no descriptor was free. */
    void (*answered)(struct asker *asker, const struct answer *answer, int server);
};

/* `told` gets the messages that come unasked. The loop ends with the channel. -1 and errno. */
int ask_open(int channel, void (*told)(const struct answer *message, int fd));
/*
 * These return -1 if too many questions are open, and never answer before they return. A dial
 * waits for its turn under `rate`, and comes back with any upstream proxy's tunnel open.
 */
int ask_supervisor(struct asker *asker, enum question_type type, const struct target *target);
/* May the client use `named` on the connection to `server`? NULL: its bytes could not be read. */
int ask_about_name(struct asker *asker, enum question_type type, int server,
                   const struct target *target, const struct target *named);
int ask_why_refused(struct asker *asker, enum question_type type, const struct target *target,
                    int status);

/*
 * connections.c: what each socket from the supervisor was given for, and its byte counter. A
 * connection is counted by its `outer` socket, the one that is not the step's.
 */

void connections_map_counters(int memory);
/* Returns -1 if it cannot, and the socket must then not be used. `server` may be -1 already. */
int connection_add(int server, const struct question *question, const struct answer *answer);
/* A client has asked for this other name on the connection. */
void connection_set_name(int server, const struct target *named);
void connection_move_counter(int from, int outer);
void connection_count(int outer, enum direction direction, size_t bytes);
/* Closes any socket, and ends its count if it has one. */
void connection_drop(struct watch *socket);
/* The same, with a reset. */
void connection_reset(struct watch *socket);
/* Sends a copy of each socket that is still open, with its struct connection_info. */
void connections_list(int channel);

/* budget.c: enforces `upload`, `download` and `rate`. Every byte is charged here. */

/* Reads the terms that wait on the channel, which replaces any earlier one. -1 if none do. */
int budget_open(int channel);
/* How many of `wanted` bytes may still pass. */
size_t budget_room(enum direction direction, size_t wanted);
/* No more than budget_room() gave. The sockets say whose bytes they are. */
void budget_charge(enum direction direction, int from, int to, size_t bytes);
/* A byte waits for which there is no room: has the supervisor stop the step. */
void budget_overrun(enum direction direction);
/* All three around a send(). It may send only a part, and fails with EDQUOT on an overrun. */
ssize_t budget_send(enum direction direction, int from, int to, const void *bytes, size_t length);

/* A place in the queue of `rate`. Embedded in its owner, and zeroed but for the handler. */
struct turn {
    void (*came)(struct turn *turn);
    TAILQ_ENTRY(turn) link;
};

/*
 * True if the caller may go on at once. Otherwise came() runs later, first come first served,
 * and `turn` must last until then.
 * ask_supervisor() takes a turn for each dial, so only a request on an old connection needs this.
 */
bool budget_take_turn(struct turn *turn);
/* So many wait that further clients should stay in the kernel's backlog. */
bool budget_is_backed_up(void);

/* dns_stub.c: gives every name an address that exists only in the step's namespace. */

/* Answers the queries that wait on the socket, which it leaves open. */
void dns_stub_serve(int socket);
/* Serves a client that asks over TCP. Every address leads to the proxy already. */
void dns_stub_serve_stream(int client);
/* Turns a target whose address the stub gave out into its name. */
void dns_stub_restore_name(struct target *target);

/* http.c: serves a client of the proxy's port. */
void http_serve(int client);
/* Checks each request in a tunnel, and changes none. The server has had the first `length` bytes.
 */
void http_inspect(int client, int server, const struct target *target, const char *start_of_head,
                  size_t length);
void http_refuse(int client, bool is_head, int status, const char *text);

/* socks.c: serves a client whose first byte, still unread, is SOCKS_VERSION. */
void socks_serve(int client);

/* tunnel.c: begins a connection to a target that is allowed. */
void tunnel_start(int client, int server, const struct target *target);

/* Whether something that a client sent has still to leave, or to be refused. */
bool http_has_bytes_waiting(void);
bool tunnel_has_bytes_waiting(void);

/* relay.c. `client` is the step's socket, whoever connected: what comes from it is upload. */
void relay_start(struct watch *client, struct watch *server);
/* The clients are gone. Ends the loop once all that they sent has left for its server. */
void relay_drain(void);
