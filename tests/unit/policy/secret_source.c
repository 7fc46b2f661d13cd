/* Fetching a secret's value, from real files and programs in a folder of the test's own. */
#include "net/dial/secret_source.h"
#include "policy/load.h"
#include "unit.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/written.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char top[] = "/tmp/sbx-source-XXXXXX";
static int most_ms = SECRET_COMMAND_MS;

static const char *make(const char *name, const char *content)
{
    const char *path = path_join(top, name);
    OWNED_FD fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0700);

    assert_int_equal(fd_write_all(fd, content, strlen(content)), 0);
    return path;
}

/* The value, or the error. */
static const char *fetch(const char *from)
{
    const char *text =
        arena_format("[files]\nwrite = ~/granted\n[secret T]\nhost = a.test\nfrom = %s", from);
    const char *workspace = path_join(top, "work");
    struct profile_review review;
    char value[SECRET_SIZE];
    struct error error;

    profile_review(&(struct source){.label = "p", .bytes = text, .length = strlen(text)}, workspace,
                   SOURCE_BUILTIN, &review);
    assert_int_equal(review.problems.count, 0);
    int length = secret_fetch_within(review.policy.secrets.items, &review.policy, workspace,
                                     most_ms, value, &error);
    if (length >= 0)
        return arena_slice(value, length);
    assert_memory_equal(value, (char[SECRET_SIZE]){0}, SECRET_SIZE);
    assert_null(strstr(error.text, "hunter"));
    return arena_string(error.text);
}

static void refused(const char *from, const char *why)
{
    if (!strstr(fetch(from), why))
        fail_msg("%s: %s", from, fetch(from));
}

TEST(each_source_gives_its_value_less_one_newline)
{
    setenv("T", "hunter 1", 1);
    make("work/token", "hunter2\r\n");
    assert_string_equal(fetch("env T"), "hunter 1");
    assert_string_equal(fetch("file token"), "hunter2");
    assert_string_equal(fetch("command printf '%s|%s|%s\\n' a,b \"\" '$T; *'"), "a,b||$T; *");
    assert_string_equal(fetch("command sh -c 'cat; pwd -P'"), "/");
}

TEST(a_value_that_a_header_cannot_carry_is_refused_and_not_shown)
{
    char *longest = memset(arena_alloc(SECRET_SIZE), 'x', SECRET_SIZE - 1);

    unsetenv("T");
    refused("env T", "$T is not set");
    refused("file missing", "No such file");
    refused("file /dev/null", "not a regular file");
    make("t", "\n");
    refused("file ~/t", "empty");
    make("t", "hunter2\n\n");
    refused("file ~/t", "more than one line");
    refused("command printf 'hunter\\0002'", "control character");
    make("t", arena_format("%s\n", longest));
    assert_string_equal(fetch("file ~/t"), longest);
    make("t", arena_format("%sx", longest));
    refused("file ~/t", "longer than");
    refused("command yes hunter2", "longer than");
}

TEST(a_command_that_fails_or_hangs_gives_nothing)
{
    refused("command sh -c 'echo hunter2; exit 3'", "exited with 3");
    refused("command sh -c 'echo hunter2; kill $$'", "killed by signal");
    refused("command no-such-program", "no program no-such-program");
    most_ms = 100;
    refused("command sleep 5", "did not end within 0.1 s");
    refused("command sh -c 'echo hunter2; exec sleep 5 >&-'", "did not end");
    most_ms = SECRET_COMMAND_MS;
}

TEST(nothing_that_a_step_could_have_written_is_run_or_followed)
{
    static const char script[] = "#!/bin/sh\necho ran\n";
    static const char *const folders[] = {"work", "granted", "earlier"};

    make("tool", script);
    assert_string_equal(fetch("command ~/tool"), "ran");
    assert_string_equal(fetch("command sh ~/tool"), "ran");
    written_prepare();
    written_record(path_join(top, "earlier"));
    for (size_t i = 0; i < COUNT(folders); i++) {
        const char *tool = make(path_join(folders[i], "tool"), script);
        const char *link = path_join(path_parent(tool), "link");
        refused(arena_format("command %s", tool), "a step could have written");
        refused(arena_format("command sh %s", tool), "a step could have written");
        make("wrapper", arena_format("#!%s\n", tool));
        refused("command ~/wrapper", "a step could have written");
        assert_int_equal(symlink("../tool", link), 0);
        refused(arena_format("command %s", link), "a step could have written");
        refused(arena_format("file %s", link), "a step could have made");
    }
    make("work/echo", script);
    setenv("PATH", arena_format("%s/work:.:/usr/bin:/bin", top), 1);
    refused("command tool", "a step could have written");
    assert_string_equal(fetch("command echo real"), "real");
    assert_string_equal(fetch("command env echo real"), "real");
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_source_gives_its_value_less_one_newline),
        cmocka_unit_test(a_value_that_a_header_cannot_carry_is_refused_and_not_shown),
        cmocka_unit_test(a_command_that_fails_or_hangs_gives_nothing),
        cmocka_unit_test(nothing_that_a_step_could_have_written_is_run_or_followed),
    };

    if (!mkdtemp(top) || chdir(top) < 0 || mkdir("work", 0700) < 0 || mkdir("granted", 0700) < 0 ||
        mkdir("earlier", 0700) < 0)
        return 1;
    setenv("HOME", top, 1);
    unsetenv("XDG_STATE_HOME");
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    nftw(top, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    return failures;
}
