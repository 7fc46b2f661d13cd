#!/usr/bin/env bats
# isolation = auto, and the offer of it, on hosts that the tests spoil in namespaces of their own.
# shellcheck disable=SC2016,SC2154

load lib/common

setup() {
    [[ ! ${SBX_TEST_ISOLATION:-} ]] || skip "these tests choose the isolation"
    common_setup
    (($(landlock_version) >= 2)) || skip "needs Landlock 2"
    CONFIG=$HOME/.config/sbx/config.ini
}

teardown() { [[ ${SBX_TEST_ISOLATION:-} ]] || common_teardown; }

# host SCRIPT COMMAND...: runs a command after a script has spoiled namespaces of their own.
host() {
    unshare --map-root-user --mount sh -ec "$1"'; exec "$@"' sh "${@:2}"
}

off() {
    host 'echo 0 >/proc/sys/user/max_user_namespaces' "$@"
}

# Ubuntu makes the namespace, and refuses what takes a capability in it.
ubuntu() {
    host 'mount -t tmpfs none /proc/sys/kernel
        echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns' \
        strace -f -o /dev/null -e trace=fsopen -e inject=fsopen:error=EPERM "$@"
}

# chosen WRAPPER...: the back end under which a step has run.
chosen() {
    "$@" sbx --isolation auto --result "$OUTSIDE/result" true && jq -r .isolation "$OUTSIDE/result"
}

@test "auto takes namespaces where they work, with no trial unless the host has a filter" {
    same "$(chosen strace -o "$OUTSIDE/calls")" namespace
    grep -q '^Seccomp:.2' /proc/self/status || same "$(grep -c CLONE_NEWUSER "$OUTSIDE/calls")" 1
    same "$(chosen env --ignore-signal=CHLD "$TOOLS/probe" without acct)" namespace
    has "$(sbx policy show --isolation auto)" "auto has chosen namespace"
}

@test "auto takes landlock where a filter, a sysctl, AppArmor or a masked /proc forbids namespaces" {
    same "$(chosen env --ignore-signal=CHLD "$TOOLS/probe" filtered)" landlock
    same "$(chosen "$TOOLS/probe" without pivot_root)" landlock
    same "$(chosen off)" landlock
    same "$(chosen host 'echo 0 >/proc/sys/user/max_net_namespaces')" landlock
    same "$(chosen ubuntu)" landlock
    same "$(chosen host 'mount --bind /dev/null /proc/uptime')" landlock
    same "$(jq -r 'select(.event == "end").isolation' "$HOME"/.local/state/sbx/audit/*.jsonl | uniq)" landlock
    run -0 off sbx policy show --isolation auto
    has "$output" "auto has chosen landlock: the sysctl user.max_user_namespaces is 0"
}

@test "a box and sbx mcp get the offer, and run under auto's choice" {
    call='{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"run","arguments":{"command":"touch served"},'
    call+='"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}}}'
    run -125 off sbx -b one true
    has "${lines[0]}" 'sbx policy isolation auto'
    off sbx -b one --isolation auto --result "$OUTSIDE/result" -c 'echo kept >~/file'
    same "$(jq -r .isolation "$OUTSIDE/result") $(off sbx -b one --isolation auto -c 'cat ~/file')" "landlock kept"
    { echo "$call"; eventually test -e served; } | off sbx mcp --isolation auto
    [[ -e served ]]
}

@test "namespaces that are used up, and a rule's fault, neither downgrade nor offer it" {
    for choice in auto namespace; do
        run -125 host 'echo 1 >/proc/sys/user/max_user_namespaces' unshare --map-root-user \
            "$TOOLS/probe" without acct sbx --isolation "$choice" touch ran
        has "$output" "is used up"
        lacks "$output" "without namespaces"
    done
    run -125 "$TOOLS/probe" without acct sbx --isolation auto --bind "$OUTSIDE -> /usr/none" touch ran
    has "$output" "no such entry"
    [[ ! -e ran ]]
}

@test "the refusal's first line has a command that remembers the choice, and keeps the rest of the file" {
    mkdir -p "${CONFIG%/*}"
    printf '# mine\n[limits]\ntime = 1m\n' >"$CONFIG"
    run -125 off sbx touch ran
    has "${lines[0]}" 'run `sbx policy isolation auto` once'
    [[ ! -e ran ]]
    sbx policy isolation gvisor
    sbx policy isolation auto
    same "$(<"$CONFIG")" $'# mine\n[limits]\ntime = 1m\n\n[process]\nisolation = auto'
    off sbx touch ran
    off sbx --reset rm ran
    run -125 sbx policy isolation atuo
    has "$output" "is not one of"
    run -125 sbx --read "$BUILD" sbx policy isolation landlock
    has "$output" "a step cannot choose"
}

@test "nothing is offered in place of gVisor, or without Landlock" {
    run -125 off sbx --isolation gvisor true
    lacks "$output" "without namespaces"
    run -125 off "$TOOLS/probe" without landlock_create_ruleset sbx --isolation auto true
    has "$output" "max_user_namespaces is 0"
    lacks "$output" "without namespaces"
}

@test "a project can insist on namespaces, and can neither ask for auto nor weaken it" {
    printf '[process]\nisolation = auto\n' >.sbx.ini
    run -125 sbx policy trust
    has "$output" "cannot weaken the isolation"
    sbx policy isolation auto
    printf '[process]\nisolation = landlock\n' >.sbx.ini
    run -125 sbx policy trust
    printf '[process]\nisolation = namespace\n' >.sbx.ini
    sbx policy trust >/dev/null
    run -125 off sbx true
    has "$output" "add --isolation auto ($WORK/.sbx.ini:2 asks for them)"
    off sbx --isolation auto true
}

@test "a setting that landlock cannot honour is refused with a cure for this host" {
    run -125 off sbx --isolation auto --bind "$OUTSIDE -> /data" true
    has "$output" 'use `read`, or allow namespaces on this host'
    sbx --isolation auto --bind "$OUTSIDE -> /data" true
}

@test "setup and doctor make the same offer, and doctor is content once it is taken" {
    git init -q
    has "$(off sbx setup claude --yes)" 'run `sbx policy isolation auto` once'
    run -1 off sbx doctor
    has "$output" "ok       a step with no namespaces"
    has "${lines[-1]}" 'run `sbx policy isolation auto` once'
    sbx policy isolation auto
    lacks "$(off sbx setup claude --yes)" "without namespaces"
    run -0 off sbx doctor --json
    same "$(jq -c '[.can_run, .needs_landlock, .offer]' <<<"$output")" '[true,true,null]'
}

@test "doctor names Yama where it keeps sbx from reading a step's memory" {
    yama='echo 0 >/proc/sys/user/max_user_namespaces; mount -t tmpfs none /proc/sys/kernel
        mkdir /proc/sys/kernel/yama; echo 2 >/proc/sys/kernel/yama/ptrace_scope'
    run -1 host "$yama" sbx doctor --json
    same "$(jq -c '[.offer, (.checks[] | select(.name == "yama").reason)]' <<<"$output")" '[null,"yama"]'
}

@test "the GitHub action takes auto only where it must, and another value as it is given" {
    action() {
        printf 'jobs: {a: {steps: [{uses: a/sbx@1, with: {run: touch ran, isolation: %s}}]}}' "$1" >"$OUTSIDE/workflow"
        "${@:2}" /usr/bin/python3 "$SOURCE/tests/tools/runner.py" "$OUTSIDE/workflow" "$SOURCE" "$(mktemp -dp "$OUTSIDE")"
    }
    action auto
    rm ran
    [[ ! -e $CONFIG ]]
    action auto off
    rm ran
    grep -qx 'isolation = auto' "$CONFIG"
    run -1 action namespace off
    [[ ! -e ran ]]
}
