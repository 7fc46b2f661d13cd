#!/usr/bin/env bats
# The store of images: layers, formats, references, hostile input, and pulls that go wrong.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load lib/common

setup() {
    common_setup
    STORE=$HOME/.local/state/sbx/images/1
}

# bats cannot remove a folder of mode 000.
teardown() {
    common_teardown
    chmod -R u+rwX "$SCRATCH"
}

layout() {
    python3 -S "$SOURCE/tests/tools/oci_layout.py" "$@"
}

root_of() {
    echo "$STORE/images/${1#sha256:}/root"
}

# pulled REFERENCE: sets ID and ROOT.
pulled() {
    ID=$(sbx box pull "$1")
    ROOT=$(root_of "$ID")
}

# made LAYER...
made() {
    layout made "$@" >/dev/null
    pulled ./made
}

names() {
    find "$ROOT" -mindepth 1 -printf '%P\n' | LC_ALL=C sort | xargs
}

# refused REFERENCE REASON: and the store is as it was.
refused() {
    local before
    before=$(find "$STORE"/{images,layers,references} -mindepth 1 -maxdepth 1 2>/dev/null || true)
    run -125 sbx box pull "$1"
    has "$output" "$2"
    same "$(find "$STORE"/{images,layers,references,work} -mindepth 1 -maxdepth 1 2>/dev/null)" "$before"
}

# refused_layers REASON LAYER...
refused_layers() {
    layout bad "${@:2}" >/dev/null
    refused ./bad "$1"
}

# blob LAYOUT FILTER: the file that a jq filter on the first manifest names.
blob() {
    local manifest
    manifest=$1/blobs/sha256/$(jq -r '.manifests[0].digest[7:]' "$1/index.json")
    echo "$1/blobs/sha256/$(jq -r "$2.digest[7:]" "$manifest")"
}

# rewrite LAYOUT FILTER: changes the first manifest, and keeps its digest right.
rewrite() {
    local sum
    jq -c "$2" "$1/blobs/sha256/$(jq -r '.manifests[0].digest[7:]' "$1/index.json")" >new
    sum=$(sha256sum <new | cut -c-64)
    printf '{"manifests": [{"digest": "sha256:%s", "size": %s}]}' "$sum" "$(wc -c <new)" >"$1/index.json"
    mv new "$1/blobs/sha256/$sum"
}

only_in_full() {
    [[ $SBX_FULL ]] || skip "$1"
}

# listing FOLDER: types, modes, times, links, content, and which names share a file.
listing() {
    unshare -Ur sh -c 'cd "$0"; find . -mindepth 1 -printf "%p %y %m %T@ %l\n" | sort
        find . -type f -exec sha256sum {} + | sort
        find . -type f -printf "%p %i\n" | sort | awk "{ if (!first[\$NF]) first[\$NF] = \$1; print first[\$NF] }"' "$1"
}

@test "whiteouts and opaque folders hide only what lower layers brought, in any order" {
    made 'f gone; f dir/gone; f dir/kept; f tree/deep/file; f opaque/old; f opaque/sub/old; f again old
        f was-file; f was-dir/file' \
        'f .wh.gone; f dir/.wh.gone; f .wh.tree; f opaque/sub/new; f opaque/.wh..wh..opq; f opaque/late
        f again new; f .wh.again; d was-file; f was-dir; f .wh.never; f nowhere/.wh.never' \
        'd tree; d was-dir'
    same "$(names)" "again dir dir/kept opaque opaque/late opaque/sub opaque/sub/new tree was-dir was-file"
    same "$(<"$ROOT/again")" new
}

@test "links, hard links, modes, times and long names come out as the layers say" {
    long=$(printf 'é%.0s' {1..127})
    long=$long/$long/$'\xff'
    made "d usr/bin; l bin usr/bin mtime=5; f usr/bin/one first; h same usr/bin/one; f lib/old; f usr/lib/old
        d shut mode=000 mtime=7; f shut/file secret mode=000 mtime=1500000000.25; d tmp mode=1777; p fifo
        f $long long; f replaced old; h keeps replaced" \
        'f bin/two; h across bin/one; f replaced new; l lib usr/lib; f lib/.wh.old'
    [[ $ROOT/same -ef $ROOT/usr/bin/one && $ROOT/across -ef $ROOT/same && -f $ROOT/usr/bin/two ]]
    [[ -p $ROOT/fifo && -f $ROOT/usr/lib/old ]]
    same "$(cat "$ROOT"/{keeps,replaced} "$ROOT/$long")" oldnewlong
    same "$(cd "$ROOT" && stat -c '%A %Y' bin shut tmp | xargs)" \
        "lrwxrwxrwx 5 d--------- 7 drwxrwxrwt 1600000000"
    chmod 700 "$ROOT/shut"
    same "$(stat -c '%a %.2Y' "$ROOT/shut/file")" "0 1500000000.25"
}

@test "a layer may be empty or lack its last padding, as umoci writes it, but not its content" {
    echo text >file
    tar -cf whole.tar file
    head -c 517 whole.tar >unpadded.tar
    head -c 516 whole.tar >cut.tar
    made @/dev/null '' @unpadded.tar
    same "$(<"$ROOT/file")" text
    refused_layers "damaged" @cut.tar
}

@test "a layer is stored once, however it was compressed" {
    layout one 'f base text' 'f one' >/dev/null
    layout two --compress none 'f base text' 'f two' 'f base text' >/dev/null
    pulled ./one
    [[ $ROOT/base -ef $(root_of "$(sbx box pull ./two)")/base ]]
    same "$(find "$STORE/layers" -mindepth 1 -maxdepth 1 | wc -l)" 3
}

@test "archives of OCI and of Docker, plain or compressed, give the layout's image" {
    id=$(layout image --compress zstd 'f one' 'f two' 'f one')
    tar -C image -cf oci.tar .
    zstd -q oci.tar
    mkdir -p saved/{a,b,c}
    cp "$(blob image .config)" "saved/${id#*:}.json"
    zstd -dq <"$(blob image '.layers[0]')" >saved/a/layer.tar
    cp "$(blob image '.layers[1]')" saved/b/layer.tar
    ln -s ../a/layer.tar saved/c/layer.tar
    printf '[{"Config": "%s.json", "RepoTags": ["localhost/app:latest"], "Layers": [%s]}]' "${id#*:}" \
        '"a/layer.tar", "b/layer.tar", "c/layer.tar"' >saved/manifest.json
    tar -C saved -czf docker.tgz .
    for reference in oci:image oci.tar "oci-archive:$WORK/oci.tar.zst" docker.tgz:app; do
        rm -rf "$STORE"
        PATH=$BUILD pulled "$reference"
        same "$ID $(names)" "$id one two"
    done
    refused docker.tgz:other "no image called other, only localhost/app:latest"
    tar -cf plain.tar oci.tar
    refused plain.tar "use --rootfs"
    head -c 700 oci.tar >short.tar
    refused short.tar "damaged"
}

@test "an index gives this machine's image, and a name picks among several" {
    layout multi --tag v1 --arch s390x 'f other' >/dev/null
    refused ./multi "no image for linux/"
    one=$(layout multi --tag v1 'f one')
    same "$(sbx box pull ./multi)" "$one"
    two=$(layout multi --tag v2 'f two')
    refused ./multi "several images"
    same "$(sbx box pull ./multi:v2)" "$two"
    # An index within the index.
    jq '.manifests |= .[:2]' multi/index.json >inner
    sum=$(sha256sum <inner | cut -c-64)
    printf '{"manifests": [{"mediaType": "text/unknown"}, {"digest": "sha256:%s", "size": %s}]}' \
        "$sum" "$(wc -c <inner)" >multi/index.json
    mv inner "multi/blobs/sha256/$sum"
    same "$(sbx box pull ./multi)" "$one"
}

@test "every digest and size is checked, also of a layer that the store has" {
    layout good 'f one' 'f two' >/dev/null
    spoiled() {
        rm -rf bad && cp -r good bad
        eval "$1"
        refused ./bad "$2"
    }
    for _ in lacking having; do
        spoiled 'printf X | dd of="$(blob bad .layers[1])" bs=1 seek=9 conv=notrunc 2>/dev/null' "is damaged"
        spoiled 'rewrite bad ".layers |= reverse"' "the configuration says"
        pulled ./good
    done
    spoiled 'echo >>"$(blob bad .layers[0])"' "bytes, and should have"
    spoiled 'sed -i s/linux/Linux/ "$(blob bad .config)"' "is damaged"
    spoiled 'rewrite bad ".layers |= .[:1]"' "lists 1 layers"
    spoiled 'rewrite bad ".config.digest = \"sha256:../../../good/index.json\""' "no SHA-256 digest"
    spoiled 'ln -sf "$WORK/good/index.json" bad/index.json' "neither index.json"
    spoiled 'echo "[[[" >bad/index.json' "is not JSON"
}

@test "a hostile layer writes nothing outside, and brings no device, setuid bit or attribute" {
    echo mine >"$OUTSIDE/file"
    made "l out $OUTSIDE; f out/file theirs; l up ../../../../../../../..; f up/escaped; f /absolute
        f hidden; f suid mode=6755 uid=7 gid=8; d dir pax:SCHILY.xattr.user.overlay.opaque=y
        f dir/file pax:SCHILY.xattr.user.overlay.redirect=/x" 'f out/.wh.file; f out/new; c hidden; c dev/zero'
    same "$(ls "$OUTSIDE") $(<"$OUTSIDE/file")" "file mine"
    [[ -f $ROOT/escaped && -f $ROOT/absolute && -f $ROOT$OUTSIDE/new && ! -e $ROOT/hidden ]]
    same "$(find "$STORE" -type c -o -perm /6000)" ""
    same "$(tr -d '\0' <"$ROOT/../owners")" "7 8 106755 suid"
    python3 -S -c 'import os, sys; assert not [a for p in sys.argv[1:] for a in os.listxattr(p) if "overlay" in a]' \
        "$ROOT"/dir{,/file}
    refused_layers ".. in it" 'f a/../../file'
    refused_layers "no file of the image" "l out $OUTSIDE; h stolen out/file"
    refused_layers "whiteout of no name" 'f a/.wh...'
    refused_layers "loop of links" 'l a b; l b a; f a/file'
}

@test "a bomb of bytes and a very deep tree meet their limits" {
    refused_layers "1 GiB and 200 times" 'f bomb size=8000000000'
    refused_layers "128 levels" "f $(printf 'd/%.0s' {1..128})file"
    refused_layers "4095 bytes" "f $(printf 'd/%.0s' {1..3000})file"
    made "f $(printf 'd/%.0s' {1..127})file"
}

@test "a configuration that the store could not read back is refused" {
    id=$(layout image 'f one')
    nested() {
        local sum
        { head -c -1 "image/blobs/sha256/${id#*:}"
          perl -e 'print q(, "x": ), "[" x $ARGV[0], "]" x $ARGV[0], "}"' "$1"; } >config
        sum=$(sha256sum <config | cut -c-64)
        rewrite image ".config += {digest: \"sha256:$sum\", size: $(wc -c <config)}"
        mv config "image/blobs/sha256/$sum"
    }
    nested 2047
    refused ./image "nested too deeply"
    nested 2046
    pulled ./image
}

@test "bombs of entries, of implied folders, of look-ups and of real zeros meet their limits" {
    only_in_full "it unpacks 100,000 entries and a gigabyte"
    refused_layers "more entries than the limit" --compress zstd 'f {} count=150000'
    refused_layers "more entries than the limit" "f {}/$(printf 'd/%.0s' {1..100})file count=2000"
    refused_layers "look-ups" "l slow $(printf './%.0s' {1..2000}); f $(printf 'slow/%.0s' {1..30}){} count=200"
    head -c 1100M /dev/zero | zstd -q >zeros.tar.zst
    refused zeros.tar.zst "1 GiB and 200 times"
}

@test "a file with more names than the file system allows is copied" {
    only_in_full "it makes 66,000 links"
    made 'f file text; h {} file count=66000'
    same "$(cat "$ROOT"/{0,65999,file})" texttexttext
}

@test "a reference names no option, no other transport and no link that a step made" {
    mkdir "$OUTSIDE/bin"
    printf '#!/bin/sh\necho "$@" >%s/asked; echo "level=fatal msg=\\"no luck\\"" >&2; exit 1\n' "$OUTSIDE" \
        >"$OUTSIDE/bin/skopeo"
    chmod +x "$OUTSIDE/bin/skopeo"
    PATH=$OUTSIDE/bin:$PATH
    for reference in docker-daemon:app containers-storage:app dir:/etc; do
        refused $reference "does not read images from"
    done
    for reference in docker://--help 'app;id' 'a b' docker://dir:/etc/X app@sha256:1 ''; do
        refused "$reference" "names no image"
    done
    [[ ! -e $OUTSIDE/asked ]]
    refused 127.0.0.1:1/app "skopeo failed: no luck"
    has "$(<"$OUTSIDE/asked")" " -- docker://127.0.0.1:1/app:latest oci:"

    layout "$OUTSIDE/private" 'f secret' >/dev/null
    cp "$OUTSIDE/bin/skopeo" .
    sbx -q ln -s "$OUTSIDE/private" image
    refused ./image "a link that a step could have made"
    pulled "$OUTSIDE/private"
    run -125 env PATH="$WORK:$BUILD" sbx box pull 127.0.0.1:1/app
    has "$output" "a step could have written $WORK/skopeo"
}

@test "a cloned project's image is read only once it is trusted, and through none of its links" {
    needs --rootfs /
    layout "$OUTSIDE/private" 'f secret' >/dev/null
    mkdir bin
    printf '#!/bin/sh\ntouch %s/ran\n' "$OUTSIDE" >bin/skopeo
    chmod +x bin/skopeo
    ln -s "$OUTSIDE/private" image
    printf '[process]\nimage = %s\n' "$OUTSIDE/private" >.sbx.ini
    run -125 sbx true
    has "$output" "trust"
    run -125 sbx policy show
    [[ ! -e $STORE ]]
    trusted() {
        printf '[process]\nimage = %s\n' "$1" >.sbx.ini
        sbx policy trust &>/dev/null
        PATH=$WORK/bin:$BUILD sbx policy show --json 2>&1 || true
    }
    has "$(trusted ./image)" "a link that a step could have made"
    has "$(trusted 127.0.0.1:1/app)" "a step could have written $WORK/bin/skopeo"
    [[ ! -e $OUTSIDE/ran ]]
    has "$(trusted "$OUTSIDE/private")" "sha256:"
}

@test "a step starts on a known image with no pull, until its file changes" {
    needs --rootfs /
    mkdir -p tree/bin
    cp /bin/busybox tree/bin
    tar -C tree -cf base.tar .
    layout image --compress none @base.tar 'd shut mode=000; f shut/file one mode=000' >/dev/null
    same "$(sbx --image ./image /bin/busybox cat /shut/file)" one
    rm -r image/blobs
    same "$(sbx --image ./image /bin/busybox cat /shut/file)" one
    layout image --compress none @base.tar 'f shut/file two' >/dev/null
    same "$(sbx --image ./image /bin/busybox cat /shut/file)" two
}

@test "a missing skopeo or libarchive is named with its package" {
    run -125 env PATH="$BUILD" sbx box pull 127.0.0.1:1/app
    has "$output" "install the package skopeo"
    layout image 'f one' >/dev/null
    echo broken >"$OUTSIDE/libarchive.so.13"
    LD_LIBRARY_PATH=$OUTSIDE refused ./image "install libarchive13"
    pulled ./image
}

@test "progress shows on a terminal only" {
    layout image 'f one' >/dev/null
    has "$(script -qec 'sbx box pull ./image' /dev/null </dev/null)" "layer 1 of 1"
    same "$(sbx box pull ./image 2>&1 >/dev/null)" ""
}

@test "pulls at once, and a pull that is killed at any rename, leave the store whole" {
    id=$(layout image 'f {} text count=20' 'f top')
    for n in 1 2 3; do
        cp -r image copy$n
        sbx box pull ./copy$n >out$n &
        STARTED+=($!)
    done
    for pid in "${STARTED[@]}"; do wait "$pid"; done
    same "$(sort -u out?)" "$id"
    # The two layers are moved into place, and then the image.
    rm -r "$STORE"
    strace -o renames -e trace=/^rename sbx box pull ./image
    call=$(grep -F "$STORE/layers/" renames | head -1 | cut -d'(' -f1)
    first=$(grep "^$call(" renames | grep -nF "$STORE/layers/" | head -1 | cut -d: -f1)
    for n in 0 1 2; do
        rm -r "$STORE"
        run -137 strace -o /dev/null -e trace="$call" -e inject="$call:signal=KILL:when=$((first + n))" \
            sbx box pull ./image
        [[ $(ls "$STORE/work") && ! $(ls "$STORE/images") ]]
        pulled ./image
        same "$(names | wc -w) $(ls "$STORE/work")" "21 "
    done
}

@test "a full disk leaves the store whole" {
    head -c 600K /dev/urandom >big
    tar -cf big.tar big
    layout large 'f one' @big.tar >/dev/null
    mkdir -p "$STORE"
    unshare -Urm bash -ec "$(declare -f same has)"'
        mount -t tmpfs -o size=1M none "$0"
        has "$(sbx box pull ./large 2>&1)" "No space left on device (make room"
        same "$(find "$0" -mindepth 2)" ""
        mount --options-mode ignore -o remount,size=2M "$0"
        sbx box pull ./large
        cmp big "$0"/images/*/root/big' "$STORE"
}

@test "the root of an image that umoci built is what umoci unpacks" {
    only_in_full "it runs umoci"
    umoci init --layout image
    umoci new --image image:v1
    change() {
        unshare -Ur bash -ec 'umoci unpack --rootless --image image:v1 bundle; (cd bundle/rootfs; eval "$0")
            umoci repack --image image:v1 bundle; rm -rf bundle' "$1"
    }
    change 'mkdir -p usr/bin lib shut/in; mkdir usr/zoneinfo; cp -r /usr/share/zoneinfo/{Asia,Europe} usr/zoneinfo
        cp -r /usr/share/zoneinfo/America usr/america; ln -s usr/bin bin
        echo one >bin/one; ln bin/one same; echo x >lib/x; echo y >shut/in/y; chmod 0 shut/in/y shut
        truncate -s 3M holes; mkfifo fifo'
    change 'rm -r usr/zoneinfo/Europe lib; mv usr/america usr/lib; ln -s usr/lib lib; echo two >bin/two'
    change 'rm -r usr/zoneinfo; mkdir usr/zoneinfo; echo z >usr/zoneinfo/UTC; chmod 750 usr/bin'
    echo text >file
    umoci insert --rootless --image image:v1 file /inserted
    unshare -Ur umoci unpack --rootless --image image:v1 bundle
    pulled ./image
    (($(listing "$ROOT" | wc -l) > 100))
    diff <(listing bundle/rootfs) <(listing "$ROOT")
    for transport in docker-archive oci-archive; do
        skopeo copy -q oci:image:v1 $transport:$transport.tar:app:v1
        chmod -R u+rwX "$STORE" && rm -r "$STORE"
        pulled $transport.tar:app:v1
        diff <(listing bundle/rootfs) <(listing "$ROOT")
    done
}

# bats test_tags=containment
@test "the root of an image that Podman built and saved is what umoci unpacks" {
    only_in_full "it runs Podman"
    only_as_root
    ! under_docker_rules || skip "Podman cannot run here"
    mkdir -p context/{bin,data/sub} "$OUTSIDE/storage"
    cp /bin/busybox context/bin
    touch context/data/{one,sub/two}
    printf '%s\n' 'FROM scratch' 'COPY . /' 'SHELL ["/bin/busybox", "sh", "-c"]' 'WORKDIR /data' \
        'RUN busybox rm -r sub && busybox mkdir sub && busybox ln one same && busybox chown 7:8 one' \
        'RUN busybox rm /Containerfile && busybox ln -s /bin /sbin' >context/Containerfile
    # Podman's own files and processes go with its namespaces.
    PATH=$SBX_UNPACKED/usr/bin:$PATH unshare --mount-proc --pid --fork --kill-child bash -ec '
        for folder in /run /dev/shm /var/lib "$0"; do mount -t tmpfs tmpfs "$folder"; done
        podman=(podman --root "$0" --storage-driver vfs --runtime runc --cgroup-manager cgroupfs --events-backend none)
        "${podman[@]}" build -q --format docker --layers --isolation chroot --pull=never \
            --ulimit nofile=1024:1024 --ulimit nproc=4096:4096 -t app context
        for format in docker-archive oci-archive oci-dir; do "${podman[@]}" save -q --format $format -o $format app; done
        ' "$OUTSIDE/storage"
    umoci unpack --rootless --image "oci-dir:$(jq -r '.manifests[0].annotations[]' oci-dir/index.json)" bundle
    for reference in ./docker-archive:app ./oci-archive ./oci-dir; do
        rm -rf "$STORE"
        pulled $reference
        diff <(listing bundle/rootfs) <(listing "$ROOT")
        has "$(tr '\0' '\n' <"$ROOT/../owners")" "7 8 100644 data/same"
    done
}

# Sets REGISTRY. The login is tester:word.
serve_registry() {
    perl -e 'print "tester:", crypt("word", q($2b$04$) . "." x 22), "\n"' >"$OUTSIDE/logins"
    printf '%s\n' 'version: 0.1' "storage: {filesystem: {rootdirectory: $OUTSIDE/registry}}" \
        'http: {addr: "127.0.0.1:0"}' "auth: {htpasswd: {realm: test, path: $OUTSIDE/logins}}" >"$OUTSIDE/registry.yml"
    start "$SBX_UNPACKED/usr/bin/docker-registry" serve "$OUTSIDE/registry.yml" &>"$OUTSIDE/log"
    eventually grep -q 'listening on' "$OUTSIDE/log"
    REGISTRY=$(grep -oP 'listening on \K[\d.:]+' "$OUTSIDE/log")
    mkdir -p ~/.config/containers
    printf '[[registry]]\nlocation = "%s"\ninsecure = true\n' "$REGISTRY" >~/.config/containers/registries.conf
    export REGISTRY_AUTH_FILE=$OUTSIDE/auth.json
}

# push LAYOUT NAME [OPTION...]
push() {
    skopeo copy -q --dest-creds tester:word "${@:3}" "oci:$1" "docker://$REGISTRY/$2"
}

@test "a registry is asked with the user's login, and only for the layers that the store lacks" {
    serve_registry
    one=$(layout one 'f base' 'f one')
    two=$(layout two 'f base' 'f two')
    push one app
    refused "$REGISTRY/app" "skopeo login $REGISTRY"
    skopeo login -u tester -p word "$REGISTRY"
    same "$(sbx box pull "$REGISTRY/app")" "$one"
    push two app
    under_landlock || has "$(sbx policy show --json --image "$REGISTRY/app")" "$one"
    same "$(sbx box pull "$REGISTRY/app")" "$two"
    for layer in "$(blob two '.layers[0]')" "$(blob two '.layers[1]')"; do
        same "$(grep -c "\"GET /v2/app/blobs/sha256:${layer##*/}" "$OUTSIDE/log")" 1
    done
}

@test "a mistyped tag and a registry without TLS are refused with their cures" {
    serve_registry
    skopeo login -u tester -p word "$REGISTRY"
    refused "$REGISTRY/app:typo" "check the name and the tag"
    : >~/.config/containers/registries.conf
    refused "$REGISTRY/app" "location = \"$REGISTRY\" and insecure = true"
}

@test "the start of an id, as box images prints it, names a stored image and never a registry's" {
    made 'f one'
    same "$(sbx box pull "${ID:7:12}") $(sbx box pull "${ID:0:30}")" "$ID $ID"
    refused 0123456789ab "the store has no image sha256:0123456789ab"
    refused "${ID:0:18}" "12 to 64"
    mkdir "$STORE/images/${ID:7:12}$(printf '0%.0s' {1..52})"
    refused "${ID:7:12}" "2 images have an id that starts with"
}

@test "a registry's index, Docker's manifests, zstd and a pinned digest are all taken" {
    only_in_full "it runs skopeo ten times"
    serve_registry
    skopeo login -u tester -p word "$REGISTRY"
    layout multi --arch s390x 'f other' >/dev/null
    layout multi 'f mine' >/dev/null
    sum=$(sha256sum <multi/index.json | cut -c-64)
    mv multi/index.json "multi/blobs/sha256/$sum"
    printf '{"schemaVersion": 2, "manifests": [{"mediaType": "%s", "digest": "sha256:%s", "size": %s}]}' \
        application/vnd.oci.image.index.v1+json "$sum" "$(wc -c <"multi/blobs/sha256/$sum")" >multi/index.json
    layout small --compress zstd 'f mine' >/dev/null
    push multi app:oci --all --digestfile digest
    push multi app:docker --all --format v2s2
    push small app:zstd
    for name in app:oci app:docker app:zstd "app:ignored@$(<digest)"; do
        rm -rf "$STORE"
        pulled "$REGISTRY/$name"
        same "$(names)" mine
    done
    refused "$REGISTRY/app:missing" "manifest unknown"
}
