#!/usr/bin/env bats
# --explain: refused paths, sockets and system calls, and the flags that allow them.
# shellcheck disable=SC2016  # the step expands its own scripts

load lib/common
load lib/git

denials() {
    jq -r '.denials[] | "\(.kind) \(.target) \(.fix)"' "$SCRATCH/result"
}

explain() {
    status=0
    stderr=$(sbx --explain --result "$SCRATCH/result" "$@" 2>&1 >/dev/null) || status=$?
}

# cured "KIND TARGET FIX" ARGUMENT...: that is the one denial, and its flag makes the step pass.
cured() {
    local fix
    explain "${@:2}"
    same "$(denials)" "$1"
    ((status != 0))
    fix=$(jq -r '.denials[0].fix' "$SCRATCH/result")
    has "$stderr" "(add $fix)"
    stop_boxes
    eval "fix=($fix)"
    explain "${@:2:$#-3}" "${fix[@]}" "${@: -2}"
    same "$status $stderr" "0 "
}

call() {
    echo "python3 -c 'import ctypes, sys; sys.exit(ctypes.CDLL(None).$1 < 0)'"
}

@test "a hidden file, folder, program or interpreter is named with a flag that shows it" {
    echo data >"$OUTSIDE/my data"
    cp /bin/sh "$OUTSIDE/tool"
    printf '#!%s\n' "$OUTSIDE/tool" >script
    chmod +x script
    ln -s "$OUTSIDE/my data" link
    cured "read $OUTSIDE/my data --read '$OUTSIDE/my data'" -c "cat '$OUTSIDE/my data'"
    cured "read $OUTSIDE/my data --read '$OUTSIDE/my data'" -c "cat link"
    cured "read $OUTSIDE --read $OUTSIDE" -c "ls $OUTSIDE"
    cured "read $OUTSIDE/tool --read $OUTSIDE/tool" -c "$OUTSIDE/tool -c true"
    cured "read $OUTSIDE/tool --read $OUTSIDE/tool" -c ./script
    cured "read $OUTSIDE/tool --read $OUTSIDE/tool" -- ./script
    cured "read $WORK/script --read $WORK/script" --hide script -c "cat script"
    cured "read $WORK/script --workspace-mode read" --workspace-mode none -c "cat $WORK/script"
}

@test "a path that led nowhere is explained once a link leads it to a hidden file" {
    echo data >"$OUTSIDE/data"
    mkdir spare
    ln -s "$OUTSIDE/data" spare/link
    cured "read $OUTSIDE/data --read $OUTSIDE/data" -c "rm -f new; cat new 2>&-; ln -s $OUTSIDE/data new; cat new"
    explain -c 'cat moved/link; mv spare moved; cat moved/link'
    same "$(denials)" "read $OUTSIDE/data --read $OUTSIDE/data"
}

@test "in a box, a workspace that is read-only or not shown is not taken for a guard" {
    cured "write $WORK/made --workspace-mode write" -b one --workspace-mode read -c "touch made"
    cured "write $WORK/made --workspace-mode write" -b two --workspace-mode none -c "touch $WORK/made"
}

@test "a write that no flag allows is given its true reason" {
    echo A=1 >.env
    explain --mask '.env*' -c 'echo B=2 >>.env'
    has "$stderr" "denied write $WORK/.env: it is masked"
    explain -b one --mask .env -c 'echo B=2 >>.env; touch /dev/.sbx/made'
    has "$stderr" "denied write $WORK/.env: it is masked"
    has "$stderr" "denied write /dev/.sbx/made: sbx keeps that folder read-only"
}

@test "a refused write is named with a flag that allows it" {
    touch "$OUTSIDE/"{old,gone,moved} .envrc
    cured "write $OUTSIDE/new --write $OUTSIDE" -c "echo >$OUTSIDE/new"
    cured "write $OUTSIDE/old --write $OUTSIDE/old" -r "$OUTSIDE" -c "echo >>$OUTSIDE/old"
    cured "write $OUTSIDE/gone --write $OUTSIDE" -r "$OUTSIDE" -c "unlink $OUTSIDE/gone"
    cured "write $OUTSIDE/folder --write $OUTSIDE" -r "$OUTSIDE" -c "mkdir $OUTSIDE/folder"
    under_landlock || cured "write $WORK/.envrc --unguard $WORK/.envrc" -c "echo >>.envrc"
    cured "write $WORK/new --workspace-mode write" --workspace-mode read -c "echo >new"
    git_setup
    cured "write $WORK/.git/hooks/new --unguard $WORK/.git/hooks" -c "echo >.git/hooks/new"
}

@test "a write that no flag would allow gets none" {
    ((EUID != 0)) || skip "root may write /usr"
    explain -c "echo >/usr/new"
    same "$(denials)" "write /usr/new null"
    has "$stderr" "outside sbx either"
    echo hunter2-hunter2 >token
    printf '[secret T]\nfrom = file token\nhost = example.test\n' >"$OUTSIDE/p.ini"
    explain -p "$OUTSIDE/p.ini" -c "echo >token"
    same "$(denials)" "write $WORK/token null"
}

@test "a socket of the host is named, and one of the step's own is not" {
    local connect='import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])'
    local listen='import socket, sys; s = socket.socket(socket.AF_UNIX); s.bind(sys.argv[1]); s.listen()'
    start python3 -c "$listen; import time; time.sleep(20)" "$OUTSIDE/s"
    eventually test -S "$OUTSIDE/s"
    cured "socket $OUTSIDE/s --socket $OUTSIDE/s" -c "python3 -c '$connect' $OUTSIDE/s"
    explain python3 -c "$listen; $connect" own
    same "$status $stderr" "0 "
}

@test "a blocked system call is named with its flag, or with the rule that denies it" {
    local keyctl
    keyctl=$([[ $(uname -m) == x86_64 ]] && echo 250 || echo 219)
    cured "syscall keyctl --allow-syscall keyctl" -c "$(call "syscall($keyctl, 31, 0, 0)")"
    ((EUID == 0)) || under_landlock || cured "syscall unshare --nested" -c "unshare -U true"
    explain --deny-syscall uname uname
    same "$status $(denials)" "1 syscall uname null"
    has "$stderr" "--deny-syscall denies it"
}

@test "calls give the same results with it as without, in a box too" {
    cat >calls.py <<'END'
import ctypes, os, socket
libc = ctypes.CDLL(None, use_errno=True)
def show(result):
    print(result < 0 and ctypes.get_errno())
for number in 425, 435, 457, 999:
    show(libc.syscall(number, 0, 0, 0, 0))
show(libc.unshare(0x10000000))
show(libc.unshare(0))
show(libc.chroot(b"."))
show(libc.socket(socket.AF_PACKET, socket.SOCK_RAW, 0))
show(libc.socket(socket.AF_INET, socket.SOCK_STREAM, 0))
show(libc.mkdir(b"denied", 0o700))
show(libc.open(None, 0))
show(libc.open(b"/usr/new", os.O_CREAT, 0))
END
    local without rule=(-q --deny-syscall "mkdirat$([[ $(uname -m) != x86_64 ]] || echo ,mkdir)")
    without=$(sbx "${rule[@]}" python3 calls.py)
    has "$without" False
    same "$(sbx --explain "${rule[@]}" python3 calls.py)" "$without"
    sbx -b one "${rule[@]}" -c 'sleep 20 &'
    same "$(sbx -b one -q --explain python3 calls.py)" "$without"
    [[ ! -e denied ]]
}

@test "a denial is said once and counted, also if the step succeeds" {
    touch "$OUTSIDE/file"
    explain -c "for i in 1 2 3; do cat $OUTSIDE/file 2>/dev/null; done; true"
    same "$stderr" "sbx: denied read $OUTSIDE/file (add --read $OUTSIDE/file)"
    same "$(jq '.denials[0].count' "$SCRATCH/result")" 3
    run sbx -c "cat $OUTSIDE/file 2>/dev/null"
    same "$output" ""
}

@test "an argument that is hidden is named, unless the step goes on to make it" {
    explain -c "ls $OUTSIDE; true"
    same "$(denials)" "read $OUTSIDE --read $OUTSIDE"
    touch file
    explain cp file "$OUTSIDE"
    same "$status $(denials)" "0 "
}

@test "a credential store comes with a warning" {
    mkdir ~/.ssh
    touch ~/.ssh/id_test
    echo 'cat <~/.ssh/id_test' >script
    explain sh script
    has "$stderr" "denied read $HOME/.ssh/id_test: WARNING"
}

@test "what may be a probe is said only if the step fails" {
    touch ~/.toolrc
    echo 'cat 2>/dev/null <~/.toolrc; exit $1' >script
    explain bash script 0
    same "$(denials)" ""
    explain bash script 1
    same "$(denials)" "read $HOME/.toolrc --read $HOME/.toolrc"
    explain --on-deny kill bash script 1
    same "$status $(denials)" "1 "
    explain --on-deny kill -c 'cat ~/.toolrc; sleep 10'
    same "$status" 124
}

@test "ordinary tools are silent among a user's dot files, even if the step then fails" {
    git_setup
    mkdir -p ~/{.npm/_logs,.cache,.config/git,.local/lib,node_modules,bin}
    touch ~/{.bashrc,.profile,.npmrc,.netrc,.inputrc,.config/git/ignore,bin/make}
    echo '{}' | tee ~/package.json >package.json
    echo 'int main(void) { return 0; }' >a.c
    local script='git status -s; make -s a; ./a; python3 -c "import json"; cat missing 2>&1'
    ! command -v npm >/dev/null || script+='; npm ls --offline --no-update-notifier'
    PATH=$HOME/bin:$PATH explain --toolchains=no -c "$script; exit 3"
    same "$status $stderr" "3 "
}

@test "it tells of a hundred paths at most, and nothing of sbx's state or a link's target" {
    touch "$OUTSIDE/"{1..120}
    ln -s 1 "$OUTSIDE/link"
    explain -c "cat $OUTSIDE/{link,missing,{2..120}} 2>/dev/null"
    same "$(denials | wc -l)" 100
    lacks "$stderr" "$OUTSIDE/1 "
    lacks "$stderr" missing
    has "$stderr" "will explain no more"
    [[ -f ~/.local/state/sbx/audit/log.jsonl ]]
    explain -c "cat ~/.local/state/sbx/audit/log.jsonl"
    same "$(denials)" ""
}

@test "it works for a step that joins a box, and for its background processes" {
    touch "$OUTSIDE/"{file,late} .envrc
    sbx -b one -c 'sleep 20 &'
    sbx -b one --explain -c "(until test -e go; do sleep 0.02; done; cat $OUTSIDE/late) &"
    touch go
    eventually grep -q "\"denied\".*$OUTSIDE/late" ~/.local/state/sbx/audit/log.jsonl
    cured "read $OUTSIDE/file --read $OUTSIDE/file" -b one -c "cat $OUTSIDE/file"
    under_landlock || cured "write $WORK/.envrc --unguard $WORK/.envrc" -b two --checked=no -c "echo >>.envrc"
}

@test "a staged step renames folders, and what it deleted is not called hidden" {
    needs --stage
    mkdir old
    touch file
    explain --stage -c "python3 -c 'import os; os.rename(\"old\", \"new\")' && rm file && ! cat file"
    same "$status $(denials)" "0 "
}

@test "a profile turns it on" {
    touch "$OUTSIDE/file"
    printf '[audit]\nexplain = yes\n' >"$SCRATCH/p.ini"
    run sbx -p "$SCRATCH/p.ini" cat "$OUTSIDE/file"
    has "$output" "denied read"
}

@test "with no listener to be had, the command does not start" {
    needs --nested
    ((EUID != 0)) || skip "root cannot nest"
    local flag
    for flag in --explain --watch=exec; do
        run sbx --nested --watch exec -r "$BUILD" sbx "$flag" touch ran
        same "$status" 125
        has "$output" "${flag%=*} cannot work here"
    done
    [[ ! -e ran ]]
    sbx --nested -r "$BUILD" sbx --explain touch ran
}

@test "a signal interrupts only the calls that it would interrupt outside" {
    [[ $(uname -m) == x86_64 ]] || skip "only x86-64 lets a tracer restart a call"
    cat >storm.py <<'END'
import ctypes, errno, os, signal
libc = ctypes.CDLL(None, use_errno=True)
def interrupted(result):
    return result < 0 and ctypes.get_errno() == errno.EINTR
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
print(sum(interrupted(libc.chmod(b"storm.py", 0o644)) for _ in range(3000)))
print(sum(interrupted(libc.chroot(b".")) for _ in range(1000)))
print(interrupted(libc.open(b"fifo", os.O_WRONLY)), interrupted(libc.pause()))
signal.setitimer(signal.ITIMER_REAL, 0)
END
    mkfifo fifo
    local option jobs='for i in $(seq 150); do true & true & [ -e fifo ] && (true & cd .) || exit; done'
    for option in --explain --watch=write "--explain --box=one"; do
        # shellcheck disable=SC2086  # some are two words
        same "$(sbx -q -t 20 $option python3 storm.py)" $'0\n0\nTrue True'
    done
    sbx --explain sh -c "$jobs"
}

@test "a process that handles signals can still be stopped, continued and traced" {
    cat >traced.py <<'END'
import ctypes, os, signal
signal.signal(signal.SIGCHLD, lambda *_: None)
ptrace = ctypes.CDLL(None).ptrace
for traced in False, True:
    if not (child := os.fork()):
        result = traced and ptrace(0, 0, 0, 0)
        os.kill(os.getpid(), signal.SIGSTOP)
        os._exit(7 + result)
    print(os.WSTOPSIG(os.waitpid(child, os.WUNTRACED)[1]), end=" ")
    traced and ptrace(17, child, 0, 0)
    os.kill(child, signal.SIGCONT)
    print(os.WEXITSTATUS(os.waitpid(child, 0)[1]), end=" ")
END
    same "$(sbx -t 20 --explain python3 traced.py)" "19 7 19 7 "
}
