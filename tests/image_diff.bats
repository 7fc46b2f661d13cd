#!/usr/bin/env bats
# A box's changes to its image: diff, discard, snapshots and forks.
# shellcheck disable=SC2016  # The step's shell expands these.

load lib/common
load lib/accounts
load lib/git

setup() {
    common_setup
    not_under_landlock "an image takes a mount"
    git_setup
    local busybox name
    if ! busybox=$(type -P busybox) || ldd "$busybox" &>/dev/null; then
        skip "needs busybox-static"
    fi
    IMAGE=$SCRATCH/image
    mkdir -p "$IMAGE"/{bin,etc,testbed/src}
    cp "$busybox" "$IMAGE/bin/busybox"
    ln -s busybox "$IMAGE/bin/sh"
    echo 'root:x:0:0::/root:/bin/sh' >"$IMAGE/etc/passwd"
    ln -s ../run/resolv.conf "$IMAGE/etc/resolv.conf"
    for name in one two; do
        echo $name >"$IMAGE/testbed/src/$name"
    done
    printf 'build/\n*.o\n' >"$IMAGE/testbed/.gitignore"
    git init -q "$IMAGE/testbed"
}

# in_box NAME SCRIPT [OPTION...]
in_box() {
    sbx -b "$1" --rootfs "$IMAGE" "${@:3}" -c "cd /testbed; $2"
}

image_paths() {
    sbx box diff --json "$@" | jq -r '.image.changes[].path' | xargs
}

# What git keeps of a tree: names, contents, links and the executable bit.
TREE='find . -name .git -prune -o -type f -exec md5sum {} + -perm -100 -exec stat -c "x %n" {} + \
    -o -type l -exec stat -c %N {} +'

patch_gives_the_tree() {
    rm -rf "$SCRATCH/copy"
    cp -a "$IMAGE/testbed" "$SCRATCH/copy"
    sbx box diff "$1" -- /testbed >"$SCRATCH/patch"
    git -C "$SCRATCH/copy" apply --whitespace=nowarn "$SCRATCH/patch"
    same "$(cd "$SCRATCH/copy" && PATH='' "$IMAGE/bin/sh" -c "$TREE" | sort)" "$(in_box "$1" "$TREE" | sort)"
}

edits() {
    python3 "$BATS_TEST_DIRNAME/tools/random_edits.py" "$@"
}

@test "git apply makes the box's tree of the image's, after random edits over several layers" {
    local seed seeds=(1) before
    [[ -z $SBX_FULL ]] || seeds=({1..12})
    for seed in "${seeds[@]}"; do
        echo "seed $seed"
        (cd "$IMAGE/testbed" && sh -c "$(edits "image$seed" 40)")
        # A patch cannot remove an empty folder, to make room for a file.
        find "$IMAGE/testbed" -type d -empty -not -path '*/.git/*' -delete
        in_box b "$(edits "first$seed" 25)"
        sbx box snapshot b first
        in_box b "$(edits "second$seed" 25)"
        patch_gives_the_tree b
        before=$(sbx box diff b -- /testbed)
        sbx box fork b f
        sbx box discard f -- /testbed
        same "$(sbx box diff f)" ""
        same "$(sbx box diff b -- /testbed)" "$before"
        sbx box rm b
        sbx box rm f
    done
}

@test "what sbx put in the image, a touch and git's own files are not in the patch" {
    echo granted >"$SCRATCH/file"
    in_box b 'touch src/one; cp src/two x; mv x src/two' --read "$SCRATCH/file"
    in_box b true --user root
    same "$(sbx box diff b)$(sbx box diff b --stat)$(image_paths b)" ""
    in_box b 'echo x >.git/new; echo new:x:5:5::/: >>/etc/passwd; mkdir build; touch build/a build/b build/c
        sleep 30 >/dev/null 2>&1 &'
    run -0 sbx box diff b
    has "$output" $'@@ -1 +1,2 @@\n root:x:0:0::/root:/bin/sh\n+new:'
    has "$output" "b/testbed/build/c"
    lacks "$output" .git/
    run -0 sbx box diff b --stat -- /testbed
    has "$output" "ignored /testbed/build/ | 3 added"
    has "$output" "/testbed/.git: 0 commits"
}

@test "a stage's paths and the image's are kept apart, and only the stage's are applied" {
    in_box b "echo new >src/one; echo staged >$PWD/file" --stage
    same "$(sbx box diff b --json | jq -c '[.changes[].path, .image.changes[].path]')" '["file","/testbed/src/one"]'
    same "$(sbx box diff b --json -- file | jq .image)" null
    has "$(sbx box diff b -- /testbed/src/one)" "+++ b/one"
    run -125 sbx box diff b -- ../../../../../../../../testbed
    has "$output" "outside the workspace"
    run -125 sbx box apply b -- /testbed
    sbx box diff b >"$SCRATCH/patch"
    has "$(<"$SCRATCH/patch")" "# +new"
    same "$(git apply --numstat "$SCRATCH/patch" | xargs)" "1 1 file"
    sbx box apply b
    same "$(ls) $(<"$IMAGE/testbed/src/one")" "file one"
    sbx box discard b
    same "$(image_paths b)" /testbed/src/one
    sbx box discard b -- /
    same "$(image_paths b)" ""
}

@test "no link of an image or a box is followed, and a path that names nothing is refused" {
    echo private >"$SCRATCH/outside/one"
    ln -s "$SCRATCH/outside" "$IMAGE/testbed/out"
    ln -s testbed "$IMAGE/alias"
    in_box b "rm -r out src; mkdir out; echo mine >out/one; ln -s $SCRATCH/outside src"
    patch_gives_the_tree b
    lacks "$(<"$SCRATCH/patch")" private
    for path in /alias /alias/src; do
        run -125 sbx box diff b -- $path
        has "$output" "/alias is a link"
    done
    run -125 sbx box diff b -- /testbad
    has "$output" "nor its image has /testbad"
    run -125 sbx box diff b -- src
    has "$output" "starts with /"
    run -125 sbx box discard b -- /testbed/src/one
    has "$output" "no longer a folder"
    sbx box discard b -- /testbed/out /testbed/src
    same "$(sbx box diff b)$(<"$SCRATCH/outside/one")" private
}

@test "a box with an image and no stage has snapshots, and its forks share one layer" {
    in_box base 'echo first | tee src/one ~/file'
    sbx box snapshot base first
    in_box base 'echo second | tee src/one ~/file'
    sbx box rollback base first
    printf 'f%s\n' {1..8} | xargs -P4 -I{} sh -c 'sbx box fork base {} &&
        sbx -b {} -c "echo {} >>/testbed/src/one" && sbx box diff {} -- /testbed >{}.patch &&
        { [ {} = f1 ] || sbx box rm {}; }'
    has "$(<f8.patch)" $'-one\n+first\n+f8'
    same "$(find ~/.local/state/sbx/boxes/1/*/.layers -mindepth 1 -maxdepth 1 | wc -l)" 1
    sbx box discard f1
    same "$(sbx -b f1 -c 'cat /testbed/src/one ~/file; echo direct >written' | xargs) $(<written)" "one first direct"
    same "$(sbx -b base --rootfs none -c 'cat ~/file') $(image_paths base)" "first /testbed/src/one"
}

@test "large files, a closed folder and a repository of SHA-256 give a patch that git takes" {
    [[ $SBX_FULL ]] || skip "slow: set SBX_FULL=1"
    rm -r "$IMAGE/testbed/.git"
    git init -q --object-format=sha256 "$IMAGE/testbed"
    head -c 17M /dev/urandom | tee "$IMAGE/testbed/"{grows,goes} >"$IMAGE/testbed/runs"
    in_box b 'echo more >>grows; rm goes; chmod +x runs; echo x >.sbx-applying'
    patch_gives_the_tree b
    in_box b 'echo closed >src/one; chmod 0 src/one src; truncate -s 1000G /huge'
    has "$(sbx box diff b -- /testbed/src)" +closed
    has "$(sbx box diff b --stat)" "/huge | binary"
    run -125 sbx box diff b -- /huge
    has "$output" "too large for a patch"
    sbx box discard b
}

@test "forks of a created box of an OCI image, with no workspace, each give their own patch" {
    mkdir -p "$IMAGE/home/agent"
    accounts_image "$SCRATCH/oci" "$IMAGE" '{"WorkingDir": "/testbed"}'
    cd ~
    sbx box create base --image "$SCRATCH/oci"
    same "$(sbx box diff base)" ""
    sbx box fork base one
    sbx box fork base two
    sbx -b one -c 'mv src lib; echo noted >~/note'
    sbx -b two -c true
    same "$(image_paths one)" "/root/note /testbed/lib/one /testbed/lib/two /testbed/src/one /testbed/src/two"
    same "$(sbx box diff two)" ""
    sbx box diff one -- /testbed | git -C "$IMAGE/testbed" apply
    same "$(ls "$IMAGE/testbed") $(<"$IMAGE/testbed/lib/two")" "lib two"
    sbx box discard one
    same "$(sbx -b one -c ls)" src
}
