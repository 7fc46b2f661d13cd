/* Measures a step from outside, through its /proc. */
#pragma once

#include "util/process_list.h"

/* A total that only grows, from one process list to the next. */
struct cpu_account {
    uint64_t total_ms;
    uint64_t awaited_ms; /* of processes that are gone, and will show in a parent's count */
};

void cpu_account_update(struct cpu_account *account, const struct process_list *before,
                        const struct process_list *now);

/* The CPU time of the live processes and of all that they have reaped. */
uint64_t meter_cpu_ms(const struct step_view *step);
/* What they, and all that they have reaped, wrote to disks. */
uint64_t meter_disk_bytes(int proc, const struct process_list *processes);
