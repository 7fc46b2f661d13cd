#include "broker/touches.h"

#include "broker/repeats.h"
#include "util/fd.h"
#include "util/path.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    NONE = -1,
    OPENS = TOUCH_READ | TOUCH_CHANGE | TOUCH_WRITE | TOUCH_CREATE,
    LOOKS = TOUCH_LOOK | TOUCH_ENTER | TOUCH_READ,
    WRITING_FLAGS = O_WRONLY | O_RDWR | O_CREAT | O_TRUNC,
    FCHMODAT2 = 452, /* on every architecture */
};

/* A call with two paths has two rows. The last three members are positions of arguments. */
static const struct shape {
    int number;
    unsigned kinds;
    int folder, path, flags;
} shapes[] = {
    {SYS_openat, OPENS, 0, 1, 2},
    {SYS_openat2, OPENS, 0, 1, 2},
    {SYS_newfstatat, TOUCH_LOOK, 0, 1, 3},
    {SYS_statx, TOUCH_LOOK, 0, 1, 2},
    {SYS_faccessat, TOUCH_LOOK, 0, 1, NONE},
    {SYS_faccessat2, TOUCH_LOOK, 0, 1, 3},
    {SYS_chdir, TOUCH_ENTER, NONE, 0, NONE},
    {SYS_execve, TOUCH_RUN, NONE, 0, NONE},
    {SYS_execveat, TOUCH_RUN, 0, 1, 4},
    {SYS_connect, TOUCH_CONNECT, NONE, 1, NONE},
    {SYS_truncate, TOUCH_CHANGE, NONE, 0, NONE},
    {SYS_fchmodat, TOUCH_CHANGE, 0, 1, NONE},
    {FCHMODAT2, TOUCH_CHANGE, 0, 1, 3},
    {SYS_fchownat, TOUCH_CHANGE, 0, 1, 4},
    {SYS_utimensat, TOUCH_CHANGE, 0, 1, 3},
    {SYS_mkdirat, TOUCH_CREATE, 0, 1, NONE},
    {SYS_mknodat, TOUCH_CREATE, 0, 1, NONE},
    {SYS_symlinkat, TOUCH_CREATE, 1, 2, NONE},
    {SYS_linkat, TOUCH_CREATE, 2, 3, NONE},
    {SYS_unlinkat, TOUCH_REMOVE, 0, 1, NONE},
    {SYS_renameat2, TOUCH_REMOVE, 0, 1, NONE},
    {SYS_renameat2, TOUCH_REPLACE, 2, 3, NONE},
#ifdef SYS_renameat
    {SYS_renameat, TOUCH_REMOVE, 0, 1, NONE},
    {SYS_renameat, TOUCH_REPLACE, 2, 3, NONE},
#endif
#ifdef SYS_open
    {SYS_open, OPENS, NONE, 0, 1},
    {SYS_creat, TOUCH_WRITE, NONE, 0, NONE},
    {SYS_stat, TOUCH_LOOK, NONE, 0, NONE},
    {SYS_lstat, TOUCH_LOOK, NONE, 0, NONE},
    {SYS_access, TOUCH_LOOK, NONE, 0, NONE},
    {SYS_chmod, TOUCH_CHANGE, NONE, 0, NONE},
    {SYS_chown, TOUCH_CHANGE, NONE, 0, NONE},
    {SYS_mkdir, TOUCH_CREATE, NONE, 0, NONE},
    {SYS_mknod, TOUCH_CREATE, NONE, 0, NONE},
    {SYS_symlink, TOUCH_CREATE, NONE, 1, NONE},
    {SYS_link, TOUCH_CREATE, NONE, 1, NONE},
    {SYS_unlink, TOUCH_REMOVE, NONE, 0, NONE},
    {SYS_rmdir, TOUCH_REMOVE, NONE, 0, NONE},
    {SYS_rename, TOUCH_REMOVE, NONE, 0, NONE},
    {SYS_rename, TOUCH_REPLACE, NONE, 1, NONE},
#endif
};

void touches_hold(unsigned kinds, struct notify *notify)
{
    for (const struct shape *shape = shapes; shape < shapes + COUNT(shapes); shape++) {
        struct held_call held = {.number = shape->number};
        if (shape->kinds == OPENS && !(kinds & TOUCH_READ) && shape->number != SYS_openat2)
            held = (struct held_call){shape->number, shape->flags, WRITING_FLAGS, true, false};
        /* That is how the C library does fstat(). */
        if (shape->kinds == TOUCH_LOOK && shape->flags != NONE)
            held = (struct held_call){shape->number, shape->flags, AT_EMPTY_PATH, false, false};
        if (shape->kinds & kinds)
            notify_hold(notify, held);
    }
}

static enum touch_kind kind_of_open(uint64_t flags)
{
    if (flags & O_PATH)
        return TOUCH_LOOK;
    if (flags & O_CREAT)
        return flags & O_EXCL ? TOUCH_CREATE : TOUCH_WRITE;
    return flags & WRITING_FLAGS ? TOUCH_CHANGE : TOUCH_READ;
}

static bool makes_folder(int number)
{
#ifdef SYS_mkdir
    if (number == SYS_mkdir)
        return true;
#endif
    return number == SYS_mkdirat;
}

static int read_socket_path(const struct call *call, char path[PATH_MAX])
{
    struct sockaddr_un address = {0};
    size_t size = (socklen_t)call->arguments[2];

    if (size > sizeof address || call_read(call, call->arguments[1], &address, size) < 0 ||
        address.sun_family != AF_UNIX)
        return -1;
    snprintf(path, PATH_MAX, "%.*s", (int)sizeof address.sun_path, address.sun_path);
    return 0;
}

/* The kernel spells these links from the step's root. */
static const char *path_of_descriptor(const struct call *call, int fd)
{
    char text[PATH_MAX];
    ssize_t length = readlink(fd == AT_FDCWD ? arena_format("/proc/%d/cwd", call->thread)
                                             : arena_format("/proc/%d/fd/%d", call->thread, fd),
                              text, sizeof text);

    return length > 0 && text[0] == '/' ? arena_slice(text, (size_t)length) : NULL;
}

static void announce(const struct touch *touch)
{
    list_each (observer, &touch->call->listener->observers)
        if ((*observer)->touches & touch->kind)
            (*observer)->touched(*observer, touch);
}

/* What lies behind a link is looked at each time, since the link may be pointed elsewhere. */
static bool is_done_with(const struct touch *touch)
{
    if (!(touch->kind & LOOKS) || !touch->sight.is_direct)
        return false;
    list_each (observer, &touch->call->listener->observers)
        if ((*observer)->touches & touch->kind && !(*observer)->is_done_with(touch))
            return false;
    return true;
}

/* Whether it may put a link on the way to some path: by making one, or moving one or its folder. */
static bool may_redirect(const struct touch *touch, const struct shape *shape)
{
    if (shape->kinds == TOUCH_CREATE)
        return !touch->makes_folder;
    return touch->kind == TOUCH_REMOVE && touch->sight.exists &&
           !S_ISREG(touch->sight.status.st_mode);
}

static void announce_shape(const struct call *call, const struct shape *shape)
{
    uint64_t flags = shape->flags == NONE ? 0 : call->arguments[shape->flags];
    char typed[PATH_MAX];

    if ((call->number == SYS_openat2 && call_read(call, flags, &flags, sizeof flags) < 0) ||
        (call->number == SYS_connect
             ? read_socket_path(call, typed)
             : call_read_path(call, call->arguments[shape->path], typed)) < 0 ||
        (!typed[0] && call->number != SYS_execveat))
        return;
    struct touch touch = {.call = call,
                          .kind = shape->kinds == OPENS ? kind_of_open(flags) : shape->kinds,
                          .typed = typed,
                          .makes_folder = makes_folder(call->number)};
    bool follows = !(touch.kind & (TOUCH_CREATE | TOUCH_REPLACE | TOUCH_REMOVE)) &&
                   !(flags & (shape->kinds == OPENS ? O_NOFOLLOW : AT_SYMLINK_NOFOLLOW));
    int from = shape->folder == NONE ? AT_FDCWD : (int)call->arguments[shape->folder];
    const char *folder = typed[0] == '/' ? "/" : path_of_descriptor(call, from);

    if (!folder)
        return;
    struct repeats *repeats = call->listener->repeats;
    const char *path = path_join(folder, typed);
    uint64_t key = repeats_key(repeats, path, touch.kind << 1 | follows);

    if (repeats_has(repeats, key) || !call_shares_mounts(call) || !call_is_waiting(call) ||
        sight_of(call->listener->sandbox.root, path, follows, &touch.sight) < 0)
        return;
    announce(&touch);
    if (is_done_with(&touch))
        repeats_add(repeats, key);
    else if (may_redirect(&touch, shape))
        repeats_forget(repeats);
}

string_list touch_search_path(const struct listener *listener)
{
    string_list folders = {0};
    char *rest = NULL;

    for (char **entry = listener->environment; !rest && *entry; entry++)
        if (strncmp(*entry, "PATH=", 5) == 0)
            rest = arena_string(*entry + 5);
    rest = rest ?: arena_string("/bin:/usr/bin");
    for (const char *folder; (folder = strsep(&rest, ":"));)
        list_push(&folders, path_clean(path_join(listener->spec->start, folder)));
    return folders;
}

/* Until its first execve the command has init's memory, which nobody may read. */
static void announce_command(const struct call *call)
{
    const struct listener *listener = call->listener;
    const char *name = listener->argv[0];
    struct touch touch = {.call = call, .kind = TOUCH_RUN, .typed = name, .is_command = true};
    string_list folders = {0};

    if (strchr(name, '/'))
        list_push(&folders, listener->spec->start);
    else
        folders = touch_search_path(listener);
    list_each (folder, &folders) {
        if (sight_of(listener->sandbox.root, path_join(*folder, name), true, &touch.sight) < 0)
            continue;
        announce(&touch);
        if (touch_is_possible(&touch))
            return;
    }
}

void touches_announce(struct listener *listener, const struct call *call)
{
    void *mark = arena_mark();

    if (call->number == SYS_execve && !listener->has_begun)
        announce_command(call);
    listener->has_begun |= call->number == SYS_execve;
    for (const struct shape *shape = shapes; shape < shapes + COUNT(shapes); shape++)
        if (shape->number == call->number)
            announce_shape(call, shape);
    arena_rewind(mark);
}

string_list touch_command(const struct touch *touch, size_t most)
{
    const struct call *call = touch->call;
    uint64_t vector = call->arguments[call->number == SYS_execveat ? 2 : 1], address;
    string_list words = {0};

    for (size_t i = 0, size = 0; size < most; i++) {
        char read[PATH_MAX] = "";
        const char *word = read;
        if (touch->is_command) {
            word = call->listener->argv[i];
        } else if (call_read(call, vector + i * sizeof address, &address, sizeof address) < 0 ||
                   !address) {
            word = NULL;
        } else if (call_read_path(call, address, read) < 0) {
            read[PATH_MAX - 1] = '\0';
        }
        if (!word)
            break;
        list_push(&words, arena_slice(word, strnlen(word, most - size)));
        size += strlen(word) + 3;
    }
    return words;
}

bool touch_is_possible(const struct touch *touch)
{
    const struct sight *sight = &touch->sight;
    mode_t mode = sight->status.st_mode;

    if (sight->is_stand_in)
        return false;
    if (touch->kind == TOUCH_RUN)
        return sight->exists && S_ISREG(mode) && mode & 0111;
    if (!(touch->kind & TOUCH_WRITES))
        return sight->exists;
    if (!sight->exists)
        return touch->kind & (TOUCH_WRITE | TOUCH_CREATE | TOUCH_REPLACE) &&
               sight_has_folder(sight) && !sight->is_read_only;
    if (touch->kind & (TOUCH_WRITE | TOUCH_CHANGE))
        return !sight->is_read_only || !(S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode));
    return touch->kind != TOUCH_CREATE && !sight->is_read_only;
}
