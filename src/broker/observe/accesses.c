/* Turns trapped calls into accesses, and shows them to the observers. */
#include "audit/log.h"
#include "backend/namespace/identity.h"
#include "broker/lookup.h"
#include "broker/observe/observe.h"
#include "plan/real_paths.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/words.h"

#include <errno.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/un.h>

enum {
    MOST_MISSING_NAMES = 4,
    CACHE_SLOTS = 8192,
    CACHE_MS = 1000,
};

static const unsigned kinds_of[OP_PTRACE + 1] = {
    [OP_OPEN] = ACCESS_READ | ACCESS_MODIFY | ACCESS_WRITE | ACCESS_CREATE,
    [OP_TRUNCATE] = ACCESS_MODIFY,
    [OP_MKDIR... OP_LINK] = ACCESS_CREATE,
    [OP_RENAME] = ACCESS_REPLACE,
    [OP_UNLINK... OP_RMDIR] = ACCESS_REMOVE,
    [OP_CHMOD... OP_CHOWN] = ACCESS_MODIFY,
    [OP_UTIMES] = ACCESS_MODIFY,
    [OP_STAT] = ACCESS_STAT,
    [OP_CHDIR] = ACCESS_CHDIR,
    [OP_EXEC] = ACCESS_EXEC,
    [OP_CONNECT] = ACCESS_CONNECT,
};

/* A process observes one step. */
static struct {
    bool has_seen_command;
    unsigned wanted; /* the kinds of access, by any observer */
    uint64_t hash_key;
    /*
     * Hashes of the accesses that no observer needs to hear of again: a compiler tries the same
     * headers for each file. Others can change where a path leads, so a hash covers the current
     * second. It also covers `generation`, which empties the cache by changing.
     */
    uint64_t *cache, generation;
} self;

static uint64_t mix(uint64_t hash, uint64_t value)
{
    hash = (hash ^ value) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 29;
}

uint64_t access_hash(const char *path, uint64_t salt)
{
    uint64_t hash = mix(self.hash_key, salt);

    for (; *path; path++)
        hash = mix(hash, (unsigned char)*path);
    return hash ?: 1;
}

static int describe(int root, int fd, struct path_info *info)
{
    struct statvfs system;
    struct statx tmpfs;

    if (path_under(info->reached, "/proc") || lookup_status(fd, "", &info->status) < 0)
        return -1;
    if (fstatvfs(fd, &system) < 0 || lookup_status(root, "dev", &tmpfs) < 0)
        return -1;
    info->is_read_only = system.f_flag & ST_RDONLY;
    info->is_mount = is_mount_point(&info->status);
    info->is_on_tmpfs = is_same_device(&info->status, &tmpfs);
    info->is_stand_in = info->is_on_tmpfs && info->is_read_only && !(info->status.stx_mode & 0666);
    return info->exists || S_ISDIR(info->status.stx_mode) ? 0 : -1;
}

static int find_by_walking(const struct listener *listener, const char *path, bool follows,
                           struct path_info *info)
{
    const struct lookup lookup = {listener->spec, listener->handles[HANDLE_ROOT], 0,
                                  RESOLVE_NO_MAGICLINKS, NULL};
    const enum last_link last = follows ? LAST_LINK_FOLLOWED : LAST_LINK_KEPT_IF_BARE;
    FOUND(found);
    const bool has_folder = lookup_path(&lookup, -1, path, last, &found) == 0;
    const bool exists = has_folder && found.status.stx_mode;

    if (!has_folder && errno != ENOENT && errno != EACCES)
        return -1;
    const char *folder = lookup_path_of(found.folder < 0 ? found.file : found.folder);
    if (!folder || (exists && found_open(&lookup, &found) < 0))
        return -1;
    path = path_clean(path_join(folder, found.rest));
    *info = (struct path_info){.path = path, .reached = exists ? path : folder, .exists = exists};
    return describe(lookup.root, exists ? found.file : found.folder, info);
}

/* With no mounts, the spec says what the file systems would. */
static int find_by_translating(const struct listener *listener, const char *typed, bool follows,
                               struct path_info *info)
{
    struct lookup lookup = listener_lookup(listener, 0);
    const enum last_link last = follows ? LAST_LINK_FOLLOWED : LAST_LINK_KEPT_IF_BARE;
    FOUND(found);

    lookup.resolve = RESOLVE_NO_MAGICLINKS;
    typed = real_to_step(listener->spec, typed);
    if (lookup_path(&lookup, -1, typed, last, &found) < 0 && errno != ENOENT && errno != EACCES)
        return -1;
    if (!found.inside || path_under(found.inside, "/proc"))
        return -1;
    const char *path = path_clean(arena_format("%s/%s", found.inside, found.rest));
    const bool exists = found.status.stx_mode;
    for (const char *part = found.inside; !found.status.stx_mode && part[1];)
        lookup_path(&lookup, -1, part = path_parent(part), LAST_LINK_KEPT, &found);
    const enum mount_kind kind = found.mount->kind;
    *info = (struct path_info){
        .path = path,
        .reached = found.inside,
        .status = found.status,
        .exists = exists,
        .is_direct = strcmp(path, real_to_inside(listener->spec, typed)) == 0,
        .is_read_only = !mount_is_writable(found.mount) && kind != MOUNT_PTYS,
        .is_mount = is_mount_point(&found.status),
        .is_on_tmpfs = kind == MOUNT_PRIVATE || kind == MOUNT_EMPTY || kind == MOUNT_HIDDEN ||
                       kind == MOUNT_TEXT || kind == MOUNT_LINK,
        .is_stand_in = kind == MOUNT_HIDDEN && !found.mount->view};
    return exists || S_ISDIR(found.status.stx_mode) ? 0 : -1;
}

/* Most paths have no link, and are there or lack only their last names: those need no walk. */
int path_info_find(const struct listener *listener, const char *path, bool follows,
                   struct path_info *info)
{
    if (listener->translator)
        return find_by_translating(listener, path, follows, info);
    /* Where there is no link, `..` means to the kernel what it does to path_clean(). */
    const uint64_t plain = RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS;
    const int root = listener->handles[HANDLE_ROOT];
    const char *clean = path_clean(path), *part = strstr(path, "/..") ? path : clean;
    OWNED_FD fd = lookup_open(root, part, follows ? 0 : O_NOFOLLOW, plain);
    const bool exists = fd >= 0;

    for (int i = 0; fd < 0 && errno == ENOENT && i < MOST_MISSING_NAMES; i++) {
        part = path_parent(part);
        fd = lookup_open(root, part, 0, plain);
    }
    if (fd < 0)
        return find_by_walking(listener, path, follows, info);
    *info = (struct path_info){
        .path = clean, .reached = path_clean(part), .exists = exists, .is_direct = true};
    return describe(root, fd, info);
}

bool path_info_has_folder(const struct path_info *file)
{
    return file->exists || strcmp(path_parent(file->path), file->reached) == 0;
}

bool access_is_possible(const struct path_access *event)
{
    const struct path_info *file = &event->file;
    mode_t mode = file->status.stx_mode;

    if (file->is_stand_in)
        return false;
    if (event->kind == ACCESS_EXEC)
        return file->exists && S_ISREG(mode) && mode & 0111;
    if (!(event->kind & ACCESS_WRITES))
        return file->exists;
    if (!file->exists)
        return event->kind & (ACCESS_WRITE | ACCESS_CREATE | ACCESS_REPLACE) &&
               path_info_has_folder(file) && !file->is_read_only;
    if (event->kind & (ACCESS_WRITE | ACCESS_MODIFY))
        return !file->is_read_only || !(S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode));
    return event->kind != ACCESS_CREATE && !file->is_read_only;
}

static enum access_kind kind_of_open(uint64_t flags)
{
    if (flags & O_PATH)
        return ACCESS_STAT;
    if (flags & O_CREAT)
        return flags & O_EXCL ? ACCESS_CREATE : ACCESS_WRITE;
    return flags & OPEN_WRITING_FLAGS ? ACCESS_MODIFY : ACCESS_READ;
}

static int read_socket_path(const struct call *call, char path[PATH_MAX])
{
    struct sockaddr_un address = {0};
    size_t size = (socklen_t)call->values[0];

    if (size > sizeof address ||
        thread_read(call->thread, call->target.address, &address, size) < 0 ||
        address.sun_family != AF_UNIX)
        return -1;
    snprintf(path, PATH_MAX, "%.*s", (int)sizeof address.sun_path, address.sun_path);
    return 0;
}

/* The kernel spells these links from the step's root. */
static const char *path_of_descriptor(const struct call *call, int fd)
{
    READING_STEP;
    const char *text = link_read(AT_FDCWD, thread_fd_path(call->thread, fd).text);

    return text && text[0] == '/' ? text : NULL;
}

static void announce(const struct path_access *event)
{
    list_each (observer, &event->call->listener->observers)
        if ((*observer)->accesses & event->kind)
            (*observer)->accessed(*observer, event);
}

/* What lies behind a link is looked at each time, since the link may be pointed elsewhere. */
static bool is_done_with(const struct path_access *event)
{
    if (!(event->kind & (ACCESS_STAT | ACCESS_CHDIR | ACCESS_READ)) || !event->file.is_direct)
        return false;
    list_each (observer, &event->call->listener->observers)
        if ((*observer)->accesses & event->kind && !(*observer)->is_done_with(event))
            return false;
    return true;
}

/* Whether it may put a link on the way to some path: by making one, or moving one or its folder. */
static bool may_redirect(const struct path_access *event)
{
    if (event->kind == ACCESS_CREATE)
        return event->call->operation != OP_MKDIR && event->call->operation != OP_OPEN;
    return event->kind == ACCESS_REMOVE && event->file.exists &&
           !S_ISREG(event->file.status.stx_mode);
}

static void announce_path(const struct call *call, struct path_argument argument, unsigned kinds)
{
    const bool is_open = call->operation == OP_OPEN;
    uint64_t flags = (unsigned)call->flags;
    char typed[PATH_MAX];

    if (call->number == SYS_openat2 &&
        thread_read(call->thread, call->values[0], &flags, sizeof flags) < 0)
        return;
    int result = call->operation == OP_CONNECT
                     ? read_socket_path(call, typed)
                     : thread_read_path(call->thread, argument.address, typed);
    if (result < 0 || (!typed[0] && call->number != SYS_execveat))
        return;
    struct path_access event = {call, is_open ? kind_of_open(flags) : kinds, .typed = typed};
    bool follows = !(event.kind & (ACCESS_CREATE | ACCESS_REPLACE | ACCESS_REMOVE)) &&
                   !(flags & (is_open ? O_NOFOLLOW : AT_SYMLINK_NOFOLLOW));
    const char *folder = typed[0] == '/' ? "/" : path_of_descriptor(call, argument.from);
    if (!folder)
        return;
    const char *path = path_join(folder, typed);
    const uint64_t period = mix(clock_ms() / CACHE_MS << 32, self.generation);
    const uint64_t hash = access_hash(path, mix(period, event.kind << 1 | follows));
    uint64_t *slot = &self.cache[hash % CACHE_SLOTS];

    if (*slot == hash || !call_shares_mounts(call) || !call_is_waiting(call))
        return;
    if (path_info_find(call->listener, path, follows, &event.file) < 0)
        return;
    /* realpath($HOME) looks at the folders on the way to the private root, and finds them. */
    const char *private_root = call->listener->spec->private_root;
    if (event.kind == ACCESS_STAT && private_root && path_under(private_root, event.file.path))
        return;
    announce(&event);
    if (is_done_with(&event))
        *slot = hash;
    else if (may_redirect(&event))
        self.generation++;
}

string_list access_search_path(const struct listener *listener)
{
    string_list folders = {0};
    char *rest = NULL;

    for (char **entry = listener->environment; !rest && *entry; entry++)
        if (after_prefix(*entry, "PATH="))
            rest = arena_string(*entry + 5);
    rest = rest ?: arena_string("/bin:/usr/bin");
    for (const char *folder; (folder = strsep(&rest, ":"));)
        list_push(&folders, path_clean(path_join(listener->spec->start, folder)));
    return folders;
}

bool access_search_finds(const struct listener *listener, const string_list *folders,
                         const char *name)
{
    struct path_info file;

    list_each (folder, folders)
        if (path_info_find(listener, path_join(*folder, name), true, &file) == 0 && file.exists &&
            !file.is_stand_in)
            return true;
    return false;
}

/* Until its first execve the command has init's memory, which nobody may read. */
static void announce_command(const struct call *call)
{
    const struct listener *listener = call->listener;
    const char *name = listener->argv[0];
    struct path_access event = {
        .call = call, .kind = ACCESS_EXEC, .typed = name, .is_command = true};
    string_list folders = {0};

    if (strchr(name, '/'))
        list_push(&folders, listener->spec->start);
    else
        folders = access_search_path(listener);
    list_each (folder, &folders) {
        if (path_info_find(listener, path_join(*folder, name), true, &event.file) < 0)
            continue;
        announce(&event);
        if (access_is_possible(&event))
            return;
    }
}

static void announce_call(const struct call *call)
{
    ARENA_SCOPE;

    if (call->number == SYS_execve && !self.has_seen_command) {
        self.has_seen_command = true;
        announce_command(call);
    }
    if (call->operation == OP_RENAME)
        announce_path(call, call->source, ACCESS_REMOVE);
    if (kinds_of[call->operation] && !call->by_descriptor)
        announce_path(call, call->target, kinds_of[call->operation]);
}

void observers_see_call(const struct call *call, bool is_refused)
{
    if (!is_refused && self.wanted)
        announce_call(call);
    list_each (observer, &call->listener->observers) {
        if (is_refused && (*observer)->refused)
            (*observer)->refused(*observer, call);
        if (!is_refused && call->operation == OP_CONNECT && (*observer)->connecting)
            (*observer)->connecting(*observer, call);
        if ((*observer)->flush)
            (*observer)->flush(*observer);
    }
}

static void add_observer(struct listener *listener, struct observer *observer)
{
    if (!observer)
        return;
    list_push(&listener->observers, observer);
    listener->traps->traps_refusals |= observer->refused != NULL;
    listener->traps->is_required = true;
    self.wanted |= observer->accesses;
    for (enum operation operation = 0; operation < COUNT(kinds_of); operation++) {
        struct trapped_call condition = {0};
        if (operation == OP_OPEN && !(observer->accesses & ACCESS_READ))
            condition = (struct trapped_call){.bits = OPEN_WRITING_FLAGS, .if_set = true};
        /* That is how the C library does fstat(). */
        if (operation == OP_STAT)
            condition.bits = AT_EMPTY_PATH;
        if (kinds_of[operation] & observer->accesses ||
            (operation == OP_CONNECT && observer->connecting))
            operations_trap(listener->traps, 1U << operation | OPS_BY_PATH_ONLY, 'f', condition);
    }
}

int observers_add(struct listener *listener, struct error *error)
{
    if (policy_watches(listener->policy) && !audit_path())
        return fail(error, "--watch writes to the audit log, and there is none (add --audit FILE)");
    /* `errors` needs no listener, but uses for a few rare calls the one that checked writes have.
     */
    const enum explain_mode mode = listener->policy->explain;
    if (mode == EXPLAIN_YES || (mode == EXPLAIN_ERRORS && listener->spec->is_checked))
        add_observer(listener, explain_new(listener));
    add_observer(listener, watch_new(listener));
    if (!self.wanted)
        return 0;
    if (getrandom(&self.hash_key, sizeof self.hash_key, 0) < 0)
        self.hash_key = clock_ms();
    self.cache = arena_alloc(CACHE_SLOTS * sizeof *self.cache);
    return 0;
}
