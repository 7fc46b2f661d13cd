#include "seccomp/socket_rules.h"

#include <errno.h>
#include <linux/netlink.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/syscall.h>

/* MSG_FASTOPEN is connect() by another name. Programs take this answer for a kernel without it. */
static const struct {
    int call;
    unsigned flags_argument;
} sending_calls[] = {{SYS_sendto, 3}, {SYS_sendmsg, 2}, {SYS_sendmmsg, 3}};

/* A ring makes and connects sockets with no call that a filter sees. */
static const int ring_calls[] = {SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register};

#define OPTIONS(...)                    \
    COUNT(((uint32_t[]){__VA_ARGS__})), \
    {                                   \
        __VA_ARGS__                     \
    }

static const struct option_rule {
    uint32_t level;
    bool lists_allowed;
    int refusal;
    size_t count;
    uint32_t options[12];
} option_rules[] = {
    /* It would share a port with a server of the host's. It succeeds, and does nothing. */
    {SOL_SOCKET, false, 0, OPTIONS(SO_REUSEPORT)},
    /* Among the rest, a source route chooses another host, and joining a group sends a packet. */
    {IPPROTO_IP, true, ENOPROTOOPT,
     OPTIONS(IP_TOS, IP_TTL, IP_MINTTL, IP_RECVERR, IP_PKTINFO, IP_RECVTOS, IP_RECVTTL,
             IP_MTU_DISCOVER, IP_BIND_ADDRESS_NO_PORT, IP_FREEBIND, IP_MULTICAST_TTL,
             IP_MULTICAST_LOOP)},
    {IPPROTO_IPV6, true, ENOPROTOOPT,
     OPTIONS(IPV6_V6ONLY, IPV6_TCLASS, IPV6_UNICAST_HOPS, IPV6_RECVERR, IPV6_RECVPKTINFO,
             IPV6_RECVTCLASS, IPV6_RECVHOPLIMIT, IPV6_MTU_DISCOVER, IPV6_MULTICAST_HOPS,
             IPV6_MULTICAST_LOOP)},
    /* The first puts a connection off until after the broker's check; the second replaces TCP. */
    {IPPROTO_TCP, false, ENOPROTOOPT, OPTIONS(TCP_FASTOPEN_CONNECT, TCP_ULP)},
    {SOL_NETLINK, false, EPERM, OPTIONS(NETLINK_ADD_MEMBERSHIP)},
};

static void add_option_rule(program *ops, const struct option_rule *rule)
{
    load(ops, AT(nr));
    jump(ops, BPF_JEQ, SYS_setsockopt, 0, rule->count + 4);
    load(ops, AT(args[1]));
    jump(ops, BPF_JEQ, rule->level, 0, rule->count + 2);
    load(ops, AT(args[2]));
    for (size_t i = 0; i < rule->count; i++) {
        const size_t to_refusal = rule->count - 1 - i;
        if (rule->lists_allowed)
            jump(ops, BPF_JEQ, rule->options[i], to_refusal + 1, 0);
        else
            jump(ops, BPF_JEQ, rule->options[i], to_refusal, to_refusal == 0);
    }
    answer(ops, SECCOMP_RET_ERRNO | rule->refusal);
}

void socket_rules_add(program *ops)
{
    array_each (rule, option_rules, COUNT(option_rules))
        add_option_rule(ops, rule);
    array_each (sending, sending_calls, COUNT(sending_calls)) {
        load(ops, AT(nr));
        jump(ops, BPF_JEQ, sending->call, 0, 3);
        load(ops, AT(args) + sending->flags_argument * sizeof(uint64_t));
        jump(ops, BPF_JSET, MSG_FASTOPEN, 0, 1);
        answer(ops, SECCOMP_RET_ERRNO | EOPNOTSUPP);
    }
    load(ops, AT(nr));
    array_each (call, ring_calls, COUNT(ring_calls))
        answer_call(ops, *call, SECCOMP_RET_ERRNO | ENOSYS);
    jump(ops, BPF_JEQ, SYS_socketpair, 0, 3);
    load(ops, AT(args[0]));
    jump(ops, BPF_JEQ, AF_UNIX, 1, 0);
    answer(ops, SECCOMP_RET_ERRNO | EOPNOTSUPP);
}
