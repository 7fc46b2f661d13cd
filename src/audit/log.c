#include "audit/log.h"

#include "audit/chain.h"
#include "secret/secrets.h"
#include "util/date.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/words.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>

#define REDACTED "***"

enum {
    BATCH_BYTES = 64 << 10,
    BATCH_MS = 200,
    LINK_BYTES = 128, /* that the chain adds to each */
};

static const size_t budgets[AUDIT_WEIGHTS] = {[AUDIT_ROUTINE] = 8 << 20,
                                              [AUDIT_DENIAL] = 2 << 20,
                                              [AUDIT_HELD] = 1 << 20,
                                              [AUDIT_VITAL] = SIZE_MAX};

static struct {
    char path[PATH_MAX], step[STEP_ID_SIZE];
    struct buffer waiting;
    size_t spent[AUDIT_WEIGHTS];
    uint64_t dropped[AUDIT_WEIGHTS];
    struct loop *loop;
    struct timer batch;
    int problem;
    void (*redact)(char *text, size_t length);
} self = {.waiting.limit = 4 << 20};

const char *audit_default_path(void)
{
    return path_join(resolve_loosely(folder_state()), "audit/log.jsonl");
}

const char *audit_path(void)
{
    return *self.path ? self.path : NULL;
}

const char *audit_step(void)
{
    return self.step;
}

/* What cannot be written now is tried again with the next. */
static void write_waiting(void)
{
    loop_cancel(&self.batch);
    if (!self.waiting.length)
        return;
    ARENA_SCOPE;
    self.problem = chain_append(self.path, &self.waiting) < 0 ? errno : 0;
    if (!self.problem)
        buffer_free(&self.waiting);
}

static void batch_ended(struct timer *timer)
{
    (void)timer;
    write_waiting();
}

void audit_open(const char *path, const char *step)
{
    audit_flush();
    buffer_free(&self.waiting);
    memset(self.spent, 0, sizeof self.spent);
    self.problem = 0;
    snprintf(self.path, sizeof self.path, "%s", path ?: "");
    snprintf(self.step, sizeof self.step, "%s", step);
}

void audit_forget_parent(void)
{
    buffer_free(&self.waiting);
    memset(self.dropped, 0, sizeof self.dropped);
    audit_use_loop(NULL);
}

void audit_use_loop(struct loop *loop)
{
    write_waiting();
    self.loop = loop;
    self.batch.expired = batch_ended;
}

bool audit_wants(enum audit_weight weight)
{
    bool is_full = self.spent[weight] >= budgets[weight] ||
                   (weight == AUDIT_ROUTINE && self.waiting.length > self.waiting.limit / 4);

    self.dropped[weight] += *self.path && is_full;
    return *self.path && !is_full;
}

void audit_redact_with(void (*redact)(char *text, size_t length))
{
    self.redact = redact;
}

string_list audit_redact_command(const string_list *words)
{
    string_list redacted = {0};
    const char *previous = "";

    list_each (word, words) {
        BUFFER(text, SIZE_MAX / 2);
        char *known = arena_string(*word);
        if (self.redact && *known)
            self.redact(known, strlen(known));
        secrets_replace_in_argument(previous, known, REDACTED, &text);
        list_push(&redacted, buffer_keep(&text));
        previous = *word;
    }
    return redacted;
}

/* These members can hold a URL, or part of one. */
static void redact_addresses(json_t *members)
{
    ARENA_SCOPE;

    each_word (key, "target path fix error", " ") {
        json_t *value = json_object_get(members, key);
        BUFFER(text, SIZE_MAX / 2);
        if (!json_is_string(value))
            continue;
        secrets_replace(json_string_value(value), SYNTAX_SHELL, REDACTED, &text);
        json_string_setn_nocheck(value, buffer_string(&text), text.length);
    }
}

static void redact_json(json_t *value)
{
    BUFFER(text, SIZE_MAX / 2);

    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        redact_json(json_object_iter_value(at));
    for (size_t i = 0; i < json_array_size(value); i++)
        redact_json(json_array_get(value, i));
    if (!json_string_length(value))
        return;
    buffer_add(&text, json_string_value(value), json_string_length(value));
    self.redact(text.data, text.length);
    json_string_setn_nocheck(value, buffer_string(&text), text.length);
}

static int add_dumped(const char *bytes, size_t length, void *line)
{
    buffer_add(line, bytes, length);
    return 0;
}

static void add_stamp(struct buffer *line, const char *event)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    buffer_format(line, "\"time\":\"%s.%03ldZ\",\"step\":\"%s\",\"event\":\"%s\"",
                  date_in_utc(now.tv_sec).text, now.tv_nsec / 1000000, self.step, event);
}

void audit_event(enum audit_weight weight, const char *event, json_t *members)
{
    BUFFER(line, CHAIN_LONGEST_LINE - 2 * LINK_BYTES);
    int saved = errno;

    if (audit_wants(weight)) {
        add_stamp(&line, event);
        if (self.redact)
            redact_json(members);
        redact_addresses(members);
        if (json_object_size(members)) {
            buffer_add_string(&line, ",");
            json_dump_callback(members, add_dumped, &line,
                               JSON_COMPACT | JSON_EMBED | JSON_ENSURE_ASCII);
        }
        buffer_add_string(&line, "}\n");
        bool fits = !line.full && self.waiting.length + line.length < self.waiting.limit;
        if (fits)
            buffer_add(&self.waiting, line.data, line.length);
        self.dropped[weight] += !fits;
        self.spent[weight] += line.length + LINK_BYTES;
        if (weight != AUDIT_ROUTINE || !self.loop ||
            (self.waiting.length > BATCH_BYTES && !self.problem))
            write_waiting();
        else if (!self.batch.later)
            loop_after(self.loop, &self.batch, BATCH_MS);
    }
    json_decref(members);
    errno = saved;
}

int audit_flush(void)
{
    uint64_t events = self.dropped[AUDIT_ROUTINE] + self.dropped[AUDIT_VITAL];
    uint64_t denials = self.dropped[AUDIT_DENIAL] + self.dropped[AUDIT_HELD];

    memset(self.dropped, 0, sizeof self.dropped);
    if (events || denials)
        audit_event(
            AUDIT_VITAL, "dropped",
            json_pack("{sI sI}", "events", (json_int_t)events, "denials", (json_int_t)denials));
    write_waiting();
    return self.problem;
}
