/* sbx box ls. */
#include "cli/box.h"

#include "box/layers/layers.h"
#include "box/live.h"
#include "cli/verbs.h"
#include "util/escape.h"
#include "util/fd.h"

#include <errno.h>
#include <string.h>

struct status {
    const char *state;
    int64_t processes, steps;
};

static struct status status_of(const struct box *box)
{
    struct box_note note;
    struct error error;
    OWNED_FD connection = box_ask(box, REQUEST_STATUS, NULL, &note, NULL, &error);

    if (connection < 0)
        return (struct status){.state = error.code == ESRCH ? "stopped" : "running"};
    return (struct status){note.numbers[2] ? "paused" : "running", note.numbers[0],
                           note.numbers[1]};
}

static json_t *box_json(const struct box *box)
{
    struct status status = status_of(box);
    string_list labels = layers_snapshots(box);
    json_t *snapshots = json_array();

    list_each (label, &labels)
        json_array_append_new(snapshots, escape_json(*label));
    return json_pack("{so so ss sb sI sI so sO}", "name", escape_json(box->name), "workspace",
                     escape_json(box->workspace), "state", status.state, "staged", box->staged,
                     "processes", (json_int_t)status.processes, "steps", (json_int_t)status.steps,
                     "snapshots", snapshots, "created", json_object_get(box->record, "created"));
}

static void print_table(const box_list *boxes, bool with_workspace)
{
    int width = (int)strlen("NAME");

    list_each (box, boxes)
        width = (int)strlen(box->name) > width ? (int)strlen(box->name) : width;
    if (boxes->count)
        verb_print("%-*s  STATE    PROCESSES  STAGED  %s", width, "NAME",
                   with_workspace ? "WORKSPACE" : "SNAPSHOTS");
    list_each (box, boxes) {
        struct status status = status_of(box);
        string_list labels = layers_snapshots(box);
        const char *last = with_workspace ? box->workspace : "-";
        for (size_t i = 0; !with_workspace && i < labels.count; i++)
            last = i ? arena_format("%s %s", last, labels.items[i]) : labels.items[i];
        verb_print("%-*s  %-7s  %9jd  %-6s  %s", width, box->name, status.state,
                   (intmax_t)status.processes, box->staged ? "yes" : "no", last);
    }
}

int box_verb_ls(const struct options *options, struct error *error)
{
    struct workspace workspace = {0};

    if (!options->all && workspace_find(options->workspace, &workspace, error) < 0)
        return -1;
    box_list boxes = box_all(workspace.path);
    if (!options->json) {
        print_table(&boxes, options->all);
        return 0;
    }
    json_t *list = json_array();
    list_each (box, &boxes)
        json_array_append_new(list, box_json(box));
    return verb_print_json(json_pack("{si so}", "version", 1, "boxes", list), error);
}
