# sbx in a real container: Podman's, with its default filter, capabilities and masked /proc.
# bats file_tags=containment
# shellcheck disable=SC2016,SC2154

load lib/common
load lib/export

# The image is an overlay on a few of this machine's files, with its /usr. Nothing is pulled.
setup() {
    common_setup
    only_as_root
    [[ -x $SBX_UNPACKED/usr/bin/podman ]] || skip "needs Podman, which scripts/test unpacks"
    IMAGE=$OUTSIDE/image
    mkdir -p "$IMAGE"/{etc,root,project} "$OUTSIDE/storage"
    mkdir -m 1777 "$IMAGE/tmp"
    cp -a /bin /sbin /lib* "$IMAGE" -P --attributes-only
    cp -a /etc/{alternatives,group,ld.so.cache,nsswitch.conf,passwd} "$IMAGE/etc"
    echo "user:x:4321:4321::/home/user:/bin/sh" >>"$IMAGE/etc/passwd"
    install -d -o 4321 -g 4321 "$IMAGE/home/user"
    printf 'test:\n\t@echo "int main(){}" | cc -x c -o made - && ./made && id -u\n' >Makefile
    cp Makefile "$IMAGE/project"
}

# container [OPTION...] SCRIPT. Podman's own files and processes go with its namespaces. The limits
# are small since a machine may not allow Podman's own.
container() {
    local podman=(podman --root "$OUTSIDE/storage" --storage-driver vfs --runtime runc
        --cgroup-manager cgroupfs --events-backend none)
    PATH=$SBX_UNPACKED/usr/bin:$PATH unshare --mount-proc --pid --fork --kill-child bash -ec '
        mount --bind /var/lib/dpkg /mnt
        for folder in /run /dev/shm /var/lib "$0"; do mount -t tmpfs tmpfs "$folder"; done
        "$@"; exit' "$OUTSIDE/storage" \
        "${podman[@]}" run --rm --network none --ulimit nofile=1024:1024 --ulimit nproc=4096:4096 \
        --security-opt "seccomp=$SBX_UNPACKED/usr/share/containers/seccomp.json" \
        -v /usr:/usr:ro -v /mnt:/var/lib/dpkg:ro -v "$BUILD:/opt/sbx:ro" -e PATH=/opt/sbx:/usr/bin \
        "${@:1:$#-1}" --rootfs "$IMAGE:O" bash -ec "${*: -1}"
}

@test "in a default container, sbx offers auto, and then builds for root, for a user and for an owner" {
    local said steps
    said=$(container true 2>&1) || skip "Podman cannot run here: $said"
    steps='sbx true 2>&1 | grep -c "sbx policy isolation auto"; sbx policy isolation auto
        echo key >~/key; sbx cat ~/key || echo hidden; sbx make test; stat -c %u made'
    same "$(container -w /project "$steps" | xargs)" "1 hidden 0 0"
    chown -R 4321:4321 .
    same "$(container -v "$WORK:/w" -w /w "$steps" | xargs)" "1 hidden 4321 4321"
    rm made
    same "$(container -v "$WORK:/w" -w /w --user user "$steps" | xargs)" "1 hidden 4321 4321"
    rm made
    # As Kubernetes starts it: no account, no home folder, and only /tmp to write in.
    same "$(container -v "$WORK:/w" -w /w --user 4321:0 -e HOME=/ --read-only \
        'sbx --isolation auto make test; sbx undo; ls' | xargs)" "4321 Makefile"
}

@test "scripts/demo works in a default container, for root and for a user" {
    local said user
    said=$(container true 2>&1) || skip "Podman cannot run here: $said"
    # The build is up to date, so the script finds nothing to compile.
    for user in root user; do
        run -0 container --user $user -v "$SOURCE:$SOURCE:ro" -v "$BUILD:$BUILD:ro" -e "SBX_BUILD=$BUILD" \
            "$SOURCE/scripts/demo"
        has "$output" "hello from the server"
        has "$output" "denied network"
        has "$output" "(exit 124)"
        same "$(grep -c "a made-up key" <<<"$output")" 1
    done
}

@test "Podman loads and runs a box that was exported as an image" {
    [[ $SBX_FULL ]] || skip "takes several seconds"
    local said podman=(podman --root "$OUTSIDE/storage" --storage-driver vfs --runtime runc
        --cgroup-manager cgroupfs --events-backend none)
    said=$(container true 2>&1) || skip "Podman cannot run here: $said"
    COMPRESS=gzip tiny_image "$OUTSIDE/layout"
    changed_box "$OUTSIDE/layout"
    sbx box export My_.Box -o box.tar --oci
    run -1 --separate-stderr env PATH="$SBX_UNPACKED/usr/bin:$PATH" unshare --mount-proc --pid --fork --kill-child bash -ec '
        for folder in /run /dev/shm /var/lib "$0"; do mount -t tmpfs tmpfs "$folder"; done
        script=$1 && shift && "$@" load -q -i box.tar >&2
        "$@" run --rm --pull=never --network none --ulimit nofile=1024:1024 --ulimit nproc=4096:4096 \
            --security-opt seccomp=unconfined localhost/my.box sh -c "$script"; exit' "$OUTSIDE/storage" \
        'echo $FROM; cat kept new; ls /again; stat -c %u:%g kept new; stat -c %a /suid; ls /dropped /tmp/* ~/.npmrc' "${podman[@]}"
    same "$(xargs <<<"$output")" "image changed new new 7:8 1000:50 4755"
}
