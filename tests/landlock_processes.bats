# With no PID or IPC namespace: what a step can reach, and how its processes end.
# shellcheck disable=SC2016  # the scripts expand their own variables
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
@test "a signal to all reaches a long chain of the step's processes at little cost, and no other" {
    [[ $SBX_FULL ]] || skip "it starts 100 processes, twice"
    cat >chain.pl <<'END'
use POSIX;
sigprocmask SIG_BLOCK, POSIX::SigSet->new(SIGUSR1);
for (1 .. 100) {
    next unless my $child = fork;
    waitpid $child, 0;
    sigpending(my $pending = POSIX::SigSet->new);
    exit($? || !$pending->ismember(SIGUSR1) ? 1 : 0);
}
kill USR1 => -1 for 1 .. 20;
END
    apart_on_each_version '
        sleep 30 &
        sbx perl chain.pl
        reads=$(sed -n "s/^syscr: //p" /proc/$$/io)
        ((reads < 80000))  # to follow each process to the top takes 100000
        kill -TERM $!; wait $! || kill -l $?'
    same "$output" TERM
}

# bats test_tags=containment
@test "a step cannot join its executor's group, nor have a file signal another process" {
    cat >owner.py <<'END'
import fcntl, os, signal, struct, sys
def arm(owner):
    reading, writing = os.pipe()
    try:
        owner(reading)
    except (PermissionError, ProcessLookupError):  # unconfined, the first signal ends it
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

# bats test_tags=containment
@test "System V objects work, are apart from the host's, and go with the step, even if sbx is killed" {
    cat >ipc.pl <<'END'
use IPC::SysV qw(IPC_CREAT IPC_EXCL IPC_STAT SETVAL GETVAL);
print shmread($ARGV[0], my $theirs, 0, 1) ? "read" : "refused", "\n";
print defined shmget(77, 0, 0) ? "found" : "absent", "\n";
my ($memory, $set, $queue) = (shmget(78, 99, IPC_CREAT | 0666), semget(78, 1, IPC_CREAT | 0600),
    msgget(0, 0600));
die "a second segment" if shmget(78, 0, 0) != $memory || defined shmget(78, 99, IPC_CREAT | IPC_EXCL);
unless (fork) {
    shmwrite $memory, "one", 0, 3;
    msgsnd $queue, pack("l! a*", 1, "two"), 0;
    semop $set, pack "s!3", 0, 1, 0;
    exit;
}
semop $set, pack "s!3", 0, -1, 0 or die;
shmread $memory, my $first, 0, 3;
msgrcv $queue, my $second, 9, 0, 0;
print $first, " ", (unpack "l! a*", $second)[1], "\n";
open my $ready, ">", "ready" and sleep 30 if $ARGV[1];
END
    apart '
        id=$(perl -e "print 0 + shmget 77, 99, 01600")
        has_objects() { (($(ipcs | grep -c ^0x) == $1)); }
        sbx perl ipc.pl $id
        has_objects 1
        sbx perl ipc.pl $id wait >/dev/null &
        eventually test -e ready
        has_objects 4
        lacks "$(ipcs -m | cut -c 33-)" " 666 "
        kill -KILL $!
        eventually has_objects 1
        perl ipc.pl $id'
    same "$(xargs <<<"$output")" "refused absent one two read found one two"
}

@test "a handler for SIGINT fails no look at a file" {
    [[ $(uname -m) == x86_64 ]] || skip "only x86-64 lets a tracer restart a call"
    touch file
    run -0 sbx -t 30 bash -c 'trap "count=\$((count + 1))" INT
        perl -e "while (kill INT => $$) { select undef, undef, undef, 0.0002 }" &
        while ((count < 300)); do [[ -e file ]] && : <file || exit; done; trap "" INT'
}

# bats test_tags=containment
@test "no ioctl changes a file that is open only for reading" {
    echo text >"$OUTSIDE/file"
    chattr +d "$OUTSIDE/file" || skip "needs a file system with attributes"
    run ! sbx -r "$OUTSIDE" chattr -d "$OUTSIDE/file"
    run ! sbx -r "$OUTSIDE" chattr -v 7 "$OUTSIDE/file"
    same "$(sbx -r "$OUTSIDE" lsattr -v "$OUTSIDE/file")" "$(lsattr -v "$OUTSIDE/file")"
    has "$(lsattr -l "$OUTSIDE/file")" No_Dump
}

@test "memory counts the private folders where they lie on a tmpfs" {
    [[ $(stat -fc %T /dev/shm) == tmpfs ]] || skip "needs a tmpfs"
    XDG_STATE_HOME=$(mktemp -dp /dev/shm)
    export XDG_STATE_HOME
    run sbx -m 24M sh -c 'head -c 40M /dev/zero >/tmp/hoard; sleep 15'
    local hoarding=$status
    run sbx -m 24M sh -c 'head -c 4M /dev/zero >/tmp/hoard; sleep 0.1'
    rm -rf "$XDG_STATE_HOME"
    same "$hoarding $status" "124 0"
}
