/* sbx box: its sub-verbs, with their table at the end. src/box/ does the work. */
#include "box/apply/apply.h"
#include "box/apply/changes.h"
#include "box/apply/discard.h"
#include "box/apply/locks.h"
#include "box/copy/cp.h"
#include "box/created.h"
#include "box/diff/folds.h"
#include "box/diff/pager.h"
#include "box/diff/patch.h"
#include "box/export/export.h"
#include "box/grants.h"
#include "box/image/image_changes.h"
#include "box/layers/layers.h"
#include "box/layers/snapshots.h"
#include "box/live.h"
#include "box/reserve.h"
#include "cli/box_prune.h"
#include "cli/verbs.h"
#include "display/xwd.h"
#include "supervisor/box/files.h"
#include "supervisor/box/screenshot.h"
#include "supervisor/report.h"
#include "util/escape.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/say.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* A box outlives its workspace, and must still be removable. */
static int find_workspace(const struct options *options, struct workspace *workspace,
                          struct error *error)
{
    if (workspace_find(options->workspace, workspace, error) == 0)
        return 0;
    if (error->code != ENOENT)
        return -1;
    workspace->path = resolve_loosely(path_join(workspace->cwd, options->workspace));
    return 0;
}

/* Opens and locks a box of the workspace that the options mean. NULL names the default one. */
static int open_box(const struct options *options, const char *name, struct box *box,
                    struct error *error)
{
    struct workspace workspace;

    if (find_workspace(options, &workspace, error) < 0)
        return -1;
    name = name ?: options->box ?: BOX_DEFAULT;
    if (box_locate(name, &workspace, error) < 0)
        return -1;
    return box_open(workspace.path, name, box, error);
}

struct status {
    const char *state, *published;
    int64_t processes, steps;
};

static struct status status_of(const struct box *box)
{
    __attribute__((cleanup(connection_close))) struct connection connection = box_connection(-1);
    struct frame answer;
    struct box_note note;
    struct error error = {0};

    if (box_connect(box, &connection, &error) < 0 ||
        box_ask(&connection, box, REQUEST_STATUS, NULL, &answer, &error) < 0 ||
        !box_note_parse(&answer, &note))
        return (struct status){.state = error.code == ESRCH ? "stopped" : "running"};
    return (struct status){note.numbers[2] ? "paused" : "running", arena_string(note.texts[0]),
                           note.numbers[0], note.numbers[1]};
}

static json_t *box_json(const struct box *box)
{
    struct status status = status_of(box);
    string_list labels = layers_snapshots(box);

    return json_pack("{so so ss sb sI sI so so sO}", "name", escape_json(box->name), "workspace",
                     escape_json(box_has_no_workspace(box) ? NULL : box->workspace), "state",
                     status.state, "staged", box->staged, "processes", (json_int_t)status.processes,
                     "steps", (json_int_t)status.steps, "snapshots", escape_json_list(&labels),
                     "published", published_json(status.published), "created",
                     json_object_get(box->record, "created"));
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
        if (box_has_no_workspace(box))
            last = with_workspace ? "-" : arena_format("%s  (no workspace)", last);
        verb_print("%-*s  %-7s  %9jd  %-6s  %s", width, box->name, status.state,
                   (intmax_t)status.processes, box->staged ? "yes" : "no", last);
    }
}

static int do_ls(const struct options *options, struct error *error)
{
    struct workspace workspace = {0};

    if (!options->all && workspace_find(options->workspace, &workspace, error) < 0)
        return -1;
    box_list boxes = options->all ? box_all(NULL) : box_all_usable(&workspace);
    if (!options->json) {
        print_table(&boxes, options->all);
        return 0;
    }
    json_t *list = json_array();
    list_each (box, &boxes)
        json_array_append_new(list, box_json(box));
    return verb_print_json(json_pack("{si so}", "version", 1, "boxes", list), error);
}

/* Also reads the paths after --. */
static int open_staged(const struct options *options, struct box *box, string_list *paths,
                       struct error *error)
{
    if (open_box(options, options->words[0], box, error) < 0)
        return -1;
    if (!box->staged && box_has_no_workspace(box))
        return fail(error,
                    "box %s has no workspace to write to (`sbx box diff` gives its changes to an "
                    "image, and `sbx box cp` its files)",
                    box->name);
    if (!box->staged)
        return fail(error,
                    "box %s is not staged: its steps write straight to the workspace (make one "
                    "with --stage)",
                    box->name);
    return options_paths(options, box->workspace, paths, error);
}

/* The same for a verb that also takes the paths of an image. */
static int open_parts(const struct options *options, struct box *box, struct box_parts *parts,
                      struct error *error)
{
    string_list words = {0}, paths;

    if (open_box(options, options->words[0], box, error) < 0 ||
        options_paths(options, box->workspace, &paths, error) < 0)
        return -1;
    for (size_t i = 0; i < paths.count; i++)
        list_push(&words, options->tail[i]);
    return box_parts_choose(box, &words, &paths, parts, error);
}

static int print_diff(const struct options *options, struct error *error)
{
    CHANGES(changes);
    CHANGES(image);
    struct box_parts parts;
    struct box box;

    if (options->stat && options->json)
        return fail(error, "--stat and --json are two forms of the same list (choose one)");
    if (open_parts(options, &box, &parts, error) < 0)
        return -1;
    entry_ignore_modes();
    if (parts.has_stage && (changes_find(&box, &changes, error) < 0 ||
                            changes_choose(&changes, &parts.staged, error) < 0))
        return -1;
    if (parts.has_image && image_changes_find(&box, &parts.in_image, &image, error) < 0)
        return -1;
    /* A pager may keep this waiting, and steps must not wait with it. */
    fd_close(&changes.stage.lock);
    box_unlock(&box);
    enum patch_form form = options->json              ? PATCH_JSON
                           : options->stat            ? PATCH_STAT
                           : output_is_for_terminal() ? PATCH_LINES
                                                      : PATCH_FOR_GIT;
    /* A patch that goes to a program is whole. */
    bool folds = !options->all && (form == PATCH_STAT || form == PATCH_LINES);
    if (folds && parts.has_stage)
        folds_find(&changes, &parts.staged);
    if (folds && parts.has_image)
        folds_find(&image, &parts.in_image);
    return patch_print(parts.has_stage ? &changes : NULL, parts.has_image ? &image : NULL, form,
                       error);
}

static int do_diff(const struct options *options, struct error *error)
{
    if (!options->json && pager_begin(error) < 0)
        return -1;
    int result = print_diff(options, error);
    return pager_end(error) < 0 ? -1 : result;
}

static int do_apply(const struct options *options, struct error *error)
{
    struct apply_request request = {
        .force = options->force, .guarded = options->guarded, .asks = options->patch};
    struct box box;

    if (open_staged(options, &box, &request.paths, error) < 0)
        return -1;
    return box_apply(&box, &request, error);
}

static int do_discard(const struct options *options, struct error *error)
{
    struct box_parts parts;
    struct box box;

    if (open_parts(options, &box, &parts, error) < 0)
        return -1;
    /* In a staged box, what was installed in the image goes only if it is named. */
    if ((parts.in_image.count || !box.staged) &&
        image_changes_discard(&box, &parts.in_image, options->force, error) < 0)
        return -1;
    return parts.has_stage ? box_discard(&box, &parts.staged, options->force, error) : 0;
}

static int do_snapshot(const struct options *options, struct error *error)
{
    struct box box;

    if (open_box(options, options->words[0], &box, error) < 0 ||
        snapshots_take(&box, options->words[1], error) < 0)
        return -1;
    if (box_is_live(&box))
        say("a snapshot takes files, not processes: those of box %s go on", box.name);
    return 0;
}

static int do_rollback(const struct options *options, struct error *error)
{
    struct box box;

    if (open_box(options, options->words[0], &box, error) < 0)
        return -1;
    bool was_live = box_is_live(&box);
    if (snapshots_roll_back(&box, options->words[1], options->force, error) < 0)
        return -1;
    if (was_live)
        say("a rollback restores files, not processes: those of box %s were stopped", box.name);
    return 0;
}

static int do_fork(const struct options *options, struct error *error)
{
    const char *name = options->words[1];
    struct box box;

    if (open_box(options, options->words[0], &box, error) < 0 ||
        snapshots_fork(&box, name, error) < 0)
        return -1;
    if (box_is_live(&box))
        say("a fork takes files, not processes: box %s starts with none", name);
    return 0;
}

static int do_export(const struct options *options, struct error *error)
{
    const char *path = options->output;
    char cwd[PATH_MAX];
    struct box box;

    if (!path || strcmp(path, "-") == 0)
        return fail(error, "`sbx box export` writes a file, and no stream (name one with -o FILE)");
    if (path[0] != '/' && !getcwd(cwd, sizeof cwd))
        return fail_errno(error, "cannot find the current folder");
    if (open_box(options, options->words[0], &box, error) < 0)
        return -1;
    return box_export(&box, path[0] == '/' ? path : path_join(cwd, path), options->oci, error);
}

/* The PATH of NAME:PATH, or NULL for a host's file. */
static const char *path_in_box(const char *word)
{
    size_t length = strcspn(word, ":/");

    return word[length] == ':' ? word + length + 1 : NULL;
}

static const char *as_steps_see(const char *path, const char *workspace, const char *home)
{
    if (path[0] == '~' && (!path[1] || path[1] == '/'))
        return arena_format("%s%s", home, path + 1);
    return path_join(workspace, path);
}

/* Through a stage the copy is other files than it is on the host, and would go on for ever. */
static bool is_into_itself(const struct copy_request *request, const char *workspace)
{
    const char *to = resolve_loosely(request->to);
    const char *rest = path_under(to, path_clean(request->from));

    return !request->inward && path_under(to, workspace) && rest && rest[0];
}

static int open_files(const struct options *options, const char *name, struct workspace *workspace,
                      struct box_client *files, struct error *error)
{
    struct policy policy;

    if (options_load_box(options, name, workspace, &policy, error) < 0)
        return -1;
    return box_client_open_files(files, name, &policy, workspace, error);
}

static int copy_with_host(struct copy_request request, const struct workspace *workspace,
                          struct error *error)
{
    string_list unsafe = {0};

    if (!workspace->refused)
        list_push(&unsafe, workspace->path);
    request.unsafe = &unsafe;
    return box_copy(&request, error);
}

static int do_cp(const struct options *options, struct error *error)
{
    struct copy_request request = {.inward = path_in_box(options->words[1])};
    const char *boxed = options->words[request.inward], *host = options->words[!request.inward];
    const char *inside = path_in_box(boxed);
    struct workspace workspace;
    struct box_client files;

    if (!inside || path_in_box(host) || !host[0])
        return fail(error, "give one file of the host and one NAME:PATH in a box (write a host's "
                           "file that has a colon as ./FILE)");
    if (strcmp(host, "-") == 0)
        return fail(error, "`sbx box cp` takes no stream (use `sbx -b NAME cat` or `tar`)");
    const char *name = inside - 1 > boxed ? arena_slice(boxed, inside - 1 - boxed) : options->box ?: BOX_DEFAULT;
    if (open_files(options, name, &workspace, &files, error) < 0)
        return -1;

    inside = as_steps_see(
        inside,
        workspace.is_left_out ? spec_start(&files.welcome.spec, files.policy) : workspace.path,
        files.welcome.spec.account ? files.welcome.spec.account->home : files.welcome.spec.home);
    host = path_join(workspace.cwd, host);
    if (request.inward && box_client_find_room(&files, &request.room, error) < 0) {
        box_client_leave(&files, ENDING_WHOLE);
        return -1;
    }
    request.root = files.handles[HANDLE_ROOT];
    request.find = files.welcome.spec.private_root ? box_files_find : NULL;
    request.context = &files.welcome.spec;
    request.uid = files.welcome.spec.uid;
    request.gid = files.welcome.spec.gid;
    request.is_root_of_users = files.welcome.spec.separate_users;
    request.from = request.inward ? host : inside;
    request.to = request.inward ? inside : host;
    if (request.is_root_of_users && box_client_join_users(&files, error) < 0) {
        box_client_leave(&files, ENDING_UNHEARD);
        return -1;
    }
    int code = !workspace.is_left_out && is_into_itself(&request, workspace.path)
                   ? fail(error, "cannot copy %s into itself (choose a place outside it)", inside)
                   : copy_with_host(request, &workspace, error);
    box_client_leave(&files, ENDING_WHOLE);
    return code;
}

/* Opening its files would make it live, with a blank screen. */
static int check_live(const struct options *options, const char *name, struct error *error)
{
    struct box box;

    if (open_box(options, name, &box, error) < 0)
        return -1;
    bool is_live = box_is_live(&box);
    box_unlock(&box);
    if (is_live)
        return 0;
    return fail(error,
                "box %s has no process, and so no display (start one: sbx -b %s --display 1280x800 "
                "-c 'PROGRAM &')",
                name, name);
}

static int save_picture(const struct buffer *png, const struct workspace *workspace,
                        const char *name, const char *path, struct error *error)
{
    OWNED_FD file = memfd_create("screenshot", MFD_CLOEXEC);

    if (file < 0 || fchmod(file, 0666) < 0 || fd_write_all(file, png->data, png->length) < 0)
        return fail_errno(error, "cannot store the picture");
    struct copy_request request = {.open_file = &file,
                                   .from = arena_format("./%s.png", name),
                                   .to = path_join(workspace->cwd, path),
                                   .uid = geteuid(),
                                   .gid = getegid()};
    return copy_with_host(request, workspace, error);
}

static int do_screenshot(const struct options *options, struct error *error)
{
    const char *name = options->words[0], *path = options->words[1];
    struct workspace workspace;
    struct box_client files;
    BUFFER(png, XWD_MOST_BYTES);

    if (!path[0] || strcmp(path, "-") == 0)
        return fail(error, "`sbx box screenshot` writes a file, and no stream (name one)");
    if (check_live(options, name, error) < 0 ||
        open_files(options, name, &workspace, &files, error) < 0)
        return -1;
    int taken = screenshot_take(&files, &png, error);
    box_client_leave(&files, ENDING_WHOLE);
    return taken < 0 ? -1 : save_picture(&png, &workspace, name, path, error);
}

static int send_request(const struct options *options, enum box_frame type, struct error *error)
{
    struct box box;

    if (open_box(options, options->words[0], &box, error) < 0)
        return -1;
    if (box_ask_once(&box, type, NULL, error) == 0)
        return 0;
    if (error->code != ESRCH)
        return -1;
    say_error("%s", error->text);
    return EXIT_NO;
}

static int do_pause(const struct options *options, struct error *error)
{
    return send_request(options, REQUEST_PAUSE, error);
}

static int do_resume(const struct options *options, struct error *error)
{
    return send_request(options, REQUEST_RESUME, error);
}

static int do_stop(const struct options *options, struct error *error)
{
    struct box box;

    if (open_box(options, options->words[0], &box, error) < 0 || box_stop(&box, error) < 0)
        return -1;
    return box_grants_end(&box, error);
}

static bool must_keep(const struct options *options, struct box *box)
{
    if (options->force || !box_has_changes(box))
        return false;
    say_error("box %s has changes that are not applied (see `sbx box diff %s`, or add --force)",
              box->name, box->name);
    return true;
}

int box_delete(const struct options *options, struct box *box, struct error *error)
{
    bool was_live = box_is_live(box);
    if (must_keep(options, box))
        return EXIT_NO;
    if (box_stop(box, error) < 0)
        return -1;
    /* Its processes may have saved their work as they ended. */
    if (was_live && must_keep(options, box))
        return EXIT_NO;
    if (moved_files_keep_all(box, options->force, error) < 0)
        return -1;
    OWNED_FD turn = box_lock_host(box, error);
    if (turn >= 0)
        box_clean_host(box);
    fd_close(&turn);
    reserve_spend();
    int result = box_remove(box, error);
    layers_collect(box);
    reserve_fill();
    return result;
}

static int do_rm(const struct options *options, struct error *error)
{
    const char *name = options->words[0];
    struct workspace workspace;
    box_list boxes = {0};
    struct box box;

    if (!name == !options->all)
        return fail(error, "usage: sbx box rm NAME, or --all for every box of this workspace");
    if (name) {
        if (open_box(options, name, &box, error) < 0)
            return -1;
        box_unlock(&box);
        list_push(&boxes, box);
        return box_delete_each(options, &boxes, error);
    }
    if (find_workspace(options, &workspace, error) < 0)
        return -1;
    boxes = box_all(workspace.path);
    const int code = box_delete_each(options, &boxes, error);
    if (!workspace.pinned && strcmp(workspace.path, NO_WORKSPACE) != 0 &&
        box_all(NO_WORKSPACE).count)
        say("the boxes that have no workspace stay (`sbx box rm --all -C /` removes them)");
    return code;
}

static const struct verb sub_verbs[] = {
    {"create", box_create, OPTIONS_WORKSPACE | OPTIONS_POLICY | OPTIONS_JSON, 1, 1,
     "NEW [OPTION...] [--json]",
     .usage = "sbx box create NEW [OPTION...]        a box that remembers a step's options\n"},
    {"ls", do_ls, OPTIONS_WORKSPACE | OPTIONS_JSON | OPTIONS_ALL, 0, 0, "[--all] [--json]",
     .usage = "sbx box ls [--all] [--json]           the boxes of this workspace\n"},
    {"ps", box_ps, OPTIONS_WORKSPACE | OPTIONS_JSON, 0, 1, "[NAME] [--json]",
     .usage = "sbx box ps [NAME] [--json]            a box's processes\n"},
    {"logs", box_logs, OPTIONS_WORKSPACE | OPTIONS_FOLLOW, 0, 1, "[NAME] [-f]",
     .usage = "sbx box logs [NAME] [-f]              what those in the background printed\n"},
    {"stats", box_stats, OPTIONS_WORKSPACE | OPTIONS_JSON, 0, 1, "[NAME] [--json]",
     .usage = "sbx box stats [NAME] [--json]         what a box uses, and its limits\n"},
    {"diff", do_diff, OPTIONS_WORKSPACE | OPTIONS_STAT | OPTIONS_JSON | OPTIONS_ALL | OPTIONS_TAIL,
     0, 1, "[NAME] [--stat | --json] [--all] [-- PATH...]",
     .usage = "sbx box diff [NAME] [--stat|--json] [--all] [-- PATH...]\n"
              "                                      what it changed in its stage or image\n"},
    {"apply", do_apply,
     OPTIONS_WORKSPACE | OPTIONS_FORCE | OPTIONS_GUARDED | OPTIONS_PATCH | OPTIONS_TAIL, 0, 1,
     "[NAME] [-p] [--force] [--guarded] [-- PATH...]",
     .usage = "sbx box apply [NAME] [-p] [--force] [--guarded] [-- PATH...]\n"
              "                                      write that to the workspace\n"},
    {"discard", do_discard, OPTIONS_WORKSPACE | OPTIONS_FORCE | OPTIONS_TAIL, 0, 1,
     "[NAME] [--force] [-- PATH...]", .usage = "sbx box discard [NAME] [-- PATH...]   drop it\n"},
    {"snapshot", do_snapshot, OPTIONS_WORKSPACE, 2, 2, "NAME LABEL",
     .usage = "sbx box snapshot NAME LABEL           keep the staged files and the home\n"},
    {"rollback", do_rollback, OPTIONS_WORKSPACE | OPTIONS_FORCE, 2, 2, "NAME LABEL [--force]",
     .usage = "sbx box rollback NAME LABEL           go back to them\n"},
    {"fork", do_fork, OPTIONS_WORKSPACE, 2, 2, "NAME NEW",
     .usage = "sbx box fork NAME NEW                 copy them to a new box\n"},
    {"export", do_export, OPTIONS_WORKSPACE | OPTIONS_EXPORT, 1, 1, "NAME -o FILE [--oci]",
     .usage = "sbx box export NAME -o FILE [--oci]   the box, without logins and secrets\n"},
    {"import", box_import, OPTIONS_WORKSPACE | OPTIONS_POLICY | OPTIONS_JSON, 2, 2,
     "FILE NEW [OPTION...] [--json]",
     .usage = "sbx box import FILE NEW [OPTION...]   take its files, and print its options\n"},
    {"cp", do_cp, OPTIONS_WORKSPACE | OPTIONS_POLICY, 2, 2, "FILE NAME:PATH, or the reverse",
     .usage = "sbx box cp FILE NAME:PATH             copy in; the reverse copies out\n"},
    {"screenshot", do_screenshot, OPTIONS_WORKSPACE | OPTIONS_POLICY, 2, 2, "NAME FILE",
     .usage = "sbx box screenshot NAME FILE          save its display as a PNG\n"},
    {"pull", box_pull, OPTIONS_JSON, 1, 1, "IMAGE [--json]",
     .usage = "sbx box pull IMAGE [--json]           get an image, or its tag's latest\n"},
    {"pause", do_pause, OPTIONS_WORKSPACE, 0, 1, "[NAME]",
     .usage = "sbx box pause|resume|stop NAME        its processes\n"},
    {"resume", do_resume, OPTIONS_WORKSPACE, 0, 1, .operands = "[NAME]"},
    {"stop", do_stop, OPTIONS_WORKSPACE, 0, 1, .operands = "[NAME]"},
    {"rm", do_rm, OPTIONS_WORKSPACE | OPTIONS_FORCE | OPTIONS_ALL | OPTIONS_JSON, 0, 1,
     "NAME | --all [--force] [--json]",
     .usage = "sbx box rm NAME|--all [--force]       the box and its files, or each one here\n"},
    {"images", box_images, OPTIONS_JSON, 0, 0, "[--json]",
     .usage = "sbx box images [--json]               the stored images, and their boxes\n"},
    {"rmi", box_rmi, OPTIONS_JSON, 1, 1, "IMAGE [--json]",
     .usage = "sbx box rmi IMAGE [--json]            remove one\n"},
    {"prune", box_prune, OPTIONS_DRY_RUN | OPTIONS_FORCE | OPTIONS_ALL | OPTIONS_JSON, 0, INT_MAX,
     "[FOLDER...] [--dry-run] [--force] [--all] [--json]",
     .usage =
         "sbx box prune [FOLDER...] [--dry-run] [--force] [--all] [--json]\n"
         "                                      unused images; what deleted workspaces left\n"},
    {0},
};

const struct verb verb_box = {
    "box",
    .options = OPTIONS_WORKSPACE | OPTIONS_JSON | OPTIONS_STAT | OPTIONS_FORCE | OPTIONS_GUARDED |
               OPTIONS_PATCH | OPTIONS_ALL | OPTIONS_DRY_RUN | OPTIONS_FOLLOW | OPTIONS_EXPORT,
    .sub_verbs = sub_verbs,
    .about = "`sbx -b NAME COMMAND` makes a box or joins it. --stage with no -b, and a verb\n"
             "with no NAME, mean the box `default`. ps, logs, stats also take the only box.\n"
             "create and import take the profiles and policy flags that `sbx --help` lists,\n"
             "such as --image REF, --no-workspace and -m SIZE.\n",
    .notes = "Exit status: 0; 1 for a conflict or unapplied changes; 125 on error.\n",
};
