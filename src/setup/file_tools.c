#include "setup/file_tools.h"

#include "box/layers/layers.h"
#include "setup/agents.h"
#include "util/digest.h"
#include "util/escape.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/replacement.h"
#include "util/words.h"

#include <errno.h>

#define COPIES "/copies/1/"

enum {
    COPY_DIGITS = 8, /* of the digest, which keeps the copies of /tmp/a and /tmp/a/b apart */
    LARGEST_COPY = 256 << 20,
};

static const struct tool {
    const char *names, *member;
    int kind;
} tools[] = {
    {"Read read_file", "file_path", FILE_READ},    {"Grep", "path", FILE_READ},
    {"Write write_file", "file_path", FILE_WRITE}, {"Edit replace", "file_path", FILE_EDIT},
    {"NotebookEdit", "notebook_path", FILE_EDIT},
};

/* Gemini CLI's tools reach /tmp only if the user adds it, and have this folder instead. */
static bool is_in_gemini_folder(const char *path)
{
    return path_under(path, path_clean(path_join(folder_home(), GEMINI_FOLDER "/tmp")));
}

/* Codex's format: a line of stars names each file, and each line of a new one starts with +. */
static void read_patch(const char *patch, file_uses *uses)
{
    for (const char *line = patch, *next; *line; line = next) {
        const char *text = arena_slice(line, strcspn(line, "\n")), *path;
        next = line + strlen(text) + (line[strlen(text)] != '\0');
        if ((path = after_prefix(text, "*** Add File: "))) {
            BUFFER(content, strlen(patch) + 2);
            for (size_t length; *next == '+'; next += length + (next[length] != '\0')) {
                length = strcspn(next, "\n");
                buffer_format(&content, "%.*s\n", (int)length - 1, next + 1);
            }
            list_push(uses, (struct file_use){FILE_WRITE, path, .content = buffer_keep(&content)});
        } else if ((path = after_prefix(text, "*** Update File: "))) {
            bool moves = after_prefix(next, "*** Move to: ");
            list_push(uses, (struct file_use){moves ? FILE_REMOVE : FILE_EDIT, .path = path});
        } else if ((path = after_prefix(text, "*** Delete File: "))) {
            list_push(uses, (struct file_use){FILE_REMOVE, .path = path});
        }
    }
}

file_uses file_uses_of(const json_t *event)
{
    const json_t *input = json_object_get(event, "tool_input");
    const char *name = member_text(event, "tool_name") ?: "";
    file_uses uses = {0};

    if (strcmp(name, "apply_patch") == 0)
        read_patch(member_text(input, "command") ?: "", &uses);
    array_each (tool, tools, COUNT(tools))
        if (word_is_among(name, tool->names))
            list_push(&uses,
                      (struct file_use){tool->kind, member_text(input, tool->member), tool->member,
                                        .content = member_text(input, "content")});
    list_keep(use, &uses,
              use->path && *use->path == '/' && (use->kind != FILE_WRITE || use->content));
    list_each (use, &uses) {
        use->path = path_clean(use->path);
        const char *copies = strstr(use->path, COPIES);
        if (!copies || !strstr(use->path, "/boxes/") ||
            strcspn(copies + strlen(COPIES), "/") != COPY_DIGITS)
            continue;
        use->copy = use->path;
        use->path = copies + strlen(COPIES) + COPY_DIGITS;
    }
    list_keep(use, &uses,
              path_under(use->path, "/tmp") || path_under(use->path, "/var/tmp") ||
                  is_in_gemini_folder(use->path));
    return uses;
}

bool file_is_boxed(const struct spec *spec, const char *path)
{
    const struct mount *mount = spec_find(spec, path);

    if (mount->kind != MOUNT_PRIVATE || spec_leads_through(spec, path))
        return false;
    return word_is_among(mount->path, "/tmp /var/tmp") ||
           (strcmp(mount->path, spec->real_home) == 0 && is_in_gemini_folder(path));
}

const char *file_in_box(const struct box *box, const struct spec *spec, const char *path)
{
    const char *top = spec_find(spec, path)->path;
    const char *folder = strcmp(top, "/tmp") == 0       ? path_join(box->folder, "tmp")
                         : strcmp(top, "/var/tmp") == 0 ? path_join(box->folder, "var-tmp")
                                                        : path_join(stack_top(box), "home");
    const char *file = path_join(folder, path_under(path, top));
    OWNED_FD fd = open_place(AT_FDCWD, file);
    struct stat status;

    return fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) ? file : NULL;
}

const char *file_copy_path(const char *box_folder, const char *path)
{
    return arena_format("%s" COPIES "%.*s%s", box_folder, COPY_DIGITS, digest_string(path), path);
}

int file_copy_out(const char *in_box, const char *copy)
{
    OWNED_FD from = open_to_read(AT_FDCWD, in_box);
    struct stat status;

    if (from < 0 || fstat(from, &status) < 0)
        return -1;
    errno = S_ISREG(status.st_mode) ? EFBIG : EINVAL;
    if (!S_ISREG(status.st_mode) || status.st_size > LARGEST_COPY)
        return -1;
    /* An agent refuses to edit a file whose time has changed since it read it. */
    OWNED_FD old = open_to_read(AT_FDCWD, copy);
    if (old >= 0 && files_have_same_bytes(from, old))
        return 0;
    OWNED_FD folder = folder_open(path_parent(copy));
    REPLACEMENT(new);
    if (replacement_begin(&new, folder, 0600) < 0 ||
        fd_copy_sparse(from, new.fd, status.st_size) < 0)
        return -1;
    return replacement_put(&new, path_name(copy));
}

enum newest file_newest(const char *on_host, const char *in_box)
{
    OWNED_FD host = open_to_read(AT_FDCWD, on_host);
    OWNED_FD box = open_to_read(AT_FDCWD, in_box);
    struct stat ours, theirs;

    if (host < 0 || box < 0 || fstat(host, &ours) < 0 || fstat(box, &theirs) < 0 ||
        !S_ISREG(ours.st_mode))
        return NEWEST_BOX;
    if (files_have_same_bytes(host, box))
        return NEWEST_BOTH;
    const struct timespec a = ours.st_mtim, b = theirs.st_mtim;
    return (a.tv_sec != b.tv_sec ? a.tv_sec > b.tv_sec : a.tv_nsec > b.tv_nsec) ? NEWEST_HOST
                                                                                : NEWEST_BOX;
}

bool is_file_tool(const char *name)
{
    array_each (tool, tools, COUNT(tools))
        if (word_is_among(name, tool->names))
            return true;
    return strcmp(name, "apply_patch") == 0;
}
