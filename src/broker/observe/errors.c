/*
 * `explain = errors`: once a command has ended, takes what its output and its command line name,
 * and shows each to the explainer as if the command had tried it. A step can so ask only what it
 * could ask under --explain, by trying the path.
 */
#include "broker/observe/clues.h"
#include "broker/observe/observe.h"
#include "git/repository.h"
#include "util/confined.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/say.h"
#include "util/words.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    MOST_COMMAND_BYTES = 16384,
};

struct reading {
    struct call call; /* stands for each that the command made, and has no thread */
    struct observer *explainer;
    const char *command;
    bool has_failed, tells_of_writing;
    const char *module; /* the latest CLUE_MODULE, or NULL */
};

static bool find_in_child(const void *input, struct buffer *answer)
{
    const struct buffer *text = input;

    clues_find(buffer_string(text), text->length, answer);
    return true;
}

static void try_path(const struct reading *self, const char *typed, enum access_kind kind,
                     bool is_error)
{
    const struct listener *listener = self->call.listener;
    const char *in_home = after_prefix(typed, "~/");
    const char *path = in_home ? path_join(listener->spec->home, in_home)
                               : path_join(listener->spec->start, typed);
    struct path_access event = {&self->call, kind, .typed = typed};

    if (path_info_find(listener, path, kind != ACCESS_REMOVE, &event.file) < 0)
        return;
    /* Python and Node.js word a file that they cannot make as they do one that is missing. */
    if (kind == ACCESS_READ && is_error && self->tells_of_writing &&
        !path_info_has_folder(&event.file) && access(event.file.path, F_OK) < 0)
        event.kind = ACCESS_WRITE;
    explain_access(self->explainer, &event, is_error);
}

/* The hook that pre-commit installs prefers a Python of its own, which its message leaves out. */
static void try_hooks_python(const struct reading *self)
{
    static const char name[] = "\nINSTALL_PYTHON=";
    const struct listener *listener = self->call.listener;
    const char *git = repository_folder(listener->workspace->path);
    char head[1024] = "";

    if (!git)
        return;
    OWNED_FD fd = listener_open_path(
        listener, path_join(repository_common(git), "hooks/pre-commit"), READ_FLAGS);
    const char *line = pread(fd, head, sizeof head - 1, 0) > 0 ? strstr(head, name) : NULL;
    if (!line)
        return;
    const char *path = line + strlen(name) + (line[strlen(name)] == '\'');
    try_path(self, arena_slice(path, strcspn(path, "'\n")), ACCESS_EXEC, true);
}

static void try_program(const struct reading *self, const char *name)
{
    const struct listener *listener = self->call.listener;
    const string_list folders = access_search_path(listener);

    if (access_search_finds(listener, &folders, name))
        return;
    if (strcmp(name, "pre-commit") == 0)
        try_hooks_python(self);
    list_each (folder, &folders)
        try_path(self, path_join(*folder, name), ACCESS_EXEC, true);
}

/* A shell words a redirection that fails as it does a missing program. */
static bool is_redirection(const struct reading *self, const char *word)
{
    for (const char *at = self->command; (at = strchr(at, '>')); at++)
        if (after_prefix(at + 1 + strspn(at + 1, " '\""), word))
            return true;
    return false;
}

/* Node.js sought it in the folder of packages that holds the file which asked for it. */
static void try_module(const struct reading *self, const char *asker)
{
    const char *folder = strstr(asker, "/node_modules/");

    if (folder && self->module)
        try_path(self,
                 arena_format("%.*s/node_modules/%s", (int)(folder - asker), asker, self->module),
                 ACCESS_READ, true);
}

static void follow(struct reading *self, enum clue_kind kind, const char *word)
{
    if (kind == CLUE_REFUSED || (kind == CLUE_PORT && self->has_failed)) {
        const unsigned long port = strtoul(word, NULL, 10);
        explain_port(self->explainer, port <= UINT16_MAX ? (uint16_t)port : 0);
    } else if (kind == CLUE_MODULE && *word != '/') {
        self->module = word;
    } else if (kind == CLUE_PATH) {
        try_module(self, word);
        if (self->has_failed)
            try_path(self, word, ACCESS_READ, false);
    } else if (kind == CLUE_WRITE || (kind == CLUE_READ && is_redirection(self, word))) {
        try_path(self, word, ACCESS_WRITE, true);
    } else if (kind != CLUE_PORT) {
        try_path(self, word, kind == CLUE_REMOVE ? ACCESS_REMOVE : ACCESS_READ, true);
        if (kind == CLUE_READ && !strchr(word, '/'))
            try_program(self, word);
    }
}

void errors_explain(struct listener *listener, const struct buffer *output, bool has_failed)
{
    BUFFER(text, SIZE_MAX / 2);
    BUFFER(answer, MOST_CLUES * sizeof(struct clue) + 1);
    struct reading self = {{.listener = listener}, .has_failed = has_failed};

    /* After `make | tail` the status hides a failure, but a guess must not cause one. */
    if (!has_failed && (listener->policy->on_deny != ON_DENY_REPORT ||
                        !clues_have_error(buffer_string(output), output->length)))
        return;
    for (char **word = listener->argv; *word && text.length < MOST_COMMAND_BYTES; word++)
        buffer_format(&text, "%.*s ", MOST_COMMAND_BYTES, *word);
    self.command = buffer_keep(&text);
    /* A command such as `test` or `curl -s` fails without a word, so its own text counts too. */
    if (!has_failed)
        buffer_free(&text);
    buffer_add(&text, "\n", 1);
    buffer_add(&text, buffer_string(output), output->length);
    if (confined_run(&(struct confined){.work = find_in_child, .input = &text}, &answer) < 0) {
        say("cannot look for denials in the command's output: %s", strerror(errno));
        return;
    }

    self.tells_of_writing = clues_tell_of_writing(text.data, text.length);
    self.explainer = explain_new(listener);
    const struct clue *clues = (const void *)buffer_string(&answer);
    array_each (clue, clues, answer.length / sizeof *clues)
        if (clue->kind < CLUE_KINDS && clue->start <= text.length &&
            clue->length <= MIN(text.length - clue->start, PATH_MAX))
            follow(&self, clue->kind, arena_slice(text.data + clue->start, clue->length));
    self.explainer->command_ended(self.explainer, true);
}
