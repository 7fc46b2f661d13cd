#include "run/live/visit.h"

#include "box/image.h"

int visit_begin(const struct policy *policy, const struct workspace *workspace, const char *name,
                struct visit *visit, struct error *error)
{
    struct guest *guest = guest_new(workspace, name, false, error);

    if (!guest)
        return -1;
    struct policy with_image = *policy;
    if (box_recall_image(&guest->box, &with_image, error) < 0) {
        box_unlock(&guest->box);
        return -1;
    }
    if (guest_enter(guest, &with_image, workspace, false, error) < 0) {
        guest_leave(guest, ENDING_UNHEARD);
        return -1;
    }
    *visit = (struct visit){guest->venue.handles.items[HANDLE_ROOT], guest->plan.uid,
                            guest->plan.gid, guest->plan.home, guest};
    return 0;
}

void visit_end(struct visit *visit)
{
    guest_leave(visit->guest, ENDING_WHOLE);
    visit->root = -1;
}
