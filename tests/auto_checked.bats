# `checked = auto` gives checked writes to the steps that gain by them.
# shellcheck disable=SC2016,SC2154

load lib/common
load lib/git

setup() {
    common_setup
    needs --checked
    (($(landlock_version) >= 2)) || skip 'needs Landlock'
    git_setup
    RESULT=$OUTSIDE/result
}

# checked ARGUMENT...: whether that step's writes were checked
checked() {
    sbx -q --result "$RESULT" "$@" &>/dev/null || true
    jq .checked "$RESULT"
}

@test "git and installers are checked in a project with guarded files, and nothing else is" {
    same "$(checked git status) $(checked npm install --help)" 'false false'
    mkdir .vscode
    same "$(checked git status) $(checked /usr/bin/git log)" 'true true'
    same "$(checked -c 'make -v && (cd . && git status)')" true
    same "$(checked npm install --help) $(checked -c 'CI=1 python3 -m pip install -h')" 'true true'
    same "$(checked make -v) $(checked npm --version) $(checked cat .gitignore)" 'false false false'
    same "$(checked --checked=no git status) $(checked --checked make -v)" 'false true'
    rmdir .vscode
    mkdir -p packages/web && touch packages/web/.envrc
    same "$(checked git status)" true
}

@test "boxes and whole agents are checked, and a staged box needs no checking" {
    same "$(checked -b one true) $(checked -p claude true)" 'true true'
    same "$(checked -b two --checked=no true) $(checked --stage true)" 'false false'
    same "$(jq .why_unchecked "$RESULT")" null
}

@test "a live box stays checked, for a step that says auto or resets too" {
    sbx -b one -c 'sleep 60 >/dev/null &'
    same "$(checked -b one --checked=auto true) $(checked -b one --checked true)" 'true true'
    same "$(checked -b one --reset true)" true
    run -125 sbx -b one --checked=no true
    has "$output" 'sbx box stop one'
}

@test "where writes cannot be checked, yes refuses, and auto runs and says so once" {
    ((EUID != 0)) || skip 'root cannot be nested'
    run -125 sbx --nested --checked true
    has "$output" 'writes cannot be checked here'
    run -0 sbx -b one --nested --result "$RESULT" touch made
    has "$output" 'writes are direct here'
    has "$(jq -r .why_unchecked "$RESULT")" nested
    same "$(sbx -b one --nested rm made 2>&1)" ''
    same "$(sbx --nested true 2>&1)" ''
}

@test "doctor says whether writes can be checked" {
    local query='.checks[] | select(.name == "checked-writes") | .status'
    same "$(sbx doctor --json | jq -r "$query")" ok
    ((EUID != 0)) || return 0
    run sbx --nested --explain -q -r "$BUILD" sbx doctor --json
    same "$(jq -r "$query" <<<"$output")" missing
}
