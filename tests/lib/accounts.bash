# A tiny OCI image with several users, and subordinate ids for a test to run it with.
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
    python3 - "$@" <<'END'
import hashlib, io, json, os, sys, tarfile

layout, tree, config = sys.argv[1:]
os.makedirs(f"{layout}/blobs/sha256", exist_ok=True)

def write(name, data):
    with open(f"{layout}/{name}", "wb") as file:
        file.write(data)

def blob(kind, data):
    digest = hashlib.sha256(data).hexdigest()
    write(f"blobs/sha256/{digest}", data)
    return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": f"sha256:{digest}", "size": len(data)}

def own(entry):
    entry.uid, entry.gid = (1000, 1001) if entry.name.startswith(("./home/agent", "./testbed")) else (0, 0)
    return entry

packed = io.BytesIO()
with tarfile.open(fileobj=packed, mode="w") as tar:
    tar.add(tree, ".", filter=own)
layer = blob("layer.v1.tar", packed.getvalue())
settings = {"architecture": {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine], "os": "linux",
            "config": json.loads(config), "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]}}
manifest = {"schemaVersion": 2, "config": blob("config.v1+json", json.dumps(settings).encode()), "layers": [layer]}
write("index.json", json.dumps({"schemaVersion": 2, "manifests": [blob("manifest.v1+json", json.dumps(manifest).encode())]}).encode())
write("oci-layout", b'{"imageLayoutVersion": "1.0.0"}')
END
}
