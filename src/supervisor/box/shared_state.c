#include "supervisor/box/shared_state.h"

#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    READ_PATIENCE_MS = 30000,
    READ_PAUSE_US = 200,
};

/* A sequence lock: the counter is odd while the bytes that follow are being written. */
struct shared_header {
    _Atomic uint64_t counter, length;
};

static int map_header(struct shared_state *self, int protection)
{
    void *page = mmap(NULL, sizeof *self->header, protection, MAP_SHARED, self->fd, 0);

    self->header = page == MAP_FAILED ? NULL : page;
    return self->header ? 0 : -1;
}

int shared_state_create(struct shared_state *self)
{
    *self = (struct shared_state){.fd = memfd_create("sbx-box", MFD_CLOEXEC)};
    if (self->fd < 0 || ftruncate(self->fd, sizeof *self->header) < 0)
        return -1;
    return map_header(self, PROT_READ | PROT_WRITE);
}

int shared_state_open(struct shared_state *self, int fd)
{
    *self = (struct shared_state){.fd = fd};
    return map_header(self, PROT_READ);
}

static void pack_mount(struct buffer *out, const struct mount *mount)
{
    struct mount plain;

    /* With no pointer and no padding, so that equal mounts give equal bytes. */
    memset(&plain, 0, sizeof plain);
    plain.kind = mount->kind;
    plain.size = mount->size;
    plain.mode = mount->mode;
    plain.origin.is_default = mount->origin.is_default;
    plain.is_implicit = mount->is_implicit;
    plain.is_decoy = mount->is_decoy;
    plain.is_default_mask = mount->is_default_mask;
    pack_value(out, plain);
    pack_value(out, (bool){mount->copy});
    pack_string(out, mount->path);
    pack_string(out, mount->view);
    pack_string(out, mount->origin.file);
    if (mount->size && mount->kind == MOUNT_TEXT)
        pack_bytes(out, mount->source, mount->size + 1);
    else
        pack_string(out, mount->source);
}

static void unpack_mount(struct unpack *in, struct mount *mount)
{
    static struct copy any_copy;
    bool is_copy;

    unpack_value(in, *mount);
    unpack_value(in, is_copy);
    mount->copy = is_copy ? &any_copy : NULL;
    mount->path = unpack_string(in) ?: "/";
    mount->view = unpack_string(in);
    mount->origin.file = unpack_string(in);
    mount->source = mount->size && mount->kind == MOUNT_TEXT ? unpack_bytes(in, &(size_t){0})
                                                             : unpack_string(in);
}

int shared_state_write(struct shared_state *self, const mount_list *mounts,
                       const executor_list *executors)
{
    struct buffer out = {self->spare.data, 0, self->spare.capacity, PACK_LIMIT, false};

    pack_value(&out, mounts->count);
    pack_value(&out, executors->count);
    list_each (mount, mounts)
        pack_mount(&out, mount);
    list_each (executor, executors)
        pack_value(&out, *executor);
    self->spare = out;
    errno = ENOMEM;
    if (out.full)
        return -1;
    if (out.length == self->bytes.length && memcmp(out.data, self->bytes.data, out.length) == 0)
        return 0;
    self->header->counter = ++self->seen;
    if (pwrite(self->fd, out.data, out.length, sizeof *self->header) != (ssize_t)out.length)
        return -1;
    self->header->length = out.length;
    self->header->counter = ++self->seen;
    self->spare = self->bytes;
    self->bytes = out;
    return 0;
}

static void free_content(struct shared_state *self)
{
    buffer_free(&self->bytes);
    free(self->mounts.items);
    free(self->executors.items);
}

/* Returns 1, or 0 if the daemon was writing meanwhile, or -1. */
static int read_bytes(struct shared_state *self)
{
    const uint64_t counter = self->header->counter;
    const size_t length = self->header->length;

    buffer_free(&self->bytes);
    if (counter & 1)
        return 0;
    if (!(self->bytes.data = malloc(length + 1)))
        return -1;
    self->bytes.length = length;
    self->seen = counter;
    return pread(self->fd, self->bytes.data, length, sizeof *self->header) == (ssize_t)length &&
           self->header->counter == counter;
}

static int parse(struct shared_state *self)
{
    struct unpack in = {self->bytes.data, self->bytes.length, false};
    const struct mount *parent = NULL;
    size_t mounts, executors;

    unpack_value(&in, mounts);
    unpack_value(&in, executors);
    self->mounts = (mount_list){calloc(mounts + 1, sizeof(struct mount)), mounts, mounts};
    self->executors =
        (executor_list){calloc(executors + 1, sizeof(struct step_executor)), executors, executors};
    if (!self->mounts.items || !self->executors.items)
        return -1;
    list_each (mount, &self->mounts) {
        unpack_mount(&in, mount);
        while (parent && !path_under(mount->path, parent->path))
            parent = parent->parent;
        mount->parent = parent;
        parent = mount;
    }
    list_each (executor, &self->executors)
        unpack_value(&in, *executor);
    errno = EPROTO;
    return in.is_short || !mounts ? -1 : 0;
}

int shared_state_read(struct shared_state *self)
{
    if (self->header->counter == self->seen)
        return 0;
    struct shared_state next = {.fd = self->fd, .header = self->header};
    const uint64_t due_ms = clock_ms() + READ_PATIENCE_MS;
    int got;

    while (!(got = read_bytes(&next)) && clock_ms() < due_ms)
        usleep(READ_PAUSE_US);
    errno = got ? errno : ETIMEDOUT;
    if (got <= 0 || parse(&next) < 0) {
        free_content(&next);
        return -1;
    }
    free_content(self);
    *self = next;
    return 1;
}
