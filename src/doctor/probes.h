/*
 * Probes of the kernel features that sbx uses, for `sbx doctor` and to explain a failed start. A
 * version number proves little in a container, so each feature is really used, in a forked child.
 */
#pragma once

#include "doctor/cure.h"

struct probe {
    const char *name;  /* stable, for programs */
    const char *title; /* for people */
    const char *cost;  /* of its absence; NULL if no step runs without it */
    const char *after; /* the name of an earlier probe that must work first, or NULL */
    struct feature feature;
    unsigned long namespaces;   /* that the child starts in */
    int (*run)(struct error *); /* in the child; NULL if starting is the whole probe */
    const char *step_flags[2];  /* or else the probe is a real step with these */
};

struct finding {
    const struct probe *probe;
    enum {
        FOUND_WORKING,
        FOUND_MISSING,
        FOUND_UNTRIED,
    } status;
    const char *error; /* if it is missing */
    struct cure cure;
};

typedef LIST(struct finding) finding_list;

/* Tries everything. The last finding is that of a real step. */
finding_list probes_run(void);

/* In one child, the first things that the namespace back end does. The error has the errno. */
int probes_try_namespaces(struct error *error);
/* Whether Yama lets sbx read the memory of a step that has no user namespace. */
int probes_try_tracing(struct error *error);

/* The cure for the first kernel feature that every step needs and that fails, if any does. */
struct cure probes_find_obstacle(void);
