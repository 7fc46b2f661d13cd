#!/usr/bin/env bats
# sbx-sh, and the variables that stand in for options.
# shellcheck disable=SC2016  # the strings are for the shell inside

load lib/common
load lib/network

setup() {
    common_setup
    unset MAKEFLAGS MAKELEVEL CLAUDE_PID "${!npm_@}"
}

teardown() {
    [[ -z ${WORLD_PID-} ]] || world_stop
    common_teardown
}

@test "SBX_PROFILE and SBX_BOX stand in for -p and -b, and the options win" {
    git init -q
    mkdir sub
    printf '[env]\nset = WHO=%s\n' root >p.ini
    printf '[env]\nset = WHO=%s\n' planted >sub/p.ini
    cd sub
    same "$(SBX_PROFILE=ci,p.ini sbx -c 'echo $CI $WHO')" 'true root'
    same "$(SBX_PROFILE=ci sbx -p p.ini -c 'echo $CI $WHO')" planted
    SBX_BOX=one sbx -c 'echo kept >~/file'
    same "$(SBX_BOX=one sbx-sh 'cat ~/file')" kept
    SBX_BOX=one run -1 sbx -b two cat ~/file
    if ! under_landlock; then
        SBX_BOX=three sbx --stage touch new
        has "$(SBX_BOX=three sbx box diff --stat)" sub/new
    fi
    SBX_PROFILE=ci sbx policy learn -o learned.ini -- true </dev/null
    same "$(sbx -p learned.ini -c 'echo $CI')" true
    SBX_PROFILE=nonesuch run -125 sbx-sh -c true
    has "$output" SBX_PROFILE
}

@test "sbx-sh takes each caller's spelling, and runs it in a sandbox" {
    local line='echo $SBX; exit 7' form
    for form in -c -lc '-c -l' '-i -c' '-eo pipefail -c' '-c --' ''; do
        # shellcheck disable=SC2086  # several words
        run -7 --separate-stderr sbx-sh $form "$line" </dev/null
        same "$output" 1
    done
    same "$(sbx-sh -c 'echo $0 $1' name one)" 'name one'
    same "$(echo 'echo $SBX' | sbx-sh)" 1
    echo 'echo $SBX $0 $*' | tee script >"$OUTSIDE/script.sh"
    same "$(sbx-sh script)" '1 script'
    same "$(sbx-sh "$OUTSIDE/script.sh")" "1 $OUTSIDE/script.sh"
    same "$(SBX_BOX=b sbx-sh -e "$OUTSIDE/script.sh" a b)" "1 $OUTSIDE/script.sh a b"
    sbx-sh /bin/true
    run -125 sbx-sh -c
    run -125 sbx-sh --allow example.org -c true
    has "$output" SBX_PROFILE
}

@test "a script from outside runs past a NUL, as in bash, and a binary is refused" {
    printf 'echo a\n#\0\necho b\0c; exit 4\n\0(' >"$OUTSIDE/script.sh"
    run -4 sbx-sh "$OUTSIDE/script.sh"
    same "$output" $'a\nbc'
    printf 'true\0\n' >"$OUTSIDE/script.sh"
    run -125 sbx-sh "$OUTSIDE/script.sh"
    has "$output" "is binary"
}

@test "a file of the host's is not read as a script through a step's link, or as a bare string" {
    echo 'echo hunter2' | tee "$OUTSIDE/key" >"$OUTSIDE/real.sh"
    ln -s "$OUTSIDE/real.sh" link.sh
    run -127 sbx-sh link.sh
    run -127 sbx-sh "$OUTSIDE/key"
    same "$(sbx-sh "$OUTSIDE/real.sh")" hunter2
}

@test "SBX=1 in the caller's environment does not switch the sandbox off" {
    SBX=1 run -1 sbx-sh -c "touch $OUTSIDE/file"
    cd "$OUTSIDE"
    SBX=1 SBX_WORKSPACE=$OUTSIDE sbx-sh -c "touch $OUTSIDE/file"
}

@test "a caller's cd never moves the writable root" {
    mkdir sub
    run bash -c 'sbx-sh true; cd sub; git init -q; sbx-sh "touch ../up"; cd "$0"
        sbx-sh "touch here"; echo "status $?"' "$OUTSIDE"
    has "$output" "this caller began in $WORK"
    has "$output" 'status 125'
    [[ -e up && ! -e $OUTSIDE/here ]]
    cd "$OUTSIDE"
    SBX_WORKSPACE=$WORK run -125 sbx-sh 'touch here'
    has "$output" 'outside the workspace'
    [[ ! -e $WORK/here && ! -e here ]]
    sbx-sh 'touch here'
    [[ -e here ]]
}

@test "Claude Code's string reports the new folder outside, and no other string does" {
    local end="pwd -P >| $OUTSIDE/claude-1a2b-cwd"
    mkdir sub
    sbx-sh -c "cd sub && $end" || true
    [[ ! -e $OUTSIDE/claude-1a2b-cwd ]]
    sbx-sh "source ~/.claude/shell-snapshots/s.sh 2>/dev/null || true && eval 'cd sub' && $end"
    same "$(<"$OUTSIDE/claude-1a2b-cwd")" "$WORK/sub"
    run -0 sbx-sh "eval 'mkdir /tmp/only-$$; cd /tmp/only-$$' && $end"
    has "$output" 'exists only in the sandbox'
}

@test "make's variables pass, less the secret ones and those that a profile drops" {
    printf 'export MINE = yes\nall:\n\t@env; git config -l\n' >Makefile
    printf '[env]\ndrop = DROPPED\npass = NAMED_TOKEN\n' >p.ini
    export GH_TOKEN=hunter2 MYSQL_PWD=hunter2 URL=postgres://me:hunter2@db/x DROPPED=hunter2 \
        ONE=ghp_hunter2hunter2hunter2 TWO=hunter2Xq7Zr9Kp3Lm8Vb4Nc6Td1 TMPDIR=$OUTSIDE \
        AUTHOR=me TOKENIZERS=2 COMMIT=5f0c21aa9b7d4e3f8a6c1b2d3e4f5a6b7c8d9e0f NAMED_TOKEN=t \
        DEPLOY_PSW=hunter2 TOKEN2=hunter2 FEED='https://a.test/?api_key=hunter2' \
        CONFIG='{"token": "hunter2"}' CFLAGS=-DMAX_TOKEN=5 \
        GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=http.extraheader GIT_CONFIG_VALUE_0='X: hunter2'
    SBX_PROFILE=p.ini run -0 make SHELL=sbx-sh API_KEY='hunter2 hunter2' OPT=-O2 DROPPED=hunter2
    lacks "$output" hunter2
    lacks "$output" "TMPDIR=$OUTSIDE"
    for one in MINE=yes CFLAGS=-D 'SHELL=sbx-sh' OPT=-O2 AUTHOR=me TOKENIZERS=2 COMMIT=5f NAMED_TOKEN=t SBX=1; do
        has "$output" "$one"
    done
    lacks "$(sbx-sh -c env)" AUTHOR
    lacks "$(SBX_PROFILE=untrusted make SHELL=sbx-sh)" AUTHOR
}

# Each of the inner make's two jobs waits for the other, so they need a token from outside.
meeting_makefiles() {
    printf 'all:\n\t@$(MAKE) -f inner.mk\n' >Makefile
    printf '%s\n' 'all: a b' 'a b:' >inner.mk
    printf '\t@%s\n' 'touch $@.$$SBX; timeout 5 sh -c "until [ -e a.1 -a -e b.1 ]; do sleep .01; done"' \
        >>inner.mk
}

@test "an inner make shares the jobserver's pipe, in a step and in a box, with sbx-sh on no PATH" {
    meeting_makefiles
    for box in '' b; do
        rm -f ./*.1
        SBX_BOX=$box PATH=/usr/bin:/bin run -0 make -s -j2 SHELL="$BUILD/sbx-sh"
        same "$output" ''
    done
}

@test "an inner make shares a jobserver that is a named pipe" {
    meeting_makefiles
    mkfifo "$OUTSIDE/jobs"
    exec 8<>"$OUTSIDE/jobs"
    printf + >&8
    MAKELEVEL=1 MAKEFLAGS="s -j2 --jobserver-auth=fifo:$OUTSIDE/jobs -- SHELL=sbx-sh" \
        run -0 sbx-sh -c 'make -f inner.mk' 8>&-
    same "$output" ''
    read -rn 1 -t 1 -u 8
}

@test "make 4.4's own named pipe is shared" {
    local make=${SBX_NEW_MAKE:-make}
    [[ $("$make" --help) == *jobserver-style* ]] || skip 'needs make 4.4, or $SBX_NEW_MAKE'
    meeting_makefiles
    PATH=$(dirname "$(command -v "$make")"):$PATH run -0 make -s -j2 --jobserver-style=fifo SHELL=sbx-sh
    same "$output" ''
}

@test "a recipe cannot replace an sbx-sh that lies in the workspace" {
    ln -s "$BUILD/sbx" sbx-sh
    run -1 ./sbx-sh -c 'touch other; ln -sf /bin/sh sbx-sh'
    [[ -e other && $(readlink sbx-sh) == "$BUILD/sbx" ]]
}

@test "npm installs from a registry, and the postinstall script and its inner npm run contained" {
    world_start
    world_setup
    mkdir "$OUTSIDE/package"
    jq -n --arg key "$OUTSIDE/key" '{name: "hooked", version: "1.0.0", scripts: {
        postinstall: "git init -q; npm run inner",
        inner: "echo $SBX $npm_package_name $NPM_TOKEN $(cat \($key)) >../../seen"}}' \
        >"$OUTSIDE/package/package.json"
    echo secret >"$OUTSIDE/key"
    world_publish_package
    echo '{"allowScripts": {"hooked": true}}' >package.json
    local install=(on_host env NPM_TOKEN=token npm install --registry http://example.test --no-audit
        --no-update-notifier --dangerously-allow-all-scripts hooked)
    "${install[@]}" --script-shell "$BUILD/sbx-sh"
    same "$(<seen)" '1 hooked'
    rm -rf node_modules
    "${install[@]}"
    same "$(<seen)" 'hooked token secret'
}

@test "unhide excepts one path from a hide glob, and neither follows a link nor outlasts a reset" {
    echo secret >.env
    echo sample >.env.example
    ln -s .env .env.link
    printf '[files]\nhide = .env*\nunhide = .env.example\nunhide = .env.link\n' >p.ini
    run -1 --separate-stderr sbx -p p.ini cat .env .env.link .env.example
    same "$output" sample
    sbx -p p.ini -b b -c 'sleep 20 >/dev/null &'
    same "$(sbx -p p.ini -b b cat .env.example)" sample
    echo 'reset = yes' >reset.ini
    run -1 sbx -p p.ini -p reset.ini cat .env.example
}

@test "a profile's unhide leaves another's hide in force, and the flag does not" {
    echo sample >.env.example
    printf '[files]\nhide = .env*\n' >mine.ini
    printf '[files]\nhide = .env*\nunhide = .env.example\n' >theirs.ini
    run -1 sbx -p mine.ini -p theirs.ini cat .env.example
    same "$(sbx -p mine.ini --unhide .env.example cat .env.example)" sample
}
