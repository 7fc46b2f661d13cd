#!/usr/bin/env bats
# A step has the git folders of its repository's other work trees, but not their files.

load lib/common

setup() {
    common_setup
    git config --global user.name Tester
    git config --global user.email tester@example.test
    git init -q
    echo one >file
    git add file
    git commit -qm first
    git worktree add -q -b linked ~/'linked [1]'
}

@test "git refuses to work in another checkout whose files the step lacks, and works once they are granted" {
    for way in 'project:linked [1]' 'linked [1]:project'; do
        local other=~/${way#*:} before
        cd ~/"${way%:*}"
        before=$(git -C "$other" rev-parse HEAD)
        run -128 sbx git -C "$other" commit -am 'all deleted'
        has "$output" this-checkout-is-outside-the-workspace
        same "$(git -C "$other" rev-parse HEAD)" "$before"
        sbx -c 'git worktree list && git gc -q && git config user.name Other'
        sbx --write "$other" git -C "$other" commit -q --allow-empty -m second
    done
    run -1 grep -i include "$WORK/.git/config"
}

@test "a live box keeps git out of another checkout after the host has changed its settings" {
    sbx -b live -c 'sleep 20 >/dev/null &'
    git config user.name Other
    same "$(sbx -b live git config user.name)" Other
    run -128 sbx -b live git -C ~/'linked [1]' commit -am 'all deleted'
}
