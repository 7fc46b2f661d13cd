#include "supervisor/box/protocol.h"

#include "guard/baseline.h"

#include <unistd.h>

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

void join_request_pack(const struct join_request *join, struct buffer *out)
{
    const uint8_t flags[] = {join->asks, join->names_lifetime};

    pack_value(out, join->limits);
    pack_value(out, flags);
    pack_string(out, join->cwd);
    pack_string(out, join->log);
    pack_string(out, join->step);
    pack_bytes(out, join->network, join->network_length);
    pack_paths(out, &join->own_files.guarded);
    pack_paths(out, &join->own_files.hidden);
}

static bool are_absolute(const string_list *paths)
{
    list_each (path, paths)
        if (**path != '/')
            return false;
    return true;
}

bool join_request_parse(struct unpack in, struct join_request *join)
{
    uint8_t flags[2];

    *join = (struct join_request){0};
    unpack_value(&in, join->limits);
    unpack_value(&in, flags);
    join->asks = flags[0];
    join->names_lifetime = flags[1];
    join->cwd = unpack_string(&in);
    join->log = unpack_string(&in);
    join->step = unpack_string(&in);
    join->network = unpack_bytes(&in, &join->network_length);
    unpack_paths(&in, &join->own_files.guarded);
    unpack_paths(&in, &join->own_files.hidden);
    return !in.is_short && join->cwd && join->step && are_absolute(&join->own_files.guarded) &&
           are_absolute(&join->own_files.hidden);
}

void path_request_pack(const struct path_request *request, struct buffer *out)
{
    const uint8_t allows = request->allows;

    pack_value(out, allows);
    pack_string(out, request->file);
    list_each (rule, &request->rules) {
        pack_string(out, rule->path);
        pack_string(out, rule->glob);
        pack_value(out, rule->kind);
    }
    pack_string(out, NULL);
}

bool path_request_parse(struct unpack in, struct path_request *request)
{
    struct path_rule rule = {.optional = true, .origin.line = 1};
    uint8_t allows;

    unpack_value(&in, allows);
    *request = (struct path_request){.allows = allows, .file = unpack_string(&in)};
    rule.origin.file = request->file ?: GRANTED_ORIGIN;
    while ((rule.path = unpack_string(&in))) {
        rule.glob = unpack_string(&in);
        unpack_value(&in, rule.kind);
        if (*rule.path != '/' ||
            (rule.kind != PATH_UNMASK &&
             (rule.glob ||
              (rule.kind != PATH_READ && rule.kind != PATH_WRITE && rule.kind != PATH_SOCKET))))
            return false;
        list_push(&request->rules, rule);
    }
    return !in.is_short;
}

static void pack_account(struct buffer *out, const struct image_account *account)
{
    pack_string(out, account ? account->name : NULL);
    if (!account)
        return;
    pack_string(out, account->home);
    pack_value(out, account->uid);
    pack_value(out, account->gid);
}

static const struct image_account *unpack_account(struct unpack *in)
{
    const char *name = copy_string(in);

    if (!name)
        return NULL;
    struct image_account *account = arena_alloc(sizeof *account);
    account->name = name;
    account->home = copy_string(in) ?: "/";
    unpack_value(in, account->uid);
    unpack_value(in, account->gid);
    return account;
}

/* Those of a welcome's members that hold no pointer. */
struct plain_facts {
    uid_t uid;
    gid_t gid;
    enum isolation isolation;
    enum proxied_loopback proxied;
    bool is_root, real_root, maps_everyone, nested, has_overlay, has_display, has_image, is_checked;
    bool separate_users;
};

void welcome_pack(const struct welcome *welcome, struct buffer *out)
{
    const struct spec *spec = &welcome->spec;
    const struct plain_facts facts = {spec->uid,           spec->gid,           welcome->isolation,
                                      welcome->proxied,    spec->is_root,       spec->real_root,
                                      spec->maps_everyone, spec->nested,        spec->has_overlay,
                                      spec->has_display,   spec->image != NULL, spec->is_checked,
                                      spec->separate_users};

    pack_value(out, facts);
    pack_value(out, welcome->cores);
    pack_value(out, welcome->enforcement);
    pack_string(out, welcome->cgroup);
    pack_string(out, spec->home);
    pack_string(out, spec->start);
    pack_string(out, spec->image_id);
    pack_account(out, spec->account);
    pack_string(out, spec->summary_path);
    pack_string(out, spec->private_root);
    pack_list(out, &welcome->syscalls);
    pack_list(out, &welcome->programs);
    list_each (rule, &welcome->programs)
        pack_string(out, rule->path);
    /* Each step has a write broker of its own, but only the daemon has built the spec. */
    if (!spec->is_checked)
        return;
    pack_mounts(out, &spec->mounts);
    pack_paths(out, &spec->writable);
    pack_string(out, spec->real_home);
    pack_baseline(out, spec->baseline);
    /* With no mounts, a step's broker makes the stand-ins. */
    list_each (recorded, &spec->index_stats) {
        if (!spec->private_root)
            break;
        pack_string(out, recorded->path);
        pack_value(out, *recorded);
    }
    pack_string(out, NULL);
}

bool welcome_parse(struct unpack in, struct welcome *welcome)
{
    struct spec *spec = &welcome->spec;
    struct plain_facts facts;

    unpack_value(&in, facts);
    unpack_value(&in, welcome->cores);
    unpack_value(&in, welcome->enforcement);
    welcome->cgroup = copy_string(&in);
    welcome->isolation = facts.isolation;
    welcome->proxied = facts.proxied;
    *spec = (struct spec){.uid = facts.uid,
                          .gid = facts.gid,
                          .is_root = facts.is_root,
                          .real_root = facts.real_root,
                          .maps_everyone = facts.maps_everyone,
                          .nested = facts.nested,
                          .has_overlay = facts.has_overlay,
                          .has_display = facts.has_display,
                          .image = facts.has_image ? arena_alloc(sizeof *spec->image) : NULL,
                          .separate_users = facts.separate_users,
                          .is_checked = facts.is_checked};
    spec->home = copy_string(&in);
    spec->start = copy_string(&in);
    spec->image_id = copy_string(&in);
    spec->account = unpack_account(&in);
    spec->summary_path = copy_string(&in);
    spec->private_root = copy_string(&in);
    spec->caller = spec->private_root ? geteuid() : 0;
    unpack_list(&in, &welcome->syscalls);
    list_each (rule, &welcome->syscalls) {
        rule->name = NULL;
        rule->origin = (struct origin){0};
    }
    unpack_list(&in, &welcome->programs);
    list_each (rule, &welcome->programs) {
        rule->path = copy_string(&in);
        rule->origin = (struct origin){0};
    }
    if (spec->is_checked) {
        unpack_mounts(&in, &spec->mounts);
        unpack_paths(&in, &spec->writable);
        spec->real_home = copy_string(&in);
        spec->baseline = unpack_baseline(&in);
        for (const char *path; (path = copy_string(&in));) {
            struct index_stat recorded;
            unpack_value(&in, recorded);
            recorded.path = path;
            list_push(&spec->index_stats, recorded);
        }
    }
    return !in.is_short && facts.isolation < ISOLATIONS && spec->home && spec->start &&
           (!spec->is_checked || spec->mounts.count);
}
