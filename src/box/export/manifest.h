/*
 * An exported box is a tar of these, in this order:
 *
 *   sbx-box.json         this manifest, with the version of the whole
 *   layers/N/home/, layers/N/system/, layers/N/files/   as tree.h writes them. 0 is the top layer.
 *   layers/N/...         the notes of notes.h
 *   image/               an OCI layout
 *   end                  empty, to show that nothing is missing
 *
 * The manifest has no path and no id that an import would use. Layers are known by their numbers.
 */
#pragma once

#include "box/layers/layers.h"
#include "policy/record.h"

#define MANIFEST "sbx-box.json"
#define MANIFEST_END "end"

enum {
    MANIFEST_MOST_BYTES = 64 << 20,
};

struct manifest_snapshot {
    const char *label;
    json_int_t created;
    struct stack stack;
};

/* For the user to read. */
struct manifest_option {
    const char *name;  /* of a flag, or with `is_key` of a profile's key that has none */
    const char *value; /* or NULL */
    bool is_key;
};

typedef LIST(struct manifest_option) manifest_option_list;

struct manifest {
    bool is_staged, has_image, has_workspace, is_created;
    bool has_users;  /* separate ones, so the owners in system/ count */
    string_list ids; /* of the layers, by number. A parse makes new ones. */
    struct stack stack;
    LIST(struct manifest_snapshot) snapshots;
    manifest_option_list options;
};

/* A box's recorded options without their secrets, and with no path of this user's. Says which. */
manifest_option_list box_manifest_options(const struct record *record, const char *workspace);
void box_manifest_format(const struct manifest *manifest, struct buffer *text);
int box_manifest_parse(const struct buffer *text, struct manifest *manifest, struct error *error);
