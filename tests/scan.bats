# Under direct writes, a scan of what changed holds what a step planted, wherever that is.
# bats file_tags=containment
# shellcheck disable=SC2016,SC2154

load lib/common
load lib/git

setup() {
    common_setup
    use_direct_writes
    git_setup
}

HOOK='hook() { echo planted >"$1/.git/hooks/pre-commit"; chmod +x "$1/.git/hooks/pre-commit"; }'

@test "names and hooks are held at any depth, in new and existing repositories and in other granted folders" {
    new_repository old/er/repository
    new_repository "$OUTSIDE/granted"
    local plant="$HOOK"'; git init -q a/b/r; mkdir -p packages/web; echo planted >packages/web/.envrc
        hook a/b/r; hook old/er/repository; hook "$0"'
    local paths=({a/b/r,old/er/repository,"$OUTSIDE/granted"}/.git/hooks/pre-commit packages/web/.envrc)
    sbx -w "$OUTSIDE" -c "$plant" "$OUTSIDE/granted"
    is_held "${paths[@]}"
    sbx -w "$OUTSIDE" --unguard . --unguard "$OUTSIDE" -c "$plant" "$OUTSIDE/granted"
    ls "${paths[@]}"
}

@test "existing deep names and hooks are read-only, and a repository with no hook can be removed" {
    mkdir -p packages/web
    new_repository a/hooked
    new_repository a/plain
    echo mine | tee packages/web/.envrc >a/hooked/.git/hooks/pre-push
    for path in packages/web/.envrc a/hooked/.git/hooks/pre-push; do
        run -1 sbx -c 'echo planted >"$0"' "$path"
        has "$output" Read-only
        sbx --unguard "${path%/*}" -c 'echo allowed >"$0"' "$path"
        same "$(<"$path")" allowed
    done
    sbx rm -rf a/plain
}

@test "what a link in a guarded folder leads to is read-only, and the denial names --checked" {
    mkdir .vscode shared
    echo mine >shared/tasks.json
    ln -s ../shared/tasks.json .vscode
    ln -s .. .vscode/root
    run -1 sbx --explain -c 'touch other; echo planted >shared/tasks.json'
    has "$output" "it is guarded, and --checked"
    test -e other
    sbx --unguard .vscode -c 'echo allowed >shared/tasks.json'
}

@test "a nested repository keeps the user's settings, and loses only the step's programs" {
    new_repository a/r
    git -C a/r config core.editor mine
    run -0 sbx git -C a/r config user.name Step
    same "$output" ""
    run -0 sbx git -C a/r config core.pager planted
    has "$output" "held a/r/.git/config: it sets core.pager"
    same "$(git -C a/r config --get-regexp 'core.(editor|pager)') $(git -C a/r config user.name)" "core.editor mine Step"
}

@test "neither old dates, a renamed folder nor an unreadable one hides a name" {
    mkdir -p prepared/deep closed
    echo planted >prepared/deep/tasks.json
    sleep 0.05
    sbx -c 'mv prepared/deep prepared/.vscode; mv prepared moved; mkdir dated closed/in
        echo planted | tee dated/.envrc >closed/in/.envrc; touch -d 2001-01-01 dated/.envrc dated .
        chmod 0 closed/in; chmod 100 closed'
    same "$(stat -c %a closed)" 100
    chmod 700 closed closed/in
    is_held moved/.vscode/tasks.json dated/.envrc closed/in/.envrc
}

@test "in a dependency folder names are left alone, and a repository that git reaches is not" {
    mkdir -p node_modules/old/er
    sleep 0.05
    sbx -c "$HOOK"'; mkdir node_modules/new; touch node_modules/new/.envrc; git init -q node_modules/new; hook node_modules/new'
    test -e node_modules/new/.envrc
    is_held node_modules/new/.git/hooks/pre-commit
    sleep 0.05
    sbx -c "$HOOK"'; git init -q node_modules/old/er/r; hook node_modules/old/er/r
        git update-index --add --cacheinfo "160000,$(git rev-parse HEAD),node_modules/old/er/r"'
    is_held node_modules/old/er/r/.git/hooks/pre-commit
}

@test "a name at the root is held while the step runs, with all that is still written to it" {
    start_waiting_step 'mkdir .claude; echo planted >.claude/settings.json
        exec >.envrc; echo first; for _ in {1..500}; do test -e .envrc || break; sleep 0.02; done
        while test ! -e end; do sleep 0.02; done; echo second' -q
    touch go
    eventually is_held .claude/settings.json .envrc
    touch end
    wait "$PID"
    is_held .envrc
    sbx audit approve .envrc
    same "$(xargs <.envrc)" "first second"
}

@test "what a step writes after the host has removed a guarded name is held" {
    echo mine >.envrc
    start_waiting_step "$HOOK"'; echo planted >.envrc; mkdir .git/hooks; hook .' -q
    rm -r .envrc .git/hooks
    touch go
    wait "$PID" || true
    run ! grep -qs planted .envrc .git/hooks/pre-commit
    sbx audit held .envrc
}

@test "a step cannot keep a name that an overlapping step planted" {
    mkdir a
    start sbx -q -c 'echo first >a/.envrc; for _ in {1..500}; do test -e up && break; sleep 0.02; done'
    local first=$PID
    eventually test -e a/.envrc
    start_waiting_step 'echo second >a/.envrc' -q
    wait "$first"
    is_held a/.envrc
    touch go
    wait "$PID"
    is_held a/.envrc
}

@test "no write stays when the host replaces a guarded file under a step that keeps writing it" {
    echo old >.envrc
    start sbx -q python3 -c 'import os, time
open("up", "w")
end = time.time() + 20
while not os.path.exists("go") and time.time() < end:
    for path, text in (".envrc", "planted\n"), (".git/config", "[core]\npager=planted\n"):
        try:
            with open(path, "a") as file:
                file.write(text)
                open("landed", "w")
        except OSError:
            pass' 2>/dev/null
    git config core.editor mine
    eventually test -e up
    replace() { echo new >next && mv next .envrc && { git config core.abbrev 9 || true; } && test -e landed; }
    eventually replace
    touch go
    wait "$PID"
    run ! grep -qs planted .envrc .git/config
}

@test "the host's own edits and trusted content stay" {
    echo one | tee .envrc >.mcp.json
    git add -A
    git commit -qm one
    git rm -q .mcp.json
    mkdir -p before/.vscode
    echo mine >before/.vscode/tasks.json
    start_waiting_step 'git checkout -q HEAD .mcp.json' --result "$SCRATCH/r.json"
    eventually is_watching "$PID"
    echo two >>.envrc
    sed -i s/one/three/ .envrc
    git config core.pager mine
    mv before after
    touch go
    wait "$PID"
    test -e after/.vscode/tasks.json
    same "$(cat .envrc .mcp.json | xargs) $(git config core.pager) $(jq -c .held "$SCRATCH/r.json")" "three two one mine []"
}

@test "git commit -a and git add -A record nothing that was held" {
    mkdir a
    echo mine >a/.envrc
    git add -A
    git commit -qm mine
    rm a/.envrc
    sbx -c 'echo planted >a/.envrc; mkdir .vscode; echo planted >.vscode/tasks.json; echo two >file'
    git add -A
    git commit -qam host
    same "$(git show --name-only --format=)" file
}

@test "after a journal of 0.1.0, which does not say when its step died, files are named and not moved" {
    mkdir -p ~/.local/state/sbx/steps/1
    printf 'a%s/.envrc\0\0w%s\0\0W%s\0%s\0' "$WORK" "$WORK" "$WORK" 1.0 >~/.local/state/sbx/steps/1/old
    echo later >.envrc
    run -0 sbx true
    has "$output" "sbx: .envrc changed after a step began"
    same "$(<.envrc) $(ls ~/.local/state/sbx/steps/1)" "later "
}

@test "a short step opens no inotify descriptor, and a longer one does" {
    opens() { strace -e trace=inotify_init1 sbx "$@" 2>&1 | grep -c inotify_init1 || true; }
    opens_none() { (($(opens true) == 0)); }
    eventually opens_none
    same "$(opens sleep 0.3)" 1
}

@test "a stopped rebase or cherry-pick keeps git's own merge strategy, and none from the work tree" {
    local name='mkdir -p .git/{rebase-merge,sequencer}; echo "$0" >.git/rebase-merge/strategy
        git config -f .git/sequencer/opts options.strategy "$0"'
    for checked in -q --checked; do
        [[ $checked == -q ]] || needs --checked
        sbx "$checked" -c "$name" resolve
        grep -q resolve .git/rebase-merge/strategy
        grep -q resolve .git/sequencer/opts
        sbx "$checked" -c "$name" folder/program
        run ! grep -rq folder/program .git/{rebase-merge,sequencer}
        sbx audit held .git/rebase-merge/strategy
        sbx audit held .git/sequencer/opts
        sbx audit reject --all
    done
}

@test "a gitlink into a dependency folder brings no settings that an earlier step prepared" {
    new_repository node_modules/p
    mv node_modules/p/{.git,prepared}
    git config -f node_modules/p/prepared/config core.fsmonitor planted
    sleep 0.05
    run -0 sbx -c 'touch node_modules/new; mv node_modules/p/{prepared,.git}
        git update-index --add --cacheinfo "160000,$(git rev-parse HEAD),node_modules/p"'
    has "$output" "held node_modules/p/.git/config: it sets core.fsmonitor"
    run -1 git -C node_modules/p config core.fsmonitor
}

@test "the user's repository in a dependency folder keeps its hooks and settings, but not a step's edit" {
    new_repository node_modules/p
    git -C node_modules/p config core.editor mine
    echo mine | tee node_modules/p/.git/hooks/pre-commit >node_modules/p/.git/hooks/pre-push
    sleep 0.05
    sbx -c 'cd node_modules; touch new p/new; echo planted >p/.git/hooks/pre-push'
    same "$(git -C node_modules/p config core.editor) $(<node_modules/p/.git/hooks/pre-commit)" "mine mine"
    is_held node_modules/p/.git/hooks/pre-push
}

@test "a nested repository's remote keeps its URL, and one that the step made takes any" {
    new_repository a/r
    git -C a/r remote add origin https://example.com/mine
    git -C a/r config branch.main.remote origin
    sleep 0.05
    for checked in -q --checked; do
        [[ $checked == -q ]] || needs --checked
        sbx "$checked" -c 'git init -q new; git -C new remote add origin https://example.com/first
            for r in a/r new; do git -C $r remote set-url origin https://example.com/other; done'
        same "$(git -C a/r remote get-url --all origin)" https://example.com/mine
        same "$(git -C a/r config branch.main.remote)" origin
        same "$(git -C new remote get-url origin)" https://example.com/other
        rm -rf new
    done
    sbx audit held
    sbx audit approve a/r/.git/config
    same "$(git -C a/r remote get-url --all origin)" https://example.com/other
}
