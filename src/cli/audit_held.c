/*
 * sbx audit held, approve and reject: the review of content that a guard has held back.
 *
 * The user approves what the diff shows, so a step must not be able to hide a command in it. No
 * file counts as binary, since a shell runs a script with a NUL in it. And in what looks like a new
 * secret, only plain words are masked.
 */
#include "box/diff/lines.h"
#include "box/diff/patch.h"
#include "cli/verbs.h"
#include "guard/trust/held.h"
#include "secret/secrets.h"
#include "util/confined.h"
#include "util/date.h"
#include "util/escape.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/say.h"

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <string.h>

#define NEW_SECRET_FILLER SECRET_FILLER "-new"

enum {
    MOST_SHOWN_BYTES = 4 << 20,
};

/* The first word, and each later line that is one word, as those of a private key are. */
static void mask_plain_words(const char *secret, struct buffer *out)
{
    for (const char *line = secret; *line;) {
        size_t length = strcspn(line, "\n"), word = strcspn(line, " \t\r\n");
        bool is_alone = strspn(line + word, " \t\r") == length - word;
        bool is_plain = word && strcspn(line, "`;|&<>()\\") >= word;
        size_t masked = is_plain && (is_alone || line == secret) ? word : 0;
        length += line[length] == '\n';
        buffer_add_string(out, masked ? NEW_SECRET_FILLER : "");
        buffer_add(out, line + masked, length - masked);
        line += length;
    }
}

static void mask_secret(void *context, const struct found_secret *secret, struct buffer *out)
{
    const struct buffer *old = context;
    size_t length = secret->end - secret->start;

    if (memmem(buffer_string(old), old->length, secret->start, length))
        buffer_add_string(out, SECRET_FILLER);
    else
        mask_plain_words(arena_slice(secret->start, length), out);
}

static void mask(const char *path, const struct buffer *text, const struct buffer *old,
                 struct buffer *out)
{
    const struct secret_file *kind = secret_file_named(path_name(path));

    for (size_t at = 0; at < text->length; at += strlen(text->data + at) + 1) {
        buffer_add(out, "", at > 0);
        secrets_rewrite(text->data + at, kind ? kind->syntax : SYNTAX_SETTINGS, mask_secret,
                        (void *)old, out);
    }
}

struct comparison {
    const char *path;
    const struct buffer *old, *new;
};

/* Runs in a confined child, since finding secrets and comparing lines parse a step's text. */
static bool write_hunks(const void *input, struct buffer *out)
{
    const struct comparison *texts = input;
    BUFFER(old, SIZE_MAX / 2);
    BUFFER(new, SIZE_MAX / 2);

    mask(texts->path, texts->old, texts->old, &old);
    mask(texts->path, texts->new, texts->old, &new);
    struct line_diff diff =
        lines_compare(buffer_string(&old), old.length, buffer_string(&new), new.length);
    lines_write_hunks(&diff, out);
    return !old.full && !new.full;
}

/* Appends the hunks of a unified diff. Returns -1 and errno, EFBIG if it is too large to show. */
static int held_diff(const struct held_item *item, struct buffer *out)
{
    BUFFER(hunks, 64 * MOST_SHOWN_BYTES);
    LOADED_CONTENT(old);
    LOADED_CONTENT(new);
    const struct comparison texts = {item->path, &old.bytes, &new.bytes};
    const char *base;

    if (held_item_load(item, &base, &new) < 0)
        return -1;
    if (item->is_git_settings)
        buffer_add_string(&old.bytes, base);
    else if (guarded_content_load_at(AT_FDCWD, item->path, &old) < 0)
        buffer_free(&old.bytes);
    errno = EFBIG;
    if (new.bytes.length > MOST_SHOWN_BYTES || old.bytes.length > MOST_SHOWN_BYTES)
        return -1;
    if (confined_run(&(struct confined){.work = write_hunks, .input = &texts}, &hunks) < 0)
        return -1;
    /* All but tabs and line ends is escaped, out here. */
    for (size_t start = 0, at = 0; at <= hunks.length; at++) {
        if (at < hunks.length && hunks.data[at] != '\t' && hunks.data[at] != '\n')
            continue;
        escape_into(out, hunks.data + start, at - start);
        buffer_add(out, hunks.data + at, at < hunks.length);
        start = at + 1;
    }
    errno = ENOMEM;
    return out->full ? -1 : 0;
}

struct choice {
    struct workspace workspace;
    held_list items;
    size_t elsewhere; /* in other workspaces */
};

static const char *shown(const struct choice *choice, const struct held_item *item)
{
    return path_under(item->path, choice->workspace.path) ?: item->path;
}

/* Its last name is not resolved: that may be the very link that was held or replaced. */
static const char *absolute_path(const char *from, const char *word)
{
    const char *path = path_clean(path_join(from, word));

    return path[1] ? path_join(resolve_loosely(path_parent(path)), path_name(path)) : path;
}

static void choose_beneath(const held_list *all, const char *path, held_list *chosen)
{
    list_each (item, all)
        if (path_under(item->path, path))
            list_push(chosen, *item);
}

/* `word` is an id, a path from here or from the workspace, or NULL for all of the workspace's. */
static int choose(const struct options *options, const char *word, struct choice *choice,
                  struct error *error)
{
    const struct workspace *workspace = &choice->workspace;
    held_list all = {0};

    *choice = (struct choice){0};
    if (workspace_find(options->workspace, &choice->workspace, error) < 0)
        return -1;
    if (held_store_list(&all) < 0)
        return fail_errno(error, "cannot read the held files in the state folder");
    list_each (item, &all) {
        bool is_here = strcmp(item->workspace, workspace->path) == 0 ||
                       (!workspace->refused && path_under(item->path, workspace->path));
        if (word ? strcmp(item->id, word) == 0 : is_here)
            list_push(&choice->items, *item);
        choice->elsewhere += !is_here;
    }
    if (!word)
        return 0;
    if (word[0] && !choice->items.count)
        choose_beneath(&all, absolute_path(workspace->cwd, word), &choice->items);
    if (word[0] && !choice->items.count)
        choose_beneath(&all, absolute_path(workspace->path, word), &choice->items);
    if (choice->items.count)
        return 0;
    return fail(error,
                "nothing is held as '%.200s' (`sbx audit held` lists what is, and `sbx audit "
                "pending` the questions of --ask)",
                word);
}

static const char *time_text(struct timespec time)
{
    return arena_format("%sZ", date_in_utc(time.tv_sec).text);
}

static bool has_conflict(const struct held_item *item)
{
    return !item->is_git_settings && held_path_has_changed(item);
}

/* `diff` is NULL if it cannot be shown. */
static json_t *item_json(const struct choice *choice, const struct held_item *item,
                         const char *diff)
{
    return json_pack("{ss so so so ss ss ss ss sb ss?}", "id", item->id, "path",
                     escape_json(shown(choice, item)), "workspace", escape_json(item->workspace),
                     "why", escape_json(item->why), "step", item->step, "time",
                     time_text(item->time), "type", content_type(item->mode), "mode",
                     arena_format("%o", item->mode & 0777), "conflict", has_conflict(item), "diff",
                     diff);
}

static void print_item(const struct choice *choice, const struct held_item *item, const char *diff,
                       int problem)
{
    bool is_executable = S_ISREG(item->mode) && item->mode & 0111;

    verb_print("%s  %s  (%s%s, held %s)", item->id, shown(choice, item),
               is_executable ? "executable " : "", content_type(item->mode), time_text(item->time));
    verb_print("# %s", item->why);
    if (has_conflict(item))
        verb_print("# conflict: the path has changed since, so approval will not replace it");
    if (diff)
        fputs(diff, stdout);
    else
        verb_print("# cannot show it (%s); it is at the end of %s", strerror(problem), item->file);
}

int audit_held(const struct options *options, struct error *error)
{
    struct choice choice;

    if (choose(options, options->words[0], &choice, error) < 0)
        return -1;
    json_t *list = options->json ? json_array() : NULL;
    list_each (item, &choice.items) {
        BUFFER(text, SIZE_MAX / 2);
        ARENA_SCOPE;
        if (!options->json && item > choice.items.items)
            putchar('\n');
        const char *diff = held_diff(item, &text) < 0 ? NULL : buffer_string(&text);
        if (options->json)
            json_array_append_new(list, item_json(&choice, item, diff));
        else
            print_item(&choice, item, diff, errno);
        held_item_mark_shown(item);
    }
    if (options->json)
        return verb_print_json(json_pack("{si so}", "version", 1, "held", list), error);
    if (!choice.items.count)
        say("nothing is held in this workspace%s",
            choice.elsewhere ? arena_format(" (%zu in others)", choice.elsewhere) : "");
    return 0;
}

/* The versions that are held for one path, the oldest first. */
struct versions {
    const struct held_item *first, *last;
};

/* Once the user has read one version, a step must not slip another in before the approval. */
static bool has_unread_version(struct versions versions)
{
    if (versions.last->was_shown)
        return false;
    for (const struct held_item *item = versions.first; item < versions.last; item++)
        if (item->was_shown)
            return true;
    return false;
}

/* The newest version counts. Each earlier change to git's settings may have other keys. */
static enum approval approve_versions(struct versions versions, struct error *error)
{
    if (has_unread_version(versions)) {
        error_set(error, "a newer version was held after you last ran `sbx audit held`");
        return APPROVAL_CONFLICT;
    }
    enum approval result = held_approve(versions.last, false, error);
    for (const struct held_item *item = versions.last; item > versions.first;) {
        item--;
        if (result == APPROVAL_DONE && item->is_git_settings && versions.last->is_git_settings)
            result = held_approve(item, true, error);
    }
    return result;
}

/* Returns an exit code. */
static int settle_path(const struct choice *choice, struct versions versions, bool approves,
                       held_list *settled)
{
    const char *path = shown(choice, versions.last);
    struct error error;
    enum approval result = approves ? approve_versions(versions, &error) : APPROVAL_DONE;

    if (result != APPROVAL_DONE) {
        say_error("did not approve %s: %s (`sbx audit held` shows it, and `sbx audit reject` "
                  "drops it)",
                  path, error.text);
        return result == APPROVAL_CONFLICT ? EXIT_NO : EXIT_ERROR;
    }
    list_push(settled, *versions.last);
    for (const struct held_item *item = versions.first; item <= versions.last; item++) {
        if (held_item_remove(item) < 0) {
            say_error("cannot remove %s: %s", item->file, strerror(errno));
            return EXIT_ERROR;
        }
    }
    say("%s %s", approves ? "approved" : "rejected", path);
    return 0;
}

int audit_settle_held(const struct options *options, bool approves, struct error *error)
{
    const char *word = options->words[0];
    held_list settled = {0};
    struct choice choice;
    int code = 0;

    if (options->all == (word != NULL))
        return fail(error, "usage: sbx audit %s PATH|ID|--all", approves ? "approve" : "reject");
    if (word && options->words[1])
        return fail(error, "'%.60s' can only follow a question's id; approve one path at a time",
                    options->words[1]);
    if (choose(options, word, &choice, error) < 0)
        return -1;
    if (!choice.items.count)
        say("nothing is held in this workspace");

    const struct held_item *items = choice.items.items;
    for (size_t first = 0, end; first < choice.items.count; first = end) {
        for (end = first + 1; end < choice.items.count; end++)
            if (strcmp(items[end].path, items[first].path) != 0)
                break;
        struct versions versions = {&items[first], &items[end - 1]};
        int result = settle_path(&choice, versions, approves, &settled);
        code = result > code ? result : code;
    }
    index_marks_clear(&settled);
    /* Another version of a path may still be held. */
    list_each (item, &settled)
        if (word && strcmp(item->id, word) == 0)
            held_update_indexes(item->workspace);
    return code;
}
