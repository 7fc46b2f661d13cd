#!/usr/bin/env bats
# What a wired agent's model is told and given, through the launcher. tests/agents has the real ones.
# shellcheck disable=SC2016  # the strings are for the shell inside

load lib/common

setup() {
    common_setup
    unset MAKELEVEL CLAUDE_PID AI_AGENT CLAUDE_CODE_SESSION_ATTENDED "${!npm_@}"
    git init -q
    exec </dev/null
}

wire() {
    sbx setup "$1" >/dev/null
    LAUNCHER=$(echo ~/.config/sbx/wiring/1/project-*/"$1_shell")
    PROFILE=${LAUNCHER%_shell}.ini
}

# hook EVENT [TOOL INPUT [RESPONSE]]: the last two are for jq, in which $f is $FILE.
hook() {
    "$LAUNCHER" --hook < <(jq -n --arg event "$1" --arg tool "${2:-}" --arg f "${FILE:-}" \
        "{hook_event_name: \$event, tool_name: \$tool, tool_input: (${3:-null}), tool_response: (${4:-null})}")
}

# As Claude Code calls its prefix.
claude_runs() {
    "$LAUNCHER" "source $HOME/shell-snapshots/snapshot-bash-1.sh 2>/dev/null || true && { : preamble; } &&\
 eval '${1//\'/\'\"\'\"\'}' < /dev/null && pwd -P >| $OUTSIDE/claude-$RANDOM$RANDOM-cwd"
}

@test "the model is told what it may reach, what is masked and how to ask, and of no secret or tripwire" {
    echo TOKEN=hunter2 | tee .env >bait
    wire claude
    has "$(hook SessionStart)" 'Network: none'
    printf '[network]\nallow = a.test\n[files]\nread = %s\n[audit]\ntripwire = bait\n' "$OUTSIDE" >>"$PROFILE"
    run -0 hook SessionStart
    for part in 'only: a.test' "$OUTSIDE (read)" 'values: .env' 'sbx policy allow' 10m; do
        has "$output" "$part"
    done
    lacks "$output" hunter2
    lacks "$output" bait
    # Wiring with none of these hooks is live.
    sed -i /--hook/d "$LAUNCHER"
    jq 'del(.hooks)' .claude/settings.local.json >bare
    mv bare .claude/settings.local.json
    same "$(sbx doctor --json | jq '.wiring[].live')" true
    wire claude
    echo nonsense >>"$PROFILE"
    has "$(hook SessionStart)" claude.ini:
}

@test "a file tool and a command mean one file by /tmp/NAME, and no other file of the host's shows" {
    wire claude
    FILE=$OUTSIDE/x
    echo one >"$FILE"
    echo hunter2 >"$OUTSIDE/key"
    hook PostToolUse Write '{file_path: $f, content: "one\n"}'
    same "$(hook PreToolUse Edit '{file_path: $f}')" ''
    echo two >"$FILE"
    hook PostToolUse Edit '{file_path: $f}'
    FILE=$OUTSIDE/key hook PostToolUse Edit '{file_path: $f}'
    same "$(claude_runs "cd $OUTSIDE; cat *; echo three >x; ln -s ~/.profile link; cd -  >&2")" two
    same "$(<"$FILE")" two
    same "$(<"$(hook PreToolUse Read '{file_path: $f}' | jq -r .hookSpecificOutput.updatedInput.file_path)")" three
    same "$(FILE=$OUTSIDE/link hook PreToolUse Read '{file_path: $f}')" ''
}

@test "a file tool works on a copy, which no command can turn into a link, and its edits go back" {
    wire claude
    local inside=$OUTSIDE/x
    echo hunter2 >"$OUTSIDE/key"
    claude_runs "mkdir -p $OUTSIDE; echo one >$inside"
    FILE=$(FILE=$inside hook PreToolUse Read '{file_path: $f}' | jq -r .hookSpecificOutput.updatedInput.file_path)
    claude_runs "ln -sf $OUTSIDE/key $inside"
    same "$(<"$FILE")" one
    claude_runs "rm $inside; echo two >$inside"
    same "$(hook PreToolUse Edit '{file_path: $f}')" ''
    echo three >>"$FILE"
    hook PostToolUse Edit '{file_path: $f}'
    FILE=$inside hook PreToolUse Edit '{file_path: $f}'
    echo four >>"$FILE"
    FILE=$inside hook PostToolUse Edit '{file_path: $f}'
    same "$(claude_runs "cat $inside; truncate -s 300M $inside")" $'two\nthree\nfour'
    has "$(FILE=$inside hook PreToolUse Read '{file_path: $f}')" deny
}

@test "a command reads the output of its Claude Code session's tasks, and nothing beside it" {
    wire claude
    local project=$OUTSIDE/claude-1/project
    mkdir -p "$project"/{mine,other}/tasks
    echo serving | tee "$project"/{mine,other}/tasks/a.output >"$project/mine/note"
    claude_runs "grep -r serving $OUTSIDE; (echo x >>$project/mine/tasks/a.output) 2>&-; true" >"$project/mine/tasks/b.output"
    same "$(grep -v b.output "$project/mine/tasks/b.output")" "$project/mine/tasks/a.output:serving"
    same "$(<"$project/mine/tasks/a.output")" serving
    run ! claude_runs "cat $project/mine/tasks/a.output"
}

@test "a command gets no file of the host's by making one of that name before a tool edits it" {
    wire claude
    FILE=$OUTSIDE/key
    echo hunter2 >"$FILE"
    same "$(hook PreToolUse Edit '{file_path: $f}')" ''
    claude_runs "mkdir -p $OUTSIDE; touch -d 2001-01-01 $FILE"
    hook PostToolUse Edit '{file_path: $f}'
    same "$(claude_runs "cat $FILE")" ''
    has "$(hook PreToolUse Edit '{file_path: $f}')" deny
}

@test "Codex's patch brings a new file into the box, and is sent there for one that a command changed" {
    wire codex
    FILE=$OUTSIDE/x
    local update='{command: "*** Begin Patch\n*** Update File: \($f)\n"}'
    printf 'a\n\n' >"$FILE"
    hook PostToolUse apply_patch '{command: "*** Begin Patch\n*** Add File: \($f)\n+a\n+\n*** End Patch"}'
    same "$(hook PreToolUse apply_patch "$update")" ''
    same "$("$LAUNCHER" -c "wc -c <$FILE; echo b >$FILE")" 3
    has "$(hook PreToolUse apply_patch "$update")" deny
}

@test "Claude Code's command has its functions and variables, less secrets, and the log shows it bare" {
    wire claude
    mkdir ~/shell-snapshots
    printf '%s\n' "alias db='login me hunter2'" '# Check for rg availability' \
        'rm() { echo guarded; }' 'export PATH=/none' >~/shell-snapshots/snapshot-bash-1.sh
    INHERITED=mine start sleep 100
    export CLAUDE_PID=$PID INHERITED=mine FROM_SETTINGS=yes GIT_EDITOR=true MY_TOKEN=hunter2
    eventually grep -qz ^INHERITED "/proc/$PID/environ"
    run -0 claude_runs "rm 'x'; alias; env"
    for part in guarded FROM_SETTINGS=yes GIT_EDITOR=true; do
        has "$output" "$part"
    done
    lacks "$output" hunter2
    lacks "$output" INHERITED
    has "$(sbx audit show)" "start    rm 'x'; alias; env"$'\n'
    lacks "$(sbx audit show)" preamble
    has "$(sbx audit show --full)" preamble
}

@test "only the user's answer to sbx's own question grants" {
    wire claude
    export CLAUDE_CODE_ENTRYPOINT=cli
    local asked='{questions: [{question: "sbx policy allow a.test"}]}' shown
    local yes='{answers: {"`sbx policy allow a.test`?": "Grant"}}'
    for bad in '--always a.test' '--read sub' '--read' '' 'a.test\u001b[2K'; do
        has "$(hook PreToolUse AskUserQuestion "${asked/a.test/$bad}")" deny
    done
    mkdir -p ~/.config/gh ~/.config/tool
    echo hunter2 >~/.config/gh/hosts.yml
    has "$(hook PreToolUse AskUserQuestion "${asked/a.test/--read ~/.config}")" 'holds credentials'
    has "$(hook PreToolUse AskUserQuestion "${asked/a.test/--read ~/.config/tool}")" Grant
    has "$(hook PreToolUse AskUserQuestion "$asked + $yes")" deny
    has "$(CLAUDE_CODE_ENTRYPOINT=sdk-cli hook PreToolUse AskUserQuestion "$asked")" deny
    shown=$(hook PreToolUse AskUserQuestion "$asked" | jq -c .hookSpecificOutput.updatedInput)
    has "$(hook PostToolUse AskUserQuestion "$shown" '{answers: {}}')" 'granted nothing'
    # No hook has checked this call, and in the next the user saw the model's words.
    same "$(hook PostToolUse AskUserQuestion "$shown" "$yes")" ''
    hook PreToolUse AskUserQuestion "$asked"
    has "$(hook PostToolUse AskUserQuestion "$asked" "$yes")" 'granted nothing'
    has "$(hook SessionStart)" 'Network: none'
    hook PreToolUse AskUserQuestion "$asked"
    has "$(hook PostToolUse AskUserQuestion "$shown" "$yes")" 'allowed a.test for this session'
    has "$("$LAUNCHER" 'cat $SBX_POLICY')" a.test
}

@test "an interactive shell's prompt shows that it is inside, and a script's variables do not" {
    has "$(script -qec 'sbx -b web bash' /dev/null <<<exit)" '(sbx:web) '
    has "$(SHELL=/bin/sh script -qec sbx /dev/null <<<exit)" '(sbx) '
    lacks "$(sbx sh -c env)" '(sbx'
}
