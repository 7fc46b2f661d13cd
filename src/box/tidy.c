#include "box/tidy.h"

#include "box/ref_sides.h"
#include "box/settings.h"
#include "box/transfer.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/say.h"

#include <errno.h>
#include <sys/file.h>
#include <unistd.h>

/* Of two boxes that are applied at once, the second must see what the first wrote. */
int box_await_host(const struct box *box, struct error *error)
{
    const char *path = path_parent(box->folder);
    OWNED_FD lock = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (lock < 0 || TEMP_FAILURE_RETRY(flock(lock, LOCK_EX)) < 0)
        return fail_errno(error, "cannot lock %s", path);
    return fd_take(&lock);
}

void box_tidy_host(struct box *box)
{
    struct file_bases file_bases;
    struct error error;

    if (!box->staged || touched_load(box, &file_bases, &error) < 0)
        return;
    bool was_applying = false;
    list_each (file_base, &file_bases.all) {
        if (!((*file_base)->flags & FILE_BASE_APPLYING))
            continue;
        transfer_tidy((*file_base)->path);
        was_applying = true;
    }
    /* The draft of a ref lies in the git folder itself. */
    list_each (file_base, &file_bases.all)
        if (was_applying && ref_sides_is_storage(path_name((*file_base)->path)))
            transfer_tidy((*file_base)->path);
    settings_unlock(box);
}

static const char *leftovers_note(const struct box *box)
{
    return path_join(layers_notes(box), "leftovers");
}

int box_tidy_later(const struct box *box, struct error *error)
{
    if (file_replace(AT_FDCWD, leftovers_note(box), "", 0) < 0)
        return fail_errno(error, "cannot write %s", leftovers_note(box));
    return 0;
}

static int tidy_stage(struct box *box, struct error *error)
{
    TOUCHED(touched);

    return touched_open(box, true, &touched, error) < 0 ? -1 : touched_save(&touched, error);
}

void box_tidy_stage(struct box *box)
{
    struct error error;

    if (!box->staged)
        return;
    if (access(leftovers_note(box), F_OK) == 0 &&
        (box_has_changes(box) || layers_drop_files(box, &error) == 0))
        unlink(leftovers_note(box));
    if (touched_insist(tidy_stage, box, &error) < 0)
        say_detail("%s", error.text);
}
