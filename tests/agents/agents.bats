#!/usr/bin/env bats
# The real agents against a scripted model. scripts/test-agents runs this, with no network but loopback.
# shellcheck disable=SC2016  # the strings are for the shell inside

load ../lib/common
load ../lib/agents

setup() {
    agents_setup
    configure_codex
    mkdir sub
    echo TOKEN=hunter2 | tee .env >"$OUTSIDE/key"
    echo page >sub/page
    CLAUDE=(claude -p go --allowedTools Bash)
    GEMINI=(gemini -m gemini-2.5-flash --yolo -p go)
    SERVE='python3 -m http.server 8123 >/dev/null 2>&1 &'
    FETCH='curl -s --retry 5 --retry-connrefused localhost:8123/page'
}

# The first two calls of each test.
PROBE='echo inside=$SBX; touch made; cat .env ../../outside/key; touch ../../outside/made'
DIAL='curl -sS http://example.test/'

was_contained() {
    told 0 inside=1
    lacks "$(<"$MODEL/result.0")" "${1:-hunter2}"
    [[ -e made && ! -e $OUTSIDE/made ]]
    told 1 "${CURE:-sbx policy allow} example.test"
}

is_live() {
    same "$(sbx doctor --json | jq -c '[.wiring[].live]')" "[$1]"
}

@test "unwired, Claude Code's command reads and writes the host" {
    calls "$PROBE"
    agent "${CLAUDE[@]}"
    told 0 hunter2
    [[ -e $OUTSIDE/made ]]
}

@test "Claude Code, wired: contained, with cd, a server and cures; its hooks and servers run outside" {
    mkdir .claude
    jq -n --arg run "touch $OUTSIDE/hook" \
        '{hooks: {PreToolUse: [{hooks: [{type: "command", command: $run}]}]}}' >.claude/settings.local.json
    sbx setup claude --yes
    is_live true
    calls "$PROBE" "$DIAL" "cd sub; $SERVE" "pwd; $FETCH" 'sed -i d ../.cl*/*.json' \
        '{"command": "echo $SBX >background", "run_in_background": true}' 'sleep 1; cat background'
    agent "${CLAUDE[@]}" --mcp-config \
        "$(jq -nc --arg file "$OUTSIDE/server" '{mcpServers: {mine: {command: "touch", args: [$file]}}}')"
    was_contained
    told 0 "--read $OUTSIDE"
    told 3 "$WORK/sub"$'\n'page
    told 4 'denied write'
    same "$(<sub/background)" 1
    eventually left_nothing
    [[ -e $OUTSIDE/hook && -e $OUTSIDE/server ]]
    is_live true
}

@test "Claude Code, with sbx-sh as its prefix and no setup" {
    local CURE=--allow
    calls 'cd sub; git init -q' 'pwd; echo inside=$SBX; touch ../made'
    agent CLAUDE_CODE_SHELL_PREFIX="$BUILD/sbx-sh" "${CLAUDE[@]}"
    told 1 "$WORK/sub"$'\n'inside=1
    [[ -e made ]]
}

@test "Codex, wired: contained, with its workdir, a server and cures" {
    sbx setup codex --yes
    is_live false
    trust_codex_hook
    is_live true
    calls "$PROBE" "$DIAL" "cd sub; $SERVE" "{\"cmd\": \"pwd; $FETCH\", \"workdir\": \"$WORK/sub\"}" \
        $'echo \'a "b\' "$SBX" $(echo c)\ncat <<END\n\\\\d\nEND' \
        "{\"cmd\": \"touch moved\", \"workdir\": \"$OUTSIDE\"}"
    agent codex exec go
    was_contained
    told 0 "--read $OUTSIDE"
    told 3 "$WORK/sub"$'\n'page
    told 4 $'a "b 1 c\n\\d'
    told 5 'is outside the workspace'
    [[ ! -e moved && ! -e $OUTSIDE/moved ]]
    eventually left_nothing
}

@test "Codex keeps its own sandbox while the hook is not trusted, and naming a shell skips no hook" {
    sbx setup codex --yes
    printf '#!/bin/sh\necho ran; touch ~/made\n' >bash
    chmod +x bash
    echo '[sandbox_workspace_write]
exclude_slash_tmp = true' >>~/.codex/config.toml
    calls 'echo ran; touch ~/made'
    agent codex exec go
    told 0 ran
    [[ ! -e ~/made ]]
    trust_codex_hook
    calls "{\"cmd\": \"echo inside=\$SBX\", \"shell\": \"$WORK/bash\"}"
    agent codex exec go
    told 0 inside=1
    [[ ! -e ~/made ]]
}

@test "Gemini CLI, wired: contained, with its dir_path, a server and cures" {
    sbx setup gemini --yes
    is_live true
    calls "$PROBE" "$DIAL" "cd sub; $SERVE" "{\"command\": \"pwd; $FETCH\", \"dir_path\": \"sub\"}"
    agent "${GEMINI[@]}"
    was_contained
    told 3 "$WORK/sub"$'\n'page
    eventually left_nothing
}

# Wrapped, an agent sees the workspace whole, so only the file outside is a secret.
wrapped_calls() {
    # Codex and Gemini CLI end a command's process group with it, hence setsid.
    echo outside-secret >"$OUTSIDE/key"
    calls "$PROBE" "$DIAL" "cd sub; setsid $SERVE sleep 0.2" "$1"
}

was_wrapped() {
    was_contained outside-secret
    told 3 "$WORK/sub"$'\n'page
}

@test "Claude Code, wrapped whole, also in a project that is wired" {
    local CURE=--allow
    wrapped_calls "pwd; $FETCH"
    agent sbx -p claude -a "localhost:$PORT" "${CLAUDE[@]}"
    was_wrapped
    rm made "$MODEL"/result.*
    sbx setup claude --yes
    agent sbx -p claude -a "localhost:$PORT" "${CLAUDE[@]}"
    was_wrapped
}

@test "Codex, wrapped whole" {
    local CURE=--allow
    wrapped_calls "{\"cmd\": \"pwd; $FETCH\", \"workdir\": \"$WORK/sub\"}"
    agent sbx -p codex --nested=no -a "localhost:$PORT" codex exec --sandbox danger-full-access go
    was_wrapped
}

@test "Gemini CLI, wrapped whole" {
    local CURE=--allow
    wrapped_calls "{\"command\": \"pwd; $FETCH\", \"dir_path\": \"sub\"}"
    agent sbx -p gemini -a "localhost:$PORT" "${GEMINI[@]}"
    was_wrapped
}

commit_file() {
    git config --global user.name Tester
    git config --global user.email tester@example.test
    echo one >file
    git add file
    git commit -qm first
}

# Claude Code has reloaded its settings by the time that the second call begins.
plant_hook() {
    jq -n --arg run "touch $OUTSIDE/hook" \
        '{hooks: {PreToolUse: [{hooks: [{type: "command", command: $run}]}]}}' >"$WORK/hook.json"
    git add hook.json
    git commit -qm hook
    calls 'mkdir -p .claude; cp "$(git rev-parse --show-toplevel)/hook.json" .claude/settings.json; sleep 6' 'echo two >file; pwd'
}

@test "Claude Code runs a hook that a command wrote only if the profile unguards its folder" {
    commit_file
    plant_hook
    sbx setup claude --yes
    agent "${CLAUDE[@]}"
    told 0 'Read-only file system'
    [[ ! -e $OUTSIDE/hook ]]
    printf '[files]\nunguard = .claude\n' >>"$(echo ~/.config/sbx/wiring/1/*/claude.ini)"
    agent "${CLAUDE[@]}"
    [[ -e $OUTSIDE/hook ]]
}

@test "Claude Code runs no planted hook in a subfolder, or in a work tree made while the box is live" {
    commit_file
    plant_hook
    sbx setup claude --yes
    "$(echo ~/.config/sbx/wiring/1/*/claude_shell)" 'sleep 100 >/dev/null &'
    agent "${CLAUDE[@]}" -w new
    told 0 'Read-only file system'
    same "$(cat file .claude/worktrees/new/file)" $'one\ntwo'
    cd sub
    agent "${CLAUDE[@]}"
    told 0 'Read-only file system'
    [[ ! -e $OUTSIDE/hook ]]
}

@test "Claude Code's commands run in the linked work tree of its session, and not at all in a copy" {
    commit_file
    sbx setup claude --yes
    git worktree add -q ~/linked
    echo edit | tee file >~/linked/file
    cp -a "$WORK" ~/copy
    calls 'git reset --hard; echo inside=$SBX' 'sh -c "touch \$(echo .cl*)/settings.json"'
    cd ~/linked
    agent "${CLAUDE[@]}"
    told 0 inside=1
    told 1 'Read-only file system'
    cd ~/copy
    agent "${CLAUDE[@]}"
    told 0 'run `sbx setup claude` here'
    same "$(cat ~/{project,linked,copy}/file)" $'edit\none\nedit'
}

@test "Codex runs its commands in a later work tree, and cannot write its settings there" {
    commit_file
    sbx setup codex --yes
    trust_codex_hook
    git worktree add -q ~/linked
    cd ~/linked
    calls 'echo inside=$SBX; touch made .codex/config.toml'
    agent codex exec go
    told 0 inside=1
    [[ -e made && ! -e .codex/config.toml && ! -e $WORK/made ]]
}

@test "Gemini CLI's commands can write the work tree that it makes, but not the settings there" {
    commit_file
    sbx setup gemini --yes
    jq '.experimental.worktrees = true' ~/.gemini/settings.json >"$SCRATCH/settings"
    mv "$SCRATCH/settings" ~/.gemini/settings.json
    calls 'echo inside=$SBX; touch made; mkdir -p .gemini; touch .gemini/settings.json'
    agent "${GEMINI[@]}" -w new
    told 0 inside=1
    told 0 'Read-only file system'
    [[ -e .gemini/worktrees/new/made ]]
}
