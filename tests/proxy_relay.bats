#!/usr/bin/env bats
# What tunnels carry, and the life of the processes behind them. Ports are in tools/servers.py.
# shellcheck disable=SC2016,SC2154  # Steps expand their own variables; bats sets stderr.

load lib/common
load lib/network

TUNNEL=(sbx -a 'example.test:*' python3 tunnel.py)

setup_file() {
    world_start
    # The last test's step takes ten seconds, so it runs beside the others.
    mkdir "$BATS_FILE_TMPDIR/slow"
    (
        BATS_TEST_TMPDIR=$BATS_FILE_TMPDIR/slow common_setup && world_setup &&
            on_host "${TUNNEL[@]}" trickle
    ) >"$BATS_FILE_TMPDIR/slow/output" 2>&1 3>&- &
}

teardown_file() { world_stop; }
setup() { common_setup && world_setup; }

# hold COUNT [WRAPPER...]: starts a step that keeps tunnels open, and sets PID, PROXY and RESOLVER.
hold() {
    rm -f held go
    start "${ON_HOST[@]}" "${@:2}" "${TUNNEL[@]}" hold example.test:7000 "$1" >out 2>err
    eventually test -e held
    PROXY=$(pgrep -P "$PID" -x sbx-proxy)
    RESOLVER=$(pgrep -P "$PID" -x sbx-resolver)
}

release() {
    touch go
    wait "$PID"
}

@test "the server hears the client's end and can still answer" {
    head -c 5M /dev/urandom >data
    run -0 --separate-stderr on_host "${TUNNEL[@]}" send example.test:7001 <data
    same "$output  data" "$(sha256sum data)"
}

@test "the client hears the server's end and can still send" {
    run -0 on_host "${TUNNEL[@]}" listen_then_send example.test:7002
    same "$output" hello
    eventually grep -qsx "still open" "$WORLD/heard"
}

@test "a server's reset arrives as a reset, after its last bytes" {
    run -0 on_host "${TUNNEL[@]}" until_reset example.test:7005
    same "$output" $'partial\nreset'
}

@test "a head may come in pieces, and bytes right behind it are kept" {
    run -0 on_host "${TUNNEL[@]}" in_pieces example.test:7000
    same "$output" early
}

@test "urgent data does not stall a tunnel" {
    run -0 on_host "${TUNNEL[@]}" urgent example.test:7000
    same "$output" "before after"
}

@test "clients that do not read hold their servers back, lose nothing and hinder no one" {
    # More of them than the proxy has pipes.
    start "${ON_HOST[@]}" "${TUNNEL[@]}" read_late example.test:7003 6 example.test:7000 >out
    eventually test -s "$WORLD/stalled"
    (($(cat "$WORLD/stalled") < 60))
    release
    same "$(cat out)" $'2 intact\n6 floods intact'
}

@test "1,000 tunnels at once carry every byte" {
    (($(ulimit -Hn) >= 2100)) || skip "the hard limit on open files is below 2,100"
    run -0 on_host prlimit --nofile=1024: "${TUNNEL[@]}" many example.test:7000 1000
    same "$output" "1000 intact"
}

@test "out of descriptors, the proxy refuses new tunnels and keeps the old" {
    local limit
    for limit in 100 101; do
        run -0 on_host prlimit --nofile=$limit "${TUNNEL[@]}" exhaust example.test:7000
        has "${lines[0]}" "503 sbx: the proxy is out of descriptors"
        same "${lines[1]}" "old works"
        has "${lines[2]}" 200
    done
}

@test "connections that are being made leave the supervisor able to poll a limit" {
    run -124 on_host prlimit --nofile=110 sbx --cpu 0.5s -a 198.51.100.2 \
        python3 tunnel.py spin_beside 198.51.100.2:80 100
    has "$output" "503 sbx: the proxy is out of descriptors"
}

@test "a flood of blank lines holds up no other connection" {
    run -0 on_host sbx -a example.test python3 tunnel.py beside_blank_lines example.test
    same "$output" $'HTTP/1.1 200 Connection established\nflooding'
}

@test "what a step sent just before it exited still reaches a slow server" {
    head -c 6M /dev/urandom >data
    run -0 on_host "${TUNNEL[@]}" send_and_exit example.test:7004 <data
    same "$(grep -v '^sbx: warning: the step sent' <<<"$output")" ""
    eventually test -s "$WORLD/received"
    same "$(cat "$WORLD/received")  data" "$(sha256sum data)"
}

@test "a server that never reads cannot keep sbx from exiting" {
    run -0 --separate-stderr on_host "${TUNNEL[@]}" fill_and_exit example.test:7006
    same "$output" full
    has "$stderr" "they may be lost"
}

@test "no helper starts before the first connection, and no resolver before the first name" {
    start "${ON_HOST[@]}" sbx -a 198.51.100.80 -c 'touch started
        until [ -e go ]; do sleep 0.01; done
        curl -sp -o /dev/null http://198.51.100.80/ && touch fetched; sleep 20'
    eventually test -e started
    run -1 pgrep -P "$PID" -x 'sbx-proxy|sbx-resolver'
    touch go
    eventually test -e fetched
    pgrep -P "$PID" -x sbx-proxy
    run -1 pgrep -P "$PID" -x sbx-resolver
}

@test "helpers have no capabilities even for root, and a session of their own" {
    local helper
    hold 1 unshare --map-root-user
    for helper in "$PROXY" "$RESOLVER"; do
        same "$(grep -cE '^Cap(Prm|Eff|Inh|Amb):\s0+$' "/proc/$helper/status")" 4
        has "$(cat "/proc/$helper/status")" $'NoNewPrivs:\t1'
        has "$(cat "/proc/$helper/status")" $'Seccomp:\t2'
        same "$(($(ps -o sid= -p "$helper")))" "$helper"
    done
    release
    same "$(cat out err)" $'old works\nnew works'
}

@test "the caller's other processes cannot look into the helpers" {
    hold 1
    on_host sh -c 'readlink /proc/$$/exe; true' | grep -q /
    run -1 on_host readlink "/proc/$PROXY/exe"
    run -1 on_host readlink "/proc/$RESOLVER/exe"
    release
}

# bats test_tags=containment
@test "the proxy and the resolver hold nothing of the caller's, and idle tunnels pin no pipes" {
    ((EUID == 0)) || skip "only root can look into a process that is not dumpable"
    hold 200 env PLANTED=secret
    lacks "$(cat "/proc/$PROXY/environ" "/proc/$RESOLVER/environ" | tr '\0' ' ')" PLANTED
    run -0 readlink "/proc/$PROXY/fd/"* "/proc/$RESOLVER/fd/"*
    (($(grep -c ^socket: <<<"$output") > 400 && $(grep -c ^pipe: <<<"$output") <= 2))
    run -1 grep '^/.' <<<"$output"
    release
}

@test "when a helper dies, egress stays shut, with one line, and clients fail at once" {
    local name pid
    for name in proxy resolver; do
        hold 1
        pid=${name^^}
        kill -KILL "${!pid}"
        eventually has_ended "$PROXY"
        eventually has_ended "$RESOLVER"
        release
        same "$(cat out)" $'old fails\nnew fails'
        same "$(cat err)" "sbx: the $name died (Killed); the step has no network from now on"
    done
}

@test "no helper outlives sbx, whether it exits or is killed" {
    hold 1
    release
    [[ ! -e /proc/$PROXY && ! -e /proc/$RESOLVER ]]
    hold 1
    # Stopped, they cannot notice their channel's end.
    kill -STOP "$PROXY" "$RESOLVER"
    kill -KILL "$PID"
    eventually has_ended "$PROXY"
    eventually has_ended "$RESOLVER"
}

@test "nothing is left when sbx is killed while its helpers start" {
    run -0 on_host python3 "$SOURCE/tests/tools/kill_sweep.py" \
        sbx -a example.test curl -sfp http://example.test/
    same "$output" $'web at 198.51.100.80\nnothing left'
}

@test "a head that never ends is cut off" {
    local file=$BATS_FILE_TMPDIR/slow/output
    eventually test -s "$file" || eventually test -s "$file"
    same "$(cat "$file")" "HTTP/1.1 408 sbx: the request's head came too slowly"
}
