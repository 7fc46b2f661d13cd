#!/usr/bin/env bats
# Whole agents under their shipped profiles, with the login and settings of a made-up host.
# shellcheck disable=SC2016,SC2030,SC2031  # the strings are for the shell inside; bats sets output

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
    has "$(wrapped codex login status 2>&1)" "API key configured"
    run -0 wrapped codex exec go </dev/null
    was_contained
    rm made "$MODEL/result.0"
    OPTION=--nested=no run -0 wrapped codex exec --sandbox danger-full-access go </dev/null
    was_contained
    same "$(ls -A ~/.codex)" config.toml
}

@test "Claude Code's screen shows no denial until it ends" {
    mux() { tmux -S "$SCRATCH/tmux" "$@" 3>&-; }
    shows() { mux capture-pane -p -S - | tee "$SCRATCH/screen" | grep -qE -- "$1"; }
    calls 'curl -so /dev/null http://denied.invalid; touch tried'
    jq -n '{claudeAiOauth: {accessToken: "made-up", expiresAt: 4e12, scopes: ["user:inference"]}}' >~/.claude/.credentials.json
    jq -n '{hasCompletedOnboarding: true, projects: {(env.PWD): {hasTrustDialogAccepted: true}}}' >~/.claude.json
    mux -f /dev/null new-session -d -x 120 -y 50 "ANTHROPIC_BASE_URL=http://localhost:$PORT \
        sbx -t 60 -p claude -r $SBX_AGENTS -a localhost:$PORT claude go --permission-mode default --allowedTools Bash; read -r _"
    eventually shows ' done' || { cat "$SCRATCH/screen" && mux kill-server && false; }
    test -e tried
    lacks "$(<"$SCRATCH/screen")" "sbx: "
    mux send-keys -l /exit
    eventually shows /exit
    mux send-keys Enter
    eventually shows 'sbx: .*denied.invalid'
    mux kill-server
    same "$(grep -c 'sbx: ' "$SCRATCH/screen")" 1
}

# refreshing AGENT ARGUMENT...: with tools/token_service.py in place of its service.
refreshing() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=service \
        -addext subjectAltName=DNS:platform.claude.com,DNS:auth.openai.com,DNS:oauth2.googleapis.com \
        -keyout "$OUTSIDE/service.key" -out "$OUTSIDE/service.pem" 2>/dev/null
    start python3 -u "$SOURCE/tests/tools/token_service.py" $((PORT + 500)) "$OUTSIDE"
    eventually test -e "$OUTSIDE/ready"
    run env -i HOME="$HOME" PATH="$PATH" SSL_CERT_FILE="$OUTSIDE/service.pem" ANTHROPIC_BASE_URL="http://localhost:$PORT" \
        sbx -t 120 -p "$1" -r "$SBX_AGENTS" -a "localhost:$PORT" --upstream "http://localhost:$((PORT + 500))" "$@" </dev/null 3>&-
    if [[ ${WRITTEN:-} ]]; then has "$output" "$WRITTEN"; else lacks "$output" "written back"; fi
}

@test "Claude Code's own refresh reaches the host" {
    jq -n '{claudeAiOauth: {accessToken: "stale", refreshToken: "stale", expiresAt: 1e12,
        scopes: ["user:inference"], subscriptionType: "pro"}}' >~/.claude/.credentials.json
    refreshing claude -p go --allowedTools Bash
    same "$(jq -c '.claudeAiOauth | [.refreshToken, .expiresAt > now * 1000]' ~/.claude/.credentials.json)" '["fresh",true]'
    was_contained
}

@test "Claude Code drops a scope that it does not know, and the host keeps its login whole" {
    jq -n '{claudeAiOauth: {accessToken: "stale", refreshToken: "stale", expiresAt: 1e12,
        scopes: ["user:inference", "user:other"], subscriptionType: "pro"}}' >~/.claude/.credentials.json
    WRITTEN='with all its scopes' refreshing claude -p go --allowedTools Bash
    same "$(jq -c '.claudeAiOauth | [.accessToken, .refreshToken]' ~/.claude/.credentials.json)" '["stale","fresh"]'
    was_contained
}

@test "Codex's own refresh reaches the host" {
    configure_codex 'requires_openai_auth = true'
    jq -n '"e30.eyJleHAiOjF9.stale" as $old | {auth_mode: "chatgpt", last_refresh: "2020-01-01T00:00:00Z",
        tokens: {id_token: $old, access_token: $old, refresh_token: "stale", account_id: "me"}}' >~/.codex/auth.json
    refreshing codex exec go
    same "$(jq -r .tokens.refresh_token ~/.codex/auth.json)" fresh
}

@test "Gemini CLI's own refresh reaches the host" {
    echo '{"security": {"auth": {"selectedType": "oauth-personal"}}}' >~/.gemini/settings.json
    echo '{"access_token": "stale", "refresh_token": "stale", "id_token": "stale", "expiry_date": 1}' >~/.gemini/oauth_creds.json
    refreshing gemini -p go
    has "$(jq -r .access_token ~/.gemini/oauth_creds.json)" fresh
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
