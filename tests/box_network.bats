#!/usr/bin/env bats
# The network of a live box: its rules are kept, or replaced by a step that names some.
# shellcheck disable=SC2016,SC2154  # Steps expand their own variables; bats sets stderr.

load lib/common
load lib/network

WEB="web at 198.51.100.80"
CURL=(curl -sSfm 10 --cacert ca.pem)
SERVE='python3 -m http.server -b 127.0.0.1 $0 >/dev/null 2>&1 &
    until curl -so /dev/null 127.0.0.1:$0; do sleep 0.02; done'

setup_file() { world_start; }
teardown_file() { world_stop; }
setup() {
    common_setup && world_setup
    cp "$SOURCE/tests/tools/caller.py" .
    echo inside >page
}
teardown() {
    on_host sbx box stop net || true
    common_teardown
}

# step [OPTION...] COMMAND...: runs in the box, with the variables in CALLER.
step() {
    run --separate-stderr on_host env "${CALLER[@]}" "${KERNEL[@]}" sbx -b net "$@"
}

succeeds() {
    step "$@"
    # --reset drops the `checked = no` that keeps this notice out of a run under gVisor.
    same "$status: ${stderr#sbx: writes are direct here*--isolation namespace)}" "0: "
}

# begin [OPTION...]: makes the box live.
begin() {
    succeeds "$@" sh -c 'sleep 60 >/dev/null 2>&1 &'
}

# hold NAME WAY TARGET [SERVER-NAME]: see tools/caller.py.
hold() {
    succeeds python3 caller.py hold "$@"
}

states() {
    python3 caller.py check "$@"
}

# from_host PORT
from_host() {
    on_host curl -sfm 5 "localhost:$1/page"
}

not_from_host() {
    run -7 from_host "$1"
}

address_rule_comes_and_goes() {
    begin
    succeeds -a 198.51.100.80 "${CURL[@]}" --noproxy '*' http://198.51.100.80/
    same "$output" "$WEB"
    succeeds -a 198.51.100.80 -a '[2001:db8::80]' -a example.test "${CURL[@]}" --noproxy '*' \
        http://198.51.100.80/ 'https://[2001:db8::80]/' https://example.test/
    if under_landlock; then
        step -a example.test "${CURL[@]}" --noproxy '*' http://198.51.100.80/
        same "$status" 7
    else
        succeeds -a example.test sh -c 'ip route show table all; ip -6 route show table all'
        lacks "$output" 198.51.100.80
        lacks "$output" 2001:db8::80
    fi
    succeeds -a 198.51.100.80 "${CURL[@]}" --noproxy '*' http://198.51.100.80/
}

@test "rules stay until a step names some, and then they are that step's alone" {
    begin -a example.test
    succeeds "${CURL[@]}" https://example.test/
    same "$output" "$WEB"
    succeeds -t 20 -e A=b "${CURL[@]}" https://example.test/

    step -a www.example.test "${CURL[@]}" https://example.test/ https://www.example.test/
    same "$output" "$WEB"
    has "$stderr" "denied network example.test:443 (add --allow example.test)"
    succeeds "${CURL[@]}" https://www.example.test/

    printf '[limits]\ntime = 20\n' >"$OUTSIDE/silent.ini"
    printf '[network]\nallow = example.test\n' >"$OUTSIDE/web.ini"
    succeeds -p "$OUTSIDE/silent.ini" "${CURL[@]}" https://www.example.test/
    succeeds -p "$OUTSIDE/web.ini" "${CURL[@]}" https://example.test/
    step --reset "${CURL[@]}" https://example.test/
    has "$stderr" "denied network example.test:443"
}

@test "each step of a created box has the recorded rules, what policy allow granted, and only its own flags" {
    on_host sbx box create net -a example.test
    begin -a www.example.test
    on_host sbx policy allow -b net six.example.test
    step "${CURL[@]}" https://example.test/ https://www.example.test/ https://six.example.test/
    same "$output" "$WEB"$'\nweb at 2001:db8::80'
    has "$stderr" "denied network www.example.test:443"
    succeeds -a www.example.test "${CURL[@]}" https://example.test/ https://www.example.test/
}

@test "an edit of config.ini's network rules reaches the box, and another edit does not" {
    local config=$HOME/.config/sbx/config.ini
    mkdir -p "${config%/*}"
    printf '[network]\nallow = example.test\n' >>"$config"
    begin -a www.example.test
    sed -i '1i # a comment' "$config"
    succeeds "${CURL[@]}" https://example.test/ https://www.example.test/

    sed -i 's/example.test/six.example.test/' "$config"
    step "${CURL[@]}" https://example.test/ https://www.example.test/ https://six.example.test/
    same "$output" "web at 2001:db8::80"
}

@test "widening keeps connections and the stub's addresses, and narrowing cuts only what it refuses" {
    local kept=(-a www.example.test -a www.example.test:7000) address
    begin "${kept[@]}" -a example.test -a example.test:7000
    hold direct direct example.test:7000
    hold tunnel tunnel example.test:7000
    hold plain plain example.test:80
    hold http http example.test:80
    hold other direct www.example.test:7000
    hold secure tls www.example.test:443 www.example.test
    succeeds getent ahostsv4 www.example.test
    address=${output%% *}

    succeeds "${kept[@]}" -a 'example.test:*' -a six.example.test \
        "${CURL[@]}" --noproxy '*' --resolve "www.example.test:443:$address" https://www.example.test/
    same "$(states direct tunnel plain http other secure)" "open open open open open open"

    succeeds "${kept[@]}" true
    same "$(states direct tunnel other secure)" "cut cut open open"
    [[ $(states plain) =~ ^(cut|ended|403)$ && $(states http) =~ ^(cut|ended)$ ]]
}

@test "a new deny rule cuts a connection by the address that it reached, or the name that it asked for" {
    local rules=(-a example.test:7000 -a '[2001:db8::80]')
    begin "${rules[@]}"
    hold named direct example.test:7000
    hold asked tls 2001:db8::80:443 secret.example.test
    hold other tls 2001:db8::80:443 www.example.test
    succeeds "${rules[@]}" --deny 198.51.100.80 --deny secret.example.test true
    same "$(states named other)" "cut open"
    [[ $(states asked) =~ ^(cut|ended)$ ]]
}

@test "a later address rule gets its route, and a dropped one loses it" {
    address_rule_comes_and_goes
}

@test "so it does without nftables" {
    KERNEL=("$TOOLS/probe" no-nftables)
    address_rule_comes_and_goes
}

@test "a localhost rule takes the port inside, gives it back, and never takes it from a server" {
    begin
    succeeds -a localhost:8080 "${CURL[@]}" http://localhost:8080/
    same "$output" "host at 127.0.0.1"
    succeeds -a localhost:8080 -a example.test "${CURL[@]}" 'http://[::1]:8080/'
    succeeds -a example.test sh -c "$SERVE" 8080

    # There a rule takes no port, and the box's own server comes first.
    if under_landlock; then
        succeeds -a localhost:8080 "${CURL[@]}" http://localhost:8080/page
        same "$output" inside
        return
    fi
    step -a localhost:8080 touch ran
    same "$status" 125
    has "$stderr" "cannot bring localhost:8080 inside: a process of the box uses that port"
    [[ ! -e ran ]]
    succeeds "${CURL[@]}" http://localhost:8080/page https://example.test/
    same "${lines[*]}" "inside $WEB"
}

@test "a joining step's proxy variables follow the box's rules" {
    begin -a '127.0.0.1:*'
    succeeds "${CURL[@]}" http://127.0.0.1:8080/
    same "$output" "host at 127.0.0.1"
    succeeds --reset sh -c 'echo "$no_proxy"'
    has "$output" 127.0.0.1
}

@test "a published port outlasts its step, moves, and is given back" {
    succeeds --publish 3000 sh -c "$SERVE" 3000
    same "$(from_host 3000)" inside
    succeeds true
    same "$(from_host 3000)" inside
    succeeds -a localhost:8080 true
    same "$(from_host 3000)" inside

    succeeds --publish 3000:3001 --publish 4000:3000 true
    same "$(from_host 4000)" inside
    run ! from_host 3000
    succeeds --publish 3000 true
    same "$(from_host 3000)" inside
    not_from_host 4000

    step --publish auto true
    local said=$stderr
    eventually from_host 3000
    step --reset true
    has "$said$stderr" "published port 3000 at http://localhost:3000"
    not_from_host 3000
}

@test "a port that a profile published stays until that profile no longer has it" {
    printf '[network]\npublish = 3000\n' >"$OUTSIDE/web.ini"
    succeeds -p "$OUTSIDE/web.ini" sh -c "$SERVE" 3000
    succeeds -a example.test true
    same "$(from_host 3000)" inside
    printf '[network]\nallow = example.test\n' >"$OUTSIDE/web.ini"
    succeeds -p "$OUTSIDE/web.ini" true
    not_from_host 3000
}

@test "policy allow adds to a live box's rules, and revoke cuts the connections to that host alone" {
    begin -a www.example.test:7000
    step "${CURL[@]}" https://example.test/
    has "$stderr" "denied network example.test:443"
    on_host sbx policy allow -b net example.test example.test:7000
    succeeds "${CURL[@]}" https://example.test/
    hold granted direct example.test:7000
    hold own direct www.example.test:7000
    succeeds -a www.example.test:7000 -a six.example.test "${CURL[@]}" https://example.test/

    on_host sbx policy revoke -b net example.test:7000
    same "$(states granted own)" "cut open"
    on_host sbx policy revoke -b net www.example.test:7000
    same "$(states own)" cut
    on_host sbx box stop net
    step "${CURL[@]}" https://example.test/
    has "$stderr" "denied network example.test:443"
}

@test "a connection to a published port lasts as long as the port is published" {
    succeeds --publish 3000 sh -c 'socat TCP-LISTEN:3000,fork,reuseaddr PIPE >/dev/null 2>&1 &
        until socat /dev/null TCP:127.0.0.1:3000 2>/dev/null; do sleep 0.02; done'
    on_host python3 caller.py hold inward direct 127.0.0.1:3000 3>&-
    succeeds --publish 3000 --publish 3001 true
    same "$(states inward)" open
    succeeds --publish 3001 true
    same "$(states inward)" cut
}

@test "a port in use refuses the step, and all the old rules stand" {
    succeeds -a example.test --publish 3000 sh -c "$SERVE" 3000
    step -a www.example.test -a localhost:5000 --upload 1 --publish 4000:3000 --publish 8080:3000 true
    same "$status" 125
    has "$stderr" "cannot publish on localhost:8080: that port is in use"
    same "$(from_host 3000)" inside
    not_from_host 4000
    step "${CURL[@]}" https://example.test/ https://www.example.test/
    same "$output" "$WEB"
    succeeds python3 -c 'import socket; socket.create_server(("127.0.0.1", 5000))'
}

@test "each step says and counts the denials of its own time, a background process's too" {
    succeeds sh -c 'mkfifo go done; for turn in 1 2; do
        cat go; curl -s http://secret.example.test/ http://secret.example.test/; : >done
        done >/dev/null 2>&1 &'
    for _ in 1 2; do
        step --result "$OUTSIDE/result" sh -c ': >go; cat done'
        same "$stderr" "sbx: denied network secret.example.test:80 (add --allow secret.example.test)"
        same "$(jq -c '[.denials[] | .target, .count]' "$OUTSIDE/result")" '["secret.example.test:80",2]'
    done
}

@test "a budget is the box's: steps share it, naming it starts it afresh, and its end stops the box" {
    local send=(python3 tunnel.py echo_zeros example.test:7000 60000 1) nap
    nap=$(unique_seconds)
    succeeds -a example.test:7000 --upload 100K sh -c 'sleep "$0" >/dev/null 2>&1 &' "$nap"
    succeeds "${send[@]}"
    succeeds -a example.test:7000 --upload 100K "${send[@]}"
    step "${send[@]}"
    same "$status" 124
    has "$stderr" "stopped: upload limit 100K reached (raise with --upload)"
    eventually gone "$nap"
}

@test "a rate that is lifted lets those who waited through" {
    begin -a example.test --rate 1/h
    succeeds sh -c 'curl -s http://example.test/
        curl -s http://example.test/ >late 2>&1 & sleep 0.2'
    [[ ! -s late ]]
    succeeds -a example.test true
    eventually grep -q "$WEB" late
}

@test "the company's proxy is that of the step whose rules are in force, and each step hears its refusal" {
    printf '%s\n' 'Port 3128' 'Listen 127.0.0.1' 'BasicAuth me s3cret' 'ConnectPort 443' \
        'ConnectPort 7000' "LogFile \"$OUTSIDE/log\"" 'LogLevel Info' >"$OUTSIDE/conf"
    start "${ON_HOST[@]}" tinyproxy -d -c "$OUTSIDE/conf"
    eventually grep -qs 'Accepting connections' "$OUTSIDE/log"
    CALLER=(HTTPS_PROXY=http://me:s3cret@127.0.0.1:3128)
    begin -a example.test -a example.test:7000 -a www.example.test:7000
    CALLER=()
    succeeds "${CURL[@]}" https://example.test/
    grep -q 'CONNECT example.test:443' "$OUTSIDE/log"
    hold kept tunnel example.test:7000
    hold dropped tunnel www.example.test:7000

    CALLER=(HTTPS_PROXY=http://127.0.0.1:3128)
    succeeds -a 'example.test:*' true
    same "$(states kept dropped)" "open cut"
    for _ in 1 2; do
        step "${CURL[@]}" https://example.test/
        has "$stderr" "wants a login (407); give Basic credentials in HTTPS_PROXY"
    done
}

# The pid of the box's proxy, which is the only one in this file's network.
proxy_pid() {
    local pid
    for pid in $(on_host pgrep -x sbx-proxy); do
        if cmp -s "/proc/$pid/mountinfo" "/proc/$WORLD_PID/mountinfo"; then echo "$pid"; fi
    done
}

@test "once the proxy is dead a step is refused, and stopping the box is the cure" {
    begin -a example.test
    succeeds "${CURL[@]}" https://example.test/
    local proxy
    proxy=$(proxy_pid)
    kill -KILL "$proxy"
    eventually test ! -e "/proc/$proxy"
    step true
    same "$status" 125
    has "$stderr" 'the box has lost its network, since the proxy died (Killed) (end it with `sbx box stop`'
    on_host sbx box stop net
    succeeds -a example.test "${CURL[@]}" https://example.test/
}

@test "a burst of denials is counted whole" {
    begin
    step -q --result "$OUTSIDE/result" python3 -c 'import tunnel
for client in [tunnel.ask(f"host{n % 100}.example.test:443") for n in range(900)]:
    assert b" 403 " in client.recv(4096)'
    same "$status $(jq -c '[.denials[].count] | [length, add]' "$OUTSIDE/result")" "0 [100,900]"
}

@test "a denial between steps is said by the next one" {
    succeeds sh -c '(until test -e go; do sleep 0.02; done
        curl -s http://secret.example.test/ >answer) >/dev/null 2>&1 &'
    : >go
    eventually test -s answer
    step true
    has "$stderr" "denied network secret.example.test:80"
    succeeds true
}
