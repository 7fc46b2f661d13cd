# Registries on loopback for the real package managers: static files, and a package for each tool.
# shellcheck shell=bash
# shellcheck disable=SC2016,SC2034  # npm expands its own variables; the tests read HOST.

# put FILE LINE...
put() {
    mkdir -p "$(dirname "$1")"
    printf '%s\n' "${@:2}" >"$1"
}

# Serves the folder $WWW at $HOST. Any login is accepted.
serve_packages() {
    WWW=$OUTSIDE/www
    mkdir "$WWW"
    start python3 -u -m http.server -d "$WWW" -b 127.0.0.1 0 >"$OUTSIDE/port" 2>"$OUTSIDE/requests"
    eventually grep -q 'port [0-9]' "$OUTSIDE/port"
    HOST=127.0.0.1:$(grep -oP 'port \K\d+' "$OUTSIDE/port")
}

# publish_npm FOLDER URL: `twice`, whose 1.0.0 is old and whose 2.0.0 is of today. Installing either
# makes the file `ran` in the project.
publish_npm() {
    local version
    mkdir -p "$1"
    for version in 1.0.0 2.0.0; do
        put "$OUTSIDE/package/package.json" '{"name": "twice", "version": "'$version'",' \
            '"scripts": {"postinstall": "touch $INIT_CWD/ran"}}'
        tar -C "$OUTSIDE" -czf "$1/twice-$version.tgz" package
    done
    jq -n --arg url "$2" '{name: "twice", "dist-tags": {latest: "2.0.0"},
        time: {"1.0.0": "2020-01-01T00:00:00Z", "2.0.0": (now - 60 | todate)},
        versions: (["1.0.0", "2.0.0"] | map({(.): {name: "twice", version: ., hasInstallScript: true,
            dist: {tarball: "\($url)/twice-\(.).tgz"}}}) | add)}' >"$1/twice"
}

# publish_wheel FOLDER: `twice`, and an index of it in FOLDER/simple.
publish_wheel() {
    local info=$OUTSIDE/wheel/twice-1.dist-info
    put "$OUTSIDE/wheel/twice.py" 'answer = 42'
    put "$info/METADATA" 'Metadata-Version: 2.1' 'Name: twice' 'Version: 1'
    put "$info/WHEEL" 'Wheel-Version: 1.0' 'Root-Is-Purelib: true'
    put "$info/RECORD" twice.py,,
    put "$1/simple/twice/index.html" \
        '<a href="../../twice-1-py3-none-any.whl" data-upload-time="2020-01-01T00:00:00Z">twice</a>'
    python3 -m zipfile -c "$1/twice-1-py3-none-any.whl" "$OUTSIDE"/wheel/*
}

# publish_module FOLDER: example.test/twice, and in the workspace a program that prints its answer.
publish_module() {
    local module=example.test/twice
    put "$OUTSIDE/$module@v1.0.0/a.go" 'package twice' 'const Answer = 42'
    put "$1/$module/@v/v1.0.0.mod" "module $module"
    put "$1/$module/@v/v1.0.0.info" '{"Version": "v1.0.0"}'
    python3 -c 'import sys, zipfile; zipfile.ZipFile(sys.argv[1], "w").write(*sys.argv[2:])' \
        "$1/$module/@v/v1.0.0.zip" {"$OUTSIDE/",}"$module@v1.0.0/a.go"
    put go.mod 'module a' "require $module v1.0.0"
    put main.go 'package main' "import \"$module\"" 'func main() { println(twice.Answer) }'
}

# publish_repository FOLDER COPY: commits the folder, and makes a bare copy that plain HTTP can serve.
publish_repository() {
    git -C "$1" init -q
    git -C "$1" add .
    git -C "$1" -c user.name=T -c user.email=t@example.test commit -qm first
    git clone -q --bare "$1" "$2"
    git -C "$2" update-server-info
}

# publish_crate FOLDER DOWNLOAD-URL: `twice`, and the files of its index in FOLDER/crates.
publish_crate() {
    put "$OUTSIDE/twice-1.0.0/Cargo.toml" '[package]' 'name = "twice"' 'version = "1.0.0"'
    put "$OUTSIDE/twice-1.0.0/src/lib.rs" 'pub const ANSWER: u8 = 42;'
    put "$1/crates/config.json" '{"dl": "'"$2"'/{crate}.crate"}'
    tar -C "$OUTSIDE" -czf "$1/twice.crate" twice-1.0.0
    put "$1/crates/tw/ic/twice" "$(jq -nc --arg sum "$(sha256sum <"$1/twice.crate" | cut -c-64)" \
        '{name: "twice", vers: "1.0.0", deps: [], features: {}, cksum: $sum}')"
    put Cargo.toml '[package]' 'name = "a"' 'version = "1.0.0"' '[dependencies]' 'twice = "1"'
    put src/main.rs 'fn main() { println!("{}", twice::ANSWER); }'
}
