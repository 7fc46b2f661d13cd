# A step on a terminal, as a person meets it: typed into bash in tmux.
# shellcheck disable=SC2016

load lib/common

mux() {
    tmux -S "$SOCKET" "$@"
}

setup() {
    common_setup
    SOCKET=$SCRATCH/tmux
    export LANG=C.UTF-8
    mux -f /dev/null new-session -d -x 100 -y 40 \
        'exec env PS1="outer> " TERM=screen HISTFILE= bash --norc -b' 3>&-
    shows '^outer>'
}

teardown() {
    screen || true
    mux kill-server 2>/dev/null || true
    common_teardown
}

screen() { mux capture-pane -p; }
press() { mux send-keys "$@"; }
enter() { mux send-keys -l "$1" \; send-keys Enter; }
on_screen() { screen | grep -qE -- "$1"; }
shows() { eventually on_screen "$1"; }
count() { screen | grep -cE -- "$1"; }
last_line_is() { [[ $(screen | grep . | tail -1) == "$1" ]]; }
at_prompt() { eventually last_line_is "${1:-outer}>"; }

# Runs a script of the test's in a child shell, which unlike a prompt does not mend the modes.
script_of() {
    cat >"$OUTSIDE/script"
    enter "bash $OUTSIDE/script"
}

@test "the step has a terminal of its own, also on a kept descriptor" {
    not_under_landlock "its terminal is one of the host's /dev/pts"
    echo 'tty; stat -Lc %d /proc/$$/fd/[0125] /dev/pts/0 | sort -u >inner; echo seen >/dev/tty' >look.sh
    enter 'stat -Lc %d /dev/stdin >outer; sbx --keep-fd 5 sh look.sh 5<>/dev/tty'
    shows '^seen$'
    on_screen '^/dev/pts/0$'
    same "$(wc -l <inner)" 1
    [[ $(<inner) != "$(<outer)" ]]
}

@test "redirected streams stay separate and exact" {
    head -c 100000 /dev/urandom >data
    enter 'sbx sh -c "cat; test -t 2 && echo on-terminal >&2" <data >copy'
    shows '^on-terminal$'
    cmp data copy
}

@test "output is what the command's own would be, to the last byte of a burst" {
    local burst='seq 60000; printf "a\r\nb\rc"'
    script -qec "sh -c '$burst'" /dev/null </dev/null >outside
    script -qec "sbx sh -c '$burst'" /dev/null </dev/null >inside
    cmp outside inside
}

@test "lines are edited and echoed once, and Ctrl-D ends the input" {
    enter 'sbx sh -c "echo ready; tee got | tr a-z A-Z"'
    shows '^ready$'
    press helx BSpace lo Enter a C-v C-c b Enter part C-d C-d
    shows 'PART'
    same "$(count '^hello$')" 1
    same "$(<got)" $'hello\na\003b\npart'
}

@test "typed-ahead input reaches the step, and the rest reaches the shell" {
    press 'sbx sh -c "read x; sleep 0.2; echo got-\$x"' C-j first C-j 'echo $((6*7))' C-j
    shows 'got-first$'
    shows '^42$'
}

@test "a command typed while a step runs is left for the shell" {
    enter "sbx python3 -c 'import os, select
print(\"ready\")
while not os.path.exists(\"end\"): select.select([os.pipe()[0]], [], [], 0.1)'"
    shows '^ready$'
    enter 'echo $((6*7))'
    shows '^echo'
    touch end
    shows '^42$'
}

@test "a paste of many lines arrives whole" {
    seq 200 >lines
    enter "sbx sh -c 'echo ready; cat >got'"
    shows '^ready$'
    mux load-buffer lines \; paste-buffer \; send-keys C-d
    at_prompt
    cmp lines got
}

@test "two different terminals are refused, with the cure" {
    local other
    other=$(mux new-window -dP -F '#{pane_tty}' 'sleep 20')
    enter "sbx echo direct >$other; sbx echo piped | cat >$other"
    shows 'different terminals'
    eventually bash -c 'tmux -S "$0" capture-pane -p -t :1 | grep -qx piped' "$SOCKET"
}

@test "kill ends a stopped step, and a running one can be brought to fg" {
    enter 'sbx cat &'
    shows Stopped
    enter 'kill %1'
    shows Terminated
    enter "sbx sh -c 'until test -e go; do sleep 0.02; done; read x; echo got-\$x' & fg"
    touch go
    enter line
    shows '^got-line$'
}

@test "a program that waits in select, poll or epoll gets its line" {
    cat >wait.py <<'END'
import selectors, sys
for name in "Select", "Poll", "Epoll":
    selector = getattr(selectors, name + "Selector")()
    selector.register(0, selectors.EVENT_READ)
    print(name, flush=True)
    selector.select()
    print("got", input())
END
    enter 'sbx python3 wait.py'
    for name in Select Poll Epoll; do
        shows "^$name$"
        enter "for-$name"
        shows "^got for-$name$"
    done
}

@test "a bare Enter reaches a program that only glances at its input" {
    enter "sbx bash -c 'echo ready; until read -t 0; do sleep 0.02; done; echo noticed'"
    shows '^ready$'
    press Enter
    shows '^noticed$'
}

@test "a password prompt works with all three streams redirected, and is not echoed" {
    enter 'sbx python3 -c "import getpass; print(getpass.getpass())" </dev/null >got 2>&1'
    shows '^Password:'
    enter hunter2
    at_prompt
    same "$(<got)" hunter2
    lacks "$(screen)" hunter2
}

@test "Ctrl-C runs a trap, once" {
    echo 'trap "echo; echo trapped" INT; echo ready; sleep 9; sleep 0.2; echo finished' >trap.sh
    enter 'sbx sh trap.sh'
    shows '^ready$'
    press C-c
    shows '^finished$'
    same "$(count '^trapped$')" 1
}

@test "Ctrl-C ends a list, a loop and a script, whatever the step's modes" {
    echo 'stty "$2"; echo "ready-$1"; exec sleep 9' >slow.sh
    local n=0 mode form
    for mode in echo -icanon; do
        for form in '%s && touch next' 'for i in 1 2; do %s; touch next; done' \
            'bash -c "%s; touch next"'; do
            enter "${form/\%s/sbx sh slow.sh $((++n)) $mode}"
            shows "^ready-$n$"
            press C-c
            at_prompt
            test ! -e next
        done
    done
}

@test "a key that the step chose as its interrupt does not signal the caller" {
    script_of <<'END'
trap 'touch signalled' INT
sbx sh -c 'trap "echo trapped" INT; stty intr x; echo ready; sleep 9'
echo finished
END
    shows '^ready$'
    press x
    shows '^finished$'
    on_screen 'trapped$'
    test ! -e signalled
}

@test "Ctrl-Z stops every process, and bg and fg continue them" {
    local seconds
    seconds=$(unique_seconds)
    enter "sbx sh -c 'setsid sleep $seconds & echo ready; read x; echo got-\$x'"
    shows '^ready$'
    eventually pgrep -fx "sleep $seconds"
    press C-z
    shows 'Stopped'
    same "$(ps -o state= -p "$(pgrep -fx "sleep $seconds")")" T
    enter 'clear; bg'
    shows 'Stopped'
    enter fg
    enter line
    shows '^got-line$'
}

@test "a background step runs and prints, and waits for fg to read" {
    enter "sbx sh -c 'sleep 0.3; echo; echo printed' &"
    shows '^printed$'
    shows Done
    enter "sbx sh -c 'read x; echo got-\$x' &"
    shows Stopped
    enter 'jobs -l'
    shows 'tty input'
    enter fg
    enter line
    shows '^got-line$'
}

@test "a resize reaches the step, once" {
    echo 'trap "stty size" WINCH; stty size; until test -e end; do sleep 0.02; done' >size.sh
    enter 'sbx sh size.sh'
    shows '^40 100$'
    mux resize-window -x 90 -y 30
    shows '^30 90$'
    touch end
    at_prompt
    same "$(count '^30 90$')" 1
}

@test "vim edits, suspends and comes back" {
    enter 'sbx vim -u NONE -N note'
    shows '^~'
    press i one Escape ':suspend' Enter
    shows Stopped
    enter fg
    shows '^one$'
    press A ' two' Escape ':wq' Enter
    at_prompt
    same "$(<note)" 'one two'
}

@test "a pager that a command started survives Ctrl-Z and fg" {
    enter "sbx sh -c 'seq 500 | less; echo finished'"
    shows '^39$'
    press C-z
    shows Stopped
    enter fg
    shows '^39$'
    press q
    shows '^finished$'
}

@test "Ctrl-Z in an editor also stops the script that started it" {
    script_of <<<'sbx vim -u NONE -N; echo after'
    shows '^~'
    press C-z
    shows Stopped
    enter fg
    shows '^~'
    enter :q
    shows '^after$'
}

@test "less pages inside, outside and between two steps" {
    for line in 'seq 500 | sbx less' 'sbx sh -c "seq 500; sleep 0.3" | less' 'sbx seq 500 | sbx less'; do
        enter "clear; $line"
        shows '^39$'
        press Space
        shows '^78$'
        press q
        at_prompt
    done
}

@test "a Python prompt has history, Ctrl-C and Ctrl-D" {
    enter 'sbx python3 -q'
    at_prompt '>>'
    enter '6 * 7'
    shows '^42$'
    at_prompt '>>'
    press Up BSpace 8 Enter
    shows '^48$'
    enter 'print("busy"); __import__("time").sleep(9)'
    shows '^busy$'
    press C-c
    shows '^KeyboardInterrupt'
    at_prompt '>>'
    press C-d
    at_prompt
}

@test "an inner shell has job control, which leaves the caller's script alone" {
    script_of <<<'sbx env PS1="inner> " bash --norc; echo after'
    at_prompt inner
    enter 'sh -c "echo ready; exec sleep 9"'
    shows '^ready$'
    press C-z
    shows 'Stopped.*sleep'
    at_prompt inner
    enter 'clear; fg'
    shows '^sh -c'
    press C-c
    at_prompt inner
    enter exit
    shows '^after$'
}

@test "the modes come back after an exit, a limit, SIGTERM and SIGKILL" {
    script_of <<'END'
stty -g >before
sbx stty raw -echo; stty -g >exit
sbx --time 0.2s sh -c 'stty raw; sleep 9'; stty -g >limit
for signal in TERM KILL; do
    sbx sh -c 'stty raw; sleep 9' </dev/tty &
    until stty -a | grep -q -- -icanon; do sleep 0.02; done
    kill -$signal $!; wait $!; echo "$signal $?"
    until stty -a | grep -q ' icanon'; do sleep 0.02; done
    stty -g >$signal
done
echo finished
END
    shows 'finished$'
    on_screen 'TERM 143$'
    on_screen 'KILL 137$'
    for after in exit limit TERM KILL; do cmp before $after; done
}

@test "when the cleanup helper is killed the step goes on, and the modes still come back" {
    script_of <<'END'
stty -g >before
sbx sh -c 'stty raw; until test -e go; do sleep 0.02; done' </dev/tty &
until helper=$(pgrep -P $! -x sbx-cleanup) && stty -a | grep -q -- -icanon; do sleep 0.02; done
kill -KILL "$helper"
until [[ $(ps -o state= -p "$helper") != [^Z] ]]; do sleep 0.02; done
touch go; wait $!; status=$?
stty -g >after; echo "finished $status"
END
    shows 'finished 0$'
    cmp before after
}

@test "several steps at once do not leave the terminal raw" {
    script_of <<'END'
stty -g >before
for i in 1 2 3 4 5 6; do sbx sh -c "sleep 0.0$i; stty raw; sleep 0.1$i" </dev/tty & done
wait; stty -g >after; echo finished
END
    shows 'finished$'
    cmp before after
}

@test "sbx's own lines start at the margin on a raw terminal" {
    enter "sbx -a allowed.invalid sh -c 'stty raw isig; curl -so /dev/null http://denied.invalid; printf \"next\\r\\n\"'"
    shows 'next$'
    on_screen '^sbx: .*denied.invalid'
    on_screen '^next$'
}

@test "sbx's own lines wait while a program draws the screen, and come when it stops or ends" {
    cat >draw.sh <<'END'
stty raw
curl -so /dev/null http://first.invalid
printf 'drawn\r\n'
head -c1 >/dev/null
stty -raw
read -r _
stty raw
curl -so /dev/null http://second.invalid
END
    enter "sbx -a allowed.invalid sh draw.sh"
    shows '^drawn$'
    lacks "$(screen)" first.invalid
    press x
    shows 'sbx: .*first.invalid'
    press Enter
    shows 'sbx: .*second.invalid'
}

@test "Ctrl-S does not hold off a time limit" {
    enter 'sbx --time 0.5s --result r.json sh -c "touch started; exec yes"'
    eventually test -e started
    press C-s
    eventually test -s r.json
    same "$(jq -r .stopped r.json)" time
}

@test "a step that stops itself does not escape its limits" {
    cat >spin.py <<'END'
import ctypes, os, signal
if os.fork():
    os.kill(os.getpid(), signal.SIGSTOP)
    os.wait()
libc, timer = ctypes.CDLL(None), ctypes.c_void_p()
libc.signal(signal.SIGCONT, libc.getpid)
libc.timer_create(1, (ctypes.c_int * 16)(0, 0, signal.SIGCONT), ctypes.byref(timer))
libc.timer_settime(timer, 0, (ctypes.c_long * 4)(0, 200000000, 0, 200000000), None)
while True: pass
END
    for limit in time cpu; do
        # A handler for SIGINT can have sbx trace it, and it then waits while sbx is stopped.
        enter "sbx --$limit 0.5s --result $limit.json env --ignore-signal=INT python3 spin.py"
        eventually test -s $limit.json
        same "$(jq -r .stopped $limit.json)" $limit
    done
    on_screen Stopped
}

@test "closing the terminal hangs up the step" {
    enter "sbx --result r.json sh -c 'echo ready; sleep 9'"
    shows '^ready$'
    mux kill-server
    eventually test -s r.json
    same "$(jq .signal r.json)" 1
}

@test "each step of a box has its own terminal, and a server outlives it" {
    enter "sbx -b x -c 'tty; (while echo tick; do sleep 0.05; echo >>beats; done) &'; echo rc=\$?"
    shows '^rc=0$'
    local first=0 second=1
    # There the terminals have the host's numbers.
    ! under_landlock || first='[0-9][0-9]*' second='[0-9][0-9]*'
    on_screen "^/dev/pts/$first\$"
    enter clear
    enter "sbx -b x -c 'tty; read -r line; echo got-\$line; sleep 60'"
    shows "^/dev/pts/$second\$"
    enter word
    shows '^got-word$'
    press C-z
    shows Stopped
    : >beats
    eventually test -s beats
    enter fg
    eventually on_screen '^sbx -b x'
    press C-c
    at_prompt
    enter 'sbx -b x env PS1="inner> " bash --norc'
    at_prompt inner
    enter 'sleep 60'
    eventually pgrep -xf 'sleep 60'
    press C-z
    at_prompt inner
    enter 'kill -9 %1; wait; disown -a; exit 7'
    at_prompt
    : >beats
    eventually test -s beats
    run ! on_screen '^tick'
}
