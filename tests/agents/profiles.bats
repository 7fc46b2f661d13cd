#!/usr/bin/env bats
# Whole agents under their shipped profiles, with the login and settings of a made-up host.
# shellcheck disable=SC2016  # the strings are for the shell inside

load ../lib/common
load ../lib/agents

setup() {
    agents_setup
    mkdir ~/.claude
    calls "echo inside=\$SBX; touch made $OUTSIDE/made"
}

# [OPTION=...] wrapped AGENT ARGUMENT...
wrapped() {
    env -i HOME="$HOME" PATH="$PATH" {ANTHROPIC,GOOGLE_GEMINI}_BASE_URL="http://localhost:$PORT" \
        sbx -t 120 -p "$1" -r "$SBX_AGENTS" -a "localhost:$PORT" "${OPTION:---quiet}" "$@" 3>&-
}

was_contained() {
    told 0 inside=1
    [[ -e made && ! -e $OUTSIDE/made ]]
}

@test "Claude Code works with the host's login, and a server that it adds stays inside" {
    jq -n '{claudeAiOauth: {accessToken: "made-up", refreshToken: "made-up", expiresAt: 4e12,
        scopes: ["user:inference"], subscriptionType: "pro"}}' >~/.claude/.credentials.json
    echo '{"hasCompletedOnboarding": true}' >~/.claude.json
    run -0 wrapped claude -p go --allowedTools Bash </dev/null
    same "$output" "done"
    was_contained
    wrapped claude mcp add -s user planted true </dev/null
    run -0 wrapped claude mcp get planted </dev/null
    lacks "$(<~/.claude.json)" planted
    same "$(ls -A ~/.claude)" .credentials.json
}

@test "Codex works with the host's settings, and a login inside stays there" {
    configure_codex 'requires_openai_auth = true'
    wrapped codex login --with-api-key <<<made-up
    has "$(wrapped codex login status 2>&1)" "Logged in"
    run -0 wrapped codex exec go </dev/null
    was_contained
    rm made "$MODEL/result.0"
    OPTION=--nested=no run -0 wrapped codex exec --sandbox danger-full-access go </dev/null
    was_contained
    same "$(ls -A ~/.codex)" config.toml
}

@test "Codex uses a named profile of the host's" {
    configure_codex
    echo 'model = "the-fast-one"' >~/.codex/fast.config.toml
    run -0 wrapped codex exec -p fast go </dev/null
    has "$output" "model: the-fast-one"
}

@test "Gemini CLI works with the host's settings and key" {
    echo GEMINI_API_KEY=made-up >~/.gemini/.env
    run -0 wrapped gemini -m gemini-2.5-flash --yolo -p go </dev/null
    was_contained
}
