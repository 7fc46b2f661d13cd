# The step's cgroup. Where the user can have none, scripts/test-vm gives a machine that has them.
# bats file_tags=containment
# shellcheck disable=SC2016,SC2154

load lib/common

setup() {
    local runtime=${XDG_RUNTIME_DIR:-}
    common_setup
    [[ -z $runtime ]] || export XDG_RUNTIME_DIR=$runtime
    cp "$TOOLS"/{hog,probe} .
    LIMITS=(--cpu 1m -m 64M --cores 1 --processes 20)
    [[ -n ${SBX_HAS_CGROUPS:-} ]] || sbx --cpu 1m --enforce hard true 2>/dev/null ||
        skip "this user can have no cgroup"
}

needs_controllers() {
    [[ -n ${SBX_HAS_CGROUPS:-} ]] || sbx --enforce hard -m 64M --cores 0.5 true 2>/dev/null ||
        skip "needs the memory and cpu controllers"
}

# Leaves the cgroup's folder in $CGROUP.
start_in_cgroup() {
    rm -f up
    start sbx -v "${LIMITS[@]}" sh -c 'touch up; sleep 60' 2>log
    eventually test -e up
    CGROUP=$(sed -n 's/^sbx: cgroup //p' log)
    test -d "$CGROUP"
}

@test "a cgroup carries memory, with no swap, processes, cores and cpu" {
    needs_controllers
    sbx "${LIMITS[@]}" --enforce hard --result r.json true
    same "$(jq -r '.enforced | [.memory, .processes, .cores, .cpu] | join(" ")' r.json)" "cgroup cgroup cgroup cgroup"
    start_in_cgroup
    same "$(cd "$CGROUP" && cat memory.{max,swap.max,oom.group} pids.max cpu.max | xargs)" \
        "67108864 0 1 21 100000 100000"
}

@test "when memory runs out the whole step dies together" {
    needs_controllers
    run -124 sbx -m 64M sh -c './hog heap 200; touch survived'
    same "$output" "sbx: stopped: memory limit 64M reached (raise with --memory)"
    test ! -e survived
}

@test "no cgroup is made unless a limit needs one" {
    lacks "$(sbx -v --time 1m --tmp 1M true 2>&1)" "sbx: cgroup"
    has "$(sbx -v --cpu 1m true 2>&1)" "sbx: cgroup"
}

@test "the cgroup is removed afterwards, also after SIGKILL, and by the next run if its cleanup helper dies too" {
    for signal in TERM KILL; do
        start_in_cgroup
        kill -$signal "$PID"
        eventually test ! -e "$CGROUP"
    done
    start_in_cgroup
    kill -KILL "$(pgrep -P "$PID" -x sbx-cleanup)" "$PID"
    is_swept() { sbx "${LIMITS[@]}" -q true && test ! -e "$CGROUP"; }
    eventually is_swept
}

@test "when only the cleanup helper is killed the step goes on, and sbx removes the cgroup" {
    local helper status=0
    start_in_cgroup
    helper=$(pgrep -P "$PID" -x sbx-cleanup)
    kill -KILL "$helper"
    eventually has_ended "$helper"
    [[ $(<"$CGROUP/step/cgroup.procs") ]]
    kill -TERM "$PID"
    wait "$PID" || status=$?
    same "$status" 143
    test ! -e "$CGROUP"
}

@test "steps of every kind, in boxes too and some killed, leave no cgroup" {
    needs_controllers
    run -0 "$SOURCE/scripts/soak" 24 --jobs 4 --cgroups
}

@test "a step that mounts its own cgroup cannot raise its limits" {
    needs_controllers
    ((EUID != 0)) || skip "root cannot nest"
    run -124 sbx --nested -m 64M unshare -UrmC sh -c 'mount -t cgroup2 none /tmp && echo mounted
        echo max >/tmp/memory.max; echo max >/tmp/../memory.max; ./hog heap 200'
    has "$output" mounted
}

@test "a step's cgroup is no way out of its caller's limits" {
    needs_controllers
    local own
    own=/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)
    [[ -w $own/memory.max ]] || skip "the caller's own cgroup is not the user's to limit"
    echo 900M >"$own/memory.max"
    LIMITS=(-m 1G)
    start_in_cgroup
    echo max >"$own/memory.max"
    same "$(cat "$CGROUP/memory.max")" $((900 << 20))
}

@test "a step in a box has a cgroup of its own, which its background processes keep" {
    needs_controllers
    sbx -b x -m 1G -c 'sleep 600 &'
    run -124 sbx -b x -m 64M --enforce hard ./hog heap 200
    has "$output" "memory limit 64M reached"
    sbx -v -b x -m 64M --enforce hard -c '(until test -e go; do sleep 0.1; done; ./hog heap 200) &' 2>log
    CGROUP=$(sed -n 's/^sbx: cgroup //p' log)
    test -d "$CGROUP"
    touch go
    eventually test ! -d "$CGROUP"
    run -0 sbx -b x pgrep -c sleep
    has "$output" "memory limit 64M reached"
    same "${lines[-1]}" 1
}

@test "a step's cgroup lasts as long as its background processes, and no longer" {
    sbx -v -b x --cpu 1m -c '(until test -e go; do sleep 0.02; done) &' 2>log
    CGROUP=$(sed -n 's/^sbx: cgroup //p' log)
    [[ $(<"$CGROUP/step/cgroup.procs") ]]
    touch go
    eventually test ! -d "$CGROUP"
}
