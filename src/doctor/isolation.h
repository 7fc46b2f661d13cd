/* Which back end can run on this host: for `isolation = auto`, and for the refusal that offers it.
 */
#pragma once

#include "policy.h"

/*
 * Turns `auto` into a back end. That is `landlock` only if a setting of the host forbids what the
 * namespace back end does. After any other failure the step is refused, not run with less.
 */
void isolation_choose(struct policy *policy);

/*
 * A sentence on how to do without namespaces, if the policy asks for them, the host forbids them,
 * and the landlock back end can run. Otherwise NULL.
 */
const char *isolation_offer(const struct policy *policy);
#define ISOLATION_OFFER_START "To do without namespaces"
