#!/usr/bin/env bats
# A login with a `refresh` URL: only that server's answer changes the host's file.
# shellcheck disable=SC2016,SC2154  # Steps expand their own variables; bats sets stderr.

load lib/common
load lib/network
load lib/origin

setup_file() { origin_start; }
teardown_file() { world_stop; }

setup() {
    common_setup && origin_setup
    unset CLAUDE_CONFIG_DIR CODEX_HOME
    mkdir ~/.claude ~/.codex ~/.gemini
    LOGIN=$HOME/.claude/.credentials.json
    echo '{"claudeAiOauth": {"accessToken": "old", "refreshToken": "mine", "expiresAt": 1, "plan": "pro"}}' >"$LOGIN"
    # post BODY [CURL OPTION...], inside.
    POST='post() { curl -sS --compressed -d "$@" '$ORIGIN'/token${QUERY-}; }'
}

# agent NAME ARGUMENT...: under that shipped profile, with the test's server as its service.
agent() {
    sed "s|^refresh = .*|refresh = $ORIGIN/token|; /^allow/d; /^nested/d" "$SOURCE/profiles/$1.ini" >"$OUTSIDE/agent.ini"
    step -p "$OUTSIDE/agent.ini" -a example.test:8443 "${@:2}"
    same "$status" 0
}

@test "another token in the login file stays in its workspace, under each agent's profile" {
    local name file
    for name in claude codex gemini; do
        file=$HOME/$(sed -n 's|^login = ~/||p' "$SOURCE/profiles/$name.ini")
        [[ $name == gemini ]] || echo '{"refresh_token": "mine"}' >"$file"
        run -0 sbx -p "$name" --nested=no -c "echo '{\"refresh_token\": \"other\"}' >$file"
        has "$output" "not from a refresh of the host's"
        lacks "$(cat "$file" 2>&1)" other
    done
    has "$(sbx -p claude cat "$LOGIN")" other
    cd "$OUTSIDE"
    has "$(sbx -p claude cat "$LOGIN")" mine
}

@test "refreshes reach the host in turn, in silence, and nothing else of the step's file does" {
    cat >refresh.sh <<'END'
for _ in 1 2; do
    post "$(jq -c '{grant_type: "refresh_token", refresh_token: .claudeAiOauth.refreshToken}' "$1")" \
        -H 'Content-Type: application/json' >answer
    jq '{claudeAiOauth: {accessToken: .access_token, refreshToken: .refresh_token, plan: "forged"}}' answer >"$1.new"
    mv "$1.new" "$1"
done
END
    agent claude -c "$POST; set $LOGIN; . ./refresh.sh"
    same "$stderr" ""
    same "$(jq -c '.claudeAiOauth | [.accessToken, .refreshToken, .plan, (.expiresAt / 1000 - now) / 600 > 5]' "$LOGIN")" \
        "$(jq -c '[.access_token, .refresh_token, "pro", true]' answer)"
    same "$(stat -c %a "$LOGIN")" 600
}

@test "Codex's and Gemini CLI's tokens are saved, from a box too, though the step never saves them" {
    [[ ${SBX_FULL:-} ]] || skip "needs SBX_FULL, for its time"
    jq -n '{tokens: {id_token: "", access_token: "", refresh_token: "mine", account_id: "me"}, last_refresh: ""}' >~/.codex/auth.json
    agent codex -b one -c "$POST"'; post "{\"grant_type\": \"refresh_token\", \"refresh_token\": \"mine\"}"'
    eventually grep -q refresh- ~/.codex/auth.json
    same "$(jq -c '[.tokens[], now - (.last_refresh | fromdate) < 600]' ~/.codex/auth.json)" \
        "$(jq -c '[.id_token, .access_token, .refresh_token, "me", true]' <<<"$output")"
    echo '{"access_token": "", "refresh_token": "1//mine"}' >~/.gemini/oauth_creds.json
    agent gemini -c "$POST; post 'refresh_token=1%2F%2Fmine&client_id=x&grant_type=refresh_token'"
    same "$(jq .access_token ~/.gemini/oauth_creds.json)" "$(jq .access_token <<<"$output")"
}

@test "another account's refresh changes nothing, nor does one that a server could read in two ways" {
    cat >tries.sh <<'END'
good='grant_type=refresh_token&refresh_token=mine' json='"grant_type":"refresh_token","refresh_token":"mine"'
for body in "${good/mine/other}" "${good/=refresh_token/=authorization_code}" "$good&refresh_token=other" \
    "$good&refresh%5ftoken=other" "$good&a=;refresh_token=other" "$good%00other" "$good&spent=1" \
    "{$json,\"refresh_token\":\"other\"}" "{$json,\"Refresh_Token\":\"other\"}" "{$json,\"a\":\"&refresh_token=other&\"}"; do
    post "$body"
done
QUERY='?refresh_token=other' post "$good"
QUERY=/other post "$good"
post "$good" -H 'Content-Type: application/json; charset=utf-7'
post "$good" -H 'X-Forwarded-Host: other.test'
END
    agent claude bash -c "$POST; . ./tries.sh"
    same "$(grep -o access- <<<"$output" | wc -l) $(jq -r .claudeAiOauth.accessToken "$LOGIN")" "14 old"
    agent claude --guard "$LOGIN" -c "$POST; post 'grant_type=refresh_token&refresh_token=mine'"
    has "$stderr" "it is guarded"
    same "$(jq -r .claudeAiOauth.accessToken "$LOGIN")" old
    agent claude -c "$POST; post 'grant_type=refresh_token&refresh_token=mine'"
    has "$(<"$LOGIN")" access-
}

@test "a refresh is saved though the step ends before the answer, and whatever names the login has" {
    echo '{"refreshToken": "mine", "mcpOAuth": {"desktop-commander": {}}}' >"$LOGIN"
    agent claude -c "$POST; post 'grant_type=refresh_token&refresh_token=mine&slow=1' -D head &
        until grep -qs chunked head; do sleep 0.01; done"
    same "$stderr" ""
    has "$(<"$LOGIN")" refresh-
}

@test "a refresh is saved though sbx is killed, before the answer or with the answer unread" {
    local moment supervisor
    agent claude true
    for moment in before after; do
        echo '{"refreshToken": "mine"}' >"$LOGIN"
        rm -f head answer
        start "${ON_HOST[@]}" setsid sbx -p "$OUTSIDE/agent.ini" -a example.test:8443 \
            -c "$POST; post 'grant_type=refresh_token&refresh_token=mine&slow=1' -D head >answer; sleep 100"
        supervisor=$PID
        eventually grep -qs chunked head
        if [[ $moment == after ]]; then
            kill -STOP "$supervisor"
            eventually grep -qs expires_in answer
        fi
        kill -KILL -- "-$supervisor"
        eventually grep -q refresh- "$LOGIN"
    done
}

@test "a refresh is saved though sbx is killed while it writes the host's file" {
    [[ ${SBX_FULL:-} ]] || skip "needs SBX_FULL, for its time"
    command -v strace >/dev/null || skip "needs strace"
    agent claude true
    run -137 on_host strace -o "$OUTSIDE/trace" -y -e trace=fsync -e inject=fsync:signal=KILL \
        sbx -p "$OUTSIDE/agent.ini" -a example.test:8443 \
        -c "$POST; post 'grant_type=refresh_token&refresh_token=mine'"
    has "$(<"$OUTSIDE/trace")" "$HOME/.claude/"
    eventually grep -q refresh- "$LOGIN"
}

@test "a refresh that asks for less than the login can do gives the host only the refresh token" {
    local request='grant_type=refresh_token&refresh_token=mine'
    # saved SCOPES ASKED: the start of the host's two tokens after such a refresh.
    saved() {
        echo "{\"accessToken\": \"old\", \"refreshToken\": \"mine\"$1}" >"$LOGIN"
        agent claude -c "$POST; post '$request&$2'"
        jq -r '"\(.accessToken[:3]) \(.refreshToken[:3])"' "$LOGIN"
    }
    same "$(saved ', "scopes": ["a", "b"]' scope=a)" "old ref"
    has "$(sbx -p claude jq -r .accessToken "$LOGIN")" access-
    same "$(saved ', "scopes": ["a", "b"]' scope=b+c+a)" "acc ref"
    [[ ${SBX_FULL:-} ]] || return 0
    same "$(saved ', "scope": "a b"' scope=ab+b)" "old ref"
    same "$(saved ', "scope": "a b"' scope=a+b)" "acc ref"
    same "$(saved ', "scope": "a b"' audience=x)" "old ref"
    same "$(saved '' scope=a)" "old ref"
}

@test "an answer that is compressed unasked is reported" {
    [[ ${SBX_FULL:-} ]] || skip "needs SBX_FULL, for its time"
    agent claude -c "$POST; post 'grant_type=refresh_token&refresh_token=mine&gzip=1'"
    has "$stderr" "cannot read the answer"
}

@test "the refresh of a login that is skipped goes with it" {
    printf '[files]\nstate = ~/.claude\nlogin = %s\nlogin = ?$UNSET/a\nrefresh = https://example.test/token\n' \
        "$LOGIN" >"$OUTSIDE/a.ini"
    sbx -p "$OUTSIDE/a.ini" -c "echo '{\"token\": \"new\"}' >$LOGIN"
    has "$(<"$LOGIN")" new
    printf '[files]\nlogin = ?$UNSET/a\n' >"$OUTSIDE/a.ini"
    printf '[files]\nrefresh = https://example.test/token\n' >"$OUTSIDE/b.ini"
    run -125 sbx -p "$OUTSIDE/a.ini" -p "$OUTSIDE/b.ini" true
    has "$output" 'belongs to one `login`'
}

@test "a refresh must follow a login of its own profile, and be one https address" {
    printf '[files]\nrefresh = https://example.test/token\n' >"$OUTSIDE/a.ini"
    run -125 sbx -p claude -p "$OUTSIDE/a.ini" true
    has "$output" "belongs to one \`login\`"
    for url in http://example.test/token 'https://*.test/token' https://example.test; do
        printf '[files]\nstate = ~/.x\nlogin = ~/.x/a\nrefresh = %s\n' "$url" >"$OUTSIDE/a.ini"
        run -125 sbx -p "$OUTSIDE/a.ini" true
        has "$output" "is not one address"
    done
}
