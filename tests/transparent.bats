# Programs that know nothing of proxies, the host's ports inside, and the step's ports outside.
# shellcheck disable=SC2016,SC2154

load lib/common
load lib/network

setup_file() { world_start; }
teardown_file() { world_stop; }
setup() { common_setup && world_setup; }

# echoed HOST [SBX-OPTION...]: sends a word to the echo server, with no proxy.
echoed() {
    run --separate-stderr "${ON_HOST[@]}" "${KERNEL[@]}" sbx "${@:2}" python3 -c 'import socket, sys
server = socket.create_connection((sys.argv[1], 7000), 10)
server.send(b"word")
print(server.recv(4).decode())' "$1"
}

# direct URL [SBX-OPTION...]
direct() {
    run --separate-stderr "${ON_HOST[@]}" "${KERNEL[@]}" sbx "${@:2}" curl -sSfm 10 --cacert ca.pem --noproxy '*' "$1"
}

# Asks the step's name server, over TCP if its resolv.conf says so.
QUERY='import socket
def query(name, kind):
    packet = b"id\1\0\0\1\0\0\0\0\0\0" + name + bytes([0, 0, kind, 0, 1])
    is_stream = "use-vc" in open("/etc/resolv.conf").read()
    stub = socket.socket(type=socket.SOCK_STREAM if is_stream else socket.SOCK_DGRAM)
    stub.settimeout(10)
    if is_stream:
        stub.connect(("127.0.0.53", 53))
        stub.send(bytes([0, len(packet)]) + packet)
        return stub.recv(514)[2:]
    stub.sendto(packet, ("127.0.0.53", 53))
    return stub.recv(512)'

needs_nftables() {
    ! under_landlock || return 0
    sbx doctor --json | jq -e '.. | objects | select(.name == "redirect" and .status == "ok")' >/dev/null ||
        skip "needs nftables"
}

@test "any port of an allowed name works, and an unlisted one is reset with a cure that works" {
    needs_nftables
    echoed example.test -a example.test --result r.json
    has "$stderr" "ConnectionResetError"
    has "$stderr" "sbx: denied network example.test:7000 (add --allow example.test:7000)"
    read -ra cure < <(jq -r '.denials[0].fix' r.json)
    for rule in "${cure[1]}" 'example.test:*' '*:7000'; do
        echoed example.test -a "$rule"
        same "$output $stderr" "word "
    done
    echoed www.example.test -a '*.example.test:*' --deny www.example.test
    has "$stderr" "denied network www.example.test:7000: by --deny"
}

@test "no resolver outside sees an unlisted name, in any kind of query, with rules or with none" {
    local ask=$QUERY'
for kind in 1, 12, 16, 28, 255:
    print(query(b"\6leaked\7example\4test", kind)[7], end="")
try: socket.create_connection(("leaked.example.test", 443)).recv(1)
except OSError: print()'
    same "$(on_host sbx -q python3 -c "$ask")" 10000
    same "$(on_host sbx -q -a example.test python3 -c "$ask")" 10000
    run ! grep leaked "$WORLD/queries"
    on_host sbx -q -a leaked.example.test python3 -c "$ask"
    grep -q leaked "$WORLD/queries"
}

@test "lookups behave: usable addresses, the same answer twice, localhost, and names that must fail" {
    run -0 on_host sbx python3 -c 'from socket import *
first = getaddrinfo("a.example.test", 1, AF_INET, flags=AI_ADDRCONFIG)[0][4][0]
print(first == gethostbyname("A.example.test.") != gethostbyname("b.example.test"), gethostbyname("app.localhost"))
for call, name in (gethostbyname, "x.invalid"), (gethostbyaddr, first):
    try: call(name)
    except OSError: print("missing")'
    same "$(xargs <<<"$output")" "True 127.0.0.1 missing missing"
}

@test "the stub knows localhost, and calls no name missing that has an address" {
    # musl gives up on a name if its AAAA question is answered with code 3.
    run -0 on_host sbx python3 -c "$QUERY"'
for name, kind in [(name, kind) for name in (b"\11LocalHost", b"\3nas\4home\4arpa") for kind in (1, 28)]:
    answer = query(name, kind)
    print(answer[3] & 15, answer[-4] if answer[7] else "none")'
    same "$(xargs <<<"$output")" "0 127 0 none 0 198 0 none"
}

@test "the pool of names is bounded, and a forgotten address leads nowhere" {
    not_under_gvisor "its 9,000 lookups are too slow there"
    needs_nftables
    run -0 --separate-stderr on_host sbx -a example.test:7000 python3 -c 'from socket import *
def echo(address):
    try:
        server = create_connection((address, 7000), 10)
        server.send(b"x")
        return server.recv(1) == b"x"
    except OSError:
        return False
old = gethostbyname("example.test")
print(echo(old), len({gethostbyname(f"n{n}.test") for n in range(9000)}), echo(old), echo("example.test"))'
    same "$output" "True 9000 False True"
}

@test "address rules work without DNS, for blocks and IPv6 too, and other addresses fail at once" {
    needs_nftables
    for rule in 198.51.100.80:7000 '198.51.100.64/26:*' '*:7000'; do
        echoed 198.51.100.80 -a "$rule"
        same "$output" word
    done
    direct 'https://[2001:db8::80]/' -a '[2001:db8::]/64'
    same "$output" "web at 2001:db8::80"
    echoed 198.51.100.80 -a 198.51.100.3:7000 -a example.test:7000
    has "$stderr" "Network is unreachable"
    echoed 198.51.100.80 -a 198.51.100.80
    has "$stderr" "(add --allow 198.51.100.80:7000)"
    direct http://198.51.100.1:8080/ -a '*:*'
    has "$stderr" "it is an address of this machine"
}

@test "UDP fails at once, except among the step's own processes" {
    needs_nftables
    run -0 on_host sbx -a 'example.test:*' -a '198.51.100.80:*' python3 -c 'from socket import *
for host in "example.test", "198.51.100.80", "198.51.100.3", "localhost":
    try: print(socket(type=SOCK_DGRAM).sendto(b"x", (host, 53)))
    except OSError: print("refused")'
    # With no network namespace, no UDP socket can send.
    same "$(xargs <<<"$output")" "refused refused refused $(under_landlock && echo refused || echo 1)"
}

@test "the step's own servers take any port, 80 and 443 included, while those ports lead out too" {
    needs_nftables
    run -0 on_host sbx -t 1m -a example.test sh -c 'fetch() { curl -sSm 10 --cacert ca.pem --noproxy "*" "$@"; }
        fetch http://example.test/
        for port in 80 443; do socat -d -d -lf log$port TCP-LISTEN:$port SYSTEM:"echo own" & done
        for port in 80 443; do until grep -qs listening log$port; do sleep 0.01; done; done
        fetch https://example.test/
        for port in 80 443; do socat -u TCP:localhost:$port,retry=100,interval=0.05 -; done'
    same "$(xargs <<<"$output")" "web at 198.51.100.80 web at 198.51.100.80 own own"
}

@test "a client that connects, writes and exits at once is still heard, or reported" {
    needs_nftables
    for host in example.test 198.51.100.80; do
        on_host sbx -a $host:7004 bash -c "printf $host >/dev/tcp/$host/7004"
        eventually grep -qs "$(printf %s $host | sha256sum | cut -c-64)" "$WORLD/received"
    done
    run on_host sbx bash -c ': >/dev/tcp/example.test/7002'
    has "$output" "denied network example.test:7002"
}

@test "without nftables, listed ports and single addresses still work, and doctor says so" {
    not_under_landlock "the broker leads connections to the proxy, with no nftables"
    KERNEL=("$TOOLS/probe" no-nftables)
    echoed example.test -a "example.test,$(printf 'n%s.test:443,' {1..20})example.test:7000"
    same "$output" word
    echoed 198.51.100.80 -a 198.51.100.80:7000
    same "$output" word
    direct https://example.test/ -a '*.example.test' -a example.test
    same "$output" "web at 198.51.100.80"
    direct https://example.test/
    has "$stderr" "denied network example.test:443 (add --allow example.test)"
    echoed example.test -a example.test
    has "$stderr" ConnectionRefusedError
    run -0 "${KERNEL[@]}" sbx doctor
    has "$output" "modprobe -a nf_tables"
}

@test "an allowed localhost port is the host's, in either family, and the others are the step's own" {
    for url in http://{localhost,127.0.0.1,[::1]}:8080/; do
        direct "$url" -a localhost:8080
        same "$output" "host at 127.0.0.1"
        direct "$url" -a localhost:8081
        has "$stderr" "Couldn't connect"
    done
    same "$(on_host sbx -a localhost:8080 -a localhost:8080 curl -s http://localhost:8080/)" "host at 127.0.0.1"
    direct http://localhost:8080/ -a localhost:8080 --deny localhost
    has "$stderr" "by --deny localhost"
    run -125 sbx -a 'localhost:*' true
    has "$output" "name each"
    sbx -a "$(printf 'localhost:%s,' {9001..9050})" true
    ! under_landlock || return 0 # where a port takes no listener, so there is no limit
    run -125 sbx -a "$(printf 'localhost:%s,' {9001..9100})" true
    has "$output" "too many"
}

host_fetches() {
    [[ $(on_host curl -sm 5 --noproxy '*' "$1") == inside ]]
}

@test "a published port is on the host's loopback only, for as long as the step runs" {
    echo inside >index.html
    start "${ON_HOST[@]}" sbx -t 20 --publish 3000,8081:80 sh -c 'python3 -m http.server -b ::1 3000 &
        python3 -m http.server 3001 & python3 -m http.server 80' &>/dev/null
    for url in http://127.0.0.1:3000/ 'http://[::1]:3000/' http://localhost:8081/; do
        eventually host_fetches "$url"
    done
    run ! host_fetches http://198.51.100.1:3000/
    run ! host_fetches http://localhost:3001/

    run -125 on_host sbx --publish 3000 touch ran
    has "$output" "cannot publish on localhost:3000: that port is in use (choose another, as in --publish 3001:3000)"
    test ! -e ran
    kill "$PID"
    wait "$PID" || true
    on_host sbx --publish 3000 true
}

@test "publish = auto prints each port's URL, picks another if it must, and lets go afterwards" {
    echo inside >index.html
    start "${ON_HOST[@]}" sbx -t 20 --publish auto sh -c 'exec 2>/dev/null
        python3 -m http.server 8080 & python3 -m http.server 4000 & echo $! >pid
        until test -e stop; do sleep 0.05; done; kill $!; wait' >/dev/null 2>log
    eventually grep -qx 'sbx: published port 4000 at http://localhost:4000' log
    eventually grep -q 'port 8080 at' log
    host_fetches http://localhost:4000/
    host_fetches "$(sed -n 's/.*port 8080 at \([^,]*\),.*/\1/p' log)"
    same "$(wc -l <log)" 2
    touch stop
    eventually on_host sbx --publish 4000 true
}

@test "publish = auto takes no port for sbx's own listener, nor for a server that it cannot reach" {
    start "${ON_HOST[@]}" "$TOOLS/probe" no-nftables sbx -t 20 --publish auto -a 198.51.100.80:7000 \
        python3 -c 'import signal, socket
servers = [socket.create_server(place) for place in (("127.0.0.2", 4001), ("127.0.1.1", 4002))]
servers.append(socket.create_server(("::", 4003), family=socket.AF_INET6))
signal.pause()' 2>log
    eventually grep -q 'port 4003 at' log
    same "$(grep -o 'port [0-9]*' log | xargs)" 'port 4002 port 4003'
}

@test "what cannot be published is refused" {
    for value in 0 70000 0.0.0.0:80:80 80/udp 1-5 http; do
        run -125 sbx --publish $value true
        has "$output" "is not a port to publish"
    done
    run -125 on_host sbx --publish 3000:61080 true
    run -125 on_host sbx --publish 3000 -a localhost:3000 true
    has "$output" "leads out of the sandbox"
    has "$(sbx policy show --publish 127.0.0.1:8081:80/tcp)" "publish = 8081:80"
}
