#!/usr/bin/env bats
# --publish 0:PORT, and the published ports in --result and `sbx box ls --json`.
# shellcheck disable=SC2016,SC2154

load lib/common

port_of() {
    sbx box ls --json | jq --arg name "$1" --argjson port "${2:-8000}" \
        '.boxes[] | select(.name == $name) | .published[] | select(.port == $port) | .host_port'
}

answers() {
    [[ $(socat -u "TCP:127.0.0.1:$1" - 2>/dev/null) == "$2" ]]
}

serve() {
    sbx -b "$1" "${@:2}" -c "socat TCP-LISTEN:8000,fork,reuseaddr 'SYSTEM:echo $1' >/dev/null 2>&1 &"
}

@test "a step says which free port it got, and its result has that" {
    run -0 sbx --publish 0:8000 --result "$OUTSIDE/result" true
    port=$(jq '.published[] | select(.port == 8000) | .host_port' "$OUTSIDE/result")
    has "$output" "published port 8000 at http://localhost:$port"
    sbx --publish "$port:81" --result "$OUTSIDE/result" true
    same "$(jq -c .published "$OUTSIDE/result")" "[{\"port\":81,\"host_port\":$port}]"
    sbx --result "$OUTSIDE/result" true
    same "$(jq -c .published "$OUTSIDE/result")" "[]"
    for value in 0:0 0: 0:auto 80:0; do
        run -125 sbx --publish "$value" true
        has "$output" "is not a port to publish"
    done
}

@test "each box keeps its own free port while it is live" {
    run -0 serve one --publish 0:8000
    port=$(port_of one)
    has "$output" "published port 8000 at http://localhost:$port"
    serve two --publish 0:8000
    eventually answers "$(port_of two)" two

    sbx -b one --publish 0:9000 --publish 0:8000 true
    sbx -b one --allow example.test --result "$OUTSIDE/result" true
    same "$(jq -c '[.published[].host_port]' "$OUTSIDE/result")" "[$(port_of one 9000),$port]"
    eventually answers "$port" one
    sbx box stop one
    same "$(port_of one)" ""
}

@test "each fork of a created box gets a free port of its own" {
    [[ $SBX_FULL ]] || skip "it is slow"
    needs --stage
    sbx box create base --stage --publish 0:8000
    for name in one two; do
        sbx box fork base "$name"
        serve "$name"
    done
    port=$(port_of one)
    sbx -b one true
    eventually answers "$port" one
    eventually answers "$(port_of two)" two
}
