/*
 * Each file under a default mask has a record, masks/1/SHA-256-OF-THE-WORKSPACE/SHA-256-OF-ITS-PATH
 * in the state folder: the version that the user was last told of, a newline, and the path.
 */
#include "plan/masks.h"

#include "git/index.h"
#include "guard/folder_tree.h"
#include "secret/secrets.h"
#include "util/confined.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/replacement.h"
#include "util/resolve.h"
#include "util/sorted.h"
#include "util/strict_stat.h"
#include "util/words.h"

#include <errno.h>
#include <limits.h>
#include <unistd.h>

/* Where a package keeps its dotenv files, and where agents keep work trees with copies of them. */
#define SETTINGS_FOLDERS ".envs config docker env prisma"
#define WORK_TREE_FOLDERS ".worktrees worktrees .claude/worktrees"
#define WHOLE_FILE "# " SECRET_FILLER "\n"

enum {
    ALWAYS_DEPTH = 2,
    MOST_DEPTH = 4,
    MOST_NAMES = 8, /* that are listed for one file */
    LONGEST_NAME = 60,
};

struct search {
    const char *root;
    bool any_depth;
    string_list settings, repositories; /* paths that no link leads to, though each may be one */
};

/* Returns how many files the folder has, not counting those whose names begin with a dot. */
static size_t note_files(struct search *search, const struct tree_folder *folder, const char *path)
{
    /* Cookiecutter Django's dotenv files have names such as .envs/.production/.postgres. */
    const bool is_in_envs = strcmp(path_name(path_parent(path)), ".envs") == 0;
    size_t files = 0;

    tree_each_entry (entry, folder) {
        const char *name = entry + 1;
        files += *name != '.';
        if (strcmp(name, ".git") == 0) {
            if (path != search->root)
                list_push(&search->repositories, path);
        } else if (*entry == ENTRY_SETTINGS || *entry == ENTRY_SETTINGS_LINK ||
                   (is_in_envs && *name == '.')) {
            list_push(&search->settings, path_join(path, name));
        }
    }
    return files;
}

/*
 * Finds the settings files without walking the whole tree at each start. It looks two levels down,
 * two more through folders that hold mostly folders, as packages/@scope does, and in a package's
 * config/ and its like. `depth` counts from the root, or from that of a linked work tree.
 */
static void visit(struct search *search, struct tree_folder *folder, const char *path,
                  unsigned depth)
{
    if (folder_tree_list(folder, path) < 0)
        return;
    bool is_mostly_folders = folder->folder_count >= note_files(search, folder, path);
    bool descends =
        search->any_depth || depth < ALWAYS_DEPTH || (depth < MOST_DEPTH && is_mostly_folders);
    bool has_work_trees = word_is_among(path_under(path, search->root), WORK_TREE_FOLDERS);

    tree_each_folder (child, folder) {
        if (strcmp(child->name, ".git") == 0 && path != search->root)
            list_push(&search->repositories, path);
        if (path_is_dependency_folder(child->name))
            continue;
        if (has_work_trees)
            visit(search, child, path_join(path, child->name), 0);
        else if (descends || (depth <= MOST_DEPTH && word_is_among(child->name, SETTINGS_FOLDERS)))
            visit(search, child, path_join(path, child->name), depth + 1);
    }
}

/* The top-most layer that has the name decides. ENOENT if none has. */
static int open_staged(const struct spec *spec, const char *path)
{
    const struct stage *stage = spec_stage_of(spec, path);

    for (size_t i = 0; stage && i < stage->layers.count; i++) {
        int file =
            open_place(AT_FDCWD, path_join(stage->layers.items[i], path_under(path, stage->path)));
        if (file >= 0 || errno != ENOENT)
            return file;
    }
    errno = ENOENT;
    return -1;
}

/* Whether a staged box has deleted the host's file, or put a link or a folder in its place. */
static bool mask_is_needless(const struct spec *spec, const char *path)
{
    OWNED_FD file = open_staged(spec, path);
    struct stat status;

    /* The same has happened to a folder on the way. */
    if (file < 0)
        return errno == ENOTDIR || errno == ELOOP;
    return fstat(file, &status) == 0 && !S_ISREG(status.st_mode);
}

/* Reads a file as the step would see it unmasked, from its stage if it has one. -1 and errno. */
static int mask_read(const struct spec *spec, const char *path, struct buffer *text)
{
    OWNED_FD file = open_staged(spec, path);
    struct stat status;

    if (file < 0 && errno == ENOENT)
        file = open_place(AT_FDCWD, path);
    if (file < 0 || fstat(file, &status) < 0)
        return -1;
    /* Overlayfs's whiteout: a step has deleted the file, so there is nothing to mask. */
    if (S_ISCHR(status.st_mode) && status.st_rdev == 0)
        return 0;
    errno = EINVAL;
    if (!S_ISREG(status.st_mode))
        return -1;
    /* A root caller can read more than its step may. */
    errno = EACCES;
    if (spec->uid != spec->caller && status.st_uid != spec->uid && !(status.st_mode & S_IROTH))
        return -1;
    return file_read(AT_FDCWD, fd_path(file).text, text);
}

struct settings_file {
    const char *path;
    bool is_remembered;
    struct masked_file file;
    const char *text;
};

typedef LIST(struct settings_file) settings_files;

static const char *records_of(const char *workspace)
{
    return arena_format("%s/masks/1/%s", folder_state(), digest_string(workspace));
}

static const char *record_of(const char *workspace, const char *path)
{
    return path_join(records_of(workspace), digest_string(path));
}

static void write_record(const char *workspace, const char *path, const char *version)
{
    OWNED_FD folder = folder_open(records_of(workspace));

    file_put(folder, digest_string(path), arena_format("%s\n%s", version, path), 0600);
}

bool default_mask_is_news(const char *workspace, const struct masked_file *file)
{
    const char *record = file_text(record_of(workspace, file->found_as), (size_t)2 * PATH_MAX);

    if (record && strcmp(record, arena_format("%s\n%s", file->version, file->found_as)) == 0)
        return false;
    write_record(workspace, file->found_as, file->version);
    return true;
}

static void add_remembered(const char *workspace, settings_files *found)
{
    OWNED_DIR dir = strict_opendir(records_of(workspace));

    dir_each (entry, dir) {
        BUFFER(record, (size_t)2 * PATH_MAX);
        file_read(dir->fd, entry->d_name, &record);
        const char *path = strstr(buffer_string(&record), "\n/");
        if (path)
            list_push(found, (struct settings_file){arena_string(path + 1), .is_remembered = true});
    }
}

static int by_path_remembered_first(const void *a, const void *b)
{
    const struct settings_file *one = a, *other = b;

    return path_compare(one->path, other->path) ?: other->is_remembered - one->is_remembered;
}

static settings_files list_files(const char *workspace, const string_list *settings)
{
    settings_files all = {0};

    add_remembered(workspace, &all);
    list_each (path, settings)
        list_push(&all, (struct settings_file){.path = *path});
    list_sort(&all, by_path_remembered_first);
    list_keep(each, &all, each == all.items || strcmp(each[-1].path, each->path) != 0);
    return all;
}

static enum secret_syntax syntax_of(const char *path)
{
    const struct secret_file *kind = secret_file_named(path_name(path));

    return kind ? kind->syntax : SYNTAX_DOTENV;
}

struct masking {
    const placeholder_list *placeholders;
    string_list names;
    bool has_secret;
};

static void note_name(string_list *names, const char *name)
{
    if (names->count > MOST_NAMES ||
        (names->count && !strcmp(names->items[names->count - 1], name)))
        return;
    list_push(names, names->count == MOST_NAMES ? "..." : name);
}

static void mask_secret(void *context, const struct found_secret *secret, struct buffer *view)
{
    struct masking *masking = context;
    const char *filler = SECRET_FILLER;

    if (secret->name && secret->name_length <= LONGEST_NAME) {
        const char *name = arena_slice(secret->name, secret->name_length);
        note_name(&masking->names, name);
        list_each (placeholder, masking->placeholders)
            if (strcmp(placeholder->name, name) == 0)
                filler = placeholder->value;
    }
    buffer_add_string(view, filler);
    masking->has_secret = true;
}

/* Gives the view, a NUL, and for the user what was masked, which is empty if nothing was. */
static void parse_for_default(const struct confined_file *file, struct buffer *out)
{
    struct masking masking = {.placeholders = file->context};

    secrets_rewrite(file->text, syntax_of(file->name), mask_secret, &masking, out);
    buffer_add(out, "", 1);
    list_each (name, &masking.names)
        buffer_format(out, "%s%s", name > masking.names.items ? ", " : "", *name);
    if (masking.has_secret && !masking.names.count)
        buffer_add_string(out, "secret values");
}

static void parse_for_rule(const struct confined_file *file, struct buffer *out)
{
    mask_text(path_name(file->name), file->text, file->length, file->context, out);
}

static struct confined_file read_for_rule(const struct spec *spec, const char *path)
{
    BUFFER(text, MASK_MOST_BYTES);
    struct confined_file input = {parse_for_rule, path, .context = &spec->placeholders};

    if (mask_read(spec, path, &text) == 0) {
        input.text = buffer_keep(&text);
        input.length = text.length;
    }
    return input;
}

/* Masks the file whole until take_view(). If it cannot be parsed, `what` says why. */
static struct confined_file read_for_default(const struct spec *spec, struct masked_file *file)
{
    struct confined_file input = read_for_rule(spec, file->path);

    file->view = WHOLE_FILE;
    file->digest = "";
    strict_result(input.text ? 0 : -1, file->path);
    if (!input.text)
        file->what = errno == EFBIG    ? "everything, since it is over 1 MiB"
                     : errno == EINVAL ? "everything, since it is no plain file"
                                       : "everything, since it cannot be read";
    else if (strlen(input.text) < input.length)
        file->what = "everything, since it is not UTF-8 text";
    else
        file->digest = digest_hex(input.text, input.length);
    return (struct confined_file){parse_for_default, file->found_as,
                                  *file->digest ? input.text : NULL, input.length,
                                  .context = input.context};
}

static void take_view(struct masked_file *file, const struct confined_file *parsed)
{
    if (!parsed->text)
        return;
    file->view = parsed->result ?: WHOLE_FILE;
    const size_t length = strlen(file->view);
    if (!parsed->result)
        file->what = "everything, since it has too many secrets";
    else if (length + 1 < parsed->result_length)
        file->what = file->view + length + 1;
}

typedef LIST(struct confined_file) input_list;

static int parse_all(const input_list *inputs, struct error *error)
{
    if (confined_parse(inputs->items, inputs->count) < 0)
        return fail_errno(error, "cannot mask the project's secrets");
    return 0;
}

int masks_refresh(const struct spec *spec, masked_file_list *files, struct error *error)
{
    input_list inputs = {0};
    bool has_changed = false;

    list_each (file, files) {
        struct masked_file now = *file;
        list_push(&inputs, read_for_default(spec, &now));
        if (strcmp(now.digest, file->digest) == 0) {
            inputs.items[inputs.count - 1].text = NULL;
        } else {
            *file = now;
            has_changed = true;
        }
    }
    if (parse_all(&inputs, error) < 0)
        return -1;
    for (size_t i = 0; i < inputs.count; i++)
        take_view(&files->items[i], &inputs.items[i]);
    return has_changed;
}

bool mask_is_left_in_stage(const struct spec *spec, const char *path)
{
    return resolve_is_missing(path) && read_for_rule(spec, path).length;
}

/*
 * A link that a step made must not get sbx to show a file that the step would not otherwise see, or
 * would see as sbx's own copy.
 */
static bool may_follow(const char *target, const char *workspace)
{
    return path_under(target, workspace) && !strstr(target + strlen(workspace), "/.git/");
}

/* Fills in where the file really is. Returns false if there is nothing to mask. */
static bool locate(const struct settings_file *entry, const char *workspace,
                   struct masked_file *file)
{
    struct resolved found;
    int problem = resolve(entry->path, &found) < 0 ? errno : 0;
    const struct stat *status = &found.status;

    if (problem == ENOENT && entry->is_remembered)
        unlink(record_of(workspace, entry->path));
    if (!found.reached || !may_follow(found.reached, workspace))
        return false;
    *file = (struct masked_file){
        .path = found.reached,
        .found_as = entry->path,
        .version =
            arena_format("%ju %jd %jd.%ld", (uintmax_t)status->st_ino, (intmax_t)status->st_size,
                         (intmax_t)status->st_mtim.tv_sec, status->st_mtim.tv_nsec),
    };
    list_each (link, &found.links)
        list_push(&file->links, link->path);
    /* A step can close a folder in one run and open it in the next, so the folder is hidden. */
    if (problem == EACCES && entry->is_remembered)
        file->what = "everything, since the folder cannot be searched";
    return file->what || (!problem && (S_ISREG(status->st_mode) || S_ISFIFO(status->st_mode)));
}

static bool stays_masked(const struct settings_file *entry, enum tracking tracking)
{
    if (syntax_of(entry->path) != SYNTAX_DOTENV)
        return true;
    return tracking == UNTRACKED || (tracking == TRACKED && entry->is_remembered);
}

/* Of the files that hold a secret, those that git and the policy leave to be masked. */
static masked_file_list choose(const struct policy *policy, const char *workspace,
                               const settings_files *found)
{
    masked_file_list chosen = {0};
    tracked_file_list tracked = {0};

    list_each (each, found)
        list_push(&tracked,
                  (struct tracked_file){each->file.path, each->text, strlen(each->text ?: ""), 0});
    git_find_tracking(&tracked);
    list_each (each, found) {
        const enum tracking tracking = tracked.items[each - found->items].tracking;
        each->file.is_uncommitted = tracking == TRACKED;
        if (!stays_masked(each, tracking)) {
            unlink(record_of(workspace, each->path));
            continue;
        }
        if (!each->is_remembered)
            write_record(workspace, each->path, "");
        if (!policy_unmasks(policy, each->file.path) && !policy_unmasks(policy, each->path))
            list_push(&chosen, each->file);
    }
    return chosen;
}

int masks_make(const struct policy *policy, const struct spec *spec, const char *workspace,
               struct masks *masks, struct error *error)
{
    struct search search = {workspace, .any_depth = policy->mask_depth == MASK_ANY_DEPTH};
    settings_files found = {0};
    input_list inputs = {0};

    if (workspace) {
        folder_tree_expire();
        visit(&search, folder_tree_of(workspace), workspace, 0);
        folder_tree_save(workspace);
        found = list_files(workspace, &search.settings);
    }
    list_keep(each, &found,
              locate(each, workspace, &each->file) && !mask_is_needless(spec, each->file.path));
    list_each (mount, &masks->by_rule)
        list_push(&inputs, read_for_rule(spec, mount->source));
    list_each (each, &found)
        list_push(&inputs, each->file.what ? (struct confined_file){0}
                                           : read_for_default(spec, &each->file));
    if (parse_all(&inputs, error) < 0)
        return -1;

    const struct confined_file *parsed = inputs.items;
    list_each (mount, &masks->by_rule)
        mount->view = parsed++->result;
    list_each (each, &found) {
        each->text = parsed->text;
        take_view(&each->file, parsed++);
    }
    list_keep(each, &found, each->file.what);
    masks->by_default = choose(policy, workspace, &found);
    masks->repositories = search.repositories;
    return 0;
}
