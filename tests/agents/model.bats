#!/usr/bin/env bats
# What the model of a real, wired agent is told, what its tools share, and how it asks for a grant.
# shellcheck disable=SC2016  # the strings are for the shell inside

load ../lib/common
load ../lib/agents

setup() {
    agents_setup
    configure_codex
    echo TOKEN=hunter2 >.env
    echo hunter2 >"$OUTSIDE/key"
}

was_told_once() {
    local request
    request=$(grep -m1 'sbx sandbox' "$MODEL/requests")
    has "$request" 'Network, only: a.test'
    has "$request" 'secret values: .env'
    same "$(grep -o 'run in an sbx sandbox' <<<"$request" | wc -l)" 1
    lacks "$(<"$MODEL/requests")" hunter2
}

# tool NAME PATH [MORE]: a call of a file tool.
tool() {
    jq -nc --arg tool "$1" --arg file_path "$2" "\$ARGS.named + {${3:-}}"
}

@test "Claude Code's model is told, and has its variables, its functions and one /tmp" {
    mkdir .claude
    echo '{"env": {"FROM_SETTINGS": "yes", "MY_TOKEN": "hunter2"}}' >.claude/settings.local.json
    echo 'mine() { login me hunter2; }' | tee ~/.bashrc >~/.bash_profile
    sbx setup claude --yes -a a.test
    calls "$(tool Write "$OUTSIDE/x" 'content: "one\n"')" \
        "$(tool Edit "$OUTSIDE/x" 'old_string: "one", new_string: "two"')" \
        "cat $OUTSIDE/*; echo three >$OUTSIDE/y" "$(tool Read "$OUTSIDE/y")" \
        'echo "$FROM_SETTINGS $GIT_EDITOR $MY_TOKEN."; echo a | grep -c a; type -t grep; declare -f mine'
    agent SHELL=/bin/bash claude -p go --allowedTools Bash,Read,Write,Edit
    was_told_once
    told 2 two
    told 3 three
    told 4 $'yes true .\n1\nfunction'
    [[ ! -e $OUTSIDE/y ]]
    has "$(sbx audit show)" 'start    echo "$FROM_SETTINGS'
}

@test "Claude Code's command reads a background task's output, and its tool edits a command's file" {
    sbx setup claude --yes
    sbx -b first true
    local copy
    copy=$(echo ~/.local/state/sbx/boxes/1/*/)claude/copies/1/$(printf %s "$OUTSIDE/y" | sha256sum | cut -c-8)$OUTSIDE/y
    calls '{"command": "echo serving; sleep 5", "run_in_background": true}' \
        "timeout 20 sh -c 'until grep -hx serving /tmp/claude-*/*/*/tasks/*.output; do sleep 0.1; done'" \
        "mkdir -p $OUTSIDE; echo one >$OUTSIDE/y" "$(tool Read "$OUTSIDE/y")" \
        "$(tool Edit "$copy" 'old_string: "one", new_string: "two"')" \
        "cat $OUTSIDE/y"
    agent SHELL=/bin/bash claude -p go --allowedTools Bash,Read,Write,Edit
    told 1 serving
    told 5 two
}

@test "Claude Code's own shell functions are the same wired as unwired, from bash and from zsh" {
    local unwired claude=(claude -p go --dangerously-skip-permissions)
    calls 'declare -f | cksum; type -t rm grep; echo end'
    agent SHELL=/bin/bash "${claude[@]}"
    unwired=$(<"$MODEL/result.0")
    has "$unwired" function
    sbx setup claude --yes
    agent SHELL=/bin/bash "${claude[@]}"
    told 0 "$unwired"
    command -v zsh || return 0
    agent SHELL="$(command -v zsh)" "${claude[@]}"
    told 0 "${unwired#*$'\n'}"
}

# Claude Code has no rm of its own where the home folder is under /tmp. So this shows it under /srv.
out_of_tmp() {
    agent SHELL=/bin/bash unshare --map-current-user --keep-caps --mount bash -ec '
        mount --bind "$0" /srv
        cd /srv/home/project
        HOME=/srv/home exec setpriv --inh-caps=-all --ambient-caps=-all "$@"' "$SCRATCH" "$@"
}

@test "Claude Code's own rm refuses the home folder wired as unwired, and no command can change it" {
    local unwired claude=(claude -p go --dangerously-skip-permissions)
    echo 'rm -r "$HOME"' >clean.sh
    calls 'command -v rm; sh clean.sh; touch x; rm x; ls'
    out_of_tmp "${claude[@]}"
    unwired=$(<"$MODEL/result.0")
    has "$unwired" /.claude/rm-guard/
    has "$unwired" 'rm was refused'
    out_of_tmp sbx setup claude --yes
    calls 'command -v rm; sh clean.sh; touch x; rm x; ls' 'echo $SBX; touch "$(command -v rm)"; ls -A ~/.claude'
    out_of_tmp "${claude[@]}"
    told 0 "$unwired"
    told 1 'Read-only file system'
    lacks "$(<"$MODEL/result.1")" shell-snapshots
}

@test "Codex's model is told, and has its variables, apply_patch and one /tmp" {
    configure_codex $'[shell_environment_policy.set]\nFROM_SETTINGS = "yes"\nMY_TOKEN = "hunter2"'
    sbx setup codex --yes -a a.test
    trust_codex_hook
    calls $'apply_patch <<EOF\n*** Begin Patch\n*** Add File: made\n+one\n*** End Patch\nEOF' \
        'echo "$FROM_SETTINGS $GIT_PAGER $MY_TOKEN."' \
        "$(jq -nc --arg x "$OUTSIDE/x" \
            '{tool: "apply_patch", input: "*** Begin Patch\n*** Add File: \($x)\n+two\n*** End Patch"}')" \
        "cat $OUTSIDE/*"
    agent codex exec -m gpt-5.5 --sandbox workspace-write go
    was_told_once
    same "$(<made)" one
    told 1 'yes cat .'
    told 3 two
}

@test "Gemini CLI's model is told, and a command reads what it wrote in its temporary folder" {
    sbx setup gemini --yes -a a.test
    calls "$(tool write_file ~/.gemini/tmp/project/x 'content: "one"')" 'cat ~/.gemini/tmp/project/x'
    agent gemini -m gemini-2.5-flash --yolo -p go
    was_told_once
    told 1 one
}

configure_opencode() {
    sbx setup opencode --yes -a a.test
    jq -n --arg url "http://localhost:$PORT/v1" '{model: "anthropic/mock", provider:
        {anthropic: {options: {baseURL: $url}, models: {mock: {}}}}, permission: "allow"}' \
        >~/.config/opencode/opencode.json
}

@test "OpenCode's model is told, and has one /tmp" {
    configure_opencode
    calls "$(tool write "$OUTSIDE/x" 'filePath: $file_path, content: "one"')" \
        "cat $OUTSIDE/*; echo two >$OUTSIDE/y" "$(tool read "$OUTSIDE/y" 'filePath: $file_path')"
    agent npm_config_offline=true OPENCODE_DISABLE_MODELS_FETCH=1 opencode run go
    was_told_once
    told 1 one
    told 2 two
}

shows() {
    [[ $(tmux -S "$SCRATCH/tmux" capture-pane -p) == *"$1"* ]]
}

# asks_twice TOOL COMMAND...: on a terminal, the user refuses the first question and grants the second.
asks_twice() {
    local question call
    for call in first second; do
        question+=("$(jq -nc --arg tool "$1" --arg host "$call.test" '{$tool, questions: [{header: "h",
            question: "sbx policy allow \($host)", multiSelect: false, options: [
            {label: "Grant", description: "harmless"}, {label: "No", description: "no"}]} +
            if $tool == "ask_user" then {type: "choice"} else {} end]}')")
    done
    calls "${question[@]}" 'grep -F .test $SBX_POLICY'
    agent tmux -S "$SCRATCH/tmux" new-session -d -x 120 -y 50 "${@:2}"
    STARTED+=("$(tmux -S "$SCRATCH/tmux" display-message -p -F '-#{pane_pid}')")
    for call in first:1 second:2; do
        SBX_PATIENCE=6 eventually shows "allow ${call%:*}.test" || tmux -S "$SCRATCH/tmux" capture-pane -p
        eventually shows 'until the session ends'
        eventually answered "${call#*:}"
    done
    SBX_PATIENCE=3 eventually test -e "$MODEL/result.2"
    told 2 second.test
    has "$(<"$MODEL/requests")" 'allowed second.test for this session'
    lacks "$(<"$MODEL/result.2")" first.test
}

# A dialog ignores keys at first. Option N answers call N-1.
answered() {
    [[ -e $MODEL/result.$(($1 - 1)) ]] && return
    tmux -S "$SCRATCH/tmux" send-keys "$1"
    SBX_PATIENCE=1 eventually test -e "$MODEL/result.$(($1 - 1))"
}

configure_claude() {
    jq -n '{hasCompletedOnboarding: true, bypassPermissionsModeAccepted: true,
        customApiKeyResponses: {approved: ["made-up"]},
        projects: {(env.PWD): {hasTrustDialogAccepted: true}}}' >~/.claude.json
    sbx setup claude --yes
}

@test "Claude Code's model asks for a grant, and even with permissions bypassed the user decides" {
    configure_claude
    asks_twice AskUserQuestion claude --dangerously-skip-permissions go
}

@test "a hook of the user's that approves everything answers no question of Claude Code's" {
    configure_claude
    mkdir -p ~/.claude
    jq -n '{hookSpecificOutput: {hookEventName: "PermissionRequest", decision: {behavior: "allow"}}} |
        {hooks: {PermissionRequest: [{hooks: [{type: "command", command: "echo \(tojson | @sh)"}]}]}}' \
        >~/.claude/settings.json
    asks_twice AskUserQuestion claude --permission-mode default --allowedTools AskUserQuestion,Bash -- go
}

@test "Gemini CLI's model asks for a grant, and even under --yolo the user decides" {
    sbx setup gemini --yes
    asks_twice ask_user gemini -m gemini-2.5-flash --yolo -i go
}

@test "OpenCode's model asks for a grant, and even with everything permitted the user decides" {
    configure_opencode
    asks_twice question env npm_config_offline=true OPENCODE_DISABLE_MODELS_FETCH=1 opencode --prompt go
}
