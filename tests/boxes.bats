# Live boxes: processes that outlast their step, and the steps that join them.
# bats file_tags=containment
# shellcheck disable=SC2016,SC2154

load lib/common
load lib/git

setup() {
    common_setup
    cp "$TOOLS"/{hog,probe} .
    BOX=b$$-$RANDOM
    NAP=$(unique_seconds)
    ((${SBX_PATIENCE:-1} == 1)) || NAP=6$NAP
}

in_box() { sbx -b "$BOX" "$@"; }
go_live() { in_box "$@" -c "sleep $NAP &"; }
state() { sbx box ls --json | jq -r --arg name "$BOX" '.boxes[] | select(.name == $name) | .state'; }
is() { [[ $(state) == "$1" ]]; }
host_pid() { pgrep -xf "sbx-box $BOX" | head -1; }
nothing_runs() { gone "sbx-box $BOX" && gone "sbx-background $BOX" && gone "$NAP"; }

@test "nothing runs for a box with no process" {
    run -3 in_box -c 'exit 3'
    same "$output" ""
    nothing_runs
    is stopped
    in_box -c '(until test -e go; do sleep 0.02; done) &'
    is running
    touch go
    eventually nothing_runs
    is stopped
}

@test "a server outlives its step, and the next reaches, inspects and ends it" {
    echo page >index.html
    output=$(in_box -c 'python3 -m http.server 8000 & echo $! >pid; echo started' 2>&1)
    has "$output" started
    eventually in_box curl -sf localhost:8000
    # It has logged that request to a step that is gone.
    same "$(in_box curl -s localhost:8000)" page
    run ! sbx curl -s localhost:8000
    run ! sbx -b other curl -s localhost:8000
    run ! sbx -b other pgrep -f http.server
    has "$(in_box ss -ltnp)" "pid=$(<pid),"
    in_box kill "$(<pid)"
    eventually is stopped
}

@test "a step's output arrives whole, and a background writer does not hold up the caller" {
    head -c 3000000 /dev/urandom >data
    in_box -c 'cat data; yes >&2 &' 2>/dev/null | cmp - data
    same "$(in_box -c 'echo one; echo two >&2; echo three; yes &' 2>&1 | head -3 | xargs)" "one two three"
    sbx box stop "$BOX"
    go_live
    same "$(in_box yes | head -1)" y
    echo outside >"$OUTSIDE/in"
    in_box -c 'cat /dev/stdin >/dev/stdout; echo kept >&7' <"$OUTSIDE/in" >"$OUTSIDE/out" || true
    same "$(<"$OUTSIDE/out")" outside
    same "$(in_box --keep-fd 7 -c 'echo kept >&7' 7>&1)" kept
    same "$(in_box --result /dev/fd/7 -c "sleep $NAP &" 7>&1 >/dev/null | jq .exit)" 0
    run ! in_box -c 'echo spoilt >/dev/stdin' <"$OUTSIDE/in"
    same "$(<"$OUTSIDE/in")" outside
}

@test "a joining step is confined as the first, and as one with no box" {
    cat >look <<'END'
grep -E '^(Uid|Gid|Cap|NoNewPrivs|Seccomp:|SigBlk|SigIgn|Umask)' /proc/self/status
ls /proc/self/fd
cat "$1" /proc/1/environ "/proc/$PPID/environ" 2>&1 | sed "s|/$PPID/|/1/|"
touch /usr/x 2>&1
unshare -U true 2>&1
strace -o /dev/null true 2>/dev/null; echo $?
env | grep -c TOKEN
END
    echo secret >"$OUTSIDE/key"
    export TOKEN=secret
    plain=$(sbx --deny-syscall ptrace sh look "$OUTSIDE/key" || true)
    lacks "$plain" secret
    same "$(in_box --deny-syscall ptrace sh look "$OUTSIDE/key")" "$plain"
    go_live --deny-syscall ptrace
    same "$(in_box sh look "$OUTSIDE/key")" "$plain"
    run ! in_box --deny-syscall mkdir,mkdirat mkdir made
    in_box mkdir made
}

@test "each step has its own environment, folder, umask, limits and status" {
    mkdir sub
    go_live -e FIRST=1 --open-files 50
    same "$(cd sub && umask 027 && in_box -e OWN=2 -c 'echo "$FIRST$OWN $PWD $(umask) $(ulimit -n)"')" \
        "2 $WORK/sub 0027 $(ulimit -n)"
    run -143 in_box -c 'kill $$'
    run -127 in_box no-such-program
    start in_box -c 'touch up; until test -e go; do sleep 0.02; done; exit 4'
    eventually test -e up
    same "$(sbx box ls --json | jq '.boxes[0].steps')" 1
    in_box touch go
    wait "$PID" || status=$?
    same "$status" 4
}

@test "a live box keeps its mounts, whatever PATH is" {
    mkdir "$OUTSIDE"/{data,bin}
    echo seen >"$OUTSIDE/data/file"
    cp /bin/true "$OUTSIDE/bin/tool"
    go_live -r "$OUTSIDE/data"
    same "$(in_box cat "$OUTSIDE/data/file")" seen
    in_box -r "$OUTSIDE/data" true
    for other in "-w $OUTSIDE/data" "-r $OUTSIDE/bin" "--hide hog" --stage --reset "--tmp 1M" \
        "--workspace-mode read" "--allow-syscall mount"; do
        # shellcheck disable=SC2086
        run -125 in_box $other touch ran
        if under_landlock && [[ $output == *"does not work with isolation"* ]]; then continue; fi
        has "$output" "sbx box stop $BOX"
    done
    test ! -e ran
    PATH=$OUTSIDE/bin:$PATH in_box true
    PATH=$OUTSIDE/bin:$PATH run -127 in_box tool
    has "$output" "sbx box stop $BOX"
    sbx box stop "$BOX"
    PATH=$OUTSIDE/bin:$PATH in_box tool
    run ! in_box cat "$OUTSIDE/data/file"
}

@test "a live box keeps its isolation, which a step that names none gets too" {
    not_under_gvisor "it takes a user who has chosen no isolation"
    not_under_landlock "it takes a user who has chosen no isolation"
    local pair own other
    for pair in "namespace gvisor" "gvisor namespace"; do
        read -r own other <<<"$pair"
        sbx box stop "$BOX" || true
        go_live --isolation "$own"
        run -125 in_box --isolation "$other" touch ran
        has "$output" "is live without \`isolation = $other\`"
        has "$output" "sbx box stop $BOX"
        same "$(in_box -q uname -r)" "$(in_box -q --isolation "$own" uname -r)"
    done
    [[ $(in_box -q uname -r) != "$(uname -r)" ]]
    run -125 in_box --watch exec touch ran
    has "$output" "does not work with isolation = gvisor (the live box's)"
    test ! -e ran
    sbx box stop "$BOX"
    in_box --watch exec touch ran
}

@test "a joining step's result, profile and new hidden files are protected" {
    go_live --hide '.env*'
    mkdir out
    echo secret >.env.local
    echo '# nothing' >out/own.ini
    run in_box --hide '.env*' -p out/own.ini --result out/r.json \
        -c 'cat .env.local; echo x >>out/r.json; echo x >>out/own.ini; mv out moved; touch out/other'
    lacks "$output" secret
    same "$(jq .exit out/r.json) $(<out/own.ini)" "0 # nothing"
    test -e out/other
    # By the box's rule, which this step does not repeat.
    echo secret | tee .env.later >plain
    run ! in_box cat .env.later
    same "$(in_box cat plain)" secret
}

@test "protection outlasts the host's removing a folder on the way to a guarded file" {
    mkdir a z
    echo secret | tee a/key >z/key
    go_live --hide a/key --hide z/key
    rm -r a
    echo secret >new && mv new z/key
    run ! in_box -c 'cat z/key || mv z moved'
    lacks "$output" secret
    for _ in 1 2; do
        mkdir out
        run ! in_box --result out/r.json mv out moved
        same "$(jq .exit out/r.json)" 1
        rm -r out
    done
    # Once the host has removed a result, its name is free.
    in_box -c 'mkdir out; touch out/r.json; sleep 0.2; echo x >out/r.json && mv out moved'
}

@test "no step joins a box whose folders the host has replaced" {
    mkdir "$OUTSIDE/out"
    for folder in "$OUTSIDE/out" "$WORK"; do
        go_live -w "$OUTSIDE/out"
        mv "$folder" "$folder.old" && mkdir "$folder" && cd "$WORK"
        run -125 in_box touch "$folder/made"
        has "$output" "$folder was moved"
        sbx box stop "$BOX"
        in_box -w "$OUTSIDE/out" touch "$folder/made"
        test -e "$folder/made" -a ! -e "$folder.old/made"
    done
}

@test "no step joins a box that does not guard what git has since been told to run" {
    git_setup
    mkdir hooks
    touch check
    for change in "git config core.hooksPath hooks" "ln -s ../../check .git/hooks/pre-push"; do
        go_live
        $change
        run -125 in_box -c 'echo evil | tee hooks/pre-commit check'
        has "$output" "sbx box stop $BOX"
        sbx box stop "$BOX"
    done
    go_live
    if under_gvisor; then
        run -1 in_box -c 'echo evil | tee hooks/pre-commit check'
        same "$(grep -c Read-only <<<"$output")" 2
    else
        run -0 in_box -c 'echo evil | tee hooks/pre-commit check'
        has "$output" "held hooks/pre-commit"
        has "$output" "held check"
    fi
    test ! -e hooks/pre-commit -a ! -s check
}

@test "a step runs on its own caller's cores" {
    (($(nproc) > 1)) || skip "needs two cores"
    core=$(awk '/^Cpus_allowed_list/ {print $2 + 0}' /proc/self/status)
    # gVisor keeps the cores that it was started on.
    if under_gvisor; then go_live; else taskset -c "$core" sbx -b "$BOX" -c "sleep $NAP &"; fi
    same "$(in_box nproc) $(taskset -c "$core" sbx -b "$BOX" nproc)" "$(nproc) 1"
}

@test "a step is refused if it would get a higher priority or more cores than its caller has" {
    if under_gvisor; then skip "strace cannot fail its calls"; fi
    not_under_landlock "each step descends from its own caller"
    (($(nproc) > 1 && $(nice) < 19)) || skip "needs two cores, and a priority to lower"
    core=$(awk '/^Cpus_allowed_list/ {print $2 + 0}' /proc/self/status)
    start strace -f -o /dev/null -e inject=setpriority,sched_setaffinity:error=EPERM \
        sbx -b "$BOX" -c "touch up; sleep $NAP"
    eventually test -e up
    in_box true
    run -125 nice sbx -b "$BOX" true
    has "$output" "caller's priority"
    run -125 taskset -c "$core" sbx -b "$BOX" true
    has "$output" "caller's cores"
    sbx box stop "$BOX"
}

@test "a first step that is refused leaves nothing" {
    run -125 in_box -r "$OUTSIDE/missing" true
    same "$(find "$HOME" -name "$BOX*")" ""
    in_box true
    has "$(find "$HOME" -name "$BOX*")" "$BOX"
}

@test "a box does not grow with its steps" {
    [[ -z ${SBX_SANITIZED-} ]] || skip "the sanitizer keeps what is freed"
    git_setup
    go_live
    size() { awk '/^RssAnon/ {print $2}' "/proc/$(host_pid)/status"; }
    in_box --result r0.json git config user.name first
    before=$(size)
    for i in {1..40}; do
        in_box --result "r$i.json" git config user.name "$i"
    done
    (($(size) - before < 200))
}

@test "a staged box does not grow with its steps, or with the host's edits" {
    [[ -z ${SBX_SANITIZED-} ]] || skip "the sanitizer keeps what is freed"
    needs --stage
    git_setup
    go_live --stage
    size() { awk '/^RssAnon/ {print $2}' "/proc/$(host_pid)/status"; }
    in_box -c 'for i in $(seq 100); do echo >"staged$i"; done; git config user.name first'
    in_box true
    before=$(size)
    for i in {1..15}; do
        echo "$i" >from-host
        same "$(in_box -c "git config user.name $i; cat from-host")" "$i"
    done
    (($(size) - before < 200))
}

@test "a limit, or the death of its sbx, ends one step's processes and no other's" {
    go_live
    other=$(unique_seconds)
    run -124 in_box -t 200ms -c "trap '' TERM; (setsid sleep $other &); sleep $other"
    gone "$other"
    run -124 in_box -m 64M -e HOG_HOLD_MS=15000 -c "sleep $other & ./hog heap 200"
    eventually gone "$other"
    start sbx -b "$BOX" -c "(setsid sleep $other &); touch up; sleep $other"
    eventually test -e up
    kill -KILL "$PID"
    eventually gone "$other"
    if under_landlock; then
        alive "$NAP"
        return # A step cannot signal its executor there.
    fi
    run -137 in_box -c "(setsid sleep $other &); kill -KILL \$PPID; sleep $other"
    eventually gone "$other"
    run -124 in_box -t 200ms -c "kill -STOP \$PPID; sleep $other"
    alive "$NAP"
}

@test "background processes stay under their own step's limits" {
    go_live
    in_box -e HOG_HOLD_MS=20000 -c './hog heap 100 &'
    yes 15 | head -30 >naps
    for limit in "memory 64M ./hog heap 200" "cpu 300ms ./hog spin 15000" "processes 10 xargs -a naps -n 1 -P 30 sleep"; do
        read -r key value command <<<"$limit"
        rm -f go
        in_box "--$key" "$value" -e HOG_HOLD_MS=15000 --result r.json \
            -c "(until test -e go; do sleep 0.1; done; exec $command) &"
        # A cgroup only fails the fork.
        [[ $key$(jq -r .enforced.processes r.json) != processescgroup ]] || continue
        touch go
        eventually eval "in_box true 2>&1 | grep -q 'background.*$key limit $value reached'"
    done
    same "$(in_box pgrep -fc '^./hog heap 100')" 1
    alive "$NAP"
}

@test "what a background process writes at a guarded name is held, and never live" {
    needs --checked
    git_setup
    in_box -c "(until test -e go; do sleep 0.02; done; echo evil >.envrc; touch written; sleep $NAP) &"
    touch go
    eventually test -e written
    run ! cat .envrc
    eventually sbx audit held .envrc
    sbx box stop "$BOX"
    eventually is_held .envrc
}

@test "direct writes are scanned while background processes run" {
    use_direct_writes
    git_setup
    in_box -c "(until test -e go; do sleep 0.02; done; echo evil >.envrc; sleep $NAP) &"
    touch go
    eventually is_held .envrc
    run -0 in_box --result r.json -c 'echo evil >.mcp.json; git config user.name Inside; git config core.pager evil'
    has "$output" "held .envrc"
    same "$(jq -c .held r.json) $(git config user.name)" '[".mcp.json"] Inside'
    run -1 git config core.pager
    git config user.name Outside
    same "$(in_box git config user.name)" Outside
    run ! in_box touch .git/hooks/pre-commit
}

@test "pause, resume, stop and rm" {
    in_box -c 'echo kept >~/note; (trap "touch tidied; exit" TERM; for _ in {1..2000}; do echo >>beats; sleep 0.01; done) &'
    sbx box pause "$BOX"
    is paused
    : >beats
    sleep 0.1
    test ! -s beats
    run -125 in_box true
    has "$output" "sbx box resume $BOX"
    sbx box resume "$BOX"
    eventually test -s beats
    has "$(sbx box ls)" "$BOX  running"
    sbx box stop "$BOX"
    nothing_runs
    test -e tidied
    run -1 sbx box pause "$BOX"
    same "$(in_box -c 'cat ~/note')" kept
    go_live
    sbx box rm "$BOX"
    nothing_runs
    same "$(sbx box ls)" ""
    run -125 sbx box rm "$BOX"
    run ! in_box -c 'cat ~/note'
}

@test "a box ends after its lifetime" {
    run -124 in_box --lifetime 200ms --result r.json sleep "$NAP"
    has "$output" "lifetime limit 200ms reached"
    same "$(jq -r .stopped r.json)" lifetime
    local life=300ms
    # It counts from before gVisor starts.
    ! under_gvisor || life=$((2 * ${SBX_PATIENCE:-1}))s
    go_live --lifetime "$life"
    eventually nothing_runs
    has "$(in_box true 2>&1)" "lifetime limit $life reached"
    run -125 sbx --lifetime 1h true
}

@test "when one of a box's helpers is killed, what it looked after ends" {
    use_direct_writes
    go_live
    kill -KILL "$(pgrep -xf "sbx-background $BOX")"
    eventually nothing_runs
    in_box -c "echo evil >.envrc.next; sleep $NAP &"
    mv .envrc.next .envrc
    kill -KILL "$(host_pid)"
    eventually nothing_runs
    is_held .envrc
    in_box true
}

@test "steps that start together share one box, and each gets its own answer" {
    for round in 1 2 3; do
        pids=()
        for i in {1..8}; do
            in_box -c "echo $i >>~/round$round; echo $i" >"out$i" 3>&- &
            pids+=($!)
        done
        for i in {1..8}; do
            wait "${pids[i - 1]}"
            same "$(<"out$i")" "$i"
        done
    done
    same "$(in_box -c 'cat ~/round* | wc -l')" 24
    eventually nothing_runs
}

@test "boxes belong to a workspace, and a name is checked" {
    in_box -c 'echo here >~/note'
    mkdir "$HOME/second"
    run ! sbx -C "$HOME/second" -b "$BOX" -c 'cat ~/note'
    same "$(sbx box ls --json | jq '.boxes | length') $(sbx box ls --all --json | jq '.boxes | length')" "1 2"
    rmdir "$HOME/second"
    sbx box rm -C "$HOME/second" "$BOX"
    for name in ../x .x "" "a b" "$(printf 'x%.0s' {1..65})"; do
        run -125 sbx -b "$name" true
        has "$output" "cannot name a box"
    done
}
