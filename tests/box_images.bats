#!/usr/bin/env bats
# sbx box images and rmi, and the images that sbx box prune removes.
# shellcheck disable=SC2016,SC2154

load lib/common

# pull NAME: stores ~/NAME.tar, which has a layer of its own over a shared one. Prints its id.
pull() {
    local ids
    mkdir -p ~/parts/{base/bin,"$1"}
    cd ~/parts || return
    if [[ ! -e base.tar ]]; then
        cp "$(type -P busybox)" base/bin/
        tar -C base -cf base.tar .
    fi
    seq 50000 >"$1/$1"
    tar -C "$1" -cf top.tar .
    ids=$(sha256sum base.tar top.tar | jq -R '"sha256:" + .[:64]' | jq -s .)
    jq -n --argjson ids "$ids" '{os: "linux", rootfs: {type: "layers", diff_ids: $ids}}' >config.json
    echo '[{"Config": "config.json", "Layers": ["base.tar", "top.tar"]}]' >manifest.json
    tar -cf ~/"$1.tar" manifest.json config.json base.tar top.tar
    sbx box pull ~/"$1.tar"
}

names() {
    sbx box images --json | jq -r '[.images[].name | sub(".*/"; "")] | sort | join(" ")'
}

@test "prune removes unused images and what a killed pull left, and rmi one that no box has" {
    needs --stage
    store=$HOME/.local/state/sbx/images/1
    used=$(pull used)
    pull spare
    sbx box create keeper --image ~/used.tar
    has "$(sbx box images | grep keeper)" "${used:7:12}"
    same "$(sbx box images --json | jq -c '[.images[].boxes[].name]')" '["keeper"]'
    mkdir "$store/work/killed"
    seq 50000 >"$store/work/killed/part"

    dry=$(sbx box prune --dry-run --json | jq .freed)
    same "$(names)" "spare.tar used.tar"
    before=$(du -sB1 "$store" | cut -f1)
    same "$(sbx box prune --json | jq .freed)" "$dry"
    # The count leaves out the small file that names the image.
    same "$(((before - $(du -sB1 "$store" | cut -f1) - dry) / 8192))" 0
    same "$(names) $(ls "$store/work")" "used.tar "
    sbx -b keeper /bin/busybox test -s /used

    sbx box fork keeper child
    sbx box rm keeper
    run -1 sbx box rmi ~/used.tar
    has "$output" "child"
    sbx box rm child
    run -125 sbx box rmi nothing
    sbx box rmi "${used:7:12}"
    same "$(find "$store"/{images,layers,references} -mindepth 1)" ""
}

@test "a first user's slips with an image's box are answered with what to do" {
    needs --stage
    pull task
    cd ~
    same "$(sbx --image ~/task.tar --no-workspace /bin/busybox pwd 2>&1)" /
    has "$(sbx --image ~/task.tar /bin/busybox pwd 2>&1)" "runs in the image's WorkingDir"
    sbx box create task --image ~/task.tar --no-workspace
    run -125 sbx box diff task /bin
    has "$output" "put -- before a path"
    run -125 sbx box diff task -- bin
    has "$output" "give bin as a path that starts with /"
    run -125 sbx box apply task
    has "$output" "has no workspace to write to"
    sbx box export task -o box.tar
    run -125 sbx box pull ./box.tar
    has "$output" "sbx box import"
    run -0 sbx -b task /bin/busybox sh -c '/bin/busybox cat "$SBX_POLICY"'
    [[ $output == *'"held"'* && $output != */no-workspace* ]]
}

@test "the image of a running step stays" {
    [[ $SBX_FULL ]] || skip "it is slow"
    needs --stage
    id=$(pull busy)
    start sbx --image "$id" /bin/busybox sh -c ': >up; exec /bin/busybox sleep 100'
    eventually test -e up
    sbx box prune
    run -1 sbx box rmi "$id"
    has "$output" "a running step"
    kill "$PID"
    wait "$PID" || true
    has "$(sbx box prune)" "removed image"
}

@test "prune waits for a running pull, and takes none of its files" {
    [[ $SBX_FULL ]] || skip "it is slow"
    store=$HOME/.local/state/sbx/images/1
    mkdir "$OUTSIDE/bin"
    # In place of a download, it waits to be let go and then fails.
    printf '#!/bin/sh\ntouch %s/began\nuntil [ -e %s/go ]; do sleep 0.05; done\nexit 1\n' \
        "$OUTSIDE" "$OUTSIDE" >"$OUTSIDE/bin/skopeo"
    chmod +x "$OUTSIDE/bin/skopeo"
    start env PATH="$OUTSIDE/bin:$PATH" sbx box pull 127.0.0.1:1/app
    eventually test -e "$OUTSIDE/began"
    before=$(find "$store/work" -mindepth 1)
    [[ $before ]]
    start sbx box prune
    eventually grep -q -- "-> OFDLCK.*:$(stat -c %i "$store/locks") " /proc/locks
    same "$(find "$store/work" -mindepth 1)" "$before"
    touch "$OUTSIDE/go"
    wait "$PID"
}
