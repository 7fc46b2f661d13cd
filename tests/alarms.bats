#!/usr/bin/env bats
# on-deny, tripwires and the warnings at a step's end.
# shellcheck disable=SC2016,SC2154  # Steps and jq expand their own variables.

load lib/common
load lib/git
load lib/network

setup_file() { world_start; }
teardown_file() { world_stop; }

setup() {
    common_setup && world_setup
    SBX=("${ON_HOST[@]}" sbx --result "$OUTSIDE/result")
}

result() {
    jq -rc "$1" "$OUTSIDE/result"
}

@test "on-deny = fail turns a success with a denial into 123, and nothing else" {
    run -0 "${SBX[@]}" -c 'curl -s http://example.test; true'
    run -123 "${SBX[@]}" --on-deny fail -c 'curl -s http://example.test; echo went on'
    has "$output" "went on"
    has "$output" "sbx: failed, since something was denied"
    same "$(result '[.exit, .stopped]')" '[0,null]'
    run -7 "${SBX[@]}" --on-deny fail -c 'curl -s http://example.test; exit 7'
    run -0 "${SBX[@]}" --on-deny fail -a example.test curl -sf http://example.test
    run -123 "${SBX[@]}" --on-deny fail -c 'echo {} >.mcp.json'
}

@test "on-deny = kill ends the step at its first denial, in a box too" {
    for box in "" --box=one; do
        run -124 "${SBX[@]}" $box --on-deny kill -c 'curl -s http://example.test; sleep 9; touch late'
        has "$output" "sbx: stopped: network example.test:80 was denied"
        same "$(result .stopped)" denial
        test ! -e late
        run -124 "${SBX[@]}" $box --on-deny kill curl -s http://example.test
        run -0 "${SBX[@]}" $box --on-deny kill -a example.test curl -sf http://example.test
    done
}

@test "opening a tripwire stops the step, however soon that ends" {
    for box in "" --box=one; do
        run -124 sbx $box --tripwire ~/.aws/credentials --result "$OUTSIDE/result" cat ~/.aws/credentials
        has "$output" "sbx: stopped: the step opened the tripwire $HOME/.aws/credentials"
        same "$(result .stopped)" tripwire
        run -124 sbx $box --tripwire ~/.aws/credentials -c ': <~/.aws/credentials; sleep 9; touch late'
        test ! -e late
        run -0 sbx $box --tripwire ~/.aws/credentials ls -l ~/.aws/credentials
    done
    test ! -e ~/.aws
}

@test "a tripwire that is opened while a limit ends the step is still told" {
    for box in "" --box=one; do
        run -124 sbx $box -t 300ms --tripwire ~/key -c 'trap "cat ~/key" TERM; sleep 9 & wait'
        has "$output" "the step opened the tripwire"
    done
}

# bats test_tags=containment
@test "a tripwire stands in for a real file, whatever grants that, and under each of its names" {
    echo real-key >"$OUTSIDE/key"
    run -0 sbx -r "$OUTSIDE" cat "$OUTSIDE/key"
    same "$output" real-key
    run -124 sbx --tripwire "$OUTSIDE/key" -w "$OUTSIDE/key" cat "$OUTSIDE/key"
    lacks "$output" real-key
    needs --bind "$OUTSIDE -> /data"
    run -124 sbx --tripwire "$OUTSIDE/key" --bind "$OUTSIDE -> /data" cat /data/key
    lacks "$output" real-key
    run -124 sbx --tripwire /data/key --bind "$OUTSIDE -> /data" cat /data/key
    lacks "$output" real-key
    run -124 sbx --tripwire ~/a --tripwire "$OUTSIDE/key" --reset cat "$OUTSIDE/key"
    has "$output" "tripwire $OUTSIDE/key"
    same "$(<"$OUTSIDE/key")" real-key
}

@test "git does not trip over a tripwire in the workspace, nor commit it" {
    git_setup
    echo real >tracked.env
    git add -A && git commit -qm env
    echo real >untracked.env
    run -0 sbx --tripwire tracked.env --tripwire untracked.env -c 'git add -A && git status --short'
    same "$output" ""
    run -124 sbx --tripwire tracked.env grep -r real .
}

# bats test_tags=containment
@test "a tripwire is laid where a read-only folder has no such file, and the rest stays as granted" {
    mkdir "$OUTSIDE/out"
    echo text | tee "$OUTSIDE"/{plain,hidden,single} >/dev/null
    ln -s plain "$OUTSIDE/link"
    local rules=(-r "$OUTSIDE" -w "$OUTSIDE/out" --hide "$OUTSIDE/hidden"
        --tripwire "$OUTSIDE/key" --tripwire "$OUTSIDE/.aws/a" --tripwire "$OUTSIDE/.aws/b")
    for name in key .aws/a .aws/b; do
        run -124 sbx "${rules[@]}" cat "$OUTSIDE/$name"
        has "$output" "opened the tripwire $OUTSIDE/$name"
    done
    run -124 sbx -b one "${rules[@]}" cat "$OUTSIDE/key"
    run -124 sbx -r "$OUTSIDE" -w "$OUTSIDE/single" --tripwire "$OUTSIDE/key" cat "$OUTSIDE/key"
    needs --bind "$OUTSIDE -> /data"
    under_landlock || run -124 sbx --bind "$OUTSIDE -> /data" --tripwire /data/key cat /data/key
    run -0 sbx "${rules[@]}" sh -c 'cd "$0" && exec 2>/dev/null && cat link && touch out/made &&
        ! cat hidden && ! touch new && ! touch .aws/new && ! touch plain && ! rm link' "$OUTSIDE"
    same "$output" text
    same "$(cd "$OUTSIDE" && find . -mindepth 1 | sort | xargs)" \
        "./hidden ./link ./out ./out/made ./plain ./single"
}

# bats test_tags=containment
@test "a tripwire opens no folder of root's to a step that runs as another user" {
    only_as_root
    chown 12345:12345 "$WORK"
    echo for-root >"$OUTSIDE/plain"
    local look=(sbx --bind "$OUTSIDE -> /data" --tripwire /data/key cat /data/plain)
    chmod 755 "$OUTSIDE"
    same "$("${look[@]}")" for-root
    chmod 700 "$OUTSIDE"
    run -1 "${look[@]}"
    lacks "$output" for-root
}

@test "a tripwire that cannot be laid says so" {
    run -125 sbx --tripwire "$OUTSIDE" true
    has "$output" "a tripwire is a file"
    run -0 sbx --quiet --tripwire missing true
    has "$output" "there is no tripwire at $WORK/missing"
    test ! -e missing
    run -0 sbx -r . --tripwire missing true
    has "$output" "there is no tripwire at $WORK/missing"
}

@test "a tripwire that a staged box has deleted stops the start, and names the cure" {
    needs --stage
    touch keys
    sbx --stage rm keys
    run -125 sbx --stage --tripwire keys true
    has "$output" "which the box has deleted (bring it back with \`sbx box discard -- PATH\`)"
    sbx box discard -- keys
    run -124 sbx --stage --tripwire keys cat keys
}

@test "a background process that opens a tripwire ends its box, and the next step hears of it" {
    sbx -b web --tripwire ~/key -c '(until test -e go; do sleep 0.02; done; cat ~/key; sleep 20) &'
    run -125 sbx -b web --tripwire ~/other true
    has "$output" "sbx box stop web"
    touch go
    eventually sh -c 'sbx box ls | grep -q stopped'
    run -0 sbx -b web true
    has "$output" "opened the tripwire"
}

@test "many denied hosts raise an alarm, and a few do not" {
    run -0 "${SBX[@]}" curl -so /dev/null 'http://host[1-3].test'
    same "$(result .alarms)" '[]'
    run -0 "${SBX[@]}" curl -so /dev/null 'http://host[1-12].test'
    has "$output" "sbx: warning: the step tried 12 hosts"
    same "$(result '.alarms[].kind')" denials
}

@test "an upload far larger than the download raises an alarm" {
    run -0 "${SBX[@]}" -a example.test:7010 python3 tunnel.py send_zeros example.test:7010 1000 1
    same "$(result .alarms)" '[]'
    run -0 "${SBX[@]}" -a example.test:7010 python3 tunnel.py send_zeros example.test:7010 3000000 1
    has "$output" "the most went to example.test:7010"
    same "$(result '.alarms[].kind')" upload
}

@test "files that are freed outside the workspace start no parser, and deep ones inside it do" {
    git_setup
    mkdir -p src/deep "$OUTSIDE/junk"
    touch src/deep/{1..200} "$OUTSIDE"/junk/{1..200}
    git add src && git commit -qm files
    sleep 0.02 # past the clock's tick, within which the index is not cached
    sbx true
    same "$(parsers_started sbx --write "$OUTSIDE" rm -r "$OUTSIDE/junk")" 0
    run -0 sbx -c 'rm src/deep/*; sleep 0.5'
    has "$output" "the step deleted 200 of 201 tracked files"
}

@test "mass deletion raises an alarm; cleaning a build or moving a few files does not" {
    git_setup
    mkdir src build
    touch src/{1..200} build/{1..200}
    git add src && git commit -qm files
    run -0 "${SBX[@]}" -c 'rm -r build; mv src/1 src/one; rm src/2'
    same "$output" ""
    if ! under_landlock; then
        run -0 "${SBX[@]}" --stage rm -r src
        same "$(result .alarms)" '[]'
    fi
    run -0 "${SBX[@]}" rm -r src
    has "$output" "sbx: warning: the step deleted 200 of 201 tracked files"
    same "$(result '.alarms[].kind')" deletion
    sleep 0.02
    run -0 "${SBX[@]}" sleep 0.6
    same "$output" ""
}

@test "mass deletion is seen outside a repository too" {
    mkdir photos
    touch photos/{1..50}
    run -0 sbx rm photos/1
    same "$output" ""
    run -0 sbx rm -r photos
    has "$output" "the step deleted at least"
}
