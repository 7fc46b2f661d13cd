#!/usr/bin/env bats
# The key `image`: what a step takes from an OCI image.
# shellcheck disable=SC2016  # The step's shell expands these.

load lib/common
load lib/accounts

setup_file() {
    export TREE=$BATS_FILE_TMPDIR/tree IMAGE=$BATS_FILE_TMPDIR/image APP=$BATS_FILE_TMPDIR/app
    accounts_tree "$TREE"
    accounts_image "$IMAGE" "$TREE" '{"WorkingDir": "/testbed", "Env": ["PATH=/opt/bin:/bin", "A=image",
        "B=image", "C=image", "D=image", "LANG=image", "https_proxy=http://elsewhere", "NO_PROXY=*",
        "ALL_PROXY=http://elsewhere", "SBX=0"]}'
    accounts_image "$APP" "$TREE" '{"User": "agent", "WorkingDir": "/new/folder"}'
}

@test "a step runs as root on an image, whose id is in the result, the policy and the log" {
    run -0 sbx --image "$IMAGE" --result ../result -c 'id -u; echo $HOME $PWD; cat ~/.profile; touch made'
    same "$output" "0
/root $PWD
root's own"
    [[ -O made ]]
    local id
    id=$(jq -r .image ../result)
    [[ $id == sha256:* ]]
    has "$(sbx policy show --image "$IMAGE")" "image = $id"
    has "$(sbx audit show --json)" "$id"
    run -125 sbx --rootfs "$IMAGE" true
    has "$output" "use --image"
    run -125 sbx --rootfs "$IMAGE/index.json" true
    has "$output" "use --image"
}

@test "an image's Env lies beneath the user's variables and sbx's own" {
    C=host LANG=C run -0 sbx --image "$IMAGE" -e B=set -e C --drop-env D -c \
        'echo $PATH $A $B $C ${D-none} $LANG $SBX ${ALL_PROXY-none} ${https_proxy%:*} "${NO_PROXY%%,*}"'
    same "$output" "/opt/bin:/bin image set host none image 1 none http://127.0.0.1 localhost"
}

@test "an image's User applies with its home, beneath --user" {
    local who='echo $(id -u) $(id -g) $HOME'
    same "$(sbx --image "$APP" -c "$who; cat ~/.profile")" "1000 1001 /home/agent
the agent's own"
    same "$(sbx --image "$APP" --user root -c "$who")" "0 0 /root"
    same "$(sbx --image "$APP" --user 77:staff -c "$who")" "77 50 /"
    same "$(sbx --image "$APP" --user caller -c "$who")" "$(id -u) $(id -g) $HOME"
    run -125 sbx --image "$APP" --user stranger true
    has "$output" "/etc/passwd has no 'stranger'"
    run -125 sbx --user agent true
    has "$output" "takes --image"
}

@test "with no workspace a step starts in WorkingDir, and --cwd names any folder" {
    same "$(sbx --image "$IMAGE" --no-workspace -c "pwd; test -e '$PWD' || echo unseen")" "/testbed
unseen"
    same "$(sbx --image "$APP" --no-workspace pwd)" /new/folder
    same "$(sbx --image "$APP" --cwd /etc -c 'echo $PWD; pwd')" "/etc
/etc"
    mkdir below
    same "$(sbx --cwd below pwd)" "$PWD/below"
    run -125 sbx --cwd /nowhere true
    has "$output" /nowhere
}

@test "a WorkingDir in /tmp, /var/tmp or /run has the image's files, or is made" {
    layout() { python3 -S "$SOURCE/tests/tools/oci_layout.py" ../at --compress none --config "{\"WorkingDir\": \"$1\"}" \
        "@$IMAGE.layer" 'f tmp/work/file text; f var/tmp/file text' >/dev/null; }
    layout /tmp/work
    same "$(sbx --image ../at -c 'cat /tmp/work/file; ls /var/tmp')" text
    sbx -b kept --image ../at --no-workspace -c 'echo more >>file'
    same "$(sbx -b kept --no-workspace cat file)" textmore
    layout /var/tmp
    same "$(sbx --image ../at --no-workspace -c 'cat file; ls /tmp')" text
    layout /run/new
    same "$(sbx --image ../at --no-workspace pwd)" /run/new
}

@test "a box keeps its image by id, and changes to the image's home" {
    cp -r "$APP" ../moving
    sbx -b kept --image "$PWD/../moving" --no-workspace -c 'echo more >>~/.profile'
    accounts_image ../moving "$TREE" '{"Env": ["A=newer"]}'
    same "$(sbx -b kept --no-workspace -c 'id -un; pwd; cat ~/.profile; echo ${A-old}')" "agent
/new/folder
the agent's own
more
old"
    run -125 sbx -b kept --image "$PWD/../moving" true
    has "$output" "holds changes to the image sha256:"
}

@test "an image needs no shell and no /etc, and its passwd leads nowhere on the host" {
    mkdir ../bare
    cp "$TREE/bin/busybox" ../bare
    accounts_image ../bare.oci ../bare '{}'
    same "$(sbx --image ../bare.oci /busybox sh -c 'echo $HOME')" /
    mkdir ../bare/etc
    echo 'outsider:x:5:5::/:' >../passwd
    ln -s "$PWD/../passwd" ../bare/etc/passwd
    mkfifo ../bare/etc/group
    accounts_image ../linked.oci ../bare '{"User": "outsider"}'
    run -125 sbx --image ../linked.oci /busybox true
    has "$output" "has no 'outsider'"
    same "$(sbx --image ../linked.oci --user 5 /busybox id -u)" 5
}

# bats test_tags=containment
@test "root runs an image in another user's workspace as that user" {
    ((EUID == 0)) || skip "needs root"
    chown 4321:4321 .
    same "$(sbx --image "$IMAGE" -c 'echo more >>~/.profile && stat -c %u /etc/passwd && touch made')" 0
    sbx -b theirs --image "$APP" -c 'echo more >>~/.profile && touch other'
    same "$(stat -c %u made other)" "4321
4321"
}
