#!/usr/bin/env bats
# Request rules, as they are enforced.
# shellcheck disable=SC2016,SC2154  # Steps expand their own variables; bats sets stderr.

load lib/common
load lib/network
load lib/origin

PLAIN=http://example.test:8081
RULES=(--request "GET,POST $ORIGIN/open/*" --request "GET $ORIGIN/says"
    --request "GET,POST $PLAIN/open/*")
HOST='Host: example.test:8443\r\n'
FORBIDDEN="DELETE /shut HTTP/1.1\r\n$HOST\r\n"

setup_file() { origin_start; }
teardown_file() { world_stop; }
setup() { common_setup && origin_setup; }

# Sends each argument, with its escapes, on a TLS connection of its own. Prints the statuses.
speak() {
    cat >speak.py <<'END'
import re, socket, ssl, sys
context = ssl.create_default_context()
for text in sys.argv[1:]:
    link = context.wrap_socket(socket.create_connection(("example.test", 8443)), server_hostname="example.test")
    link.sendall(text.encode().decode("unicode_escape").encode())
    print(*re.findall(r"^HTTP/1.1 (\d+)", link.makefile().read(), re.M), sep=",")
END
    step "${RULES[@]}" python3 speak.py "$@"
}

@test "a refusal is a 403 and a denial with the rule to add, and that rule lifts it" {
    local fix="--request 'PUT $ORIGIN/shut'"
    step "${RULES[@]}" --result "$OUTSIDE/result" \
        curl -sS -w '%{http_code}\n' "$ORIGIN/open/a" --next -sS -w '%{http_code}\n' -X PUT "$ORIGIN/shut?key=1"
    same "${lines[1]} ${lines[3]}" "200 403"
    has "${lines[2]}" "(add $fix)"
    has "$stderr" "sbx: denied request PUT $ORIGIN/shut"
    same "$(jq -r '.denials[] | .kind + " " + .fix' "$OUTSIDE/result")" "request $fix"
    same "$(received)" "GET /open/a"
    has "$(sbx audit show)" "PUT example.test:8443/shut: 403"
    lacks "$(jq -c 'select(.event != "start")' ~/.local/state/sbx/audit/log.jsonl)" key=1
    step "${RULES[@]}" --request "PUT $ORIGIN/shut" curl -sS -X PUT "$ORIGIN/shut"
    same "$output" fine
}

@test "rules hold for plain HTTP by every way in, whatever allow says" {
    step "${RULES[@]}" -a 'example.test:*' -c "for way in -s -p '--noproxy example.test' '-x socks5h://127.0.0.1:61080'; do
        curl -s \$way -o /dev/null -o /dev/null -w '%{http_code}\n' $PLAIN/{open/a,shut}; done"
    same "${lines[*]}" "200 403 200 403 200 403 200 403"
    same "$(received | uniq)" "GET /open/a"
}

@test "each pipelined request is checked" {
    local get="GET /open/a HTTP/1.1\r\n$HOST\r\n"
    speak "$get${get}POST /open/b HTTP/1.1\r\n${HOST}Transfer-Encoding: chunked\r\n\r\n1;x\r\na\r\n0\r\n\r\n$FORBIDDEN$get"
    same "$output" 200,200,200,403
    same "$(received | xargs)" "GET /open/a GET /open/a POST /open/b"
}

@test "odd framing hides no request" {
    local post="POST /open/a HTTP/1.1\r\n$HOST" chunked='Transfer-Encoding: chunked\r\n'
    speak "${post}Content-Length: 60\r\n$chunked\r\n0\r\n\r\n$FORBIDDEN" \
        "${post}Content-Length: 0\r\nContent-Length: 55\r\n\r\n$FORBIDDEN" \
        "${post}Transfer-Encoding : chunked\r\n\r\n0\r\n\r\n$FORBIDDEN" \
        "${post}X: a\r\n Content-Length: 55\r\n\r\n$FORBIDDEN" \
        "$post$chunked\r\n1\nx\r\n0\r\n\r\n$FORBIDDEN" \
        "$post$chunked\r\n0\r\n$FORBIDDEN" \
        "GET /open/a HTTP/1.1\r\n${HOST}Content-Length: 50\r\n\r\n$FORBIDDEN" \
        "GET /open/a HTTP/1.1\r\n${HOST}Connection: upgrade\r\nUpgrade: h2c\r\n\r\n$FORBIDDEN"
    same "${lines[*]}" "400 400 400 400 400 400 200 200,403"
    lacks "$(cat "$WORLD/received")" shut
    lacks "$(cat "$WORLD/received")" h2c
}

@test "no path, host or header gets round a rule" {
    local end='Connection: close\r\n\r\n'
    speak "GET /open/../shut HTTP/1.1\r\n$HOST$end" "GET /open/%2e%2e/shut HTTP/1.1\r\n$HOST$end" \
        "GET /open/a HTTP/1.1\r\nHost: www.example.test:8443\r\n$end" \
        "GET https://www.example.test:8443/open/a HTTP/1.1\r\n$HOST$end" \
        "POST /open/a HTTP/1.1\r\n${HOST}X_HTTP_Method_Override: DELETE\r\n$end" \
        "CONNECT example.test:8443 HTTP/1.1\r\n$HOST$end" "GET $ORIGIN/open/a HTTP/1.1\r\n$HOST$end"
    same "${lines[*]}" "403 403 403 403 403 403 200"
    same "$(received)" "GET /open/a"
}

@test "an override does not pass with other punctuation, nor as a trailer" {
    local post="POST /open/a HTTP/1.1\r\n${HOST}Connection: close\r\n"
    local chunks='Transfer-Encoding: chunked\r\n\r\n0\r\n'
    speak "${post}X.HTTP.Method~Override: DELETE\r\n\r\n" "$post${chunks}X-HTTP-Method: DELETE\r\n\r\n" \
        "$post${chunks}Host: www.example.test\r\n\r\n" "$post${chunks}Digest: 1\r\n\r\n"
    same "${lines[*]}" "403 400 400 200"
}

@test "a response that the step wrote neither answers another request nor opens a WebSocket" {
    local n=%0D%0A last="GET /open/a HTTP/1.1\r\n${HOST}Connection: close\r\n\r\n"
    local empty="GET /says?HTTP/1.1%20204%20$n$n" asks='Connection: Upgrade\r\nUpgrade: websocket\r\n'
    local key='Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n' accept=s3pPLMBiTxaQ9kYGzzhZRbK+xOo=
    local switch="GET /says?HTTP/1.1%20101%20${n}Upgrade:websocket${n}Sec-WebSocket-Accept:$accept$n$n"
    speak "${empty}HTTP/1.1%20304%20$n$n HTTP/1.1\r\n$HOST\r\n$last" "$empty$n HTTP/1.1\r\n$HOST\r\n$last" \
        "$switch HTTP/1.1\r\n$HOST$asks$key\r\n$FORBIDDEN" "$switch HTTP/1.1\r\n$HOST$asks\r\n$FORBIDDEN"
    lacks "$(received)" shut
    same "${lines[*]}" "204 204,200 502 502"
}

@test "a body that ends with its connection is whole after a close, and an error after a reset" {
    cat >get.py <<'END'
import http.client, sys, urllib.request
for url in sys.argv[1:]:
    try:
        print(len(urllib.request.urlopen(urllib.request.Request(url, None, {"Authorization": "word"})).read()))
    except (OSError, http.client.HTTPException):
        print("cut")
END
    step --request "GET $ORIGIN/*" --request "GET $PLAIN/*" python3 get.py {"$ORIGIN","$PLAIN"}/{unframed,reset}
    same "${lines[*]}" "4 cut 4 cut"
}

@test "a reset during an upload is no end of the response" {
    cat >put.py <<'END'
import socket, sys, threading
link = socket.create_connection(("example.test", 8081))
size = int(sys.argv[2])
link.sendall(f"GET /{sys.argv[1]} HTTP/1.1\r\nHost: example.test:8081\r\nContent-Length: {size}\r\n\r\n".encode())
errors = []
def upload():
    try: link.sendall(bytes(size))
    except ConnectionResetError: errors.append("reset")
    except OSError: pass
uploader = threading.Thread(target=upload)
uploader.start()
try: answer = link.makefile("rb").read()
except ConnectionResetError: errors.append("reset")
uploader.join()
print("cut" if errors or b"chunked" in answer and not answer.endswith(b"0\r\n\r\n") else "whole")
END
    local both='python3 put.py unframed 0; python3 put.py stall 30000000'
    step -a example.test:8081 -c "$both"
    same "${lines[*]}" "whole cut"
    step --request "* $PLAIN/*" -c "$both"
    same "${lines[*]}" "whole cut"
}

@test "a client that reads nothing until its long upload is over still gets the refusal" {
    cat >upload.py <<'END'
import sys, time, urllib.error, urllib.request
def pieces():
    for _ in range(30):
        yield bytes(1000)
        time.sleep(0.1)
try:
    urllib.request.urlopen(sys.argv[1], pieces())
except urllib.error.HTTPError as error:
    sys.stdout.write(f"{error.code}\n")
END
    step "${RULES[@]}" -c "for url in $ORIGIN $PLAIN http://www.example.test; do
        python3 upload.py \$url/shut & done; wait"
    same "${lines[*]}" "403 403 403"
}

@test "a query that names a method needs a rule for any method" {
    step "${RULES[@]}" --request "* $ORIGIN/any" -c "curl -sS -o /dev/null $ORIGIN/open/'a?x=1&%5Fmethod=DELETE' \
        $ORIGIN/{open/a?.method=PUT,open/a?pay_method=card,any?_method=PUT}"
    same "$(received | xargs)" "GET /open/a?pay_method=card GET /any?_method=PUT"
    has "$stderr" "(add --request '* $ORIGIN/open/a')"
}

@test "the worker takes a bounded number of connections" {
    (($(ulimit -Hn) > 4096)) || skip "too few descriptors"
    cat >crowd.py <<'END'
import resource, select, socket
resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
links, ended = [], select.poll()
for _ in range(1025):
    links.append(socket.create_connection(("example.test", 8082)))
    ended.register(links[-1], select.POLLIN)
print(len(ended.poll(10000)))
END
    step --request 'GET http://example.test:8082/' --open-files 2048 python3 crowd.py
    same "$status $output" "0 1"
    has "$stderr" "1,024 connections are open"
}

@test "bytes that are not HTTP do not reach a host with rules, and do reach one with only a secret" {
    local talk='exec 4<>/dev/tcp/example.test/7000; echo hello >&4; head -n 1 <&4'
    step --request 'GET http://example.test:7000/*' -c "$talk"
    has "$output" 400
    has "$stderr" "denied request example.test:7000"
    step --secret TOKEN@example.test:7000 -c "$talk"
    same "$output" hello
}

@test "a host with rules cannot be reached by its address" {
    local get=(curl -sS --noproxy '*' --resolve example.test:8443:198.51.100.80 "$ORIGIN/shut")
    step "${RULES[@]}" -a 198.51.100.80:8443 "${get[@]}"
    has "$stderr" "must be reached by its name"
    same "$(received)" ""
    step -a 198.51.100.80:8443 "${get[@]}"
    same "$output" fine
}

@test "rules work on the host's loopback" {
    step --request 'GET http://localhost:8080/' curl -sS http://localhost:8080/{,other}
    same "${lines[0]}" "host at 127.0.0.1"
    has "${lines[1]}" "denied request"
}

@test "a request still leaves when its step does not wait for the response" {
    step "${RULES[@]}" -c "printf 'GET /open/last HTTP/1.1\r\n\r\n' >/dev/tcp/example.test/8081"
    same "$stderr" ""
    eventually grep -q /open/last "$WORLD/received"
}

@test "a box's new rules cut a tunnel that was opaque" {
    step -b one "${RULES[@]}" -c 'sleep 20 >/dev/null 2>&1 &'
    step -b one -a example.test:8443 -c "(curl -sN $ORIGIN/stream >streamed; touch ended) >/dev/null 2>&1 &"
    eventually grep -qs first streamed
    [[ ! -e ended ]]
    step -b one "${RULES[@]}" curl -sS "$ORIGIN/open/a"
    same "$output" fine
    eventually test -e ended
}

@test "a box's new rules cut an upload that they do not allow, and no other" {
    cat >upload.py <<'END'
import socket, sys
link = socket.create_connection(("example.test", 8081))
link.sendall(b"POST /%s HTTP/1.1\r\nContent-Length: 9\r\nExpect: 100-continue\r\n\r\n" % sys.argv[1].encode())
print(link.recv(99), flush=True)
try:
    link.recv(99)
finally:
    print("ended")
END
    step -b one --request "POST $PLAIN/*" -c 'for path in a b; do python3 upload.py $path >$path 2>&1 & done
        until grep -qs Continue a && grep -qs Continue b; do sleep 0.02; done'
    step -b one --request "POST $PLAIN/a" -c 'until grep -q ended b; do sleep 0.02; done; sleep 0.1'
    same "$status" 0
    lacks "$(cat a)" ended
}

@test "under github-readonly clone and fetch work, and push does not" {
    origin_repository shown
    git push -q "$WORLD/www/me/shown.git" main
    local push='git -C copy push -q https://me:$TOKEN@github.com/me/shown.git main:new'
    step -p github-readonly --secret TOKEN@github.com -c "
        git clone -q https://github.com/me/shown.git copy && git -C copy fetch -q && echo read; $push"
    same "$output" read
    has "$stderr" "denied request POST https://github.com/me/shown.git/git-receive-pack"
    same "$(git -C "$WORLD/www/me/shown.git" branch --list new)" ""
    step --secret TOKEN@github.com -c "$push"
    same "$(git -C "$WORLD/www/me/shown.git" branch --list new)" "  new"
}

@test "under pre-commit a clone works, and a push only once the host is allowed, also in a live box" {
    [[ $SBX_FULL ]] || skip "slow; setup_profile.bats tries the same rules"
    origin_repository hooks
    git push -q "$WORLD/www/me/hooks.git" main
    local push
    push="git -C copy push -q https://me:$(jq -rn 'env.VALUE | @uri')@github.com/me/hooks.git main:new"
    step -b one -p pre-commit -c "sleep 20 >/dev/null 2>&1 &
        git clone -q https://github.com/me/hooks.git copy && echo read; $push"
    same "$output" read
    has "$stderr" "denied request"
    step -b one -p pre-commit -a github.com -c "GIT_SSL_CAINFO=\$SSL_CERT_FILE $push"
    same "$(git -C "$WORLD/www/me/hooks.git" branch --list new)" "  new"
}
