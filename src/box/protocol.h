/*
 * What is said to the host of a live box, on BOX/socket. A box can outlive an upgrade of sbx, so
 * the shape of both messages, REQUEST_STOP and NOTE_REFUSED never change.
 */
#pragma once

#include "util/error.h"

#include <stdint.h>

enum {
    BOX_PROTOCOL = 12, /* raise it with any change here, or in what a step packs for a box */
};

struct box_request {
    uint32_t protocol;
    enum box_request_type {
        REQUEST_STOP,
        REQUEST_STATUS,
        REQUEST_PAUSE,
        REQUEST_RESUME,
        REQUEST_HOLD,  /* until the connection closes */
        REQUEST_VISIT, /* keeps the box live until then */
        REQUEST_JOIN,  /* carries a pack (supervisor/box/join_request.h) */
        REQUEST_LEAVE, /* the command has ended */
        REQUEST_ASK,   /* carries the channel of net/dial/approval.h */
        REQUEST_VAULT, /* NOTE_DONE says whether there is one (net/vault.h), and carries it */
    } type;
    uint32_t lingers, has_failed; /* of a step that leaves */
};

struct box_note {
    enum box_note_type {
        NOTE_REFUSED, /* text: why */
        NOTE_DONE,
        NOTE_STATUS,  /* numbers: processes, running steps, whether paused */
        NOTE_WELCOME, /* numbers: uid, gid, real_root, proxied loopback, has_overlay, is_root,
                         whether it has an image, maps_everyone; texts: home, start, $SBX_POLICY,
                         "display" or "", "checked" or ""; carries the handles, and for a step its
                         leader's channel and, if checked, broker/writes/shared_spec.h */
        NOTE_SAY,     /* number: its verbosity */
        NOTE_DENIAL,  /* texts: kind, target, why, fix */
        NOTE_HELD,
        NOTE_STOPPED,   /* texts: the limit's key, and what to say */
        NOTE_TRAFFIC,   /* numbers: bytes up and down; text: the target that took most upload */
        NOTE_LEFTOVERS, /* text: `kept` and `discarded` of --result, as JSON, when the box ends */
        NOTE_MASKED,    /* texts: what, version, path and found_as of a struct masked_file */
    } type;
    int64_t numbers[8];
    char texts[4600]; /* each ends with a NUL */
};

/* `texts` ends with NULL. Those that do not fit are cut. */
struct box_note box_note_of(enum box_note_type type, const char *const *texts);
/* The text at a position, or "". */
const char *box_note_text(const struct box_note *note, int position);
