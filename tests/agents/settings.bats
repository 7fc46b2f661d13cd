#!/usr/bin/env bats
# The real agents, where their wiring is not in the settings of the folder in which they start.
# shellcheck disable=SC2016  # the strings are for the shell inside

load ../lib/common
load ../lib/agents

setup() {
    agents_setup
    configure_codex
    mkdir sub
    calls "echo inside=\$SBX; touch made $OUTSIDE/made"
}

agent() {
    timeout 120 env -i HOME="$HOME" PATH="$PATH" {ANTHROPIC,GEMINI}_API_KEY=made-up \
        {ANTHROPIC,GOOGLE_GEMINI}_BASE_URL="http://localhost:$PORT" "$@" </dev/null 3>&-
}

was_contained() {
    told 0 inside=1
    [[ -e made && ! -e $OUTSIDE/made ]]
    rm made "$MODEL"/result.*
}

# trust_codex_hook FILE: what a yes under /hooks writes.
trust_codex_hook() {
    local hash
    hash=$(jq -cjS '.hooks.PreToolUse[0] | .event_name = "pre_tool_use" |
        .hooks[0] += {async: false, timeout: 600}' "$1" | sha256sum)
    printf '[hooks.state."%s"]\ntrusted_hash = "sha256:%s"\n' "$1:pre_tool_use:0:0" "${hash%% *}" \
        >>~/.codex/config.toml
}

@test "Claude Code, wired for all projects" {
    sbx setup --user claude --yes
    cd sub
    agent claude -p go --allowedTools Bash
    was_contained
}

@test "Claude Code in its own sandbox names the cure, and the cure works" {
    command -v bwrap && command -v socat || skip "that sandbox needs bwrap and socat"
    mkdir ~/.claude
    echo '{"sandbox": {"enabled": true}}' >~/.claude/settings.json
    has "$(sbx setup claude --yes)" 'own sandbox'
    agent claude -p go --allowedTools Bash
    told 0 'turn that off with /sandbox'
    echo '{"sandbox": {"enabled": false}}' >.claude/settings.local.json
    sbx setup claude --yes
    agent claude -p go --allowedTools Bash
    was_contained
}

@test "Claude Code, wrapped whole while it is wired for all projects" {
    sbx setup --user claude --yes
    agent sbx -p claude -a "localhost:$PORT" claude -p go --allowedTools Bash
    was_contained
}

@test "Codex, wired for all projects, and for this one too" {
    sbx setup --user codex --yes
    trust_codex_hook ~/.codex/hooks.json
    agent codex exec go
    was_contained
    sbx setup codex --yes
    trust_codex_hook "$WORK/.codex/hooks.json"
    git -c user.name=Tester -c user.email=tester@example.test commit -q --allow-empty -m first
    git worktree add -q ~/later
    for folder in "$WORK" ~/later; do
        cd "$folder"
        agent codex exec go
        was_contained
    done
}

@test "Codex, in a work tree that was made after setup" {
    git -c user.name=Tester -c user.email=tester@example.test commit -q --allow-empty -m first
    sbx setup codex --yes
    trust_codex_hook "$WORK/.codex/hooks.json"
    trust_codex_hook ~/.codex/hooks.json
    git worktree add -q ~/later
    for folder in ~/later ~/later "$WORK"; do
        cd "$folder"
        agent codex exec go
        was_contained
    done
}

@test "Gemini CLI, started in a subfolder" {
    sbx setup gemini --yes
    cd sub
    agent gemini -m gemini-2.5-flash --yolo -p go
    was_contained
}

@test "OpenCode, started in a subfolder, and in a project that is not wired" {
    sbx setup opencode --yes
    jq -n --arg url "http://localhost:$PORT/v1" '{model: "anthropic/mock", provider:
        {anthropic: {options: {baseURL: $url}, models: {mock: {}}}}, permission: "allow"}' \
        >~/.config/opencode/opencode.json
    cd sub
    agent npm_config_offline=true OPENCODE_DISABLE_MODELS_FETCH=1 opencode run go
    was_contained
    mv "$MODEL/calls" "$MODEL/first"
    calls 'sleep 100 &' 'pgrep -ax sleep'
    agent npm_config_offline=true OPENCODE_DISABLE_MODELS_FETCH=1 opencode run go
    told 1 'sleep 100'
    eventually left_nothing
    mv "$MODEL/first" "$MODEL/calls"
    cd "$OUTSIDE"
    agent npm_config_offline=true OPENCODE_DISABLE_MODELS_FETCH=1 opencode run go
    [[ -e $OUTSIDE/made ]]
}
