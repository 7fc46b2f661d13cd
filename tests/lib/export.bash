# For the tests of `sbx box export` and `import`.
# shellcheck shell=bash
# shellcheck disable=SC2016

# From here on the test has another home folder, state folder and workspace.
elsewhere() {
    stop_boxes
    mkdir -p "$SCRATCH/other/clone"
    [[ ! -e ~/.config ]] || cp -r ~/.config "$SCRATCH/other"
    HOME=$SCRATCH/other
    cd ~/clone || return
}

# What imports have left in the state folder.
stored() {
    find ~/.local/state/sbx/{imports/1/*,boxes/1/*/{,.layers/}*,images/1/{images,layers}/*} \
        -maxdepth 0 2>/dev/null || true
}

busybox_tree() {
    local name
    mkdir -p "$1/bin"
    cp "$(type -P busybox)" "$1/bin"
    for name in sh cat ls rm mkdir stat test touch; do ln -s busybox "$1/bin/$name"; done
}

# tiny_image FOLDER: prints the id.
tiny_image() {
    busybox_tree "$1.tree"
    mkdir "$1.tree/etc"
    echo root:x:0:0::/root:/bin/sh >"$1.tree/etc/passwd"
    tar -C "$1.tree" --owner=0 --group=0 -cf "$1.tar" bin etc
    python3 "$SOURCE/tests/tools/oci_layout.py" "$1" --compress "${COMPRESS:-none}" \
        --config '{"WorkingDir": "/testbed", "Env": ["PATH=/bin", "FROM=image"]}' "@$1.tar" \
        'd testbed uid=1000 gid=50; f testbed/kept text uid=7 gid=8; d testbed/old; f testbed/old/file
        d again; f again/old; f dropped; f suid text mode=4755; f suid-changed text mode=4755
        l etc/resolv.conf ../run/resolv.conf'
}

# changed_box IMAGE: the box My_.Box, in which sbx has made mount points and an account.
changed_box() {
    sbx -b My_.Box --image "$1" --user caller sh -ec 'cd /testbed; echo changed >kept; rm -r /again'
    sbx box snapshot My_.Box one
    sbx -b My_.Box --image "$1" sh -ec 'cd /testbed; echo new >new; rm /dropped; mkdir /again
        touch /again/new /suid /.wh.bin; echo more >>/suid-changed; echo "_auth=hunter2hunter2" >~/.npmrc
        echo added:x:5:5::/:/bin/sh >>/etc/passwd'
}

# last_layer ARCHIVE
last_layer() {
    local sum
    sum=$(tar -xOf "$1" index.json | jq -r '.manifests[0].digest[7:]')
    sum=$(tar -xOf "$1" "blobs/sha256/$sum" | jq -r '.layers[-1].digest[7:]')
    tar -xOf "$1" "blobs/sha256/$sum"
}

# made_box JSON [ENTRIES [LAYOUT]]: writes $FILE with no help from sbx. The JSON is laid over a plain
# box's manifest, and the entries are as tools/oci_layout.py takes them.
made_box() {
    PYTHONPATH=$SOURCE/tests/tools python3 -BS - "$@" >"$FILE" <<'END'
import json, pathlib, sys, tarfile
from oci_layout import tar_of
_, given, lines, layout = (sys.argv + ["", ""])[:4]

def file(name, content):
    info = tarfile.TarInfo(name)
    info.size = len(content)
    return info.tobuf() + content + bytes(-len(content) % 512)

manifest = {"version": 1, "workspace": True, "layers": 1, "stack": {"layers": []}, **json.loads(given)}
image = [file(f"image/{path.relative_to(layout)}", path.read_bytes())
         for path in (pathlib.Path(layout).rglob("*") if layout else []) if path.is_file()]
sys.stdout.buffer.write(b"".join([file("sbx-box.json", json.dumps(manifest).encode()),
                                  tar_of(lines)[:-1024], *image, file("end", b""), bytes(1024)]))
END
}
