#!/usr/bin/env bats
# Plain HTTP through the proxy, and the names that a client may use inside a tunnel.
# shellcheck disable=SC2016,SC2154  # Steps expand their own variables; bats sets stderr.

load lib/common
load lib/network

ORIGIN=host.example.test:8090
ALLOW=(-a "$ORIGIN" -a 198.51.100.1:8090)

setup_file() { world_start; }
teardown_file() { world_stop; }
setup() {
    common_setup && world_setup
    cp "$SOURCE/tests/tools/http_client.py" .
}

# origin [ADDRESS PORT]
origin() {
    start "${ON_HOST[@]}" python3 "$SOURCE/tests/tools/http_origin.py" "${1:-198.51.100.1}" \
        "${2:-8090}"
    eventually test -e "listening-${2:-8090}"
}

step() {
    run --separate-stderr on_host sbx "${ALLOW[@]}" "$@"
}

talk() {
    step python3 http_client.py talk "$@"
}

@test "plain HTTP reaches a listed host, and nothing leaves for any other" {
    head -c 20M /dev/urandom >"$WORLD/www/plain"
    run -0 --separate-stderr on_host sbx curl -s http://example.test/plain
    same "$output" "sbx: denied network example.test:80 (add --allow example.test)"
    lacks "$(cat "$WORLD/web.log")" /plain
    on_host sbx -a example.test curl -sSfO http://example.test/plain
    cmp plain "$WORLD/www/plain"
}

@test "a reused connection is checked again when it changes host" {
    step -a example.test -a six.example.test curl -sw '%{num_connects}\n' \
        http://example.test/ http://example.test/ http://www.example.test/
    same "$output" "web at 198.51.100.80
1
web at 198.51.100.80
0
sbx: denied network www.example.test:80 (add --allow www.example.test)
0"
}

@test "the server gets a path, and no header that was meant for the proxy" {
    origin
    talk "GET http://$ORIGIN?q HTTP/1.1|Proxy-Authorization: x|Connection: Hop|Hop: 1|Kept: 2||"
    has "$output" $'GET /?q HTTP/1.1\nHost: '"$ORIGIN"$'\nKept: 2\nConnection: keep-alive\n\n'
}

@test "counted and chunked uploads arrive whole, after a 100 if they ask for one" {
    origin
    head -c 5M /dev/urandom >data
    step curl -sS -D- -H 'Expect: 100-continue' -T data "http://$ORIGIN/"
    has "$output" "100 Continue"
    has "$output" "$(sha256sum <data | cut -c-64)"
    step -c "curl -sS -T - http://$ORIGIN/ <data"
    has "$output" "Transfer-Encoding: chunked"
    has "$output" "$(sha256sum <data | cut -c-64)"
}

@test "a client learns that a server which refused its upload is closing" {
    origin
    step curl -sS -D- -H 'Expect: 100-continue' -d hello "http://$ORIGIN/early"
    has "$output" "403 Early"
    has "$output" "Connection: close"
}

@test "pipelined requests are answered in order, also those with no body or no length" {
    origin
    local get="GET http://$ORIGIN" end=" HTTP/1.1||"
    talk "HEAD http://$ORIGIN/$end$get/204$end$get/304$end$get/hints$end$get/close$end"
    same "$(awk '/^HTTP/ { printf "%s ", $2 }' <<<"$output")" "200 204 304 103 200 200 "
    has "$output" $'Connection: close\n\nuntil the end'
}

@test "a streamed response arrives as it is written" {
    origin
    step -c "curl -sSN http://$ORIGIN/stream | { read -r line; echo \$line; touch seen; cat; }"
    same "$output" $'first\nsecond'
}

@test "an upgrade frees the connection only after a 101" {
    origin
    local asks="HTTP/1.1|Connection: upgrade|Upgrade: shout||" next="GET http://example.test/ HTTP/1.1||"
    talk "GET http://$ORIGIN/upgrade $asks$next"
    has "$output" "GET HTTP://EXAMPLE.TEST/"
    talk "GET http://$ORIGIN/other $asks$next"
    has "$output" "403 sbx: denied network example.test:80"
}

@test "a message that could be read in two ways is refused" {
    origin
    talk "GET http://$ORIGIN/ HTTP/1.1|Host: other.test||"
    has "$output" "400 sbx: the Host header must name the URL's host"
    talk "POST http://$ORIGIN/ HTTP/1.1|Content-Length: 5|Transfer-Encoding: chunked||0||"
    has "$output" "400 sbx: Transfer-Encoding goes with neither"
    [[ ! -e digest ]]
    talk "GET http://$ORIGIN/ambiguous HTTP/1.1||"
    has "$output" "502 sbx: the server's response is malformed"
}

@test "a response with no body passes whatever its framing says, and a blank before a colon goes" {
    origin
    local end=" HTTP/1.1||"
    talk "HEAD http://$ORIGIN/ambiguous${end}GET http://$ORIGIN/muddled${end}GET http://$ORIGIN/spaced$end"
    same "$(grep -E '^(HTTP|Content|Transfer|ok)' <<<"$output" | xargs)" \
        "HTTP/1.1 200 OK HTTP/1.1 304 Same HTTP/1.1 200 OK Content-Length: 3 ok"
}

@test "what a server sends beyond a response is not taken for the next one" {
    origin
    talk "GET http://$ORIGIN/surplus HTTP/1.1||GET http://$ORIGIN/next HTTP/1.1||"
    has "$output" "GET /next"
    lacks "$output" Forged
    talk "CONNECT $ORIGIN HTTP/1.1||" "GET /surplus HTTP/1.1||GET /next HTTP/1.1||"
    has "$output" 204
    lacks "$output" Forged
}

@test "OPTIONS for a URL with no path asks about the whole server, also under a request rule" {
    origin
    local asks="OPTIONS http://$ORIGIN HTTP/1.1||OPTIONS http://$ORIGIN/ HTTP/1.1||"
    talk "$asks"
    same "$(grep ^OPTIONS <<<"$output")" $'OPTIONS * HTTP/1.1\nOPTIONS / HTTP/1.1'
    ALLOW+=(--request "OPTIONS http://$ORIGIN/")
    talk "$asks"
    same "$(grep ^OPTIONS <<<"$output")" $'OPTIONS * HTTP/1.1\nOPTIONS / HTTP/1.1'
}

@test "trailers hide no request from a server that knows none" {
    origin
    local post="POST / HTTP/1.1|Host: $ORIGIN|Transfer-Encoding: chunked||0|"
    talk "CONNECT $ORIGIN HTTP/1.1||" "$post|"
    has "$output" "POST /"
    talk "CONNECT $ORIGIN HTTP/1.1||" "${post}..GET /smuggled HTTP/1.1|Host: other.test||"
    lacks "$output" "POST /"
}

@test "a request that a step sent just before its end still arrives" {
    origin
    step python3 http_client.py post_and_exit "$ORIGIN" 2000000
    lacks "$stderr" denied
    eventually grep -qs "$(head -c 2000000 /dev/zero | sha256sum | cut -c-64)" digest
}

@test "127.0.0.1 leads on to ::1 if that is allowed too" {
    origin ::1 8091
    step -a 127.0.0.1:8091 -a '[::1]:8091' python3 tunnel.py status localhost:8091
    has "$output" 200
    step -a 127.0.0.1:8091 --deny '[::1]' python3 tunnel.py status localhost:8091
    has "$output" 502
}

@test "a hello must name the tunnel's host, however it is cut up" {
    step -a '*' python3 http_client.py split_hello example.test:443 example.test
    same "$output" answered
    step -a '*' python3 http_client.py split_hello example.test:443 www.example.test
    same "$output" reset
    same "$stderr" "sbx: denied network www.example.test:443: a TLS hello names it on a connection to example.test:443"
}

@test "a record that servers skip hides no hello" {
    local first
    for first in 1403030000 140303000101 1603030000 1503030002015a; do
        step -a '*' python3 http_client.py split_hello example.test:443 www.example.test "$first"
        same "$first $output" "$first reset"
        has "$stderr" "a TLS hello is malformed"
    done
}

@test "a hello of over 32 KiB is refused, with no wait for its end" {
    step -a '*' python3 http_client.py long_hello example.test:443 example.test 32000
    same "$output" answered
    # The step would end before the 10 s that a hello may take.
    step -a '*' --time 9 -c 'hello() { python3 http_client.py "$1"_hello example.test:443 "${@:2}"; }
        hello long example.test 33000
        hello unfinished 16777215 0 16384
        hello unfinished 30000 6000 1'
    same "${lines[*]}" "reset reset reset"
    has "$stderr" "is over 32 KiB"
}

@test "a tunnel to an address carries any name but a denied one" {
    local rules=(-a '*' --deny secret.example.test)
    step "${rules[@]}" python3 http_client.py split_hello 198.51.100.80:443 www.example.test
    same "$output" answered
    step "${rules[@]}" python3 http_client.py split_hello 198.51.100.80:443 secret.example.test
    same "$output" reset
    step "${rules[@]}" curl -sp -H 'Host: www.example.test' http://198.51.100.80/
    same "$output" "web at 198.51.100.80"
    step "${rules[@]}" curl -sp -H 'Host: secret.example.test' http://198.51.100.80/
    same "$output$stderr" "sbx: denied network secret.example.test:80: by --deny secret.example.test"
}

@test "every HTTP request in a tunnel must name the tunnel's host" {
    origin
    talk "CONNECT $ORIGIN HTTP/1.1||" G "ET /one HT" "TP/1.1|Host: $ORIGIN||" \
        "GET /two HTTP/1.1|Host: $ORIGIN||" "GET /three HTTP/1.1|Host: other.test||"
    same "$(grep ^GET <<<"$output")" $'GET /one HTTP/1.1\nGET /two HTTP/1.1'
    has "$stderr" "other.test:8090: an HTTP request names it on a connection to $ORIGIN"
    talk "CONNECT $ORIGIN HTTP/1.1||" "GET http://other.test/four" " HTTP/1.1|Host: $ORIGIN||"
    has "$stderr" "an HTTP request does not name one host clearly"
    rm digest
    talk "CONNECT $ORIGIN HTTP/1.1||" "GET http://other.test/five HTTP/1.1"
    [[ ! -e digest ]]
}

@test "an unusual first line does not take a request past the check of its name" {
    local connect="CONNECT example.test:80 HTTP/1.1||" long first
    local other="GET /smuggled HTTP/1.1|Host: other.test||"
    ALLOW=(-a example.test)
    talk "$connect" "GET https://example.test/ HTTP/1.1|Host: example.test||"
    has "$output" "web at"
    long=$(printf 'A%.0s' {1..300})
    for first in "GET https://other.test/smuggled|" "GET x://other.test/smuggled|" \
        "$long / HTTP/1.1|Host: example.test||" "OPTIONS * HTTP/2.0|Host: example.test||" \
        'GET http://example.test\@other.test/smuggled HTTP/1.1|Host: example.test||'; do
        talk "$connect" "$first" "$other"
        lacks "$(cat "$WORLD/web.log")" smuggled
        has "$stderr" "sbx: denied network"
    done
}

@test "a server that says 200 to any method does not free the connection by a CONNECT" {
    origin
    local connect="CONNECT $ORIGIN HTTP/1.1||" next="GET /next HTTP/1.1|Host: other.test||"
    talk "$connect" "$connect" "$next"
    lacks "$output" /next
    has "$stderr" "sbx: denied network $ORIGIN"
    # At an address it may be a proxy that the user has allowed.
    talk "CONNECT 198.51.100.1:8090 HTTP/1.1||" "$connect" "$next"
    has "$output" /next
}
