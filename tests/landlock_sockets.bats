#!/usr/bin/env bats
# Sockets where the step shares the host's network namespace. Every server here is the test's own.
# shellcheck disable=SC2016,SC2154

SBX_TEST_ISOLATION=landlock
export SBX_TEST_ISOLATION
load lib/common

# scene NAME [OPTION...]: runs that function of tools/sockets.py in a step, beside the host's servers.
scene() {
    cp "$SOURCE/tests/tools/sockets.py" .
    /usr/bin/python3 sockets.py host "$@"
}

# bats test_tags=containment
@test "a server of the host's is reached only if it is granted, and an abstract one never" {
    run -0 scene reach
    same "$output" "ECONNREFUSED EACCES ECONNREFUSED"
    run -0 scene reach --allow 'localhost:{port}' --socket "$WORK/host.sock"
    same "$output" "host host ECONNREFUSED"
    run -0 scene reach outside
    same "$output" "host host host"
}

# bats test_tags=containment
@test "no datagram, early data or shared port leads to a server of the host's" {
    run -0 scene bypass
    same "$output" "EPIPE EPIPE ESOCKTNOSUPPORT ok ENOTSUP ENOPROTOOPT 0 EPERM
nothing arrived"
    run -0 scene datagram outside
    same "$output" "arrived"
}

@test "the step's own servers work, under the names that it gave them" {
    run -0 scene own
    same "$output" "ok"
}

# bats test_tags=containment
@test "root's step as the workspace's owner has its own servers too, and the proxy" {
    only_as_root
    chown 4321:4322 .
    run -0 scene own
    same "$output" "ok"
    run -0 scene reach --allow 'localhost:{port}'
    same "$output" "host EACCES ECONNREFUSED"
}

# bats test_tags=containment
@test "a server takes root's step for the workspace's owner, and not for root" {
    only_as_root
    chown 4321:4322 .
    run -0 scene credentials
    same "$(xargs <<<"$output")" "4321 4322 4321 4322"
}

# bats test_tags=containment
@test "a step receives no datagram from the host" {
    cp "$SOURCE/tests/tools/sockets.py" .
    same "$(/usr/bin/python3 sockets.py send_to_receiver sbx)" EAGAIN
    same "$(/usr/bin/python3 sockets.py send_to_receiver)" received
}

# bats test_tags=containment
@test "a step inherits no socket that could send to any address" {
    local inherit=(/usr/bin/python3 "$SOURCE/tests/tools/sockets.py" inherit)
    for kind in SOCK_DGRAM udp; do
        run -125 "${inherit[@]}" $kind sbx true
        has "$output" "descriptor 0 is a socket that can send to any address"
    done
    run -125 "${inherit[@]}" SOCK_DGRAM sbx -b one true
    run -0 "${inherit[@]}" SOCK_STREAM sbx test -S /dev/stdin
    run -0 "${inherit[@]}" SOCK_SEQPACKET sbx test -S /dev/stdin
}

# bats test_tags=containment
@test "netlink shows the interfaces and their addresses, and no routes" {
    same "$(scene netlink | xargs)" "whole whole cut"
    same "$(scene netlink outside | xargs)" "whole whole whole"
}

@test "a socket that the step closes frees its port, and many leave no descriptors behind" {
    run -0 scene closing
    same "$output" "ok"
}

@test "a connection that waits for a full backlog holds up no other call" {
    [[ $SBX_FULL ]] || skip "it waits for a SYN to be sent again"
    run -0 scene backlog
    same "$output" "ok"
}

# bats test_tags=containment
@test "the port through which a step reaches its proxy serves nobody else" {
    run -0 scene stranger --allow 'localhost:{port}'
    same "$output" "host
stranger: ECONNRESET"
}

@test "a later step of a box reaches an earlier one's servers, and a step outside it does not" {
    cp "$SOURCE/tests/tools/sockets.py" .
    sbx -b one sh -c '/usr/bin/python3 sockets.py box_servers >/dev/null 2>&1 &'
    eventually test -e serving
    same "$(sbx -b one /usr/bin/python3 sockets.py box_clients)" "box box box"
    same "$(sbx -q /usr/bin/python3 sockets.py box_clients)" "ECONNREFUSED EACCES ECONNREFUSED"
}
