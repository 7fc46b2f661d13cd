#!/usr/bin/env bats
# Staging where a disk is full, or an apply stops half way. The disks are small tmpfs mounts.
# shellcheck disable=SC2016,SC2154

load lib/common
load lib/stage

setup() {
    common_setup
    needs --stage
}

# with_small_disk FOLDER OPTIONS SCRIPT: the script has this file's assertions.
with_small_disk() {
    mkdir -p "$1"
    unshare -Urm bash -ec "$(declare -f same has stage listed)"'
        mount -t tmpfs -o "$1" none "$0"; cd "$PWD"; eval "$2"' "$@"
}

needs_a_stage_on_tmpfs() {
    XDG_STATE_HOME=$SCRATCH/probe with_small_disk "$SCRATCH/probe" size=4M 'stage true' ||
        skip "tmpfs has user attributes only from Linux 6.6"
}

FILL_BLOCKS='cat /dev/zero >filler 2>/dev/null || true'
FILL_INODES='for i in {1..600}; do touch filler$i 2>/dev/null || break; done'

@test "random operations, applied onto a disk that fills up, lose no file" {
    with_small_disk "$WORK" size=32M "$(declare -f trials); SOURCE=$SOURCE; trials full 2"
}

@test "an apply that runs out of room has deleted nothing, so a discard loses nothing" {
    with_small_disk "$WORK" size=2M '
        mkdir data; echo precious | tee data/file replaced >/dev/null
        stage "mv data zdata; mv replaced zmoved; echo new >replaced; head -c 3M /dev/zero >big"
        has "$(sbx box apply 2>&1)" "No space left on device"
        sbx box discard
        same "$(cat data/file replaced | xargs)" "precious precious"'
}

@test "after half an apply, no verb drops the only copy of a file unless it is forced" {
    with_small_disk "$WORK" size=2M '
        head -c 1200K /dev/urandom >one; echo small >two; sum=$(cksum <one)
        stage true; sbx box snapshot default empty
        stage "mv one data; mkdir one; mv data one/data; head -c 1200K /dev/zero >one/big"
        has "$(sbx box apply 2>&1)" "No space left on device"
        for verb in discard "discard -- one" "rollback default empty"; do
            has "$(sbx box $verb 2>&1)" "only copy"
        done
        has "$(sbx box rm default 2>&1)" "not applied"
        rm one/big; sbx box apply -- one/data
        same "$(cksum <one/data)" "$sum"
        sbx box discard --force
        same "$(listed)" ""'
}

@test "a moved file whose new name was held back or left out is an only copy, and others are not" {
    echo precious >notes
    echo also precious >draft
    stage 'mv notes .envrc; mv draft final; echo junk >junk'
    run -1 sbx box apply -- notes draft .envrc
    run -125 sbx box discard -- .envrc
    has "$output" "its .envrc may be the only copy"
    run -125 sbx box discard -- final
    sbx box discard -- junk
    sbx box apply --guarded -- .envrc final
    sbx box discard
    same "$(cat .envrc final | xargs)" "precious also precious"
}

@test "an apply syncs what it wrote before it deletes a file, and before the box drops its copy" {
    echo precious >old
    stage 'mv old new'
    strace -o "$SCRATCH/trace" -e syncfs,unlinkat,renameat,renameat2 sbx box apply
    same "$(grep -Eo '^syncfs|"(old|new)"|box.json"' "$SCRATCH/trace" | uniq | head -5 | xargs -d '\n')" \
        '"new" syncfs "old" syncfs box.json"'
}

@test "apply, rollback, discard and rm work when a step has used up the state disk" {
    needs_a_stage_on_tmpfs
    export XDG_STATE_HOME=$SCRATCH/state
    for FILL in "$FILL_BLOCKS" "$FILL_INODES"; do
        FILL=$FILL with_small_disk "$XDG_STATE_HOME" size=8M,nr_inodes=400 '
            stage "echo kept >kept"; sbx box snapshot default before
            stage "$FILL"; sbx box rollback default before
            same "$(listed)" kept
            stage "$FILL"; sbx box discard -- kept; sbx box discard
            same "$(listed)" ""
            stage "echo work >work; $FILL"; sbx box apply
            same "$(cat work) $(listed)" "work "
            rm filler* work
            stage "echo live >work; $FILL; sleep 60 &>/dev/null &"; sbx box apply -- work
            same "$(cat work)" live
            sbx box rm default --force; rm work'
    done
}

@test "an apply works where the workspace is on the state disk that a step has used up" {
    needs_a_stage_on_tmpfs
    for FILL in "$FILL_BLOCKS" "$FILL_INODES"; do
        FILL=$FILL with_small_disk "$SCRATCH/disk" size=8M,nr_inodes=400 '
            export XDG_STATE_HOME=$0/state; mkdir "$0/project"; cd "$0/project"
            echo old >work
            stage "echo new >work; mkdir out; cd out; touch filler; chmod 4755 filler; $FILL"
            sbx box apply
            same "$(cat work) $(stat -c %a out/filler) $(listed)" "new 755 "'
    done
}
