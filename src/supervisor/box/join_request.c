#include "supervisor/box/join_request.h"

void join_request_pack_protection(struct buffer *out, enum mount_kind kind, const char *path)
{
    pack_string(out, path);
    pack_value(out, kind);
}

void join_request_pack(const struct join_request *join, struct buffer *out)
{
    pack_value(out, join->limits);
    pack_value(out, join->asks);
    pack_string(out, join->cwd);
    pack_string(out, join->log);
    pack_string(out, join->step);
    pack_value(out, join->names_lifetime);
    pack_value(out, join->limits[LIMIT_LIFETIME]);
    pack_bytes(out, join->network, join->network_length);
    if (join->protections.left)
        buffer_add(out, join->protections.at, join->protections.left);
    pack_string(out, NULL);
}

const char *join_request_next_protection(struct unpack *protections, enum mount_kind *kind)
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

bool join_request_parse(struct unpack in, struct join_request *join)
{
    enum mount_kind kind;

    unpack_value(&in, join->limits);
    join->asks = unpack_flag(&in);
    join->cwd = unpack_string(&in);
    join->log = unpack_string(&in);
    join->step = unpack_string(&in);
    join->names_lifetime = unpack_flag(&in);
    unpack_value(&in, join->limits[LIMIT_LIFETIME]);
    join->network = unpack_bytes(&in, &join->network_length);
    join->protections = (struct unpack){.at = in.at};
    for (const char *path; (path = join_request_next_protection(&in, &kind));) {
        if (path[0] != '/' || (kind != MOUNT_GUARD && kind != MOUNT_HIDDEN))
            return false;
        join->protections.left = (size_t)(in.at - join->protections.at);
    }
    return !in.is_short && join->cwd && join->step;
}
