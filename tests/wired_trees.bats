#!/usr/bin/env bats
# A wired agent's commands: its settings folder is read-only, and they run in the checkout they mean.
# shellcheck disable=SC2016  # the strings are for the shell inside

load lib/common

setup() {
    common_setup
    unset MAKEFLAGS MAKELEVEL CLAUDE_PID AI_AGENT "${!npm_@}"
    git config --global user.name Tester
    git config --global user.email tester@example.test
    git init -q
    echo one >file
    git add file
    git commit -qm first
    exec </dev/null
}

wire() {
    AGENT=$1
    sbx setup "$@" >/dev/null
    LAUNCHER=$(grep -lE "SBX_WORKSPACE=$PWD " ~/.config/sbx/wiring/1/*/"$1_shell")
    PROFILE=${LAUNCHER%_shell}.ini
}

# wired STRING: runs it as the agent would.
wired() {
    if [[ $AGENT == claude ]]; then "$LAUNCHER" "$1"; else "$LAUNCHER" -c "$1"; fi
}

# cannot_plant FOLDER: neither a write nor a swap of the folder works, even while the command runs.
cannot_plant() {
    run -1 wired "mkdir -p $1; echo hook >$1/new.json"
    has "$output" 'Read-only file system'
    run -1 wired "mv $1 $1.old"
}

@test "a wired command cannot write in its agent's settings folder, unless the profile unguards it" {
    for agent in claude codex gemini; do
        wire "$agent"
        cannot_plant ".$agent"
        run ! sbx touch ".$agent/new.json"
        printf '[files]\nunguard = .%s\n' "$agent" >>"$PROFILE"
        wired "touch .$agent/new.json"
    done
}

@test "a box that went live without the guard gets it with the agent's first command" {
    wire claude
    sbx -b claude -p "$PROFILE" --unguard .claude -c 'touch .claude/first; sleep 20 >/dev/null &'
    cannot_plant .claude
}

@test "one folder among the settings can be unguarded" {
    wire claude
    mkdir .claude/skills
    run -1 wired 'touch .claude/skills/new'
    printf '[files]\nunguard = .claude/skills\n' >>"$PROFILE"
    wired 'touch .claude/skills/new'
    cannot_plant .claude
}

@test "a settings folder that is missing is made and guarded, and git takes no notice of it" {
    for agent in claude codex gemini; do
        wire "$agent"
        git worktree add -q ~/"$agent"
        cd ~/"$agent"
        cannot_plant ".$agent"
        same "$(git status --porcelain)" ''
        wired 'set -e; touch new; echo two >file; git stash -qu; git stash pop -q; git clean -qfd
            git add -A; git commit -qm second; git switch -qc "on-$SBX$RANDOM"; git rebase -q @~'
        same "$(git show --format= --name-only)" file
        cd "$WORK"
        git worktree remove ~/"$agent"
    done
}

@test "a settings folder that is a link to nothing is refused" {
    wire claude
    git worktree add -q ~/linked
    cd ~/linked
    ln -s later .claude
    run -125 wired true
    has "$output" 'is a link to nothing'
    mkdir later
    run -1 wired 'touch .claude/settings.json'
}

@test "a process in a live box cannot reach a work tree that the agent makes later" {
    local tree=.claude/worktrees/new
    wire claude
    wired "for _ in {1..1500}; do
        [[ -e go ]] && { mkdir -p $tree/.claude; touch $tree/{.claude/settings.json,.mcp.json} tried; break; }
        sleep 0.02; done &>/dev/null &"
    git worktree add -q "$tree"
    touch go
    eventually test -e tried
    [[ ! -e $tree/.claude && ! -e $tree/.mcp.json ]]
    cd "$tree"
    wired 'echo two >file; git commit -qam second'
    same "$(git log -1 --format=%s)" second
    cannot_plant .claude
}

@test "the work trees in a project stay writable, but for their settings" {
    for agent in claude gemini; do
        wire "$agent"
        for tree in ".$agent/worktrees/a" "trees/$agent"; do
            git worktree add -q --detach "$tree"
            touch "$tree/.mcp.json"
            wired "cd $tree && echo two >file && git commit -qam second"
            cannot_plant "$tree/.$agent"
        done
        run -0 wired "echo server >.$agent/worktrees/a/.mcp.json"
        has "$output" "held .$agent/worktrees/a/.mcp.json"
        test ! -s ".$agent/worktrees/a/.mcp.json"
    done
    printf '[files]\nguard = .gemini/worktrees\n' >>"$PROFILE"
    run -1 wired 'touch .gemini/worktrees/a/file'
}

@test "the settings folder of the subfolder in which Claude Code was started is guarded" {
    wire claude
    mkdir app other
    cd app
    CLAUDE_PID=$BASHPID cannot_plant .claude
    CLAUDE_PID=$BASHPID wired 'mkdir ../other/.claude'
}

@test "Claude Code's settings folder is guarded under sbx-sh alone too" {
    local plant='mkdir -p .claude; touch .claude/new'
    run -1 sbx-sh "$plant && pwd -P >| $OUTSIDE/claude-1-cwd"
    sbx-sh -c "$plant"
}

@test "a command in a linked work tree runs there, under the project's profile" {
    git worktree add -q ~/linked
    mkdir ~/linked/sub
    echo edit | tee file >~/linked/file
    for agent in claude codex gemini npm; do
        wire "$agent"
        printf '[env]\nset = FROM=%s\n' "$agent" >>"$PROFILE"
        same "$(cd ~/linked/sub && wired 'git reset -q --hard; echo $FROM $PWD')" "$agent $HOME/linked/sub"
    done
    same "$(cat file ~/linked/file)" $'edit\none'
}

@test "a linked work tree that was set up itself has its own copy of the profile" {
    git worktree add -q ~/linked
    wire claude
    printf '[env]\nset = MINE=kept\n' >>"$PROFILE"
    cd ~/linked
    sbx setup claude --stage
    same "$(wired 'rm file; echo $MINE')" kept
    [[ -e file ]]
    has "$(sbx box diff claude --stat)" file
}

@test "a command in a copy, a clone, a plain folder or a removed one is refused, with the cure" {
    wire claude
    git worktree add -q ~/linked
    cp -a "$WORK" ~/copy
    cp -a ~/linked ~/copy-of-linked
    git clone -q . ~/clone
    for folder in ~/{copy,copy-of-linked,clone} "$OUTSIDE"; do
        cd "$folder"
        run -125 wired 'touch made'
        has "$output" 'run `sbx setup claude` here'
    done
    rmdir "$OUTSIDE"
    run -125 wired 'touch made'
    has "$output" 'the current folder is gone'
    same "$(find ~ -name made)" ''
    cd ~/copy
    wire claude
    wired 'touch made'
    [[ -e made ]]
}

@test "a command in a folder that the profile grants runs there" {
    wire claude
    printf '[files]\nwrite = %s\n' "$OUTSIDE" >>"$PROFILE"
    cd "$OUTSIDE"
    wired 'touch made; sleep 20 >/dev/null &'
    wired 'touch again'
    [[ -e made && -e again && ! -e $WORK/made ]]
}

@test "a work tree that a step made up does not become a workspace" {
    wire claude
    mkdir ~/{named,granted}
    local forge='mkdir -p .git/worktrees/$1 $2; cp .git/HEAD .git/worktrees/$1
        echo ../.. >.git/worktrees/$1/commondir; echo $2/.git >.git/worktrees/$1/gitdir
        echo "gitdir: $PWD/.git/worktrees/$1" >$2/.git'
    sbx -c "$forge" - a ~/named
    sbx --write ~/granted -c "$forge" - b ~/granted
    sbx --write ~/granted -c "$forge" - c ~/granted/deeper
    git -C ~/granted/deeper rev-parse HEAD
    for folder in ~/{named,granted,granted/deeper}; do
        cd "$folder"
        run -125 wired 'touch made'
    done
    sbx setup claude
    wired 'touch made'
    [[ -e made ]]
}

@test "Claude Code's cd carries over to a work tree, and not to where commands are refused" {
    local report=$OUTSIDE/claude-1-cwd
    git worktree add -q ~/linked
    wire claude
    run -0 wired "cd /tmp && pwd -P >| $report"
    has "$output" 'the next command does not start there'
    [[ ! -e $report ]]
    wired "cd ../linked && pwd -P >| $report"
    same "$(<"$report")" ~/linked
}

@test "Codex's hook names the cure in a linked work tree, if no rule exempts sbx there" {
    wire codex
    git worktree add -q ~/linked
    jq -n '{cwd: (env.HOME + "/linked"), tool_input: {command: "true"}}' >event
    has "$("$LAUNCHER" --hook <event)" /user/codex/
    rm ~/.codex/rules/sbx.rules
    run -125 "$LAUNCHER" --hook <event
    has "$output" 'run `sbx setup codex` there'
    sbx setup codex -C ~/linked
    has "$("$LAUNCHER" --hook <event)" /linked-
}

@test "SBX_WORKSPACE does not send a command from one checkout to another, and -C does" {
    git worktree add -q ~/linked
    cd ~/linked
    SBX_WORKSPACE=$WORK run -125 sbx touch made
    has "$output" 'another checkout'
    SBX_WORKSPACE=$WORK run -125 sbx-sh -c 'touch made'
    [[ ! -e made && ! -e $WORK/made ]]
    SBX_WORKSPACE=$WORK sbx -C "$WORK" touch made
    [[ -e $WORK/made ]]
}
