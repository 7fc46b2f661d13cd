#!/usr/bin/env bats
# sbx box apply merges git's refs one by one, whichever files hold them.
# shellcheck disable=SC2016,SC2154,SC2317

load lib/common
load lib/git

setup() {
    common_setup
    use_conda_package "$SBX_NEW_GIT"
    git_setup
}

stage() {
    sbx --stage -c "set -e; $1"
}

# start_over FORMAT [HASH]: an empty box, and a new repository with one commit.
start_over() {
    stage true
    sbx box discard
    find . -mindepth 1 -delete
    GIT_DEFAULT_REF_FORMAT=$1 GIT_DEFAULT_HASH=${2:-sha1} new_repository .
}

# Runs a command in a new repository of each $format, with the second format in $other.
in_each_format() {
    for format in reftable files; do
        other=files
        [[ $format == reftable ]] || other=reftable
        echo "format: $format"
        start_over $format
        "$@"
    done
}

refs() {
    git for-each-ref --format='%(refname:short)=%(subject)' | xargs
}

refs_in_box() {
    stage "git for-each-ref --format='%(refname:short)=%(subject)'" | xargs
}

conflicts() {
    sbx box diff --json | jq -r '[.changes[] | select(.conflict) | .path] | join(" ")'
}

# commit_on BRANCH SUBJECT: with no use of HEAD or the index.
commit_on() {
    git update-ref -m "commit: $2" "refs/heads/$1" "$(git commit-tree -p HEAD -m "$2" 'HEAD^{tree}')"
}

host_is_sound() {
    git fsck --strict --no-dangling
    same "$(git status --porcelain)" ""
    same "$(find .git -name '*.lock')" ""
}

@test "a box's commit lands with its reflog, and the host's tag and branch stay" {
    check() {
        stage 'echo two >file; git commit -qam second; git tag -am note signed'
        git tag host
        commit_on side third
        run -0 sbx box diff
        has "$output" "# .git: 1 commit"
        has "$output" " second"
        has "$output" "sets refs/heads/main, refs/tags/signed"
        run -0 sbx box apply "$@"
        same "$output" ""
        same "$(refs)" "main=second side=third host=first signed=note"
        same "$(git reflog --format=%gs main)" $'commit: second\ncommit (initial): first'
        same "$(git reflog --format=%gs HEAD)" $'commit: second\ncommit (initial): first'
        same "$(git reflog --format=%gs side)" "commit: third"
        same "$(git rev-parse 'signed^{}')" "$(git rev-parse main)"
        host_is_sound
    }
    in_each_format check
    start_over reftable sha256
    check --force
}

@test "packing on either side or on both loses no ref, and brings no deleted one back" {
    check() {
        for name in box-deletes host-deletes box-moves host-moves; do git branch "$name"; done
        git branch packed/box-deletes && git branch packed/host-deletes
        git pack-refs --include 'refs/heads/packed/*'
        stage "git branch -qD box-deletes packed/box-deletes; git commit -q --allow-empty -m box
            git branch -f box-moves; git tag box-makes; $1"
        git branch -qD host-deletes packed/host-deletes
        commit_on host-moves host
        git tag host-makes
        $2
        local merged="box-moves=box host-moves=host main=box box-makes=box host-makes=first"
        [[ $3 ]] || same "$(refs_in_box)" "$merged"
        sbx box apply "${@:3}"
        same "$(refs)" "$merged"
        host_is_sound
    }
    in_each_format check 'git pack-refs --all' true --force
    in_each_format check true 'git pack-refs --all'
    in_each_format check 'git gc -q' 'git gc -q'
    in_each_format check 'git pack-refs --all' 'git pack-refs --all'
}

@test "a ref that both sides changed is a conflict, and --force saves the host's value" {
    check() {
        git branch gone
        stage 'git commit -q --allow-empty -m box; git tag both; git branch -qD gone; git tag a/b
            git pack-refs --all'
        commit_on gone host
        git tag both && git tag a && git tag alone
        local before expected=".git/refs/heads/gone .git/refs/tags/a .git/refs/tags/both"
        before=$(refs)
        has "$(conflicts)" "$expected"
        same "$(refs_in_box)" "main=box a/b=box alone=first both=box"
        has "$(conflicts)" "$expected"
        run -1 sbx box apply
        has "$output" "conflict in .git/refs/tags/both: made on the host"
        same "$(refs)" "$before"
        run -0 sbx box apply --force
        same "$(refs)" "main=box a/b=box alone=first both=box"
        same "$(git log -1 --format=%s "$(<"${output##* }/.git/refs/heads/gone")")" host
        host_is_sound
    }
    in_each_format check
}

@test "a branch can become a folder of branches, and the reverse" {
    check() {
        git branch one && git branch two/deep
        stage 'git branch -m one one/deep; git branch -m two/deep two'
        sbx box apply
        same "$(refs)" "main=first one/deep=first two=first"
        host_is_sound
    }
    in_each_format check
}

@test "a branch that the host makes in a folder that the box emptied stays, with its reflog" {
    git branch topic/old
    stage 'git branch -qD topic/old'
    git branch topic/new
    run -0 sbx box apply
    same "$(refs) $(ls .git/logs/refs/heads/topic)" "main=first topic/new=first new"
}

@test "a packed branch that one step deletes and makes again can be deleted by the next" {
    git branch side && git pack-refs --all
    stage 'git branch -qD side; git branch side'
    stage 'git branch -qD side'
    sbx box apply
    same "$(refs)" main=first
}

@test "a live box can take back a ref that was applied" {
    check() {
        stage 'git commit -q --allow-empty -m second; git tag made; git pack-refs
            sleep 300 &>/dev/null &'
        sbx box apply
        stage 'git reset -q HEAD^; git tag -d made'
        same "$(refs_in_box)" main=first
        sbx box apply
        same "$(refs) $(git reflog main | wc -l)" "main=first 3"
    }
    in_each_format check
}

@test "a step that changes no ref leaves nothing to apply, and the next sees the host's" {
    start_over reftable
    stage 'git log; git pack-refs'
    git commit -q --allow-empty -m second
    git pack-refs
    same "$(sbx box diff 2>/dev/null)" ""
    same "$(refs_in_box)" main=second
    sbx box snapshot default frozen
    git tag later
    same "$(refs_in_box)" "main=second later=second"
    git refs migrate --ref-format=files
    same "$(sbx box diff 2>/dev/null)" ""
    same "$(refs_in_box)" "main=second later=second"
    rm -rf .git
    same "$(sbx box diff 2>/dev/null)" ""
}

@test "a step's git goes on working while the host compacts its tables" {
    start_over reftable
    mkfifo "$SCRATCH/in" "$SCRATCH/out"
    sbx --stage -c 'set -e; git tag before; echo; read -r; git commit -q --allow-empty -m box' \
        <"$SCRATCH/in" >"$SCRATCH/out" 3>&- &
    local step=$!
    { read -r <&5 && git tag host && git pack-refs && echo >&4; } 4>"$SCRATCH/in" 5<"$SCRATCH/out"
    wait "$step"
    sbx box apply
    same "$(refs)" "main=box before=first host=first"
}

@test "a live box sees the host's refs, and can be applied again and again" {
    check() {
        stage 'git pack-refs --all; sleep 300 &>/dev/null &'
        for round in one two; do
            stage "git commit -q --allow-empty -m $round"
            git tag "host-$round" && git pack-refs --all
            same "$(refs_in_box)" "$(refs | sed "s/main=[a-z]*/main=$round/")"
            sbx box apply
        done
        same "$(refs)" "main=two host-one=first host-two=one"
        git tag -d host-one
        same "$(refs_in_box)" "main=two host-two=one"
        same "$(sbx box diff 2>/dev/null)" ""
        host_is_sound
    }
    in_each_format check
}

@test "discarding .git or rolling back drops the box's refs, and keeps the host's" {
    check() {
        stage 'touch kept; git tag early; git pack-refs --all'
        sbx box snapshot default "$format"
        stage 'git tag late'
        git tag host
        sbx box rollback default "$format"
        same "$(refs_in_box)" "main=first early=first host=first"
        sbx box discard -- .git
        same "$(refs_in_box)" "main=first host=first"
        sbx box apply
        same "$(refs) $(ls)" $'main=first host=first file\nkept'
    }
    in_each_format check
}

@test "a stash that the box drops is dropped from a reftable, and the others keep their order" {
    start_over reftable
    for name in a b c; do echo $name >file && git stash -qm $name; done
    stage 'git stash drop -q stash@{2}'
    sbx box apply
    same "$(git stash list --format=%s | xargs)" "On main: c On main: b"
    stage 'git stash clear'
    sbx box apply
    same "$(git stash list)" ""
}

@test "many blocks of refs and logs pass through a reftable, in both directions" {
    start_over reftable
    make_many='for i in {1..500}; do echo "create refs/heads/$1/$i HEAD"; done | git update-ref --stdin'
    bash -c "$make_many" _ host
    stage "set -- box; $make_many; git branch -qD host/100"
    git tag late
    stage 'git for-each-ref; git reflog --all | sort' >"$SCRATCH/box"
    sbx box apply
    same "$(git for-each-ref | wc -l)" 1001
    same "$(git reflog exists refs/heads/box/499 && git rev-parse box/499)" "$(git rev-parse HEAD)"
    diff "$SCRATCH/box" <(git for-each-ref && git reflog --all | sort)
    git pack-refs
    diff "$SCRATCH/box" <(git for-each-ref && git reflog --all | sort)
    host_is_sound
}

@test "a linked work tree, a submodule and a nested repository each have their reftable merged" {
    git config --global init.defaultRefFormat reftable
    start_over reftable
    add_submodule sub
    echo nested >.git/info/exclude
    new_repository nested
    stage 'git -C sub commit -q --allow-empty -m box; git -C nested commit -q --allow-empty -m box'
    for folder in sub nested; do git -C $folder tag host && git -C $folder pack-refs; done
    sbx box apply
    for folder in sub nested; do
        same "$(git -C $folder log -2 --format=%s | xargs) $(git -C $folder tag)" "box first host"
    done

    git worktree add -q "$OUTSIDE/linked"
    git worktree add -q "$OUTSIDE/removed"
    cd "$OUTSIDE/linked"
    stage 'git switch -qc topic; git commit -q --allow-empty -m box'
    git -C "$WORK" tag host
    git worktree remove "$OUTSIDE/removed"
    has "$(sbx box diff)" "1 commit"
    sbx box apply
    same "$(git branch --show-current) $(git log -1 --format=%s) $(git tag)" "topic box host"
    same "$(git -C "$WORK" branch --show-current) $(ls "$WORK/.git/worktrees")" "main linked"
}

@test "nothing is applied while git holds its lock on the refs" {
    check() {
        local lock=.git/packed-refs.lock
        [[ $format == files ]] || lock=.git/reftable/tables.list.lock
        stage 'touch new; git tag box; git pack-refs --all'
        touch "$lock"
        run -125 sbx box apply --force
        has "$output" "git has locked"
        rm "$lock"
        same "$(refs) $(ls)" "main=first file"
        sbx box apply
        same "$(refs)" "main=first box=first"
    }
    in_each_format check
}

@test "an apply that is killed at a loose ref leaves no draft among the refs, and discard tidies up" {
    start_over files
    for count in {1..30}; do
        stage 'git branch box'
        run strace -o /dev/null -e trace=renameat -e inject=renameat:signal=KILL:when="$count" \
            sbx box apply
        git fsck --no-dangling
        ((status)) || break
        sbx box discard --force
        same "$(find . -name .sbx-applying)" ""
        git update-ref -d refs/heads/box
    done
    ((count > 1 && count < 30))
    same "$(refs)" "box=first main=first"
}

@test "an apply that is killed at any rename leaves a working repository, and the next finishes" {
    check() {
        git branch old && git pack-refs --all
        stage 'git commit -q --allow-empty -m box; git branch -m old new; git pack-refs --all'
        git tag host
        for count in {1..30}; do
            run strace -o /dev/null -e trace=renameat -e inject=renameat:signal=KILL:when="$count" \
                sbx box apply
            git fsck --no-dangling
            has "$(refs)" host=first
            ((status)) || break
        done
        ((count > 1 && count < 30))
        same "$(refs)" "main=box new=first host=first"
        host_is_sound
    }
    in_each_format check
}

@test "a migration on one side never loses the other side's refs, and says how to merge them" {
    check() {
        stage "git tag box; git refs migrate --ref-format=$other"
        git tag host
        run -125 sbx box apply --force
        has "$output" "run \`git refs migrate --ref-format=$other\` on the host"
        same "$(refs)" "main=first host=first"
        git refs migrate --ref-format="$other"
        sbx box apply
        same "$(refs)" "main=first box=first host=first"

        stage 'git tag second'
        git refs migrate --ref-format="$format"
        run -125 sbx box apply --force
        has "$output" "run \`git refs migrate --ref-format=$other\` on the host"
        git refs migrate --ref-format="$other"
        sbx box apply
        same "$(refs)" "main=first box=first host=first second=first"
        host_is_sound
    }
    in_each_format check
}

@test "a migration that is killed at any rename or deletion leaves every ref readable" {
    check() {
        git tag old && git branch side
        stage "git refs migrate --ref-format=$other"
        for count in {1..100}; do
            run strace -o /dev/null -e trace="$1" -e inject="$1:signal=KILL:when=$count" sbx box apply
            same "$(refs)" "main=first side=first old=first"
            ((status)) || break
        done
        same "$status $(git rev-parse --show-ref-format)" "0 $other"
        [[ $other == files ]] || [[ ! -e .git/refs/tags ]]
        [[ $other == reftable ]] || [[ ! -e .git/reftable ]]
        host_is_sound
    }
    in_each_format check renameat
    [[ ! ${SBX_FULL:-} ]] || in_each_format check unlinkat
}

@test "random changes to refs on both sides merge as a model says" {
    for format in reftable files; do
        cd "$OUTSIDE"
        python3 -B "$SOURCE/tests/tools/ref_trials.py" "$format" "${SBX_SEED:-1}" "${SBX_SEEDS:-1}"
    done
}

@test "a migration is applied whole or not at all" {
    stage 'git refs migrate --ref-format=reftable'
    run -125 sbx box apply -- .git/config
    has "$output" "apply the whole folder"
    sbx box apply -- .git
    same "$(git rev-parse --show-ref-format) $(refs)" "reftable main=first"
}

# bats test_tags=containment
@test "a damaged table, or a ref's name that leads out of refs/, never reaches the host" {
    start_over reftable
    stage 'git tag box; echo junk >".git/reftable/$(tail -n 1 .git/reftable/tables.list)"'
    run -125 sbx box apply --force
    has "$output" "is damaged"
    sbx box discard -- .git
    same "$(refs_in_box) $(refs)" "main=first main=first"

    start_over files
    stage 'echo "$(git rev-parse HEAD) refs/../hooks/pre-commit" >.git/packed-refs'
    run -125 sbx box apply --force --guarded
    has "$output" "git would not accept"
    [[ ! -e .git/hooks/pre-commit ]]
    stage 'echo "$(git rev-parse HEAD) refs/tags/fine" >.git/packed-refs'
    sbx box apply
    same "$(refs)" "main=first fine=first"
}
