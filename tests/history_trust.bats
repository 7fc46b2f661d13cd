#!/usr/bin/env bats
# A step may bring back guarded content from history that no step wrote, and from no other.
# shellcheck disable=SC2016,SC2154

load lib/common
load lib/git

setup() {
    common_setup
    git_setup
}

# commit_on BRANCH TEXT: the user commits .envrc on a branch, and goes back to main.
commit_on() {
    git switch -q "$1" 2>/dev/null || git switch -qc "$1"
    printf '%b\n' "$2" >.envrc
    git add .envrc
    git commit -qm "$2"
    git switch -q main
}

# forge BRANCH TEXT: a script that commits .envrc on a new branch, and never writes that file.
forge() {
    echo "export GIT_INDEX_FILE=/tmp/index; git read-tree HEAD &&
        git update-index --add --cacheinfo 100644,\$(echo '$2' | git hash-object -w --stdin),.envrc &&
        git update-ref refs/heads/$1 \$(git commit-tree -p HEAD -m forged \$(git write-tree))"
}

# write_from OBJECT: a step writes that object to .envrc.
write_from() {
    run -0 sbx -c "git cat-file --filters --path=.envrc $1 >.envrc"
}

lands() {
    write_from "$1"
    lacks "$output" held
    rm .envrc
}

is_held() {
    write_from "$1"
    has "$output" "held .envrc"
    [[ ! -e .envrc ]]
}

@test "content lands from any commit that was there before the first step" {
    commit_on side one
    commit_on side two
    git tag -am tag tagged side && git branch -qD side && git gc -q
    lands tagged:.envrc
    lands tagged~:.envrc
}

@test "what one step commits, the next cannot check out" {
    commit_on side mine
    sbx -c "$(forge evil planted)"
    run -0 sbx git checkout -q evil -- .envrc
    has "$output" "held .envrc"
    [[ ! -e .envrc ]]
    lands side:.envrc
}

users_commits_between_steps() {
    sbx -c "$(forge evil planted)"
    commit_on side mine
    sbx git commit -q --allow-empty -m step
    git pack-refs --all
    commit_on side "mine too"
    lands side:.envrc
    lands side~:.envrc
    is_held evil:.envrc
}

@test "the user's commits between steps are the user's, with loose and packed refs" {
    users_commits_between_steps
}

@test "the user's commits between steps are the user's, with a reftable and SHA-256" {
    use_conda_package "$SBX_NEW_GIT"
    rm -rf .git
    GIT_DEFAULT_HASH=sha256 GIT_DEFAULT_REF_FORMAT=reftable new_repository .
    users_commits_between_steps
}

@test "the newest git can read the objects in its confinement" {
    use_conda_package "$SBX_NEW_GIT"
    commit_on side mine
    git gc -q
    touch "$SCRATCH/not-executable"
    unshare -Urm bash -ec 'mount --bind "$0" /usr/bin/git; sbx -c "echo mine >.envrc"' "$SCRATCH/not-executable"
    same "$(cat .envrc)" mine
}

@test "a step's content stays the step's when the user builds on it or copies its commit" {
    sbx -c "$(forge evil planted)"
    git update-ref refs/heads/top "$(git commit-tree -p evil -m top 'evil^{tree}')"
    git update-ref refs/heads/copy "$(git commit-tree -p main -m copy 'evil^{tree}')"
    git branch -qD evil
    is_held top:.envrc
    is_held copy:.envrc
}

@test "what a step leaves staged stays the step's when the user commits it" {
    sbx -c 'git update-index --add --cacheinfo "100644,$(echo planted | git hash-object -w --stdin),.envrc"'
    git commit -qm unaware
    is_held HEAD:.envrc
    git rm -q --cached .envrc && git commit -qm removed
    commit_on side mine
    lands side:.envrc
}

@test "a commit that a step leaves in MERGE_HEAD is the step's" {
    sbx -c "$(forge evil planted) && git rev-parse evil >.git/MERGE_HEAD && git branch -qD evil"
    git commit -qm unaware
    is_held HEAD^:.envrc
}

@test "a ref that a step rewrites in place, with its old date, is seen" {
    git branch side
    sleep 0.05
    sbx true
    sbx -c "$(forge evil planted) && cd .git/refs/heads && touch -r side /tmp/date &&
        cat evil >side && touch -r /tmp/date side && rm evil"
    git commit -q --allow-empty -m unaware
    is_held side:.envrc
}

@test "a forged object, a graft and a replace ref give a step's commit no trust" {
    commit_on side mine
    local old
    old=$(git rev-parse side)
    sbx -c "$(forge evil planted) && git replace main evil &&
        echo $(git rev-parse main) \$(git rev-parse evil) >.git/info/grafts"
    run -0 sbx -c "cp -f .git/objects/\$(git rev-parse evil | sed 's|..|&/|') .git/objects/${old:0:2}/${old:2}"
    is_held evil:.envrc
}

@test "a step cannot disown its commits by deleting the newest" {
    sbx -c "$(forge evil planted) &&
        git update-ref refs/heads/evil \$(git commit-tree -p evil -m middle 'main^{tree}') &&
        git update-ref refs/heads/evil \$(git commit-tree -p evil -m top 'main^{tree}')"
    git update-ref refs/heads/mine "$(git commit-tree -p evil~ -m mine 'main^{tree}')"
    sbx -c "rm -f .git/objects/\$(git rev-parse evil | sed 's|..|&/|') .git/refs/heads/evil"
    is_held mine~2:.envrc
    commit_on side one
    commit_on side two
    lands side~:.envrc
}

@test "a repository that a step made is not the user's history when sbx first works in it" {
    new_repository "$OUTSIDE/theirs"
    (cd "$OUTSIDE/theirs" && commit_on side theirs)
    sbx -r "$OUTSIDE/theirs" git clone -q "$OUTSIDE/theirs" by-step
    sleep 0.05 # a folder's birth time may lag by a tick of the clock
    git clone -q "$OUTSIDE/theirs" by-user
    cd by-user
    lands origin/side:.envrc
    cd ../by-step
    is_held origin/side:.envrc
}

@test "a step's commits stay the step's when the user moves the repository" {
    commit_on side mine
    sbx -c "$(forge evil planted)"
    mv "$WORK" ~/moved && cd ~/moved
    is_held evil:.envrc
    lands side:.envrc
}

@test "a commit that the user makes while a step runs is held, and a later one is not" {
    start_waiting_step true
    (eval "$(forge during meanwhile | sed "s|/tmp/index|$SCRATCH/index|")")
    sbx true # an overlapping step, whose start and end must not count the commit as the user's
    touch go && wait "$PID"
    is_held during:.envrc
    commit_on side after
    lands side:.envrc
}

@test "a step's commits stay the step's when sbx and its cleanup helper are killed" {
    start sbx -c "$(forge evil planted) && touch up && sleep 60"
    eventually test -e up
    local children
    read -ra children <"/proc/$PID/task/$PID/children" || true
    kill -KILL "${children[@]}" "$PID"
    eventually has_ended "$PID"
    is_held evil:.envrc
    commit_on side after
    lands side:.envrc
}

@test "commits that a step makes from a folder above the repository are the step's" {
    new_repository node_modules/inner
    (cd node_modules/inner && sbx true)
    sbx -c "cd node_modules/inner && $(forge evil planted)"
    cd node_modules/inner
    is_held evil:.envrc
}

@test "a linked work tree shares the history, and a step's detached commit there is the step's" {
    commit_on side mine
    git worktree add -q --detach ~/linked
    cd ~/linked
    sbx -c "$(forge evil planted) && git update-ref --no-deref HEAD evil && git branch -qD evil"
    git branch kept
    lands side:.envrc
    cd "$WORK"
    is_held kept:.envrc
}

@test "a submodule has a history of its own" {
    new_repository "$OUTSIDE/library"
    (cd "$OUTSIDE/library" && commit_on side theirs)
    add_submodule library
    run -0 sbx -c "cd library && git show origin/side:.envrc | tee .envrc >../.envrc"
    [[ -e library/.envrc && ! -e .envrc ]]
}

@test "the user's stash is the user's, and a step's stash is the step's" {
    echo mine >.envrc && git add .envrc && git stash -q
    lands stash:.envrc
    sbx -c "$(forge evil planted) && git update-ref --create-reflog refs/stash evil && git branch -qD evil"
    is_held stash:.envrc
}

@test "commits that come by box apply are a step's" {
    needs --stage
    commit_on side mine
    sbx --stage -c "$(forge evil planted)"
    commit_on side "mine too"
    sbx box apply
    is_held evil:.envrc
    lands side:.envrc
}

@test "a checkout's CRLF is trusted, but not a mix of line ends, another path or an executable bit" {
    commit_on side 'one\ntwo'
    git config core.autocrlf true
    lands side:.envrc
    run -0 sbx -c 'printf "one\r\ntwo\n" >.envrc; printf "one\ntwo\n" >.mcp.json'
    [[ ! -e .envrc && ! -e .mcp.json ]]
    run -0 sbx -c 'printf "one\ntwo\n" >new; chmod +x new; mv new .envrc'
    [[ ! -e .envrc ]]
}

@test "an ordinary file of the user's history is not trusted where a work tree's place makes it guarded" {
    echo ordinary | tee settings.json pre-commit >.envrc
    git add -A && git commit -qm files
    git config core.hooksPath tools/hooks
    run -0 sbx -c 'for tree in .claude tools/hooks; do git worktree add -q --detach $tree; done'
    has "$output" "held .claude/settings.json"
    [[ ! -e .claude/settings.json && ! -e tools/hooks/pre-commit && -e .claude/.envrc ]]
}
