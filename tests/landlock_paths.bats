# What a step finds at each path under `isolation = landlock`, where the broker stands in for mounts.
# bats file_tags=containment
# shellcheck disable=SC2016,SC2034,SC2154

SBX_TEST_ISOLATION=landlock
load lib/common

@test "a step opens its own terminals, and no other" {
    cat >ptys.py <<'END'
import os, pty, sys
master, slave = os.openpty()
name = os.ttyname(slave)
os.write(os.open(name, os.O_WRONLY | os.O_NOCTTY), b"by name")
print(os.read(master, 99).decode(), sorted(os.listdir("/dev/pts")) == [name[9:], "ptmx"])
child, master = pty.fork()
if not child:
    os.execvp("sh", ["sh", "-c", "printf controlling >/dev/tty; read x"])
print(os.read(master, 99).decode())
for path in "/dev/tty", sys.argv[1]:
    try:
        os.open(path, os.O_RDWR)
    except OSError as error:
        print(error.strerror)
END
    run -0 python3 -c 'import os, subprocess
name = os.ttyname(os.openpty()[1])
os.open(name, os.O_RDWR | os.O_NOCTTY)
subprocess.run(["sbx", "-q", "python3", "ptys.py", name])'
    same "$output" "by name True
controlling
No such device or address
No such file or directory"
}

@test "a FIFO's reader waits for a writer, or a signal, while other calls are served" {
    mkfifo pipe
    run -0 sbx -q bash -c 'cat pipe & sleep 0.05; ls pipe; echo late >pipe; wait
        timeout 0.05 cat pipe; echo $?'
    same "$output" $'pipe\nlate\n124'
}

@test "/proc shows a step its own processes, and none of the host's sockets or other mounts" {
    start python3 -c 'import socket, time
kept = socket.socket(socket.AF_UNIX); kept.bind("\0host-" + "socket"); time.sleep(60)'
    eventually grep -q host-socket /proc/net/unix
    run -0 sbx -q sh -c "cat /proc/$PID/cmdline /proc/self/../$PID/cmdline; cd /proc; cat $PID/status
        cat net/unix self/mountinfo; printf renamed >self/comm; ps -eo args"
    lacks "$output" time.sleep
    lacks "$output" host-socket
    lacks "$output" Name:
    has "$output" "RefCount"
    has "$output" " /proc "
    has "$output" $'\nps -eo args'
}

@test "watches and attributes reach what is granted, and nothing else" {
    touch "$OUTSIDE/file"
    cat >look.py <<'END'
import ctypes, os, sys
libc = ctypes.CDLL(None, use_errno=True)
for _ in range(140):
    os.close(libc.inotify_init())
idle, watcher = libc.inotify_init(), os.dup(libc.inotify_init())
print(libc.inotify_add_watch(watcher, b"/tmp", 0x100), end=" ")
open("/tmp/made", "w").close()
print(b"made" in os.read(watcher, 99), libc.inotify_add_watch(idle, sys.argv[1].encode(), 2),
      libc.listxattr(sys.argv[1].encode(), None, 0) >= 0)
END
    same "$(sbx -q python3 look.py "$OUTSIDE/file")" "1 True -1 False"
    same "$(sbx -q -r "$OUTSIDE" python3 look.py "$OUTSIDE/file")" "1 True 1 True"
}

@test "a long chain of the host's processes does not slow a step that makes many inotify instances" {
    [[ ${SBX_FULL:-} ]] || skip "it starts 100 processes (set SBX_FULL=1)"
    cat >chain.pl <<'END'
for (1 .. 100) {
    next unless my $child = fork;
    waitpid $child, 0;
    exit $? >> 8;
}
exec "sh", "-c", 'sbx python3 make.py && sed -n "s/^syscr: //p" /proc/$$/io';
END
    echo 'import ctypes, os
for _ in range(60): os.close(ctypes.CDLL(None).inotify_init())' >make.py
    run -0 unshare --map-current-user --pid --fork --mount-proc perl chain.pl
    ((output < 40000)) # to follow each process to the top takes 80000
}

@test "a fixed path in /tmp can be entered and run, and is never the host's" {
    [[ $HOSTTYPE == x86_64 ]] || skip "sbx redirects calls only on x86-64"
    mkdir "$OUTSIDE/sub"
    touch "$OUTSIDE/sub/hosts"
    cat >steps.sh <<'END'
mkdir -p "$1/sub" /tmp/bin
cd "$1/sub" && touch own && ls
cp /bin/echo /tmp/bin/say
/tmp/bin/say program
printf '#!/tmp/bin/say  two words \n' >/tmp/bin/script
printf '#!/tmp/bin/loop\n' >/tmp/bin/loop
chmod +x /tmp/bin/*
PATH=/tmp/bin:$PATH script last
/tmp/bin/script $(seq 200) | wc -w
/tmp/bin/loop 2>/dev/null || echo refused
cd / && pwd -P
python3 -c 'import os, signal
signal.signal(signal.SIGUSR1, print)
os.chdir("/tmp/bin")
print(len(os.listdir()), flush=True)
os.execv("/tmp/bin/say", ["say", "traced"])'
END
    run -0 sbx -q sh steps.sh "$OUTSIDE"
    same "$output" $'own\nprogram\ntwo words /tmp/bin/script last\n203\nrefused\n/\n3\ntraced'
}

@test "a program that one step of a box left in /tmp is the next one's command" {
    sbx -q -b one cp /bin/echo /tmp/say
    same "$(sbx -q -b one /tmp/say again)" again
}

@test "where a process is traced already, sbx says why a fixed path does not run" {
    run -0 sbx sh -c 'cp /bin/echo /tmp/say; strace -o /dev/null /tmp/say fixed
        strace -o /dev/null "$TMPDIR/say" real'
    has "$output" 'cannot run /tmp/say'
    has "$output" 'begin the path with $TMPDIR'
    same "${lines[-1]}" real
}

@test "a relative path works beneath a closed folder, and in a removed one" {
    run -0 sbx -q sh -c 'mkdir -p a/b/gone; cd a/b; echo text >file; chmod 0 ..; cat file; ls
        chmod 700 "$0/a"; cd gone; rmdir ../gone; ls -d .; ls ..' "$WORK"
    same "$(xargs <<<"$output")" "text file gone . file"
}

@test "a hidden program does not run" {
    cp /bin/echo tool
    same "$(sbx -q sh -c './tool ran')" ran
    run -126 sbx -q --hide tool sh -c './tool ran'
    run -126 sbx -q --hide tool ./tool ran
    # The kernel opens a command's interpreter unseen by the broker.
    mkdir "$OUTSIDE/bin"
    cp tool "$OUTSIDE/bin/shown"
    cp tool "$OUTSIDE/bin/hidden"
    for name in shown hidden; do
        printf '#!%s\n' "$OUTSIDE/bin/$name" >$name
        chmod +x $name
    done
    same "$(sbx -q -r "$OUTSIDE" --hide "$OUTSIDE/bin/hidden" ./shown)" ./shown
    run ! sbx -q -r "$OUTSIDE" --hide "$OUTSIDE/bin/hidden" ./hidden
    has "$output" "interpreter exists on the host but is hidden"
}

# Both refuse these with different errors, but for "/", which is opened for reading.
DIFFERENT='/proc/PID/cwd|^(bare path|rename.*|no replace|exchange) / |^(unlink|rmdir) /.*/fd/|^truncate /usr/'

# compare TOOL FOLDER PATH...: a tool that starts in that folder prints the same under mounts.
compare() {
    local isolation tool=$1 folder=$2
    shift 2
    for isolation in namespace landlock; do
        sbx -q --isolation $isolation --checked -r "$SOURCE/tests/tools" --hide secret --hide secrets \
            sh -c 'cd "$0" && exec python3 -B "$@"' "$folder" "$SOURCE/tests/tools/$tool" "$@" |
            sed -E 's|/[^ ]*/run/1/[0-9a-f]+/r||g; s|/proc/[0-9]+/|/proc/PID/|' |
            grep -vE "$DIFFERENT" >"$OUTSIDE/$isolation"
    done
    (($(wc -l <"$OUTSIDE/landlock") > 1000))
    diff "$OUTSIDE/namespace" "$OUTSIDE/landlock"
}

@test "each call on each kind of path gives what it gives under mounts" {
    [[ $SBX_FULL ]] || skip "it makes thousands of calls (set SBX_FULL=1)"
    sbx --isolation namespace true || skip "needs user namespaces"
    mkdir secrets
    touch secret secrets/key "$OUTSIDE/file"
    compare path_calls.py . ../secret ../secrets{,/key,/..} "$OUTSIDE"{,/file} /tmp /var /etc/passwd \
        /dev/{null,tty,pts,pts/999,shm,fd,mem} /proc/{self,self/status,cpuinfo,mounts} /sys/class/net
    compare write_calls.py .
}
