/*
 * Grants and revokes paths in a live box. The box is planned twice, with and without the change, so
 * a new path gets the hides, masks and guards that a start would give it. The change is made only
 * if the two specs differ in nothing but trees of the host's folders at those paths, or
 * copies of single files.
 */
#include "supervisor/box/daemon_state.h"

#include "backend/landlock/kept_folders.h"
#include "backend/namespace/live_trees.h"
#include "backend/ruleset.h"
#include "box/fixed_settings.h"
#include "box/mounts.h"
#include "box/stage/in_use.h"
#include "guard/baseline.h"
#include "policy/edit.h"
#include "supervisor/box/protocol.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/say.h"
#include "util/sorted.h"
#include "util/words.h"
#include "util/written.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

static struct services *const services = &box_daemon.services;
static struct sandbox *const sandbox = &box_daemon.services.sandbox;

struct change {
    struct path_request request;
    string_list paths; /* resolved: those that are read or written */
    struct policy policy;
    struct spec before, after, running; /* the last is the box's own, once it is changed */
    string_list writable;               /* folders that become so */
    struct tree_exchange exchange;
    mount_list old_copies, new_copies;
};

/* ---- The box's policy and spec, in memory that outlasts the request ---- */

struct kept {
    struct kept *next;
    max_align_t bytes[];
};

/* As with the arena, the box ends if memory runs out. */
static void *keep(struct kept **all, const void *bytes, size_t size)
{
    struct kept *new = calloc(1, sizeof *new + size);

    if (!new) {
        say_error("box %s has run out of memory", box_daemon.box->name);
        say_flush();
        _Exit(EXIT_ERROR);
    }
    new->next = *all;
    *all = new;
    return size ? memcpy(new->bytes, bytes, size) : new->bytes;
}

static void keep_text(struct kept **all, const char **text, size_t size)
{
    if (*text)
        *text = keep(all, *text, size ?: strlen(*text) + 1);
}

#define KEEP_LIST(all, list)                                                          \
    ((list)->items = keep(all, (list)->items, (list)->count * sizeof *(list)->items), \
     (list)->capacity = (list)->count)

static const struct policy *keep_policy(struct kept **all, const struct policy *given)
{
    struct policy *policy = keep(all, given, sizeof *given);

    KEEP_LIST(all, &policy->paths);
    list_each (rule, &policy->paths) {
        keep_text(all, &rule->path, 0);
        keep_text(all, &rule->glob, 0);
        keep_text(all, &rule->origin.file, 0);
    }
    return policy;
}

/* Also gives each mount its parent. */
static const struct spec *keep_spec(struct kept **all, const struct spec *given)
{
    struct spec *spec = keep(all, given, sizeof *given);
    const struct mount *parent = NULL;

    KEEP_LIST(all, &spec->mounts);
    list_each (mount, &spec->mounts) {
        keep_text(all, &mount->path, 0);
        keep_text(all, &mount->source,
                  mount->kind == MOUNT_TEXT && mount->size ? mount->size + 1 : 0);
        keep_text(all, &mount->view, 0);
        keep_text(all, &mount->origin.file, 0);
        if (mount->copy)
            mount->copy =
                keep(all, &(struct copy){.status = mount->copy->status}, sizeof *mount->copy);
        while (parent && !path_under(mount->path, parent->path))
            parent = parent->parent;
        mount->parent = parent;
        parent = mount;
    }
    KEEP_LIST(all, &spec->writable);
    list_each (folder, &spec->writable)
        keep_text(all, folder, 0);
    spec->baseline = keep(all, given->baseline, sizeof *given->baseline);
    KEEP_LIST(all, &spec->baseline->items);
    list_each (item, &spec->baseline->items) {
        keep_text(all, &item->path, 0);
        keep_text(all, &item->detail, 0);
    }
    return spec;
}

/* ---- Planning ---- */

static bool is_changed(const struct change *self, const char *path)
{
    return path_under_any(path, &self->paths);
}

static int plan(const struct policy *policy, struct spec *spec, struct error *error)
{
    struct plan_inputs inputs = *box_daemon.inputs;

    inputs.staged = &sandbox->spec->stages;
    inputs.own_files.hidden = (string_list){0};
    list_append(&inputs.own_files.hidden, &box_daemon.inputs->own_files.hidden);
    buffer_each_field (path, &box_daemon.hidden_files)
        list_push(&inputs.own_files.hidden, path);
    inputs.own_files.guarded = (string_list){0};
    list_append(&inputs.own_files.guarded, &box_daemon.inputs->own_files.guarded);
    buffer_each_field (path, &box_daemon.guarded_files)
        list_push(&inputs.own_files.guarded, path);
    return plan_build(policy, box_daemon.workspace, &inputs, spec, error);
}

static void apply_rule(const struct change *self, const struct path_rule *rule,
                       struct policy *policy)
{
    policy_drop_path(policy, rule, self->request.file);
    if (self->request.allows)
        list_push(&policy->paths, *rule);
}

static int change_policy(struct change *self, struct error *error)
{
    self->policy = *box_daemon.policy;
    list_each (rule, &self->request.rules) {
        /* What a `mask` rule has covered stays covered for as long as the box is live. */
        list_each (own, &self->policy.paths)
            if (rule->kind == PATH_UNMASK && own->kind == PATH_MASK && !own->origin.is_default)
                return fail(error, "it has a `mask` rule, at %s", origin_text(&own->origin));
        apply_rule(self, rule, &self->policy);
        if (rule->kind != PATH_UNMASK)
            list_push(&self->paths, resolve_loosely(rule->path));
    }
    return 0;
}

static mount_list mounts_of(const struct change *self, const struct spec *spec, bool at_paths)
{
    mount_list mounts = {0};

    list_each (mount, &spec->mounts)
        if (is_changed(self, mount->path) == at_paths)
            list_push(&mounts, *mount);
    return mounts;
}

/* The path of the first mount in which the lists differ, or NULL. */
static const char *first_difference(const mount_list *one, const mount_list *other)
{
    for (size_t i = 0; i < one->count || i < other->count; i++) {
        if (i == one->count || i == other->count)
            return (i == one->count ? other : one)->items[i].path;
        const struct mount *a = &one->items[i], *b = &other->items[i];
        const int order = path_compare(a->path, b->path);
        if (order || a->kind != b->kind || !a->view != !b->view ||
            (mount_is_host(a) && strcmp(a->source, b->source) != 0))
            return order > 0 ? b->path : a->path;
    }
    return NULL;
}

/* A Landlock rule covers all beneath it, so the kernel would let writes past the broker. */
static int check_writable(const struct mount *top, struct error *error)
{
    const struct spec *built = sandbox->spec;

    if (!built->is_checked)
        return fail(error,
                    "its writes to the host are not checked, so its right to write is fixed");
    if (!S_ISDIR(top->mode))
        return fail(error, "%s would be mounted, and miss a save that replaces it", top->path);
    for (const struct mount *above = spec_find(built, top->path); above; above = above->parent)
        if (mount_is_writable(above) && !landlock_leaves_to_broker(built, above))
            return fail(error, "writes beneath its own %s could not be checked", above->path);
    return 0;
}

static int check_mount(const struct change *self, const struct mount *mount, bool is_new,
                       struct error *error)
{
    const bool is_top = !is_changed(self, mount->parent->path);

    if (!live_tree_can_hold(mount, is_top))
        return fail(error, "it would have to %s %s (%s) within %s (%s)",
                    is_new ? "mount" : "remove", mount->path, mount_name(mount),
                    mount->parent->path, mount_name(mount->parent));
    if (is_top && mount_is_system_folder(sandbox->spec, mount->parent))
        return fail(error, "%s lies in a system folder, and the box runs as root", mount->path);
    if (is_top && !is_new && sandbox->spec->nested)
        return fail(error, "a nested sandbox may have a copy of %s", mount->path);
    return is_new && mount->kind == MOUNT_WRITE ? check_writable(mount, error) : 0;
}

static bool has_copy_at(const mount_list *mounts, const char *path)
{
    list_each (mount, mounts)
        if (mount->copy && strcmp(mount->path, path) == 0)
            return true;
    return false;
}

/* A copy that is in both lists stays as it is. */
static int plan_copies_of(struct change *self, const mount_list *old, const mount_list *new,
                          struct error *error)
{
    list_each (mount, old) {
        if (!mount->copy || has_copy_at(new, mount->path))
            continue;
        if (!daemon_has_copy(mount->path))
            return fail(error, "it started with the single file %s", mount->path);
        list_push(&self->old_copies, *mount);
    }
    list_each (mount, new) {
        if (!mount->copy ||
            (has_copy_at(old, mount->path) && !is_changed(self, mount->parent->path)))
            continue;
        if (mount->parent->kind != MOUNT_PERSISTENT ||
            spec_find(box_daemon.spec, path_parent(mount->path))->kind != MOUNT_PERSISTENT)
            return fail(error,
                        "%s is read-only in it, and the copy of a single file needs a folder of "
                        "the box's own",
                        path_parent(mount->path));
        if (sandbox->spec->uid != geteuid())
            return fail(error, "it runs as another user, who could not replace %s", mount->path);
        list_push(&self->new_copies, *mount);
    }
    return 0;
}

static int plan_mounts(struct change *self, struct error *error)
{
    struct tree_exchange *exchange = &self->exchange;
    const mount_list before = mounts_of(self, &self->before, false),
                     after = mounts_of(self, &self->after, false);
    const mount_list old = mounts_of(self, box_daemon.spec, true),
                     new = mounts_of(self, &self->after, true);
    const char *elsewhere = first_difference(&before, &after);

    if (elsewhere)
        return fail(error, "%s would have to change too", elsewhere);
    if (!first_difference(&old, &new))
        return 0;
    if (sandbox->backend->has_own_kernel)
        return fail(error, "%s keeps the mounts that it started with", sandbox->backend->name);
    if (plan_copies_of(self, &old, &new, error) < 0)
        return -1;
    list_each (mount, &old) {
        if (mount->copy)
            continue;
        if (check_mount(self, mount, false, error) < 0)
            return -1;
        if (!is_changed(self, mount->parent->path))
            list_push(&exchange->old, *mount);
    }
    list_each (mount, &new) {
        if (mount->copy)
            continue;
        if (check_mount(self, mount, true, error) < 0)
            return -1;
        list_push(&exchange->new, *mount);
        if (is_changed(self, mount->parent->path))
            continue;
        /* The host's files may have changed since, and with them what a start would mount. */
        const struct mount *above = spec_find(box_daemon.spec, path_parent(mount->path));
        if (above->kind != mount->parent->kind || strcmp(above->path, mount->parent->path) != 0)
            return fail(error, "%s is no longer as it was at the box's start", above->path);
        list_push(&exchange->new_tops, mount->path);
        if (mount->kind == MOUNT_WRITE)
            list_push(&self->writable, mount->source);
    }
    self->running.mounts = mounts_of(self, box_daemon.spec, false);
    list_append(&self->running.mounts, &new);
    return 0;
}

static bool has_item(const struct baseline *baseline, const struct baseline_item *wanted)
{
    list_each (item, &baseline->items)
        if (item->kind == wanted->kind && strcmp(item->path, wanted->path) == 0 &&
            (item->kind == BASELINE_WORKSPACE || strcmp(item->detail, wanted->detail) == 0))
            return true;
    return false;
}

/* What each later step's broker guards. */
static int plan_guards(struct change *self, struct error *error)
{
    const struct baseline *old = box_daemon.spec->baseline;
    struct baseline *new = memcpy(arena_alloc(sizeof *new), old, sizeof *new);
    string_list writable = {0};

    memset(&new->items, 0, sizeof new->items);
    list_each (item, &old->items)
        if (item->kind != BASELINE_WRITABLE || has_item(self->after.baseline, item))
            list_push(&new->items, *item);
    list_each (item, &self->after.baseline->items) {
        if (has_item(new, item) ||
            (has_item(self->before.baseline, item) && !is_changed(self, item->path)))
            continue;
        /* These count by their order. */
        if (item->kind == BASELINE_GLOB || item->kind == BASELINE_UNGUARD)
            return fail(error, "the guards of %s would have to change too", item->path);
        list_push(&new->items, *item);
    }
    list_each (folder, &box_daemon.spec->writable)
        if (!is_changed(self, *folder))
            list_push(&writable, *folder);
    list_each (folder, &self->after.writable)
        if (is_changed(self, *folder))
            list_push(&writable, *folder);
    /* A box with direct writes scans the folders that it started with, and would hold your edits.
     */
    if (!sandbox->spec->is_checked && writable.count != box_daemon.spec->writable.count)
        return fail(error,
                    "its writes to the host are not checked, so its right to write is fixed");
    self->running.baseline = new;
    self->running.writable = writable;
    return 0;
}

static int by_path(const void *a, const void *b)
{
    return path_compare(((const struct mount *)a)->path, ((const struct mount *)b)->path);
}

static int plan_change(struct change *self, struct error *error)
{
    struct policy unmasked;

    self->running = *box_daemon.spec;
    self->exchange = (struct tree_exchange){.sandbox = sandbox, .built = sandbox->spec};
    if (change_policy(self, error) < 0)
        return -1;
    if (!self->paths.count)
        return 0;
    if (strings_have(&self->paths, "/"))
        return fail(error, "its root is fixed");
    /* Default masks are chosen afresh afterwards, so an `unmask` is no difference. */
    unmasked = *box_daemon.policy;
    list_each (rule, &self->request.rules)
        if (rule->kind == PATH_UNMASK)
            apply_rule(self, rule, &unmasked);
    if (plan(&unmasked, &self->before, error) < 0 || plan(&self->policy, &self->after, error) < 0)
        return -1;
    if (plan_mounts(self, error) < 0 || plan_guards(self, error) < 0)
        return -1;
    if (self->running.mounts.items != box_daemon.spec->mounts.items)
        list_sort(&self->running.mounts, by_path);
    return 0;
}

/* ---- Making the change ---- */

/*
 * The kernel lists the server's end of a connection in the client's network namespace, by the name
 * that the server has bound. So a name on which nothing listens in the box is a socket of the
 * host's. The peer of a datagram socket is not listed at all.
 */
static bool may_be_connected_outside(void)
{
    const unsigned long listening = 0x10000, connected = 3;
    string_list listeners = {0}, peers = {0};
    BUFFER(table, PACK_LIMIT);

    if (file_read(sandbox->handles[HANDLE_PROC], "1/net/unix", &table) < 0)
        return true;
    each_word (line, strchrnul(buffer_string(&table), '\n'), "\n") {
        char *rest = strchrnul(line, ' ');
        unsigned long fields[6]; /* references, protocol, flags, type, state, inode */
        for (size_t i = 0; i < COUNT(fields); i++)
            fields[i] = strtoul(rest, &rest, 16);
        if (fields[3] == SOCK_DGRAM && fields[4] == connected)
            return true;
        string_list *names = fields[2] & listening ? &listeners : &peers;
        if (fields[3] != SOCK_DGRAM && *rest && rest[1] != '@')
            list_push(names, arena_string(rest));
    }
    list_keep(name, &peers, !strings_have(&listeners, *name));
    return peers.count;
}

static struct in_use find_in_use(void)
{
    const int proc = sandbox->handles[HANDLE_PROC];
    PROCESS_LIST(processes);

    if (!daemon_steps_are_apart())
        return in_use_by_steps(proc);
    if (apart_list(&processes) < 0)
        return (struct in_use){.is_partial = true};
    return in_use_by_processes(proc, &processes);
}

/* A later step could go through such a process's /proc/PID/cwd or fd. */
static int check_unused(const struct change *self, struct error *error)
{
    const struct in_use in_use = find_in_use();

    if (in_use.is_partial)
        return fail(error, "one of its processes cannot be inspected, and may have the path open");
    list_each (top, &self->exchange.old)
        if (top->kind == MOUNT_SOCKET &&
            (daemon_steps_are_apart() ? apart_may_be_connected() : may_be_connected_outside()))
            return fail(error, "one of its processes may be connected to %s", top->path);
    list_each (path, &in_use.paths)
        if (is_changed(self, *path))
            return fail(error, "one of its processes is using %s", *path);
    return 0;
}

/* With no mounts, the change is made by apart_publish(). Only the links in kept folders are left.
 */
static int exchange_links(const struct change *self, struct error *error)
{
    const char *box = box_daemon.box->folder;
    int result = 0;

    list_each (top, &self->exchange.old)
        result = result ?: kept_folders_remove(box, top, error);
    list_each (mount, &self->exchange.new) {
        struct mount top = *mount;
        top.parent = spec_find(box_daemon.spec, path_parent(top.path));
        if (strings_have(&self->exchange.new_tops, top.path))
            result = result ?: kept_folders_add(box, box_daemon.spec, &top, error);
    }
    if (result < 0)
        error->code = ENOTRECOVERABLE;
    return result;
}

/* Once a copy has come or gone, no failure can be recovered from. */
static int exchange_all(const struct change *self, struct error *error)
{
    const bool has_copies = self->old_copies.count || self->new_copies.count;
    struct spec recorded = self->running;
    int result = 0;

    list_each (mount, &self->old_copies)
        result = result ?: daemon_end_copy(mount->path, error);
    if (self->exchange.old.count || self->exchange.new.count)
        result = result
                     ?: daemon_steps_are_apart() ? exchange_links(self, error)
                                                 : live_trees_exchange(&self->exchange, error);
    if (!has_copies)
        return result;
    recorded.stale_copies = (string_list){0};
    result = result ?: box_record_granted_files(box_daemon.box, &recorded, error);
    list_each (mount, &self->new_copies)
        result = result ?: daemon_begin_copy(mount, error);
    if (result < 0)
        error->code = ENOTRECOVERABLE;
    return result;
}

static int exchange_mounts(const struct change *self, struct error *error)
{
    bool covers_host = self->exchange.old.count || self->old_copies.count;

    list_each (mount, &self->exchange.new)
        covers_host |= !is_changed(self, mount->parent->path) && mount_is_host(mount->parent);
    list_each (folder, &self->writable) {
        written_record(*folder);
        written_record_git(*folder);
    }
    const bool freezes = covers_host || self->new_copies.count;
    int result = freezes ? daemon_freeze(error) : 0;
    result = result ?: covers_host ? check_unused(self, error) : 0;
    result = result ?: exchange_all(self, error);
    if (freezes && (result == 0 || error->code != ENOTRECOVERABLE))
        daemon_thaw();
    return result;
}

static int adopt(const struct change *self, struct error *error)
{
    static struct kept *current;
    struct kept *old = current;

    current = NULL;
    box_daemon.policy = keep_policy(&current, &self->policy);
    box_daemon.spec = keep_spec(&current, &self->running);
    int result = guard_monitor_change(services->monitor, box_daemon.policy, box_daemon.spec,
                                      box_daemon.box->workspace, error);
    result = result ?: daemon_steps_are_apart() ? apart_publish(error) : 0;
    string_list subjects = self->paths;
    list_each (rule, &self->request.rules)
        if (rule->kind == PATH_UNMASK)
            list_push(&subjects,
                      resolve_loosely(rule->glob ? path_join(rule->path, rule->glob) : rule->path));
    result = result
                 ?: fixed_settings_amend(box_daemon.box, box_daemon.policy, box_daemon.spec,
                                         &subjects, error);
    for (struct kept *next; old; old = next) {
        next = old->next;
        free(old);
    }
    return result;
}

/* Returns 0, or -1 if nothing has changed. The box is stopped if that cannot be ensured. */
static int make_change(struct change *self, struct error *error)
{
    if (plan_change(self, error) < 0)
        return -1;
    /* No process may open a path between the check that it is unused and the brokers' knowing. */
    const bool waits = daemon_steps_are_apart() && self->exchange.old.count;
    if (waits && daemon_freeze(error) < 0)
        return -1;
    int result = exchange_mounts(self, error);
    if (result < 0 ? error->code == ENOTRECOVERABLE : (result = adopt(self, error)) < 0)
        daemon_stop(SIGKILL);
    else if (waits)
        daemon_thaw();
    return result;
}

int daemon_change_paths(struct unpack payload, struct error *error)
{
    const char *name = box_daemon.box->name;
    struct change *self = arena_alloc(sizeof *self);

    if (!path_request_parse(payload, &self->request))
        return fail(error, "box %s cannot read the request", name);
    if (make_change(self, error) == 0)
        return 0;
    if (box_daemon.loop.done)
        return fail_within(error, "box %s was stopped: ", name);
    return fail_within(error, "box %s is live, and cannot take this change: ", name);
}

int daemon_drop_granted_paths(struct error *error)
{
    struct change *self = arena_alloc(sizeof *self);

    self->request.file = GRANTED_ORIGIN;
    list_each (rule, &box_daemon.policy->paths)
        if (origin_is_granted(&rule->origin))
            list_push(&self->request.rules, *rule);
    list_keep(rule, &self->request.rules,
              rule->kind == PATH_UNMASK || rule->kind == PATH_SOCKET ||
                  (!rule->target && (rule->kind == PATH_READ || rule->kind == PATH_WRITE)));
    return self->request.rules.count ? make_change(self, error) : 0;
}

int daemon_note_own_files(const struct own_files *files, struct error *error)
{
    const string_list *lists[] = {&files->hidden, &files->guarded};
    struct buffer *known[] = {&box_daemon.hidden_files, &box_daemon.guarded_files};

    for (size_t i = 0; i < COUNT(lists); i++) {
        known[i]->limit = PACK_LIMIT;
        list_each (path, lists[i]) {
            /* No later grant changes how the workspace is shown. */
            bool is_known = path_under(*path, box_daemon.box->workspace);
            buffer_each_field (other, known[i])
                is_known |= strcmp(other, *path) == 0;
            if (!is_known)
                buffer_add_field(known[i], *path);
        }
        if (known[i]->full)
            return fail(error, "box %s has run out of memory", box_daemon.box->name);
    }
    return 0;
}
