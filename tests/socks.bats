#!/usr/bin/env bats
# SOCKS5 on the proxy's port.
# shellcheck disable=SC2016,SC2154  # Steps expand their own variables; bats sets stderr.

load lib/common
load lib/network

setup_file() { world_start; }
teardown_file() { world_stop; }
setup() { common_setup && world_setup; }

CURL=(curl -sSfm 20 --cacert ca.pem -x socks5h://127.0.0.1:61080)

# converse BYTES [SBX-OPTION...]: sends all at once, and leaves what came back in $output, as hex.
converse() {
    printf %b "$1" >said
    run -0 --separate-stderr on_host sbx "${@:2}" sh -c \
        'socat -t 10 - TCP:127.0.0.1:61080 <said | od -An -v -tx1 | tr -d " \n"'
}

ECHO='\x05\x01\x00\x03\x0cexample.test\x1b\x58'

@test "curl reaches a name through SOCKS5 only once it is allowed" {
    run -97 --separate-stderr on_host sbx "${CURL[@]}" https://secret.example.test
    has "$stderr" "sbx: denied network secret.example.test:443 (add --allow secret.example.test)"
    lacks "$(cat "$WORLD/queries" 2>/dev/null)" secret
    run -0 on_host sbx -a secret.example.test "${CURL[@]}" https://secret.example.test
    same "$output" "web at 198.51.100.80"
}

@test "addresses of both families need their rule" {
    run -97 on_host sbx -a example.test "${CURL[@]}" http://198.51.100.80
    run -0 on_host sbx -a 198.51.100.80 "${CURL[@]}" http://198.51.100.80
    same "$output" "web at 198.51.100.80"
    run -97 on_host sbx -a example.test "${CURL[@]}" 'https://[2001:db8::80]'
    run -0 on_host sbx -a '[2001:db8::80]' "${CURL[@]}" 'https://[2001:db8::80]'
    same "$output" "web at 2001:db8::80"
}

@test "an IPv6 address may come as a name, with or without brackets" {
    local name
    for name in '\x0c2001:db8::80' '\x0e[2001:db8::80]'; do
        converse '\x05\x01\x00\x05\x01\x00\x03'"$name"'\x01\xbb' -a '[2001:db8::80]'
        same "$output" 050005000001000000000000
        converse '\x05\x01\x00\x05\x01\x00\x03'"$name"'\x01\xbb'
        same "$output" 050005020001000000000000
    done
}

@test "a greeting, a request and the first bytes may come in one piece" {
    converse '\x05\x01\x00'"${ECHO}hi\n" -a example.test:7000
    same "$output" 05000500000100000000000068690a
}

@test "a client that insists on a password may give any" {
    converse '\x05\x01\x02\x01\x02me\x01x'"${ECHO}hi\n" -a example.test:7000
    same "$output" 050201000500000100000000000068690a
}

@test "the reply tells a denial from a closed port and from a command other than CONNECT" {
    converse '\x05\x01\x00'"$ECHO"
    same "$output" 050005020001000000000000
    converse '\x05\x01\x00\x05\x01\x00\x03\x0cexample.test\x00\x09' -a example.test:9
    same "$output" 050005040001000000000000
    converse '\x05\x01\x00\x05\x03\x00\x03\x0cexample.test\x1b\x58' -a example.test:7000
    same "$output" 050005070001000000000000
}

@test "ALL_PROXY is not set, and the caller's does not reach the step" {
    run -0 on_host env {ALL_PROXY,all_proxy}=socks5h://127.0.0.1:9 sbx -a example.test env
    has "$output" https_proxy=
    lacks "${output,,}" all_proxy
}

@test "a client that looks a name up itself reaches that name through the proxy's port" {
    local address='$(getent ahostsv4 example.test | awk "{ print \$1; exit }")' way
    for way in "-x socks5://127.0.0.1:61080 http://example.test/" "http://$address/" \
        "-p http://$address/" "--noproxy '*' http://$address/"; do
        run --separate-stderr on_host sbx -c "curl -s $way"
        same "$stderr" "sbx: denied network example.test:80 (add --allow example.test)"
        run -0 on_host sbx -a example.test -c "curl -sS $way"
        same "$output" "web at 198.51.100.80"
    done
}
