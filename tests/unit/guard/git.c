#include "git/files.h"
#include "git/index.h"
#include "git/ref_store.h"
#include "unit.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/tree.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define ID "1111111111111111111111111111111111111111"

static char top[] = "/tmp/sbx-git-XXXXXX";

static void shell(const char *command)
{
    assert_int_equal(system(command), 0); /* NOLINT(cert-env33-c) */
}

/* Each child that has ended adds its page faults. */
static long child_faults(void)
{
    struct rusage usage;

    getrusage(RUSAGE_CHILDREN, &usage);
    return usage.ru_minflt;
}

static const char *gitlinks(void)
{
    string_list paths = {0};
    const char *text = "";

    assert_true(git_gitlinks(path_join(top, ".git"), 20, NULL, &paths));
    list_each (path, &paths)
        text = arena_format("%s%s ", text, *path);
    return text;
}

TEST(an_index_is_parsed_in_a_child_and_only_when_it_has_changed)
{
    shell("git update-index --add --cacheinfo 160000," ID ",one");
    long faults = child_faults();
    assert_string_equal(gitlinks(), "one ");
    assert_true(child_faults() > faults);
    /* It is cached once the clock has ticked. */
    for (int tries = 0; tries < 100000 && child_faults() > faults; tries++) {
        faults = child_faults();
        assert_string_equal(gitlinks(), "one ");
    }
    assert_int_equal(child_faults(), faults);
    shell("git update-index --add --cacheinfo 160000," ID ",two");
    assert_string_equal(gitlinks(), "one two ");
}

static void add_path(void *text, const struct index_entry *entry)
{
    buffer_format(text, "%s ", entry->path);
}

static const char *found_beneath(const char *path)
{
    string_list paths = {0};
    BUFFER(text, 256);

    list_push(&paths, path);
    git_index_find(path_join(top, ".git"), 20, "test", &paths, add_path, &text);
    return arena_string(buffer_string(&text));
}

TEST(a_lookup_gives_the_entries_at_and_beneath_its_own_paths)
{
    shell("for f in a/b a/c/d ab; do git update-index --add --cacheinfo 100644," ID ",$f; done");
    for (int round = 0; round < 20; round++) {
        assert_string_equal(found_beneath("a"), "a/b a/c/d ");
        assert_string_equal(found_beneath("a"), "a/b a/c/d ");
        assert_string_equal(found_beneath("ab"), "ab ");
    }
}

TEST(packed_refs_cross_from_the_child_unless_they_are_damaged)
{
    OWNED_FD git = open(".git", O_PATH);
    struct ref_store store;
    struct error error;

    shell("echo " ID " refs/tags/v1 >.git/packed-refs");
    assert_int_equal(ref_store_read(git, &store, &error), 0);
    assert_string_equal(refs_find(&store.refs, "refs/tags/v1")->packed, ID);
    shell("echo nonsense >.git/packed-refs");
    assert_int_equal(ref_store_read(git, &store, &error), -1);
    assert_string_equal(error.text, "packed-refs is damaged");
    assert_int_equal(unlink(".git/packed-refs"), 0);
}

TEST(the_hash_is_found_however_its_name_is_quoted)
{
    assert_int_equal(git_hash_size_in(path_join(top, ".git")), 20);
    shell("printf '[Extensions]\\nObjectFormat = sh\"a2\"56\\n' >config");
    assert_int_equal(git_hash_size_in(top), 32);
}

static int set_up(void **state)
{
    (void)state;
    if (!mkdtemp(top) || chdir(top) < 0)
        return -1;
    setenv("XDG_STATE_HOME", top, 1);
    shell("mkdir sbx && git init -q --object-format=sha1");
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    return tree_remove(AT_FDCWD, top);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_index_is_parsed_in_a_child_and_only_when_it_has_changed),
        cmocka_unit_test(a_lookup_gives_the_entries_at_and_beneath_its_own_paths),
        cmocka_unit_test(packed_refs_cross_from_the_child_unless_they_are_damaged),
        cmocka_unit_test(the_hash_is_found_however_its_name_is_quoted),
    };

    return cmocka_run_group_tests(tests, set_up, tear_down);
}
