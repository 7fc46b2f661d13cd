#!/usr/bin/env bats
# sbx box rm --all, and what sbx box prune does with the things of missing workspaces.
# shellcheck disable=SC2016,SC2154,SC2088

load lib/common

setup() {
    common_setup
    STATE=$HOME/.local/state/sbx
    # Prune takes a folder of this name on another disk for the workspace.
    GONE=$HOME/gone-$$
    mkdir "$GONE"
}

slow() {
    [[ $SBX_FULL ]] || skip "it is slow"
}

# report removed|kept [ARGUMENT...]: the kinds and names that prune lists.
report() {
    sbx box prune --json "${@:2}" | jq -r "[.$1[] | [.kind, .name // empty] | join(\":\")] | sort | join(\" \")"
}

# fill FOLDER: gives that workspace a box and a cache.
fill() {
    sbx -q -C "$1" -b "${2:-b}" --cache '~/c' -c 'seq 50000 >~/c/numbers'
}

boxes() {
    sbx box ls --all --json | jq -r '[.boxes[].name] | sort | join(" ")'
}

@test "rm --all removes this workspace's boxes, but none with changes" {
    needs --stage
    sbx -b one true
    sbx -b up -c 'sleep 100 &'
    sbx -b two --stage -c 'echo work >file'
    sbx -C "$GONE" -b elsewhere true
    sbx box create anywhere --workspace-mode none
    run -125 sbx box rm
    run -125 sbx box rm one --all
    run -1 --separate-stderr sbx box rm --all --json
    same "$(jq -c . <<<"$output")" '{"version":1,"removed":["one","up"],"kept":["two"]}'
    has "$stderr" "box two has changes"
    sbx box rm --all --force
    same "$(boxes)" "anywhere elsewhere"
    sbx box rm --all -C /
    same "$(boxes)" elsewhere
}

@test "prune clears a deleted workspace, and not a moved one" {
    mkdir ~/before
    fill "$GONE" deleted
    fill ~/before moved
    rm -r "$GONE"
    mv ~/before "$OUTSIDE/after"
    log=$(<"$STATE/audit/log.jsonl")
    run -0 sbx box prune
    has "$output" "removed box deleted of $GONE"
    has "$output" "removed cache of $GONE"
    has "$output" "kept everything of $HOME/before: it seems to have moved to $OUTSIDE/after"
    same "$(boxes)" moved
    hash=$(printf %s "$GONE" | sha256sum)
    same "$(find "$STATE" -name "${hash:0:32}*" | grep -v '/writ')" ""
    same "$(<"$STATE/audit/log.jsonl")" "$log"
    mv "$OUTSIDE/after" ~/before
    sbx -C ~/before -b moved --cache '~/c' -c 'test -s ~/c/numbers'
}

@test "only copies take --force, and --dry-run changes nothing" {
    needs --stage
    fill "$GONE"
    sbx -C "$GONE" -b staged --stage -c 'echo work >file'
    mkdir ~/.agent
    printf '[files]\nstate = ~/.agent\n' >~/agent.ini
    sbx -C "$GONE" -p ~/agent.ini -c 'echo "{}" >~/.agent/login; echo x >.envrc'
    run -125 sbx box prune "$GONE"
    has "$output" "is not deleted"
    rm -r "$GONE"
    before=$(find "$STATE" | sort)
    dry=$(sbx box prune --json --dry-run "$GONE")
    same "$(find "$STATE" | sort)" "$before"
    real=$(sbx box prune --json "$GONE")
    same "$(jq -c 'del(.dry_run)' <<<"$real")" "$(jq -c 'del(.dry_run)' <<<"$dry")"
    (($(jq .freed <<<"$real") > 280000))
    has "$(report kept "$GONE")" "box:staged held:.envrc state"
    same "$(boxes)" staged
    has "$(report removed --force "$GONE")" "box:staged held:.envrc state"
    run -125 sbx box prune "$GONE"
    has "$output" "keeps nothing for $GONE"
}

@test "a box with no workspace, a live box and a running step's cache stay" {
    slow
    mkdir ~/live ~/running
    (cd "$GONE" && sbx -q -b free --workspace-mode none true)
    sbx -C ~/live -b live -c 'sleep 100 &'
    start sbx -C ~/running --cache '~/c' --write "$OUTSIDE" -c "touch $OUTSIDE/up; exec sleep 100"
    eventually test -e "$OUTSIDE/up"
    rm -r "$GONE" ~/live ~/running
    same "$(report removed --force --all)" ""
    same "$(report kept "$GONE" ~/live ~/running)" "box:free box:live everything"
    kill "$PID"
    wait "$PID" || true
    sbx box stop -C ~/live live
    has "$(report removed ~/live ~/running)" "box:live cache"
}

@test "state that the host gave goes, and a file that was moved into a box is kept" {
    slow
    mkdir ~/.agent
    echo '{"token": "old"}' >~/.agent/login
    printf '[files]\nstate = ~/.agent\nlogin = ~/.agent/login\n' >~/agent.ini
    sbx -C "$GONE" -p ~/agent.ini -c 'test -s ~/.agent/login'
    echo precious >"$GONE/thesis"
    touch -d yesterday "$GONE/thesis"
    sbx -C "$GONE" -b b mv thesis /tmp/
    rm -r "$GONE"
    run -0 sbx box prune "$GONE"
    has "$output" "removed state of"
    has "$output" "removed box b"
    same "$(find "$STATE/moved" -name thesis -exec cat {} +)" precious
}

@test "a workspace that went to another disk, or whose disk is not mounted, is not deleted" {
    slow
    mkdir ~/disk ~/other
    fill "$GONE"
    run -0 unshare -cm --keep-caps bash -ec '
        mount -t tmpfs none ~/disk; mount -t tmpfs none ~/other
        mkdir ~/disk/project
        sbx box create -C ~/disk/project away
        umount ~/disk
        touch ~/disk/stray
        mv "$1" ~/other/
        sbx box prune --force --all' - "$GONE"
    has "$output" "of $HOME/disk/project: it may be on a disk that is out of reach"
    has "$output" "of $GONE: it seems to have moved to $HOME/other/"
    same "$(boxes)" "away b"
}

@test "a workspace that went to another mount of its disk is not deleted" {
    slow
    mkdir ~/volume ~/mounted
    fill "$GONE"
    run -0 unshare -cm --keep-caps bash -ec '
        mount --bind ~/volume ~/mounted
        mv "$1" ~/mounted/
        sbx box prune' - "$GONE"
    has "$output" "of $GONE: it seems to have moved to $HOME/mounted/"
    same "$(boxes)" b
}

@test "the files that are kept from many boxes do not push each other out" {
    slow
    local number
    for number in {1..102}; do
        sbx -C "$GONE" -b "b$number" -c 'echo work >/tmp/notes'
    done
    rm -r "$GONE"
    sbx box prune "$GONE"
    sbx -b last -c 'echo work >/tmp/notes'
    sbx box rm last
    same "$(find "$STATE/leftovers" -name notes | wc -l)" 103
}

@test "a workspace with no record is found in the log, and takes --all" {
    slow
    sbx -C "$GONE" --cache '~/c' -c 'echo x >~/c/file'
    rm -r "$GONE" "$STATE/workspaces"
    rm -rf "$STATE/undo"
    same "$(report kept)" everything
    same "$(report removed --all)" cache
}
