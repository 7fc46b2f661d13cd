# `sbx policy learn`, on real builds and against a registry in a test network.
# shellcheck disable=SC2016

load lib/common
load lib/network

setup_file() { world_start; }
teardown_file() { world_stop; }

learn() {
    on_host sbx policy learn -o "$SCRATCH/learned.ini" "$@" </dev/null
}

# The profile's settings, without comments.
rules() {
    sed -e 's/ *#.*//' -e '/^\[/d' -e '/^$/d' "$SCRATCH/learned.ini"
}

nothing_is_left() {
    [[ $(sbx box ls --json) != *learn-* && -z $(ls -A ~/.local/state/sbx/learning) ]]
}

# answering ANSWERS ARG...: learns on a terminal.
answering() {
    script -qec "$(printf '%q ' sbx policy learn -o "$SCRATCH/learned.ini" "${@:2}")" /dev/null <<<"$1"
}

@test "the profile learned from npm install passes on the first try" {
    local install=(npm install --registry http://example.test --no-audit --no-update-notifier twice)
    world_publish_package
    echo '{"name": "app"}' >package.json
    echo '//other.test/:_authToken=sesame' >~/.npmrc
    run -0 learn -- "${install[@]}"
    has "$output" "for trusted commands"
    same "$(rules)" "allow = example.test"
    test ! -e node_modules
    nothing_is_left
    on_host sbx -p "$SCRATCH/learned.ini" "${install[@]}"
    same "$(node -p 'require("twice")(21)')" 42
}

@test "the profile learned from make passes on the first try" {
    mkdir -p ~/sdk/include
    for n in 1 2 3 4 5; do
        echo "#define N$n $n" >~/sdk/include/n$n.h
        echo "#include <n$n.h>" >>main.c
    done
    echo 'int main(void) { return N1 + N5 - 6; }' >>main.c
    printf 'main: main.c\n\t$(CC) -I$(HOME)/sdk/include -o $@ $<\n' >Makefile
    run -2 sbx make
    learn -- make
    same "$(rules)" "read = ~/sdk/include"
    grep -q '^read = .* # reads ' "$SCRATCH/learned.ini"
    test ! -e main
    sbx -p "$SCRATCH/learned.ini" make
    ./main
}

@test "what the command passes without is left out" {
    echo 1 >"$OUTSIDE/needed" && echo 2 >"$OUTSIDE/idle"
    run -0 learn -- sh -c 'cat "$0/idle"; curl -sm 5 http://idle.example.test; cat "$0/needed"' "$OUTSIDE"
    has "$output" "it passes without --allow idle.example.test"
    same "$(rules)" "read = $OUTSIDE/needed"
}

@test "a write, an odd name and the options that were given all reach the profile" {
    local odd="$HOME/it's \$odd #1" job=(sh -c 'test "$A" && cat "$0/in" >"$0/out"')
    mkdir "$odd" && echo data >"$odd/in"
    printf '[env]\nset = A=1\n' >"$SCRATCH/my base.ini"
    learn -t 1m -p "$SCRATCH/my base.ini" -- "${job[@]}" "$odd"
    has "$(rules)" "time = 1m"
    test ! -e "$odd/out"
    sbx -p "$SCRATCH/learned.ini" "${job[@]}" "$odd"
    same "$(<"$odd/out")" data
}

@test "without a terminal, no credential, dot path, hidden path or own address is granted" {
    mkdir ~/.ssh ~/other && touch ~/other/.env ~/.ssh/id_rsa ~/.toolrc ~/server.key ~/private
    run -1 learn --hide ~/private -- sh -c \
        'cd; cat .ssh/id_rsa || cat .toolrc || cat server.key || cat private || ls other ||
         curl -sfm 5 http://198.51.100.1:8080'
    has "$output" "not granted: --read $HOME/.ssh/id_rsa: WARNING"
    has "$output" "(--read $HOME/.ssh/id_rsa): WARNING"
    has "$output" "not granted: --read $HOME/server.key: WARNING"
    has "$output" "not granted: --read $HOME/.toolrc: it is a dot path"
    has "$output" "not granted: --read $HOME/private: a rule restricts it"
    has "$output" "not granted: --read $HOME/other: WARNING"
    has "$output" "not granted: --allow 198.51.100.1:8080"
    test ! -e "$SCRATCH/learned.ini"
    learn -r ~/.toolrc -- cat ~/.toolrc
}

@test "without a terminal, no folder is granted that holds a credential or a link to one, however deep" {
    mkdir -p ~/.ssh ~/{deep,linked,plain}/a/b
    touch ~/.ssh/key ~/deep/a/b/id_rsa ~/plain/a/b/notes
    ln -s ~/.ssh ~/linked/a/keys
    ln -s .ssh ~/alias
    run -1 learn -- sh -c 'cd; cat alias/key; ls deep linked plain; false'
    has "$output" "not granted: --read $HOME/deep: WARNING: it holds credentials, such as $HOME/deep/a/b/id_rsa"
    has "$output" "not granted: --read $HOME/linked: WARNING"
    has "$output" "not granted: --read $HOME/alias/key: WARNING"
    has "$output" "trying --read $HOME/plain"
}

@test "a write is learned without being made, to a folder or a file" {
    local job=(sh -ec 'echo new >>"$0/log"; grep -q old "$0/log"; rm "$0/out/old"; touch made' "$OUTSIDE")
    mkdir "$OUTSIDE/out" "$SCRATCH/tmp"
    echo old | tee "$OUTSIDE/log" >"$OUTSIDE/out/old"
    TMPDIR=$SCRATCH/tmp learn -- "${job[@]}"
    same "$(rules)" "$(printf 'write = %s\n' "$OUTSIDE"/{log,out})"
    same "$(cat "$OUTSIDE"/{log,out/old}; find . "$SCRATCH/tmp" -mindepth 1)" $'old\nold'
    sbx -p "$SCRATCH/learned.ini" "${job[@]}"
    same "$(<"$OUTSIDE/log")" $'old\nnew'
}

@test "learning gives no more of the workspace than the profiles do" {
    echo private >notes
    echo data >"$OUTSIDE/data"
    run -1 learn -p mcp-server -- cat notes
    lacks "$output" "| private"
    has "$output" "workspace = read, in a profile"
    run -1 learn -p untrusted -- touch made
    has "$output" "workspace = write, in a profile"
    learn -p untrusted -- cat notes "$OUTSIDE/data"
    sbx -p "$SCRATCH/learned.ini" cat notes "$OUTSIDE/data"
    mkdir out
    learn --force -p untrusted --write out -- touch out/made
    same "$(find . -name made)" ""
    nothing_is_left
}

@test "on a terminal each grant is confirmed" {
    touch ~/.toolrc ~/notes
    run -1 answering n -- cat ~/notes
    has "$output" "grant --read $HOME/notes? [y/N]"
    lacks "$output" "trusted commands"
    run -0 answering y -- cat ~/.toolrc
    same "$(rules)" "read = ~/.toolrc"
}

@test "a command that fails by itself is named as such" {
    run -1 learn -- sh -c 'echo broken build; exit 3'
    has "$output" "| broken build"
    has "$output" "exited 3, and sbx refused it nothing"
    test ! -e "$SCRATCH/learned.ini"
    nothing_is_left
}

@test "the rounds are bounded" {
    run -1 learn -- sh -c 'curl -sm 5 --noproxy "" "http://198.51.100.80:$((2000 + $(date +%s%3N) % 60000))"; false'
    has "$output" "after 20 rounds"
}

@test "an existing file is replaced only with --force" {
    echo mine >"$SCRATCH/learned.ini"
    run -125 learn -- true
    same "$(<"$SCRATCH/learned.ini")" mine
    run -0 learn --force -- true
    has "$output" replaced
    same "$(rules)" ""
    sbx -p "$SCRATCH/learned.ini" true
}

@test "bad usage is refused before anything runs" {
    run -125 sbx policy learn --isolation gvisor -o learned.ini -- true
    has "$output" "learning needs --explain, which does not work with isolation = gvisor"
    lacks "$output" "will run"
    run -125 sbx policy learn -- true
    run -125 learn true
    run -125 learn --workspace-mode read -- true
    run -125 learn --upstream http://user:sesame@proxy.test:1 -- true
    run -125 sbx policy learn -o missing/file -- true
    lacks "$output" "several times"
}

@test "the box is removed when learning is interrupted or killed" {
    local signal seconds
    for signal in TERM KILL; do
        seconds=$(unique_seconds)
        start sbx policy learn -o out.ini -- sh -c 'touch file; sleep "$0"' "$seconds" </dev/null
        eventually sh -c 'sbx box ls | grep -q learn-'
        kill -s $signal "$PID"
        eventually nothing_is_left
        eventually gone "$seconds"
    done
    test ! -e out.ini
}

@test "several reads in a folder become one, unless it holds a dot file" {
    local job=(sh -c 'cat "$0/a" && cat "$0/b" && cat "$0/c"' "$OUTSIDE")
    touch "$OUTSIDE"/{a,b,c}
    learn -- "${job[@]}"
    same "$(rules)" "read = $OUTSIDE"
    touch "$OUTSIDE/.notes"
    learn --force -- "${job[@]}"
    same "$(rules)" "$(printf 'read = %s\n' "$OUTSIDE"/{a,b,c})"
}
