#!/usr/bin/env bats
# Each real tool fills its cache from a URL with a credential, and no step can find that there.
# shellcheck disable=SC2016,SC2030,SC2031  # Scripts expand inside the step; each test has its PATH.

load lib/common
load lib/packages

TOKEN=Zq3hunter2XyW8vT

setup() {
    common_setup
    unset "${!npm_@}" "${!NPM_@}" "${!PIP_@}" "${!UV_@}" "${!CARGO_@}" "${!GO@}"
    serve_packages
    URL=http://bob:hunter2@$HOST/$TOKEN
    FILES=$WWW/$TOKEN
}

# Go makes its downloads read-only.
teardown() {
    common_teardown
    chmod -R u+w "$HOME"
}

# credential_stays_in FOLDER: a step finds it there, in a file or a name, only with a grant.
credential_stays_in() {
    local search='{ grep -rlas hunter2 "$0"; find "$0" 2>/dev/null | grep hunter2; } | wc -l'
    (($(sbx --read "$1" -c "$search" "$1") > 0))
    same "$(sbx -c "$search" "$1")" 0
}

@test "npm's cache records a registry's URL among the packages too, and does not show" {
    publish_npm "$FILES" "http://$HOST/$TOKEN"
    put package.json '{}'
    npm install --no-audit --no-update-notifier --registry "$URL/" twice
    grep -rq hunter2 ~/.npm/_cacache/content-v2
    credential_stays_in ~/.npm
}

@test "pnpm's store names its index after URLs, and does not show beside pnpm's programs" {
    use_conda_package "$SBX_PNPM"
    export PNPM_HOME=~/.local/share/pnpm
    publish_npm "$FILES" "$URL"
    put package.json '{}'
    pnpm install --store-dir "$PNPM_HOME/store" "$URL/twice-1.0.0.tgz"
    put "$PNPM_HOME/tool" '#!/bin/sh' 'echo ran'
    chmod +x "$PNPM_HOME/tool"
    PATH=$PNPM_HOME:$PATH
    same "$(sbx tool)" ran
    credential_stays_in "$PNPM_HOME"
    run -1 sbx -p untrusted test -e "$PNPM_HOME/store/v10"
}

@test "uv's cache records a URL among the wheels too, and does not show" {
    use_conda_package "$SBX_UV"
    publish_wheel "$FILES"
    uv run --with "$URL/twice-1-py3-none-any.whl" python -c pass
    grep -rq hunter2 ~/.cache/uv/archive-*
    credential_stays_in ~/.cache/uv
}

@test "a package that pip installed from a URL works, and its record has no token" {
    publish_wheel "$FILES"
    PIP_BREAK_SYSTEM_PACKAGES=1 /usr/bin/python3 -m pip install -q --user "$URL/twice-1-py3-none-any.whl?token=hunter2"
    python3 -m venv --without-pip ~/envs/app
    cp -r ~/.local/lib ~/envs/app
    mkdir ~/.local/bin
    PATH=~/.local/bin:$PATH:~/envs/app/bin
    same "$(grep -rl hunter2 ~/.local/lib ~/envs | wc -l)" 2
    same "$(sbx -c 'grep -rl hunter2 ~; python3 -c "import twice; print(twice.answer)"')" 42
    # Without mounts, a private folder lists a granted one as a link, which find does not enter.
    local tops=(~)
    ! under_landlock || tops=(~/.local/lib/*/* ~/envs/app/lib)
    same "$(sbx find "${tops[@]}" -name direct_url.json | wc -l)" 2
}

@test "Maven's repository records a URL beside the packages, and does not show" {
    put ~/.m2/settings.xml \
        "<settings><mirrors><mirror><id>a</id><mirrorOf>*</mirrorOf><url>$URL</url></mirror></mirrors></settings>"
    MAVEN_OPTS=-XX:TieredStopAtLevel=1 run -1 mvn -q -B -Duser.home="$HOME" a:missing:1:goal
    credential_stays_in ~/.m2/repository
}

@test "cargo builds offline from a git dependency, whose URL does not show" {
    publish_crate "$FILES" "$URL"
    publish_repository "$OUTSIDE/twice-1.0.0" "$FILES/twice.git"
    sed -i "s|^twice.*|twice.git = 'http://$HOST/twice.git'|" Cargo.toml
    put "$OUTSIDE/gitconfig" "[url \"$URL/\"]" "insteadOf = http://$HOST/"
    GIT_CONFIG_GLOBAL=$OUTSIDE/gitconfig CARGO_NET_GIT_FETCH_WITH_CLI=true cargo fetch
    credential_stays_in ~/.cargo
    same "$(sbx cargo run -q --offline)" 42
}

@test "cargo builds offline from a sparse registry, whose URL does not show" {
    publish_crate "$FILES" "$URL"
    put .cargo/config.toml '[source.crates-io]' 'replace-with = "ours"' \
        '[source.ours]' "registry = 'sparse+http://$HOST/$TOKEN/crates/'"
    # Debian's cargo has this protocol only behind a switch.
    local cargo=(env RUSTC_BOOTSTRAP=1 CARGO_UNSTABLE_SPARSE_REGISTRY=true cargo)
    "${cargo[@]}" fetch
    credential_stays_in ~/.cargo/registry
    same "$(sbx "${cargo[@]}" run -q --offline)" 42
    run -1 sbx -p untrusted test -e ~/.cargo/registry
}

@test "Go builds offline from its modules, and its clones do not show" {
    publish_module "$FILES"
    GOSUMDB=off GOPROXY=http://$HOST/$TOKEN go mod download example.test/twice
    # As Go leaves a module that it fetched from its source.
    publish_repository "$OUTSIDE/example.test" "$FILES/twice.git"
    git clone -q --bare "$URL/twice.git" ~/go/pkg/mod/cache/vcs/0123
    credential_stays_in ~/go
    sbx go list -deps . | grep -x example.test/twice
}

@test "untrusted and mcp-server get no cache, even one in a folder that shows" {
    export GOPATH=~/.pyenv/go CARGO_HOME=~/.pyenv/cargo
    put "$GOPATH/pkg/mod/corp.test/a.go" private
    put "$CARGO_HOME/registry/src/corp.test/a.rs" private
    put ~/.gradle/wrapper/dists/corp/init.gradle private
    mkdir ~/.pyenv/shims
    PATH=~/.pyenv/shims:$PATH
    local count='grep -rlx private ~ | wc -l'
    same "$(sbx -c "$count")" 3
    same "$(sbx -p untrusted -c "$count")" 0
    same "$(sbx -p mcp-server -c "$count")" 0
    same "$(sbx -p untrusted --scratch "$GOPATH" -c "$count")" 1
}

@test "a step that resets does not join a live box that has the host's caches" {
    local crate=~/.cargo/registry/src/a.rs
    put "$crate" private
    put "$OUTSIDE/stranger.ini" 'reset = yes'
    sbx -b one -c "sleep $(unique_seconds) &"
    same "$(sbx -b one cat "$crate")" private
    run -125 sbx -b one -p "$OUTSIDE/stranger.ini" cat "$crate"
    has "$output" "your cache ${crate%/*}"
    sbx box stop one
    run -1 sbx -b one -p "$OUTSIDE/stranger.ini" cat "$crate"
}
