#!/usr/bin/env bats
# Input far beyond each stated limit is refused at little cost. Other files test the exact bounds.
# shellcheck disable=SC2016

load lib/common

# Time on the CPU, since the clock says more about the machine's load.
capped() (
    ulimit -t $((2 * ${SBX_PATIENCE:-1}))
    [[ -n ${SBX_SANITIZED:-} ]] || ulimit -v 200000
    exec timeout 60 "$@"
)

# refused MESSAGE ARGUMENT...
refused() {
    run -125 capped sbx "${@:2}"
    has "$output" "$1"
}

@test "a profile that is huge or endless" {
    truncate -s 50G huge.ini .sbx.ini
    echo 'include = huge.ini' >outer.ini
    refused "1 MiB" --no-project -p huge.ini true
    refused "1 MiB" --no-project -p outer.ini true
    refused "1 MiB" --no-project -p <(yes '#') true
    refused "1 MiB" true
}

@test "includes that go round, go deep or multiply" {
    echo 'include = round.ini' >round.ini
    refused round.ini -p round.ini true
    for i in {0..99}; do
        echo "include = $((i + 1)).ini" >"$i.ini"
        echo "include = x$((i + 1)).ini"{,,,,,,,} | sed 's/ include =//g' >"x$i.ini"
    done
    : >x15.ini
    refused "16 levels" -p 0.ini true
    refused "1,000 includes" -p x0.ini true
    yes '#' | head -c 1M >comments.ini
    yes 'include = comments.ini' | head -n 5000 >many.ini
    refused "16 MiB of includes" -p many.ini true
}

@test "far too many rules, of each kind" {
    local rule
    for rule in 'network allow=h%g.test' 'network request=GET https://h.test/%g' 'files read=?p%g' \
        'files hide=**/g%g*' 'env set=V%g=1' 'env drop=V%g*' 'network publish=%g' \
        'process exec=/p%g' 'audit tripwire=/t%g'; do
        { echo "[${rule%% *}]" && seq -f "${rule#* }" 25000; } >rules.ini
        refused "10,000 rules" -p rules.ini true
    done
}

@test "more secrets than a step can have" {
    export VALUE=12345678
    seq -f $'[secret S%g]\nfrom = env VALUE\nhost = h.test' 64 >secrets.ini
    sbx -p secrets.ini true
    seq -f $'[secret S%g]\nfrom = env VALUE\nhost = h.test' 3000 >secrets.ini
    refused 64 -p secrets.ini true
    truncate -s 50G "$OUTSIDE/value"
    printf '[secret S]\nfrom = %s\nhost = h.test\n' "file $OUTSIDE/value" >file.ini
    printf '[secret S]\nfrom = %s\nhost = h.test\n' "command yes" >command.ini
    refused "secret S: the value is longer than 8,191 bytes" -p file.ini true
    refused "secret S: the value is longer than 8,191 bytes" -p command.ini true
    printf %08191d 0 >"$OUTSIDE/value"
    sbx -p file.ini true
    printf 0 >>"$OUTSIDE/value"
    refused "8,191 bytes" -p file.ini true
}

@test "one snapshot more than a box can have, after which a fork goes on" {
    local record
    sbx --stage touch file
    sbx box snapshot default first
    record=$(echo ~/.local/state/sbx/boxes/1/*/default/box.json)
    jq '.snapshots += [.snapshots[0] + {label: "s\(range(1998))"}]' "$record" >"$OUTSIDE/record"
    cp "$OUTSIDE/record" "$record"
    capped sbx box snapshot default last
    refused "2000 snapshots, which is the most (go on in a fork)" box snapshot default over
    capped sbx box fork default next
    sbx box snapshot next over
    sbx -b next test -e file
}

@test "snapshots with no start between them do not pile up layers" {
    sbx --stage touch file
    for i in {1..103}; do sbx box snapshot default "s$i"; done
    (($(jq '.layers | length' ~/.local/state/sbx/boxes/1/*/default/box.json) < 100))
    sbx box rollback default s100
    sbx --stage test -e file
}

@test "a huge login or seed, on either side" {
    unset CLAUDE_CONFIG_DIR
    mkdir ~/.claude
    echo '{"token": "first"}' | tee ~/.claude/.credentials.json >login
    truncate -s 50G ~/.claude/settings.json
    run -0 capped sbx -p claude -c 'cd ~/.claude; test ! -e settings.json && truncate -s 50G .credentials.json'
    has "$output" "settings.json was left out of the agent's state: it is unreadable, or over 32 MiB"
    has "$output" "the step's is not a plain file of at most 64 KiB"
    cmp login ~/.claude/.credentials.json
    truncate -s 50G ~/.claude/.credentials.json
    cd "$OUTSIDE"
    run -0 capped sbx -p claude test ! -e ~/.claude/.credentials.json
    has "$output" "the host's is not a plain file of at most 64 KiB"
}

@test "a seed with too many levels or files" {
    local deep=a/b/c/d/e/f/g/h/i/j/k
    unset CLAUDE_CONFIG_DIR
    mkdir -p ~/.claude/skills/$deep/l
    touch ~/.claude/skills/$deep/{near,l/far}
    run -0 capped sbx -p claude -c "cd ~/.claude/skills/$deep && test -e near && test ! -e l/far"
    has "$output" "only 12 levels of $HOME/.claude/skills were seeded"
    rm -r ~/.claude/skills/a
    seq -f ~/.claude/skills/%g 5001 | xargs touch
    run -0 capped sbx -p claude true
    has "$output" "only 5000 files of $HOME/.claude/skills were seeded"
}

@test "a step in a box has more descriptors than one message carries" {
    keeping() {
        bash -c 'for fd in $(seq 10 $((9 + $0))); do eval "exec $fd</dev/null"; done
            exec sbx -b one $(seq -f --keep-fd=%g 10 $((9 + $0))) test -e /dev/fd/$((9 + $0))' "$1"
    }
    keeping 300 </dev/null
    run -1 sbx -b one test -e /dev/fd/309 309</dev/null
}

@test "more published ports than a step can have" {
    publishing() {
        unshare -Urn sh -c 'ip link set lo up && exec sbx -q $(seq -f --publish=%g 7001 $0) true' $((7000 + $1))
    }
    publishing 128
    run -125 publishing 129
    has "$output" "more than 128 published ports"
}

@test "an MCP message that is huge or deep, after which the server goes on" {
    run -0 capped sbx mcp < <(
        head -c 300M /dev/zero && echo
        head -c 3M /dev/zero | tr '\0' '[' && echo
        head -c 40K /dev/zero | tr '\0' '[' && echo
        echo '{"jsonrpc":"2.0","id":1,"method":"ping"}'
    )
    same "$(jq -c '.error.code // .id' <<<"$output" | xargs)" "-32600 -32600 -32700 1"
}

@test "a request's head that never ends" {
    run -0 capped sbx bash -c 'at=${http_proxy##*/}; exec 3<>"/dev/tcp/${at%:*}/${at##*:}"
        { printf "GET http://h.test/ HTTP/1.1\r\n"; yes "A: b"$(printf "\r"); } >&3 2>/dev/null &
        head -n 1 <&3'
    has "$output" "HTTP/1.1 431"
}

@test "a huge script, masked file or git configuration" {
    truncate -s 50G "$OUTSIDE/script.sh" .env
    run ! capped sbx-sh "$OUTSIDE/script.sh"
    has "$output" "128 KiB"
    run ! capped sbx --mask .env head -c 1 .env
    has "$output" "Permission denied"
    git init -q
    truncate -s 50G .git/config .git/index
    run -0 capped sbx true
}
