#include "box/export/tree.h"

#include "util/escape.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/say.h"
#include "util/sorted.h"
#include "util/words.h"

#define WHITEOUT ".wh."

enum {
    MOST_SAID = 100,
};

struct walk {
    const struct tree_export *self;
    json_t *links;  /* by inode, the path of each written file that has several names */
    json_t *owners; /* by path, the position in the list of owners */
    struct error *error;
};

/* A folder on the way down. One that sbx made is written only once something in it is. */
struct level {
    const struct entry *folder;
    struct level *above;
    struct tar_entry header;
    bool is_written;
};

int export_add_file(struct tar *tar, const char *path, const void *bytes, size_t size,
                    struct error *error)
{
    const struct tar_entry header = {.path = path, .mode = S_IFREG | 0644, .size = size};

    return tar_add(tar, &header, bytes, -1, error);
}

bool tree_covers(const json_t *covered, const char *path)
{
    for (path = path_join("/", path); path[1]; path = path_parent(path))
        if (json_object_get(covered, path + 1))
            return true;
    return false;
}

static void say_left_out(const struct walk *walk, const struct entry *entry,
                         struct screening screening)
{
    static const char *const starts[] = {
        [PART_HOME] = "~/", [PART_SYSTEM] = "/", [PART_FILES] = ""};
    const char *path = arena_format("%s%s", starts[walk->self->part], entry->inner);
    json_t *said = walk->self->said;

    if (screening.is_routine || json_object_get(said, path))
        return;
    json_object_set_new_nocheck(said, path, json_true());
    if (json_object_size(said) > MOST_SAID)
        say_detail("left out %s: %s", path, screening.why);
    else if (screening.text)
        say("left out of %s: %s", path, screening.why);
    else
        say("left out %s: %s", path, screening.why);
    if (json_object_size(said) == MOST_SAID + 1)
        say("left out more files, which --verbose lists");
}

static bool is_as_in_image(const struct entry *entry)
{
    OWNED_FD old = entry_open(entry, SIDE_HOST, O_RDONLY);
    OWNED_FD new = entry_open(entry, SIDE_STAGED, O_RDONLY);

    return files_have_same_bytes(old, new);
}

static uint32_t id_inside(uint32_t id, uint32_t first, uint32_t count)
{
    return id >= first && id - first < count ? id - first + 1 : 0;
}

/* What the image lacks belongs to the owner of its folder. A changed program is not setuid. */
static struct tar_entry header_of(const struct walk *walk, const struct level *level,
                                  const struct entry *entry)
{
    const mode_t mode = entry->staged.st_mode;
    const json_t *position = json_object_get(walk->owners, entry->inner);
    const struct image_owner *owner =
        position ? &walk->self->owners.items[json_integer_value(position)] : NULL;
    const struct subids *ids = &walk->self->ids;
    struct tar_entry header = {.path = arena_format("%s%s", walk->self->prefix, entry->inner),
                               .mode = mode,
                               .size = S_ISREG(mode) ? (uint64_t)entry->staged.st_size : 0,
                               .time = entry->staged.st_mtim};

    if (!entry->host.st_mode) {
        header.uid = level->header.uid;
        header.gid = level->header.gid;
    }
    if (owner) {
        header.uid = owner->uid;
        header.gid = owner->gid;
    }
    if (ids->count) {
        header.uid = id_inside(entry->staged.st_uid, ids->first_uid, ids->count);
        header.gid = id_inside(entry->staged.st_gid, ids->first_gid, ids->count);
    }
    if (owner && mode == entry->host.st_mode &&
        (S_ISDIR(mode) || (S_ISREG(mode) && is_as_in_image(entry))))
        header.mode = owner->mode;
    return header;
}

static int add_mark(const struct walk *walk, const char *path)
{
    const mode_t type = walk->self->form == TREE_OF_BOX ? S_IFCHR : S_IFREG;

    return tar_add(walk->self->tar, &(struct tar_entry){.path = path, .mode = type | 0644}, "", -1,
                   walk->error);
}

static void note_covered(const struct walk *walk, const struct entry *entry)
{
    if (walk->self->covered)
        json_object_set_new_nocheck(walk->self->covered, entry->inner, json_true());
}

static bool is_opaque(const struct entry *folder)
{
    return folder->hides_host && !folder->parent->hides_host;
}

static int write_folders(const struct walk *walk, struct level *level)
{
    const struct entry *folder = level->folder;
    const enum tree_form form = walk->self->form;

    if (level->is_written)
        return 0;
    level->is_written = true;
    if (write_folders(walk, level->above) < 0)
        return -1;
    if (is_opaque(folder) && form == TREE_OF_BOX && add_mark(walk, level->header.path) < 0)
        return -1;
    if (tar_add(walk->self->tar, &level->header, NULL, -1, walk->error) < 0)
        return -1;
    if (is_opaque(folder) && form == TREE_OF_IMAGE && S_ISDIR(folder->host.st_mode))
        return add_mark(walk, path_join(level->header.path, WHITEOUT WHITEOUT ".opq"));
    return 0;
}

static int write_deletion(const struct walk *walk, struct level *level, const struct entry *entry)
{
    const struct tree_export *self = walk->self;

    if (self->form == TREE_WHOLE || entry->parent->hides_host ||
        (self->form == TREE_OF_IMAGE && !entry->host.st_mode))
        return 0;
    note_covered(walk, entry);
    if (write_folders(walk, level) < 0)
        return -1;
    return add_mark(walk, arena_format("%s%.*s%s%s", self->prefix,
                                       (int)(entry->name - entry->inner), entry->inner,
                                       self->form == TREE_OF_BOX ? "" : WHITEOUT, entry->name));
}

/* A live box gets copies of the host's files, masked ones too, and they are no change. */
static bool is_copy_of_host(const struct walk *walk, const struct entry *entry)
{
    const struct tree_export *self = walk->self;
    const struct merge_base *base = self->bases ? merge_bases_find(self->bases, entry->path) : NULL;

    return base && !tree_covers(self->covered, entry->inner) &&
           merge_base_matches(base, entry, SIDE_STAGED);
}

static int screen(const struct walk *walk, const struct entry *entry, struct screening *screening)
{
    BUFFER(content, CREDENTIALS_MOST_BYTES);
    const bool reads =
        entry->staged.st_size <= CREDENTIALS_MOST_BYTES && screen_reads(entry->inner);

    if (strings_have(&walk->self->granted, entry->inner)) {
        *screening = (struct screening){.why = "a copy of a file that was granted"};
        return 0;
    }
    if (reads && entry_read(entry, SIDE_STAGED, &content) < 0)
        return fail_errno(walk->error, "cannot read the box's %s", entry->inner);
    *screening = screen_file(walk->self->part, entry->inner, &entry->staged,
                             reads ? buffer_text(&content) : NULL);
    return 0;
}

static int write_content(const struct walk *walk, const struct entry *entry,
                         struct tar_entry *header)
{
    const char *inode =
        arena_format("%ju:%ju", (uintmax_t)entry->staged.st_dev, (uintmax_t)entry->staged.st_ino);

    if ((header->link = member_text(walk->links, inode))) {
        header->is_hard_link = true;
        header->size = 0;
        return tar_add(walk->self->tar, header, NULL, -1, walk->error);
    }
    OWNED_FD file = entry_open(entry, SIDE_STAGED, O_RDONLY);
    if (file < 0)
        return fail_errno(walk->error, "cannot read the box's %s", entry->inner);
    if (entry->staged.st_nlink > 1)
        json_object_set_new(walk->links, inode, json_string_nocheck(header->path));
    return tar_add(walk->self->tar, header, NULL, file, walk->error);
}

static int write_file(const struct walk *walk, struct level *level, const struct entry *entry)
{
    const struct tree_export *self = walk->self;
    struct tar_entry header = header_of(walk, level, entry);
    struct screening screening = {0};
    BUFFER(target, TAR_NAME_SIZE);
    bool is_same = false;

    if (own_files_explain(&self->own, entry) || is_copy_of_host(walk, entry) ||
        strings_have(&self->stand_ins, entry->inner))
        return 0;
    if (S_ISREG(header.mode) && self->form != TREE_WHOLE && screen(walk, entry, &screening) < 0)
        return -1;
    if (screening.why)
        say_left_out(walk, entry, screening);
    const char *text = screening.text ?: own_files_strip(&self->own, entry, &is_same);
    /* In a box's layer the file may be hiding an older layer's. */
    if ((screening.why && !screening.text) || (is_same && self->form == TREE_OF_IMAGE))
        return 0;
    note_covered(walk, entry);
    if (write_folders(walk, level) < 0)
        return -1;
    if (text) {
        header.size = strlen(text);
    } else if (S_ISREG(header.mode)) {
        return write_content(walk, entry, &header);
    } else {
        if (entry_read(entry, SIDE_STAGED, &target) < 0)
            return fail_errno(walk->error, "cannot read the box's %s", entry->inner);
        header.link = buffer_string(&target);
    }
    return tar_add(self->tar, &header, text, -1, walk->error);
}

static int write_children(const struct walk *walk, struct level *level);

static int write_entry(const struct walk *walk, struct level *level, const struct entry *entry)
{
    ARENA_SCOPE;

    if (entry->is_too_deep ||
        strlen(entry->inner) + strlen(walk->self->prefix) >= TAR_NAME_SIZE - 16)
        return fail(walk->error, "the box's %.200s... is nested too deeply (remove it)",
                    entry->inner);
    if (walk->self->form != TREE_OF_BOX && after_prefix(entry->name, WHITEOUT)) {
        say_left_out(walk, entry, (struct screening){.why = "an image takes it for a deletion"});
        return 0;
    }
    if (!entry->staged.st_mode)
        return write_deletion(walk, level, entry);
    if (!S_ISDIR(entry->staged.st_mode))
        return write_file(walk, level, entry);

    struct level below = {entry, level, header_of(walk, level, entry), false};
    if (is_opaque(entry))
        note_covered(walk, entry);
    if ((!own_files_explain(&walk->self->own, entry) ||
         (is_opaque(entry) && S_ISDIR(entry->host.st_mode))) &&
        write_folders(walk, &below) < 0)
        return -1;
    return write_children(walk, &below);
}

static int write_children(const struct walk *walk, struct level *level)
{
    entry_list children;

    if (entry_children(level->folder, false, &children, walk->error) < 0)
        return -1;
    list_each (entry, &children)
        if (write_entry(walk, level, *entry) < 0)
            return -1;
    return 0;
}

int tree_export(const struct tree_export *self, const struct entry *root, struct error *error)
{
    if (!root)
        return -1;
    const struct walk walk = {self, json_object(), json_object(), error};
    for (size_t i = 0; i < self->owners.count; i++)
        json_object_set_new_nocheck(walk.owners, self->owners.items[i].path,
                                    json_integer((json_int_t)i));
    const int result = write_children(&walk, &(struct level){.folder = root, .is_written = true});
    json_decref(walk.links);
    json_decref(walk.owners);
    entry_close_root(root);
    return result;
}
