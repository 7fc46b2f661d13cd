#!/usr/bin/env bats
# sbx policy allow and revoke. tests/box_network.bats has their effect on open connections.
# shellcheck disable=SC2016  # the strings are for the shell inside

load lib/common

setup() {
    common_setup
    unset MAKEFLAGS MAKELEVEL CLAUDE_PID AI_AGENT "${!npm_@}"
    exec </dev/null
    git init -q
    sbx setup gemini --yes >/dev/null
    LAUNCHER=$(echo ~/.config/sbx/wiring/1/*/gemini_shell)
    PROFILE=${LAUNCHER%_shell}.ini
    mkdir ~/data
    echo content >~/data/file
}

wired() {
    "$LAUNCHER" -c "$1"
}

# With a server that no grant may stop.
go_live() {
    wired 'sleep 60 >/dev/null 2>&1 & echo $! >/tmp/server'
}

server_lives() {
    wired 'kill -0 "$(cat /tmp/server)"'
}

allows() {
    wired 'cat "$SBX_POLICY"' | grep -qF "\"$1\""
}

@test "a grant of github.com lifts the limit that a detected profile puts on it" {
    sbx setup gemini -p pre-commit >/dev/null
    go_live
    has "$(wired 'cat "$SBX_POLICY"')" git-upload-pack
    sbx policy allow github.com
    lacks "$(wired 'cat "$SBX_POLICY"')" git-upload-pack
    allows github.com
    sbx policy revoke github.com
    has "$(wired 'cat "$SBX_POLICY"')" git-upload-pack
}

@test "a grant for the session reaches the live box, and lapses when the agent's process ends" {
    export -f wired allows go_live server_lives
    LAUNCHER=$LAUNCHER bash -ec 'go_live; allows db.test:5432 && exit 1
        sbx policy allow db.test:5432 -e MODE=fast; allows db.test:5432; server_lives
        [[ $(wired "echo \$MODE") == fast ]]; true'
    run ! allows db.test:5432
    same "$(wired 'echo $MODE')" ""
}

@test "a grant lasts for a session that began while it held" {
    export -f wired
    LAUNCHER=$LAUNCHER start bash -c 'wired true; sbx policy allow --read ~/data; touch granted; exec sleep 60'
    eventually test -e granted
    go_live
    kill "$PID"
    wait "$PID" || true
    wired 'cat ~/data/file'
    server_lives
}

@test "--always edits one line of the profile, and revoke puts it back as it was" {
    printf '[network]\n  allow = a.test, b.test  # mine\n# more\n\n# limits\n[limits]\ntime = 1m\n' >"$PROFILE"
    go_live
    sbx policy allow --always c.test
    same "$(sed -n 4p "$PROFILE")" "allow = c.test"
    allows c.test
    sbx policy revoke --always c.test a.test
    same "$(<"$PROFILE")" $'[network]\n  allow = b.test  # mine\n# more\n\n# limits\n[limits]\ntime = 1m'
    sbx policy revoke --always b.test
    run ! allows b.test
    printf '[network]\rallow = a.test\r[limits]\rtime = 1m\r' >"$PROFILE"
    sbx policy allow --always c.test
    allows c.test
    server_lives
}

@test "a grant that would fail or do nothing is refused, and changes nothing" {
    printf '[network]\ndeny = bad.test\n[files]\nread = ~/data\n' >"$PROFILE"
    run -125 sbx policy allow good.test bad.test
    has "$output" "gemini.ini:2 denies bad.test"
    run -125 sbx policy allow --always good.test --read ~/missing
    has "$output" "No such file"
    run -125 sbx policy allow --write ~/.config/sbx
    has "$output" "would have no effect"
    run -125 sbx policy allow --read $'/tmp/a\nwrite = /'
    has "$output" "control character"
    run -125 sbx policy allow --hide x
    has "$output" "--hide is no grant"
    run -125 sbx policy revoke --read ~/data
    has "$output" "add --always"
    run -125 sbx policy revoke good.test
    has "$output" "has no grant good.test"
    sbx setup codex --yes >/dev/null
    run -125 sbx policy allow good.test
    has "$output" "add -b codex or -b gemini"
}

@test "no contained command can grant, by the verb or by a file that it can write" {
    cp "$(command -v sbx)" inner
    sbx policy allow --write ~
    run -125 wired './inner policy allow evil.test'
    has "$output" 'ask the user to run `sbx policy allow evil.test`'
    local box=(~/.local/state/sbx/boxes/1/*/gemini)
    run -0 wired "for file in ${box[0]}/grants $PROFILE grants /tmp/grants ~/grants; do
        printf '# sessions:\n[network]\nallow = evil.test\n' 2>/dev/null >\$file && echo \$file
        done; test ! -e ${box[0]}/socket"
    lacks "$output" gemini
    has "$output" /tmp/grants
    run ! allows evil.test
    sbx policy allow evil.test
    allows evil.test
}

@test "with no argument the box's latest denials are offered, and none is granted" {
    run wired 'curl -sm 5 http://db.test:81/'
    run sbx curl -sm 5 http://other.test:81/
    run -0 sbx policy allow
    has "$output" $'denied network db.test:81\n  sbx policy allow db.test:81'
    lacks "$output" other.test
    run ! allows db.test:81
    sbx policy allow db.test:81
    has "$(sbx policy allow)" "no recent denial"
    same "$(sbx policy revoke | grep ^session)" "session  db.test:81"
}

# Outside the workspace, with a hidden, a masked and a guarded file.
restrict_data() {
    mkdir ~/data/deep
    echo key >~/data/deep/id.pem
    echo TOKEN=value >~/data/settings.env
    echo kept >~/data/deep/guarded
    printf '[files]\nhide = ~/data/**/*.pem\nmask = ~/data/settings.env\nguard = ~/data/deep/guarded\n' >>"$PROFILE"
}

@test "a path granted to a live box has its hides and masks, and once revoked is out of reach" {
    not_under_gvisor "its mounts are fixed"
    restrict_data
    go_live
    run ! wired 'cat ~/data/file'
    sbx policy allow --read ~/data --read "$SOURCE/README.md"
    echo newer >~/data/new && mv ~/data/new ~/data/deep/id.pem
    run -0 wired "test -s $SOURCE/README.md && cd ~/data && cat file settings.env && ! cat deep/id.pem && ! touch new"
    has "$output" $'content\nTOKEN='
    lacks "$output" value

    wired 'cd ~/data; sleep 60 >/dev/null 2>&1 & echo $! >/tmp/user'
    run -125 sbx policy revoke --read ~/data
    has "$output" "is using $HOME/data"
    wired 'cat ~/data/file; kill "$(cat /tmp/user)"'
    eventually sbx policy revoke --read ~/data --read "$SOURCE/README.md"
    wired "test ! -e ~/data && test ! -e $SOURCE/README.md && ! grep -rq content /dev/.sbx/late"
    server_lives
}

@test "a folder granted for writing to a live box has its guards, and earlier processes cannot write it" {
    not_under_gvisor "its mounts are fixed"
    restrict_data
    git init -q ~/data
    sbx policy allow --read ~/data
    wired '(until [[ -e go ]]; do sleep 0.02; done; touch ~/data/early; chmod +x ~/data/file; touch /tmp/tried
        exec sleep 60) >/dev/null 2>&1 &'
    sbx policy allow --write ~/data
    touch go
    eventually wired "test -e /tmp/tried"
    [[ ! -e ~/data/early && ! -x ~/data/file ]]
    wired 'cd ~/data; ! cat deep/id.pem && ! rm deep/guarded && ! mv deep other && echo changed >file'
    same "$(<~/data/file)" changed
    has "$(wired 'echo true >~/data/.git/hooks/pre-commit' 2>&1)" held
    [[ ! -e ~/data/.git/hooks/pre-commit ]]

    run -125 sbx policy revoke --read ~/data
    has "$output" "would stay in reach"
    sbx policy revoke --write ~/data
    wired 'cat ~/data/file && ! touch ~/data/file'
}

@test "a live box takes an unmask, and refuses whole what it cannot take" {
    echo API_KEY=sk-0123456789abcdefghij >.env
    go_live
    sbx policy allow --unmask .env
    has "$(wired 'cat .env')" sk-0123
    sbx policy revoke --unmask .env
    lacks "$(wired 'cat .env' 2>&1)" sk-0123

    run -125 sbx policy allow db.test --read ~/data --write ~/data/file
    has "$output" 'Nothing has changed (run `sbx box stop gemini`'
    has "$output" "holds from the box's next command"
    run ! allows db.test
    run ! wired 'cat ~/data/file'
    server_lives
    sbx box stop gemini
    sbx policy allow db.test --read ~/data --write ~/data/file
    wired 'echo changed >~/data/file'
}

@test "grants lapse also in a box that a step of the user's keeps live" {
    [[ $SBX_FULL ]] || skip "runs two sessions, in the full run"
    not_under_gvisor "its mounts are fixed"
    export -f wired allows
    export LAUNCHER
    sbx -b gemini -p "$PROFILE" -c 'sleep 60 >/dev/null 2>&1 &'
    bash -ec 'wired true; sbx policy allow db.test; allows db.test; true'
    bash -ec 'wired true; if allows db.test; then exit 1; fi'
    has "$(sbx box ps gemini)" "sleep 60"
    bash -ec 'wired true; sbx policy allow --read ~/data; wired "cat ~/data/file"; true'
    run ! wired 'cat ~/data/file'
}

@test "a process that swaps the folder at a path does not shed the hides of its grant" {
    not_under_gvisor "its mounts are fixed"
    [[ $SBX_FULL ]] || skip "it is a race, and takes many tries"
    echo hunter2 >~/data/id.pem
    printf '[files]\nhide = ~/data/id.pem\n' >>"$PROFILE"
    cat >swap.py <<'END'
import contextlib, ctypes, os
os.chdir(os.environ["HOME"])
swap = ctypes.CDLL(None).renameat2
while True:
    swap(-100, b"data", -100, b"other", 2)
    for name in "data/id.pem", "data/file":
        with contextlib.suppress(OSError), open(name) as file:
            print(file.read(), end="", flush=True)
END
    wired 'mkdir ~/data ~/other; touch ~/{data,other}/id.pem; python3 swap.py >/tmp/seen 2>&1 &'
    for _ in {1..15}; do
        sbx policy allow --read ~/data
        eventually wired 'grep -q content /tmp/seen'
        run ! wired 'grep -q hunter2 /tmp/seen'
        eventually sbx policy revoke --read ~/data
    done
}

@test "revoke --always reaches the live box of a work tree that shares the profile" {
    not_under_gvisor "its mounts are fixed"
    git -c user.name=a -c user.email=a@b.test commit -q --allow-empty -m first
    git worktree add -q ../tree
    sbx policy allow --always --read ~/data db.test
    local project=$PWD
    cd ../tree
    go_live
    wired 'cat ~/data/file'
    allows db.test
    sbx policy revoke -C "$project" --always --read ~/data db.test
    run ! wired 'cat ~/data/file'
    run ! allows db.test
    server_lives
}

# A session that lasts until end_session, and runs these commands first.
begin_session() {
    export -f wired
    LAUNCHER=$LAUNCHER start bash -ec "wired true; $1; touch granted; exec sleep 60"
    SESSION=$PID
    eventually test -e granted
}

end_session() {
    kill "$SESSION"
    wait "$SESSION" || true
}

# watch_in BOX: leaves a process of the user's, which tells what it can reach with no step joining.
watch_in() {
    sbx -b "$1" -p "$PROFILE" -c 'while sleep 0.03; do
        { grep -o db.test "$SBX_POLICY"; cat ~/data/file; echo .; } | tr -d "\n" >seen.new
        mv seen.new seen; done >/dev/null 2>&1 &'
}

sees() {
    [[ $(cat seen 2>&1) == "$1." ]]
}

@test "a process of the user's loses a grant as the session ends, and goes on running" {
    not_under_gvisor "its mounts are fixed"
    watch_in gemini
    begin_session 'sbx policy allow db.test --read ~/data'
    eventually sees db.testcontent
    end_session
    eventually sees ''
    wired true
    has "$(sbx box ps gemini)" "while sleep"
}

@test "a box that cannot give up a session's grant is stopped as the session ends" {
    [[ $SBX_FULL ]] || skip "waits for the box's last try, in the full run"
    begin_session 'sbx policy allow --tmp 9M'
    watch_in gemini
    end_session
    eventually bash -c 'sbx box ls | grep -q stopped'
    has "$(wired true 2>&1)" "could not give up the grants"
}

@test "--always reaches another box that uses the profile, and no box that does not" {
    not_under_gvisor "its mounts are fixed"
    sbx -b plain -c 'sleep 60 >/dev/null 2>&1 &'
    watch_in other
    sbx policy allow --always db.test --read ~/data
    eventually sees db.testcontent
    sbx -b plain -c '! grep db.test "$SBX_POLICY" && ! cat ~/data/file'
    sbx policy revoke --always db.test --read ~/data
    eventually sees ''

    has "$(sbx policy allow --always --scratch ~/data 2>&1)" "gets this at its next start"
    has "$(sbx policy revoke --always --scratch ~/data 2>&1)" "stopping box other"
    has "$(sbx box ps plain)" "sleep 60"
}

@test "a single file granted to a live box can be saved by a rename, and once revoked is gone" {
    not_under_gvisor "its mounts are fixed"
    go_live
    sbx policy allow --read ~/data/file
    wired 'grep -q content ~/data/file && ! echo more >>~/data/file'
    sbx policy allow --write ~/data/file
    wired 'sed -i s/content/changed/ ~/data/file'
    eventually grep -q changed ~/data/file
    echo newer >~/new && mv ~/new ~/data/file
    eventually wired 'grep -q newer ~/data/file && echo more >>~/data/file'
    sbx policy revoke --write ~/data/file --read ~/data/file
    same "$(<~/data/file)" $'newer\nmore'
    wired 'test ! -e ~/data/file'
    server_lives

    sbx policy allow --write ~/data/file
    wired 'echo last >~/data/file'
    sbx box stop gemini
    same "$(<~/data/file)" last
    sbx policy revoke --write ~/data/file
    wired 'test ! -e ~/data/file'
}

@test "a socket can be granted to a live box, and is not revoked while it has a connection" {
    not_under_gvisor "its mounts are fixed"
    start python3 -c 'import socket, sys; s = socket.socket(socket.AF_UNIX); s.bind(sys.argv[1]); s.listen()
open("ready", "w").close()
while True: s.accept()[0].recv(1)' ~/db
    eventually test -e ready
    echo 'import os, socket, sys, time; s = socket.socket(socket.AF_UNIX)
s.connect(os.environ["HOME"] + "/db"); open("connected", "w").close(); time.sleep(int(sys.argv[1]))' >use.py
    go_live
    run ! wired 'python3 use.py 0'
    sbx policy allow --socket ~/db
    wired 'python3 use.py 60 >/dev/null 2>&1 & echo $! >/tmp/user'
    eventually test -e connected
    run -125 sbx policy revoke --socket ~/db
    has "$output" "may be connected to $HOME/db"
    wired 'kill "$(cat /tmp/user)"'
    eventually sbx policy revoke --socket ~/db
    wired 'test ! -L ~/db && test ! -e ~/db && test -z "$(ls /dev/.sbx/sockets)"'
    sbx policy allow --socket ~/db
    wired 'python3 use.py 0'
    server_lives
}
