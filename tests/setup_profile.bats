#!/usr/bin/env bats
# The profile that sbx setup writes: what it proposes for a project, and what its options add.
# shellcheck disable=SC2016  # the strings are for the shell inside

load lib/common
load lib/packages

setup() {
    common_setup
    unset "${!npm_@}"
    git init -q
    # With these, sbx need not ask npm.
    export NPM_CONFIG_GLOBALCONFIG=/dev/null
    echo registry=http://registry.test/ >~/.npmrc
    exec </dev/null
}

# Sets LAUNCHER and PROFILE.
wire() {
    run -0 sbx setup claude "$@"
    LAUNCHER=$(echo ~/.config/sbx/wiring/1/*/claude_shell)
    PROFILE=${LAUNCHER%_shell}.ini
}

included() {
    sed -n 's/^include = //p' "$PROFILE" | xargs
}

# rules OPTION...: what they add to the default, in order of text.
rules() {
    LC_ALL=C comm -13 <(rules_of -p default) <(rules_of "$@")
}

rules_of() {
    sbx policy show --json "$@" | jq -r '.rules[] | "\(.key)=\(.value)"' | LC_ALL=C sort -u
}

@test "setup proposes the profiles of the project's tools, and shows their hosts" {
    mkdir -p packages/@a/web api node_modules/x vendor/y "$OUTSIDE/crate"
    touch packages/@a/web/{package.json,playwright.config.ts} api/uv.lock gradlew \
        .pre-commit-config.yaml node_modules/x/Cargo.toml vendor/y/go.mod "$OUTSIDE/crate/Cargo.toml"
    ln -s "$OUTSIDE/crate" link
    echo registry=http://planted.test/ >.npmrc
    wire
    same "$(included)" 'node python java pre-commit playwright'
    has "$output" 'for packages/@a/web/package.json'
    has "$output" $'\n  registry.test\n'
    lacks "$output" planted.test
    sbx setup claude --undo
    [[ ! -e $PROFILE.~1~ ]]
    wire --no-detect
    same "$(included)" ''
    lacks "$(sbx setup npm)" include
}

@test "a file that appears later widens no profile, and a tool that is missing breaks none" {
    wire
    touch Cargo.toml go.mod
    wire
    has "$output" 'add it with -p rust'
    same "$(included)" ''
    wire -p rust
    lacks "$output" 'with -p rust'
    same "$(included)" rust
    sbx setup claude --undo
    touch package.json
    rm ~/.npmrc
    run -0 env PATH="$BUILD" sbx setup claude
    has "$output" 'there is no npm'
    same "$(included)" 'rust go'
}

@test "a proposed profile's caches serve each command of a live box" {
    touch Cargo.toml
    wire
    "$LAUNCHER" 'echo kept >~/.cargo/registry/crate; sleep 20 >/dev/null &'
    same "$("$LAUNCHER" 'cat ~/.cargo/registry/crate')" kept
}

@test "each flag of setup means in the profile what it means to a step" {
    mkdir -p 'a [b]/in' "$OUTSIDE/it's \$HOME #1"
    cd 'a [b]'
    local flags=(-r "$OUTSIDE/it's \$HOME #1" -r in -w '?~/none' --hide '*.pem' --hide key --guard 'x/*.sh'
        --bind "in -> /mnt/a b" --mask "$WORK/m" -a 'a.test, b.test:8' --deny '[::1]:9' --publish 80:81
        --request 'GET,HEAD https://c.test/a?b=*' --secret TOKEN@d.test -e 'A=~/ "b", C=$d' -e 'B_*'
        -e EMPTY= -t 30m -m 1G --audit log --exec /bin --explain=no --checked --rootfs none)
    wire "${flags[@]}"
    same "$(rules -p "$PROFILE")" "$(rules --mask-depth any "${flags[@]}")"
    lacks "$(<"$PROFILE")" "$WORK"
    wire "${flags[@]}"
    has "$output" 'Nothing to change'
}

@test "options go into a profile that exists, and win over its lines" {
    wire
    printf '[Limits] # mine\ntime: 5m\n[env]\nset = MINE=kept' >>"$PROFILE"
    put more.ini '[limits]' 'time = 7m'
    echo shown >"$OUTSIDE/file"
    run -1 "$LAUNCHER" "cat $OUTSIDE/file"
    sbx box stop claude
    wire -p more.ini -r "$OUTSIDE" --reset
    same "$("$LAUNCHER" "echo \$MINE; cat $OUTSIDE/file")" $'kept\nshown'
    has "$(rules -p "$PROFILE")" time=7m
    has "$(<"$PROFILE")" '[Limits] # mine'
    has "$(<"$PROFILE")" 'reset = yes'
}

@test "with --user, a grant names one place, a restriction holds in each project, and only a project gets a proposal" {
    mkdir data
    touch Cargo.toml
    sbx setup --user claude -r data --hide key
    local profile=~/.config/sbx/wiring/1/user/claude/claude.ini
    lacks "$(<"$profile")" include
    cd "$OUTSIDE"
    same "$(rules -p "$profile" | grep -E '^(read|hide)' | xargs)" "hide=$OUTSIDE/key read=$WORK/data"
    sbx setup claude -C "$WORK"
    same "$(grep -hE '^(include|hide)' ~/.config/sbx/wiring/1/project-*/claude.ini | xargs)" 'include = rust hide = key'
}

@test "setup refuses an option that it cannot store, or that no command could run under" {
    wire
    local before
    before=$(<"$PROFILE")
    refused() {
        run -125 sbx setup claude "${@:2}"
        has "$output" "$1"
        same "$(<"$PROFILE")" "$before"
    }
    refused 'did you mean node' -p nod
    refused 'include cycle' -p "$PROFILE"
    refused 'will be gone' -p <(echo)
    refused '--time: ' -t soon
    refused 'put ? before' -r missing
    refused 'line break' -e $'A=b\n[network]\nallow = *'
    refused 'takes no login' --upstream http://me:pw@proxy.test:1
    refused 'no key' --no-project
    refused 'writes no profile' --undo -a a.test
    refused 'does not work with isolation' --isolation gvisor --explain
}

@test "java and pre-commit reach only their downloads on GitHub, unless the host is allowed too" {
    local gradle=https://github.com/gradle/gradle-distributions/releases/download/v9.0.0/gradle-9.0.0-bin.zip
    local push=https://github.com/me/app/git-receive-pack
    run -1 sbx policy why GET "$gradle"
    sbx policy why -p java GET "$gradle"
    sbx policy why -p java GET 'https://release-assets.githubusercontent.com/asset/1/2?sig=a%2Fb&c=d'
    sbx policy why -p pre-commit GET 'https://github.com/psf/black/info/refs?service=git-upload-pack'
    sbx policy why -p pre-commit POST https://github.com/psf/black/git-upload-pack
    run -1 sbx policy why -p java -p pre-commit GET https://github.com/me/app
    run -1 sbx policy why -p java -p pre-commit -a github.com:22 POST "$push"
    sbx policy why -p java -p pre-commit -p github POST "$push"
    sbx policy why -p java -a '*' POST "$push"
    TOKEN=0123456789abcdef sbx policy why -p java --secret TOKEN@github.com POST "$push"
    run -1 sbx policy why -p java -p github-readonly -p github POST "$push"
    sbx policy why -p node nodejs.org
}

@test "the programs that Playwright and corepack have fetched show, and no cookie beside them" {
    put ~/.cache/ms-playwright/chromium_headless_shell-1200/chrome browser
    put ~/.cache/ms-playwright/mcp-chrome-1a/Cookies hunter2
    put ~/.cache/node/corepack/v1/pnpm/10.0.0/pnpm manager
    put ~/.cache/node/corepack/v1/pnpm/10.0.0/.corepack
    local script='cat ~/.cache/ms-playwright/*/* ~/.cache/node/corepack/v1/*/*/*'
    run -1 sbx -c "$script"
    same "$(sbx -p playwright -p node -c "$script")" $'browser\nmanager'
    mv ~/.cache/ms-playwright ~/browsers
    same "$(PLAYWRIGHT_BROWSERS_PATH=~/browsers sbx -p playwright -c 'cat $PLAYWRIGHT_BROWSERS_PATH/*/*')" browser
}

@test "corepack runs what it has fetched, wherever that is, and nothing else of the folder shows" {
    command -v corepack || skip "needs corepack"
    local root=$OUTSIDE/node/corepack version
    version=10.0.0+sha512.$(echo | sha512sum | cut -c-128)
    put "$root/v1/pnpm/10.0.0/pnpm.js" 'console.log("fetched")'
    put "$root/v1/pnpm/10.0.0/.corepack" '{"bin": {"pnpm": "pnpm.js"}, "hash": "'"${version#*+}"'"}'
    put "$root/lastKnownGood.json" '{"pnpm": "'"$version"'"}'
    put "$root/notes" hunter2
    put "$root/v1/app/1/.env" hunter2
    put "$root/v1/pnpm/https%3A%2F%2Fme%3Ahunter2%40a.test/.corepack" hunter2
    local script='grep -rs hunter2 "$COREPACK_HOME"; cd "$COREPACK_HOME" && grep -o "10.*[0-9a-f]" last* &&
        mkdir v1/new && mv v1/new v1/pnpm/11.0.0 && corepack pnpm'
    same "$(XDG_CACHE_HOME=$OUTSIDE sbx -p node -c "$script")" "$version"$'\nfetched'
    same "$(COREPACK_HOME=$root sbx -p node -c "$script")" "$version"$'\nfetched'
    cp -r "$root"/* ~
    same "$(COREPACK_HOME=~ sbx -p node -c "$script")" "$version"$'\nfetched'
    [[ ! -e $root/v1/pnpm/11.0.0 ]]
    same "$(sbx -r "$root" cat "$root/notes")" hunter2
    same "$(XDG_CACHE_HOME=$OUTSIDE/empty sbx -p node -c 'echo "${COREPACK_HOME-unset}"')" unset
}

@test "a tool in a node_modules on PATH finds its packages, and nothing of their project" {
    put ~/tools/node_modules/tool/cli.js '#!/usr/bin/env node' 'console.log(require("answer"))'
    put ~/tools/node_modules/answer/index.js 'module.exports = 42'
    echo hunter2 | tee ~/tools/.env >~/tools/node_modules/.package-lock.json
    put ~/tools/node_modules/.prisma/client/schema.prisma 'url = "postgres://me:hunter2@db"'
    chmod +x ~/tools/node_modules/tool/cli.js
    mkdir ~/tools/node_modules/.bin
    ln -s ../tool/cli.js ~/tools/node_modules/.bin/tool
    same "$(PATH=~/tools/node_modules/.bin:$PATH sbx -c 'tool; grep -rs hunter2 ~/tools; true')" 42
}
