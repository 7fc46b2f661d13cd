/* No tool's configuration makes a reader leave it, and taking logins out only shortens a text. */
#include "policy/registry/formats.h"
#include "secret/excerpt.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    tool_settings settings = {0};
    string_list found = {0};

    if (!text)
        return 0;
    for (enum tool_syntax syntax = SYNTAX_FLAT; syntax <= SYNTAX_YAML; syntax++)
        settings_read(&settings, syntax, text);
    statements_of(SYNTAX_FLAT, text);
    statements_of(SYNTAX_TOML, text);
    statements_of(SYNTAX_YAML, text);
    excerpt_masked("settings.xml", text);
    excerpt_masked("npmrc", text);
    maven_excerpt(text, &found, &found);
    apt_sources_read(text, false, &found);
    apt_sources_read(text, true, &found);
    list_each (url, &found)
        url_authority(*url);
    if (strlen(without_logins(text)) > size)
        abort();
    free(text);
    arena_release();
    return 0;
}
