#!/usr/bin/env bats
# sbx box cp, into a box and out of it.
# shellcheck disable=SC2016,SC2154,SC2088

load lib/acl
load lib/common

setup() {
    common_setup
    umask 022
    mkdir -p "$OUTSIDE/tree/sub" "$OUTSIDE/out"
    echo one >"$OUTSIDE/tree/one"
    echo two >"$OUTSIDE/tree/sub/two"
    echo secret >"$OUTSIDE/secret"
    OUT=$OUTSIDE/out
}

teardown() {
    sbx box rm --force b 2>/dev/null || true
    common_teardown
    chmod -R u+rwx "$SCRATCH"
}

listing() {
    (cd "$1" && find . -printf '%p %M %l\n' | sort)
}

@test "a tree goes in and comes out with its content, modes and links" {
    tree=$OUTSIDE/tree
    printf '#!/bin/sh\necho ran\n' >"$tree/tool"
    : >"$tree/"$'odd\n\xff'
    truncate -s 1G "$tree/sparse"
    echo end >>"$tree/sparse"
    ln -s sub/two "$tree/link"
    chmod 755 "$tree/tool"
    chmod 555 "$tree/sub"
    sbx -b b true
    run -0 sbx box cp "$tree" b:/tmp
    same "$output" ""
    same "$(sbx -b b -c '/tmp/tree/tool; cat /tmp/tree/link')" $'ran\ntwo'
    sbx box cp b:/tmp/tree "$OUT/back"
    same "$(listing "$OUT/back")" "$(listing "$tree")"
    same "$(tail -c 4 "$OUT/back/sparse") $(stat -c %s "$OUT/back/sparse")" "end $((2 ** 30 + 4))"
    (($(stat -c %b "$OUT/back/sparse") < 4096))
}

@test "paths mean what they do to cp -r, from the workspace and the box's home" {
    mkdir sub
    cd sub
    sbx -C .. -b b true
    export SBX_WORKSPACE=$WORK
    sbx box cp "$OUTSIDE/tree/one" 'b:~/renamed'
    sbx box cp "$OUTSIDE/tree/." 'b:~'
    sbx box cp "$OUTSIDE/tree/" 'b:~/new'
    sbx box cp "$OUTSIDE/tree" 'b:~/new'
    same "$(sbx -b b -c 'cd; cat renamed one sub/two new/one new/tree/one')" $'one\none\ntwo\none\none'
    [[ ! -e $HOME/renamed ]]
    sbx box cp 'b:~/one' ./a:b
    sbx box cp ./a:b b:top
    same "$(cat a:b "$WORK/top")" $'one\none'
}

@test "in a staged box, a copy is staged and the project is untouched" {
    needs --stage
    echo host >file
    sbx -b b --stage -c 'echo staged >made'
    sbx box cp "$OUTSIDE/tree/one" b:file
    sbx box cp b:made "$OUT"
    same "$(sbx -b b cat file) $(cat file "$OUT/made")" $'one host\nstaged'
    run -125 sbx box cp b:. inner
    has "$output" "into itself"
}

@test "a live box's processes see a copy at once, and go on" {
    local stage=--stage
    ! under_landlock || stage=--workspace-mode=write
    sbx -b b "$stage" -c '(until [ -e in ]; do sleep 0.02; done; cp in /dev/shm/out; sleep 20) \
        >/dev/null 2>&1 &'
    sbx box cp "$OUTSIDE/tree/one" b:in
    eventually sbx -b b test -s /dev/shm/out
    sbx box cp b:/dev/shm/out "$OUT/got"
    same "$(<"$OUT/got")" one
}

@test "bad arguments are refused with the cause" {
    sbx -b b true
    run -125 sbx box cp a b
    has "$output" NAME:PATH
    run -125 sbx box cp b:x b:y
    has "$output" NAME:PATH
    run -125 sbx box cp "$OUTSIDE/secret" nobox:x
    has "$output" nobox
    run -125 sbx box cp b:/tmp/missing "$OUT"
    has "$output" "/tmp/missing in the box: No such file"
    run -125 sbx box cp "$OUTSIDE/secret" b:/tmp/no/
    has "$output" "No such file"
    run -125 sbx box cp "$OUTSIDE/secret" b:/usr/x
    has "$output" "Read-only"
    run -125 sbx box cp b:/proc/1/environ "$OUT"
    same "$(ls -A "$OUT")" ""
}

# bats test_tags=containment
@test "copying out follows no link to the host, carries no setuid bit and passes over a FIFO" {
    sbx -b b -c "mkdir /tmp/t && cd /tmp/t && ln -s $OUTSIDE/secret link &&
        echo x >suid && chmod 6777 suid && ln -s suid inner"
    # From outside, since gVisor keeps a FIFO that a step makes to itself.
    mkfifo "$(find ~/.local/state -name suid -printf %h)/fifo"
    run -1 sbx box cp b:/tmp/t "$OUT"
    has "$output" "left out /tmp/t/fifo"
    same "$(listing "$OUT/t")" ". drwxr-xr-x "$'\n'"./inner lrwxrwxrwx suid
./link lrwxrwxrwx $OUTSIDE/secret
./suid -rwxr-xr-x "
    run -125 sbx box cp b:/tmp/t/link "$OUT/leak"
    run -125 sbx box cp b:/tmp/t/fifo "$OUT/leak"
    [[ ! -e $OUT/leak ]]
    sbx box cp b:/tmp/t/inner "$OUT/fine"
    same "$(<"$OUT/fine")" x
}

# bats test_tags=containment
@test "a link that a step left on the host is neither written nor read through" {
    mkdir into
    sbx -b b -c "ln -s $OUTSIDE/secret file; ln -s $OUT folder; ln -s $OUT into/sub
        ln -s $OUTSIDE/secret into/f; mkdir -p /tmp/t/sub; echo new | tee /tmp/f >/tmp/t/sub/f"
    for to in file folder folder/f; do
        run -125 sbx box cp b:/tmp/f "$to"
        has "$output" "a link that a step could have made"
    done
    run -125 sbx box cp file b:/tmp/stolen
    run -125 sbx box cp b:/tmp/t/. into
    sbx box cp b:/tmp/f into
    same "$(cat "$OUTSIDE/secret" into/f)$(ls -A "$OUT")" $'secret\nnew'
    ln -s "$OUT" "$OUTSIDE/mine"
    sbx box cp b:/tmp/f "$OUTSIDE/mine"
    same "$(<"$OUT/f")" new
}

# bats test_tags=containment
@test "hidden files stay hidden, and guarded ones stay as they are" {
    echo token >.env
    echo rule >Makefile
    echo plain >plain
    sbx -b b --hide .env --guard Makefile -c 'sleep 20 >/dev/null 2>&1 &'
    run -125 sbx box cp b:.env "$OUT"
    has "$output" hidden
    run -1 sbx box cp b:. "$OUT"
    same "$(ls -A "$OUT")" $'Makefile\nplain'
    run -125 sbx box cp "$OUTSIDE/secret" b:Makefile
    run -125 sbx box cp "$OUTSIDE/secret" b:.env
    sbx box cp "$OUTSIDE/secret" b:plain
    same "$(cat .env Makefile plain)" $'token\nrule\nsecret'
}

# bats test_tags=containment
@test "root copies as the box's user" {
    only_as_root
    chown 1234:1234 "$WORK"
    chmod 755 "$SCRATCH" "$HOME"
    chmod 600 "$OUTSIDE/secret"
    (umask 077 && echo root >roots)
    sbx -b b true
    sbx box cp "$OUTSIDE/secret" b:given
    same "$(stat -c %u:%g given) $(sbx -b b cat given)" "1234:1234 secret"
    run -125 sbx box cp b:roots "$OUT"
    sbx box cp b:given "$OUT"
    same "$(stat -c %u "$OUT/given")" 0
}

@test "a tree deeper than any path or descriptor limit is copied" {
    local inside=(sbx -b b) folder=/tmp
    # A broker that translates paths takes minutes at such a depth.
    if under_landlock; then
        sbx -b b true
        inside=()
        folder=$(echo ~/.local/state/sbx/boxes/1/*/b/tmp)
    fi
    "${inside[@]}" python3 -c 'import os, sys
os.chdir(sys.argv[1])
for _ in range(1500): os.mkdir("deep"); os.chdir("deep")
open("end", "w").write("x")' "$folder"
    (ulimit -n 512 && sbx box cp b:/tmp/deep "$OUT")
    same "$(find "$OUT" -name end -printf %d)" 1501
}

@test "a copy that fails leaves the old file whole, and one that works keeps it private" {
    sbx -b b -c 'yes | head -c 1M >/tmp/big'
    echo old >"$OUT/big"
    chmod 600 "$OUT/big"
    run -125 prlimit --fsize=500000 sbx box cp b:/tmp/big "$OUT"
    has "$output" "too large"
    same "$(ls -A "$OUT") $(<"$OUT/big")" "big old"
    sbx box cp b:/tmp/big "$OUT"
    same "$(stat -c '%a %s' "$OUT/big")" "600 1048576"
}

@test "a file that a copy replaces keeps its ACL" {
    echo old >shared
    set_acl access shared
    local before
    before=$(rights shared)
    sbx -b b -c 'echo new >/tmp/shared'
    sbx box cp b:/tmp/shared .
    same "$(cat shared) $(rights shared)" "new $before"
}
