/* What parses must read back the same once written, and a merge must yield text that parses. */
#include "git/merge.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static bool never_safe(const struct path_judge *self, const char *path)
{
    (void)self, (void)path;
    return false;
}

static void check_round_trip(const struct git_config *config)
{
    const char *text = git_config_format(config);
    struct git_config again;

    if (!git_config_parse(text, strlen(text), &again) ||
        strcmp(git_config_format(&again), text) != 0)
        abort();
}

/* Whatever the step wrote, a key that is new to the host is one of the harmless few. */
static void check_merge(const struct git_config *host, const struct git_config *step)
{
    struct git_config user = {0}, merged;
    struct path_judge judge = {never_safe};
    struct merge merge = {.base = host, .step = step, .host = host, .user = &user, .judge = &judge};

    git_merge(&merge);
    if (!merge.text)
        return;
    if (!git_config_parse(merge.text, strlen(merge.text), &merged))
        abort();
    list_each (entry, &merged.entries) {
        const char *old = git_config_get(host, entry->section, entry->subsection, entry->name);
        const char *new = git_config_get(&merged, entry->section, entry->subsection, entry->name);
        if ((!old || strcmp(old, new) != 0) && !git_entry_is_format(entry, &merged, &judge) &&
            !git_entry_is(entry, "user.name user.email branch.*.remote branch.*.merge "
                                 "branch.*.rebase branch.*.description remote.*.url remote.*.fetch "
                                 "remote.*.tagopt submodule.active submodule.*.active "
                                 "submodule.*.url lfs.repositoryformatversion"))
            abort();
    }
}

/* The input is the host's file and the step's, with a NUL between them. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *text = (const char *)data;
    size_t first = strnlen(text, size);
    struct git_config host, step;

    if (git_config_parse(text, first, &host)) {
        check_round_trip(&host);
        git_config_without_secrets(&host);
        if (first < size && git_config_parse(text + first + 1, size - first - 1, &step))
            check_merge(&host, &step);
    }
    arena_release();
    return 0;
}
