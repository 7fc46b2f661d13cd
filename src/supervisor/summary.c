/* Every step pays for this, so it is written straight into a buffer, with no tree of objects. */
#include "supervisor/summary.h"

#include "guard/baseline.h"
#include "policy/describe.h"
#include "policy/record.h"
#include "policy/setting.h"
#include "util/escape.h"
#include "util/path.h"
#include "util/remedy.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MORE(cure)                                                                              \
    ",\n  \"more\": \"Nothing inside can widen this. The longest of `paths` that holds a file " \
    "decides, and no other file exists. A host with no port means 80 and 443. For more, " cure  \
    " If `ask` is true, connect to an unlisted host, and the user is asked.\"\n}\n"
#define ADD_FLAGS                                                                             \
    "ask whoever runs sbx to add --read PATH, --write PATH or --allow HOST[:PORT]; outside, " \
    "`sbx policy why TARGET` names the flag."
#define ASK_USER                                                                                \
    "ask the user to run `sbx policy allow` outside, with HOST[:PORT], --read PATH or --write " \
    "PATH."

static void add_string(struct buffer *out, const char *before, const char *text)
{
    const char *end = text;

    buffer_add_string(out, before);
    while (end && *end >= ' ' && *end <= '~' && *end != '"' && *end != '\\')
        end++;
    if (end && !*end) {
        buffer_add(out, "\"", 1);
        buffer_add(out, text, end - text);
        buffer_add(out, "\"", 1);
        return;
    }
    json_t *value = escape_json(text);
    char *quoted = json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
    out->full |= !quoted;
    buffer_add_string(out, quoted ?: "");
    free(quoted);
    json_decref(value);
}

/* What goes before the next member of the list or object that is open. */
static const char *separator(const struct buffer *out)
{
    return out->length && strchr("[{", out->data[out->length - 1]) ? "\n    " : ",\n    ";
}

/* Files that sbx makes up are left out, and so is whatever kind of mount is not known here. */
static const char *access_of(const struct mount *mount)
{
    /* A guarded link may lie on the way to a tripwire. */
    if (mount->is_decoy || S_ISLNK(mount->mode))
        return NULL;
    switch (mount->kind) {
    case MOUNT_READ:
    case MOUNT_GUARD:
    case MOUNT_SYS:
        return "read";
    case MOUNT_HIDDEN:
    case MOUNT_WRITE:
    case MOUNT_DEVICE:
    case MOUNT_SOCKET:
    case MOUNT_SCRATCH:
    case MOUNT_CACHE:
    case MOUNT_PRIVATE:
    case MOUNT_PERSISTENT:
    case MOUNT_IMAGE:
    case MOUNT_PROC:
        return mount_name(mount);
    default:
        return NULL;
    }
}

static void add_paths(const struct spec *spec, struct buffer *out)
{
    buffer_add_string(out, ",\n  \"paths\": {");
    list_each (mount, &spec->mounts) {
        const char *access = access_of(mount);
        if (access && !path_under(mount->path, SANDBOX_OWN_FOLDER)) {
            add_string(out, separator(out), mount->path);
            add_string(out, ": ", access);
        }
    }
    buffer_add_string(out, "},\n  \"held\": [");
    list_each (item, &spec->baseline->items) {
        if (path_under(item->path, NO_WORKSPACE_BASE))
            continue;
        if (item->kind == BASELINE_ABSENT)
            add_string(out, separator(out), item->path);
        else if (item->kind == BASELINE_GLOB)
            add_string(out, separator(out), path_join(item->path, item->detail));
    }
    buffer_add_string(out, "]");
}

static void add_hosts(const struct policy *network, bool allow, struct buffer *out)
{
    char text[HOST_TEXT_SIZE];

    buffer_add_string(out, allow ? ",\n  \"allow\": [" : ",\n  \"deny\": [");
    list_each (rule, &network->hosts)
        if (rule->allow == allow) {
            host_pattern_format(&rule->pattern, text);
            add_string(out, separator(out), text);
        }
    buffer_add_string(out, "]");
}

static void add_requests(const struct policy *network, struct buffer *out)
{
    char text[REQUEST_TEXT_SIZE];

    buffer_add_string(out, ",\n  \"requests\": [");
    list_each (rule, &network->requests)
        if (!rule->is_lapsed) {
            request_pattern_format(&rule->pattern, text);
            add_string(out, separator(out), text);
        }
    buffer_add_string(out, "]");
}

/* Names and hosts, and not where the values come from. */
static void add_secrets(const struct policy *network, struct buffer *out)
{
    char text[HOST_TEXT_SIZE];

    buffer_add_string(out, ",\n  \"secrets\": {");
    list_each (secret, &network->secrets) {
        add_string(out, separator(out), secret->name);
        buffer_add_string(out, ": [");
        list_each (host, &secret->hosts) {
            host_pattern_format(host, text);
            add_string(out, host == secret->hosts.items ? "" : ", ", text);
        }
        buffer_add_string(out, "]");
    }
    buffer_add_string(out, "}");
}

static void add_limits(const struct summary *summary, struct buffer *out)
{
    enum quantity quantity;

    buffer_add_string(out, ",\n  \"limits\": {");
    array_each (key, keys, key_count) {
        if (!setting_is_limit(key, &quantity) || (key->variant == LIMIT_LIFETIME && !summary->box))
            continue;
        bool is_network = strcmp(key->section, "network") == 0;
        uint64_t value =
            (is_network ? summary->network->limits : summary->limits)[key->variant].value;
        if (!value)
            continue;
        add_string(out, separator(out), key->name);
        add_string(out, ": {\"text\": ", quantity_format(quantity, value));
        buffer_format(out, ", \"amount\": %" PRIu64 "}", value);
    }
    buffer_add_string(out, "}");
}

void summary_write(const struct summary *summary, struct buffer *out)
{
    const struct mount *mount = spec_find(summary->spec, summary->workspace);
    bool has_workspace =
        mount_is_host(mount) && !path_under(summary->spec->start, SANDBOX_OWN_FOLDER);

    add_string(
        out, "{\n  \"version\": 1,\n  \"workspace\": ", has_workspace ? summary->workspace : NULL);
    add_string(out, ",\n  \"workspace_access\": ", has_workspace ? access_of(mount) : NULL);
    add_string(out, ",\n  \"box\": ", summary->box);
    add_paths(summary->spec, out);
    add_hosts(summary->network, true, out);
    add_hosts(summary->network, false, out);
    add_requests(summary->network, out);
    add_secrets(summary->network, out);
    buffer_add_string(out, summary->asks ? ",\n  \"ask\": true" : ",\n  \"ask\": false");
    buffer_add_string(out, ",\n  \"publish\": [");
    list_each (rule, &summary->network->published)
        add_string(out, separator(out), port_rule_format(rule));
    buffer_add_string(out, "]");
    add_limits(summary, out);
    buffer_add_string(out, remedy_profile() ? MORE(ASK_USER) : MORE(ADD_FLAGS));
}
