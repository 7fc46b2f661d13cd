# With no PID or IPC namespace: what a step can reach, and how its processes end.
export SBX_TEST_ISOLATION=landlock
load lib/common

# Runs a script in namespaces of the test's own, where no mistake can reach another process.
apart() {
    local user=(--map-current-user)
    ((EUID)) || user=()
    unshare "${user[@]}" --pid --ipc --fork --kill-child --mount-proc true ||
        skip "needs a PID namespace"
    export TOOLS
    export -f eventually same has lacks alive gone
    run -0 --separate-stderr unshare "${user[@]}" --pid --ipc --fork --kill-child --mount-proc bash -ec "$1"
}

# The same, on this kernel's Landlock and then on the oldest.
apart_on_each_version() {
    apart "$1"
    local first=$output
    apart "sbx() {
        LD_PRELOAD=$TOOLS/libold-landlock.so ASAN_OPTIONS=\$ASAN_OPTIONS:verify_asan_link_order=0 \
            command sbx \"\$@\"
    }; $1"
    same "$output" "$first"
}

# bats test_tags=containment
@test "a step signals and changes its own processes, and neither another's nor sbx's" {
    cp "$SOURCE/tests/tools/reach_process.py" .
    apart_on_each_version '
        setsid sleep 30 &
        eventually kill -0 -- -$! 2>/dev/null
        sbx sh -c "python3 reach_process.py $!; python3 reach_process.py \$PPID" |
            cut -d" " -f2 | uniq -c
        sbx python3 reach_process.py | grep -v " ok$"
        kill -0 $!
        python3 reach_process.py $! | grep -c "^kill ok"'
    same "$(xargs <<<"$output")" "28 EPERM received 7 1"
}

# bats test_tags=containment
@test "a step cannot join its executor's group, nor have a file signal another process" {
    cat >owner.py <<'END'
import fcntl, os, signal, struct, sys
def arm(owner):
    reading, writing = os.pipe()
    try:
        owner(reading)
    except PermissionError:
        return
    fcntl.fcntl(reading, fcntl.F_SETFL, os.O_ASYNC)
    os.write(writing, b"x")
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])
arm(lambda fd: fcntl.fcntl(fd, fcntl.F_SETOWN, int(sys.argv[1])))
arm(lambda fd: fcntl.fcntl(fd, 15, struct.pack("ii", 1, int(sys.argv[1]))))
arm(lambda fd: fcntl.fcntl(fd, fcntl.F_SETOWN, os.getpid()))
print(signal.sigpending() == {signal.SIGIO})
try:
    os.setpgid(0, os.getppid())
except PermissionError:
    print("refused")
END
    apart_on_each_version '
        sleep 30 &
        sbx python3 owner.py $!
        kill -TERM $!; wait $! || kill -l $?
        sleep 30 &
        python3 owner.py $! >/dev/null; wait $! 2>/dev/null || kill -l $?'
    same "$(xargs <<<"$output")" "True refused TERM IO"
}

# bats test_tags=containment
@test "the whole tree ends after SIGKILL of sbx, its executor or their keeper, and nothing else" {
    apart '
        sleep 30 &
        bystander=$!
        for generation in 0 1 2; do
            sbx sh -c "(setsid sh -c \"touch up; exec sleep 3\$((1))\" &); sleep 3\$((1))" 2>/dev/null &
            eventually rm up 2>/dev/null
            victims=($! $(pgrep -x step-keeper -P $!))
            victims+=($(pgrep -P "${victims[1]}"))
            kill -KILL "${victims[generation]}"
            wait $! 2>/dev/null || same $? 137
            eventually eval "! pgrep -fx \"sleep 3[1]\" >/dev/null"
        done
        kill -0 $bystander'
}

# bats test_tags=containment
@test "processes that keep forking into new sessions do not outrun the end" {
    cat >hop.py <<'END'
import os, time
end = time.monotonic() + 20
ready, tell = os.pipe()
for _ in range(4):
    if not os.fork():
        for hop in range(20000):
            if os.fork() or time.monotonic() > end:
                break
            os.setsid()
            if hop == 10:
                os.write(tell, b"x")
        os._exit(0)
os.read(ready, 1)
END
    # The pipe ends when its last writer has.
    apart 'sbx python3 hop.py | cat; ((SECONDS < 15))'
}
