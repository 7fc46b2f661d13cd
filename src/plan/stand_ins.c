#include "plan/stand_ins.h"

#include "git/files.h"
#include "git/index.h"
#include "guard/baseline.h"
#include "util/fd.h"
#include "util/path.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

struct search {
    struct spec *spec;
    const char *work_tree;
    time_t newest;
};

/* Git must not take such a file for unchanged, or `commit -a` would leave its edit out in silence.
 */
static bool has_uncommitted_edit(const struct spec *spec, const struct mount *mount)
{
    list_each (file, &spec->masked)
        if (mount->is_default_mask && file->path == mount->source)
            return file->is_uncommitted;
    return false;
}

static void note_if_hidden(void *context, const struct index_entry *entry)
{
    struct search *search = context;
    char path[PATH_MAX];

    if (!entry->path[0] || index_entry_is_gitlink(entry) || S_ISDIR(entry->mode) ||
        snprintf(path, sizeof path, "%s/%s", search->work_tree, entry->path) >= (int)sizeof path)
        return;
    const struct mount *mount = spec_find(search->spec, path);
    /* The step writes the index, and the path is about to be made in sbx's own tmpfs. */
    if (mount->kind != MOUNT_HIDDEN || strcmp(path_clean(path), path) != 0 ||
        S_ISDIR(mount->mode) == (strcmp(mount->path, path) == 0) ||
        has_uncommitted_edit(search->spec, mount))
        return;
    mode_t mode =
        S_ISLNK(entry->mode) && S_ISDIR(mount->mode) ? S_IFLNK : S_IFREG | (entry->mode & S_IXUSR);
    list_push(&search->spec->index_stats,
              (struct index_stat){arena_string(path), mode, entry->size, entry->modified});
    if (entry->modified > search->newest)
        search->newest = entry->modified;
}

static void add_pattern(struct buffer *ignore, const char *path)
{
    buffer_add_string(ignore, "/");
    for (; *path; path++) {
        if (strchr("*?[\\ ", *path))
            buffer_add_string(ignore, "\\");
        buffer_add(ignore, strchr("\n\r", *path) ? "?" : path, 1);
    }
    buffer_add_string(ignore, "\n");
}

void stand_ins_for_git(struct spec *spec, const struct git_folder *folder, struct buffer *ignore)
{
    struct search search = {spec, folder->work_tree, 0};
    string_list hidden = {0};
    struct stat status;

    list_each (mount, &spec->mounts) {
        const char *rest = path_under(mount->path, folder->work_tree);
        if (mount->kind != MOUNT_HIDDEN || !rest || !rest[0])
            continue;
        list_push(&hidden, rest);
        if (!mount->is_default_mask)
            add_pattern(ignore, rest);
    }
    if (spec_find(spec, folder->work_tree)->kind == MOUNT_HIDDEN)
        list_push(&hidden, "");
    git_index_find(folder->path, git_hash_size(&folder->config), "hidden", &hidden, note_if_hidden,
                   &search);
    if (!search.newest || lstat(path_join(folder->path, "index"), &status) < 0)
        return;
    if (search.newest >= status.st_mtime && path_under_any(folder->path, &spec->writable))
        list_push(&spec->baseline->racy_indexes, *folder);
}

static void add_attribute(struct buffer *attributes, const char *path, bool is_folder,
                          const char *filter)
{
    buffer_add_string(attributes, "/");
    for (; *path; path++)
        buffer_add(attributes, strchr("*[\\ \t\r\n", *path) ? "?" : path, 1);
    buffer_format(attributes, "%s filter=%s\n", is_folder ? "/**" : "", filter);
}

void stand_ins_attributes(const struct spec *spec, const struct git_folder *folder,
                          struct buffer *attributes)
{
    list_each (mount, &spec->mounts) {
        /* Root inside can read any stand-in, and git would store its zeros. */
        bool can_read = mount->view || (spec->is_root && mount->kind == MOUNT_HIDDEN);
        const char *rest = path_under(mount->path, folder->work_tree);
        if (can_read && !mount->is_default_mask && rest && rest[0])
            add_attribute(attributes, rest, S_ISDIR(mount->mode), "sbx-mask");
    }
}

const char *stand_ins_with_masks(const struct git_patterns *patterns,
                                 const masked_file_list *masked)
{
    BUFFER(text, SIZE_MAX / 2);

    buffer_add_string(&text, patterns->text);
    list_each (work_tree, &patterns->work_trees) {
        list_each (file, masked) {
            const char *rest = path_under(file->path, *work_tree);
            if (rest && patterns->is_attributes)
                add_attribute(&text, rest, false,
                              file->is_uncommitted ? "sbx-mask-edited" : "sbx-mask");
            else if (rest)
                add_pattern(&text, rest);
        }
    }
    return arena_string(buffer_string(&text));
}

/* A view can be read, so a likeness is not enough: git would store it once the times differ. */
void stand_ins_add_filter(struct git_config *config, const char *attributes_path)
{
    /* A file that can be written is no view, but its namesake in another work tree. */
#define KEEP_VIEW_OUT "if test -w ./%f; then cat; else git cat-file blob :0:%f; fi"
    static const char *const settings[][3] = {
        {"sbx-mask", "clean", KEEP_VIEW_OUT},
        {"sbx-mask", "smudge", "cat"},
        {"sbx-mask", "required", "true"},
        {"sbx-mask-edited", "clean",
         "echo sbx: git leaves out the changes to %f, which is masked: commit it outside, or add "
         "--unmask %f >&2; " KEEP_VIEW_OUT},
        {"sbx-mask-edited", "smudge", "cat"},
        {"sbx-mask-edited", "required", "true"},
    };

    list_push(
        &config->entries,
        (struct git_entry){.section = "core", .name = "attributesfile", .value = attributes_path});
    for (size_t i = 0; i < COUNT(settings); i++)
        list_push(&config->entries, (struct git_entry){.section = "filter",
                                                       .subsection = settings[i][0],
                                                       .name = settings[i][1],
                                                       .value = settings[i][2]});
}
