/* Tripwires, and single files that are granted writable. */
#include "plan/draft.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/say.h"
#include "util/strict_stat.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_ENTRIES = 500,
    OPEN_TO_ALL = S_IROTH | S_IXOTH,
    MAX_BYTES = 16 << 20, /* past this a file is mounted as it is, and is only written in place */
};

static bool cover_is_possible(const struct spec *spec, const char *folder)
{
    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, folder);
    struct stat status;
    size_t count = 0;

    /* A root caller can enter more than its step may, and the cover would let the step in. */
    if (!dir || (spec->uid != geteuid() &&
                 (fstat(dir->fd, &status) < 0 ||
                  (status.st_uid != spec->uid && (status.st_mode & OPEN_TO_ALL) != OPEN_TO_ALL))))
        return false;
    for (const struct dirent *entry; (entry = dir_next(dir));)
        if (++count > MOST_ENTRIES ||
            (fstatat(dir->fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0 && errno != ENOENT))
            return false;
    return true;
}

static bool folder_can_take_names(const struct spec *spec, const struct mount *file)
{
    const struct mount *parent = file->parent;
    const char *folder = path_parent(file->path);

    if (!folder[1] || path_under(folder, "/dev"))
        return parent->kind == MOUNT_PRIVATE;
    if (parent->kind == MOUNT_READ)
        return cover_is_possible(spec, path_join(parent->source, path_under(folder, parent->path)));
    return parent->kind == MOUNT_PRIVATE || parent->kind == MOUNT_EMPTY;
}

static struct copy *read_copy(const struct spec *spec, const char *path)
{
    OWNED_FD file = open_no_links(AT_FDCWD, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    struct copy *copy = arena_alloc(sizeof *copy);
    const struct stat *status = &copy->status;
    BUFFER(content, MAX_BYTES);

    /* The file sync must not write what the step's own user could not. */
    if (file < 0 || fstat(file, &copy->status) < 0 || !S_ISREG(status->st_mode) ||
        status->st_uid != spec->uid || !(status->st_mode & S_IWUSR) ||
        strict_access(path, W_OK) < 0 || path_under(path, "/sys") || status->st_size > MAX_BYTES ||
        buffer_read(&content, file) < 0)
        return NULL;
    copy->content =
        memcpy(arena_alloc(content.length + 1), buffer_string(&content), content.length);
    copy->status.st_size = (off_t)content.length;
    return copy;
}

void draft_copies(struct draft *draft)
{
    list_each (mount, &draft->spec->mounts)
        if (mount->kind == MOUNT_WRITE && !mount->stage && S_ISREG(mount->mode) &&
            folder_can_take_names(draft->spec, mount))
            mount->copy = read_copy(draft->spec, mount->source);
}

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
