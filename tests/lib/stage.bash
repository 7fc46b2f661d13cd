# For the tests of staging.
# shellcheck shell=bash

stage() {
    sbx --stage -c "set -e; $1"
}

# Runs a staged script, then a host command while the step waits, and then a second staged script.
during_step() {
    mkfifo "$SCRATCH/in" "$SCRATCH/out"
    sbx --stage -c "set -e; $1; echo; read -r; ${3:-}" <"$SCRATCH/in" >"$SCRATCH/out" 3>&- &
    local step=$!
    { read -r <&5 && eval "$2" && echo >&4; } 4>"$SCRATCH/in" 5<"$SCRATCH/out"
    wait "$step"
    rm "$SCRATCH/in" "$SCRATCH/out"
}

# The paths of which a jq condition holds, on one line.
listed() {
    sbx box diff --json | jq -r "[.changes[] | select(${1:-true}) | .path] | join(\" \")"
}

trials() {
    python3 -B "$SOURCE/tests/tools/apply_trials.py" "$1" "${SBX_SEED:-1}" $(($2 * ${SBX_SEEDS:-1}))
}

# commit_many SUBJECT: on the host, with objects in most of git's 256 folders for them.
commit_many() {
    for i in {1..200}; do echo "$1 $i" >"file$i"; done
    git add . && git commit -qm "$1"
}
