#!/usr/bin/env bats
# Secrets that a step can use and never hold.
# shellcheck disable=SC2016,SC2154  # Steps expand their own variables; bats sets stderr.

load lib/common
load lib/network
load lib/origin

SECRET=(--secret TOKEN@example.test:8443)
BEARER='curl -sS -H "Authorization: Bearer $TOKEN"'

setup_file() { origin_start; }
teardown_file() { world_stop; }
setup() { common_setup && origin_setup; }

# The TLS worker, or another process of that name, among the children of a process.
child() {
    pgrep -P "$1" -x "$2"
}

@test "curl authenticates by CONNECT, SOCKS and the transparent route, and with Basic" {
    step "${SECRET[@]}" -c "$BEARER $ORIGIN/private $ORIGIN/private
        $BEARER -x socks5h://127.0.0.1:61080 $ORIGIN/private
        $BEARER --noproxy '*' $ORIGIN/private
        curl -sS -u me:\$TOKEN $ORIGIN/private
        curl -sS $ORIGIN/private"
    same "$stderr" ""
    same "${lines[*]}" "welcome welcome welcome welcome welcome stranger"
}

@test "Python, with strict checks, and Node authenticate" {
    cat >get.py <<'END'
import os, ssl, sys, urllib.request
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
request = urllib.request.Request(sys.argv[1], None, {"Authorization": "Bearer " + os.environ["TOKEN"]})
print(urllib.request.urlopen(request, context=context).read().decode())
END
    cat >get.js <<'END'
fetch(process.argv[2], {headers: {Authorization: "Bearer " + process.env.TOKEN}})
    .then(response => response.text()).then(console.log)
END
    step "${SECRET[@]}" -c "set $ORIGIN/private; python3 get.py \$1; node get.js \$1"
    same "${lines[*]}" "welcome welcome"
}

@test "git pushes with the placeholder as its password, and only with the secret" {
    origin_repository pushed
    local push='git push -q https://me:$TOKEN@github.com/me/pushed.git main'
    step -a github.com -e TOKEN=guess -e GIT_SSL_CAINFO="$SSL_CERT_FILE" -c "$push"
    has "$stderr" 401
    step --secret TOKEN@github.com -c "$push"
    same "$status" 0
    same "$(git -C "$WORLD/www/me/pushed.git" rev-parse main)" "$(git rev-parse main)"
}

@test "a secret's host can be a wildcard, an address or the host's loopback" {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=local \
        -addext subjectAltName=DNS:localhost -keyout "$OUTSIDE/key" -out "$OUTSIDE/local" 2>/dev/null
    cat "$OUTSIDE/local" >>"$SSL_CERT_FILE"
    start "${ON_HOST[@]}" socat "OPENSSL-LISTEN:9443,verify=0,cert=$OUTSIDE/local,key=$OUTSIDE/key,fork" \
        TCP:198.51.100.80:8081
    eventually on_host curl -sfk https://localhost:9443/
    step --secret 'TOKEN@*.example.test:8443' --secret TOKEN@localhost:9443 --secret 'TOKEN@[2001:db8::80]' \
        -c "$BEARER https://{www.example.test:8443,localhost:9443}/private
        curl -v 'https://[2001:db8::80]/' 2>&1 | grep -Eo 'issuer: CN=sbx|^web at.*'"
    same "${lines[*]}" "welcome welcome issuer: CN=sbx web at 2001:db8::80"
}

@test "a masked file shows the placeholder, which works, and a box's policy names the secret" {
    echo "TOKEN=$VALUE" >.env
    local box
    for box in "" --box=one; do
        step $box "${SECRET[@]}" --mask .env -c "TOKEN=; . ./.env; $BEARER $ORIGIN/private
            jq -r '.secrets | keys[]' \$SBX_POLICY; cat .env"
        same "${lines[0]} ${lines[1]}" "welcome TOKEN"
        lacks "$output" "$VALUE"
    done
}

@test "the value is nowhere in the step's environment, files or /proc, nor in the log or result" {
    echo "$VALUE" >"$OUTSIDE/token"
    printf '[secret FILED]\nfrom = file %s\nhost = example.test:8443\n' "$OUTSIDE/token" >"$OUTSIDE/p.ini"
    COPY="a $VALUE b" step "${SECRET[@]}" -p "$OUTSIDE/p.ini" -r "$OUTSIDE" -e COPY -e TOKEN \
        --result "$SCRATCH/result" -c "$BEARER $ORIGIN/private; env
        cat /proc/[0-9]*/{environ,cmdline} \$SBX_POLICY 2>&1 | tr '\0' ' '
        find ~ /tmp /run /dev/.sbx $OUTSIDE -type f -exec cat {} + 2>&1 | grep -ao 'tok_[[:graph:]]*'"
    same "${lines[0]}" welcome
    has "$output" "COPY=a sbx_"
    lacks "$output$stderr$(cat "$SCRATCH/result" ~/.local/state/sbx/audit/log.jsonl)" "$VALUE"
    same "$(jq -c 'select(.event == "request") | [.method, .target, .path, .status, .secrets]' \
        ~/.local/state/sbx/audit/log.jsonl)" '["GET","example.test:8443","/private",200,["TOKEN"]]'
}

@test "of sbx's processes, only the worker has the value in its memory" {
    [[ -z ${SBX_SANITIZED-} ]] || skip "ASan keeps its own copy of the environment"
    printf '[secret FILED]\nfrom = command printenv TOKEN\nhost = example.test:8443\n' >"$OUTSIDE/p.ini"
    # The root of a user namespace may read a process in it that is not dumpable.
    cat >search.py <<'END'
import os, re, sys
def visit(pid):
    found = False
    with open(f"/proc/{pid}/mem", "rb", 0) as memory:
        for low, high in re.findall(r"^(\w+)-(\w+) r", open(f"/proc/{pid}/maps").read(), re.M):
            try:
                size = int(high, 16) - int(low, 16)
                if size < 1 << 28:
                    found |= os.environb[b"VALUE"] in os.pread(memory.fileno(), size, int(low, 16))
            except (OSError, OverflowError):
                pass
    print(open(f"/proc/{pid}/comm").read().strip(), found)
    for child in open(f"/proc/{pid}/task/{pid}/children").read().split():
        visit(child)
visit(sys.argv[1])
END
    local box
    for box in "" --box=one; do
        run unshare --map-root-user --net bash -c '
            ip link set lo up
            sbx "$@" -c "curl -s https://unlisted.test; touch asked; sleep 20" &
            timeout 10 sh -c "until rm asked 2>/dev/null; do sleep 0.02; done"
            python3 search.py $!; kill $!; wait' - $box "${SECRET[@]}" -p "$OUTSIDE/p.ini"
        has "$output" "sbx-proxy False"
        same "$(grep True <<<"$output")" "sbx-tls True"
    done
}

@test "a value in the command line gets a warning, and is redacted from the log" {
    step "${SECRET[@]}" --watch exec /bin/echo "a $VALUE b"
    same "$output" "a $VALUE b"
    has "$stderr" "the command line hands the step the real value of TOKEN"
    has "$(cat ~/.local/state/sbx/audit/log.jsonl)" '"a ****'
    lacks "$(cat ~/.local/state/sbx/audit/log.jsonl)" "$VALUE"
}

@test "another host, a redirect, plain HTTP, a URL and a body get only the placeholder" {
    step "${SECRET[@]}" --secret TOKEN@example.test:8081 -a www.example.test:8443 -c "
        $BEARER https://www.example.test:8443/private
        $BEARER --location-trusted $ORIGIN/away -o /dev/stdout
        $BEARER http://example.test:8081/private
        $BEARER --noproxy '*' http://example.test:8081/private
        curl -sS -d \$TOKEN $ORIGIN/form?\$TOKEN"
    same "${lines[*]}" "stranger stranger stranger stranger fine"
    same "$(grep -F "$VALUE" "$WORLD/received" | jq -r '.[1]')" /away
}

@test "a server with a bad certificate, or one for another name, receives nothing" {
    step --secret 'TOKEN@example.test:*' -c "$BEARER -k https://example.test:844{4,5,3}/private"
    has "${lines[0]}" "its certificate is refused: self-signed certificate"
    has "${lines[0]}" SSL_CERT_FILE
    has "${lines[1]}" "its certificate is refused: hostname mismatch"
    lacks "${lines[1]}" SSL_CERT_FILE
    same "${lines[2]}" welcome
    same "$(received)" "GET /private"
}

@test "a lax openssl.cnf lets in no server without a certificate, or with one signed by SHA-1" {
    printf '%s\n' 'openssl_conf = a' '[a]' 'ssl_conf = b' '[b]' 'system_default = c' '[c]' \
        'CipherString = ALL:@SECLEVEL=0' >lax.cnf
    run -0 --separate-stderr on_host unshare -c --keep-caps -m sh -c \
        'mount --bind lax.cnf /etc/ssl/openssl.cnf && exec setpriv --ambient-caps -all "$@"' - \
        sbx --secret 'TOKEN@example.test:*' -c "$BEARER https://example.test:844{6,7,3}/private"
    has "${lines[0]}" "cannot reach example.test:8446 by TLS"
    has "${lines[1]}" "digest algorithm too weak"
    same "${lines[2]}" welcome
    same "$(received)" "GET /private"
}

@test "a body with no length ends in TLS's close_notify only if the server's did" {
    cat >ends.py <<'END'
import socket, ssl
context = ssl.create_default_context()
context.options &= ~getattr(ssl, "OP_IGNORE_UNEXPECTED_EOF", 0)
for page in b"goodbye", b"unframed":
    tls = context.wrap_socket(socket.create_connection(("example.test", 8443)),
                              server_hostname="example.test", suppress_ragged_eofs=False)
    tls.sendall(b"GET /%s HTTP/1.1\r\nHost: example.test:8443\r\n\r\n" % page)
    try:
        tls.makefile("rb").read()
        print("whole")
    except ssl.SSLError:
        print("cut")
END
    step "${SECRET[@]}" python3 ends.py
    same "${lines[*]}" "whole cut"
}

@test "one server's bad certificate cuts no connection to another" {
    cat >both.py <<'END'
import http.client, time
good, bad = (http.client.HTTPSConnection("example.test", port) for port in (8443, 8444))
def ask(connection):
    connection.request("GET", "/private")
    print(connection.getresponse().read().decode().strip())
ask(good)
bad.connect()
time.sleep(0.3)
ask(good)
ask(good)
ask(bad)
END
    step --secret 'TOKEN@example.test:*' python3 both.py
    same "${lines[*]:0:3}" "stranger stranger stranger"
    has "${lines[3]}" "its certificate is refused"
}

@test "SSL_CERT_DIR names the CAs too, and without either the test CA is unknown" {
    unset SSL_CERT_FILE
    step "${SECRET[@]}" -c "$BEARER $ORIGIN/private"
    has "$stderr" "unable to get local issuer certificate"
    openssl rehash "$OUTSIDE"
    SSL_CERT_DIR=/missing:$OUTSIDE step "${SECRET[@]}" -c "$BEARER $ORIGIN/private"
    same "$output" welcome
}

@test "a request that names another host is refused, and gets no secret" {
    step "${SECRET[@]}" -a www.example.test:8443 -c "$BEARER -H 'Host: www.example.test:8443' $ORIGIN/private"
    has "$output" "a request on it names another host"
    same "$(received)" ""
}

@test "only the secret's hosts are opened, by a CA that can vouch for no other" {
    step "${SECRET[@]}" -a www.example.test:8443 -c "curl -v $ORIGIN https://www.example.test:8443 2>&1 | grep issuer:
        openssl crl2pkcs7 -nocrl -certfile \$SSL_CERT_FILE | openssl pkcs7 -print_certs -text -noout"
    has "${lines[0]}" "CN=sbx CA"
    has "${lines[1]}" "CN=test-ca"
    has "$(xargs <<<"$output")" "Extended Key Usage: TLS Web Server Authentication X509v3 Name Constraints: critical"
    has "$(xargs <<<"$output")" "Permitted: email:sbx.invalid URI:sbx.invalid DNS:sbx.invalid DNS:example.test Excluded: IP:0.0.0.0/0.0.0.0"
}

@test "an echo comes back as the placeholder, however it is cut up" {
    step "${SECRET[@]}" -c "echo Bearer \$TOKEN
        $BEARER -w '\n' --compressed -r 0-19 -D heads $ORIGIN/{echo,chunks,records,unframed}
        grep -h '^X-' heads | tr -d '\r' | cut -d ' ' -f 2-"
    same "${#lines[@]} $(sort -u <<<"$output")" "7 ${lines[0]}"
    has "$output" "Bearer sbx_"
    same "$(grep -cF "$VALUE" "$WORLD/received")" 4
}

@test "an echo is masked with the escapes of URLs, JSON and HTML, and in small letters" {
    step "${SECRET[@]}" -c "echo \$TOKEN; $BEARER $ORIGIN/spelled"
    same "$(grep -c "earer ${lines[0]}_*$" <<<"$output")" 8
    has "$(cat "$WORLD/received")" "$VALUE"
}

@test "a header that servers repeat or route by gets no secret" {
    step "${SECRET[@]}" -c 'for name in Access-Control-Request-Headers Content_Type Content.Type X-HTTP-Method X-Request-Id X-Api-Key Cookie; do
        curl -sS -H "$name: $TOKEN" -H "X-Forwarded-Host: other.test" "'"$ORIGIN"'/$name"; done'
    same "$(grep -F "$VALUE" "$WORLD/received" | jq -r '.[1]' | xargs)" "/X-Api-Key /Cookie"
    same "$(grep -vF other.test "$WORLD/received" | jq -r '.[1]' | xargs)" "/X-Api-Key /Cookie"
    has "$stderr" "not put into the header X-Request-Id"
}

@test "TRACE gets no secret, and no header asks for compression" {
    step "${SECRET[@]}" -c "for method in TRACE GET; do
        $BEARER -X \$method -H 'Grpc-Accept-Encoding: gzip' $ORIGIN/private; done"
    same "${lines[*]}" "stranger welcome"
    lacks "$(cat "$WORLD/received")" gzip
}

@test "a request with a secret is offered no ranges, so pip fetches a wheel whole" {
    /usr/bin/python3 - "$WORLD/www/a-1-py3-none-any.whl" <<'END'
import os, sys, zipfile
with zipfile.ZipFile(sys.argv[1], "w") as wheel:
    wheel.writestr("a-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: a\nVersion: 1\n")
    wheel.writestr("a-1.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    wheel.writestr("a.bin", os.urandom(100000))
END
    local wheel=example.test/a-1-py3-none-any.whl
    step --secret TOKEN@example.test -c "python3 -m pip download --no-index --use-feature=fast-deps \
        https://me:\$TOKEN@$wheel"
    has "$output" "Successfully downloaded a"
    step --secret TOKEN@example.test -c "{ $BEARER -I https://$wheel; curl -sSI https://$wheel; } |
        tr -d '\r' | grep Accept-Ranges"
    same "$output" $'Accept-Ranges: none\nAccept-Ranges: bytes'
}

@test "a response's chunks are cut the same for a right and a wrong guess at a value's start" {
    step "${SECRET[@]}" -c "for guess in ${VALUE::9} ${VALUE::8}x; do
        curl -sS --raw -d \"is \$guess\" $ORIGIN/parts | tr -d '\r' | xargs; done"
    same "${lines[0]}" "3 is a ${VALUE::9} 0"
    same "${lines[1]}" "3 is a ${VALUE::8}x 0"
}

@test "an echo of Basic credentials comes back as they were sent" {
    step "${SECRET[@]}" -c "for user in a ab abc; do
        echo Basic \$(printf %s \$user:\$TOKEN | base64); curl -sS -u \$user:\$TOKEN -w '\n' $ORIGIN/chunks; done"
    same "${#lines[@]} $(uniq <<<"$output" | wc -l)" "6 3"
}

@test "a response that is cut short, or compressed unasked, gives nothing away" {
    step "${SECRET[@]}" -c "$BEARER $ORIGIN/cut; echo \$?; $BEARER --compressed $ORIGIN/gzip
        $BEARER $ORIGIN/reset; $BEARER $ORIGIN/says?HTTP/1.1%20200%20%0AContent-Encoding%20:br%0AContent-Length:1%0A%0Ax"
    lacks "$output" "${VALUE::9}"
    same "$(grep -c 'compressed its response unasked' <<<"$output")" 2
    [[ ${lines[0]} =~ ^Bearer\ (18|56)$ ]]
    has "${lines[1]}" "compressed its response unasked"
}

@test "a WebSocket works, and an echo across its frames is masked" {
    cat >talk.py <<'END'
import asyncio, os, websockets
async def main():
    login = "Bearer " + os.environ["TOKEN"]
    async with websockets.connect("wss://example.test:8443/socket", extra_headers={"Authorization": login}) as link:
        await link.send("hello ")
        print(await link.recv() == "hello " + login)
asyncio.run(main())
END
    step "${SECRET[@]}" /usr/bin/python3 talk.py
    same "$output$stderr" True
    has "$(cat "$WORLD/received")" "$VALUE"
    lacks "$(cat "$WORLD/received")" deflate
}

@test "large and chunked uploads, Expect, downloads and streams pass whole and at once" {
    head -c 5000000 /dev/urandom | tee "$WORLD/www/large" >large
    step "${SECRET[@]}" --secret TOKEN@example.test -c "
        set -- -w '\n' -H Expect:100-continue --expect100-timeout 100
        $BEARER \"\$@\" -T large $ORIGIN/digest; $BEARER \"\$@\" -T - $ORIGIN/digest <large
        $BEARER https://example.test/large | sha256sum | cut -c -64
        read -r line < <($BEARER -N $ORIGIN/stream); echo \$line
        read -rn 5 word < <($BEARER -N $ORIGIN/word); echo \$word"
    local sum
    sum=$(sha256sum large | cut -c -64)
    same "${lines[*]}" "$sum $sum $sum data: first alpha"
}

@test "many clients at once are all served, and budgets count their bytes" {
    step "${SECRET[@]}" -c "$BEARER --no-progress-meter -Z --parallel-max 50 --parallel-immediate '$ORIGIN/private?[1-200]'"
    same "$(uniq -c <<<"$output" | xargs)" "200 welcome"
    step "${SECRET[@]}" --upload 100K -c "head -c 1M /dev/zero | $BEARER -T - $ORIGIN/digest"
    same "$status" 124
}

@test "no process grows with the number of connections that it has served" {
    [[ $(ldd "$BUILD/sbx") != *asan* ]] || skip "the sanitizer keeps freed memory"
    local round pid pids sizes=()
    mkfifo served go
    start "${ON_HOST[@]}" sbx "${SECRET[@]}" -a www.example.test -c 'for round in 1 2; do
            curl -s -H "Connection: close" "$0/?[1-30]" http://{www,denied}.example.test/"?[1-500]" >>out
            : >served; cat go
        done' "$ORIGIN" 2>said
    for round in 1 2; do
        cat served
        pids=("$PID" "$(child "$PID" sbx-proxy)" "$(child "$PID" sbx-tls)")
        sizes[round]=$(for pid in "${pids[@]}"; do awk '/^RssAnon/ { print $2 }' "/proc/$pid/status"; done | xargs)
        : >go
    done
    wait "$PID"
    same "$(grep -c "web at" out) $(grep -c "sbx: denied" out)" "1000 1000"
    echo "${sizes[1]} ${sizes[2]}" | tee /dev/stderr |
        awk '{ exit !(NF == 6 && $4 - $1 < 256 && $5 - $2 < 64 && $6 - $3 < 256) }'
}

@test "after expires the placeholder is worthless" {
    printf '[secret TOKEN]\nhost = example.test:8443\nexpires = %s\n' 1h >"$OUTSIDE/long.ini"
    sed s/1h/1ms/ "$OUTSIDE/long.ini" >"$OUTSIDE/short.ini"
    step -p "$OUTSIDE/long.ini" -c "$BEARER $ORIGIN/private"
    same "$output" welcome
    step -p "$OUTSIDE/short.ini" -c "$BEARER $ORIGIN/private"
    same "$output" stranger
    has "$stderr" "the secret TOKEN has expired"
}

@test "secrets and rules hold through an upstream proxy" {
    printf '%s\n' 'Port 3128' 'Listen 127.0.0.1' 'BasicAuth me s3cret' "LogFile \"$OUTSIDE/log\"" \
        'LogLevel Info' >"$OUTSIDE/conf"
    start "${ON_HOST[@]}" tinyproxy -d -c "$OUTSIDE/conf"
    eventually grep -qs 'Accepting connections' "$OUTSIDE/log"
    local rules=("${SECRET[@]}" --request "GET $ORIGIN/*" --request 'GET http://example.test:8081/a')
    step --upstream me:s3cret@127.0.0.1:3128 "${rules[@]}" -c "$BEARER $ORIGIN/private http://example.test:8081/{a,b}"
    same "${lines[0]} ${lines[1]}" "welcome fine"
    has "${lines[2]}" "denied request"
    has "$(cat "$OUTSIDE/log")" "CONNECT example.test:8443"
    has "$(cat "$OUTSIDE/log")" "GET http://example.test:8081/a"
    step --upstream me:s3cret@127.0.0.1:3128 "${rules[@]}" curl -sS -H 'Host: example.test' http://example.test:8081/a
    same "$output" fine
    step --upstream 127.0.0.1:3128 "${rules[@]}" -c "$BEARER $ORIGIN/private"
    has "$stderr" "wants a login (407)"
}

@test "the worker is confined, and if it dies its hosts stay shut and others work" {
    start "${ON_HOST[@]}" sbx "${SECRET[@]}" -a www.example.test -c "exec >out 2>&1
        $BEARER $ORIGIN/private; until [ -e killed ]; do sleep 0.02; done
        $BEARER -k $ORIGIN/private; curl -sS https://www.example.test/" 2>said
    eventually grep -qs welcome out
    local worker
    worker=$(child "$PID" sbx-tls)
    has "$(cat "/proc/$worker/status")" $'Seccomp:\t2'
    grep -Eq 'core file size +0 +0' "/proc/$worker/limits"
    kill -KILL "$worker"
    eventually grep -q "stay shut" said
    touch killed
    wait "$PID"
    has "$(cat out)" "502"
    has "$(cat out)" "web at"
    same "$(received)" "GET /private"
}

@test "without OpenSSL a secret is refused, naming the package, and other steps run" {
    local library
    library=$(ldconfig -p | awk '/libssl.so.3 / { print $NF; exit }')
    run unshare -c --keep-caps --mount sh -c "mount --bind /dev/null $library
        exec setpriv --ambient-caps -all --inh-caps -all sh -c 'sbx echo ran; sbx ${SECRET[*]} echo too'"
    same "$status ${lines[0]}" "125 ran"
    has "$output" "install libssl3"
}

@test "a value too short to mask is refused" {
    TOKEN=short step "${SECRET[@]}" true
    same "$status" 125
    has "$stderr" "has under 8 bytes"
}

@test "a live box keeps its placeholder and CA, and refuses a step that needs others" {
    step -b one "${SECRET[@]}" -c 'echo $TOKEN; sleep 20 >/dev/null 2>&1 &'
    local placeholder=$output
    step -b one -c "echo \$TOKEN; $BEARER $ORIGIN/private"
    same "${lines[*]}" "$placeholder welcome"
    step -b one "${SECRET[@]}" --request "GET $ORIGIN/private" -c "$BEARER $ORIGIN/{private,other}"
    same "${lines[0]}" welcome
    has "$stderr" "denied request GET $ORIGIN/other"

    step -b one --secret TOKEN@www.example.test true
    has "$status $stderr" "125 sbx: box one is live without the secret TOKEN"
    TOKEN=another-value step -b one "${SECRET[@]}" true
    has "$stderr" "another value of the secret TOKEN"
    step -b one --request 'GET https://github.com/*' true
    has "$stderr" "without a CA for github.com"
    has "$stderr" "sbx box stop one"

    sbx box stop one
    step -b one "${SECRET[@]}" -c "echo \$TOKEN; $BEARER $ORIGIN/private"
    same "${lines[1]}" welcome
    lacks "$output" "$placeholder"
}
