#include "policy/registry/inquiry.h"

#include "net/dial/secret_source.h"
#include "secret/excerpt.h"
#include "secret/secrets.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/say.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_FILE_BYTES = 1 << 20,
};

bool inquiry_is_in_reach(const struct inquiry *inquiry, const char *path)
{
    struct resolved found;

    resolve(path, &found);
    list_each (link, &found.links)
        if (path_under_any(link->path, &inquiry->unsafe))
            return true;
    return path_under_any(found.path, &inquiry->unsafe);
}

const char *inquiry_read(struct inquiry *inquiry, const char *path)
{
    BUFFER(text, MOST_FILE_BYTES);

    if (!path || path[0] != '/' || access(path, R_OK) < 0)
        return "";
    if (inquiry_is_in_reach(inquiry, path)) {
        say("%s does not choose a registry, since a step can write it (use --allow)", path);
        return "";
    }
    /* To go on would be to use the public registry in place of the user's. */
    if (file_read(AT_FDCWD, path, &text) < 0 && errno != EINVAL && errno != EISDIR &&
        !inquiry->has_failed) {
        error_set_errno(inquiry->error, "cannot read %s", path);
        inquiry->has_failed = true;
    }
    return arena_string(buffer_string(&text));
}

const char *inquiry_variable(const char *name)
{
    const char *value = getenv(name);

    return value && *value ? value : NULL;
}

const char *inquiry_expand(const char *text, const char *opening)
{
    const char *done = "";

    for (const char *at; (at = strstr(text, opening)) && strchr(at, '}');) {
        const char *start = at + strlen(opening), *end = strchr(at, '}') + 1;
        const char *name = arena_slice(start, strcspn(start, "?}"));
        const char *value = is_secret_name(name, strlen(name)) ? NULL : getenv(name);
        done = arena_format("%s%.*s%s", done, (int)((value ? at : end) - text), text, value ?: "");
        text = end;
    }
    return arena_format("%s%s", done, text);
}

const char *inquiry_find_tool(const char *names)
{
    string_list tools = words_of(names, " "), folders = words_of(getenv("PATH"), ":");

    list_each (tool, &tools)
        list_each (folder, &folders)
            if (**folder == '/' && access(path_join(*folder, *tool), X_OK) == 0)
                return path_join(*folder, *tool);
    return NULL;
}

/* A value may be a list, as LD_LIBRARY_PATH is. */
static bool names_reachable(const struct inquiry *inquiry, const char *value)
{
    string_list words = words_of(value, ": ");

    list_push(&words, value);
    list_each (word, &words)
        if (**word == '/' && inquiry_is_in_reach(inquiry, *word))
            return true;
    return false;
}

/* Less what a project's own files may have set, and what would make the tool run their code. */
static char **environment_for_tool(const struct inquiry *inquiry)
{
    string_list kept = {0};

    for (char **entry = environ; entry && *entry; entry++) {
        const char *value = strchr(*entry, '=');
        bool is_npm = strncasecmp(*entry, "npm_", 4) == 0;
        if (!value || strncmp(*entry, "NODE_", 5) == 0 || strncmp(*entry, "PYTHON", 6) == 0 ||
            (is_npm && getenv("npm_execpath")) ||
            (strncmp(*entry, "PATH=", 5) != 0 && names_reachable(inquiry, value + 1)))
            continue;
        list_push(&kept, *entry);
    }
    list_push(&kept, NULL);
    return (char **)kept.items;
}

/* Under a name of its own first, since many steps may start at once. */
static void remember(const char *path, const char *text)
{
    const char *draft = arena_format("%s.%d", path, (int)getpid());

    if (folder_make(path_parent(path)) == 0 &&
        file_replace(AT_FDCWD, draft, text, strlen(text)) == 0)
        rename(draft, path);
}

/* An answer is registries/1/DIGEST-OF-THE-QUESTION, after the digest of its basis. */
const char *inquiry_ask(const struct inquiry *inquiry, const char *tool, const char *arguments,
                        const char *basis, struct error *error)
{
    const char *question = arena_format("%s %s", path_name(tool), arguments);
    const char *path =
        arena_format("%s/registries/1/%s", folder_state(), digest_hex(question, strlen(question)));
    struct stat status = {0};
    BUFFER(known, MOST_FILE_BYTES);

    stat(tool, &status);
    basis = arena_format("%s %ju %jd %s", tool, (uintmax_t)status.st_ino, (intmax_t)status.st_ctime,
                         basis);
    basis = digest_hex(basis, strlen(basis));
    if (file_read(AT_FDCWD, path, &known) == 0 &&
        strncmp(buffer_string(&known), basis, strlen(basis)) == 0)
        return arena_string(known.data + strlen(basis));

    string_list words = words_of(question, " ");
    char output[SECRET_SIZE], **own = environ;
    say_detail("asking %s", question);
    environ = environment_for_tool(inquiry);
    int result = host_command_read(&words, &inquiry->unsafe, output, error);
    environ = own;
    if (result < 0)
        return NULL;
    const char *answer = without_logins(output);
    remember(path, arena_format("%s%s", basis, answer));
    return answer;
}

static bool is_allowed_already(const struct inquiry *inquiry, const struct host_pattern *pattern)
{
    char wanted[HOST_TEXT_SIZE], text[HOST_TEXT_SIZE];

    host_pattern_format(pattern, wanted);
    list_each (rule, &inquiry->policy->hosts) {
        host_pattern_format(&rule->pattern, text);
        if (rule->allow && !rule->is_implied && strcmp(text, wanted) == 0)
            return true;
    }
    return false;
}

const char *inquiry_allow(struct inquiry *inquiry, const char *url)
{
    struct host_rule rule = {.allow = true, .origin = inquiry->origin};
    const char *given = without_logins(url);
    const char *host = url_authority(url = excerpt_without_path_tokens(given));

    if (host && strcmp(url, given) != 0)
        say("the step gets %s without the token in its path (--env passes a variable with it)",
            url);
    if (inquiry->has_failed)
        return url;
    inquiry->has_failed =
        !is_plain_text(url) ||
        (host && (strpbrk(host, "*@") ||
                  host_pattern_parse(host, strlen(host), &rule.pattern, inquiry->error) < 0));
    if (inquiry->has_failed)
        error_set(inquiry->error,
                  "the tool's configuration has '%.200s', which is not a plain URL (mend it there)",
                  url);
    else if (host && !is_allowed_already(inquiry, &rule.pattern))
        list_push(&inquiry->policy->hosts, rule);
    return url;
}

const char *inquiry_allow_all(struct inquiry *inquiry, const char *urls)
{
    string_list words = words_of(urls, " \t\n");
    const char *all = "";

    list_each (word, &words)
        all = arena_format("%s%s%s", all, *all ? " " : "", inquiry_allow(inquiry, *word));
    return all;
}

void inquiry_provide(struct inquiry *inquiry, const char *path, const char *text)
{
    if (*text)
        list_push(&inquiry->policy->provided, (struct provided_file){path, text, inquiry->origin});
}
