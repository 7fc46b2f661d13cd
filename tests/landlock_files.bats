#!/usr/bin/env bats
# With no mounts: the private root's life, scratch folders, and the paths that a step saves.
# shellcheck disable=SC2016,SC2034  # Scripts expand inside the step; common.bash reads the variable.

SBX_TEST_ISOLATION=landlock
load lib/common
load lib/git
load lib/packages

roots() {
    ls -A ~/.local/state/sbx/run/1
}

no_root_is_left() {
    [[ ! $(roots) ]]
}

@test "the private root goes when a step ends, fails to start or is killed" {
    sbx -c 'echo token >~/.login'
    no_root_is_left
    run -125 sbx --keep-fd 99 true
    no_root_is_left
    start_waiting_step true
    [[ $(roots) ]]
    kill -KILL "$PID"
    eventually no_root_is_left
}

@test "a start removes a stale private root, and leaves one that is in use" {
    start_waiting_step 'echo kept >~/.file && cat ~/.file >seen'
    local used
    used=$(roots)
    mkdir -p ~/.local/state/sbx/run/1/stale/r/shut
    echo token >~/.local/state/sbx/run/1/stale/r/shut/login
    chmod 0 ~/.local/state/sbx/run/1/stale/r/shut
    sbx true
    same "$(roots)" "$used"
    touch go
    wait "$PID"
    same "$(<seen)" kept
}

@test "steps that follow each other have one \$HOME, and a link to a host's file works outside" {
    same "$(sbx printenv HOME)" "$(sbx printenv HOME)"
    mkdir ~/.tools
    echo tool >~/.tools/file
    sbx -r ~/.tools -c 'ln -s ~/.tools/file link; echo own >~/.own; ln -s ~/.own own; grep -qx own own'
    same "$(readlink link) $(cat link)" "$HOME/.tools/file tool"
}

@test "every kind of write in a scratch folder leaves the host's as it was" {
    mkdir -p ~/.store/{a/b,c,d}
    echo old | tee ~/.store/{a/b/file,c/file,d/file,mode}
    ln -s file ~/.store/c/link
    local list=(find ~/.store -printf '%p %m %s %T@\n') before
    before=$("${list[@]}")
    run -0 sbx --scratch ~/.store -c 'set -e; cd ~/.store
        mv a moved; echo new >>moved/b/file; chmod +x mode; touch mode; test -x mode
        echo through >c/link; ln c/file c/second; rm -r d; mkdir d; test ! -e d/file -a ! -e a
        cat moved/b/file c/second'
    same "$output" $'old\nnew\nthrough'
    same "$("${list[@]}")" "$before"
}

@test "a private folder beneath a shown one is not made on the host" {
    export GOPATH=~/go
    mkdir -p ~/go/pkg/mod/cache/{download,vcs}
    run -0 sbx -c 'cd ~/go/pkg/mod; touch cache/lock cache/download/new module; ls cache'
    same "$output" $'download\nlock'
    same "$(find ~/go ! -type d)" ""
}

@test "the repository's own include applies by a condition on the home folder" {
    git init -q
    git config -f .git/more user.name Included
    git config 'includeIf.gitdir:~/project/.path' more
    same "$(sbx git config user.name)" Included
    sbx git config user.email step@example.com
    same "$(grep -c includeIf .git/config)" 1
}

@test "cargo, Go, npm and pip download beside the host's caches, and later steps use their work" {
    [[ ${SBX_FULL:-} ]] || skip "it runs four toolchains (set SBX_FULL=1)"
    unset "${!npm_@}" "${!NPM_@}" "${!PIP_@}" "${!CARGO_@}" "${!GO@}"
    serve_packages
    local step=(sbx --allow "$HOST")

    publish_crate "$WWW" "http://$HOST"
    put .cargo/config.toml '[source.crates-io]' 'replace-with = "ours"' \
        '[source.ours]' "registry = 'sparse+http://$HOST/crates/'"
    local cargo=(env RUSTC_BOOTSTRAP=1 CARGO_UNSTABLE_SPARSE_REGISTRY=true cargo)
    mkdir -p ~/.cargo/registry/{src,cache}/other
    same "$("${step[@]}" "${cargo[@]}" run -q)" 42
    same "$(find ~/.cargo -type f)" ""
    "${cargo[@]}" fetch
    sbx "${cargo[@]}" build --offline
    lacks "$(sbx "${cargo[@]}" build --offline 2>&1)" Compiling

    publish_module "$WWW"
    mkdir -p ~/go/pkg/mod/cache/download
    has "$("${step[@]}" env GOSUMDB=off GOPROXY="http://$HOST" go run -mod=mod . 2>&1)" 42
    same "$(find ~/go -type f)" ""

    publish_npm "$WWW" "http://$HOST"
    put package.json '{}'
    "${step[@]}" -p node npm install --no-audit --registry "http://$HOST/" twice@1
    [[ -e node_modules/twice/package.json ]]

    publish_wheel "$WWW"
    "${step[@]}" -c "python3 -m venv .venv && .venv/bin/pip install -q -i http://$HOST/simple twice"
    same "$(sbx .venv/bin/python -c 'import twice; print(twice.answer)')" 42
    same "$(.venv/bin/python -c 'import twice; print(twice.answer)')" 42
    run -1 grep -rlI sbx/run/1 .venv node_modules
}

# bats test_tags=containment
@test "what is hidden or masked stays so when the host renames it during the step" {
    mkdir keys deep
    echo API_KEY=Zq3hunter2XyW8vT | tee .env keys/key deep/key >plain
    start_waiting_step 'grep -rls "hunter[2]" . | sort >seen' --hide keys --hide deep/key
    mv .env .env.old
    mv keys keys.old
    mv deep deep.old
    mv plain plain.old
    touch go
    wait "$PID"
    same "$(<seen)" ./plain.old
}

@test "a script that waits at a guarded name runs inside under that name" {
    run -0 --separate-stderr sbx -c 'printf "#!/bin/sh\necho \$0\n" >.envrc; chmod +x .envrc; ./.envrc'
    same "$output" ./.envrc
    [[ ! -e .envrc ]]
}

@test "a private folder that few steps use is made when one does" {
    run -0 sbx -c 'echo one >/var/tmp/file && cd /dev/shm && echo two >file && test -d /run &&
        cat /var/tmp/file /dev/shm/file && ls -A /run'
    same "$(grep -v '^sbx: ' <<<"$output")" $'one\ntwo'
    start_waiting_step true
    [[ -d $(echo ~/.local/state/sbx/run/1/*/r/tmp) && ! -e $(echo ~/.local/state/sbx/run/1/*/r)/var ]]
    touch go
    wait "$PID"
}

@test "tmp is polled, as one budget in bytes and in files, so the strict profiles run" {
    local fill='for d in /tmp ~ /dev/shm; do head -c 1M /dev/zero >$d/.fill || exit; done'
    run -124 sbx --tmp 2500K --result r.json sh -c "$fill"
    has "$output" "tmp limit 2500K reached (raise with --tmp)"
    same "$(jq -r '.stopped + " " + .enforced.tmp' r.json)" "tmp poll"
    sbx --tmp 3M sh -c "$fill; ln /tmp/.fill /tmp/same; head -c 4M /dev/zero >in-workspace"
    run -124 sbx --tmp 64K sh -c 'cd /tmp; seq 100 | xargs touch'
    sbx --tmp 128K sh -c 'cd /tmp; seq 100 | xargs touch'
    same "$(sbx -p untrusted echo one; sbx -p mcp-server echo two)" $'one\ntwo'
    run -125 sbx --tmp 1M --processes none --enforce hard true
    has "$output" "lift it with --tmp none"
}

@test "tmp stops a running step for a closed folder, a removed file, and a box's /dev/shm" {
    local big='head -c 2M /dev/zero' script
    for script in "mkdir -p /tmp/a/b; exec 3>/tmp/a/b/f; chmod 0 /tmp/a/b /tmp/a; $big >&3" \
        "exec 3>/tmp/f; rm /tmp/f; $big >&3"; do
        run -124 sbx --tmp 1M -t 20s sh -c "$script; sleep 30"
        has "$output" "tmp limit"
    done
    same "$(sbx --tmp 1M sh -c 'mkdir -m 0 /tmp/a; sleep 0.1; stat -c %a /tmp/a')" 0
    run -124 sbx -b one --tmp 1M -t 20s sh -c "$big >/dev/shm/f; sleep 30"
    has "$output" "tmp limit"
}

@test "tmp counts what lies beneath more closed folders than sbx can hold open" {
    cat >nest.py <<'END'
import os, sys, time
os.chdir(os.environ["TMPDIR"])
for _ in range(150):
    os.mkdir("d", int(sys.argv[1], 8))
    os.chdir("d")
open("file", "wb").write(bytes(int(sys.argv[2])))
time.sleep(float(sys.argv[3]))
os.remove("file")
END
    ulimit -n 128
    sbx --tmp 1M python3 nest.py 700 1000 0
    run -124 sbx --tmp 1M python3 nest.py 300 2000000 5
    has "$output" "tmp limit"
}

@test "a grant that holds the state folder takes ordinary files, and shows nothing of sbx's" {
    export XDG_STATE_HOME=$HOME/.local/state
    mkdir -p "$XDG_STATE_HOME/sbx"
    sbx -w "$XDG_STATE_HOME" sh -c 'echo new >"$0/file"' "$XDG_STATE_HOME"
    sbx -b one -w "$XDG_STATE_HOME" sh -c 'echo boxed >"$0/other"' "$XDG_STATE_HOME"
    same "$(cat "$XDG_STATE_HOME"/{file,other})" $'new\nboxed'
    run ! sbx -w "$XDG_STATE_HOME" ls "$XDG_STATE_HOME/sbx/run"
    has "$output" "Permission denied"
}

@test "deep in a tree, a call walks each folder a few times, and a repository there is guarded" {
    [[ ${SBX_FULL:-} ]] || skip "it traces a step 400 folders deep (set SBX_FULL=1)"
    local deep names
    deep=$(printf 'd/%.0s' {1..200})
    mkdir -p "$deep$deep"
    ln -s d "${deep}link"
    git init -q "$deep"
    echo kept >"$deep${deep}file"
    sbx -c "echo planted >$deep.git/hooks/pre-commit" || true
    [[ ! -e $deep.git/hooks/pre-commit ]]
    mkdir "$deep${deep}hooks"
    git -C "$deep" config core.hooksPath "${deep}hooks"
    sbx -c "echo planted >$deep${deep}hooks/pre-commit" || true
    [[ ! -e $deep${deep}hooks/pre-commit ]]
    ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0 strace -o "$OUTSIDE/calls" -s 4096 -e trace=%file \
        sbx cp "$deep${deep}../d/file" "${deep}link/${deep#d/}copy"
    same "$(cat "$deep${deep}copy")" kept
    names=$(grep -E 'HEAD|O_PATH' "$OUTSIDE/calls" | grep -o d/ | wc -l)
    ((names < 30000)) # to look at each folder by its whole path takes over 100000
}
