#include "box/diff/patch.h"

#include "box/apply/blend.h"
#include "box/diff/binary.h"
#include "box/diff/folds.h"
#include "box/diff/history.h"
#include "box/diff/pager.h"
#include "util/confined.h"
#include "util/escape.h"
#include "util/path.h"
#include "util/say.h"
#include "util/words.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MOST_TEXT_BYTES = 16 << 20,
};

const struct stat *content_new_status(const struct entry *entry, const struct blend *blend)
{
    return blend ? &blend->status : &entry->staged;
}

int content_compare(const struct entry *entry, const struct blend *blend, struct content *content,
                    struct error *error)
{
    struct buffer *texts[] = {[SIDE_HOST] = &content->old, [SIDE_STAGED] = &content->new};

    for (enum side side = SIDE_HOST; side <= SIDE_STAGED && !content->is_binary; side++) {
        const struct stat *status = entry_status(entry, side);
        struct buffer *text = texts[side];
        text->limit = MOST_TEXT_BYTES;
        content->is_binary = S_ISREG(status->st_mode) && status->st_size > MOST_TEXT_BYTES;
        /* In a live box it may have gone or grown since it was listed. */
        if (blend && side == SIDE_STAGED)
            buffer_add(text, blend->text.bytes, blend->text.length);
        else if (!content->is_binary && entry_read(entry, side, text) < 0 && errno != ENOENT &&
                 errno != EFBIG)
            return fail_errno(error, "cannot read %s%s", entry->path,
                              side == SIDE_STAGED ? " in the box" : "");
        content->is_binary |= text->full || strlen(buffer_string(text)) != text->length;
    }
    if (!content->is_binary)
        content->diff = lines_compare(buffer_string(&content->old), content->old.length,
                                      buffer_string(&content->new), content->new.length);
    return 0;
}

void content_free(struct content *content)
{
    buffer_free(&content->old);
    buffer_free(&content->new);
}

const char *content_verb(bool has_old, bool has_new)
{
    return !has_old ? "added" : has_new ? "changed" : "deleted";
}

const char *content_type(mode_t mode)
{
    return !mode           ? NULL
           : S_ISREG(mode) ? "file"
           : S_ISLNK(mode) ? "link"
           : S_ISDIR(mode) ? "folder"
                           : "other";
}

#define BOLD "1"
#define RED "31"
#define GREEN "32"
#define YELLOW "33"
#define CYAN "36"

struct printer {
    const struct changes *changes;
    bool is_terminal, has_colour;
    bool is_comment; /* of a patch that git would refuse */
    bool is_all_comment;
    bool is_exact; /* git must make the very same bytes of it */
    bool has_escaped;
    size_t files, insertions, deletions;
};

static struct printer printer_new(const struct changes *changes)
{
    bool is_terminal = output_is_for_terminal();

    return (struct printer){changes, is_terminal,
                            .has_colour = is_terminal && !(getenv("NO_COLOR") ?: "")[0] &&
                                          strcmp(getenv("TERM") ?: "", "dumb") != 0};
}

static void escape_but_tabs(struct buffer *out, const char *text, size_t length)
{
    for (size_t at = 0; at < length;) {
        const char *tab = memchr(text + at, '\t', length - at);
        size_t end = tab ? (size_t)(tab - text) : length;
        escape_into(out, text + at, end - at);
        buffer_add(out, "\t", tab != NULL);
        at = end + 1;
    }
}

/* Tabs pass, and in a pipe so does the CR of a CRLF. Neither can hide anything. */
static void put_line(struct printer *printer, const char *colour, const char *start,
                     const char *text, size_t length)
{
    BUFFER(out, SIZE_MAX / 2);
    bool has_return = !printer->is_terminal && length && text[length - 1] == '\r';

    length -= has_return;
    escape_but_tabs(&out, text, length);
    printer->has_escaped |= start[0] && out.length != length && !printer->is_comment;
    if (colour && printer->has_colour)
        printf("\033[%sm", colour);
    printf("%s%s%s%s%s\n", printer->is_comment ? "# " : "", start, buffer_string(&out),
           colour && printer->has_colour ? "\033[m" : "", has_return ? "\r" : "");
}

PRINTF_LIKE(3) static void put(struct printer *printer, const char *colour, const char *format, ...)
{
    va_list arguments;
    char *line;

    va_start(arguments, format);
    int length = vasprintf(&line, format, arguments);
    va_end(arguments);
    if (length < 0)
        return;
    put_line(printer, colour, "", line, length);
    free(line);
}

/* As git quotes a name, where the escaper would change it. */
static const char *quote(const char *prefix, const char *path)
{
    BUFFER(out, SIZE_MAX / 2);

    escape_into(&out, path, strlen(path));
    if (out.length == strlen(path) && !strpbrk(path, "\"\\"))
        return arena_format("%s%s", prefix, path);
    buffer_free(&out);
    for (const unsigned char *at = (const unsigned char *)path; *at; at++)
        if (*at < ' ' || *at > '~')
            buffer_format(&out, "\\%03o", *at);
        else
            buffer_format(&out, "%s%c", *at == '"' || *at == '\\' ? "\\" : "", *at);
    return arena_format("\"%s%s\"", prefix, buffer_string(&out));
}

static const char *name_of(const struct printer *printer, const char *path)
{
    return quote("", changes_shown(printer->changes, path));
}

static const char *range(size_t start, size_t count)
{
    return count == 1 ? arena_format("%zu", start + 1)
                      : arena_format("%zu,%zu", count ? start + 1 : start, count);
}

static void put_hunk(struct printer *printer, const struct line_diff *diff, const struct hunk *hunk)
{
    put(printer, CYAN, "@@ -%s +%s @@", range(hunk->old_start, hunk->old_count),
        range(hunk->new_start, hunk->new_count));
    array_each (line, diff->lines.items + hunk->first, hunk->end - hunk->first) {
        bool is_ended = line->text[line->length - 1] == '\n';
        put_line(printer,
                 line->sign == '+'   ? GREEN
                 : line->sign == '-' ? RED
                                     : NULL,
                 (char[]){line->sign, '\0'}, line->text, line->length - is_ended);
        if (!is_ended)
            put(printer, NULL, "\\ No newline at end of file");
    }
}

static void put_hunks(struct printer *printer, const struct line_diff *diff)
{
    for (struct hunk hunk = {0}; lines_next_hunk(diff, &hunk);)
        put_hunk(printer, diff, &hunk);
}

void patch_print_hunk(const struct line_diff *diff, const struct hunk *hunk)
{
    struct printer printer = printer_new(NULL);

    put_hunk(&printer, diff, hunk);
}

static void put_modes(struct printer *printer, mode_t old, mode_t new)
{
    if (!old || !new) {
        put(printer, BOLD, "%s file mode %06o", old ? "deleted" : "new",
            S_ISLNK(old | new) ? S_IFLNK : old | new);
    } else if (old != new) {
        put(printer, BOLD, "old mode %06o", old);
        put(printer, BOLD, "new mode %06o", new);
    }
}

static void put_versions(struct printer *printer, const char *name, mode_t old, mode_t new,
                         const struct content *content)
{
    const char *a = quote("a/", name), *b = quote("b/", name);
    const char *end = strchr(a, ' ') ? "\t" : "";

    if (S_ISDIR(old | new) && old && new) {
        put(printer, BOLD, "# changed folder %s: mode %o to %o", quote("", name), old & ~S_IFMT,
            new & ~S_IFMT);
        return;
    }
    if (!S_ISREG(old | new) && !S_ISLNK(old | new)) {
        put(printer, BOLD, "# %s %s %s", content_verb(old, new), content_type(old | new),
            quote("", name));
        return;
    }
    put(printer, BOLD, "diff --git %s %s", a, b);
    put_modes(printer, old, new);
    if (content->is_binary) {
        put(printer, NULL, "Binary files %s and %s differ", old ? a : "/dev/null",
            new ? b : "/dev/null");
    } else if (content->diff.insertions || content->diff.deletions) {
        put(printer, BOLD, "--- %s%s", old ? a : "/dev/null", old ? end : "");
        put(printer, BOLD, "+++ %s%s", new ? b : "/dev/null", new ? end : "");
        put_hunks(printer, &content->diff);
    }
}

void patch_print_file(const char *name, mode_t old, mode_t new, const struct content *content,
                      bool is_comment)
{
    struct printer printer = printer_new(NULL);

    printer.is_comment = is_comment;
    put_versions(&printer, name, old, new, content);
}

/* Whether put_line() would leave each line of the hunks as it is, in a pipe. */
static bool is_printable(const struct line_diff *diff)
{
    for (struct hunk hunk = {0}; lines_next_hunk(diff, &hunk);) {
        array_each (line, diff->lines.items + hunk.first, hunk.end - hunk.first) {
            BUFFER(out, SIZE_MAX / 2);
            size_t length = line->length - (line->text[line->length - 1] == '\n');
            length -= length && line->text[length - 1] == '\r';
            escape_but_tabs(&out, line->text, length);
            if (out.length != length)
                return false;
        }
    }
    return true;
}

static mode_t mode_for_git(mode_t mode)
{
    return !S_ISREG(mode) ? mode : S_IFREG | (mode & S_IXUSR ? 0755 : 0644);
}

/* Of a file or link. Text that cannot be printed as it is goes as a binary patch. */
static int put_exact(struct printer *printer, const char *name, const struct entry *entry,
                     const struct blend *blend, struct content *content, struct error *error)
{
    mode_t old = mode_for_git(entry->host.st_mode), new = mode_for_git(entry->staged.st_mode);
    struct entry same_mode = *entry;

    same_mode.staged.st_mode = entry->host.st_mode;
    bool is_same = S_ISREG(old) && S_ISREG(new) &&
                   (content->is_binary ? entry_is_same(&same_mode)
                                       : !content->diff.insertions && !content->diff.deletions);
    if (is_same && old == new) {
        put(printer, BOLD, "# changed file %s: mode %o to %o", quote("", name),
            entry->host.st_mode & 0777, entry->staged.st_mode & 0777);
        return 0;
    }
    if (!is_same && (content->is_binary || !is_printable(&content->diff))) {
        if ((old && entry->host.st_size > BINARY_MOST_BYTES) ||
            (new && entry->staged.st_size > BINARY_MOST_BYTES))
            return fail(error, "%s is too large for a patch (discard it, or name other paths)",
                        entry->path);
        put_versions(printer, name, old, new, &(struct content){0});
        return binary_patch_print(printer->changes, entry, blend, error);
    }
    content->is_binary = false;
    put_versions(printer, name, old, new, content);
    return 0;
}

static const char *name_in_patch(const struct printer *printer, const char *path)
{
    const struct changes *changes = printer->changes;

    if (!changes->image)
        return changes_shown(changes, path);
    const char *name = path_under(path, printer->is_all_comment ? "/" : changes->patch_folder);
    return name[0] ? name : ".";
}

static int put_file(struct printer *printer, const struct entry *entry, const struct blend *blend,
                    struct error *error)
{
    CONTENT(content);
    mode_t old = entry_mode(&entry->host), new = entry_mode(content_new_status(entry, blend));

    if ((S_ISREG(old | new) || S_ISLNK(old | new)) &&
        content_compare(entry, blend, &content, error) < 0)
        return -1;
    /* The host has made the box's edits too, and git refuses a header with nothing after it. */
    if (blend && old == new && !content.is_binary && !content.diff.insertions &&
        !content.diff.deletions)
        return 0;
    const char *name = name_in_patch(printer, entry->path);
    if (printer->is_exact && !printer->is_comment && (S_ISREG(old | new) || S_ISLNK(old | new)))
        return put_exact(printer, name, entry, blend, &content, error);
    put_versions(printer, name, old, new, &content);
    return 0;
}

static void put_warning(struct printer *printer, const char *what, const char *path,
                        const char *why)
{
    if (why)
        put(printer, YELLOW, "# %s %s: %s", what, name_of(printer, path), why);
}

static int put_change(struct printer *printer, const struct change *change, struct error *error)
{
    struct entry gone = *change->entry, come = gone;
    mode_t old = gone.host.st_mode & S_IFMT, new = come.staged.st_mode &S_IFMT;

    put_warning(printer, "conflict in", gone.path, change->conflict);
    put_warning(printer, "merged", gone.path, change->is_merged ? "the host's edits stay" : NULL);
    put_warning(printer, "guarded", gone.path, change->guard);
    put_warning(printer, "cannot apply", gone.path, change->obstacle);
    printer->is_comment = change->context->dot_git || strcmp(gone.name, ".git") == 0 ||
                          printer->is_all_comment ||
                          strings_equal(gone.path, printer->changes->patch_folder);
    /* To git, a change of type is a deletion and an addition. */
    if (old && new &&old != new) {
        gone.staged.st_mode = come.host.st_mode = 0;
        if (put_file(printer, &gone, NULL, error) < 0)
            return -1;
    }
    int result = put_file(printer, &come, change->blend, error);
    printer->is_comment = false;
    return result;
}

static void put_history(struct printer *printer, const char *start)
{
    history_list all = history_find(printer->changes);

    list_each (history, &all) {
        put(printer, BOLD, "%s%s: %zu %s, in %zu of git's files%s%s", start,
            name_of(printer, history->folder->path), history->commits.count,
            history->commits.count == 1 ? "commit" : "commits", history->files,
            history->deleted_files ? arena_format(" (%zu deleted)", history->deleted_files) : "",
            history->has_new_index ? ", the index among them" : "");
        list_each (commit, &history->commits)
            put(printer, NULL, "%s  %.7s %s", start, commit->id, commit->subject);
        if (history->refs.count)
            put(printer, NULL, "%s  sets %s", start, git_names_text(&history->refs));
        if (history->deleted_refs.count)
            put(printer, RED, "%s  deletes %s", start, git_names_text(&history->deleted_refs));
    }
}

/* In a patch these are comments, since `git apply` could not take them. */
static void put_repositories(struct printer *printer, bool with_lines)
{
    const char *start = with_lines ? "# " : "";

    put_history(printer, start);
    list_each (ref, &printer->changes->refs) {
        const char *why = ref->obstacle ?: ref->conflict ?: ref->guard;
        const char *what = ref->obstacle   ? "cannot apply"
                           : ref->conflict ? "conflict in"
                                           : "guarded";
        if (ref->is_chosen && why)
            put(printer, YELLOW, "%s%s %s: %s", start, what, name_of(printer, ref->path), why);
    }
    list_each (setting, &printer->changes->settings) {
        const struct merge *merge = &setting->merge;
        const struct staged_config *config = &setting->config;
        const char *name = name_of(printer, setting->path);
        if (!setting->is_chosen)
            continue;
        if (setting->is_unreadable)
            put(printer, YELLOW, "%s%s: cannot be read, and will not be applied", start, name);
        if (merge->kept.count)
            put(printer, BOLD, "%s%s: sets %s", start, name, git_names_text(&merge->kept));
        if (merge->contested.count)
            put(printer, YELLOW, "%sconflict in %s: the host changed %s", start, name,
                git_names_text(&merge->contested));
        if (merge->dropped.count > merge->contested.count)
            put(printer, YELLOW, "%sguarded %s: it sets %s", start, name,
                git_names_text(&merge->dropped));
        if (!with_lines || !config->text)
            continue;
        struct line_diff diff =
            lines_compare(config->given, strlen(config->given), config->text, strlen(config->text));
        printer->is_comment = true;
        put_hunks(printer, &diff);
        printer->is_comment = false;
    }
}

static int put_stat(struct printer *printer, const struct change *change, struct error *error)
{
    const struct entry *entry = change->entry;
    mode_t old = entry_mode(&entry->host),
           new = entry_mode(content_new_status(entry, change->blend));
    mode_t mode = new ?: old;
    BUFFER(facts, SIZE_MAX / 2);
    CONTENT(content);

    if (content_compare(entry, change->blend, &content, error) < 0)
        return -1;
    if (old && new && (old ^ new) & S_IFMT)
        buffer_format(&facts, "%s to %s", content_type(old), content_type(new));
    else if (!S_ISREG(mode) || content.is_binary)
        buffer_add_string(&facts, S_ISREG(mode) ? "binary" : content_type(mode));
    else
        buffer_format(&facts, "+%zu -%zu", content.diff.insertions, content.diff.deletions);
    if (S_ISLNK(new))
        buffer_format(&facts, " -> %s", buffer_string(&content.new));
    if (old != new && !((old ^ new) & S_IFMT))
        buffer_format(&facts, ", mode %o to %o", old & ~S_IFMT, new & ~S_IFMT);
    if (change->conflict)
        buffer_format(&facts, ", conflict: %s", change->conflict);
    if (change->is_merged)
        buffer_add_string(&facts, ", merged");
    if (change->guard)
        buffer_add_string(&facts, ", guarded");
    if (change->obstacle)
        buffer_format(&facts, ", cannot be applied: %s", change->obstacle);
    const char *colour = old && new ? NULL : old ? RED : GREEN;
    put(printer, change->conflict || change->guard ? YELLOW : colour, "%-7s %s | %s",
        content_verb(old, new), name_of(printer, entry->path), buffer_string(&facts));
    printer->files++;
    printer->insertions += content.diff.insertions;
    printer->deletions += content.diff.deletions;
    return 0;
}

/* Returns whether the change is one of a fold, whose others it marks as printed. */
static bool put_fold(struct printer *printer, const struct change *change, enum patch_form form,
                     bool *is_printed)
{
    const fold members = fold_from(printer->changes, change);

    if (!members.count)
        return false;
    put(printer, BOLD, "%signored %s", form == PATCH_LINES ? "# " : "",
        fold_describe(printer->changes, &members));
    list_each (at, &members)
        is_printed[*at] = true;
    printer->files += form == PATCH_STAT ? members.count : 0;
    return true;
}

static int print_part(const struct changes *changes, enum patch_form form, bool is_comment,
                      struct error *error)
{
    struct printer printer = printer_new(changes);
    bool *is_printed = arena_alloc(changes->files.count + 1);

    printer.is_exact = changes->image && form == PATCH_FOR_GIT && !is_comment;
    form = form == PATCH_FOR_GIT ? PATCH_LINES : form;
    if (form == PATCH_LINES && !changes->image)
        put_repositories(&printer, true);
    list_each (change, &changes->files) {
        ARENA_SCOPE;
        if (ferror(stdout) || is_printed[change - changes->files.items] ||
            !change_is_listed(changes, change))
            continue;
        if (is_comment && !printer.is_all_comment)
            put(&printer, BOLD, "# in the image, which is never applied:");
        printer.is_all_comment = is_comment;
        if (!put_fold(&printer, change, form, is_printed) &&
            (form == PATCH_LINES ? put_change : put_stat)(&printer, change, error) < 0)
            return -1;
    }
    if (printer.files)
        put(&printer, BOLD, "%zu %s%s, +%zu -%zu", printer.files,
            printer.files == 1 ? "path" : "paths", changes->image ? " in the image" : "",
            printer.insertions, printer.deletions);
    if (form == PATCH_STAT)
        put_repositories(&printer, false);
    if (printer.has_escaped && !printer.is_terminal)
        say("the patch shows control characters as \\xNN, so only `sbx box %s` gives the exact "
            "files",
            changes->image ? "cp" : "apply");
    return 0;
}

int patch_print(const struct changes *staged, const struct changes *image, enum patch_form form,
                struct error *error)
{
    if (confine_self(NULL, error) < 0)
        return -1;
    if (form == PATCH_JSON)
        return patch_print_json(staged, image, error);
    if (staged && print_part(staged, form, false, error) < 0)
        return -1;
    /* Or `git apply` in the workspace would put the image's files there. */
    return image ? print_part(image, form, staged && form != PATCH_STAT, error) : 0;
}
