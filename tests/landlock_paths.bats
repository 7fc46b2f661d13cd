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
