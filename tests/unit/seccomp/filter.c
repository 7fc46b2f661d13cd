/* The step's compiled filter, run for every call number, against the lists that it came from. */
#include "seccomp/filters.h"
#include "seccomp/seccomp.h"
#include "seccomp/step_calls.h"
#include "unit.h"
#include "util/syscall_names.h"

#include <errno.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>

static uint32_t run_filter(const struct sock_fprog *program, const struct seccomp_data *call)
{
    uint32_t loaded = 0;

    for (const struct sock_filter *op = program->filter;; op++) {
        assert_true(op < program->filter + program->len);
        if (BPF_CLASS(op->code) == BPF_RET)
            return op->k;
        if (BPF_CLASS(op->code) == BPF_LD) {
            memcpy(&loaded, (const char *)call + op->k, sizeof loaded);
            continue;
        }
        bool holds = BPF_OP(op->code) == BPF_JEQ   ? loaded == op->k
                     : BPF_OP(op->code) == BPF_JGE ? loaded >= op->k
                                                   : loaded & op->k;
        op += holds ? op->jt : op->jf;
    }
}

static bool is_listed(int number, const char *const *lines, size_t count)
{
    for (size_t i = 0; i < syscall_name_count; i++)
        for (size_t line = 0; syscall_names[i].number == number && line < count; line++)
            if (strstr(arena_format(" %s ", lines[line]),
                       arena_format(" %s ", syscall_names[i].name)))
                return true;
    return false;
}

TEST(every_call_number_gets_the_answer_of_its_list)
{
    struct sock_fprog program = seccomp_step_program(&(struct filter_rules){0});

    for (int number = -1; number < 1100; number++) {
        /* Arguments that pass every check: AF_INET where there is a family, but for socketpair. */
        struct seccomp_data call = {.nr = number, .arch = filter_architecture, .args = {2}};
        call.args[0] -= is_listed(number, (const char *[]){"socketpair"}, 1);
        uint32_t expected = is_listed(number, step_allowed, COUNT(step_allowed)) ? SECCOMP_RET_ALLOW
                            : is_listed(number, step_refused, COUNT(step_refused))
                                ? SECCOMP_RET_ERRNO | EPERM
                                : SECCOMP_RET_ERRNO | ENOSYS;
        assert_int_equal(run_filter(&program, &call), expected);
        call.nr |= 0x40000000;
        assert_true(number < 0 || run_filter(&program, &call) == SECCOMP_RET_KILL_PROCESS);
        call.nr = number;
        call.arch++;
        assert_int_equal(run_filter(&program, &call), SECCOMP_RET_KILL_PROCESS);
    }
}

/* With protocol 0 the type chooses: SCTP, DCCP or a packet socket, on a kernel that has them. */
TEST(an_internet_socket_is_a_stream_a_datagram_or_raw)
{
    struct sock_fprog program = seccomp_step_program(&(struct filter_rules){0});
    const unsigned families[] = {AF_INET, AF_INET6};

    for (size_t i = 0; i < COUNT(families); i++)
        for (unsigned type = SOCK_STREAM; type <= SOCK_PACKET; type++) {
            struct seccomp_data call = {.nr = SYS_socket,
                                        .arch = filter_architecture,
                                        .args = {families[i], type | SOCK_CLOEXEC | SOCK_NONBLOCK}};
            assert_int_equal(run_filter(&program, &call),
                             type <= SOCK_RAW ? SECCOMP_RET_ALLOW
                                              : SECCOMP_RET_ERRNO | ESOCKTNOSUPPORT);
        }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_call_number_gets_the_answer_of_its_list),
        cmocka_unit_test(an_internet_socket_is_a_stream_a_datagram_or_raw)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
