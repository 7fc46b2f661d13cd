#!/usr/bin/env bats
# The write broker: it makes a step's writes as the kernel would, and none that the step could not.
# shellcheck disable=SC2016,SC2154

load lib/common
load lib/image

setup() {
    common_setup
    needs --checked
    (($(landlock_version) >= 2)) || skip "needs Landlock"
}

# What checked writes are compared with. Only namespaces have direct ones.
direct() {
    sbx -q --isolation namespace --checked=no "$@"
}

needs_direct() {
    ! under_landlock || direct true || skip "there are no namespaces to compare with"
}

# Prints the names of the errno values of Python statements, or "done".
errors_of() {
    echo 'import errno, os, sys
for statement in sys.argv[1:]:
    try:
        exec(statement)
        print("done", end=" ")
    except OSError as error:
        print(errno.errorcode[error.errno], end=" ")'
}

# bats test_tags=containment
@test "each call on each kind of path gives what it gives under direct writes" {
    needs_direct
    local tool=$SOURCE/tests/tools/write_calls.py
    direct -r "$tool" python3 "$tool" >"$OUTSIDE/direct"
    sbx -q --checked -r "$tool" python3 "$tool" >"$OUTSIDE/checked"
    grep -q '^create new fd ' "$OUTSIDE/checked"
    # Process numbers differ there, and so does the error with which the system's folders refuse.
    ! under_landlock ||
        sed -Ei '\, (/|/usr/\S*|/proc/[0-9]\S*|\S*/fd/99) |^(unlink|rmdir) /(proc|dev)/,d' "$OUTSIDE"/{direct,checked}
    diff "$OUTSIDE/direct" "$OUTSIDE/checked"
}

# bats test_tags=containment
@test "threads that swap paths, links and descriptors change nothing that is read-only" {
    local tool=$SOURCE/tests/tools/write_races.py
    mkdir kept
    echo mine >kept/victim
    chmod 644 kept/victim
    run -0 sbx -q --checked --guard kept -r "$tool" python3 "$tool" 50 "$WORK/kept"
    ((output > 0))
    same "$(stat -c %a kept/victim) $(cat kept/*)" "644 mine"
    rm -r real folder link file file-link
    sbx -q --checked -r "$tool" python3 "$tool" 50 "$WORK/kept"
    [[ $(stat -c %a kept/victim 2>&1) != 644 ]] || [[ $(cat kept/victim) != mine ]]
}

@test "whatever a race gets written to the workspace, the broker has made" {
    local tool=$SOURCE/tests/tools/write_races.py
    mkdir kept
    echo mine >kept/victim
    sbx -q --checked -r "$tool" python3 "$tool" 50 "$WORK/kept"
    sbx undo
    same "$(find . -mindepth 1 | sort | xargs) $(cat kept/victim)" "./kept ./kept/victim mine"
}

# bats test_tags=containment
@test "hidden, masked and read-only paths, and the folders above them, stay as they are" {
    needs_direct
    mkdir -p a/b shown
    echo secret >a/b/hidden
    echo KEY=value >masked
    local tries=('open("a/b/hidden", "w")' 'os.unlink("a/b/hidden")' 'os.rename("a/b/hidden", "x")'
        'os.rename("a", "x")' 'os.rename("a/b", "x")' 'os.link("a/b/hidden", "x")'
        'open("masked", "a")' 'open("y", "w"); os.rename("y", "masked")' 'os.chmod("masked", 0o777)'
        'os.mkdir("shown/x")' 'os.rmdir("shown")' "open('$OUTSIDE/x', 'w')")
    local rules=(--hide a/b/hidden --mask masked -r shown -r "$OUTSIDE")
    run -0 direct "${rules[@]}" python3 -c "$(errors_of)" "${tries[@]}"
    local direct=$output
    run -0 sbx -q --checked "${rules[@]}" python3 -c "$(errors_of)" "${tries[@]}"
    same "$output" "$direct"
    lacks "$output" "done"
    same "$(cat a/b/hidden masked)" $'secret\nKEY=value'
    sbx --checked -c 'rmdir shown && mv a x && rm x/b/hidden masked'
}

# bats test_tags=containment
@test "/proc/self is the step, and never sbx with its descriptors" {
    echo mine >"$OUTSIDE/file"
    run -0 sbx -q --checked -c 'echo shown >/dev/stdout
        for n in 3 4 5 6 7 8 9 10 11 12; do echo x >/proc/self/fd/$n; echo x >/proc/1/fd/$n; done 2>/dev/null
        exec 7>file; echo through >/proc/self/fd/7; echo renamed >/proc/self/comm; cat /proc/$$/comm' \
        7>>"$OUTSIDE/file"
    has "$output" shown
    same "$(cat "$OUTSIDE/file" file)" $'mine\nthrough'
}

# bats test_tags=containment
@test "the broker has no capability, and makes no setuid file for root" {
    touch shut
    chmod 400 shut
    run -0 sbx -q --checked python3 -c "$(errors_of)" 'open("shut", "w")' \
        'os.mknod("null", 0o20600, os.makedev(1, 3))' 'os.chmod("shut", 0o4755)' 'open("shut", "w")'
    same "$output" "EACCES EPERM done done "
    ((EUID != 0)) || same "$(stat -c %a shut)" 755
}

# bats test_tags=containment
@test "root's step writes as the workspace's owner" {
    only_as_root
    chmod 755 "$SCRATCH" "$HOME"
    mkdir roots
    chown 54320:54320 .
    run -1 sbx -q --checked -c 'mkdir a && touch a/file && mv a b && touch roots/file'
    same "$(stat -c %u:%g b b/file | xargs) $(ls roots)" "54320:54320 54320:54320 "
}

@test "a truncation keeps to the limit on a file's size" {
    touch file
    run -0 sbx -q --checked --file-size 1M python3 -c "$(errors_of)" \
        'os.truncate("file", 2 << 20)' 'os.truncate("file", 1 << 19)'
    same "$output" "EFBIG done "
}

@test "a file cannot be moved or linked onto an exec list" {
    mkdir bin
    touch tool bin/listed
    local tries=('os.rename("tool", "bin/tool")' 'os.link("tool", "bin/tool")'
        'os.rename("bin/listed", "bin/other")' 'os.rename("bin/other", "bin/listed")')
    local lists=(--exec /usr/bin --exec "$WORK/bin") mode
    for mode in $(under_landlock || echo no) yes; do
        run -0 sbx -q --checked="$mode" "${lists[@]}" /usr/bin/python3 -c "$(errors_of)" "${tries[@]}"
        same "$output" "EXDEV EXDEV done done "
    done
    sbx --checked --box b "${lists[@]}" -c 'sleep 20 &' >/dev/null 2>&1
    run -0 sbx -q --box b /usr/bin/python3 -c "$(errors_of)" "${tries[@]}"
    same "$output" "EXDEV EXDEV done done "
}

@test "a program that would confine itself is told that there is no Landlock" {
    local ask='import ctypes; print(ctypes.CDLL(None).syscall(444, 0, 0, 1))'
    same "$(sbx --checked python3 -c "$ask")" -1
    under_landlock || same "$(sbx --checked=no python3 -c "$ask")" "$(landlock_version)"
}

@test "a file can be run and locked as soon as it is closed" {
    sbx --checked python3 -c '
import fcntl, os
for i in range(100):
    fd = os.open("script", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o755 if i else 0o644)
    fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    os.write(fd, b"#!/bin/true\n")
    os.close(fd)
    with open("script") as again:
        fcntl.flock(again, fcntl.LOCK_EX | fcntl.LOCK_NB)
    os.chmod("script", 0o755)
    os.waitpid(os.posix_spawn("script", ["script"], {}), 0)'
}

@test "a FIFO's writer waits for a reader, holds up no other write, and can be interrupted" {
    run -0 sbx -q -t 30 --checked -c 'mkfifo pipe; echo through >pipe & sleep 0.1; touch other; cat pipe; wait'
    same "$output" through
    run -7 sbx -q -t 30 --checked python3 -c '
import signal, sys
signal.signal(signal.SIGALRM, lambda *_: sys.exit(7))
signal.setitimer(signal.ITIMER_REAL, 0.1)
open("pipe", "w")'
}

@test "a program that is not dumpable writes, by descriptors too" {
    run -0 sbx -q --checked python3 -c "$(errors_of)" 'import ctypes; ctypes.CDLL(None).prctl(4, 0)' \
        'os.mkdir("a", dir_fd=os.open(".", os.O_RDONLY))' 'f = open("a/b", "w")' \
        'os.fchmod(f.fileno(), 0o600)' 'open(f"/proc/self/fd/{f.fileno()}", "w")'
    same "$output" "done done done done done "
}

@test "private folders above the workspace, sockets and scratch folders work as ever" {
    mkdir -p "$OUTSIDE/old/inner"
    run -0 --separate-stderr sbx -q --checked --scratch "$OUTSIDE" python3 -c "$(errors_of)" \
        'os.mkdir("../beside"); os.rename("../beside", "../moved")' 'open("/tmp/file", "w")' \
        'import socket; socket.socket(socket.AF_UNIX).bind("socket"); os.unlink("socket")' \
        "os.rename('$OUTSIDE/old', '$OUTSIDE/new')"
    same "$output" "done done done done "
    [[ -d $OUTSIDE/old && ! -e $HOME/moved ]]
}

@test "a granted file, a bound folder and a path beside a stage are written and checked" {
    needs --stage
    mkdir "$OUTSIDE/folder"
    touch ~/single
    sbx --checked -w ~/single --bind-write "$OUTSIDE/folder->/data" -c 'echo a >~/single; echo b >/data/file'
    same "$(cat ~/single "$OUTSIDE/folder/file" | xargs)" "a b"
    run -0 sbx -q --checked --stage -w "$OUTSIDE" python3 -c "import ctypes
open('staged', 'w'), open('$OUTSIDE/live', 'w'), print(ctypes.CDLL(None).syscall(444, 0, 0, 1))"
    same "${lines[0]}" -1
    [[ -e $OUTSIDE/live && ! -e staged ]]
}

@test "hundreds of writable folders are all written" {
    mkdir "$OUTSIDE"/{1..200}
    { echo '[files]'; printf 'write = %s\n' "$OUTSIDE"/{1..200}; } >"$SCRATCH/many.ini"
    sbx --checked -p "$SCRATCH/many.ini" -c 'for folder in "$0"/*; do echo >"$folder/file"; done' "$OUTSIDE"
    same "$(find "$OUTSIDE" -name file | wc -l)" 200
}

@test "a step on an image writes to the image and the workspace, and renames the image's folders" {
    needs --rootfs /usr
    [[ -x /usr/bin/apt-get ]] || skip "needs apt and dpkg to make an image of"
    image_make "$OUTSIDE/image"
    mkdir -p "$OUTSIDE"/image/{old/inner,opt}
    cc -x c -o "$OUTSIDE/image/opt/mv" - <<<'#include <stdio.h>
        int main(int count, char **words) { return rename(words[1], words[2]); }'
    run -0 --separate-stderr sbx -q --checked --rootfs "$OUTSIDE/image" \
        -c 'echo new >/etc/marker && /opt/mv /old /new && cat /etc/marker >marker && ls /new'
    same "$output $(cat marker)" "inner new"
}

@test "a display starts, also where the workspace lies in /tmp" {
    needs --display 320x200
    command -v Xvfb xdotool >/dev/null || skip "needs Xvfb and xdotool"
    sbx --checked --display 320x200 -c 'xdotool getdisplaygeometry >size'
    same "$(cat size)" "320 200"
}

@test "watch = write logs the writes that were made, and none that failed" {
    mkdir -p full/inner
    touch shut
    chmod 400 shut
    sbx -q --checked --watch write --audit "$OUTSIDE/log" \
        -c 'echo >made; mv made moved; rmdir full; echo >shut; true' 2>/dev/null
    same "$(jq -r 'select(.event == "write").path' "$OUTSIDE/log" | xargs)" "$WORK/made $WORK/moved"
}

@test "a box's background process writes until its broker is killed, and then ends" {
    local seconds
    seconds=$(unique_seconds)
    sbx --checked --box b -c "(until [ -e go ]; do sleep 0.02; done; touch late; exec sleep $seconds) &" \
        >/dev/null 2>&1
    touch go
    eventually test -e late
    sbx --box b touch second
    local pid
    for pid in $(pgrep -u "$EUID" -x sbx-background); do
        ! grep -qF "$SCRATCH" <(ls -l "/proc/$pid/fd") || kill -KILL "$pid"
    done
    eventually gone "$seconds"
}

# Starts a step in a folder, with flags, and stops its broker in the middle of a write.
stall_broker() {
    local lock=~/.local/state/sbx/writes.lock
    sbx --checked true
    start strace -o /dev/null -e trace=mkdirat -e inject=mkdirat:delay_enter=60s -P "$1" \
        sbx --checked -C "$@" mkdir "$1/stalled"
    eventually grep -qE "WRITE .*:$(stat -c %i "$lock") " /proc/locks
}

@test "steps whose writable folders overlap take turns, and their neighbours do not wait" {
    mkdir -p outer/{inner/deep,beside} "$OUTSIDE/shared"
    stall_broker "$WORK/outer/inner" -w "$OUTSIDE/shared"
    local holder=$PID waiting=() flags pid
    for flags in outer outer/inner/deep "outer/beside -w $OUTSIDE/shared"; do
        # shellcheck disable=SC2086
        start sbx -q --checked --time 1s -C $flags sh -c ': >"$0/waited"' "$WORK/${flags%% *}"
        waiting+=("$PID")
    done
    sbx --checked -C outer/beside touch "$WORK/outer/beside/free"
    for pid in "${waiting[@]}"; do
        wait "$pid" || echo "$?" >>statuses
    done
    same "$(xargs <statuses) $(find . -name waited)" '124 124 124 '
    kill -KILL "$holder"
    sbx --checked -C outer touch "$WORK/outer/later"
}

@test "busy steps in subfolders make way for one that has waited long for their parent" {
    pauses() {
        strace -qq -o "$OUTSIDE/calls" -e trace=clock_nanosleep \
            sbx --checked -C busy -c 'cd "$0"; for _ in $(seq 300); do : >file; done' "$WORK/busy"
        grep -q 'tv_nsec=1000000}' "$OUTSIDE/calls"
    }
    mkdir busy slow
    stall_broker "$WORK/slow"
    local holder=$PID
    run -1 pauses
    start sbx --checked touch made
    eventually pauses
    kill -KILL "$holder"
    wait "$PID"
    [[ -e made ]]
}

@test "where the lock of writes cannot be had, yes refuses, and auto writes directly and says so" {
    needs --checked=no
    mkdir -p ~/.local/state/sbx/writes.lock .vscode
    run -125 sbx --checked touch made
    has "$output" 'writes.lock, which cannot be locked: Is a directory (remove it'
    [[ ! -e made ]]
    run -0 sbx --checked=auto --result "$OUTSIDE/result" -c 'touch made; git --version'
    has "$output" 'writes are direct here'
    has "$(jq -r 'select(.checked | not).why_unchecked' "$OUTSIDE/result")" writes.lock
    rmdir ~/.local/state/sbx/writes.lock
    sbx --checked rm made
}

@test "a write fails if its lock does" {
    local faulty=(strace -o /dev/null -P ~/.local/state/sbx/writes.lock -e trace=fcntl)
    "${faulty[@]}" sbx --checked touch first
    run -125 "${faulty[@]}" -e inject=fcntl:error=ENOLCK sbx --checked true
    has "$output" 'No locks available'
    # The first two calls are those that try the file before the command starts.
    run -1 "${faulty[@]}" -e inject=fcntl:error=ENOLCK:when=3+ \
        sbx --checked -c 'chmod 700 first || touch second'
    has "$output" 'a write of the step failed'
    [[ ! -e second && ! -x first ]]
}

@test "steps in one workspace make their writes one at a time, and those elsewhere do not wait" {
    sbx --checked touch first
    start python3 -c 'import fcntl, hashlib, sys, time
file = open(sys.argv[1], "w")
fcntl.lockf(file, fcntl.LOCK_EX, 1, int(hashlib.sha256(sys.argv[2].encode()).hexdigest()[:12], 16))
open("locked", "w")
time.sleep(60)' ~/.local/state/sbx/writes.lock "$WORK"
    local holder=$PID
    eventually test -e locked
    start sbx --checked -c 'chmod 700 first & touch second; wait'
    sbx --checked -C "$OUTSIDE" touch "$OUTSIDE/elsewhere"
    # A step that waits for its turn still keeps to its limits.
    run -124 sbx --checked --time 500ms touch third
    [[ ! -e second && ! -x first ]]
    kill "$holder"
    wait "$PID"
    [[ -e second && -x first && ! -e third ]]
}

@test "a removed file gets no new name through a descriptor, so undo still has it" {
    echo mine >file
    local link='os.link(f"/proc/self/fd/{fd}", name, src_dir_fd=fd)'
    run -0 sbx -q --checked python3 -c "$(errors_of)" 'fd = os.open("file", os.O_RDONLY); os.unlink("file")' \
        "name = 'again'; $link" 'open("again", "w")' \
        "fd = os.open('.', os.O_TMPFILE | os.O_WRONLY); name = 'new'; $link"
    same "$output" "done ENOENT done done "
    sbx undo
    same "$(cat file)" mine
}

@test "no step can make, snapshot or remove a subvolume, and each can still ask for a reflink" {
    local request tries=() mode
    # The six of btrfs, one of bcachefs, and FICLONE. What gets to the kernel finds no descriptor.
    for request in 0x500094{01,0e,0f,17,18,3f} 0x4020bc10 0x40049409; do
        tries+=("import fcntl; fcntl.ioctl(99, $request, 0)")
    done
    same "$(python3 -c "$(errors_of)" "${tries[@]}")" "$(printf 'EBADF %.0s' {1..8})"
    for mode in yes $(under_landlock || echo no); do
        run -0 sbx -q --checked="$mode" python3 -c "$(errors_of)" "${tries[@]}"
        same "$output" "$(printf 'ENOTSUP %.0s' {1..7})EBADF "
    done
}

@test "a truncation that waits for a lease holds up no other write" {
    run -0 sbx -q -t 30 --checked python3 -c '
import fcntl, os, signal, threading
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])
with open("file", "w") as file:
    file.write("text")
leased = open("file")
fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_RDLCK)
waiter = threading.Thread(target=os.truncate, args=("file", 1))
waiter.start()
signal.sigwait([signal.SIGIO])
os.mkdir("other")
print(leased.read())
leased.close()
waiter.join()'
    same "$output $(cat file)" "text t"
}

@test "an open that fails for want of a descriptor makes and empties nothing" {
    echo mine >file
    run -0 sbx -q --checked --open-files 32 python3 -c "$(errors_of)" \
        'while True: os.dup(1)' 'open("file", "w")' 'open("lock", "x")' 'os.close(9); open("lock", "x")'
    same "$output$(cat file)" "EMFILE EMFILE EMFILE done mine"
}

@test "no mode changes unseen beneath a folder that the step has shut" {
    mkdir -p "$OUTSIDE"/{10..29} "$OUTSIDE/29/shut/inner"
    install -m 644 /dev/null "$OUTSIDE/29/shut/inner/file"
    { echo '[files]'; printf 'write = %s\n' "$OUTSIDE"/{10..29}; } >"$SCRATCH/many.ini"
    run -0 sbx -q --checked -p "$SCRATCH/many.ini" python3 -c "$(errors_of)" \
        "os.chdir('$OUTSIDE/29/shut/inner'); os.chmod('file', 0o600); os.chmod('..', 0)" 'os.chmod("file", 0o755)'
    chmod 755 "$OUTSIDE/29/shut"
    has "$output" "done "
    # Root's broker can look through a shut folder, and so sees the change. So does one with no mounts.
    ((EUID == 0)) || under_landlock || same "$output$(stat -c %a "$OUTSIDE/29/shut/inner/file")" "done EACCES 600"
}

@test "a checked step can take no write lease, which would keep undo from reading the file" {
    needs_direct
    echo mine >file
    local tries=('import fcntl; f = open("file"); fcntl.fcntl(f, fcntl.F_SETLEASE, fcntl.F_WRLCK)'
        'fcntl.fcntl(f, fcntl.F_SETLEASE, fcntl.F_RDLCK)' 'fcntl.fcntl(f, 1040, bytes(8))')
    run -0 direct python3 -c "$(errors_of)" "${tries[@]:0:2}"
    same "$output" "done done "
    run -0 sbx -q --checked python3 -c "$(errors_of)" "${tries[@]}"
    same "$output" "EINVAL done EINVAL "
}

@test "a live box stays checked, or not, until it stops" {
    needs --checked=no
    sbx --checked --box b -c 'sleep 20 &' >/dev/null 2>&1
    run -125 sbx --checked=no --box b true
    has "$output" "sbx box stop b"
    sbx box stop b
    sbx --checked=no --box b -c 'sleep 20 &' >/dev/null 2>&1
    run -125 sbx --checked --box b true
}

@test "checked = yes is refused with the cure where it cannot run" {
    needs --user root
    run -125 sbx --checked --user root touch ran
    has "$output" "--user caller"
    ((EUID != 0)) || skip "root cannot nest"
    run -125 sbx --checked --nested touch ran
    has "$output" "--nested=no"
    run -125 sbx --nested --watch exec -r "$BUILD" sbx --checked touch ran
    has "$output" "seccomp listener"
    [[ ! -e ran ]]
}
