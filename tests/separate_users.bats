#!/usr/bin/env bats
# `separate-users`. Root lends an ordinary user subordinate ids, in a mount namespace of the test's.
# shellcheck disable=SC2016  # The step's shell expands these.
# bats file_tags=containment

load lib/common
load lib/accounts

OWNER=4321

setup_file() {
    export TREE=$BATS_FILE_TMPDIR/tree IMAGE=$BATS_FILE_TMPDIR/image
    accounts_tree "$TREE"
    accounts_image "$IMAGE" "$TREE" '{"WorkingDir": "/testbed"}'
}

# lend_ids RANGE: from here on, `sbx` runs as OWNER, who has that range, as FIRST:COUNT.
lend_ids() {
    ((EUID == 0)) || skip "needs root, to mount an /etc/subuid"
    [[ -u $(type -P newuidmap) && -e /etc/subuid ]] || skip "needs the package uidmap"
    export IDS=$BATS_TEST_TMPDIR/ids
    mkdir -p "$IDS"
    echo "${1:+$OWNER:$1}" | tee "$IDS/subuid" >"$IDS/subgid"
    { cat /etc/passwd; echo "lender:x:$OWNER:$OWNER::$HOME:/bin/sh"; } >"$IDS/passwd"
    chmod -R a+rX "$IDS" "$IMAGE"
    [[ $(stat -c %u "$HOME") == "$OWNER" ]] || chown -R "$OWNER:$OWNER" "$HOME"
    local folder=$BATS_TEST_TMPDIR
    for (( ; ${#folder} >= ${#BATS_RUN_TMPDIR}; )); do
        chmod a+x "$folder"
        folder=${folder%/*}
    done
    chmod a+x "$BATS_FILE_TMPDIR" "${BATS_FILE_TMPDIR%/*}"
    sbx() {
        unshare --mount sh -ec 'for name in subuid subgid passwd; do mount --bind "$IDS/$name" "/etc/$name"; done
            exec setpriv --reuid "$0" --regid "$0" --clear-groups "$@"' "$OWNER" "$(type -P sbx)" "$@"
    }
}

start_box() { sbx -b task --image "$IMAGE" --no-workspace --separate-users "$@"; }

as() { sbx -b task --user "$1" -c "$2"; }

@test "separate users are refused without an image or subordinate ids, with the cure" {
    run -125 sbx --separate-users true
    has "$output" "needs an image (add --image)"
    lend_ids ""
    run -125 sbx --image "$IMAGE" --no-workspace --separate-users true
    has "$output" "usermod --add-subuids"
    lend_ids 300000:65536
    same "$(sbx --image "$IMAGE" --no-workspace --separate-users --user agent id -u)" 1000
    same "$(sbx --image "$IMAGE" --no-workspace --separate-users --user agent mkdir -m 700 closed 2>&1)" ""
    run -125 sbx --image "$IMAGE" --separate-users true
    has "$output" "add --no-workspace"
}

@test "files have the layers' owners, and chown, su and modes are real" {
    lend_ids 300000:65536
    run -0 start_box -c 'stat -c %u:%g /etc/answers /testbed /home/agent/.profile
        touch /given; chown agent:staff /given; stat -c %u:%g /given; su agent -c "id -u"
        echo late:x:2000:2000::/home/late:/bin/sh >>/etc/passwd'
    same "$output" "0:0
1000:1001
1000:1001
1000:50
1000"
    same "$(as agent 'echo $(id -G) $HOME $PWD >/dev/stdout; touch mine ~/mine')" "1001 50 /home/agent /testbed"
    same "$(as late 'echo $(id -u) $HOME')" "2000 /home/late"
    for attempt in 'touch /etc/x' 'chown agent /etc/answers' 'chmod 644 /etc/answers' 'cat /etc/answers' \
        'su root -c true </dev/null'; do
        run ! as agent "$attempt"
    done
    same "$(as root 'cat /etc/answers; stat -c %u mine')" "answer
1000"
}

@test "another user's step cannot reach a file or a secret of root's running step" {
    lend_ids 300000:65536
    start_box -r /usr -r /lib -r '?/lib64' -e TOKEN=secret -c 'sleep 100 3</etc/answers >/dev/null 2>&1 & echo $! >/pid'
    for attempt in 'cat /proc/$p/fd/3' 'cat /proc/$p/root/etc/answers' 'cat /proc/$p/environ' \
        'cat /proc/$p/maps' 'kill -0 $p'; do
        as root "p=\$(cat /pid); $attempt"
        run ! as agent "p=\$(cat /pid); $attempt"
        [[ $output == *"Permission denied"* || $output == *"not permitted"* ]]
    done
    run ! as agent '/usr/bin/strace -p $(cat /pid)'
    has "$output" "Operation not permitted"
    as agent '/usr/bin/strace -o /dev/null true'
    has "$(as agent 'cat /proc/self/status')" "CapPrm:	0000000000000000"
    sbx box rm task
}

@test "a box of separate users is copied from, diffed, forked, rolled back and removed" {
    lend_ids 300000:65536
    start_box --user agent -c 'umask 077; mkdir closed; echo work >closed/file; mkdir /tmp/closed; touch /tmp/closed/file'
    sbx box cp task:/testbed/closed/file out
    same "$(<out)" work
    sbx box cp out task:/testbed/closed/back
    has "$(sbx box diff task -- /testbed)" "+work"
    sbx box snapshot task idle
    as agent 'umask 077; echo later >closed/later; sleep 100 >/dev/null 2>&1 &'
    sbx box fork task copy
    same "$(sbx -b copy stat -c %u:%a closed closed/back closed/later)" "1000:700
0:600
1000:600"
    sbx box rollback task idle
    same "$(as agent 'ls closed')" "back
file"
    sbx box rm task
    sbx box rm copy
    sbx box rmi "$IMAGE"
    same "$(find "$HOME" ! -user "$OWNER")" ""
}

@test "a box's quota counts another user's closed folders" {
    lend_ids 300000:65536
    sbx box create task --image "$IMAGE" --no-workspace --separate-users --disk 2M
    run -125 sbx -b task --disk 1M true
    has "$output" 'give --disk to `sbx box create`'
    as agent 'mkdir -m 700 closed; echo little >closed/file'
    run -124 as agent 'busybox head -c 4000000 /dev/urandom >closed/file; sleep 20'
    has "$output" "disk limit"
    sbx box rm task
}

@test "an exported box keeps its files' owners, under another range of ids and in an image" {
    [[ $SBX_FULL ]] || skip "takes two seconds"
    lend_ids 200000:65536
    start_box -c 'echo secret >/etc/grades; chmod 600 /etc/grades'
    as agent 'mkdir /testbed/own; echo work >/testbed/own/file; chmod 700 /testbed/own'
    sbx box export task -o box.tar
    sbx box export task -o image.tar --oci
    same "$(sbx --image image.tar --no-workspace --separate-users stat -c %u:%g /testbed/own/file)" 1000:1001
    sbx box rm task
    lend_ids ""
    run -125 sbx box import box.tar task
    has "$output" "it has separate users"
    lend_ids 400000:65536
    sbx box import box.tar task
    sbx -b task --no-workspace --user agent -c '[ "$(cat /testbed/own/file)" = work ] && ! cat /etc/grades'
    same "$(sbx -b task --no-workspace cat /etc/grades)" secret
}

@test "another user's link leads neither that user's next step nor a copy to root's files" {
    lend_ids 300000:65536
    start_box -c 'mkdir /root/open; echo answer >/root/open/file; chmod 755 /root/open; chmod 700 /root'
    as agent 'busybox ln -s /root/open sub'
    same "$(sbx -b task --cwd sub cat file)" answer
    run -125 sbx -b task --user agent --cwd sub cat file
    has "$output" "user 1000 cannot enter the current folder /testbed/sub: Permission denied"
    sbx box cp task:/root/open/file out
    run -125 sbx box cp task:/testbed/sub/file stolen
    has "$output" "leads through a link"
    run -125 sbx box cp out task:/testbed/sub
    has "$output" "leads through a link"
    same "$(as root 'ls /root/open')" file
    sbx box rm task
}

@test "another user's file is copied once for all its names, and a setgid folder gives away none of root's" {
    python3 -S "$SOURCE/tests/tools/oci_layout.py" "$HOME/image" --compress none "@$IMAGE.layer" \
        'f big text uid=1000; h name{} big count=3
        d team gid=50 mode=2775; d team/roots mode=750; f team/roots/file uid=7' >/dev/null
    lend_ids 300000:65536
    same "$(sbx --image "$HOME/image" --no-workspace --separate-users -c \
        'stat -c %h:%u big name2; stat -c %g:%a team team/roots' | xargs)" "4:1000 4:1000 50:2775 0:750"
}

# mcp_diff USER: the answer of a server for that user.
mcp_diff() {
    local line
    coproc SERVER { sbx mcp -b task --user "$1" 3>&-; }
    local input=${SERVER[1]} server=$!
    printf '{"jsonrpc":"2.0","id":%s,"method":"%s","params":%s}\n' 1 initialize '{"protocolVersion":"2025-11-25"}' \
        2 tools/call '{"name":"diff","arguments":{}}' >&"$input"
    read -r line <&"${SERVER[0]}" && read -r line <&"${SERVER[0]}"
    exec {input}>&-
    wait "$server"
    echo "$line"
}

@test "MCP's diff shows root's files only to a server of root's" {
    lend_ids 300000:65536
    sbx box create task --image "$IMAGE" --no-workspace --separate-users
    as root 'umask 077; echo forty-two >/root/answers'
    run -0 mcp_diff agent
    lacks "$output" forty-two
    has "$output" "separate users"
    has "$(mcp_diff root)" forty-two
}

@test "prune keeps what another user wrote in a box, and with --force leaves nothing of it" {
    [[ $SBX_FULL ]] || skip "it is slow"
    mkdir ~/gone
    lend_ids 300000:65536
    sbx -b task --image "$IMAGE" --separate-users -C ~/gone --workspace-mode read --user agent \
        -c 'umask 077; mkdir /testbed/closed; echo work >/testbed/closed/file'
    rm -r ~/gone
    has "$(sbx box prune ~/gone)" "kept box task"
    has "$(sbx box prune --force ~/gone)" "removed box task"
    has "$(sbx box prune)" "removed image"
    same "$(find ~/.local/state/sbx -uid +299999)" ""
}
