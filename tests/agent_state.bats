#!/usr/bin/env bats
# The state, seed and login keys, through the agents' shipped profiles.
# shellcheck disable=SC2016,SC2154,SC2088  # Steps expand their own variables; bats sets stderr.

load lib/common

setup() {
    common_setup
    unset CLAUDE_CONFIG_DIR CODEX_HOME
    LOGIN=$HOME/.claude/.credentials.json
    mkdir -p ~/.claude/{projects/other,skills/one}
    echo '{"token": "first"}' >"$LOGIN"
    # Without its `refresh`, which refresh.bats tests, the login is written back as the step left it.
    PLAIN=$HOME/plain.ini
    grep -v ^refresh "$SOURCE/profiles/claude.ini" >"$PLAIN"
    echo '{"model": "a"}' >~/.claude/settings.json
    echo transcript >~/.claude/projects/other/log
    printf '#!/bin/sh\necho skilled\n' >~/.claude/skills/one/run
    chmod +x ~/.claude/skills/one/run
    jq -n --arg here "$WORK" '{user: "me", projects: {($here): {}, "/other": {}}}' >~/.claude.json
}

agent() { sbx -p "$PLAIN" -c "cd ~/.claude && $*"; }

@test "an agent gets its settings and login, and nothing of other projects" {
    run -0 --separate-stderr agent 'jq -r .token .credentials.json; skills/one/run; ls
        jq -r ".user, (.projects | keys[])" "$CLAUDE_CONFIG_DIR/.claude.json"'
    same "$output" "$(printf '%s\n' first skilled settings.json skills me "$WORK")"
    same "$stderr" ""
}

@test "what an agent changes lasts for its workspace, and reaches neither the host nor another" {
    agent 'echo hook >settings.json; echo server >draft; mv draft .claude.json'
    same "$(agent cat settings.json .claude.json)" $'hook\nserver'
    same "$(jq -r '.model // .user' ~/.claude/settings.json ~/.claude.json)" $'a\nme'
    cd "$OUTSIDE"
    same "$(agent jq -r .model settings.json)" a
}

@test "a seed follows the host's file until a step changes it" {
    agent true
    echo second >~/.claude/settings.json
    same "$(agent 'cat settings.json; echo own >settings.json')" second
    echo third >~/.claude/settings.json
    same "$(agent cat settings.json)" own
}

@test "a refreshed login reaches the host and other workspaces, from a step and from a box" {
    agent "echo '{\"token\": \"second\"}' >new; mv new .credentials.json"
    same "$(jq -r .token "$LOGIN") $(stat -c %a "$LOGIN")" "second 600"
    cd "$OUTSIDE"
    run -0 sbx -p "$PLAIN" -b one -c 'sed -i s/second/third/ ~/.claude/.credentials.json'
    eventually grep -q third "$LOGIN"
    cd "$WORK"
    same "$(agent jq -r .token .credentials.json)" third
}

@test "logins go both ways while a step runs" {
    start sbx -t 20 -p "$PLAIN" -c 'f=~/.claude/.credentials.json; sed -i s/first/second/ $f
        until grep -q third $f; do sleep 0.05; done'
    eventually grep -q second "$LOGIN"
    sed -i s/second/third/ "$LOGIN"
    wait "$PID"
}

@test "a login that is not plain, small and well-formed stays inside, and is then restored" {
    local change
    echo '{"token": "private"}' >"$OUTSIDE/other.json"
    for change in 'echo broken >$f' 'echo {} >$f' "ln -s $OUTSIDE/other.json \$f" 'mkfifo $f' \
        'mkdir $f' 'jq -n "{a: (\"x\" * 70000)}" >$f' 'jq -n "{a: [{command: 1}]}" >$f'; do
        run -0 --separate-stderr agent "f=.credentials.json; jq -r .token \$f; rm \$f; $change"
        same "$output" first
        has "$stderr" "the login $LOGIN was not written back: the step's"
        same "$(jq -r .token "$LOGIN")" first
    done
}

@test "logins and seeds are parsed by a confined child, whose death loses no token" {
    run -125 parsers_die sbx -p "$PLAIN" true
    has "$output" "cannot copy $HOME/.claude.json"
    agent true
    run -0 parsers_die sbx -p "$PLAIN" -c 'sed -i s/first/second/ ~/.claude/.credentials.json'
    has "$output" "cannot carry the login"
    run -125 parsers_die sbx -p "$PLAIN" true
    same "$(jq -r .token "$LOGIN")" first
    agent true
    same "$(jq -r .token "$LOGIN")" second
}

@test "the host's login wins if both sides changed, and a logout there reaches the copy" {
    needs --bind-write "$OUTSIDE -> /tmp/host"
    run -0 sbx -p "$PLAIN" --bind-write "$HOME/.claude -> /tmp/host" -c \
        'sed -i s/first/host/ /tmp/host/.credentials.json; echo "{\"token\": 1}" >~/.claude/.credentials.json'
    same "$(jq -r .token "$LOGIN")" host
    same "$(agent jq -r .token .credentials.json)" host
    rm "$LOGIN"
    run -1 agent test -e .credentials.json
}

@test "a login is not written through a link, nor a seed through one that a step left" {
    mv "$LOGIN" "$OUTSIDE/real"
    ln -s "$OUTSIDE/real" "$LOGIN"
    run -0 agent "sed -i s/first/second/ .credentials.json; rm -r skills; ln -s $OUTSIDE skills"
    has "$output" "the host's is a link"
    same "$(jq -r .token "$LOGIN")" first
    echo new >~/.claude/skills/two
    run -0 agent true
    same "$(ls "$OUTSIDE")" real
}

@test "hide and mask keep a login or a seed out, also one that was copied before" {
    agent test -e .credentials.json -a -e skills/one/run
    run -0 sbx -p "$PLAIN" --mask "$LOGIN" --hide '~/.claude/skills/*' -c 'find ~/.claude -type f -printf "%f\n" | sort'
    same "$output" $'.claude.json\nsettings.json'
    same "$(agent jq -r .token .credentials.json)" first
}

@test "a hide reaches a seed through its own link, and unhide lets one back in" {
    ln -s ~/.claude/settings.json ~/alias
    run -1 sbx -p "$PLAIN" --hide ~/alias test -e ~/.claude/settings.json
    run -0 sbx -p "$PLAIN" --hide '~/.claude/*.json' --hide '~/.claude/.c*' \
        --unhide ~/.claude/settings.json -c 'cd ~/.claude; ls -A'
    has "$output" settings.json
    lacks "$output" .credentials.json
}

@test "guard keeps a login from being written back" {
    run -0 sbx -p "$PLAIN" --guard "$LOGIN" sed -i s/first/second/ "$LOGIN"
    has "$output" "was not written back: it is guarded"
    same "$(jq -r .token "$LOGIN")" first
}

@test "other projects stay out with no workspace, and of a file with a cut emoji or broken JSON" {
    printf '{"user": "me", "projects": {"%s": {"prompt": "a\\ud83d"}}}' "$HOME/other" >~/.claude.json
    cd ~
    same "$(agent jq -c . .claude.json)" '{"user":"me","projects":{}}'
    cd "$WORK"
    echo , >>~/.claude.json
    run -1 agent test -e .claude.json
    has "$output" "is not valid JSON"
}

# bats test_tags=containment
@test "as root in another user's workspace, that user can use and change the state" {
    only_as_root
    chown 1000:1000 "$WORK"
    same "$(agent 'id -u; skills/one/run; touch skills/new; sed -i s/first/second/ .credentials.json')" $'1000\nskilled'
    same "$(jq -r .token "$LOGIN") $(stat -c %u "$LOGIN")" "second 0"
}

@test "steps that start together all get a whole login" {
    seq 6 | xargs -P6 -I{} sbx -p "$PLAIN" jq -r .token "$LOGIN" >tokens
    same "$(uniq -c tokens | xargs)" "6 first"
}

@test "with no refresh, a first login inside is kept on the host, in the folder that the user's variable names" {
    needs --nested
    grep -v ^refresh "$SOURCE/profiles/codex.ini" >"$PLAIN"
    CODEX_HOME=$OUTSIDE/codex sbx -p "$PLAIN" -c 'echo "{\"token\": 1}" >~/.codex/auth.json'
    same "$(jq .token "$OUTSIDE/codex/auth.json")" 1
    [[ ! -e ~/.codex ]]
}

@test "a project's profile cannot have a login written, by itself or through an include" {
    local text
    for text in '[files]\nstate = ~/.x\nlogin = ~/.x/a.json' 'include = claude' \
        '[files]\nstate = ~/.x -> ~/.claude' '[files]\nstate = "~/.x -> ~/.claude"'; do
        printf '%b\n' "$text" | tee .sbx.ini >"$OUTSIDE/named.ini"
        run -125 sbx policy trust </dev/null
        has "$output" "a project's profile cannot have logins written to the host"
        sbx --no-project -p "$OUTSIDE/named.ini" true
    done
}

@test "Codex gets each of its named profiles, but for a hidden one" {
    needs --nested
    mkdir ~/.codex
    touch ~/.codex/{fast.config.toml,slow.config.toml,history.jsonl}
    same "$(sbx -p codex --hide ~/.codex/slow.config.toml ls ~/.codex)" fast.config.toml
    same "$(sbx -p codex ls ~/.codex | xargs)" "fast.config.toml slow.config.toml"
}

@test "a seed outside every state folder is an error" {
    printf '[files]\nseed = ~/.x/a\n' >"$OUTSIDE/a.ini"
    run -125 sbx -p "$OUTSIDE/a.ini" true
    has "$output" "lies in no state folder (add \`state = $HOME/.x\`)"
}
