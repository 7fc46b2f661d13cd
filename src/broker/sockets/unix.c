/*
 * UNIX sockets. The step reaches a socket's file only if a `socket` rule grants it, or a broker of
 * this sandbox has bound it. An abstract name becomes a file among the sandbox's records, so the
 * step's names and the host's never meet.
 */
#include "backend/namespace/identity.h"
#include "broker/sockets/sockets.h"
#include "broker/writes/broker.h"
#include "net/dial/records.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    PATH_OFFSET = offsetof(struct sockaddr_un, sun_path),
    AUTOMATIC_DIGITS = 5,
    ABSTRACT_DIGITS = 32,
};

static int check_name(const struct socket_name *name)
{
    return name->length <= PATH_OFFSET || name->length > sizeof name->local ||
                   name->any.sa_family != AF_UNIX
               ? EINVAL
               : 0;
}

/* The rest of a name that was read is zeroed, so even the longest path has an end. */
static const char *path_of(const struct socket_name *name)
{
    return (const char *)&name->storage + PATH_OFFSET;
}

/* As the kernel would report it. */
static struct socket_name reported(struct socket_name name)
{
    if (*path_of(&name))
        name.length = PATH_OFFSET + (socklen_t)strlen(path_of(&name)) + 1;
    return name;
}

static const char *abstract_file(const struct socket_name *name)
{
    return arena_format("abstract-%.*s", ABSTRACT_DIGITS,
                        digest_hex(path_of(name), name->length - PATH_OFFSET));
}

/* Of a descriptor, or of a file in it. Its length is 0 if that does not fit. */
static struct socket_name name_through(int fd, const char *file)
{
    struct socket_name name = {.local.sun_family = AF_UNIX};
    const size_t length = (size_t)snprintf(name.local.sun_path, sizeof name.local.sun_path,
                                           "%s%s%s", fd_path(fd).text, *file ? "/" : "", file);

    name.length = length < sizeof name.local.sun_path ? sizeof name.local : 0;
    return name;
}

static int bind_in(const struct socket_copy *copy, int folder, const char *file)
{
    const struct socket_name name = name_through(folder, file);

    if (!name.length)
        return ENAMETOOLONG;
    return bind(copy->fd, &name.any, name.length) < 0 ? errno : 0;
}

/* Unlike a file, an abstract name goes with its socket. One that lives refuses for its type. */
static bool is_abandoned(int folder, const char *file)
{
    const struct socket_name name = name_through(folder, file);
    OWNED_FD probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    return connect(probe, &name.any, name.length) < 0 && errno == ECONNREFUSED;
}

static int bind_abstract(struct sockets *self, struct socket_copy *copy,
                         const struct socket_name *name)
{
    const char *file = abstract_file(name);
    AS_OWNER(self->listener->spec);
    OWNED_FD folder = folder_make(self->records) < 0 ? -1 : open_as_folder(AT_FDCWD, self->records);

    if (folder < 0)
        return errno;
    const int problem = bind_in(copy, folder, file);
    if (problem != EADDRINUSE)
        return problem;
    copies_free_names(self);
    if (!is_abandoned(folder, file) || unlinkat(folder, file, 0) < 0)
        return EADDRINUSE;
    return bind_in(copy, folder, file);
}

/* An inode's number is given out again, so its record also has the time of its birth. */
struct identity {
    const char *key;
    uint64_t born;
};

static int identify(int file, struct identity *identity)
{
    struct statx status;

    if (statx(file, "", AT_EMPTY_PATH, STATX_TYPE | STATX_INO | STATX_BTIME, &status) < 0)
        return errno;
    if (!S_ISSOCK(status.stx_mode))
        return ECONNREFUSED;
    identity->key = arena_format("unix-%x-%x-%" PRIx64, status.stx_dev_major, status.stx_dev_minor,
                                 (uint64_t)status.stx_ino);
    identity->born = status.stx_mask & STATX_BTIME
                         ? (uint64_t)status.stx_btime.tv_sec << 30 | status.stx_btime.tv_nsec
                         : 1;
    return 0;
}

struct binding {
    struct sockets *self;
    const struct call *call;
    struct socket_copy *copy;
    const char *path;
};

/*
 * The clock of births ticks only every few milliseconds. So the file stays open for longer than
 * that, and no other gets both its number and its time.
 */
static int record_file(struct sockets *self, const struct found *found)
{
    AS_OWNER(self->listener->spec);
    OWNED_FD file = open_place(found->folder, found->name);
    struct identity identity = {0};
    const int problem = file < 0 ? errno : identify(file, &identity);

    if (problem)
        return problem;
    struct socket_copy *kept = copies_add(self, fd_take(&file));
    if (!kept)
        return ENOMEM;
    kept->inode = 0;
    kept->is_file = true;
    kept->missed_ms = clock_ms();
    copies_note_bound(self, kept);
    return records_put(self->records, identity.key, identity.born) < 0 ? errno : 0;
}

/* No step renames meanwhile, so the file that is recorded is the one that was made. */
static int bind_file(void *context)
{
    const struct binding *binding = context;
    const struct listener *listener = binding->self->listener;
    const struct lookup lookup = listener_lookup(listener, binding->call->thread);
    FOUND(found);
    mode_t mask;

    if (translate_path(&lookup, AT_FDCWD, binding->path, LAST_LINK_KEPT, &found) < 0)
        return errno;
    if (found.status.stx_mode)
        return EADDRINUSE;
    if (found.has_final_slash)
        return ENOENT;
    if (!found.mount || !mount_is_writable(found.mount))
        return EROFS;
    if (thread_umask(lookup.thread, &mask) < 0 || !call_is_waiting(binding->call) ||
        identity_act_as_step(listener->spec) < 0)
        return errno;
    mask = umask(mask);
    const int problem = bind_in(binding->copy, found.folder, found.name);
    umask(mask);
    identity_act_as_self();
    return problem ?: record_file(binding->self, &found);
}

int unix_bind(struct sockets *self, const struct call *call, struct socket_copy *copy,
              const struct socket_name *name)
{
    struct socket_name own = *name;

    if (own.length == PATH_OFFSET) {
        random_hex(own.local.sun_path + 1, AUTOMATIC_DIGITS + 1);
        own.length += AUTOMATIC_DIGITS + 1;
    }
    if (check_name(&own) || copy->is_bound)
        return EINVAL;
    if (self->listener->makes_no_files && *path_of(&own))
        return EACCES;
    struct binding binding = {self, call, copy, path_of(&own)};
    const int problem = *binding.path
                            ? broker_run_alone(self->listener->broker, bind_file, &binding)
                            : bind_abstract(self, copy, &own);
    if (problem < 0) {
        call_postpone(call);
        return ANSWERED_LATER;
    }
    if (problem)
        return problem;
    own = reported(own);
    names_add(self, END_OWN, copy->inode, &own);
    copies_note_bound(self, copy);
    return 0;
}

/* Returns the socket's file, as O_PATH; or -1 and errno. */
static int open_server(const struct sockets *self, const struct call *call,
                       const struct socket_name *name)
{
    const struct lookup lookup = listener_lookup(self->listener, call->thread);
    struct identity identity = {0};
    FOUND(found);

    if (!*path_of(name)) {
        AS_OWNER(lookup.spec);
        const int file = open_place(AT_FDCWD, path_join(self->records, abstract_file(name)));
        errno = ECONNREFUSED;
        return file;
    }
    if (translate_path(&lookup, AT_FDCWD, path_of(name), LAST_LINK_FOLLOWED, &found) < 0)
        return -1;
    OWNED_FD file = found.file >= 0 ? fd_take(&found.file) : open_place(found.folder, found.name);
    if (file < 0 || (errno = identify(file, &identity)))
        return -1;
    if ((found.mount && found.mount->kind == MOUNT_SOCKET) ||
        records_get(self->records, identity.key) == identity.born)
        return fd_take(&file);
    errno = EACCES;
    return -1;
}

/* The server's backlog is full. */
static int wait_for_room(const struct call *call, struct socket_copy *copy)
{
    if (copy->waiter.id != call->id) {
        copy->waiter = *call;
        copy->began_ms = clock_ms();
    }
    const int why = copy_blocks(copy) ? copy_why_stop_waiting(copy, EAGAIN) : EAGAIN;
    if (!why)
        call_postpone(call);
    return why ?: ANSWERED_LATER;
}

int unix_connect(struct sockets *self, const struct call *call, struct socket_copy *copy,
                 const struct socket_name *name)
{
    if (check_name(name))
        return EINVAL;
    OWNED_FD file = open_server(self, call, name);
    if (file < 0 || identity_appear_as_step(self->listener->spec) < 0)
        return errno;
    const struct socket_name server = name_through(file, ""), peer = reported(*name);
    const int problem = copy_connect(copy, &server);
    identity_act_as_self();
    if (problem)
        return problem == EAGAIN ? wait_for_room(call, copy) : problem;
    names_add(self, END_PEER, copy->inode, &peer);
    copies_release(self, copy);
    return 0;
}
