/* The man pages against the key table. */
#include "policy/keys.h"
#include "unit.h"
#include "util/arena.h"
#include "util/fd.h"
#include "util/path.h"

#include <string.h>

/* The page without its backslashes. Tests run in the build folder, where __FILE__ starts. */
static const char *read_page(const char *name)
{
    BUFFER(page, 1 << 20);
    const char *path = arena_format("%s/../../../man/%s", path_parent(__FILE__), name);

    if (file_read(AT_FDCWD, path, &page) < 0)
        fail_msg("cannot read %s", path);
    char *text = arena_alloc(page.length + 1), *out = text;
    for (const char *in = buffer_string(&page); *in; in++)
        if (*in != '\\')
            *out++ = *in;
    return text;
}

TEST(the_profile_page_has_an_entry_for_every_key_under_its_section)
{
    const char *page = read_page("sbx-profile.5");

    for (const struct key *key = keys; key < keys + key_count; key++) {
        const char *heading = *key->section ? arena_format(".SS [%s", key->section) : ".SH KEYS";
        const char *section = strstr(page, heading);
        const char *entry = section ? strstr(section, arena_format(" \"%s = \"", key->name)) : NULL;
        const char *next = section ? strstr(section, "\n.SS [") : NULL;
        if (!entry || (next && next < entry))
            fail_msg("sbx-profile.5 lacks %s under %s", key->name, heading);
    }
}

TEST(the_command_page_has_an_entry_for_every_flag)
{
    const char *page = read_page("sbx.1");

    for (const struct key *key = keys; key < keys + key_count; key++) {
        if (!key->flag)
            continue;
        const char *entry = key->letter ? arena_format("-%c \", \" --%s ", key->letter, key->flag)
                                        : arena_format(" --%s \"", key->flag);
        if (!strstr(page, entry))
            fail_msg("sbx.1 lacks --%s", key->flag);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_profile_page_has_an_entry_for_every_key_under_its_section),
        cmocka_unit_test(the_command_page_has_an_entry_for_every_flag),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
