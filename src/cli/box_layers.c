/* sbx box snapshot|rollback|fork. */
#include "cli/box.h"

#include "box/layers/snapshots.h"
#include "box/live.h"
#include "util/say.h"

int box_verb_snapshot(const struct options *options, struct error *error)
{
    struct box box;

    if (box_verb_open(options, options->words[0], &box, error) < 0 ||
        snapshots_take(&box, options->words[1], error) < 0)
        return -1;
    if (box_is_live(&box))
        say("a snapshot takes files, not processes: those of box %s go on", box.name);
    return 0;
}

int box_verb_rollback(const struct options *options, struct error *error)
{
    struct box box;

    if (box_verb_open(options, options->words[0], &box, error) < 0)
        return -1;
    bool was_live = box_is_live(&box);
    if (snapshots_roll_back(&box, options->words[1], options->force, error) < 0)
        return -1;
    if (was_live)
        say("a rollback restores files, not processes: those of box %s were stopped", box.name);
    return 0;
}

int box_verb_fork(const struct options *options, struct error *error)
{
    const char *name = options->words[1];
    struct box box;

    if (box_verb_open(options, options->words[0], &box, error) < 0 ||
        snapshots_fork(&box, name, error) < 0)
        return -1;
    if (box_is_live(&box))
        say("a fork takes files, not processes: box %s starts with none", name);
    return 0;
}
