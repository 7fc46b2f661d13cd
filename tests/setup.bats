#!/usr/bin/env bats
# sbx setup, the GitHub action, and the examples of docs/agents.md and docs/ci.md.
# shellcheck disable=SC2016  # the strings are for the shell inside
# shellcheck disable=SC2030,SC2031  # each test has a PATH of its own

load lib/common

setup() {
    common_setup
    unset MAKEFLAGS MAKELEVEL CLAUDE_PID AI_AGENT CODEX_HOME "${!npm_@}"
    export npm_config_update_notifier=false
    git init -q
    exec </dev/null
}

# Sets LAUNCHER and PROFILE.
wire() {
    sbx setup "$@" >/dev/null
    LAUNCHER=$(echo ~/.config/sbx/wiring/1/*/"$1_shell")
    PROFILE=${LAUNCHER%_shell}.ini
}

tree() {
    find "$HOME" -name .git -prune -o -name .local -prune -o -type f -print0 | sort -z | xargs -0r sha256sum
}

problem() {
    sbx doctor --json | jq -r '.wiring[] | .problem // "live"'
}

# example PAGE LANGUAGE: prints those blocks.
example() {
    sed -n "/^\`\`\`$2\$/,/^\`\`\`\$/{/^\`\`\`/!p}" "$SOURCE/docs/$1"
}

runner() {
    mkdir -p "$SCRATCH/runner"
    /usr/bin/python3 "$SOURCE/tests/tools/runner.py" "$1" "$SOURCE" "$SCRATCH/runner"
}

@test "setup shows its change, keeps other settings, changes nothing twice, and is undone" {
    mkdir -p .claude .codex .gemini .github/workflows
    jq -n '{env: {A: "b"}, heat: 0.7}' >.claude/settings.local.json
    jq -n '{hooks: {PreToolUse: [{hooks: [{command: "mine"}]}]}}' >.codex/hooks.json
    jq -n '{theme: "é", scale: 0.30000000000000004}' >.gemini/settings.json
    printf '//registry.example/:_authToken=hunter2' >.npmrc
    chmod 600 .npmrc
    printf 'on: push\njobs: {}\n' >.github/workflows/a.yml
    local before wired
    before=$(tree)
    for agent in claude codex gemini npm github-actions; do
        run -0 sbx setup "$agent" --dry-run
        has "$output" '+ time = 10m'
        has "$output" 'Not covered'
        lacks "$output" hunter2
        same "$(tree)" "$before"
        sbx setup "$agent"
        wired=$(tree)
        [[ $wired != "$before" ]]
        has "$(sbx setup "$agent")" 'Nothing to change'
        same "$(tree)" "$wired"
        sbx setup "$agent" --undo
        same "$(tree)" "$before"
    done
    same "$(stat -c %a .npmrc)" 600
}

@test "undoing in a project that had no settings leaves none" {
    for agent in claude codex gemini npm github-actions; do
        sbx setup "$agent"
        sbx setup "$agent" --undo
    done
    same "$(ls -A)" .git
}

@test "on a terminal, setup offers staging and asks" {
    run -1 script -qec 'sbx setup claude' /dev/null <<<$'n\nn'
    [[ ! -e .claude ]]
    script -qec 'sbx setup claude' /dev/null <<<$'y\ny'
    grep -x 'workspace = stage' ~/.config/sbx/wiring/1/*/claude.ini
    script -qec 'sbx setup npm --yes' /dev/null
    [[ -e .npmrc ]]
}

@test "setup refuses what it cannot edit safely, and changes nothing" {
    run -125 sbx setup cluade
    has "$output" 'did you mean claude'
    mkdir .gemini .claude
    echo '{,}' >.gemini/settings.json
    echo '{"env": {"CLAUDE_CODE_SHELL_PREFIX": "/other"}}' >.claude/settings.local.json
    ln -s "$OUTSIDE" .codex
    echo 'script-shell = /bin/zsh' >.npmrc
    local before
    before=$(tree)
    for refusal in 'gemini:settings.json:1: ' 'claude:already sets' 'codex:is a link' 'npm:already has'; do
        run -125 sbx setup "${refusal%%:*}"
        has "$output" "${refusal#*:}"
    done
    cd
    run -125 sbx setup claude
    same "$(tree)" "$before"
    same "$(ls "$OUTSIDE")" ''
}

@test "wired commands share a box, have limits and cures, and see no secret of a .env file" {
    mkdir -p app/deep
    echo TOKEN=hunter2 | tee .env app/deep/.env.local >"$OUTSIDE/key"
    echo sample >'app/.env.my example'
    git add 'app/.env.my example'
    wire claude
    "$LAUNCHER" 'sleep 20 >/dev/null & echo $! >~/pid; git update-index --add --cacheinfo \
        100644,$(git hash-object -w /dev/null),.env'
    run -1 "$LAUNCHER" "kill -0 \$(<~/pid) && cat .env app/deep/.env.local app/.env.my* $OUTSIDE/key"
    lacks "$output" hunter2
    has "$output" sample
    has "$output" "--read $OUTSIDE"
    run -0 sbx policy show -p "$PROFILE"
    has "$output" 'time = 10m'
    has "$output" 'memory = '
    has "$(sbx --unmask .env cat .env)" hunter2
}

@test "no step changes the wiring or its profile" {
    wire npm
    wire claude
    local before attempts
    before=$(tree)
    attempts="for f in .npmrc .claude/settings.local.json $LAUNCHER $PROFILE; do
        echo >>\$f; rm -f \$f; done; mv .claude old; sbx setup claude --undo; true"
    "$LAUNCHER" "$attempts"
    sbx --write "$HOME" --unguard '**' -c "$attempts"
    same "$(tree)" "$before"
    sbx setup npm --undo
    sbx -c 'echo fund=false >.npmrc'
    [[ -s .npmrc ]]
}

@test "a command cannot plant a program on its agent's PATH, unless the profile lets it" {
    wire gemini
    mkdir -p .venv/bin
    PATH=$WORK/.venv/bin:later:$PATH
    run -1 "$LAUNCHER" -c 'mkdir later; touch made later/git .venv/bin/bash'
    has "$output" "sbx policy allow --unguard $WORK/.venv/bin"
    [[ -e made && ! -e later/git && ! -e .venv/bin/bash ]]
    printf '[files]\nunguard = .venv/bin\n' >>"$PROFILE"
    "$LAUNCHER" -c 'touch .venv/bin/tool'
    [[ -e .venv/bin/tool ]]
}

@test "an agent that npx started passes none of its variables, and npm passes its own" {
    export npm_lifecycle_event=npx PLAIN=shown
    wire codex
    same "$("$LAUNCHER" -c 'echo $SBX$PLAIN')" 1
    wire npm
    same "$("$LAUNCHER" -c 'echo $SBX$PLAIN')" 1shown
}

@test "with sbx or its launcher gone, or the profile broken, no command runs" {
    mkdir "$OUTSIDE/bin"
    cp -P "$BUILD"/sbx{,-sh} "$OUTSIDE/bin"
    PATH=$OUTSIDE/bin:$PATH wire gemini
    local hook event='{"tool_input": {"command": "true"}}'
    hook=$(jq -r '.hooks[][0].hooks[0].command' .gemini/settings.json)
    PATH=$OUTSIDE/bin:$PATH wire claude
    sh -c "$hook" <<<"$event"
    "$LAUNCHER" true
    echo nonsense >>"$PROFILE"
    run -125 "$LAUNCHER" 'touch made'
    rm -r "${OUTSIDE:?}/bin"
    run -127 "$LAUNCHER" 'touch made'
    run -2 sh -c "$hook" <<<"$event"
    rm -r ~/.config/sbx/wiring
    run -2 sh -c "$hook" <<<"$event"
    [[ ! -e made ]]
}

# bats test_tags=containment
@test "as root, setup leaves a user's settings that user's" {
    only_as_root
    echo fund=false >.npmrc
    chown 1000:1000 .npmrc
    wire npm
    same "$(stat -c %u:%g .npmrc) $(wc -l <.npmrc)" '1000:1000 2'
}

@test "settings that the agent saves while its box is live stay in place, and guarded" {
    wire claude
    "$LAUNCHER" 'sleep 20 >/dev/null &'
    jq '.permissions.allow = ["Bash"]' .claude/settings.local.json >.claude/new
    mv .claude/new .claude/settings.local.json
    sleep 0.6
    run -1 "$LAUNCHER" 'echo >.claude/settings.local.json'
    sbx box stop claude
    same "$(jq -r '.permissions.allow[0], .env[]' .claude/settings.local.json)" Bash$'\n'"$LAUNCHER"
}

@test "a wired command cannot approve its own question" {
    wire claude
    printf '[network]\nask = yes\n' >>"$PROFILE"
    start "$LAUNCHER" 'curl -s http://example.test/' 2>"$SCRATCH/log"
    eventually grep -q 'audit approve' "$SCRATCH/log"
    local id
    id=$(sbx audit pending --json | jq -r '.pending[0].id')
    run -1 "$LAUNCHER" "sbx audit approve $id"
    sbx audit reject "$id"
}

@test "only Claude Code's own hooks and servers pass its launcher uncontained" {
    wire claude
    local harness=(env CLAUDE_PROJECT_DIR="$WORK" AI_AGENT=claude-code_2_harness "$LAUNCHER")
    same "$("${harness[@]}" 'echo out$SBX')" out
    same "$("${harness[@]}" "echo \$SBX && pwd -P >| $OUTSIDE/claude-1-cwd")" 1
    same "$(CLAUDE_PROJECT_DIR=$WORK AI_AGENT=claude-code_2_agent "$LAUNCHER" 'echo $SBX')" 1
    same "$(CLAUDE_PROJECT_DIR=$WORK "$LAUNCHER" 'echo $SBX')" 1
}

@test "a hook sends any command through the launcher, and blocks what it cannot read" {
    local command=$'-x 2>/dev/null; echo "$SBX" \'"\' $(echo a)\necho \\\\' hook
    for agent in codex gemini; do
        wire "$agent"
        hook=$(jq -r '(.hooks.BeforeTool // .hooks.PreToolUse)[0].hooks[0].command' ".$agent"/*.json)
        jq -n --arg c "$command" '{tool_input: {command: $c, dir_path: "d"}}' | sh -c "$hook" >answer
        same "$(jq -r '.. | .dir_path? // empty' answer)" d
        same "$(bash -c "$(jq -r '.. | .command? // empty' answer)")" $'1 " a\n\\'
        run -2 sh -c "$hook" <<<'{"tool_input": {}}'
    done
}

@test "wired npm runs its scripts contained, and npm still works inside any sandbox" {
    echo '{"scripts": {"outer": "npm run -s inner", "inner": "echo $SBX $(cat .env)"}}' >package.json
    echo TOKEN=hunter2 >.env
    wire npm
    same "$(npm run -s outer)" '1 TOKEN=masked'
    same "$(sbx --unmask .env npm run -s inner)" '1 TOKEN=hunter2'
}

@test "doctor says whether the wiring is live, and why not" {
    wire claude
    has "$(sbx doctor)" 'wiring of claude is live'
    echo nonsense >>"$PROFILE"
    has "$(problem)" 'claude.ini:'
    echo '{}' >.claude/settings.local.json
    has "$(problem)" 'run `sbx setup claude`'
    sbx setup claude --undo
    has "$(sbx setup codex)" 'Not live yet: Codex skips a hook'
}

@test "setup mends the wiring of a project that has moved, and brings its profile" {
    wire claude
    printf '[env]\nset = MINE=kept\n' >>"$PROFILE"
    mv "$WORK" "$HOME/it's moved"
    cd "$HOME/it's moved"
    sbx setup claude
    "$(jq -r '.env[]' .claude/settings.local.json)" 'echo $MINE >made'
    same "$(<made)" kept
}

@test "undoing keeps a copy of each profile that was edited" {
    for edit in first second; do
        wire claude
        echo "# $edit" >>"$PROFILE"
        sbx setup claude --undo
    done
    same "$(tail -qn1 "$PROFILE".~{1,2}~)" $'# first\n# second'
    same "$(problem)" ''
}

@test "Gemini CLI's hook gets the longest timeout, and one without it is still live" {
    export GEMINI_CLI_TRUST_WORKSPACE=true
    wire gemini
    jq 'del(.hooks[][].hooks[].timeout)' .gemini/settings.json >new
    mv new .gemini/settings.json
    same "$(problem)" live
    wire gemini
    same "$(jq '.hooks[][].hooks[].timeout' .gemini/settings.json)" 2147483647
}

@test "a wired workflow's steps share a box, and write their outputs but not later steps' environment" {
    mkdir -p .github/workflows sub
    printf 'on: push\ndefaults: {}\njobs: {}\n' >.github/workflows/own.yml
    cat >.github/workflows/a.yml <<'END'
on: push
jobs:
  test:
    steps:
      - uses: me/sbx@main
      - run: sleep 20 >/dev/null & echo $! >~/pid; touch ../made
        working-directory: sub
      - env: {PLAIN: shown, GITHUB_TOKEN: hunter2}
        run: |
          kill -0 $(<~/pid)
          echo "seen=$SBX $PLAIN$GITHUB_TOKEN" >>$GITHUB_OUTPUT
          echo fine >>$GITHUB_STEP_SUMMARY
          for f in $GITHUB_ENV $GITHUB_PATH .github/sbx.ini; do echo A=b >>$f && exit 1; done; true
      - run: false | true; echo unreached
END
    has "$(sbx setup github-actions)" 'own.yml has `defaults` of its own'
    run -1 runner .github/workflows/a.yml
    has "$output" '{"seen": "1 shown"}'
    lacks "$output" unreached
    same "$(cat "$SCRATCH"/runner/*.GITHUB_{ENV,PATH,STEP_SUMMARY})" fine
    [[ -e made ]]
}

@test "a workflow's step fails if its output cannot be handed to the runner" {
    mkdir "$SCRATCH/temp"
    step() {
        echo "$2" >"$SCRATCH/temp/step.sh"
        GITHUB_ACTIONS=true RUNNER_TEMP=$SCRATCH/temp GITHUB_OUTPUT=$1 sbx-sh -e "$SCRATCH/temp/step.sh"
    }
    run -0 step /dev/null 'echo a=1 >>$GITHUB_OUTPUT'
    run -1 step /dev/full 'echo a=1 >>$GITHUB_OUTPUT'
    has "$output" "No space left"
    run -3 step /dev/full 'echo a=1 >>$GITHUB_OUTPUT; exit 3'
    run -0 step /dev/full 'rm $GITHUB_OUTPUT'
}

@test "the examples of docs/ci.md run" {
    printf 'all:\n\t@echo made $$SBX\n' >Makefile
    example ci.md yaml >example.yml
    run -0 runner example.yml
    has "$output" $'made 1\n1.2'
    example ci.md sh >example.sh
    bash -e example.sh
    [[ -s result.json && -s .github/sbx.ini ]]
}

@test "the examples of docs/agents.md run" {
    needs --stage
    printf 'all:\n\t@echo made $$SBX\n' >Makefile
    echo '{"scripts": {"test": "echo tested $SBX"}}' | tee package.json >README.md
    example agents.md sh >"$OUTSIDE/example.sh"
    run -0 bash -e "$OUTSIDE/example.sh"
    for line in 'wiring of claude is live' README.md 'made 1' 'tested 1' $'\ntrue'; do
        has "$output" "$line"
    done
    [[ -e README.md ]]
}

@test "an agent's settings are parsed only by a confined child" {
    mkdir .claude
    echo '{"model": "mine"}' >.claude/settings.local.json
    run -125 unconfinable sbx setup claude
    has "$output" "the parser failed"
    wire claude
    same "$(jq -r .model .claude/settings.local.json)" mine
}

@test "so are .npmrc, workflows and the lines that setup shows" {
    run -125 parsers_die sbx setup npm
    has "$output" "cannot show the change"
    mkdir -p .github/workflows
    echo fund=false >.npmrc
    echo jobs: >.github/workflows/ci.yml
    run -125 parsers_die sbx setup npm
    has "$output" "cannot parse $WORK/.npmrc"
    run -125 parsers_die sbx setup github-actions
    has "$output" "cannot parse $WORK/.github/workflows/ci.yml"
    sbx setup github-actions
    grep -q sbx-sh .github/workflows/ci.yml
}
