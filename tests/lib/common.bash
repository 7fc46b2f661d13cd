# Loaded by every bats file: a fresh home folder and workspace for each test, and assertions.
# shellcheck shell=bash
# shellcheck disable=SC2034,SC2154  # bats sets status, output and stderr; tests read the rest.

bats_require_minimum_version 1.5.0

SOURCE=$(cd "${BASH_SOURCE[0]%/*}/../.." && pwd)
BUILD=${SBX_BUILD:-$SOURCE/build}
TOOLS=$BUILD/tests/tools
# Where nginx, sshd and their like lie, as beneath /. It is empty if they are the system's.
export SBX_UNPACKED=${SBX_UNPACKED-$("$SOURCE/scripts/unpacked-packages" --find)}

# The test starts in $WORK, an empty workspace. $OUTSIDE is the caller's too, and is not granted.
common_setup() {
    SCRATCH=$(cd "$BATS_TEST_TMPDIR" && pwd -P)
    export HOME=$SCRATCH/home
    export PATH=$BUILD:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin
    ! under_docker_rules || PATH=$TOOLS/docker:$PATH
    WORK=$HOME/project
    OUTSIDE=$SCRATCH/outside
    STARTED=()
    unset "${!XDG_@}" "${!GIT_@}" SBX_{WORKSPACE,PROFILE,BOX} {http,https,all,no}_proxy {HTTP,HTTPS,ALL,NO}_PROXY
    mkdir -p "$WORK" "$OUTSIDE"
    cd "$WORK" || return
    if under_gvisor; then
        mkdir -p ~/.config/sbx
        # Writes are direct there in any case, and so sbx has no cause to say so.
        printf '[files]\nchecked = no\n[process]\nisolation = gvisor\n' >~/.config/sbx/config.ini
    elif under_landlock; then
        mkdir -p ~/.config/sbx
        printf '[process]\nisolation = landlock\n' >~/.config/sbx/config.ini
        # No mount takes root's step, as the owner of a workspace, past a folder that is root's alone.
        ((EUID != 0)) || chmod o+x "$SCRATCH" "${SCRATCH%/*}" "$BATS_RUN_TMPDIR"
    fi
}

# With SBX_TEST_ISOLATION=gvisor, that is the user's own choice in every test.
under_gvisor() {
    [[ ${SBX_TEST_ISOLATION:-} == gvisor ]]
}

under_landlock() {
    [[ ${SBX_TEST_ISOLATION:-} == landlock ]]
}

# With SBX_TEST_DOCKER=1, sbx has only the system calls and capabilities of a default container.
under_docker_rules() {
    [[ ${SBX_TEST_DOCKER:-} ]]
}

# needs OPTION...: skips, with sbx's own reason, if the table of features denies that to this back end.
needs() {
    local said
    [[ ! ${SBX_TEST_ISOLATION:-} ]] || said=$(sbx "$@" true 2>&1) ||
        [[ $said != *"does not work with isolation"* ]] || skip "$(sed 's/^.*): //; s/ (drop it.*//' <<<"$said")"
}

# not_under_gvisor REASON: for a difference that is no feature, such as what its /proc shows.
not_under_gvisor() {
    ! under_gvisor || skip "$1"
}

not_under_landlock() {
    ! under_landlock || skip "$1"
}

stop_boxes() {
    local box
    for box in "${XDG_STATE_HOME:-$HOME/.local/state}"/sbx/boxes/1/*/*/; do
        [[ ! -S $box/socket ]] ||
            sbx box stop -C "$(readlink "$box/workspace")" "$(basename "$box")" &>/dev/null || true
    done
}

common_teardown() {
    local pid
    stop_boxes
    for pid in "${STARTED[@]}"; do
        kill -KILL "$pid" 2>/dev/null || true
        wait "$pid" 2>/dev/null || true
    done
    # Where root keeps the caches and agent state of a step that has no namespaces and is another user's.
    ! under_landlock || ((EUID != 0)) ||
        rm -rf /tmp/sbx-0/{agents,cache}/1/"$(printf %s "$WORK" | sha256sum | cut -d ' ' -f 1)"
    # A test that has replaced the file has tested the other back end.
    [[ ! ${SBX_TEST_ISOLATION:-} ]] ||
        grep -qx "isolation = $SBX_TEST_ISOLATION" "$SCRATCH/home/.config/sbx/config.ini"
}

setup() { common_setup; }
teardown() { common_teardown; }

# Runs a program in the background until the test ends. Its pid is left in $PID.
start() {
    "$@" 3>&- &
    PID=$!
    STARTED+=("$PID")
}

# Retries a command for up to ten seconds, times $SBX_PATIENCE on a slow machine.
eventually() {
    local try
    for ((try = 0; try < 500 * ${SBX_PATIENCE:-1}; try++)); do
        "$@" && return
        sleep 0.02
    done
    echo "never came true: $*" >&2
    return 1
}

# For every later step of the test, also where `auto` would check it.
use_direct_writes() {
    needs --checked=no
    mkdir -p ~/.config/sbx
    printf '[files]\nchecked = no\n' >>~/.config/sbx/config.ini
}

# Whether each path is gone from the work tree, and waits in `sbx audit held`.
is_held() {
    local path
    for path; do
        [[ ! -e $path && ! -L $path ]] && sbx audit held "$path" >/dev/null || return
    done
}

# Whether the sbx with this pid has begun to watch the guarded names.
is_watching() {
    [[ $(ls -l "/proc/$1/fd") == *inotify* ]]
}

# same ACTUAL EXPECTED
same() {
    [[ $1 == "$2" ]] && return
    printf 'expected: %s\n  actual: %s\n' "$2" "$1" >&2
    return 1
}

# has TEXT PART
has() {
    [[ $1 == *"$2"* ]] && return
    printf 'missing: %s\n     in: %s\n' "$2" "$1" >&2
    return 1
}

# lacks TEXT PART
lacks() {
    [[ $1 != *"$2"* ]] && return
    printf 'unwanted: %s\n      in: %s\n' "$2" "$1" >&2
    return 1
}

# The tests run as an ordinary user, and those tagged "containment" as root too.
only_as_root() {
    ((EUID == 0)) || skip "needs root"
}

# use_conda_package FOLDER: puts a program from scripts/conda-package first on PATH.
use_conda_package() {
    [[ $1 ]] || skip "needs a package from conda-forge, which scripts/test installs with micromamba"
    PATH=$1/bin:$PATH
}

# Whether a process whose command line holds this text is alive.
alive() {
    grep -qsaF -f <(echo "$1") /proc/[0-9]*/cmdline || { under_gvisor && alive_in_gvisor "$1"; }
}

# The host's /proc shows none of gVisor's processes, so a step looks in each box. Any gVisor of this
# test that takes no step, as it is paused or no box, counts as having the process.
alive_in_gvisor() {
    local box pid unseen=0 options
    for pid in $(pgrep -x runsc); do
        ! grep -qsF "$SCRATCH/" "/proc/$pid/mountinfo" || unseen=$((unseen + 1))
    done
    for box in "${XDG_STATE_HOME:-$HOME/.local/state}"/sbx/boxes/1/*/*/; do
        options=(-C "$(readlink "$box/workspace")") box=$(basename "$box")
        [[ $unseen != 0 && $(sbx box ls "${options[@]}") =~ (^|$'\n')$box\ +running ]] || continue
        case $(sbx -q "${options[@]}" -b "$box" sh -c \
            'grep -qsaF -f - /proc/[0-9]*/cmdline && echo alive || echo gone' <<<"$1") in
        alive) return ;;
        gone) unseen=$((unseen - 1)) ;;
        esac
    done
    ((unseen > 0))
}

gone() {
    ! alive "$1"
}

# has_ended PID
has_ended() {
    [[ $(ps -o state= -p "$1") != [^Z] ]]
}

# Prints a number to sleep for, by which a test knows its own processes.
unique_seconds() {
    if under_gvisor; then echo "120.$$$RANDOM"; else echo "20.$$$RANDOM"; fi
}

landlock_version() {
    python3 -c 'import ctypes; print(ctypes.CDLL(None).syscall(444, 0, 0, 1))'
}

# parsers_die COMMAND...: kills each confined child as it sets its alarm, as a lack of memory might.
parsers_die() {
    strace -f -o /dev/null -e 'trace=?alarm,setitimer' -e 'inject=?alarm,setitimer:signal=KILL' "$@"
}

# parsers_started COMMAND...: prints how many confined children it starts.
parsers_started() {
    strace -f -e signal=none -e 'trace=?alarm,setitimer' -o "$OUTSIDE/parsers" "$@" >&2
    grep -cE '(alarm|setitimer)\(' "$OUTSIDE/parsers" || true
}

# unconfinable COMMAND...: runs it where no process can install a seccomp filter.
unconfinable() { PATH=$BUILD:$PATH strace -f -o /dev/null -e trace=prctl -e inject=prctl:error=EPERM "$@"; }
