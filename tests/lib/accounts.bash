# A tiny OCI image with several users.
# shellcheck shell=bash

# accounts_tree FOLDER
accounts_tree() {
    local name
    mkdir -p "$1"/{bin,etc,root,home/agent,testbed}
    cp "$(type -P busybox)" "$1/bin/busybox"
    for name in sh cat chmod chown id ls mkdir pwd sleep stat su touch true; do
        ln -s busybox "$1/bin/$name"
    done
    printf '%s\n' root:x:0:0::/root:/bin/sh agent:x:1000:1001::/home/agent:/bin/sh >"$1/etc/passwd"
    printf '%s\n' root:x:0: agent:x:1001: staff:x:50:other,agent >"$1/etc/group"
    echo "root's own" >"$1/root/.profile"
    echo "the agent's own" >"$1/home/agent/.profile"
    echo answer >"$1/etc/answers"
    chmod -R go+rX "$1"
    chmod 600 "$1/etc/answers"
}

# accounts_image LAYOUT TREE CONFIG: the agent owns its home and /testbed, and root the rest.
accounts_image() {
    local layer=$1.layer
    tar -C "$2" --owner=0 --group=0 --exclude=./home/agent --exclude=./testbed -cf "$layer" .
    [[ ! -e $2/testbed ]] || tar -C "$2" --owner=1000 --group=1001 -rf "$layer" ./home/agent ./testbed
    python3 "$BATS_TEST_DIRNAME/tools/oci_layout.py" "$1" --compress none --config "$3" "@$layer" >/dev/null
}
