#!/usr/bin/env bats
# A box's background processes: their end with an agent's session, `sbx box ps` and `sbx box logs`.
# shellcheck disable=SC2016,SC2154  # Steps expand their own variables; bats sets output.

load lib/common

setup() {
    common_setup
    unset MAKEFLAGS MAKELEVEL CLAUDE_PID AI_AGENT "${!npm_@}"
    git init -q
    exec </dev/null
    NAP=$(unique_seconds)
}

state() { sbx box ls --json | jq -r '.boxes[0].state'; }
is() { [[ $(state) == "$1" ]]; }

wire() {
    sbx setup codex --yes >/dev/null
    LAUNCHER=$(echo ~/.config/sbx/wiring/1/*/codex_shell)
    ! under_gvisor || sed -i '/^explain/d' "${LAUNCHER%_shell}.ini"
}

# agent NAME COMMAND: as an agent does, runs it through a shell that then ends, and stays.
agent() {
    printf '%s\n' "bash -c \"(\$LAUNCHER -c '\$JOB'); touch $OUTSIDE/$1.done\"" 'exec sleep 60' >"$OUTSIDE/$1"
    LAUNCHER=$LAUNCHER JOB=$2 start bash "$OUTSIDE/$1"
}

@test "an agent's background processes end with the last session that uses the box" {
    wire
    echo 'trap "touch ended; exit" TERM; touch up; while :; do sleep 0.02; done' >server
    agent one 'bash server &'
    local one=$PID
    eventually test -e "$OUTSIDE/one.done" -a -e up
    agent two true
    eventually test -e "$OUTSIDE/two.done"
    kill -KILL "$one"
    sbx -b codex pgrep -f 'bash server'
    [[ ! -e ended ]]
    kill -KILL "$PID"
    eventually is stopped
    [[ -e ended ]]
    same "$(sbx -b codex true 2>&1)" ""
}

@test "a killed agent's running command ends, and what you started in its box goes on" {
    wire
    agent one "touch up; sleep 1$NAP"
    eventually test -e up
    sbx -b codex -c "sleep 2$NAP &"
    kill -KILL "$PID"
    eventually test -e "$OUTSIDE/one.done"
    same "$(sbx -b codex pgrep -ax sleep | cut -d' ' -f3)" "2$NAP"
}

@test "a process that ignores SIGTERM ends with the session too, also in a paused box" {
    [[ $SBX_FULL ]] || skip "it waits out the grace"
    wire
    for pause in true 'sbx box pause codex'; do
        agent one "trap \"\" TERM; sleep $NAP &"
        eventually rm "$OUTSIDE/one.done"
        is running
        $pause
        kill -KILL "$PID"
        eventually is stopped
    done
}

logged() { [[ $(sbx box logs "${@:2}") == *"$1"* ]]; }
listed() { [[ $(sbx box ps --json | jq '.processes | length') == "$1" ]]; }

@test "ps lists the processes of background and running steps, escaped, and none of a stopped box" {
    sbx -b web --result "$OUTSIDE/result" -c "exec -a \$'nap\\e[2J' sleep $NAP &"
    start sbx -b web sleep "1$NAP"
    eventually listed 2
    run -0 sbx box ps --json
    same "$(jq -c '[.version, .box, (.processes[] | .background, .command)]' <<<"$output")" \
        "[1,\"web\",true,[\"nap\\u001b[2J\",\"$NAP\"],false,[\"sleep\",\"1$NAP\"]]"
    same "$(jq '.processes[0].step' <<<"$output")" "$(jq .id "$OUTSIDE/result")"
    has "$(sbx box ps web)" "nap\\x1b[2J $NAP"
    sbx -b web kill "$(jq '.processes[0].pid' <<<"$output")"
    eventually listed 1
    sbx box stop web
    listed 0
}

@test "ps lists more processes than one answer holds" {
    [[ $SBX_FULL ]] || skip "it starts a hundred processes"
    sbx -b web -c "for i in {1..100}; do (exec -a $(printf %02000d 0) sleep $NAP) & done"
    same "$(sbx box ps --json | jq -c '[.processes[].pid] | [length, (unique | length)]')" "[100,100]"
}

@test "with no name, ps and logs take the box default or the only one" {
    run -125 sbx box ps
    has "$output" "has no box"
    sbx -b one true
    same "$(sbx box ps --json | jq -r .box)" one
    sbx -b two true
    run -125 sbx box logs
    has "$output" "name one: one, two"
    run -125 sbx box logs three
    has "$output" "there is no box three"
    sbx -b default true
    same "$(sbx box ps --json | jq -r .box)" default
}

@test "logs has what background processes print, to their last words, and -f follows it" {
    sbx -b web echo foreground
    sbx -b web -c 'echo early; (until test -e go; do sleep 0.02; done; printf "late\t\e[2J\n" >&2) &' 2>&1 | cat
    sbx box logs -f >"$OUTSIDE/followed" 3>&- &
    eventually grep -q early "$OUTSIDE/followed"
    touch go
    wait $!
    same "$(sed 's/step [0-9a-f]\{8\}/step/' "$OUTSIDE/followed")" $'==> step <==\nearly\nlate\t\e[2J'
    same "$(sbx box logs)" "$(<"$OUTSIDE/followed")"
    has "$(script -qec 'sbx box logs' /dev/null)" $'late\t\\x1b[2J'
    same "$(stat -c %a ~/.local/state/sbx/boxes/1/*/web/output-1)" 600
    sbx box rm web
    run ! grep -r early ~/.local/state/sbx/boxes
}

@test "logs has what they print to their step's terminal" {
    echo 'until test -e go; do sleep 0.02; done; test -t 1 && echo late' >job
    script -qec "sbx -b web -c 'bash job &'" /dev/null
    touch go
    eventually is stopped
    sbx box logs | tail -n +2 | cmp - <(printf 'late\r\n')
}

@test "logs stores no secret, though it is coloured, or split between reads or by the step's end" {
    cat >job <<'END'
printf 'DB_PASSWORD=hun'
touch begun
until test -e go; do sleep 0.02; done
printf 'ter2 stays\n\e[32mghp_%s\e[0m\n\e[1mplain\0\e[0m\n' hunter2Abc3Def4Ghi5Jkl6Mno7Pqr8Stu9V
printf '%s\n' '-----BEGIN PRIVATE KEY-----' hunter2 '-----END PRIVATE KEY-----' after
printf '%070000d hunter2\n' 0
sed 's/^/lent /' lent | tr -d '\n'
END
    echo hunter2-is-lent >lent
    TOKEN=$(<lent) sbx -b web --secret TOKEN@a.test -c 'cat lent; bash job & until test -e begun; do sleep 0.02; done' | cat
    touch go
    eventually is stopped
    local stars='***************'
    sbx box logs | tail -n +2 | cmp - <(printf '%b\n' "$stars" 'DB_PASSWORD=*** stays' '***' '\e[1mplain\0\e[0m' \
        '***' '***' '***' after '[sbx: a line of over 64 KiB is left out]' "lent $stars\\c")
    run ! grep -r hunter2 ~/.local/state/sbx/boxes
}

@test "logs keeps the latest output and no more" {
    sbx -b web -c '(until test -e go; do sleep 0.02; done; seq 700000) &' | cat
    touch go
    eventually is stopped
    sbx box logs >"$OUTSIDE/log"
    local size
    size=$(stat -c %s "$OUTSIDE/log")
    ((size >= 1 << 20 && size < 2200000))
    seq 700000 | tail -c "$size" | cmp - "$OUTSIDE/log"
}

@test "logs has an agent's command that runs long, and not one that is quick" {
    [[ $SBX_FULL ]] || skip "a command runs long after three seconds"
    wire
    "$LAUNCHER" -c 'echo quick' | cat
    agent one "echo serving; sleep $NAP" >"$OUTSIDE/out"
    eventually logged serving
    run ! logged quick
}

@test "a command that fails under a sub-verb's name gets a hint, unless the program was meant" {
    run -127 sbx learn true
    has "$output" 'did you mean `sbx policy learn`?'
    run -127 sbx show
    has "$output" '`sbx policy show` or `sbx audit show`'
    run -127 sbx -b web doctor
    has "$output" 'did you mean `sbx doctor`?'
    for words in diff 'diff other --stat' 'diff -- src'; do
        # shellcheck disable=SC2086
        run -2 sbx $words
        has "$output" 'did you mean `sbx box diff`?'
    done
    run -1 sbx rm web
    has "$output" 'did you mean `sbx box rm`?'
    for words in '-- diff' 'run diff' '-q diff' 'diff one two' 'diff -u' 'ls missing'; do
        # shellcheck disable=SC2086
        run -2 sbx $words
        lacks "$output" "did you mean"
    done
    run -0 sbx ls
    same "$output" ""
}
