#include "backend/namespace/tripwires.h"

#include "backend/namespace/cover.h"
#include "plan/draft.h"
#include "util/digest.h"
#include "util/path.h"
#include "util/say.h"

#include <errno.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

static int add_decoy(struct draft *draft, const struct path_rule *rule, const char *path,
                     bool is_as_named, struct error *error)
{
    struct resolved found;
    bool exists = resolve(path, &found) == 0;
    struct mount decoy = {.kind = MOUNT_HIDDEN,
                          .path = found.path,
                          .source = exists ? found.path : NULL,
                          .mode = S_IFREG,
                          .origin = rule->origin,
                          .rank = RANK_FORCED + 1,
                          .is_decoy = true};

    if (exists && !S_ISREG(found.status.st_mode))
        return fail(error, "%s: a tripwire is a file, and %s is none (name a file in it)",
                    origin_text(&rule->origin), found.path);
    draft_restrict(draft, MOUNT_HIDDEN, path, rule->origin, draft_rank(draft, rule));
    if (is_as_named) {
        draft_add_links(draft, &found);
        draft_add(draft, decoy);
    }
    if (exists)
        draft_add_everywhere(draft, (struct wish){.mount = decoy});
    return 0;
}

int draft_tripwires(struct draft *draft, struct error *error)
{
    list_each (rule, &draft->policy->paths) {
        if (rule->kind != PATH_TRIPWIRE)
            continue;
        string_list paths = draft_host_spellings(draft, rule->path);
        list_each (path, &paths)
            if (add_decoy(draft, rule, *path, path == paths.items, error) < 0)
                return -1;
    }
    return 0;
}

static bool can_be_covered(const struct mount *mount)
{
    return (mount->kind == MOUNT_READ || mount->kind == MOUNT_GUARD) && !mount->stage;
}

bool draft_takes_decoy(const struct draft *draft, const struct mount *mount, const char *path)
{
    struct resolved found;

    if (!can_be_covered(mount))
        return mount->kind == MOUNT_PRIVATE || mount->kind == MOUNT_EMPTY ||
               mount->kind == MOUNT_CACHE || mount->kind == MOUNT_SCRATCH ||
               mount->kind == MOUNT_HIDDEN || mount->kind == MOUNT_IMAGE;
    /* Under a cover the step would miss the files that the host saves meanwhile. */
    if (!draft->workspace->refused && path_under(path, draft->workspace->path))
        return false;
    return resolve(path_join(mount->source, path_under(path, mount->path)), &found) < 0 &&
           errno == ENOENT && !found.links.count && found.reached[1] &&
           (mount->path[1] || strcmp(found.reached, mount->source) != 0) &&
           cover_is_possible(draft->spec, found.reached);
}

bool tripwire_may_need_cover(const struct mount *mount)
{
    return mount->is_decoy && can_be_covered(mount->parent);
}

void draft_finish_tripwires(const struct draft *draft)
{
    list_each (rule, &draft->policy->paths) {
        const char *path = rule->kind == PATH_TRIPWIRE ? resolve_loosely(rule->path) : NULL;
        if (path && !spec_find(draft->spec, path)->is_decoy)
            say_error("%s: there is no tripwire at %s, since sbx makes no file in a folder of the "
                      "host's (make an empty one there)",
                      origin_text(&rule->origin), path);
    }
}

const char *tripwire_bait(void)
{
    char token[41];

    random_hex(token, sizeof token);
    return arena_format("token=%s\n", token);
}

int tripwires_open(const struct spec *spec, int *fd, struct error *error)
{
    *fd = -1;
    list_each (mount, &spec->mounts)
        if (mount->is_decoy && *fd < 0 && (*fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) < 0)
            return fail_errno(error,
                              "cannot watch the tripwires (see fs.inotify.max_user_instances)");
    return 0;
}

/* Watches are numbered from 1, in the order in which they are made. */
int tripwires_arm(const struct spec *spec, int fd, struct error *error)
{
    list_each (mount, &spec->mounts)
        if (mount->is_decoy && inotify_add_watch(fd, mount->path, IN_OPEN | IN_DONT_FOLLOW) < 0)
            return errno == ENOENT && spec_stage_of(spec, mount->path)
                       ? fail(error,
                              "cannot lay the tripwire %s, which the box has deleted (bring it "
                              "back with `sbx box discard -- PATH`)",
                              mount->path)
                       : fail_errno(error, "cannot watch the tripwire %s", mount->path);
    if (fd >= 0)
        close(fd);
    return 0;
}

const char *tripwires_check(const struct spec *spec, int fd)
{
    struct inotify_event event;

    while (fd >= 0 && read(fd, &event, sizeof event) == sizeof event) {
        int number = 0;
        list_each (mount, &spec->mounts)
            if (mount->is_decoy && ++number == event.wd && event.mask & IN_OPEN)
                return mount->path;
    }
    return NULL;
}
