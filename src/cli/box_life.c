/* sbx box pause|resume|stop|rm. */
#include "cli/box.h"

#include "box/apply/changes.h"
#include "box/apply/discard.h"
#include "box/layers/layers.h"
#include "box/layers/snapshots.h"
#include "box/live.h"
#include "box/reserve.h"
#include "util/fd.h"
#include "util/say.h"

#include <errno.h>

static int tell(const struct options *options, enum box_request_type type, struct error *error)
{
    struct box_note note;
    struct box box;

    if (box_verb_open(options, options->words[0], &box, error) < 0)
        return -1;
    OWNED_FD connection = box_ask(&box, type, NULL, &note, NULL, error);
    if (connection >= 0)
        return 0;
    if (error->code != ESRCH)
        return -1;
    say_error("%s", error->text);
    return EXIT_NO;
}

int box_verb_pause(const struct options *options, struct error *error)
{
    return tell(options, REQUEST_PAUSE, error);
}

int box_verb_resume(const struct options *options, struct error *error)
{
    return tell(options, REQUEST_RESUME, error);
}

int box_verb_stop(const struct options *options, struct error *error)
{
    struct box box;

    return box_verb_open(options, options->words[0], &box, error) < 0 ? -1 : box_stop(&box, error);
}

static bool must_keep(const struct options *options, struct box *box)
{
    if (options->force || !box_has_changes(box))
        return false;
    say_error("box %s has changes that are not applied (see `sbx box diff %s`, or add --force)",
              box->name, box->name);
    return true;
}

int box_verb_rm(const struct options *options, struct error *error)
{
    struct box box;

    if (box_verb_open(options, options->words[0], &box, error) < 0)
        return -1;
    bool was_live = box_is_live(&box);
    if (must_keep(options, &box))
        return EXIT_NO;
    if (box_stop(&box, error) < 0)
        return -1;
    /* Its processes may have saved their work as they ended. */
    if (was_live && must_keep(options, &box))
        return EXIT_NO;
    if (moved_files_keep_all(&box, options->force, error) < 0)
        return -1;
    OWNED_FD turn = box_lock_host(&box, error);
    if (turn >= 0)
        box_clean_host(&box);
    fd_close(&turn);
    reserve_spend();
    int result = box_remove(&box, error);
    layers_collect(&box);
    reserve_fill();
    return result;
}
