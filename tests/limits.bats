# Limits. Every runaway here also ends by itself.
# bats file_tags=containment
# shellcheck disable=SC2016,SC2154

load lib/common

SPIN='import sys, time
while time.process_time() < float(sys.argv[1]): pass'

@test "time sends SIGTERM to every process and lets them clean up" {
    run -124 --separate-stderr sbx -t 500ms --result r.json sh -c \
        'sh -c "trap \"sleep 0.1; touch cleaned\" TERM; sleep 20 & wait"; true'
    same "$stderr" "sbx: stopped: time limit 500ms reached (raise with --time)"
    test -e cleaned
    jq -e '.stopped == "time" and .signal == 15 and .exit == null and .wall_ms >= 500' r.json
    sbx -t 20s sleep 0.1
}

@test "time kills a step that ignores SIGTERM or is stopped" {
    run -124 sbx -t 300ms --result r.json sh -c 'trap "" TERM; sleep 20; touch survived'
    same "$(jq .signal r.json)" 9
    run -124 sbx -t 300ms sh -c 'kill -STOP $$; touch survived'
    test ! -e survived
}

@test "time fires although nobody reads sbx's stderr" {
    mkfifo pipe
    run -124 timeout 20 sh -c 'exec 5<>pipe; sbx -t 300ms sh -c "head -c 1000000 /dev/zero >&2" 2>&5'
}

@test "cpu counts the whole tree: side by side, one after another, and orphaned" {
    for tree in 'for i in 1 2 3 4 5 6; do python3 -c "$0" 0.3 & done; wait' \
        'for i in $(seq 30); do python3 -c "$0" 0.05; done' \
        'for i in $(seq 30); do (python3 -c "$0" 0.05 &) | cat; done'; do
        run -124 sbx --cpu 500ms --result r.json sh -c "$tree" "$SPIN"
        same "$output" "sbx: stopped: cpu limit 500ms reached (raise with --cpu)"
        jq -e '.stopped == "cpu" and .cpu_ms >= 500' r.json
    done
    sbx --cpu 20s python3 -c "$SPIN" 0.6
    sbx --cpu 200ms sleep 0.4
}

@test "processes is exact, or where it can only be polled stops the step" {
    cp "$TOOLS/probe" .
    run sbx --processes 10 --result r.json sh -c './probe fork 50; sleep 1'
    if [[ $(jq -r .enforced.processes r.json) == poll ]]; then
        same "$status $(jq -r .stopped r.json)" "124 processes"
    else
        same "${lines[0]}" 8
    fi
    same "$(sbx ./probe fork 50)" 50
}

@test "open-files holds and cannot be raised" {
    local open='files = [open("/dev/null") for _ in range(100)]'
    run ! sbx --open-files 50 python3 -c "$open"
    has "$output" "Too many open files"
    run ! sbx --open-files 50 sh -c 'ulimit -n 200'
    sbx --open-files 200 python3 -c "$open"
}

@test "file-size holds, and sbx names it" {
    run -153 sbx --file-size 1M dd if=/dev/zero of=big bs=1M count=2
    has "$output" "file-size limit 1M reached"
    same "$(stat -c %s big)" 1048576
    sbx --file-size 2M dd if=/dev/zero of=big bs=1M count=2
}

@test "tmp is one budget for /tmp, home and /dev/shm, in bytes and in files" {
    not_under_landlock "tmp is polled there, so no write fails"
    local fill='for d in /tmp ~ /dev/shm; do head -c 1M /dev/zero >$d/.fill || exit; done'
    run ! sbx --tmp 2500K sh -c "$fill"
    has "$output" "No space left"
    sbx --tmp 3M sh -c "$fill"
    run ! sbx --tmp 1M sh -c 'cd /tmp; seq 3000 | xargs touch 2>/dev/null'
    sbx --tmp 4M sh -c 'cd /tmp; seq 3000 | xargs touch'
}

@test "Node with fetch, and a JVM, run under --memory 512M" {
    echo 'class A { public static void main(String[] a) { System.out.println("java"); } }' >A.java
    same "$(sbx -m 512M java A.java)" java
    same "$(sbx -m 512M node -e 'const s = require("http").createServer((q, r) => r.end("node"))
s.listen(0, "127.0.0.1", async () => {
    console.log(await (await fetch(`http://127.0.0.1:${s.address().port}`)).text())
    process.exit()
})' 2>/dev/null)" node
}

@test "untrusted drops earlier grants, keeps the workspace read-only and is tight" {
    needs -p untrusted
    mkdir -p ~/.config/sbx
    printf '[files]\nwrite = %s\n[network]\nallow = example.test\n' "$OUTSIDE" >>~/.config/sbx/config.ini
    same "$(sbx -p untrusted python3 -c 'print(6 * 7)')" 42
    mkdir -p a/b/c/d/e && echo TOKEN=secret >a/b/c/d/e/.env
    for command in 'grep -r secret a' 'touch made' "ls $OUTSIDE"; do
        sbx -c "$command"
        run ! sbx -p untrusted -c "$command"
    done
    rm -r a
    lacks "$(sbx policy show -p untrusted)" example.test
    run -124 sbx -p untrusted sh -c 'head -c 2M /dev/zero | tr "\0" x'
    has "${output: -100}" "output limit 1M"
}

@test "ci passes what describes the job, and none of its tokens" {
    GITHUB_SHA=abc GITHUB_TOKEN=planted run -0 sbx -p ci --result r.json sh -c 'touch made; env'
    has "$output" GITHUB_SHA=abc
    has "$output" CI=true
    lacks "$output" planted
    jq -e '.enforced | has("memory") and has("time") and has("output")' r.json
}

@test "a limit that makes no sense is refused with its cure" {
    run -125 sbx -m 512 true
    has "$output" "give a unit, as in 512M"
    for limit in --memory=150% --cores=0 --cores=many --enforce=soft; do
        run -125 sbx $limit true
    done
    has "$(sbx policy show --cores 1.5)" "cores = 1.5"
}
