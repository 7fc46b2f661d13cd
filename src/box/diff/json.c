/* `sbx box diff --json`. sbx(1) describes the fields. */
#include "box/diff/history.h"
#include "box/diff/patch.h"
#include "util/escape.h"

#include <stdio.h>

enum {
    JSON_VERSION = 1,
};

static json_t *permissions(const struct stat *status)
{
    return status->st_mode ? json_sprintf("%04o", entry_mode(status) & ~S_IFMT) : json_null();
}

static int add_change(const struct changes *changes, const struct change *change, json_t *array,
                      struct error *error)
{
    const struct entry *entry = change->entry;
    mode_t old = entry->host.st_mode, new = entry->staged.st_mode;
    CONTENT(content);

    if (content_compare(entry, change->blend, &content, error) < 0)
        return -1;
    json_array_append_new(
        array,
        json_pack("{so ss ss ss? so so so sb sI sI sb sb sb so}", "path",
                  escape_json(changes_shown(changes, entry->path)), "change", content_verb(old, new),
                  "type", content_type(new ?: old), "old_type", content_type(old), "mode",
                  permissions(content_new_status(entry, change->blend)), "old_mode", permissions(&entry->host), "target",
                  escape_json(S_ISLNK(new) ? buffer_string(&content.new) : NULL), "binary",
                  content.is_binary, "insertions", (json_int_t)content.diff.insertions, "deletions",
                  (json_int_t)content.diff.deletions, "merged", change->is_merged, "conflict", change->conflict != NULL,
                  "guarded", change->guard != NULL, "reason",
                  escape_json(change->obstacle ?: change->conflict ?: change->guard)));
    return 0;
}

/* A ref is listed as a loose one would be: only if something stands in its way. */
static void add_ref(const struct changes *changes, const struct ref_change *change, json_t *array)
{
    const struct ref_update *update = change->update;
    const char *why = change->obstacle ?: change->conflict ?: change->guard;
    bool has_old = !update || update->old->value, has_new = !update || update->new.value;
    const char *type = update ? "file" : "folder";

    if (!change->is_chosen || !why)
        return;
    json_array_append_new(
        array, json_pack("{so ss ss ss? sn sn sn sb si si sb sb sb so}", "path",
                         escape_json(changes_shown(changes, change->path)), "change",
                         content_verb(has_old, has_new), "type", type, "old_type",
                         has_old ? type : NULL, "mode", "old_mode", "target", "binary", false,
                         "insertions", update && has_new, "deletions", update && has_old, "merged",
                         false, "conflict", change->conflict != NULL, "guarded",
                         change->guard != NULL, "reason", escape_json(why)));
}

static json_t *describe_history(const struct changes *changes)
{
    history_list all = history_find(changes);
    json_t *array = json_array();

    list_each (history, &all) {
        json_t *commits = json_array();
        list_each (commit, &history->commits)
            json_array_append_new(commits, json_pack("{ss so}", "id", commit->id, "subject",
                                                     escape_json(commit->subject)));
        json_array_append_new(
            array, json_pack("{so so so so sb sI sI}", "path",
                             escape_json(changes_shown(changes, history->folder->path)), "commits",
                             commits, "refs", escape_json_list(&history->refs), "deleted_refs",
                             escape_json_list(&history->deleted_refs), "index",
                             history->has_new_index, "files", (json_int_t)history->files,
                             "deleted_files", (json_int_t)history->deleted_files));
    }
    return array;
}

static json_t *describe_settings(const struct changes *changes)
{
    json_t *array = json_array();

    list_each (setting, &changes->settings)
        if (setting->is_chosen)
            json_array_append_new(
                array, json_pack("{so so so so}", "path",
                                 escape_json(changes_shown(changes, setting->path)), "merged",
                                 escape_json_list(&setting->merge.kept), "held",
                                 escape_json_list(&setting->merge.dropped), "conflicts",
                                 escape_json_list(&setting->merge.contested)));
    return array;
}

/* Sets "changes" and "git". */
static int describe(const struct changes *changes, json_t *object, struct error *error)
{
    json_t *files = json_array();

    json_object_set_new(object, "changes", files);
    json_object_set_new(object, "git", describe_history(changes));
    list_each (change, &changes->files) {
        ARENA_SCOPE;
        if (change_is_listed(changes, change) && add_change(changes, change, files, error) < 0)
            return -1;
    }
    list_each (change, &changes->refs)
        add_ref(changes, change, files);
    return 0;
}

int patch_print_json(const struct changes *staged, const struct changes *image, struct error *error)
{
    const struct changes none = {0}, *either = staged ?: image;
    json_t *all = json_pack("{si ss}", "version", JSON_VERSION, "box", either->stage.box->name);
    int result = all ? describe(staged ?: &none, all, error) : fail(error, "out of memory");

    json_object_set_new(all, "settings", describe_settings(staged ?: &none));
    json_object_set_new(all, "image", image ? json_object() : json_null());
    if (result == 0 && image)
        result = describe(image, json_object_get(all, "image"), error);
    if (result == 0) {
        json_dumpf(all, stdout, JSON_ENSURE_ASCII);
        putchar('\n');
    }
    json_decref(all);
    return result;
}
