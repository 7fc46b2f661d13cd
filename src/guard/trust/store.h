/* The records of held content, in the state folder. Each is of one file, link or empty folder. */
#pragma once

#include "guard/trust/content.h"
#include "util/arena.h"

enum {
    HELD_ID_LENGTH = 12,
};

struct held_item {
    const char *path, *workspace, *why, *step;
    const char *digest;      /* of the held content */
    const char *host_digest; /* of what was left at the path */
    mode_t mode;
    bool is_git_settings;
    /* The store fills in the rest. */
    const char *id, *file;
    struct timespec time;
    bool was_shown;
    size_t base_at, base_size;
};

typedef LIST(struct held_item) held_list;

/* The store while items are being added. It is locked until the end of its scope. */
struct held_store {
    int fd;
    string_list names;
    size_t bytes;
};

#define HELD_STORE(name) \
    __attribute__((cleanup(held_store_close))) struct held_store name = {.fd = -1}

/* These return -1 and errno. */
int held_store_open(struct held_store *store);
void held_store_close(struct held_store *store);
/* `base` may be NULL. A store that has reached its bounds gives EDQUOT. */
int held_store_add(struct held_store *store, struct held_item *item, const char *base,
                   const struct loaded_content *content);
/* Removes the earlier items at a new one's path that it makes needless. */
void held_store_drop_superseded(const struct held_store *store, const struct held_item *item);

/* Sorted by path, and the oldest first within one. */
int held_store_list(held_list *items);
/* `base` may be NULL. */
int held_item_load(const struct held_item *item, const char **base, struct loaded_content *content);
void held_item_mark_shown(const struct held_item *item);
int held_item_remove(const struct held_item *item);
