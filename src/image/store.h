/*
 * The folders of the store, for store.c and pull.c:
 *
 *   images/HEX/      root/ and owners (image/root.h), config, and image.json
 *   layers/HEX/      see image/layer.h
 *   references/HASH  the id that a reference led to, and the state of its file then
 *   work/NAME/       what is being made or removed. Folders enter and leave the rest by a rename.
 *   locks            an empty file, whose bytes are locked
 */
#pragma once

#include "image/image.h"
#include "image/reference.h"

const char *store_path(const char *folder, const char *name);
/* For a name that is a digest. */
const char *store_path_of(const char *folder, const char *digest);

/* Waits for the lock with this name, which lasts until `locks` is closed. */
int store_lock(int locks, const char *name, struct error *error);
/* Removes the folders in work/ whose lock is free, unless the caller holds it. */
void store_sweep(int locks);

struct pull_request {
    struct reference reference;
    const char *name;
    string_list unsafe; /* folders whose links and programs may be a stranger's */
    bool is_forced;     /* also if the store knows the reference */
};

/* Adds an image to the store, unless it is there, and opens it. */
int store_pull(int locks, const struct pull_request *request, struct image *image,
               struct error *error);
