/*
 * A configuration must cross from the confined parser unchanged, and any answer of that parser must
 * be safe to read. A guard must cover all that its glob matches, however names are folded.
 */
#include "guard/classifier/state.h"
#include "util/path.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_config(const char *text, size_t size)
{
    BUFFER(packed, PACK_LIMIT);
    struct git_config direct;

    git_config_unpack(&(struct unpack){.at = text, .left = size});
    if (!git_config_pack(text, &packed))
        return;
    const struct git_config *crossed =
        git_config_unpack(&(struct unpack){.at = packed.data, .left = packed.length});
    if (!crossed || !git_config_parse(text, strlen(text), &direct))
        abort();
    if (strcmp(git_config_format(crossed), git_config_format(&direct)) != 0)
        abort();
}

static size_t count_slashes(const char *text)
{
    size_t count = 0;

    for (; *text; text++)
        count += *text == '/';
    return count;
}

static bool is_plain(const char *text)
{
    return !text[strspn(text, "abcABC_/*")];
}

static void check_names(const char *name, const char *glob)
{
    const char *path = path_clean(arena_format("/root/%s", name));
    name_rule_list rules = {0};
    name_rule_sets sets = {0};

    if (count_slashes(name_fold(path)) != count_slashes(path))
        abort();
    content_plain_path("/root", name);
    name_rules_add(&rules, RULE_NAME, "/other", glob);
    name_rules_add(&rules, RULE_GUARD, "/root", glob);
    list_push(&sets, rules);
    bool is_guarded = name_rules_match(&sets, path).is_guarded;
    if (is_plain(name) && is_plain(glob) && baseline_glob_covers("/root", glob, path) &&
        !is_guarded)
        abort();
}

/* The input is read as a configuration, and as a path and a glob with a NUL between them. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *text = arena_slice((const char *)data, size);
    size_t first = strlen(text);

    check_config(text, size);
    if (first < size && size < 200)
        check_names(text, text + first + 1);
    arena_release();
    return 0;
}
