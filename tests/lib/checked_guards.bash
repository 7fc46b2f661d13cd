# Steps with checked writes, one-shot or in a live box, and what they leave held.
# shellcheck shell=bash

# Runs sbx as $KIND says.
checked() {
    if [[ ${KIND:-} == live ]]; then sbx --checked -b live "$@"; else sbx --checked "$@"; fi
}

# in_each_checked_step COMMAND: runs it for each $KIND, from the workspace as it is now.
in_each_checked_step() {
    cp -a "$WORK" "$SCRATCH/saved"
    for KIND in plain live; do
        echo "$KIND step, $(git --version)"
        git status >/dev/null 2>&1 || true
        "$@"
        stop_boxes
        cd ~ && rm -rf "$WORK" ~/.local/state/sbx
        cp -a "$SCRATCH/saved" "$WORK" && cd "$WORK" || return
    done
    rm -rf "$SCRATCH/saved"
}

# start_paused FIRST SECOND: a step runs one script, and the other after `resume`.
start_paused() {
    local box=()
    [[ ${KIND:-} != live ]] || box=(-b live)
    start sbx --checked "${box[@]}" -c "$1; touch up
        for _ in {1..$((500 * ${SBX_PATIENCE:-1}))}; do test -e go && break; sleep 0.02; done; $2"
    PAUSED=$PID
    eventually test -e up
}

resume() {
    touch go
    wait "$PAUSED"
}

# From the workspace, sorted, and each once.
held_paths() {
    sbx audit held --json | jq -r '.. | .path? // empty' | sed "s,^$WORK/,," | sort -u
}

is_held() {
    held_paths | grep -qxF -- "$1"
}
