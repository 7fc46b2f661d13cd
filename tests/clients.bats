#!/usr/bin/env bats
# Real clients against real servers. None is told of a proxy; each is told only whom to trust.
# shellcheck disable=SC2016,SC2154  # Steps expand their own variables; bats sets stderr.

load lib/common
load lib/network

PAGE="web at 198.51.100.80"

more_servers() {
    /usr/bin/python3 "$SOURCE/tests/tools/websocket.py" &
    "$SBX_UNPACKED/usr/bin/redis-server" --bind 198.51.100.80 --protected-mode no --save '' \
        --pidfile redis.pid &
    ssh-keygen -qt ed25519 -N '' -f host-key
    ssh-keygen -qt ed25519 -N '' -f user-key
    echo "git:*:1000:1000::$WORLD/www:/bin/sh" >passwd
    printf '%s\n' 'ListenAddress 198.51.100.80' "HostKey $WORLD/host-key" 'StrictModes no' \
        "AuthorizedKeysFile $WORLD/user-key.pub" "PidFile $WORLD/sshd.pid" >sshd.conf
    unshare --mount sh -ec 'mount --bind passwd /etc/passwd
        "$SBX_UNPACKED/usr/sbin/sshd" -De -f "$PWD/sshd.conf"'
}

setup_file() {
    local file origin
    world_start more_servers
    for file in websocket-ready redis.pid sshd.pid; do
        eventually test -e "$WORLD/$file" || { cat "$WORLD/log" >&2 && false; }
    done
    origin=$WORLD/www/project.git
    git init -q "$origin"
    git -C "$origin" -c user.name=Test -c user.email=test@example.test \
        commit -q --allow-empty -m "the first commit"
}

teardown_file() { world_stop; }
setup() { common_setup && world_setup; }

# reaches PORT OUTPUT COMMAND...: with another host allowed, the command fails by itself, and no
# name is looked up. With the cure that sbx then gave, it prints OUTPUT.
reaches() {
    local sbx=(on_host sbx --time 20 --result "$OUTSIDE/result") cure
    : >"$WORLD/queries"
    run ! --separate-stderr "${sbx[@]}" -a 'www.example.test:*' "${@:3}"
    has "$stderr" "sbx: denied network example.test:$1 (add --allow "
    same "$(jq .stopped "$OUTSIDE/result")" null
    same "$(cat "$WORLD/queries")" ""

    read -ra cure < <(jq -r '.denials[0].fix' "$OUTSIDE/result")
    run -0 --separate-stderr "${sbx[@]}" "${cure[@]}" "${@:3}"
    same "$output" "$2"
    lacks "$stderr" "sbx:"
    same "$(sort -u "$WORLD/queries")" example.test
}

# needs_node GLOBAL [OPTION]
needs_node() {
    node "${@:2}" -e "$1" 2>/dev/null || skip "node $(node --version) has no $1"
}

@test "curl reaches an allowed host and no other, with TLS and without" {
    reaches 443 "$PAGE" curl -sSf --cacert ca.pem https://example.test
    reaches 80 "$PAGE" curl -sSf http://example.test
}

@test "so does curl when it ignores the proxy variables" {
    reaches 443 "$PAGE" curl -sSf --noproxy '*' --cacert ca.pem https://example.test
    reaches 80 "$PAGE" curl -sSf --noproxy '*' http://example.test
}

@test "wget reaches an allowed host and no other" {
    reaches 443 "$PAGE" wget -qO- --ca-certificate ca.pem https://example.test
    reaches 80 "$PAGE" wget -qO- http://example.test
}

@test "Python's urllib reaches an allowed host and no other" {
    local get='import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())'
    reaches 443 "$PAGE" env SSL_CERT_FILE=ca.pem /usr/bin/python3 -c "$get" https://example.test
    reaches 80 "$PAGE" /usr/bin/python3 -c "$get" http://example.test
}

@test "wget and Python reach an IPv6 address over TLS, wherever they put its brackets" {
    cp ca.pem "$OUTSIDE"
    local sbx=(on_host env {SSL_CERT_FILE,REQUESTS_CA_BUNDLE}"=$OUTSIDE/ca.pem" sbx --time 20)
    local rule url='https://[2001:db8::80]/' page="web at 2001:db8::80"
    local get='import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())'
    for rule in '--allow=[2001:db8::80]' "--request=GET $url"; do
        run -0 "${sbx[@]}" "$rule" wget -qO- --ca-certificate ca.pem "$url"
        same "$output" "$page"
        run -0 "${sbx[@]}" "$rule" /usr/bin/python3 -c "$get" "$url"
        same "$output" "$page"
    done
    get='import sys, requests; print(requests.get(sys.argv[1]).text)'
    run -0 "${sbx[@]}" -a '[2001:db8::80]' /usr/bin/python3 -c "$get" "$url"
    same "$output" "$page"
    run ! "${sbx[@]}" -a '[2001:db8::81]' wget -qO- "$url"
    has "$output" "denied network [2001:db8::80]:443"
}

@test "Node's fetch reaches an allowed host and no other" {
    needs_node fetch
    reaches 443 "$PAGE" env NODE_EXTRA_CA_CERTS=ca.pem node -e \
        'fetch("https://example.test").then(page => page.text()).then(console.log)'
}

@test "Node's WebSocket reaches an allowed host and no other" {
    needs_node WebSocket --experimental-websocket
    reaches 8443 "hello node" env NODE_EXTRA_CA_CERTS=ca.pem node --experimental-websocket -e '
        const socket = new WebSocket("wss://example.test:8443");
        socket.onopen = () => socket.send("node");
        socket.onmessage = message => { console.log(message.data); process.exit(0); };
        socket.onerror = () => process.exit(1);'
}

@test "a WebSocket is compressed under request rules, and plain where a secret could be echoed" {
    cat >talk.py <<'END'
import asyncio, websockets
async def main():
    async with websockets.connect("wss://example.test:8443/") as link:
        await link.send("python")
        print(await link.recv(), *(extension.name for extension in link.extensions))
asyncio.run(main())
END
    cp ca.pem "$OUTSIDE"
    export SSL_CERT_FILE=$OUTSIDE/ca.pem TOKEN=tok_4F9d2c7e1b8a6035
    local sbx=(on_host sbx --time 20 -a example.test:8443)
    run -0 "${sbx[@]}" --request 'GET https://example.test:8443/' /usr/bin/python3 talk.py
    same "$output" "hello python permessage-deflate"
    run -0 "${sbx[@]}" --secret TOKEN@example.test:8443 /usr/bin/python3 talk.py
    same "$output" "hello python"
}

@test "Java's HttpClient reaches an allowed host and no other" {
    cat >Get.java <<'END'
import java.net.URI;
import java.net.http.*;

class Get {
    public static void main(String[] arguments) throws Exception {
        var request = HttpRequest.newBuilder(URI.create(arguments[0])).build();
        var page = HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString());
        System.out.print(page.body());
    }
}
END
    javac Get.java
    keytool -importcert -noprompt -file ca.pem -keystore trusted -storepass secret
    reaches 443 "$PAGE" java -Djavax.net.ssl.trustStore{=trusted,Password=secret} \
        Get https://example.test
}

CLONE='git clone -q "$0" && git -C project log --format=%s'

@test "git clones over https from an allowed host and no other" {
    reaches 443 "the first commit" env GIT_SSL_CAINFO="$WORK/ca.pem" \
        sh -c "$CLONE" https://example.test/project.git
}

@test "git clones over ssh from an allowed host and no other" {
    cp "$WORLD/user-key" .
    echo "example.test $(cat "$WORLD/host-key.pub")" >known
    reaches 22 "the first commit" \
        env GIT_SSH_COMMAND='ssh -F none -i user-key -o UserKnownHostsFile=known' \
        sh -c "$CLONE" git@example.test:project.git
}

@test "redis-cli reaches an allowed host and no other" {
    cp "$SBX_UNPACKED/usr/bin/redis-cli" .
    reaches 6379 PONG ./redis-cli -h example.test ping
}
