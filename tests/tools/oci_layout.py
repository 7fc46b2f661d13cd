#!/usr/bin/env python3
"""Writes an OCI layout, or adds an image to one, and prints the image's id.

    oci_layout.py FOLDER [--tag TAG] [--arch ARCH] [--config JSON] [--compress HOW] LAYER...

A layer is @FILE, a tar; or lines of `KIND PATH [TEXT] [KEY=VALUE...]`, which may also be parted by
semicolons. The kinds are f(ile), d(irectory), l(ink), h(ard link), c(haracter device) and p(ipe).
The keys are mode, uid, gid, mtime, size (a lie), count (of paths with {} in them) and pax:NAME.
"""
import argparse
import gzip
import hashlib
import json
import os
import platform
import re
import subprocess
import tarfile
from pathlib import Path

KINDS = {"f": tarfile.REGTYPE, "d": tarfile.DIRTYPE, "l": tarfile.SYMTYPE, "h": tarfile.LNKTYPE,
         "c": tarfile.CHRTYPE, "p": tarfile.FIFOTYPE}
TYPE = "application/vnd.oci.image."


def entries(line):
    kind, path, *rest = line.split()
    keys = dict(word.split("=", 1) for word in rest if "=" in word)
    text = " ".join(word for word in rest if "=" not in word)
    content = os.fsencode(text) if kind == "f" else b""
    for number in range(int(keys.get("count", 1))):
        info = tarfile.TarInfo(path.replace("{}", str(number)))
        info.type = KINDS[kind]
        info.linkname = text if kind in "lh" else ""
        info.mode = int(keys.get("mode", "755" if kind == "d" else "644"), 8)
        info.uid, info.gid = int(keys.get("uid", 0)), int(keys.get("gid", 0))
        info.mtime = json.loads(keys.get("mtime", "1600000000"))
        info.size = int(keys.get("size", len(content)))
        info.pax_headers = {key[4:]: keys[key] for key in keys if key.startswith("pax:")}
        yield info.tobuf() + content + bytes(-len(content) % 512)


def tar_of(layer):
    if layer.startswith("@"):
        return Path(layer[1:]).read_bytes()
    lines = filter(str.strip, re.split("[;\n]", layer))
    return b"".join(entry for line in lines for entry in entries(line)) + bytes(1024)


def digest(content):
    return "sha256:" + hashlib.sha256(content).hexdigest()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tag")
    parser.add_argument("--arch")
    parser.add_argument("--config", default="{}")
    parser.add_argument("--compress", default="gzip", choices=["gzip", "zstd", "none"])
    parser.add_argument("layers", nargs="+")
    options = parser.parse_intermixed_args()
    blobs, index = options.folder / "blobs/sha256", options.folder / "index.json"
    blobs.mkdir(parents=True, exist_ok=True)

    def put(kind, content):
        (blobs / digest(content)[7:]).write_bytes(content)
        return {"mediaType": TYPE + kind, "digest": digest(content), "size": len(content)}

    def put_layer(tar):
        if options.compress == "gzip":
            return put("layer.v1.tar+gzip", gzip.compress(tar, mtime=0))
        if options.compress == "zstd":
            return put("layer.v1.tar+zstd", subprocess.check_output(["zstd"], input=tar))
        return put("layer.v1.tar", tar)

    tars = [tar_of(layer) for layer in options.layers]
    native = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
    machine = {"os": "linux", "architecture": options.arch or native}
    config = put("config.v1+json", json.dumps({
        **machine, "config": json.loads(options.config),
        "rootfs": {"type": "layers", "diff_ids": [digest(tar) for tar in tars]}}).encode())
    manifest = put("manifest.v1+json", json.dumps({
        "schemaVersion": 2, "mediaType": TYPE + "manifest.v1+json", "config": config,
        "layers": [put_layer(tar) for tar in tars]}).encode())
    manifest["platform"] = machine
    if options.tag:
        manifest["annotations"] = {"org.opencontainers.image.ref.name": options.tag}
    others = json.loads(index.read_text())["manifests"] if index.exists() else []
    key = manifest.get("annotations"), machine
    others = [other for other in others if (other.get("annotations"), other["platform"]) != key]
    index.write_text(json.dumps({"schemaVersion": 2, "manifests": others + [manifest]}))
    (options.folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    print(config["digest"])


if __name__ == "__main__":
    main()
