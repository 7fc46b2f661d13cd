/*
 * No answer of a confined child makes its parent read outside it, and git's settings are written as
 * they were judged. The linker puts answer_with_input() in the place of confined_run().
 */
#include "fuzz.h"
#include "git/files.h"
#include "git/index.h"
#include "git/ref_store.h"
#include "util/confined_json.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int answer_with_input(const struct confined *job,
                      struct buffer *answer) __asm__("__wrap_confined_run");

static struct unpack input;

int answer_with_input(const struct confined *job, struct buffer *answer)
{
    (void)job;
    buffer_add(answer, input.at, input.left);
    return answer->full ? -1 : 0;
}

static void touch(void *context, const struct index_entry *entry)
{
    *(size_t *)context += strlen(entry->path);
}

static void try_config(void)
{
    const struct git_config *config = git_config_parse_confined("x");
    const char *text = config ? git_config_format(config) : "";
    struct git_config again;

    require(git_config_parse(text, strlen(text), &again));
    require(!config || again.entries.count == config->entries.count);
    for (size_t i = 0; config && i < again.entries.count; i++)
        require(git_entry_same_key(&again.entries.items[i], &config->entries.items[i]));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    input = (struct unpack){(const char *)data, size, false};
    try_config();
    json_decref(confined_json_load("", 0, &(json_error_t){0}));
    index_parse(NULL, 0, 20, touch, &(size_t){0});
    ref_store_parse(&(struct ref_store){.format = REF_FORMAT_REFTABLE}, &(struct error){0});
    arena_release();
    return 0;
}
