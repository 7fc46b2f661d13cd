#include "setup/grant_question.h"

#include "audit/advice.h"
#include "util/confined_json.h"
#include "util/escape.h"
#include "util/folders.h"
#include "util/resolve.h"
#include "util/words.h"

#include <ctype.h>
#include <stdlib.h>

#define COMMAND "sbx policy allow"
#define YES "Grant"

enum {
    LONGEST_COMMAND = 200, /* so that a dialog shows all of it */
};

const char *grant_question_tool(const char *agent)
{
    /* Under any other entry point a program drives Claude Code, and may answer. */
    if (strcmp(agent, "claude") == 0)
        return strings_equal(getenv("CLAUDE_CODE_ENTRYPOINT"), "cli") &&
                       !strings_equal(getenv("CLAUDE_CODE_SESSION_ATTENDED"), "0")
                   ? "AskUserQuestion"
                   : NULL;
    /* These have the tool only when they are interactive. */
    if (strcmp(agent, "opencode") == 0)
        return "question";
    return strcmp(agent, "gemini") == 0 ? "ask_user" : NULL;
}

bool is_question_tool(const char *name)
{
    return word_is_among(name, "AskUserQuestion ask_user question");
}

static const json_t *first_question(const json_t *input)
{
    return json_array_get(json_object_get(input, "questions"), 0);
}

static bool is_plain(const char *word)
{
    for (; *word; word++)
        if (!isalnum((unsigned char)*word) && !is_in(*word, "._-:/@+*[]"))
            return false;
    return true;
}

static const char *command_text(const string_list *words)
{
    const char *text = COMMAND;

    list_each (word, words)
        text = arena_format("%s %s", text, *word);
    return text;
}

int grant_question_parse(const json_t *input, string_list *words, struct error *error)
{
    const char *text = member_text(first_question(input), "question") ?: "";
    const char *rest = after_prefix(text + (*text == '`'), COMMAND);
    bool wants_path = false;

    if (!rest)
        return 0;
    if (json_array_size(json_object_get(input, "questions")) != 1 || strlen(text) > 1000)
        return fail(error, "ask for a grant in one short question of its own");
    *words = (string_list){0};
    each_word (given, arena_slice(rest, strcspn(rest, "`?\n")), " ") {
        const char *word = wants_path ? folder_expand_home(given) : given;
        const bool is_flag = !wants_path && word_is_among(word, "--read --write");
        if (wants_path && *word != '/')
            return fail(error, "%.80s is not an absolute path", word);
        word = wants_path ? resolve_loosely(word) : word;
        if (!is_plain(word) || (*word == '-' && !is_flag) || (wants_path && strpbrk(word, "*[")))
            return fail(error,
                        "only hosts, --read PATH and --write PATH, with no quotes, can be granted "
                        "by a question (for '%.80s', ask the user to run the command)",
                        word);
        /* The name of a folder such as ~/.cache would not tell the user. */
        if (wants_path && advice_credentials(word) != CREDENTIALS_NONE)
            return fail(error,
                        "%.80s holds credentials, so no question grants it (ask for a path that "
                        "holds none)",
                        word);
        wants_path = is_flag;
        list_push(words, word);
    }
    if (!words->count || wants_path || strlen(command_text(words)) > LONGEST_COMMAND)
        return fail(error, "name a few hosts, --read PATH or --write PATH after `" COMMAND "`");
    return 1;
}

json_t *grant_question_make(const string_list *words, const char *agent)
{
    /* The refusal comes first, so that a stray Enter grants nothing. */
    json_t *question =
        json_pack("{ss ss sb s[{ss ss} {ss ss}]}", "question",
                  arena_format("`%s`?", command_text(words)), "header", "Sandbox", "multiSelect",
                  false, "options", "label", "Refuse", "description", "Change nothing", "label",
                  YES, "description", "sbx gives this to every command, until the session ends");

    if (strcmp(agent, "gemini") == 0)
        json_object_set_new(question, "type", json_string("choice"));
    if (strcmp(agent, "opencode") == 0)
        json_object_del(question, "multiSelect");
    return json_pack("[o]", question);
}

bool grant_question_is_granted(const json_t *event, const string_list *words, const char *agent)
{
    json_auto_t *questions = grant_question_make(words, agent);
    const json_t *input = json_object_get(event, "tool_input");
    const json_t *response = json_object_get(event, "tool_response");
    const char *packed = member_text(response, "llmContent");

    if (!json_equal(json_object_get(input, "questions"), questions))
        return false;
    /* OpenCode gives a list of the chosen labels for each question. */
    if (strcmp(agent, "opencode") == 0) {
        json_auto_t *yes = json_pack("[[s]]", YES);
        return json_equal(json_object_get(response, "answers"), yes);
    }
    /* Gemini CLI gives its answers as text, by number. Claude Code gives them by question. */
    json_auto_t *unpacked =
        packed ? confined_json_load(packed, strlen(packed), &(json_error_t){0}) : NULL;
    const char *key = packed ? "0" : member_text(first_question(input), "question");
    return strings_equal(member_text(json_object_get(unpacked ?: response, "answers"), key), YES);
}
