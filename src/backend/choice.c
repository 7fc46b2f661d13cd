#include "backend/choice.h"

#include "backend/gvisor/gvisor.h"

const struct wall *wall_of(const struct policy *policy)
{
    return policy->isolation == ISOLATION_GVISOR ? &gvisor_wall : NULL;
}
