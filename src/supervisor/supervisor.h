/*
 * The supervisor: the process that the user started. It sends the step's command to an executor,
 * and then runs one event loop that passes signals on, relays the terminal, serves trapped system
 * calls, watches the limits, and stops the step when it must.
 */
#pragma once

#include "supervisor/box/client.h"
#include "supervisor/descriptors.h"
#include "supervisor/enforcement.h"
#include "supervisor/report.h"
#include "supervisor/services.h"

/* What step.c has prepared. */
struct step {
    const struct step_request *request;
    const struct policy *policy;
    const struct backend *backend;
    const struct spec *spec;   /* in a box, as much of the box's as the step needs */
    struct box_client *box;    /* NULL outside a box */
    struct services *services; /* NULL in one, where the daemon has them */
    struct exec_spec exec;     /* but for its filters and its terminal */
    struct sock_fprog filter;
    struct enforcement enforcement;
    struct outcome outcome;

    /* Only step.c uses the rest. */
    uint64_t started_ms;
    struct result_file result;
    struct plan_inputs inputs;
    bool wants_checked_writes;
    reopened_file_list reopened;
    struct spec own_spec; /* the pointers above lead to these three */
    struct services own_services;
    struct box_client own_box;
};

/*
 * Runs the command to its end, and fills in the outcome. Returns -1 if the command never started,
 * or if sbx could no longer supervise it.
 */
int supervise(struct step *step, struct error *error);
