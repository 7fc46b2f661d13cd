#include "plan/image.h"

#include "image/image.h"
#include "plan/environment.h"
#include "util/confined.h"
#include "util/fd.h"
#include "util/pack.h"
#include "util/path.h"
#include "util/sorted.h"
#include "util/words.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>

enum {
    MOST_FILE_BYTES = 8 << 20,
    MOST_NAME_BYTES = 256,
    MOST_GROUPS = 1024,
    MOST_ID = INT32_MAX,
};

enum {
    FIELD_NAME,
    FIELD_ID = 2,
    FIELD_GID,
    FIELD_MEMBERS = FIELD_GID,
    FIELD_HOME = 5,
    FIELDS,
};

enum lookup_result {
    FOUND,
    NO_SUCH_USER,
    NO_SUCH_GROUP,
};

struct lookup {
    const char *user, *group; /* `group` is NULL for the user's own */
    const char *passwd, *groups;
};

static bool parse_id(const char *text, uint32_t *id)
{
    if (!*text || strlen(text) > 10 || text[strspn(text, "0123456789")] ||
        strtoull(text, NULL, 10) > MOST_ID)
        return false;
    *id = (uint32_t)strtoul(text, NULL, 10);
    return true;
}

/* Fields that the line lacks are empty. Returns whether it has a valid id. */
static bool split(char *line, const char *fields[FIELDS], uint32_t *id)
{
    for (int i = 0; i < FIELDS; i++)
        fields[i] = strsep(&line, ":") ?: "";
    return parse_id(fields[FIELD_ID], id);
}

/* As under Docker, a number needs no entry. */
static bool find_entry(const char *text, const char *wanted, const char *fields[FIELDS],
                       uint32_t *id)
{
    uint32_t number = 0;
    const bool is_number = parse_id(wanted, &number);

    each_word (line, text, "\n")
        if (split(line, fields, id) &&
            (is_number ? *id == number : strcmp(fields[FIELD_NAME], wanted) == 0))
            return true;
    split(NULL, fields, id);
    *id = number;
    return is_number;
}

static bool look_up(const void *input, struct buffer *answer)
{
    const struct lookup *lookup = input;
    const char *user[FIELDS], *group[FIELDS];
    enum lookup_result result = FOUND;
    struct image_account account = {0};
    uint32_t id;

    if (!find_entry(lookup->passwd, lookup->user, user, &account.uid) &&
        strcmp(lookup->user, "root") != 0)
        result = NO_SUCH_USER;
    parse_id(user[FIELD_GID], &account.gid);
    if (lookup->group && !find_entry(lookup->groups, lookup->group, group, &account.gid) &&
        strcmp(lookup->group, "root") != 0 && result == FOUND)
        result = NO_SUCH_GROUP;
    each_word (line, lookup->group ? NULL : lookup->groups, "\n") {
        if (!split(line, group, &id) || account.groups.count == MOST_GROUPS)
            continue;
        const string_list members = words_of(group[FIELD_MEMBERS], ",");
        if (strings_have(&members, user[FIELD_NAME]))
            list_push(&account.groups, id);
    }
    pack_value(answer, result);
    pack_value(answer, account.uid);
    pack_value(answer, account.gid);
    pack_list(answer, &account.groups);
    pack_string(answer, arena_format("%.*s", MOST_NAME_BYTES, user[FIELD_NAME]));
    pack_string(answer, arena_format("%.*s", PATH_MAX, user[FIELD_HOME]));
    return true;
}

/* One that is missing, or is no regular file, has no entry. */
static const char *read_accounts(int root, const char *path, struct error *error)
{
    OWNED_FD place = open_in_root(root, path, O_PATH);
    BUFFER(text, MOST_FILE_BYTES);
    struct stat status;

    if (place < 0 ? errno == ENOENT || errno == ENOTDIR || errno == ELOOP
                  : fstat(place, &status) == 0 && !S_ISREG(status.st_mode))
        return "";
    OWNED_FD file = place < 0 ? -1 : open(fd_path(place).text, READ_FLAGS | O_CLOEXEC);
    if (file >= 0 && fd_read_regular(file, &text) == 0)
        return buffer_keep(&text);
    error_set_errno(error, "cannot read the image's %s", path);
    return NULL;
}

/* The image's variable comes first, as under Docker. sbx puts files there, so it is checked. */
static const char *choose_home(const struct policy *policy, const char *listed)
{
    const char **named = environment_find(&policy->image.environment, "HOME");
    const char *home = named ? *named + strlen("HOME=") : listed;

    if (home[0] != '/' || strlen(home) >= PATH_MAX / 2)
        return "/";
    home = path_clean(home);
    return path_under(home, "/dev") || path_under(home, "/proc") || path_under(home, "/sys") ? "/"
                                                                                             : home;
}

int plan_find_account(const struct policy *policy, int root, struct image_account *account,
                      struct error *error)
{
    char *rest = arena_string(policy->user);
    struct lookup lookup = {.user = strsep(&rest, ":")};
    BUFFER(answer, 1 << 16);
    enum lookup_result result;

    lookup.user = *lookup.user ? lookup.user : "root";
    lookup.group = rest && *rest ? rest : NULL;
    if (!(lookup.passwd = read_accounts(root, "/etc/passwd", error)) ||
        !(lookup.groups = read_accounts(root, "/etc/group", error)))
        return -1;
    if (confined_run(&(struct confined){.work = look_up, .input = &lookup}, &answer) < 0)
        return fail_errno(error, "cannot read the image's /etc/passwd");

    struct unpack in = {.at = answer.data, .left = answer.length};
    unpack_value(&in, result);
    unpack_value(&in, account->uid);
    unpack_value(&in, account->gid);
    unpack_list(&in, &account->groups);
    const char *name = unpack_string(&in), *home = unpack_string(&in);
    if (!name || !home || in.is_short || account->uid > MOST_ID || account->gid > MOST_ID)
        return fail(error, "cannot read the image's /etc/passwd");
    if (result != FOUND)
        return fail(error, "%s: the image's %s has no '%.60s' (give --user another, or a number)",
                    origin_text(&policy->user_origin),
                    result == NO_SUCH_USER ? "/etc/passwd" : "/etc/group",
                    result == NO_SUCH_USER ? lookup.user : lookup.group ?: "");
    account->name = arena_string(name);
    account->home = arena_string(choose_home(policy, home));
    return 0;
}

static int choose_account(struct policy *policy, const struct image *image, struct error *error)
{
    if (strings_equal(policy->user, "caller"))
        return 0;
    if (!policy->user) {
        policy->user = image->user && *image->user ? image->user : "root";
        policy->user_origin = (struct origin){"the image's User", .is_default = true};
    }
    OWNED_FD root = open(image->root, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct image_account *account = arena_alloc(sizeof *account);
    if (root < 0)
        return fail_errno(error, "cannot open %s", image->root);
    /* The sandbox is then root's. Each step looks up its own user, whom an earlier one may add. */
    struct policy of_sandbox = *policy;
    if (policy->separate_users)
        of_sandbox.user = "0:0";
    if (plan_find_account(&of_sandbox, root, account, error) < 0)
        return -1;
    policy->image.account = account;
    policy->as_root = account->uid == 0;
    return 0;
}

int plan_open_image(struct policy *policy, const struct workspace *workspace, struct error *error)
{
    struct policy_image *own = &policy->image;
    struct image image;

    if (!own->reference || own->id)
        return 0;
    if (image_find(own->reference, workspace->refused ? NULL : workspace->path, &image, error) < 0)
        return fail_within(error, "%s: ", origin_text(&policy->rootfs_origin));
    json_decref(image.config);
    policy->rootfs = image.root;
    own->id = image.id;
    own->name = image.name;
    own->environment = image.environment;
    own->working_dir = image.working_dir ?: "/";
    return choose_account(policy, &image, error);
}
