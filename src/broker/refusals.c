#include "broker/refusals.h"

#include "broker/obstacles.h"
#include "broker/probes.h"
#include "util/fd.h"
#include "util/say.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Each finding tells that a path exists on the host, so a step gets only so many. */
enum {
    MOST_SURE = 100,
    MOST_DOUBTS = 64,
    MOST_DOUBTS_SAID = 10,
};

/* Its strings are on the heap, since the arena is rewound after each call. */
struct finding {
    struct refusal refusal;
    enum need need;
    bool was_missing;
    unsigned unrecorded; /* how often it has happened since it was last passed on */
};

struct refusals {
    struct call_observer observer;
    const struct listener *listener;
    struct finding sure[MOST_SURE], doubts[MOST_DOUBTS]; /* the doubts are the latest, in order */
    size_t sure_count, doubt_count;
    bool is_full;
};

static const char *copy_of(const char *text)
{
    return text ? strdup(text) : NULL;
}

static void forget(struct finding *finding)
{
    free((char *)finding->refusal.target);
    free((char *)finding->refusal.why);
    free((char *)finding->refusal.fix);
}

static struct finding *find(struct finding *findings, size_t count, const char *kind,
                            const char *target)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(findings[i].refusal.target, target) == 0 &&
            strcmp(findings[i].refusal.kind, kind) == 0)
            return &findings[i];
    return NULL;
}

/* Returns whether there is no more to do about it. */
static bool count_again(struct refusals *self, enum need need, const char *kind, const char *target)
{
    struct finding *known = find(self->sure, self->sure_count, kind, target);
    struct finding *doubt = find(self->doubts, self->doubt_count, kind, target);

    if (known)
        known->unrecorded += need == NEED_SURE;
    if (doubt && need > doubt->need)
        doubt->need = need;
    return known || need == NEED_NONE || self->is_full || (doubt && need != NEED_SURE);
}

static void keep(struct refusals *self, enum need need, struct refusal refusal, bool was_missing)
{
    struct finding finding = {{refusal.kind, copy_of(refusal.target), copy_of(refusal.why),
                               copy_of(refusal.fix), refusal.credential},
                              need,
                              was_missing,
                              1};

    /* A flag must not be said without its warning. */
    if (!finding.refusal.target || (refusal.why && !finding.refusal.why)) {
        forget(&finding);
    } else if (need != NEED_SURE) {
        if (self->doubt_count == MOST_DOUBTS) {
            forget(self->doubts);
            memmove(self->doubts, self->doubts + 1, --self->doubt_count * sizeof finding);
        }
        self->doubts[self->doubt_count++] = finding;
    } else if (self->sure_count < MOST_SURE) {
        self->sure[self->sure_count++] = finding;
    } else {
        forget(&finding);
        self->is_full = true;
    }
}

static void consider(struct refusals *self, const struct touch *touch)
{
    if (self->is_full || !obstacle_stops(touch))
        return;
    enum need need = probes_judge_touch(touch);
    if (!count_again(self, need, obstacle_kind(touch), touch->sight.path))
        keep(self, need, obstacle_of_touch(touch), !touch->sight.exists);
}

/* The kernel opens a script's interpreter by itself. */
static void consider_interpreter(struct refusals *self, const struct touch *script)
{
    OWNED_FD fd = open_in_root(self->listener->sandbox.root, script->sight.path,
                               O_RDONLY | O_NONBLOCK | O_NOCTTY);
    char head[256] = "";

    if (fd < 0 || pread(fd, head, sizeof head - 1, 0) < 3 || strncmp(head, "#!", 2) != 0)
        return;
    const char *name = head + 2 + strspn(head + 2, " \t");
    struct touch touch = {.call = script->call,
                          .kind = TOUCH_RUN,
                          .typed = arena_slice(name, strcspn(name, " \t\n"))};
    if (name[0] == '/' &&
        sight_of(self->listener->sandbox.root, touch.typed, true, &touch.sight) == 0)
        consider(self, &touch);
}

static void touched(struct call_observer *observer, const struct touch *touch)
{
    struct refusals *self = OWNER_OF(observer, struct refusals, observer);

    if (touch->kind == TOUCH_RUN && touch_is_possible(touch))
        consider_interpreter(self, touch);
    else
        consider(self, touch);
}

/* What a private folder has now may be gone soon, and then stand for a hidden path. */
static bool is_done_with(const struct touch *touch)
{
    return !touch->sight.is_in_store && !obstacle_stops(touch);
}

static void refused(struct call_observer *observer, const struct call *call)
{
    struct refusals *self = OWNER_OF(observer, struct refusals, observer);
    void *mark = arena_mark();
    struct refusal refusal = obstacle_of_call(call);
    enum need need = refusal.target ? probes_judge_call(refusal.target) : NEED_NONE;

    if (need != NEED_NONE && !count_again(self, need, refusal.kind, refusal.target))
        keep(self, need, refusal, false);
    arena_rewind(mark);
}

static void record(const struct refusals *self, struct finding *finding)
{
    const struct refusal *refusal = &finding->refusal;

    for (; finding->unrecorded; finding->unrecorded--)
        (refusal->credential ? denial_record_credential : denial_record)(
            self->listener->denials, refusal->kind, refusal->target, refusal->why, refusal->fix);
}

static void settle(struct call_observer *observer)
{
    struct refusals *self = OWNER_OF(observer, struct refusals, observer);

    for (size_t i = 0; i < self->sure_count; i++)
        record(self, &self->sure[i]);
    if (self->is_full && observer->touches) {
        say("explained %d refusals, and will explain no more in this step", MOST_SURE);
        observer->touches = 0;
    }
}

/* It may have been said since, or the step may have made the path. */
static bool still_matters(struct refusals *self, const struct finding *doubt)
{
    const struct refusal *refusal = &doubt->refusal;
    struct sight now;

    for (size_t i = 0; i < self->sure_count; i++)
        if (strcmp(self->sure[i].refusal.target, refusal->target) == 0)
            return false;
    return !doubt->was_missing ||
           sight_of(self->listener->sandbox.root, refusal->target, true, &now) < 0 || !now.exists;
}

/* What came last is likeliest to be why the step failed. */
static void command_ended(struct call_observer *observer, bool has_failed)
{
    struct refusals *self = OWNER_OF(observer, struct refusals, observer);
    size_t first = self->doubt_count;

    /* It is too late to stop the step, and a guess must not take the place of its own status. */
    if (self->listener->policy->on_deny == ON_DENY_KILL)
        return;
    if (self->is_full)
        return;
    for (size_t chosen = 0; first && chosen < MOST_DOUBTS_SAID;) {
        struct finding *doubt = &self->doubts[--first];
        chosen += doubt->unrecorded =
            (has_failed || doubt->need >= NEED_LIKELY) && still_matters(self, doubt);
    }
    while (first < self->doubt_count)
        record(self, &self->doubts[first++]);
}

struct call_observer *refusals_new(const struct listener *listener)
{
    if (!listener->policy->explain)
        return NULL;
    struct refusals *self = arena_alloc(sizeof *self);
    self->observer = (struct call_observer){.flag = "--explain",
                                            .touches = TOUCH_ANY,
                                            .touched = touched,
                                            .is_done_with = is_done_with,
                                            .refused = refused,
                                            .settle = settle,
                                            .command_ended = command_ended};
    self->listener = listener;
    return &self->observer;
}
