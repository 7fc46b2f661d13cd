#include "util/remedy.h"

#include "util/words.h"

#include <fnmatch.h>

#define ASK "ask the user"

static const char *profile;

void remedy_address_model(const char *its_profile)
{
    profile = its_profile;
}

const char *remedy_profile(void)
{
    return profile;
}

static const char *quoted(const char *word)
{
    return with_quotes(word, "/._-+@%:,=", "'\\''");
}

const char *remedy_flag(const char *flag)
{
    if (!profile)
        return arena_format("add %s", flag);
    const char *mode = after_prefix(flag, "--workspace-mode ");
    const char *host = after_prefix(flag, "--allow ");

    if (mode)
        return arena_format(ASK " to put `workspace = %s` in %s", mode, profile);
    return arena_format(ASK " to run `sbx policy allow %s` outside the sandbox",
                        host ? quoted(host) : flag);
}

const char *remedy_grant(const char *key, const char *path)
{
    return remedy_flag(arena_format("--%s %s", key, quoted(path)));
}

const char *remedy_postscript(const char *line)
{
    if (!profile || strstr(line, ASK))
        return "";
    if (strstr(line, "`sbx ") || strstr(line, "sbx doctor"))
        return ". That works only outside the sandbox, so " ASK;
    if (fnmatch("*[ (]--[a-z]*", line, 0) == 0)
        return ". sbx takes no flag from here, so " ASK " to set that in the agent's profile";
    return "";
}
