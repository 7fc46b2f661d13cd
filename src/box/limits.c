#include "box/limits.h"

#include "box/created.h"
#include "util/fd.h"
#include "util/path.h"

#include <unistd.h>

#define USAGE "usage-1"

int box_limits_read(const struct box *box, struct box_limits *limits, struct error *error)
{
    struct policy alone = {.enforce = ENFORCE_BEST};
    enum quantity quantity;
    struct record record;

    if (box_read_created(box->workspace, box->name, &record, error) < 0)
        return -1;
    list_each (setting, &record.settings)
        if ((setting_is_limit(setting->key, &quantity) ||
             strcmp(setting->key->name, "enforce") == 0) &&
            setting_apply(setting, "/", &alone, error) < 0)
            return fail_within(error, "%s: ", origin_text(&setting->origin));
    *limits = (struct box_limits){.is_hard = alone.enforce == ENFORCE_HARD};
    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++)
        limits->values[kind] = alone.limits[kind].value;
    return 0;
}

struct box_usage box_usage_read(const struct box *box)
{
    OWNED_FD file = open(path_join(box->folder, USAGE), O_RDONLY | O_CLOEXEC);
    struct box_usage usage;

    return file >= 0 && read(file, &usage, sizeof usage) == sizeof usage ? usage
                                                                         : (struct box_usage){0};
}

/* In place, which works on a full disk too. */
void box_usage_write(const struct box *box, const struct box_usage *usage)
{
    const char *path = path_join(box->folder, USAGE);
    OWNED_FD file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

    if (file < 0 || fchmod(file, 0600) < 0 || fd_write_all(file, usage, sizeof *usage) < 0)
        unlink(path);
}
