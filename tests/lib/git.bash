# Repositories for the tests of git and of the guards.
# shellcheck shell=bash

# After common_setup: $WORK becomes a repository with one commit, and $REMOTE an empty bare one.
git_setup() {
    git config --global user.name "A. Tester"
    git config --global user.email tester@example.com
    git config --global init.defaultBranch main
    REMOTE=$OUTSIDE/remote.git
    git init -q --bare "$REMOTE"
    new_repository .
}

new_repository() {
    git init -q "$1"
    echo one >"$1/file"
    git -C "$1" add file
    git -C "$1" commit -qm first
}

# add_submodule PATH: from a new repository at $OUTSIDE/library.
add_submodule() {
    [[ -e $OUTSIDE/library ]] || new_repository "$OUTSIDE/library"
    git -c protocol.file.allow=always submodule -q add "$OUTSIDE/library" "$1"
    git commit -qm "add $1"
}

# Runs a step in the background that makes the file "up", waits for "go" and then runs a script.
start_waiting_step() {
    start sbx "${@:2}" -c "touch up; for _ in {1..$((500 * ${SBX_PATIENCE:-1}))}; do test -e go && break; sleep 0.02; done; $1"
    eventually test -e up
}

# step [FLAG VALUE]... COMMAND: runs sbx as $KIND says, so that the host has the step's work afterwards.
step() {
    case $KIND in
    plain) sbx "$@" ;;
    live)
        local flags=()
        while [[ $1 == -* && $1 != -c ]]; do
            flags+=("$1" "$2")
            shift 2
        done
        sbx -q -b live "${flags[@]}" -c 'sleep 60 >/dev/null 2>&1 &' 3>&- && sbx -b live "$@"
        ;;
    staged)
        sbx --stage "$@" || return
        sbx box apply
        ;;
    esac
}

# in_each_kind_of_step COMMAND: runs it for each $KIND, from the workspace as it is now.
in_each_kind_of_step() {
    cp -a "$WORK" "$SCRATCH/saved"
    for KIND in plain live staged; do
        [[ $KIND == plain ]] || ! under_gvisor || continue
        echo "$KIND step, $(git --version)"
        git status >/dev/null
        "$@"
        stop_boxes
        [[ $KIND == plain ]] || sbx box rm -q --force "${KIND/staged/default}"
        cd ~ && rm -rf "$WORK" && cp -a "$SCRATCH/saved" "$WORK" && cd "$WORK" || return
    done
    rm -rf "$SCRATCH/saved"
}

# with_each_git COMMAND: runs it with the system's git, and with the newest.
with_each_git() {
    "$@"
    use_conda_package "$SBX_NEW_GIT"
    "$@"
}
