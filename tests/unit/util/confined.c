#include "util/confined.h"
#include "unit.h"
#include "util/arena.h"
#include "util/confined_json.h"
#include "util/fd.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static bool echo(const void *text, struct buffer *answer)
{
    buffer_add_string(answer, text);
    if (strcmp(text, "crash") == 0)
        _exit(0);
    return strcmp(text, "refuse") != 0;
}

TEST(only_a_whole_answer_within_the_limit_comes_back)
{
    BUFFER(answer, 6);

    assert_int_equal(confined_run(&(struct confined){.work = echo, .input = "sixsix"}, &answer), 0);
    assert_string_equal(answer.data, "sixsix");
    for (const char **text = (const char *[]){"too long", "crash", "refuse", NULL}; *text; text++) {
        assert_int_equal(confined_run(&(struct confined){.work = echo, .input = *text}, &answer),
                         -1);
        assert_int_equal(errno, strcmp(*text, "crash") == 0 ? EIO : EBADMSG);
        assert_int_equal(answer.length, 0);
    }
}

/* Answers with a letter for each thing that worked. */
static bool try_things(const void *fd, struct buffer *answer)
{
    buffer_add_string(answer, read(*(const int *)fd, &(char){0}, 1) == 1 ? "d" : "");
    buffer_add_string(answer, open("/dev/null", O_RDONLY) >= 0 ? "r" : "");
    buffer_add_string(answer, open("/dev/null", O_WRONLY) >= 0 ? "w" : "");
    buffer_add_string(answer, socket(AF_UNIX, SOCK_STREAM, 0) >= 0 ? "s" : "");
    buffer_add_string(answer, kill(0, 0) == 0 ? "k" : "");
    return true;
}

TEST(the_child_has_only_what_it_was_given)
{
    OWNED_FD zero = open("/dev/zero", O_RDONLY);
    struct confined job = {.work = try_things, .input = &zero, .fds = &zero};
    BUFFER(answer, 16);

    try_things(&zero, &answer);
    assert_string_equal(answer.data, "drwsk");
    assert_int_equal(confined_run(&job, &answer), 0);
    assert_string_equal(answer.data, "");
    job.fd_count = 1;
    assert_int_equal(confined_run(&job, &answer), 0);
    assert_string_equal(answer.data, "d");
    job.may_open = true;
    assert_int_equal(confined_run(&job, &answer), 0);
    assert_string_equal(answer.data, "dr");
}

static bool write_to(const void *page, struct buffer *answer)
{
    (void)answer;
    /* Through the kernel, which fails where this process would crash. */
    return syscall(SYS_statx, AT_FDCWD, "/", 0, STATX_TYPE, page) == 0;
}

TEST(the_child_cannot_change_memory_that_its_parent_shares)
{
    const int access = PROT_READ | PROT_WRITE;
    char *own = mmap(NULL, 1, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *shared = mmap(NULL, 1, access, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct confined job = {.work = write_to, .input = own};
    BUFFER(answer, 0);

    assert_int_equal(confined_run(&job, &answer), 0);
    job.input = shared;
    assert_int_equal(confined_run(&job, &answer), -1);
}

static bool is_wanted(const char *entry)
{
    return strncmp(entry, "WANTED=", 7) == 0;
}

static const char *first_variable; /* where execve(2) put it */

/* Answers with what it finds by name, and where the marker's value and the first variable lay. */
static bool look_for_variables(const void *marker, struct buffer *answer)
{
    buffer_format(answer, "%s,%s,%s,%d", getenv("MARKER") ?: "", getenv("WANTED") ?: "",
                  (const char *)marker, *first_variable != 0);
    return true;
}

TEST(the_child_has_no_variable_but_those_that_it_asks_for)
{
    BUFFER(answer, 64);

    first_variable = *environ;
    assert_non_null(first_variable);
    unsetenv(arena_slice(first_variable, strcspn(first_variable, "=")));
    setenv("MARKER", "hunter2", 1);
    setenv("WANTED", "yes", 1);
    struct confined job = {.work = look_for_variables, .input = getenv("MARKER")};
    assert_int_equal(confined_run(&job, &answer), 0);
    assert_string_equal(answer.data, ",,,0");
    job.keeps_variable = is_wanted;
    assert_int_equal(confined_run(&job, &answer), 0);
    assert_string_equal(answer.data, ",yes,,0");
    buffer_free(&answer);
    look_for_variables(job.input, &answer);
    assert_string_equal(answer.data, "hunter2,yes,hunter2,1");
}

/* Returns the number of the first check that fails. */
static int as_confined_verb(const char *inside, const char *outside)
{
    const bool has_landlock = syscall(SYS_landlock_create_ruleset, NULL, 0, 1) >= 2;
    BUFFER(answer, 16);

    if (confine_self((const char *[]){inside, NULL}, &(struct error){0}) < 0)
        return 1;
    if (mkdir(arena_format("%s/new", inside), 0700) < 0 || rmdir(arena_format("%s/new", inside)))
        return 2;
    if (has_landlock && mkdir(outside, 0700) == 0)
        return 3;
    if (socket(AF_UNIX, SOCK_STREAM, 0) >= 0)
        return 4;
    execl("/bin/false", "false", NULL);
    return confined_run(&(struct confined){.work = echo, .input = "x"}, &answer) < 0 ? 5 : 0;
}

TEST(a_confined_verb_writes_only_in_its_folders)
{
    char inside[] = "/tmp/sbx-confined-XXXXXX";
    const char *outside = arena_format("%s.other", mkdtemp(inside));
    const pid_t child = fork();
    int status;

    if (child == 0)
        _exit(as_confined_verb(inside, outside));
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_int_equal(mkdir(outside, 0700) | rmdir(outside) | rmdir(inside), 0);
}

TEST(json_from_a_confined_parser_is_what_the_text_says)
{
    const char *text =
        "{\"z\": [1, -0.7, true, false, null, \"\", {}, []], \"a\": {\"\": \"\\u00e9\"}}";
    json_error_t problem;
    json_auto_t *expected = json_loads(text, 0, NULL);
    json_auto_t *loaded = confined_json_load(text, strlen(text), &problem);

    assert_true(json_equal(loaded, expected));
    assert_string_equal(json_object_iter_key(json_object_iter(loaded)), "z");
    text = "{\"a\": 1,\n\"a\": 2}";
    assert_null(confined_json_load(text, strlen(text), &problem));
    assert_int_equal(problem.line, 2);
    assert_non_null(strstr(problem.text, "duplicate"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_whole_answer_within_the_limit_comes_back),
        cmocka_unit_test(the_child_has_only_what_it_was_given),
        cmocka_unit_test(the_child_cannot_change_memory_that_its_parent_shares),
        cmocka_unit_test(the_child_has_no_variable_but_those_that_it_asks_for),
        cmocka_unit_test(a_confined_verb_writes_only_in_its_folders),
        cmocka_unit_test(json_from_a_confined_parser_is_what_the_text_says),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
