#!/usr/bin/env bats
# Which changes to guarded files `sbx box apply` takes without --guarded.
# bats file_tags=containment
# shellcheck disable=SC2016,SC2154

load lib/common
load lib/git
load lib/stage

setup() {
    common_setup
    git_setup
}

# The branch "other" changes, adds and deletes guarded files.
make_branches() {
    mkdir .vscode .zed
    echo main | tee .vscode/settings.json .zed/tasks.json >/dev/null
    git add . && git commit -qm main
    git switch -qc other
    git rm -qr .zed
    mkdir -p web .claude
    echo other | tee .vscode/settings.json web/.envrc .claude/settings.json env.sh >/dev/null
    ln -s env.sh .envrc
    git add . && git commit -qm other
    git switch -q main
}

@test "a checkout of the user's branch is applied, and so is the way back" {
    make_branches
    stage 'git switch -q other'
    same "$(listed .guarded)" ""
    sbx box apply
    same "$(cat .vscode/settings.json web/.envrc .envrc | xargs)" "other other other"
    [[ ! -e .zed ]]
    stage 'git switch -q main'
    sbx box apply
    same "$(git status --porcelain; cat .zed/tasks.json)" main
}

@test "an edit after a checkout is held, also of the file that a guarded link leads to" {
    make_branches
    stage 'git switch -q other; echo step | tee -a .vscode/settings.json env.sh'
    same "$(listed .guarded)" ".envrc .vscode/settings.json"
    run -1 sbx box apply
    [[ ! -L .envrc ]]
    same "$(cat .vscode/settings.json web/.envrc | xargs)" "main other"
}

@test "what a step has committed is not trusted by a later apply" {
    stage 'git switch -qc planted; echo step >.envrc; git add .; git commit -qm x; git switch -q main'
    sbx box apply
    stage 'git switch -q planted'
    run -1 sbx box apply
    [[ ! -e .envrc ]]
    sbx box apply --guarded
    same "$(<.envrc)" step
}

@test "content that --guarded has brought needs it no more, but its deletion does" {
    stage 'echo one >.envrc'
    sbx box apply --guarded
    rm .envrc
    stage 'echo one >.envrc'
    sbx box apply
    stage 'rm .envrc'
    run -1 sbx box apply
    same "$(<.envrc)" one
}

@test "an earlier version of the project's profile is held, though the user committed it" {
    for version in 1 2; do
        printf '[env]\nset = A=%s\n' $version | tee .sbx.ini >.envrc
        git add . && git commit -qm $version
    done
    sbx policy trust >/dev/null
    sbx --stage git checkout -q HEAD~ -- .envrc
    same "$(listed .guarded)" ""
    run sbx --stage git checkout -q HEAD~ -- .sbx.ini
    run sbx box apply
    same "$(grep -h A= .envrc .sbx.ini | xargs)" "set = A=1 set = A=2"
}

@test "default names are not guarded in a dependency folder, but a rule's and git's files are" {
    sbx --stage --guard '**/*.mk' -c 'mkdir -p node_modules/a/.vscode; cd node_modules/a
        git init -q; touch .vscode/tasks.json rules.mk .git/hooks/pre-commit'
    same "$(listed .guarded)" "node_modules/a/.git/hooks/pre-commit node_modules/a/rules.mk"
}

@test "the target of the user's link at a guarded name is guarded" {
    mkdir .vscode
    ln -s ../tasks.json .vscode/tasks.json
    mkdir -p a/b
    ln -s env.sh a/b/.envrc
    stage 'touch tasks.json plain a/b/env.sh'
    same "$(listed .guarded)" "a/b/env.sh tasks.json"
}

@test "a work tree's hooks stay guarded when a step deletes git's record of it" {
    git config core.hooksPath hk
    git worktree add -q trees/one
    for record in .git/worktrees trees/one/.git; do
        stage "rm -r $record; mkdir trees/one/hk; touch trees/one/hk/pre-commit trees/one/plain"
        run -1 sbx box apply -- trees/one/hk trees/one/plain
        [[ -e trees/one/plain && ! -e trees/one/hk ]]
        sbx box rm --force default
    done
}

@test "the guards that 0.1.0 stored let no content through" {
    make_branches
    stage 'git switch -q other; mkdir open; touch open/.envrc'
    local folder=(~/.local/state/sbx/boxes/1/*/default/guards)
    rm "${folder[0]}"/*
    printf '%s\0' "g$WORK" '**/.envrc' "g$WORK/.vscode" '' "u$WORK/open" '' >"${folder[0]}/old"
    same "$(listed .guarded)" ".envrc .vscode/settings.json web/.envrc"
    sbx box apply --guarded
    same "$(<web/.envrc)" other
}
