#!/usr/bin/env bats
# The audit log: writing it, `sbx audit show`, `verify` and `attest`.
# shellcheck disable=SC2016,SC2154  # Steps and jq expand their own variables.

load lib/common

setup() {
    common_setup
    export TZ=UTC
    AUDIT=$HOME/.local/state/sbx/audit
    LOG=$AUDIT/log.jsonl
}

# append STEP COUNT [EVENT MEMBERS]...
append() {
    "$TOOLS/audit-append" "$LOG" "$@"
}

last_step() {
    tail -n1 "$LOG" | jq -r .step
}

fill_log() {
    append filler 90 write "\"path\":\"$(printf '%0100000d' 0)\""
    append filler 90 write "\"path\":\"$(printf '%0100000d' 0)\""
}

# broken_by FAULT COMMAND...: verify finds what the command does to the log, which is then put back.
broken_by() {
    cp "$LOG" "$OUTSIDE/good"
    "${@:2}" "$LOG"
    run -1 sbx audit verify
    has "$output" "$1"
    cp "$OUTSIDE/good" "$LOG"
    run -0 sbx audit verify
}

# A line that follows from the last, as anyone who can read the log could make.
forge_line() {
    local last
    last=$(tail -n1 "$1")
    jq -c --arg prev "$(printf %s "$last" | sha256sum | cut -c-64)" '.seq += 1 | .prev = $prev' \
        <<<"$last" >>"$1"
}

@test "show tells the last step: its command, denials, held files and end" {
    git init -q
    sbx echo earlier
    run -3 sbx -a other.test sh -c 'for i in 1 2 3; do curl -s http://denied.test; done
        echo x >.envrc; exit 3'
    run -0 sbx audit show
    has "${lines[0]}" "step $(last_step | cut -c-8), $(date +%F), in $WORK"
    has "${lines[1]}" "start    sh -c 'for i in"
    has "${lines[2]}" "rules    allow = other.test"
    has "${lines[3]}" "denied   network denied.test:80"
    has "${lines[3]}" ", 3 times"
    has "${lines[4]}" "held     .envrc"
    has "${lines[5]}" "end      exit 3 after"
    lacks "$output" earlier
}

@test "thousands of events fit one screen, and the odd ones stand out" {
    sbx true
    local step
    step=$(last_step)
    append "$step" 2000 exec '"path":"/usr/bin/cc","command":["cc","#.c"]' \
        write "\"path\":\"$WORK/node_modules/p#/index.js\"" read '"path":"/usr/include/#.h"' \
        connect '"connection":#,"target":"a.test:443","address":"192.0.2.1"' \
        close '"connection":#,"target":"a.test:443","uploaded":1,"downloaded":1024' \
        denied '"kind":"network","target":"h#.test:80"'
    append "$step" 1 read '"path":"/home/ann/.ssh/id_rsa"' write "\"path\":\"$WORK/.git/hooks/x\"" \
        exec '"path":"/usr/bin/curl","command":["ls","-d","a b"]' \
        asked '"target":"b.test:443","answer":"no"' alarm '"kind":"upload","text":"too much"' \
        novel '"size":3,"names":["a"]'
    run -0 sbx audit show
    ((${#lines[@]} <= 36))
    has "$output" "connect  a.test:443 (192.0.2.1), 2000 times, 2.0 KiB up, 2.0 MiB down"
    has "$output" "exec     ... 1998 more of /usr/bin/cc"
    has "$output" "write    ... 1998 more in node_modules"
    has "$output" "denied   ... 1988 others"
    has "$output" "read     /home/ann/.ssh/id_rsa"
    has "$output" "write    .git/hooks/x"
    has "$output" "exec     /usr/bin/curl -d 'a b'"
    has "$output" "asked    b.test:443: no"
    has "$output" "alarm    upload: too much"
    has "$output" 'novel    size=3 names=["a"]'
    same "$(sbx audit show --full --event exec,close | grep -c '^12:00:00')" 4001
}

@test "nothing that a step or an edited log holds reaches the terminal raw" {
    sbx true $'\e[2J\nfake\xff'
    printf '\e]0;title\a\n' >>"$LOG"
    run -0 sbx audit show
    has "$output" '\x1b[2J\x0afake\xff'
    has "$output" "left out: 1"
    lacks "$output$(sbx audit show --json)" $'\e'
}

@test "filters choose by step, box, event and time" {
    run sbx curl -s http://denied.test
    local first
    first=$(last_step)
    sbx -b web echo boxed
    sbx echo last
    append old 1 novel '"a":1'
    events() { sbx audit show --json "$@" | jq -r '.command[1]? // .event' | paste -sd' '; }
    same "$(events)" "last end"
    same "$(events --step "${first:0:8}")" "-s denied end"
    same "$(events -b web)" "boxed end"
    same "$(events --all --denials)" denied
    same "$(events --all --event start,novel)" "-s boxed last novel"
    same "$(events --since 2026-01-31T12:00Z --event novel)" novel
    same "$(events --since 2026-01-31T12:00:01 --event novel)" ""
    same "$(events --since 1h --event start)" "-s boxed last"
    same "$(sbx audit show --all --json)" "$(<"$LOG")"
    has "$(sbx audit show --all --denials)" "$WORK: curl -s http://denied.test"
}

@test "show refuses what it cannot do, with the cause" {
    run -125 sbx audit show
    has "$output" "no step has been logged yet"
    sbx true
    sbx true
    run -125 sbx audit show --step zz
    has "$output" "has no step 'zz'"
    run -125 sbx audit show --step ''
    has "$output" "give more of the id"
    run -125 sbx audit show --since yesterday
    has "$output" "neither a time"
    mkfifo fifo
    run -125 sbx audit show fifo
    has "$output" "not a plain file"
}

@test "--follow waits for the first step and goes on across rotation" {
    start sbx audit show --follow --event start >"$OUTSIDE/seen"
    sbx echo one
    eventually grep -q 'echo one' "$OUTSIDE/seen"
    fill_log
    sbx echo two
    [[ -e $LOG.1 ]]
    eventually grep -q 'echo two' "$OUTSIDE/seen"
    same "$(grep -c start "$OUTSIDE/seen")" 2
    run -0 sbx audit show --follow --step "$(last_step)"
}

@test "verify finds a line edited, dropped, moved or added, and a cut tail" {
    sbx true && sbx true && sbx true
    run -0 sbx audit verify
    has "$output" "whole: events 1 to 6 in 1 file"
    broken_by "log.jsonl:4: it does not follow" sed -i 3s/true/evil/
    broken_by "log.jsonl:6: it is not the line" sed -i '6s/"exit":0/"exit":1/'
    broken_by "event 4 follows event 2" sed -i 3d
    broken_by "before 2 are missing" sed -i 1d
    broken_by "event 4 follows event 2" sed -i '3{h;d};4G'
    broken_by "tail was cut" sed -i '$d'
    broken_by "tail was cut" truncate -s -1
    broken_by "bytes were added" truncate -s +5
    broken_by "longer than any" truncate -s +1M
    broken_by "added after the last" forge_line
    broken_by "emptied or replaced" truncate -s 0
    sbx --audit "$OUTSIDE/other" true
    broken_by "emptied or replaced" cp "$OUTSIDE/other"
}

@test "a later step does not make a forged line, a cut tail or a stranger's log whole" {
    sbx --audit forged true
    forge_line forged
    sbx --audit cut true
    sed -i '$d' cut
    XDG_STATE_HOME=$OUTSIDE sbx --audit foreign true
    XDG_STATE_HOME=$OUTSIDE sbx audit verify foreign
    run -1 sbx audit verify foreign
    has "$output" "has no head"
    for name in forged cut foreign; do
        sbx --audit "$name" true
        run -1 sbx audit verify "$name"
    done
}

@test "the log stays whole when a writer dies between any two of its writes" {
    sbx true
    local call
    for call in pwrite64:when=1 write:when=1 pwrite64:when=2; do
        run -137 strace -o /dev/null -e "inject=$call:signal=KILL" \
            "$TOOLS/audit-append" "$LOG" crash 2 novel '"n":#'
        run -0 sbx audit verify
    done
    truncate -s -9 "$LOG"
    run -0 sbx audit verify
    sbx true
    run -0 sbx audit verify
    same "$(jq -r .event "$LOG" | xargs)" "start end novel start end"
}

@test "steps that run at once, through a rotation, leave one whole chain" {
    sbx true
    fill_log
    seq 16 | xargs -P 8 -n 1 sbx true
    run -0 sbx audit verify
    has "$output" "events 1 to 214 in 2 files"
}

@test "rotation bounds the log, keeps old denials, and is verified across files" {
    run sbx curl -s http://denied.test
    for _ in 1 2 3 4; do
        fill_log
        sbx true
    done
    same "$(cd "$AUDIT" && echo log*)" "log.jsonl log.jsonl.1 log.jsonl.2 log.jsonl.3 log.jsonl.denials"
    has "$(sbx audit show --all --denials)" "network denied.test:80"
    run -0 sbx audit verify
    has "$output" "in 4 files"
    for age in 1 3; do
        mv "$LOG.$age" "$OUTSIDE/aside"
        run -1 sbx audit verify
        mv "$OUTSIDE/aside" "$LOG.$age"
    done
    truncate -s -1 "$LOG.2"
    run -1 sbx audit verify
    has "$output" "log.jsonl.2: its tail was cut"
}

@test "a flood of denials is bounded, counted, and hides no held file or refused read" {
    git init -q
    touch ~/id_rsa
    sbx -q --explain sh -c 'curl -s "http://h[1-4000].$0.test" >/dev/null; cat ~/id_rsa; echo x >.envrc' \
        "$(printf '%060d.%060d.%060d' 0 0 0)"
    run -0 sbx audit show
    has "$output" "held     .envrc"
    has "$output" "denials were over the log's budget"
    has "$output" "denied   read $HOME/id_rsa"
    has "$output" "4001 denied"
    (($(stat -c %s "$LOG") < 2200000))
}

@test "the log and the key are private, and no grant shows them to a step" {
    (umask 0 && sbx true && sbx audit key >/dev/null)
    same "$(find "$AUDIT" -perm /077)" ""
    echo seen >"$HOME/.local/state/plain"
    run sbx --write "$HOME/.local" sh -c 'find ~/.local/state -type f 2>/dev/null
        { cat "$0"/log.jsonl "$0"/keys/1/ed25519; echo x >>"$0"/log.jsonl; } 2>/dev/null' "$AUDIT"
    same "$output" "$HOME/.local/state/plain"
    run -0 sbx audit verify
}

@test "a log that is named in the workspace is out of the step's reach, in a box too" {
    mkdir logs
    local meddle='cat logs/a; echo x >>logs/a; ln logs/a b; mv logs/a c; rm -f logs/a; mv logs d; true'
    run -0 sbx --audit logs/a sh -c "$meddle"
    lacks "$output" '"seq"'
    sbx -b web sh -c 'sleep 20 &'
    run -0 sbx -b web --audit logs/a sh -c "$meddle"
    lacks "$output" '"seq"'
    run -0 sbx audit verify logs/a
    has "$output" "events 1 to 4"
    run -0 sbx sh -c "$meddle"
    has "$output" '"seq"'
    [[ ! -e logs/a ]]
}

@test "a named log is never a link that a step made, nor another file; off logs nothing" {
    echo mine >"$OUTSIDE/notes"
    sbx --audit off ln -s "$OUTSIDE/new" link
    run -125 sbx --audit link touch ran
    has "$output" "which a step could have made"
    run -125 sbx --audit "$OUTSIDE/notes" touch ran
    same "$(<"$OUTSIDE/notes")" mine
    [[ ! -e ran && ! -e $OUTSIDE/new && ! -e $LOG ]]
}

@test "the manual's example verifies an attestation with openssl, and refuses a changed one" {
    run -3 sbx -a a.test sh -c 'exit 3'
    local step
    step=$(last_step)
    sbx true
    sbx audit key >key.pem
    sbx audit attest --step "$step" >step.json
    sed -n '/^```sh$/,/^```$/{/^```/!p}' "$SOURCE/docs/audit.md" >example
    run -0 sh -e example
    has "$output" "Signature Verified Successfully"

    line_hash() { sed -n "$1p" "$LOG" | tr -d '\n' | sha256sum | cut -c-64; }
    same "$(jq -c '.predicate | [.command, .policy.rules, .result.exit, .log.seq]' statement.json)" \
        '[["sh","-c","exit 3"],["allow = a.test"],3,4]'
    same "$(jq -r '.subject[0].digest.sha256, .predicate.log.sha256' statement.json)" \
        "$(line_hash 2 && line_hash 4)"
    same "$(jq -r .predicate.command_sha256 statement.json)" \
        "$(printf '%s\0' sh -c 'exit 3' | sha256sum | cut -c-64)"
    same "$(jq -r '.signatures[0].keyid' step.json)" \
        "$(openssl pkey -pubin -in key.pem -outform DER | sha256sum | cut -c-64)"

    sed -i "s|\"payload\": \".*\"|\"payload\": \"$(sed 's/"exit":3/"exit":0/' statement.json | base64 -w0)\"|" step.json
    run -1 sh -e example
    has "$output" "Verification Failure"
}

@test "nothing is signed for a broken log, a step with no end or a damaged key" {
    sbx true
    run -0 sbx audit attest
    truncate -s 5 "$AUDIT/keys/1/ed25519"
    run -125 sbx audit attest
    has "$output" "is damaged"
    rm "$AUDIT/keys/1/ed25519"
    append running 1 start '"command":["x"]'
    run -125 sbx audit attest
    has "$output" "has no end"
    sed -i 1s/true/evil/ "$LOG"
    run -1 --separate-stderr sbx audit attest
    same "$output" ""
}

@test "what looks secret in a command is redacted before it is written, and the rest stays" {
    sbx -c 'PGPASSWORD=hunter2 true -h db'
    sbx true -H 'Authorization: Bearer hunter2' --token hunter2 http://bob:hunter2@localhost/a
    sbx --watch exec -c 'env "API_KEY=hunter$((1 + 1)) x" /bin/true -u "bob:hunter$((1 + 1))"'
    run -127 sbx API_KEY=hunter2
    run ! grep -ra hunter2 ~/.local/state/sbx
    run -0 cat ~/.local/state/sbx/audit/log.jsonl
    has "$output" '"PGPASSWORD=*** true -h db"'
    has "$output" '"Authorization: Bearer ***","--token","***","http://bob:***@localhost/a"'
    has "$output" '"command":["env","API_KEY=***","/bin/true","-u","bob:***"]'
    sbx audit verify
}
