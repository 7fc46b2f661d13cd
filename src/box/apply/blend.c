#include "box/apply/blend.h"

#include "box/stage/originals.h"
#include "util/digest.h"

#include <time.h>

void versions_free(struct versions *versions)
{
    buffer_free(&versions->base);
    buffer_free(&versions->host);
    buffer_free(&versions->box);
}

static bool is_ordinary_file(const struct change *change)
{
    for (const struct git_context *context = change->context; context; context = context->parent)
        if (context->is_git || context->was_git)
            return false;
    return S_ISREG(change->entry->host.st_mode) && S_ISREG(change->entry->staged.st_mode) &&
           !change->is_sensitive && !change->obstacle;
}

static bool read_text(const struct entry *entry, enum side side, struct buffer *text)
{
    text->limit = MERGE_BASE_MOST_DIGESTED;
    return entry_status(entry, side)->st_size <= MERGE_BASE_MOST_DIGESTED &&
           entry_read(entry, side, text) == 0 && strlen(buffer_string(text)) == text->length;
}

bool versions_load(const struct changes *changes, const struct change *change,
                   struct versions *versions)
{
    const struct entry *entry = change->entry;
    const struct merge_base *base = change->base;
    const mode_t host_mode = entry_mode(&entry->host), box_mode = entry_mode(&entry->staged);
    const bool has_host_edits = change->conflict || change->is_merged;

    if (!is_ordinary_file(change))
        return false;
    versions->base.limit = MERGE_BASE_MOST_DIGESTED;
    if (has_host_edits &&
        (!base || base->flags & (MERGE_BASE_UNKNOWN | MERGE_BASE_RACED) || !S_ISREG(base->mode) ||
         !original_read(changes->stage.box, base->digest, &versions->base)))
        return false;
    versions->base_mode = has_host_edits ? base->mode : host_mode;
    versions->offers_mode = box_mode != versions->base_mode && box_mode != host_mode;
    if (versions->offers_mode && host_mode != versions->base_mode)
        return false;
    return read_text(entry, SIDE_HOST, &versions->host) &&
           read_text(entry, SIDE_STAGED, &versions->box) &&
           three_way_split(has_host_edits ? &versions->base : &versions->host, &versions->host,
                           &versions->box, &versions->pieces);
}

struct blend *blend_new(const struct change *change, const struct versions *versions)
{
    const struct entry *entry = change->entry;
    struct blend *blend = arena_alloc(sizeof *blend);

    *blend = (struct blend){
        .text = three_way_result(&versions->pieces),
        .next_base = three_way_next_base(&versions->pieces),
        .status = entry->staged,
        .next_base_mode = versions->leaves_mode ? versions->base_mode : entry_mode(&entry->staged),
        .is_partial = versions->leaves_mode,
    };
    blend->status.st_size = (off_t)blend->text.length;
    if (!versions->offers_mode || versions->leaves_mode)
        blend->status.st_mode = entry->host.st_mode;
    list_each (piece, &versions->pieces)
        blend->is_partial |= piece->is_left;
    return blend;
}

void blend_conflicts(struct changes *changes)
{
    list_each (change, &changes->files) {
        VERSIONS(versions);
        if (!change->conflict || !versions_load(changes, change, &versions))
            continue;
        change->blend = blend_new(change, &versions);
        change->is_merged = true;
        change->conflict = NULL;
    }
}

void blend_expect(struct changes *changes, const struct change *change, struct merge_base *base)
{
    struct blend *blend = change->blend;
    const struct span *next = &blend->next_base;
    const char *digest = digest_hex(next->bytes, next->length);

    /* Its signature is about to go, and it may have had no digest. */
    if (!change->is_merged)
        base->digest = entry_digest(change->entry, SIDE_HOST);
    /* Neither side had this text, so builds must take it for new. */
    clock_gettime(CLOCK_REALTIME, &blend->status.st_mtim);
    original_keep(changes->stage.bases.originals, change->entry, digest, next->bytes, next->length);
    merge_base_expect_blend(base, &blend->status, blend->next_base_mode, digest);
}
