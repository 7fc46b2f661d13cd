/* sbx mcp: loads the policy, chooses the box, and starts the server of src/serve/mcp/. */
#include "cli/run.h"
#include "cli/verbs.h"

#include "backend/features.h"
#include "box/mounts.h"
#include "guard/journal.h"
#include "serve/mcp/server.h"
#include "util/say.h"

#include <unistd.h>

static int mcp_main(const struct options *options, struct error *error)
{
    struct policy policy;
    struct scope given = {.policy = &policy};

    if (*options->words)
        return fail(error,
                    "`sbx mcp` does not take '%.60s' (to confine another MCP server, run `sbx -p "
                    "mcp-server SERVER`)",
                    *options->words);
    journal_recover();
    if (options_load_box(options, options->box, &given.workspace, &policy, error) < 0)
        return -1;
    /* A client starts its servers wherever it likes, and may never show their stderr. */
    if (given.workspace.refused && !given.workspace.is_left_out)
        return fail(error, "%s is %s, so it is no workspace (name the project with -C DIR)",
                    given.workspace.path, given.workspace.refused);
    if (features_check(&policy, policy.isolation, error) < 0)
        return -1;
    given.box = options->box ?: policy.workspace == WORKSPACE_STAGE ? BOX_DEFAULT : BOX_OF_MCP;
    if (box_recall_image(given.box, &given.workspace, &policy, error) < 0)
        return -1;
    given.shell = run_shell(&policy);
    if (isatty(STDIN_FILENO))
        say("waiting for an MCP client on standard input (`sbx help mcp` says more)");
    return mcp_serve(&given, error);
}

const struct verb verb_mcp = {
    "mcp",
    mcp_main,
    OPTIONS_WORKSPACE | OPTIONS_POLICY | OPTIONS_BOX,
    .most = INT_MAX,
    .operands = "[OPTION...]",
    .usage = "sbx mcp [OPTION...]\n",
    .about = "Serves the Model Context Protocol on standard input and output. Its tools run\n"
             "commands, and read and write files, in one box under the policy that these\n"
             "options give. With no -b the box is `mcp`, or `default` with --stage. A model\n"
             "cannot widen the policy, or apply what it has staged.\n",
    .notes = "Exit status: 0 when the client has gone; 125 on error.\n"
             "\n"
             "Example: sbx mcp -C ~/project --stage -a registry.example\n",
};
