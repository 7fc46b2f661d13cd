# Each way to run away is stopped and named, with a cgroup or without. Each also ends by itself.
# bats file_tags=containment
# shellcheck disable=SC2016,SC2154

load lib/common

setup() {
    common_setup
    cp "$TOOLS"/{hog,probe} .
}

# stopped_by KEY VALUE COMMAND...
stopped_by() {
    run -124 sbx -e HOG_HOLD_MS=15000 "--$1" "$2" --result r.json "${@:3}"
    has "${lines[-1]}" "sbx: stopped: $1 limit $2 reached (raise with --$1)"
    same "$(jq -r .stopped r.json)" "$1"
}

@test "memory stops one large allocation, and reports its peak" {
    stopped_by memory 64M ./hog heap 200
    jq -e '.signal == 9 and .memory_peak >= 60e6 and (.enforced.memory | test("^(cgroup|poll)$"))' r.json
    run -0 sbx -m 256M --result r.json ./hog heap 100
    jq -e '.stopped == null and .memory_peak > 100e6 and .memory_peak < 130e6' r.json
}

@test "memory counts many small processes, and pages that workers copy" {
    stopped_by memory 64M ./hog many 8 20
    stopped_by memory 64M ./hog copies 30 6
    run -0 sbx -m 256M --result r.json ./hog many 8 20
    jq -e '.memory_peak > 100e6' r.json
}

@test "memory counts what hides in a memfd, a segment, a shared mapping, a thread or /dev/shm" {
    for place in memfd segment shared thread; do
        stopped_by memory 64M ./hog $place 100
    done
    not_under_landlock "its /dev/shm is on the disk"
    stopped_by memory 64M sh -c 'head -c 100M /dev/zero >/dev/shm/hoard; sleep 15'
    stopped_by memory 64M sh -c 'head -c 40M /dev/zero >/tmp/hoard; ./hog heap 40'
}

@test "memory counts a shared page once" {
    sbx -m 512M ./hog workers 200 50
    sbx -m 150M ./hog mapped 100
}

@test "the peak is the whole step's, with no limit too" {
    sbx -e "HOG_HOLD_MS=$((500 * ${SBX_PATIENCE:-1}))" --result r.json ./hog many 20 5
    jq -e '.memory_peak > 100e6 and .memory_peak < 130e6' r.json
}

@test "cpu stops one spinner, many short ones, unreaped ones and a double-forked daemon" {
    stopped_by cpu 300ms ./hog spin 15000
    jq -e '.cpu_ms >= 300 and .cpu_ms < 5000' r.json
    stopped_by cpu 500ms sh -c 'for i in $(seq 400); do ./hog spin 5; done'
    stopped_by cpu 500ms ./hog unreaped 50 200
    stopped_by cpu 300ms sh -c '(setsid ./hog spin 15000 &); sleep 15'
    run -0 sbx --cpu 30s --result r.json ./hog unreaped 100 5
    jq -e '.cpu_ms >= 200' r.json
}

@test "a fork storm meets the process limit, and none of it outlives the step" {
    run sbx --processes 20 --result r.json sh -c 'for i in 1 2 3 4; do ./probe fork 100 & done; wait; sleep 1'
    [[ $(jq -r .stopped r.json) == processes ]] ||
        (($(grep -x '[0-9]*' <<<"$output" | awk '{ n += $1 } END { print n + 0 }') < 20))
    run ! pgrep -f "^./probe fork 100"
    same "$(sbx --processes 200 ./probe fork 100)" 100
}

@test "disk stops a filler, orphans and fallocate, and leaves the private folders alone" {
    [[ $(stat -fc %T .) != tmpfs ]] || skip "needs a workspace on a disk"
    stopped_by disk 8M sh -c 'for i in $(seq 100); do head -c 1M /dev/zero >>big; sleep 0.01; done; touch finished'
    stopped_by disk 8M sh -c 'for i in $(seq 100); do (head -c 1M /dev/zero >$i &); sleep 0.01; done; touch finished'
    test ! -e finished
    stopped_by disk 8M python3 -c 'import os; os.posix_fallocate(os.open("a", os.O_RDWR | os.O_CREAT), 0, 30 << 20)'
    not_under_landlock "its private folders are on the disk, and count"
    sbx --disk 8M sh -c 'head -c 20M /dev/zero >/tmp/x; head -c 4M /dev/zero >small'
}

@test "output passes exactly its limit, over both streams, and then stops the step" {
    run -124 sh -c 'sbx --output 100K --result r.json sh -c "head -c 60K /dev/zero; head -c 100M /dev/zero >&2; sleep 15" >out 2>err'
    same "$(cat out err | tr -dc '\0' | wc -c)" 102400
    has "$(tr -d '\0' <err)" "sbx: stopped: output limit 100K reached (raise with --output)"
    same "$(jq -r .stopped r.json)" output
    stopped_by output 3 echo abc
    run -0 sbx --output 4 echo abc
    run -124 script -qec 'sbx --output 1K head -c 10M /dev/zero' /dev/null
}

@test "under an output limit, streams keep their order, their ends and the time limit" {
    same "$(sbx --output 1M sh -c 'for i in 1 2 3; do echo o$i; echo e$i >/dev/stderr; done' 2>&1 | xargs)" "o1 e1 o2 e2 o3 e3"
    run -0 bash -c 'sbx --output 1G seq 10000000 | head -n 1; echo "${PIPESTATUS[0]}"'
    same "$(xargs <<<"$output")" "1 141"
    mkfifo pipe
    run -124 timeout -s KILL 60 sh -c 'exec 5<>pipe; sbx --output 1G -t 300ms head -c 10M /dev/zero >&5'
}

@test "cores holds, and the step cannot widen it" {
    run -0 --separate-stderr sbx --cores 0.5 --result r.json sh -c 'taskset -pc "0-1000" $$ >/dev/null; nproc
        ./hog spin 500 & ./hog spin 500; wait'
    if [[ $(jq -r .enforced.cores r.json) == cgroup ]]; then
        jq -e '.cpu_ms < 0.6 * .wall_ms + 100' r.json
    else
        same "$output" 1
        has "$stderr" "cores is rounded up to 1"
    fi
    same "$(sbx nproc)" "$(nproc)"
}

# shellcheck disable=SC2086  # a limit may be two words
@test "enforce = hard runs where the kernel holds a limit, and refuses where it is polled" {
    for limit in --memory=64M --cpu=10s --processes=50 --disk=1M --time=1m; do
        # There even the default limit on processes is polled.
        ! under_landlock || [[ $limit == --processes* ]] || limit+=" --processes=none"
        sbx $limit --result r.json true
        rm -f ran
        run sbx $limit --enforce hard touch ran
        if [[ $(jq -r ".enforced.$(sed 's/--//; s/=.*//' <<<$limit)" r.json) == poll ]]; then
            same "$status" 125
            has "$output" "could only be polled, and enforce is hard"
            test ! -e ran
        else
            same "$status" 0
        fi
    done
}

@test "the step is the first to go when the machine runs out of memory, and has no address limit" {
    same "$(sbx -m 64M sh -c 'cat /proc/self/oom_score_adj; ulimit -v' | xargs)" "1000 unlimited"
}

@test "under an output limit, nothing is lost without a word" {
    run -0 bash -c 'sbx --output 1M sh -c "head -c 120000 /dev/zero; kill -ABRT \$\$" | (sleep 1.5; wc -c)'
    same "${lines[-1]}" 120000
    run -0 bash -c 'sbx -t 300ms --output 1M head -c 120000 /dev/zero | (sleep 2; cat >/dev/null); echo "${PIPESTATUS[0]}"'
    same "${lines[-1]}" 124
    run -1 sh -c 'sbx --output 1M echo lost >/dev/full'
    has "$output" "output was lost: No space left"
}

@test "memory is watched among many idle processes, and a slow posix_spawn does not double it" {
    ((${SBX_PATIENCE:-1} == 1)) || skip "too slow under emulation"
    stopped_by memory 300M bash -c 'for i in {1..500}; do sleep 15 & done; sleep 1.3; HOG_HOLD_MS=100 ./hog heap 1500'
    mkfifo slow
    sbx -m 150M sh -c '(sleep 1; : >slow) & exec python3 -c "$0"' 'import os
data = b"x" * (100 << 20)
os.posix_spawn("/bin/true", ["true"], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 5, "slow", os.O_RDONLY, 0)])'
}
