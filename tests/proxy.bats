#!/usr/bin/env bats
# What a step can reach through the proxy, and what it hears when it cannot.
# shellcheck disable=SC2016,SC2154  # Steps expand their own variables; bats sets stderr.

load lib/common
load lib/network

setup_file() { world_start; }
teardown_file() { world_stop; }
setup() { common_setup && world_setup; }

# fetch URL [SBX-OPTION...]
fetch() {
    run --separate-stderr on_host sbx "${@:2}" curl -sSfm 20 --cacert ca.pem --proxytunnel "$1"
}

# connect TARGET [SBX-OPTION...]: leaves the proxy's status line in $output.
connect() {
    run -0 --separate-stderr on_host sbx "${@:2}" python3 tunnel.py status "$1"
}

@test "curl fetches over TLS from an allowed host, and sbx says nothing" {
    head -c 20M /dev/urandom >"$WORLD/www/large"
    run -0 on_host sbx -a example.test curl -sS --cacert ca.pem -O https://example.test/large
    same "$output" ""
    cmp large "$WORLD/www/large"
}

@test "git clones over TLS from an allowed host and from no other" {
    local origin=$WORLD/www/project.git
    git init -q "$origin"
    head -c 2M /dev/urandom >"$origin/data"
    git -C "$origin" add data
    git -C "$origin" -c user.name=Test -c user.email=test@example.test commit -qm first
    local clone=(git -c http.sslCAInfo=ca.pem clone -q https://example.test/project.git)

    run -128 on_host sbx -a www.example.test "${clone[@]}"
    has "$output" "sbx: denied network example.test:443 (add --allow example.test)"
    on_host sbx -a example.test "${clone[@]}"
    cmp project/data "$origin/data"
    has "$(cat "$WORLD/web.log")" "POST /project.git/git-upload-pack"
}

@test "a refusal is a 403 with the flag, one line a target, and a count in the result" {
    run -0 --separate-stderr on_host sbx --result "$OUTSIDE/result" \
        python3 tunnel.py status example.test:443 EXAMPLE.test.:443 example.test:7000
    same "${lines[1]}" "HTTP/1.1 403 sbx: denied network example.test:443 (add --allow example.test)"
    same "$stderr" "sbx: denied network example.test:443 (add --allow example.test)
sbx: denied network example.test:7000 (add --allow example.test:7000)"
    same "$(jq -c '.denials[0] | [.kind, .target, .count, .fix]' "$OUTSIDE/result")" \
        '["network","example.test:443",2,"--allow example.test"]'
}

@test "the flag that a refusal names lets the same request through" {
    local target fix
    for target in example.test:443 example.test:7000 198.51.100.80:80 '[2001:db8::80]:443' \
        0xc6336450:7000 localhost:8080 198.51.100.1:8080; do
        connect "$target" --result "$OUTSIDE/result"
        has "$output" "403"
        read -ra fix < <(jq -r '.denials[0].fix' "$OUTSIDE/result")
        connect "$target" "${fix[@]}"
        has "$output" "200"
    done
}

@test "a denied name is never looked up" {
    connect secret.example.test:443 -a example.test -a 198.51.100.0/24
    has "$output" 403
    connect secret.example.test:443 -a '*' --deny secret.example.test
    has "$output" 403
    lacks "$(cat "$WORLD/queries")" secret
    connect secret.example.test:443 -a '*.example.test'
    has "$output" 200
    has "$(cat "$WORLD/queries")" secret
}

@test "a deny block beats an allowed name that resolves into it" {
    connect example.test:443 -a example.test --deny 198.51.100.64/26
    same "$stderr" "sbx: denied network example.test:443: by --deny 198.51.100.64/26"
    fetch https://both.example.test/ -a both.example.test --deny 198.51.100.64/26
    same "$output" "web at 2001:db8::80"
    fetch https://both.example.test/ -a both.example.test --deny '[2001:db8::]/32'
    same "$output" "web at 198.51.100.80"
}

@test "IPv6 works by name and by address" {
    fetch https://six.example.test/ -a six.example.test
    same "$output" "web at 2001:db8::80"
    fetch 'https://[2001:db8::80]/' -a '[2001:db8::]/64'
    same "$output" "web at 2001:db8::80"
}

@test "a name's next address is tried when the first refuses or stays silent" {
    local name
    for name in closed-first silent-first; do
        lacks "$(on_host getent ahosts $name.example.test | head -1)" 198.51.100.80
        fetch https://$name.example.test/ -a '*.example.test'
        same "$output" "web at 198.51.100.80"
    done
}

@test "the hosts file counts, and a search domain is added only to a name with no dot" {
    connect listed.example.test:443 -a '*'
    has "$output" 200
    connect wiki:443 -a wiki
    has "$output" 200
    on_host getent hosts missing.example.test
    connect missing.example.test:443 -a '*'
    has "$output" "502 sbx: cannot resolve missing.example.test:443: Name or service not known"
}

@test "the confined resolver obeys the caller's variables, and follows a replaced resolv.conf" {
    echo 'short example.test' >"$OUTSIDE/aliases"
    connect short:443 -a short
    has "$output" "502 sbx: cannot resolve short:443"
    HOSTALIASES=$OUTSIDE/aliases connect short:443 -a short
    has "$output" 200

    # As under a network manager: a link into /run, whose target is replaced while the step runs.
    mkfifo asked changed
    run -0 --separate-stderr on_host unshare --map-current-user --keep-caps --mount bash -ec '
        mount -t tmpfs none /run && mkdir /run/manager /run/etc
        cp -a /etc/{hosts,nsswitch.conf,passwd,group,ld.so.cache} /run/etc
        ln -s /run/manager/resolv.conf /run/etc/resolv.conf && mount --bind /run/etc /etc
        echo "nameserver 198.51.100.80" >/run/manager/resolv.conf
        {
            cat asked
            printf "nameserver 198.51.100.80\nsearch corp.test\n" >/run/manager/new
            mv /run/manager/{new,resolv.conf} && : >changed
        } &
        exec setpriv --ambient-caps -all sbx -a wiki -c "/usr/bin/python3 tunnel.py status wiki:443
            : >asked; cat changed; /usr/bin/python3 tunnel.py status wiki:443"'
    has "${lines[0]}" "502 sbx: cannot resolve wiki:443"
    has "${lines[1]}" 200
}

@test "a lookup that hangs holds up neither another nor the end of the step" {
    run -0 on_host sbx -a '*' python3 tunnel.py beside unanswered.example.test:443 example.test:443
    same "$output" "HTTP/1.1 200 Connection established"
}

@test "an unreachable host is a 502 or a 504 that says why" {
    connect example.test:81 -a '*:*'
    same "$output" "HTTP/1.1 502 sbx: cannot connect to example.test:81: Connection refused"
    same "$stderr" "sbx: cannot connect to example.test:81: Connection refused (the rules allow it: try it outside the sandbox)"
    run -0 --separate-stderr on_host sbx -a '*:*' python3 tunnel.py status example.test:81{,,}
    same "${#stderr_lines[@]}" 1
    connect example.test:81 -qa '*:*'
    same "$stderr" ""
    connect 203.0.113.1:443 -a '*:*'
    has "$output" "502 sbx: cannot connect to 203.0.113.1:443: Network is unreachable"
    connect 198.51.100.2:443 -a '*:*'
    has "$output" "504 sbx: cannot connect to 198.51.100.2:443: Connection timed out"
}

@test "the host's loopback is out of reach in every spelling until an address rule allows it" {
    local spellings=({127.0.0.1,localhost,2130706433,0177.1,'[::ffff:7f00:1]'}:8080
        loopback.example.test:8080)
    run -0 --separate-stderr on_host sbx -a '*:*' -a '0.0.0.0/0:*' -a loopback.example.test:8080 \
        python3 tunnel.py status "${spellings[@]}" 0.0.0.0:8080
    same "$(grep -c ' 403 ' <<<"$output")" 7
    has "$stderr" "it resolves to 127.0.0.1, a loopback address (add --allow 127.0.0.1:8080)"
    run -0 on_host sbx -a '*:*' -a 127.0.0.1:8080 python3 tunnel.py status "${spellings[@]}"
    same "$(grep -c ' 200 ' <<<"$output")" 6

    fetch http://127.0.0.1:8080/ -a '*:*'
    same "$status" 7
    fetch http://127.0.0.1:8080/ -a 127.0.0.1:8080
    same "$output" "host at 127.0.0.1"
}

@test "the host's own addresses need an address rule too" {
    connect host.example.test:8080 -a host.example.test:8080 -a '198.51.100.0/24:*'
    has "$output" "198.51.100.1, an address of this machine (add --allow 198.51.100.1:8080)"
    for address in '[2001:db8::1]:8080' '[2002:c633:6450::1]:8080'; do
        connect "$address" -a '*:*'
        has "$output" "it is an address of this machine"
    done
    connect "$address" -a "$address"
    has "$output" 200
    fetch http://host.example.test:8080/ -a host.example.test:8080 -a 198.51.100.1:8080
    same "$output" "host at 198.51.100.1"
}

@test "localhost among the step's own processes bypasses the proxy" {
    echo mine >page
    run -0 --separate-stderr on_host sbx -c 'python3 -m http.server 8080 &>/dev/null &
        for try in {1..500}; do curl -sf localhost:8080/page && break; sleep 0.02; done
        for host in 127.0.0.1 127.0.1.1 "$(uname -n)"; do curl -sf "$host:8080/page"; done'
    same "$(xargs <<<"$output")" 'mine mine mine mine'
    same "$stderr" ""
}

@test "the machine's name leads outside if a rule could allow it" {
    local rule named=(on_host unshare --map-current-user --keep-caps --uts
        sh -c 'hostname listed.example.test && exec setpriv --ambient-caps -all "$@"' -)
    for rule in listed.example.test '*.example.test' '*'; do
        run -0 "${named[@]}" sbx -a "$rule" curl -sS http://listed.example.test/
        same "$output" "web at 198.51.100.80"
    done
    run -7 "${named[@]}" sbx -a example.test curl -sS http://listed.example.test/
}

@test "a refusal of HEAD has no body" {
    local method
    for method in GET:1 HEAD:0; do
        run -0 --separate-stderr on_host sbx socat -t 10 - TCP:127.0.0.1:61080 \
            < <(printf '%s http://example.test/ HTTP/1.1\r\n\r\n' "${method%:*}")
        has "${lines[0]}" 403
        same "$(grep -c ^sbx: <<<"$output")" "${method#*:}"
    done
}

@test "a malformed or oversized head is refused with its reason" {
    local raw=(on_host sbx -a example.test python3 tunnel.py raw)
    local line='CONNECT example.test:443 HTTP/1.1\r\n'
    has "$(printf '\x16\x03\x01' | "${raw[@]}")" "400 sbx: this port is sbx's proxy"
    has "$(printf 'CONNECT example.test HTTP/1.1\r\n\r\n' | "${raw[@]}")" "400 sbx: bad host and port"
    has "$(printf '%bA: %016000d\r\n\r\n' "$line" 0 | "${raw[@]}")" "200"
    has "$(printf '%bA: %017000d\r\n\r\n' "$line" 0 | "${raw[@]}")" "431"
}
