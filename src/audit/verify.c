#include "audit/verify.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#define broken(...) (error_set(__VA_ARGS__), EXIT_NO)

/* A writer died between its lines and the head. */
static bool was_interrupted(const struct log_file *file)
{
    return file->head.size < file->size && file->size <= file->head.reserved;
}

/* Rotation deletes only what is beyond the last older file. One named alone may start anywhere. */
static bool may_begin(const struct log_files *log, const struct log_file *file, uint64_t seq)
{
    return seq == 1 || file->age == CHAIN_OLDER_FILES || (!*log->expected_id && !file->age);
}

static int check_link(const struct log_files *log, const struct log_file *file,
                      const struct log_lines *line, const struct chain_walk *walk,
                      struct error *error)
{
    const struct chain_link *link = &line->link;

    if (!line->is_link || strcmp(link->id, file->id) != 0)
        return broken(error, "it is not a line of this log");
    if (!walk->last)
        return may_begin(log, file, link->seq)
                   ? 0
                   : broken(error, "the events before %" PRIu64 " are missing", link->seq);
    if (link->seq != walk->last + 1)
        return broken(error,
                      "event %" PRIu64 " follows event %" PRIu64
                      ", so lines were dropped, added or moved",
                      link->seq, walk->last);
    if (strcmp(link->previous, walk->hash) != 0)
        return broken(error,
                      "it does not follow from the line before, so one of the two was edited");
    return 0;
}

static int check_against_head(const struct log_file *file, const struct chain_walk *walk,
                              bool is_first, struct error *error)
{
    const struct chain_head *head = &file->head;

    if (is_first && walk->last > head->first)
        return broken(error, "the events before %" PRIu64 " are missing", walk->last);
    if (is_first && walk->last < head->first)
        return broken(error,
                      "the events before %" PRIu64
                      " were not written with this state folder, so nothing vouches for them",
                      head->first);
    if (walk->last == head->last && strcmp(walk->hash, head->hash) != 0)
        return broken(error,
                      "it is not the line that sbx wrote, so it or those before it were edited");
    if (walk->last > head->last && !was_interrupted(file))
        return broken(error, "it was added after the last line that sbx wrote");
    return 0;
}

static int check_end(const struct log_file *file, uint64_t whole, const struct chain_walk *walk,
                     struct error *error)
{
    if (!file->has_head)
        return broken(error,
                      *file->id ? "%s has no head in this state folder, so nothing vouches for it "
                                  "(verify it where it was written)"
                                : "%s is not an audit log of sbx",
                      file->path);
    if (walk->last < file->head.last)
        return broken(error,
                      "%s: its tail was cut: it ends at event %" PRIu64
                      ", and sbx wrote up to %" PRIu64,
                      file->path, walk->last, file->head.last);
    if (whole < file->size && !was_interrupted(file))
        return broken(error, "%s: bytes were added after its last line", file->path);
    return 0;
}

static int check_file(const struct log_files *log, const struct log_file *file,
                      struct chain_walk *walk, struct error *error)
{
    LOG_LINES(lines, file->fd);
    uint64_t number = 0;
    int got;

    while ((got = log_files_next(file, &lines, error)) > 0) {
        int fault = check_link(log, file, &lines, walk, error);
        number++;
        if (!fault) {
            walk->last = lines.link.seq;
            walk->first = walk->first ?: walk->last;
            digest_hex_into(lines.text, lines.length, walk->hash);
            fault = file->has_head ? check_against_head(file, walk, number == 1, error) : 0;
        }
        if (fault) {
            error_prefix(error, "%s:%" PRIu64 ": ", file->path, number);
            return fault;
        }
        memcpy(walk->id, file->id, sizeof walk->id);
        if (walk->visit)
            walk->visit(walk, &lines);
    }
    if (got < 0)
        return error->code == EFBIG ? EXIT_NO : -1;
    walk->files++;
    return check_end(file, log_lines_position(&lines), walk, error);
}

/* Whether the file that sbx last began is among these, or never got a whole line. */
static bool has_expected(const struct log_files *log)
{
    const struct log_file *newest = &log->files[log->count - 1];
    struct chain_head head;

    if (!*log->expected_id)
        return true;
    if (*newest->id)
        return strcmp(newest->id, log->expected_id) == 0;
    /* Just rotated. */
    if (log->count > 1 && strcmp(newest[-1].id, log->expected_id) == 0)
        return true;
    return chain_head_read(log->expected_id, &head) == 0 && head.size == 0;
}

int verify_log(const struct log_files *log, struct chain_walk *walk, struct error *error)
{
    const struct log_file *newest = &log->files[log->count - 1];

    for (const struct log_file *file = log->files; file <= newest; file++) {
        if (file->age > CHAIN_OLDER_FILES || (file == newest && !file->size))
            continue;
        int fault = check_file(log, file, walk, error);
        if (fault)
            return fault;
    }
    return has_expected(log)
               ? 0
               : broken(error, "%s was emptied or replaced: it is not the log that sbx began there",
                        log->path);
}
