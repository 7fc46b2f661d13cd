/*
 * A model asks for a grant through its agent's tool for questions to the user: AskUserQuestion in
 * Claude Code, ask_user in Gemini CLI, question in OpenCode. One hook rewrites the question in
 * sbx's words, and another reads the answer. Codex offers request_user_input only in its Plan mode.
 *
 * The prompt that approves a command would not do. A mode, a rule or a hook can approve in the
 * user's place, and no hook is told who did. None of them chooses an answer to a question.
 */
#pragma once

#include "util/arena.h"

#include <jansson.h>

/* The name of an agent's tool, or NULL if nothing shows that a person would answer it. */
const char *grant_question_tool(const char *agent);
bool is_question_tool(const char *name);

/*
 * The arguments for `sbx policy allow` in a tool's input, with links resolved. Returns 1, or 0 for
 * any other question, or -1 if it asks for what cannot be granted this way.
 */
int grant_question_parse(const json_t *input, string_list *words, struct error *error);
/* The tool's `questions`, as the user is to see them. */
json_t *grant_question_make(const string_list *words, const char *agent);
/* Whether the event that follows the tool has that very question, and a yes to it. */
bool grant_question_is_granted(const json_t *event, const string_list *words, const char *agent);
