#include "broker/writes/shared_spec.h"

#include "guard/baseline.h"
#include "util/pack.h"

#include <errno.h>

static void pack_paths(struct buffer *out, const string_list *paths)
{
    list_each (path, paths)
        pack_string(out, *path);
    pack_string(out, NULL);
}

static void pack_mounts(struct buffer *out, const mount_list *mounts)
{
    pack_list(out, mounts);
    list_each (mount, mounts) {
        size_t parent = mount->parent ? (size_t)(mount->parent - mounts->items) : 0;
        pack_value(out, parent);
        pack_string(out, mount->path);
        pack_string(out, mount_is_host(mount) ? mount->source : NULL);
    }
}

/* Of the copies of git's files only the places go along. The box daemon looks after their texts. */
static void pack_baseline(struct buffer *out, const struct baseline *baseline)
{
    list_each (item, &baseline->items) {
        pack_string(out, item->path);
        pack_string(out, item->detail);
        pack_value(out, item->kind);
    }
    pack_string(out, NULL);
    list_each (copy, &baseline->copies) {
        pack_string(out, copy->folder);
        pack_string(out, copy->file);
    }
    pack_string(out, NULL);
}

int shared_spec_pack(const struct spec *spec, const program_rule_list *programs)
{
    BUFFER(out, PACK_LIMIT);

    pack_mounts(&out, &spec->mounts);
    pack_paths(&out, &spec->writable);
    pack_string(&out, spec->real_home);
    pack_list(&out, programs);
    list_each (rule, programs)
        pack_string(&out, rule->path);
    pack_baseline(&out, spec->baseline);
    return pack_seal(&out);
}

static const char *copy_string(struct unpack *in)
{
    const char *text = unpack_string(in);

    return text ? arena_string(text) : NULL;
}

static void unpack_paths(struct unpack *in, string_list *paths)
{
    for (const char *path; (path = copy_string(in));)
        list_push(paths, path);
}

/* Of what the sender's pointers led to, only whether it was there is kept. */
static void unpack_mounts(struct unpack *in, mount_list *mounts)
{
    unpack_list(in, mounts);
    list_each (mount, mounts) {
        size_t parent;
        unpack_value(in, parent);
        in->is_short |= parent >= mounts->count;
        mount->parent = mount->parent && !in->is_short ? &mounts->items[parent] : NULL;
        mount->path = copy_string(in);
        mount->source = copy_string(in);
        mount->origin = (struct origin){.is_default = mount->origin.is_default};
        mount->view = mount->view ? "" : NULL;
        mount->copy = mount->copy ? arena_alloc(sizeof *mount->copy) : NULL;
        mount->stage = mount->stage ? arena_alloc(sizeof *mount->stage) : NULL;
    }
}

static struct baseline *unpack_baseline(struct unpack *in)
{
    struct baseline *baseline = arena_alloc(sizeof *baseline);

    for (struct baseline_item item = {0}; (item.path = copy_string(in));) {
        item.detail = copy_string(in);
        unpack_value(in, item.kind);
        list_push(&baseline->items, item);
    }
    for (struct config_copy copy = {0}; (copy.folder = copy_string(in));) {
        copy.file = copy_string(in);
        list_push(&baseline->copies, copy);
    }
    return baseline;
}

int shared_spec_unpack(int fd, struct spec *spec, program_rule_list *programs)
{
    BUFFER(storage, PACK_LIMIT);
    struct unpack in;

    if (unpack_open(fd, &storage, &in) < 0)
        return -1;
    unpack_mounts(&in, &spec->mounts);
    unpack_paths(&in, &spec->writable);
    spec->real_home = copy_string(&in);
    unpack_list(&in, programs);
    list_each (rule, programs) {
        rule->path = copy_string(&in);
        rule->origin = (struct origin){0};
    }
    spec->baseline = unpack_baseline(&in);
    errno = EPROTO;
    return in.is_short || !spec->mounts.count ? -1 : 0;
}
