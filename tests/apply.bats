#!/usr/bin/env bats
# sbx box diff, apply and discard. SBX_SEEDS=N gives each property test N times as many seeds.
# shellcheck disable=SC2016,SC2154

load lib/acl
load lib/common
load lib/git
load lib/stage

teardown() {
    common_teardown
    chmod -R u+rwx "$SCRATCH"
}

git_is_clean() {
    same "$(git status --porcelain)" ""
    git fsck --strict --no-dangling
}

@test "random operations, staged and applied, give the tree that they give directly" {
    trials same 2
    SBX_SEED=1001 trials live 2
}

@test "of random files that a step replaces, those that the host renames meanwhile are conflicts" {
    trials racing 2
}

@test "random operations, staged and discarded, leave the tree bit for bit the same" {
    trials discard 2
}

@test "random operations, discarded path by path, give the host's tree back" {
    trials restore 2
}

@test "discard drops chosen paths, also from a snapshot or a deleted folder, and keeps the rest" {
    mkdir folder
    echo old | tee one two folder/{a,b} >/dev/null
    stage 'echo step | tee one two new >/dev/null; rm -r folder'
    sbx box discard -- one
    sbx box snapshot default frozen
    sbx box discard -- new folder/a
    same "$(listed)" "folder/b two"
    run -125 sbx box discard --
    sbx box apply
    same "$(grep -r . | sort | xargs)" "folder/a:old one:old two:step"
}

@test "git apply takes the patch of random edits" {
    trials patch 3
}

@test "an apply that is killed at random points leaves whole files, and the next one finishes" {
    run -0 trials killed 4
    [[ $output =~ killed\ [1-9] ]]
}

@test "git's objects and refs are sound wherever an apply is killed" {
    [[ $SBX_FULL ]] || skip "it is slow"
    git_setup
    stage 'echo two >file; git commit -qam second; git config user.name Step
        git clone -q --no-hardlinks . nested; git -C nested gc -q; git switch -qc topic'
    local kills=0
    until strace -o /dev/null -e inject=renameat,renameat2,fallocate:signal=KILL:when=$((kills % 4 + kills / 10 + 1)) \
        sbx box apply; do
        (($? == 137 && ++kills < 100))
        git fsck --no-dangling
    done
    ((kills > 10))
    same "$(git log --format=%s | xargs) $(git config user.name)" "second first Step"
    same "$(find . -name '*.lock' -o -name '.sbx*')" ""
    git -C nested fsck
}

@test "an apply that is killed again and again still frees the stage" {
    stage 'mkdir -p {1..20}/full; touch {1..20}/full/file'
    local kills=0
    until strace -o /dev/null -e inject=renameat,renameat2:signal=KILL:when=12 sbx box apply; do
        (($? == 137 && ++kills < 40))
    done
    same "$(find "$HOME" -name file | wc -l) $(find . -name file | wc -l)" "20 20"
}

@test "an apply onto a full disk leaves whole files, and finishes once there is room" {
    run -0 unshare -Urm bash -ec '
        mount -t tmpfs -o size=1M none "$PWD" && cd "$PWD"
        echo old | tee a big z >/dev/null
        head -c 700K /dev/zero >filler
        sbx --stage -c "echo new | tee a z >/dev/null; head -c 500K /dev/zero >big"
        sbx box apply || echo "exit $?:" $(cat a big z; ls -A)
        rm filler
        sbx box apply
        echo done: $(cat a z; wc -c <big; ls -A)'
    has "$output" "No space left on device"
    has "$output" "exit 125: new old old a big filler z"
    has "$output" "done: new new 512000 a big z"
}

@test "diff shows each kind of change, as a patch, a list and JSON" {
    seq 9 | tee text gone mode touched >/dev/null
    stage 'sed -i s/5/five/ text; rm gone; chmod 755 mode; touch touched; ln -s text link
        printf "\0" >binary; mkdir empty; mkfifo pipe'
    run -0 sbx box diff -- text
    same "$output" "$(printf '%s\n' 'diff --git a/text b/text' '--- a/text' '+++ b/text' \
        '@@ -2,7 +2,7 @@' ' '{2,3,4} -5 +five ' '{6,7,8})"
    run -0 sbx box diff --stat
    same "$output" "added   binary | binary
added   empty | folder
deleted gone | +0 -9
added   link | link -> text
changed mode | +0 -0, mode 644 to 755
changed text | +1 -1
6 paths, +2 -10"
    same "$(listed '.binary or .target == "text" or .mode != .old_mode and .change == "changed"')" \
        "binary link mode"
    has "$(script -qc 'env TERM=xterm PAGER= sbx box diff' /dev/null)" $'\e[32m+five'
    lacks "$(script -qc 'env TERM=xterm NO_COLOR=1 PAGER= sbx box diff' /dev/null)" $'\e'
}

@test "diff confines itself before it writes a line, in each form" {
    git_setup
    stage 'echo two >file; git commit -qam second'
    for form in "" --stat --json; do
        run -0 strace -y -o "$SCRATCH/trace" -e trace=write,prctl sbx box diff ${form:+"$form"}
        has "$output" second
        same "$(grep -oE 'PR_SET_SECCOMP.*= 0|^write\(1<' "$SCRATCH/trace" | cut -c1-6 | uniq | xargs)" \
            "PR_SET write("
    done
}

@test "no name, content or commit message can steer the terminal" {
    git_setup
    stage 'e=$(printf "\033[2J\r\302\233x"); echo "$e" >"$e"; ln -s "$e" link
        git add -A; git commit -qm "$e"; git config user.name "$e"'
    for form in "" --stat --json; do
        run -0 sbx box diff $form
        has "$output" "[2J"
        [[ $output != *[$'\e\r\u9b']* ]]
    done
}

@test "a path that the host changed, made or deleted is a conflict, and nothing is written" {
    mkdir folder parent
    echo old | tee changed deleted folder/old >/dev/null
    stage 'echo step | tee changed deleted made other parent/new >/dev/null; rm -r folder'
    echo host | tee changed made folder/new >/dev/null
    rm -r deleted parent
    same "$(listed .conflict)" "changed deleted folder/new made parent"
    run -1 sbx box apply
    has "$output" "conflict in deleted: deleted on the host"
    [[ ! -e other && -e folder/old ]]

    sbx box apply -- other folder/old
    same "$(listed .conflict)" "changed deleted folder/new made parent"
    run -0 sbx box apply --force
    same "$(cat changed deleted made other parent/new | uniq)" step
    [[ ! -e folder ]]
    same "$(cat "${output##* in }"/{changed,made,folder/new} | uniq -c | xargs)" "3 host"
}

@test "a conflict counts from the start of the step that first touched the path" {
    echo old | tee before early late deleted second renamed >/dev/null
    stage 'touch first'
    echo host | tee before second >/dev/null
    during_step 'echo step | tee -a before late deleted new >/dev/null; mv renamed name' \
        'echo host | tee early late unrelated >/dev/null; rm deleted' 'echo step >>early'
    stage 'echo step | tee -a late second >/dev/null'
    same "$(listed .conflict)" "deleted early late"
}

@test "a folder that the host puts in the place of a deleted one is a conflict, and saved whole" {
    mkdir -p data kept other/sub spare
    echo precious | tee data/old other/{one,junk,sub/two} spare/{three,junk} >/dev/null
    stage 'rm -r data kept'
    rm -r data && mv other data && mv spare kept/spare
    rm data/junk kept/spare/junk
    same "$(listed .conflict)" "data/one data/sub data/sub/two kept/spare"
    run -0 sbx box apply --force
    same "$(ls) $(cat "${output##* in }"/{data/one,data/sub/two,kept/spare/three} | uniq)" " precious"
}

@test "a folder that the host moves into a deleted one is a conflict, also if it is held back" {
    mkdir build project
    echo precious | tee project/{work,junk,.envrc} >/dev/null
    stage 'rm -r build'
    mv project build && rm build/project/junk
    run -1 sbx box apply
    has "$output" "conflict in build/project:"
    run -1 sbx box apply -- build/project/work
    same "$(cat build/project/work)" precious
    run -1 sbx box apply --force
    [[ ! -e build/project/work ]]
    same "$(cat "$HOME"/.local/state/sbx/overwritten/1/*/build/project/work)" precious
}

# bats test_tags=containment
@test "apply deletes nothing in a folder that the host has mounted there since" {
    mkdir -p build/data && touch build/object
    echo precious >"$OUTSIDE/file"
    stage 'rm -r build'
    run -125 unshare -Urm sh -c 'mount --bind "$0" build/data && sbx box apply --force' "$OUTSIDE"
    same "$(cat "$OUTSIDE/file")" precious
    has "$output" "cannot apply build/data: the host has mounted"
    sbx box apply
    [[ ! -e build ]]
}

@test "a folder that the host closes during a step is not opened again" {
    mkdir -m 755 private
    during_step 'touch private/step' 'chmod 700 private; touch private/host'
    run -1 sbx box apply
    sbx box apply -- private/step
    same "$(stat -c %a private) $(echo private/*)" "700 private/host private/step"
}

@test "the host's FIFO stays if a step only touches it, and goes if the step deletes it" {
    not_under_gvisor "it does not even stat a FIFO of the host's"
    mkfifo touched deleted
    stage 'chmod -R u+w .; rm deleted'
    sbx box apply
    same "$(find . -type p)" ./touched
}

@test "two names of one file on the host are two paths, whatever their case" {
    echo old >readme && ln readme README
    stage 'rm readme; echo new >README'
    same "$(listed '.change == "changed"') $(listed '.change == "deleted"')" "README readme"
    sbx box apply
    same "$(grep -r .)" README:new
}

@test "a replaced file keeps the host's ACL, group and attributes, and gains none" {
    mkdir shared
    echo old | tee edited renamed narrowed shared/plain >/dev/null
    set_acl access edited renamed narrowed
    set_acl default shared
    chgrp "$(id -G | awk '{ print $NF }')" renamed
    python3 -c 'import os; os.setxattr("renamed", "user.tag", b"red")'
    local before
    before=$(rights edited renamed shared/plain)
    stage 'echo new >edited; for name in renamed narrowed shared/plain; do
        echo new >new; chmod --reference $name new; mv new $name; done; chmod 600 narrowed'
    sbx box apply
    same "$(cat edited renamed narrowed shared/plain | uniq)" new
    same "$(rights edited renamed shared/plain)" "$before"
    same "$(stat -c %a narrowed)" 600
    chmod 660 narrowed
    same "$(rights narrowed)" "$(rights edited)"
}

@test "apply stops at a file whose ACL it cannot keep, and does not open it to its group" {
    echo old >file
    set_acl access file
    local before
    before=$(rights file)
    stage 'echo new >next; chmod --reference file next; mv next file'
    run -125 unshare -Ur sbx box apply
    has "$output" "cannot keep the ACL of $PWD/file"
    sbx box apply
    same "$(<file) $(rights file)" "new $before"
}

@test "an edit to a large file that keeps its size and time is a conflict" {
    truncate -s 17M disk && touch -d @1000 disk
    stage 'echo step >>disk'
    same "$(listed .conflict)" ""
    echo host 1<>disk && touch -d @1000 disk
    same "$(listed .conflict)" disk
}

@test "a file that the host deletes while the step replaces it is a conflict" {
    git_setup
    mkdir -p deep/er folder
    echo old | tee deleted deep/er/renamed folder/file remade >/dev/null
    during_step 'sed -i s/o/step/ file deleted deep/er/renamed folder/file; rm remade
        touch remade new deep/er/new' \
        'git mv file moved; rm deleted remade; mv deep/er/renamed name; mv folder other'
    same "$(listed .conflict)" "deep/er/renamed deleted file folder remade"
    run -1 sbx box apply
    has "$output" "conflict in file: deleted on the host"
    sbx box apply -- new deep/er/new
    [[ ! -e file && -e new ]]
}

@test "a step that is killed still has its conflicts told" {
    echo old | tee one two >/dev/null
    start sbx --stage -c 'echo step | tee one two; echo written; sleep 20' >"$SCRATCH/out"
    eventually grep -q written "$SCRATCH/out"
    kill -KILL "$PID"
    echo host >one
    stage true
    same "$(listed .conflict)" one
}

@test "the same content, a touch on either side and a shared new folder are no conflicts" {
    echo old | tee both touched host-touched >/dev/null
    stage 'echo new | tee both host-touched >/dev/null; touch touched; mkdir out; echo 1 >out/one'
    echo new >both
    echo host >touched
    touch host-touched
    mkdir out && echo 2 >out/two
    same "$(stage 'cat touched; echo 3 >>out/two')" host
    sbx box apply
    same "$(cat touched host-touched out/* | xargs)" "host new 1 2 3"
}

@test "after an apply of some paths, edits on either side come out right" {
    mkdir sub
    echo old | tee sub/{one,two,three} >/dev/null
    stage 'echo step | tee sub/* rest >/dev/null'
    sbx box snapshot default frozen
    stage 'echo top >sub/three'
    (cd sub && sbx box apply -C .. -- one two ../sub/three)
    same "$(listed)" rest
    echo host | tee sub/{one,three} >/dev/null
    same "$(stage 'echo again >sub/two; cat sub/three')" host
    sbx box apply
    same "$(cat sub/{one,two,three} rest | xargs)" "host again host step"
    run -125 sbx box apply -- typo
    run -125 sbx box apply -- "$OUTSIDE"
}

@test "a live box goes on after an apply, and a discard stops it" {
    git_setup
    local seconds
    seconds=$(unique_seconds)
    stage "echo two >file; git commit -qam second; mkdir new; echo step | tee new/{a,b,c} >/dev/null
        sleep $seconds &>/dev/null &"
    sbx box apply
    alive "$seconds"
    same "$(sbx box diff)" ""
    echo host | tee new/{a,d} >/dev/null
    git add new && git commit -qm third
    same "$(sbx box diff)" ""
    stage 'echo again >new/b; rm new/c'
    same "$(listed) / $(listed .conflict)" "new/b new/c / "
    sbx box apply
    same "$(grep -r . new | sort | xargs)" "new/a:host new/b:again new/d:host"

    sbx box stop
    same "$(stage 'cat new/a; git log -1 --format=%s' | xargs)" "host third"
    stage "rm file; sleep $seconds &>/dev/null &"
    run -0 sbx box discard
    has "$output" "stopped the processes"
    gone "$seconds"
    same "$(stage 'cat file')" two
}

@test "commits are summed up and applied, whenever the host runs git status" {
    git_setup
    during_step 'echo two >file; git commit -qam second; git switch -qc topic; git mv file moved
        git commit -qm third; git gc -q' 'git update-index --force-write-index'
    git update-index --force-write-index
    run -0 sbx box diff
    has "$output" "# .git: 2 commits"
    lacks "$output" objects
    sbx box diff | git apply --check
    sbx box apply
    same "$(git log --format=%s | xargs) $(git branch --show-current)" "third second first topic"
    git_is_clean
}

@test "a repository that a live box has made takes later commits, and the host may remove it" {
    git_setup
    stage "git worktree add -q tree; git clone -q --no-hardlinks . clone
        sleep $(unique_seconds) &>/dev/null &"
    sbx box apply
    stage 'for each in tree clone; do echo two >$each/file; git -C $each commit -qam second; done'
    same "$(listed .conflict)" ""
    sbx box apply
    same "$(git -C tree log -1 --format=%s) $(git -C clone log -1 --format=%s)" "second second"
    git worktree remove tree
    rm -rf clone
    same "$(listed)" ""
}

@test "a git add or a commit on the host conflicts with a staged commit" {
    git_setup
    stage 'echo two >file; git commit -qam second'
    touch other && git add other
    same "$(listed .conflict)" .git/index
    git commit -qm host
    has "$(listed .conflict)" .git/refs/heads/main
    run -1 sbx box apply
    git_is_clean
}

@test "apply writes nothing while the host's git holds a lock, and takes none away" {
    git_setup
    git branch group/old
    stage 'echo two >file; git commit -qam second; git branch -qD group/old; git branch fresh/new'
    echo host >other && git add -N other && git rm -q --cached other
    GIT_EDITOR="sbx box apply 2>$SCRATCH/said; false" run -1 git commit -a --allow-empty
    has "$(<"$SCRATCH/said")" "git has locked $PWD/.git/index"
    touch .git/refs/heads/main.lock
    run -125 sbx box apply --force
    same "$(find . -name '*.lock') $(git diff HEAD)$(git log --format=%s)" "./.git/refs/heads/main.lock first"
    rm other .git/refs/heads/main.lock
    sbx box apply
    same "$(git branch --format='%(refname:short)' | xargs)" "fresh/new main"
    same "$(find . -name '*.lock')" ""
    git_is_clean

    touch .git/index.lock
    stage 'rm .git/index.lock'
    sbx box apply
    [[ -e .git/index.lock ]]
}

@test "git is locked out while apply writes, and let in again if apply is killed" {
    git_setup
    stage 'echo two >file; git commit -qam second'
    start strace -o "$SCRATCH/trace" -e inject=utimensat:signal=STOP:when=1 sbx box apply
    eventually grep -q "stopped by" "$SCRATCH/trace"
    run git commit --allow-empty -m host
    kill -KILL "$(pgrep -P "$PID")"
    has "$output" "index.lock': File exists"
    eventually git commit -q --allow-empty -m host
    run -1 sbx box apply
    has "$output" "conflict in .git/refs/heads/main"
}

@test "a step that deletes git's folder of packs leaves the host's packs, and is applied" {
    git_setup
    git gc -q
    stage 'rm -rf .git/objects/pack; touch new'
    sbx box apply
    rm new
    git_is_clean
}

@test "discarding .git after a git gc shows the host's objects again, also over a snapshot" {
    git_setup
    for freeze in true 'sbx box snapshot default frozen'; do
        stage 'echo two >file; git commit -qam second; git gc -q; touch .git/index.lock'
        $freeze
        sbx box discard -- .git
        same "$(stage 'git fsck --no-dangling; git add file; git log --format=%s')" first
        sbx box discard
    done
}

@test "a box that has packed git's objects sees those that the host writes later" {
    git_setup
    commit_many second
    stage 'git repack -qd; for i in {1..100}; do echo $i | git hash-object -w --stdin; done >ids'
    commit_many third
    same "$(stage 'git fsck --no-dangling; git log -1 --format=%s')" third
    sbx box apply
    git cat-file --batch-check <ids | grep -c blob | grep -x 100
    rm ids
    git_is_clean
}

@test "a ref that the host has set and packed is a conflict" {
    git_setup
    git tag old && git pack-refs
    stage 'git commit -q --allow-empty -m second; git tag -f old; git tag both; git tag alone
        git tag same HEAD^'
    same "$(listed .conflict)" ""
    git tag -d old && git tag both && git tag same && git pack-refs
    same "$(listed .conflict)" ".git/refs/tags/both .git/refs/tags/old"
    run -1 sbx box apply
    sbx box apply --force
    same "$(git log -1 --format=%s both)" second
}

# bats test_tags=containment
@test "a rebase that a step leaves needs --guarded if it would run commands" {
    git_setup
    stage 'git -c sequence.editor="sed -i 1ibreak" rebase -qi --root'
    same "$(listed .guarded)" ""
    stage 'echo " x touch ran" >>.git/rebase-merge/git-rebase-todo'
    has "$(sbx box diff)" "touch ran"
    run -1 sbx box apply
    [[ ! -e .git/rebase-merge/git-rebase-todo ]]
    sbx box apply --guarded
    git rebase --continue
    [[ -e ran ]]
}

@test "a git status in the stage is no change, and does not cover the host's next commit" {
    git_setup
    stage 'touch file; git status'
    echo two >file && git commit -qam second
    same "$(stage 'git status --porcelain; cat file')" two
    sbx box rm default
}

@test "a commit in a linked work tree reaches the common git folder" {
    git_setup
    git worktree add -q "$HOME/linked"
    cd "$HOME/linked"
    stage 'echo two >file; git commit -qam second'
    same "$(git log --format=%s | xargs)" first
    sbx box apply
    same "$(git log --format=%s | xargs)" "second first"
    git_is_clean
}

# bats test_tags=containment
@test "guarded files at any depth, and links that lead to them, need --guarded" {
    mkdir -p tools/editor old/.vscode
    ln -s tools/editor .idea
    touch old/{plain,.vscode/tasks.json}
    stage 'mkdir -p a/b/.vscode c/real; touch a/b/{.envrc,.vscode/tasks.json,plain} c/.ENVRC
        touch tools/editor/x c/real/settings.json; ln -s real c/.claude; rm -r old'
    local guarded=(a/b/.envrc a/b/.vscode/tasks.json c/.ENVRC c/.claude tools/editor/x) path
    run -1 sbx box apply
    for path in "${guarded[@]}"; do
        has "$output" "held back $path:"
        [[ ! -e $path ]]
    done
    [[ -e a/b/plain && ! -e old/plain && -e old/.vscode/tasks.json ]]
    run -1 sbx box rm default
    sbx box apply --guarded
    ls "${guarded[@]}"
    [[ ! -e old ]]
    sbx box rm default
}

# bats test_tags=containment
@test "hooks and settings that run programs need --guarded, and harmless ones are merged" {
    git_setup
    git config core.hooksPath hooks
    stage 'git config user.name Step; git config core.fsmonitor "touch ran; false"
        mkdir hooks; touch hooks/pre-commit .git/hooks/pre-push; echo ../x >x; cp x .git/commondir.x
        git init -q deep/plain; git init -q deep/bad; git -C deep/bad config core.pager evil
        git init -q --bare bare; touch bare/hooks/update; echo .. >bare/commondir
        mkdir pointer; echo "gitdir: ../bare" >pointer/.git; ln -s /nowhere .git/logs/link'
    local guarded=(.git/hooks/pre-push .git/logs/link bare/commondir bare/hooks/update
        deep/bad/.git/config hooks/pre-commit pointer/.git)
    same "$(listed .guarded)" "${guarded[*]}"
    git config pull.rebase true
    run -1 sbx box apply
    has "$output" "held back .git/config: it sets core.fsmonitor"
    same "$(ls -d "${guarded[@]}" 2>/dev/null)" ""
    same "$(git config user.name) $(git config pull.rebase)" "Step true"
    git status && git -C deep/plain config core.bare
    [[ ! -e ran ]]

    sbx box apply --guarded
    ls -d "${guarded[@]}"
    git status
    [[ -e ran ]]
}

@test "what a nested repository's settings and hooks lead to needs --guarded" {
    git init -q a/nested
    git -C a/nested config include.path ../settings
    git -C a/nested config core.hooksPath scripts
    ln -s ../../check a/nested/.git/hooks/pre-push
    stage 'cd a/nested; mkdir scripts; touch scripts/pre-commit settings check plain'
    same "$(listed .guarded)" "$(echo a/nested/{check,scripts/pre-commit,settings})"
    run -1 sbx box apply
    same "$(ls a/nested)" plain
    sbx box apply --guarded
    ls a/nested/{check,scripts/pre-commit,settings}
}

@test "a repository that a step begins in the workspace is applied whole" {
    git config --global user.name Tester
    git config --global user.email tester@example.com
    stage 'git init -q; touch file; git add file; git commit -qm first'
    sbx box apply
    same "$(git log --format=%s)" first
    git_is_clean
}

@test "a git folder cannot be brought in two halves" {
    stage 'mkdir x; printf "[core]\npager = evil\n" >x/config'
    sbx box apply
    stage 'mkdir x/{objects,refs}; echo "ref: refs/heads/main" >x/HEAD'
    run -1 sbx box apply
    [[ ! -e x/HEAD ]]
    sbx box apply --guarded
    same "$(git -C x config core.pager)" evil
}

@test "a setting that both sides changed is a conflict" {
    git_setup
    stage 'git config user.name Step'
    git config user.name Host
    run -1 sbx box apply
    has "$output" "conflict in .git/config: the host changed user.name"
    run -0 sbx box apply --force
    same "$(git config user.name)" Step
    grep Host "${output##* in }/.git/config"
}

@test "a live box keeps the settings that were applied, and can change them again" {
    git_setup
    stage "git config user.name One; sleep $(unique_seconds) &>/dev/null &"
    sbx box apply
    same "$(stage 'git config user.name')" One
    stage 'git config user.name Two'
    sbx box apply
    same "$(git config user.name)" Two
    git config user.name Host
    sbx box apply
    same "$(git config user.name)" Host
    sbx box stop
    same "$(stage 'git config user.name')" Host
}

@test "a setting is applied only once, also while another is held back" {
    git_setup
    stage 'git config user.name One; git config user.email step@example.com
        git config core.pager step'
    run -1 sbx box apply
    git config --unset user.email
    stage 'git config user.name Two'
    run -1 sbx box apply
    has "$output" "held back .git/config: it sets core.pager"
    same "$(git config user.name) $(git config user.email)" "Two tester@example.com"
    run -1 git config core.pager
    sbx box apply --guarded
    same "$(git config core.pager)" step
}

@test "staged settings are kept while the host's config cannot be read" {
    git_setup
    stage 'git config user.name Step'
    echo '[broken' >>.git/config
    run -125 sbx box apply
    has "$output" "cannot read the host's .git/config"
    sed -i '$d' .git/config
    sbx box apply
    same "$(git config user.name)" Step
}

@test "a submodule that a step adds is applied without --guarded" {
    git_setup
    new_repository "$OUTSIDE/library"
    sbx --stage -r "$OUTSIDE" -c "git -c protocol.file.allow=always submodule -q add $OUTSIDE/library sub
        git commit -qm sub"
    same "$(listed .guarded)" ""
    run sbx box apply
    same "$(git -C sub log --format=%s)" first
    git_is_clean
}

# bats test_tags=containment
@test "apply follows no link, and carries no setuid bit, FIFO or attribute" {
    not_under_gvisor "a step's FIFOs and attributes do not reach the stage"
    mkdir folder
    echo old >file
    stage 'echo step | tee folder/new file tool >/dev/null; chmod 6755 tool; mkfifo pipe
        python3 -c "import os; os.setxattr(\"tool\", \"user.x\", b\"1\")"; touch -d @1000 tool'
    echo precious >"$OUTSIDE/file"
    rmdir folder && ln -s "$OUTSIDE" folder && ln -sf "$OUTSIDE/file" file
    run -1 sbx box apply
    sbx box apply --force
    same "$(ls "$OUTSIDE") $(cat "$OUTSIDE/file" file folder/new | xargs)" "file precious step step"
    same "$(stat -c '%a %Y' tool) $(python3 -c 'import os; print(os.listxattr("tool"))')" "755 1000 []"
    [[ ! -e pipe ]]
}

@test "closed folders, deep ones and vast sparse files are applied" {
    [[ $SBX_FULL ]] || skip "it is slow"
    mkdir shut && touch shut/old && chmod 555 shut
    stage 'chmod 755 shut; rm shut/old; echo x >shut/new; chmod 0 shut/new shut
        d=$(printf "d/%.0s" {1..1200}); mkdir -p $d; touch $d/f; truncate -s 100G sparse'
    run -1 sbx box rm default
    has "$(ulimit -n 64 && sbx box diff)" +x
    (ulimit -n 64 && sbx box apply)
    same "$(stat -c %a shut) $(stat -c %b sparse) $(find d -name f | wc -l)" "0 0 1"
    chmod 700 shut
    same "$(ls shut)" new
}

@test "a hidden file outlives the deletion of its folder" {
    mkdir app && echo secret >app/.env && touch app/code
    run sbx --stage --hide '**/.env' -c 'rm -rf app; mv app other'
    sbx box apply
    same "$(ls -A app)" .env
    same "$(cat app/.env)" secret
}

# bats test_tags=containment
@test "what root applies in another user's workspace belongs to that user" {
    only_as_root
    chmod 755 "$BATS_RUN_TMPDIR"
    chown 1000:1000 .
    stage 'mkdir folder; touch folder/file; ln -s folder link'
    sbx box apply
    same "$(stat -c %u:%g folder folder/file link | uniq)" 1000:1000
}

@test "the verbs refuse a box that is missing or not staged" {
    sbx -b plain true
    for verb in diff apply discard; do
        run -125 sbx box $verb
        has "$output" "there is no box default"
        run -125 sbx box $verb plain
        has "$output" "is not staged"
    done
}
