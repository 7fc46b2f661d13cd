# No credential shows through a repository's files, and the real files lose nothing.
# bats file_tags=containment
# shellcheck disable=SC2016,SC2154,SC2317

load lib/common
load lib/git

setup() {
    common_setup
    git_setup
    URL=https://user:planted-token@example.com/x.git
}

# no_token_in FOLDER [FLAG VALUE]...
no_token_in() {
    grep -Rq planted-token "$1"
    run -0 step "${@:2}" -c "grep -Rs 'planted-toke[n]' $1 /dev/.sbx/*git; true"
    same "$output" ""
}

# A pull from a URL with a login, which git writes to the reflogs.
pull_with_login() {
    git clone -q . "$OUTSIDE/ahead"
    git -C "$OUTSIDE/ahead" commit -q --allow-empty -m ahead
    git -c "url.$OUTSIDE/ahead.insteadOf=$URL" pull -q "$URL" main
}

@test "a nested repository shows no credential, and a step's work in it holds" {
    for nested in tool packages/@scope/one; do
        new_repository $nested
        git -C $nested remote add origin "$URL"
        git -C $nested config http.extraHeader "Authorization: planted-token"
        git -C $nested config credential.helper '!echo password=planted-token'
        git -C $nested config http.proxy user:planted-token@proxy.example:3128
    done
    new_repository plain
    work_in_it() {
        no_token_in .
        run -0 step -c 'cd tool; git config user.name Nested; git commit -q --allow-empty -m x
            git remote get-url origin; rm -rf ../plain'
        same "$output" https://example.com/x.git
        same "$(git -C tool log -1 --format=%an) $(git -C tool config user.name)" "Nested Nested"
        same "$(grep -c planted-token tool/.git/config)" 4
    }
    with_each_git in_each_kind_of_step work_in_it
    has "$(sbx --unguard tool/.git/config git -C tool remote -v)" planted-token
}

@test "a credential does not make sbx trust a repository that a step buried" {
    run -0 sbx -c "mkdir a; git init -q a/buried; cd a/buried; git commit -q --allow-empty -m x
        git remote add origin $URL; git config core.fsmonitor 'touch $SCRATCH/ran'"
    has "$output" "held a/buried/.git/config"
    sbx git add a/buried
    git status
    test ! -e "$SCRATCH/ran"
}

@test "a repository in a granted folder shows no credential" {
    new_repository "$OUTSIDE/other"
    git -C "$OUTSIDE/other" remote add origin "$URL"
    for flag in --read --write; do
        KIND=plain no_token_in "$OUTSIDE/other" $flag "$OUTSIDE/other"
        same "$(sbx $flag "$OUTSIDE/other" git -C "$OUTSIDE/other" log --format=%s)" first
    done
}

@test "config.worktree and included files show no credential, and git does not commit their views" {
    git config extensions.worktreeConfig true
    git worktree add -q ~/linked
    git config --worktree remote.one.url "$URL"
    git -C ~/linked config --worktree remote.two.url "$URL"
    git config -f tracked.inc remote.three.url "$URL"
    git config -f .git/private.inc remote.four.url "$URL"
    git config -f user.inc http.extraHeader planted-token
    git config --add include.path ../tracked.inc
    git config --add include.path private.inc
    git config --global include.path "$WORK/user.inc"
    git add tracked.inc
    git commit -qm include
    commit_all() {
        no_token_in .
        run -0 step -c 'git remote | xargs; echo two >file; git add -A; git commit -qm all'
        same "$output" "four one three"
        same "$(git show --name-only --format=)" file
        same "$(git remote -v | grep -c planted-token)" 6
    }
    with_each_git in_each_kind_of_step commit_all
}

@test "a reflog shows no login, and keeps it along with what the step and the host add" {
    pull_with_login
    commit_twice() {
        no_token_in .git
        step git commit -q --allow-empty -m one
        git commit -q --allow-empty -m host
        step git commit -q --allow-empty -m two
        for ref in HEAD main; do
            same "$(git reflog --format=%gs $ref | cut -d' ' -f2,3 | xargs)" \
                "two host one -q $URL (initial): first"
        done
    }
    with_each_git in_each_kind_of_step commit_twice
    has "$(sbx --unguard .git/logs git reflog)" planted-token
    KIND=plain no_token_in .git --workspace-mode read
}

@test "a reflog with a login keeps its commits through a step's gc, and its refs through a migration" {
    pull_with_login
    git commit -q --allow-empty -m abandoned
    git reset -q --hard HEAD~
    collect() {
        step true
        git config user.name Changed
        run -0 step git gc -q --prune=now
        same "$output $(git log -1 --format=%s 'HEAD@{1}')" " abandoned"
        step git config user.email step@example.com
        run ! git config extensions.preciousObjects
    }
    with_each_git in_each_kind_of_step collect
    run ! sbx git refs migrate --ref-format=reftable
    has "$output" "migrate the refs outside"
    git fsck
    has "$(git reflog)" "$URL"
}

@test "FETCH_HEAD shows no login, and follows the step's next fetch" {
    git push -q "$REMOTE" main
    printf '%s\t\t%s\n' "$(git rev-parse HEAD)" "$URL" >.git/FETCH_HEAD
    fetch_again() {
        no_token_in .git -r "$REMOTE"
        grep -q planted-token .git/FETCH_HEAD
        step -r "$REMOTE" git fetch -q "$REMOTE" main
        same "$(cut -f3 .git/FETCH_HEAD)" "branch 'main' of ${REMOTE%.git}"
    }
    in_each_kind_of_step fetch_again
}
