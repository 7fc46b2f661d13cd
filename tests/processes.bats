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
