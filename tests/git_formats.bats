# After a git command that changes how a repository is stored, the host's git can still read it.
# shellcheck disable=SC2016,SC2154,SC2317

load lib/common
load lib/git

setup() {
    common_setup
    git_setup
}

# A repository at $OUTSIDE/big that serves partial fetches, with a file that $WORK lacks.
make_big() {
    new_repository "$OUTSIDE/big"
    echo large >"$OUTSIDE/big/large"
    git -C "$OUTSIDE/big" add large
    git -C "$OUTSIDE/big" commit -qm large
    git -C "$OUTSIDE/big" config uploadpack.allowFilter true
}

host_is_sound() {
    git fsck --no-dangling
    git gc -q
    same "$(git status --porcelain)" ""
}

@test "a migration of the refs holds on the host, there and back" {
    use_conda_package "$SBX_NEW_GIT"
    git tag kept
    migrate() {
        for format in reftable files; do
            run -0 step git refs migrate --ref-format=$format
            same "$output" ""
            same "$(git rev-parse --show-ref-format) $(git log --format=%s kept)" "$format first"
            host_is_sound
        done
    }
    in_each_kind_of_step migrate
}

@test "after a partial fetch the host gets the missing objects, from a new remote or an old one" {
    make_big
    fetch_partly() {
        git remote add old "file://$OUTSIDE/big"
        run -0 step -r "$OUTSIDE" -c "git remote add new file://$OUTSIDE/big
            git fetch -q --filter=blob:none new; git fetch -q --filter=blob:limit=1 old"
        lacks "$output" "did not keep"
        has "$(git rev-list --objects --missing=print new/main)" "?"
        host_is_sound
        same "$(git show new/main:large) $(git config remote.old.promisor)" "large true"
    }
    with_each_git in_each_kind_of_step fetch_partly
}

@test "a partial fetch from a bare URL, or from a remote that is not kept, leaves the host sound" {
    make_big
    git remote add upstream "$REMOTE"
    fetch_from() {
        run step -r "$OUTSIDE" -c "$1 main:big"
        has "$output" "added the git remote file://$OUTSIDE/big (for missing objects)"
        host_is_sound
        same "$(git show big:large)" large
        run ! git config remote.origin.url
    }
    in_each_kind_of_step fetch_from "git fetch -q --filter=blob:none file://$OUTSIDE/big"
    in_each_kind_of_step fetch_from \
        "git remote add origin file://$OUTSIDE/big; git fetch -q --filter=blob:none origin"
}

@test "a sparse checkout can be begun, changed and ended" {
    mkdir a b
    touch a/1 b/2
    git add a b
    git commit -qm folders
    narrow() {
        for change in 'set a:a' 'set --sparse-index b:b' 'disable:a b'; do
            run -0 step -c "git sparse-checkout ${change%:*}"
            same "$output" ""
            git reset -q --hard
            same "$(echo ?)" "${change#*:}"
            [[ $change == disable* ]] || same "$(git sparse-checkout list)" "${change#*:}"
        done
        same "$(git config core.sparseCheckout)" false
    }
    with_each_git in_each_kind_of_step narrow
}

@test "a sparse checkout in a bare repository's work tree leaves it a work tree" {
    git clone -q --bare . ~/bare.git
    git -C ~/bare.git worktree add -q ~/linked
    cd ~/linked
    run -0 sbx git sparse-checkout set a
    same "$output" ""
    same "$(git rev-parse --is-bare-repository) $(git -C ~/bare.git config core.bare)" "false true"
    run -0 sbx git config --worktree core.fsmonitor ./program
    has "$output" "did not keep the step's changes to $HOME/bare.git/worktrees/linked/config.worktree"
    run ! git config core.fsmonitor
}

# bats test_tags=containment
@test "a step cannot redirect a push through config.worktree, new or old" {
    git remote add origin "$REMOTE"
    redirect() {
        for _ in new old; do
            run step -c 'git sparse-checkout set; git config --worktree remote.origin.url https://a.example/x'
            has "$output" remote.origin.url
            same "$(git remote get-url --all origin)" "$REMOTE"
            [[ $KIND != staged ]] || sbx box rm -q --force default
            git sparse-checkout set
        done
        step true
    }
    in_each_kind_of_step redirect
}

@test "a work tree with relative paths is marked as such" {
    use_conda_package "$SBX_NEW_GIT"
    add_tree() {
        run -0 step git worktree add -q --relative-paths tree
        same "$output" ""
        same "$(git config extensions.relativeWorktrees) $(git -C tree log --format=%s)" "true first"
    }
    in_each_kind_of_step add_tree
}

@test "a submodule that a step adds, empties or fills is the same to the host" {
    [[ $SBX_FULL ]] || skip "it is slow"
    new_repository "$OUTSIDE/library"
    git config --global protocol.file.allow always
    cycle() {
        for change in "add $OUTSIDE/library lib: " 'deinit -f lib:-' 'update --init: '; do
            run -0 step -r "$OUTSIDE" -c "git -c protocol.file.allow=always submodule -q ${change%:*}
                git commit -qam change --allow-empty"
            lacks "$output" sbx:
            same "$(git submodule status | cut -c1)" "${change#*:}"
        done
        same "$(git config submodule.lib.url)" "$OUTSIDE/library"
    }
    in_each_kind_of_step cycle
    use_conda_package "$SBX_NEW_GIT"
    git config core.repositoryFormatVersion 1
    git config extensions.submodulePathConfig true
    in_each_kind_of_step cycle
}

@test "a key that tells git how to read the repository is kept only with a harmless value" {
    git config submodule.old.url https://example.com/old
    local before
    before=$(cat .git/config)
    for change in 'extensions.refStorage files:///elsewhere' 'extensions.objectFormat sha256' \
        'core.repositoryFormatVersion 2' 'extensions.unknown true' 'extensions.partialClone inner' \
        'remote.inner.promisor true' 'remote.ext::sh.promisor true' 'core.bare true' \
        "remote.file://$WORK/inner.promisor true" 'submodule.s.update !sh' 'submodule.s.url ./inner' \
        'submodule.s.gitdir .git/modules/../../inner' 'submodule.old.url https://example.com/new'; do
        run -0 sbx -c "git config -f .git/config $change"
        has "$output" "did not keep the step's changes to .git/config: "
        same "$(cat .git/config)" "$before"
    done
}

# bats test_tags=containment
@test "a new repository cannot keep its refs in another's folder" {
    use_conda_package "$SBX_NEW_GIT"
    new_repository "$OUTSIDE/other"
    redirect() {
        run step -c "git init -q new; git init -q --ref-format=reftable plain; cd new
            git config core.repositoryFormatVersion 1
            git config extensions.refStorage files://$OUTSIDE/other/.git"
        has "$output" "it sets extensions.refstorage"
        lacks "$output" plain
        run ! git -C new config extensions.refStorage
        same "$(git -C plain rev-parse --show-ref-format)" reftable
    }
    in_each_kind_of_step redirect
}
