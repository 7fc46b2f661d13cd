/* sbx help [VERB], and --help. */
#include "cli/complete.h"
#include "cli/options.h"
#include "cli/verbs.h"

#include "policy/spelling.h"
#include "util/say.h"

#include <string.h>

static const char run_usage[] =
    "Usage: sbx [OPTION...] [--] COMMAND [ARG...]\n"
    "       sbx [OPTION...] -c STRING\n"
    "       sbx [OPTION...]                    your shell, on a terminal\n"
    "       sbx run [OPTION...] [--] COMMAND [ARG...]\n"
    "       sbx policy show|check|list|trust|why|learn\n"
    "       sbx box "
    "ls|diff|apply|discard|snapshot|rollback|fork|cp|screenshot|pause|resume|stop|rm\n"
    "       sbx audit show|verify|attest|key|held|pending|approve|reject\n"
    "       sbx undo [--list|--diff|--forget] [STEP] [-- PATH...]\n"
    "       sbx setup claude|codex|gemini|npm|github-actions\n"
    "       sbx doctor [--json]\n"
    "       sbx mcp [OPTION...]\n"
    "       sbx help [VERB]\n"
    "\n"
    "Runs a command in a sandbox. By default it can write to the workspace (the\n"
    "enclosing git work tree, else the current folder) and read the system's\n"
    "folders. It sees no other file, no secret variable and no network.\n";

static const char run_notes[] =
    "Exit status: the command's own; 123 by --on-deny; 124 if sbx stopped it; 125\n"
    "if sbx could not run it; 126 if it is not executable; 127 if it was not found.\n"
    "\n"
    "Example: sbx -a registry.example -t 10m npm install\n"
    "The manual: sbx(1) and sbx-profile(5).\n";

static const char policy_usage[] =
    "Usage: sbx policy show [--json] [OPTION...]  what a run with these options gets\n"
    "       sbx policy check [-C DIR] FILE        find the errors in a profile\n"
    "       sbx policy list                       the profiles that -p can name\n"
    "       sbx policy trust [-C DIR]             read and accept the .sbx.ini\n"
    "       sbx policy why [--json] [OPTION...] [read|write] PATH\n"
    "       sbx policy why [--json] [OPTION...] HOST[:PORT] | [METHOD] URL\n"
    "                                             allowed or denied, and by which rule\n"
    "       sbx policy learn -o FILE [--force] [OPTION...] -- COMMAND [ARG...]\n"
    "                                             write the profile that it needs\n";

static const char policy_notes[] =
    "Exit status: 0; 1 if a profile is not valid, you declined it, the target is\n"
    "denied, or the command never passed; 125 on error.\n";

static const char box_usage[] =
    "Usage: sbx box ls [--all] [--json]           the boxes of this workspace\n"
    "       sbx box diff [NAME] [--stat|--json] [-- PATH...]\n"
    "                                             what a staged box would change\n"
    "       sbx box apply [NAME] [--force] [--guarded] [-- PATH...]\n"
    "                                             write that to the workspace\n"
    "       sbx box discard [NAME] [-- PATH...]   drop it\n"
    "       sbx box snapshot NAME LABEL           keep the staged files and the home\n"
    "       sbx box rollback NAME LABEL           go back to them\n"
    "       sbx box fork NAME NEW                 copy them to a new box\n"
    "       sbx box cp FILE NAME:PATH             copy in; the reverse copies out\n"
    "       sbx box screenshot NAME FILE          save its display as a PNG\n"
    "       sbx box pause|resume|stop NAME        its processes\n"
    "       sbx box rm NAME [--force]             the box and its files\n"
    "\n"
    "`sbx -b NAME COMMAND` makes a box or joins it. --stage with no -b, and a verb\n"
    "with no NAME, mean the box `default`.\n";

static const char box_notes[] =
    "Exit status: 0; 1 for a conflict or unapplied changes; 125 on error.\n";

static const char audit_usage[] =
    "Usage: sbx audit show [FILE] [OPTION...]     what the last step did\n"
    "       sbx audit verify [FILE]               check that no line was changed\n"
    "       sbx audit attest [FILE] [--step ID]   sign a statement of a step\n"
    "       sbx audit key                         the public key, to check one with\n"
    "       sbx audit held [PATH] [--json]        the changes that guards held\n"
    "       sbx audit approve PATH|ID|--all       put them in place\n"
    "       sbx audit reject PATH|ID|--all        drop them\n"
    "       sbx audit pending [--json]            the open questions of --ask\n"
    "       sbx audit approve ID [once|step|always]\n"
    "       sbx audit reject ID                   answer one\n";

static const char audit_notes[] =
    "Exit status: 0; 1 for a broken log, a conflict or a question that is not open;\n"
    "125 on error.\n";

static const char undo_usage[] =
    "Usage: sbx undo [STEP|--since TIME] [--force] [-- PATH...]\n"
    "       sbx undo --diff [STEP|--since TIME] [-- PATH...]\n"
    "       sbx undo --list [--since TIME] [-- PATH...]\n"
    "       sbx undo --forget [STEP|--since TIME]\n"
    "\n"
    "Puts back what the last checked step changed in the workspace: deleted,\n"
    "overwritten, renamed and new files, modes, and git's refs and index. An undo\n"
    "is a step too, so a second `sbx undo` reverses the first.\n";

static const char undo_notes[] =
    "Exit status: 0; 1 for a conflict, with nothing written, if there is no step to\n"
    "undo, or if it could not be undone in full; 125 on error.\n";

static const char doctor_usage[] =
    "Usage: sbx doctor [--json]\n"
    "\n"
    "Tries each kernel feature that sbx uses, and then a step. For one that is\n"
    "missing, it says what that costs you and how to cure it. In a project\n"
    "that `sbx setup` has wired, it says whether the wiring is live.\n";

static const char doctor_notes[] = "Exit status: 0 if a step can run; 1 if not; 125 on error.\n";

static const char mcp_usage[] =
    "Usage: sbx mcp [OPTION...]\n"
    "\n"
    "Serves the Model Context Protocol on standard input and output. Its tools run\n"
    "commands, and read and write files, in one box under the policy that these\n"
    "options give. With no -b the box is `mcp`, or `default` with --stage. A model\n"
    "cannot widen the policy, or apply what it has staged.\n";

static const char mcp_notes[] = "Exit status: 0 when the client has gone; 125 on error.\n"
                                "\n"
                                "Example: sbx mcp -C ~/project --stage -a registry.example\n";

static const char setup_usage[] =
    "Usage: sbx setup claude|codex|gemini|npm|github-actions [OPTION...]\n"
    "\n"
    "Wires that caller up for this project. Its commands share one box, have their\n"
    "denials explained, see no untracked .env file, and get ten minutes and half of\n"
    "the memory each. It shows the change first, and asks on a terminal.\n";

static const char setup_notes[] = "Exit status: 0; 1 if you declined; 125 on error.\n"
                                  "`sbx doctor` says whether the wiring is live.\n";

static const char shell_usage[] =
    "Usage: sbx-sh [SHELL-OPTION...] -c STRING [NAME [ARG...]]\n"
    "       sbx-sh [SHELL-OPTION...] [SCRIPT [ARG...]]\n"
    "       sbx-sh STRING\n"
    "\n"
    "bash in a sandbox, for callers that take only the path of a shell.\n"
    "SBX_PROFILE, SBX_BOX and SBX_WORKSPACE stand in for -p, -b and -C.\n";

static const char shell_notes[] = "Example: make -j8 SHELL=sbx-sh\n";

static const struct page {
    const char *verb, *usage, *notes;
    int scope;
} pages[] = {
    {"run", run_usage, run_notes, OPTIONS_RUN},
    {"help", run_usage, run_notes, OPTIONS_RUN},
    {"policy", policy_usage, policy_notes,
     OPTIONS_WORKSPACE | OPTIONS_POLICY | OPTIONS_JSON | OPTIONS_OUTPUT | OPTIONS_FORCE},
    {"box", box_usage, box_notes,
     OPTIONS_WORKSPACE | OPTIONS_JSON | OPTIONS_STAT | OPTIONS_FORCE | OPTIONS_GUARDED |
         OPTIONS_ALL},
    {"audit", audit_usage, audit_notes, OPTIONS_LOG_STEP | OPTIONS_LOG_FILTERS | OPTIONS_JSON},
    {"undo", undo_usage, undo_notes, OPTIONS_UNDO_VERB},
    {"setup", setup_usage, setup_notes, OPTIONS_WORKSPACE | OPTIONS_SETUP},
    {"sbx-sh", shell_usage, shell_notes, -1},
    {"doctor", doctor_usage, doctor_notes, OPTIONS_JSON},
    {"mcp", mcp_usage, mcp_notes, OPTIONS_MCP},
};

int help_print(const char *verb)
{
    struct spelling spelling = {.typed = verb};

    for (const struct page *page = pages; page < pages + COUNT(pages); page++) {
        if (strcmp(page->verb, verb) == 0) {
            printf("%s\n", page->usage);
            if (page->scope >= 0) {
                options_print(stdout, page->scope);
                putchar('\n');
            }
            fputs(page->notes, stdout);
            return verb_finish(0);
        }
        spelling_offer(&spelling, page->verb);
    }
    say_error("this version has no verb '%.60s'%s: `sbx help` lists them", verb,
              spelling_hint(&spelling, ""));
    return EXIT_ERROR;
}

const char *help_verb(size_t index)
{
    return index < COUNT(pages) ? pages[index].verb : NULL;
}

const char *help_operand(const char *verb)
{
    const char *start = arena_format("Usage: sbx %s ", verb);

    for (const struct page *page = pages; page < pages + COUNT(pages); page++) {
        if (strncmp(page->usage, start, strlen(start)) == 0) {
            const char *rest = page->usage + strlen(start);
            return arena_slice(rest, strcspn(rest, " \n"));
        }
    }
    return "";
}

int help_scope(const char *verb)
{
    for (const struct page *page = pages; page < pages + COUNT(pages); page++)
        if (strcmp(page->verb, verb) == 0)
            return page->scope;
    return -1;
}

int verb_help(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "--complete") == 0)
        return complete_print(argc - 2, argv + 2);
    return help_print(argc > 1 && argv[1][0] != '-' ? argv[1] : "run");
}
