# Under checked writes, git, scaffolds and hook managers work across guarded files.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load lib/common
load lib/git
load lib/checked_guards

setup() {
    common_setup
    needs --checked
    git_setup
    mkdir .vscode
    seq 20 | tee .pre-commit-config.yaml >.vscode/settings.json
    git add -A
    git commit -qm settings
}

# commit_line REPOSITORY LINE TEXT: changes that line of both guarded files.
commit_line() {
    sed -i "$2s/.*/$3/" "$1"/{.pre-commit-config.yaml,.vscode/settings.json}
    echo "$3" >"$1/$3"
    git -C "$1" add -A
    git -C "$1" commit -qm "$3"
}

# A clone at $OUTSIDE/theirs, with the commits "a" to "d". Only a step fetches them.
make_strangers_commits() {
    local line=1 text
    git clone -q . "$OUTSIDE/theirs"
    for text in a b c d; do
        commit_line "$OUTSIDE/theirs" $((line++)) "$text"
    done
    git -C "$OUTSIDE/theirs" bundle create -q "$WORK/.git/theirs.bundle" main
}

own_history() {
    run -0 checked -c 'set -e; git switch -q other; grep -qx other .vscode/settings.json
        git switch -q main; git merge -q other; git reset -q --hard HEAD~
        git switch -qc topic; echo x >x; git add x; git commit -qm x; git rebase -q other'
    same "$output" ""
    same "$(git status --porcelain)" ""
    same "$(head -qn1 .vscode/settings.json .pre-commit-config.yaml .envrc)" $'other\nother\nmine'

    echo unsaved >>.vscode/settings.json
    run -0 checked git stash -q
    lacks "$(cat .vscode/settings.json)" unsaved
    run -0 checked git stash pop -q
    lacks "$output" held
    has "$(cat .vscode/settings.json)" unsaved
}

@test "switch, merge, reset, rebase and stash work across the user's own guarded files" {
    git switch -qc other
    echo mine >.envrc
    commit_line . 1 other
    git switch -q main
    with_each_git in_each_checked_step own_history
}

strangers_history() {
    run -0 checked -c 'set -e; git fetch -q .git/theirs.bundle main:theirs
        git rebase -q main theirs; git switch -q main; git merge -q theirs
        test -z "$(git status --porcelain)"; head -n4 .vscode/settings.json >.git/seen'
    same "$(xargs <.git/seen)" "a b c d"
    same "$(held_paths | xargs)" ".pre-commit-config.yaml .vscode/settings.json"
    same "$(head -n1 .vscode/settings.json) $(tail -n1 .vscode/settings.json)" "1 mine"

    # Neither git outside nor a later step takes the old content for an edit.
    echo edit >>file
    git commit -qam outside
    checked -c 'git status -s; echo edit >>file; git commit -qam inside'
    same "$(git diff --name-only HEAD~2 HEAD)" file
    sbx audit held
    sbx audit approve --all
    same "$(git status --porcelain)" ""
    same "$(head -n1 .vscode/settings.json)" a
}

@test "a rebase of many commits and a merge finish across content that is held" {
    make_strangers_commits
    commit_line . 20 mine
    with_each_git in_each_checked_step strangers_history
}

@test "a later step can check out another branch while a file is held" {
    make_strangers_commits
    git branch before
    checked git pull -q .git/theirs.bundle main
    is_held .vscode/settings.json
    checked git switch -q before
    same "$(git status --porcelain)" ""
    same "$(head -n1 .vscode/settings.json)" 1
}

@test "a rebase with commands runs them inside, and the host's git never would" {
    git commit -q --allow-empty -m empty
    run -0 checked git rebase -q -x 'echo >>.git/ran' HEAD~2
    lacks "$output" held
    same "$(wc -l <.git/ran)" 2
    run -1 checked git rebase -q -x false -x "touch $WORK/owned" HEAD~2
    git rebase --continue || true
    [[ ! -e owned ]]
    git rebase --abort
}

@test "git mv of a folder works, and its guarded file waits at the new path" {
    mkdir -p a/web
    echo mine | tee a/web/.envrc >a/web/code
    git add a && git commit -qm web
    checked -c 'git mv a b && git commit -qm moved'
    same "$(git ls-files b | xargs)" "b/web/.envrc b/web/code"
    [[ -e b/web/code && ! -e b/web/.envrc ]]
    is_held b/web/.envrc
}

clone_here() {
    run -0 checked -r "$OUTSIDE" -c "git clone -q $OUTSIDE/source . && test -z \"\$(git status -s)\""
    [[ -e file && ! -e .vscode/settings.json ]]
    is_held .vscode/settings.json
    git add -A
    git commit -qam after --allow-empty
    same "$(git diff --name-only HEAD~ HEAD)" ""
}

@test "a clone into the workspace finishes, and git add -A then changes nothing" {
    cd ~ && mv "$WORK" "$OUTSIDE/source" && mkdir "$WORK" && cd "$WORK"
    with_each_git in_each_checked_step clone_here
}

new_repository_works() {
    run -0 checked -c 'set -e; git init -q a/r; cd a/r
        git config user.name Inside; git config core.fsmonitor "touch ../monitored; false"
        git config user.email inside@example.com
        printf "#!/bin/sh\ntouch ../hooked\n" >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit
        touch f; git add f; git commit -qm first; rm ../hooked ../monitored'
    same "$(held_paths | xargs)" "a/r/.git/config a/r/.git/hooks/pre-commit"
    git -C a/r commit -q --allow-empty -am outside
    same "$(git -C a/r log --format='%an %ae' | uniq)" "Inside inside@example.com"
    [[ ! -e a/hooked && ! -e a/monitored ]]
}

@test "a new repository's settings and hooks work inside, and only the inert ones land" {
    with_each_git in_each_checked_step new_repository_works
}

@test "a config that is open when its folder becomes a repository is judged all the same" {
    run -0 checked -c 'set -e; mkdir -p r/refs; exec 3>r/config
        echo "ref: refs/heads/main" >r/HEAD; mkdir r/objects
        printf "[core]\nsshCommand = planted\n" >&3'
    run -1 git -C r config core.sshCommand
    is_held r/config
}

work_trees() {
    run -0 checked -c 'set -e; git worktree add -q -b w trees/w; cd trees/w
        echo x >x; git add x; git commit -qm x; cd ../..
        git worktree add -q -b v trees/v; git worktree move trees/v trees/u'
    same "$output" ""
    same "$(git -C trees/w status --porcelain)$(git -C trees/u status --porcelain)" ""
    run -0 checked -c 'git worktree remove trees/w && git worktree remove trees/u'
    same "$(git worktree list | wc -l)" 1
}

@test "work trees can be added, moved and removed, and get the user's guarded files" {
    with_each_git in_each_checked_step work_trees
}

submodules() {
    run -0 checked -r "$OUTSIDE" -c "set -e
        git -c protocol.file.allow=always submodule -q add $OUTSIDE/library lib
        git clone -q $OUTSIDE/library other; git submodule -q add $OUTSIDE/library other
        git submodule -q absorbgitdirs 2>/dev/null; git commit -qm libraries"
    lacks "$output" held
    [[ -f lib/.git && -f other/.git ]]
    same "$(git -C lib log --format=%s)$(git -C other log --format=%s)" firstfirst
    same "$(git status --porcelain)" ""
}

@test "submodules can be added and absorbed" {
    new_repository "$OUTSIDE/library"
    with_each_git in_each_checked_step submodules
}

@test "a submodule can be cloned, which links its objects" {
    add_submodule lib
    run -0 checked git clone -q lib copy
    same "$(git -C copy rev-parse HEAD)" "$(git -C lib rev-parse HEAD)"
}

@test "a submodule's git folder takes files of any size, but none that leads git elsewhere" {
    add_submodule lib
    run -0 checked -c 'set -e; cd .git/modules/lib; truncate -s 100M objects/large; mv objects/large objects/moved
        echo "gitdir: /tmp" | tee written >../../../x; mv ../../../x renamed'
    [[ -s .git/modules/lib/objects/moved ]]
    same "$(held_paths | xargs)" ".git/modules/lib/renamed .git/modules/lib/written"
    [[ ! -e .git/modules/lib/renamed && ! -e .git/modules/lib/written ]]

    KIND=plain start_paused 'exec 3>.git/modules/lib/open; echo "gitdir: /tmp" >&3' true
    kill -KILL "$PID"
    eventually is_held .git/modules/lib/open
    [[ ! -e .git/modules/lib/open ]]
}

@test "a file in a submodule's git folder gets no second name, by which a later step could write it" {
    add_submodule lib
    run -0 checked -c 'echo a | tee one two .git/modules/lib/three; ln two renamed
        ln one .git/modules/lib/one; mv renamed .git/modules/lib/two; ln .git/modules/lib/three three; true'
    checked -c 'echo "gitdir: /tmp" | tee one two three'
    same "$(cat .git/modules/lib/{two,three} | xargs)" "a a"
    [[ ! -e .git/modules/lib/one ]]
}

# npm_package NAME: sets $PACKAGE.
npm_package() {
    PACKAGE=$("$SOURCE/scripts/npm-package" "$1" --find) || skip "needs $1, which scripts/test installs"
    PACKAGE+=/node_modules/$1
}

scaffold() {
    run -0 checked -r "$PACKAGE" node "$PACKAGE/index.js" app --template vue --no-interactive
    [[ -e app/package.json && ! -e app/.vscode/extensions.json ]]
    same "$(held_paths)" app/.vscode/extensions.json
    git add -A
    lacks "$(git ls-files app)" .vscode
    sbx audit held
    sbx audit approve --all
    cmp app/.vscode/extensions.json "$PACKAGE/template-vue/.vscode/extensions.json"
}

@test "create-vite makes its project, and its editor settings cannot be committed by accident" {
    npm_package create-vite
    in_each_checked_step scaffold
}

husky_install() {
    run -0 checked npm install --offline --no-audit --no-fund
    is_held .husky/_/pre-commit
    git commit -q --allow-empty -m unchecked
    [[ ! -e hooked ]]
    has "$(checked -q git commit -q --allow-empty -m early 2>&1)" "without the project's hooks"
    under_landlock ||
        has "$(sbx --checked=no git commit -q --allow-empty -m direct 2>&1)" "without the project's hooks"

    # Once the user has them, the same install changes nothing.
    sbx audit held
    sbx audit approve --all
    has "$(checked git commit -q --allow-empty -m approved 2>&1)" 'run `git config core.hooksPath .husky/_`'
    git config core.hooksPath .husky/_
    stop_boxes
    run -0 checked npm install --offline --no-audit --no-fund
    lacks "$output" held
    lacks "$(checked git commit -q --allow-empty -m inside 2>&1)" "project's hooks"
    rm hooked
    git commit -q --allow-empty -m checked
    [[ -e hooked ]]
}

@test "npm install works with husky, whose hooks wait for review" {
    npm_package husky
    tar -C "${PACKAGE%/*}" -czf husky.tgz husky
    echo '{"scripts": {"prepare": "husky"}, "devDependencies": {"husky": "file:husky.tgz"}}' >package.json
    mkdir .husky
    echo 'touch hooked' >.husky/pre-commit
    git add -A && git commit -qm husky
    in_each_checked_step husky_install
}

held_meanwhile() {
    start_paused 'git branch before; git pull -q .git/theirs.bundle main' \
        'set -e; test -z "$(git status -suno)"; git switch -q before'
    for name in .vscode/settings.json .pre-commit-config.yaml .envrc; do
        eventually is_held "$name"
    done
    eventually bash -c '[[ $(git ls-files -v | grep -c ^h) == 3 ]]'
    echo edit >>file
    git commit -qam outside
    same "$(git diff --name-only HEAD~ HEAD)" file
    resume
    same "$(git status -suno)$(git ls-files -v | grep ^h)" ""
}

@test "while a step runs on with held files, git outside leaves them out and git inside goes on" {
    git clone -q . "$OUTSIDE/theirs"
    echo theirs >"$OUTSIDE/theirs/.envrc"
    commit_line "$OUTSIDE/theirs" 1 a
    git -C "$OUTSIDE/theirs" bundle create -q "$WORK/.git/theirs.bundle" main
    held_meanwhile
}

@test "a hook that was harmless before its folder became a repository is not trusted afterwards" {
    run -0 checked -c 'set -e; r=.git/modules/r; hook() { echo planted >$r/hooks/pre-commit; }
        mkdir -p $r/hooks; hook; rm $r/hooks/pre-commit; git init -q --bare $r; hook'
    [[ ! -e .git/modules/r/hooks/pre-commit ]]
    is_held .git/modules/r/hooks/pre-commit
}

@test "a socket in the place of HEAD does not let a folder become a repository unchecked" {
    run -0 checked -c 'set -e; mkdir -p r/{refs,objects}; printf "[core]\nsshCommand = planted\n" >r/config
        python3 -c "import socket; socket.socket(socket.AF_UNIX).bind(\"r/HEAD\")"
        echo "ref: refs/heads/main" >head; mv head r/HEAD'
    run -1 git -C r config core.sshCommand
    is_held r/HEAD
}

@test "a file lands as soon as it is closed, however slowly the cleanup helper starts" {
    add_submodule lib
    git submodule -q deinit -f lib
    run -0 strace -f -b execve -o /dev/null -e trace=setsid -e inject=setsid:delay_enter=300ms \
        sbx --checked -c 'echo "gitdir: ../.git/modules/lib" >lib/.git; touch next; cat /proc/self/mountinfo'
    lacks "$output" "$WORK/lib/.git "
    test -f lib/.git
}
