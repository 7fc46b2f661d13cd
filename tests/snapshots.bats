# sbx box snapshot, rollback and fork.
# shellcheck disable=SC2016,SC2154

load lib/common

LIST='find . ~/h -printf "%p %y %m %l\n" -type f -readable -exec cksum {} + 2>/dev/null | sort'

frozen_layers() {
    find ~/.local/state/sbx/boxes/1/*/.layers -mindepth 1 -maxdepth 1 | wc -l
}

@test "rollback restores the staged files and the home, back and forth, but not /tmp" {
    echo host >file
    sbx --stage -c 'echo one | tee file ~/file /tmp/file'
    sbx box snapshot default one
    sbx --stage -c 'echo two | tee file ~/file /tmp/file extra'
    sbx box snapshot default two
    sbx --stage rm file
    sbx box rollback default one
    same "$(sbx --stage -c 'cat file ~/file /tmp/file; ls' | xargs)" "one one two file"
    sbx box rollback default two
    same "$(sbx --stage cat file ~/file extra | xargs)" "two two two"
    same "$(cat file)" host
}

@test "forks go their own ways, and their layers go with the last of them" {
    sbx -b base --stage -c 'echo base | tee file ~/file'
    for name in a b c; do
        sbx box fork base $name
        sbx -b $name -c "echo $name | tee -a file ~/file"
    done
    same "$(sbx -b base cat file)" base
    sbx box rm base --force
    sbx box rm a --force
    same "$(sbx -b b cat file ~/file | xargs)" "base b base b"
    sbx box rm b --force
    sbx box rm c --force
    same "$(frozen_layers)" 0
    [[ ! -e file ]]
}

@test "bad requests are refused, and change nothing" {
    sbx -b plain true
    for words in "snapshot plain x" "rollback plain x" "fork plain x"; do
        # shellcheck disable=SC2086
        run -125 sbx box $words
        has "$output" "not staged"
    done
    sbx --stage touch file
    sbx box snapshot default one
    run -125 sbx box snapshot default one
    has "$output" "already"
    run -125 sbx box snapshot default ../x
    run -125 sbx box rollback default other
    has "$output" "it has one"
    run -125 sbx box fork default plain
    run -125 sbx box fork default default
    has "$output" "already"
    sbx --stage test -e file
}

@test "a deep stack is flattened, and shows the same tree" {
    mkdir -p gone/sub remade turned
    touch gone/sub/file remade/host turned/host dropped
    steps=(
        'mkdir -p ~/h/d new closed; echo 1 | tee ~/h/d/{a,b} new/{a,b} closed/a; ln new/a twin'
        'rm -r gone remade dropped new/b ~/h/d/b; mkdir remade; echo 2 >remade/a; ln -s / link'
        'rm -r turned; echo 3 | tee turned remade/b; mkfifo fifo; chmod 0 closed/a closed'
        'rm turned remade/a; mkdir turned; chmod 750 . new'
        'python3 -c "import os
for _ in range(1100): os.mkdir(\"deep\"); os.chdir(\"deep\")"'
    )
    for i in {0..9}; do
        sbx --stage -c "${steps[i]:-:}"
        sbx box snapshot default "s$i"
    done
    before=$(sbx --stage -c "$LIST | cksum; ls -A new remade turned ~/h/d")
    sbx box fork default copy
    same "$(sbx -b copy -c "$LIST | cksum; ls -A new remade turned ~/h/d")" "$before"
    same "$(jq '.layers | length' ~/.local/state/sbx/boxes/1/*/copy/box.json)" 1
    same "$(sbx -b copy -c 'chmod 700 closed closed/a && cat closed/a')" 1
    sbx box rollback default s0
    same "$(sbx --stage ls new gone/sub | xargs)" "gone/sub: file new: a b"
    sbx box rm default --force
    sbx box rm copy --force
}

@test "a snapshot that is killed at any of its renames loses nothing" {
    command -v strace >/dev/null || skip "needs strace"
    sbx --stage true
    for call in rename:1 rename:2 renameat:1 renameat2:1 mkdir:2 mkdir:3 symlink:1; do
        sbx --stage -c "echo $call | tee -a file >>~/file"
        echo "$call" >>"$OUTSIDE/expected"
        strace -o /dev/null -e "inject=?${call%:*}:signal=KILL:when=${call#*:}" \
            sbx box snapshot default "${call/:/-}" || killed=$((killed + 1))
        sbx --stage cmp file ~/file
        sbx --stage cat file | cmp - "$OUTSIDE/expected"
    done
    ((killed >= 3))
}

@test "verbs on sibling boxes may run at once" {
    sbx -b base --stage -c 'echo base >file'
    for name in a b c d; do
        start bash -ec "for i in 1 2 3; do
            sbx box fork base $name
            sbx -b $name -c 'echo $name >>file'
            sbx box snapshot $name one
            sbx box rollback $name one
            [[ \$(sbx -b $name cat file | xargs) == 'base $name' ]]
            sbx box rm $name --force
        done"
    done
    for pid in "${STARTED[@]}"; do
        wait "$pid"
    done
    same "$(sbx -b base cat file)" base
}

@test "a live box is copied and goes on, and a rollback stops it" {
    mkdir remade gone
    touch remade/host gone/host
    seconds=$(unique_seconds)
    sbx --stage -c "rm -r remade gone; mkdir -p remade closed ~/h; echo 1 | tee remade/a closed/a ~/h/a
        ln remade/a twin; ln -s / link; mkfifo fifo; truncate -s 8M holes; chmod 0 closed
        sleep $seconds >/dev/null 2>&1 &"
    # gVisor keeps a FIFO that a step makes to itself, and none reaches the stage.
    ! under_gvisor || sbx --stage rm fifo
    before=$(sbx --stage -c "$LIST")
    run -0 sbx box snapshot default one
    has "$output" "files, not processes"
    sbx box fork default copy
    alive "$seconds"
    sbx --stage -c 'echo 2 | tee -a twin ~/h/a'
    same "$(sbx -b copy -c "$LIST")" "$before"
    same "$(sbx -b copy stat -c %h twin holes | xargs)" "2 1"
    # From outside, since gVisor makes up a file's blocks from its size.
    same "$(find ~/.local/state -name holes -printf '%b\n' 2>/dev/null | xargs)" "0 0 0"
    sbx box rollback default one
    gone "$seconds"
    same "$(sbx --stage -c "$LIST")" "$before"
    sbx box rm default --force
    sbx box rm copy --force
}
