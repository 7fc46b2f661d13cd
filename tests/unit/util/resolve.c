/* The resolver against the C library's, on seeded random trees of folders and links. */
#include "util/resolve.h"
#include "unit.h"
#include "util/path.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char *random_path(unsigned *seed, const char *root)
{
    static const char *const parts[] = {"a", "b", "c", "a", "b", "..", ".", ""};
    const char *path = root;

    for (int depth = 1 + rand_r(seed) % 3; depth; depth--)
        path = arena_format("%s/%s", path, parts[rand_r(seed) % COUNT(parts)]);
    return path;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *where)
{
    (void)status, (void)type, (void)where;
    return remove(path);
}

static size_t compare_on_a_tree(unsigned seed)
{
    char top[] = "/tmp/sbx-resolve-XXXXXX", expected[PATH_MAX];
    const char *root = path_join(mkdtemp(top), "x");
    size_t links = 0;

    assert_int_equal(mkdir(root, 0700), 0);
    for (int i = 0; i < 40; i++) {
        struct resolved place;
        if (resolve(random_path(&seed, root), &place) == 0 || !path_under(place.path, root))
            continue;
        if (rand_r(&seed) % 2)
            mkdir(place.path, 0700);
        else if (symlink(random_path(&seed, rand_r(&seed) % 2 ? root : "."), place.path) < 0)
            continue;
    }
    for (int i = 0; i < 200; i++) {
        const char *path = random_path(&seed, root);
        struct resolved found;
        bool exists = realpath(path, expected), is_found = resolve(path, &found) == 0;
        /* Above it lie other people's files. */
        if (!path_under(found.path, top))
            continue;
        assert_int_equal(is_found, exists);
        assert_string_equal(resolve_loosely(path), found.path);
        if (exists) {
            assert_string_equal(found.path, expected);
            assert_true(S_ISDIR(found.status.st_mode));
            links += found.links.count;
        }
    }
    assert_int_equal(nftw(top, remove_entry, 16, FTW_DEPTH | FTW_PHYS), 0);
    return links;
}

TEST(the_resolver_agrees_with_realpath)
{
    size_t links = 0;

    for (unsigned seed = 1; seed <= 50; seed++)
        links += compare_on_a_tree(seed);
    assert_true(links > 50);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_resolver_agrees_with_realpath)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
