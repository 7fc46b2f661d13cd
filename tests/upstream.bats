#!/usr/bin/env bats
# Behind a company's proxy, which tinyproxy plays.
# shellcheck disable=SC2016,SC2154  # Steps expand their own variables; bats sets stderr.

load lib/common
load lib/network

PROXY=http://me:s3cr%65t@127.0.0.1:3128
CURL=(curl -sS --cacert ca.pem)

setup_file() { world_start; }
teardown_file() { world_stop; }
setup() {
    common_setup && world_setup
    printf '%s\n' 'Port 3128' 'Listen 127.0.0.1' 'BasicAuth me s3cret' 'ConnectPort 443' \
        'ConnectPort 7002' "LogFile \"$OUTSIDE/log\"" 'LogLevel Info' >"$OUTSIDE/conf"
    start "${ON_HOST[@]}" tinyproxy -d -c "$OUTSIDE/conf"
    eventually grep -qs 'Accepting connections' "$OUTSIDE/log"
}

# behind VARIABLE=VALUE... sbx ARGUMENT...
behind() {
    run --separate-stderr on_host env "$@"
}

requests() {
    sed -n 's/.*Request (file descriptor [0-9]*): \(.*\) HTTP.*/\1/p' "$OUTSIDE/log"
}

@test "allowed names go to the caller's proxy unresolved, and no others" {
    behind HTTPS_PROXY=$PROXY http_proxy=$PROXY sbx -a example.test "${CURL[@]}" \
        https://example.test/ http://example.test/ https://www.example.test/ http://www.example.test/
    same "${lines[0]} ${lines[1]}" "web at 198.51.100.80 web at 198.51.100.80"
    same "$(requests)" $'CONNECT example.test:443\nGET http://example.test/'
}

@test "a server that speaks first is heard through the chain" {
    behind sbx --upstream $PROXY -a example.test:7002 python3 tunnel.py listen_then_send example.test:7002
    same "$output" hello
    same "$(requests)" "CONNECT example.test:7002"
}

@test "no_proxy, upstream = none and the host's loopback go round it" {
    behind https_proxy=$PROXY NO_PROXY='a.test, .example.test' sbx -a '*' "${CURL[@]}" https://www.example.test/
    same "$output" "web at 198.51.100.80"
    behind https_proxy=$PROXY no_proxy=2001:db8::/32 sbx -a '*' "${CURL[@]}" 'https://[2001:db8::80]/'
    same "$output" "web at 2001:db8::80"
    behind https_proxy=$PROXY sbx --upstream none -a '*' "${CURL[@]}" https://example.test/
    same "$output" "web at 198.51.100.80"
    behind sbx --upstream $PROXY -a 127.0.0.1:8080 python3 tunnel.py status 127.0.0.1:8080
    has "$output" 200
    same "$(requests)" ""
}

@test "the proxy's refusals come with their cure" {
    local url
    for url in http{,s}://example.test/; do
        behind sbx --upstream 127.0.0.1:3128 -a '*' "${CURL[@]}" "$url"
        has "$stderr" "wants a login (407); give Basic credentials in upstream"
        behind sbx --upstream me:guess@127.0.0.1:3128 -a '*' "${CURL[@]}" "$url"
        has "$stderr" "rejects the user and password"
        lacks "$output$stderr" guess
    done
    behind sbx --upstream $PROXY -a '*:*' python3 tunnel.py status example.test:7000
    has "$stderr" "forbids it (403); ask its administrator"
}

@test "a proxy that cannot be used is an error, never a direct connection" {
    behind https_proxy=socks5://me:s3cret@127.0.0.1:3128 sbx -a '*' python3 tunnel.py status example.test:443
    has "$output" "502 sbx: cannot reach example.test:443: https_proxy cannot be used"
    lacks "$output$stderr" s3cret
    behind https_proxy=127.0.0.1:1 sbx -a '*' python3 tunnel.py status example.test:443
    has "$stderr" "cannot connect to the upstream proxy 127.0.0.1:1: Connection refused"
    run -125 sbx --upstream https://me:s3cret@127.0.0.1:3128 true
    has "$output" "only to an http:// proxy"
    lacks "$output" s3cret
}

@test "the step finds the password nowhere" {
    printf '[network]\nallow = example.test\nupstream = %s\n' $PROXY >company.ini
    behind ALL_PROXY=$PROXY https_proxy=$PROXY sbx -p ./company.ini --upstream $PROXY -e '*' --result "$OUTSIDE/result" -c '
        curl -s http://example.test/; curl -siX TRACE http://example.test/
        cat company.ini /proc/[0-9]*/{environ,cmdline} | tr "\0" "\n"'
    has "$output" "web at"
    has "$output" "405 sbx: TRACE could echo"
    has "$output" "Allow: GET"
    lacks "$output$stderr$(cat "$OUTSIDE/result")" s3cr
    run -0 sbx policy show -p ./company.ini
    has "$output" "http://***@127.0.0.1:3128"
    lacks "$output" s3cr
}

@test "sbx inside sbx chains by itself, and both lists apply" {
    ((EUID != 0)) || skip "a step that runs as root cannot be nested"
    needs --nested
    behind sbx --nested -r "$BUILD" -a example.test "$BUILD/sbx" -a '*' "${CURL[@]}" \
        https://example.test/ http://example.test/ https://www.example.test/
    same "$output" $'web at 198.51.100.80\nweb at 198.51.100.80'
    has "$stderr" "denied network www.example.test:443"
}

@test "a CA bundle in the home folder works through the caller's variables" {
    local name
    cp ca.pem "$HOME/company.pem"
    for name in SSL_CERT_FILE NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE GIT_SSL_CAINFO PIP_CERT; do
        env "$name=$HOME/company.pem" sbx -c "cmp ca.pem \$$name"
    done
    behind CURL_CA_BUNDLE="$HOME/company.pem" sbx -a '*' curl -sS https://example.test/
    same "$output" "web at 198.51.100.80"
    run ! sbx cat "$HOME/company.pem"
}
