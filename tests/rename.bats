#!/usr/bin/env bats
# Renaming folders on an overlay, which the kernel alone refuses with EXDEV.
# shellcheck disable=SC2016,SC2154

load lib/common

setup() {
    common_setup
    cp "$SOURCE/tests/tools/renames.py" "$WORK"
    RENAMES=$WORK/renames.py
    D=$OUTSIDE
    mkdir -p "$D/src/deep/er" "$D/other"
    echo one >"$D/src/one"
    echo two >"$D/src/deep/er/two"
    echo three >"$D/other/three"
}

teardown() {
    sbx box stop b 2>/dev/null || true
    common_teardown
    chmod -R u+rwx "$SCRATCH"
}

has_halted() {
    [[ $(ps -o state= -p "$1") != [DRS] ]]
}

needs_scratch_attributes() {
    sbx --isolation namespace python3 -c 'import os; os.setxattr("/run", "user.x", b"")' 2>/dev/null ||
        skip "a tmpfs takes attributes only from Linux 6.6"
}

# scratched [OPTION...] SCRIPT
scratched() {
    sbx --scratch "$D" "${@:1:$#-1}" -c "cd '$D' && ${*: -1}"
}

@test "Python renames a folder, and all in it keeps its mode, time and target" {
    needs_scratch_attributes
    mkdir "$D/src/sealed" "$D/src/empty" "$D/src/"$'odd\n\xff'
    echo kept >"$D/src/sealed/file"
    echo tool >"$D/src/tool"
    ln -s ../nowhere "$D/src/deep/link"
    ln "$D/src/one" "$D/src/deep/same"
    # gVisor does not even stat a FIFO of the host's.
    under_gvisor || mkfifo "$D/src/fifo"
    chmod 4755 "$D/src/tool"
    chmod 444 "$D/src/sealed/file"
    chmod 555 "$D/src/sealed"
    chmod 2750 "$D/src/deep"
    find "$D/src" -exec touch -h -d '2001-02-03 04:05:06.789' {} +
    before=$("$RENAMES" tree "$D/src")

    run -0 scratched "python3 -c 'import os; os.rename(\"src/\", \"other/lib\")' &&
        $RENAMES tree other/lib && ls -A"
    same "$output" "$before"$'\nother'
    same "$("$RENAMES" tree "$D/src")" "$before"
}

@test "git mv moves a folder, also from within it" {
    needs_scratch_attributes
    git -C "$D" init -q
    git -C "$D" add .
    run -0 scratched 'git mv other moved && cd src && git mv ../src ../lib && cd ../lib &&
        cat one && git ls-files :/ --full-name && git diff --stat'
    same "$output" $'one\nlib/deep/er/two\nlib/one\nmoved/three'
}

# bats test_tags=containment
@test "in a staged box, git mv works in the project and a rename in a home with a snapshot" {
    cp -a "$D/." .
    git init -q
    git add .
    sbx -b b --stage -c 'git mv src lib && mkdir -p ~/a/b'
    sbx box snapshot b first
    run -0 sbx -b b -c "git mv lib again && cat again/one && $RENAMES at plain ~/a ~/c && ls ~/c"
    same "$output" $'one\ndone\nb'
    same "$(ls)" $'other\nrenames.py\nsrc'
}

# bats test_tags=containment
@test "in a staged box, a folder with a hidden file cannot be renamed" {
    cp -a "$D/." .
    run -0 sbx -b b --stage --hide src/deep/er/two -c "$RENAMES at plain src lib
        $RENAMES at plain other new; cat src/deep/er/two 2>/dev/null || cat src/one"
    same "$output" $'EBUSY\ndone\none'
}

@test "a box's background process and a step that joins both rename folders" {
    cp -a "$D/." .
    mkdir first
    sbx -b b --stage -c "$RENAMES at plain first second; mkfifo /tmp/go /tmp/out
        (read -r </tmp/go; $RENAMES at plain src lib >/tmp/out) &"
    run -0 sbx -b b -t 20s -c "$RENAMES at plain other new; echo >/tmp/go; cat /tmp/out lib/one"
    same "$output" $'done\ndone\none'
}

@test "sbx killed during a rename leaves the staged folder whole" {
    mkdir -p src/{1..20}
    touch src/{1..20}/{1..100}
    start sbx -b b --stage -c "$RENAMES at plain src lib; sleep 20" >/dev/null
    local parent=$PID
    # There the box daemon serves the renames.
    ! under_gvisor || parent=$(eventually pgrep -P "$PID" -x sbx-box)
    helper=$(eventually pgrep -P "$parent" -x sbx-copy-up)
    kill -KILL "$PID"
    eventually has_halted "$helper"
    sbx box stop b || true
    same "$(sbx -b b -c 'ls -d */*/* | wc -l; find . -name ".sbx*"')" 2000
}

@test "Node renames folders, several at once" {
    needs_scratch_attributes
    command -v node >/dev/null || skip "needs node"
    run -0 scratched "node -e 'const {rename} = require(\"fs/promises\");
        Promise.all([rename(\"$D/src\", \"$D/a\"), rename(\"other\", \"b\")])' && cat a/one b/three"
    same "$output" $'one\nthree'
}

@test "mv renames a merged folder without copying: an open file is still the same" {
    needs_scratch_attributes
    ln -s "$D" "$WORK/way"
    run -0 scratched "rm src/one && exec 5>src/deep/log && mv $WORK/way/src $WORK/way/lib &&
        echo later >&5 && cat lib/deep/log lib/deep/er/two && ls -A lib"
    same "$output" $'later\ntwo\ndeep'
}

@test "descriptors, NOREPLACE and EXCHANGE mean what they do elsewhere" {
    not_under_gvisor "it takes no flags for a rename"
    needs_scratch_attributes
    script="$RENAMES at noreplace src other; $RENAMES at plain src other
        $RENAMES at plain src src/deep/in; $RENAMES at plain src other/three
        $RENAMES at exchange other/three src/deep; $RENAMES at exchange src other
        $RENAMES at noreplace src/three new; mkdir void; $RENAMES at plain new/er void; find . | sort"
    run -0 scratched "$script"
    has "$output" $'EEXIST\nENOTEMPTY\nEINVAL\nENOTDIR\ndone\ndone\ndone\ndone'
    same "$output" "$(cd "$D" && bash -c "$script")"
}

@test "a rename that cannot happen, or needs no help, leaves a process inside the folder be" {
    needs_scratch_attributes
    run -0 scratched "cd src && $RENAMES at plain ../src ../other && $RENAMES at plain ../src /tmp/x &&
        cat one && mkdir ../new && cd ../new && $RENAMES at plain ../new ../newer && touch x"
    same "$output" $'ENOTEMPTY\nEXDEV\none\ndone'
}

# bats test_tags=containment
@test "a folder that holds a hidden or read-only path stays where it is" {
    needs_scratch_attributes
    for rule in --hide --read; do
        run -0 scratched "$rule" "$D/src/deep/er/two" "$RENAMES at plain src lib
            $RENAMES at plain src/deep/er er; $RENAMES at plain other lib
            (echo x >src/deep/er/two) 2>/dev/null || cat src/one; ls -A . src"
        same "$output" $'EBUSY\nEBUSY\ndone\none\n.:\nlib\nsrc\n\nsrc:\ndeep\none'
    done
}

# bats test_tags=containment
@test "under a root caller the copy-up helper has the rights of the workspace's owner, and no more" {
    needs_scratch_attributes
    only_as_root
    chmod 755 "$SCRATCH" "$HOME"
    chown -R 1234:1234 "$WORK" "$D"
    chown -R 0:0 "$D/other"
    chmod 700 "$D/other"
    run -0 scratched "$RENAMES at plain src lib; stat -c %u:%g lib/deep
        $RENAMES at plain other new; stat -c '%u %a' other"
    same "$output" $'done\n1234:1234\nEXDEV\n0 700'
}

# bats test_tags=containment
@test "the step holds no listener, and a denied rename stays denied" {
    run -0 scratched 'ls -l /proc/self/fd/ </dev/null'
    lacks "$output" seccomp
    lacks "$output" socket
    run -0 scratched --deny-syscall rename,renameat,renameat2 "$RENAMES at plain src lib"
    same "$output" EPERM
}

@test "a rename that runs out of room says so, and the folder is whole" {
    not_under_landlock "tmp is polled there, so no write fails"
    needs_scratch_attributes
    head -c 3M /dev/urandom >"$D/src/deep/big"
    chmod 555 "$D/src/deep"
    run -0 scratched --tmp 1M "$RENAMES at plain src lib; $RENAMES tree src; ls -A"
    same "$output" $'ENOSPC\n'"$("$RENAMES" tree "$D/src")"$'\nother\nsrc'
    run -0 scratched --tmp 8M "$RENAMES at plain src lib"
    same "$output" "done"
}

@test "a copy-up helper that is killed at work loses no file, and the next rename gets another" {
    needs_scratch_attributes
    mkdir "$D/src/many"
    (cd "$D/src/many" && seq 4000 | xargs touch)
    start sbx --scratch "$D" -c "cd $D; $RENAMES at plain src lib
        until [ -e $WORK/killed ]; do sleep 0.01; done
        find . -type f | wc -l; $RENAMES at plain other new" >"$SCRATCH/out"
    helper=$(eventually pgrep -P "$PID" -x sbx-copy-up)
    kill -KILL "$helper"
    touch "$WORK/killed"
    wait "$PID"
    run -0 cat "$SCRATCH/out"
    # On a slow machine the rename may be over by then.
    same "${output/#done/EIO}" $'EIO\n4003\ndone'
}

@test "a storm of signals whose handler restarts calls fails no rename" {
    not_under_gvisor "a step's signals stay inside, and come faster than gVisor can deliver them"
    run -0 scratched "$RENAMES storm . 3000 0.0002 restart"
    read -r signals interrupted _ <<<"$output"
    ((signals > 0))
    same "$interrupted" 0
}

@test "where the listener is taken, the step runs and sbx says what that costs" {
    needs --nested
    needs_scratch_attributes
    ((EUID != 0)) || skip "root cannot nest"
    mkdir -p "$WORK/inner/folder"
    inner="$BUILD/sbx -C $D/other --scratch $WORK/inner --read $RENAMES \
        $RENAMES at plain $WORK/inner/folder $WORK/inner/moved"
    run -0 --separate-stderr scratched --nested=yes --read "$BUILD" "$inner"
    same "$output" EXDEV
    same "$(grep -c 'holds the one seccomp listener' <<<"$stderr")" 1
    run -0 sbx --nested=yes --read "$BUILD" --write "$D" -c "$inner"
    same "$output" "done"
}

@test "a step with no overlay has no rename held" {
    held() {
        strace -o "$OUTSIDE/trace" -e trace=ioctl sbx "$@" -c 'mkdir /tmp/a; mv /tmp/a /tmp/b' |& cat
        grep -c NOTIF_RECV "$OUTSIDE/trace"
    }
    same "$(held)" 0
    (($(held --scratch "$D") > 0))
}

@test "mv brings a folder's files to the new name in scratch on every kernel" {
    same "$(scratched 'mv src lib; cat lib/one lib/deep/er/two' | xargs)" "one two"
}
