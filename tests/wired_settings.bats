#!/usr/bin/env bats
# Which settings files sbx setup edits, and how: in place, out of commits, and for all projects.
# shellcheck disable=SC2016  # the strings are for the shell inside

load lib/common

setup() {
    common_setup
    unset MAKEFLAGS MAKELEVEL CLAUDE_PID AI_AGENT CODEX_HOME CLAUDE_CONFIG_DIR "${!npm_@}"
    git config --global user.name Tester
    git config --global user.email tester@example.test
    git init -q
    git commit -q --allow-empty -m first
    exec </dev/null
}

problem() {
    sbx doctor --json | jq -r '.wiring[] | .problem // "live"'
}

# hooked SETTINGS STRING: runs it as an agent with those settings would, in the current folder.
hooked() {
    local hook answer
    hook=$(jq -r '(.hooks.BeforeTool // .hooks.PreToolUse)[0].hooks[0].command' "$1")
    answer=$(jq -n --arg c "$2" '{cwd: env.PWD, tool_input: {command: $c}}' | sh -c "$hook") || return
    bash -c "$(jq -rs --arg c "$2" 'first(.. | .command? // empty) // $c' <<<"$answer")"
}

@test "setup keeps the layout and comments of settings, and undoing gives back their bytes" {
    local text file=.gemini/settings.json
    mkdir .gemini
    for text in '{}' '{"a":1.50,"hooks":{"BeforeTool":[]}}' $'{\n  "hooks": {\n  }\n}\n' \
        $'// mine\r\n{\r\n\t"u": "\\u00e9//", /* , */\r\n\t"hooks": {\r\n\t\t"BeforeTool": [\r\n\t\t\t{} // }\r\n\t\t]\r\n\t}\r\n}'; do
        printf %s "$text" | tee "$SCRATCH/before" >$file
        sbx setup gemini
        grep -q gemini_shell $file
        cp $file "$SCRATCH/wired"
        sbx setup gemini --undo
        cmp $file "$SCRATCH/before"
    done
    has "$(<"$SCRATCH/wired")" $'{}, // }\r\n\t\t\t{\r\n\t\t\t\t"matcher"'
}

@test "the change that setup shows has no token of the settings" {
    local text='{"env": {"API_KEY": "hunter2hunter2"}}'
    mkdir .claude
    for text in "$text" "$(jq . <<<"$text")"; do
        echo "$text" >.claude/settings.local.json
        run -0 sbx setup claude --dry-run
        lacks "$output" hunter2
        has "$output" "\"CLAUDE_CODE_SHELL_PREFIX\": \"$HOME/.config/sbx/wiring/"
    done
}

@test "comments are refused where the agent would pass over the file" {
    mkdir .codex .claude
    printf '\xef\xbb\xbf{}' >.claude/settings.local.json
    sbx setup claude
    echo '{} // mine' >.codex/hooks.json
    run -125 sbx setup codex
    has "$output" 'no comments'
}

@test "git sees no wiring, and a tracked file's hook goes in the user's settings" {
    mkdir .codex
    echo '{}' >.codex/hooks.json
    git add .codex
    git commit -qm settings
    cp .git/info/exclude "$SCRATCH"
    for agent in claude codex gemini opencode npm; do sbx setup $agent; done
    same "$(git status --porcelain)" ''
    same "$(hooked ~/.codex/hooks.json 'echo in$SBX')" in1
    for agent in claude codex gemini opencode npm; do sbx setup $agent --undo; done
    cmp .git/info/exclude "$SCRATCH/exclude"
    [[ ! -e ~/.codex && ! -e ~/.gemini && ! -e ~/.config/opencode ]]
}

@test "one setup covers subfolders and work trees, and no other project" {
    git worktree add -q ~/linked
    mkdir sub
    sbx setup gemini
    sbx setup codex
    cd sub
    same "$(hooked ~/.gemini/settings.json 'echo in$SBX')" in1
    cd ~/linked
    hooked ~/.gemini/settings.json "touch $WORK/made; touch made"
    hooked "$WORK/.codex/hooks.json" "touch $WORK/made; rm made"
    [[ ! -e $WORK/made ]]
    same "$(git status --porcelain)" ''
    cd "$OUTSIDE"
    same "$(hooked ~/.gemini/settings.json 'echo in$SBX')" in
    sbx setup gemini
    sbx setup gemini --undo
    [[ -e ~/.gemini/settings.json ]]
}

@test "Codex's launcher serves a later work tree, and only with what the hook gave it" {
    sbx setup codex
    git worktree add -q ~/later
    cd ~/later
    local launcher=~/.config/sbx/wiring/1/user/codex/codex_shell
    has "$(<~/.codex/rules/sbx.rules)" "[\"$launcher\", \"-c\"]"
    run -125 "$launcher" -c 'echo in$SBX' "$PWD"
    has "$output" 'only what the hook gave it'
    same "$(hooked ~/.codex/hooks.json 'echo in$SBX')" in1
    cd "$OUTSIDE"
    same "$(hooked ~/.codex/hooks.json 'echo in$SBX')" in
}

@test "npm is wired in a later work tree and past a tracked .npmrc, and in no other project" {
    echo '{"scripts": {"where": "echo in$SBX$SBX_BOX"}}' | tee package.json >"$OUTSIDE/package.json"
    echo fund=false >.npmrc
    git add -A
    git commit -qm npm
    sbx setup npm
    same "$(git status --porcelain) $(problem)" ' live'
    git worktree add -q ~/later
    has "$(cd ~/later && npm run -s where)" in1
    same "$(cd "$OUTSIDE" && SBX_BOX=mine npm run -s where)" inmine
    has "$(~/.config/sbx/wiring/1/user/npm/npm_shell -c 'echo in$SBX')" in1
    sbx setup npm --undo
    [[ ! -e ~/.npmrc ]]
}

@test "what Codex's hook gave one session, no other can run" {
    sbx setup codex
    git worktree add -q ~/later
    cd ~/later
    local launcher=~/.config/sbx/wiring/1/user/codex/codex_shell first second
    ask() {
        jq -n '{cwd: env.PWD, tool_input: {command: "echo in$SBX"}}' | "$launcher" --hook |
            jq -r .hookSpecificOutput.updatedInput.command
    }
    first=$(ask) second=$(ask)
    run -125 "$launcher" -c 'echo in$SBX' "$PWD"
    same "$(bash -c "$first; $second" | xargs)" "in1 in1"
    run -125 bash -c "$first"
}

@test "once sbx is gone, npm's scripts fail in a wired project and its work trees, and run in others" {
    local launcher=~/.config/sbx/wiring/1/user/npm/npm_shell place
    touch .npmrc
    git add .npmrc
    sbx setup npm
    git worktree add -q ~/later
    mkdir sub ~/later/sub
    cp -a "$WORK" ~/copy
    git init -q "$WORK-other"
    sed -i 's|^sbx=.*|sbx=/missing/sbx|' "$launcher"
    for place in "$WORK" "$WORK/sub" ~/later/sub ~/copy; do
        run -125 env npm_config_local_prefix="$place" "$launcher" -c 'echo ran'
        has "$output" "/missing/sbx is missing"
    done
    cd "$WORK-other"
    same "$("$launcher" -c 'echo $PWD')" "$WORK-other"
}

@test "no command runs in a work tree that git no longer lists" {
    local launcher=~/.config/sbx/wiring/1/user/npm/npm_shell
    sbx setup npm
    sbx setup gemini
    git worktree add -q ~/later
    mv ~/later ~/moved
    cd ~/moved
    run -125 "$launcher" -c 'echo in$SBX'
    has "$output" "git worktree repair"
    run ! hooked ~/.gemini/settings.json 'echo in$SBX'
    git worktree repair
    same "$("$launcher" -c 'echo in$SBX')" in1
}

@test "a script-shell of the user's stays, and setup says what that leaves out" {
    echo script-shell=/bin/bash >~/.npmrc
    has "$(sbx setup npm)" 'not wired in other work trees'
    same "$(<~/.npmrc)" script-shell=/bin/bash
}

@test "a tracked settings file of Claude Code is refused, and the cure works" {
    mkdir .claude
    echo '{}' >.claude/settings.local.json
    git add .claude
    run -125 sbx setup claude
    has "$output" 'git rm --cached .claude/settings.local.json'
    git rm -q --cached .claude/settings.local.json
    sbx setup claude
    same "$(git status --porcelain)" ''
}

@test "undoing gives back blank files, lone comments and an empty prefix" {
    local case agent file text
    mkdir .claude .gemini
    for case in 'claude .claude/settings.local.json ' $'gemini .gemini/settings.json  \r\n' \
        'gemini .gemini/settings.json // mine' 'npm .npmrc ' 'npm .git/info/exclude ' \
        'claude .claude/settings.local.json {"env": {"CLAUDE_CODE_SHELL_PREFIX": ""}}'; do
        read -r agent file _ <<<"$case"
        text=${case#"$agent $file "}
        printf %s "$text" >"$file"
        sbx setup "$agent"
        sbx setup "$agent"
        sbx setup "$agent" --undo
        cmp "$file" <(printf %s "$text")
    done
    [[ ! -e ~/.config/sbx/wiring ]]
}

@test "undoing after a move takes out the user's hook, and undoing in a copy does not" {
    sbx setup gemini
    cp -a "$WORK" ~/copy
    sbx setup gemini -C ~/copy --undo
    [[ -e ~/.gemini/settings.json ]]
    mv "$WORK" ~/moved
    cd ~/moved
    sbx setup gemini
    mv ~/moved ~/again
    cd ~/again
    sbx setup gemini --undo
    [[ ! -e ~/.gemini ]]
}

@test "with --user and a project's setup, one hook briefs the model" {
    local agent hook
    export XDG_CONFIG_HOME="$HOME/my config"
    for agent in claude codex gemini; do
        sbx setup --user $agent
        sbx setup $agent
        jq -r '.hooks.SessionStart[]?.hooks[].command' {~,.}/.$agent/*.json | while read -r hook; do
            sh -c "$hook" <<<'{"hook_event_name": "SessionStart"}'
        done >"$SCRATCH/told"
        same "$agent $(grep -c additionalContext "$SCRATCH/told")" "$agent 1"
    done
}

@test "--user covers each project as its own workspace, and one that is set up keeps its profile" {
    mkdir ~/.claude ~/dotfiles
    echo '{"model":"mine"}' >~/dotfiles/claude.json
    ln -s ../dotfiles/claude.json ~/.claude/settings.json
    (cd && sbx setup --user claude && sbx setup --user codex)
    local launcher start='{"hook_event_name": "SessionStart"}'
    launcher=$(jq -r '.env[]' ~/.claude/settings.json)
    has "$(problem)" $'live\nCodex skips'
    ("$launcher" "touch made; ! touch $OUTSIDE/made" && true)
    (cd "$OUTSIDE" && hooked ~/.codex/hooks.json "touch made; ! rm $WORK/made")
    [[ -e made && -e $OUTSIDE/made ]]
    has "$(CLAUDE_PROJECT_DIR=$OUTSIDE "$launcher" --hook <<<"$start")" "workspace $OUTSIDE"
    sbx setup claude
    same "$("$launcher" --hook <<<"$start")" ''
    printf '[env]\nset = MINE=own\n' >>"$(echo ~/.config/sbx/wiring/1/*/claude.ini)"
    same "$("$launcher" 'echo $MINE')" own
    cd
    run -2 hooked ~/.codex/hooks.json true
    has "$output" 'not a project'
    sbx setup --user claude --undo
    sbx setup --user codex --undo
    same "$(<~/.claude/settings.json)" '{"model":"mine"}'
    [[ -L ~/.claude/settings.json && ! -e ~/.codex && ! -e $launcher ]]
}

@test "a project that only the user's settings wire is not lost when it moves" {
    sbx setup opencode
    echo '# mine' >>"$(echo ~/.config/sbx/wiring/1/*/opencode.ini)"
    cp -a "$WORK" ~/copy
    cd ~/copy
    run -125 ~/.config/sbx/wiring/1/user/opencode/opencode_shell --hook
    has "$output" 'run `sbx setup opencode` there'
    has "$(sbx setup opencode)" '+ # mine'
    rm -rf .git
    run -125 sbx setup opencode
    has "$output" 'run `git init`, or add --user'
}

@test "no step changes the wiring in the user's settings" {
    local spoil='echo >>~/.gemini/settings.json || mv ~/.gemini ~/old'
    sbx setup --user gemini
    run -1 sbx --write ~ -c "$spoil"
    sbx setup --user gemini --undo
    mkdir -p ~/.gemini
    sbx --write ~ -c "$spoil"
}

@test "setup says what to change if Claude Code's own sandbox is on" {
    mkdir ~/.claude .claude
    echo '{"sandbox": {"enabled": true}}' >~/.claude/settings.json
    has "$(sbx setup claude)" '"sandbox": {"enabled": false} in .claude/settings.local.json'
    echo '{"sandbox": {"enabled": false}}' >.claude/settings.local.json
    lacks "$(sbx setup claude)" 'Not live'
}

@test "a workflow with a job that cannot run sbx is left alone" {
    local job number=0
    mkdir -p .github/workflows
    for job in 'runs-on: ubuntu-latest # not macos-14' 'runs-on: macOS-latest' 'container: node:22' \
        'runs-on: [self-hosted, Windows]' $'runs-on:\n      - macOS'; do
        printf 'jobs:\n  a:\n    %s\n' "$job" >.github/workflows/$number.yml
        number=$((number + 1))
    done
    sbx setup github-actions
    same "$(grep -l sbx-sh .github/workflows/*)" .github/workflows/0.yml
}
