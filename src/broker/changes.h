/*
 * The calls that change a file's mode, group or attributes, read into one form, and the file that
 * each one means. The supervisor then makes the change itself, to the file that it has checked. The
 * call never goes on, so the step gains nothing by swapping a path or a descriptor meanwhile.
 */
#pragma once

#include "broker/listener.h"
#include "broker/writes/lookup.h"

enum change_kind {
    CHANGE_MODE,
    CHANGE_OWNER,
    CHANGE_SET_ATTRIBUTE,
    CHANGE_REMOVE_ATTRIBUTE,
};

struct change {
    const struct call *call;
    enum change_kind kind;
    const uint64_t *values; /* the arguments after those that name the file */
    bool by_descriptor;
    struct found found; /* with its `file`, from change_open() */
    char path[32];      /* that leads to that file */
};

/* Has every call of a kind held. `condition.argument` counts within `values`. */
void changes_hold(struct call_service *service, struct notify *notify, enum change_kind kind,
                  struct held_call condition);
bool change_is_of_mode(int number);
struct change change_of(const struct call *call);
/* Finds the file as the kernel would for the step. Returns -1 and errno. */
int change_open(struct change *change);
void change_close(struct change *change);
