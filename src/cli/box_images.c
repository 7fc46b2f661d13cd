/* sbx box images and rmi, and the part of sbx box prune that removes images. */
#include "box/created.h"
#include "cli/box_prune.h"
#include "cli/verbs.h"
#include "image/image.h"
#include "image/reference.h"
#include "util/escape.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/say.h"
#include "util/sorted.h"
#include "util/words.h"

#include <errno.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    SHORT_ID = 12,
    SHORTEST_ID = 4,
};

static const char *digits_of(const char *id)
{
    return strchr(id, ':') + 1;
}

/* One that cannot be read might. */
static bool file_names(const char *folder, const char *file, const char *id)
{
    ARENA_SCOPE;
    const char *text = file_text(path_join(folder, file), RECORD_MOST_BYTES);

    return text ? strstr(text, digits_of(id)) != NULL : errno != ENOENT && errno != ENOTDIR;
}

/*
 * The folders of the boxes, and of the frozen layers, that have this image. No record is parsed, so
 * a box that is damaged or half made counts. The layers come last, since a fork moves files there.
 */
static string_list find_holders(const char *id)
{
    const string_list workspaces = paths_in(path_parent(path_parent(box_folder("", BOX_DEFAULT))));
    string_list holders = {0};

    list_each (workspace, &workspaces) {
        const string_list boxes = paths_in(*workspace);
        list_each (box, &boxes)
            if (file_names(*box, "top/notes/image", id) || file_names(*box, BOX_PROFILE, id))
                list_push(&holders, *box);
        const string_list layers = paths_in(path_join(*workspace, ".layers"));
        list_each (layer, &layers)
            if (file_names(*layer, "notes/image", id))
                list_push(&holders, *layer);
    }
    return holders;
}

static bool has_holder(const char *id)
{
    return find_holders(id).count;
}

static box_list boxes_using(const char *id, const box_list *all)
{
    const string_list holders = find_holders(id);
    box_list boxes = {0};

    list_each (box, all)
        if (strings_have(&holders, box->folder))
            list_push(&boxes, *box);
    return boxes;
}

static const char *names_of(const box_list *boxes, bool with_workspace)
{
    const char *text = NULL;

    list_each (box, boxes) {
        const char *name = with_workspace && !box_has_no_workspace(box)
                               ? arena_format("%s of %s", box->name, box->workspace)
                               : box->name;
        text = text ? arena_format("%s, %s", text, name) : name;
    }
    return text;
}

/* Leaves it closed. One that is damaged has only its id. */
static bool describe_image(const char *id, struct image *image)
{
    struct error error;

    if (image_open(id, image, &error) == 0) {
        image_close(image);
        return true;
    }
    *image = (struct image){.id = id, .name = "(damaged)"};
    return error.code != ENOENT;
}

static json_t *image_json(const struct image *image, const box_list *boxes)
{
    const string_list references = image_references(image->id);
    json_t *users = json_array();

    list_each (box, boxes)
        json_array_append_new(
            users, json_pack("{so so}", "name", escape_json(box->name), "workspace",
                             escape_json(box_has_no_workspace(box) ? NULL : box->workspace)));
    return json_pack("{so ss sI sI so so}", "name", escape_json(image->name), "id", image->id,
                     "size", (json_int_t)image->size, "added", (json_int_t)image->added,
                     "references", escape_json_list(&references), "boxes", users);
}

int box_images(const struct options *options, struct error *error)
{
    const string_list ids = image_all();
    const box_list all = box_all(NULL);
    LIST(struct image) images = {0};
    json_auto_t *list = json_array();
    int width = (int)strlen("NAME");

    list_each (id, &ids) {
        struct image image;
        if (!describe_image(*id, &image))
            continue;
        list_push(&images, image);
        width = MAX(width, (int)strlen(image.name));
    }
    if (images.count && !options->json)
        verb_print("%-*s  %-*s  %10s  BOXES", width, "NAME", SHORT_ID, "ID", "SIZE");
    list_each (image, &images) {
        const box_list boxes = boxes_using(image->id, &all);
        if (options->json)
            json_array_append_new(list, image_json(image, &boxes));
        else
            verb_print("%-*s  %.*s  %10s  %s", width, image->name, SHORT_ID, digits_of(image->id),
                       room_text(image->size), names_of(&boxes, false) ?: "-");
    }
    return options->json
               ? verb_print_json(json_pack("{si sO}", "version", 1, "images", list), error)
               : 0;
}

/* Removes an image, or with NULL only what belongs to none. */
static int remove_image(struct pruning *self, const char *id, struct error *error)
{
    const bool is_dry = self->options->dry_run;
    json_auto_t *links = is_dry ? json_incref(self->links) : json_object();
    string_list without = self->gone;
    struct image image = {0};
    uint64_t bytes = 0;

    if (id && !describe_image(id, &image))
        return fail_as(error, ENOENT, "the image %s has been removed meanwhile", id);
    if (id)
        list_push(&without, id);
    string_list folders = image_unneeded(&without);
    list_keep(folder, &folders, !is_dry || !strings_have(&self->gone, *folder));
    list_each (folder, &folders)
        bytes += tree_room(*folder, links);
    if (!is_dry && (id ? image_remove(id, has_holder, error) : image_collect(error)) < 0)
        return -1;
    if (is_dry) {
        self->gone = without;
        list_append(&self->gone, &folders);
    }
    if (id || folders.count)
        pruning_removed(self, id ? "image" : "pulls", image.name, NULL, bytes);
    if (id)
        json_object_set_new(json_array_get(self->removed, json_array_size(self->removed) - 1), "id",
                            json_string(id));
    return 0;
}

static bool is_in_step(const char *id)
{
    struct image image;

    if (image_open(id, &image, &(struct error){0}) < 0)
        return false;
    const bool is_locked = flock(image.lock, LOCK_EX | LOCK_NB) < 0;
    image_close(&image);
    return is_locked;
}

void prune_images(struct pruning *self)
{
    const string_list ids = image_all();
    struct error error;

    if (remove_image(self, NULL, &error) < 0)
        pruning_failed(self, &error);
    list_each (id, &ids) {
        string_list holders = find_holders(*id);
        list_keep(holder, &holders,
                  !self->options->dry_run || !path_under_any(*holder, &self->gone));
        if (!holders.count && !is_in_step(*id) && remove_image(self, *id, &error) < 0 &&
            error.code != EBUSY && error.code != ENOENT)
            pruning_failed(self, &error);
    }
}

/* A reference says which image it means now, which an earlier image's name may also be. */
static int find_named(const char *word, const char **id, struct error *error)
{
    const char *start = after_prefix(word, "sha256:") ?: word, *spelling = word;
    const string_list ids = image_all();
    string_list referred = {0}, others = {0};
    struct reference reference;
    struct image image;

    if (reference_parse(word, NULL, &reference, error) == 0)
        spelling = after_prefix(reference.text, "docker://") ?: reference.text;
    list_each (each, &ids) {
        const string_list references = image_references(*each);
        if (strings_have(&references, spelling))
            list_push(&referred, *each);
        else if ((strlen(start) >= SHORTEST_ID && after_prefix(digits_of(*each), start)) ||
                 (describe_image(*each, &image) && strcmp(image.name, word) == 0))
            list_push(&others, *each);
    }
    const string_list *found = referred.count ? &referred : &others;
    if (!found->count)
        return fail(error, "there is no image %.200s (`sbx box images` lists them)", word);
    if (found->count > 1)
        return fail(error, "%.200s names %zu images (give an id from `sbx box images`)", word,
                    found->count);
    *id = found->items[0];
    return 0;
}

int box_rmi(const struct options *options, struct error *error)
{
    struct pruning self = pruning_begin(options);
    const char *word = options->words[0], *id;

    if (find_named(word, &id, error) < 0)
        return -1;
    if (remove_image(&self, id, error) == 0)
        return pruning_end(&self, error);
    if (error->code != EBUSY)
        return -1;
    const string_list holders = find_holders(id);
    const box_list all = box_all(NULL), boxes = boxes_using(id, &all);
    if (holders.count)
        say_error("a box has the image %s: %s (remove that first)", word,
                  names_of(&boxes, true) ?: holders.items[0]);
    else
        say_error("a running step has the image %s (try again when it has ended)", word);
    return EXIT_NO;
}
