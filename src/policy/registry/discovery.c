#include "policy/registry/discovery.h"

#include "net/dial/secret_source.h"
#include "secret/excerpt.h"
#include "secret/secrets.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/pack.h"
#include "util/path.h"
#include "util/replacement.h"
#include "util/resolve.h"
#include "util/say.h"
#include "util/words.h"
#include "util/written.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MOST_FILE_BYTES = 1 << 20,
};

bool discovery_is_writable(const struct discovery *discovery, const char *path)
{
    struct resolved found;

    resolve(path, &found);
    list_each (link, &found.links)
        if (path_under_any(link->path, &discovery->unsafe))
            return true;
    return path_under_any(found.path, &discovery->unsafe);
}

const char *discovery_read(struct discovery *discovery, const char *path)
{
    BUFFER(text, MOST_FILE_BYTES);

    if (!path || path[0] != '/' || access(path, R_OK) < 0)
        return "";
    if (discovery_is_writable(discovery, path)) {
        say("%s does not choose a registry, since a step can write it (use --allow)", path);
        return "";
    }
    /* To go on would be to use the public registry in place of the user's. */
    if (file_read(AT_FDCWD, path, &text) < 0 && errno != EINVAL && errno != EISDIR &&
        !discovery->has_failed) {
        error_set_errno(discovery->error, "cannot read %s", path);
        discovery->has_failed = true;
    }
    struct resolved found;
    resolve(path, &found);
    discovery->read_written |=
        written_covers(found.path, &discovery->unsafe) || written_link(&found, &discovery->unsafe);
    return buffer_keep(&text);
}

string_list discovery_parse(struct discovery *discovery, struct confined_file file)
{
    string_list strings = {0};

    file.is_trusted = !discovery->read_written;
    if ((confined_parse(&file, 1) < 0 || !file.result) && !discovery->has_failed) {
        error_set(discovery->error, "the parser of its settings failed");
        discovery->has_failed = true;
    }
    struct unpack in = {file.result, file.result_length, false};
    for (const char *string; (string = unpack_string(&in));)
        list_push(&strings, string);
    return strings;
}

static void parse_settings(const struct confined_file *file, struct buffer *out)
{
    tool_settings settings = {0};

    settings_read(&settings, *(const enum tool_syntax *)file->context, file->text);
    list_each (setting, &settings) {
        pack_string(out, setting->name);
        pack_string(out, setting->value);
    }
}

void discovery_settings(struct discovery *discovery, tool_settings *settings,
                        enum tool_syntax syntax, const char *text)
{
    const string_list pairs = discovery_parse(
        discovery, (struct confined_file){parse_settings, .text = text, .context = &syntax});

    for (size_t i = 0; i + 1 < pairs.count; i += 2)
        settings_put(settings, pairs.items[i], pairs.items[i + 1]);
}

const char *discovery_variable(const char *name)
{
    const char *value = getenv(name);

    return value && *value ? value : NULL;
}

const char *discovery_expand(const char *text, const char *opening)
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

const char *discovery_find_tool(const char *names)
{
    string_list tools = words_of(names, " "), folders = words_of(getenv("PATH"), ":");

    list_each (tool, &tools)
        list_each (folder, &folders)
            if (**folder == '/' && access(path_join(*folder, *tool), X_OK) == 0)
                return path_join(*folder, *tool);
    return NULL;
}

/* A value may be a list, as LD_LIBRARY_PATH is. */
static bool names_writable(const struct discovery *discovery, const char *value)
{
    string_list words = words_of(value, ": ");

    list_push(&words, value);
    list_each (word, &words)
        if (**word == '/' && discovery_is_writable(discovery, *word))
            return true;
    return false;
}

/* Less what a project's own files may have set, and what would make the tool run their code. */
static char **environment_for_tool(const struct discovery *discovery)
{
    string_list kept = {0};

    for (char **entry = environ; entry && *entry; entry++) {
        const char *value = strchr(*entry, '=');
        bool is_npm = strncasecmp(*entry, "npm_", 4) == 0;
        if (!value || after_prefix(*entry, "NODE_") || after_prefix(*entry, "PYTHON") ||
            (is_npm && getenv("npm_execpath")) ||
            (!after_prefix(*entry, "PATH=") && names_writable(discovery, value + 1)))
            continue;
        list_push(&kept, *entry);
    }
    list_push(&kept, NULL);
    return (char **)kept.items;
}

/* An answer is registries/1/DIGEST-OF-THE-QUESTION, after the digest of its basis. */
const char *discovery_ask(const struct discovery *discovery, const char *tool,
                          const char *arguments, const char *basis, struct error *error)
{
    const char *question = arena_format("%s %s", path_name(tool), arguments);
    const char *path = arena_format("%s/registries/1/%s", folder_state(), digest_string(question));
    struct stat status = {0};
    BUFFER(known, MOST_FILE_BYTES);

    stat(tool, &status);
    basis = arena_format("%s %ju %jd %s", tool, (uintmax_t)status.st_ino, (intmax_t)status.st_ctime,
                         basis);
    basis = digest_string(basis);
    if (file_read(AT_FDCWD, path, &known) == 0 && after_prefix(buffer_string(&known), basis))
        return arena_string(known.data + strlen(basis));

    string_list words = words_of(question, " ");
    char output[SECRET_SIZE], **own = environ;
    say_detail("asking %s", question);
    environ = environment_for_tool(discovery);
    int result = host_command_read(&words, &discovery->unsafe, output, error);
    environ = own;
    if (result < 0)
        return NULL;
    const char *answer = without_logins(output);
    OWNED_FD folder = folder_open(path_parent(path));
    file_put(folder, path_name(path), arena_format("%s%s", basis, answer), 0600);
    return answer;
}

static bool is_allowed_already(const struct discovery *discovery,
                               const struct host_pattern *pattern)
{
    list_each (rule, &discovery->policy->hosts)
        if (rule->allow && !rule->is_implied &&
            strcmp(host_pattern_text(&rule->pattern), host_pattern_text(pattern)) == 0)
            return true;
    return false;
}

const char *discovery_allow(struct discovery *discovery, const char *url)
{
    struct host_rule rule = {.allow = true, .origin = discovery->origin};
    const char *given = without_logins(url);
    const char *host = url_authority(url = excerpt_without_path_tokens(given));

    if (host && strcmp(url, given) != 0)
        say("the step gets %s without the token in its path (--env passes a variable with it)",
            url);
    if (discovery->has_failed)
        return url;
    discovery->has_failed =
        !is_plain_text(url) ||
        (host && (strpbrk(host, "*@") ||
                  host_pattern_parse(host, strlen(host), &rule.pattern, discovery->error) < 0));
    if (discovery->has_failed)
        error_set(
            discovery->error,
            "the tool's configuration has '%.200s', which is not a plain URL (correct it there)",
            url);
    else if (host && !is_allowed_already(discovery, &rule.pattern))
        list_push(&discovery->policy->hosts, rule);
    return url;
}

const char *discovery_allow_all(struct discovery *discovery, const char *urls)
{
    const char *all = "";

    each_word (word, urls, " \t\n")
        all = arena_format("%s%s%s", all, *all ? " " : "", discovery_allow(discovery, word));
    return all;
}

void discovery_provide(struct discovery *discovery, const char *path, const char *text)
{
    if (*text)
        list_push(&discovery->policy->provided,
                  (struct provided_file){path, text, discovery->origin});
}
