# What is gVisor's alone. SBX_TEST_ISOLATION=gvisor runs other files against it too.
# shellcheck disable=SC2016,SC2154

load lib/common

gv() { sbx --isolation gvisor "$@"; }

# The child of sbx that is PID 1 of a namespace.
init_of() {
    local child
    for child in $(pgrep -P "$1"); do
        ! grep -qE '^NSpid:.*\s1$' "/proc/$child/status" || echo "$child"
    done
}

choose_gvisor() {
    mkdir -p ~/.config/sbx
    printf '[process]\nisolation = gvisor\n' >~/.config/sbx/config.ini
}

@test "another kernel answers the step, which is itself, and sees nothing of runsc" {
    umask 027
    run -7 gv -e A=b --allow-syscall syslog sh -c 'dmesg | grep -c "Starting gVisor"; echo $A $(id -u) $(umask) $PWD; touch made
        stat -c %u made; ls made; ls -d /config.json /state /runsc /step /proc/*/root/state 2>/dev/null
        grep -ls "runs[c]" /proc/[0-9]*/comm; exit 7'
    same "$output" "1"$'\n'"b $EUID 0027 $WORK"$'\n'"$EUID"$'\n'made
    same "$(stat -c %u:%a made)" "$EUID:640"
    same "$(sbx uname -r)" "$(uname -r)"
}

@test "a signal reaches the command, its death is sbx's, and a missing command is named" {
    start sbx --isolation gvisor --result ../result sh -c 'touch up; exec sleep 20'
    eventually test -e up
    kill -TERM "$PID"
    wait "$PID" || true
    same "$(jq -c '[.exit, .signal]' ../result)" '[null,15]'
    run -127 gv no-such-command
    has "$output" "command not found"
}

@test "files and pipes keep their offsets, order and flags" {
    printf 'skipped\nin\n' >input
    {
        echo before
        read -r _
        gv --keep-fd 5 sh -c 'cat; echo err >&2; echo kept >&5' 5>&1
        echo after
    } <input >output 2>&1
    same "$(xargs <output)" "before in err kept after"
    run -0 sh -c 'echo piped | { sbx --isolation gvisor cat; python3 -c "import os; print(os.get_blocking(0), os.get_blocking(1))"; }'
    same "$output" $'piped\nTrue True'
}

@test "a terminal has its size and follows it, and Ctrl-C reaches the foreground" {
    mux() { tmux -S "$SCRATCH/tmux" "$@"; }
    shows() { mux capture-pane -p | grep -qE -- "$1"; }
    echo 'trap "stty size" WINCH; trap "echo interrupted; exit 3" INT; stty size; read -r x; echo "got $x"
        for _ in $(seq 200); do sleep 0.1; done' >talk.sh
    mux -f /dev/null new-session -d -x 90 -y 30 \
        'sbx -t 30s --isolation gvisor bash talk.sh; echo "status $?"; sleep 5' 3>&-
    STARTED+=("$(mux display -p '#{pid}')")
    eventually shows '^30 90$'
    mux send-keys hello Enter
    eventually shows '^got hello$'
    mux resize-window -x 70 -y 20
    eventually shows '^20 70$'
    mux send-keys C-c
    eventually shows '^status 3$'
}

@test "time, memory and CPU limits stop the step" {
    run -124 gv -t 1s sleep 20
    has "$output" "time limit"
    gv -t 30s --cpu 30s -m 250M true
    run -124 gv -m 250M python3 -c 'import time; x = b"x" * (400 << 20); time.sleep(20)'
    has "$output" "memory limit"
    run -124 gv -t 30s --cpu 1s sh -c 'while :; do :; done'
    has "$output" "cpu limit"
}

@test "limits on processes, files and /tmp hold inside" {
    run gv --processes 5 --open-files 40 --file-size 1M --tmp 64K sh -c 'exec 2>/dev/null; ulimit -n
        head -c 2M /dev/zero >big; head -c 1K /dev/zero >/tmp/a && echo fits
        head -c 512K /dev/zero >/tmp/b || echo full
        for i in 1 2 3 4 5 6 7 8; do sleep 20 & echo $i; done'
    same "$(xargs <<<"$output")" "40 fits full 1 2 3 4"
    same "$(stat -c %s big)" 1048576
}

@test "output that its file does not take is not lost in silence" {
    gv --file-size 1M head -c 5000 /dev/zero >out
    same "$(stat -c %s out)" 5000
    run -1 sh -c 'sbx --isolation gvisor --file-size 4K head -c 5000 /dev/zero >out'
    has "$output" "some of the step's output was lost: File too large"
    same "$(stat -c %s out)" 4096
}

@test "a step cannot change the program that its executor runs" {
    run -0 gv sh -c 'cp /dev/.sbx-executor copy; for file in copy /dev/.sbx-executor; do
        chmod u+w $file; (echo >>$file) && echo changed $file; done 2>/dev/null; true'
    same "$(grep changed <<<"$output")" "changed copy"
}

@test "guards hold, also once the host has replaced the file, and what is planted is held" {
    git init -q .
    echo old >Makefile
    start sbx --isolation gvisor --guard Makefile --result ../result sh -c 'exec 2>/dev/null
        echo x >.git/hooks/pre-commit; echo x >>Makefile; mv .git moved; echo {} >.mcp.json; touch up
        until test -e go; do sleep 0.05; done; echo x >>Makefile; cat Makefile >seen'
    eventually test -e up
    same "$(<Makefile)" old
    echo new >next && mv next Makefile
    eventually grep -qs " $WORK/Makefile " "/proc/$(init_of "$PID")/mountinfo"
    touch go
    wait "$PID" || true
    same "$(<Makefile) $(<seen)" "new new"
    test -d .git -a ! -e .git/hooks/pre-commit -a ! -e .mcp.json
    same "$(jq -c .held ../result)" '[".mcp.json"]'
}

@test "a host socket in a granted tree is out of reach" {
    start socat UNIX-LISTEN:s,fork SYSTEM:"echo host"
    eventually socat -u UNIX-CONNECT:s /dev/null
    run -1 gv socat -u UNIX-CONNECT:s -
    same "$(sbx --socket s socat -u UNIX-CONNECT:s -)" host
}

@test "what gVisor cannot honour is refused by name" {
    local pair
    for pair in "--device=/dev/null device" "--socket=s socket" "--nested nested" "--explain explain" \
        "--watch=exec watch" "--tripwire=t tripwire" "--exec=/bin/sh exec" "--checked=yes checked"; do
        run -125 gv "${pair% *}" touch ran
        has "$output" "${pair#* }"
        has "$output" "does not work with isolation = gvisor"
    done
    run -125 sbx mcp --isolation gvisor --explain </dev/null
    has "$output" "does not work with isolation = gvisor"
    test ! -e ran
    gv --nested=no touch ran
    test -e ran
}

@test "a box keeps to the cores that it went live with, and a step's disk limit holds in it" {
    (($(nproc) > 1)) || skip "needs two cores"
    gv -q -b wide -c 'sleep 30 &'
    run -125 gv -b wide --cores 1 true
    has "$output" "sbx box stop wide"
    gv -q -b wide --disk 64M -c 'head -c 8M /dev/zero >~/small'
    [[ $(stat -f -c %T ~) == tmpfs ]] || run -124 gv -b wide --disk 4M -c 'head -c 8M /dev/zero >~/big'
    sbx box stop wide
    gv -q -b wide --cores 1 -c 'sleep 30 &'
    gv -q -b wide --cores 1 true
    same "$(taskset -cp "$(pgrep -P "$(init_of "$(pgrep -xf 'sbx-box wide' --oldest)")")" | grep -c ': [0-9]*$')" 1
}

@test "a reset and a project's profile do not weaken the user's choice, and a flag does" {
    choose_gvisor
    has "$(sbx policy show --reset -p untrusted)" "isolation = gvisor"
    echo 'reset = yes' >.sbx.ini
    sbx policy trust >/dev/null
    has "$(sbx policy show)" "isolation = gvisor"
    printf '[process]\nisolation = namespace\n' >.sbx.ini
    sbx policy trust >/dev/null || true
    run -125 sbx true
    has "$output" "cannot weaken the isolation"
    same "$(sbx --no-project --isolation namespace uname -r)" "$(uname -r)"
}

@test "a runsc that is missing or could be a step's is an error, and doctor says so" {
    same "$(sbx doctor --json | jq -r '.checks[] | select(.name == "gvisor").status')" ok
    printf '#!/bin/sh\ntouch %s/planted\n' "$WORK" >runsc
    chmod +x runsc
    without() {
        PATH=$WORK:$PATH unshare -rm sh -c 'for f in /usr/bin/runsc /usr/local/bin/runsc; do
            test ! -e $f || mount --bind /dev/null $f || exit; done; exec "$@"' sh "$@"
    }
    run -125 without sbx --isolation gvisor touch ran
    has "$output" "install the package runsc"
    has "$(without sbx doctor --json | jq -r '.checks[] | select(.name == "gvisor").error')" "package runsc"
    run -125 gv -w /usr/bin -w /usr/local touch ran
    has "$output" "could write"
    test ! -e ran -a ! -e planted
}

@test "too low a limit on open files is named, unless sbx can raise it" {
    run -125 prlimit --nofile=200 sbx --isolation gvisor true
    has "$output" "raise ulimit -n"
    same "$(prlimit --nofile=200:512 sbx --isolation gvisor sh -c 'ulimit -n')" 200
}

# Makes the box b live. `. ./leave` leaves a process there in another session, and with no parent.
go_live() {
    use_direct_writes
    echo '(setsid sh -c "while :; do echo >>beats; sleep 0.02; done # beating" &)
        until test -s beats; do sleep 0.02; done' >leave
    gv -b b -c 'sleep 60 &'
}

is_beating() { sbx -b b pgrep -f 'beatin[g]' >/dev/null; }

is_running() { same "$(sbx box ls --json | jq -r ".boxes[] | select(.name == \"b\").state")" running; }

# The box goes on, without the process that `leave` had started.
only_that_step_ended() {
    rm beats
    is_running
    run -1 is_beating
    test ! -e beats
}

@test "a step in a box outlasts neither its time nor its sbx, whatever it does to its executor" {
    go_live
    run -124 sbx -b b -t 1s -c 'trap "" TERM; . ./leave; while kill -STOP $PPID; do sleep 0.01; done; sleep 60'
    only_that_step_ended
    run -137 sbx -b b -c '. ./leave; kill -KILL $PPID; sleep 60'
    only_that_step_ended
    start sbx -b b -c '. ./leave; touch up; while kill -STOP $PPID; do sleep 0.01; done; sleep 60'
    eventually test -e up
    is_beating
    kill -KILL "$PID"
    eventually eval '! is_beating'
    only_that_step_ended
}

@test "a step's orphans in a box count towards its memory, though it stops its executor" {
    go_live
    cp "$TOOLS/hog" .
    sbx -b b -m 100M ./hog heap 20
    run -124 sbx -b b -m 100M -t 20s -e HOG_HOLD_MS=20000 \
        -c '. ./leave; kill -STOP $PPID; (setsid ./hog heap 200 &); sleep 60'
    has "$output" "memory limit"
    only_that_step_ended
}

@test "nothing in a paused box runs, though its processes keep continuing each other" {
    go_live
    sbx -b b -c '. ./leave; for _ in 1 2; do (setsid sh -c "while sleep 0.02; do kill -CONT -1; done" &); done'
    sbx box pause b
    : >beats
    sleep 0.3
    test ! -s beats
    sbx box resume b
    eventually test -s beats
}

@test "a pause halts a thread that makes no system call, and never crashes a gVisor that forks" {
    go_live
    head -c 8 /dev/zero >count
    echo 'import itertools, mmap, os, threading
shared = memoryview(mmap.mmap(os.open("count", os.O_RDWR), 8)).cast("Q")
def spin():
    for shared[0] in itertools.count(): pass
threading.Thread(target=spin).start()' >spin.py
    differs() { [[ $(cksum count) != "$1" ]]; }
    local before
    before=$(cksum count)
    sbx -b b -c 'python3 spin.py & for _ in {1..5000}; do /bin/true; done &'
    eventually differs "$before"
    for _ in {1..40}; do
        sbx box pause b
        sbx box resume b
    done
    sbx box pause b
    before=$(cksum count)
    sleep 0.2
    same "$(cksum count)" "$before"
    sbx box resume b
    eventually differs "$before"
}

@test "a box ends when a step stops or kills its first process" {
    go_live
    gv -b "idle$$" -c '(until test -e up; do sleep 0.1; done; kill -STOP 1; sleep 60) &'
    run -124 sbx -b b -t 1s -c 'trap "" TERM; . ./leave; touch up; kill -STOP 1 $PPID; sleep 60'
    has "$output" "its first process no longer answers"
    run ! is_running
    eventually eval '! pgrep -xf "sbx-box idle$$"'
    has "$(sbx -b "idle$$" true 2>&1)" "its first process no longer answers"
    go_live
    run ! sbx -b b -c 'kill -KILL 1; sleep 60'
    run ! is_running
}
