#!/usr/bin/env bats
# What goes wrong beneath sbx: a system call fails, a helper is killed, a disk is full.
# shellcheck disable=SC2016

load lib/common

# running OPTION... SCRIPT: starts a step that runs the script once the file `go` exists.
running() {
    rm -f up go
    start sbx "${@:1:$#-1}" -c "touch up; until test -e go; do sleep 0.02; done; ${*: -1}" \
        >"$OUTSIDE/out" 2>"$OUTSIDE/err"
    eventually test -e up
}

kill_child() {
    local child
    child=$(pgrep -P "$PID" -x "$1")
    kill -KILL "$child"
    eventually has_ended "$child"
}

# ends STATUS MESSAGE
ends() {
    local status=0
    wait "$PID" || status=$?
    has "$(<"$OUTSIDE/err")" "$2"
    same "$status" "$1"
}

# Runs a script with a disk of 1 MiB at $DISK, and `fill` to use up what is left of it.
on_small_disk() {
    export DISK=$SCRATCH/disk
    mkdir "$DISK"
    run -0 unshare -Urm bash -ec '
        mount -t tmpfs -o size=1M none "$DISK"
        fill() { ! cat /dev/zero 2>/dev/null >>"$DISK/filler"; }
        '"$1"
}

@test "when a system call of the set-up fails, the command is refused or confined as ever" {
    [[ -z ${SBX_SANITIZED:-} ]] || skip "the sanitizers' own calls must not fail"
    run -0 "$SOURCE/scripts/fail-calls" --sample 10
    run -0 "$SOURCE/scripts/fail-calls" --only ':(landlock_(create|restrict).*|seccomp):'
    lacks "$output" " 0 starts refused"
    run -0 "$SOURCE/scripts/fail-calls" --only ':p?poll:'
    lacks "$output" " 0 calls failed"
}

@test "when a wait or a message fails as a box starts, the cause is told, and 125 means no run" {
    [[ -z ${SBX_SANITIZED:-} ]] || skip "the sanitizers' own calls must not fail"
    run -0 "$SOURCE/scripts/fail-calls" --kind box --repeat 4 \
        --only '^0:(epoll_p?wait|p?poll|recvmsg):|^0.1.1:(recvmsg|epoll_p?wait|signalfd4):'
    lacks "$output" " 0 starts refused"
}

@test "when the supervisor fails under a running command, the step is killed and the exit is not 125" {
    local box
    for box in "" --box=one; do
        running $box --disk 1G true
        prlimit --pid "$PID" --nofile=3:
        ends 137 "killed the step: its limits can no longer be watched: Too many open files"
    done
}

@test "when an executor can no longer wait, the step is killed and sbx says why" {
    [[ -z ${SBX_SANITIZED:-} ]] || skip "the sanitizers' own calls must not fail"
    run -0 "$SOURCE/scripts/fail-calls" --only '^0[.][0-9.]+:(epoll_(p?wait|ctl|create1)|signalfd4):'
    lacks "$output" " 0 calls failed"
}

# With no descriptor allowed, it cannot read /proc.
@test "when a step's executor cannot list its processes, they are killed all the same" {
    local seconds init
    seconds=$(unique_seconds)
    sbx -b one -c "sleep 1$seconds &"
    init=$(pgrep -P "$(pgrep -xf 'sbx-box one' --oldest)" -x sbx)
    start sbx -b one -t 1s -c "setsid sleep $seconds & touch forked; wait" 2>"$OUTSIDE/err"
    eventually test -e forked
    prlimit --pid "$(pgrep -P "$init" --newest)" --nofile=0:
    ends 124 "time limit"
    none_is_left() { ! pgrep -xf "sleep $seconds"; }
    eventually none_is_left
    pgrep -xf "sleep 1$seconds"
}

@test "300 steps, 32 at a time and some killed, leave nothing behind and a whole log" {
    run -0 "$SOURCE/scripts/soak" 300
}

@test "when init is killed the step ends, its names are held, and sbx says so" {
    running true
    touch .envrc
    kill_child sbx
    ends 137 "the sandbox's first process was killed"
    is_held .envrc
}

@test "when a box's daemon is killed under a step, the step ends and sbx says so" {
    running -b one true
    kill_child sbx-box
    ends 137 "its box, or sbx's process in it, was killed"
    sbx -b one true
}

@test "when a step's executor is killed, that step ends whole and the box goes on" {
    local init seconds
    seconds=$(unique_seconds)
    running -b one "setsid sleep $seconds & touch forked; wait"
    init=$(pgrep -P "$(pgrep -P "$PID" -x sbx-box)" -x sbx)
    sbx -b one -c "sleep 1$seconds &"
    touch go
    eventually test -e forked
    kill -KILL "$(pgrep -P "$init" --oldest)"
    ends 137 "its box, or sbx's process in it, was killed"
    only_the_other_runs() { [[ $(sbx -b one pgrep -ax sleep | cut -d' ' -f3) == "1$seconds" ]]; }
    eventually only_the_other_runs
}

@test "when a box's init is killed the step ends, its names are held, and the box starts afresh" {
    use_direct_writes
    running -b one true
    touch .envrc
    kill -KILL "$(pgrep -P "$(pgrep -P "$PID" -x sbx-box)" -x sbx)"
    ends 137 "its box, or sbx's process in it, was killed"
    is_held .envrc
    sbx -b one true
}

@test "when learning's cleanup helper is killed the profile is still learned, and nothing is left" {
    local helper seconds
    echo text >"$OUTSIDE/file"
    seconds=$(unique_seconds)
    export TMPDIR=$SCRATCH
    start sbx policy learn -o out.ini -- sh -c 'cat "$0" || { sleep "$1"; false; }' "$OUTSIDE/file" "$seconds" \
        </dev/null 2>"$OUTSIDE/err"
    eventually pgrep -xf "sleep $seconds"
    helper=$(pgrep -P "$PID" --oldest)
    kill -KILL "$helper"
    eventually has_ended "$helper"
    hurry() { kill "$(pgrep -xf "sleep $seconds")" 2>/dev/null; has_ended "$PID"; }
    eventually hurry
    ends 0 out.ini
    has "$(<out.ini)" "read = $OUTSIDE/file"
    lacks "$(sbx box ls) $(ls "$TMPDIR")" learn-
}

@test "when the cleanup helper is killed the guards hold, and sbx says so" {
    running 'touch .envrc'
    kill_child sbx-cleanup
    touch go
    ends 0 "the cleanup process was killed"
    is_held .envrc
}

@test "when the file sync is killed the step ends, rather than save into nothing" {
    echo old >"$OUTSIDE/file"
    running -w "$OUTSIDE/file" "echo new >$OUTSIDE/file"
    eventually pgrep -P "$PID" -x sbx-sync
    kill_child sbx-sync
    ends 137 "the process that saves granted files was killed"
    same "$(<"$OUTSIDE/file")" old
}

@test "when the output relay is killed no more output passes, and sbx says so" {
    running --output 1K 'trap "" PIPE; head -c 9K /dev/zero; true'
    kill_child sbx-output
    touch go
    ends 1 "its relay was killed"
    test ! -s "$OUTSIDE/out"
}

@test "when the cleanup helper of a stopped sbx is killed sbx wakes, so that the limits hold" {
    set -m # The kernel does not stop a process group that has no parent in its session.
    running -t 1m true
    set +m
    kill -TSTP "$PID"
    eventually grep -q 'State:.T' "/proc/$PID/status"
    touch go
    eventually kill_child sbx-cleanup
    ends 0 "enforces limits while sbx is stopped was killed"
}

@test "when the netns helper is killed another takes its place, and sbx says so" {
    local port=$((20000 + RANDOM % 10000))
    start sbx --publish "$port:7000" socat TCP-LISTEN:7000,fork 'EXEC:echo inside' 2>"$OUTSIDE/err"
    answers() { [[ $(socat -u "TCP:127.0.0.1:$port" - 2>/dev/null) == inside ]]; }
    eventually answers
    has "$(cat "/proc/$(pgrep -P "$PID" -x sbx-netns)/status")" $'Seccomp:\t2'
    kill_child sbx-netns
    eventually answers
    has "$(<"$OUTSIDE/err")" "connects to the step's ports died"
}

@test "when the tracer is killed the step goes on, and refusals are still explained" {
    [[ $(uname -m) == x86_64 ]] || skip "only x86-64 has a tracer"
    echo private >"$OUTSIDE/file"
    running --explain "python3 -c 'import signal; signal.signal(signal.SIGALRM, print)'; touch traced
        until test -e again; do sleep 0.02; done; cat $OUTSIDE/file"
    touch go
    eventually test -e traced
    kill_child sbx-tracer
    touch again
    ends 1 "denied read $OUTSIDE/file"
}

@test "a full disk under the log is told, leaves the log whole, and logging resumes" {
    on_small_disk 'export XDG_STATE_HOME=$DISK
        long=$(printf %05000d 0)
        sbx true
        sbx --audit "$DISK/named" true
        fill
        sbx echo ran unlogged "$long" | cut -c-12
        sbx --audit "$DISK/named" echo ran named "$long" || echo "named: $?"
        sbx audit verify && sbx audit verify "$DISK/named" || exit
        rm "$DISK/filler"
        sbx true
        sbx --audit "$DISK/named" true
        sbx audit verify && sbx audit verify "$DISK/named" || exit
        echo ends: $(grep -hc "\"event\":\"end\"" "$DISK/sbx/audit/log.jsonl" "$DISK/named")'
    has "$output" "log.jsonl: No space left on device"
    has "$output" "named: No space left on device"
    has "$output" "ran unlogged"
    lacks "$output" "ran named"
    has "$output" "named: 125"
    has "$output" "ends: 2 2"
}

@test "a full disk under a box loses nothing that was staged, and the box works again" {
    echo old | tee first second >/dev/null
    on_small_disk 'export XDG_STATE_HOME=$DISK
        sbx --stage -b one -c "echo new >first; echo kept >~/note"
        sbx --stage -b one -c "echo new >second; cat /dev/zero >big" || echo "step: $?"
        fill
        for verb in "-b one true" "-b two --stage true" "box snapshot one a" "box fork one three" \
            "box diff one --stat" "box ls"; do
            said=$(sbx $verb 2>&1) || [[ $said == *"No space left"* ]] || echo "unclear: $verb: $said"
        done
        sbx box discard one -- big
        rm "$DISK/filler"
        sbx box snapshot one b
        sbx -b two --stage true
        sbx box apply one
        sbx audit verify
        echo after: $(sbx -b one cat ~/note) $(cat first second; ls)'
    has "$output" "step: 1"
    lacks "$output" unclear
    has "$output" "after: kept new new first second"
}

@test "a granted file that cannot be saved on a full disk stays whole, and the step fails" {
    on_small_disk 'echo old >"$DISK/file"
        fill
        sbx -w "$DISK/file" -c "seq 9999 >$DISK/file" || echo "full: $? $(<"$DISK/file")"
        rm "$DISK/filler"
        sbx -w "$DISK/file" -c "seq 9999 >$DISK/file"
        echo "room: $(wc -l <"$DISK/file")"'
    has "$output" "No space left on device"
    has "$output" "full: 1 old"
    has "$output" "room: 9999"
}
