/* The linked lists of queue(3), with a loop that declares its variable. */
#pragma once

#include <stddef.h>
#include <sys/queue.h>

/* Over a LIST_HEAD whose entries are called `link`. The body may remove and free its own item. */
/* NOLINTBEGIN(bugprone-macro-parentheses): item is a name being declared. */
#define queue_each(item, head)                                                  \
    for (__typeof__(*LIST_FIRST(head)) *item = LIST_FIRST(head), *after_##item; \
         item && (after_##item = LIST_NEXT(item, link), 1); item = after_##item)
/* NOLINTEND(bugprone-macro-parentheses) */
