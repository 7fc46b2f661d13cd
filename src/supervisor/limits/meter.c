#include "supervisor/limits/meter.h"

#include <stdio.h>

/*
 * A reaped child's time moves to its parent, and must not count twice. If the parent ignores
 * SIGCHLD it moves nowhere, and what was seen of it stays in the total.
 */
void cpu_account_update(struct cpu_account *account, const struct process_list *before,
                        const struct process_list *now)
{
    uint64_t reaped_ms = 0;

    for (size_t i = 0; i < before->count; i++) {
        const struct process *old = &before->items[i],
                             *parent = process_list_find(before, old->parent);
        if (!process_list_find_same(now, old) && !(parent && parent->ignores_children))
            account->awaited_ms += old->own_ms + old->children_ms;
    }
    for (size_t i = 0; i < now->count; i++) {
        const struct process *process = &now->items[i],
                             *old = process_list_find_same(before, process);
        uint64_t own_ms = old ? old->own_ms : 0, children_ms = old ? old->children_ms : 0;
        account->total_ms += process->own_ms > own_ms ? process->own_ms - own_ms : 0;
        reaped_ms += process->children_ms > children_ms ? process->children_ms - children_ms : 0;
    }
    uint64_t known_ms = reaped_ms < account->awaited_ms ? reaped_ms : account->awaited_ms;
    account->awaited_ms -= known_ms;
    account->total_ms += reaped_ms - known_ms;
}

uint64_t meter_cpu_ms(const struct step_view *step)
{
    PROCESS_LIST(now);
    struct cpu_account account = {0};

    process_list_of_step(step, NULL, &now);
    cpu_account_update(&account, &(struct process_list){0}, &now);
    return account.total_ms;
}

uint64_t meter_disk_bytes(int proc, const struct process_list *processes)
{
    uint64_t bytes = 0;
    char text[512], pid[16];

    for (size_t i = 0; i < processes->count; i++) {
        snprintf(pid, sizeof pid, "%d", processes->items[i].pid);
        if (!processes->items[i].is_leader && proc_read(proc, pid, "io", text, sizeof text) > 0)
            bytes += proc_field(text, "write_bytes:");
    }
    return bytes;
}
