#include "util/dir.h"
#include "unit.h"
#include "util/arena.h"
#include "util/strict_stat.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    FILES = NAME_MAX - 3,
};

/* Each has another length, so that entries end at every offset of the buffer. */
static const char *name_of(int number)
{
    return arena_format("%0*d", number + 4, number);
}

TEST(every_entry_comes_once_and_again_after_a_rewind)
{
    char folder[] = "/tmp/sbx-dir-XXXXXX";
    OWNED_DIR dir = dir_open(mkdtemp(folder));
    int seen[FILES] = {0};

    assert_non_null(dir);
    for (int i = 0; i < FILES; i++)
        assert_int_equal(mknodat(dir->fd, name_of(i), S_IFREG | 0600, 0), 0);
    for (int round = 0; round < 2; round++) {
        dir_rewind(dir);
        for (const struct dirent *entry; (entry = dir_next(dir));) {
            int number = (int)strtol(entry->d_name, NULL, 10);
            assert_string_equal(entry->d_name, name_of(number));
            assert_int_equal(dir_entry_type(dir, entry), DT_REG);
            seen[number]++;
        }
    }
    for (int i = 0; i < FILES; i++) {
        assert_int_equal(seen[i], 2);
        assert_int_equal(unlinkat(dir->fd, name_of(i), 0), 0);
    }
    assert_int_equal(rmdir(folder), 0);
}

TEST(a_removed_folder_is_empty_and_no_fault)
{
    char folder[] = "/tmp/sbx-dir-XXXXXX";
    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, mkdtemp(folder));

    assert_non_null(dir);
    assert_int_equal(rmdir(folder), 0);
    errno = 0;
    assert_null(dir_next(dir));
    assert_int_equal(errno, 0);
    assert_int_equal(strict_check(&(struct error){0}), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_entry_comes_once_and_again_after_a_rewind),
        cmocka_unit_test(a_removed_folder_is_empty_and_no_fault),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
