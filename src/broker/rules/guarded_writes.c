/* The rules for writes at guarded names. So far every write goes on. */
#include "broker/rules/guarded_writes.h"

struct guarded_writes {
    const struct plan *plan;
};

struct guarded_writes *guarded_writes_new(const struct plan *plan, const int handles[HANDLES],
                                          struct loop *loop)
{
    struct guarded_writes *self = arena_alloc(sizeof *self);

    (void)handles, (void)loop;
    self->plan = plan;
    return self;
}

void guarded_writes_catch_up(struct guarded_writes *self)
{
    (void)self;
}

struct write_answer guarded_writes_before(struct guarded_writes *self, const struct write *write,
                                          struct write_observer observer)
{
    (void)self, (void)write, (void)observer;
    return (struct write_answer){.fd = -1};
}

void guarded_writes_step_ended(struct guarded_writes *self,
                               void (*held)(void *context, const char *path), void *context)
{
    (void)self, (void)held, (void)context;
}

void guarded_writes_forget_observer(struct guarded_writes *self, const void *context)
{
    (void)self, (void)context;
}

void guarded_writes_end(struct guarded_writes *self)
{
    (void)self;
}
