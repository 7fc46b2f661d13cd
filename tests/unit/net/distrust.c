/* What holds if the proxy misbehaves. Nothing here is looked up or dialled. */
#include "net/dial/dialer.h"
#include "seccomp/seccomp.h"
#include "unit.h"
#include "util/say.h"

#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    FLOOD = 4000,
};

static struct loop loop;
static struct answer last_answer;
static uint32_t answers;

/* The signal that ends a confined process which makes a call, with no valid descriptor or path. */
static int signal_for(long call, long third, long fourth)
{
    struct error error;
    int status;
    pid_t child = fork();

    if (child == 0) {
        prctl(PR_SET_DUMPABLE, 0);
        if (seccomp_install(HELPER_FILTER(proxy), &error) == 0)
            syscall(call, -1L, 0L, third, fourth, 0L, 0L);
        syscall(SYS_exit_group, 0);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

TEST(the_proxy_can_send_but_not_open_execute_or_connect)
{
    static const long forbidden[] = {SYS_openat, SYS_openat2, SYS_execve,   SYS_execveat,
                                     SYS_socket, SYS_connect, SYS_sendmmsg, SYS_kill};

    for (size_t i = 0; i < COUNT(forbidden); i++)
        assert_int_equal(signal_for(forbidden[i], 0, 0), SIGSYS);
    assert_int_equal(signal_for(SYS_sendto, 0, MSG_NOSIGNAL), 0);
    assert_int_equal(signal_for(SYS_sendto, 0, MSG_FASTOPEN), SIGSYS);
    assert_int_equal(signal_for(SYS_sendmsg, MSG_NOSIGNAL, 0), 0);
    assert_int_equal(signal_for(SYS_sendmsg, MSG_FASTOPEN, 0), SIGSYS);
}

static void keep_answer(struct dialer *dialer, const struct answer *answer, int fd)
{
    (void)dialer;
    assert_int_equal(fd, -1);
    last_answer = *answer;
}

TEST(the_dialer_believes_only_its_own_parse_of_a_target)
{
    static struct network_rules no_rules;
    struct denials denials = {0};
    struct dialer dialer = {
        .rules = &no_rules, .denials = &denials, .answered = keep_answer, .netlink = -1};
    struct question endless = {.type = QUESTION_DIAL};

    say_set_verbosity(SAY_QUIET);
    memset(endless.target, 'a', sizeof endless.target);
    assert_int_equal(dialer_ask(&dialer, &endless), -1);
    assert_int_equal(
        dialer_ask(&dialer,
                   &(struct question){.type = QUESTION_DIAL, .id = 1, .target = "a\033.test:80"}),
        -1);
    assert_int_equal(
        dialer_ask(&dialer, &(struct question){.type = 0, .id = 1, .target = "a.test:80"}), -1);
    assert_int_equal(denials.list.count, 0);

    assert_int_equal(
        dialer_ask(&dialer,
                   &(struct question){.type = QUESTION_DIAL, .id = 7, .target = "A.Test.:080"}),
        0);
    assert_int_equal(last_answer.type, ANSWER_DENIED);
    assert_int_equal(last_answer.id, 7);
    assert_string_equal(denials.list.items[0].target, "a.test:80");
}

static void send_back(struct ipc *ipc, void *message, struct channel_fds *fds)
{
    (void)fds;
    ipc_send(ipc, message, sizeof(struct answer), -1);
}

static void count_in_order(struct ipc *ipc, void *message, struct channel_fds *fds)
{
    (void)fds;
    assert_int_equal(((struct answer *)message)->id, answers++);
    ipc->loop->done = answers == FLOOD;
}

static void end_loop(struct ipc *ipc)
{
    ipc->loop->done = true;
}

/* Sends `count` messages to an end that returns them, before either end reads. */
static void flood(uint32_t count)
{
    struct ipc near = {.loop = &loop,
                       .incoming_size = sizeof(struct answer),
                       .received = count_in_order,
                       .broken = end_loop},
               far = near;
    struct error error;
    int ends[2];

    far.received = send_back;
    answers = 0;
    assert_int_equal(loop_open(&loop, &error), 0);
    assert_int_equal(channel_open(ends), 0);
    assert_int_equal(ipc_open(&near, ends[0]), 0);
    assert_int_equal(ipc_open(&far, ends[1]), 0);
    for (uint32_t id = 0; id < count; id++)
        ipc_send(&near, &(struct answer){.id = id}, sizeof(struct answer), -1);
    assert_int_equal(loop_run(&loop, &error), 0);
    ipc_close(&near);
    ipc_close(&far);
}

TEST(an_ipc_queues_for_a_slow_peer_and_gives_up_on_a_deaf_one)
{
    flood(FLOOD);
    assert_int_equal(answers, FLOOD);
    flood(5 * FLOOD);
    assert_int_equal(answers, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_proxy_can_send_but_not_open_execute_or_connect),
        cmocka_unit_test(the_dialer_believes_only_its_own_parse_of_a_target),
        cmocka_unit_test(an_ipc_queues_for_a_slow_peer_and_gives_up_on_a_deaf_one),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
