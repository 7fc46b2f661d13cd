/*
 * The user approves what this shows, so a step must not be able to hide a command in it. No file
 * counts as binary, since a shell runs a script with a NUL in it. And of a secret that the host's
 * file does not have already, only plain words are masked.
 */
#include "cli/audit_held_diff.h"

#include "box/diff/lines.h"
#include "secret/secret_files.h"
#include "util/escape.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <stdint.h>
#include <string.h>

#define NEW_SECRET_FILLER SECRET_FILLER "-new"

struct masking {
    const struct buffer *old;
    const char *copied; /* up to here */
    struct buffer *out;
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

static void mask_secret(void *context, const struct found_secret *secret)
{
    struct masking *masking = context;
    size_t length = secret->end - secret->start;

    buffer_add(masking->out, masking->copied, secret->start - masking->copied);
    masking->copied = secret->end;
    if (memmem(buffer_string(masking->old), masking->old->length, secret->start, length))
        buffer_add_string(masking->out, SECRET_FILLER);
    else
        mask_plain_words(arena_slice(secret->start, length), masking->out);
}

static void mask(const char *path, const struct buffer *text, const struct buffer *old,
                 struct buffer *out)
{
    const struct secret_file *kind = secret_file_named(path_name(path));

    for (size_t at = 0; at < text->length; at += strlen(text->data + at) + 1) {
        const char *part = text->data + at;
        struct masking masking = {old, part, out};
        buffer_add(out, "", at > 0);
        secrets_find(part, kind ? kind->syntax : SYNTAX_SETTINGS, mask_secret, &masking);
        buffer_add_string(out, masking.copied);
    }
}

static void add_line(const struct line *line, struct buffer *out)
{
    bool is_ended = line->text[line->length - 1] == '\n';
    const char *at = line->text, *end = at + line->length - is_ended;

    buffer_add(out, &line->sign, 1);
    for (const char *tab; (tab = memchr(at, '\t', end - at)); at = tab + 1) {
        escape_into(out, at, tab - at);
        buffer_add(out, "\t", 1);
    }
    escape_into(out, at, end - at);
    buffer_add_string(out, is_ended ? "\n" : "\n\\ No newline at end of file\n");
}

static void add_hunks(const struct buffer *old, const struct buffer *new, struct buffer *out)
{
    struct line_diff diff =
        lines_compare(buffer_string(old), old->length, buffer_string(new), new->length);

    for (struct hunk hunk = {0}; lines_next_hunk(&diff, &hunk);) {
        buffer_format(out, "@@ -%zu,%zu +%zu,%zu @@\n", hunk.old_start + (hunk.old_count > 0),
                      hunk.old_count, hunk.new_start + (hunk.new_count > 0), hunk.new_count);
        for (size_t i = hunk.first; i < hunk.end; i++)
            add_line(&diff.lines.items[i], out);
    }
}

int held_diff(const struct held_item *item, struct buffer *out)
{
    BUFFER(masked_old, SIZE_MAX / 2);
    BUFFER(masked_new, SIZE_MAX / 2);
    LOADED_CONTENT(old);
    LOADED_CONTENT(new);
    const char *base;

    if (held_item_load(item, &base, &new) < 0)
        return -1;
    if (item->is_git_settings)
        buffer_add_string(&old.bytes, base);
    else if (guarded_content_load_at(AT_FDCWD, item->path, &old) < 0)
        buffer_free(&old.bytes);
    errno = EFBIG;
    if (new.bytes.length > HELD_MOST_SHOWN_BYTES || old.bytes.length > HELD_MOST_SHOWN_BYTES)
        return -1;
    mask(item->path, &old.bytes, &old.bytes, &masked_old);
    mask(item->path, &new.bytes, &old.bytes, &masked_new);
    add_hunks(&masked_old, &masked_new, out);
    errno = ENOMEM;
    return masked_old.full || masked_new.full || out->full ? -1 : 0;
}
