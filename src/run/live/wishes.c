#include "run/live/wishes.h"

void wishes_pack_protection(struct buffer *out, enum mount_kind kind, const char *path)
{
    pack_string(out, path);
    pack_value(out, kind);
}

void wishes_pack(const struct wishes *wishes, struct buffer *out)
{
    pack_value(out, wishes->limits);
    pack_value(out, wishes->asks);
    pack_string(out, wishes->cwd);
    pack_string(out, wishes->log);
    pack_string(out, wishes->step);
    pack_value(out, wishes->names_lifetime);
    pack_value(out, wishes->limits[LIMIT_LIFETIME]);
    pack_bytes(out, wishes->network, wishes->network_length);
    if (wishes->protections.left)
        buffer_add(out, wishes->protections.at, wishes->protections.left);
    pack_string(out, NULL);
}

const char *wishes_next_protection(struct unpack *protections, enum mount_kind *kind)
{
    const char *path = unpack_string(protections);

    if (path)
        unpack_value(protections, *kind);
    return path;
}

static bool unpack_flag(struct unpack *in)
{
    uint8_t byte;

    unpack_value(in, byte);
    return byte;
}

bool wishes_parse(struct unpack in, struct wishes *wishes)
{
    enum mount_kind kind;

    unpack_value(&in, wishes->limits);
    wishes->asks = unpack_flag(&in);
    wishes->cwd = unpack_string(&in);
    wishes->log = unpack_string(&in);
    wishes->step = unpack_string(&in);
    wishes->names_lifetime = unpack_flag(&in);
    unpack_value(&in, wishes->limits[LIMIT_LIFETIME]);
    wishes->network = unpack_bytes(&in, &wishes->network_length);
    wishes->protections = (struct unpack){.at = in.at};
    for (const char *path; (path = wishes_next_protection(&in, &kind));) {
        if (path[0] != '/' || (kind != MOUNT_GUARD && kind != MOUNT_HIDDEN))
            return false;
        wishes->protections.left = (size_t)(in.at - wishes->protections.at);
    }
    return !in.is_short && wishes->cwd && wishes->step;
}
