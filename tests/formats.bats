#!/usr/bin/env bats
# What an earlier sbx stored still opens, and what a later one stored is refused.
# The files in fixtures/1 were written by sbx 0.1.0. They never change: a new format gets fixtures/2.
# shellcheck disable=SC2016,SC2154  # Strings are for the step's shell; bats sets output.

load lib/common

FIXTURES=$BATS_TEST_DIRNAME/fixtures/1

setup() {
    common_setup
    STATE=~/.local/state/sbx
    python3 "$SOURCE/tests/tools/frozen.py" thaw "$FIXTURES/state.json" "$STATE"
    mkdir replaced
    echo host | tee edited removed >/dev/null
    printf '[env]\nset = FROM=project\n' >.sbx.ini
}

@test "a stored box is listed, shows its changes, and runs a step on them" {
    same "$(sbx box ls --json | jq -c '.boxes[] | [.name, .workspace, .staged, .snapshots]')" \
        "[\"kept\",\"$WORK\",true,[\"one\"]]"
    same "$(sbx box diff kept)" "$(<"$FIXTURES/kept.diff")"
    touch replaced/hidden
    same "$(sbx -b kept -c 'cat link edited ~/note; ls . replaced' | xargs)" \
        "two one one .: added edited link replaced replaced:"
}

@test "a stored box rolls back to its snapshot" {
    sbx box rollback kept one
    same "$(sbx -b kept cat added edited | xargs)" "one one"
}

@test "a stored baseline tells the host's edit from none, and the box applies" {
    echo meanwhile >edited
    run -1 sbx box apply kept
    has "$output" edited
    echo host >edited
    sbx box apply kept
    same "$(cat link edited | xargs)" "two one"
    [[ -x added && -L link && ! -e removed && -d replaced ]]
}

@test "a stored log is shown, matches its head, and goes on" {
    run -0 sbx audit show --all
    has "$output" "in /home/user/project, box kept"
    has "$output" "exit 3"
    has "$(sbx audit verify)" "whole: events 1 to 4"
    sbx true
    has "$(sbx audit verify)" "whole: events 1 to 6"
    sed -i '$d' "$STATE/audit/log.jsonl"
    run -1 sbx audit verify
}

@test "a stored trust record vouches for its profile, and for no other" {
    same "$(sbx printenv FROM)" project
    echo 'set = MORE=yes' >>.sbx.ini
    run -125 sbx true
    has "$output" "has changed"
}

@test "a stored profile means the same" {
    mkdir -p ~/reference ~/.config/sbx
    cp -r "$FIXTURES/config/profiles" ~/.config/sbx
    TOKEN=x sbx policy show --no-project -p kept --json >"$OUTSIDE/policy"
    run -0 jq -c '.rules[] | select(.origin | strings | contains("/profiles/kept"))' "$OUTSIDE/policy"
    same "${output//"$HOME"//home/user}" "$(<"$FIXTURES/rules.jsonl")"
}

# Lays out a second home folder. Its files hold paths in binary records and in digests, so at_home
# shows it, and the build, at the paths that they had.
thaw_home() {
    OLD=$SCRATCH/old/project
    HOME=/home/user python3 "$SOURCE/tests/tools/frozen.py" thaw "$FIXTURES/home.json" "$SCRATCH/old"
}

at_home() {
    bwrap --dev-bind / / --tmpfs /home --bind "$SCRATCH/old" /home/user --ro-bind "$BUILD" /home/build \
        --setenv HOME /home/user --setenv PATH /home/build:/usr/bin:/bin --chdir /home/user/project "$@"
}

@test "stored held content is listed, and is approved with its mode" {
    thaw_home
    same "$(at_home sbx audit held --json | jq -c '.held[] | [.path, .workspace, .conflict]')" \
        '[".envrc","/home/user/project",false]'
    at_home sbx audit approve .envrc
    same "$("$OLD/.envrc")" held
}

@test "a stored digest vouches for the content that was approved, and for no other" {
    thaw_home
    at_home sbx -c 'echo other >.mcp.json'
    [[ ! -e $OLD/.mcp.json ]]
    at_home sbx -c 'echo approved >.mcp.json'
    same "$(<"$OLD/.mcp.json")" approved
}

@test "a stored journal is listed, and its step is undone" {
    thaw_home
    # A step is kept for a week, so the journal's header says that it began and ended just now.
    python3 -c 'import struct, sys, time
with open(sys.argv[1], "r+b") as journal:
    journal.seek(32)
    journal.write(struct.pack("<2q", time.time_ns(), time.time_ns()))' \
        "$SCRATCH"/old/.local/state/sbx/undo/1/*/*/journal
    run -0 at_home sbx undo --list --json
    same "$(jq -c '.steps[] | [.deleted, .complete]' <<<"$output")" '[2,true]'
    has "$output" "rm lost link"
    at_home sbx undo "$(jq -r '.steps[0].id' <<<"$output")"
    same "$(cat "$OLD/link") $(stat -c %a "$OLD/lost")" "one 750"
}

@test "stored wiring is recognised, runs a command in its box, and can be taken out" {
    thaw_home
    # Codex and Gemini CLI wait only for the user to trust the folder.
    same "$(at_home sbx doctor --json | jq -r '.wiring[] | .agent, .live or (.problem | test("trust"))' | xargs)" \
        "claude true codex true gemini true npm true"
    launcher=$(jq -r .env.CLAUDE_CODE_SHELL_PREFIX "$OLD/.claude/settings.local.json")
    same "$(at_home "$launcher" 'jq -r ".box, .limits.time.text" "$SBX_POLICY"' | xargs)" "claude 10m"
    for agent in claude codex gemini npm; do
        at_home sbx setup "$agent" --undo --yes
    done
    run -1 grep -r sbx/wiring "$OLD"
}

@test "a box or a baseline from a newer sbx is refused, and nothing is applied" {
    sed -i '1s/^1/2/' "$STATE"/boxes/1/*/kept/top/notes/baselines
    run -125 sbx box apply kept
    has "$output" "newer sbx"
    sed -i 's/"version": 1/"version": 2/' "$STATE"/boxes/1/*/kept/box.json
    run -125 sbx -b kept true
    has "$output" "newer sbx"
    [[ ! -e added ]]
}

@test "a log from a newer sbx is neither called broken nor added to" {
    sed -i 's/^{"version":1/{"version":2/' "$STATE/audit/log.jsonl"
    cp "$STATE/audit/log.jsonl" "$OUTSIDE/log"
    for verb in show verify; do
        run -125 sbx audit $verb
        has "$output" "newer sbx"
    done
    run -0 sbx true
    has "$output" "newer sbx"
    run -125 sbx --audit "$OUTSIDE/log" true
    has "$output" "newer sbx"
    cmp "$STATE/audit/log.jsonl" "$OUTSIDE/log"
}

@test "a trust record from a newer sbx stops a run, in a project nested beneath it too" {
    git init -q nested
    sbx -C nested true
    sed -i '1s/trust 1/trust 2/' "$STATE"/trust/*
    for folder in . nested; do
        run -125 sbx -C $folder true
        has "$output" "newer sbx"
    done
    sbx policy trust </dev/null
    same "$(sbx printenv FROM)" project
}

@test "a profile may state its version, and a newer one is refused" {
    printf 'version = "1" # the first\n[env]\nset = A=b\n' >"$OUTSIDE/p.ini"
    same "$(sbx -p "$OUTSIDE/p.ini" printenv A)" b
    sed -i 's/"1"/2/' "$OUTSIDE/p.ini"
    run -125 sbx -p "$OUTSIDE/p.ini" true
    has "$output" "p.ini:1: this sbx reads profiles of version 1"
}
