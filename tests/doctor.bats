#!/usr/bin/env bats
# sbx doctor, and the cures of a failed start, on broken hosts that the tests make in namespaces.
# shellcheck disable=SC2016,SC2154

load lib/common

# field CHECK FIELD: from the findings in $output
field() {
    jq -r --arg name "$1" ".checks[] | select(.name == \$name) | .$2" <<<"$output"
}

# host SCRIPT COMMAND...: runs a command after a script has spoiled namespaces of their own.
host() {
    unshare --map-root-user --mount sh -ec "$1"'; exec "$@"' sh "${@:2}"
}

# diagnosed CHECK REASON WRAPPER...: doctor finds this, and a failed start gives the same cure.
diagnosed() {
    run -1 --separate-stderr "${@:3}" sbx doctor --json
    same "$(field "$1" status) $(field "$1" reason)" "missing $2"
    same "$(jq .can_run <<<"$output") $(field step status)" "false missing"
    CAUSE=$(field "$1" cause) CURE=$(field "$1" cure) COMMAND=$(field "$1" command)
    run -125 --separate-stderr "${@:3}" sbx touch ran
    has "$stderr" ". $CAUSE. $CURE"
    [[ ! -e ran ]]
}

# Prints a profile as this parser can read it. AppArmor 3 knows neither the 4.0 ABI nor the userns
# rule, so there these two lines go unchecked.
parsable() {
    if [[ -e $SBX_UNPACKED/etc/apparmor.d/abi/4.0 ]]; then
        cat "$1"
    else
        sed 's|abi/4.0|abi/3.0|; /^  userns,$/d' "$1"
    fi
}

parse_profile() {
    PATH=$SBX_UNPACKED/sbin:$SBX_UNPACKED/usr/sbin apparmor_parser --base "$SBX_UNPACKED/etc/apparmor.d" \
        --config-file /dev/null --skip-kernel-load --skip-cache --quiet "$@"
}

# Ubuntu's sysctl, in a stand-in for /proc/sys/kernel, and a refusal of capabilities as it gives.
as_ubuntu() {
    host 'mount -t tmpfs none /proc/sys/kernel
        echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns' \
        strace -f -o /dev/null -e trace=capset -e inject=capset:error=EPERM "$@"
}

@test "no finding sends its reader to sbx doctor" {
    run --separate-stderr host 'mount -t tmpfs none /sys/fs/cgroup' sbx doctor --json
    same "$(field memory-cgroup status) $(field cpu-cgroup reason)" "missing no-cgroup"
    has "$(field memory-cgroup error)" "could only be polled"
    lacks "$output" "sbx doctor"
}

@test "on a working host every required check passes, and the workspace is left alone" {
    echo 'not a profile' >.sbx.ini
    run -0 sbx doctor
    has "$output" "ok       user namespace"
    has "$output" "sbx can run steps here."
    run -0 env --ignore-signal=CHLD SBX_WORKSPACE="$WORK" sbx doctor --json
    same "$(jq -c '[.version, .can_run, ([.checks[] | select(.required).status] | unique)]' \
        <<<"$output")" '[1,true,["ok"]]'
    same "$(ls -A)" .sbx.ini
    same "$(find "$HOME/.local/state/sbx" -type f ! -name writes.lock)" ""
}

@test "each Landlock level is found just if the kernel has it" {
    version=$(landlock_version)
    run -0 sbx doctor --json
    for level in 2 3 6 9; do
        same "$(field "landlock-$level" 'status == "ok"')" "$(jq -n "$version >= $level")"
    done
}

@test "doctor has help, and refuses arguments and the options of a run" {
    has "$(sbx doctor --help)" "Usage: sbx doctor [--json]"
    has "$(sbx help)" "sbx doctor"
    run -125 sbx doctor now
    has "$output" "does not take 'now'"
    run -125 sbx doctor --read /
}

@test "user namespaces that are off get a sysctl, whose value cures it" {
    off='echo 0 >/proc/sys/user/max_user_namespaces'
    diagnosed user-namespace namespaces-off host "$off"
    [[ $COMMAND =~ user.max_user_namespaces\ =\ ([0-9]+) ]]
    host "$off; echo ${BASH_REMATCH[1]} >/proc/sys/user/max_user_namespaces" sbx true

    run -1 host "$off" sbx doctor
    has "$output" "cost:  No step can run"
    has "$output" "untried  a fresh /proc"
    same "$(grep -c 'sudo sysctl' <<<"$output")" 1
}

@test "each other namespace that is off is named" {
    for kind in mnt pid net ipc uts cgroup; do
        diagnosed "$kind-namespace" namespaces-off \
            host "echo 0 >/proc/sys/user/max_${kind}_namespaces"
        has "$COMMAND" "user.max_${kind}_namespaces = "
    done
}

@test "a limit that an outer namespace set is told from one that can be seen" {
    diagnosed user-namespace namespaces-used-up \
        host 'echo 1 >/proc/sys/user/max_user_namespaces' unshare --map-root-user
}

@test "a masked /proc is named, and unmasking it is the cure" {
    mask='mount --bind /dev/null /proc/uptime'
    diagnosed proc masked-proc host "$mask"
    has "$CAUSE" /proc/uptime
    [[ $CURE =~ systempaths=unconfined|unmask=ALL|procMount ]]
    host "$mask; umount /proc/uptime" sbx true
}

@test "a missing /proc is named" {
    [[ ! ${SBX_SANITIZED:-} ]] || skip "the sanitizers need /proc"
    diagnosed capabilities no-proc host 'mount -t tmpfs none /proc'
}

@test "a container's seccomp filter is named, whichever call it refuses" {
    diagnosed user-namespace seccomp-filter "$TOOLS/probe" filtered
    [[ $CURE =~ seccomp=unconfined|seccompProfile ]]
    for call in fsopen mount_setattr pivot_root; do
        diagnosed mounts seccomp-filter "$TOOLS/probe" without "$call"
    done
    diagnosed seccomp seccomp-filter "$TOOLS/probe" without seccomp
}

@test "a chroot is named" {
    export OUTSIDE
    mkdir "$OUTSIDE/root"
    diagnosed user-namespace chroot host 'cd "$OUTSIDE/root"
        for top in /*; do
            if [ -L "$top" ]; then cp -Pn "$top" .; fi
            if [ ! -L "$top" ] && [ -d "$top" ] && [ -x "$top" ]; then
                mkdir -p ".$top"
                mount --rbind "$top" ".$top"
            fi
        done' chroot . env -C "$WORK"
}

@test "root without CAP_SETFCAP is told so" {
    diagnosed capabilities root-without-setfcap \
        host : setpriv --bounding-set=-setfcap --inh-caps=-setfcap
}

@test "sbx inside sbx is told to use --nested" {
    diagnosed user-namespace not-nested sbx --read "$BUILD"
    has "$CURE" --nested
}

@test "doctor inside a nested step finds that steps can run" {
    ((EUID != 0)) || skip "--nested is refused to root"
    run -0 sbx --nested --read "$BUILD" sbx doctor
}

@test "a kernel that says it is too old is blamed for a call that it lacks" {
    diagnosed mounts old-kernel setarch --uname-2.6 "$TOOLS/probe" without mount_setattr
    has "$CURE" "Linux 5.15"
}

@test "a missing second wall has a cost, and steps still run" {
    run -0 "$TOOLS/probe" without landlock_create_ruleset sbx doctor --json
    same "$(field landlock-2 status) $(field landlock-2 required)" "missing false"
    has "$(field landlock-2 cost)" "the only barrier"
}

@test "a state folder that cannot be written is named, and steps still run" {
    touch "$OUTSIDE/file"
    run -0 env XDG_STATE_HOME="$OUTSIDE/file" sbx doctor --json
    same "$(field state-folder reason)" state-folder
    has "$(field state-folder cause)" "$OUTSIDE/file/sbx"
}

@test "a broken config.ini fails the real step, with its own error" {
    mkdir -p "$HOME/.config/sbx"
    echo nonsense >"$HOME/.config/sbx/config.ini"
    run -1 sbx doctor --json
    has "$(field step error)" config.ini:1
    same "$(field step cure)" null
}

@test "a start that fails because of a rule does not blame the host" {
    run -125 "$TOOLS/probe" without acct sbx --bind "$OUTSIDE -> /usr/no-such-entry" true
    has "$output" "no such entry"
    lacks "$output" seccomp
}

@test "a start that succeeds tries nothing and reads no sysctl" {
    strace -o "$OUTSIDE/calls" sbx true
    same "$(grep -c CLONE_NEWUSER "$OUTSIDE/calls")" 1
    lacks "$(<"$OUTSIDE/calls")" /proc/sys/user
}

@test "Ubuntu's cure writes a profile for the binary's real path, however it is spelled" {
    folder="$OUTSIDE/it's a \"[b]*\" \$(touch ran)"
    mkdir "$folder" "$OUTSIDE/bin"
    cp "$BUILD/sbx" "$folder"
    ln -s "$folder/sbx" "$OUTSIDE/bin/sbx"
    PATH=$OUTSIDE/bin:$PATH diagnosed capabilities apparmor-userns as_ubuntu

    # This sudo runs nothing: it notes its arguments, and keeps what tee would write.
    sh -c 'sudo() { echo "$*" >>asked; [ "$1" != tee ] || cat >profile; }; '"$COMMAND"
    name=$(parsable profile | parse_profile --names)
    same "$(<asked)" "tee /etc/apparmor.d/$name"$'\n'"apparmor_parser -r /etc/apparmor.d/$name"
    [[ ! -e ran ]]
    grep -qx '  userns,' profile
    parsable profile | parse_profile
    same "$(printf %b "$(cut -s -d '"' -f 2 profile)")" "$folder/sbx"
}

@test "the shipped profile names the installed binary, and parses as far as this parser knows" {
    profile=$BUILD/packaging/sbx.apparmor
    grep -qx 'profile sbx "/.*/sbx" flags=(unconfined) {' "$profile"
    grep -qx '  userns,' "$profile"
    parsable "$profile" | parse_profile
    run ! parse_profile < <(parsable "$profile" | sed s/unconfined/nonsense/)
}

@test "the shipped profile parses whole" {
    [[ -e $SBX_UNPACKED/etc/apparmor.d/abi/4.0 ]] || skip "its abi and userns lines need AppArmor 4's parser"
    parse_profile "$BUILD/packaging/sbx.apparmor"
}
