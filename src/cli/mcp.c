/* sbx mcp: from the operator's command line to the server's scope. */
#include "cli/run.h"
#include "cli/verbs.h"

#include "backend/choice.h"
#include "box/store.h"
#include "guard/journal.h"
#include "serve/mcp/server.h"
#include "util/say.h"

#include <unistd.h>

static int serve(int argc, char **argv, struct error *error)
{
    struct policy policy;
    struct scope given = {.policy = &policy};
    struct options options;

    if (options_parse(argc, argv, OPTIONS_MCP, &options, error) < 0)
        return -1;
    if (options.help)
        return help_print("mcp");
    if (*options.words)
        return fail(error,
                    "`sbx mcp` does not take '%.60s' (to confine another MCP server, run `sbx -p "
                    "mcp-server SERVER`)",
                    *options.words);
    journal_recover();
    if (options_load(&options, &given.workspace, &policy, error) < 0)
        return -1;
    /* A client starts its servers wherever it likes, and may never show their stderr. */
    if (given.workspace.refused)
        return fail(error, "%s is %s, so it is no workspace (name the project with -C DIR)",
                    given.workspace.path, given.workspace.refused);
    const struct wall *wall = wall_of(&policy);
    if (wall && wall->admit(&policy, true, error) < 0)
        return -1;
    given.box = options.box ?: policy.workspace == WORKSPACE_STAGE ? BOX_DEFAULT : "mcp";
    if (run_recall_image(given.box, &given.workspace, &policy, error) < 0)
        return -1;
    given.shell = verb_script_shell(&policy);
    if (isatty(STDIN_FILENO))
        say("waiting for an MCP client on standard input (`sbx help mcp` says more)");
    return mcp_serve(&given, error);
}

int verb_mcp(int argc, char **argv)
{
    struct error error;
    int code = serve(argc, argv, &error);

    return code < 0 ? verb_refuse(&error) : code;
}
