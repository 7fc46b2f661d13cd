# isolation = landlock as containers need it: beneath Docker's rules, for root and for strangers.
# bats file_tags=containment
# shellcheck disable=SC2016,SC2154

export SBX_TEST_ISOLATION=landlock SBX_TEST_DOCKER=1
load lib/common

@test "Docker's rules refuse a namespace, and sbx runs beneath them" {
    unshare --user true
    run ! "$TOOLS/docker-rules" unshare --user true
    run -125 sbx --isolation namespace true
    same "$(sbx sh -c 'echo made >file; cat file')" made
}

@test "root's step has no capability and reads no private file, whichever capabilities root has" {
    only_as_root
    local caller look='grep -cE "^Cap(Prm|Eff|Amb):\s0+$" /proc/self/status; cp /bin/true made
        chmod 4755 made; test -r /etc/shadow || head -c 1 /etc/shadow || echo unread'
    for caller in "$BUILD/sbx" sbx "setpriv --bounding-set -all $BUILD/sbx"; do
        same "$($caller -q sh -c "$look" 2>/dev/null | xargs)" "3 unread"
        same "$(stat -c %a made)" 755
        rm made
    done
    [[ $(head -c 1 /etc/shadow) ]]
}

@test "root works in another user's workspace as that user, with CAP_SYS_PTRACE and without" {
    only_as_root
    local caller
    echo 'int main(void) { return 0; }' >main.c
    chown -R 4321:4322 .
    chmod 700 .
    for caller in "$BUILD/sbx" sbx; do
        run -0 --separate-stderr "$caller" sh -ec 'id -u; id -G; git init -q; mkdir -m 700 out
            cc -o "$TMPDIR/main" main.c; "$TMPDIR/main"; cd out; touch made; chmod 600 made; cd
            echo home >file; python3 -c "print(open(\"file\").read())"'
        same "$(xargs <<<"$output")" "4321 4322 home"
        same "$(stat -c %a out/made)" 600
        same "$(find . ! -uid 4321 -o ! -gid 4322)" ""
        sbx undo
        same "$(ls)" main.c
    done
}

@test "root's step as the workspace's owner reads none of root's files, nor another step's home" {
    only_as_root
    echo secret >"$OUTSIDE/key"
    chmod 640 "$OUTSIDE/key"
    same "$(sbx -r "$OUTSIDE" cat "$OUTSIDE/key")" secret
    chown 4321:4321 .
    run ! sbx -r "$OUTSIDE" cat "$OUTSIDE/key"
    start sbx sh -c 'echo private >~/file; echo ~/file >where.new; mv where.new where; exec sleep 20'
    eventually test -e where
    same "$(cat "$(<where)")" private
    run ! sbx -r /tmp cat "$(<where)"
    kill "$PID"
    wait "$PID" || true
    [[ ! -e $(<where) ]]
}

@test "root's step as the workspace's owner has its servers, its hosts, its signals and a fixed /tmp" {
    only_as_root
    chown 4321:4321 .
    start socat TCP-LISTEN:0,bind=127.0.0.2,fork SYSTEM:"echo host"
    eventually sh -c 'ss -ltnp | grep -q "pid=$0,"' "$PID"
    local server
    server=$(ss -ltnp | awk "/pid=$PID,/ { print \$4 }")
    cat >work.py <<'END'
import os, shutil, signal, socket, subprocess, sys
for family, name in (socket.AF_INET, ("127.0.0.1", 80)), (socket.AF_UNIX, "/tmp/s"), (socket.AF_UNIX, "\0s"):
    server, client = socket.create_server(name, family=family), socket.socket(family)
    client.connect(name)
    server.accept()[0].send(b"own")
    print(client.recv(3).decode())
host, port = sys.argv[1].split(":")
print(socket.create_connection((host, port)).recv(4).decode())
child = subprocess.Popen([shutil.copy("/bin/sleep", "/tmp/sleep"), "20"], cwd="/tmp")
signal.pidfd_send_signal(os.pidfd_open(child.pid), signal.SIGTERM)
print(child.wait())
os.truncate("/tmp/sleep", 1 << 20)
print(os.stat("/tmp/sleep").st_size)
END
    chmod 644 work.py
    same "$(sbx -q -a "$server" python3 work.py "$server" | xargs)" "own own own host -15 1048576"
}

@test "root's step as the workspace's owner keeps a cache, and runs a program from it" {
    only_as_root
    chown 4321:4321 .
    sbx --cache ~/cache sh -c 'cp /bin/id "$HOME/cache"'
    same "$(sbx --cache ~/cache sh -c '"$HOME/cache/id" -u')" 4321
    run ! sbx sh -c 'test -e "$HOME/cache/id"'
}

@test "a workspace that its owner cannot reach is refused with the cure" {
    only_as_root
    chown 4321:4321 .
    chmod 700 ~
    run -125 sbx true
    has "$output" "cannot reach $WORK"
    has "$output" "chmod o+x"
    chmod o+x ~
    sbx true
}

# as_stranger SCRIPT: with a uid that has no account, HOME=/, and a /tmp of its own.
as_stranger() {
    chown -R 4321:0 .
    unshare --mount sh -ec 'mount --bind . /mnt; mount --bind "$1" /media; mount -t tmpfs tmpfs /tmp; cd /mnt
        mkdir /tmp/w; mount --bind /mnt /tmp/w; cd /tmp/w
        exec setpriv --reuid 4321 --regid 0 --clear-groups env HOME=/ PATH=/media:/usr/bin:/bin \
            /media/tests/tools/docker-rules bash -ec "$0"' "$1" "$BUILD"
}

@test "a user with no account and no home folder runs a step, trusts a profile and undoes" {
    only_as_root
    echo kept >file
    printf '[process]\nisolation = landlock\n' >"$OUTSIDE/landlock.ini"
    cp "$OUTSIDE/landlock.ini" profile.ini
    run -0 --separate-stderr as_stranger 'step() { sbx -p ./profile.ini "$@"; }
        step sh -c "rm file; echo home >~/file; cat ~/file"; sbx undo; cat file
        printf "[env]\nset = WORD=trusted\n" >.sbx.ini; sbx policy trust >&2; step printenv WORD
        stat -c %a /tmp/sbx-4321; step -r /tmp ls /tmp/sbx-4321/undo || echo hidden'
    same "$(xargs <<<"$output")" "home kept trusted 700 hidden"
}

@test "a spare state folder that others can write is not used" {
    only_as_root
    run -125 as_stranger 'mkdir -m 777 /tmp/sbx-4321; sbx --isolation landlock true'
    has "$output" XDG_STATE_HOME
    as_stranger 'mkdir -m 700 /tmp/sbx-4321; sbx --isolation landlock true'
}

@test "as process 1, and beneath one that reaps nothing, sbx ends the step and leaves no zombie" {
    only_as_root
    local alone=(unshare --pid --fork --kill-child --mount-proc)
    run -7 "${alone[@]}" sbx sh -c 'setsid sleep 20 & exit 7'
    run -124 "${alone[@]}" sbx -t 100ms sleep 20
    run -0 --separate-stderr "${alone[@]}" python3 -c 'import os, subprocess
subprocess.run(["sbx", "bash", "-c", "trap : USR1; (setsid sleep 20 &); echo >made"], check=True)
os.execlp("ps", "ps", "-e", "-o", "comm=")'
    same "$output" ps
}
