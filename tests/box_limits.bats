# The limits that a box is created with, its disk quota, and `sbx box stats`.
# bats file_tags=containment
# shellcheck disable=SC2016,SC2154

load lib/common
load lib/network
load lib/origin

setup_file() { [[ ! $SBX_FULL ]] || origin_start; }
teardown_file() { [[ ! $SBX_FULL ]] || world_stop; }

setup() {
    common_setup
    cp "$TOOLS"/hog .
    NAP=$(unique_seconds)
    # On the emulated machine, a test can outlast that.
    [[ ! ${SBX_HAS_CGROUPS:-} ]] || NAP=9$NAP
}

full() { [[ $SBX_FULL ]] || skip "is slow; set SBX_FULL=1"; }
# With a read-only workspace, no count of a step's own writes stands in for the quota.
create() { sbx box create b --workspace-mode read "$@" >/dev/null; }
figure() { sbx box stats b --json | jq -r "$1"; }
figure_is() { [[ $(figure "$1") == true ]]; }
verdict() { jq -r '"\(.stopped) \(.box_stopped)"' "$OUTSIDE/$1"; }

@test "memory counts over all steps and background processes, and each running step is told" {
    create -m 150M
    sbx -b b -c 'HOG_HOLD_MS=900000 ./hog heap 70 &'
    eventually figure_is '.memory.used > 70 * 1048576'
    start sbx -b b --result "$OUTSIDE/idle" sleep "$NAP" 2>"$OUTSIDE/said"
    eventually figure_is '.processes.used == 2'
    run -124 sbx -b b --result "$OUTSIDE/hog" -e HOG_HOLD_MS=30000 ./hog heap 90
    has "$output" "stopped: memory limit 150M of box b reached"
    wait "$PID" || same $? 124
    same "$(<"$OUTSIDE/said")" "$output"
    same "$(verdict idle) $(verdict hog)" "memory true memory true"
    sbx -b b -e HOG_HOLD_MS=50 ./hog heap 90
}

@test "a step's tighter limit stops only that step, and a looser one is refused" {
    create -m 300M
    sbx -b b -c "sleep $NAP &"
    run -124 sbx -b b -m 20M --result "$OUTSIDE/r" ./hog heap 60
    same "$(verdict r) $(figure .state)" "memory false running"
    run -125 sbx -b b -m none true
    has "$output" "box b has a memory limit of 300M, and a step's can only be tighter"
}

@test "a box that a step made has no limits of its own" {
    full
    for _ in 1 2; do sbx -b b -m 100M -c 'HOG_HOLD_MS=30000 ./hog heap 70 &'; done
    eventually figure_is '.memory.used > 140 * 1048576 and .memory.limit == null'
}

@test "cpu adds up over short steps while the box is live" {
    full
    create --cpu 2s
    sbx -b b -c "sleep $NAP &"
    sbx -b b ./hog spin 700
    run -124 bash -c 'for _ in {1..9}; do sbx -b b --result "$0" ./hog spin 700 || exit; done' "$OUTSIDE/r"
    has "$output" "cpu limit 2s of box b reached"
    same "$(verdict r)" "cpu true"
    figure_is '.state == "stopped" and .cpu_ms.used == 0 and .cpu_ms.total >= 2000'
}

@test "processes count together, and the next step hears of a stop in the background" {
    full
    create --processes 8
    local five="for i in 1 2 3 4 5; do sleep $NAP & done"
    sbx -b b -c "$five"
    same "$(figure .processes.used)" 5
    [[ $(figure .processes.enforced) == poll ]] || skip "a cgroup makes fork fail"
    run sbx -b b -c "$five"
    eventually figure_is '.state == "stopped"'
    has "$output$(sbx -b b true 2>&1)" "processes limit 8 of box b reached"
}

@test "with no cgroup, every step gets the same cores" {
    full
    (($(nproc) > 1)) || skip "needs two cores"
    create --cores 1
    sbx -b b -c "sleep $NAP &"
    [[ $(figure .cores.enforced) == rlimit ]] || skip "a cgroup shares the cores"
    same "$(for _ in {1..6}; do sbx -b b -c 'nproc; taskset -cp $$ | cut -d: -f2' | xargs; done | sort -u | cut -c1)" 1
}

@test "one cgroup holds the box, with a step's own inside it, and goes when the box does" {
    sbx --cpu 1m --processes none --enforce hard true 2>/dev/null || skip "this user can have no cgroup"
    not_under_gvisor "a step there has no cgroup of its own"
    create --cpu 1m --processes none --enforce hard
    cgroup=$(sbx -v -b b -c "sleep $NAP &" 2>&1 | sed -n 's/^sbx: cgroup \(.*\) of the box$/\1/p')
    grep -qxF "$(pgrep -fx "sleep $NAP")" "$cgroup/step/cgroup.procs"
    has "$(sbx -v -b b --cpu 30s -c "sleep $NAP &" 2>&1)" "sbx: cgroup $cgroup/sbx-step-"
    run -124 sbx -b b --cpu 0.1s --result "$OUTSIDE/r" ./hog spin 5000
    same "$(verdict r)" "cpu false"
    figure_is '.cpu_ms.enforced == "cgroup" and .cpu_ms.used >= 100'
    sbx box stop b
    eventually test ! -e "$cgroup"
}

@test "a box's cgroup bounds its memory, processes and cores over all steps" {
    [[ ${SBX_HAS_CGROUPS:-} ]] || skip "needs the controllers of scripts/test-vm"
    create -m 200M --processes 12 --cores 0.5 --enforce hard
    local five="for i in 1 2 3 4 5; do sleep $NAP & done"
    cgroup=$(sbx -v -b b -c "$five" 2>&1 | sed -n 's/^sbx: cgroup \(.*\) of the box$/\1/p')
    same "$(cat "$cgroup"/{memory,cpu}.max | xargs)" "$((200 << 20)) 50000 100000"
    same "$(figure '[.memory, .processes, .cores | .enforced] | join(" ")')" "cgroup cgroup cgroup"
    run -2 sbx -b b sh -c "$five; $five"
    has "$output" "fork"
    figure_is '.state == "running" and .processes.used == 10'
    run -125 sbx -b b true
    has "$output" "limit on processes"
    sbx box stop b
    sbx -b b sh -c "$five; $five"
}

@test "enforce = hard refuses a box whose limit would be polled" {
    run -125 create --disk 10M --enforce hard
    has "$output" "the disk limit of box b could only be polled"
    create --cores 1 --processes none --enforce hard
}

@test "a box over its quota is stopped, grows by no step and no copy, and can be cleaned" {
    create --disk 8M
    sbx -b b -c 'head -c 5M /dev/zero >/tmp/one; ln /tmp/one /tmp/link; truncate -s 1G /tmp/holes'
    head -c 4M /dev/zero >big
    run -125 sbx box cp big b:/tmp/
    has "$output" "the box would pass its disk limit"
    run -124 sbx -b b --result "$OUTSIDE/r" -c 'mkdir ~/shut; exec 3>~/shut/big; chmod 0 ~/shut; cat big >&3'
    has "$output" "disk limit 8M of box b reached"
    same "$(verdict r)" "disk true"
    before=$(figure .disk.used)
    run -1 sbx -b b -c 'echo more >>/tmp/one || mkdir /tmp/new'
    has "$output" "box b is over its disk limit of 8M"
    same "$(figure .disk.used)" "$before"
    sbx -b b rm /tmp/one /tmp/link
    head -c 2M /dev/zero >small
    sbx box cp small b:/tmp/
    sbx -b b -c 'echo more >>/tmp/small'
    same "$(sbx -b b -c 'stat -c %a ~/shut')" 0
    sbx box rm b
}

@test "the quota counts a deleted file that is open, and is whole again once that is closed" {
    create --disk 8M
    run -124 sbx -b b -c "exec 3>/tmp/gone; rm /tmp/gone; head -c 12M /dev/zero >&3; sleep $NAP"
    has "$output" "disk limit 8M of box b reached"
    run -0 sbx -b b -c 'echo more >/tmp/new'
    same "$output" ""
}

@test "over its quota a box gets no empty file or socket, where sbx writes for the step too" {
    not_under_gvisor "its file server makes the files"
    local make='touch /tmp/empty; python3 -Sc "import _socket; _socket.socket(1).bind(\"/tmp/socket\")"'
    create --disk 1M
    run -124 sbx -b b -c "head -c 2M /dev/zero >/tmp/big; sleep $NAP"
    run -1 sbx -b b -c "$make"
    sbx -b b -c '[[ ! -e /tmp/empty && ! -e /tmp/socket ]] && : >/tmp/big'
    sbx -b b -c "$make; [[ -f /tmp/empty && -S /tmp/socket ]]"
}

@test "the quota counts empty files, and folders of any depth" {
    full
    create --disk 4M
    run -124 sbx -b b python3 -c '
import os
os.chdir("/tmp")
for _ in range(300):
    os.mkdir("deep"), os.mkdir("other"), os.chdir("deep")
for number in range(600):
    open(str(number), "w").close()'
    figure_is '.disk.used > 4 * 1048576'
    if ! under_gvisor; then run -1 sbx -b b touch /tmp/empty; fi
    sbx -b b rm -r /tmp/deep
    sbx -b b touch /tmp/empty
}

@test "short steps that make empty files do not grow a box without end" {
    full
    create --disk 1M
    for step in {1..40}; do
        run sbx -b b -c "for n in {1..3000}; do : >/tmp/$step.\$n || exit 1; done"
        ((status == 124)) || break
    done
    ((step > 1 && step < 40))
    figure_is '.disk.used < 100 * 1048576'
    sbx box rm b
}

@test "a snapshot counts while no other box shares it, and a rollback makes room" {
    full
    needs --stage
    sbx box create b --stage --disk 8M >/dev/null
    sbx -b b -c 'head -c 5M /dev/zero >one'
    sbx box snapshot b first
    sbx -b b rm one
    run -124 sbx -b b -c 'head -c 5M /dev/zero >two'
    sbx box rollback b first
    sbx -b b touch three
    figure_is '.disk.used > 5 * 1048576'
    sbx box fork b other
    figure_is '.disk.used < 1048576'
    same "$(sbx box stats other --json | jq .disk.limit)" 8388608
    sbx box rm other --force
    figure_is '.disk.used > 5 * 1048576'
}

@test "stats shows each figure beside its limit, for an idle, a live and a paused box" {
    create -m 200M --disk 1G --upload 5M
    run -0 sbx box stats
    same "${lines[0]}" "box b is stopped"
    has "$(xargs <<<"$output")" "memory 0 200M cpu"
    has "$(xargs <<<"$output")" "upload 0 5M 0"
    sbx -b b -c "head -c 1M /dev/zero >/tmp/file; sleep $NAP &"
    sbx box pause b
    figure_is '.state == "paused" and .processes.used == 1 and .memory.used > 0 and
        .disk.used > 1048576 and .disk.limit == 1073741824 and .disk.enforced == "poll"'
}

@test "stats keeps a box's traffic once it has stopped" {
    full
    origin_setup
    "${ON_HOST[@]}" sbx -b b -a example.test:8081 -c "curl -s http://example.test:8081 >/dev/null; sleep $NAP &"
    used=$(figure .downloaded.used)
    ((used > 0))
    sbx box stop b
    same "$(figure '"\(.downloaded.used) \(.downloaded.total)"')" "0 $used"
}
