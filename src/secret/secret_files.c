#include "secret/secrets.h"

#include "util/arena.h"

#include <fnmatch.h>
#include <stdint.h>
#include <string.h>

/* A pattern is a name, or has one star, at either end. */
static const struct secret_file kinds[] = {
    {".env*", SYNTAX_DOTENV},          {"*.env", SYNTAX_DOTENV},
    {".dev.vars*", SYNTAX_DOTENV},     {".flaskenv", SYNTAX_DOTENV},
    {".secrets", SYNTAX_DOTENV},       {".npmrc", SYNTAX_SETTINGS},
    {".yarnrc", SYNTAX_SETTINGS},      {".yarnrc.yml", SYNTAX_SETTINGS},
    {"bunfig.toml", SYNTAX_SETTINGS},  {".pypirc", SYNTAX_SETTINGS},
    {"pip.conf", SYNTAX_SETTINGS},     {"uv.toml", SYNTAX_SETTINGS},
    {".condarc", SYNTAX_SETTINGS},     {"credentials.toml", SYNTAX_SETTINGS},
    {".sentryclirc", SYNTAX_SETTINGS}, {".terraformrc", SYNTAX_SETTINGS},
    {".dockercfg", SYNTAX_SETTINGS},   {".my.cnf", SYNTAX_SETTINGS},
    {".s3cfg", SYNTAX_SETTINGS},       {".git-credentials", SYNTAX_SETTINGS},
    {".netrc", SYNTAX_NETRC},
};

/* Examples, and programs such as .env.d.ts. */
static const char *const others[] = {
    "*example*", "*sample*", "*template*", "*.tmpl",      "*.tpl",
    "*.dist",    "*.schema", "*.[jt]s",    "*.[cm][jt]s", "*.py",
};

/* It is asked of every name in a project's folders, and fnmatch() is ten times as slow. */
static bool matches(const char *pattern, const char *name, size_t length)
{
    if (*pattern != '*' && *pattern != (*name | ' '))
        return false;
    size_t fixed = strlen(pattern) - 1;
    if (*pattern == '*')
        return length >= fixed && strcasecmp(name + length - fixed, pattern + 1) == 0;
    return strncasecmp(name, pattern, pattern[fixed] == '*' ? fixed : fixed + 2) == 0;
}

const struct secret_file *secret_file_named(const char *name)
{
    const struct secret_file *kind = kinds;
    size_t length = strlen(name);

    while (kind < kinds + COUNT(kinds) && !matches(kind->pattern, name, length))
        kind++;
    if (kind == kinds + COUNT(kinds))
        return NULL;
    for (size_t i = 0; i < COUNT(others); i++)
        if (fnmatch(others[i], name, FNM_CASEFOLD) == 0)
            return NULL;
    return kind;
}

const char *secret_file_patterns(void)
{
    BUFFER(text, SIZE_MAX / 2);

    for (size_t i = 0; i < COUNT(kinds); i++)
        buffer_add_string(&text, kinds[i].pattern);
    for (size_t i = 0; i < COUNT(others); i++)
        buffer_add_string(&text, others[i]);
    return arena_string(buffer_string(&text));
}
