#include "box/output_log.h"

#include "secret/secrets.h"
#include "util/confined.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/words.h"

#include <errno.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/param.h>
#include <unistd.h>

#define NEW "output-1"
#define OLD NEW ".old"
#define WRITER NEW ".step"
#define REDACTED "***"
#define BASE64 "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/="
#define LEFT_OUT "[sbx: a line of over 64 KiB is left out]"

enum {
    SHORTEST_KEY_LINE = 20, /* after a prefix, such as the time */
    FULL_BYTES = 1 << 20,
    MOST_BYTES = FULL_BYTES + FULL_BYTES / 2, /* while a stopped writer holds the lock */
};

static void begin_turn(int folder, int file, off_t size, const char *step)
{
    char last = '\n';

    if (strings_equal(link_read(folder, WRITER), step))
        return;
    unlinkat(folder, WRITER, 0);
    if (symlinkat(step, folder, WRITER) < 0 || (size && pread(file, &last, 1, size - 1) < 0))
        return;
    dprintf(file, "%s==> step %.*s <==\n", last == '\n' ? "" : "\n", SHORT_STEP_ID, step);
}

static void rotate(int folder, int file)
{
    if (flock(file, LOCK_EX | LOCK_NB) < 0)
        return;
    OWNED_FD named = openat(folder, NEW, O_PATH | O_CLOEXEC);
    if (!fds_have_same_file(file, named))
        return;
    /* A rename over a file has ext4 write the new one to the disk at once. */
    unlinkat(folder, OLD, 0);
    renameat(folder, NEW, folder, OLD);
}

static void append(const struct output_log *log, const void *bytes, size_t length)
{
    OWNED_FD folder = length ? open(log->folder, O_PATH | O_CLOEXEC) : -1;
    OWNED_FD file =
        folder < 0 ? -1 : openat(folder, NEW, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    struct stat status;
    ARENA_SCOPE;

    if (file < 0 || fstat(file, &status) < 0 || (!status.st_size && fchmod(file, 0600) < 0))
        return;
    if (status.st_size < MOST_BYTES) {
        begin_turn(folder, file, status.st_size, log->step);
        fd_write_all(file, bytes, length);
    }
    if ((size_t)status.st_size + length >= FULL_BYTES)
        rotate(folder, file);
}

/* ---- Redacting ---- */

static bool ends_line(char byte)
{
    return byte == '\n' || byte == '\r';
}

static size_t line_length(const char *bytes, size_t most)
{
    size_t length = 0;

    while (length < most && !ends_line(bytes[length]))
        length++;
    return length;
}

/* Without NULs and a terminal's colours, which would hide where a word starts. */
static const char *plain_text(const char *line, size_t length)
{
    char *plain = arena_alloc(length + 1), *out = plain;

    for (const char *at = line; at < line + length; at++) {
        if (at[0] == '\033' && at[1] == '[')
            at += 2 + strspn(at + 2, "0123456789;:?");
        else if (*at)
            *out++ = *at;
    }
    return plain;
}

static void redact_line(const char *line, size_t length, bool *is_in_key, struct buffer *out)
{
    ARENA_SCOPE;
    BUFFER(redacted, out->limit);
    const char *plain = plain_text(line, length), *begin = strstr(plain, "-----BEGIN ");

    /* Only what could be part of it: a key that is cut short must not take the rest of the log. */
    if (*is_in_key && *plain) {
        const char *blank = strrchr(plain, ' '), *last = blank ? blank + 1 : plain;
        const bool is_end = strstr(plain, "-----END ");
        const bool is_base64 =
            !last[strspn(last, BASE64)] && (!blank || strlen(last) >= SHORTEST_KEY_LINE);
        *is_in_key = !is_end;
        if (is_end || is_base64) {
            buffer_add_string(out, REDACTED);
            return;
        }
    }
    if (begin)
        *is_in_key = strstr(begin, "PRIVATE KEY") && !strstr(begin, "-----END ");
    secrets_replace(plain, SYNTAX_SHELL, REDACTED, &redacted);
    if (strcmp(buffer_string(&redacted), plain) == 0)
        buffer_add(out, line, length);
    else
        buffer_add(out, redacted.data, redacted.length);
}

/* The answer's last byte is the new `is_in_key`. */
static bool redact_lines(const void *input, struct buffer *answer)
{
    const struct output_log *log = input;
    const char *end = log->lines.data + log->lines.length;
    bool is_in_key = log->is_in_key;

    for (const char *at = log->lines.data; at < end; at++) {
        const size_t length = line_length(at, end - at);
        redact_line(at, length, &is_in_key, answer);
        at += length;
        buffer_add(answer, at, at < end);
    }
    buffer_add(answer, &(char){(char)is_in_key}, 1);
    return true;
}

void output_log_write(struct output_log *log)
{
    BUFFER(answer, 3 * log->lines.length + 1);

    if (!log->lines.length)
        return;
    log->conceal(log->lines.data, log->lines.length);
    if (confined_run(&(struct confined){.work = redact_lines, .input = log}, &answer) == 0 &&
        answer.length) {
        log->is_in_key = answer.data[answer.length - 1];
        append(log, answer.data, answer.length - 1);
    }
    buffer_free(&log->lines);
}

/* ---- Gathering lines ---- */

void output_log_end(struct output_log *log, struct output_line *line)
{
    log->lines.limit = FULL_BYTES;
    if (line->length > OUTPUT_LONGEST_LINE)
        buffer_add_string(&log->lines, LEFT_OUT);
    else
        buffer_add(&log->lines, line->bytes, line->length);
    line->length = 0;
}

void output_log_add(struct output_log *log, struct output_line *line, const char *bytes,
                    size_t length)
{
    for (const char *end = bytes + length; bytes < end; bytes++) {
        const size_t part = line_length(bytes, end - bytes);
        if (line->length + part <= OUTPUT_LONGEST_LINE)
            memcpy(line->bytes + line->length, bytes, part);
        line->length = MIN(line->length + part, (size_t)OUTPUT_LONGEST_LINE + 1);
        if ((bytes += part) == end)
            return;
        output_log_end(log, line);
        buffer_add(&log->lines, bytes, 1);
    }
}

void output_log_trim(struct output_log *log, size_t most)
{
    if (log->lines.length <= most)
        return;
    const size_t excess = log->lines.length - most;
    buffer_consume(&log->lines, excess + line_length(log->lines.data + excess - 1, most + 1));
}

/* ---- Reading ---- */

int output_log_read(const char *folder, int *file, struct buffer *out)
{
    ARENA_SCOPE;
    /* In this order, no file is missed or read twice if they are rotated meanwhile. */
    OWNED_FD new = open(path_join(folder, NEW), O_RDONLY | O_CLOEXEC);
    if (new < 0 && errno != ENOENT)
        return -1;
    OWNED_FD old = open(path_join(folder, OLD), O_RDONLY | O_CLOEXEC);
    if (old < 0 && errno != ENOENT)
        return -1;

    if (*file >= 0 && buffer_read(out, *file) < 0)
        return -1;
    if (fds_have_same_file(*file, new))
        return 0;
    int *const later[] = {&old, &new};
    for (size_t i = 0; i < COUNT(later); i++) {
        if (*later[i] < 0 || fds_have_same_file(*file, *later[i]))
            continue;
        fd_close(file);
        *file = fd_take(later[i]);
        if (buffer_read(out, *file) < 0)
            return -1;
    }
    return 0;
}
