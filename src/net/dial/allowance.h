/* The supervisor's side of net/proxy/budget.h: it sets the terms, and hears which budget is spent.
 */
#pragma once

#include "net/ipc.h"
#include "net/proxy/budget.h"
#include "policy.h"

/* The owner fills in `loop`, sets both descriptors to -1 and zeroes the rest. */
struct allowance {
    struct loop *loop;
    struct watch channel;
    int proxy_end; /* held until the proxy takes it */
    enum limit_kind spent;
    bool is_spent;
    void (*on_spent)(void *context, enum limit_kind kind);
    void *context;
};

/* Opens a channel on which the terms wait, and changes nothing yet. */
int allowance_draft(const struct budget_terms *terms, int ends[2], struct error *error);
/* Takes over a draft's descriptors. Returns -1 and errno. */
int allowance_adopt(struct allowance *allowance, int ends[2]);
/* Gives the proxy terms that it does not have yet. */
void allowance_deliver(struct allowance *allowance, struct ipc *proxy);
/* The budget that is spent, or LIMIT_KINDS. */
enum limit_kind allowance_spent(struct allowance *allowance);
