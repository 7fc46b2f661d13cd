# Which folder a step gets, and what else the default gives it.
# shellcheck disable=SC2016,SC2154

load lib/common

@test "the workspace is the enclosing git work tree, and the current folder is kept" {
    git init -q .
    mkdir sub
    cd sub
    same "$(sbx sh -c 'touch ../made; pwd')" "$WORK/sub"
    test -e ../made
}

@test "outside git the workspace is the current folder" {
    mkdir sub
    touch neighbour
    cd sub
    run ! sbx cat ../neighbour
    sbx touch made
    test -e made
}

@test "the home folder, its parents, and credential and system folders are never the workspace" {
    mkdir -p ~/.ssh ~/.config/tool ~/.local/bin "$OUTSIDE/aws"
    ln -s "$OUTSIDE/aws" ~/.aws
    for folder in ~ "$SCRATCH" / ~/.ssh ~/.config/tool ~/.local/bin ~/.aws /etc /usr/lib /tmp; do
        cd "$folder"
        run -1 --separate-stderr sbx sh -c 'ls -A; touch sbx-made'
        same "$output" ""
        has "${stderr_lines[0]}" "sbx: no workspace: $(pwd -P) is "
        has "${stderr_lines[1]}" "Read-only"
    done
    sbx -C ~/.ssh touch made
    test -e ~/.ssh/made
}

@test "a home folder kept in git does not become the workspace of a folder beneath it" {
    git init -q ~
    echo secret >~/key
    run ! sbx cat ~/key
    sbx touch made
    test -e made
}

@test "a pinned workspace ignores a current folder outside it" {
    mkdir sub
    touch "$OUTSIDE/file"
    cd "$OUTSIDE"
    same "$(sbx -C "$WORK" pwd)" "$WORK"
    SBX_WORKSPACE=$WORK run ! sbx cat "$OUTSIDE/file"
    cd "$WORK/sub"
    same "$(SBX_WORKSPACE=$WORK sbx pwd)" "$WORK/sub"
    run -125 sbx -C nothing true
}

@test "the workspace can be read-only or absent, and a write then fails" {
    touch file
    same "$(sbx --workspace-mode read ls)" file
    run ! sbx --workspace-mode read touch made
    same "$(sbx --workspace-mode none ls)" ""
    run ! sbx --workspace-mode none touch made
}

@test "home and the temporary folders are writable, private and fresh each time" {
    sbx sh -c 'for d in ~ /tmp /var/tmp /run /dev/shm; do echo x >$d/.sbx-mark || exit; done'
    same "$(sbx find /tmp /var/tmp /run /dev/shm ~ -name .sbx-mark)" ""
}

@test "ordinary files left in the private home are reported" {
    run -0 sbx sh -c 'mkdir ~/.cache; touch ~/.cache/x ~/.lock made'
    same "$output" ""
    run -0 sbx touch ~/report.pdf
    has "$output" "the home folder is private, so ~/report.pdf "
    mkdir -p ~/src/app
    cd ~/src/app
    run -0 sbx touch ../beside
    has "$output" "/src/beside"
    run -0 sbx -q touch ../beside
    same "$output" ""
}

@test "the environment is a short list, which pass, set and drop adjust" {
    export APP_MODE=1 APP_TOKEN=2 OTHER=3 https_proxy=http://user:password@proxy.example
    run sbx env
    lacks "$output" APP_
    has "$output" "SBX=1"
    has "$output" "HOME=$HOME"
    same "$(grep -ci '^https\?_proxy=http://127' <<<"$output")" 4
    same "$(sbx -e 'APP_*' --drop-env '*TOKEN*' env | grep APP_)" APP_MODE=1
    same "$(sbx -e APP_TOKEN --drop-env '*TOKEN*' printenv APP_TOKEN)" 2
    same "$(sbx -e 'OTHER=a=b c' printenv OTHER)" "a=b c"
    lacks "$(sbx -e '*' env)" password
    run ! sbx --drop-env SBX printenv SBX
}

@test "sbx builds itself and passes its unit tests inside sbx" {
    [[ ${SBX_FULL:-} && ! ${SBX_SANITIZED:-} ]] || skip "slow: scripts/test --full runs it once"
    (cd "$SOURCE" && tar -c --exclude='./build*' --exclude=.git .) | tar -x
    run -0 sbx sh -c 'meson setup -Doptimization=0 -Ddebug=false build && ninja -C build sbx &&
        meson test -C build'
    [[ $output =~ Ok:\ +[1-9] && $output =~ Fail:\ +0 ]]
    same "$(build/sbx echo built)" built
}
