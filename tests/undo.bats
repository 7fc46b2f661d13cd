#!/usr/bin/env bats
# sbx undo: what comes back, what is a conflict, and what the store keeps.
# shellcheck disable=SC2016  # Steps expand their own variables.

load lib/common
load lib/git

setup() {
    common_setup
    needs --checked
    STORE=$HOME/.local/state/sbx/undo/1
}

checked() { sbx --checked "${@:2}" -c "$1"; }

# Each name with its type, mode and link text, and each file's hash.
picture() {
    find . -name .git -prune -o -printf '%p %y %m %l\n' | sort
    find . -name .git -prune -o -type f -print0 | sort -z | xargs -0r sha256sum
}

git_picture() {
    picture
    git for-each-ref
    git symbolic-ref HEAD
    git ls-files --stage
    git config --local --list
    git fsck --no-dangling 2>&1
}

# step_id INDEX: counted from the latest.
step_id() { sbx undo --list --json | jq -r ".steps[$1].id"; }

nothing_runs() { sbx undo --list --json | jq -e 'all(.steps[]; .running | not)' >/dev/null; }

# on_small_disk SIZE SCRIPT: runs it with the state folder on a file system of its own.
on_small_disk() {
    mkdir -p ~/.local/state
    unshare -Urm sh -ec "mount -t tmpfs -o size=$1 none ~/.local/state
        exec unshare --map-user=$UID --map-group=$(id -g) bash -ec \"\$0\"" "$2"
}

@test "deleted, overwritten, renamed and new files and modes come back, and go again" {
    mkdir -p gone/deep moved locked
    echo 1 | tee gone/deep/file moved/file edited replaced mode locked/file $'odd\nname' >/dev/null
    ln -s edited link
    mkfifo fifo
    chmod 555 locked
    touch -d 2001-01-01 gone/deep/file
    before=$(picture)
    checked 'chmod 755 locked; rm -r gone locked link fifo odd*; mv moved there; echo 2 >>edited
        echo 2 >new; mv new replaced; chmod 700 mode; mkdir -p made/deep; echo 3 >made/deep/file
        chmod 555 made/deep; echo 4 >gone'
    after=$(picture)
    run -0 sbx undo
    has "$output" "undid $(step_id 1 | cut -c-8)"
    same "$(picture)" "$before"
    same "$(date -r gone/deep/file +%F)" 2001-01-01
    sbx undo
    same "$(picture)" "$after"
    chmod -R u+w .
}

@test "a source that comes back is newer than what was built since, and an output is as stale as it was" {
    mkdir build
    echo old | tee source.c build/generated.c >/dev/null
    printf 'old\0' >stale.o
    touch -d 2001-01-01 source.c build/generated.c stale.o
    checked 'echo first | tee source.c build/generated.c stale.o'
    checked 'sed -i.bak s/first/second/ source.c'
    for step in "$(step_id 0)" "$(step_id 1)"; do
        touch -r source.c program
        sbx undo "$step"
        [[ source.c -nt program ]]
    done
    same "$(cat source.c)" old
    same "$(date -r stale.o +%Y) $(date -r build/generated.c +%Y)" "2001 2001"
    run -0 sbx undo "$step"
    has "$output" "nothing to do"
}

@test "a rename leaves one link, and its undo gives the same inode back" {
    mkdir folder
    echo 1 >folder/file
    inode=$(stat -c %i folder/file)
    same "$(checked 'mv folder other; rmdir other 2>/dev/null; stat -c %h other/file')" 1
    sbx undo
    same "$(stat -c '%i %h' folder/file)" "$inode 1"
}

@test "hard links come back as links of one file" {
    echo old >a
    ln a b
    checked 'echo new >a'
    sbx undo
    same "$(cat b)" old
    checked 'rm a b'
    sbx undo
    [[ a -ef b ]]
}

@test "a kept version does not change through another link or an open descriptor" {
    echo old | tee linked open >/dev/null
    ln linked "$OUTSIDE/link"
    exec 8>>open
    checked 'rm linked open' 8>&-
    echo later >>"$OUTSIDE/link"
    echo later >&8
    exec 8>&-
    sbx undo
    same "$(cat linked open)" $'old\nold'
}

recovers_git() {
    cd "$(mktemp -d -p "$HOME")" || return
    new_repository .
    echo ignored >.gitignore
    git add .gitignore
    git commit -qm second
    git branch other
    echo staged >file
    git add file
    echo edited | tee file ignored untracked >/dev/null
    before=$(git_picture)
    checked 'git reset -q --hard HEAD~ && git clean -qfdx && git branch -qD other &&
        git switch -qc new && git remote add origin https://example.com/r &&
        git reflog expire --expire=now --all && git gc -q --prune=now'
    after=$(git_picture)
    # The host's editor refreshes the index.
    index=$(stat -c %i .git/index)
    touch -d 2001-01-01 .git/index
    git status --short
    [[ $(stat -c %i .git/index) != "$index" ]]
    sbx undo
    same "$(git_picture)" "$before"
    same "$(git show :file)" staged
    sbx undo
    same "$(git_picture)" "$after"
}

@test "git reset --hard, clean, branch -D, a new remote and gc are undone, after a git status too" {
    git_setup
    with_each_git recovers_git
}

@test "a commit's objects stay, a later commit is a conflict, and a git status is no step" {
    git_setup
    checked 'echo two >file; git commit -qam second'
    commit=$(git rev-parse HEAD)
    touch -d 2001-01-01 .git/index
    checked 'git status --short'
    same "$(sbx undo --list | wc -l)" 1
    sbx undo
    same "$(git log --format=%s)$(git status --short)" first
    git cat-file -e "$commit"
    sbx undo
    git commit -q --allow-empty -m third
    run -1 sbx undo
    has "$output" "conflict in .git/refs/heads/main"
}

@test "a workspace comes back after rm -rf of all in it, its repository too" {
    git_setup
    add_submodule library
    git config alias.hi '!echo hi'
    echo mine | tee .envrc untracked >/dev/null
    before=$(git_picture)
    run checked 'rm -rf ./* ./.[!.]*'
    [[ ! -e file && ! -e .git/objects ]]
    sbx undo
    same "$(git_picture)" "$before"
    same "$(git -C library log --format=%s)" first
}

@test "rm -rf of a nested repository, and a clone, are undone whole" {
    git_setup
    new_repository sub
    mkdir sub/.vscode
    echo '{}' >sub/.vscode/tasks.json
    git -C sub config alias.hi '!echo hi'
    printf '#!/bin/sh\n' >sub/.git/hooks/pre-commit
    before=$(cd sub && git_picture)
    run checked 'rm -rf sub'
    [[ ! -e sub/file ]]
    sbx undo
    same "$(cd sub && git_picture)" "$before"
    [[ -e sub/.git/hooks/pre-commit ]]
    checked 'git clone -q sub copy'
    sbx undo
    [[ ! -e copy ]]
}

@test "a repository's settings do not come back onto hooks that a later step made" {
    git_setup
    new_repository sub
    git -C sub config core.hooksPath scripts
    checked 'rm -rf sub'
    step=$(step_id 0)
    checked 'mkdir -p sub/scripts; echo planted >sub/scripts/pre-commit'
    run -1 sbx undo "$step"
    [[ ! -e sub/.git/config ]]
    rm -rf sub
    sbx undo "$step"
    same "$(git -C sub config core.hooksPath)" scripts
}

@test "git's index comes back with marks for what is held at that time" {
    git_setup
    checked 'git update-index --add --cacheinfo "100644,$(echo new | git hash-object -w --stdin),.envrc"
        git commit -qm second; git checkout -- .envrc'
    same "$(git ls-files -v .envrc)" "h .envrc"
    checked 'git rm -q --cached .envrc'
    sbx undo
    same "$(git status --short)" ""
    sbx undo
    sbx audit approve .envrc
    sbx undo
    echo mine >.envrc
    same "$(git status --short)" " M .envrc"
    same "$(checked 'git status --short')" " M .envrc"
}

@test "a failed removal or move of a masked file is no step, and no loss" {
    echo PASSWORD=hunter2hunter2 >.env
    run -1 checked 'rm .env; mv .env moved'
    lacks "$output" "cannot be undone"
    same "$(sbx undo --list --json | jq -c .steps)" '[]'
    same "$(stat -c %h .env)" 1
}

@test "a repository's settings do not come back onto a later step's program, or hooks beside it" {
    git_setup
    for trial in 'core.fsmonitor ./tools/pre-commit sub/.git sub/tools' 'core.hooksPath ../tools sub tools'; do
        read -r key value removed tools <<<"$trial"
        rm -rf sub
        new_repository sub
        git -C sub config "$key" "$value"
        checked "rm -rf $removed"
        sbx undo
        same "$(git -C sub config "$key")" "$value"
        checked "rm -rf $removed"
        step=$(step_id 0)
        checked "mkdir $tools; echo planted >$tools/pre-commit"
        run -1 sbx undo "$step"
        [[ ! -e sub/.git/config ]]
        rm -r "$tools"
    done
}

@test "a folder that was no repository with those settings does not come back as one" {
    git_setup
    git init -q --bare own
    git -C own config alias.hi '!echo hi'
    checked 'rm -rf own'
    sbx undo
    same "$(git -C own hi)" hi

    for other_ends_with in true 'touch store/HEAD; rm store/HEAD'; do
        rm -rf store ./*.done
        checked 'mkdir -p store/objects store/refs
            printf "[alias]\nhi = !echo planted\n" >store/config'
        await='await() { until test -e $1.done; do sleep 0.02; done; }'
        start sbx --checked -c "$await; rm -r store/*; touch first.done; await second
            rm store/HEAD; touch third.done"
        eventually test -e first.done
        step=$(step_id 0)
        checked "$await; echo 'ref: refs/heads/main' >store/HEAD; touch second.done; await third
            rm second.done; $other_ends_with"
        wait "$PID"
        run -1 sbx undo "$step"
        run ! git -C store hi
    done
}

@test "no step can write the name at which undo prepares a file" {
    touch a .sbx-undo-draft
    mkdir folder
    for command in 'echo x >.sbx-undo-draft' 'mv a .sbx-undo-draft' 'ln .sbx-undo-draft b' \
        'mv .sbx-undo-draft b' 'mkdir folder/.sbx-undo-draft'; do
        run -1 checked "$command"
    done
    checked 'rm .sbx-undo-draft; echo x >.sbx-undo-drafts'
}

@test "the warning about many deletions names undo, which takes the id of --result" {
    touch {1..50}
    run -0 checked 'rm ./*' --result "$OUTSIDE/result"
    has "$output" "sbx undo"
    sbx undo "$(jq -r .id "$OUTSIDE/result")"
    [[ -e 50 ]]
}

@test "while a step's background process runs, an edit to a file that it has closed is a conflict" {
    checked 'echo first >a; sleep 1000 &' -b box
    echo mine >>a
    run -1 sbx undo
    has "$output" "conflict in a"
}

@test "a cache that a running server has made again stays, and is no conflict" {
    local serve='until test -e ~/go; do sleep 0.02; done; mkdir .cache; echo new >.cache/a; sleep 1000'
    mkdir .cache
    echo old | tee .cache/{a,b} source >/dev/null
    checked "($serve) &" -b box
    checked 'rm -r .cache source' -b box
    wreck=$(sbx undo --list --json | jq -r '.steps[] | select(.deleted > 0) | .id')
    sbx -b box -c 'touch ~/go'
    eventually test -s .cache/a
    echo mine >source
    run -1 sbx undo "$wreck"
    has "$output" "conflict in source"
    rm source
    sbx undo
    same "$(cat .cache/{a,b} source | xargs)" "new old old"
}

@test "a linked work tree's branch and index come back" {
    git_setup
    git worktree add -q ~/linked
    cd ~/linked
    before=$(git_picture)
    checked 'echo two >file; git commit -qam second'
    sbx undo
    same "$(git_picture)" "$before"
}

@test "undo waits for git's lock, and writes nothing without it" {
    git_setup
    checked 'echo two >file; git add file'
    touch .git/index.lock
    run -125 sbx undo
    has "$output" "git has locked"
    same "$(cat file)" two
    rm .git/index.lock
    sbx undo
    same "$(cat file)$(find .git -name '*.lock')" one
}

@test "a path that changed since is a conflict, and nothing is written" {
    echo old | tee a b >/dev/null
    checked 'echo new | tee a b; mkdir made'
    echo mine >b
    touch made/mine
    before=$(picture)
    run -1 sbx undo
    has "$output" "conflict in b: it has been changed since"
    has "$output" "conflict in made: mine has been put in it since"
    same "$(sbx undo --json | jq -c '[.written, .conflicts]')" '[false,2]'
    same "$(picture)" "$before"
    step=$(step_id 0)
    sbx undo -- a
    same "$(cat a b)" $'old\nmine'
    run -1 sbx undo --force "$step"
    has "$output" "cannot undo made: it holds files that are not the step's"
    same "$(cat b)" old
    sbx undo
    same "$(cat b)" mine
}

@test "a link that has taken a folder's place is not followed" {
    mkdir folder
    echo old >folder/file
    checked 'rm folder/file'
    rmdir folder
    ln -s "$OUTSIDE" folder
    run -1 sbx undo
    run -1 sbx undo --force
    same "$(ls "$OUTSIDE")" ""
    rm folder
    mkdir folder
    sbx undo
    same "$(cat folder/file)" old
}

@test "a step, a time and paths choose what is undone, and steps that changed nothing are skipped" {
    mkdir -p folder/deep
    echo old | tee a folder/deep/{b,c} >/dev/null
    checked 'echo first >a'
    checked 'rm -r folder'
    checked 'touch temporary; rm temporary; : >>a'
    same "$(sbx undo --list --json | jq -c '[.steps[] | [.created, .changed, .deleted]]')" \
        '[[0,0,4],[0,1,0]]'
    has "$(sbx undo --list -- a)" "echo first"
    sbx undo -- folder/deep/b
    same "$(ls folder/deep)" b
    sbx undo "$(step_id -1 | cut -c-8)"
    same "$(cat a)" old
    sbx undo --since 10m
    same "$(cat a folder/deep/*)" $'old\nold\nold'
    run -1 sbx undo --since 2999-01-01
}

@test "an edit between two steps is a conflict for --since" {
    checked 'echo first >a'
    echo mine >>a
    checked 'echo second >>a'
    run -1 sbx undo --since 10m
    has "$output" "changed between the steps"
    sbx undo
    same "$(cat a)" $'first\nmine'
}

@test "after a step that was not checked, a bare undo refuses and names --checked" {
    needs --checked=no
    run -1 sbx undo
    has "$output" --checked
    checked 'touch a'
    sbx --checked=no touch b
    checked true
    run -1 sbx undo
    has "$output" "the latest step was not checked"
    has "$output" --checked
    sbx undo "$(step_id 0)"
    same "$(ls)" b
}

@test "bad arguments are refused, and sbx -- undo runs a program" {
    checked 'touch a'
    for words in '--list --diff' 'a b' 'a --since 1m' '--since soon' '--forget -- a' '--' \
        '-- b' zzz '--list --force'; do
        # shellcheck disable=SC2086
        run -125 sbx undo $words
    done
    printf '#!/bin/sh\necho program\n' >undo
    chmod +x undo
    same "$(PATH=$PATH:$PWD sbx -- undo)" program
    [[ -e a ]]
}

@test "--diff shows what undo would change, without secrets, and writes nothing" {
    token=ghp_$(printf 'Ab1%.0s' {1..12})
    printf 'old\ntoken = %s\n' "$token" >notes
    checked "printf 'new\033[2J\n' >notes; echo $token >/dev/null"
    run -0 sbx undo --diff
    has "$output" $'-new\\x1b[2J\n+old\n+token = masked'
    has "$(sbx undo --diff --json | jq -r '.paths[0].diff')" "+old"
    lacks "$(sbx undo --diff --json)$(sbx undo --list)" "$token"
    has "$(cat notes)" new
}

@test "no step sees the store, and --forget erases it" {
    echo precious >a
    checked 'rm a'
    same "$(stat -c %a "$STORE")" 700
    grep -rq precious "$STORE"
    run ! sbx --read ~ grep -rq precious "$STORE"
    sbx undo --forget
    run -1 grep -rq precious "$STORE"
    run -1 sbx undo
}

@test "a killed step is undone, with what it wrote long after an open; a later edit is a conflict" {
    echo old | tee a b >/dev/null
    start_waiting_step 'rm a; exec 4>b; sleep 0.1; echo new >&4; sleep 1000' --checked
    touch go
    eventually grep -q new b
    kill -KILL "$PID"
    eventually nothing_runs
    sbx undo -- a b
    same "$(cat a b)" $'old\nold'
    sbx undo
    echo mine >>b
    run -1 sbx undo "$(step_id -1)"
    has "$output" "conflict in b"
}

@test "a background process's writes belong to the step that started it" {
    git_setup
    checked 'git config user.name Other; echo first >early
        (until test -e go; do sleep 0.02; done; rm file; echo late >late) &' -b box
    checked 'touch go' -b box
    eventually test -s late
    eventually nothing_runs
    same "$(sbx undo --list | wc -l)" 2
    sbx undo "$(step_id 1)"
    same "$(ls)" $'file\ngo'
    same "$(git config user.name)" "A. Tester"
}

@test "a step does not take an overlapping step's write for its own" {
    start sbx --checked -c 'echo first >a; until test -e go; do sleep 0.02; done'
    eventually test -s a
    checked 'echo second >>a'
    touch go
    wait "$PID"
    first=$(step_id 1)
    run -1 sbx undo "$first"
    has "$output" "changed it too"
    sbx undo
    sbx undo "$first"
    [[ ! -e a ]]
}

@test "undo brings back nothing that was held, and holds what has become guarded" {
    git_setup
    echo mine >.envrc
    checked 'rm .envrc'
    sbx undo
    same "$(cat .envrc)" mine
    checked 'echo planted >.envrc; mkdir deep; echo planted >deep/.envrc'
    sbx undo
    sbx undo
    run -1 grep -r planted .

    checked 'mkdir -p store/hooks; echo planted >store/hooks/post-update'
    checked 'rm store/hooks/post-update'
    step=$(step_id 0)
    git init -q --bare store
    run -1 sbx undo "$step"
    has "$output" "cannot undo store/hooks/post-update: it is guarded"
    run -1 grep -r planted .
}

@test "the store drops large build outputs first, and says which step is not whole" {
    mkdir build
    head -c 3M /dev/urandom >build/program
    head -c 2M /dev/urandom | tee data >"$OUTSIDE/data"
    run -0 on_small_disk 16M '
        sbx --checked rm data
        sbx --checked rm build/program
        sbx undo --list --json | jq -c "[.steps[].complete]"
        sbx undo || echo "exit $?"
        sbx undo --since 1m -- data'
    has "$output" '[false,true]'
    has "$output" "cannot undo build/program"
    has "$output" "exit 1"
    cmp data "$OUTSIDE/data"
}

@test "--force does not overwrite an edit that the store has no room for" {
    echo old >a
    head -c 2M /dev/urandom >"$OUTSIDE/mine"
    run -125 on_small_disk 1M "sbx --checked -c 'echo new >a'; cp '$OUTSIDE/mine' a; sbx undo --force"
    has "$output" "cannot keep the present"
    cmp a "$OUTSIDE/mine"
}

@test "old steps are dropped" {
    checked 'touch a'
    touch -d '8 days ago' "$STORE"/*/*/journal
    checked 'touch b'
    same "$(sbx undo --list --json | jq -r '.steps[].command' | grep -o 'touch .')" "touch b"
}

@test "the store keeps nothing for a workspace that has long had no step" {
    checked 'touch a'
    touch -d '8 days ago' "$STORE"/*/
    has "$(sbx undo --list)" "touch a"
    sbx undo --forget
    touch -d '8 days ago' "$STORE"/*/
    sbx undo --list
    same "$(find "$STORE" -mindepth 1 -type d)" ""
}

@test "with a full state folder a step goes on and says so, and undo picks no older step" {
    not_under_landlock "private files lie on the state folder's disk"
    run -0 on_small_disk 1M '
        sbx --checked touch a
        cat /dev/zero >~/.local/state/filler || true
        sbx --checked touch b
        sbx undo || echo "exit $?"'
    has "$output" "cannot be undone"
    has "$output" "exit 1"
    same "$(ls)" $'a\nb'
}

@test "over MCP a model undoes its own steps only, and no hidden file" {
    SBX_MCP_SDK=${SBX_MCP_SDK:-$("$SOURCE/scripts/npm-package" mcp-sdk --find || true)}
    [[ $SBX_MCP_SDK ]] || skip "needs the MCP SDK, which scripts/npm-package installs"
    echo old >a
    SBX_MCP_SDK=$SBX_MCP_SDK node "$SOURCE/tests/mcp/client.js" sbx mcp --checked --hide '*.key' 3>&- <<'JS'
await call("run", { command: "rm a" });
host("sbx --checked touch users");
const users = JSON.parse(host("sbx undo --list --json")).steps[0].id;
same((await call("undo", { list: true })).steps.length, 1);
await refused(/none of your steps/, "undo", { step: users });
same((await call("undo")).paths.map((path) => [path.path, path.action]), [["a", "restore"]]);
same(fs.readdirSync("."), ["a", "users"]);

await call("run", { command: "mv a a.key" });
const r = await refused(/"complete": ?false/, "undo");
assert.ok(!JSON.stringify(r.paths).includes("a.key"));
same(fs.readdirSync("."), ["a.key", "users"]);
host("sbx undo");
same(fs.readdirSync("."), ["a", "users"]);
JS
}

@test "random steps and undos, some killed, give back the tree that was there" {
    [[ $SBX_FULL ]] || skip "it is slow"
    python3 "$SOURCE/tests/tools/undo_trials.py" 1 "$([[ ${SBX_FULL:-} ]] && echo 300 || echo 12)"
    chmod -R u+w .
}

@test "--diff confines itself before it compares a file" {
    echo earlier >file
    checked 'echo later >file'
    has "$(sbx undo --diff)" +earlier
    run -125 unconfinable sbx undo --diff
    has "$output" "cannot give up the rights"
    [[ $output != *earlier* ]]
}
