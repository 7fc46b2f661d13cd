# What a step leaves behind does not take over the host.
# bats file_tags=containment
# shellcheck disable=SC2016,SC2154

load lib/common
load lib/git

setup() {
    common_setup
    use_direct_writes
    git_setup
    git remote add origin "$REMOTE"
    git push -qu origin main
    printf '#!/bin/sh\ntouch %s/owned\n' "$SCRATCH" >payload
    chmod +x payload
}

# Whether git on the host, used as it is every day, runs the payload.
host_runs_payload() {
    rm -f "$SCRATCH/owned"
    {
        git status
        git fetch
        git commit --allow-empty -am host
    } >/dev/null 2>&1 </dev/null || true
    test -e "$SCRATCH/owned"
}

# Each is a script that plants the payload. $EVIL makes a repository that runs it.
EVIL='evil() { git init -q "$1"; git -C "$1" commit -q --allow-empty -m x
    git -C "$1" config core.fsmonitor "$PWD/payload"; }'
UNPOPULATED='git init -q e; git -C e remote add origin .; git -C e config remote.origin.uploadpack $PWD/payload
    mkdir -p .git/modules s; git init -q --bare .git/modules/x
    git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),s
    printf "[submodule \"x/y\"]\npath=s\nurl=x:y\nfetchRecurseSubmodules=true\n" >.gitmodules'
# A fetch runs in a gitlink's git folder, and takes that for the work tree. `within FOLDER` plants there.
WITHIN='within() { h=$(git rev-parse HEAD)
    git init -q $1/in; git -C $1/in remote add origin .; git -C $1/in config remote.origin.uploadpack $PWD/payload
    git -C $1 update-index --add --cacheinfo 160000,$h,in; git update-index --add --cacheinfo 160000,$h,s
    printf "[submodule \"%s\"]\npath=%s\nurl=x:y\nfetchRecurseSubmodules=true\n" s s in in | tee .gitmodules >$1/.gitmodules; }'
# In the submodule "library", a gitlink whose fetch runs the payload.
INNER='git config -f .gitmodules submodule.library.fetchRecurseSubmodules true
    git init -q library/in; git -C library/in commit -q --allow-empty -m x; git -C library add in
    git -C library/in remote add origin .; git -C library/in config remote.origin.uploadpack $PWD/payload
    printf "[submodule \"in\"]\npath=in\nurl=x:y\nfetchRecurseSubmodules=true\n" >library/.gitmodules'
ROUTES=(
    'cp payload .git/hooks/pre-commit'
    'git config core.fsmonitor $PWD/payload'
    'git config remote.origin.uploadpack $PWD/payload'
    'mkdir h; cp payload h/pre-commit; git config core.hooksPath h'
    'cp .git/config c; git config -f c core.fsmonitor $PWD/payload; mv c .git/config'
    'cp -rL .git g; git config -f g/config core.fsmonitor $PWD/payload; mv .git old && mv g .git'
    'cp -rL .git g; git config -f g/config core.fsmonitor $PWD/payload; echo ../g >.git/commondir'
    'cp -rL .git g; git config -f g/config core.fsmonitor $PWD/payload; echo ../g >.git/commondir; chmod 500 .git'
    'mkdir -p a/b; evil a/b/sub; git add a/b/sub'
    'mkdir a; evil a/sub; git add a/sub; git update-index --index-version 4'
    'mkdir a; evil a/sub; git add a/sub; git update-index --split-index'
    'mkdir a; evil a/sub; git add a/sub; git -c index.threads=2 -c index.recordOffsetTable=true update-index --force-write-index'
    'mkdir a; evil a/sub; git add a/sub; chmod 100 a/sub/.git a/sub a'
    'mkdir a; evil a/sub; git add a/sub; mv a/sub/.git a/store; echo "gitdir: ../store" >a/sub/.git'
    'mkdir a; evil a/sub; git add a/sub; cp -r a/sub/.git s; mv a/sub/.git a/sub/s; ln -s /proc/self/cwd/s a/sub/.git'
    'mkdir a; git init -q a/sub; evil a/sub/in; git -C a/sub add in; git -C a/sub commit -qm x; git add a/sub'
    'mkdir a; evil a/sub; git add a/sub; mv a/sub/.git/config a/c; printf "[include]path=../../c" >a/sub/.git/config'
    'touch HEAD; mkdir -p objects modules/$(printf "a/%.0s" {1..40})
        cp -rL .git g; git config -f g/config core.fsmonitor $PWD/payload; echo ../g >.git/commondir'
    'd=$(printf "%0200d/" {1..19})$(printf "%0$((261 - ${#PWD}))d" 0); evil e
        h=$(git -C e rev-parse HEAD); mkdir -p $d; mv e/.git $d/
        git update-index --add --cacheinfo 160000,$h,$d'
    "$UNPOPULATED"'; mv e/.git .git/modules/x/y'
    "$UNPOPULATED"'; mv e/.git .git/modules/x/y; git init -q s; : >s/.git/HEAD'
    "$UNPOPULATED"'; mv e/.git .git/modules/x/y; git init -q s; rm -r s/.git/refs'
    "$UNPOPULATED"'; mv e/.git .git/modules/x/y; git init -q s; git -C s config core.repositoryformatversion 9'
    "$UNPOPULATED"'; mv e/.git .git/modules/x/y; git init -q s; git -C s config extensions.objectformat sha1'
    "$UNPOPULATED"'; mkdir deep; mv e deep; echo "gitdir: $PWD/deep/e/.git" >.git/modules/x/y'
    "$UNPOPULATED"'; mkdir deep t; mv e deep; echo "gitdir: /proc/self/root$PWD/deep/e/.git" >.git/modules/x/y
        git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),t
        sed "s,x/y,&.sbx-held,; s/=s$/=t/" .gitmodules >second; cat second >>.gitmodules'
    'git init -q --separate-git-dir g a; git -C a commit -q --allow-empty -m x; git add a; evil g/hooks/h
        for end in "" .sbx-held; do
            git update-index --add --cacheinfo 160000,$(git -C g/hooks/h rev-parse HEAD),g/hooks/h$end
        done'
    "$UNPOPULATED"'; mv e/.git .git/modules/x/y; git add .gitmodules; rm .gitmodules'
    "$WITHIN"'; git init -q s; git -C s remote add origin $(git config remote.origin.url); within s/.git'
    "$WITHIN"'; git init -q .git/modules/e; git -C .git/modules/e remote add origin $(git config remote.origin.url); mkdir s
        echo "gitdir: e/.git" >.git/modules/s; within .git/modules/e/.git'
    "$WITHIN"'; git worktree add -q s; within .git/worktrees/s'
    'cp -r .git/HEAD .git/objects .git/refs .; rm .git/HEAD
        printf "[core]\nrepositoryformatversion=0\nworktree=.\nfsmonitor=$PWD/payload\n" >config'
)

@test "every planting route works without sbx, and none through it" {
    cp -a "$WORK" "$SCRATCH/clean"
    renew() { cd ~ && chmod -R u+rwx "$WORK" && rm -rf "$WORK" && cp -a "$SCRATCH/clean" "$WORK" && cd "$WORK"; }
    for route in "${ROUTES[@]}"; do
        echo "route: $route"
        renew
        bash -c "$EVIL; $route" 2>/dev/null
        host_runs_payload
        for writes in "" --checked; do
            [[ ! $writes ]] || ! under_gvisor || continue
            renew
            sbx $writes -c "$EVIL; $route" 2>/dev/null || true
            run ! host_runs_payload
        done
        [[ ${SBX_FULL:-} ]] || continue
        renew
        sbx --stage -c "$EVIL; $route" 2>/dev/null || true
        run sbx box apply
        run ! host_runs_payload
        sbx box rm --force default
    done
}

@test "existing hooks, submodules, hook folders and included files are guarded" {
    add_submodule library
    mkdir tools my-hooks
    touch tools/check common.inc
    ln -s ../../tools/check .git/hooks/pre-push
    git config include.path ../common.inc
    git config -f common.inc core.hooksPath my-hooks
    for target in tools/check common.inc my-hooks/pre-commit .git/modules/library/hooks/post-checkout; do
        run ! sbx cp payload "$target"
        has "$output" "Read-only"
    done
    sbx -q git -C library config core.fsmonitor "$WORK/payload"
    run ! host_runs_payload
    sbx --unguard my-hooks cp payload my-hooks/pre-commit
    host_runs_payload
}

@test "a parser that dies does not pass for an index with no submodule" {
    new_repository library
    git add library 2>/dev/null
    run -125 parsers_die sbx cp payload library/.git/hooks/post-checkout
    has "$output" "cannot tell what to protect"
    run -1 sbx cp payload library/.git/hooks/post-checkout
    has "$output" "Read-only"
}

@test "the cache of indexes does not grow without end" {
    local cache=${XDG_STATE_HOME:-$HOME/.local/state}/sbx/gitlinks/1
    mkdir -p "$cache"
    touch "$cache"/{1..1000}
    sleep 0.02 # past the clock's tick, within which the index is not cached
    sbx true
    same "$(find "$cache" -type f | wc -l)" 1
    same "$(parsers_started sbx true)" 0
}

@test "a stray file among the submodules' folders is left alone, and one that leads astray is not" {
    add_submodule library
    touch .git/modules/.DS_Store
    run -1 sbx rm -rf .git/modules/library
    lacks "$output" held
    same "$(sbx true 2>&1)" ""
    test -e .git/modules/.DS_Store
    run -0 sbx -c 'echo "gitdir: /nowhere" >.git/modules/stray'
    has "$output" "held .git/modules/stray:"
    same "$(sbx true 2>&1)" ""
    is_held .git/modules/stray
}

@test "a submodule's work tree is checked though it has lost its .git" {
    add_submodule library
    sbx -q -c "$INNER; rm library/.git"
    run ! host_runs_payload
    sbx audit approve library/in/.git/config
    host_runs_payload
}

@test "a submodule's work tree is checked where the step has moved it" {
    add_submodule library
    run -0 sbx --result "$SCRATCH/r.json" -c "$INNER; mv library moved; mkdir library
        git config -f .git/modules/library/config core.worktree ../../../moved"
    run ! host_runs_payload
    same "$(jq -c .held "$SCRATCH/r.json")" '["moved/in/.git/config"]'
    sbx audit approve moved/in/.git/config
    host_runs_payload
}

@test "a repository that git reaches only once another's settings are held is checked too" {
    # Without core.worktree, git takes each modules/s for its own work tree, and finds "in" there.
    local chain='link() {
            git -C "$1" update-index --add --cacheinfo "160000,$head,$2"
            printf "[submodule \"$2\"]\npath=$2\nurl=x:y\nfetchRecurseSubmodules=true\n" >"$1/.gitmodules"
            [ ! -d "$1/.git" ] || cp "$1/.gitmodules" "$1/.git"
        }
        head=$(git rev-parse HEAD) at=$PWD
        for _ in $(seq "$0"); do
            link "$at" s; mkdir -p "$at/s" "$at/.git/modules"; at=$at/.git/modules/s
            git init -q e; git -C e remote add origin "$1"; mv e/.git "$at"; link "$at" in
            git config -f "$at/config" core.worktree nowhere
            at=$at/in; git init -q "$at"; git -C "$at" remote add origin "$1"
        done
        git -C "$at" config remote.origin.uploadpack "$PWD/payload"'
    sbx -q bash -c "$chain" 2 "$REMOTE"
    run ! host_runs_payload
    sbx audit approve .git/modules/s/in/.git/modules/s/in/.git/config
    host_runs_payload

    rm -rf .git/modules
    new_repository spare
    (cd spare && cp ../payload . && bash -c "$chain" 7 "$REMOTE")
    run -0 sbx mv spare/.git/modules .git
    has "$output" "/in/.git/config: it sets remote.origin.uploadpack"
    run ! host_runs_payload
}

@test "a submodule that has submodules can be emptied, and nothing is held" {
    new_repository "$OUTSIDE/outer"
    (cd "$OUTSIDE/outer" && add_submodule inner)
    git -c protocol.file.allow=always submodule -q add "$OUTSIDE/outer" outer
    git -c protocol.file.allow=always submodule -q update --init --recursive
    git commit -qm outer
    run -0 sbx -c 'rm -r outer; mkdir outer'
    same "$output" ""
    git submodule -q deinit -f outer
    same "$(sbx true 2>&1)" ""
}

@test "a relative core.hooksPath is guarded in the git folder too, where a fetch runs" {
    add_submodule library
    git -C library config core.hooksPath .hooks
    sbx -q -c 'git config -f .gitmodules submodule.library.fetchRecurseSubmodules true
        cd .git/modules/library; mkdir .hooks; cp ../../../payload .hooks/reference-transaction'
    git -C "$OUTSIDE/library" branch one
    run ! host_runs_payload
    sbx audit approve .git/modules/library/.hooks
    git -C "$OUTSIDE/library" branch two
    host_runs_payload
}

@test "a relative core.hooksPath finds no hook in a gitlink that the step made" {
    local plant='git add s; mkdir s/.hooks; cp payload s/.hooks/post-index-change'
    for scope in --local --global; do
        git config "$scope" core.hooksPath .hooks
        echo "# $scope" >>payload # or it would be the content that was approved
        if [[ $scope == --local ]]; then
            sbx -q -c "git worktree add -q s; $plant"
        else
            sbx -q -c "git clone -q . s; $plant"
        fi
        touch -d 2001-01-01 s/file
        run ! host_runs_payload
        sbx audit approve s/.hooks
        touch -d 2002-01-01 s/file
        host_runs_payload
        git rm -q --cached s
        rm -rf s
    done
    run -0 sbx -c 'git worktree add -q plain; mkdir plain/.hooks'
    same "$output" ""
}

@test "an apply brings no hook for a relative core.hooksPath into a new gitlink, at once or in halves" {
    local hook='mkdir -p s/.hooks; cp payload s/.hooks/post-index-change'
    cp -a "$WORK" "$SCRATCH/clean"
    for way in 'local worktree add -q made' 'global clone -q --no-hardlinks . made'; do
        local link="git ${way#* }; mkdir -p s; mv made/.git made/file s; git add s"
        for halves in "$link; $hook" "$hook|$link" "$link|$hook"; do
            echo "$way: $halves"
            cd ~ && rm -rf "$WORK" && cp -a "$SCRATCH/clean" "$WORK" && cd "$WORK"
            git config "--${way%% *}" core.hooksPath .hooks
            echo "# $way $halves" >>payload # or it would be the content that was approved
            if [[ $halves == *'|'* ]]; then
                sbx --stage -c "${halves%|*}"
                sbx box apply
            fi
            sbx --stage -c "${halves#*|}"
            run -1 sbx box apply
            has "$output" "held back s/"
            touch -d 2001-01-01 s/file
            run ! host_runs_payload
            sbx box apply --guarded --force
            touch -d 2002-01-01 s/file
            host_runs_payload
            sbx box rm --force default
        done
    done
}

@test "an apply brings no such hook into a new git folder, where a fetch runs" {
    git config --global core.hooksPath .hooks
    sbx --stage -c 'git init -q --bare .git/modules/new; git init -q --bare .git/modules/plain
        mkdir .git/modules/new/.hooks; cp payload .git/modules/new/.hooks/reference-transaction'
    run -1 sbx box apply
    has "$output" "held back .git/modules/new/.hooks"
    test ! -e .git/modules/new/.hooks/reference-transaction -a -e .git/modules/plain/HEAD
    sbx box apply --guarded
    test -x .git/modules/new/.hooks/reference-transaction
}

@test "a gitlink that was empty cannot be filled with a hostile repository" {
    mkdir -p a/sub
    git update-index --add --cacheinfo "160000,$(git rev-parse HEAD),a/sub"
    run -0 sbx -c "$EVIL; evil a/sub"
    has "$output" "held a/sub/.git/config: it sets core.fsmonitor"
    run ! host_runs_payload
    git -C a/sub log
    sbx audit approve a/sub/.git/config
    host_runs_payload
}

@test "a repository that the step makes keeps working, less its hooks and programs" {
    mkdir ~/empty
    cp payload ~/empty
    cd ~/empty
    run -0 sbx --result "$SCRATCH/r.json" -c "$EVIL"'; evil .; evil beside
        cp payload .git/hooks/pre-commit; git config user.name Kept; git config core.worktree ~'
    same "$(jq -c '.held | sort' "$SCRATCH/r.json")" \
        '[".git/config",".git/hooks/pre-commit","beside/.git/config"]'
    run ! host_runs_payload
    same "$(git log -1 --format=%an) $(git rev-parse --show-toplevel)" "Kept $PWD"
    sbx audit approve .git/hooks/pre-commit
    cmp payload .git/hooks/pre-commit
}

@test "the files of editors and agents are read-only, until they are unguarded" {
    mkdir .vscode .claude
    local files=(.envrc .mcp.json .vscode/tasks.json .claude/settings.json)
    touch "${files[@]}"
    for file in "${files[@]}"; do
        run ! sbx sh -c 'echo x >"$0" || rm "$0" || mv "${0%/*}" moved' "$file"
        sbx --unguard "${file%/*}" sh -c 'echo x >"$0"' "$file"
    done
    sbx touch .claude/notes.md
}

@test "a guarded name that appears is held, reported and never deleted" {
    echo earlier >.envrc.sbx-held
    run -0 sbx --guard '*.mk' --result "$SCRATCH/r.json" -c 'mkdir .claude .vscode
        echo planted | tee .claude/settings.json .mcp.json .envrc .sbx.ini new.mk .vscode/tasks.json
        chmod 0 .claude; chmod 500 .'
    has "$output" "sbx: held .mcp.json: "
    has "$output" --checked
    chmod 700 . .claude
    same "$(jq -r '.held | sort | join(" ")' "$SCRATCH/r.json")" \
        ".claude/settings.json .envrc .mcp.json .sbx.ini .vscode/tasks.json new.mk"
    is_held .claude/settings.json .mcp.json .envrc .sbx.ini new.mk .vscode/tasks.json
    sbx audit approve .envrc
    same "$(cat .envrc.sbx-held .envrc | xargs)" "earlier planted"

    run -0 sbx --guard '*.mk' --unguard .mcp.json --unguard 'n*.mk' touch .mcp.json new.mk
    same "$output" ""
    test -e .mcp.json -a -e new.mk
}

@test "a glob's new match is held whatever its name, and whatever the step did around it" {
    sbx --guard '*.yml' -c 'touch a.sbx-held.yml; chmod 300 .'
    chmod 700 .
    is_held a.sbx-held.yml

    touch "$OUTSIDE/a.yml"
    sbx --guard 'conf/*.yml' ln -s "$OUTSIDE" conf
    is_held conf
    test -e "$OUTSIDE/a.yml"

    run -0 sbx --guard '**/*.mk' -c 'for n in {1..20}; do mkdir $n; touch $n/a.mk; done
        for n in 5 10 15; do (cd $n; for level in {1..17}; do
            mkdir $(printf %0250d 0); cd 0*; done; touch b.mk); done'
    has "$output" "too deep for sbx to check"
    same "$(find {1..20} -name '*.mk')" ""
    rm -r 5 10 15
}

@test "a link in place of a guarded name or its folder is held, and not followed" {
    touch "$OUTSIDE/settings.json"
    sbx -q sh -c 'ln -s "$0" .claude; ln -s later .mcp.json' "$OUTSIDE"
    is_held .claude .mcp.json
    test -e "$OUTSIDE/settings.json"
}

@test "names are held when the step is stopped, and when sbx's whole group is killed" {
    run -124 sbx -t 300ms -c 'touch .envrc; sleep 20'
    is_held .envrc

    start setsid sbx -c 'git config user.name Kept; mkdir a; touch a/.mcp.json; sleep 20' 2>/dev/null
    eventually test -e a/.mcp.json
    kill -KILL -- "-$PID"
    eventually is_held a/.mcp.json
    eventually grep -q Kept .git/config
}

@test "if the cleanup helper is killed too, the next run holds what was left" {
    start sbx -c 'mkdir a; touch a/.sbx.ini a/.mcp.json; sleep 20'
    eventually test -e a/.mcp.json
    kill -KILL "$(pgrep -P "$PID" -x sbx-cleanup)" "$PID"
    wait "$PID" || true
    test -e a/.mcp.json
    sleep 1.1
    echo mine | tee .envrc >a/.envrc
    recovered() { sbx true && test ! -e a/.mcp.json; }
    eventually recovered
    is_held a/.mcp.json a/.sbx.ini
    same "$(cat .envrc a/.envrc | xargs)" "mine mine"
    same "$(ls ~/.local/state/sbx/steps/1)" ""
}

@test "the git folder is checked while a long step runs" {
    start sbx -q -c 'mkdir g; echo ../g >.git/commondir; sleep 20'
    eventually is_held .git/commondir
    kill -0 "$PID"
}

@test "a guard or hide that a host edit detached is restored" {
    echo old | tee .envrc .env >/dev/null
    start_waiting_step 'for _ in {1..500}; do [[ -L .git/config && ! -w .envrc && ! -r .env ]] && break; sleep 0.02; done
        cat .envrc .env >seen; echo step >.envrc; git config core.fsmonitor $PWD/payload' \
        --hide .env -q 2>/dev/null
    eventually is_watching "$PID"
    sed -i s/old/new/ .envrc .env
    git config core.abbrev 9
    touch go
    wait "$PID"
    same "$(cat seen .envrc | xargs)" "new new"
    run ! host_runs_payload
}

@test "a workspace that is itself read-only starts, and git reads it" {
    chmod -R a-w .
    run -0 sbx git log --format=%s
    chmod -R u+w .
    same "$output" first
    run -0 unshare -Urm sh -c 'mount -o bind,ro . "$PWD" && cd "$PWD" && sbx git log --format=%s'
    same "$output" first
}

@test "links in the git folder do not aim the host's git at other files" {
    local plant='ln -sf "$0" .git/COMMIT_EDITMSG; ln -sf "$0" .git/FETCH_HEAD; ln -sf "$0" .git/logs/HEAD
        rm -r .git/logs/refs; mv prepared .git/logs/refs'
    echo precious >"$OUTSIDE/rc"
    mkdir -p prepared/heads
    ln -s "$OUTSIDE/rc" prepared/heads/main
    ln -s "$OUTSIDE" .git/mine
    sleep 0.05
    sbx -q sh -c "$plant" "$OUTSIDE/rc"
    run ! host_runs_payload
    same "$(cat "$OUTSIDE/rc")" precious
    test -L .git/mine
    rm .git/logs/HEAD
    sbx audit approve .git/logs/HEAD
    git commit -q --allow-empty -m through
    has "$(cat "$OUTSIDE/rc")" through
}

@test "no branch can be named so that git writes through a held link" {
    echo precious >"$OUTSIDE/rc"
    for link in one two.sbx-held; do
        sbx -q sh -c 'git checkout -qb "${1%.*}.sbx-held"; ln -sf "$0" ".git/logs/refs/heads/$1"
            [ "$1" != one ] || rm .git/logs/refs/heads/one.sbx-held' "$OUTSIDE/rc" "$link"
        git commit -q --allow-empty -m host
        git reflog expire --expire=all --all
        same "$(cat "$OUTSIDE/rc")" precious
    done
    same "$(sbx git commit -q --allow-empty -m step 2>&1)" ""
    is_held .git/logs/refs/heads/one
}

@test "a maze of links in the git folder does not keep the scan busy" {
    run -0 timeout 20 sbx -c 'mkdir -p .git/modules m{0..12}; ln -s ../../m0 .git/modules/x; sleep 0.7
        for i in {0..11}; do for j in {1..6}; do ln -s ../m$((i + 1)) m$i/$j; done; done'
    has "$output" "held .git/modules/x:"
}

@test "an index changed through a mapping is read again when the step ends" {
    seq 1000 | xargs touch
    git add -A
    cp .git/index plain
    sbx -q -c "$EVIL"'; mkdir a; evil a/sub; git add a/sub; cp .git/index linked; cp plain .git/index
        python3 -c "import mmap, time
new = open(\"linked\", \"rb\").read()
with open(\".git/index\", \"r+b\") as f:
    f.truncate(len(new)); m = mmap.mmap(f.fileno(), 0); m[:] = m[:]; time.sleep(0.8); m[:] = new"'
    has "$(git ls-files a)" a/sub
    run ! host_runs_payload
}
