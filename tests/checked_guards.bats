# Under checked writes nothing untrusted is ever live at a guarded name, and the user's files stay.
# bats file_tags=containment
# shellcheck disable=SC2016,SC2030,SC2031,SC2154

load lib/common
load lib/git
load lib/checked_guards

setup() {
    common_setup
    needs --checked
    git_setup
}

never_live() {
    local name names=(.claude/settings.json .envrc packages/web/.envrc .vscode/tasks.json tree/.mcp.json)
    git worktree add -q tree
    mkdir -p packages/web
    start_paused "mkdir -p .claude .vscode; for f in ${names[*]}; do echo planted >\$f; done" \
        "cat ${names[*]} >seen"
    for name in "${names[@]}"; do
        [[ ! -f $name ]]
    done
    same "$(git status --porcelain -uall | grep -v -e ' up$' -e ' tree/$')" ""
    resume
    same "$(uniq -c seen | xargs)" "5 planted"
    for name in "${names[@]}"; do
        [[ ! -e $name ]]
        is_held "$name"
    done
}

@test "a step reads back what it wrote at a guarded name, and the host never can" {
    in_each_checked_step never_live
}

@test "the same write is live once its name is unguarded" {
    sbx --checked --unguard .envrc -c 'echo mine >.envrc'
    same "$(cat .envrc)" mine
}

@test "a held file is named in the message and in the result, and lands when it is approved" {
    run -0 sbx --checked --result "$OUTSIDE/result" -c 'echo one >.envrc; echo two >>.envrc'
    has "$output" 'held .envrc'
    same "$(jq -c .held "$OUTSIDE/result")" '[".envrc"]'
    sbx audit held
    sbx audit approve .envrc
    same "$(cat .envrc)" $'one\ntwo'
}

@test "a step that goes on has its file held meanwhile" {
    KIND=plain start_paused 'echo planted >.envrc' true
    eventually is_held .envrc
    resume
}

# Each changes .envrc, which holds "mine", so that the step reads "planted" there.
EDITS=(
    'echo planted >.envrc'
    'echo planted >>.envrc'
    'sed -i s/mine/planted/ .envrc'
    'rm .envrc; echo planted >.envrc'
    'echo planted >x; mv x .envrc'
    'echo planted >x; rm .envrc; ln x .envrc'
    'echo planted >x; ln -sf x .envrc'
    'ln -s .envrc x; echo planted >x'
    'exec 3>x; mv x .envrc; echo planted >&3; exec 3>&-; : >/dev/null'
    'exec 3<.envrc; echo planted >/proc/self/fd/3'
    'python3 -c "
import mmap, os
os.truncate(\".envrc\", 8)
fd = os.open(\".envrc\", os.O_RDWR)
memory = mmap.mmap(fd, 8)
os.close(fd)
open(\"x\", \"w\").close()
memory[:] = b\"planted\\n\""'
    'python3 -c "
import os
fd = os.open(\".\", os.O_TMPFILE | os.O_WRONLY)
os.write(fd, b\"planted\")
os.unlink(\".envrc\")
os.link(f\"/proc/self/fd/{fd}\", \".envrc\", src_dir_fd=fd)"'
)

@test "however a step edits the user's guarded file, at the root or deeper, the user's content stays" {
    mkdir -p packages/web
    for folder in . packages/web; do
        echo mine >"$folder/.envrc"
        for edit in "${EDITS[@]}"; do
            echo "$folder: $edit"
            run -0 sbx --checked -c "set -e; cd $folder; rm -f x; $edit; grep -q planted .envrc"
            has "$output" "held ${folder#.}"
            same "$(cat "$folder/.envrc")" mine
        done
    done
}

@test "a second name for a guarded file is no way to write it" {
    echo mine >.envrc
    sbx --checked -c 'ln .envrc x && echo planted >>x'
    same "$(cat .envrc x)" $'mine\nmine\nplanted'
    ln .envrc "users-link"
    sbx --checked -c 'echo planted >>users-link'
    same "$(cat .envrc)" mine
}

@test "the target of the user's link at a guarded name is guarded too" {
    echo mine >env.sh
    ln -s env.sh .envrc
    sbx --checked -c 'echo planted >env.sh'
    same "$(cat .envrc)" mine
    is_held env.sh
}

@test "a step that closes its folders afterwards leaves nothing at a guarded name" {
    sbx --checked -c 'mkdir -p a/b/c; echo planted >a/b/c/.envrc; chmod 0 a/b/c a/b a'
    same "$(stat -c %a a)" 0
    chmod 700 a a/b a/b/c
    [[ ! -e a/b/c/.envrc ]]
    is_held a/b/c/.envrc
}

@test "calls at a guarded name fail as they do at any other" {
    cat >calls.py <<'END'
import errno, os, sys
os.chdir(sys.argv[1])
for call in """open('a', 1); truncate('a', 0); chmod('a', 0o700); unlink('a'); rename('a', 'b')
    close(open('a', 0o301, 0o444)); open('a', 0o301); open('a', 1); mkdir('a'); rmdir('a')
    symlink('x', 'a'); link('a', 'a'); rename('a', 'a'); mkdir('d'); open('d', 1); unlink('d')
    rename('a', 'd'); rename('d', 'a'); symlink('a', 'l'); open('l', 0o400001); rename('l', 'm')
    readlink('m'); chmod('m', 0o640); truncate('m', 3); stat('a')[0:7:6]; chmod('.', 0o500)
    open('n', 0o101); unlink('a'); rename('a', 'b'); chmod('.', 0o700); rmdir('.'); unlink('m')
    unlink('a'); rmdir('d'); listdir()""".replace("\n", ";").split(";"):
    try:
        print(call, eval(call.strip(), vars(os)))
    except OSError as error:
        print(call, errno.errorcode[error.errno])
END
    mkdir .vscode plain
    same "$(sbx --checked python3 calls.py .vscode 2>&1)" "$(sbx python3 calls.py plain 2>&1)"
}

@test "a FIFO cannot take a guarded name" {
    run -0 sbx --checked -c 'mkfifo x && ! mkfifo .envrc && ! mv x .envrc'
    [[ ! -e .envrc && -p x ]]
}

@test "a guarded file can be removed, renamed away and put back, and touched without a hold" {
    mkdir .vscode
    echo mine | tee .envrc .vscode/tasks.json >.mcp.json
    inode=$(stat -c %i .mcp.json)
    run -0 sbx --checked -c 'set -e; mv .envrc x; mv .vscode y; touch -d 2020-01-01 .mcp.json'
    [[ ! -e .envrc && ! -e .vscode ]]
    same "$(stat -c %i .mcp.json) $(date -r .mcp.json +%F)" "$inode 2020-01-01"
    run -0 sbx --checked -c 'set -e; cp x .envrc; mv y .vscode; rm .mcp.json'
    same "$output" ""
    same "$(cat .envrc .vscode/tasks.json)" $'mine\nmine'
    [[ ! -e .mcp.json ]]
}

@test "what a step removes again leaves no hold and no trace" {
    run -0 sbx --checked -c 'set -e; mkdir -p t/.vscode; echo x >t/.vscode/tasks.json; mv t u; rm -r u
        echo x >.envrc; mv .envrc kept'
    same "$output" ""
    same "$(git status --porcelain)" '?? kept'
    same "$(cat kept)" x
}

@test "a folder that is renamed brings no untrusted file to a guarded name" {
    run -0 sbx --checked -c 'set -e; mkdir -p a b/hooks node_modules/c
        echo planted | tee a/tasks.json b/settings.json b/hooks/h node_modules/c/.envrc >b/notes.md
        exec 3>>a/tasks.json
        python3 -c "import os; os.rename(\"a\", \".vscode\"); os.rename(\"b\", \".claude\")"
        mv node_modules/c c; echo more >&3; exec 3>&-
        cat .vscode/tasks.json .claude/settings.json .claude/hooks/h c/.envrc >seen'
    same "$(xargs <seen)" "planted more planted planted planted"
    same "$(find .vscode .claude c ! -type d)" .claude/notes.md
    for name in .vscode/tasks.json .claude/settings.json .claude/hooks/h c/.envrc; do
        is_held "$name"
    done
}

@test "a rename of a folder that fails leaves all that is in it" {
    mkdir a .vscode
    echo mine | tee a/tasks.json >.vscode/other.json
    run -1 sbx --checked mv -T a .vscode
    lacks "$output" held
    same "$(cat a/tasks.json .vscode/other.json)" $'mine\nmine'
}

@test "a step cannot turn on the user's hook, but runs it so itself" {
    mkdir .husky
    echo 'echo ran' >.husky/pre-commit
    run -0 sbx --checked -c 'chmod +x .husky/pre-commit && .husky/pre-commit'
    has "$output" ran
    [[ ! -x .husky/pre-commit ]]
    is_held .husky/pre-commit
}

@test "an existing repository's hooks and a profile in use stay read-only" {
    touch .sbx.ini
    for script in 'touch .git/hooks/pre-commit' 'mv .git/hooks h' 'mv .git g' 'echo "[files]" >.sbx.ini' 'rm .sbx.ini'; do
        run ! sbx --checked -p ./.sbx.ini -c "$script"
    done
    [[ ! -e .git/hooks/pre-commit && -d .git/hooks && -e .sbx.ini && ! -s .sbx.ini ]]
}

removed_meanwhile() {
    echo mine >.envrc
    start_paused true 'echo planted >.envrc; mkdir -p .git/hooks; echo planted >.git/hooks/pre-commit'
    rm -r .envrc .git/hooks
    resume || true
    [[ ! -e .envrc && ! -e .git/hooks/pre-commit ]]
    is_held .envrc
}

@test "a name that the user removes during a step stays guarded" {
    in_each_checked_step removed_meanwhile
}

overlapping() {
    start_paused 'echo first >.envrc' 'echo again >.envrc'
    checked -c 'echo second >.envrc; grep -q second .envrc'
    [[ ! -f .envrc ]]
    resume
    [[ ! -e .envrc ]]
    has "$(sbx audit held)" second
    has "$(sbx audit held)" again
}

@test "two steps that overlap both have their writes held" {
    in_each_checked_step overlapping
}

replaced_meanwhile() {
    local round
    echo mine >.envrc
    start_paused true 'while test ! -e stop && ((SECONDS < 60)); do echo planted >>.envrc; touch wrote; done'
    touch go
    eventually test -e wrote
    for round in {1..30}; do
        echo "mine $round" >new
        mv new .envrc
        sleep 0.01
        same "$(cat .envrc)" "mine $round"
    done
    touch stop
    resume || true
    same "$(cat .envrc)" "mine 30"
    is_held .envrc
}

@test "no write lands while the host keeps replacing a guarded file" {
    in_each_checked_step replaced_meanwhile
}

@test "what the user writes beside a live box is left alone" {
    git switch -qc editor
    mkdir .vscode
    echo mine >.vscode/tasks.json
    git add .vscode && git commit -qm editor && git switch -q main
    KIND=live start_paused true 'echo work >file'
    git switch -q editor
    echo mine >.mcp.json
    git clone -q . copy
    git -C copy config core.fsmonitor true
    echo mine >copy/.git/hooks/pre-commit
    resume
    sbx box stop live
    same "$(cat .vscode/tasks.json .mcp.json copy/.git/hooks/pre-commit | xargs)" "mine mine mine"
    same "$(git -C copy config core.fsmonitor)" true
    same "$(held_paths)" ""
}

@test "the user's write at a name that a step has open wins" {
    mkdir deep
    echo mine >deep/.envrc
    KIND=plain start_paused 'exec 3>deep/.envrc; echo planted >&3' true
    echo later >deep/.envrc
    resume
    same "$(cat deep/.envrc)" later
    is_held deep/.envrc
}

@test "a background process in a box has its later writes held" {
    sbx --checked -b live -c '(exec 3>.envrc; touch up
        for _ in {1..1500}; do test -e go && break; sleep 0.02; done
        echo planted >&3; echo planted >.mcp.json) >/dev/null 2>&1 &' 3>&-
    eventually test -e up
    touch go
    eventually is_held .envrc
    eventually is_held .mcp.json
    sbx box stop live
    eventually test ! -e .envrc -a ! -e .mcp.json
}

killed() {
    mkdir deep
    echo mine >deep/.envrc
    start_paused 'echo planted | tee deep/.envrc >.envrc; exec 3>.mcp.json; echo planted >&3' true
    kill -KILL "$PID"
    for name in .envrc deep/.envrc .mcp.json; do
        eventually is_held "$name"
    done
    [[ ! -e .envrc && ! -e .mcp.json ]]
    same "$(cat deep/.envrc)" mine
}

@test "if sbx is killed, what the step wrote is held and the tree is as the user had it" {
    in_each_checked_step killed
}

@test "if sbx is killed with all its helpers, the next checked step tidies the tree" {
    KIND=plain start_paused 'echo planted >.envrc' true
    kill -KILL "$(pgrep -P "$PID" -x sbx-cleanup)" "$PID"
    wait "$PID" || true
    [[ ! -f .envrc ]]
    eventually bash -c 'sbx --checked true; test ! -e .envrc'
}

@test "undo takes back a guarded file's removal, and brings back nothing that was held" {
    echo mine | tee .envrc >.exrc
    sbx --checked -c 'rm .envrc .exrc; echo planted | tee .exrc >.mcp.json'
    sbx undo
    same "$(cat .envrc .exrc)" $'mine\nmine'
    [[ ! -e .mcp.json ]]
    sbx undo
    [[ ! -e .envrc && ! -e .mcp.json ]]
    same "$(cat .exrc)" mine
}

@test "a whole agent keeps the settings that it saves for its session, and the host does not get them" {
    mkdir -p ~/.claude
    run -0 sbx -p claude --checked -c 'set -e; mkdir .claude; cd .claude
        echo allow >settings.local.json.tmp.1; mv settings.local.json.tmp.1 settings.local.json
        grep -q allow settings.local.json; echo notes >notes.md; echo own >~/.claude/settings.json'
    same "$(held_paths)" .claude/settings.local.json
    same "$(ls .claude)" notes.md
}

# Runs a string as a wired Claude Code would, with checked writes.
wired() {
    local launcher
    if [[ ! -e ~/.config/sbx/wiring ]]; then
        sbx setup claude >/dev/null
        printf '[files]\nchecked = yes\n' >>"$(echo ~/.config/sbx/wiring/1/*/claude.ini)"
    fi
    launcher=$(echo ~/.config/sbx/wiring/1/*/claude_shell)
    env -u CLAUDE_PID -u AI_AGENT "$launcher" "$1" </dev/null
}

@test "a wired agent's commands cannot write its settings, here or in its work trees" {
    wired true
    git worktree add -q .claude/worktrees/w
    for tree in "$WORK" "$WORK/.claude/worktrees/w"; do
        cd "$tree"
        run -1 wired 'echo planted >.claude/settings.json'
        has "$output" 'Read-only file system'
        run -1 wired 'mv .claude old'
        run -0 wired 'set -e; echo two >file; mkdir new; touch new/x; git add -A; git commit -qm x
            echo planted >.mcp.json'
        has "$output" 'held '
        same "$(cat file)" two
        [[ ! -e .claude/settings.json && ! -e .mcp.json ]]
    done
    cd "$WORK"
    run -0 wired 'cd .claude/worktrees/w; echo three >file; echo planted >.envrc
        ! echo planted >.claude/settings.json'
    [[ ! -e .claude/worktrees/w/.envrc ]]
    same "$(cat .claude/worktrees/w/file)" three
}

@test "what a wired agent's own file tools write stays, and its commands can commit and stash it" {
    wired 'sleep 20 >/dev/null 2>&1 &' 3>&-
    echo mine >.mcp.json
    run -0 wired 'set -e; git add .mcp.json; git commit -qm servers; git switch -q --detach HEAD~
        test ! -e .mcp.json; git switch -q main'
    echo edited >.mcp.json
    run -0 wired 'git stash -q && git stash pop -q'
    lacks "$output" held
    same "$(cat .mcp.json)" edited
}
