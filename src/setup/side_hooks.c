#include "setup/side_hooks.h"

#include "setup/invocation.h"
#include "setup/wiring.h"
#include "util/escape.h"
#include "util/words.h"

#include <fnmatch.h>

static const struct side_hook {
    const char *agent, *event, *tools;
} side_hooks[] = {
    {"claude", "SessionStart", NULL},
    {"claude", "PreToolUse", "^(Read|Grep|Edit|NotebookEdit|AskUserQuestion)$"},
    {"claude", "PostToolUse", "^(Write|Edit|NotebookEdit|AskUserQuestion)$"},
    {"codex", "SessionStart", NULL},
    {"codex", "PreToolUse", "^apply_patch$"},
    {"codex", "PostToolUse", "^apply_patch$"},
    {"gemini", "SessionStart", NULL},
    {"gemini", "BeforeTool", "^(read_file|replace|ask_user)$"},
    {"gemini", "AfterTool", "^(write_file|replace|ask_user)$"},
};

/* Leaves only `wanted` of sbx's, which may be NULL. Returns whether it is there. */
static bool remove_others(json_t *groups, const json_t *wanted)
{
    bool is_there = false;

    for (size_t i = json_array_size(groups); i--;) {
        const json_t *group = json_array_get(groups, i);
        json_t *hooks = json_object_get(group, "hooks");
        is_there |= json_equal(group, wanted);
        for (size_t j = json_equal(group, wanted) ? 0 : json_array_size(hooks); j--;) {
            const char *command = member_text(json_array_get(hooks, j), "command") ?: "";
            if (fnmatch("*/sbx/" WIRING_FOLDER "/* --hook", command, 0) != 0)
                continue;
            json_array_remove(hooks, j);
            if (!json_array_size(hooks))
                json_array_remove(groups, i);
        }
    }
    return is_there;
}

static int add(json_t *settings, const char *event, json_t *group)
{
    if (!json_object_get(settings, "hooks"))
        json_object_set_new(settings, "hooks", json_object());
    json_t *events = json_object_get(settings, "hooks");
    if (!json_object_get(events, event))
        json_object_set_new(events, event, json_array());
    return json_array_append(json_object_get(events, event), group);
}

int side_hooks_wire(const struct setup *setup, json_t *settings, const char *path,
                    struct error *error)
{
    const char *command = arena_format("%s --hook", invocation_quote(setup->launcher));
    /* Where the user's settings always have them, the project's would run each a second time. */
    const bool is_wanted =
        !setup->undo && (setup->user || setup->agent->user_hook != USER_HOOK_TOO);

    array_each (hook, side_hooks, COUNT(side_hooks)) {
        if (setup->only_checks || strcmp(hook->agent, setup->agent->name) != 0)
            continue;
        json_auto_t *group = json_pack("{ss* s[{ss ss}]}", "matcher", hook->tools, "hooks", "type",
                                       "command", "command", command);
        json_t *events = json_object_get(settings, "hooks");
        json_t *groups = json_object_get(events, hook->event);
        const bool had_any = json_array_size(groups);
        if (!remove_others(groups, is_wanted ? group : NULL) && is_wanted &&
            add(settings, hook->event, group) < 0)
            return fail(error, "%s: \"hooks\" is no object, or its \"%s\" no list (correct that)",
                        path, hook->event);
        if (had_any && !json_array_size(groups))
            json_object_del(events, hook->event);
        if (had_any && !json_object_size(events))
            json_object_del(settings, "hooks");
    }
    return 0;
}
