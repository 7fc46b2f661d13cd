/*
 * A box is live while it has a process. It then has a daemon (supervisor/box/daemon.h), which holds
 * a lock on BOX/live and answers on BOX/socket, in the frames of util/connection.h.
 *
 * A box can outlive an upgrade of sbx. So that it can still be stopped, the socket's type and
 * REQUEST_STOP never change, and a daemon obeys that request from any version.
 */
#pragma once

#include "box/store.h"
#include "util/connection.h"

enum {
    BOX_PROTOCOL = 19, /* raise it with any change to these frames, or to an exec spec */
};

enum box_frame {
    REQUEST_STOP,
    REQUEST_STATUS,
    REQUEST_PAUSE,
    REQUEST_RESUME,
    REQUEST_FREEZE, /* until the connection closes */
    REQUEST_FILES,  /* keeps the box live until then. This and the next two have payloads, */
    REQUEST_JOIN,   /* as has NOTE_WELCOME: see supervisor/box/protocol.h. */
    REQUEST_LEAVE,
    REQUEST_ASK,       /* carries the channel of net/dial/approval.h */
    REQUEST_VAULT,     /* NOTE_DONE carries the box's secrets, if it has any */
    REQUEST_PROCESSES, /* payload: the first pid to list */
    REQUEST_NETWORK,   /* from `sbx policy allow`, with the bytes of network_rules_pack() */
    REQUEST_PATHS,     /* from the same: see supervisor/box/protocol.h */
    REQUEST_HOSTS, /* NOTE_DONE's text has the allowed hosts, less those granted for the session */
    REQUEST_LAPSE, /* drops the grants for the session, or is refused */
    REQUEST_PROFILE_USE, /* payload: its path. Numbers: whether files, and the network, follow it */
    REQUEST_PROFILE_NETWORK, /* payload: its path, and network_rules_pack() with its new rules */
    REQUEST_EXECUTOR,        /* payload: the pid of one that the step has started itself */
    REQUEST_USAGE,

    /* From the daemon. These six answer a request. */
    NOTE_REFUSED, /* text: why */
    NOTE_DONE,
    NOTE_STATUS,    /* numbers: processes, running steps, whether it is paused; text: its ports */
    NOTE_PROCESSES, /* see supervisor/box/protocol.h */
    NOTE_USAGE,     /* the same */
    NOTE_WELCOME,
    NOTE_STOPPED,   /* texts: the key of the limit that has stopped the box, and what to say */
    NOTE_SAY,       /* text: a line for the user; number: its verbosity */
    NOTE_DENIAL,    /* texts: kind, target, why, fix */
    NOTE_HELD,      /* text: the path */
    NOTE_TRAFFIC,   /* numbers: bytes up and down; texts: the top target of upload, the ports */
    NOTE_LEFTOVERS, /* text: `kept` and `discarded` of --result, as JSON, when the box ends */
    NOTE_MASKED,    /* texts: what, version, path and found_as of a struct masked_file */
};

struct box_note {
    enum box_frame type;
    int64_t numbers[3];
    const char *texts[4]; /* NULL is sent as "". Once parsed, they point into the frame. */
};

/* Takes over `socket`, which may be -1. */
struct connection box_connection(int socket);
/* `fds` may be NULL. Returns -1 and errno. */
int box_note_send(struct connection *connection, const struct box_note *note,
                  const struct channel_fds *fds);
bool box_note_parse(const struct frame *frame, struct box_note *note);

bool box_is_live(const struct box *box);

/* These three fail with the code ESRCH if the box is not live, or is ending. */
int box_connect(const struct box *box, struct connection *connection, struct error *error);
/* Sends a request and waits for its answer. A refusal is an error. `payload` may be NULL. */
int box_ask(struct connection *connection, const struct box *box, enum box_frame type,
            const struct buffer *payload, struct frame *answer, struct error *error);
/* The same on a connection of its own. `numbers` gets those of the answer, and may be NULL. */
int box_ask_once(const struct box *box, enum box_frame type, int64_t numbers[3],
                 struct error *error);

/* These two take a locked box, and do nothing to one that is not live. */

/* Kills its processes. Returns once its mounts are gone and its guards are checked. */
int box_stop(const struct box *box, struct error *error);
/*
 * Stops every process in it until `*frozen` is closed or the caller dies. `*frozen` is -1 if the
 * box is not live. When it goes on, it sees what the host changed meanwhile.
 */
int box_freeze(const struct box *box, int *frozen, struct error *error);

/* For a box whose daemon is gone or going. It is live for as long as the descriptor is open. */
int box_claim(const struct box *box, struct error *error);
/* Once it is claimed. */
int box_listen(const struct box *box, struct error *error);

/*
 * For a process that outlasts its caller: puts /dev/null on its input and output, and on its stderr
 * the box's notices, a file for what is said while no step is there to hear it. -1 and errno.
 */
int box_redirect_streams(const struct box *box);
/* Says the notices, once. */
void box_say_notices(const struct box *box);
