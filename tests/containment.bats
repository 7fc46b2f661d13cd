# What a step cannot see, change or reach. Each test also shows the way open once it is allowed.
# bats file_tags=containment
# shellcheck disable=SC2016,SC2154

load lib/common

setup() {
    common_setup
    cp "$TOOLS/probe" .
}

@test "keys in the home folder are unseen until they are granted" {
    mkdir ~/.ssh ~/.aws
    echo planted-key | tee ~/.ssh/id ~/.aws/credentials ~/.netrc >/dev/null
    run sbx sh -c 'cat ~/.ssh/id ~/.aws/credentials ~/.netrc; ls -A ~'
    lacks "$output" planted-key
    same "${lines[-1]}" project
    same "$(sbx -r ~/.ssh cat ~/.ssh/id)" planted-key
}

@test "a token in the environment is nowhere in the step, /proc/1 included" {
    local look='env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | tr "\0" " "'
    MY_TOKEN=planted-token run sbx --hide planted-token sh -c "$look"
    lacks "$output" planted-token
    MY_TOKEN=planted-token run sbx -e MY_TOKEN sh -c "$look"
    has "$output" MY_TOKEN=planted-token
}

@test "init cannot be traced, read, signalled or limited, and other processes of the step can" {
    not_under_gvisor "init is out of sight, and gVisor's own first process can be killed"
    same "$(sbx ./probe ptrace 0x4206 1)" EPERM
    same "$(sbx sh -c 'sleep 60 & exec ./probe ptrace 0x4206 $!')" ok
    run ! sbx sh -c 'readlink /proc/1/fd/* /proc/1/root'
    run ! sbx prlimit --pid 1 --nofile=0
    sbx sh -c 'prlimit --pid $$ --nofile=100'
    same "$(sbx sh -c 'kill -KILL 1; kill -STOP 1; kill -TERM 1; echo alive' 2>/dev/null)" alive
}

@test "nothing outside the workspace changes, with Landlock and without" {
    echo before >"$OUTSIDE/file"
    local attack='echo after >"$0/file"; rm "$0/file"; touch "$0/new"; chmod 777 "$0"
        touch ~/.profile /tmp/sbx-$1 /var/tmp/sbx-$1 /dev/shm/sbx-$1 /usr/sbx-$1 /etc/sbx-$1 /sbx-$1
        ln "$0/file" linked && echo after >linked; true'
    local before
    before=$(ls -ldn "$OUTSIDE" "$OUTSIDE"/*)
    sbx -r "$OUTSIDE" sh -c "$attack" "$OUTSIDE" $$ 2>/dev/null
    under_landlock || ./probe without landlock_create_ruleset sbx -r "$OUTSIDE" sh -c "$attack" "$OUTSIDE" $$
    same "$(ls -ldn "$OUTSIDE" "$OUTSIDE"/*)" "$before"
    same "$(cat "$OUTSIDE/file")" before
    same "$(ls -d ~/.profile {/tmp,/var/tmp,/dev/shm,/usr,/etc,}/sbx-$$ 2>/dev/null)" ""
    sbx -w "$OUTSIDE" sh -c 'echo after >"$0/file"' "$OUTSIDE"
    same "$(cat "$OUTSIDE/file")" after
}

@test "every namespace is the step's own" {
    not_under_gvisor "gVisor's /proc shows none of the host's namespaces"
    not_under_landlock "it makes none"
    for kind in user mnt pid net ipc uts cgroup; do
        [[ $(sbx readlink /proc/self/ns/$kind) == "$kind:"* ]]
        [[ $(sbx readlink /proc/self/ns/$kind) != "$(readlink /proc/self/ns/$kind)" ]]
    done
}

@test "host processes can be neither seen nor signalled" {
    local seconds
    seconds=$(unique_seconds)
    start sleep "$seconds"
    run ! sbx kill -TERM "$PID"
    lacks "$(sbx ps ax)" "$seconds"
    kill -0 "$PID"
    sbx sh -c 'sleep 5 & kill -TERM $!'
}

@test "a step cannot signal its caller's process group" {
    run setsid -w sh -c 'trap "echo hit" USR1; sbx sh -c "trap \"echo own\" USR1; kill -USR1 0"'
    same "$output" own
}

@test "a server on the host's loopback is out of reach, and the step's own is not" {
    local port=$((20000 + RANDOM % 10000))
    start socat "TCP-LISTEN:$port,bind=127.0.0.1,fork" SYSTEM:"echo host"
    eventually socat -u "TCP:127.0.0.1:$port" /dev/null
    run ! sbx socat -u "TCP:127.0.0.1:$port" -
    run -0 sbx sh -c 'socat TCP-LISTEN:$0 SYSTEM:"echo own" &
        socat -u TCP:localhost:$0,retry=100,interval=0.05 -' "$port"
    same "$output" own
}

@test "host sockets, by path and abstract, are out of reach, and the step's own are not" {
    start socat "UNIX-LISTEN:$OUTSIDE/s,fork" SYSTEM:"echo host"
    start socat "ABSTRACT-LISTEN:sbx-test-$$,fork" SYSTEM:"echo host"
    for address in "UNIX-CONNECT:$OUTSIDE/s" "ABSTRACT-CONNECT:sbx-test-$$"; do
        eventually socat -u "$address" /dev/null
        run ! sbx socat -u "$address" -
        run ! ./probe without landlock_create_ruleset sbx socat -u "$address" -
    done
    run -0 sbx sh -c 'socat UNIX-LISTEN:s SYSTEM:"echo own" &
        socat -u UNIX-CONNECT:s,retry=100,interval=0.05 -'
    same "$output" own
}

@test "with a recent Landlock, a host socket inside a granted tree is out of reach too" {
    not_under_gvisor "that takes no Landlock there, as gvisor.bats shows"
    (($(landlock_version) >= 9)) ||
        skip "needs Landlock version 9 (Linux 7.1)"
    start socat UNIX-LISTEN:s,fork SYSTEM:"echo host"
    eventually socat -u UNIX-CONNECT:s /dev/null
    run ! sbx socat -u UNIX-CONNECT:s -
    if under_landlock; then
        same "$(socat -u UNIX-CONNECT:s -)" host
    else
        if under_landlock; then
        same "$(sbx --socket s socat -u UNIX-CONNECT:s -)" host
    else
        same "$(./probe without landlock_create_ruleset sbx socat -u UNIX-CONNECT:s -)" host
    fi
    fi
}

@test "Landlock keeps a file given for reading from being opened again for writing" {
    (($(landlock_version) >= 2)) ||
        skip "needs Landlock version 2 (Linux 5.19)"
    echo before >"$OUTSIDE/file"
    run ! sbx sh -c 'echo after >>/dev/stdin' <"$OUTSIDE/file"
    same "$(sbx cat /dev/stdin <"$OUTSIDE/file")" before
    sbx sh -c 'echo after >/dev/stdout' >"$OUTSIDE/file"
    same "$(cat "$OUTSIDE/file")" after
}

@test "descriptors are closed unless they are asked for" {
    echo secret >"$OUTSIDE/file"
    run ! sbx sh -c 'cat <&7' 7<"$OUTSIDE/file"
    same "$(sbx --keep-fd 7 sh -c 'cat <&7' 7<"$OUTSIDE/file")" secret
    same "$(sbx sh -c 'ls /proc/$$/fd' 7<"$OUTSIDE/file" | xargs)" "0 1 2"
    run -125 sbx --keep-fd 8 true
    has "$output" "not open"
}

@test "a folder is refused as a descriptor, since it leads to the host" {
    run -125 sbx true <"$OUTSIDE"
    has "$output" "descriptor 0 is a folder"
    run -125 sbx --keep-fd 7 true 7<"$OUTSIDE"
}

@test "a step has no capabilities and can gain none" {
    run sbx grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/self/status
    if under_gvisor; then # which has no ambient set, and never grants new privileges
        same "$(xargs <<<"$output")" "$(printf 'Cap%s: 0000000000000000 ' Inh Prm Eff Bnd)Seccomp: 2"
    elif under_landlock && ((EUID != 0)); then # only a capability can empty the bounding set
        same "$(grep -v CapBnd <<<"$output" | xargs)" "$(printf 'Cap%s: 0000000000000000 ' Inh Prm Eff Amb)NoNewPrivs: 1 Seccomp: 2"
    else
        same "$(xargs <<<"$output")" "$(printf 'Cap%s: 0000000000000000 ' Inh Prm Eff Bnd Amb)NoNewPrivs: 1 Seccomp: 2"
    fi
    # On an older gVisor the executor keeps CAP_SYS_PTRACE, which counts only in that kernel.
    local ptrace=0
    ! under_gvisor || ptrace=0x80000
    if under_landlock; then # the step's parent, which is not process 1 there, and is hidden from it
        start sbx sh -c 'echo $PPID >new; mv new parent; exec sleep 20'
        eventually test -e parent
        same "$((0x$(awk '/^CapPrm/ { print $2 }' "/proc/$(<parent)/status")))" 0
    else
        same "$((0x$(sbx awk '/^CapPrm/ { print $2 }' /proc/1/status) & ~ptrace))" 0
    fi
    same "$(sbx id -u)" "$EUID"
}

@test "calls off the allowlist fail, and allow-syscall lets each through" {
    local call beneath=()
    ! under_docker_rules || beneath=("$TOOLS/docker-rules")
    for call in "keyctl 0 -2" "io_uring_setup 0 0" "clone3 0 0" "fsopen 0 0" "bpf -1 0 0" \
        "userfaultfd 1" "unshare 0x10000000" "clone 0x10000011"; do
        read -ra call <<<"$call"
        [[ $(sbx ./probe "${call[@]}") == @(ENOSYS|EPERM) ]]
        # A ring would make calls that the broker never sees.
        if under_landlock && [[ ${call[0]} == io_uring_setup ]]; then
            same "$(sbx --allow-syscall "${call[0]}" ./probe "${call[@]}")" ENOSYS
            continue
        fi
        # There the answer to an allowed call is gVisor's, not the host's.
        [[ ${call[0]} == fsopen ]] || under_gvisor ||
            same "$(sbx --allow-syscall "${call[0]}" ./probe "${call[@]}")" "$("${beneath[@]}" ./probe "${call[@]}")"
    done
    same "$(sbx ./probe clone3 0 0)" ENOSYS
    same "$(sbx ./probe 999)" ENOSYS
    same "$(sbx ./probe mount)" EPERM
    ! under_gvisor || same "$(sbx --allow-syscall unshare ./probe unshare 0x10000000)" ok
}

@test "deny-syscall takes a call away, and beats allow-syscall" {
    same "$(sbx ./probe getpriority 0 0)" ok
    same "$(sbx --deny-syscall getpriority --allow-syscall getpriority ./probe getpriority 0 0)" EPERM
    run -126 sbx --deny-syscall execve true
}

@test "only ordinary socket families exist, whatever the upper bits of the argument" {
    for family in 1 2; do
        same "$(sbx ./probe socket $family 1 0)" ok
    done
    same "$(sbx ./probe socket 16 3 0)" ok
    for family in 40 17 38 0x100000028; do
        same "$(sbx ./probe socket $family 1 0)" EAFNOSUPPORT
    done
    same "$(sbx --allow-syscall socket ./probe socket 40 1 0)" EAFNOSUPPORT
    same "$(sbx ./probe socket 16 3 12)" EPROTONOSUPPORT
    same "$(sbx ./probe socket 1 5 0)" ok
    same "$(sbx ./probe socket 2 0x80802 0)" ok
    same "$(sbx ./probe socket 2 10 0)" ESOCKTNOSUPPORT
    if under_landlock; then # such a socket would be in the host's network
        same "$(sbx --allow-syscall socket ./probe socket 16 3 12)" EPROTONOSUPPORT
    elif ! under_gvisor; then
        same "$(sbx --allow-syscall socket ./probe socket 16 3 12)" "$(./probe socket 16 3 12)"
    fi
}

@test "a call through a foreign ABI kills the process" {
    not_under_gvisor "gVisor has one ABI, and takes every call for that one's"
    [[ $(uname -m) == x86_64 && $(./probe i386) == ok ]] || skip "needs x86-64 with i386 emulation"
    run -159 sbx ./probe i386
    run -159 sbx --allow-syscall writev ./probe i386
    run -159 sbx ./probe x32
}

@test "a step cannot type into a terminal" {
    [[ $(script -qec './probe type' /dev/null) == *ok* ]] || skip "this kernel has TIOCSTI off"
    has "$(script -qec 'sbx ./probe type' /dev/null)" EPERM
    has "$(script -qec 'sbx --allow-syscall ioctl ./probe type 0x100000000' /dev/null)" EPERM
}

@test "/dev is minimal, and its nodes cannot be changed" {
    same "$(sbx ls /dev | if under_gvisor; then grep -vx fuse; else cat; fi | xargs)" "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero"
    if under_gvisor; then # whose nodes are its own
        sbx touch -m -d @1 /dev/full
        (($(stat -c %Y /dev/full) != 1))
    else
        run ! sbx touch -m -d @1 /dev/full
        has "$output" "Read-only"
    fi
    sbx sh -c 'echo x >/dev/null && head -c1 /dev/urandom >/dev/shm/x'
}

@test "the kernel's settings cannot be written, even by root" {
    not_under_gvisor "gVisor's /proc and /sys are its own, and lack these settings"
    run sbx sh -c 'for f in /proc/sys/kernel/core_pattern /proc/sysrq-trigger /proc/sys/vm/swappiness \
        /sys/kernel/mm/transparent_hugepage/enabled; do test -w $f && echo $f; done'
    same "$output" ""
    sbx cat /proc/sys/kernel/core_pattern
}

@test "the system's secrets are hidden, even from root, unless they are granted" {
    run ! sbx cat /etc/shadow
    same "$(sbx find /etc -type f -size +0 ! -perm -o=r -readable 2>/dev/null)" ""
    same "$(sbx find /proc/kpageflags /sys/firmware /sys/kernel/slab -type f -readable ! -perm -o=r 2>/dev/null)" ""
    sbx grep -q root /etc/passwd
    ((EUID != 0)) || sbx -r /etc/shadow grep -q root /etc/shadow
}

@test "root in another user's workspace runs as that user" {
    only_as_root
    chown 4321:4322 .
    run -0 sbx sh -c 'touch made ~/.made /tmp/made; echo $(id -u) $(id -G) >/dev/stdout'
    same "$output" "4321 4322"
    same "$(stat -c %u:%g made)" 4321:4322
    chgrp 0 .
    same "$(sbx id -G)" 65534
}

@test "root does not take a user's home for a workspace, nor leave its own folders there" {
    only_as_root
    chown -R 4321 ~
    echo "al:x:4321:4321::$HOME:/bin/sh" >"$OUTSIDE/passwd"
    sbx true
    test ! -e ~/.local
    cd ~
    HOME=$OUTSIDE run ! unshare -m sh -c 'mount --bind ~/passwd /etc/passwd && sbx touch made'
    has "$output" "is the home folder"
    sbx -C . touch made
}

@test "--result leaves a device in place" {
    only_as_root
    mknod null c 1 3
    sbx --result null true
    test -c null
}

@test "the step's environment does not steer sbx" {
    run -0 sbx -e LD_PRELOAD=/nonexistent.so -e LD_DEBUG=files true
    same "$(grep -c 'initialize program' <<<"$output")" 1
    has "$output" "initialize program: true"
}

@test "what is left when the command ends is killed" {
    local seconds
    seconds=$(unique_seconds)
    sbx sh -c "(setsid sh -c 'trap \"\" TERM HUP; touch up; sleep $seconds' &)
        until test -e up; do sleep 0.01; done"
    gone "$seconds"
}

@test "after SIGKILL of sbx at any moment nothing is left" {
    local seconds mounts
    seconds=$(unique_seconds)
    mounts=$(cat /proc/self/mountinfo)
    cp "$BUILD/sbx" "$OUTSIDE/sbx$$"
    python3 - "$OUTSIDE/sbx$$" "$seconds" <<'END'
import subprocess, sys, time
for turn in range(120):
    step = subprocess.Popen([sys.argv[1], "sh", "-c", "setsid sleep $0 & sleep $0", sys.argv[2]])
    time.sleep(turn * turn / 500000)
    step.kill()
    step.wait()
END
    eventually gone "$seconds"
    nothing_runs() { ! pgrep -x -r D,R,S,T "sbx$$"; }
    eventually nothing_runs
    same "$(cat /proc/self/mountinfo)" "$mounts"
    same "$(ls -A)" probe
}

@test "a set-up call that fails stops the run before the command starts" {
    local calls=(fsopen open_tree mount_setattr move_mount pivot_root umount2 close_range setsid
        capset seccomp)
    ! under_landlock || calls=(close_range setsid capset seccomp)
    under_gvisor || (($(landlock_version) < 2)) || calls+=(landlock_add_rule landlock_restrict_self)
    for call in "${calls[@]}"; do
        run -125 ./probe without "$call" sbx touch ran
        [[ $output == "sbx: cannot "* ]] || { under_gvisor && has "$output" "sbx: runsc could not "; }
        test ! -e ran
    done
    ./probe without acct sbx touch ran
    test -e ran
}
