#include "guard/survey.h"

#include "base/glob.h"
#include "base/path.h"
#include "base/resolve.h"

#include <stdlib.h>
#include <string.h>

void survey_add(struct survey *survey, enum survey_kind kind, const char *path, const char *detail)
{
    list_push(&survey->items, (struct survey_item){kind, path, detail ? detail : "", NULL});
}

const char *survey_add_name(struct survey *survey, const char *workspace, const char *path,
                            const char *glob)
{
    const char *name = !glob ? path : path[0] ? path_join(path, glob) : glob;

    survey_add(survey, SURVEY_NAME, workspace, name);
    return name;
}

const struct survey_item *survey_find(const struct survey *survey, enum survey_kind kind,
                                      const char *path)
{
    list_each (item, &survey->items)
        if (item->kind == kind && (!path || strcmp(item->path, path) == 0))
            return item;
    return NULL;
}

string_list survey_paths(const struct survey *survey, enum survey_kind kind)
{
    string_list paths = {0};

    list_each (item, &survey->items)
        if (item->kind == kind)
            list_push(&paths, item->path);
    return paths;
}

const struct survey_item *survey_replace(struct survey *survey, enum survey_kind kind,
                                         const char *path, const char *detail)
{
    const struct survey_item *found = survey_find(survey, kind, path);
    char *copy = found ? strdup(detail) : NULL;

    if (!copy)
        return NULL;
    struct survey_item *item = &survey->items.items[found - survey->items.items];
    free(item->replaced);
    item->detail = item->replaced = copy;
    return item;
}

struct timespec survey_began(const struct survey *survey)
{
    const struct survey_item *workspace = survey_find(survey, SURVEY_WORKSPACE, NULL);
    struct timespec began;
    char *rest;

    began.tv_sec = strtol(workspace ? workspace->detail : "0", &rest, 10);
    began.tv_nsec = *rest ? strtol(rest + 1, NULL, 10) : 0;
    return began;
}

const char *survey_shown(const struct survey *survey, const char *path)
{
    const struct survey_item *workspace = survey_find(survey, SURVEY_WORKSPACE, NULL);
    const char *rest = workspace ? path_under(path, workspace->path) : NULL;

    return rest && rest[0] ? rest : path;
}

bool survey_lift_covers(const char *base, const char *pattern, const char *path)
{
    const char *rest = path_under(path, base);

    return rest && (!pattern[0] || glob_matches(pattern, rest) ||
                    glob_matches(arena_format("%s/**", pattern), rest));
}

bool survey_rule_covers(const struct path_rule *rule, const char *path)
{
    return survey_lift_covers(resolve_loosely(rule->path), rule->glob ?: "", path);
}

bool survey_is_lifted(const struct survey *survey, const struct survey_item *from, const char *path)
{
    list_each (item, &survey->items)
        if (item->kind == SURVEY_LIFT && (!from || item > from) &&
            survey_lift_covers(item->path, item->detail, path))
            return true;
    return false;
}
