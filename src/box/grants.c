#include "box/grants.h"

#include "box/live.h"
#include "box/session.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/words.h"

#include <errno.h>
#include <unistd.h>

#define FILE_NAME "grants"
#define OWNERS "# sessions:"
#define HEAD "version = 1 # change "

enum {
    MOST_BYTES = 1 << 20,
};

struct stored {
    const char *text; /* after the first line; "" if there is no file */
    const char *owners;
    bool has_owner, has_lapsed;
};

static int read_stored(const char *folder, struct stored *stored, struct error *error)
{
    const char *path = path_join(folder, FILE_NAME);
    BUFFER(bytes, MOST_BYTES);
    const int found = box_file_read(path, &bytes, error);

    *stored = (struct stored){.text = ""};
    if (found <= 0)
        return found;
    char *rest = buffer_keep(&bytes);
    const char *owners = after_prefix(rest, OWNERS);
    strsep(&rest, "\n");
    if (!owners || !rest)
        return fail(error, "%s is damaged (remove it, and grant again)", path);
    stored->text = rest;
    stored->owners = owners;
    each_word (name, owners, " ") {
        OWNED_FD agent = session_pidfd(name);
        if (agent < 0 && errno != ESRCH)
            return fail_errno(error, "cannot tell whether the grants in %s have lapsed", path);
        stored->has_owner = true;
        stored->has_lapsed = agent < 0;
        if (agent >= 0)
            break;
    }
    return 0;
}

static int save(const struct box *box, const string_list *owners, const char *text,
                struct error *error)
{
    BUFFER(bytes, MOST_BYTES);

    buffer_add_string(&bytes, OWNERS);
    list_each (name, owners)
        buffer_format(&bytes, " %s", *name);
    buffer_format(&bytes, "\n%s", text);
    return box_file_write(path_join(box->folder, FILE_NAME), &bytes, error);
}

static int remove_stored(const struct box *box, struct error *error)
{
    if (unlink(path_join(box->folder, FILE_NAME)) < 0 && errno != ENOENT)
        return fail_errno(error, "cannot remove the grants of box %s", box->name);
    return 0;
}

const char *box_grants_read(const char *folder, struct error *error)
{
    struct stored stored;

    return read_stored(folder, &stored, error) < 0 ? NULL : stored.has_lapsed ? "" : stored.text;
}

/* Whether it has what a live box keeps for all its steps, and the next step's rules would not end.
 */
static bool shapes_sandbox(const char *text)
{
    return strstr(text, "[files]\n") || strstr(text, "[process]\n") || strstr(text, "\n[secret ") ||
           strstr(text, "\nregistry = ");
}

const char *box_grants_settle(const struct box *box, const char *session, struct error *error)
{
    struct stored stored;

    if (read_stored(box->folder, &stored, error) < 0)
        return NULL;
    if (stored.has_lapsed) {
        if (shapes_sandbox(stored.text) && box_stop(box, error) < 0)
            return NULL;
        return remove_stored(box, error) < 0 ? NULL : "";
    }
    if (!*stored.text || !session || word_is_among(session, stored.owners))
        return stored.text;
    string_list owners = sessions_alive(box);
    list_push(&owners, session);
    return save(box, &owners, stored.text, error) < 0 ? NULL : stored.text;
}

int box_grants_write(const struct box *box, const char *text, struct error *error)
{
    const string_list owners = sessions_alive(box);
    const char *rules =
        after_prefix(text, HEAD) ? strchrnul(text, '\n') : arena_format("\n%s", text);

    return save(box, &owners, arena_format(HEAD "%s%s", random_digits(8), rules), error);
}

int box_grants_end(const struct box *box, struct error *error)
{
    struct stored stored;

    if (read_stored(box->folder, &stored, error) < 0)
        return -1;
    return stored.has_owner ? 0 : remove_stored(box, error);
}
