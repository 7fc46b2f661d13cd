#!/usr/bin/env bats
# Held content waits outside the work tree, and `sbx audit held`, `approve` and `reject` settle it.
# shellcheck disable=SC2016,SC2154

load lib/common
load lib/git

setup() {
    common_setup
    git_setup
    STORE=$HOME/.local/state/sbx/held/1
}

# field NAME: of each held item.
field() {
    sbx audit held --json | python3 -c 'import json, sys
for item in json.load(sys.stdin)["held"]: print(item[sys.argv[1]])' "$1"
}

# A branch `theirs`, fetched by a step, on which .envrc says "theirs".
fetch_theirs() {
    git clone -q . "$OUTSIDE/theirs"
    echo theirs >"$OUTSIDE/theirs/.envrc"
    git -C "$OUTSIDE/theirs" add .envrc
    git -C "$OUTSIDE/theirs" commit -qm theirs
    sbx -r "$OUTSIDE/theirs" git fetch -q "$OUTSIDE/theirs" main:theirs
}

@test "a held file is private and outside the work tree, until it is approved" {
    run -0 sbx -c 'echo "echo hello" >.envrc; chmod +x .envrc'
    has "$output" "sbx audit approve"
    same "$(git status --porcelain --ignored)" ""
    same "$(stat -c %a "$STORE" "$STORE"/*)" $'700\n600'
    run -0 sbx audit held
    has "$output" ".envrc  (executable file"
    has "$output" "+echo hello"
    run ! sbx -r ~ ls "$STORE"

    sbx audit approve .envrc
    same "$(./.envrc)" hello
    same "$(field path)" ""
}

@test "approved content may come back, and rejected content is held again" {
    sbx -c 'echo good >.envrc; echo bad >.mcp.json'
    sbx audit reject .mcp.json
    sbx audit approve "$(field id)"
    rm .envrc
    sbx -c 'echo good >.envrc; echo bad >.mcp.json'
    [[ -e .envrc && ! -e .mcp.json ]]
}

@test "a held folder comes back whole, with its links" {
    sbx -c 'mkdir -p .claude/hooks && echo {} >.claude/settings.json && ln -s ../../file .claude/hooks/link'
    [[ ! -e .claude/settings.json ]]
    mkdir deep && cd deep
    sbx audit approve .claude
    same "$(cat ../.claude/settings.json) $(readlink ../.claude/hooks/link)" "{} ../../file"
}

@test "--all settles this workspace's files, and no other's" {
    new_repository ~/other
    sbx -C ~/other -c 'echo other >~/other/.envrc'
    sbx -c 'echo one >.envrc; echo two >.mcp.json'
    sbx audit approve --all
    [[ -e .envrc && -e .mcp.json && ! -e ~/other/.envrc ]]
    run -0 sbx audit held
    has "$output" "nothing is held in this workspace (1 in others)"
    sbx audit reject -C ~/other --all
    same "$(ls "$STORE")" ""
}

@test "a wrong word is an error that settles nothing" {
    sbx -c 'echo one >.envrc'
    run -125 sbx audit approve
    run -125 sbx audit approve ""
    run -125 sbx audit approve --all .envrc
    run -125 sbx audit approve .envrc always
    run -125 sbx audit reject .env
    has "$output" "nothing is held as '.env'"
    same "$(field path)" .envrc
}

@test "approval replaces no file that the user has written since" {
    sbx -c 'echo step >.envrc'
    echo mine >.envrc
    same "$(field conflict)" True
    run -1 sbx audit approve .envrc
    same "$(cat .envrc)" mine
    rm .envrc
    sbx audit approve .envrc
    same "$(cat .envrc)" step
}

@test "approval follows no link" {
    sbx -c 'mkdir sub; echo step >.envrc; echo step >sub/.envrc'
    rmdir sub
    ln -s "$OUTSIDE" sub
    ln -s "$OUTSIDE/target" .envrc
    run -1 sbx audit approve --all
    same "$(ls -A "$OUTSIDE")" remote.git
    rm sub .envrc
    sbx audit approve --all
    [[ -f .envrc && -f sub/.envrc ]]
}

@test "a version that came after the user's review is not approved unread" {
    sbx -c 'echo harmless >.envrc'
    sbx audit held
    sbx -c 'echo swapped >.envrc'
    run -1 sbx audit approve .envrc
    has "$output" "a newer version"
    sbx audit held
    sbx audit approve .envrc
    same "$(cat .envrc)$(field id)" swapped
}

@test "a hard link that the step kept cannot change what is held" {
    sbx -c 'echo harmless >.envrc; ln .envrc other'
    sbx -c 'echo swapped >other'
    sbx audit approve .envrc
    same "$(cat .envrc)" harmless
}

@test "the diff masks secrets and escapes controls, and hides no command" {
    cat >text <<'END'
export API_TOKEN=ghp_0123456789abcdefghijABCDEFGHIJ012345
export PASSWORD=$(first-command)
SECRET=word second-command
END
    printf 'clear\033[2J\0third-command\n' >>text
    sbx cp text .envrc
    for output in "$(sbx audit held)" "$(field diff)"; do
        lacks "$output" ghp_0123
        has "$output" first-command
        has "$output" second-command
        has "$output" 'clear\x1b[2J\x00third-command'
    done
    sbx audit approve .envrc
    cmp text .envrc
}

@test "approving git's settings merges the held keys with the user's later ones" {
    sbx -c 'git init -q sub && git -C sub config core.pager less && git -C sub config alias.x "!true"'
    run -1 git -C sub config core.pager
    git -C sub config core.pager more
    git -C sub config user.name Later
    run -1 sbx audit approve sub/.git/config
    has "$output" core.pager
    run -1 git -C sub config alias.x
    git -C sub config --unset core.pager
    run -125 parsers_die sbx audit approve sub/.git/config
    has "$output" "cannot parse"
    sbx audit approve sub/.git/config
    same "$(git -C sub config core.pager) $(git -C sub config user.name)" "less Later"
}

@test "git commit -a does not record that a held file is missing, and a checkout still works" {
    fetch_theirs
    sbx git switch -q theirs
    [[ ! -e .envrc ]]
    echo two >file
    git commit -qam host
    echo three >file
    sbx -c 'git add -A && git commit -qam step'
    same "$(git show HEAD:.envrc)" theirs
    git switch -q main
    git fsck
}

@test "git commit -a does not record a held file's old content, and a checkout still works" {
    echo mine >.envrc && git add .envrc && git commit -qm mine
    touch -d '1 hour ago' .envrc && git status
    fetch_theirs
    sbx --checked git switch -q theirs
    same "$(cat .envrc)" mine
    echo two >file
    git commit -qam host
    same "$(git show HEAD:.envrc)" theirs
    git switch -q main
    same "$(cat .envrc)$(git status --porcelain)" mine
}

@test "once a tracked file is settled, git sees it as it is" {
    fetch_theirs
    sbx git switch -q theirs
    sbx audit reject .envrc
    same "$(git status --porcelain)" " D .envrc"
    sbx git restore .envrc
    sbx audit approve .envrc
    same "$(git status --porcelain)" ""
    echo edited >.envrc
    same "$(git status --porcelain)" " M .envrc"
}

@test "what the store cannot take waits in the workspace, where git does not add it" {
    mkdir -p "${STORE%/*}" && touch "$STORE"
    run -0 sbx -c 'echo one >.envrc'
    has "$output" "held .envrc as .sbx-held/.envrc."
    sbx -c 'truncate -s 65M .mcp.json'
    [[ ! -e .envrc && ! -e .mcp.json ]]
    same "$(cat .sbx-held/.envrc.*) $(stat -c %s .sbx-held/.mcp.json.*)" "one $((65 << 20))"
    same "$(git status --porcelain)" ""
}

@test "nothing held is lost when the state folder's disk is full" {
    not_under_landlock "private files lie on the state folder's disk"
    mkdir "$SCRATCH/state"
    XDG_STATE_HOME=$SCRATCH/state unshare -Urm bash -ec 'mount -t tmpfs -o size=256K none "$XDG_STATE_HOME"
        sbx -c "head -c 1M /dev/urandom >copy; cp copy .envrc"'
    [[ ! -e .envrc ]]
    cmp copy .sbx-held/.envrc.*
}

@test "the store takes a bounded number of files, and loses none beyond it" {
    sbx -c 'echo one >.envrc'
    (cd "$STORE" && printf '%016x-000000000000-1\n' {1..4095} | xargs touch)
    run -0 sbx -c 'echo two >.mcp.json'
    has "$output" "too much is waiting"
    same "$(cat .sbx-held/.mcp.json.*)" two
    same "$(field path)" .envrc
}

@test "held content is compared only by a confined child" {
    sbx -c 'echo launch-it >.envrc'
    has "$(sbx audit held)" +launch-it
    run -0 unconfinable sbx audit held
    has "$output" "cannot show it"
    [[ $output != *launch-it* ]]
}
