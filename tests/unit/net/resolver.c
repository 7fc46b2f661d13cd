/* What the confined resolver can do, and what it cannot. Each attempt also runs unconfined. */
#include "net/resolver/resolver.h"
#include "unit.h"
#include "util/fd.h"

#include <netdb.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

static char folder[] = "/tmp/sbx-resolver-XXXXXX";
static const struct sockaddr_un own_socket = {AF_UNIX, "socket"};

static bool succeeds(bool (*attempt)(void), bool is_confined)
{
    int status;
    pid_t child = fork();

    if (child == 0)
        _exit(chdir(folder) < 0 || (is_confined && resolver_confine() < 0) ? 2 : !attempt());
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status) && WEXITSTATUS(status) < 2);
    return status == 0;
}

static void assert_refused(bool (*attempt)(void))
{
    assert_true(succeeds(attempt, false));
    assert_false(succeeds(attempt, true));
}

static void *look_up(void *found)
{
    return getaddrinfo("localhost", NULL, NULL, found) == 0 ? found : NULL;
}

static bool looks_up_in_a_thread(void)
{
    struct addrinfo *found;
    pthread_t thread;
    void *result;

    return pthread_create(&thread, NULL, look_up, &found) == 0 &&
           pthread_join(thread, &result) == 0 && result;
}

static bool writes(void)
{
    return open("file", O_WRONLY | O_CREAT, 0600) >= 0;
}

static bool reads(void)
{
    return open("file", O_RDONLY) >= 0;
}

static bool forks(void)
{
    return fork() >= 0;
}

static bool executes(void)
{
    return execl("/bin/true", "true", NULL) == 0;
}

static bool signals(void)
{
    return kill(getpid(), 0) == 0;
}

static bool connects(void)
{
    return connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&own_socket, sizeof own_socket) == 0;
}

TEST(it_looks_names_up_and_does_little_else)
{
    long landlock = syscall(SYS_landlock_create_ruleset, NULL, 0, 1);
    OWNED_FD listener = socket(AF_UNIX, SOCK_STREAM, 0);

    assert_int_equal(chdir(mkdtemp(folder)), 0);
    assert_int_equal(bind(listener, (void *)&own_socket, sizeof own_socket), 0);
    assert_int_equal(listen(listener, 4), 0);
    assert_true(succeeds(looks_up_in_a_thread, true));
    assert_refused(writes);
    assert_refused(forks);
    assert_refused(executes);
    assert_refused(signals);
    if (landlock >= 1)
        assert_refused(reads);
    if (landlock >= 9)
        assert_refused(connects);
    assert_int_equal(remove("file") | remove("socket") | remove(folder), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(it_looks_names_up_and_does_little_else)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
