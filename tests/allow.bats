#!/usr/bin/env bats
# sbx policy allow and revoke. tests/box_network.bats has their effect on open connections.
# shellcheck disable=SC2016  # the strings are for the shell inside

load lib/common

setup() {
    common_setup
    unset MAKEFLAGS MAKELEVEL CLAUDE_PID AI_AGENT "${!npm_@}"
    exec </dev/null
    git init -q
    sbx setup gemini --yes >/dev/null
    LAUNCHER=$(echo ~/.config/sbx/wiring/1/*/gemini_shell)
    PROFILE=${LAUNCHER%_shell}.ini
    mkdir ~/data
    echo content >~/data/file
}

wired() {
    "$LAUNCHER" -c "$1"
}

# With a server that no grant may stop.
go_live() {
    wired 'sleep 60 >/dev/null 2>&1 & echo $! >/tmp/server'
}

server_lives() {
    wired 'kill -0 "$(cat /tmp/server)"'
}

allows() {
    wired 'cat "$SBX_POLICY"' | grep -qF "\"$1\""
}

@test "a grant for the session reaches the live box, and lapses when the agent's process ends" {
    export -f wired allows go_live server_lives
    LAUNCHER=$LAUNCHER bash -ec 'go_live; allows db.test:5432 && exit 1
        sbx policy allow db.test:5432 -e MODE=fast; allows db.test:5432; server_lives
        [[ $(wired "echo \$MODE") == fast ]]; true'
    run ! allows db.test:5432
    same "$(wired 'echo $MODE')" ""
}

@test "--always edits one line of the profile, and revoke puts it back as it was" {
    printf '[network]\n  allow = a.test, b.test  # mine\n# more\n\n# limits\n[limits]\ntime = 1m\n' >"$PROFILE"
    go_live
    sbx policy allow --always c.test
    same "$(sed -n 4p "$PROFILE")" "allow = c.test"
    allows c.test
    sbx policy revoke --always c.test a.test
    same "$(<"$PROFILE")" $'[network]\n  allow = b.test  # mine\n# more\n\n# limits\n[limits]\ntime = 1m'
    sbx policy revoke --always b.test
    run ! allows b.test
    server_lives
}

@test "a grant that would fail or do nothing is refused, and changes nothing" {
    printf '[network]\ndeny = bad.test\n[files]\nread = ~/data\n' >"$PROFILE"
    run -125 sbx policy allow good.test bad.test
    has "$output" "gemini.ini:2 denies bad.test"
    run -125 sbx policy allow --always good.test --read ~/missing
    has "$output" "No such file"
    run -125 sbx policy allow --write ~/.config/sbx
    has "$output" "would have no effect"
    run -125 sbx policy allow --read $'/tmp/a\nwrite = /'
    has "$output" "control character"
    run -125 sbx policy allow --hide x
    has "$output" "--hide is no grant"
    run -125 sbx policy revoke --read ~/data
    has "$output" "add --always"
    run -125 sbx policy revoke good.test
    has "$output" "has no grant good.test"
    sbx setup codex --yes >/dev/null
    run -125 sbx policy allow good.test
    has "$output" "add -b codex or -b gemini"
}

@test "no contained command can grant, by the verb or by a file that it can write" {
    cp "$(command -v sbx)" inner
    sbx policy allow --write ~
    run -125 wired './inner policy allow evil.test'
    has "$output" 'ask the user to run `sbx policy allow evil.test`'
    local box=(~/.local/state/sbx/boxes/1/*/gemini)
    run -0 wired "for file in ${box[0]}/grants $PROFILE grants /tmp/grants ~/grants; do
        printf '# sessions:\n[network]\nallow = evil.test\n' 2>/dev/null >\$file && echo \$file
        done; test ! -e ${box[0]}/socket"
    lacks "$output" gemini
    has "$output" /tmp/grants
    run ! allows evil.test
    sbx policy allow evil.test
    allows evil.test
}

@test "with no argument the box's latest denials are offered, and none is granted" {
    run wired 'curl -sm 5 http://db.test:81/'
    run sbx curl -sm 5 http://other.test:81/
    run -0 sbx policy allow
    has "$output" $'denied network db.test:81\n  sbx policy allow db.test:81'
    lacks "$output" other.test
    run ! allows db.test:81
    sbx policy allow db.test:81
    has "$(sbx policy allow)" "no recent denial"
    same "$(sbx policy revoke | grep ^session)" "session  db.test:81"
}
