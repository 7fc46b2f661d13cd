#include "broker/writes/program_lists.h"

#include "util/fd.h"
#include "util/path.h"

static bool is_listed(const program_rule_list *rules, unsigned list, int root, const char *path)
{
    list_each (rule, rules) {
        OWNED_FD listed = rule->list == list ? open_in_root(root, rule->path, O_PATH) : -1;
        const char *resolved = listed < 0 ? NULL : lookup_path_of(listed);
        if (resolved && path_under(path, resolved))
            return true;
    }
    return false;
}

bool program_lists_would_gain(const program_rule_list *rules, int root, const struct found *source,
                              const struct found *target)
{
    if (!rules->count || !source->status.stx_mode)
        return false;
    const char *from = lookup_path_of(source->file >= 0 ? source->file : source->folder);
    const char *to = lookup_path_of(target->folder);
    if (!from || !to)
        return true;
    if (source->file < 0)
        from = path_join(from, source->name);
    for (unsigned list = 0; list < program_lists(rules); list++)
        if (is_listed(rules, list, root, to) && !is_listed(rules, list, root, from))
            return true;
    return false;
}
