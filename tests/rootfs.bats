#!/usr/bin/env bats
# `rootfs` and `user = root`: a step on an image of its own.
# shellcheck disable=SC2016  # The step's shell expands these.

load lib/common
load lib/git
load lib/image
load lib/network

setup_file() {
    export IMAGE=$BATS_FILE_TMPDIR/image
    [[ -x /usr/bin/apt-get ]] || skip "needs apt and dpkg to make an image of"
    image_make "$IMAGE"
    world_start
    cp "$WORLD/ca.pem" "$IMAGE/etc/ssl/certs/ca-certificates.crt"
}

teardown_file() {
    [[ -z ${WORLD_PID:-} ]] || world_stop
}

# A copy that a test may change. Its files are shared, so replace them and do not write to them.
own_image() {
    cp -al "$IMAGE" "$1"
}

@test "a step sees the image and its workspace, and not the host's system or toolchains" {
    mkdir -p ~/.local/bin
    cp /usr/bin/true ~/.local/bin/tool
    export PATH=~/.local/bin:$PATH JAVA_HOME=/opt/java
    sbx tool
    run -0 sbx --rootfs "$IMAGE" -c 'cat /etc/marker /etc/resolv.conf; echo "$PATH|$JAVA_HOME|"
        ls -A ~; echo made >file'
    same "$output" "in the image
nameserver 127.0.0.53
options ndots:0
/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin||
project"
    same "$(<file)" made
    run -127 sbx --rootfs "$IMAGE" python3
    has "$output" "not found in the image"
    same "$(sbx --rootfs "$IMAGE" -e JAVA_HOME -c 'echo $JAVA_HOME')" /opt/java
}

@test "the step's user has a name in the image" {
    run -0 sbx --rootfs "$IMAGE" id -un
    same "$output" "$(id -un 2>/dev/null | grep -v '^[0-9]*$' || echo sbx)"
}

@test "writes to the system vanish outside a box, and the image never changes" {
    local before
    before=$(image_fingerprint "$IMAGE")
    run -0 sbx --rootfs "$IMAGE" -c 'echo new >/etc/marker; rm /usr/bin/id; mkdir /x; cat /etc/marker'
    same "$output" new
    same "$(sbx --rootfs "$IMAGE" cat /etc/marker)" "in the image"
    same "$(image_fingerprint "$IMAGE")" "$before"
}

@test "an image in the workspace is read-only there" {
    own_image image
    run -1 sbx --rootfs image touch image/etc/new
    has "$output" "Read-only"
    sbx touch image/etc/new
    run -125 sbx --rootfs image --write image/etc id
    has "$output" "in the image"
}

@test "grants land in the image, through its /bin too" {
    echo granted >"$OUTSIDE/file"
    run -0 sbx --rootfs "$IMAGE" -r "$OUTSIDE" --bind "$OUTSIDE/file -> /bin/note" \
        cat "$OUTSIDE/file" /usr/bin/note
    same "$output" $'granted\ngranted'
    run -1 sbx --rootfs "$IMAGE" -r "$OUTSIDE" touch "$OUTSIDE/file"
    run -1 sbx --rootfs "$IMAGE" -r "$OUTSIDE/file" chmod 777 "$OUTSIDE/file"
    sbx --rootfs "$IMAGE" -w "$OUTSIDE" touch "$OUTSIDE/file"
}

@test "an image's links resolve inside it, and sbx follows none onto the host" {
    local image=$SCRATCH/image before
    own_image "$image"
    echo 'host:x:7:7::/:' >"$OUTSIDE/file"
    ln -sf "$OUTSIDE/file" "$image/etc/passwd"
    ln -s "$OUTSIDE/file" "$image/etc/resolv.conf"
    ln -s "$OUTSIDE/file" "$image/etc/outside"
    ln -s /etc/marker "$image/etc/inside"
    ln -s "$OUTSIDE" "$image/dev"
    ln -s "$OUTSIDE" "$image/tmp"
    ln -s "$WORK" "$image/data"
    before=$(image_fingerprint "$OUTSIDE")
    run -1 sbx --rootfs "$image" --bind '/usr/share -> /data/new' \
        cat /etc/{passwd,resolv.conf,inside,outside}
    lacks "$output" host:x
    has "$output" nameserver
    has "$output" "in the image"
    same "$(image_fingerprint "$OUTSIDE")" "$before"
    same "$(ls -A)" ""
}

@test "what is no image is refused with the reason" {
    touch file
    ln -s "$IMAGE" link
    run -125 sbx --rootfs "$OUTSIDE" id
    has "$output" "is no image"
    run -125 sbx --rootfs file id
    has "$output" "is not a folder"
    run -125 sbx --rootfs missing id
    has "$output" "No such file"
    run -125 sbx --rootfs / id
    has "$output" "overlaps your home"
    run -125 sbx --rootfs link id
    has "$output" "a link that a step could have made"
}

# bats test_tags=containment
@test "an image with foreign owners is refused with the cure" {
    only_as_root
    own_image "$SCRATCH/image"
    chown 42 "$SCRATCH/image/var/lib/apt/lists/partial"
    run -125 sbx --rootfs "$SCRATCH/image" id
    has "$output" "lists/partial belongs to 42:0"
    has "$output" "chown -hR 0:0"
}

@test "-c takes sh where the image has no bash" {
    own_image "$SCRATCH/image"
    rm "$SCRATCH/image/usr/bin/bash"
    same "$(sbx --rootfs "$SCRATCH/image" -c 'echo $0')" /bin/sh
}

@test "exec names the image's programs" {
    needs --exec /bin/true
    run -0 sbx --rootfs "$IMAGE" --exec /bin/id id
    run -126 sbx --rootfs "$IMAGE" --exec /bin/id ls
    has "$output" "--exec /usr/bin/ls"
}

@test "a box keeps its changes through snapshots and forks, for one image only" {
    local on=(--stage --rootfs "$IMAGE")
    sbx -b one "${on[@]}" -c 'echo first >/etc/marker'
    sbx box snapshot one first
    sbx -b one "${on[@]}" -c 'echo second >/etc/marker; sleep 20 >/dev/null 2>&1 &'
    same "$(sbx -b one -c 'cat /etc/marker; echo ${PATH%%:*}')" $'second\n/usr/local/sbin'
    sbx box fork one two
    sbx box rollback one first
    same "$(sbx -b one "${on[@]}" cat /etc/marker)" first
    same "$(sbx -b two "${on[@]}" cat /etc/marker)" second
    same "$(sbx box diff one --json | jq -c "[.changes, .image.changes[].path]")" '[[],"/etc/marker"]'
    own_image "$SCRATCH/image"
    run -125 sbx -b two --rootfs "$SCRATCH/image" id
    has "$output" "holds changes to the image $IMAGE"
    sbx box rm one
}

@test "an idle box runs on its image without being told again, or does not run" {
    own_image "$SCRATCH/image"
    sbx -b one --rootfs "$SCRATCH/image" -c 'echo changed >/etc/marker'
    same "$(sbx -b one cat /etc/marker) $(SBX_BOX=one sbx-sh -c 'cat /etc/marker')" 'changed changed'
    same "$(sbx -b one -p untrusted -c 'cat /etc/marker')" changed
    sbx box cp one:/etc/marker copied
    same "$(<copied)" changed
    run -127 sbx -b one git --version
    sbx -b one --rootfs none git --version
    mv "$SCRATCH/image" "$SCRATCH/moved"
    run -125 sbx -b one true
    has "$output" "the image of box one"
}

@test "an MCP server takes up the image that its box gains later, and that image's shell" {
    own_image "$SCRATCH/image"
    rm "$SCRATCH/image/usr/bin/bash"
    request() { printf '{"jsonrpc":"2.0","id":%d,"method":"%s","params":%s}\n' "$@" >&8; }
    mkfifo "$SCRATCH/in"
    start sh -c 'exec sbx mcp <"$0/in" >"$0/out"' "$SCRATCH"
    exec 8>"$SCRATCH/in"
    request 1 initialize '{"protocolVersion":"2025-11-25"}'
    request 2 tools/call '{"name":"run","arguments":{"command":"echo $0"}}'
    eventually grep -qs '"id":2,.*/bin/bash' "$SCRATCH/out"
    sbx box stop mcp
    sbx -b mcp --rootfs "$SCRATCH/image" -c 'echo changed >/etc/marker'
    request 3 tools/call '{"name":"run","arguments":{"command":"echo $0 $(cat /etc/marker)"}}'
    eventually grep -q '"id":3,.*/bin/sh changed' "$SCRATCH/out"
    request 4 tools/call '{"name":"read_file","arguments":{"path":"/etc/marker"}}'
    eventually grep -q '"id":4,.*changed' "$SCRATCH/out"
    exec 8>&-
}

# bats test_tags=containment
@test "root is uid 0 inside, and its changes of owner and identity do nothing" {
    local strict=(--explain --on-deny fail)
    ! under_gvisor || strict=()
    touch file
    tar --owner=stranger:77 --group=strangers:77 -cf foreign.tar file
    run ! sbx tar --same-owner -xf foreign.tar
    run -0 sbx --user root "${strict[@]}" -c 'tar -xf foreign.tar && chown 5:5 file &&
        stat -c %u:%g file && python3 -BS -c "import os; os.setgroups([5]); os.setuid(5); print(os.getuid())"'
    same "$output" $'0:0\n0'
    same "$(stat -c %u:%g file)" "$(id -u):$(id -g)"
}

# bats test_tags=containment
@test "root may ignore the modes of its files, and cannot undo a mount" {
    echo secret >.env
    run -0 sbx --user root grep -c '^Cap.*0\{15\}2$' /proc/self/status
    # gVisor has no ambient set, and so needs no inheritable one.
    same "$output" "$(under_gvisor && echo 3 || echo 5)"
    run sbx --user root --hide .env --rootfs "$IMAGE" -c 'umount .env; chmod 644 .env; cat .env'
    has "$output" umount:
    lacks "$output" secret
    chmod 400 .env
    run -1 sbx --user root --guard .env -c ': >>.env'
    run -1 sbx -c ': >>.env'
    sbx --user root -c ': >>.env'
    run -1 sbx --user root -c ': </proc/1/mem'
    if under_gvisor; then # It lets anyone read this, so sbx has wiped it.
        same "$(sbx --user root -c 'tr -d "\0" </proc/1/environ && echo end')" end
    else
        run -1 sbx --user root cat /proc/1/environ
    fi
    run -1 sbx --user root -c 'echo 9999 >/proc/sys/kernel/msgmax'
    same "$(sbx --user root --rootfs "$IMAGE" cat .env)" secret
    run -1 sbx --user root unshare -Um true
    run -125 sbx --user root --nested true
    under_gvisor || has "$output" "user = root cannot go with nested"
}

# bats test_tags=containment
@test "root reads no hidden or masked value, and commits no stand-in" {
    git_setup
    mkdir keys
    echo A=hunter2 | tee .env hidden keys/one >/dev/null
    git add -A
    git commit -qm secrets
    has "$(sbx --user root cat .env hidden keys/one)" hunter2
    run -0 sbx --user root --mask .env --hide hidden --hide keys -c 'set -e
        cat .env hidden keys/one | tr -d "\0"; ls -A /dev/.sbx/pins
        git add --renormalize .; git commit -qa --allow-empty -m nothing'
    same "$output" A=masked
    same "$(git show --name-only --format=)" ""
    sbx --mask .env -c 'git add --renormalize . && git commit -qa --allow-empty -m nothing'
    same "$(git show --name-only --format=)" ""
}

# bats test_tags=containment
@test "root sets off a tripwire, in an image too" {
    needs --tripwire ~/key
    run -124 sbx --user root --tripwire ~/key cat ~/key
    run -124 sbx --user root --rootfs "$IMAGE" --tripwire /root/.ssh/id_rsa cat /root/.ssh/id_rsa
    run -124 sbx -b one --rootfs "$IMAGE" --tripwire /etc/marker cat /etc/marker
    lacks "$output" "in the image"
}

@test "a secret's file cannot lie in the image, where no hide would cover it" {
    printf '[secret KEY]\nfrom = file %s\nhost = example.test\n' "$IMAGE/etc/marker" >"$OUTSIDE/p.ini"
    sbx -p "$OUTSIDE/p.ini" true
    run -125 sbx -p "$OUTSIDE/p.ini" --rootfs "$IMAGE" cat /etc/marker
    has "$output" "holds a secret, and lies in the image"
    ! under_gvisor || return 0
    run -125 sbx -b one --rootfs "$IMAGE" --tripwire "$IMAGE/etc/marker" cat /etc/marker
    has "$output" "in the image"
}

# bats test_tags=containment
@test "for a root caller in another's workspace, root inside is that owner outside" {
    only_as_root
    chown 4242:4243 .
    echo private >"$OUTSIDE/file"
    sbx --user root -r "$OUTSIDE" cat "$OUTSIDE/file"
    chmod 600 "$OUTSIDE/file"
    run -1 sbx --user root -r "$OUTSIDE" cat "$OUTSIDE/file"
    same "$(sbx --user root -c 'touch file; id -u; stat -c %u:%g file /usr')" $'0\n0:0\n4242:4243'
    same "$(stat -c %u:%g file)" 4242:4243
}

# bats test_tags=containment
@test "a root caller's root step reads no private file of another user" {
    only_as_root
    echo private >file
    chown 4242:4243 file
    sbx --user root cat file
    chmod 600 file
    run -1 sbx --user root cat file
}

@test "--explain blames no rule for what the image lacks" {
    needs --explain
    run -1 sbx --rootfs "$IMAGE" --explain cat /etc/os-release
    lacks "$output" denied
    touch "$OUTSIDE/file"
    run -1 sbx --rootfs "$IMAGE" --explain cat "$OUTSIDE/file"
    has "$output" "--read $OUTSIDE/file"
}

@test "apt installs and upgrades from a mirror, and the box keeps it" {
    local before root=(on_host sbx -b apt --stage --rootfs "$IMAGE" --user root -a example.test)
    before=$(image_fingerprint "$IMAGE")
    image_publish "$WORLD/www/debian" 1
    "${root[@]}" -c 'apt-get update && apt-get install -y greeter'
    same "$("${root[@]}" greet)" "hello 1"
    # Its folders now lie in a lower layer, which the kernel alone would not rename.
    on_host sbx box snapshot apt installed
    image_publish "$WORLD/www/debian" 2
    "${root[@]}" -c 'apt-get update && apt-get install -y greeter'
    same "$("${root[@]}" -c 'greet; stat -c %F /usr/share/greeter/data')" $'hello 2\nregular empty file'
    run -127 on_host sbx --rootfs "$IMAGE" greet
    same "$(image_fingerprint "$IMAGE")" "$before"
}

@test "programs in the image trust sbx's authority" {
    local rule=(--rootfs "$IMAGE" --request 'GET https://example.test/')
    export SSL_CERT_FILE=$WORLD/ca.pem
    run -0 on_host sbx "${rule[@]}" curl -sS https://example.test/
    has "$output" "web at"
    run -0 on_host sbx -b tls "${rule[@]}" env -u SSL_CERT_FILE curl -sS https://example.test/
    has "$output" "web at"
    run -0 on_host sbx -b tls --rootfs "$IMAGE" cat /etc/ssl/certs/ca-certificates.crt
    same "$output" "$(<"$WORLD/ca.pem")"
}
