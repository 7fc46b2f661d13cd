/*
 * sbx box prune, and rm of several boxes. A workspace's things go only once it is known to be
 * deleted (util/workspaces.h), and what may be a file's only copy goes only with --force.
 */
#include "cli/box_prune.h"

#include "audit/advice.h"
#include "audit/chain.h"
#include "audit/log.h"
#include "box/layers/layers.h"
#include "box/layers/snapshots.h"
#include "box/live.h"
#include "box/mounts.h"
#include "box/reserve.h"
#include "box/stage/entry.h"
#include "cli/verbs.h"
#include "guard/leftovers.h"
#include "guard/trust/held.h"
#include "supervisor/sync/pair.h"
#include "undo/journal.h"
#include "undo/store.h"
#include "util/digest.h"
#include "util/dir.h"
#include "util/escape.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/say.h"
#include "util/sorted.h"
#include "util/tree.h"
#include "util/workspaces.h"

#include <errno.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ADD_FORCE " (--force removes it)"

enum {
    MOST_SEED_BYTES = 32 << 20,
};

/* ---- Trees ---- */

static FTS *walk_open(const char *path)
{
    return fts_open((char *[]){arena_string(path), NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
}

static void walk_close(FTS **walk)
{
    if (*walk)
        fts_close(*walk);
}

#define OWNED_WALK __attribute__((cleanup(walk_close))) FTS *

static bool is_last_name(const struct stat *status, json_t *links)
{
    ARENA_SCOPE;
    const char *inode = arena_format("%ju", (uintmax_t)status->st_ino);
    const json_int_t seen = json_integer_value(json_object_get(links, inode)) + 1;

    json_object_set_new(links, inode, json_integer(seen));
    return seen == (json_int_t)status->st_nlink;
}

uint64_t tree_room(const char *path, json_t *links)
{
    json_auto_t *seen = links ? json_incref(links) : json_object();
    OWNED_WALK walk = walk_open(path);
    uint64_t bytes = 0;

    for (const FTSENT *entry; walk && (entry = fts_read(walk));) {
        const struct stat *status = entry->fts_statp;
        const bool is_file = entry->fts_info == FTS_F || entry->fts_info == FTS_SL;
        if (is_file ? status->st_nlink == 1 || is_last_name(status, seen)
                    : entry->fts_info == FTS_D)
            bytes += (uint64_t)status->st_blocks * S_BLKSIZE;
    }
    return bytes;
}

const char *room_text(uint64_t bytes)
{
    if (bytes < 1 << 20)
        return arena_format("%ju KiB", (uintmax_t)(bytes + 1023) / 1024);
    return bytes < 1 << 30 ? arena_format("%.1f MiB", (double)bytes / (1 << 20))
                           : arena_format("%.1f GiB", (double)bytes / (1 << 30));
}

/* Whether a file of an agent's state is as the host gave it. See supervisor/sync/state_files.c. */
static bool is_hosts_copy(const char *store, const char *name)
{
    const char *agreed = file_text(arena_format("%s/agreed-%s", store, digest_string(name)), 1024);
    VERSION(copy, MOST_SEED_BYTES);

    if (agreed)
        version_read(&copy, AT_FDCWD, arena_format("%s/" STATE_FILES "/%s", store, name));
    return copy.state == VERSION_PRESENT &&
           strncmp(agreed, version_digest(&copy), DIGEST_HEX_SIZE - 1) == 0;
}

/* The first file with content, or thing that cannot be read; or NULL. `store` may be NULL. */
static const char *find_content(const char *folder, const char *store)
{
    OWNED_WALK walk = walk_open(folder);

    for (const FTSENT *entry; walk && (entry = fts_read(walk));) {
        const int info = entry->fts_info;
        if (info == FTS_NS && !entry->fts_level && entry->fts_errno == ENOENT)
            return NULL;
        if (info == FTS_F && entry->fts_statp->st_size
                ? !store || !is_hosts_copy(store, path_under(entry->fts_path, folder))
                : info == FTS_NS || info == FTS_DNR || info == FTS_ERR)
            return arena_string(entry->fts_path);
    }
    return !walk || errno ? folder : NULL;
}

string_list paths_in(const char *folder)
{
    OWNED_DIR dir = dir_open(folder);
    string_list paths = {0};

    dir_each (entry, dir)
        list_push(&paths, path_join(folder, entry->d_name));
    return paths;
}

/* ---- The report ---- */

struct pruning pruning_begin(const struct options *options)
{
    return (struct pruning){options, json_array(), json_array(), .links = json_object()};
}

int pruning_end(struct pruning *self, struct error *error)
{
    const struct options *options = self->options;
    json_auto_t *report =
        json_pack("{si sb sI so so}", "version", 1, "dry_run", options->dry_run, "freed",
                  (json_int_t)self->freed, "removed", self->removed, "kept", self->kept);

    json_decref(self->links);
    if (!options->json)
        verb_print("%s %s", options->dry_run ? "would free" : "freed", room_text(self->freed));
    else if (verb_print_json(json_incref(report), error) < 0)
        return -1;
    return self->has_failed ? fail(error, "not everything could be removed") : 0;
}

static const char *subject(const char *kind, const char *name, const char *workspace)
{
    if (strcmp(kind, "pulls") == 0)
        return "what unfinished pulls left";
    return arena_format("%s%s%s%s%s", kind, name ? " " : "", name ?: "", workspace ? " of " : "",
                        workspace ?: "");
}

void pruning_removed(struct pruning *self, const char *kind, const char *name,
                     const char *workspace, uint64_t bytes)
{
    self->freed += bytes;
    json_array_append_new(
        self->removed, json_pack("{ss so so sI}", "kind", kind, "name", escape_json(name),
                                 "workspace", escape_json(workspace), "bytes", (json_int_t)bytes));
    if (!self->options->json)
        verb_print("%s %s (%s)", self->options->dry_run ? "would remove" : "removed",
                   subject(kind, name, workspace), room_text(bytes));
}

static void keep(struct pruning *self, const char *kind, const char *name, const char *workspace,
                 const char *why)
{
    json_array_append_new(self->kept,
                          json_pack("{ss so so so}", "kind", kind, "name", escape_json(name),
                                    "workspace", escape_json(workspace), "why", escape_json(why)));
    if (!self->options->json)
        verb_print("kept %s: %s", subject(kind, name, workspace), why);
}

void pruning_failed(struct pruning *self, const struct error *error)
{
    say_error("%s", error->text);
    self->has_failed = true;
}

static void drop(struct pruning *self, const char *kind, const char *workspace, const char *path)
{
    struct error error;

    if (access(path, F_OK) < 0)
        return;
    const uint64_t bytes = tree_room(path, NULL);
    if (self->options->dry_run || tree_remove(AT_FDCWD, path) == 0) {
        pruning_removed(self, kind, NULL, workspace, bytes);
        return;
    }
    error_set_errno(&error, "cannot remove %s", path);
    pruning_failed(self, &error);
}

/* ---- Boxes ---- */

static const char *boxes_folder(const char *workspace)
{
    return path_parent(box_folder(workspace, BOX_DEFAULT));
}

static const char *find_changes(const struct box *box)
{
    const struct stack stack = stack_read(box->record);
    string_list layers = {0};
    const char *found = NULL;

    list_push(&layers, stack_top(box));
    list_each (id, &stack.ids)
        list_push(&layers, stack_layer(box, *id));
    list_each (layer, &layers)
        found = found ?: find_content(path_join(*layer, "files"), NULL)
                      ?: find_content(path_join(*layer, "system"), NULL);
    return found;
}

/* Why a locked box stays, or NULL. Sets `is_used` if it may still want the workspace's caches. */
static const char *why_box_stays(const struct pruning *self, const struct box *box, bool *is_used)
{
    const struct options *options = self->options;
    const char *rm = arena_format("sbx box rm -C %s %s", advice_quote(box->workspace), box->name);
    const char *why = NULL;

    if (box_is_live(box) || !workspace_is_missing(box->workspace))
        why = "it is in use";
    else if (access(path_join(box->folder, RAN_WITHOUT_WORKSPACE), F_OK) == 0)
        why = arena_format("it has run with no workspace (`%s` removes it)", rm);
    else if (!box->staged && access(path_join(box->folder, RAN_WITH_WORKSPACE), F_OK) < 0 &&
             !options->all && !options->words[0])
        why = arena_format("it may have no need of a workspace (`%s` removes it)", rm);
    *is_used |= why != NULL;
    if (why || options->force)
        return why;
    if (layers_snapshots(box).count)
        return "it has snapshots" ADD_FORCE;
    const char *changed = find_changes(box);
    return changed ? arena_format("it has changed files, such as %s" ADD_FORCE, changed) : NULL;
}

static int prune_box(struct pruning *self, struct box *box, bool *is_used, struct error *error)
{
    if (!self->options->dry_run && stack_reconcile(box, error) < 0)
        return -1;
    const char *why = why_box_stays(self, box, is_used);
    if (why) {
        keep(self, "box", box->name, box->workspace, why);
        return 0;
    }
    const uint64_t bytes = tree_room(box->folder, NULL);
    if (!self->options->dry_run) {
        if (moved_files_keep_all(box, self->options->force, error) < 0)
            return -1;
        reserve_spend();
        const int result = box_remove(box, error);
        reserve_fill();
        if (result < 0)
            return -1;
    }
    list_push(&self->gone, box->folder);
    pruning_removed(self, "box", box->name, box->workspace, bytes);
    return 0;
}

/* Returns whether a box may still want the workspace's caches and state. */
static bool prune_boxes(struct pruning *self, const char *workspace)
{
    const box_list boxes = box_all(workspace);
    const struct box any = {.folder = box_folder(workspace, BOX_DEFAULT)};
    const char *folder = boxes_folder(workspace), *layers = path_clean(stack_layer(&any, ""));
    bool is_used = false;
    struct error error;
    struct box box;

    list_each (listed, &boxes) {
        const bool is_open = box_open(workspace, listed->name, &box, &error) == 0;
        if (is_open ? prune_box(self, &box, &is_used, &error) < 0 : error.code != ENOENT) {
            pruning_failed(self, &error);
            is_used = true;
        }
        box_unlock(&box);
    }

    string_list left = paths_in(folder);
    list_keep(path, &left, path_name(*path)[0] != '.' && !strings_have(&self->gone, *path));
    if (!left.count)
        list_push(&self->gone, layers);
    const uint64_t before = paths_in(layers).count ? tree_room(layers, NULL) : 0;
    if (!self->options->dry_run) {
        layers_collect(&any);
        tree_remove(AT_FDCWD, path_join(folder, ".removed"));
        if (!left.count && workspace_is_missing(workspace) &&
            (rmdir(layers) == 0 || errno == ENOENT))
            rmdir(folder);
    }
    const uint64_t after = self->options->dry_run && !left.count ? 0 : tree_room(layers, NULL);
    if (before > after)
        pruning_removed(self, "layers", NULL, workspace, before - after);
    return is_used;
}

/* ---- What else a workspace has ---- */

static const char *stored(const char *area, const char *workspace)
{
    return arena_format("%s/%s/%s", resolve_loosely(folder_state()), area,
                        digest_string(workspace));
}

static held_list held_in(const char *workspace)
{
    held_list items = {0};

    held_store_list(&items);
    list_keep(item, &items, strcmp(item->workspace, workspace) == 0);
    return items;
}

static bool has_anything(const char *workspace)
{
    static const char *const areas[] = {"cache/1", "agents/1", "undo/1", "masks/1", "listings/2"};

    array_each (area, areas, COUNT(areas))
        if (access(stored(*area, workspace), F_OK) == 0)
            return true;
    return box_all(workspace).count || held_in(workspace).count;
}

static void prune_state(struct pruning *self, const char *workspace)
{
    const string_list stores = paths_in(stored("agents/1", workspace));
    const char *own = NULL;

    list_each (store, &stores)
        if (!own && !self->options->force)
            own = find_content(path_join(*store, STATE_FILES), *store);
    if (own)
        keep(self, "state", NULL, workspace,
             arena_format("it has what a step wrote, perhaps a login, such as %s" ADD_FORCE, own));
    else
        drop(self, "state", workspace, stored("agents/1", workspace));
}

/* Returns whether a step still runs there. */
static bool prune_undo(struct pruning *self, const char *workspace)
{
    const string_list steps = paths_in(undo_store_path(workspace));
    bool has_versions = false;

    list_each (step, &steps) {
        OWNED_FD journal = open(path_join(*step, JOURNAL_FILE), O_RDONLY | O_CLOEXEC);
        if (journal >= 0 && undo_store_step_is_running(journal))
            return true;
        has_versions |= paths_in(*step).count > 1;
    }
    if (has_versions && !self->options->force)
        keep(self, "undo", NULL, workspace,
             arena_format("%s has earlier versions of files, for a week" ADD_FORCE,
                          undo_store_path(workspace)));
    else
        drop(self, "undo", workspace, undo_store_path(workspace));
    return false;
}

static void prune_held(struct pruning *self, const char *workspace)
{
    const held_list items = held_in(workspace);
    struct error error;

    list_each (item, &items) {
        const char *name = path_under(item->path, workspace) ?: item->path;
        const uint64_t bytes = tree_room(item->file, NULL);
        if (!self->options->force) {
            keep(self, "held", name, workspace,
                 arena_format("its only copy is in %s" ADD_FORCE, item->file));
        } else if (self->options->dry_run || held_item_remove(item) == 0) {
            pruning_removed(self, "held", name, workspace, bytes);
        } else {
            error_set_errno(&error, "cannot remove %s", item->file);
            pruning_failed(self, &error);
        }
    }
}

static void prune_workspace(struct pruning *self, const char *workspace)
{
    const char *record = workspace_record_path(workspace);
    const size_t kept_before = json_array_size(self->kept);

    /* The boxes come first: a step that waits for the record's lock has that of its box. */
    if (prune_boxes(self, workspace))
        return;
    const bool claims = !self->options->dry_run || access(record, F_OK) == 0;
    OWNED_FD claim = claims ? workspace_claim(workspace) : -1;
    if (claims && claim < 0 && errno != EWOULDBLOCK) {
        struct error error;
        error_set_errno(&error, "cannot lock %s", record);
        pruning_failed(self, &error);
        return;
    }
    if ((claims && claim < 0) || !workspace_is_missing(workspace) || prune_undo(self, workspace)) {
        keep(self, "everything", NULL, workspace, "a step still runs there");
        return;
    }
    drop(self, "cache", workspace, stored("cache/1", workspace));
    drop(self, "listings", workspace, stored("listings/2", workspace));
    drop(self, "masks", workspace, stored("masks/1", workspace));
    prune_state(self, workspace);
    prune_held(self, workspace);
    if (!self->options->dry_run && !self->has_failed && json_array_size(self->kept) == kept_before)
        unlink(record);
}

/* ---- Which workspaces ---- */

/* For what was stored before workspaces had records, under no more than a hash. */
static void add_logged(string_list *paths, const char *log)
{
    FILE *file = fopen(log, "re");
    char *line = NULL;

    for (size_t size = 0; file && getline(&line, &size, file) > 0;) {
        json_auto_t *event = strstr(line, "\"workspace\"") ? json_loads(line, 0, NULL) : NULL;
        const char *path = member_text(event, "workspace");
        if (path && path[0] == '/')
            list_push(paths, arena_string(path));
    }
    free(line);
    if (file)
        fclose(file);
}

static workspace_list find_workspaces(void)
{
    const string_list undone = paths_in(path_parent(undo_store_path("")));
    const box_list boxes = box_all(NULL);
    string_list paths = workspaces_remembered();
    workspace_list workspaces = {0};
    held_list held = {0};

    list_each (box, &boxes)
        list_push(&paths, box->workspace);
    list_each (store, &undone)
        list_push(&paths, link_read(AT_FDCWD, path_join(*store, "workspace")) ?: "/");
    held_store_list(&held);
    list_each (item, &held)
        list_push(&paths, item->workspace);
    add_logged(&paths, audit_default_path());
    for (int age = 1; age <= CHAIN_OLDER_FILES; age++)
        add_logged(&paths, chain_older_path(audit_default_path(), age));
    strings_sort_unique(&paths);
    list_each (path, &paths)
        if (**path == '/' &&
            (has_anything(*path) || access(workspace_record_path(*path), F_OK) == 0))
            list_push(&workspaces, (struct known_workspace){.path = *path});
    workspaces_judge(&workspaces);
    return workspaces;
}

static int read_operands(char **words, workspace_list *workspaces, struct error *error)
{
    struct workspace here;

    if (workspace_find(NULL, &here, error) < 0)
        return -1;
    for (; *words; words++) {
        const char *path = path_clean(resolve_loosely(path_join(here.cwd, *words)));
        if (!workspace_is_missing(path))
            return fail(error, "%s is not deleted (`sbx box rm --all` there removes its boxes)",
                        path);
        if (!has_anything(path))
            return fail(error,
                        "sbx keeps nothing for %s (`sbx box prune --dry-run` lists what it does)",
                        path);
        list_push(workspaces, (struct known_workspace){.path = path, .fate = FATE_DELETED});
    }
    return 0;
}

static const char *why_not_deleted(const struct known_workspace *workspace)
{
    const char *doubt = workspace->fate == FATE_MOVED
                            ? arena_format("it seems to have moved to %s", workspace->found_at)
                        : workspace->fate == FATE_AWAY ? "it may be on a disk that is out of reach"
                                                       : "it is missing, but may have been moved";

    return arena_format("%s (if it is deleted: sbx box prune %s)", doubt,
                        advice_quote(workspace->path));
}

static void consider(struct pruning *self, const struct known_workspace *workspace)
{
    const char *path = workspace->path;

    if (workspace->fate == FATE_PRESENT) {
        /* An empty folder may be where its disk is mounted at other times. */
        if (!self->options->dry_run && access(workspace_record_path(path), F_OK) < 0 &&
            paths_in(path).count)
            workspace_remember(path);
    } else if (workspace->fate == FATE_DELETED || !has_anything(path) ||
               (workspace->fate == FATE_UNKNOWN && self->options->all)) {
        prune_workspace(self, path);
    } else {
        keep(self, "everything", NULL, path, why_not_deleted(workspace));
    }
}

int box_prune(const struct options *options, struct error *error)
{
    struct pruning self = pruning_begin(options);
    workspace_list workspaces = {0};

    if (!options->words[0])
        workspaces = find_workspaces();
    else if (read_operands(options->words, &workspaces, error) < 0)
        return -1;
    /* A step can close its folders to their owner. */
    entry_ignore_modes();
    retention_join_saves();
    list_each (workspace, &workspaces)
        consider(&self, workspace);
    if (!options->words[0])
        prune_images(&self);

    return pruning_end(&self, error);
}

int box_delete_each(const struct options *options, const box_list *boxes, struct error *error)
{
    json_auto_t *removed = json_array(), *kept = json_array();
    int code = 0;

    if (boxes->count > 1)
        retention_join_saves();
    list_each (listed, boxes) {
        struct box box;
        const int opened = box_open(listed->workspace, listed->name, &box, error);
        if (opened < 0 && error->code == ENOENT)
            continue;
        const int result = opened < 0 ? -1 : box_delete(options, &box, error);
        box_unlock(&box);
        json_array_append_new(result ? kept : removed, escape_json(listed->name));
        if (result < 0)
            code = verb_refuse(error);
        else if (!code)
            code = result;
    }
    if (options->json &&
        verb_print_json(json_pack("{si sO sO}", "version", 1, "removed", removed, "kept", kept),
                        error) < 0)
        return -1;
    return code;
}
