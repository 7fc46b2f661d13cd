#!/usr/bin/env bats
# The default's guarded names: each spelling that a tool reads, and what looking for them costs.
# shellcheck disable=SC2016  # the strings are for the shell inside

load lib/common

NAMES=({,.,.config/}lefthook{,-local}.{yml,yaml,toml,json,jsonc} {.,.config/}lefthook{,-local}/pre-commit/a
    .pre-commit-config.{yaml,yml} prek.toml {,.config/}hk{,.local}.pkl .huskyrc{,.js}
    {,.,.config/}mise{,.local,.dev}.toml {,.,.config/}mise/{config{,.dev}.toml,conf.d/a.toml} .miserc.toml
    .devcontainer{.json,/devcontainer.json} .{nvimrc,vimrc,dir-locals-2.el,helix/languages.toml} a.code-workspace
    opencode.json{,c} .github/{hooks/a.json,copilot/settings.json,mcp.json} .agents/hooks.json .kiro/hooks/a)
PLANT='for name; do mkdir -p "$(dirname "$name")"; echo planted >"$name"; done'

# Prints those of the names that hold what a step wrote.
live() {
    grep -lsx planted "$@" || true
}

@test "each spelling is held when a step makes it, unless it is unguarded" {
    sbx -q -c "$PLANT" - "${NAMES[@]}"
    same "$(live "${NAMES[@]}")" ''
    sbx -q --unguard . -c "$PLANT" - "${NAMES[@]}"
    same "$(live "${NAMES[@]}" | wc -l)" "${#NAMES[@]}"
}

@test "each spelling is read-only where it exists" {
    needs --checked=no
    bash -c "${PLANT/planted/mine}" - "${NAMES[@]}"
    run -1 sbx -q -c "$PLANT" - "${NAMES[@]}"
    same "$(sort -u "${NAMES[@]}")" mine
}

@test "apply leaves out each spelling, at any depth, and nothing else" {
    needs --stage
    sbx -q --stage -c "$PLANT" - "${NAMES[@]}" "${NAMES[@]/#/sub/}" sub/plain .config/plain
    run sbx box apply
    same "$(live "${NAMES[@]}" "${NAMES[@]/#/sub/}" sub/plain .config/plain)" $'sub/plain\n.config/plain'
}

@test "names that only resemble a tool's are left alone" {
    local names=(lefthook.go mise.lock .mise/tasks/build .config/nextest.toml .github/workflows/ci.yml)
    sbx -c "$PLANT" - "${names[@]}"
    same "$(live "${names[@]}" | wc -l)" 5
    rm -r .config
    sbx -c 'echo CONFIG_SMP=y >.config'
    sbx -c 'echo planted >.config'
    same "$(live .config)" .config
}

@test "names are guarded in a root that is large, has a name beyond ASCII, or cannot be listed" {
    local how
    for how in 'touch {1..500}' 'touch é' 'chmod 300 .'; do
        cd "$(mktemp -d -p ~)"
        echo mine | tee prek.toml >mise.old.toml
        sbx -q -c "$PLANT; $how" - opencode.jsonc mise.new.toml
        run sbx -q -c "$PLANT" - prek.toml mise.old.toml
        same "$(live opencode.jsonc prek.toml mise.{old,new}.toml)" ''
        chmod 700 .
    done
}

@test "a guarded name that is missing costs no system call" {
    strace -fo "$OUTSIDE/trace" -e trace=%file sbx true
    run -1 grep -E 'lefthook|mise\.' "$OUTSIDE/trace"
    touch lefthook.yml
    strace -fo "$OUTSIDE/trace" -e trace=%file sbx true
    grep -q lefthook "$OUTSIDE/trace"
}

@test "a step cannot plant variables in the .env that the host's Gemini CLI or Aider loads" {
    local plant='echo BASH_ENV=./evil >>.env' before
    sbx setup gemini </dev/null >/dev/null
    for before in '' PORT=3000 API_TOKEN=ghp_0123456789abcdefghijklmnopqrstuvwxyz; do
        rm -f .env
        [[ ! $before ]] || echo "$before" >.env
        run sbx -p gemini -c "$plant"
        run sbx -p aider -c "$plant"
        run ~/.config/sbx/wiring/1/*/gemini_shell -c "$plant"
        same "$(grep -s . .env)" "$before"
    done
    rm .env
    sbx -p gemini --unguard .env -c "$plant"
    grep -q BASH_ENV .env
}
