#include "setup/briefing.h"

#include "policy/quantity.h"
#include "util/escape.h"
#include "util/path.h"
#include "util/sorted.h"

enum {
    MOST_ITEMS = 12,
    LONGEST_ITEM = 120, /* a step may have chosen a file's name */
};

static void add_line(struct buffer *out, const char *label, const string_list *items)
{
    if (!items->count)
        return;
    buffer_format(out, "- %s: ", label);
    for (size_t i = 0; i < items->count && i < MOST_ITEMS; i++)
        buffer_format(out, "%s%s", i ? ", " : "",
                      escape_text(arena_format("%.*s", LONGEST_ITEM, items->items[i])));
    if (items->count > MOST_ITEMS)
        buffer_format(out, " and %zu more", items->count - MOST_ITEMS);
    buffer_add_string(out, ".\n");
}

static void add_files(struct buffer *out, const struct spec *spec, const char *workspace)
{
    string_list granted = {0}, masked = {0}, hidden = {0};
    const struct mount *own = spec_find(spec, workspace);

    buffer_format(out, "- Files: the workspace %s (%s), and the system's, read-only. ",
                  escape_text(workspace), mount_is_host(own) ? mount_name(own) : "not shown");
    buffer_add_string(out, "The home folder and /tmp are the sandbox's own: of the host's /tmp, "
                           "commands see only what your file tools wrote, and the output of Claude "
                           "Code's background tasks.\n");
    if (own->stage || spec->stages.count)
        buffer_add_string(out, "- What commands write waits for the user's review, and your file "
                               "tools do not see it.\n");
    list_each (file, &spec->masked)
        list_push(&masked, path_under(file->path, workspace) ?: file->path);
    list_each (mount, &spec->mounts) {
        const char *name = path_under(mount->path, workspace);
        /* A tripwire works only while it is not known. */
        if (!mount_is_by_rule(mount) || mount->is_decoy || mount->is_default_mask)
            continue;
        if (mount->kind == MOUNT_HIDDEN)
            list_push(mount->view ? &masked : &hidden, name ?: mount->path);
        else if (mount_is_host(mount) && !name)
            list_push(&granted, arena_format("%s (%s)", mount->path, mount_name(mount)));
    }
    add_line(out, "Also granted", &granted);
    add_line(out, "Masked, so that commands read stand-ins for the secret values", &masked);
    add_line(out, "Hidden", &hidden);
}

static void add_network(struct buffer *out, const struct policy *policy)
{
    string_list allowed = {0}, denied = {0}, secrets = {0};

    list_each (rule, &policy->hosts) {
        string_list *list = rule->allow ? &allowed : &denied;
        const char *host = host_pattern_text(&rule->pattern);
        if (!strings_have(list, host))
            list_push(list, host);
    }
    list_each (secret, &policy->secrets)
        list_push(&secrets, secret->name);
    if (!allowed.count)
        buffer_add_string(out, "- Network: none.\n");
    add_line(out, "Network, only", &allowed);
    add_line(out, "Denied hosts", &denied);
    add_line(out, "Variables with a placeholder that works as the secret", &secrets);
    buffer_add_string(out, "- localhost is the sandbox's own. Commands share it, and a process "
                           "started with & lives on. A server of the user's needs a grant of "
                           "localhost:PORT.\n");
}

const char *briefing_text(const struct policy *policy, const struct spec *spec,
                          const char *workspace, const char *question_tool)
{
    BUFFER(out, 1 << 20);

    buffer_add_string(&out, "Your shell commands run in an sbx sandbox. Inside, the file "
                            "$SBX_POLICY has all of its rules.\n");
    add_files(&out, spec, workspace);
    add_network(&out, policy);
    if (policy->limits[LIMIT_TIME].value)
        buffer_format(&out, "- A command is stopped after %s.\n",
                      quantity_format(QUANTITY_TIME, policy->limits[LIMIT_TIME].value));
    buffer_add_string(
        &out, "When sbx denies something that the task needs, do not work around it, by your file "
              "tools either. Ask the user to run `sbx policy allow HOST[:PORT]`, or `sbx policy "
              "allow --read PATH` or `--write PATH`, in a terminal of their own, and then try "
              "again. No command of yours can grant it.\n");
    if (question_tool)
        buffer_format(&out,
                      "Quicker: call %s with one question whose whole text is that command. sbx "
                      "puts it to the user, and grants it if they agree.\n",
                      question_tool);
    return buffer_keep(&out);
}
