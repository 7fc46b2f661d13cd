#include "broker/shared_plan.h"

#include "base/pack.h"
#include "guard/survey.h"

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

int shared_plan_pack(const struct plan *plan, const program_rule_list *programs)
{
    BUFFER(out, PACK_LIMIT);

    pack_mounts(&out, &plan->mounts);
    pack_paths(&out, &plan->writable);
    pack_paths(&out, &plan->pins);
    pack_string(&out, plan->real_home);
    pack_list(&out, programs);
    list_each (rule, programs)
        pack_string(&out, rule->path);
    list_each (item, &plan->survey->items) {
        pack_string(&out, item->path);
        pack_string(&out, item->detail);
        pack_value(&out, item->kind);
    }
    pack_string(&out, NULL);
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

int shared_plan_unpack(int fd, struct plan *plan, program_rule_list *programs)
{
    BUFFER(storage, PACK_LIMIT);
    struct unpack in;

    if (unpack_open(fd, &storage, &in) < 0)
        return -1;
    unpack_mounts(&in, &plan->mounts);
    unpack_paths(&in, &plan->writable);
    unpack_paths(&in, &plan->pins);
    plan->real_home = copy_string(&in);
    unpack_list(&in, programs);
    list_each (rule, programs) {
        rule->path = copy_string(&in);
        rule->origin = (struct origin){0};
    }
    plan->survey = arena_alloc(sizeof *plan->survey);
    for (struct survey_item item = {0}; (item.path = copy_string(&in));) {
        item.detail = copy_string(&in);
        unpack_value(&in, item.kind);
        list_push(&plan->survey->items, item);
    }
    errno = EPROTO;
    return in.is_short || !plan->mounts.count ? -1 : 0;
}
