/*
 * The limits of a box that `sbx box create` made, and what any box has used. The box's daemon
 * enforces the first and records the second (supervisor/box/daemon_limits.c).
 */
#pragma once

#include "box/disk_use.h"
#include "policy.h"

/* It holds no pointer, so it can be sent to another process. */
struct box_limits {
    uint64_t values[LIMIT_KINDS]; /* 0: none */
    bool is_hard;
};

/* Whether a limit of this kind is over all of a box's processes together, and not for each step. */
static inline bool box_limit_is_shared(enum limit_kind kind)
{
    return kind == LIMIT_MEMORY || kind == LIMIT_PROCESSES || kind == LIMIT_CORES ||
           kind == LIMIT_CPU || kind == LIMIT_DISK;
}

/* What holds for a step whose own limit is `value`. */
static inline uint64_t box_limit_over(const struct box_limits *limits, enum limit_kind kind,
                                      uint64_t value)
{
    const uint64_t shared = box_limit_is_shared(kind) ? limits->values[kind] : 0;

    return shared && (!value || shared < value) ? shared : value;
}

/* A box that a step made has none. */
int box_limits_read(const struct box *box, struct box_limits *limits, struct error *error);

/* BOX/usage-1, in the machine's byte order. Only the box's daemon writes it. */
struct box_usage {
    uint64_t cpu_ms, uploaded, downloaded; /* of all the times that it was live and has ended */
    struct disk_use disk;
    uint64_t measured_ms;     /* when that was, by the wall clock */
    uint64_t file_system_use; /* bytes in use on the whole disk then */
    uint64_t least_over;      /* its least size since it passed its quota; 0 if it is within */
};

/* All 0 if there is none. */
struct box_usage box_usage_read(const struct box *box);
/* A failure loses only figures: a size that is missing is measured again. */
void box_usage_write(const struct box *box, const struct box_usage *usage);
