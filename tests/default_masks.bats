# With no option given, a step reads a project's settings without their secret values.
# shellcheck disable=SC2016,SC2154

load lib/common
load lib/git

setup() {
    common_setup
    git_setup
    printf '%s\n' PORT=3000 API_KEY=hunter2 DATABASE_URL=postgres://me:pw@localhost/app \
        VITE_MAP_KEY=public >.env
    cp .env "$OUTSIDE/real"
    VIEW=$(sed s/hunter2/masked/ .env)
}

is_intact() {
    cmp .env "$OUTSIDE/real"
}

# with_secret FILE...
with_secret() {
    local file
    for file; do
        mkdir -p "$(dirname "$file")"
        echo A_TOKEN=hunter2 >"$file"
    done
}

go_live() {
    sbx -q -b b -c 'sleep 60 >/dev/null &'
}

# bats test_tags=containment
@test "secret values are masked and the others stay, until --unmask" {
    with_secret api/.env packages/web/.env.local packages/@scope/ui/prod.env .dev.vars
    printf 'registry=https://a.test/\n//a.test/:_authToken=hunter2\n' >.npmrc
    printf '[pypi]\r\nusername = me\r\npassword = hunter2\r\n' >api/.pypirc
    same "$(sbx cat .env)" "$VIEW"
    same "$(sbx cat .npmrc)" $'registry=https://a.test/\n//a.test/:_authToken=masked'
    run -1 sbx grep -r hunter2 .
    same "$(sbx --unmask api/.env grep -rl hunter2 .)" ./api/.env
    same "$(sbx --unmask '**' grep -rl hunter2 . | wc -l)" 7
    same "$(sbx --read .env cat .env)" "$(<.env)"
    is_intact
}

@test "real loaders read the view, in the forms that people save" {
    printf '\xef\xbb\xbfA=1\r\nB_KEY="hunter2\r\nhunter2"\r\nC="x y" # note\r\n' >.env
    run -0 sbx -q python3 -c 'import dotenv; print(dict(dotenv.dotenv_values(encoding="utf-8-sig")))'
    same "$output" "{'A': '1', 'B_KEY': 'masked', 'C': 'x y'}"
    printf 'A=1\rB_KEY=hunter2\rC=3\r' >.env
    same "$(sbx cat .env)" $'A=1\rB_KEY=masked\rC=3\r'
    printf 'save-exact=true\n_auth=hunter2\n' >.npmrc
    echo '{}' >package.json
    same "$(sbx npm config get save-exact)" true
}

@test "a file that cannot be judged is masked whole, and the message says why" {
    iconv -t UTF-16 <"$OUTSIDE/real" >.env
    mkfifo .env.pipe
    { head -c 1100000 /dev/zero | tr '\0' '\n' && echo A_KEY=hunter2; } >.env.big
    run -0 --separate-stderr sbx cat .env .env.pipe .env.big
    same "$output" $'# masked\n# masked\n# masked'
    has "$stderr" 'not UTF-8'
    has "$stderr" 'no plain file'
    has "$stderr" 'over 1 MiB'
}

@test "examples, tracked dotenv files, files with no secret and dependencies are left alone" {
    with_secret .env.example .env.test node_modules/a/.env
    git add .env.test && git commit -qm test
    echo PORT=1 >.env
    run -0 --separate-stderr sbx -c 'for f in .env* node_modules/a/.env; do echo B=2 >>$f; done
        cat .env.example .env.test node_modules/a/.env'
    same "$(grep -c hunter2 <<<"$output")" 3
    same "$stderr" ''
    sbx git commit -qam more
    has "$(git show HEAD:.env.test)" B=2
}

@test "what was masked is said once for each version, at each failure, and in --result" {
    run -0 sbx -q --result "$OUTSIDE/result" true
    same "$output" ''
    same "$(jq -c .masked "$OUTSIDE/result")" '[".env"]'
    run -0 sbx true
    same "$output" 'sbx: masked in .env: API_KEY (to show the real file, add --unmask .env)'
    same "$(sbx true 2>&1)" ''
    run -1 sbx false
    has "$output" 'add --unmask .env'
    echo B_KEY=hunter2 >>.env
    has "$(sbx true 2>&1)" 'API_KEY, B_KEY'
    run -1 sbx --unmask .env false
    same "$output" ''
}

@test "appending to, moving or deleting a masked file fails with the cure, and loses nothing" {
    with_secret api/.env
    local command
    for command in 'echo A=1 >>.env' 'mv .env other' 'mv .env /tmp' 'rm .env' 'sed -i s/3/4/ .env' \
        'mv api other' 'git clean -fdxq'; do
        run ! sbx -c "$command"
        has "$output" --unmask\ .env
        is_intact
        grep -q hunter2 api/.env
    done
    has "$(sbx --explain -c 'echo A=1 >>.env; true' 2>&1)" "--unmask $WORK/.env"
    sbx --unmask .env -c 'echo A=1 >>.env'
    same "$(<.env)" "$(<"$OUTSIDE/real")"$'\nA=1'
}

@test "a hide or a mask of the same file is stricter, and --unmask lifts a mask too" {
    run -1 sbx --hide .env cat .env
    has "$(sbx --mask .env cat .env)" PORT=0
    has "$(sbx --mask '.env*' --unmask .env cat .env)" hunter2
    run -1 sbx --hide .env --unmask .env cat .env
    printf '[files]\nunmask = .env\n' >"$OUTSIDE/p.ini"
    has "$(sbx -p "$OUTSIDE/p.ini" cat .env)" hunter2
    same "$(sbx -p "$OUTSIDE/p.ini" -p untrusted cat .env)" "$VIEW"
}

@test "masks reach a package's settings folders, and the packages of a linked work tree" {
    git worktree add -q .claude/worktrees/a
    with_secret {.,.claude/worktrees/a}/apps/web/{.env,prisma/.env} .envs/.production/.postgres
    touch {.,.claude/worktrees/a}/apps/web/{one,two}
    run -1 sbx grep -r hunter2 .
    same "$(sbx --unmask '**' grep -rl hunter2 . | wc -l)" 6
}

@test "the untrusted profile and mask-depth reach any depth" {
    with_secret a/b/c/.env
    touch a/b/{one,two}
    has "$(sbx cat a/b/c/.env)" hunter2
    same "$(sbx -p untrusted cat a/b/c/.env)" A_TOKEN=masked
    with_secret a/b/c/d/.env
    same "$(sbx --mask-depth any cat a/b/c/d/.env)" A_TOKEN=masked
}

# bats test_tags=containment
@test "a step cannot lift the next step's mask" {
    with_secret a/b/c/.env d/.env config/dev
    ln -s config/dev .env.dev
    sbx -c 'git update-index --add --cacheinfo "100644,$(git hash-object -w file),.env"
        touch a/b/{1,2,3}; chmod 0 d; rm .env.dev; true'
    run ! sbx -c 'chmod 700 d; cat .env a/b/c/.env config/dev d/.env; false'
    lacks "$output" hunter2
    has "$output" A_TOKEN=masked
    chmod 700 d
    git add .env
    has "$(sbx cat .env)" hunter2
}

@test "a link that a step planted shows nothing from elsewhere" {
    with_secret "$OUTSIDE/settings"
    ln -s "$OUTSIDE/settings" .env.planted
    run -1 sbx cat .env.planted
    lacks "$output" A_TOKEN
    has "$(sbx --read "$OUTSIDE" cat .env.planted)" hunter2
}

@test "git never commits a view, and says when it leaves out the edit of a masked file" {
    echo _authToken=hunter2 >.npmrc
    git add .npmrc && git commit -qm settings
    same "$(sbx -q git status --porcelain)" ''
    echo save-exact=true >>.npmrc
    echo two >>file
    run -0 sbx -c 'git add -A && git commit -qm all'
    has "$output" 'git leaves out the changes to .npmrc'
    same "$(git show --format= --name-only)" file
    same "$(git status --porcelain)" $' M .npmrc\n?? .env'
}

@test "nor does git commit a view in a nested repository, or in one that the step makes" {
    new_repository nested
    with_secret nested/.env
    sbx -c 'cd nested && touch new && git add -A && git config user.name Step'
    same "$(git -C nested ls-files | xargs) $(git -C nested config user.name)" 'file new Step'
    rm -rf nested
    rm -rf .git
    mkdir -p ~/.config/git && echo '*.log' >~/.config/git/ignore && touch a.log
    sbx -c 'git init -q && git add -A && git commit -qm all'
    same "$(git ls-files)" file
}

@test "nor the view of a file that a live box masks later, until its secret is gone" {
    rm .env
    go_live
    with_secret .env.test
    sbx -b b git add -A
    same "$(git ls-files)" file
    echo A=1 >.env.test
    sbx -b b git add -A
    same "$(git show :.env.test)" A=1
}

@test "a running step sees the host's edits, masked" {
    start sbx -c 'touch up; until grep -q PORT=4000 .env; do sleep .02; done; cp .env first
        until grep -q "PORT=5000" .env && ! grep -q hunter2 .env; do sleep .02; done; touch second'
    eventually test -e up
    printf 'PORT=4000\nAPI_KEY=hunter2\n' >.env
    eventually test -s first
    same "$(<first)" $'PORT=4000\nAPI_KEY=masked'
    sed -i s/4000/5000/ .env
    eventually test -e second
}

@test "each step of a live box gets the masks that the files call for then" {
    go_live
    has "$(sbx -b b true 2>&1)" 'masked in .env: API_KEY'
    with_secret api/.env
    sed -i s/3000/4000/ .env
    same "$(sbx -b b cat .env api/.env)" "${VIEW/3000/4000}"$'\nA_TOKEN=masked'
    run -1 sbx -b b mv api other
    has "$output" 'stop the box and add --unmask .env --unmask api/.env'
    echo PORT=1 >.env
    echo PORT=2 >api/.env
    same "$(sbx -b b -c 'echo A=1 >>.env; cat .env api/.env' 2>&1)" $'PORT=1\nA=1\nPORT=2'
}

@test "a guarded file stays guarded when its mask comes and goes" {
    with_secret .envrc
    go_live
    same "$(sbx -b b cat .envrc)" A_TOKEN=masked
    echo A=1 >.envrc
    run -1 sbx -b b -c 'cat .envrc; echo B=2 >>.envrc'
    has "$output" A=1
    with_secret new && mv new .envrc
    same "$(sbx -b b cat .envrc)" A_TOKEN=masked
}

@test "a staged box masks too, and never applies a view" {
    needs --stage
    same "$(sbx --stage -c 'cat .env; touch new; rm -f .env 2>/dev/null; true')" "$VIEW"
    sbx box apply
    test -e new
    is_intact
}

@test "a file that a staged box has deleted or made a link is not masked" {
    needs --stage
    mkdir api
    echo PORT=1 | tee .env .env.local api/.env
    sbx --stage -b b -c 'mv .env settings; ln -s settings .env; rm -r .env.local api'
    with_secret .env.local api/.env
    same "$(sbx -b b -c 'cat .env; test ! -e .env.local && test ! -e api' 2>&1)" PORT=1
}

@test "cached listings miss no new file" {
    mkdir -p packages/p{1..20}
    sleep 0.05
    sbx true
    test -n "$(ls ~/.local/state/sbx/listings/2)"
    with_secret packages/p7/.env packages/new/.env
    same "$(sbx cat packages/{p7,new}/.env)" $'A_TOKEN=masked\nA_TOKEN=masked'
}

@test "a lent secret's placeholder stands in its masked value" {
    run -0 env API_KEY=hunter2-hunter2-hunter2 sbx -q --secret API_KEY@example.test -c \
        'grep -c "^API_KEY=$API_KEY\$" .env'
    same "$output" 1
}

@test "a wired agent's commands get the masks at any depth, and commit a tracked example" {
    needs --explain
    sbx setup npm --yes
    with_secret a/b/c/d/e/.env .env.example
    git add .env.example && git commit -qm example
    echo B=2 >>.env.example
    jq -n '{scripts: {go: "cat .env a/b/c/d/e/.env; git commit -qam edit"}}' >package.json
    run -0 npm run --no-update-notifier go
    has "$output" "$VIEW"$'\nA_TOKEN=masked'
    has "$(git show HEAD:.env.example)" B=2
}

# confined_children OPTION...: how many filters `policy show` installs, each in a child that parses.
confined_children() {
    strace -f -e trace=prctl -o "$OUTSIDE/trace" sbx policy show "$@" >/dev/null
    grep -c 'PR_SET_SECCOMP' "$OUTSIDE/trace" || true
}

@test "one confined child parses all the masked files, and none starts without one" {
    mkdir "$OUTSIDE/plain" && cd "$OUTSIDE/plain"
    same "$(confined_children --mask '*.ini')" 0
    with_secret .env api/.env a.ini b.ini
    same "$(confined_children --mask '*.ini')" 1
}
