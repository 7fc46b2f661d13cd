#include "box/grants.h"

#include "box/live.h"
#include "box/session.h"
#include "policy/edit.h"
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

bool grant_is_path(const struct key *key)
{
    return word_is_among(key->name, "read write socket unmask");
}

bool grant_is_network(const struct key *key)
{
    return strcmp(key->section, "network") == 0 && key->type != KEY_REGISTRY;
}

/* Variables and most limits are each step's own. */
bool grant_is_fixed(const struct key *key)
{
    if (key->type == KEY_VERSION || grant_is_path(key) || grant_is_network(key))
        return false;
    return !word_is_among(key->section, "env limits") || key == key_of(KEY_SIZE, LIMIT_TMP);
}

int box_grants_examine(const char *folder, struct stored_grants *stored, struct error *error)
{
    const char *path = path_join(folder, FILE_NAME);
    BUFFER(bytes, MOST_BYTES);
    const int found = box_file_read(path, &bytes, error);

    *stored = (struct stored_grants){.text = ""};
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
        if (agent >= 0) {
            stored->living = arena_string(name);
            break;
        }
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
    struct stored_grants stored;

    return box_grants_examine(folder, &stored, error) < 0 ? NULL
           : stored.has_lapsed                            ? ""
                                                          : stored.text;
}

/* The box's daemon does this by itself, but may not have come to it yet. */
static int drop_from_live_box(const struct box *box, const char *text, struct error *error)
{
    if (!box_is_live(box) || (!profile_has_key(text, grant_is_fixed) &&
                              box_ask_once(box, REQUEST_LAPSE, NULL, error) == 0))
        return 0;
    return box_stop(box, error);
}

const char *box_grants_settle(const struct box *box, const char *session, struct error *error)
{
    struct stored_grants stored;

    if (box_grants_examine(box->folder, &stored, error) < 0)
        return NULL;
    if (stored.has_lapsed) {
        if (drop_from_live_box(box, stored.text, error) < 0)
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
    struct stored_grants stored;

    if (box_grants_examine(box->folder, &stored, error) < 0)
        return -1;
    return stored.has_owner ? 0 : remove_stored(box, error);
}
