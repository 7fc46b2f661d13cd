#include "serve/mcp/tool.h"

#include "util/arena.h"

#include <string.h>

/* Nothing here applies a stage, answers a question or grants anything: those are the person's. */
static const struct tool *const tools[] = {
    &tool_run,           &tool_read_file,     &tool_write_file,
    &tool_list_files,    &tool_start_process, &tool_read_process,
    &tool_write_process, &tool_stop_process,  &tool_list_processes,
    &tool_diff,          &tool_snapshot,      &tool_rollback,
    &tool_fork,          &tool_undo,          &tool_policy,
    &tool_screenshot,    &tool_click,         &tool_type,
};

static bool is_offered(const struct tool *tool, bool has_display)
{
    return has_display || !(tool->hints & TOOL_NEEDS_DISPLAY);
}

const struct tool *tool_named(const char *name, bool has_display)
{
    for (size_t i = 0; i < COUNT(tools); i++)
        if (strcmp(tools[i]->name, name) == 0 && is_offered(tools[i], has_display))
            return tools[i];
    return NULL;
}

static json_t *tool_json(const struct tool *tool)
{
    json_t *hints = json_pack("{sb sb sb sb}", "readOnlyHint", tool->hints & TOOL_READS_ONLY,
                              "destructiveHint", tool->hints & TOOL_DESTROYS, "idempotentHint",
                              tool->hints & (TOOL_IS_IDEMPOTENT | TOOL_READS_ONLY), "openWorldHint",
                              tool->hints & TOOL_REACHES_OUT);

    return json_pack("{ss ss ss so so so}", "name", tool->name, "title", tool->title, "description",
                     tool->description, "inputSchema", schema_json(tool->arguments, true),
                     "outputSchema", schema_json(tool->results, false), "annotations", hints);
}

json_t *tools_json(bool has_display)
{
    json_t *list = json_array();

    for (size_t i = 0; i < COUNT(tools); i++)
        if (is_offered(tools[i], has_display))
            json_array_append_new(list, tool_json(tools[i]));
    return list;
}
