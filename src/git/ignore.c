#include "git/ignore.h"

#include "util/glob.h"
#include "util/path.h"
#include "util/words.h"

#include <fnmatch.h>

/* Without the CR of a CRLF, and the final spaces that no backslash protects. */
static size_t trimmed_length(const char *line)
{
    size_t end = strlen(line), length = 0;

    end -= line[end - 1] == '\r';
    for (size_t at = 0; at < end; at++) {
        if (line[at] == ' ')
            continue;
        at += line[at] == '\\' && at + 1 < end;
        length = at + 1;
    }
    return length;
}

void git_ignore_parse(const char *text, ignore_rules *rules)
{
    each_word (line, after_prefix(text, "\xef\xbb\xbf") ?: text, "\n") {
        size_t length = trimmed_length(line);
        if (!length || line[0] == '#')
            continue;
        struct ignore_rule rule = {.is_negated = line[0] == '!',
                                   .is_for_folders = line[length - 1] == '/'};
        line[length - rule.is_for_folders] = '\0';
        rule.pattern = line + rule.is_negated;
        rule.is_anchored = strchr(rule.pattern, '/');
        list_push(rules, rule);
    }
}

const struct ignore_rule *git_ignore_match(const ignore_rules *rules, const char *path,
                                           bool is_folder)
{
    ARENA_SCOPE;

    for (size_t i = rules->count; i--;) {
        const struct ignore_rule *rule = &rules->items[i];
        if ((is_folder || !rule->is_for_folders) &&
            (rule->is_anchored ? glob_matches(rule->pattern, path)
                               : fnmatch(rule->pattern, path_name(path), 0) == 0))
            return rule;
    }
    return NULL;
}
